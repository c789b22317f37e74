"""``detect-eval evaluate``."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from detect_eval.cli.options import (
    INTERVALS,
    OUTPUT,
    SCORING,
    detections_argument,
    gate_options,
    ground_truth_argument,
    html_option,
    option,
    output_options,
    protocol_option,
    reading_options,
    resampling_options,
    score_threshold_option,
    scoring_options,
)
from detect_eval.cli.runner import Command, Report, Run
from detect_eval.cli.terminal import progress_bar
from detect_eval.errors import UsageError
from detect_eval.geometry import geometry_named
from detect_eval.options import PathLike

if TYPE_CHECKING:
    from detect_eval.analysis.uncertainty.intervals import Intervals
    from detect_eval.report.document import Document
    from detect_eval.results import Result


@click.command("evaluate", cls=Command, short_help="Score detections: a table of classes, then the summary.")
@ground_truth_argument
@detections_argument
@output_options
@html_option
@option(OUTPUT, "--top", type=click.IntRange(0), metavar="N", help="Examples in each list of that page.  [default: 18]")
@option(OUTPUT, "--sort", metavar="COLUMN", help="Such as AP, AP:asc, objects or name.")
@protocol_option(several=True)
@score_threshold_option("For P, R and F1: a number, or a file from 'thresholds'. By default, the one with the best F1.")
@scoring_options
@option(SCORING, "--score-one", is_flag=True, help="Add the AP with every score 1, and its spread over orders.")
@option(
    INTERVALS,
    "--intervals",
    "with_intervals",
    is_flag=True,
    help="Add bootstrap intervals. The options below imply it.",
)
@resampling_options
@gate_options
@option("Other", "--scheduler", "client", metavar="ADDRESS", help="Read and match the shards on a Dask cluster.")
@reading_options
def command(
    run: Run,
    ground_truth: str,
    detections: tuple[str, ...],
    protocols: list[str],
    plots: str | None,
    top: int | None,
    sort: str | None,
    with_intervals: bool,
    score_one: bool,
) -> Report:
    """Score the detections DT against the ground truth GT: a table of classes, then the summary.

    Each is a file or a folder in any supported format, or - for standard input. Several DT files are shards of one run.
    Detections without scores get F1 in place of AP, and a second labelling gets its agreement with the first.

    \b
    detect-eval evaluate gt.json dt.json
    detect-eval evaluate data.yaml predictions.json --protocol coco,ultralytics
    detect-eval evaluate gt.json answers.jsonl
    detect-eval evaluate labels_a.json labels_b.json
    detect-eval evaluate gt.json dt.json --html report.html --images val/
    """
    with_intervals = with_intervals or bool(run.resampling)
    on_cluster = bool(run.options.get("client"))
    if len(protocols) > 1 and (run.rules or with_intervals or plots or run.html or score_one or on_cluster):
        raise UsageError("Gates, intervals, --plots, --html, --score-one and --scheduler take one protocol at a time.")
    if on_cluster and (run.html or with_intervals):
        raise UsageError("--html and intervals need every match in one process. Leave out --scheduler to get them.")

    early_start = nullcontext(detections[0]) if on_cluster else _early_start(detections[0], run)
    with early_start as first, progress_bar("Evaluating"):
        from detect_eval.evaluation import evaluate_each

        named: list[str | None] = [*protocols] or [None]
        results = evaluate_each(ground_truth, [[first, *detections[1:]]], named, **run.options)
    if len(results) > 1:
        return _side_by_side_report(results, sort)

    (result,) = results
    gate_section = run.check_gate(result, **run.resampling)
    intervals = _intervals(result, run) if with_intervals else None
    report = _report(result, sort, intervals, gate_section)
    if score_one:
        report = _with_score_one(report, result)
    if plots:
        with progress_bar("Drawing"):
            from detect_eval.plots import write_plots

            write_plots(result, plots)
    run.write_page(result, intervals, top)
    return report


def _early_start(path: str, run: Run) -> AbstractContextManager[PathLike]:
    """Workers parse a large file while this process imports NumPy and the engine. So import neither before this."""
    from detect_eval.io.coco.workers import reading_ahead

    column = geometry_named(run.options["iou_type"]).column if "iou_type" in run.options else "box"
    return reading_ahead(path, column, run.options.get("threads"))


def _intervals(result: "Result", run: Run) -> "Intervals":
    from detect_eval.analysis.uncertainty.intervals import intervals

    with progress_bar("Resampling") as progress:
        return intervals(result, progress=progress, **run.resampling)


def _report(result: "Result", sort: str | None, intervals: "Intervals | None", gate_section: "Document") -> Report:
    from detect_eval.report.evaluation import full_table, result_document

    table = full_table(result, sort)
    warnings = result.warnings + (intervals.warnings if intervals else [])
    values = _values(result, sort, warnings)
    more: Document = []
    if result.header.account.is_second_labelling:
        from detect_eval.analysis.agreement import Agreement

        agreement = Agreement(result)
        more, table = agreement.sections(), agreement.with_kappa(table)
        values |= {"metrics": agreement.metrics, "agreement": agreement.details()}
    document = result_document(result, sort, result.stated_threshold is not None, more)
    if intervals is not None:
        from detect_eval.analysis.uncertainty.intervals import intervals_document, with_interval_columns

        document += intervals_document(intervals)
        table = with_interval_columns(table, intervals)
        values["intervals"] = intervals.to_dict()
    return Report(document + gate_section, table, lambda: values, warnings)


def _with_score_one(report: Report, result: "Result") -> Report:
    from detect_eval.analysis.score_one import ap_with_score_one

    with progress_bar("Trying other orders"):
        found = ap_with_score_one(result)
    values = report.to_dict() | {"score_one": found.to_dict()}
    return replace(report, document=report.document + found.document(), to_dict=lambda: values)


def _side_by_side_report(results: list["Result"], sort: str | None) -> Report:
    from detect_eval.analysis.protocol_gap import side_by_side

    warnings = [warning for result in results for warning in result.warnings]
    values = _values(results[0], sort, warnings)
    document, table, more_values = side_by_side(results, sort)
    return Report(document, table, lambda: values | more_values, warnings)


def _values(result: "Result", sort: str | None, warnings: Sequence[str]) -> dict[str, Any]:
    from detect_eval.report.evaluation import sorted_classes

    return result.to_dict() | {"classes": sorted_classes(result.classes, sort), "warnings": [*dict.fromkeys(warnings)]}
