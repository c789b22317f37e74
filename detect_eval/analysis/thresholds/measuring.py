"""What score thresholds give: on the images that they were chosen on, with bounds, and on held-out folds.

Shapes: K classes, F folds, I images.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from detect_eval.analysis.image_fields import Units
from detect_eval.analysis.score_curves import Judged
from detect_eval.analysis.thresholds.bounds import Rate, Share
from detect_eval.analysis.thresholds.operating_points import Estimate
from detect_eval.analysis.thresholds.search import Goal
from detect_eval.arrays import Bools, Floats, Ints, ratio
from detect_eval.metrics.counts import Counts


def held_out_counts(judged: Judged, fold: Ints, fold_thresholds: Floats) -> Floats:
    """(3, K) TP, FP and objects per image in the folds that have a threshold, from (I,) folds and (K, F) thresholds."""
    fold_sizes = np.bincount(fold[fold >= 0], minlength=fold_thresholds.shape[1])
    cell = judged.cls * len(fold_sizes) + fold.take(judged.image)
    object_cell = judged.object_cls * len(fold_sizes) + fold.take(judged.object_image)
    kept = judged.score >= fold_thresholds.take(cell)
    cells = cell[kept & judged.is_tp], cell[kept & ~judged.is_tp], object_cell
    counts = np.array([np.bincount(own, minlength=fold_thresholds.size) for own in cells])
    has_threshold = ~np.isnan(fold_thresholds)
    return ratio((counts.reshape(3, *has_threshold.shape) * has_threshold).sum(axis=2), has_threshold @ fold_sizes)


class _Sums(NamedTuple):
    """(K,) over the images, or over their groups."""

    precision: Share
    recall: Share
    false_positives: Rate


def measured(
    judged: Judged, kept: Bools, held_out: Floats, units: Units, goal: Goal, bounded: bool = True
) -> list[dict[str, Any]]:
    """For each class, the fields of an operating point that describe the detections kept."""
    class_count = held_out.shape[1]
    sums = _sums(judged, kept, units.single_images(), class_count, Rate.of)
    by_group = _sums(judged, kept, units.of_image, class_count, Rate.of_groups) if units.group_by else None
    tp, objects = sums.precision.s, sums.recall.n
    counts = Counts(tp, sums.precision.n - tp, objects - tp)
    held = Counts(held_out[0], held_out[1], held_out[2] - held_out[0])

    def estimates(name: str, value: Floats, on_folds: Floats) -> list[Estimate]:
        low, high = getattr(sums, name).bounds(goal.confidence, by_group and getattr(by_group, name))
        limits = (low, high) if bounded else np.full((2, class_count), np.nan)
        return [Estimate(*row) for row in np.column_stack((value, *limits, on_folds)).tolist()]

    columns = {
        **{name: getattr(counts, name).tolist() for name in ("tp", "fp", "fn")},
        "objects": objects.tolist(),
        "precision": estimates("precision", counts.precision, held.precision),
        "recall": estimates("recall", counts.recall, held.recall),
        "fp_per_image": estimates("false_positives", ratio(counts.fp, units.image_count), held.fp),
        "f_beta": counts.f_beta(goal.beta).tolist(),
        "held_out_f_beta": held.f_beta(goal.beta).tolist(),
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _sums(judged: Judged, kept: Bools, unit: Ints, class_count: int, rate: Callable[..., Rate]) -> _Sums:
    unit_count = max(int(unit.max(initial=0)) + 1, 1)
    found = judged.cls[kept].astype(np.int64) * unit_count + unit.take(judged.image[kept])
    labelled = judged.object_cls.astype(np.int64) * unit_count + unit.take(judged.object_image)
    cells, cell = np.unique(np.append(found, labelled), return_inverse=True)
    cls, of_found = cells // unit_count, cell[: len(found)]
    tp, detections, objects = (
        np.bincount(own, minlength=len(cells)) for own in (of_found[judged.is_tp[kept]], of_found, cell[len(found) :])
    )

    def share(hits: Ints, trials: Ints) -> Share:
        terms = hits, trials, hits * hits, hits * trials, trials * trials, objects > 0
        return Share(*(np.bincount(cls, term, class_count).astype(np.int64) for term in terms))

    precision, most_false = share(tp, detections), np.zeros(class_count, np.int64)
    np.maximum.at(most_false, cls, detections - tp)
    return _Sums(precision, share(tp, objects), rate(precision, most_false, unit_count))
