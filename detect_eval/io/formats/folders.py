"""The files of a folder, the images that they stand for, and the files that lie beside a data set."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.data import Images, Label
from detect_eval.errors import InputError, UsageError, listed, quoted
from detect_eval.io.source import read_text, reading

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".jfif", ".avif", ".heic")
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_VALIDATION = ("val", "valid", "validation")
_LEVELS_UP = 2
LONGEST_SIDE = 1 << 31


def entries(folder: Path) -> tuple[list[str], list[str]]:
    """The names of a folder's files and of its folders, sorted, without the hidden ones that systems leave."""
    with reading(str(folder)), os.scandir(folder) as scan:
        found = [entry for entry in scan if not entry.name.startswith((".", "__MACOSX", "~$"))]
        files = sorted(entry.name for entry in found if entry.is_file())
        return files, sorted(entry.name for entry in found if entry.is_dir())


def files_under(folder: Path, suffixes: tuple[str, ...]) -> list[str]:
    """The paths of the files with these suffixes at any depth, sorted, from ``folder`` and with forward slashes."""
    found, seen, waiting = [], set(), [""]
    while waiting:
        prefix = waiting.pop()
        if (real := os.path.realpath(folder / prefix)) not in seen:  # links can form a ring
            seen.add(real)
            files, folders = entries(folder / prefix)
            found += [prefix + name for name in files if name.lower().removesuffix(".gz").endswith(suffixes)]
            waiting += [f"{prefix}{name}/" for name in folders]
    return sorted(found)


def split_folder(folder: Path, split: str | None) -> Path:
    """The folder of the stated split or, where a folder holds several splits, of the validation set."""
    folders = entries(folder)[1]
    splits = [name for name in folders if name.lower() in _SPLITS or name.lower().rstrip("0123456789") in _SPLITS]
    if not splits and split not in folders:
        return folder
    wanted = _VALIDATION if split is None or split in _VALIDATION else (split,)
    chosen = [name for name in splits if name.lower().rstrip("0123456789") in wanted]
    if split in folders:
        return folder / str(split)
    if len(chosen) == 1 or (split is None and len(splits) == 1):
        return folder / (chosen or splits)[0]
    raise UsageError(f"{folder}: holds the splits {listed(splits)}. Choose one with --split.")


def surroundings(path: Path) -> Iterator[tuple[Path, list[str]]]:
    """The folder of some data and the two above it, not counting "labels", each with the names of its files."""
    here = Path(os.path.abspath(path if os.path.isdir(path) else path.parent))
    for folder in (here, *here.parents[: _LEVELS_UP + ("labels" in here.parts[-2:])]):
        try:
            yield folder, entries(folder)[0]
        except InputError:  # a folder above the data need not be readable
            return


def base_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


def without_picture_suffix(name: str) -> str:
    return name[: name.rindex(".")] if name.lower().endswith(PICTURE_SUFFIXES) else name


def image_ids(paths: Sequence[str]) -> list[str]:
    """What to call the image of each annotation file or picture: its stem or, where stems collide, its path."""
    bare = [unicodedata.normalize("NFC", path).removesuffix(".gz") for path in paths]
    bare = [without_picture_suffix(path.rpartition(".")[0] or path) for path in bare]
    stems = [base_name(path) for path in bare]
    return stems if len(set(stems)) == len(stems) else bare


def picture_ids(names: Sequence[str]) -> list[str]:
    """Ids for distinct picture names: their stems, their paths without suffix, or else the names themselves."""
    bare = [without_picture_suffix(name.replace("\\", "/")) for name in names]
    for ids in ([base_name(path) for path in bare], bare):
        if len(set(ids)) == len(ids):
            return ids
    return list(names)


def image_catalogue(ids: Sequence[Label], names: Sequence[str] | None = None, size: Floats | None = None) -> Images:
    """A catalogue in which sizes that are absent or 0, as labelling tools write them, are unknown."""
    size = np.full((len(ids), 2), np.nan) if size is None else size.reshape(-1, 2)
    known = ((size > 0) & (size < LONGEST_SIDE)).all(1, keepdims=True)
    return Images(ids, [""] * len(ids) if names is None else names, np.where(known, size, np.nan))


def annotated_images(paths: Sequence[str], stated_names: Sequence[str], size: Floats) -> Images:
    """The images of one annotation file each. A stated picture name is dropped where renaming left it stale."""
    ids = image_ids(paths)
    names = [base_name(name) for name in stated_names]
    stems = [without_picture_suffix(name) for name in names]
    own = [stem == base_name(id) for stem, id in zip(stems, ids, strict=True)]
    others = [stem for stem, same in zip(stems, own, strict=True) if stem and not same]
    clash = len(set(others)) < len(others) or not set(ids).isdisjoint(others)
    return image_catalogue(
        ids, [name if same or not clash else "" for name, same in zip(names, own, strict=True)], size
    )


def listed_lines(path: Path) -> list[str]:
    """The lines of a list file, trimmed, without blank ones."""
    lines = [line for line in map(str.strip, read_text(path).splitlines()) if line]
    if bad := next((line for line in lines if "\0" in line), None):
        raise InputError(f"{path}: {quoted(bad)} is not a file name. Save the list as plain text.")
    return lines
