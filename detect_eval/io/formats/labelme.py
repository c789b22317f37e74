"""LabelMe's JSON, a file for each image."""

import math
from io import BytesIO
from typing import Any

import msgspec
import numpy as np

from detect_eval.arrays import Bools
from detect_eval.errors import InputError, counted
from detect_eval.io.documents import json_value
from detect_eval.io.formats.format import Fit, Format, Input, sure_if
from detect_eval.io.formats.shape_list import (
    MAX_MASK_PIXELS,
    BadField,
    ShapeList,
    ellipse,
    fields_checked,
    placed_mask,
    typed,
    whole_number,
)
from detect_eval.io.names import annotated_images
from detect_eval.io.records import Conventions, ReadOptions, Records

# The least and the most points of each kind of shape.
_POINTS = {
    "rectangle": (2, math.inf),
    "oriented_rectangle": (4, 4),
    "rotation": (4, 4),
    "circle": (2, 2),
    "mask": (1, 4),
}


class _Shape(msgspec.Struct):
    label: Any
    points: list[tuple[Any, Any]]
    shape_type: str | None = None
    mask: str | None = None
    score: Any = None
    confidence: Any = None
    flags: Any = None
    difficult: Any = None
    group_id: float | str | None = None


def _recognises(given: Input, options: ReadOptions) -> Fit:
    keys = given.head.keys
    is_labelme = keys & {"shape_type", "imagedata"} or keys >= {"shapes", "points"} or keys >= {"shapes", "imagepath"}
    return sure_if(is_labelme and not given.head.is_list)


def _read(given: Input, options: ReadOptions) -> list[Records]:
    given.require_paths()
    shapes = ShapeList(given.name)
    names, sizes = [], []
    for source in given.sources():
        image, document = shapes.image(source.name), json_value(source)
        if not isinstance(document, dict) or "shapes" not in document:
            raise InputError(f'{source.name}: is not a LabelMe file, which has "shapes". Move it elsewhere.')
        with fields_checked(source.name):
            names.append(str(document.get("imagePath") or ""))
            sizes.append(shapes.numbers(image, [document.get("imageWidth"), document.get("imageHeight")]))
            for shape in typed(document["shapes"] or [], list[_Shape]):
                _add_shape(shapes, image, shape, sizes[-1])
            shapes.attributes.update(*(document["shapes"] or [])[:1])
    return [shapes.records(annotated_images(given.paths, names, np.array(sizes)))]


def _add_shape(shapes: ShapeList, image: int, shape: _Shape, size: list[float]) -> None:
    kind = (shape.shape_type or "polygon").strip().lower()
    points = shapes.numbers(image, [number for point in shape.points for number in point])
    least, most = _POINTS.get(kind, (0, math.inf))
    if not least <= len(shape.points) <= most or (least and math.isnan(sum(points))):
        raise BadField(f"a {kind} needs {counted(least, 'point')} of two numbers")
    geometry: dict[str, Any]
    if kind == "rectangle":
        xs, ys = points[::2], points[1::2]
        geometry = {"box": (min(xs), min(ys), max(xs), max(ys))}
    elif kind in ("oriented_rectangle", "rotation"):
        geometry = {"corners": np.array(points).reshape(4, 2)}
    elif kind == "polygon":
        geometry = {"mask": [points]}
    elif kind == "circle":
        radius = math.dist(points[:2], points[2:])
        geometry = {"mask": ellipse(points[0], points[1], radius, radius)}
    elif kind == "mask":
        left, top = (whole_number(number, "a mask's corner") for number in points[:2])
        geometry = {"mask": placed_mask(_decoded(shape.mask or ""), left, top, size)}
    else:
        shapes.skipped[kind] += 1
        return
    score = shape.confidence if shape.score is None else shape.score
    shapes.add(
        image,
        shape.label,
        **geometry,
        score=math.nan if score is None else shapes.numbers(image, [score])[0],
        flags=[*(typed(shape.flags, dict[str, Any]).items() if shape.flags else ()), ("difficult", shape.difficult)],
        group=shape.group_id,
    )


def _decoded(text: str) -> Bools:
    import base64

    from PIL import PngImagePlugin

    try:
        with PngImagePlugin.PngImageFile(BytesIO(base64.b64decode(text))) as picture:
            if picture.width * picture.height > MAX_MASK_PIXELS:
                raise BadField(f"a mask has more than {MAX_MASK_PIXELS:,} pixels")
            return np.asarray(picture.convert("L")) > 0
    except (OSError, SyntaxError, ValueError):
        raise BadField("a mask is not a PNG picture") from None


LABELME = Format(
    Conventions("labelme", omits_empty_images=True, is_for_labels=True),
    ("json",),
    _recognises,
    _read,
    reads_folders=True,
)
