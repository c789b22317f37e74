"""Write a small file of each stored format, and record the numbers that the installed detect-eval gives for it.

Run it once, with the release that first writes a format version:

    python tests/stored/write.py tests/stored/version-N

All the data is made up.
"""

import json
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec
import numpy as np
from pycocotools import mask as mask_utils

from detect_eval import Evaluator, load_detections, load_ground_truth
from detect_eval.io.fixes import Delete, Dismiss, Fixes, Relabel, accepted, write_fixes

SIDE = 128
NAMES = ["cat", "dog", "eel"]  # no object is an eel
IMAGES = [1, 2, 3, 4]  # the last is empty
# Image, class, x, y, width, height; and a score.
OBJECTS = [
    (1, 0, 8, 8, 24, 20),
    (1, 1, 48, 40, 60, 50),
    (2, 0, 10, 60, 40, 44),
    (2, 1, 70, 10, 20, 28),
    (3, 0, 4, 6, 110, 100),
    (3, 1, 90, 90, 30, 30),
]
DETECTIONS = [
    (1, 0, 9, 8, 24, 21, 0.95),
    (1, 1, 52, 44, 60, 48, 0.9),
    (1, 0, 11, 9, 22, 20, 0.6),
    (2, 0, 14, 63, 40, 42, 0.55),
    (2, 0, 70, 10, 20, 28, 0.7),
    (3, 0, 7, 6, 104, 103, 0.8),
    (3, 1, 91, 92, 28, 27, 0.4),
    (4, 1, 30, 30, 40, 40, 0.3),
]
SIGMAS = [0.1, 0.15, 0.2]
GEOMETRIES = {"boxes": "bbox", "masks": "segm", "keypoints": "keypoints", "rotated": "obb"}

PROTOCOL = """version = 1
extends = "voc12"
name = "stored"
iou_type = "bbox"
iou_thresholds = [0.3, 0.5, 0.75]
threshold_test = ">"
inclusive_pixels = false
box_arithmetic = "xywh"
rotated_overlap = "probiou"
keypoint_scale = "box"
sigmas = [0.1, 0.15, 0.2]
matching = "free"
overlap_ties = "last"
score_ties = "image"
class_agnostic = false
crowd = "drop"
difficult = "count"
ignore_flag = "ignore"
group_of = "once"
ignored_objects = "fallback"
max_dets = [1, 5]
max_dets_per_image = 2
max_dets_per_class = "none"
verified_classes_only = true
drop_empty_detections = true
drop_empty_objects = true
mask_area = "pixels"
interpolation = "11-point"
precision_epsilon = true

[area_ranges]
tiny = [0, 600]
big = [600, 1e10]
"""
GATE = """version = 1
fail_under = { AP = 0.1, AP50 = 0.99 }
max_drop = 0.01

[every_class]
min_objects = 2
max_drop = { AP = 0.1 }

[classes.dog]
fail_under = { AP50 = 0.2 }
max_drop = { AP = 0.02 }
"""
CLASSIFIER = "label,score\n1,0.9\n1,0.6\n1,0.4\n0,0.5\n0,0.3\n0,0.2\n0,0.1\n"


def run(command):
    done = subprocess.run([sys.executable, "-m", "detect_eval", *command.split()], capture_output=True, text=True)
    assert done.returncode in (0, 3), f"{command}\n{done.stderr}"
    return done


def outline(x, y, width, height):
    """The corners of a tilted quadrilateral that touches each side of the box."""
    return [x + 4, y, x + width, y + 4, x + width - 4, y + height, x, y + height - 4]


def rle(*box):
    encoded = mask_utils.frPyObjects([outline(*box)], SIDE, SIDE)[0]
    return encoded | {"counts": encoded["counts"].decode()}


def points(x, y, width, height):
    return [x, y, 2, x + width, y + height / 2, 1, x + width / 2, y + height, 2]


def coco_record(name, image, cls, *box):
    record = {"image_id": image, "category_id": cls + 1, "bbox": list(box)}
    if name == "masks":
        record["segmentation"] = rle(*box)
    if name == "keypoints":
        record["keypoints"] = points(*box)
    return record


def write_coco(name, folder):
    objects = [coco_record(name, *row) | {"id": at + 1, "iscrowd": 0} for at, row in enumerate(OBJECTS)]
    objects[-1]["iscrowd"] = objects[2]["difficult"] = 1
    if name == "masks":
        objects[0]["segmentation"] = [outline(*objects[0]["bbox"])]
    images = [
        {"id": image, "file_name": f"{image}.jpg", "width": SIDE, "height": SIDE, "video": f"clip {image % 2}"}
        for image in IMAGES
    ]
    images[-1]["neg_category_ids"] = [2]
    skeleton = {"keypoints": ["nose", "tail", "paw"], "sigmas": SIGMAS} if name == "keypoints" else {}
    categories = [{"id": cls + 1, "name": label} | skeleton for cls, label in enumerate(NAMES)]
    found = [coco_record(name, *row) | {"score": score} for *row, score in DETECTIONS]
    (folder / "gt").write_text(json.dumps({"images": images, "annotations": objects, "categories": categories}))
    (folder / "dt").write_text(json.dumps(found))


def append(path, *words):
    path.parent.mkdir(exist_ok=True)
    with path.open("a") as file:
        print(*words, file=file)


def write_dota(folder):
    for at, (image, cls, *box) in enumerate(OBJECTS):
        append(folder / f"gt/{image}.txt", *outline(*box), NAMES[cls], int(at == 2))
    append(folder / "gt/4.txt")
    for image, cls, *box, score in DETECTIONS:
        append(folder / f"dt/Task1_{NAMES[cls]}.txt", image, score, *outline(*box))


