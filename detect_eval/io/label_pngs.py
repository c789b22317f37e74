"""A PNG whose pixels are the ids of segments."""

import numpy as np
from PIL import PngImagePlugin

from detect_eval.arrays import Ints
from detect_eval.geometry.rle import MAX_SIDE
from detect_eval.io.files import Files
from detect_eval.io.pictures import MAX_PIXELS

_GREY = ("L", "I", "I;16")


class BadPng(Exception):
    """What is wrong with it, as the rest of a sentence."""


def read_ids(files: Files, path: str) -> Ints:
    """(height, width) R + 256 G + 65536 B of each pixel, or in a grey picture its level."""
    try:
        with files.stream(path) as file, PngImagePlugin.PngImageFile(file) as picture:
            width, height = picture.size
            if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
                raise BadPng(f"is too large: the limits are {MAX_PIXELS:,} pixels and a side of {MAX_SIDE:,}")
            if picture.mode in _GREY:
                return np.asarray(picture).astype(np.int32)
            colours = picture if picture.mode == "RGB" else picture.convert("RGBA")
            pixels = colours.tobytes("raw", "RGBX" if picture.mode == "RGB" else "RGBA")
    except BadPng:
        raise
    except Exception as error:  # Pillow's decoders raise all kinds on a damaged file
        raise BadPng(f"cannot be read as a PNG ({error}). Write it again") from None
    ids: Ints = np.frombuffer(pixels, "<i4").reshape(height, width) & 0xFFFFFF
    return ids
