"""Every classifier metric for one or more models of the same rows: what ``detect-eval classify`` reports."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from detect_eval.arrays import Floats
from detect_eval.classification.auc import (
    METHODS,
    AucComparison,
    AucEstimate,
    Method,
    adjusted_together,
    compare_auc,
)
from detect_eval.classification.auc_variance import FEWEST_GROUPS
from detect_eval.classification.confusion import ConfusionMatrix, confusion_matrix
from detect_eval.classification.curves import ScoreCurve, class_columns
from detect_eval.classification.labels import (
    encode,
    group_codes,
    positive_class,
    require_choice,
    require_same_spelling,
    same_length,
    score_array,
    weight_column,
)
from detect_eval.classification.model_summary import (
    LabelledRows,
    ModelSummary,
    ScoredModel,
    class_columns_model,
    one_column_model,
)
from detect_eval.classification.report import model_sections
from detect_eval.classification.scales import EVEN_ODDS, Scale, are_probabilities
from detect_eval.data import Label
from detect_eval.errors import Notice, Option, UsageError, counted, listed, quoted, require_type
from detect_eval.metrics.counts import checked_beta
from detect_eval.options import checked_confidence, checks_types
from detect_eval.report.document import Block, Document, Printable
from detect_eval.report.evaluation import warning_blocks

_ABOUT_CHANCE = 0.1  # of the way from chance to perfect: a kappa of 0.1, or an AUC of 0.55


@dataclass(frozen=True, eq=False, repr=False)
class Summary(Printable):
    """What ``summarize`` returns. It prints as the report of ``detect-eval classify``."""

    support: Mapping[Label, int]  # the rows of each true class
    positive: Label | None
    models: Sequence[ModelSummary]
    tests: Mapping[tuple[str, str], AucComparison]  # each as if it were the only one; see ``comparisons``
    beta: float
    confidence: float
    method: Method
    warnings: tuple[str, ...]
    weighted: bool = False  # then counts are sums of weights, and there are no intervals or tests
    groups: int | None = None  # how many the rows fall into, if they are grouped
    group_by: str | None = None  # the column that names them, if the rows came from a table

    @property
    def comparisons(self) -> dict[tuple[str, str], AucComparison]:
        """The test of each pair of models, with p-values that are adjusted for the number of tests."""
        return adjusted_together(self.tests)

    def document(self) -> Document:
        return self.sections() + warning_blocks(self.warnings)

    @checks_types
    def sections(self, columns: Sequence[Block] = ()) -> Document:
        """The report without its warnings. ``columns`` says how a table was read, and follows the opening line."""
        blocks: Document = [self._opening(), *columns]
        return blocks + model_sections(self.models, self.comparisons, self.beta, self.confidence, self.weighted)

    def _opening(self) -> str:
        opening = f"{counted(sum(self.support.values()), 'row')}, {counted(len(self.support), 'class')}."
        if self.positive is not None:
            positives = counted(self.support.get(self.positive, 0), "row")
            opening += f" The positive class is {quoted(self.positive)}, with {positives}."
        elif len(self.support) == 2:
            opening += " Name the positive one with --positive for TP, FP, FN, TN and their rates."
        if self.weighted:
            opening += " Rows are weighted, so counts are sums of weights, and intervals and tests are left out."
        elif self.groups:
            by = f" by {quoted(self.group_by)}" if self.group_by else ""
            opening += f" Intervals and tests allow for the rows being in {counted(self.groups, 'group')}{by}."
        return opening

    def positive_curves(self) -> dict[str, ScoreCurve]:
        """By model name, the curve of the positive class, for each model that has scores for it."""
        return {
            model.name: curve
            for model in self.models
            for label, curve in model.curves.items()
            if label == self.positive
        }

    def positive_aucs(self) -> dict[str, AucEstimate]:
        """By model name, the AUCs of ``positive_curves``."""
        return {model.name: auc for model in self.models for label, auc in model.aucs.items() if label == self.positive}

    def to_dict(self) -> dict[str, Any]:
        return {
            "rows": sum(self.support.values()),
            "labels": [{"label": label, "rows": rows} for label, rows in self.support.items()],
            "positive": self.positive,
            "weighted": self.weighted,
            "groups": self.groups,
            "group_by": self.group_by,
            "beta": self.beta,
            "confidence": self.confidence,
            "interval": None if self.weighted else self.method,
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
    scales: Mapping[str, Scale] | None = None,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    threshold: float | None = None,
    beta: float = 1,
    confidence: float = 0.95,
    method: Method = "wilson",
) -> Summary:
    """Evaluate each model, and test the AUCs of each pair that has a threshold.

    Args:
        labels: (N,) true labels.
        scores: By model name, (N,) scores of the positive class, or (N, K) scores whose columns ``classes`` names.
        predicted: By model name, (N,) predicted labels. A model that has both is ranked by its scores, and its
            decisions are these.
        scales: By model name, what its scores are: "probability", "percent", "logit" or "log-probability".
        sample_weight: (N,) how much each row counts. There are then no intervals and no tests.
        groups: (N,) the patient, video or the like of each row. Intervals and tests allow for its rows being alike.
        threshold: For the positive class's scores, in their own units. By default it stands for a probability of
            0.5. Scores outside 0 to 1 that have no scale default to the best threshold by Youden's J.

    >>> summary = summarize([1, 1, 0, 0], scores={"old": [0.9, 0.4, 0.6, 0.1], "new": [0.9, 0.7, 0.2, 0.1]})
    >>> {model.name: model.metrics()["auc"] for model in summary.models}
    {'old': 0.75, 'new': 1.0}
    """
    for name, by_model in (("scores", scores), ("predicted", predicted), ("scales", scales)):
        require_type(name, by_model, Mapping | None, "a dict with an entry for each model's name")
    scores, predicted, scales = scores or {}, predicted or {}, scales or {}
    if not scores and not predicted:
        raise UsageError("There is nothing to evaluate. Give scores or predicted labels.")
    _check_options(scales, threshold, beta, confidence, method)

    rows = _labelled_rows(labels, sample_weight, groups, confidence, method)
    arrays = _score_arrays(rows, scores)
    confusions = {name: _confusion(rows, name, values) for name, values in predicted.items()}
    rows = replace(rows, positive=_positive_class(rows, arrays, confusions, classes, positive))

    scored, warnings = [], _label_warnings(rows.classes)
    for name, values in arrays.items():
        decided, scale = predicted.get(name), scales.get(name)
        if values.ndim == 2:
            scored.append(class_columns_model(rows, name, values, classes, scale, decided, threshold))
        else:
            scored.append(one_column_model(rows, name, values, scale, decided, threshold))
            warnings += _default_threshold_warnings(scored[-1].summary, scale, threshold) if decided is None else []
    models = [model.summary for model in scored] + [
        ModelSummary(name, confusion, rows.positive_counts(confusion), positive=rows.positive)
        for name, confusion in confusions.items()
        if name not in arrays
    ]
    warnings += [warning for model in models for warning in _model_warnings(model, rows.classes)]
    warnings += _few_groups_warnings(models)
    return Summary(
        support=dict(zip(rows.classes, np.bincount(rows.codes).tolist(), strict=True)),
        positive=rows.positive,
        models=models,
        tests=_paired_tests(rows, scored),
        beta=beta,
        confidence=confidence,
        method=method,
        warnings=tuple(warnings),
        weighted=rows.weights is not None,
        groups=None if rows.groups is None else int(rows.groups.max(initial=-1)) + 1,
    )


def _check_options(
    scales: Mapping[str, Scale], threshold: float | None, beta: float, confidence: float, method: Method
) -> None:
    require_type("threshold", threshold, Real | None, "a number")
    if threshold is not None and math.isnan(threshold):
        raise UsageError("The threshold is NaN. Give a number.")
    for scale in scales.values():
        require_choice("scale", scale, EVEN_ODDS)
    require_choice("interval method", method, METHODS)
    checked_beta(beta)
    checked_confidence(confidence)


def _labelled_rows(
    labels: ArrayLike, sample_weight: ArrayLike | None, groups: ArrayLike | None, confidence: float, method: Method
) -> LabelledRows:
    """Without a positive class yet, since that may be one which only a model knows."""
    classes, (codes,) = encode(labels=labels)
    weights, group = None, group_codes(groups, codes)
    if sample_weight is not None:
        weights, group = weight_column(sample_weight), None  # groups bear only on intervals and tests
        same_length(labels=codes, sample_weight=weights)
    return LabelledRows(labels, classes, codes, weights, group, None, confidence, method)


def _score_arrays(rows: LabelledRows, scores: Mapping[str, ArrayLike]) -> dict[str, Floats]:
    arrays = {name: score_array(values, name) for name, values in scores.items()}
    same_length(labels=rows.codes, **{f"scores of {name}": values for name, values in arrays.items()})
    return arrays


def _confusion(rows: LabelledRows, name: str, predicted: ArrayLike) -> ConfusionMatrix:
    confusion = confusion_matrix(rows.labels, predicted, sample_weight=rows.weights)
    guessed = [confusion.classes[at] for at in np.unique(confusion.predicted)]
    require_same_spelling(quoted(name), guessed, rows.classes)
    return confusion


def _positive_class(
    rows: LabelledRows,
    arrays: Mapping[str, Floats],
    confusions: Mapping[str, ConfusionMatrix],
    classes: Sequence[Label] | None,
    stated: Label | None,
) -> Label | None:
    """Among the classes that some row has, or that some model predicts or scores."""
    known = {*rows.classes, *(label for confusion in confusions.values() for label in confusion.classes)}
    for values in arrays.values():
        if values.ndim == 2:
            known.update(class_columns(rows.labels, values, classes).classes)
    is_needed = any(values.ndim == 1 for values in arrays.values())
    return positive_class(sorted(known, key=str), stated, is_needed)


def _paired_tests(rows: LabelledRows, models: Sequence[ScoredModel]) -> dict[tuple[str, str], AucComparison]:
    """Of each pair of models that have scores for the positive class."""
    if rows.weights is not None:
        return {}
    scores = {model.summary.name: model.positive_scores for model in models if model.positive_scores is not None}
    test = partial(compare_auc, rows.is_positive, groups=rows.groups, confidence=rows.confidence, method=rows.method)
    return {(a, b): test(scores[a], scores[b]) for a, b in combinations(scores, 2)}


def _few_groups_warnings(models: Sequence[ModelSummary]) -> list[str]:
    classes = {
        label: None
        for model in models
        for label, estimate in model.aucs.items()
        if estimate.spread.groups and math.isnan(estimate.low) and not math.isnan(estimate.auc)
    }
    text = (
        f"There are too few groups for an interval or a test of the AUC, for the class {listed(classes)}. That takes "
        f"{FEWEST_GROUPS} groups with rows of the class, and {FEWEST_GROUPS} with other rows."
    )
    return [Notice(text, code="few-groups")] if classes else []


def _label_warnings(labels: Sequence[Label]) -> list[str]:
    warnings = []
    if len(labels) == 1:
        warnings.append(f"Every row has the label {listed(labels)}, so AUC and several rates are undefined.")
    spellings = Counter(str(label).casefold() for label in labels)
    if alike := [label for label in labels if spellings[str(label).casefold()] > 1]:
        warnings.append(f"The labels {listed(alike)} differ only in letter case, and count as different classes.")
    return warnings


def _default_threshold_warnings(model: ModelSummary, scale: Scale | None, stated: float | None) -> list[str]:
    curve, _ = model.positive_ranking()
    if stated is not None or scale is not None or are_probabilities(curve) or math.isnan(curve.auc):
        return []
    text = (
        f"{quoted(model.name)} has scores outside 0 to 1, so its score threshold is {model.threshold:g}, the best by "
        "Youden's J on these same rows. That flatters the rates at that threshold; set your own with "
    )
    return [Notice(text, Option("threshold"), ".", code="threshold-fitted")]


def _model_warnings(model: ModelSummary, labels: Sequence[Label]) -> list[str]:
    name, warnings = quoted(model.name), []
    if not model.curves and (strangers := sorted(set(model.confusion.classes) - set(labels))):
        warnings.append(f"{name} predicts {listed(strangers)}, which no row has as its label. Check the spelling.")
    metrics = model.metrics()
    auc = metrics.get("auc")
    skill = model.confusion.kappa if auc is None else 2 * auc - 1
    highest_auc = metrics.get("auc_high", max((own.high for own in model.aucs.values()), default=math.nan))
    if highest_auc < 0.5:
        text = f"{name} ranks worse than chance. Its scores may be inverted, or be those of another class."
        warnings.append(Notice(text, code="chance"))
    elif skill < _ABOUT_CHANCE and len(labels) > 1:
        inverted = ", and that its scores are not inverted" if skill < 0 and model.curves else ""
        text = f"{name} does about as well as chance on these rows, or worse. Check that they line up with the "
        warnings.append(Notice(f"{text}true labels{inverted}.", code="chance"))
    return warnings
