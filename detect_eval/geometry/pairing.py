"""What a geometry hands to the matcher."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Floats, Ints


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
