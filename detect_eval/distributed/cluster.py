"""The client's side of a run: it reads the ground truth, hands out the tasks and puts the result together."""

import os
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from operator import getitem
from typing import Any

import numpy as np

from detect_eval.admission import scored_classes
from detect_eval.arrays import Floats, Ints, defined_mean, offsets
from detect_eval.data import Detections, GroundTruth, Label, Reading
from detect_eval.diagnosis import run_warnings
from detect_eval.diagnosis import shard_overlap as overlap
from detect_eval.diagnosis.input_warnings import Survey
from detect_eval.diagnosis.nets import check_shapes_in_boxes
from detect_eval.diagnosis.runs import Decision, ProtocolFor, decide, described, without_images
from detect_eval.distributed import tallies, tasks
from detect_eval.distributed.connection import connected
from detect_eval.distributed.tasks import Instructions, Job, Plan
from detect_eval.errors import InputError, Option, UsageError
from detect_eval.geometry import IouType
from detect_eval.geometry.entry import row_notices
from detect_eval.input_options import InputOptions
from detect_eval.io.splits import in_scenes_of
from detect_eval.loading import read_ground_truth
from detect_eval.metrics import summary_named
from detect_eval.metrics.summary import summarise
from detect_eval.options import ScoreThreshold
from detect_eval.parallel import using_threads
from detect_eval.protocols import Protocol
from detect_eval.results import ClusterResult
from detect_eval.scoring import (
    ProtocolLike,
    Request,
    choose,
    cleaned,
    require_every_split,
    resolve_score_threshold,
    split_options,
)

_ROWS_TO_DECIDE_ON = 200_000
WORKER_SECONDS = 300  # an adaptive cluster may have to start a machine first
_FAN_IN = 4
_OWNERS_PER_COUNT = 16

Future = Any


def evaluate_on_cluster(
    client: Any,
    ground_truth: Any,
    detections: Any,
    protocol: ProtocolLike = None,
    iou_type: IouType | None = None,
    *,
    classes: Iterable[Label] | None = None,
    images: Iterable[Label] | None = None,
    score_threshold: ScoreThreshold = None,
    threads: int | None = None,
    **options: Any,
) -> ClusterResult:
    """``evaluate`` on the workers of a Dask client, or of the scheduler at an address.

    ``detections`` are the paths of shards, which every worker must be able to read. The ground truth is read here.
    ``threads`` is for each task, and 1 by default, since a worker runs several tasks at once.
    """
    names = _shard_names(detections)
    reading, rules = split_options(options)
    request, settings = Request([protocol], iou_type, rules), InputOptions(**reading)
    purpose, stated = request.purpose(), settings.stated("dt")
    with connected(client) as connection, using_threads(threads):
        truth = read_ground_truth(ground_truth, settings, purpose)
        chosen_classes, chosen_images = choose(truth, classes, images)
        read_options = purpose.detection_options(settings, truth)
        # A worker has a working folder of its own.
        read_options = replace(read_options, names=read_options.names and os.path.abspath(read_options.names))
        run = _Run(connection, Job(truth, read_options, chosen_classes, chosen_images, threads or 1), names)
        header, sample = run.join(truth, stated, purpose.protocol, bool(settings.shards))
        if images is None and truth.account.split_of_image:
            require_every_split(truth, run.image_sizes > 0)

        (used,) = request.protocols(truth, [header])
        ranks_by_score = used.match_order == "score" and summary_named(used.summary).needs_scores
        if settings.agreement or not (header.has_scores and ranks_by_score):
            raise UsageError(
                f"{header.source}: a cluster adds up AP, which takes scores. F1 without scores, and the agreement of "
                "two labellings, are worked out in one process. Leave out ",
                Option("client"),
                ".",
            )
        chooses_scenes = images is None and not in_scenes_of(truth, run.image_sizes > 0).all()
        if used.summary != "ap" or used.score_ties in ("labels", "reversed") or chooses_scenes:
            raise UsageError(f"The {used.name} protocol needs every match in one process. Run it without a scheduler.")
        chosen_classes = scored_classes(truth, chosen_classes, used)
        catalogue = used.catalogue(truth)
        stated_threshold = resolve_score_threshold(score_threshold, catalogue)
        totals = run.totals(used, stated_threshold)
        metrics = summarise(totals.curves, used, catalogue)
        truth, chosen_images = cleaned(truth, chosen_images, used)
        warnings = [
            *run_warnings.input_warnings(truth, header, used, metrics["AP"]),
            *row_notices(totals.row_warnings, truth, header),
            *check_shapes_in_boxes(truth, sample, used.geometry, metrics["AP"]),
            *totals.warnings,
            *run_warnings.score_threshold_warnings(stated_threshold, catalogue),
            *_of_caps_and_repeats(run, totals, used, header.source, metrics["AP"]),
        ]
    return ClusterResult(
        metrics=metrics,
        protocol=used,
        warnings=warnings,
        truth=truth,
        header=header,
        curves=totals.curves,
        chosen_classes=chosen_classes,
        chosen_images=chosen_images,
        stated_threshold=stated_threshold,
        score_threshold=totals.score_threshold,
        counts=totals.counts,
        class_sizes=totals.class_sizes,
    )


