"""The six error types of TIDE (Bolya et al., 2020), and the AP that each costs; without scores, the F1 or the PQ.

Shapes: K classes, R ranked detections, G objects.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import (
    Anything,
    Bools,
    Floats,
    Ints,
    balanced_slices,
    defined_mean,
    falling_order,
    object_array,
    offsets,
    run_starts,
    stable_order,
)
from detect_eval.errors import UsageError
from detect_eval.matching import FP, TP
from detect_eval.matching.blocks import ROWS_PER_BLOCK, Groups, edges_within_groups
from detect_eval.matching.candidates import Edges
from detect_eval.metrics.counts import Counts
from detect_eval.metrics.curves import Tally
from detect_eval.metrics.entry import Hits
from detect_eval.parallel import thread_map
from detect_eval.results import Result

TYPES = ("class", "location", "both", "duplicate", "background", "missed")
TOTALS = ("false_positives", "false_negatives")
CLASS, LOCATION, BOTH, DUPLICATE, BACKGROUND, MISSED = range(6)
NO_ERROR = -1
BACKGROUND_OVERLAP = 0.1
_HITS_WORTH_THREADS = 1 << 13


@dataclass(frozen=True, eq=False)
class Errors:
    """What is wrong with each false positive and each unfound object at one IoU, and what fixing it would gain."""

    result: Result
    iou_threshold: float
    background_threshold: float
    kind: NDArray[np.int8]  # (R,) an index of TYPES for each false positive, else NO_ERROR
    object: Ints  # (R,) the object that a false positive is an error about, or -1
    overlap: Floats  # (R,) with that object
    object_kind: NDArray[np.int8]  # (G,) CLASS, LOCATION or MISSED for each object that is not found, else NO_ERROR
    nearest: Ints  # (G,) for CLASS and LOCATION, the place in the ranking of the detection that came close
    base: float  # ``metric`` at this IoU
    cost: dict[str, float]  # how much better it gets by fixing only that type, for TYPES and TOTALS
    class_base: Floats  # (K,)
    class_cost: dict[str, Floats]  # (K,) for each

    @property
    def metric(self) -> str:
        if self.result.headline in self.result.layout.curve_functions():
            return self.result.headline
        return "AP" if self.result.has_scores else self.result.headline

    @property
    def direction(self) -> int:
        """-1 where a fix lowers the metric. Costs are never negative either way."""
        return self.result.direction(self.metric)

    @property
    def verb(self) -> str:
        """For "the AP gained by a fix"."""
        return "gained" if self.direction > 0 else "saved"

    @cached_property
    def _counts(self) -> dict[str, Ints]:
        """(K,) for TYPES and TOTALS, with each error under one class: a false positive under the one detected."""
        matches, classes = self.result.matches, len(self.class_base)

        def table(kind: Anything, cls: Ints) -> Ints:
            cells = (kind.astype(np.intp) + 1) * classes + cls
            return np.bincount(cells, minlength=(len(TYPES) + 1) * classes).reshape(len(TYPES) + 1, classes)[1:]

        false, unfound = table(self.kind, matches.cls), table(self.object_kind, matches.object_cls)
        return dict(zip(TYPES + TOTALS, (*false[:MISSED], unfound[MISSED], false.sum(0), unfound.sum(0)), strict=True))

    @cached_property
    def class_count(self) -> dict[str, Ints]:
        """(K,) the errors behind each class's cost. A class error also costs the class whose object was not found."""
        taken_for_another = self.result.matches.object_cls.compress(self.object_kind == CLASS)
        both_ways = self._counts["class"] + np.bincount(taken_for_another, minlength=len(self.class_base))
        return self._counts | {"class": both_ways}

    @property
    def count(self) -> dict[str, int]:
        return {name: int(counts.sum()) for name, counts in self._counts.items()}

    def detection_types(self) -> Anything:
        """(D,) the name of each detection's error, in file order. None unless it is a false positive."""
        kind = np.full(len(self.result.detections), NO_ERROR)
        kind[self.result.matches.rows] = self.kind
        names: Anything = object_array([*TYPES, None])[kind]
        return names

    def to_dict(self, cls: int | None = None) -> dict[str, Any]:
        """Of all classes, or of the one with this index."""
        if cls is None:
            return {name: {"cost": self.cost[name], "count": count} for name, count in self.count.items()}
        return {
            name: {"cost": float(cost[cls]), "count": int(self.class_count[name][cls])}
            for name, cost in self.class_cost.items()
        }


