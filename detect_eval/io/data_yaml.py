"""Where the labels and the pictures of a YOLO data set are: data.yaml, lists of pictures, and the twin folders."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath
from typing import Annotated, Any, NamedTuple

import msgspec

from detect_eval.errors import InputError, Notice, Option, UsageError, quoted, suggestion
from detect_eval.io.documents import json_value, yaml_value
from detect_eval.io.files import PICTURE_SUFFIXES, Files, has_suffix, without_picture_suffix
from detect_eval.io.splits import EVERY_SPLIT, SPLITS, same_split, split_in

YAML_SUFFIXES = (".yaml", ".yml")
TWINS_OF_IMAGES = ("labels", "labelTxt")  # the folders of labels that mirror a folder called images
_KptShape = tuple[Annotated[int, msgspec.Meta(gt=0, lt=100_000)], Annotated[int, msgspec.Meta(ge=2, le=3)]]


class Skeleton(NamedTuple):
    points: int
    numbers: int  # for each point: x, y and perhaps a visibility


class Dataset(NamedTuple):
    """Full paths. A picture without a label file holds no objects."""

    labels: list[str]
    pictures: list[str]
    split: str | None = None
    other_splits: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def settings(files: Files, path: str) -> dict[str, Any]:
    keys = yaml_value(files.open(path))
    if not isinstance(keys, dict):
        raise InputError(f"{path}: is not a YOLO data.yaml, which has keys such as names and val.")
    return {str(key).strip().lower(): value for key, value in keys.items() if value not in ("", "null", "~")}


def data_yaml_in(files: Files, folder: str) -> str | None:
    """The folder's data.yaml, or else its only YAML file that lists classes."""
    names = [name for name in files.listing(folder).files if has_suffix(name, YAML_SUFFIXES)]
    if usual := [os.path.join(folder, name) for name in names if name.lower().startswith(("data.", "dataset."))]:
        return usual[0] if "names" in settings(files, usual[0]) else None
    fitting = []
    for path in (os.path.join(folder, name) for name in names):
        with suppress(InputError):  # a file of some other tool
            keys = settings(files, path)
            if "names" in keys and not keys.keys().isdisjoint(("nc", *SPLITS)):
                fitting.append(path)
    return fitting[0] if len(fitting) == 1 else None


def data_yaml_near(files: Files, path: str) -> str | None:
    return next(filter(None, (data_yaml_in(files, folder) for folder, _ in files.surroundings(path))), None)


def skeleton_in(files: Files, path: str) -> Skeleton | None:
    return skeleton_of(settings(files, path).get("kpt_shape"), path)


def skeleton_of(kpt_shape: Any, path: str) -> Skeleton | None:
    if kpt_shape is None:
        return None
    try:
        return Skeleton(*msgspec.convert(kpt_shape, _KptShape, strict=False))
    except (msgspec.ValidationError, UnicodeEncodeError):
        raise InputError(f"{path}: kpt_shape must be the number of keypoints and 2 or 3, such as [17, 3].") from None


def dataset_of_yaml(files: Files, path: str, split: str | None) -> Dataset | None:
    """The stated split, else val, else test. None if no labels lie where the file says."""
    keys = settings(files, path)
    given = [key for key in keys if key in SPLITS]
    name = split if split == EVERY_SPLIT else _split_key(path, keys, given, split)
    chosen = given if name == EVERY_SPLIT else [name]
    places = [place for key in chosen for place in _as_list(keys.get(key, []))]
    root = keys.get("path", "")
    if not all(isinstance(place, str) and "\0" not in place for place in (root, *places)):
        raise InputError(f"{path}: path and {name} must be paths, or a list of paths.")

    parts = [_first_dataset(files, _candidates(files, path, root, place)) for place in places]
    found = [part for part in parts if part]
    if not found:
        return None
    if len(found) < len(parts):
        raise no_labels(path, f"the split {name!r} ({quoted(places[parts.index(None)])})")
    labels = list(dict.fromkeys(label for part in found for label in part.labels))
    pictures = list(dict.fromkeys(picture for part in found for picture in part.pictures))
    others = tuple(key for key in given if all(keys[key] != keys[own] for own in chosen))
    return Dataset(labels, pictures, name, others, _other_copy(files, path, root, places[0], labels[0]))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def no_labels(path: str, what: str) -> InputError:
    return InputError(
        f"{path}: no labels were found for {what}. Correct the path, choose another split with ",
        Option("split"),
        ", or give the folder of labels itself.",
        code="not-found",
    )


def _split_key(path: str, keys: dict[str, Any], given: list[str], split: str | None) -> str:
    if split is not None:
        key = split.lower() if split.lower() in keys else next((key for key in given if same_split(key, split)), None)
        if key is None and given:
            raise UsageError(f"{path}: has no split {quoted(split)}. {suggestion(split, given)}", code="unknown-split")
        return key or split
    held_out = [key for wanted in ("val", "test") for key in given if split_in(key) == wanted]
    if given and not held_out:
        cause = f"{path}: has no val or test split. To score the training set, state "
        raise UsageError(cause, Option("split", "train"), ".", code="several-splits")
    return next(iter(held_out), "val")


