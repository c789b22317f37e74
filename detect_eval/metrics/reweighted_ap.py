"""AP and AR as if each image were repeated a whole number of times, from the matches that are already there.

``ReweightedAp.values`` computes what this loop would:

    for each weighting:
        build the data set in which each image occurs as often as its weight says
        evaluate it, with the copies of a detection next to each other in the ranking, also among tied scores

Repeating an image changes no match, only how often each detection and object counts. Take the ranking TP, TP, FP, TP
on the images a, b, a, b, with the weights a = 2 and b = 1. After each detection there are 2, 3, 3 and 4 true
positives among 2, 3, 5 and 6 detections.

Precision rises along a run of true positives, so only the end of each run, a "peak", is visited: here 3/3 and 4/6.
The counts at the peaks are linear in the weights. ``ap_plan`` lays them out once, as sparse matrices, and many
weightings then take one product.

Shapes: U units, B weightings, S metrics, K classes, A strata, T thresholds.
"""

from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Anything, Floats, Ints, defined_means
from detect_eval.metrics.ap_plan import Bundle, Plan, found_objects, plan_of, ranking_of
from detect_eval.metrics.curves import Cells
from detect_eval.metrics.entry import Scope, Summary, Values
from detect_eval.metrics.interpolation import area_under, hits_needed, recall_levels
from detect_eval.parallel import thread_map

_CELLS_PER_BATCH = 1 << 23
_NARROWEST_BATCH, _WIDEST_BATCH = 4, 128


class _LevelTables(NamedTuple):
    """What each recall is worth, by half steps: even entries lie on a recall level, and odd ones between two."""

    reached: Floats  # the AP of a curve whose precision is 1 up to that recall
    tail: Floats  # the area under 1 - recall over the levels that are not reached


