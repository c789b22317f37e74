"""The counts that AP and AR are made of, laid out as sparse matrices that any weights can be applied to.

A "unit" is what gets a weight: an image, or a group of images. ``reweighted_ap`` says what a "peak" is.

Shapes: U units, K classes, A strata, R ranked detections.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from detect_eval.arrays import (
    Anything,
    Bools,
    Ints,
    balanced_slices,
    offsets,
    run_starts,
    runs,
    spans,
    stable_order,
)
from detect_eval.matching.matches import Pairs, lane
from detect_eval.metrics.curves import Cells
from detect_eval.metrics.entry import Summary
from detect_eval.protocols import Protocol

_PEAKS_PER_BUNDLE = 768  # so that a bundle's arrays stay in the cache


class UnitRanking(NamedTuple):
    """The ranked detections of the units, as in ``Matches``."""

    unit: Ints  # (R,)
    cls: Ints  # (R,)
    countable: Bools  # (A, R)
    pairs: Pairs
    unit_count: int


class Bundle(NamedTuple):
    """C curves side by side, padded to the same number of peaks L. A curve is one threshold and class."""

    threshold: Ints  # (C,)
    cls: Ints  # (C,)
    hits: csr_array  # (L * C, U) the true positives since the peak before
    corrections: csr_array  # (L * C, U) the sum of ``_Changes.correction`` since then
    peak_stop: Ints  # (L, C) the stop just after each peak
    class_stop: Ints  # (C,) the stop at which the class begins


class Plan(NamedTuple):
    """The counts of one stratum. A "stop" is a place in the ranking at which some curve needs a running count."""

    countable: csr_array  # (stops, U) the countable detections between the stop before and this one
    bundles: list[Bundle]
    objects: csr_array  # (K, U)


def ranking_of(summary: Summary, unit: Ints) -> UnitRanking:
    """The ranking of the images that have a unit."""
    matches = summary.matches
    own_unit = unit.take(summary.detections.image.take(matches.rows))
    kept = np.flatnonzero(own_unit >= 0)
    pairs = matches.pairs.take(np.flatnonzero(own_unit.take(matches.pairs.position) >= 0))
    return UnitRanking(
        unit=own_unit.take(kept),
        cls=matches.cls.take(kept),
        countable=matches.countable.take(kept, 1),
        pairs=pairs._replace(position=np.searchsorted(kept, pairs.position)),
        unit_count=int(unit.max(initial=-1)) + 1,
    )


class _Matched(NamedTuple):
    """The M detections that are matched in one stratum at one threshold, in ranking order."""

    position: Ints  # (M,) in the ranking
    cls: Ints  # (M,)
    is_hit: Bools  # (M,)
    countable: Bools  # (M,)


class _Peaks(NamedTuple):
    """N peaks, by curve and then in ranking order."""

    curve: Ints  # (N,) threshold * K + class
    end: Ints  # (N,) the place in the ranking just after it


class _Changes(NamedTuple):
    """What M matches change in the counts, each from the next peak of its curve on."""

    peak: Ints  # (M,)
    unit: Ints  # (M,)
    is_hit: Bools  # (M,)
    correction: Ints  # (M,) +1 for a hit that is not countable, -1 for a countable detection that is ignored, or 0


def plan_of(summary: Summary, unit: Ints, ranking: UnitRanking, stratum: int) -> Plan:
    class_start = np.searchsorted(ranking.cls, np.arange(len(summary.catalogue) + 1))
    peaks, changes = _peaks_and_changes(ranking, stratum, class_start, summary.protocol)

    is_stop = np.zeros(len(ranking.cls) + 1, np.bool_)
    is_stop[peaks.end] = True
    is_stop[class_start] = True
    stop_at = np.cumsum(is_stop) - 1  # the last stop at or before each place
    countable = np.flatnonzero(ranking.countable[stratum])
    shape = int(stop_at[-1]) + 1, ranking.unit_count
    return Plan(
        countable=_matrix(stop_at.take(countable) + 1, ranking.unit.take(countable), shape),
        bundles=_bundles(peaks.curve, stop_at.take(peaks.end), stop_at.take(class_start), changes, ranking.unit_count),
        objects=_counted_objects(summary, unit, stratum),
    )


def _peaks_and_changes(
    ranking: UnitRanking, stratum: int, class_start: Ints, protocol: Protocol
) -> tuple[_Peaks, _Changes]:
    """Those of every threshold in one stratum."""
    seen = offsets(ranking.countable[stratum])
    class_count = len(class_start) - 1
    peaks: list[_Peaks] = []
    changes: list[_Changes] = []
    for threshold in range(len(protocol.iou_thresholds)):
        matched = _matched(ranking, stratum, threshold)
        end = _peak_ends(matched, seen)
        if protocol.interpolation == "trapezoid-sloped":  # its tail starts from the last detection of the class
            end = np.union1d(end, class_start.take(matched.cls[matched.is_hit] + 1))
        earlier_peaks = sum(len(own.end) for own in peaks)
        changes.append(_changes(ranking, matched, end, earlier_peaks))
        peaks.append(_Peaks(threshold * class_count + ranking.cls.take(end - 1).astype(np.int64), end))
    return (
        _Peaks._make(map(np.concatenate, zip(*peaks, strict=True))),
        _Changes._make(map(np.concatenate, zip(*changes, strict=True))),
    )


def _matched(ranking: UnitRanking, stratum: int, threshold: int) -> _Matched:
    taken = np.flatnonzero(lane(ranking.pairs.taken, threshold, stratum))
    position = ranking.pairs.position.take(taken)
    is_hit = lane(ranking.pairs.hit, threshold, stratum).take(taken)
    return _Matched(position, ranking.cls.take(position), is_hit, ranking.countable[stratum].take(position))


def _peak_ends(matched: _Matched, seen: Ints) -> Ints:
    """The place just after each peak, given the (R + 1,) countable detections ``seen`` before each place.

    It computes what this loop would:

        for each hit:
            if it is the last of its class, or a false positive comes before the next hit:
                ends.append(its position + 1)

    >>> yes = np.ones(3, np.bool_)  # the ranking TP, TP, FP, TP
    >>> _peak_ends(_Matched(np.array([0, 1, 3]), np.zeros(3, int), yes, yes), seen=np.arange(5)).tolist()
    [2, 4]
    """
    false_before = seen.take(matched.position) - offsets(matched.countable)[:-1]  # of any class
    hits = np.flatnonzero(matched.is_hit)
    # Neither term ever falls, so their sum changes whenever either does.
    first_of_run = run_starts(false_before.take(hits) + matched.cls.take(hits))
    last_of_run = np.append(first_of_run, [len(hits)])[1:] - 1
    ends: Ints = matched.position.take(hits.take(last_of_run)) + 1
    return ends


def _changes(ranking: UnitRanking, matched: _Matched, peak_end: Ints, earlier_peaks: int) -> _Changes:
    """Give each match to the next peak. A match after the last peak of its class changes nothing, and is left out."""
    next_peak = np.searchsorted(peak_end, matched.position, "right")
    peak_cls = np.append(ranking.cls.take(peak_end - 1), [-1])
    kept = np.flatnonzero(peak_cls.take(next_peak) == matched.cls)
    return _Changes(
        peak=next_peak.take(kept) + earlier_peaks,
        unit=ranking.unit.take(matched.position.take(kept)),
        is_hit=matched.is_hit.take(kept),
        correction=(matched.is_hit.astype(np.int8) - matched.countable).take(kept),
    )


class _Layout(NamedTuple):
    """Where the N peaks lie in the matrices of all bundles, stacked."""

    curves: list[Ints]  # those of each bundle, shortest first
    first_row: Ints  # (bundles + 1,)
    row: Ints  # (N,)


def _layout(peak_count: Ints) -> _Layout:
    """Bundle curves of like length, so that little is padding, from the number of peaks of each.

    It computes what this loop would:

        for each bundle:
            for column, curve in enumerate(its curves):
                for n, peak in enumerate(the curve's peaks):
                    row[peak] = the bundle's first row + n * len(its curves) + column

    >>> _layout(np.array([3, 2])).row.tolist()  # one bundle, in which row 4 is padding
    [1, 3, 5, 0, 2]
    """
    order = stable_order(peak_count)
    curves = [order[part] for part in balanced_slices(peak_count.take(order), _PEAKS_PER_BUNDLE)]
    width = np.array([len(own) for own in curves])
    longest = peak_count.take([own[-1] for own in curves])
    first_row = offsets(width * longest)

    top_row, stride = np.empty((2, len(order)), np.int64)
    top_row[order] = spans(first_row[:-1], width)
    stride[order] = np.repeat(width, width)
    place_in_curve = spans(np.zeros_like(peak_count), peak_count)
    row = np.repeat(top_row, peak_count) + place_in_curve * np.repeat(stride, peak_count)
    return _Layout(curves, first_row, row)


def _bundles(peak_curve: Ints, peak_stop: Ints, class_stop: Ints, changes: _Changes, unit_count: int) -> list[Bundle]:
    """From each peak's curve and stop, and the (K + 1,) stops at which the classes begin."""
    if not len(peak_curve):
        return []
    first_peak, peak_count = runs(peak_curve)
    threshold, cls = np.divmod(peak_curve.take(first_peak), len(class_stop) - 1)
    layout = _layout(peak_count)
    row, shape = layout.row.take(changes.peak), (int(layout.first_row[-1]), unit_count)
    is_hit, corrects = changes.is_hit, changes.correction != 0
    hits = _matrix(row[is_hit], changes.unit[is_hit], shape)
    corrections = _matrix(row[corrects], changes.unit[corrects], shape, changes.correction[corrects].astype(np.int32))

    def bundle(curves: Ints, rows: slice) -> Bundle:
        count = peak_count.take(curves)
        # A shorter curve repeats its last peak, which adds no recall and so no area.
        peak = first_peak.take(curves) + np.minimum(np.arange(count[-1])[:, None], count - 1)
        return Bundle(
            threshold=threshold.take(curves),
            cls=cls.take(curves),
            hits=hits[rows],
            corrections=corrections[rows],
            peak_stop=peak_stop.take(peak),
            class_stop=class_stop.take(cls.take(curves)),
        )

    return [bundle(curves, slice(*layout.first_row[at : at + 2])) for at, curves in enumerate(layout.curves)]


def _counted_objects(summary: Summary, unit: Ints, stratum: int) -> csr_array:
    """(K, U) the objects to be found, with one entry for each class and unit that has any."""
    objects = _of_objects(summary, unit, np.flatnonzero(summary.matches.roles.counted[stratum]))
    objects.sum_duplicates()
    return objects


def found_objects(summary: Summary, unit: Ints, cells: Cells) -> csr_array:
    """(K, U) the true positives behind a recall, summed over its thresholds."""
    pairs = summary.matches.pairs
    thresholds = range(len(summary.protocol.iou_thresholds))[cells.thresholds]
    hits = np.sum([lane(pairs.hit, threshold, cells.stratum) for threshold in thresholds], 0)
    within_cap = summary.matches.rank.take(pairs.position) < (cells.cap or np.inf)
    kept = np.flatnonzero((hits > 0) & within_cap)
    return _of_objects(summary, unit, pairs.object.take(kept), hits.take(kept).astype(np.int32))


def _of_objects(summary: Summary, unit: Ints, objects: Ints, values: Anything | None = None) -> csr_array:
    cls, image = summary.matches.object_cls.take(objects), summary.truth.objects.image.take(objects)
    return by_class_and_unit(cls, image, unit, len(summary.catalogue), values)


def by_class_and_unit(
    cls: Ints, image: Ints, unit: Ints, class_count: int, values: Anything | None = None
) -> csr_array:
    """(K, U) the sum of a value, by default 1, over some rows. Those on images without a unit are left out."""
    row_unit = unit.take(image)
    kept = np.flatnonzero(row_unit >= 0)
    shape = class_count, int(unit.max(initial=-1)) + 1
    return _matrix(cls.take(kept), row_unit.take(kept), shape, None if values is None else values.take(kept))


def _matrix(row: Ints, column: Ints, shape: tuple[int, int], values: Anything | None = None) -> csr_array:
    """Entries are 1 by default. Those of one cell are left apart: products add them up, and merging takes a sort."""
    order = stable_order(row)
    entries = np.ones(len(row), np.int32) if values is None else values.take(order)
    row_start = offsets(np.bincount(row, minlength=shape[0]))
    return csr_array((entries, column.take(order).astype(np.int32), row_start.astype(np.int32)), shape=shape)