def error_types(result: Result, iou: float | None = None, background: float | None = None) -> Errors:
    """Type the errors at one of the result's thresholds, by default 0.5. Nothing is matched again.

    Args:
        background: The overlap up to which a detection is on nothing. By default 0.1, or half of a lower ``iou``.
            Where pairs match by distance, it is the distance from which that holds, by default twice ``iou``.
    """
    matches, iou_index = result.matches, result.threshold_index(iou)
    iou = result.protocol.iou_thresholds[iou_index]
    background = _background(result, iou_index, background)
    outcome = matches.outcome(iou_index)
    kind, target, overlap = _classify(result, outcome != TP, iou_index, background)

    # Of the class and location errors about an object that is not found, the most confident (or closest) stands in.
    # An ignored detection can too: with a better class or place it would have been a true positive.
    unfound = matches.missed(iou_index)
    close = np.flatnonzero((kind == CLASS) | (kind == LOCATION))
    close = close.compress(unfound.take(target.take(close)))
    close = close.take(stable_order(matches.rows.take(close)))
    close = close.take(falling_order((result.scores if result.has_scores else overlap).take(close)))
    rescued, first = np.unique(target.take(close), return_index=True)
    nearest, object_kind = np.full(len(unfound), -1), np.where(unfound, MISSED, NO_ERROR).astype(np.int8)
    nearest[rescued], object_kind[rescued] = close.take(first), kind.take(close.take(first))
    kind[outcome != FP] = NO_ERROR

    fixes = _Fixes(result, np.flatnonzero(outcome == TP), kind, object_kind, nearest)
    if result.headline in result.layout.curve_functions():
        costs = _headline_costs(fixes, iou_index)
    elif result.has_scores:
        costs = _ap_costs(fixes, result.curves.ap[0, iou_index])
    else:
        costs = _costs_without_scores(fixes, iou_index, overlap)
    return Errors(result, iou, background, kind, target, overlap, object_kind, nearest, *costs)


def _background(result: Result, iou_index: int, stated: float | None) -> float:
    protocol = result.protocol
    thresholds = np.array([protocol.iou_thresholds, *protocol.iou_by_class.values()])[:, iou_index]
    if protocol.geometry.is_distance:
        farthest = float(thresholds.max())
        if stated is not None and not farthest < stated < math.inf:
            raise UsageError(f"The background distance is {stated}. It must be above the threshold, {farthest:.4g}.")
        return 2 * farthest if stated is None else stated
    iou = float(thresholds.min())
    if stated is not None and not 0 < stated < iou:
        raise UsageError(f"The background overlap is {stated}. It must be above 0 and below the IoU, {iou:.4g}.")
    return min(BACKGROUND_OVERLAP, iou / 2) if stated is None else stated


class _Costs(NamedTuple):
    """As in ``Errors``."""

    base: float
    cost: dict[str, float]
    class_base: Floats
    class_cost: dict[str, Floats]


def _headline_costs(fixes: "_Fixes", iou_index: int) -> _Costs:
    """For a summary that reads the ranking in its own way, such as a miss rate."""
    values = fixes.result.by_threshold()[1][iou_index]
    costs = _ap_costs(fixes, _as_merit(values, fixes.result))
    return costs._replace(base=defined_mean(values), class_base=values)


def _as_merit(values: Floats, result: Result) -> Floats:
    """The headline metric on a scale on which, as for AP, 1 is best."""
    return 1 - values if result.direction() < 0 else values


def _ap_costs(fixes: "_Fixes", class_ap: Floats) -> _Costs:
    matches = fixes.result.matches
    positives, costs = matches.positives[0], _Costs(defined_mean(class_ap), {}, class_ap, {})
    detected = np.bincount(matches.cls.compress(fixes.kind != NO_ERROR), minlength=len(positives))
    # Gains are over the same ranking left as it is. That is the class's AP, unless the summary matches in its own way.
    unfixed = fixes.unfixed_ap()
    for name, fixed in zip(TYPES + TOTALS, fixes.fixed_ap(), strict=True):
        # A class whose objects are all missed has no AP once they are taken away. Alone, it loses everything to
        # them. In the mean it follows tidecv: 0 if it has false positives, and otherwise left out.
        emptied = np.isnan(fixed) & (positives > 0)
        costs.class_cost[name] = np.maximum(np.where(emptied, 1, fixed) - unfixed, 0)
        mean = defined_mean(np.where(emptied & (detected > 0), 0, fixed))
        costs.cost[name] = float(np.maximum((1 if np.isnan(mean) else mean) - defined_mean(unfixed), 0))
    return costs


