"""What a protocol's rules make of each object."""

from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.data import GroundTruth
from detect_eval.protocols import Protocol


class Roles(NamedTuple):
    """Flags for G objects in A area ranges."""

    counted: Bools  # (A, G) it should be found, and is a miss otherwise
    region: Bools  # (G,) a crowd or group: overlap is a share of the detection, and it is tried last
    reusable: Bools  # (G,) any number of detections may take it
    active: Bools  # (G,) it takes part at all

    def take(self, rows: Ints) -> "Roles":
        return Roles(*(flags.take(rows, -1) for flags in self))


def in_ranges(area: Floats, protocol: Protocol) -> Bools:
    """(A, N) whether each area lies in each range."""
    limits = np.array(list(protocol.ranges.values()))
    inside: Bools = (area >= limits[:, :1]) & (area <= limits[:, 1:])
    return inside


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
    counted = in_ranges(area, protocol) & ~ignored & ~dropped
    if truth.normalised:
        counted[1:] = False  # areas in pixels are unknown, so results by size are undefined
    return Roles(counted, region, reusable, ~dropped)
