"""A result's metrics on each resample, from the matches that are already there. Shapes: K classes, I images."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from detect_eval.analysis.arguments import class_thresholds
from detect_eval.analysis.score_curves import Judged
from detect_eval.analysis.uncertainty.bootstrap import Draws, Progress, Replicates, part_of, replicate
from detect_eval.arrays import Anything, Floats, Ints
from detect_eval.metrics.ap_plan import by_class_and_unit
from detect_eval.metrics.counts import Counts
from detect_eval.metrics.entry import Scope, Values
from detect_eval.results import Result

RATES = ("P", "R", "F1")


def summary_replicates(
    result: Result, draws: Draws, progress: Progress = None, by_class: Collection[str] | None = None
) -> Replicates:
    """The summary on each resample. By default only the headline metric is kept for each class."""
    metrics = result.summary.reweighted(draws.units.of_image)
    replicates = replicate(result, metrics, draws, by_class or [result.headline], progress)
    return _with_own_values(replicates, result) if draws.units.image_count == result.image_count else replicates


def paired_replicates(a: Result, b: Result, draws: Draws, progress: Progress = None) -> tuple[Replicates, Replicates]:
    return summary_replicates(a, draws, part_of(progress, 0, 2)), summary_replicates(b, draws, part_of(progress, 1, 2))


def rate_replicates(result: Result, draws: Draws) -> Replicates:
    """P, R and F1 at the result's score threshold, which stays the same in every resample."""
    return replicate(result, ReweightedRates(result, draws.units.of_image, class_thresholds(result)), draws, RATES)


def _with_own_values(replicates: Replicates, result: Result) -> Replicates:
    """The result's own values equal the reweighted ones but for the last bits, and are those that reports show."""
    columns = result.class_columns
    return replace(
        replicates,
        overall=replicates.overall._replace(value=np.array([result.metrics[name] for name in replicates.names])),
        by_class={name: own._replace(value=columns.get(name, own.value)) for name, own in replicates.by_class.items()},
    )


class ReweightedRates:
    """``RATES`` of each class and of all classes together.

    Args:
        unit: (I,) the unit of each image, or -1 to leave the image out.
        score_thresholds: (K,)
    """

    batch = 128

    def __init__(self, result: Result, unit: Ints, score_thresholds: Floats) -> None:
        judged, class_count = Judged.of(result), len(result.catalogue)
        kept = judged.score >= score_thresholds.take(judged.cls)

        def tally(cls: Ints, image: Ints) -> csr_array:
            return by_class_and_unit(cls, image, unit, class_count)

        true, false = kept & judged.is_tp, kept & ~judged.is_tp
        self._true = tally(judged.cls[true], judged.image[true])
        self._false = tally(judged.cls[false], judged.image[false])
        self._objects = tally(judged.object_cls, judged.object_image)
        self.scopes = dict.fromkeys(RATES, Scope(0, np.ones(class_count, np.bool_), is_class_mean=False))

    def values(self, weights: Anything) -> Values:
        weights = np.ascontiguousarray(weights, np.int32)
        true = self._true @ weights
        counts = Counts(true, self._false @ weights, self._objects @ weights - true)
        return Values._make(np.array([own.precision, own.recall, own.f1]) for own in (counts.pooled(), counts))
