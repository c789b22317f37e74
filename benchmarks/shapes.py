"""Masks, boundaries, panoptic segments, keypoints, rotated boxes and LVIS against the peers, from files."""

import json
import os
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from pycocotools import mask as codec

import detect_eval
from benchmarks import peers
from benchmarks.harness import OURS, main, paired, print_header, print_race, print_row, require_equal
from benchmarks.peers import PEERS
from benchmarks.workloads import (
    HEIGHT,
    SHAPES,
    WIDTH,
    Shape,
    cached,
    jitter,
    make,
    outline,
    random_boxes,
    workload_folder,
)

LVIS_ORDER = ("AP", "AP50", "AP75", "APs", "APm", "APl", "APr", "APc", "APf", "AR300", "ARs", "ARm", "ARl")


def single(values):
    """As a detector writes float32."""
    return np.asarray(values, np.float32).astype(float).ravel().tolist()


def masks(seed, with_boxes=True):
    """200,000 RLE masks against polygons, and plain RLE for crowds. Detectron2 writes boxes too; COCO's format none."""
    rng = np.random.default_rng(seed)
    truth, found = make(SHAPES["coco"], seed, 0.4, rounded=False)
    for record in truth["annotations"]:
        if rng.random() < 0.1:  # occluded objects come in parts
            x, y, width, height = record["bbox"]
            record["segmentation"].append(outline(rng, np.array([x, y, width / 4, height / 4])))
        if record["iscrowd"]:
            pixels = codec.decode(codec.merge(codec.frPyObjects(record["segmentation"], HEIGHT, WIDTH))).ravel("F")
            counts = np.diff(np.flatnonzero(np.diff(pixels, prepend=0)), prepend=0, append=len(pixels))
            record["segmentation"] = {"counts": counts.tolist(), "size": [HEIGHT, WIDTH]}
    for record in found:
        box = record["bbox"] if with_boxes else record.pop("bbox")
        (rle,) = codec.frPyObjects([outline(rng, np.array(box))], HEIGHT, WIDTH)
        record["segmentation"] = {"size": rle["size"], "counts": rle["counts"].decode()}
    return truth, found


def polygons(seed):
    """200,000 detected polygons against polygons."""
    rng = np.random.default_rng(seed)
    truth, found = make(SHAPES["coco"], seed, 0.4, rounded=False)
    for record in found:
        record["segmentation"] = [outline(rng, np.array(record["bbox"]))]
    return truth, found


def panoptic(seed, folder):
    """500 images of 4 kinds of stuff and about 7 things, with some void and crowds. It writes the PNGs too."""
    rng = np.random.default_rng(seed)
    annotations = {"gt": [], "dt": []}
    margin = np.array([200, 200, 0, 0])  # stuff begins outside the image
    for image in range(1, 501):
        things = random_boxes(rng, rng.poisson(7), 80)
        stuff = np.column_stack((rng.uniform(-200, 0, (4, 2)) + np.c_[[0] * 4, 0:480:120], np.tile([900, 420], (4, 1))))
        boxes = np.vstack((stuff, things))
        classes = np.r_[rng.choice(53, 4, replace=False) + 81, rng.integers(1, 81, len(things))]
        guessed = np.where(rng.random(len(classes)) < 0.1, rng.integers(1, 134, len(classes)), classes)
        moved = jitter(rng, boxes + margin, np.full(len(boxes), 0.08)) - margin
        for side, shapes in (("gt", (boxes, classes)), ("dt", (moved, guessed))):
            segments = drawn_segments(rng, *shapes, folder / side / f"{image}.png", is_truth=side == "gt")
            annotations[side].append({"image_id": image, "file_name": f"{image}.png", "segments_info": segments})
    truth = {
        "images": [{"id": id, "file_name": f"{id}.jpg", "width": WIDTH, "height": HEIGHT} for id in range(1, 501)],
        "annotations": annotations["gt"],
        "categories": [{"id": id, "name": f"class {id}", "isthing": int(id <= 80)} for id in range(1, 134)],
    }
    return truth, {"annotations": annotations["dt"]}


