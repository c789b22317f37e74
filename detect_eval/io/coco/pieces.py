"""COCO records to packed columns, a piece of the file at a time.

Pieces are cut between records and are small enough for the cache. A cut in the wrong place fails to parse, so cuts
check themselves. Worker processes import this module, so it must not import NumPy.
"""

import json
import re
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from itertools import count
from math import nan
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

PIECE_BYTES = 1 << 17
NUMBER_LISTS = ("keypoints", "rbox", "obb", "poly")
FLAGS = ("iscrowd", "difficult", "group_of", "ignore")
_NOT_FOR = {"bbox": ("segmentation", "keypoints"), "segm": ("keypoints",), "keypoints": ("segmentation",)}
_BETWEEN_RECORDS = re.compile(rb"\}\s*,\s*\{")
_BETWEEN_LINES = re.compile(rb"\}\s*\{")

Id = int | str | float
_Numbers = tuple[float, ...] | None
Read = Callable[[int, int], bytes]
Piece = dict[str, Any]  # "count", and packed columns by field name


class Layout(NamedTuple):
    """What to take from the records."""

    scored: bool
    iou_type: str | None  # None: every geometry
    lines: bool = False  # JSON Lines rather than a list


class BadRecord(Exception):
    """Its arguments are the record's index in the piece, and the complaint."""


class BadJson(Exception):
    """Its arguments are the byte offset in the file, and the complaint."""


@cache
def _schema(layout: Layout, opaque: Any) -> Any:
    """One schema serves files and dicts. Masks stay ``opaque`` until they are needed: JSON text, or as given."""
    fields: list[Any] = [("image_id", Id), ("category_id", Id), ("bbox", _Numbers, None)]
    if layout.scored:
        fields += [("score", float), ("file_name", opaque, None)]
    else:
        fields += [("area", float | None, None), *((name, Any, None) for name in ("id", "num_keypoints", *FLAGS))]
    skipped = _NOT_FOR.get(layout.iou_type or "", ())
    geometries = [("segmentation", opaque, None)]
    for name in NUMBER_LISTS:  # typed only in text, and only where the run will use them
        is_typed = opaque is msgspec.Raw and layout.iou_type == ("keypoints" if name == "keypoints" else "obb")
        geometries.append((name, _Numbers if is_typed else Any, None))
    fields += [field for field in geometries if field[0] not in skipped]
    return msgspec.defstruct("Record", fields, kw_only=True, gc=False)


@cache
def _decoder(layout: Layout) -> Callable[[bytes], list[Any]]:
    record = _schema(layout, msgspec.Raw)
    if layout.lines:
        return msgspec.json.Decoder(record, strict=False).decode_lines
    return msgspec.json.Decoder(list[record], strict=False).decode  # type: ignore[valid-type]


