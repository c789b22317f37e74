"""A validation epoch of boxes and of masks, the pycocotools drop-in, and what a detection costs on a cluster.

TorchMetrics and pycocotools take up to a minute each, so they run once, and only with --large. TorchMetrics needs
torch, torchvision and torchmetrics; without torch, the batches are NumPy arrays only.
"""

import json
import pickle
import tempfile
import time
import tracemalloc
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import detect_eval
from benchmarks import peers
from benchmarks.harness import OURS, main, paired, print_header, print_race, print_row, require_equal
from benchmarks.peers import PEERS
from benchmarks.workloads import workload
from detect_eval.streaming import Evaluator

BATCH = 16
SHARDS = 4
HEIGHT, WIDTH = 480, 640
MASK_BATCH, MASK_STEPS = 8, 32


def images_of(files):
    """Each image's prediction and target as a model and a loader give them: float32 arrays, in order of id."""
    truth = detect_eval.load_ground_truth(files[0])
    found, objects = detect_eval.load_detections(files[1], truth), truth.objects

    def by_image(table, **columns):
        columns |= {"boxes": table.box.astype(np.float32), "labels": table.cls.astype(np.int64)}
        ends = np.cumsum(np.bincount(table.image, minlength=len(truth.images)))[:-1]
        rows = np.split(np.argsort(table.image, kind="stable"), ends)
        return [{key: column[own] for key, column in columns.items()} for own in rows]

    targets = by_image(objects, area=objects.area.astype(np.float32), iscrowd=objects.crowd.astype(np.int64))
    return by_image(found, scores=found.score.astype(np.float32)), targets, len(truth.classes)


def batches_of(predictions, targets):
    return [(predictions[at : at + BATCH], targets[at : at + BATCH]) for at in range(0, len(targets), BATCH)]


def ours(batches, iou_type="bbox"):
    evaluator = Evaluator("xywh", iou_type=iou_type)
    for batch in batches:
        evaluator.update(*batch)
    return list(evaluator.compute().metrics.values())


def hotcoco_batches(batches):
    """hotcoco's fastest input, which is made outside the timing: dicts for objects, an (N, 7) array for detections."""
    converted, count = [], 0
    for index, (predictions, targets) in enumerate(batches):
        ids = range(index * BATCH, index * BATCH + len(targets))
        objects = [
            {"id": (count := count + 1), "image_id": image, "bbox": box, "category_id": cls, "area": area, "iscrowd": c}
            for image, target in zip(ids, targets, strict=True)
            for box, cls, area, c in zip(
                *(target[k].tolist() for k in ("boxes", "labels", "area", "iscrowd")), strict=True
            )
        ]
        rows = [
            np.column_stack((np.full(len(each["labels"]), image), each["boxes"], each["scores"], each["labels"]))
            for image, each in zip(ids, predictions, strict=True)
        ]
        converted.append(([{"id": image, "width": 640, "height": 480} for image in ids], objects, np.vstack(rows)))
    return converted


def hotcoco(batches, class_count):
    from hotcoco import StreamingEval

    evaluator = StreamingEval([{"id": cls, "name": str(cls)} for cls in range(class_count)])
    for batch in batches:
        evaluator.update(*batch)
    run = evaluator.finalize()
    run.accumulate()
    run.summarize()
    return list(run.stats)


def metric_epoch(module, batches, iou_type="bbox"):
    metric = import_module(module).MeanAveragePrecision("xywh", iou_type)
    for batch in batches:
        metric.update(*batch)
    return [float(value) for value in list(metric.compute().values())[:12]]


def as_tensors(images):
    import torch

    return [{key: torch.from_numpy(value) for key, value in each.items()} for each in images]


def against_torchmetrics(batches, iou_type, options):
    """A row for the drop-in ``MeanAveragePrecision`` and TorchMetrics' own."""
    if options.large and find_spec("torchmetrics") and find_spec("torchvision"):
        epoch = partial(metric_epoch, batches=batches, iou_type=iou_type)
        timings = paired({OURS: partial(epoch, "detect_eval.compat.torchmetrics")}, options.rounds)
        timings |= paired({"TorchMetrics": partial(epoch, "torchmetrics.detection")}, 1, warm_up=False)
        require_equal(timings, 1e-6)
        print_pair("MeanAveragePrecision", timings, "TorchMetrics")


