"""Precision, recall and AP: ``tally`` counts the matches, and ``accumulate`` turns the counts into curves.

Together they compute what this loop would:

    for each stratum, IoU threshold and class:
        tp = fp = 0
        for each of its detections that is not ignored, best score first:
            add 1 to tp or to fp
            add the point (recall = tp / objects, precision = tp / (tp + fp)) to the curve
        for each recall level:
            precision[level] = the highest precision at that recall or above, or 0 if it is not reached
        ap = the area under those

A ranking TP, FP, TP among 4 objects has the points (1/4, 1), (1/4, 1/2) and (1/2, 2/3). Precision is then 1 up to a
recall of 1/4, 2/3 up to 1/2, and 0 beyond.

Precision peaks only at true positives ("hits"), so only matched detections are visited: a running count gives the
false positives before each.

Shapes: A strata, T thresholds, W words of 16 thresholds, R recall levels, K classes, M caps, P pairs, H hits.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from detect_eval.arrays import (
    Bools,
    Floats,
    Ints,
    as_floats,
    balanced_slices,
    falling_order,
    offsets,
    ratio,
    running_count,
)
from detect_eval.errors import UsageError
from detect_eval.matching.greedy import LANES_PER_WORD, Words
from detect_eval.matching.matches import Matches
from detect_eval.metrics.interpolation import area_under, envelope, hits_needed, recall_levels
from detect_eval.options import Interpolation, checks_types
from detect_eval.parallel import thread_map
from detect_eval.protocols import Protocol

_CELLS_PER_TASK = 1 << 17
_CELLS_PER_STEP = 1 << 19


class Cells(NamedTuple):
    """What one metric is the mean over."""

    is_recall: bool
    stratum: int
    thresholds: slice  # one, or all
    classes: Bools  # (K,) none where the metric's threshold was not evaluated
    cap: int | None = None  # recall counts only so many detections of each image and class


class PrCurve(NamedTuple):
    """One point for each true or false positive, from the highest score down."""

    recall: Floats
    precision: Floats
    score: Floats

    @property
    def envelope(self) -> Floats:
        """The interpolated precision: the highest at this recall or above."""
        return envelope(self.precision, np.array([len(self.precision)]))


@checks_types
def pr_curve(is_tp: ArrayLike, objects: int, scores: ArrayLike | None = None) -> PrCurve:
    """The raw precision-recall curve of one class.

    Args:
        is_tp: (D,) whether each detection is a true positive. Leave ignored detections out.
        objects: How many objects there are to find. With none, recall is NaN.
        scores: (D,). Without them, the detections are taken to be in order of falling score.

    >>> curve = pr_curve([True, True, False], objects=4, scores=[0.9, 0.6, 0.8])
    >>> curve.recall.tolist()
    [0.25, 0.25, 0.5]
    >>> curve.precision.round(2).tolist(), curve.envelope.round(2).tolist()
    ([1.0, 0.5, 0.67], [1.0, 0.67, 0.67])
    """
    flags = as_floats("is_tp", is_tp) != 0
    score = np.full(flags.shape, np.nan) if scores is None else as_floats("scores", scores)
    if flags.ndim != 1 or score.shape != flags.shape or (scores is not None and np.isnan(score).any()):
        raise UsageError("is_tp and scores must be lists of the same length, without NaN.")
    if flags.sum() > objects:
        raise UsageError(f"There are {flags.sum()} true positives but only {objects} objects.")
    order = np.arange(len(flags)) if scores is None else falling_order(score)
    tp = np.cumsum(flags[order])
    return PrCurve(recall=ratio(tp, objects), precision=tp / np.arange(1, len(tp) + 1), score=score[order])


@checks_types
def average_precision(
    is_tp: ArrayLike, objects: int, scores: ArrayLike | None = None, interpolation: Interpolation = "101-point"
) -> float:
    """AP of one class; NaN when it has no objects.

    Args:
        is_tp: (D,) whether each detection is a true positive. Leave ignored detections out.
        objects: How many objects there are to find.
        scores: (D,). Without them, the detections are taken to be in order of falling score.
        interpolation: How the area under the curve is taken. The default is COCO's.

    >>> round(average_precision([True, False, True], objects=4, interpolation="all-point"), 3)  # (1 + 2/3) / 4
    0.417
    """
    recall = pr_curve(is_tp, objects, scores).recall
    hits = np.flatnonzero(np.diff(recall, prepend=0) > 0)
    counts = Tally.of_hits(np.array([0, len(hits)]), hits, np.array([len(recall)]), np.array([objects]))
    rules = Protocol(iou_thresholds=(0.5,), max_dets=(), precision_epsilon=False).changed(interpolation=interpolation)
    return float(accumulate(counts, rules).ap.item())


class Tally(NamedTuple):
    """All that the curves need: the matched pairs in ranking order, and counts of the other detections.

    ``before`` and ``total`` add up over any split of the detections, so they can be counted on separate machines.
    """

    class_start: Ints  # (K + 1,) among the pairs
    rank: Ints  # (P,) as in Matches
    taken: Words  # (A, W, P) as in Pairs
    hit: Words  # (A, W, P) as in Pairs
    countable: Bools  # (A, P) as in Matches
    before: Ints  # (A, P) countable detections of the class that are ranked before this one
    total: Ints  # (A, K) countable detections
    positives: Ints  # (A, K) objects to be found

    @classmethod
    def of_hits(cls, class_start: Ints, before: Ints, total: Ints, positives: Ints) -> "Tally":
        """The tally of one stratum at one threshold, without caps, in which every pair is a true positive."""
        first_lane = np.ones((1, 1, len(before)), np.uint16)
        return cls(
            class_start=class_start,
            rank=np.zeros(len(before), np.int32),
            taken=first_lane,
            hit=first_lane,
            countable=np.ones((1, len(before)), np.bool_),
            before=before[None],
            total=total[None],
            positives=positives[None],
        )


def tally(matches: Matches, cap: int | None = None) -> Tally:
    """Count the matches, or only each image's first ``cap`` detections of each class."""
    pairs, countable = matches.pairs, matches.countable
    if cap is not None:
        within_cap = matches.rank < cap
        pairs = pairs.take(np.flatnonzero(within_cap.take(pairs.position)))
        countable = countable & within_cap
    class_start = np.searchsorted(pairs.position, matches.class_start)
    before = np.empty((len(countable), len(pairs.position)), np.int32)
    total = np.empty((len(countable), matches.class_count), np.int32)
    for stratum, flags in enumerate(countable):
        seen = running_count(flags)
        seen_at_start = seen.take(matches.class_start)
        before[stratum] = seen.take(pairs.position) - np.repeat(seen_at_start[:-1], np.diff(class_start))
        total[stratum] = np.diff(seen_at_start)
    return Tally(
        class_start=class_start,
        rank=matches.rank.take(pairs.position),
        taken=pairs.taken,
        hit=pairs.hit,
        countable=countable.take(pairs.position, 1),
        before=before,
        total=total,
        positives=matches.positives,
    )


