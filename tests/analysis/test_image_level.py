import math
from dataclasses import replace

import pytest
from sklearn.metrics import roc_auc_score

import detect_eval
from detect_eval.analysis.image_level import compare_image_level, image_level, image_scores
from detect_eval.classification import Counts, compare_auc
from detect_eval.errors import UsageError
from tests.analysis.scenes import coco_data, evaluated, random_scene

OBJECTS = [(0, "cat", 0), (1, "cat", 0), (2, "dog", 0), (3, "cat", 0, {"iscrowd": 1})]
DETECTIONS = [(0, "cat", 5, 0.9), (0, "cat", 0, 0.2), (2, "cat", 0, 0.6), (3, "cat", 0, 0.8), (4, "dog", 0, 0.3)]


def rows_by_hand(objects, detections, images, name):
    labels = [any(row[:2] == (image, name) for row in objects) for image in range(images)]
    return labels, [
        max((row[3] for row in detections if row[:2] == (image, name)), default=-1) for image in range(images)
    ]


def test_an_image_has_its_best_score_and_a_crowd_alone_is_not_judged():
    rows = image_scores(evaluated(OBJECTS, DETECTIONS, 6), "cat")

    assert rows.image.tolist() == [0, 1, 2, 4, 5]
    assert rows.labels.tolist() == [True, True, False, False, False]
    assert rows.scores.tolist() == [0.9, -math.inf, 0.6, -math.inf, -math.inf]


def test_counts_at_one_threshold_and_at_a_threshold_for_each_class():
    result = evaluated(OBJECTS, DETECTIONS, 6)

    assert image_level(result, score_threshold=0.5).classes["cat"].counts == Counts(tp=1, fp=1, fn=1, tn=2)
    assert image_level(result, score_threshold=-math.inf).classes["cat"].counts == Counts(tp=1, fp=1, fn=1, tn=2)
    assert image_level(result, score_threshold=0.5).overall.counts == Counts(tp=2, fp=0, fn=1, tn=2)
    assert image_level(result, score_threshold={"cat": 0.7, "dog": 0.1, "eel": 0}).overall.counts == Counts(
        tp=1, fp=1, fn=2, tn=1
    )


def test_only_verified_images_are_negatives_under_lvis():
    data = coco_data(
        OBJECTS[:3], DETECTIONS, 6, neg_category_ids=[[], [], [], [], [1], []], not_exhaustive_category_ids=[[]] * 6
    )

    assert image_scores(detect_eval.evaluate(*data, protocol="lvis"), "cat").image.tolist() == [0, 1, 4]


def test_a_choice_of_images_and_classes_is_kept():
    result = evaluated(OBJECTS, DETECTIONS, 6, images=[0, 2, 5], classes=["cat"])

    assert image_scores(result).labels.tolist() == [True, False, False]
    assert list(image_level(result).classes) == ["cat"]


def test_auc_and_delong_are_those_of_the_rows():
    objects, detections, images = random_scene(2)
    a, b = evaluated(objects, detections, images), evaluated(objects, detections[::2], images)
    labels, first = rows_by_hand(objects, detections, images, "dog")
    _, second = rows_by_hand(objects, detections[::2], images, "dog")

    assert image_level(a).to_dict()["classes"][1]["auc"] == pytest.approx(roc_auc_score(labels, first), abs=1e-12)
    among_classes, alone = compare_image_level(a, b).classes["dog"], compare_auc(labels, first, second)
    assert among_classes == replace(alone, adjusted_p_value=2 * alone.adjusted_p_value)
    with pytest.raises(UsageError, match="same ground truth"):
        compare_image_level(a, evaluated(objects[5:], detections, images))
