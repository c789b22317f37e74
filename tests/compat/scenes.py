"""A realistic scene in each geometry, with crowds and many equal scores."""

import numpy as np
from pycocotools import mask as codec

from tests.scenes import realistic

WIDTH, HEIGHT = 320, 240
SKELETON = np.random.default_rng(0).random((17, 2))


def diamond(box):
    x, y, width, height = box
    return [x, y + height / 2, x + width / 3, y, x + width, y + height / 2, x + width / 2, y + height]


def rle(box):
    mask = codec.frPyObjects([diamond(box)], HEIGHT, WIDTH)[0]
    return {"size": mask["size"], "counts": mask["counts"].decode()}


def pose(box, visible=2):
    return np.column_stack((box[:2] + SKELETON * box[2:], np.full(17, visible))).round(2).ravel().tolist()


def scene(iou_type="bbox", seed=0, images=12, classes=3, keep_boxes=False):
    truth, found = realistic(seed, images, classes, size=(WIDTH, HEIGHT))
    for row, record in enumerate(truth["annotations"]):
        record["iscrowd"] = int(row % 9 == 4)
        if iou_type == "segm":
            record["segmentation"] = rle(record["bbox"]) if row % 3 else [diamond(record["bbox"])]
        if iou_type == "keypoints":
            record |= {"keypoints": pose(record["bbox"], 2 * (row % 7 > 0)), "num_keypoints": 17 * (row % 7 > 0)}
        if iou_type == "obb":
            record["poly"] = diamond(record["bbox"])
    for record in found:
        record["score"] = round(record["score"], 1)
        if iou_type != "bbox":
            key, shape = {"segm": ("segmentation", rle), "keypoints": ("keypoints", pose), "obb": ("poly", diamond)}[
                iou_type
            ]
            record[key] = shape(record["bbox"] if keep_boxes else record.pop("bbox"))
    return truth, found
