"""Ranked lists of examples, overall and for each class, with crops for as many as a mailable file can hold.

A crop is a small picture of one mistake. Shapes are SVG paths over it, and words stay in the caption.
"""

import base64
from collections import Counter, defaultdict
from collections.abc import Sequence
from io import BytesIO
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from detect_eval.analysis.arguments import class_thresholds
from detect_eval.analysis.examples import Cases, Example
from detect_eval.analysis.explain import Explanation
from detect_eval.analysis.explain.findings import MEANINGS
from detect_eval.analysis.explain.mistakes import LOW_SCORE
from detect_eval.analysis.uncertainty.comparison import Comparison, found_rule
from detect_eval.arrays import Floats, Ints, offsets, stable_order
from detect_eval.data import Shapes
from detect_eval.errors import counted
from detect_eval.geometry.entry import Outline
from detect_eval.io.pictures import NoPicture, PictureFolder, pixels_per_unit
from detect_eval.report.document import shown
from detect_eval.report.html.names import ALL, image_title
from detect_eval.report.text import printable
from detect_eval.results import Result

MOST_CROPS = 600
_OVERALL, _MOST_PER_CLASS, _FEWEST_PER_CLASS, _OVER_ALL_CLASSES = 18, 12, 3, 2400
_DEEPEST = 1000  # how far down a ranking to look for examples with a picture
_REASONS = MEANINGS | {
    LOW_SCORE: "found only under the score threshold",
    "unlabelled": "no label fits here",
    "wrong class": "the label may be wrong",
    "badly placed": "the label may be out of place",
    "newly found": "only B finds it",
    "newly missed": "only A finds it",
}
SIDE = 256  # pixels of a crop's longer side
_MARGIN = 1.9  # the window's side over the subject's
_SMALLEST_WINDOW = 72  # pixels of the picture
_MOST_NEIGHBOURS = 8
Crop = dict[str, Any]


class Gallery(NamedTuple):
    title: str
    about: str
    cases: Cases
    of_objects: bool  # each case is about its object, and not about its detection


def galleries_of(explanation: Explanation, comparison: Comparison | None) -> dict[str, Gallery]:
    false, missed = explanation.mistakes.false_positives, explanation.mistakes.misses
    about_labels = (
        "Confident detections that disagree with the labels, the most confident first. Either may be at fault."
    )
    has_scores = explanation.result.has_scores
    order = "The most confident first." if has_scores else "The largest first."
    about_misses = "Those found at no score first, and of those the largest." if has_scores else order
    galleries = {
        "false": Gallery("False positives", order, false, False),
        "missed": Gallery("Misses", about_misses, missed, True),
        "labels": Gallery("Likely label errors", about_labels, explanation.suspects, False),
    }
    if comparison is not None:
        for key, title, model, cases in (
            ("gained", "Gained", "B", comparison.newly_found),
            ("lost", "Lost", "A", comparison.newly_missed),
        ):
            about = f"Objects that only {model} finds at {found_rule(comparison)}, with its detection. {order}"
            galleries[key] = Gallery(title, about, cases, True)
    return galleries


