import csv
import io
import json
import math

import pytest

from detect_eval.data import Classes
from detect_eval.errors import InputError
from detect_eval.io.score_thresholds import read_score_thresholds
from tests.analysis.scenes import coco_data, random_scene


@pytest.fixture
def files(tmp_path):
    truth, found = coco_data(*random_scene(5, images=200))
    for name, data in {"gt": truth, "dt": found, "other": found[::2], "empty": []}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(data))
    return tmp_path / "gt.json", tmp_path / "dt.json"


@pytest.mark.parametrize(
    ("goal", "choice"),
    [
        ([], []),
        (["--global"], []),
        (["--min-precision", 0.8], []),
        (["--min-recall", 0.6], []),
        ([], ["--classes", "dog"]),
    ],
)
def test_evaluate_reads_the_exported_cuts_back(cli, files, tmp_path, goal, choice):
    cuts = tmp_path / "cuts.json"
    printed = cli("thresholds", *files, *goal, *choice, "--export", cuts, "--format", "json").stdout
    scored = json.loads(cli("evaluate", *files, *choice, "--score-threshold", cuts, "--format", "json").stdout)

    assert printed == cuts.read_text()
    assert [[row["TP"], row["FP"], row["FN"]] for row in scored["classes"]] == [
        [row["tp"], row["fp"], row["fn"]] for row in json.loads(printed)["classes"]
    ]


def test_cuts_follow_names_and_a_strange_file_is_refused(cli, files, tmp_path):
    path = tmp_path / "cuts.json"
    cli("thresholds", *files, "--min-precision", 0.5, "--output", path)
    saved = json.loads(path.read_text())

    assert read_score_thresholds(path, Classes([1, 2], ["eel", "cat"])).tolist() == [
        math.inf,
        saved["classes"][0]["threshold"],
    ]
    with pytest.raises(InputError, match="has no threshold for 'fox'"):
        read_score_thresholds(path, Classes([1], ["fox"]))
    for change, message in [
        ({"format_version": 2}, "format version 2"),
        ({"format": None}, "not a file of score thresholds"),
        ({"classes": [{"name": "cat", "threshold": "high"}]}, r"classes\[0\].threshold"),
    ]:
        path.write_text(json.dumps(saved | change))
        with pytest.raises(InputError, match=message):
            read_score_thresholds(path, Classes([1], ["cat"]))


def test_every_section_in_every_format(cli, files, tmp_path):
    words = ["thresholds", *files, "--max-fp-per-image", 0.3, "--froc", "--versus", tmp_path / "other.json"]
    text = cli(*words, "--confusion", "--plots", tmp_path / "plots").stdout
    values = json.loads(cli(*words, "--confusion", "--format", "json").stdout)
    rows = list(csv.DictReader(io.StringIO(cli(*words, "--format", "csv").stdout)))

    assert all(word in text for word in ("fresh images", "background", "LAMR", "hold the class", "DeLong"))
    assert max(len(line) for line in text.splitlines() if str(tmp_path) not in line) <= 80
    assert values["versus"]["overall"]["auc_a"] == values["image_level"]["overall"]["auc"]
    assert float(rows[0]["froc_mean_recall"]) == values["froc"]["classes"][0]["mean_recall"]
    assert values["confusion"]["cells"][0]["count"] == values["classes"][0]["tp"]
    assert len(list((tmp_path / "plots").glob("*.png"))) == 7


@pytest.mark.filterwarnings("error")
def test_a_detector_that_finds_nothing(cli, files, tmp_path):
    done = cli("thresholds", files[0], tmp_path / "empty.json", "--froc", "--image-level", "--plots", tmp_path / "p")

    assert done.exit_code == 0
    assert "Out of reach for 'cat', 'dog'" in done.stdout


def test_any_iou_may_be_asked_for(cli, files):
    assert json.loads(cli("thresholds", *files, "--iou", 0.33, "--format", "json").stdout)["iou_threshold"] == 0.33


def test_an_input_is_never_overwritten(cli, files):
    assert cli("thresholds", *files, "--export", files[1]).exit_code == 2
