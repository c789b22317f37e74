"""Ultralytics' ``Results``, and the files of its ``val``, with models that are built from their YAML."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from detect_eval import Evaluator, InputError, evaluate
from detect_eval.geometry.bitmaps import encode
from detect_eval.geometry.letterbox import at_input_size
from detect_eval.geometry.masks import given
from detect_eval.geometry.rle import to_bitmap
from detect_eval.geometry.rotated import corners_of

SUFFIXES = {"detect": "", "segment": "-seg", "pose": "-pose", "obb": "-obb"}
IOU_TYPES = {"detect": "bbox", "segment": "segm", "pose": "keypoints", "obb": "obb"}
AT_INPUT_SIZE = [(128, 128), (128, 90), (75, 128)]
RESIZED = [(120, 100), (97, 112), (128, 128)]
LARGER = [(256, 144), (384, 216), (205, 154), (240, 500)]


@pytest.fixture
def yolo(tmp_path_factory, monkeypatch):
    home = tmp_path_factory.getbasetemp() / "settings"
    (home / "Ultralytics").mkdir(parents=True, exist_ok=True)
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(home))
    monkeypatch.setattr(Image, "open", Image.open)  # importing it changes this, and how NumPy prints
    with np.printoptions():
        ultralytics = pytest.importorskip("ultralytics")
    import torchvision
    from matplotlib.font_manager import findfont
    from ultralytics.utils.nms import TorchNMS

    if not torchvision.extension._has_ops():  # a build for another torch, as on CI
        monkeypatch.setattr(torchvision.ops, "nms", TorchNMS.nms)

    shutil.copy(findfont("DejaVu Sans"), ultralytics.utils.USER_CONFIG_DIR / "Arial.ttf")  # or it would fetch one

    def model_for(task):
        model = ultralytics.YOLO(f"yolov8n{SUFFIXES[task]}.yaml", task=task)
        model.model.names = {label: f"class {label}" for label in range(len(model.model.names))}
        return model

    return model_for


def write_data_set(task, sizes, scale=1):
    rng = np.random.default_rng(0)
    for folder in ("images/val", "labels/val"):
        Path(folder).mkdir(parents=True)
    for number, size in enumerate(sizes * 4):
        Image.fromarray(rng.integers(0, 256, (*size[::-1], 3), np.uint8)).save(f"images/val/picture_{number}.png")
        rows = []
        for _ in range(4):
            centre, extent = rng.uniform(0.35, 0.65, 2) * size, rng.uniform(16, 36, 2) * scale
            turn = np.sort(rng.uniform(0, 2 * np.pi, 9))
            points = centre + extent * np.column_stack((np.cos(turn), np.sin(turn))) * rng.uniform(0.5, 0.7, (9, 1))
            box = np.r_[centre / size, extent / size]
            shapes = {
                "detect": box,
                "segment": points / size,
                "pose": np.r_[box, np.c_[np.resize(points, (17, 2)) / size, np.full(17, 2)].ravel()],
                "obb": corners_of([*centre, *extent, turn[4]], "radians-cw") / size,
            }
            rows.append(" ".join(map(str, [0 if task == "pose" else rng.integers(2), *shapes[task].round(6).ravel()])))
        Path(f"labels/val/picture_{number}.txt").write_text("\n".join(rows))
    names = "kpt_shape: [17, 3]\nnames: [class 0]" if task == "pose" else "names: [class 0, class 1]"
    Path("data.yaml").write_text(f"path: {Path.cwd()}\ntrain: images/val\nval: images/val\n{names}")


def of_a_decent_model(validator):
    """The real validator, with noisy copies of the labels in place of what random weights detect."""
    import torch

    class Validator(validator):
        def update_metrics(self, _, batch):
            predictions = []
            for image in range(len(batch["img"])):
                own = self._prepare_batch(image, batch)
                boxes = own["bboxes"].clone()
                boxes[:, :4] += 1.5 * torch.randn(len(boxes), 4)
                scores = torch.rand(len(boxes)).sort(descending=True).values
                predictions.append({"bboxes": boxes, "conf": scores, "cls": own["cls"]})
                if "masks" in own:
                    shifted = [mask.roll(torch.randint(-1, 2, (2,)).tolist(), (0, 1)) for mask in own["masks"]]
                    predictions[-1]["masks"] = torch.stack(shifted).byte()
                if "keypoints" in own:
                    predictions[-1]["keypoints"] = own["keypoints"] * torch.tensor([1, 1, 0.4])
                    predictions[-1]["keypoints"][..., :2] += 1.2 * torch.randn(len(boxes), 17, 2)
            super().update_metrics(predictions, batch)

    torch.manual_seed(0)
    return Validator


def printed_ap(model, task, imgsz=128, **options):
    """That of the task's own shapes, and that of the boxes."""
    validator = of_a_decent_model(model.task_map[task]["validator"])
    options |= {"save_json": True, "save_txt": True, "save_conf": True, "project": str(Path.cwd()), "name": "val"}
    metrics = model.val(validator, data="data.yaml", imgsz=imgsz, plots=False, workers=0, device="cpu", **options)
    return getattr(metrics, {"segment": "seg", "pose": "pose"}.get(task, "box")).map, metrics.box.map


