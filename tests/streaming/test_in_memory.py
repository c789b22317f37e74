"""Lists of per-image dicts, and the plain data that transformers and Hugging Face hand out, given in place of files."""

import numpy as np
import pytest

from detect_eval import Evaluator, InputError, evaluate, explain
from detect_eval.geometry.boxes import convert
from tests.compat.scenes import HEIGHT, WIDTH, scene
from tests.streaming.feeding import assert_same, per_image

TRUTH, FOUND = scene()
EXPECTED = evaluate(TRUTH, FOUND)
NAMES = {own["id"]: own["name"] for own in TRUTH["categories"]}


def in_corners(images):
    return [own | {"boxes": convert(own["boxes"], "xywh", "xyxy")} for own in images]


def as_pipeline_output(image):
    rows = zip(image["boxes"].tolist(), image["scores"].tolist(), image["labels"].tolist(), strict=True)
    corners = ("xmin", "ymin", "xmax", "ymax")
    return [{"score": s, "label": NAMES[k], "box": dict(zip(corners, box, strict=True))} for box, s, k in rows]


@pytest.mark.parametrize("ids", [True, False])
@pytest.mark.parametrize("iou_type", ["bbox", "segm", "keypoints", "obb"])
def test_lists_of_dicts_choose_their_geometry(iou_type, ids):
    truth, found = scene(iou_type)
    predictions, targets = per_image(truth, found, ids=ids)
    result = evaluate(targets, predictions)
    assert result.protocol.iou_type == iou_type
    assert_same(result, evaluate(truth, found))


def test_the_layout_of_boxes_is_read_from_the_numbers():
    predictions, targets = per_image(TRUTH, FOUND, np.ndarray.tolist, ids=False)
    result = evaluate(in_corners(targets), in_corners(predictions))
    assert result.metrics == pytest.approx(EXPECTED.metrics, nan_ok=True)
    assert "AP" in repr(explain(targets, predictions))


@pytest.mark.parametrize("order", ["listed", "by id"])
def test_predictions_without_ids_follow_the_order_that_fits(order):
    truth = TRUTH | {"images": TRUTH["images"][::-1]}
    predictions = per_image(TRUTH, FOUND)[0]
    result = evaluate(truth, iter(predictions[::-1] if order == "listed" else predictions))
    np.testing.assert_equal(result.metrics, EXPECTED.metrics)
    assert "images joined in" in result.inputs["detections"]["read"]


def test_a_dict_from_image_id_names_the_images():
    predictions = dict(enumerate(per_image(TRUTH, FOUND)[0], 1))
    del predictions[3]
    assert_same(evaluate(TRUTH, predictions), evaluate(TRUTH, [own for own in FOUND if own["image_id"] != 3]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda images: images[1:], "11 images without an image_id, and the ground truth has 12"),
        (lambda images: [own | {"image_id": 1} for own in images], "image 1 comes more than once"),
        (lambda images: [images[0] | {"image_id": 1}, *images[1:]], r"\[1\]: has no image_id"),
        (lambda images: [images[0] | {"scores": None}, *images[1:]], "'scores' is missing"),
    ],
)
def test_what_cannot_be_joined_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        evaluate(TRUTH, change(per_image(TRUTH, FOUND)[0]))


def test_pipeline_output_names_its_classes():
    predictions, targets = per_image(TRUTH, FOUND)
    output = list(map(as_pipeline_output, in_corners(predictions)))
    evaluator = Evaluator("xywh", class_names=NAMES)
    evaluator.update(output[1:], targets[1:])
    evaluator.update(output[0], targets[:1])  # for one picture, a pipeline gives a plain list
    for result in (evaluate(TRUTH, output), evaluator.compute()):
        assert result.metrics == pytest.approx(EXPECTED.metrics, nan_ok=True)
    assert evaluate(TRUTH, [[]] * 12).metrics["AP"] == evaluate(TRUTH, [{}] * 12).metrics["AP"] == 0


