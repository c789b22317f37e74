"""Awkward shapes, and with --large, ten times the usual size. Each case runs as a whole process, from files."""

import time

import numpy as np

from benchmarks.boxes import COMMAND, output_of
from benchmarks.harness import main, peak_megabytes, print_header, print_row
from benchmarks.workloads import SHAPES, cached, jitter, workload


def as_coco(objects, detections, scores, images=1):
    """One class; the rows are dealt out over the first hundredth of the images."""
    used = max(images // 100, 1)
    truth = {
        "images": [{"id": image, "file_name": f"{image}.jpg"} for image in range(images)],
        "categories": [{"id": 1, "name": "thing"}],
        "annotations": [
            {"id": row + 1, "image_id": row % used, "category_id": 1, "bbox": box}
            for row, box in enumerate(objects.tolist())
        ],
    }
    rows = enumerate(zip(detections.tolist(), scores.tolist(), strict=True))
    return truth, [
        {"image_id": row % used, "category_id": 1, "bbox": box, "score": score} for row, (box, score) in rows
    ]


def scattered(rng, objects, detections, images=1):
    boxes = np.hstack([rng.random((objects, 2)) * 6000, rng.uniform(15, 45, (objects, 2))])
    guesses = jitter(rng, boxes[np.arange(detections) % objects], np.full(detections, 0.1))
    return as_coco(boxes, guesses, rng.random(detections), images)


def piled(rng, objects):
    boxes = rng.normal([300, 200, 100, 100], 0.5, (objects + 1000, 4))
    return as_coco(boxes[:objects], boxes[objects:], rng.random(1000))


def chain(length):
    """The first detection takes the second object, so each later one finds its best object taken."""
    boxes = np.tile([0.0, 0, 100, 100], (length, 1))
    boxes[:, 1] = 10 * np.arange(length)
    guesses = boxes + np.array([0, 3, 0, 0])
    guesses[0] = boxes[1]
    return as_coco(boxes, guesses, np.linspace(1, 0, length))


AWKWARD = {
    "one image, 20,000 objects, 50,000 detections": lambda rng: scattered(rng, 20_000, 50_000),
    "1,000 near-identical boxes on one object": lambda rng: piled(rng, 1),
    "1,000 near-identical boxes on 1,000 such objects": lambda rng: piled(rng, 1000),
    "a chain of 20,000 overlapping boxes": lambda rng: chain(20_000),
    "a million images, 99% of them empty": lambda rng: scattered(rng, 20_000, 100_000, 1_000_000),
}


def measured(*words):
    """Seconds and peak MB, from separate runs, since watching the memory takes CPU time."""
    command, times = [COMMAND, "evaluate", *words], []
    for _ in range(3):
        start = time.perf_counter()
        output_of(command)
        times.append(time.perf_counter() - start)
    return sorted(times)[1], peak_megabytes(command)


def run(options):
    print_header("Awkward shapes with no cap, as a whole process", ["shape", "seconds", "peak MB"])
    for index, (name, build) in enumerate(AWKWARD.items()):
        files = cached(
            f"awkward{index}-seed{options.seed}", lambda build=build: build(np.random.default_rng(options.seed))
        )
        seconds, megabytes = measured(*files, "--max-dets", "none")
        print_row(name, seconds, round(megabytes))
    if options.large:
        print_header(
            "Growth, as a whole process", ["workload", "seconds", "peak MB", "ns a detection", "bytes a detection"]
        )
        for shape in ("coco", "longtail"):
            for scale in (1, 10):
                count = SHAPES[shape].images * SHAPES[shape].detections_per_image * scale
                seconds, megabytes = measured(*workload(shape, options.seed, scale))
                each = round(seconds * 1e9 / count), round(megabytes * 1e6 / count)
                print_row(f"{shape} x{scale}", seconds, round(megabytes), *each)


if __name__ == "__main__":
    main(run)
