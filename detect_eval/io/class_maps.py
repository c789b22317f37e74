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
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from detect_eval.arrays import Ints
from detect_eval.data import Classes, GroundTruth, Label
from detect_eval.errors import InputError, Option, UsageError, quoted, suggestion
from detect_eval.io.names import AMBIGUOUS, UNKNOWN, as_number, by_id, look_up
from detect_eval.io.records import SOLE_CLASS, Records
from detect_eval.io.source import open_source

COCO_IDS = [number for number in range(1, 91) if number not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]

_PLURALS = (
    *(("s", ""), ("ies", "y"), ("ves", "f"), ("ves", "fe")),
    *((ending + "es", ending) for ending in ("s", "x", "z", "ch", "sh", "o")),
    *(("people", "person"), ("men", "man"), ("children", "child"), ("mice", "mouse"), ("geese", "goose")),
    *(("feet", "foot"), ("teeth", "tooth")),
)
_SHORTEST_SINGULAR = 3  # "as" is no plural of the class "a"

ClassMap = str | Mapping[Label, Label]


def loose_name(name: Any) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", str(name))).casefold().rstrip(".")


def singulars(word: str) -> set[str]:
    """What an English word may be the plural of."""
    forms = {word.removesuffix(plural) + singular for plural, singular in _PLURALS if word.endswith(plural)}
    return set() if word.endswith("ss") else {form for form in forms if len(form) >= _SHORTEST_SINGULAR}


def by_class_name(names: Sequence[Any], known: Sequence[str]) -> Ints:
    """Each name's index among the known ones: as it is spelt, else in any case and spacing, else in either number.

    >>> by_class_name(["Traffic_Lights", "buses", "glasses", "dog"], ["traffic light", "bus", "glass", "Glasses"])
    array([ 0,  1,  3, -1], dtype=int32)
    """
    index = look_up(list(map(str, names)), known)
    if (index >= 0).all():
        return index
    index = np.where(index >= 0, index, look_up(names, known, loose_name))
    if len(unknown := np.flatnonzero(index == UNKNOWN)):
        index[unknown] = _by_number([loose_name(names[at]) for at in unknown.tolist()], list(map(loose_name, known)))
    return index


def _by_number(words: Sequence[str], known: Sequence[str]) -> list[int]:
    """The one known word that each is the plural or the singular of; UNKNOWN where there are none or several."""
    itself, plural_of = defaultdict(set), defaultdict(set)
    for at, word in enumerate(known):
        itself[word].add(at)
        for singular in singulars(word):
            plural_of[singular].add(at)
    fits = (plural_of[word].union(*(itself[singular] for singular in singulars(word))) for word in words)
    return [own.pop() if len(own) == 1 else UNKNOWN for own in fits]


def find_classes(labels: Sequence[Label], classes: Classes) -> Ints:
    """Each label's class, by id or else by name; negative where there is none."""
    index = by_id(labels, classes.ids)
    if (index >= 0).all():
        return index
    named = by_class_name(labels, classes.names)
    if all(isinstance(as_number(label), int) for label in labels):  # names may be numbers too, but never in part
        return named if (named >= 0).sum() > (index >= 0).sum() else index
    return np.where(index >= 0, index, named)


def class_names(records: Records) -> list[Label]:
    """What the file itself calls each of its distinct class labels."""
    labels = records.category.values
    if records.classes is None:
        return list(labels)
    own = by_id(labels, records.classes.ids).tolist()
    return [records.classes.names[at] if at >= 0 else label for at, label in zip(own, labels, strict=True)]


def join_classes(records: Records, truth: GroundTruth, class_map: ClassMap | None) -> Ints:
    """The ground truth's index for each distinct class label of the detections, or -1."""
    labels, classes = records.category.values, truth.classes
    if isinstance(class_map, str) and (renumber := _renumbering(class_map, classes)) is not None:
        ids = [renumber(number) if isinstance(number := as_number(label), int) else label for label in labels]
        return np.maximum(by_id(ids, classes.ids), UNKNOWN)

    index = _unmapped(records, truth)
    if class_map is not None:
        pairs = _pairs(class_map)
        targets = find_classes(list(pairs.values()), classes)
        if (targets < 0).any():
            target = list(pairs.values())[int(targets.argmin())]
            raise UsageError(
                f"The class map names {quoted(target)}, which the ground truth lacks. "
                + suggestion(str(target), classes.names)
            )
        respelt = by_class_name(class_names(records), list(map(str, pairs)))
        is_respelt = (respelt >= 0) & (index == UNKNOWN)
        index[is_respelt] = targets[respelt[is_respelt]]
        for keys in (class_names(records), labels):
            at = look_up(keys, list(pairs), as_number)
            index[at >= 0] = targets[at[at >= 0]]
    if AMBIGUOUS in index:
        name = class_names(records)[int(np.argmax(index == AMBIGUOUS))]
        raise InputError(
            f"{records.source}: {quoted(name)} is the name of several classes of {truth.source}. "
            "Give the id of the one that is meant with ",
            Option("class_map"),
            ".",
            code="ambiguous-class",
        )
    return index


def _unmapped(records: Records, truth: GroundTruth) -> Ints:
    """By name where both files have names, and else by id. A file without classes goes with one of a single class."""
    labels, names, classes = records.category.values, class_names(records), truth.classes
    has_objects = np.bincount(truth.objects.cls, minlength=len(classes)) > 0
    if (
        len(labels) == 1
        and has_objects.sum() == 1
        and SOLE_CLASS in (labels[0], classes.ids[int(has_objects.argmax())])
    ):
        return np.array([has_objects.argmax()], np.int32)

    index = find_classes(labels, classes)
    if any(str(name) != str(label) for name, label in zip(names, labels, strict=True)):
        named = by_class_name(names, classes.names)
        if (named != UNKNOWN).any():
            # Of several classes with its name, a label takes the one that has its id too.
            agrees = [at >= 0 and classes.names[at] == name for at, name in zip(index.tolist(), names, strict=True)]
            index = np.where((named == AMBIGUOUS) & agrees & has_objects.take(index, mode="clip"), index, named)
    if AMBIGUOUS in index:  # Roboflow lists a parent category, without objects, that may share a class's name
        used = [name if has else "" for name, has in zip(classes.names, has_objects.tolist(), strict=True)]
        index = np.where(index == AMBIGUOUS, by_class_name(names, used), index)
    return index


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


def _pairs(class_map: ClassMap) -> Mapping[Label, Label]:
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