def plain(values: Any) -> Any:
    """NumPy values and tensors, at any depth, as Python's own."""

    def as_list(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else repr(value)

    return msgspec.to_builtins(values, builtin_types=(bytes,), enc_hook=as_list)


def piece_of_values(values: list[Any], layout: Layout) -> Piece:
    """The columns of records that are already Python values."""
    kind: Any = list[_schema(layout, Any)]  # type: ignore[misc]
    try:
        records = msgspec.convert(values, kind, strict=False)
    except msgspec.ValidationError:
        try:
            records = msgspec.convert(plain(values), kind, strict=False)
        except msgspec.ValidationError as error:
            complaint, _, path = str(error).partition(" - at `$[")
            index, _, field = path.rstrip("`").partition("]")
            raise BadRecord(int(index), f"{field.lstrip('.')}: {complaint}" if field else complaint) from None
    return _columns(records, layout) or piece_of_values(values, layout._replace(iou_type=None))


def _piece_of_text(text: bytes, layout: Layout) -> Piece:
    text = text if layout.lines else b"[%b]" % text
    try:
        return _columns(_decoder(layout)(text), layout) or _piece_of_text(
            text if layout.lines else text[1:-1], layout._replace(iou_type=None)
        )
    except msgspec.DecodeError:
        # Python writes NaN, which strict JSON lacks; its own parser takes that, and says where any real fault is.
        return piece_of_values(_python_values(text.decode(), layout.lines), layout)


def _python_values(text: str, lines: bool) -> list[Any]:
    values, at, decoder, gap = [], 0, json.JSONDecoder(), re.compile(r"\S")
    while lines and (found := gap.search(text, at)):
        value, at = decoder.raw_decode(text, found.start())
        values.append(value)
    return values if lines else decoder.decode(text)


def next_cut(read: Read, offset: int, end: int, layout: Layout) -> tuple[int, int]:
    """Where a record seems to end, at or after ``offset``, and where the next begins; ``end`` twice if nowhere."""
    pattern, reach = _BETWEEN_LINES if layout.lines else _BETWEEN_RECORDS, 1 << 11
    while offset < end:
        if found := pattern.search(read(offset, min(offset + reach, end))):
            return offset + found.start() + 1, offset + found.end() - 1
        if offset + reach >= end:
            break
        reach *= 8
    return end, end


def pieces(read: Read, start: int, end: int, layout: Layout) -> Iterator[Piece]:
    """The columns of the records that fill ``start:end``, which leaves out the brackets of a list."""
    size = PIECE_BYTES
    while start < end:
        stop, following = next_cut(read, start + size, end, layout)
        try:
            yield _piece_of_text(read(start, stop), layout)
            start, size = following, PIECE_BYTES
        except json.JSONDecodeError as error:
            offset = start + len(error.doc[: error.pos].encode()) - (not layout.lines)
            if stop == end or (offset < stop - 1 and not error.msg.startswith("Unterminated")):
                raise BadJson(offset, error.msg) from None
            size = 2 * (stop - start)  # the cut was inside a record


def _columns(records: list[Any], layout: Layout) -> Piece | None:
    """Floats are packed as MessagePack, where each takes 9 bytes, so that NumPy can view them.

    None when a record has no box and the layout leaves out the shapes that could stand in for it.
    """
    boxes = [record.bbox or () for record in records]
    if layout.iou_type == "bbox" and not all(boxes):
        return None
    piece: Piece = {"count": len(records), "bbox": _packed_rows(boxes, "bbox")}
    image, category = defaultdict(count().__next__), defaultdict(count().__next__)  # type: ignore[var-annotated]
    codes = struct.Struct(f"{len(records)}i")
    image_codes = [image[record.image_id] for record in records]
    piece["image_id"] = list(image), codes.pack(*image_codes)
    category_codes = codes.pack(*[category[record.category_id] for record in records])
    piece["category_id"] = list(category), category_codes
    if not records:
        return piece
    if layout.scored:
        piece["score"] = msgspec.msgpack.encode([record.score for record in records])
        if records[0].file_name is not None:
            names = [record.file_name for record in dict(zip(image_codes, records, strict=True)).values()]
            piece["file_name"] = msgspec.json.decode(msgspec.json.encode(names, enc_hook=str))
    else:
        _add_object_fields(piece, records)
    if hasattr(records[0], "segmentation"):
        masks = [record.segmentation for record in records]
        if masks.count(None) < len(masks):
            piece["segmentation"] = [bytes(mask) if type(mask) is msgspec.Raw else mask for mask in masks]
    _add_number_lists(piece, records, layout)
    return piece


def _add_object_fields(piece: Piece, records: list[Any]) -> None:
    areas = [record.area for record in records]
    if None in areas:
        piece["no_area"] = bytes([area is None for area in areas])
        areas = [nan if area is None else area for area in areas]
    piece["area"] = msgspec.msgpack.encode(areas)
    piece["id"] = [record.id for record in records]
    if hasattr(records[0], "keypoints"):
        piece["no_keypoints"] = bytes([record.num_keypoints in (0, "0") for record in records])
        piece["uncounted_keypoints"] = bytes([record.num_keypoints is None for record in records])
    flags = {
        "iscrowd": [record.iscrowd for record in records],
        "difficult": [record.difficult for record in records],
        "group_of": [record.group_of for record in records],
        "ignore": [record.ignore for record in records],
    }
    for name, values in flags.items():
        if any(values):
            piece[name] = bytes([_is_set(value) if value else 0 for value in values])


def _is_set(flag: Any) -> bool:
    if isinstance(flag, str):
        return flag.strip().lower() in ("1", "1.0", "true", "yes")
    return isinstance(flag := plain(flag), int | float) and flag > 0


def _add_number_lists(piece: Piece, records: list[Any], layout: Layout) -> None:
    """A fault in one of these fields is kept as a complaint, since it matters only if the field is used."""
    for name in NUMBER_LISTS:
        # A box run has no use for them unless the ground truth turns out to be rotated, which its first record shows.
        looked_at = records[:1] if layout.iou_type in _NOT_FOR and layout.iou_type != name else records
        if not hasattr(records[0], name) or all(value is None for value in map(attrgetter(name), looked_at)):
            continue
        values = list(map(attrgetter(name), records))
        try:
            is_typed = type(records[0]).__annotations__[name] is not Any
            piece[name] = _packed_rows([row or () for row in values] if is_typed else _flat_numbers(values, name), name)
        except BadRecord as fault:
            piece[name] = fault


def _flat_numbers(values: list[Any], name: str) -> list[tuple[float, ...]]:
    try:
        return [row or () for row in msgspec.convert(values, list[_Numbers], strict=False)]
    except msgspec.ValidationError:
        rows = []
        for index, value in enumerate(plain(values)):
            try:  # points may be nested, as [[x, y, v], ...]
                nested = msgspec.convert(value or [], list[float | list[float]], strict=False)
            except msgspec.ValidationError as error:
                raise BadRecord(index, f"{name}: {error}") from None
            rows.append(tuple(x for item in nested for x in (item if isinstance(item, list) else [item])))
        return rows


def _packed_rows(rows: list[tuple[float, ...]], name: str) -> tuple[int, bytes]:
    """The rows' one length, and their numbers. An empty row becomes NaN."""
    lengths = set(map(len, rows))
    width = max(lengths, default=0)
    if len(lengths - {0}) > 1:
        width = 4 if name == "bbox" else next(len(row) for row in rows if row)
        index = next(index for index, row in enumerate(rows) if len(row) not in (0, width))
        raise BadRecord(index, f"{name} has {len(rows[index])} numbers, not {width}")
    return width, msgspec.msgpack.encode([row or (nan,) * width for row in rows] if 0 in lengths else rows)
