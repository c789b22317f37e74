"""A score threshold for each class by F-beta, drawn toward the one that all classes share.

A class's own best threshold sits just after a lucky run of hits, and with a few dozen objects it does worse on fresh
images than the shared one. So a class moves from the shared threshold only as far as its gain stands out from noise.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detect_eval.analysis.thresholds.search import Ranked
from detect_eval.arrays import Floats

# The squared z-score at which a class moves half way, if the classes differ only by chance. The more that they differ,
# the less it takes. On real detectors, 2 to 4 do equally well.
_HALF_WAY = 3


class _Move(NamedTuple):
    """From the shared threshold to a class's own best."""

    z_squared: float  # of the gain in F-beta
    kept: Floats  # rising: how many detections each threshold on the way keeps
    threshold: Floats
    is_upward: bool

    def part_way(self, share: float) -> float:
        """Measured in detections, since the scale of the scores means nothing."""
        start, end = self.kept[[-1, 0] if self.is_upward else [0, -1]]
        return float(np.interp(start + share * (end - start), self.kept, self.threshold))


def shrunk_thresholds(classes: Sequence[Ranked], shared: float, beta: float) -> list[float]:
    """A threshold for each class. One that has no hit, or nothing to gain, gets the shared one."""
    moves = [_move(ranked, shared, beta) for ranked in classes]
    z_squared = [
        move.z_squared if move else 0 for move, ranked in zip(moves, classes, strict=True) if ranked.is_tp.any()
    ]
    half_way = _HALF_WAY / max(float(np.mean(z_squared or [1])), 1)
    return [move.part_way(move.z_squared / (move.z_squared + half_way)) if move else shared for move in moves]


def _move(ranked: Ranked, shared: float, beta: float) -> _Move | None:
    if not ranked.is_tp.any():
        return None
    curve = ranked.curve()
    f_beta, kept = np.nan_to_num(curve.counts.f_beta(beta)), curve.tp + curve.fp
    start, best = int(curve.point(shared)), int(f_beta.argmax())
    if f_beta[best] <= f_beta[start]:
        return None

    # A detection raises F-beta if its chance of being a hit is above ``even``. Were it just that, this is the noise.
    even = f_beta[best] / (1 + beta**2)
    first, last = sorted((start, best))
    between = slice(kept[first], kept[last])
    _, unit, size = np.unique((ranked.by_group or ranked).image[between], return_inverse=True, return_counts=True)
    scatter = np.bincount(unit, ranked.is_tp[between]) - size * ranked.is_tp[between].mean()
    variance = max(size.sum() * even * (1 - even), scatter @ scatter)  # more, where they come in clusters
    noise = (1 + beta**2) * math.sqrt(variance) / (beta**2 * curve.positives + kept[best])

    thresholds = curve.thresholds[first : last + 1].copy()
    thresholds[start - first] = shared
    z_squared = ((f_beta[best] - f_beta[start]) / max(noise, 1e-12)) ** 2
    return _Move(z_squared, kept[first : last + 1].astype(np.float64), thresholds, is_upward=best < start)
