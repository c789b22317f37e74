"""Names on a terminal, in a pipe and under a narrow encoding: safe everywhere, and whole wherever there is room."""

import io
import json
import os
import re
import subprocess
import sys
from contextlib import redirect_stdout, suppress

import pytest

from detect_eval import choose_thresholds, compare, confusion_matrix, evaluate, explain, intervals
from detect_eval.classification import summarize
from detect_eval.plots.confusion import plot_confusion
from detect_eval.report.document import Table, as_text
from detect_eval.report.text import cell_width
from tests.scenes import realistic, saved

LONG = "a very long class name " * 4 + "at last"
NAMES = ["交通信号灯（红绿灯）和其他各种道路标志", "café 🐈", "a\x1b[2J\x9b2J\x7f\r\x07b", LONG]
CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f]")
MODULE = [sys.executable, "-m", "detect_eval"]


@pytest.fixture
def files(tmp_path):
    truth, found = realistic()
    for category, name in zip(truth["categories"], NAMES, strict=True):
        category["name"] = name
    return saved(tmp_path, gt=truth, dt=found)


def on_terminal(*words, encoding="utf-8"):
    """The lines that the command prints on a terminal of 80 columns."""
    screen, terminal = pytest.importorskip("pty").openpty()
    environment = os.environ | {"COLUMNS": "80", "NO_COLOR": "1", "PYTHONIOENCODING": encoding}
    shown = b""
    with subprocess.Popen([*MODULE, *words], stdout=terminal, env=environment) as job:
        os.close(terminal)
        with suppress(OSError):  # which is how Linux ends a terminal's output
            while part := os.read(screen, 1 << 16):
                shown += part
    os.close(screen)
    assert job.returncode == 0
    return shown.decode(encoding).split("\r\n")


def piped(*words, encoding):
    return subprocess.run([*MODULE, *words], capture_output=True, env=os.environ | {"PYTHONIOENCODING": encoding})


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "ascii"])
def test_on_a_terminal_the_table_fits_and_lines_up(files, encoding):
    lines = on_terminal("evaluate", *files, encoding=encoding)
    assert max(map(cell_width, lines)) <= 80
    assert len(set(map(cell_width, lines[2:10]))) == 1
    assert not CONTROLS.search("".join(lines))
    assert "Protocol coco" in lines[0]
    assert "score >= " in " ".join(lines)


@pytest.mark.parametrize(
    "command",
    [
        "explain",
        "thresholds --confusion --froc --image-level",
        "evaluate --protocol coco,voc07,voc12,lvis-fixed,openimages,ultralytics,ultralytics-legacy",
    ],
)
def test_on_a_terminal_every_report_fits(tmp_path, command):
    truth, found = realistic()
    truth["categories"] += [{"id": 90}, {"id": 91}]
    for category in truth["categories"]:
        category["name"] = "行人" * 25 + str(category["id"])
    assert max(map(cell_width, on_terminal(*command.split(), *saved(tmp_path, gt=truth, dt=found)))) <= 80


def test_names_in_a_header_are_shortened_only_for_a_terminal():
    table = Table(["true", "abcdefghij", "klmnopqrst"], [["a", 1, 123456]], names_in_header=True)
    assert as_text([table], 17, encoding="utf-8").split()[:3] == ["true", "ab…ij", "klm…st"]
    assert as_text([table]).split()[:3] == ["true", "abcdefghij", "klmnopqrst"]


def test_elsewhere_a_row_is_one_line_with_its_whole_name(cli, files, tmp_path):
    cli("evaluate", *files, "-o", tmp_path / "report.txt")
    written = (tmp_path / "report.txt").read_text(encoding="utf-8")
    for report in (cli("evaluate", *files).stdout, written, str(evaluate(*files))):
        (row,) = [line for line in report.splitlines() if line.startswith(LONG)]
        assert len(row.removeprefix(LONG).split()) == 10


