"""LabelMe's JSON, a file for each image."""

import base64
import math
import os
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from detect_eval.arrays import Bools
from detect_eval.errors import InputError
from detect_eval.io.documents import json_value
from detect_eval.io.formats.drawn import MAX_MASK_PIXELS, Drawn, ellipse, placed_mask
from detect_eval.io.formats.folders import annotated_images
from detect_eval.io.records import Records
from detect_eval.io.source import open_source


def read_labelme(folder: Path, paths: Sequence[str], source: Path) -> Records:
    drawn = Drawn(str(source), "labelme")
    names, sizes = [], []
    for path in paths:
        place = os.path.join(folder, path)
        image, document = drawn.image(place), json_value(open_source(place))
        if not isinstance(document, dict) or "shapes" not in document:
            raise InputError(f'{place}: is not a LabelMe file, which has "shapes". Move it elsewhere.')
        with drawn.checking(place):
            names.append(str(document.get("imagePath") or ""))
            sizes.append(drawn.numbers(image, [document.get("imageWidth"), document.get("imageHeight")]))
            for shape in document["shapes"] or ():
                _add_shape(drawn, image, shape, sizes[-1])
    return drawn.records(annotated_images(paths, names, np.array(sizes)))


def _add_shape(drawn: Drawn, image: int, shape: dict[str, Any], size: list[float]) -> None:
    kind = str(shape.get("shape_type") or "polygon").strip().lower()
    points = drawn.numbers(image, [number for x, y in shape["points"] for number in (x, y)])
    geometry: dict[str, Any]
    if kind == "rectangle":
        xs, ys = points[::2], points[1::2]
        if len(xs) < 2 or math.isnan(sum(points)):
            raise ValueError("a rectangle needs two corners")
        geometry = {"box": (min(xs), min(ys), max(xs), max(ys))}
    elif kind in ("oriented_rectangle", "rotation"):
        geometry = {"corners": np.array(points).reshape(4, 2)}
    elif kind == "polygon":
        geometry = {"mask": [points]}
    elif kind == "circle":
        radius = math.dist(points[:2], points[2:])
        geometry = {"mask": ellipse(points[0], points[1], radius, radius)}
    elif kind == "mask":
        geometry = {"mask": placed_mask(_decoded(shape["mask"]), int(points[0]), int(points[1]), size)}
    else:
        drawn.skipped[kind] += 1
        return
    score = shape.get("score", shape.get("confidence"))
    drawn.add(
        image,
        shape["label"],
        **geometry,
        score=math.nan if score is None else drawn.numbers(image, [score])[0],
        flags=[*(shape.get("flags") or {}).items(), ("difficult", shape.get("difficult") or 0)],
        group=shape.get("group_id"),
    )


def _decoded(text: str) -> Bools:
    from PIL import PngImagePlugin

    try:
        with PngImagePlugin.PngImageFile(BytesIO(base64.b64decode(text))) as picture:
            if picture.width * picture.height > MAX_MASK_PIXELS:
                raise ValueError(f"a mask has more than {MAX_MASK_PIXELS:,} pixels")
            return np.asarray(picture.convert("L")) > 0
    except (OSError, SyntaxError):
        raise ValueError("a mask is not a PNG picture") from None
