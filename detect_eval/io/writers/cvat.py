"""Writing CVAT's XML 1.1 for images. The shapes of one object share a group."""

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from detect_eval.arrays import Bools, Floats
from detect_eval.geometry.masks import bitmap
from detect_eval.io.writers import names, shapes
from detect_eval.io.writers.entry import Export, Writer, Written, number
from detect_eval.io.writers.markup import add_fields, xml_bytes


class _Shapes:
    """The elements of each row."""

    def __init__(self, export: Export, classes: Sequence[str]) -> None:
        records = export.records
        self.export, self.classes = export, classes
        self.turned = None if records.corners is None else shapes.turned_boxes(export)
        self.point_names = [] if records.keypoints is None else _point_names(export, records.keypoints.shape[1])
        self.needs_box = np.full(len(records), True)
        if self.turned:
            self.needs_box[:] = False
            export.lose_rows(shapes.has_own_box(export, "corners"), "the upright box of {} with corners is left out.")
            # A file is of rotated boxes only if some box in it is turned, or if it is of polygons.
            self.as_rectangle: Bools = self.turned.is_rectangle & self.turned.degrees[self.turned.is_rectangle].any()
            if not shapes.masks_are_corners(export):
                export.lose("the masks of rotated boxes are left out.")
            if records.keypoints is not None:
                export.lose("the keypoints of rotated boxes are left out.")
                self.point_names = []
        elif records.segmentation is not None:
            self.needs_box = shapes.has_own_box(export, "segmentation") | records.are_detections
        self.needs_box &= ~np.isnan(records.box[:, 0])

    def of(self, row: int) -> list[Element]:
        records = self.export.records
        elements = [self._rotated(row)] if self.turned else [*self._masks(row), *self._skeleton(row)]
        if self.needs_box[row] or not elements or [element.tag for element in elements] == ["skeleton"]:
            has_box = not np.isnan(records.box[row, 0])
            elements[:0] = [_box(np.nan_to_num(self.export.corners[row]))] if has_box or not elements else []
        attributes = {name: str(bool(flags[row])).lower() for name, flags in self.export.flags.items()}
        if records.score is not None:
            attributes["score"] = repr(float(records.score[row]))
        for element in elements:
            group = {"group_id": str(row + 1)} if len(elements) > 1 else {}
            label = self.classes[records.category.codes[row]]
            element.attrib = {
                "label": label,
                "source": "file",
                "occluded": "0",
                **element.attrib,
                "z_order": "0",
                **group,
            }
            for name, value in attributes.items():
                SubElement(element, "attribute", name=name).text = value
        return elements

    def _rotated(self, row: int) -> Element:
        assert self.turned and self.export.records.corners is not None
        corners = self.turned.corners[row]
        if not self.as_rectangle[row]:
            return Element("polygon", points=_points(corners))
        centre, half = corners.mean(0), self.turned.size[row] / 2
        element = _box(np.concatenate((centre - half, centre + half)))
        element.set("rotation", number(float(self.turned.degrees[row])))
        return element

    def _masks(self, row: int) -> list[Element]:
        mask = None if self.export.records.segmentation is None else shapes.mask_of(self.export, row)
        if not isinstance(mask, dict):
            return [Element("polygon", points=_points(part)) for part in mask or ()]
        pixels = bitmap(mask)
        rows, columns = np.flatnonzero(pixels.any(1)), np.flatnonzero(pixels.any(0))
        if not len(rows):
            return []
        patch = pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        # The runs go along the rows of the mask's box, and the first is of background.
        runs = np.diff(np.flatnonzero(np.diff(patch.ravel(), prepend=False)), prepend=0, append=patch.size)
        place = {"left": columns[0], "top": rows[0], "width": patch.shape[1], "height": patch.shape[0]}
        return [
            Element("mask", {"rle": ", ".join(map(str, runs.tolist()))} | {key: str(own) for key, own in place.items()})
        ]

    def _skeleton(self, row: int) -> list[Element]:
        records = self.export.records
        if records.keypoints is None or not self.point_names:
            return []
        points = np.nan_to_num(records.keypoints[row])
        visibility = (
            points[:, 2] if not records.are_detections else np.full(len(points), 2)
        )  # a guess counts however unsure
        skeleton = Element("skeleton")
        for name, point, seen in zip(self.point_names, points, visibility.tolist(), strict=True):
            state = {"outside": str(int(seen <= 0)), "occluded": str(int(seen == 1))}
            SubElement(
                skeleton, "points", {"label": name, "source": "file", **state, "points": _points(point[None, :2])}
            )
        return [skeleton] if (visibility > 0).any() else []


def _box(corners: Floats) -> Element:
    return Element("box", dict(zip(("xtl", "ytl", "xbr", "ybr"), map(number, corners.tolist()), strict=True)))


def _points(points: Floats) -> str:
    return ";".join(f"{number(x)},{number(y)}" for x, y in points.tolist())


def _point_names(export: Export, count: int) -> list[str]:
    """Those of the first class that names them, or else numbers from 1, as in CVAT's own editor."""
    classes = export.records.classes
    for stated in classes.fields.get("keypoints", ()) if classes else ():
        own = [str(name).strip() for name in stated] if isinstance(stated, list) else []
        if len(set(own)) == len(own) == count and all(name and name.isprintable() for name in own):
            return own
    return [str(number) for number in range(1, count + 1)]


def _meta(export: Export, classes: Sequence[str], point_names: Sequence[str]) -> Element:
    meta = Element("meta")
    task = add_fields(SubElement(meta, "task"), size=len(export.images), mode="annotation")
    labels = SubElement(task, "labels")
    kinds = dict.fromkeys(export.flags, "checkbox") | ({} if export.records.score is None else {"score": "text"})
    for name in classes:
        label = add_fields(SubElement(labels, "label"), name=name, type="skeleton" if point_names else "any")
        attributes = SubElement(label, "attributes")
        for attribute, kind in kinds.items():
            usual = "false" if kind == "checkbox" else ""
            fields = {"name": attribute, "mutable": False, "input_type": kind, "default_value": usual, "values": usual}
            add_fields(SubElement(attributes, "attribute"), **fields)
        for point in point_names:
            add_fields(SubElement(labels, "label"), name=point, type="points", parent=name)
    return meta


def _write(export: Export) -> Written:
    export.require_pixels("CVAT")
    pictures, classes = names.picture_names(export), names.class_names(export)
    elements = _Shapes(export, classes)

    def content() -> Iterator[bytes]:
        yield b'<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n  <version>1.1</version>\n'
        yield xml_bytes(_meta(export, classes, elements.point_names), 1)
        for image, rows in enumerate(export.by_image()):
            width, height = map(number, np.nan_to_num(export.images.size[image]).tolist())
            element = Element("image", id=str(image), name=pictures[image], width=width, height=height)
            element.extend([shape for row in rows for shape in elements.of(row)])
            yield xml_bytes(element, 1)
        yield b"</annotations>\n"

    return Written({"": content()}, pictures, classes)


WRITER = Writer(_write, usual_name="annotations.xml", endings=(".xml",), needs_images=True)
