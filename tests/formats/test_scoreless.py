"""Detections without scores on their way in: every format, what stays an error, misreadings, and labels."""

import json
import random

import pandas as pd
import pytest

import detect_eval
from detect_eval import InputError, UsageError, evaluate
from detect_eval.errors import with_flags
from tests.analysis.shapes import with_geometry
from tests.formats import exports
from tests.formats.layouts import place
from tests.scenes import detection, realistic, saved, truth_of

OBJECTS, SCORED = exports.draw_scene(3, [f"img{at}" for at in range(9)], ["cat", "traffic light", "dog"])
UNSCORED = exports.Side(SCORED.sizes, SCORED.names, [shape._replace(score=None) for shape in SCORED.shapes])
KEYS = ("F1", "P50", "R50", "IoU")


def bare(rows):
    return [{key: value for key, value in row.items() if key != "score"} for row in rows]


def numbers(result):
    return pytest.approx([result.metrics[key] for key in KEYS], abs=1e-9)


def same(one, other):
    return [one.metrics[key] for key in KEYS] == numbers(other)


@pytest.fixture(scope="module")
def scene():
    truth, found = realistic()
    return truth, [row for row in found if row["score"] > 0.4]


ALWAYS_SCORED = (exports.sagemaker, exports.roboflow_api)


@pytest.mark.parametrize("write", [w for w in exports.RESULTS if w not in ALWAYS_SCORED], ids=lambda w: w.__name__)
def test_every_format_gives_what_its_scored_twin_gives_with_scores_ignored(write, tmp_path):
    truth = place(tmp_path / "gt", exports.coco(OBJECTS))

    result = evaluate(truth, place(tmp_path / "bare", write(UNSCORED)))

    assert not result.has_scores
    assert same(result, evaluate(truth, place(tmp_path / "scored", exports.coco(SCORED)), match_order="overlap"))
    assert {warning.code for warning in result.warnings} <= {"scored-as-boxes", "no-image-sizes"}


@pytest.mark.parametrize("iou_type", ["bbox", "segm", "keypoints", "obb"])
def test_yolo_rows_of_every_geometry(iou_type, scene, tmp_path):
    truth, _ = with_geometry(*scene, iou_type)
    for row in truth["annotations"]:
        x, y, w, h = row["bbox"]
        centred = [x + w / 2, y + h / 2, w, h]
        points = [own for at, own in enumerate(row.get("keypoints", ())) if at % 3 < 2]
        shape = {"segm": row.get("segmentation", [[]])[0], "keypoints": centred + points}.get(iou_type, centred)
        shape = [number / (640, 480)[at % 2] for at, number in enumerate(shape)] + [-0.3] * (iou_type == "obb")
        with (tmp_path / f"img{row['image_id']}.txt").open("a") as file:
            print(row["category_id"] - 1, *shape, file=file)
    angle = {"dt_angle": "radians-ccw"} if iou_type == "obb" else {}

    result = evaluate(truth, tmp_path, iou_type=iou_type, **angle)

    assert (result.has_scores, result.metrics["F1_75"]) == (False, 1)
    assert "save_conf=True" in repr(result)


def test_data_in_memory_and_an_evaluator(scene):
    truth, found = scene
    expected = evaluate(truth, found, match_order="overlap")
    images = [
        {"image_id": image["id"], "boxes": [row["bbox"] for row in own], "labels": [row["category_id"] for row in own]}
        for image in truth["images"]
        for own in [[row for row in found if row["image_id"] == image["id"]]]
    ]
    evaluator = detect_eval.Evaluator("xywh", ground_truth=truth)
    evaluator.update(images[:9])
    evaluator.update(images[9:])

    for data in (bare(found), pd.DataFrame(bare(found)), [row | {"score": None} for row in found], images):
        assert same(evaluate(truth, data), expected)
    assert same(evaluator.compute(), expected)
    assert evaluator.compute().flat()["F1/class 1"] == expected.classes[0]["F1"]
    with pytest.raises(InputError, match="some without"):
        evaluator.update([{"image_id": 1, "boxes": [[0, 0, 5, 5]], "labels": [1], "scores": [0.5]}])


