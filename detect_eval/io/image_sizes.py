"""Image sizes from the pictures themselves, or from a table."""

import os
import unicodedata
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.data import Images, SeenPictures
from detect_eval.errors import InputError, counted, quoted
from detect_eval.geometry.boxes import convert
from detect_eval.io.files import PICTURE_SUFFIXES, Files, base_name, has_suffix, without_picture_suffix
from detect_eval.io.formats import column_names
from detect_eval.io.names import by_id, matching_paths, picture_ids
from detect_eval.io.records import LONGEST_SIDE, Records, image_catalogue
from detect_eval.io.source import Source
from detect_eval.io.tabular.table import name_key, read_table

_PICTURE_FOLDERS = ("images", "JPEGImages", "image_2")
_EXIF_ORIENTATION, _TURNED = 274, (5, 6, 7, 8)
_WORTH_SAMPLING, _SAMPLE = 2000, 500

Size = tuple[float, float]


class PictureSize(NamedTuple):
    shown: Size  # turned as the camera says, which is how YOLO and labelling tools see it
    stored: Size


def picture_size(files: Files, path: str) -> PictureSize:
    """No pixel is decoded. NaN for a picture that cannot be read, which is an error only if its size is needed."""
    from PIL import Image

    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None  # aerial pictures pass it, and stay on disk
    try:
        with warnings.catch_warnings(action="ignore"), files.stream(path) as file, Image.open(file) as picture:
            width, height = picture.size
            is_turned = "exif" in picture.info and picture.getexif().get(_EXIF_ORIENTATION) in _TURNED
    except (OSError, ValueError, SyntaxError):
        return PictureSize((np.nan, np.nan), (np.nan, np.nan))
    finally:
        Image.MAX_IMAGE_PIXELS = limit
    return PictureSize((height, width) if is_turned else (width, height), (width, height))


def read_sizes(source: Source) -> dict[str, Size]:
    """The size of each file name or image id of a table."""
    keys = (*column_names.IMAGE_NAMES, *column_names.IMAGE_IDS, *column_names.FRAMES, "name", "id")
    table = read_table(source, (*keys, *column_names.WIDTHS, *column_names.HEIGHTS))
    key, width, height = (
        table.find(*keys),
        table.find(*column_names.WIDTHS, "w"),
        table.find(*column_names.HEIGHTS, "h"),
    )
    if not (key and width and height):
        raise InputError(f"{source.name}: a table of image sizes needs the columns file_name, width and height.")
    names, size = table.labels(key), np.stack((table.numbers(width), table.numbers(height)), 1)
    if len(wrong := np.flatnonzero(~((size > 0) & (size < LONGEST_SIDE) & (size == np.round(size))).all(1))):
        raise InputError(f"{table.where(wrong[0])}: the width and the height must be whole numbers above 0.")
    sizes: dict[str, Size] = {}
    for row, (code, pair) in enumerate(zip(names.codes.tolist(), size.tolist(), strict=True)):
        if sizes.setdefault(str(names.values[code]), tuple(pair)) != tuple(pair):
            raise InputError(f"{table.where(row)}: {quoted(names.values[code])} has another size in an earlier row.")
    return sizes


def is_size_table(path: str) -> bool:
    return path[-1:].lower() == "v" and name_key(base_name(path)) in ("imagesizescsv", "imagesizestsv")


def size_table_near(files: Files, path: str) -> str | None:
    tables = (
        os.path.join(folder, name)
        for folder, own in files.surroundings(path)
        for name in own.files
        if is_size_table(name)
    )
    return next(tables, None)


def pictures_in(files: Files, folder: str) -> list[str]:
    return [os.path.join(folder, path) for path in files.under(folder, PICTURE_SUFFIXES)]


def pictures_near(files: Files, path: str, annotations: Sequence[str], images: Images) -> list[str]:
    """Those beside the annotations at ``path``. If these are a mere few, those in a folder with a usual name.

    The two places are never mixed, since the other may hold copies, or another split's pictures of the same names.
    """

    def count_known(pictures: Sequence[str]) -> int:
        return sum(picture is not None for picture in matching_paths(images, pictures))

    beside = _pictures_beside(files, annotations, images)
    known_beside = count_known(beside) if beside else 0
    if 2 * known_beside >= len(images):
        return beside
    usual = _pictures_in_a_usual_folder(files, path)
    return usual if not known_beside or count_known(usual) > known_beside else beside


def _pictures_beside(files: Files, annotations: Sequence[str], images: Images) -> list[str]:
    """Also those in the folders that the images' names give."""
    folders = set(map(os.path.abspath, set(map(os.path.dirname, annotations))))
    if len(folders) == 1:
        folders |= _folders_in_names(files, next(iter(folders)), images)
    paths = []
    for folder in sorted(folders):
        with suppress(InputError):  # a file may be readable in a folder that is not
            paths += [os.path.join(folder, name) for name in files.listing(folder).files]
    return [path for path in paths if has_suffix(path, PICTURE_SUFFIXES)]


def _folders_in_names(files: Files, home: str, images: Images) -> set[str]:
    """The names lead from the annotations' folder or from one above it, as "val/1.jpg" in annotations/val.json."""
    subfolders = {name.replace("\\", "/").rpartition("/")[0] for name in images.names}
    for root, _ in files.surroundings(home):
        named = {os.path.normpath(os.path.join(root, subfolder)) for subfolder in subfolders}
        below = {folder for folder in named if folder.startswith(os.path.join(root, "")) and files.is_folder(folder)}
        if below:
            return below
    return set()