def _costs_without_scores(fixes: "_Fixes", iou_index: int, overlap: Floats) -> _Costs:
    """A fix removes its false positives. It makes hits of the objects that they came close to, or removes misses.

    Such a hit has the (R,) ``overlap`` of the detection that came close, or else just enough to match.
    """
    result, matches = fixes.result, fixes.result.matches
    false, unfound, hits = fixes.kind != NO_ERROR, fixes.object_kind != NO_ERROR, matches.hits(iou_index)

    def count(cls: Ints, values: Floats | None = None) -> Anything:
        return np.bincount(cls, values, matches.class_count)

    now = Counts(count(matches.cls[fixes.hits]), count(matches.cls[false]), count(matches.object_cls[unfound]))
    overlaps = count(matches.cls[hits.position], hits.overlap)
    fixed = {
        "false_positives": result.layout.of_counts(Counts(now.tp, 0 * now.fp, now.fn), overlaps),
        "false_negatives": result.layout.of_counts(Counts(now.tp, now.fp, 0 * now.fn), overlaps),
    }
    for kind, name in enumerate(TYPES):
        gone = fixes.object_kind == kind
        found = gone & (kind != MISSED)
        added = np.maximum(overlap[fixes.nearest[found]], result.protocol.iou_thresholds[iou_index])
        counts = Counts(
            now.tp + count(matches.object_cls[found]),
            now.fp - count(matches.cls[fixes.kind == kind]),
            now.fn - count(matches.object_cls[gone]),
        )
        fixed[name] = result.layout.of_counts(counts, overlaps + count(matches.object_cls[found], added))
    base, class_base = result.layout.of_counts(now, overlaps)
    base = base if now.support.any() else math.nan
    cost = {name: float(np.nan_to_num(fixed[name][0], nan=1) - base) for name in TYPES + TOTALS}
    class_cost = {name: np.nan_to_num(fixed[name][1], nan=1) - class_base for name in TYPES + TOTALS}
    return _Costs(base, cost, class_base, class_cost)


