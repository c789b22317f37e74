import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import detect_eval
from detect_eval.analysis.uncertainty.replicating import ReweightedRates
from tests.analysis.shapes import with_geometry
from tests.scenes import AS_GIVEN, GENERAL_PRESETS, awkward, detection, pycocotools_run, realistic, truth_of


def repeated(truth, found, copies):
    """The data set in which each image is followed by its copies. ``copies`` is in order of image id."""
    images, annotations, detections = [], [], []
    for image, count in zip(sorted(truth["images"], key=lambda image: image["id"]), copies, strict=True):
        for _ in range(count):
            new = len(images) + 1
            images.append(image | {"id": new, "file_name": f"{new}.jpg"})
            annotations += [row | {"image_id": new} for row in truth["annotations"] if row["image_id"] == image["id"]]
            detections += [row | {"image_id": new} for row in found if row["image_id"] == image["id"]]
    annotations = [row | {"id": at + 1} for at, row in enumerate(annotations)]
    return truth | {"images": images, "annotations": annotations}, detections


def untied(found):
    """Scores that keep the copies of a detection together, as weights do."""
    return [row | {"score": row["score"] - 1e-9 * at} for at, row in enumerate(found)]


def reweighted(result, weights):
    """From (B, I) weights."""
    weights = np.array(weights)
    return result.summary.reweighted(np.arange(weights.shape[1])).values(weights.T)


def assert_weights_equal_repeats(truth, found, weights, **options):
    found = untied(found)
    result = detect_eval.evaluate(truth, found, **AS_GIVEN, **options)
    overall, by_class = reweighted(result, weights)
    thresholds = np.full(len(result.catalogue), 0.5)
    rates = ReweightedRates(result, np.arange(len(weights[0])), thresholds).values(np.transpose(weights)).overall
    for at, copies in enumerate(weights):
        real = detect_eval.evaluate(*repeated(truth, found, copies), score_threshold=0.5, **AS_GIVEN, **options)
        assert overall[:, at] == pytest.approx(list(real.metrics.values()), abs=1e-12, nan_ok=True)
        assert by_class[0, :, at] == pytest.approx([row["AP"] for row in real.classes], abs=1e-12, nan_ok=True)
        assert rates[:, at] == pytest.approx([real.operating_point[name] for name in ("P", "R", "F1")], nan_ok=True)


@pytest.mark.parametrize("protocol", sorted(set(GENERAL_PRESETS) - {"dota"}))
@settings(max_examples=12)
@given(scene=awkward(flags=("iscrowd", "difficult", "ignore")), data=st.data())
def test_weights_equal_really_repeated_images_with_flags(protocol, scene, data):
    truth, found = scene
    copies = [data.draw(st.integers(0, 4)) for _ in truth["images"]]
    copies[
        [image["id"] for image in sorted(truth["images"], key=lambda image: image["id"])].index(
            truth["annotations"][0]["image_id"]
        )
    ] += 1
    assert_weights_equal_repeats(truth, found, [copies], protocol=protocol)


@pytest.mark.parametrize(
    "options",
    [
        {"protocol": "coco"},
        {"protocol": "voc07"},
        {"protocol": "lvis"},
        {"protocol": "openimages"},
        {"protocol": "ultralytics-legacy"},
        {"protocol": "dota"},
        {"iou_type": "segm"},
        {"iou_type": "keypoints"},
        {"class_agnostic": True, "max_dets": [1, 3]},
        {"iou_thresholds": np.linspace(0.1, 0.9, 33), "classes": [1, 3]},
    ],
    ids=str,
)
def test_weights_equal_really_repeated_images_in_every_geometry(options):
    truth, found = with_geometry(
        *realistic(images=25), options.get("iou_type", "obb" if options.get("protocol") == "dota" else "bbox")
    )
    for category, frequency in zip(truth["categories"], "rcff", strict=True):
        category["frequency"] = frequency
    for row in truth["annotations"][::7]:
        row["group_of"] = 1
    result = detect_eval.evaluate(truth, found, **options)
    weights = np.random.default_rng(0).poisson(1, (2, 25))
    replicates = reweighted(result, weights)
    for at, copies in enumerate(weights):
        real = detect_eval.evaluate(*repeated(truth, found, copies), **options)
        assert replicates.overall[:, at] == pytest.approx(list(real.metrics.values()), abs=1e-12, nan_ok=True)


def test_weights_equal_pycocotools_on_repeated_images():
    truth, found = realistic(images=150, classes=2)
    weights = np.random.default_rng(1).poisson(1, (1, 150)).astype(np.uint8)

    replicates = reweighted(detect_eval.evaluate(truth, found), weights)

    assert replicates.overall[:, 0] == pytest.approx(
        pycocotools_run(*repeated(truth, found, weights[0])).stats, abs=1e-12
    )


def test_copies_of_a_detection_stay_together_among_tied_scores():
    truth = truth_of([0, 0, 10, 10], [50, 50, 10, 10])
    found = [detection([0, 0, 10, 10], 0.5), detection([200, 0, 10, 10], 0.5)]
    result = detect_eval.evaluate(truth, found, "voc12", **AS_GIVEN)

    replicates = reweighted(result, [[2]])

    assert replicates.by_class[0].item() == pytest.approx(2 / 4)  # hit, hit, miss, miss


@pytest.mark.parametrize("protocol", ["coco", "voc07", "ultralytics"])
def test_recall_that_lands_on_a_level_is_rounded_as_the_reference_does(protocol):
    truth = truth_of({"bbox": [0, 0, 10, 10]}, {"bbox": [0, 0, 10, 10], "image_id": 2}, images=2)
    weights = [[found, 100 - found] for found in (30, 35, 36, 57, 60, 70, 100)]

    assert_weights_equal_repeats(truth, [detection([0, 0, 10, 10], 0.5)], weights, protocol=protocol)
