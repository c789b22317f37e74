"""Every classifier metric for one or more models of the same rows: what ``detect-eval classify`` reports."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from detect_eval.arrays import Floats
from detect_eval.classification.auc import AucComparison, AucEstimate, Method, auc_in_words, compare_auc, estimate_auc
from detect_eval.classification.confusion import ConfusionMatrix, confusion_matrix
from detect_eval.classification.curves import ScoreCurve, class_columns, count_by_score, pooled_curve
from detect_eval.classification.labels import encode, plain_positive, positive_index, same_length, score_array
from detect_eval.counts import Counts, checked_beta, class_mean
from detect_eval.data import Label
from detect_eval.errors import InputError, UsageError, listed, quoted

DEFAULT_CUT = 0.5
MAX_LISTED_MATRIX = 1_000  # classes; a larger matrix is left out of JSON and plots


@dataclass(frozen=True, eq=False)
class ModelSummary:
    name: str
    confusion: ConfusionMatrix
    counts: Counts | None  # of the positive class, if there is one
    threshold: float | None = None  # the cut that turned one column of scores into predictions
    # With scores: an entry for the positive class, or for every class against the rest.
    curves: Mapping[Label, ScoreCurve] = field(default_factory=dict)
    aucs: Mapping[Label, AucEstimate] = field(default_factory=dict)
    areas: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # AUC and AP averaged over classes

    def metrics(self, beta: float = 1) -> dict[str, Any]:
        """The values of the model as a whole, by name."""
        metrics = (self.counts.to_dict(beta) if self.counts else {}) | self.confusion.overall()
        return metrics if self.threshold is None else metrics | self._ranking(*self.curves)

    def to_dict(self, beta: float = 1) -> dict[str, Any]:
        confusion = self.confusion
        values: dict[str, Any] = {"name": self.name, "threshold": self.threshold, "metrics": self.metrics(beta)}
        if self.threshold is not None:
            (curve,) = self.curves.values()
            cuts = {"youden": curve.best_cut("youden"), "f_beta": curve.best_cut("f_beta", beta)}
            values["best_cuts"] = {
                by: {"threshold": cut.threshold, "value": cut.value} | cut.counts.to_dict(beta)
                for by, cut in cuts.items()
            }
        columns = {name: column.tolist() for name, column in confusion.counts.to_dict(beta).items()}
        values["classes"] = [
            {"label": label}
            | {name: column[at] for name, column in columns.items()}
            | (self._ranking(label) if label in self.curves else {})
            for at, label in enumerate(confusion.classes)
        ]
        values["averages"] = {
            kind: rates | {**self.areas.get(kind, {})} for kind, rates in confusion.averages(beta).items()
        }
        if len(confusion.classes) <= MAX_LISTED_MATRIX:
            matrix = {"labels": confusion.classes, "rows": "true", "columns": "predicted"}
            values["confusion"] = matrix | {"matrix": confusion.matrix.tolist()}
        return values

    def _ranking(self, label: Label) -> dict[str, Any]:
        estimate = self.aucs[label]
        return {
            "auc": estimate.auc,
            "auc_standard_error": estimate.standard_error,
            "auc_low": estimate.low,
            "auc_high": estimate.high,
            "auc_reading": auc_in_words(estimate.auc),
            "average_precision": self.curves[label].average_precision,
        }


@dataclass(frozen=True, eq=False)
class Summary:
    support: Mapping[Label, int]  # the rows of each true class
    positive: Label | None
    models: Sequence[ModelSummary]
    comparisons: Mapping[tuple[str, str], AucComparison]
    beta: float
    confidence: float
    method: Method
    warnings: tuple[str, ...]

    def positive_curves(self) -> dict[str, ScoreCurve]:
        """By model name, the curve of the positive class, for each model that has scores for it."""
        return {
            model.name: curve
            for model in self.models
            for label, curve in model.curves.items()
            if label == self.positive
        }

    def to_dict(self) -> dict[str, Any]:
        return {
            "rows": sum(self.support.values()),
            "labels": [{"label": label, "rows": rows} for label, rows in self.support.items()],
            "positive": self.positive,
            "beta": self.beta,
            "confidence": self.confidence,
            "interval": self.method,
            "models": [model.to_dict(self.beta) for model in self.models],
            "comparisons": [{"a": a, "b": b} | asdict(test) for (a, b), test in self.comparisons.items()],
            "warnings": list(self.warnings),
        }


def summarize(
    labels: ArrayLike,
    scores: Mapping[str, ArrayLike] | None = None,
    predicted: Mapping[str, ArrayLike] | None = None,
    *,
    positive: Label | None = None,
    classes: Sequence[Label] | None = None,
    threshold: float | None = None,
    beta: float = 1,
    confidence: float = 0.95,
    method: Method = "delong",
) -> Summary:
    """Evaluate each model, and test the AUCs of each pair that has one column of scores.

    Args:
        labels: (N,) true labels.
        scores: By model name, (N,) scores of the positive class, or (N, K) scores whose columns ``classes`` names.
        predicted: By model name, (N,) predicted labels.
        threshold: The cut for (N,) scores. By default 0.5 for scores from 0 to 1, and else the best by Youden's J.
    """
    if threshold is not None and math.isnan(threshold):
        raise UsageError("The threshold is NaN. Give a number.")
    seen, (codes,) = encode(labels=labels)
    arrays = {name: score_array(values, name) for name, values in (scores or {}).items()}
    columns = {name: values for name, values in arrays.items() if values.ndim == 1}
    confusions = {name: confusion_matrix(labels, values) for name, values in (predicted or {}).items()}
    if not arrays and not confusions:
        raise UsageError("There is nothing to evaluate. Give scores or predicted labels.")
    for name, confusion in confusions.items():
        _require_same_spelling(name, confusion, seen)
    every = sorted({*seen, *(label for confusion in confusions.values() for label in confusion.classes)})
    if columns or positive is not None or plain_positive(every) is not None:
        index = positive_index(every, positive)
        positive = every[index] if index >= 0 else 1 if positive is None else positive
    flags = codes == (seen.index(positive) if positive in seen else -1)
    others = [label for label in seen if label != positive]
    pair = (others[0] if len(others) == 1 else f"not {positive}", "" if positive is None else positive)

    def counts_of(confusion: ConfusionMatrix) -> Counts | None:
        if positive is None:
            return None
        return confusion.binary(positive) if positive in confusion.classes else Counts(0, 0, 0, confusion.total)

    models = []
    for name, values in arrays.items():
        same_length(**{"labels": codes, f"scores of {name}": values})
        if values.ndim == 1:
            curve = count_by_score(flags, values)
            cut = _default_cut(curve) if threshold is None else threshold
            models.append(binary_model(name, pair, curve, cut, curve.at(cut), confidence, method))
        else:
            confusion, curves, areas = _against_rest(labels, values, classes)
            aucs = {label: estimate_auc(curve, confidence, method) for label, curve in curves.items()}
            models.append(ModelSummary(name, confusion, counts_of(confusion), None, curves, aucs, areas))
    models += [ModelSummary(name, confusion, counts_of(confusion)) for name, confusion in confusions.items()]
    comparisons = {
        (a, b): compare_auc(flags, columns[a], columns[b], confidence=confidence) for a, b in combinations(columns, 2)
    }
    support = dict(zip(seen, np.bincount(codes).tolist(), strict=True))
    warnings = _warnings(support, models, threshold)
    return Summary(support, positive, models, comparisons, checked_beta(beta), confidence, method, warnings)


def binary_model(
    name: str,
    classes: tuple[Label, Label],
    curve: ScoreCurve,
    threshold: float,
    counts: Counts,
    confidence: float,
    method: Method,
) -> ModelSummary:
    """One model's curve and its counts at a cut. ``classes`` names the negative and then the positive rows."""
    cells = np.array([counts.tn, counts.fp, counts.fn, counts.tp], np.int64)
    confusion = ConfusionMatrix(classes, np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1]), cells)
    estimate = estimate_auc(curve, confidence, method)
    return ModelSummary(name, confusion, counts, threshold, {classes[1]: curve}, {classes[1]: estimate})


