"""Short versions of benchmarks/promises.py, on simulated detectors. Each limit allows for the noise of so few draws."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import detect_eval
from detect_eval import check_gate, choose_thresholds, compare, explain, gate_rules, intervals, rank
from tests.analysis.simulated import draw

DIFFERENT = ("better", "worse")
GATE = Path(__file__).parents[2] / "configs/gate.toml"


def at_most(rate, events):
    return np.mean(events) <= rate + 2 * np.sqrt(rate * (1 - rate) / len(events))


def rescored(result, found=None, **changes):
    return detect_eval.evaluate(replace(result.truth, **changes), found or result.detections, result.protocol)


def with_field(result, **fields):
    return rescored(result, images=replace(result.truth.images, fields=fields))


def without(result, dropped):
    return rescored(result, result.detections.take(np.flatnonzero(~dropped)))


@pytest.mark.parametrize(
    ("scene", "rate"),
    [
        ({"images": 50, "classes": 20}, 0.07),
        ({"images": 150, "classes": 80}, 0.1),
        ({"images": 120, "frames": 6}, 0.08),
    ],
    ids=["few images", "long tail", "videos"],
)
def test_the_interval_holds_the_ap_of_a_far_larger_set(scene, rate):
    random = np.random.default_rng(0)
    truth = draw(random, **scene | {"images": 30_000})[0].metrics["AP"]

    found = [intervals(draw(random, **scene)[0], resamples=64).metrics["AP"] for _ in range(100)]

    assert at_most(rate, [not low <= truth <= high for _, low, high, _ in found])
    values, low, high, _ = np.transpose(found)
    assert np.mean(high - low) < 1.7 * 3.92 * values.std()  # and not by width alone


def test_equal_models_seldom_get_any_verdict_or_fail_the_example_gate():
    random, rules = np.random.default_rng(0), gate_rules(file=GATE)

    runs = [compare(*draw(random, 100, 10, skill=(1, 1)), resamples=64) for _ in range(100)]

    assert at_most(0.07, [any(test.verdict in DIFFERENT for test in run.metrics.values()) for run in runs])
    assert at_most(0.05, [any(row.ap.verdict in DIFFERENT for row in run.classes) for run in runs])
    assert at_most(0.05, [not check_gate(rules, run).passed for run in runs])


def test_equal_but_unlike_models_are_seldom_called_different():
    """A ranks badly, which a small set flatters. B ranks well and loses detections, which it does not."""
    random = np.random.default_rng(0)

    def unlike(result, lost):
        found = result.detections
        a = rescored(result, replace(found, score=found.score + random.normal(0, 0.35, len(found))))
        return a, without(result, random.random(len(found)) < lost)

    (large,) = draw(random, 30_000)
    a, b = (model.metrics["AP"] for model in unlike(large, 0.2))
    lost = 0.2 * (large.metrics["AP"] - a) / (large.metrics["AP"] - b)

    tests = [compare(*unlike(draw(random, 150, 80)[0], lost), resamples=64).metrics["AP"] for _ in range(60)]

    assert (
        np.mean([abs(test.difference) > 1.96 * test.standard_error for test in tests]) > 0.25
    )  # noise alone would not do
    assert at_most(0.08, [test.verdict in DIFFERENT for test in tests])


def test_a_real_difference_is_still_found():
    random = np.random.default_rng(0)

    verdicts = [compare(*draw(random, 200, 5, skill=(1, 1.6)), resamples=64).verdict for _ in range(20)]

    assert verdicts.count("better") >= 16


def test_of_many_equal_runs_seldom_any_is_called_worse_than_the_best():
    random = np.random.default_rng(0)

    rankings = [rank(draw(random, 60, skill=(1,) * 8), resamples=64) for _ in range(30)]

    assert at_most(0.05, [not all(run.tied_with_best for run in ranking.runs) for ranking in rankings])


def test_a_threshold_keeps_its_promise_on_video():
    random, scene = np.random.default_rng(0), {"classes": 1, "frames": 25}
    (whole,), samples = draw(random, 50_000, **scene), [draw(random, 500, **scene)[0] for _ in range(100)]

    def recall(**options):
        found = [choose_thresholds(one, min_recall=0.55, folds=2, **options).classes[0].threshold for one in samples]
        return whole.counts_at(np.nan_to_num(found, nan=2)).recall[0]

    grouped, single = recall(), recall(group_by="none")

    assert np.mean(grouped > 0) >= 0.9 and at_most(0.05, (grouped > 0) & (grouped < 0.55))
    assert np.mean(single < 0.55) > 0.2


def test_thresholds_for_small_classes_do_as_well_on_fresh_images_as_a_shared_one():
    random = np.random.default_rng(0)
    (whole,), samples = draw(random, 20_000, 20), [draw(random, 100, 20)[0] for _ in range(15)]

    def fresh(thresholds):
        return whole.counts_at(np.reshape(thresholds, (-1, 1))).pooled().f1[0]

    found = [choose_thresholds(sample) for sample in samples]
    shared = np.mean([fresh(choose_thresholds(sample, per_class=False).overall.threshold) for sample in samples])
    by_class = np.mean([fresh(own.deployed) for own in found])

    assert by_class > shared - 0.005
    assert np.mean([own.overall.held_out_f_beta for own in found]) == pytest.approx(by_class, abs=0.015)


def test_equal_classes_and_a_meaningless_field_seldom_give_a_finding():
    random, findings = np.random.default_rng(0), []
    for _ in range(60):
        result = with_field(draw(random, 230, 10)[0], site=["small"] * 30 + ["large"] * 200)
        findings.append(" ".join(explain(result, by="site", resamples=64).findings))

    assert at_most(0.05, ["weakest" in text for text in findings])
    assert at_most(0.05, ["where site is" in text for text in findings])


def test_a_weak_class_and_a_hard_slice_are_found():
    random = np.random.default_rng(0)
    result = with_field(draw(random, 400, 5)[0], light=["day", "night"] * 200)
    found, luck = result.detections, random.random(len(result.detections))

    weak = explain(without(result, (found.cls == 2) & (luck < 0.6))).findings
    dark = explain(without(result, (found.image % 2 == 1) & (luck < 0.5)), by="light", resamples=64).findings

    assert any("weakest class that the images can show is 'class 2'" in finding for finding in weak)
    assert any("where light is 'night', against" in finding for finding in dark)


def test_the_floor_of_laece_is_what_calibrated_scores_show():
    random, errors = np.random.default_rng(0), []
    (result,) = draw(random, 60, 10)
    objects = result.truth.objects
    for _ in range(40):
        score = random.random(len(objects))
        box = objects.box + np.outer(random.random(len(objects)) > score, [0, 500, 0, 0])
        found = detect_eval.Detections(image=objects.image, cls=objects.cls, box=box, score=score)
        scores = explain(rescored(result, found)).calibration
        errors.append([scores.la_ece, scores.la_ece_floor, scores.d_ece, scores.d_ece_floor])

    la_ece, la_floor, d_ece, d_floor = np.mean(errors, 0)
    assert la_ece > 0.2 and [la_floor, d_floor] == pytest.approx([la_ece, d_ece], rel=0.08)
