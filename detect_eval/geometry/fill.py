"""Polygons as arrays, and their fill, which sets exactly the pixels that ``pycocotools.mask`` sets.

Shapes: N masks, S sides of all their parts, X crossings of a side with the middle of a column.
"""

from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, balanced_slices, offsets, spans
from detect_eval.geometry.rle import SLOT_BITS, TOO_MANY_RUNS, Runs, Stretches, refuse, united

# pycocotools checks none of these. It walks every outline in fifths of a pixel, and numbers pixels with an int.
MAX_COORDINATE = 1e6
MAX_OUTLINE = 1 << 21  # pixels, of one mask
MAX_OUTLINES_AT_ONCE = 1 << 25  # a few bytes of polygon on a huge image make megabytes of runs
MAX_PIXELS = (1 << 31) - 1

_FINE = 5  # steps of the walk to a pixel
_BEFORE_MIDDLE = 2  # the middle of a pixel lies between its steps 2 and 3
_CROSSINGS_AT_ONCE = 1 << 15  # so that their columns stay in the cache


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

    def areas(self) -> Floats:
        """(N,) what the outlines enclose, by the shoelace formula. Where parts overlap, each counts."""
        heads = self.first_point[:-1]
        # Measured from its first point, a part's closing side adds nothing, nor does the step on to the next part.
        x, y = (self.points - np.repeat(self.points.take(heads, 0), np.diff(self.first_point), 0)).T
        of_parts = np.abs(np.add.reduceat(x * np.roll(y, -1) - np.roll(x, -1) * y, heads)) / 2
        return np.asarray(np.add.reduceat(of_parts, self.first_part[:-1]))


class _Sides(NamedTuple):
    """(S,) sides on the fine grid. Each is walked along its longer axis, from the lower end."""

    x: Floats  # where it starts
    y: Floats
    is_steep: Bools  # its longer axis is y
    slope: Floats  # the change along the shorter axis with each step
    first_column: Ints  # of those whose middle it crosses, in the order of the outline
    columns: Ints  # how many
    direction: Ints  # from one of them to the next: 1 or -1
    height: Ints  # of its image
    slot: Ints  # where its part begins on one long line

    def take(self, rows: slice) -> "_Sides":
        return _Sides._make(column[rows] for column in self)


def fill(polygons: Polygons, size: Ints) -> Runs:
    """The masks on images of (N, 2) width and height.

    It computes what this loop would, but goes straight to the steps that matter:

        for each part:
            round its points to fifths of a pixel
            for each side, and each step of a fifth along its longer axis:
                if the step crosses the middle of a column:
                    the pixels from there on, down the columns, change between outside and inside

    >>> triangle = Polygons(np.array([0, 1]), np.array([0, 3]), points=np.array([[0.0, 0], [2, 0], [0, 4]]))
    >>> mask = fill(triangle, size=np.array([[2, 4]]))
    >>> mask.start.tolist(), mask.length.tolist()
    ([0, 4], [3, 1])
    """
    _require_fillable(polygons, size)
    first_part, first_point, _ = polygons
    sides = _on_fine_grid(polygons, np.repeat(size, np.diff(first_part), 0))
    crossings_of_part = np.diff(offsets(sides.columns).take(first_point))
    edges = np.concatenate(
        [
            _edges(sides.take(slice(first_point[parts.start], first_point[parts.stop])))
            for parts in balanced_slices(crossings_of_part, _CROSSINGS_AT_ONCE)
        ]
    )
    # A closed outline crosses each column an even number of times.
    parts = Runs.of_line(Stretches(edges[::2], edges[1::2]), len(crossings_of_part))
    return parts if len(parts.first) == len(first_part) else united(parts, first_part)


def _on_fine_grid(polygons: Polygons, part_size: Ints) -> _Sides:
    points = np.trunc(_FINE * polygons.points + 0.5)  # towards 0, as C rounds
    (x, y), (dx, dy) = points.T, _sides(points, polygons.first_point).T
    is_steep = np.abs(dx) < np.abs(dy)
    along, across = np.where(is_steep, dy, dx), np.where(is_steep, dx, dy)
    is_reversed = along < 0

    part = np.repeat(np.arange(len(part_size)), np.diff(polygons.first_point))
    width, height = part_size.take(part, 0).T
    column, next_column = (np.clip(_pixels_before(end), 0, width) for end in (x, x + dx))
    return _Sides(
        x=x + dx * is_reversed,
        y=y + dy * is_reversed,
        is_steep=is_steep,
        slope=across / np.where(along == 0, 1, along),
        first_column=column - (dx < 0),  # the next middle to the right of the start, or the one before that
        columns=np.abs(next_column - column),
        direction=np.where(dx < 0, -1, 1),
        height=height,
        slot=part << SLOT_BITS,
    )


def _pixels_before(fine: Floats) -> Ints:
    """How many pixels have their middle before each place on the fine grid."""
    return (fine.astype(np.int32) + _BEFORE_MIDDLE) // _FINE  # MAX_COORDINATE keeps it within 32 bits


def _edges(sides: _Sides) -> Ints:
    """(X,) rising, the pixels at which the inside begins or ends.

    It computes what this loop would:

        for each side:
            for column in first_column, first_column + direction, and so on for its columns:
                y = where the side crosses the middle of the column, as a steep side or as a flat one
                add the column's first pixel below y
        sort them
    """
    side = np.repeat(np.arange(len(sides.columns)), sides.columns)
    earlier_crossings = offsets(sides.columns)[:-1]
    column = np.arange(len(side)) * sides.direction.take(side)
    column += (sides.first_column - earlier_crossings * sides.direction).take(side)

    to_middle = column * _FINE + (_BEFORE_MIDDLE - sides.x).take(side)
    y, slope = sides.y.take(side), sides.slope.take(side)
    crossing_y = _flat_crossings(to_middle, y, slope)  # most are, and the others are replaced
    steep = np.flatnonzero(sides.is_steep.take(side))
    x = sides.x.take(side.take(steep))
    crossing_y[steep] = _steep_crossings(to_middle.take(steep), x, y.take(steep), slope.take(steep))

    height = sides.height.take(side)
    row = np.minimum(np.maximum(_pixels_before(crossing_y), 0), height)
    edges = sides.slot.take(side) + column * height + row
    edges.sort(kind="stable")  # an outline goes a long way in one direction, and this sort only merges those stretches
    return edges


def _flat_crossings(to_middle: Floats, y: Floats, slope: Floats) -> Floats:
    """The lesser y of the steps before and after a column's middle. ``to_middle`` is from x to the one before."""
    return y + slope * (to_middle + (slope < 0)) + 0.5


def _steep_crossings(to_middle: Floats, x: Floats, y: Floats, slope: Floats) -> Floats:
    """The same where steps go along y. The walk's own arithmetic says on which side the nearest step falls."""
    nearest = np.rint((to_middle + 0.5) / slope)
    is_right = x + slope * nearest + 0.5 >= x + to_middle + 1
    return np.asarray(y + nearest - (is_right == (slope > 0)))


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
