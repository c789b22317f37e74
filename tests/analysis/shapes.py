"""Box scenes given masks, keypoints or rotated boxes."""

import numpy as np
from pycocotools import mask


def with_geometry(truth, found, iou_type):
    """Each shape is made from its box, so that boxes that overlap give shapes that do."""

    def shape(row, detected):
        x, y, w, h = row["bbox"]
        diamond = [x + w / 2, y, x + w, y + h / 2, x + w / 2, y + h, x, y + h / 2]
        if iou_type == "segm":
            rle = mask.frPyObjects([diamond], 480, 640)[0]
            return {"segmentation": rle | {"counts": rle["counts"].decode()} if detected else [diamond]}
        if iou_type == "keypoints":
            points = np.column_stack((np.linspace((x, y), (x + w, y + h), 17), np.full(17, 2)))
            return {"keypoints": points.ravel().tolist(), "num_keypoints": 17}
        return {"rbox": [x + w / 2, y + h / 2, w, h, 0.3]} if iou_type == "obb" else {}

    annotations = [row | shape(row, False) for row in truth["annotations"]]
    return truth | {"annotations": annotations}, [row | shape(row, True) for row in found]
