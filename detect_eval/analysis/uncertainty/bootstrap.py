"""Resampling images, or groups of them, and the spread and the bias of each metric over the resamples.

Shapes: U units (images or groups), B resamples, K classes, S metrics of the summary, N rows of either.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detect_eval.analysis.image_fields import FEW_UNITS, Units
from detect_eval.arrays import Anything, Bools, Floats, Ints, defined_means, distinct, ratio
from detect_eval.errors import UsageError, counted, quoted
from detect_eval.metrics.entry import Reweighted, Scope, Values
from detect_eval.options import checked_confidence
from detect_eval.parallel import thread_count, thread_map
from detect_eval.results import Result

Progress = Callable[[int, int], None] | None

MAX_RESAMPLES = 100_000
MAX_CELLS = 1 << 31
_PAIRS_OF_HALVES = 24
# The AP of n images runs high by about c / sqrt(n). Halving the images adds (sqrt(2) - 1) times that, which shows.
_BIAS_PER_GAP = 1 / (math.sqrt(2) - 1)
_LEAST_BIAS, _MOST_BIAS = 0.5, 1.3  # times that estimate: large classes have less, and tiny ones more
# Of the variance of a mean over 0, 1, 2, 3 or more units, the share that resampling them shows. With S draws from
# n units, S being Poisson with mean n, and P the chance that S > 0, it is (n - 1) E[1/S; S > 0] + P (1 - P).
_VARIANCE_SHOWN = np.array([1, 0.233, 0.616, 0.870, 1])


@dataclass(frozen=True)
class Resampling:
    """How to resample. With 0 resamples there are no intervals."""

    resamples: int = 1000
    seed: int = 0
    confidence: float = 0.95

    def __post_init__(self) -> None:
        for name, value in (("resamples", self.resamples), ("seed", self.seed)):
            if not isinstance(value, int | np.integer) or value < 0:
                raise UsageError(f"{name} is {quoted(value)}. Use a whole number from 0.")
        if self.resamples == 1 or self.resamples > MAX_RESAMPLES:
            raise UsageError(f"resamples is {self.resamples}. Use 2 to {MAX_RESAMPLES:,}, or 0 for no intervals.")
        checked_confidence(self.confidence)


@dataclass(frozen=True, eq=False)
class Draws:
    """The resamples of some units. Models that are given the same draws can be compared resample by resample."""

    resampling: Resampling
    units: Units

    def __post_init__(self) -> None:
        if (count := self.units.count) * self.resampling.resamples > MAX_CELLS:
            raise UsageError(f"That is too many resamples of {count:,} images. Use at most {MAX_CELLS // count:,}.")

    def __getstate__(self) -> dict[str, Any]:
        return {"resampling": self.resampling, "units": self.units}  # the seed gives the rest again

    @cached_property
    def weights(self) -> NDArray[np.uint8]:
        """(B, U) how often each unit is drawn into each resample."""
        count, random = self.units.count, np.random.default_rng(self.resampling.seed)
        weights = np.zeros((self.resampling.resamples, count), np.uint8)
        for row in weights if count else ():
            row[:] = np.bincount(random.integers(count, size=count), minlength=count)
        return weights

    @cached_property
    def halves(self) -> Bools:
        """(H, U) random halves of the units. With each comes its other half, so that their luck cancels."""
        count, random = self.units.count, np.random.default_rng([self.resampling.seed, 1])
        halvings = _PAIRS_OF_HALVES if self.resampling.resamples else 0
        first = random.permuted(np.tile(np.arange(count) % 2 == 0, (halvings, 1)), axis=1)
        return np.concatenate((first, ~first))

    def within(self, images: Ints) -> "Draws":
        return Draws(self.resampling, self.units.within(images))

    def caveats(self) -> list[str]:
        if not self.resampling.resamples:
            return []
        few = f"With only {self.units}, intervals are rough. Aim for {FEW_UNITS} or more."
        return self.units.caveats() or [few] * (self.units.count < FEW_UNITS)

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self.resampling), "group_by": self.units.group_by, "units": self.units.count}

    def __str__(self) -> str:
        return f"{counted(self.resampling.resamples, 'resample')} of {self.units}, seed {self.resampling.seed}"


class Spread(NamedTuple):
    """(N,) columns."""

    value: Floats
    standard_error: Floats  # NaN with fewer than two units or resamples
    bias: Floats  # how far the value lies above that of a much larger set of such images
    units: Ints  # those that hold an object behind the value
    images: Ints  # the same
    freedom: Floats  # the degrees of freedom of the standard error, which is rough with few units or resamples
    is_fraction: Bools  # else the value has no upper bound

    def take(self, rows: Ints | list[int]) -> "Spread":
        return Spread._make(column[rows] for column in self)

    def minus_independent(self, other: "Spread") -> "Spread":
        """Differences from values that were measured on other images, with Welch's degrees of freedom.

        A small set that happens to be easy also looks steady. Were the two sets alike, each unit would vary as much
        in both, so both get the larger variance for each unit.
        """
        per_unit = np.maximum(self.standard_error**2 * self.units, other.standard_error**2 * other.units)
        variances = ratio(per_unit, self.units), ratio(per_unit, other.units)
        freedom = ratio(sum(variances) ** 2, variances[0] ** 2 / self.freedom + variances[1] ** 2 / other.freedom)
        error, sizes = np.sqrt(sum(variances)), (self.units + other.units, self.images + other.images)
        return Spread(self.value - other.value, error, self.bias - other.bias, *sizes, freedom, self.is_fraction)

    def quantile(self, confidence: float) -> Floats:
        """How many standard errors an interval reaches to each side, by Student's distribution."""
        from scipy.special import stdtrit

        reach: Floats = stdtrit(self.freedom, (1 + confidence) / 2)
        return reach

    def without_bias(self) -> tuple[Floats, Floats]:
        """The lowest and the highest that each value may be once its bias is taken off."""
        ends = self.value - _MOST_BIAS * self.bias, self.value - _LEAST_BIAS * self.bias
        return np.minimum(*ends), np.maximum(*ends)


