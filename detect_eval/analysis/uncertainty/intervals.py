"""Confidence intervals for one model's metrics."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Unpack

import numpy as np

from detect_eval.analysis.arguments import (
    ScoringOptions,
    class_titles,
    result_of,
)
from detect_eval.analysis.image_fields import ImageFields, Units
from detect_eval.analysis.uncertainty.bootstrap import Draws, Progress, Replicates, Resampling, Spread
from detect_eval.analysis.uncertainty.replicating import summary_replicates
from detect_eval.arrays import Ints, ratio
from detect_eval.loading import Data
from detect_eval.options import checks_types
from detect_eval.parallel import using_threads
from detect_eval.report.document import Document, Heading, Printable, Table, percent, span
from detect_eval.report.evaluation import warning_blocks
from detect_eval.results import Result


class Interval(NamedTuple):
    """The limits are NaN where fewer than two images or groups hold an object."""

    value: float
    low: float
    high: float
    standard_error: float


@dataclass(frozen=True, eq=False, repr=False)
class Intervals(Printable):
    """Prints as a table."""

    metrics: dict[str, Interval]
    classes: list[dict[str, Any]]  # id, name, objects, AP, low, high, standard_error
    draws: Draws
    image_fields: ImageFields
    headline: str = "AP"  # the metric that ``classes`` has

    @property
    def warnings(self) -> list[str]:
        return self.draws.caveats()

    def document(self) -> Document:
        return intervals_document(self) + warning_blocks(self.warnings)

    def to_dict(self) -> dict[str, Any]:
        return {
            **self.draws.to_dict(),
            "metrics": {name: interval._asdict() for name, interval in self.metrics.items()},
            "classes": [dict(row) for row in self.classes],
        }


@checks_types
def intervals(
    ground_truth: Result | Data,
    detections: Data | None = None,
    *,
    resamples: int = 1000,
    seed: int = 0,
    group_by: str | None = None,
    progress: Progress = None,
    confidence: float = 0.95,
    image_table: Data | None = None,
    **options: Unpack[ScoringOptions],
) -> Intervals:
    """How far the summary and each class's AP would move on another sample of such images.

    Args:
        group_by: A field of the images, such as "video". Images that share its value are resampled together. By
            default that is the video, clip, sequence or patient that they name; "none" resamples single images.
        progress: Called with the work done and the work in all.
        image_table: A path or data frame with a row for each image, for fields that the ground truth lacks.

    >>> ap = intervals("datasets/example/gt.json", "datasets/example/model_a.json", resamples=100).metrics["AP"]
    >>> round(ap.value, 3), ap.low < ap.value < ap.high
    (0.522, True)
    """
    resampling = Resampling(resamples, seed, confidence)
    result = result_of(ground_truth, detections, options)
    fields = ImageFields(result, image_table)
    draws = Draws(resampling, fields.units(group_by))
    with using_threads(options.get("threads")):
        return intervals_from(result, summary_replicates(result, draws, progress), draws, fields)


def intervals_from(result: Result, replicates: Replicates, draws: Draws, fields: ImageFields) -> Intervals:
    """The intervals of the images that the draws are of."""
    confidence, catalogue = draws.resampling.confidence, result.catalogue
    objects = objects_within(result, draws.units).tolist()
    by_class = wilson(replicates.of_classes(result.headline), confidence)
    classes = [
        {"id": catalogue.ids[at], "name": title, "objects": objects[at]}
        | dict(zip((result.headline, *Interval._fields[1:]), by_class[at], strict=True))
        for at, title in class_titles(result).items()
    ]
    metrics = dict(zip(replicates.names, wilson(replicates.of_metrics(), confidence), strict=True))
    return Intervals(metrics, classes, draws, fields, result.headline)


def objects_within(result: Result, units: Units) -> Ints:
    """(K,) the objects that count on the images of the units."""
    counted = result.matches.roles.counted[0] & (units.of_image.take(result.truth.objects.image) >= 0)
    return np.bincount(result.matches.object_cls[counted], minlength=len(result.catalogue))


def wilson(spread: Spread, confidence: float) -> list[Interval]:
    """Wilson's interval for a proportion that has this standard error, moved by the bias. It holds the value.

    The AP of a small sample runs high, and that of its resamples higher again. So percentiles of the resamples would
    not do: with many small classes they miss even the value itself. Nor have they any width at an AP of 0 or 1.
    """
    value, error = spread.value, spread.standard_error
    share = np.clip(value, 0, 1)
    per_trial = np.where(error < 1e-9, ratio(1, spread.units), ratio(error**2, share * (1 - share)))
    pull = spread.quantile(confidence) ** 2 * per_trial
    centre = (share + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    lowest, highest = spread._replace(value=centre).without_bias()
    low, high = np.clip(lowest - reach, 0, share), np.clip(highest + reach, share, 1)
    # What is no proportion, such as an error in metres, gets Student's interval.
    reach = spread.quantile(confidence) * error
    lowest, highest = spread.without_bias()
    low = np.where(spread.is_fraction, low, np.clip(lowest - reach, 0, value))
    high = np.where(spread.is_fraction, high, np.maximum(highest + reach, value))
    return list(map(Interval._make, np.column_stack((value, low, high, error)).tolist()))


def intervals_document(found: Intervals) -> Document:
    title = f"{percent(found.draws.resampling.confidence)} interval"
    metrics = [[name, value, span(low, high)] for name, (value, low, high, _) in found.metrics.items()]
    classes = [
        [row["name"], row["objects"], row[found.headline], span(row["low"], row["high"])] for row in found.classes
    ]
    return [
        Heading(f"Intervals from {found.draws}"),
        Table(["class", "objects", found.headline, title], [row for row in classes if row[1]]),
        Table(["summary", "value", title], [row for row in metrics if not math.isnan(row[1])]),  # type: ignore[arg-type]
    ]


def with_interval_columns(table: Table, found: Intervals) -> Table:
    """A CSV table whose rows start with the class id and whose footer is of all classes, with AP's limits added."""
    limits = {row["id"]: [row["low"], row["high"]] for row in found.classes}
    overall = found.metrics[found.headline]
    rows = [[*row, *limits[row[0]]] for row in table.rows]
    header = [*table.header, f"{found.headline}_low", f"{found.headline}_high"]
    return Table(header, rows, [*(table.footer or ()), overall.low, overall.high])
