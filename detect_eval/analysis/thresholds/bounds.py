"""Confidence bounds on precision, recall and false positives per image, when errors come in clusters.

Images are the independent units: one glaring or mislabelled picture spoils all its detections at once. Each bound
takes its variance from the counts per image, after adding one image of typical size in which everything went wrong,
since a sample cannot rule out a rare kind of image that it does not hold. With one detection to an image these are
the exact Clopper-Pearson and Poisson bounds; with errors wholly clustered, they are those bounds on the images.

Frames of one video are not independent either. Where images come in groups, a bound must also hold on the counts per
group: for a share, by Student's test. That adds only part of a spoilt group, and none from 15 groups on.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betainc, betaincinv, expit, gammaincc, gammaincinv, logit, stdtr, stdtrit

from detect_eval.arrays import Anything, Floats

_ENOUGH_GROUPS = 15


class Student(NamedTuple):
    """An estimate over groups, on a scale where it is about normal. NaN where the groups show no error to go by."""

    centre: Floats
    error: Floats
    freedom: Floats

    def p_value(self, distance: Floats) -> Floats:
        """Of lying so far on the good side of a target. A single group shows nothing."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(self.freedom > 0, np.nan_to_num(stdtr(self.freedom, -distance / self.error)), 1)

    def bounds(self, confidence: float) -> tuple[Floats, Floats]:
        reach = np.where(self.freedom > 0, stdtrit(self.freedom, confidence) * self.error, np.inf)
        with np.errstate(invalid="ignore"):
            return self.centre - reach, self.centre + reach


class Share(NamedTuple):
    """Sums over images of successes s among n trials. Each is an array with an entry for each threshold or class."""

    s: Anything  # of the successes
    n: Anything  # of the trials
    ss: Anything  # of s²; with the two after it, this gives the scatter of s - share * n
    sn: Anything  # of s * n
    nn: Anything  # of n²
    with_objects: Anything | int = 0  # how many of the images hold an object

    def failures(self) -> "Share":
        return Share(self.n - self.s, self.n, self.nn - 2 * self.sn + self.ss, self.nn - self.sn, self.nn)

    def flawless(self) -> "Share":
        """The same trials, had all of them succeeded."""
        return Share(self.n, self.n, self.nn, self.nn, self.nn)

    def p_value(self, target: float, by_group: "Share | None" = None) -> Floats:
        """The p-value of the claim that the true share is at least ``target``."""
        p_value: Floats = np.where(self.s > 0, betainc(*self._beta(), target), 1.0)
        if by_group is None:
            return p_value
        groups = by_group._logit()
        return np.maximum(p_value, groups.p_value(groups.centre - logit(target)))

    def bounds(self, confidence: float, by_group: "Share | None" = None) -> tuple[Floats, Floats]:
        """The lower and the upper bound, each one-sided. NaN without trials."""
        low, high = self._lower(confidence), 1 - self.failures()._lower(confidence)
        if by_group is None:
            return low, high
        group_low, group_high = map(expit, by_group._logit().bounds(confidence))
        return np.fmin(low, group_low), np.fmax(high, group_high)

    def _logit(self) -> Student:
        """The error is from how far the share moves when each group is left out. Unequal groups count as fewer."""
        with np.errstate(divide="ignore", invalid="ignore"):
            groups, typical = self.n**2 / self.nn, self.nn / self.n
            # A few flawless videos show no scatter, and prove little.
            spoilt = typical * np.clip(1 - self.with_objects / _ENOUGH_GROUPS, 0, 1)
            total = self.n + spoilt
            share = self.s / total
            scatter = np.maximum(self.ss - 2 * share * self.sn + share**2 * (self.nn + spoilt**2), 0)
            error = np.sqrt(scatter) / (total - total / groups)
            return Student(logit(share), error / (share * (1 - share)), groups - 1)

    def _lower(self, confidence: float) -> Floats:
        return np.where(self.s > 0, betaincinv(*self._beta(), 1 - confidence), np.where(self.n > 0, 0, np.nan))

    def _beta(self) -> tuple[Floats, Floats]:
        """The beta distribution with the mean and variance of the share. Meaningless where there is no success."""
        with np.errstate(divide="ignore", invalid="ignore"):
            typical = self.nn / self.n  # the size of the image that the average trial is in
            total = self.n + typical
            share = self.s / total
            scatter = self.ss - 2 * share * self.sn + share**2 * (self.nn + typical**2)
            worth = np.minimum(share * (1 - share) * total**2 / scatter, self.n + 1)  # in independent trials
        return share * worth, (1 - share) * worth


class Rate(NamedTuple):
    """Sums over images of a count f, such as the false positives."""

    f: Anything
    ff: Anything  # of f²
    worst: Anything  # the count in the image that is added
    images: int

    @classmethod
    def of(cls, detections: Share, highest: Anything, images: int) -> "Rate":
        """The false positives among detections, given the ``highest`` number of them in one image."""
        false = detections.failures()
        return cls(false.s, false.ss, np.maximum(np.maximum(highest, 1), false.nn / np.maximum(false.n, 1)), images)

    @classmethod
    def of_groups(cls, detections: Share, highest: Anything, groups: int) -> "Rate":
        """The same by group. A few videos hold most false positives, so the added one is twice the worst."""
        false = detections.failures()
        return cls(false.s, false.ss, np.maximum(2 * highest, 1), groups)

    def p_value(self, most: float, by_group: "Rate | None" = None) -> Floats:
        """The p-value of the claim that the true mean per image is at most ``most``."""
        gammas = (sums._gamma(sums.worst) for sums in (self, by_group) if sums)
        p_value: Floats = np.max([gammaincc(shape, most * self.images / scale) for shape, scale in gammas], 0)
        return p_value

    def bounds(self, confidence: float, by_group: "Rate | None" = None) -> tuple[Floats, Floats]:
        """The lower and the upper bound of the mean per image, each one-sided."""
        lower, upper = zip(*(sums._bounds_of_total(confidence) for sums in (self, by_group) if sums), strict=True)
        return np.min(lower, 0) / self.images, np.max(upper, 0) / self.images

    def _bounds_of_total(self, confidence: float) -> tuple[Floats, Floats]:
        (low, low_scale), (high, high_scale) = self._gamma(0), self._gamma(self.worst)
        lower = np.where(self.f > 0, gammaincinv(low, 1 - confidence) * low_scale, 0)
        return lower, gammaincinv(high, confidence) * high_scale

    def _gamma(self, extra: Floats | float) -> tuple[Floats, Floats]:
        """The gamma distribution with the mean and variance of the total, after one more image with ``extra``."""
        total = np.maximum(self.f + extra, 1)
        scatter = np.maximum(self.ff + extra**2 - total**2 / (self.images + 1), total)
        return total**2 / scatter, scatter / total
