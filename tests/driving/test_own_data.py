"""3-D boxes that belong to no benchmark."""

import pickle

import numpy as np
import pandas as pd
import pytest

from detect_eval import Evaluator, InputError, UsageError, evaluate, write_html
from detect_eval.geometry.cuboid_formats import OURS
from detect_eval.plots import plot_overlay

COLUMNS = ["x", "y", "z", "length", "width", "height", "heading"]


def street(count=40):
    random = np.random.default_rng(0)
    place = random.uniform((-40, -40, -1), (40, 40, -0.5), (count, 3))
    return np.column_stack((place, random.normal((4.5, 1.9, 1.6), 0.1, (count, 3)), random.uniform(-3, 3, count)))


def table(boxes, scored=False):
    frame = pd.DataFrame(boxes, columns=COLUMNS).assign(image_id=np.arange(len(boxes)) // 5, label="car")
    return frame.assign(score=np.linspace(0.01, 1, len(boxes))) if scored else frame


def written(words):
    return OURS.changed(words).written(street())


@pytest.mark.parametrize(("iou_type", "ap"), [(None, 0.3), ("3d", 0.3), ("bev", 1), ("distance", 1)])
def test_tables_arrays_and_an_evaluator_agree(tmp_path, iou_type, ap):
    labels, lifted = street(), street()
    lifted[:, 2] += 0.23 * lifted[:, 5]  # an IoU of 0.77 / 1.23, which passes 3 of the 10 thresholds
    table(labels).to_csv(tmp_path / "gt.csv", index=False)
    result = evaluate(tmp_path / "gt.csv", table(lifted, True), iou_type=iou_type)
    assert (result.metrics["AP"], result.warnings) == (pytest.approx(ap), [])

    predictions = [{"boxes_3d": lifted, "scores": np.linspace(0.01, 1, 40), "labels": [1] * 40}, {}]
    targets = [{"boxes_3d": labels, "labels": [1] * 40}, {}]
    assert evaluate(targets, predictions, iou_type=iou_type).metrics["AP"] == pytest.approx(ap)
    evaluator = Evaluator(iou_type=iou_type or "3d")
    evaluator.update(predictions, targets)
    assert pickle.loads(pickle.dumps(evaluator)).compute().metrics["AP"] == pytest.approx(ap)


def test_a_list_and_a_quaternion_are_read_too():
    boxes = street()
    listed = table(boxes).drop(columns=COLUMNS).assign(box3d=boxes.tolist())
    turned = table(boxes, True).drop(columns="heading").rename(columns={"x": "tx_m", "y": "ty_m", "z": "tz_m"})
    turned = turned.assign(qw=2 * np.cos(boxes[:, 6] / 2), qx=0, qy=0, qz=2 * np.sin(boxes[:, 6] / 2))
    assert evaluate(listed, turned).metrics["AP"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("words", "finding"),
    [
        ("bottom", "placed by their bottom"),
        ("wlh", "in the order wlh"),
        ("y-down", "frame that is y-down"),
        ("y-down,bottom,hwl", "frame that is y-down"),
        ("degrees", "must be in degrees"),
    ],
)
def test_a_mix_up_is_refused_and_its_remedy_mends_it(words, finding):
    inputs = table(street()), table(written(words), True)
    with pytest.raises(InputError, match=finding) as refusal:
        evaluate(*inputs)
    remedy = refusal.value.remedy[0]
    assert evaluate(*inputs, **{remedy.name: remedy.value}).metrics["AP"] == pytest.approx(1)


def test_the_ground_truth_may_be_the_side_that_is_misread():
    with pytest.raises(InputError, match="gt_cuboid_format='z-up,bottom"):
        evaluate(table(written("bottom")), table(street(), True))


def test_the_other_turn_is_named_and_what_is_stated_is_scored():
    result = evaluate(table(street()), table(written("cw"), True), dt_cuboid_format="ccw")
    assert "turn the other way" in result.warnings[0]


def test_a_mix_up_that_both_sides_share_is_named():
    inputs = table(written("y-down")), table(written("y-down"), True)
    with pytest.raises(InputError, match="camera's frame"):
        evaluate(*inputs)
    assert evaluate(*inputs, cuboid_format="y-down").warnings == []
    assert "wider than they are long" in evaluate(table(written("wlh")), table(written("wlh"), True)).warnings[0]


@pytest.mark.parametrize(("column", "value", "cause"), [("z", np.nan, "NaN"), ("width", -1, "negative size")])
def test_a_bad_row_is_named(column, value, cause):
    found = table(street(), True)
    found.loc[2, column] = value
    with pytest.raises(InputError, match=f"row 3.*{cause}"):
        evaluate(table(street()), found)


def test_ranges_drop_boxes_and_strata_score_them_apart():
    labels = np.array([[10, 0, 0, 4, 2, 2, 0], [40, 0, 0, 4, 2, 2, 0]], float)
    inputs = table(labels), table(labels[:1], True)
    assert evaluate(*inputs, class_ranges={"Car": 40}).metrics["AP"] == pytest.approx(1)
    metrics = evaluate(*inputs, strata={"near": "range < 30", "far": "range >= 30"}).metrics
    assert (metrics["AP_near"], metrics["AP_far"]) == pytest.approx((1, 0))


def test_a_scene_is_drawn_from_above_with_y_up():
    labels = np.array([[10, 0, 0, 4, 2, 2, 0], [10, 20, 0, 4, 2, 2, np.pi / 2]])
    result = evaluate(table(labels), table(labels[:1], True))
    drawn = result.on_plan(result.ground_plan)
    ahead, to_the_left = (drawn.outline(drawn.truth.objects, row) for row in (0, 1))
    assert 0 < to_the_left.bounds[0, 1] < ahead.bounds[0, 1] < drawn.truth.images.size[0, 1]
    assert np.sign(np.diff(to_the_left.lines[1], axis=0).round(6)).tolist() == [[0, -1]]  # its front is at the top
    assert ahead.bounds[0] == pytest.approx(drawn.truth.objects.box[0, :2])
    assert len(plot_overlay(result, 0).images) == 1


def test_formats_that_cannot_hold_them_are_refused(tmp_path, cli):
    table(street()).to_csv(tmp_path / "gt.csv", index=False)
    assert "holds 3-D boxes" in cli("convert", tmp_path / "gt.csv", tmp_path / "gt.json").stderr
    assert cli("convert", tmp_path / "gt.csv", tmp_path / "copy.csv").exit_code == 0
    assert evaluate(tmp_path / "copy.csv", table(street(), True)).metrics["AP"] == pytest.approx(1)
    with pytest.raises(UsageError, match="Did you mean 'y-down'"):
        evaluate(tmp_path / "gt.csv", table(street(), True), cuboid_format="ydown")


def test_the_page_shows_mistakes_from_above_without_any_pictures(tmp_path):
    write_html(evaluate(table(street()), table(street()[:30], True)), tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().count('"jpeg"') >= 10
