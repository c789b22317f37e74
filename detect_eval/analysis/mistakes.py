"""The mistakes that a user of the detector would meet: false positives and misses at the result's score cut."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from detect_eval.analysis.error_types import NO_ERROR, TYPES, Errors
from detect_eval.analysis.examples import Cases
from detect_eval.analysis.score_curves import class_cuts
from detect_eval.data import Label

LOW_SCORE = "low score"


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
    misses: Cases  # those found at no score first, then those found under the cut; each the largest first

    def worst_images(self, count: int, cls: int | None = None) -> list[ImageMistakes]:
        """The images with the most mistakes, in all classes or in the one with this index."""
        result = self.misses.result
        images = result.truth.images
        false, missed = (cases if cls is None else cases.take(cases.cls == cls) for cases in vars(self).values())
        of_image = result.detections.image.take(false.detection), result.truth.objects.image.take(missed.object)
        image, index, total = np.unique(np.concatenate(of_image), return_inverse=True, return_counts=True)
        worst, misses = (
            np.argsort(-total, kind="stable")[:count],
            np.bincount(index[len(false) :], minlength=len(image)),
        )
        rows = np.column_stack((image, total - misses, misses))[worst].tolist()
        return [ImageMistakes(row, images.ids[row], images.title(row), *counts) for row, *counts in rows]


def mistakes(errors: Errors) -> Mistakes:
    result, matches = errors.result, errors.result.matches
    kept = result.scores >= class_cuts(result, None).take(matches.cls)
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
