"""A file's shapes, checked and put in xywh pixels."""

from typing import Any

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, any_in_row
from detect_eval.data import CUBOID_DETAILS, Images, Reading, ShapeColumn
from detect_eval.errors import GIVE_SIZES, Option, Part, counted, quoted
from detect_eval.geometry import boxes
from detect_eval.geometry.cuboid_formats import OURS, WORDS
from detect_eval.geometry.entry import LARGEST_COORDINATE
from detect_eval.geometry.frames import Transform, is_stretched, to_pixels
from detect_eval.geometry.rotated import corners_of
from detect_eval.io.records import Records

USUAL_ANGLE = "radians-cw"


def refuse_boxes(records: Records, bad: Bools, fault: str, *fix: Part) -> None:
    """Raise for the first flagged row, if any, showing its box."""
    if bad.any():
        numbers = ", ".join(f"{number:g}" for number in records.box[bad.argmax()]).replace("nan", "NaN")
        records.refuse(bad, f"bbox [{numbers}] {fault}", *fix)


def looks_like_corners(box: Floats) -> bool:
    """Whether nearly every row has its last two numbers above its first two, which sizes seldom are."""
    sample = box[:: len(box) // 2048 + 1]
    return bool(len(sample) and ((sample[:, 2] >= sample[:, 0]) & (sample[:, 3] >= sample[:, 1])).mean() >= 0.95)


def looks_like_fractions(numbers: Floats) -> bool:
    """Whether nearly all of (N, K) coordinates are fractions. Shapes may stick out, and a few may be wrong."""
    sample = numbers[:: len(numbers) // 2048 + 1]
    sample = sample[~np.isnan(sample)]
    return bool(len(sample) and (np.abs(sample) <= 1.5).mean() >= 0.95 and (sample != sample.round()).mean() > 0.2)


def first_reading(records: Records, stated: Reading) -> Reading:
    """What the user stated, else what the format fixes, else what the numbers look like."""
    normalised = records.normalised
    if normalised is None:
        others = (records.corners, None if records.rbox is None else records.rbox[:, :4])
        normalised = any(looks_like_fractions(shapes) for shapes in (records.box, *others) if shapes is not None)
    box_format = stated.box_format or records.box_format
    if box_format is None:
        box_format = "xyxy" if looks_like_corners(records.box) else "cxcywh" if normalised else "xywh"
    return stated._replace(
        box_format=box_format,
        scale=stated.scale or records.scale or ("normalised" if normalised else "pixels"),
        angle=None if records.rbox is None else records.angle or _angle(records, records.rbox, stated.angle),
        cuboid_format=None if records.cuboid is None else _cuboid_format(records, records.cuboid, stated.cuboid_format),
    )


def _cuboid_format(records: Records, cuboid: Floats, stated: str | None) -> str:
    """What the user states changes only those parts of what the format fixes."""
    known = f"{records.cuboid_format},{stated}".lower()
    if not any(unit in known for unit in WORDS["unit"]):
        option = Option("gt_cuboid_format" if records.score is None else "dt_cuboid_format", _with(stated, "degrees"))
        cause = "the heading is more than two full turns in radians, so it must be in degrees"
        records.refuse((np.abs(cuboid[:, 6]) > 4 * np.pi) & np.isfinite(cuboid[:, 6]), cause, "State ", option, ".")
    return str(OURS.changed(records.cuboid_format).changed(stated))


def _with(words: str | None, word: str) -> str:
    return f"{words},{word}" if words else word


def _angle(records: Records, rbox: Floats, stated: str | None) -> str:
    is_beyond_a_turn = (np.abs(rbox[:, 4]) > 7) & np.isfinite(rbox[:, 4])
    fix = (
        "State ",
        Option("dt_angle" if records.are_detections else "gt_angle", "degrees-cw"),
        " if it turns clockwise on the screen, as in OpenCV, or else degrees-ccw, as in Detectron2.",
    )
    if not stated:
        records.refuse(
            is_beyond_a_turn, "the angle is more than a full turn in radians, so it must be in degrees", *fix
        )
    elif stated.startswith("radians") and (count := int(is_beyond_a_turn.sum())):
        cause = (
            f"in {counted(count, 'record')} the angle is more than a full turn in radians, so it looks like degrees. "
        )
        records.warn(cause, *fix, code="misread")
    return stated or USUAL_ANGLE


def stated_shapes(records: Records) -> frozenset[ShapeColumn]:
    """The shapes that a file gives. Boxes are among them unless it has other shapes in their place."""
    given: dict[ShapeColumn, object] = {
        "segmentation": records.segmentation,
        "keypoints": records.keypoints,
        "corners": records.rbox if records.corners is None else records.corners,
        "cuboid": records.cuboid,
    }
    shapes = frozenset(name for name, column in given.items() if column is not None)
    if not shapes:
        return frozenset({"box"})
    boxless = np.isnan(records.box[:, 0])
    # Among rotated boxes, an upright one is a rotated box too.
    lacks_boxes = boxless.any() if shapes == {"corners"} else boxless.all()
    return shapes if lacks_boxes else shapes | {"box"}


def shape_columns(records: Records, reading: Reading, image: Ints, images: Images, normalised: bool) -> dict[str, Any]:
    """The geometry columns of ``Shapes``, and an ``area`` for masks that came without a box.

    They are in pixels or, with ``normalised``, in fractions of the image size.
    """
    assert reading.box_format and reading.scale
    columns: dict[str, Any] = {
        "box": records.box,
        "far_corner": None,
        "segmentation": records.segmentation,
        "keypoints": _with_visibility(records),
        "corners": _corners(records, reading, images.size, image),
        "cuboid": _cuboids(records, reading),
        **{name: getattr(records, name) for name in CUBOID_DETAILS},
    }
    if records.velocity is not None:
        columns["velocity"] = OURS.changed(reading.cuboid_format).read_velocities(records.velocity)
    boxless = _require_numbers(records)
    if reading.box_format != "xywh":
        columns["box"] = boxes.convert(records.box, reading.box_format, "xywh")
        if reading.box_format in boxes.CORNER_FORMATS:
            columns["far_corner"] = records.box.take((2, 3) if reading.box_format == "xyxy" else (3, 2), 1)
    if reading.scale != ("normalised" if normalised else "pixels"):
        _rescale(columns, records, _transform(records, reading.scale, image, images, normalised))
    if boxless is not None:
        _fill_boxes(columns, records, boxless, images.size.take(image, 0) * (np.nan if normalised else 1))
    return columns


def _with_visibility(records: Records) -> Floats | None:
    points = records.keypoints
    if points is None or points.shape[2] == 3:
        return points
    is_labelled = (points > 0).any(2, keepdims=True)  # with no visibility, an unlabelled point is zero or less
    return np.concatenate((points, np.where(np.isnan(points[..., :1]), np.nan, 2.0 * is_labelled)), 2)


def _corners(records: Records, reading: Reading, image_size: Floats, image: Ints) -> Floats | None:
    """The corners as given, else those of the rotated boxes, in the file's own units."""
    if records.rbox is None:
        return records.corners
    unit = np.ones((len(records), 2))
    if reading.scale == "normalised":  # a box is turned in pixels, where both axes have the same unit
        unit = image_size.take(image, 0)
        unsized = np.isnan(unit[:, 0]) & ~np.isnan(records.rbox[:, 0])
        records.refuse(unsized, "a normalised box cannot be turned without the size of its image", *GIVE_SIZES)
    in_pixels = np.column_stack((records.rbox[:, :4] * np.tile(unit, 2), records.rbox[:, 4]))
    turned = corners_of(in_pixels, reading.angle or USUAL_ANGLE) / unit[:, None]
    return turned if records.corners is None else np.where(np.isnan(records.corners), turned, records.corners)


def _cuboids(records: Records, reading: Reading) -> Floats | None:
    if (given := records.cuboid) is None:
        return None
    if not (given.max(initial=0) < LARGEST_COORDINATE and given.min(initial=0) > -LARGEST_COORDINATE):
        is_absent = np.isnan(given).all(1) & ~np.isnan(records.box[:, 0])
        broken = ~(np.abs(given) < LARGEST_COORDINATE).all(1) & ~is_absent
        records.refuse(broken, "the 3-D box is missing, or holds NaN or an infinite number", "Correct or remove it.")
    is_negative = (given[:, 3] < 0) | (given[:, 4] < 0) | (given[:, 5] < 0)
    fix = "A 3-D box is a position, three sizes and a heading, in that order. Correct or remove it."
    records.refuse(is_negative, "the 3-D box has a negative size", fix)
    return OURS.changed(reading.cuboid_format).read(given)


def _require_numbers(records: Records) -> Bools | None:
    """Refuse NaN and infinity, and return the rows that have no box at all, if there are any."""
    box = records.box
    if box.max(initial=0) < LARGEST_COORDINATE and box.min(initial=0) > -LARGEST_COORDINATE:
        return None
    boxless = ~any_in_row(~np.isnan(box))
    bad = any_in_row(~(np.abs(box) < LARGEST_COORDINATE) & ~boxless[:, None])
    refuse_boxes(records, bad, "holds NaN or an infinite number", "Correct or remove those records.")
    return boxless


def _transform(records: Records, scale: str, image: Ints, images: Images, normalised: bool) -> Transform:
    size = np.ones_like(images.size) if normalised and is_stretched(scale) else images.size
    padding, factor = to_pixels(scale, size)
    factor = (factor / size if normalised else factor).take(image, 0)
    if records.input_size is not None and scale == records.scale:
        own = (1 if normalised else size.take(image, 0)) / records.input_size
        factor = np.where(np.isnan(records.input_size), factor, own)
    unknown = any_in_row(np.isnan(factor))
    if unknown.any():
        why = "is in pixels while the ground truth is normalised" if normalised else f"is scaled ({scale})"
        name = quoted(images.title(int(image[unknown.argmax()])))
        records.refuse(unknown, f"the shape {why}, and the size of image {name} is unknown", *GIVE_SIZES)
    return Transform(padding.take(image, 0), factor)


def _rescale(columns: dict[str, Any], records: Records, transform: Transform) -> None:
    columns["box"] = transform.boxes(columns["box"])
    if columns["far_corner"] is not None:
        columns["far_corner"] = transform.points(columns["far_corner"][:, None])[:, 0]
    if columns["corners"] is not None:
        columns["corners"] = transform.points(columns["corners"])
    if (points := columns["keypoints"]) is not None:
        columns["keypoints"] = np.concatenate((transform.points(points[..., :2]), points[..., 2:]), -1)
    if columns["segmentation"] is not None:
        from detect_eval.geometry.segmentation import rescaled_polygons

        columns["segmentation"] = rescaled_polygons(columns["segmentation"], transform, records.where)


def _fill_boxes(columns: dict[str, Any], records: Records, boxless: Bools, size: Floats) -> None:
    """Give rows without a box the bounds of their footprint or corners, else of their mask or keypoints."""
    box = columns["box"] = columns["box"].copy()
    if columns["cuboid"] is not None:
        from detect_eval.geometry.cuboids import footprint_bounds

        np.copyto(box, footprint_bounds(columns["cuboid"]), where=boxless[:, None])
    if columns["corners"] is not None:
        broken = any_in_row(np.isinf(columns["corners"]).reshape(-1, 8)) & boxless
        records.refuse(broken, "the rotated box holds NaN or an infinite number", "Correct or remove it.")
        np.copyto(box, boxes.bounds(columns["corners"]), where=boxless[:, None])
    if columns["segmentation"] is not None and len(rows := np.flatnonzero(np.isnan(box[:, 0]))):
        _measure_masks(columns, records, rows, size)
    if columns["keypoints"] is not None and len(rows := np.flatnonzero(np.isnan(box[:, 0]))):
        points = columns["keypoints"][rows]
        if not records.are_detections:  # a point that is not labelled has no position: a labelled one stands in for it
            first = points[np.arange(len(rows)), (points[..., 2] > 0).argmax(1)]
            points = np.where(points[..., 2:] > 0, points, first[:, None])
        box[rows] = boxes.bounds(points[..., :2])
    records.refuse(
        any_in_row(~(np.abs(box) < LARGEST_COORDINATE)),
        'the key "bbox" is missing or NaN, and there is no mask, polygon, keypoints or rotated box to take it from',
        "Give each record a bbox [x, y, width, height].",
    )
    if "area" in columns:
        columns["area"] = np.where(np.isnan(columns["area"]), box[:, 2] * box[:, 3], columns["area"])
    if columns["far_corner"] is not None:
        columns["far_corner"][boxless] = (box[:, :2] + box[:, 2:])[boxless]


def _measure_masks(columns: dict[str, Any], records: Records, rows: Ints, size: Floats) -> None:
    """Give some rows the bounds and the area of their masks. An object's area waits for the geometry that is scored."""
    from detect_eval.geometry.segmentation import mask_bounds

    box, count = columns["box"], len(records)
    masks = mask_bounds(columns["segmentation"], rows, size, records.where, fill_polygons=records.are_detections)
    box[rows] = masks.box
    columns["area"] = box[:, 2] * box[:, 3]
    columns["area"][rows] = np.fmax(masks.pixels, masks.enclosed)  # no mask has both
    columns["rle_pixels"] = np.full(count, np.nan)
    columns["rle_pixels"][rows[masks.is_rle]] = masks.pixels[masks.is_rle]
    if len(unfilled := rows[~np.isnan(masks.enclosed)]):
        columns["area_from_outline"] = np.bincount(unfilled, minlength=count) > 0
