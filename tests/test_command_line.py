import csv
import io
import json
import os
import signal
import subprocess
import sys

import matplotlib
import pytest

from detect_eval import evaluate
from detect_eval.report.document import Table, as_text
from tests.scenes import realistic, saved

NAMES = ["交通信号灯（红绿灯）和其他各种道路标志", "=1+1", "a|b <i>\x1b[2J", "a very long class name " * 3]
MODULE = [sys.executable, "-m", "detect_eval"]


@pytest.fixture
def files(tmp_path):
    truth, found = realistic()
    for category, name in zip(truth["categories"], NAMES, strict=True):
        category["name"] = name
    return saved(tmp_path, gt=truth, dt=found)


def test_json_is_strict_and_at_full_precision(cli, files):
    report = json.loads(
        cli("evaluate", *files, "--format", "json", "--iou-thresholds", "0.5").stdout, parse_constant=pytest.fail
    )
    assert report["metrics"]["AP"] == evaluate(*files, iou_thresholds=[0.5]).metrics["AP"]
    assert report["metrics"]["AP75"] is None
    assert [row["name"] for row in report["classes"]] == NAMES
    assert report["protocol"]["iou_thresholds"] == [0.5]


def test_csv_is_sorted_and_holds_no_formula(cli, files):
    *rows, total = csv.DictReader(io.StringIO(cli("evaluate", *files, "--format", "csv", "--sort", "ap:asc").stdout))
    assert [float(row["AP"]) for row in rows] == sorted(row["AP"] for row in evaluate(*files).classes)
    assert "'=1+1" in [row["name"] for row in rows]
    assert float(total["AP"]) == evaluate(*files).metrics["AP"]


def test_the_output_file_chooses_the_format_and_names_stay_text(cli, files, tmp_path):
    assert cli("evaluate", *files, "-o", tmp_path / "new" / "report.md").stdout == ""
    assert r"| a\|b \<i\>" in (tmp_path / "new" / "report.md").read_text(encoding="utf-8")


def test_a_range_of_thresholds_is_the_grid_of_coco(cli, files):
    words = ["evaluate", *files, "--format", "json"]
    assert cli(*words, "--iou-thresholds", "0.5:0.95:0.05").stdout == cli(*words).stdout
    assert cli(*words, "--iou-thresholds", ".5:.05:.95").stdout == cli(*words).stdout


def test_protocols_side_by_side_with_the_rules_that_differ(cli, files):
    run = cli("evaluate", *files, "--protocol", "coco,voc12", "--protocol", "ultralytics")
    assert ["matching", "free", "argmax", "free"] in [line.split() for line in run.stdout.splitlines()]
    report = json.loads(cli("evaluate", *files, "--protocol", "coco,voc12", "--format", "json").stdout)
    assert [each["metrics"]["AP"] for each in report["results"]] == [
        evaluate(*files, name).metrics["AP"] for name in ("coco", "voc12")
    ]


def test_the_effects_of_the_rules_add_up_to_the_gap_between_protocols(cli, files):
    report = json.loads(cli("evaluate", *files, "--protocol", "coco,voc07", "--format", "json").stdout)
    coco, voc = (each["metrics"]["AP"] for each in report["results"])
    (effects,) = report["rule_effects"]
    assert sum(effects.values()) == pytest.approx(voc - coco)
    assert effects["iou_thresholds"] == pytest.approx(report["metrics"]["AP50"] - coco)
    assert effects["difficult"] == 0


def test_intervals_a_gate_plots_and_a_page_in_one_run(cli, files, tmp_path):
    extras = ["--resamples", 50, "--plots", tmp_path / "plots", "--html", tmp_path / "page.html", "--format", "json"]
    run = cli("evaluate", *files, "--fail-under", "0.99", *extras)
    report = json.loads(run.stdout)
    interval = report["intervals"]["metrics"]["AP"]
    assert (run.exit_code, report["gate"]["passed"]) == (3, False)
    assert interval["low"] < report["metrics"]["AP"] < interval["high"]
    assert (tmp_path / "plots" / "pr-curves.png").exists()
    assert (tmp_path / "page.html").exists()
    assert cli("evaluate", *files, "--fail-under", "AP50=0.1").exit_code == 0


