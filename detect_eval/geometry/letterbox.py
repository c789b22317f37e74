"""YOLO labels as ``yolo val`` compares them: in the frame of the network's input, and masks on a coarser grid.

The predictions that it saves were taken back to the picture, so labelled masks are taken back in the same way.

Shapes: I images, N shapes.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from detect_eval.arrays import Anything, Bools, Floats, Ints, object_array, offsets, runs, stable_order
from detect_eval.data import GroundTruth
from detect_eval.geometry import bitmaps
from detect_eval.geometry.entry import OverlapRules
from detect_eval.geometry.fill import Polygons, fill_with_outline
from detect_eval.geometry.rle import MAX_SIDE, to_bitmap
from detect_eval.geometry.segmentation import among, parse

_USUAL_IMGSZ = 640
_STRIDE = 32
_RESAMPLED_POINTS = 1000
_ALMOST = 1e-6


def applies(truth: GroundTruth, rules: OverlapRules) -> bool:
    size = truth.images.size.take(truth.objects.image, 0)
    is_sized = bool(((size >= 1) & (size <= MAX_SIDE)).all())
    return rules.clean_labels and truth.account.counts_classes and not truth.normalised and is_sized


def resized_sizes(truth: GroundTruth, rules: OverlapRules) -> Floats:
    """(I, 2) each picture's width and height in the network's input. Both are rounded up, which stretches it a little.

    No saved file holds ``imgsz``. Unless it is stated, pictures are taken to be at their own size or Ultralytics' 640.
    """
    size = truth.images.size
    imgsz = rules.imgsz or min(_USUAL_IMGSZ, _STRIDE * np.ceil(np.nanmax(size, initial=1) / _STRIDE))
    return np.asarray(np.minimum(np.ceil(size * (imgsz / size.max(1, keepdims=True))), imgsz))


def stretched(truth: GroundTruth, rules: OverlapRules, objects: Floats, found: Floats, image: Ints) -> list[Floats]:
    """The (N, 4, 2) corners of the objects, and of the detections on some images, in the input's proportions.

    Ultralytics takes a box back by scaling its height as if it were upright, whatever its angle. That is undone here.
    """
    gain = resized_sizes(truth, rules) / truth.images.size
    extra = np.nan_to_num(gain[:, 1] / gain[:, 0] - 1)[:, None, None]
    half_height = (found[:, :1] - found[:, 1:2]) / 2  # its first two corners span the height
    vertical = found.mean(1, keepdims=True) * [0, 1] + half_height * np.array([1, -1, -1, 1])[:, None]
    return [objects + extra.take(truth.objects.image, 0) * objects * [0, 1], found + extra.take(image, 0) * vertical]


def coarse_masks(truth: GroundTruth, rules: OverlapRules, segmentation: Anything) -> Anything:
    """The objects' polygons as RLE at the size of their pictures. Raises ``BadMask``."""
    cells, resized = segmentation.copy(), resized_sizes(truth, rules)
    order = stable_order(truth.objects.image)
    for start, count in zip(*runs(truth.objects.image.take(order)), strict=True):
        rows = order[start : start + count]
        image = truth.objects.image[rows[0]]
        with among(rows):
            masks = parse(segmentation.take(rows).tolist())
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
    resized = np.zeros((size[1], size[0]), np.bool_)
    rows, upper, lower, down = _neighbours(mask.any(1), size[1])
    columns, left, right, across = _neighbours(mask.any(0), size[0])

    def blend(lines: Bools) -> Floats:
        return np.asarray(lines[:, left] * (1 - across) + lines[:, right] * across)

    resized[rows, columns] = blend(mask[upper]) * (1 - down[:, None]) + blend(mask[lower]) * down[:, None] > above
    return resized


def _neighbours(is_used: Any, length: int) -> tuple[slice, Ints, Ints, Floats]:
    """Along one axis: the new lines that may hold a pixel, the two old lines around each, and the second's weight."""
    place = np.clip((np.arange(length) + 0.5) * len(is_used) / length - 0.5, 0, len(is_used) - 1)
    before, after = np.floor(place).astype(np.int64), np.ceil(place).astype(np.int64)
    touched = np.flatnonzero(is_used[before] | is_used[after])
    lines = slice(touched[0], touched[-1] + 1) if len(touched) else slice(0)
    return lines, before[lines], after[lines], (place - before)[lines]
