"""An evaluator that is given its ground truth once, what it saves, and the names for loggers."""

import json
import math
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from detect_eval import Evaluator, InputError, UsageError, evaluate, load_ground_truth, write_html
from tests.compat.both import THEIRS, scored
from tests.compat.scenes import scene
from tests.scenes import detection, realistic, saved, truth_of
from tests.streaming.feeding import assert_same, fed, per_image

EXAMPLE = Path(__file__).parents[2] / "datasets/example"
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def predictions_of(truth, found):
    return [own | {"image_id": target["image_id"]} for own, target in zip(*per_image(truth, found), strict=True)]


def beside(truth, predictions, **options):
    evaluator = Evaluator("xywh", ground_truth=truth, **options)
    for start in range(0, len(predictions), 5):
        evaluator.update(predictions[start : start + 5])
    return evaluator


@pytest.mark.parametrize("iou_type", ["bbox", "segm", "keypoints", "obb"])
def test_predictions_alone_score_and_save_as_their_file(iou_type, tmp_path):
    truth, found = scene(iou_type)
    (path,) = saved(tmp_path, gt=truth)
    expected = evaluate(truth, found, iou_type=iou_type)
    evaluator = beside(path, predictions_of(truth, found)[::-1], iou_type=iou_type)

    assert_same(evaluator.compute(), expected)
    assert_same(pickle.loads(pickle.dumps(evaluator)).compute(), expected)
    for name in ("dt.json", "dt.json.gz", "dt.parquet"):
        evaluator.save(tmp_path / name)
        assert_same(evaluate(path, tmp_path / name, iou_type=iou_type), expected)
    if iou_type != "obb":
        assert scored(THEIRS, path, tmp_path / "dt.json", iou_type).stats[0] == expected.metrics["AP"]


def test_a_pickle_names_no_class_but_the_evaluator():
    evaluator = beside(scene()[0], predictions_of(*scene()))
    assert pickle.dumps(evaluator).count(b"detect_eval") == 1


def test_an_evaluator_with_targets_saves_too(tmp_path):
    fed(*per_image(*scene())).save(tmp_path / "dt.json")
    assert json.loads((tmp_path / "dt.json").read_text()) == scene()[1]


def test_saving_spares_the_ground_truth(tmp_path):
    (path,) = saved(tmp_path, gt=scene()[0])
    evaluator = Evaluator(ground_truth=path)
    for target, message in ((path, "is the ground truth"), (tmp_path / "dt.csv", "must end in"), (3, "must be a path")):
        with pytest.raises(UsageError, match=message):
            evaluator.save(target)


def test_yolo_labels_are_found_by_file_name(tmp_path):
    shutil.copytree(EXAMPLE / "images", tmp_path / "images/val", ignore=lambda _, names: sorted(names)[2:])
    (tmp_path / "labels/val").mkdir(parents=True)
    (tmp_path / "labels/val/street_002.txt").write_text("1 0.5 0.5 1 1\n")
    (tmp_path / "data.yaml").write_text("val: images/val\nnames: [car, bus]\n")
    evaluator = Evaluator(ground_truth=tmp_path / "data.yaml", split="val")
    whole = [0, 0, *load_ground_truth(tmp_path / "data.yaml").images.size[1]]

    evaluator.update([{"file_name": "/data/street_002.png", "boxes": [whole], "scores": [1], "labels": ["bus"]}])
    evaluator.update({"street_001": {}})

    assert evaluator.compute().flat()["AP/bus"] == pytest.approx(1)


@pytest.mark.parametrize("options", [{"class_names": ["class 1", "Class_2", "class 3"]}, {"class_map": "index"}])
def test_a_model_that_numbers_its_classes_otherwise(options):
    predictions = [own | {"labels": own["labels"] - 1} for own in predictions_of(*scene(images=30))]
    assert_same(beside(scene(images=30)[0], predictions, **options).compute(), evaluate(*scene(images=30)))
    with pytest.warns(UserWarning, match="class_map="):
        beside(scene(images=30)[0], predictions).compute()


def test_a_wrong_box_format_is_laid_to_the_predictions():
    truth, found = scene(images=30)
    evaluator = Evaluator(ground_truth=truth)
    evaluator.update(predictions_of(truth, found))
    with pytest.warns(UserWarning, match="^predictions: .*xywh"):
        evaluator.compute()


def test_images_that_never_came_count_as_missed_and_say_so():
    truth, found = scene()
    evaluator = beside(truth, predictions_of(truth, found)[:7])
    with pytest.warns(UserWarning, match="12 images, and update.. was given 7"):
        assert_same(evaluator.compute(), evaluate(truth, [own for own in found if own["image_id"] <= 7]))
    assert_same(evaluator.compute(images=evaluator.image_ids), evaluate(truth, found, images=range(1, 8)))


def test_only_evaluators_of_one_ground_truth_merge():
    truth, predictions = scene()[0], predictions_of(*scene())
    assert_same(beside(truth, predictions[:7]).merge(beside(truth, predictions[5:])).compute(), evaluate(*scene()))
    with pytest.raises(UsageError, match="ground_truth"):
        beside(truth, []).merge(beside(scene(seed=1)[0], []))


