"""A table's columns, with an account of those that were used, and the shapes among them."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from detect_eval.arrays import Anything, Floats, object_array
from detect_eval.errors import InputError, listed, quoted
from detect_eval.geometry.boxes import convert
from detect_eval.geometry.rle import BadMask
from detect_eval.io.formats import column_names as names
from detect_eval.io.records import Labels, ReadOptions, Records, no_boxes, require_angle
from detect_eval.io.tabular.cells import is_missing, relabelled
from detect_eval.io.tabular.table import Table, name_key
from detect_eval.options import BoxFormat
from detect_eval.tensors import plain

_ROWS_IN_THE_CACHE = 1 << 13
_BBOX_MODES: dict[str, BoxFormat] = {"0": "xyxy", "1": "xywh"}  # Detectron2's


class Columns:
    """Each column can be taken once, for one purpose."""

    def __init__(self, table: Table) -> None:
        self.table = _with_box_fields(table)
        self._free = self.table

    def find(self, *aliases: str) -> str | None:
        """The column with the first of these names, whether or not it is taken."""
        return self.table.find(*aliases)

    def take(self, *aliases: str) -> str | None:
        return next(iter(self.take_all([name])), None) if (name := self._free.find(*aliases)) else None

    def take_all(self, wanted: list[str]) -> list[str]:
        """Every one of these columns, or none."""
        found = [column for name in wanted if (column := self._free.find(name))]
        if len(found) < len(wanted):
            return []
        self._free = replace(self.table, names=[name for name in self._free.names if name not in found])
        return found

    def unused(self) -> list[str]:
        return self._free.names

    def labels(self, column: str) -> Labels:
        return self.table.labels(column)

    def numbers(self, columns: list[str]) -> Floats:
        given = [self.table.numbers(column) for column in columns]
        numbers = np.empty((len(self.table), len(columns)))
        for start in range(0, len(numbers), _ROWS_IN_THE_CACHE):
            rows = slice(start, start + _ROWS_IN_THE_CACHE)
            np.stack([column[rows] for column in given], 1, out=numbers[rows])
        return numbers

    def lists(self, column: str, *widths: int) -> Floats:
        numbers = self.table.vectors(column)
        if numbers.shape[1] not in (0, *widths):
            cause = f"{quoted(column)} has {numbers.shape[1]} numbers in a row, not {widths[0]}"
            raise InputError(f"{self.table.source}: {cause}.", code="bad-record")
        return numbers if numbers.shape[1] else np.full((len(self.table), widths[0]), np.nan)


def as_json(cell: str) -> bytes:
    """A list or a dict that pandas wrote into a cell, with Python's quotes."""
    return cell.strip().replace(": b'", ": '").replace("'", '"').encode()


