"""The peers behind one interface, each in its fastest documented use: ``load(gt, dt)``, then ``score(*loaded)``.

``python benchmarks/peers.py NAME GT DT`` is a peer's whole script.
"""

import os
import sys
from importlib import import_module
from pathlib import Path

PEERS = ("ultrafast-pycocotools", "hotcoco", "vernier")


def load(peer, truth, found):
    if peer == "vernier":  # it has no parsed form of a results file; see boxes.py for its loaded form
        dataset = import_module("vernier.instance").CocoDataset
        return dataset.from_json(Path(truth).read_bytes()), Path(found).read_bytes()
    labelled = import_module(peer.replace("-", "_")).COCO(str(truth))
    return labelled, labelled.loadRes(str(found))


def score(peer, truth, found, iou_type="bbox"):
    """The summary numbers, in pycocotools' order."""
    if peer == "vernier":
        api = import_module("vernier.instance")
        geometry = {"bbox": api.Bbox, "segm": api.Segm, "boundary": api.Boundary, "keypoints": api.Keypoints}[
            iou_type
        ]()
        evaluator = api.Evaluator(iou=geometry, parity_mode="strict")
        return list(evaluator.evaluate(truth, found, num_threads=os.cpu_count()).stats)
    run = import_module(peer.replace("-", "_")).COCOeval(truth, found, iou_type)
    run.evaluate()
    run.accumulate()
    run.summarize()
    return list(run.stats)


def from_files(peer, truth, found, iou_type="bbox"):
    return score(peer, *load(peer, truth, found), iou_type)


if __name__ == "__main__":
    print(list(map(float, from_files(*sys.argv[1:]))))
