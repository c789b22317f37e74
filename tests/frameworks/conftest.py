"""The real frameworks, kept off the network, and the recipes of docs/recipes.md as they stand there."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import detect_eval
from tests.compat.scenes import HEIGHT, WIDTH, scene
from tests.scenes import saved

RECIPES = Path(__file__).parents[2] / "docs/recipes.md"
OFFLINE = {
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
    "HF_HUB_OFFLINE": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "GLOO_SOCKET_IFNAME": "lo",
}


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    for name, value in OFFLINE.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def recipe():
    """Run one block under a heading with the given names, and return all names."""

    def run(heading, block=0, **names):
        section = RECIPES.read_text(encoding="utf-8").partition(f"## {heading}\n")[2]
        names["detect_eval"] = detect_eval
        exec(re.findall(r"^```py\n(.*?)^```", section, re.M | re.S)[block], names)
        return names

    return run


@pytest.fixture
def on_disk(tmp_path):
    """Ground truth as instances_val.json with its pictures in images/val, and the detections of a decent model."""
    truth, found = scene("segm", images=6, keep_boxes=True)
    (tmp_path / "images/val").mkdir(parents=True)
    for image in truth["images"]:
        image["file_name"] = f"picture_{image['id']}.png"
        pixels = np.random.default_rng(image["id"]).integers(0, 256, (HEIGHT // 8, WIDTH // 8, 3), np.uint8)
        Image.fromarray(pixels).resize((WIDTH, HEIGHT)).save(tmp_path / "images/val" / image["file_name"])
    for record in truth["annotations"]:
        record["iscrowd"] = 0
    saved(tmp_path, instances_val=truth)
    return truth, found
