"""Pascal VOC XML, a file for each image, as the devkit, ImageNet and LabelImg write it."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from detect_eval.errors import InputError, UsageError, counted, listed, quoted, suggestion
from detect_eval.io.documents import xml_children
from detect_eval.io.formats.drawn import Drawn, rectangle, turned
from detect_eval.io.formats.folders import annotated_images, entries, image_ids, listed_lines, without_picture_suffix
from detect_eval.io.records import Records
from detect_eval.io.source import open_source

_OWN_TAGS = {"object", "size", "filename", "folder"}


def read_voc(folder: Path, paths: Sequence[str], source: Path) -> Records:
    drawn = Drawn(str(source), "voc")
    names, sizes, all_2007 = [], [], True
    for path in paths:
        place = os.path.join(folder, path)
        image = drawn.image(place)
        head: dict[str, Element] = {}
        with drawn.checking(place):
            for element in xml_children(open_source(place)):
                head[element.tag] = element
                if element.tag == "object":
                    _add_object(drawn, image, element)
        if _OWN_TAGS.isdisjoint(head):
            raise InputError(f"{place}: is not a VOC annotation, which has <size> and <object>. Move it elsewhere.")
        text = {tag: (element.text or "").strip() for tag, element in head.items()}
        names.append(text.get("filename", ""))
        size = _fields(head["size"]) if "size" in head else {}
        sizes.append(drawn.numbers(image, [size.get("width"), size.get("height")]))
        # The 2012 set names the 2007 database too, so only the folder tells them apart.
        database = head["source"].findtext("database", "") if "source" in head else ""
        all_2007 = all_2007 and text.get("folder") == "VOC2007" and "VOC2007" in database
    records = drawn.records(annotated_images(paths, names, np.array(sizes)))
    records.benchmark = "voc07" if all_2007 else "voc12"
    return records


def _fields(element: Element) -> dict[str, str]:
    """The direct children only: a <part> has a name and a box of its own."""
    return {child.tag.lower(): (child.text or "").strip() for child in element}


def _add_object(drawn: Drawn, image: int, element: Element) -> None:
    fields = _fields(element)
    stated = fields.get("score", fields.get("confidence"))
    score = drawn.numbers(image, [stated])[0] if stated else math.nan
    flags = (
        [("difficult", fields["difficult"])] if fields.get("difficult", "0").lower() not in ("0", "unspecified") else []
    )
    if (rotated := element.find("robndbox")) is not None:  # roLabelImg's, in radians clockwise
        given = _fields(rotated)
        x, y, width, height, angle = drawn.numbers(image, [given[key] for key in ("cx", "cy", "w", "h", "angle")])
        upright = rectangle(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        drawn.add(image, fields["name"], corners=turned(upright, math.degrees(angle), (x, y)), score=score, flags=flags)
        return
    if (bounds := element.find("bndbox")) is None:
        raise KeyError("bndbox")
    given = _fields(bounds)
    box = drawn.numbers(image, (given["xmin"], given["ymin"], given["xmax"], given["ymax"]))
    drawn.add(image, fields["name"], box=box, score=score, flags=flags)


def image_set(root: Path, paths: Sequence[str], split: str | None) -> list[str]:
    """The annotation files of a split in ImageSets/Main. With none stated, the only one of test and val."""
    folder = root / "ImageSets" / "Main"
    files = entries(folder)[0] if os.path.isdir(folder) else []
    splits = [name.removesuffix(".txt") for name in files if name.endswith(".txt")]
    if split is None:
        held_out = [name for name in ("test", "val") if name in splits and listed_lines(folder / f"{name}.txt")]
        if len(held_out) > 1:
            raise UsageError(f"{root}: has the splits {listed(held_out)}. Choose one with --split.")
        if not held_out:
            return list(paths)
        split = held_out[0]
    if split not in splits:
        choices = suggestion(split, [name for name in splits if "_" not in name]) if splits else ""
        raise UsageError(f"{folder}: has no list for the split {quoted(split)}. {choices}".strip())
    by_id = dict(zip(image_ids(paths), paths, strict=True))
    lines = listed_lines(folder / f"{split}.txt")
    ids = [without_picture_suffix(line if line in by_id else line.split()[0]) for line in lines]
    if missing := [id for id in ids if id not in by_id]:
        raise InputError(
            f"{folder / split}.txt: lists {counted(len(missing), 'image')} with no annotation file: {listed(missing)}."
        )
    return sorted({by_id[id] for id in ids})
