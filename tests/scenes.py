"""Small COCO data sets for tests, and pycocotools as their oracle."""

import contextlib
import copy
import io
import json

import numpy as np
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detect_eval.presets import PRESETS

# Stating the reading turns off the search for format mistakes, which random boxes could trip.
AS_GIVEN = {"dt_box_format": "xywh", "gt_box_format": "xywh", "class_map": "id"}
# Those that any labels can be scored under. The others need more than boxes, and have tests of their own.
GENERAL_PRESETS = [
    name
    for name, preset in PRESETS.items()
    if not (preset.strata or preset.clip_to_image or preset.class_ranges or preset.void == "ignore")
]


def truth_of(*annotations, images=1, classes=("cat",)):
    """COCO ground truth from boxes, or from dicts that override the defaults of an annotation."""
    records = [item if isinstance(item, dict) else {"bbox": item} for item in annotations]
    return {
        "images": [{"id": i + 1, "file_name": f"img{i + 1}.jpg", "width": 640, "height": 480} for i in range(images)],
        "categories": [{"id": k + 1, "name": name} for k, name in enumerate(classes)],
        "annotations": [
            {"id": row + 1, "image_id": 1, "category_id": 1, "iscrowd": 0, "area": r["bbox"][2] * r["bbox"][3], **r}
            for row, r in enumerate(records)
        ],
    }


def detection(bbox, score=0.5, **fields):
    return {"image_id": 1, "category_id": 1, "bbox": bbox, "score": score, **fields}


def realistic(seed=0, images=30, classes=4, noise=0.06, size=(640, 480)):
    """Ground truth and the detections of a decent model: jittered hits, some duplicates, and background."""
    rng = np.random.default_rng(seed)
    objects, found = [], []

    def box():
        extent = rng.uniform(0.04, 0.3, 2) * size
        return np.r_[rng.random(2) * (size - extent), extent]

    for image in range(1, images + 1):
        for _ in range(rng.integers(1, 8)):
            true, ids = box(), {"image_id": image, "category_id": int(rng.integers(1, classes + 1))}
            objects.append({"bbox": true.round(2).tolist(), **ids})
            for score in (rng.uniform(0.4, 1), rng.uniform(0, 0.4))[: rng.choice(3, p=[0.1, 0.6, 0.3])]:
                moved = true + rng.normal(0, noise, 4) * np.tile(true[2:], 2)
                found.append(detection(np.abs(moved).round(2).tolist(), round(score, 5), **ids))
        for _ in range(6):
            ids = {"image_id": image, "category_id": int(rng.integers(1, classes + 1))}
            found.append(detection(box().round(2).tolist(), round(rng.uniform(0, 0.5), 5), **ids))
    truth = truth_of(*objects, images=images, classes=[f"class {k + 1}" for k in range(classes)])
    for image in truth["images"]:
        image["width"], image["height"] = size
    return truth, found


@st.composite
def awkward(draw, flags=("iscrowd",), most_detections=25):
    """Boxes on a coarse grid, so that scores tie, IoUs tie, and IoUs and areas land exactly on limits."""
    image_ids = draw(st.sampled_from([[1], [7, 3, 20], ["b", "a10", "a9"], ["10", "9"]]))
    unit = draw(st.sampled_from([16, 32, 0.1, 9.6]))
    place = st.fixed_dictionaries(
        {
            "image_id": st.sampled_from(image_ids),
            "category_id": st.sampled_from([5, 2, 2]),
            "bbox": st.tuples(*[st.integers(0, 2)] * 2, *[st.sampled_from([2, 3, 4, 1, 6, 0])] * 2).map(
                lambda box: [side * unit for side in box]
            ),
        }
    )
    annotations = draw(st.lists(place, min_size=1, max_size=12))
    for row, record in enumerate(annotations):
        area = draw(st.sampled_from([record["bbox"][2] * record["bbox"][3]] * 3 + [1024, 9216]))
        record |= {"id": row + 1, "area": area, "iscrowd": 0}
        record |= {flag: draw(st.sampled_from([0, 0, 0, 1])) for flag in flags}
    near = st.sampled_from(annotations).map(lambda a: {key: a[key] for key in ("image_id", "category_id", "bbox")})
    scores = st.sampled_from([0.5, 0.9, 0.5 + 1e-12, 0.0, -0.0, -2.5, 17.0]) | st.floats(-1, 1)
    found = draw(st.lists(st.tuples(place | near, scores), min_size=1, max_size=most_detections))
    truth = {
        "images": [{"id": image} for image in image_ids],
        "categories": [{"id": k, "name": f"class {k}"} for k in (5, 9, 2)],
        "annotations": annotations,
    }
    return truth, [{**record, "score": score} for record, score in found]


def pycocotools_run(truth, found, iou_type="bbox", **params):
    """The reference's COCOeval after evaluate, accumulate and summarize."""
    with contextlib.redirect_stdout(io.StringIO()):
        labelled = COCO()
        labelled.dataset = copy.deepcopy(truth)
        labelled.createIndex()
        run = COCOeval(labelled, labelled.loadRes(copy.deepcopy(found)), iou_type)
        vars(run.params).update(params)
        run.evaluate()
        run.accumulate()
        run.summarize()
    return run


def assert_same_arrays(result, run):
    assert np.array_equal(np.nan_to_num(result.precision, nan=-1), run.eval["precision"][..., -1])
    assert np.array_equal(np.nan_to_num(result.recall, nan=-1), run.eval["recall"])


def assert_same_as_pycocotools(result, run):
    assert_same_arrays(result, run)
    summary = [result.metrics[name] for name in result.layout.shown_metrics(result.protocol, result.catalogue)]
    assert np.nan_to_num(summary, nan=-1).tolist() == run.stats.tolist()


def saved(folder, **contents):
    """Write each value as NAME.json and return the paths."""
    for name, value in contents.items():
        (folder / f"{name}.json").write_text(json.dumps(value))
    return [folder / f"{name}.json" for name in contents]
