"""Panoptic quality (Kirillov et al., 2019): PQ, and its factors SQ and RQ, for each class, things and stuff.

Shapes: A strata, T thresholds, K classes, U units, B weightings, S metrics.
"""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from detect_eval.arrays import Anything, Bools, Floats, Ints, defined_means, falling_order, ratio
from detect_eval.data import Classes
from detect_eval.matching import FP
from detect_eval.metrics.counts import Counts
from detect_eval.metrics.entry import Grid, Reweighted, Scope, Summary, Values
from detect_eval.metrics.f1 import Tally
from detect_eval.metrics.summary import size_suffixes
from detect_eval.protocols import Protocol

FACTORS = ("PQ", "SQ", "RQ")


def qualities(counts: Counts, overlap: Floats) -> Floats:
    """(3, ...) PQ, SQ and RQ, given the sum of the true positives' overlaps.

    All are NaN where there is neither an object nor a false positive. SQ is 0 without a true positive, as in
    panopticapi, so a class that is never found lowers the mean SQ too.

    >>> qualities(Counts(np.array(2), np.array(1), np.array(3)), overlap=np.array(1.6)).tolist()
    [0.4, 0.8, 0.5]
    """
    cases = counts.tp + counts.fp / 2 + counts.fn / 2
    segmentation = np.where(cases > 0, overlap / np.maximum(counts.tp, 1), np.nan)
    return np.array([ratio(overlap, cases), segmentation, ratio(counts.tp, cases)])


def class_groups(classes: Classes) -> dict[str, Bools]:
    """(K,) the classes of each row of the benchmark's table. One that does not state ``isthing`` is in "all" alone."""
    stated = [str(flag).lower() for flag in classes.fields.get("isthing", [None] * len(classes))]
    return {
        "all": np.ones(len(classes), np.bool_),
        "things": np.isin(stated, ["1", "1.0", "true"]),
        "stuff": np.isin(stated, ["0", "0.0", "false"]),
    }


def _name(factor: str, group: str) -> str:
    return factor if group == "all" else f"{factor}_{group}"


class _Metric(NamedTuple):
    factor: int  # its place in FACTORS
    scope: Scope


def _metrics(protocol: Protocol, classes: Classes) -> dict[str, _Metric]:
    groups = class_groups(classes)
    by_group = {
        _name(factor, group): _Metric(at, Scope(0, own))
        for group, own in groups.items()
        for at, factor in enumerate(FACTORS)
    }
    sizes = size_suffixes(protocol).items()
    return by_group | {f"PQ{suffix}": _Metric(0, Scope(stratum, groups["all"])) for suffix, stratum in sizes}


class _Tallies:
    """What each unit adds to each class's sums. All images as one unit with a weight of 1 give the result itself."""

    batch = 64

    def __init__(self, summary: Summary, metrics: dict[str, _Metric], tally: Tally) -> None:
        matches, object_image = summary.matches, summary.truth.objects.image
        image = summary.detections.image.take(matches.rows)

        def cell(stratum: int, threshold: int) -> list[Any]:
            hits = matches.hits(threshold, stratum)
            hits = hits.take(falling_order(hits.overlap))  # so that no bit of their sum depends on the files' order
            found = matches.cls.take(hits.position), image.take(hits.position)
            false, missed = matches.outcome(threshold, stratum) == FP, matches.missed(threshold, stratum)
            return [
                tally(*found, None),
                tally(matches.cls[false], image[false], None),
                tally(matches.object_cls[missed], object_image[missed], None),
                tally(*found, hits.overlap),
            ]

        thresholds = range(len(summary.protocol.iou_thresholds))
        self._cells = [[cell(stratum, at) for at in thresholds] for stratum in range(len(matches.countable))]
        self._metrics = metrics
        self.scopes = {name: metric.scope for name, metric in self._metrics.items()}

    def qualities(self, weights: Anything) -> Floats:
        """(3, A, T, K, B)."""
        weights = np.ascontiguousarray(weights, np.float64)
        sums = np.array([[[own @ weights for own in cell] for cell in row] for row in self._cells])
        tp, fp, fn, overlap = np.moveaxis(sums, 2, 0)
        return qualities(Counts(tp, fp, fn), overlap)

    def values(self, weights: Anything) -> Values:
        means = defined_means(self.qualities(weights), axis=2)
        by_class = np.array(
            [
                np.where(scope.classes[:, None], means[factor, scope.stratum], np.nan)
                for factor, scope in self._metrics.values()
            ]
        )
        return Values(defined_means(by_class, axis=1), by_class)


