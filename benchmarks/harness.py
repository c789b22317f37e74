"""Paired timing, peak memory and the printed table, for every benchmark.

A benchmark module has ``run(options)``, which prints its tables, and ends with ``main(run)``.
"""

import argparse
import contextlib
import gc
import io
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import psutil

OURS = "detect-eval"


class Timing(NamedTuple):
    seconds: float  # the median
    result: Any


def parser(description: str | None = None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--seed", type=int, default=0, help="of the workloads")
    options.add_argument("--rounds", type=int, default=5, help="each contestant runs once a round")
    options.add_argument("--large", action="store_true", help="also run the cases that take minutes")
    return options


def main(run: Callable[[argparse.Namespace], None]) -> None:
    run(parser().parse_args())


def paired(contestants: Mapping[str, Callable[[], Any]], rounds: int, warm_up: bool = True) -> dict[str, Timing]:
    """Run the contestants in turn, so that a slow spell of the machine falls on all of them. They print nothing."""
    times: dict[str, list[float]] = {name: [] for name in contestants}
    results = {}
    for _ in range(rounds + warm_up):
        for name, work in contestants.items():
            gc.collect()
            with contextlib.redirect_stdout(io.StringIO()):
                start = time.perf_counter()
                result = work()
                times[name].append(time.perf_counter() - start)
            results[name] = result
    return {name: Timing(statistics.median(times[name][warm_up:]), results[name]) for name in contestants}


def require_equal(timings: Mapping[str, Timing], tolerance: float = 1e-12) -> None:
    """Stop unless every contestant's numbers equal ours. NaN and -1 both mean undefined."""
    ours = np.nan_to_num(np.asarray(timings[OURS].result, float), nan=-1)
    for name, timing in timings.items():
        theirs = np.nan_to_num(np.asarray(timing.result, float), nan=-1)
        if theirs.shape != ours.shape or np.abs(theirs - ours).max() > tolerance:
            raise SystemExit(f"{name} gives {theirs}, but {OURS} gives {ours}")


def peak_megabytes(command: Sequence[str], interval: float = 0.001) -> float:
    """The most resident memory that a command and all its child processes held at once, sampled every ``interval``."""
    process, peak = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL), 0
    family, samples = [process], 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            if samples % 10 == 0 or interval >= 0.01:  # listing children is slow
                family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family if member.is_running()))
        samples += 1
        time.sleep(interval)
    if process.returncode:
        raise SystemExit(f"{command} ended with {process.returncode}")
    return peak / 1e6


def print_header(title: str, columns: Sequence[str]) -> None:
    print(f"\n{title}\n\n| {' | '.join(columns)} |\n|---|{'---:|' * (len(columns) - 1)}", flush=True)


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(f'{cell:.3g}' if isinstance(cell, float) else str(cell) for cell in cells)} |", flush=True)


def print_race(work: str, timings: Mapping[str, Timing], names: Sequence[str]) -> None:
    """A row of seconds for ``names``, and the fastest other contestant's time over ours."""
    fastest = min(timing.seconds for name, timing in timings.items() if name != OURS)
    seconds = [timings[name].seconds if name in timings else "-" for name in names]
    print_row(work, *seconds, f"{fastest / timings[OURS].seconds:.2f}x")
