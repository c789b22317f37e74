"""The log-average miss rate (MR⁻²) of pedestrian benchmarks, and the summary that reports it for each stratum.

Shapes: A strata, T thresholds, K classes, S metrics, U units, B weightings, H hits, L levels.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from detect_eval.arrays import Anything, Floats, Ints, defined_mean, defined_means
from detect_eval.data import Classes
from detect_eval.matching.matches import lane
from detect_eval.metrics.entry import Grid, Hits, Reweighted, Scope, Summary, Values
from detect_eval.metrics.summary import size_suffixes
from detect_eval.options import FppiReading
from detect_eval.protocols import Protocol

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from detect_eval.metrics.ap_plan import UnitRanking

# Nine numbers of false positives per image (FPPI), as in the Caltech benchmark.
LEVELS = tuple(np.logspace(-2, 0, 9).tolist())
_CELLS_PER_BATCH = 1 << 22


def fppi_levels(protocol: Protocol) -> Floats:
    """The scripts of CityPersons and CrowdHuman spell the levels out to four decimals, such as 0.0178."""
    return np.round(LEVELS, 4) if protocol.rounded_fppi else np.array(LEVELS)


def miss_rates(fppi: Floats, recall: Floats, levels: ArrayLike, reading: FppiReading = "within") -> Floats:
    """(L,) the miss rate at each level, from a curve whose first point is that of no detections.

    "within" reads the last point whose FPPI is at most the level. "reaching" reads the first point whose FPPI is at
    least the level. That point is a false positive, so it has the recall of the last point below the level.

    >>> miss_rates(np.array([0, 0, 0.1, 0.5]), np.array([0, 0.25, 0.5, 0.75]), [0.1, 1], "reaching").tolist()
    [0.75, 0.25]
    """
    after = np.searchsorted(fppi, np.asarray(levels), "right" if reading == "within" else "left")
    missed: Floats = 1 - recall.take(np.maximum(after - 1, 0))
    return missed


def log_average(missed: Floats) -> float:
    """The geometric mean, which is 0 if any miss rate is."""
    return float(missed.prod() ** (1 / len(missed)))


def fppi_and_recall(hits: Hits) -> tuple[Floats, Floats]:
    """(H + 1,) a point for no detections, and one for each hit."""
    return np.append(0, hits.false_before) / hits.images, np.arange(len(hits.false_before) + 1) / hits.objects


def log_average_miss_rate(hits: Hits, protocol: Protocol) -> float:
    """
    >>> round(log_average_miss_rate(Hits(np.array([0, 0, 1]), objects=4, images=2), Protocol()), 4)
    0.4286
    """
    return log_average(miss_rates(*fppi_and_recall(hits), fppi_levels(protocol), protocol.fppi_reading))


class _Lane(NamedTuple):
    """The hits of one stratum at one threshold, by class and falling score."""

    unit: Ints  # (H,)
    class_start: Ints  # (K + 1,)
    false_since_last: "csr_array"  # (H, U) the false positives of its class between each hit and the one before


def _lane(ranking: "UnitRanking", threshold: int, stratum: int, class_count: int) -> _Lane:
    from scipy.sparse import csr_array

    pairs = ranking.pairs
    hits = pairs.position.compress(lane(pairs.hit, threshold, stratum))
    is_false = ranking.countable[stratum].copy()
    is_false[pairs.position.compress(lane(pairs.taken, threshold, stratum))] = False
    false, hit_cls = np.flatnonzero(is_false), ranking.cls.take(hits)
    next_hit = np.searchsorted(hits, false)
    matters = np.append(hit_cls, [-1]).take(next_hit) == ranking.cls.take(false)
    cells = next_hit[matters], ranking.unit.take(false[matters])
    between = csr_array((np.ones(matters.sum(), np.int32), cells), shape=(len(hits), ranking.unit_count))
    return _Lane(ranking.unit.take(hits), np.searchsorted(hit_cls, np.arange(class_count + 1)), between)


class ReweightedCurves:
    """Metrics that are functions of one class's ``Hits``, in every stratum, as if images were repeated.

    ``by_threshold`` computes what this loop would:

        for each weighting, stratum, threshold and class:
            rank the true and false positives, each as often as the weight of its image says
            apply each function to that ranking

    Take the ranking TP, FP, TP on the images a, b, a, with the weights a = 2 and b = 3. The false positives before
    its two hits are [0, 1] as they stand and [0, 3] when weighted, so the four hits have [0, 0, 3, 3].
    """

    def __init__(
        self,
        summary: Summary,
        functions: Mapping[str, Callable[[Hits, Protocol], float]],
        unit: Ints,
    ) -> None:
        from detect_eval.metrics.ap_plan import by_class_and_unit, ranking_of

        matches, protocol = summary.matches, summary.protocol
        self._functions, self._protocol, self._class_count = list(functions.values()), protocol, matches.class_count
        ranking = ranking_of(summary, unit)
        self._images = np.bincount(unit[unit >= 0], minlength=ranking.unit_count)
        self._objects = [
            by_class_and_unit(matches.object_cls[own], summary.truth.objects.image[own], unit, matches.class_count)
            for own in matches.roles.counted
        ]
        self._lanes = [
            [_lane(ranking, at, stratum, matches.class_count) for at in range(len(protocol.iou_thresholds))]
            for stratum in range(len(self._objects))
        ]
        every_class = np.ones(matches.class_count, np.bool_)
        self.scopes = {
            name + suffix: Scope(stratum, every_class)
            for name in functions
            for suffix, stratum in stratum_suffixes(protocol).items()
        }
        most_rows = max(ranking.unit_count, len(ranking.pairs.position), 1)
        self.batch = int(np.clip(_CELLS_PER_BATCH // most_rows, 1, 64))

    def by_threshold(self, weights: Anything) -> Floats:
        """(S, T, K, B) from (U, B) weights; NaN where a class has no objects."""
        weights = np.ascontiguousarray(weights, np.int32)
        images = self._images @ weights
        shape = len(self._lanes), len(self._protocol.iou_thresholds), self._class_count, weights.shape[1]
        values = np.full((len(self._functions), *shape), np.nan)
        for stratum, threshold in np.ndindex(shape[:2]):
            own, objects = self._lanes[stratum][threshold], self._objects[stratum] @ weights
            copies, between = weights.take(own.unit, 0).T.copy(), (own.false_since_last @ weights).T.copy()
            for cls, weighting in np.argwhere(objects).tolist():
                these = weighting, slice(*own.class_start[cls : cls + 2])
                false_before = np.repeat(between[these].cumsum(), copies[these])
                hits = Hits(false_before, objects[cls, weighting], images[weighting])
                values[:, stratum, threshold, cls, weighting] = [of(hits, self._protocol) for of in self._functions]
        return values.reshape(len(self.scopes), *shape[1:])

    def values(self, weights: Anything) -> Values:
        by_class = self.by_threshold(weights).mean(1)
        return Values(defined_means(by_class, 1), by_class)


def stratum_suffixes(protocol: Protocol) -> dict[str, int]:
    return {"": 0} | size_suffixes(protocol)


class MissRateSummary(Summary):
    """Of several classes or thresholds, a metric is the mean."""

    headline = "MR"
    reads_miss_rates = True

    @classmethod
    def curve_functions(cls) -> dict[str, Callable[[Hits, Protocol], float]]:
        return {"MR": log_average_miss_rate}

    @property
    def _one_unit(self) -> Ints:
        """(I,) All the chosen images as one unit, with a weight of 1, give the result itself."""
        unit = np.zeros(len(self.truth.images), np.intp)
        return unit if self.chosen_images is None else np.where(self.chosen_images, unit, -1)

    @cached_property
    def _by_threshold(self) -> dict[str, Floats]:
        """(T, K) for each metric of the curves."""
        whole = ReweightedCurves(self, self.curve_functions(), self._one_unit)
        return dict(zip(whole.scopes, whole.by_threshold(np.ones((1, 1)))[..., 0], strict=True))

    def metrics(self) -> dict[str, float]:
        return {name: defined_mean(values) for name, values in self.class_metrics().items()}

    def class_metrics(self) -> dict[str, Floats]:
        columns = {name: values.mean(0) for name, values in self._by_threshold.items()}
        return columns | {"AP": self.curves.ap[0].mean(0), "AR": self.curves.recall[0, -1].mean(0)}

    def reweighted(self, unit: Ints) -> Reweighted:
        return ReweightedCurves(self, self.curve_functions(), unit)

    def by_threshold(self) -> tuple[str, Floats]:
        return self.headline, self._by_threshold[self.headline]

    def details(self) -> dict[str, Any]:
        """Under ``strata``, the objects of each, and its recall at the nine levels at the usual threshold."""
        protocol, levels = self.protocol, fppi_levels(self.protocol)
        strata = {}
        for stratum, name in enumerate(protocol.stratum_names):
            curves = self.hits(protocol.usual_threshold, stratum).values()
            missed = [miss_rates(*fppi_and_recall(own), levels, protocol.fppi_reading) for own in curves]
            recall = 1 - np.mean(missed, 0) if missed else np.full(len(levels), np.nan)
            strata[name] = {"objects": int(self.matches.positives[stratum].sum()), "recall_at_fppi": recall.tolist()}
        return {"fppi_levels": levels.tolist(), "strata": strata}

    @classmethod
    def lower_is_better(cls, metric: str) -> bool:
        return metric.startswith("MR")

    @classmethod
    def description(cls, protocol: Protocol) -> str:
        return "log-average miss rate"

    @classmethod
    def table_columns(cls, protocol: Protocol) -> list[str]:
        return ["images", "objects", "detections", "P", "R", "F1", "AR", "MR"]

    @classmethod
    def shown_metrics(cls, protocol: Protocol, classes: Classes) -> list[str]:
        return [name + suffix for name in cls.curve_functions() for suffix in stratum_suffixes(protocol)]

    @classmethod
    def tables(cls, protocol: Protocol, classes: Classes, values: Mapping[str, Any]) -> list[Grid | str]:
        rows = []
        for name, suffix in zip(protocol.stratum_names, stratum_suffixes(protocol), strict=True):
            value = values["MR" + suffix]
            as_published = value if math.isnan(value) else f"{value:.2%}"
            rows.append([_title(protocol, name), values["strata"][name]["objects"], "MR" + suffix, value, as_published])
        return [Grid(["stratum", "objects", "metric", "value", "percent"], rows), miss_rate_note(values)]


def _title(protocol: Protocol, stratum: str) -> str:
    limits = ", ".join(limit.replace(" ", "") for limit in protocol.strata.get(stratum, "").split(" and "))
    return f"{stratum} ({limits})" if limits else stratum


def miss_rate_note(values: Mapping[str, Any]) -> str:
    note = "MR is the log-average miss rate from 0.01 to 1 false positives per image. Lower is better."
    recalls: list[Sequence[float]] = [stratum["recall_at_fppi"] for stratum in values["strata"].values()]
    if any(recall[0] < 1 and math.isclose(recall[-1], 1) for recall in recalls):
        note += " An MR of 0 says only that nothing is missed at one of the nine levels."
    return note


SUMMARY = MissRateSummary
