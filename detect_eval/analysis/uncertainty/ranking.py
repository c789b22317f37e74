"""Many runs on the same images, best first, and which of them cannot be told from the best."""

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Unpack

import numpy as np

from detect_eval import __version__
from detect_eval.analysis.arguments import ReportOptions, require_same_task, results_of
from detect_eval.analysis.image_fields import ImageFields
from detect_eval.analysis.uncertainty.bootstrap import Draws, Progress, Resampling, part_of
from detect_eval.analysis.uncertainty.comparison import named_warnings, threshold_sentences
from detect_eval.analysis.uncertainty.differences import WORSE, Difference, metric_differences
from detect_eval.analysis.uncertainty.intervals import Interval, Intervals, intervals_from
from detect_eval.analysis.uncertainty.replicating import summary_replicates
from detect_eval.errors import UsageError, listed, require_type, with_article
from detect_eval.io.run_files import runs_in, short_names
from detect_eval.loading import Data
from detect_eval.options import checks_types
from detect_eval.parallel import using_threads
from detect_eval.report.document import (
    Document,
    Heading,
    Printable,
    Table,
    p_value_text,
    percent,
    record_table,
    shown,
    signed,
    span,
)
from detect_eval.report.evaluation import describe_protocol, input_lines, warning_blocks
from detect_eval.results import Result

FORMAT_VERSION = 1
Runs = Iterable[Result | Data] | Mapping[str, Result | Data] | str | os.PathLike[str]


class RankedRun(NamedTuple):
    name: str
    result: Result
    intervals: Intervals
    from_best: Difference  # in the headline metric; its A is the best run

    @property
    def headline(self) -> Interval:
        return self.intervals.metrics[self.result.headline]

    @property
    def tied_with_best(self) -> bool:
        """Whether these images fail to show that it is worse than the best. The best is tied with itself."""
        return self.from_best.verdict != WORSE

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            self.result.headline: self.headline.value,
            "low": self.headline.low,
            "high": self.headline.high,
            "tied_with_best": self.tied_with_best,
            "difference": self.from_best.difference,
            "p_adjusted": self.from_best.p_adjusted,
        }


@dataclass(frozen=True, eq=False, repr=False)
class Ranking(Printable):
    """Prints as its report."""

    runs: list[RankedRun]  # the best first
    draws: Draws
    warnings: list[str]

    @property
    def best(self) -> RankedRun:
        return self.runs[0]

    @property
    def classes(self) -> list[dict[str, Any]]:
        """A row for each class: id, name, objects, and under ``runs`` the headline metric of each run by its name."""
        metric = self.best.result.headline
        return [
            {column: row[column] for column in ("id", "name", "objects")}
            | {"runs": {run.name: run.intervals.classes[at][metric] for run in self.runs}}
            for at, row in enumerate(self.best.intervals.classes)
        ]

    def document(self) -> Document:
        return ranking_document(self) + warning_blocks(self.warnings)

    def to_dict(self) -> dict[str, Any]:
        """What ``--format json`` prints, with NaN where that has null."""
        best = self.best.result
        inputs = {run.name: run.result.inputs["detections"] for run in self.runs}
        return {
            "format_version": FORMAT_VERSION,
            "detect_eval": __version__,
            "ranking": [run.to_dict() | {"metrics": dict(run.result.metrics)} for run in self.runs],
            "classes": self.classes,
            "resampling": self.draws.to_dict(),
            "images": best.image_count,
            "inputs": {"ground_truth": best.inputs["ground_truth"], "runs": inputs},
            "protocol": best.protocol.to_dict(),
            "warnings": list(self.warnings),
        }


@checks_types
def rank(
    ground_truth: Data | Runs,
    runs: Runs | None = None,
    *,
    resamples: int = 1000,
    seed: int = 0,
    group_by: str | None = None,
    image_table: Data | None = None,
    confidence: float = 0.95,
    progress: Progress = None,
    **options: Unpack[ReportOptions],
) -> Ranking:
    """Rank two or more runs. Give ground truth and their detections, or only their results.

    Args:
        runs: A list, a dict by name, or a folder with a file or a folder for each run.
        resamples: With ``seed``, ``group_by``, ``image_table``, ``confidence`` and ``progress``, as in ``intervals``.

    >>> models = ["datasets/example/model_a.json", "datasets/example/model_b.json"]
    >>> [(run.name, run.tied_with_best) for run in rank("datasets/example/gt.json", models, resamples=100).runs]
    [('model_b.json', True), ('model_a.json', False)]
    """
    resampling = Resampling(resamples, seed, confidence)
    truth, given = (None, ground_truth) if runs is None else (ground_truth, runs)
    given, left_out = runs_in(given, truth) if isinstance(given, str | os.PathLike) else (given, [])
    results = _named_results(truth, given, options)
    order = sorted(results, key=lambda name: -_merit(results[name]))
    best = results[order[0]]
    fields = ImageFields(best, image_table)
    draws = Draws(resampling, fields.units(group_by))

    ranked, of_best = [], None
    for at, name in enumerate(order):
        with using_threads(options.get("threads")):
            replicates = summary_replicates(results[name], draws, part_of(progress, at, len(order)))
        of_best = of_best or replicates
        from_best = metric_differences(of_best, replicates, confidence)[best.headline]
        # Any run might have come first, so the test allows for every pair, and not only for those with the best.
        p_adjusted = float(np.minimum(from_best.p_value * math.comb(len(order), 2), 1))
        intervals = intervals_from(results[name], replicates, draws, fields)
        ranked.append(RankedRun(name, results[name], intervals, from_best.adjusted(p_adjusted, confidence)))
    return Ranking(ranked, draws, left_out + named_warnings(results) + draws.caveats())