def write_yolo(folder):
    """Without pictures, so that the coordinates stay normalised."""
    for side, rows in (("gt", OBJECTS), ("dt", DETECTIONS)):
        for image, cls, x, y, width, height, *score in rows:
            box = np.array([x + width / 2, y + height / 2, width, height]) / SIDE
            append(folder / f"{side}/{image}.txt", cls, *box, *score)
    append(folder / "gt/4.txt")
    (folder / "classes.txt").write_text("\n".join(NAMES))


def write_converted(name):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if name == "rotated":
            write_dota(folder)
        elif name == "yolo":
            write_yolo(folder)
        else:
            write_coco(name, folder)
        for side in ("gt", "dt"):
            for ending in ("json", "parquet"):
                run(f"convert {folder / side} {name}-{side}.{ending}")


def batch_item(name, rows, image):
    rows = [row[1:] for row in rows if row[0] == image]
    boxes = [row[1:5] for row in rows]
    item = {"image_id": image, "labels": [row[0] for row in rows]}
    item["boxes"] = [outline(*box) for box in boxes] if name == "rotated" else boxes
    if name == "masks":
        item["masks"] = [rle(*box) for box in boxes]
    if name == "keypoints":
        item["keypoints"] = np.reshape([points(*box) for box in boxes], (-1, len(SIGMAS), 3))
    if rows and len(rows[0]) > 5:
        item["scores"] = [row[5] for row in rows]
    return item


def write_evaluator(name, iou_type):
    rules = {"sigmas": SIGMAS} if name == "keypoints" else {}
    evaluator = Evaluator(iou_type=iou_type, box_format="xywh", class_names=NAMES, **rules)
    for images in (IMAGES[:2], IMAGES[2:]):
        evaluator.update(*([batch_item(name, rows, image) for image in images] for rows in (DETECTIONS, OBJECTS)))
    Path(f"{name}-evaluator.pkl").write_bytes(pickle.dumps(evaluator))
    return json.loads(msgspec.json.encode(evaluator.compute().to_dict()))


def numbers(report):
    return {key: report[key] for key in ("metrics", "classes", "operating_point", "protocol")}


def reading(command):
    """What a command gives. A converted file stores only the name of its preset, where a TOML file stores rules."""
    found = numbers(json.loads(run(f"{command} --format json").stdout))
    if "--protocol" not in command:
        found["protocol"] = {"name": found["protocol"]["name"]}
    return found


def write_fixes_and_ids():
    """A file of fixes with each action, and labels with the file of ids that ``convert`` puts beside them."""
    truth = load_ground_truth("masks-gt.json")
    found, fixes = load_detections("masks-dt.json", truth), Fixes.of(truth)
    for decision in (
        accepted(truth, found, 7),
        accepted(truth, found, 3, replaces=2),
        Relabel(object=3, category="cat"),
        Delete(object=1),
        Dismiss(image=1, suspicion="unlabelled", box=(11, 9, 22, 20)),
        Dismiss(image=3, suspicion="extreme_box", object=5),
    ):
        fixes = fixes.with_decision(decision)
    write_fixes(fixes, "fixes.json")
    run("convert masks-gt.json fixes-applied.json --fixes fixes.json")
    run("convert boxes-gt.json cvat.xml --to cvat")


def main():
    boxes = "boxes-gt.json boxes-dt.json"
    readings = []
    for name, iou_type in (GEOMETRIES | {"yolo": "bbox"}).items():
        write_converted(name)
        for ending in ("json", "parquet"):
            readings.append(f"evaluate {name}-gt.{ending} {name}-dt.{ending} --iou-type {iou_type}")
    run("convert yolo-dt.json yolo-dt-joined.json.gz --ground-truth boxes-gt.json --class-map index")
    readings.append("evaluate boxes-gt.json yolo-dt-joined.json.gz")

    write_fixes_and_ids()
    run(f"thresholds {boxes} --global --export thresholds-global.json")
    run(f"thresholds {boxes} --export thresholds-per-class.json")
    Path("protocol.toml").write_text(PROTOCOL)
    Path("gate.toml").write_text(GATE)
    Path("classifier.csv").write_text(CLASSIFIER)
    readings += [
        f"evaluate {boxes} --score-threshold thresholds-global.json",
        f"evaluate {boxes} --score-threshold thresholds-per-class.json",
        f"evaluate {boxes} --protocol protocol.toml",
    ]

    reports = {
        "thresholds-global.json": f"thresholds {boxes} --global",
        "thresholds-per-class.json": f"thresholds {boxes}",
        "report-evaluate.json": f"evaluate {boxes} --intervals --resamples 50",
        "report-explain.json": f"explain {boxes} --by video",
        "report-compare.json": f"compare {boxes} rotated-dt.json --iou-type bbox --resamples 50 --gate gate.toml",
        "report-classify.json": "classify classifier.csv",
    }
    expected = {
        "readings": {command: reading(command) for command in readings},
        "evaluators": {f"{name}-evaluator.pkl": numbers(write_evaluator(name, t)) for name, t in GEOMETRIES.items()},
        "reports": {
            file: {"command": command, "exit_code": run(f"{command} -o {file}").returncode}
            for file, command in reports.items()
        },
    }
    for section, cases in expected.items():
        lines = ",\n".join(f"{json.dumps(case)}: {json.dumps(values)}" for case, values in cases.items())
        Path(f"expected-{section}.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(exist_ok=True)
    os.chdir(sys.argv[1])
    main()