def print_pair(kind, timings, other, memory="-"):
    own, theirs = timings[OURS].seconds, timings[other].seconds
    print_row(kind, own, other, theirs, f"{theirs / own:.1f}x", memory)


def added_megabytes(work):
    """The peak of what Python and NumPy allocate during the work."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return round(peak / 1e6)


def training_loop(files, options):
    *sides, class_count = images_of(files)
    inputs = {"NumPy": batches_of(*sides)}
    if find_spec("torch"):
        inputs["tensors"] = batches_of(*map(as_tensors, sides))
    peer = partial(hotcoco, hotcoco_batches(inputs["NumPy"]), class_count)
    title = f"{len(sides[0]):,} images in batches of {BATCH}, update and compute, in seconds"
    print_header(title, ["input", OURS, "other", "its time", "ratio", "MB added"])
    for kind, batches in inputs.items():
        timings = paired({OURS: partial(ours, batches), "hotcoco": peer}, options.rounds)
        require_equal(timings)
        memory = added_megabytes(partial(ours, batches)) if kind == "NumPy" else "-"  # torch's allocations are hidden
        print_pair(kind, timings, "hotcoco", memory)
    against_torchmetrics(inputs.get("tensors"), "bbox", options)


def image_of_masks(rng):
    """7 objects, and 100 detections: three near each object, and the rest anywhere. Each mask is a disc."""
    y, x = np.ogrid[:HEIGHT, :WIDTH]

    def anywhere(count):
        return np.column_stack((rng.uniform(0, [WIDTH, HEIGHT], (count, 2)), rng.lognormal(3.5, 0.7, count)))

    def bitmaps(discs):
        return np.stack([(x - cx) ** 2 + (y - cy) ** 2 < radius**2 for cx, cy, radius in discs])

    objects, labels = anywhere(7), rng.integers(0, 80, 7)
    near = objects.repeat(3, 0) + rng.normal(0, 0.1, (21, 3)) * objects[:, 2:].repeat(3, 0)
    prediction = {
        "masks": bitmaps(np.vstack((near, anywhere(79)))),
        "scores": np.r_[rng.uniform(0.3, 1, 21), rng.uniform(0, 0.5, 79)].astype(np.float32),
        "labels": np.r_[labels.repeat(3), rng.integers(0, 80, 79)],
    }
    return prediction, {"masks": bitmaps(objects), "labels": labels}


def hotcoco_encoding(batches, turn):
    from hotcoco import mask as codec

    stacks = (image["masks"].view(np.uint8) for batch in batches for side in batch for image in side)
    return [turn(codec, stack) for stack in stacks]


def mask_loop(options):
    """One batch comes again and again, which saves memory. At 263 MB it is too large for any cache."""
    rng = np.random.default_rng(options.seed)
    sides = [list(side) for side in zip(*(image_of_masks(rng) for _ in range(MASK_BATCH)), strict=True)]
    batches = [sides] * MASK_STEPS
    ways = {
        "a mask at a time": lambda codec, stack: [codec.encode(mask) for mask in stack],
        "an image at a time": lambda codec, stack: codec.encode(stack.transpose(1, 2, 0)),
        "turned by NumPy": lambda codec, stack: [codec.encode(np.asfortranarray(mask)) for mask in stack],
    }
    trials = paired({way: partial(hotcoco_encoding, batches[:1], turn) for way, turn in ways.items()}, 2)
    peer = partial(hotcoco_encoding, batches, ways[min(trials, key=lambda way: trials[way].seconds)])

    title = f"{MASK_BATCH * MASK_STEPS} images with 107 bitmaps of {HEIGHT} by {WIDTH}, update and compute, in seconds"
    print_header(title, ["input", OURS, "other", "its time", "ratio", "MB added"])
    timings = paired({OURS: partial(ours, batches, "segm"), "hotcoco, encoding alone": peer}, options.rounds)
    print_pair("NumPy", timings, "hotcoco, encoding alone", added_megabytes(partial(ours, batches, "segm")))
    if find_spec("torch"):
        against_torchmetrics([list(map(as_tensors, sides))] * MASK_STEPS, "segm", options)


def coco_script(api, files, read_arrays=False):
    truth = api.COCO(str(files[0]))
    run = api.COCOeval(truth, truth.loadRes(str(files[1])), "bbox")
    run.evaluate()
    run.accumulate()
    run.summarize()
    assert not read_arrays or run.eval["precision"].ndim == 5
    return list(run.stats)


def drop_in(files, options):
    from detect_eval import compat
    from detect_eval.compat import reference

    names = [OURS, *PEERS]
    print_header("The drop-in, JSON files to stats, in seconds", ["work", *names, "ratio"])
    contestants = {OURS: partial(coco_script, compat, files), "eval": partial(coco_script, compat, files, True)}
    timings = paired(contestants | {peer: partial(peers.from_files, peer, *files) for peer in PEERS}, options.rounds)
    require_equal(timings)
    with_arrays = timings.pop("eval")
    print_race("stats", timings, names)
    print_race("stats and the arrays of eval", timings | {OURS: with_arrays}, names)
    if options.large:
        api = type("Reference", (), {"COCO": reference.ReferenceCOCO, "COCOeval": reference.ReferenceCOCOeval})
        timings = {OURS: timings[OURS]} | paired({"pycocotools": partial(coco_script, api, files)}, 1, warm_up=False)
        require_equal(timings, 0)
        print_header("The drop-in against the reference, in seconds", ["work", *timings, "ratio"])
        print_race("stats", timings, list(timings))


def cluster_costs(files):
    """Each step of a cluster run on one thread, with the size of what it hands on, for each detection."""
    from detect_eval.data import Reading
    from detect_eval.distributed import tallies, tasks
    from detect_eval.io.records import ReadOptions

    truth = detect_eval.load_ground_truth(files[0], iou_type="bbox")
    job = tasks.Job(truth, ReadOptions(role="detections", column="box"), None, None, 1)
    class_of = {label: index for index, label in enumerate(truth.classes.ids)}
    how = tasks.Instructions(0, Reading("xywh", "pixels", "id", "id"), class_of)
    records = json.loads(files[1].read_text())
    total, parts = len(records), range(SHARDS)

    def step(name, work):
        start = time.process_time()
        made = work()
        print_row(name, (time.process_time() - start) / total * 1e6, len(pickle.dumps(made)) / total)
        return made

    print_header("A cluster's costs for each detection", ["step", "CPU microseconds", "bytes of result"])
    with tempfile.TemporaryDirectory() as folder:
        paths = [str(Path(folder, f"{part}.json")) for part in parts]
        for part, path in enumerate(paths):  # the worst split: every image is in every shard
            Path(path).write_text(json.dumps(records[part::SHARDS]))
        del records
        step("send the ground truth", lambda: pickle.loads(pickle.dumps(job)))
        read = step("read and join", lambda: [tasks.join_shard(job, tasks.read_shard(job, p, p), how) for p in paths])
    image_sizes = sum(np.bincount(shard.image, minlength=len(truth.images)) for shard in read)
    owner = np.arange(len(truth.images)) % SHARDS
    plan = tasks.Plan(owner, np.cumsum([0, *image_sizes]), np.cumsum([0, *map(len, read)]))
    pieces = step("split by owner", lambda: [tasks.split(plan, read[part], part) for part in parts])
    matched = step("match", lambda: [tallies.match_part(job, plan, at, [p[at] for p in pieces], None) for at in parts])
    ranked = step("rank the pairs (one task)", lambda: tallies.rank_pairs(list(map(tallies.only_paired, matched))))
    marks = tallies.marks_of(job, ranked, None)
    sums = step("count", lambda: tallies.count_parts(job, marks, matched))
    step("curves (one task)", lambda: tallies.totals_of(job, ranked, marks, sums, None).counts)
    print(f"\n{len(truth.objects) / total:.3f} objects and {len(ranked.score) / total:.3f} pairs for each detection")


def run(options):
    files = workload("coco", options.seed)
    training_loop(files, options)
    mask_loop(options)
    drop_in(files, options)
    cluster_costs(files)


if __name__ == "__main__":
    main(run)
