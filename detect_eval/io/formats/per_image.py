"""Formats with a record for each image that lists its objects. Each becomes a table with a row for each object.

A dialect says how to recognise its records, and brings them into the common form, which is one of

    {"file_name": "a.jpg", "width": 640, "height": 480, "objects": [{"label": "cat", "bbox": [1, 2, 3, 4]}]}
    {"file_name": "a.jpg", "objects": {"label": ["cat"], "bbox": [[1, 2, 3, 4]]}}
    {"file_name": "a.jpg", "labels": ["cat"], "boxes": [[1, 2, 3, 4]]}
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import msgspec
import numpy as np

from detect_eval.data import Classes
from detect_eval.errors import InputError, counted, listed
from detect_eval.io.documents import json_value
from detect_eval.io.formats import column_names as names
from detect_eval.io.formats.box_columns import parsed_cell
from detect_eval.io.formats.box_table import read_box_table
from detect_eval.io.formats.coco import SECTIONS as COCO_SECTIONS
from detect_eval.io.formats.format import Fit, Format, Input, JsonHead, sure_if
from detect_eval.io.formats.shape_list import BadField, fields_checked, required, typed
from detect_eval.io.names import as_number, pictures_of
from detect_eval.io.records import Conventions, Labels, ReadOptions, Records
from detect_eval.io.source import Source
from detect_eval.io.tabular.cells import is_missing
from detect_eval.io.tabular.table import Table, name_key, plain_table
from detect_eval.options import BoxFormat
from detect_eval.tensors import plain

Json = Mapping[str, Any]

_SAMPLE = 200  # rows that tell whether a table has a row for each image
_OBJECT_LISTS = (
    "objects",
    "annotations",
    "labels",
    "detections",
    "predictions",
    "instances",
    "results",
    "boxes",
    "bboxes",
)
_BOX_LISTS = tuple(names.BOX_LISTS)
# The columns of the table that an image's own fields go into.
_IMAGE_FIELDS = {
    "image_id": names.IMAGE_IDS,
    "file_name": (*names.IMAGE_NAMES, "name"),
    "video": tuple(name for name in names.VIDEOS if name not in names.CAMERAS),
    "camera": names.CAMERAS,
    "patient": ("patient",),
    "frame": names.FRAMES,
    "image_width": (*names.WIDTHS, "image.width"),
    "image_height": (*names.HEIGHTS, "image.height"),
    "split": names.SPLITS,
    "model": names.MODELS,
}
_IMAGE_KEYS = {column: list(map(name_key, aliases)) for column, aliases in _IMAGE_FIELDS.items()}
_KEYED_BY_IMAGE = re.compile(r'\{\s*"([^"]*)"\s*:\s*(\[\s*[{\]]|\{\s*"(boxes|bboxes|objects|labels|scores)")')
_first_records: "WeakKeyDictionary[Input, Json]" = WeakKeyDictionary()


class _Dialect(NamedTuple):
    conventions: Conventions
    marks: Callable[[Json], bool] | None  # of the first record that has objects; None for any other dialect
    common_form: Callable[[Json], Json | None] = lambda record: record  # None leaves the image out
    box_format: BoxFormat | None = None  # where the names of the fields would mislead

    def recognises(self, given: Input, options: ReadOptions) -> Fit:
        fit = has_a_record_for_each_image(given)
        return fit if self.marks is None else sure_if(fit and self.marks(_first_filled(given)))

    def read(self, given: Input, options: ReadOptions) -> list[Records]:
        rows: list[Json] = []
        places: list[str] = []
        unlabelled = 0
        for place, record in _image_records(given):
            with fields_checked(place):
                common = self.common_form(typed(record, dict[Any, Any]))
                own = [] if common is None else _rows(common)
            unlabelled += common is None
            rows += own
            places += [place] * len(own)
        if not rows:
            raise InputError(f"{given.name}: holds no labelled image. Check the export.", code="no-objects")
        if all(row.keys() <= _IMAGE_FIELDS.keys() for row in rows):  # no image has an object
            rows[0] = {**rows[0], "label": None, "bbox": None, **({"score": None} if options.scored else {})}
        table = replace(plain_table(rows, given.name), where=places.__getitem__)
        records = read_box_table(table, options)
        records.box_format = self.box_format or records.box_format
        if unlabelled:
            records.warn(f"{counted(unlabelled, 'image')} were never labelled, and are left out.", code="left-out")
        if given.kind == "table" and records.classes is None:
            records.classes = _feature_names(given.table)
        return [records]


def _image_records(given: Input) -> Iterator[tuple[str, Json]]:
    """Each image's record, with its place for messages."""
    if given.kind == "table":
        for part in [replace(given, value=source, paths=()) for source in given.sources()] if given.paths else [given]:
            yield from _table_records(part.table)
    elif given.in_memory:
        yield from _records_in(plain(given.value), given.name, None)
    else:
        for source, picture in zip(given.sources(), pictures_of(given.paths) or [""], strict=True):
            yield from _records_in(
                given.document if source is given.source else json_value(source), source.name, picture
            )


