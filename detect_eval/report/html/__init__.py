"""One HTML file that opens offline: run the analyses that it shows, fill in its templates and write it."""

import os
from collections.abc import Iterable
from dataclasses import replace
from datetime import date
from typing import TypeVar, Unpack

import numpy as np

from detect_eval.analysis.arguments import (
    Inputs,
    ReportOptions,
    refuse_scoring_options,
    result_of,
)
from detect_eval.analysis.explain import Explanation, explain
from detect_eval.analysis.gates.checks import Gate
from detect_eval.analysis.image_fields import ImageFields
from detect_eval.analysis.uncertainty.bootstrap import Progress, part_of
from detect_eval.analysis.uncertainty.comparison import Comparison
from detect_eval.analysis.uncertainty.intervals import Intervals, intervals_from
from detect_eval.analysis.uncertainty.ranking import Ranking
from detect_eval.analysis.uncertainty.replicating import summary_replicates
from detect_eval.analysis.uncertainty.slices import field_names, parts_of, slice_differences, slices
from detect_eval.errors import UsageError, require_type
from detect_eval.io.output import refuse_to_overwrite, write_text
from detect_eval.io.pictures import PictureFolder
from detect_eval.loading import Data
from detect_eval.options import PathLike, checks_types
from detect_eval.report.ground_plan import Backdrops
from detect_eval.report.html.content import script_data, template_values
from detect_eval.report.html.rendering import asset, render
from detect_eval.results import Result
from detect_eval.scorecard import Scorecard

_MOST_FIELDS = 4
_SCRIPTS = ("draw.js", "tables.js", "galleries.js", "page.js")
Subject = Result | Explanation | Comparison | Ranking | Inputs
_Sliced = TypeVar("_Sliced", Explanation, Comparison)


@checks_types
def write_html(
    subject: Subject,
    path: PathLike,
    pictures: PathLike | None = None,
    *,
    title: str | None = None,
    by: str | Iterable[str] | None = None,
    image_table: Data | None = None,
    intervals: Intervals | None = None,
    gate: Gate | None = None,
    top: int | None = None,
    progress: Progress = None,
    **options: Unpack[ReportOptions],
) -> None:
    """Write the report of ``evaluate``, ``explain``, ``compare`` or ``rank`` as one file that opens offline.

    Args:
        subject: What one of those returns, or a pair (ground truth, detections) to evaluate with ``options``.
        pictures: The folder of pictures, for crops of the examples; by default ``image_dir``. Nothing outside it
            is read.
        title: By default the names of the detection files.
        by: Fields of the images, or columns of ``image_table``, to slice by. By default those that the subject
            was sliced by, or else those with a few values.
        image_table: By default the one that the explanation, comparison or intervals were given.
        intervals: What ``intervals`` gave for this result, to choose how the whole page resamples. By default an
            explanation's or comparison's own way, or else 1,000 resamples of the images.
        gate: What ``check_gate`` gave, to show it at the top.
        top: How many examples to list, where that is more than the usual 18. By default an explanation's own.
        progress: Called with the work done and the work in all.

    >>> from tempfile import TemporaryDirectory
    >>> inputs = "datasets/example/gt.json", "datasets/example/model_a.json"
    >>> with TemporaryDirectory() as folder:
    ...     write_html(inputs, f"{folder}/report.html", title="Baseline", by=[])
    """
    require_type("path", path, str | os.PathLike, "the path of a file")
    require_type("intervals", intervals, Intervals | None, "what intervals returns")
    require_type("gate", gate, Gate | None, "what check_gate returns")
    pictures = pictures or options.get("image_dir")
    explanation = _explanation_of(subject, options)
    result = explanation.result
    comparison = subject if isinstance(subject, Comparison) else None
    ranking = subject if isinstance(subject, Ranking) else None
    if intervals and (comparison or not _are_of(intervals, result)):
        raise UsageError("These intervals are not of this result. Leave them out, or give intervals(result).")
    if not result.classes:
        raise UsageError("There are no objects and no detections, so there is nothing to report.")
    folder: Backdrops | None = None if pictures is None else PictureFolder(pictures, result.truth.images)
    if result.protocol.geometry.from_above:
        folder = result.ground_plan

    tested = comparison or intervals or (ranking.best.intervals if ranking else None)
    if tested:
        explanation = replace(explanation, image_fields=tested.image_fields, draws=tested.draws)
    if image_table is not None:
        explanation = replace(explanation, image_fields=ImageFields(result, image_table))
    fields, draws = explanation.image_fields, explanation.draws
    models = [comparison.a, result] if comparison else [run.result for run in ranking.runs] if ranking else [result]
    refuse_to_overwrite([path], [result.truth.source, fields.table_source, *(own.header.source for own in models)])

    if comparison:
        tested = _with_slices(comparison, fields, by, progress)
    else:
        explanation = _with_slices(explanation, fields, by, part_of(progress, 0, 2))
    if not tested:
        tested = intervals_from(result, summary_replicates(result, draws, part_of(progress, 1, 2)), draws, fields)
    values = template_values(explanation, tested, ranking, gate)
    values |= {"title": title, "date": date.today()}
    data = script_data(explanation, comparison, list(values["rows"]), folder, explanation.top if top is None else top)
    style, script = asset("base.css") + asset("page.css"), "".join(map(asset, _SCRIPTS))
    write_text(path, render(asset("page.html"), values, style, script, data))


def picture_warnings(subject: Subject, pictures: PathLike) -> list[str]:
    """For the author, if the folder holds none of the pictures."""
    return PictureFolder(pictures, _explanation_of(subject, {}).result.truth.images).warnings()


def _explanation_of(subject: Subject, options: ReportOptions) -> Explanation:
    """Of a comparison's B, and of a ranking's best run."""
    if isinstance(subject, Scorecard | Explanation | Comparison | Ranking):
        refuse_scoring_options({**options, "image_dir": None})  # the pictures are still of use
        options = {}
    if isinstance(subject, Explanation):
        return subject
    if isinstance(subject, Ranking):
        return explain(subject.best.result)
    return explain(result_of(subject.b if isinstance(subject, Comparison) else subject, None, options))


def _with_slices(subject: _Sliced, fields: ImageFields, by: str | Iterable[str] | None, progress: Progress) -> _Sliced:
    if by is None and subject.slices:
        return subject
    names = fields.categorical()[:_MOST_FIELDS] if by is None else field_names(by)
    if isinstance(subject, Comparison):
        parts = parts_of(fields, names)
        return replace(subject, slices=slice_differences(subject.a, subject.b, parts, subject.draws, progress))
    return replace(subject, slices=slices(subject.result, fields, names, subject.draws, progress))


def _are_of(intervals: Intervals, result: Result) -> bool:
    values = [interval.value for interval in intervals.metrics.values()]
    return np.array_equal(values, [result.metrics.get(name, -1) for name in intervals.metrics], equal_nan=True)
