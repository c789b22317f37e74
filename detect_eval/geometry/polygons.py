"""Filling polygons, pixel for pixel as pycocotools does.

pycocotools draws each edge on a grid five times finer than the pixels, and flips the mask wherever the drawing steps
over the middle of a pixel column. Here only those steps are computed, and only inside the image.
"""

from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Floats, Ints, balanced_slices, offsets
from detect_eval.geometry.runs import MASK_STRIDE, TOO_MANY_RUNS, Runs, refuse

MAX_COORDINATE = 1e6
MAX_CROSSINGS = 1 << 22  # of one mask's outline with the middles of columns
MAX_CROSSINGS_AT_ONCE = 1 << 25  # a few bytes of polygon on a huge image make megabytes of runs
_CROSSINGS_PER_BATCH = 1 << 15
_FINE = 5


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
    first_part, first_point, points = polygons
    first_edge = first_point.take(first_part)
    x, y = np.trunc(points.T * _FINE + 0.5, order="C")
    following = np.arange(1, len(x) + 1)
    following[first_point[1:] - 1] = first_point[:-1]
    # The middle of column c lies between 5c + 2 and 5c + 3. These many middles are to the left of each point.
    column = np.clip((x.astype(np.int64) + 2) // _FINE, 0, np.repeat(size[:, 0], np.diff(first_edge)))
    steps = column.take(following) - column
    crossings = np.add.reduceat(np.abs(steps), first_edge[:-1])
    refuse(crossings > MAX_CROSSINGS, f"the polygon's outline crosses more than {MAX_CROSSINGS:,} columns of pixels")
    refuse(np.cumsum(crossings) > MAX_CROSSINGS_AT_ONCE, TOO_MANY_RUNS)

    part = np.repeat(np.arange(len(first_point) - 1), np.diff(first_point))
    height = np.repeat(size[:, 1], np.diff(first_edge))
    edges = np.array([x, y, x.take(following), y.take(following)])
    filled = []
    for masks in balanced_slices(crossings, _CROSSINGS_PER_BATCH):
        these = slice(first_edge[masks.start], first_edge[masks.stop])
        slot = (part[these] - first_part[masks.start]) * MASK_STRIDE
        flips = _flips(edges[:, these], column[these], steps[these], height[these], slot)
        filled.append(_united(flips, first_part[masks.start : masks.stop + 1] - first_part[masks.start]))
    return Runs.concatenate(filled)


def _flips(edges: Floats, column: Ints, steps: Ints, height: Ints, slot: Ints) -> Ints:
    """The sorted pixel numbers, each plus its part's slot, at which the fill turns on or off."""
    crossing = np.flatnonzero(steps)
    column, steps, height, slot = (values.take(crossing) for values in (column, steps, height, slot))
    x, y, next_x, next_y = edges.take(crossing, 1)
    steep = np.abs(next_y - y) > np.abs(next_x - x)
    # An edge is drawn from the end that is lower on its longer axis, which decides how it is rounded.
    backwards = np.where(steep, y > next_y, x > next_x)
    from_x, from_y = np.where(backwards, next_x, x), np.where(backwards, next_y, y)
    slope = np.where(steep, next_x - x, next_y - y) / np.where(steep, next_y - y, next_x - x)

    counts, way = np.abs(steps), np.sign(steps)
    edge: Ints = np.repeat(np.arange(len(counts)), counts)
    # Columns come in the order of drawing, so the sort has only a few stretches to merge.
    origin: Ints = np.where(way < 0, column - 1, column) - way * offsets(counts)[:-1]
    column = np.add(origin.take(edge), way.take(edge) * np.arange(len(edge)))
    before = column * float(_FINE) + 2
    from_x, from_y, slope, height = from_x.take(edge), from_y.take(edge), slope.take(edge), height.take(edge)
    falling = slope < 0
    fine_row = np.floor(from_y + slope * (before - from_x + falling) + 0.5)
    # A steep edge is drawn a row at a time. The row nearest the true crossing lies just before or just after it.
    at = np.flatnonzero(steep.take(edge))
    before, from_x, slope = before.take(at), from_x.take(at), slope.take(at)
    step = np.rint((before + 0.5 - from_x) / slope)
    crossed = (from_x + slope * step + 0.5 >= before + 1) != falling.take(at)
    fine_row[at] = from_y.take(at) + step - crossed

    flips: Ints = np.minimum(np.maximum((fine_row.astype(np.int64) + 2) // _FINE, 0), height)
    flips += column * height + slot.take(edge)
    flips.sort(kind="stable")
    return flips


def _united(flips: Ints, first_part: Ints) -> Runs:
    """Each mask's runs, from the flips of its parts. A part flips an even number of times in every column."""
    start, stop = flips[::2], flips[1::2]
    parts, masks = np.arange(first_part[-1] + 1), np.arange(len(first_part) - 1)
    first_run = np.searchsorted(start, parts * MASK_STRIDE)
    if len(parts) > len(first_part):
        # Starts and stops sorted apart still cover the same pixels, and then a run overlaps only its neighbours.
        shift = np.repeat((parts[:-1] - np.repeat(masks, np.diff(first_part))) * MASK_STRIDE, np.diff(first_run))
        start, stop = np.sort(start - shift, kind="stable"), np.sort(stop - shift, kind="stable")
        start[1:] = np.maximum(start[1:], stop[:-1])
    first = first_run.take(first_part)
    return Runs(first, start - np.repeat(masks * MASK_STRIDE, np.diff(first)), stop - start)
