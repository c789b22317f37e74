"""Pictures for a page, with shapes as SVG paths over them: a crop of one mistake, or a whole image with all of its."""

import base64
from collections import Counter, defaultdict
from collections.abc import Sequence
from io import BytesIO
from typing import NamedTuple

import msgspec
import numpy as np
from PIL import Image

from detect_eval.analysis.arguments import class_thresholds
from detect_eval.arrays import Floats, Ints, offsets, stable_order
from detect_eval.data import Shapes
from detect_eval.errors import counted
from detect_eval.geometry.entry import Outline
from detect_eval.io.pictures import NoPicture, pixels_per_unit
from detect_eval.matching import FP
from detect_eval.report.ground_plan import Backdrops, GroundPlan
from detect_eval.results import Result

_CROP_SIDE, _WHOLE_SIDE = 384, 720  # the most pixels of the longer side; nothing is stored larger than it is
_MARGIN = 1.9  # the window's side over the subject's
_SMALLEST_WINDOW = 72  # pixels of the picture
_MOST_NEIGHBOURS, _MOST_ON_WHOLE = 8, 300


class Subject(NamedTuple):
    """What a picture is about: a detection, an object or both, as rows of the result's tables; or else the image."""

    result: Result
    image: int
    detection: int | None = None
    object: int | None = None

    @property
    def is_whole(self) -> bool:
        return self.detection is None and self.object is None


class Mark(NamedTuple):
    kind: str  # its classes in the style sheet
    lines: str
    dots: str
    cls: int


class Crop(msgspec.Struct):
    jpeg: str
    size: tuple[int, int]
    marks: list[Mark]


class _Row(NamedTuple):
    kind: str
    shapes: Shapes
    row: int


def svg_paths(shape: Outline) -> tuple[str, str]:
    """SVG path data of the lines, and of the dots as lines of no length."""

    def numbers(points: Floats) -> str:
        return " ".join(f"{value:g}" for value in points.clip(-1e5, 1e5).round(1).ravel().tolist())

    return "".join(f"M{numbers(line)}" for line in shape.lines), "".join(f"M{numbers(dot)}h0" for dot in shape.dots)


def make_crops(subjects: Sequence[Subject], folder: Backdrops, most: int) -> tuple[dict[Subject, Crop], str]:
    """Crops of the first ``most`` subjects whose pictures can be read, and a note that counts what has none."""
    results = {subject.result for subject in subjects}
    drawn = {own: own.on_plan(folder) if isinstance(folder, GroundPlan) else own for own in results}
    contents = {own: _Contents(drawn[own]) for own in results}
    crops: dict[Subject, Crop] = {}
    failed: dict[int, str] = {}
    tried = 0
    while tried < len(subjects) and (room := most - len(crops)):
        by_image: dict[int, list[Subject]] = defaultdict(list)  # so that a picture is decoded once for all its crops
        while tried < len(subjects) and room:
            if (subject := subjects[tried]).image not in failed:
                by_image[subject.image].append(subject)
                room -= 1
            tried += 1
        for image, these in by_image.items():
            try:
                picture = folder.open(image)
            except NoPicture as error:
                failed[image] = error.reason
            else:
                crops |= {
                    own: _crop(picture, own._replace(result=drawn[own.result]), contents[own.result]) for own in these
                }
    notes = [f"Only the first {most:,} examples have a picture, to keep this file small."] * (tried < len(subjects))
    if failed:
        needed = counted(len({subject.image for subject in subjects[:tried]}), "picture")
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in Counter(failed.values()).most_common())
        notes.append(f"Of {needed} that the examples need: {reasons}.")
    return crops, " ".join(notes)


