"""The match table in its compact form.

Shapes: A strata, T thresholds, K classes, G objects, R ranked detections, P pairs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Bools, Floats, Ints, even_shares, falling_order, offsets, stable_order
from detect_eval.data import Detections
from detect_eval.matching.greedy import LANES_PER_WORD, Roles, Words
from detect_eval.parallel import thread_map
from detect_eval.protocols import Protocol

FP, TP, IGNORED = 0, 1, -1


class Pairs(NamedTuple):
    """The pairs of detection and object that are matched in some stratum at some threshold."""

    position: Ints  # (P,) the detection's place in the ranking, never falling
    object: Ints  # (P,) the object's row
    overlap: Floats  # (P,)
    taken: Words  # (A, W, P) one bit for each threshold; see ``lane``
    hit: Words

    def take(self, rows: Ints) -> "Pairs":
        return Pairs._make(column.take(rows, -1) for column in self)


def lane(words: Words, threshold: int, stratum: int = 0) -> Bools:
    """(P,) one threshold's flags in one stratum, from ``Pairs.taken`` or ``Pairs.hit``."""
    word, bit = divmod(threshold, LANES_PER_WORD)
    flags: Bools = words[stratum, word] & np.uint16(1 << bit) != 0
    return flags


@dataclass(frozen=True, eq=False)
class Matches:
    """Every detection that takes part, ranked by class and then falling score, and the pairs that it is in.

    A detection that is in no pair of a lane is a false positive there if it is ``countable``, and ignored if not.
    Detections that are past a cap, of an unknown class or of a class not verified for their image are left out.
    """

    rows: Ints  # (R,) the detection's row
    class_start: Ints  # (K + 1,) class k is ranked at class_start[k]:class_start[k + 1]
    rank: Ints  # (R,) the place among the detections of its image and class, from 0
    countable: Bools  # (A, R)
    pairs: Pairs
    object_cls: Ints  # (G,) all 0 when classes are pooled
    roles: Roles
    capped: int  # detections that a cap left out
    image_cap: int | None = None  # the cap for each image that was used, which may be above ``max_dets_per_image``

    @property
    def class_count(self) -> int:
        return len(self.class_start) - 1

    @cached_property
    def cls(self) -> Ints:
        """(R,) each ranked detection's class."""
        return np.repeat(np.arange(self.class_count, dtype=np.int32), np.diff(self.class_start))

    @cached_property
    def positives(self) -> Ints:
        """(A, K) the objects to be found."""
        cls = self.object_cls.astype(np.intp)
        return np.array([np.bincount(cls.compress(row), minlength=self.class_count) for row in self.roles.counted])

    def taken(self, threshold: int, stratum: int = 0) -> Pairs:
        """The pairs of one threshold index, whether the detection is a true positive or ignored."""
        return self.pairs.take(np.flatnonzero(lane(self.pairs.taken, threshold, stratum)))

    def hits(self, threshold: int, stratum: int = 0) -> Pairs:
        """The true positives of one threshold index."""
        return self.pairs.take(np.flatnonzero(lane(self.pairs.hit, threshold, stratum)))

    def outcome(self, threshold: int, stratum: int = 0) -> NDArray[np.int8]:
        """(R,) TP, FP or IGNORED for each ranked detection."""
        outcome: NDArray[np.int8] = self.countable[stratum].astype(np.int8) - np.int8(1)
        outcome[self.pairs.position.compress(lane(self.pairs.taken, threshold, stratum))] = IGNORED
        outcome[self.pairs.position.compress(lane(self.pairs.hit, threshold, stratum))] = TP
        return outcome

    def missed(self, threshold: int, stratum: int = 0) -> Bools:
        """(G,) the objects that count and that no detection found."""
        missed: Bools = self.roles.counted[stratum].copy()
        missed[self.pairs.object.compress(lane(self.pairs.hit, threshold, stratum))] = False
        return missed


ROWS_PER_SORT = 1 << 17


class Block(NamedTuple):
    """The matches of some images, by class, image and falling score. The columns are those of ``Matches``."""

    rows: Ints
    class_sizes: Ints
    rank: Ints
    countable: Bools
    pairs: Pairs
    capped: int


