"""The rows of a set of text files, split into words, which pyarrow turns into numbers.

Shapes: N rows, W words of all rows, L lines.
"""

import math
import re
from collections.abc import Iterable
from copy import copy
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from detect_eval.arrays import Bools, Floats, Ints, balanced_slices, offsets, spans, windows
from detect_eval.errors import InputError, quoted
from detect_eval.io.records import Labels
from detect_eval.io.source import Source, reading
from detect_eval.io.tabular.cells import clean_label, relabelled, spelt_number
from detect_eval.parallel import thread_map

Bytes = NDArray[np.uint8]

# Comments, and DOTA's headers. Each has one of the marks, which are quick to look for.
_NOT_DATA_LINE = re.compile(rb"(?m)^[ \t]*(?:#|```|imagesource:|gsd:|acquisition dates:).*")
_MARKS_OF_NO_DATA = b"#`:"
_FEWEST_SEPARATORS = 4
_NUMBERS_OF_A_SECOND_ROW = 3  # of a box's four, one sticks to the word beside it
_PLAIN_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_OPENS_A_NUMBER = np.isin(np.arange(256), list(b"0123456789+-.\xe2\xef"))  # also minus signs and full-width digits
_BYTES_PER_TASK = 1 << 20
_SAMPLED_ROWS = 1 << 14


class Rows:
    """The lines that hold data. Their fields are set apart by white space, commas or semicolons."""

    def __init__(self, sources: Iterable[Source]) -> None:
        self.paths, texts = [], []
        for source in sources:
            self.paths.append(source.name)
            texts.append(_plain_lines(source))
        text = b"\n".join([*texts, b""])
        file_starts = offsets(np.fromiter(map(len, texts), np.int64, len(texts)) + 1)
        del texts
        self._lines = _lines(text)
        self._first_line = np.searchsorted(_bounds(self._lines), file_starts)

        words = _words(_with_spaces(text, self._lines), _bounds(self._lines))
        self._words_and_gaps = words.with_gaps
        self.values = words.values  # (W,) every word as a number, or NaN where it is none
        self._line = np.flatnonzero(words.per_line != 0)
        self.width: Ints = words.per_line.take(self._line)  # (N,)
        self.start: Ints = offsets(self.width)[:-1]  # (N,) each row's first word
        rows_per_file = np.diff(np.searchsorted(self._line, self._first_line))
        self.file: Ints = np.repeat(np.arange(len(self.paths), dtype=np.int32), rows_per_file)  # (N,)

    def __len__(self) -> int:
        return len(self.start)

    @cached_property
    def sample(self) -> "Rows":
        """Evenly spread rows, which tell what most rows are like. Ask them nothing that one row could decide."""
        sample, step = copy(self), len(self) // _SAMPLED_ROWS + 1
        for column in ("start", "width", "file", "_line", "trailing_numbers"):
            setattr(sample, column, getattr(self, column)[::step])
        return sample

    @cached_property
    def trailing_numbers(self) -> Ints:
        """(N,) how many numbers each row ends in."""
        last = self.start + self.width - 1
        others = np.concatenate(([-1], np.flatnonzero(np.isnan(self.values))))
        last_other = others.take(np.searchsorted(others, last, "right") - 1)
        return np.asarray(np.minimum(last - last_other, self.width))

    @cached_property
    def usual_width(self) -> int:
        return int(np.bincount(self.width).argmax()) if len(self) else 0

    def numbers(self, first: Ints | int, count: int) -> Floats:
        """(N, count) the values from a place in each row on; NaN for a word that is no number, or past the row."""
        numbers = windows(self.values, self.start + first, count)
        is_short = (first + count > self.width) | (np.asarray(first) < 0)
        numbers[np.flatnonzero(is_short)] = np.nan
        return numbers

    def names(self, first: Ints | int, count: Ints | int = 1) -> Labels:
        """The words from a place in each row on as one name, such as "traffic light"."""
        counts = np.broadcast_to(count, len(self)).astype(np.int64)
        words = self._words(spans(self.start + first, counts))
        if (counts > 1).any():
            words = pc.binary_join(pa.LargeListArray.from_arrays(_arrow(offsets(counts)), words), _lines(b" \n")[0])
        names = _encoded(words)
        return relabelled((clean_label(" ".join(str(name).split()).strip('"')) for name in names.values), names.codes)

    def class_names(self, first: Ints | int, count: Ints | int, layout: str) -> Labels:
        """As ``names``. A row with words too many, which would pass for the only one of its class, is refused."""
        names = self.names(first, count)
        is_alone = np.bincount(names.codes, minlength=len(names.values)) == 1
        known = set(map(str, names.values))
        is_stray = [alone and _is_stray(str(name), known) for name, alone in zip(names.values, is_alone, strict=True)]
        self.refuse(np.array(is_stray, np.bool_).take(names.codes), layout)
        return names

    def ends_in(self, word: str) -> Bools:
        """(N,) whether a row's last word is this one, in any letter case."""
        rows = np.flatnonzero(self.trailing_numbers == 0)
        last = _encoded(self._words((self.start + self.width - 1).take(rows)))
        flags = np.zeros(len(self), np.bool_)
        flags[rows] = np.array([str(own).lower() == word for own in last.values], np.bool_).take(last.codes)
        return flags

    def _words(self, places: Ints) -> Any:
        return self._words_and_gaps.take(_arrow(2 * places))

    def where(self, row: int) -> str:
        file = int(self.file[row])
        return f"{self.paths[file]}, line {self._line[row] - self._first_line[file] + 1}"

    def refuse(self, bad: Bools, layout: str) -> None:
        """Raise for the first flagged row, if any, given what rows should look like."""
        if bad.any():
            row = int(bad.argmax())
            text = quoted(self._lines[int(self._line[row])].as_py().strip())
            spread = f" That goes for {bad.sum():,} of {len(self):,} rows." if bad.sum() > 1 else ""
            raise InputError(
                f"{self.where(row)}: {text} does not fit the rows of this format, which are {layout}.{spread}",
                code="bad-record",
            )