def test_standard_input(cli, files):
    piped = json.loads(cli("evaluate", files[0], "-", "--format", "json", input=files[1].read_bytes()).stdout)
    assert piped["classes"] == json.loads(cli("evaluate", *files, "--format", "json").stdout)["classes"]
    assert piped["inputs"]["detections"]["source"] == "standard input"


def test_bad_input_exits_1_and_bad_usage_2(cli, files):
    missing = cli("evaluate", files[0], "nowhere.json")
    assert (missing.exit_code, missing.stdout) == (1, "")
    assert "nowhere.json: no such file" in missing.stderr
    for words in (["--protocol", "cocoa"], ["--sort", "size"], ["--max-dets", "many"], ["--score-threshold", "nan"]):
        assert cli("evaluate", *files, *words).exit_code == 2


@pytest.mark.parametrize("error", ["ValueError", "KeyError", "OSError"])
def test_our_own_bug_is_called_one_and_has_its_own_exit_code(files, error):
    program = (
        "import detect_eval.evaluation, detect_eval.__main__\n"
        f"def broken(*args, **options): raise {error}('oops')\n"
        "detect_eval.evaluation.score_tables = broken; detect_eval.__main__.run()"
    )
    run = subprocess.run([sys.executable, "-c", program, "evaluate", *files], capture_output=True, text=True)
    *traceback, message = run.stderr.splitlines()
    assert (run.returncode, run.stdout) == (70, "")
    assert traceback[-1].startswith(error) and message.startswith("internal error: this is a bug in detect-eval")


def test_reading_starts_before_numpy_is_imported(files):
    program = (
        "import sys, detect_eval.io.coco.workers as workers, detect_eval.__main__\n"
        "workers.reading_ahead = lambda *args: sys.exit(f'NumPy is loaded: {\"numpy\" in sys.modules}')\n"
        "detect_eval.__main__.run()"
    )
    run = subprocess.run([sys.executable, "-c", program, "evaluate", *files], capture_output=True, text=True)
    assert run.stderr == "NumPy is loaded: False\n"


def test_a_markdown_report_ends_with_the_warnings(cli, tmp_path):
    (table := tmp_path / "table.csv").write_text("label,score\n1,0.1\n0,0.9\n")
    run = cli("classify", table, "--format", "markdown")
    assert "as well as chance" in run.stdout.partition("### Warnings")[2]
    assert "as well as chance" in run.stderr


def test_an_input_is_never_overwritten(cli, files):
    before = files[1].read_bytes()
    assert cli("evaluate", *files, "--output", files[1]).exit_code == 2
    assert files[1].read_bytes() == before


