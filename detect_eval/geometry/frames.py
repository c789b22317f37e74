"""The frame that a file's coordinates are in, and the way from it to the pixels of the original image.

| Scale | Coordinates are |
| --- | --- |
| ``pixels`` | pixels of the original image |
| ``normalised`` | fractions of the image's width and height |
| ``640x640`` | pixels of the image stretched to that size |
| ``letterbox:640x640`` | pixels of the image shrunk to fit that size and centred in it |
| ``fit:640x640`` | the same, but placed at the top left |
| ``short:800x1333`` | pixels of the image with its shorter side made 800, or its longer 1333 if that is smaller |
| ``smart-resize:1003520`` | pixels of the image with sides that are multiples of 28, and at most that many pixels |
| ``x2.5`` or ``x2.5,3`` | pixels once multiplied by that factor, or by one factor for each axis |
"""

import re
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.errors import UsageError

_FRAME = re.compile(r"(?:(letterbox|fit|short):)?([1-9]\d{0,5})(?:x([1-9]\d{0,5}))?")
_FACTOR = re.compile(r"x(\d{1,6}(?:\.\d+)?)(?:,(\d{1,6}(?:\.\d+)?))?")
_SMART_RESIZE = re.compile(r"smart-resize(?::([1-9]\d{3,9}))?")
PATCH = 28  # pixels on each side of what Qwen2.5-VL makes one token
_LEAST_PIXELS, _MOST_PIXELS = 4 * PATCH**2, 16384 * PATCH**2  # its processor's defaults


class Transform(NamedTuple):
    """A point goes to ``(point - padding) * factor``. Both are (N, 2), and NaN where a needed size is unknown."""

    padding: Floats
    factor: Floats

    def points(self, points: Floats) -> Floats:
        """(N, P, 2) points."""
        return (points - self.padding[:, None]) * self.factor[:, None]

    def boxes(self, boxes: Floats) -> Floats:
        """(N, 4) xywh boxes."""
        moved = np.empty(boxes.shape)
        for axis in (0, 1):  # NumPy is several times slower on pairs of columns
            moved[:, axis] = (boxes[:, axis] - self.padding[:, axis]) * self.factor[:, axis]
            moved[:, axis + 2] = boxes[:, axis + 2] * self.factor[:, axis]
        return moved


def checked_scale(scale: str) -> str:
    scale = scale.lower().replace("normalized", "normalised")
    if scale in ("pixels", "normalised") or any(kind.fullmatch(scale) for kind in (_FRAME, _FACTOR, _SMART_RESIZE)):
        return scale
    raise UsageError(
        f"There is no scale {scale!r}. Use pixels, normalised, a network size such as 640x640, letterbox:640x640, "
        "fit:640x640, short:800x1333 or smart-resize:1003520, or a factor such as x2.5."
    )


def is_stretched(scale: str) -> bool:
    """Whether it is a grid over the whole image, so that fractions of the image follow without its size."""
    return (found := _FRAME.fullmatch(scale)) is not None and not found[1]


def smart_resized(size: Floats, most_pixels: int = _MOST_PIXELS) -> Floats:
    """The (N, 2) sizes at which Qwen2.5-VL sees images: whole patches, and an area within its limits.

    >>> smart_resized(np.array([[640.0, 480], [4000, 3000]]), 1003520).tolist()
    [[644.0, 476.0], [1148.0, 840.0]]
    """
    nearest, area = np.maximum((size / PATCH).round(), 1), size.prod(1, keepdims=True)
    shrunk = np.maximum(np.floor(size / np.sqrt(area / most_pixels) / PATCH), 1)
    grown = np.ceil(size * np.sqrt(_LEAST_PIXELS / area) / PATCH)
    pixels = nearest.prod(1, keepdims=True) * PATCH**2
    return np.where(pixels > most_pixels, shrunk, np.where(pixels < _LEAST_PIXELS, grown, nearest)) * PATCH


def to_pixels(scale: str, size: Floats) -> Transform:
    """The transform for shapes on images of (N, 2) width and height."""
    none = np.zeros_like(size)
    if found := _FACTOR.fullmatch(scale):
        return Transform(none, none + np.array([found[1], found[2] or found[1]], np.float64))
    if found := _SMART_RESIZE.fullmatch(scale):
        return Transform(none, size / smart_resized(size, int(found[1] or _MOST_PIXELS)))
    if found := _FRAME.fullmatch(scale):
        frame = np.array([found[2], found[3] or found[2]], np.float64)
        if not found[1]:
            return Transform(none, size / frame)
        factor = none + ((np.sort(size, 1) if found[1] == "short" else size) / frame).max(1, keepdims=True)
        return Transform((frame - size / factor) / 2 if found[1] == "letterbox" else none, factor)
    return Transform(none, size if scale == "normalised" else none + 1)
