"""The pixels of a data set's images, read from one folder and never from outside it."""

import os
import warnings
from collections import Counter
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from detect_eval.arrays import Floats
from detect_eval.data import GroundTruth, Images
from detect_eval.errors import InputError, Notice, Option, quoted
from detect_eval.io.files import PICTURE_SUFFIXES
from detect_eval.io.names import matching_paths
from detect_eval.options import PathLike

MAX_PIXELS = 80_000_000
MISSING, OUTSIDE, UNREADABLE, TOO_LARGE = "missing", "outside the folder", "unreadable", "too large"

FORMATS = {"JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "AVIF", "PPM"}  # Pillow hands some others to other programs


class NoPicture(InputError):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"{name}: the picture is {reason}.")
        self.reason = reason


class PictureFolder:
    """Finds each image by its file name or, failing that, by its stem at any depth."""

    def __init__(self, folder: PathLike, images: Images) -> None:
        if not os.path.isdir(folder):
            raise InputError(f"{os.fspath(folder)}: is not a folder. Give the folder that holds the pictures.")
        self.name, self.root, self.images = os.fspath(folder), Path(os.path.realpath(folder)), images

    def open(self, image: int, longest_side: int | None = None) -> Image.Image:
        """The picture of an image index, shrunk if a side is given. Raises ``NoPicture``."""
        return open_picture(self._path(image), self.images.size[image], longest_side)

    def warnings(self) -> list[str]:
        if not len(self.images) or any(map(self.holds, range(len(self.images)))):
            return []
        cause = (
            f"{self.name}: holds none of the pictures, such as {quoted(self.images.title(0))}, so none is shown. "
            "Links that lead out of it are not followed. Give the folder that holds them with "
        )
        return [Notice(cause, Option("image_dir"), ".", code="no-pictures")]

    def holds(self, image: int) -> bool:
        try:
            return os.path.isfile(self._path(image))
        except NoPicture:
            return False

    def _path(self, image: int) -> Path:
        title = self.images.title(image)
        try:
            path = Path(os.path.realpath(self.root / title.replace("\\", "/")))
        except ValueError:  # a NUL in the name
            raise NoPicture(title, MISSING) from None
        if not (path.is_relative_to(self.root) and os.path.isfile(path)) and (found := self._by_stem[image]):
            path = Path(os.path.realpath(found))
        if not path.is_relative_to(self.root):
            raise NoPicture(title, OUTSIDE)
        return path

    @cached_property
    def _by_stem(self) -> list[str | None]:
        files = [
            Path(folder, name).as_posix()
            for folder, _, names in os.walk(self.root)
            for name in names
            if name.lower().endswith(PICTURE_SUFFIXES)
        ]
        # No picture is better than another image's: an id never stands in for a name, and no file serves two images.
        titles = [self.images.title(image) for image in range(len(self.images))]
        paths = matching_paths(Images(titles, titles, self.images.size), files)
        claims = Counter(paths)
        return [path if claims[path] == 1 else None for path in paths]


def open_picture(path: PathLike, labelled_size: Floats, longest_side: int | None = None) -> Image.Image:
    """RGB pixels without metadata, turned as the camera says unless the labels' (2,) size shows that they were not."""
    name = os.fspath(path)
    if not os.path.isfile(path):
        raise NoPicture(name, MISSING)
    Image.init()
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=[*FORMATS & {*Image.ID}]) as stored:
            if stored.width * stored.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            is_as_labelled = stored.size == tuple(labelled_size)
            if longest_side:
                stored.draft(None, (longest_side, longest_side))  # JPEG decodes faster at a fraction of its size
            turned = ImageOps.exif_transpose(stored) or stored
            picture = as_rgb(stored if is_as_labelled and turned.size != stored.size else turned)
            if longest_side:
                picture.thumbnail((longest_side, longest_side))
    except Image.DecompressionBombError:
        raise NoPicture(name, TOO_LARGE) from None
    except Exception:  # Pillow's decoders raise all kinds on a damaged file
        raise NoPicture(name, UNREADABLE) from None
    picture.info.clear()
    return picture


def as_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith(("I", "F")):  # Pillow would clip thermal and medical pictures to white
        levels = np.nan_to_num(np.asarray(picture, np.float32), posinf=0, neginf=0)
        picture = Image.fromarray(((levels - levels.min()) * (255 / (np.ptp(levels) or 1))).astype(np.uint8))
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")


def pixels_per_unit(truth: GroundTruth, image: int, size: tuple[int, int]) -> Floats:
    """(2,) what takes an image's coordinates to a picture of it, which may have been resized since it was labelled."""
    labelled = np.ones(2) if truth.normalised else truth.images.size[image]
    return np.divide(size, labelled) if (labelled > 0).all() else np.ones(2)
