"""Tables as xywh records, with everything that bears on a score."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from detect_eval.arrays import Bools, Ints
from detect_eval.data import (
    ATTRIBUTES,
    CUBOID_DETAILS,
    Account,
    Detections,
    GroundTruth,
    Images,
    Label,
    Reading,
    Shapes,
)
from detect_eval.io.builder import require_no_overlooked_scores, require_sound_scores
from detect_eval.io.names import as_number, by_id
from detect_eval.io.records import ImageLabels, Labels, Records, image_catalogue, no_boxes
from detect_eval.io.shape_columns import first_reading, shape_columns, stated_shapes
from detect_eval.io.splits import several_splits


def of_ground_truth(truth: GroundTruth) -> Records:
    if truth.account.split_of_image:  # a COCO file is one split
        raise several_splits(truth.source, set(truth.account.split_of_image.values()))
    objects = truth.objects
    records = _of_shapes(objects, list(truth.images.ids), list(truth.classes.ids), truth.source, truth.normalised)
    if truth.account.shapes == {"cuboid"}:  # their bounds on the ground would pass for boxes in a picture
        records.box = no_boxes(len(records))
    records.images, records.classes, records.benchmark = truth.images, truth.classes, truth.benchmark
    records.origin, records.area = truth.account.format, objects.area.copy()
    if truth.unloadable is not None:
        records.unloadable = [truth.images.ids[image] for image in np.flatnonzero(truth.unloadable).tolist()]
    if objects.area_from_box is not None and objects.segmentation is not None:
        # Written down, the box's area would pass for the mask's.
        records.area[objects.area_from_box & np.array([bool(mask) for mask in objects.segmentation], np.bool_)] = np.nan
    for name in ("ids", "crowd", "difficult", "group_of", "ignore", "no_keypoints", *ATTRIBUTES):
        setattr(records, name, getattr(objects, name))
    for name in ("present", "absent", "not_exhaustive"):
        if (pairs := getattr(truth, name)) is not None:
            labels = ImageLabels(
                Labels(records.image.values, pairs[:, 0]), Labels(records.category.values, pairs[:, 1])
            )
            setattr(records, name, labels)
    return records


def of_detections(detections: Detections, truth: GroundTruth) -> Records:
    """With the ground truth's ids. Classes that it lacks share one new id, since they can still use up a cap.

    Without scores they are false positives, and each keeps its name.
    """
    numbers = [number for id in truth.classes.ids if isinstance(number := as_number(id), int)]
    classes = [*truth.classes.ids, *[max(numbers, default=0) + 1000] * bool((detections.cls < 0).any())]
    if not detections.has_scores and detections.other_label is not None:
        detections, classes = _with_other_labels(detections, truth, classes[-1])
    records = _of_shapes(detections, list(truth.images.ids), classes, detections.source, truth.normalised)
    if truth.account.counts_classes and not (detections.cls == 0).any():
        records.origin = "yolo"  # as a plain list with no class 0, they would pass for Ultralytics' count from 1
    return records


def _with_other_labels(found: Detections, truth: GroundTruth, spare_id: Label) -> tuple[Detections, list[Label]]:
    """The ids of the classes, followed by those labels. A label that would pass for an id gets the spare one."""
    assert found.other_label is not None
    rows, cls = np.flatnonzero(found.cls < 0), found.cls.copy()
    others = Labels.of(spare_id if isinstance(as_number(label), int) else label for label in found.other_label[rows])
    cls[rows] = len(truth.classes) + others.codes
    return replace(found, cls=cls), [*truth.classes.ids, *others.values]


def of_lone_detections(records: Records, stated: Reading) -> Records:
    """With the file's own ids and names, as there is no ground truth to take them from."""
    require_sound_scores(records)
    require_no_overlooked_scores(records.source, records.account)
    score = np.ones(len(records)) if records.score is None else records.score
    reading, images = first_reading(records, stated), _own_images(records)
    is_on_its_grid = reading.scale == records.scale and not images.has_size().all()
    normalised = reading.scale == "normalised" or is_on_its_grid
    columns = shape_columns(records, reading, records.image.codes, images, normalised)
    account = Account(shapes=stated_shapes(records), has_scores=records.score is not None)
    shapes = Detections(image=records.image.codes, cls=records.category.codes, score=score, account=account, **columns)
    lone = _of_shapes(shapes, records.image.values, records.category.values, records.source, normalised)
    lone.images = images if any(images.names) or images.has_size().any() else None
    lone.origin, lone.classes = records.conventions.format, records.classes
    return lone


def _own_images(records: Records) -> Images:
    """A row for each image label."""
    labels, listed = records.image.values, records.images
    if listed is None or not len(listed):
        return image_catalogue(labels)
    rows = by_id(labels, listed.ids)
    size = np.where(rows[:, None] >= 0, listed.size[rows], np.nan)
    return image_catalogue(labels, [listed.names[row] if row >= 0 else "" for row in rows.tolist()], size)


def _of_shapes(shapes: Shapes, images: list[Label], classes: list[Label], source: str, normalised: bool) -> Records:
    cls: Ints = np.where(shapes.cls < 0, len(classes) - 1, shapes.cls)
    geometry: dict[str, Any] = {
        name: getattr(shapes, name) for name in ("segmentation", "keypoints", "corners", "cuboid", *CUBOID_DETAILS)
    }
    records = Records(
        source=source,
        image=Labels(images, shapes.image),
        category=Labels(classes, cls),
        box=shapes.box,
        far_corner=shapes.far_corner,
        normalised=normalised,
        **geometry,
    )
    if isinstance(shapes, Detections):
        records.are_detections, records.score = True, shapes.score if shapes.has_scores else None
        if shapes.account.shapes and "box" not in shapes.account.shapes:
            has_shape = np.full(len(shapes), True) if shapes.corners is None else ~np.isnan(shapes.corners[:, 0, 0])
            records.box = np.where(has_shape[:, None], no_boxes(1), shapes.box)  # or it would be scored as boxes
            records.far_corner = None
        elif shapes.area is not None and shapes.segmentation is not None:
            # A result's area is its mask's only where it has no box.
            from_mask = shapes.area != shapes.box[:, 2] * shapes.box[:, 3]
            records.box = np.where(from_mask[:, None], np.nan, shapes.box)
    return records


def on_images(truth: GroundTruth, kept: Bools) -> GroundTruth:
    """The ground truth of the flagged images alone."""
    images, rows, index = truth.images, np.flatnonzero(kept).tolist(), np.cumsum(kept) - 1

    def taken(column: Sequence[Any]) -> list[Any]:
        return [column[row] for row in rows]

    objects = truth.objects.take(np.flatnonzero(kept[truth.objects.image]))
    labels: dict[str, Any] = {}
    for name in ("present", "absent", "not_exhaustive"):
        if (pairs := getattr(truth, name)) is not None:
            labels[name] = np.column_stack((index[pairs[:, 0]], pairs[:, 1]))[kept[pairs[:, 0]]]
    fields = {name: taken(column) for name, column in images.fields.items()}
    return replace(
        truth,
        images=Images(taken(images.ids), taken(images.names), images.size[kept], fields),
        objects=replace(objects, image=index[objects.image]),
        unloadable=None if truth.unloadable is None else truth.unloadable[kept],
        **labels,
    )
