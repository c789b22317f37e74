"""COCO's two ways to write RLE, as a list of counts and as compressed text, to and from the runs of ``rle``.

Shapes: N masks, R runs of all of them, C characters of all their texts.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Bools, Ints, offsets, spans
from detect_eval.geometry.rle import Runs, refuse
from detect_eval.mask_columns import Texts

# A character of compressed RLE, less "0", is a digit: five bits of a number, and a sixth that says "more follows".
_DIGIT_BITS = 5
_MORE_FOLLOWS = 1 << _DIGIT_BITS
_SIGN = _MORE_FOLLOWS >> 1  # in a number's last digit
_MOST_DIGITS = 7  # of one run length
_LOW_SIGN = 1 << 31  # of the lower half of 64 bits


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
    return _Numbers(offsets((count + 1) >> 1), value[keep], is_padded)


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
    too_long = "the RLE string is corrupt: it holds a run longer than any image"
    for back in range(1, _MOST_DIGITS):
        high_bits = value.take(unfinished)
        if back == _MOST_DIGITS - 1:  # seven digits could spell 35 bits, and a count has 32
            refuse(np.bincount(unfinished[np.abs(high_bits) >= 1 << (32 - _DIGIT_BITS)]) > 0, too_long, digits.first)
        value[unfinished] = (high_bits << _DIGIT_BITS) + (digits.value.take(unfinished - back) & (_MORE_FOLLOWS - 1))
        unfinished = unfinished.compress(digits.value.take(unfinished - (back + 1)) >= _MORE_FOLLOWS)
        if not len(unfinished):
            break
    refuse(np.bincount(unfinished) > 0, too_long, digits.first)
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
    background = numbers.value[::2]
    first_gap = background[first_pair].view(np.uint32)
    background[first_pair] = 0

    # Counts have 32 bits, so one sum of 64 bits serves both. A negative count reads as absurdly long, and is refused.
    packed = _as_one_number(numbers.value)
    packed = _running_sums(packed, first_pair, np.add.reduceat(packed, first_pair))
    length = (packed.view(np.uint64) >> np.uint64(32)).view(np.int64)
    gap = np.bitwise_and(packed, 0xFFFFFFFF, out=packed)

    gap[first_pair] = first_gap
    length[last_pair] *= ~numbers.is_padded
    return _Counts(numbers.first, gap, length)


def _as_one_number(pairs: NDArray[np.int32]) -> Ints:
    """(R,) ``(pairs[1::2] << 32) + pairs[::2]``, in the memory of the (2R,) pairs.

    They already lie there as the lower and the upper half of 64 bits. Only the sign of the lower must be extended.

    >>> _as_one_number(np.array([-1, 3], np.int32)).tolist() == [(3 << 32) - 1]
    True
    """
    packed: Ints = pairs.astype("<i4", copy=False).view("<i8")
    packed ^= _LOW_SIGN
    packed -= _LOW_SIGN
    return packed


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
    start = _running_sums(pair_pixels, first_pair, totals)
    start -= counts.length
    return Runs(counts.first, start, counts.length)
