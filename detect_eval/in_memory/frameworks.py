"""The objects of other libraries as per-image dicts. They are known by their attributes, and no library is imported.

Beside the keys of ``Evaluator.update``, a dict may get ``class_names`` for its labels, ``width`` and ``height``, and
``open_layout``, which flags boxes whose layout only their numbers can show.
"""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from detect_eval.arrays import Anything
from detect_eval.errors import InputError, UsageError, listed, quoted
from detect_eval.geometry.boxes import convert
from detect_eval.io.formats import column_names as names
from detect_eval.tensors import as_array, is_tensor, plain

Image = Mapping[str, Any]

SHAPE_KEYS = ("boxes", "masks", "keypoints", "polygons", "boxes_3d")
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_MADE_UP_NAME = re.compile(r"image\d+\.jpg")
_CLASS_KEYS = (*names.CLASS_IDS, *names.CLASSES, *names.CLASS_NAMES)
_OTHER_IMAGE_NAMES = {*names.IMAGE_IDS, *names.IMAGE_NAMES, *names.FRAMES, "id", "name"} - {"image_id", "file_name"}


class Wanted(NamedTuple):
    """The form in which a library's shapes are needed."""

    box_format: str | None = None  # where it is stated; else boxes come as xyxy
    masks: bool = False
    rotated: bool = False


class Converted(dict[str, Any]):
    """A dict that was made here, with boxes in pixels and in the wanted layout."""


def is_data_set(value: Any) -> bool:
    """Of Hugging Face's ``datasets``."""
    return hasattr(value, "features") and hasattr(value, "with_format")


def is_made_up(file_name: Any) -> bool:
    """Whether it may be Ultralytics' name for a picture that was given as an array."""
    return bool(_MADE_UP_NAME.fullmatch(str(file_name)))


def holds_images(source: Any) -> bool:
    """Whether it is for this module, as against the records that a file would hold."""
    if isinstance(source, Iterator) or _is_one_image(source) or _is_supervision_set(source) or is_data_set(source):
        return True
    if not isinstance(source, Mapping | list | tuple):
        return False
    is_keyed = isinstance(source, Mapping)
    if isinstance(source, Mapping) and hasattr(source.get("boxes"), "shape"):
        return True  # one image's dict, which ``as_dicts`` asks to have in a list
    for image in source.values() if isinstance(source, Mapping) else source:
        if not (isinstance(image, list | dict) and not image):
            return _is_one_image(image) or (isinstance(image, Mapping) and _is_of_a_loop(image))
    return not is_keyed and bool(source)  # nothing was found in any image


def _is_of_a_loop(image: Image) -> bool:
    """Whether a dict is one that ``Evaluator.update`` takes. Those that a file could hold are left to its reader."""
    has_picture = hasattr(image.get("image"), "size")
    if not _OTHER_IMAGE_NAMES.isdisjoint(image.keys() - ({"image"} if has_picture else set())):
        return False
    is_named = "image_id" in image or "file_name" in image
    if _is_data_set_row(image):
        return has_picture or not is_named
    shapes = [key for key in SHAPE_KEYS if key in image]
    has_arrays = any(hasattr(value, "shape") for value in image.values())
    is_plain_json = is_named and shapes == ["boxes"] and not has_arrays
    return "class_labels" in image or (bool(shapes) and ("labels" in image or not is_named) and not is_plain_json)


def as_dicts(source: Any, side: str, wanted: Wanted) -> list[Image]:
    """A dict for each image of a list, an iterator, a data set or a map from image ids, or for a library's one."""
    if _is_one_image(source):
        source = [source]
    if _is_supervision_set(source):
        class_names = dict(enumerate(source.classes))
        images = as_dicts(list(source.annotations.values()), side, wanted)
        named = zip(source.annotations, images, strict=True)
        return [Converted(own, file_name=path, class_names=class_names) for path, own in named]
    if is_data_set(source):
        return _of_data_set(source, wanted)
    if _is_data_set_slice(source):
        source = [dict(zip(source, row, strict=True)) for row in zip(*source.values(), strict=True)]
    if isinstance(source, Mapping) and all(map(_is_an_image, source.values())) and source.keys().isdisjoint(SHAPE_KEYS):
        images = as_dicts(list(source.values()), side, wanted)
        return [_with_id(own, key) for key, own in zip(source, images, strict=True)]
    if not isinstance(source, Sequence | Iterator) or isinstance(source, str | bytes):
        raise _not_images(side, source)
    return [own if type(own) is dict and "labels" in own else _as_dict(own, side, wanted) for own in source]


