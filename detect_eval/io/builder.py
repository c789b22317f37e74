"""The one table builder, for files, ``Evaluator`` and the drop-in: records become the tables that the engine scores.

``build_ground_truth`` and ``build_detections`` take records whose places in a catalogue of images and classes are
known. For files, ``to_ground_truth`` makes the catalogue and ``to_detections`` joins to it, each with its checks.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from detect_eval.arrays import Floats, Ints
from detect_eval.data import (
    ATTRIBUTES,
    Account,
    Classes,
    Detections,
    GroundTruth,
    Images,
    Label,
    Objects,
    Reading,
    label_order,
)
from detect_eval.errors import InputError, Option, Part, counted, listed, quoted
from detect_eval.io.class_maps import find_classes, join_classes
from detect_eval.io.files import base_name, picture_stem
from detect_eval.io.names import AMBIGUOUS, as_number, by_id, find_images, image_names, titles_of
from detect_eval.io.records import ImageLabels, Records
from detect_eval.io.shape_columns import first_reading, refuse_boxes, shape_columns, stated_shapes


class _Reordered(Mapping[str, Sequence[Any]]):
    """Columns in a new row order, made only when they are asked for."""

    def __init__(self, columns: Mapping[str, Sequence[Any]], order: list[int]) -> None:
        self._columns, self._order = columns, order

    def __getitem__(self, name: str) -> Sequence[Any]:
        return list(map(self._columns[name].__getitem__, self._order))

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


class Places(NamedTuple):
    """A catalogue, and each record's index in it."""

    images: Images
    classes: Classes
    image: Ints
    cls: Ints


def build_ground_truth(records: Records, places: Places, reading: Reading) -> GroundTruth:
    images, classes, image, cls = places
    normalised = reading.scale == "normalised" and not images.has_size().take(image).all()
    columns = shape_columns(records, reading, image, images, normalised)
    given = _given_areas(records, reading)
    area_from_box = np.isnan(given)
    columns["area"] = np.where(area_from_box, columns["box"][:, 2] * columns["box"][:, 3], given)
    flags = {name: getattr(records, name) for name in ("crowd", "difficult", "group_of", "ignore", "no_keypoints")}
    columns |= {name: getattr(records, name) for name in ATTRIBUTES}
    if reading.scale != "pixels":  # a stated height is in the file's own units, as an area is
        columns["height"] = None
    unloadable = (
        np.bincount(by_id(records.unloadable, images.ids), minlength=len(images)) if records.unloadable else None
    )
    return GroundTruth(
        images=images,
        classes=classes,
        objects=Objects(image=image, cls=cls, ids=records.ids, area_from_box=area_from_box, **columns, **flags),
        present=_indexed(records.present, images, classes),
        absent=_indexed(records.absent, images, classes),
        not_exhaustive=_indexed(records.not_exhaustive, images, classes),
        unloadable=None if unloadable is None else unloadable > 0,
        normalised=normalised,
        benchmark=records.benchmark,
        account=replace(records.account, shapes=stated_shapes(records), split_of_image=records.split_of_image),
        reading=reading,
        source=records.source,
        warnings=tuple(records.warnings),
    )


def build_detections(records: Records, places: Places, reading: Reading, truth: GroundTruth) -> Detections:
    columns = shape_columns(_with_skeleton_of(truth, records), reading, places.image, places.images, truth.normalised)
    if records.area is not None:
        columns |= {"area": records.area, "area_from_outline": None}
    has_scores = records.score is not None or not (len(records) or records.account.answers)
    return Detections(
        image=places.image,
        cls=places.cls,
        score=np.ones(len(records)) if records.score is None else records.score,
        **columns,
        account=replace(records.account, shapes=stated_shapes(records), has_scores=has_scores),
        reading=reading,
        source=records.source,
        warnings=tuple(records.warnings),
        catalogue=(places.images, truth.classes),
    )


def to_ground_truth(records: Records, stated: Reading) -> GroundTruth:
    if not len(records):
        raise InputError(
            f"{records.source}: the ground truth has no annotations, so there is nothing to score against. "
            "Use a split that is labelled; a test set's index is not.",
            code="no-objects",
        )
    images, classes = _images(records), _classes(records)
    found = find_images(records.image.values, images)
    _require_known_images(records, found, images, "this ground truth")
    image = found.take(records.image.codes)
    cls = find_classes(records.category.values, classes).take(records.category.codes)
    if (unknown := cls < 0).any():
        label = quoted(records.category.values[records.category.codes[unknown.argmax()]])
        cause = f"category {label} is not among the classes that the ground truth lists"
        fix = "Add it to the categories or class names. To score only some classes, use "
        records.refuse(unknown, cause, fix, Option("classes"), ".")

    reading = first_reading(records, stated)
    truth = build_ground_truth(records, Places(images, classes, image, cls), reading)
    box = truth.objects.box
    if box[:, 2:].min() < 0:
        layout = "[x, y, width, height]" if reading.box_format == "xywh" else reading.box_format
        fix = f"Boxes were read as {layout}. Correct those drawn backwards, or state the layout with "
        backwards = np.asarray((box[:, 2:] < 0).any(1))
        refuse_boxes(records, backwards, "has a negative width or height", fix, Option("gt_box_format"), ".")
    return replace(truth, stated=stated)


def _given_areas(records: Records, reading: Reading) -> Floats:
    """NaN where there is none. The file's areas are in its own units, so they cannot stay when shapes are rescaled."""
    if records.area is None or reading.scale != "pixels":
        return np.full(len(records), np.nan)
    records.refuse(np.isinf(records.area), "area is infinite", "Correct it or leave it out.")
    if (negative := records.area < 0).any():
        cause = f"has {counted(int(negative.sum()), 'object')} with a negative area, which was taken to mean unknown"
        records.warn(f"{cause}. Each has the area of its own shape instead.", code="negative-area")
    return np.where(negative, np.nan, records.area)


