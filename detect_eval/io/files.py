"""The files and folders of an input. A zip archive is a folder too: "export.zip/labels/a.txt" is read in place."""

import os
import posixpath
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import IO, TYPE_CHECKING, NamedTuple

from detect_eval.errors import InputError, Option
from detect_eval.io.source import (
    Source,
    check_expansion,
    checked_encoding,
    held_source,
    is_utf8,
    note_as_read,
    open_source,
    reading,
)

if TYPE_CHECKING:
    import zipfile

PICTURE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".heic", ".jp2"),
    *(".pbm", ".pgm", ".ppm", ".dcm", ".dicom", ".dng", ".mpo", ".npy"),
)
_HIDDEN = (".", "__MACOSX", "~$")  # what operating systems, notebooks and office programs leave behind
_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_NAME_IS_UTF_8 = 1 << 11  # among the flags of a zip archive's member
_LEVELS_UP = 2


class Listing(NamedTuple):
    """Sorted names. A link that leads nowhere is among the files, so that opening it is an error."""

    files: list[str]
    folders: list[str]
    hidden: list[str]


class Files:
    """Opens and lists the paths of one input, and remembers each listing."""

    def __init__(self, encoding: str | None = None) -> None:
        self.encoding = encoding and checked_encoding(encoding)
        self._listings: dict[str, Listing] = {}
        self._archives: dict[str, _Archive] = {}

    def enter(self, path: str) -> None:
        """If the path is a zip archive, or leads into one, let that be a folder from now on."""
        while not os.path.lexists(path) and path != os.path.dirname(path):
            path = os.path.dirname(path)
        if os.path.isfile(path):
            with reading(path), open(path, "rb") as file:
                is_zip = file.read(4) in _ZIP_MAGIC
            if is_zip:
                self._archives[os.path.abspath(path)] = _Archive(path, self.encoding)

    def is_archived(self, path: str) -> bool:
        return self._locate(path)[0] is not None

    def is_folder(self, path: str) -> bool:
        archive, inner = self._locate(path)
        return inner in archive.children if archive else os.path.isdir(path)

    def is_file(self, path: str) -> bool:
        archive, inner = self._locate(path)
        return inner in archive.members if archive else os.path.lexists(path) and not os.path.isdir(path)

    def listing(self, folder: str) -> Listing:
        if folder not in self._listings:
            entries = sorted(self._entries(folder))
            shown = [(name, is_folder) for name, is_folder in entries if not name.startswith(_HIDDEN)]
            self._listings[folder] = Listing(
                files=[name for name, is_folder in shown if not is_folder],
                folders=[name for name, is_folder in shown if is_folder],
                hidden=[name for name, _ in entries if name.startswith(_HIDDEN)],
            )
        return self._listings[folder]

    def walk(self, folder: str) -> Iterator[tuple[str, Listing]]:
        """Each folder at any depth, as "" or a path such as "a/b/", with its listing."""
        seen, waiting = set(), [""]
        while waiting:
            prefix = waiting.pop()
            place = os.path.join(folder, prefix[:-1]) if prefix else folder
            if (real := os.path.realpath(place)) not in seen:  # links can form a ring
                seen.add(real)
                yield prefix, (listing := self.listing(place))
                waiting += [f"{prefix}{name}/" for name in reversed(listing.folders)]

    def under(self, folder: str, suffixes: tuple[str, ...]) -> list[str]:
        """The files with these suffixes at any depth, sorted, from ``folder`` and with forward slashes."""
        walked = self.walk(folder)
        return sorted(prefix + name for prefix, own in walked for name in own.files if has_suffix(name, suffixes))

    def surroundings(self, path: str) -> Iterator[tuple[str, Listing]]:
        """The folder of some data and the two above it, not counting "labels", each with its listing."""
        here = os.path.abspath(path if self.is_folder(path) else os.path.dirname(path))
        for _ in range(1 + _LEVELS_UP + ("labels" in here.split(os.sep)[-2:])):
            try:
                yield here, self.listing(here)
            except InputError:  # a folder above the data need not be readable
                return
            here = os.path.dirname(here)

    def open(self, path: str) -> Source:
        return self._opened(path, self.encoding)

    def open_each(self, paths: Sequence[str]) -> Iterator[Source]:
        """Files that one program wrote. They share a code page, though a short one may pass for UTF-8 by chance."""
        is_legacy = self.encoding and not all(is_utf8(self._opened(path, None).read()) for path in paths)
        for path in paths:
            source = self._opened(path, None)
            if self.encoding and is_legacy and not source.recoded:
                with reading(path):
                    data = source.read().decode(self.encoding).encode()
                source = replace(source, size=len(data), data=data, recoded=True)
            yield source

    def stream(self, path: str) -> IO[bytes]:
        """The bytes as they are stored, for pictures."""
        archive, inner = self._locate(path)
        return archive.stream(inner) if archive else open(path, "rb")

    def _opened(self, path: str, encoding: str | None) -> Source:
        archive, inner = self._locate(path)
        return held_source(path, archive.read(inner), encoding) if archive else open_source(path, encoding)

    def _entries(self, folder: str) -> list[tuple[str, bool]]:
        """Each name in a folder, and whether it is a folder itself."""
        archive, inner = self._locate(folder)
        if archive:
            return list(archive.children.get(inner, {}).items())
        with reading(folder), os.scandir(folder or ".") as scan:
            return [(entry.name, entry.is_dir()) for entry in scan]

    def _locate(self, path: str) -> "tuple[_Archive | None, str]":
        for home, archive in self._archives.items():
            full = os.path.abspath(path)
            if full == home or full.startswith(home + os.sep):
                return archive, full[len(home) + 1 :].replace(os.sep, "/")
        return None, path


