"""Counts at every distinct score: the one routine under ROC, PR, FROC, AUC, AP and the best threshold."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike

from detect_eval.arrays import Anything, Bools, Floats, Ints, as_floats, ratio
from detect_eval.classification.labels import (
    class_list,
    encode,
    positive_flags,
    require_choice,
    same_length,
    score_array,
    score_column,
)
from detect_eval.data import Label
from detect_eval.errors import InputError, Option, UsageError, counted, listed
from detect_eval.metrics.counts import AVERAGES, Average, Counts, checked_beta, class_mean
from detect_eval.parallel import thread_map

Criterion = Literal["youden", "f_beta"]

_ROWS_WORTH_THREADS = 200_000


@dataclass(frozen=True, eq=False)
class ScoreCurve:
    """What each score threshold keeps: the rows that score at least that much, so equal scores stay together.

    There are S + 1 points: one that keeps nothing, at an infinite threshold, and then each distinct score, falling.
    """

    thresholds: Floats
    tp: Anything  # whole numbers, unless the curve is weighted
    fp: Anything
    positives: float  # for detections, the objects: more than the last tp when some are never found
    negatives: float  # NaN for detections, which have no true negatives
    weighted: bool = False  # whether the counts are sums of the rows' weights

    @property
    def counts(self) -> Counts:
        """(S + 1,) counts, which give any rate against the score."""
        return Counts(self.tp, self.fp, self.positives - self.tp, self.negatives - self.fp)

    @property
    def recall(self) -> Floats:
        return ratio(self.tp, self.positives)

    tpr = recall

    @property
    def fpr(self) -> Floats:
        return ratio(self.fp, self.negatives)

    @property
    def precision(self) -> Floats:
        """NaN at the first point, where nothing is kept."""
        return ratio(self.tp, self.tp + self.fp)

    @property
    def auc(self) -> float:
        """The area under the ROC curve. NaN without both positives and negatives."""
        twice_the_wins = np.diff(self.fp) @ (self.tp[1:] + self.tp[:-1])
        return float(ratio(twice_the_wins, 2 * self.positives * self.negatives))

    @property
    def average_precision(self) -> float:
        """The mean over positives of the precision at their score, with no interpolation. NaN without positives."""
        tp = self.tp[1:]
        return float(ratio((tp / (tp + self.fp[1:]) * np.diff(self.tp)).sum(), self.positives))

    def point(self, threshold: ArrayLike) -> Any:
        """The index of the point that keeps the same rows as ``threshold``, or an array of them."""
        return len(self.thresholds) - 1 - np.searchsorted(self.thresholds[:0:-1], as_floats("threshold", threshold))

    def at(self, threshold: ArrayLike) -> Counts:
        """The counts at any score threshold, or at an array of them."""
        tp, fp = self.tp[point := self.point(threshold)], self.fp[point]
        return Counts(tp, fp, self.positives - tp, self.negatives - fp).at(...)

    def best_cut(self, by: Criterion = "youden", beta: float = 1) -> "BestThreshold":
        """The score that maximises Youden's J or F-beta; the highest one if several do. NaN if it is undefined."""
        require_choice("criterion", by, get_args(Criterion))
        checked_beta(beta)
        counts = self.counts
        values = (counts.youden if by == "youden" else counts.f_beta(beta))[1:]
        if not self.positives or np.isnan(values).all():
            return BestThreshold(math.nan, math.nan, Counts(math.nan, math.nan, math.nan))
        best = int(np.nanargmax(values))
        return BestThreshold(float(self.thresholds[best + 1]), float(values[best]), counts.at(best + 1))


@dataclass(frozen=True)
class BestThreshold:
    threshold: float
    value: float  # of what was maximised
    counts: Counts


class ClassScores(NamedTuple):
    """Checked rows with a score for each class."""

    classes: tuple[Label, ...]  # (K,) the class of each column
    codes: Ints  # (N,) the column of each row's label
    scores: Floats  # (N, K)


