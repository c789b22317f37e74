"""COCO's forms of a mask: polygons, plain RLE and compressed RLE."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from detect_eval.arrays import Anything, Floats, Ints, object_array
from detect_eval.geometry.frames import Transform


def parsed(value: Any) -> Any:
    return msgspec.json.decode(value) if isinstance(value, bytes) else value


def rescaled_polygons(segmentation: Anything, transform: Transform) -> Anything:
    """The column with its polygons transformed; RLE stays as it is."""
    return object_array(
        [
            [((np.reshape(part, (-1, 2)) - padding) * factor).ravel().tolist() for part in mask]
            if isinstance(mask, list)
            else mask
            for mask, padding, factor in zip(map(parsed, segmentation), *transform, strict=True)
        ]
    )


def mask_bounds(segmentation: Anything, rows: Ints, size: Floats, where: Callable[[int], str]) -> tuple[Floats, Floats]:
    """The xywh bounds and the pixel count of the masks in some rows; NaN where a row has none."""
    from pycocotools import mask as codec

    box, pixels = np.full((len(rows), 4), np.nan), np.full(len(rows), np.nan)
    for at, mask in enumerate(map(parsed, segmentation[rows])):
        if isinstance(mask, dict):
            rle = codec.frPyObjects(mask, *mask["size"]) if isinstance(mask["counts"], list) else mask
            box[at], pixels[at] = codec.toBbox(rle), codec.area(rle)
        elif mask:
            points = np.concatenate(mask).reshape(-1, 2)
            box[at] = *points.min(0), *np.ptp(points, axis=0)
    return box, pixels