class _Archive:
    """A zip file's members by path, and the children of each of its folders."""

    def __init__(self, path: str, encoding: str | None) -> None:
        import zipfile

        self.path = path
        self._faults = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError)
        note_as_read(status := os.stat(path))
        with reading(path):
            try:
                self._zip = zipfile.ZipFile(path)
            except self._faults as error:
                raise self._damaged(error) from None
        # Folders are left out, and so is the spelling of their names, which some tools write in another code page.
        listed = [member for member in self._zip.infolist() if not member.filename.endswith(("/", "\\"))]
        self.members = {self._path_of(member, encoding or "utf-8"): member for member in listed}
        if "[Content_Types].xml" in self.members or "mimetype" in self.members:
            raise InputError(f"{path}: is a workbook. Save the sheet as CSV.", code="unread-format")
        if any(member.flag_bits & 1 or member.compress_type > zipfile.ZIP_DEFLATED for member in listed):
            raise InputError(f"{path}: has a password or an unusual compression. Unpack it.", code="unread-format")
        data = (member for name, member in self.members.items() if not has_suffix(name, PICTURE_SUFFIXES))
        check_expansion(path, status.st_size, sum(member.file_size for member in data))

        self.children: dict[str, dict[str, bool]] = defaultdict(dict, {"": {}})
        for name in self.members:
            is_folder = False
            while name:
                name, _, child = name.rpartition("/")
                self.children[name][child] = is_folder
                is_folder = True

    def stream(self, name: str) -> IO[bytes]:
        try:
            return self._zip.open(self.members[name])
        except KeyError:
            raise InputError(f"{self.path}: holds no {name}. Check the path.", code="not-found") from None
        except self._faults as error:
            raise self._damaged(error) from None

    def read(self, name: str) -> bytes:
        with self.stream(name) as file:
            size = self.members[name].file_size
            check_expansion(self.path, os.path.getsize(self.path), size)
            try:
                return file.read(size + 1)  # bounded, whatever the data would expand to
            except self._faults as error:
                raise self._damaged(error) from None

    def _path_of(self, member: "zipfile.ZipInfo", encoding: str) -> str:
        name = member.orig_filename
        try:
            if not member.flag_bits & _NAME_IS_UTF_8:  # zipfile then takes it for cp437, which keeps every byte
                name = name.encode("cp437").decode(encoding)
        except UnicodeDecodeError as error:
            cause = f"{self.path}: the names of its files are not in {error.encoding.upper()}. "
            fix = "Unpack it, or state their code page, such as ", Option("encoding", "cp437"), "."
            raise InputError(cause, *fix, code="encoding") from None
        return posixpath.normpath("/" + name.replace("\\", "/")).lstrip("/")

    def _damaged(self, error: Exception) -> InputError:
        return InputError(f"{self.path}: the zip archive is damaged ({error}). Download it again.", code="damaged")


def has_suffix(name: str, suffixes: tuple[str, ...]) -> bool:
    """In any letter case, and looking through ".gz"."""
    return name.lower().removesuffix(".gz").endswith(suffixes)


def base_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


def without_picture_suffix(name: str) -> str:
    return name[: name.rindex(".")] if name.lower().endswith(PICTURE_SUFFIXES) else name


def picture_stem(path: str) -> str:
    return without_picture_suffix(base_name(path))
