"""Files that a release stored still open, and give the numbers that they gave then.

Each folder version-N was written by write.py under the release of that format, and is never written again.
"""

import json
import pickle
import re
from pathlib import Path
from unittest.mock import ANY

import msgspec
import pytest

from detect_eval import Evaluator, __version__
from detect_eval.presets import preset

HERE = Path(__file__).parent
VERSIONS = sorted(HERE.glob("version-*"))
SENTENCES = ("findings", "warnings")  # a later release may reword them
# The options that give the first release's defaults, which CHANGELOG.md names.
AS_THEN = {
    "report-classify.json": "--interval delong",
    **dict.fromkeys(("report-evaluate.json", "report-explain.json", "report-compare.json"), "--group-by none"),
    **dict.fromkeys(("thresholds-global.json", "thresholds-per-class.json"), "--group-by none"),
}
# Estimates that are now made in a better way, for which only the keys must stay. No option gives the old ones.
LIMITS = r"(/intervals|/slices|/metrics|/classes).*/(low|high|p_value|p_adjusted)"
IMPROVED = {
    "report-evaluate.json": LIMITS,
    "report-compare.json": LIMITS,
    "report-explain.json": LIMITS + r"|/classes/\d/errors/class/count",
    "thresholds-per-class.json": r"/(classes/\d|overall)/(?!id|name|objects).*",
}


def cases(section):
    return [
        pytest.param(folder, case, expected, id=f"{folder.name} {case}")
        for folder in VERSIONS
        for case, expected in json.loads((folder / f"expected-{section}.json").read_text()).items()
    ]


def leaves(value, path=""):
    """Each plain value under its path, such as ``{"/classes/0/AP": 0.5}``, and the length of each list."""
    if isinstance(value, dict):
        return {at: leaf for key, inner in value.items() for at, leaf in leaves(inner, f"{path}/{key}").items()}
    if isinstance(value, list):
        return {f"{path}/length": len(value)} | leaves(dict(enumerate(value)), path)
    return {path: value}


def assert_holds(today, stored, improved=""):
    """Every stored key is still there with its value. A later release may add keys."""
    found = leaves(today)
    expected = {
        path: pytest.approx(value, rel=1e-12, abs=1e-15) if isinstance(value, float) else value
        for path, value in leaves(stored).items()
    }
    expected |= {path: ANY for path in expected if re.fullmatch(improved, path)}
    if "/detect_eval" in expected:  # the release that wrote it
        expected["/detect_eval"] = __version__
    assert [path for path in expected if path not in found] == []
    assert {path: found.get(path, "is missing") for path in expected} == expected


@pytest.mark.parametrize(("folder", "command", "expected"), cases("readings"))
def test_converted_files_thresholds_and_protocols_give_their_numbers(cli, monkeypatch, folder, command, expected):
    monkeypatch.chdir(folder)

    run = cli(*command.split(), "--format", "json")

    assert run.exit_code == 0, run.stderr
    assert_holds(json.loads(run.stdout), expected)


@pytest.mark.parametrize(
    "path",
    [path for folder in VERSIONS for path in sorted(folder.glob("*-[gd]t.*"))],
    ids=lambda path: f"{path.parent.name} {path.name}",
)
def test_a_converted_file_is_read_whole(cli, path):
    run = cli("convert", path, "-")

    assert run.exit_code == 0, run.stderr
    assert_holds(json.loads(run.stdout), json.loads(path.with_suffix(".json").read_text()))


@pytest.mark.parametrize(("folder", "file", "expected"), cases("reports"))
def test_reports_and_gates_keep_their_keys_and_numbers(cli, monkeypatch, folder, file, expected):
    monkeypatch.chdir(folder)

    run = cli(*expected["command"].split(), *AS_THEN.get(file, "").split(), "--format", "json")

    assert run.exit_code == expected["exit_code"], run.stderr
    stored = json.loads((folder / file).read_text())
    assert_holds(
        json.loads(run.stdout),
        {key: value for key, value in stored.items() if key not in SENTENCES},
        IMPROVED.get(file, ""),
    )


@pytest.mark.parametrize(("folder", "file", "expected"), cases("evaluators"))
def test_a_pickled_evaluator_gives_its_numbers_and_merges_with_a_new_one(folder, file, expected):
    stored = pickle.loads((folder / file).read_bytes())
    new = Evaluator(protocol=stored.protocol, box_format="xywh", class_names=["cat", "dog", "eel"])

    new.merge(stored)

    for evaluator in (stored, new):
        assert_holds(json.loads(msgspec.json.encode(evaluator.compute().to_dict())), expected)


def test_pickles_of_the_first_release_open_with_the_rules_that_they_had():
    """The file holds what 0.1.0 made of these: the preset, and an evaluator that has found one of two objects."""
    protocol, evaluator = pickle.loads((HERE / "version-1/protocol-and-evaluator.pkl").read_bytes())

    assert protocol == preset("ultralytics").changed(
        raise_image_cap=False, clean_labels=False, score_beside_boxes=False
    )
    assert isinstance(evaluator, Evaluator)
    assert evaluator.protocol == protocol
    assert evaluator.compute().metrics["AP"] == pytest.approx(0.495)


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_a_file_of_fixes_gives_the_labels_that_it_gave(cli, folder):
    run = cli("convert", folder / "masks-gt.json", "-", "--fixes", folder / "fixes.json")

    assert run.exit_code == 0, run.stderr
    assert_holds(json.loads(run.stdout), json.loads((folder / "fixes-applied.json").read_text()))


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_a_file_of_ids_gives_its_labels_their_ids_back(cli, folder):
    run = cli("convert", folder / "cvat.xml", "-")

    assert run.exit_code == 0, run.stderr
    assert_holds(json.loads(run.stdout), json.loads((folder / "boxes-gt.json").read_text()), "/detect_eval/origin")
