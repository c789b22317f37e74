"""Which score threshold to deploy: chosen for a goal, with confidence bounds and a cross-validated estimate.

Shapes: K classes, F folds, I images.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Unpack

import numpy as np

from detect_eval.analysis.arguments import ScoringOptions, class_titles, result_of
from detect_eval.analysis.image_fields import ImageFields, Units
from detect_eval.analysis.score_curves import Judged
from detect_eval.analysis.thresholds.measuring import held_out_counts, measured
from detect_eval.analysis.thresholds.operating_points import (
    FEWEST_IMAGES,
    FEWEST_OBJECTS,
    OperatingPoint,
    Status,
    Thresholds,
)
from detect_eval.analysis.thresholds.search import Goal, Ranked, choose_threshold
from detect_eval.analysis.thresholds.shrinkage import shrunk_thresholds
from detect_eval.arrays import Floats, Ints, falling_order
from detect_eval.errors import UsageError
from detect_eval.loading import Data
from detect_eval.options import checks_types
from detect_eval.results import Result

MAX_FOLDS = 100


class _Choice(NamedTuple):
    threshold: float = math.nan
    status: Status | None = None
    within_reach: float = math.nan
    fold_thresholds: tuple[float, ...] = ()


@checks_types
def choose_thresholds(
    ground_truth: Result | Data,
    detections: Data | None = None,
    *,
    beta: float = 1.0,
    min_precision: float | None = None,
    min_recall: float | None = None,
    max_fp_per_image: float | None = None,
    per_class: bool = True,
    confidence: float = 0.95,
    bound: bool = True,
    iou: float | None = None,
    folds: int = 5,
    seed: int = 0,
    group_by: str | None = None,
    image_table: Data | None = None,
    **options: Unpack[ScoringOptions],
) -> Thresholds:
    """The score threshold for each class, or one for all, that meets every target; without one, the best by F-beta.

    With ``bound``, the chance of being given a threshold that misses its targets on more images of the same kind is
    about ``1 - confidence`` at most, for each threshold. Where that cannot be shown there is no threshold, and
    ``status`` says why. By F-beta, a class's threshold is drawn toward the shared one unless its data is clear.
    ``group_by`` and ``image_table`` are as in ``intervals``: a group counts as one observation, and stays in one fold.

    >>> found = choose_thresholds("datasets/example/gt.json", "datasets/example/model_a.json", per_class=False)
    >>> found.overall.threshold
    0.489
    """
    goal = Goal(beta, min_precision, min_recall, max_fp_per_image, confidence, bound)
    if not 2 <= folds <= MAX_FOLDS or seed < 0:
        raise UsageError(f"folds must be from 2 to {MAX_FOLDS}, and the seed a whole number from 0.")
    result = result_of(ground_truth, detections, options)
    result.require_scores("Choosing a score threshold")
    units = ImageFields(result, image_table).units(group_by)
    judged, class_count = Judged.of(result, iou), len(result.catalogue)
    fold = _folds(units, folds, seed)
    samples = [
        units,
        *(units.within(np.flatnonzero((fold >= 0) & (fold != at))) for at in range(folds)),
    ]
    choices = _choices(judged, goal, samples, class_count if per_class else None)
    by_class = choices if per_class else choices * class_count

    chosen = np.array([choice.threshold for choice in by_class])
    deployed = np.where(np.isnan(chosen), goal.safe_side, chosen)
    in_folds = np.array([choice.fold_thresholds for choice in by_class]).reshape(class_count, len(samples) - 1)
    in_folds[np.isnan(chosen)] = goal.safe_side
    kept, held_out = judged.score >= deployed.take(judged.cls), held_out_counts(judged, fold, in_folds)
    rows = measured(judged, kept, held_out, units, goal)
    # Thresholds that were each fitted to their class flatter the whole by more than any bound allows for.
    pooled = judged._replace(cls=np.zeros_like(judged.cls), object_cls=np.zeros_like(judged.object_cls))
    (whole,) = measured(pooled, kept, np.nansum(held_out, 1, keepdims=True), units, goal, bounded=len(choices) == 1)

    overall = OperatingPoint(None, "all classes", **(_Choice() if per_class else choices[0])._asdict(), **whole)
    if not per_class:  # the verdict is on all classes together
        by_class = [choices[0]._replace(status=None, within_reach=math.nan)] * class_count
    points = [
        OperatingPoint(result.catalogue.ids[at], name, **by_class[at]._asdict(), **rows[at])
        for at, name in class_titles(result).items()
    ]
    iou = result.protocol.iou_thresholds[result.threshold_index(iou)]
    return Thresholds(goal, per_class, overall, points, deployed, iou, result, units)


def _folds(units: Units, folds: int, seed: int) -> Ints:
    """(I,) each image's fold, or -1. With fewer units than folds, some folds are empty."""
    of_unit = np.random.default_rng(seed).permutation(units.count) % folds
    return np.append(of_unit, [-1]).take(units.of_image)


