"""The drop-in prints, returns and leaves behind what pycocotools does, apart from the bugs that it fixes."""

import copy
import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detect_eval import compat, evaluate
from tests.compat.both import THEIRS, assert_equal, assert_same_run, finished, indexed, loaded, scored
from tests.compat.scenes import scene
from tests.scenes import awkward, detection, saved, truth_of

GEOMETRIES = ["bbox", "segm", "keypoints"]


@pytest.mark.parametrize("keep_boxes", [False, True])
@pytest.mark.parametrize("from_files", [False, True])
@pytest.mark.parametrize("iou_type", GEOMETRIES)
def test_every_geometry_with_its_legacy_structures(iou_type, from_files, keep_boxes, tmp_path):
    truth, found = scene(iou_type, keep_boxes=keep_boxes)
    inputs = saved(tmp_path, gt=truth, dt=found) if from_files else (truth, found)
    ours, theirs = assert_same_run(lambda api: scored(api, *inputs, iou_type))
    assert theirs.stats[0] > 0.05
    assert not {"evalImgs", "ious", "_gts"} & vars(ours).keys()
    assert ("dataset" not in vars(ours.cocoDt) and "dataset" not in vars(ours.cocoGt)) == from_files
    assert_equal(ours.evalImgs, theirs.evalImgs)
    assert_equal(ours.ious, theirs.ious)
    assert_equal(ours.cocoDt.dataset, theirs.cocoDt.dataset)


@settings(max_examples=30)
@given(awkward(), st.sampled_from([{}, {"maxDets": [2, 1, 100]}, {"useCats": 0}, {"catIds": [5, 2], "useCats": 0}]))
def test_awkward_scenes(data, params):
    ours, theirs = assert_same_run(lambda api: scored(api, *data, **params))
    assert_equal(ours.evalImgs, theirs.evalImgs)


@pytest.mark.parametrize(
    "params",
    [
        {"maxDets": [100, 300, 1000], "useCats": 0},
        {"maxDets": [100, 100, 100]},
        {"imgIds": [9, 2, 2, 99], "catIds": [3, 1, 77]},
        {"imgIds": []},
        {"catIds": []},
        {"iouThrs": np.array([0.75, 0.1, 0.5])},
        {"iouThrs": np.array([0.5, 0.5, 1.5])},
        {"iouThrs": np.linspace(0.05, 0.95, 19)},
        {"recThrs": np.linspace(0, 1, 101, dtype=np.float32).astype(float)},
        {"recThrs": np.array([0.3, 0.9, 0.0])},
        {"areaRng": [[0, 900], [0, 1e10], [900, 2000]], "areaRngLbl": ["small", "all", "large"]},
        {"useSegm": 0},
    ],
    ids=str,
)
def test_changed_params(params, tmp_path):
    paths = saved(tmp_path, **dict(zip(("gt", "dt"), scene(), strict=True)))
    ours, theirs = assert_same_run(lambda api: scored(api, *paths, **params))
    assert_equal(ours.evalImgs, theirs.evalImgs)


def test_custom_sigmas():
    assert_same_run(lambda api: scored(api, *scene("keypoints"), "keypoints", kpt_oks_sigmas=np.full(17, 0.02)))


def test_boxes_scored_as_masks(tmp_path):
    paths = saved(tmp_path, gt=scene("segm")[0], dt=scene()[1])
    assert_same_run(lambda api: scored(api, *paths, "segm"))


def test_results_in_a_whole_coco_file(tmp_path):
    truth, found = scene()
    records = [record | {"id": row + 1, "area": 2000} for row, record in enumerate(found)]
    paths = saved(tmp_path, gt=truth, dt=truth | {"annotations": records})
    assert_same_run(lambda api: finished(api.COCOeval(*(api.COCO(str(path)) for path in paths), "bbox")))


def test_results_as_an_array():
    truth, found = scene()
    rows = np.array([[d["image_id"], *d["bbox"], d["score"], d["category_id"]] for d in found])
    assert_same_run(lambda api: scored(api, truth, rows))


def test_suspect_files_are_scored_as_stated(tmp_path):
    truth, found = scene(images=30)
    for record in found:
        x, y, width, height = record["bbox"]
        record |= {"bbox": [x, y, x + width, y + height], "category_id": record["category_id"] - 1}
    found[3]["bbox"][2] *= -1
    found[5]["score"] = float("nan")
    for results in (found[:5] + found[6:], found):
        paths = saved(tmp_path, gt=truth, dt=results)
        assert_same_run(lambda api, paths=paths: scored(api, *paths))


def move_boxes(run):
    for record in run.cocoDt.dataset["annotations"][::2]:
        record["bbox"][0] += 9


def shrink_areas(run):
    for record in run.cocoGt.anns.values():
        record["area"] /= 4


def replace_a_record(run):
    run.cocoGt.anns[1] = run.cocoGt.anns[1] | {"bbox": [0, 0, 5, 5]}


def empty_an_image(run):
    run.cocoDt.imgToAnns[2].clear()


def swap_the_dataset(run):
    run.cocoGt.dataset = scene(seed=1)[0]
    run.cocoGt.createIndex()


def edit_a_shallow_copy(run):
    copy.copy(run.cocoGt).anns[1]["iscrowd"] = 1


@pytest.mark.parametrize(
    "edit", [move_boxes, shrink_areas, replace_a_record, empty_an_image, swap_the_dataset, edit_a_shallow_copy]
)
def test_edits_in_place_count(edit, tmp_path):
    paths = saved(tmp_path, **dict(zip(("gt", "dt"), scene(), strict=True)))

    def script(api):
        run = scored(api, *paths)
        before = run.stats.copy()
        edit(run)
        assert (finished(run).stats != before).any()
        return run

    assert_same_run(script)


