"""The sections of a classifier's report, and its one flat table."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from detect_eval.classification.auc import AucComparison, AucEstimate, auc_in_words
from detect_eval.classification.confusion import ConfusionMatrix
from detect_eval.classification.model_summary import ModelSummary
from detect_eval.errors import counted, listed
from detect_eval.metrics.counts import AVERAGES
from detect_eval.report.document import (
    Document,
    Heading,
    Table,
    f_name,
    p_value_text,
    percent,
    record_table,
    span,
    threshold_text,
)

_MOST_IN_A_GRID = 7
_MOST_CONFUSIONS = 15
_ROWS = {
    "tp": "True positives (TP)",
    "fp": "False positives (FP)",
    "fn": "False negatives (FN)",
    "tn": "True negatives (TN)",
    "accuracy": "Accuracy",
    "baseline_accuracy": "  of guessing the commonest class",
    "error_rate": "Error rate",
    "balanced_accuracy": "Balanced accuracy",
    "precision": "Precision (PPV)",
    "recall": "Recall (TPR)",
    "specificity": "Specificity (TNR)",
    "fpr": "False-positive rate (FPR)",
    "fnr": "False-negative rate (FNR)",
    "npv": "NPV",
    "f1": "F1",
    "f_beta": "",
    "iou": "IoU",
    "kappa": "Cohen's kappa",
    "mcc": "MCC",
}


def model_sections(
    models: Sequence[ModelSummary],
    comparisons: Mapping[tuple[str, str], AucComparison],
    beta: float,
    confidence: float,
    weighted: bool,
) -> Document:
    """The models side by side, and then each one's classes and confusion matrix."""
    blocks: Document = []
    scored = [model for model in models if model.threshold is not None]
    if scored:
        blocks += [Heading("Ranking"), _ranking(scored, confidence), *_within_chance(scored)]
    if comparisons:
        blocks += [Heading("Do the AUCs differ? (DeLong)"), *_comparisons(comparisons, confidence)]
    blocks += [Heading("Decisions"), _decisions(models, beta)]
    if scored:
        blocks += [Heading("Best score thresholds on these rows"), _best_thresholds(scored, beta)]
    for model in models:
        if model.threshold is None or model.areas:
            blocks += [Heading(f"Classes: {model.name}"), *_classes(model, beta, weighted)]
        blocks += [Heading(f"Confusion matrix: {model.name}"), *confusion_blocks(model.confusion)]
    return blocks


def flat_table(models: Sequence[ModelSummary], beta: float) -> Table:
    """A row for each model's whole result, for each of its classes, and for each average over classes."""
    records = []
    for found in models:
        model = found.to_dict(beta)
        name = {"model": model["name"]}
        records.append(
            name | {"scope": "overall", "label": found.positive, "threshold": model["threshold"]} | model["metrics"]
        )
        if found.threshold is None or found.areas:
            records += [name | {"scope": "class"} | row for row in model["classes"]]
            records += [name | {"scope": average} | row for average, row in model["averages"].items()]
    return record_table(records)


def auc_cells(estimate: AucEstimate) -> list[Any]:
    return [estimate.auc, span(estimate.low, estimate.high), auc_in_words(estimate.auc)]


def comparison_header(confidence: float) -> list[str]:
    return ["A - B", f"{percent(confidence)} interval", "DeLong p", "Adjusted p", "Better"]


def comparison_cells(test: AucComparison) -> list[Any]:
    better = "unclear" if not test.is_significant else "A" if test.difference > 0 else "B"
    return [
        test.difference,
        span(test.low, test.high),
        p_value_text(test.p_value, 4),
        p_value_text(test.adjusted_p_value, 4),
        "-" if math.isnan(test.adjusted_p_value) else better,
    ]


def _comparisons(tests: Mapping[tuple[str, str], AucComparison], confidence: float) -> Document:
    rows = [[a, b, *comparison_cells(test)] for (a, b), test in tests.items()]
    blocks: Document = [Table(["A", "B", *comparison_header(confidence)], rows)]
    if not all(test.paired for test in tests.values()):
        blocks.append("A test between two tables is unpaired.")
    several = f", and allows for making {len(tests)} tests" if len(tests) > 1 else ""
    blocks.append(f"The verdict follows the adjusted p, which is worked out as the interval is{several}.")
    return blocks


