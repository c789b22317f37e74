"""The file of fixes: decisions about one ground truth's labels, kept apart from it. docs/audit.md has the format.

A decision names an object by its row in the ground truth as it was loaded, and an image or a class by its id.

>>> from detect_eval import load_ground_truth
>>> truth = load_ground_truth("datasets/example/gt.json")
>>> fixes = Fixes.of(truth).with_decision(Delete(object=0)).with_decision(Relabel(object=1, category="bus"))
>>> len(truth.objects) - len(apply_fixes(truth, fixes).objects)
1
>>> fixes.without(Delete(object=0).key).decisions
(Relabel(object=1, category='bus'),)
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from detect_eval.data import GroundTruth
from detect_eval.errors import InputError
from detect_eval.io.fixes.decisions import (
    Accept,
    Box,
    Decision,
    Delete,
    Dismiss,
    Fixes,
    Relabel,
    accepted,
    decoded,
    fingerprint,
    require_own,
)
from detect_eval.io.fixes.plan import Place, Plan, apply_fixes, changed_images, places_of
from detect_eval.io.output import write_text
from detect_eval.io.source import held_source, reading
from detect_eval.options import PathLike

__all__ = [
    "GIVE_SIZES",
    "LARGEST_COORDINATE",
    "Accept",
    "Anything",
    "Bools",
    "Box",
    "Decision",
    "Delete",
    "Detections",
    "Dismiss",
    "Fixes",
    "Floats",
    "Ints",
    "Label",
    "Notice",
    "Objects",
    "Part",
    "Place",
    "Relabel",
    "accepted",
    "apply_fixes",
    "box_corners",
    "changed_images",
    "counted",
    "find_classes",
    "find_images",
    "fingerprint",
    "object_array",
    "places_of",
    "quoted",
    "read_fixes",
    "update_fixes",
    "write_fixes",
]

FORMAT_VERSION = 1
_LOCK_SECONDS = 30


class _Head(msgspec.Struct):
    format_version: int


class _File(_Head, forbid_unknown_fields=True):
    fingerprint: str
    decisions: list[msgspec.Raw]
    made_for: str = ""


def read_fixes(path: PathLike, truth: GroundTruth) -> Fixes:
    """The decisions of a file. It is refused unless it was made for these labels, wherever they lay."""
    name = os.fspath(path)
    with reading(name):  # not as a source: that would mark it as an input, which can never be written
        content = held_source(name, Path(name).read_bytes()).text().encode()
    if (version := decoded(content, _Head, name).format_version) > FORMAT_VERSION:
        raise InputError(f"{name}: was written by a newer detect-eval (format {version}). Upgrade.", code="bad-fixes")
    file: _File = decoded(content, _File, name)
    decisions = [decoded(own, Decision, f"{name}, decision {number}") for number, own in enumerate(file.decisions, 1)]
    distinct = {decision.key: decision for decision in reversed(decisions)}
    fixes = Fixes(file.fingerprint, file.made_for, tuple(reversed(distinct.values())), name)
    require_own(fixes, truth)
    return fixes


def write_fixes(fixes: Fixes, path: PathLike) -> None:
    """Whole or not at all, with a decision on each line."""

    def encoded(value: object) -> str:
        return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()

    made_for = fixes.made_for.encode(errors="backslashreplace").decode()
    head = {"format_version": FORMAT_VERSION, "fingerprint": fixes.fingerprint, "made_for": made_for}
    fields = "".join(f'  "{key}": {encoded(value)},\n' for key, value in head.items())
    decisions = ",".join(f"\n    {encoded(decision)}" for decision in fixes.decisions)
    write_text(path, f'{{\n{fields}  "decisions": [{decisions}\n  ]\n}}\n')


def update_fixes(path: PathLike, truth: GroundTruth, change: Callable[[Fixes], Fixes]) -> Fixes:
    """Change the file as it is now, or begin it. Threads and processes take turns, so no decision is lost.

    A change that cannot be applied is refused, and the file stays as it was.
    """
    with _locked(path):
        fixes = change(read_fixes(path, truth) if os.path.lexists(path) else Fixes.of(truth))
        Plan(truth, fixes).labels()
        write_fixes(fixes, path)
    return fixes


@contextmanager
def _locked(path: PathLike) -> Iterator[None]:
    """The lock is on a hidden file beside it, since each write replaces the file itself."""
    from filelock import FileLock, Timeout

    name, target = os.fspath(path), Path(os.path.realpath(path))
    lock = FileLock(target.with_name(f".{target.name}.lock"), timeout=_LOCK_SECONDS)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"{name}: another process has been writing it for {_LOCK_SECONDS} s. End that one.") from None
    except OSError as error:
        raise InputError(f"{name}: cannot be written ({error.strerror or error}).", code="unwritable") from None
    try:
        yield
    finally:
        lock.release()