@pytest.mark.parametrize("task", ["detect", "pose", "obb"])
def test_the_files_of_val_give_its_number(yolo, task, cli):
    write_data_set(task, RESIZED)
    printed, of_boxes = printed_ap(yolo(task), task)
    assert 0.1 < printed < 0.98
    for saved in ("val/predictions.json", "val/labels"):
        report = json.loads(cli("evaluate", "data.yaml", saved, "--format", "json", "--protocol", "ultralytics").stdout)
        assert report.get("beside", report)["metrics"]["AP"] == pytest.approx(printed, abs=1e-9)
        assert report["metrics"]["AP"] == pytest.approx(of_boxes, abs=1e-9)


@pytest.mark.parametrize("options", [{}, {"overlap_mask": False}, {"mask_ratio": 2}], ids=str)
def test_masks_give_its_number_where_no_picture_was_resized(yolo, options):
    pytest.importorskip("faster_coco_eval")  # which it asks for to save masks
    write_data_set("segment", AT_INPUT_SIZE)
    printed, of_boxes = printed_ap(yolo("segment"), "segment", **options)
    assert 0.1 < printed < 0.98
    result = evaluate("data.yaml", "val/predictions.json", "ultralytics", **options)
    assert (result.beside.metrics["AP"], result.metrics["AP"]) == pytest.approx((printed, of_boxes), abs=1e-9)


@pytest.mark.parametrize("options", [{}, {"overlap_mask": False}], ids=str)
def test_masks_give_its_number_where_pictures_are_larger_than_the_input(yolo, options):
    """The masks of this model are as coarse as the labels, so no part of one is too thin to be saved."""
    pytest.importorskip("faster_coco_eval")
    write_data_set("segment", LARGER, scale=2.5)
    printed, _ = printed_ap(yolo("segment"), "segment", **options)
    assert 0.1 < printed < 0.98
    # Masks that others cut into have holes and several parts, which its text does not keep.
    for saved in ("val/predictions.json", "val/labels") if options else ("val/predictions.json",):
        result = evaluate("data.yaml", saved, "ultralytics", "segm", imgsz=128, **options)
        assert result.metrics["AP"] == pytest.approx(printed, abs=1e-9)


def test_masks_give_its_number_at_its_default_size_with_no_rule_stated(yolo):
    pytest.importorskip("faster_coco_eval")
    write_data_set("segment", [(1280, 720)], scale=4)
    printed, _ = printed_ap(yolo("segment"), "segment", imgsz=640)
    assert 0.1 < printed < 0.98
    result = evaluate("data.yaml", "val/predictions.json", "ultralytics")
    assert result.beside.metrics["AP"] == pytest.approx(printed, abs=1e-9)


def saved_by_val(mask, size):
    """A mask of 128 by 72 pixels in a frame with 12 of padding above and below, as saved for a picture of some size."""
    import torch
    from ultralytics.models.yolo.segment import SegmentationValidator

    prediction = {"bboxes": torch.zeros(1, 4), "masks": torch.tensor(mask[None]).byte()}
    gain = (72 / size[1], 128 / size[0])
    picture = {"imgsz": mask.shape, "ori_shape": size[::-1], "ratio_pad": (gain, (0, 12))}
    return SegmentationValidator.__new__(SegmentationValidator).scale_preds(prediction, picture)["masks"].numpy()


@pytest.mark.parametrize("size", [(128, 72), (160, 90), (205, 115), (256, 144), (384, 216), (806, 453)], ids=str)
def test_an_enlarged_mask_is_restored_to_the_pixel(yolo, size):
    blocks = np.random.default_rng(0).random((36, 64)) < 0.6
    compared = blocks.repeat(2, 0).repeat(2, 1)
    saved = saved_by_val(np.pad(compared, ((12, 12), (0, 0))), size)
    restored = at_input_size(given(encode([saved]), None), 128)
    np.testing.assert_array_equal(to_bitmap(restored.runs, 0, *restored.size[0]), compared)


@pytest.mark.parametrize(
    ("size", "more"),
    [((256, 144), np.s_[20, 41:50]), ((100, 56), np.s_[12:30, 41]), ((128, 72), np.s_[10:12, 20:40])],
    ids=["a part one pixel thin", "an edge in a smaller picture", "a part in the padding"],
)
def test_val_saves_different_masks_alike(yolo, size, more):
    """So no reader of its files can always give its number."""
    masks = np.zeros((2, 96, 128), np.bool_)
    masks[:, 12:30, 20:41] = True
    masks[1][more] = True
    one, other = (saved_by_val(mask, size) for mask in masks)
    assert one.any()
    np.testing.assert_array_equal(one, other)