def _pictures_in_a_usual_folder(files: Files, path: str) -> list[str]:
    for folder, listing in files.surroundings(path):
        for name in (name for name in _PICTURE_FOLDERS if name in listing.folders):
            with suppress(InputError):  # nobody asked for this folder
                return pictures_in(files, os.path.join(folder, name))
    return []


def with_listed_sizes(images: Images, sizes: Mapping[str, Size]) -> Images:
    """Fill in unknown sizes and file names from a table."""
    paths = matching_paths(images, list(sizes))
    return _filled(images, paths, np.array([sizes[path] if path else (np.nan, np.nan) for path in paths]))


def seen_pictures(files: Files, images: Images, pictures: Sequence[str]) -> SeenPictures:
    paths = matching_paths(images, pictures)
    unknown = PictureSize((np.nan, np.nan), (np.nan, np.nan))
    measured = np.array([picture_size(files, path) if path else unknown for path in paths]).reshape(-1, 2, 2)
    return SeenPictures(images.ids, paths, images.size, measured[:, 0], measured[:, 1])


def sample_has_stated_sizes(files: Files, folder: str, images: Images) -> bool:
    """Whether a set is large, states every size, and has pictures of those sizes for a spread of its images."""
    if len(images) < _WORTH_SAMPLING or not images.has_size().all():
        return False
    names = {at: images.title(at) for at in np.linspace(0, len(images) - 1, _SAMPLE).astype(int).tolist()}
    if any(os.path.isabs(name) or ".." in name for name in names.values()):
        return False
    return all(tuple(images.size[at]) in picture_size(files, os.path.join(folder, name)) for at, name in names.items())


def with_picture_sizes(files: Files, records: Records, pictures: Sequence[str]) -> Images:
    """Fill in unknown sizes and file names from the pictures, and correct the sizes that they show to be wrong."""
    images = records.images
    assert images is not None
    seen = seen_pictures(files, images, pictures)
    records.account = replace(records.account, pictures=seen)
    paths, shown, stored = seen.paths, seen.shown, seen.stored
    differs = images.has_size() & (np.abs(images.size - shown) > 0).any(1) & (images.size != stored).any(1)
    if differs.any() and (wrong := differs & _is_contradicted(records, images, shown)).any():
        first = int(wrong.argmax())
        records.warn(
            f"the stated size of {counted(int(wrong.sum()), 'image')} contradicts the picture, whose size was used. "
            "{} is {:g} by {:g}, not {:g} by {:g}.".format(
                quoted(images.title(first)), *shown[first], *images.size[first]
            ),
            code="wrong-size",
        )
        images = replace(images, size=np.where(wrong[:, None], np.nan, images.size))
    return _filled(images, paths, shown)


def _is_contradicted(records: Records, images: Images, real: Floats) -> np.ndarray:
    """(I,) stated sizes that are wrong. Otherwise the picture was resized after it was labelled, which is harmless."""
    reach = np.zeros((len(images), 2))
    if records.box_format:
        image = by_id(records.image.values, images.ids).take(records.image.codes)
        np.fmax.at(reach, image[image >= 0], convert(records.box, records.box_format, "xyxy")[image >= 0, 2:])
    fits_picture, fits_statement = ((reach <= 1.02 * size).all(1) for size in (real, images.size))
    is_swapped = (images.size == real[:, ::-1]).all(1)
    # One size is often written into every file, and only some images' boxes show it up.
    shown_up = {tuple(size) for size in images.size[fits_picture & ~fits_statement].tolist()}
    return np.asarray(fits_picture & (is_swapped | [tuple(size) in shown_up for size in images.size.tolist()]))


def _filled(images: Images, paths: Sequence[str | None], size: Floats) -> Images:
    names = list(images.names)
    for index, path in enumerate(paths):
        if path and has_suffix(path, PICTURE_SUFFIXES) and not has_suffix(names[index], PICTURE_SUFFIXES):
            folder, slash, _ = (names[index] or str(images.ids[index])).rpartition("/")
            names[index] = folder + slash + base_name(path)
    return replace(images, names=names, size=np.where(images.has_size()[:, None], images.size, size.reshape(-1, 2)))


def with_empty_images(images: Images, paths: Sequence[str], anywhere: bool) -> Images:
    """Add the pictures that have no labels: from ``anywhere``, or only from the folders of those that have some."""
    labelled = set(filter(None, matching_paths(images, paths)))
    folders, taken = set(map(os.path.dirname, labelled)), {str(id) for id in images.ids}
    bare = [path for path in paths if path not in labelled and (anywhere or os.path.dirname(path) in folders)]
    if not labelled or not bare:
        return images
    # Where labelled images are named by their paths, so are these.
    is_nested = any("/" in images.title(at) for at in range(len(images))) and len(set(map(os.path.isabs, folders))) == 1
    home = os.path.commonpath(folders) if is_nested else None
    names = [base_name(path) if home is None else os.path.relpath(path, home or ".") for path in bare]
    names = [unicodedata.normalize("NFC", name).replace("\\", "/") for name in names]
    ids = picture_ids(names)
    if any("/" in id for id in taken) or not taken.isdisjoint(ids):
        ids = list(map(without_picture_suffix, names))
    added = {id: name for id, name in zip(ids, names, strict=True) if id not in taken}
    size = np.vstack((images.size, np.full((len(added), 2), np.nan)))
    return image_catalogue([*images.ids, *added], [*images.names, *added.values()], size)
