import importlib
import json
from pathlib import Path

import pytest
from PIL import Image

import detect_eval

EXAMPLE = Path(__file__).parents[1] / "datasets" / "example"


def test_the_script_makes_the_committed_annotations(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE.parent)
    script = importlib.import_module("make_example")

    script.write_pictures(tmp_path / "images", script.write_annotations(tmp_path)[:1])

    for name in ("gt.json", "model_a.json", "model_b.json", "classifier.csv"):
        assert (tmp_path / name).read_text() == (EXAMPLE / name).read_text()
    with Image.open(tmp_path / "images" / "street_001.png") as picture:
        assert picture.size == (640, 400)


def test_every_image_has_its_picture():
    names = {image["file_name"] for image in json.loads((EXAMPLE / "gt.json").read_text())["images"]}

    assert names == {path.name for path in (EXAMPLE / "images").iterdir()}


@pytest.mark.parametrize("metric", ["AP", "APs", "APm", "APl"])
def test_model_b_is_better_at_every_size_and_neither_warns(metric):
    a, b = (detect_eval.evaluate(EXAMPLE / "gt.json", EXAMPLE / f"model_{name}.json") for name in "ab")

    assert 0 < a.metrics[metric] < b.metrics[metric] < 1
    assert a.warnings == b.warnings == []
