"""Per-image dicts as ``Records``: those of an evaluator's batches, and those that are given in place of a file."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from detect_eval.arrays import Anything, Floats, Ints, offsets, spans
from detect_eval.data import ATTRIBUTES, CUBOID_DETAILS, Account, Classes, GroundTruth, Label
from detect_eval.errors import InputError, Option, counted, listed, quoted
from detect_eval.geometry import MODULES, geometry_named
from detect_eval.geometry.entry import Geometry
from detect_eval.in_memory.batch import ABSENT, FLAGS, IMAGE_LABELS, Batch, Side, ids_of, read_side
from detect_eval.in_memory.frameworks import Converted, Image, Wanted, as_dicts, holds_images, is_data_set, is_made_up
from detect_eval.io.companions import completed
from detect_eval.io.discovery import Found
from detect_eval.io.formats.format import Input
from detect_eval.io.names import by_id
from detect_eval.io.reading import readings_of
from detect_eval.io.records import Conventions, ImageLabels, Labels, ReadOptions, Records, image_catalogue, no_boxes
from detect_eval.io.shape_columns import looks_like_corners, looks_like_fractions
from detect_eval.options import BoxFormat

_CONVENTIONS = Conventions("arrays", names_images=False)
_BOXES_TO_SHOW_CORNERS = 10  # by chance, about one xywh box in four looks like corners


class Column:
    """One table of every batch, with the images in a given order."""

    def __init__(self, batches: Sequence[Batch], name: str, order: Ints) -> None:
        self.parts = [batch.tables[name] for batch in batches if name in batch.tables]
        starts = [b.tables[name].starts if name in b.tables else np.zeros(len(b.keys) + 1, int) for b in batches]
        arrived = np.concatenate([np.zeros(0, int), *(each[1:] - each[:-1] for each in starts)])
        sizes = arrived.take(order)
        self.image = np.repeat(np.arange(len(order), dtype=np.int32), sizes)
        self.rows = None if (np.diff(order) > 0).all() else spans(offsets(arrived).take(order), sizes)

    def get(self, name: str, dtype: Any = None) -> Anything | None:
        sample = next((part.columns[name] for part in self.parts if name in part.columns), None)
        if sample is None:
            return None
        absent = ABSENT.get(name, False)
        column: Anything = np.concatenate(
            [
                part.columns[name] if name in part.columns else np.full((part.starts[-1], *sample.shape[1:]), absent)
                for part in self.parts
                if part.columns
            ],
            dtype=dtype,
        )
        return column if self.rows is None else column.take(self.rows, 0)

    def labels(self) -> Labels:
        labels = self.get("labels")
        if labels is None:
            return Labels([], np.zeros(0, np.int32))
        return Labels.of_integers(labels) if labels.dtype.kind == "i" else Labels.of(labels.tolist())


def records_of(batches: Sequence[Batch], side: Side, order: Ints, ids: list[Label], geometry: Geometry) -> Records:
    """One side of all batches. ``order`` picks the images by their arrival, and ``ids`` names them."""
    rows = Column(batches, side, order)
    box = rows.get("boxes")
    records = Records(
        source=side,
        account=Account(format=_CONVENTIONS.format),
        image=Labels(ids, rows.image),
        category=rows.labels(),
        box=no_boxes(len(rows.image)) if box is None else box,
        are_detections=side == "predictions",
        score=rows.get("scores", np.float64),
        area=rows.get("area", np.float64),
        segmentation=rows.get(geometry.batch_key) if geometry.from_batch else None,
        keypoints=rows.get("keypoints", np.float64),
        corners=rows.get("corners", np.float64),
    )
    for name in ("cuboid", *CUBOID_DETAILS, *ATTRIBUTES):
        setattr(records, name, rows.get(name, np.float64))
    if side == "predictions":
        return records
    for key, field in FLAGS.items():
        setattr(records, field, rows.get(key))
    if (counts := rows.get("num_keypoints")) is not None and records.keypoints is not None:
        visible = (records.keypoints[..., 2] > 0).sum(1)
        records.no_keypoints = np.where(np.isnan(counts), visible, counts) == 0
    for key in IMAGE_LABELS.keys() & set().union(*(batch.tables for batch in batches)):
        own = Column(batches, key, order)
        setattr(records, IMAGE_LABELS[key], ImageLabels(Labels(ids, own.image), own.labels()))
    return records


def stated_names(batches: Sequence[Batch], side: Side) -> dict[Label, str]:
    """The class names that came with one side's labels."""
    return {label: name for batch in batches for label, name in batch.class_names.get(side, {}).items()}


