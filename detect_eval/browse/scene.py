"""What is on one image: its labels and detections as paths, with their outcomes, its suspicions and its decisions."""

from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, NamedTuple

import msgspec
import numpy as np

from detect_eval.analysis.explain.error_types import NO_ERROR
from detect_eval.arrays import Floats
from detect_eval.browse.dataset import Dataset
from detect_eval.browse.ledger import Decided, Entry
from detect_eval.browse.listing import View
from detect_eval.browse.outcomes import ERROR_TYPES, Outcomes
from detect_eval.browse.suspicions import SUSPICION_KINDS
from detect_eval.data import Objects, Shapes
from detect_eval.errors import InputError
from detect_eval.geometry.entry import Outline, box_corners
from detect_eval.io.fixes import Accept
from detect_eval.io.pictures import NoPicture
from detect_eval.report.document import shown
from detect_eval.report.ground_plan import GroundPlan
from detect_eval.report.html.drawing import svg_paths
from detect_eval.report.text import printable

MOST_DETECTIONS = 2000  # that are drawn on one image
_CACHED_PATHS = 50_000
_FRAME_SIDE = 2000  # paths are in units of this many to the longer side, whatever the labels' units are


class Shape(msgspec.Struct, omit_defaults=True, kw_only=True):
    row: int
    cls: int
    status: str  # "hit", "false", "missed", "ignored", "under" (the threshold) or, without a model, "label"
    lines: str
    dots: str
    bounds: list[float]  # x, y, width and height of what is drawn
    anchor: list[float]  # where its name goes: the top of a label, and the bottom of a detection
    box: list[float]  # as the file has it, in the frame
    error: str | None = None
    score: str | None = None
    partner: int | None = None  # the row, on the other side, that it finds, is found by or is an error about
    overlap: str | None = None


class _Drawn(NamedTuple):
    lines: str
    dots: str
    bounds: list[float]
    anchor: list[float]


class Frame(msgspec.Struct, frozen=True):
    """What takes an image's coordinates to those of its paths: they are multiplied, and the origin is subtracted."""

    size: tuple[float, float]
    factor: tuple[float, float]
    origin: tuple[float, float] = (0, 0)

    def box(self, box: Floats | tuple[float, ...]) -> list[float]:
        moved: list[float] = (np.multiply(box, self.factor * 2) - (*self.origin, 0, 0)).round(1).tolist()
        return moved


