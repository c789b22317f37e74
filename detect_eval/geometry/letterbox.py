"""YOLO labels as ``yolo val`` compares them: in the frame of the network's input, and masks on a coarser grid.

The masks that it saves were resized to the picture, which wears away their edges, and ``at_input_size`` restores what
it can. Labelled masks make the same round trip, so that both sides lose alike where a picture is too small for that.

Shapes: I images, N shapes.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from detect_eval.arrays import Anything, Bools, Floats, Ints, object_array, offsets, runs, spans, stable_order
from detect_eval.data import GroundTruth
from detect_eval.geometry import bitmaps
from detect_eval.geometry.entry import OverlapRules
from detect_eval.geometry.fill import Polygons, fill_with_outline
from detect_eval.geometry.mask_pairs import Masks
from detect_eval.geometry.rle import MAX_SIDE, Runs, to_bitmap, united
from detect_eval.geometry.segmentation import among, parse

_USUAL_IMGSZ = 640
_STRIDE = 32
_RESAMPLED_POINTS = 1000
_ALMOST = 1e-6


def applies(truth: GroundTruth, rules: OverlapRules) -> bool:
    size = truth.images.size.take(truth.objects.image, 0)
    is_sized = bool(((size >= 1) & (size <= MAX_SIDE)).all())
    return rules.clean_labels and truth.account.counts_classes and not truth.normalised and is_sized


def imgsz_of(truth: GroundTruth, rules: OverlapRules) -> int:
    """No saved file holds it. Unless it is stated, it is Ultralytics' 640, or a lesser one that the pictures fit."""
    longest = int(np.nanmax(truth.images.size, initial=1))
    is_made_to_fit = longest < _USUAL_IMGSZ and longest % _STRIDE == 0
    return rules.imgsz or (longest if is_made_to_fit else _USUAL_IMGSZ)


def assumptions(truth: GroundTruth, rules: OverlapRules) -> list[str]:
    """For the report's line on what was read."""
    if rules.imgsz or not applies(truth, rules):
        return []
    return [f"taken to be validated at imgsz {imgsz_of(truth, rules)}, which a config file can change"]


def _resized_sizes(size: Floats | Ints, imgsz: int) -> Floats:
    """(I, 2) widths and heights in the network's input. Both are rounded up, which stretches a picture a little."""
    return np.asarray(np.minimum(np.ceil(size * (imgsz / size.max(1, keepdims=True))), imgsz))


def stretched(truth: GroundTruth, rules: OverlapRules, objects: Floats, found: Floats, image: Ints) -> list[Floats]:
    """The (N, 4, 2) corners of the objects, and of the detections on some images, in the input's proportions.

    Ultralytics takes a box back by scaling its height as if it were upright, whatever its angle. That is undone here.
    """
    gain = _resized_sizes(truth.images.size, imgsz_of(truth, rules)) / truth.images.size
    extra = np.nan_to_num(gain[:, 1] / gain[:, 0] - 1)[:, None, None]
    half_height = (found[:, :1] - found[:, 1:2]) / 2  # its first two corners span the height
    vertical = found.mean(1, keepdims=True) * [0, 1] + half_height * np.array([1, -1, -1, 1])[:, None]
    return [objects + extra.take(truth.objects.image, 0) * objects * [0, 1], found + extra.take(image, 0) * vertical]


