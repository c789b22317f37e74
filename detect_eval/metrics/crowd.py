"""CrowdHuman's summary: AP under the raw curve, the log-average miss rate and the Jaccard index.

Shapes: A strata, T thresholds, C score thresholds, K classes, U units, B weightings.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from detect_eval.arrays import Anything, Floats, Ints, defined_means
from detect_eval.data import Classes
from detect_eval.errors import Notice
from detect_eval.metrics.curves import Curves, accumulate, tally
from detect_eval.metrics.entry import Grid, Hits, Reweighted, Values
from detect_eval.metrics.jaccard import SCORE_THRESHOLDS, ImageScores, ReweightedJaccard, image_scores
from detect_eval.metrics.miss_rate import MissRateSummary, log_average_miss_rate, miss_rate_note, stratum_suffixes
from detect_eval.protocols import Protocol


def raw_ap(hits: Hits, protocol: Protocol) -> float:
    """The area under straight lines between the points after each detection, with no envelope.

    There is no point at recall 0, so a first detection that is a hit adds nothing, and a perfect detector of n
    objects gets (n - 1) / n.

    >>> raw_ap(Hits(np.array([0, 0, 2]), objects=4, images=1), Protocol())  # TP, TP, FP, FP, TP
    0.3875
    """
    true_before = np.arange(len(hits.false_before))
    judged_before = true_before + hits.false_before
    heights = true_before / np.maximum(judged_before, 1) + (true_before + 1) / (judged_before + 1)
    return float(heights[judged_before > 0].sum() / 2 / hits.objects)


class _WithJaccard:
    """The metrics of the curves, and then JI. Its best score threshold is chosen anew under each weighting."""

    def __init__(self, curves: Reweighted, jaccard: ReweightedJaccard) -> None:
        self._curves, self._jaccard = curves, jaccard
        self.scopes, self.batch = curves.scopes | {"JI": curves.scopes["AP"]}, curves.batch

    def values(self, weights: Anything) -> Values:
        by_class = self._curves.values(weights).by_class
        best = _at_best_threshold(self._jaccard.by_score_threshold(weights), ap=by_class[0])
        by_class = np.concatenate((by_class, best[None]))
        return Values(defined_means(by_class, 1), by_class)


def _at_best_threshold(jaccard: Floats, ap: Floats) -> Floats:
    """(K, ...) from (T, C, K, ...). Like AP, it is undefined for a class without objects."""
    return np.where(np.isnan(ap), np.nan, jaccard.max(1).mean(0))


class CrowdSummary(MissRateSummary):
    headline = "AP"

    @classmethod
    def curve_functions(cls) -> dict[str, Callable[[Hits, Protocol], float]]:
        return {"AP": raw_ap, "MR": log_average_miss_rate}

    @cached_property
    def curves(self) -> Curves:
        """With this summary's own AP, so that plots and warnings show the number that the report does."""
        ap = np.array([self._by_threshold["AP" + suffix] for suffix in stratum_suffixes(self.protocol)])
        return replace(accumulate(tally(self.matches), self.protocol), ap=ap)

    @cached_property
    def _image_scores(self) -> ImageScores:
        return image_scores(self)

    @cached_property
    def _jaccard(self) -> Floats:
        """(T, C, K)"""
        whole = ReweightedJaccard(self._image_scores, self._one_unit, self.matches.class_count)
        return whole.by_score_threshold(np.ones((1, 1)))[..., 0]

    def class_metrics(self) -> dict[str, Floats]:
        columns = super().class_metrics()
        return columns | {"JI": _at_best_threshold(self._jaccard, columns["AP"])}

    def reweighted(self, unit: Ints, most_copies: Anything) -> Reweighted:
        jaccard = ReweightedJaccard(self._image_scores, unit, self.matches.class_count)
        return _WithJaccard(super().reweighted(unit, most_copies), jaccard)

    def warnings(self) -> list[str]:
        scores = self.detections.score.take(self.matches.rows)
        if not ((scores < 0) | (scores > 1)).any():
            return []
        cause = (
            f"{self.detections.source}: its scores run from {scores.min():g} to {scores.max():g}, and JI tries only "
            "the score thresholds 0, 0.1 ... 0.9, so it may be far too low. Rescale them to lie from 0 to 1. AP and "
            "MR depend only on their order."
        )
        return [Notice(cause, code="scores-out-of-range")]

    def details(self) -> dict[str, Any]:
        """Under ``JI_by_score_threshold``, the mean over the classes at the usual IoU threshold."""
        by_class = np.where(self.matches.positives[0] > 0, self._jaccard[self.protocol.usual_threshold], np.nan)
        names = [f"{threshold:.1f}" for threshold in SCORE_THRESHOLDS]
        by_score = dict(zip(names, defined_means(by_class, 1).tolist(), strict=True))
        return super().details() | {"JI_by_score_threshold": by_score}

    @classmethod
    def description(cls, protocol: Protocol) -> str:
        return "AP under the raw curve"

    @classmethod
    def table_columns(cls, protocol: Protocol) -> list[str]:
        return ["images", "objects", "detections", "P", "R", "F1", "AR", "AP"]

    @classmethod
    def shown_metrics(cls, protocol: Protocol, classes: Classes) -> list[str]:
        return [*super().shown_metrics(protocol, classes), "JI"]

    @classmethod
    def tables(cls, protocol: Protocol, classes: Classes, values: Mapping[str, Any]) -> list[Grid | str]:
        blocks: list[Grid | str] = [Grid(["AP", "MR", "JI"], [[values["AP"], values["MR"], values["JI"]]])]
        names = zip(protocol.stratum_names, stratum_suffixes(protocol), strict=True)
        if rows := [[name, values["AP" + suffix], values["MR" + suffix]] for name, suffix in names][1:]:
            blocks.append(Grid(["stratum", "AP", "MR"], rows))
        by_score = values["JI_by_score_threshold"]
        best = max(by_score, key=by_score.get)
        note = f" JI is the Jaccard index at score > {best}, the best of 0, 0.1 ... 0.9 on these images."
        return [*blocks, miss_rate_note(values) + note * (by_score[best] > 0)]


SUMMARY = CrowdSummary
