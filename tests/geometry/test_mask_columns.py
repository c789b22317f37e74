"""The masks of a file may be packed in one array. They must act as the same masks do in a list."""

import json
import pickle

import numpy as np
import pytest

from detect_eval import Evaluator, InputError, evaluate, load_detections, load_ground_truth
from detect_eval.io.coco import splitting
from detect_eval.mask_columns import PackedRles
from tests.geometry.test_masks import compressed, plain, square
from tests.scenes import saved

SIDE, IMAGES = 20, 30


def block(x, y, side):
    pixels = np.zeros((SIDE, SIDE), bool)
    pixels[y : y + side, x : x + side] = True
    return pixels


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(splitting, "PIECE_BYTES", 500)


@pytest.fixture
def scene():
    rng = np.random.default_rng(0)
    images = [{"id": id, "width": SIDE, "height": SIDE} for id in range(IMAGES)]
    objects, found = [], []
    for id in range(IMAGES):
        objects.append({"id": id + 1, "image_id": id, "category_id": 1, "segmentation": square(4, 4, 10)})
        for x, y in rng.integers(2, 7, (2, 2)):
            mask = compressed(block(x, y, 10))
            found.append({"image_id": id, "category_id": 1, "score": rng.random(), "segmentation": mask})
    return {"images": images, "annotations": objects, "categories": [{"id": 1, "name": "tile"}]}, found


def test_its_cells_are_the_masks_of_the_file(tmp_path, scene):
    truth, found = scene
    column = load_detections(*saved(tmp_path, dt=found), load_ground_truth(truth)).segmentation
    masks, rows = [record["segmentation"] for record in found], np.array([41, 3, 3])

    assert isinstance(column, PackedRles)
    assert list(map(json.loads, np.asarray(column))) == masks
    assert list(map(json.loads, column.take(rows))) == [masks[row] for row in rows]
    assert json.loads(column[-1]) == masks[-1]
    part = pickle.loads(pickle.dumps(column[5:7]))
    assert list(map(json.loads, part)) == masks[5:7]
    assert len(part.items) == sum(len(mask["counts"]) + 1 for mask in masks[5:7])


@pytest.mark.parametrize("row", [0, 31, 2 * IMAGES - 1])
@pytest.mark.parametrize(
    "other", [square(4, 4, 9), plain(block(4, 4, 9)), compressed(block(4, 4, 9)) | {"note": "edited"}], ids=str
)
def test_a_mask_of_another_form_may_stand_anywhere(tmp_path, scene, row, other):
    truth, found = scene
    found[row]["segmentation"] = compressed(block(4, 4, 9))
    expected = evaluate(truth, found).metrics
    found[row]["segmentation"] = other
    assert 0.1 < expected["AP"] < 0.9
    assert evaluate(truth, *saved(tmp_path, dt=found)).metrics == pytest.approx(expected, nan_ok=True, abs=0)
    shards = saved(tmp_path, first=found[:20], second=found[20:])
    assert evaluate(truth, shards).metrics == pytest.approx(expected, nan_ok=True, abs=0)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"counts": "T3é"}, "a character that RLE does not use"),
        ({"counts": ""}, "empty or cut short"),
        ({"size": [SIDE, 0]}, "neither polygons nor RLE"),
        ({"size": [SIDE, SIDE + 1]}, r"size is \[20, 21\]"),
    ],
)
def test_a_fault_is_placed_at_its_record(tmp_path, scene, change, words):
    truth, found = scene
    found[40]["segmentation"] |= change
    with pytest.raises(InputError, match=f"dt.json, record 41 .*{words}"):
        evaluate(truth, *saved(tmp_path, dt=found))


def test_the_outlines_of_yolo_rows_are_cells_in_pixels(tmp_path):
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/a.txt").write_text("0 0 0 .5 0 0 .5\n0 .5 .5 .2 .2\n0 0 0 1 0 1 1 .5 1 0 .5\n")
    (tmp_path / "sizes.csv").write_text("file_name,width,height\na.jpg,20,10\n")
    column = load_ground_truth(tmp_path / "labels", image_sizes=tmp_path / "sizes.csv").objects.segmentation
    cells = [[[0, 0, 10, 0, 0, 5]], None, [[0, 0, 20, 0, 20, 10, 10, 10, 0, 5]]]

    assert list(column) == cells
    assert list(pickle.loads(pickle.dumps(column.take(np.array([2, 1]))))) == cells[:0:-1]


def test_a_repeated_mask_is_found_however_it_is_spelt(tmp_path, scene):
    truth, found = scene
    found = [record | {"bbox": [2, 2, 10, 10]} for record in found]
    turned = [record | {"segmentation": dict(reversed(record["segmentation"].items()))} for record in found[:3]]
    unpacked = found[3] | {"score": 0, "segmentation": plain(block(2, 2, 10))}
    shards = saved(tmp_path, a=found, b=[*turned, unpacked])
    detections = load_detections(list(shards), load_ground_truth(truth), iou_type="segm", shards=True)
    in_memory = load_detections([*found, *turned, unpacked], load_ground_truth(truth), iou_type="segm")
    assert len(set(in_memory.fingerprints(np.arange(3))) & set(detections.fingerprints(np.arange(3)))) == 3
    assert detections.repeated_rows()[-1] == len(detections) - 2


@pytest.fixture
def outlines(tmp_path):
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/a.txt").write_text("0 0.1 0.1 0.5 0.1 0.5 0.5 0.3 0.6 0.1 0.5\n")
    (tmp_path / "sizes.csv").write_text("file_name,width,height\na.png,20,20")
    return tmp_path / "labels", {"iou_type": "segm", "image_sizes": tmp_path / "sizes.csv"}


def test_a_pickled_evaluator_holds_plain_cells(outlines):
    labels, options = outlines
    assert b"mask_columns" not in pickle.dumps(Evaluator(ground_truth=labels, **options))


def test_a_box_among_outlines_is_named_with_its_remedies(outlines):
    labels, options = outlines
    with (labels / "a.txt").open("a") as file:
        file.write("0 0.5 0.5 0.2 0.2\n0 0.7 0.7 0.2 0.2\n")
    with pytest.raises(InputError, match=r"(?s)record 2 .*only a box; 2 records.*bbox, or polygon"):
        evaluate(labels, [], **options)
