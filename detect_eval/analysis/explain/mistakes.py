"""The mistakes to look at: false positives and misses at the result's score threshold, and likely label errors."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from detect_eval.analysis.arguments import class_thresholds
from detect_eval.analysis.examples import Cases
from detect_eval.analysis.explain.error_types import BACKGROUND, BOTH, CLASS, LOCATION, NO_ERROR, TYPES, Errors
from detect_eval.arrays import Ints
from detect_eval.data import Label

LOW_SCORE = "low score"
LABEL_ERROR_KINDS = ("unlabelled", "wrong class", "badly placed")


class ImageMistakes(NamedTuple):
    image: int  # the row of ``truth.images``
    image_id: Label
    file_name: str
    false_positives: int
    misses: int

    def to_dict(self) -> dict[str, Any]:
        return self._asdict()


@dataclass(frozen=True, eq=False)
class Mistakes:
    false_positives: Cases  # the most confident first
    misses: Cases  # those found at no score first, then those found under the score threshold; each the largest first

    def worst_images(self, count: int, cls: int | None = None) -> list[ImageMistakes]:
        """The images with the most mistakes, in all classes or in the one with this index."""
        images = self.misses.result.truth.images
        false, missed = self._images(cls)
        image, index, total = np.unique(np.concatenate((false, missed)), return_inverse=True, return_counts=True)
        worst, misses = (
            np.argsort(-total, kind="stable")[:count],
            np.bincount(index[len(false) :], minlength=len(image)),
        )
        rows = np.column_stack((image, total - misses, misses))[worst].tolist()
        return [ImageMistakes(row, images.ids[row], images.title(row), *counts) for row, *counts in rows]

    def image_count(self, cls: int | None = None) -> int:
        """How many images have a mistake."""
        return len(np.unique(np.concatenate(self._images(cls))))

    def _images(self, cls: int | None) -> tuple[Ints, Ints]:
        """The image of each false positive, and of each miss."""
        result = self.misses.result
        false, missed = (cases if cls is None else cases.take(cases.cls == cls) for cases in vars(self).values())
        return result.detections.image.take(false.detection), result.truth.objects.image.take(missed.object)


def mistakes(errors: Errors) -> Mistakes:
    result, matches = errors.result, errors.result.matches
    kept = result.scores >= class_thresholds(result).take(matches.cls)
    at = np.flatnonzero(kept & (errors.kind != NO_ERROR))
    false = Cases(result, TYPES, errors.kind, matches.cls, matches.rows, errors.object, errors.overlap).take(at)

    hits = matches.hits(result.threshold_index(errors.iou_threshold))
    faint = hits.take(np.flatnonzero(~kept.take(hits.position)))
    kind, place = errors.object_kind.copy(), errors.nearest.copy()
    overlap = np.append(errors.overlap, [np.nan])[place]
    kind[faint.object], place[faint.object], overlap[faint.object] = len(TYPES), faint.position, faint.overlap
    rows = np.flatnonzero(kind != NO_ERROR)
    rows = rows.take(np.lexsort((-result.truth.objects.area.take(rows), kind.take(rows) == len(TYPES))))
    sides = np.append(matches.rows, [-1])[place.take(rows)], rows, overlap.take(rows)
    return Mistakes(
        false.by_score(), Cases(result, (*TYPES, LOW_SCORE), kind.take(rows), matches.object_cls.take(rows), *sides)
    )


def label_errors(errors: Errors) -> Cases:
    """Likely label errors, the most confident first. Without scores there are none.

    Confident means a score of at least the median true positive's. "unlabelled" is such a detection where no object
    fits. "wrong class" is one on an object of another class, and "badly placed" one that overlaps an object of its
    class too little. Neither counts if the object was found as it is labelled with a higher score.
    """
    result, matches = errors.result, errors.result.matches
    hits = matches.hits(result.threshold_index(errors.iou_threshold))
    hit_scores = result.scores.take(hits.position)
    confident = np.flatnonzero(
        result.scores >= (np.median(hit_scores) if len(hit_scores) and result.has_scores else np.inf)
    )
    confident = confident.compress(np.isin(errors.kind.take(confident), (BACKGROUND, BOTH, CLASS, LOCATION)))
    error = errors.kind.take(confident)
    kind = np.select([error == CLASS, error == LOCATION], [1, 2])  # of LABEL_ERROR_KINDS
    about = np.where(kind > 0, errors.object.take(confident), -1)
    agreeing = np.full(len(matches.object_cls) + 1, -np.inf)
    agreeing[hits.object] = hit_scores
    columns = matches.cls.take(confident), matches.rows.take(confident), about, errors.overlap.take(confident)
    cases = Cases(result, LABEL_ERROR_KINDS, kind, *columns)
    cases = cases.take(result.scores.take(confident) > agreeing[about]).by_score()
    once = cases.object < 0
    once[np.unique(cases.object, return_index=True)[1]] = True
    return cases.take(once)
