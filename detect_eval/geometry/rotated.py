"""Overlaps of rotated boxes and quadrilaterals.

Shapes are (N, 4, 2) corners, in either winding; ``corners_of`` makes them from a centre, sizes and an angle.
"Pairwise" and "matched" mean what they do for boxes. Shapes without area overlap nothing.
"""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.data import Classes, Detections, GroundTruth, Shapes
from detect_eval.errors import UsageError, suggestion
from detect_eval.geometry.boxes import Sides, bounded_overlap
from detect_eval.geometry.entry import (
    Geometry,
    Outline,
    OverlapRules,
    Overlaps,
    Side,
    are_absurd,
    both_sides,
    box_corners,
    require_pixels,
    stated_area_or,
)
from detect_eval.geometry.pairing import Pairing, all_pairs, around, everywhere, flags_for, row_pairs

Kind = Literal["polygon", "probiou"]

# Clockwise as seen on a screen, where y points down.
ANGLES = {"radians-cw": 1.0, "radians-ccw": -1.0, "degrees-cw": np.pi / 180, "degrees-ccw": -np.pi / 180}
_PAIRS_PER_BATCH = 2048  # each is 16 pairs of edges
_NEXT = [1, 2, 3, 0]


class _Outlines(NamedTuple):
    """Quadrilaterals that do not cross themselves, all wound the same way."""

    x: Floats  # (4, N)
    y: Floats  # (4, N)
    sides: Sides
    convex: Bools


def corners_of(boxes: ArrayLike, angle: str) -> Floats:
    """(N, 4, 2) corners of (N, 5) boxes given as centre x, centre y, width, height and an angle of the stated kind.

    A row of NaN is absent and stays NaN. Any other row with a NaN gets infinite corners, so that it is refused.

    >>> corners_of([[5, 5, 4, 2, 0]], "degrees-cw").tolist()
    [[[3.0, 4.0], [7.0, 4.0], [7.0, 6.0], [3.0, 6.0]]]
    """
    if angle not in ANGLES:
        raise UsageError(f"There is no angle convention {angle!r}. {suggestion(angle, ANGLES)}")
    x, y, width, height, turn = given = np.asarray(boxes, np.float64).reshape(-1, 5).T.copy()
    with np.errstate(invalid="ignore", over="ignore"):
        cos, sin = np.cos(turn * ANGLES[angle]), np.sin(turn * ANGLES[angle])
        along, across = np.outer([-0.5, 0.5, 0.5, -0.5], width), np.outer([-0.5, -0.5, 0.5, 0.5], height)
        corners: Floats = np.array((x + along * cos - across * sin, y + along * sin + across * cos)).T.copy()
    corners[np.isnan(corners[:, 0, 0]) & ~np.isnan(given).all(0)] = np.inf
    return corners


def pairwise_iou(a: ArrayLike, b: ArrayLike, kind: Kind = "polygon", crowd: ArrayLike | None = None) -> Floats:
    """(N, M) overlap of every shape of ``a`` with every shape of ``b``.

    Args:
        kind: "polygon" is the true IoU. "probiou" is Ultralytics' similarity of two Gaussians.
        crowd: (M,) shapes of ``b`` for which the overlap is the share of the shape of ``a`` that they cover.

    >>> shapes = corners_of([[0, 0, 2, 2, 0], [0, 0, 2, 2, 45]], "degrees-cw")
    >>> pairwise_iou(shapes[:1], shapes).round(3).tolist()
    [[1.0, 0.707]]
    """
    return all_pairs(_between(a, b, kind, crowd))


def matched_iou(a: ArrayLike, b: ArrayLike, kind: Kind = "polygon", crowd: ArrayLike | None = None) -> Floats:
    """(N,) overlap of each shape of ``a`` with the shape of ``b`` in the same row. Arguments as in ``pairwise_iou``.

    >>> square, turned = corners_of([[0, 0, 2, 2, 0], [0, 0, 2, 2, 45]], "degrees-cw")
    >>> matched_iou([square], [turned]).round(3).tolist()
    [0.707]
    """
    return row_pairs(_between(a, b, kind, crowd))


