"""The ways in which training frameworks drive pycocotools, and ``install``."""

import copy
import pickle
import sys
from types import ModuleType

import numpy as np
import pycocotools.coco
import pycocotools.cocoeval
import pytest

from detect_eval import compat
from tests.compat.both import THEIRS, assert_equal, assert_same_run, finished, indexed, loaded, scored
from tests.compat.scenes import scene
from tests.scenes import saved
from tests.streaming.feeding import per_image


@pytest.fixture
def uninstalled_afterwards():
    yield
    compat.uninstall()


@pytest.mark.parametrize("iou_type", ["bbox", "segm", "keypoints"])
def test_batches_whose_entries_are_gathered_and_assigned_back(iou_type):
    """As in torchvision's reference training scripts."""
    truth, found = scene(iou_type)

    def script(api):
        labelled = copy.deepcopy(indexed(api, truth))
        run, seen, entries = api.COCOeval(labelled, iouType=iou_type), [], []
        for batch in ([7, 8, 9], [1, 2, 3, 4], [5], [6, 10, 11, 12, 1]):
            results = [dict(record) for record in found if record["image_id"] in batch and batch != [5]]
            run.cocoDt = api.COCO.loadRes(labelled, results) if results else api.COCO()
            run.params.imgIds = batch
            run.evaluate()
            seen += run.params.imgIds
            entries.append(np.asarray(run.evalImgs).reshape(-1, len(run.params.areaRng), len(batch)))
        ids, first = np.unique(seen, return_index=True)
        run.evalImgs = list(np.concatenate(pickle.loads(pickle.dumps(entries)), 2)[..., first].flatten())
        run.params.imgIds = list(ids)
        run._paramsEval = copy.deepcopy(run.params)
        run.accumulate()
        run.summarize()
        return run

    ours, _ = assert_same_run(script)
    assert ours.stats[0] > 0.05


def test_one_object_evaluated_again_for_each_class():
    def script(api):
        run = api.COCOeval(*loaded(api, *scene()), "bbox")
        run.history = [(finished(run, catIds=[category]).stats, run.ious) for category in (2, 1, 3)]
        return run

    ours, theirs = assert_same_run(script)
    assert_equal(ours.history, theirs.history)


def ignoring_short_objects(base):
    class Run(base):
        def _prepare(self):
            super()._prepare()
            for objects in self._gts.values():
                for each in objects:
                    each["ignore"] = each["ignore"] or each["bbox"][3] < 30

    return Run


def counting_crowds(base):
    class Run(base):
        def _prepare(self):
            super()._prepare()
            for objects in self._gts.values():
                for each in objects:
                    each["ignore"] = 0

    return Run


def with_kinder_overlaps(base):
    class Run(base):
        def computeIoU(self, *cell):
            return np.sqrt(super().computeIoU(*cell))

        def computeOks(self, *cell):
            return np.sqrt(super().computeOks(*cell))

    return Run


def skipping_odd_images(base):
    class Run(base):
        def evaluateImg(self, image, *rest):
            return None if image % 2 else super().evaluateImg(image, *rest)

    return Run


def with_its_own_summary(base):
    class Run(base):
        def summarize(self):
            self.stats = self.eval["precision"].mean((0, 1, 2, 3))

    return Run


def patched_on_the_object(base):
    def make(*arguments):
        run = base(*arguments)
        run.computeIoU = run.computeOks = lambda *cell: []
        return run

    return make


@pytest.mark.parametrize("iou_type", ["bbox", "segm", "keypoints"])
@pytest.mark.parametrize(
    "derive",
    [
        ignoring_short_objects,
        counting_crowds,
        with_kinder_overlaps,
        skipping_odd_images,
        with_its_own_summary,
        patched_on_the_object,
    ],
)
def test_overrides_are_honoured(derive, iou_type, tmp_path):
    paths = saved(tmp_path, **dict(zip(("gt", "dt"), scene(iou_type, images=6), strict=True)))
    ours, theirs = assert_same_run(lambda api: finished(derive(api.COCOeval)(*loaded(api, *paths), iou_type)))
    assert_equal(ours.evalImgs, theirs.evalImgs)
    assert ours.stats.tolist() != scored(compat, *paths, iou_type).stats.tolist()