def test_a_file_that_is_read_without_being_named_is_not_overwritten_either(cli, tmp_path):
    for folder, row in (("labels", "0 0.5 0.5 0.2 0.2"), ("predictions", "0 0.5 0.5 0.2 0.2 0.9")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.txt").write_text(row)
    (sizes := tmp_path / "image_sizes.csv").write_text(table := "file_name,width,height\na.jpg,640,480\n")
    assert cli("evaluate", tmp_path / "labels", tmp_path / "predictions", "-o", sizes).exit_code == 2
    assert sizes.read_text() == table


def test_a_closed_pipe_ends_quietly(files):
    reader, writer = os.pipe()
    os.close(reader)
    run = subprocess.run([*MODULE, "evaluate", *files], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (run.returncode, run.stderr) == (0, b"")


@pytest.mark.skipif(os.name != "posix", reason="needs SIGINT")
def test_ctrl_c_ends_quietly(files):
    run = subprocess.Popen(
        [*MODULE, "evaluate", files[0], "-"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits SIG_IGN
    )
    run.stdin.write(b" " * (1 << 20))  # more than a pipe holds, so this returns only once the command is reading
    run.send_signal(signal.SIGINT)
    assert run.communicate(timeout=30)[1] == b""
    assert run.returncode == 130


@pytest.mark.parametrize("command", ["evaluate", "explain", "compare", "thresholds"])
def test_a_file_in_an_input_folder_is_never_overwritten(cli, tmp_path, command):
    for folder, line in (("gt", "cat 10 10 50 50\n"), ("dt", "cat 0.9 10 10 50 50\n")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.txt").write_text(line)
    folders = tmp_path / "gt", *[tmp_path / "dt"] * (2 if command == "compare" else 1)
    words = command, *folders, "--gt-box-format", "xyxy", "--dt-box-format", "xyxy", "--output"

    run = cli(*words, tmp_path / "dt" / "a.txt")

    assert run.exit_code == 2 and "in an input folder" in run.stderr
    assert (tmp_path / "dt" / "a.txt").read_text() == "cat 0.9 10 10 50 50\n"
    assert [cli(*words, tmp_path / "dt" / "report.md").exit_code for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("words", ["--output a.txt --html a.txt", "--html -", "--output a.html"])
def test_outputs_that_would_not_be_what_was_meant_are_refused(cli, files, tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    assert cli("evaluate", *files, *words.split()).exit_code == 2
    assert sorted(os.listdir()) == ["dt.json", "gt.json"]


def test_a_table_that_is_too_wide_is_split_and_loses_no_cell():
    table = Table(["name", "first", "second", "third"], [["a", 1, 2, 3]], ["all", 4, 5, 6])
    lines = [line.split() for line in as_text([table], width=20).splitlines() if line and "─" not in line]
    assert lines[:3] == [["name", "first", "second"], ["a", "1", "2"], ["all", "4", "5"]]
    assert lines[3:] == [["name", "third"], ["a", "3"], ["all", "6"]]


@pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")
def test_standard_error_may_be_closed(files):
    run = subprocess.run(["sh", "-c", '"$@" 2>&-', "sh", *MODULE, "evaluate", *map(str, files)], capture_output=True)
    assert run.returncode == 0 and run.stdout.startswith(b"Protocol coco")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("evaluate --conf 0.25", "Did you mean '--score-threshold'?"),
        ("evaluate --iou 0.5", "Did you mean '--iou-thresholds'?"),
        ("evaluate --confidence 0.25", "not a score threshold"),
        ("evaluate --iou-thresholds 50", "--iou-thresholds 50.0 is out of range"),
        ("evaluate -o report.xlsx", "Use .csv"),
        ("thresholds --min-precision 90", "--min-precision 90.0 is out of range"),
    ],
)
def test_the_habits_of_other_tools_lead_to_our_flag(cli, files, words, message):
    command, *options = words.split()
    run = cli(command, *files, *options)
    assert run.exit_code == 2 and message in run.stderr


def test_a_score_threshold_above_every_score_is_pointed_out(cli, files):
    assert "--score-threshold 50.0 is above every score" in cli("evaluate", *files, "--score-threshold", 50).stderr
    assert "above every score" not in cli("evaluate", *files, "--score-threshold", 0.5).stderr


def test_an_exported_file_without_a_threshold_is_a_warning(cli, files, tmp_path):
    path = tmp_path / "thresholds.json"
    run = cli("thresholds", *files, "--global", "--min-precision", 0.99, "--export", path)
    assert f"{path} has no threshold, and drops all detections" in run.stderr
    assert "no threshold" not in cli("thresholds", *files, "--global", "--export", path).stderr
    shared = json.loads(path.read_text())["overall"]["threshold"]
    assert f"score >= {shared:.10g}" in " ".join(cli("evaluate", *files, "--score-threshold", path).stdout.split())


@pytest.mark.parametrize("setting", ["figure.autolayout", "figure.constrained_layout.use"])
def test_plots_are_drawn_under_any_layout_of_a_matplotlibrc(cli, files, tmp_path, setting):
    with matplotlib.rc_context({setting: True}):
        assert cli("evaluate", *files, "--plots", tmp_path / "plots").exit_code == 0
    assert (tmp_path / "plots/confusion.png").exists()
