"""Masks as runs of pixels, many masks to an array. Pixels are numbered down each column in turn, as in COCO's RLE.

    . # .     This mask of 2 by 3 pixels reads . . # # . # down its columns. Its plain RLE is [2, 2, 1, 1]: the
    . # #     lengths of background and foreground in turn. Its runs start at [2, 5] and have the lengths [2, 1].

Shapes: N masks, R runs of all of them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Anything, Bools, Floats, Ints, offsets, spans
from detect_eval.geometry.boxes import Sides

MAX_SIDE = 1 << 17
MAX_PIXELS = MAX_SIDE**2
# Adding a multiple of the stride to a pixel's number keeps masks apart on one line.
SLOT_BITS = 37  # with room to shift a mask sideways by its image's diagonal
MASK_STRIDE = 1 << SLOT_BITS
_EXACT_IN_FLOAT32 = 1 << 24  # below this, a quotient of whole numbers is never rounded up to a whole number
TOO_MANY_RUNS = "the masks up to here are too large to hold. Check the image sizes, or cut huge images into tiles"


class BadMask(Exception):
    """Its arguments are the index of the mask, and the complaint."""


def refuse(bad: Bools | np.bool_, complaint: str, owner: Ints | None = None) -> None:
    """Raise for the first flag. ``owner`` holds the offsets of each mask's flags, if a mask has several."""
    if bad.any():
        at = int(bad.argmax())
        raise BadMask(at if owner is None else int(np.searchsorted(owner, at, "right")) - 1, complaint)


class Stretches(NamedTuple):
    """The runs of many masks on one long line, where mask ``i`` begins at ``i * MASK_STRIDE``. Both columns rise."""

    start: Ints
    stop: Ints

    def without_empty(self) -> "Stretches":
        filled = np.flatnonzero(self.start < self.stop)
        return Stretches(self.start.take(filled), self.stop.take(filled))

    def joined(self) -> "Stretches":
        """With those that touch or overlap as one, and none that is empty."""
        start, stop = self.without_empty()
        is_gap = np.ones(len(start) + 1, np.bool_)
        np.greater(start[1:], stop[:-1], out=is_gap[1:-1])
        return Stretches(start.compress(is_gap[:-1]), stop.compress(is_gap[1:]))


class Runs(NamedTuple):
    """Each mask's runs are in order and do not overlap. A run may be empty."""

    first: Ints  # (N + 1,) offsets of each mask's runs
    start: Ints  # (R,)
    length: Ints  # (R,)

    def sizes(self, masks: Ints) -> Ints:
        """How many runs each of some masks has."""
        return self.first.take(masks + 1) - self.first.take(masks)

    def take(self, masks: Ints) -> "Runs":
        sizes = self.sizes(masks)
        at = spans(self.first.take(masks), sizes)
        return Runs(offsets(sizes), self.start.take(at), self.length.take(at))

    def each(self, reduction: np.ufunc, values: Anything) -> Anything:
        """(N,) a reduction of (R,) values over each mask; 0 for a mask without runs."""
        reduced = np.zeros(len(self.first) - 1, values.dtype)
        filled = np.flatnonzero(np.diff(self.first))
        reduced[filled] = reduction.reduceat(values, self.first.take(filled))
        return reduced

    @classmethod
    def concatenate(cls, parts: Sequence["Runs"]) -> "Runs":
        if len(parts) == 1:
            return parts[0]
        sizes = np.concatenate([np.diff(part.first) for part in parts])
        start = np.concatenate([part.start for part in parts])
        length = np.concatenate([part.length for part in parts])
        return cls(offsets(sizes), start, length)

    def without_empty_runs(self) -> "Runs":
        filled = np.flatnonzero(self.length != 0)
        return Runs(np.searchsorted(filled, self.first), self.start.take(filled), self.length.take(filled))

    def on_one_line(self, slot: Ints | None = None) -> Stretches:
        """Each mask in its own slot, or in the (N,) slots given."""
        slot = np.arange(len(self.first) - 1) if slot is None else slot
        start = self.start + np.repeat(slot.astype(np.int64) << SLOT_BITS, np.diff(self.first))
        return Stretches(start, start + self.length)

    @classmethod
    def of_line(cls, line: Stretches, count: int) -> "Runs":
        first = np.searchsorted(line.start, np.arange(count + 1) << SLOT_BITS)
        return cls(first, line.start & (MASK_STRIDE - 1), line.stop - line.start)


def united(parts: Runs, first_part: Ints) -> Runs:
    """Each mask's runs, from those of its parts. ``first_part`` has the (N + 1,) offsets of each mask's parts.

    >>> parts = Runs(first=np.array([0, 1, 2]), start=np.array([1, 2]), length=np.array([3, 3]))
    >>> whole = united(parts, first_part=np.array([0, 2]))
    >>> whole.start.tolist(), whole.length.tolist()
    ([1], [4])
    """
    count = len(first_part) - 1
    start, stop = parts.on_one_line(np.repeat(np.arange(count), np.diff(first_part)))
    # Starts and stops sorted apart still cover the same pixels, and then a run overlaps only its neighbours.
    return Runs.of_line(Stretches(np.sort(start, kind="stable"), np.sort(stop, kind="stable")).joined(), count)


