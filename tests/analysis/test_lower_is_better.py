"""Verdicts, rankings, gates, findings, plots and the page on a miss rate."""

import re

import pytest

import detect_eval
from detect_eval import UsageError, check_gate, compare, explain, gate_rules, rank
from detect_eval.metrics.miss_rate import MissRateSummary, log_average_miss_rate
from detect_eval.plots import plot_ap_per_class
from tests.scenes import realistic, saved

RULES = {"summary": "miss-rate", "iou_thresholds": 0.5, "area_ranges": {}}


@pytest.fixture(scope="module")
def scene():
    """The second model finds nothing at night, and nothing of class 1."""
    truth, good = realistic(images=80, classes=3)
    for image in truth["images"]:
        image["light"] = "night" if image["id"] % 2 else "day"
    return truth, good, [row for row in good if not row["image_id"] % 2 and row["category_id"] != 1]


@pytest.fixture(scope="module")
def good(scene):
    return detect_eval.evaluate(scene[0], scene[1], **RULES)


@pytest.fixture(scope="module")
def poor(scene):
    return detect_eval.evaluate(scene[0], scene[2], **RULES)


def test_a_higher_miss_rate_is_worse_overall_by_class_and_by_slice(good, poor):
    comparison = compare(good, poor, resamples=100, by="light")
    assert comparison.headline.difference > 0
    verdicts = [comparison.headline, comparison.classes[0].ap, comparison.slices["light"][1].metrics["MR"]]
    assert [test.verdict for test in verdicts] == ["worse"] * 3
    assert compare(poor, good, resamples=100).verdict == "better"


def test_the_lowest_ranks_first_and_is_bold_on_the_page(good, poor, tmp_path):
    ranking = rank({"poor": poor, "good": good}, resamples=100)
    assert [(run.name, run.tied_with_best) for run in ranking.runs] == [("good", True), ("poor", False)]
    detect_eval.write_html(ranking, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert re.findall(r'class="highest">([\d.]+)', page) == [f"{row['MR']:.3f}" for row in good.classes]
    assert "Lower is better for MR" in page


@pytest.mark.parametrize("limits", [{"max_drop": ["0.01"]}, {"max_significant_drop": ["0"]}, {"no_worse_class": True}])
def test_a_drop_is_a_rise(good, poor, limits):
    rules = gate_rules(**limits)
    assert check_gate(rules, good, poor).passed
    assert "rose by" in str(check_gate(rules, poor, good).failures[0])


def test_a_ceiling_from_a_flag_or_a_file(scene, good, poor, tmp_path, cli):
    ceiling = round((good.metrics["MR"] + poor.metrics["MR"]) / 2, 2)
    (tmp_path / "gate.toml").write_text(f"fail_over = {{ MR = {ceiling} }}")
    assert [check_gate(gate_rules(file=tmp_path / "gate.toml"), own).passed for own in (good, poor)] == [True, False]
    (tmp_path / "rules.toml").write_text('summary = "miss-rate"\niou_thresholds = 0.5')
    files = saved(tmp_path, gt=scene[0], dt=scene[2])
    run = cli("evaluate", *files, "--protocol", tmp_path / "rules.toml", "--fail-over", ceiling)
    assert run.exit_code == 3
    assert f"the ceiling is {ceiling}" in run.stdout


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"fail_under": ["0.1"]}, "lower MR is better.*fail_over"),
        ({"fail_over": ["AP=0.9"]}, "higher AP is better.*fail_under"),
        ({"fail_over": ["10"]}, "'MR' is 10.0. Metrics run from 0 to 1"),
    ],
)
def test_a_bound_that_makes_no_sense_is_refused(good, limits, message):
    with pytest.raises(UsageError, match=message):
        check_gate(gate_rules(**limits), good)


def test_a_metric_that_is_no_fraction_has_no_upper_bound(poor, monkeypatch):
    in_percent = {"MR": lambda *curve: 100 * log_average_miss_rate(*curve)}
    monkeypatch.setattr(MissRateSummary, "curve_functions", classmethod(lambda cls: in_percent))
    monkeypatch.setattr(MissRateSummary, "is_fraction", classmethod(lambda cls, metric: False))
    result = detect_eval.evaluate(poor.truth, poor.detections, poor.protocol)
    (check,) = check_gate(gate_rules(fail_over=["95"]), result).checks
    assert check.passed
    assert 1 < check.low < check.value < check.high


def test_findings_and_plots_put_the_highest_miss_rate_last(poor):
    findings = " ".join(explain(poor, by="light", resamples=100).findings)
    assert "fixing them would lower MR" in findings
    assert "MR is 1.000 where light is 'night', against" in findings
    assert re.search(r"weakest class.*'class 1' \(1.000\), clearly over the mean", findings)
    assert plot_ap_per_class(poor).get_yticklabels()[-1].get_text() == "class 1"


@pytest.mark.parametrize("rules", [RULES, {"protocol": "crowdhuman"}])
def test_the_cost_of_an_error_is_what_really_removing_it_gains(scene, rules):
    truth, found, _ = scene
    result = detect_eval.evaluate(truth, found, **rules)
    errors, metric = explain(result).errors, result.headline
    assert (errors.metric, errors.base) == (metric, result.metrics[metric])
    for name in ("background", "duplicate"):
        kept = [row for row, kind in zip(found, errors.detection_types(), strict=True) if kind != name]
        gain = detect_eval.evaluate(truth, kept, **rules).metrics[metric] - errors.base
        assert errors.cost[name] == pytest.approx(gain * result.direction(), abs=1e-12)
    assert errors.cost["background"] > 0
