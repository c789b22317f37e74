"""Class names from a list, a data.yaml or a table, for files that give classes only as ids."""

import os
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from detect_eval.data import Classes, Label
from detect_eval.errors import InputError, Notice, Option, counted, listed, quoted
from detect_eval.io.data_yaml import YAML_SUFFIXES, data_yaml_in, settings
from detect_eval.io.documents import json_value
from detect_eval.io.files import Files, base_name, has_suffix
from detect_eval.io.names import as_number
from detect_eval.io.records import Labels, ReadOptions, Records
from detect_eval.io.source import Source
from detect_eval.io.tabular.cells import clean_label, parse_numbers, relabelled
from detect_eval.io.tabular.table import name_key, read_table

_NAME_LISTS = ("classes.txt", "labels.txt", "names.txt", "class_names.txt", "_classes.txt", "_darknet.labels")
_ID_COLUMNS = ("id", "class_id", "category_id", "label_id", "index", "LabelName")
_NAME_COLUMNS = ("name", "class_name", "category_name", "DisplayName", "class", "category", "label")
_SHORTEST_WORD = 3


def is_name_list(path: str) -> bool:
    name = base_name(path).lower()
    return name in _NAME_LISTS or name.endswith(".names")


def read_names(files: Files, path: str, used: Collection[Label] = ()) -> dict[Label, str]:
    """Each class id's name. A plain list counts from 0; the ``used`` ids show whether its blank lines count."""
    source = files.open(path)
    if source.suffix in YAML_SUFFIXES:
        names = _of_value(settings(files, path).get("names"), path)
    elif source.suffix == ".json":
        value = json_value(source)
        if isinstance(value, dict):
            value = next((value[key] for key in ("categories", "names", "id2label") if key in value), value)
        names = _of_value(value, path)
    elif source.suffix in (".csv", ".tsv", ".parquet"):
        names = _of_table(source, header=True) or _of_table(source, header=False)
    else:
        names = _of_lines(source, [label for label in used if isinstance(label, int)])
    if not names:
        raise InputError(f"{path}: holds no class names. Give a name on each line, or a table of id and name.")
    return {as_number(clean_label(id)): str(clean_label(name)) for id, name in names.items()}


def _of_lines(source: Source, used: list[int]) -> dict[Any, Any]:
    lines = [line.strip() for line in source.text().replace("\r\r\n", "\n").splitlines() if not line.startswith("```")]
    by_line = {place: name for place, name in enumerate(lines) if name}
    packed = dict(enumerate(by_line.values()))
    fitting = [names for names in (packed, by_line) if all(id in names for id in used)]
    if len(fitting) == 2 and any(packed[id] != by_line[id] for id in used):
        id = next(id for id in used if packed[id] != by_line[id])
        raise InputError(
            f"{source.name}, line {lines.index('') + 1}: is blank, so class {id} may be {quoted(packed[id])} or "
            f"{quoted(by_line[id])}. Remove the line, or put a name in its place.",
            code="ambiguous-class",
        )
    return fitting[0] if fitting else packed


def _of_value(value: Any, path: str) -> dict[Any, Any]:
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        pairs = [(item.get("id"), item.get("name")) for item in value]
    elif isinstance(value, list):
        pairs = list(enumerate(value))
    else:
        pairs = list(value.items()) if isinstance(value, dict) else [(None, None)]
    if not all(isinstance(id, str | int | float) and isinstance(name, str | int | float) for id, name in pairs):
        raise InputError(f"{path}: the class names must be a list of names, or a map from index to name.")
    inverted = all(isinstance(name, int) and isinstance(as_number(clean_label(id)), str) for id, name in pairs)
    return {name: id for id, name in pairs} if inverted else dict(pairs)


def _of_table(source: Source, header: bool) -> dict[Any, Any]:
    table = read_table(source, _ID_COLUMNS + _NAME_COLUMNS, header=header)
    if header:
        ids, names = table.find(*_ID_COLUMNS), table.find(*_NAME_COLUMNS)
    else:
        ids, names = (table.names[0] if len(table.names) > 1 else None), table.names[min(len(table.names), 2) - 1]
    if names is None or (header and ids is None and len(table.names) > 1):
        return {}
    keys = table.values(ids).tolist() if ids else range(len(table))
    called = [as_number(clean_label(name)) for name in table.values(names)]  # a table may give names first, then ids
    return _of_value(dict(zip(map(clean_label, keys), called, strict=True)), source.name)


def names_near(files: Files, path: str, records: Records, options: ReadOptions) -> str | None:
    """The file of class names that plainly belongs to the data at ``path``."""
    for folder, listing in files.surroundings(path):
        if records.benchmark == "openimages":
            if found := [name for name in listing.files if "classdesc" in name_key(name).replace("classes", "class")]:
                return os.path.join(folder, min(found, key=lambda name: "boxable" not in name))
        elif data_yaml := data_yaml_in(files, folder):
            return data_yaml
        elif found := [os.path.join(folder, name) for name in listing.files if is_name_list(name)]:
            if len({tuple(read_names(files, own).items()) for own in found}) == 1:
                return found[0]
            cause = f"{listed(map(base_name, found))} list different classes, so neither was used. Choose one with "
            records.warn(cause, options.option("names"), ".", code="names-not-used")
            return None
    return None


