"""What a format is, and what it is offered: an input that is parsed only as far as some format asks."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import msgspec

from detect_eval.data import Images
from detect_eval.errors import InputError
from detect_eval.io.coco.workers import Parsing
from detect_eval.io.documents import json_value, too_deep
from detect_eval.io.files import Files
from detect_eval.io.formats.column_names import KNOWN_COLUMNS, is_header
from detect_eval.io.names import annotated_images
from detect_eval.io.records import Conventions, ReadOptions, Records
from detect_eval.io.source import PARQUET_MAGIC, Source
from detect_eval.io.tabular.table import Table, is_frame, plain_table, read_table

if TYPE_CHECKING:
    from detect_eval.io.tabular.rows import Rows

Kind = Literal["json", "xml", "rows", "table"]

_HEAD_BYTES = 1 << 14
_LONGEST_FIRST_RECORD = 1 << 24
_JSON_LINES = (".jsonl", ".ndjson", ".manifest", ".odgt")
_KEY = re.compile(r'"([A-Za-z_][\w -]{0,30})"\s*:')
_XML_ROOT = re.compile(rb"<([A-Za-z_][\w.-]*)")
_UNREAD_ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"7z\xbc\xaf", b"Rar!", b"BZh9", b"\xfd7zXZ")


class Fit(IntEnum):
    """Whether an input can be in a format."""

    NO = 0
    POSSIBLE = 1  # tried where nothing is likelier, or where a ground truth can show which reading is right
    LIKELY = 2  # tried beside every other that is likely
    SURE = 3  # it bears marks that only this format has


class JsonHead(NamedTuple):
    """How a JSON document begins."""

    text: str
    is_list: bool  # or JSON Lines
    first: Mapping[str, Any]  # the first record of a list, or a small object whole; else empty
    keys: frozenset[str]  # of the first few kilobytes, at any depth and in lower case


@dataclass(eq=False)
class Input:
    """One file, the files of a folder that are of one kind, or data in memory."""

    name: str  # for messages
    files: Files = field(default_factory=Files)
    folder: str = ""
    paths: Sequence[str] = ()  # from the folder; none for a pipe or for data in memory
    value: Any = None  # the data, or a Source that is open already
    is_folder: bool = False
    data_yaml: str | None = None  # the one that led here
    begun: Parsing | None = None  # worker processes that are already parsing it as COCO results

    @property
    def in_memory(self) -> bool:
        return not self.paths and not isinstance(self.value, Source)

    @cached_property
    def source(self) -> Source:
        """The first file."""
        return (
            self.value if isinstance(self.value, Source) else self.files.open(os.path.join(self.folder, self.paths[0]))
        )

    def full_paths(self) -> list[str]:
        return [os.path.join(self.folder, path) for path in self.paths]

    def sources(self) -> Iterator[Source]:
        return self.files.open_each(self.full_paths()) if len(self.paths) > 1 else iter([self.source])

    def require_paths(self) -> None:
        if not self.paths:
            raise InputError(f"{self.name}: this format takes its images or classes from file names. Give a path.")

    @cached_property
    def kind(self) -> Kind:
        if self.in_memory:
            return "table" if is_frame(self.value) else "json"
        head, suffix = self.source.read(0, _HEAD_BYTES), self.source.suffix
        if head.startswith(_UNREAD_ARCHIVES) or head[257:262] == b"ustar":
            raise InputError(
                f"{self.source.name}: is a workbook, or an archive other than a zip file on disk. "
                "Unpack it, or save the sheet as CSV.",
                code="unread-format",
            )
        if suffix == ".txt" and len(self.paths) > 1:
            return "rows"
        if head.startswith(PARQUET_MAGIC) or suffix in (".csv", ".tsv"):
            return "table"
        text = head.lstrip()
        if text.startswith(b"<"):
            return "xml"
        if text.startswith((b"{", b"[")) or suffix in (".json", *_JSON_LINES) or not (text or suffix == ".txt"):
            return "json"
        has_header = any(map(is_header, text.decode(errors="replace").splitlines()[:20]))
        return "rows" if suffix == ".txt" and not has_header else "table"

    @cached_property
    def xml_root(self) -> str:
        root = _XML_ROOT.search(re.sub(rb"(?s)<!--.*?(-->|$)", b"", self.source.read(0, _HEAD_BYTES)))
        return root[1].decode() if root else ""

    @cached_property
    def head(self) -> JsonHead:
        """Data in memory is judged by its JSON, so that it is read as its file would be."""
        if self.in_memory:
            return _json_head(self.name, msgspec.json.encode(_beginning(self.value)).decode(), False)
        is_lines = self.source.suffix in _JSON_LINES
        head = _json_head(self.name, self.source.read(0, _HEAD_BYTES).decode(errors="replace"), is_lines)
        if head.is_list and not head.first:
            head = _json_head(self.name, self.source.read(0, _LONGEST_FIRST_RECORD).decode(errors="replace"), is_lines)
        return head

    @cached_property
    def columns(self) -> list[str]:
        """The names of a table's columns, or the keys of the first JSON record."""
        return self.table.names if self.kind == "table" else list(self.head.first) if self.head.is_list else []

    @cached_property
    def document(self) -> Any:
        """The JSON of the first file."""
        return self.value if self.in_memory else json_value(self.source)

    @cached_property
    def table(self) -> Table:
        if self.kind == "json":
            return plain_table(self.document, self.name)
        return read_table(self.value if self.in_memory else self.source, KNOWN_COLUMNS)

    @cached_property
    def images(self) -> Images:
        """The images, in a format that has a file for each."""
        return annotated_images(self.paths)

    @cached_property
    def rows(self) -> "Rows":
        from detect_eval.io.tabular.rows import Rows

        return Rows(self.sources())


@dataclass(frozen=True)
class Format:
    conventions: Conventions
    kinds: tuple[Kind, ...]
    recognises: Callable[[Input, ReadOptions], Fit]
    read: Callable[[Input, ReadOptions], Sequence[Records]]  # every way in which it can be read, the likeliest first
    reads_folders: bool = False  # it may be spread over many files
    written_as: tuple[str, ...] = ()  # the modules of io/writers that write it, which are the values of --to

    @property
    def name(self) -> str:
        return self.conventions.format


def sure_if(condition: object) -> Fit:
    return Fit.SURE if condition else Fit.NO


def _json_head(name: str, text: str, is_lines: bool) -> JsonHead:
    text = text.lstrip()
    is_array = text.startswith("[")
    body = text[1:].lstrip() if is_array else text
    try:
        first, end = json.JSONDecoder().raw_decode(body)
    except RecursionError:
        raise too_deep(name) from None
    except ValueError:
        first, end = {}, len(body)
    is_list = is_array or is_lines or body[end:].lstrip().startswith("{")
    keys = frozenset(key.lower() for key in _KEY.findall(text, 0, _HEAD_BYTES))
    return JsonHead(text[:_HEAD_BYTES], is_list, first if isinstance(first, dict) else {}, keys)


def _beginning(value: Any, depth: int = 6) -> Any:
    """A small copy of some data, in types that JSON has."""
    if isinstance(value, Mapping) and depth:
        return {_beginning(str(key)): _beginning(item, depth - 1) for key, item in islice(value.items(), 30)}
    if (isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0) and depth:
        return [_beginning(item, depth - 1) for item in value[:2]]
    return value[:100].encode(errors="replace").decode() if isinstance(value, str) else None if value is None else 0
