"""Sparse edges: the pairs of a detection and an object of one group that overlap enough to matter."""

from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, balanced_slices, offsets, run_starts, spans, stable_order
from detect_eval.geometry.pairing import Pairing

PAIRS_PER_BATCH = 1 << 16  # so that a batch's columns stay in the cache
_CELLS_PER_OBJECT = 3


class Edges(NamedTuple):
    detection: Ints  # never falling
    object: Ints
    overlap: Floats

    def take(self, rows: Ints) -> "Edges":
        return Edges(self.detection.take(rows), self.object.take(rows), self.overlap.take(rows))


def find_edges(detection_group: Ints, object_group: Ints, region: Bools, pairing: Pairing, lowest: float) -> Edges:
    """Every pair within a group whose overlap is at least ``lowest``.

    It finds what this loop would, but measures only the objects within each detection's window:

        for each detection:
            for each object of its group:
                if overlap(detection, object) >= lowest:
                    add an edge

    Args:
        detection_group: (D,) each detection's group. Every such group has an object.
        object_group: (G,) each object's group, numbered from 0 without gaps and never falling.
        region: (G,) objects that the pairing's windows do not apply to.
    """
    if not len(detection_group):
        return Edges(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0))
    order, first, count = _windows(detection_group, object_group, region, pairing)
    owner = np.flatnonzero(count != 0)
    stretches = len(first) // len(detection_group)
    first, count, owner = first.take(owner), count.take(owner), owner >> (stretches - 1)
    found = []
    for batch in balanced_slices(count, PAIRS_PER_BATCH):
        d, g = np.repeat(owner[batch], count[batch]), order.take(spans(first[batch], count[batch]))
        overlap = pairing.measure(d, g)
        found.append(Edges(d, g, overlap).take(np.flatnonzero(overlap >= lowest)))
    return Edges(*map(np.concatenate, zip(*found, strict=True)))


def _windows(group: Ints, object_group: Ints, region: Bools, pairing: Pairing) -> tuple[Ints, Ints, Ints]:
    """An order of the objects, and the start and length of each detection's stretch of it.

    Each group's extent is divided into cells, a few for each object, so that finding a window is a table look-up. One
    more cell holds the group's regions; if there are any, every detection gets that cell as a second stretch.
    """
    starts, sizes = run_starts(object_group), np.bincount(object_group) * _CELLS_PER_OBJECT
    origin = np.minimum.reduceat(pairing.position, starts)
    scale = sizes / np.maximum(np.maximum.reduceat(pairing.position, starts) - origin, 1e-9)
    first_cell = offsets(sizes + 1)

    def cells(of: Ints, *positions: Floats) -> list[Ints]:
        start, factor, last, base = origin.take(of), scale.take(of), (sizes - 1.0).take(of), first_cell.take(of)
        return [np.minimum(np.maximum((at - start) * factor, 0), last).astype(np.intp) + base for at in positions]

    (cell,) = cells(object_group, pairing.position)
    cell[region] = first_cell.take(object_group[region] + 1) - 1
    before = offsets(np.bincount(cell, minlength=first_cell[-1]))
    low, high = cells(group, pairing.low, pairing.high)
    first = before.take(low)
    count = before.take(high + 1) - first
    if region.any():
        region_first, region_end = before.take(first_cell[1:] - 1), before.take(first_cell[1:])
        first = np.column_stack((first, region_first.take(group))).ravel()
        count = np.column_stack((count, (region_end - region_first).take(group))).ravel()
    return stable_order(cell), first, count
