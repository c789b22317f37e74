"""``detect-eval classify``: classifier metrics from a table."""

import csv
import os
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from detect_eval.cli.options import (
    DATA_PATH,
    SCORING,
    option,
    output_options,
)
from detect_eval.cli.runner import Command, Report, Run
from detect_eval.errors import Option, UsageError

if TYPE_CHECKING:
    from detect_eval.classification import Summary
    from detect_eval.classification.auc import Method
    from detect_eval.classification.columns.recognition import TableOptions
    from detect_eval.classification.columns.roles import ColumnUse

COLUMNS = "Reading the table"


@click.command("classify", cls=Command, short_help="Classifier metrics from labels and scores.")
@click.argument("table", type=DATA_PATH)
@option(COLUMNS, "--label", metavar="COLUMN", help="The true labels.  [default: a column such as label or y_true]")
@option(COLUMNS, "--score", "scores", metavar="COLUMN", multiple=True, help="A model's scores. Repeat it to compare.")
@option(COLUMNS, "--predicted", metavar="COLUMN", multiple=True, help="A model's predicted labels. May be repeated.")
@option(COLUMNS, "--positive", metavar="LABEL", help="The positive class. Needed unless labels are 0/1 or true/false.")
@option(
    COLUMNS,
    "--classes",
    metavar="A,B,C",
    help="The class of each score in a list, in order; or a file with one on each line.  [default: the sorted labels]",
)
@option(COLUMNS, "--weight", metavar="COLUMN", help="How much each row counts.  [default: sample_weight or weight]")
@option(COLUMNS, "--no-weight", is_flag=True, help="Count all rows alike, whatever columns there are.")
@option(COLUMNS, "--only", metavar="COLUMN=VALUE", multiple=True, help="Keep only such rows, as in split=test.")
@option(COLUMNS, "--pool", is_flag=True, help="Evaluate rows of several models, epochs or splits together.")
@option(COLUMNS, "--encoding", metavar="NAME", help="The code page of text that is not Unicode, such as cp1252 or gbk.")
@option(
    SCORING, "--threshold", type=float, help="Scores at or above it count as positive.  [default: 0.5; 0 for logits]"
)
@option(SCORING, "--beta", default=1.0, show_default=True, help="For F-beta. Above 1 favours recall.")
@option(SCORING, "--confidence", default=0.95, show_default=True, help="The level of the intervals.")
@option(
    SCORING,
    "--group-by",
    metavar="COLUMN",
    help="Allow for rows that share its value being alike, or none.  [default: a patient, video, sequence or clip]",
)
@option(
    SCORING,
    "--interval",
    "method",
    type=click.Choice(["wilson", "delong", "hanley-mcneil"]),
    default="wilson",
    show_default=True,
    help="How the AUC's interval is found.",
)
@option(
    SCORING,
    "--versus",
    type=DATA_PATH,
    metavar="TABLE",
    help="Other rows with the same columns: test the AUCs, unpaired.",
)
@output_options
def command(
    run: Run,
    table: str,
    label: str | None,
    scores: tuple[str, ...],
    predicted: tuple[str, ...],
    weight: str | None,
    no_weight: bool,
    only: tuple[str, ...],
    pool: bool,
    group_by: str | None,
    positive: str | None,
    classes: str | None,
    encoding: str | None,
    threshold: float | None,
    beta: float,
    confidence: float,
    method: "Method",
    versus: str | None,
    plots: str | None,
) -> Report:
    """Evaluate classifiers from TABLE: a CSV, JSON or Parquet file of true labels with scores or predicted labels.

    Columns with the usual names are recognised, and so is a column of scores for each class, such as p_cat and p_dog.
    The report says which columns were used and which were ignored.

    \b
    detect-eval classify results.csv
    detect-eval classify results.csv --label outcome --positive sick --score old --score new
    """
    from detect_eval.classification.columns.recognition import TableOptions
    from detect_eval.classification.report import flat_table

    if weight and no_weight:
        raise UsageError("Give ", Option("weight"), " or ", Option("no_weight", True), ", not both.")
    stated = TableOptions(
        label=label,
        scores=scores,
        predicted=predicted,
        weight=weight,
        no_weight=no_weight,
        group_by=group_by,
        only=_filters(only),
        pool=pool,
        classes=_class_list(classes, encoding),
        positive=positive,
        threshold=threshold,
    )
    summary, used = _evaluate(table, encoding, stated, beta, confidence, method)
    column_sections, values = used.document(), {"columns": used.to_dict()}
    if versus:
        other, other_used = _evaluate(versus, encoding, stated, beta, confidence, method)
        summary = _with_unpaired_tests(summary, other, versus)
        column_sections += other_used.document(f"Columns of {versus}")
        values["versus_columns"] = other_used.to_dict()
    if plots:
        from detect_eval.plots.classification import save_plots

        save_plots(summary, plots)
    document = summary.sections(column_sections)
    return Report(document, flat_table(summary.models, beta), lambda: values | summary.to_dict(), summary.warnings)