class ReweightedAp:
    """One result's metrics under any weights. The arguments are those of ``Summary.reweighted``."""

    def __init__(self, summary: Summary, metrics: dict[str, Cells], unit: Ints) -> None:
        protocol = summary.protocol
        self._interpolation = protocol.interpolation
        self._threshold_count = len(protocol.iou_thresholds)
        self._class_count = len(summary.catalogue)
        self._levels = _level_tables(protocol.interpolation)
        ranking = ranking_of(summary, unit)
        self._plans = thread_map(lambda at: plan_of(summary, unit, ranking, at), range(len(ranking.countable)))
        self.scopes = {name: Scope(cells.stratum, cells.classes) for name, cells in metrics.items()}
        self._metrics = list(metrics.values())
        self._found = [found_objects(summary, unit, cells) if cells.is_recall else None for cells in self._metrics]

        output_rows = (self._threshold_count + len(self._metrics)) * self._class_count
        most_rows = max(output_rows, *(plan.countable.shape[0] for plan in self._plans))
        self.batch = int(np.clip(_CELLS_PER_BATCH // most_rows, _NARROWEST_BATCH, _WIDEST_BATCH))

    def values(self, weights: Anything) -> Values:
        weights = np.ascontiguousarray(weights, np.int32)
        values = np.empty((len(self._metrics), self._class_count, weights.shape[1]))
        for stratum, plan in enumerate(self._plans):
            objects = plan.objects @ weights
            positives = np.maximum(objects, 1.0)
            ap = self._ap(plan, weights, positives)
            for value, cells, found in zip(values, self._metrics, self._found, strict=True):
                if cells.stratum == stratum:
                    own_ap = ap[cells.thresholds]
                    sum_over_thresholds = own_ap.sum(0) if found is None else found @ weights / positives
                    value[:] = sum_over_thresholds / len(own_ap)
                    value[(objects == 0) | ~cells.classes[:, None]] = np.nan
        return Values(defined_means(values, 1), values)

    def _ap(self, plan: Plan, weights: Ints, positives: Floats) -> Floats:
        """(T, K, B) AP in one stratum, from (U, B) weights and (K, B) objects. A curve without a peak has 0."""
        seen = _scan(np.add, plan.countable @ weights)
        ap = np.zeros((self._threshold_count, *positives.shape))
        for bundle in plan.bundles:
            tp = _true_positives(bundle, weights)
            precision = _envelope(tp, _judged(bundle, weights, seen))
            ap[bundle.threshold, bundle.cls] = self._area_under(precision, tp, positives.take(bundle.cls, 0))
        return ap

    def _area_under(self, precision: Floats, tp: Floats, positives: Floats) -> Floats:
        """(C, B) AP from (L, C, B) values at the peaks, and (C, B) objects. ``tp`` is overwritten.

        It computes what this loop would, where ``reached`` is the AP that a precision of 1 gives up to a recall:

            for each peak:
                ap += precision[peak] * (reached(its recall) - reached(the recall at the peak before))

        Under the all-point rule, the module's example with 8 objects has 1 * 3/8 + 4/6 * 1/8.
        """
        tail: Floats | float = 0.0
        if self._interpolation == "all-point":
            reached = tp / positives
        else:
            last_recall = tp[-1] / positives
            half_step = _half_steps(tp, positives, steps=len(self._levels.reached) // 2)
            reached = self._levels.reached.take(half_step, mode="clip")
            if self._interpolation == "trapezoid-sloped":  # the last "peak" is then the end of the ranking
                slope = precision[-1] / np.maximum(1 - last_recall, 1e-300)
                tail = slope * self._levels.tail.take(half_step[-1])
        gain = tp  # its memory is in the cache
        gain[0] = reached[0]
        np.subtract(reached[1:], reached[:-1], out=gain[1:])
        ap: Floats = np.einsum("lcb,lcb->cb", precision, gain) + tail
        return ap


def _true_positives(bundle: Bundle, weights: Ints) -> Floats:
    """(L, C, B) the true positives up to each peak."""
    since_last_peak = (bundle.hits @ weights).reshape(*bundle.peak_stop.shape, -1)
    return _scan(np.add, since_last_peak).astype(np.float64)


def _judged(bundle: Bundle, weights: Ints, seen: Ints) -> Ints:
    """(L, C, B) the true and false positives up to each peak, from the countable detections ``seen`` at each stop."""
    judged: Ints = (bundle.corrections @ weights).reshape(*bundle.peak_stop.shape, -1)
    judged[0] -= seen.take(bundle.class_stop, 0)  # those of earlier classes; the scan carries this to every peak
    _scan(np.add, judged)
    judged += seen.take(bundle.peak_stop, 0)
    return judged


def _envelope(tp: Floats, judged: Ints) -> Floats:
    """(L, C, B) the highest precision at each peak or after it."""
    precision: Floats = judged + np.spacing(1)  # never 0 / 0, even where all weights so far are 0
    np.divide(tp, precision, out=precision)
    _scan(np.maximum, precision[::-1])
    return precision


def _half_steps(tp: Floats, positives: Floats, steps: int) -> Ints:
    """Each recall as an index of ``_LevelTables``: 2n on level n, and 2n + 1 above it. ``tp`` is overwritten.

    >>> _half_steps(np.array([0.0, 1, 2, 4]), np.array(4.0), steps=10).tolist()
    [0, 5, 10, 20]
    """
    level = tp
    level *= steps
    level /= positives
    half_step = np.floor(level)
    half_step += np.ceil(level, out=level)
    return half_step.astype(np.intp)


def _scan(combine: np.ufunc, rows: Anything) -> Anything:
    """``combine.accumulate`` in place along the first axis. NumPy's own goes column by column, many times slower.

    It computes what this loop would, by combining neighbours, scanning the pairs, and filling in the rest:

        for n in range(1, len(rows)):
            rows[n] = combine(rows[n], rows[n - 1])

    >>> _scan(np.add, np.array([1, 2, 3, 4, 5])).tolist()
    [1, 3, 6, 10, 15]
    """
    if len(rows) > 1:
        odd, later_even = rows[1::2], rows[2::2]
        combine(odd, rows[:-1:2], out=odd)
        _scan(combine, odd)
        combine(later_even, rows[1:-1:2], out=later_even)
    return rows


def _level_tables(interpolation: str) -> _LevelTables:
    levels = recall_levels(interpolation)
    half_steps = 2 * (len(levels) - 1)
    # A class with an object for each half step meets every case, with the rounding of the main evaluation.
    is_reached = np.arange(half_steps + 1)[:, None] >= hits_needed(np.array(half_steps), levels, interpolation)
    return _LevelTables(
        reached=area_under(is_reached.astype(np.float64), interpolation),
        tail=area_under(~is_reached * (1 - levels), interpolation),
    )
