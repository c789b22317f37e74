import json

import numpy as np
import pytest
from sklearn.calibration import calibration_curve

import detect_eval
from detect_eval.analysis.explain import explain
from detect_eval.analysis.explain.error_types import TYPES
from detect_eval.analysis.explain.score_quality import calibration, optimal_lrp
from detect_eval.io.output import json_text
from detect_eval.presets import PRESETS
from tests.analysis.scenes import coco_data
from tests.analysis.shapes import with_geometry
from tests.scenes import AS_GIVEN, GENERAL_PRESETS, detection, pycocotools_run, realistic, truth_of

OBJECTS = [(0, "cat", 0), (0, "cat", 1), (1, "cat", 0), (1, "dog", 1), (2, "dog", 0), (2, "cat", 3)]
FOUND = [
    (0, "cat", 0, 0.8),
    (0, "cat", 1, 0.7),
    (1, "dog", 0, 0.95),  # on a cat
    (1, "dog", 1, 0.6),
    (1, "cat", 5, 0.9),  # on nothing
    (2, "dog", 0, 0.99),
    (2, "cat", 0, 0.85),  # on a dog that was found with more confidence
    (2, "cat", 3, 0.2),
    (2, "cat", 7, 0.1),
]


@pytest.fixture
def found():
    return explain(*coco_data(OBJECTS, FOUND), score_threshold=0.5, **AS_GIVEN)


def test_label_errors_are_confident_and_ranked(found):
    rows = [(each.kind, each.image_id, each.true_class, each.detected_class) for each in found.label_errors]

    assert rows == [("wrong class", 1, "cat", "dog"), ("unlabelled", 1, None, "cat")]
    assert (found.label_errors[0].detection, found.label_errors[0].object) == (2, 2)


def test_a_confident_detection_beside_its_label_suggests_a_shifted_label():
    truth = truth_of([0, 0, 100, 100], [200, 0, 100, 100], [400, 0, 100, 100])
    boxes = {0.9: [50, 0, 100, 100], 0.8: [200, 0, 100, 100], 0.7: [400, 0, 100, 100], 0.78: [250, 0, 100, 100]}

    suspects = explain(truth, [detection(box, score) for score, box in boxes.items()], **AS_GIVEN).label_errors

    assert [(each.kind, each.object) for each in suspects] == [("badly placed", 0)]  # the second is found as it is


def test_a_class_that_is_always_taken_for_another_counts_those_errors():
    errors = explain(*coco_data([(0, "cat", 0), (1, "dog", 0)], [(0, "dog", 0, 0.8), (1, "dog", 0, 0.9)]), **AS_GIVEN)

    assert errors.of_class("cat").errors["class"] == {"cost": pytest.approx(1), "count": 1}
    assert errors.errors.count["class"] == 1


def test_one_class_keeps_its_errors_across_classes(found):
    cat, dog = found.of_class("cat"), found.of_class(2)

    assert (cat.taken_for, dog.taken_from) == ({"dog": 1}, {"cat": 1})
    assert cat.errors["class"]["cost"] > 0
    assert [(each.kind, each.score) for each in cat.false_positives] == [("background", 0.9), ("class", 0.85)]
    assert [(each.kind, each.score) for each in cat.misses] == [("class", 0.95), ("low score", 0.2)]
    assert [tuple(image)[1:] for image in cat.worst_images] == [(1, "1", 1, 1), (2, "2", 1, 1)]
    assert tuple(found.worst_images[0])[1:] == (1, "1", 2, 1)


def test_it_prints_its_findings_first(found):
    assert repr(found).startswith("Findings\n\n- Wrong classes (+0.283) and detections on background")
    assert "do not show which costs more" in found.findings[0]  # on three images
    assert "<table>" in found._repr_html_()


@pytest.mark.parametrize(
    ("protocol", "iou_type"),
    [
        *((name, PRESETS[name].iou_type) for name in GENERAL_PRESETS),
        *(("coco", kind) for kind in ("segm", "keypoints", "obb")),
    ],
)
def test_the_parts_agree_with_the_result_under_every_protocol_and_geometry(protocol, iou_type):
    truth, detections = with_geometry(*realistic(images=20), iou_type)
    for row in detections[::5]:
        row["category_id"] = row["category_id"] % 4 + 1
    result = detect_eval.evaluate(truth, detections, protocol, iou_type)

    found = explain(result, by="width", resamples=20)

    assert found.errors.base == pytest.approx(result.metrics["AP50"])
    assert found.errors.count["class"] > 0
    assert sum(found.errors.count[name] for name in TYPES[:5]) == (result.match_table()["outcome"] == "FP").sum()
    assert len(found.mistakes.false_positives) == result.operating_point["FP"]
    assert len(found.mistakes.misses) == result.operating_point["FN"]
    assert found.slices["width"][0].metrics["AP"].value == result.metrics["AP"]
    assert json.loads(json_text(found.to_dict()))["findings"][0] in " ".join(repr(found).split())