def drawn_segments(rng, boxes, classes, path, is_truth):
    picture, ids = Image.new("RGB", (WIDTH, HEIGHT)), (rng.choice(1 << 23, len(boxes), replace=False) + 1).tolist()
    for box, id in zip(boxes, ids, strict=True):
        ImageDraw.Draw(picture).polygon(outline(rng, box), fill=tuple(id.to_bytes(3, "little")))
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path)
    pixels, segments = np.asarray(picture) @ np.array([1, 256, 65536], np.int32), []
    crowded = set()  # COCO has one crowd for a class at most. Given two, vernier departs from panopticapi
    for id, cls in zip(ids, classes.tolist(), strict=True):
        y, x = np.nonzero(pixels == id)
        if len(x):
            box = np.array([x.min(), y.min(), np.ptp(x) + 1, np.ptp(y) + 1]).tolist()
            if is_crowd := cls <= 80 and rng.random() < 0.02 and cls not in crowded:
                crowded.add(cls)
            labelled = {"iscrowd": int(is_crowd), "area": len(x), "bbox": box}
            segments.append({"id": id, "category_id": cls} | (labelled if is_truth else {}))
    return segments


def keypoints(seed):
    """100,000 poses, 20 an image. Two labelled people in five have no keypoints, as in COCO."""
    rng = np.random.default_rng(seed)
    truth, found = make(Shape(5000, 1, 2.2, 20, 90, True), seed, 1, rounded=False)
    skeleton = rng.random((17, 2))

    def pose(box, noise):
        return box[:2] + box[2:] * (skeleton + rng.normal(0, noise, (17, 2)))

    for record in truth["annotations"]:
        seen = rng.choice(3, (17, 1), p=[0.3, 0.1, 0.6]) * (rng.random() < 0.6 and not record["iscrowd"])
        record["keypoints"] = np.hstack((pose(record["bbox"], 0.02) * (seen > 0), seen)).astype(int).ravel().tolist()
        record["num_keypoints"] = int(np.count_nonzero(seen))
    for record in found:
        record["keypoints"] = single(np.hstack((pose(record["bbox"], 0.02), rng.random((17, 1)))))
    return truth, found


def rotated(seed):
    """300,000 rotated boxes on crowded aerial tiles, where neighbours point the same way."""
    rng = np.random.default_rng(seed)
    truth, found = make(Shape(1000, 15, 60, 300, 24, False), seed, 1, rounded=False)
    heading = {image["id"]: rng.uniform(-np.pi / 2, np.pi / 2) for image in truth["images"]}
    for record in (*truth["annotations"], *found):
        x, y, width, height = record.pop("bbox")
        angle = heading[record["image_id"]] + rng.normal(0, 0.1)
        record["obb"] = single([x + width / 2, y + height / 2, width, height, angle])
    return truth, found


def lvis(seed):
    """750,000 boxes of 1,203 classes, with federated labels."""
    rng = np.random.default_rng(seed)
    truth, found = make(SHAPES["longtail"], seed, 0.5, rounded=False)
    present, guessed = ({image["id"]: set() for image in truth["images"]} for _ in range(2))
    for classes, records in ((present, truth["annotations"]), (guessed, found)):
        for record in records:
            classes[record["image_id"]].add(record["category_id"])
    for image in truth["images"]:
        own = present[image["id"]]
        image["neg_category_ids"] = [cls for cls in sorted(guessed[image["id"]] - own) if rng.random() < 0.4]
        image["not_exhaustive_category_ids"] = [cls for cls in sorted(own) if rng.random() < 0.1]
    for rank, category in enumerate(truth["categories"]):
        category["frequency"] = "f" if rank < 405 else "c" if rank < 866 else "r"
    return truth, found


def ours(truth, found, iou_type):
    metrics = detect_eval.evaluate(truth, found, iou_type=iou_type).metrics
    return [value for name, value in metrics.items() if name != "AR20"]  # a second name for the keypoints' AR


def our_lvis(truth, found):
    metrics = detect_eval.evaluate(truth, found).metrics
    return [metrics[name] for name in LVIS_ORDER]


