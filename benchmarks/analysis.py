"""The paired bootstrap and the error analyses against hotcoco's, and intervals of tied scores; all after evaluating."""

import contextlib
import io
import json
import sys
from pathlib import Path

import hotcoco

import detect_eval
from benchmarks.harness import (
    OURS,
    Timing,
    main,
    paired,
    peak_megabytes,
    print_header,
    print_race,
    print_row,
    require_equal,
)
from benchmarks.workloads import other_model, with_equal_scores, workload
from detect_eval.analysis.confusion import confusion_matrix
from detect_eval.analysis.explain.error_types import error_types
from detect_eval.analysis.explain.score_quality import calibration
from detect_eval.analysis.uncertainty.comparison import compare

NAMES = [OURS, "hotcoco"]
RESAMPLES, PEER_RESAMPLES = 1000, 30
COMMAND = str(Path(sys.executable).with_name("detect-eval"))


def with_second_model(shape, seed):
    truth, first = workload(shape, seed)
    return truth, first, other_model(first, seed + 1)


def evaluated(truth, *models):
    """hotcoco is given the classes that have objects, since our calibration is of those."""
    classes = sorted({row["category_id"] for row in json.loads(truth.read_bytes())["annotations"]})
    with contextlib.redirect_stdout(io.StringIO()):
        labelled = hotcoco.COCO(str(truth))
        theirs = [hotcoco.COCOeval(labelled, labelled.loadRes(str(model)), "bbox") for model in models]
        for run in theirs:
            run.params.catIds = classes
            run.evaluate()
    return detect_eval.evaluate_each(truth, models), theirs


def bootstrap(name, ours, theirs, rounds):
    """The peer's fixed cost counts once, and only its time for the resamples is scaled."""
    timings = paired(
        {
            OURS: lambda: [of.difference for of in compare(*ours, resamples=RESAMPLES).metrics.values()],
            "none": lambda: hotcoco.compare(*theirs, n_bootstrap=0)["deltas"],
            "few": lambda: hotcoco.compare(*theirs, n_bootstrap=PEER_RESAMPLES),
        },
        rounds,
    )
    fixed, few = timings["none"], timings["few"]
    seconds = fixed.seconds + (few.seconds - fixed.seconds) * RESAMPLES / PEER_RESAMPLES
    scaled = Timing(seconds, [fixed.result[metric] for metric in ours[0].metrics])
    timings = {OURS: timings[OURS], "hotcoco": scaled}
    require_equal(timings)
    print_race(name, timings, NAMES)


def diagnostics(name, result, run, rounds):
    """Both confusion matrices are of every detection. The calibration errors must agree."""

    def ours():
        fresh = detect_eval.Result(**{field: getattr(result, field) for field in result.__dataclass_fields__})
        error_types(fresh).to_dict()
        confusion_matrix(fresh, score_threshold=0.0).matrix.sum()
        return [calibration(fresh).d_ece]

    def theirs():
        run.tide_errors()
        run.confusion_matrix()
        return [run.calibration()["ece"]]

    timings = paired({OURS: ours, "hotcoco": theirs}, rounds)
    require_equal(timings, 1e-6)
    print_race(name, timings, NAMES)


def tied_intervals(name, truth, model, rounds):
    untied, tied = (detect_eval.evaluate(truth, found) for found in (model, with_equal_scores(model)))
    timings = paired(
        {"untied": lambda: detect_eval.intervals(untied), "tied": lambda: detect_eval.intervals(tied)}, rounds
    )
    usual, equal = timings["untied"].seconds, timings["tied"].seconds
    print_row(name, usual, equal, f"{equal / usual:.2f}x")


def run(options):
    shapes = ("small", "coco", "dense", "longtail") if options.large else ("small", "coco")
    files = {shape: with_second_model(shape, options.seed) for shape in shapes}
    done = {shape: evaluated(*paths) for shape, paths in files.items()}
    columns = ["workload", *NAMES, "ratio"]

    print_header("Error types, confusion matrix and calibration, in seconds", columns)
    for shape, (ours, theirs) in done.items():
        diagnostics(shape, ours[0], theirs[0], options.rounds)
    print_header(f"{RESAMPLES:,} paired resamples, in seconds; hotcoco's time is scaled from {PEER_RESAMPLES}", columns)
    for shape, (ours, theirs) in done.items():
        bootstrap(shape, ours, theirs, min(options.rounds, 3))
    print_header("Intervals, in seconds", ["workload", "scores differ", "all scores equal", "equal over differing"])
    for shape, (truth, model, _) in files.items():
        tied_intervals(shape, truth, model, min(options.rounds, 3))
    print_header("Peak memory of the whole compare command, in MB", ["workload", OURS])
    for shape, paths in files.items():
        print_row(shape, round(peak_megabytes([COMMAND, "compare", *paths])))


if __name__ == "__main__":
    main(run)
