"""Writing COCO JSON."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from detect_eval.arrays import Anything, object_array
from detect_eval.io.coco.catalogue import FORMAT_VERSION, OWN_SECTION
from detect_eval.io.records import ATTRIBUTE_KEYS, ImageLabels, Labels, Records
from detect_eval.io.writers.entry import Export, Writer, Written

_BLOCK_ROWS = 8192
_IMAGE_LABELS = {"present": "pos", "absent": "neg", "not_exhaustive": "not_exhaustive"}
encode = msgspec.json.Encoder(enc_hook=lambda array: array.tolist()).encode


def coco_json(records: Records) -> Iterator[bytes]:
    """Ground truth as a COCO object. Detections are a plain list, unless they have more to say than a list can."""
    says_more = records.images or records.classes or records.normalised or records.origin not in (None, "coco", "table")
    is_list = records.are_detections and not says_more
    yield b"[" if is_list else encode(sections_of(records))[:-1] + b',"annotations":['
    columns = {"image_id": _ids(records.image), "category_id": _ids(records.category), "bbox": records.box}
    columns |= other_columns(records)
    for start in range(0, len(records), _BLOCK_ROWS):
        rows: list[dict[str, Any]] = [{} for _ in range(min(_BLOCK_ROWS, len(records) - start))]
        for name, column in columns.items():
            block = column[start : start + _BLOCK_ROWS]
            given = np.flatnonzero(_is_given(block))
            for row, value in zip(given.tolist(), block[given].tolist(), strict=True):
                rows[row][name] = value
        yield b"," * bool(start) + encode(rows)[1:-1]
    yield b"]\n" if is_list else b"]}\n"


def _is_given(column: Anything) -> Anything:
    if column.dtype == object:
        return np.array([value is not None for value in column], np.bool_)
    return np.asarray(~np.isnan(column.reshape(len(column), -1)).all(1))


def _ids(labels: Labels) -> Anything:
    return object_array(labels.values).take(labels.codes)


def other_columns(records: Records) -> dict[str, Anything]:
    """Every column but the ids and the box, under its COCO name."""
    count = len(records)
    columns: dict[str, Anything | None] = {"score": records.score, "area": records.area}
    if not records.are_detections:
        columns["id"] = _annotation_ids(records)
        columns["iscrowd"] = np.zeros(count, np.int8) if records.crowd is None else records.crowd.astype(np.int8)
        for name in ("difficult", "group_of", "ignore"):
            columns[name] = None if (flags := getattr(records, name)) is None else flags.astype(np.int8)
        columns |= {keys[0]: getattr(records, attribute) for attribute, keys in ATTRIBUTE_KEYS.items()}
    if records.segmentation is not None:
        columns["segmentation"] = object_array(list(map(_as_json, records.segmentation)))
    if records.corners is not None:
        columns["poly"] = records.corners.reshape(count, 8)
    if records.keypoints is not None:
        columns["keypoints"] = records.keypoints.reshape(count, 3 * records.keypoints.shape[1])
        if not records.are_detections:
            labelled = (records.keypoints[..., 2] > 0).sum(1)
            columns["num_keypoints"] = labelled if records.no_keypoints is None else labelled * ~records.no_keypoints
    return {name: column for name, column in columns.items() if column is not None}


def cuboid_columns(records: Records) -> dict[str, Anything]:
    """For a table: the 3-D boxes in our own format, with what is said of them."""
    columns = {"box3d": records.cuboid, "alpha": records.alpha, "state_hash": records.state}
    if records.velocity is not None:
        columns |= {"vx": records.velocity[:, 0], "vy": records.velocity[:, 1]}
    return {name: column for name, column in columns.items() if column is not None and records.cuboid is not None}


def _annotation_ids(records: Records) -> Anything:
    """The ids as given if other tools can use them, which takes distinct numbers from 1; else new ones."""
    given = [] if records.ids is None else records.ids.tolist()
    usable = all(type(id) is int and 0 < id < 2**63 for id in given) and len(set(given)) == len(records)
    return np.array(given, np.int64) if usable else np.arange(1, len(records) + 1)


def _as_json(mask: Any) -> msgspec.Raw | None:
    return None if mask is None else msgspec.Raw(mask if isinstance(mask, bytes) else encode(mask))


def sections_of(records: Records) -> dict[str, Any]:
    own: dict[str, Any] = {
        "version": FORMAT_VERSION,
        "protocol": records.benchmark,
        "normalised": bool(records.normalised),
    }
    own["origin"] = records.origin or "coco"
    if records.are_detections and records.score is None:
        own["detections"] = True
    if records.unloadable:
        own["unloadable"] = records.unloadable
    if records.account.exact_polygons:
        own["exact_polygons"] = True
    sections: dict[str, Any] = {"info": {}, OWN_SECTION: own}
    if images := records.images:
        columns: dict[str, Sequence[Any]] = {"id": images.ids, "file_name": [name or None for name in images.names]}
        for key, side in zip(("width", "height"), images.size.T.tolist(), strict=True):
            columns[key] = [None if not size > 0 else int(size) if size.is_integer() else size for size in side]
        for name, key in _IMAGE_LABELS.items():
            if (labels := getattr(records, name)) is not None:
                columns[f"{key}_category_ids"] = _lists_by_image(labels, len(images))
        sections["images"] = _entries(columns, images.fields)
    if classes := records.classes:
        sections["categories"] = _entries({"id": classes.ids, "name": classes.names}, classes.fields)
    return sections


def _lists_by_image(labels: ImageLabels, images: int) -> list[list[Any]]:
    lists: list[list[Any]] = [[] for _ in range(images)]
    for image, category in zip(labels.image.codes.tolist(), _ids(labels.category), strict=True):
        lists[image].append(category)
    return lists


def _entries(columns: Mapping[str, Sequence[Any]], fields: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    every = {**columns, **{name: fields[name] for name in fields if name not in columns}}
    rows = zip(*every.values(), strict=True)
    return [{name: value for name, value in zip(every, row, strict=True) if value is not None} for row in rows]


def _write(export: Export) -> Written:
    return Written({"": coco_json(export.records)})


WRITER = Writer(_write, usual_name="annotations.json", endings=(".json", ".json.gz"), holds_everything=True)