@pytest.mark.parametrize("format", ["table", "csv", "markdown", "json"])
@pytest.mark.parametrize("command", ["evaluate", "explain", "compare", "thresholds"])
def test_no_format_holds_a_control_character(cli, files, command, format):
    more = {"compare": [files[1], "--resamples", 20], "explain": ["--resamples", 20], "thresholds": ["--confusion"]}
    words = more.get(command, []) if (command, format) != ("thresholds", "csv") else []
    run = cli(command, *files, *words, "--format", format, color=True)
    assert run.exit_code == 0 and "2J" in run.stdout
    assert not CONTROLS.search(run.stdout + run.stderr)


def test_no_message_holds_a_control_character(cli, files, tmp_path):
    (empty := tmp_path / "\x9b2J.json").write_text("[]")
    for words, code in (
        (["evaluate", files[0], empty], 0),
        (["evaluate", files[0], NAMES[2]], 1),
        (["convert", *files, NAMES[2]], 2),
    ):
        run = cli(*words, color=True)
        assert run.exit_code == code and r"\x9b2J" in run.stderr
        assert not CONTROLS.search(run.stderr)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "ascii"])
def test_json_holds_the_true_names(files, encoding):
    text = piped("evaluate", *files, "--format", "json", encoding=encoding).stdout.decode(encoding)
    assert [row["name"] for row in json.loads(text)["classes"]] == NAMES
    assert (NAMES[0] in text) == (encoding == "utf-8")


@pytest.mark.parametrize(("encoding", "name"), [("cp1252", r"café \U0001f408"), ("ascii", r"caf\xe9 \U0001f408")])
def test_a_piped_table_and_an_error_follow_the_encoding_and_csv_stays_utf8(files, encoding, name):
    lines = piped("evaluate", *files, encoding=encoding).stdout.decode(encoding).splitlines()
    assert set(lines[3]) == {"-"} and lines[5].startswith(name)
    assert len(set(map(len, lines[2:10]))) == 1
    assert name in piped("evaluate", NAMES[1], files[1], encoding=encoding).stderr.decode(encoding)
    assert NAMES[1] in piped("evaluate", *files, "--format", "csv", encoding=encoding).stdout.decode()


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_results_print_under_a_narrow_encoding(files, encoding):
    result = evaluate(*files)
    analyses = explain(result, resamples=20), compare(result, result, resamples=20), intervals(result, resamples=20)
    summary = summarize(NAMES, predicted={"model": NAMES[::-1]})
    for printable in (result, *analyses, choose_thresholds(result), summary):
        with redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding, newline="\n", write_through=True)) as stream:
            print(printable)
        text = stream.buffer.getvalue().decode(encoding)
        assert r"\u4ea4\u901a" in text and LONG in text
        assert not CONTROLS.search(text)


def test_converted_json_holds_the_true_names_and_no_control_character(cli, files):
    text = cli("convert", files[0], "-").stdout
    assert [row["name"] for row in json.loads(text)["categories"]] == NAMES
    assert not CONTROLS.search(text)


def test_a_piped_confusion_matrix_has_whole_names_in_its_header(cli, files):
    lines = cli("thresholds", *files, "--confusion").stdout.splitlines()
    (header,) = [line for line in lines if line.startswith("True \\ predicted")]
    assert LONG in header


TWINS = [
    f"vehicle.emergency.on duty.{kind}.parked at the side of a road"
    for kind in ("ambulance", "fire engine", "fire boat")
]


def test_names_that_differ_only_in_the_middle_stay_apart_in_rows_and_in_the_header():
    table = Table(["true", *TWINS], [[name, 1, 2, 3] for name in TWINS], names_in_header=True)
    header, _, *rows = as_text([table], width=60, encoding="utf-8").splitlines()
    assert max(map(cell_width, [header, *rows])) <= 60
    for start, row in zip(("…ambula", "…fire e", "…fire b"), rows, strict=True):
        assert row.startswith(start) and start in header


def test_they_stay_apart_in_plots_and_so_does_a_class_called_background():
    truth, found = realistic()
    for category, name in zip(truth["categories"], [*TWINS, "background"], strict=True):
        category["name"] = name
    confusion = confusion_matrix(truth, found)
    labels = [label.get_text() for label in plot_confusion(confusion).get_yticklabels()]
    assert len(set(labels)) == 5
    assert labels[-2:] == confusion.to_dict()["labels"][-2:] == ["background", "(nothing)"]
