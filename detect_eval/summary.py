"""The named numbers of a protocol, overall and per class, from its curves."""

import numpy as np

from detect_eval.arrays import Anything, Floats, defined_mean
from detect_eval.curves import Curves
from detect_eval.data import Classes
from detect_eval.parallel import thread_map
from detect_eval.protocols import Protocol

_SIZE_LETTERS = {"small": "s", "medium": "m", "large": "l"}
_CELLS_WORTH_THREADS = 1 << 20


def size_suffixes(protocol: Protocol) -> dict[str, int]:
    """The ending of each area range's metric names, such as "s" in APs, with the range's index."""
    return {_SIZE_LETTERS.get(name, f"_{name}"): area for area, name in enumerate(protocol.ranges) if area}


def summarise(curves: Curves, protocol: Protocol, classes: Classes) -> dict[str, float]:
    """AP, AP50, AP75, AP by size and by LVIS frequency, AR at each cap and AR by size. NaN where undefined."""
    # pycocotools takes one mean over all cells, not a mean of class means; the last bit depends on it.
    cells = curves.precision if protocol.interpolation == "101-point" else curves.ap
    at_iou = {"50": protocol.threshold_index(0.5), "75": protocol.threshold_index(0.75)}
    sizes = size_suffixes(protocol)

    parts: dict[str, Anything] = {"AP": cells[0]}
    parts |= {f"AP{name}": np.zeros(0) if index is None else cells[0, index] for name, index in at_iou.items()}
    parts |= {f"AP{suffix}": cells[area] for suffix, area in sizes.items()}
    if protocol.verified_classes_only and "frequency" in classes.fields:
        frequency = np.array([str(value)[:1] for value in classes.fields["frequency"]])
        parts |= {f"AP{group}": cells[0].compress(frequency == group, -1) for group in "rcf"}
    if protocol.iou_type == "keypoints" and len(protocol.caps) == 1:  # the keypoint benchmark gives AR by threshold
        recall = parts["AR"] = curves.recall[0, 0]
        parts |= {f"AR{name}": np.zeros(0) if index is None else recall[index] for name, index in at_iou.items()}
    else:
        for index, cap in enumerate(protocol.caps):
            parts[f"AR{cap or protocol.max_dets_per_image or ''}"] = curves.recall[0, index]
    parts |= {f"AR{suffix}": curves.recall[area, -1] for suffix, area in sizes.items()}
    values = list(parts.values())
    means = thread_map(defined_mean, values) if cells.size > _CELLS_WORTH_THREADS else map(defined_mean, values)
    return dict(zip(parts, means, strict=True))


def class_metrics(curves: Curves, protocol: Protocol) -> dict[str, Floats]:
    """(K,) AP50, AP75, AP, AR and AP by size."""
    undefined = np.full(curves.ap.shape[-1], np.nan)
    at_iou = {"AP50": protocol.threshold_index(0.5), "AP75": protocol.threshold_index(0.75)}
    columns = {name: undefined if index is None else curves.ap[0, index] for name, index in at_iou.items()}
    columns |= {"AP": curves.ap[0].mean(0), "AR": curves.recall[0, -1].mean(0)}
    return columns | {f"AP{suffix}": curves.ap[area].mean(0) for suffix, area in size_suffixes(protocol).items()}