class Samples(NamedTuple):
    """N values, with what the resamples show of each. The columns are as in ``Spread``."""

    value: Floats
    bias: Floats
    units: Ints
    images: Ints
    resampled: Floats  # (N, B) NaN where a resample holds no object behind the value

    def take(self, rows: Ints | list[int]) -> "Samples":
        return Samples._make(column[rows] for column in self)

    def minus(self, other: "Samples") -> "Samples":
        """Paired differences from values that were resampled with the same draws."""
        support = np.minimum(self.units, other.units), np.minimum(self.images, other.images)
        return Samples(self.value - other.value, self.bias - other.bias, *support, self.resampled - other.resampled)

    def spread(self, unit_count: int, more_variance: Floats | float = 0, is_fraction: Bools | bool = True) -> Spread:
        resamples, units = (~np.isnan(self.resampled)).sum(1), self.units
        squares = np.nansum((self.resampled - defined_means(self.resampled, 1)[:, None]) ** 2, 1)
        # Drawing U of U units shows only (U - 1) / U of the variance.
        variance = ratio(squares * unit_count, np.maximum(resamples - 1, 0) * (unit_count - 1)) + more_variance
        error = np.sqrt(np.where(units > 1, variance, np.nan))
        freedom = ratio((units - 1) * (resamples - 1), units + resamples - 2)
        freedom = np.where(np.isnan(error), np.nan, freedom)
        return Spread(self.value, error, self.bias, units, self.images, freedom, np.full(len(error), is_fraction))


@dataclass(frozen=True, eq=False)
class Replicates:
    """One model's metrics on the data and on each resample, or the differences between two models'."""

    names: list[str]  # (S,)
    overall: Samples  # a class that a resample lacks is left out of its mean, as in any evaluation
    by_class: dict[str, Samples]  # of the metrics that were asked for by class
    class_values: Floats  # (S, K) on the data itself
    class_units: Ints  # (S, K) 0 for a metric that is no mean over classes
    unit_count: int
    directions: Ints  # (S,) 1 where more is better, and -1 where less is
    is_fraction: Bools  # (S,) else it has no upper bound

    def minus(self, other: "Replicates") -> "Replicates":
        by_class = {name: own.minus(other.by_class[name]) for name, own in self.by_class.items()}
        overall, class_values = self.overall.minus(other.overall), self.class_values - other.class_values
        return replace(self, overall=overall, by_class=by_class, class_values=class_values)

    def of_metrics(self) -> Spread:
        return self.overall.spread(self.unit_count, self.unseen_variance(), self.is_fraction)

    def of_classes(self, name: str) -> Spread:
        return self.by_class[name].spread(self.unit_count, 0, self.is_fraction[self.names.index(name)])

    def unseen_variance(self) -> Floats:
        """(S,) what resampling misses of the variance of a mean over classes.

        It cannot see how a class with one object might have turned out, and sees little of one with two or three.
        Their scatter about the mean stands in for what is missing. It computes what this loop would:

            for each metric:
                drawn = the share of its classes that a resample holds, on average
                for each class on fewer than four units:
                    # A resample's mean is over fewer classes, which magnifies what it does show.
                    unseen = max(1 - _VARIANCE_SHOWN[its units] / drawn**2, 0)
                    variance += unseen * (its value - the mean) ** 2 / classes**2
        """
        classes = np.maximum((self.class_units > 0).sum(1), 1)
        chance_to_be_drawn = 1 - np.exp(-self.class_units)
        drawn = chance_to_be_drawn.sum(1, keepdims=True) / classes[:, None]
        is_rare = self.class_units < len(_VARIANCE_SHOWN) - 1
        unseen = np.maximum(1 - ratio(_VARIANCE_SHOWN.take(self.class_units, mode="clip"), drawn**2), 0) * is_rare
        variance: Floats = np.nansum(unseen * (self.class_values - self.overall.value[:, None]) ** 2, 1) / classes**2
        return variance


