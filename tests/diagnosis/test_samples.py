"""The checks look at a sample of a large input. It must be large enough to show a mistake in a small part."""

import numpy as np
import pandas as pd
import pytest

from detect_eval import InputError, audit, evaluate
from tests.diagnosis.test_nets import codes
from tests.diagnosis.test_thresholds import FAR, REFUSED, found_at, objects_at, outcomes, outline, perfect, places
from tests.scenes import detection, truth_of

BOX = ["x", "y", "width", "height"]


def labels(count):
    """An image for each object."""
    return pd.DataFrame(places(count), columns=BOX).assign(image_id=range(count), label=1)


def scored(frame):
    return frame.assign(score=np.linspace(0.9, 0.01, len(frame)))


def missed(frame):
    return frame.assign(**dict(zip(BOX, FAR, strict=True)))


def as_corners(frame):
    return frame.assign(width=frame.x + frame.width, height=frame.y + frame.height)


def results(frame):
    """As COCO's, where a box is taken for x, y, width and height."""
    return scored(frame.drop(columns=BOX).assign(bbox=frame[BOX].to_numpy().tolist()))


@pytest.mark.parametrize(("images", "detections_each", "rare"), [(12_000, 1, 12), (40_000, 10, 51)])
def test_two_rare_classes_that_are_exchanged(images, detections_each, rare):
    truth = labels(images).assign(label=[1] * rare + [2] * rare + [3] * (images - 2 * rare))
    hits = truth.assign(label=truth.label.replace({1: 2, 2: 1}))
    with pytest.raises(InputError, match="reordered"):
        evaluate(truth, scored(pd.concat([hits, *[missed(truth)] * (detections_each - 1)])))


def test_corners_of_a_model_that_finds_one_object_in_750():
    truth = labels(24_000)
    with pytest.raises(InputError, match="corners"):
        evaluate(truth, results(as_corners(pd.concat([truth[:32], missed(truth[32:])]))))


def crowd(count):
    """The objects of one image."""
    at = np.arange(count)
    return labels(count).assign(x=100 + at % 100 * 50, y=100 + at // 100 * 50, image_id=1)


def test_corners_of_a_model_that_finds_a_third_of_a_crowd():
    with pytest.raises(InputError, match="corners"):
        evaluate(crowd(90), results(as_corners(crowd(90)[::3])))


def test_a_model_that_finds_thousands_in_one_image_is_better_than_chance():
    assert codes(evaluate(crowd(1000), scored(crowd(1000)[::-1]), max_dets=[1000])) == []


def test_a_small_set_is_shuffled_more_than_once():
    """Its second half shows nearly the scenes of the first, so that one shuffle finds as much as the model."""
    boxes = [[x + shift, y, w, h] for shift in (0, 4) for x, y, w, h in places(49)]
    loose = [[x, y + 8 * (-1) ** at, w, h] for at, (x, y, w, h) in enumerate(boxes)]
    assert codes(evaluate(objects_at(boxes), found_at(loose))) == []


def test_a_few_boxes_past_the_edge_among_many():
    boxes = places(2000)
    boxes[1000:1204] = [[615, 100, 40, 40]] * 204
    assert "boxes-past-the-edge" in codes(evaluate(*perfect(boxes)))


@pytest.mark.parametrize(("equal", "warns"), [(2495, False), (2510, True)])
def test_half_of_many_scores_are_equal(equal, warns):
    found = labels(5000).assign(score=[1] * equal + np.linspace(0, 0.9, 5000 - equal).tolist())
    assert ("equal-scores" in codes(evaluate(labels(5000), found))) == warns


@pytest.mark.parametrize(("count", "sound"), [(5000, range(250)), (500, range(60, 500))])
def test_masks_are_judged_by_many_confident_detections(count, sound):
    box = [100, 100, 40, 40]
    masks = [outline(box if at in sound else FAR) for at in range(count)]
    found = [detection(box, 1 - at / count, segmentation=mask) for at, mask in enumerate(masks)]
    result = evaluate(truth_of({"bbox": box, "segmentation": outline(box)}), found, iou_type="segm")
    assert "shapes-outside-boxes" not in codes(result)


@pytest.mark.parametrize(("copies", "pairs"), [(51, 51 * 50 // 2), (100, 50 * 50 + 50 * 49 // 2)])
def test_a_copy_is_paired_with_at_most_the_next_50(copies, pairs):
    assert audit(truth_of(*[[100, 100, 40, 40]] * copies)).counts["near_duplicate"] == pairs


def test_two_models_that_find_a_few_of_many_objects(tmp_path):
    boxes = places(6000)
    found = [box if 1 <= at <= 4 else FAR for at, box in enumerate(boxes)]
    models = found_at(found), found_at(found, scores=np.linspace(0.8, 0.02, 6000).tolist())
    assert outcomes(tmp_path, objects_at(boxes), models)[:2] == [REFUSED, "several-models"]


def test_one_of_64_shards_in_another_layout(tmp_path):
    truth, found = perfect(places(64 * 4))
    for record in found[-4:]:
        x, y, width, height = record["bbox"]
        record["bbox"] = [x, y, x + width, y + height]
    shards = tuple(found[start : start + 4] for start in range(0, len(found), 4))
    assert outcomes(tmp_path, truth, shards)[:2] == [REFUSED, "misread"]


def test_a_rare_word_among_many_unknown_labels_finds_its_class():
    truth = labels(12_000).assign(label="car")
    found = truth.assign(label=["auto"] * 3 + ["motor"] * (len(truth) - 3))
    assert evaluate(truth, found).to_dict()["unknown_labels"]["class_map"] == {"motor": "car", "auto": "car"}


def test_a_rare_class_among_many_objects_is_known_by_another_name():
    truth, found = perfect(places(12_000))
    truth["categories"].append({"id": 2, "name": "motorcycle"})
    truth["annotations"][1]["category_id"] = found[1]["category_id"] = 2
    renamed = {"annotations": found, "categories": [{"id": 1, "name": "class 1"}, {"id": 2, "name": "motorbike"}]}
    assert evaluate(truth, renamed).metrics["AP"] == pytest.approx(1)
