"""The packed pieces of a COCO file, joined into arrays.

Each column is taken out of the pieces as it is joined, so that the file is never held twice.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain, count
from typing import NamedTuple, cast

import numpy as np

from detect_eval.arrays import Anything, Bools, Floats, object_array, offsets
from detect_eval.data import Images, Label
from detect_eval.errors import InputError, Option
from detect_eval.io.coco.packing import BadRecord, Id, PackedLabels, PackedRows, Piece, RleBytes
from detect_eval.io.records import ATTRIBUTE_KEYS, Labels, ReadOptions, Records, require_angle
from detect_eval.mask_columns import MaskCells, PackedRles

_FLOAT_BYTES = 9  # in MessagePack: a type byte and a big-endian float64
_ATTRIBUTE_KEYS = ATTRIBUTE_KEYS | {"height": (*ATTRIBUTE_KEYS["height"], "height")}
_ROTATED_BOX = "[centre x, centre y, width, height, angle]"


class _ListField(NamedTuple):
    """A field that holds a list of numbers."""

    name: str
    meaning: str  # for messages
    allows_width: Callable[[int], bool]


_BBOX = _ListField("bbox", "[x, y, width, height]", lambda width: width in (4, 5))
_KEYPOINTS = _ListField(
    "keypoints", "x, y and perhaps v for each point", lambda width: width % 3 == 0 or width % 2 == 0
)
_POLY = _ListField("poly", "x and y of four corners", lambda width: width == 8)
_RBOX = _ListField("rbox", _ROTATED_BOX, lambda width: width == 5)
_OBB = _RBOX._replace(name="obb")


def records_of_pieces(pieces: list[Piece], name: str, options: ReadOptions) -> Records:
    """Join the pieces, which are left empty."""
    image, category = _take_labels(pieces, "image_id"), _take_labels(pieces, "category_id")
    records = Records(source=name, image=image, category=category, box=np.zeros((0, 4)))
    records.images = _named_images(pieces)
    _add_shapes(records, pieces, options)
    if options.scored:
        records.score = _take_scores(records, pieces)
        if records.score is None:
            _add_flags(records, pieces)
    else:
        _add_object_fields(records, pieces)
        if pieces and all(piece.is_scored for piece in pieces):
            records.mark("results")
    return records


def _take_scores(records: Records, pieces: list[Piece]) -> Floats | None:
    """None if there are records, and none has a score."""
    is_missing = _take_flags(pieces, "no_score")
    if len(is_missing) and is_missing.all():
        return None
    if is_missing.any():
        raise InputError(
            f'{records.where(int(is_missing.argmax()))}: the key "score" is missing or null, as in '
            f"{is_missing.sum():,} of {len(is_missing):,} records. Either every detection needs a score, or none may "
            "have one. If this is a labelling, state ",
            Option("agreement", True),
            ".",
            code="no-scores",
        )
    return _take_floats(pieces, "score")


def _named_images(pieces: list[Piece]) -> Images | None:
    names = dict(chain.from_iterable(piece.file_names.items() for piece in pieces))
    if not names:
        return None
    return Images(_as_labels(list(names)), list(names.values()), np.full((len(names), 2), np.nan))


def _as_labels(ids: list[Id]) -> list[Label]:
    """Only for the type checker. An id such as 7.0 equals its integer, and one such as 7.5 is refused later."""
    return cast("list[Label]", ids)


def _add_shapes(records: Records, pieces: list[Piece], options: ReadOptions) -> None:
    def take(field: _ListField, is_used: bool) -> Floats | None:
        """A fault matters only to a run that uses the field."""
        try:
            return _take_rows(pieces, field)
        except BadRecord as fault:
            if is_used:
                raise InputError(f"{records.where(fault.index)}: {fault.complaint}.") from None
            if options.needed_column is None:  # every shape was asked for, as by ``convert``
                cause = f'"{field.name}" was left out of every record, since in record {fault.index + 1:,}'
                records.warn(f"{cause} {fault.complaint}.", code="left-out")
            return None

    box = take(_BBOX, is_used=True)
    records.segmentation = _take_masks(pieces)
    if (points := take(_KEYPOINTS, options.column == "keypoints")) is not None:
        numbers_per_point = 3 if points.shape[1] % 3 == 0 else 2
        records.keypoints = points.reshape(len(points), -1, numbers_per_point)

    uses_corners = options.column == "corners"
    if (corners := take(_POLY, uses_corners)) is not None:
        records.corners = corners.reshape(-1, 4, 2)
    elif (rbox := take(_RBOX, uses_corners)) is not None:
        records.rbox = rbox
    else:
        records.rbox = take(_OBB, uses_corners)

    if box is not None and box.shape[1] == 5:
        require_angle(records.source, f"bbox has 5 numbers, read as {_ROTATED_BOX}", options)
        records.rbox, box = box, None
    records.box = np.full((_total(pieces), 4), np.nan) if box is None else box


def _add_flags(records: Records, pieces: list[Piece]) -> None:
    records.crowd = _if_any(_take_flags(pieces, "iscrowd"))
    records.difficult = _if_any(_take_flags(pieces, "difficult"))
    records.group_of = _if_any(_take_flags(pieces, "group_of"))
    records.ignore = _if_any(_take_flags(pieces, "ignore"))


def _add_object_fields(records: Records, pieces: list[Piece]) -> None:
    """What only ground truth has."""
    records.area = _take_floats(pieces, "area")
    is_stated_nan = np.isnan(records.area) & ~_take_flags(pieces, "no_area")
    if is_stated_nan.any():
        where = records.where(int(is_stated_nan.argmax()))
        raise InputError(f"{where}: area is NaN. Correct it, or leave the area out.")
    records.ids = _take_ids(pieces)
    records.rotation = _rotations(pieces)
    _add_flags(records, pieces)
    for field, keys in _ATTRIBUTE_KEYS.items():
        setattr(records, field, _attribute(pieces, keys))
    if records.keypoints is not None:
        records.no_keypoints = _without_keypoints(records.keypoints, pieces)


def _without_keypoints(keypoints: Floats, pieces: list[Piece]) -> Bools:
    """The file's num_keypoints holds where it gives one; elsewhere the points decide."""
    is_unlabelled = (keypoints[..., -1] <= 0).all(1)
    return np.where(_take_flags(pieces, "uncounted_keypoints"), is_unlabelled, _take_flags(pieces, "no_keypoints"))


