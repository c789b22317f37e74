"""The columns of a classifier's table as checked labels and numbers, however a script happened to save them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from enum import Enum, auto
from functools import cache
from typing import Any

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, object_array
from detect_eval.data import Label
from detect_eval.errors import InputError, Option, UsageError, counted, quoted, suggestion
from detect_eval.io.records import Labels
from detect_eval.io.source import Source
from detect_eval.io.tabular.table import Column, Table, read_table

_INTEGER = re.compile(r"(0|-?[1-9]\d{0,17})(?:[.,]0{1,2})?")
_TRUTH = {"false": False, "true": True}
_SAMPLE_ROWS = 200
# What Python prints around numbers, as in "tensor([0.1, 0.9], device='cuda:0')" or "[np.float32(0.1)]".
_CONSTRUCTOR = re.compile(r"\b(?:tensor|array|DenseVector|np\.(?:float|u?int)\d+)\(")
_AROUND_NUMBERS = re.compile(rf"{_CONSTRUCTOR.pattern}|,\s*(?:device|dtype|grad_fn|requires_grad)=[^,)]*|\)")


class Kind(Enum):
    """What most cells of a column hold."""

    WHOLE_NUMBERS = auto()  # true and false too
    FRACTIONS = auto()
    LISTS = auto()
    TEXT = auto()


def typed(label: Label) -> Label:
    """The number or truth value that a cell spells, or else its text."""
    if not isinstance(label, str):
        return label
    if whole := _INTEGER.fullmatch(label):
        return int(whole[1])
    return _TRUTH.get(label.casefold(), label)


class ClassifierTable:
    """A table with a row for each example. A column is converted once, when it is first asked for."""

    def __init__(self, source: Source, usual_names: Iterable[str], only: Mapping[str, str] | None = None) -> None:
        """``only`` keeps the rows that have these values in these columns."""
        self._table = read_table(source, usual_names)
        self.source = self._table.source
        self.names = self._table.names
        if not len(self):
            raise InputError(f"{self.source}: has no rows. Give a header and one row for each example.")
        for name, value in (only or {}).items():
            self._table = _rows_with(self._table, self.named(name), value)
        self._sample = cache(self._take_sample)
        self._unwrapped = cache(self._unwrap)
        self._parsed = cache(self._parse)
        self.kind = cache(self._kind)
        self.numbers = cache(self._numbers)

    def __len__(self) -> int:
        return len(self._table)

    def named(self, name: str) -> str:
        """The column that the user means, whatever its letter case and separators."""
        if (found := self._table.find(name)) is None:
            raise UsageError(f"{self.source}: has no column {quoted(name)}. {suggestion(name, self.names)}")
        return found

    def labels(self, name: str, as_text: bool = False) -> Labels:
        """A column of classes: numbers if all of them are, so that every kind of file gives the same classes.

        Blank cells are the class "". See ``checked_labels``.
        """
        spelt = self._one_hot_labels(name) if self.kind(name) is Kind.LISTS else self._unwrapped(name).labels(name)
        as_text = as_text or any(isinstance(typed(label), str) and label != "" for label in spelt.values)
        merged = Labels.of(map(str if as_text else typed, spelt.values))
        return Labels(merged.values, merged.codes.take(spelt.codes))

    def checked_labels(self, name: str, as_text: bool = False) -> Labels:
        labels = self.labels(name, as_text)
        if "" in labels.values:
            raise self._blank(name, labels.codes == labels.values.index(""))
        if self.kind(name) is Kind.FRACTIONS and len(labels.values) > max(2, min(len(self), _SAMPLE_ROWS) // 2):
            raise InputError(
                f"{self.source}: {quoted(name)} holds scores, not labels. Name such a column with ",
                Option("score"),
                ".",
                code="scores-for-labels",
            )
        return labels

    def groups(self, name: str) -> Ints:
        """(N,) numbers from 0, the same for the rows that share a value. A row with a blank cell stands alone."""
        labels = self.labels(name)
        codes = labels.codes.astype(np.intp)
        if "" in labels.values:
            blank = np.flatnonzero(codes == labels.values.index(""))
            codes[blank[1:]] = len(labels.values) + np.arange(len(blank) - 1)
        return codes

    def weights(self, name: str) -> Floats:
        weights = self.numbers(name)
        if weights.ndim != 1:
            raise InputError(f"{self.source}: {quoted(name)} holds lists. Give one weight for each row.")
        if (bad := (weights < 0) | np.isinf(weights)).any():
            row = int(bad.argmax())
            raise InputError(
                f"{self._table.where(row)}: {quoted(name)} is {weights[row]:g}, and a weight must be finite and 0 or "
                f"more; {counted(int(bad.sum()), 'row')} in all. Correct or remove those rows."
            )
        if not weights.any():
            raise InputError(f"{self.source}: every weight in {quoted(name)} is 0. Give some rows a weight.")
        return weights

    def _numbers(self, name: str) -> Floats:
        """(N,) numbers, or (N, K) from a column of lists. A blank cell is an error."""
        numbers = self._unwrapped(name).vectors(name) if self.kind(name) is Kind.LISTS else self._parsed(name)
        if (blank := np.isnan(numbers.reshape(len(self), -1).max(axis=1, initial=0))).any():
            raise self._blank(name, blank)
        return numbers[:, 0] if numbers.shape[1:] == (1,) else numbers

    def _parse(self, name: str) -> Floats:
        return self._unwrapped(name).numbers(name)

    def _take_sample(self, name: str) -> list[Any]:
        """Cells from all over a column."""
        cells = self._table.values(name)
        sample: list[Any] = cells[:: max(1, len(cells) // _SAMPLE_ROWS)].tolist()
        return sample

    def _kind(self, name: str) -> Kind:
        sample = [_without_wrapping(cell) if _is_wrapped(cell) else cell for cell in self._sample(name)]
        if 2 * sum(map(_is_list, sample)) > len(sample):
            return Kind.LISTS
        try:
            numbers = self._parsed(name)
        except InputError:
            # One bad cell must not hide a model: the column counts as numbers, and reading it then names the cell.
            numbers = np.array([self._number_or_nan(cell) for cell in sample])
            if 2 * np.isnan(numbers).sum() >= len(sample):
                return Kind.TEXT
        numbers = numbers[~np.isnan(numbers)]
        if not len(numbers):
            return Kind.TEXT
        return Kind.WHOLE_NUMBERS if (numbers == numbers.round()).all() else Kind.FRACTIONS

    def _number_or_nan(self, cell: Any) -> float:
        try:
            return float(self._column("cell", [cell]).numbers("cell")[0])
        except InputError:
            return np.nan

    def _unwrap(self, name: str) -> Table:
        """A table in which this column's cells are plain numbers or lists, if they were printed objects."""
        if not any(map(_is_wrapped, self._sample(name))):
            return self._table
        return self._column(name, [_without_wrapping(cell) for cell in self._table.values(name)])

    def _column(self, name: str, cells: list[Any]) -> Table:
        """Other cells for a column, with messages that still name this file's lines."""
        table = self._table
        alone = read_table({name: object_array(cells)})
        return replace(alone, source=table.source, where=table.where, decimal_mark=table.decimal_mark)

    def _one_hot_labels(self, name: str) -> Labels:
        rows = self.numbers(name)
        if rows.ndim == 1:
            return self._column(name, rows.tolist()).labels(name)
        is_one_hot = ((rows == 1).sum(axis=1) == 1) & ((rows != 0).sum(axis=1) == 1)
        if not is_one_hot.all():
            raise InputError(
                f"{self._table.where(int(is_one_hot.argmin()))}: {quoted(name)} is a list that does not mark exactly "
                "one class. Give one label for each row; with several labels to a row, evaluate each class on its own."
            )
        return Labels.of_integers(rows.argmax(axis=1))

    def _blank(self, name: str, rows: Bools) -> InputError:
        return InputError(
            f"{self._table.where(int(rows.argmax()))}: {quoted(name)} is blank or NaN, as in "
            f"{counted(int(rows.sum()), 'row')} in all. Fill in or remove those rows."
        )


