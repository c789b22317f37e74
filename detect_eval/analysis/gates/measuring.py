"""The values that a gate holds to its limits, each with its noise."""

import math
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from detect_eval.analysis.uncertainty.bootstrap import Draws, Replicates, Spread
from detect_eval.analysis.uncertainty.differences import differences, lowest_p_values
from detect_eval.analysis.uncertainty.intervals import wilson
from detect_eval.analysis.uncertainty.replicating import RATES, rate_replicates, summary_replicates
from detect_eval.analysis.uncertainty.slices import Part
from detect_eval.arrays import Floats
from detect_eval.errors import Option, UsageError
from detect_eval.metrics.summary import recall_name
from detect_eval.results import Result
from detect_eval.scorecard import Scorecard


class Subject(NamedTuple):
    """What one check is about: all images and classes, or one class, or one slice."""

    cls: int | None = None
    part: Part | None = None

    @property
    def is_summary(self) -> bool:
        return self.cls is None and self.part is None


class Measurement(NamedTuple):
    """Without resamples, only the values are known."""

    value: float
    baseline: float = math.nan
    low: float = math.nan  # of the value or, with a baseline, of the value less the baseline's
    high: float = math.nan
    p_value: float = math.nan  # of that difference
    lowest_p_value: float = math.nan  # that any difference could have on so few images
    standard_error: float = math.nan
    freedom: float = math.nan

    def detectable_drop(self, risk: float) -> float:
        """The smallest that a two-sided test at this risk would find four times in five."""
        return float((stdtrit(self.freedom, 1 - risk / 2) + stdtrit(self.freedom, 0.8)) * self.standard_error)


class Measurer:
    """Resamples each model once for each slice, and only when a check first needs it.

    Args:
        draws: None where the single matches are not at hand, or the two results cannot be paired.
        class_metrics: Those that some check needs for a class.
    """

    def __init__(
        self, result: Scorecard, baseline: Scorecard | None, draws: Draws | None, class_metrics: Collection[str]
    ) -> None:
        self._result, self._baseline, self._draws = result, baseline or result, draws
        self._rates = set(RATES) - result.metrics.keys()  # without scores, they are part of the summary
        self._by_class = {self._in_summary(name) for name in set(class_metrics) - self._rates} | {result.headline}
        self._replicates: dict[tuple[Scorecard, str, bool], Replicates] = {}

    def remember(self, model: Scorecard, replicates: Replicates) -> None:
        """Take over replicates of all images that were made with the same draws."""
        if self._by_class <= replicates.by_class.keys():
            self._replicates[model, str(None), False] = replicates

    def value(self, subject: Subject, metric: str) -> Measurement:
        result = self._models(metric)[1]
        value = self._value(result, subject, metric)
        if not (self._draws and self._has_noise(subject, metric)):
            return Measurement(value)
        spread = self._spread(self._replicates_of(result, subject, metric), subject, metric)
        _, low, high, _ = wilson(spread, self._draws.resampling.confidence)[0]
        return Measurement(value, low=low, high=high)

    def change(self, subject: Subject, metric: str) -> Measurement:
        models = self._models(metric)
        baseline, value = (self._value(model, subject, metric) for model in models)
        if not (self._draws and self._has_noise(subject, metric)):
            return Measurement(value, baseline)
        before, after = (self._replicates_of(model, subject, metric) for model in models)
        spread, confidence = self._spread(after.minus(before), subject, metric), self._draws.resampling.confidence
        (test,) = differences(np.array([baseline]), np.array([value]), spread, confidence)
        noise = lowest_p_values(spread).item(), test.standard_error, spread.freedom.item()
        return Measurement(value, baseline, test.low, test.high, test.p_value, *noise)

    def score_threshold(self, metric: str) -> float | list[float] | None:
        """The one that a metric is taken at, if it needs one."""
        if metric not in self._rates:
            return None
        threshold: float | list[float] = self._models(metric)[1].operating_point["score_threshold"]
        return threshold

    def _has_noise(self, subject: Subject, metric: str) -> bool:
        if not (self._draws and self._draws.resampling.resamples):
            return False
        name = metric if subject.cls is None else self._in_summary(metric)
        return name in self._replicates_of(self._models(metric)[1], subject, metric).names

    def _models(self, metric: str) -> tuple[Scorecard, Scorecard]:
        return self._at_one_threshold if metric in self._rates else (self._baseline, self._result)

    @cached_property
    def _at_one_threshold(self) -> tuple[Scorecard, Scorecard]:
        """The baseline and the result, both at the stated score threshold or else at the baseline's.

        A model that is deployed in place of another meets that one's threshold, not the one that would suit it.
        """
        threshold = (self._baseline if self._result.stated_threshold is None else self._result).score_threshold
        return _at_threshold(self._baseline, threshold), _at_threshold(self._result, threshold)

    def _value(self, model: Scorecard, subject: Subject, metric: str) -> float:
        if subject.part is not None:
            replicates = self._replicates_of(model, subject, metric)
            return float(dict(zip(replicates.names, replicates.overall.value, strict=True)).get(metric, math.nan))
        if subject.cls is not None:
            return float(model.class_columns[metric][subject.cls])
        return float(model.operating_point[metric] if metric in self._rates else model.metrics[metric])

    def _replicates_of(self, model: Scorecard, subject: Subject, metric: str) -> Replicates:
        assert isinstance(model, Result) and self._draws is not None
        key = model, str(subject.part), metric in self._rates
        if key not in self._replicates:
            draws = self._draws if subject.part is None else self._draws.within(subject.part.images)
            self._replicates[key] = (
                rate_replicates(model, draws)
                if metric in self._rates
                else summary_replicates(model, draws, None, self._by_class)
            )
        return self._replicates[key]

    def _spread(self, replicates: Replicates, subject: Subject, metric: str) -> Spread:
        if subject.cls is None:
            return replicates.of_metrics().take([replicates.names.index(metric)])
        return replicates.of_classes(self._in_summary(metric)).take([subject.cls])

    def _in_summary(self, class_metric: str) -> str:
        return recall_name(self._result.protocol) if class_metric == "AR" else class_metric


def _at_threshold(model: Scorecard, threshold: float | Floats) -> Scorecard:
    if np.array_equal(model.score_threshold, threshold):
        return model
    if not isinstance(model, Result):
        cause = "P, R and F1 are compared at one score threshold, and a cluster's result holds only its own. "
        raise UsageError(cause, "Evaluate both models with the same ", Option("score_threshold"), ".")
    return replace(model, stated_threshold=threshold)
