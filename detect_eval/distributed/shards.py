"""Tasks that read shards, and bring each image's detections together.

Shapes: I images, K classes, S shards. A row number counts through all the shards in the order given.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detect_eval import __version__
from detect_eval.arrays import Bools, Floats, Ints, falling_order, place_in_run, runs, stable_order
from detect_eval.data import Detections, GroundTruth
from detect_eval.diagnosis.verdict import checked_detections
from detect_eval.errors import UsageError
from detect_eval.loading import InputOptions
from detect_eval.matching.overlap import geometry_for
from detect_eval.parallel import using_threads
from detect_eval.protocols import Protocol

_SAMPLED_SCORES = 512


class Job(NamedTuple):
    """What every worker needs."""

    truth: GroundTruth
    protocol: Protocol
    options: InputOptions
    iou_type: str  # that the readers keep
    classes: Bools | None
    images: Bools | None
    threads: int  # for each task
    version: str


class Outline(NamedTuple):
    """What the client learns of a shard."""

    header: Detections  # without rows
    images: Ints  # the distinct ones
    image_sizes: Ints  # their detections
    class_sizes: Ints  # (K + 1,) the unknown class first
    scores: Floats  # an even sample, then the lowest and the highest
    negative: int  # boxes with a negative size
    first_negative: int


class Plan(NamedTuple):
    owner: Ints  # (I,) the part, from 0 to S - 1, that matches each image
    image_start: Ints  # (I + 1,) the running total of detections, which numbers them in order of image
    shard_start: Ints  # (S + 1,)


class Piece(NamedTuple):
    detections: Detections
    rows: Ints


class Leaders(NamedTuple):
    """The best detections of each class that is over its cap: by class, falling score and row."""

    cls: Ints  # plus 1
    score: Floats
    rows: Ints


def read_shard(job: Job, path: str, name: str) -> Detections:
    if job.version != __version__:
        raise UsageError(f"A worker has detect-eval {__version__}, but this is {job.version}. Install one version.")
    with using_threads(job.threads):
        records = job.options.read(path, "dt", job.iou_type)
        records.source = records.source.replace(path, name)
        found = checked_detections(records, job.truth, job.options.reading("dt"), job.protocol)
    return replace(found, catalogue=None)  # or every piece would carry the catalogue along


def check_shapes(job: Job, shard: Detections) -> None:
    """Raise for a bad mask or pose with its place in its own file, which is lost once images have moved."""
    with using_threads(job.threads):
        geometry_for(job.truth, shard, job.protocol)


def outline(job: Job, shard: Detections) -> Outline:
    sizes, score = np.bincount(shard.image), shard.score
    images, negative = np.flatnonzero(sizes), np.flatnonzero(np.minimum(shard.box[:, 2], shard.box[:, 3]) < 0)
    return Outline(
        shard.take(images[:0]),
        images,
        sizes.take(images),
        np.bincount(shard.cls + 1, minlength=len(job.truth.classes) + 1),
        np.append(score[:: len(score) // _SAMPLED_SCORES + 1], [score.min(), score.max()] if len(score) else []),
        len(negative),
        int(negative[0]) if len(negative) else 0,
    )


def split(plan: Plan, shard: Detections, index: int) -> dict[int, Piece]:
    """The shard's rows for each owner."""
    owner = plan.owner.take(shard.image)
    order = stable_order(owner)
    starts, _ = runs(owner.take(order))
    if len(starts) == 1:
        return {int(owner[0]): Piece(shard, order + plan.shard_start[index])}
    parts = np.split(order, starts[1:]) if len(starts) else []
    return {int(owner[rows[0]]): Piece(shard.take(rows), rows + plan.shard_start[index]) for rows in parts}


def shard_leaders(job: Job, plan: Plan, shard: Detections, index: int, over_cap: Bools) -> Leaders:
    rows = np.flatnonzero(over_cap.take(shard.cls + 1))
    return leaders(job, [Leaders(shard.cls.take(rows) + 1, shard.score.take(rows), rows + plan.shard_start[index])])


def leaders(job: Job, parts: Sequence[Leaders]) -> Leaders:
    """The leaders of parts that are given in the order of their shards."""
    cls, score, rows = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = falling_order(score)
    order = order.take(stable_order(cls.take(order)))
    order = order.compress(place_in_run(cls.take(order)) < (job.protocol.max_dets_per_class or 0))
    return Leaders(cls.take(order), score.take(order), rows.take(order))


def last_admitted(job: Job, best: Leaders) -> tuple[Floats, Ints]:
    """(K + 1,) the score and the row of the last detection that each class's cap lets in."""
    starts, sizes = runs(best.cls)
    last, count = starts + sizes - 1, len(job.truth.classes) + 1
    score, row = np.full(count, -np.inf), np.zeros(count, np.int64)
    score[best.cls.take(last)], row[best.cls.take(last)] = best.score.take(last), best.rows.take(last)
    return score, row
