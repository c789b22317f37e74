"""The geometry that the results choose, the two general checks, and the warnings that weigh themselves."""

import numpy as np
import pytest

from detect_eval import Evaluator, InputError, evaluate
from detect_eval.diagnosis.run_warnings import repeat_warning
from detect_eval.geometry.rotated import corners_of
from tests.compat.scenes import scene
from tests.formats.layouts import write
from tests.scenes import detection, realistic, truth_of


def codes(result):
    return [warning.code for warning in result.warnings]


def without_boxes(records):
    return [{key: value for key, value in record.items() if key != "bbox"} for record in records]


@pytest.mark.parametrize("iou_type", ["segm", "keypoints"])
def test_results_without_boxes_are_scored_as_what_they_hold(iou_type):
    truth, found = scene(iou_type)
    result = evaluate(truth, without_boxes(found))
    assert result.protocol == evaluate(truth, found, iou_type=iou_type).protocol
    assert result.metrics["AP"] == evaluate(truth, found, iou_type=iou_type).metrics["AP"]


def test_shapes_that_the_ground_truth_lacks_are_scored_by_their_bounds_with_a_warning():
    result = evaluate(
        truth_of([10, 10, 20, 20]), without_boxes([detection(None, 0.9, segmentation=[[10, 10, 30, 10, 30, 30]])])
    )
    assert (result.protocol.iou_type, codes(result)) == ("bbox", ["scored-as-boxes"])


def turned(angle_of):
    """Long boxes, and a perfect model whose angles are written in some way."""
    rng = np.random.default_rng(0)
    boxes = [[*rng.uniform(100, 380, 2), 120, 20, rng.uniform(0.4, 1.2)] for _ in range(20)]
    truth = truth_of(
        *({"bbox": [0, 0, 1, 1], "image_id": at + 1, "rbox": box} for at, box in enumerate(boxes)), images=20
    )
    truth["annotations"] = [{k: v for k, v in r.items() if k not in ("bbox", "area")} for r in truth["annotations"]]
    return truth, [
        {"image_id": at + 1, "category_id": 1, "score": at / 20, "rbox": [*b[:4], angle_of(b[4])]}
        for at, b in enumerate(boxes)
    ]


@pytest.mark.parametrize("angle_of", [np.negative, np.degrees])
def test_angles_of_another_convention_are_refused_with_the_one_that_fits(angle_of):
    with pytest.raises(InputError) as refusal:
        evaluate(*turned(angle_of))
    result = evaluate(*turned(angle_of), **dict(refusal.value.remedy[:1]))
    assert (result.protocol.iou_type, result.metrics["AP"]) == ("obb", pytest.approx(1))


def test_cvats_rotation_turns_the_box():
    truth = truth_of({"bbox": [100, 100, 80, 20], "attributes": {"rotation": 90}})
    assert evaluate(truth, [detection([130, 70, 20, 80], 0.9)]).metrics["AP"] == pytest.approx(1)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("images", [5, 60])
def test_a_model_no_better_than_chance_is_always_reported_and_a_weak_one_is_not(seed, images):
    truth, found = realistic(seed, images)
    shifted = [record | {"image_id": record["image_id"] % images + 1} for record in found]
    assert "no-better-than-chance" in codes(evaluate(truth, shifted))
    assert "no-better-than-chance" not in codes(evaluate(*realistic(seed, images, noise=0.15)))


def test_the_usual_box_on_every_image_is_no_better_than_chance_however_well_it_scores():
    rng = np.random.default_rng(0)
    truth = truth_of(
        *({"image_id": at + 1, "bbox": [*rng.normal(200, 30, 2), 200, 200]} for at in range(60)), images=60
    )
    result = evaluate(truth, [detection([200, 200, 200, 200], rng.random(), image_id=at + 1) for at in range(60)])
    assert result.metrics["AP50"] > 0.3
    assert "no-better-than-chance" in codes(result)


def test_classes_that_agree_only_by_chance_are_reported():
    truth, found = realistic(classes=30, images=12)
    rng = np.random.default_rng(0)
    result = evaluate(truth, [record | {"category_id": int(rng.integers(1, 31))} for record in found])
    assert "its classes agree" in result.warnings[0]


def test_a_model_that_always_names_a_rare_class_is_scored():
    truth, found = realistic(classes=12)
    for record in truth["annotations"]:
        record["category_id"] = 2 if record["category_id"] == 2 else 1
    assert evaluate(truth, [record | {"category_id": 2} for record in found]).metrics["AP"] > 0


def test_amodal_boxes_are_scored_although_they_would_fit_as_corners():
    rng = np.random.default_rng(0)
    boxes = rng.uniform([40, 40, 450, 380], [190, 170, 600, 470], (30, 4)).tolist()
    truth = truth_of(*({"image_id": at + 1, "bbox": box} for at, box in enumerate(boxes)), images=30)
    result = evaluate(truth, [detection(box, at / 30, image_id=at + 1) for at, box in enumerate(boxes)])
    assert (result.metrics["AP"], codes(result)) == (pytest.approx(1), ["boxes-past-the-edge"])


