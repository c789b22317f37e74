"""``detect-eval compare``: is B better than A, or which of many runs is best."""

import click

from detect_eval.cli.options import (
    OUTPUT,
    SCORING,
    detections_argument,
    drop_options,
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


@click.command("compare", cls=Command, short_help="Tell whether one detector is better, or rank many.")
@ground_truth_argument
@detections_argument
@option("Slices", "--by", multiple=True, metavar="FIELD", help="Also compare on each value of a field. Repeatable.")
@resampling_options
@drop_options
@gate_options
@output_options
@html_option
@option(OUTPUT, "--top", default=10, type=click.IntRange(0), metavar="N", help="Objects in each list.  [default: 10]")
@protocol_option()
@option(
    SCORING, "--iou", type=click.FloatRange(0, 1), metavar="IOU", help="For newly found and missed.  [default: 0.5]"
)
@score_threshold_option("For newly found and missed: a number, or a file from 'thresholds'. By default, any score.")
@scoring_options
@reading_options
def command(
    run: Run,
    ground_truth: str,
    detections: tuple[str, ...],
    protocol: str | None,
    plots: str | None,
    by: tuple[str, ...],
    top: int,
    iou: float | None,
) -> Report:
    """Compare the second DT with the first, which is the baseline, with paired bootstrap intervals and a verdict.

    Three or more DT, or one folder of them, are ranked.

    \b
    detect-eval compare gt.json old.json new.json --by time_of_day
    detect-eval compare gt.json old.json new.json --max-significant-drop 0.01 --no-worse-class
    detect-eval compare gt.json checkpoints/
    """
    if not by and any(rule.source == "--no-worse-slice" for rule in run.rules):
        raise UsageError("--no-worse-slice needs slices. Add --by FIELD.")
    if len(detections) != 2:
        if by or iou is not None:
            raise UsageError("--by and --iou are for two runs, a baseline and a candidate.")
        return _ranking_report(run, ground_truth, detections, protocol, plots, top)

    from detect_eval.analysis.uncertainty.comparison import compare, comparison_document, comparison_table

    with progress_bar("Comparing") as progress:
        a, b = detections
        comparison = compare(
            ground_truth, a, b, protocol=protocol, by=by, iou=iou, progress=progress, **run.resampling, **run.options
        )
        gate_section = run.check_gate(comparison)
        if plots:
            from detect_eval.plots.comparison import save_plots

            save_plots(comparison, plots)
    run.write_page(comparison)
    document = comparison_document(comparison, top, gate_section)
    return Report(document, comparison_table(comparison), comparison.to_dict, comparison.warnings)


def _ranking_report(
    run: Run, ground_truth: str, runs: tuple[str, ...], protocol: str | None, plots: str | None, top: int
) -> Report:
    """A ranking has no baseline, so a gate can only put floors under its best run."""
    from detect_eval.analysis.uncertainty.ranking import rank, ranking_document, ranking_table
    from detect_eval.io.gate_rules import require_baseline

    require_baseline(run.rules, has_baseline=False)
    with progress_bar("Ranking") as progress:
        given = runs[0] if len(runs) == 1 else runs
        ranking = rank(ground_truth, given, protocol=protocol, progress=progress, **run.resampling, **run.options)
        gate_section = run.check_gate(ranking.best.result, **run.resampling)
        if plots:
            from detect_eval.plots.comparison import save_ranking_plots

            save_ranking_plots(ranking, plots)
    run.write_page(ranking)
    document = ranking_document(ranking, top, gate_section)
    return Report(document, ranking_table(ranking), ranking.to_dict, ranking.warnings)