class _Contents:
    """The objects of each image, and its detections at or above the result's score threshold."""

    def __init__(self, result: Result) -> None:
        matches, iou_index = result.matches, result.threshold_index()
        self._objects, self._detections = result.truth.objects, result.detections
        is_kept = result.scores >= class_thresholds(result).take(matches.cls)
        self._groups: dict[Shapes, tuple[Ints, Ints]] = {}
        labelled = np.flatnonzero(matches.roles.active)
        for shapes, rows in ((self._objects, labelled), (self._detections, matches.rows[is_kept])):
            image = shapes.image.take(rows)
            starts = offsets(np.bincount(image, minlength=len(result.truth.images)))
            self._groups[shapes] = rows.take(stable_order(image)), starts

        hits = matches.hits(iou_index)
        self._counts, self._is_found = matches.roles.counted[0], np.full(len(self._objects), False)
        self._is_found[hits.object[is_kept[hits.position]]] = True
        self._is_false = np.full(len(self._detections), False)
        self._is_false[matches.rows] = matches.outcome(iou_index) == FP

    def _on(self, shapes: Shapes, image: int) -> Ints:
        rows, starts = self._groups[shapes]
        return rows[starts[image] : starts[image + 1]]

    def within(self, shapes: Shapes, image: int, window: Floats) -> list[int]:
        """The rows whose boxes reach into a (2, 2) window, those nearest to its middle first."""
        rows = self._on(shapes, image)
        corner, size = shapes.box[rows, :2], shapes.box[rows, 2:]
        inside = ((corner < window[1]) & (corner + size > window[0])).all(1)
        distance = np.abs(corner + size / 2 - window.mean(0)).sum(1)
        nearest: list[int] = rows[inside][distance[inside].argsort()[:_MOST_NEIGHBOURS]].tolist()
        return nearest

    def by_outcome(self, image: int) -> list[_Row]:
        """The hits, misses and false positives of an image."""
        objects, found = self._on(self._objects, image), self._on(self._detections, image)
        groups = (
            ("truth hit", self._objects, objects[self._is_found[objects]]),
            ("truth missed", self._objects, objects[self._counts[objects] & ~self._is_found[objects]]),
            ("detection false", self._detections, found[self._is_false[found]]),
        )
        return [_Row(kind, shapes, row) for kind, shapes, rows in groups for row in rows[:_MOST_ON_WHOLE].tolist()]


def _crop(picture: Image.Image, subject: Subject, contents: _Contents) -> Crop:
    result, image = subject.result, subject.image
    factor = pixels_per_unit(result.truth, image, picture.size)
    if subject.is_whole:
        window, side, rows = np.array([(0, 0), picture.size], np.float64), _WHOLE_SIDE, contents.by_outcome(image)
    else:
        sides = ("truth", result.truth.objects, subject.object), ("detection", result.detections, subject.detection)
        own = [_Row(kind, shapes, row) for kind, shapes, row in sides if row is not None]
        bounds = np.concatenate([result.outline(shapes, row).bounds for _, shapes, row in own])
        window, side = _window(bounds * factor, np.array(picture.size)), _CROP_SIDE
        neighbours = [
            _Row(f"{kind} near", shapes, near)
            for kind, shapes, row in sides
            for near in contents.within(shapes, image, window / factor)
            if near != row
        ]
        rows = neighbours + own

    zoom = min(side / np.ptp(window, axis=0).max(), 1)
    width, height = np.maximum(np.round(np.ptp(window, axis=0) * zoom), 1).astype(int).tolist()
    jpeg, (left, top, right, bottom) = BytesIO(), window.ravel().tolist()
    resized = picture.resize((width, height), Image.Resampling.BICUBIC, (left, top, right, bottom), 3)
    # A small crop is shown larger than it is, and so are its flaws.
    resized.save(jpeg, "JPEG", quality=88 if max(width, height) < _CROP_SIDE / 2 else 76)

    def mark(kind: str, shapes: Shapes, row: int) -> Mark:
        outline = result.outline(shapes, row).scaled(factor * zoom, window[0] * zoom)
        return Mark(kind, *svg_paths(outline), 0 if result.protocol.class_agnostic else int(shapes.cls[row]))

    return Crop(base64.b64encode(jpeg.getvalue()).decode(), (width, height), [mark(*row) for row in rows])


def _window(points: Floats, size: Ints) -> Floats:
    """(2, 2) the corners of a square round (N, 2) points, moved and then trimmed to lie within the picture."""
    low, high = np.clip([points.min(0), points.max(0)], 0, size)
    extent = np.minimum(max((high - low).max() * _MARGIN, _SMALLEST_WINDOW), size)
    corner = np.clip((low + high - extent) / 2, 0, size - extent)
    return np.array([corner, np.minimum(corner + extent, size)])
