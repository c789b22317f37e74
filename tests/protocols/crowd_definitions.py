"""CityPersons, CrowdHuman and CrowdPose as plain loops, and scenes that are awkward for them."""

import math

import numpy as np
from hypothesis import strategies as st

LEVELS = (0.01, 0.0178, 0.0316, 0.0562, 0.1, 0.1778, 0.3162, 0.5623, 1)
SETUPS = {  # the lowest and the highest height, then the same of the visible share
    "MR": (50, math.inf, 0.65, math.inf),
    "MR_small": (50, 75, 0.65, math.inf),
    "MR_heavy": (50, math.inf, 0.2, 0.65),
    "MR_all": (20, math.inf, 0.2, math.inf),
}


def corners(box):
    return [box[0], box[1], box[0] + box[2], box[1] + box[3]]


def overlap(a, b, over_own_area=False, epsilon=0):
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    own, other = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    return shared and shared / ((own if over_own_area else own + other - shared) + epsilon)


def points(judged):
    """The true and false positives after each detection, from pairs of a score and whether it is a hit."""
    hits = [is_hit for _, is_hit in sorted(judged, key=lambda pair: -pair[0])]
    return [(sum(hits[: at + 1]), at + 1 - sum(hits[: at + 1])) for at in range(len(hits))]


def geometric_mean(values):
    return math.prod(values) ** (1 / len(values))


def citypersons(truth, found, low, high, least, most):
    judged, object_count = [], 0
    for image in sorted(image["id"] for image in truth["images"]):
        free, regions = [], []
        for person in (own for own in truth["annotations"] if (own["image_id"], own["category_id"]) == (image, 1)):
            counts = not person["ignore"] and low <= person["height"] <= high and least <= person["vis_ratio"] <= most
            (free if counts else regions).append(corners(person["bbox"]))
        object_count += len(free)
        own = [row for row in found if (row["image_id"], row["category_id"]) == (image, 1)]
        for row in sorted(own, key=lambda row: -row["score"])[:1000]:
            if not low / 1.25 <= row["bbox"][3] < high * 1.25:
                continue
            box = corners(row["bbox"])
            iou, best = max(((overlap(box, person), at) for at, person in enumerate(free)), default=(0, None))
            if iou >= 0.5:
                del free[best]
                judged.append((row["score"], True))
            elif not any(overlap(box, region, over_own_area=True) >= 0.5 for region in regions):
                judged.append((row["score"], False))
    if not object_count:
        return math.nan
    curve, images = [(0, 0), *points(judged)], len(truth["images"])
    return geometric_mean([1 - [tp for tp, fp in curve if fp / images <= level][-1] / object_count for level in LEVELS])


def clipped(box, width, height):
    left, top, right, bottom = corners(box)
    near = min(max(left, 0), width - 1), min(max(top, 0), height - 1)
    return [*near, max(min(right, width), 0), max(min(bottom, height), 0)]


def crowdhuman_images(labels, results, key):
    """For each image, its people, its regions and its detections as pairs of a score and a box."""
    for image in labels:
        result = next(own for own in results if own["ID"] == image["ID"])
        size, people, regions = (result["width"], result["height"]), [], []
        for shape in image["gtboxes"]:
            ignored = shape["extra"]["ignore"] or (key == "hbox" and shape["head_attr"]["ignore"])
            (regions if ignored or shape["tag"] != "person" else people).append(clipped(shape[key], *size))
        yield people, regions, [(shape["score"], clipped(shape["box"], *size)) for shape in result["dtboxes"]]


def is_covered(box, regions):
    return any(overlap(box, region, True, 1e-6) > 0.5 for region in regions)


def crowdhuman(labels, results, key="fbox"):
    """AP and MR."""
    judged, object_count = [], 0
    for free, regions, found in crowdhuman_images(labels, results, key):
        object_count += len(free)
        for score, box in sorted(found, key=lambda pair: -pair[0]):
            overlaps = [overlap(box, person, epsilon=1e-6) for person in free]
            if max(overlaps, default=0) > 0.5:
                del free[overlaps.index(max(overlaps))]
                judged.append((score, True))
            elif not is_covered(box, regions):
                judged.append((score, False))
    if not object_count:
        return math.nan, math.nan
    curve, ap = points(judged) or [(0, 1)], 0
    for (tp, fp), (next_tp, next_fp) in zip(curve, curve[1:], strict=False):  # noqa: RUF007
        ap += (next_tp - tp) / object_count * (tp / (tp + fp) + next_tp / (next_tp + next_fp)) / 2
    hits = [next((tp for tp, fp in curve if fp / len(labels) >= level), curve[-1][0]) for level in LEVELS]
    return ap, geometric_mean([1 - tp / object_count for tp in hits])


def matchings(boxes, people, taken=()):
    """Every matching, as its total IoU and the person or None for each box."""
    if len(taken) == len(boxes):
        yield 0, taken
        return
    yield from matchings(boxes, people, (*taken, None))
    for at, person in enumerate(people):
        if at not in taken and (iou := overlap(boxes[len(taken)], person, epsilon=1e-6)) > 0.5:
            yield from ((total + iou, rest) for total, rest in matchings(boxes, people, (*taken, at)))


