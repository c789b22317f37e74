"""Masks that are decoded, and the overlaps of pairs of them. Shapes: N masks, P pairs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, balanced_slices, offsets, runs, stable_order
from detect_eval.geometry.boxes import Sides, bounded_overlap
from detect_eval.geometry.fill import fill
from detect_eval.geometry.rle import TOO_MANY_RUNS, BadMask, Runs, shared_pixels, tight_sides
from detect_eval.geometry.segmentation import Fill, Parsed, in_batches, to_runs
from detect_eval.mask_columns import MaskCells

MAX_RUNS = 1 << 28  # of the masks that are held at once, at 16 bytes each
RUNS_PER_BATCH = 1 << 16


class Masks(NamedTuple):
    """N masks that have been checked and decoded."""

    runs: Runs
    size: Ints  # (N, 2) width and height
    sides: Sides  # its bounds and its pixel count

    @classmethod
    def of(cls, runs: Runs, size: Ints) -> "Masks":
        return cls(runs, size, tight_sides(runs, size[:, 1]))

    def take(self, rows: Ints) -> "Masks":
        return Masks(self.runs.take(rows), self.size.take(rows, 0), self.sides.take(rows))


class MaskPairs(NamedTuple):
    """Mask ``d[i]`` of ``found`` with mask ``g[i]`` of ``objects``."""

    found: Masks
    objects: Masks
    d: Ints
    g: Ints
    region: Bools  # the overlap is the share of the detection that the object covers
    image: Ints  # of each pair

    @classmethod
    def of(cls, found: Masks, objects: Masks, d: Ints, g: Ints, region: Bools) -> "MaskPairs":
        """Pairs that are on no image in particular."""
        return cls(found, objects, d, g, region, np.zeros_like(d))

    def take(self, at: Ints) -> "MaskPairs":
        return MaskPairs(self.found, self.objects, self.d[at], self.g[at], self.region[at], self.image[at])


# The (P,) overlaps, given the lowest threshold. One that cannot reach that may be 0.
Measure = Callable[[MaskPairs, float], Floats]


class Undecoded(NamedTuple):
    """Masks that are decoded a batch at a time and not kept, since runs take many times the room of their text."""

    values: MaskCells  # (N,) cells of ``segmentation``
    image_size: Floats  # (N, 2) width and height, or NaN
    fill: Fill = fill
    resize: Callable[[Masks], Masks] | None = None  # to the size at which they are compared
    sides: Sides | None = None  # their bounds and pixel counts, where reading has measured them all

    def decoded(self, parsed: Parsed, rows: Ints) -> Masks:
        decoded, size = to_runs(parsed, self.image_size.take(rows, 0), self.fill)
        masks = Masks.of(decoded, size) if self.sides is None else Masks(decoded, size, self.sides.take(rows))
        return self.resize(masks) if self.resize else masks

    def each(self, measure: Callable[[Masks, Ints], Floats]) -> Floats:
        """(N,) a number for every mask, from each batch of them and its rows."""
        every_row = np.arange(len(self.values))
        return np.concatenate(
            in_batches(lambda parsed, rows: measure(self.decoded(parsed, rows), rows), self.values, every_row)
        )

    def each_pair(self, row: Ints, measure: Callable[[Masks, Ints, Ints], Floats]) -> Floats:
        """(P,) a number for each pair, given the row of its mask.

        ``measure`` gets a batch of masks, the index of each of their pairs' mask in it, and the indices of those pairs.
        """
        order = stable_order(row)
        starts, sizes = runs(row.take(order))
        rows, first_pair = row.take(order.take(starts)), offsets(sizes)
        measured = np.zeros(len(row))

        def measure_batch(parsed: Parsed, own: Ints) -> None:
            first = np.searchsorted(rows, own[0])
            at = order[first_pair[first] : first_pair[first + len(own)]]
            index = np.repeat(np.arange(len(own)), sizes[first : first + len(own)])
            measured[at] = measure(self.decoded(parsed, own), index, at)

        if len(row):
            in_batches(measure_batch, self.values, rows)
        return measured


def decode(values: MaskCells, rows: Ints, image_size: Floats) -> Masks:
    """The masks of some rows. ``image_size`` has a width and a height, or NaN, for every row. Raises ``BadMask``."""
    held = []

    def within_limit(parsed: Parsed, own: Ints) -> Masks:
        batch = Undecoded(values, image_size).decoded(parsed, own)
        held.append(len(batch.runs.start))
        if sum(held) > MAX_RUNS:
            raise BadMask(len(own) - 1, TOO_MANY_RUNS)
        return batch

    parts, size, sides = zip(*in_batches(within_limit, values, rows), strict=True)
    return Masks(Runs.concatenate(parts), np.concatenate(size), Sides(*np.concatenate(sides, 1)))


def shared(a: Runs, own: Ints, b: Runs, other: Ints) -> Floats:
    """(P,) the pixels that mask ``own[i]`` of ``a`` shares with mask ``other[i]`` of ``b``."""
    batches = balanced_slices(a.sizes(own) + b.sizes(other) + 1, RUNS_PER_BATCH)
    return np.concatenate([shared_pixels(a.take(own[batch]), b.take(other[batch])) for batch in batches])


def mask_iou(pairs: MaskPairs, lowest: float) -> Floats:
    """The ``Measure`` of pycocotools."""
    found, objects, d, g, region, _ = pairs

    def shared_at(at: Ints) -> Floats:
        return shared(found.runs, d.take(at), objects.runs, g.take(at))

    return bounded_overlap(found.sides.take(d), objects.sides.take(g), region, lowest, shared_at)
