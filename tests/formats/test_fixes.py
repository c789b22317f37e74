import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import detect_eval
from detect_eval import InputError, load_detections, load_ground_truth
from detect_eval.io.fixes import (
    Accept,
    Delete,
    Dismiss,
    Fixes,
    Relabel,
    accepted,
    apply_fixes,
    fingerprint,
    read_fixes,
    update_fixes,
    write_fixes,
)
from detect_eval.io.source import remembering_inputs
from tests.scenes import AS_GIVEN, detection, saved, truth_of

BOXES = [10, 10, 50, 50], [100, 10, 50, 50], [200, 10, 50, 50], [300, 10, 50, 50]


def labels(*annotations):
    return truth_of(*annotations or BOXES, images=3, classes=("cat", "dog"))


def fixes_of(truth, *decisions):
    return Fixes(fingerprint(truth), decisions=decisions)


def test_each_decision_does_what_it_says_and_the_input_stays():
    truth = load_ground_truth(labels())
    fixes = fixes_of(
        truth,
        Accept(image=2, category=2, box=(1, 2, 30, 40)),
        Accept(image=1, category=1, box=(105, 15, 50, 50), replaces=1),
        Relabel(object=2, category="dog"),
        Delete(object=0),
        Dismiss(image=1, suspicion="extreme_box", object=3),
    )
    objects = apply_fixes(truth, fixes).objects
    assert objects.box.tolist() == [[105, 15, 50, 50], BOXES[2], BOXES[3], [1, 2, 30, 40]]
    assert (objects.cls.tolist(), objects.image.tolist()) == ([0, 1, 0, 1], [0, 0, 0, 1])
    assert (objects.ids.tolist(), objects.area[-1]) == ([2, 3, 4, 5], 1200)
    assert (truth.objects.box.tolist(), truth.objects.cls.any()) == (list(BOXES), False)


def test_a_later_decision_wins_and_each_can_be_undone():
    truth = load_ground_truth(labels())
    moved, renamed = Accept(image=1, category=1, box=(0, 0, 9, 9), replaces=0), Relabel(object=0, category=2)
    fixes = Fixes.of(truth).with_decision(moved).with_decision(renamed).with_decision(Delete(object=0))
    first, second, third = (decision.key for decision in fixes.decisions)
    assert len(apply_fixes(truth, fixes).objects) == 3
    objects = apply_fixes(truth, fixes.without(third)).objects
    assert (objects.cls[0], objects.box[0].tolist()) == (1, [0, 0, 9, 9])
    undone = apply_fixes(truth, fixes.without(third).without(first).without(second))
    assert fingerprint(undone) == fingerprint(truth)


@pytest.mark.parametrize(
    ("geometry", "shape"),
    [
        ("segm", lambda x: {"segmentation": [[x, 10, x + 50, 10, x, 60]]}),
        ("obb", lambda x: {"poly": [x + 25, 10, x + 50, 35, x + 25, 60, x, 35]}),
        ("keypoints", lambda x: {"keypoints": [x, 10, 2, x + 50, 60, 2]}),
    ],
)
def test_an_accepted_detection_brings_its_shape(cli, tmp_path, geometry, shape):
    data = labels(*({"bbox": [x, 10, 50, 50], **shape(x)} for x in (10, 130)))
    data["categories"][0]["sigmas"] = [0.05, 0.05]
    gt, dt = saved(tmp_path, gt=data, dt=[detection([x, 10, 50, 50], 1 - x / 999, **shape(x)) for x in (10, 100, 300)])
    truth = load_ground_truth(gt)
    found = load_detections(dt, truth, box_format="xywh", class_map="id")
    fixes = (
        Fixes.of(truth).with_decision(accepted(truth, found, 1, replaces=1)).with_decision(accepted(truth, found, 2))
    )
    write_fixes(fixes, tmp_path / "fixes.json")
    assert read_fixes(tmp_path / "fixes.json", truth).decisions == fixes.decisions

    done = cli("convert", gt, tmp_path / "fixed.json", "--fixes", tmp_path / "fixes.json")
    assert "warning" not in done.stderr
    before, after = (
        detect_eval.evaluate(path, dt, iou_type=geometry, **AS_GIVEN) for path in (gt, tmp_path / "fixed.json")
    )
    assert (before.metrics["AP"] < 0.6, after.metrics["AP"]) == (True, pytest.approx(1))


