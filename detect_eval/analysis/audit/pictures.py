"""The checks of one split's pictures. Only a file that does not end as its format must is decoded."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image

from detect_eval.analysis.audit.findings import Cases, Places
from detect_eval.analysis.audit.labels import size_text
from detect_eval.analysis.audit.splits import Split
from detect_eval.io.files import Files, has_suffix
from detect_eval.io.pictures import FORMATS

_ENDINGS = (b"\xff\xd9", b"IEND\xaeB`\x82")  # of JPEG and PNG
_NOT_FOR_PILLOW = (".dcm", ".dicom", ".dng", ".heic", ".jp2", ".npy")


def picture_cases(index: int, split: Split) -> Iterator[Cases]:
    if (seen := split.pictures) is None:
        return
    is_listed = np.full(len(seen.paths), True)
    is_listed[split.truth.objects.image[list(split.refused.get("unknown_image", ()))]] = False
    missing = np.flatnonzero(np.array([path is None for path in seen.paths]) & is_listed)
    yield Cases("missing_picture", (Places.of_images(index, missing),), lambda case: "no file has its name")

    has_size = ~np.isnan(seen.stored[:, 0])
    faults = {image: _fault(split.files, path, has_size[image]) for image, path in enumerate(seen.paths) if path}
    unreadable = np.array([image for image, fault in faults.items() if fault], np.intp)
    yield Cases("unreadable_picture", (Places.of_images(index, unreadable),), lambda case: faults[unreadable[case]])

    # Labels may be of the picture as it is stored, or as the camera says to turn it.
    differs = [(np.abs(seen.stated - size) >= 1).any(1) for size in (seen.shown, seen.stored)]
    wrong = np.flatnonzero(differs[0] & differs[1])

    def sizes(case: int) -> str:
        return f"stated as {size_text(seen.stated[wrong[case]])}, but is {size_text(seen.shown[wrong[case]])}"

    yield Cases("wrong_size", (Places.of_images(index, wrong),), sizes)


@contextmanager
def opened(files: Files, path: str) -> Iterator[Image.Image]:
    """Nothing is decoded yet. Pillow raises all kinds on a damaged file."""
    Image.init()
    with files.stream(path) as file, Image.open(file, formats=[*FORMATS & {*Image.ID}]) as picture:
        yield picture


def _fault(files: Files, path: str, has_size: bool) -> str:
    """Why a picture cannot be read; empty if it can."""
    try:
        with files.stream(path) as file:
            length = file.seek(0, os.SEEK_END)
            file.seek(max(length - 8, 0))
            ends_well = file.read().endswith(_ENDINGS)
    except OSError as error:
        return f"it cannot be opened ({error.strerror})"
    if not length:
        return "the file is empty"
    if (has_size and ends_well) or has_suffix(path, _NOT_FOR_PILLOW):
        return ""
    if not has_size:
        return "the file is no picture"
    try:
        with warnings.catch_warnings(action="ignore"), opened(files, path) as picture:
            picture.draft(None, (1, 1))
            picture.load()
    except Image.DecompressionBombError:  # too large to decode safely, which is no fault
        return ""
    except Exception:
        return "the file is cut short or damaged"
    return ""
