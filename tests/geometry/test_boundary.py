import contextlib
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as codec
from pycocotools.cocoeval import COCOeval

from detect_eval import Evaluator, compat, evaluate
from detect_eval.errors import InputError, UsageError
from detect_eval.geometry import boundary, masks
from tests.geometry.blobs import SIZE, blobs, plain_band
from tests.geometry.test_masks import compressed, mask_scene, plain, square, without
from tests.scenes import detection, truth_of

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")  # in codec.decode

RATIOS = st.sampled_from([0.001, 0.05, 0.08, 0.13, 0.2, 1])


def plain_overlap(found, labelled, is_crowd, ratio):
    def iou(a, b):
        return (a & b).sum() / max((a | b).sum(), 1)

    if is_crowd:
        return (found & labelled).sum() / max(found.sum(), 1)
    return min(iou(found, labelled), iou(plain_band(found, ratio), plain_band(labelled, ratio)))


def test_a_worked_example():
    # The diagonal is 50, so bands are 1 pixel wide: 36 and 40 pixels, of which they share 28.
    assert boundary.pairwise_iou([square(0, 0, 10)], [[[0, 0, 12, 0, 12, 10, 0, 10]]], (30, 40)) == 28 / 48
    assert boundary.matched_iou([square(2, 2, 4)], [square(0, 0, 10)], (30, 40), crowd=[True]).tolist() == [1]


@pytest.mark.parametrize(("ratio", "reach"), [(0.001, 1), (0.05, 2), (0.07, 4), (0.09, 4)])
def test_the_width_of_a_band_is_at_least_1_and_halves_go_to_even(ratio, reach):
    assert (~boundary.band(plain(np.ones((30, 40))), ratio=ratio)).sum() == (30 - 2 * reach) * (40 - 2 * reach)


@given(blobs(), RATIOS, st.sampled_from([plain, compressed]))
def test_a_band_is_the_mask_less_its_erosion(pixels, ratio, form):
    assert np.array_equal(boundary.band(form(pixels), ratio=ratio), plain_band(pixels, ratio))


def test_runs_and_parts_that_touch_have_no_outline_between_them():
    whole = boundary.band(square(0, 0, 8), (8, 8))

    assert np.array_equal(boundary.band({"size": [8, 8], "counts": [0, 20, 0, 0, 0, 44]}), whole)
    assert np.array_equal(boundary.band([[0, 0, 8, 0, 8, 4, 0, 4], [0, 4, 8, 4, 8, 8, 0, 8]], (8, 8)), whole)


@given(st.lists(blobs(), min_size=1, max_size=3), st.lists(st.tuples(blobs(), st.booleans()), max_size=3), RATIOS)
def test_overlaps_equal_the_plain_loop(found, labelled, ratio):
    expected = [[plain_overlap(a, b, is_crowd, ratio) for b, is_crowd in labelled] for a in found]

    objects, crowd = [plain(b) for b, _ in labelled], [is_crowd for _, is_crowd in labelled]
    assert boundary.pairwise_iou(map(compressed, found), objects, SIZE, crowd, ratio).tolist() == expected


def test_each_mask_has_the_band_of_its_own_image():
    shapes = [np.pad(np.ones((side, side), bool), 3) for side in (9, 60, 25)]
    moved = [np.roll(pixels, 2, 1) for pixels in shapes]

    overlaps = boundary.matched_iou(map(plain, shapes), map(plain, moved), ratio=0.1)

    assert overlaps.tolist() == [plain_overlap(a, b, False, 0.1) for a, b in zip(shapes, moved, strict=True)]


class PlainBoundaryEval(COCOeval):
    """pycocotools, with the overlap of the plain loop."""

    def computeIoU(self, image, category):
        overlaps = super().computeIoU(image, category)
        found = sorted(self._dts[image, category], key=lambda record: -record["score"])
        for d, g in np.argwhere(np.asarray(overlaps) >= 0.5) if len(overlaps) else ():
            labelled = self._gts[image, category][g]
            a, b = (codec.decode(record["segmentation"]) > 0 for record in (found[d], labelled))
            overlaps[d, g] = plain_overlap(a, b, labelled["iscrowd"], 0.01)
        return overlaps