def jaccard_bounds(labels, results, key="fbox"):
    """The lowest and the highest JI. They differ only where several matchings have the greatest total."""
    by_threshold = []
    for step in range(10):
        scores = []
        for people, regions, found in crowdhuman_images(labels, results, key):
            boxes = [box for score, box in found if score > 0.1 * step]
            every, own = list(matchings(boxes, people)), []
            greatest = max(total for total, _ in every)
            for taken in (taken for total, taken in every if total > greatest - 1e-12):
                k = len(taken) - taken.count(None)
                n = sum(at is not None or not is_covered(box, regions) for at, box in zip(taken, boxes, strict=True))
                m = sum(at in taken or not is_covered(box, regions) for at, box in enumerate(people))
                own += [k / (m + n - k + 1e-6)] * (m + n > 0)
            scores += [(min(own), max(own))] if own else []
        by_threshold.append(np.mean(scores, 0) if scores else (0, 0))
    return np.max(by_threshold, 0)


SCORES = st.sampled_from([0.05, 0.3, 0.5, 0.5, 0.9]) | st.floats(0, 1)


@st.composite
def street(draw):
    """Heights and visible shares land on every limit, and overlaps on 0.5. Up to 120 images are empty."""
    heights = st.sampled_from([50, 75, 100, 40, 60, 20, 16, 93.75, 39, 76])
    box = st.tuples(st.sampled_from([0, 10, 20, 40]), st.just(0), st.sampled_from([20, 40, 10]), heights).map(list)
    place = {"image_id": st.sampled_from([7, 3, 5]), "category_id": st.sampled_from([1] * 5 + [2]), "bbox": box}
    marks = {"ignore": st.sampled_from([0, 0, 0, 1]), "vis_ratio": st.sampled_from([1, 1, 0.65, 0.4, 0.2, 0.1])}
    people = draw(st.lists(st.fixed_dictionaries(place | marks), min_size=1, max_size=10))
    for number, person in enumerate(people, 1):
        person |= {"id": number, "height": draw(st.just(person["bbox"][3]) | heights)}
    near = st.sampled_from(people).map(lambda person: {key: person[key] for key in place})
    found = draw(st.lists(st.tuples(st.fixed_dictionaries(place) | near, SCORES), max_size=14))
    empty = range(10, 10 + draw(st.sampled_from([0, 7, 97, 120])))
    truth = {
        "images": [{"id": image} for image in (7, 3, 5, *empty)],
        "categories": [{"id": 1, "name": "pedestrian"}, {"id": 2, "name": "rider"}],
        "annotations": people,
    }
    return truth, [{**row, "score": score} for row, score in found]


@st.composite
def crowd(draw):
    """Boxes cross the edges, touch and coincide, and the images are not listed in order of their IDs."""
    side = st.sampled_from([40, 30, 20, 60, 0])
    box = st.tuples(st.sampled_from([0, 10, -20, 20, 80, 120]), st.sampled_from([0, 0, -10, 50]), side, side).map(list)
    mark = st.fixed_dictionaries({"ignore": st.sampled_from([0] * 5 + [1])})
    shape = {"tag": st.sampled_from(["person"] * 4 + ["mask"]), "extra": mark, "head_attr": mark}
    shape = st.fixed_dictionaries(shape | {"fbox": box, "vbox": box, "hbox": box})
    labels, results = [], []
    for name in draw(st.permutations("abc"))[: draw(st.integers(1, 3))]:
        shapes = draw(st.lists(shape, min_size=1, max_size=4))
        near = st.sampled_from([own[key] for own in shapes for key in ("fbox", "fbox", "vbox", "hbox")])
        found = draw(st.lists(st.fixed_dictionaries({"box": near | box, "score": SCORES}), max_size=5))
        labels.append({"ID": name, "gtboxes": shapes})
        results.insert(0, {"ID": name, "width": 100, "height": 70, "dtboxes": found})
    for number in range(draw(st.sampled_from([0, 7, 9]))):
        labels.append({"ID": f"empty{number}", "gtboxes": []})
        results.append({"ID": f"empty{number}", "width": 100, "height": 70, "dtboxes": []})
    return labels, results


def poses(seed, images=12):
    """CrowdPose's layout: 14 points, no areas, and a crowdIndex that lands on the limits."""
    rng, people, found = np.random.default_rng(seed), [], []
    for image in range(1, images + 1):
        for _ in range(rng.integers(0, 5)):
            box = np.r_[rng.uniform(0, 100, 2), rng.uniform(40, 200, 2)]
            xy, visible = box[:2] + rng.random((14, 2)) * box[2:], rng.choice(3, 14) * (rng.random() > 0.1)
            ids, stated = {"image_id": image, "category_id": 1}, int((visible > 0).sum() * (rng.random() > 0.2))
            fields = {"id": len(people) + 1, "iscrowd": int(rng.random() < 0.1), "num_keypoints": stated}
            people.append(ids | fields | {"bbox": box.tolist(), "keypoints": np.c_[xy, visible].ravel().tolist()})
            for _ in range(rng.choice([0, 1, 1, 2, 12])):
                moved = np.c_[xy + rng.normal(0, rng.uniform(1, 12), (14, 2)), np.ones(14)]
                found.append(ids | {"keypoints": moved.ravel().tolist(), "score": round(rng.random(), 1)})
    indices = [0, 0.19, 0.2, 0.79, 0.8, 1]
    listed = [{"id": image, "crowdIndex": indices[image % 6]} for image in range(1, images + 1)]
    return {"images": listed, "categories": [{"id": 1, "name": "person"}], "annotations": people}, found
