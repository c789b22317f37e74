import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import detect_eval
from tests.analysis.simulated import draw

EXAMPLE = Path(__file__).parents[2] / "datasets/example"


@pytest.fixture
def checkpoints(tmp_path):
    """A folder with the ground truth, weights, and runs of which the second and third are nearly the same."""
    best = json.loads((EXAMPLE / "model_b.json").read_text())
    shutil.copy(EXAMPLE / "gt.json", tmp_path)
    shutil.copy(EXAMPLE / "model_a.json", tmp_path / "epoch_1.json")
    (tmp_path / "epoch_2.json").write_text(json.dumps(best))
    (tmp_path / "epoch_<3>.json").write_text(json.dumps(best[5:]))
    (tmp_path / "best.pt").write_bytes(b"\0")
    return tmp_path


def test_runs_are_ranked_with_the_intervals_that_each_has_alone():
    results = dict(zip("abcd", draw(np.random.default_rng(0), 300, skill=(-1, 2, 2, 0.5)), strict=True))

    ranking = detect_eval.rank(results, resamples=100)

    assert [run.name for run in ranking.runs][2:] == ["d", "a"]
    assert [run.tied_with_best for run in ranking.runs] == [True, True, False, False]
    assert ranking.runs[2].headline == detect_eval.intervals(results["d"], resamples=100).metrics["AP"]
    assert ranking.classes[1]["runs"]["a"] == results["a"].classes[1]["AP"]


def test_a_folder_is_ranked_as_its_files_are(cli, checkpoints):
    words = "--format", "json", "--resamples", 100
    named = json.loads(cli("compare", checkpoints / "gt.json", *sorted(checkpoints.glob("epoch*")), *words).stdout)

    whole = json.loads(cli("compare", checkpoints / "gt.json", checkpoints, *words).stdout)

    assert whole["ranking"] == named["ranking"]
    assert [(run["name"], run["tied_with_best"]) for run in whole["ranking"]] == [
        ("epoch_2.json", True),
        ("epoch_<3>.json", True),
        ("epoch_1.json", False),
    ]
    assert all(run["low"] < run["AP"] < run["high"] for run in whole["ranking"])
    assert "left out 'best.pt'" in whole["warnings"][0]


def test_every_form_of_the_report(cli, checkpoints, tmp_path_factory):
    out, words = tmp_path_factory.mktemp("out"), ("compare", checkpoints / "gt.json", checkpoints, "--resamples", 50)

    table = cli(*words, "--html", out / "page.html", "--plots", out, "--fail-under", 0.7)
    rows = list(csv.DictReader(io.StringIO(cli(*words, "--format", "csv").stdout)))

    assert table.exit_code == 3 and "epoch_2.json has the best AP of 3 runs" in table.stdout
    assert float(rows[2]["AP/bus"]) == pytest.approx(0.536, abs=1e-3)
    page = (out / "page.html").read_text()
    assert "2. epoch_&lt;3&gt;.json" in page and str(checkpoints) not in page
    assert (out / "ranking.png").stat().st_size > 5000


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((".", "--max-drop", "0.1"), "needs a baseline"),
        ((".", "--by", "camera"), "for two runs"),
        (("epoch_1.json",), "Give two runs or more"),
    ],
)
def test_what_a_ranking_cannot_do_is_refused(cli, checkpoints, monkeypatch, words, message):
    monkeypatch.chdir(checkpoints)

    run = cli("compare", "gt.json", *words)

    assert run.exit_code in (1, 2) and message in run.stderr
