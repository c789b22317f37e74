"""The AP that papers report for a detector without scores, by giving every detection a score of 1.

Tied scores rank in the order of the images and then of the file, so this AP changes when either is shuffled.
"""

from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from detect_eval.analysis.arguments import ScoringOptions, result_of
from detect_eval.arrays import Floats
from detect_eval.errors import UsageError, counted
from detect_eval.loading import Data
from detect_eval.options import checks_types
from detect_eval.report.document import Document, Heading, Printable, Table, span
from detect_eval.results import Result
from detect_eval.scoring import score_tables

_SHOWN = ("AP", "AP50", "AP75", "MR")


@dataclass(frozen=True, eq=False, repr=False)
class ScoreOne(Printable):
    metrics: dict[str, float]  # with the detections in the order of their file
    shuffled: dict[str, Floats]  # the same under each random order

    def document(self) -> Document:
        orders = counted(len(self.shuffled["AP"]), "random order")
        rows = [
            [name, self.metrics[name], span(float(self.shuffled[name].min()), float(self.shuffled[name].max()))]
            for name in _SHOWN
            if not np.isnan(self.metrics.get(name, np.nan))
        ]
        return [
            Heading("AP with every score set to 1"),
            Table(["metric", "as ordered", f"in {orders}"], rows),
            "Only the order of the images and the detections differs between these. Compare models by F1.",
        ]

    def to_dict(self) -> dict[str, Any]:
        spread = {name: {"low": float(own.min()), "high": float(own.max())} for name, own in self.shuffled.items()}
        return {"metrics": dict(self.metrics), "orders": len(self.shuffled["AP"]), "spread": spread}


@checks_types
def ap_with_score_one(
    ground_truth: Result | Data,
    detections: Data | None = None,
    *,
    orders: int = 20,
    seed: int = 0,
    **options: Unpack[ScoringOptions],
) -> ScoreOne:
    """AP as the protocol gives it when every score is 1, and under so many random ``orders`` of images and detections.

    >>> found = ap_with_score_one("datasets/example/gt.json", "datasets/example/model_a.json", orders=5)
    >>> round(found.metrics["AP"], 3), len(found.shuffled["AP"])
    (0.281, 5)
    """
    if not 1 <= orders <= 1000 or seed < 0:
        raise UsageError("orders must be from 1 to 1,000, and the seed a whole number from 0.")
    result = result_of(ground_truth, detections, options)
    found, protocol = result.detections, result.protocol_with_scores
    found = replace(found, score=np.ones(len(found)), account=replace(found.account, has_scores=True))

    def metrics_of(rows: Any, score: Floats) -> dict[str, float]:
        ordered = replace(found.take(rows), score=score.take(found.image.take(rows)))
        return score_tables(result.truth, ordered, protocol, result.chosen_classes, result.chosen_images).metrics

    # A score for each image ranks the images as renumbering them would, and leaves the ties within each.
    random, image_count = np.random.default_rng(seed), len(result.truth.images)
    runs = [metrics_of(random.permutation(len(found)), random.random(image_count)) for _ in range(orders)]
    in_file_order = metrics_of(np.arange(len(found)), np.ones(image_count))
    return ScoreOne(in_file_order, {name: np.array([run[name] for run in runs]) for name in in_file_order})
