"""Detections without scores: pairs in order of overlap, and F1 in place of AP."""

import json
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import detect_eval
from detect_eval.io.output import json_text
from tests.analysis.shapes import with_geometry
from tests.analysis.test_reweighting import repeated
from tests.scenes import AS_GIVEN, detection, realistic, truth_of

EXAMPLE = Path(__file__).parents[1] / "datasets/example"
THRESHOLDS = (0.1, 0.25, 0.5, 0.75)
small = st.integers(0, 3)
boxes = st.tuples(small, small, st.integers(1, 4), st.integers(1, 4)).map(list)
shapes = st.fixed_dictionaries({"bbox": boxes, "image_id": st.integers(1, 2), "category_id": st.integers(1, 2)})
TWO = {"images": 2, "classes": ["cat", "dog"]}


def scoreless(truth, found, **options):
    found = [{"score": 0.5} | row for row in found]
    return detect_eval.evaluate(truth, found, match_order="overlap", **AS_GIVEN, **options)


def overlap(one, other):
    (x, y, w, h), (p, q, r, s) = one, other
    shared = max(min(x + w, p + r) - max(x, p), 0) * max(min(y + h, q + s) - max(y, q), 0)
    return Fraction(shared) / Fraction(w * h + r * s - shared)


def plain_matches(objects, found, threshold):
    """The overlaps of the matches, and whether a tie could have decided any of them."""
    pairs = [
        (overlap(one["bbox"], other["bbox"]), d, g)
        for d, one in enumerate(found)
        for g, other in enumerate(objects)
        if (one["image_id"], one["category_id"]) == (other["image_id"], other["category_id"])
    ]
    pairs = sorted((pair for pair in pairs if pair[0] >= threshold), reverse=True)
    taken = []
    for value, d, g in pairs:
        if all(d != other_d and g != other_g for _, other_d, other_g in taken):
            taken.append((value, d, g))
    tied = any(a[0] == b[0] and (a[1] == b[1]) != (a[2] == b[2]) for a in pairs for b in pairs)
    return [float(value) for value, _, _ in taken], tied


@given(st.integers(0, 10_000))
def test_it_equals_the_plain_loop(seed):
    random = np.random.default_rng(seed)

    def crowded(count):
        numbers = np.column_stack((random.integers(0, 300, (count, 2)), random.integers(400, 900, (count, 2))))
        return [
            {"bbox": box, "image_id": int(random.integers(1, 3)), "category_id": int(random.integers(1, 3))}
            for box in numbers.tolist()
        ]

    objects, found = crowded(random.integers(1, 25)), crowded(random.integers(1, 25))

    result = scoreless(truth_of(*objects, **TWO), found, iou_thresholds=THRESHOLDS)

    f1 = []
    for threshold, row in zip(THRESHOLDS, result.to_dict()["by_threshold"], strict=True):
        overlaps, tied = plain_matches(objects, found, threshold)
        f1.append(2 * len(overlaps) / (len(objects) + len(found)))
        assert not tied
        assert (row["TP"], row["FP"], row["FN"]) == (
            len(overlaps),
            len(found) - len(overlaps),
            len(objects) - len(overlaps),
        )
    overlaps = plain_matches(objects, found, 0.5)[0]
    expected = {
        "P50": len(overlaps) / len(found),
        "R50": len(overlaps) / len(objects),
        "F1_50": f1[2],
        "F1": np.mean(f1),
    }
    expected |= {"IoU": np.mean(overlaps) if overlaps else np.nan, "AP": np.nan}
    assert {name: result.metrics[name] for name in expected} == pytest.approx(expected, nan_ok=True)


@given(st.lists(shapes, min_size=1, max_size=14), st.lists(shapes, min_size=1, max_size=14), st.randoms())
def test_neither_a_shuffle_nor_a_swap_changes_it_even_among_ties(objects, found, random):
    def metrics(one, other):
        result = scoreless(truth_of(*one, **TWO), other, iou_thresholds=THRESHOLDS)
        return json_text({name: result.metrics[name] for name in ("F1", "F1_50", "IoU")})

    as_given = metrics(objects, found)

    assert metrics(random.sample(objects, len(objects)), random.sample(found, len(found))) == as_given
    assert metrics(found, objects) == as_given


def test_the_best_pair_goes_first_whatever_stands_first():
    truth = truth_of([0, 0, 100, 100], [30, 0, 100, 100])

    result = scoreless(truth, [detection([10, 0, 100, 100]), detection([0, 0, 100, 100])])

    assert result.match_table()["object"].tolist() == [1, 0]


def test_there_is_no_cap_and_a_crowd_still_excuses():
    boxes = [[20 * at, 0, 10, 10] for at in range(150)]
    truth = truth_of(*boxes, {"bbox": [0, 100, 500, 100], "iscrowd": 1})

    result = scoreless(truth, [detection(box) for box in (*boxes, [0, 110, 20, 20])])

    assert result.metrics["F1"] == 1