def _first_filled(given: Input) -> Json:
    """The first record that lists an object, or else the first. Only its objects show a record's dialect."""
    if given not in _first_records:
        for number, (_, record) in enumerate(_image_records(given)):
            is_filled = isinstance(record, Mapping) and (_first_object(record) or "source-ref" in record)
            if is_filled or not number:
                _first_records[given] = record if isinstance(record, Mapping) else {}
            if is_filled:
                break
    return _first_records.get(given, {})


def _first_object(record: Json) -> Json:
    """Empty if it lists none. Objects that are stored as columns give those."""
    if _is_list_of(record.get("frames"), Mapping):
        record = record["frames"][0]
    for key in _OBJECT_LISTS:
        if _is_list_of(record.get(key), Mapping):
            return dict(record[key][0])
        if isinstance(objects := record.get(key), Mapping):
            return objects
    return record if any(_is_list_of(record.get(key), list) for key in _BOX_LISTS) else {}


def _records_in(document: Any, name: str, picture: str | None) -> Iterator[tuple[str, Json]]:
    """A file holds a list of images, a map from each image's name, or one image, which it is then named after."""
    if isinstance(document, Mapping) and isinstance(document.get("frames"), list) and "name" not in document:
        document = document["frames"]  # Scalabel's
    if isinstance(document, Mapping) and not names.any_of(
        document, _OBJECT_LISTS, _BOX_LISTS, ("frames", "source-ref")
    ):
        for image, own in document.items():
            yield (
                f"{name}, image {image!r}",
                {"file_name": image, **(own if isinstance(own, Mapping) else {"objects": own})},
            )
    elif isinstance(document, list) and document and _is_an_image(document[0]):
        yield from ((f"{name}, record {number}", record) for number, record in enumerate(document, 1))
    else:
        record = document if isinstance(document, Mapping) else {"objects": document}
        texts = [key for key, value in record.items() if isinstance(value, str)]
        is_named = names.any_of(texts, _IMAGE_FIELDS["file_name"], ("source-ref",))
        yield name, record if is_named else {**record, "file_name": picture}


def lists_images(head: JsonHead) -> bool:
    """Whether a file holds the records of several images, as against being one image's."""
    if head.is_list:
        return _is_an_image(head.first)
    keyed = _KEYED_BY_IMAGE.match(head.text)
    return keyed is not None and keyed[1] not in (*_OBJECT_LISTS, "shapes") and "name" not in head.first


def _is_an_image(record: Any) -> bool:
    """As against one of its objects."""
    return isinstance(record, Mapping) and (_lists_objects(record) or not names.has_box(record))


def _lists_objects(record: Json) -> bool:
    has_objects = any(_is_list_of(record.get(key), Mapping) or record.get(key) == [] for key in _OBJECT_LISTS)
    has_columns = any(isinstance(record.get(key), Mapping) and names.has_box(record[key]) for key in _OBJECT_LISTS[:-2])
    return has_objects or has_columns or any(_is_list_of(record.get(key), list) for key in _BOX_LISTS)


def _table_records(table: Table) -> Iterator[tuple[str, Json]]:
    """Columns such as "objects.bbox" go back into one field. The bytes of embedded pictures are never read."""
    wanted = [name for name in table.names if not name.endswith(".bytes")]
    for row, cells in enumerate(zip(*map(table.values, wanted), strict=True)):
        record: dict[str, Any] = {}
        for name, cell in zip(wanted, cells, strict=True):
            parent, _, child = name.partition(".")
            value = plain(cell) if isinstance(cell, np.ndarray | dict) else parsed_cell(cell)
            if child and parent in _OBJECT_LISTS:
                record.setdefault(parent, {})[child] = value
            else:
                record[name] = value
        yield table.where(row), record


