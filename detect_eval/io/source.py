"""The bytes of an input file, as UTF-8, within the size limits."""

import codecs
import gzip
import json
import os
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import IO

from detect_eval.errors import InputError, Option, UsageError, quoted

MAX_FILE_BYTES = 32 << 30
MAX_EXPANSION = 200  # annotation files compress by 3 to 40 times
ALWAYS_EXPANDED_BYTES = 64 << 20
_CHUNK = 1 << 22
_GZIP_MAGIC = b"\x1f\x8b"
PARQUET_MAGIC = b"PAR1"
_URL = re.compile(r"[A-Za-z][\w+.-]+://")
_records_of_inputs: list[set[tuple[int, int]]] = []


@dataclass(frozen=True)
class Source:
    """One input. A plain UTF-8 file stays on disk until parts of it are read; anything else is held in ``data``."""

    name: str  # for messages
    size: int
    data: bytes | None = None
    recoded: bool = False  # it was in another encoding, whatever it declares about itself

    @property
    def suffix(self) -> str:
        """The extension in lower case, looking through ".gz"."""
        return Path(self.name.lower().removesuffix(".gz")).suffix

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        if self.data is not None:
            return self.data[start:stop]
        with reading(self.name), open(self.name, "rb") as file:
            file.seek(start)
            return file.read(-1 if stop is None else stop - start)

    def text(self) -> str:
        with reading(self.name):
            return self.read().decode()


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn the ways in which reading a file can fail into errors that name it."""
    try:
        yield
    except FileNotFoundError:
        raise _not_found(name) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{name}: the gzip data is damaged ({error}). Compress or download it again.") from None
    except OSError as error:
        raise InputError(f"{name}: cannot be read ({error.strerror}).") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{name}, line {line}: this is not {error.encoding.upper()} text. Save the file as UTF-8, or state its "
            "code page, such as ",
            Option("encoding", "cp1252"),
            " or ",
            Option("encoding", "gbk"),
            ".",
            code="encoding",
        ) from None


@contextmanager
def naming_broken_text(name: str) -> Iterator[None]:
    """JSON and Python can spell half of a character, as "\\udce9". Libraries that work in UTF-8 cannot take that."""
    try:
        yield
    except UnicodeEncodeError as error:
        text = quoted(error.object[max(error.start - 20, 0) : error.end + 20])
        raise InputError(
            f"{name}: the text {text} holds half of a character (a lone surrogate), as when a name was cut short or "
            "read in another code page. Correct it.",
            code="encoding",
        ) from None


def _not_found(name: str) -> InputError:
    if _URL.match(name):
        return InputError(f"{name}: only local files are read. Download it, or mount its bucket.", code="not-local")
    if os.path.islink(name):
        target = os.readlink(name)
        return InputError(f"{name}: is a link to {target}, which does not exist. Mend or remove it.", code="not-found")
    return InputError(f"{name}: no such file or folder. Check the path.", code="not-found")


@contextmanager
def remembering_inputs() -> Iterator[None]:
    """Within the block, ``was_read`` knows every file that is opened, also those that no argument names."""
    _records_of_inputs.append(set())
    try:
        yield
    finally:
        _records_of_inputs.pop()


def was_read(path: Path) -> bool:
    status = path.stat()
    return any((status.st_dev, status.st_ino) in opened for opened in _records_of_inputs)


def open_source(path: str | os.PathLike[str], encoding: str | None = None) -> Source:
    """Open a file, or standard input for "-". See ``held_source`` for what is done to its bytes."""
    name = os.fspath(path)
    if name == "-":
        with reading("standard input"):
            return held_source("standard input", _read_up_to(sys.stdin.buffer, "standard input"), encoding)
    with reading(name), open(name, "rb", buffering=0) as file:
        if not file.seekable():
            return held_source(name, _read_up_to(file, name), encoding)
        status = os.fstat(file.fileno())
        note_as_read(status)
        if status.st_size > MAX_FILE_BYTES:
            raise too_large(name)
        on_disk = plain_source(name) if status.st_size > _CHUNK and encoding is None else None
        return on_disk or held_source(name, file.read(), encoding)


def note_as_read(status: os.stat_result) -> None:
    for opened in _records_of_inputs:
        opened.add((status.st_dev, status.st_ino))


def plain_source(name: str) -> Source | None:
    """A regular file that is large, within the limit and plain UTF-8, which can therefore be read in parts."""
    with reading(name), open(name, "rb") as file:
        size, head = os.fstat(file.fileno()).st_size, file.read(4)
    is_plain = not head.startswith(_GZIP_MAGIC) and json.detect_encoding(head) == "utf-8"
    return Source(name, size) if is_plain and _CHUNK < size <= MAX_FILE_BYTES else None


def read_text(path: str | os.PathLike[str]) -> str:
    return open_source(path).text()


def held_source(name: str, data: bytes, code_page: str | None = None) -> Source:
    """Gzip is undone, and text becomes UTF-8.

    The code page is for text that is not Unicode. One run often has both: JSON in UTF-8, and a table from Excel.
    """
    with reading(name):
        if data.startswith(_GZIP_MAGIC):
            data = _expanded(data, name)
        encoding: str = "utf-8" if data.startswith(PARQUET_MAGIC) else json.detect_encoding(data)
        if code_page and encoding == "utf-8" and not data.startswith(PARQUET_MAGIC) and not is_utf8(data):
            encoding = checked_encoding(code_page)
        if encoding != "utf-8":
            data = data.decode(encoding).encode()
    return Source(name, len(data), data, recoded=encoding != "utf-8")


def is_utf8(data: bytes) -> bool:
    return data.isascii() or data.decode(errors="ignore").encode() == data


def checked_encoding(name: str) -> str:
    try:
        "".encode(name), b"a".decode(name, "ignore")  # these refuse codecs that are not for text, such as zlib
    except (LookupError, UnicodeError):
        raise UsageError(f"There is no encoding {quoted(name)}. Use a name such as cp1252, gbk or shift_jis.") from None
    return codecs.lookup(name).name


def _expanded(packed: bytes, name: str) -> bytes:
    parts, size = [], 0
    stream = BytesIO(packed)
    with gzip.GzipFile(fileobj=stream) as file:
        while part := file.read(_CHUNK):
            parts.append(part)
            size += len(part)
            check_expansion(name, stream.tell(), size)
    return b"".join(parts)


def check_expansion(name: str, packed: int, unpacked: int) -> None:
    if unpacked > ALWAYS_EXPANDED_BYTES + MAX_EXPANSION * packed:
        raise InputError(
            f"{name}: expands more than {MAX_EXPANSION} times, which is past the limit for compressed input. "
            "If you trust the file, decompress it first.",
            code="too-large",
        )
    if unpacked > MAX_FILE_BYTES:
        raise too_large(name)


def _read_up_to(file: IO[bytes], name: str) -> bytes:
    parts, size = [], 0
    while part := file.read(_CHUNK):
        parts.append(part)
        size += len(part)
        if size > MAX_FILE_BYTES:
            raise too_large(name)
    return b"".join(parts)


def too_large(name: str) -> InputError:
    return InputError(
        f"{name}: is larger than the limit of {MAX_FILE_BYTES >> 30} GiB for one file. Split it into shards.",
        code="too-large",
    )
