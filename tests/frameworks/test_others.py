"""The recipes for torchvision, MMDetection, supervision and the loggers."""

import math
import sys
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest

from detect_eval import Evaluator, compat, evaluate
from detect_eval.geometry.boxes import convert
from tests.scenes import detection, truth_of
from tests.streaming.feeding import assert_same, per_image


def test_torchvision(on_disk, recipe):
    torch, torchvision = pytest.importorskip("torch"), pytest.importorskip("torchvision", "0.20")
    torch.manual_seed(0)
    options = {"weights_backbone": None, "num_classes": 4, "detections_per_img": 20, "score_thresh": 0}
    model = torchvision.models.detection.ssdlite320_mobilenet_v3_large(**options).eval()
    data_set = torchvision.datasets.CocoDetection("images/val", "instances_val.json", torchvision.transforms.ToTensor())
    loader = [([image], [{"image_id": torch.tensor([objects[0]["image_id"]])}]) for image, objects in data_set]

    result = recipe("torchvision and DETR", model=model, loader=loader)["result"]

    assert (len(result.detections), result.image_count) == (120, 6)
    as_stated = {"dt_box_format": "xywh", "dt_scale": "pixels", "class_map": "id"}
    assert_same(result, evaluate("instances_val.json", "predictions.json", **as_stated))


def test_mmdetection(on_disk, recipe, monkeypatch):
    torch = pytest.importorskip("torch")
    pytest.importorskip("mmcv")
    if not find_spec("mmcv._ext"):  # mmcv-lite lacks the compiled operators, which no metric calls
        monkeypatch.setitem(sys.modules, "mmcv._ext", MagicMock())
    evaluation = pytest.importorskip("mmdet.evaluation")
    from mmdet.datasets.api_wrappers import coco_api

    samples = []
    for image, own in enumerate(per_image(*on_disk, torch.as_tensor)[0], 1):
        boxes = torch.as_tensor(convert(own["boxes"], "xywh", "xyxy"))
        instances = {"bboxes": boxes, "scores": own["scores"], "labels": own["labels"] - 1, "masks": own["masks"]}
        samples.append({"img_id": image, "ori_shape": (240, 320), "pred_instances": instances})

    def numbers(metric):
        metric.dataset_meta = {"classes": [own["name"] for own in on_disk[0]["categories"]]}
        metric.process({}, samples)
        return metric.evaluate(len(samples))

    expected = numbers(evaluation.CocoMetric(ann_file="instances_val.json", metric=["bbox", "segm"]))
    try:
        assert numbers(recipe("MMDetection")["metric"]) == expected
        assert issubclass(coco_api.COCOeval, compat.COCOeval)
    finally:
        compat.uninstall()
    assert expected["coco/segm_mAP"] > 0.05


def test_supervision(on_disk, recipe):
    supervision = pytest.importorskip("supervision")

    def detections(own, **fields):
        boxes = convert(own["boxes"], "xywh", "xyxy")
        return supervision.Detections(boxes, own["masks"], own.get("scores"), own["labels"] - 1, **fields)

    predictions, targets = per_image(*on_disk)
    found = list(map(detections, predictions))
    labelled = [detections(own, data={"area": own["area"]}) for own in targets]
    in_turn = iter(found)
    result = recipe("supervision", supervision=supervision, detect=lambda _: next(in_turn))["result"]
    assert result.metrics["AP"] == pytest.approx(evaluate(*on_disk).metrics["AP"])
    assert [row["name"] for row in result.classes] == ["class 1", "class 2", "class 3"]

    for iou_type in ("bbox", "segm"):
        evaluator = Evaluator(iou_type=iou_type)
        evaluator.update([*found, supervision.Detections.empty()], [*labelled, supervision.Detections.empty()])
        for result in (evaluator.compute(), evaluate(labelled, found, iou_type=iou_type)):
            assert result.metrics == pytest.approx(evaluate(*on_disk, iou_type=iou_type).metrics, nan_ok=True)

    named = [
        detections(own, data={"class_name": np.char.add("class ", own["labels"].astype(str))}) for own in predictions
    ]
    assert evaluate("instances_val.json", named).metrics["AP"] == pytest.approx(evaluate(*on_disk).metrics["AP"])


def test_loggers(recipe, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path.cwd()}/mlflow.db")
    for folder in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(folder, str(Path.cwd()))
    mlflow, wandb = pytest.importorskip("mlflow"), pytest.importorskip("wandb")
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    writer = pytest.importorskip("torch.utils.tensorboard").SummaryWriter("board")
    classes = ["beef_(food)", "monitor_(computer_equipment) computer_monitor", "a/../b", "men's: 50%", "猫", "é" * 300]
    result = evaluate(truth_of([0, 0, 9, 9], classes=classes), [detection([0, 0, 9, 9], 1)])

    with mlflow.start_run() as tracked, wandb.init() as run, writer:
        values = recipe("Loggers", result=result, mlflow=mlflow, wandb=wandb, tensorboard_writer=writer, epoch=1)[
            "values"
        ]
        wandb.log({}, commit=True)
        assert run.summary["val/AP/beef_food"] == values["val/AP/beef_food"]

    stored = mlflow.get_run(tracked.info.run_id).data.metrics
    assert stored == pytest.approx(values, nan_ok=True)
    assert math.isnan(stored["val/AP/猫"])
    assert events.EventAccumulator("board").Reload().Tags()["scalars"] == list(values)


def test_mlflows_store_of_plain_files_takes_another_separator(monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    mlflow = pytest.importorskip("mlflow")
    client = mlflow.MlflowClient((Path.cwd() / "mlruns").as_uri())
    run = client.create_run("0").info.run_id
    values = evaluate(truth_of([0, 0, 9, 9]), [detection([0, 0, 9, 9], 1)]).flat("val/", separator=".")
    for name, value in values.items():
        client.log_metric(run, name, value)
    assert client.get_run(run).data.metrics == pytest.approx(values, nan_ok=True)
