"""What the command writes arrives whole, replaces nothing that it should not, and keeps its exit code."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from detect_eval import InputError, UsageError, choose_thresholds, evaluate, write_html
from detect_eval.io.output import write_text
from detect_eval.plots import write_plots
from tests.scenes import realistic, saved

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc, /dev/full and POSIX signals")
MODULE = [sys.executable, "-m", "detect_eval"]
BUFFERING = pytest.mark.parametrize("unbuffered", ["", "1"], ids=["buffered", "unbuffered"])


@pytest.fixture
def files(tmp_path):
    truth, found = realistic()
    return saved(tmp_path, gt=truth, dt=found)


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


def run(*words, unbuffered="", **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    return subprocess.run([*MODULE, *map(str, words)], env=environment, text=True, timeout=120, **options)


def shell(script, *words, cwd):
    """Run a script in which "$@" is the command."""
    command = ["bash", "-c", script, "bash", *MODULE, *map(str, words)]
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}  # under ulimit, Python would cache modules cut short
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=120)


def default_signals():
    for number in (signal.SIGTERM, signal.SIGHUP):  # the tests may run under nohup
        signal.signal(number, signal.SIG_DFL)


@BUFFERING
@pytest.mark.parametrize("command", ["evaluate", "compare"])
def test_a_failed_gate_exits_3_into_a_closed_pipe(files, closed_pipe, command, unbuffered):
    words = [*files, files[1], "--resamples", 0] if command == "compare" else files
    ended = run(command, *words, "--fail-under", 0.99, "--format", "json", stdout=closed_pipe, unbuffered=unbuffered)
    assert ended.returncode == 3
    assert ended.stderr.splitlines()[-1].startswith("gate failed: AP is")


@pytest.mark.parametrize(("floor", "code"), [(0.99, 3), (0.01, 0)])
def test_the_gate_decides_when_every_output_is_a_closed_pipe(files, closed_pipe, floor, code):
    words = "evaluate", *files, "--fail-under", floor, "-o", "/dev/stdout"
    assert run(*words, stdout=closed_pipe, stderr=closed_pipe).returncode == code


def test_an_error_keeps_its_exit_code_when_it_cannot_be_told(files, closed_pipe):
    assert run("evaluate", files[0], "nowhere.json", stderr=closed_pipe).returncode == 1
    assert run("evaluate", "--nonsense", stderr=closed_pipe).returncode == 2


@pytest.mark.parametrize(
    "script",
    [
        '"$@" /dev/stdout >> log',
        '"$@" /dev/stderr 2>> log',
        '"$@" /dev/fd/7 7>> log',
        '"$@" /proc/self/fd/1 >> log',
        'ln -s /dev/stdout link; "$@" link >> log',
        'exec 7>> log; "$@" /proc/$$/fd/7; true',
    ],
)
def test_a_descriptor_adds_to_its_file(cli, files, tmp_path, script):
    (tmp_path / "log").write_text("before\n")
    assert shell(script, "evaluate", *files, "--format", "csv", "-o", cwd=tmp_path).returncode == 0
    assert (tmp_path / "log").read_text() == "before\n" + cli("evaluate", *files, "--format", "csv").stdout


def test_a_descriptor_shares_its_place_with_the_shell(cli, files, tmp_path):
    shell('(echo a; "$@"; echo b) > log', "evaluate", *files, "--format", "csv", "-o", "/dev/stdout", cwd=tmp_path)
    assert (tmp_path / "log").read_text() == f"a\n{cli('evaluate', *files, '--format', 'csv').stdout}b\n"


def test_a_descriptor_does_not_lead_into_an_input(files, tmp_path):
    before = files[1].read_bytes()
    assert shell('"$@" -o /dev/stdout >> dt.json', "evaluate", *files, cwd=tmp_path).returncode == 2
    assert files[1].read_bytes() == before


def test_a_descriptor_that_is_not_open_is_refused_before_the_work():
    ended = run("evaluate", "nowhere.json", "nowhere.json", "-o", "/dev/fd/9")
    assert (ended.returncode, ended.stderr) == (1, "error: /dev/fd/9: cannot be written (No such file or directory).\n")


@pytest.mark.parametrize("flag", ["--output", "--html"])
def test_a_read_only_file_is_not_replaced(cli, files, tmp_path, flag):
    (kept := tmp_path / "kept").write_text("mine")
    kept.chmod(0o444)
    ended = cli("evaluate", *files, flag, kept)
    assert ended.exit_code == 1 and "kept: is read-only" in ended.stderr
    with pytest.raises(InputError, match="read-only"):
        write_text(kept, "theirs")
    assert kept.read_text() == "mine"


@BUFFERING
def test_a_full_disk_under_standard_output(files, unbuffered):
    for words in (["evaluate", *files], ["convert", files[1], "-"], ["--help"]):
        with open("/dev/full", "w") as full:
            ended = run(*words, stdout=full, unbuffered=unbuffered)
        assert ended.returncode == 1
        assert ended.stderr == "error: standard output: cannot be written (No space left on device).\n"


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ('"$@" -o /dev/full', "/dev/full: cannot be written (No space left on device)"),
        ('"$@" >&-', "standard output: cannot be written (it is closed)"),
        ('ulimit -f 1; "$@" > out', "standard output: cannot be written (File too large)"),
        ('ulimit -f 1; PYTHONUNBUFFERED=1 "$@" > out', "standard output: cannot be written (File too large)"),
        ('ulimit -f 1; "$@" -o /dev/stdout > out', "/dev/stdout: cannot be written (File too large)"),
    ],
)
def test_a_write_that_fails_or_is_short_exits_1(files, tmp_path, script, message):
    ended = shell(script, "evaluate", *files, "--format", "json", cwd=tmp_path)
    assert (ended.returncode, ended.stderr) == (1, f"error: {message}.\n")


@pytest.mark.parametrize("name", ["old.json", "old.json.gz", "old.parquet"])
def test_a_file_that_does_not_fit_leaves_the_old_one(files, tmp_path, name):
    (tmp_path / name).write_text("old")
    ended = shell('ulimit -f 1; "$@"', "convert", files[1], name, cwd=tmp_path)
    assert (ended.returncode, ended.stderr) == (1, f"error: {name}: cannot be written (File too large).\n")
    assert (tmp_path / name).read_text() == "old"
    assert sorted(os.listdir(tmp_path)) == ["dt.json", "gt.json", name]


def test_a_non_blocking_pipe_gets_everything(tmp_path):
    found = realistic()[1] * 50
    (path,) = saved(tmp_path, dt=found)
    words = [*MODULE, "convert", path, "-"]
    ended = subprocess.run(words, capture_output=True, preexec_fn=lambda: os.set_blocking(1, False))
    assert (ended.returncode, len(json.loads(ended.stdout))) == (0, len(found))


@pytest.mark.parametrize("number", ["SIGTERM", "SIGHUP"])
def test_no_draft_outlives_a_signal(tmp_path, number):
    program = (  # in short waits, since Python leaves a signal that comes just before a wait until that is over
        "import sys, time; from detect_eval.io.output import atomic_file\n"
        "with atomic_file(sys.argv[1]): print(flush=True); [time.sleep(0.01) for _ in range(9000)]"
    )
    pipes = {"stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, tmp_path / "a"], preexec_fn=default_signals, **pipes) as job:
        job.stdout.readline()
        assert [path.suffix for path in tmp_path.iterdir()] == [".part"]
        job.send_signal(signal.Signals[number])
        assert job.wait(60) == -signal.Signals[number]
    assert os.listdir(tmp_path) == []


def test_a_signal_that_the_program_ignores_stays_ignored(tmp_path):
    program = (
        "import signal, sys; from detect_eval.io.output import atomic_file\n"
        "signal.signal(signal.SIGHUP, signal.SIG_IGN)\n"
        "with atomic_file(sys.argv[1]) as file: signal.raise_signal(signal.SIGHUP); file.write(b'whole')"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "a"], check=True)
    assert (tmp_path / "a").read_text() == "whole"


def test_worker_processes_end_with_the_command(files, tmp_path):
    record = json.dumps(realistic()[1][0])
    (large := tmp_path / "large.json").write_text(f"[{','.join([record] * ((40 << 20) // len(record)))}]")
    words = [*MODULE, "evaluate", files[0], large, "--threads", "2"]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, preexec_fn=default_signals) as job:
        children = Path(f"/proc/{job.pid}/task/{job.pid}/children")
        while job.poll() is None and not children.read_text():
            time.sleep(0.001)
        (worker,) = map(int, children.read_text().split())
        time.sleep(0.05)
        os.kill(worker, signal.SIGSTOP)  # so that it cannot end by running out of work
        job.terminate()
        assert job.wait(60) == -signal.SIGTERM
    if outlived := Path(f"/proc/{worker}").exists():
        os.kill(worker, signal.SIGKILL)
    assert not outlived


@pytest.mark.parametrize(
    "words",
    [
        "evaluate gt.json dt.json --output s3://bucket/report.json",
        "evaluate gt.json dt.json --html gs://bucket/report.html",
        "explain gt.json dt.json --plots s3://bucket/plots",
        "thresholds gt.json dt.json --export file:///cuts.json",
        "convert dt.json s3://bucket/dt.parquet",
    ],
)
def test_a_url_is_no_output(cli, files, tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    ended = cli(*words.split())
    assert ended.exit_code == 2 and f"{words.split()[-1]}: cannot write to a URL" in ended.stderr
    assert sorted(os.listdir()) == ["dt.json", "gt.json"]


def test_a_url_is_no_output_in_python(files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = evaluate(*files)
    for write in (write_plots, write_html, lambda result, path: choose_thresholds(result).save(path)):
        with pytest.raises(UsageError, match="cannot write to a URL"):
            write(result, "s3://bucket/out")
    assert sorted(os.listdir()) == ["dt.json", "gt.json"]


@pytest.mark.parametrize("write", [write_html, lambda result, path: choose_thresholds(result).save(path)])
def test_python_overwrites_no_input_and_no_file_in_an_input_folder(tmp_path, write):
    (folder := tmp_path / "dt").mkdir()
    (found := folder / "a.txt").write_text("cat 0.9 10 10 50 50\n")
    (truth,) = saved(
        tmp_path,
        gt={
            "images": [{"id": 1, "file_name": "a.jpg", "width": 99, "height": 99}],
            "categories": [{"id": 1, "name": "cat"}],
            "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [10, 10, 40, 40], "area": 1600}],
        },
    )
    result = evaluate(truth, folder, dt_box_format="xyxy")
    for path, message in ((truth, "is an input"), (found, "is in an input folder")):
        before = path.read_bytes()
        with pytest.raises(UsageError, match=message):
            write(result, path)
        assert path.read_bytes() == before


def test_a_colon_alone_makes_no_url(cli, files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("evaluate", *files, "-o", "run:1/12:30.json").exit_code == 0
    assert "metrics" in json.loads(Path("run:1/12:30.json").read_text())


def test_json_names_a_file_whose_name_is_not_utf8(cli, files):
    odd = files[1].rename(files[1].with_name(os.fsdecode(b"caf\xe9.json")))
    assert r"caf\\udce9.json" in json.dumps(json.loads(cli("evaluate", files[0], odd, "--format", "json").stdout))
