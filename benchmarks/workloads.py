"""Seeded, synthetic COCO files shaped like real detector output. They are for timing, and say nothing of a model.

Styles: "full" has float32 values at full length, as Detectron2 and MMDetection write them; "rounded" has short
numbers, score ties and a file_name, as Ultralytics does; "indented" is "full", pretty-printed.
"""

import json
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

WIDTH, HEIGHT = 640, 480


@dataclass(frozen=True)
class Shape:
    images: int
    classes: int
    objects_per_image: float
    detections_per_image: int
    typical_side: float
    polygons: bool


SHAPES = {
    "small": Shape(200, 20, 7.4, 100, 60, True),  # a custom validation split
    "coco": Shape(5000, 80, 7.4, 100, 60, True),  # COCO val2017
    "dense": Shape(1500, 1, 147, 300, 24, False),  # retail shelves, crowds
    "longtail": Shape(5000, 1203, 12.4, 300, 45, False),  # a quarter of LVIS v1 val
}


def random_boxes(rng: np.random.Generator, count: int, side: float) -> np.ndarray:
    scale = rng.lognormal(np.log(side), 0.9 if side > 30 else 0.3, (count, 1))
    size = np.clip(scale * rng.lognormal(0, 0.35, (count, 2)), 2, (WIDTH, HEIGHT))
    return np.hstack([rng.random((count, 2)) * ((WIDTH, HEIGHT) - size), size])


def jitter(rng: np.random.Generator, boxes: np.ndarray, spread: np.ndarray) -> np.ndarray:
    noise = rng.normal(size=boxes.shape) * spread[:, None]
    size = boxes[:, 2:] * np.exp(noise[:, 2:])
    centre = boxes[:, :2] + boxes[:, 2:] * (0.5 + 0.7 * noise[:, :2])
    return np.hstack([np.maximum(centre - size / 2, 0), size])


def outline(rng: np.random.Generator, box: np.ndarray) -> list[float]:
    angle = np.linspace(0, 2 * np.pi, rng.integers(8, 44), endpoint=False)
    radius = rng.uniform(0.4, 0.5, (len(angle), 1)) * np.column_stack([np.cos(angle), np.sin(angle)])
    return (box[:2] + box[2:] * (0.5 + radius)).round(2).ravel().tolist()


