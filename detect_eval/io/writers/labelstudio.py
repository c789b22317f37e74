"""Writing Label Studio's tasks, and the labelling configuration that goes with them. Places are in per cent."""

from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement

import msgspec

from detect_eval.arrays import Floats
from detect_eval.io.formats.labelstudio import as_uploaded, path_in
from detect_eval.io.writers import names, shapes
from detect_eval.io.writers.entry import Export, Writer, Written
from detect_eval.io.writers.markup import xml_bytes

Json = dict[str, Any]

_URLS = ("http://", "https://", "s3://", "gs://", "azure-blob://")


def _write(export: Export) -> Written:
    export.require_pixels("Label Studio")
    export.require_sizes("Label Studio")
    records, pictures, classes = export.records, names.picture_names(export), names.class_names(export)
    column = shapes.one_shape(export, ("corners", "segmentation"))
    turned = shapes.turned_boxes(export) if column == "corners" else None
    # A file is of rotated boxes only if some box in it is turned, or if it is of polygons.
    as_rectangles = bool(turned.is_rectangle.all() and turned.degrees.any()) if turned else column == "box"
    tag = "RectangleLabels" if as_rectangles else "PolygonLabels"
    box = shapes.filled_boxes(export)
    urls = [name if name.startswith(_URLS) else export.url_prefix + quote(name) for name in pictures]

    def shape(row: int) -> Json:
        size = export.size[row]
        if not as_rectangles:
            outline = turned.corners[row] if turned else shapes.one_polygon(export, row)
            return {"points": _per_cent(outline, size), "closed": True}
        near, sides = (turned.corners[row, 0], turned.size[row]) if turned else (box[row, :2], box[row, 2:])
        (x, y), (width, height) = _per_cent(near, size), _per_cent(sides, size)
        return {
            "x": x,
            "y": y,
            "width": width,
            "height": height,
            "rotation": float(turned.degrees[row]) if turned else 0,
        }

    def results(row: int) -> list[Json]:
        width, height = (int(side) if side.is_integer() else side for side in export.size[row].tolist())
        region = {"id": f"r{row}", "to_name": "image", "original_width": width, "original_height": height}
        region |= {"image_rotation": 0} | ({} if records.score is None else {"score": float(records.score[row])})
        place, label = shape(row), {tag.lower(): [classes[records.category.codes[row]]]}
        own = [region | {"from_name": "label", "type": tag.lower(), "value": place | label}]
        if flags := [name for name, flags in export.flags.items() if flags[row]]:
            own.append(region | {"from_name": "flags", "type": "choices", "value": place | {"choices": flags}})
        return own

    def content() -> Iterator[bytes]:
        yield b"["
        for image, rows in enumerate(export.by_image()):
            version = {"result": [result for row in rows for result in results(row)]}
            task: Json = {"data": {"image": urls[image]}}
            task["predictions" if records.are_detections else "annotations"] = [version]
            yield b"," * bool(image) + b"\n" + msgspec.json.encode(task)
        yield b"\n]\n"

    files = {"": content(), ".config": [_configuration(tag, classes, list(export.flags))]}
    return Written(files, as_uploaded(list(map(path_in, urls))), classes)


def _per_cent(points: Floats, size: Floats) -> Any:
    return (100 * points / size).tolist()


def _configuration(tag: str, classes: Sequence[str], flags: Sequence[str]) -> bytes:
    view = Element("View")
    SubElement(view, "Image", name="image", value="$image", zoom="true")
    labels = SubElement(view, tag, name="label", toName="image")
    labels.extend([Element("Label", value=name) for name in classes])
    if flags:
        choices = SubElement(view, "Choices", name="flags", toName="image", perRegion="true", choice="multiple")
        choices.extend([Element("Choice", value=name) for name in flags])
    return xml_bytes(view)


WRITER = Writer(_write, usual_name="tasks.json", endings=(".json",), needs_images=True)
