"""KITTI against COCO's rules on the same folders, and nuScenes against its devkit, from files to the summary.

nuscenes-devkit needs NumPy 1, so it gets an environment of its own: NUSCENES_PYTHON names that one's interpreter.
It is timed on a tenth of the samples and multiplied by ten, unless --large is given.
"""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import detect_eval
from benchmarks.harness import OURS, main, paired, peak_megabytes, print_header, print_row, require_equal
from detect_eval.io.formats.nuscenes_tables import CLASS_OF_CATEGORY

KITTI_FRAMES, NUSCENES_SAMPLES = 3769, 6019
SAMPLES_PER_SCENE, TRACKS_PER_SCENE, BOXES_PER_SAMPLE = 40, 31, 300
KITTI_TYPES = {"Car": (0.73, (1.5, 1.6, 3.9)), "Pedestrian": (0.13, (1.7, 0.6, 0.8))}
KITTI_TYPES |= {"Cyclist": (0.05, (1.7, 0.6, 1.8)), "Van": (0.09, (2.2, 1.9, 5.1))}
STATES = ("vehicle.moving", "vehicle.parked", "vehicle.stopped")
ERRORS = {"ATE": "trans_err", "ASE": "scale_err", "AOE": "orient_err", "AVE": "vel_err", "AAE": "attr_err"}

OURS_SCRIPT = f"""
import json, sys, detect_eval
metrics = detect_eval.evaluate(sys.argv[1], sys.argv[1] + "/results.json").metrics
print(json.dumps([metrics[name] for name in ("AP", "NDS", *{list(ERRORS)})]))
"""
DEVKIT_SCRIPT = f"""
import json, sys, tempfile
from nuscenes import NuScenes
from nuscenes.eval.common import config, loaders
from nuscenes.eval.detection.evaluate import DetectionEval
tables = NuScenes("v1.0-trainval", sys.argv[1], verbose=False)
loaders.create_splits_scenes = lambda: {{"val": [scene["name"] for scene in tables.scene]}}
rules = config.config_factory("detection_cvpr_2019")
with tempfile.TemporaryDirectory() as out:
    metrics = DetectionEval(tables, rules, sys.argv[1] + "/results.json", "val", out, verbose=False).evaluate()[0]
print(json.dumps([metrics.mean_ap, metrics.nd_score, *map(metrics.tp_errors.get, {list(ERRORS.values())})]))
"""


def cached_folder(name, write):
    root = Path(os.environ.get("DETECT_EVAL_WORKLOADS") or Path(tempfile.gettempdir(), "detect-eval-workloads"))
    if not (root / name).exists():
        (draft := root / f"{name}.{os.getpid()}").mkdir(parents=True)
        write(draft)
        draft.rename(root / name)
    return root / name


def write_kitti(folder, seed):
    """About 5 objects and 10 detections a frame, as in the validation half and PointRCNN's output."""
    rng = np.random.default_rng(seed)
    names, (shares, sizes) = list(KITTI_TYPES), zip(*KITTI_TYPES.values(), strict=True)

    def scatter(count):
        kind = rng.choice(len(names), count, p=shares)
        return kind, np.column_stack(
            (np.take(sizes, kind, 0), rng.uniform((-15, 1.4, 6, -3), (15, 1.9, 55, 3), (count, 4)))
        )

    def lines(kinds, boxes, before, after):
        height, _, length, x, y, z, turn = boxes.T
        corners = np.column_stack((x - length / 2, y - height, x + length / 2, y)) * 720 / z[:, None] + (610, 175) * 2
        numbers = np.column_stack((before, turn - np.arctan2(x, z), corners, boxes, after)).round(3).tolist()
        return "".join(
            f"{names[kind]} {' '.join(f'{own:g}' for own in row)}\n" for kind, row in zip(kinds, numbers, strict=True)
        )

    for name in ("label_2", "data"):
        (folder / name).mkdir()
    for frame in range(KITTI_FRAMES):
        kind, boxes = scatter(count := rng.poisson(5.3))
        hidden = np.column_stack((rng.choice([0, 0, 0, 0.2, 0.6], count), rng.choice([0, 0, 1, 2], count)))
        region = "DontCare -1 -1 -10 500 160 560 190 -1 -1 -1 -1000 -1000 -1000 -10\n"
        (folder / "label_2" / f"{frame:06}.txt").write_text(lines(kind, boxes, hidden, hidden[:, :0]) + region)
        seen, (false_kind, false) = rng.random(count) < 0.9, scatter(rng.poisson(5.5))
        found = np.vstack((boxes[seen] + rng.normal(0, 0.06, (seen.sum(), 7)), false))
        score = rng.normal(np.where(np.arange(len(found)) < seen.sum(), 6, 0), 2.5)
        text = lines([*kind[seen] % 3, *false_kind % 3], found, np.full((len(found), 2), -1), score)
        (folder / "data" / f"{frame:06}.txt").write_text(text)