def _require_same_spelling(name: str, confusion: ConfusionMatrix, labels: Sequence[Label]) -> None:
    """Predictions that name the classes in another way would all count as wrong."""
    guessed = [confusion.classes[at] for at in np.unique(confusion.predicted[confusion.count > 0])]
    known, folded = set(labels), {str(label).casefold() for label in labels}
    strangers = [label for label in guessed if label not in known]
    all_strange = len(labels) > 1 and len(strangers) == len(guessed)
    if odd := [label for label in strangers if all_strange or str(label).casefold() in folded]:
        raise InputError(
            f"{quoted(name)} predicts {listed(odd)}, but the true labels are {listed(labels)}. "
            "Name the classes in the same way in both columns."
        )


def _default_cut(curve: ScoreCurve) -> float:
    best = math.nan if _are_probabilities(curve) else curve.best_cut().threshold
    return DEFAULT_CUT if math.isnan(best) else best


def _are_probabilities(curve: ScoreCurve) -> bool:
    return len(curve.thresholds) == 1 or bool(curve.thresholds[-1] >= 0 and curve.thresholds[1] <= 1)


def _against_rest(
    labels: ArrayLike, scores: Floats, classes: Sequence[Label] | None
) -> tuple[ConfusionMatrix, dict[Label, ScoreCurve], dict[str, dict[str, float]]]:
    columns, codes, scores = class_columns(labels, scores, classes)
    curves = {label: count_by_score(codes == at, scores[:, at]) for at, label in enumerate(columns)}
    confusion, pooled = ConfusionMatrix.of_codes(columns, codes, scores.argmax(axis=1)), pooled_curve(codes, scores)
    areas: dict[str, dict[str, float]] = {"macro": {}, "micro": {}, "weighted": {}}
    for area in ("auc", "average_precision"):
        values = np.array([getattr(curve, area) for curve in curves.values()])
        areas["micro"][area] = getattr(pooled, area)
        for average in ("macro", "weighted"):
            areas[average][area] = class_mean(values, confusion.counts.support, average)
    return confusion, curves, areas


def _warnings(support: Mapping[Label, int], models: Sequence[ModelSummary], threshold: float | None) -> tuple[str, ...]:
    warnings = []
    if len(support) == 1:
        warnings.append(f"Every row has the label {listed(support)}, so AUC and several rates are undefined.")
    spellings = Counter(str(label).casefold() for label in support)
    if alike := [label for label in support if spellings[str(label).casefold()] > 1]:
        warnings.append(f"The labels {listed(alike)} differ only in letter case, and count as different classes.")
    for model in models:
        name = quoted(model.name)
        if not model.curves and (strangers := [label for label in model.confusion.classes if label not in support]):
            warnings.append(f"{name} predicts {listed(strangers)}, which no row has as its label. Check the spelling.")
        if model.threshold is not None:
            (curve,) = model.curves.values()
            if curve.auc < 0.5:
                warnings.append(
                    f"{name} ranks worse than chance. Its scores may be inverted, or be those of the other class."
                )
            if threshold is None and not _are_probabilities(curve) and not math.isnan(curve.auc):
                warnings.append(
                    f"{name} has scores outside 0 to 1, so it is cut at {model.threshold:g}, the best by Youden's J on "
                    "these same rows. That flatters the rates at the cut; set your own with --threshold."
                )
    return tuple(warnings)
