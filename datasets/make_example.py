"""Make the example data set: drawn street scenes, their labels, and the output of two simulated detectors.

python datasets/make_example.py [FOLDER]
"""

import json
import math
import random
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from street_drawing import HEIGHT, HORIZON, KERB, WIDTH, Box, draw_street

SEED = 7
VIDEOS, FRAMES = 20, 4

# name: (share of the objects, width over height, height in pixels at the front of the scene, what it is mistaken for)
CLASSES = {
    "car": (30, 2.3, 92, "bus"),
    "bus": (9, 2.6, 135, "car"),
    "person": (30, 0.42, 112, "bicycle"),
    "bicycle": (12, 1.6, 72, "person"),
    "traffic light": (11, 0.42, 52, "stop sign"),
    "stop sign": (8, 1.0, 46, "traffic light"),
}
CLASS_IDS = {name: number for number, name in enumerate(CLASSES, 1)}


@dataclass
class Thing:
    kind: str  # what is drawn
    box: Box
    label: str | None  # what the ground truth says; None where it has nothing
    crowd: bool = False


@dataclass
class Scene:
    id: int
    video: int
    time_of_day: str
    camera: str
    things: list[Thing] = field(default_factory=list)

    @property
    def file_name(self) -> str:
        return f"street_{self.id:03}.png"


@dataclass
class Model:
    """How often a simulated detector makes each kind of mistake."""

    misses: float
    night_misses: float
    looseness: float  # the usual error of an edge, as a share of the box's side
    confusions: float
    duplicates: float
    phantoms: int  # detections of nothing in each image, mostly with low scores


MODELS = {
    "model_a": Model(misses=0.04, night_misses=0.36, looseness=0.052, confusions=0.10, duplicates=0.10, phantoms=5),
    "model_b": Model(misses=0.03, night_misses=0.10, looseness=0.042, confusions=0.06, duplicates=0.06, phantoms=4),
}


def overlaps(a: Box, b: Box) -> bool:
    return all(a[axis] < b[axis] + b[axis + 2] and b[axis] < a[axis] + a[axis + 2] for axis in (0, 1))


def random_box(rng: random.Random, kind: str) -> Box:
    """Where such a thing could stand. The lower in the picture, the nearer and larger it is."""
    _, aspect, tallest, _ = CLASSES[kind]
    if kind in ("traffic light", "stop sign"):
        height = tallest * rng.uniform(0.4, 1.1)
        bottom = KERB - height * 1.7
    else:
        bottom = rng.uniform(KERB + 8 if kind in ("car", "bus") else KERB - 6, HEIGHT - 6)
        height = tallest * (bottom - HORIZON) / (HEIGHT - HORIZON) * rng.uniform(0.92, 1.08)
    width = height * aspect
    return round(rng.uniform(2, WIDTH - width - 2)), round(bottom - height), round(width), round(height)


def random_kind(rng: random.Random) -> str:
    return rng.choices(list(CLASSES), [share for share, *_ in CLASSES.values()])[0]


def make_scenes(rng: random.Random) -> list[Scene]:
    scenes = []
    for video in range(VIDEOS):
        for _ in range(FRAMES):
            time_of_day = ("day", "night", "day", "dusk", "day", "night", "dusk")[video % 7]
            scene = Scene(len(scenes) + 1, video + 1, time_of_day, ("front", "rear")[video % 2])
            if scene.id % 33 == 0:
                scene.things.append(Thing("crowd", (rng.randint(40, 400), KERB - 44, 170, 48), "person", crowd=True))
            for _ in range(rng.randint(6, 13)):
                kind = random_kind(rng)
                box = random_box(rng, kind)
                if not any(overlaps(box, other.box) for other in scene.things):
                    scene.things.append(Thing(kind, box, kind))
            scenes.append(scene)
    return scenes