def make(shape: Shape, seed: int, scale: float, rounded: bool) -> tuple[dict, list[dict]]:
    rng = np.random.default_rng(seed)
    n_images = round(shape.images * scale)
    image_ids = rng.permutation(n_images * 100)[:n_images] + 1
    class_ids = np.sort(rng.permutation(shape.classes + shape.classes // 8)[: shape.classes]) + 1
    frequency = 1 / np.arange(1, shape.classes + 1)
    frequency /= frequency.sum()

    # Objects of one image come from the few classes of its scene.
    dispersion = 1.2 if shape.objects_per_image < 50 else 12
    counts = rng.negative_binomial(dispersion, dispersion / (dispersion + shape.objects_per_image), n_images)
    scene = rng.choice(shape.classes, (n_images, 16), p=frequency)
    gt_image = np.repeat(np.arange(n_images), counts)
    gt_class = scene[gt_image, np.minimum(rng.geometric(0.45, len(gt_image)) - 1, 5)]
    gt_box = random_boxes(rng, len(gt_image), shape.typical_side).round(2)
    crowd = rng.random(len(gt_image)) < (0.012 if shape.polygons else 0)

    # One good guess for most objects; the rest are duplicates, wrong classes and background.
    found = np.flatnonzero(rng.random(len(gt_image)) < 0.88)
    spread = rng.lognormal(np.log(0.07), 0.6, len(found))
    good_score = np.clip(rng.beta(3, 1.6, len(found)) * np.exp(-2.5 * spread), 0.002, 1)
    spare = np.maximum(shape.detections_per_image - np.bincount(gt_image[found], minlength=n_images), 0)
    rest_image = np.repeat(np.arange(n_images), spare)
    rest_box = random_boxes(rng, len(rest_image), shape.typical_side)
    rest_class = scene[rest_image, rng.integers(0, 16, len(rest_image))]
    near = np.flatnonzero((rng.random(len(rest_image)) < 0.55) & (counts[rest_image] > 0))
    source = (np.cumsum(counts) - counts)[rest_image[near]] + rng.integers(0, counts[rest_image[near]])
    rest_box[near] = jitter(rng, gt_box[source], rng.uniform(0.1, 0.6, len(near)))
    same_class = rng.random(len(near)) < 0.6
    rest_class[near[same_class]] = gt_class[source[same_class]]

    dt_image = np.concatenate([gt_image[found], rest_image])
    dt_class = np.concatenate([gt_class[found], rest_class])
    dt_box = np.vstack([jitter(rng, gt_box[found], spread), rest_box]).astype(np.float32).astype(float)
    score = np.concatenate([good_score, 0.001 + rng.beta(0.45, 9, len(rest_image)) * 0.99])
    score = score.astype(np.float32).astype(float)
    if rounded:
        dt_box, score = dt_box.round(3), score.round(5)
    order = np.lexsort((-score, dt_image))

    annotations = []
    for row, box in enumerate(gt_box):
        record = {"segmentation": [outline(rng, box)]} if shape.polygons else {}
        annotations.append(
            record
            | {
                "area": float(box[2] * box[3] * (0.63 if shape.polygons else 1)),
                "iscrowd": int(crowd[row]),
                "image_id": int(image_ids[gt_image[row]]),
                "bbox": box.tolist(),
                "category_id": int(class_ids[gt_class[row]]),
                "id": row + 1,
            }
        )
    truth = {
        "info": {"description": f"synthetic workload, seed {seed}"},
        "images": [
            {"file_name": f"{i:012}.jpg", "height": HEIGHT, "width": WIDTH, "id": i} for i in image_ids.tolist()
        ],
        "annotations": [annotations[row] for row in rng.permutation(len(annotations))],
        "categories": [{"id": c, "name": f"class {c}"} for c in class_ids.tolist()],
    }
    columns = image_ids[dt_image], class_ids[dt_class], dt_box, score
    detections = [
        {"image_id": i, **({"file_name": f"{i:012}.jpg"} if rounded else {}), "category_id": c, "bbox": b, "score": s}
        for i, c, b, s in zip(*(column[order].tolist() for column in columns), strict=True)
    ]
    return truth, detections


def workload_folder(name: str) -> Path:
    return Path(os.environ.get("DETECT_EVAL_WORKLOADS") or Path(tempfile.gettempdir(), "detect-eval-workloads"), name)


def cached(name: str, build: Callable[[], tuple[dict, list[dict]]], indent: int | None = None) -> tuple[Path, Path]:
    """The paths of gt.json and dt.json, which are built once and kept in DETECT_EVAL_WORKLOADS or the temp folder."""
    paths = workload_folder(name) / "gt.json", workload_folder(name) / "dt.json"
    if not paths[1].exists():
        paths[1].parent.mkdir(parents=True, exist_ok=True)
        for path, content in zip(paths, build(), strict=True):
            draft = path.with_suffix(f".{os.getpid()}")
            draft.write_text(json.dumps(content, indent=indent))
            draft.replace(path)
    return paths


def workload(shape: str, seed: int = 0, scale: float = 1, style: str = "full") -> tuple[Path, Path]:
    def build() -> tuple[dict, list[dict]]:
        return make(SHAPES[shape], seed, scale, rounded=style == "rounded")

    return cached(f"{shape}-{style}-seed{seed}-x{scale:g}", build, 2 if style == "indented" else None)


def other_model(detections: Path, seed: int) -> Path:
    """The results of a model whose boxes and scores differ a little."""

    def build() -> tuple[dict, list[dict]]:
        found, rng = json.loads(detections.read_bytes()), np.random.default_rng(seed)
        boxes = np.abs([row["bbox"] for row in found] + rng.normal(0, 0.3, (len(found), 4))).round(2).tolist()
        factors = rng.uniform(0.9, 1, len(found)).tolist()
        return {}, [
            row | {"bbox": box, "score": row["score"] * by} for row, box, by in zip(found, boxes, factors, strict=True)
        ]

    return cached(f"{detections.parent.name}-model{seed}", build)[1]


def with_equal_scores(detections: Path) -> Path:
    def build() -> tuple[dict, list[dict]]:
        return {}, [row | {"score": 1.0} for row in json.loads(detections.read_bytes())]

    return cached(f"{detections.parent.name}-tied", build)[1]
