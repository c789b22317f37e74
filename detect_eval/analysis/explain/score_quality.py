"""How good the scores are: as probabilities, and for choosing which detections to keep.

Calibration is measured by D-ECE (Kuppers et al., 2020) and LaECE (Oksuz et al., 2023). Optimal LRP (Oksuz et al.,
2018) is one error from 0 to 1 for localisation, false positives and misses together, at the best score threshold.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaln

from detect_eval.analysis.arguments import class_thresholds
from detect_eval.arrays import Floats, Ints, defined_mean, ratio, run_starts
from detect_eval.matching import FP, IGNORED, Pairs
from detect_eval.options import ScoreThreshold
from detect_eval.results import Result

BINS, LAECE_BINS = 10, 25
LRP_PARTS = ("oLRP", "location", "false_positive", "false_negative")


@dataclass(frozen=True, eq=False)
class Calibration:
    """Everything is NaN, and ``reason`` says why, where calibration has no meaning."""

    iou_threshold: float
    d_ece: float  # the mean gap between score and precision, classes pooled
    la_ece: float  # the same for precision times overlap, averaged over classes
    class_d_ece: Floats  # (K,)
    class_la_ece: Floats
    # What perfectly calibrated scores would show on average. It rises as the detections grow fewer.
    d_ece_floor: float
    class_la_ece_floor: Floats
    # The reliability diagram. Bins are (low, high], and the first includes 0.
    edges: Floats  # (BINS + 1,)
    count: Ints  # (BINS,)
    mean_score: Floats
    precision: Floats
    reason: str | None = None

    @property
    def overconfidence(self) -> float:
        """The mean score less the precision: above 0 when scores promise too much."""
        return float(ratio(np.nansum((self.mean_score - self.precision) * self.count), self.count.sum()))

    @property
    def la_ece_floor(self) -> float:
        return defined_mean(self.class_la_ece_floor)

    def of_class(self, index: int) -> dict[str, float]:
        columns = {"D-ECE": self.class_d_ece, "LaECE": self.class_la_ece, "LaECE floor": self.class_la_ece_floor}
        return {name: float(values[index]) for name, values in columns.items()}

    def to_dict(self) -> dict[str, Any]:
        columns = self.edges[:-1], self.edges[1:], self.count, self.mean_score, self.precision
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return {
            "D-ECE": self.d_ece,
            "LaECE": self.la_ece,
            "D-ECE floor": self.d_ece_floor,
            "LaECE floor": self.la_ece_floor,
            "overconfidence": self.overconfidence,
            "detections": int(self.count.sum()),
            "bins": [dict(zip(("low", "high", "count", "mean_score", "precision"), row, strict=True)) for row in rows],
            "reason": self.reason,
        }


def calibration(
    result: Result, iou: float | None = None, score_threshold: ScoreThreshold | Floats = 0.0
) -> Calibration:
    """Calibration of the true and false positives at or above a score threshold, in the classes that have objects.

    Args:
        iou: One of the result's thresholds. By default 0.5.
        score_threshold: As for ``evaluate``, or (K,) thresholds. By default every detection counts.
    """
    matches, iou_index, scores = result.matches, result.threshold_index(iou), result.scores
    thresholds = np.where(matches.positives[0] > 0, class_thresholds(result, score_threshold), np.inf)
    kept = (scores >= np.repeat(thresholds, np.diff(matches.class_start))) & (matches.outcome(iou_index) != IGNORED)
    reason = None if kept.any() else "There are no detections to judge."
    if len(scores) and not 0 <= scores.min() <= scores.max() <= 1:
        kept[:], reason = False, f"Scores run from {scores.min():.4g} to {scores.max():.4g}, so are not probabilities."
    if not result.has_scores:
        kept[:], reason = False, "The detections have no scores."
    hits = matches.hits(iou_index)
    hits = hits.take(np.flatnonzero(kept.take(hits.position)))
    score, cls = scores.compress(kept), matches.cls.compress(kept)
    hit_score, hit_cls = scores.take(hits.position), matches.cls.take(hits.position)

    def sums(bins: int, score: Floats, cls: Ints, *weights: Floats | None) -> list[Any]:
        cell = np.searchsorted(np.linspace(0, 1, bins + 1)[1:-1], score) + cls * bins
        return [np.bincount(cell, weight, len(thresholds) * bins).reshape(-1, bins) for weight in weights]

    count, promised = sums(BINS, score, cls, None, score)
    (true,) = sums(BINS, hit_score, hit_cls, None)
    fine_count, fine_promised = sums(LAECE_BINS, score, cls, None, score)
    (overlap,) = sums(LAECE_BINS, hit_score, hit_cls, quality := _quality(result, hits, iou_index))
    class_la_ece = ratio(np.abs(overlap - fine_promised).sum(1), count.sum(1))
    usual_overlap = float(quality.mean()) if len(hit_score) else 1.0
    return Calibration(
        iou_threshold=result.protocol.iou_thresholds[iou_index],
        d_ece=float(ratio(np.abs((true - promised).sum(0)).sum(), count.sum())),
        la_ece=defined_mean(class_la_ece),
        class_d_ece=ratio(np.abs(true - promised).sum(1), count.sum(1)),
        class_la_ece=class_la_ece,
        d_ece_floor=float(ratio(_gap_by_chance(count.sum(0), promised.sum(0), 1).sum(), count.sum())),
        class_la_ece_floor=ratio(_gap_by_chance(fine_count, fine_promised, usual_overlap).sum(1), count.sum(1)),
        edges=np.linspace(0, 1, BINS + 1),
        count=count.sum(0),
        mean_score=ratio(promised.sum(0), count.sum(0)),
        precision=ratio(true.sum(0), count.sum(0)),
        reason=reason,
    )


def _quality(result: Result, hits: Pairs, iou_index: int) -> Floats:
    """How well each hit is placed, from 0 to 1: its overlap, or what its distance leaves of the threshold."""
    if not result.protocol.geometry.is_distance:
        return hits.overlap
    return 1 + hits.overlap / np.maximum(_thresholds(result, hits, iou_index), 1e-10)


def _thresholds(result: Result, hits: Pairs, iou_index: int) -> Floats:
    by_class = result.protocol.thresholds_of(result.truth.classes)[iou_index]
    thresholds: Floats = by_class.take(result.truth.objects.cls.take(hits.object))
    return thresholds


def _gap_by_chance(count: Ints, promised: Floats, worth: float) -> Floats:
    """For each bin, how far its hits fall from the sum of its scores on average, if the scores are calibrated.

    Each detection is then a hit, and worth ``worth``, with the chance that its bin's mean score calls for. The mean
    absolute deviation of such a binomial count is De Moivre's.

    >>> _gap_by_chance(np.array([2]), np.array([1.0]), 1).round(6).tolist()  # 0, 1, 1 or 2 hits for a promise of 1
    [0.5]
    """
    mean_score = promised / np.maximum(count, 1)
    is_random = (mean_score > 0) & (mean_score < worth)
    n, chance = count[is_random], mean_score[is_random] / worth
    above = np.minimum(np.floor(n * chance).astype(np.intp) + 1, n)
    log_ways = gammaln(n + 1) - gammaln(above + 1) - gammaln(n - above + 1)
    gap = np.zeros(count.shape)
    gap[is_random] = 2 * worth * above * np.exp(log_ways + above * np.log(chance) + (n - above + 1) * np.log1p(-chance))
    return gap


@dataclass(frozen=True, eq=False)
class Lrp:
    """Lower is better. A class without objects has no value; one without a hit has oLRP 1 and no threshold."""

    iou_threshold: float
    classes: dict[str, Floats]  # (K,) each of LRP_PARTS, and the "score_threshold" at which LRP is lowest

    @property
    def mean(self) -> dict[str, float]:
        """Each of LRP_PARTS over the classes that have it."""
        return {name: defined_mean(self.classes[name]) for name in LRP_PARTS}


def optimal_lrp(result: Result, iou: float | None = None) -> Lrp:
    """The lowest LRP along each class's ranking, at one of the result's thresholds (by default 0.5)."""
    matches, iou_index = result.matches, result.threshold_index(iou)
    iou, hits, positives = result.protocol.iou_thresholds[iou_index], matches.hits(iou_index), matches.positives[0]
    # A false positive never lowers LRP, so only the true positives are tried as the last detection to keep.
    cls, first_hit = matches.cls.take(hits.position), np.searchsorted(hits.position, matches.class_start)
    false_places = np.flatnonzero(matches.outcome(iou_index) == FP)
    false = np.searchsorted(false_places, hits.position) - np.searchsorted(false_places, matches.class_start).take(cls)
    true = np.arange(1, len(cls) + 1) - first_hit.take(cls)
    slack = np.append([0], np.cumsum(np.maximum(1 - _quality(result, hits, iou_index), 0)))
    slack = slack[1:] - slack.take(first_hit.take(cls))
    objects = positives.take(cls)
    least_quality = 0 if result.protocol.geometry.is_distance else _thresholds(result, hits, iou_index)
    lrp = (slack / np.maximum(1 - least_quality, 1e-10) + false + objects - true) / (false + objects)

    best = np.lexsort((lrp, cls)).take(run_starts(cls))
    parts = lrp, slack / true, false / (true + false), ratio(objects - true, objects), result.scores.take(hits.position)
    columns = np.full((len(parts), len(positives)), np.nan)
    columns[np.ix_([0, 3], positives > 0)] = 1
    columns[:, cls.take(best)] = [part.take(best) for part in parts]
    if not result.has_scores:  # there is no ranking to stop in
        columns[:] = np.nan
    return Lrp(iou, dict(zip((*LRP_PARTS, "score_threshold"), columns, strict=True)))
