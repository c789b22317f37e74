"""Each kind of metric as if images were repeated, from the matches that are already there."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from detect_eval.analysis.arguments import class_thresholds
from detect_eval.analysis.uncertainty.bootstrap import Draws, Progress, Replicates, part_of, replicate
from detect_eval.analysis.uncertainty.reweighting.ap import ReweightedAp
from detect_eval.analysis.uncertainty.reweighting.counts import RATES, ReweightedRates
from detect_eval.results import Result


def summary_replicates(
    result: Result, draws: Draws, progress: Progress = None, by_class: Collection[str] | None = None
) -> Replicates:
    """The summary on each resample. By default only the headline metric is kept for each class."""
    metrics = ReweightedAp(result, draws.units.of_image, draws.weights.max(0, initial=1))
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
        overall=replicates.overall._replace(value=np.array(list(result.metrics.values()))),
        by_class={name: own._replace(value=columns.get(name, own.value)) for name, own in replicates.by_class.items()},
    )
