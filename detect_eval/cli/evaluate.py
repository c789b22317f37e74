"""``detect-eval evaluate``."""

from typing import Any

import click

from detect_eval.cli.options import (
    OUTPUT,
    SCORING,
    GroupedCommand,
    evaluation_options,
    input_paths,
    option,
    output_options,
    protocol_option,
    reading_options,
    report_format,
    scoring_options,
)
from detect_eval.cli.terminal import emit_report, progress_bar, warn


def _cut(ctx: click.Context, param: click.Parameter, value: str | None) -> float | str | None:
    try:
        return None if value is None else float(value)
    except ValueError:
        return value


@click.command("evaluate", cls=GroupedCommand)
@click.argument("ground_truth", metavar="GT")
@click.argument("shards", metavar="DT...", nargs=-1, required=True)
@output_options
@option(OUTPUT, "--sort", metavar="COLUMN", help="Such as AP, AP:asc, objects or name.")
@protocol_option(several=True)
@option(
    SCORING,
    "--score-threshold",
    metavar="CUT",
    callback=_cut,
    help="The score cut for P, R and F1, or a file from 'thresholds'. By default, the cut with the best F1.",
)
@scoring_options
@reading_options
def command(
    ground_truth: str,
    shards: tuple[str, ...],
    protocol: tuple[str, ...],
    format: str | None,
    output: str | None,
    plots: str | None,
    sort: str | None,
    **given: Any,
) -> None:
    """Score detections: a table of classes, then the summary.

    GT and DT are files or folders in any supported format, or - for standard input. Several DT files are shards of
    one run.
    """
    from detect_eval.evaluation import evaluate_each
    from detect_eval.io.output import refuse_to_overwrite
    from detect_eval.report import evaluation as report

    protocols = [name.strip() for names in protocol for name in names.split(",")]
    refuse_to_overwrite([output], [ground_truth, *shards, *protocols, *input_paths(given)])
    with progress_bar("Evaluating"):
        results = evaluate_each(ground_truth, [list(shards)], protocols or [None], **evaluation_options(given))
    result, format = results[0], report_format(format, output)
    warnings = list(dict.fromkeys(warning for each in results for warning in each.warnings))
    values = result.to_dict() | {"classes": report.sorted_classes(result.classes, sort), "warnings": warnings}
    if len(results) == 1:
        document = report.result_document(result, sort, with_counts=result.stated_cut is not None)
        table = report.full_table(result, sort)
    else:
        document, table = report.side_by_side_document(results, sort), report.side_by_side_table(results, sort)
        values["results"] = [each.to_dict() for each in results]
        values["differing_rules"] = report.differing_rules([each.protocol for each in results])
    if format == "markdown":
        document += report.warning_blocks(warnings)
    emit_report(format, output, document=document, values=values, table=table)
    warn(warnings)
