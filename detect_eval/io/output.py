"""Writing results: whole or not at all, and never over an input."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from detect_eval.errors import InputError, Notice, UsageError, listed, with_flags
from detect_eval.io.source import was_read
from detect_eval.io.termination import cleaning_up_on_termination
from detect_eval.options import PathLike

_URL = re.compile(r"[A-Za-z][\w+.:-]+:[/\\]")  # one slash is enough, since pathlib folds "s3://" into "s3:/"
_DESCRIPTOR = re.compile(r"(?:/dev|/proc/(?P<process>\d+)(?:/task/\d+)?)/fd/(?P<number>\d+)")
_MOST_LINKS = 40
_ANY_WRITE_BIT = 0o222
_REPORT_ENDINGS = (".html", ".md")
_REPORT_OPENING = b'{\n  "format_version"'
_PAST_PRINTABLE_ASCII = re.compile(r"[^\x00-\x7e]+")


def refuse_to_overwrite(
    outputs: Iterable[PathLike | None], data: Iterable[PathLike | None] = (), others: Iterable[PathLike | None] = ()
) -> None:
    """The guard of every output: raise for a URL, an input or a read-only file.

    ``atomic_file`` applies it, and by then ``was_read`` knows the inputs that no argument names. Call it earlier as
    well, with the names, to fail before the work and to protect the inputs that the run does not open.

    Args:
        outputs: Where something will be written.
        data: The files and folders that are scored, or "-" for standard input. In such a folder, any file but an
            earlier report may be an input.
        others: Whatever else might name an input file.
    """
    scored = ["/dev/stdin" if path == "-" else path for path in data if path]
    input_files = [path for path in (*scored, *others) if path and os.path.isfile(path)]
    input_folders = set(map(os.path.realpath, scored))
    for output in [os.fspath(path) for path in outputs if path]:
        if _URL.match(output):
            raise UsageError(f"{output}: cannot write to a URL. Write to a local path, then upload it.", code="url")
        with _writing(output):
            if _descriptor(output):
                os.stat(output)  # if it is not open now, its number may go to a file that this process opens
        if not os.path.isfile(output):
            continue
        if was_read(Path(output)) or any(os.path.samefile(output, path) for path in input_files):
            raise UsageError(f"{output} is an input, and inputs are never changed. Write to another file.")
        if is_stream(output):
            continue
        if _folders_around(output) & input_folders and not _is_report(Path(output)):
            raise UsageError(f"{output} is in an input folder, and inputs are never changed. Write to another file.")
        # Replacing a file needs no right to write to it, and root has every right.
        if not (os.access(output, os.W_OK) and os.stat(output).st_mode & _ANY_WRITE_BIT):
            raise InputError(f"{output}: is read-only. Write to another file, or make it writable.", code="unwritable")


def _folders_around(path: str) -> set[str]:
    """The folders that hold a file or the link to it, since a data set is often a folder of links."""
    folders = (*Path(os.path.realpath(path)).parents, *Path(os.path.abspath(path)).parents)
    return set(map(os.path.realpath, folders))


def _is_report(path: Path) -> bool:
    """Whether a file is plainly no input, so that a command can be run again."""
    with suppress(OSError), path.open("rb") as file:
        return path.suffix.lower() in _REPORT_ENDINGS or file.read(len(_REPORT_OPENING)) == _REPORT_OPENING
    return False


def is_stream(path: PathLike) -> bool:
    """Whether the path is written to and never replaced: a pipe, a device, or a descriptor such as /dev/stdout."""
    return bool(_descriptor(path)) or (os.path.exists(path) and not os.path.isfile(path))


def _descriptor(path: PathLike) -> re.Match[str] | None:
    """The descriptor that a path leads to. ``realpath`` would go one link further, to the file behind it."""
    for _ in range(_MOST_LINKS):
        folder, name = os.path.split(path)
        path = os.path.join(os.path.realpath(folder), name)
        if (found := _DESCRIPTOR.fullmatch(path)) or not os.path.islink(path):
            return found
        path = os.path.join(os.path.dirname(path), os.readlink(path))
    return None


@contextmanager
def atomic_file(path: PathLike) -> Iterator[BinaryIO]:
    """A file to write that takes the place of ``path`` only once it is complete. Missing folders are made."""
    refuse_to_overwrite([path])
    with _writing(path), _opened_stream(path) if is_stream(path) else _draft_of(path) as file:
        yield file


def _opened_stream(path: PathLike) -> BinaryIO:
    descriptor = _descriptor(path)
    if not descriptor:
        return open(path, "wb")
    if descriptor["process"] not in (None, Path("/proc/self").resolve().name):
        return open(path, "ab")
    # Opening the path anew would lose the place in the file, which the shell shares with this process.
    return open(int(descriptor["number"]), "wb", closefd=False)


@contextmanager
def _draft_of(path: PathLike) -> Iterator[BinaryIO]:
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{os.urandom(8).hex()}.part")
    with cleaning_up_on_termination():
        try:
            with draft.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def write_folder(files: Mapping[str, Iterable[bytes]], path: PathLike) -> None:
    """Write files by their paths within a folder. They appear only once all are complete, and replace nothing."""
    refuse_to_overwrite([path])
    target = Path(os.path.realpath(path))
    entries = sorted({name.partition("/")[0] for name in files})
    if target.exists() and not target.is_dir():
        raise UsageError(f"{os.fspath(path)} is a file, and a folder is to be written. Give another name.")
    if taken := [name for name in entries if os.path.lexists(target / name)]:
        raise UsageError(
            f"{os.fspath(path)} already holds {listed(taken)}, and labels are never written over. "
            "Give a new folder, or remove those."
        )
    is_new = not target.exists()
    draft = (target.parent if is_new else target) / f".{os.urandom(8).hex()}.part"
    with _writing(path), cleaning_up_on_termination():
        try:
            for name, content in files.items():
                assert not os.path.isabs(name) and ".." not in name.split("/"), name
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                with (draft / name).open("xb") as file:
                    file.writelines(content)
            for name in [""] if is_new else entries:
                (draft / name).rename(target / name)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def _writing(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise_unless_reader_left(os.fspath(path), error)


def raise_unless_reader_left(name: str, error: OSError) -> None:
    """Word a failed write. A reader that has seen enough, as ``head`` does, is no fault, and the run goes on."""
    if not isinstance(error, BrokenPipeError):
        raise InputError(f"{name}: cannot be written ({error.strerror or error}).", code="unwritable") from None


def write_text(path: PathLike, text: str) -> None:
    with atomic_file(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def json_text(value: Any) -> str:
    """Strict JSON at full precision: NaN and infinity become null, and NumPy values become plain ones."""
    try:
        encoded = msgspec.json.encode(value, enc_hook=_builtin)
    except UnicodeEncodeError:
        encoded = msgspec.json.encode(_as_unicode(msgspec.to_builtins(value, enc_hook=_builtin)))
    return escaped_json(msgspec.json.format(encoded).decode()) + "\n"


def escaped_json(text: str, ascii_only: bool = False) -> str:
    """The same JSON, with nothing in it that can steer a terminal. JSON itself escapes only the C0 controls."""

    def escaped(run: re.Match[str]) -> str:
        return run[0] if run[0].isprintable() and not ascii_only else json.dumps(run[0]).strip('"')

    return _PAST_PRINTABLE_ASCII.sub(escaped, text)


def _builtin(value: Any) -> Any:
    return with_flags(value) if isinstance(value, Notice) else value.tolist()


def _as_unicode(value: Any) -> Any:
    """The value with the bytes of file names that are not UTF-8 spelt out, since JSON cannot hold them."""
    if isinstance(value, dict):
        return {_as_unicode(key): _as_unicode(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_unicode, value))
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
