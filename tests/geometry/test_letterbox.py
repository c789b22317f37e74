"""YOLO labels under Ultralytics' rules. tests/frameworks compares them with ``yolo val`` itself."""

import numpy as np
import pytest
from PIL import Image

from detect_eval import UsageError, evaluate
from detect_eval.geometry.bitmaps import encode
from detect_eval.geometry.fill import fill_with_outline
from detect_eval.geometry.letterbox import at_input_size
from detect_eval.geometry.masks import given
from detect_eval.geometry.rle import to_bitmap
from detect_eval.geometry.segmentation import parse


def square(low, high):
    return [low, low, high, low, high, high, low, high]


@pytest.fixture
def overlaps(tmp_path):
    """A picture of 64 pixels a side, with a square of 16 inside one of 32. Each is detected whole."""
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    Image.new("L", (64, 64)).save(tmp_path / "images/a.png")
    rows = [" ".join(map(str, [label, *np.divide(square(*own), 64)])) for label, own in enumerate([(9, 40), (17, 32)])]
    (tmp_path / "labels/a.txt").write_text("\n".join(rows))
    masks = np.zeros((2, 64, 64), np.bool_)
    masks[0, 9:41, 9:41] = masks[1, 17:33, 17:33] = True
    found = [{"file_name": "a.png", "masks": masks, "labels": [0, 1], "scores": [0.9, 0.8]}]

    def under(**rules):
        return evaluate(tmp_path / "labels", found, "ultralytics", "segm", **rules).match_table()["iou"].tolist()

    return under


def test_a_polygon_takes_in_its_outline(overlaps):
    assert overlaps(mask_ratio=1, overlap_mask=False) == [1, 1]
    assert overlaps(clean_labels=False) == pytest.approx([31**2 / 32**2, 15**2 / 16**2])


def test_a_shared_pixel_goes_to_the_smaller_object(overlaps):
    assert overlaps(mask_ratio=1) == [0.75, 1]


def test_masks_snap_to_a_grid_of_four_pixels(overlaps):
    """The square moves by one pixel, and enlarging rounds its corners a little."""
    assert overlaps(overlap_mask=False)[1] == pytest.approx(15**2 / (2 * 16**2 - 15**2), abs=0.02)
    assert overlaps(overlap_mask=False, imgsz=256)[1] > 0.85


def test_a_pixel_of_the_input_is_set_if_a_saved_one_overlaps_it():
    rng = np.random.default_rng(0)
    shapes = [(50, 97), (32, 20), (7, 11), (64, 64), (90, 1)]
    saved = [rng.random(shape) < share for shape in shapes for share in (0, 0.1, 0.9, 1)]
    restored = at_input_size(given(encode(mask[None] for mask in saved), None), imgsz=32)

    assert restored.size[::4].tolist() == [[32, 17], [20, 32], [32, 21], [32, 32], [1, 32]]
    for row, (mask, (width, height)) in enumerate(zip(saved, restored.size, strict=True)):
        # On a grid that is fine enough for both sizes, pixels overlap if they share a cell.
        fine = mask.repeat(height, 0).repeat(width, 1)
        expected = fine.reshape(height, mask.shape[0], width, mask.shape[1]).any((1, 3))
        np.testing.assert_array_equal(to_bitmap(restored.runs, row, width, height), expected)


@pytest.mark.parametrize(("size", "imgsz"), [((416, 300), 416), ((500, 375), 640), ((1280, 720), 640)])
def test_the_input_is_640_unless_the_pictures_fit_a_smaller_one(tmp_path, size, imgsz):
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    Image.new("L", size).save(tmp_path / "images/a.png")
    (tmp_path / "labels/a.txt").write_text("0 0.1 0.1 0.3 0.1 0.3 0.3")
    mask = np.zeros((1, *size[::-1]), np.bool_)
    mask[0, size[1] // 10 : size[1] // 4, size[0] // 7 : size[0] * 3 // 10] = True
    found = [{"file_name": "a.png", "masks": mask, "labels": [0], "scores": [0.9]}]

    def overlap(**rules):
        return evaluate(tmp_path / "labels", found, "ultralytics", "segm", **rules).match_table()["iou"][0]

    assert overlap() == overlap(imgsz=imgsz) != overlap(imgsz=512)


def test_a_ratio_of_0_is_refused(overlaps):
    with pytest.raises(UsageError, match="mask_ratio"):
        overlaps(mask_ratio=0)


def test_a_traced_contour_gives_back_its_mask():
    cv2 = pytest.importorskip("cv2")
    noise = cv2.blur(np.random.default_rng(0).random((60, 80)), (5, 5)) > 0.5
    for contour in cv2.findContours(noise.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        filled = fill_with_outline(parse([[contour.ravel().tolist()]]).polygons, np.array([[80, 60]]))
        expected = cv2.fillPoly(np.zeros((60, 80), np.uint8), [contour], 1)
        np.testing.assert_array_equal(to_bitmap(filled, 0, 80, 60), expected)


def test_the_report_names_an_input_size_that_was_assumed(overlaps, tmp_path):
    found = [{"file_name": "a.png", "masks": np.ones((1, 64, 64), np.bool_), "labels": [0], "scores": [0.9]}]
    found[0]["boxes"] = [[0, 0, 64, 64]]

    def account(iou_type, **rules):
        return evaluate(tmp_path / "labels", found, "ultralytics", iou_type, **rules).inputs["ground_truth"]["read"]

    assert "at imgsz 64," in account("segm")
    assert "imgsz" not in account("segm", imgsz=640) + account("bbox")