def count_by_score(is_positive: Bools, scores: Floats, objects: int | None = None) -> ScoreCurve:
    """The curve of (N,) checked rows in any order.

    For detections, ``is_positive`` flags the true positives and ``objects`` counts what there was to find.
    """
    # Sorting values is far quicker than sorting indices, and a stable sort of a few sorted runs only merges them.
    hits, joined = int(np.count_nonzero(is_positive)), np.empty(len(scores))
    scores.take(np.flatnonzero(is_positive), out=joined[:hits], mode="clip")
    scores.take(np.flatnonzero(~is_positive), out=joined[hits:], mode="clip")
    np.negative(joined, out=joined)
    if len(scores) > _ROWS_WORTH_THREADS:
        thread_map(np.ndarray.sort, np.split(joined, sorted((hits, len(scores) // 2))))
    else:
        joined[:hits].sort()
        joined[hits:].sort()
    order = joined.argsort(kind="stable")

    # With a first place for the point that keeps nothing, each point is the last of a run of equal scores.
    ranked, running = np.full(len(scores) + 1, np.nan), np.zeros(len(scores) + 1, np.int64)
    joined.take(order, out=ranked[1:], mode="clip")
    np.cumsum(np.less(order, hits, out=order), out=running[1:])
    kept = np.flatnonzero(np.append(ranked[1:] != ranked[:-1], [True]))
    thresholds, tp = ranked.take(kept), running.take(kept)
    np.subtract(0.0, thresholds, out=thresholds)[0] = np.inf
    totals = (hits, len(scores) - hits) if objects is None else (objects, math.nan)
    return ScoreCurve(thresholds, tp, np.subtract(kept, tp, out=kept), *totals)


def weigh_by_score(is_positive: Bools, scores: Floats, weights: Floats | None) -> ScoreCurve:
    """``count_by_score``, in which each row counts as much as its weight. A row of weight 0 makes no point."""
    if weights is None:
        return count_by_score(is_positive, scores)
    counts_at_all = weights > 0
    is_positive, scores, weights = is_positive[counts_at_all], scores[counts_at_all], weights[counts_at_all]
    curve = count_by_score(is_positive, scores)
    point = curve.point(scores)
    tp = np.bincount(point, weights * is_positive).cumsum()
    fp = np.bincount(point, weights * ~is_positive).cumsum()
    return ScoreCurve(curve.thresholds, tp, fp, float(tp[-1]), float(fp[-1]), weighted=True)


def score_curve(labels: ArrayLike, scores: ArrayLike, *, positive: Label | None = None) -> ScoreCurve:
    """The ROC and PR curves of (N,) labels and (N,) scores, where a higher score means the positive class.

    >>> curve = score_curve([1, 1, 0, 0], [0.9, 0.4, 0.6, 0.1])
    >>> curve.fpr.tolist(), curve.tpr.tolist()
    ([0.0, 0.0, 0.5, 0.5, 1.0], [0.0, 0.5, 0.5, 1.0, 1.0])
    """
    flags, values = positive_flags(labels, positive), score_column(scores)
    same_length(labels=flags, scores=values)
    return count_by_score(flags, values)


def best_cut(
    labels: ArrayLike,
    scores: ArrayLike,
    by: Criterion = "youden",
    beta: float = 1,
    *,
    positive: Label | None = None,
) -> BestThreshold:
    """The score threshold that maximises Youden's J or F-beta on these rows. Expect a little less on fresh ones.

    >>> best = best_cut([1, 1, 0, 0], [0.9, 0.4, 0.6, 0.1], by="f_beta")
    >>> best.threshold, best.value
    (0.4, 0.8)
    """
    return score_curve(labels, scores, positive=positive).best_cut(by, beta)


def class_columns(labels: ArrayLike, scores: ArrayLike, classes: Sequence[Label] | None) -> ClassScores:
    """``classes`` names the columns of the (N, K) scores; by default, the sorted labels do."""
    seen, (codes,) = encode(labels=labels)
    values = score_array(scores)
    same_length(labels=codes, scores=values)
    columns = seen if classes is None else class_list(classes)
    index = {label: at for at, label in enumerate(columns)}
    if values.shape[1:] != (len(columns),) or len(index) < len(columns):
        raise InputError(
            f"scores has the shape {values.shape}, and there are {counted(len(index), 'class')}: {listed(index)}. "
            "Give a column for each class, and name the columns in order with ",
            Option("classes"),
            ".",
        )
    if unknown := [label for label in seen if label not in index]:
        raise InputError(f"The labels {listed(unknown)} have no column of scores. Add them to ", Option("classes"), ".")
    return ClassScores(columns, np.array([index[label] for label in seen], np.intp).take(codes), values)


def one_against_rest(
    labels: ArrayLike, scores: ArrayLike, *, classes: Sequence[Label] | None = None
) -> dict[Label, ScoreCurve]:
    """A curve for each column of (N, K) scores. ``classes`` names the columns; by default, the sorted labels.

    >>> curves = one_against_rest(["cat", "dog", "dog"], [[0.6, 0.4], [0.7, 0.3], [0.1, 0.9]])
    >>> curves["dog"].auc
    0.5
    """
    columns, codes, values = class_columns(labels, scores, classes)
    return {label: count_by_score(codes == at, values[:, at]) for at, label in enumerate(columns)}


def pooled_curve(codes: Ints, scores: Floats, weights: Floats | None = None) -> ScoreCurve:
    """One curve over every (row, class) pair of (N, K) scores: the micro average."""
    is_true_class = codes[:, None] == np.arange(scores.shape[1])
    pair_weights = None if weights is None else weights.repeat(scores.shape[1])
    return weigh_by_score(is_true_class.ravel(), scores.ravel(), pair_weights)


def roc_auc(
    labels: ArrayLike,
    scores: ArrayLike,
    *,
    positive: Label | None = None,
    average: Average = "macro",
    classes: Sequence[Label] | None = None,
) -> float:
    """The chance that a positive row outscores a negative one, a tie counting half. NaN without both kinds.

    (N, K) scores, with columns as in ``one_against_rest``, give the ``average`` of each class against the rest.

    >>> roc_auc([1, 1, 0, 0], [0.9, 0.4, 0.6, 0.1])
    0.75
    """
    return _area(attrgetter("auc"), labels, scores, positive, average, classes)


def average_precision(
    labels: ArrayLike,
    scores: ArrayLike,
    *,
    positive: Label | None = None,
    average: Average = "macro",
    classes: Sequence[Label] | None = None,
) -> float:
    """The area under the PR curve, as a sum of steps. NaN without positives. Arguments are those of ``roc_auc``.

    >>> round(average_precision([1, 1, 0, 0], [0.9, 0.4, 0.6, 0.1]), 3)
    0.833
    """
    return _area(attrgetter("average_precision"), labels, scores, positive, average, classes)


def _area(
    area: Callable[[ScoreCurve], float],
    labels: ArrayLike,
    scores: ArrayLike,
    positive: Label | None,
    average: Average,
    classes: Sequence[Label] | None,
) -> float:
    require_choice("average", average, AVERAGES)
    values = score_array(scores)
    if values.ndim == 1:
        return area(score_curve(labels, values, positive=positive))
    if positive is not None:
        raise UsageError("positive needs that class's scores alone, and scores has a column for each class.")
    columns, codes, values = class_columns(labels, values, classes)
    if average == "micro":
        return area(pooled_curve(codes, values))
    areas = np.array([area(count_by_score(codes == at, values[:, at])) for at in range(len(columns))])
    return class_mean(areas, np.bincount(codes, minlength=len(columns)), average)
