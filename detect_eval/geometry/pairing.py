"""What a geometry hands to the matcher."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.errors import UsageError

_PAIRS_PER_BATCH = 1 << 15  # so that a batch's columns stay in the cache


class Pairing(NamedTuple):
    """How a block of D detections overlaps a block of G objects.

    The first three arrays rule pairs out before they are measured: a detection can reach the lowest threshold
    only with an object whose ``position`` lies from ``low`` to ``high``. Regions such as crowds are exempt.
    """

    position: Floats  # (G,) finite
    low: Floats  # (D,) may be infinite
    high: Floats  # (D,)
    # The overlap of each pair of detection and object index. It may be 0 where it would be under the lowest threshold.
    measure: Callable[[Ints, Ints], Floats]


def longer_axis(boxes: Floats) -> int:
    """The axis (0 for x, 1 for y) along which (N, 4) xywh boxes lie furthest apart for their size."""
    sample = boxes[:: len(boxes) // 256 + 1]
    if not len(sample):
        return 0
    extent, size = np.ptp(sample[:, :2], axis=0), np.abs(sample[:, 2:]).mean(0)
    return int(extent[1] * size[0] > extent[0] * size[1])


def around(position: Floats, centre: Floats, reach: Floats, measure: Callable[[Ints, Ints], Floats]) -> Pairing:
    """A pairing with windows of ``centre`` plus or minus ``reach``, widened past any rounding, float32's too."""
    reach = np.abs(reach) * (1 + 1e-4) + np.abs(centre) * 1e-6
    return Pairing(position, centre - reach, centre + reach, measure)


def everywhere(detections: int, objects: int, measure: Callable[[Ints, Ints], Floats]) -> Pairing:
    """A pairing that rules nothing out."""
    return around(np.zeros(objects), np.zeros(detections), np.full(detections, np.inf), measure)


def all_pairs(pairing: Pairing) -> Floats:
    """(D, G) every overlap."""
    shape = len(pairing.low), len(pairing.position)
    return _in_batches(pairing, shape[0] * shape[1], lambda at: np.divmod(at, shape[1])).reshape(shape)


def row_pairs(pairing: Pairing) -> Floats:
    """(D,) the overlap of each detection with the object in the same row."""
    if (count := len(pairing.low)) != len(pairing.position):
        raise UsageError(f"Matched overlaps need as many shapes on each side, not {count} and {len(pairing.position)}.")
    return _in_batches(pairing, count, lambda at: (at, at))


def _in_batches(pairing: Pairing, count: int, pair_of: Callable[[Ints], tuple[Ints, Ints]]) -> Floats:
    overlap = np.empty(count)
    for start in range(0, count, _PAIRS_PER_BATCH):
        at = np.arange(start, min(start + _PAIRS_PER_BATCH, count))
        overlap[at] = pairing.measure(*pair_of(at))
    return overlap


def flags_for(crowd: ArrayLike | None, count: int) -> Bools:
    flags = np.zeros(count, np.bool_) if crowd is None else np.asarray(crowd, np.bool_)
    if flags.shape != (count,):
        raise UsageError(f"crowd must be {count} flags, one for each shape of the second list.")
    return flags
