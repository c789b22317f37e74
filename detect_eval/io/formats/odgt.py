"""CrowdHuman's odgt: a line of JSON for each image, with its ``gtboxes`` or its ``dtboxes``."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from detect_eval.arrays import Floats, offsets, ratio
from detect_eval.data import Classes, Label
from detect_eval.errors import InputError, Option, counted, listed, quoted
from detect_eval.io.documents import json_value
from detect_eval.io.formats.format import Fit, Format, Input, sure_if
from detect_eval.io.formats.shape_list import typed
from detect_eval.io.records import SOLE_CLASS, Conventions, Labels, ReadOptions, Records, image_catalogue
from detect_eval.io.source import Source
from detect_eval.tensors import plain

Box = tuple[float, float, float, float]  # x, y, width, height

_KEYS = {"full": "fbox", "visible": "vbox", "head": "hbox"}
_NOUNS = {"full": "full bodies", "visible": "visible parts", "head": "heads"}
_PERSON, _REGION = "person", "mask"
_PERSON_ID = 1  # as in CrowdDet and in COCO
_NO_BOX = (math.nan,) * 4


class _Flags(msgspec.Struct, gc=False):
    ignore: float = 0


class _Shape(msgspec.Struct, gc=False):
    tag: Any = None
    box: Box | None = None  # of a detection: the one kind that its model gives
    fbox: Box | None = None
    vbox: Box | None = None
    hbox: Box | None = None
    score: float | None = None
    extra: _Flags | None = None
    head_attr: _Flags | None = None


class _Labelled(msgspec.Struct, rename={"id": "ID", "shapes": "gtboxes"}, gc=False):
    id: str | int
    shapes: list[_Shape]
    width: float | None = None
    height: float | None = None


class _Detected(msgspec.Struct, rename={"id": "ID", "shapes": "dtboxes"}, gc=False):
    id: str | int
    shapes: list[_Shape]
    width: float | None = None
    height: float | None = None


def _recognises(given: Input, options: ReadOptions) -> Fit:
    return sure_if(given.head.keys & {"gtboxes", "dtboxes"})


def _read(given: Input, options: ReadOptions) -> list[Records]:
    _require_role(given, options)
    kind = options.odgt_box or "full"
    lines = dict(_lines(given, _Detected if options.scored else _Labelled))
    places, images = list(lines), list(lines.values())
    ids: list[Label] = [image.id for image in images]
    _require_distinct(ids, places)
    shapes = [shape for image in images for shape in image.shapes]
    starts = offsets(np.array([len(image.shapes) for image in images], np.int64))
    line_of = np.repeat(np.arange(len(images), dtype=np.int32), np.diff(starts))
    records = Records(
        source=given.name,
        image=Labels(ids, line_of),
        category=Labels.alike(SOLE_CLASS if options.scored else _PERSON_ID, len(shapes)),
        box=_boxes(shapes, _KEYS[kind]),
        images=image_catalogue(ids, size=np.array([(image.width, image.height) for image in images], np.float64)),
        locate=lambda row: f"{places[line_of[row]]}, box {row - starts[line_of[row]] + 1}",
    )
    if options.scored:
        _add_detection_fields(records, shapes)
    else:
        _add_object_fields(records, shapes, kind)
    key = f"box or {_KEYS[kind]}" if options.scored else _KEYS[kind]
    fix = "Give every one [x, y, width, height], or choose another kind of box with ", Option("odgt_box"), "."
    records.refuse(np.asarray(np.isnan(records.box).any(1)), f"its {key} is missing or NaN", *fix)
    return [records]


def _require_role(given: Input, options: ReadOptions) -> None:
    """CrowdDet copies the labels into its results, but without their tags and kinds of box."""
    keys = given.head.first.keys()
    is_results = "dtboxes" in keys and "fbox" not in given.head.keys
    if ("gtboxes" in keys and "dtboxes" not in keys) if options.scored else is_results:
        held = "labels" if options.scored else "detections"
        cause = f"{given.name}: holds {held}. If the arguments are swapped, give the ground truth first."
        raise InputError(cause, code="swapped")


def _lines(given: Input, schema: Any) -> Iterator[tuple[str, Any]]:
    """Each image's record, with its place for messages."""
    if given.in_memory or given.head.text.startswith("["):
        values = plain(given.document)
        for number, value in enumerate(values if isinstance(values, list | tuple) else [values], 1):
            yield (place := f"{given.name}, record {number}"), _checked(value, schema, place)
        return
    decode = msgspec.json.Decoder(schema, strict=False).decode
    for number, line in enumerate(given.source.read().splitlines(), 1):
        if line.strip():
            place = f"{given.name}, line {number}"
            try:
                record = decode(line)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):  # Python's dialect may do: it has NaN
                record = _checked(json_value(Source(place, len(line), line)), schema, place)
            yield place, record


