"""Scripts that run on the drop-in unchanged, and faster_coco_eval under ``install``."""

import copy
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from detect_eval import UsageError, compat, evaluate
from detect_eval.compat.__main__ import main
from tests.compat.both import finished
from tests.compat.scenes import scene
from tests.scenes import saved

ROOT = Path(__file__).parents[2]
SCRIPT = """
import sys
import os, sibling
from pycocotools.cocoeval import COCOeval
if __name__ == "__main__":
    print(COCOeval.__module__, sys.argv[1:], os.path.isabs(__file__))
    sys.exit(3)
"""


def python(*words, cwd=ROOT):
    command = [sys.executable, "-m", "detect_eval.compat", *map(str, words)]
    return subprocess.run(command, cwd=cwd, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True)


@pytest.mark.parametrize("as_module", [False, True])
def test_a_script_gets_its_arguments_its_folder_and_its_exit_status(as_module, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "sibling.py").touch()
    relative = f"{tmp_path.name}/script.py"
    run = (
        python("-m", "script", "--help", cwd=tmp_path) if as_module else python(relative, "--help", cwd=tmp_path.parent)
    )
    assert (run.returncode, run.stdout) == (3, "detect_eval.compat.cocoeval ['--help'] True\n"), run.stderr


@pytest.mark.parametrize("words", [[], ["-m"], ["--fast"], ["absent.py"], ["-m", "absent.module"]], ids=str)
def test_nothing_to_run_is_a_usage_error(words, capsys):
    assert main(words) == 2
    assert capsys.readouterr().err.startswith(("usage", "absent"))


@pytest.mark.parametrize(
    "call",
    [
        lambda: compat.COCO({"images": []}),
        lambda: compat.COCO().loadRes(None),
        lambda: compat.COCOeval("gt.json", "dt.json", "bbox"),
        lambda: compat.COCOeval(iouType=["bbox"]),
    ],
)
def test_a_wrong_type_is_named(call):
    with pytest.raises(UsageError, match="must be"):
        call()


@pytest.fixture
def faster():
    yield pytest.importorskip("faster_coco_eval")
    compat.uninstall()


def before_and_after_install(script):
    expected = script()
    compat.install()
    run = script()
    assert type(run).__module__ == "detect_eval.compat.faster"
    assert run.stats_as_dict == pytest.approx(expected.stats_as_dict, abs=1e-12)
    for key in ("precision", "recall", "scores"):
        np.testing.assert_allclose(run.eval[key], expected.eval[key], atol=1e-12)
    return run, expected


@pytest.mark.parametrize(
    ("iou_type", "options", "is_ours"),
    [
        ("bbox", {}, True),
        ("segm", {}, True),
        ("keypoints", {}, True),
        ("bbox", {"ranges": {"tiny": [0, 400], "rest": [400, 1e10]}}, True),
        ("bbox", {"extra_calc": True}, False),
        ("keypoints", {"use_area": False}, False),
    ],
    ids=str,
)
def test_faster_coco_eval_keeps_its_numbers(faster, iou_type, options, is_ours):
    def script():
        truth, found = scene(iou_type)
        labelled = faster.COCO(truth)
        return finished(faster.COCOeval_faster(labelled, labelled.loadRes(found), iou_type, **options))

    run, expected = before_and_after_install(script)
    assert ("matched" not in run.eval) == is_ours
    np.testing.assert_equal(run.ious, expected.ious)
    np.testing.assert_equal(
        run.extended_metrics["class_map"][0]["recall"], expected.extended_metrics["class_map"][0]["recall"]
    )


@pytest.mark.parametrize(("iou_type", "diverged"), [("bbox", False), ("segm", False), ("bbox", True)])
def test_batches_that_are_collected_and_assigned_back(faster, iou_type, diverged):
    """As in RT-DETR and D-FINE."""
    truth, found = scene(iou_type)
    if diverged:
        found[3]["bbox"][0] = float("inf")

    def script():
        labelled = faster.COCO(copy.deepcopy(truth))
        run, seen, entries = faster.COCOeval_faster(labelled, iouType=iou_type, separate_eval=True), [], []
        for batch in ([7, 8, 9], [1, 2, 3, 4], [5], [1, 6, 10, 11, 12]):
            results = [dict(record) for record in found if record["image_id"] in batch and batch != [5]]
            run.cocoDt, run.params.imgIds = labelled.loadRes(results) if results else faster.COCO(), batch
            run.evaluate()
            seen += batch
            entries.append(np.array(run._evalImgs_cpp).reshape(3, 4, len(batch)))
        ids, first = np.unique(seen, return_index=True)
        run._evalImgs_cpp = np.concatenate(pickle.loads(pickle.dumps(entries)), 2)[..., first].ravel().tolist()
        run.params.imgIds = ids.tolist()
        run._paramsEval = copy.deepcopy(run.params)
        run.accumulate()
        run.summarize()
        return run

    run, _ = before_and_after_install(script)
    assert ("matched" in run.eval) == diverged


def test_after_faster_coco_eval_has_taken_pycocotools_names(faster, tmp_path):
    paths = saved(tmp_path, **dict(zip(("gt", "dt"), scene("segm"), strict=True)))
    program = """
import sys, faster_coco_eval
faster_coco_eval.init_as_pycocotools()
import detect_eval.compat as compat
compat.install()
import pycocotools.coco, pycocotools.cocoeval
for api, runs in ((compat, compat), (pycocotools.coco, pycocotools.cocoeval)):
    truth = api.COCO(sys.argv[1])
    run = runs.COCOeval(truth, truth.loadRes(sys.argv[2]), "segm")
    run.evaluate(), run.accumulate(), run.summarize()
    print(run.stats[0], "matched" in run.eval, file=sys.stderr)
"""
    run = subprocess.run([sys.executable, "-c", program, *paths], cwd=ROOT, capture_output=True, text=True)
    assert run.stderr.splitlines() == [f"{evaluate(*paths).metrics['AP']} False"] * 2