def _filters(pairs: tuple[str, ...]) -> dict[str, str]:
    filters = {name.strip(): value.strip() for name, _, value in (pair.partition("=") for pair in pairs)}
    if len(filters) < len(pairs) or not all("=" in pair for pair in pairs):
        raise UsageError(Option("only"), " takes a column and one value, as in split=test. Repeat it for more columns.")
    return filters


def _class_list(classes: str | None, encoding: str | None) -> list[str]:
    """Names with commas between them, quoted as in CSV where they hold one, or a file with a name on each line."""
    from detect_eval.io.source import open_source

    if classes is None:
        return []
    if "," in classes and not os.path.isfile(classes):
        names = next(csv.reader([" ".join(classes.splitlines())], skipinitialspace=True))
    else:
        names = open_source(classes, encoding).text().strip().splitlines()
    if len(names) < 2 or not all(map(str.strip, names)):
        raise UsageError(Option("classes"), " needs two or more classes and no blank one, as in cat,dog,eel.")
    return names


def _evaluate(
    path: str, encoding: str | None, stated: "TableOptions", beta: float, confidence: float, method: "Method"
) -> tuple["Summary", "ColumnUse"]:
    from detect_eval.classification import summarize
    from detect_eval.classification.columns.recognition import read_columns
    from detect_eval.io.source import open_source

    source = open_source(path, encoding)
    read = read_columns(source, stated)
    summary = summarize(
        read.labels,
        read.scores,
        read.predicted,
        positive=read.positive,
        classes=read.classes,
        scales=read.scales,
        sample_weight=read.weights,
        groups=read.groups,
        threshold=stated.threshold,
        beta=beta,
        confidence=confidence,
        method=method,
    )
    if stated.threshold is not None and all(model.threshold is None for model in summary.models):
        raise UsageError(
            Option("threshold"),
            f" is for the scores of one positive class, and none were read from {source.name}. ",
            "Name their column with ",
            Option("score"),
            " and their class with ",
            Option("positive"),
            ".",
        )
    return replace(summary, group_by=read.group_by, warnings=(*read.warnings, *summary.warnings)), read.columns


def _with_unpaired_tests(summary: "Summary", other: "Summary", title: str) -> "Summary":
    from detect_eval.classification.auc import compare_unpaired

    if summary.weighted or other.weighted:
        raise UsageError(
            "The test of ", Option("versus"), " does not hold for weighted rows. Add ", Option("no_weight", True), "."
        )
    ours, theirs = summary.positive_aucs(), other.positive_aucs()
    tests = {
        (name, f"{name} in {title}"): compare_unpaired(own.spread, theirs[name].spread, own.confidence, own.method)
        for name, own in ours.items()
        if name in theirs
    }
    if not tests:
        raise UsageError(Option("versus"), " needs a column of scores that has the same name in both tables.")
    return replace(summary, tests={**summary.tests, **tests}, warnings=summary.warnings + other.warnings)
