"""The frame that a file's coordinates are in, and the way from it to the pixels of the original image.

| Scale | Coordinates are |
| --- | --- |
| ``pixels`` | pixels of the original image |
| ``normalised`` | fractions of the image's width and height |
| ``640x640`` | pixels of the image stretched to that size |
| ``letterbox:640x640`` | pixels of the image shrunk to fit that size and centred in it |
| ``fit:640x640`` | the same, but placed at the top left |
| ``short:800x1333`` | pixels of the image with its shorter side made 800, or its longer 1333 if that is smaller |
| ``x2.5`` or ``x2.5,3`` | pixels once multiplied by that factor, or by one factor for each axis |
"""

import re
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.errors import UsageError

_FRAME = re.compile(r"(?:(letterbox|fit|short):)?([1-9]\d{0,5})(?:x([1-9]\d{0,5}))?")
_FACTOR = re.compile(r"x(\d{1,6}(?:\.\d+)?)(?:,(\d{1,6}(?:\.\d+)?))?")


class Transform(NamedTuple):
    """A point goes to ``(point - padding) * factor``. Both are (N, 2), and NaN where a needed size is unknown."""

    padding: Floats
    factor: Floats

    def points(self, points: Floats) -> Floats:
        """(N, P, 2) points."""
        return (points - self.padding[:, None]) * self.factor[:, None]

    def boxes(self, boxes: Floats) -> Floats:
        """(N, 4) xywh boxes."""
        return np.concatenate(((boxes[:, :2] - self.padding) * self.factor, boxes[:, 2:] * self.factor), 1)


def checked_scale(scale: str) -> str:
    scale = scale.lower().replace("normalized", "normalised")
    if scale in ("pixels", "normalised") or _FRAME.fullmatch(scale) or _FACTOR.fullmatch(scale):
        return scale
    raise UsageError(
        f"There is no scale {scale!r}. Use pixels, normalised, a network size such as 640x640, letterbox:640x640, "
        "fit:640x640 or short:800x1333, or a factor such as x2.5."
    )


def to_pixels(scale: str, size: Floats) -> Transform:
    """The transform for shapes on images of (N, 2) width and height."""
    none = np.zeros_like(size)
    if found := _FACTOR.fullmatch(scale):
        return Transform(none, none + np.array([found[1], found[2] or found[1]], np.float64))
    if found := _FRAME.fullmatch(scale):
        frame = np.array([found[2], found[3] or found[2]], np.float64)
        if not found[1]:
            return Transform(none, size / frame)
        factor = none + ((np.sort(size, 1) if found[1] == "short" else size) / frame).max(1, keepdims=True)
        return Transform((frame - size / factor) / 2 if found[1] == "letterbox" else none, factor)
    return Transform(none, size if scale == "normalised" else none + 1)
