"""Tests of paired differences, which allow for noise, for the bias of small sets and for the number of tests."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from detect_eval.analysis.uncertainty.bootstrap import Replicates, Spread
from detect_eval.arrays import Bools, Floats, Ints, holm, ratio

BETTER, WORSE, NOT_DISTINGUISHABLE, UNTESTED = "better", "worse", "not distinguishable", "untested"
ROUNDING = 1e-12  # a smaller difference is the arithmetic's, not the models'


class Difference(NamedTuple):
    """B less A. The interval and the p-values are NaN where fewer than two images or groups hold an object."""

    a: float
    b: float
    difference: float
    low: float
    high: float
    standard_error: float
    p_value: float
    p_adjusted: float  # for the number of metrics, classes, slices or runs that were tested with it
    verdict: str  # of B, from ``p_adjusted``

    def adjusted(self, p_adjusted: float, confidence: float) -> "Difference":
        """Allowing for other tests can only take a verdict away."""
        return self._replace(p_adjusted=p_adjusted, verdict=_verdict(self.verdict == BETTER, p_adjusted, confidence))


def metric_differences(a: Replicates, b: Replicates, confidence: float) -> dict[str, Difference]:
    """Each metric by itself, from two models' replicates under the same draws."""
    tests = differences(a.overall.value, b.overall.value, b.minus(a).of_metrics(), confidence, a.directions)
    return dict(zip(a.names, tests, strict=True))


def class_differences(a: Replicates, b: Replicates, metric: str, confidence: float) -> list[Difference]:
    """One metric of each class, adjusted for the number of classes."""
    before, after = a.by_class[metric], b.by_class[metric]
    spread = b.minus(a).of_classes(metric)
    tests = differences(before.value, after.value, spread, confidence, a.directions[a.names.index(metric)])
    adjusted = adjusted_p_values(np.array([test.p_value for test in tests]), lowest_p_values(spread), confidence)
    return [test.adjusted(p_value, confidence) for test, p_value in zip(tests, adjusted.tolist(), strict=True)]


def differences(a: Floats, b: Floats, spread: Spread, confidence: float, direction: Ints | int = 1) -> list[Difference]:
    """Student's interval and test of each of N differences, not yet adjusted for N.

    ``direction`` is -1 where less is better.
    """
    difference = np.where(np.abs(b - a) < ROUNDING, 0, b - a)
    spread = spread._replace(value=difference)
    p_value = p_values(spread)
    reach = spread.quantile(confidence) * spread.standard_error
    lowest, highest = spread.without_bias()
    # The interval holds the difference, and also 0 unless the test rules that out.
    held = difference, np.where(p_value < 1 - confidence, difference, 0)
    widest = np.where(spread.is_fraction, 1, np.inf)
    low = np.maximum(np.minimum(lowest - reach, np.minimum(*held)), -widest)
    high = np.minimum(np.maximum(highest + reach, np.maximum(*held)), widest)
    rows = np.column_stack((a, b, difference, low, high, spread.standard_error, p_value, p_value)).tolist()
    gains = (difference * direction > 0).tolist()
    return [
        Difference._make((*row, _verdict(gain, row[-1], confidence))) for row, gain in zip(rows, gains, strict=True)
    ]


def p_values(spread: Spread) -> Floats:
    """Two-sided, of the claim that each true value is 0, from the part of it that bias cannot explain.

    A share of the resamples could never be under 1 / resamples, which no class would survive a correction with.
    """
    lowest, highest = spread.without_bias()
    beyond_bias = np.clip(np.where(spread.value > 0, lowest, -highest), 0, np.abs(spread.value))
    # However steady it looks, a lead on n images is no surer than if one more had shown none.
    error = np.maximum(spread.standard_error, ratio(beyond_bias, spread.images))
    p_value = 2 * stdtr(spread.freedom, -beyond_bias / np.maximum(error, ROUNDING))
    return np.asarray(np.maximum(p_value, lowest_p_values(spread)))


def lowest_p_values(spread: Spread) -> Floats:
    """What each test would give for the plainest difference. On n images, that is as likely as n coins falling alike.

    Where the two sides are the same on every resample, there is nothing to test.
    """
    by_chance = np.maximum(0.5 ** (spread.images - 1.0), 2 * stdtr(spread.freedom, -spread.images))
    is_same = (np.abs(spread.value) < ROUNDING) & (spread.standard_error < ROUNDING)
    return np.where(is_same, 1, np.minimum(by_chance, 1))


def can_be_significant(lowest: Floats, confidence: float) -> Bools:
    """Which of some tests count in a correction, by Tarone's rule: those that could pass it at all.

    Seventy classes on two images each would otherwise hide the loss of one on twenty.

    >>> can_be_significant(np.array([0.001, 0.02, 0.04, 0.5]), 0.95).tolist()
    [True, True, False, False]
    """
    family_size = np.arange(1, len(lowest) + 2)
    could_pass = np.searchsorted(np.sort(lowest), (1 - confidence) / family_size)
    is_testable: Bools = lowest < (1 - confidence) / family_size[np.argmax(could_pass <= family_size)]
    return is_testable


def adjusted_p_values(p_value: Floats, lowest: Floats, confidence: float) -> Floats:
    """By Holm's method, among the tests that can be significant. The others get the p-value of one more such test."""
    is_testable = can_be_significant(lowest, confidence)
    too_small = np.minimum(np.maximum(p_value * (is_testable.sum() + 1), 1 - confidence), 1)
    return np.where(is_testable, holm(np.where(is_testable, p_value, np.nan)), too_small)


def _verdict(is_gain: bool, p_value: float, confidence: float) -> str:
    if math.isnan(p_value):
        return UNTESTED
    return NOT_DISTINGUISHABLE if p_value >= 1 - confidence else BETTER if is_gain else WORSE


def _holm_adjusted(tests: Sequence[Difference], confidence: float) -> list[Difference]:
    """The tests with verdicts such that the chance of any false one is what ``confidence`` allows for one."""
    adjusted = holm([test.p_value for test in tests]).tolist()
    return [test.adjusted(p_value, confidence) for test, p_value in zip(tests, adjusted, strict=True)]


def headline_first(
    tests: Sequence[dict[str, Difference]], headline: str, confidence: float
) -> list[dict[str, Difference]]:
    """Adjust the tests of several metrics on each of some sets of images.

    The headline metric is the question that was asked, so it is adjusted only for the number of sets. The others
    are adjusted for all tests.
    """
    every = iter(_holm_adjusted([test for metrics in tests for test in metrics.values()], confidence))
    headlines = _holm_adjusted([metrics[headline] for metrics in tests], confidence)
    return [
        {name: next(every) for name in metrics} | {headline: own} for metrics, own in zip(tests, headlines, strict=True)
    ]
