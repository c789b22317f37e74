"""Overlaps of masks, with the same pixels and the same quotients as pycocotools.

A mask is any COCO ``segmentation``: a list of polygons, or a dict of ``size`` and plain or compressed ``counts``.
"Pairwise" and "matched" mean what they do for boxes. Empty masks overlap nothing.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, groupby
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from detect_eval.arrays import Bools, Floats, Ints, object_array, offsets
from detect_eval.data import Classes, Detections, GroundTruth, Images, Shapes
from detect_eval.errors import InputError, UsageError
from detect_eval.geometry import bitmaps, boxes, letterbox, void
from detect_eval.geometry.bitmaps import Rle
from detect_eval.geometry.boxes import Sides, may_reach
from detect_eval.geometry.entry import (
    Extents,
    Geometry,
    Outline,
    OverlapRules,
    Overlaps,
    RowWarning,
    Side,
    both_sides,
    require_pixels,
    stated_area_or,
)
from detect_eval.geometry.fill import fill_with_outline
from detect_eval.geometry.mask_pairs import MaskPairs, Masks, Measure, Undecoded, decode, mask_iou
from detect_eval.geometry.pairing import Pairing, all_pairs, everywhere, flags_for, row_pairs
from detect_eval.geometry.rle import BadMask, refuse, to_bitmap
from detect_eval.geometry.rle_codec import to_text
from detect_eval.geometry.segmentation import (
    ABSENT,
    among,
    are_absent,
    extents,
    faults_placed,
    parse,
    parsed,
    pixel_regions,
    to_runs,
)
from detect_eval.mask_columns import MaskCells

Size = tuple[int, int]

_MASKS_ALWAYS_CHECKED = 5000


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
    return all_pairs(every_pair(a, b, size, crowd, mask_iou))


def matched_iou(a: Iterable[Any], b: Iterable[Any], size: Size | None = None, crowd: ArrayLike | None = None) -> Floats:
    """(N,) IoU of each mask of ``a`` with the mask of ``b`` in the same row. Arguments as in ``pairwise_iou``.

    >>> matched_iou([{"size": [2, 2], "counts": [0, 1, 3]}], [{"size": [2, 2], "counts": [0, 4]}]).tolist()
    [0.25]
    """
    return row_pairs(pairs_by_row(a, b, size, crowd, mask_iou))


def area(masks: Iterable[Any], size: Size | None = None) -> Floats:
    """(N,) pixel counts.

    >>> area([{"size": [2, 2], "counts": [1, 3]}]).tolist()
    [3.0]
    """
    pixels: Floats = given(masks, size).sides.area
    return pixels


def bitmap(mask: Any, size: Size | None = None) -> Bools:
    """(height, width) the pixels of one mask.

    >>> bitmap({"size": [2, 2], "counts": [1, 3]}).tolist()
    [[False, True], [True, True]]
    """
    masks = given([mask], size)
    return to_bitmap(masks.runs, 0, *masks.size[0])


def given(masks: Iterable[Any], size: Size | None) -> Masks:
    """A caller's masks, checked and decoded."""
    values = object_array(list(masks))
    if size is not None and not (np.shape(size) == (2,) and min(size) >= 1):
        raise UsageError(f"size is {size!r}. Give the image's height and width.")
    try:
        image_size = np.full((len(values), 2), np.nan if size is None else size[::-1], np.float64)
        return decode(values, np.arange(len(values)), image_size)
    except BadMask as fault:
        raise InputError(f"Mask {fault.args[0] + 1}: {fault.args[1]}.") from None


def every_pair(
    a: Iterable[Any], b: Iterable[Any], size: Size | None, crowd: ArrayLike | None, measure: Measure
) -> Pairing:
    first, second = given(a, size), given(b, size)
    if len(np.unique(np.concatenate((first.size, second.size)), axis=0)) > 1:
        raise InputError("The masks differ in size, so they cannot be compared.")
    return _between(first, second, crowd, measure)


def pairs_by_row(
    a: Iterable[Any], b: Iterable[Any], size: Size | None, crowd: ArrayLike | None, measure: Measure
) -> Pairing:
    first, second = given(a, size), given(b, size)
    if len(first.size) == len(second.size) and (first.size != second.size).any():
        raise InputError("The masks of a row differ in size, so they cannot be compared.")
    return _between(first, second, crowd, measure)


