"""Whether one detector is better than another on the same images, by a paired bootstrap."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Unpack

import numpy as np

from detect_eval import __version__
from detect_eval.analysis.arguments import (
    ReportOptions,
    class_thresholds,
    class_titles,
    require_same_task,
    two_results,
)
from detect_eval.analysis.examples import Cases, as_dicts, example_blocks
from detect_eval.analysis.image_fields import ImageFields
from detect_eval.analysis.uncertainty.bootstrap import Draws, Progress, Replicates, Resampling, part_of
from detect_eval.analysis.uncertainty.differences import (
    BETTER,
    NOT_DISTINGUISHABLE,
    UNTESTED,
    WORSE,
    Difference,
    class_differences,
    headline_first,
    metric_differences,
)
from detect_eval.analysis.uncertainty.replicating import paired_replicates
from detect_eval.analysis.uncertainty.slices import SliceDifference, parts_of, slice_differences
from detect_eval.errors import Notice, counted, listed, with_article
from detect_eval.io.run_files import short_names
from detect_eval.loading import Data
from detect_eval.matching import Pairs
from detect_eval.options import checks_types
from detect_eval.parallel import using_threads
from detect_eval.report.document import (
    Document,
    Heading,
    Printable,
    Table,
    p_value_phrase,
    p_value_text,
    percent,
    shown,
    signed,
    signed_span,
)
from detect_eval.report.evaluation import describe_protocol, input_lines, warning_blocks
from detect_eval.results import Result

FORMAT_VERSION = 1
_HEADLINES = {
    BETTER: "B is better than A",
    WORSE: "B is worse than A",
    NOT_DISTINGUISHABLE: "B is not distinguishable from A",
    UNTESTED: "B was not tested against A",
}
_OBJECT_COLUMNS = ("labelled", "score", "object box")


class ClassDifference(NamedTuple):
    id: Any
    name: str
    objects: int
    newly_found: int
    newly_missed: int
    ap: Difference  # in the headline metric

    def to_dict(self) -> dict[str, Any]:
        return dict(zip(self._fields[:-1], self, strict=False)) | self.ap._asdict()


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Printable):
    """Prints as its report."""

    a: Result
    b: Result
    metrics: dict[str, Difference]
    classes: list[ClassDifference]
    newly_found: Cases  # objects that only B finds, the most confident first, with rows of B's detections
    newly_missed: Cases  # objects that only A finds, with rows of A's detections
    iou_threshold: float  # that those two are judged at
    slices: dict[str, list[SliceDifference]]  # by field
    image_fields: ImageFields
    draws: Draws
    replicates: tuple[Replicates, Replicates]  # of A and B, so that a gate need not resample again
    warnings: list[str]

    @property
    def headline(self) -> Difference:
        return self.metrics[self.a.headline]

    @property
    def verdict(self) -> str:
        """Of B: "better", "worse" or "not distinguishable"; "untested" without resamples or objects."""
        return self.headline.verdict

    def document(self) -> Document:
        return comparison_document(self) + warning_blocks(self.warnings)

    def to_dict(self, top: int | None = None) -> dict[str, Any]:
        """What ``--format json`` prints, with NaN where that has null. ``top`` shortens the lists of objects."""
        inputs = [result.inputs for result in (self.a, self.b)]
        return {
            "format_version": FORMAT_VERSION,
            "detect_eval": __version__,
            "verdict": self.verdict,
            "metrics": {name: difference._asdict() for name, difference in self.metrics.items()},
            "classes": as_dicts(self.classes),
            "slices": {field: as_dicts(parts) for field, parts in self.slices.items()},
            "resampling": self.draws.to_dict(),
            "images": self.a.image_count,
            "inputs": {
                "ground_truth": inputs[0]["ground_truth"],
                "a": inputs[0]["detections"],
                "b": inputs[1]["detections"],
            },
            "iou_threshold": self.iou_threshold,
            "newly_found_count": len(self.newly_found),
            "newly_missed_count": len(self.newly_missed),
            "newly_found": as_dicts(self.newly_found.first(top)),
            "newly_missed": as_dicts(self.newly_missed.first(top)),
            "protocol": self.a.protocol.to_dict(),
            "warnings": list(self.warnings),
        }


@checks_types
def compare(
    ground_truth: Result | Data,
    a: Result | Data,
    b: Data | None = None,
    resamples: int = 1000,
    seed: int = 0,
    *,
    by: str | Iterable[str] = (),
    group_by: str | None = None,
    image_table: Data | None = None,
    confidence: float = 0.95,
    iou: float | None = None,
    progress: Progress = None,
    **options: Unpack[ReportOptions],
) -> Comparison:
    """Compare detections B with the baseline A. Give ground truth, A and B as for ``evaluate``, or two results.

    Args:
        resamples: With ``seed``, ``group_by``, ``image_table``, ``confidence`` and ``progress``, as in ``intervals``.
        by: Fields of the images, or columns of ``image_table``, on whose values the models are compared too.
        iou: The threshold at which an object counts as newly found or missed. By default 0.5. Any score will do,
            unless a ``score_threshold`` is given.
        options: Those of ``evaluate``, for both models.

    >>> models = "datasets/example/model_a.json", "datasets/example/model_b.json"
    >>> compare("datasets/example/gt.json", *models, resamples=100).verdict
    'better'
    """
    resampling = Resampling(resamples, seed, confidence)
    first, second = two_results(ground_truth, a, b, options)
    if b is None:
        require_same_task(first, second)
    iou_index = first.threshold_index(iou)
    fields = ImageFields(first, image_table)
    draws, parts = Draws(resampling, fields.units(group_by)), parts_of(fields, by)
    with using_threads(options.get("threads")):
        replicates = paired_replicates(first, second, draws, part_of(progress, 0, 2) if parts else progress)
        sliced = slice_differences(first, second, parts, draws, part_of(progress, 1, 2))

    (metrics,) = headline_first([metric_differences(*replicates, confidence)], first.headline, confidence)
    by_class = class_differences(*replicates, first.headline, confidence)
    found = _only_found_by(second, first, iou_index, "newly found")
    missed = _only_found_by(first, second, iou_index, "newly missed")
    counts = np.column_stack((first.matches.positives[0], found.counts(), missed.counts())).tolist()
    ids, titles = first.catalogue.ids, class_titles(first)
    return Comparison(
        a=first,
        b=second,
        metrics=metrics,
        classes=[ClassDifference._make((ids[at], name, *counts[at], by_class[at])) for at, name in titles.items()],
        newly_found=found,
        newly_missed=missed,
        iou_threshold=first.protocol.iou_thresholds[iou_index],
        slices=sliced,
        image_fields=fields,
        draws=draws,
        replicates=replicates,
        warnings=named_warnings({"A": first, "B": second}) + draws.caveats(),
    )


def named_warnings(results: Mapping[str, Result]) -> list[str]:
    """The warnings of several runs. One that not all of them have says whose it is, if it does not already."""
    shared = set.intersection(*(set(result.warnings) for result in results.values()))
    named = (
        text if text in shared or short_names([text.partition(": ")[0]]) == [name] else Notice(f"{name}: ", text)
        for name, result in results.items()
        for text in result.warnings
    )
    return list(dict.fromkeys(named))


def _only_found_by(result: Result, other: Result, iou_index: int, kind: str) -> Cases:
    def hits_of(model: Result) -> Pairs:
        hits = model.matches.hits(iou_index)
        if model.stated_threshold is None:
            return hits
        thresholds = class_thresholds(model).take(model.matches.cls.take(hits.position))
        return hits.take(np.flatnonzero(model.scores.take(hits.position) >= thresholds))

    hits, matches = hits_of(result), result.matches
    hits = hits.take(np.flatnonzero(~np.isin(hits.object, hits_of(other).object)))
    columns = matches.cls.take(hits.position), matches.rows.take(hits.position), hits.object, hits.overlap
    return Cases(result, (kind,), np.zeros(len(hits.object), np.intp), *columns).by_score()


def verdict_title(comparison: Comparison) -> str:
    return _HEADLINES[comparison.verdict]


def _digits(comparison: Comparison) -> int:
    """Three decimals, or four where the headline's interval is too narrow for three."""
    return 4 if comparison.headline.high - comparison.headline.low < 0.01 else 3


