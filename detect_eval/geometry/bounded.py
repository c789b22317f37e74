"""Overlaps of shapes that are costly to intersect: bounds and areas rule out most pairs first."""

from collections.abc import Callable

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.geometry.boxes import Sides, intersection, overlap_ratio
from detect_eval.geometry.pairing import Pairing, around

Measure = Callable[[Ints, Ints], Floats]


def bounded_pairing(
    detections: Sides, objects: Sides, shared_area: Measure, region: Bools, lowest: float, convex: Bools | bool = False
) -> Pairing:
    """A pairing of shapes, given their bounds with their true areas, and which objects are known to be convex."""

    def measure(d: Ints, g: Ints) -> Floats:
        a, b = detections.take(d), objects.take(g)
        most = np.minimum(intersection(a, b), np.minimum(a.area, b.area))
        at = np.flatnonzero((most > 0) & (overlap_ratio(most, a.area, b.area, region.take(g)) >= lowest - 1e-9))
        overlap = np.zeros(len(d))
        if len(at):
            d, g = d.take(at), g.take(at)
            shared = np.clip(shared_area(d, g), 0, most.take(at))
            overlap[at] = overlap_ratio(shared, a.area.take(at), b.area.take(at), region.take(g))
        return overlap

    width, object_width = detections.right - detections.left, objects.right - objects.left
    reach = np.full(len(width), np.inf)
    if lowest > 0:
        # A strip that holds a share t of a convex shape is at least t / 2 times as wide as the shape.
        widest = np.minimum(object_width[~region].max(initial=0), 2 * width / max(lowest, 1e-9))
        reach = (width + np.maximum(widest, object_width[~(region | convex)].max(initial=0))) / 2
    return around(objects.left + object_width / 2, detections.left + width / 2, reach, measure)
