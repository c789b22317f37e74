import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detect_eval import Evaluator, InputError, UsageError, compare, evaluate, explain, intervals
from detect_eval.errors import code_of
from detect_eval.metrics.kitti_curves import hits_of_slots
from tests.driving import loops
from tests.driving.scenes import Row, dont_care, kitti_frames, write_kitti

# Stating how the made-up files are to be read keeps the checks for misreadings from refusing them.
AS_WRITTEN = {"dt_box_format": "xyxy", "class_map": "id", "dt_cuboid_format": "hwl"}


def cars(count, **changes):
    """Frames with one car each, found exactly."""
    labels = [Row(box=(at, 100, at + 100, 160), place=(at, 1.5, 20), turn=at / 7) for at in range(count)]
    return [([row], [row._replace(score=0.01 * at, **changes)]) for at, row in enumerate(labels)]


def assert_equals_the_loop(result, frames):
    rows = {row["name"]: row for row in result.classes}
    for name in loops.KITTI_CLASSES:
        for level in loops.KITTI_LEVELS:
            for view in ("2d", "bev", "3d"):
                slots = loops.kitti_curves(frames, name, level, view)
                if slots is None:
                    assert name not in rows or np.isnan(rows[name][f"AP_{view}_{level}"])
                    continue
                expected = {f"AP_{view}_{level}": slots[0, 1:].mean(), f"AP11_{view}_{level}": slots[0, ::4].mean()}
                expected |= {f"AOS_{level}": slots[1, 1:].mean()} if view == "2d" else {}
                assert {key: rows[name][key] for key in expected} == pytest.approx(expected, abs=1e-12)


