"""The file of ids that ``convert`` writes with a format that has only names.

With it, the output joins the same detections under the same protocol as the input did. The labels may be
edited: of an object it holds only the area, for as long as the box is the same. It is passed over once images, classes
or sizes no longer fit it.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from detect_eval.arrays import Floats, Ints, object_array
from detect_eval.data import Classes, Images, Label
from detect_eval.errors import InputError
from detect_eval.geometry.boxes import bounds as bounds_of
from detect_eval.geometry.boxes import convert
from detect_eval.io.class_maps import class_names
from detect_eval.io.coco.catalogue import add_catalogue
from detect_eval.io.files import without_picture_suffix
from detect_eval.io.formats import FORMATS
from detect_eval.io.formats.format import Input
from detect_eval.io.names import best_look_up, by_id, by_name, look_up, pictures_of, titles_of
from detect_eval.io.records import Labels, ReadOptions, Records, image_catalogue
from detect_eval.options import BoxFormat

FORMAT_VERSION = 1
ENDING = ".ids"  # after the name of a single file
FILE_NAME = f"detect_eval{ENDING}"  # in a folder of labels
_DECIMALS = 9  # of a pixel


class StatedArea(msgspec.Struct, array_like=True):
    image: int  # a place in ``KeptIds.pictures``
    box: tuple[float, float, float, float]
    area: float


class KeptIds(msgspec.Struct):
    format_version: int
    format: str  # of the labels
    scored: bool
    pictures: list[str]  # what the labels call each image
    image_ids: list[Label]
    sizes: list[tuple[float, float] | None]
    class_names: list[str]  # what the labels call each class
    class_ids: list[Label]
    from_corners: bool  # the input stated the corners of boxes, and not their sizes
    areas: list[StatedArea]  # those that are not their box's
    sections: dict[str, Any]  # a COCO object without its annotations


def stated_areas(records: Records) -> list[StatedArea]:
    if records.area is None:
        return []
    rows = np.flatnonzero(np.abs(records.area - records.box[:, 2] * records.box[:, 3]) > 0)
    columns = records.image.codes[rows].tolist(), map(tuple, records.box[rows].tolist()), records.area[rows].tolist()
    return list(map(StatedArea, *columns))


def kept_ids_of(given: Input, format: str, options: ReadOptions) -> KeptIds | None:
    if not given.paths or options.names:
        return None
    path = os.path.join(given.folder, FILE_NAME) if given.is_folder else given.full_paths()[0] + ENDING
    if not given.files.is_file(path):
        return None
    try:
        kept = msgspec.json.decode(given.files.open(path).read(), type=KeptIds)
        if kept.format_version > FORMAT_VERSION:
            raise InputError(f"{path}: was written by a newer detect-eval (format {kept.format_version}). Upgrade.")
        images_agree = len(kept.pictures) == len(kept.image_ids) == len(kept.sizes)
        if not images_agree or len(kept.class_names) != len(kept.class_ids):
            raise msgspec.ValidationError("its lists differ in length")
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path}: is damaged ({error}). Convert again, or delete it.", code="damaged") from None
    return kept if (kept.format, kept.scored) == (format, options.scored) else None


def declare_classes(records: Records, kept: KeptIds) -> None:
    """Before other files are consulted, so that "Cat" and "cat" stay two classes, as they were."""
    labels = records.category.values
    if (
        records.classes is None
        and not records.conventions.counts_classes
        and {*map(str, labels)} <= {*kept.class_names}
    ):
        records.classes = Classes(labels, list(map(str, labels)))


def with_kept_ids(records: Records, kept: KeptIds, given: Input) -> Records:
    """The records with the ids, sections and units that they had before they were converted."""
    images = records.images or image_catalogue(records.image.values)
    place, cls = _places_of_images(images, kept, given), _places_of_classes(records, kept)
    size = np.array([own or (np.nan, np.nan) for own in kept.sizes], np.float64).reshape(-1, 2)
    are_known = (place >= 0).all() and (cls >= 0).all() and len(np.unique(place)) == len(place)
    if not are_known or (np.abs(images.size - size[place]) > 0).any():
        records.note(f"its {ENDING} file no longer fits, and was not used")
        return records

    def kept_ids(ids: Sequence[Label]) -> list[Label]:
        return [kept.image_ids[at] for at in place.take(by_id(ids, images.ids)).tolist()]

    image: Ints = place.take(by_id(records.image.values, images.ids)).take(records.image.codes)
    restored = replace(records, images=None, classes=None, split_of_image=None)
    restored.image = Labels(kept.image_ids, image).take(np.arange(len(records)))
    restored.category = Labels(kept.class_ids, cls.take(records.category.codes)).take(np.arange(len(records)))
    add_catalogue(restored, _sections(kept, place))
    restored.unloadable = kept_ids(records.unloadable)
    if restored.images is not None and not restored.images.has_size().all() and images.has_size().any():
        size[place] = np.where(np.isnan(size[place]), images.size, size[place])  # from pictures that are now at hand
        restored.images = replace(restored.images, size=size[by_id(restored.images.ids, kept.image_ids)])

    if records.conventions.format != "table" and not restored.normalised:
        _restore_pixels(restored, size[image] if records.normalised else np.ones((len(records), 2)), kept.from_corners)
        if not kept.scored:
            _restore_objects(restored, kept, image, size[image])
    if restored.keypoints is not None and not kept.scored:
        restored.keypoints = np.nan_to_num(restored.keypoints)  # an object without a skeleton has no labelled point

    if restored.origin in FORMATS:
        restored.conventions = FORMATS[str(restored.origin)].conventions
    seen = records.account.pictures
    restored.account = replace(
        restored.account,
        counts_classes=restored.conventions.counts_classes,
        was_counted=records.conventions.counts_classes,
        unlabelled_pictures=(),
        pictures=seen and seen._replace(ids=kept_ids(seen.ids)),
    )
    restored.note(f"ids from its {ENDING} file")
    return restored


def _places_of_images(images: Images, kept: KeptIds, given: Input) -> Ints:
    """Each image's place in ``kept.pictures``, or less than 0."""
    titles, stems = titles_of(images), list(map(without_picture_suffix, kept.pictures))
    if given.is_folder:  # each file is an image, whatever else the reader calls it
        titles[: len(given.paths)] = pictures_of(given.paths)
    written = stems if given.is_folder else kept.pictures
    exact = (look_up(titles, own) for own in (written, list(map(str, kept.image_ids))))
    loose = (by_name(titles, own) for own in (kept.pictures, stems))
    return best_look_up(chain(exact, loose))


