"""Overlaps and distances of 3-D boxes that stand upright: IoU of volumes, IoU from above, and centre distance.

A cuboid is seven numbers: the centre's x, y and z, the length, width and height, and the heading. z points up, the
length lies along the heading, and the heading turns from x towards y in radians. ``cuboid_format`` states any other
way; see cuboid_formats.py. "Pairwise" and "matched" mean what they do for boxes.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from detect_eval.arrays import Bools, Floats, Ints, as_floats
from detect_eval.data import SENSOR_FIELD, Classes, Detections, GroundTruth, Images, Shapes
from detect_eval.errors import UsageError, quoted, suggestion
from detect_eval.geometry.boxes import overlap_ratio
from detect_eval.geometry.cuboid_formats import OURS
from detect_eval.geometry.entry import (
    LARGEST_COORDINATE,
    Geometry,
    Outline,
    OverlapRules,
    Overlaps,
    RowWarning,
    Side,
    both_sides,
)
from detect_eval.geometry.pairing import Pairing, all_pairs, around, flags_for, row_pairs
from detect_eval.geometry.rotated import corners_of, shared_areas

Kind = Literal["3d", "bev"]
# Of detections, objects, which of those are regions, and the lowest threshold.
_Pair = Callable[[Floats, Floats, Bools, float], Pairing]

X, Y, Z, LENGTH, WIDTH, HEIGHT, HEADING = range(7)
SIZES = slice(LENGTH, HEADING)


def convert(cuboids: ArrayLike, cuboid_format: str | None = None) -> Floats:
    """(N, 7) cuboids in our own format, from a position, three sizes and a heading in another.

    >>> convert([[1, 2, 30, 1.5, 1.6, 4, 0.5]], "y-down,bottom,hwl").tolist()  # as in a KITTI camera's frame
    [[1.0, 30.0, -1.25, 4.0, 1.6, 1.5, -0.5]]
    """
    given = as_floats("cuboids", cuboids)
    if given.shape != (0,) and given.shape[-1:] != (7,):
        raise UsageError(f"Cuboids need 7 numbers each (position, sizes and heading), not the shape {given.shape}.")
    given = given.reshape(-1, 7)
    if not (np.abs(given) < LARGEST_COORDINATE).all() or (given[:, SIZES] < 0).any():
        raise UsageError("A cuboid has a negative size, or holds NaN or an infinite number.")
    return OURS.changed(cuboid_format).read(given)


def pairwise_iou(
    a: ArrayLike, b: ArrayLike, kind: Kind = "3d", crowd: ArrayLike | None = None, *, cuboid_format: str | None = None
) -> Floats:
    """(N, M) overlap of every cuboid of ``a`` with every cuboid of ``b``.

    Args:
        kind: "3d" is the IoU of the volumes, and "bev" that of the footprints (the bird's-eye view).
        crowd: (M,) cuboids of ``b`` for which the overlap is the share of the cuboid of ``a`` that they cover.
        cuboid_format: How both lists state their numbers, such as "y-down,bottom,hwl".

    >>> car, lifted = [0, 0, 0, 4, 2, 2, 0], [0, 0, 1, 4, 2, 2, 0]
    >>> pairwise_iou([car], [car, lifted]).round(3).tolist(), pairwise_iou([car], [lifted], "bev").tolist()
    ([[1.0, 0.333]], [[1.0]])
    """
    return all_pairs(_between(convert(a, cuboid_format), convert(b, cuboid_format), kind, crowd))


def matched_iou(
    a: ArrayLike, b: ArrayLike, kind: Kind = "3d", crowd: ArrayLike | None = None, *, cuboid_format: str | None = None
) -> Floats:
    """(N,) overlap of each cuboid of ``a`` with that of ``b`` in the same row. Arguments as in ``pairwise_iou``.

    >>> matched_iou([[0, 0, 0, 4, 2, 2, 0]], [[0, 0, 0, 4, 2, 2, 90]], cuboid_format="degrees").round(3).tolist()
    [0.333]
    """
    return row_pairs(_between(convert(a, cuboid_format), convert(b, cuboid_format), kind, crowd))


def pairwise_distance(a: ArrayLike, b: ArrayLike, *, cuboid_format: str | None = None) -> Floats:
    """(N, M) distance along the ground from the centre of every cuboid of ``a`` to that of every cuboid of ``b``.

    >>> pairwise_distance([[0, 0, 0, 4, 2, 2, 0]], [[3, 4, 9, 1, 1, 1, 0]]).tolist()
    [[5.0]]
    """
    return ground_distance(convert(a, cuboid_format)[:, None], convert(b, cuboid_format))


def matched_distance(a: ArrayLike, b: ArrayLike, *, cuboid_format: str | None = None) -> Floats:
    """(N,) distance along the ground from the centre of each cuboid of ``a`` to that of ``b`` in the same row.

    >>> matched_distance([[0, 0, 0, 4, 2, 2, 0]], [[3, 9, 4, 1, 1, 1, 0]], cuboid_format="y-down").tolist()
    [5.0]
    """
    first, second = convert(a, cuboid_format), convert(b, cuboid_format)
    if len(first) != len(second):
        raise UsageError(f"matched_distance needs as many cuboids on each side, not {len(first)} and {len(second)}.")
    return ground_distance(first, second)


def ground_distance(a: Floats, b: Floats) -> Floats:
    """Between points or cuboids whose last axis begins with x and y."""
    distance: Floats = np.sqrt((a[..., X] - b[..., X]) ** 2 + (a[..., Y] - b[..., Y]) ** 2)
    return distance


def sensor_distance(shapes: Shapes, rows: Ints, images: Images) -> Floats:
    """Of some rows, along the ground; NaN without a cuboid. The sensor is at the origin unless the images place it."""
    if shapes.cuboid is None:
        return np.full(len(rows), np.nan)
    return ground_distance(shapes.cuboid[rows, :Z], sensor_positions(images).take(shapes.image.take(rows), 0))


def sensor_positions(images: Images) -> Floats:
    """(I, 2) x and y."""
    return np.array(images.fields.get(SENSOR_FIELD, np.zeros((len(images), 2))), np.float64)


def footprints(cuboids: Floats) -> Floats:
    """(N, 4, 2) the corners on the ground. The front lies between the second and the third."""
    return corners_of(cuboids[:, [X, Y, LENGTH, WIDTH, HEADING]], "radians-cw")  # from x towards y


def footprint_bounds(cuboids: Floats) -> Floats:
    """(N, 4) xywh boxes around the footprints."""
    x, y, _, length, width, _, heading = cuboids.T
    cos, sin = np.abs(np.cos(heading)), np.abs(np.sin(heading))
    along_x, along_y = length * cos + width * sin, length * sin + width * cos
    return np.column_stack((x - along_x / 2, y - along_y / 2, along_x, along_y))


def headings_of(quaternions: Floats) -> Floats:
    """(N,) where (N, 4) rotations, as w, x, y, z of any length, turn the x axis to on the ground."""
    w, x, y, z = quaternions.T
    headings: Floats = np.arctan2(2 * (x * y + w * z), w * w + x * x - y * y - z * z)
    return headings


def _between(a: Floats, b: Floats, kind: Kind, crowd: ArrayLike | None) -> Pairing:
    if kind not in ("3d", "bev"):
        raise UsageError(f"There is no overlap kind {quoted(kind)}. {suggestion(str(kind), ('3d', 'bev'))}")
    return iou_pairing(a, b, flags_for(crowd, len(b)), 0, with_height=kind == "3d")


def iou_pairing(detections: Floats, objects: Floats, region: Bools, lowest: float, with_height: bool) -> Pairing:
    """Overlaps for the matcher. A row of NaN overlaps nothing."""
    detections, objects = np.nan_to_num(detections), np.nan_to_num(objects)
    radius, object_radius = (np.hypot(own[:, LENGTH], own[:, WIDTH]) / 2 for own in (detections, objects))

    def measure(d: Ints, g: Ints) -> Floats:
        a, b, overlap = detections.take(d, 0), objects.take(g, 0), np.zeros(len(d))
        near = np.flatnonzero(ground_distance(a, b) < radius.take(d) + object_radius.take(g))
        overlap[near] = _iou(a.take(near, 0), b.take(near, 0), region.take(g.take(near)), with_height)
        return overlap

    reach = radius + object_radius[~region].max(initial=0 if lowest > 0 else np.inf)
    return around(objects[:, X], detections[:, X], reach, measure)


def _iou(a: Floats, b: Floats, region: Bools, with_height: bool) -> Floats:
    """Of the cuboids in the same rows, which it moves: on a map, coordinates are too large to keep every digit."""
    a[:, :LENGTH] -= b[:, :LENGTH]
    b[:, :LENGTH] = 0
    size, other_size = a[:, LENGTH] * a[:, WIDTH], b[:, LENGTH] * b[:, WIDTH]
    shared = np.clip(shared_areas(footprints(a), footprints(b)), 0, np.minimum(size, other_size))
    if with_height:
        top = np.minimum(a[:, Z] + a[:, HEIGHT] / 2, b[:, HEIGHT] / 2)
        bottom = np.maximum(a[:, Z] - a[:, HEIGHT] / 2, -b[:, HEIGHT] / 2)
        shared *= np.maximum(top - bottom, 0)
        size, other_size = size * a[:, HEIGHT], other_size * b[:, HEIGHT]
    overlap: Floats = np.minimum(overlap_ratio(shared, size, other_size, region), 1)
    return overlap


def _distance_pairing(detections: Floats, objects: Floats, region: Bools, lowest: float) -> Pairing:
    """Distances for the matcher, negated so that more is better. A row of NaN is near nothing."""
    centres, object_centres = detections[:, :Z].copy(), objects[:, :Z].copy()

    def measure(d: Ints, g: Ints) -> Floats:
        return np.fmax(-ground_distance(centres.take(d, 0), object_centres.take(g, 0)), -np.inf)

    reach = np.full(len(centres), -lowest)
    return around(np.nan_to_num(object_centres[:, X]), np.nan_to_num(centres[:, X]), reach, measure)


def _overlaps(pair: _Pair, name: str, truth: GroundTruth, detections: Detections, rules: OverlapRules) -> Overlaps:
    sides = both_sides(truth, detections)
    objects, found = (cuboids_of(side, name) for side in sides)
    lacking = np.isnan(objects[:, X]), np.isnan(found[:, X])
    if truth.objects.crowd is not None:  # a region may be one of the picture alone
        lacking = lacking[0] & ~truth.objects.crowd, lacking[1]
    wording = "{counted} without a 3-D box can match nothing; the first is {first}."
    warnings = (RowWarning.of(*own, "no-cuboid", wording, "record") for own in zip(sides, lacking, strict=True))
    return Overlaps(partial(_pair_rows, pair, found, objects), warnings=tuple(warnings))


def cuboids_of(side: Side, iou_type: str) -> Floats:
    if side.shapes.cuboid is not None:
        return side.shapes.cuboid
    if len(side.shapes):
        raise side.lacks("3-D boxes", iou_type)
    return np.zeros((0, 7))


def _pair_rows(
    pair: _Pair, detections: Floats, objects: Floats, found: Ints, labelled: Ints, region: Bools, lowest: float
) -> Pairing:
    return pair(detections.take(found, 0), objects.take(labelled, 0), region, lowest)


def _outline(shapes: Shapes, row: int, classes: Classes) -> Outline:
    """The footprint, with a line from the middle to the front. y is negated, since that of a picture points down."""
    if shapes.cuboid is None or np.isnan(shapes.cuboid[row, X]):
        return Outline([])
    corners = footprints(shapes.cuboid[row : row + 1])[0] * (1, -1)
    return Outline([*Outline.of_rings(corners).lines, np.array([corners.mean(0), corners[1:3].mean(0)])])


VOLUMES = Geometry(
    noun="3-D boxes",
    column="cuboid",
    view="3d",
    overlaps=partial(_overlaps, partial(iou_pairing, with_height=True), "3d"),
    outline=_outline,
    from_above=True,
    batch_key="boxes_3d",
    batch_form="(N, 7) 3-D boxes: x, y, z, length, width, height and heading",
    coco_rules={"area_ranges": {}},  # COCO's sizes are in pixels
)
BIRDS_EYE = replace(VOLUMES, view="bev", overlaps=partial(_overlaps, partial(iou_pairing, with_height=False), "bev"))
CENTRES = replace(
    VOLUMES,
    overlaps=partial(_overlaps, _distance_pairing, "distance"),
    view="",
    measure="distance",
    unit=" m",
    is_distance=True,
    coco_rules={"area_ranges": {}, "iou_thresholds": (0.5, 1, 2, 4)},  # nuScenes' metres
)