class PqSummary(Summary):
    headline = "PQ"
    needs_scores = False

    @cached_property
    def _whole(self) -> _Tallies:
        class_count, metrics = self.matches.class_count, _metrics(self.protocol, self.catalogue)
        return _Tallies(self, metrics, lambda cls, image, values: np.bincount(cls, values, class_count)[:, None])

    @cached_property
    def _values(self) -> Values:
        return self._whole.values(np.ones((1, 1)))

    def metrics(self) -> dict[str, float]:
        return dict(zip(self._whole.scopes, self._values.overall[:, 0].tolist(), strict=True)) | {"AP": math.nan}

    def class_metrics(self) -> dict[str, Floats]:
        columns = dict(zip(self._whole.scopes, self._values.by_class[..., 0], strict=True))
        own = [*FACTORS, *(f"PQ{suffix}" for suffix in size_suffixes(self.protocol))]
        return {name: columns[name] for name in own} | {"AP": np.full(self.matches.class_count, np.nan)}

    def reweighted(self, unit: Ints, most_copies: Anything) -> Reweighted:
        """Without SQ. Its bias is a jump to 0 for each class without a match, which resampling cannot allow for."""
        from detect_eval.metrics.ap_plan import by_class_and_unit

        def tally(cls: Ints, image: Ints, values: Anything | None) -> Any:
            return by_class_and_unit(cls, image, unit, self.matches.class_count, values)

        metrics = _metrics(self.protocol, self.catalogue).items()
        return _Tallies(self, {name: own for name, own in metrics if FACTORS[own.factor] != "SQ"}, tally)

    def by_threshold(self) -> tuple[str, Floats]:
        return "PQ", self._whole.qualities(np.ones((1, 1)))[0, 0, ..., 0]

    def details(self) -> dict[str, Any]:
        """Under ``scored_classes``, how many classes each mean is over."""
        is_scored = ~np.isnan(self._values.by_class[0, :, 0])
        groups = class_groups(self.catalogue).items()
        return {"scored_classes": {group: int((own & is_scored).sum()) for group, own in groups}}

    @classmethod
    def of_counts(cls, counts: Counts, overlap: Floats) -> tuple[float, Floats]:
        by_class = qualities(counts, overlap)[0]
        return float(defined_means(by_class)), by_class

    @classmethod
    def description(cls, protocol: Protocol) -> str:
        return "panoptic quality"

    @classmethod
    def table_columns(cls, protocol: Protocol) -> list[str]:
        return ["objects", "detections", "TP", "FP", "FN", *FACTORS]

    @classmethod
    def shown_metrics(cls, protocol: Protocol, classes: Classes) -> list[str]:
        return [name for name, metric in _metrics(protocol, classes).items() if metric.scope.classes.any()]

    @classmethod
    def tables(cls, protocol: Protocol, classes: Classes, values: Mapping[str, Any]) -> list[Grid | str]:
        rows = [
            [group.capitalize(), *(values[_name(factor, group)] for factor in FACTORS), count]
            for group, count in values["scored_classes"].items()
        ]
        sizes = [f"PQ{suffix}" for suffix in size_suffixes(protocol)]
        over_thresholds = " and over the thresholds" * (len(protocol.iou_thresholds) > 1)
        return [
            Grid(["classes", *FACTORS, "N"], rows),
            f"Each is a mean over N classes{over_thresholds}, so PQ is not SQ times RQ there.",
            *([Grid(sizes, [[values[name] for name in sizes]])] if sizes else []),
        ]


SUMMARY = PqSummary
