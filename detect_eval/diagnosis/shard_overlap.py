"""Whether several files of detections are shards of one run, and which images they hold twice."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Anything, Bools, Ints, falling_order, row_hashes
from detect_eval.data import Detections, GroundTruth, Label
from detect_eval.errors import InputError, Notice, Option, Part, counted, listed
from detect_eval.matching import match_tables
from detect_eval.protocols import Protocol

_IMAGES_TO_COMPARE = 2000
_LOOSE_RULES = Protocol(iou_thresholds=(0.5,), area_ranges={}, max_dets=())
_COMPARE: tuple[Part, ...] = (
    " To tell which is better, use compare. If they are parts of one run, state ",
    Option("shards", True),
    ".",
)


class Contents(NamedTuple):
    """What a shard holds, in little space."""

    images: Ints  # the distinct ones
    sizes: Ints  # each one's number of detections
    fingerprints: Anything  # equal for the same detections in any order
    classes: Ints  # the distinct ones

    @classmethod
    def of(cls, shard: Detections) -> "Contents":
        sizes = np.bincount(shard.image)
        images, sums = np.flatnonzero(sizes), np.zeros(len(sizes), np.uint64)
        np.add.at(sums, shard.image, row_hashes([shard.image, shard.cls, shard.score, *shard.box.T]))
        return cls(images, sizes[images], sums[images], np.flatnonzero(np.bincount(shard.cls + 1)) - 1)

    def without(self, images: Ints) -> "Contents":
        kept = ~np.isin(self.images, images)
        return self._replace(images=self.images[kept], sizes=self.sizes[kept], fingerprints=self.fingerprints[kept])


def require_one_model(source: str, models: Sequence[Label]) -> None:
    if len(models) > 1:
        cause = f"{source}: holds the detections of several models ({listed(models)}). Score one at a time."
        raise InputError(cause, *_COMPARE, code="several-models")


def repeated_images(shards: Sequence[Contents]) -> list[Ints]:
    """For each shard, the images that an earlier one holds with the same detections, as a padding sampler writes."""
    fingerprints = np.concatenate([shard.fingerprints for shard in shards])
    is_repeat = np.full(len(fingerprints), True)
    is_repeat[np.unique(fingerprints, return_index=True)[1]] = False
    flags = np.split(is_repeat, np.cumsum([len(shard.images) for shard in shards])[:-1])
    return [shard.images[own] for shard, own in zip(shards, flags, strict=True)]


def shared_images(shards: Sequence[Contents], image_count: int) -> Bools | None:
    """Some of the images that several shards hold; None if they share no image, or no class."""
    holders = np.bincount(np.concatenate([shard.images for shard in shards]), minlength=image_count)
    shared = np.flatnonzero(holders > 1)
    classes = np.concatenate([shard.classes for shard in shards])
    if not len(shared) or len(np.unique(classes)) == len(classes):
        return None
    return np.bincount(shared[:: len(shared) // _IMAGES_TO_COMPARE + 1], minlength=image_count) > 0


def objects_found(truth: GroundTruth, shard: Detections, images: Bools) -> Ints:
    """The rows of the objects that one shard finds on some images, the most confidently found first.

    Without scores, those that it fits best come first.
    """
    if not shard.has_scores:
        pairs = match_tables(truth, shard, _LOOSE_RULES.without_scores(), images=images).hits(0)
        return pairs.object.take(falling_order(pairs.overlap))
    matches = match_tables(truth, shard, _LOOSE_RULES, images=images)
    pairs = matches.hits(0)
    return pairs.object.take(falling_order(shard.score.take(matches.rows.take(pairs.position))))


def _found_twice(found: Sequence[Ints], rivals: Ints) -> list[float]:
    """For each shard, how many of its objects another finds too, on average over the ``rivals`` for each object."""
    finders = np.bincount(np.concatenate(found), minlength=1)
    return [float(((finders[objects] - 1) / rivals[objects]).sum()) for objects in found]


def check_overlap(
    truth: GroundTruth, sources: Sequence[str], shards: Sequence[Contents], found: Sequence[Ints]
) -> Notice:
    """Raise if shards that share images find the same objects there, as two models do. Otherwise a warning.

    One run cut at random finds some objects twice as well, but its second hit on an object has a low score.
    """
    holders = np.bincount(np.concatenate([shard.images for shard in shards]), minlength=len(truth.images))
    rivals = holders.take(truth.objects.image) - 1
    confident = [objects[: len(objects) - len(objects) // 4] for objects in found]
    enough = min(5, len(np.unique(np.concatenate(found))) // 2 + 1)
    twice, confidently_twice = _found_twice(found, rivals), _found_twice(confident, rivals)
    for at, (source, shard, objects) in enumerate(zip(sources, shards, found, strict=True)):
        shares_most = 2 * (holders[shard.images] > 1).sum() > len(shard.images)
        finds_the_same = twice[at] > 0.7 * len(objects) or confidently_twice[at] > 0.5 * len(confident[at])
        if shares_most and finds_the_same and twice[at] >= enough:
            others = [name for name, own in zip(sources, found, strict=True) if np.isin(own, objects).any()]
            raise InputError(
                f"{listed(others) if len(others) > 1 else source}: these find the same objects, so they look like "
                "different models and not like shards of one run.",
                *_COMPARE,
                code="several-models",
            )
    return Notice(
        f"{listed(sources, 3)}: more than one file has its own detections for "
        f"{counted(int((holders > 1).sum()), 'image')}, and all of them are scored together. "
        "If these are different models, use compare; if not, ",
        Option("shards", True),
        " says so.",
        code="shards-overlap",
    )
