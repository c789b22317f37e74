"""Single rules on cases small enough to work out by hand, and config files."""

import re
from pathlib import Path

import pytest

from detect_eval import evaluate
from detect_eval.analysis.protocol_gap import differing_rules
from detect_eval.errors import InputError, UsageError
from detect_eval.matching import match
from detect_eval.presets import PRESETS, preset
from detect_eval.protocols import Protocol
from tests.scenes import AS_GIVEN, GENERAL_PRESETS, detection, truth_of

ROOT = Path(__file__).parents[2]
CONFIGS = ROOT / "configs"
BOX, FAR = [0, 0, 10, 10], [100, 100, 10, 10]


def ap50(truth, found, protocol, **rules):
    return evaluate(truth, found, protocol, **rules, **AS_GIVEN).metrics["AP50"]


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [
        ("coco", 51 / 101),
        ("voc07", 6 / 11),
        ("voc12", 0.5),
        ("lvis", 51 / 101),
        ("openimages", 0.5),
        ("dota", 6 / 11),
        ("ultralytics", 0.495),
        ("ultralytics-legacy", 0.75),
    ],
)
def test_one_of_two_objects_found(protocol, expected):
    assert ap50(truth_of(BOX, FAR), [detection(BOX, 0.9)], protocol) == pytest.approx(expected)


def test_a_class_without_objects_stays_out_of_the_mean():
    found = [detection(BOX, 0.5), detection(BOX, 0.9, category_id=2)]

    assert ap50(truth_of(BOX, classes=("cat", "dog")), found, "voc07") == 1


def test_voc_counts_the_far_pixel_and_a_config_can_make_its_test_strict():
    truth, half = truth_of([0, 0, 9, 9]), [detection([0, 0, 4, 9], 0.9)]  # 5 of 10 columns, or 4 of 9 without it

    assert [ap50(truth, half, name) for name in ("voc07", "coco", CONFIGS / "voc-strict.toml")] == [1, 0, 0]


@pytest.mark.parametrize("protocol", GENERAL_PRESETS)
@pytest.mark.parametrize(
    ("flag", "rule", "honoured"),
    [
        ("iscrowd", "crowd", "ignore"),
        ("difficult", "difficult", "ignore"),
        ("group_of", "group_of", "once"),
        ("ignore", "ignore_flag", "ignore"),
    ],
)
def test_a_flag_is_honoured_or_named_in_a_warning(protocol, flag, rule, honoured):
    result = evaluate(truth_of(BOX, {"bbox": FAR, flag: 1}), [detection(BOX, 0.9)], protocol, **AS_GIVEN)

    treatment = getattr(result.protocol, rule)
    assert any("1 object marked" in warning for warning in result.warnings) == (treatment != honoured)
    assert result.classes[0]["AR"] == (0.5 if treatment in ("count", "once") else 1)


@pytest.mark.parametrize(("treatment", "expected"), [("ignore", 1), ("drop", 1 / 3), ("count", 1 / 6), ("once", 1)])
def test_two_detections_inside_a_group(treatment, expected):
    truth = truth_of(BOX, {"bbox": [100, 100, 50, 50], "group_of": 1})
    found = [detection(FAR, 0.9), detection([120, 120, 10, 10], 0.8), detection(BOX, 0.7)]

    assert ap50(truth, found, "voc12", group_of=treatment) == pytest.approx(expected)


def test_a_difficult_object_takes_a_detection_from_a_counted_one_only_where_they_compete():
    truth, found = truth_of([0, 0, 10, 12], {"bbox": BOX, "difficult": 1}), [detection(BOX, 0.9)]

    assert [ap50(truth, found, "voc12", ignored_objects=rule) for rule in ("compete", "fallback")] == [0, 1]


