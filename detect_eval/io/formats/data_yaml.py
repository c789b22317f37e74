"""Where the labels and the pictures of a YOLO data set are: data.yaml, lists of pictures, and the twin folders."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from detect_eval.errors import InputError, UsageError, quoted, suggestion
from detect_eval.io.documents import yaml_value
from detect_eval.io.formats.folders import (
    PICTURE_SUFFIXES,
    files_under,
    listed_lines,
    split_folder,
    surroundings,
    without_picture_suffix,
)

YAML_SUFFIXES = (".yaml", ".yml")
_SPLITS = ("val", "test", "train")


class Dataset(NamedTuple):
    """Full paths. A picture without a label file holds no objects."""

    labels: list[str]
    pictures: list[str]


def settings(path: Path) -> dict[str, Any]:
    keys = yaml_value(path)
    if not isinstance(keys, dict):
        raise InputError(f"{path}: is not a YOLO data.yaml, which has keys such as names and val.")
    return {str(key).strip().lower(): value for key, value in keys.items() if value not in ("", "null", "~")}


def data_yaml_in(folder: Path, files: list[str]) -> Path | None:
    """The folder's data.yaml, or else its only YAML file that lists classes."""
    candidates = [name for name in files if name.lower().endswith(YAML_SUFFIXES)]
    if usual := [name for name in candidates if name.lower().startswith(("data.", "dataset."))]:
        return folder / usual[0] if "names" in settings(folder / usual[0]) else None
    fitting = []
    for name in candidates:
        try:
            keys = settings(folder / name)
        except InputError:  # a file of some other tool
            continue
        if "names" in keys and not keys.keys().isdisjoint(("nc", *_SPLITS)):
            fitting.append(folder / name)
    return fitting[0] if len(fitting) == 1 else None


def data_yaml_near(path: Path) -> Path | None:
    return next(filter(None, (data_yaml_in(*place) for place in surroundings(path))), None)


def skeleton(path: Path) -> tuple[int, int] | None:
    """The number of keypoints, and of numbers for each."""
    shape = settings(path).get("kpt_shape")
    if shape is None:
        return None
    if isinstance(shape, list) and len(shape) == 2 and shape[1] in ("2", "3"):
        count = shape[0]
        if isinstance(count, str) and count.isdecimal() and len(count) < 6 and int(count):
            return int(count), int(shape[1])
    raise InputError(f"{path}: kpt_shape must be the number of keypoints and 2 or 3, such as [17, 3].")


def twin(path: Path, own: str, other: str) -> Path | None:
    """The path with its last folder called ``own`` renamed to ``other``: from images to labels, or back."""
    parts = list(Path(os.path.abspath(path)).parts)
    places = [place for place, part in enumerate(parts) if part.lower() == own.lower()]
    if not places:
        return None
    parts[places[-1]] = other
    return Path(*parts)


def dataset_of_yaml(path: Path, split: str | None) -> Dataset:
    keys = settings(path)
    given = [name for name in _SPLITS if name in keys]
    if split is not None and split.lower() not in keys and given:
        raise UsageError(f"{path}: has no split {quoted(split)}. {suggestion(split, given)}")
    if split is None and given == ["train"]:
        raise UsageError(f"{path}: has no val or test split. To score the training set, pass --split train.")
    name = (split or next(iter(given), "val")).lower()
    places = keys.get(name, [])
    places = places if isinstance(places, list) else [places]
    root = keys.get("path", "")
    if not all(isinstance(place, str) and "\0" not in place for place in (root, *places)):
        raise InputError(f"{path}: path and {name} must be paths, or a list of paths.")
    parts = [next(filter(None, map(_dataset_at, _candidates(path.parent, root, place))), None) for place in places]
    found = [part for part in parts if part]
    if found and len(found) == len(parts):
        return Dataset(*(list(dict.fromkeys(file for part in found for file in part[side])) for side in (0, 1)))
    if not found and os.path.isdir(path.parent / "labels"):  # one split's labels, copied out with the data.yaml
        folder = split_folder(path.parent / "labels", split)
        return Dataset(_full_paths(folder, (".txt",)), pictures_of_labels(folder))
    missing = quoted(places[parts.index(None)]) if places else "not stated"
    raise InputError(
        f"{path}: no labels were found for the split {name!r} ({missing}). "
        "Correct the path, choose another with --split, or give the folder of labels itself."
    )


def _candidates(home: Path, root: str, place: str) -> Iterator[Path]:
    """Where a path of a data.yaml may lead. Data sets move, so its leading folders are dropped one by one."""
    root, place = root.replace("\\", "/"), place.replace("\\", "/")
    beside = home / Path(root).name
    inner = Path(place.removeprefix("../"))
    yield from (home / root / place, home / root / inner, home / inner, beside / inner, Path(root) / place)
    for start in range(1, len(inner.parts) - 1):
        yield home.joinpath(*inner.parts[start:])


def _dataset_at(place: Path) -> Dataset | None:
    if os.path.isfile(place):
        return dataset_of_list(place)
    for folder in (twin(place, "images", "labels"), place / "labels", place):
        if folder and os.path.isdir(folder) and (labels := _full_paths(folder, (".txt",))):
            return Dataset(labels, pictures_of_labels(folder))
    return None


def dataset_of_list(path: Path) -> Dataset | None:
    """The data set of a text file with a picture's path on each line; None if none of them has labels."""
    listed = [line.replace("\\", "/") for line in listed_lines(path)]
    folders: dict[str, tuple[Path, Path] | None] = {}
    labels: list[str] = []
    pictures: list[str] = []
    for line in dict.fromkeys(listed):
        folder, _, name = line.rpartition("/")
        if folder not in folders:
            folders[folder] = _listed_folder(path.parent, folder)
        places = folders[folder]
        if places is None:
            if not labels:
                return None
            raise InputError(f"{path}: no labels were found for the pictures in {quoted(folder)}. Correct the path.")
        pictures.append(os.path.join(places[0], name))
        if os.path.isfile(label := os.path.join(places[1], without_picture_suffix(name) + ".txt")):
            labels.append(label)
    return Dataset(labels, pictures) if labels else None


def _listed_folder(home: Path, folder: str) -> tuple[Path, Path] | None:
    """The folders of the pictures and of the labels, for one folder that a list names."""
    parts = Path(folder).parts
    for place in (*(home.joinpath(*parts[start:]) for start in range(len(parts) or 1)), Path(folder)):
        for labels in (twin(place, "images", "labels"), twin(place, "JPEGImages", "labels"), place):
            if labels and os.path.isdir(labels):
                return Path(os.path.abspath(place)), Path(os.path.abspath(labels))
    return None


def pictures_of_labels(folder: Path) -> list[str]:
    """The pictures in the twin of a folder of labels, or else among the labels."""
    pictures = twin(folder, "labels", "images")
    return _full_paths(pictures if pictures and os.path.isdir(pictures) else folder, PICTURE_SUFFIXES)


def _full_paths(folder: Path, suffixes: tuple[str, ...]) -> list[str]:
    home = os.path.abspath(folder)
    return [os.path.join(home, path) for path in files_under(folder, suffixes)]
