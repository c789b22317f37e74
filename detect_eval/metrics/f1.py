"""Precision, recall and F1 of all detections, for a detector that gives no scores.

Classes are pooled, so a label that the ground truth lacks costs precision like any other false positive.
Shapes: A strata, T thresholds, K classes, U units, B weightings.
"""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from detect_eval.arrays import Anything, Floats, Ints, falling_order, ratio
from detect_eval.data import Classes
from detect_eval.matching.matches import lane
from detect_eval.metrics.counts import Counts
from detect_eval.metrics.entry import Grid, Reweighted, Scope, Summary, Values
from detect_eval.metrics.summary import size_suffixes
from detect_eval.protocols import Protocol

# From each row's class, image and value (by default 1), their sums as a (K, U) matrix.
Tally = Callable[[Ints, Ints, Anything | None], Any]


class _Sums(NamedTuple):
    counts: Counts  # (A, T, K, B)
    overlap: Floats  # (K, B) of the true positives at the usual threshold


class _Tallies:
    """What each unit adds to each count. All images as one unit with a weight of 1 give the result itself."""

    batch = 64

    def __init__(self, summary: Summary, tally: Tally) -> None:
        self._protocol = protocol = summary.protocol
        matches, objects = summary.matches, summary.truth.objects
        image = summary.detections.image.take(matches.rows)
        # By overlap, so that their sum does not depend on the order of the files even in its last bit.
        pairs = matches.pairs.take(falling_order(matches.pairs.overlap))
        pair_cls, pair_image = matches.cls.take(pairs.position), image.take(pairs.position)

        def of_pairs(flags: Anything, values: Anything | None = None) -> Any:
            return tally(pair_cls[flags], pair_image[flags], None if values is None else values[flags])

        strata, thresholds = range(len(matches.countable)), range(len(protocol.iou_thresholds))
        countable_pair = matches.countable.take(pairs.position, 1)
        self._objects = [tally(matches.object_cls[own], objects.image[own], None) for own in matches.roles.counted]
        self._countable = [tally(matches.cls[own], image[own], None) for own in matches.countable]
        self._hits = [[of_pairs(lane(pairs.hit, at, stratum)) for at in thresholds] for stratum in strata]
        self._matched = [
            [of_pairs(lane(pairs.taken, at, stratum) & countable_pair[stratum]) for at in thresholds]
            for stratum in strata
        ]
        self._overlap = of_pairs(lane(pairs.hit, protocol.usual_threshold), np.abs(pairs.overlap))

        every_class = np.ones(matches.class_count, np.bool_)
        stratum_of = {_size_name(suffix): stratum for suffix, stratum in size_suffixes(protocol).items()}
        self.scopes = {name: Scope(stratum_of.get(name, 0), every_class, False) for name in _names(protocol)}

    def sums(self, weights: Anything) -> _Sums:
        weights = np.ascontiguousarray(weights, np.float64)
        objects, countable = (
            np.array([own @ weights for own in side])[:, None] for side in (self._objects, self._countable)
        )
        hits, matched = (
            np.array([[own @ weights for own in row] for row in side]) for side in (self._hits, self._matched)
        )
        return _Sums(Counts(hits, countable - matched, objects - hits), self._overlap @ weights)

    def values(self, weights: Anything) -> Values:
        counts, overlap = self.sums(weights)
        total_overlap = np.sort(overlap, 0).sum(0)  # so that the order of the classes does not matter either
        pooled = _Sums(Counts(counts.tp.sum(2), counts.fp.sum(2), counts.fn.sum(2)), total_overlap)
        return Values(_rates(pooled, self._protocol), _rates(_Sums(counts, overlap), self._protocol))


def _size_name(suffix: str) -> str:
    return f"F1{suffix}"


def _names(protocol: Protocol) -> list[str]:
    at_thresholds = [
        name for suffix in protocol.named_thresholds() for name in (f"P{suffix}", f"R{suffix}", f"F1_{suffix}")
    ]
    return ["F1", "P", "R", *at_thresholds, protocol.measure, *map(_size_name, size_suffixes(protocol))]