def _merit(result: Result) -> float:
    """The headline metric, with a sign such that more is better."""
    return float(np.nan_to_num(result.metrics[result.headline] * result.direction(), nan=-math.inf))


def _named_results(ground_truth: Any, runs: Any, options: ReportOptions) -> dict[str, Result]:
    require_type("runs", runs, Iterable, "a list, a dict by name, or a folder")
    given = list(runs.values() if isinstance(runs, Mapping) else runs)
    if len(given) < 2:
        raise UsageError(f"A ranking needs two runs or more, and there {'is one' if given else 'are none'}.")
    results = results_of(ground_truth, given, options)
    if ground_truth is None:
        require_same_task(*results)
    names = list(map(str, runs)) if isinstance(runs, Mapping) else short_names([own.header.source for own in results])
    return dict(zip(names, results, strict=True))


def ranking_text(ranking: Ranking) -> str:
    """Who is best, and whether that is more than luck."""
    best, metric = ranking.best, ranking.best.result.headline
    if math.isnan(best.headline.value):
        return f"No object counts under this protocol, so no run has {with_article(metric)}."
    opening = f"{best.name} has the best {metric} of {len(ranking.runs):,} runs: {shown(best.headline.value)}."
    if math.isnan(best.headline.low):
        return f"{opening} The runs were not tested against each other."
    if tied := [run.name for run in ranking.runs[1:] if run.tied_with_best]:
        return f"{opening} {str(ranking.draws.units).capitalize()} cannot tell it from {listed(tied, 8)}."
    return f"{opening} Every other run is worse."


def standing(ranking: Ranking, run: RankedRun) -> str:
    """In a word: "best", "tied" or "worse"; nothing without a test."""
    if run is ranking.best:
        return "best"
    return "" if math.isnan(run.from_best.p_adjusted) else "tied" if run.tied_with_best else "worse"


def ranking_document(ranking: Ranking, top: int = 10, gate: Document | None = None) -> Document:
    """Of many classes, twice ``top`` are shown. A ``gate``'s blocks follow the ranking."""
    best, metric = ranking.best.result, ranking.best.result.headline

    def row(place: int, run: RankedRun) -> list[Any]:
        value, low, high, _ = run.headline
        test = (signed(run.from_best.difference), p_value_text(run.from_best.p_adjusted)) if place > 1 else ("", "")
        return [f"#{place} {run.name}", value, span(low, high), *test, standing(ranking, run)]

    header = ["run", metric, f"{percent(ranking.draws.resampling.confidence)} interval", "from best", "p", ""]
    return [
        Heading(f"Ranking by {metric}" + " (lower is better)" * (best.direction() < 0)),
        " ".join([ranking_text(ranking), *threshold_sentences({run.name: run.result for run in ranking.runs})]),
        Table(header, [row(*place_and_run) for place_and_run in enumerate(ranking.runs, 1)]),
        "Runs are tested against the best on the same images, so overlapping intervals do not make a tie. "
        "p allows for having picked the best.",
        *(gate or []),
        *_class_blocks(ranking, 2 * top),
        f"{describe_protocol(best.protocol)}. {ranking.draws}.",
        input_lines(*(run.result for run in ranking.runs), titles=[run.name for run in ranking.runs]),
    ]


def _class_blocks(ranking: Ranking, most: int) -> Document:
    scored = [row for row in ranking.classes if row["objects"]]
    if len(scored) < 2 or not most:
        return []
    rows = scored if len(scored) <= most else sorted(scored, key=lambda row: -row["objects"])[:most]
    share = f" (the largest {len(rows)} of {len(scored):,})" if len(rows) < len(scored) else ""
    header = ["class", "objects", *(f"#{place}" for place in range(1, len(ranking.runs) + 1))]
    return [
        Heading(f"{ranking.best.result.headline} by class{share}, for the runs by their place"),
        Table(header, [[row["name"], row["objects"], *row["runs"].values()] for row in rows]),
    ]


def ranking_table(ranking: Ranking) -> Table:
    """For CSV: a row for each run, with the summary and then a column for each class."""
    metric, classes = ranking.best.result.headline, ranking.classes
    return record_table(
        [
            run.to_dict() | run.result.metrics | {f"{metric}/{row['name']}": row["runs"][run.name] for row in classes}
            for run in ranking.runs
        ]
    )
