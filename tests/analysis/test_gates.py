from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import detect_eval
from detect_eval.analysis.gates import check_gate
from detect_eval.io.gate_rules import gate_rules
from tests.analysis.scenes import coco_data
from tests.analysis.simulated import draw

ROOT = Path(__file__).parents[2]
EXAMPLE = [ROOT / "datasets/example" / f"{name}.json" for name in ("gt", "model_a", "model_b")]
OBJECTS = [(0, "cat", 0), (1, "cat", 0), (1, "dog", 1)]


def finding(*rows, protocol="voc12"):
    """AP is the mean of the cats' and the dog's recall."""
    return detect_eval.evaluate(*coco_data(OBJECTS, [(*OBJECTS[row], 0.9) for row in rows]), protocol)


def rules_in(tmp_path, text):
    (tmp_path / "gate.toml").write_text(text)
    return gate_rules(file=tmp_path / "gate.toml")


@pytest.mark.parametrize(("limit", "passed"), [("0.25", True), ("0.249", False), ("ap50=0.3,AR=0.2", False)])
def test_a_drop_fails_only_past_its_limit(limit, passed):
    assert check_gate(gate_rules(max_drop=[limit]), finding(0, 2), finding(0, 1, 2)).passed is passed


def test_a_rise_passes_and_a_perfect_model_passes_a_floor_of_1():
    perfect = finding(0, 1, 2, protocol="coco")

    assert check_gate(gate_rules(["1"], ["0"]), perfect, finding(0, protocol="coco")).passed


def test_an_undefined_metric_fails(tmp_path):
    rules = gate_rules(["APl=0"]) + rules_in(tmp_path, "classes.eel.fail_under = 0")

    gate = check_gate(rules, finding(0, protocol="coco"))

    assert [str(check).partition(" is undefined")[0] for check in gate.failures] == ["APl", "AP of 'eel'"]


def test_the_rule_of_a_class_replaces_that_of_every_class(tmp_path):
    rules = rules_in(tmp_path, "every_class.fail_under = 0.9\nclasses.cat.fail_under = { AP = 0.5 }")

    gate = check_gate(rules, finding(0))

    assert [(check.class_name, check.passed) for check in gate.checks] == [("dog", False), ("cat", True)]
    assert repr(gate).startswith("Gate failed: 1 of 2 checks")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no rules"),
        ("fail_undr = 0.5", "Did you mean 'fail_under'"),
        ("[classes.cat]\nmax_dorp = 0.5", "Did you mean 'max_drop'"),
        ("fail_under = 50", "from 0 to 1"),
        ("fail_under = nan", "from 0 to 1"),
        ("fail_under = { AP5O = 0.5 }", "not a metric of the summary"),
        ("classes.catt.fail_under = 0.5", "Did you mean 'cat'"),
        ("classes.cat.fail_under = { objects = 1 }", "not a metric"),
        ("classes = 3", "must be a table"),
        ("fail_under = 0.1\n[classes.cat]", "has no rules"),
        ("[every_class]\nmin_objects = 5\nfail_under = 0.5", "no class has 5"),
        ("max_drop = 0.1", "needs a baseline"),
        ("max_significant_drop = 0.1", "needs a baseline"),
        ("every_slice.fail_under = 0.1", "there are none"),
        ("slices.light.fail_under = 0.1", "names no value"),
        ("slices.light.night.fail_under = 0.1", "no field 'light'"),
        ("version = 2", "version"),
    ],
)
def test_a_gate_that_would_check_nothing_is_refused(tmp_path, text, message):
    with pytest.raises(detect_eval.DetectEvalError, match=message):
        check_gate(rules_in(tmp_path, text), finding(0))


def test_the_example_gate_passes_the_better_model_and_stops_the_worse(cli):
    truth, a, b = EXAMPLE
    words = "--gate", ROOT / "configs/gate.toml", "--resamples", 0

    up, down = cli("compare", truth, a, b, *words), cli("compare", truth, b, a, *words, "--format", "markdown")

    assert (up.exit_code, down.exit_code) == (0, 3)
    assert "### Gate failed" in down.stdout and "AP of 'traffic light' fell by" in down.stderr


def test_the_example_floors_hold():
    gate = check_gate(gate_rules(file=ROOT / "configs/floors.toml"), detect_eval.evaluate(*EXAMPLE[:2]))

    assert gate.passed and len(gate.checks) == 3


def changed(result, kept=None, **columns):
    found = replace(result.detections, **columns)
    return detect_eval.evaluate(
        result.truth, found if kept is None else found.take(np.flatnonzero(kept)), result.protocol
    )