def _rows_with(table: Table, name: str, value: str) -> Table:
    """The rows that have a value in one column, with messages that still name the file's lines."""
    labels = table.labels(name)
    is_wanted = np.array([typed(label) == typed(value) for label in map(str, labels.values)])
    rows = np.flatnonzero(is_wanted.take(labels.codes))
    if not len(rows):
        hint = suggestion(value, map(str, labels.values))
        raise UsageError(f"{table.source}: no row has {quoted(value)} in {quoted(name)}. {hint}")

    def column(place: int) -> Column:
        whole = table.column(place)
        return whole.take(rows) if isinstance(whole, Labels) else whole[rows]

    return replace(table, column=column, rows=len(rows), where=lambda row: table.where(int(rows[row])))


def _is_list(cell: Any) -> bool:
    """Whether a cell is a list of numbers. A class may well be called "[UNK]"."""
    if isinstance(cell, str):
        return re.match(r"\s*[\[(][\s\[]*[-+]?(?:\.?\d|inf|nan)", cell) is not None
    return isinstance(cell, list | tuple | np.ndarray) and len(cell) > 0 and not isinstance(cell[0], str | dict)


def _is_wrapped(cell: Any) -> bool:
    return _is_spark_vector(cell) or (isinstance(cell, str) and _CONSTRUCTOR.match(cell.lstrip("[ ")) is not None)


def _is_spark_vector(cell: Any) -> bool:
    """Spark saves a vector as a record. Its type is 1 if it is dense, as a model's scores are."""
    return isinstance(cell, dict) and cell.get("type") == 1 and "values" in cell


def _without_wrapping(cell: Any) -> Any:
    if _is_spark_vector(cell):
        return cell["values"]
    if isinstance(cell, str):
        return _AROUND_NUMBERS.sub("", cell).removesuffix(".")  # PyTorch prints the float 1 as "1."
    return cell
