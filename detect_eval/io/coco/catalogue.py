"""The image and category lists of a COCO object, with LVIS's image-level labels."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from detect_eval.arrays import Floats
from detect_eval.data import Classes, Images, Label
from detect_eval.errors import InputError
from detect_eval.io.coco.packing import Id
from detect_eval.io.records import LONGEST_SIDE, ImageLabels, Labels, Records
from detect_eval.tensors import plain

# The section in which ``convert`` keeps what COCO has no place for.
OWN_SECTION = "detect_eval"
FORMAT_VERSION = 1
# Its six classes, which converters spell in several ways, such as "sitting person" and "person (other)".
_CITYPERSONS_CLASS = re.compile("pedestrian|rider|person|group|ignore", re.IGNORECASE)


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: Any = None
    coco_url: Any = None  # all that LVIS v1 has for a name
    im_name: Any = None  # and CityPersons
    crowdIndex: Any = None
    width: Any = None
    height: Any = None
    pos_category_ids: Any = None
    neg_category_ids: Any = None
    not_exhaustive_category_ids: Any = None


class _Category(msgspec.Struct):
    id: Id
    name: Any = None


class _OwnSection(msgspec.Struct):
    version: int
    protocol: str | None = None
    normalised: bool = False
    origin: str = ""  # the format that it came from, which says how it names images and numbers classes
    unloadable: list[Label] = []
    exact_polygons: bool = False
    detections: bool = False  # said of those without scores, which would pass for labels


class _Fields(Mapping[str, Sequence[Any]]):
    """Every field of some records as a column. They are parsed on first use, since few runs look at them."""

    def __init__(self, records: bytes | list[Any]) -> None:
        self._records = records

    @cached_property
    def _columns(self) -> dict[str, list[Any]]:
        records = msgspec.json.decode(self._records) if isinstance(self._records, bytes) else plain(self._records)
        names = dict.fromkeys(name for record in records for name in record)
        return {name: [record.get(name) for record in records] for name in names}

    def __getitem__(self, name: str) -> Sequence[Any]:
        return self._columns[name]

    def __contains__(self, name: object) -> bool:
        """JSON spells a plain word in one way, so a search of the text mostly spares the parsing."""
        is_plain = isinstance(name, str) and name.isascii() and name.isidentifier()
        if is_plain and isinstance(self._records, bytes) and f'"{name}"'.encode() not in self._records:
            return False
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


def add_catalogue(records: Records, sections: Mapping[str, Any]) -> Records:
    """Fill in the catalogue from the object's sections, which are Python values or unparsed JSON."""
    _add_images(records, sections)
    _add_classes(records, sections)
    _add_own_section(records, sections)
    return records


def _add_images(records: Records, sections: Mapping[str, Any]) -> None:
    images = _section(sections, "images", list[_Image] | None, records.source)
    if not images:
        return
    names = [str(image.file_name or image.coco_url or image.im_name or "") for image in images]
    records.images = Images([image.id for image in images], names, _sizes(images), _fields(sections["images"]))
    records.present = _image_labels(images, "pos_category_ids", records.source)
    records.absent = _image_labels(images, "neg_category_ids", records.source)
    records.not_exhaustive = _image_labels(images, "not_exhaustive_category_ids", records.source)
    if records.absent is not None and records.not_exhaustive is not None:
        records.benchmark = "lvis"
    has_14_points = records.keypoints is not None and records.keypoints.shape[1] == 14
    if has_14_points and all(image.crowdIndex is not None for image in images):
        records.benchmark = "crowdpose"


def _add_classes(records: Records, sections: Mapping[str, Any]) -> None:
    if classes := _section(sections, "categories", list[_Category] | None, records.source):
        names = [str(category.id if category.name in (None, "") else category.name) for category in classes]
        records.classes = Classes([category.id for category in classes], names, _fields(sections["categories"]))
        if _is_citypersons(records, records.classes):
            records.benchmark = "citypersons"


def _is_citypersons(records: Records, classes: Classes) -> bool:
    """Other data sets have these keys too, beside classes that its rules would leave out, or in other units.

    Half of the objects decide, so that a faulty record in the benchmark's own file is named and changes no protocol.
    """
    if records.height is None or records.visibility is None or "pedestrian" not in classes.names:
        return False
    used = set(map(str, records.category.values))
    for id, name in zip(classes.ids, classes.names, strict=True):
        if str(id) in used and not _CITYPERSONS_CLASS.search(name):
            return False
    box_height = records.box[:, 3]
    # Loosely, since a box may be clipped. A height in metres, or that of the image, is much further off.
    is_height_of_box = (records.height >= box_height / 4) & (records.height <= box_height * 4)
    is_share = (records.visibility >= 0) & (records.visibility <= 1)
    return bool(2 * (is_height_of_box & is_share).sum() >= len(records))


def _add_own_section(records: Records, sections: Mapping[str, Any]) -> None:
    if own := _section(sections, OWN_SECTION, _OwnSection | None, records.source):
        if own.version > FORMAT_VERSION:
            raise InputError(f"{records.source}: was written by a newer detect-eval (format {own.version}). Upgrade.")
        records.benchmark, records.normalised = own.protocol, own.normalised
        records.origin, records.unloadable = own.origin or None, own.unloadable
        records.account = replace(records.account, exact_polygons=own.exact_polygons)
        if own.detections:
            records.mark("results")


def _section(sections: Mapping[str, Any], key: str, kind: Any, name: str) -> Any:
    """A section as the type ``kind``, which must allow None if it may be absent. ``name`` is the file's."""
    value = sections.get(key)
    try:
        if isinstance(value, msgspec.Raw):
            return msgspec.json.decode(value, type=kind, strict=False)
        return msgspec.convert(plain(value), kind, strict=False)
    except msgspec.DecodeError as error:
        found = re.search(r"\$\[(\d+)\]", str(error))
        where = f'"{key}"' + (f", record {int(found[1]) + 1}" if found else "")
        fix = "" if key == OWN_SECTION else " It must be a list of records, each with an id."
        raise InputError(f"{name}, {where}: {str(error).partition(' - at ')[0]}.{fix}") from None


def _fields(section: Any) -> _Fields:
    return _Fields(bytes(section) if isinstance(section, msgspec.Raw) else list(section))


def _sizes(images: list[_Image]) -> Floats:
    """(I, 2) widths and heights, with NaN for whatever is not a size: most runs need none."""

    def number(value: Any) -> float:
        try:
            return np.nan if value is None else float(value)
        except (TypeError, ValueError, OverflowError):
            return np.nan

    columns = [image.width for image in images], [image.height for image in images]
    numbers = [list(map(number, column)) for column in columns]
    size = np.array(numbers, np.float64).T
    return np.ascontiguousarray(np.where((size > 0) & (size < LONGEST_SIDE), size, np.nan))


def _image_labels(images: list[_Image], field: str, name: str) -> ImageLabels | None:
    lists = list(map(attrgetter(field), images))
    if lists.count(None) == len(lists):
        return None
    lists = [ids or () for ids in _section({field: lists}, field, list[list[Id] | None], name)]
    image_ids: list[Any] = [image.id for image in images]
    image = Labels(image_ids, np.repeat(np.arange(len(lists)), list(map(len, lists))))
    return ImageLabels(image, Labels.of(category for ids in lists for category in ids))
