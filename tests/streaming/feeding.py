"""COCO data as the per-image dicts of a training loop."""

import warnings

import numpy as np
from pycocotools import mask as codec

from detect_eval.streaming import Evaluator
from tests.compat.scenes import HEIGHT, WIDTH


def pixels(mask):
    if isinstance(mask, list):
        mask = codec.merge(codec.frPyObjects(mask, HEIGHT, WIDTH))
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # pycocotools' own, under NumPy 2
        return codec.decode(mask).astype(bool)


def per_image(truth, found, convert=np.asarray, ids=True):
    """Predictions and targets with xywh boxes, in order of image id."""
    keys = {"bbox": "boxes", "poly": "boxes", "category_id": "labels", "score": "scores", "segmentation": "masks"}
    keys |= {key: key for key in ("iscrowd", "area", "keypoints", "difficult", "group_of", "ignore")}
    sides = [], []
    for image in sorted(truth["images"], key=lambda image: image["id"]):
        for side, records in zip(sides, (found, truth["annotations"]), strict=True):
            own = [record for record in records if record["image_id"] == image["id"]]
            columns = {name: [record[key] for record in own] for key, name in keys.items() if key in records[0]}
            if "masks" in columns:
                columns["masks"] = list(map(pixels, columns["masks"]))
            side.append({name: convert(np.array(column)) for name, column in columns.items()})
        if ids:
            sides[1][-1]["image_id"] = image["id"]
    return sides


def fed(predictions, targets, order=None, size=5, **options):
    evaluator = Evaluator(**{"box_format": "xywh", **options})
    order = list(range(len(targets)) if order is None else order)
    for start in range(0, len(order), size):
        these = order[start : start + size]
        evaluator.update([predictions[at] for at in these], [targets[at] for at in these])
    return evaluator


def assert_same(ours, theirs):
    np.testing.assert_equal(ours.metrics, theirs.metrics)
    np.testing.assert_array_equal(ours.precision, theirs.precision)
    np.testing.assert_array_equal(ours.recall, theirs.recall)
    np.testing.assert_equal(ours.operating_point, theirs.operating_point)
