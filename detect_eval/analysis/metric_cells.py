"""Which area range, thresholds and classes each metric of the summary is the mean over."""

from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Bools
from detect_eval.results import Result
from detect_eval.summary import size_suffixes


class Cells(NamedTuple):
    is_recall: bool
    area: int
    thresholds: slice  # one, or all
    classes: Bools  # (K,) none where the metric is undefined
    cap: int | None = None  # recall counts only so many detections of each image and class


def metric_cells(result: Result) -> list[Cells]:
    """For each of ``result.metrics``, in order."""
    protocol, every = result.protocol, np.ones(len(result.catalogue), np.bool_)
    cells = {}
    for family in ("AP", "AR"):
        whole = cells[family] = Cells(family == "AR", 0, slice(None), every)
        cells |= {family + suffix: whole._replace(area=area) for suffix, area in size_suffixes(protocol).items()}
        for name, iou in (("50", 0.5), ("75", 0.75)):
            at = protocol.threshold_index(iou)
            cells[family + name] = (
                whole._replace(classes=~every) if at is None else whole._replace(thresholds=slice(at, at + 1))
            )
    if "APr" in result.metrics:
        frequency = np.array([str(value)[:1] for value in result.catalogue.fields["frequency"]])
        cells |= {f"AP{group}": cells["AP"]._replace(classes=frequency == group) for group in "rcf"}
    if not (protocol.iou_type == "keypoints" and len(protocol.caps) == 1):  # there, AR50 is at a threshold
        cells |= {
            f"AR{cap or protocol.max_dets_per_image or ''}": cells["AR"]._replace(cap=cap) for cap in protocol.caps
        }
    return [cells[name] for name in result.metrics]