def apply_names(records: Records, files: Files, path: str, stated: bool, keeps_unlisted: bool = False) -> None:
    """Give the records these classes. Names that do not cover the ids are an error if stated, and else not used."""
    labels = [as_number(label) for label in records.category.values]
    names = read_names(files, path, labels)
    note = f"class names from {base_name(path)}"
    if _counts_from_one(records, labels, names):
        names = dict(enumerate(names.values(), 1))
    if records.classes and all(as_number(id) in names for id in records.classes.ids):
        records.classes = replace(records.classes, names=[names[as_number(id)] for id in records.classes.ids])
        records.note(note)
        return
    by_name = {name: id for id, name in names.items()}

    def id_of(label: Label) -> Label:
        return label if label in names else by_name.get(str(label), label)

    ids = list(map(id_of, labels))
    unlisted = [id for id in ids if id not in names]
    unlisted_numbers = [id for id in unlisted if isinstance(id, int)]
    if unlisted_numbers and not keeps_unlisted:
        _report_unlisted(records, ids, unlisted_numbers[0], f"{counted(len(names), 'class')} of {path}", stated)
        return
    if unlisted and not stated and records.benchmark != "openimages":
        return
    # A name that the list lacks becomes a class. A number stays without one, so that an audit reports it.
    verified = [label for own in (records.present, records.absent) if own for label in own.category.values]
    known = {*names, *unlisted_numbers}
    names |= {id: str(id) for id in (*ids, *map(id_of, map(as_number, verified))) if id not in known}
    records.category = relabelled(ids, records.category.codes)
    records.classes = Classes(list(names), list(names.values()), _sigmas(files, path, len(names)))
    records.note(note)


def _report_unlisted(records: Records, ids: list[Label], id: Label, classes: str, stated: bool) -> None:
    row = int(np.argmax(records.category.codes == ids.index(id)))
    problem = f"{records.where(row)}: class {quoted(id)} is not among the {classes}"
    if stated:
        raise InputError(f"{problem}. Correct the class, or give the right names.")
    records.warnings.append(Notice(f"{problem}, so those names were not used.", code="names-not-used"))


def apply_names_by_folder(records: Records, files: Files, list_of_image: Sequence[str]) -> None:
    """LabelImg keeps a list in each folder, in the order in which the classes were first typed there."""
    lists, labels = Labels.of(list_of_image), list(map(as_number, records.category.values))
    names = [read_names(files, str(path), labels) for path in lists.values]
    longest = max(range(len(names)), key=lambda at: len(names[at]))
    if all(own.items() <= names[longest].items() for own in names):
        apply_names(records, files, str(lists.values[longest]), stated=False)
        return
    # The lists differ, so no number means the same everywhere. The rows are given their names instead.
    names_in = dict(zip(lists.values, names, strict=True))
    list_of_row = Labels(lists.values, lists.codes.take(records.image.codes))
    called = Labels.of_pairs(list_of_row, records.category, lambda path, id: names_in[path].get(as_number(id), ""))
    fault = "its class is not in its folder's list of classes"
    records.refuse(called.is_blank(), fault, "Correct the class or the list.")
    records.category = called
    records.conventions = records.conventions._replace(counts_classes=False)
    records.account = replace(records.account, counts_classes=False)
    records.note(f"class names from each folder's own {base_name(list_of_image[0])}")


def _counts_from_one(records: Records, labels: list[Label], names: dict[Label, str]) -> bool:
    """Whether COCO results number a list of names from 1, as Ultralytics' do, which also name their pictures."""
    if not records.conventions.counts_from_one or list(names) != list(range(len(names))) or 0 in labels:
        return False
    return len(names) in labels or (records.classes is None and records.are_detections and records.images is not None)


def _sigmas(files: Files, path: str, classes: int) -> dict[str, list[Any]]:
    sigmas = settings(files, path).get("kpt_oks_sigmas") if has_suffix(path, YAML_SUFFIXES) else None
    if not isinstance(sigmas, list):
        return {}
    return {"sigmas": [parse_numbers(sigmas, lambda at: path, "kpt_oks_sigmas").tolist()] * classes}


def merge_spellings(records: Records) -> None:
    """Make one class of "cat", "Cat" and "cat.", under the usual spelling. Short names, such as letters, stay apart."""
    values = records.category.values
    rows = np.bincount(records.category.codes, minlength=len(values))
    usual: dict[str, Label] = {}
    merged = list(values)
    for code in np.argsort(-rows, kind="stable").tolist():
        key = unicodedata.normalize("NFKC", str(values[code])).casefold().rstrip(".")
        if len(key) >= _SHORTEST_WORD:
            merged[code] = usual.setdefault(key, values[code])
    if changed := [(str(old), str(new)) for old, new in zip(values, merged, strict=True) if old != new]:
        records.category = relabelled(merged, records.category.codes)
        records.account = replace(records.account, merged_classes=tuple(changed))
        records.warn(
            f"classes that differ only in spelling were read as one, such as {' as '.join(map(quoted, changed[0]))}. "
            "To keep them apart, list both in the file for ",
            Option("gt_names"),
            ".",
            code="merged-classes",
        )