def gallery_data(galleries: dict[str, Gallery], classes: list[int], folder: PictureFolder | None) -> dict[str, Any]:
    """Each gallery's ``totals`` and ``rows`` by class, the ``crops`` that rows index, and the ``pictureNote``."""
    per_class = min(max(_OVER_ALL_CLASSES // max(len(classes), 1), _FEWEST_PER_CLASS), _MOST_PER_CLASS)
    data: dict[str, Any] = {}
    wanted: list[tuple[int, Subject, list[Any]]] = []  # how soon it gets a crop, of what, and the row to note it in
    for name, gallery in galleries.items():
        cases = gallery.cases
        totals: dict[str, int] = {}
        rows: dict[str, list[list[Any]]] = {}
        for key, own in {
            ALL: cases,
            **{str(at): cases.take(np.flatnonzero(cases.cls == at)) for at in classes},
        }.items():
            ranks = _ranks(own, _OVERALL if key == ALL else per_class, folder)
            totals[key], rows[key] = len(own), []
            for turn, (rank, example) in enumerate(zip(ranks, own.take(np.array(ranks, int)).first(None), strict=True)):
                rows[key].append(row := [rank + 1, *_describe(example, gallery)])
                subject = Subject(cases.result, example.image, example.detection, example.object)
                wanted.append((-1 if key == ALL else turn, subject, row))
        data[name] = {"title": gallery.title, "about": gallery.about, "totals": totals, "rows": rows}
    if folder is None:
        return {"galleries": data, "crops": [], "pictureNote": "To see each as a picture, add --images DIR."}
    subjects = list(dict.fromkeys(subject for _, subject, _ in sorted(wanted, key=lambda entry: entry[0])))
    crops, note = make_crops(subjects, folder, MOST_CROPS)
    place = {subject: at for at, subject in enumerate(crops)}
    for _, subject, row in wanted:
        row += [place[subject]] if subject in place else []
    return {"galleries": data, "crops": list(crops.values()), "pictureNote": note}


def _ranks(cases: Cases, count: int, folder: PictureFolder | None) -> list[int]:
    """The first cases and, where the folder holds only some of the pictures, the first that it holds one of."""
    first = range(min(count, len(cases)))
    if folder is None:
        return list(first)
    found, objects = cases.result.detections, cases.result.truth.objects
    sides = zip(cases.detection[:_DEEPEST].tolist(), cases.object[:_DEEPEST].tolist(), strict=True)
    images = (found.image[detection] if detection >= 0 else objects.image[labelled] for detection, labelled in sides)
    return sorted({*first, *islice((rank for rank, image in enumerate(images) if folder.holds(image)), count)})


def _describe(example: Example, gallery: Gallery) -> list[str]:
    """What it is, why it is listed, what it lies on, its image and its box."""
    detected = (example.detected_class or "") + f" ({shown(example.score)})" * (example.score is not None)
    what, box = (example.true_class, example.object_box) if gallery.of_objects else (detected, example.detection_box)
    other = f"detected: {detected}" if gallery.of_objects else f"label: {example.true_class}"
    unit = gallery.cases.result.protocol.measure
    other = "" if example.overlap is None else f"{other}, {unit} {shown(example.overlap)}"
    digits = 3 if gallery.cases.result.truth.normalised else 0
    place = ", ".join(f"{value:.{digits}f}" for value in box or ())
    return [
        printable(str(what)),
        _REASONS[example.kind],
        printable(other),
        printable(image_title(example.file_name)),
        place,
    ]


class Subject(NamedTuple):
    """What one crop is about: a detection, an object or both, as rows of the result's tables."""

    result: Result
    image: int
    detection: int | None
    object: int | None


def make_crops(subjects: Sequence[Subject], folder: PictureFolder, most: int) -> tuple[dict[Subject, Crop], str]:
    """Crops of the first ``most`` subjects whose pictures can be read, and a note that counts what has none."""
    neighbours = {result: _Neighbours(result) for result in {subject.result for subject in subjects}}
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
                crops |= {subject: _crop(picture, subject, neighbours[subject.result]) for subject in these}
    notes = [f"Only the first {most:,} examples have a picture, to keep this file small."] * (tried < len(subjects))
    if failed:
        needed = counted(len({subject.image for subject in subjects[:tried]}), "picture")
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in Counter(failed.values()).most_common())
        notes.append(f"Of {needed} that the examples need: {reasons}.")
    return crops, " ".join(notes)


class _Neighbours:
    """The objects of each image, and its detections at or above the result's score threshold."""

    def __init__(self, result: Result) -> None:
        matches, count = result.matches, len(result.truth.images)
        kept = matches.rows[result.scores >= class_thresholds(result).take(matches.cls)]
        self._groups: dict[Shapes, tuple[Ints, Ints]] = {}
        for shapes, rows in ((result.truth.objects, np.flatnonzero(matches.roles.active)), (result.detections, kept)):
            image = shapes.image.take(rows)
            self._groups[shapes] = rows.take(stable_order(image)), offsets(np.bincount(image, minlength=count))

    def within(self, shapes: Shapes, image: int, window: Floats) -> list[int]:
        """The rows whose boxes reach into a (2, 2) window, those nearest to its middle first."""
        rows, starts = self._groups[shapes]
        rows = rows[starts[image] : starts[image + 1]]
        corner, size = shapes.box[rows, :2], shapes.box[rows, 2:]
        inside = ((corner < window[1]) & (corner + size > window[0])).all(1)
        distance = np.abs(corner + size / 2 - window.mean(0)).sum(1)
        nearest: list[int] = rows[inside][distance[inside].argsort()[:_MOST_NEIGHBOURS]].tolist()
        return nearest


def _crop(picture: Image.Image, subject: Subject, neighbours: _Neighbours) -> Crop:
    result, image = subject.result, subject.image
    factor = pixels_per_unit(result.truth, image, picture.size)
    sides = ("truth", result.truth.objects, subject.object), ("detection", result.detections, subject.detection)
    own = {kind: result.outline(shapes, row) for kind, shapes, row in sides if row is not None}
    window = _window(np.concatenate([shape.bounds for shape in own.values()]) * factor, np.array(picture.size))
    zoom = SIDE / np.ptp(window, axis=0).max()
    width, height = np.maximum(np.round(np.ptp(window, axis=0) * zoom), 1).astype(int).tolist()
    jpeg, (left, top, right, bottom) = BytesIO(), window.ravel().tolist()
    picture.resize((width, height), Image.Resampling.BICUBIC, (left, top, right, bottom), 3).save(
        jpeg, "JPEG", quality=78
    )

    marks = [
        (f"{kind} near", result.outline(shapes, near))
        for kind, shapes, row in sides
        for near in neighbours.within(shapes, image, window / factor)
        if near != row
    ]
    return {
        "jpeg": base64.b64encode(jpeg.getvalue()).decode(),
        "size": (width, height),
        "marks": [
            (kind, *_paths(shape.scaled(factor * zoom, window[0] * zoom))) for kind, shape in (*marks, *own.items())
        ],
    }


def _window(points: Floats, size: Ints) -> Floats:
    """(2, 2) the corners of a square round (N, 2) points, moved and then trimmed to lie within the picture."""
    low, high = np.clip([points.min(0), points.max(0)], 0, size)
    extent = np.minimum(max((high - low).max() * _MARGIN, _SMALLEST_WINDOW), size)
    corner = np.clip((low + high - extent) / 2, 0, size - extent)
    return np.array([corner, np.minimum(corner + extent, size)])


def _paths(shape: Outline) -> tuple[str, str]:
    """SVG path data of the lines, and of the dots as lines of no length."""

    def numbers(points: Floats) -> str:
        return " ".join(f"{value:g}" for value in points.clip(-1e5, 1e5).round(1).ravel().tolist())

    return "".join(f"M{numbers(line)}" for line in shape.lines), "".join(f"M{numbers(dot)}h0" for dot in shape.dots)
