"""Made-up driving scenes, and the files that hold them."""

import json
import math
from typing import NamedTuple

import numpy as np


class Row(NamedTuple):
    """A line of a KITTI file."""

    type: str = "Car"
    truncation: float = 0
    occlusion: int = 0
    alpha: float = 0
    box: tuple = (100, 100, 200, 160)
    size: tuple = (1.5, 1.6, 4)
    place: tuple = (0, 1.5, 20)
    turn: float = 0
    score: float | None = None

    def __str__(self):
        fields = (*self[:4], *self.box, *self.size, *self.place, self.turn, self.score)
        return " ".join(str(field) for field in fields if field is not None)


def dont_care(box):
    return Row("DontCare", -1, -1, -10, box, (-1, -1, -1), (-1000, -1000, -1000), -10)


def write_kitti(folder, frames):
    for side, name in enumerate(("label_2", "data")):
        (folder / name).mkdir(parents=True)
        for at, frame in enumerate(frames):
            (folder / name / f"{at:06}.txt").write_text("".join(f"{row}\n" for row in frame[side]))
    return folder / "label_2", folder / "data"


def kitti_frames(seed, count=6, most=6, tied=True):
    """Crowded, so that objects compete; with heights at the levels' limits, copies, and empty frames."""
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    def label():
        left, height = 100 + pick(0, 4, 8, 60), pick(24, 25, 26, 39, 40, 41, 44, 60, 60)
        kind = pick(*["Car"] * 5, "Van", "Pedestrian", "Pedestrian", "Person_sitting", "Cyclist", "Truck")
        place = pick(0, 0.3, 0.6, 4), pick(1.5, 1.6), pick(20, 20.1)
        hidden = pick(0, 0, 0, 0.15, 0.3, 0.5, 0.7), pick(0, 0, 0, 1, 2, 3)
        box = left, 100, left + 60, 100 + height
        return Row(kind, *hidden, pick(0, 1, -2), box, (1.5, 1.6, 4), place, pick(0, 0, 0.1))

    def detection(of):
        box, shift = np.add(of.box, (pick(0, 0, 3), 0, pick(0, 0, -2), pick(0, 0, 1, -1, -2))), pick(0, 0, 0.17, 0.43)
        kind = pick(of.type, of.type, of.type, "Car", "Pedestrian", "Tram")
        score = pick(-1, 0.2, 0.5, 0.5, 3) if tied and pick(0, 1) else float(random.normal())
        place = of.place[0] + shift, *of.place[1:]
        return of._replace(type=kind, box=tuple(box.tolist()), place=place, alpha=pick(0, 1), score=score)

    frames = [([Row()], [Row(score=0.4)])]
    for _ in range(count):
        labels = [label() for _ in range(random.integers(most))]
        found = [detection(pick(*labels, label())) for _ in range(random.integers(2 * most))]
        frames.append((labels + [dont_care((150, 90, 230, 170))] * pick(0, 1), found))
    return frames


class Box(NamedTuple):
    """A nuScenes label or detection. A label's velocity is written as a neighbour in a later sample."""

    name: str = "car"
    place: tuple = (10, 0, 1)
    size: tuple = (2, 4, 1.5)  # width, length, height
    yaw: float = 0
    velocity: tuple = (math.nan, math.nan)
    state: str = ""
    points: int = 1
    score: float = 0.5

    def fields(self):
        rotation = [math.cos(self.yaw / 2), 0, 0, math.sin(self.yaw / 2)]
        return {"translation": list(self.place), "size": list(self.size), "rotation": rotation}


class Sample(NamedTuple):
    labels: list
    found: list
    ego: tuple = (0, 0)
    scene: str = "scene-0001"


CATEGORIES = {
    "car": "vehicle.car",
    "bus": "vehicle.bus.rigid",
    "bicycle": "vehicle.bicycle",
    "pedestrian": "human.pedestrian.child",
    "barrier": "movable_object.barrier",
    "traffic_cone": "movable_object.trafficcone",
    "rack": "static_object.bicycle_rack",
    "animal": "animal",
}
STATES = ("vehicle.moving", "vehicle.parked")


