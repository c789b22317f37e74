"""Open Images: CSV files of boxes, verified labels and predictions, and the class hierarchy."""

import os
import re
from dataclasses import replace

import numpy as np

from detect_eval.arrays import Ints, offsets, spans
from detect_eval.data import Classes, Label
from detect_eval.errors import InputError, Option, quoted
from detect_eval.io.documents import MAX_NESTING, json_value, too_deep
from detect_eval.io.formats.box_table import read_box_table
from detect_eval.io.formats.format import Fit, Format, Input, sure_if
from detect_eval.io.formats.kaggle import KAGGLE
from detect_eval.io.records import Conventions, ImageLabels, Labels, ReadOptions, Records, image_catalogue
from detect_eval.io.source import Source
from detect_eval.io.tabular.cells import relabelled
from detect_eval.io.tabular.table import name_key, read_table

Relatives = dict[Label, set[Label]]


def _recognises(given: Input, options: ReadOptions) -> Fit:
    """Other tables have such names too, but written with underscores."""
    return sure_if({name.lower() for name in given.columns} >= {"imageid", "labelname", "xmin"})


def _read(given: Input, options: ReadOptions) -> list[Records]:
    if KAGGLE.recognises(given, options):
        return list(KAGGLE.read(given, options))
    records = read_box_table(given.table, options)
    if not options.scored:
        records.benchmark = "openimages"
        if options.image_labels is None and given.paths:
            _add_labels_beside(records, given)
    return [records]


def _add_labels_beside(records: Records, given: Input) -> None:
    folder, own = os.path.split(given.source.name)
    beside = given.files.listing(folder).files
    found = [name for name in beside if "imagelabel" in name_key(name) and ".csv" in name.lower()]
    words = set(re.split(r"[\W_]+", own))  # such as the split's name
    found.sort(key=lambda name: (-len(words.intersection(re.split(r"[\W_]+", name))), "boxable" not in name))
    if found and add_image_labels(records, given.files.open(os.path.join(folder, found[0]))):
        records.note(f"verified labels from {found[0]}")
        return
    records.warn(
        "no verified labels were given, so under Open Images' rules a detection counts only in images that have a "
        "box of its class, which flatters the AP. Give them with ",
        Option("image_labels"),
        ".",
        code="no-image-labels",
    )


def add_image_labels(records: Records, source: Source) -> bool:
    """Add a file's verified labels, and the images that only it lists. False if it is about other images."""
    table = read_table(source, ("ImageID", "LabelName", "Confidence"))
    image, category = (table.labels(table.find(name) or name) for name in ("ImageID", "LabelName"))
    confidence = table.numbers(table.find("Confidence") or "Confidence")
    if len(wrong := np.flatnonzero(~np.isin(confidence, (0, 1)))):
        raise InputError(
            f"{table.where(int(wrong[0]))}: Confidence is {confidence[wrong[0]]:g}, but a verified label has 0 or 1. "
            "Use the file of human labels, not that of machine labels."
        )
    known = records.images or image_catalogue(records.image.values)
    spelt = {label for pair in zip(known.ids, known.names, strict=True) for label in map(str, pair)}
    added = [id for id in image.values if str(id) not in spelt]
    if len(added) == len(image.values):
        return False
    records.present, records.absent = (
        ImageLabels(image.take(rows), category.take(rows))
        for rows in (np.flatnonzero(confidence == 1), np.flatnonzero(confidence == 0))
    )
    if records.conventions.format != "coco":
        size = np.vstack((known.size, np.full((len(added), 2), np.nan)))
        records.images = image_catalogue([*known.ids, *added], [*known.names, *[""] * len(added)], size)
    return True


def with_hierarchy(records: Records, source: Source) -> Records:
    """Copy boxes and positive labels to every ancestor of their class, and negative labels to every descendant."""
    ancestors = _ancestors(source)
    if not any(label in ancestors for label in records.category.values):
        raise InputError(
            f"{source.name}: has none of the classes of {records.source}, such as {quoted(next(iter(ancestors)))}."
        )
    descendants: Relatives = {}
    for label, above in ancestors.items():
        for ancestor in above:
            descendants.setdefault(ancestor, set()).add(label)

    def expanded(labels: ImageLabels | None, relatives: Relatives) -> ImageLabels | None:
        if labels is None:
            return None
        rows, category = _with_relatives(labels.category, relatives)
        return ImageLabels(labels.image.take(rows), category)

    rows, category = _with_relatives(records.category, ancestors)
    present, absent = expanded(records.present, ancestors), expanded(records.absent, descendants)
    classes = records.classes
    if classes and (added := [label for label in category.values if label not in set(classes.ids)]):
        classes = Classes([*classes.ids, *added], [*classes.names, *map(str, added)])
    return replace(records.take(rows), category=category, classes=classes, present=present, absent=absent)


def _with_relatives(category: Labels, relatives: Relatives) -> tuple[Ints, Labels]:
    """Each row, followed by a copy for each relative of its class: the rows copied from, and the new classes."""
    families = [[label, *sorted(relatives.get(label, set()) - {label}, key=str)] for label in category.values]
    sizes = np.array(list(map(len, families)), np.int64)
    copies = sizes.take(category.codes)
    members = spans(offsets(sizes).take(category.codes), copies)
    return np.repeat(np.arange(len(copies)), copies), relabelled(
        (label for family in families for label in family), members
    )


def _ancestors(source: Source) -> Relatives:
    """The classes above each class, along every path to it. The root is no class."""
    root = json_value(source)
    ancestors: Relatives = {}
    waiting: list[tuple[object, tuple[str, ...]]] = [(root, ())]
    while waiting:
        node, above = waiting.pop()
        name, children = (
            (node.get("LabelName"), node.get("Subcategory") or []) if isinstance(node, dict) else (None, None)
        )
        if not isinstance(name, str) or not isinstance(children, list) or (node is root and not children):
            raise InputError(
                f'{source.name}: is not a class hierarchy, whose nodes have a "LabelName" and a "Subcategory" list.'
            )
        if len(above) > MAX_NESTING:
            raise too_deep(source.name)
        if node is not root:
            ancestors.setdefault(name, set()).update(above[1:])
        waiting += [(child, (*above, name)) for child in children]
    return ancestors


OPENIMAGES = Format(Conventions("openimages", is_for_labels=True), ("table", "json"), _recognises, _read)