def verdict_text(comparison: Comparison) -> str:
    """The evidence for the verdict, in a few sentences."""
    test, name, digits = comparison.headline, comparison.a.headline, _digits(comparison)
    resampling = comparison.draws.resampling
    if math.isnan(test.a):
        return f"No object counts under this protocol, so neither model has {with_article(name)}."
    change = f"{name} went from {shown(test.a, digits)} to {shown(test.b, digits)}: {signed(test.difference, digits)}"
    if test.verdict == UNTESTED:
        why = f"objects in at least two {comparison.draws.units.noun}s" if resampling.resamples else "resamples"
        return f"{change}. A test needs {why}."
    interval = f"{percent(resampling.confidence)} interval {signed_span(test.low, test.high, digits)}"
    sentences = [f"{change} ({interval}, {p_value_phrase(test.p_value)})."]
    sentences += ["Lower is better."] * (comparison.a.direction() < 0)
    verdicts = [row.ap.verdict for row in comparison.classes if row.ap.verdict != UNTESTED]
    if len(verdicts) > 1:
        better, worse = verdicts.count(BETTER), verdicts.count(WORSE)
        sentences.append(f"Of {len(verdicts):,} classes tested, B is better in {better:,} and worse in {worse:,}.")
    for field, parts in comparison.slices.items():
        if worse_on := [part.value for part in parts if part.metrics[name].verdict == WORSE]:
            sentences.append(f"B is worse where {field} is {'one of ' * (len(worse_on) > 1)}{listed(worse_on)}.")
    return " ".join([*sentences, *threshold_sentences({"A": comparison.a, "B": comparison.b})])


