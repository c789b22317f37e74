"""CVAT's XML 1.1, for images and for video."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.errors import InputError, quoted
from detect_eval.io.documents import xml_children
from detect_eval.io.formats.format import Format, Input, sure_if
from detect_eval.io.formats.positional import MAX_FRAMES
from detect_eval.io.formats.shape_list import (
    MAX_MASK_PIXELS,
    BadField,
    ShapeList,
    ellipse,
    fields_checked,
    number_or_nan,
    placed_mask,
    rectangle,
    required,
    turned,
    whole_number,
)
from detect_eval.io.names import frame_name, picture_ids
from detect_eval.io.records import Conventions, ReadOptions, Records, image_catalogue
from detect_eval.io.tabular.cells import clean_label

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element


class _Document:
    """The images and shapes of a file, gathered one element at a time."""

    def __init__(self, name: str) -> None:
        from xml.etree.ElementTree import Element

        self.shapes = ShapeList(name)
        self.meta = Element("meta")
        self.names: list[str] = []
        self.sizes: list[list[float]] = []
        self.subsets: list[str] = []
        self.frames: dict[int, int] = {}  # the image of each frame number

    def add_image(self, element: "Element") -> None:
        name = str(clean_label(required(element.attrib, "name")[0]))
        image = self._image(name, [element.get("width"), element.get("height")], element.get("subset", ""))
        for shape in element:
            _add_shape(self.shapes, image, shape, shape, self.sizes[image], self.meta)

    def add_track(self, track: "Element") -> None:
        if track.get("task_id") and len(self.meta.findall(".//tasks/task")) > 1:
            raise InputError(f"{self.shapes.source}: holds the videos of several tasks. Export each task by itself.")
        for shape in track:
            if shape.get("outside") != "1" and "frame" in shape.attrib:
                image = self.frame(whole_number(shape.attrib["frame"], "a frame"))
                _add_shape(self.shapes, image, shape, track, self.sizes[image], self.meta)

    def frame(self, number: int) -> int:
        if number not in self.frames:
            sides = ("width", "height")
            size = self.sizes[-1] if self.frames else [self.meta.findtext(f".//original_size/{s}") for s in sides]
            self.frames[number] = self._image(frame_name("", number), size, "")
        return self.frames[number]

    def _image(self, name: str, size: Sequence[Any], subset: str) -> int:
        image = self.shapes.image(f"{self.shapes.source}, image {quoted(name)}")
        self.names.append(name)
        self.sizes.append(self.shapes.numbers(image, size))
        self.subsets.append(subset)
        return image


def _read(given: Input, options: ReadOptions) -> list[Records]:
    name, document = given.source.name, _Document(given.source.name)
    for element in xml_children(given.source):
        with fields_checked(f"{name}, <{element.tag}> {element.get('name') or element.get('id') or ''}".strip()):
            if element.tag == "meta":
                document.meta = element
            elif element.tag == "image":
                document.add_image(element)
            elif element.tag == "track":
                document.add_track(element)
    if document.frames:
        with fields_checked(f"{name}, <meta>"):
            for number in _frames(name, document.meta):
                document.frame(number)

    names, subsets = document.names, document.subsets
    if len(set(names)) < len(names) and any(subsets):  # the subsets of a project may use the same names
        names = [f"{subset}/{name}" for subset, name in zip(subsets, names, strict=True)]
    if len(set(names)) < len(names):
        twice = next(own for own, count in Counter(names).items() if count > 1)
        raise InputError(f"{name}: has several images called {quoted(twice)}. Export each task by itself.")
    labels = [label for label in document.meta.iterfind(".//labels/label") if not label.findtext("parent")]
    classes = [label.findtext("name", "") for label in labels if label.findtext("type") != "tag"]
    images = image_catalogue(picture_ids(names), names, np.array(document.sizes))
    records = document.shapes.records(images, list(filter(None, classes)))
    records.split_of_image = dict(zip(images.ids, subsets, strict=True)) if any(subsets) else None
    return [records]


def _frames(name: str, meta: "Element") -> range:
    """Every frame of a video, since those without a shape count too."""
    start = whole_number(meta.findtext(".//start_frame") or 0, "start_frame")
    stop = whole_number(meta.findtext(".//stop_frame") or -1, "stop_frame")
    step = max(whole_number((meta.findtext(".//frame_filter") or "").partition("step=")[2] or 1, "the step"), 1)
    if stop - start > MAX_FRAMES * step:
        raise InputError(f"{name}: has more than the limit of {MAX_FRAMES:,} frames for one video.")
    return range(start, stop + 1, step)


def _add_shape(
    shapes: ShapeList, image: int, shape: "Element", owner: "Element", size: list[float], meta: "Element"
) -> None:
    """``owner`` has the label and the group: it is the shape itself or, in a video, its track."""
    label = owner.get("label")

    def numbers(*keys: str) -> list[float]:
        return shapes.numbers(image, required(shape.attrib, *keys))

    degrees = numbers("rotation")[0] if "rotation" in shape.attrib else 0
    geometry: dict[str, Any]
    if shape.tag == "box":
        left, top, right, bottom = box = numbers("xtl", "ytl", "xbr", "ybr")
        centre = (left + right) / 2, (top + bottom) / 2
        geometry = {"corners": turned(rectangle(*box), degrees, centre)} if degrees else {"box": box}
    elif shape.tag == "polygon":
        geometry = {"mask": [_points(shapes, image, shape)]}
    elif shape.tag == "ellipse":
        x, y, x_radius, y_radius = numbers("cx", "cy", "rx", "ry")
        geometry = {"mask": ellipse(x, y, x_radius, y_radius, degrees)}
    elif shape.tag == "mask":
        left, top, width, height = (
            whole_number(side, "a mask's box") for side in numbers("left", "top", "width", "height")
        )
        runs = np.array([whole_number(run, "a mask's run") for run in required(shape.attrib, "rle")[0].split(",")])
        if min(width, height) <= 0 or runs.min() < 0 or not runs.sum() == width * height <= MAX_MASK_PIXELS:
            raise BadField("a mask's runs do not fill its box")
        patch = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
        geometry = {"mask": placed_mask(patch, left, top, size)}
    elif shape.tag == "skeleton":
        geometry = {"keypoints": _skeleton(shapes, image, shape, label, meta)}
        if not geometry["keypoints"].any():  # a skeleton that has left the frame is marked so on its points
            return
    else:
        if shape.tag != "tag":
            shapes.skipped[shape.tag] += 1
        return
    attributes = [(child.get("name", "").lower(), child.text) for child in shape if child.tag == "attribute"]
    shapes.attributes.update(attributes)
    scores = [value for name, value in attributes if name in ("score", "confidence")]
    score = number_or_nan(scores[0]) if scores else math.nan
    group = shape.get("group_id") or owner.get("group_id", "0")
    shapes.add(image, label, **geometry, score=score, flags=attributes, group=None if group == "0" else group)


def _points(shapes: ShapeList, image: int, shape: "Element") -> list[float]:
    return shapes.numbers(image, required(shape.attrib, "points")[0].replace(";", ",").split(","))


def _skeleton(shapes: ShapeList, image: int, shape: "Element", label: str | None, meta: "Element") -> Floats:
    """(P, 3) keypoints, in the order in which the task declares them."""
    given = {point.get("label"): point for point in shape.iterfind("points")}
    parts = meta.iterfind(".//labels/label")
    order = [part.findtext("name") for part in parts if part.findtext("parent") == label] or list(given)
    keypoints = np.zeros((len(order), 3))
    for row, name in enumerate(order):
        if (point := given.get(name)) is not None and point.get("outside") != "1":
            if len(place := _points(shapes, image, point)) != 2:
                raise BadField(f"the keypoint {quoted(name)} is not one point")
            keypoints[row] = *place, 1 if point.get("occluded") == "1" else 2
    return keypoints


CVAT = Format(
    Conventions("cvat", is_for_labels=True),
    ("xml",),
    lambda given, _: sure_if(given.xml_root == "annotations"),
    _read,
    written_as=("cvat",),
)