def test_an_evaluator_with_targets_and_no_scores():
    evaluator, target = detect_eval.Evaluator(), {"boxes": [[0, 0, 10, 10]], "labels": [1]}

    evaluator.update([{"boxes": [[0, 0, 10, 10], [20, 0, 30, 10]], "labels": [1, 1]}, {}], [target, target])

    assert evaluator.compute().metrics["F1"] == 0.5
    with pytest.raises(InputError, match="'confidence'"):
        evaluator.update([target | {"confidence": [0.4]}], [target])


@pytest.mark.parametrize("at", [0, 1, -1])
@pytest.mark.parametrize("suffix", ["json", "csv", None])
def test_some_scores_missing_is_an_error(at, suffix, scene, tmp_path):
    truth, found = scene
    data = [dict(row) for row in found]
    del data[at]["score"]
    if suffix:
        text = json.dumps(data) if suffix == "json" else pd.DataFrame(data).to_csv(index=False)
        (data := tmp_path / f"dt.{suffix}").write_text(text)

    with pytest.raises(InputError, match="score"):
        evaluate(truth, data)


def test_shards_need_scores_alike_but_may_be_empty(scene, tmp_path):
    truth, found = scene
    early, late = ([row for row in found if (row["image_id"] < 15) == is_early] for is_early in (True, False))
    a, b, scored, empty = saved(tmp_path, a=bare(early), b=bare(late), scored=late, empty=[])
    pd.DataFrame(late).rename(columns={"category_id": "class"}).to_csv(table := tmp_path / "late.csv", index=False)

    assert same(evaluate(truth, [empty, a, b]), evaluate(truth, bare(found)))
    for other in (scored, table):
        with pytest.raises(InputError, match="score"):
            evaluate(truth, [a, other])


@pytest.mark.parametrize("column", ["det_conf", "certainty", "p"])
@pytest.mark.parametrize("form", ["list", "file", "object", "frame"])
def test_scores_under_an_unknown_name_are_not_dropped(column, form, scene, tmp_path):
    truth, found = scene
    rows = [own | {column: row["score"]} for own, row in zip(bare(found), found, strict=True)]
    files = dict(zip(("file", "object"), saved(tmp_path, a=rows, b=truth | {"annotations": rows}), strict=True))
    data = ({"list": rows, "frame": pd.DataFrame(rows)} | files)[form]

    with pytest.raises(InputError, match=f"'{column}' looks like one") as error:
        evaluate(truth, data)

    assert "--ignore-scores" in with_flags(error.value.notice)
    assert same(evaluate(truth, data, match_order="overlap"), evaluate(truth, bare(found)))


def test_other_fractions_are_no_scores(scene):
    truth, found = scene
    frame = pd.DataFrame(bare(found)).assign(occlusion=[row["score"] for row in found], conf_threshold=0.25)

    assert not evaluate(truth, frame).has_scores


def test_swapped_arguments_stay_errors(scene, tmp_path):
    truth, found = scene
    labels = place(tmp_path / "labels", exports.yolo_run(OBJECTS))
    for first, second in (
        (found, truth),
        (bare(found), truth),
        (truth | {"annotations": found}, truth),
        (pd.DataFrame(found), truth),
        (place(tmp_path / "run", exports.yolo_run(SCORED)), labels),
    ):
        with pytest.raises(InputError, match="swapped"):
            evaluate(first, second)
    assert evaluate(truth | {"annotations": found}, bare(found)).metrics["F1"] == 1  # labels that a model proposed


