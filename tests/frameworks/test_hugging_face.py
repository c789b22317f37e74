"""transformers with a tiny DETR, and data sets."""

import numpy as np
import pytest
from PIL import Image

from detect_eval import Evaluator, InputError, evaluate
from detect_eval.geometry.boxes import convert
from tests.scenes import detection
from tests.streaming.feeding import assert_same, per_image

NAMES = ["background", "class 1", "class 2", "class 3"]


def data_set_of(truth, ids=True):
    pytest.importorskip("datasets.features")  # our own folder datasets/ would pass for the package
    import datasets

    rows = []
    for image in truth["images"][::-1]:
        own = [record for record in truth["annotations"] if record["image_id"] == image["id"]]
        objects = {key: [record[key] for record in own] for key in ("bbox", "area")}
        objects["category"] = [record["category_id"] for record in own]
        rows.append({"image_id": image["id"], "image": f"images/val/{image['file_name']}", "objects": objects})
    numbers, labels = datasets.List(datasets.Value("float64")), datasets.List(datasets.ClassLabel(names=NAMES))
    objects = {"bbox": datasets.List(numbers), "area": numbers, "category": labels}
    features = datasets.Features(image_id=datasets.Value("int64"), image=datasets.Image(), objects=objects)
    data_set = datasets.Dataset.from_list(rows, features)
    return data_set if ids else data_set.remove_columns("image_id")


@pytest.mark.parametrize("ids", [True, False])
def test_a_data_set_is_ground_truth_or_targets(on_disk, ids):
    data_set, expected = data_set_of(on_disk[0], ids), evaluate(*on_disk)
    predictions = per_image(*on_disk)[0][::-1]
    fed = Evaluator(dt_box_format="xywh")
    fed.update(predictions[:2], data_set.select(range(2)))
    fed.update(predictions[2:], list(data_set)[2:])

    forms = data_set, data_set.with_transform(lambda _: {}), data_set.to_iterable_dataset(), list(data_set)
    for result in (*(evaluate(form, predictions) for form in forms), fed.compute()):
        assert result.metrics["AP"] == pytest.approx(expected.metrics["AP"], abs=0 if ids else 0.02)  # scores tie
    assert [row["name"] for row in evaluate(data_set, predictions).classes] == NAMES


def test_a_data_set_of_corners_is_read_alike_on_every_way_in(on_disk):
    truth, found = on_disk
    corners = [own | {"bbox": convert(np.array(own["bbox"]), "xywh", "xyxy").tolist()} for own in truth["annotations"]]
    data_set = data_set_of(truth | {"annotations": corners})
    predictions = per_image(*on_disk)[0][::-1]
    beside, fed = Evaluator("xywh", ground_truth=data_set), Evaluator(dt_box_format="xywh")
    beside.update(dict(zip(data_set["image_id"], predictions, strict=True)))
    fed.update(predictions, data_set[:])

    for result in (evaluate(data_set, found), evaluate(list(data_set), predictions), beside.compute(), fed.compute()):
        assert result.metrics["AP"] == pytest.approx(evaluate(truth, found).metrics["AP"])


def test_a_split_must_be_chosen(on_disk):
    data_set = data_set_of(on_disk[0])
    splits = pytest.importorskip("datasets").DatasetDict(train=data_set.select([0]), test=data_set)
    with pytest.raises(InputError, match="has the splits 'train', 'test'"):
        evaluate(splits, on_disk[1])
    assert evaluate(splits, on_disk[1], split="test").metrics["AP"] == evaluate(*on_disk).metrics["AP"]


