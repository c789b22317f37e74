"""Rotated boxes and quadrilaterals."""

import numpy as np
from numpy.typing import ArrayLike

from detect_eval.arrays import Floats
from detect_eval.errors import UsageError, suggestion

# Clockwise as seen on a screen, where y points down.
ANGLES = {"radians-cw": 1.0, "radians-ccw": -1.0, "degrees-cw": np.pi / 180, "degrees-ccw": -np.pi / 180}


def corners_of(boxes: ArrayLike, angle: str) -> Floats:
    """(N, 4, 2) corners of (N, 5) boxes given as centre x, centre y, width, height and an angle of the stated kind."""
    if angle not in ANGLES:
        raise UsageError(f"There is no angle convention {angle!r}. {suggestion(angle, ANGLES)}")
    x, y, width, height, turn = np.asarray(boxes, np.float64).reshape(-1, 5).T[:, :, None]
    with np.errstate(invalid="ignore", over="ignore"):
        cos, sin = np.cos(turn * ANGLES[angle]), np.sin(turn * ANGLES[angle])
        along, across = width * [-0.5, 0.5, 0.5, -0.5], height * [-0.5, -0.5, 0.5, 0.5]
        return np.stack((x + along * cos - across * sin, y + along * sin + across * cos), -1)