def area(corners: ArrayLike) -> Floats:
    """(N,) areas. Corners whose edges cross are taken in the order that goes round them.

    >>> area([[(0, 0), (4, 0), (4, 2), (0, 2)]]).tolist()
    [8.0]
    """
    areas: Floats = _outlines(_as_corners(corners)).sides.area
    return areas


def shared_areas(a: Floats, b: Floats) -> Floats:
    """(N,) the area common to the (N, 4, 2) shapes in each row."""
    rows = np.arange(len(a))
    return _shared_in_batches(_outlines(a), rows, _outlines(b), rows)


def pairing(detections: Floats, objects: Floats, region: Bools, lowest: float, kind: Kind = "polygon") -> Pairing:
    """Overlaps for the matcher, given which objects are regions and the lowest threshold."""
    a, b = _outlines(detections), _outlines(objects)

    def polygon_overlap(d: Ints, g: Ints) -> Floats:
        def shared(at: Ints) -> Floats:
            return _shared_in_batches(a, d.take(at), b, g.take(at))

        return bounded_overlap(a.sides.take(d), b.sides.take(g), region.take(g), lowest, shared)

    if kind == "polygon":
        width, object_width = a.sides.right - a.sides.left, b.sides.right - b.sides.left
        # A strip that holds a share t of a convex shape is at least t / 2 times as wide as the shape.
        widest = np.minimum(object_width[~region].max(initial=0), 2 * width / max(lowest, 1e-100))
        widest = np.maximum(widest, object_width[~(region | b.convex)].max(initial=0 if lowest > 0 else np.inf))
        return around(b.sides.left + object_width / 2, a.sides.left + width / 2, (width + widest) / 2, polygon_overlap)
    found, labelled = _gaussians(a), _gaussians(b)

    def measure(d: Ints, g: Ints) -> Floats:
        overlap, on_region = _probiou(found.take(d, 1), labelled.take(g, 1)), region.take(g)
        overlap[on_region] = polygon_overlap(d[on_region], g[on_region])
        return overlap

    return everywhere(len(detections), len(objects), measure)


def _between(a: ArrayLike, b: ArrayLike, kind: Kind, crowd: ArrayLike | None) -> Pairing:
    if kind not in ("polygon", "probiou"):
        raise UsageError(f"There is no overlap kind {kind!r}. {suggestion(kind, ('polygon', 'probiou'))}")
    second = _as_corners(b)
    return pairing(_as_corners(a), second, flags_for(crowd, len(second)), 0, kind)


def _as_corners(values: ArrayLike) -> Floats:
    array = np.asarray(values, np.float64)
    if array.shape != (0,) and array.shape[-2:] != (4, 2) and array.shape[-1:] != (8,):
        raise UsageError(f"Corners need the shape (N, 4, 2) or (N, 8), not {array.shape}. See corners_of for angles.")
    if not np.isfinite(array).all():
        raise UsageError("A corner is NaN or infinite.")
    return array.reshape(-1, 4, 2)


def _outlines(corners: Floats) -> _Outlines:
    x, y = points = np.array(corners.transpose(2, 1, 0), order="C")
    dx, dy = x[_NEXT] - x, y[_NEXT] - y
    turn = dx * dy[_NEXT] - dy * dx[_NEXT]
    lefts, rights = (turn > 0).sum(0), (turn < 0).sum(0)
    # Two turns each way are a bow tie, as from corners listed row by row. The ends of the edge between two turns
    # the same way change places.
    crossed = np.flatnonzero((lefts == 2) & (rights == 2))
    order = np.where((turn[0, crossed] > 0) == (turn[1, crossed] > 0), [[0], [2], [1], [3]], [[1], [0], [2], [3]])
    points[:, :, crossed] = points[:, order, crossed]
    signed = ((x[2] - x[0]) * (y[3] - y[1]) - (x[3] - x[1]) * (y[2] - y[0])) / 2
    backwards = np.flatnonzero(signed < 0)
    points[:, :, backwards] = points[:, ::-1, backwards]
    sides = Sides(x.min(0), y.min(0), x.max(0), y.max(0), np.abs(signed))
    return _Outlines(x, y, sides, (lefts == 0) | (rights == 0))


