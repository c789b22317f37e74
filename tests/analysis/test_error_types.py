import numpy as np
import pytest

import detect_eval
from detect_eval.analysis.explain.error_types import TYPES, error_types
from tests.scenes import AS_GIVEN, detection, realistic, truth_of

CAT, OTHER_CAT, DOG = [0, 0, 100, 100], [200, 0, 100, 100], [0, 200, 100, 100]


def errors_of(objects, found, protocol="voc12", **options):
    truth = truth_of(*objects, classes=("cat", "dog"))
    return error_types(detect_eval.evaluate(truth, found, protocol, **AS_GIVEN), **options)


def dog(box):
    return {"bbox": box, "category_id": 2}


def test_each_type_of_error():
    found = [
        detection(CAT, 0.9),
        detection(DOG, 0.8),
        detection([260, 0, 100, 100], 0.7),
        detection([60, 200, 100, 100], 0.6),
        detection(CAT, 0.5),
        detection([400, 300, 50, 50], 0.4),
    ]

    errors = errors_of([CAT, OTHER_CAT, dog(DOG), dog([500, 0, 50, 50])], found, "coco")

    assert errors.detection_types().tolist() == [None, *TYPES[:5]]
    assert errors.count == dict.fromkeys(TYPES, 1) | {"false_positives": 5, "false_negatives": 3}


def test_a_class_error_costs_both_classes():
    errors = errors_of([CAT, dog(DOG)], [detection(DOG, 0.9), detection(CAT, 0.8)])

    assert errors.class_base.tolist() == [0.5, 0]
    assert errors.class_cost["class"].tolist() == [0.5, 1]
    assert errors.cost == dict.fromkeys(TYPES, 0) | {"class": 0.75, "false_positives": 0.25, "false_negatives": 0.25}


def test_only_the_most_confident_near_miss_stands_in_for_an_object():
    found = [detection([60, 0, 100, 100], 0.6), detection(CAT, 0.9, category_id=2)]

    errors = errors_of([CAT], found)

    assert (errors.cost["class"], errors.cost["location"], errors.count["missed"]) == (1, 0, 0)


def test_a_detector_that_finds_nothing_loses_everything_to_misses():
    errors = errors_of([CAT, dog(DOG)], [])

    assert errors.cost["missed"] == 1
    assert errors.class_cost["missed"].tolist() == [1, 1]


def test_a_detection_on_a_crowd_is_no_error():
    errors = errors_of([CAT, {"bbox": [300, 0, 300, 300], "iscrowd": 1}], [detection([320, 20, 50, 50], 0.9)], "coco")

    assert errors.detection_types().tolist() == [None]


def test_the_background_overlap_must_be_under_the_iou():
    with pytest.raises(detect_eval.UsageError, match="below the IoU"):
        errors_of([CAT], [], background=0.6)


@pytest.mark.parametrize(("seed", "iou"), [(0, 0.5), (1, 0.5), (2, 0.75)])
def test_costs_equal_tidecv(seed, iou, monkeypatch):
    tidecv = pytest.importorskip("tidecv")
    monkeypatch.setattr(
        "detect_eval.metrics.curves.recall_levels", lambda interpolation: np.arange(101) / 100
    )  # its grid
    random, (truth, found) = np.random.default_rng(seed), realistic(seed, images=60, noise=0.13)
    for row in found:
        row["score"] += random.random() * 1e-6
        if random.random() < 0.2:
            row["category_id"] = int(random.integers(1, 5))
    labels, predictions = tidecv.Data("labels"), tidecv.Data("predictions")
    for at, row in enumerate(truth["annotations"]):
        row["iscrowd"] = int(at % 15 == 0)
        add = labels.add_ignore_region if row["iscrowd"] else labels.add_ground_truth
        add(row["image_id"], row["category_id"], row["bbox"])
    for row in found:
        predictions.add_detection(row["image_id"], row["category_id"], row["score"], row["bbox"])
    run = tidecv.TIDE().evaluate(labels, predictions, pos_threshold=iou)
    theirs = [*run.fix_main_errors().values(), *run.fix_special_errors().values()]

    errors = error_types(detect_eval.evaluate(truth, found, **AS_GIVEN), iou)

    assert 100 * errors.base == pytest.approx(run.ap, abs=1e-10)
    assert [100 * cost for cost in errors.cost.values()] == pytest.approx(theirs, abs=1e-10)
    assert min(theirs[:2]) > 0
    real = [
        [error for error in errors if getattr(error, "pred", {}).get("used", 0) is not None]
        for errors in run.error_dict.values()
    ]
    assert [errors.count[name] for name in TYPES] == [len(each) for each in real]
