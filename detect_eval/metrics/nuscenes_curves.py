"""nuScenes' curves: precision, scores and errors, read at 101 recalls by straight lines between the raw points.

Shapes: K classes, L = 101 recall levels, H true positives ("hits"), E = 5 errors.
"""

from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.metrics.interpolation import hits_needed

LEVELS = np.linspace(0, 1, 101)
# Recall and precision up to 0.1 are left out, since curves are noisy there.
FIRST_LEVEL = 11
_LEAST_PRECISION = 0.1


class Brackets(NamedTuple):
    """(K, L) for each level, the last point of a curve whose recall is not above it. The next point is a hit.

    Reading between the two is what ``numpy.interp(LEVELS, recall, values, right=0)`` does on the whole curve.
    """

    hits: Ints  # up to and with that point
    judged: Ints  # the same of all detections; 0 where the level lies before the first point
    is_reached: Bools
    positives: Ints  # (K, 1) at least 1

    @classmethod
    def of(cls, first_hit: Ints, before: Ints, total: Ints, positives: Ints) -> "Brackets":
        """From the arguments of ``Tally.of_hits``."""
        count, found = np.maximum(positives, 1)[:, None], np.diff(first_hit)[:, None]
        hits = hits_needed(positives, LEVELS, "trapezoid") - 1  # that rule asks for the first recall above a level
        before_next_hit = np.append(before, [0]).take(first_hit[:-1, None] + hits, mode="clip")
        judged = np.where(hits < found, before_next_hit, total[:, None])
        return cls(hits, judged, (found > 0) & (found / count >= LEVELS), count)

    def between(self, left: Floats, right: Floats) -> Floats:
        """From the values at the two points."""
        left = np.where(self.judged > 0, left, right)
        start, end = self.hits / self.positives, (self.hits + 1) / self.positives
        return np.where(self.is_reached, (right - left) / (end - start) * (LEVELS - start) + left, 0)

    def precision(self) -> Floats:
        """With no envelope."""
        return self.between(self.hits / np.maximum(self.judged, 1), (self.hits + 1) / (self.judged + 1))


def average_precision(precision: Floats) -> Floats:
    """From (..., L) curves, scaled so that a perfect one gives 1."""
    ap: Floats = np.maximum(precision[..., FIRST_LEVEL:] - _LEAST_PRECISION, 0).mean(-1) / (1 - _LEAST_PRECISION)
    return np.minimum(ap, 1)


def mean_errors(errors: Floats, hit_scores: Floats, level_scores: Floats) -> Floats:
    """(E,) one class's errors: their running means, read at the score of each recall level that is reached.

    Args:
        errors: (E, H) best score first; NaN where one is unknown.
        level_scores: (L,) 0 where the level is not reached. The devkit takes a score of exactly 0 for that too.
    """
    last = np.flatnonzero(level_scores).max(initial=0)
    if last < FIRST_LEVEL:
        return np.ones(len(errors))  # the worst that NDS tells apart
    known = np.cumsum(~np.isnan(errors), 1)
    running = np.nancumsum(errors, 1) / np.maximum(known, 1)
    running[known[:, -1] == 0] = 1
    scores, rising = level_scores[FIRST_LEVEL : last + 1], hit_scores[::-1]
    return np.array([np.interp(scores, rising, own[::-1]) for own in running]).mean(1)  # type: ignore[no-any-return]