def require_sound_scores(records: Records) -> None:
    if records.score is not None:
        fix = (
            "Give every detection a score, or none. A NaN score often means that training diverged or overflowed in "
            "half precision."
        )
        hint = (" If this is a labelling, state ", Option("agreement", True), ".") * records.conventions.is_for_labels
        records.refuse(~np.isfinite(records.score), "the score is NaN, infinite or missing", fix, *hint)


def require_no_overlooked_scores(source: str, account: Account) -> None:
    """Scores under a name that is not known must not pass for no scores, which would leave AP undefined."""
    if account.possible_scores:
        hint = (" If this is a labelling, state ", Option("agreement", True), ".") * (account.plainly == "labels")
        raise InputError(
            f"{source}: has no column called score, but {listed(account.possible_scores)} looks like one. Rename it "
            "to score. If it is something else, remove it or state ",
            Option("match_order", "overlap"),
            ".",
            *hint,
            code="no-scores",
        )


def to_detections(records: Records, truth: GroundTruth, reading: Reading, image_of_label: Ints) -> Detections:
    """Join detections to the ground truth's catalogue, under a reading from ``first_reading``.

    ``image_of_label`` is the ground truth's index for each distinct image label, from ``join_images``.
    """
    require_sound_scores(records)
    other_splits = _other_splits(truth) if (image_of_label < 0).any() else ()
    _require_known_images(records, image_of_label, truth.images, truth.source, *other_splits)
    image = image_of_label.take(records.image.codes)
    images = _with_own_sizes(truth.images, records, image_of_label)
    cls = join_classes(records, truth, reading.class_map).take(records.category.codes)
    return build_detections(records, Places(images, truth.classes, image, cls), reading, truth)


def _with_skeleton_of(truth: GroundTruth, records: Records) -> Records:
    """24 numbers are 8 points with a confidence, or 12 without. The ground truth says which."""
    ours, theirs = records.keypoints, truth.objects.keypoints
    if ours is None or theirs is None or ours.shape[1] * ours.shape[2] != 2 * theirs.shape[1]:
        return records
    return replace(records, keypoints=ours.reshape(len(ours), theirs.shape[1], 2))


def _other_splits(truth: GroundTruth) -> tuple[Part, ...]:
    if not (others := truth.account.other_splits):
        return ()
    read = f" Its split {quoted(truth.account.split)} was read; it also has {listed(others)}. Choose one with "
    return read, Option("split"), "."


def _require_known_images(records: Records, index: Ints, images: Images, owner: str, *hint: Part) -> None:
    if (index >= 0).all() or not len(rows := np.flatnonzero(index.take(records.image.codes) < 0)):
        return
    names, row = image_names(records), int(rows[0])
    code = records.image.codes[row]
    if index[code] == AMBIGUOUS:
        raise InputError(f"{records.where(row)}: {_why_ambiguous(names[code], names, owner)}", code="ambiguous-image")
    unknown = [names[code] for code in np.unique(records.image.codes[rows]).tolist()]
    raise InputError(
        f"{records.where(row)}: image {quoted(names[code])} is not among the images of {owner}. "
        f"That goes for {counted(len(rows), 'record')} on {counted(len(unknown), 'image')} ({listed(unknown)}).\n",
        *_advice_on_unknown(names[code], images, hint, has_ids=isinstance(unknown[0], int)),
        code="unknown-image",
    )


def _why_ambiguous(name: Label, names: Sequence[Label], owner: str) -> str:
    namesakes = [other for other in names if base_name(str(other)) == base_name(str(name))]
    if len(namesakes) > 1:
        return (
            f"{listed(namesakes, 3)} cannot be told apart among the images of {owner}. If they are from several "
            "runs, score one at a time or use compare. Otherwise name images as the ground truth does."
        )
    return (
        f"{quoted(name)} fits more than one image of {owner}, or the same one as another name. "
        "Name images by their id or by their whole path."
    )


def _advice_on_unknown(name: Label, images: Images, hint: Sequence[Part], has_ids: bool) -> tuple[Part, ...]:
    if namesake := _namesake_in_another_folder(str(name), images):
        return (
            f"It has {quoted(namesake)}, in another folder. If that is the same image, give it the same folder in "
            "both. Otherwise check that both are of the same split.",
            *hint,
        )
    known = images.ids if has_ids else titles_of(images)
    return (
        f"Its images are such as {listed(known[:3])}. Check that both are of the same split.",
        *hint,
        " An image without objects must be listed too: in the images list, by an empty label file, or through ",
        Option("image_dir"),
        " or ",
        Option("image_sizes"),
        ".",
    )


def _namesake_in_another_folder(path: str, images: Images) -> str | None:
    if base_name(path) == path:
        return None
    stem = picture_stem(path)
    return next((name for name in images.names if picture_stem(name) == stem), None)


def _with_own_sizes(images: Images, records: Records, found: Ints) -> Images:
    """The catalogue, with the sizes that only the detections' file knows."""
    if records.images is None or images.has_size().all():
        return images
    own = by_id(records.image.values, records.images.ids)
    size, both = images.size.copy(), (own >= 0) & (found >= 0)
    size[found[both]] = records.images.size[own[both]]
    return replace(images, size=np.where(np.isnan(images.size), size, images.size))


def _images(records: Records) -> Images:
    images = records.images
    assert images is not None  # reading ground truth always lists them
    ids, order = _sorted_ids(images.ids, images.names, "images", records.source)
    names = list(map(images.names.__getitem__, order))
    return Images(ids, names, images.size.take(order, 0), _Reordered(images.fields, order), images.ids)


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