def _between(a: Masks, b: Masks, crowd: ArrayLike | None, measure: Measure) -> Pairing:
    region = flags_for(crowd, len(b.size))
    return everywhere(len(a.size), len(b.size), lambda d, g: measure(MaskPairs.of(a, b, d, g, region.take(g)), 0))


class _Compared(NamedTuple):
    """The masks of one evaluation, and how a pair of them is measured."""

    side: Side  # of the detections
    found: Undecoded
    objects: Masks
    measure: Measure

    def pairing(self, rows: Ints, object_rows: Ints, region: Bools, lowest: float) -> Pairing:
        def measure(d: Ints, g: Ints) -> Floats:
            row, object_row, is_region = rows.take(d), object_rows.take(g), region.take(g)
            if self.found.sides is None:
                return self._overlaps(row, object_row, is_region, lowest)
            own, other = self.found.sides.take(row), self.objects.sides.take(object_row)
            at = np.flatnonzero(may_reach(own, other, is_region, lowest))
            overlap = np.zeros(len(d))
            overlap[at] = self._overlaps(row.take(at), object_row.take(at), is_region.take(at), lowest)
            return overlap

        return everywhere(len(rows), len(object_rows), measure)

    def _overlaps(self, row: Ints, object_row: Ints, region: Bools, lowest: float) -> Floats:
        image = self.side.shapes.image.take(row)

        def measure(found: Masks, d: Ints, at: Ints) -> Floats:
            return self.measure(MaskPairs(found, self.objects, d, object_row[at], region[at], image[at]), lowest)

        with faults_placed(self.side.where):
            return self.found.each_pair(row, measure)


class _Objects(NamedTuple):
    """The objects' masks, checked and decoded."""

    cells: MaskCells | None  # the column that they were decoded from
    masks: Masks
    image_size: Floats  # (I, 2) with the size of its masks for an image that states none


# What ``_prepare`` leaves for the next call of ``overlaps_by``. It serves once, so that a table that a caller holds,
# and may change, is never scored by old masks.
_prepared: WeakKeyDictionary[Images, _Objects] = WeakKeyDictionary()


def overlaps_by(
    truth: GroundTruth,
    detections: Detections,
    rules: OverlapRules,
    iou_type: str = "segm",
    refined: Callable[[Measure], Measure] = lambda measure: measure,
) -> Overlaps:
    """``refined`` makes a geometry's own measure from the one that the rules give for whole masks."""
    sides = both_sides(truth, detections)
    for side in sides:
        if side.shapes.segmentation is None and len(side.shapes):
            raise side.lacks('masks (the key "segmentation")', iou_type)
    _, objects, size = _prepared_objects(truth) or _decoded_objects(truth)
    found = _undecoded(sides[1], size)
    with faults_placed(sides[1].where):
        area = _areas(detections, found, rules)
    object_area = stated_area_or(truth.objects, objects.sides.area)
    if letterbox.applies(truth, rules):
        resize = partial(letterbox.at_input_size, imgsz=letterbox.imgsz_of(truth, rules))
        with faults_placed(sides[0].where):
            coarse = letterbox.coarse_masks(truth, rules, np.asarray(_segmentation(truth.objects)))
            objects = resize(decode(coarse, np.arange(len(coarse)), size.take(truth.objects.image, 0)))
        found = found._replace(fill=fill_with_outline, resize=resize)  # its text holds the contours that OpenCV traced
    if rules.void == "background":
        found = found if found.resize else found._replace(sides=_known_sides(detections))
        compared = _Compared(sides[1], found, objects, refined(mask_iou))
        return Overlaps(compared.pairing, area, None, object_area)

    labelled = void.labelled_pixels(truth, objects)
    with faults_placed(sides[1].where):
        excused = void.excused(truth, detections, found, objects, labelled, rules)
    warnings: tuple[RowWarning, ...] = ()
    if rules.stated_union_area:
        objects, warning = void.with_stated_areas(truth, sides[0], objects)
        warnings = (warning,)
    compared = _Compared(sides[1], found, objects, refined(void.measure_off_void(labelled)))
    return Overlaps(compared.pairing, area, None, object_area, warnings, excused)


