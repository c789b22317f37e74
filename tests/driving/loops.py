"""KITTI's and nuScenes' rules as plain loops, with Shapely for the footprints."""

import math

import numpy as np
from shapely import Polygon

KITTI_LEVELS = {"easy": (40, 0, 0.15), "moderate": (25, 1, 0.3), "hard": (25, 2, 0.5)}
KITTI_CLASSES = {"Car": (0.7, "Van"), "Pedestrian": (0.5, "Person_sitting"), "Cyclist": (0.5, None)}


def kitti_overlap(found, label, view, own_area=False):
    if view == "2d":
        (a, b), shared = (found.box, label.box), 1
        for axis in (0, 1):
            shared *= max(min(a[axis + 2], b[axis + 2]) - max(a[axis], b[axis]), 0)
        sizes = [(box[2] - box[0]) * (box[3] - box[1]) for box in (a, b)]
    else:
        footprints = []
        for row in (found, label):
            (_, width, length), (x, _, z), cos, sin = row.size, row.place, math.cos(row.turn), math.sin(row.turn)
            halves = [(length / 2 * a, width / 2 * b) for a, b in ((1, 1), (1, -1), (-1, -1), (-1, 1))]
            footprints.append(Polygon([(x + a * cos + b * sin, z - a * sin + b * cos) for a, b in halves]))
        shared, sizes = footprints[0].intersection(footprints[1]).area, [own.area for own in footprints]
        if view == "3d":
            top = max(row.place[1] - row.size[0] for row in (found, label))
            shared *= max(min(found.place[1], label.place[1]) - top, 0)
            sizes = [sizes[0] * found.size[0], sizes[1] * label.size[0]]
    return shared and shared / (sizes[0] if own_area else sum(sizes) - shared)


def kitti_cuts(scores, objects):
    cuts, recall = [], 0
    for i, score in enumerate(sorted(scores, reverse=True)):
        if i == len(scores) - 1 or not (i + 2) / objects - recall < recall - (i + 1) / objects:
            cuts.append(score)
            recall += 1 / 40
    return cuts


def kitti_curves(frames, name, level, view):
    """The 41 slots of precision and of the similarity of headings; None without objects."""
    (height, occlusion, truncation), (least, neighbour) = KITTI_LEVELS[level], KITTI_CLASSES[name]

    def counts(row):
        is_clear = row.occlusion <= occlusion and row.truncation <= truncation
        return row.type == name and row.box[3] - row.box[1] > height and is_clear

    def is_short(row):
        return row.box[3] - row.box[1] < height

    prepared = []
    for labels, found in frames:
        objects = [row for row in labels if row.type in (name, neighbour)]
        found = [row for row in found if row.type == name or is_short(row)]
        regions = [row for row in labels if row.type == "DontCare" and view == "2d"]
        overlaps = [[kitti_overlap(row, label, view) for row in found] for label in objects]
        excused = [any(kitti_overlap(row, region, view, True) > least for region in regions) for row in found]
        prepared.append((objects, found, overlaps, excused))

    def matched(objects, found, overlaps, free, merit):
        for label, own in zip(objects, overlaps, strict=True):
            if passing := [at for at in free if own[at] > least]:
                best = max(passing, key=lambda at: merit(found[at], own[at]))
                free.remove(best)
                yield label, found[best]

    scores = [
        row.score
        for objects, found, overlaps, _ in prepared
        for label, row in matched(objects, found, overlaps, [*range(len(found))], lambda row, _: row.score)
        if counts(label) and not is_short(row)
    ]
    total = sum(counts(label) for objects, *_ in prepared for label in objects)
    slots = np.zeros((2, 41))
    for slot, cut in enumerate(kitti_cuts(scores, total)):
        true = false = similarity = 0
        for objects, found, overlaps, excused in prepared:
            free = [at for at, row in enumerate(found) if row.score >= cut and not is_short(row)]
            for label, row in matched(objects, found, overlaps, free, lambda _, overlap: overlap):
                true += counts(label)
                similarity += counts(label) * (1 + math.cos(label.alpha - row.alpha)) / 2
            false += sum(not excused[at] for at in free)
        slots[:, slot] = np.divide((true, similarity), max(true + false, 1))
    return np.array([[own[at:].max() for at in range(41)] for own in slots]) if total else None


