"""The four counts of a yes-or-no decision, every rate that follows from them, and the counts at score thresholds.

A detection is kept when its score is at least the score threshold.
Shapes: K classes, C score thresholds, R ranked detections.
"""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from detect_eval.arrays import Floats, Ints, distinct, ratio
from detect_eval.errors import UsageError, quoted, require_type, suggestion
from detect_eval.matching import FP, TP, Matches

Average = Literal["macro", "micro", "weighted"]
AVERAGES: tuple[Average, ...] = ("macro", "micro", "weighted")
_MOST_CANDIDATES = 200


@dataclass(frozen=True)
class Counts:
    """Numbers, or arrays of one shape: an entry for each class, or for each score threshold.

    Each rate has that same shape, and is NaN where its denominator is 0. Detections have no true negatives: their
    ``tn`` is NaN, and so is every rate that needs it.
    """

    tp: Any
    fp: Any
    fn: Any
    tn: Any = math.nan

    @property
    def support(self) -> Any:
        """The rows that really are positive."""
        return self.tp + self.fn

    @property
    def total(self) -> Any:
        return self.tp + self.fp + self.fn + self.tn

    @property
    def accuracy(self) -> Any:
        return share(self.tp + self.tn, self.total)

    @property
    def error_rate(self) -> Any:
        return share(self.fp + self.fn, self.total)

    @property
    def precision(self) -> Any:
        return share(self.tp, self.tp + self.fp)

    @property
    def recall(self) -> Any:
        return share(self.tp, self.support)

    @property
    def specificity(self) -> Any:
        return share(self.tn, self.tn + self.fp)

    @property
    def fpr(self) -> Any:
        return share(self.fp, self.tn + self.fp)

    @property
    def fnr(self) -> Any:
        return share(self.fn, self.support)

    @property
    def npv(self) -> Any:
        return share(self.tn, self.tn + self.fn)

    @property
    def iou(self) -> Any:
        return share(self.tp, self.tp + self.fp + self.fn)

    @property
    def f1(self) -> Any:
        return self.f_beta(1)

    def f_beta(self, beta: float) -> Any:
        """The harmonic mean of precision and recall, with recall counting ``beta`` times as much."""
        weight = checked_beta(beta) ** 2
        return share((1 + weight) * self.tp, weight * self.support + (self.tp + self.fp))

    @property
    def youden(self) -> Any:
        """Youden's J: recall minus the false-positive rate, over one denominator so that equal values tie exactly."""
        return share(self._determinant, self.support * (self.fp + self.tn))

    @property
    def kappa(self) -> Any:
        chance = (self.tp + self.fp) * (self.fp + self.tn) + self.support * (self.fn + self.tn)
        return share(2 * self._determinant, chance)

    @property
    def mcc(self) -> Any:
        margins = 1.0 * (self.tp + self.fp) * self.support * (self.tn + self.fp) * (self.tn + self.fn)
        return share(self._determinant, np.sqrt(margins))

    @property
    def _determinant(self) -> Any:
        return self.tp * self.tn - self.fp * self.fn

    def at(self, index: Any) -> "Counts":
        """The entries that ``index`` picks; plain numbers for a single one."""
        picked = (column[index] for column in np.broadcast_arrays(self.tp, self.fp, self.fn, self.tn))
        return Counts(*(value if value.ndim else value.item() for value in picked))

    def pooled(self) -> "Counts":
        """The sum over the first axis, which is that of the classes."""
        columns = np.broadcast_arrays(self.tp, self.fp, self.fn, self.tn)
        return Counts(*(np.atleast_1d(column).sum(0) for column in columns)).at(...)

    def columns(self) -> dict[str, Any]:
        """Under the names that the reports of detections use."""
        return {"TP": self.tp, "FP": self.fp, "FN": self.fn, "P": self.precision, "R": self.recall, "F1": self.f1}

    def rates(self, beta: float = 1) -> dict[str, Any]:
        """Every rate by name."""
        names = "accuracy error_rate precision recall specificity fpr fnr npv f1 iou kappa mcc".split()  # noqa: SIM905
        return {name: getattr(self, name) for name in names} | {"f_beta": self.f_beta(beta)}

    def to_dict(self, beta: float = 1) -> dict[str, Any]:
        return {"tp": self.tp, "fp": self.fp, "fn": self.fn, "tn": self.tn} | self.rates(beta)