def test_lvis_fields_choose_the_protocol_and_frequencies_split_its_ap():
    truth = truth_of(BOX, {"bbox": FAR, "category_id": 2}, classes=("cat", "dog"))
    truth["images"][0] |= {"neg_category_ids": [], "not_exhaustive_category_ids": []}
    for category, frequency in zip(truth["categories"], "rf", strict=True):
        category["frequency"] = frequency

    result = evaluate(truth, [detection(BOX, 0.9)], **AS_GIVEN)

    assert result.protocol.name == "lvis"
    assert [result.metrics[f"AP{group}"] for group in "rcf"] == pytest.approx([1, float("nan"), 0], nan_ok=True)


def test_the_dense_config_lifts_the_cap_and_adds_a_size():
    boxes = [[12 * (at % 50), 12 * (at // 50), 10, 10] for at in range(200)]

    result = evaluate(truth_of(*boxes), [detection(box, 0.5) for box in boxes], CONFIGS / "dense.toml", **AS_GIVEN)

    assert result.protocol.name == "dense"
    assert [result.metrics[name] for name in ("AP", "AP_tiny", "AR100", "AR1000")] == pytest.approx([1, 1, 0.5, 1])


def crowded(**flags):
    """400 objects of two classes in the first image, all found, and one more in the second image."""
    boxes = [[12 * (at % 50), 12 * (at // 50), 10, 10] for at in range(400)]
    objects = [{"bbox": box, "category_id": 1 + at % 2, **(flags if at < 50 else {})} for at, box in enumerate(boxes)]
    found = [detection(box, 1 - at / 1000, category_id=1 + at % 2) for at, box in enumerate(boxes)]
    return truth_of(*objects, {"bbox": BOX, "image_id": 2}, images=2, classes=("cat", "dog")), found


@pytest.mark.parametrize(
    ("protocol", "options", "cap", "cut_off"),
    [
        ("ultralytics", {}, 400, 0),
        ("ultralytics", {"classes": ["dog"]}, 400, 0),
        ("ultralytics", {"images": [2]}, 300, 0),
        ("ultralytics", {"iou_thresholds": 0.5}, 400, 0),
        ("ultralytics", {"max_dets_per_image": 300}, 300, 100),
        ("ultralytics", {"max_dets_per_image": 10, "raise_image_cap": True}, 400, 0),
        ("ultralytics", {"max_dets": 150}, None, 100),
        ("ultralytics-legacy", {}, 300, 100),
        ("lvis", {}, 300, 100),
    ],
)
def test_only_the_default_cap_of_ultralytics_rises_to_the_fullest_image(protocol, options, cap, cut_off):
    matches = evaluate(*crowded(), protocol, **options, **AS_GIVEN).matches

    assert (matches.image_cap, matches.capped) == (cap, cut_off)


def test_objects_that_are_dropped_do_not_raise_the_cap():
    assert evaluate(*crowded(iscrowd=1), "ultralytics", **AS_GIVEN).matches.image_cap == 350


@pytest.mark.parametrize(("rules", "expected"), [("", 0.995), ("max_dets_per_image = 200", 0.495)])
def test_a_cap_that_a_config_states_stays(tmp_path, rules, expected):
    (path := tmp_path / "mine.toml").write_text(f'extends = "ultralytics"\n{rules}')

    assert ap50(*crowded(), path, images=[1]) == pytest.approx(expected)


def overlapping_by_twentieths(iou_type, shared):
    """One object and one detection whose overlap is ``shared`` / 20."""
    if iou_type == "segm":
        shapes = [{"segmentation": [[0, 0, width, 0, width, 1, 0, 1]]} for width in (20, shared)]
    elif iou_type == "obb":
        shapes = [{"poly": [0, 0, width, 0, width, 1, 0, 1]} for width in (20, shared)]
    else:
        shapes = [{"keypoints": [0, 0, 2] * exact + [600, 400, 2] * (20 - exact)} for exact in (20, shared)]
    return truth_of({"bbox": [0, 0, 20, 1], **shapes[0]}), [detection([0, 0, shared, 1], 0.9, **shapes[1])]


@pytest.mark.parametrize("iou_type", ["bbox", "segm", "keypoints", "obb"])
@pytest.mark.parametrize("shared", range(10, 20))
def test_in_float32_an_overlap_on_a_threshold_passes_it(iou_type, shared):
    """In float32, 0.55, 0.6, 0.8 and 0.85 lie above their decimals."""
    scene, rules = overlapping_by_twentieths(iou_type, shared), {"rotated_overlap": "polygon", **AS_GIVEN}

    of_ten = evaluate(*scene, "ultralytics", iou_type, **rules)
    alone = evaluate(*scene, "ultralytics", iou_type, iou_thresholds=shared / 20, **rules)

    assert of_ten.metrics["AP"] == pytest.approx(0.995 * (shared - 9) / 10)
    assert alone.metrics["AP"] == pytest.approx(0.995)


def test_the_plain_matcher_rounds_overlaps_as_it_rounds_thresholds():
    assert match([[0.6]], [0.6, 0.65], box_arithmetic="float32").tolist() == [[0], [-1]]


@pytest.mark.parametrize("protocol", ["dota", preset("dota"), preset("dota", "bbox"), CONFIGS / "dota-v1.5.toml"])
def test_dota_counts_the_far_pixel_in_task_2_only(protocol):
    scene = truth_of([0, 0, 10, 10]), [detection([0, 0, 5, 10], 0.9)]  # 6 of 11 columns, or exactly half without it

    assert [ap50(*scene, protocol, iou_type=iou_type) for iou_type in ("bbox", "obb")] == pytest.approx([1, 0])


def test_inclusive_pixels_are_a_difference_only_between_protocols_for_boxes():
    for iou_type, listed in (("bbox", True), ("obb", False)):
        assert ("inclusive_pixels" in differing_rules([preset("dota", iou_type), preset("coco", iou_type)])) == listed


def test_the_keypoint_config_brings_its_skeleton_and_the_keypoint_caps():
    points = [5, 5, 2] * 6
    scene = truth_of({"bbox": BOX, "keypoints": points}), [detection(BOX, 0.9, keypoints=points)]

    result = evaluate(*scene, CONFIGS / "vehicle-keypoints.toml", **AS_GIVEN)

    assert (result.protocol.max_dets, result.metrics["AP"]) == ((20,), pytest.approx(1))


def test_the_dota_config_counts_difficult_objects():
    scene = truth_of(BOX, {"bbox": FAR, "difficult": 1}), [detection(BOX, 0.9)]

    assert [ap50(*scene, name) for name in ("dota", CONFIGS / "dota-v1.5.toml")] == pytest.approx([1, 6 / 11])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('extends = "voc"', "Did you mean"),
        ("max_det = 5", "Did you mean 'max_dets'"),
        ('matching = "hungarian"', "matching cannot be"),
        ("iou_thresholds = [50]", "fractions from 0 to 1"),
        ("sigmas = [0]", "above 0"),
        ("area_ranges = {big = [9, 1]}", "lower end first"),
        ("max_dets = [", "not valid TOML"),
    ],
)
def test_a_bad_config_is_refused_by_name(tmp_path, text, words):
    (path := tmp_path / "mine.toml").write_text(text)

    with pytest.raises(InputError, match=f"mine.toml: .*{words}"):
        evaluate(truth_of(BOX), [], path)


def test_a_changed_preset_says_so_and_a_misspelt_one_is_refused():
    assert evaluate(truth_of(BOX), [], "voc12", iou_thresholds=0.3).protocol.name == "voc12 (modified)"
    with pytest.raises(UsageError, match="Did you mean 'lvis'"):
        evaluate(truth_of(BOX), [], "livs")


def test_the_manual_names_every_rule_and_preset():
    quoted = set(re.findall(r"`([\w-]+)`", (ROOT / "docs/protocols.md").read_text(encoding="utf-8")))

    assert {*Protocol.__struct_fields__, *PRESETS} <= quoted