def _choices(judged: Judged, goal: Goal, samples: Sequence[Units], class_count: int | None) -> list[_Choice]:
    """One for each class or, without ``class_count``, one for all. The first sample is of all images."""
    parts = [judged] if class_count is None else [judged.of_class(index) for index in range(class_count)]
    ranked = [_ranked(part, samples[0]) for part in parts]
    if goal.targets or len(ranked) == 1:
        thresholds = [[choose_threshold(own.on(sample), goal) for own in ranked] for sample in samples]
    else:
        pooled = _ranked(judged, samples[0])
        shared = [choose_threshold(pooled.on(replace(sample, group_by=None)), goal) for sample in samples]
        thresholds = [
            shrunk_thresholds([own.on(sample) for own in ranked], threshold, goal.beta)
            for sample, threshold in zip(samples, shared, strict=True)
        ]
    by_part = np.reshape(thresholds, (len(samples), len(ranked))).T
    return [_choice(own.on(samples[0]), goal, found) for own, found in zip(ranked, by_part, strict=True)]


def _ranked(judged: Judged, units: Units) -> Ranked:
    order = falling_order(judged.score)
    columns = judged.score.take(order), judged.is_tp.take(order), judged.image.take(order)
    return Ranked.of(*columns, judged.object_image, units.image_count)


def _choice(ranked: Ranked, goal: Goal, thresholds: Floats) -> _Choice:
    """From the threshold on all images, followed by those without each fold."""
    threshold, *in_folds = thresholds.tolist()
    objects = ranked.object_image
    is_scarce = len(objects) < FEWEST_OBJECTS or len(np.unique(objects)) < FEWEST_IMAGES
    if not math.isnan(threshold):
        is_trusted = not is_scarce or (goal.targets and goal.bound)
        status: Status = "ok" if is_trusted else "too little data" if len(objects) else "no objects"
        return _Choice(threshold, status, fold_thresholds=tuple(in_folds))
    nowhere = (math.nan,) * len(in_folds)
    if not len(objects):
        return _Choice(status="no objects", fold_thresholds=nowhere)
    is_unproven = is_scarce or not math.isnan(choose_threshold(ranked, replace(goal, bound=False)))
    return _Choice(
        threshold, "too little data" if is_unproven else "out of reach", _within_reach(ranked, goal), nowhere
    )


def _within_reach(ranked: Ranked, goal: Goal) -> float:
    """How far to ease a lone target for precision or recall, down to 0.5."""
    name, target = ("min_precision", goal.min_precision) if goal.min_precision else ("min_recall", goal.min_recall)
    if target is None or goal.targets > 1:
        return math.nan
    for step in range(math.ceil(target * 20) - 1, 9, -1):
        eased: dict[str, Any] = {name: step / 20}
        enough = not goal.bound or goal.flawless_run(step / 20) <= len(ranked.object_image)
        if enough and not math.isnan(choose_threshold(ranked, replace(goal, **eased))):
            return step / 20
    return math.nan
