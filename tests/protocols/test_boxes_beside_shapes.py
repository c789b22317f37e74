"""Ultralytics prints a number for masks or keypoints, and one for their boxes."""

import pytest

from detect_eval import evaluate, evaluate_each, write_html
from tests.compat.scenes import scene


@pytest.mark.parametrize("iou_type", ["segm", "keypoints"])
def test_both_are_scored_and_shown(iou_type, tmp_path):
    inputs = scene(iou_type, keep_boxes=True)
    shapes, boxes = (evaluate(*inputs, "ultralytics", own) for own in (iou_type, "bbox"))

    result = evaluate(*inputs, "ultralytics")

    assert shapes.metrics["AP"] != boxes.metrics["AP"]
    assert shapes.beside is None
    assert result.flat() == boxes.flat() | shapes.flat(f"{iou_type}_")
    assert result.to_dict()["beside"]["metrics"] == shapes.metrics
    assert str(result).index(f"ultralytics: {iou_type}") > str(result).index("ultralytics: bbox")
    write_html(result, tmp_path / "report.html")
    assert f"have an AP of {shapes.metrics['AP']:.3f}" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_boxes_stand_alone_where_a_side_has_no_masks_or_another_benchmark_is_beside():
    truth, found = scene("segm", keep_boxes=True)

    def without_masks(records):
        return [{key: value for key, value in own.items() if key != "segmentation"} for own in records]

    results = [
        evaluate(truth, without_masks(found), "ultralytics"),
        evaluate(truth | {"annotations": without_masks(truth["annotations"])}, found, "ultralytics"),
        *evaluate_each(truth, [found], ["coco", "ultralytics"]),
    ]
    assert [(result.protocol.iou_type, result.beside) for result in results] == [("bbox", None)] * 4


def test_an_object_without_a_mask_leaves_the_boxes_scored():
    truth, found = scene("segm", keep_boxes=True)
    del truth["annotations"][1]["segmentation"]

    result = evaluate(truth, found, "ultralytics")

    assert result.metrics["AP"] == evaluate(truth, found, "ultralytics", "bbox").metrics["AP"]
    assert any("Only the boxes were scored" in warning and "no mask" in warning for warning in result.warnings)
