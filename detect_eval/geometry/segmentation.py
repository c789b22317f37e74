"""The column ``segmentation``: COCO's polygons, plain RLE and compressed RLE, checked and parsed a batch at a time.

A cell is a Python value or its JSON bytes, and stays so until a run uses it.
Faults are raised as ``BadMask`` with the mask's index.
"""

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import chain, compress, pairwise, repeat
from operator import iadd, is_, not_
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from detect_eval.arrays import Anything, Bools, Floats, Ints, offsets, spans
from detect_eval.data import Shapes
from detect_eval.errors import InputError
from detect_eval.geometry.entry import LARGEST_COORDINATE
from detect_eval.geometry.fill import MAX_COORDINATE, Polygons, fill
from detect_eval.geometry.frames import Transform
from detect_eval.geometry.rle import MAX_PIXELS, MAX_SIDE, BadMask, Runs, refuse, tight_sides
from detect_eval.geometry.rle_codec import from_counts, from_text
from detect_eval.mask_columns import MaskCells, PackedMasks, PackedOutlines, PackedRles, Texts
from detect_eval.parallel import thread_map
from detect_eval.tensors import plain

Done = TypeVar("Done")
Where = Callable[[int], str]  # the opening of a message about a row
Fill = Callable[[Polygons, Ints], Runs]  # on images of these sizes
Side = Annotated[int, msgspec.Meta(ge=1, le=MAX_SIDE)]
Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_PIXELS)]

_MASKS_PER_BATCH = 2048


class _Size(msgspec.Struct, array_like=True, forbid_unknown_fields=True, gc=False):
    height: Side
    width: Side


class _Rle(msgspec.Struct, gc=False):
    size: _Size
    counts: str | list[Count]


_Masks = list[_Rle | list[list[float] | float] | None]
_DECODER = msgspec.json.Decoder(_Masks, strict=False)
_NO_POLYGONS = Polygons(np.zeros(1, np.int64), np.zeros(1, np.int64), np.zeros((0, 2)))
ABSENT = 'there is no mask: "segmentation" is missing or empty'


class Parsed(NamedTuple):
    """N masks by form. Each form has the indices of its masks; a mask that is absent has no form."""

    size: Floats  # (N, 2) the width and height that an RLE states; NaN for the others
    text_at: Ints
    texts: Texts
    counts_at: Ints
    counts: list[list[int]]
    polygon_at: Ints
    polygons: Polygons

    def rle_at(self) -> Ints:
        return np.concatenate((self.text_at, self.counts_at))

    def only_rle(self) -> "Parsed":
        """The masks of ``rle_at``, in that order."""
        texts, at = len(self.text_at), np.arange(len(self.text_at) + len(self.counts_at))
        size = self.size.take(self.rle_at(), 0)
        return self._replace(size=size, text_at=at[:texts], counts_at=at[texts:], polygon_at=at[:0])


@contextmanager
def among(rows: Ints) -> Iterator[None]:
    """A fault in the mask of some index becomes a fault in ``rows[index]``."""
    try:
        yield
    except BadMask as fault:
        raise BadMask(int(rows[fault.args[0]]), fault.args[1]) from None


def parse(cells: Sequence[Any] | MaskCells) -> Parsed:
    if isinstance(cells, PackedRles | PackedOutlines):
        return _unpacked(cells)
    masks = _typed(list(cells))
    rle_at, rles = _those(masks, [type(mask) is _Rle for mask in masks])
    size = np.full((len(masks), 2), np.nan)
    size[rle_at, 0] = _as_array([rle.size.width for rle in rles])
    size[rle_at, 1] = _as_array([rle.size.height for rle in rles])
    counts = [rle.counts for rle in rles]
    is_text = [type(own) is str for own in counts]
    (text_at, texts), (counts_at, lists) = _those(counts, is_text), _those(counts, list(map(not_, is_text)))
    polygon_at, polygons = _those(masks, [type(mask) is list and len(mask) > 0 for mask in masks])
    with among(polygon_at):
        return Parsed(size, rle_at[text_at], Texts.of(texts), rle_at[counts_at], lists, polygon_at, _polygons(polygons))


def _unpacked(cells: PackedRles | PackedOutlines) -> Parsed:
    """Their reader has parsed them already."""
    (items, first), at = cells.own_items(), np.flatnonzero(~are_absent(cells))
    if isinstance(cells, PackedRles):
        size = cells.size[:, ::-1].astype(np.float64)
        return Parsed(size, at, Texts(items, first), at[:0], [], at[:0], _NO_POLYGONS)
    with among(at):
        polygons = _checked_polygons(np.arange(len(at) + 1), 2 * np.diff(first).take(at), items.ravel())
    return Parsed(np.full((len(cells), 2), np.nan), at[:0], Texts.of([]), at[:0], [], at, polygons)


