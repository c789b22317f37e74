"""Each vectorised kernel against the plain loop that its docstring gives.

The loops for whole protocols are in protocols/definitions.py, and that for reweighting in analysis/test_ap_plan.py.
"""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as codec

from detect_eval import evaluate
from detect_eval.geometry import rle, rle_codec
from detect_eval.mask_columns import Texts
from detect_eval.matching import FP, IGNORED, TP, greedy
from detect_eval.metrics import reweighted_ap
from detect_eval.metrics.counts import counts_at
from detect_eval.metrics.curves import accumulate, tally
from detect_eval.metrics.interpolation import envelope, hits_needed, recall_levels
from tests.scenes import AS_GIVEN, awkward

HEIGHT, WIDTH = 9, 13
BITMAPS = st.lists(arrays(np.bool_, (HEIGHT, WIDTH)), min_size=1, max_size=4)


@pytest.mark.parametrize("interpolation", ["11-point", "101-point", "trapezoid"])
def test_hits_needed_is_the_first_count_whose_recall_reaches_each_level(interpolation):
    levels = recall_levels(interpolation)

    def first(objects, level):
        reaches = (lambda recall: recall > level) if interpolation == "trapezoid" else (lambda recall: recall >= level)
        return next(n for n in itertools.count(1) if reaches(n / objects))

    expected = [[first(objects, level) for level in levels.tolist()] for objects in range(1, 121)]
    assert hits_needed(np.arange(1, 121), levels, interpolation).tolist() == expected


@given(st.lists(st.lists(st.floats(0, 1), max_size=6), min_size=1, max_size=5))
def test_the_envelope_is_the_highest_precision_from_each_point_to_the_end_of_its_curve(curves):
    expected = [max(curve[point:]) for curve in curves for point in range(len(curve))]

    precision, sizes = np.concatenate(curves), np.array([len(curve) for curve in curves])
    assert envelope(precision, sizes).tolist() == expected


def plain_precision(is_tp, objects, levels):
    points = [(tp / objects, tp / judged) for judged, tp in enumerate(itertools.accumulate(map(int, is_tp)), start=1)]
    return [max((precision for recall, precision in points if recall >= level), default=0) for level in levels]


@given(awkward(), st.sampled_from([1, 3, 18]))
def test_curves_equal_a_walk_down_each_ranking(scene, threshold_count):
    result = evaluate(*scene, iou_thresholds=np.linspace(0.1, 0.9, threshold_count), max_dets=[1, 3], **AS_GIVEN)
    matches, protocol = result.matches, result.protocol.changed(precision_epsilon=False)

    curves = accumulate(tally(matches), protocol)

    for stratum, threshold, cls in np.ndindex(curves.ap.shape):
        precision, recall = curves.precision[stratum, threshold, :, cls], curves.recall[stratum, :, threshold, cls]
        objects = matches.positives[stratum, cls]
        if objects == 0:
            assert np.isnan(precision).all() and np.isnan(recall).all()
            continue
        outcome, rank = matches.outcome(threshold, stratum)[matches.cls == cls], matches.rank[matches.cls == cls]
        assert precision.tolist() == plain_precision(outcome[outcome != IGNORED] == TP, objects, curves.levels)
        assert recall.tolist() == [sum((outcome == TP) & (rank < cap)) / objects for cap in protocol.caps]


@given(awkward(), st.data())
def test_counts_are_those_of_the_detections_that_reach_each_score_threshold(scene, data):
    result = evaluate(*scene, **AS_GIVEN)
    matches, scores = result.matches, result.scores
    elements = st.sampled_from([-1, 2, *scores.tolist()])
    score_thresholds = data.draw(arrays(np.float64, (matches.class_count, 3), elements=elements))

    counts = counts_at(matches, scores, score_thresholds, 0)

    for (cls, column), score_threshold in np.ndenumerate(score_thresholds):
        kept = matches.outcome(0)[(matches.cls == cls) & (scores >= score_threshold)].tolist()
        assert (counts.tp[cls, column], counts.fp[cls, column]) == (kept.count(TP), kept.count(FP))


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 3), st.integers(0, 7)), min_size=1), arrays(np.bool_, 4))
def test_in_each_lane_an_edge_wins_if_both_of_its_ends_are_still_free(edges, reusable):
    edges.sort(key=lambda edge: edge[0])
    expected = [0] * len(edges)
    for lane in (1, 2, 4):
        busy_detections, busy_objects = set(), set()
        for at, (detection, target, lanes) in enumerate(edges):
            if lanes & lane and detection not in busy_detections and (reusable[target] or target not in busy_objects):
                expected[at] |= lane
                busy_detections.add(detection)
                busy_objects.add(target)

    detections, targets, lanes = np.array(edges).T
    assert greedy.won_lanes(detections, targets, lanes.astype(np.uint64), reusable).tolist() == expected