RANGES = {"car": 50, "truck": 50, "bus": 50, "trailer": 50, "construction_vehicle": 50}
RANGES |= {"pedestrian": 40, "motorcycle": 40, "bicycle": 40, "traffic_cone": 30, "barrier": 30}
ERRORS = ("ATE", "ASE", "AOE", "AVE", "AAE")
RECALLS = np.linspace(0, 1, 101)


def in_rack(box, rack):
    x, y, z = np.subtract(box.place, rack.place)
    cos, sin = math.cos(rack.yaw), math.sin(rack.yaw)
    within = x * cos + y * sin, y * cos - x * sin, z
    return all(abs(at) <= size / 2 for at, size in zip(within, np.take(rack.size, [1, 0, 2]), strict=True))


def nuscenes_boxes(sample, boxes, name):
    racks = [box for box in sample.labels if box.name == "rack"] * (name in ("bicycle", "motorcycle"))
    near = [box for box in boxes if box.name == name and math.dist(box.place[:2], sample.ego) < RANGES[name]]
    return [box for box in near if box.points and not any(in_rack(box, rack) for rack in racks)]


def nuscenes_errors(box, label):
    shared = np.minimum(box.size, label.size).prod()
    period = math.pi if label.name == "barrier" else 2 * math.pi
    return (
        math.dist(box.place[:2], label.place[:2]),
        1 - shared / (np.prod(box.size) + np.prod(label.size) - shared),
        abs((label.yaw - box.yaw + period / 2) % period - period / 2),
        math.dist(box.velocity, label.velocity),
        float(box.state != label.state) if label.state else math.nan,
    )


def nuscenes_class(samples, name, limit):
    """AP, and the five errors."""
    free = [nuscenes_boxes(sample, sample.labels, name) for sample in samples]
    total = sum(map(len, free))
    found = [(at, box) for at, sample in enumerate(samples) for box in nuscenes_boxes(sample, sample.found, name)]
    found = sorted(found, key=lambda pair: pair[1].score)[::-1]
    is_true, errors = [], []
    for at, box in found:
        distances = [math.dist(box.place[:2], label.place[:2]) for label in free[at]]
        is_true.append(min(distances, default=math.inf) < limit)
        if is_true[-1]:
            errors.append(nuscenes_errors(box, free[at].pop(distances.index(min(distances)))))
    if not errors:
        return 0, [1] * 5
    true, scores = np.cumsum(is_true), np.array([box.score for _, box in found])
    precision = np.interp(RECALLS, true / total, true / np.arange(1, len(true) + 1), right=0)
    at_recalls = np.interp(RECALLS, true / total, scores, right=0)
    last, means = max(np.flatnonzero(at_recalls), default=0), []
    for column in np.transpose(errors):
        known = [[value for value in column[: at + 1] if not math.isnan(value)] for at in range(len(column))]
        running = [np.mean(own or 0) if known[-1] else 1 for own in known]
        read = np.interp(at_recalls, scores[is_true][::-1], running[::-1])
        means.append(read[11 : last + 1].mean() if last >= 11 else 1)
    return np.maximum(precision[11:] - 0.1, 0).mean() / 0.9, means


def nuscenes_metrics(samples):
    left_out = {"traffic_cone": ("AOE", "AVE", "AAE"), "barrier": ("AVE", "AAE")}
    metrics = {"AP": np.mean([nuscenes_class(samples, name, limit)[0] for name in RANGES for limit in (0.5, 1, 2, 4)])}
    errors = {name: nuscenes_class(samples, name, 2)[1] for name in RANGES}
    for at, error in enumerate(ERRORS):
        metrics[error] = np.mean([own[at] for name, own in errors.items() if error not in left_out.get(name, ())])
    return metrics | {"NDS": (5 * metrics["AP"] + sum(max(0, 1 - metrics[error]) for error in ERRORS)) / 10}