def are_absent(cells: MaskCells) -> Bools:
    if isinstance(cells, PackedMasks):
        return np.asarray(cells.start == cells.stop)
    return np.fromiter(map(is_, cells, repeat(None)), np.bool_, len(cells))


def _those(values: Sequence[Any], flags: list[bool]) -> tuple[Ints, list[Any]]:
    """The indices of the flagged values, and those values."""
    return np.flatnonzero(np.frombuffer(bytes(flags), np.bool_)), list(compress(values, flags))


def _as_array(numbers: list[float]) -> Floats:
    return np.frombuffer(struct.pack(f"{len(numbers)}d", *numbers))  # twice as fast as NumPy's own way


def _typed(values: Sequence[Any]) -> list[Any]:
    try:
        if set(map(type, values)) == {bytes}:
            return _DECODER.decode(b"[%b]" % b",".join(values))
        return msgspec.convert(list(map(_without_bytes, plain(values))), _Masks, strict=False)
    except msgspec.ValidationError as error:
        complaint, _, path = str(error).partition(" - at `$[")
        index, field = re.findall(r"^(\d+)\](.*)`", path)[0]
        raise BadMask(int(index), f"segmentation{field} is neither polygons nor RLE: {complaint}") from None


def plain_mask(value: Any) -> Any:
    """A mask as JSON would give it. In memory there may be arrays."""
    return _without_bytes(plain(value))


def _without_bytes(value: Any) -> Any:
    """A cell may be JSON, and the counts that pycocotools makes are bytes."""
    if isinstance(value, bytes):
        return msgspec.json.decode(value)
    if isinstance(value, dict) and isinstance(value.get("counts"), bytes):
        value["counts"] = value["counts"].decode("latin-1")
    return value


def _polygons(masks: list[list[Any]]) -> Polygons:
    # A lone polygon may come without the list around it. A part without points is one point, which fills nothing.
    masks = [mask if type(mask[0]) is list else [mask] for mask in masks]
    first_part = offsets(np.fromiter(map(len, masks), np.int64, len(masks)))
    parts = list(chain.from_iterable(masks))
    try:
        lengths = np.fromiter(map(len, parts), np.int64, len(parts))
        numbers = _as_array(reduce(iadd, parts, []))
    except (TypeError, struct.error):
        mixed = [type(part) is not list or list in map(type, part) for part in parts]
        refuse(np.array(mixed), "segmentation mixes numbers and lists", first_part)
        raise
    return _checked_polygons(first_part, lengths, numbers)


