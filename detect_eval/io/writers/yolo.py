"""Writing a YOLO data set as Ultralytics reads it: a data.yaml, and a file of labels for each image."""

from typing import Any

import numpy as np

from detect_eval.arrays import Bools, Floats
from detect_eval.data import ShapeColumn
from detect_eval.geometry.boxes import convert
from detect_eval.io.files import without_picture_suffix
from detect_eval.io.formats.yolo import LOADABLE
from detect_eval.io.writers import names, shapes
from detect_eval.io.writers.entry import Export, Writer, Written, number

_DIGITS = 15  # so that 0.1 + 0.2 is written as 0.3, and a pixel is still placed to a billionth


def _write(export: Export) -> Written:
    export.require_sizes("YOLO")
    records, pictures, classes = export.records, names.picture_paths(export), names.class_names(export)
    column = shapes.one_shape(export, ("keypoints", "corners", "segmentation"))
    kept = _single_objects(export)
    numbers = _numbers(export, column, kept)

    def line(row: int) -> str:
        score = [] if records.score is None else [repr(float(records.score[row]))]
        return " ".join([str(records.category.codes[row]), *map(number, numbers[row].round(_DIGITS).tolist()), *score])

    files = {
        f"labels/{without_picture_suffix(picture)}.txt": ["".join(f"{line(row)}\n" for row in rows).encode()]
        for picture, rows in zip(pictures, export.by_image(kept), strict=True)
    }
    if not records.are_detections:
        _note_unloadable(export, column, kept)
    return Written({"data.yaml": [_data_yaml(export, classes, column)], **files}, pictures, classes)


def _single_objects(export: Export) -> Bools:
    kept = np.full(len(export.records), True)
    for name, flags in export.flags.items():
        if name == "difficult":
            export.lose_rows(flags, "it has no flag difficult, so {} with it will count as any other.")
        else:
            export.lose_rows(flags, f"it has no flag {name}, so {{}} with it had to be left out. AP may fall.")
            kept &= ~flags
    export.left_out = int((~kept).sum())
    return kept


def _numbers(export: Export, column: ShapeColumn, kept: Bools) -> dict[int, Floats]:
    """What follows the class in each row that is written."""
    records, size, rows = export.records, export.size, np.flatnonzero(kept).tolist()
    if column == "segmentation":
        return {row: (shapes.one_polygon(export, row) / size[row]).ravel() for row in rows}
    table = convert(shapes.filled_boxes(export), "xywh", "cxcywh") / np.tile(size, 2)
    if column == "corners":
        table = (shapes.quadrilaterals(export) / size[:, None]).reshape(len(records), 8)
    elif column == "keypoints" and records.keypoints is not None:
        points = np.nan_to_num(records.keypoints)
        points[..., :2] /= size[:, None]
        if not records.are_detections:
            points[points[..., 2] <= 0] = 0
        table = np.hstack((table, points.reshape(len(records), 3 * points.shape[1])))
    return {row: table[row] for row in rows}


def _note_unloadable(export: Export, column: ShapeColumn, kept: Bools) -> None:
    """Clipping the shapes would change the AP, so they stay as they are."""
    places = convert(shapes.filled_boxes(export), "xywh", "cxcywh") / np.tile(export.size, 2)
    if column == "keypoints" and (points := export.records.keypoints) is not None:
        labelled = np.where(points[..., 2:] > 0, points[..., :2] / export.size[:, None], 0)
        places = np.hstack((places, labelled.reshape(len(points), 2 * points.shape[1])))
    is_outside = np.asarray(((places < LOADABLE[0]) | (places > LOADABLE[1])).any(1)) & kept
    export.lose_rows(is_outside, "with {} so far outside the image, Ultralytics will skip the whole image.")


def _data_yaml(export: Export, classes: list[str], column: ShapeColumn) -> bytes:
    """Ultralytics wants both splits. Without ``path``, it takes them from the folder of this file."""
    import yaml

    records = export.records
    keys: dict[str, Any] = {"train": "images", "val": "images", "names": dict(enumerate(classes))}
    if column == "keypoints" and records.keypoints is not None:
        keys["kpt_shape"] = [records.keypoints.shape[1], 3]
        sigmas = records.classes.fields.get("sigmas") if records.classes else None
        if sigmas and sigmas[0] and all(own == sigmas[0] for own in sigmas):
            keys["kpt_oks_sigmas"] = list(sigmas[0])
    return yaml.safe_dump(keys, allow_unicode=True, sort_keys=False, encoding="utf-8")


WRITER = Writer(_write, label_folder="labels", needs_images=True)