def rank_blocks(
    blocks: Sequence[Block],
    detections: Detections,
    protocol: Protocol,
    object_cls: Ints,
    roles: Roles,
    image_cap: int | None,
    image_order: Ints | None = None,
) -> Matches:
    """Join blocks that are given in order of image.

    It computes what this loop would, with a thread for each range of classes:

        for each class:
            append its detections from every block, stably sorted by falling score

    If one block has cat 0.8, cat 0.6, dog 0.9 and the next has cat 0.7, the cats rank 0.8, 0.7, 0.6, before the dog.
    ``image_order`` is an (I,) key by which tied scores are ranked, if not by the image's index.
    """
    class_start = offsets(np.sum([block.class_sizes for block in blocks], axis=0))
    block_starts = [offsets(block.class_sizes) for block in blocks]
    rows, rank = np.empty(class_start[-1], np.intp), np.empty(class_start[-1], np.int32)
    countable = np.empty((len(roles.counted), class_start[-1]), np.bool_)

    def rank_classes(classes: slice) -> Pairs:
        parts, joined = [], 0
        for block, starts in zip(blocks, block_starts, strict=True):
            parts.append(_part(block, classes, starts[classes.start], starts[classes.stop], joined))
            joined += len(parts[-1].rows)
        own_rows = np.concatenate([part.rows for part in parts])
        order = _by_class(_by_score(own_rows, detections, protocol, image_order), parts)

        here = slice(class_start[classes.start], class_start[classes.stop])
        rows[here] = own_rows.take(order)
        rank[here] = np.concatenate([part.rank for part in parts]).take(order)
        countable[:, here] = np.concatenate([part.countable for part in parts], 1).take(order, 1)
        return _reordered(_joined([part.pairs for part in parts]), order, here.start)

    # Each sort gathers from every block, so many blocks call for fewer, larger sorts.
    size = ROWS_PER_SORT * (1 + len(blocks) // 64)
    pairs = _joined(thread_map(rank_classes, even_shares(np.diff(class_start), size)))
    capped = sum(block.capped for block in blocks)
    return Matches(rows, class_start, rank, countable, pairs, object_cls, roles, capped, image_cap)


def _by_score(rows: Ints, detections: Detections, protocol: Protocol, image_order: Ints | None) -> Ints:
    """The order of falling score. Ties stay as they are, which is by image, unless the protocol has another way."""
    score = detections.score.take(rows)
    if protocol.score_ties == "image":
        return falling_order(score)
    of_ties = stable_order(rows if image_order is None else image_order.take(detections.image.take(rows)))
    of_ties = of_ties[::-1] if protocol.score_ties == "reversed" else of_ties
    return of_ties.take(falling_order(score.take(of_ties)))


def _by_class(order: Ints, parts: Sequence[Block]) -> Ints:
    """An order of the parts' detections, stably sorted by class."""
    class_count = len(parts[0].class_sizes)
    if class_count <= 1:
        return order
    classes = np.tile(np.arange(class_count, dtype=np.min_scalar_type(class_count)), len(parts))
    cls = np.repeat(classes, np.concatenate([part.class_sizes for part in parts]))
    return order.take(stable_order(cls.take(order)))


def _reordered(pairs: Pairs, order: Ints, start: int) -> Pairs:
    """The pairs once their detections are put in ``order``, with positions counted from ``start``."""
    new_position = np.empty_like(order)
    new_position[order] = np.arange(len(order))
    position = new_position.take(pairs.position)
    return pairs._replace(position=position + start).take(stable_order(position))


def _part(block: Block, classes: slice, start: int, stop: int, moved_to: int) -> Block:
    """The stretch of a block that holds some classes, with positions counted from ``moved_to``."""
    first, last = block.pairs.position.searchsorted((start, stop))
    position, *columns = (column[..., first:last] for column in block.pairs)
    pairs = Pairs(position + (moved_to - start), *columns)  # type: ignore[arg-type]
    these = slice(start, stop)
    return Block(block.rows[these], block.class_sizes[classes], block.rank[these], block.countable[:, these], pairs, 0)


def _joined(parts: Sequence[Pairs]) -> Pairs:
    return parts[0] if len(parts) == 1 else Pairs(*(np.concatenate(column, -1) for column in zip(*parts, strict=True)))