def replicate(
    result: Result, metrics: Reweighted, draws: Draws, by_class: Collection[str], progress: Progress = None
) -> Replicates:
    """The metrics on each resample, and for those named in ``by_class`` each class's too."""
    names = list(metrics.scopes)
    is_class_mean = np.array([scope.is_class_mean for scope in metrics.scopes.values()])
    class_rows = [names.index(name) for name in by_class if name in names]
    observed = Values._make(part[..., 0] for part in metrics.values(np.ones((draws.units.count, 1))))
    resampled = _in_batches(metrics, draws.weights, class_rows, len(result.catalogue), progress)
    halves = draws.halves * np.uint8(2) if result.layout.is_capped_by_count else draws.halves
    halved = _in_batches(metrics, halves, list(range(len(names))), len(result.catalogue))

    units = _support(result, draws.units.of_image, metrics.scopes.values())
    images = _support(result, draws.units.single_images(), metrics.scopes.values()) if draws.units.group_by else units
    # A lone object cannot be halved, so the gap of a class on one or two images shows only part of its bias.
    class_gap = (defined_means(halved.by_class, 2) - observed.by_class) * (1 + ratio(1, images.by_class**2))
    # Class by class, since a half that lacks a rare class would otherwise be a mean over other classes.
    gap = np.where(is_class_mean, defined_means(class_gap, 1), defined_means(halved.overall, 1) - observed.overall)
    bias, class_bias = _BIAS_PER_GAP * gap, _BIAS_PER_GAP * class_gap

    classes = {
        names[row]: Samples(observed.by_class[row], class_bias[row], units.by_class[row], images.by_class[row], own)
        for row, own in zip(class_rows, resampled.by_class, strict=True)
    }
    overall = Samples(observed.overall, bias, units.overall, images.overall, resampled.overall)
    class_units = units.by_class * is_class_mean[:, None]
    directions = np.array([result.direction(name) for name in names])
    is_fraction = np.array([result.layout.is_fraction(name) for name in names])
    return Replicates(
        names, overall, classes, observed.by_class, class_units, draws.units.count, directions, is_fraction
    )


def _in_batches(
    metrics: Reweighted, weights: Anything, class_rows: list[int], class_count: int, progress: Progress = None
) -> Values:
    """The values under (B, U) weights, with only some rows by class."""
    total = len(weights)
    found = Values(np.empty((len(metrics.scopes), total)), np.empty((len(class_rows), class_count, total)))

    def fill(batch: slice) -> None:
        overall, by_class = metrics.values(weights[batch].T)
        found.overall[:, batch], found.by_class[..., batch] = overall, by_class[class_rows]

    batches = [slice(start, start + metrics.batch) for start in range(0, total, metrics.batch)]
    wave = thread_count()
    for first in range(0, len(batches), wave):
        thread_map(fill, batches[first : first + wave])
        if progress:
            progress(min((first + wave) * metrics.batch, total), total)
    return found


class _Support(NamedTuple):
    """For each metric, how many units hold an object that counts."""

    overall: Ints  # (S,)
    by_class: Ints  # (S, K)


def _support(result: Result, unit: Ints, scopes: Collection[Scope]) -> _Support:
    matches, object_unit = result.matches, unit.take(result.truth.objects.image)
    key = matches.object_cls.astype(np.int64) * len(unit) + object_unit
    held = {
        stratum: np.divmod(distinct(np.sort(key[matches.roles.counted[stratum] & (object_unit >= 0)])), len(unit) or 1)
        for stratum in {scope.stratum for scope in scopes}
    }
    overall, by_class = [], []
    for scope in scopes:
        cls, holder = held[scope.stratum]
        overall.append(np.count_nonzero(np.bincount(holder[scope.classes.take(cls)])))
        by_class.append(np.bincount(cls, minlength=matches.class_count) * scope.classes)
    return _Support(np.array(overall), np.array(by_class))


def part_of(progress: Progress, part: int, parts: int) -> Progress:
    """The progress of one of several equal steps, reported as that of the whole."""
    return progress and (lambda done, total: progress(part * total + done, parts * total))