class Scenes:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._drawn = lru_cache(_CACHED_PATHS)(self._draw)  # tracing a mask takes about a millisecond
        self._plan = dataset.pictures if isinstance(dataset.pictures, GroundPlan) else None
        self._on_plan = self._plan and cache(self._plan.placed)

    def scene(self, image: int, view: View, decided: Decided) -> dict[str, Any]:
        """A pane for the model and one for the baseline, or else one for the labels alone."""
        dataset, frame = decided.dataset, self._frame(image)
        models = [dataset.models[at] for at in (view.model, view.baseline) if at is not None]
        suspicions, settling = dataset.suspicions(view.model), decided.settling(view.model)
        rows = suspicions.by_image.on(image)
        rows = rows[suspicions.rows.kind[rows] != SUSPICION_KINDS.index("missing_picture")]  # "hasPicture" says so
        suspected = suspicions.rows.detection[rows].tolist()
        panes = [self._pane(image, frame, own, view, [] if at else suspected) for at, own in enumerate(models)]
        return {
            "image": image,
            "name": printable(dataset.truth.images.title(image)),
            "size": frame.size,
            "facts": self._facts(image),
            "hasPicture": dataset.pictures is not None and dataset.pictures.holds(image),
            "panes": panes or [{"objects": self._labels(image, frame), "detections": [], "undrawn": 0}],
            "suspicions": [
                {
                    "kind": SUSPICION_KINDS[suspicions.rows.kind[row]],
                    "detail": printable(suspicions.detail(row)),
                    "object": _row_or_none(suspicions.rows.object[row]),
                    "other": _row_or_none(suspicions.rows.other[row]),
                    "detection": _row_or_none(suspicions.rows.detection[row]),
                    "settledBy": decided.entries[settling[row]].decision.key if settling[row] >= 0 else None,
                }
                for row in rows.tolist()
            ],
            "decisions": [_decision(entry, decided, frame) for entry in decided.entries if entry.image == image],
        }

    def _facts(self, image: int) -> list[tuple[str, str]]:
        images, fields = self._dataset.truth.images, self._dataset.fields
        facts = [("id", str(images.ids[image]))]
        if (images.size[image] > 0).all():
            facts.append(("size", "{:g} × {:g}".format(*images.size[image])))
        facts += [(name, field.values[field.of_image[image]]) for name, field in fields.items()]
        return [(printable(name), printable(value)) for name, value in facts]

    def _frame(self, image: int) -> Frame:
        """Of the labelled size, or else of the picture's, or else around the shapes."""
        dataset = self._dataset
        size, corner = (self._plan or dataset.truth).images.size[image], np.zeros(2)
        if not (size > 0).all() and dataset.pictures is not None:
            with suppress(NoPicture):
                size = np.array(dataset.pictures.open(image).size, np.float64)
        if dataset.truth.normalised:
            extent, size = np.ones(2), size if (size > 0).all() else np.array([4.0, 3.0])
        elif (size > 0).all():
            extent = size
        else:
            corner, extent = self._around_shapes(image)
            size = extent
        size = size * _FRAME_SIDE / size.max()
        factor = size / extent
        return Frame(tuple(size.tolist()), tuple(factor.tolist()), tuple((corner * factor).tolist()))

    def _around_shapes(self, image: int) -> tuple[Floats, Floats]:
        dataset = self._dataset
        boxes = [dataset.truth.objects.box[dataset.objects_by_image.on(image)]]
        boxes += [model.result.detections.box[model.by_image.on(image)] for model in dataset.models]
        points = box_corners(np.concatenate(boxes)).reshape(-1, 2)
        if not len(points) or not (extent := np.ptp(points, axis=0)).any():
            return np.zeros(2), np.array([640.0, 480.0])
        margin = extent.max() / 12
        return points.min(0) - margin, extent + 2 * margin

    def _draw(self, shapes: Shapes, row: int, frame: Frame) -> _Drawn:
        try:
            outline = self._dataset.geometry.drawn(shapes, row, self._dataset.classes)
        except InputError:  # a broken mask, which is among the suspicions
            outline = Outline.of_rings(*box_corners(shapes.box[row : row + 1]))
        outline = outline.scaled(np.array(frame.factor), np.array(frame.origin))
        points = np.concatenate([*outline.lines, outline.dots]).round(1)
        if not len(points):  # a region of the picture has no place on the ground
            return _Drawn("", "", [0] * 4, [0] * 2)
        low, high = points.min(0), points.max(0)
        edge = low[1] if isinstance(shapes, Objects) else high[1]
        anchor = [float(points[points[:, 1] == edge, 0].min(initial=high[0])), float(edge)]
        return _Drawn(*svg_paths(outline), [*low.tolist(), *(high - low).round(1).tolist()], anchor)

    def _shape(self, shapes: Shapes, row: int, frame: Frame, status: str) -> Shape:
        shapes = self._on_plan(shapes) if self._on_plan else shapes
        drawn, box = self._drawn(shapes, row, frame), frame.box(shapes.box[row])
        return Shape(row=row, cls=int(shapes.cls[row]), status=status, box=box, **drawn._asdict())

    def _labels(self, image: int, frame: Frame) -> list[Shape]:
        rows = self._dataset.objects_by_image.on(image)
        return [self._shape(self._dataset.truth.objects, row, frame, "label") for row in rows.tolist()]

    def _pane(self, image: int, frame: Frame, model: Outcomes, view: View, suspected: list[int]) -> dict[str, Any]:
        now, found = model.at(view.score), model.result.detections
        labels = self._labels(image, frame)
        for label in labels:
            label.partner = _row_or_none(model.objects.finder[label.row])
            label.status = "hit" if now.is_found[label.row] else "missed" if now.is_missed[label.row] else "ignored"
            label.error = _error_name(model.objects.error[label.row]) if label.status == "missed" else None

        rows = model.by_image.on(image)
        rows = rows[now.kept[rows] | np.isin(rows, suspected)]  # a suspect is shown at any threshold
        rows = rows[np.argsort(-found.score[rows], kind="stable")]
        detections = []
        for row in rows[:MOST_DETECTIONS].tolist():
            shape = self._shape(found, row, frame, model.status(row) if now.kept[row] else "under")
            shape.error, shape.partner = (
                _error_name(model.detections.error[row]),
                _row_or_none(model.detections.object[row]),
            )
            shape.score = shown(float(found.score[row])) if model.result.has_scores else None
            shape.overlap = None if shape.partner is None else shown(float(model.detections.overlap[row]))
            detections.append(shape)
        return {"objects": labels, "detections": detections, "undrawn": len(rows) - len(detections)}


def _decision(entry: Entry, decided: Decided, frame: Frame) -> dict[str, Any]:
    decision = entry.decision
    return {
        "key": decision.key,
        "action": decision.__struct_config__.tag,
        "text": printable(decided.describe(entry)),
        "object": decision.replaces if isinstance(decision, Accept) else decision.object,
        "cls": entry.cls,
        "box": frame.box(entry.box) if entry.box and isinstance(decision, Accept) else None,
    }


def _row_or_none(row: int) -> int | None:
    return int(row) if row >= 0 else None


def _error_name(kind: int) -> str | None:
    return None if kind == NO_ERROR else ERROR_TYPES[kind]
