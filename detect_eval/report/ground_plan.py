"""3-D scenes from above. Each image gets a picture of the ground, and its 3-D boxes get places in that picture.

What draws shapes over photographs can then draw these scenes too. Shapes: I images.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from detect_eval.arrays import Floats
from detect_eval.data import GroundTruth, Shapes
from detect_eval.geometry.cuboids import HEADING, Y, Z, footprint_bounds, sensor_positions
from detect_eval.io.pictures import PictureFolder

Table = TypeVar("Table", bound=Shapes)

_LONGER_SIDE = 1600  # pixels
_FARTHEST_SENSOR = 200  # from every box; any farther, the origin is that of a map and not of a sensor
_GROUND, _LINES, _INK = "#F2F2F2", "#D5D5D5", "#555555"


class GroundPlan:
    """Stands in for a folder of pictures. Each shows its image's boxes and the sensor, with x to the right and y up."""

    def __init__(self, truth: GroundTruth, shown: Sequence[Shapes]) -> None:
        """The pictures are just large enough for the ``shown`` rows."""
        low, high = _bounds(shown, len(truth.images))
        sensor = sensor_positions(truth.images)
        is_near = (np.fmax(low - sensor, sensor - high) < _FARTHEST_SENSOR).all(1) | np.isinf(low[:, 0])
        low[is_near], high[is_near] = np.minimum(low, sensor)[is_near], np.maximum(high, sensor)[is_near]
        longer = (high - low).max(1, keepdims=True)
        longer[longer == 0] = 1
        extent = np.maximum(high - low, longer / 2) + longer / 8
        self._scale = _LONGER_SIDE / extent.max(1)  # (I,) pixels to a metre
        self._top_left = (low + high) / 2 + extent / 2 * (-1, 1)  # (I, 2) on the ground
        self._size = np.ceil(extent * self._scale[:, None])
        self._sensor = (sensor - self._top_left) * self._scale[:, None] * (1, -1)
        self.images = replace(truth.images, size=self._size)

    def placed(self, shapes: Table) -> Table:
        """The same rows, with outlines and boxes in the pixels of these pictures."""
        if shapes.cuboid is None:
            return shapes
        cuboid = shapes.cuboid.copy()
        cuboid[:, :Z] -= self._top_left.take(shapes.image, 0)
        cuboid[:, :HEADING] *= self._scale.take(shapes.image)[:, None]
        box = np.nan_to_num(footprint_bounds(cuboid))
        box[:, Y] = -box[:, Y] - box[:, 3]  # as an outline has it
        return replace(shapes, cuboid=cuboid, box=box, far_corner=None)

    def holds(self, image: int) -> bool:
        return True

    def warnings(self) -> list[str]:
        return []

    def open(self, image: int, longest_side: int | None = None) -> Image.Image:
        """The bare ground, with a grid through the sensor; shrunk if a side is given."""
        (width, height), (x, y) = self._size[image].astype(int).tolist(), self._sensor[image].tolist()
        step = 10 ** np.floor(np.log10(_LONGER_SIDE / self._scale[image] / 2))
        pixels = step * self._scale[image]
        picture = Image.new("RGB", (width, height), _GROUND)
        pen, font = ImageDraw.Draw(picture), ImageFont.load_default(22)
        for left in np.arange(x % pixels, width, pixels).tolist():
            pen.line([left, 0, left, height], _LINES, 2)
        for top in np.arange(y % pixels, height, pixels).tolist():
            pen.line([0, top, width, top], _LINES, 2)
        if 0 <= x <= width and 0 <= y <= height:
            pen.ellipse((x - 8, y - 8, x + 8, y + 8), _INK)
            pen.text((x + 14, y), "sensor", _INK, font, "lm")
        pen.text((12, height - 12), f"From above. Squares of {step:g} m.", _INK, font, "ld")
        picture.thumbnail((longest_side or _LONGER_SIDE + 1,) * 2)
        return picture


Backdrops = PictureFolder | GroundPlan  # what shapes are drawn on


def _bounds(tables: Sequence[Shapes], image_count: int) -> tuple[Floats, Floats]:
    """(I, 2) the lowest and the highest x and y of each image's footprints; infinite where it has none."""
    low, high = np.full((image_count, 2), np.inf), np.full((image_count, 2), -np.inf)
    for shapes in tables:
        if shapes.cuboid is not None:
            box = footprint_bounds(shapes.cuboid)
            for axis in (0, 1):
                np.fmin.at(low[:, axis], shapes.image, box[:, axis])
                np.fmax.at(high[:, axis], shapes.image, box[:, axis] + box[:, axis + 2])
    return low, high
