"""Masks as runs of pixels, many masks to an array. Pixels are numbered down each column in turn, as in COCO's RLE.

    . # .     This mask of 2 by 3 pixels reads . . # # . # down its columns. Its plain RLE is [2, 2, 1, 1]: the
    . # #     lengths of background and foreground in turn. Its runs start at [2, 5] and have the lengths [2, 1].

Shapes: N masks, R runs of all of them.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Anything, Bools, Floats, Ints, offsets, spans
from detect_eval.geometry.boxes import Sides
from detect_eval.mask_columns import Texts

MAX_SIDE = 1 << 17
MAX_PIXELS = MAX_SIDE**2
# Adding a multiple of the stride to a pixel's number keeps masks apart on one line.
SLOT_BITS = 37  # with room to shift a mask sideways by its image's diagonal
MASK_STRIDE = 1 << SLOT_BITS
TOO_MANY_RUNS = "the masks up to here are too large to hold. Check the image sizes, or cut huge images into tiles"

# A character of compressed RLE, less "0", is a digit: five bits of a number, and a sixth that says "more follows".
_DIGIT_BITS = 5
_MORE_FOLLOWS = 1 << _DIGIT_BITS
_SIGN = _MORE_FOLLOWS >> 1  # in a number's last digit
_MOST_DIGITS = 7  # of one run length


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

    >>> parts = from_counts([[1, 3, 2], [2, 3, 1]], pixels=np.array([6, 6]))
    >>> whole = united(parts, first_part=np.array([0, 2]))
    >>> whole.start.tolist(), whole.length.tolist()
    ([1], [4])
    """
    count = len(first_part) - 1
    start, stop = parts.on_one_line(np.repeat(np.arange(count), np.diff(first_part)))
    # Starts and stops sorted apart still cover the same pixels, and then a run overlaps only its neighbours.
    return Runs.of_line(Stretches(np.sort(start, kind="stable"), np.sort(stop, kind="stable")).joined(), count)


class _Counts(NamedTuple):
    """Plain RLE as pairs of background and foreground. A mask that ends with background ends with an empty run."""

    first: Ints  # (N + 1,) offsets of each mask's pairs
    gap: Ints  # (R,) the background before each run
    length: Ints  # (R,)


def from_counts(lists: Sequence[Sequence[int]], pixels: Ints) -> Runs:
    """Masks from plain RLE, whose lengths must add up to (N,) ``pixels``.

    >>> mask = from_counts([[2, 2, 1, 1]], pixels=np.array([6])).without_empty_runs()
    >>> mask.start.tolist(), mask.length.tolist()
    ([2, 5], [2, 1])
    """
    padded = ([*counts, 0] if len(counts) % 2 else [*counts, 0, 0] for counts in lists)
    pairs = [np.array(counts, np.int64).reshape(-1, 2) for counts in padded]
    first = offsets(np.array([len(own) for own in pairs]))
    gap, length = np.concatenate(pairs).T.copy()
    return _runs(_Counts(first, gap, length), pixels)


def from_text(texts: Texts, pixels: Ints) -> Runs:
    """Masks from compressed RLE, whose lengths must add up to (N,) ``pixels``.

    It computes what this loop would:

        for each text:
            counts = []
            for each number in it:  # its digits come lowest first, and the last one has the sign
                counts.append(number + counts[-2] if len(counts) > 2 else number)

    "221O" holds the numbers 2, 2, 1 and -1, and so the counts 2, 2, 1 and 2 - 1.

    >>> mask = from_text(Texts.of(["221O"]), pixels=np.array([6]))
    >>> mask.start.tolist(), mask.length.tolist()
    ([2, 5], [2, 1])
    """
    digits = _digits(texts)
    numbers = _numbers(digits)
    return _runs(_undo_differences(numbers), pixels)