def _is_stray(name: str, known: set[str]) -> bool:
    """Whether it is a known name and then numbers, as "cat 12" beside "cat", or holds those of a second row.

    >>> [_is_stray(name, {"cat"}) for name in ("cat 12", "cat 0.5 3", "dog 4 8 20 31dog", "speed limit 30")]
    [True, True, True, False]
    """
    words = name.split()
    is_number = [not math.isnan(_number_or_nan(word)) for word in words]
    stems = (" ".join(words[:at]) for at in range(1, len(words)) if all(is_number[at:]))
    return sum(is_number) >= _NUMBERS_OF_A_SECOND_ROW or not known.isdisjoint(stems)


def _plain_lines(source: Source) -> bytes:
    """A file's UTF-8 with Unix line ends. Comments become blank lines, which keeps the line numbers."""
    text = source.read().replace(b"\0", b" ")
    if not text.isascii():
        with reading(source.name):
            text = text.decode().replace("\N{NO-BREAK SPACE}", " ").encode()
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return _NOT_DATA_LINE.sub(b"", text) if any(map(text.__contains__, _MARKS_OF_NO_DATA)) else text


def _lines(text: bytes) -> Any:
    """Text that ends in a line break, as an Arrow array of its lines with their breaks."""
    characters = np.frombuffer(text, np.uint8)
    return _strings(characters, np.append(0, np.flatnonzero(characters == ord("\n")) + 1))


def _with_spaces(given: bytes, lines: Any) -> Bytes:
    """Separators become spaces. A comma between fields that something else sets apart is a decimal comma."""

    def count(pattern: str) -> Ints:
        return np.asarray(np.from_dlpack(pc.count_substring(lines, pattern)), np.int64)

    text = np.frombuffer(given, np.uint8)
    if b"," not in given and b";" not in given:
        return text
    by_semicolons = count(";") >= _FEWEST_SEPARATORS
    has_few_spaces = count(" ") + count("\t") < _FEWEST_SEPARATORS
    by_commas = ~by_semicolons & (has_few_spaces | (count(", ") >= _FEWEST_SEPARATORS - 1))
    is_separator = (text == ord(";")) | ((text == ord(",")) & np.repeat(by_commas, np.diff(_bounds(lines))))
    return np.where(is_separator, np.uint8(ord(" ")), text)


