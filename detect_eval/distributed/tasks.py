"""Tasks that read shards, and bring each image's detections together.

Shapes: I images, K classes, S shards. A row number counts through all the shards in the order given.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detect_eval import __version__
from detect_eval.admission import scored_classes
from detect_eval.arrays import Bools, Floats, Ints, falling_order, place_in_run, runs, stable_order
from detect_eval.data import Detections, GroundTruth, Label, Reading
from detect_eval.diagnosis.input_warnings import Survey
from detect_eval.diagnosis.runs import Readings, Shard
from detect_eval.diagnosis.shard_overlap import objects_found
from detect_eval.errors import UsageError
from detect_eval.io.builder import to_detections
from detect_eval.io.names import join_images
from detect_eval.io.reading import readings_of
from detect_eval.io.records import ReadOptions, Records
from detect_eval.parallel import using_threads
from detect_eval.protocols import Protocol
from detect_eval.scoring import cleaned


class Job(NamedTuple):
    """What every worker needs."""

    truth: GroundTruth
    options: ReadOptions
    classes: Bools | None
    images: Bools | None
    threads: int  # for each task
    protocol: Protocol = Protocol()  # known once the shards have shown their overlaps
    drops_repeats: bool = False
    version: str = __version__


class Instructions(NamedTuple):
    """How one shard is to be read, as the client decided for them all."""

    choice: int  # among its readings
    reading: Reading
    class_of: dict[Label, int]

    @classmethod
    def of(cls, excerpts: Readings, shard: Shard) -> "Instructions":
        labels, codes = excerpts[shard.choice].category
        classes = dict(zip(codes.tolist(), shard.found.cls.tolist(), strict=True))
        reading = shard.found.reading._replace(class_map="id")  # the classes are given in full
        return cls(shard.choice, reading, {labels[code]: at for code, at in classes.items()})


class Outline(NamedTuple):
    """What the client learns of a shard's detections."""

    survey: Survey
    class_sizes: Ints  # (K + 1,) the unknown class first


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


def read_shard(job: Job, path: str, name: str) -> Readings:
    if job.version != __version__:
        raise UsageError(f"A worker has detect-eval {__version__}, but this is {job.version}. Install one version.")
    with using_threads(job.threads):
        readings = readings_of(path, job.options)
    # Without ``locate``, which holds the open file, the records can move between workers.
    return [replace(records, source=records.source.replace(path, name), locate=None) for records in readings]


def excerpts(readings: Readings, most_rows: int) -> Readings:
    """Enough to decide on: the first images whole, and a row of each class."""
    return [records if len(records) <= most_rows else _excerpt(records, most_rows) for records in readings]


def _excerpt(records: Records, most_rows: int) -> Records:
    image = records.image.codes
    sizes = np.bincount(image)
    is_early = np.cumsum(sizes) - sizes < most_rows
    of_each_class = np.unique(records.category.codes, return_index=True)[1]
    return replace(records.take(np.union1d(np.flatnonzero(is_early.take(image)), of_each_class)), locate=None)


def join_shard(job: Job, readings: Readings, instructions: Instructions) -> Detections:
    records, reading = readings[instructions.choice], instructions.reading
    with using_threads(job.threads):
        found = to_detections(
            records, job.truth, reading, join_images(records, job.truth.images, str(reading.image_key))
        )
    classes = np.array([instructions.class_of.get(label, -1) for label in records.category.values], np.int32)
    # Without the catalogue, which every piece would carry along.
    return replace(found, cls=classes.take(records.category.codes), catalogue=None)


def found_by(job: Job, shard: Detections, images: Bools) -> Ints:
    with using_threads(job.threads):
        return objects_found(job.truth, shard, images)


def for_scoring(job: Job, protocol: Protocol, drops_repeats: bool) -> Job:
    truth, images = cleaned(job.truth, job.images, protocol)
    classes = scored_classes(truth, job.classes, protocol)
    return job._replace(truth=truth, images=images, classes=classes, protocol=protocol, drops_repeats=drops_repeats)


def check_shapes(job: Job, shard: Detections) -> None:
    """Raise for a bad mask or pose with its place in its own file, which is lost once images have moved."""
    with using_threads(job.threads):
        job.protocol.overlaps(job.truth, shard)


def outline(job: Job, shard: Detections) -> Outline:
    class_sizes = np.bincount(shard.cls + 1, minlength=len(job.truth.classes) + 1)
    return Outline(Survey.of(shard, len(job.truth.images)), class_sizes)


def split(plan: Plan, shard: Detections, index: int) -> dict[int, Piece]:
    """The shard's rows for each owner."""
    owner = plan.owner.take(shard.image)
    order = stable_order(owner)
    starts, _ = runs(owner.take(order))
    if len(starts) == 1:
        return {int(owner[0]): Piece(shard, order + plan.shard_start[index])}
    parts = np.split(order, starts[1:]) if len(starts) else []
    return {int(owner[rows[0]]): Piece(shard.take(rows), rows + plan.shard_start[index]) for rows in parts}


def no_piece(shard: Detections) -> Piece:
    """For an owner that no shard has rows for."""
    return Piece(shard.take(np.zeros(0, np.int64)), np.zeros(0, np.int64))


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