def peer_lvis(peer, truth, found):
    if peer == "vernier":
        api = import_module("vernier.instance")
        dataset = api.CocoDataset.from_lvis_json(Path(truth).read_bytes())
        settings = {"parity_mode": "strict", "max_dets_per_image": 300, "use_cats": True, "num_threads": os.cpu_count()}
        grid = api.evaluate_bbox_grid(dataset, Path(found).read_bytes(), **settings)
        return list(grid.accumulate([300]).summarize_lvis(dataset, [300]).stats)
    run = import_module(peer.replace("-", "_")).COCOeval(*peers.load(peer, truth, found), "bbox", lvis_style=True)
    run.evaluate()
    run.accumulate()
    run.summarize()
    return list(run.stats)


def our_panoptic(truth, found):
    metrics = detect_eval.evaluate(truth, found).metrics
    return [metrics[name] for name in ("PQ", "SQ", "RQ", "PQ_things", "PQ_stuff")]


def hotcoco_panoptic(truth, found):
    results = import_module("hotcoco.panoptic").pq_compute(truth, found, truth.with_suffix(""), found.with_suffix(""))
    return [*(results["All"][name] for name in ("pq", "sq", "rq")), results["Things"]["pq"], results["Stuff"]["pq"]]


def vernier_panoptic(truth, found):
    """Its fastest way in: the PNGs as they are stored, decoded on its own threads."""
    labelled, predicted = json.loads(truth.read_bytes()), json.loads(found.read_bytes())
    evaluator = import_module("vernier.panoptic").Evaluator(parity_mode="strict")
    with evaluator.background(json.dumps(labelled["categories"]).encode(), num_threads=os.cpu_count()) as running:
        for pair in zip(labelled["annotations"], predicted["annotations"], strict=True):
            contents = []
            for path, record in zip((truth, found), pair, strict=True):
                contents.append((path.with_suffix("") / record["file_name"]).read_bytes())
                contents.append(json.dumps(record["segments_info"]).encode())
            running.submit_png(pair[0]["image_id"], *contents)
        summary = running.finalize()
    return [summary.pq, summary.sq, summary.rq, summary.pq_things, summary.pq_stuff]


def contestants(name, seed):
    if name == "panoptic":
        files = cached(f"panoptic-seed{seed}", partial(panoptic, seed, workload_folder(f"panoptic-seed{seed}")))
        runs = {OURS: our_panoptic, "hotcoco": hotcoco_panoptic, "vernier": vernier_panoptic}
        return {contestant: partial(run, *files) for contestant, run in runs.items()}
    if name == "lvis":
        files = cached(f"lvis-seed{seed}", partial(lvis, seed))
        return {OURS: partial(our_lvis, *files)} | {peer: partial(peer_lvis, peer, *files) for peer in PEERS}
    build, iou_type, rivals = {
        "segm": (masks, "segm", PEERS),
        "segm-without-boxes": (partial(masks, with_boxes=False), "segm", PEERS[:2]),  # vernier needs boxes
        "boundary": (masks, "boundary", ["vernier"]),  # the others have no boundaries
        "keypoints": (keypoints, "keypoints", PEERS),
        "obb": (rotated, "obb", ["hotcoco"]),  # the others have no rotated boxes
    }[name]
    files = *cached(f"{name.replace('boundary', 'segm')}-seed{seed}", partial(build, seed)), iou_type
    return {OURS: partial(ours, *files)} | {peer: partial(peers.from_files, peer, *files) for peer in rivals}


def run(options, workloads=("segm", "segm-without-boxes", "boundary", "panoptic", "keypoints", "obb", "lvis")):
    names = [OURS, *PEERS]
    print_header("Other shapes than boxes, and LVIS, from files, in seconds", ["workload", *names, "ratio"])
    for name in workloads:
        timings = paired(contestants(name, options.seed), options.rounds)
        require_equal(timings)
        print_race(name, timings, names)
    files = cached(f"polygon-seed{options.seed}", partial(polygons, options.seed))
    timings = paired({kind: partial(ours, *files, kind) for kind in ("polygon", "segm")}, options.rounds)
    print_header("Polygons, exact and as masks, in seconds", ["workload", *timings])  # no peer has exact polygons
    print_row("polygon", *(timing.seconds for timing in timings.values()))


if __name__ == "__main__":
    main(run)
