"""Box evaluation against the peers: from loaded data, from files, as a whole process, and its peak memory."""

import contextlib
import io
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

import detect_eval
from benchmarks import peers
from benchmarks.harness import OURS, main, paired, peak_megabytes, print_header, print_race, print_row, require_equal
from benchmarks.peers import PEERS
from benchmarks.workloads import workload

NAMES = [OURS, *PEERS]
COMMAND = str(Path(sys.executable).with_name("detect-eval"))


def ours(truth, found):
    return list(detect_eval.evaluate(truth, found).metrics.values())


def race(title, contestants, rounds):
    timings = paired(contestants, rounds)
    require_equal(timings)
    print_race(title, timings, NAMES)


def loaded(files):
    truth = detect_eval.load_ground_truth(files[0])
    found = detect_eval.load_detections(files[1], truth)
    with contextlib.redirect_stdout(io.StringIO()):
        theirs = {peer: peers.load(peer, *files) for peer in PEERS}
    image, cls = np.array(truth.images.ids)[found.image], np.array(truth.classes.ids)[found.cls]
    theirs["vernier"] = theirs["vernier"][0], np.column_stack((image, found.box, found.score, cls))
    return {OURS: partial(ours, truth, found)} | {peer: partial(peers.score, peer, *theirs[peer]) for peer in PEERS}


def from_files(files, our_detections=None):
    mine = partial(ours, files[0], our_detections or files[1])
    return {OURS: mine} | {peer: partial(peers.from_files, peer, *files) for peer in PEERS}


def commands(files):
    return {OURS: [COMMAND, "evaluate", *files]} | {
        peer: [sys.executable, peers.__file__, peer, *files] for peer in PEERS
    }


def output_of(command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def whole_processes(title, files, rounds):
    """Ours prints the default table; its numbers are checked in one more run, as JSON."""
    timings = paired({name: partial(output_of, command) for name, command in commands(files).items()}, rounds)
    metrics = json.loads(output_of([COMMAND, "evaluate", *files, "--format", "json"]))["metrics"]
    numbers = {peer: json.loads(timings[peer].result.splitlines()[-1]) for peer in PEERS}
    numbers[OURS] = [-1 if value is None else value for value in metrics.values()]
    require_equal({name: timing._replace(result=numbers[name]) for name, timing in timings.items()})
    print_race(title, timings, NAMES)


def run(options):
    files = {shape: workload(shape, options.seed) for shape in ("small", "coco", "dense", "longtail")}
    styles = {f"coco, {style}": workload("coco", options.seed, style=style) for style in ("rounded", "indented")}
    columns = ["workload", *NAMES, "ratio"]

    print_header("Loaded data to metrics, in seconds", columns)
    for name, paths in files.items():
        race(name, loaded(paths), options.rounds)
    print_header("JSON files to metrics, in process, in seconds", columns)
    for name, paths in (files | styles).items():
        race(name, from_files(paths), options.rounds)
    print_header("Parquet detections to metrics, the peers on JSON, in seconds", columns)
    for name in ("coco", "longtail"):
        parquet = files[name][1].with_suffix(".parquet")
        output_of([COMMAND, "convert", files[name][1], parquet])
        race(name, from_files(files[name], parquet), options.rounds)
    print_header("The whole process, in seconds", columns)
    for name, paths in files.items():
        whole_processes(name, paths, options.rounds)
    print_header("Peak memory, worker processes included, in MB", columns)
    for name in ("coco", "dense", "longtail"):
        peaks = [peak_megabytes(command) for command in commands(files[name]).values()]
        print_row(name, *map(round, peaks), f"{min(peaks[1:]) / peaks[0]:.2f}x")

    print_header("Start-up, in seconds", ["command", "time", "over import numpy"])
    starts = {f"import {name}": [sys.executable, "-c", f"import {name}"] for name in ("numpy", "detect_eval")}
    starts["detect-eval --help"] = [COMMAND, "--help"]
    timings = paired({name: partial(output_of, command) for name, command in starts.items()}, 3 * options.rounds)
    for name, timing in timings.items():
        print_row(name, timing.seconds, f"{timing.seconds / timings['import numpy'].seconds:.2f}x")


if __name__ == "__main__":
    main(run)
