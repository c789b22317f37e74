import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask

from detect_eval import UsageError
from detect_eval.geometry.boxes import BOX_FORMATS, convert, matched_iou, pairwise_ioa, pairwise_iou

BOXES = st.lists(st.tuples(*[st.integers(0, 400).map(lambda tenths: tenths / 10)] * 4), min_size=1, max_size=6)
KINDS = ["iou", "ioa", "giou", "diou", "ciou"]


@given(BOXES, BOXES)
def test_iou_and_ioa_equal_pycocotools(a, b):
    assert np.array_equal(pairwise_iou(a, b), mask.iou(np.array(a), np.array(b), [0] * len(b)))
    assert np.array_equal(pairwise_ioa(a, b), mask.iou(np.array(a), np.array(b), [1] * len(b)))


def test_the_penalised_overlaps_of_a_worked_pair():
    square, wide = [[0, 0, 2, 2]], [[1, 1, 4, 2]]  # they share 1 of 11; the hull is 5 by 3; centres are (2, 1) apart
    aspect = 4 / math.pi**2 * (math.atan(2) - math.atan(1)) ** 2
    assert matched_iou(square, wide, kind="giou") == pytest.approx([1 / 11 - 4 / 15])
    assert matched_iou(square, wide, kind="diou") == pytest.approx([1 / 11 - 5 / 34])
    assert matched_iou(square, wide, kind="ciou") == pytest.approx([1 / 11 - 5 / 34 - aspect**2 / (10 / 11 + aspect)])


@given(BOXES, st.sampled_from(KINDS))
def test_matched_is_the_diagonal_of_pairwise(a, kind):
    assert np.array_equal(matched_iou(a, a[::-1], kind=kind), pairwise_iou(a, a[::-1], kind=kind).diagonal())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", KINDS)
def test_empty_lists_and_boxes_without_area_are_ordinary(kind):
    point = [[3, 3, 0, 0]]
    assert pairwise_iou([], point, kind=kind).shape == (0, 1)
    assert matched_iou([], [], kind=kind).shape == (0,)
    assert pairwise_iou(point, point, kind=kind).tolist() == [[0]]


@pytest.mark.parametrize("source", BOX_FORMATS)
@pytest.mark.parametrize("target", BOX_FORMATS)
def test_every_layout_converts_to_every_other(source, target):
    box = {"xywh": [1, 2, 4, 10], "xyxy": [1, 2, 5, 12], "cxcywh": [3, 7, 4, 10], "yxyx": [2, 1, 12, 5]}
    box["yxhw"] = [2, 1, 10, 4]
    assert convert([box[source]], source, target).tolist() == [box[target]]
    assert pairwise_iou([box[source]], [box[source]], source).tolist() == [[1]]


def test_wrong_arguments_are_named():
    with pytest.raises(UsageError, match="Did you mean 'xyxy'"):
        convert([[0, 0, 1, 1]], "xyxyy", "xywh")
    with pytest.raises(UsageError, match="4 numbers"):
        pairwise_iou([[0, 0, 1]], [[0, 0, 1, 1]])
