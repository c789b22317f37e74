import numpy as np
import pytest

import detect_eval
from detect_eval.analysis.uncertainty.comparison import compare
from detect_eval.analysis.uncertainty.intervals import intervals
from detect_eval.arrays import holm
from tests.analysis.scenes import coco_data
from tests.analysis.shapes import with_geometry
from tests.analysis.simulated import draw
from tests.scenes import AS_GIVEN, detection, realistic, truth_of

DIFFERENT = ("better", "worse")


def test_classes_with_few_objects_are_not_called_different():
    random = np.random.default_rng(0)
    runs = [compare(*draw(random, 40, 150, (1, 1)), resamples=64) for _ in range(30)]

    p_values = np.array([row.ap.p_value for run in runs for row in run.classes])
    assert (p_values < 0.05).sum() <= 0.05 * (p_values >= 0).sum()
    assert sum(any(row.ap.verdict in DIFFERENT for row in run.classes) for run in runs) <= 3


def test_one_changed_class_among_1200_survives_the_correction():
    boxes = [
        {"bbox": [20 * (k % 30), 20 * (k // 60), 10, 10], "category_id": k + 1, "image_id": at + 1}
        for k in range(1200)
        for at in range(3 if k else 40)
    ]
    truth = truth_of(*boxes, images=40, classes=[f"class {k}" for k in range(1200)])
    a = [detection(score=0.9, **box) for box in boxes]

    comparison = compare(truth, a, a[25:-3], protocol="voc12", **AS_GIVEN)

    assert [row.name for row in comparison.classes if row.ap.verdict in DIFFERENT] == ["class 0"]
    assert comparison.classes[0].ap.p_adjusted < 0.001
    assert comparison.classes[-1].ap.difference == -1  # on 3 objects, which proves nothing


def test_holm_by_hand():
    assert holm(np.array([0.04, np.nan, 0.01, 0.03, 0.6])) == pytest.approx(
        [0.09, np.nan, 0.04, 0.09, 0.6], nan_ok=True
    )


def test_swapping_the_models_mirrors_the_comparison():
    a, b = draw(np.random.default_rng(0), skill=(0.5, 2))

    forth, back = compare(a, b, resamples=100), compare(b, a, resamples=100)

    assert (forth.verdict, back.verdict) == DIFFERENT
    assert forth.metrics["AP"].low == pytest.approx(-back.metrics["AP"].high)
    assert forth.metrics["AP"].difference == b.metrics["AP"] - a.metrics["AP"]
    assert repr(forth).startswith("B is better than A")


def test_a_model_is_not_distinguishable_from_itself():
    (a,) = draw(np.random.default_rng(0))

    assert compare(a, a, resamples=50).metrics["AP"][2:] == (0, 0, 0, 0, 1, 1, "not distinguishable")


def test_the_seed_alone_decides_the_intervals():
    a, b = draw(np.random.default_rng(0), skill=(1, 1))
    steps = []

    first = compare(a, b, resamples=200, threads=1, progress=lambda done, total: steps.append(done / total))

    assert first.metrics == compare(a, b, resamples=200, threads=3).metrics
    assert first.metrics != compare(a, b, resamples=200, seed=1).metrics
    assert steps == sorted(steps) and steps[-1] == 1


def test_frames_of_one_video_are_resampled_together():
    (a,) = draw(np.random.default_rng(0), images=200, frames=20)

    alone, together = intervals(a, resamples=200, group_by="none"), intervals(a, resamples=200)

    assert (alone.to_dict()["units"], together.to_dict()["units"]) == (200, 10)
    assert together.metrics["AP"].standard_error > 1.5 * alone.metrics["AP"].standard_error
    assert "200 resamples of 10 groups by video" in repr(together) and "only 10 groups" in repr(together)


@pytest.mark.parametrize(
    ("fields", "group_by", "units"),
    [
        ({"clip": "aabbcc", "PatientID": "aaaabb"}, "PatientID", 2),
        ({"clip": "aabbcc", "patient": "aaaaaa"}, "clip", 3),
        ({"video_id": [1, 1, 2, 2, None, None]}, "video_id", 4),
        ({"video": "aaabbb", "patient": [1, 1, None, None, None, None]}, "video", 2),
        ({"file_name": [f"{clip}/frame_{at}.jpg" for at, clip in enumerate("aabbcc")]}, "video", 3),
        ({"video": "abcdef", "camera": "aaabbb"}, None, 6),
    ],
)
def test_the_coarsest_field_that_groups_the_images_is_used_unasked(fields, group_by, units):
    report = intervals(*coco_data([(0, "cat", 0)], [], 6, **fields), resamples=2).to_dict()

    assert (report["group_by"], report["units"]) == (group_by, units)


@pytest.mark.parametrize(
    ("columns", "row", "group_by"),
    [
        ("video,frame", "v{group},{at}", "video"),
        ("file_name,video_id", "{at}.jpg,{group}", "video_id"),
        ("file_name,patient_id", "{at}.jpg,p{group}", "patient_id"),
        ("file_name,camera", "{at}.jpg,{group}", None),
    ],
)
def test_a_table_of_labels_names_the_groups_too(tmp_path, columns, row, group_by):
    rows = [row.format(at=at, group=at // 2) + ",cat,0,0,10,10" for at in range(6)]
    (tmp_path / "gt.csv").write_text("\n".join([f"{columns},class,xmin,ymin,xmax,ymax", *rows]))
    (tmp_path / "dt.csv").write_text(
        "\n".join([f"{columns},class,xmin,ymin,xmax,ymax,score", *(f"{own},0.9" for own in rows)])
    )

    report = intervals(tmp_path / "gt.csv", tmp_path / "dt.csv", resamples=2).to_dict()

    assert (report["group_by"], report["units"]) == (group_by, 3 if group_by else 6)
    assert report["metrics"]["AP"]["value"] == pytest.approx(1)


def test_frames_of_a_single_video_are_said_to_be_that():
    found = intervals(*coco_data([(0, "cat", 0)], [], 30, video="v" * 30), resamples=2)

    assert "All images have the same 'video'" in found.warnings[0]


def test_a_slice_equals_comparing_its_images_alone():
    truth, found = realistic(images=40)
    for image in truth["images"]:
        image["light"] = "night" if image["id"] % 2 else "day"
    night = [image["id"] for image in truth["images"] if image["id"] % 2]
    blind = [row for at, row in enumerate(found) if row["image_id"] not in night or at % 2]

    comparison = compare(truth, found, blind, 100, by="light")

    by_day, by_night = (part.metrics["AP"] for part in comparison.slices["light"])
    assert by_night[:7] == pytest.approx(compare(truth, found, blind, 100, images=night).metrics["AP"][:7])
    assert (by_day.difference, by_day.verdict, by_night.verdict) == (0, "not distinguishable", "worse")
    assert by_night.p_adjusted == pytest.approx(2 * by_night.p_value)
    assert "B is worse where light is 'night'" in " ".join(repr(comparison).split())


def test_an_image_without_its_group_is_refused():
    truth, found = coco_data([(0, "cat", 0)], [], video=["a", None, "b"])

    with pytest.raises(detect_eval.InputError, match="no value for 1 image"):
        compare(truth, found, found, group_by="video")


def test_a_perfect_class_on_few_images_has_a_wide_interval_and_on_one_image_none():
    objects = [(0, "cat", 0), (1, "cat", 0), (2, "cat", 0), (0, "dog", 1)]
    result = detect_eval.evaluate(*coco_data(objects, [(*row, 0.9) for row in objects]))

    cat, dog, eel = intervals(result).classes

    assert cat["low"] < 0.5 and cat["high"] == pytest.approx(1)
    assert np.isnan([dog["low"], eel["AP"]]).all()


def test_it_lists_what_b_newly_finds_and_misses():
    objects = [(0, "cat", 0), (1, "cat", 0), (2, "dog", 0)]
    truth, a = coco_data(objects, [(0, "cat", 0, 0.9), (1, "cat", 0, 0.8)])
    _, b = coco_data(objects, [(0, "cat", 0, 0.2), (2, "dog", 0, 0.7)])

    comparison, at_cut = compare(truth, a, b), compare(truth, a, b, score_threshold=0.5)

    assert [(each.object, each.detection, each.score) for each in comparison.newly_found.first(9)] == [(2, 1, 0.7)]
    assert [(each.object, each.score) for each in comparison.newly_missed.first(9)] == [(1, 0.8)]
    assert [each.object for each in at_cut.newly_missed.first(9)] == [0, 1]
    assert [row.newly_missed for row in comparison.classes] == [1, 0, 0]


@pytest.mark.parametrize("iou_type", ["bbox", "segm", "keypoints", "obb"])
def test_every_geometry(iou_type):
    truth, found = with_geometry(*realistic(images=25), iou_type)

    assert compare(truth, found, found[::3], 50, iou_type=iou_type).verdict == "worse"


def test_results_of_different_tasks_are_refused():
    truth, found = realistic()
    a = detect_eval.evaluate(truth, found)

    assert compare(a, detect_eval.evaluate(truth, found), resamples=0).verdict == "untested"
    for options in ({"protocol": "voc12"}, {"images": [1, 2]}, {"classes": [1]}):
        with pytest.raises(detect_eval.UsageError, match="two results"):
            compare(a, detect_eval.evaluate(truth, found, **options))


@pytest.mark.parametrize(
    "options", [{"resamples": -1}, {"resamples": 1}, {"resamples": 10**9}, {"seed": 0.5}, {"confidence": 95}], ids=str
)
def test_bad_settings_are_refused_before_any_file_is_read(options):
    with pytest.raises(detect_eval.UsageError):
        compare("no.json", "such.json", "files.json", **options)