def test_boxes_that_all_run_backwards_are_refused():
    truth, found = realistic()
    with pytest.raises(InputError, match="negative"):
        evaluate(truth, [r | {"bbox": [*r["bbox"][:3], -r["bbox"][3]]} for r in found])


@pytest.mark.parametrize(("change", "words"), [(lambda xy: xy / 500, "normalised"), (lambda xy: xy + 140, "frame")])
def test_keypoints_outside_their_own_boxes_are_refused(change, words):
    truth, found = scene("keypoints")
    for record in found:
        points = np.reshape(record["keypoints"], (-1, 3)).astype(float)
        record["bbox"] = [*points[:, :2].min(0), *np.ptp(points[:, :2], axis=0)]
        record["keypoints"] = np.column_stack((change(points[:, :2]), points[:, 2] + 1)).ravel().tolist()
    with pytest.raises(InputError, match=f"outside their own box.*{words}") as refusal:
        evaluate(truth, found, iou_type="keypoints")
    assert "shapes-outside-boxes" in codes(evaluate(truth, found, iou_type="keypoints", **dict(refusal.value.remedy)))


def test_sound_masks_beside_boxes_that_are_not_theirs_only_warn():
    square = [[10, 10, 40, 10, 40, 40, 10, 40]]
    truth = truth_of({"bbox": [10, 10, 30, 30], "segmentation": square})
    result = evaluate(truth, [detection([300, 300, 5, 5], 0.9, segmentation=square)], iou_type="segm")
    assert (result.metrics["AP"], codes(result)) == (pytest.approx(1), ["shapes-outside-boxes"])


@pytest.mark.parametrize("points", [[20, 10, 2, 20, 40, 2], [10, 20, 2, 40, 20, 2]])
def test_a_skeleton_that_is_a_line_lies_in_its_box(points):
    truth = truth_of({"bbox": [10, 10, 30, 30], "keypoints": points})
    found = [detection([10, 10, 30, 30], 0.9, keypoints=points)]
    assert codes(evaluate(truth, found, iou_type="keypoints", sigmas=[0.05] * 2)) == []


def test_one_repeated_detection_among_many_is_found_and_weighed():
    truth, found = realistic(images=1200)
    best = max(found, key=lambda record: record["score"])
    (warning,) = evaluate(truth, [*found, best]).warnings
    assert "1 duplicate detection" in warning
    assert f"AP is {evaluate(truth, found).metrics['AP']:.4f} instead" in warning


def test_a_cap_or_a_repeat_that_changes_nothing_gives_no_warning():
    truth, found = realistic()
    last = [detection([x, 0, 5, 5], -1) for x in range(120)]
    assert evaluate(truth, found + last + last[:3]).warnings == []


def test_a_change_that_is_only_rounding_gives_no_warning():
    assert repeat_warning("dt.json", 1, 0.0625 - 1e-16, 0.0625 + 1e-16) == []


def test_the_warning_about_a_cap_gives_the_ap_without_it():
    truth, found = realistic()
    (warning,) = evaluate(truth, found, max_dets=[1]).warnings
    assert f"AP is {evaluate(truth, found).metrics['AP']:.3f} instead of" in warning


@pytest.mark.parametrize(("points", "numbers"), [(12, 2), (24, 3), (2, 2)])
def test_the_ground_truths_skeleton_says_how_predictions_are_read(tmp_path, points, numbers):
    pose = " ".join(["0 .5 .5 .2 .4", *[f"0.{45 + at % 9} 0.{40 + at}" + " 2" * (numbers - 2) for at in range(points)]])
    settings = f"val: images/val\nnames: [cat]\nkpt_shape: [{points}, {numbers}]"
    files = {"a/b/set/data.yaml": settings, "a/b/set/labels/val/1.txt": pose, "c/d/e/labels/1.txt": f"{pose} 0.9"}
    folder = write(tmp_path, files)
    assert evaluate(folder / "a/b/set/data.yaml", folder / "c/d/e/labels").metrics["AP"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("tails", "is_scored"),
    [((1, 2, 3, 4), False), ((203, 204, 230, 231), False), ((87, 45, 93, 26), True), ((90.5, 3, 7, 8), True)],
)
def test_a_last_column_of_track_ids_is_not_taken_for_scores(tmp_path, tails, is_scored):
    files = {f"gt/{at}.txt": "0 .5 .5 .2 .4" for at in range(4)}
    folder = write(tmp_path, files | {f"dt/{at}.txt": f"0 .5 .5 .2 .4 {tail}" for at, tail in enumerate(tails)})
    if is_scored:
        assert evaluate(folder / "gt", folder / "dt").metrics["AP"] == pytest.approx(1)
    else:
        with pytest.raises(InputError, match="track ids"):
            evaluate(folder / "gt", folder / "dt")