def to_text(counts: Ints, first: Ints) -> list[str]:
    """Compressed RLE from plain, given the counts of all masks and their (N + 1,) offsets. It undoes ``from_text``.

    It computes what this loop would, with one round for each digit of the longest number:

        for each mask:
            for each count:
                number = count - the count two places back, from the fourth count on
                write its low 5 bits, and go on with the rest unless their sign says it all

    >>> to_text(np.array([2, 2, 1, 1, 100]), first=np.array([0, 4, 5]))
    ['221O', 'T3']
    """
    numbers = counts.astype(np.int32)
    numbers[2:] -= numbers[:-2].copy()
    heads = spans(first[:-1], np.minimum(np.diff(first), 3))
    numbers[heads] = counts.take(heads)

    characters, unfinished = _lowest_digits(numbers)
    rest, places, later = numbers.take(unfinished), [unfinished[:0]], [characters[:0]]
    while len(unfinished):  # few numbers have more than one digit
        rest >>= _DIGIT_BITS
        digits, going_on = _lowest_digits(rest)
        places.append(unfinished + 1)
        later.append(digits)
        unfinished, rest = unfinished.take(going_on), rest.take(going_on)
    place = np.concatenate(places)
    text = np.insert(characters, place, np.concatenate(later)).tobytes().decode("ascii")
    ends = first + np.searchsorted(np.sort(place), first, "right")
    return [text[start:stop] for start, stop in pairwise(ends.tolist())]


def _lowest_digits(numbers: NDArray[np.int32]) -> tuple[NDArray[np.uint8], Ints]:
    """The character of each number's lowest digit, and which numbers need more."""
    characters = (numbers.astype(np.uint8) & np.uint8(_MORE_FOLLOWS - 1)) + np.uint8(ord("0"))
    unfinished = np.flatnonzero((numbers < -_SIGN) | (numbers >= _SIGN))
    characters[unfinished] += np.uint8(_MORE_FOLLOWS)
    return characters, unfinished


class _Digits(NamedTuple):
    """The C characters of all texts. A spare 0 follows each text, to complete its last pair if it needs that."""

    first: Ints  # (N + 1,) offsets of each mask's digits, with its spare
    value: NDArray[np.uint8]  # (C,)
    is_last: Bools  # (C,) it ends a number
    inner: Ints  # the places of the digits that do not, which are few


def _digits(texts: Texts) -> _Digits:
    """The digits of texts that hold only whole numbers; any other text is refused."""
    characters, first = texts
    value = characters - np.uint8(ord("0"))
    if value.max() >= 2 * _MORE_FOLLOWS:
        refuse(
            value >= 2 * _MORE_FOLLOWS, "the RLE string is corrupt: it holds a character that RLE does not use", first
        )
    is_last = value < _MORE_FOLLOWS
    ends_whole = is_last.take(first[1:] - 2)
    refuse(~ends_whole | (np.diff(first) == 1), "the RLE string is corrupt: it is empty or cut short")
    return _Digits(first, value, is_last, inner=np.flatnonzero(~is_last))


class _Numbers(NamedTuple):
    """The numbers that the texts spell, for background and foreground in turn."""

    first: Ints  # (N + 1,) offsets of each mask's pairs
    value: NDArray[np.int32]  # (2R,)
    is_padded: Bools  # (N,) the mask's last number is its spare 0


def _numbers(digits: _Digits) -> _Numbers:
    """Keep one value for each number, and each spare 0 that completes a pair. ``digits.is_last`` is overwritten."""
    value = _values_at_last_digits(digits)
    inner_digits = np.diff(np.searchsorted(digits.inner, digits.first))
    count = np.diff(digits.first) - 1 - inner_digits
    is_padded = count & 1 == 1
    keep = digits.is_last
    keep[digits.first[1:] - 1] = is_padded
    return _Numbers(offsets((count + 1) >> 1), value.compress(keep), is_padded)


