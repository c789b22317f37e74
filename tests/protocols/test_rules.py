"""Single rules on cases small enough to work out by hand, and config files."""

import re
from pathlib import Path

import pytest

from detect_eval import evaluate
from detect_eval.errors import InputError, UsageError
from detect_eval.protocols import PRESETS, Protocol
from tests.scenes import AS_GIVEN, detection, truth_of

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


@pytest.mark.parametrize("protocol", PRESETS)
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
