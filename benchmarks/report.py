"""What the HTML report and the plots add to a whole ``evaluate`` process, and the size of the report."""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.harness import main, paired, print_header, print_row
from benchmarks.workloads import workload


def run(options: argparse.Namespace) -> None:
    columns = ["workload", "evaluate", "with --plots", "with --html", "--html over evaluate", "HTML in MB"]
    print_header("Reports, whole process (seconds)", columns)
    for shape in ("small", "coco", "longtail"):
        command = [sys.executable, "-m", "detect_eval", "evaluate", *workload(shape, options.seed)]
        with tempfile.TemporaryDirectory() as folder:
            page = Path(folder, "report.html")
            extras = {"plain": [], "plots": ["--plots", folder], "html": ["--html", page]}
            runs = {
                name: partial(subprocess.run, [*command, *words], check=True, capture_output=True)
                for name, words in extras.items()
            }
            plain, plots, html = (timing.seconds for timing in paired(runs, options.rounds).values())
            print_row(shape, plain, plots, html, f"{html / plain:.1f}x", page.stat().st_size / 1e6)


if __name__ == "__main__":
    main(run)