def runs_of(bitmaps):
    texts = [codec.encode(np.asfortranarray(bitmap, np.uint8))["counts"].decode() for bitmap in bitmaps]
    return rle_codec.from_text(Texts.of(texts), np.full(len(texts), HEIGHT * WIDTH))


def plain_runs(counts):
    ends = list(itertools.accumulate(counts))
    return [(ends[at - 1], counts[at]) for at in range(1, len(counts), 2) if counts[at]]


@given(st.lists(st.lists(st.integers(1, 40) | st.integers(1, 10**8), min_size=1, max_size=9), min_size=1, max_size=4))
def test_compressed_and_plain_rle_give_the_runs_that_their_counts_spell(lists):
    pixels = np.array([sum(counts) for counts in lists])
    encoded = [codec.frPyObjects({"size": [sum(counts), 1], "counts": counts}, sum(counts), 1) for counts in lists]

    for masks in (
        rle_codec.from_text(Texts.of([mask["counts"].decode() for mask in encoded]), pixels),
        rle_codec.from_counts(lists, pixels),
    ):
        first, start, length = masks.without_empty_runs()
        found = [list(zip(start[a:b], length[a:b], strict=True)) for a, b in itertools.pairwise(first)]
        assert found == [plain_runs(counts) for counts in lists]


@given(BITMAPS)
def test_tight_sides_are_the_bounds_of_the_pixels(bitmaps):
    sides = rle.tight_sides(runs_of(bitmaps), np.full(len(bitmaps), HEIGHT))

    for at, bitmap in enumerate(bitmaps):
        rows, columns = np.nonzero(bitmap)
        expected = [min(columns), min(rows), max(columns) + 1, max(rows) + 1, len(rows)] if len(rows) else [0] * 5
        assert [side[at] for side in (sides.left, sides.top, sides.right, sides.bottom, sides.area)] == expected


@pytest.mark.parametrize("height", [3, 480, 4095, 4096, 4097, 100_003, rle.MAX_SIDE])
@pytest.mark.parametrize("pixels", [2**23, 2**24 - 1, 2**24, 2**25, 2**31, 2**34])
def test_the_rows_of_a_pixel_are_exact_however_far_into_the_image_it_lies(height, pixels):
    width = min(pixels // height, rle.MAX_SIDE)
    rows = np.array([0, 1, height - 2, height - 1])
    single_pixels = rle.Runs(np.arange(5), (width - 1) * height + rows, np.ones(4, np.int64))

    sides = rle.tight_sides(single_pixels, np.full(4, height))

    assert (sides.top.tolist(), sides.bottom.tolist()) == (rows.tolist(), (rows + 1).tolist())
    assert sides.right.tolist() == [width] * 4


@given(BITMAPS, BITMAPS, st.data())
def test_shared_pixels_are_those_set_in_both_masks(a, b, data):
    partner = [data.draw(st.integers(0, len(b) - 1)) for _ in a]

    shared = rle.shared_pixels(runs_of(a), runs_of(b).take(np.array(partner)))

    assert shared.tolist() == [(own & b[other]).sum() for own, other in zip(a, partner, strict=True)]


@pytest.mark.parametrize("combine", [np.add, np.maximum])
def test_the_scan_equals_numpys_accumulate_at_every_length(combine):
    for length in range(40):
        rows = np.random.default_rng(length).integers(-9, 9, (length, 3))
        assert np.array_equal(reweighted_ap._scan(combine, rows.copy()), combine.accumulate(rows))