@pytest.fixture
def detr(on_disk):
    """A model with random weights, its processor, the pictures, and labels near what it detects in them."""
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_indices=[2])
    sizes = {
        f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in (("layers", 1), ("ffn_dim", 16))
    }
    config = transformers.DetrConfig(
        backbone_config=backbone, d_model=32, num_queries=8, init_std=0.3, id2label=dict(enumerate(NAMES)), **sizes
    )
    model = transformers.DetrForObjectDetection(config).eval().requires_grad_(False)
    processor = transformers.DetrImageProcessor(size={"height": 96, "width": 96})
    truth = on_disk[0] | {"annotations": [], "categories": [{"id": k, "name": name} for k, name in enumerate(NAMES)]}
    pictures, found = [Image.open(f"images/val/{image['file_name']}") for image in truth["images"]], []
    for image, picture in enumerate(pictures, 1):
        outputs = model(**processor(picture, return_tensors="pt"))
        (own,) = processor.post_process_object_detection(outputs, 0.0, [picture.size[::-1]])
        for (x1, y1, x2, y2), score, label in zip(
            *(own[k].tolist() for k in ("boxes", "scores", "labels")), strict=True
        ):
            found.append(detection([x1, y1, x2 - x1, y2 - y1], score, image_id=image, category_id=label))
    for number, record in enumerate(found[::3], 1):
        near = np.clip(record["bbox"][:2], 0, None) + number % 5 + 0.37
        far = np.minimum(np.add(record["bbox"][:2], record["bbox"][2:]), pictures[0].size)
        box = [*near.tolist(), *(far - near).tolist()]
        if min(box[2:]) > 1:
            ids = {"id": number, "image_id": record["image_id"], "category_id": record["category_id"]}
            truth["annotations"].append({**ids, "bbox": box, "area": box[2] * box[3]})
    return model, processor, pictures, truth, found


def processed(processor, pictures, truth):
    annotations = [
        {"image_id": image, "annotations": [own for own in truth["annotations"] if own["image_id"] == image]}
        for image in range(1, len(pictures) + 1)
    ]
    return processor(pictures, annotations, return_tensors="pt")


def test_the_loop_takes_the_processors_targets(detr, recipe):
    model, processor, pictures, truth, found = detr
    loader, expected = [processed(processor, pictures, truth)], evaluate(truth, found)
    result = recipe("transformers", model=model, processor=processor, loader=loader)["result"]
    assert expected.metrics["AP"] > 0.05
    assert result.metrics == pytest.approx(expected.metrics, nan_ok=True)


def test_the_detection_example_changes_only_its_import(detr):
    """Its ``compute_metrics`` brings the targets to pixels, and then unpacks the results for each class."""
    from torchmetrics.detection import MeanAveragePrecision as Theirs
    from transformers.image_transforms import center_to_corners_format

    from detect_eval.compat.torchmetrics import MeanAveragePrecision

    model, processor, pictures, truth, _ = detr
    batch, torch = processed(processor, pictures, truth), pytest.importorskip("torch")
    outputs = model(batch["pixel_values"], batch["pixel_mask"])
    predictions = processor.post_process_object_detection(outputs, 0.0, [own.size[::-1] for own in pictures])
    targets = [
        {
            "boxes": center_to_corners_format(own["boxes"]) * own["orig_size"].flip(0).repeat(2),
            "labels": own["class_labels"],
        }
        for own in batch["labels"]
    ]
    ours, theirs = (kind("xyxy", class_metrics=True)(predictions, targets) for kind in (MeanAveragePrecision, Theirs))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-7)


def test_a_pipeline_is_scored_against_a_data_set(detr, recipe):
    model, processor, _, truth, _ = detr
    pipeline = pytest.importorskip("transformers").pipeline
    detector = pipeline("object-detection", model=model, image_processor=processor, device="cpu")

    names = recipe("transformers", 1, detector=detector, data_set=data_set_of(truth))

    found = [
        detection([x1, y1, x2 - x1, y2 - y1], own["score"], image_id=image, category_id=NAMES.index(own["label"]))
        for image, output in zip(range(6, 0, -1), names["output"], strict=True)
        for own in output
        for x1, y1, x2, y2 in [own["box"].values()]
    ]
    assert names["result"].metrics["AP"] > 0.05
    assert_same(names["result"], evaluate(truth, found))
