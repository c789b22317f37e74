"""Detections and objects to look at, named for a reader and numbered for a program."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, falling_order
from detect_eval.data import Label
from detect_eval.report.document import Document, Heading, Table
from detect_eval.results import Result


@dataclass(frozen=True)
class Example:
    """A detection, an object, or a detection and the object that it lies on. The side that is absent is None."""

    kind: str
    image: int  # the row of ``truth.images``
    image_id: Label
    file_name: str  # the id as text where there is no name
    detection: int | None = None  # the row of ``result.detections``
    detected_class: str | None = None
    score: float | None = None
    detection_box: list[float] | None = None  # x, y, width, height
    object: int | None = None  # the row of ``truth.objects``
    object_id: Label | None = None
    true_class: str | None = None
    object_box: list[float] | None = None
    overlap: float | None = None

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))


@dataclass(frozen=True, eq=False)
class Cases:
    """Columns of N cases, the most telling first. A row of -1 and a NaN overlap mean that a side is absent."""

    result: Result
    kinds: tuple[str, ...]
    kind: Ints  # indexes ``kinds``
    cls: Ints  # the class that the case is filed under
    detection: Ints
    object: Ints
    overlap: Floats

    def __len__(self) -> int:
        return len(self.kind)

    def take(self, rows: Ints | Bools) -> "Cases":
        columns = self.kind, self.cls, self.detection, self.object, self.overlap
        return Cases(self.result, self.kinds, *(column[rows] for column in columns))  # type: ignore[arg-type]

    def involving(self, cls: int) -> "Cases":
        """Those whose detection or object is of the class with this index."""
        object_cls = np.append(self.result.matches.object_cls, [-1])
        return self.take((self.cls == cls) | (object_cls[self.object] == cls))

    def by_score(self) -> "Cases":
        """The most confident first or, without scores, the largest."""
        found = self.result.detections
        size = found.score if found.has_scores else found.box[:, 2] * found.box[:, 3]
        return self.take(falling_order(size.take(self.detection)))

    def counts(self) -> Ints:
        """(K,) cases of each class."""
        return np.bincount(self.cls, minlength=len(self.result.catalogue))

    def first(self, count: int | None, cls: int | None = None) -> list[Example]:
        """The first cases, or all with None; of all classes or of the one with this index."""
        rows = np.arange(len(self)) if cls is None else np.flatnonzero(self.cls == cls)
        return [self._example(row) for row in rows[:count].tolist()]

    def _example(self, row: int) -> Example:
        truth, found = self.result.truth, self.result.detections
        objects, names = truth.objects, truth.classes.names
        detection, labelled = int(self.detection[row]), int(self.object[row])
        image = int(found.image[detection] if detection >= 0 else objects.image[labelled])
        sides: dict[str, Any] = {}
        if detection >= 0:
            sides |= {"detection": detection, "detected_class": found.class_name(detection, truth.classes)}
            score = float(found.score[detection]) if found.has_scores else None
            sides |= {"score": score, "detection_box": found.box[detection].tolist()}
        if labelled >= 0:
            sides |= {"object": labelled, "object_id": None if objects.ids is None else objects.ids.item(labelled)}
            sides |= {"true_class": names[objects.cls[labelled]], "object_box": objects.box[labelled].tolist()}
        if detection >= 0 and labelled >= 0:
            sides["overlap"] = abs(float(self.overlap[row]))  # distances are held negated
        return Example(self.kinds[self.kind[row]], image, truth.images.ids[image], truth.images.title(image), **sides)


def as_dicts(items: Any) -> list[dict[str, Any]]:
    return [item.to_dict() for item in items]


def box_text(box: Sequence[float]) -> str:
    side = max(box[2:])  # fractions of the image, and degrees on a map, need their decimals
    style = ".0f" if not 0 < side <= 1 else f".{max(2, math.ceil(-math.log10(side)) + 1)}f"
    return ",".join(f"{side:{style}}" for side in box)


def example_blocks(
    title: str, examples: Sequence[Example], columns: Sequence[str], total: int | None = None
) -> Document:
    """A heading and a table; nothing without examples. ``total`` is how many there are in all."""
    if not examples:
        return []
    if all(example.score is None for example in examples):
        columns = [column for column in columns if column != "score"]

    def row(example: Example) -> list[object]:
        cells = {
            "type": example.kind,
            "labelled": example.true_class,
            "detected": example.detected_class,
            "score": example.score,
            "box": box_text(example.detection_box) if example.detection_box else None,
            "object box": box_text(example.object_box) if example.object_box else None,
        }
        return [example.file_name, *(cells[column] for column in columns)]

    share = f" ({len(examples):,} of {total:,})" if total and total > len(examples) else ""
    header = ["image", *("x,y,w,h" if column.endswith("box") else column for column in columns)]
    return [Heading(title + share), Table(header, [row(example) for example in examples])]