def _rows(record: Json) -> list[Json]:
    """A row for each object, or one row without an object."""
    fields = {name_key(str(key)): value for key, value in record.items()}
    if isinstance(picture := record.get("image"), Mapping):
        fields |= {name_key(f"image.{key}"): value for key, value in picture.items()}
    image = {}
    for column, aliases in _IMAGE_KEYS.items():
        values = (fields[key] for key in aliases if isinstance(fields.get(key), str | int | float | np.generic))
        if (value := next(values, None)) is not None:
            image[column] = value
    if image.keys().isdisjoint(("image_id", "file_name", "frame")):
        image["image_id"] = record["id"] if "id" in record else required(record, "file_name")[0]
    return [{**own, **image} for own in _objects(record)] or [image]


def _objects(record: Json) -> list[Json]:
    if boxes := next((record[key] for key in _BOX_LISTS if _is_list_of(record.get(key), list)), None):
        return _transposed(
            {key: own for key, own in record.items() if isinstance(own, list) and len(own) == len(boxes)}
        )
    for key in _OBJECT_LISTS:
        own = record.get(key)
        if isinstance(own, Mapping):
            return _transposed({name: values or [] for name, values in own.items()})
        if _is_list_of(own, Mapping):
            return list(typed(own, list[dict[Any, Any]]))
    if odd := [key for key in _OBJECT_LISTS if not is_missing(record.get(key)) and record[key] not in ([], "")]:
        raise BadField(f"{listed(odd)} is not a list of objects with named fields")
    return []


def _is_list_of(value: Any, kind: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], kind)


def _transposed(columns: Json) -> list[Json]:
    if not all(isinstance(values, list | tuple) for values in columns.values()):
        raise BadField(f"{listed(columns)} must each be a list with an item for each object")
    if len(set(map(len, columns.values()))) > 1:
        raise BadField(f"the lists {listed(columns)} differ in length")
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _feature_names(table: Table) -> Classes | None:
    """Hugging Face keeps the names of a ClassLabel in the file's metadata."""
    stored = table.metadata.get(b"huggingface")
    waiting = [json_value(Source(table.source, len(stored), stored))] if stored else []
    while waiting:
        if isinstance(node := waiting.pop(), Mapping):
            for key, child in node.items():
                label = child.get("feature", child) if isinstance(child, Mapping) else None
                if (
                    isinstance(label, Mapping)
                    and names.any_of([key], names.CLASSES, names.CLASS_IDS)
                    and "names" in label
                ):
                    return Classes(range(len(label["names"])), list(map(str, label["names"])))
            waiting += node.values()
        elif isinstance(node, list):
            waiting += node
    return None


class _SageMakerLabels(msgspec.Struct):
    annotations: list[dict[str, Any]]
    image_size: list[dict[str, Any]] | None = None


class _SageMakerMetadata(msgspec.Struct, rename="kebab"):
    class_map: dict[str, Any] | None = None
    objects: list[dict[str, Any]] | None = None


def _sagemaker(record: Json) -> Json | None:
    """The labels are under the job's name, and the class names and confidences under that name with "-metadata"."""
    jobs = [key for key, value in record.items() if isinstance(value, Mapping) and "annotations" in value]
    if len(jobs) > 1:
        raise InputError(f"A manifest holds several labelling jobs: {listed(jobs)}. Keep the one to score.")
    if not jobs:
        return None
    labels = typed(record[jobs[0]], _SageMakerLabels)
    about = typed(record.get(f"{jobs[0]}-metadata") or {}, _SageMakerMetadata)
    class_names, size = about.class_map or {}, (labels.image_size or [{}])[0]
    objects = [
        {**own, "class_name": class_names.get(str(as_number(*required(own, "class_id"))))} for own in labels.annotations
    ]
    for own, more in zip(objects, about.objects or (), strict=False):
        own["confidence"] = more.get("confidence")
    (picture,) = required(record, "source-ref")
    return {"file_name": picture, "width": size.get("width"), "height": size.get("height"), "objects": objects}


class _BddLabel(msgspec.Struct):
    category: Any = None
    box2d: Any = None
    score: Any = None
    attributes: dict[str, Any] | None = None