@settings(max_examples=settings().max_examples // 3)
@given(st.integers(0, 10**6))
def test_equals_the_plain_loop(tmp_path_factory, seed):
    frames = kitti_frames(seed)
    assert_equals_the_loop(evaluate(*write_kitti(tmp_path_factory.mktemp("kitti"), frames), **AS_WRITTEN), frames)


def test_more_detections_on_one_object_than_there_are_lanes(tmp_path):
    random = np.random.default_rng(0)
    labels = [Row(box=(100 + at, 100, 200 + at, 160), place=(at / 10, 1.5, 20)) for at in range(4)]
    found = [
        Row(box=(100 + 9 * shift, 100, 200, 160), place=(shift, 1.5, 20), alpha=shift, score=score)
        for shift, score in random.random((150, 2)).tolist()
    ]
    frames = [(labels, found), *cars(12)]
    assert_equals_the_loop(evaluate(*write_kitti(tmp_path, frames), **AS_WRITTEN), frames)


@given(st.integers(1, 3000), st.floats(0, 1))
def test_the_slots_take_the_scores_that_the_loop_does(objects, share):
    count = round(objects * share)
    hit, is_filled = hits_of_slots(np.array([count]), np.array([objects]))
    assert (-hit[is_filled]).tolist() == loops.kitti_cuts([-at for at in range(count)], objects)


def test_equals_the_devkit_on_public_data(public_data):
    folder = public_data / "kitti_object"
    result = evaluate(folder / "label_2", folder / "data")
    expected = json.loads((folder / "expected.json").read_text())["computed"]["devkit"]
    assert [row["name"].lower() for row in result.classes] == sorted(expected)
    for row in result.classes:
        for view, family in {"bbox": "AP{}_2d", "bev": "AP{}_bev", "3d": "AP{}_3d", "aos": "AOS{}"}.items():
            for level, values in expected[row["name"].lower()][view].items():
                ours = [row[f"{family.format(points)}_{level}"] for points in ("", "11")]
                assert ours == pytest.approx([values["R40"], values["R11"]], abs=1e-12)
    curve = result.curves.precision[0, 0, :, result.class_index("Car")]
    assert curve == pytest.approx(expected["car"]["3d"]["moderate"]["curve"], abs=1e-12)
    assert list(map(code_of, result.warnings)) == ["few-objects"]


@pytest.mark.parametrize(("count", "ap"), [(34, 0.825), (40, 0.975), (41, 1)])
def test_perfect_labels_reach_what_their_number_allows_and_that_is_said(tmp_path, count, ap):
    result = evaluate(*write_kitti(tmp_path, cars(count)))
    assert [result.metrics[name] for name in ("AP", "AP_bev_easy", "AP_2d_hard", "AOS_easy")] == pytest.approx([ap] * 4)
    assert any(f"Car easy ({count}, so at most {ap})" in warning for warning in result.warnings) == (ap < 1)


def test_without_3d_boxes_the_headline_is_in_2d(tmp_path):
    result = evaluate(*write_kitti(tmp_path, cars(41, size=(-1, -1, -1), place=(-1000,) * 3, alpha=-10)))
    assert (result.protocol.name, result.metrics["AP"], result.metrics["AP_2d_moderate"]) == ("kitti", 1, 1)
    assert np.isnan([result.metrics["AP_3d_moderate"], result.metrics["AOS_easy"]]).all()


def test_coco_still_scores_the_2d_boxes_and_is_the_default_for_other_data_sets(tmp_path):
    frames = cars(3, place=(50, 1.5, 90))
    assert evaluate(*write_kitti(tmp_path / "own", frames), "coco").metrics["AP"] == pytest.approx(1)
    faces = [[[row._replace(type="face") for row in side] for side in frame] for frame in frames]
    assert evaluate(*write_kitti(tmp_path / "faces", faces)).protocol.name == "coco"
    flat = [[[row._replace(size=(0, 0, 0)) for row in side] for side in frame] for frame in frames]
    assert evaluate(*write_kitti(tmp_path / "flat", flat)).protocol.name == "coco"


def test_a_van_excuses_a_car_everywhere_and_a_region_only_in_the_picture(tmp_path):
    van, stray = Row("Van", box=(600, 100, 700, 160), place=(-20, 1.5, 20)), Row(box=(800, 100, 900, 160), score=9)
    frames = [*cars(41), ([van, dont_care((790, 90, 910, 170))], [van._replace(type="Car", score=9), stray])]
    metrics = evaluate(*write_kitti(tmp_path, frames)).metrics
    assert (metrics["AP_2d_easy"], metrics["AP_3d_easy"]) == pytest.approx((1, 41 / 42))


def test_a_class_without_detections_counts_as_0_and_is_named(tmp_path):
    result = evaluate(*write_kitti(tmp_path, [*cars(41), ([Row("Cyclist")], [])]))
    assert result.metrics["AP"] == 0.5 and any("no detection of 'Cyclist'" in own for own in result.warnings)


def test_coco_and_kitti_stand_side_by_side(tmp_path, cli):
    run = cli("evaluate", *write_kitti(tmp_path, [*cars(3), ([Row("Van")], [])]), "--protocol", "coco,kitti")
    assert run.exit_code == 0 and "kitti" in run.stdout


def test_a_missing_file_is_refused_unless_the_images_are_chosen(tmp_path):
    labels, found = write_kitti(tmp_path, cars(3))
    (found / "000001.txt").unlink()
    with pytest.raises(InputError, match=r"no file or entry for 1 of the 3 images.*000001"):
        evaluate(labels, found)
    assert evaluate(labels, found, images=["000000", "000002"]).image_count == 2
    (found / "000001.txt").touch()
    assert evaluate(labels, found).image_count == 3


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize(("old", "new"), [(" 1.6 4 ", " "), (" 1.6 4 ", " nan 4 "), (" 20 ", " inf "), (" 20 ", " ")])
def test_a_bad_row_is_named(tmp_path, side, old, new):
    folders = write_kitti(tmp_path, cars(5))
    path = folders[side] / "000003.txt"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=r"000003\.txt, line 1"):
        evaluate(*folders)


def test_results_without_2d_boxes_are_told_why_they_score_nothing(tmp_path):
    result = evaluate(*write_kitti(tmp_path, cars(3, box=(0, 0, 0, 0))))
    assert result.metrics["AP"] == 0 and "short-detections" in map(code_of, result.warnings)


