"""Running one script on pycocotools and on the drop-in, and comparing all that it leaves behind."""

import contextlib
import copy
import io
import re
from types import SimpleNamespace

import numpy as np

from detect_eval import compat
from detect_eval.compat.reference import ReferenceCOCO, ReferenceCOCOeval

THEIRS = SimpleNamespace(COCO=ReferenceCOCO, COCOeval=ReferenceCOCOeval)


def indexed(api, dataset):
    coco = api.COCO()
    coco.dataset = copy.deepcopy(dataset)
    coco.createIndex()
    return coco


def loaded(api, truth, found):
    """From dicts or from paths."""
    labelled = indexed(api, truth) if isinstance(truth, dict) else api.COCO(str(truth))
    return labelled, labelled.loadRes(copy.deepcopy(found) if isinstance(found, list | np.ndarray) else str(found))


def finished(run, **params):
    vars(run.params).update(copy.deepcopy(params))
    run.evaluate()
    run.accumulate()
    run.summarize()
    return run


def scored(api, truth, found, iou_type="bbox", **params):
    return finished(api.COCOeval(*loaded(api, truth, found), iou_type), **params)


def assert_equal(ours, theirs):
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        for key in theirs:
            assert_equal(ours[key], theirs[key])
    elif isinstance(theirs, list | tuple):
        assert len(ours) == len(theirs)
        for pair in zip(ours, theirs, strict=True):
            assert_equal(*pair)
    else:
        assert np.array_equal(ours, theirs)


def assert_same_run(script):
    """``script(api)`` returns a finished COCOeval. Returns ours and theirs."""
    runs, printed = [], []
    for api in (compat, THEIRS):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            runs.append(script(api))
        printed.append(re.sub(r"t=[\d.]+s", "", output.getvalue()))
    ours, theirs = runs
    assert printed[0] == printed[1]
    assert ours.stats.tolist() == theirs.stats.tolist()
    assert list(ours.eval) == list(theirs.eval)
    for key in ("counts", "precision", "recall", "scores"):
        assert_equal(ours.eval[key], theirs.eval[key])
    return ours, theirs
