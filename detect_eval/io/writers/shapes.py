"""Shapes in the forms that labelling tools hold, and an account of those that a format cannot."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from detect_eval.arrays import Bools, Floats
from detect_eval.data import ShapeColumn
from detect_eval.errors import Option
from detect_eval.geometry import MODULES, boxes, geometry_named, masks, segmentation
from detect_eval.geometry.entry import box_corners
from detect_eval.geometry.segmentation import faults_placed, mask_bounds, parse, pixel_regions, plain_mask
from detect_eval.io.writers.entry import Export

NOUNS: dict[ShapeColumn, str] = {"segmentation": "masks", "keypoints": "keypoints", "corners": "rotated boxes"}
_SAME_PLACE = 1e-6  # of a pixel


class Turned(NamedTuple):
    """Rectangles that are turned clockwise on the screen. The width runs from the first corner to the second."""

    corners: Floats  # (N, 4, 2), clockwise
    size: Floats  # (N, 2)
    degrees: Floats  # (N,) from 0 to 360
    is_rectangle: Bools

    @property
    def centre(self) -> Floats:
        return np.asarray(self.corners.mean(1))


def turned_boxes(export: Export) -> Turned:
    corners = quadrilaterals(export)
    across, down = corners[:, 1] - corners[:, 0], corners[:, 3] - corners[:, 0]
    is_anticlockwise = across[:, 0] * down[:, 1] < across[:, 1] * down[:, 0]
    corners = np.where(is_anticlockwise[:, None, None], corners[:, [0, 3, 2, 1]], corners)
    across, down = corners[:, 1] - corners[:, 0], corners[:, 3] - corners[:, 0]
    size = np.column_stack((np.hypot(*across.T), np.hypot(*down.T)))
    is_square = np.abs((across * down).sum(1)) <= _SAME_PLACE * size.min(1)
    is_closed = np.abs(corners[:, 0] + across + down - corners[:, 2]).max(1, initial=0) <= _SAME_PLACE
    degrees = np.degrees(np.arctan2(across[:, 1], across[:, 0])) % 360
    return Turned(corners, size, degrees, is_square & is_closed & (size > 0).all(1))


def quadrilaterals(export: Export) -> Floats:
    """(N, 4, 2); an upright box where a row has no corners."""
    given = export.records.corners
    assert given is not None
    return np.where(np.isnan(given), box_corners(export.records.box), given)


def bounds_of(export: Export, column: ShapeColumn) -> Floats:
    """(N, 4) xywh around each row's shape; NaN where it has none."""
    records = export.records
    shapes = getattr(records, column)
    if column == "segmentation":
        size = export.size * (np.nan if records.normalised else 1)
        return mask_bounds(shapes, np.arange(len(records)), size, records.where, False)[0]
    return boxes.bounds(shapes[..., :2])


def has_own_box(export: Export, column: ShapeColumn) -> Bools:
    """(N,) rows whose box is not merely the bounds of their shape."""
    slack = _SAME_PLACE / (1000 if export.records.normalised else 1)
    return np.asarray((np.abs(bounds_of(export, column) - export.records.box) > slack).any(1))


def masks_are_corners(export: Export) -> bool:
    """Whether the masks say no more than the rotated boxes do. Readers take four points for both."""
    records = export.records
    if records.segmentation is None:
        return True
    is_absent = np.isnan(bounds_of(export, "segmentation")[:, 0])
    points = segmentation.quadrilaterals(records.segmentation, np.arange(len(records)), records.where)
    return bool((is_absent | np.isfinite(points[:, 0, 0])).all())


def filled_boxes(export: Export) -> Floats:
    """(N, 4) xywh. Detections that came without a box have the bounds of their shape."""
    box = export.records.box
    for column in NOUNS:
        if getattr(export.records, column) is not None and np.isnan(box).any():
            box = np.where(np.isnan(box), bounds_of(export, column), box)
    return box