def spoil_labels(rng: random.Random, scenes: list[Scene]) -> None:
    """Leave four plain objects unlabelled, and give three the wrong class."""
    by_day = [thing for scene in scenes if scene.time_of_day == "day" for thing in scene.things]
    spoilt = rng.sample([thing for thing in by_day if not thing.crowd and thing.box[3] > 50], 7)
    for thing in spoilt[:4]:
        thing.label = None
    for thing in spoilt[4:]:
        thing.label = CLASSES[thing.kind][3]


def shaken(rng: random.Random, box: Box, looseness: float) -> tuple[Box, float]:
    """The box with each edge moved, and the mean move as a share of its side."""
    x, y, width, height = box
    moves = [max(-0.4, min(0.4, rng.gauss(0, looseness))) for _ in range(4)]
    left, top = max(0, x + moves[0] * width), max(0, y + moves[1] * height)
    right, bottom = min(WIDTH, x + (1 + moves[2]) * width), min(HEIGHT, y + (1 + moves[3]) * height)
    return (left, top, right - left, bottom - top), sum(map(abs, moves)) / 4


def detect(rng: random.Random, model: Model, scene: Scene) -> Iterator[tuple[str, Box, float]]:
    """Class, box and log-odds. The model sees what is drawn, whatever the labels say."""
    darkness = {"day": 0, "dusk": 0.3, "night": 1}[scene.time_of_day]
    for thing in scene.things:
        x, y, width, height = thing.box
        if thing.crowd:
            for place in range(4):
                yield "person", (x + 10 + 40 * place, y + 2, 18, height - 4), rng.gauss(0.3, 0.8)
            continue
        small, plain = width * height < 32**2, thing.label != thing.kind
        if not plain and rng.random() < (model.misses + model.night_misses * darkness) * (1.7 if small else 0.8):
            continue
        loose = not plain and rng.random() < (0.25 if thing.kind == "bicycle" else 0.06)
        box, error = shaken(rng, thing.box, model.looseness * (3.5 if loose else 1.3 if small else 0.8))
        odds = rng.gauss(3.8, 0.3) if plain else rng.gauss(2.7 - 0.8 * darkness - 0.7 * small - 14 * error, 0.9)
        if not plain and rng.random() < model.confusions * (2.2 if thing.kind == "bus" else 0.5):
            yield CLASSES[thing.kind][3], box, odds - 1.6
            odds -= 3.2
        yield thing.kind, box, odds
        if rng.random() < model.duplicates:
            yield thing.kind, shaken(rng, thing.box, 0.08)[0], odds - rng.uniform(0.8, 3)
    for _ in range(model.phantoms):
        kind = random_kind(rng)
        yield kind, shaken(rng, random_box(rng, kind), 0.05)[0], rng.gauss(-3.4 + 0.5 * darkness, 1.6)


def probability(odds: float) -> float:
    return round(max(0.001, 1 / (1 + math.exp(-odds))), 4)


def detections(name: str, scenes: list[Scene]) -> list[dict]:
    rng = random.Random(f"{SEED} {name}")
    return [
        {
            "image_id": scene.id,
            "category_id": CLASS_IDS[kind],
            "bbox": [round(float(value), 1) for value in box],
            "score": probability(odds),
        }
        for scene in scenes
        for kind, box, odds in detect(rng, MODELS[name], scene)
    ]


def ground_truth(scenes: list[Scene]) -> dict[str, list[dict]]:
    labelled = [(scene, thing) for scene in scenes for thing in scene.things if thing.label]
    return {
        "categories": [{"id": number, "name": name} for name, number in CLASS_IDS.items()],
        "images": [
            {
                "id": scene.id,
                "file_name": scene.file_name,
                "width": WIDTH,
                "height": HEIGHT,
                "time_of_day": scene.time_of_day,
                "camera": scene.camera,
                "video": f"drive_{scene.video:02}",
            }
            for scene in scenes
        ],
        "annotations": [
            {
                "id": number,
                "image_id": scene.id,
                "category_id": CLASS_IDS[thing.label],
                "bbox": thing.box,
                "area": thing.box[2] * thing.box[3],
                "iscrowd": int(thing.crowd),
            }
            for number, (scene, thing) in enumerate(labelled, 1)
        ],
    }


