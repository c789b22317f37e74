"""Exact overlaps of general polygons, through Shapely. Nothing is rasterised, so no image size is needed.

A polygon is COCO's list of parts [[x1, y1, x2, y2, ...], ...], an (P, 2) array of points, WKT, WKB, GeoJSON or a
Shapely geometry. It covers the union of its parts. An outline that crosses itself covers what it encloses an odd
number of times, as a filled mask does. "Pairwise" and "matched" mean what they do for boxes.
"""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
import shapely
from numpy.typing import ArrayLike

from detect_eval.arrays import Anything, Bools, Floats, Ints, object_array
from detect_eval.data import Classes, Detections, GroundTruth, Objects, Shapes
from detect_eval.errors import InputError, Option, quoted
from detect_eval.geometry.boxes import Sides, bounded_overlap
from detect_eval.geometry.entry import (
    Extents,
    Geometry,
    Outline,
    OverlapRules,
    Overlaps,
    RowWarning,
    Side,
    are_absurd,
    both_sides,
    box_corners,
    stated_area_or,
)
from detect_eval.geometry.pairing import Pairing, all_pairs, around, flags_for, row_pairs
from detect_eval.geometry.rle import BadMask
from detect_eval.geometry.segmentation import (
    Parsed,
    among,
    extents,
    faults_placed,
    in_batches,
    parse,
    pixel_regions,
    united,
)
from detect_eval.tensors import plain

_LEAST_POINTS = 3
_POLYGON = 3  # Shapely's type id


class Regions(NamedTuple):
    """N valid Shapely geometries, which may be empty."""

    shapes: Anything
    sides: Sides  # their bounds and areas

    @classmethod
    def of(cls, shapes: Anything) -> "Regions":
        return cls(shapes, Sides(*np.nan_to_num(shapely.bounds(shapes)).T.copy(), area=shapely.area(shapes)))  # type: ignore[misc]

    def take(self, rows: Ints) -> "Regions":
        return Regions(self.shapes.take(rows), self.sides.take(rows))


def pairwise_iou(a: Iterable[Any], b: Iterable[Any], crowd: ArrayLike | None = None) -> Floats:
    """(N, M) IoU of every polygon of ``a`` with every polygon of ``b``.

    ``crowd`` flags those of ``b`` for which the overlap is the share of the polygon of ``a`` that they cover.

    >>> frame = "POLYGON ((0 0, 4 0, 4 4, 0 4, 0 0), (1 1, 3 1, 3 3, 1 3, 1 1))"
    >>> pairwise_iou([[[0, 0, 4, 0, 4, 4, 0, 4]]], [frame]).tolist()
    [[0.75]]
    """
    return all_pairs(_between(a, b, crowd))


def matched_iou(a: Iterable[Any], b: Iterable[Any], crowd: ArrayLike | None = None) -> Floats:
    """(N,) IoU of each polygon of ``a`` with the polygon of ``b`` in the same row.

    >>> matched_iou([[(0, 0), (2, 0), (0, 2)]], [[(0, 0), (2, 0), (2, 2), (0, 2)]]).tolist()
    [0.5]
    """
    return row_pairs(_between(a, b, crowd))


def area(polygons: Iterable[Any]) -> Floats:
    """(N,) areas.

    >>> area([[(0, 0), (2, 2), (2, 0), (0, 2)]]).tolist()  # a bow tie is two triangles
    [2.0]
    """
    areas: Floats = _given(polygons).sides.area
    return areas


def as_parts(polygons: Iterable[Any]) -> list[list[list[float]]]:
    """Polygons of any form as COCO's lists of parts. Raises ``BadMask`` with the index of one that is none.

    COCO's parts have no holes, so a polygon with holes becomes triangles that cover exactly the same ground.
    """
    cells = []
    for at, polygon in enumerate(polygons):
        try:
            is_shape = isinstance(polygon, str | bytes | Mapping | shapely.Geometry)
            cells.append(_parts_of_shape(_as_shape(polygon)) if is_shape else _parts_of_numbers(plain(polygon)))
        except (shapely.errors.ShapelyError, NotImplementedError, TypeError, ValueError) as error:
            raise BadMask(at, f"{quoted(polygon)} is no polygon ({str(error).strip()[:80]})") from None
    return cells


def _parts_of_numbers(numbers: list[Any]) -> list[list[float]]:
    is_flat = not any(isinstance(item, list | tuple) for item in numbers)
    is_points = not is_flat and all(np.size(item) == 2 for item in numbers)  # OpenCV wraps each in a list
    parts = [numbers] if is_flat or is_points else numbers
    return [np.asarray(part, np.float64).ravel().tolist() or [0.0, 0.0] for part in parts]