def _areas(detections: Detections, found: Undecoded, rules: OverlapRules) -> Floats | None:
    """As in pycocotools, a mask that comes with a box has the area of that, and any other that of its pixels."""
    if rules.mask_area == "pixels":
        return found.each(lambda masks, rows: masks.sides.area)
    if detections.area is None or detections.area_from_outline is None:
        return detections.area
    # The objects' RLE has since shown the sizes of the images.
    return np.where(detections.area_from_outline, found.each(lambda masks, rows: masks.sides.area), detections.area)


def _decoded_objects(truth: GroundTruth) -> _Objects:
    side = Side(truth.objects, truth.source, truth.images)
    require_pixels(truth, "masks are made of pixels")
    side.refuse(
        are_absent(_segmentation(truth.objects)),
        "there is no mask, only a box",
        "Outline each object, or score the IoU type bbox, or polygon, which takes a box for its rectangle.",
    )
    size = truth.images.size.copy()
    return _Objects(truth.objects.segmentation, _checked(side, np.arange(len(truth.objects)), size), size)


def _prepare(truth: GroundTruth) -> None:
    with suppress(InputError):  # it is raised again in its turn, after any fault in reading the detections
        if truth.objects.segmentation is not None:
            _prepared[truth.images] = _decoded_objects(truth)


def _prepared_objects(truth: GroundTruth) -> _Objects | None:
    """None also if a protocol has since taken rows away."""
    objects = _prepared.pop(truth.images) if truth.images in _prepared else None
    return objects if objects and objects.cells is truth.objects.segmentation else None


def _known_sides(found: Detections) -> Sides | None:
    """A box that came with a mask need not hold it, and so rules nothing out."""
    if found.rle_pixels is None or np.isnan(found.rle_pixels).any():
        return None
    return boxes.sides(found.box)._replace(area=found.rle_pixels)


def _undecoded(side: Side, size: Floats) -> Undecoded:
    """A detection is decoded when it meets an object, since otherwise its pixels cannot change a number.

    A sample is decoded regardless, so that a faulty export is refused whatever it meets.
    """
    values = _segmentation(side.shapes)
    _checked(side, np.arange(0, len(values), len(values) // _MASKS_ALWAYS_CHECKED + 1), size)
    with faults_placed(side.where):
        refuse(are_absent(values), ABSENT)
    return Undecoded(values, size.take(side.shapes.image, 0))


def _segmentation(shapes: Shapes) -> MaskCells:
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


def encoded_masks(images: Sequence[Any]) -> list[Rle]:
    """Compressed RLE for every mask of some images. Each has (N, H, W) or (N, 1, H, W) masks, or N COCO RLE dicts.

    A pixel belongs to the mask when it is above 0.5, so probabilities may be given as they are.
    """
    encoded: list[Rle] = []
    for is_rle, group in groupby(images, lambda own: isinstance(own, list | tuple) and isinstance(own[0], Mapping)):
        alike = list(group)
        encoded += _compressed(list(chain.from_iterable(alike))) if is_rle else bitmaps.encode(alike)
    return encoded


def _compressed(rles: list[Mapping[str, Any]]) -> list[Rle]:
    """RLE in the form that ``bitmaps.encode`` gives. It is checked now, while a bad one can still be kept out."""
    try:
        masks = parse([{"size": mask["size"], "counts": mask["counts"]} for mask in rles])
        _, size = to_runs(masks, np.full((len(rles), 2), np.nan))
    except BadMask as fault:
        raise ValueError(fault.args[1]) from None
    texts = np.empty(len(rles), object)
    texts[masks.text_at] = masks.texts.strings()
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
    overlaps=overlaps_by,
    prepare=_prepare,
    rules=("mask_area", "imgsz", "mask_ratio", "overlap_mask", "void", "stated_union_area", "last_crowd_only"),
    outline=_outline,
    extents=Extents(
        extents, "Masks must be encoded column by column (Fortran order), and boxes be in the same pixels."
    ),
    suits=_suits,
    batch_key="masks",
    batch_form="an (N, H, W) array or a list of COCO RLE dicts",
    from_batch=encoded_masks,
)