def run_of(kind, truth, found, *arguments):
    with contextlib.redirect_stdout(io.StringIO()):
        labelled = compat.COCO()
        labelled.dataset = json.loads(json.dumps(truth))
        labelled.createIndex()
        run = kind(labelled, labelled.loadRes(json.loads(json.dumps(found))), *arguments)
        run.evaluate()
        run.accumulate()
        run.summarize()
    return run


@pytest.fixture(scope="module")
def scene():
    truth, found = mask_scene(images=5)
    return truth, found, run_of(PlainBoundaryEval, truth, found, "segm").stats


def numbers(result):
    return np.nan_to_num(list(result.metrics.values()), nan=-1).tolist()


def test_boundary_ap_is_coco_with_another_overlap(scene, monkeypatch):
    truth, found, expected = scene

    assert numbers(evaluate(truth, found, iou_type="boundary", boundary_ratio=0.01)) == expected.tolist()
    assert 0 < expected[0] < evaluate(truth, found, iou_type="segm").metrics["AP"]
    monkeypatch.setattr(boundary, "RUNS_PER_BATCH", 100)
    assert (
        evaluate(truth, without("bbox", found), iou_type="boundary", boundary_ratio=0.01).metrics["AP"] == expected[0]
    )


def test_the_drop_in_takes_the_arguments_of_the_reference(scene):
    truth, found, expected = scene

    class CellByCell(compat.COCOeval):
        def computeIoU(self, image, category):
            return super().computeIoU(image, category)

    for kind in (compat.COCOeval, CellByCell):
        assert run_of(kind, truth, found, "boundary", 0.01).stats.tolist() == expected.tolist()


def test_an_evaluator_gives_the_same(scene):
    truth, found, expected = scene
    evaluator = Evaluator(iou_type="boundary", boundary_ratio=0.01, ground_truth=truth)

    for image in truth["images"]:
        own = [record for record in found if record["image_id"] == image["id"]]
        keys = {"masks": "segmentation", "labels": "category_id", "scores": "score"}
        evaluator.update([{"image_id": image["id"]} | {key: [r[name] for r in own] for key, name in keys.items()}])

    assert evaluator.compute().metrics["AP"] == expected[0]


def test_lvis_keeps_its_own_rules():
    truth = truth_of({"bbox": [0, 0, 200, 200], "segmentation": square(0, 0, 200)}, images=2)
    for image in truth["images"]:
        image |= {"neg_category_ids": [], "not_exhaustive_category_ids": []}
    found = [
        detection([3, 0, 200, 200], 0.5, segmentation=square(3, 0, 200)),
        detection([0, 0, 200, 200], 0.9, segmentation=square(0, 0, 200), image_id=2),  # where nobody looked for cats
    ]
    overlap = plain_overlap(*(masks.bitmap(square(x, 0, 200), (480, 640)) for x in (3, 0)), False, 0.02)

    result = evaluate(truth, found, iou_type="boundary")

    assert result.protocol.name == "lvis"
    assert result.match_table()["iou"][0] == overlap
    assert result.metrics["AP"] == pytest.approx(np.mean(np.linspace(0.5, 0.95, 10) <= overlap))


def test_what_cannot_be_scored_is_refused():
    for ratio in (0, 2, float("nan")):
        with pytest.raises(UsageError, match="share of the image's diagonal"):
            evaluate(*mask_scene(images=1), iou_type="boundary", boundary_ratio=ratio)
        with pytest.raises(UsageError, match="share of the image's diagonal"):
            boundary.band(square(0, 0, 2), SIZE, ratio)
    with pytest.raises(InputError, match=r"has no masks.*boundary"):
        evaluate(truth_of([0, 0, 9, 9]), [detection([0, 0, 9, 9])], iou_type="boundary")


@pytest.mark.parametrize("ratio", [0.02, 0.005])
def test_the_reference_results_on_coco(public_data, ratio):
    folder = public_data / "coco_val2014_100"
    expected = json.loads((folder / "expected_boundary.json").read_text())["computed"][f"boundary_{ratio}"]

    result = evaluate(folder / "gt.json", folder / "dt_segm.json", iou_type="boundary", boundary_ratio=ratio)

    assert result.metrics == pytest.approx(expected["stats"], abs=1e-12)
    by_class = {str(row["id"]): row["AP"] for row in result.classes if row["objects"]}
    assert by_class == pytest.approx(expected["per_category_AP"], abs=1e-12)
