"""One model's metrics, from its scores or its predicted labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.classification.auc import AucEstimate, Method, auc_in_words, estimate_auc
from detect_eval.classification.auc_variance import AucNoise, spread_of_curve, spread_of_rows
from detect_eval.classification.confusion import ConfusionMatrix
from detect_eval.classification.curves import ScoreCurve, class_columns, pooled_curve, weigh_by_score
from detect_eval.classification.labels import encode
from detect_eval.classification.scales import (
    Scale,
    comparable_scores,
    default_threshold,
    have_one_total,
    threshold_behind,
)
from detect_eval.data import Label
from detect_eval.metrics.counts import Counts, class_mean

MAX_LISTED_MATRIX = 1_000  # classes; a larger matrix is left out of JSON and plots


@dataclass(frozen=True, eq=False)
class ModelSummary:
    name: str
    confusion: ConfusionMatrix
    counts: Counts | None  # of the positive class, if there is one
    threshold: float | None = None  # what turns the positive class's scores into the predictions
    # With scores: an entry for the positive class, or for every class against the rest.
    curves: Mapping[Label, ScoreCurve] = field(default_factory=dict)
    aucs: Mapping[Label, AucEstimate] = field(default_factory=dict)
    areas: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # AUC and AP averaged over classes
    positive: Label | None = None

    def metrics(self, beta: float = 1) -> dict[str, Any]:
        """The values of the model as a whole, by name."""
        metrics = (self.counts.to_dict(beta) if self.counts else {}) | self.confusion.overall()
        if self.positive is not None and self.positive in self.curves:
            return metrics | self._ranking(self.positive)
        return metrics | dict(self.areas.get("macro", {}))

    def positive_ranking(self) -> tuple[ScoreCurve, AucEstimate]:
        """The curve and the AUC of the positive class, which every model with a threshold has."""
        assert self.positive is not None
        return self.curves[self.positive], self.aucs[self.positive]

    def to_dict(self, beta: float = 1) -> dict[str, Any]:
        confusion = self.confusion
        values: dict[str, Any] = {"name": self.name, "threshold": self.threshold, "metrics": self.metrics(beta)}
        if self.threshold is not None:
            curve, _ = self.positive_ranking()
            best_by = {"youden": curve.best_cut("youden"), "f_beta": curve.best_cut("f_beta", beta)}
            values["best_cuts"] = {
                by: {"threshold": best.threshold, "value": best.value} | best.counts.to_dict(beta)
                for by, best in best_by.items()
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


class ScoredModel(NamedTuple):
    summary: ModelSummary
    positive_scores: Floats | None  # (N,) the scores that its threshold applies to, if it has one


def binary_model(
    name: str,
    classes: tuple[Label, Label],
    curve: ScoreCurve,
    threshold: float,
    counts: Counts,
    confidence: float,
    method: Method,
    spread: AucNoise | None = None,
) -> ModelSummary:
    """One model's curve and its counts at a threshold. ``classes`` names the negative and then the positive rows.

    Without a ``spread``, the rows count as independent.
    """
    cells = np.array([counts.tn, counts.fp, counts.fn, counts.tp], np.float64 if curve.weighted else np.int64)
    confusion = ConfusionMatrix(classes, np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1]), cells)
    positive, estimate = classes[1], estimate_auc(spread or spread_of_curve(curve), confidence, method)
    return ModelSummary(name, confusion, counts, threshold, {positive: curve}, {positive: estimate}, positive=positive)


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """What all models share: the checked truth, and how intervals are found."""

    labels: ArrayLike
    classes: tuple[Label, ...]  # those that some row has
    codes: Ints  # (N,) indices into them
    weights: Floats | None
    groups: Ints | None  # (N,) numbered from 0
    positive: Label | None
    confidence: float
    method: Method

    @property
    def is_positive(self) -> Bools:
        return self.flags(self.classes, self.codes)

    def flags(self, classes: Sequence[Label], codes: Ints) -> Bools:
        """(N,) whether each index into ``classes`` is that of the positive class."""
        return np.array([label == self.positive for label in classes], np.bool_).take(codes)

    def predicts_positive(self, predicted: ArrayLike) -> Bools:
        classes, (codes,) = encode(predicted=predicted)
        return self.flags(classes, codes)

    def positive_counts(self, confusion: ConfusionMatrix) -> Counts | None:
        if self.positive is None:
            return None
        if self.positive not in confusion.classes:
            return Counts(0, 0, 0, confusion.total)
        return confusion.binary(self.positive)


def one_column_model(
    rows: LabelledRows,
    name: str,
    scores: Floats,
    scale: Scale | None,
    predicted: ArrayLike | None,
    threshold: float | None,
) -> ScoredModel:
    """The model of (N,) scores for the positive class."""
    assert rows.positive is not None
    curve = weigh_by_score(rows.is_positive, scores, rows.weights)
    if predicted is None:
        threshold = default_threshold(curve, scale) if threshold is None else threshold
        counts = curve.at(threshold)
    else:
        flagged = rows.predicts_positive(predicted)
        threshold = threshold_behind(flagged, scores, scale)
        counts = weigh_by_score(rows.is_positive, flagged.astype(np.float64), rows.weights).at(1)
    others = [label for label in rows.classes if label != rows.positive]
    negative = others[0] if len(others) == 1 else f"not {rows.positive}"
    sides, spread = (negative, rows.positive), spread_of_rows(curve, rows.is_positive, scores, rows.groups)
    summary = binary_model(name, sides, curve, threshold, counts, rows.confidence, rows.method, spread)
    return ScoredModel(summary, scores)


def class_columns_model(
    rows: LabelledRows,
    name: str,
    scores: Floats,
    classes: Sequence[Label] | None,
    scale: Scale | None,
    predicted: ArrayLike | None,
    threshold: float | None,
) -> ScoredModel:
    """The model of (N, K) scores. It has a threshold only if there are two classes."""
    classes, codes, scores = class_columns(rows.labels, scores, classes)
    chosen = scores.argmax(axis=1) if predicted is None else class_columns(predicted, scores, classes).codes
    two_sides_of_one_score = len(classes) == 2 and (scale in ("logit", "log-probability") or have_one_total(scores))
    scores = comparable_scores(scores, scale)

    positive_scores = None
    if rows.positive in classes and (two_sides_of_one_score or (len(classes) == 2 and threshold is not None)):
        column = classes.index(rows.positive)
        positive_scores = scores[:, column]
        if predicted is None and threshold is not None:
            chosen = np.where(positive_scores >= threshold, column, 1 - column)
        else:
            threshold = threshold_behind(chosen == column, positive_scores, scale)
    else:
        threshold = None

    confusion = ConfusionMatrix.of_codes(classes, codes, chosen, rows.weights)
    curves = {label: weigh_by_score(codes == at, scores[:, at], rows.weights) for at, label in enumerate(classes)}
    aucs = {}
    for at, (label, curve) in enumerate(curves.items()):
        spread = spread_of_rows(curve, codes == at, scores[:, at], rows.groups)
        aucs[label] = estimate_auc(spread, rows.confidence, rows.method)
    areas = _averaged_areas(curves, pooled_curve(codes, scores, rows.weights))
    counts = rows.positive_counts(confusion)
    summary = ModelSummary(name, confusion, counts, threshold, curves, aucs, areas, rows.positive)
    return ScoredModel(summary, positive_scores)


def _averaged_areas(curves: Mapping[Label, ScoreCurve], pooled: ScoreCurve) -> dict[str, dict[str, float]]:
    support = [curve.positives for curve in curves.values()]
    areas: dict[str, dict[str, float]] = {"macro": {}, "micro": {}, "weighted": {}}
    for area in ("auc", "average_precision"):
        values = np.array([getattr(curve, area) for curve in curves.values()])
        areas["micro"][area] = getattr(pooled, area)
        for average in ("macro", "weighted"):
            areas[average][area] = class_mean(values, support, average)
    return areas
