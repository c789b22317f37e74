"""Records to checked tables: the ground truth defines the catalogue, and detections are joined to it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from detect_eval.arrays import Ints
from detect_eval.data import Classes, Detections, GroundTruth, Images, Label, Objects, Reading, label_order
from detect_eval.errors import InputError, quoted
from detect_eval.io.join.classes import find_classes, join_classes
from detect_eval.io.join.images import as_number, best_look_up, by_id, find_images, join_images, require_known_images
from detect_eval.io.join.shapes import first_reading, refuse_rows, shape_columns
from detect_eval.io.records import ImageLabels, Records


class _Reordered(Mapping[str, Sequence[Any]]):
    """Columns in a new row order, made only when they are asked for."""

    def __init__(self, columns: Mapping[str, Sequence[Any]], order: list[int]) -> None:
        self._columns, self._order = columns, order

    def __getitem__(self, name: str) -> Sequence[Any]:
        return list(map(self._columns[name].__getitem__, self._order))

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


def to_ground_truth(records: Records, stated: Reading) -> GroundTruth:
    if not len(records):
        raise InputError(
            f"{records.source}: the ground truth has no annotations, so there is nothing to score against. "
            "Use a split that is labelled; a test set's index is not."
        )
    images, classes = _images(records), _classes(records)
    found = find_images(records.image.values, images)
    require_known_images(records, found, records.image.values, images, "this ground truth")
    image = found.take(records.image.codes)
    cls = find_classes(records.category.values, classes).take(records.category.codes)
    if (unknown := cls < 0).any():
        label = quoted(records.category.values[records.category.codes[unknown.argmax()]])
        fix = "Add it to the categories or class names. To score only some classes, use --classes."
        refuse_rows(records, unknown, f"category {label} is not among the classes that the ground truth lists", fix)

    reading = first_reading(records, stated)
    normalised = reading.scale == "normalised" and not images.has_size().take(image).all()
    columns = shape_columns(records, reading, image, images, normalised)
    box = columns["box"]
    if box[:, 2:].min() < 0:
        layout = "[x, y, width, height]" if reading.box_format == "xywh" else reading.box_format
        fix = f"Boxes were read as {layout}. Correct those drawn backwards, or state the layout with --gt-box-format."
        refuse_rows(records, (box[:, 2:] < 0).any(1), "bbox {box} has a negative width or height", fix)

    # The file's areas are in its own units, so they cannot stay when the shapes are rescaled.
    given = records.area if records.area is not None and reading.scale == "pixels" else np.full(len(box), np.nan)
    refuse_rows(records, (given < 0) | np.isinf(given), "area is negative or infinite", "Correct it or leave it out.")
    area_from_box = np.isnan(given)
    columns["area"] = np.where(area_from_box, box[:, 2] * box[:, 3], given)
    flags = {name: getattr(records, name) for name in ("crowd", "difficult", "group_of", "ignore", "no_keypoints")}
    return GroundTruth(
        images=images,
        classes=classes,
        objects=Objects(image=image, cls=cls, ids=records.ids, area_from_box=area_from_box, **columns, **flags),
        present=_indexed(records.present, images, classes),
        absent=_indexed(records.absent, images, classes),
        not_exhaustive=_indexed(records.not_exhaustive, images, classes),
        normalised=normalised,
        benchmark=records.benchmark,
        format=records.format,
        reading=reading,
        reading_stated=bool(stated.box_format or stated.scale),
        source=records.source,
        warnings=tuple(records.warnings),
    )


def to_detections(records: Records, truth: GroundTruth, reading: Reading) -> Detections:
    """Join detections to the ground truth's catalogue, under a reading from ``first_reading``."""
    if records.score is None and len(records):
        raise InputError(
            f"{records.source}: has no scores, and every detection needs one. "
            "If this is the ground truth, the arguments are swapped: give it first."
        )
    score = np.zeros(0) if records.score is None else records.score
    fix = "A NaN score often means that training diverged or overflowed in half precision. Correct or remove them."
    refuse_rows(records, ~np.isfinite(score), "the score is NaN or infinite", fix)
    found = join_images(records, truth.images, truth.source, reading.image_key)
    image = found.take(records.image.codes)
    return Detections(
        image=image,
        cls=join_classes(records, truth.classes, reading.class_map).take(records.category.codes),
        score=score,
        **shape_columns(records, reading, image, _with_own_sizes(truth.images, records, found), truth.normalised),
        format=records.format,
        reading=reading,
        source=records.source,
        warnings=tuple(records.warnings),
        catalogue=(truth.images, truth.classes),
    )


def _with_own_sizes(images: Images, records: Records, found: Ints) -> Images:
    """The catalogue, with the sizes that only the detections' file knows."""
    if records.images is None or images.has_size().all():
        return images
    own = best_look_up(by_id(records.image.values, records.images.ids))
    size, both = images.size.copy(), (own >= 0) & (found >= 0)
    size[found[both]] = records.images.size[own[both]]
    return replace(images, size=np.where(np.isnan(images.size), size, images.size))


def _images(records: Records) -> Images:
    images = records.images
    if images is None:
        ids = list(dict.fromkeys(records.image.values))
        images = Images(ids, [""] * len(ids), np.full((len(ids), 2), np.nan))
    ids, order = _sorted_ids(images.ids, images.names, "images", records.source)
    names = list(map(images.names.__getitem__, order))
    return Images(ids, names, images.size.take(order, 0), _Reordered(images.fields, order))


def _classes(records: Records) -> Classes:
    classes = records.classes
    if classes is None:
        labelled = [labels.category for labels in (records.present, records.absent) if labels]
        ids = list(
            dict.fromkeys(as_number(value) for column in (records.category, *labelled) for value in column.values)
        )
        classes = Classes(ids, list(map(str, ids)))
    ids, order = _sorted_ids(classes.ids, classes.names, "categories", records.source)
    return Classes(ids, [classes.names[at] for at in order], _Reordered(classes.fields, order))


def _sorted_ids(ids: Sequence[Any], names: Sequence[str], noun: str, source: str) -> tuple[list[Label], list[int]]:
    """The distinct ids in order, and the row of each. An entry that is merely listed twice counts once."""
    kinds = set(map(type, ids))
    if float in kinds:
        ids = [as_number(label) if isinstance(label, float) else label for label in ids]
        if bad := [label for label in ids if isinstance(label, float)]:
            raise InputError(f"{source}: one of the {noun} has the id {bad[0]}. Use whole numbers or text as ids.")
    row_of = dict(zip(ids, range(len(ids)), strict=True))
    if len(row_of) < len(ids):
        for row, label in enumerate(ids):
            if names[row] != names[last := row_of[label]]:
                raise InputError(
                    f"{source}: two {noun}, records {row + 1} and {last + 1}, have the id {quoted(label)}: "
                    f"{quoted(names[row])} and {quoted(names[last])}. Give each its own id, as after merging data sets."
                )
    distinct = sorted(row_of, key=label_order if len(kinds) > 1 else None)
    return distinct, list(map(row_of.__getitem__, distinct))


def _indexed(labels: ImageLabels | None, images: Images, classes: Classes) -> Ints | None:
    """Image-level labels as rows of indices, without those that are about other images or classes."""
    if labels is None:
        return None
    image = find_images(labels.image.values, images).take(labels.image.codes)
    cls = find_classes(labels.category.values, classes).take(labels.category.codes)
    return np.column_stack((image, cls)).compress((image >= 0) & (cls >= 0), 0)