def small_boxes(model):
    """With random weights, every box is several times the size of the picture, and every score near 0."""
    for branch in model.model.model[-1].cv2:
        branch[-1].bias.data.view(4, -1)[:, 2:] = -20
    for branch in model.model.model[-1].cv3:
        branch[-1].bias.data[0] = 0
    return model


@pytest.mark.parametrize("task", ["detect", "pose", "obb"])
def test_results_find_the_labels_that_they_were_saved_as(yolo, task, recipe):
    write_data_set(task, [(128, 128), (160, 160), (96, 96)])  # a box in the padding would be clipped to nothing
    model = small_boxes(yolo(task))
    model.overrides |= {"imgsz": 128, "max_det": 5, "verbose": False, "device": "cpu"}
    results = model.predict("images/val", conf=1e-6)
    shutil.rmtree("labels")
    for own in results:
        own.save_txt(f"labels/val/{Path(own.path).stem}.txt")
    skeleton = {"kpt_shape": [17, 3]} if task == "pose" else {}
    Path("data.yaml").write_text(json.dumps({"val": "images/val", "names": list(model.names.values()), **skeleton}))

    iou_type = IOU_TYPES[task]
    evaluator = Evaluator(ground_truth="data.yaml", iou_type=iou_type)
    for own in results:
        evaluator.update(own)
    arrays = [own.numpy() for own in results]

    for result in (evaluator.compute(), *(evaluate("data.yaml", own, iou_type=iou_type) for own in (results, arrays))):
        assert (len(result.detections), result.metrics["AP"]) == (60, pytest.approx(1))
    assert recipe("Ultralytics", model=model)["result"].protocol.iou_type == ("obb" if task == "obb" else "bbox")


def test_a_segmenters_masks_are_those_that_it_makes_at_full_size(yolo):
    import torch

    model = small_boxes(yolo("segment"))
    for branch in model.model.model[-1].cv4:  # every mask then fills its box
        branch[-1].bias.data[:] = 1
    model.model.model[-1].proto.cv3.bn.bias.data[:] = 1
    picture = np.zeros((184, 256, 3), np.uint8)
    options = {"imgsz": 128, "conf": 1e-6, "max_det": 5, "verbose": False, "device": "cpu"}
    (small,), (full,) = (model.predict(picture, retina_masks=own, **options) for own in (False, True))

    evaluator = Evaluator(iou_type="segm")
    evaluator.update([small], [{"masks": full.masks.data, "labels": full.boxes.cls}])

    assert small.masks.data.shape == torch.Size([5, 96, 128])
    assert evaluator.compute().metrics["AP75"] == pytest.approx(1)


def results_of(size, boxes, **more):
    import torch
    from ultralytics.engine.results import Results

    picture = np.zeros((*size[::-1], 3), np.uint8)
    return Results(picture, "image0.jpg", {0: "dog", 1: "cat"}, boxes=torch.tensor(boxes), **more)


def test_masks_leave_their_letterbox(yolo):
    import torch

    in_frame, whole = torch.zeros(1, 64, 128), np.zeros((1, 100, 256), np.bool_)
    in_frame[0, 7 + 10 : 7 + 30, 20:60], whole[0, 20:60, 40:120] = 1, True
    evaluator = Evaluator(iou_type="segm", iou_thresholds=1)
    evaluator.update(
        [results_of((256, 100), [[40, 20, 120, 60, 0.9, 1]], masks=in_frame)], [{"masks": whole, "labels": [1]}]
    )
    assert evaluator.compute().metrics["AP"] == pytest.approx(1)


def test_results_of_arrays_go_by_place_and_their_classes_by_name(yolo):
    results = [results_of((64, 64), [[at, 0, at + 20, 20, 0.9, 1]]) for at in (0, 30)]
    targets = [{"boxes": [[at, 0, at + 20, 20]], "labels": [7]} for at in (0, 30)]
    evaluator = Evaluator(class_names={1: "bird", 7: "cat"})
    evaluator.update(results, targets)
    named = [own | {"labels": ["cat"]} for own in targets]
    for result in (evaluator.compute(), evaluate(named, results)):
        assert result.flat()["AP/cat"] == pytest.approx(1)
    keyed = evaluate([own | {"file_name": f"{at}.png"} for at, own in enumerate(named)], {"0.png": results[0]})
    assert keyed.operating_point["TP"] == 1
    with pytest.raises(InputError, match="2 images without an image_id"):
        evaluate(named * 2, results)
