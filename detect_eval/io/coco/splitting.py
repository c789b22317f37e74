"""Finding the records in JSON text, and parsing them a piece at a time. The package's docstring has an example."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from io import BufferedIOBase
from typing import Any, NamedTuple

import msgspec

from detect_eval.io.coco.packing import (
    Layout,
    MissingBox,
    Piece,
    Record,
    is_compressed_rle,
    piece_of_records,
    piece_of_values,
    record_type,
)

PIECE_BYTES = 1 << 18  # small enough for a piece's objects to stay in the processor's cache
_PEEK = 1 << 16  # bytes read at a time to find where white space ends
_MOST_KEYS = 32  # of a record that gets a struct of exactly its keys
_BETWEEN_RECORDS = re.compile(rb"\}\s*,\s*\{")
_BETWEEN_LINES = re.compile(rb"\}\s*\{")
_IMAGE_ID = re.compile(rb'"image_id"\s*:')
_ANNOTATIONS_START = re.compile(rb'"annotations"\s*:\s*\[')
_LIST_START = re.compile(rb"\[\s*\{")
_LIST_END = re.compile(rb"\}\s*\]")
_NOT_SPACE = re.compile(r"\S")

Read = Callable[[int, int], bytes]  # the text from one offset up to another
Copy = Callable[[int, int], bytearray]  # the same, as a copy that may be changed


class Span(NamedTuple):
    """The bytes ``start:end`` of a text. A span of records leaves out the brackets of their list."""

    start: int
    end: int


class Boundary(NamedTuple):
    """Where one record seems to end, and where the next begins."""

    end: int
    next_start: int


class BadJson(Exception):
    """A fault of syntax, ``offset`` bytes into the text."""

    def __init__(self, offset: int, complaint: str) -> None:
        super().__init__(offset, complaint)
        self.offset, self.complaint = offset, complaint


class BadValue(Exception):
    """Valid JSON that Python refuses, such as an integer of 5,000 digits."""


def copier_of_file(file: BufferedIOBase) -> Copy:
    def copy(start: int, end: int) -> bytearray:
        text = bytearray(end - start)
        file.seek(start)
        del text[file.readinto(text) :]
        return text

    return copy


def copier_of_bytes(data: bytes | memoryview) -> Copy:
    return lambda start, end: bytearray(memoryview(data)[start:end])


def trimmed(read: Read, size: int) -> Span:
    """A text without the white space around it."""
    start, end = 0, size
    while start < end and (head := read(start, start + _PEEK))[:1].isspace():
        start += len(head) - len(head.lstrip())
    while start < end and (tail := read(max(start, end - _PEEK), end))[-1:].isspace():
        end -= len(tail) - len(tail.rstrip())
    return Span(start, end)


def inside_of_list(read: Read, content: Span) -> Span | None:
    """What lies between the brackets; None if the content is not a list."""
    start, end = content
    if read(start, start + 1) != b"[":
        return None
    if read(end - 1, end) != b"]":
        raise BadJson(end, "the list is never closed")
    return Span(start + 1, end - 1)


def is_json_lines(read: Read, content: Span) -> bool:
    """Whether the first object is itself a record: another is on the next line, or its image_id precedes any list."""
    head = read(content.start, content.start + (1 << 20))
    first_line, _, rest = head.partition(b"\n")
    if first_line.startswith(b"{") and first_line.rstrip().endswith(b"}") and rest.lstrip().startswith(b"{"):
        return True
    image_id = _IMAGE_ID.search(head)
    return head[:1] == b"{" and image_id is not None and not _LIST_START.search(head, 0, image_id.start())


def likely_annotations(text: bytes) -> Span | None:
    """What seems to lie between the brackets of an object's "annotations". Parsing it shows whether it does."""
    opening = _ANNOTATIONS_START.search(text)
    if opening is None:
        return None
    in_last_record = max(text.rfind(b'"category_id"'), opening.end())
    closing = _LIST_END.search(text, in_last_record)
    return None if closing is None else Span(opening.end(), closing.end() - 1)


def next_boundary(copy: Copy, within: Span, layout: Layout) -> Boundary:
    """The first place in a span that looks like a boundary between records; the span's end if there is none."""
    pattern = _BETWEEN_LINES if layout.lines else _BETWEEN_RECORDS
    start, end = within
    searched_to, reach = start, 1 << 11
    while searched_to < end:
        searched_to = min(start + reach, end)
        if found := pattern.search(copy(start, searched_to)):
            return Boundary(start + found.start() + 1, start + found.end() - 1)
        reach *= 8
    return Boundary(end, end)


