"""A geometry is one entry. This one, a distance between centres, is made here and works throughout."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from detect_eval import Evaluator, UsageError, confusion_matrix, evaluate, explain, geometry
from detect_eval.geometry.entry import Geometry, Overlaps
from detect_eval.geometry.pairing import everywhere
from tests.scenes import detection, truth_of


def centre_distances(truth, detections, rules):
    ours, theirs = (table.box[:, :2] + table.box[:, 2:] / 2 for table in (detections, truth.objects))

    def pairing(found, labelled, region, lowest):
        return everywhere(len(found), len(labelled), lambda d, g: -np.hypot(*(ours[found[d]] - theirs[labelled[g]]).T))

    return Overlaps(pairing)


@pytest.fixture
def centres(monkeypatch):
    """Under the name of another, since a name must also be in ``IouType``."""
    entry = Geometry(noun="centres", column="box", overlaps=centre_distances, measure="distance", is_distance=True)
    monkeypatch.setitem(sys.modules, "detect_eval.geometry.centres", SimpleNamespace(GEOMETRY=entry))
    monkeypatch.setitem(geometry.MODULES, "polygon", "centres")
    return "polygon"


def test_a_distance_passes_the_thresholds_that_it_stays_under(centres):
    truth, found = truth_of([100, 100, 50, 50]), [detection([103, 104, 50, 50], 0.9)]  # 5 apart
    result = evaluate(truth, found, iou_type=centres, iou_thresholds=[2, 4, 5, 8])
    assert result.recall[:, 0, 0, -1].tolist() == [0, 0, 1, 1]
    assert "distance 2 to 8" in str(result)

    evaluator = Evaluator("xywh", iou_type=centres, iou_thresholds=[2, 4, 5, 8])
    targets = [{"boxes": [[100, 100, 50, 50]], "labels": [1]}]
    evaluator.update([{"boxes": [found[0]["bbox"]], "scores": [0.9], "labels": [1]}], targets)
    assert evaluator.compute().metrics["AP"] == result.metrics["AP"]


def test_the_nearer_object_is_taken(centres):
    truth = truth_of([104, 100, 50, 50], [101, 100, 50, 50], [103, 100, 50, 50])
    result = evaluate(truth, [detection([100, 100, 50, 50], 0.9)], iou_type=centres, iou_thresholds=[8])
    assert result.match_table()["iou"].tolist() == [1]


def test_a_near_detection_of_another_class_is_a_confusion(centres):
    truth, found = (
        truth_of([100, 100, 50, 50], classes=("cat", "dog")),
        [detection([103, 104, 50, 50], 0.9, category_id=2)],
    )
    result = evaluate(truth, found, iou_type=centres, iou_thresholds=[8])
    assert confusion_matrix(result, score_threshold=0).matrix.tolist()[0] == [0, 1, 0]
    assert explain(result).errors.count["class"] == 1


def test_an_overlap_has_no_threshold_above_one():
    with pytest.raises(UsageError, match="fractions from 0 to 1"):
        evaluate(truth_of([0, 0, 9, 9]), [], iou_thresholds=[2])
