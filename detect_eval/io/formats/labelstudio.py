"""Label Studio's JSON export: a list of tasks, each with annotations and predictions."""

import math
from collections import Counter
from typing import Any
from urllib.parse import unquote

import msgspec
import numpy as np

from detect_eval.errors import InputError, counted, listed
from detect_eval.io.documents import json_items
from detect_eval.io.files import PICTURE_SUFFIXES, base_name
from detect_eval.io.formats.format import Fit, Format, Input, sure_if
from detect_eval.io.formats.shape_list import (
    BadField,
    ShapeList,
    ellipse,
    fields_checked,
    rectangle,
    required,
    turned,
    typed,
)
from detect_eval.io.names import UPLOAD_PREFIX, picture_ids
from detect_eval.io.records import Conventions, ReadOptions, Records, image_catalogue
from detect_eval.io.tabular.cells import clean_label

Json = dict[str, Any]

_SHAPES = ("rectangle", "polygon", "ellipse")
_NOT_SHAPES = ("choices", "textarea", "rating", "taxonomy", "number", "datetime", "relation", "")


class _Result(msgspec.Struct):
    """One shape, or a label or a note on one."""

    type: str | None = None
    id: int | str | None = None
    value: Json = {}
    original_width: Any = None
    original_height: Any = None
    score: Any = None


class _Version(msgspec.Struct):
    """One person's annotation of a task, or one model's prediction."""

    result: list[_Result] | None = None
    was_cancelled: Any = None
    ground_truth: Any = None
    updated_at: Any = None
    model_version: Any = None
    score: Any = None
    prediction: Any = None


class _Task(msgspec.Struct):
    data: Json
    id: Any = None
    annotations: list[_Version] | None = None
    completions: list[_Version] | None = None  # what older versions call them
    predictions: list[_Version | int] | msgspec.UnsetType | None = msgspec.UNSET  # an export may give only their ids


def _recognises(given: Input, options: ReadOptions) -> Fit:
    keys, first = given.head.keys, given.head.first
    is_task = isinstance(first.get("data"), dict) and first.keys() & {"annotations", "completions", "predictions"}
    return sure_if(is_task or keys >= {"from_name", "to_name"} or keys & {"rectanglelabels", "was_cancelled"})


def _read(given: Input, options: ReadOptions) -> list[Records]:
    """The annotations as ground truth, or the predictions as detections."""
    shapes = ShapeList(given.name)
    names, sizes, repeated, unlabelled = [], [], 0, 0
    models: dict[str, None] = {}
    has_predictions = False
    for number, record in enumerate(given.value if given.in_memory else json_items(given.source), 1):
        place = f"{given.name}, task {number}"
        if isinstance(record, dict) and "data" not in record:
            raise InputError(f'{place}: has no "data". Export the project as JSON, not as JSON-MIN.')
        with fields_checked(place):
            task = typed(record, _Task)
            versions = _versions(task, options)
            chosen = _chosen(versions, options)
            repeated += len(chosen) < len(versions)
            models |= dict.fromkeys(str(own.model_version or "") for own in versions if options.scored)
            unlabelled += not versions
            has_predictions |= bool(task.predictions)
            image = shapes.image(place)
            names.append(_picture_name(task))
            sizes.append(shapes.numbers(image, _stated_size(task)))
            for version in chosen:
                _add_results(shapes, image, version, sizes[-1])
    names = as_uploaded(names)
    records = shapes.records(image_catalogue(picture_ids(names), names, np.array(sizes)))
    if options.scored and has_predictions:
        records.mark("results")
    if repeated and len(models) > 1:
        raise InputError(
            f"{given.name}: its tasks hold the predictions of several models ({listed(models)}). Delete all but one "
            "in the project, and export it again.",
            code="several-models",
        )
    if repeated:
        kind = "predictions" if options.scored else "annotations"
        records.warn(f"{counted(repeated, 'task')} had several {kind}; the latest of each is used.", code="left-out")
    if unlabelled and not options.scored:
        records.warn(
            f"{counted(unlabelled, 'task')} had no annotation, and each counts as an image without objects. "
            "Export only the labelled tasks to leave them out.",
            code="unlabelled-images",
        )
    return [records]


def _versions(task: _Task, options: ReadOptions) -> list[_Version]:
    """A task's annotations or predictions, with the one to use last: that marked as ground truth, else the latest."""
    given = task.annotations or task.completions or []
    if options.scored and task.predictions is not msgspec.UNSET:
        predictions = [version for version in task.predictions or () if isinstance(version, _Version)]
        if len(predictions) < len(task.predictions or ()):
            predictions = [typed(version.prediction, _Version) for version in given if version.prediction]
            if not predictions:
                raise BadField("the predictions are given only by their ids")
        given = predictions
    kept = [version for version in given if not version.was_cancelled]
    return sorted(kept, key=lambda version: (bool(version.ground_truth), str(version.updated_at or "")))


