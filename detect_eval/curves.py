"""Precision, recall and AP from the matches.

Precision peaks only at true positives, so only matched detections are visited: a running count gives the false
positives before each. Shapes: A area ranges, T thresholds, R recall levels, K classes, M caps, P pairs.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from detect_eval.arrays import Anything, Bools, Floats, Ints, balanced_slices, falling_order, offsets, ratio, spans
from detect_eval.errors import UsageError
from detect_eval.matching.greedy import LANES_PER_WORD, Words
from detect_eval.matching.matches import Matches
from detect_eval.parallel import thread_map
from detect_eval.protocols import Protocol

_CELLS_PER_TASK = 1 << 18


class Tally(NamedTuple):
    """All that the curves need: the matched pairs in ranking order, and counts of the other detections.

    ``before`` and ``total`` add up over any split of the detections, so they can be counted on separate machines.
    """

    class_start: Ints  # (K + 1,) among the pairs
    rank: Ints  # (P,) as in Matches
    taken: Words  # (A, W, P)
    hit: Words  # (A, W, P)
    countable: Bools  # (A, P) as in Matches
    before: Ints  # (A, P) countable detections of the class that are ranked before this one
    total: Ints  # (A, K) countable detections
    positives: Ints  # (A, K) objects to be found


@dataclass(frozen=True, eq=False)
class Curves:
    """NaN wherever a class has no objects in an area range."""

    levels: Floats  # (R,) recall levels
    precision: Floats  # (A, T, R, K) the envelope at each level
    ap: Floats  # (A, T, K)
    recall: Floats  # (A, M, T, K) the recall reached at each cap


def tally(matches: Matches, cap: int | None = None) -> Tally:
    """Count the matches, or only each image's first ``cap`` detections of each class."""
    pairs, countable = matches.pairs, matches.countable
    if cap is not None:
        within = matches.rank < cap
        pairs, countable = pairs.take(np.flatnonzero(within.take(pairs.position))), countable & within
    class_start = np.searchsorted(pairs.position, matches.class_start)
    before = np.empty((len(countable), len(pairs.position)), np.int32)
    total = np.empty((len(countable), matches.class_count), np.int32)
    seen = np.zeros(countable.shape[1] + 1, np.int32)
    for area, flags in enumerate(countable):
        np.cumsum(flags, dtype=np.int32, out=seen[1:])
        at_start = seen.take(matches.class_start)
        before[area] = seen.take(pairs.position) - np.repeat(at_start[:-1], np.diff(class_start))
        total[area] = np.diff(at_start)
    own = matches.rank.take(pairs.position), pairs.taken, pairs.hit, countable.take(pairs.position, 1)
    return Tally(class_start, *own, before, total, matches.positives)


def recall_levels(interpolation: str) -> Floats:
    """The references' own grids: some levels lie a hair above their decimals, such as 0.7000000000000001."""
    return np.linspace(0, 1, 11 if interpolation == "11-point" else 101)


def hits_needed(positives: Anything, levels: Floats, interpolation: str) -> Ints:
    """(..., R) which true positive, counting from 1, gives the precision at each level, for (...) object counts.

    It is the first whose floating-point recall reaches the level; for the trapezoid rules, the first to pass it.
    """
    count = np.maximum(positives, 1)[..., None]
    reaches = np.greater if interpolation.startswith("trapezoid") else np.greater_equal
    need = np.ceil(levels * count)
    need -= reaches((need - 1) / count, levels)
    need += ~reaches(need / count, levels)
    return np.maximum(need, 1).astype(np.intp)


def envelope(precision: Floats, sizes: Anything) -> Floats:
    """Each precision replaced by the highest at or after it, within consecutive curves of the given sizes."""
    # NumPy orders complex numbers by their real part first, so a rising real part restarts the running maximum.
    keyed = np.empty(len(precision), np.complex128)
    keyed.real = np.repeat(np.arange(len(sizes), dtype=np.float64), sizes[::-1])
    keyed.imag = precision[::-1]
    return np.maximum.accumulate(keyed, out=keyed).imag[::-1]


