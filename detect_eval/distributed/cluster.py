"""The client's side of a run: it reads the ground truth, hands out the tasks and puts the result together."""

import os
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from operator import getitem
from typing import Any

import numpy as np

from detect_eval import __version__
from detect_eval.arrays import Floats, Ints, offsets
from detect_eval.data import Label
from detect_eval.diagnosis.run_warnings import cut_warnings
from detect_eval.distributed import shards, tallies
from detect_eval.distributed.doubts import detection_warnings
from detect_eval.distributed.result import ClusterResult, Header
from detect_eval.distributed.shards import Job, Outline, Piece, Plan
from detect_eval.errors import InputError, UsageError, quoted
from detect_eval.evaluation import Cut, ProtocolLike, choose, resolve_cut, resolve_protocol, split_options
from detect_eval.loading import InputOptions, load_inputs
from detect_eval.parallel import using_threads
from detect_eval.results import POOLED
from detect_eval.summary import summarise

CONNECT_SECONDS = 10
WORKER_SECONDS = 300  # an adaptive cluster may have to start a machine first
_FAN_IN = 4
_OWNERS_PER_COUNT = 16

Future = Any


def evaluate_on_cluster(
    client: Any,
    ground_truth: Any,
    detections: Any,
    protocol: ProtocolLike = None,
    iou_type: str | None = None,
    *,
    classes: Iterable[Label] | None = None,
    images: Iterable[Label] | None = None,
    score_threshold: Cut = None,
    threads: int | None = None,
    **options: Any,
) -> ClusterResult:
    """``evaluate`` on the workers of a Dask client, or of the scheduler at an address.

    ``detections`` are the paths of shards, which every worker must be able to read. The ground truth is read here.
    ``threads`` is for each task, and 1 by default, since a worker runs several tasks at once.
    """
    names = _shard_names(detections)
    reading, rules = split_options(options)
    stated = resolve_protocol(protocol, iou_type, rules)
    with _connected(client) as connection, using_threads(threads):
        kept = stated.iou_type if protocol else iou_type or "bbox"
        truth = _ground_truth(ground_truth, kept, reading)
        used = stated if protocol else resolve_protocol(truth.benchmark, iou_type, rules)
        catalogue = POOLED if used.class_agnostic else truth.classes
        chosen, cut = choose(truth, classes, images), resolve_cut(score_threshold, catalogue)
        run = _Run(connection, Job(truth, used, _for_workers(reading), kept, *chosen, threads or 1, __version__), names)
        totals = run.totals(cut)

    source = names[0] + (f" and {len(names) - 1} more" if len(names) > 1 else "")
    header = replace(run.outlines[0].header, source=source)
    doubts = [warning for outline in run.outlines for warning in outline.header.warnings]
    doubts += detection_warnings(header, truth, run.outlines, run.image_sizes, totals.duplicates)
    header = replace(header, warnings=tuple(dict.fromkeys(doubts)))
    return ClusterResult(
        metrics=summarise(totals.curves, used, catalogue),
        protocol=used,
        warnings=[*truth.warnings, *header.warnings, *totals.warnings, *cut_warnings(cut, catalogue)],
        truth=truth,
        detections=Header(header),
        curves=totals.curves,
        chosen_classes=chosen[0],
        chosen_images=chosen[1],
        stated_cut=cut,
        score_threshold=totals.score_threshold,
        counts=totals.counts,
        _class_sizes=totals.class_sizes,
    )


def _shard_names(detections: Any) -> list[str]:
    paths = detections if isinstance(detections, list | tuple) else [detections]
    if not paths or not all(isinstance(path, str | os.PathLike) and path != "-" for path in paths):
        raise UsageError("On a cluster, the detections must be files that the workers can read. Give their paths.")
    return [os.fspath(path) for path in paths]


def _ground_truth(source: Any, iou_type: str, reading: dict[str, Any]) -> Any:
    InputOptions(**reading).reading("dt")  # a bad option should not wait for the files
    own = {name: value for name, value in reading.items() if not name.startswith("dt_")}
    own |= {"class_map": None, "image_key": None}
    with using_threads(1):  # with more, detections would be read beside it, and there are none here
        return load_inputs(source, [], iou_type, lambda _: resolve_protocol(None, None, {}), **own)[0]


def _for_workers(reading: dict[str, Any]) -> InputOptions:
    """The options with their paths in full, since a worker has a working folder of its own."""
    files = {name: reading.get(name) for name in ("dt_names", "class_map")}
    files = {name: path for name, path in files.items() if isinstance(path, str | os.PathLike) and os.path.isfile(path)}
    return InputOptions(**reading | {name: os.path.abspath(path) for name, path in files.items()})  # type: ignore[arg-type]