def test_edits_between_the_steps_count():
    def script(api):
        run = api.COCOeval(*loaded(api, *scene()), "bbox")
        run.evaluate()
        for entry in filter(None, run.evalImgs[::2]):
            entry["dtIgnore"][:] = True
        run.accumulate()
        run.eval["recall"][:, 0] = -1
        run.summarize()
        return run

    assert_same_run(script)


def test_params_changed_after_evaluate():
    def script(api):
        run = api.COCOeval(*loaded(api, *scene()), "bbox")
        run.evaluate()
        run.params.recThrs, run.params.imgIds = np.linspace(0, 1, 11), run.params.imgIds[:5]
        run.accumulate()
        run.summarize()
        return run

    assert_same_run(script)


def test_dicts_can_be_made_after_the_files_are_gone_and_after_pickling(tmp_path):
    truth, found = scene()
    paths = saved(tmp_path, gt=truth, dt=found)
    ours, theirs = scored(compat, *paths), scored(THEIRS, *paths)
    for path in paths:
        path.unlink()
    for twin in (pickle.loads(pickle.dumps(ours)), copy.deepcopy(ours), ours):
        assert twin.cocoGt.dataset == truth
        assert twin.cocoDt.anns == theirs.cocoDt.anns
        assert_equal(twin.eval["scores"], theirs.eval["scores"])


def test_files_that_are_not_of_objects(tmp_path):
    captions = {"images": [{"id": 1}], "annotations": [{"id": 1, "image_id": 1, "caption": "a cat"}]}
    paths = saved(tmp_path, gt=captions, dt=[{"image_id": 1, "caption": "a dog"}], index={"images": [{"id": 4}]})
    assert compat.COCO(paths[0]).loadRes(paths[1]).anns[1]["caption"] == "a dog"
    assert compat.COCO(paths[2]).getImgIds() == [4]


def test_errors_are_those_that_callers_catch(tmp_path):
    gt, dt = saved(tmp_path, gt=truth_of([0, 0, 9, 9]), dt=[detection([0, 0, 9, 9], 1, image_id=5)])
    with pytest.raises(AssertionError, match="do not correspond"):
        compat.COCO(gt).loadRes(dt)
    with pytest.raises(AssertionError, match="not supported"):
        compat.COCO(dt)
    with pytest.raises(FileNotFoundError):
        compat.COCO(tmp_path / "none.json")
    dt.write_text("[{")
    with pytest.raises(json.JSONDecodeError):
        compat.COCO(gt).loadRes(dt)
    with pytest.raises(Exception, match="run accumulate"):
        compat.COCOeval(compat.COCO(gt), iouType="bbox").summarize()


class CellByCell(compat.COCOeval):
    def evaluateImg(self, *cell):
        return super().evaluateImg(*cell)


@pytest.mark.parametrize("route", ["at once", "through evalImgs", "cell by cell"])
@pytest.mark.parametrize("ids", [(0, 1), (7, 7)])
def test_annotation_ids_of_zero_and_repeated_ids_are_ordinary(ids, route):
    boxes = [[0, 0, 9, 9], [50, 50, 9, 9]]
    truth = truth_of(*({"bbox": box, "id": number} for box, number in zip(boxes, ids, strict=True)))
    inputs = loaded(compat, truth, [detection(box, 0.5) for box in boxes])
    run = (CellByCell if route == "cell by cell" else compat.COCOeval)(*inputs, "bbox")
    run.evaluate()
    if route != "at once":
        assert run.evalImgs[0]["dtMatches"][0].astype(int).tolist() == list(ids)
    run.accumulate()
    run.summarize()
    assert run.stats[0] == pytest.approx(1)


def test_the_first_number_uses_the_last_cap_when_there_is_no_cap_of_100():
    ours, theirs = (scored(api, *scene(), maxDets=[1, 10, 300]) for api in (compat, THEIRS))
    assert theirs.stats[0] == -1
    assert ours.stats.tolist() == [evaluate(*scene()).metrics["AP"], *theirs.stats[1:]]


def test_no_results_score_zero():
    assert scored(compat, scene()[0], []).stats[0] == 0


@pytest.mark.parametrize("kind", [compat.COCOeval, CellByCell])
def test_keypoints_can_be_pooled_over_classes(kind):
    data = scene("keypoints")
    run = finished(kind(*loaded(compat, *data), "keypoints"), useCats=0)
    assert run.stats[0] == evaluate(*data, iou_type="keypoints", class_agnostic=True).metrics["AP"] > 0


def test_pycocotools_objects_can_be_mixed_in():
    truth, found = scene()
    assert_same_run(lambda api: finished(api.COCOeval(*loaded(THEIRS, truth, found), "bbox")))
    results = compat.COCO.loadRes(indexed(THEIRS, truth), copy.deepcopy(found))
    assert len(results.anns) == len(found)


@pytest.mark.parametrize(
    ("folder", "results", "iou_type"),
    [
        ("coco_val2014_100", "dt_bbox.json", "bbox"),
        ("coco_val2014_100", "dt_segm.json", "segm"),
        ("coco_keypoints_val2017_250", "dt.json", "keypoints"),
    ],
)
def test_public_data(public_data, folder, results, iou_type):
    paths = public_data / folder / "gt.json", public_data / folder / results
    ours, _ = assert_same_run(lambda api: scored(api, *paths, iou_type))
    assert "dataset" not in vars(ours.cocoDt)
