"""How much an AUC varies between test sets: DeLong's variance in O(n log n), for single rows and for groups of them.

A positive row's placement is the share of negatives that it beats, and a negative's is the share of positives that
beat it. The AUC is the mean placement of either side. Shapes: N rows, S distinct scores, G groups.
"""

import math
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.classification.curves import ScoreCurve

FEWEST_GROUPS = 5  # that hold a positive row, and that hold a negative one


class AucNoise(NamedTuple):
    """What a test set shows about the noise in its AUC. All but the AUC is NaN if it is too small to show that."""

    auc: float
    variance: float = math.nan
    freedom: float = math.nan  # the degrees of freedom of that variance
    positives: float = math.nan  # for grouped rows, as many independent rows as they are worth
    negatives: float = math.nan
    groups: int | None = None

    def variance_at(self, auc: float) -> float:
        """The variance if the true AUC were ``auc``: Newcombe's curve, scaled to pass near the measured variance.

        Only the rows that are ranked wrongly tell about the variance, and near an AUC of 1 a set may have none. So the
        measured scale counts once for each of about that many rows, and the curve's own scale counts as one more row.
        """
        telling_rows = 2 * min(self.positives, self.negatives) * min(self.auc, 1 - self.auc)
        measured_scale = self.variance / self._usual_variance(self.auc) if telling_rows else 0.0
        return self._usual_variance(auc) * (measured_scale * telling_rows + 1) / (telling_rows + 1)

    def _usual_variance(self, auc: float) -> float:
        mean_size = (self.positives + self.negatives) / 2
        return hanley_mcneil_variance(auc, mean_size, mean_size) * mean_size**2 / (self.positives * self.negatives)


class Variance(NamedTuple):
    value: float
    freedom: float


def hanley_mcneil_variance(auc: float, positives: float, negatives: float) -> float:
    # Q1 - A² and Q2 - A², with A(1 - A) taken out so that rounding cannot make them negative.
    spread = (positives - 1) * (1 - auc) / (2 - auc) + (negatives - 1) * auc / (1 + auc)
    return auc * (1 - auc) * (1 + spread) / (positives * negatives)


def added(a: Variance, b: Variance) -> Variance:
    """The variance of a sum or difference of independent estimates, with Welch's degrees of freedom."""
    total = a.value + b.value
    if not total:
        return Variance(0.0, min(a.freedom, b.freedom))
    return Variance(total, total**2 / (a.value**2 / a.freedom + b.value**2 / b.freedom))


def spread_of_curve(curve: ScoreCurve) -> AucNoise:
    """For independent rows."""
    # Under weights the variance depends on whether they count repeats or undo a sampling design, which is not known.
    if curve.weighted or min(curve.positives, curve.negatives) < 2:
        return AucNoise(curve.auc)
    auc = curve.auc

    def of_side(placed: Floats, kept: Ints, rows: float) -> Variance:
        return Variance(float((placed - auc) ** 2 @ np.diff(kept)) / (rows * (rows - 1)), rows - 1)

    of_positive, of_negative = _placements(curve)
    variance = added(of_side(of_positive, curve.tp, curve.positives), of_side(of_negative, curve.fp, curve.negatives))
    return AucNoise(auc, variance.value, variance.freedom, curve.positives, curve.negatives)


def spread_of_rows(curve: ScoreCurve, is_positive: Bools, scores: Floats, groups: Ints | None) -> AucNoise:
    """For the (N,) rows of a curve, of which those in one group may be alike. Groups are numbered from 0."""
    independent = spread_of_curve(curve)
    if groups is None:
        return independent
    group_count = int(groups.max(initial=-1)) + 1
    side_sizes = [np.bincount(groups[side]) for side in (is_positive, ~is_positive)]
    if math.isnan(independent.variance) or min(map(np.count_nonzero, side_sizes)) < FEWEST_GROUPS:
        return AucNoise(curve.auc, groups=group_count)
    variance = variance_of_mean(row_placements(curve, is_positive, scores), is_positive, groups)
    # Rows are worth less by as much as grouping raises the variance. If none shows, a group is worth one row.
    worth = min(independent.variance / variance.value, 1) if variance.value else 0
    positives, negatives = (max(worth * int(sizes.sum()), _equal_groups(sizes)) for sizes in side_sizes)
    return AucNoise(curve.auc, variance.value, variance.freedom, positives, negatives, group_count)


def variance_of_mean(placements: Floats, is_positive: Bools, groups: Ints | None) -> Variance:
    """The variance of an AUC from its (N,) placements, or of a difference of AUCs from the differences of theirs.

    With groups it is a jackknife, in which the rows of a group are left out together. But for a factor near 1 it is:

        sum((mean placement of each side without the group - that side's mean, added up) ** 2 for each group)

    Groups of one row give DeLong's variance exactly.
    """
    sides = is_positive, ~is_positive
    if groups is None:
        rows = [placements[side] for side in sides]
        return added(*(Variance(float(own.var(ddof=1)) / len(own), len(own) - 1) for own in rows))
    all_sizes = np.bincount(groups)
    errors, of_sides = np.zeros(len(all_sizes)), []
    for side in sides:
        own, count = placements[side], int(side.sum())
        sizes = np.bincount(groups[side], minlength=len(all_sizes))
        shift = np.bincount(groups[side], own - own.mean(), len(all_sizes)) / (count - sizes)
        own_errors = shift * math.sqrt(1 - 1 / np.count_nonzero(sizes))
        errors += own_errors
        of_sides.append(Variance(float(own_errors @ own_errors), max(_equal_groups(sizes) - 1, 1)))
    freedom = min(added(*of_sides).freedom, len(all_sizes) - 1)
    return Variance(float(errors @ errors), freedom)


def row_placements(curve: ScoreCurve, is_positive: Bools, scores: Floats) -> Floats:
    """(N,) each row's placement. Sorting the rows is several times quicker than searching for each one's score."""
    point = np.empty(len(scores), np.intp)
    point[scores.argsort()[::-1]] = np.repeat(np.arange(len(curve.tp) - 1), np.diff(curve.tp + curve.fp))
    of_positive, of_negative = _placements(curve)
    return np.concatenate((of_negative, of_positive)).take(point + is_positive * len(of_negative))


def _placements(curve: ScoreCurve) -> tuple[Floats, Floats]:
    """(S,) the placement of a positive row at each score, and that of a negative one."""
    beaten = 1 - (curve.fp[1:] + curve.fp[:-1]) / (2 * curve.negatives)
    return beaten, (curve.tp[1:] + curve.tp[:-1]) / (2 * curve.positives)


def _equal_groups(sizes: Ints) -> float:
    """How many groups of equal size would tell as much as groups of these (G,) sizes."""
    return float(sizes.sum() ** 2 / (sizes @ sizes))
