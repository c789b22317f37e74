"""Reading a folder or a data.yaml: finding the annotation files of one split, and what kind they are."""

import os
from collections import Counter
from pathlib import Path

from detect_eval.errors import InputError, listed
from detect_eval.io.formats.data_yaml import (
    YAML_SUFFIXES,
    Dataset,
    data_yaml_in,
    dataset_of_list,
    dataset_of_yaml,
    pictures_of_labels,
    settings,
)
from detect_eval.io.formats.folders import PICTURE_SUFFIXES, entries, files_under, listed_lines, split_folder
from detect_eval.io.formats.recognition import file_format
from detect_eval.io.formats.text_formats import TEXT_FORMATS, annotation_files, read_text_files
from detect_eval.io.records import Found, ReadOptions
from detect_eval.io.source import open_source

_LABEL_FOLDERS = ("labels", "labeltxt")
_SUFFIXES = {"voc": (".xml",), "cvat": (".xml",), "labelme": (".json",), "labelstudio": (".json",)}
_SUFFIXES |= dict.fromkeys(TEXT_FORMATS, (".txt",))
_ANY_SUFFIX = (".txt", ".xml", ".json", ".jsonl", ".csv", ".tsv", ".parquet")


def read_folder(folder: Path, options: ReadOptions) -> Found | Path:
    """The records of a folder with a file for each image or class; or the folder's one file of all records."""
    files, folders = entries(folder)
    if options.role == "ground truth" and options.format in (None, "yolo"):
        data_yaml = data_yaml_in(folder, files)
        if data_yaml and folders and not annotation_files(folder, [name for name in files if name.endswith(".txt")]):
            return _read_data_yaml(data_yaml, options)
    is_voc_root = "Annotations" in folders and options.role == "ground truth" and options.format in (None, "voc")
    home = folder / "Annotations" if is_voc_root else _label_folder(folder, options)
    paths = files_under(home, _SUFFIXES.get(options.format or "", _ANY_SUFFIX))
    by_suffix: dict[str, list[str]] = {}
    for path in paths:
        by_suffix.setdefault(path.lower().removesuffix(".gz").rpartition(".")[2], []).append(path)
    by_suffix["txt"] = annotation_files(home, by_suffix.get("txt", []))
    suffix, count = Counter({suffix: len(found) for suffix, found in by_suffix.items()}).most_common(1)[0]
    if not count:
        raise InputError(f"{folder}: holds no {options.format or 'annotation'} files. Check the path.")
    if suffix not in ("txt", "xml", "json"):  # a table of sizes or of names may lie beside a single label file
        suffix = next((other for other in ("txt", "xml") if len(by_suffix.get(other, ())) == count), suffix)
    paths = by_suffix[suffix]
    if suffix == "txt":
        records = read_text_files(home, paths, home, options)
        whole = records.format == "yolo" and options.role == "ground truth"
        return Found(records, home, pictures=(pictures_of_labels(home) or None) if whole else None)
    if len(paths) == 1 and not is_voc_root:
        return home / paths[0]
    if suffix == "xml" and options.format != "cvat":
        from detect_eval.io.formats.voc import image_set, read_voc

        inside = Path(os.path.abspath(home))
        by_split = is_voc_root or (options.split and inside.name == "Annotations" and options.role == "ground truth")
        chosen = image_set(inside.parent, paths, options.split) if by_split else paths
        return Found(read_voc(home, chosen, home), home, complete=len(chosen) < len(paths))
    if suffix == "json" and (options.format == "labelme" or _has_labelme(home, paths)):
        from detect_eval.io.formats.labelme import read_labelme

        return Found(read_labelme(home, paths, home), home)
    raise InputError(f"{folder}: holds several data files: {listed(paths)}. Name the ones to read.")


def _has_labelme(folder: Path, paths: list[str]) -> bool:
    return any(file_format(open_source(folder / path)) == "labelme" for path in paths[:3])


def _label_folder(folder: Path, options: ReadOptions) -> Path:
    """Go down through split folders and folders called "labels", in whichever order they are nested."""
    for _ in range(3):
        labels = [name for name in entries(folder)[1] if name.lower() in _LABEL_FOLDERS]
        wants_text = options.format in (None, *TEXT_FORMATS)
        folder = folder / labels[0] if labels and wants_text else split_folder(folder, options.split)
    return folder


def read_one_file(path: Path, format: str, options: ReadOptions) -> Found:
    """A data.yaml, a list of pictures, or a single file of a format that is usually a folder."""
    if format == "voc":
        from detect_eval.io.formats.voc import read_voc

        return Found(read_voc(path.parent, [path.name], path), path, complete=True)
    if format == "labelme":
        from detect_eval.io.formats.labelme import read_labelme

        return Found(read_labelme(path.parent, [path.name], path), path, complete=True)
    if path.name.lower().removesuffix(".gz").endswith(YAML_SUFFIXES):
        return _read_data_yaml(path, options)
    if not "".join(listed_lines(path)[:1]).lower().endswith(PICTURE_SUFFIXES):
        return Found(read_text_files(path.parent, [path.name], path, options), path, complete=True)
    dataset = dataset_of_list(path)
    if dataset is None:
        raise InputError(f"{path}: lists pictures, but no YOLO label files were found for them. Check its paths.")
    return _read_dataset(dataset, path, options, None)


def _read_data_yaml(path: Path, options: ReadOptions) -> Found:
    return _read_dataset(dataset_of_yaml(path, options.split), path, options, path)


def _read_dataset(dataset: Dataset, source: Path, options: ReadOptions, data_yaml: Path | None) -> Found:
    if not dataset.labels:
        raise InputError(f"{source}: its folder of labels holds no label files. Check the path.")
    home = Path(os.path.commonpath([os.path.dirname(label) for label in dataset.labels]))
    paths = [Path(label[len(str(home)) :].lstrip(os.sep)).as_posix() for label in dataset.labels]
    records = read_text_files(home, annotation_files(home, sorted(paths)), source, options, data_yaml)
    names = data_yaml if data_yaml and "names" in settings(data_yaml) else None
    return Found(records, source, names, dataset.pictures or None)
