"""Overlaps of masks, with the same pixels and the same quotients as pycocotools.

A mask is any COCO ``segmentation``: a list of polygons, or a dict of ``size`` and plain or compressed ``counts``.
"Pairwise" and "matched" mean what they do for boxes. Empty masks overlap nothing.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import chain, groupby
from types import NoneType
from typing import Any, NamedTuple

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
    stable_order,
)
from detect_eval.data import Classes, Detections, GroundTruth, Shapes
from detect_eval.errors import InputError, UsageError
from detect_eval.geometry import bitmaps, letterbox
from detect_eval.geometry.bitmaps import Rle
from detect_eval.geometry.boxes import Sides, bounded_overlap
from detect_eval.geometry.entry import (
    Extents,
    Geometry,
    Outline,
    OverlapRules,
    Overlaps,
    Side,
    both_sides,
    require_pixels,
    stated_area_or,
)
from detect_eval.geometry.fill import fill, fill_with_outline
from detect_eval.geometry.pairing import Pairing, all_pairs, everywhere, flags_for, row_pairs
from detect_eval.geometry.rle import (
    TOO_MANY_RUNS,
    BadMask,
    Runs,
    column_sides,
    refuse,
    shared_pixels,
    to_bitmap,
    to_text,
)
from detect_eval.geometry.segmentation import (
    ABSENT,
    Fill,
    Parsed,
    among,
    extents,
    faults_placed,
    in_batches,
    parse,
    parsed,
    pixel_regions,
    to_runs,
)

Size = tuple[int, int]

MAX_RUNS = 1 << 28  # of the masks that are held at once, at 16 bytes each
_MASKS_ALWAYS_CHECKED = 5000
_RUNS_PER_BATCH = 1 << 16


class Masks(NamedTuple):
    """N masks that have been checked and decoded."""

    runs: Runs
    size: Ints  # (N, 2) width and height
    sides: Sides  # a box that holds the mask, and its pixel count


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


def _decoded(image_size: Floats, parsed: Parsed, rows: Ints, fill: Fill = fill) -> Masks:
    masks, size = to_runs(parsed, image_size.take(rows, 0), fill)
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
    values: Anything, image_size: Floats, d: Ints, b: Masks, g: Ints, region: Bools, lowest: float, fill: Fill = fill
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
        overlap[at] = overlaps(_decoded(image_size, parsed, own, fill), index, b, g.take(at), region.take(at), lowest)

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

    >>> pairwise_iou([[[0, 0, 4, 0, 4, 4, 0, 4]]], [[[0, 0, 8, 0, 8, 4, 0, 4]]], size=(10, 10)).tolist()
    [[0.5]]
    """
    first, second = _given(a, size), _given(b, size)
    if len(np.unique(np.concatenate((first.size, second.size)), axis=0)) > 1:
        raise InputError("The masks differ in size, so they cannot be compared.")
    return all_pairs(_between(first, second, crowd))


def matched_iou(a: Iterable[Any], b: Iterable[Any], size: Size | None = None, crowd: ArrayLike | None = None) -> Floats:
    """(N,) IoU of each mask of ``a`` with the mask of ``b`` in the same row. Arguments as in ``pairwise_iou``.

    >>> matched_iou([{"size": [2, 2], "counts": [0, 1, 3]}], [{"size": [2, 2], "counts": [0, 4]}]).tolist()
    [0.25]
    """
    first, second = _given(a, size), _given(b, size)
    if len(first.size) == len(second.size) and (first.size != second.size).any():
        raise InputError("The masks of a row differ in size, so they cannot be compared.")
    return row_pairs(_between(first, second, crowd))


def area(masks: Iterable[Any], size: Size | None = None) -> Floats:
    """(N,) pixel counts.

    >>> area([{"size": [2, 2], "counts": [1, 3]}]).tolist()
    [3.0]
    """
    pixels: Floats = _given(masks, size).sides.area
    return pixels


def bitmap(mask: Any, size: Size | None = None) -> Bools:
    """(height, width) the pixels of one mask.

    >>> bitmap({"size": [2, 2], "counts": [1, 3]}).tolist()
    [[False, True], [True, True]]
    """
    masks = _given([mask], size)
    return to_bitmap(masks.runs, 0, *masks.size[0])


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


