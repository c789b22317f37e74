"""``detect-eval classify``: classifier metrics from a table."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from detect_eval.cli.options import output_options, report_format
from detect_eval.cli.terminal import emit_report, warn
from detect_eval.errors import UsageError

if TYPE_CHECKING:
    from detect_eval.classification import Summary


@click.command("classify", short_help="Classifier metrics from labels and scores.")
@click.argument("table")
@click.option("--label", metavar="COLUMN", help="The true labels.  [default: a column such as label or y_true]")
@click.option("--score", "scores", metavar="COLUMN", multiple=True, help="A model's scores. Repeat it to compare.")
@click.option("--predicted", metavar="COLUMN", multiple=True, help="A model's predicted labels. May be repeated.")
@click.option("--positive", metavar="LABEL", help="The positive class. Needed unless labels are 0/1 or true/false.")
@click.option("--threshold", type=float, help="Scores at or above it count as positive.  [default: 0.5]")
@click.option("--beta", default=1.0, show_default=True, help="For F-beta. Above 1 favours recall.")
@click.option("--confidence", default=0.95, show_default=True, help="The level of the intervals.")
@click.option(
    "--interval",
    "method",
    type=click.Choice(["delong", "hanley-mcneil"]),
    default="delong",
    show_default=True,
    help="How the AUC's interval is found.",
)
@click.option("--versus", metavar="TABLE", help="Other rows with the same columns: test the AUCs, unpaired.")
@output_options
def command(
    table: str, versus: str | None, format: str | None, output: str | None, plots: str | None, **options: Any
) -> None:
    """Evaluate classifiers from TABLE: a CSV, JSON or Parquet file of true labels with scores or predicted labels.

    Columns with the usual names are recognised, and so is a column of scores for each class, such as p_cat and p_dog.

    \b
    detect-eval classify results.csv
    detect-eval classify results.csv --label outcome --positive sick --score old --score new
    """
    from detect_eval.cli.outputs import check_outputs
    from detect_eval.report.classification import document, flat_table

    check_outputs({"--output": output}, [table, versus], [])
    format = report_format(format, output)
    summary = _summary(table, **options)
    if versus:
        summary = _with_unpaired_tests(summary, _summary(versus, **options), versus)
    warn(summary.warnings)
    if plots:
        from detect_eval.plots.classification import save_plots

        save_plots(summary, plots)
    emit_report(
        format,
        output,
        document=document(summary),
        values=summary.to_dict(),
        table=flat_table(summary),
    )


def _summary(
    path: str, label: str | None, scores: list[str], predicted: list[str], positive: str | None, **options: Any
) -> "Summary":
    from detect_eval.classification import summarize
    from detect_eval.io.classifier_table import read_classifier_table

    read = read_classifier_table(path, label, scores, predicted, positive)
    summary = summarize(
        read.labels, read.scores, read.predicted, positive=read.positive, classes=read.classes, **options
    )
    if options["threshold"] is not None and all(model.threshold is None for model in summary.models):
        raise UsageError(f"--threshold cuts a single column of scores, and none was read from {read.source}.")
    return replace(summary, warnings=(*read.warnings, *summary.warnings))


def _with_unpaired_tests(summary: "Summary", other: "Summary", title: str) -> "Summary":
    from detect_eval.classification.auc import compare_curves

    ours, theirs = summary.positive_curves(), other.positive_curves()
    tests = {
        (name, f"{name} in {title}"): compare_curves(curve, theirs[name], summary.confidence)
        for name, curve in ours.items()
        if name in theirs
    }
    if not tests:
        raise UsageError("--versus needs a column of scores that has the same name in both tables.")
    return replace(summary, comparisons={**summary.comparisons, **tests}, warnings=summary.warnings + other.warnings)