@pytest.mark.parametrize(
    "options", [{}, {"class_agnostic": True}, {"classes": ["eel"]}, {"iou_thresholds": [0]}], ids=str
)
@pytest.mark.parametrize(
    ("objects", "detections"), [(OBJECTS, []), ([(0, "cat", 0, {"iscrowd": 1})], FOUND), (OBJECTS, FOUND)]
)
def test_empty_sides_are_ordinary(objects, detections, options):
    found = explain(*coco_data(objects, detections, kind="abb"), by="kind", resamples=5, **AS_GIVEN, **options)

    assert found.findings[0] in " ".join(repr(found).split())
    assert json.loads(json_text(found.to_dict()))["slices"]["kind"][1]["images"] == 2


def test_calibration_by_hand():
    truth = truth_of([0, 0, 100, 100], [200, 0, 100, 100])
    found = [detection([0, 0, 100, 80], 0.9), detection([0, 200, 50, 50], 0.9), detection([200, 0, 100, 100], 0.3)]

    scores = calibration(detect_eval.evaluate(truth, found, **AS_GIVEN))

    assert scores.d_ece == pytest.approx(2 / 3 * (0.9 - 0.5) + 1 / 3 * 0.7)
    assert scores.la_ece == pytest.approx(2 / 3 * (0.9 - 0.4) + 1 / 3 * 0.7)


def test_the_reliability_diagram_equals_scikit_learn():
    truth, found = realistic(images=60)
    result = detect_eval.evaluate(truth, [row | {"score": round(row["score"], 2)} for row in found])
    table = result.match_table()

    scores = calibration(result)

    precision, mean_score = calibration_curve(table["outcome"] == "TP", table["score"], n_bins=10, strategy="uniform")
    assert scores.precision == pytest.approx(precision)
    assert scores.mean_score == pytest.approx(mean_score)


def test_calibration_says_why_logits_have_none():
    found = explain(*coco_data(OBJECTS, [(*row[:3], 10 * row[3] - 4) for row in FOUND]), **AS_GIVEN)

    assert np.isnan(found.calibration.d_ece)
    assert "not probabilities" in found.calibration.reason
    assert "Calibration is undefined" in repr(found)


def test_optimal_lrp_equals_its_definition_on_the_matches_of_pycocotools():
    truth, found = realistic(images=40, noise=0.1)
    run, expected = pycocotools_run(truth, found), []
    for category in run.params.catIds:
        ranked, objects = [], 0
        for cell in run.evalImgs:
            if cell and cell["category_id"] == category and cell["aRng"] == run.params.areaRng[0]:
                objects += len(cell["gtIds"])
                for at, (score, match) in enumerate(zip(cell["dtScores"], cell["dtMatches"][0], strict=True)):
                    ranked.append(
                        (score, run.ious[cell["image_id"], category][at, cell["gtIds"].index(match)] if match else 0)
                    )
        score, iou = np.array(sorted(ranked, key=lambda row: -row[0])).T
        true, false = np.cumsum(iou > 0), np.cumsum(iou == 0)
        lrp = ((true - np.cumsum(iou)) / 0.5 + false + objects - true) / (false + objects)
        parts = lrp, 1 - np.cumsum(iou) / true, false / (true + false), 1 - true / objects, score
        expected.append([part[lrp.argmin()] for part in parts])

    lrp = optimal_lrp(detect_eval.evaluate(truth, found))

    assert pytest.approx(np.array(expected)) == np.array(list(lrp.classes.values())).T


def test_lrp_is_1_without_a_hit_and_undefined_without_objects():
    lrp = explain(*coco_data(OBJECTS, FOUND[:2]), **AS_GIVEN).lrp

    assert lrp.classes["oLRP"] == pytest.approx([0.5, 1, np.nan], nan_ok=True)
    assert lrp.mean["oLRP"] == 0.75
