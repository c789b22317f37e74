"""The field of a driving benchmark: the ground near the sensor, less the bicycle racks.

3-D boxes outside it are dropped on both sides, not ignored: a detection just inside is a false positive even if it is
on an object just outside. Shapes: N boxes, R racks.
"""

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, offsets, spans
from detect_eval.data import RACKS_FIELD, GroundTruth, Shapes
from detect_eval.protocols import Protocol


def outside_the_field(truth: GroundTruth, shapes: Shapes, protocol: Protocol) -> Bools | None:
    """(N,) under ``class_ranges`` and ``drop_in_racks``; None where they cannot apply."""
    if shapes.cuboid is None or not (protocol.class_ranges or protocol.drop_in_racks):
        return None
    from detect_eval.geometry.cuboids import sensor_distance

    # The last place is for a class that the ground truth lacks.
    limit = np.append(truth.classes.look_up(protocol.class_ranges, np.inf), np.inf).take(shapes.cls)
    outside: Bools = sensor_distance(shapes, np.arange(len(shapes)), truth.images) >= limit
    may_be_parked = np.append(truth.classes.among(protocol.drop_in_racks), False).take(shapes.cls)
    rows = np.flatnonzero(may_be_parked & ~outside)
    outside[rows] = _are_in_racks(truth, shapes.image.take(rows), shapes.cuboid[rows, :3])
    return outside


def _are_in_racks(truth: GroundTruth, image: Ints, centre: Floats) -> Bools:
    """Whether each point is inside, or on, a rack of its image. A rack may lean, as on a slope."""
    of_image = [racks or () for racks in truth.images.fields.get(RACKS_FIELD, ())]
    if not any(of_image):
        return np.zeros(len(image), np.bool_)
    counts = np.array(list(map(len, of_image)))
    point = np.repeat(np.arange(len(image)), counts.take(image))
    racks = np.array([rack for own in of_image for rack in own])
    racks = racks.take(spans(offsets(counts).take(image), counts.take(image)), 0)
    within_rack = _turned_back(centre.take(point, 0) - racks[:, :3], racks[:, 6:])
    is_inside = (np.abs(within_rack) <= racks[:, 3:6] / 2).all(1)
    return np.bincount(point[is_inside], minlength=len(image)) > 0


def _turned_back(points: Floats, quaternions: Floats) -> Floats:
    """(N, 3) points under the inverse of (N, 4) rotations, given as w, x, y, z of any length."""
    unit = quaternions / np.linalg.norm(quaternions, axis=1, keepdims=True)
    w, axis = unit[:, :1], -unit[:, 1:]
    turned: Floats = points + 2 * np.cross(axis, np.cross(axis, points) + w * points)
    return turned
