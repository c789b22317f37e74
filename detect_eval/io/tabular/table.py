"""Tables of any kind as named columns: CSV, TSV, Parquet, JSON records and data frames."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, Protocol, runtime_checkable

import numpy as np

from detect_eval.arrays import Anything, Floats, object_array
from detect_eval.errors import InputError, UsageError, quoted, suggestion
from detect_eval.io.records import Labels
from detect_eval.io.source import Source, open_source
from detect_eval.io.tabular.cells import Locate, cleaned, is_missing, parse_numbers

Column = Anything | Labels

_NOT_OF_A_NAME = re.compile(r"[\s_./#-]+")
_LIST_PUNCTUATION = str.maketrans("[](),;", "      ")
_JSON_OPENING = re.compile(rb'\s*(\{\s*["}]|\[\s*[{\[\]])')


def name_key(name: str) -> str:
    """A column name without its letter case and its separators, so that "Image ID" is "image_id"."""
    return _NOT_OF_A_NAME.sub("", unicodedata.normalize("NFKC", name).casefold())


@runtime_checkable
class _Text(Protocol):
    """A ``Table.column`` that can convert a CSV file's cells without making a Python string of each."""

    def distinct(self, place: int) -> Labels: ...

    def plain_numbers(self, place: int, mark: str | None) -> Floats | None: ...


