"""Ground truth that is read in spite of the records that ``to_ground_truth`` refuses, to list them or to fix them.

Every record keeps its row. A faulty one gets a stand-in: its box the right way round, an empty box, or an entry of its
own in the catalogue.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from detect_eval.arrays import Bools, Ints
from detect_eval.data import Classes, GroundTruth, Reading
from detect_eval.errors import InputError, quoted
from detect_eval.geometry.boxes import CORNER_FORMATS, convert
from detect_eval.geometry.entry import LARGEST_COORDINATE
from detect_eval.io.builder import to_ground_truth
from detect_eval.io.class_maps import find_classes
from detect_eval.io.names import by_id, find_images
from detect_eval.io.records import NO_LABEL, Labels, Records, image_catalogue
from detect_eval.io.shape_columns import first_reading

Refusal = Literal["empty_box", "broken_shape", "unknown_image", "unknown_class"]
Faults = dict[int, str]  # what is wrong, by row


class FaultyTruth(NamedTuple):
    truth: GroundTruth
    refused: Mapping[Refusal, Faults]


def faulty_truth(records: Records, stated: Reading) -> FaultyTruth:
    if not len(records):
        return FaultyTruth(to_ground_truth(records, stated), {})
    records = replace(records, box=records.box.copy(), warnings=list(records.warnings))
    unparsed = _empty_unparsed_rows(records)
    refused: dict[Refusal, Faults] = {
        "unknown_image": _list_unknown_images(records) | _rows_without(records, records.image, "image"),
        "unknown_class": _list_unknown_classes(records) | _rows_without(records, records.category, "class"),
        "broken_shape": dict(sorted((_empty_broken_boxes(records) | unparsed).items())),
    }
    box_format = first_reading(records, stated).box_format
    assert box_format
    refused["empty_box"] = _turn_backward_boxes(records, box_format)
    reading = stated._replace(box_format=box_format)  # the stand-ins must not change it
    try:
        truth = to_ground_truth(records, reading)
    except InputError:  # masks are parsed only where they are rescaled or stand in for boxes
        if not (broken := _drop_broken_masks(records)):
            raise
        refused["broken_shape"] |= _empty_broken_boxes(records) | broken
        truth = to_ground_truth(records, reading)
    return FaultyTruth(replace(truth, stated=stated), refused)


def _rows_with(labels: Labels, flagged: Bools, complaint: str) -> Faults:
    rows = np.flatnonzero(flagged.take(labels.codes)).tolist()
    return {row: complaint.format(quoted(labels.values[labels.codes[row]])) for row in rows}


def _rows_without(records: Records, labels: Labels, noun: str) -> Faults:
    """Those for which the reader had to make a label up. A file without a list of its own would accept it."""
    if records.unparsed is None:
        return {}
    return _rows_with(labels, np.array([label == NO_LABEL for label in labels.values]), f"it states no {noun}")


def _list_unknown_images(records: Records) -> Faults:
    images = records.images
    if not images or not (unknown := find_images(records.image.values, images) < 0).any():
        return {}
    added = [records.image.values[code] for code in np.flatnonzero(unknown).tolist()]
    size = np.vstack((images.size, np.full((len(added), 2), np.nan)))
    longer = image_catalogue([*images.ids, *added], [*images.names, *[""] * len(added)], size)
    fields = {name: [*column, *[None] * len(added)] for name, column in images.fields.items()}
    records.images = replace(longer, fields=fields)
    return _rows_with(records.image, unknown, "image {} is not in the list of images")


def _list_unknown_classes(records: Records) -> Faults:
    classes = records.classes
    if classes is None or not (unknown := find_classes(records.category.values, classes) < 0).any():
        return {}
    added = [records.category.values[code] for code in np.flatnonzero(unknown).tolist()]
    fields = {name: [*column, *[None] * len(added)] for name, column in classes.fields.items()}
    records.classes = Classes([*classes.ids, *added], [*classes.names, *map(str, added)], fields)
    return _rows_with(records.category, unknown, "class {} is not in the list of classes")


def _numbers_of(records: Records, rows: Ints, complaint: str) -> Faults:
    numbers = (", ".join(f"{number:g}" for number in box).replace("nan", "NaN") for box in records.box[rows].tolist())
    return {row: f"the box [{box}] {complaint}" for row, box in zip(rows.tolist(), numbers, strict=True)}


def _empty_broken_boxes(records: Records) -> Faults:
    is_broken = ~(np.abs(records.box) < LARGEST_COORDINATE).all(1)
    if not is_broken.any():
        return {}
    has_other_shape = np.zeros(len(records), np.bool_)
    for shapes in (records.corners, records.rbox, records.cuboid):
        if shapes is not None:
            has_other_shape |= np.isfinite(shapes).reshape(len(records), -1).all(1)
    if records.keypoints is not None:
        has_other_shape |= np.isfinite(records.keypoints).any((1, 2))
    if records.segmentation is not None:
        has_other_shape |= np.array([bool(mask) and mask != b"[]" for mask in records.segmentation])
    rows = np.flatnonzero(is_broken & ~(np.isnan(records.box).all(1) & has_other_shape))
    faults = _numbers_of(records, rows, "is missing or not made of numbers")
    _empty_boxes(records, rows)
    return faults


def _empty_boxes(records: Records, rows: Ints) -> None:
    records.box[rows] = 0
    if records.area is not None:  # or it would be said to contradict the stand-in
        records.area = records.area.copy()
        records.area[rows] = np.nan


def _empty_unparsed_rows(records: Records) -> Faults:
    if records.unparsed is None:
        return {}
    rows = np.flatnonzero(records.unparsed)
    _empty_boxes(records, rows)
    for name, nothing in (("segmentation", None), ("corners", 0), ("rbox", 0), ("keypoints", 0)):
        if (shapes := getattr(records, name)) is not None:
            setattr(records, name, shapes := np.array(shapes))
            shapes[rows] = nothing
    return dict(zip(rows.tolist(), records.unparsed[rows].tolist(), strict=True))


def _turn_backward_boxes(records: Records, box_format: str) -> Faults:
    rows = np.flatnonzero((convert(records.box, box_format, "xywh")[:, 2:] < 0).any(1))
    faults = _numbers_of(records, rows, f"as {box_format} has a negative width or height")
    layout = box_format if box_format in CORNER_FORMATS else "xyxy"
    corners = np.sort(convert(records.box[rows], box_format, layout).reshape(-1, 2, 2), axis=1)
    records.box[rows] = convert(corners.reshape(-1, 4), layout, box_format)
    return faults


def _drop_broken_masks(records: Records) -> Faults:
    from detect_eval.geometry.segmentation import sound_bounds

    if records.segmentation is None:
        return {}
    size = np.full((len(records), 2), np.nan)
    if records.images:
        size = records.images.size[by_id(records.image.values, records.images.ids).take(records.image.codes)]
    faults = sound_bounds(records.segmentation, np.arange(len(records)), size).faults
    records.segmentation = np.array(records.segmentation)
    records.segmentation[list(faults)] = None
    return faults