def _within_chance(models: Sequence[ModelSummary]) -> Document:
    estimates = {model.name: model.positive_ranking()[1] for model in models}
    names = [name for name, estimate in estimates.items() if estimate.low <= 0.5 <= estimate.high]
    return [f"These rows cannot tell {listed(names)} from chance, which has an AUC of 0.5."] if names else []


def confusion_blocks(confusion: ConfusionMatrix) -> Document:
    """The whole matrix while it fits a page; else its largest cells off the diagonal."""
    names = list(map(str, confusion.classes))
    true, predicted, count = confusion.true, confusion.predicted, confusion.count
    if len(names) <= _MOST_IN_A_GRID:
        cells = [[name, *row] for name, row in zip(names, confusion.matrix.tolist(), strict=True)]
        return [Table(["True \\ predicted", *names], cells, names_in_header=True)]
    wrong = np.flatnonzero(true != predicted)
    if not len(wrong):
        return ["Nothing is confused."]
    top = wrong[np.argsort(-count[wrong], kind="stable")[:_MOST_CONFUSIONS]]
    rows = [[names[true[at]], names[predicted[at]], count[at].item()] for at in top]
    return [
        f"The largest {len(top)} of {counted(len(wrong), 'cell')} off the diagonal. --plots draws the matrix.",
        Table(["True", "Predicted", "Count"], rows),
    ]


def _ranking(models: Sequence[ModelSummary], confidence: float) -> Table:
    rows = []
    for model in models:
        curve, estimate = model.positive_ranking()
        rows.append([model.name, *auc_cells(estimate), estimate.standard_error, curve.average_precision])
    return Table(["Model", "AUC", f"{percent(confidence)} interval", "Reading", "SE", "AP"], rows)


def _decisions(models: Sequence[ModelSummary], beta: float) -> Table:
    values = [model.metrics(beta) for model in models]
    rows = [
        [title or f_name(beta), *(metrics[key] for metrics in values)]
        for key, title in _ROWS.items()
        if key in values[0] and (title or beta != 1)
    ]
    if any(model.threshold is not None for model in models):
        rows.insert(
            0, ["Score threshold", *(None if m.threshold is None else threshold_text(m.threshold) for m in models)]
        )
    return Table(["Metric", *(model.name for model in models)], rows, names_in_header=True)


def _best_thresholds(models: Sequence[ModelSummary], beta: float) -> Table:
    rows = []
    for model in models:
        curve, _ = model.positive_ranking()
        for by, best in {"Youden's J": curve.best_cut(), f_name(beta): curve.best_cut("f_beta", beta)}.items():
            rates = [best.counts.precision, best.counts.recall, best.counts.specificity]
            rows.append([model.name, by, best.value, threshold_text(best.threshold), *rates])
    return Table(["Model", "By", "Value", "Threshold", "Precision", "Recall", "Specificity"], rows)


def _classes(model: ModelSummary, beta: float, weighted: bool) -> Document:
    confusion = model.confusion
    keys = {"precision": "Precision", "recall": "Recall", "specificity": "TNR", "f_beta": f_name(beta), "iou": "IoU"}
    rates, averages, support = confusion.counts.rates(beta), confusion.averages(beta), confusion.counts.support.tolist()
    rows = [[str(label), support[at], *(rates[key][at] for key in keys)] for at, label in enumerate(confusion.classes)]
    rows += [[f"{kind} average", confusion.total, *(averages[kind][key] for key in keys)] for kind in AVERAGES]
    blocks: Document = [Table(["Class", "Weight" if weighted else "Rows", *keys.values()], rows)]
    if np.isnan(rates["precision"]).any() or np.isnan(rates["recall"]).any():
        blocks.append(
            "A value shown as - is undefined. In the averages, a class that is never predicted has a precision of 0, "
            "and one that is only predicted has a recall of 0."
        )
    if model.areas:
        rows = [
            [str(label), *auc_cells(model.aucs[label]), curve.average_precision]
            for label, curve in model.curves.items()
        ]
        rows += [
            [f"{kind} average", area["auc"], "", auc_in_words(area["auc"]), area["average_precision"]]
            for kind, area in model.areas.items()
        ]
        interval = f"{percent(next(iter(model.aucs.values())).confidence)} interval"
        blocks.append(Table(["Against the rest", "AUC", interval, "Reading", "AP"], rows))
    return blocks
