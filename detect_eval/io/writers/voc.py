"""Writing PASCAL VOC: an XML file for each image, with the two lists that CVAT wants beside them."""

import math
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from detect_eval.errors import listed
from detect_eval.io.files import base_name, without_picture_suffix
from detect_eval.io.writers import names, shapes
from detect_eval.io.writers.entry import Export, Writer, Written, number
from detect_eval.io.writers.markup import add_fields, xml_bytes


def _write(export: Export) -> Written:
    export.require_pixels("VOC")
    records, pictures, classes = export.records, names.picture_paths(export), names.class_names(export)
    turned = shapes.turned_boxes(export) if shapes.one_shape(export, ("corners",)) == "corners" else None
    if turned:
        export.lose_rows(~turned.is_rectangle, "it holds only rectangles, so {} had to be written as upright bounds.")
    box = shapes.filled_boxes(export)
    corners = np.where(np.isnan(export.corners), np.hstack((box[:, :2], box[:, :2] + box[:, 2:])), export.corners)
    centres = turned.centre if turned else None

    def add_object(root: Element, row: int) -> None:
        flags = [name for name, flags in export.flags.items() if flags[row]]
        element = add_fields(SubElement(root, "object"), name=classes[records.category.codes[row]], pose="Unspecified")
        add_fields(element, truncated=0, difficult=int("difficult" in flags))
        if records.score is not None:
            add_fields(element, score=float(records.score[row]))
        sides = zip(("xmin", "ymin", "xmax", "ymax"), map(number, corners[row].tolist()), strict=True)
        add_fields(SubElement(element, "bndbox"), **dict(sides))
        if turned and centres is not None and turned.is_rectangle[row]:  # as roLabelImg writes it
            numbers = [*centres[row].tolist(), *turned.size[row].tolist(), math.radians(turned.degrees[row])]
            add_fields(
                SubElement(element, "robndbox"), **dict(zip(("cx", "cy", "w", "h", "angle"), numbers, strict=True))
            )
        if others := [name for name in flags if name != "difficult"]:  # as CVAT writes them
            attributes = SubElement(element, "attributes")
            for name in others:
                add_fields(SubElement(attributes, "attribute"), name=name, value=True)

    stems, files = list(map(without_picture_suffix, pictures)), {}
    for image, rows in enumerate(export.by_image()):
        root = add_fields(Element("annotation"), folder="", filename=base_name(pictures[image]))
        width, height = np.nan_to_num(export.images.size[image]).tolist()
        add_fields(SubElement(root, "size"), width=number(width), height=number(height), depth=3)
        add_fields(root, segmented=0)
        for row in rows:
            add_object(root, row)
        files[f"Annotations/{stems[image]}.xml"] = [xml_bytes(root)]
    files["ImageSets/Main/default.txt"] = ["".join(f"{stem}\n" for stem in stems).encode()]
    if odd := [name for name in classes if ":" in name or name.startswith("#")]:
        export.lose(f"labelmap.txt, which CVAT needs, is left out, since it cannot hold the names {listed(odd, 3)}.")
    else:
        files["labelmap.txt"] = ["".join(f"{name}:::\n" for name in classes).encode()]
    return Written(files, pictures, classes)


WRITER = Writer(_write, label_folder="Annotations", needs_images=True)