def classifier_table(scenes: list[Scene]) -> str:
    """Whether each image shows a bus, and two simulated classifiers' scores for it."""
    rng = random.Random(f"{SEED} classifier")
    lines = ["image,label,model_a,model_b"]
    for scene in scenes:
        label = int(any(thing.kind == "bus" for thing in scene.things))
        difficulty = rng.gauss(0, 1)  # shared, so that the models tend to fail on the same images
        a, b = (probability(skill * (2 * label - 1) + difficulty + rng.gauss(0, 0.7)) for skill in (0.8, 1.5))
        lines.append(f"{scene.file_name},{label},{a},{b}")
    return "\n".join(lines) + "\n"


def raw_answers(scenes: list[Scene]) -> str:
    """Made-up answers in Gemini's format, with the habits of a language model: its own words, prose, and stops."""
    rng = random.Random(f"{SEED} answers")
    spellings = {"car": ["car", "car", "Car", "cars", "automobile"], "person": ["person", "person", "pedestrian"]}
    lines = []
    for scene in scenes:
        objects = []
        for kind, (x, y, width, height), odds in detect(rng, MODELS["model_b"], scene):
            corners = y / HEIGHT, x / WIDTH, (y + height) / HEIGHT, (x + width) / WIDTH
            label = rng.choice(spellings.get(kind, [kind])) if odds > 0 else "dog"
            if odds > 0 or rng.random() < 0.02:
                objects.append({"box_2d": [min(max(round(1000 * at), 0), 1000) for at in corners], "label": label})
        text = f"Here are the objects:\n```json\n{json.dumps(objects)}\n```" if objects else "There are no objects."
        if scene.id % 25 == 0:
            text = text[: len(text) * 3 // 4]
        elif scene.id % 40 == 7:
            text = "I'm sorry, I can't help with that."
        lines.append(json.dumps({"file_name": scene.file_name, "answer": text}) + "\n")
    return "".join(lines)


def second_labelling(scenes: list[Scene]) -> dict[str, list[dict]]:
    """The first 20 scenes as a second, made-up labelling has them: boxes a little off, and a few slips."""
    rng, labels = random.Random(f"{SEED} second labelling"), ground_truth(scenes[:20])
    annotations = []
    for row in labels["annotations"]:
        box = [round(value + rng.gauss(0, 0.03) * row["bbox"][2 + at % 2]) for at, value in enumerate(row["bbox"])]
        cls = rng.choice(list(CLASS_IDS.values())) if rng.random() < 0.08 else row["category_id"]
        if rng.random() > 0.06:
            annotations.append(row | {"category_id": cls, "bbox": box, "area": box[2] * box[3]})
    return labels | {"annotations": annotations}


def coco_text(sections: dict[str, list[dict]]) -> str:
    return "{" + ",\n".join(f'"{key}": {record_lines(records)}' for key, records in sections.items()) + "}\n"


def record_lines(records: list[dict]) -> str:
    return "[\n" + ",\n".join(map(json.dumps, records)) + "\n]"


def write_annotations(folder: Path) -> list[Scene]:
    rng = random.Random(SEED)
    scenes = make_scenes(rng)
    spoil_labels(rng, scenes)
    texts = {f"{name}.json": record_lines(detections(name, scenes)) + "\n" for name in MODELS}
    texts |= {"gt.json": coco_text(ground_truth(scenes)), "classifier.csv": classifier_table(scenes)}
    texts |= {"answers.jsonl": raw_answers(scenes), "second_labelling.json": coco_text(second_labelling(scenes))}
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (folder / name).write_bytes(text.encode())
    return scenes


def write_pictures(folder: Path, scenes: list[Scene]) -> None:
    folder.mkdir(exist_ok=True)
    for scene in scenes:
        things = [(thing.kind, thing.box) for thing in scene.things]
        draw_street(things, scene.time_of_day, scene.video, scene.id).save(folder / scene.file_name, optimize=True)


if __name__ == "__main__":
    target = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).with_name("example")
    write_pictures(target / "images", write_annotations(target))