def area_under(sampled: Floats, interpolation: str) -> Floats:
    """AP from (..., R) precision at the recall levels."""
    area: Floats = sampled.mean(-1)
    if interpolation.startswith("trapezoid"):
        area = (sampled.sum(-1) - (sampled[..., 0] + sampled[..., -1]) / 2) / (sampled.shape[-1] - 1)
    return area


def accumulate(counts: Tally, protocol: Protocol, levels: Floats | None = None) -> Curves:
    """Curves for every area range, threshold and class, at the protocol's recall levels unless others are given."""
    levels = recall_levels(protocol.interpolation) if levels is None else levels
    areas, classes = counts.positives.shape
    thresholds = len(protocol.iou_thresholds)
    curves = Curves(
        levels,
        np.empty((areas, thresholds, len(levels), classes)),
        np.empty((areas, thresholds, classes)),
        np.empty((areas, len(protocol.caps), thresholds, classes)),
    )
    distinct, inverse = np.unique(counts.positives, return_inverse=True)
    need = hits_needed(distinct, levels, protocol.interpolation)
    inverse = inverse.reshape(areas, classes)

    # Small inputs take many thresholds a step to save calls; large ones take few, to stay in the cache.
    cells = len(counts.rank) + classes * len(levels)
    step = min(LANES_PER_WORD, 1 << max(_CELLS_PER_TASK // max(cells, 1), 1).bit_length() - 1)

    def fill(task: tuple[int, slice]) -> None:
        area, part = task
        events = _events(counts, area, part)
        own_need = np.ascontiguousarray(need.take(inverse[area, part], 0).T)
        for first in range(0, thresholds, step):
            _fill(curves, events, own_need, protocol, (area, slice(first, min(first + step, thresholds)), part))

    parts = balanced_slices(np.diff(counts.class_start) + len(levels), _CELLS_PER_TASK)
    tasks = [(area, part) for area in range(areas) for part in parts]
    if cells * thresholds < _CELLS_PER_TASK:  # too little work to pay for threads
        for task in tasks:
            fill(task)
    else:
        thread_map(fill, tasks)
    return curves


def _events(counts: Tally, area: int, classes: slice) -> Tally:
    """The tally of one area range and some classes, without the pairs that change nothing there."""
    starts = counts.class_start[classes.start : classes.stop + 1]
    these = slice(starts[0], starts[-1])
    changes = counts.hit[area, :, these].any(0) | (counts.taken[area, :, these].any(0) & counts.countable[area, these])
    at = np.flatnonzero(changes) + starts[0]
    columns = (column[area].take(at, -1) for column in (counts.taken, counts.hit, counts.countable, counts.before))
    totals = counts.total[area, classes], counts.positives[area, classes]
    return Tally(np.searchsorted(at, starts), counts.rank.take(at), *columns, *totals)  # type: ignore[call-arg]


def _fill(curves: Curves, events: Tally, need: Ints, protocol: Protocol, where: tuple[int, slice, slice]) -> None:
    """Fill in some thresholds of one word for some classes. Each threshold and class is one curve."""
    area, thresholds, classes = where
    word, bit = divmod(thresholds.start, LANES_PER_WORD)
    bits = (1 << np.arange(bit, bit + thresholds.stop - thresholds.start)).astype(np.uint16)[:, None]
    shape, length = (len(bits), len(events.positives)), len(events.rank)

    at = np.flatnonzero(events.hit[word] & bits != 0)
    curve_start = np.append(np.arange(len(bits))[:, None] * length + events.class_start[:-1], len(bits) * length)
    first_hit = np.searchsorted(at, curve_start)
    hits = np.diff(first_hit)
    pair = at - np.repeat(np.arange(len(bits)) * length, hits.reshape(shape).sum(1))
    # A countable detection is a false positive unless it is matched.
    spared = np.zeros(len(bits) * length + 1, np.int32)
    np.cumsum((events.taken[word] * events.countable) & bits != 0, dtype=np.int32, out=spared[1:])
    spared_at_start = spared.take(curve_start)
    false = events.before.take(pair) - spared.take(at) + np.repeat(spared_at_start[:-1], hits)
    true = np.arange(1.0, len(at) + 1) - np.repeat(first_hit[:-1].astype(np.float64), hits)
    judged = false + true
    if protocol.precision_epsilon:
        judged += np.spacing(1)  # as in pycocotools, where a lone true positive has precision 0.9999999999999998
    best = envelope(true / judged, hits)

    # One more value after each curve stands for the recall that it never reaches.
    positives = events.positives
    slot = first_hit[:-1] + np.arange(len(hits))
    padded = np.tile(np.where(positives > 0, 0.0, np.nan), len(bits)).repeat(hits + 1)
    padded[spans(slot, hits)] = best
    hits = hits.reshape(shape)
    index = np.minimum(need, hits[:, None] + 1)
    index += slot.reshape(shape)[:, None] - 1
    sampled = padded.take(index)
    recall = ratio(hits, positives)
    if protocol.interpolation == "trapezoid-sloped":  # the curve runs straight from its last point down to (1, 0)
        last = hits / np.maximum(hits + events.total - np.diff(spared_at_start).reshape(shape), 1)
        slope = (last / np.maximum(1 - recall, 1e-300))[:, None]
        sampled = np.where(need > hits[:, None], slope * (1 - curves.levels[:, None]), sampled)

    curves.precision[area, thresholds, :, classes] = sampled
    if protocol.interpolation == "all-point":
        curves.ap[where] = ratio(np.add.reduceat(padded, slot).reshape(shape) if len(slot) else 0, positives)
    else:
        curves.ap[where] = area_under(sampled.transpose(0, 2, 1), protocol.interpolation)
    curves.recall[area, -1, thresholds, classes] = recall
    if smaller_caps := protocol.max_dets[:-1]:
        rank = events.rank.take(pair)
        for cap_index, cap in enumerate(smaller_caps):
            within = np.diff(np.searchsorted(np.flatnonzero(rank < cap), first_hit))
            curves.recall[area, cap_index, thresholds, classes] = ratio(within.reshape(shape), positives)


class PrCurve(NamedTuple):
    """One point for each true or false positive, from the highest score down."""

    recall: Floats
    precision: Floats
    score: Floats

    @property
    def envelope(self) -> Floats:
        """The interpolated precision: the highest at this recall or above."""
        return envelope(self.precision, np.array([len(self.precision)]))


def pr_curve(is_tp: ArrayLike, objects: int, scores: ArrayLike | None = None) -> PrCurve:
    """The raw curve of one class from (D,) true-positive flags. Recall is NaN when there are no objects.

    Without scores, the flags are taken to be in order of falling score.
    """
    flags = np.asarray(is_tp, np.bool_)
    score = np.full(flags.shape, np.nan) if scores is None else np.asarray(scores, np.float64)
    if flags.ndim != 1 or score.shape != flags.shape or (scores is not None and np.isnan(score).any()):
        raise UsageError("is_tp and scores must be lists of the same length, without NaN.")
    if flags.sum() > objects:
        raise UsageError(f"There are {flags.sum()} true positives but only {objects} objects.")
    order = np.arange(len(flags)) if scores is None else falling_order(score)
    true = np.cumsum(flags[order])
    return PrCurve(ratio(true, objects), true / np.arange(1, len(true) + 1), score[order])


def average_precision(
    is_tp: ArrayLike, objects: int, scores: ArrayLike | None = None, interpolation: str = "101-point"
) -> float:
    """AP of one class; NaN when it has no objects. The arguments are those of ``pr_curve``."""
    curve = pr_curve(is_tp, objects, scores)
    before = np.flatnonzero(np.diff(curve.recall, prepend=0) > 0)
    rules = Protocol(iou_thresholds=(0.5,), max_dets=(), precision_epsilon=False).changed(interpolation=interpolation)
    lanes, ones = np.ones((1, 1, len(before)), np.uint16), np.ones((1, len(before)), np.bool_)
    sizes = np.array([[len(curve.recall)]]), np.array([[objects]])
    counts = Tally(offsets(np.array([len(before)])), before, lanes, lanes, ones, before[None], *sizes)
    return float(accumulate(counts, rules).ap.item())
