"""Users' names as files, XML and readers can hold them: distinct, and never a way out of a folder."""

import re
from collections.abc import Callable, Sequence
from itertools import takewhile

from detect_eval.errors import counted, quoted
from detect_eval.io.class_lists import is_name_list
from detect_eval.io.files import base_name, without_picture_suffix
from detect_eval.io.names import titles_of
from detect_eval.io.splits import split_in
from detect_eval.io.tabular.cells import clean_label
from detect_eval.io.writers.entry import Export

_NOT_TEXT = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")
# What some system forbids in a file's name, and the openings that hide a file from readers.
_NOT_IN_A_FILE_NAME = re.compile(r'[<>:"|?*]|^[. ]|^~(?=\$)|^_(?=_MACOSX)|[. ]$')
_RESERVED_STEM = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|train|(train)?val(id)?|test", re.IGNORECASE)
_LAYOUT_FOLDERS = ("images", "labels", "labeltxt", "annotations", "gt", "det")
_LONGEST_PART = 200  # bytes; file systems allow 255
_DEEPEST_FOLDER = 4


def class_names(export: Export, escape: Callable[[str], str] = str) -> list[str]:
    given = list(export.class_names)
    names = _distinct([escape(_as_text(name)) for name in given])
    _report(export, "class", given, names)
    return names


def picture_names(export: Export, escape: Callable[[str], str] = str) -> list[str]:
    """For formats that state each picture's name."""
    given = titles_of(export.images)
    stems = _distinct([escape(_as_text(name)) for name in given])
    _report(export, "image", given, stems)
    return stems


def picture_paths(export: Export) -> list[str]:
    """For formats with a file for each image: the pictures' base names or, where those clash, their folders too."""
    given = [name.replace("\\", "/") for name in titles_of(export.images)]
    paths = list(map(base_name, given))
    if len({without_picture_suffix(name).casefold() for name in paths}) < len(paths):
        parts = [[part for part in name.split("/") if part not in ("", ".", "..")] or [""] for name in given]
        levels = zip(*(own[:-1] for own in parts), strict=False)
        shared = len(list(takewhile(lambda folders: len(set(folders)) == 1, levels)))
        paths = ["/".join(own[shared:]) for own in parts]
    stems = list(map(without_picture_suffix, paths))
    folders = {folder for stem in stems for folder in stem.split("/")[:-1]}
    # Readers take such folders for a layout of their own, and would read only a part.
    is_flat = any(split_in(folder) or folder.lower() in _LAYOUT_FOLDERS for folder in folders)
    safe = _distinct([_as_path(stem, is_flat) for stem in stems], str.casefold)
    _report(export, "image", stems, safe)
    return [own + path[len(stem) :] for own, path, stem in zip(safe, paths, stems, strict=True)]


def _as_text(name: str) -> str:
    return str(clean_label(_NOT_TEXT.sub("_", name.strip()))) or "unnamed"


def _as_path(stem: str, is_flat: bool) -> str:
    parts = ["_".join(stem.split("/"))] if is_flat or stem.count("/") > _DEEPEST_FOLDER else stem.split("/")
    short = (_as_text(part).encode()[-_LONGEST_PART:].decode(errors="ignore") for part in parts)
    safe = (_NOT_IN_A_FILE_NAME.sub("_", part) for part in short)
    return "/".join(part + "_" * _is_reserved(part) for part in safe)


def _is_reserved(part: str) -> bool:
    """A device of Windows, or what readers take for a list of names or of pictures."""
    return bool(_RESERVED_STEM.fullmatch(part) or is_name_list(f"{part}.txt") or part.endswith((".txt", ".xml")))


def _distinct(names: Sequence[str], key: Callable[[str], str] = str) -> list[str]:
    """A name that recurs gets a number."""
    taken, copies, distinct = set(map(key, names)), dict[str, int](), []
    for name in names:
        own = name
        copies[key(name)] = copy = copies.get(key(name), 0) + 1
        if copy > 1:
            stem = without_picture_suffix(name)
            while key(own) in taken:
                own, copy = f"{stem}-{copy}{name[len(stem) :]}", copy + 1
            taken.add(key(own))
        distinct.append(own)
    return distinct


def _report(export: Export, noun: str, given: Sequence[str], written: Sequence[str]) -> None:
    if changed := [(old, new) for old, new in zip(given, written, strict=True) if old != new]:
        old, new = map(quoted, changed[0])
        export.lose(f"it cannot hold the name of {counted(len(changed), noun)}, so {old} is written as {new}.")
