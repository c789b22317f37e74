"""Pascal VOC XML, a file for each image, as the devkit, ImageNet and LabelImg write it."""

import math
import os
from typing import TYPE_CHECKING

import numpy as np

from detect_eval.errors import InputError, UsageError, counted, listed, quoted, suggestion
from detect_eval.io.data_yaml import listed_lines
from detect_eval.io.documents import xml_children
from detect_eval.io.files import has_suffix, without_picture_suffix
from detect_eval.io.formats.format import Fit, Format, Input
from detect_eval.io.formats.shape_list import (
    BadField,
    ShapeList,
    fields_checked,
    number_or_nan,
    rectangle,
    required,
    turned,
)
from detect_eval.io.names import annotated_images, picture_ids, pictures_of
from detect_eval.io.records import NO_LABEL, Conventions, ReadOptions, Records
from detect_eval.io.splits import EVERY_SPLIT, Chosen, several_splits, split_in

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

_FLAGS = ("difficult", "iscrowd", "ignore", "is_group_of")
_OWN_TAGS = {"object", "size", "filename", "folder"}


def _read(given: Input, options: ReadOptions) -> list[Records]:
    given.require_paths()
    shapes = ShapeList(given.name)
    names, sizes, all_2007 = [], [], True
    complaints: dict[int, str] = {}
    for source in given.sources():
        image = shapes.image(source.name)
        head: dict[str, Element] = {}
        with fields_checked(source.name):
            for element in xml_children(source):
                head[element.tag] = element
                if element.tag == "object":
                    try:
                        _add_object(shapes, image, element)
                    except (BadField, InputError) as fault:
                        if not options.keeps_faulty_records or options.scored:
                            raise
                        complaints[len(shapes)] = str(fault).removeprefix(f"{source.name}: ")
                        shapes.add(image, _fields(element).get("name") or NO_LABEL)
        if _OWN_TAGS.isdisjoint(head):
            raise InputError(
                f"{source.name}: is not a VOC annotation, which has <size> and <object>. Move it elsewhere."
            )
        text = {tag: (element.text or "").strip() for tag, element in head.items()}
        names.append(text.get("filename", ""))
        size = _fields(head["size"]) if "size" in head else {}
        sizes.append(shapes.numbers(image, [size.get("width"), size.get("height")]))
        # The 2012 set names the 2007 database too, so only the folder tells them apart.
        database = head["source"].findtext("database", "") if "source" in head else ""
        all_2007 = all_2007 and text.get("folder") == "VOC2007" and "VOC2007" in database
    records = shapes.records(annotated_images(given.paths, names, np.array(sizes)))
    records.benchmark = "voc07" if all_2007 else "voc12"
    if complaints:
        records.mark_unparsed(complaints)
    return [records]


def _fields(element: "Element") -> dict[str, str]:
    """The direct children only: a <part> has a name and a box of its own."""
    return {child.tag.lower(): (child.text or "").strip() for child in element}


def _add_object(shapes: ShapeList, image: int, element: "Element") -> None:
    fields = _fields(element)
    if "attributes" in fields:  # CVAT's
        attributes = map(_fields, element.iterfind("attributes/attribute"))
        fields = {own.get("name", "").lower(): own.get("value", "") for own in attributes} | fields
    (name,) = required(fields, "name")
    score = number_or_nan(fields.get("score", fields.get("confidence")))
    shapes.attributes.update(fields)
    flags = [(flag, fields[flag]) for flag in _FLAGS if flag in fields]
    if (rotated := element.find("robndbox")) is not None:  # roLabelImg's, in radians clockwise
        given = _fields(rotated)
        x, y, width, height, angle = shapes.numbers(image, required(given, "cx", "cy", "w", "h", "angle"))
        box, degrees = [x - width / 2, y - height / 2, x + width / 2, y + height / 2], math.degrees(angle)
    elif (bounds := element.find("bndbox")) is not None:
        given = _fields(bounds)
        box = shapes.numbers(image, required(given, "xmin", "ymin", "xmax", "ymax"))
        degrees = number_or_nan(fields.get("rotation"))
        if math.isnan(degrees) or not degrees:
            shapes.add(image, name, box=box, score=score, flags=flags)
            return
    else:
        raise BadField("a field 'bndbox' is missing")
    centre = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
    shapes.add(image, name, corners=turned(rectangle(*box), degrees, centre), score=score, flags=flags)


def image_sets_of(given: Input) -> str | None:
    """The folder of a VOC data set's lists of images."""
    home, name = os.path.split(os.path.abspath(given.folder))
    folder = os.path.join(home, "ImageSets", "Main")
    is_voc = name == "Annotations" and has_suffix(given.paths[0], (".xml",))
    return folder if is_voc and given.files.is_folder(folder) else None


def paths_of_image_set(given: Input, split: str | None) -> Chosen | None:
    """The annotation files of a split; None for all. With none stated, the data set's only one of test and val."""
    files, folder = given.files, str(image_sets_of(given))
    splits = [name.removesuffix(".txt") for name in files.listing(folder).files if name.endswith(".txt")]
    general = [name for name in splits if "_" not in name]  # the others are for one class each

    def lines_of(name: str) -> list[str]:
        return listed_lines(files, os.path.join(folder, f"{name}.txt"))

    if split is None and os.path.abspath(given.name) != os.path.abspath(given.folder):
        held_out = [name for name in general if split_in(name) in ("test", "val") and lines_of(name)]
        if len(held_out) > 1:
            raise several_splits(given.name, held_out)
        split = next(iter(held_out), None)
    if split is None or split == EVERY_SPLIT:
        return None
    if split not in splits:
        choices = suggestion(split, general) if general else ""
        raise UsageError(f"{folder}: has no list for the split {quoted(split)}. {choices}", code="unknown-split")

    pictures = pictures_of(given.paths)
    path_of = dict(zip([*pictures, *picture_ids(pictures)], [*given.paths] * 2, strict=True))
    ids = [without_picture_suffix(line if line in path_of else line.split()[0]) for line in lines_of(split)]
    missing = [id for id in ids if id not in path_of]
    if missing or not ids:
        fault = f"{counted(len(missing), 'image')} with no annotation file: {listed(missing)}" if ids else "no image"
        raise InputError(f"{os.path.join(folder, split)}.txt: lists {fault}.", code="not-found")
    return Chosen(sorted({path_of[id] for id in ids}), split, tuple(name for name in general if name != split))


VOC = Format(
    Conventions("voc", omits_empty_images=True, is_for_labels=True),
    ("xml",),
    lambda *_: Fit.LIKELY,
    _read,
    reads_folders=True,
    written_as=("voc",),
)