def _values_at_last_digits(digits: _Digits) -> NDArray[np.int32]:
    """(C,) each number, in the place of its last digit. The other places mean nothing.

    It computes what this loop would, with one round for each digit of the longest number:

        for each number:
            value = its last digit, as a signed number of 5 bits
            for each earlier digit, going backwards:
                value = value * 32 + its low 5 bits

    >>> int(_values_at_last_digits(_digits(Texts.of(["T3"])))[1])  # "T" is 4 and "more follows": 3 * 32 + 4
    100
    """
    value = ((digits.value ^ np.uint8(_SIGN)).view(np.int8) - np.int8(_SIGN)).astype(np.int32)
    unfinished = digits.inner.compress(digits.is_last.take(digits.inner + 1)) + 1
    for back in range(1, _MOST_DIGITS):
        low_bits = digits.value.take(unfinished - back) & (_MORE_FOLLOWS - 1)
        value[unfinished] = (value.take(unfinished) << _DIGIT_BITS) + low_bits
        unfinished = unfinished.compress(digits.value.take(unfinished - (back + 1)) >= _MORE_FOLLOWS)
        if not len(unfinished):
            break
    refuse(np.bincount(unfinished) > 0, "the RLE string is corrupt: it holds a run longer than any image", digits.first)
    return value


def _undo_differences(numbers: _Numbers) -> _Counts:
    """From its fourth number on, a text holds the difference from two places back. ``numbers`` is overwritten.

    It computes what this loop would:

        for each mask:
            gap = [its first number, *running sums of its other background numbers]
            length = running sums of its foreground numbers

    The numbers [9, 2, 5, 1, -1, 0] give the gaps [9, 5, 4] and the lengths [2, 3, 3].
    """
    first_pair, last_pair = numbers.first[:-1], numbers.first[1:] - 1
    background, foreground = numbers.value[::2], numbers.value[1::2]
    first_gap = background[first_pair].view(np.uint32)
    background[first_pair] = 0

    # Counts have 32 bits, so one sum of 64 bits serves both. A negative count reads as absurdly long, and is refused.
    packed = np.left_shift(foreground, 32, dtype=np.int64)
    packed += background
    packed = _running_sums(packed, first_pair, np.add.reduceat(packed, first_pair))
    gap = packed & 0xFFFFFFFF
    length = (packed.view(np.uint64) >> np.uint64(32)).view(np.int64)

    gap[first_pair] = first_gap
    length[last_pair] *= ~numbers.is_padded
    return _Counts(numbers.first, gap, length)


def _running_sums(values: Ints, starts: Ints, totals: Ints) -> Ints:
    """Running sums that begin afresh at each start, given what each stretch adds up to. ``values`` is overwritten.

    >>> _running_sums(np.array([1, 2, 10, 20]), starts=np.array([0, 2]), totals=np.array([3, 30])).tolist()
    [1, 3, 10, 30]
    """
    values[starts[1:]] -= totals[:-1]
    return np.cumsum(values)


def _runs(counts: _Counts, pixels: Ints) -> Runs:
    """Runs from counts, none of which is negative, that must add up to ``pixels``. ``counts.gap`` is overwritten."""
    first_pair = counts.first[:-1]
    pair_pixels = np.add(counts.gap, counts.length, out=counts.gap)
    totals = np.add.reduceat(pair_pixels, first_pair)
    refuse(totals != pixels, "the RLE is corrupt: its runs do not add up to the pixels of its size")
    start = _running_sums(pair_pixels, first_pair, totals) - counts.length
    return Runs(counts.first, start, counts.length)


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

    >>> sides = tight_sides(from_counts([[3, 1, 1, 1]], pixels=np.array([6])), height=np.array([2]))
    >>> [side.item() for side in (sides.left, sides.top, sides.right, sides.bottom, sides.area)]
    [1.0, 1.0, 3.0, 2.0, 2.0]
    """
    area = masks.each(np.add, masks.length)
    (left, right), (top, bottom) = _columns_reached(masks, height, np.flatnonzero(area)), _rows_reached(masks, height)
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


def _rows_reached(masks: Runs, height: Ints) -> tuple[Ints, Ints]:
    """(N,) top and bottom."""
    start_row = masks.start % np.repeat(height, np.diff(masks.first))
    end_row = start_row + masks.length
    empty = np.flatnonzero(masks.length == 0)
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

    >>> a, b = from_counts([[2, 2, 1, 1]], np.array([6])), from_counts([[3, 3]], np.array([6]))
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
