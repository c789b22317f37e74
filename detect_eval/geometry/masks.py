"""Overlaps of masks, with the same pixels and the same quotients as pycocotools.

A mask is any COCO ``segmentation``: a list of polygons, or a dict of ``size`` and plain or compressed ``counts``.
"Pairwise" and "matched" mean what they do for boxes. Empty masks overlap nothing.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from detect_eval.arrays import Anything, Bools, Floats, Ints, balanced_slices, object_array, spans
from detect_eval.errors import InputError, UsageError
from detect_eval.geometry.bounded import bounded_pairing
from detect_eval.geometry.boxes import Sides
from detect_eval.geometry.mask_values import Parsed, among, parse, to_runs
from detect_eval.geometry.pairing import Pairing, all_pairs, flags_for, row_pairs
from detect_eval.geometry.runs import BadMask, Runs, extents, shared_pixels
from detect_eval.parallel import thread_map

Done = TypeVar("Done")
Size = tuple[int, int]

_MASKS_PER_BATCH = 512
_RUNS_PER_BATCH = 1 << 16


class Masks(NamedTuple):
    """N masks that have been checked. Their runs take several times the room of their text, so they may be left out."""

    values: Anything
    size: Ints  # (N, 2) width and height
    sides: Sides  # the bounds, and the pixel count
    run_count: Ints
    kept: Runs | None

    def runs(self, rows: Ints) -> Runs:
        if self.kept is not None:
            return self.kept.take(rows)
        distinct, index = np.unique(rows, return_inverse=True)
        masks, _ = to_runs(parse(self.values.take(distinct).tolist()), self.size.take(distinct, 0).astype(np.float64))
        return masks.take(index)


def in_batches(work: Callable[[Parsed, Ints], Done], values: Anything, rows: Ints) -> list[Done]:
    """``work`` of the parsed masks and the rows of each batch, of which there is at least one."""

    def batch(own: Ints) -> Done:
        with among(own):
            return work(parse(values.take(own).tolist()), own)

    return thread_map(batch, np.array_split(rows, len(rows) // _MASKS_PER_BATCH + 1))


def survey(values: Anything, image_size: Floats, keep: bool = False) -> Masks:
    """Check and measure every mask, given (N, 2) image widths and heights that may be NaN. Raises ``BadMask``."""

    def measured(parsed: Parsed, rows: Ints) -> tuple[Ints, Floats, Ints, Runs | None]:
        masks, size = to_runs(parsed, image_size.take(rows, 0))
        return size, extents(masks, size[:, 1]), np.diff(masks.first), masks if keep else None

    size, extent, run_count, kept = zip(*in_batches(measured, values, np.arange(len(values))), strict=True)
    sides = Sides(*np.concatenate(extent, 1))
    return Masks(
        values, np.concatenate(size), sides, np.concatenate(run_count), Runs.concatenate(kept) if keep else None
    )


def pairing(detections: Masks, objects: Masks, found: Ints, labelled: Ints, region: Bools, lowest: float) -> Pairing:
    """Mask overlaps for the matcher, between some rows of each side."""

    def shared(d: Ints, g: Ints) -> Floats:
        d, g = found.take(d), labelled.take(g)
        counts = []
        for batch in balanced_slices(detections.run_count.take(d) + 1, _RUNS_PER_BATCH):
            distinct, partner = np.unique(g[batch], return_inverse=True)
            counts.append(shared_pixels(detections.runs(d[batch]), objects.runs(distinct), partner))
        return np.concatenate(counts)

    return bounded_pairing(detections.sides.take(found), objects.sides.take(labelled), shared, region, lowest)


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
    (width, height), (_, start, length) = masks.size[0], masks.runs(np.arange(1))
    pixels = np.zeros(width * height, np.bool_)
    pixels[spans(start, length)] = True
    return pixels.reshape(width, height).T


def _given(masks: Iterable[Any], size: Size | None) -> Masks:
    values = object_array(list(masks))
    if size is not None and not (np.shape(size) == (2,) and min(size) >= 1):
        raise UsageError(f"size is {size!r}. Give the image's height and width.")
    try:
        return survey(values, np.full((len(values), 2), np.nan if size is None else size[::-1], np.float64), keep=True)
    except BadMask as fault:
        raise InputError(f"Mask {fault.args[0] + 1}: {fault.args[1]}.") from None


def _between(a: Masks, b: Masks, crowd: ArrayLike | None) -> Pairing:
    return pairing(a, b, np.arange(len(a.size)), np.arange(len(b.size)), flags_for(crowd, len(b.size)), 0)
