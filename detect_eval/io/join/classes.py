"""Finding the ground truth's classes from what another file calls them: ids, indices or names.

| Class map | A detection's class |
| --- | --- |
| ``id`` | is the ground truth's id |
| ``+1``, ``-1``, ... | is the ground truth's id once that is added |
| ``index`` | counts the ground truth's classes from 0, in order of id |
| ``alphabetical`` | counts them from 0, in order of name |
| ``index1``, ``alphabetical1`` | counts them from 1 |
| ``coco80to91``, ``coco91to80`` | is COCO's index from 0 where the ground truth has its ids 1 to 90, or the reverse |
| ``0=3,1=dog``, a dict, or a JSON file of one | is looked up; classes that are not listed stay as they are |
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from detect_eval.arrays import Ints
from detect_eval.data import Classes, Label
from detect_eval.errors import InputError, UsageError, quoted, suggestion
from detect_eval.io.join.images import UNKNOWN, as_number, best_look_up, by_id, look_up
from detect_eval.io.records import Records
from detect_eval.io.source import open_source

COCO_IDS = [number for number in range(1, 91) if number not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


def _loose(name: Any) -> str:
    return re.sub(r"[\s_-]+", "", str(name)).casefold()


def _by_name(names: Sequence[Any], classes: Classes) -> Ints:
    exact = look_up(list(map(str, names)), classes.names)
    return exact if (exact >= 0).all() else np.where(exact >= 0, exact, look_up(names, classes.names, _loose))


def find_classes(labels: Sequence[Label], classes: Classes) -> Ints:
    """Each label's class, by id or else by name; negative where there is none."""
    index = best_look_up(by_id(labels, classes.ids))
    if (index >= 0).all():
        return index
    named = _by_name(labels, classes)
    if all(isinstance(as_number(label), int) for label in labels):  # names may be numbers too, but never in part
        return named if (named >= 0).sum() > (index >= 0).sum() else index
    return np.where(index >= 0, index, named)


def class_names(records: Records) -> list[Label]:
    """What the file itself calls each of its distinct class labels."""
    labels = records.category.values
    if records.classes is None:
        return list(labels)
    own = best_look_up(by_id(labels, records.classes.ids)).tolist()
    return [records.classes.names[at] if at >= 0 else label for at, label in zip(own, labels, strict=True)]


def join_classes(records: Records, classes: Classes, class_map: str | Mapping[Label, Label] | None) -> Ints:
    """The ground truth's index for each distinct class label of the detections, or -1."""
    labels = records.category.values
    index = _unmapped(records, classes)
    numbers = [number if isinstance(number := as_number(label), int) else None for label in labels]
    if isinstance(class_map, str) and (renumber := _renumbering(class_map, classes)) is not None:
        ids = [label if number is None else renumber(number) for label, number in zip(labels, numbers, strict=True)]
        index = best_look_up(by_id(ids, classes.ids))
    elif class_map is not None:
        pairs = _pairs(class_map)
        targets = find_classes(list(pairs.values()), classes)
        if (targets < 0).any():
            target = list(pairs.values())[int(targets.argmin())]
            raise UsageError(
                f"The class map names {quoted(target)}, which the ground truth lacks. "
                + suggestion(str(target), classes.names)
            )
        for keys in (class_names(records), labels):
            at = look_up(keys, list(pairs), as_number)
            index[at >= 0] = targets[at[at >= 0]]
    return np.maximum(index, UNKNOWN)


def _unmapped(records: Records, classes: Classes) -> Ints:
    labels, names = records.category.values, class_names(records)
    index = find_classes(labels, classes)
    if all(str(name) == str(label) for name, label in zip(names, labels, strict=True)):
        return index
    named = _by_name(names, classes)
    found = named >= 0
    if (named[found] == index[found]).all():  # the ids agree as far as the names can tell, so the rest are renamed
        return np.where(found | ~np.isin(index, named), index, UNKNOWN)
    return named


def _renumbering(class_map: str, classes: Classes) -> Any:
    """A function from the detections' number to the ground truth's id, or None if the map is a list of pairs."""
    if class_map == "id" or re.fullmatch(r"[-+]\d{1,9}|0", class_map):
        shift = 0 if class_map == "id" else int(class_map)
        return lambda number: number + shift
    if counting := re.fullmatch(r"(index|alphabetical)(1?)", class_map):
        name_of = dict(zip(classes.ids, classes.names, strict=True))
        ids = classes.ids if counting[1] == "index" else sorted(classes.ids, key=name_of.__getitem__)
        return dict(enumerate(ids, len(counting[2]))).get
    eighty = classes.ids if list(classes.ids) == list(range(1, 81)) else range(80)
    tables: dict[str, dict[int, Label]] = {
        "coco80to91": dict(enumerate(COCO_IDS)),
        "coco91to80": dict(zip(COCO_IDS, eighty, strict=True)),
    }
    return tables[class_map].get if class_map in tables else None


def _pairs(class_map: str | Mapping[Label, Label]) -> Mapping[Label, Label]:
    if not isinstance(class_map, str):
        return class_map
    if class_map.lower().endswith(".json"):
        try:
            stored: dict[Any, Label] = msgspec.json.decode(open_source(class_map).text(), type=dict[str, Label])
            return stored
        except msgspec.DecodeError as error:
            raise InputError(f'{class_map}: {error}. A class map looks like {{"0": 3, "1": "dog"}}.') from None
    pairs = [[side.strip() for side in pair.split("=")] for pair in class_map.split(",")]
    if any(len(pair) != 2 for pair in pairs):
        raise UsageError(
            f"There is no class map {quoted(class_map)}. Use id, index, alphabetical, a shift such as +1, "
            "coco80to91, coco91to80, pairs such as 0=3,1=dog, or a JSON file of pairs."
        )
    return {pair[0]: pair[1] for pair in pairs}
