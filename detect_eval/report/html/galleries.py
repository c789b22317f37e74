"""Ranked lists of examples and of images, overall and for each class, with pictures for as many as a mail can hold."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import msgspec
import numpy as np

from detect_eval.analysis.examples import Cases, Example
from detect_eval.analysis.explain import Explanation
from detect_eval.analysis.explain.findings import MEANINGS
from detect_eval.analysis.explain.mistakes import LOW_SCORE
from detect_eval.analysis.uncertainty.comparison import Comparison, found_rule
from detect_eval.report.document import shown
from detect_eval.report.ground_plan import Backdrops
from detect_eval.report.html.drawing import Subject, make_crops
from detect_eval.report.html.names import ALL, image_title
from detect_eval.report.text import printable

MOST_CROPS, _MOST_WHOLE = 600, 48
_OVERALL, _MOST_PER_CLASS, _FEWEST_PER_CLASS, _OVER_ALL_CLASSES = 18, 12, 3, 2400
_WORST_IMAGES = 8
_DEEPEST = 1000  # how far down a ranking to look for examples with a picture
_REASONS = MEANINGS | {
    LOW_SCORE: "found only under the score threshold",
    "unlabelled": "no label fits here",
    "wrong class": "the label may be wrong",
    "badly placed": "the label may be out of place",
    "newly found": "only B finds it",
    "newly missed": "only A finds it",
}


class ExampleRow(msgspec.Struct, array_like=True):
    """The fields but the last are the columns of its CSV. What is absent is empty."""

    rank: int
    image: str
    why: str
    labelled: str
    detected: str
    score: str
    overlap: str
    x: float
    y: float
    width: float
    height: float
    crop: int | None = None


class ImageRow(msgspec.Struct, array_like=True):
    rank: int
    image: str
    false_positives: int
    misses: int
    crop: int | None = None


class Ranked(NamedTuple):
    """The top of one list."""

    total: int
    rows: list[ExampleRow] | list[ImageRow]
    subjects: list[Subject]  # one for each row


class Gallery(NamedTuple):
    title: str
    about: str
    of: str  # what each row is about: "detections", "objects" or "images"
    lists: dict[str, Ranked]  # by class


def gallery_data(
    explanation: Explanation, comparison: Comparison | None, classes: list[int], folder: Backdrops | None, top: int
) -> dict[str, Any]:
    """Each gallery's ``totals`` and ``rows`` by class, the ``crops`` that rows index, and the ``pictureNote``.

    ``top`` lengthens the lists, and never shortens them.
    """
    per_class = min(max(_OVER_ALL_CLASSES // max(len(classes), 1), _FEWEST_PER_CLASS), _MOST_PER_CLASS)
    asked = top if top > _MOST_PER_CLASS else 0
    lengths: dict[int | None, int] = {None: max(_OVERALL, top)} | dict.fromkeys(classes, max(per_class, asked))
    galleries = dict(_example_galleries(explanation, comparison, lengths, folder))
    worst = {
        _key(cls): _worst_images(explanation, cls, max(min(n, _WORST_IMAGES), asked), folder)
        for cls, n in lengths.items()
    }
    galleries["worst"] = Gallery("Images with the most mistakes", "", "images", worst)

    crops, note = ([], "") if folder is None else _add_crops(galleries.values(), folder)
    data = {
        name: {
            "title": gallery.title,
            "about": gallery.about,
            "of": gallery.of,
            "columns": (ImageRow if gallery.of == "images" else ExampleRow).__struct_fields__,
            "totals": {key: ranked.total for key, ranked in gallery.lists.items()},
            "rows": {key: ranked.rows for key, ranked in gallery.lists.items()},
        }
        for name, gallery in galleries.items()
    }
    return {"galleries": data, "crops": crops, "pictureNote": note}


def _key(cls: int | None) -> str:
    return ALL if cls is None else str(cls)


def _example_galleries(
    explanation: Explanation,
    comparison: Comparison | None,
    lengths: dict[int | None, int],
    folder: Backdrops | None,
) -> Iterator[tuple[str, Gallery]]:
    def gallery(title: str, about: str, of: str, cases: Cases, either_side: bool = False) -> Gallery:
        lists = {}
        for cls, length in lengths.items():
            own = cases if cls is None else cases.involving(cls) if either_side else cases.take(cases.cls == cls)
            lists[_key(cls)] = _examples(own, length, of == "objects", folder)
        return Gallery(title, about, of, lists)

    has_scores, mistakes = explanation.result.has_scores, explanation.mistakes
    order = "The most confident first." if has_scores else "The largest first."
    about_misses = "Those found at no score first, and of those the largest." if has_scores else order
    about_labels = (
        "Confident detections that disagree with the labels, the most confident first. Either may be at fault."
    )
    yield "false", gallery("False positives", order, "detections", mistakes.false_positives)
    yield "missed", gallery("Misses", about_misses, "objects", mistakes.misses)
    yield "labels", gallery("Likely label errors", about_labels, "detections", explanation.suspects, either_side=True)
    if comparison is not None:
        for title, model, cases in (("Gained", "B", comparison.newly_found), ("Lost", "A", comparison.newly_missed)):
            about = f"Objects that only {model} finds at {found_rule(comparison)}, with its detection. {order}"
            yield title.lower(), gallery(title, about, "objects", cases)


def _ranks(images: list[int], count: int, folder: Backdrops | None) -> list[int]:
    """The first rows and, where the folder holds only some of the pictures, the first that it holds one of."""
    first = range(min(count, len(images)))
    if folder is None:
        return list(first)
    return sorted({*first, *islice((rank for rank, image in enumerate(images) if folder.holds(image)), count)})


def _examples(cases: Cases, count: int, of_objects: bool, folder: Backdrops | None) -> Ranked:
    result, deepest = cases.result, max(count, _DEEPEST if folder else 0)
    found, objects = result.detections, result.truth.objects
    sides = zip(cases.detection[:deepest].tolist(), cases.object[:deepest].tolist(), strict=True)
    images = [found.image[detection] if detection >= 0 else objects.image[labelled] for detection, labelled in sides]
    ranks = _ranks(images, count, folder)
    examples = cases.take(np.array(ranks, int)).first(None)
    digits = 4 if result.truth.normalised else 1
    rows = [_row(rank + 1, example, of_objects, digits) for rank, example in zip(ranks, examples, strict=True)]
    return Ranked(len(cases), rows, [Subject(result, own.image, own.detection, own.object) for own in examples])


def _row(rank: int, example: Example, of_objects: bool, digits: int) -> ExampleRow:
    box = example.object_box if of_objects else example.detection_box
    x, y, width, height = (round(side, digits) for side in box or ())
    labelled, detected = (printable(name or "") for name in (example.true_class, example.detected_class))
    score, overlap = ("" if value is None else shown(value) for value in (example.score, example.overlap))
    image = printable(image_title(example.file_name))
    return ExampleRow(rank, image, _REASONS[example.kind], labelled, detected, score, overlap, x, y, width, height)


def _worst_images(explanation: Explanation, cls: int | None, count: int, folder: Backdrops | None) -> Ranked:
    mistakes = explanation.mistakes
    images = mistakes.worst_images(max(count, _DEEPEST if folder else 0), cls)
    ranks = _ranks([own.image for own in images], count, folder)
    rows = [
        ImageRow(
            rank + 1, printable(image_title(images[rank].file_name)), images[rank].false_positives, images[rank].misses
        )
        for rank in ranks
    ]
    return Ranked(mistakes.image_count(cls), rows, [Subject(explanation.result, images[rank].image) for rank in ranks])


def _add_crops(galleries: Iterable[Gallery], folder: Backdrops) -> tuple[list[Any], str]:
    """Note each row's crop in it. The overall lists get theirs first, and then the classes in turns."""
    wanted: list[tuple[int, Subject, Any]] = [  # how soon it gets a crop, of what, and the row to note it in
        (-1 if key == ALL else turn, subject, row)
        for gallery in galleries
        for key, ranked in gallery.lists.items()
        for turn, (subject, row) in enumerate(zip(ranked.subjects, ranked.rows, strict=True))
    ]
    subjects = list(dict.fromkeys(subject for _, subject, _ in sorted(wanted, key=lambda entry: entry[0])))
    too_many = set([own for own in subjects if own.is_whole and folder.holds(own.image)][_MOST_WHOLE:])
    crops, note = make_crops([own for own in subjects if own not in too_many], folder, MOST_CROPS)
    place = {subject: at for at, subject in enumerate(crops)}
    for _, subject, row in wanted:
        row.crop = place.get(subject)
    return list(crops.values()), note