def threshold_sentences(results: Mapping[str, Result]) -> list[str]:
    """Where runs with scores are compared with one that has none, the score threshold that each was taken at."""
    thresholds = {name: result.header.account.kept_scores for name, result in results.items()}
    return [f"{name} has scores, and is taken at {rule}." for name, rule in thresholds.items() if rule]


def most_changed(comparison: Comparison, count: int) -> list[ClassDifference]:
    """The classes with the clearest changes, from the largest loss to the largest gain."""

    def clearness(row: ClassDifference) -> tuple[float, float]:
        return 2 if row.ap.verdict == UNTESTED else row.ap.p_value, -abs(row.ap.difference)

    rows = sorted((row for row in comparison.classes if row.objects), key=clearness)[:count]
    return sorted(rows, key=lambda row: row.ap.difference * comparison.a.direction())


def comparison_document(comparison: Comparison, top: int = 10, gate: Document | None = None) -> Document:
    """``top`` objects in each list, and twice as many classes. A ``gate``'s blocks follow the verdict."""
    return [
        Heading(verdict_title(comparison)),
        verdict_text(comparison),
        *(gate or []),
        *_difference_blocks(comparison, 2 * top),
        *_object_blocks(comparison, top),
        f"{describe_protocol(comparison.a.protocol)}. {comparison.draws}.",
        input_lines(comparison.a, comparison.b),
    ]


def _difference_blocks(comparison: Comparison, most_classes: int) -> Document:
    digits, metric = _digits(comparison), comparison.a.headline

    def cells(of: Difference) -> list[Any]:
        verdict = of.verdict if of.verdict in (BETTER, WORSE) else ""
        change = signed(of.difference, digits), signed_span(of.low, of.high, digits)
        return [of.a, of.b, *change, p_value_text(of.p_adjusted), verdict]

    header = ["A", "B", "B - A", f"{percent(comparison.draws.resampling.confidence)} interval", "p", "B is"]
    metrics = [[name, *cells(of)] for name, of in comparison.metrics.items() if not math.isnan(of.a)]
    if not metrics:
        return []
    document: Document = [Heading("Summary"), Table(["metric", *header], metrics)]
    scored = sum(row.objects > 0 for row in comparison.classes)
    if scored > 1 and (rows := most_changed(comparison, most_classes)):
        share = f" (the clearest {len(rows)} of {scored:,})" if len(rows) < scored else ""
        document += [
            Heading(f"{metric} by class{share}"),
            Table(["class", "objects", *header], [[row.name, row.objects, *cells(row.ap)] for row in rows]),
        ]
    for field, parts in comparison.slices.items():
        by_slice = [[str(part.value), len(part.images), *cells(part.metrics[metric])] for part in parts]
        document += [Heading(f"{metric} by {field}"), Table([field, "images", *header], by_slice)]
    note = f"Each p but that of {metric} overall allows for the number of tests. Each interval is for its row alone."
    return [*document, note]


def found_rule(comparison: Comparison) -> str:
    """When an object counts as found, such as "IoU 0.5 and any score"."""
    scores = " and any score" if comparison.a.stated_threshold is None else " and the stated score threshold"
    return comparison.a.protocol.threshold_text(comparison.iou_threshold) + scores * comparison.a.has_scores


def _object_blocks(comparison: Comparison, top: int) -> Document:
    found, missed = comparison.newly_found, comparison.newly_missed
    at, has_scores = found_rule(comparison), comparison.a.has_scores
    return [
        f"At {at}, B newly finds {counted(len(found), 'object')} and newly misses {len(missed):,}.",
        *example_blocks(
            "Newly missed" + ", with A's score" * has_scores, missed.first(top), _OBJECT_COLUMNS, len(missed)
        ),
        *example_blocks("Newly found" + ", with B's score" * has_scores, found.first(top), _OBJECT_COLUMNS, len(found)),
    ]


def comparison_table(comparison: Comparison) -> Table:
    """For CSV: a row for each metric of the summary, then one for each class, and one for each slice."""
    metric = comparison.a.headline
    counts = sum(row.objects for row in comparison.classes), len(comparison.newly_found), len(comparison.newly_missed)
    rows = [[name, None, "all", *counts, *of] for name, of in comparison.metrics.items()]
    rows += [[metric, *row[:-1], *row.ap] for row in comparison.classes]
    rows += [
        [metric, None, f"{field}={part.value}", part.objects, None, None, *part.metrics[metric]]
        for field, parts in comparison.slices.items()
        for part in parts
    ]
    return Table(["metric", "id", "name", "objects", "newly_found", "newly_missed", *Difference._fields], rows)
