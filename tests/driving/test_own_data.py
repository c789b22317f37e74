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


def quaternion(heading, axis, pattern="q{}"):
    parts = {"w": np.cos(heading / 2), "x": 0.0, "y": 0.0, "z": 0.0, axis: np.sin(heading / 2)}
    return {pattern.format(name): value for name, value in parts.items()}


@pytest.mark.parametrize(
    ("words", "columns"),
    [
        (None, lambda turn: {"rotation_x": 0.0, "rotation_y": 0.01, "rotation_z": turn}),
        ("y-up", lambda turn: {"rx": 0.0, "ry": turn, "rz": 0.01}),
        (None, lambda turn: {"rot": turn}),
        (None, lambda turn: {"heading_deg": np.degrees(turn)}),
        ("degrees", lambda turn: {"yaw_rad": np.radians(turn)}),
        (None, lambda turn: quaternion(turn, "z", "rotation_{}")),
        ("degrees", lambda turn: quaternion(np.radians(turn), "z")),
        ("y-down", lambda turn: quaternion(turn, "y")),
        ("y-up", lambda turn: quaternion(turn, "y")),
    ],
)
def test_each_way_to_write_a_heading_gives_the_same_boxes(words, columns):
    boxes = written(words)
    found = table(boxes, True).drop(columns="heading").assign(**columns(boxes[:, 6]))
    result = evaluate(table(street()), found, dt_cuboid_format=words)
    assert result.detections.cuboid == pytest.approx(street())


@pytest.mark.parametrize("words", ["y-down", "y-up"])
def test_sizes_and_velocities_that_go_by_the_axes_follow_the_vertical(words):
    found = table(written(words), True).rename(columns={"length": "dx", "height": "dy", "width": "dz"})
    found = found.assign(vx=1.0, vy=0.0, vz=2.0 if words == "y-down" else -2.0)
    read = evaluate(table(street()), found, dt_cuboid_format=words).detections
    assert read.cuboid == pytest.approx(street())
    assert read.velocity.tolist() == [[1, 2]] * 40


@pytest.mark.parametrize("name", ["box_yaw", "Orientation Angle", "qz"])
def test_a_heading_under_an_unknown_name_is_not_taken_for_0(name):
    labels, found = (table(street(), scored).rename(columns={"heading": name}) for scored in (False, True))
    with pytest.raises(InputError, match="Call that heading"):
        evaluate(labels, found)


def test_a_side_without_headings_is_named():
    (warning,) = evaluate(table(street()), table(street(), True).drop(columns="heading")).warnings
    assert "every 3-D box lies along x" in warning


def test_a_table_without_z_does_not_pass_for_boxes_in_a_picture():
    with pytest.raises(InputError, match="has no 3-D box"):
        evaluate(table(street()).drop(columns="z"), table(street(), True).drop(columns="z"))


def test_a_heading_that_turns_the_other_way_from_y_is_named():
    found = table(street(), True)
    with pytest.raises(InputError, match=r"quarter turn off\), and to turn the other way"):
        evaluate(table(street()), found.assign(heading=-found.heading - np.pi / 2))


def test_a_model_that_found_nothing_is_scored_in_3d():
    result = evaluate(table(street()), table(street(), True)[:0])
    assert (result.protocol.iou_type, result.metrics["AP"], len(result.warnings)) == ("3d", 0, 1)


def test_two_labellings_are_compared_in_3d():
    other = street()
    other[:10, 2] += 5
    assert evaluate(table(street()), table(other), agreement=True).metrics["F1"] == pytest.approx(0.75)


def test_an_evaluator_of_2d_boxes_names_the_option_for_3d():
    with pytest.raises(InputError, match="iou_type='3d'"):
        Evaluator().update([{"boxes_3d": street(1), "scores": [1], "labels": [1]}], [{}])


@pytest.mark.parametrize(("x", "y", "remedy"), [("x", "-y", "x, -y"), ("y", "x", "y, x"), ("-y", "x", "y, -x")])
def test_other_axes_on_the_ground_are_named(x, y, remedy):
    found = table(street(), True)
    result = evaluate(table(street()), found.assign(x=found.eval(x), y=found.eval(y)))
    assert f"on 40 with {remedy} in place of x, y" in result.warnings[0]
