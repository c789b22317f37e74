"""KITTI's precision curves: 41 slots, filled at score thresholds that the true positives choose.

Every match is made once. An image's counts change only at the scores of its own detections, so the counts at any
score threshold, under any weights, are running sums along the ranking.

Shapes: A strata (the levels), T IoU thresholds, K classes, R ranked detections, H true positives, S = 41 slots.
"""

from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Anything, Bools, Floats, Ints, offsets, runs, stable_order
from detect_eval.geometry.entry import Overlaps
from detect_eval.matching.blocks import Groups, edges_within_groups
from detect_eval.matching.by_object import changes_by_overlap, picked_by_score
from detect_eval.matching.candidates import Edges
from detect_eval.metrics.entry import Summary

SLOTS = 41
_RECALLS = np.cumsum([0, *[1 / (SLOTS - 1)] * (SLOTS - 1)])  # by repeated addition, as in the devkit


class Steps(NamedTuple):
    """One view at one IoU threshold and one level."""

    hits: Ints  # (H,) rising places in the ranking: the true positives whose scores may become thresholds
    gains: Floats  # (2 or 3, R) what admitting each detection adds to TP, to FP, and to the similarity of headings


class Ranking:
    """A result's detections, with what every view needs of them."""

    def __init__(self, summary: Summary) -> None:
        self._summary, matches, found = summary, summary.matches, summary.detections
        self.image = found.image.take(matches.rows)
        self._group = matches.cls.astype(np.int64) * len(summary.truth.images) + self.image
        self._place = np.full(len(found), -1)
        self._place[matches.rows] = np.arange(len(matches.rows))
        self._cls = np.append(matches.cls, [-1]).take(self._place)  # -1 for a detection that is not scored
        self._tie_end = _ends_of_ties(summary.scores, matches.class_start)
        # An object must be over a level's height, while a detection may be just at it. A picture's height decides in
        # every view.
        height = np.nextafter(np.abs(found.box[:, 3]), np.inf)
        floors = [
            max((limit.low for limit in limits if limit.quantity == "height"), default=0)
            for limits in summary.protocol.stratum_limits
        ]
        self.is_short: Bools = height < np.array(floors)[:, None]  # (A, D)

    def steps(self, overlaps: Overlaps, with_headings: bool) -> list[list[Steps]]:
        """For each level and IoU threshold, in the view that ``overlaps`` measures."""
        truth, edges = self._summary.truth, self._edges(overlaps)
        least = self._summary.protocol.least_overlaps_of(truth.classes).take(truth.objects.cls.take(edges.object), 1)
        passing = [edges.take(np.flatnonzero(edges.overlap >= own)) for own in least]
        return [[self._steps(own, level, with_headings) for own in passing] for level in range(len(self.is_short))]

    def _edges(self, overlaps: Overlaps) -> Edges:
        """As rows of the two tables. They cross classes, since a short detection of any class can be taken."""
        summary, roles = self._summary, self._summary.matches.roles

        def by_image(flags: Bools, image: Ints) -> Groups:
            rows = np.flatnonzero(flags)
            rows = rows.take(stable_order(image.take(rows)))
            return Groups.of(rows, image.take(rows))

        found = by_image((self._place >= 0) | self.is_short.any(0), summary.detections.image)
        objects = by_image(roles.active, summary.truth.objects.image)
        edges = edges_within_groups(overlaps, found, objects, roles.take(objects.rows), summary.protocol)
        return Edges(found.rows.take(edges.detection), objects.rows.take(edges.object), edges.overlap)

    def _steps(self, edges: Edges, level: int, with_headings: bool) -> Steps:
        summary, matches = self._summary, self._summary.matches
        is_short, on_region = self.is_short[level].take(edges.detection), matches.roles.region.take(edges.object)
        is_own = (self._cls.take(edges.detection) == matches.object_cls.take(edges.object)) & ~is_short
        hits = self._hits_by_score(edges.take(np.flatnonzero((is_own | is_short) & ~on_region)), level)

        # An unused detection is false unless it is short, or lies in a DontCare region.
        may_be_false = ~self.is_short[level].take(matches.rows)
        may_be_false[self._place.take(edges.detection[is_own & on_region])] = False
        own = edges.take(np.flatnonzero(is_own & ~on_region))
        changes = changes_by_overlap(own._replace(detection=self._place.take(own.detection)), self._group, matches.rows)

        def gain(worth: Anything) -> Anything:
            return np.bincount(changes.cause, changes.sign * worth, len(matches.rows))

        is_true = matches.roles.counted[level].take(changes.object)
        gains = [gain(is_true), may_be_false - gain(may_be_false.take(changes.detection))]
        alpha, object_alpha = summary.detections.alpha, summary.truth.objects.alpha
        if with_headings and alpha is not None and object_alpha is not None:
            turn = object_alpha.take(changes.object) - alpha.take(matches.rows.take(changes.detection))
            gains.append(gain(np.where(is_true, (1 + np.cos(turn)) / 2, 0)))
        return Steps(hits, np.array(gains, np.float64))

    def _hits_by_score(self, edges: Edges, level: int) -> Ints:
        matches, found = self._summary.matches, self._summary.detections
        # The devkit takes one class at a time, so a short detection can be used up once by each.
        key = edges.detection.astype(np.int64) * matches.class_count + matches.object_cls.take(edges.object)
        apart = edges._replace(detection=np.unique(key, return_inverse=True)[1])
        picked = edges.take(picked_by_score(apart, found.score.take(edges.detection)))
        is_true = matches.roles.counted[level].take(picked.object) & ~self.is_short[level].take(picked.detection)
        return np.sort(self._place.take(picked.detection[is_true]))

    def curves(self, steps: Steps, weight: Ints, positives: Ints) -> Floats:
        """(1 or 2, K, S) precision and, if the steps have it, the similarity of headings.

        Args:
            weight: (R,) how often each detection counts.
            positives: (K,) the objects that count, under the same weights.
        """
        class_start = self._summary.matches.class_start
        hits_before = offsets(weight.take(steps.hits))
        first_hit = hits_before.take(np.searchsorted(steps.hits, class_start))
        hit, is_filled = hits_of_slots(np.diff(first_hit), positives)
        which = np.searchsorted(hits_before, first_hit[:-1, None] + hit, "right") - 1
        end = np.append(self._tie_end.take(steps.hits), [0]).take(which, mode="clip")

        sums = np.zeros((len(steps.gains), len(weight) + 1))
        np.cumsum(steps.gains * weight, 1, out=sums[:, 1:])
        true, false, *similarity = sums.take(end, 1) - sums.take(class_start[:-1, None], 1)
        return filled_slots(np.array([true, *similarity]) / np.maximum(true + false, 1), is_filled, positives)