@pytest.mark.parametrize(
    ("spoil", "option"),
    [
        (lambda row, x, y, w, h: row | {"bbox": [x, y, x + w, y + h]}, "dt_box_format"),
        (lambda row, *box: row | {"bbox": [side / 2 for side in box]}, "dt_scale"),
        (lambda row, *box: row | {"category_id": row["category_id"] - 1}, "class_map"),
    ],
)
def test_misreadings_are_told_in_f1_whatever_the_order(spoil, option, scene):
    truth, found = scene
    rows, messages = [spoil(row, *row["bbox"]) for row in bare(found)], set()
    for seed in range(3):
        with pytest.raises(InputError) as error:
            evaluate(truth, random.Random(seed).sample(rows, len(rows)))
        messages.add(str(error.value))
    mended = evaluate(truth, rows, **dict(error.value.remedy[:1]))

    assert error.value.remedy[0].name == option
    assert len(messages) == 1
    assert "As read, F1 is" in str(error.value)
    assert f"it is {mended.metrics['F1']:.3f}" in str(error.value)


def test_warnings_speak_only_of_scores_that_exist(scene):
    truth, found = scene
    moved = [row | {"image_id": row["image_id"] % 30 + 1} for row in bare(found)]

    (equal,) = evaluate(truth, [row | {"score": 1} for row in found]).warnings

    assert "--ignore-scores" in with_flags(equal)
    assert evaluate(truth, bare(found)).warnings == []
    assert [warning.code for warning in evaluate(truth, moved).warnings] == ["no-better-than-chance"]


@pytest.mark.parametrize("to", ["coco", "parquet", "csv", "yolo", "voc", "cvat", "labelstudio"])
def test_convert_keeps_them_without_scores(to, scene, cli, tmp_path):
    gt, dt = saved(tmp_path, gt=scene[0], dt=bare(scene[1]))
    out = tmp_path / {"coco": "out.json", "cvat": "out.xml", "labelstudio": "o.json", "parquet": "o.parquet"}.get(
        to, to
    )
    out = out.with_suffix(".csv") if to == "csv" else out

    assert cli("convert", dt, out, "--to", to, "--ground-truth", gt).exit_code == 0

    result = evaluate(gt, out)
    assert not result.header.account.is_second_labelling
    assert same(result, evaluate(gt, dt))


def test_convert_knows_a_plain_list_for_detections(scene, cli, tmp_path):
    (dt,) = saved(tmp_path, dt=bare(scene[1]))

    assert json.loads(cli("convert", dt, "-").stdout) == bare(scene[1])


@pytest.mark.parametrize(
    ("label", "cls"),
    [
        *(("Traffic_Lights", 0), ("traffic-light", 0), ("buses", 1), ("People", 2), ("knives", 3), ("ski", 4)),
        *(("GLASSES", 6), ("Glass", 5), ("puppies", 7), ("as", None), ("bu", None)),
    ],
)
def test_labels_match_in_any_case_spacing_and_number(label, cls):
    classes = ["traffic light", "bus", "person", "knife", "skis", "glass", "glasses", "puppy", "a"]
    truth = truth_of([0, 0, 10, 10], classes=classes)
    rows = bare([detection([0, 0, 10, 10], category_id=name) for name in (label, "traffic light")])

    assert evaluate(truth, rows).match_table()["class"][0] == (label if cls is None else classes[cls])


