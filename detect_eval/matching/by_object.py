"""KITTI's matching: ours with the two sides exchanged. Each object, in file order, picks a detection.

Shapes: E edges, N changes.
"""

from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Floats, Ints, runs, stable_order
from detect_eval.matching.candidates import Edges
from detect_eval.matching.greedy import Lanes, won_lanes

_LANES = 64
_NEW_LANES = _LANES - 1  # the first lane of a pass repeats the last of the pass before


class Changes(NamedTuple):
    """(N,) pairs that are made or undone as the score threshold falls."""

    cause: Ints  # the detection whose score it has just reached
    detection: Ints
    object: Ints
    sign: Ints  # 1 if the pair is made, and -1 if it is undone


def picked_by_score(edges: Edges, score: Floats) -> Ints:
    """The edges that are matched when each object takes its free detection with the highest score, given for each edge.

    >>> edges = Edges(np.array([0, 1, 1]), np.array([0, 0, 1]), np.zeros(3))
    >>> picked_by_score(edges, np.array([0.5, 0.9, 0.9])).tolist()  # nothing is left for object 1
    [1]
    """
    order = np.lexsort((edges.detection, -score, edges.object))
    return order.compress(_won(edges.take(order), np.ones(len(order), np.uint64)) != 0)


def changes_by_overlap(edges: Edges, group: Ints, row: Ints) -> Changes:
    """The matches at every score threshold at once, when each object takes its free detection of highest overlap.

    It computes what this loop would, with a lane for each number of detections that are admitted:

        for each group:
            for n, cause in enumerate(its detections that have an edge, best score first, start=1):
                match its objects, in order, to the first n of those detections
                note each pair that is new, and each that is gone, against ``cause``

    Say one object has the detections a and b, and b has the lower score and the higher overlap. Then a makes the pair
    with a, and b undoes it and makes the pair with b.

    Args:
        edges: Their detection indices rise, within a group, as scores fall. No edge joins two groups.
        group: Of each detection.
        row: Of each detection in its file. The earlier wins a tie in overlap.
    """
    edges = edges.take(np.lexsort((row.take(edges.detection), -edges.overlap, edges.object)))
    linked = np.unique(edges.detection)
    linked = linked.take(stable_order(group.take(linked)))
    starts, sizes = runs(group.take(linked))
    place = np.zeros(len(group), np.intp)
    place[linked] = np.arange(len(linked))
    own_place = place.take(edges.detection)
    first, size = np.repeat(starts, sizes).take(own_place), np.repeat(sizes, sizes).take(own_place)
    rank = own_place - first

    found = [Changes(*np.zeros((4, 0), np.intp))]
    for admitted in range(0, sizes.max(initial=0), _NEW_LANES):  # lane j of a pass admits ``admitted`` + j detections
        used = np.flatnonzero((size > admitted) & (rank < admitted + _NEW_LANES))
        first_lane = np.maximum(rank.take(used) - admitted + 1, 0).astype(np.uint64)
        won = _won(edges.take(used), ~np.uint64(0) << first_lane)
        used, won = used.compress(won != 0), won.compress(won != 0)
        bits = np.unpackbits(won.astype("<u8").view(np.uint8), bitorder="little").reshape(-1, _LANES)
        steps = bits[:, 1:].astype(np.int8) - bits[:, :-1].astype(np.int8)
        at, lane = np.nonzero(steps)
        edge = used.take(at)
        cause = linked.take(first.take(edge) + admitted + lane)
        found.append(Changes(cause, edges.detection.take(edge), edges.object.take(edge), steps[at, lane]))
    return Changes(*map(np.concatenate, zip(*found, strict=True)))


def _won(edges: Edges, lanes: Lanes) -> Lanes:
    """Of edges that come by object, each object's favourite first."""
    is_reusable = np.zeros(edges.detection.max(initial=-1) + 1, np.bool_)
    return won_lanes(edges.object, edges.detection, lanes, is_reusable)
