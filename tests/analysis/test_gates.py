from pathlib import Path

import pytest

import detect_eval
from detect_eval.analysis.gates import check_gate
from detect_eval.io.gate_rules import gate_rules
from tests.analysis.scenes import coco_data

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
        ("classes.cats.fail_under = 0.5", "Did you mean 'cat'"),
        ("classes.cat.fail_under = { objects = 1 }", "not a metric"),
        ("classes = 3", "must be a table"),
        ("fail_under = 0.1\n[classes.cat]", "has no rules"),
        ("[every_class]\nmin_objects = 5\nfail_under = 0.5", "no class has 5"),
        ("max_drop = 0.1", "needs a baseline"),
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
    assert "### Gate failed" in down.stdout and "AP of 'person' fell by" in down.stderr


def test_the_example_floors_hold():
    gate = check_gate(gate_rules(file=ROOT / "configs/floors.toml"), detect_eval.evaluate(*EXAMPLE[:2]))

    assert gate.passed and len(gate.checks) == 3