def test_ultralytics_rules_clean_the_labels_as_its_loader_does(tmp_path):
    from tests.formats.exports import picture

    box = "0 .5 .5 .2 .4"
    labels = {"a": f"{box}\n{box}", "no_picture": box, "beyond": f"{box}\n0 .5 1.2 .2 .4"}
    files = {f"labels/{name}.txt": rows for name, rows in labels.items()}
    files |= {f"images/{name}.png": picture((64, 64)) for name in ("a", "beyond")}
    folder = write(tmp_path, files | {"run/a.txt": f"{box} 0.9", "run/beyond.txt": "0 .1 .1 .1 .1 0.95"})
    result = evaluate(folder / "labels", folder / "run", "ultralytics")
    assert (result.metrics["AP"], result.image_count, result.warnings) == (pytest.approx(0.995), 1, [])
    assert evaluate(folder / "labels", folder / "run").classes[0]["objects"] == 5


@pytest.mark.parametrize("image", [{"pred_boxes": [[0, 0, 1, 1]]}, {"image_id": 1, "instances": []}, {"out": 1}])
def test_the_evaluator_refuses_a_dict_whose_keys_it_does_not_know(image):
    with pytest.raises(InputError, match="Rename them"):
        Evaluator().update([image], [{}])


def test_the_report_says_what_was_read():
    truth, found = realistic()
    result = evaluate(truth, [record for record in found if record["image_id"] > 1])
    assert result.to_dict()["inputs"]["detections"]["images_without_detections"] == 1
    assert "on 29 images, and none on 1." in " ".join(repr(result).split())


@pytest.mark.parametrize(("objects", "is_refused"), [(2, False), (5, True)])
def test_in_a_tiny_file_a_shift_must_explain_nearly_everything(objects, is_refused):
    boxes = [[60 * at, 0, 50, 50] for at in range(objects)]
    inputs = truth_of(*boxes), [detection(box, 1 - at / 9, category_id=0) for at, box in enumerate(boxes)]
    if is_refused:
        with pytest.raises(InputError, match="class_map"):
            evaluate(*inputs)
    else:
        assert evaluate(*inputs).warnings[0].remedy == (("class_map", "+1"),)


def test_a_model_that_mistakes_some_rare_classes_for_common_ones_is_scored():
    truth, found = realistic(classes=12, images=60)
    truth["categories"] += [{"id": 20 + at, "name": f"rare {at}"} for at in range(2)]
    confused = [
        record | {"category_id": {3: 21, 5: 20}.get(record["category_id"], record["category_id"])} for record in found
    ]
    assert evaluate(truth, confused).warnings == []


def test_boxes_in_another_layout_beside_sound_masks_only_warn():
    truth, found = realistic()
    for record in (*truth["annotations"], *found):
        x, y, width, height = record["bbox"]
        record["segmentation"] = [[x, y, x + width, y, x + width, y + height]]
    corners = [record | {"bbox": [*record["bbox"][:2], *record["segmentation"][0][-2:]]} for record in found]
    result = evaluate(truth, corners, iou_type="segm")
    assert result.metrics["AP"] == evaluate(truth, found, iou_type="segm").metrics["AP"]
    assert "As read, box AP is" in result.warnings[0]


def test_a_stated_angle_stands_and_the_ground_truths_own_can_be_the_suspect():
    truth, found = turned(np.negative)
    assert codes(evaluate(truth, found, dt_angle="radians-cw")) == ["misread"]
    for record in found:
        record["poly"] = corners_of([record.pop("rbox")], "radians-cw").ravel().tolist()
    with pytest.raises(InputError, match="gt_angle='radians-ccw'"):
        evaluate(truth, found)


def test_a_tight_model_on_a_fixed_camera_is_better_than_chance():
    rng = np.random.default_rng(0)
    boxes = [[*rng.normal(200, 15, 2), 200, 200] for _ in range(60)]
    truth = truth_of(*({"image_id": at + 1, "bbox": box} for at, box in enumerate(boxes)), images=60)
    found = [
        detection((box + rng.normal(0, 25 * (at % 3 == 0), 4)).tolist(), at / 60, image_id=at + 1)
        for at, box in enumerate(boxes)
    ]
    assert codes(evaluate(truth, found)) == []


def test_classes_that_the_ground_truth_lacks_altogether_are_refused_even_without_a_hit():
    with pytest.raises(InputError, match="none of its categories"):
        evaluate(truth_of([0, 0, 9, 9]), [detection([50, 50, 9, 9], 0.5, category_id="dog")])
    with pytest.raises(InputError, match="none of its categories"):
        evaluate(truth_of([0, 0, 9, 9]), [detection([50, 50 + at, 9, 9], at / 10, category_id=7) for at in range(10)])


def test_many_crowds_and_negative_areas_are_named():
    truth = truth_of({"bbox": [0, 0, 9, 9], "area": -1}, {"bbox": [50, 0, 9, 9], "iscrowd": 1})
    result = evaluate(truth, [detection([0, 0, 9, 9], 0.5)])
    assert (result.metrics["APs"], codes(result)) == (pytest.approx(1), ["many-crowds", "negative-area"])
