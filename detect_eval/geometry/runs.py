"""Masks as runs of pixels, many masks to an array. Pixels are numbered down each column in turn, as in COCO's RLE.

Shapes: N masks, R runs of all of them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Anything, Bools, Floats, Ints, offsets, runs, spans

MAX_SIDE = 1 << 17
# Adding a multiple of this to a pixel's number keeps the masks of a batch apart, and exact in float64.
MASK_STRIDE = MAX_SIDE**2 + 1
_MOST_DIGITS = 7  # of one run length, 5 bits each


class BadMask(Exception):
    """Its arguments are the index of the mask, and the complaint."""


def refuse(bad: Bools, complaint: str, owner: Ints | None = None) -> None:
    """Raise for the first flag. ``owner`` holds the offsets of each mask's flags, if a mask has several."""
    if bad.any():
        at = int(bad.argmax())
        raise BadMask(at if owner is None else int(np.searchsorted(owner, at, "right")) - 1, complaint)


class Runs(NamedTuple):
    """Each mask's runs are in order and do not overlap. A run may be empty."""

    first: Ints  # (N + 1,) offsets of each mask's runs
    start: Ints  # (R,)
    length: Ints  # (R,)

    def take(self, masks: Ints) -> "Runs":
        sizes = self.first.take(masks + 1) - self.first.take(masks)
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
        return cls(offsets(sizes), *(np.concatenate([part[column] for part in parts]) for column in (1, 2)))


def from_counts(lists: Sequence[Sequence[int]], pixels: Ints) -> Runs:
    """Plain RLE: the lengths of background and foreground in turn, which must add up to (N,) ``pixels``."""
    padded = [np.array([*counts, 0, 0][: len(counts) // 2 * 2 + 2], np.int64) for counts in lists]
    return _checked(np.concatenate(padded), offsets(np.array([len(counts) // 2 for counts in padded])), pixels)


def from_text(texts: Sequence[str], pixels: Ints) -> Runs:
    """Compressed RLE. Each character holds 5 bits of a signed number, lowest first, and a bit for "more follows"."""
    # A spare 0 after each mask is kept where it completes a pair of background and foreground.
    digits = np.frombuffer("0".join([*texts, ""]).encode("ascii", "replace"), np.uint8) - np.uint8(ord("0"))
    begin = offsets(np.fromiter(map(len, texts), np.int64, len(texts)) + 1)
    spare = begin[1:] - 1
    keep = digits < 32
    inner = np.flatnonzero(~keep)
    low = digits.take(inner).astype(np.int64) - 32
    if low.max(initial=0) >= 32:
        refuse(digits >= 64, "the RLE string is corrupt: it holds a character that RLE does not use", begin)
    refuse(~keep.take(spare - 1) | (np.diff(begin) == 1), "the RLE string is empty or cut short")
    inner_sizes = np.diff(np.searchsorted(inner, begin))
    odd = (np.diff(begin) - 1 - inner_sizes) & 1
    keep[spare] = odd
    first = offsets((np.diff(begin) - 1 - inner_sizes + odd) // 2)

    numbers = ((digits[keep] ^ np.uint8(16)).view(np.int8) - np.int8(16)).astype(np.int64)
    owner = inner - np.arange(len(inner)) - np.repeat(offsets(1 - odd)[:-1], inner_sizes)
    starts, sizes = runs(owner)
    long = owner.take(starts)
    if sizes.max(initial=0) >= _MOST_DIGITS:
        too_long = np.isin(np.arange(len(numbers)), long[sizes >= _MOST_DIGITS])
        refuse(too_long, "the RLE string is corrupt: it holds a run longer than any image", 2 * first)
    low <<= 5 * (np.arange(len(inner)) - np.repeat(starts, sizes))
    numbers[long] = (numbers.take(long) << 5 * sizes) + np.add.reduceat(low, starts)

    # From the fourth on, each number is the difference from the run two places back.
    pairs, heads = numbers.reshape(-1, 2), first[:-1]
    leading = pairs[heads, 0]
    pairs[heads, 0] = 0
    for column in pairs.T:
        _running_sums(column, heads, np.add.reduceat(column, heads))
    pairs[heads, 0] = leading
    pairs[first[1:] - 1, 1] *= 1 - odd
    return _checked(numbers, first, pixels)


def _running_sums(values: Ints, heads: Ints, totals: Ints) -> None:
    """In place, starting afresh at each head, given what each stretch adds up to."""
    values[heads[1:]] -= totals[:-1]
    np.cumsum(values, out=values)


def _checked(counts: Ints, first: Ints, pixels: Ints) -> Runs:
    """Runs from an even number of counts for each mask. ``first`` counts pairs."""
    if counts.view(np.uint64).max() >= MASK_STRIDE:
        bad = counts.view(np.uint64) >= MASK_STRIDE
        refuse(bad, "the RLE is corrupt: a run has a negative or absurd length", 2 * first)
    length = counts[1::2]
    start = counts[::2] + length
    totals = np.add.reduceat(start, first[:-1])
    if (wrong := totals != pixels).any():
        at = wrong.argmax()
        refuse(wrong, f"the RLE is corrupt: its runs cover {totals[at]:,} pixels, but its size has {pixels[at]:,}")
    _running_sums(start, first[:-1], totals)
    start -= length
    return Runs(first, start, length)


def extents(masks: Runs, height: Ints) -> Floats:
    """(5, N) left, top, right and bottom edges, and the pixel count. All are 0 for an empty mask."""
    filled = np.flatnonzero(masks.length != 0)
    masks = Runs(np.searchsorted(filled, masks.first), masks.start.take(filled), masks.length.take(filled))
    row = masks.start % np.repeat(height, np.diff(masks.first))
    top, bottom = masks.each(np.minimum, row), masks.each(np.maximum, row + masks.length)
    top[bottom > height] = 0  # a run goes on into the next column
    left, right = np.zeros((2, len(height)), np.int64)
    some = np.flatnonzero(np.diff(masks.first))
    last = masks.first.take(some + 1) - 1
    left[some] = masks.start.take(masks.first.take(some)) // height.take(some)
    right[some] = -(-(masks.start.take(last) + masks.length.take(last)) // height.take(some))
    return np.array([left, top, right, np.minimum(bottom, height), masks.each(np.add, masks.length)], np.float64)


def shared_pixels(a: Runs, b: Runs, partner: Ints) -> Floats:
    """(N,) the pixels that each mask of ``a`` shares with its ``partner`` among the masks of ``b``."""
    if not len(b.start):
        return np.zeros(len(partner))
    # The pixels of b up to any point are a broken line of slopes 0 and 1, which interp reads exactly.
    knots = _ends(b, np.arange(len(b.first) - 1))
    covered = np.repeat(offsets(b.length).astype(np.float64), 2)[1:-1]
    before = np.interp(_ends(a, partner), knots, covered)
    shared: Floats = a.each(np.add, before[1::2] - before[::2])
    return shared


def _ends(masks: Runs, slot: Ints) -> Floats:
    """(2R,) the start and the end of each run, with each mask moved to its slot on one long line."""
    ends = np.empty(2 * len(masks.start))
    ends[::2] = start = masks.start + np.repeat(slot * MASK_STRIDE, np.diff(masks.first))
    ends[1::2] = start + masks.length
    return ends