def _total(pieces: list[Piece]) -> int:
    return sum(piece.size for piece in pieces)


def _with_rows(pieces: list[Piece]) -> Iterator[tuple[Piece, slice]]:
    """Each piece, and the rows that it fills in the joined columns."""
    start = 0
    for piece in pieces:
        yield piece, slice(start, start + piece.size)
        start += piece.size


def _take_labels(pieces: list[Piece], field: str) -> Labels:
    columns = [piece.labels.pop(field) for piece in pieces]
    if all(column.values is None for column in columns):
        return Labels.of_integers(np.frombuffer(b"".join(column.codes for column in columns), np.int64))
    code_of: defaultdict[Label, int] = defaultdict(count().__next__)
    codes = []
    for labels in map(_unpacked_labels, columns):  # each piece has numbered its values in its own way
        joint_codes = np.fromiter(map(code_of.__getitem__, labels.values), np.int32, len(labels.values))
        codes.append(joint_codes.take(labels.codes))
    return Labels(list(code_of), np.concatenate(codes))


def _unpacked_labels(column: PackedLabels) -> Labels:
    codes = np.frombuffer(column.codes, np.int64)
    if column.values is None:
        return Labels.of_integers(codes)
    return Labels(_as_labels(column.values), codes)


def _take_floats(pieces: list[Piece], field: str) -> Floats:
    floats = np.empty(_total(pieces))
    for piece, rows in _with_rows(pieces):
        if piece.size:
            floats[rows] = _view_of_floats(piece.floats.pop(field), piece.size)
    return floats


def _view_of_floats(packed: bytes, size: int) -> Floats:
    """The (size,) floats of a MessagePack list. Counting from the end passes over the list's own header."""
    first_type_byte = len(packed) - size * _FLOAT_BYTES
    return np.ndarray(size, ">f8", packed, offset=first_type_byte + 1, strides=_FLOAT_BYTES)