def _bdd100k(record: Json) -> Json:
    """Lanes and drivable areas have no box, and are no objects."""
    frames = typed(record.get("frames") or [], list[dict[str, Any]])
    labels = frames[0].get("objects") if frames else record.get("labels")
    objects = []
    for label in typed([] if is_missing(labels) else labels, list[_BddLabel]):
        attributes = label.attributes or {}
        fields = {"category": label.category, "box2d": label.box2d, "score": label.score}
        flags = {"crowd": bool(attributes.get("crowd")), "ignore": bool(attributes.get("ignored"))}
        if label.box2d:
            objects.append({key: value for key, value in fields.items() if value is not None} | flags)
    size = record["size"] if isinstance(record.get("size"), Mapping) else {}
    return {"file_name": required(record, "name")[0], "video": record.get("videoName"), **size, "objects": objects}


def _is_bdd100k(record: Json) -> bool:
    first = _first_object(record)
    return "category" in first and not first.keys().isdisjoint(("box2d", "poly2d", "box3d"))


def _is_huggingface(record: Json) -> bool:
    return isinstance(record.get("objects"), Mapping)


def _is_darknet(record: Json) -> bool:
    return "relative_coordinates" in _first_object(record)


def _is_createml(record: Json) -> bool:
    box = _first_object(record).get("coordinates")
    return "annotations" in record and isinstance(box, Mapping) and box.keys() >= {"x", "width"}


def _is_roboflow(record: Json) -> bool:
    return "predictions" in record and _first_object(record).keys() >= {"x", "width", "confidence", "class"}


def _createml(record: Json) -> Json:
    picture = record.get("image") or required(record, "imagefilename")[0]
    return {"file_name": picture, "objects": required(record, "annotations")[0]}


def has_a_record_for_each_image(given: Input) -> Fit:
    if "source-ref" in given.columns:
        return Fit.SURE
    if given.kind == "table":
        if not any(name.partition(".")[0] in (*_OBJECT_LISTS, *_BOX_LISTS) for name in given.columns):
            return Fit.NO
        first_rows = replace(given.table, column=lambda place: _first_cells(given.table, place))
        is_listed = any(_lists_objects(record) for _, record in _table_records(first_rows))
        return sure_if(is_listed or (not names.has_box(given.columns) and _first_object(_first_filled(given))))
    head = given.head
    if not head.is_list:
        is_images = _KEYED_BY_IMAGE.match(head.text) or _lists_objects(head.first)
        is_frames = head.keys >= {"frames", "box2d"}
        return Fit.LIKELY if is_frames or (is_images and head.keys.isdisjoint({*COCO_SECTIONS, "image_id"})) else Fit.NO
    if _lists_objects(head.first):
        return Fit.LIKELY
    if head.first and not names.has_box(head.first):  # an image without objects may lack their list
        return Fit.LIKELY if _first_object(_first_filled(given)) else Fit.NO
    # A folder may have a file for each image, which is a bare list of its objects.
    names_its_image = names.any_of(head.first, names.IMAGE_IDS, names.IMAGE_NAMES, names.FRAMES)
    is_bare_list = not names_its_image if head.first else len(given.paths) > 1
    return Fit.LIKELY if given.is_folder and is_bare_list else Fit.NO


def _first_cells(table: Table, place: int) -> Any:
    cells = table.column(place)
    return cells._replace(codes=cells.codes[:_SAMPLE]) if isinstance(cells, Labels) else cells[:_SAMPLE]


_DIALECTS = (
    _Dialect(Conventions("darknet", counts_classes=True), _is_darknet),
    _Dialect(Conventions("createml", is_for_labels=True), _is_createml, _createml, "cxcywh"),
    _Dialect(
        Conventions("sagemaker", holds_both_sides=True, is_for_labels=True),
        lambda record: "source-ref" in record,
        _sagemaker,
    ),
    _Dialect(Conventions("bdd100k", is_for_labels=True), _is_bdd100k, _bdd100k),
    _Dialect(Conventions("roboflow"), _is_roboflow, box_format="cxcywh"),
    _Dialect(Conventions("huggingface"), _is_huggingface),
    _Dialect(Conventions("per-image", names_images=False), None),
)
FORMATS = [
    Format(each.conventions, ("json", "table"), each.recognises, each.read, reads_folders=True) for each in _DIALECTS
]
