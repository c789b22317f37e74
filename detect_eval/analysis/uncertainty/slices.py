"""Metrics on each group of images that share a field's value, from the matches that are already there."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from detect_eval.analysis.image_fields import ImageFields
from detect_eval.analysis.uncertainty.bootstrap import Draws, Progress, Spread, part_of
from detect_eval.analysis.uncertainty.differences import Difference, headline_first, metric_differences
from detect_eval.analysis.uncertainty.intervals import Interval, intervals_from, objects_within
from detect_eval.analysis.uncertainty.replicating import paired_replicates, summary_replicates
from detect_eval.arrays import Floats, Ints
from detect_eval.data import Label
from detect_eval.errors import UsageError, quoted
from detect_eval.results import Result

MAX_SLICES = 500
NO_VALUE = "(none)"
_MOST_FRACTIONS_UNBINNED = 12
_MOST_WHOLE_NUMBERS_UNBINNED = 50  # they are more often cameras or sites than measurements
_NUMBERED_THING = re.compile(r"(?:\b|_)id$|Id$|(?i:video|camera|site|patient|sequence|scene)$")


class Part(NamedTuple):
    """The images that share a field's value."""

    field: str
    value: Label  # a range such as "0.2 to 0.5" for a measurement
    images: Ints  # rows of ``truth.images``

    def __str__(self) -> str:
        return f"{self.field} is {quoted(self.value)}"


@dataclass(frozen=True, eq=False)
class Slice:
    """One model on a ``Part``."""

    field: str
    value: Label
    images: Ints
    objects: int
    units: int  # the images or groups that were resampled
    metrics: dict[str, Interval]
    classes: list[dict[str, Any]]  # as in ``Intervals``, for the classes that the slice holds
    spread: Spread  # of the headline metric alone

    def to_dict(self) -> dict[str, Any]:
        metrics = {name: interval._asdict() for name, interval in self.metrics.items()}
        values = {name: value for name, value in vars(self).items() if name != "spread"}
        return values | {"images": len(self.images), "metrics": metrics}


@dataclass(frozen=True, eq=False)
class SliceDifference:
    """Two models on a ``Part``. The verdicts allow for the number of slices."""

    field: str
    value: Label
    images: Ints
    objects: int
    metrics: dict[str, Difference]

    def to_dict(self) -> dict[str, Any]:
        metrics = {name: difference._asdict() for name, difference in self.metrics.items()}
        return vars(self) | {"images": len(self.images), "metrics": metrics}


def field_names(by: str | Iterable[str]) -> list[str]:
    return list(dict.fromkeys([by] if isinstance(by, str) else by))


def parts_of(fields: ImageFields, by: str | Iterable[str]) -> list[Part]:
    return [Part(field, *part) for field in field_names(by) for part in partition(fields, field).items()]


def slices(
    result: Result, fields: ImageFields, by: str | Iterable[str], draws: Draws, progress: Progress = None
) -> dict[str, list[Slice]]:
    """For each field, the metrics of each of its values. Each slice is resampled on its own."""
    parts = parts_of(fields, by)
    found: dict[str, list[Slice]] = {}
    for at, part in enumerate(parts):
        own = draws.within(part.images)
        replicates = summary_replicates(result, own, part_of(progress, at, len(parts)))
        scored = intervals_from(result, replicates, own, fields)
        spread = replicates.of_metrics().take([replicates.names.index(result.headline)])
        classes = [row for row in scored.classes if row["objects"]]
        objects = sum(row["objects"] for row in classes)
        found.setdefault(part.field, []).append(Slice(*part, objects, own.units.count, scored.metrics, classes, spread))
    return found


def slice_differences(
    a: Result, b: Result, parts: list[Part], draws: Draws, progress: Progress = None
) -> dict[str, list[SliceDifference]]:
    """For each field, B less A on each of its values."""
    confidence, tests, objects = draws.resampling.confidence, [], []
    for at, part in enumerate(parts):
        own = draws.within(part.images)
        tests.append(metric_differences(*paired_replicates(a, b, own, part_of(progress, at, len(parts))), confidence))
        objects.append(int(objects_within(a, own.units).sum()))
    found: dict[str, list[SliceDifference]] = {}
    for part, count, metrics in zip(parts, objects, headline_first(tests, a.headline, confidence), strict=True):
        found.setdefault(part.field, []).append(SliceDifference(*part, count, metrics))
    return found


def partition(fields: ImageFields, field: str) -> dict[Label, Ints]:
    """The images of each value, in order of value. A measurement is split at its quartiles."""
    values, numbers, chosen = fields.values(field), fields.numbers(field), np.flatnonzero(fields.chosen)
    if numbers is not None and _is_measurement(field, numbers.take(chosen)):
        return _quartiles(chosen, numbers.take(chosen))
    groups: dict[Any, list[int]] = {}
    for image in chosen.tolist():
        value = values[image]
        groups.setdefault(str(value).lower() if isinstance(value, bool) else value, []).append(image)
    lacking = groups.pop(None, None)
    if len(groups) > MAX_SLICES:
        raise UsageError(f"{quoted(field)} has {len(groups):,} values, and slices are limited to {MAX_SLICES}.")
    order = sorted(groups, key=lambda value: str(value) if numbers is None else numbers[groups[value][0]])
    return {value: np.array(groups[value]) for value in order} | ({NO_VALUE: np.array(lacking)} if lacking else {})


def _is_measurement(field: str, numbers: Floats) -> bool:
    distinct = np.unique(numbers[~np.isnan(numbers)])
    if not (distinct == distinct.round()).all():
        return len(distinct) > _MOST_FRACTIONS_UNBINNED
    return len(distinct) > _MOST_WHOLE_NUMBERS_UNBINNED and not _NUMBERED_THING.search(field)


def _quartiles(image: Ints, value: Floats) -> dict[Label, Ints]:
    known = ~np.isnan(value)
    limits = np.unique(np.quantile(value[known], (0.25, 0.5, 0.75, 1), method="inverted_cdf"))
    part = np.where(known, np.searchsorted(limits, value), -1)
    members = [part == at for at in range(len(limits))]
    parts: dict[Label, Ints] = {
        f"{value[inside].min():.10g} to {value[inside].max():.10g}": image[inside] for inside in members
    }
    return parts | ({} if known.all() else {NO_VALUE: image[~known]})
