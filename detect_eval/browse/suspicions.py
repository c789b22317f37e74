"""Suspected label errors as columns, whether a model or the audit raised them, and which of them are settled."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from detect_eval.analysis.audit import Audit
from detect_eval.analysis.audit.findings import KINDS, Cases
from detect_eval.analysis.explain.mistakes import LABEL_ERROR_KINDS
from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.browse.outcomes import Outcomes, RowsByImage
from detect_eval.data import GroundTruth
from detect_eval.geometry.boxes import pairwise_iou
from detect_eval.io.fixes import Accept, Box, Decision, Dismiss, Relabel

_SAME_OBJECT_IOU = 0.7  # another model's detection of an object that was just accepted must not be added again
_NOT_MENDED_BY_A_CLASS = (
    "outside_image",
    "empty_box",
    "extreme_box",
    "mask_outside_box",
    "broken_shape",
    "unknown_image",
    "repeated_id",
)


class About(NamedTuple):
    title: str
    why: str


_OF_MODELS = (
    About("Unlabelled object", "The model is confident of an object where nothing is labelled."),
    About("Wrong class", "The model is confident that this object is of another class."),
    About("Badly placed label", "The model is confident that this object lies a little elsewhere."),
)
ABOUT: dict[str, About] = dict(zip(LABEL_ERROR_KINDS, _OF_MODELS, strict=True))
ABOUT |= {kind: About(about.title, about.why) for kind, about in KINDS.items()}
SUSPICION_KINDS = tuple(ABOUT)


class _Part(NamedTuple):
    """(N,) suspicions from one source. -1 stands for no row."""

    kind: Ints  # indexes SUSPICION_KINDS
    image: Ints
    object: Ints
    other: Ints  # the first object of a pair
    detection: Ints
    source: Ints  # indexes ``Suspicions.details``
    case: Ints  # what to ask that for


@dataclass(frozen=True, eq=False)
class Suspicions:
    rows: _Part
    classes: Ints  # (3, N) those of the object, the other object and the detection; -1 where there is none
    box: Floats  # (N, 4) the detection's, or NaN
    details: list[Callable[[int], str]]
    image_count: int

    @classmethod
    def of(cls, truth: GroundTruth, audit: Audit, model: Outcomes | None, chosen: Bools | None) -> "Suspicions":
        """With a choice of classes, only those that involve one of them, or a whole image."""
        found = [cases for finding in audit.findings for cases in finding.parts]
        parts = [_of_model(model, len(found))]
        parts += [part for source, cases in enumerate(found) for part in _of_audit(cases, source)]
        rows = _Part(*map(np.concatenate, zip(*parts, strict=True)))

        object_cls = np.append(truth.objects.cls, [-1])
        classes = np.stack((object_cls[rows.object], object_cls[rows.other], np.full(len(rows.kind), -1)))
        box, has_detection = np.full((len(rows.kind), 4), np.nan), rows.detection >= 0
        if model is not None:
            detections = model.result.detections
            classes[2, has_detection] = detections.cls[rows.detection[has_detection]]
            box[has_detection] = detections.box[rows.detection[has_detection]]

        is_kept = rows.image >= 0
        if chosen is not None:
            is_kept &= np.append(chosen, False)[classes].any(0) | (classes < 0).all(0)
        details = [*(cases.detail for cases in found), lambda case: ""]
        rows = _Part(*(column[is_kept] for column in rows))
        return cls(rows, classes[:, is_kept], box[is_kept], details, len(truth.images))

    def __len__(self) -> int:
        return len(self.box)

    @cached_property
    def by_image(self) -> RowsByImage:
        return RowsByImage.of(self.rows.image, self.image_count)

    def detail(self, row: int) -> str:
        return self.details[int(self.rows.source[row])](int(self.rows.case[row]))

    def settled_by(self, decision: Decision, image: int, box: Box | None) -> Ints:
        """The rows that a decision on an image answers. ``box`` is the one that it states."""
        rows = self.by_image.on(image)
        labelled = decision.replaces if isinstance(decision, Accept) else decision.object
        if labelled is not None:
            rows = rows[(self.rows.object[rows] == labelled) | (self.rows.other[rows] == labelled)]
        elif box is not None:
            rows = rows[(self.rows.detection[rows] >= 0) & (self.rows.object[rows] < 0)]
            is_near = pairwise_iou(self.box[rows], [box])[:, 0] >= _SAME_OBJECT_IOU
            rows = rows[is_near | (self.box[rows] == box).all(1)]
        kinds = np.array(SUSPICION_KINDS).take(self.rows.kind[rows])
        if isinstance(decision, Dismiss):
            rows = rows[kinds == decision.suspicion]
        elif isinstance(decision, Relabel):
            rows = rows[~np.isin(kinds, _NOT_MENDED_BY_A_CLASS)]
        return rows


def _of_model(model: Outcomes | None, source: int) -> _Part:
    if model is None or (cases := model.suspects) is None:
        return _Part(*np.zeros((len(_Part._fields), 0), np.intp))
    image, none = model.result.detections.image[cases.detection], np.full(len(cases), -1)
    labelled = model.loaded_row[cases.object]
    return _Part(cases.kind, image, labelled, none, cases.detection, np.full(len(cases), source), none)


def _of_audit(cases: Cases, source: int) -> list[_Part]:
    """A pair within one image is one suspicion. A pair across two images is one on each."""
    first, last = cases.sides[0], cases.sides[-1]
    kind, none = np.full(cases.size, SUSPICION_KINDS.index(cases.kind)), np.full(cases.size, -1)
    is_apart = first.image != last.image
    other = np.where(is_apart | (first.object == last.object), -1, first.object)
    rest = none, np.full(cases.size, source), np.arange(cases.size)
    of_first = _Part(kind, first.image, first.object, none, *rest)
    return [_Part(kind, last.image, last.object, other, *rest), _Part(*(column[is_apart] for column in of_first))]