def quaternions(yaw):
    return np.column_stack((np.cos(yaw / 2), 0 * yaw, 0 * yaw, np.sin(yaw / 2)))


def write_nuscenes(folder, seed, sample_count):
    """Tables of just these samples, with 31 objects and 300 detections in each, written at full precision."""
    rng, categories = np.random.default_rng(seed), [*CLASS_OF_CATEGORY, "static_object.bicycle_rack"]
    names = [CLASS_OF_CATEGORY.get(name, "bicycle") for name in categories]
    shares = np.array([12 if name == "car" else 1 for name in names]) / (len(names) + 11)
    tables = {name: [] for name in ("scene", "sample", "sample_data", "ego_pose", "instance", "sample_annotation")}
    tables |= {"category": [{"token": name, "name": name} for name in categories], "visibility": []}
    tables |= {"attribute": [{"token": name, "name": name} for name in STATES], "log": [{"token": "log"}]}
    tables["sensor"] = [{"token": "lidar", "channel": "LIDAR_TOP", "modality": "lidar"}]
    tables["calibrated_sensor"] = [{"token": "lidar", "sensor_token": "lidar"}]
    tables["map"] = [{"token": "map", "log_tokens": ["log"], "filename": ""}]

    def token(*numbers):
        return "".join(f"{number:08x}" for number in numbers).ljust(32, "f")

    def detections(sample, kind, place, size, yaw, velocity, ego):
        near = rng.integers(TRACKS_PER_SCENE, size=BOXES_PER_SAMPLE)
        near[:TRACKS_PER_SCENE] = np.arange(TRACKS_PER_SCENE)
        is_true = np.arange(BOXES_PER_SAMPLE) < TRACKS_PER_SCENE
        anywhere = ego + rng.uniform((-50, -50, 0), (50, 50, 1), (len(near), 3))
        place = np.where((is_true | (rng.random(len(near)) < 0.3))[:, None], place[near], anywhere)
        columns = {
            "translation": place + rng.normal(0, np.where(is_true, 0.3, 2)[:, None], place.shape),
            "size": size[near] * rng.uniform(0.9, 1.1, place.shape),
            "rotation": quaternions(yaw[near] + rng.normal(0, 0.3, len(near))),
            "velocity": velocity[near, :2] + rng.normal(0, 0.3, (len(near), 2)),
            "detection_name": np.take(names, kind[near]),
            "detection_score": rng.beta(np.where(is_true, 4, 1), np.where(is_true, 3, 7)),
            "attribute_name": rng.choice(STATES, len(near), p=(0.8, 0.1, 0.1)),
        }
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        return [{"sample_token": sample, **dict(zip(columns, row, strict=True))} for row in rows]

    with open(folder / "results.json", "w") as results:
        results.write('{"meta": {"use_lidar": true}, "results": {')
        for number in range(sample_count):
            scene, step = divmod(number, SAMPLES_PER_SCENE)
            if not step:
                kind, start = rng.choice(len(names), TRACKS_PER_SCENE, p=shares), rng.uniform(300, 2000, 3) * (1, 1, 0)
                first, size = (
                    start + rng.uniform(-45, 45, (len(kind), 3)) * (1, 1, 0),
                    rng.uniform(1, 5, (len(kind), 3)),
                )
                yaw, velocity = rng.uniform(-3, 3, len(kind)), rng.normal(0, 0.5, (len(kind), 3)) * (1, 1, 0)
                tables["scene"].append({"token": token(scene), "name": f"scene-{scene:04}"})
                tables["instance"] += [
                    {"token": token(scene, track), "category_token": categories[own]} for track, own in enumerate(kind)
                ]
            sample, place = token(number), first + velocity * step / 2
            tables["sample"].append(
                {"token": sample, "scene_token": token(scene), "timestamp": 15 * 10**14 + number * 500_000}
            )
            tables["ego_pose"].append({"token": sample, "translation": start.tolist()})
            recording = dict.fromkeys(("token", "sample_token", "ego_pose_token"), sample)
            tables["sample_data"].append(recording | {"calibrated_sensor_token": "lidar", "is_key_frame": True})
            has_next = step + 1 < SAMPLES_PER_SCENE and number + 1 < sample_count
            tables["sample_annotation"] += [
                {"token": token(number, track), "sample_token": sample, "instance_token": token(scene, track)}
                | {"attribute_tokens": [STATES[0]], "translation": place[track].round(3).tolist()}
                | {"size": size[track].round(3).tolist(), "rotation": rotation}
                | {"prev": token(number - 1, track) if step else "", "next": token(number + 1, track) * has_next}
                | {"num_lidar_pts": int(rng.integers(12)), "num_radar_pts": 0}
                for track, rotation in enumerate(quaternions(yaw).tolist())
            ]
            boxes = detections(sample, kind, place, size, yaw, velocity, start)
            results.write(f'{", " * bool(number)}"{sample}": {json.dumps(boxes)}')
        results.write("}}")
    (folder / "v1.0-trainval").mkdir()
    for name, rows in tables.items():
        (folder / "v1.0-trainval" / f"{name}.json").write_text(json.dumps(rows, indent=0))