def test_a_box_alone_loses_no_mask_and_says_so():
    mask = [[10, 10, 60, 10, 10, 60]]
    truth = load_ground_truth(labels({"bbox": BOXES[0], "segmentation": mask}))
    decisions = (
        Accept(image=1, category=1, box=(9, 9, 52, 52), replaces=0),
        Accept(image=2, category=1, box=(0, 0, 4, 5)),
    )
    fixed = apply_fixes(truth, fixes_of(truth, *decisions))
    assert fixed.objects.segmentation[0] == truth.objects.segmentation[0]
    assert (fixed.objects.segmentation[1], fixed.objects.area[1]) == ([[0, 0, 4, 0, 4, 5, 0, 5]], 20)
    assert "2 accepted detections had no mask" in fixed.warnings[-1]


def test_the_fingerprint_is_of_the_labels_alone(cli, tmp_path):
    (gt,) = saved(tmp_path, gt=labels({"bbox": BOXES[0], "segmentation": [[10, 10, 60, 10, 10, 60]]}))
    cli("convert", gt, tmp_path / "moved.parquet")
    twins = load_ground_truth(gt), load_ground_truth(gt, iou_type="bbox"), load_ground_truth(tmp_path / "moved.parquet")
    assert len(set(map(fingerprint, twins))) == 1

    (tmp_path / "yolo").mkdir()
    (tmp_path / "yolo/b1.txt").write_text("0 0.123455 0.5 0.100005 0.333333\n")
    (tmp_path / "table.csv").write_text("file_name,width,height\na1.jpg,10,10\nb1.jpg,641,479\n")
    sized = load_ground_truth(tmp_path / "yolo", image_sizes=tmp_path / "table.csv")
    assert fingerprint(sized) == fingerprint(load_ground_truth(tmp_path / "yolo"))


@pytest.mark.parametrize("change", [{"bbox": [10.01, 10, 50, 50]}, {"category_id": 2}, {"image_id": 2}, {"iscrowd": 1}])
def test_fixes_for_another_ground_truth_are_refused(cli, tmp_path, change):
    write_fixes(fixes_of(load_ground_truth(labels()), Delete(object=0)), tmp_path / "fixes.json")
    (other,) = saved(tmp_path, other=labels({"bbox": BOXES[0], **change}, *BOXES[1:]))
    done = cli("convert", other, tmp_path / "o.json", "--fixes", tmp_path / "fixes.json")
    assert (done.exit_code, "another ground truth" in done.stderr, (tmp_path / "o.json").exists()) == (1, True, False)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"format_version": 2, "decisions": 7}, "newer"),
        ({"decisions": [{"action": "remove", "object": 0}]}, "decision 1.*remove"),
        ({"decisions": [{"action": "delete", "object": -1}]}, "decision 1"),
        ({"decisions": [{"action": "delete", "object": 4}]}, "no object 4"),
        ({"decisions": [{"action": "relabel", "object": 0, "category": "eel"}]}, "'eel' is not among the classes"),
        ({"decisions": [{"action": "accept", "image": 9, "category": 1, "box": [0, 0, 1, 1]}]}, "among the images"),
        ({"decisions": [{"action": "accept", "image": 1, "category": 1, "box": [0, 0, -1, 1]}]}, "box"),
        (
            {"decisions": [{"action": "accept", "image": 2, "category": 1, "box": [0, 0, 1, 1], "replaces": 0}]},
            "not on",
        ),
        (
            {"decisions": [{"action": "accept", "image": 1, "category": 1, "box": [0, 0, 1, 1], "replace": 0}]},
            "replace",
        ),
    ],
)
def test_a_mistake_in_a_written_file_is_named(tmp_path, fields, said):
    truth, path = load_ground_truth(labels()), tmp_path / "fixes.json"
    path.write_text(json.dumps({"format_version": 1, "fingerprint": fingerprint(truth)} | fields), "utf-8-sig")
    with pytest.raises(InputError, match=said):
        apply_fixes(truth, read_fixes(path, truth))