def test_a_subclass_that_drives_the_steps_itself():
    """As Detectron2's does before it hands over to C++."""

    def script(api):
        run = api.COCOeval(*loaded(api, *scene("segm")), "segm")
        run._prepare()
        cells = [(image, category) for category in run.params.catIds for image in run.params.imgIds]
        run.ious = {cell: run.computeIoU(*cell) for cell in cells}
        run.evalImgs = [
            run.evaluateImg(image, category, limits, 100)
            for category in run.params.catIds
            for limits in run.params.areaRng
            for image in run.params.imgIds
        ]
        run._paramsEval = copy.deepcopy(run.params)
        run.accumulate()
        run.summarize()
        return run

    ours, theirs = assert_same_run(script)
    assert_equal(dict(ours._gts), dict(theirs._gts))


@pytest.mark.parametrize("method", ["createIndex", "getAnnIds", "annToRLE"])
def test_overrides_of_the_data_set_are_honoured(method, tmp_path):
    paths = saved(tmp_path, **dict(zip(("gt", "dt"), scene("segm"), strict=True)))

    def script(api):
        def createIndex(self):
            del self.dataset["annotations"][::3]
            api.COCO.createIndex(self)

        def getAnnIds(self, **filters):
            return api.COCO.getAnnIds(self, **filters)[::2]

        def annToRLE(self, annotation):
            return api.COCO.annToRLE(self, self.anns[1])

        chosen = next(each for each in (createIndex, getAnnIds, annToRLE) if each.__name__ == method)
        labelled = type("Own", (api.COCO,), {method: chosen})(str(paths[0]))
        return finished(api.COCOeval(labelled, labelled.loadRes(str(paths[1])), "segm"))

    ours, _ = assert_same_run(script)
    assert ours.stats[0] != scored(compat, *paths, "segm").stats[0]


def test_install_reaches_what_was_imported_before(monkeypatch, uninstalled_afterwards):
    framework = ModuleType("framework")
    monkeypatch.setitem(sys.modules, "framework", framework)
    source = "from pycocotools.coco import COCO as _COCO\nfrom pycocotools.cocoeval import COCOeval\n"
    exec(source + "Reference = COCOeval\nclass Own(COCOeval): pass", vars(framework))
    earlier, expected = indexed(THEIRS, scene()[0]), scored(THEIRS, *scene("segm"), "segm").stats

    compat.install()
    compat.install()

    assert pycocotools.coco.COCO is framework._COCO is compat.COCO
    assert pycocotools.cocoeval.COCOeval is framework.COCOeval is compat.COCOeval
    assert framework.Reference is THEIRS.COCOeval
    run = finished(framework.Own(*loaded(compat, *scene("segm")), "segm"))
    assert isinstance(run, compat.COCOeval)
    assert run.stats.tolist() == expected.tolist()
    assert pickle.loads(pickle.dumps(earlier)).anns == earlier.anns

    compat.uninstall()

    assert pycocotools.coco.COCO is THEIRS.COCO
    assert framework.Own.__bases__ == (THEIRS.COCOeval,)


def test_a_patch_from_before_install_stays_in_force(monkeypatch, uninstalled_afterwards):
    monkeypatch.setattr(THEIRS.COCOeval, "evaluateImg", lambda *_: None)
    compat.install()
    assert scored(compat, *scene()).stats[0] == -1
    compat.uninstall()
    assert scored(compat, *scene()).stats[0] > 0


@pytest.mark.parametrize("iou_type", ["bbox", ("bbox", "segm")], ids=str)
def test_torchmetrics_gives_its_unpatched_numbers(iou_type, uninstalled_afterwards):
    torch = pytest.importorskip("torch")
    pytest.importorskip("torchvision")
    detection = pytest.importorskip("torchmetrics.detection")
    batch = per_image(*scene("segm", keep_boxes=True), torch.as_tensor, ids=False)

    def numbers():
        metric = detection.MeanAveragePrecision("xywh", iou_type, class_metrics=True, extended_summary=True)
        metric.update(*batch)
        return dict(metric.compute())

    expected = numbers()
    compat.install()
    assert_equal(numbers(), expected)
