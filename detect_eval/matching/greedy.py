"""Greedy matching for every stratum and threshold at once.

Each such setting is a lane: one bit. Sixteen thresholds of one stratum make a uint16 word, and four words are
matched together as one uint64.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Anything, Bools, Floats, Ints, falling_order, run_starts, runs, stable_order
from detect_eval.data import GroundTruth
from detect_eval.geometry.entry import require_pixels
from detect_eval.matching.candidates import Edges
from detect_eval.matching.field import outside_the_field
from detect_eval.protocols import Protocol
from detect_eval.strata import SIZES, Quantities


class Roles(NamedTuple):
    """Flags for G objects in A strata."""

    counted: Bools  # (A, G) it should be found, and is a miss otherwise
    region: Bools  # (G,) a crowd or group: overlap is a share of the detection, and it is tried last
    reusable: Bools  # (G,) any number of detections may take it
    active: Bools  # (G,) it takes part at all

    def take(self, rows: Ints) -> "Roles":
        return Roles(*(flags.take(rows, -1) for flags in self))


def roles_of(
    truth: GroundTruth, protocol: Protocol, unmeasurable: Bools | None = None, area: Floats | None = None
) -> Roles:
    """``unmeasurable`` and ``area`` are the geometry's."""
    objects = truth.objects
    area = objects.area if area is None else area
    ignored, region, reusable, dropped = np.zeros((4, len(objects)), np.bool_)
    for flag, treatment, is_region, is_reusable in (
        (objects.crowd, protocol.crowd, True, True),
        (objects.group_of, protocol.group_of, True, True),
        (objects.difficult, protocol.difficult, False, True),
        (objects.ignore, protocol.ignore_flag, False, False),
        (objects.neighbour, "ignore", False, False),
        (unmeasurable, "ignore", False, False),
    ):
        if flag is None or treatment == "count":
            continue
        if treatment == "drop":
            dropped |= flag
        if treatment == "ignore":
            ignored |= flag
        region |= flag & is_region
        reusable |= flag & is_reusable
    if protocol.drop_empty_objects:
        dropped |= area <= 0
    if (outside := outside_the_field(truth, objects, protocol)) is not None:
        dropped |= outside
    if protocol.drop_unsensed_objects and objects.sensor_points is not None:
        dropped |= objects.sensor_points == 0
    may_count = ~ignored & ~dropped
    counted = protocol.in_strata(Quantities(truth, protocol.stratum_limits).of_objects(area, may_count)) & may_count
    if truth.normalised:
        by_size = strata_by_size(protocol)
        if by_size[0]:
            require_pixels(truth, f"the {protocol.name} protocol chooses objects by their size in pixels")
        counted[by_size] = False  # sizes in pixels are unknown, so results by size are undefined
    return Roles(counted, region, reusable, ~dropped)


def strata_by_size(protocol: Protocol) -> Bools:
    """(A,) whether each stratum needs sizes in pixels. The area range "all" does not."""
    by_size = []
    for name, limits in zip(protocol.stratum_names, protocol.stratum_limits, strict=True):
        sizes = {"width", "height"} if name == "all" else SIZES
        by_size.append(any(limit.quantity in sizes for limit in limits))
    return np.array(by_size)


Lanes = NDArray[np.uint64]
Words = NDArray[np.uint16]

LANES_PER_WORD = 16
_WORDS_PER_PASS = 4
_SMALLEST_WINDOW = 512
_WINDOW_PER_SETTLED_EDGE = 32


class Settled(NamedTuple):
    """The E edges that are matched in at least one lane. ``taken`` and ``hit`` are (A, W, E) words of lanes."""

    edges: Edges
    taken: Words  # the detection took the object
    hit: Words  # and is a true positive for it; if not, it is ignored


