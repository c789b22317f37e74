"""Metrics on each group of images that share a field's value, from the matches that are already there."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from detect_eval.analysis.bootstrap import Progress, Resampling, part_of
from detect_eval.analysis.image_fields import ImageFields
from detect_eval.analysis.intervals import Interval, intervals_of_units
from detect_eval.arrays import Ints
from detect_eval.data import Label, label_order
from detect_eval.errors import UsageError, quoted
from detect_eval.io.image_join import as_number
from detect_eval.results import Result

MAX_SLICES = 500
NO_VALUE = "(none)"
_MOST_NUMBERS_UNBINNED = 12
_MOST_WHOLE_NUMBERS_UNBINNED = 50  # they are more often cameras or sites than measurements
_QUARTILES = (0.25, 0.5, 0.75, 1)


@dataclass(frozen=True, eq=False)
class Slice:
    field: str
    value: Label  # a range such as "0.2 to 0.5" for a measurement
    images: Ints  # rows of ``truth.images``
    objects: int
    units: int  # the images or groups that were resampled
    metrics: dict[str, Interval]
    classes: list[dict[str, Any]]  # as in ``Intervals``, for the classes that the slice holds

    def to_dict(self) -> dict[str, Any]:
        metrics = {name: interval._asdict() for name, interval in self.metrics.items()}
        return vars(self) | {"images": len(self.images), "metrics": metrics}


def slices(
    result: Result, fields: ImageFields, by: Sequence[str], resampling: Resampling, progress: Progress = None
) -> dict[str, list[Slice]]:
    """For each field, the metrics of each of its values. Each slice is resampled on its own."""
    unit = fields.units(resampling.group_by)
    parts = [(field, *part) for field in by for part in partition(fields, field).items()]
    found: dict[str, list[Slice]] = {field: [] for field in by}
    for at, (field, value, images) in enumerate(parts):
        own_unit = np.full(len(unit), -1)
        own_unit[images] = np.unique(unit.take(images), return_inverse=True)[1]
        scored = intervals_of_units(result, own_unit, resampling, part_of(progress, at, len(parts)))
        classes = [row for row in scored.classes if row["objects"]]
        objects = sum(row["objects"] for row in classes)
        found[field].append(Slice(field, value, images, objects, scored.units, scored.metrics, classes))
    return found


def partition(fields: ImageFields, field: str) -> dict[Label, Ints]:
    """The images of each value, in order of value. A number with many values is cut at its quartiles."""
    values, groups = fields.values(field), {}  # type: ignore[var-annotated]
    for image in np.flatnonzero(fields.chosen).tolist():
        groups.setdefault(_label(values[image]), []).append(image)
    lacking = groups.pop(None, None)
    if not field.lower().endswith("_id") and (binned := _binned(groups)):
        groups = binned
    elif len(groups) > MAX_SLICES:
        raise UsageError(f"{quoted(field)} has {len(groups):,} values, and slices are limited to {MAX_SLICES}.")
    else:
        groups = dict(sorted(groups.items(), key=lambda group: label_order(_numeric(group[0]))))
    return {value: np.sort(images) for value, images in (groups | ({NO_VALUE: lacking} if lacking else {})).items()}


def _label(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


def _numeric(value: Any) -> Any:
    """A number for text that spells one, as the cells of a CSV file do."""
    try:
        return as_number(float(value)) if np.isfinite(float(value)) else str(value)
    except (ValueError, TypeError, OverflowError):
        return str(value)


def _binned(groups: dict[Any, list[int]]) -> dict[Any, list[int]] | None:
    numbers = [_numeric(value) for value in groups]
    whole = all(isinstance(number, int) for number in numbers)
    few = len(numbers) <= (_MOST_WHOLE_NUMBERS_UNBINNED if whole else _MOST_NUMBERS_UNBINNED)
    if few or any(isinstance(number, str) for number in numbers):
        return None
    value = np.repeat(np.array(numbers, np.float64), [len(images) for images in groups.values()])
    image = np.concatenate(list(groups.values()))
    limits = [-np.inf, *np.unique(np.quantile(value, _QUARTILES, method="inverted_cdf"))]
    members = [(value > low) & (value <= high) for low, high in pairwise(limits)]
    return {f"{value[inside].min():.10g} to {value[inside].max():.10g}": image[inside].tolist() for inside in members}
