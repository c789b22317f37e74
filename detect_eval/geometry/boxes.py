"""Overlaps and conversions of axis-aligned boxes, on plain arrays.

A "pairwise" function compares N boxes with M boxes and returns (N, M). A "matched" one compares two lists row by
row and returns (N,). Boxes without area overlap nothing, and empty lists give empty results.
"""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from detect_eval.arrays import Anything, Bools, Floats, Ints
from detect_eval.data import Detections, GroundTruth, Shapes
from detect_eval.errors import GIVE_SIZES, InputError, Option, UsageError, quoted, suggestion
from detect_eval.geometry.entry import Geometry, OverlapRules, Overlaps, require_pixels
from detect_eval.geometry.pairing import Pairing, around, longer_axis
from detect_eval.options import BoxFormat

BOX_FORMATS = ("xywh", "xyxy", "cxcywh", "yxyx", "yxhw")
CORNER_FORMATS = ("xyxy", "yxyx")
_X_FIRST = {"yxyx": "xyxy", "yxhw": "xywh"}
Kind = Literal["iou", "ioa", "giou", "diou", "ciou"]
_KINDS = ("iou", "ioa", "giou", "diou", "ciou")


class Sides(NamedTuple):
    """Boxes as columns. The area is kept beside the corners because (x + w) - x is often not w."""

    left: Anything
    top: Anything
    right: Anything
    bottom: Anything
    area: Anything

    def take(self, rows: Ints) -> "Sides":
        return Sides(*(column.take(rows) for column in self))


def convert(boxes: ArrayLike, source: str, target: str) -> Floats:
    """(..., 4) boxes from one layout to another: "xywh", "xyxy", "cxcywh", "yxyx" or "yxhw". Returns a new array.

    >>> convert([[10, 20, 4, 6]], "xywh", "xyxy").tolist()
    [[10.0, 20.0, 14.0, 26.0]]
    """
    for layout in (source, target):
        if layout not in BOX_FORMATS:
            raise UsageError(f"There is no box format {layout!r}. {suggestion(str(layout), BOX_FORMATS)}")
    given = _as_boxes(boxes)
    if source == target:
        return given.copy()
    if source in _X_FIRST:
        return convert(given[..., [1, 0, 3, 2]], _X_FIRST[source], target)
    if target in _X_FIRST:
        return convert(given, source, _X_FIRST[target])[..., [1, 0, 3, 2]]
    converted = given.copy()
    for axis in (0, 1):  # NumPy is several times slower on pairs of columns
        first, second = given[..., axis], given[..., axis + 2]
        size = second - first if source == "xyxy" else second
        near = first - size / 2 if source == "cxcywh" else first
        if target == "xyxy":
            converted[..., axis + 2] = first + size / 2 if source == "cxcywh" else near + size
        elif source == "xyxy":
            converted[..., axis + 2] = size
        if "cxcywh" in (source, target):
            converted[..., axis] = near + size / 2 if target == "cxcywh" else near
    return converted


def pairwise_iou(a: ArrayLike, b: ArrayLike, box_format: BoxFormat = "xywh", kind: Kind = "iou") -> Floats:
    """(N, M) overlap of every box of ``a`` with every box of ``b``.

    ``kind`` is "iou", "ioa" (intersection over the area of the box of ``a``), "giou", "diou" or "ciou".

    >>> pairwise_iou([[0, 0, 10, 6], [0, 0, 10, 9]], [[0, 0, 10, 10]]).tolist()
    [[0.6], [0.9]]
    """
    rows, columns = _as_boxes(a).reshape(-1, 1, 4), _as_boxes(b).reshape(1, -1, 4)
    return _measured(_given_sides(rows, box_format), _given_sides(columns, box_format), kind)


def matched_iou(a: ArrayLike, b: ArrayLike, box_format: BoxFormat = "xywh", kind: Kind = "iou") -> Floats:
    """(N,) overlap of each box of ``a`` with the box of ``b`` in the same row. ``kind`` as in ``pairwise_iou``.

    >>> matched_iou([[0, 0, 10, 6]], [[0, 0, 10, 10]]).tolist()
    [0.6]
    """
    first, second = _as_boxes(a).reshape(-1, 4), _as_boxes(b).reshape(-1, 4)
    if len(first) != len(second):
        raise UsageError(f"matched_iou needs as many boxes on each side, not {len(first)} and {len(second)}.")
    return _measured(_given_sides(first, box_format), _given_sides(second, box_format), kind)


def pairwise_ioa(a: ArrayLike, b: ArrayLike, box_format: BoxFormat = "xywh") -> Floats:
    """(N, M) share of each box of ``a`` that lies inside each box of ``b``, as used for crowd regions.

    >>> pairwise_ioa([[0, 0, 10, 6]], [[0, 0, 10, 10]]).tolist()
    [[1.0]]
    """
    return pairwise_iou(a, b, box_format, "ioa")


