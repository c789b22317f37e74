"""Checked tables turned back into records in COCO's terms, ready to be written."""

from typing import Any

import numpy as np

from detect_eval.arrays import Ints
from detect_eval.data import Detections, GroundTruth, Images, Label, Reading, Shapes
from detect_eval.errors import InputError
from detect_eval.io.formats.folders import image_catalogue
from detect_eval.io.join.images import as_number, best_look_up, by_id
from detect_eval.io.join.shapes import first_reading, refuse_rows, shape_columns
from detect_eval.io.records import ImageLabels, Labels, Records


def of_ground_truth(truth: GroundTruth) -> Records:
    objects = truth.objects
    records = _of_shapes(objects, list(truth.images.ids), list(truth.classes.ids), truth.source, truth.normalised)
    records.images, records.classes, records.benchmark = truth.images, truth.classes, truth.benchmark
    records.format, records.area = truth.format, objects.area.copy()
    if objects.area_from_box is not None and objects.segmentation is not None:
        # Written down, the box's area would pass for the mask's.
        records.area[objects.area_from_box & np.array([bool(mask) for mask in objects.segmentation])] = np.nan
    for name in ("ids", "crowd", "difficult", "group_of", "ignore", "no_keypoints"):
        setattr(records, name, getattr(objects, name))
    for name in ("present", "absent", "not_exhaustive"):
        if (pairs := getattr(truth, name)) is not None:
            labels = ImageLabels(
                Labels(records.image.values, pairs[:, 0]), Labels(records.category.values, pairs[:, 1])
            )
            setattr(records, name, labels)
    return records


def of_detections(detections: Detections, truth: GroundTruth) -> Records:
    """With the ground truth's ids. Classes that it lacks share one new id, since they can still use up a cap."""
    numbers = [number for id in truth.classes.ids if isinstance(number := as_number(id), int)]
    classes = [*truth.classes.ids, max(numbers, default=0) + 1000]
    records = _of_shapes(detections, list(truth.images.ids), classes, detections.source, truth.normalised)
    if truth.format == "yolo" and not (detections.cls == 0).any():
        records.format = "yolo"  # as a plain list with no class 0, they would pass for Ultralytics' count from 1
    return records


def of_lone_detections(records: Records, stated: Reading) -> Records:
    """With the file's own ids and names, as there is no ground truth to take them from."""
    if records.score is None and len(records):
        raise InputError(f"{records.source}: has no scores, and every detection needs one.")
    score = np.zeros(0) if records.score is None else records.score
    refuse_rows(records, ~np.isfinite(score), "the score is NaN or infinite", "Correct or remove those records.")
    reading, images = first_reading(records, stated), _own_images(records)
    normalised = reading.scale == "normalised"
    columns = shape_columns(records, reading, records.image.codes, images, normalised)
    shapes = Detections(image=records.image.codes, cls=records.category.codes, score=score, **columns)
    lone = _of_shapes(shapes, records.image.values, records.category.values, records.source, normalised)
    lone.images = images if any(images.names) or images.has_size().any() else None
    lone.format, lone.classes = records.format, records.classes
    return lone


def _own_images(records: Records) -> Images:
    """A row for each image label."""
    labels, listed = records.image.values, records.images
    if listed is None or not len(listed):
        return image_catalogue(labels)
    rows = best_look_up(by_id(labels, listed.ids))
    size = np.where(rows[:, None] >= 0, listed.size[rows], np.nan)
    return image_catalogue(labels, [listed.names[row] if row >= 0 else "" for row in rows.tolist()], size)


def _of_shapes(shapes: Shapes, images: list[Label], classes: list[Label], source: str, normalised: bool) -> Records:
    cls: Ints = np.where(shapes.cls < 0, len(classes) - 1, shapes.cls)
    geometry: dict[str, Any] = {name: getattr(shapes, name) for name in ("segmentation", "keypoints", "corners")}
    records = Records(
        source=source,
        format="coco",
        image=Labels(images, shapes.image),
        category=Labels(classes, cls),
        box=shapes.box,
        far_corner=shapes.far_corner,
        normalised=normalised,
        **geometry,
    )
    if isinstance(shapes, Detections):
        records.score = shapes.score
        if shapes.area is not None and shapes.segmentation is not None:
            # A result's area is its mask's only where it has no box.
            from_mask = shapes.area != shapes.box[:, 2] * shapes.box[:, 3]
            records.box = np.where(from_mask[:, None], np.nan, shapes.box)
    return records
