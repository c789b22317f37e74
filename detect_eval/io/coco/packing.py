"""The fields of a COCO record, and a run of records packed as columns of bytes. One schema serves files and dicts."""

import struct
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import count
from math import nan
from operator import attrgetter
from os import PathLike
from typing import Annotated, Any, NamedTuple

import msgspec

Id = int | str | float
Numbers = tuple[float, ...] | None
# The limit of geometry/rle.py, which workers do not import, as they run without NumPy. Any other side is named as a
# fault when its mask is used.
_Side = Annotated[int, msgspec.Meta(ge=1, le=1 << 17)]
Record = Any  # an instance of a ``record_type``, whose fields depend on the file

_FLAGS = ("iscrowd", "difficult", "group_of", "ignore")
# What strata may limit. Height counts only beside CityPersons' vis_ratio: other tools put the image's height there.
_ATTRIBUTES = ("visibility", "occlusion", "truncation", "vis_ratio", "stated_height")
_MOST_DEGREES = 720  # beyond this, an attribute called rotation is not CVAT's
_NUMBER_LISTS = ("keypoints", "rbox", "obb", "poly")
# For a layout's column of shapes: the lists of numbers that fill it, and the large fields that it does without.
_USED_FOR = {"keypoints": ("keypoints",), "corners": ("rbox", "obb", "poly")}
_SKIPPED_FOR = {"box": ("segmentation", "keypoints"), "segmentation": ("keypoints",), "keypoints": ("segmentation",)}


class Layout(NamedTuple):
    """How the records are written, and what to take from them."""

    scored: bool
    column: str | None  # the one kind of shape to keep beside boxes; None for every kind
    lines: bool = False  # JSON Lines rather than a list
    # Nearly every file repeats its first record's keys. A schema of just those spares a look for all the others,
    # and refuses any record that is not like that.
    keys: tuple[str, ...] | None = None
    only_rle: bool = False  # every mask is compressed RLE, as the first record's is


class BadRecord(Exception):
    """A fault in the record at ``index``, which counts from 0."""

    def __init__(self, index: int, complaint: str) -> None:
        super().__init__(index, complaint)
        self.index, self.complaint = index, complaint


class MissingBox(Exception):
    """A record has no box, and the layout leaves out the shapes that could stand in for it."""


class PackedLabels(NamedTuple):
    """Ids or names. ["cat", "dog", "cat"] has the values ["cat", "dog"] and the codes 0, 1, 0."""

    values: list[Id] | None  # None where all are whole numbers, which are their own codes
    codes: bytes  # int64


class PackedRows(NamedTuple):
    """A list of numbers for each record, such as its box. A record that has none gets a row of NaN."""

    width: int  # 0 where no record has any
    numbers: bytes  # MessagePack


class RleBytes(NamedTuple):
    """Compressed RLE for each record."""

    characters: bytes  # the counts, with a "0" after each
    numbers: bytes  # int64: the length of each record's counts, then each height, then each width


class Piece(msgspec.Struct):
    """Consecutive records as columns, by the name of their field. Most columns are left out where no record has one."""

    size: int  # how many records
    labels: dict[str, PackedLabels] = {}  # image_id and category_id
    floats: dict[str, bytes] = {}  # score or area, as MessagePack
    rows: dict[str, PackedRows | BadRecord] = {}  # a fault is kept, since it matters only if the field is used
    flags: dict[str, bytes] = {}  # a byte for each record: COCO's own flags, and which fields it lacks
    masks: RleBytes | list[object] | None = None  # a list has them as they came: JSON text, or Python values
    ids: bytes | list[object] = b""  # int64 where all are whole numbers
    rotations: list[float] | None = None
    is_scored: bool = False  # of ground truth: every record has a score
    attributes: dict[str, list[float]] = {}  # NaN where a record has no number
    file_names: dict[Id, str] = {}  # by image id


class _Box(msgspec.Struct, array_like=True, forbid_unknown_fields=True, gc=False):
    """Exactly four numbers, so that no length has to be checked afterwards."""

    x: float
    y: float
    width: float
    height: float


class _Size(msgspec.Struct, array_like=True, forbid_unknown_fields=True, gc=False):
    height: _Side
    width: _Side


