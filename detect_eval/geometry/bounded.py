"""Overlaps of shapes that are costly to intersect: bounds and areas rule out most pairs first."""

from collections.abc import Callable

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.geometry.boxes import Sides, intersection, overlap_ratio


def bounded_overlap(a: Sides, b: Sides, region: Bools, lowest: float, shared_area: Callable[[Ints], Floats]) -> Floats:
    """The overlap of each pair, or 0 where it cannot reach ``lowest``.

    Args:
        a, b: For each pair, boxes that hold its two shapes, with the shapes' own areas.
        region: The pairs whose second shape is a region.
        shared_area: Of the pairs at some indices, of which there is at least one.
    """
    most = np.minimum(intersection(a, b), np.minimum(a.area, b.area))
    at = np.flatnonzero((most > 0) & (overlap_ratio(most, a.area, b.area, region) >= lowest - 1e-9))
    overlap = np.zeros(len(most))
    if len(at):
        shared = np.clip(shared_area(at), 0, most.take(at))
        overlap[at] = overlap_ratio(shared, a.area.take(at), b.area.take(at), region.take(at))
    return overlap