def test_other_classes_are_scored_if_they_are_chosen_and_no_neighbours(tmp_path):
    inputs = write_kitti(tmp_path, [([Row(), Row("Van"), Row("Tram")], [Row("Tram", score=1)])])
    assert any("1 object and 1 detection of other classes" in warning for warning in evaluate(*inputs).warnings)
    assert evaluate(*inputs, classes=["Tram"]).metrics["AP11_3d_easy"] == 1 / 11
    with pytest.raises(UsageError, match="as an ignored 'Car'"):
        evaluate(*inputs, classes=["Van"])


def test_weights_equal_repeated_frames(tmp_path):
    frames, copies = kitti_frames(3, count=25), np.random.default_rng(0).integers(0, 4, 26)
    reweighted = evaluate(*write_kitti(tmp_path / "once", frames), **AS_WRITTEN).summary.reweighted(
        np.arange(26), copies + 1
    )
    repeated = [frame for frame, count in zip(frames, copies, strict=True) for _ in range(count)]
    expected = evaluate(*write_kitti(tmp_path / "repeated", repeated), **AS_WRITTEN).metrics
    values = reweighted.values(copies[:, None]).overall[:, 0]
    assert values == pytest.approx([expected[name] for name in reweighted.scopes], abs=1e-12)


def test_the_analyses_are_about_the_headline(tmp_path, cli):
    frames = cars(50)
    labels, good = write_kitti(tmp_path / "good", frames)
    for at in range(0, 50, 2):  # an IoU of 0.6 in 3-D, which is too little for a car
        frames[at][1][0] = frames[at][1][0]._replace(size=(0.9, 1.6, 4))
    poor = write_kitti(tmp_path / "poor", frames)[1]
    result = evaluate(labels, poor)
    ap = intervals(result, resamples=20).metrics["AP"]
    assert ap.low < ap.value == result.metrics["AP_3d_moderate"] < ap.high
    assert ap.high - ap.value < 2 * (ap.value - ap.low)  # halves of 25 cars must not pass their cap off as bias
    assert compare(labels, poor, good, resamples=20).verdict == "better"
    errors = explain(result).errors
    assert (errors.base, errors.count["location"]) == (ap.value, 25)
    assert errors.base + errors.cost["location"] == pytest.approx(1)
    run = cli("evaluate", labels, poor, "--fail-under", "AP_3d_easy=0.9,AP_2d_easy=0.9", "--resamples", 0)
    assert run.exit_code == 3 and "IoU 0.5 (Car 0.7)" in run.stdout
    assert max(map(len, run.stdout.splitlines())) <= 80


def test_an_evaluator_equals_the_files(tmp_path):
    frames = kitti_frames(5)
    labels, found = write_kitti(tmp_path, frames)
    evaluator = Evaluator(ground_truth=labels, cuboid_format="y-down,bottom,hwl")
    for at, (_, rows) in enumerate(frames):
        columns = {"boxes": "box", "scores": "score", "labels": "type", "alpha": "alpha"}
        prediction = {key: [getattr(row, field) for row in rows] for key, field in columns.items()}
        boxes = [(*row.place, *row.size, row.turn) for row in rows]
        evaluator.update([prediction | {"boxes_3d": boxes, "image_id": f"{at:06}"}])
    np.testing.assert_equal(evaluator.compute().metrics, evaluate(labels, found, **AS_WRITTEN).metrics)


def test_parquet_keeps_every_number_and_other_formats_say_what_they_lose(tmp_path, cli):
    labels, found = write_kitti(tmp_path, cars(5, alpha=1))
    assert cli("convert", labels, tmp_path / "gt.parquet").exit_code == 0
    assert evaluate(tmp_path / "gt.parquet", found).metrics == evaluate(labels, found).metrics
    assert "3-D boxes are kept only by" in cli("convert", labels, tmp_path / "gt.json").stderr
    assert evaluate(tmp_path / "gt.json", found).protocol.name == "coco"
