"""Optimal LRP (Oksuz et al., 2018): one error from 0 to 1 for localisation, false positives and misses together."""

from dataclasses import dataclass

import numpy as np

from detect_eval.arrays import Floats, defined_mean, ratio, run_starts
from detect_eval.matching import FP
from detect_eval.results import Result

PARTS = ("oLRP", "location", "false_positive", "false_negative")


@dataclass(frozen=True, eq=False)
class Lrp:
    """Lower is better. A class without objects has no value; one without a hit has oLRP 1 and no cut."""

    iou_threshold: float
    classes: dict[str, Floats]  # (K,) each of PARTS, and the "score_threshold" at which LRP is lowest

    @property
    def mean(self) -> dict[str, float]:
        """Each of PARTS over the classes that have it."""
        return {name: defined_mean(self.classes[name]) for name in PARTS}


def optimal_lrp(result: Result, iou: float | None = None) -> Lrp:
    """The lowest LRP along each class's ranking, at one of the result's thresholds (by default 0.5)."""
    matches, threshold = result.matches, result.threshold_index(iou)
    iou, hits, positives = result.protocol.iou_thresholds[threshold], matches.hits(threshold), matches.positives[0]
    # A false positive never lowers LRP, so only the true positives are tried as the last detection to keep.
    cls, first_hit = matches.cls.take(hits.position), np.searchsorted(hits.position, matches.class_start)
    false_places = np.flatnonzero(matches.outcome(threshold) == FP)
    false = np.searchsorted(false_places, hits.position) - np.searchsorted(false_places, matches.class_start).take(cls)
    true = np.arange(1, len(cls) + 1) - first_hit.take(cls)
    slack = np.append([0], np.cumsum(np.maximum(1 - hits.overlap, 0)))
    slack = slack[1:] - slack.take(first_hit.take(cls))
    objects = positives.take(cls)
    lrp = (slack / max(1 - iou, 1e-10) + false + objects - true) / (false + objects)

    best = np.lexsort((lrp, cls)).take(run_starts(cls))
    parts = lrp, slack / true, false / (true + false), ratio(objects - true, objects), result.scores.take(hits.position)
    columns = np.full((len(parts), len(positives)), np.nan)
    columns[np.ix_([0, 3], positives > 0)] = 1
    columns[:, cls.take(best)] = [part.take(best) for part in parts]
    return Lrp(iou, dict(zip((*PARTS, "score_threshold"), columns, strict=True)))
