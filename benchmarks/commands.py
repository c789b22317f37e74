"""Every command as a whole process, on `small` and `coco` and, with --large, on ten times `coco`. Each runs once."""

import shlex
import sys
import tempfile
import time

from benchmarks.harness import main, peak_megabytes, print_header, print_row
from benchmarks.workloads import other_model, workload

COMMANDS = (
    "evaluate GT A",
    "evaluate GT A --plots OUT",
    "evaluate GT A --html OUT/report.html",
    "evaluate GT A --intervals",
    "evaluate GT A --ignore-scores",
    "evaluate GT A --protocol coco,voc12,ultralytics",
    "explain GT A",
    "thresholds GT A",
    "thresholds GT A --min-precision 0.9",
    "compare GT A B",
    "compare GT A B C D",
    "audit GT",
    "convert GT OUT/gt.parquet",
    "convert GT OUT/yolo --to yolo",
    "convert GT OUT/voc --to voc",
    "convert A OUT/dt.csv",
)


def files_of(shape, seed, scale):
    truth, found = workload(shape, seed, scale)
    return {"GT": truth, "A": found} | {name: other_model(found, seed + at) for at, name in enumerate("BCD", 1)}


def measured(command, files):
    with tempfile.TemporaryDirectory() as folder:
        words = [files.get(word, word.replace("OUT", folder)) for word in shlex.split(command)]
        start = time.perf_counter()
        memory = peak_megabytes([sys.executable, "-m", "detect_eval", *words], interval=0.02)
        return f"{time.perf_counter() - start:.2f} s, {memory:.0f} MB"


def run(options):
    sizes = {"small": ("small", 1), "coco": ("coco", 1)} | ({"coco x10": ("coco", 10)} if options.large else {})
    files = [files_of(shape, options.seed, scale) for shape, scale in sizes.values()]
    print_header("Commands, whole process", ["command", *sizes])
    for command in COMMANDS:
        print_row(f"`{command}`", *(measured(command, own) for own in files))


if __name__ == "__main__":
    main(run)
