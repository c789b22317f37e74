"""How far an AUC can be trusted, and whether two differ.

The default interval is built as Wilson's is for a proportion: it holds each value from which the measured one is few
enough standard errors away, with the standard error that would apply at that value. Unlike AUC ± z standard errors,
it does not shrink to nothing when a small set happens to hold no hard row.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from statistics import NormalDist
from typing import Literal, TypeVar

from numpy.typing import ArrayLike

from detect_eval.arrays import holm
from detect_eval.classification.auc_variance import (
    AucNoise,
    Variance,
    added,
    hanley_mcneil_variance,
    row_placements,
    spread_of_rows,
    variance_of_mean,
)
from detect_eval.classification.curves import count_by_score
from detect_eval.classification.labels import group_codes, positive_flags, require_choice, same_length, score_column
from detect_eval.data import Label
from detect_eval.errors import require_type
from detect_eval.options import checked_confidence

Method = Literal["wilson", "delong", "hanley-mcneil"]
METHODS: tuple[Method, ...] = ("wilson", "delong", "hanley-mcneil")
Key = TypeVar("Key")

_HALVINGS = 50  # as many as a float64 has digits for


@dataclass(frozen=True)
class AucEstimate:
    """The error and the interval are NaN for weighted rows, and with too few positives, negatives or groups."""

    auc: float
    standard_error: float
    low: float
    high: float
    confidence: float
    method: Method
    spread: AucNoise = field(repr=False, compare=False)


@dataclass(frozen=True)
class AucComparison:
    auc_a: float
    auc_b: float
    difference: float  # A minus B, as are z and the interval
    standard_error: float
    low: float
    high: float
    z: float  # DeLong's; Student's t when the test is not paired, or rows are grouped
    p_value: float  # of z, two-sided
    confidence: float
    paired: bool
    adjusted_p_value: float  # the one to judge by: it agrees with the interval, and allows for any other tests

    @property
    def is_significant(self) -> bool:
        return self.adjusted_p_value < 1 - self.confidence


def auc_interval(
    labels: ArrayLike,
    scores: ArrayLike,
    *,
    positive: Label | None = None,
    groups: ArrayLike | None = None,
    confidence: float = 0.95,
    method: Method = "wilson",
) -> AucEstimate:
    """The AUC with its standard error and its interval.

    Args:
        groups: (N,) the patient, video or the like of each row, where rows that share one may be alike.
        method: "delong" and "hanley-mcneil" give AUC ± z standard errors, clipped to [0, 1], as other tools do.

    >>> estimate = auc_interval([1] * 20 + [0] * 20, range(40, 0, -1))
    >>> estimate.auc, round(estimate.low, 2), estimate.high
    (1.0, 0.88, 1.0)
    """
    flags, values = positive_flags(labels, positive), score_column(scores)
    same_length(labels=flags, scores=values)
    spread = spread_of_rows(count_by_score(flags, values), flags, values, group_codes(groups, flags))
    return estimate_auc(spread, confidence, method)


def estimate_auc(spread: AucNoise, confidence: float, method: Method) -> AucEstimate:
    require_choice("interval method", method, METHODS)
    checked_confidence(confidence)
    auc, error = spread.auc, math.sqrt(spread.variance)
    if math.isnan(error):
        return AucEstimate(auc, math.nan, math.nan, math.nan, confidence, method, spread)
    if method == "wilson":
        reach = _reach(confidence, spread.freedom)
        low, high = (_wilson_bound(auc, limit, reach, spread.variance_at) for limit in (0.0, 1.0))
    else:
        if method == "hanley-mcneil":
            error = math.sqrt(hanley_mcneil_variance(auc, spread.positives, spread.negatives))
        reach = _reach(confidence, spread.freedom if spread.groups else math.inf)
        low, high = max(auc - reach * error, 0.0), min(auc + reach * error, 1.0)
    return AucEstimate(auc, error, low, high, confidence, method, spread)


def compare_auc(
    labels: ArrayLike,
    scores_a: ArrayLike,
    scores_b: ArrayLike,
    *,
    positive: Label | None = None,
    groups: ArrayLike | None = None,
    confidence: float = 0.95,
    method: Method = "wilson",
) -> AucComparison:
    """DeLong's paired test of two models that scored the same (N,) rows. Options are those of ``auc_interval``.

    >>> test = compare_auc([1, 1, 0, 0], [0.9, 0.4, 0.6, 0.1], [0.9, 0.7, 0.2, 0.1])
    >>> test.difference, round(test.p_value, 2), test.is_significant
    (-0.25, 0.48, False)
    """
    flags = positive_flags(labels, positive)
    first, second = score_column(scores_a, "scores_a"), score_column(scores_b, "scores_b")
    same_length(labels=flags, scores_a=first, scores_b=second)
    codes = group_codes(groups, flags)
    curve_a, curve_b = count_by_score(flags, first), count_by_score(flags, second)
    a, b = spread_of_rows(curve_a, flags, first, codes), spread_of_rows(curve_b, flags, second, codes)
    variance = Variance(math.nan, math.nan)
    if not math.isnan(a.variance):
        gaps = row_placements(curve_a, flags, first) - row_placements(curve_b, flags, second)
        variance = variance_of_mean(gaps, flags, codes)
    delong_freedom = math.inf if groups is None else variance.freedom
    return _comparison(a, b, variance, delong_freedom, confidence, method, paired=True)


def compare_auc_unpaired(
    labels_a: ArrayLike,
    scores_a: ArrayLike,
    labels_b: ArrayLike,
    scores_b: ArrayLike,
    *,
    positive: Label | None = None,
    groups_a: ArrayLike | None = None,
    groups_b: ArrayLike | None = None,
    confidence: float = 0.95,
    method: Method = "wilson",
) -> AucComparison:
    """The test of two AUCs measured on different rows: Welch's t on DeLong's variances.

    >>> test = compare_auc_unpaired([1, 1, 0, 0], [0.9, 0.4, 0.6, 0.1], [1, 0, 1, 0, 0], [0.8, 0.3, 0.7, 0.2, 0.1])
    >>> test.difference, test.paired
    (-0.25, False)
    """
    a = auc_interval(labels_a, scores_a, positive=positive, groups=groups_a)
    b = auc_interval(labels_b, scores_b, positive=positive, groups=groups_b)
    return compare_unpaired(a.spread, b.spread, confidence, method)


def compare_unpaired(a: AucNoise, b: AucNoise, confidence: float, method: Method) -> AucComparison:
    """``compare_auc_unpaired`` of rows that are already counted."""

    def as_in_proc(own: AucNoise) -> Variance:
        """R's pROC counts every row but one as a degree of freedom."""
        return Variance(own.variance, own.freedom if own.groups else own.positives + own.negatives - 1)

    variance = added(Variance(a.variance, a.freedom), Variance(b.variance, b.freedom))
    return _comparison(a, b, variance, added(as_in_proc(a), as_in_proc(b)).freedom, confidence, method, paired=False)


