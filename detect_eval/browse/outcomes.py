"""One model's matches, laid out by the rows of its detections and of the ground truth as it was loaded.

Nothing is matched again: a score threshold only leaves detections out. Shapes: D detections, G objects, I images.
"""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from detect_eval.analysis.arguments import class_thresholds
from detect_eval.analysis.examples import Cases
from detect_eval.analysis.explain.error_types import NO_ERROR, TYPES, Errors, error_types
from detect_eval.analysis.explain.mistakes import LOW_SCORE, label_errors
from detect_eval.arrays import Anything, Bools, Floats, Ints, offsets, stable_order
from detect_eval.data import GroundTruth
from detect_eval.errors import UsageError
from detect_eval.matching import FP, IGNORED, TP
from detect_eval.results import Result

ERROR_TYPES = (*TYPES, LOW_SCORE)


class RowsByImage(NamedTuple):
    rows: Ints
    starts: Ints  # (I + 1,)

    @classmethod
    def of(cls, image: Ints, image_count: int) -> "RowsByImage":
        return cls(stable_order(image), offsets(np.bincount(image, minlength=image_count)))

    def on(self, image: int) -> Ints:
        return self.rows[self.starts[image] : self.starts[image + 1]]


class DetectionColumns(NamedTuple):
    """(D,) at any score."""

    takes_part: Bools  # it is not past a cap, and its class is scored
    outcome: Anything  # TP, FP or IGNORED
    error: Anything  # of a false positive, an index of ERROR_TYPES; else NO_ERROR
    object: Ints  # the one that it finds or is an error about, or -1
    overlap: Floats  # with that object


class ObjectColumns(NamedTuple):
    """(G,) at any score."""

    counts: Bools  # it is to be found
    finder: Ints  # the detection that finds it, or -1
    error: Anything  # why it is missed, or would be if its finder were left out; an index of ERROR_TYPES or NO_ERROR


class AtThreshold(NamedTuple):
    kept: Bools  # (D,)
    is_false: Bools  # (D,)
    is_found: Bools  # (G,)
    is_missed: Bools  # (G,)


class Outcomes:
    def __init__(self, result: Result, truth: GroundTruth) -> None:
        self.result, self._object_count = result, len(truth.objects)
        dropped = truth.objects.repeated_rows() if result.protocol.clean_labels else np.zeros(0, np.intp)
        # The loaded row of each of the result's objects. The last entry keeps -1 as it is.
        self.loaded_row: Ints = np.append(np.delete(np.arange(len(truth.objects)), dropped), -1)
        self._at_recent = lru_cache(4)(self._at)  # a page asks for each of its images in turn

    @cached_property
    def errors(self) -> Errors | None:
        """None for a result that error types are not defined for."""
        try:
            return error_types(self.result)
        except UsageError:
            return None

    @cached_property
    def suspects(self) -> Cases | None:
        return None if self.errors is None else label_errors(self.errors)

    @cached_property
    def by_image(self) -> RowsByImage:
        return RowsByImage.of(self.result.detections.image, len(self.result.truth.images))

    @cached_property
    def detections(self) -> DetectionColumns:
        matches, iou_index = self.result.matches, self.result.threshold_index()

        def by_row(ranked: Anything, absent: float) -> Anything:
            column = np.full(len(self.result.detections), absent, ranked.dtype)
            column[matches.rows] = ranked
            return column

        ranked = len(matches.rows)
        error, about, overlap = np.full(ranked, NO_ERROR, np.int8), np.full(ranked, -1), np.zeros(ranked)
        if self.errors is not None:
            error, about, overlap = self.errors.kind, self.errors.object.copy(), np.abs(self.errors.overlap)
        pairs = matches.taken(iou_index)
        about[pairs.position], overlap[pairs.position] = pairs.object, np.abs(pairs.overlap)
        return DetectionColumns(
            takes_part=by_row(np.full(ranked, True), False),
            outcome=by_row(matches.outcome(iou_index), IGNORED),
            error=by_row(error, NO_ERROR),
            object=by_row(self.loaded_row[about], -1),
            overlap=by_row(overlap, np.nan),
        )

    @cached_property
    def objects(self) -> ObjectColumns:
        matches, rows = self.result.matches, self.loaded_row[:-1]
        counts = np.full(self._object_count, False)
        counts[rows] = matches.roles.counted[0]
        hits = matches.hits(self.result.threshold_index())
        finder = np.full(self._object_count, -1)
        finder[rows[hits.object]] = matches.rows[hits.position]
        error = np.full(self._object_count, NO_ERROR, np.int8)
        if self.errors is not None:
            error[rows] = self.errors.object_kind
        error[finder >= 0] = ERROR_TYPES.index(LOW_SCORE)
        return ObjectColumns(counts, finder, error)

    def at(self, score_threshold: float | None) -> AtThreshold:
        """By default at the result's own threshold. Without scores, every detection is kept."""
        if score_threshold is None or not self.result.has_scores:
            return self._at_own_threshold
        return self._at_recent(score_threshold)

    @cached_property
    def _at_own_threshold(self) -> AtThreshold:
        result = self.result
        if not result.has_scores:
            return self._at(-np.inf)
        cls = 0 if result.protocol.class_agnostic else result.detections.cls
        return self._at(class_thresholds(result)[cls])

    def _at(self, least_score: float | Floats) -> AtThreshold:
        kept = self.detections.takes_part & (self.result.detections.score >= least_score)
        is_found = np.append(kept, False)[self.objects.finder]
        return AtThreshold(kept, kept & (self.detections.outcome == FP), is_found, self.objects.counts & ~is_found)

    def status(self, detection: int) -> str:
        return {TP: "hit", FP: "false", IGNORED: "ignored"}[int(self.detections.outcome[detection])]