class _Words(NamedTuple):
    with_gaps: Any  # an Arrow array of each word and the white space after it in turn, which copies no text
    values: Floats  # (W,)
    per_line: Ints  # (L,)


def _words(text: Bytes, line_bounds: Ints) -> _Words:
    """Parts of the text are split and cast on threads. The few words that are no plain numbers are read afterwards."""
    slices = balanced_slices(np.diff(line_bounds), _BYTES_PER_TASK)
    parts = thread_map(partial(_split, text), [line_bounds[lines.start : lines.stop + 1] for lines in slices])
    edges, values, is_odd, per_line = map(np.concatenate, zip(*parts, strict=True))
    with_gaps = _strings(text, edges)
    if len(at := np.flatnonzero(is_odd)):
        odd = _encoded(with_gaps.take(_arrow(2 * at)))
        values[at] = np.array([_number_or_nan(str(word)) for word in odd.values]).take(odd.codes)
    return _Words(with_gaps, values, per_line)


class _Split(NamedTuple):
    edges: Ints  # (2W,) where each word starts and stops in the whole text
    values: Floats  # (W,) NaN for what is no plain number
    is_odd: Bools  # (W,) it is none, but begins like one: a name such as 2007_000027, or a number such as 0,5 or 87%
    per_line: Ints  # (L,) how many words


def _split(text: Bytes, line_bounds: Ints) -> _Split:
    """The words of some lines that follow each other."""
    own = text[line_bounds[0] : line_bounds[-1]]
    is_space = np.ones(len(own) + 1, np.bool_)
    is_space[1:] = (own == ord(" ")) | ((own >= ord("\t")) & (own <= ord("\r")))
    edges = np.flatnonzero(is_space[1:] != is_space[:-1]) + line_bounds[0]
    starts = edges[::2]
    is_number = opens_a_number = _OPENS_A_NUMBER.take(text.take(starts))
    try:
        values = _cast(text, edges, is_number)
    except pa.ArrowInvalid:
        is_number = _flags(pc.match_substring_regex(_strings(text, edges), _PLAIN_NUMBER))[::2]
        values = _cast(text, edges, is_number)
    return _Split(edges, values, opens_a_number & ~is_number, np.diff(np.searchsorted(starts, line_bounds)))


def _cast(text: Bytes, edges: Ints, is_number: Bools) -> Floats:
    """(W,) the flagged words as numbers. The other words and the gaps are null, and so are passed over."""
    is_valid = np.zeros(len(edges), np.bool_)
    is_valid[::2] = is_number
    numbers = _strings(text, edges, pa.py_buffer(np.packbits(is_valid, bitorder="little"))).cast(pa.float64())
    return np.where(is_number, np.frombuffer(numbers.buffers()[1], np.float64, len(numbers))[::2], np.nan)


def _strings(text: Bytes, bounds: Ints, validity: Any = None) -> Any:
    """An Arrow array of the text from each bound to the next."""
    buffers = [validity, pa.py_buffer(bounds.astype(np.int64, copy=False)), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.large_string(), max(len(bounds) - 1, 0), buffers)


def _number_or_nan(word: str) -> float:
    try:
        return spelt_number(word, "," if "," in word and "." not in word else ".")
    except ValueError:
        return math.nan


def _bounds(strings: Any) -> Ints:
    """Where each string of a large_string array begins, and where the last ends."""
    return np.frombuffer(strings.buffers()[1], np.int64, len(strings) + 1, 8 * strings.offset)


def _arrow(indices: Ints) -> Any:
    """Without ``pa.array``, which would import pandas."""
    data = pa.py_buffer(np.ascontiguousarray(indices, np.int64))
    return pa.Array.from_buffers(pa.int64(), len(indices), [None, data])


def _flags(array: Any) -> Bools:
    return np.from_dlpack(array.cast(pa.uint8())).astype(np.bool_)


def _encoded(words: Any) -> Labels:
    if not len(words):
        return Labels([], np.zeros(0, np.int32))
    encoded = words.dictionary_encode()
    return Labels(encoded.dictionary.to_pylist(), np.array(np.from_dlpack(encoded.indices)))