def named_classes(labels: Sequence[Label], names: Mapping[Label, str]) -> Classes:
    ids = list(dict.fromkeys((*names, *labels)))
    return Classes(ids, [names.get(label, str(label)) for label in ids])


def is_held(source: Any) -> bool:
    return holds_images(source) or _has_splits(source)


def held_readings(source: Any, options: ReadOptions, truth: GroundTruth | None = None) -> list[Records]:
    """What ``readings_of`` gives for a file. Detections that name no image are joined by their place in the list."""
    name = f"the {options.role}"
    if _has_splits(source):
        source, options = _one_split(source, options.split, name), replace(options, split=None)
    if is_data_set(source) and hasattr(source, "num_rows"):
        readings = readings_of(_as_table(source), options)
        for own in readings:
            if own.box_format == "xywh":
                own.box_format = data_set_layout(own.box, own.area)
        return readings
    wanted = Wanted(masks=options.needed_column in (None, "segmentation"), rotated=options.column != "box")
    images = as_dicts(source, name, wanted)
    records = _records(images, options, name)
    readings = _as_named(records, images) if truth is None else _beside(records, images, truth)
    return [completed(own, Found(Input(name, value=images)), options) for own in readings]


def data_set_layout(box: Floats, area: Floats | None) -> BoxFormat:
    """A Hugging Face data set has COCO's xywh, unless its areas or enough of its boxes show corners."""
    if not looks_like_corners(box):
        return "xywh"
    if area is not None:
        as_sizes = np.isclose(area, box[:, 2] * box[:, 3], rtol=0.01).mean()
        as_corners = np.isclose(area, np.prod(box[:, 2:] - box[:, :2], axis=1), rtol=0.01).mean()
        if max(as_sizes, as_corners) > 0.5:
            return "xyxy" if as_corners > as_sizes else "xywh"
    return "xyxy" if len(box) >= _BOXES_TO_SHOW_CORNERS else "xywh"


def _has_splits(source: Any) -> bool:
    return isinstance(source, Mapping) and is_data_set(next(iter(source.values()), None))


def _one_split(splits: Mapping[str, Any], split: str | None, name: str) -> Any:
    if split is None and len(splits) == 1:
        return next(iter(splits.values()))
    if split is None or split not in splits:
        raise InputError(f"{name}: has the splits {listed(map(str, splits))}. Choose one with ", Option("split"), ".")
    return splits[split]


def _as_table(data_set: Any) -> Any:
    """The Arrow table of a Hugging Face data set, which is read as its Parquet file is. No picture is decoded."""
    table = data_set.with_format("arrow")[:]
    if {"image_id", "id", "file_name"}.isdisjoint(table.column_names):
        table = table.append_column("image_id", [np.arange(len(table))])
    return table


def _records(images: Sequence[Image], options: ReadOptions, name: str) -> Records:
    """With the images numbered by their place."""
    side: Side = "predictions" if options.scored else "targets"
    places, readings = np.arange(len(images)), []
    for geometry in _geometries(images, options):
        batch = read_side(images, side, geometry, options.angle, name)
        readings.append(records_of([batch], side, places, [*range(len(images))], geometry))
    records = readings[0]
    for other in readings[1:]:
        vars(records).update({key: column for key, column in other.columns().items() if key != "box"})
    records.source, records.conventions = name, _CONVENTIONS
    records.box = records.box.astype(np.float64, copy=False)
    if all(isinstance(image, Converted) for image in images):
        records.box_format = "xyxy"
    elif all("open_layout" in image for image in images) and not looks_like_fractions(records.box):
        records.box_format = data_set_layout(records.box, records.area)
    else:
        records.box_format, records.normalised = None, None
    if len(records) and all(image.get("scores") is not None for image in images):
        records.mark("results")
    if names := stated_names([batch], side):
        records.classes = named_classes(records.category.values, names)
    return records