def adjusted_together(tests: Mapping[Key, AucComparison]) -> dict[Key, AucComparison]:
    """Holm's correction, after which the chance of any false verdict among the tests is that of one test alone."""
    adjusted = holm([test.adjusted_p_value for test in tests.values()]).tolist()
    return {key: replace(tests[key], adjusted_p_value=p_value) for key, p_value in zip(tests, adjusted, strict=True)}


def auc_in_words(auc: float) -> str:
    """The usual reading of an AUC: low up to 0.7, moderate up to 0.9, and high above that.

    >>> auc_in_words(0.85)
    'moderate'
    """
    require_type("auc", auc, Real, "a number")
    if math.isnan(auc):
        return "undefined"
    if auc < 0.5:
        return "worse than chance"
    if auc in (0.5, 1):
        return "chance" if auc == 0.5 else "perfect"
    return "low" if auc <= 0.7 else "moderate" if auc <= 0.9 else "high"


def _reach(confidence: float, freedom: float) -> float:
    """How many standard errors a two-sided interval reaches to each side: Student's t, or at infinity the normal z."""
    if freedom == math.inf:
        return -NormalDist().inv_cdf((1 - confidence) / 2)
    from scipy.special import stdtrit

    return -float(stdtrit(freedom, (1 - confidence) / 2))


def _p_value(z: float, freedom: float) -> float:
    if freedom == math.inf:
        return math.erfc(abs(z) / math.sqrt(2))
    from scipy.special import stdtr

    return 2 * float(stdtr(freedom, -abs(z)))


def _in_standard_errors(difference: float, variance: float) -> float:
    if not variance:
        return math.copysign(math.inf, difference) if difference else 0.0
    return difference / math.sqrt(variance)


def _wilson_bound(measured: float, limit: float, reach: float, variance_at: Callable[[float], float]) -> float:
    """The value furthest toward ``limit`` that lies within ``reach`` of its own standard errors from the measured."""
    inside, outside = measured, limit
    for _ in range(_HALVINGS):
        middle = (inside + outside) / 2
        if (middle - measured) ** 2 <= reach**2 * variance_at(middle):
            inside = middle
        else:
            outside = middle
    return inside


def _difference_variance(a: AucNoise, b: AucNoise, measured: float) -> Callable[[float], float]:
    """The variance of A - B if the true difference were some value, and the AUCs kept their mean and correlation."""
    both = 2 * math.sqrt(a.variance * b.variance)
    correlation = (a.variance + b.variance - measured) / both if both else 0.0

    def variance_at(difference: float) -> float:
        half = abs(difference) / 2
        mean = min(max((a.auc + b.auc) / 2, half), 1 - half)  # so that both stay within 0 to 1
        of_a, of_b = a.variance_at(min(mean + difference / 2, 1)), b.variance_at(min(mean - difference / 2, 1))
        return max(of_a + of_b - 2 * correlation * math.sqrt(of_a * of_b), 0)

    return variance_at


def _comparison(
    a: AucNoise, b: AucNoise, variance: Variance, delong_freedom: float, confidence: float, method: Method, paired: bool
) -> AucComparison:
    """``variance`` is that of the difference. DeLong's own test has degrees of freedom of its own."""
    require_choice("interval method", method, METHODS)
    checked_confidence(confidence)
    difference, error = a.auc - b.auc, math.sqrt(variance.value)
    z = _in_standard_errors(difference, variance.value)
    p_value = adjusted = _p_value(z, delong_freedom)
    if method == "wilson" and not math.isnan(error):
        variance_at, reach = _difference_variance(a, b, variance.value), _reach(confidence, variance.freedom)
        low, high = (_wilson_bound(difference, limit, reach, variance_at) for limit in (-1.0, 1.0))
        adjusted = _p_value(_in_standard_errors(difference, variance_at(0)), variance.freedom)
    else:
        margin = _reach(confidence, delong_freedom) * error
        low, high = difference - margin, difference + margin
    return AucComparison(a.auc, b.auc, difference, error, low, high, z, p_value, confidence, paired, adjusted)