def pieces_of_text(copy: Copy, records: Span, layout: Layout) -> Iterator[Piece]:
    """The records of a span, in order."""
    parser = _PieceParser(copy, _narrowed(layout, first_record(copy, records, layout)))
    start, jump = records.start, PIECE_BYTES
    while start < records.end:
        boundary = next_boundary(copy, Span(start + jump, records.end), layout)
        try:
            piece = parser.parse(Span(start, boundary.end))
        except BadJson as fault:
            if boundary.end == records.end or not _ran_out_of_text(fault, boundary.end):
                raise
            jump = 2 * (boundary.end - start)  # the boundary was inside a record
        else:
            yield piece
            start, jump = boundary.next_start, PIECE_BYTES


def _ran_out_of_text(fault: BadJson, end: int) -> bool:
    """Whether the text was only cut short. Python places that at the end, but an open string where it begins."""
    return fault.offset >= end - 1 or fault.complaint.startswith("Unterminated")


def first_record(copy: Copy, records: Span, layout: Layout) -> dict[str, msgspec.Raw]:
    """Its fields, unparsed. Empty where it is not plain to see where it ends."""
    text = copy(records.start, next_boundary(copy, records, layout).end)
    try:
        return msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, UnicodeDecodeError):
        return {}


def _narrowed(layout: Layout, first: dict[str, msgspec.Raw]) -> Layout:
    """The layout of records that are all like the first, if its keys can be the fields of a struct."""
    if not 0 < len(first) <= _MOST_KEYS or not all(map(str.isidentifier, first)):
        return layout
    only_rle = layout.scored and "segmentation" in first and is_compressed_rle(first["segmentation"])
    return layout._replace(keys=tuple(first), only_rle=only_rle)


class _PieceParser:
    """Parses the pieces of one text. A layout that proves too narrow is widened, for the pieces that follow too."""

    def __init__(self, copy: Copy, layout: Layout) -> None:
        self._copy, self._layout = copy, layout

    def parse(self, records: Span) -> Piece:
        if self._layout.lines:
            text_start, text = records.start, self._copy(*records)
        else:  # reading a byte more on each side makes room for the brackets
            text_start, text = records.start - 1, self._copy(records.start - 1, records.end + 1)
            text[0], text[-1] = b"[]"
        return self._by_msgspec(text) or self._by_python(text, text_start)

    def _by_msgspec(self, text: bytearray) -> Piece | None:
        """None if it refuses the text even under the widest layout."""
        while True:
            try:
                return piece_of_records(_decoder(self._layout)(text), self._layout)
            except MissingBox:
                self._layout = self._layout._replace(column=None)
            except msgspec.ValidationError:
                if self._layout.keys is None:
                    return None
                self._layout = self._layout._replace(keys=None)
            except msgspec.DecodeError:
                return None

    def _by_python(self, text: bytearray, text_start: int) -> Piece:
        """Python writes NaN, which strict JSON lacks. Its own parser takes that, and places any real fault."""
        parse = _python_lines if self._layout.lines else json.loads
        try:
            with naming_bad_values():
                values = parse(text.decode())
        except json.JSONDecodeError as error:
            bytes_before = len(error.doc[: error.pos].encode())
            raise BadJson(text_start + bytes_before, error.msg) from None
        return piece_of_values(values, self._layout._replace(keys=None))


@lru_cache(maxsize=64)
def _decoder(layout: Layout) -> Callable[[bytearray], list[Record]]:
    record = record_type(layout, in_text=True)
    if layout.lines:
        return msgspec.json.Decoder(record, strict=False).decode_lines
    return msgspec.json.Decoder(list[record], strict=False).decode  # type: ignore[valid-type]


def _python_lines(text: str) -> list[Any]:
    decoder, values, at = json.JSONDecoder(), [], 0
    while following := _NOT_SPACE.search(text, at):
        value, at = decoder.raw_decode(text, following.start())
        values.append(value)
    return values


@contextmanager
def naming_bad_values() -> Iterator[None]:
    """For a call of Python's JSON parser and nothing more: anywhere else, a bare ValueError is a bug of ours."""
    try:
        yield
    except (json.JSONDecodeError, UnicodeDecodeError):
        raise
    except ValueError as error:
        raise BadValue(str(error)) from None
