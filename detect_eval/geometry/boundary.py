"""Boundary IoU (Cheng et al., 2021): the lesser of two masks' IoU and that of their bands.

A mask's band is its pixels within a few of its outline. That width is a share of the image's diagonal, so a large
object earns nothing for its interior. Masks are given as in ``masks``.

Shapes: N masks, P pairs, R runs.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from detect_eval.arrays import Bools, Floats, Ints, balanced_slices, spans
from detect_eval.data import Detections, GroundTruth
from detect_eval.errors import UsageError
from detect_eval.geometry import masks
from detect_eval.geometry.entry import OverlapRules, Overlaps
from detect_eval.geometry.mask_pairs import RUNS_PER_BATCH, MaskPairs, Masks, Measure, mask_iou
from detect_eval.geometry.masks import Size
from detect_eval.geometry.pairing import all_pairs, row_pairs
from detect_eval.geometry.rle import MASK_STRIDE, SLOT_BITS, Runs, Stretches, merged, to_bitmap
from detect_eval.options import checks_types


@checks_types
def pairwise_iou(
    a: Iterable[Any], b: Iterable[Any], size: Size | None = None, crowd: ArrayLike | None = None, ratio: float = 0.02
) -> Floats:
    """(N, M) Boundary IoU of every mask of ``a`` with every mask of ``b``. Arguments as in ``masks.pairwise_iou``.

    Args:
        ratio: The width of the bands, as a share of the image's diagonal.

    >>> square, wider = [[0, 0, 10, 0, 10, 10, 0, 10]], [[0, 0, 12, 0, 12, 10, 0, 10]]
    >>> pairwise_iou([square], [wider], size=(30, 40)).round(2).tolist()  # their mask IoU is 0.83
    [[0.58]]
    """
    return all_pairs(masks.every_pair(a, b, size, crowd, _on_bands(mask_iou, ratio)))


@checks_types
def matched_iou(
    a: Iterable[Any], b: Iterable[Any], size: Size | None = None, crowd: ArrayLike | None = None, ratio: float = 0.02
) -> Floats:
    """(N,) Boundary IoU of each mask of ``a`` with the mask of ``b`` in the same row.

    >>> matched_iou([{"size": [2, 2], "counts": [0, 1, 3]}], [{"size": [2, 2], "counts": [0, 4]}]).tolist()
    [0.25]
    """
    return row_pairs(masks.pairs_by_row(a, b, size, crowd, _on_bands(mask_iou, ratio)))


@checks_types
def band(mask: Any, size: Size | None = None, ratio: float = 0.02) -> Bools:
    """(height, width) the pixels of one mask's band.

    >>> band({"size": [3, 4], "counts": [0, 12]}).astype(int).tolist()
    [[1, 1, 1, 1], [1, 0, 0, 1], [1, 1, 1, 1]]
    """
    own = bands(masks.given([mask], size), _checked(ratio))
    return to_bitmap(own.runs, 0, *own.size[0])


def _checked(ratio: float) -> float:
    if not 0 < ratio <= 1:
        raise UsageError(f"ratio is {ratio}. Give a share of the image's diagonal, above 0 and up to 1, such as 0.02.")
    return ratio


def bands(whole: Masks, ratio: float) -> Masks:
    """Each mask less its erosion by a square, with everything outside the image as background.

    It computes what this loop would:

        for each mask:
            reach = max(1, round(ratio * the image's diagonal))
            for each of its pixels:
                it is in the band if any pixel up to ``reach`` away along both axes is not in the mask
    """
    width, height = whole.size.T
    diagonal = np.sqrt(width**2 + height**2)
    reach = np.maximum(np.rint(ratio * diagonal), 1).astype(np.int64)  # halves go to even, as with Python's round
    pixels = whole.runs.on_one_line().joined()
    frames = _Frames(height, reach)
    core = _eroded_across(_eroded_down(pixels, frames), frames)
    # The core lies within the mask, so each of its stretches cuts a gap into one of the mask's.
    band = Stretches(merged(pixels.start, core.stop), merged(pixels.stop, core.start))
    runs = Runs.of_line(band, len(height))
    return Masks(runs, whole.size, whole.sides._replace(area=runs.each(np.add, runs.length).astype(np.float64)))


class _Frames(NamedTuple):
    height: Ints  # (N,) of each mask's image
    reach: Ints  # (N,) the width of its band


def _eroded_down(pixels: Stretches, frames: _Frames) -> Stretches:
    """Each stretch is cut where it passes into the next column, and each piece loses ``reach`` at both ends."""
    mask = pixels.start >> SLOT_BITS
    long = np.flatnonzero(pixels.stop - pixels.start > 2 * frames.reach.take(mask))
    start, stop, mask = pixels.start.take(long), pixels.stop.take(long), mask.take(long)
    height, reach = frames.height.take(mask), frames.reach.take(mask)
    top: Ints = start - (start & (MASK_STRIDE - 1)) % height  # the first pixel of its first column
    if (stop > top + height).any():
        columns: Ints = (stop - 1 - top) // height + 1
        start, stop, top, height, reach = (np.repeat(own, columns) for own in (start, stop, top, height, reach))
        top += spans(np.zeros_like(columns), columns) * height
        start, stop = np.maximum(start, top), np.minimum(stop, top + height)
    return Stretches(start + reach, stop - reach).without_empty()


def _eroded_across(pixels: Stretches, frames: _Frames) -> Stretches:
    """The pixels that have ``reach`` more on each side in their row.

    A pixel has 2n in a row ahead of it if it has n, and so has the pixel n columns on. So 33 take 6 rounds.
    """
    wanted, ahead = 2 * frames.reach + 1, np.ones_like(frames.reach)
    while len(pixels.start) and (step := np.minimum(ahead, wanted - ahead)).any():
        later = _shifted(pixels, -step * frames.height)
        # Neither side overlaps itself, so where a stretch begins before the one before it ends, both have pixels.
        start, stop = merged(pixels.start, later.start), merged(pixels.stop, later.stop)
        pixels = Stretches(start[1:], stop[:-1]).without_empty()
        ahead += step
    return _shifted(pixels, frames.reach * frames.height)


def _shifted(pixels: Stretches, shift: Ints) -> Stretches:
    """By (N,) pixels for each mask."""
    own = shift.take(pixels.start >> SLOT_BITS)
    return Stretches(pixels.start + own, pixels.stop + own)


def _on_bands(measure: Measure, ratio: float) -> Measure:
    return partial(_least_of_masks_and_bands, measure, _checked(ratio))


def _least_of_masks_and_bands(measure: Measure, ratio: float, pairs: MaskPairs, lowest: float) -> Floats:
    """Only pairs that pass as masks need their bands. A crowd keeps its share of the detection's whole mask."""
    overlap = measure(pairs, lowest)
    passing = np.flatnonzero((overlap >= lowest) & (overlap > 0) & ~pairs.region)
    work = _most_stretches(pairs.found, pairs.d.take(passing)) + _most_stretches(pairs.objects, pairs.g.take(passing))
    for batch in balanced_slices(work, 2 * RUNS_PER_BATCH):
        at = passing[batch]
        overlap[at] = np.minimum(overlap.take(at), measure(_of_bands(pairs.take(at), ratio), lowest))
    return overlap


def _most_stretches(whole: Masks, rows: Ints) -> Ints:
    """How many runs some masks have at most, once they are cut between columns."""
    columns = whole.sides.right.take(rows) - whole.sides.left.take(rows)
    return np.asarray(whole.runs.sizes(rows) + columns.astype(np.int64))


def _of_bands(pairs: MaskPairs, ratio: float) -> MaskPairs:
    rows, d = np.unique(pairs.d, return_inverse=True)
    object_rows, g = np.unique(pairs.g, return_inverse=True)
    found, objects = bands(pairs.found.take(rows), ratio), bands(pairs.objects.take(object_rows), ratio)
    return pairs._replace(found=found, objects=objects, d=d, g=g)


def _overlaps(truth: GroundTruth, detections: Detections, rules: OverlapRules) -> Overlaps:
    return masks.overlaps_by(truth, detections, rules, "boundary", partial(_on_bands, ratio=rules.boundary_ratio))


GEOMETRY = replace(
    masks.GEOMETRY,
    overlaps=_overlaps,
    rules=(*masks.GEOMETRY.rules, "boundary_ratio"),
    suits=lambda truth: False,  # masks are scored as masks unless this is asked for
)