def test_unknown_labels_are_listed_with_their_nearest_class(cli, tmp_path):
    boxes = [[30 * at, 0, 20, 20] for at in range(6)]
    truth = truth_of(*boxes, {"bbox": [0, 50, 20, 20], "category_id": 2}, classes=["car", "person"])
    labelled = [*zip(boxes, ["car", *["automobile"] * 5], strict=True), ([0, 50, 20, 20], "persn")]
    labelled += [([300, 300, 9, 9], "a red car"), ([200, 200, 9, 9], "dog"), ([100, 200, 9, 9], "dog")]
    gt, dt = saved(tmp_path, gt=truth, dt=bare(detection(box, category_id=label) for box, label in labelled))

    report = json.loads(cli("evaluate", gt, dt, "--format", "json").stdout)

    listed = [tuple(row.values()) for row in report["unknown_labels"]["labels"]]
    assert listed == [("automobile", 5, "car"), ("dog", 2, None), ("a red car", 1, "car"), ("persn", 1, "person")]
    assert report["metrics"]["P50"] == 1 / 10
    assert evaluate(gt, dt, class_map=report["unknown_labels"]["class_map"]).metrics["P50"] == 7 / 10
    assert "automobile=car" in cli("evaluate", gt, dt).stdout
    assert "dog" in cli("explain", gt, dt).stdout
    with pytest.raises(UsageError, match="no scores"):
        evaluate(gt, dt, score_threshold=0.5)


def test_a_model_that_has_its_own_word_for_everything_is_scored_and_told_the_map(scene):
    truth, found = scene
    words = {1: "auto", 2: "bike", 3: "lorry", 4: "walker"}

    result = evaluate(truth, [row | {"category_id": words[row["category_id"]]} for row in bare(found)])

    assert (result.metrics["F1"], [warning.code for warning in result.warnings]) == (0, ["unknown-classes"])
    assert result.unknown_labels.class_map == {word: f"class {id}" for id, word in words.items()}


def test_the_public_boxes_run_with_no_flag(public_data):
    folder = public_data / "scoreless"
    expected = json.loads((folder / "expected.json").read_text())["computed"]["AP_score_1"]

    result = evaluate(folder / "gt.json", folder / "dt.json")

    assert detect_eval.ap_with_score_one(result).metrics["AP"] == expected


BOX = "<bndbox><xmin>0</xmin><ymin>0</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
NESTED = [{"image_id": 1, "category_id": 1, "bbox": [0, 0, 9, 9], "attributes": {"score": 0.9}}]
HIDDEN_SCORES = {
    "results.json": json.dumps(NESTED),
    "data_set.json": json.dumps(truth_of() | {"annotations": NESTED}),
    "unnamed.csv": "file_name,label,xmin,ymin,xmax,ymax,\nimg1.jpg,cat,0,0,9,9,0.9\nimg1.jpg,cat,0,0,8,9,0.4\n",
    "img1.xml": f"<annotation><object><name>cat</name><prob>0.9</prob>{BOX}</object></annotation>",
    "cvat.xml": '<annotations><version>1.1</version><image id="0" name="img1.jpg" width="640" height="480">'
    '<box label="cat" xtl="0" ytl="0" xbr="9" ybr="9"><attribute name="conf">0.9</attribute></box>'
    "</image></annotations>",
    "img1.json": '{"imagePath": "img1.jpg", "imageWidth": 640, "imageHeight": 480, "shapes": '
    '[{"label": "cat", "points": [[0, 0], [9, 9]], "shape_type": "rectangle", "prob": 0.9}]}',
}


@pytest.mark.parametrize("name", HIDDEN_SCORES)
def test_scores_in_an_attribute_or_an_unnamed_column_are_not_dropped(name, tmp_path):
    (path := tmp_path / name).write_text(HIDDEN_SCORES[name])

    with pytest.raises(InputError, match="looks like one"):
        evaluate(truth_of([0, 0, 9, 9]), path)
    assert evaluate(truth_of([0, 0, 9, 9]), path, match_order="overlap").metrics["R50"] == 1


def test_a_stated_cap_is_not_passed_over_in_silence(scene):
    truth, found = scene

    result = evaluate(truth, bare(found), max_dets=[1])

    assert same(result, evaluate(truth, bare(found)))
    assert [own.code for own in result.warnings] == ["unused-caps"]


def test_an_empty_run_is_not_said_to_have_scores(scene):
    truth, found = scene

    assert "has scores" not in str(detect_eval.compare(truth, bare(found), [], resamples=0))