@pytest.fixture(scope="module")
def baseline():
    (result,) = draw(np.random.default_rng(0), 300, 60)
    images = replace(result.truth.images, fields={"light": ["night"] * 30 + ["day"] * 270})
    return detect_eval.evaluate(replace(result.truth, images=images), result.detections, result.protocol)


@pytest.mark.parametrize("rules", [{"max_drop": ["R=0.1"]}, {"fail_under": ["F1=0.3"]}], ids=str)
def test_rates_are_judged_at_the_threshold_of_the_baseline(baseline, rules):
    halved = changed(baseline, score=baseline.detections.score / 2)

    (check,) = check_gate(gate_rules(**rules), halved, baseline).checks

    assert (check.passed, check.score_threshold) == (False, baseline.score_threshold)
    assert check.value == replace(halved, stated_threshold=baseline.score_threshold).operating_point[check.metric]
    assert check_gate(gate_rules(**rules), replace(halved, stated_threshold=0), baseline).checks[0].score_threshold == 0


def test_a_lost_class_fails_though_the_mean_hardly_moves(baseline):
    blind = changed(baseline, baseline.detections.cls != 0)

    gate = check_gate(gate_rules(file=ROOT / "configs/gate.toml"), blind, baseline)

    assert check_gate(gate_rules(max_drop=["0.01"]), blind, baseline).passed
    assert [check.class_name for check in gate.failures] == ["class 0"]


@pytest.mark.parametrize(
    ("text", "by"),
    [
        ("slices.light.night.max_drop = 0.1", ()),
        ("slices.light.night.fail_under = { R = 0.3 }", ()),
        ("every_slice = { by = 'light', max_significant_drop = 0 }", ()),
        ("every_slice.max_significant_drop = 0", "light"),
    ],
)
def test_a_regression_at_night_alone_fails(tmp_path, baseline, text, by):
    blind = changed(baseline, baseline.detections.image >= 30)

    gate = check_gate(rules_in(tmp_path, f"max_drop = 0.1\n{text}"), blind, baseline, by=by)

    assert [check.slice for check in gate.failures] == ["light is 'night'"]


def test_a_drop_within_the_noise_fails_only_a_hard_limit_which_says_so():
    a, b = sorted(draw(np.random.default_rng(1), 60, skill=(1, 1)), key=lambda result: result.metrics["AP"])

    hard, lenient = (check_gate(gate_rules(**{kind: ["0.001"]}), a, b) for kind in ("max_drop", "max_significant_drop"))

    assert (hard.passed, lenient.passed) == (False, True)
    assert hard.checks[0].within_noise and "lies within the noise" in str(hard.checks[0])
    assert hard.checks[0].detectable_drop > hard.checks[0].drop and "can detect a drop of" in " ".join(
        repr(hard).split()
    )


def test_on_too_few_images_for_a_test_the_limit_alone_decides():
    gate = check_gate(gate_rules(max_significant_drop=["0.01"], no_worse_class=True), finding(2), finding(0, 1, 2))

    assert [check.subject for check in gate.failures] == ["AP"]
    assert "too few images" in str(gate.failures[0])


@pytest.mark.parametrize("videos", [2, 3, 4, 6])
def test_a_model_that_finds_nothing_fails_every_rule_on_few_videos(videos):
    (a,) = draw(np.random.default_rng(0), 30 * videos, frames=30, skill=(3,))
    blind, rules = changed(a, a.detections.cls < 0), gate_rules(max_significant_drop=["0.01", "AP50=0.01"])

    assert len(check_gate(rules, blind, a).failures) == 2
    assert videos < 4 or not check_gate(gate_rules(no_worse_class=True), blind, a).passed


def test_many_tiny_classes_do_not_hide_the_loss_of_a_small_one():
    a, b = draw(np.random.default_rng(0), 120, 300, skill=(3, 3), objects_per_image=2)
    lost = int(np.argmax(np.isin(a.class_sizes["images"], (9, 10, 11))))

    gate = check_gate(gate_rules(no_worse_class=True), changed(b, b.detections.cls != lost), a)

    assert [check.class_name for check in gate.failures] == [f"class {lost}"]


def test_a_comparison_takes_no_options_of_its_own(baseline):
    with pytest.raises(detect_eval.UsageError, match="brings its own"):
        check_gate(gate_rules(max_drop=["0.1"]), detect_eval.compare(baseline, baseline, resamples=0), group_by="none")
