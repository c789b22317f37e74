"""``Reweighted`` for a summary that can work out its metrics under any one weighting of the images.

Shapes: I images, U units, B weightings, S metrics, K classes.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Anything, Floats, Ints
from detect_eval.metrics.entry import Scope, Values


class Scores(NamedTuple):
    """By the metric's name."""

    overall: Mapping[str, float]
    by_class: Mapping[str, Floats]  # (K,) each


class EachWeighting:
    """Takes the weightings one by one.

    Args:
        unit: (I,) the unit of each image, or -1 to leave the image out.
        scores_under: From (I,) weights.
    """

    batch = 8

    def __init__(self, scopes: dict[str, Scope], unit: Ints, scores_under: Callable[[Ints], Scores]) -> None:
        self.scopes, self._unit, self._scores_under = scopes, unit, scores_under

    def values(self, weights: Anything) -> Values:
        each = [self._scores_under(np.append(own.astype(np.int64), [0]).take(self._unit)) for own in weights.T]
        overall = np.array([[scores.overall[name] for scores in each] for name in self.scopes])
        by_class = np.array([[scores.by_class[name] for scores in each] for name in self.scopes])
        return Values(overall, by_class.transpose(0, 2, 1))
