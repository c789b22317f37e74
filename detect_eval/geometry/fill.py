"""Polygons as arrays, and their fill by ``pycocotools.mask``, which defines the pixels of a COCO polygon."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Floats, Ints, offsets, runs, spans, stable_order
from detect_eval.geometry.rle import MAX_SIDE, TOO_MANY_RUNS, Runs, from_text, refuse, united

# pycocotools checks none of these. It walks every outline in fifths of a pixel, and numbers pixels with an int.
MAX_COORDINATE = 1e6
MAX_OUTLINE = 1 << 21  # pixels, of one mask
MAX_OUTLINES_AT_ONCE = 1 << 25  # a few bytes of polygon on a huge image make megabytes of runs
MAX_PIXELS = (1 << 31) - 1


class Polygons(NamedTuple):
    """N masks, each the union of at least one part. Every part has a point."""

    first_part: Ints  # (N + 1,)
    first_point: Ints  # (parts + 1,)
    points: Floats  # (points, 2)

    def bounds(self) -> Floats:
        """(N, 4) xywh boxes tight around the points."""
        heads = self.first_point.take(self.first_part[:-1])
        near = np.minimum.reduceat(self.points, heads)
        return np.hstack((near, np.maximum.reduceat(self.points, heads) - near))


def fill(polygons: Polygons, size: Ints) -> Runs:
    """The masks on images of (N, 2) width and height."""
    from pycocotools.mask import frPyObjects

    _require_fillable(polygons, size)
    first_part, first_point, points = polygons
    numbers, ends = points.ravel(), (2 * first_point).tolist()
    # Under three points a part fills nothing, but pycocotools would take it for a box or refuse it.
    parts = [numbers[start:stop] if stop - start > 4 else np.zeros(6) for start, stop in pairwise(ends)]
    part_size = np.repeat(size, np.diff(first_part), 0)
    frame = part_size[:, 0] * (MAX_SIDE + 1) + part_size[:, 1]
    order, texts = stable_order(frame), np.empty(len(parts), object)
    for start, count in zip(*runs(frame.take(order)), strict=True):  # one call for each size of image
        these = order[start : start + count]
        width, height = part_size[these[0]].tolist()
        filled = frPyObjects([parts[at] for at in these.tolist()], height, width)
        texts[these] = [rle["counts"].decode() for rle in filled]
    return united(from_text(texts.tolist(), part_size[:, 0] * part_size[:, 1]), first_part)


def fill_with_outline(polygons: Polygons, size: Ints) -> Runs:
    """As OpenCV draws and traces polygons: a point names a pixel, and the pixels on the outline are set too."""
    first_part, first_point, points = polygons._replace(points=polygons.points.round())
    inside = fill(Polygons(first_part, first_point, points + 0.5), size)

    sides = _sides(points, first_point)
    steps = np.maximum(np.abs(sides).max(1), 1).astype(np.int64)
    along = spans(np.zeros_like(steps), steps) / steps.repeat(steps)
    x, y = (points.repeat(steps, 0) + sides.repeat(steps, 0) * along[:, None]).round().astype(np.int64).T
    first = offsets(steps).take(first_point.take(first_part))
    width, height = size.repeat(np.diff(first), 0).T
    is_within = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    outlines = Runs(first, x * height + y, is_within.astype(np.int64))

    count = len(size)
    in_turn = np.arange(2 * count).reshape(2, count).T.ravel()
    both = Runs.concatenate((inside, outlines)).take(in_turn)
    return united(both, np.arange(0, 2 * count + 1, 2))


def _sides(points: Floats, first_point: Ints) -> Floats:
    """The step from each point to the next one of its part."""
    following = np.arange(1, len(points) + 1)
    following[first_point[1:] - 1] = first_point[:-1]
    return np.asarray(points.take(following, 0) - points)


def _require_fillable(polygons: Polygons, size: Ints) -> None:
    first_part, first_point, points = polygons
    beyond = f"a polygon has a coordinate beyond {MAX_COORDINATE:,.0f}, which is too far to fill"
    refuse(np.abs(points).ravel() > MAX_COORDINATE, beyond, 2 * first_point.take(first_part))
    steps = np.abs(_sides(points, first_point))
    outline = np.add.reduceat(np.maximum(steps[:, 0], steps[:, 1]), first_point.take(first_part[:-1]))
    refuse(size[:, 0] * size[:, 1] > MAX_PIXELS, f"the image is too large for polygons: over {MAX_PIXELS:,} pixels")
    refuse(outline > MAX_OUTLINE, f"the polygon's outline is longer than {MAX_OUTLINE:,} pixels")
    refuse(np.cumsum(outline) > MAX_OUTLINES_AT_ONCE, TOO_MANY_RUNS)