def _candidates(files: Files, path: str, root: str, place: str) -> Iterator[str]:
    """Where a path of a data.yaml may lead: first where Ultralytics looks, then as if the data set had moved."""
    home, root, place = os.path.dirname(path), root.replace("\\", "/"), place.replace("\\", "/")
    inner = place.removeprefix("../")  # Roboflow writes one level too many
    if root and not files.is_archived(path):
        for base in ("", *_ultralytics_datasets_folders(files)):
            yield from (os.path.join(base, root, place), os.path.join(base, root, inner))
    yield from _beside_the_yaml(home, root, inner if files.is_archived(path) else place)


def _beside_the_yaml(home: str, root: str, place: str) -> Iterator[str]:
    inner = place.removeprefix("../")
    yield from (os.path.join(home, root, place), os.path.join(home, root, inner), os.path.join(home, inner))
    yield os.path.join(home, PurePath(root).name, inner)
    parts = PurePath(inner).parts
    yield from (os.path.join(home, *parts[start:]) for start in range(1, len(parts) - 1))


def _ultralytics_datasets_folders(files: Files) -> list[str]:
    """Its setting datasets_dir, and the usual values of that."""
    config = os.environ.get("YOLO_CONFIG_DIR") or os.path.expanduser("~/.config")
    for folder in (os.path.join(config, "Ultralytics"), config):
        with suppress(InputError, KeyError, TypeError):
            return [
                os.fspath(json_value(files.open(os.path.join(folder, "settings.json")))["datasets_dir"]),
                "datasets",
            ]
    return ["datasets"]


def _other_copy(files: Files, path: str, root: str, place: str, label: str) -> tuple[str, ...]:
    """A warning where a relative path leads Ultralytics to one set of labels, and another lies beside the file."""
    if not root or os.path.isabs(root):
        return ()
    beside = _first_dataset(files, _beside_the_yaml(os.path.dirname(path), root, place))
    if beside is None or os.path.realpath(beside.labels[0]) == os.path.realpath(label):
        return ()
    return (
        Notice(
            f"{path}: as in Ultralytics, its relative path leads from the working folder or the datasets folder, to "
            f"{os.path.dirname(label)}. To score the labels in {os.path.dirname(beside.labels[0])}, "
            "remove the key path.",
            code="left-out",
        ),
    )


def _first_dataset(files: Files, places: Iterator[str]) -> Dataset | None:
    return next(filter(None, (_dataset_at(files, os.path.abspath(place)) for place in places)), None)


def _dataset_at(files: Files, place: str) -> Dataset | None:
    if has_suffix(place, (".txt",)) and files.is_file(place):
        return dataset_of_list(files, place)
    twins = [twin(place, "images", name) for name in TWINS_OF_IMAGES]
    for folder in (*twins, os.path.join(place, "labels"), place):
        if folder and files.is_folder(folder) and (labels := _full_paths(files, folder, (".txt",))):
            return Dataset(labels, pictures_of_labels(files, folder))
    return None


def twin(path: str, own: str, other: str) -> str | None:
    """The path with its last folder called ``own`` renamed to ``other``: from images to labels, or back."""
    parts = list(PurePath(os.path.abspath(path)).parts)
    places = [place for place, part in enumerate(parts) if part.lower() == own.lower()]
    if not places:
        return None
    parts[places[-1]] = other
    return os.path.join(*parts)


def listed_lines(files: Files, path: str) -> list[str]:
    """The lines of a list file, trimmed, without blank ones."""
    lines = [line for line in map(str.strip, files.open(path).text().splitlines()) if line]
    if bad := next((line for line in lines if "\0" in line), None):
        raise InputError(f"{path}: {quoted(bad)} is not a file name. Save the list as plain text.")
    return lines


def dataset_of_list(files: Files, path: str) -> Dataset | None:
    """The data set of a text file with a picture's path on each line; None if none of them has labels."""
    folders: dict[str, tuple[str, str] | None] = {}
    labels: list[str] = []
    pictures: list[str] = []
    for line in dict.fromkeys(line.replace("\\", "/") for line in listed_lines(files, path)):
        folder, _, name = line.rpartition("/")
        if folder not in folders:
            folders[folder] = _listed_folder(files, os.path.dirname(path), folder)
        places = folders[folder]
        if places is None:
            if not labels:
                return None
            raise no_labels(path, f"the pictures in {quoted(folder)}")
        pictures.append(os.path.join(places[0], name))
        if files.is_file(label := os.path.join(places[1], without_picture_suffix(name) + ".txt")):
            labels.append(label)
    return Dataset(labels, pictures) if labels else None


def _listed_folder(files: Files, home: str, folder: str) -> tuple[str, str] | None:
    """The folders of the pictures and of the labels, for one folder that a list names."""
    parts = PurePath(folder).parts
    for place in (*(os.path.join(home, *parts[start:]) for start in range(len(parts) or 1)), folder):
        for labels in (twin(place, "images", "labels"), twin(place, "JPEGImages", "labels"), os.path.abspath(place)):
            if labels and files.is_folder(labels):
                return os.path.abspath(place), labels
    return None


def pictures_of_labels(files: Files, folder: str) -> list[str]:
    """The pictures in the twin of a folder of labels, or else among the labels."""
    twins = (twin(folder, name, "images") for name in TWINS_OF_IMAGES)
    home = next((place for place in twins if place and files.is_folder(place)), folder)
    return _full_paths(files, home, PICTURE_SUFFIXES)


def _full_paths(files: Files, folder: str, suffixes: tuple[str, ...]) -> list[str]:
    home = os.path.abspath(folder)
    return [os.path.join(home, path) for path in files.under(home, suffixes)]