def _ends_of_ties(scores: Floats, class_start: Ints) -> Ints:
    """(R,) for each place, the first after it that has a lower score or is of the next class."""
    starts, sizes = runs(scores)
    class_end = np.repeat(class_start[1:], np.diff(class_start))
    return np.minimum(np.repeat(starts + sizes, sizes), class_end)


def hits_of_slots(hit_counts: Ints, positives: Ints) -> tuple[Ints, Bools]:
    """(K, S) which true positive, from 0, gives each slot its score threshold, and whether the slot gets one.

    It computes what this loop would:

        recall = 0
        for i in range(hit_count):
            if i is the last or (i + 2) / positives - recall >= recall - (i + 1) / positives:
                the next slot gets hit i
                recall += 1 / 40

    A hit fills one slot at most, so 40 objects or fewer cannot fill them all.

    >>> hit, is_filled = hits_of_slots(np.array([8]), np.array([120]))
    >>> hit[is_filled].tolist()
    [0, 2, 5, 7]
    """
    count, slot = np.maximum(positives, 1)[:, None], np.arange(SLOTS)

    def is_near(hit: Floats) -> Bools:
        return np.asarray((hit + 2) / count - _RECALLS >= _RECALLS - (hit + 1) / count)

    nearest = np.ceil(_RECALLS * count - 1.5)
    nearest -= is_near(nearest - 1)  # the product rounds differently from the quotients, either way
    nearest += ~is_near(nearest)
    hit = slot + np.maximum.accumulate(np.maximum(nearest, 0).astype(np.intp) - slot, 1)
    last = hit_counts[:, None] - 1
    previous = np.column_stack((np.full(len(hit), -1), hit[:, :-1]))
    return np.minimum(hit, last), previous < last


def filled_slots(values: Floats, is_filled: Bools, positives: Ints) -> Floats:
    """(..., K, S) the highest value from each slot on, with 0 in empty slots. NaN for a class without objects."""
    highest = np.maximum.accumulate(np.where(is_filled, values, 0)[..., ::-1], -1)[..., ::-1]
    return np.where(positives[:, None] > 0, highest, np.nan)


def at_40_points(slots: Floats) -> Floats:
    """The first slot is left out since 2019: one true positive was enough to fill it."""
    mean: Floats = slots[..., 1:].mean(-1)
    return mean


def at_11_points(slots: Floats) -> Floats:
    mean: Floats = slots[..., ::4].mean(-1)
    return mean