def _overlaps(truth: GroundTruth, detections: Detections, rules: OverlapRules) -> Overlaps:
    sides = both_sides(truth, detections)
    for side in sides:
        if side.shapes.segmentation is None and len(side.shapes):
            raise side.lacks('masks (the key "segmentation")', "segm")
    require_pixels(truth, "masks are made of pixels")
    size = truth.images.size.copy()
    objects = _checked(sides[0], np.arange(len(truth.objects)), size)
    # A detection is decoded when it meets an object, since otherwise its pixels cannot change a number. A sample is
    # decoded regardless, so that a faulty export is refused whatever it meets.
    _checked(sides[1], np.arange(0, len(detections), len(detections) // _MASKS_ALWAYS_CHECKED + 1), size)
    values, image_size, area = _segmentation(detections), size.take(detections.image, 0), detections.area
    with faults_placed(sides[1].where):
        if NoneType in set(map(type, values)):
            refuse(np.array([value is None for value in values]), ABSENT)
        if rules.mask_area == "pixels":  # else, as in pycocotools, a mask that comes with a box has its area
            area = pixel_counts(values, image_size)
    object_area, fill_detections = stated_area_or(truth.objects, objects.sides.area), fill
    if letterbox.applies(truth, rules):
        with faults_placed(sides[0].where):
            coarse = letterbox.coarse_masks(truth, rules, _segmentation(truth.objects))
            objects = decode(coarse, np.arange(len(coarse)), size.take(truth.objects.image, 0))
        fill_detections = fill_with_outline  # its text files hold the contours that OpenCV traced
    return Overlaps(partial(_pair_rows, sides[1], image_size, fill_detections, objects), area, None, object_area)


def _segmentation(shapes: Shapes) -> Anything:
    return np.zeros(0, object) if shapes.segmentation is None else shapes.segmentation


def _checked(side: Side, rows: Ints, size: Floats) -> Masks:
    """The masks of some rows. Images of unknown ``size`` get that of their masks, which must then agree."""
    values = _segmentation(side.shapes)
    with faults_placed(side.where):
        decoded = decode(values, rows, size.take(side.shapes.image, 0))
        image = side.shapes.image.take(rows)
        size[image[::-1]] = decoded.size[::-1]
        with among(rows):
            refuse((decoded.size != size.take(image, 0)).any(1), "the mask's size differs from others of its image")
    if len(rows) > 2 and not decoded.sides.area.any() and not isinstance(parsed(values[rows[0]]), dict):
        raise InputError(
            f"{side.source}: no polygon of any segmentation covers a pixel. Polygons are [[x1, y1, x2, y2, x3, y3, "
            "...]], in pixels of the image, even if they outline a box."
        )
    return decoded


def _pair_rows(
    side: Side,
    image_size: Floats,
    fill: Fill,
    objects: Masks,
    found: Ints,
    labelled: Ints,
    region: Bools,
    lowest: float,
) -> Pairing:
    values = _segmentation(side.shapes)

    def measure(d: Ints, g: Ints) -> Floats:
        with faults_placed(side.where):
            return undecoded_overlaps(
                values, image_size, found.take(d), objects, labelled.take(g), region.take(g), lowest, fill
            )

    return everywhere(len(found), len(labelled), measure)


def encoded_masks(images: Sequence[Any]) -> list[Rle]:
    """Compressed RLE for every mask of some images. Each has (N, H, W) or (N, 1, H, W) masks, or N COCO RLE dicts.

    A pixel belongs to the mask when it is above 0.5, so probabilities may be given as they are.
    """
    encoded: list[Rle] = []
    for is_rle, group in groupby(images, lambda own: isinstance(own, list | tuple) and isinstance(own[0], Mapping)):
        alike = list(group)
        encoded += _compressed(list(chain.from_iterable(alike))) if is_rle else bitmaps.encode(alike)
    return encoded


def _compressed(given: list[Mapping[str, Any]]) -> list[Rle]:
    """RLE in the form that ``bitmaps.encode`` gives. It is checked now, while a bad one can still be kept out."""
    try:
        masks = parse([{"size": mask["size"], "counts": mask["counts"]} for mask in given])
        _, size = to_runs(masks, np.full((len(given), 2), np.nan))
    except BadMask as fault:
        raise ValueError(fault.args[1]) from None
    texts = np.empty(len(given), object)
    texts[masks.text_at] = masks.texts
    if masks.counts:
        first = offsets(np.array(list(map(len, masks.counts))))
        texts[masks.counts_at] = to_text(np.concatenate(masks.counts), first)
    return [{"size": own, "counts": text} for own, text in zip(size[:, ::-1].tolist(), texts, strict=True)]


def _outline(shapes: Shapes, row: int, classes: Classes) -> Outline:
    if shapes.segmentation is None:
        return Outline([])
    mask = parse([shapes.segmentation[row]])
    if not len(mask.rle_at()):
        return Outline.of_rings(*np.split(mask.polygons.points, mask.polygons.first_point[1:])[:-1])
    import shapely

    region = pixel_regions(mask)[0].simplify(0.75)
    return Outline([shapely.get_coordinates(ring) for ring in shapely.get_rings(shapely.get_parts(region))])


def _suits(truth: GroundTruth) -> bool:
    """Polygons in pixels, or on a map, cannot be filled without the sizes of their images."""
    if truth.account.exact_polygons:
        return False
    cells = _segmentation(truth.objects)[:100]
    return (
        truth.normalised or bool(truth.images.has_size().any()) or any(isinstance(parsed(cell), dict) for cell in cells)
    )


GEOMETRY = Geometry(
    noun="masks or polygons",
    column="segmentation",
    overlaps=_overlaps,
    rules=("mask_area", "mask_ratio", "overlap_mask"),
    outline=_outline,
    extents=Extents(
        extents, "Masks must be encoded column by column (Fortran order), and boxes be in the same pixels."
    ),
    suits=_suits,
    batch_key="masks",
    batch_form="an (N, H, W) array or a list of COCO RLE dicts",
    from_batch=encoded_masks,
)