def _of_caps_and_repeats(run: "_Run", totals: tallies.Totals, protocol: Protocol, source: str, ap: float) -> list[str]:
    """Each takes another pass over the shards, where it applies."""
    warnings = []
    if totals.capped:
        uncapped = defined_mean(run.totals(run_warnings.without_caps(protocol), None).curves.ap[0])
        warnings += run_warnings.cap_warning(protocol, totals.capped, totals.image_cap, ap, uncapped)
    if totals.duplicates:
        without = defined_mean(run.totals(protocol, None, drops_repeats=True).curves.ap[0])
        warnings += run_warnings.repeat_warning(source, totals.duplicates, ap, without)
    return warnings


def _shard_names(detections: Any) -> list[str]:
    paths = detections if isinstance(detections, list | tuple) else [detections]
    if not paths or not all(isinstance(path, str | os.PathLike) and path != "-" for path in paths):
        raise UsageError("On a cluster, the detections must be files that the workers can read. Give their paths.")
    return [os.fspath(path) for path in paths]


class _Run:
    """The tasks of one evaluation. Each depends only on files and other tasks, so Dask can redo any that is lost."""

    def __init__(self, client: Any, job: Job, names: Sequence[str]) -> None:
        self.client, self.names = client, names
        self.job = self._shared(job)
        self.image_sizes: Ints = np.zeros(len(job.truth.images), np.int64)
        self.class_sizes: Ints = np.zeros(len(job.truth.classes) + 1, np.int64)
        # What ``join`` settles: enough to make each shard's detections again, and where each image is matched.
        self._instructions: list[Instructions] = []
        self._repeated: list[Ints] = []
        self._held: list[Future] = []
        self._plan: Future = None

    def join(
        self, truth: GroundTruth, stated: Reading, protocol_for: ProtocolFor, are_shards: bool
    ) -> tuple[Detections, Detections]:
        """Decide on one reading from excerpts of the shards. Returns the run without rows, and the excerpts."""
        try:
            self.client.wait_for_workers(1, WORKER_SECONDS)
        except TimeoutError:
            raise UsageError(f"The cluster has had no worker for {WORKER_SECONDS} seconds. Start some.") from None
        read, most_rows = self._read(), _ROWS_TO_DECIDE_ON // len(self.names) + 1
        excerpts = list(self._of_each_shard([self._submit(tasks.excerpts, own, most_rows) for own in read]))
        decision = decide(excerpts, truth, stated, protocol_for, are_shards)
        self._instructions = list(map(Instructions.of, excerpts, decision.shards))

        joined = self._joined(read)
        del read
        contents = list(self._of_each_shard([self._submit(overlap.Contents.of, shard) for shard in joined]))
        self._repeated = overlap.repeated_images(contents)
        self._held = self._without_repeats(joined)
        contents = [own.without(images) for own, images in zip(contents, self._repeated, strict=True)]
        if not are_shards and (shared := overlap.shared_images(contents, len(truth.images))) is not None:
            found = self.client.gather([self._submit(tasks.found_by, self.job, own, shared) for own in self._held])
            decision.warnings.append(overlap.check_overlap(truth, self.names, contents, found))
        self._plan = self._shared(self._planned(contents))
        return self._described(decision, truth), Detections.concatenate([own.found for own in decision.shards])

    def totals(
        self, protocol: Protocol, stated_threshold: float | Floats | None, drops_repeats: bool = False
    ) -> tallies.Totals:
        from distributed import KilledWorker

        job = self._submit(tasks.for_scoring, self.job, protocol, drops_repeats)
        try:
            parts = self._matched(job, protocol)
            ranked = self._submit(tallies.rank_pairs, [self._submit(tallies.only_paired, part) for part in parts])
            marks = self._submit(tallies.marks_of, job, ranked, stated_threshold)
            count = max(-(-len(parts) // _OWNERS_PER_COUNT), min(len(parts), 2 * len(self.client.nthreads())), 1)
            sums = [self._submit(tallies.count_parts, job, marks, parts[at::count]) for at in range(count)]
            final = self._submit(
                tallies.totals_of, job, ranked, marks, self._reduced(tallies.added, sums), stated_threshold
            )
            del parts, ranked, marks, sums  # a worker forgets what no task needs and nobody holds
            try:
                totals: tallies.Totals = final.result()
            except InputError:
                self.client.gather([self._submit(tasks.check_shapes, job, own) for own in self._joined(self._read())])
                raise
        except KilledWorker as error:
            raise InputError(f"Workers keep dying on one task, most likely for lack of memory. {error}") from None
        return totals

    def _read(self) -> list[Future]:
        return [self._submit(tasks.read_shard, self.job, os.path.abspath(name), name) for name in self.names]

    def _joined(self, read: Sequence[Future]) -> list[Future]:
        pairs = zip(read, self._instructions, strict=True)
        return [self._submit(tasks.join_shard, self.job, own, self._shared(how)) for own, how in pairs]

    def _without_repeats(self, joined: Sequence[Future]) -> list[Future]:
        pairs = zip(joined, self._repeated, strict=True)
        return [self._submit(without_images, shard, images) if len(images) else shard for shard, images in pairs]

    def _of_each_shard(self, futures: Sequence[Future]) -> Iterator[Any]:
        from distributed import KilledWorker

        for name, future in zip(self.names, futures, strict=True):
            try:
                yield future.result()
            except KilledWorker:
                raise InputError(
                    f"{name}: every worker that tried to read it died, most likely for lack of memory. "
                    "Split it into smaller shards, or give the workers more."
                ) from None

    def _planned(self, contents: Sequence[overlap.Contents]) -> Plan:
        """Give each image to one of the shards that hold it, drawn by their shares, so the parts stay as even."""
        owner, rng = np.arange(len(self.image_sizes), dtype=np.int32) % len(contents), np.random.default_rng(0)
        for index, (images, sizes, *_) in enumerate(contents):
            self.image_sizes[images] += sizes
            owner[images.compress(rng.random(len(images)) * self.image_sizes.take(images) < sizes)] = index
        return Plan(owner, offsets(self.image_sizes), offsets(np.array([own.sizes.sum() for own in contents])))

    def _described(self, decision: Decision, truth: GroundTruth) -> Detections:
        survey: Survey | None = None
        for outline in self._of_each_shard([self._submit(tasks.outline, self.job, own) for own in self._held]):
            survey = outline.survey if survey is None else survey.plus(outline.survey)
            self.class_sizes += outline.class_sizes
        assert survey is not None
        return described(decision, survey, sum(map(len, self._repeated)), truth)

    def _matched(self, job: Future, protocol: Protocol) -> list[Future]:
        read, self._held = self._held or self._without_repeats(self._joined(self._read())), []
        limits = self._class_limits(job, protocol, read)
        splits = [self._submit(tasks.split, self._plan, shard, index) for index, shard in enumerate(read)]
        nothing = self._submit(tasks.no_piece, read[0])
        del read
        pieces: list[list[Any]] = [[] for _ in splits]
        for split, owners in zip(splits, self.client.gather([self._submit(list, s) for s in splits]), strict=True):
            for owner in owners:
                pieces[owner].append(self._submit(getitem, split, owner))
        return [
            self._submit(tallies.match_part, job, self._plan, part, own or [nothing], limits)
            for part, own in enumerate(pieces)
        ]

    def _class_limits(self, job: Future, protocol: Protocol, read: Sequence[Future]) -> Future | None:
        """A cap for each class is the one rule that looks across images, so it is settled before they are matched."""
        over_cap = self.class_sizes > (protocol.max_dets_per_class or np.inf)
        if not over_cap.any():
            return None
        best = [self._submit(tasks.shard_leaders, job, self._plan, s, at, over_cap) for at, s in enumerate(read)]
        return self._submit(tasks.last_admitted, job, self._reduced(tasks.leaders, best, job))

    def _reduced(self, join: Callable[..., Any], parts: list[Future], *context: Future) -> Future:
        """Join neighbours a few at a time, so that no task holds them all."""
        while len(parts) > 1:
            parts = [self._submit(join, *context, parts[at : at + _FAN_IN]) for at in range(0, len(parts), _FAN_IN)]
        return parts[0]

    def _submit(self, work: Callable[..., Any], *arguments: Any) -> Future:
        # Not pure: a file may have changed since an earlier run read it.
        return self.client.submit(work, *arguments, pure=False)

    def _shared(self, value: Any) -> Future:
        """A value as a task. Data that is scattered instead cannot be made again when its workers are lost."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._submit(pickle.loads, pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