def test_decisions_from_many_threads_all_arrive_once(tmp_path):
    truth, path = load_ground_truth(labels()), tmp_path / "fixes.json"

    def decide(number):
        decision = Accept(image=1, category=1, box=(np.float64(number % 8), 0, 5, 5))
        update_fixes(path, truth, lambda fixes: fixes.with_decision(decision))

    with remembering_inputs(), ThreadPoolExecutor(4) as pool:
        list(pool.map(decide, range(16)))
    with pytest.raises(InputError, match="no object"):
        update_fixes(path, truth, lambda fixes: fixes.with_decision(Delete(object=99)))
    assert sorted(decision.box[0] for decision in read_fixes(path, truth).decisions) == list(range(8))


def test_fixes_can_mend_the_records_that_are_refused(cli, tmp_path):
    faulty = [{"bbox": [50, 50, -20, 20]}, {"bbox": BOXES[1], "category_id": 0}, {"bbox": BOXES[2], "image_id": 0}]
    (gt,) = saved(tmp_path, gt=labels(BOXES[0], *faulty))
    truth = detect_eval.audit(gt).splits[0].truth
    words = "convert", gt, tmp_path / "o.json", "--fixes", tmp_path / "fixes.json"
    write_fixes(fixes_of(truth, Relabel(object=2, category=2), Delete(object=3)), words[-1])
    assert "decide about object 1" in cli(*words).stderr

    update_fixes(words[-1], truth, lambda fixes: fixes.with_decision(Delete(object=1)))
    assert cli(*words).exit_code == 0
    fixed = load_ground_truth(words[2])
    assert (list(fixed.images.ids), list(fixed.classes.names)) == ([1, 2, 3], ["cat", "dog"])
    assert (fixed.objects.cls.tolist(), fixed.objects.image.tolist()) == ([0, 1], [0, 0])


def test_only_the_images_that_need_a_look(cli, tmp_path):
    data = truth_of(
        *({"bbox": [600, 0, 90, 50] if at > 2 else BOXES[0], "image_id": at} for at in range(1, 5)), images=4
    )
    (gt,) = saved(tmp_path, gt=data)
    decisions = Delete(object=1), Dismiss(image=3, suspicion="outside_image", object=2)
    write_fixes(fixes_of(load_ground_truth(gt), *decisions), tmp_path / "fixes.json")

    def images(*flags):
        return [image["id"] for image in json.loads(cli("convert", gt, "-", *flags).stdout)["images"]]

    assert images("--only-flagged") == [3, 4]
    assert images("--only-flagged", "--fixes", tmp_path / "fixes.json") == [2, 4]
    assert images("--only-images", "img1.jpg,img4.jpg") == [1, 4]
    assert cli("convert", gt, tmp_path / "fixes.json", "--fixes", tmp_path / "fixes.json").exit_code == 2


def test_no_decisions_change_nothing():
    shapes = {"segmentation": [[0, 0, 9, 0, 9, 9]], "keypoints": [1, 1, 2], "poly": [0, 0, 9, 0, 9, 9, 0, 9]}
    truth = load_ground_truth(labels({"bbox": [0, 0, 9, 9], **shapes}))
    assert fingerprint(apply_fixes(truth, Fixes.of(truth))) == fingerprint(truth)


def test_accepted_labels_can_be_scored_by_how_visible_they_are():
    truth = load_ground_truth(labels({"bbox": BOXES[0], "vis_ratio": 0.5, "height": 99}))
    new, replacement = (Accept(image=1, category=1, box=(0, 0, 9, 60), replaces=row) for row in (None, 0))

    corrected = apply_fixes(truth, fixes_of(truth, new, replacement))

    assert corrected.objects.visibility.tolist() == [0.5, 1]
    assert detect_eval.evaluate(corrected, [], protocol="citypersons").classes[0]["objects"] == 1
