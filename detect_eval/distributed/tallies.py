"""Tasks that match each owner's images, and add the owners' counts up to the tally of the whole run.

Shapes: A area ranges, K classes, C score thresholds, R ranked detections of one owner, P matched pairs of all owners.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from detect_eval.arrays import Anything, Floats, Ints, falling_order, offsets, stable_order
from detect_eval.data import Detections, GroundTruth
from detect_eval.diagnosis.run_warnings import run_warnings
from detect_eval.distributed.tasks import Job, Piece, Plan
from detect_eval.geometry.entry import RowWarning
from detect_eval.matching import Matches, Pairs, image_cap, match_tables
from detect_eval.matching.greedy import Roles
from detect_eval.metrics.counts import Counts, best_f1_threshold, candidate_thresholds, counts_at
from detect_eval.metrics.curves import Curves, accumulate, tally
from detect_eval.parallel import using_threads
from detect_eval.scorecard import class_sizes


class Matched(NamedTuple):
    """Ranked detections, with the key that ranks them among those of other owners."""

    matches: Matches  # without ``rows``
    score: Floats
    tie: Ints  # among equal scores of a class, the lower comes first
    objects: Ints  # the ground truth's row of each object
    sizes: Ints  # (K,) all the detections that take part
    duplicates: int
    row_warnings: Sequence[RowWarning]


class Marks(NamedTuple):
    """Where the owners are to count."""

    class_start: Ints  # (K + 1,)
    keys: Anything  # (P,) rising within each class; see ``_keys``
    score_thresholds: Floats  # (C,) or (K, 1)


class Sums(NamedTuple):
    """Counts that add up over owners."""

    between: Ints  # (A, P + K) countable detections just before each pair and, for each class, after its last
    tp: Ints  # (K, C)
    fp: Ints
    fn: Ints


class Totals(NamedTuple):
    curves: Curves
    score_threshold: float | Floats
    counts: Counts  # (K,)
    class_sizes: dict[str, Ints]
    duplicates: int
    capped: int
    image_cap: int | None
    warnings: list[str]
    row_warnings: Sequence[RowWarning]


def match_part(job: Job, plan: Plan, part: int, pieces: Sequence[Piece], limits: tuple[Floats, Ints] | None) -> Matched:
    """Match one owner's images. The pieces are in the order of their shards, so rows keep the files' order."""
    found = Detections.concatenate([piece.detections for piece in pieces])
    rows = np.concatenate([piece.rows for piece in pieces])
    repeats, capped = found.repeated_rows(), 0
    if job.drops_repeats:
        found, rows = found.without(repeats), np.delete(rows, repeats)
    owned = plan.owner == part
    objects = np.flatnonzero(owned.take(job.truth.objects.image))
    truth = _part_of(job.truth, owned, objects)
    # The fullest image may have another owner, so the cap is taken from the whole ground truth.
    protocol = job.protocol.changed(max_dets_per_image=image_cap(job.truth, job.protocol, job.images))
    with using_threads(job.threads):
        overlaps = protocol.overlaps(truth, found)
        row_warnings = [warning.renumbered(objects, rows) for warning in overlaps.warnings]
        if limits is not None:
            score, row = (limit.take(found.cls + 1) for limit in limits)
            admitted = (found.score > score) | ((found.score == score) & (rows <= row))
            capped = int((~admitted if job.images is None else ~admitted & job.images.take(found.image)).sum())
            found, rows = found.take(np.flatnonzero(admitted)), rows.compress(admitted)
            overlaps = protocol.overlaps(truth, found)
        matches = match_tables(truth, found, protocol, overlaps, images=job.images, classes=job.classes)
    if job.protocol.score_ties == "file":
        tie = rows.take(matches.rows)
    else:
        tie = plan.image_start.take(found.image.take(matches.rows)) + matches.rank
    slim = replace(matches, rows=np.zeros(0, np.intp), capped=matches.capped + capped)
    sizes = np.diff(matches.class_start)
    return Matched(slim, found.score.take(matches.rows), tie, objects, sizes, len(repeats), row_warnings)


def _part_of(truth: GroundTruth, owned: Anything, objects: Ints) -> GroundTruth:
    labels: dict[str, Any] = {
        name: pairs.compress(owned.take(pairs[:, 0]), 0)
        for name in ("present", "absent", "not_exhaustive")
        if (pairs := getattr(truth, name)) is not None
    }
    return replace(truth, objects=truth.objects.take(objects), **labels)


def only_paired(part: Matched) -> Matched:
    """One ranked row for each pair, and no other."""
    matches, at = part.matches, part.matches.pairs.position
    paired = replace(
        matches,
        class_start=np.searchsorted(at, matches.class_start),
        rank=matches.rank.take(at),
        countable=matches.countable.take(at, 1),
        pairs=matches.pairs._replace(position=np.arange(len(at))),
    )
    return part._replace(matches=paired, score=part.score.take(at), tie=part.tie.take(at))


def rank_pairs(parts: Sequence[Matched]) -> Matched:
    """The pairs of all owners in one ranking, with every object in its own row again."""

    def joined(columns: Any, order: Ints | slice = slice(None)) -> Any:
        return np.concatenate(list(columns), -1)[..., order]

    tables = [part.matches for part in parts]
    score, tie, cls = joined(p.score for p in parts), joined(p.tie for p in parts), joined(t.cls for t in tables)
    order = stable_order(tie)
    order = order.take(falling_order(score.take(order)))
    order = order.take(stable_order(cls.take(order)))
    by_row = stable_order(joined(part.objects for part in parts))
    own_pairs = [p.matches.pairs._replace(object=p.objects.take(p.matches.pairs.object)) for p in parts]
    pairs = Pairs(*(joined(column, order) for column in zip(*own_pairs, strict=True)))
    matches = Matches(
        rows=np.zeros(0, np.intp),
        class_start=offsets(np.bincount(cls, minlength=tables[0].class_count)),
        rank=joined((table.rank for table in tables), order),
        countable=joined((table.countable for table in tables), order),
        pairs=pairs._replace(position=np.arange(len(order))),
        object_cls=joined((table.object_cls for table in tables), by_row),
        roles=Roles(*(joined(flags, by_row) for flags in zip(*(table.roles for table in tables), strict=True))),
        capped=sum(table.capped for table in tables),
        image_cap=tables[0].image_cap,
    )
    sizes, duplicates = np.sum([part.sizes for part in parts], 0), sum(part.duplicates for part in parts)
    row_warnings = list(map(RowWarning.added, zip(*(part.row_warnings for part in parts), strict=True)))
    return Matched(matches, score.take(order), tie.take(order), np.arange(len(by_row)), sizes, duplicates, row_warnings)


def marks_of(job: Job, ranked: Matched, stated_threshold: float | Floats | None) -> Marks:
    if stated_threshold is None:
        score_thresholds = candidate_thresholds(
            ranked.score.take(ranked.matches.hits(job.protocol.usual_threshold).position)
        )
    else:
        score_thresholds = np.reshape(stated_threshold, (-1, 1))
    return Marks(ranked.matches.class_start, _keys(ranked), score_thresholds)


def _keys(part: Matched) -> Anything:
    """NumPy orders complex numbers by their real part and then by their imaginary one, which makes them pairs."""
    keys = np.empty(len(part.score), np.complex128)
    keys.real, keys.imag = -part.score, part.tie
    return keys


def count_parts(job: Job, marks: Marks, parts: Sequence[Matched]) -> Sums:
    """Several owners share a task, since its answer is as long as the list of all pairs."""
    pair_start = marks.class_start.tolist()
    between = np.zeros((len(job.protocol.stratum_names), pair_start[-1] + len(pair_start) - 1), np.int64)
    for part in parts:
        keys, slot = _keys(part), np.empty(len(part.score), np.intp)
        for cls, (start, stop) in enumerate(pairwise(part.matches.class_start.tolist())):
            own = marks.keys[pair_start[cls] : pair_start[cls + 1]]
            slot[start:stop] = np.searchsorted(own, keys[start:stop], "right") + (pair_start[cls] + cls)
        for counts, countable in zip(between, part.matches.countable, strict=True):
            np.add.at(counts, slot.compress(countable), 1)
    at_thresholds = [
        counts_at(part.matches, part.score, marks.score_thresholds, job.protocol.usual_threshold) for part in parts
    ]
    return Sums(between, *np.sum([(each.tp, each.fp, each.fn) for each in at_thresholds], 0))


def added(parts: Sequence[Sums]) -> Sums:
    return Sums._make(sum(column) for column in zip(*parts, strict=True))


def totals_of(job: Job, ranked: Matched, marks: Marks, sums: Sums, stated_threshold: float | Floats | None) -> Totals:
    matches = ranked.matches
    seen = np.zeros((len(sums.between), sums.between.shape[1] + 1), np.int64)
    np.cumsum(sums.between, 1, out=seen[:, 1:])
    at_start = seen.take(matches.class_start + np.arange(matches.class_count + 1), 1)
    before = seen.take(matches.pairs.position + matches.cls + 1, 1) - at_start.take(matches.cls, 1)
    with using_threads(job.threads):
        curves = accumulate(tally(matches)._replace(before=before, total=np.diff(at_start)), job.protocol)
    counts = Counts(sums.tp, sums.fp, sums.fn)
    chosen = best_f1_threshold(marks.score_thresholds, counts) if stated_threshold is None else stated_threshold
    column = int(np.searchsorted(marks.score_thresholds, chosen)) if stated_threshold is None else 0
    return Totals(
        curves,
        chosen,
        counts.at(np.s_[:, column]),
        class_sizes(job.truth, matches) | {"detections": ranked.sizes},
        ranked.duplicates,
        matches.capped,
        matches.image_cap,
        run_warnings(job.truth, job.protocol, matches),
        ranked.row_warnings,
    )