def _with_id(image: Image, image_id: Any) -> Image:
    if not isinstance(image, Converted):
        return {**image, "image_id": image_id}
    named = Converted(image, image_id=image_id)
    if is_made_up(named.get("file_name")):
        del named["file_name"]  # which would be preferred to the id
    return named


def _not_images(side: str, given: Any) -> UsageError:
    return UsageError(
        f"{side} must be a list with one dict for each image, or with Ultralytics' Results, supervision's Detections "
        f"or a pipeline's output; not {type(given).__name__} ({quoted(given)}). Put a single dict in a list too.",
        code="wrong-type",
    )


def _as_dict(image: Any, side: str, wanted: Wanted) -> Image:
    for recognises, converter in _KINDS:
        if recognises(image):
            try:
                return converter(image, wanted)
            except (KeyError, TypeError, IndexError, ValueError) as error:
                raise InputError(f"{side}: a {type(image).__name__} cannot be read ({error!s}).") from None
    if not isinstance(image, Mapping):
        raise _not_images(side, image)
    return image


def _is_an_image(value: Any) -> bool:
    return isinstance(value, Mapping) or any(recognises(value) for recognises, _ in _KINDS)


def _is_one_image(value: Any) -> bool:
    return _is_ultralytics(value) or _is_supervision(value) or (_is_pipeline_output(value) and bool(value))


def _boxes(boxes: Any, layout: str, wanted: Wanted) -> Anything:
    return convert(as_array(boxes).reshape(-1, 4), layout, wanted.box_format or "xyxy")


def _is_ultralytics(value: Any) -> bool:
    return hasattr(value, "orig_shape") and hasattr(value, "obb")


def _of_ultralytics(results: Any, wanted: Wanted) -> Image:
    found = results.boxes if results.obb is None else results.obb
    if found is None:
        raise ValueError("it has no boxes; it may be a classifier's")
    height, width = results.orig_shape[:2]
    image = Converted(labels=found.cls, scores=found.conf, class_names=results.names, width=width, height=height)
    image["boxes"] = _boxes(found.xyxy, "xyxy", wanted) if results.obb is None else found.xyxyxyxy
    if results.path:
        image["file_name"] = results.path
    if results.keypoints is not None:
        image["keypoints"] = results.keypoints.data
    if results.masks is not None and wanted.masks:
        image["masks"] = _out_of_letterbox(results.masks.data, height, width)
    return image


def _out_of_letterbox(masks: Any, height: int, width: int) -> list[dict[str, Any]]:
    """Masks at the size of the network's input, without its padding and at the size of the picture, as RLE."""
    from detect_eval.geometry.bitmaps import encode

    frame = masks.shape[1:]
    if tuple(frame) == (height, width):
        return encode([masks])
    gain = min(frame[0] / height, frame[1] / width)

    def nearest(length: int, padded: int) -> Anything:
        inner = max(round(length * gain), 1)
        return (padded - inner) // 2 + ((np.arange(length) + 0.5) * inner / length).astype(np.int64)

    rows, columns = nearest(height, frame[0]), nearest(width, frame[1])
    if is_tensor(masks) and not masks.is_cpu:
        on_device = [sys.modules["torch"].as_tensor(own, device=masks.device) for own in (rows, columns)]
        return encode(mask[on_device[0]][None, :, on_device[1]] for mask in masks)
    return encode(as_array(mask).take(columns, 1).take(rows, 0)[None] for mask in masks)


def _is_supervision(value: Any) -> bool:
    return hasattr(value, "xyxy") and hasattr(value, "class_id") and hasattr(value, "confidence")


def _is_supervision_set(value: Any) -> bool:
    return hasattr(value, "classes") and isinstance(getattr(value, "annotations", None), Mapping)


def _of_supervision(detections: Any, wanted: Wanted) -> Image:
    data, labels = detections.data, detections.class_id
    image = Converted(boxes=_boxes(detections.xyxy, "xyxy", wanted), scores=detections.confidence)
    image["labels"] = data.get("class_name", np.zeros(len(detections.xyxy), np.int64)) if labels is None else labels
    if labels is not None and "class_name" in data:
        image["class_names"] = dict(zip(plain(labels), plain(data["class_name"]), strict=True))
    if wanted.rotated and "xyxyxyxy" in data:
        image["boxes"] = data["xyxyxyxy"]
    if wanted.masks and detections.mask is not None:
        image["masks"] = detections.mask
    metadata = getattr(detections, "metadata", {})
    image |= {key: data[key] for key in ("iscrowd", "area") if key in data}
    return Converted(image, **{key: metadata[key] for key in ("image_id", "file_name") if key in metadata})


def _is_pipeline_output(value: Any) -> bool:
    """One image's, from a transformers pipeline that detects or segments."""
    if not isinstance(value, list) or not value:
        return isinstance(value, list)
    return isinstance(value[0], Mapping) and set(value[0]) in ({"score", "label", "box"}, {"score", "label", "mask"})


