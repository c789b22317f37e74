"""The API as an editor shows it: typed options, examples that run, and our own error for a wrong type."""

import doctest
import inspect
import pkgutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from typing import Unpack, get_args, get_origin, get_type_hints

import pytest

import detect_eval
from detect_eval import Protocol, UsageError, evaluate, geometry, options, preset
from detect_eval.geometry.boxes import BOX_FORMATS
from detect_eval.geometry.rotated import ANGLES
from detect_eval.input_options import INPUT_OPTIONS
from detect_eval.io.names import IMAGE_KEYS
from tests.scenes import realistic

ROOT = Path(__file__).parents[1]
MODULES = [
    module.name
    for module in pkgutil.walk_packages(detect_eval.__path__, "detect_eval.")
    if ">>>" in Path(module.module_finder.find_spec(module.name).origin).read_text(encoding="utf-8")
]
FUNCTIONS = [
    value
    for package in (detect_eval, import_module("detect_eval.classification"))
    for name in package.__all__
    if inspect.isfunction(value := getattr(package, name))
]


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_in_docstrings_run(name, monkeypatch):
    monkeypatch.chdir(ROOT)
    if name.endswith(".torchmetrics"):
        pytest.importorskip("torchmetrics")
    assert doctest.testmod(import_module(name)).failed == 0


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_a_public_function_names_its_options_and_shows_an_example(function):
    assert ">>>" in function.__doc__
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            assert get_origin(parameter.annotation) is Unpack


def test_the_typed_options_are_those_that_exist():
    rules, typed = get_type_hints(Protocol), get_type_hints(options.Rules)
    assert {*typed, "iou_type"} == set(rules)
    assert all(typed[rule] == hint for rule, hint in rules.items() if rule in typed and not get_origin(hint))
    assert set(get_type_hints(options.ReadingOptions)) == set(INPUT_OPTIONS)
    names = options.BoxFormat, options.Angle, options.ImageKey, geometry.IouType
    for literal, known in zip(names, (BOX_FORMATS, ANGLES, IMAGE_KEYS, geometry.MODULES), strict=True):
        assert set(get_args(literal)) == set(known)


PROGRAM = """import detect_eval
a, b = "gt.json", "dt.json"
detect_eval.evaluate(a, b, max_detz=[1])
detect_eval.evaluate(a, b, iou_type="nope")
detect_eval.evaluat
detect_eval.evaluate(1, 2)
detect_eval.evaluate(a, b, client="tcp://scheduler").match_table()
detect_eval.explain(a, b, dt_box_format="corners")
detect_eval.Evaluator(crowd="skip")
detect_eval.Protocol(max_detz=1)
detect_eval.evaluate(a, [b, b], "voc12", "segm", max_dets=[1], class_map={0: "cat"}, score_threshold=0.5).match_table()
detect_eval.compare(a, b, b, dt_box_format="xyxy", iou_thresholds=[0.5])
detect_eval.Protocol(iou_thresholds=[0.5], max_dets=[1, 10]).max_dets[0]
"""


def test_a_type_checker_rejects_mistakes_and_accepts_the_rest(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", tmp_path / "program.py"]
    lines = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.splitlines()
    assert {int(line.partition("program.py:")[2].partition(":")[0]) for line in lines if ": error:" in line} == set(
        range(3, 11)
    )


def test_a_protocol_is_checked_however_it_is_made():
    scene = realistic()
    assert evaluate(*scene, Protocol(max_dets=(100, 10, 1))).metrics == evaluate(*scene).metrics
    for rules in ({"matching": "best"}, {"iou_type": "nope"}, {"class_agnostic": "yes"}, {"iou_thresholds": (50,)}):
        with pytest.raises(UsageError, match=next(iter(rules))):
            Protocol(**rules)


def test_presets_cannot_be_changed():
    result = evaluate(*realistic())
    for ranges in (preset("coco").to_dict()["area_ranges"], result.to_dict()["protocol"]["area_ranges"]):
        ranges.clear()
    assert len(result.protocol.area_ranges) == 4
    preset("coco").area_ranges.clear()
    assert len(preset("coco").area_ranges) == len(Protocol().area_ranges) == 4


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"ground_truth": 7}, "int"),
        ({"detections": None}, "NoneType"),
        ({"protocol": {"name": "coco"}}, "dict"),
        ({"classes": 1.5}, "float"),
        ({"class_map": [1, 2]}, "class_map must be"),
        ({"dt_names": ["car"]}, "dt_names must be a path, not list"),
        ({"threads": "2"}, "threads must be"),
        ({"score_threshold": [0.5]}, r"\[0.5\]"),
    ],
)
def test_a_wrong_type_is_named(arguments, named):
    with pytest.raises(UsageError, match=named):
        evaluate(**dict(zip(("ground_truth", "detections"), realistic(), strict=True)) | arguments)


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda result: result.counts_at("a"), r"cuts must be numbers, not str \('a'\)"),
        (lambda result: result.flat(3), "prefix must be text, not int"),
        (lambda result: result.pr_curve([1]), "label must be .* not list"),
        (lambda result: result.outline("objects", 0), "shapes must be .* not str"),
        (lambda result: result.protocol.threshold_index("a"), "iou must be a number, not str"),
        (lambda _: detect_eval.match("a"), "iou must be numbers, not str"),
        (lambda _: detect_eval.average_precision(["no"], 1), "is_tp must be numbers, not list"),
        (lambda _: detect_eval.gate_rules([0.5]), "must be text, .* not float"),
        (lambda _: detect_eval.gate_rules(file=3), "file must be .* not int"),
        (lambda _: evaluate(*realistic(), classes=[{}]), "Each of the classes must be .* not dict"),
        (lambda _: Protocol(max_detz=1), "Did you mean 'max_dets'"),
        (lambda _: Protocol("coco"), "use preset"),
    ],
)
def test_methods_and_small_functions_name_a_wrong_type(call, named):
    with pytest.raises(UsageError, match=named):
        call(evaluate(*realistic()))


@pytest.mark.parametrize(
    ("analysis", "option"),
    [
        (detect_eval.explain, {"confidence": "high"}),
        (detect_eval.explain, {"by": 3}),
        (detect_eval.intervals, {"progress": True}),
        (detect_eval.choose_thresholds, {"min_precision": "0.9"}),
        (detect_eval.choose_thresholds, {"folds": 2.5}),
    ],
)
def test_an_analysis_names_an_option_of_the_wrong_type(analysis, option):
    with pytest.raises(UsageError, match=f"{next(iter(option))} must be"):
        analysis(*realistic(), **option)