def one_shape(export: Export, held: Sequence[ShapeColumn]) -> ShapeColumn:
    """The shape for a format that holds one for each object: as asked, else the first that loses no box, else boxes."""
    given = [column for column in NOUNS if getattr(export.records, column) is not None]
    possible = [column for column in held if column in given]
    moved = {column: has_own_box(export, column) & (column != "keypoints") for column in possible}
    chosen: ShapeColumn = next((own for own in possible if own == "corners" or not moved[own].any()), "box")
    if export.column:
        chosen = export.column if export.column in possible else "box"
    export.lose_rows(moved.get(chosen), "the box of {} differs from the bounds of the shape, and is left out.")
    for column in given:
        if column != chosen and not (chosen == "corners" and column == "segmentation" and masks_are_corners(export)):
            name = next(name for name in MODULES if geometry_named(name).column == column)
            remedy = (" It holds one kind of shape; choose with ", Option("iou_type", name), ".")
            export.lose(f"the {NOUNS[column]} are left out.", *(remedy if column in held else ()))
    return chosen


def mask_of(export: Export, row: int) -> Any:
    """RLE as a dict, polygons as a list of (P, 2) arrays, or None. It has passed ``bounds_of``."""
    assert export.records.segmentation is not None
    mask = plain_mask(export.records.segmentation[row])
    if not mask or isinstance(mask, dict):
        return mask or None
    parts = [np.array(part, np.float64).reshape(-1, 2) for part in (mask if isinstance(mask[0], list) else [mask])]
    return [part for part in parts if len(part) >= 3] or None


def one_polygon(export: Export, row: int) -> Floats:
    """(P, 2) one outline that covers what a row's mask does. Without a mask, or with an empty one, its box."""
    mask, size = mask_of(export, row), export.size[row]
    if isinstance(mask, dict):
        mask = _pixel_rings(mask)
    elif mask and len(mask) > 1:
        is_filled = not (export.records.normalised or export.records.account.exact_polygons or np.isnan(size).any())
        with faults_placed(lambda _: export.records.where(row)):
            rings = _without_overlaps(mask, (int(size[0]), int(size[1])) if is_filled else None)
        if is_filled and rings is not mask:
            export.lose("where the parts of a mask overlap, its polygon has the same pixels but not the same area.")
        mask = rings
    return _bridged(mask) if mask else box_corners(np.nan_to_num(export.records.box[row : row + 1]))[0]


def _rings(region: Any) -> list[Floats]:
    import shapely

    return [shapely.get_coordinates(ring)[:-1] for ring in shapely.get_rings(shapely.get_parts(region))]


def _pixel_rings(mask: dict[str, Any]) -> list[Floats]:
    """The outlines of the pixels and of their holes."""
    return _rings(pixel_regions(parse([mask]))[0].simplify(0))


def _without_overlaps(parts: list[Floats], size: tuple[int, int] | None) -> list[Floats]:
    """Within one outline, the ground that two parts share would become a hole. ``size`` is for masks of pixels."""
    import shapely

    shapes = shapely.make_valid([shapely.Polygon(part) for part in parts])
    if size is None:
        return _rings(shapely.union_all(shapes))
    # Shapely 2.1.0 fails on two views of one array.
    if shapely.intersects(shapes.copy()[:, None], shapes).sum() <= len(shapes):
        return parts
    whole, joined = (
        masks.bitmap([own.ravel().tolist() for own in rings], size) for rings in (parts, [_bridged(parts)])
    )
    holes = whole ^ joined  # one more ring around each fills it again
    return [*parts, *_pixel_rings(masks.encoded_masks([holes[None]])[0])] if holes.any() else parts


def _bridged(rings: Sequence[Floats]) -> Floats:
    """One outline, which goes to each further ring and comes back along the same line, so that it adds no area."""
    outline = rings[0]
    for ring in rings[1:]:
        at = int(np.square(outline - ring[0]).sum(1).argmin())
        outline = np.concatenate((outline[: at + 1], ring, ring[:1], outline[at:]))
    return outline
