"""What the ground truth's own image sizes and areas say about its boxes.

Two files with the same mistake agree with each other, so no score can reveal it.
"""

import numpy as np

from detect_eval.arrays import Bools, Floats
from detect_eval.data import GroundTruth, Reading
from detect_eval.geometry.boxes import CORNER_FORMATS, convert
from detect_eval.io.join.shapes import looks_like_corners, looks_like_fractions


def _outside(box: Floats, box_format: str, size: Floats) -> Bools:
    """The boxes that reach past their image by more than rounding."""
    corners = convert(box, box_format, "xyxy")
    return np.asarray(((corners[:, :2] < -0.02 * size) | (corners[:, 2:] > 1.02 * size)).any(1))


def misread_layout(truth: GroundTruth) -> Reading | None:
    """The layout that the ground truth shows itself to have, if that is not the one assumed."""
    objects, reading = truth.objects, truth.reading
    if (reading.box_format, reading.scale) != ("xywh", "pixels") or len(objects) < 10:
        return None
    rows = slice(None, None, len(objects) // 512 + 1)
    box, size = objects.box[rows], truth.images.size.take(objects.image[rows], 0)
    if looks_like_fractions(box) and (size > 8).all():
        reading, size = reading._replace(scale="normalised"), np.ones_like(size)
    spills = _outside(box, "xywh", size)
    if spills.mean() >= 0.1 and spills.sum() >= 5 and not _outside(box, "cxcywh", size).any():
        return reading._replace(box_format="cxcywh")
    if looks_like_corners(box):
        given, area = objects.area[rows], np.prod(box[:, 2:] - box[:, :2], axis=1)
        area_agrees = (np.abs(given - area) <= 0.01 * area) & (np.abs(given - box[:, 2] * box[:, 3]) > 0.05 * area)
        fitting = [layout for layout in CORNER_FORMATS if not _outside(box, layout, size).any()]
        # Read as a size, a far corner leaves the image whenever the centre is past the middle.
        if area_agrees.mean() > 0.8 or (fitting and spills.mean() >= 0.4):
            return reading._replace(box_format=(*fitting, "xyxy")[0])
    return reading if reading != truth.reading and spills.mean() < 0.1 else None
