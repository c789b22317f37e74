"""Precision, recall and F1 at fixed score thresholds, as if each image were repeated a whole number of times.

Shapes: U units, B weightings, K classes.
"""

import numpy as np
from scipy.sparse import csr_array

from detect_eval.analysis.score_curves import Judged
from detect_eval.analysis.uncertainty.bootstrap import Scope, Values
from detect_eval.analysis.uncertainty.reweighting.ap_plan import by_class_and_unit
from detect_eval.arrays import Anything, Floats, Ints
from detect_eval.metrics.counts import Counts
from detect_eval.results import Result

RATES = ("P", "R", "F1")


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
