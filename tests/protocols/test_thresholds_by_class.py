import numpy as np
import pytest

from detect_eval import Protocol, UsageError, confusion_matrix, evaluate, explain

NAMES = ("car", "person", "dog")


def scene(seed):
    random = np.random.default_rng(seed)

    def record(cls):
        return {"image_id": int(random.integers(2)), "category_id": cls, "bbox": random.integers(8, 14, 4).tolist()}

    truth = {"images": [{"id": 0}, {"id": 1}], "annotations": [record(at % 3) for at in range(9)]}
    truth["categories"] = [{"id": at, "name": name} for at, name in enumerate(NAMES)]
    return truth, [record(at % 3) | {"score": random.random()} for at in range(20)]


@pytest.mark.parametrize("protocol", ["coco", "voc12", "ultralytics"])
@pytest.mark.parametrize("seed", range(3))
def test_each_class_scores_as_if_its_thresholds_held_for_all(seed, protocol):
    inputs, own = (*scene(seed), protocol), {"car": (0.6, 0.7), "person": (0.2, 0.3), "dog": (0.4, 0.5)}
    stated = {"dt_box_format": "xywh", "class_map": "id"}
    result = evaluate(*inputs, iou_thresholds=own["dog"], iou_by_class={"CAR": own["car"], 1: own["person"]}, **stated)
    alone = [evaluate(*inputs, iou_thresholds=own[name], **stated).classes[at]["AP"] for at, name in enumerate(NAMES)]
    assert [row["AP"] for row in result.classes] == alone


def test_a_config_file_sets_them_and_the_analyses_follow(tmp_path):
    (tmp_path / "rules.toml").write_text('extends = "voc12"\n[iou_by_class]\ncar = 0.7\nbuss = 0.1\n')
    truth, _ = scene(0)
    truth["annotations"] = [{"image_id": 0, "category_id": at, "bbox": [50 * at, 0, 9, 9]} for at in (0, 1)]
    found = [{"image_id": 0, "category_id": at, "bbox": [50 * at, 0, 9, 5], "score": 0.9 - at / 9} for at in (0, 1)]
    result = evaluate(truth, found, tmp_path / "rules.toml")
    assert [row["AP"] for row in result.classes[:2]] == [0, 1]
    assert np.isnan(result.metrics["AP50"]) and "has no class 'buss'" in result.warnings[0]
    assert explain(result).errors.count["location"] == 1
    assert confusion_matrix(result).iou_threshold == 0.5
    assert evaluate(truth, found, tmp_path / "rules.toml", iou_thresholds=0.5).metrics["AP"] == 1


@pytest.mark.parametrize("own", [0.7, (0.7, 0.6), (0.7, 70)])
def test_they_must_pair_up_with_the_general_ones(own):
    with pytest.raises(UsageError, match="iou_by_class for 'car'"):
        Protocol(iou_thresholds=(0.5, 0.75), iou_by_class={"car": own})