def bounds(points: Floats) -> Floats:
    """(N, 4) xywh boxes tight around (N, P, 2) points."""
    by_point = np.ascontiguousarray(points.transpose(1, 2, 0))  # NumPy is slow to reduce short rows
    near = by_point.min(0, initial=np.inf)
    with np.errstate(invalid="ignore"):  # infinite points are refused afterwards
        return np.column_stack((*near, *(by_point.max(0, initial=-np.inf) - near)))


def sides(boxes: Floats, far_corner: Floats | None = None, *, arithmetic: str = "xywh", pixel: int = 0) -> Sides:
    """(..., 4) xywh boxes as a reference would hold them.

    "xywh" arithmetic multiplies the sizes that were given. "corners" and "float32" subtract corners, taking
    ``far_corner`` where it is known. ``pixel`` is 1 where the far corner is itself a pixel of the box.
    """
    left, top, width, height = np.moveaxis(boxes, -1, 0).copy()
    right, bottom = left + width, top + height
    if arithmetic != "xywh":
        if far_corner is not None:
            right, bottom = np.moveaxis(far_corner, -1, 0).copy()
        if arithmetic == "float32":
            left, top, right, bottom = (side.astype(np.float32) for side in (left, top, right, bottom))
        width, height = right - left, bottom - top
    return Sides(left, top, right, bottom, (width + pixel) * (height + pixel) if pixel else width * height)


def intersection(a: Sides, b: Sides, pixel: int = 0) -> Anything:
    width = np.minimum(a.right, b.right) - np.maximum(a.left, b.left)
    height = np.minimum(a.bottom, b.bottom) - np.maximum(a.top, b.top)
    if pixel:
        width, height = width + pixel, height + pixel
    shared: Anything = np.maximum(width, 0) * np.maximum(height, 0)
    return shared


def overlap_ratio(
    shared: Anything, area: Anything, other_area: Anything, region: Bools | bool = False, epsilon: float = 0
) -> Anything:
    """Intersection over union or, where the other shape is a ``region``, over the first shape's own area."""
    whole = area + other_area - shared
    if np.any(region):
        whole = np.where(region, area, whole)
    if epsilon:
        whole += epsilon
    return _quotient(shared, whole)