def test_the_ground_truth_chooses_its_benchmark():
    truth = scene()[0]
    for image in truth["images"]:
        image |= {"neg_category_ids": [], "not_exhaustive_category_ids": []}
    assert Evaluator(ground_truth=truth).protocol.name == "lvis"


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda own: own.update([{"image_id": 1}, {"image_id": 99}]), InputError, r"\[1\]: 99 is not among"),
        (lambda own: own.update([{}]), InputError, "no image_id or file_name"),
        (lambda own: own.update([{}], [{}]), UsageError, "only the predictions"),
        (lambda own: own.update(7), UsageError, "not int"),
        (lambda own: own.update(["a.jpg"]), UsageError, "not str"),
        (lambda own: own.compute(images=1.5), UsageError, "images must be"),
        (lambda own: own.merge({}), UsageError, "an Evaluator"),
        (lambda _: Evaluator().update([{}]), UsageError, "needs the targets"),
        (lambda _: Evaluator(split="val"), UsageError, "only with ground_truth"),
        (lambda _: Evaluator(ground_truth=scene()[0], class_map="nope"), UsageError, "no class map"),
        (lambda _: Evaluator(ground_truth=7), UsageError, "not int"),
        (lambda _: Evaluator(["xyxy"]), UsageError, "box_format cannot be"),
        (lambda _: Evaluator(class_names=3), UsageError, "class_names must be"),
    ],
)
def test_mistakes_are_named_and_change_nothing(call, error, message):
    evaluator = Evaluator(ground_truth=scene()[0])
    with pytest.raises(error, match=message):
        call(evaluator)
    assert evaluator.image_count == 0


def test_file_names_give_the_report_its_crops(tmp_path):
    truth, found = (json.loads((EXAMPLE / name).read_text()) for name in ("gt.json", "model_a.json"))
    predictions, targets = per_image(truth, found)
    for target, image in zip(targets, truth["images"], strict=True):
        target["file_name"] = image["file_name"]
    result = pickle.loads(pickle.dumps(fed(predictions, targets, range(79, -1, -1)))).compute()

    write_html(result, tmp_path / "report.html", image_dir=EXAMPLE / "images")

    assert list(result.truth.images.names) == [image["file_name"] for image in truth["images"]]
    assert "data:image/jpeg" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_repaired_polygon_with_a_hole_is_counted():
    crossed = "POLYGON ((0 0, 10 10, 10 0, 0 10, 0 0), (1 4, 2 4, 2 6, 1 6, 1 4))"
    evaluator = Evaluator(iou_type="polygon")
    evaluator.update([{"polygons": [crossed], "scores": [1], "labels": [1]}], [{"polygons": [crossed], "labels": [1]}])
    for own in (evaluator, pickle.loads(pickle.dumps(evaluator))):
        assert sum("1 self-crossing polygon" in warning for warning in own.compute().warnings) == 2


def test_logged_names_are_the_same_in_every_epoch():
    predictions, targets = per_image(*scene())
    stray = [own | {"labels": np.full_like(own["labels"], 9)} for own in predictions[:1]] + predictions[1:]
    epochs = [fed(own, targets).compute().flat("val/") for own in (predictions, stray, [{}] * 12)]
    point = evaluate(*scene()).operating_point

    assert list(epochs[0]) == list(epochs[1]) == list(epochs[2])
    assert [epochs[0][f"val/{name}"] for name in ("P", "R", "F1")] == [point["P"], point["R"], point["F1"]]
    assert epochs[0]["val/AR/2"] == evaluate(*scene()).classes[1]["AR"]
    assert math.isnan(epochs[0]["val/APl"])


def test_without_scores_a_class_logs_its_f1():
    result = evaluate(*scene(), summary="f1", score_threshold=0.5)
    assert result.flat()["F1"] == result.metrics["F1"]
    assert result.flat()["F1_50/class 1"] == result.classes[0]["F1_50"]


def test_logged_names_are_plain_and_distinct():
    classes = ["beef_(food)", "beef food", "beef/food", "..", "猫", "a" * 300]
    result = evaluate(truth_of([0, 0, 9, 9], classes=classes), [detection([0, 0, 9, 9], 1)])
    names = [key.removeprefix("AR/") for key in result.flat() if key.startswith("AR/")]
    assert names == ["beef_food", "beef food", "beef_food_3", "_", "猫", "a" * 100]
    assert result.flat(separator=".")["AR.beef_food"] == 1


def test_a_ground_truth_of_corners_is_named_as_the_cause():
    truth, found = realistic()
    predictions = predictions_of(truth, found)
    expected = evaluate(truth, found).metrics["AP"]
    for record in truth["annotations"]:
        x, y, width, height = record["bbox"]
        record["bbox"] = [x, y, x + width, y + height]

    with pytest.warns(UserWarning, match="gt_box_format='xyxy'"):
        beside(truth, predictions).compute()
    assert beside(truth, predictions, gt_box_format="xyxy").compute().metrics["AP"] == pytest.approx(expected)