@dataclass(frozen=True, eq=False)
class Curves:
    """NaN wherever a class has no objects in a stratum."""

    levels: Floats  # (R,) recall levels
    precision: Floats  # (A, T, R, K) the envelope at each level
    ap: Floats  # (A, T, K)
    recall: Floats  # (A, M, T, K) the recall reached at each cap


class _Task(NamedTuple):
    """One thread's share of the curves. In the functions below, K, T and P count only what is at hand."""

    stratum: int
    classes: slice


def accumulate(counts: Tally, protocol: Protocol, levels: Floats | None = None) -> Curves:
    """Curves for every stratum, threshold and class, at the protocol's recall levels unless others are given."""
    levels = recall_levels(protocol.interpolation) if levels is None else levels
    strata, classes = counts.positives.shape
    thresholds = len(protocol.iou_thresholds)
    curves = Curves(
        levels=levels,
        precision=np.empty((strata, thresholds, len(levels), classes)),
        ap=np.empty((strata, thresholds, classes)),
        recall=np.empty((strata, len(protocol.caps), thresholds, classes)),
    )
    # Many classes have the same number of objects, and so share a row of this table.
    object_counts, row_of_class = np.unique(counts.positives, return_inverse=True)
    row_of_class = row_of_class.reshape(strata, classes)
    needed = hits_needed(object_counts, levels, protocol.interpolation)

    def run(task: _Task) -> None:
        events = _events(counts, task)
        own_needed = needed.take(row_of_class[task.stratum, task.classes], 0)
        marks = _marks(events.positives, own_needed, every_hit=protocol.interpolation == "all-point")
        for step in _threshold_steps(thresholds, len(events.rank)):
            _fill(curves, task, step, events, marks, protocol)

    class_cells = np.diff(counts.class_start) + len(levels)
    parts = balanced_slices(class_cells, _CELLS_PER_TASK) if classes else []
    tasks = [_Task(stratum, part) for stratum in range(strata) for part in parts]
    if class_cells.sum() * thresholds < _CELLS_PER_TASK:  # too little work to pay for threads
        for task in tasks:
            run(task)
    else:
        thread_map(run, tasks)
    return curves