def _of_pipeline(found: Sequence[Mapping[str, Any]], wanted: Wanted) -> Image:
    image = Converted(labels=[own["label"] for own in found], scores=[own["score"] for own in found])
    if found and "mask" in found[0]:
        image["masks"] = np.array([np.asarray(own["mask"]) for own in found])
    else:
        image["boxes"] = _boxes([[own["box"][corner] for corner in _CORNERS] for own in found], "xyxy", wanted)
    return image


def _is_processor_target(value: Any) -> bool:
    return isinstance(value, Mapping) and "class_labels" in value and "labels" not in value


def _of_processor_target(target: Image, wanted: Wanted) -> Image:
    """What a transformers image processor makes for the loss. Its ``area`` is of the resized picture, and left out."""
    if "orig_size" not in target:
        raise ValueError(f"it has the keys {listed(target, 8)}, and no 'orig_size' to bring its boxes to pixels")
    height, width = as_array(target["orig_size"]).ravel().tolist()
    boxes, layout = as_array(target["boxes"]).reshape(-1, 4), "cxcywh"
    if boxes.max(initial=0) > 2:  # with do_convert_annotations=False, they are corners in the resized picture
        boxes, layout = boxes / np.tile(as_array(target["size"]).ravel()[::-1], 2), "xyxy"
    boxes = _boxes(boxes * np.array([width, height, width, height], np.float64), layout, wanted)
    kept = {key: target[key] for key in ("image_id", "file_name", "iscrowd", "masks") if key in target}
    return Converted(kept, boxes=boxes, labels=target["class_labels"], width=width, height=height)


def _is_data_set_row(value: Any) -> bool:
    objects = value.get("objects") if isinstance(value, Mapping) else None
    return isinstance(objects, Mapping) or (isinstance(objects, list) and all(isinstance(o, Mapping) for o in objects))


def _is_data_set_slice(value: Any) -> bool:
    """``data_set[a:b]``, which has a list for each column."""
    if not isinstance(value, Mapping) or "objects" not in value:
        return False
    columns = value.values()
    if not all(isinstance(column, list) for column in columns) or len(set(map(len, columns))) > 1:
        return False
    # One row may have a list of objects too, but there each label is a single value.
    return all(isinstance(own, list) or _has_only_lists(own) for own in value["objects"])


def _has_only_lists(value: Any) -> bool:
    return isinstance(value, Mapping) and all(isinstance(field, list) for field in value.values())


def _of_data_set_row(row: Image, wanted: Wanted) -> Image:
    objects = row["objects"]
    if isinstance(objects, list):
        objects = {key: [own[key] for own in objects] for key in (objects[0] if objects else ("bbox", "label"))}
    boxes, labels = (_first_key(objects, aliases) for aliases in (names.BOX_LISTS, _CLASS_KEYS))
    image = {"boxes": objects[boxes], "labels": objects[labels]}
    image |= {key: objects[key] for key in ("area", "iscrowd") if key in objects}
    image["scores"] = next((objects[key] for key in names.SCORES if key in objects), None)
    image |= {key: row[key] for key in ("image_id", "file_name", "width", "height") if key in row}
    if wanted.box_format is None:
        image["open_layout"] = np.ones(len(image["labels"]), np.bool_)
    return image


def _first_key(objects: Mapping[str, Any], aliases: Iterable[str]) -> str:
    for key in aliases:
        if key in objects:
            return key
    raise ValueError(f"its objects have {listed(objects, 8)}, and none of {listed(aliases, 3)}")


def _of_data_set(data_set: Any, wanted: Wanted) -> list[Image]:
    """Its pictures are not decoded."""
    features = data_set.features or {}
    if "objects" not in features:
        raise InputError(f"The data set has the columns {listed(features, 8)}, and no 'objects'. Rename that column.")
    read = [key for key in ("objects", "image_id", "file_name", "width", "height") if key in features]
    rows = data_set.with_format(None).select_columns(read)
    fields = getattr(features["objects"], "feature", features["objects"])
    labels = [getattr(fields[key], "feature", fields[key]) for key in _CLASS_KEYS if key in fields]
    class_names = dict(enumerate(getattr(labels[0], "names", ()))) if labels else {}
    return [{**_as_dict(row, "The data set", wanted), "class_names": class_names} for row in rows]


_KINDS = (
    (_is_ultralytics, _of_ultralytics),
    (_is_supervision, _of_supervision),
    (_is_pipeline_output, _of_pipeline),
    (_is_processor_target, _of_processor_target),
    (_is_data_set_row, _of_data_set_row),
)