def _as_shape(given: str | bytes | Mapping[str, Any] | shapely.Geometry) -> shapely.Geometry:
    with np.errstate(invalid="ignore"):  # NaN is refused later, with every other bad coordinate
        if isinstance(given, Mapping):
            return shapely.from_geojson(msgspec.json.encode(plain(given)))
        if isinstance(given, str) and not given.startswith("0"):  # which is WKB in hexadecimal
            return shapely.from_wkt(given, on_invalid="fix") or shapely.from_wkt(given)  # "fix" closes open rings
        return shapely.from_wkb(given) if isinstance(given, str | bytes) else given


class Repaired(list[list[float]]):
    """The parts of a polygon with holes whose rings crossed. Its triangles no longer show that.

    Pickled evaluators name this class.
    """


def _parts_of_shape(shape: shapely.Geometry) -> list[list[float]]:
    if not shape.is_empty and shapely.get_dimensions(shape) != 2:
        raise ValueError(f"it is a {shape.geom_type}")
    pieces, was_repaired = [], False
    for polygon in _polygons_in(object_array([shape]))[0]:
        if not polygon.interiors or not np.isfinite(polygon.area):
            pieces.append(polygon)
        else:
            was_repaired |= not polygon.is_valid
            pieces += list(shapely.get_parts(shapely.constrained_delaunay_triangles(shapely.make_valid(polygon))))
    parts = [shapely.get_coordinates(piece)[:-1].ravel().tolist() for piece in pieces]
    return Repaired(parts) if was_repaired else parts


def _polygons_in(shapes: Anything) -> tuple[Anything, Ints]:
    """The polygons that some geometries hold, without their lines and points, and the index of each one's owner."""
    owner = np.arange(len(shapes))
    while (shapely.get_type_id(shapes) > _POLYGON).any():
        shapes, index = shapely.get_parts(shapes, return_index=True)
        owner = owner.take(index)
    kept = (shapely.get_type_id(shapes) == _POLYGON) & ~shapely.is_empty(shapes)
    return shapes[kept], owner[kept]


def _filled(points: Floats, part_sizes: Ints, owner: Ints, count: int) -> tuple[Anything, Bools]:
    """(count,) the union of each owner's parts, and whether one of them crossed itself."""
    has_area = part_sizes >= _LEAST_POINTS
    part = np.repeat(np.arange(has_area.sum()), part_sizes[has_area])
    owner = owner[has_area]
    rings = shapely.linearrings(points[np.repeat(has_area, part_sizes)], indices=part) if len(owner) else []
    parts = shapely.polygons(rings) if len(owner) else np.zeros(0, object)

    broken = np.flatnonzero(~shapely.is_valid(parts))
    as_drawn = shapely.area(parts[broken])
    parts[broken] = shapely.make_valid(parts[broken])
    # An outline that only touches itself, as traced contours do, keeps its area.
    crosses = broken[~np.isclose(shapely.area(parts[broken]), as_drawn, rtol=1e-9, atol=0)]
    pieces, part = _polygons_in(parts)
    return united(pieces, owner.take(part), count), np.bincount(owner.take(crosses), minlength=count) > 0


def _of_cells(cells: Parsed, rows: Ints) -> tuple[Anything, Bools, Bools]:
    """For a batch of ``segmentation``: its shapes, with None for an empty cell; which were repaired; which are RLE."""
    shapes, (repaired, is_rle) = np.full(len(rows), None), np.zeros((2, len(rows)), np.bool_)
    first_part, first_point, points = cells.polygons
    at = cells.polygon_at
    owner = np.repeat(np.arange(len(at)), np.diff(first_part))
    shapes[at], repaired[at] = _filled(points, np.diff(first_point), owner, len(at))
    is_rle[cells.rle_at()] = True
    return shapes, repaired, is_rle


def _shapes_of(side: Side) -> tuple[Anything, Bools]:
    """Each row's polygons, else its corners, else None; and whether it was repaired."""
    table, every = side.shapes, np.arange(len(side.shapes))
    shapes, repaired = np.full(len(table), None), np.zeros(len(table), np.bool_)
    if table.segmentation is not None:
        with faults_placed(side.where):
            batches = in_batches(_of_cells, table.segmentation, every)
            shapes, repaired, is_rle = map(np.concatenate, zip(*batches, strict=True))
            repaired |= np.array([type(cell) is Repaired for cell in table.segmentation], np.bool_)
            _require_only_crowds(side, is_rle)
            if len(rows := np.flatnonzero(is_rle)):
                with among(rows):
                    shapes[rows] = pixel_regions(parse(table.segmentation.take(rows)))
    if table.corners is not None:
        has_corners = shapely.is_missing(shapes) & ~np.isnan(table.corners).all((1, 2))
        side.refuse(has_corners & are_absurd(table.corners), "a corner is NaN or infinite", "Correct or remove them.")
        shapes[has_corners], repaired[has_corners] = _of_corners(table.corners[has_corners])
    return shapes, repaired