def settle(
    edges: Edges,
    roles: Roles,
    protocol: Protocol,
    earns_group: Bools | None = None,
    tie_keys: Callable[[Edges], list[Anything]] = lambda edges: [],
    in_strata: Callable[[Edges], Bools] | None = None,
    own_least: Floats | None = None,
) -> Settled:
    """Match edges whose detection indices rise as scores fall, and whose object indices follow file order.

    Args:
        earns_group: Which detections may be the one true positive of a counted region; by default, all.
        tie_keys: Where pairs are taken in order of overlap, the sort keys of those with equal overlaps.
        in_strata: (A, E) the strata in which each edge may be taken; by default, all.
        own_least: (T, G) each object's least overlaps, where they are not the protocol's for all.
    """
    by_overlap = protocol.match_order == "overlap"
    edges = edges.take(_by_overlap(edges, tie_keys) if by_overlap else _by_score(edges, protocol))
    d, g, overlap = edges
    least = protocol.least_overlaps
    passed = np.zeros(len(d), np.uint16)
    for threshold in least if own_least is None else own_least.take(g, 1):
        passed += overlap >= threshold
    # Which lanes of which words an edge may use, by how many thresholds it passes.
    word_count = -(-len(least) // LANES_PER_WORD)
    bits = np.arange(word_count * LANES_PER_WORD) < np.arange(len(least) + 1)[:, None]
    bits[:, : len(least)] = bits[:, np.argsort(np.argsort(least))]
    word_of_passed = np.packbits(bits, axis=1, bitorder="little").view("<u2").T
    stratum, word = np.divmod(np.arange(len(roles.counted) * word_count), word_count)

    allowed = None if in_strata is None else in_strata(edges)
    taken, hit = np.empty((2, len(stratum), len(d)), np.uint16)
    for start in range(0, len(stratum), _WORDS_PER_PASS):
        these = slice(start, start + _WORDS_PER_PASS)
        lanes = _packed(word_of_passed[word[these]]).take(passed)
        if allowed is not None:
            lanes &= _packed(allowed[stratum[these]] * np.uint16(0xFFFF))
        counted = _packed(roles.counted[stratum[these]] * np.uint16(0xFFFF))
        won, true = _match_lanes(d, g, lanes, counted, roles, protocol, earns_group)
        for words, packed in ((taken[these], won), (hit[these], true)):
            words[:] = packed.view(np.uint16).reshape(-1, _WORDS_PER_PASS).T[: len(words)]
    used = np.flatnonzero(taken.any(0))
    if by_overlap:
        used = used.take(stable_order(d.take(used)))
    shape = len(roles.counted), word_count, len(used)
    return Settled(edges.take(used), taken.take(used, 1).reshape(shape), hit.take(used, 1).reshape(shape))


def _packed(words: Words) -> Lanes:
    """Up to four rows of words as one row of lanes."""
    lanes = np.zeros((words.shape[1], _WORDS_PER_PASS), np.uint16)
    lanes[:, : len(words)] = words.T
    return lanes.view(np.uint64).ravel()


def _by_overlap(edges: Edges, tie_keys: Callable[[Edges], list[Anything]]) -> Ints:
    """Higher overlap first. Only edges that compete for an end need an order, and only their ties need the keys."""
    competes = np.zeros(len(edges.overlap), np.bool_)
    for end in (edges.detection, edges.object):
        competes |= np.bincount(end).take(end) > 1
    rivals = np.flatnonzero(competes)
    rivals = rivals.take(falling_order(edges.overlap.take(rivals)))
    sizes = runs(edges.overlap.take(rivals))[1]
    if len(places := np.flatnonzero(np.repeat(sizes > 1, sizes))):
        tied = edges.take(rivals.take(places))
        rivals[places] = rivals.take(places.take(np.lexsort((*tie_keys(tied)[::-1], -tied.overlap))))
    return np.concatenate((np.flatnonzero(~competes), rivals))


def _by_score(edges: Edges, protocol: Protocol) -> Ints:
    """Better-ranked detection first, then higher overlap, then the object that wins a tie."""
    order = np.arange(len(edges.detection))
    shared = np.flatnonzero(np.bincount(edges.detection).take(edges.detection) > 1)
    tie = edges.object.take(shared)
    ranked = shared.take(stable_order(tie.max(initial=0) - tie if protocol.overlap_ties == "last" else tie))
    ranked = ranked.take(falling_order(edges.overlap.take(ranked)))
    order[shared] = ranked.take(stable_order(edges.detection.take(ranked)))
    return order


def _match_lanes(
    d: Ints, g: Ints, lanes: Lanes, counted: Lanes, roles: Roles, protocol: Protocol, earns_group: Bools | None
) -> tuple[Lanes, Lanes]:
    """The lanes in which each edge is taken, and those in which it is a true positive."""

    def stage(allowed: Lanes) -> Lanes:
        if protocol.matching == "argmax":  # a detection looks only at its best object, taken or not
            allowed = won_lanes(d, g, allowed, np.ones_like(roles.reusable))
        return won_lanes(d, g, allowed, roles.reusable)

    first_choice = ~np.zeros_like(counted) if protocol.ignored_objects == "compete" else counted
    first_choice = (first_choice * ~roles.region).take(g)
    taken = stage(lanes & first_choice)
    busy = np.zeros(d.max(initial=-1) + 1, np.uint64)
    np.add.at(busy, d, taken)  # a detection takes one edge a lane, so adding is the same as OR
    taken |= stage(lanes & ~first_choice & ~busy.take(d))
    hit = taken & counted.take(g)
    if counted[roles.region].any():  # a counted group is found once, by its best detection
        if earns_group is not None:
            hit *= earns_group.take(d) | ~roles.region.take(g)
        hit = won_lanes(d, g, hit, np.zeros_like(roles.reusable))
    return taken, hit


def won_lanes(d: Ints, g: Ints, lanes: Lanes, reusable: Bools) -> Lanes:
    """The lanes that each edge wins when edges, in the order given, claim a free detection and a free object.

    It computes what this loop would:

        for each lane:
            for each edge that may use the lane, in order:
                if its detection is free, and its object is free or reusable:
                    the edge wins the lane, and neither is free any more

    Take the edges (d0, g0), (d1, g0), (d1, g1). In a lane that all may use, the first and the last win. In a lane
    that the first may not use, only the second does.

    A round settles every edge that is first in line for both of its ends. Any prefix of the edges can be settled
    without the rest, so when a round settles little, as along a chain of boxes, the next looks at a short prefix.
    """
    won = np.zeros_like(lanes)
    waiting = np.flatnonzero(lanes != 0)
    if not len(waiting):
        return won
    detection_busy, object_busy = np.zeros(d.max() + 1, np.uint64), np.zeros(len(reusable), np.uint64)
    first_in_line = np.empty(max(len(reusable), len(detection_busy)), np.intp)
    is_by_detection = (d[1:] >= d[:-1]).all()  # as in order of score
    edge, waiting = waiting, waiting[:0]
    its_d, its_g, free = d.take(edge), g.take(edge), lanes.take(edge)
    while len(edge) or len(waiting):
        now = run_starts(its_d) if is_by_detection else np.flatnonzero(_is_first(its_d, first_in_line))
        now = now.compress((_is_first(its_g, first_in_line) | reusable.take(its_g)).take(now))
        claimed, its_object = free.take(now), its_g.take(now)
        won[edge.take(now)] = claimed
        detection_busy[its_d.take(now)] |= claimed
        object_busy[its_object] |= claimed * ~reusable.take(its_object)

        live = np.flatnonzero(free & ~(detection_busy.take(its_d) | object_busy.take(its_g)) != 0)
        window = max(_SMALLEST_WINDOW, _WINDOW_PER_SETTLED_EDGE * (len(edge) - len(live)))
        edge = edge.take(live)
        if len(edge) > 4 * window:
            edge, waiting = edge[:window], np.concatenate((edge[window:], waiting))
        elif len(edge) < window and len(waiting):
            edge, waiting = np.concatenate((edge, waiting[:window])), waiting[window:]
        its_d, its_g = d.take(edge), g.take(edge)
        free = lanes.take(edge) & ~(detection_busy.take(its_d) | object_busy.take(its_g))
    return won


def _is_first(end: Ints, scratch: Ints) -> Bools:
    """Whether each edge is the first with its end. ``scratch`` has a place for every end."""
    place = np.arange(len(end))
    scratch[end] = len(end)
    np.minimum.at(scratch, end, place)
    is_first: Bools = scratch.take(end) == place
    return is_first