def _chosen(versions: list[_Version], options: ReadOptions) -> list[_Version]:
    """The last version or, where a model saved each of its boxes as a prediction of its own, all of those."""
    same_model = [own for own in versions if own.model_version == versions[-1].model_version]
    is_piecemeal = options.scored and all(len(own.result or ()) <= 1 for own in same_model)
    return same_model if is_piecemeal else versions[-1:]


def _picture_name(task: _Task) -> str:
    """The picture's path, from its URL."""
    texts = [value for value in (task.data.get("image"), *task.data.values()) if isinstance(value, str)]
    pictures = [text for text in texts if any(suffix in text.lower() for suffix in PICTURE_SUFFIXES)]
    if not (pictures or texts):
        if task.id is None:
            raise BadField("it has neither a picture nor an id")
        return str(task.id)
    return path_in((pictures or texts)[0])


def path_in(url: str) -> str:
    return str(clean_label(unquote(url.partition("?d=")[2] or url.partition("?")[0])))


def as_uploaded(paths: list[str]) -> list[str]:
    """The names that uploaded pictures had before, where those tell them apart."""
    plain = [UPLOAD_PREFIX.sub("", base_name(path)) if "/upload/" in path else path for path in paths]
    distinct = Counter(plain)
    return [short if distinct[short] == 1 else path for short, path in zip(plain, paths, strict=True)]


def _stated_size(task: _Task) -> list[Any]:
    """Only shapes say how large their picture is, so an image without objects may have no size."""
    versions = [*(task.annotations or ()), *(task.completions or ()), *(task.predictions or ())]
    results = (result for version in versions if isinstance(version, _Version) for result in version.result or ())
    sized = next((result for result in results if result.original_width is not None), _Result())
    return [sized.original_width, sized.original_height]


def _add_results(shapes: ShapeList, image: int, version: _Version, task_size: list[float]) -> None:
    results = version.result or []
    # With separate tags for shapes and labels, a region's class is in another result of the same id.
    labels = {result.id: result.value.get("labels") for result in results if result.type == "labels"}
    choices = {result.id: result.value.get("choices") for result in results if result.type == "choices"}
    for result in results:
        kind = (result.type or "").strip().lower()
        shape = kind.removesuffix("labels")
        if shape not in _SHAPES:
            if shape not in _NOT_SHAPES:
                shapes.skipped[kind] += 1
            continue
        size = task_size  # shapes that were uploaded through the API need not repeat it
        if result.original_width is not None:
            size = shapes.numbers(image, [result.original_width, result.original_height])
        if not (size[0] > 0 and size[1] > 0):
            raise InputError(f"{shapes.places[image]}: a shape needs an original_width and original_height above 0.")
        scores = result.score, result.value.get("score"), version.score
        score = shapes.numbers(image, [next((own for own in scores if own is not None), math.nan)])[0]
        geometry = _geometry(shapes, image, shape, result.value, *size)
        names = result.value.get(kind) or labels.get(result.id) or [None]
        flags = [(choice, 1) for choice in typed(choices.get(result.id) or [], list[Any])] if result.id else []
        for name in names if isinstance(names, list) else [names]:
            shapes.add(image, name, **geometry, score=score, flags=flags)


def _geometry(shapes: ShapeList, image: int, shape: str, value: Json, width: float, height: float) -> Json:
    def pixels(cells: list[Any]) -> list[float]:
        return [number * (width, height)[at % 2] / 100 for at, number in enumerate(shapes.numbers(image, cells))]

    if shape == "polygon":
        points = typed(required(value, "points")[0], list[tuple[Any, Any]])
        return {"mask": [pixels([number for point in points for number in point])]}
    degrees = shapes.numbers(image, [value.get("rotation") or 0])[0]
    keys = ("x", "y", "radiusX", "radiusY") if shape == "ellipse" else ("x", "y", "width", "height")
    x, y, across, down = pixels(required(value, *keys))
    if shape == "ellipse":
        return {"mask": ellipse(x, y, across, down, degrees)}
    box = x, y, x + across, y + down
    return {"corners": turned(rectangle(*box), degrees, (x, y))} if degrees else {"box": box}


LABELSTUDIO = Format(
    Conventions("labelstudio", holds_both_sides=True, is_for_labels=True),
    ("json",),
    _recognises,
    _read,
    written_as=("labelstudio",),
)