class _Rle(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    size: _Size
    counts: str


def is_compressed_rle(mask: msgspec.Raw) -> bool:
    try:
        msgspec.json.decode(mask, type=_Rle)
    except msgspec.ValidationError:
        return False
    return True


@lru_cache(maxsize=64)
def record_type(layout: Layout, in_text: bool) -> type[Record]:
    """The struct that msgspec makes of each record, from JSON text or else from Python values."""
    required: dict[str, object] = {"image_id": Id, "category_id": Id}
    optional = _optional_fields(layout, unparsed=msgspec.Raw if in_text else Any)
    if layout.keys is not None:
        return _type_of_exactly([*layout.keys, *required], required | optional)
    fields: list[Any] = [*required.items(), *((name, kind, None) for name, kind in optional.items())]
    return msgspec.defstruct("Record", fields, gc=False)


def _optional_fields(layout: Layout, unparsed: object) -> dict[str, object]:
    """The type of each. With known keys the types are strict, since a record that fails them gets another try."""
    is_strict = layout.keys is not None
    types: dict[str, object] = {"bbox": _Box if is_strict else Numbers}
    types["segmentation"] = _Rle if is_strict and layout.only_rle else unparsed
    if layout.scored:
        types |= {"score": float if is_strict else float | None, "file_name": unparsed}
        types |= dict.fromkeys(_FLAGS, Any)  # without scores it may be a labelling
    else:
        types["score"] = Any  # it shows only that the arguments may be swapped
        types["area"] = float if is_strict else float | None
        types |= dict.fromkeys(("id", "num_keypoints", "attributes", "height", *_FLAGS, *_ATTRIBUTES), Any)
    used, skipped = _USED_FOR.get(layout.column or "", ()), _SKIPPED_FOR.get(layout.column or "", ())
    for name in _NUMBER_LISTS:
        types[name] = Numbers if is_strict and name in used else Any
    return {name: kind for name, kind in types.items() if name not in skipped}


def _type_of_exactly(keys: list[str], types: dict[str, object]) -> type[Record]:
    """A struct that requires these keys and refuses others. Keys of no use stay unparsed, under names of our own."""
    key_of_field = {key if key in types else f"unused{at}": key for at, key in enumerate(dict.fromkeys(keys))}
    fields: list[Any] = [(name, types.get(name, msgspec.Raw)) for name in key_of_field]
    return msgspec.defstruct("Record", fields, rename=key_of_field, forbid_unknown_fields=True, gc=False)


def piece_of_values(values: list[Any], layout: Layout) -> Piece:
    """Pack records that are Python values, such as dicts."""
    try:
        return piece_of_records(_converted(values, layout), layout)
    except MissingBox:  # try again, keeping the other shapes
        layout = layout._replace(column=None)
    return piece_of_records(_converted(values, layout), layout)


def _converted(values: list[Any], layout: Layout) -> list[Record]:
    list_type: Any = list[record_type(layout, in_text=False)]  # type: ignore[misc]
    try:
        records: list[Record] = msgspec.convert(values, list_type, strict=False)
    except msgspec.ValidationError:
        try:
            records = msgspec.convert(_without_arrays(values), list_type, strict=False)
        except msgspec.ValidationError as error:
            raise _bad_record(error) from None
    return records


def _without_arrays(values: list[Any]) -> list[Any]:
    from detect_eval.tensors import plain  # which imports NumPy, so only input that is refused as it stands pays

    return list(plain(values))


def _bad_record(error: msgspec.ValidationError) -> BadRecord:
    """msgspec gives the place only in its message, such as "Expected `float`, got `str` - at `$[7].score`"."""
    complaint, _, place = str(error).rpartition(" - at `")
    index, _, field = place.partition("$[")[2].rstrip("`").partition("]")
    field = "a key" if place.startswith("key") else field.lstrip(".")
    return BadRecord(int(index), f"{field}: {complaint}" if field else complaint)


def piece_of_records(records: list[Record], layout: Layout) -> Piece:
    """Pack instances of the layout's ``record_type``."""
    piece = Piece(len(records))
    piece.rows["bbox"] = _packed_boxes(records, layout)
    # Every record has these fields, and a comprehension reads them faster than ``_column`` does.
    image_ids = [record.image_id for record in records]
    piece.labels["image_id"] = _packed_labels(image_ids)
    piece.labels["category_id"] = _packed_labels([record.category_id for record in records])
    if layout.scored:
        _add_scores(piece, records)
        if any(piece.flags.get("no_score", b"")):
            _add_flags(piece, records)
        piece.file_names = _file_names(records, image_ids)
    else:
        piece.is_scored = bool(_type_of(records, "score")) and all(_is_a_score(record.score) for record in records)
        _add_areas(piece, records)
        _add_flags(piece, records)
        _add_attributes(piece, records)
        piece.ids = _packed_ids(records)
        piece.rotations = _rotations(records)
    piece.masks = _masks(records)
    _add_number_lists(piece, records)
    return piece


def _type_of(records: list[Record], field: str) -> object:
    """A field's declared type. None where the records' struct has no such field, as when the layout skips it."""
    return type(records[0]).__annotations__.get(field) if records else None


def _column(records: list[Record], field: str) -> list[Any]:
    """Each record's value; None for all where their struct has no such field."""
    return list(map(attrgetter(field), records)) if _type_of(records, field) else [None] * len(records)


def _packed_boxes(records: list[Record], layout: Layout) -> PackedRows:
    box_type = _type_of(records, "bbox")
    boxes: list[Any] = [record.bbox for record in records] if box_type else [None] * len(records)
    if box_type is _Box:
        return PackedRows(4, msgspec.msgpack.encode(boxes))
    if layout.column == "box" and not all(boxes):
        raise MissingBox
    return _packed_rows(boxes if box_type else [], "bbox")


def _packed_rows(lists: Sequence[Numbers], field: str) -> PackedRows:
    rows = [row or () for row in lists]
    lengths = set(map(len, rows))
    if len(lengths - {0}) > 1:
        raise _uneven_row(rows, field)
    width = max(lengths, default=0)
    if 0 in lengths:
        rows = [row or (nan,) * width for row in rows]
    return PackedRows(width, msgspec.msgpack.encode(rows))


def _uneven_row(rows: list[tuple[float, ...]], field: str) -> BadRecord:
    width = 4 if field == "bbox" else next(len(row) for row in rows if row)
    index = next(index for index, row in enumerate(rows) if len(row) not in (0, width))
    return BadRecord(index, f"{field} has {len(rows[index])} numbers, not {width}")


def _add_number_lists(piece: Piece, records: list[Record]) -> None:
    for field in _NUMBER_LISTS:
        field_type = _type_of(records, field)
        lists = _column(records, field) if field_type else []
        if any(numbers is not None for numbers in lists):
            try:
                piece.rows[field] = _packed_rows(_checked_lists(lists, field) if field_type is Any else lists, field)
            except BadRecord as fault:
                piece.rows[field] = fault


def _checked_lists(values: list[Any], field: str) -> list[Numbers]:
    try:
        return msgspec.convert(values, list[Numbers], strict=False)
    except msgspec.ValidationError:
        return [_flattened(value, index, field) for index, value in enumerate(_without_arrays(values))]


def _flattened(value: object, index: int, field: str) -> Numbers:
    """Points may be nested, as [[x, y, v], ...]."""
    try:
        items = msgspec.convert(value or [], list[float | list[float]], strict=False)
    except msgspec.ValidationError as error:
        raise BadRecord(index, f"{field}: {error}") from None
    return tuple(number for item in items for number in (item if isinstance(item, list) else [item]))


def _as_int64(values: list[Any]) -> bytes | None:
    """None unless all are whole numbers that fit."""
    try:
        return struct.pack(f"{len(values)}q", *values)
    except (struct.error, TypeError):
        return None


def _packed_labels(labels: list[Id]) -> PackedLabels:
    if (numbers := _as_int64(labels)) is not None:
        return PackedLabels(None, numbers)
    code_of: defaultdict[Id, int] = defaultdict(count().__next__)
    codes = struct.pack(f"{len(labels)}q", *[code_of[label] for label in labels])
    return PackedLabels(list(code_of), codes)


def _packed_ids(records: list[Record]) -> bytes | list[object]:
    """The annotations' own ids, which may be absent or of any type."""
    ids = _column(records, "id")
    return _as_int64(ids) or ids


def _file_names(records: list[Record], image_ids: list[Id]) -> dict[Id, str]:
    if not _type_of(records, "file_name") or records[0].file_name is None:
        return {}
    record_of_image = dict(zip(image_ids, records, strict=True))
    names = [record.file_name for record in record_of_image.values()]
    if _type_of(records, "file_name") is msgspec.Raw:  # one call parses them all
        names = msgspec.json.decode(msgspec.json.encode(names))
    return {id: str(name) for id, name in zip(record_of_image, names, strict=True) if isinstance(name, str | PathLike)}


def _masks(records: list[Record]) -> RleBytes | list[object] | None:
    mask_type = _type_of(records, "segmentation")
    if not mask_type:
        return None
    masks = [record.segmentation for record in records]
    if mask_type is _Rle:
        return _packed_rle(masks)
    masks = [bytes(mask) if type(mask) is msgspec.Raw else mask for mask in masks]  # a Raw keeps all the text alive
    return masks if any(map(_is_a_mask, masks)) else None


def _packed_rle(masks: list[_Rle]) -> RleBytes | list[object]:
    texts = [mask.counts for mask in masks]
    joined = "0".join([*texts, ""])
    if not joined.isascii():  # it is corrupt, and is refused as any other cell would be
        return list(map(msgspec.json.encode, masks))
    numbers = [*map(len, texts), *[mask.size.height for mask in masks], *[mask.size.width for mask in masks]]
    return RleBytes(joined.encode(), struct.pack(f"{len(numbers)}q", *numbers))


def _is_a_mask(value: object) -> bool:
    """Many tools write an empty list beside each box."""
    return value is not None and not (isinstance(value, bytes | list) and value in (b"[]", b"null", []))


def _add_scores(piece: Piece, records: list[Record]) -> None:
    score_type = _type_of(records, "score")
    scores = [record.score for record in records] if score_type else [nan] * len(records)
    if not score_type:
        piece.flags["no_score"] = b"\1" * len(records)
    elif score_type is not float:
        piece.flags["no_score"] = bytes([score is None for score in scores])
        scores = [nan if score is None else score for score in scores]
    piece.floats["score"] = msgspec.msgpack.encode(scores)


def _is_a_score(value: object) -> bool:
    return isinstance(value, float) and value > 0


def _add_areas(piece: Piece, records: list[Record]) -> None:
    areas = _column(records, "area")
    if _type_of(records, "area") is not float:
        piece.flags["no_area"] = bytes([area is None for area in areas])  # which is fine, where a stated NaN is not
        areas = [nan if area is None else area for area in areas]
    piece.floats["area"] = msgspec.msgpack.encode(areas)


def _add_flags(piece: Piece, records: list[Record]) -> None:
    for field in _FLAGS:
        if _type_of(records, field) and any(flags := _column(records, field)):
            piece.flags[field] = bytes([_is_set(flag) if flag else False for flag in flags])
    if _type_of(records, "keypoints"):
        counts = _column(records, "num_keypoints")
        piece.flags["no_keypoints"] = bytes([stated in (0, "0") for stated in counts])
        piece.flags["uncounted_keypoints"] = bytes([stated is None for stated in counts])


def _add_attributes(piece: Piece, records: list[Record]) -> None:
    for field in (*_ATTRIBUTES, "height"):
        if _type_of(records, field) and (field != "height" or "vis_ratio" in piece.attributes):
            values = _column(records, field)
            if any(value is not None for value in values):
                piece.attributes[field] = list(map(_number_or_nan, values))


def _number_or_nan(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return nan


def _is_set(flag: object) -> bool:
    if isinstance(flag, str):
        return flag.strip().lower() in ("1", "1.0", "true", "yes")
    number = flag.tolist() if hasattr(flag, "tolist") else flag
    return isinstance(number, int | float) and number > 0


def _rotations(records: list[Record]) -> list[float] | None:
    """CVAT writes the angle of a rotated box among its attributes."""
    if not _type_of(records, "attributes"):
        return None
    angles = [_rotation(record.attributes) for record in records]
    return angles if any(angles) else None


def _rotation(attributes: object) -> float:
    angle = attributes.get("rotation") if isinstance(attributes, dict) else None
    return angle if isinstance(angle, int | float) and abs(angle) <= _MOST_DEGREES else 0.0