@contextmanager
def _connected(client: Any) -> Iterator[Any]:
    """The client as it is, or one for an address, which is closed afterwards."""
    try:
        from distributed import Client
        from distributed.comm import resolve_address
    except ImportError:
        raise UsageError("A cluster needs Dask. Install it with: pip install 'dask[distributed]'") from None
    if isinstance(client, Client):
        yield client
        return
    address = getattr(client, "scheduler_address", client)
    if not isinstance(address, str) or not address.strip():
        raise UsageError(f"{quoted(client)} is not a Dask client or a scheduler's address, such as tcp://host:8786.")
    try:
        resolve_address(address)  # a client that fails on this later cannot even be closed
        connection = Client(client, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError, ImportError) as error:
        raise UsageError(
            f"No Dask scheduler answers at {quoted(address)} ({error}). Check the address that 'dask scheduler' "
            "printed, such as tcp://host:8786."
        ) from None
    with connection:
        yield connection


class _Run:
    """The tasks of one evaluation. Each depends only on files and other tasks, so Dask can redo any that is lost."""

    def __init__(self, client: Any, job: Job, names: Sequence[str]) -> None:
        self.client, self.names, self.protocol = client, names, job.protocol
        self.outlines: list[Outline] = []
        self.image_sizes: Ints = np.zeros(len(job.truth.images), np.int64)
        self.job = self._shared(job)

    def totals(self, cut: float | Floats | None) -> tallies.Totals:
        from distributed import KilledWorker

        try:
            parts = self._matched()
            ranked = self._submit(tallies.rank_pairs, [self._submit(tallies.only_paired, part) for part in parts])
            marks = self._submit(tallies.marks_of, self.job, ranked, cut)
            count = max(-(-len(parts) // _OWNERS_PER_COUNT), min(len(parts), 2 * len(self.client.nthreads())), 1)
            sums = [self._submit(tallies.count_parts, self.job, marks, parts[at::count]) for at in range(count)]
            final = self._submit(tallies.totals_of, self.job, ranked, marks, self._reduced(tallies.added, sums), cut)
            del parts, ranked, marks, sums  # a worker forgets what no task needs and nobody holds
            try:
                totals: tallies.Totals = final.result()
            except InputError:
                self.client.gather([self._submit(shards.check_shapes, self.job, shard) for shard in self._read()])
                raise
        except KilledWorker as error:
            raise InputError(f"Workers keep dying on one task, most likely for lack of memory. {error}") from None
        return totals

    def _read(self) -> list[Future]:
        return [self._submit(shards.read_shard, self.job, os.path.abspath(name), name) for name in self.names]

    def _matched(self) -> list[Future]:
        read = self._read()
        plan = self._shared(self._planned([self._submit(shards.outline, self.job, shard) for shard in read]))
        limits = self._class_limits(plan, read)
        splits = [self._submit(shards.split, plan, shard, index) for index, shard in enumerate(read)]
        del read
        pieces: list[list[Any]] = [[] for _ in splits]
        for split, owners in zip(splits, self.client.gather([self._submit(list, s) for s in splits]), strict=True):
            for owner in owners:
                pieces[owner].append(self._submit(getitem, split, owner))
        nothing = [Piece(self.outlines[0].header, np.zeros(0, np.int64))]
        return [
            self._submit(tallies.match_part, self.job, plan, part, own or nothing, limits)
            for part, own in enumerate(pieces)
        ]

    def _planned(self, outlines: list[Future]) -> Plan:
        """Give each image to one of the shards that hold it, drawn by their shares, so the parts stay as even."""
        from distributed import KilledWorker

        try:
            self.client.wait_for_workers(1, WORKER_SECONDS)
        except TimeoutError:
            raise UsageError(f"The cluster has had no worker for {WORKER_SECONDS} seconds. Start some.") from None
        owner, rng = np.arange(len(self.image_sizes), dtype=np.int32) % len(outlines), np.random.default_rng(0)
        for index, name in enumerate(self.names):
            try:
                outline: Outline = outlines[index].result()
            except KilledWorker:
                raise InputError(
                    f"{name}: every worker that tried to read it died, most likely for lack of memory. "
                    "Cut it into smaller shards, or give the workers more."
                ) from None
            images, sizes = outline.images, outline.image_sizes
            self.image_sizes[images] += sizes
            owner[images.compress(rng.random(len(images)) * self.image_sizes.take(images) < sizes)] = index
            self.outlines.append(outline._replace(images=images[:0].copy(), image_sizes=sizes[:0].copy()))
        shard_sizes = np.array([outline.class_sizes.sum() for outline in self.outlines])
        return Plan(owner, offsets(self.image_sizes), offsets(shard_sizes))

    def _class_limits(self, plan: Future, read: Sequence[Future]) -> Future | None:
        """A cap for each class is the one rule that looks across images, so it is settled before they are matched."""
        sizes = np.sum([outline.class_sizes for outline in self.outlines], 0)
        over_cap = sizes > (self.protocol.max_dets_per_class or np.inf)
        if not over_cap.any():
            return None
        best = [self._submit(shards.shard_leaders, self.job, plan, s, index, over_cap) for index, s in enumerate(read)]
        return self._submit(shards.last_admitted, self.job, self._reduced(shards.leaders, best, self.job))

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
