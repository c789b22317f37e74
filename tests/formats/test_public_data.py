import json

import pytest

import detect_eval
from tests.formats.layouts import metrics

TRUTHS = "coco_cvat_export.json coco_v2.json cvat.xml openimages.csv imagenet_xml labelme yolo yolo/labels voc_xml"


def computed(folder):
    return json.loads((folder / "expected.json").read_text())["computed"]


@pytest.mark.parametrize("found", ["abs_xyxy", "abs_xywh", "rel_cxcywh", "coco_dets.json"])
@pytest.mark.parametrize("truth", TRUTHS.split())
def test_every_layout_of_the_voc_sample_gives_one_ap(public_data, truth, found):
    folder = public_data / "voc_100_many_formats"
    reference = metrics(folder / "gt/coco_cvat_export.json", folder / "dt/results_for_coco_cvat_export.json")
    # Fractions are rounded in the files, which moves the overlaps that sit exactly on a threshold.
    rounded = truth.startswith(("yolo", "openimages")) or found == "rel_cxcywh"
    ap = metrics(folder / "gt" / truth, folder / "dt" / found)["AP"]
    assert ap == pytest.approx(reference["AP"], abs=1e-3 if rounded else 1e-12)


def test_voc_xml_is_scored_by_the_rules_of_2012(public_data):
    folder = public_data / "voc_100_many_formats"
    ap = detect_eval.evaluate(folder / "gt/voc_xml", folder / "dt/abs_xyxy").metrics["AP"]
    assert ap == pytest.approx(computed(folder)["voc_eval"]["stable_ties"]["mAP_all_point"], abs=1e-9)


@pytest.mark.parametrize("truth", ["data.yaml", "labels", "."])
def test_ultralytics_output_runs_in_one_command(public_data, cli, truth):
    folder = public_data / "yolo_ultralytics_teeth"
    done = cli("evaluate", folder / truth, folder / "predictions.json", "--format", "json")
    reference = metrics(folder / "gt_as_coco.json", folder / "predictions.json")
    assert json.loads(done.stdout)["metrics"]["AP"] == pytest.approx(reference["AP"], abs=1e-9)


@pytest.mark.parametrize("case", ["flat", "hierarchy_expanded"])
def test_open_images(public_data, case):
    folder = public_data / "openimages_val_456"
    options = {} if case == "flat" else {"hierarchy": folder / "bbox_labels_600_hierarchy.json"}
    result = detect_eval.evaluate(folder / "boxes.csv", folder / "predictions_synthetic.csv", **options)
    assert result.metrics["AP"] == pytest.approx(computed(folder)[case]["mAP"], abs=1e-9)


@pytest.mark.parametrize("suffix", ["json", "parquet"])
@pytest.mark.parametrize(
    ("name", "truth", "found", "iou_type"),
    [
        ("coco_val2014_100", "gt.json", "dt_segm.json", "segm"),
        ("coco_keypoints_val2017_250", "gt.json", "dt.json", "keypoints"),
        ("lvis_val_100", "gt.json", "dt_synthetic.json", "bbox"),
        ("dota_obb_4", "labelTxt", "detections", "obb"),
        ("openimages_val_456", "boxes.csv", "predictions_synthetic.csv", "bbox"),
        ("yolo_ultralytics_teeth", "data.yaml", "predictions.json", "bbox"),
    ],
)
def test_converted_files_give_the_same_numbers(public_data, tmp_path, cli, name, truth, found, iou_type, suffix):
    truth, found = public_data / name / truth, public_data / name / found
    outputs = [tmp_path / f"{stem}.{suffix}" for stem in ("gt", "alone", "joined")]
    cli("convert", truth, outputs[0])
    cli("convert", found, outputs[1])
    cli("convert", found, outputs[2], "--ground-truth", truth)
    expected = detect_eval.evaluate(truth, found, iou_type=iou_type).metrics
    for output in outputs[1:]:
        result = detect_eval.evaluate(outputs[0], output, iou_type=iou_type)
        assert result.metrics == pytest.approx(expected, abs=0, rel=0, nan_ok=True)
