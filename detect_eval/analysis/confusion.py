"""A detector's confusion matrix across classes, with a row and a column for the background."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from detect_eval.analysis.arguments import (
    ScoringOptions,
    class_thresholds,
    class_titles,
    result_of,
)
from detect_eval.arrays import Floats, Ints
from detect_eval.classification.confusion import ConfusionMatrix
from detect_eval.classification.report import confusion_blocks
from detect_eval.data import Detections, Objects
from detect_eval.geometry.entry import Overlaps
from detect_eval.loading import Data
from detect_eval.matching import FP, match_tables
from detect_eval.options import ScoreThreshold, checks_types
from detect_eval.protocols import Protocol
from detect_eval.report.document import Document, Heading
from detect_eval.results import Result


def background_name(classes: Sequence[str]) -> str:
    """Some data sets have a class of that name."""
    return "(nothing)" if "background" in classes else "background"


@dataclass(frozen=True, eq=False)
class DetectorConfusion:
    """Rows are true classes and columns detected ones. The last row holds false positives, the last column misses."""

    classes: tuple[str, ...]  # (K,) names, without the background
    cells: ConfusionMatrix  # the cells that are not 0, as columns ``true``, ``predicted`` and ``count``
    score_threshold: Floats  # (K,)
    iou_threshold: float

    @property
    def matrix(self) -> Ints:
        """(K + 1, K + 1) counts."""
        return self.cells.matrix

    def to_dict(self) -> dict[str, Any]:
        names, cells = self.cells.classes, self.cells
        return {
            "labels": list(names),
            "score_threshold": self.score_threshold.tolist(),
            "iou_threshold": self.iou_threshold,
            "cells": [
                {"true": names[row], "predicted": names[column], "count": count}
                for row, column, count in np.column_stack((cells.true, cells.predicted, cells.count)).tolist()
            ],
        }


@checks_types
def confusion_matrix(
    ground_truth: Result | Data,
    detections: Data | None = None,
    *,
    score_threshold: ScoreThreshold | Floats = None,
    iou_threshold: float | None = None,
    **options: Unpack[ScoringOptions],
) -> DetectorConfusion:
    """Count what each object was detected as, among the detections at or above the score threshold.

    True positives keep their objects. The false positives are then matched to the missed objects with classes
    ignored. So the diagonal is each class's TP, its row adds up to TP + FN and its column to TP + FP.

    Args:
        score_threshold: As for ``evaluate``. By default the result's own score threshold.
        iou_threshold: One of the result's thresholds. By default 0.5.

    >>> confusion = confusion_matrix("datasets/example/gt.json", "datasets/example/model_a.json", score_threshold=0.5)
    >>> confusion.matrix.diagonal().tolist()
    [85, 13, 107, 33, 53, 42, 0]
    """
    result = result_of(ground_truth, detections, options)
    matches, iou_index = result.matches, result.threshold_index(iou_threshold)
    iou, titles = result.protocol.iou_thresholds[iou_index], class_titles(result)
    if score_threshold is not None:
        result.require_scores("A score threshold")
    thresholds = class_thresholds(result, score_threshold)
    kept = result.scores >= thresholds.take(matches.cls)
    hits = matches.hits(iou_index)
    found = hits.object.compress(kept.take(hits.position))
    unfound = matches.roles.counted[0].copy()
    unfound[found] = False
    false, missed = np.flatnonzero(kept & (matches.outcome(iou_index) == FP)), np.flatnonzero(unfound)
    false_cls, missed_cls = matches.cls.take(false), matches.object_cls.take(missed)

    detection, labelled = _pair_across_classes(result, matches.rows.take(false), missed, iou)
    across = false_cls.take(detection) != missed_cls.take(labelled)  # VOC's rule can leave a pair within one class
    detection, labelled = detection[across], labelled[across]
    background = len(result.catalogue)
    taken_for = np.full(len(false), background)
    taken_for[detection] = missed_cls.take(labelled)
    found_cls, unseen = matches.object_cls.take(found), np.delete(missed_cls, labelled)
    true = np.concatenate((found_cls, taken_for, unseen))
    predicted = np.concatenate((found_cls, false_cls, np.full(len(unseen), background)))

    names, place = tuple(titles.values()), np.searchsorted(list(titles), np.arange(background + 1))
    cells = ConfusionMatrix.of_codes((*names, background_name(names)), place.take(true), place.take(predicted))
    return DetectorConfusion(names, cells, thresholds[list(titles)], iou)


def _pair_across_classes(result: Result, rows: Ints, object_rows: Ints, iou: float) -> tuple[Ints, Ints]:
    """Match some detections to some objects as one class. The pairs index ``rows`` and ``object_rows``."""
    found, objects = result.detections, result.truth.objects
    has_object = np.bincount(objects.image.take(object_rows), minlength=len(result.truth.images)) > 0
    near = np.flatnonzero(has_object.take(found.image.take(rows)))
    rows = rows.take(near)
    # Overlaps come from the result's own geometry, so these tables need no shapes but boxes, and no flags.
    detections = Detections(**{name: getattr(found, name).take(rows, 0) for name in ("image", "cls", "box", "score")})
    plain = Objects(**{name: getattr(objects, name).take(object_rows, 0) for name in ("image", "cls", "box", "area")})
    overlaps = Overlaps(lambda own, labelled, *rest: result.overlaps.pairing(rows[own], object_rows[labelled], *rest))
    at = result.threshold_index(iou)
    rules = Protocol(
        iou_type=result.protocol.iou_type,
        iou_thresholds=(iou,),
        iou_by_class={name: own[at] for name, own in result.protocol.iou_by_class.items()},
        threshold_test=result.protocol.threshold_test,
        overlap_ties=result.protocol.overlap_ties,
        box_arithmetic=result.protocol.box_arithmetic,
        match_order=result.protocol.match_order,
        class_agnostic=True,
        max_dets=(),
        area_ranges={},
    )
    matches = match_tables(replace(result.truth, objects=plain), detections, rules, overlaps)
    pairs = matches.hits(0)
    return near.take(matches.rows.take(pairs.position)), pairs.object


def confusion_document(confusion: DetectorConfusion) -> Document:
    background = background_name(confusion.classes)
    return [
        Heading("Confusion matrix"),
        f"The true class {background} holds the false positives; detected as {background} are the misses.",
        *confusion_blocks(confusion.cells),
    ]