def test_normalised_targets_are_brought_to_pixels():
    predictions, targets = per_image(TRUTH, FOUND)
    normalised = [
        {
            "class_labels": own["labels"],
            "boxes": convert(own["boxes"], "xywh", "cxcywh") / [WIDTH, HEIGHT, WIDTH, HEIGHT],
            "area": own["area"] * 9,
            "iscrowd": own["iscrowd"],
            "orig_size": np.array([HEIGHT, WIDTH]),
        }
        for own in targets
    ]
    evaluator = Evaluator()
    evaluator.update(in_corners(predictions), normalised)
    for result in (evaluate(normalised, predictions), evaluator.compute()):
        assert result.metrics == pytest.approx(EXPECTED.metrics, nan_ok=True)


@pytest.mark.parametrize("layout", ["xywh", "xyxy"])
def test_rows_of_a_data_set_need_no_stated_layout(layout):
    predictions, targets = per_image(TRUTH, FOUND)
    rows = [
        {
            "objects": {
                "bbox": convert(own["boxes"], "xywh", layout),
                "category": own["labels"],
                "iscrowd": own["iscrowd"],
            }
        }
        for own in targets
    ]
    evaluator = Evaluator()
    evaluator.update(in_corners(predictions), rows)
    for result in (evaluate(rows, predictions), evaluator.compute()):
        assert result.metrics == pytest.approx(EXPECTED.metrics, nan_ok=True)


@pytest.mark.parametrize(
    ("objects", "count"),
    [
        ({"bbox": [[10, 10, 50, 50]]}, 1),
        ({"bbox": [[10, 10, 50, 50]], "area": [2500]}, 12),
        ({"bbox": [[10, 10, 60, 60]], "area": [2500]}, 1),
        ({"bbox": [[10, 10, 60, 60]]}, 12),
    ],
)
def test_rows_of_a_data_set_have_sizes_unless_they_show_corners(objects, count):
    rows = [{"objects": objects | {"category": [1]}}] * count
    predictions = [{"boxes": [[10, 10, 60, 60]], "scores": [0.9], "labels": [1]}] * count
    by_rows, by_slice = Evaluator(), Evaluator()
    by_rows.update(predictions, rows)
    by_slice.update(predictions, {"objects": [row["objects"] for row in rows]})
    for result in (by_rows.compute(), by_slice.compute(), evaluate(rows, predictions)):
        assert result.metrics["AP"] == pytest.approx(1)


@pytest.mark.parametrize("keyed", [False, True])
def test_a_batch_that_names_its_images_in_two_orders_is_paired_by_name(keyed):
    boxes = {"a.jpg": [[0, 0, 20, 20]], "b.jpg": [[50, 50, 90, 90]]}
    targets = [{"boxes": own, "labels": [1], "file_name": name} for name, own in boxes.items()]
    predictions = {f"val/{name}": {"boxes": boxes[name], "labels": [1], "scores": [0.9]} for name in reversed(boxes)}
    evaluator = Evaluator()
    evaluator.update(
        predictions if keyed else [own | {"file_name": name} for name, own in predictions.items()], targets
    )
    assert evaluator.compute().metrics["AP"] == pytest.approx(1)


def test_names_that_ultralytics_made_up_pair_nothing():
    boxes = [[0, 0, 20, 20]], [[50, 50, 90, 90]]
    predictions = [
        {"boxes": own, "labels": [1], "scores": [0.9], "file_name": f"image{at}.jpg"} for at, own in enumerate(boxes)
    ]
    targets = [{"boxes": own, "labels": [1], "file_name": f"val/image{1 - at}.jpg"} for at, own in enumerate(boxes)]
    evaluator = Evaluator()
    evaluator.update(predictions, targets)
    assert evaluator.compute().metrics["AP"] == pytest.approx(1)