def at_input_size(masks: Masks, imgsz: int) -> Masks:
    """Masks that were saved at the size of their pictures, back in the network's input, without its padding.

    Ultralytics saves a pixel only where all those that it blends are set, so each that it touches in the input was set.
    That gives back an enlarged mask, except for parts that are one pixel thin. It computes what this loop would:

        for each mask, and each of its pixels:
            set every pixel of the input that its square overlaps

    The row 0 1 1 0 is saved at twice its length as 0 0 0 1 1 0 0 0, and those two pixels overlap the first two again.
    """
    resized = _resized_sizes(masks.size, imgsz).astype(np.int64)
    if (resized == masks.size).all():
        return masks
    count = len(resized)
    first, start, length = masks.runs.without_empty_runs()
    mask = np.repeat(np.arange(count), np.diff(first))

    # Runs go down the columns, so each is one strip in every column that it passes.
    height = masks.size[mask, 1]
    columns = (start + length - 1) // height - start // height + 1
    x = spans(start // height, columns)
    mask, start, length, height = (own.repeat(columns) for own in (mask, start, length, height))
    top, bottom = (np.clip(edge - x * height, 0, height) for edge in (start, start + length))

    new_width, new_height = resized.take(mask, 0).T
    left, right = _overlapped(x, x + 1, masks.size[mask, 0], new_width)
    top, bottom = _overlapped(top, bottom, height, new_height)

    # A strip is now a rectangle, which is one run in each of its columns.
    columns = right - left
    mask, top, bottom, new_height = (own.repeat(columns) for own in (mask, top, bottom, new_height))
    first = np.searchsorted(mask, np.arange(count + 1))
    rectangles = Runs(first, spans(left, columns) * new_height + top, bottom - top)
    return Masks.of(united(rectangles, np.arange(count + 1)), resized)


def _overlapped(start: Ints, stop: Ints, side: Ints, new_side: Ints) -> tuple[Ints, Ints]:
    """The start and the stop of the pixels that some stretches overlap, once their side has another length."""
    return start * new_side // side, -(-stop * new_side // side)


def coarse_masks(truth: GroundTruth, rules: OverlapRules, segmentation: Anything) -> Anything:
    """The objects' polygons as RLE at the size of their pictures. Raises ``BadMask``."""
    cells, resized = segmentation.copy(), _resized_sizes(truth.images.size, imgsz_of(truth, rules))
    order = stable_order(truth.objects.image)
    for start, count in zip(*runs(truth.objects.image.take(order)), strict=True):
        rows = order[start : start + count]
        image = truth.objects.image[rows[0]]
        with among(rows):
            masks = parse(segmentation.take(rows))
            if len(masks.polygon_at) == len(rows):
                pixels = _coarse(masks.polygons, truth.images.size[image], resized[image].astype(np.int64), rules)
                cells[rows] = object_array(bitmaps.encode(mask[None] for mask in pixels))
    return cells


def _coarse(polygons: Polygons, size: Floats, resized: Ints, rules: OverlapRules) -> Iterator[Bools]:
    """One image's masks: filled in the padded frame, shrunk, enlarged again, and taken back to the picture."""
    # The padding depends on the other pictures of a batch, but only by multiples of 16 pixels.
    frame = _STRIDE * np.ceil(resized / _STRIDE + 0.5).astype(np.int64)
    left, top = padding = (frame - resized) // 2
    in_frame = _in_frame(polygons, size, resized, padding)
    count = len(polygons.first_part) - 1
    filled = fill_with_outline(in_frame, np.tile(frame, (count, 1)))
    grid = np.maximum(frame // rules.mask_ratio, 1)
    small = [_resize(to_bitmap(filled, row, *frame), grid, above=0.5 - _ALMOST) for row in range(count)]
    if rules.overlap_mask:  # a pixel that objects share goes to the smallest
        owner = np.full(small[0].shape, -1)
        for row in np.argsort([-np.count_nonzero(mask) for mask in small], kind="stable"):
            owner[small[row]] = row
        small = [owner == row for row in range(count)]
    for mask in small:
        unpadded = _resize(mask, frame, above=0.5)[top : top + resized[1], left : left + resized[0]]
        yield _resize(unpadded, size.astype(np.int64), above=1 - _ALMOST)  # it rounds a blended pixel down


def _in_frame(polygons: Polygons, size: Floats, resized: Ints, padding: Ints) -> Polygons:
    """The pixels of the frame on which the points fall, once each part has a thousand. The arithmetic is float32."""
    fractions = (polygons.points / size).astype(np.float32)
    parts = []
    for start, stop in pairwise(polygons.first_point.tolist()):
        ring = np.concatenate((fractions[start:stop], fractions[start : start + 1]))
        given = np.arange(len(ring))
        along = np.union1d(given, np.linspace(0, given[-1], max(_RESAMPLED_POINTS - len(ring), 0)))
        dense = np.column_stack([np.interp(along, given, axis) for axis in ring.T]).astype(np.float32)
        pixels = np.trunc(dense * resized.astype(np.float32) + padding.astype(np.float32))
        parts.append(pixels[np.append(True, np.diff(pixels, axis=0).any(1))])
    first_point = offsets(np.array(list(map(len, parts))))
    return Polygons(polygons.first_part, first_point, np.concatenate(parts, dtype=np.float64))


def _resize(mask: Bools, size: Ints, above: float) -> Bools:
    """A mask at another width and height: the pixels whose bilinear blend is above a level."""
    if mask.shape == (size[1], size[0]):
        return mask
    resized = np.zeros((size[1], size[0]), np.bool_)
    rows, upper, lower, down = _neighbours(mask.any(1), size[1])
    columns, left, right, across = _neighbours(mask.any(0), size[0])

    def blend(lines: Bools) -> Floats:
        return np.asarray(lines[:, left] * (1 - across) + lines[:, right] * across)

    resized[rows, columns] = blend(mask[upper]) * (1 - down[:, None]) + blend(mask[lower]) * down[:, None] > above
    return resized


def _neighbours(is_used: Any, length: int) -> tuple[slice, Ints, Ints, Floats]:
    """Along one axis: the new lines that may hold a pixel, the two old lines around each, and the second's weight."""
    before, after, weight = _blends(len(is_used), int(length))
    touched = np.flatnonzero(is_used[before] | is_used[after])
    lines = slice(touched[0], touched[-1] + 1) if len(touched) else slice(0)
    return lines, before[lines], after[lines], weight[lines]


@lru_cache(maxsize=16)
def _blends(old_length: int, length: int) -> tuple[Ints, Ints, Floats]:
    place = np.clip((np.arange(length) + 0.5) * old_length / length - 0.5, 0, old_length - 1)
    before, after = np.floor(place).astype(np.int64), np.ceil(place).astype(np.int64)
    return before, after, place - before