def share(part: ArrayLike, whole: ArrayLike) -> Any:
    """``ratio``, as a plain float for plain numbers."""
    quotient = ratio(part, whole)
    return quotient if quotient.ndim else float(quotient)


def class_mean(values: Floats, support: ArrayLike, average: str) -> float:
    """The "macro" or "weighted" mean over the classes whose value is defined; NaN when there is none."""
    defined = ~np.isnan(values)
    weights = np.asarray(support)[defined] if checked_average(average) == "weighted" else defined[defined]
    return float(share((values[defined] * weights).sum(), weights.sum()))


def checked_average(average: str) -> str:
    if average not in AVERAGES:
        raise UsageError(f"There is no average {quoted(average)}. {suggestion(str(average), AVERAGES)}")
    return average


def checked_beta(beta: float) -> float:
    require_type("beta", beta, Real, "a number")
    if not 0 <= beta <= 1e6:
        raise UsageError(f"beta is {beta}. Use a number from 0: above 1 favours recall, below 1 favours precision.")
    return beta


def counts_at(matches: Matches, scores: Floats, score_thresholds: Floats, iou_index: int) -> Counts:
    """(K, C) counts at one IoU threshold.

    Args:
        scores: (R,) in the order of the ranking.
        score_thresholds: (C,), or (K, C) to give each class its own.
    """
    kept_end = _end_of_kept(scores, matches.class_start, score_thresholds)
    outcome = matches.outcome(iou_index)

    def kept(kind: int) -> Ints:
        positions = np.flatnonzero(outcome == kind)
        return np.searchsorted(positions, kept_end) - np.searchsorted(positions, matches.class_start[:-1, None])

    tp = kept(TP)
    return Counts(tp, kept(FP), matches.positives[0][:, None] - tp)


def _end_of_kept(scores: Floats, class_start: Ints, score_thresholds: Floats) -> Ints:
    """(K, C) the place in the ranking just past each class's last kept detection.

    It is one bisection for all classes and thresholds, and computes what this loop would:

        for each class and score threshold:
            end = the start of the class + sum(score >= threshold for score in its scores)

    >>> _end_of_kept(np.array([0.9, 0.4, 0.8, 0.5]), np.array([0, 2, 4]), np.array([0.5, 0.85])).tolist()
    [[1, 1], [4, 2]]
    """
    start, class_end = class_start[:-1, None], class_start[1:, None]
    end = np.broadcast_to(start, np.broadcast_shapes(start.shape, np.shape(score_thresholds))).copy()
    largest_class = int(np.diff(class_start).max(initial=0))
    for power in reversed(range(largest_class.bit_length())):
        ahead = end + (1 << power)
        is_kept = (ahead <= class_end) & (scores.take(ahead - 1, mode="clip") >= score_thresholds)
        np.copyto(end, ahead, where=is_kept)
    return end


def candidate_thresholds(hit_scores: Floats, most: int = _MOST_CANDIDATES) -> Floats:
    """Rising score thresholds, spread over the true positives' scores.

    Each is rounded down, so that it is short and still keeps its detection.

    >>> candidate_thresholds(np.array([0.91278, 0.30049, 0.5])).tolist()
    [0.3, 0.5, 0.912]
    """
    if not len(hit_scores):
        return np.zeros(1)
    chosen = np.linspace(0, len(hit_scores) - 1, min(most, len(hit_scores))).round().astype(int)
    scores = np.sort(hit_scores)[chosen]
    spread = scores[-1] - scores[0] or abs(scores[0]) or 1
    scale = 10.0 ** np.clip(np.ceil(2.5 - np.log10(spread)), 0, 15)  # about three digits of the spread
    steps = np.round(scores * scale)
    rounded_down = (steps - (steps / scale > scores)) / scale
    thresholds: Floats = distinct(np.sort(np.minimum(rounded_down, scores)))
    return thresholds


def best_f1_threshold(score_thresholds: Floats, counts: Counts) -> float:
    """The score threshold with the highest F1 over all classes together, from (K, C) counts."""
    return float(score_thresholds[np.nan_to_num(counts.pooled().f1).argmax()])


def score_rule(threshold: float | Floats) -> str:
    """One score threshold, or one for each class, in words."""
    values = np.unique(threshold)
    is_shared = len(values) == 1 and (np.isfinite(values[0]) or not np.ndim(threshold))
    return f"score >= {values[0]:.10g}" if is_shared else "each class's own score threshold"