def _geometries(images: Sequence[Image], options: ReadOptions) -> list[Geometry]:
    """Those to read: the one that is asked for, or every one that the first image with a shape holds."""
    first = next((image for image in images if _shape(image.get("labels"))[:1] > (0,)), {})
    is_rotated = _shape(first.get("boxes"))[1:] in ((5,), (8,), (4, 2))
    every = [geometry_named(name) for name in MODULES]
    held = [own for own in every if own.batch_key in first and own.column != ("box" if is_rotated else "corners")]
    if options.column:
        asked = [own for own in (*held, *every) if own.column == options.column]
        return asked[:1]
    return (held[:1] if options.prefers_boxes else held) or every[:1]


def _shape(value: Any) -> tuple[int, ...]:
    """Of a tensor on any device, an array, or nested lists by their first items."""
    if isinstance(value, list | tuple):
        return (len(value), *(_shape(value[0]) if value else ()))
    return tuple(getattr(value, "shape", ()))


def _as_named(records: Records, images: Sequence[Image]) -> list[Records]:
    """With the ids that the images state, else their file names, else their places."""
    ids, names = ids_of(images), [str(image.get("file_name") or "") for image in images]
    labels: list[Any] = ids if None not in ids else list(names) if all(names) else records.image.values
    if labels is not ids and any(label is not None for label in ids):
        raise InputError(f"{records.source}[{ids.index(None)}]: has no image_id, while others have. Give each one.")
    if repeated := [label for label, count in Counter(labels).items() if count > 1]:
        raise InputError(
            f"{records.source}: the image {quoted(repeated[0])} comes more than once. Give each image its own id. "
            "An Evaluator counts once the images that a sampler repeats.",
            code="repeated-image",
        )
    return [_on_images(records, labels, names, _sizes(images))]


def _beside(records: Records, images: Sequence[Image], truth: GroundTruth) -> list[Records]:
    """The ways to join detections to a ground truth: as they are named, and by place where either side is not."""
    has_ids = any(label is not None for label in ids_of(images))
    names = [str(image.get("file_name") or "") for image in images]
    are_made_up = all(map(is_made_up, names))
    is_named = has_ids or (all(names) and not (are_made_up and len(set(names)) < len(names)))
    readings = _as_named(records, images) if is_named else []
    is_truth_numbered = list(truth.images.ids) == list(range(len(truth.images)))
    is_truth_unnamed = not any(truth.images.names) and (is_truth_numbered or not has_ids)
    if len(images) == len(truth.images) and (not is_named or is_truth_unnamed or (are_made_up and not has_ids)):
        for way, ids in _orders(truth).items():
            readings.append(_on_images(records, ids, [""] * len(ids), _sizes(images)))
            readings[-1].variant = f"images joined {way}"
            readings[-1].note(readings[-1].variant)
    if not readings:
        raise InputError(
            f"{records.source}: has {counted(len(images), 'image')} without an image_id, and {truth.source} has "
            f"{len(truth.images):,}. Give one item for each image, in order, or a dict from image id to item.",
            code="unknown-image",
        )
    return readings


def _orders(truth: GroundTruth) -> dict[str, list[Label]]:
    """Loaders follow the ground truth's own order, or sort it by id."""
    rising, listed_ids = list(truth.images.ids), truth.images.listed_ids or truth.images.ids
    orders = {"in the ground truth's order": [rising[at] for at in by_id(listed_ids, rising).tolist()]}
    return orders if rising in orders.values() else orders | {"in order of id": rising}


def _on_images(records: Records, ids: list[Label], names: Sequence[str], size: Floats) -> Records:
    named = replace(records, image=Labels(ids, records.image.codes), images=image_catalogue(ids, names, size))
    named.warnings = list(records.warnings)
    for field in IMAGE_LABELS.values():
        if labels := getattr(records, field):
            setattr(named, field, labels._replace(image=Labels(ids, labels.image.codes)))
    return named


def _sizes(images: Sequence[Image]) -> Floats:
    try:
        return np.array([[float(image.get(side) or 0) for side in ("width", "height")] for image in images])
    except (TypeError, ValueError, RuntimeError):
        raise InputError("An image's width and height must each be one number.") from None