def _checked_polygons(first_part: Ints, lengths: Ints, numbers: Floats) -> Polygons:
    """From the offsets of each mask's parts, how many numbers each part has, and the numbers."""
    refuse(lengths % 2 == 1, "a polygon has an odd count of numbers, but each point needs x and y", first_part)
    first_point = offsets(lengths // 2)
    first_of_mask = first_point.take(first_part)
    points, part_counts = np.diff(first_of_mask), np.diff(first_part)
    refuse(points == 0, ABSENT)
    refuse((points == part_counts) & (points > 2), "the polygon is a list of points; write [[x1, y1, x2, y2, ...]]")
    absurd = ~(np.abs(numbers) < LARGEST_COORDINATE)
    refuse(absurd, "a polygon has a coordinate that is NaN or beyond all range", 2 * first_of_mask)
    filled = np.flatnonzero(lengths)
    return Polygons(np.searchsorted(filled, first_part), offsets(lengths[filled] // 2), numbers.reshape(-1, 2))


def to_runs(masks: Parsed, image_size: Floats, fill: Fill = fill) -> tuple[Runs, Ints]:
    """The masks and their (N, 2) width and height, given their images' sizes, which are NaN where unknown."""
    order = np.concatenate((masks.rle_at(), masks.polygon_at))
    refuse(np.bincount(order, minlength=len(image_size)) == 0, ABSENT)
    if (wrong := (np.abs(masks.size - image_size) > 0).any(1)).any():
        (width, height), (image_width, image_height) = masks.size[wrong.argmax()], image_size[wrong.argmax()]
        refuse(
            wrong,
            f"the mask's size is [{height:g}, {width:g}], but its image's is [{image_height:g}, {image_width:g}] "
            "(height, then width). Resize masks to the original image before encoding them",
        )
    known = np.where(np.isnan(masks.size), image_size, masks.size)
    refuse(
        np.isnan(known).any(1),
        "the polygon cannot be filled, because the size of its image is unknown. Give each image a width and a "
        "height, give the pictures or a table of their sizes, or score the exact polygons with the IoU type polygon",
    )
    refuse((known > MAX_SIDE).any(1), f"the image is too large for masks, whose sides may be up to {MAX_SIDE:,}")
    size = np.maximum(known, 1).astype(np.int64)
    pixels = size[:, 0] * size[:, 1]
    forms = [Runs(*(np.zeros(count, np.int64) for count in (1, 0, 0)))] if not len(order) else []
    for at, read, values, frame in (
        (masks.text_at, from_text, masks.texts, pixels),
        (masks.counts_at, from_counts, masks.counts, pixels),
        (masks.polygon_at, fill, masks.polygons, size),
    ):
        if len(at):
            with among(at):
                forms.append(read(values, frame.take(at, 0)))  # type: ignore[arg-type]
    return (forms[0] if len(forms) == 1 else Runs.concatenate(forms).take(np.argsort(order))), size


def in_batches(work: Callable[[Parsed, Ints], Done], values: MaskCells, rows: Ints) -> list[Done]:
    """``work`` of the parsed masks and the rows of each batch, of which there is at least one."""

    def batch(own: Ints) -> Done:
        with among(own):
            return work(parse(values.take(own)), own)

    return thread_map(batch, np.array_split(rows, len(rows) // _MASKS_PER_BATCH + 1))


def parsed(value: Any) -> Any:
    """One value of the ``segmentation`` column as Python values, unchecked."""
    return msgspec.json.decode(value) if isinstance(value, bytes) else value


@contextmanager
def faults_placed(where: Where) -> Iterator[None]:
    """A fault in a mask becomes an error that says where its row is."""
    try:
        yield
    except BadMask as fault:
        raise InputError(f"{where(fault.args[0])}: {fault.args[1]}.") from None


def rescaled_polygons(segmentation: MaskCells, transform: Transform, where: Where) -> MaskCells:
    """The column with its polygons transformed. RLE has a size of its own, and stays as it is."""
    if isinstance(segmentation, PackedOutlines):
        points, first = segmentation.own_items()
        points -= np.repeat(transform.padding, np.diff(first), 0)
        points *= np.repeat(transform.factor, np.diff(first), 0)
        return PackedOutlines(points, first[:-1], first[1:])
    if isinstance(segmentation, PackedMasks):  # of RLE
        return segmentation
    column = segmentation.copy()

    def rescale(masks: Parsed, rows: Ints) -> None:
        first_part, first_point, points = masks.polygons
        rows = rows.take(masks.polygon_at)
        own = np.repeat(rows, np.diff(first_point.take(first_part)))
        numbers = ((points - transform.padding.take(own, 0)) * transform.factor.take(own, 0)).ravel().tolist()
        parts = [numbers[start:stop] for start, stop in pairwise((2 * first_point).tolist())]
        for row, (start, stop) in zip(rows.tolist(), pairwise(first_part.tolist()), strict=True):
            column[row] = parts[start:stop]

    with faults_placed(where):
        in_batches(rescale, segmentation, np.arange(len(column)))
    return column


class MaskBounds(NamedTuple):
    box: Floats  # (N, 4) xywh; NaN where a row has no mask
    pixels: Floats  # (N,) NaN where they were not counted
    is_rle: Bools  # (N,) so that the box is exactly that of its pixels
    enclosed: Floats  # (N,) the area within a polygon that could not be filled; else NaN


def mask_bounds(
    segmentation: MaskCells, rows: Ints, image_size: Floats, where: Where, fill_polygons: bool
) -> MaskBounds:
    """For some rows, each mask's bounds and pixel count.

    ``image_size`` has a width and a height for every row of the column. Polygons have the bounds of their points,
    and an area only with ``fill_polygons``: their pixels where the size is known, or else what they enclose.
    """

    def measured(masks: Parsed, own: Ints) -> Floats:
        table, size = np.full((len(own), 7), np.nan), image_size.take(own, 0)
        with among(at := masks.rle_at()):
            runs, frame = to_runs(masks.only_rle(), size.take(at, 0))
        left, top, right, bottom, pixels = tight_sides(runs, frame[:, 1])
        table[at, :6] = np.column_stack((left, top, right - left, bottom - top, pixels, np.ones(len(at))))
        if len(at := masks.polygon_at):
            table[at, :4] = masks.polygons.bounds()
            # Coordinates on a map are not pixels, whatever the size of the picture.
            known = (size[at].max(1) <= MAX_SIDE) & (np.abs(masks.polygons.points).max() <= MAX_COORDINATE)
            if fill_polygons and known.any():
                with among(at):
                    runs = fill(masks.polygons, np.where(known[:, None], size[at], 1).astype(np.int64))
                table[at, 4] = np.where(known, runs.each(np.add, runs.length), np.nan)
            if fill_polygons and not known.all():
                table[at, 6] = np.where(known, np.nan, masks.polygons.areas())
        return table

    with faults_placed(where):
        table = np.concatenate(in_batches(measured, segmentation, rows))
    return MaskBounds(table[:, :4], table[:, 4], table[:, 5] == 1, table[:, 6])


class SoundBounds(NamedTuple):
    bounds: Floats  # (N, 4) xywh; NaN where a row has no mask, or a broken one
    faults: dict[int, str]  # what is wrong with each broken mask, by its row


def sound_bounds(segmentation: MaskCells, rows: Ints, image_size: Floats) -> SoundBounds:
    """``mask_bounds`` that goes on past broken masks. A batch that holds one is halved until it stands alone."""
    faults: dict[int, str] = {}

    def measured(own: Ints) -> Floats:
        try:
            return mask_bounds(segmentation, own, image_size, lambda row: "", False).box
        except InputError as fault:
            if len(own) > 1:
                return np.concatenate(list(map(measured, np.array_split(own, 2))))
            faults[int(own[0])] = str(fault).strip(":. ")
            return np.full((1, 4), np.nan)

    batches = np.array_split(rows, len(rows) // (_MASKS_PER_BATCH // 2) + 1)
    return SoundBounds(np.concatenate(thread_map(measured, batches)), dict(sorted(faults.items())))


def quadrilaterals(segmentation: MaskCells, rows: Ints, where: Where) -> Floats:
    """(N, 4, 2) the corners of each mask in some rows that is one polygon of four points; NaN for the rest."""

    def corners_of(masks: Parsed, own: Ints) -> Floats:
        first_part, first_point, points = masks.polygons
        first = first_point.take(first_part)
        is_closed = (np.diff(first) == 5) & (points[first[:-1]] == points[first[1:] - 1]).all(1)
        fits = (np.diff(first_part) == 1) & (np.diff(first) - is_closed == 4)
        corners = np.full((len(own), 4, 2), np.nan)
        corners[masks.polygon_at[fits]] = points[first[:-1][fits, None] + np.arange(4)]
        return corners

    with faults_placed(where):
        return np.concatenate(in_batches(corners_of, segmentation, rows))


def extents(shapes: Shapes, rows: Ints, image_size: Floats) -> Floats:
    assert shapes.segmentation is not None
    return mask_bounds(shapes.segmentation, rows, image_size, lambda row: f"record {row + 1}", False).box


def pixel_regions(masks: Parsed) -> Anything:
    """(N,) Shapely geometries that cover exactly the pixels of masks that are all RLE."""
    import shapely

    runs, size = to_runs(masks, masks.size)
    filled = runs.length > 0
    mask = np.repeat(np.arange(len(size)), np.diff(runs.first))[filled]
    start, stop, height = runs.start[filled], (runs.start + runs.length)[filled], size[mask, 1]
    # Pixels are counted down the columns, so a run is one thin box in each column that it touches.
    columns = (stop - 1) // height - start // height + 1
    x, height = spans(start // height, columns), height.repeat(columns)
    top, bottom = (np.clip(edge.repeat(columns) - x * height, 0, height) for edge in (start, stop))
    return united(shapely.box(x, top, x + 1, bottom), mask.repeat(columns), len(size))


def united(parts: Anything, owner: Ints, count: int) -> Anything:
    """(count,) the union of each owner's Shapely geometries. ``owner`` never falls."""
    import shapely

    whole: Anything = np.full(count, shapely.Polygon())
    is_alone = np.bincount(owner, minlength=count).take(owner) == 1
    whole[owner[is_alone]] = parts[is_alone]
    if not is_alone.all():
        owners, index = np.unique(owner[~is_alone], return_inverse=True)
        whole[owners] = shapely.union_all(shapely.geometrycollections(parts[~is_alone], indices=index)[:, None], axis=1)
    return whole