@dataclass(frozen=True, eq=False)
class Table:
    """Columns that are converted when they are asked for. Methods take a name exactly as ``names`` has it."""

    source: str
    names: list[str]
    column: Callable[[int], Column]
    rows: int
    where: Locate  # the opening of a message about one row, such as "a.csv, line 3"
    decimal_mark: str | None = None
    metadata: Mapping[bytes, bytes] = field(default_factory=dict)
    check_size: Callable[[int], None] | None = None  # refuses more bytes than a compressed file may expand to

    def __len__(self) -> int:
        return self.rows

    @cached_property
    def _by_key(self) -> dict[str, str]:
        return {name_key(name): name for name in reversed(self.names)}

    def find(self, *aliases: str) -> str | None:
        """The column that has the first of these names to be present, whatever its letter case and separators."""
        for alias in aliases:
            if name := (alias if alias in self.names else self._by_key.get(name_key(alias))):
                return name
        return None

    def values(self, name: str) -> Anything:
        """The cells as they were given: text from a CSV file, else numbers or Python objects."""
        column = self.column(self._place(name))
        if not isinstance(column, Labels):
            return column.astype(object) if column.dtype.kind == "T" else column
        if self.check_size:  # the rows share their strings, but only until the caller works on each
            lengths = np.array([len(value) if isinstance(value, str | bytes) else 0 for value in column.values])
            self.check_size(int(lengths.take(column.codes).sum()))
        return object_array(column.values).take(column.codes)

    def numbers(self, name: str) -> Floats:
        """(N,) numbers, NaN where a cell is blank. True and false are 1 and 0. Any other word is an error."""
        if isinstance(self.column, _Text):
            numbers = self.column.plain_numbers(self._place(name), self.decimal_mark)
            if numbers is not None:
                return numbers
        column = self._compact(name)
        if isinstance(column, Labels):
            values, codes = column.take(np.arange(len(column.codes)))  # a dictionary may hold values that no row has
            numbers = parse_numbers(values, lambda at: self.where(int(np.argmax(codes == at))), name, self.decimal_mark)
            return numbers.take(codes)
        if column.ndim == 1 and column.dtype.kind in "biuf":
            return column.astype(np.float64, copy=not column.flags.writeable)
        return parse_numbers(column.tolist(), self.where, name, self.decimal_mark)

    def labels(self, name: str) -> Labels:
        """Ids or names. Stored whole numbers are ints, text stays text but is trimmed, and a blank cell is ""."""
        column = self._compact(name)
        if isinstance(column, Labels):
            return cleaned(column)
        if column.ndim == 1 and column.dtype.kind in "iu" and len(column):
            return Labels.of_integers(column)
        try:
            return cleaned(Labels.of(column.tolist()))
        except TypeError:
            raise InputError(f"{self.source}: column {quoted(name)} must hold one id or name in each row.") from None

    def vectors(self, name: str) -> Floats:
        """(N, K) from a column of lists of K numbers, or of text such as "[1, 2, 3]". NaN where a cell is blank."""
        cells = self.values(name)
        if cells.ndim > 1 and cells.dtype.kind in "iuf":
            return cells.reshape(len(cells), -1).astype(np.float64)
        flat: list[Any] = []
        sizes = np.zeros(len(cells), np.int64)
        for row, cell in enumerate(cells):
            items = _items(cell)
            flat += items
            sizes[row] = len(items)
        given = np.flatnonzero(sizes)
        width = int(sizes[given[0]]) if len(given) else 0
        if len(odd := given[sizes[given] != width]):
            raise InputError(
                f"{self.where(odd[0])}: {name} has {sizes[odd[0]]} numbers, but earlier rows have {width}. "
                "Give every row the same count."
            )
        vectors = np.full((len(cells), width), np.nan)
        numbers = parse_numbers(flat, lambda at: self.where(given[at // width]), name)
        vectors[given] = numbers.reshape(len(given), width)
        return vectors

    def _compact(self, name: str) -> Column:
        place = self._place(name)
        return self.column.distinct(place) if isinstance(self.column, _Text) else self.column(place)

    def _place(self, name: str) -> int:
        if name not in self.names:
            raise InputError(f"{self.source}: has no column {quoted(name)}. {suggestion(name, self.names)}")
        if self.names.count(name) > 1:
            raise InputError(f"{self.source}: has several columns called {quoted(name)}. Rename all but one.")
        return self.names.index(name)


def _items(cell: Any) -> list[Any]:
    if isinstance(cell, str):
        return list(cell.translate(_LIST_PUNCTUATION).split())
    if isinstance(cell, np.ndarray):
        cell = cell.tolist()
    if isinstance(cell, list | tuple):
        return [number for item in cell for number in (item if isinstance(item, list | np.ndarray) else [item])]
    return [] if is_missing(cell) else [cell]


def read_table(source: Any, wanted: Iterable[str] = (), *, header: bool = True) -> Table:
    """Read a path, "-", a ``Source``, a pandas, Polars or Arrow frame, a list of records or a dict of columns.

    Each field of a struct in a Parquet file or an Arrow table is a column of its own, such as "objects.bbox".

    Args:
        wanted: Column names that may be present. They help to tell a CSV file's header from titles above it.
        header: False for a CSV file that has none. Its columns are then called "1", "2" and so on.
    """
    if isinstance(source, str | os.PathLike):
        source = open_source(source)
    if not isinstance(source, Source):
        return _frame_table(source) if is_frame(source) else plain_table(source, "the table")
    head = source.read(0, 4096)
    if head.startswith(b"PAR1"):
        from detect_eval.io.tabular.arrow import ParquetColumns

        file = ParquetColumns(source)
        where = _numbered(source.name, "row")
        return Table(source.name, file.names, file, file.rows, where, None, file.metadata, file.limit.check)
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(
            f"{source.name}: is a workbook or a zip archive. Save the sheet as CSV, or unpack the archive."
        )
    if _JSON_OPENING.match(head):
        from detect_eval.io.documents import json_value

        return plain_table(json_value(source), source.name)
    from detect_eval.io.tabular.delimited import read_delimited

    keys = set(map(name_key, wanted))

    @cache
    def is_wanted(cell: str) -> bool:
        return len(cell) < 200 and not cell.replace(".", "").isdigit() and name_key(cell) in keys

    parts = read_delimited(source, is_wanted, header)
    return Table(source.name, [name.strip() for name in parts.names], *parts[1:])


def is_frame(value: Any) -> bool:
    return hasattr(value, "columns") and hasattr(value, "shape")


def _frame_table(frame: Any) -> Table:
    name = "the data frame"
    if hasattr(frame, "column_names"):
        from detect_eval.io.tabular.arrow import arrow_column, flat_fields

        fields = list(flat_fields(frame.schema))
        return Table(
            name,
            [field.name for field in fields],
            lambda place: arrow_column(frame, fields[place]),
            frame.num_rows,
            _numbered(name, "row"),
            metadata=frame.schema.metadata or {},
        )
    if hasattr(frame, "reset_index") and all(level and level not in frame.columns for level in frame.index.names):
        frame = frame.reset_index()
    keys = list(frame.columns)

    def column(place: int) -> Anything:
        series = frame[keys[place]]
        cells: Anything = series.to_numpy()
        # Whole numbers with gaps come as floats, which would round long ids.
        return object_array(series.to_list()) if cells.dtype.kind == "f" and "Int" in str(series.dtype) else cells

    return Table(name, [str(key).strip() for key in keys], column, len(frame), _numbered(name, "row"))


def plain_table(value: Any, name: str) -> Table:
    """A list of records, one record, or a dict of columns in any of the ways in which pandas writes one."""
    if isinstance(value, Mapping):
        value = _unwrapped(value)
    if isinstance(value, Mapping):
        are_columns = all(map(_is_a_column, value.values()))
        return _table_of_columns(value, name) if are_columns else _table_of_records([value], name)
    if isinstance(value, list | tuple):
        return _table_of_records(value, name)
    raise UsageError(f"{name}: a {type(value).__name__} is not a table. Give a path, a data frame or records.")


def _unwrapped(value: Mapping[Any, Any]) -> Mapping[Any, Any] | list[Any]:
    """The columns or the records that pandas puts under "data", beside at most two other keys. Else the dict itself."""
    data, keys = value.get("data"), value.get("columns")
    if not isinstance(data, list) or len(value) > 3:
        return value
    is_split = isinstance(keys, list) and all(isinstance(row, list) and len(row) == len(keys) for row in data)
    if is_split:  # orient="split"
        return {str(key): [row[place] for row in data] for place, key in enumerate(value["columns"])}
    return data if data and isinstance(data[0], Mapping) else value  # orient="table"


def _is_a_column(cells: Any) -> bool:
    return isinstance(cells, Mapping | list | tuple) or np.ndim(cells) > 0


def _table_of_columns(given: Mapping[Any, Any], name: str) -> Table:
    columns = list(map(_as_array, given.values()))
    if len(set(map(len, columns))) > 1:
        raise InputError(f"{name}: is not a table, as its columns differ in length.")
    rows = len(columns[0]) if columns else 0
    return Table(name, list(map(str, given)), columns.__getitem__, rows, _numbered(name, "row"))


def _as_array(cells: Any) -> Anything:
    if isinstance(cells, Mapping):  # by default, pandas keys each cell by its row
        cells = list(cells.values())
    return object_array(list(cells)) if isinstance(cells, Sequence) else np.asarray(cells)


def _table_of_records(records: Sequence[Any], name: str) -> Table:
    where = _numbered(name, "record")
    for row, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise InputError(f"{where(row)}: is not a record of named fields. Write each row as a JSON object.")
    keys = list(dict.fromkeys(key for record in records for key in record))

    def column(place: int) -> Anything:
        return object_array([record.get(keys[place]) for record in records])

    return Table(name, list(map(str, keys)), column, len(records), where)


def _numbered(name: str, noun: str) -> Locate:
    return lambda row: f"{name}, {noun} {row + 1}"