@pytest.mark.parametrize("protocol", ["coco", "voc12", "lvis", "ultralytics"])
def test_a_label_that_the_truth_lacks_is_a_false_positive(protocol):
    truth = truth_of([0, 0, 10, 10], [50, 0, 10, 10], [90, 0, 10, 10])
    found = [detection([0, 0, 10, 10]), detection([90, 0, 10, 10]), detection([50, 0, 10, 10], category_id=77)]

    result = scoreless(truth, found, protocol=protocol)

    assert (result.metrics["P50"], result.classes[0]["P50"]) == (2 / 3, 1)
    assert detect_eval.explain(result).errors.count["class"] == 1
    assert scoreless(truth, found, protocol=protocol, classes=[1]).metrics["P50"] == 1
    assert scoreless(truth, found, protocol=protocol, class_agnostic=True).metrics["F1_50"] == 1


@pytest.mark.parametrize("iou_type", ["bbox", "segm", "keypoints", "obb"])
def test_every_geometry_through_every_analysis(iou_type, tmp_path):
    truth, found = with_geometry(*realistic(images=25), iou_type)
    a, b, shuffled = (scoreless(truth, rows, iou_type=iou_type) for rows in (found, found[::4], found[::-1]))

    comparison = detect_eval.compare(a, b, resamples=50)
    detect_eval.write_html(comparison, tmp_path / "page.html")

    assert json_text(a.metrics) == json_text(shuffled.metrics)
    assert comparison.metrics["R"].verdict == "worse"
    assert detect_eval.explain(a).errors.base == a.metrics["F1_50"]
    assert "Calibration" not in (tmp_path / "page.html").read_text().partition("<main>")[2].partition("</main>")[0]


def test_weights_equal_repeated_images():
    truth, found = realistic(images=12)
    weights = np.random.default_rng(0).integers(0, 4, (12, 3))

    values = scoreless(truth, found).summary.reweighted(np.arange(12)).values(weights)

    for at, copies in enumerate(weights.T):
        real = scoreless(*repeated(truth, found, copies))
        assert values.overall[:, at] == pytest.approx(list(real.metrics.values())[:-1], nan_ok=True)


def test_each_error_costs_the_f1_that_mending_it_gains():
    truth = truth_of([0, 0, 10, 10], [50, 0, 10, 10], [100, 0, 10, 10])
    exact, loose, false = detection([0, 0, 10, 10]), detection([55, 0, 10, 10]), detection([0, 90, 10, 10])

    errors = detect_eval.explain(scoreless(truth, [exact, loose, false])).errors

    assert errors.base == 2 / 6
    assert [errors.cost[name] for name in ("location", "background", "missed")] == pytest.approx(
        [2 / 6, 1 / 15, 1 / 15]
    )


def test_a_model_with_scores_meets_one_without_at_its_best_or_stated_threshold():
    gt, a, b = (EXAMPLE / f"{name}.json" for name in ("gt", "model_a", "model_b"))
    scored, unscored = (
        detect_eval.evaluate(gt, a),
        detect_eval.evaluate(gt, b, match_order="overlap", score_threshold=0.4),
    )

    best = detect_eval.compare(scored, unscored, resamples=50)
    stated = detect_eval.compare(replace(scored, stated_threshold=0.9), unscored, resamples=50)

    assert best.a.operating_point["TP"] == scored.operating_point["TP"] > stated.a.operating_point["TP"]
    assert "A has scores, and is taken at score >= 0.489, the threshold with its best F1" in " ".join(
        repr(best).split()
    )
    assert "score >= 0.9, as stated" in " ".join(repr(stated).split())
    assert detect_eval.rank([scored, unscored], resamples=50).to_dict()["ranking"][0]["F1"] == unscored.metrics["F1"]
    assert not detect_eval.check_gate(detect_eval.gate_rules(max_drop=["0.01"]), scored, unscored).passed


@pytest.mark.parametrize("name", ["choose_thresholds", "score_curve", "froc", "image_level"])
def test_what_needs_scores_says_so(name):
    with pytest.raises(detect_eval.UsageError, match="needs scores"):
        getattr(detect_eval, name)(scoreless(*realistic(images=3)))


def test_ap_with_every_score_1_is_that_of_the_file_with_those_scores(cli):
    gt, dt = EXAMPLE / "gt.json", EXAMPLE / "model_a.json"
    ones = [row | {"score": 1} for row in json.loads(dt.read_text())]

    report = json.loads(cli("evaluate", gt, dt, "--ignore-scores", "--score-one", "--format", "json").stdout)

    assert report["metrics"]["AP"] is None
    assert report["score_one"]["metrics"] == detect_eval.evaluate(gt, ones).metrics
    assert report["score_one"]["spread"]["AP"]["high"] - report["score_one"]["spread"]["AP"]["low"] > 0.005
