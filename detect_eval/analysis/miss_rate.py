"""Recall against false positives per image: FROC, and the log-average miss rate."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from detect_eval.analysis.arguments import (
    ScoringOptions,
    result_and_label,
    result_of,
)
from detect_eval.analysis.score_curves import score_curve, score_curves
from detect_eval.arrays import Floats, ratio
from detect_eval.classification.curves import ScoreCurve
from detect_eval.data import Label
from detect_eval.loading import Data
from detect_eval.metrics.miss_rate import LEVELS, fppi_and_recall, fppi_levels, log_average, miss_rates
from detect_eval.options import FppiReading, checks_types
from detect_eval.protocols import Protocol
from detect_eval.report.document import Document, Heading, Table
from detect_eval.results import Result

FROC_LEVELS = (0.125, 0.25, 0.5, 1, 2, 4, 8)  # as in LUNA16
MISS_RATE_LEVELS = LEVELS


@dataclass(frozen=True, eq=False)
class Froc:
    """A point for no detections, then one for each distinct score. Recall is NaN without objects."""

    thresholds: Floats
    fp_per_image: Floats  # images with no objects count too
    recall: Floats
    levels: tuple[float, ...] = LEVELS  # these two are the protocol's, for the log-average miss rate
    reading: FppiReading = "within"

    @classmethod
    def of(cls, curve: ScoreCurve, images: int, protocol: Protocol | None = None) -> "Froc":
        protocol = protocol or Protocol()
        levels = tuple(fppi_levels(protocol).tolist())
        return cls(curve.thresholds, ratio(curve.fp, images), curve.recall, levels, protocol.fppi_reading)

    def miss_rate_at(self, fp_per_image: ArrayLike) -> Floats:
        """Read at the last point that has no more false positives than this."""
        return miss_rates(self.fp_per_image, self.recall, fp_per_image)

    def recall_at(self, fp_per_image: ArrayLike) -> Floats:
        """Read along straight lines between the points, and level after the last."""
        recall: Floats = np.interp(np.asarray(fp_per_image, np.float64), self.fp_per_image, self.recall)
        return recall

    @property
    def mean_recall(self) -> float:
        """The FROC score, or CPM: the mean recall at 1/8, 1/4, ... 8 false positives per image."""
        return float(self.recall_at(FROC_LEVELS).mean())

    @property
    def log_average_miss_rate(self) -> float:
        """The geometric mean of the miss rate at nine levels from 0.01 to 1 false positives per image."""
        return log_average(miss_rates(self.fp_per_image, self.recall, self.levels, self.reading))

    def to_dict(self) -> dict[str, Any]:
        return {
            "log_average_miss_rate": self.log_average_miss_rate,
            "mean_recall": self.mean_recall,
            "fp_per_image": list(FROC_LEVELS),
            "recall": self.recall_at(FROC_LEVELS).tolist(),
        }


@checks_types
def froc(
    ground_truth: Result | Data,
    detections: Data | Label | None = None,
    label: Label | None = None,
    *,
    iou: float | None = None,
    **options: Unpack[ScoringOptions],
) -> Froc:
    """The curve of one class, given by name or id, or of all classes together.

    >>> curve = froc("datasets/example/gt.json", "datasets/example/model_a.json")
    >>> round(curve.log_average_miss_rate, 3)
    0.627
    """
    result, label = result_and_label(ground_truth, detections, label, options)
    return Froc.of(score_curve(result, label=label, iou=iou), result.image_count, result.protocol)


@checks_types
def froc_by_class(
    ground_truth: Result | Data,
    detections: Data | None = None,
    *,
    iou: float | None = None,
    **options: Unpack[ScoringOptions],
) -> dict[str, Froc]:
    """The curve of each class that has objects, by name.

    >>> curves = froc_by_class("datasets/example/gt.json", "datasets/example/model_a.json")
    >>> round(curves["car"].mean_recall, 3)
    0.837
    """
    result = result_of(ground_truth, detections, options)
    curves = score_curves(result, iou=iou)
    return {name: Froc.of(curve, result.image_count, result.protocol) for name, curve in curves.items()}


def froc_by_stratum(result: Result) -> dict[str, Froc]:
    """The curves behind the summary's miss rates, with a point for each hit and no scores.

    They are named by stratum and, where several classes have objects, by class.
    """
    protocol, names, curves = result.protocol, result.catalogue.distinct_names(), {}
    levels, has_several = tuple(fppi_levels(protocol).tolist()), result.matches.positives.any(0).sum() > 1
    for stratum, name in enumerate(protocol.stratum_names):
        for cls, hits in result.summary.hits(protocol.usual_threshold, stratum).items():
            fppi, recall = fppi_and_recall(hits)
            title = f"{names[cls]}, {name}" if has_several else name
            curves[title] = Froc(np.full(len(fppi), np.nan), fppi, recall, levels, protocol.fppi_reading)
    return curves


def froc_document(overall: Froc, classes: Mapping[str, Froc]) -> Document:
    def row(name: str, curve: Froc) -> list[Any]:
        return [name, *curve.recall_at(FROC_LEVELS).tolist(), curve.mean_recall, curve.log_average_miss_rate]

    header = ["Class", *(f"{level:g}" for level in FROC_LEVELS), "Mean", "LAMR"]
    return [
        Heading("Recall at each number of false positives per image (FROC)"),
        Table(header, [row(*pair) for pair in classes.items()], row("all classes", overall)),
        "LAMR is the log-average miss rate from 0.01 to 1 false positives per image. Lower is better.",
    ]
