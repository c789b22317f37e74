"""Public data through its own files, against each benchmark's reference tool."""

import json
import tarfile

import numpy as np
import pytest

from detect_eval import evaluate
from tests.scenes import assert_same_as_pycocotools, pycocotools_run


def computed(folder):
    return json.loads((folder / "expected.json").read_text())["computed"]


def assert_reproduces(result, mean, by_class, key="name"):
    assert result.metrics["AP"] == pytest.approx(mean, abs=1e-9)
    own = {str(row[key]): row["AP"] for row in result.classes if not np.isnan(row["AP"])}
    assert own == pytest.approx(by_class, abs=1e-9)


def assert_reproduces_voc_eval(files, expected, protocol="voc12", **options):
    """py-faster-rcnn's script, and DOTA's copy of it, test with ">"."""
    for interpolation in ("all-point", "11-point"):
        result = evaluate(*files, protocol, threshold_test=">", interpolation=interpolation, **options)
        name = interpolation.replace("-", "_")
        assert_reproduces(result, expected["stable_ties"][f"mAP_{name}"], expected["stable_ties"][f"AP_{name}"])


def test_the_worked_example_of_padilla_et_al(public_data):
    folder = public_data / "voc_paper_example_7"
    files, expected = (folder / "groundtruths", folder / "detections"), computed(folder)

    for iou in (0.3, 0.5):
        for protocol, name in (("voc12", "AP_all_point"), ("voc07", "AP_11_point")):
            result = evaluate(*files, protocol, iou_thresholds=iou)
            assert result.metrics["AP"] == pytest.approx(expected["padilla"][f"iou_{iou}"][name], abs=1e-9)
    assert_reproduces_voc_eval(files, expected["voc_eval_iou_0.3"], iou_thresholds=0.3)


@pytest.mark.parametrize("layout", ["cartucho text", "yolox text", "yolox json"])
def test_voc_results(public_data, tmp_path, layout):
    folder = home = public_data / ("voc_txt_cartucho_85" if layout == "cartucho text" else "voc_yolox_2151")
    if layout == "yolox text":
        with tarfile.open(folder / "original_txt.tar.gz") as archive:
            archive.extractall(home := tmp_path, filter="data")
    names = ("gt.json", "dt.json") if layout == "yolox json" else ("ground-truth", "detection-results")

    result = evaluate(*(home / name for name in names), "voc12")

    expected = computed(folder)
    assert_reproduces(result, expected["cartucho"]["mAP"], expected["cartucho"]["AP"])
    assert_reproduces_voc_eval((result.truth, result.detections), expected["voc_eval"])


def test_voc_xml_with_and_without_its_difficult_flags(public_data):
    folder = public_data / "voc_100_many_formats"
    files, expected = (folder / "gt/voc_xml", folder / "dt/abs_xyxy"), computed(folder)

    result = evaluate(*files, dt_names=folder / "dt/voc.names")

    assert result.protocol.name == "voc12"
    tables = result.truth, result.detections
    assert_reproduces_voc_eval(tables, expected["voc_eval"])
    assert_reproduces_voc_eval(tables, expected["voc_eval_difficult_flag_cleared"], difficult="count")


def test_open_images_rules_on_coco_files(public_data):
    folder = public_data / "voc_100_many_formats"
    files = folder / "gt/coco_cvat_export.json", folder / "dt/results_for_coco_cvat_export.json"

    for name, only in (("only_present_classes_verified", True), ("every_class_verified_in_every_image", False)):
        expected = computed(folder)["open_images"][name]
        assert_reproduces(evaluate(*files, "openimages", verified_classes_only=only), expected["mAP"], expected["AP"])


def test_dota(public_data):
    folder = public_data / "dota_obb_4"
    files = folder / "labelTxt", folder / "detections"

    assert evaluate(*files).protocol.name == "dota"
    assert_reproduces_voc_eval(files, computed(folder)["task1"], "dota")


@pytest.mark.parametrize("name", ["flat", "hierarchy_expanded"])
def test_open_images(public_data, name):
    folder = public_data / "openimages_val_456"
    hierarchy = None if name == "flat" else folder / "bbox_labels_600_hierarchy.json"
    labels = folder / "image_labels_synthetic.csv"

    result = evaluate(
        folder / "boxes.csv", folder / "predictions_synthetic.csv", image_labels=labels, hierarchy=hierarchy
    )

    assert result.protocol.name == "openimages"
    assert_reproduces(result, computed(folder)[name]["mAP"], computed(folder)[name]["AP"], "id")


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
@pytest.mark.parametrize("name", ["synthetic", "yolact_2_images"])
def test_lvis(public_data, name, iou_type):
    folder = public_data / "lvis_val_100"
    expected = computed(folder)[f"{name}_{iou_type}"]

    result = evaluate(folder / "gt.json", folder / expected["dt"], iou_type=iou_type)

    assert result.protocol.name == "lvis"
    assert lvis_stats(result) == pytest.approx(expected["stats"], abs=1e-9)
    defined = {cls: ap for cls, ap in expected["per_category_AP"].items() if ap >= 0}
    assert_reproduces(result, expected["stats"]["AP"], defined, "id")


def lvis_stats(result):
    names = {"AR300": "AR@300", "ARs": "ARs@300", "ARm": "ARm@300", "ARl": "ARl@300"}
    return {names.get(name, name): np.nan_to_num(value, nan=-1) for name, value in result.metrics.items()}


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
def test_lvis_equals_its_own_package_to_the_last_bit(public_data, monkeypatch, iou_type):
    lvis = pytest.importorskip("lvis")
    monkeypatch.setattr(np, "float", float, raising=False)
    files = [str(public_data / "lvis_val_100" / name) for name in ("gt.json", "dt_synthetic.json")]
    run = lvis.LVISEval(*files, iou_type)
    run.run()

    result = evaluate(*files, iou_type=iou_type)

    assert np.array_equal(np.nan_to_num(result.precision, nan=-1), run.eval["precision"])
    assert lvis_stats(result) == dict(run.get_results())


@pytest.mark.parametrize(
    ("data", "name", "iou_type"),
    [
        ("coco_val2014_100", "segm", "segm"),
        ("roboflow_blood_cells", "segm_ids_from_1", "segm"),
        ("roboflow_blood_cells", "bbox_ids_from_1", "bbox"),
        ("coco_keypoints_val2017_250", "dt", "keypoints"),
        ("coco_keypoints_val2017_250", "dt_second_model", "keypoints"),
    ],
)
def test_coco_masks_and_keypoints(public_data, data, name, iou_type):
    expected = computed(public_data / data)[name]
    files = public_data / data / "gt.json", public_data / data / expected["dt"]
    truth, found = (json.loads(path.read_text()) for path in files)
    for record in truth["annotations"]:
        record["id"] += 1  # pycocotools cannot match an id of 0

    result = evaluate(*files, iou_type=iou_type)

    assert_same_as_pycocotools(result, pycocotools_run(truth, found, iou_type))
    stats = {name: np.nan_to_num(result.metrics[name], nan=-1) for name in expected["stats"]}
    assert stats == pytest.approx(expected["stats"], abs=1e-9)
