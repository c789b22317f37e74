"""What an entry in the registry of summaries says, and what it is given.

Shapes: S metrics, K classes, U units (images or groups of them), B weightings.
"""

import typing
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from detect_eval.arrays import Anything, Bools, Floats, Ints
from detect_eval.data import Classes, Detections, GroundTruth
from detect_eval.errors import UsageError
from detect_eval.geometry.entry import Overlaps
from detect_eval.matching import FP, TP, Matches
from detect_eval.metrics.counts import Counts
from detect_eval.metrics.curves import Curves, Tally, accumulate, tally
from detect_eval.protocols import Protocol


class Scope(NamedTuple):
    """The objects behind one metric."""

    stratum: int
    classes: Bools  # (K,)
    is_class_mean: bool = True  # as against pooled over the classes


class Hits(NamedTuple):
    """One class's ranking, as far as a curve depends on it."""

    false_before: Ints  # for each true positive, from the best score down, the false positives that rank above it
    objects: int
    images: int


class Values(NamedTuple):
    overall: Floats  # (S, B)
    by_class: Floats  # (S, K, B) NaN where it is undefined


class Reweighted(typing.Protocol):
    """Some metrics of one result, as if each unit's images were repeated a whole number of times."""

    scopes: dict[str, Scope]  # by the metric's name
    batch: int  # how many weightings to ask for at once

    def values(self, weights: Anything) -> Values:
        """From (U, B) weights."""


class Grid(NamedTuple):
    """A table of the report."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]


class NeedsScores(UsageError, AttributeError):
    def __init__(self, what: str = "A precision-recall curve") -> None:
        super().__init__(f"{what} needs scores, and these detections are scored without any.", code="needs-scores")

    def __reduce__(self) -> tuple[Any, ...]:
        return UsageError, self.args


@dataclass(frozen=True, eq=False, kw_only=True)
class Summary(ABC):
    """The numbers of one evaluation. A subclass is an entry of the registry."""

    headline: ClassVar[str]  # the metric that verdicts, rankings and bare limits are about; classes have it too
    needs_scores: ClassVar[bool] = True
    stands_in_for_ap: ClassVar[bool] = False  # it is what detections get for want of scores, and reports say so
    # Few objects cap its metrics. Half of the images then count twice where bias is estimated, or the cap would show.
    is_capped_by_count: ClassVar[bool] = False
    reads_miss_rates: ClassVar[bool] = False  # its plots then show them

    truth: GroundTruth
    detections: Detections
    protocol: Protocol
    overlaps: Overlaps
    matches: Matches
    chosen_images: Bools | None = None
    chosen_classes: Bools | None = None

    @property
    def catalogue(self) -> Classes:
        return self.protocol.catalogue(self.truth)

    @cached_property
    def scores(self) -> Floats:
        """In the order of ``matches``."""
        return self.detections.score.take(self.matches.rows)

    @cached_property
    def curves(self) -> Curves:
        if not self.needs_scores:
            raise NeedsScores
        return accumulate(tally(self.matches), self.protocol)

    @property
    def image_count(self) -> int:
        return len(self.truth.images) if self.chosen_images is None else int(self.chosen_images.sum())

    def hits(self, threshold: int, stratum: int = 0) -> dict[int, Hits]:
        """Of each class that has objects there, by its index."""
        matches, by_class = self.matches, {}
        outcome, objects = matches.outcome(threshold, stratum), matches.positives[stratum]
        for cls in np.flatnonzero(objects).tolist():
            own = outcome[slice(*matches.class_start[cls : cls + 2])]
            by_class[cls] = Hits(np.cumsum(own == FP)[own == TP], int(objects[cls]), self.image_count)
        return by_class

    @classmethod
    def curve_functions(cls) -> dict[str, Callable[[Hits, Protocol], float]]:
        """By name, its metrics that follow from one class's ranking in another way than the protocol's AP does.

        If the headline is among them, ``explain`` gives the cost of each error in it.
        """
        return {}

    @abstractmethod
    def metrics(self) -> dict[str, float]:
        """NaN where undefined. "AP" is always among them."""

    @abstractmethod
    def class_metrics(self) -> dict[str, Floats]:
        """(K,) columns of the table of classes."""

    @abstractmethod
    def reweighted(self, unit: Ints) -> Reweighted:
        """The metrics that can have intervals. ``unit`` is (I,) the unit of each image, or -1 to leave it out."""

    def by_threshold(self) -> tuple[str, Floats]:
        """A metric's name, and its (T, K) values at each threshold for each class."""
        return "AP", self.curves.ap[0]

    def ap_of(self, ranking: Tally) -> Floats:
        """(K,) AP of some other ranking, from ``Tally.of_hits``, by the same rule as its own. Error costs use it."""
        ap: Floats = accumulate(ranking, self.protocol.changed(iou_thresholds=0.5, max_dets=())).ap[0, 0]
        return ap

    def notices(self) -> list[str]:
        """What the reader of these numbers should know."""
        return []

    def warnings(self) -> list[str]:
        """What in these inputs makes one of its metrics mean less than it seems to."""
        return []

    def details(self) -> dict[str, Any]:
        """Further keys of the JSON report."""
        return {}

    @classmethod
    def of_counts(cls, counts: Counts, overlap: Floats) -> tuple[float, Floats]:
        """Without scores: the headline metric at one threshold, of all classes and (K,) of each.

        ``explain`` asks for it with each error mended. ``overlap`` is the sum over each class's true positives.
        """
        return float(counts.pooled().f1), counts.f1

    @classmethod
    def lower_is_better(cls, metric: str) -> bool:
        """As for a miss rate or an error. Verdicts, rankings, findings and gates all follow this."""
        return False

    @classmethod
    def is_fraction(cls, metric: str) -> bool:
        """Whether it runs from 0 to 1. One that does not, such as an error in metres, has no upper bound."""
        return True

    # The layout of the report needs no matches, so that a cluster's result has it too.

    @classmethod
    @abstractmethod
    def description(cls, protocol: Protocol) -> str:
        """For the report's title, such as "101-point AP"."""

    @classmethod
    @abstractmethod
    def table_columns(cls, protocol: Protocol) -> list[str]:
        """Those of the classes that the report shows."""

    @classmethod
    @abstractmethod
    def shown_metrics(cls, protocol: Protocol, classes: Classes) -> list[str]:
        """The metrics that a report shows, the headline first."""

    @classmethod
    @abstractmethod
    def tables(cls, protocol: Protocol, classes: Classes, values: Mapping[str, Any]) -> list[Grid | str]:
        """The tables and sentences under that of the classes, from the metrics and the details."""