def _classify(
    result: Result, unmatched: Bools, iou_index: int, background: float
) -> tuple[NDArray[np.int8], Ints, Floats]:
    """(R,) the first type that fits each unmatched detection, the object that it is about, and their overlap."""
    matches, protocol, objects = result.matches, result.protocol, result.truth.objects
    rules = protocol.changed(iou_thresholds=background, threshold_test=">=")
    sign = -1 if protocol.geometry.is_distance else 1  # the matcher's distances are negated
    iou = sign * protocol.thresholds_of(result.truth.classes)[iou_index].take(objects.cls)
    least = protocol.least_overlaps_of(result.truth.classes)[iou_index].take(objects.cls)
    kind = np.where(unmatched, np.int8(BACKGROUND), np.int8(NO_ERROR))
    target, overlap = np.full(len(kind), -1), np.zeros(len(kind))

    def by_image(rows: Ints, image: Ints) -> tuple[Ints, Ints]:
        return rows.take(stable_order(image)), offsets(np.bincount(image, minlength=len(result.truth.images)))

    places, labelled = np.flatnonzero(unmatched), np.flatnonzero(matches.roles.counted[0])
    places, found_start = by_image(places, result.detections.image.take(matches.rows.take(places)))
    labelled, object_start = by_image(labelled, objects.image.take(labelled))

    def classify_block(images: slice) -> None:
        own = places[found_start[images.start] : found_start[images.stop]]
        object_rows = labelled[object_start[images.start] : object_start[images.stop]]
        if not (len(own) and len(object_rows)):
            return
        sizes = np.diff(found_start[images.start : images.stop + 1])
        found = Groups(matches.rows.take(own), np.arange(images.start, images.stop), offsets(sizes)[:-1], sizes)
        keyed, roles = Groups.of(object_rows, objects.image.take(object_rows)), matches.roles.take(object_rows)
        edges = edges_within_groups(result.overlaps, found, keyed, roles, rules)
        edges = Edges(own.take(edges.detection), object_rows.take(edges.object), edges.overlap)
        is_same = matches.cls.take(edges.detection) == matches.object_cls.take(edges.object)
        same, other = (_best(edges.take(np.flatnonzero(flags))) for flags in (is_same, ~is_same))
        for name, best, fits in (  # from the last rule to the first, so that the first that fits is what stays
            (BOTH, other, other.overlap > sign * background),
            (DUPLICATE, same, same.overlap > iou.take(same.object)),
            (CLASS, other, other.overlap >= least.take(other.object)),
            (LOCATION, same, same.overlap <= iou.take(same.object)),
        ):
            place, about, amount = best.take(np.flatnonzero(fits))
            kind[place], target[place], overlap[place] = name, about, amount

    thread_map(classify_block, balanced_slices(np.diff(found_start + object_start), ROWS_PER_BLOCK // 2))
    return kind, target, overlap


def _best(edges: Edges) -> Edges:
    """Each detection's highest overlap, with the earlier object on a tie. A detection's edges are neighbours."""
    starts = run_starts(edges.detection)
    highest = np.maximum.reduceat(edges.overlap, starts)
    is_best = edges.overlap == np.repeat(highest, np.diff(starts, append=len(edges.overlap)))
    first = np.minimum.reduceat(np.where(is_best, edges.object, np.iinfo(np.int32).max), starts)
    return Edges(edges.detection.take(starts), first, highest)


class _Fixes(NamedTuple):
    result: Result
    hits: Ints  # places in the ranking
    kind: NDArray[np.int8]
    object_kind: NDArray[np.int8]
    nearest: Ints

    def unfixed_ap(self) -> Floats:
        return self._ap(np.flatnonzero(self.kind != NO_ERROR), self.result.matches.positives[0])

    def fixed_ap(self) -> list[Floats]:
        """(K,) AP with each of TYPES and TOTALS fixed in turn."""
        matches, is_false = self.result.matches, self.kind != NO_ERROR
        positives = matches.positives[0]

        def fix(name: str) -> Floats:
            if name == "false_positives":
                return self._ap(np.zeros(0, np.intp), positives)
            if name in ("missed", "false_negatives"):
                gone = self.object_kind == MISSED if name == "missed" else self.object_kind != NO_ERROR
                removed = np.bincount(matches.object_cls.compress(gone), minlength=len(positives))
                return self._ap(np.flatnonzero(is_false), positives - removed)
            kind = TYPES.index(name)
            return self._ap(
                np.flatnonzero(is_false & (self.kind != kind)), positives, np.flatnonzero(self.object_kind == kind)
            )

        return (
            thread_map(fix, TYPES + TOTALS) if len(self.hits) > _HITS_WORTH_THREADS else list(map(fix, TYPES + TOTALS))
        )

    def _ap(self, false: Ints, positives: Ints, found: Ints | None = None) -> Floats:
        """With the false positives at these places, and with some more objects found by their nearest detections."""
        matches, place = self.result.matches, self.hits
        cls = matches.cls.take(place)
        if found is not None and len(found):
            added, added_cls = self.nearest.take(found), matches.object_cls.take(found)
            if (moved := matches.cls.take(added) != added_cls).any():
                added[moved] = self._place_for(added_cls[moved], self.result.scores.take(added[moved]))
            place, cls = np.sort(np.concatenate((place, added))), np.sort(np.concatenate((cls, added_cls)))
        first_hit = offsets(np.bincount(cls, minlength=len(positives)))
        judged_at_start = first_hit + np.searchsorted(false, matches.class_start)
        before = np.searchsorted(false, place) + np.arange(len(place)) - judged_at_start.take(cls)
        if self.result.headline in self.result.layout.curve_functions():
            return _as_merit(self._headline(first_hit, before, positives), self.result)
        counts = Tally.of_hits(first_hit, before, np.diff(judged_at_start), positives)
        return self.result.summary.ap_of(counts)

    def _headline(self, first_hit: Ints, judged_before: Ints, positives: Ints) -> Floats:
        """(K,) from the true and false positives of its class that rank above each hit."""
        result, values = self.result, np.full(len(positives), np.nan)
        function = result.layout.curve_functions()[result.headline]
        for cls in np.flatnonzero(positives).tolist():
            judged = judged_before[first_hit[cls] : first_hit[cls + 1]]
            hits = Hits(judged - np.arange(len(judged)), int(positives[cls]), result.image_count)
            values[cls] = function(hits, result.protocol)
        return values

    def _place_for(self, cls: Ints, score: Floats) -> Ints:
        """Where these scores would stand in these classes' rankings, before any equal ones."""
        starts, scores = self.result.matches.class_start, self.result.scores
        low, high = starts.take(cls), starts.take(cls + 1)
        while (searching := low < high).any():  # one bisection for all of them at once
            middle = (low + high) // 2
            is_higher = searching & (scores.take(middle, mode="clip") > score)
            low, high = np.where(is_higher, middle + 1, low), np.where(is_higher, high, middle)
        return low
