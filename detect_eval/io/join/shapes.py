"""A file's shapes, checked and put in xywh pixels."""

from typing import Any

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.data import Images, Reading
from detect_eval.errors import quoted, record_fault
from detect_eval.geometry import boxes
from detect_eval.geometry.frames import Transform, to_pixels
from detect_eval.io.records import Records

LARGEST_COORDINATE = 1e15


def refuse_rows(records: Records, bad: Bools, cause: str, fix: str) -> None:
    """Raise for the first flagged row, saying how many there are. ``{box}`` in the cause is that row's box."""
    if bad.any():
        row, count = int(bad.argmax()), int(bad.sum())
        box = ", ".join(f"{number:g}" for number in records.box[row]).replace("nan", "NaN")
        raise record_fault(records.where(row), cause.replace("{box}", f"[{box}]"), count, fix)


def looks_like_corners(box: Floats) -> bool:
    """Whether nearly every row has its last two numbers above its first two, which sizes seldom are."""
    sample = box[:: len(box) // 2048 + 1]
    return bool(len(sample) and ((sample[:, 2] >= sample[:, 0]) & (sample[:, 3] >= sample[:, 1])).mean() >= 0.95)


def looks_like_fractions(box: Floats) -> bool:
    sample = box[:: len(box) // 2048 + 1]
    return bool(len(sample) and (np.abs(sample) <= 1.5).mean() >= 0.99 and (sample != sample.round()).mean() > 0.4)


def first_reading(records: Records, stated: Reading) -> Reading:
    """What the user stated, else what the format fixes, else what the numbers look like."""
    normalised = looks_like_fractions(records.box) if records.normalised is None else records.normalised
    box_format = stated.box_format or records.box_format
    if box_format is None:
        box_format = "xyxy" if looks_like_corners(records.box) else "cxcywh" if normalised else "xywh"
    return stated._replace(box_format=box_format, scale=stated.scale or ("normalised" if normalised else "pixels"))


def shape_columns(records: Records, reading: Reading, image: Ints, images: Images, normalised: bool) -> dict[str, Any]:
    """The geometry columns of ``Shapes``, and an ``area`` for masks that came without a box.

    They are in pixels or, with ``normalised``, in fractions of the image size.
    """
    assert reading.box_format and reading.scale
    columns: dict[str, Any] = {
        "box": records.box,
        "far_corner": None,
        "segmentation": records.segmentation,
        "keypoints": records.keypoints,
        "corners": records.corners,
    }
    boxless = _require_numbers(records)
    if reading.box_format != "xywh":
        columns["box"] = boxes.convert(records.box, reading.box_format, "xywh")
        if reading.box_format in boxes.CORNER_FORMATS:
            columns["far_corner"] = boxes.convert(records.box, reading.box_format, "xyxy")[:, 2:].copy()
    if reading.scale != ("normalised" if normalised else "pixels"):
        _rescale(columns, records, _transform(records, reading.scale, image, images, normalised))
    if boxless is not None:
        _fill_boxes(columns, records, boxless, images.size.take(image, 0) * (np.nan if normalised else 1))
    return columns


def _require_numbers(records: Records) -> Bools | None:
    """Refuse NaN and infinity, and return the rows that have no box at all, if there are any."""
    box = records.box
    if box.max(initial=0) < LARGEST_COORDINATE and box.min(initial=0) > -LARGEST_COORDINATE:
        return None
    boxless = np.asarray(np.isnan(box).all(1))
    bad = ~(np.abs(box) < LARGEST_COORDINATE).all(1) & ~boxless
    refuse_rows(records, bad, "bbox {box} holds NaN or an infinite number", "Correct or remove those records.")
    return boxless


def _transform(records: Records, scale: str, image: Ints, images: Images, normalised: bool) -> Transform:
    padding, factor = to_pixels(scale, images.size)
    if normalised:
        factor = factor / images.size
    unknown = np.isnan(factor).any(1).take(image)
    if unknown.any():
        why = "is in pixels while the ground truth is normalised" if normalised else f"is scaled ({scale})"
        refuse_rows(
            records,
            unknown,
            f"the shape {why}, and the size of image {quoted(images.title(int(image[unknown.argmax()])))} is unknown",
            "Give the pictures with --images DIR, or a table of file_name, width and height with --image-sizes FILE.",
        )
    return Transform(padding.take(image, 0), factor.take(image, 0))


def _rescale(columns: dict[str, Any], records: Records, transform: Transform) -> None:
    columns["box"] = transform.boxes(columns["box"])
    if columns["far_corner"] is not None:
        columns["far_corner"] = transform.points(columns["far_corner"][:, None])[:, 0]
    if columns["corners"] is not None:
        columns["corners"] = transform.points(columns["corners"])
    if (points := columns["keypoints"]) is not None:
        columns["keypoints"] = np.concatenate((transform.points(points[..., :2]), points[..., 2:]), -1)
    if columns["segmentation"] is not None:
        from detect_eval.io.join.masks import rescaled_polygons

        columns["segmentation"] = rescaled_polygons(columns["segmentation"], transform, records.where)


def _fill_boxes(columns: dict[str, Any], records: Records, boxless: Bools, size: Floats) -> None:
    """Give rows without a box the bounds of their corners, else of their mask, else of their keypoints."""
    box = columns["box"] = columns["box"].copy()
    if columns["corners"] is not None:
        broken = np.isinf(columns["corners"]).any((1, 2)) & boxless
        refuse_rows(records, broken, "the rotated box holds NaN or an infinite number", "Correct or remove it.")
        box[boxless] = boxes.bounds(columns["corners"][boxless])
    if columns["segmentation"] is not None and len(rows := np.flatnonzero(np.isnan(box[:, 0]))):
        from detect_eval.io.join.masks import mask_bounds

        scored = records.score is not None  # an object's area is settled later, by the geometry that is scored
        box[rows], pixels = mask_bounds(columns["segmentation"], rows, size, records.where, scored)
        columns["area"] = box[:, 2] * box[:, 3]
        columns["area"][rows] = pixels
    if columns["keypoints"] is not None and len(rows := np.flatnonzero(np.isnan(box[:, 0]))):
        points = columns["keypoints"][rows]
        if records.score is None:  # a point that is not labelled has no position: a labelled one stands in for it
            first = points[np.arange(len(rows)), (points[..., 2] > 0).argmax(1)]
            points = np.where(points[..., 2:] > 0, points, first[:, None])
        box[rows] = boxes.bounds(points[..., :2])
    refuse_rows(
        records,
        ~(np.abs(box) < LARGEST_COORDINATE).all(1),
        'the key "bbox" is missing or NaN, and there is no mask, keypoints or rotated box to take it from',
        "Give each record a bbox [x, y, width, height].",
    )
    if "area" in columns:
        columns["area"] = np.where(np.isnan(columns["area"]), box[:, 2] * box[:, 3], columns["area"])
    if columns["far_corner"] is not None:
        columns["far_corner"][boxless] = (box[:, :2] + box[:, 2:])[boxless]
