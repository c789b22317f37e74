"""The geometry that a protocol asks for, applied to the tables of one evaluation."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.data import Detections, GroundTruth, Shapes
from detect_eval.errors import InputError
from detect_eval.geometry import boxes
from detect_eval.geometry.pairing import Pairing
from detect_eval.protocols import Protocol


class Geometry(NamedTuple):
    """Overlaps between the detections and the objects of one evaluation."""

    # Of detection rows, object rows, which of those objects are regions, and the lowest threshold.
    pairing: Callable[[Ints, Ints, Bools, float], Pairing]
    detection_area: Floats | None = None  # (D,) for area ranges; None means each box's width times its height
    unmeasurable: Bools | None = None  # (G,) objects that are always ignored, such as people without keypoints


def geometry_for(truth: GroundTruth, detections: Detections, protocol: Protocol) -> Geometry:
    return _GEOMETRIES[protocol.iou_type](truth, detections, protocol)


def _boxes(truth: GroundTruth, detections: Detections, protocol: Protocol) -> Geometry:
    pixel, arithmetic = int(protocol.inclusive_pixels), protocol.box_arithmetic
    if pixel and truth.normalised:
        raise InputError(
            f"{truth.source}: the {protocol.name} protocol counts pixels, but the boxes are fractions of image sizes "
            "that are unknown. Give the sizes with --images DIR or --image-sizes FILE."
        )

    def sides(shapes: Shapes, rows: Ints) -> boxes.Sides:
        far_corner = None if shapes.far_corner is None else shapes.far_corner.take(rows, 0)
        return boxes.sides(shapes.box.take(rows, 0), far_corner, arithmetic=arithmetic, pixel=pixel)

    def pairing(found: Ints, labelled: Ints, region: Bools, lowest: float) -> Pairing:
        epsilon = 1e-7 if arithmetic == "float32" else 0
        return boxes.pairing(sides(detections, found), sides(truth.objects, labelled), region, lowest, pixel, epsilon)

    return Geometry(pairing, detections.area)


def areas_of(detections: Detections, geometry: Geometry, rows: Ints) -> Floats:
    """The areas that place the given detections in area ranges."""
    if geometry.detection_area is not None:
        return geometry.detection_area.take(rows)
    box = detections.box.take(rows, 0)
    return np.multiply(box[:, 2], box[:, 3])


_GEOMETRIES: dict[str, Callable[[GroundTruth, Detections, Protocol], Geometry]] = {"bbox": _boxes}
