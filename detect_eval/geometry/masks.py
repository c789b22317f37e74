"""Overlaps of masks, with the same pixels and the same quotients as pycocotools.

A mask is any COCO ``segmentation``: a list of polygons, or a dict of ``size`` and plain or compressed ``counts``.
"Pairwise" and "matched" mean what they do for boxes. Empty masks overlap nothing.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from detect_eval.arrays import (
    Anything,
    Bools,
    Floats,
    Ints,
    balanced_slices,
    object_array,
    offsets,
    runs,
    spans,
    stable_order,
)
from detect_eval.errors import InputError, UsageError
from detect_eval.geometry.bounded import bounded_overlap
from detect_eval.geometry.boxes import Sides
from detect_eval.geometry.mask_values import Parsed, among, parse, to_runs
from detect_eval.geometry.pairing import Pairing, all_pairs, everywhere, flags_for, row_pairs
from detect_eval.geometry.runs import TOO_MANY_RUNS, BadMask, Runs, column_sides, shared_pixels
from detect_eval.parallel import thread_map

Done = TypeVar("Done")
Size = tuple[int, int]

MAX_RUNS = 1 << 28  # of the masks that are held at once, at 16 bytes each
_MASKS_PER_BATCH = 2048
_RUNS_PER_BATCH = 1 << 16


class Masks(NamedTuple):
    """N masks that have been checked and decoded."""

    runs: Runs
    size: Ints  # (N, 2) width and height
    sides: Sides  # a box that holds the mask, and its pixel count


def in_batches(work: Callable[[Parsed, Ints], Done], values: Anything, rows: Ints) -> list[Done]:
    """``work`` of the parsed masks and the rows of each batch, of which there is at least one."""

    def batch(own: Ints) -> Done:
        with among(own):
            return work(parse(values.take(own).tolist()), own)

    return thread_map(batch, np.array_split(rows, len(rows) // _MASKS_PER_BATCH + 1))


def decode(values: Anything, rows: Ints, image_size: Floats) -> Masks:
    """The masks of some rows. ``image_size`` has a width and a height, or NaN, for every row. Raises ``BadMask``."""
    held = []

    def within_limit(parsed: Parsed, own: Ints) -> Masks:
        batch = _decoded(image_size, parsed, own)
        held.append(len(batch.runs.start))
        if sum(held) > MAX_RUNS:
            raise BadMask(len(own) - 1, TOO_MANY_RUNS)
        return batch

    parts, size, sides = zip(*in_batches(within_limit, values, rows), strict=True)
    return Masks(Runs.concatenate(parts), np.concatenate(size), Sides(*np.concatenate(sides, 1)))


def pixel_counts(values: Anything, image_size: Floats) -> Floats:
    """(N,) for every row, without holding all their runs, which take many times the room of their text."""
    counts = in_batches(lambda *batch: _decoded(image_size, *batch).sides.area, values, np.arange(len(values)))
    return np.concatenate(counts)


def _decoded(image_size: Floats, parsed: Parsed, rows: Ints) -> Masks:
    masks, size = to_runs(parsed, image_size.take(rows, 0))
    return Masks(masks, size, column_sides(masks, size[:, 1]))


def overlaps(a: Masks, d: Ints, b: Masks, g: Ints, region: Bools, lowest: float) -> Floats:
    """The overlap of masks ``d`` of ``a`` with masks ``g`` of ``b``, pair by pair; 0 if it cannot reach ``lowest``."""

    def shared(at: Ints) -> Floats:
        own, other, counts = d.take(at), g.take(at), []
        for batch in balanced_slices(a.runs.first.take(own + 1) - a.runs.first.take(own) + 1, _RUNS_PER_BATCH):
            distinct, partner = np.unique(other[batch], return_inverse=True)
            counts.append(shared_pixels(a.runs.take(own[batch]), b.runs.take(distinct), partner))
        return np.concatenate(counts)

    return bounded_overlap(a.sides.take(d), b.sides.take(g), region, lowest, shared)


def undecoded_overlaps(
    values: Anything, image_size: Floats, d: Ints, b: Masks, g: Ints, region: Bools, lowest: float
) -> Floats:
    """``overlaps`` for rows ``d`` of masks that are decoded here, a batch at a time, and not kept."""
    order = stable_order(d)
    starts, sizes = runs(d.take(order))
    rows, first_pair = d.take(order.take(starts)), offsets(sizes)
    overlap = np.zeros(len(d))

    def measure(parsed: Parsed, own: Ints) -> None:
        first = np.searchsorted(rows, own[0])
        at = order[first_pair[first] : first_pair[first + len(own)]]
        index = np.repeat(np.arange(len(own)), sizes[first : first + len(own)])
        overlap[at] = overlaps(_decoded(image_size, parsed, own), index, b, g.take(at), region.take(at), lowest)

    if len(d):
        in_batches(measure, values, rows)
    return overlap


def pairwise_iou(
    a: Iterable[Any], b: Iterable[Any], size: Size | None = None, crowd: ArrayLike | None = None
) -> Floats:
    """(N, M) IoU of every mask of ``a`` with every mask of ``b``.

    Args:
        size: The image's height and width, in RLE's order. Polygons need it.
        crowd: (M,) masks of ``b`` for which the overlap is the share of the mask of ``a`` that they cover.
    """
    first, second = _given(a, size), _given(b, size)
    if len(np.unique(np.concatenate((first.size, second.size)), axis=0)) > 1:
        raise InputError("The masks differ in size, so they cannot be compared.")
    return all_pairs(_between(first, second, crowd))


def matched_iou(a: Iterable[Any], b: Iterable[Any], size: Size | None = None, crowd: ArrayLike | None = None) -> Floats:
    """(N,) IoU of each mask of ``a`` with the mask of ``b`` in the same row. Arguments as in ``pairwise_iou``."""
    first, second = _given(a, size), _given(b, size)
    if len(first.size) == len(second.size) and (first.size != second.size).any():
        raise InputError("The masks of a row differ in size, so they cannot be compared.")
    return row_pairs(_between(first, second, crowd))


def area(masks: Iterable[Any], size: Size | None = None) -> Floats:
    """(N,) pixel counts."""
    pixels: Floats = _given(masks, size).sides.area
    return pixels


def bitmap(mask: Any, size: Size | None = None) -> Bools:
    """(height, width) the pixels of one mask."""
    masks = _given([mask], size)
    (width, height), (_, start, length) = masks.size[0], masks.runs
    pixels = np.zeros(width * height, np.bool_)
    pixels[spans(start, length)] = True
    return pixels.reshape(width, height).T


def _given(masks: Iterable[Any], size: Size | None) -> Masks:
    values = object_array(list(masks))
    if size is not None and not (np.shape(size) == (2,) and min(size) >= 1):
        raise UsageError(f"size is {size!r}. Give the image's height and width.")
    try:
        image_size = np.full((len(values), 2), np.nan if size is None else size[::-1], np.float64)
        return decode(values, np.arange(len(values)), image_size)
    except BadMask as fault:
        raise InputError(f"Mask {fault.args[0] + 1}: {fault.args[1]}.") from None


def _between(a: Masks, b: Masks, crowd: ArrayLike | None) -> Pairing:
    region = flags_for(crowd, len(b.size))
    return everywhere(len(a.size), len(b.size), lambda d, g: overlaps(a, d, b, g, region.take(g), 0))