def _threshold_steps(thresholds: int, pairs: int) -> list[slice]:
    """The thresholds to take together: many for few pairs, to save calls, and few for many, to stay in the cache."""
    fitting = max(_CELLS_PER_STEP // max(pairs, 1), 1)
    size = min(1 << (fitting.bit_length() - 1), LANES_PER_WORD)  # a power of two, so that no step spans two words
    return [slice(first, min(first + size, thresholds)) for first in range(0, thresholds, size)]


class _Events(NamedTuple):
    """A task's part of the tally, without the pairs that change nothing in its stratum."""

    class_start: Ints  # (K + 1,)
    rank: Ints  # (P,)
    hit: Words  # (W, P)
    excused: Words  # (W, P) the detection is countable but matched, and so is no false positive
    before: Ints  # (P,)
    total: Ints  # (K,)
    positives: Ints  # (K,)


def _events(counts: Tally, task: _Task) -> _Events:
    stratum, classes = task
    class_start = counts.class_start[classes.start : classes.stop + 1]
    pairs = slice(class_start[0], class_start[-1])
    hit = counts.hit[stratum, :, pairs]
    excused = counts.taken[stratum, :, pairs] * counts.countable[stratum, pairs]
    kept = np.flatnonzero((hit | excused).any(0))
    return _Events(
        class_start=np.searchsorted(kept, class_start - pairs.start),
        rank=counts.rank[pairs].take(kept),
        hit=hit.take(kept, 1),
        excused=excused.take(kept, 1),
        before=counts.before[stratum, pairs].take(kept),
        total=counts.total[stratum, classes],
        positives=counts.positives[stratum, classes],
    )


class _Marks(NamedTuple):
    """The N true positives at which the classes' curves are read. They are the same at every threshold."""

    cls: Ints  # (N,) never falling
    hit: Ints  # (N,) which true positive of the class, from 0
    class_start: Ints  # (K + 1,)
    of_level: Ints  # (R, K) the mark that gives each recall level


def _marks(positives: Ints, needed: Ints, every_hit: bool) -> _Marks:
    """The marks of classes with (K,) objects, from the (K, R) result of ``hits_needed``.

    It computes what this loop would:

        for each class:
            its marks = sorted({0, objects, *(min(n - 1, objects) for n in needed[class])})

    No class can reach its last mark, which only closes its curve. With ``every_hit``, no number is skipped.

    >>> marks = _marks(np.array([10]), needed=np.array([[1, 5, 10]]), every_hit=False)
    >>> marks.hit.tolist(), marks.of_level.tolist()
    ([0, 4, 9, 10], [[0], [1], [2]])
    """
    first_slot = offsets(positives + 1)  # a slot for each mark that a class could have
    slot_of_level = first_slot[:-1, None] + np.minimum(needed - 1, positives[:, None])
    is_mark = np.full(first_slot[-1], every_hit)
    is_mark[slot_of_level] = True
    is_mark[first_slot[:-1]] = True
    is_mark[first_slot[1:] - 1] = True

    mark_of_slot = running_count(is_mark).astype(np.intp)
    class_start = mark_of_slot.take(first_slot)
    cls = np.repeat(np.arange(len(positives)), np.diff(class_start))
    hit = np.flatnonzero(is_mark) - first_slot.take(cls)
    return _Marks(cls, hit, class_start, of_level=mark_of_slot.take(slot_of_level.T))


def _fill(curves: Curves, task: _Task, thresholds: slice, events: _Events, marks: _Marks, protocol: Protocol) -> None:
    """Fill in a task's curves at some thresholds."""
    hits = _hits(events, thresholds)
    false_positives = _false_positives(events, thresholds, hits)
    precision = _precision_at_hits(false_positives.before_hit, hits.first, protocol.precision_epsilon)
    at_marks = _envelope_at_marks(precision, hits, marks)
    at_marks[:, marks.class_start[:-1][events.positives == 0]] = np.nan
    at_levels = at_marks.take(marks.of_level, 1)
    recall = ratio(hits.per_curve, events.positives)

    if protocol.interpolation == "trapezoid-sloped":
        unreached = marks.hit.take(marks.of_level) >= hits.per_curve[:, None]
        tail = _sloped_tail(hits.per_curve, false_positives.total, recall, curves.levels)
        at_levels = np.where(unreached, tail, at_levels)
    if protocol.interpolation == "all-point":  # every hit is a mark, and adds 1 / objects to the recall
        ap = ratio(np.add.reduceat(at_marks, marks.class_start[:-1], 1), events.positives)
    else:
        ap = area_under(at_levels.transpose(0, 2, 1), protocol.interpolation)

    stratum, classes = task
    curves.precision[stratum, thresholds, :, classes] = at_levels
    curves.ap[stratum, thresholds, classes] = ap
    curves.recall[stratum, -1, thresholds, classes] = recall
    for index, cap in enumerate(protocol.max_dets[:-1]):
        found = hits.count_among(events.rank < cap)
        curves.recall[stratum, index, thresholds, classes] = ratio(found, events.positives)


def _unpacked(words: Words, thresholds: slice) -> Bools:
    """(T, P) flags from (W, P) words, for thresholds that lie in one word.

    >>> _unpacked(np.array([[0b11, 0b01]], np.uint16), slice(0, 2)).tolist()
    [[True, True], [True, False]]
    """
    word, first_bit = divmod(thresholds.start, LANES_PER_WORD)
    bits = np.arange(first_bit, first_bit + thresholds.stop - thresholds.start)
    flags: Bools = words[word] & (1 << bits).astype(np.uint16)[:, None] != 0
    return flags


class _Hits(NamedTuple):
    """The true positives of T * K curves. A "cell" is a place in the flat ``flags``, where curves lie end to end."""

    flags: Bools  # (T, P)
    cell: Ints  # (H,) of each hit
    first_cell: Ints  # (T * K + 1,) of each curve
    first: Ints  # (T * K + 1,) each curve's first hit
    per_curve: Ints  # (T, K) how many

    def count_among(self, pairs: Bools) -> Ints:
        """(T, K) the hits among the flagged pairs."""
        cell = np.flatnonzero(self.flags & pairs)
        return np.diff(np.searchsorted(cell, self.first_cell)).reshape(self.per_curve.shape)


def _hits(events: _Events, thresholds: slice) -> _Hits:
    flags = _unpacked(events.hit, thresholds)
    rows, pairs = flags.shape
    first_cell = np.append(np.arange(rows)[:, None] * pairs + events.class_start[:-1], [flags.size])
    cell = np.flatnonzero(flags)
    first = np.searchsorted(cell, first_cell)
    return _Hits(flags, cell, first_cell, first, per_curve=np.diff(first).reshape(rows, -1))


class _FalsePositives(NamedTuple):
    before_hit: Ints  # (H,) those of its curve that are ranked before each hit
    total: Ints  # (T, K)


def _false_positives(events: _Events, thresholds: slice, hits: _Hits) -> _FalsePositives:
    """Count false positives without visiting them: they are the countable detections that no match excuses.

    It computes what this loop would:

        for each curve:
            excused = 0
            for each of its pairs, best score first:
                if it is a hit:
                    before_hit[hit] = before[pair] - excused
                excused += whether the pair is excused
            total[curve] = the countable detections of the class - excused

    For a ranking TP, FP, matched to a crowd, TP, the pairs' ``before`` is [0, 2, 3] and ``before_hit`` is [0, 1].
    """
    # One count runs through all the curves, so what the earlier curves put into it is given back.
    excused = running_count(_unpacked(events.excused, thresholds))
    excused_at_start = excused.take(hits.first_cell)
    before_hit = (events.before - excused[:-1].reshape(hits.flags.shape)).take(hits.cell)
    before_hit += np.repeat(excused_at_start[:-1], hits.per_curve.ravel())
    return _FalsePositives(before_hit, total=events.total - np.diff(excused_at_start).reshape(hits.per_curve.shape))


def _precision_at_hits(false_before: Ints, first_hit: Ints, epsilon: bool) -> Floats:
    """(H + 1,) precision at each true positive, and a closing 0 for marks past the last one to point at.

    It computes what this loop would:

        for each curve:
            for n, hit in enumerate(its hits, best score first, start=1):
                precision[hit] = n / (n + false_before[hit])

    >>> _precision_at_hits(np.array([0, 2, 1]), first_hit=np.array([0, 2, 3]), epsilon=False).tolist()
    [1.0, 0.5, 0.5, 0.0]
    """
    hits_of_earlier_curves = np.repeat(first_hit[:-1].astype(np.float64), np.diff(first_hit))
    tp = np.arange(1.0, len(false_before) + 1) - hits_of_earlier_curves
    judged = tp + false_before
    if epsilon:
        judged += np.spacing(1)  # as in pycocotools, where a lone true positive has precision 0.9999999999999998
    precision = np.zeros(len(tp) + 1)
    np.divide(tp, judged, out=precision[:-1])
    return precision


def _envelope_at_marks(precision: Floats, hits: _Hits, marks: _Marks) -> Floats:
    """(T, N) the interpolated precision at each mark.

    It computes what this loop would:

        for each curve:
            for each mark of its class:
                envelope[mark] = max(precision of its hits from the mark on, default=0)

    Hits with precision [1, 0.5, 0.6, 0.4] and marks [0, 1, 3, 4] give [1, 0.6, 0.4, 0].
    """
    own_count = hits.per_curve.take(marks.cls, 1)
    own_first = hits.first[:-1].reshape(hits.per_curve.shape).take(marks.cls, 1)
    marked_hit = own_first + np.minimum(marks.hit, own_count)
    # Reducing to the marks first leaves the slow running maximum about a hundred values a curve.
    highest_until_next = np.maximum.reduceat(precision, marked_hit.ravel())
    highest_until_next *= (marks.hit < own_count).ravel()
    marks_per_curve = np.tile(np.diff(marks.class_start), len(hits.per_curve))
    return envelope(highest_until_next, marks_per_curve).reshape(marked_hit.shape).copy()


def _sloped_tail(tp: Ints, fp: Ints, recall: Floats, levels: Floats) -> Floats:
    """(T, R, K) the straight line from each curve's last point down to (1, 0), from (T, K) final counts.

    >>> _sloped_tail(np.array([[1]]), np.array([[1]]), np.array([[0.5]]), np.array([0.5, 0.75, 1])).ravel().tolist()
    [0.5, 0.25, 0.0]
    """
    last_precision = tp / np.maximum(tp + fp, 1)
    slope = last_precision / np.maximum(1 - recall, 1e-300)
    tail: Floats = slope[:, None] * (1 - levels[:, None])
    return tail