def _shared_in_batches(a: _Outlines, d: Ints, b: _Outlines, g: Ints) -> Floats:
    batches = np.array_split(np.arange(len(d)), len(d) // _PAIRS_PER_BATCH + 1)
    return np.concatenate([_shared_area(a, d.take(batch), b, g.take(batch)) for batch in batches])


def _shared_area(a: _Outlines, d: Ints, b: _Outlines, g: Ints) -> Floats:
    """The area common to each pair, whether convex or not.

    On any upright line, the length inside both shapes is half a signed sum of the distances from each edge of one
    to each edge of the other. Integrating that needs no cases, so edges that touch or coincide are nothing special.
    """
    origin = a.x[0].take(d), a.y[0].take(d)

    def edges(shapes: _Outlines, rows: Ints) -> Floats:
        x, y = shapes.x.take(rows, 1) - origin[0], shapes.y.take(rows, 1) - origin[1]
        next_x = x[_NEXT]
        slope = (y[_NEXT] - y) / np.where(np.abs(next_x - x) > 1e-100, next_x - x, np.inf)
        return np.array([np.minimum(x, next_x), np.maximum(x, next_x), x, y, slope, np.sign(next_x - x)])

    left, right, x, y, slope, way = edges(a, d)[:, :, None]
    other_left, other_right, other_x, other_y, other_slope, other_way = edges(b, g)[:, None]
    left, right = np.maximum(left, other_left), np.minimum(right, other_right)
    rise = y - other_y
    first, last = (rise + slope * (end - x) - other_slope * (end - other_x) for end in (left, right))
    apart = np.abs(first) + np.abs(last)
    apart += 2 * np.minimum(first * last, 0) / np.maximum(apart, 1e-300)  # less, where the two edges cross
    terms = apart * np.maximum(right - left, 0)
    shared: Floats = (terms * (way * other_way)).sum((0, 1)) / -4
    shared[shared < terms.sum((0, 1)) * 1e-14] = 0  # what rounding leaves of shapes that do not meet
    return shared


def _gaussians(shapes: _Outlines) -> Floats:
    """(5, N) the centre, and the variances and covariance, of the smallest rectangle around each shape."""
    x, y = shapes.x, shapes.y
    # One side of that rectangle passes through two of the corners.
    start, end = np.triu_indices(4, 1)
    angle = np.arctan2(y[end] - y[start], x[end] - x[start])[:, None]
    cos, sin = np.cos(angle), np.sin(angle)
    along, across = x * cos + y * sin, y * cos - x * sin
    width, height = np.ptp(along, axis=1), np.ptp(across, axis=1)
    choices = np.array([cos[:, 0], sin[:, 0], along.min(1) + width / 2, across.min(1) + height / 2, width, height])
    cos, sin, along, across, width, height = choices[:, (width * height).argmin(0), np.arange(x.shape[1])]
    long, short = width**2 / 12, height**2 / 12
    spread = long * cos**2 + short * sin**2, long * sin**2 + short * cos**2, (long - short) * cos * sin
    return np.array([along * cos - across * sin, along * sin + across * cos, *spread])


def _probiou(a: Floats, b: Floats, epsilon: float = 1e-7) -> Floats:
    """One minus the Hellinger distance, with Ultralytics' guards against dividing by 0."""
    (dx, dy), (xx, yy, xy) = a[:2] - b[:2], a[2:] + b[2:]
    joint = np.maximum(xx * yy - xy**2, 0)
    own = np.maximum(a[2] * a[3] - a[4] ** 2, 0) * np.maximum(b[2] * b[3] - b[4] ** 2, 0)
    distance = (xx * dy**2 + yy * dx**2 - 2 * xy * dx * dy) / (4 * (joint + epsilon))
    distance += np.log(joint / (4 * np.sqrt(own) + epsilon) + epsilon) / 2
    overlap: Floats = np.maximum(1 - np.sqrt(1 - np.exp(-np.clip(distance, epsilon, 100)) + epsilon), 0) * (own > 0)
    return overlap


def _overlaps(truth: GroundTruth, detections: Detections, rules: OverlapRules) -> Overlaps:
    if rules.rotated_overlap == "probiou":
        require_pixels(truth, "ProbIoU depends on the shape of the image")
    sides = both_sides(truth, detections)
    objects, found = map(_quadrilaterals_of, sides)
    if objects.is_any_stated != found.is_any_stated and len(detections) and len(truth.objects):
        raise sides[objects.is_any_stated].lacks(
            'rotated boxes (corners, as in "poly", or an angle, as in "rbox")', "obb"
        )
    labelled, detected = objects.corners, found.corners
    if rules.rotated_overlap == "probiou":
        from detect_eval.geometry import letterbox

        if letterbox.applies(truth, rules):
            labelled, detected = letterbox.stretched(truth, rules, labelled, detected, detections.image)
    pair_rows = partial(_pair_rows, detected, labelled, rules.rotated_overlap)
    return Overlaps(pair_rows, found.area, None, stated_area_or(truth.objects, objects.area))


class _Quadrilaterals(NamedTuple):
    corners: Floats
    area: Floats
    is_any_stated: bool  # some row has more than a plain box, which is one at angle 0


def _quadrilaterals_of(side: Side) -> _Quadrilaterals:
    shapes = side.shapes
    corners = stated_corners(shapes, side.where)
    plain = np.flatnonzero(np.isnan(corners[:, 0, 0]))
    plain = plain[np.isnan(corners[plain]).all((1, 2))]
    if len(plain):
        corners = corners.copy()
        corners[plain] = box_corners(shapes.box[plain])
    side.refuse(are_absurd(corners), "a corner or the angle is NaN or infinite", "Correct or remove those records.")
    areas = area(corners)
    areas[plain] = shapes.box[plain, 2] * shapes.box[plain, 3]
    return _Quadrilaterals(corners, areas, len(plain) < len(shapes))


def stated_corners(shapes: Shapes, where: Callable[[int], str]) -> Floats:
    """(N, 4, 2), with NaN for a row that has none. COCO files made from DOTA's keep them as a polygon."""
    corners = np.full((len(shapes), 4, 2), np.nan) if shapes.corners is None else shapes.corners
    if shapes.segmentation is not None and len(rows := np.flatnonzero(np.isnan(corners).all((1, 2)))):
        from detect_eval.geometry.segmentation import quadrilaterals

        corners = corners.copy()
        corners[rows] = quadrilaterals(shapes.segmentation, rows, where)
    return corners


def _pair_rows(
    detections: Floats, objects: Floats, kind: Kind, found: Ints, labelled: Ints, region: Bools, lowest: float
) -> Pairing:
    return pairing(detections.take(found, 0), objects.take(labelled, 0), region, lowest, kind)


def _outline(shapes: Shapes, row: int, classes: Classes) -> Outline:
    corners = stated_corners(shapes.sliced(slice(row, row + 1)), str)[0]
    return Outline.of_rings(corners) if np.isfinite(corners).all() else Outline([])


def _are_four_point_polygons(shapes: Shapes, source: str) -> bool:
    step = len(shapes) // 64 + 1
    sample = shapes.sliced(slice(None, None, step))
    return not np.isnan(stated_corners(sample, lambda row: f"{source}, record {row * step + 1}")).any()


GEOMETRY = Geometry(
    noun="rotated boxes",
    column="corners",
    overlaps=_overlaps,
    rules=("rotated_overlap", "imgsz"),
    outline=_outline,
    also_holds=_are_four_point_polygons,
    batch_form="(N, 5) rotated boxes, or their corners as (N, 4, 2) or (N, 8)",
)