def nuscenes_tables(samples):
    """The scene "later" holds the labels' neighbours, a second on. No result is for it."""
    named = [(f"s{at}", sample.scene, sample.ego, 0) for at, sample in enumerate(samples)] + [("t", "later", (0, 0), 1)]
    tables = {
        "scene": [{"token": name, "name": name} for name in dict.fromkeys(scene for _, scene, *_ in named)],
        "sample": [{"token": own, "scene_token": scene, "timestamp": time * 10**6} for own, scene, _, time in named],
        "ego_pose": [{"token": own, "translation": [*ego, 0]} for own, _, ego, _ in named],
        "sensor": [{"token": name, "channel": name} for name in ("LIDAR_TOP", "CAM_FRONT")],
        "calibrated_sensor": [{"token": name, "sensor_token": name} for name in ("LIDAR_TOP", "CAM_FRONT")],
        "sample_data": [
            {"sample_token": own, "ego_pose_token": pose, "calibrated_sensor_token": sensor, "is_key_frame": is_key}
            for own, *_ in named
            for pose, sensor, is_key in ((own, "LIDAR_TOP", True), ("t", "LIDAR_TOP", False), ("t", "CAM_FRONT", True))
        ],
        "category": [{"token": token, "name": name} for token, name in CATEGORIES.items()],
        "instance": [{"token": token, "category_token": token} for token in CATEGORIES],
        "attribute": [{"token": name, "name": name} for name in STATES],
        "sample_annotation": [],
    }
    for at, sample in enumerate(samples):
        for row, box in enumerate(sample.labels):
            token, moves = f"a{at}-{row}", not math.isnan(box.velocity[0])
            record = box.fields() | {"token": token, "sample_token": f"s{at}", "instance_token": box.name, "prev": ""}
            record |= {"next": f"{token}+" * moves, "attribute_tokens": [box.state] * bool(box.state)}
            record |= {"num_lidar_pts": 0, "num_radar_pts": box.points}
            later = {"token": f"{token}+", "sample_token": "t", "prev": token, "next": ""}
            later["translation"] = np.add(box.place, (*box.velocity, 0)).tolist()
            tables["sample_annotation"] += [record, record | later][: 1 + moves]
    return tables


def nuscenes_results(samples):
    def record(box, token):
        own = {"detection_name": box.name, "detection_score": box.score, "attribute_name": box.state}
        return {"sample_token": token, **box.fields(), "velocity": list(box.velocity), **own}

    results = {f"s{at}": [record(box, f"s{at}") for box in sample.found] for at, sample in enumerate(samples)}
    return {"meta": {"use_lidar": True}, "results": results}


def write_nuscenes(folder, samples, tables=None, results=None):
    (folder / "v1.0-mini").mkdir(parents=True)
    for name, rows in (tables or nuscenes_tables(samples)).items():
        (folder / "v1.0-mini" / f"{name}.json").write_text(json.dumps(rows))
    (folder / "results.json").write_text(json.dumps(results or nuscenes_results(samples)))
    return folder / "v1.0-mini", folder / "results.json"


def nuscenes_samples(seed, count=4, tied=True):
    """On a grid, so that distances tie and fall exactly on the thresholds and on the ranges."""
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    def label(ego):
        place = ego[0] + pick(10, 10.5, 11, 12, 29.5, 30, 40, 49), ego[1] + pick(0, 0, 1), pick(1, 1, 3)
        name, size = pick("car", "car", *CATEGORIES), (pick(1, 2), pick(3.3, 4.3), 1.5)
        velocity = pick((math.nan, math.nan), (0, 0), (1, 2))
        return Box(name, place, size, pick(0, 0, 1, 3, -3), velocity, pick("", *STATES), pick(0, 1, 1, 1, 5))

    def detection(of):
        name = pick(of.name, of.name, of.name, "car", "truck") if of.name not in ("rack", "animal") else "bicycle"
        place = of.place[0] + pick(0, 0, 0.25, 0.5, -1, 2, 4), *of.place[1:]
        score = pick(0, 0.3, 0.5, 0.5) if tied and pick(0, 1) else random.random()
        velocity = pick((math.nan, math.nan), (0, 0), (1, 1), (1, 1))
        return Box(name, place, (pick(1, 2), 4, 1.5), pick(0, 1, -3), velocity, pick("", *STATES), 1, score)

    samples = [Sample([Box()], [Box(score=0.45)])]
    for _ in range(count):
        ego = pick((0, 0), (600, 1600))
        labels = [label(ego) for _ in range(random.integers(14))]
        samples.append(Sample(labels, [detection(pick(*labels, label(ego))) for _ in range(random.integers(24))], ego))
    return samples