def view_of_rows(column: PackedRows, size: int) -> Floats:
    """The (size, width) floats of a MessagePack list of lists. Each row has a header that states its length."""
    header_bytes = 1 if column.width < 16 else 3 if column.width < 1 << 16 else 5  # fixarray, array 16, array 32
    row_bytes = header_bytes + column.width * _FLOAT_BYTES
    first_type_byte = len(column.numbers) - size * row_bytes + header_bytes
    strides = row_bytes, _FLOAT_BYTES
    return np.ndarray((size, column.width), ">f8", column.numbers, offset=first_type_byte + 1, strides=strides)


def _take_rows(pieces: list[Piece], field: _ListField) -> Floats | None:
    """(N, width) numbers, with rows of NaN where the field is absent; None when it always is."""
    table, absent = None, []
    for piece, rows in _with_rows(pieces):
        column = piece.rows.pop(field.name, None)
        if isinstance(column, BadRecord):
            raise BadRecord(rows.start + column.index, column.complaint)
        if column is None or column.width == 0:
            absent.append(rows)
            continue
        numbers = view_of_rows(column, piece.size)
        if not field.allows_width(column.width) or (table is not None and column.width != table.shape[1]):
            raise _wrong_width(field, numbers, rows.start)
        if table is None:
            table = np.empty((_total(pieces), column.width))
        table[rows] = numbers
    if table is not None:
        for rows in absent:
            table[rows] = np.nan
    return table


def _wrong_width(field: _ListField, numbers: Floats, first_row: int) -> BadRecord:
    first_with_field = first_row + int(np.isnan(numbers[:, 0]).argmin())
    complaint = f"{field.name} has {numbers.shape[1]} numbers. It should be {field.meaning}, alike in every record"
    return BadRecord(first_with_field, complaint)


def _take_flags(pieces: list[Piece], field: str) -> Bools:
    return np.frombuffer(b"".join(piece.flags.pop(field, b"") or bytes(piece.size) for piece in pieces), np.bool_)


def _if_any(flags: Bools) -> Bools | None:
    return flags if flags.any() else None


def _take_ids(pieces: list[Piece]) -> Anything:
    columns = [piece.ids for piece in pieces]
    for piece in pieces:
        piece.ids = b""
    packed = [ids for ids in columns if isinstance(ids, bytes)]
    if len(packed) == len(columns):
        return np.frombuffer(b"".join(packed), np.int64)
    lists = (np.frombuffer(ids, np.int64).tolist() if isinstance(ids, bytes) else ids for ids in columns)
    return object_array(list(chain.from_iterable(lists)))


def _take_masks(pieces: list[Piece]) -> MaskCells | None:
    columns = [piece.masks for piece in pieces]
    for piece in pieces:
        piece.masks = None
    if not any(columns):
        return None
    packed = [column for column in columns if isinstance(column, RleBytes)]
    if len(packed) == len(columns):
        return _rle_column(packed)
    masks: list[object] = []
    for piece, column in zip(pieces, columns, strict=True):
        masks += _rle_column([column]) if isinstance(column, RleBytes) else column or [None] * piece.size
    return object_array(masks)


def _rle_column(parts: list[RleBytes]) -> PackedRles:
    characters = np.concatenate([np.frombuffer(part.characters, np.uint8) for part in parts])
    length, height, width = np.concatenate([np.frombuffer(part.numbers, np.int64).reshape(3, -1) for part in parts], 1)
    first = offsets(length + 1)
    return PackedRles(characters, first[:-1], first[1:], np.column_stack((height, width)))


def _attribute(pieces: list[Piece], keys: tuple[str, ...]) -> Floats | None:
    """Under the first of the keys that any record has."""
    key = next((key for key in keys if any(key in piece.attributes for piece in pieces)), None)
    if key is None:
        return None
    return np.concatenate([piece.attributes.get(key) or np.full(piece.size, np.nan) for piece in pieces])


def _rotations(pieces: list[Piece]) -> Floats | None:
    if not any(piece.rotations for piece in pieces):
        return None
    return np.concatenate([piece.rotations or np.zeros(piece.size) for piece in pieces], dtype=np.float64)