def to_bitmap(masks: Runs, index: int, width: int, height: int) -> Bools:
    """(height, width) the pixels of one mask."""
    own = slice(*masks.first[index : index + 2])
    pixels = np.zeros(width * height, np.bool_)
    pixels[spans(masks.start[own], masks.length[own])] = True
    return pixels.reshape(width, height).T


def tight_sides(masks: Runs, height: Ints) -> Sides:
    """Each mask's pixel count and bounds, which are all 0 for an empty one.

    It computes what this loop would:

        for each mask:
            left, right = min(columns of its pixels), max(columns of its pixels) + 1
            top, bottom = min(rows of its pixels), max(rows of its pixels) + 1

    >>> mask = Runs(first=np.array([0, 2]), start=np.array([3, 5]), length=np.array([1, 1]))
    >>> sides = tight_sides(mask, height=np.array([2]))
    >>> [side.item() for side in (sides.left, sides.top, sides.right, sides.bottom, sides.area)]
    [1.0, 1.0, 3.0, 2.0, 2.0]
    """
    area = masks.each(np.add, masks.length)
    left, right = _columns_reached(masks, height, np.flatnonzero(area))
    top, bottom = _rows_reached(masks, height, int((right * height).max(initial=0)))
    return Sides(*np.array((left, top, right, bottom, area), np.float64))


def _columns_reached(masks: Runs, height: Ints, filled: Ints) -> tuple[Ints, Ints]:
    """(N,) left and right. ``filled`` are the masks that have a pixel."""
    first_run = _nearest_filled(masks, masks.first.take(filled), step=1)
    last_run = _nearest_filled(masks, masks.first.take(filled + 1) - 1, step=-1)
    end = masks.start.take(last_run) + masks.length.take(last_run)
    left, right = np.zeros((2, len(height)), np.int64)
    left[filled] = masks.start.take(first_run) // height.take(filled)
    right[filled] = -(-end // height.take(filled))
    return left, right


def _nearest_filled(masks: Runs, run: Ints, step: int) -> Ints:
    """From each of some runs, the first that is not empty, going forwards or backwards. There must be one."""
    run += step * (masks.length.take(run) == 0)  # an RLE ends with background, which makes an empty run
    if masks.length.take(run).all():
        return run
    filled: Ints = np.flatnonzero(masks.length != 0)
    place: Ints = np.searchsorted(filled, run) if step > 0 else np.searchsorted(filled, run, "right") - 1
    return filled.take(place)


def _rows_reached(masks: Runs, height: Ints, most_pixels: int) -> tuple[Floats, Floats]:
    """(N,) top and bottom, where no run ends beyond ``most_pixels``.

    Floats divide several times as fast as integers, so it takes the smallest kind that is exact up to there.
    """
    kind = np.float32 if most_pixels < _EXACT_IN_FLOAT32 else np.float64
    start, length = masks.start.astype(kind), masks.length.astype(kind)
    run_height = np.repeat(height.astype(kind), np.diff(masks.first))
    start_row = start - np.floor(start / run_height) * run_height
    end_row = start_row + length
    empty = np.flatnonzero(length == 0)
    start_row[empty], end_row[empty] = MAX_SIDE, 0
    top, bottom = masks.each(np.minimum, start_row), masks.each(np.maximum, end_row)
    top[(bottom > height) | (bottom == 0)] = 0  # a run goes on into the next column, or there is none
    return top, np.minimum(bottom, height)


def shared_pixels(a: Runs, b: Runs) -> Floats:
    """(N,) the pixels that each mask of ``a`` shares with the mask of ``b`` in the same row.

    It computes what this loop would:

        for each pair of masks:
            for each run of the one, and each run of the other:
                shared[pair] += max(0, the earlier end - the later start)

    >>> a = Runs(first=np.array([0, 2]), start=np.array([2, 5]), length=np.array([2, 1]))
    >>> b = Runs(first=np.array([0, 1]), start=np.array([3]), length=np.array([3]))
    >>> shared_pixels(a, b).tolist()  # pixels 3 and 5
    [2.0]
    """
    one, other = a.on_one_line(), b.on_one_line()
    start, stop = merged(one.start, other.start), merged(one.stop, other.stop)
    # Neither side overlaps itself, so where a run begins before the one before it ends, both have pixels.
    overlap = np.zeros(len(start), np.int64)
    np.maximum(stop[:-1] - start[1:], 0, out=overlap[1:])
    common = Runs(a.first + b.first, start, overlap)  # most of them empty
    return common.each(np.add, common.length).astype(np.float64)


def merged(rising: Ints, other_rising: Ints) -> Ints:
    """Two sorted arrays as one."""
    both = np.concatenate((rising, other_rising))
    both.sort(kind="stable")  # which finds the two sorted halves, and only merges them
    return both
