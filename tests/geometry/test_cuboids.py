import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shapely import affinity, box

from detect_eval import UsageError
from detect_eval.geometry import cuboids
from detect_eval.geometry.cuboid_formats import WORDS, CuboidFormat

place, size = st.integers(-6, 6).map(lambda halves: halves / 2), st.sampled_from([0, 0.5, 1, 2, 4.5])
heading = st.sampled_from([0, np.pi / 2, np.pi, 0.3, -2, 7])
some_cuboids = st.lists(st.tuples(place, place, place, size, size, size, heading), max_size=4)


def plain_iou(a, b, kind):
    def footprint(x, y, z, length, width, height, turn):
        upright = box(x - length / 2, y - width / 2, x + length / 2, y + width / 2)
        return affinity.rotate(upright, turn, (x, y), use_radians=True)

    if 0 in (*a[3:5], *b[3:5]):
        return 0
    shared, sizes = footprint(*a).intersection(footprint(*b), grid_size=1e-12).area, [a[3] * a[4], b[3] * b[4]]
    if kind == "3d":
        shared *= max(min(a[2] + a[5] / 2, b[2] + b[5] / 2) - max(a[2] - a[5] / 2, b[2] - b[5] / 2), 0)
        sizes = [sizes[0] * a[5], sizes[1] * b[5]]
    return shared and shared / (sum(sizes) - shared)


@given(some_cuboids, some_cuboids, st.sampled_from(["3d", "bev"]))
def test_iou_equals_shapelys(a, b, kind):
    expected = np.reshape([plain_iou(one, other, kind) for one in a for other in b], (len(a), len(b)))
    np.testing.assert_allclose(cuboids.pairwise_iou(a, b, kind), expected, atol=1e-9)


def test_identical_boxes_overlap_fully_even_on_a_map_and_touching_ones_not_at_all():
    boxes = np.random.default_rng(0).uniform((5e5, 4e6, 0, 1, 1, 1, -4), (6e5, 5e6, 9, 5, 5, 5, 4), (200, 7))
    np.testing.assert_allclose(cuboids.matched_iou(boxes, boxes), 1, atol=1e-13)
    beside, above = [4, 0, 0, 4, 2, 2, 0], [0, 0, 2, 4, 2, 2, 0]
    assert cuboids.pairwise_iou([[0, 0, 0, 4, 2, 2, 0]], [beside, above]).tolist() == [[0, 0]]


def test_a_crowd_covers_a_share_of_the_detection():
    assert cuboids.pairwise_iou([[0, 0, 1, 2, 2, 2, 0]], [[0, 0, 0, 9, 9, 2, 0]], crowd=[True]).item() == 0.5


@given(st.builds(CuboidFormat, **{part: st.sampled_from(words) for part, words in WORDS.items()}))
def test_every_format_reads_what_it_writes(layout):
    boxes = np.array([[1, 2, 3, 4, 5, 6, 0.7]])
    np.testing.assert_allclose(cuboids.convert(layout.written(boxes), str(layout)), boxes)


@pytest.mark.parametrize(("up", "front"), [("z-up", [0, 1, 0]), ("y-down", [0, 0, -1]), ("y-up", [0, 0, -1])])
def test_a_heading_turns_by_the_right_hand_about_the_vertical_axis(up, front):
    turned, ahead = cuboids.convert([[0, 0, 0, 1, 1, 1, np.pi / 2], [*front, 1, 1, 1, 0]], up)
    np.testing.assert_allclose([np.cos(turned[6]), np.sin(turned[6])], ahead[:2], atol=1e-12)


@pytest.mark.parametrize("bad", [[[1, 2, 3]], [[0, 0, 0, -1, 1, 1, 0]], [[0, 0, np.nan, 1, 1, 1, 0]], "cars"])
def test_bad_arrays_are_refused(bad):
    with pytest.raises(UsageError):
        cuboids.pairwise_distance(bad, [])