def pairing(
    detections: Sides, objects: Sides, region: Bools, lowest: float, pixel: int = 0, epsilon: float = 0
) -> Pairing:
    """Box overlaps for the matcher, given which objects are regions and the lowest threshold."""

    def measure(d: Ints, g: Ints) -> Floats:
        # The windows hold along one axis. Most of their pairs lie apart along the other, and need no more work.
        start, end = 1 - axis, 3 - axis
        meet = detections[start].take(d) <= objects[end].take(g) + pixel
        at = np.flatnonzero(meet & (objects[start].take(g) <= detections[end].take(d) + pixel))
        overlap, d, g = np.zeros(len(d)), d.take(at), g.take(at)
        a, b = detections.take(d), objects.take(g)
        overlap[at] = overlap_ratio(intersection(a, b, pixel), a.area, b.area, any_region and region.take(g), epsilon)
        return overlap

    any_region = bool(region.any())
    sample = np.column_stack([side[:: len(side) // 256 + 1] for side in objects[:4]]).astype(np.float64)
    axis = longer_axis(convert(sample, "xyxy", "xywh"))
    near, far = (np.asarray(side, np.float64) for side in (detections[axis], detections[axis + 2]))
    # An IoU of t needs an overlap of t times the longer box on each axis, which keeps the two centres this close.
    share = max(1 - lowest, (1 - lowest) / (2 * lowest)) if lowest > 1e-9 else None
    reach = np.full_like(far, np.inf) if share is None else (far - near + pixel) * share
    return around(np.add(objects[axis], objects[axis + 2], dtype=np.float64) / 2, (near + far) / 2, reach, measure)


def _as_boxes(boxes: ArrayLike) -> Floats:
    array = np.asarray(boxes, np.float64)
    if array.shape == (0,):
        return array.reshape(0, 4)
    if array.shape[-1:] != (4,):
        raise UsageError(f"Boxes need 4 numbers each, but the array has shape {array.shape}.")
    return array


def _given_sides(boxes: Floats, box_format: str) -> Sides:
    if box_format in CORNER_FORMATS:
        corners = convert(boxes, box_format, "xyxy")
        return sides(convert(corners, "xyxy", "xywh"), corners[..., 2:], arithmetic="corners")
    return sides(convert(boxes, box_format, "xywh"))


def _quotient(top: Anything, bottom: Anything) -> Anything:
    """0 wherever ``top`` is 0, so that shapes without area never give 0/0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        quotient: Anything = top / bottom
    if not bottom.all():
        quotient[bottom == 0] = 0
    return quotient


def _measured(a: Sides, b: Sides, kind: str) -> Floats:
    if kind not in _KINDS:
        raise UsageError(f"There is no overlap kind {kind!r}. {suggestion(kind, _KINDS)}")
    shared = intersection(a, b)
    iou: Floats = overlap_ratio(shared, a.area, b.area, kind == "ioa")
    if kind in ("iou", "ioa"):
        return iou
    hull_width = np.maximum(a.right, b.right) - np.minimum(a.left, b.left)
    hull_height = np.maximum(a.bottom, b.bottom) - np.minimum(a.top, b.top)
    if kind == "giou":
        hull = hull_width * hull_height
        iou -= _quotient(hull - (a.area + b.area - shared), hull)
        return iou
    apart = (a.left + a.right - b.left - b.right) ** 2 + (a.top + a.bottom - b.top - b.bottom) ** 2
    penalty = _quotient(apart / 4, hull_width**2 + hull_height**2)
    if kind == "ciou":
        turn = np.arctan2(a.right - a.left, a.bottom - a.top) - np.arctan2(b.right - b.left, b.bottom - b.top)
        aspect = 4 / np.pi**2 * turn**2
        penalty += _quotient(aspect**2, 1 - iou + aspect)
    iou -= penalty
    return iou


def bounded_overlap(a: Sides, b: Sides, region: Bools, lowest: float, shared_area: Callable[[Ints], Floats]) -> Floats:
    """The overlap of each pair, or 0 where it cannot reach ``lowest``.

    Args:
        a, b: For each pair, boxes that hold its two shapes, with the shapes' own areas.
        region: The pairs whose second shape is a region.
        shared_area: Of the pairs at some indices, of which there is at least one.
    """
    most = _most_shared(a, b)
    at = np.flatnonzero(may_reach(a, b, region, lowest, most))
    overlap = np.zeros(len(most))
    if len(at):
        shared = np.clip(shared_area(at), 0, most.take(at))
        overlap[at] = overlap_ratio(shared, a.area.take(at), b.area.take(at), region.take(at))
    return overlap


def may_reach(a: Sides, b: Sides, region: Bools, lowest: float, most: Floats | None = None) -> Bools:
    """Whether each pair could overlap by ``lowest``, if it shared all that its boxes and areas allow."""
    most = _most_shared(a, b) if most is None else most
    return np.asarray((most > 0) & (overlap_ratio(most, a.area, b.area, region) >= lowest - 1e-9))


def _most_shared(a: Sides, b: Sides) -> Floats:
    return np.asarray(np.minimum(intersection(a, b), np.minimum(a.area, b.area)))


def _overlaps(truth: GroundTruth, detections: Detections, rules: OverlapRules) -> Overlaps:
    if rules.inclusive_pixels:
        require_pixels(truth, f"the {rules.name} protocol counts pixels")
    found: Shapes = detections
    labelled: Shapes = truth.objects
    if rules.clip_to_image:
        size = _sizes_for_clipping(truth, detections, rules.name)
        found, labelled = _clipped(found, size), _clipped(labelled, size)
    return Overlaps(partial(_pair_rows, found, labelled, rules), detections.area)


def _sizes_for_clipping(truth: GroundTruth, detections: Detections, protocol: str) -> Floats:
    """(I, 2) CrowdHuman's labels have no sizes, but its results do. An image without detections needs none."""
    require_pixels(truth, f"the {protocol} protocol clips boxes to their image")
    size = detections.catalogue[0].size if detections.catalogue else truth.images.size
    size = np.where(np.isnan(truth.images.size), size, truth.images.size)
    if (unknown := np.isnan(size).any(1).take(detections.image)).any():
        image = quoted(truth.images.title(int(detections.image[unknown.argmax()])))
        raise InputError(
            f"{detections.source}: the {protocol} protocol clips boxes to their image, and neither file gives the "
            f"width and height of {image}. ",
            *GIVE_SIZES,
            " Or choose other rules with ",
            Option("protocol"),
            ".",
            code="no-image-sizes",
        )
    return np.where(np.isnan(size), np.inf, size)


def _clipped(shapes: Shapes, image_size: Floats) -> Shapes:
    """As CrowdHuman's reference does it: the near corner stays a pixel short of the far edge."""
    size, box = image_size.take(shapes.image, 0), shapes.box
    near = np.clip(box[:, :2], 0, size - 1)
    far = np.clip(box[:, :2] + box[:, 2:] if shapes.far_corner is None else shapes.far_corner, 0, size)
    return Shapes(image=shapes.image, cls=shapes.cls, box=np.hstack((near, far - near)), far_corner=far)


def _pair_rows(
    detections: Shapes, objects: Shapes, rules: OverlapRules, found: Ints, labelled: Ints, region: Bools, lowest: float
) -> Pairing:
    pixel, arithmetic = int(rules.inclusive_pixels), rules.box_arithmetic

    def sides_of(shapes: Shapes, rows: Ints) -> Sides:
        far_corner = None if shapes.far_corner is None else shapes.far_corner.take(rows, 0)
        return sides(shapes.box.take(rows, 0), far_corner, arithmetic=arithmetic, pixel=pixel)

    epsilon = rules.overlap_epsilon or (1e-7 if arithmetic == "float32" else 0)
    return pairing(sides_of(detections, found), sides_of(objects, labelled), region, lowest, pixel, epsilon)


GEOMETRY = Geometry(
    noun="boxes",
    column="box",
    view="2d",
    overlaps=_overlaps,
    rules=("inclusive_pixels", "clip_to_image", "overlap_epsilon"),
)