def _places_of_classes(records: Records, kept: KeptIds) -> Ints:
    """Each class's place in ``kept.class_names``, or less than 0."""
    names = list(map(str, class_names(records)))
    return best_look_up(look_up(names, own) for own in (kept.class_names, list(map(str, kept.class_ids))))


def _sections(kept: KeptIds, place: Ints) -> dict[str, Any]:
    """Without the images that have been taken out of the labels since."""
    listed = kept.sections.get("images")
    if kept.scored or not isinstance(listed, list) or len(listed) != len(kept.pictures):
        return dict(kept.sections)
    return kept.sections | {"images": [listed[at] for at in np.sort(place).tolist()]}


def _restore_pixels(records: Records, unit: Floats, from_corners: bool) -> None:
    """Fractions, per cents and corners change the last bits, which can move an overlap off a threshold it sat on."""
    layout: BoxFormat = "xyxy" if from_corners else "xywh"
    box = convert(records.box, records.box_format or layout, layout)
    records.box, records.box_format = (box * np.tile(unit, 2)).round(_DECIMALS), layout
    if records.corners is not None:
        records.corners = (records.corners * unit[:, None]).round(_DECIMALS)
    if (points := records.keypoints) is not None:
        places = (points[..., :2] * unit[:, None]).round(_DECIMALS)
        records.keypoints = np.concatenate((places, points[..., 2:]), 2)
    if records.segmentation is not None:
        records.segmentation = object_array(list(map(_polygons_in_pixels, records.segmentation, unit)))


def _restore_objects(records: Records, kept: KeptIds, image: Ints, image_size: Floats) -> None:
    """The boxes that were left to be the bounds of masks, and the areas."""
    layout, boxless = records.box_format or "xywh", np.flatnonzero(np.isnan(records.box[:, 0]))
    if records.segmentation is not None and records.corners is None and len(boxless):
        from detect_eval.geometry.segmentation import sound_bounds

        bounds = sound_bounds(records.segmentation, boxless, image_size).bounds
        records.box[boxless] = convert(bounds, "xywh", layout).round(_DECIMALS)
    if not kept.areas:
        return
    box = convert(records.box, layout, "xywh")
    if records.corners is not None:
        box = np.where(np.isnan(box), bounds_of(records.corners), box)
    waiting = defaultdict(list)  # objects with one box take their areas in turn
    stated = _keys([own.image for own in kept.areas], np.array([own.box for own in kept.areas]))
    for key, own in zip(reversed(stated), reversed(kept.areas), strict=True):
        waiting[key].append(own.area)
    keys = _keys(image.tolist(), box)
    records.area = np.array([areas.pop() if (areas := waiting.get(key)) else np.nan for key in keys])


def _keys(images: list[int], box: Floats) -> list[tuple[float, ...]]:
    """Single precision hides what the conversions did to the last bits."""
    return list(zip(images, *box.round(_DECIMALS).astype(np.float32).T.tolist(), strict=True))


def _polygons_in_pixels(mask: Any, unit: Floats) -> Any:
    if not isinstance(mask, list):
        return mask
    return [(np.reshape(part, (-1, 2)) * unit).round(_DECIMALS).ravel().tolist() for part in mask]