def _of_corners(corners: Floats) -> tuple[Anything, Bools]:
    return _filled(corners.reshape(-1, 2), np.full(len(corners), 4), np.arange(len(corners)), len(corners))


def _require_only_crowds(side: Side, is_rle: Bools) -> None:
    """COCO keeps its crowds as RLE among polygons. Those are taken as the squares of their pixels."""
    crowd = side.shapes.crowd if isinstance(side.shapes, Objects) else None
    if (is_mask := is_rle if crowd is None else is_rle & ~crowd).any():
        cause = f"{side.where(int(is_mask.argmax()))}: is a mask of pixels (RLE), and no polygon. Score masks with "
        raise InputError(cause, Option("iou_type", "segm"), ".", code="missing-shapes")


def _regions_of(side: Side) -> tuple[Regions, list[RowWarning]]:
    shapes, repaired = _shapes_of(side)
    is_box = shapely.is_missing(shapes)
    if len(is_box) and is_box.all():
        raise side.lacks('polygons (the key "segmentation", or a column of WKT)', "polygon")
    shapes[is_box] = _of_corners(box_corners(side.shapes.box[is_box]))[0]
    of_repairs = "repaired {counted}, such as {first}. Each covers what it encloses."
    of_boxes = "has {counted} without a polygon. Each is scored as the rectangle of its box."
    warnings = [
        RowWarning.of(side, repaired, "repaired-polygons", of_repairs, "self-crossing polygon"),
        RowWarning.of(side, is_box, "scored-as-boxes", of_boxes, "record"),
    ]
    return Regions.of(shapes), warnings


def _overlaps(truth: GroundTruth, detections: Detections, rules: OverlapRules) -> Overlaps:
    (objects, of_truth), (found, of_detections) = map(_regions_of, both_sides(truth, detections))
    return Overlaps(
        pairing=partial(_pair_rows, found, objects),
        detection_area=found.sides.area,
        object_area=stated_area_or(truth.objects, objects.sides.area),
        warnings=(*of_truth, *of_detections),
    )


def _pair_rows(
    detections: Regions, objects: Regions, found: Ints, labelled: Ints, region: Bools, lowest: float
) -> Pairing:
    return _pairing(detections.take(found), objects.take(labelled), region, lowest)


def _pairing(detections: Regions, objects: Regions, region: Bools, lowest: float) -> Pairing:
    def measure(d: Ints, g: Ints) -> Floats:
        def shared_area(at: Ints) -> Floats:
            shared = shapely.intersection(detections.shapes.take(d.take(at)), objects.shapes.take(g.take(at)))
            return np.asarray(shapely.area(shared))

        return bounded_overlap(detections.sides.take(d), objects.sides.take(g), region.take(g), lowest, shared_area)

    # Two shapes that overlap at all have centres no further apart in x than half of their widths together.
    ours, theirs = detections.sides, objects.sides
    widest = (theirs.right - theirs.left)[~region].max(initial=0) if lowest > 0 else np.inf
    reach = (ours.right - ours.left + widest) / 2
    return around((theirs.left + theirs.right) / 2, (ours.left + ours.right) / 2, reach, measure)


def _given(polygons: Iterable[Any]) -> Regions:
    with faults_placed(lambda at: f"Polygon {at + 1}"):
        cells = object_array(as_parts(polygons))
        shapes = np.concatenate([own[0] for own in in_batches(_of_cells, cells, np.arange(len(cells)))])
    return Regions.of(np.where(shapely.is_missing(shapes), shapely.Polygon(), shapes))


def _between(a: Iterable[Any], b: Iterable[Any], crowd: ArrayLike | None) -> Pairing:
    second = _given(b)
    return _pairing(_given(a), second, flags_for(crowd, len(second.shapes)), 0)


def _outline(shapes: Shapes, row: int, classes: Classes) -> Outline:
    region = None
    if shapes.segmentation is not None:
        cell = parse([shapes.segmentation[row]])
        region = (pixel_regions(cell) if len(cell.rle_at()) else _of_cells(cell, np.array([row]))[0])[0]
    if region is None and shapes.corners is not None and np.isfinite(shapes.corners[row]).all():
        return Outline.of_rings(shapes.corners[row])
    return Outline([shapely.get_coordinates(ring) for ring in shapely.get_rings(shapely.get_parts(region))])


def _from_batch(images: Iterable[Any]) -> list[Any]:
    try:
        cells = [parts or [[0.0, 0.0]] for polygons in images for parts in as_parts(polygons)]
        parse(cells)
    except BadMask as fault:
        raise ValueError(fault.args[1]) from None
    return cells


GEOMETRY = Geometry(
    noun="polygons",
    column="segmentation",
    overlaps=_overlaps,
    outline=_outline,
    extents=Extents(extents, "Both must be in the same pixels, with x before y."),
    batch_key="polygons",
    batch_form="a list with each object's (P, 2) points, list of parts, WKT or Shapely geometry",
    from_batch=_from_batch,
)