def _rates(sums: _Sums, protocol: Protocol) -> Floats:
    """(S, ...) in the order of ``_names``, from (A, T, ...) counts."""
    counts = sums.counts
    precision, recall, f1 = counts.precision[0], counts.recall[0], counts.f1
    rates = [f1[0].mean(0), precision.mean(0), recall.mean(0)]
    for at in protocol.named_thresholds().values():
        rates += [np.full_like(f1[0, 0], np.nan)] * 3 if at is None else [precision[at], recall[at], f1[0, at]]
    rates.append(ratio(sums.overlap, counts.tp[0, protocol.usual_threshold]))
    has_objects = counts.support[:, 0] > 0
    rates += [np.where(has_objects[at], f1[at].mean(0), np.nan) for at in size_suffixes(protocol).values()]
    return np.array(rates)


class F1Summary(Summary):
    headline = "F1"
    needs_scores = False
    stands_in_for_ap = True

    @cached_property
    def _whole(self) -> _Tallies:
        class_count = self.matches.class_count
        return _Tallies(self, lambda cls, image, values: np.bincount(cls, values, class_count)[:, None])

    @cached_property
    def _values(self) -> Values:
        return self._whole.values(np.ones((1, 1)))

    def metrics(self) -> dict[str, float]:
        return dict(zip(self._whole.scopes, self._values.overall[:, 0].tolist(), strict=True)) | {"AP": math.nan}

    def class_metrics(self) -> dict[str, Floats]:
        columns = dict(zip(self._whole.scopes, self._values.by_class[..., 0], strict=True))
        return columns | {"AP": np.full(self.matches.class_count, np.nan)}

    def reweighted(self, unit: Ints, most_copies: Anything) -> Reweighted:
        from detect_eval.metrics.ap_plan import by_class_and_unit

        class_count = self.matches.class_count
        return _Tallies(self, lambda cls, image, values: by_class_and_unit(cls, image, unit, class_count, values))

    @cached_property
    def counts(self) -> Counts:
        """(T, K) at each threshold."""
        counts = self._whole.sums(np.ones((1, 1))).counts
        return Counts(*(column[0, ..., 0].astype(np.int64) for column in (counts.tp, counts.fp, counts.fn)))

    def by_threshold(self) -> tuple[str, Floats]:
        return "F1", self.counts.f1

    def details(self) -> dict[str, Any]:
        """Under ``by_threshold``, the counts and rates at each threshold, with those of each class under its name."""
        names, entries = self.catalogue.distinct_names(), []
        for at, threshold in enumerate(self.protocol.iou_thresholds):
            counts = self.counts.at(at)
            present = np.flatnonzero(counts.support + counts.fp)
            columns = {name: values.tolist() for name, values in counts.at(present).columns().items()}
            rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
            classes = {names[index]: row for index, row in zip(present.tolist(), rows, strict=True)}
            entries.append({"iou_threshold": threshold, **counts.pooled().columns(), "classes": classes})
        return {"by_threshold": entries}

    @classmethod
    def description(cls, protocol: Protocol) -> str:
        return "without scores"

    @classmethod
    def table_columns(cls, protocol: Protocol) -> list[str]:
        is_one_of_several = len(protocol.iou_thresholds) > 1 and protocol.named_thresholds()["50"] is not None
        return [
            "objects",
            "detections",
            *(["P50", "R50", "F1_50"] * is_one_of_several),
            "P",
            "R",
            "F1",
            protocol.measure,
        ]

    @classmethod
    def shown_metrics(cls, protocol: Protocol, classes: Classes) -> list[str]:
        is_single = len(protocol.iou_thresholds) == 1
        left_out = tuple(suffix for suffix, at in protocol.named_thresholds().items() if at is None or is_single)
        return [name for name in _names(protocol) if not name.endswith(left_out)]

    @classmethod
    def tables(cls, protocol: Protocol, classes: Classes, values: Mapping[str, Any]) -> list[Grid | str]:
        measure, usual = protocol.measure, protocol.iou_thresholds[protocol.usual_threshold]
        means = "P, R and F1 are means over the thresholds. " * (len(protocol.iou_thresholds) > 1)
        columns = ["TP", "FP", "FN", "P", "R", "F1"]
        rows = [[f"{row['iou_threshold']:.4g}", *map(row.get, columns)] for row in values["by_threshold"]]
        sizes = list(map(_size_name, size_suffixes(protocol)))
        return [
            f"{means}{measure} is the mean of the matches at {usual:.4g}. The last row pools the classes.",
            Grid([measure, *columns], rows),
            *([Grid(sizes, [[values[name] for name in sizes]])] if sizes else []),
        ]


SUMMARY = F1Summary
