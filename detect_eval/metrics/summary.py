"""AP and AR, overall and per class, from the curves: the summary of most protocols."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from detect_eval.arrays import Anything, Floats, Ints, defined_mean
from detect_eval.data import Classes
from detect_eval.metrics.curves import Cells, Curves
from detect_eval.metrics.entry import Grid, Reweighted, Summary
from detect_eval.parallel import thread_map
from detect_eval.protocols import Protocol

_SIZE_LETTERS = {"small": "s", "medium": "m", "large": "l"}
_METRICS_PER_ROW = 9
_CELLS_WORTH_THREADS = 1 << 20


def size_suffixes(protocol: Protocol) -> dict[str, int]:
    """The ending of each stratum's metric names, such as "s" in APs, with the stratum's index."""
    letters = {name: letter for name, letter in _SIZE_LETTERS.items() if name in protocol.area_ranges}
    return {letters.get(name, f"_{name}"): stratum for stratum, name in enumerate(protocol.stratum_names) if stratum}


def at_threshold(metric: str, suffix: str) -> str:
    """The name of a metric at one threshold: "AP50", but "F1_50"."""
    return metric + "_" * (metric[-1].isdigit() and bool(suffix)) + suffix


def recall_name(protocol: Protocol) -> str:
    """The name of the recall at the largest cap, such as AR100."""
    return f"AR{protocol.caps[-1] or protocol.max_dets_per_image or ''}"


def metric_cells(protocol: Protocol, classes: Classes) -> dict[str, Cells]:
    """AP, AP50, AP75, AP by size and by LVIS frequency, AR at each cap and AR by size."""
    every, sizes = np.ones(len(classes), np.bool_), size_suffixes(protocol)
    ap, ar = Cells(False, 0, slice(None), every), Cells(True, 0, slice(None), every)

    def by_threshold(name: str, whole: Cells) -> dict[str, Cells]:
        cells = {name: whole}
        for suffix, at in protocol.named_thresholds().items():
            cells[name + suffix] = (
                whole._replace(classes=~every) if at is None else whole._replace(thresholds=slice(at, at + 1))
            )
        return cells

    cells = by_threshold("AP", ap) | {f"AP{suffix}": ap._replace(stratum=stratum) for suffix, stratum in sizes.items()}
    if protocol.verified_classes_only and "frequency" in classes.fields:
        frequency = np.array([str(value)[:1] for value in classes.fields["frequency"]])
        cells |= {f"AP{group}": ap._replace(classes=frequency == group) for group in "rcf"}
    by_size = {f"AR{suffix}": ar._replace(stratum=stratum) for suffix, stratum in sizes.items()}
    if protocol.geometry.recall_by_threshold and len(protocol.caps) == 1:
        # The keypoint benchmark gives AR by threshold. The name after the cap follows, as every protocol has it.
        cells |= by_threshold("AR", ar) | by_size
        return cells if recall_name(protocol) in cells else cells | {recall_name(protocol): ar}
    return (
        cells | {f"AR{cap}": ar._replace(cap=cap) for cap in protocol.caps[:-1]} | {recall_name(protocol): ar} | by_size
    )


def summarise(curves: Curves, protocol: Protocol, classes: Classes) -> dict[str, float]:
    """The value of each metric; NaN where it is undefined."""
    # pycocotools takes one mean over all cells, not a mean of class means; the last bit depends on it.
    ap = curves.precision if protocol.interpolation == "101-point" else curves.ap

    def mean(cells: Cells) -> float:
        cap = -1 if cells.cap is None else protocol.caps.index(cells.cap)
        values = (curves.recall[cells.stratum, cap] if cells.is_recall else ap[cells.stratum])[cells.thresholds]
        return defined_mean(values if cells.classes.all() else values.compress(cells.classes, -1))

    metrics = metric_cells(protocol, classes)
    parts = list(metrics.values())
    return dict(
        zip(metrics, thread_map(mean, parts) if ap.size > _CELLS_WORTH_THREADS else map(mean, parts), strict=True)
    )


def class_metrics(curves: Curves, protocol: Protocol) -> dict[str, Floats]:
    """(K,) AP50, AP75, AP, AR and AP by size."""
    undefined = np.full(curves.ap.shape[-1], np.nan)
    named = protocol.named_thresholds()
    columns = {f"AP{suffix}": undefined if at is None else curves.ap[0, at] for suffix, at in named.items()}
    columns |= {"AP": curves.ap[0].mean(0), "AR": curves.recall[0, -1].mean(0)}
    return columns | {f"AP{suffix}": curves.ap[stratum].mean(0) for suffix, stratum in size_suffixes(protocol).items()}


class ApSummary(Summary):
    headline = "AP"

    def metrics(self) -> dict[str, float]:
        return summarise(self.curves, self.protocol, self.catalogue)

    def class_metrics(self) -> dict[str, Floats]:
        return class_metrics(self.curves, self.protocol)

    def reweighted(self, unit: Ints, most_copies: Anything) -> Reweighted:
        from detect_eval.metrics.reweighted_ap import ReweightedAp

        return ReweightedAp(self, metric_cells(self.protocol, self.catalogue), unit)

    @classmethod
    def description(cls, protocol: Protocol) -> str:
        return f"{protocol.interpolation} AP"

    @classmethod
    def table_columns(cls, protocol: Protocol) -> list[str]:
        """Without one that would only repeat AP."""
        several = len(protocol.iou_thresholds) > 1
        named = [f"AP{suffix}" for suffix, at in protocol.named_thresholds().items() if several and at is not None]
        return ["images", "objects", "detections", "P", "R", "F1", *named, "AP", "AR"]

    @classmethod
    def shown_metrics(cls, protocol: Protocol, classes: Classes) -> list[str]:
        """None whose threshold was not evaluated, and no second name for AR."""
        cells = metric_cells(protocol, classes)
        names = [name for name, own in cells.items() if own.classes.any() or not name[2:].isdecimal()]
        return [name for name in names if name == "AR" or cells[name] is not cells.get("AR")]

    @classmethod
    def tables(cls, protocol: Protocol, classes: Classes, values: Mapping[str, Any]) -> list[Grid | str]:
        families = [[name for name in cls.shown_metrics(protocol, classes) if name[:2] == own] for own in ("AP", "AR")]
        rows = [
            names[at : at + _METRICS_PER_ROW] for names in families for at in range(0, len(names), _METRICS_PER_ROW)
        ]
        return [Grid(names, [[values[name] for name in names]]) for names in rows]


SUMMARY = ApSummary