def kitti_folder(seed):
    return cached_folder(f"kitti-seed{seed}", partial(write_kitti, seed=seed))


def nuscenes_folder(seed, samples):
    return cached_folder(f"nuscenes-{samples}-seed{seed}", partial(write_nuscenes, seed=seed, sample_count=samples))


def printed_by(command):
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def run(options):
    folder = kitti_folder(options.seed)
    evaluate = partial(detect_eval.evaluate, folder / "label_2", folder / "data")
    times = paired({name: partial(evaluate, name) for name in ("kitti", "coco")}, options.rounds)
    print_header("KITTI, in seconds", ["Frames", "kitti, three overlaps", "coco", "Times as long"])
    print_row(
        KITTI_FRAMES, times["kitti"].seconds, times["coco"].seconds, times["kitti"].seconds / times["coco"].seconds
    )

    whole = [sys.executable, "-c", OURS_SCRIPT, nuscenes_folder(options.seed, NUSCENES_SAMPLES)]
    print_header(
        "nuScenes, as a new process", ["Tool", "Samples", "Seconds", "Peak MB", "Times as long, for each sample"]
    )
    seconds = paired({OURS: partial(printed_by, whole)}, min(options.rounds, 3))[OURS].seconds
    print_row(OURS, NUSCENES_SAMPLES, seconds, round(peak_megabytes(whole)), 1)
    if not (python := os.environ.get("NUSCENES_PYTHON")):
        print("\nSet NUSCENES_PYTHON to compare with nuscenes-devkit.")
        return
    samples = NUSCENES_SAMPLES if options.large else NUSCENES_SAMPLES // 10
    part = nuscenes_folder(options.seed, samples)
    commands = {OURS: [*whole[:-1], part], "nuscenes-devkit": [python, "-c", DEVKIT_SCRIPT, part]}
    times = paired({name: partial(printed_by, command) for name, command in commands.items()}, 1, warm_up=False)
    require_equal(times, 1e-9)
    for name, command in commands.items():
        slower = times[name].seconds / samples / (seconds / NUSCENES_SAMPLES)
        print_row(name, samples, times[name].seconds, round(peak_megabytes(command)), slower)


if __name__ == "__main__":
    main(run)