def _checked(value: Any, schema: Any, place: str) -> Any:
    try:
        return typed(value, schema)
    except msgspec.ValidationError as fault:
        fix = "Each image needs an ID and a list of boxes, and each box is [x, y, width, height]."
        raise InputError(f"{place}: {fault}. {fix}", code="bad-record") from None


def _require_distinct(ids: list[Label], places: list[str]) -> None:
    first: dict[Label, str] = {}
    for image, place in zip(ids, places, strict=True):
        if (earlier := first.setdefault(image, place)) != place:
            cause = f"the ID {quoted(image)} is also that of {earlier.rpartition(', ')[2]}"
            raise InputError(f"{place}: {cause}. Keep one record for each image.", code="bad-record")


def _boxes(shapes: list[_Shape], key: str) -> Floats:
    numbers = chain.from_iterable(getattr(shape, key) or _NO_BOX for shape in shapes)
    return np.fromiter(numbers, np.float64, 4 * len(shapes)).reshape(-1, 4)


def _add_detection_fields(records: Records, shapes: list[_Shape]) -> None:
    """Every detection is of a person, whatever its tag."""
    records.box = np.where(np.isnan(records.box[:, :1]), _boxes(shapes, "box"), records.box)
    if len(tags := sorted({str(shape.tag) for shape in shapes if shape.tag is not None})) > 1:
        records.warn(
            f"its detections have the tags {listed(tags)}, and all are scored as people, as CrowdDet does. If some are "
            "of another class, such as heads beside bodies, put each class in a file of its own.",
            code="several-tags",
        )
    scores = [shape.score for shape in shapes]
    if scores.count(None) < len(scores) or not scores:
        lacking = np.array([score is None for score in scores], np.bool_)
        records.refuse(lacking, "its score is missing", "Give every detection one.")
        records.score = np.array(scores, np.float64)


def _add_object_fields(records: Records, shapes: list[_Shape], kind: str) -> None:
    """Whatever is not a person, or is marked to be ignored, is an ignore region. A head has a mark of its own too."""

    def is_region(shape: _Shape) -> bool:
        marks = (shape.extra, shape.head_attr) if kind == "head" else (shape.extra,)
        return shape.tag != _PERSON or any(mark and mark.ignore for mark in marks)

    records.refuse(
        np.array([shape.tag is None for shape in shapes], np.bool_), "its tag is missing", 'Tag it "person".'
    )
    regions = np.array(list(map(is_region, shapes)), np.bool_)
    records.crowd = regions if regions.any() else None
    records.account = replace(records.account, region_rows=int(regions.sum()))
    records.classes, records.benchmark = Classes([_PERSON_ID], [_PERSON]), "crowdhuman"
    visible, full = (_boxes(shapes, key)[:, 2:].prod(1) for key in ("vbox", "fbox"))
    if not np.isnan(share := np.minimum(ratio(visible, full), 1)).all():
        records.visibility = share
    records.note(_NOUNS[kind])
    if regions.any():
        records.note(counted(int(regions.sum()), "ignored region"))
    if others := sorted({str(shape.tag) for shape in shapes} - {_PERSON, _REGION}):
        records.warn(f"boxes tagged {listed(others)} are ignore regions, as only 'person' is scored.", code="left-out")


ODGT = Format(Conventions("odgt"), ("json",), _recognises, _read)