def parsed_cell(cell: Any) -> Any:
    """A cell that spells a list or a dict, as that; any other as it is."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        for text in (cell.encode(errors="replace"), as_json(cell)):
            with suppress(msgspec.DecodeError, RecursionError):
                return msgspec.json.decode(text)
    return cell


def _with_box_fields(table: Table) -> Table:
    """A column "box" of objects such as {"x1": ...} becomes the columns "box.x1" and so on."""
    column = table.find(*names.BOX_OBJECTS)
    cells = table.values(column) if column else ()
    first = next((cell for cell in cells if not (is_missing(cell) or (isinstance(cell, str) and not cell))), None)
    if column is None or not isinstance(first := parsed_cell(first), Mapping):
        return table
    objects = [cell if isinstance(cell, Mapping) else {} for cell in map(parsed_cell, cells)]
    fields, kept = list(first), [place for place, name in enumerate(table.names) if name != column]

    def cells_at(place: int) -> Anything | Labels:
        if place < len(kept):
            return table.column(kept[place])
        return object_array([own.get(fields[place - len(kept)]) for own in objects])

    every = [*(table.names[place] for place in kept), *(f"{column}.{field}" for field in fields)]
    return replace(table, names=every, column=cells_at)


def add_shapes(records: Records, columns: Columns, options: ReadOptions, has_cuboids: bool = False) -> None:
    """The boxes, and the other shapes that the run may use or that rows without a box depend on."""
    masks = columns.take_all(["segmentation"]) or columns.take_all(["segmentation.size", "segmentation.counts"])
    outlines = None if masks else columns.take(*names.POLYGONS)
    points = columns.take("keypoints")
    _add_boxes(records, columns, options, required=not (masks or points or outlines or has_cuboids))
    boxless = np.isnan(records.box[:, 0])

    if options.needed_column in (None, "segmentation") or boxless.any():
        needed = options.column == "segmentation" or bool(boxless.all())
        if outlines:
            _add_polygons(records, columns.table, outlines, needed)
        if masks:
            records.segmentation = _masks(columns.table, masks, needed)
    if points and (options.needed_column in (None, "keypoints") or boxless.any()):
        _add_keypoints(records, columns.table.vectors(points), needed=options.column == "keypoints")


def _add_keypoints(records: Records, numbers: Floats, needed: bool) -> None:
    width = numbers.shape[1]
    if width and (width % 3 == 0 or width % 2 == 0):
        records.keypoints = numbers.reshape(len(numbers), -1, 2 if width % 3 else 3)
    elif needed and len(numbers):
        raise InputError(f"{records.source}: keypoints has {width} numbers. Give x, y, v for each.")


def _add_polygons(records: Records, table: Table, column: str, needed: bool) -> None:
    """From WKT, WKB, Shapely geometries or lists of points."""
    from detect_eval.geometry.polygons import as_parts

    cells = list(map(parsed_cell, table.values(column)))
    rows = [row for row, cell in enumerate(cells) if not (is_missing(cell) or (isinstance(cell, str) and not cell))]
    try:
        polygons = as_parts(cells[row] for row in rows)
    except BadMask as fault:
        if not needed:
            records.note(f"column {quoted(column)} not used")
            return
        raise InputError(f"{table.where(rows[fault.args[0]])}: {fault.args[1]}. Correct it.") from None
    records.segmentation = np.full(len(cells), None)
    records.segmentation[rows] = object_array([parts or None for parts in polygons])
    records.account = replace(records.account, exact_polygons=True)
    # "POLYGON EMPTY" says that the image holds nothing, whatever class and score stand beside it.
    if empty := [row for row, parts in zip(rows, polygons, strict=True) if not parts and np.isnan(records.box[row, 0])]:
        values, codes = records.category
        records.category = relabelled(
            [*values, ""], np.where(np.isin(np.arange(len(codes)), empty), len(values), codes)
        )


def _mask_cells(table: Table, columns: list[str]) -> Iterable[Any]:
    """An RLE that is stored as a struct comes as a column for each of its fields."""
    if len(columns) == 1:
        return table.values(columns[0])
    return (
        None if is_missing(counts) else plain({"size": size, "counts": counts})
        for size, counts in zip(*map(table.values, columns), strict=True)
    )


def _masks(table: Table, columns: list[str], needed: bool) -> Anything | None:
    masks = []
    for row, cell in enumerate(_mask_cells(table, columns)):
        if isinstance(cell, str):
            cell = as_json(cell) or None
            try:
                msgspec.json.decode(cell or b"null", type=msgspec.Raw)
            except (msgspec.DecodeError, RecursionError):
                if not needed:
                    return None
                raise InputError(f"{table.where(row)}: {columns[0]} is not COCO polygons or RLE. Correct it.") from None
        elif isinstance(cell, np.ndarray):
            cell = [np.asarray(part).tolist() for part in cell]
        masks.append(None if is_missing(cell) or cell in ([], b"[]") else cell)
    return object_array(masks) if any(mask is not None for mask in masks) else None


def _add_boxes(records: Records, columns: Columns, options: ReadOptions, required: bool) -> None:
    """Fill in the box, and the corners or the rotated box, from whichever columns hold them."""
    _add_rotated_boxes(records, columns)
    for prefix in names.BOX_PREFIXES:
        for fields, box_format in names.BOX_LAYOUTS:
            if found := columns.take_all([prefix + field for field in fields]):
                records.box, records.box_format = columns.numbers(found), box_format
                _turn(records, columns, options, is_plain_x=fields[0] == "x")
                return
    records.box = no_boxes(len(columns.table))
    if column := columns.take(*names.BOX_LISTS):
        _add_listed_boxes(records, columns, column, options)
    elif required and records.corners is None and records.rbox is None:
        raise InputError(
            f"{records.source}: has no box among its columns {listed(columns.table.names, 12)}. "
            "Call them xmin, ymin, xmax, ymax; or x, y, width, height; or cx, cy, w, h; or bbox. Call polygons wkt.",
            code="missing-column",
        )


def _add_rotated_boxes(records: Records, columns: Columns) -> None:
    """From the first of the ways to write them that the table has."""
    for prefix in ("", "box"):
        for fields in (names.QUADRILATERAL, ("x0", "y0", *names.QUADRILATERAL[:6])):
            if found := columns.take_all([prefix + field for field in fields]):
                records.corners = columns.numbers(found).reshape(-1, 4, 2)
                return
    if poly := columns.take("poly"):
        records.corners = columns.lists(poly, 8).reshape(-1, 4, 2)
    elif rbox := columns.take("rbox", "obb"):
        records.rbox = columns.lists(rbox, 5)


def _add_listed_boxes(records: Records, columns: Columns, column: str, options: ReadOptions) -> None:
    numbers = columns.lists(column, 4, 5)
    if numbers.shape[1] == 5:
        finding = f"{column} has 5 numbers, read as [centre x, centre y, width, height, angle]"
        require_angle(records.source, finding, options)
        records.rbox = numbers
        return
    records.box, records.box_format = numbers, names.BOX_LISTS.get(name_key(column))
    if mode := columns.take("bbox_mode"):
        modes = {str(value) for value in columns.labels(mode).values} - {""}
        if len(modes) != 1 or not modes <= _BBOX_MODES.keys():
            raise InputError(f"{records.source}: bbox_mode is {listed(modes)}. It must be 0 or 1, alike in every row.")
        records.box_format = _BBOX_MODES[modes.pop()]


def _turn(records: Records, columns: Columns, options: ReadOptions, is_plain_x: bool) -> None:
    """Boxes with a column of angles become rotated boxes about their centres."""
    column = columns.find(*names.ANGLES)
    if column is None or records.corners is not None or records.rbox is not None:
        return
    # Except beside a centre, an angle is as likely to be some other property of the object.
    is_centred = records.box_format == "cxcywh"
    if not (options.angle or options.column == "corners" or (is_centred and columns.table.numbers(column).any())):
        return
    require_angle(records.source, f"has a column {quoted(column)}", options)
    # In "x, y, w, h, angle", libraries agree that x and y are the centre.
    layout = "cxcywh" if is_plain_x else records.box_format or "xywh"
    records.rbox = np.column_stack(
        (convert(records.box, layout, "cxcywh"), columns.numbers(columns.take_all([column])))
    )
    records.box = no_boxes(len(records))
