"""Where a detector loses its AP, and the report of it: findings first, then the evidence."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Unpack

import numpy as np

from detect_eval.analysis.arguments import (
    result_of,
)
from detect_eval.analysis.examples import as_dicts, example_blocks
from detect_eval.analysis.explain.error_types import TOTALS, TYPES
from detect_eval.analysis.explain.evidence import ClassExplanation, Evidence, scored_class
from detect_eval.analysis.explain.findings import MEANINGS, findings
from detect_eval.analysis.explain.mistakes import ImageMistakes
from detect_eval.analysis.image_fields import ImageFields
from detect_eval.analysis.uncertainty.bootstrap import Draws, Progress, Resampling
from detect_eval.analysis.uncertainty.slices import Slice, slices
from detect_eval.data import Label
from detect_eval.errors import UsageError, counted, listed, quoted, with_article
from detect_eval.geometry import IouType
from detect_eval.loading import Data
from detect_eval.metrics.summary import at_threshold, recall_name, size_suffixes
from detect_eval.options import EvaluationOptions, ScoreThreshold, checks_types
from detect_eval.parallel import using_threads
from detect_eval.report.document import (
    Bullets,
    Document,
    Heading,
    Printable,
    Table,
    percent,
    record_table,
    shown,
    span,
)
from detect_eval.report.evaluation import describe_protocol, describe_score_threshold, input_lines, warning_blocks
from detect_eval.results import Result
from detect_eval.scoring import ProtocolLike

FORMAT_VERSION = 1
_PROVENANCE = ("detect_eval", "metrics", "images", "inputs", "operating_point", "protocol")
SHORT_NAMES = dict(zip(TYPES, ("Cls", "Loc", "Both", "Dupe", "Bkg", "Miss"), strict=True))
_LABEL_COLUMNS = ("type", "labelled", "detected", "score", "box")
_FALSE_COLUMNS = ("detected", "score", "type", "labelled", "box")
_MISS_COLUMNS = ("labelled", "type", "detected", "score", "object box")


class Explanation(Evidence, Printable):
    """The evidence, with the findings drawn from it. Prints as its report."""

    @cached_property
    def findings(self) -> list[str]:
        """The few things that matter most, in plain words."""
        return findings(self)

    def document(self) -> Document:
        return explanation_document(self) + warning_blocks(self.warnings)

    def to_dict(self) -> dict[str, Any]:
        """What ``--format json`` prints, with NaN where that has null. It has the classes in ``focus``, or all."""
        of_result = self.result.to_dict()
        return {
            "format_version": FORMAT_VERSION,
            "findings": list(self.findings),
            **{name: of_result[name] for name in _PROVENANCE},
            "iou_threshold": self.iou_threshold,
            "background_threshold": self.errors.background_threshold,
            f"{self.errors.metric}_at_iou": self.errors.base,
            "errors": self.errors.to_dict(),
            "confusions": [dict(zip(("true", "predicted", "count"), row, strict=True)) for row in self.confusions],
            "lrp": self.lrp.mean,
            "calibration": self.calibration.to_dict() | {"at_lrp_cuts": self.calibration_at_lrp_thresholds.to_dict()},
            "label_error_count": len(self.suspects),
            "label_errors": as_dicts(self.label_errors),
            "worst_images": as_dicts(self.worst_images),
            "false_positives": as_dicts(self.false_positives),
            "misses": as_dicts(self.misses),
            "slices": {field: as_dicts(parts) for field, parts in self.slices.items()},
            "resampling": self.draws.to_dict(),
            "classes": [self.class_at(index).to_dict() for index in self.focus or self.class_rows],
            "warnings": list(self.warnings),
        }


@checks_types
def explain(
    ground_truth: Result | Data,
    detections: Data | None = None,
    protocol: ProtocolLike = None,
    iou_type: IouType | None = None,
    *,
    focus: Label | Iterable[Label] = (),
    by: str | Iterable[str] = (),
    image_table: Data | None = None,
    iou: float | None = None,
    background: float | None = None,
    top: int = 10,
    resamples: int = 1000,
    seed: int = 0,
    confidence: float = 0.95,
    group_by: str | None = None,
    progress: Progress = None,
    score_threshold: ScoreThreshold = None,
    threads: int | None = None,
    **options: Unpack[EvaluationOptions],
) -> Explanation:
    """Explain a score. Give ground truth and detections with any options of ``evaluate``, or one ``Result``.

    Args:
        focus: Classes for the report to go into. Unlike ``classes``, this keeps the errors across classes.
        by: Fields of the images, or columns of ``image_table``, to slice the metrics by.
        iou: The threshold that errors are judged at. By default 0.5 or, without it, the lowest.
        background: The overlap up to which a detection is on nothing. By default 0.1.
        top: How many examples each list holds.
        resamples: For the slices' intervals, with ``seed``, ``confidence``, ``group_by`` and ``progress`` as in
            ``intervals``.

    >>> found = explain("datasets/example/gt.json", "datasets/example/model_a.json")
    >>> round(found.errors.cost["location"], 3)
    0.011
    """
    resampling = Resampling(resamples, seed, confidence)
    if not isinstance(top, int | np.integer) or top < 0:
        raise UsageError(f"top is {quoted(top)}. Use a whole number from 0.")
    scoring = {"protocol": protocol, "iou_type": iou_type, "score_threshold": score_threshold, "threads": threads}
    result = result_of(ground_truth, detections, {**scoring, **options})
    iou = result.protocol.iou_thresholds[result.threshold_index(iou)]
    labels = [focus] if isinstance(focus, str | int) else focus
    chosen = tuple(dict.fromkeys(scored_class(result, label) for label in labels))
    fields = ImageFields(result, image_table)
    draws = Draws(resampling, fields.units(group_by))
    with using_threads(threads):
        sliced = slices(result, fields, by, draws, progress)
    return Explanation(result, iou, background, top, chosen, fields, draws, sliced, list(result.warnings))


def explanation_document(explanation: Explanation) -> Document:
    """With classes in focus, the report is of those; otherwise of all."""
    result = explanation.result
    document: Document = [Heading("Findings"), Bullets(explanation.findings)]
    if explanation.focus:
        for index in explanation.focus:
            document += class_blocks(explanation, explanation.class_at(index))
    elif not math.isnan(explanation.errors.base):
        document += _overall_blocks(explanation)
    for field, parts in explanation.slices.items():
        document += slice_blocks(explanation, field, parts)
    notes = [f"{describe_protocol(result.protocol)}."]
    if result.has_scores:
        why = ", the threshold with the best F1" * (result.stated_threshold is None)
        notes.append(
            f"Confusions, worst images, false positives and misses are at {describe_score_threshold(result)}{why}."
        )
    if not explanation.slices and (fields := explanation.image_fields.categorical()):
        notes.append(f"--by FIELD slices the metrics by {listed(fields, 8)}.")
    return [*document, " ".join(notes), input_lines(result)]


def error_table(errors: dict[str, dict[str, Any]], metric: str) -> Table:
    """The six types, the costliest first, then the two totals."""
    names = [*sorted(TYPES, key=lambda name: -errors[name]["cost"]), *TOTALS]
    meanings = MEANINGS | dict(zip(TOTALS, ("every type but missed", "every object that is not found"), strict=True))
    titles = {name: f"{name} ({short})" for name, short in SHORT_NAMES.items()}
    rows = [[titles.get(name, name.replace("_", " ")), *errors[name].values(), meanings[name]] for name in names]
    return Table(["error", f"{metric} cost", "count", "meaning"], rows)


def _at(explanation: Explanation) -> str:
    return explanation.result.protocol.threshold_text(explanation.iou_threshold)


def _false_title(explanation: Explanation) -> str:
    return ("most confident" if explanation.result.has_scores else "largest") + " false positives"


def _overall_blocks(explanation: Explanation) -> Document:
    errors, top, mistakes = explanation.errors, explanation.top, explanation.mistakes
    document: Document = [
        Heading(
            f"What each error costs, from {with_article(errors.metric)} of {shown(errors.base)} at {_at(explanation)}"
        ),
        error_table(errors.to_dict(), errors.metric),
        f"A cost is the {errors.metric} {errors.verb} by fixing that error alone, so costs do not add up."
        + " Counts are at any score." * explanation.result.has_scores,
    ]
    scored = [index for index, row in explanation.class_rows.items() if row["objects"]]
    if len(scored) > 1 and top:
        weakest = sorted(scored, key=lambda index: errors.class_base[index] * errors.direction)[: 2 * top]
        share = f" (the weakest {len(weakest)} of {len(scored):,})" if len(weakest) < len(scored) else ""
        rows = [
            [
                *(explanation.class_rows[index][column] for column in ("name", "objects")),
                *(float(values[index]) for values in (errors.class_base, *map(errors.class_cost.__getitem__, TYPES))),
            ]
            for index in weakest
        ]
        header = [
            "class",
            "objects",
            at_threshold(errors.metric, explanation.result.protocol.threshold_suffix(errors.iou_threshold)),
            *SHORT_NAMES.values(),
        ]
        document += [Heading(f"Costs by class{share}"), Table(header, rows)]
    if confusions := explanation.confusions[:top]:
        document += [Heading("Commonest confusions"), Table(["labelled", "detected as", "objects"], confusions)]
    return [
        *document,
        *example_blocks("Likely label errors", explanation.label_errors, _LABEL_COLUMNS, len(explanation.suspects)),
        *_worst_image_blocks("Worst images", explanation.worst_images),
        *example_blocks(
            _false_title(explanation).capitalize(),
            explanation.false_positives,
            _FALSE_COLUMNS,
            len(mistakes.false_positives),
        ),
        *example_blocks("Largest misses", explanation.misses, _MISS_COLUMNS, len(mistakes.misses)),
        *(score_blocks(explanation) if explanation.result.has_scores else ()),
    ]


def score_blocks(explanation: Explanation) -> Document:
    """Calibration and LRP."""
    document: Document = [Heading(f"Calibration and LRP at {_at(explanation)} (lower is better)")]
    if explanation.calibration.reason:
        document.append(f"Calibration is undefined. {explanation.calibration.reason}")
    else:
        sets = {"all": explanation.calibration, "kept for oLRP": explanation.calibration_at_lrp_thresholds}
        rows = [
            [name, int(of.count.sum()), of.d_ece, of.d_ece_floor, of.la_ece, of.la_ece_floor, of.overconfidence]
            for name, of in sets.items()
        ]
        document += [
            Table(["detections", "count", "D-ECE", "floor", "LaECE", "floor", "score - precision"], rows),
            "A floor is what perfectly calibrated scores would show by chance on so few detections.",
        ]
    lrp = explanation.lrp.mean
    return [*document, Table([name.replace("_", " ") for name in lrp], [list(lrp.values())])]


def _worst_image_blocks(title: str, images: Sequence[ImageMistakes]) -> Document:
    rows = [[image.file_name, image.false_positives, image.misses] for image in images]
    return [Heading(title), Table(["image", "false positives", "misses"], rows)] if rows else []


def class_blocks(explanation: Explanation, detail: ClassExplanation) -> Document:
    result, name, metrics = explanation.result, detail.name, detail.metrics
    document: Document = [
        Heading(f"{name}: what each error costs at {_at(explanation)}"),
        error_table(detail.errors, explanation.errors.metric),
        "Class errors count both ways: its detections on other classes, and its objects taken for another.",
    ]
    document += _size_blocks(result, detail)
    if result.has_scores:
        scores = {"oLRP": detail.lrp["oLRP"], "at score": detail.lrp["score_threshold"], **detail.calibration}
        document.append(Table(list(scores), [list(scores.values())]))
    confusions = [[name, other, count] for other, count in list(detail.taken_for.items())[: explanation.top]]
    confusions += [[other, name, count] for other, count in list(detail.taken_from.items())[: explanation.top]]
    if confusions:
        document += [Heading(f"{name}: confusions"), Table(["labelled", "detected as", "objects"], confusions)]
    return [
        *document,
        *_worst_image_blocks(f"{name}: worst images", detail.worst_images),
        *example_blocks(
            f"{name}: {_false_title(explanation)}", detail.false_positives, _FALSE_COLUMNS[1:], metrics["FP"]
        ),
        *example_blocks(f"{name}: largest misses", detail.misses, _MISS_COLUMNS[1:], metrics["FN"]),
        *example_blocks(f"{name}: likely label errors", detail.label_errors, _LABEL_COLUMNS),
    ]


def _size_blocks(result: Result, detail: ClassExplanation) -> Document:
    objects, metric = result.matches.positives[:, detail.index].tolist(), result.headline
    rows = [
        [result.protocol.stratum_names[stratum], objects[stratum], detail.metrics.get(metric + suffix)]
        for suffix, stratum in ({"": 0} | size_suffixes(result.protocol)).items()
    ]
    hint = f"The {result.protocol.name} protocol has no object sizes. --area-ranges adds them." * (len(rows) == 1)
    return [Table(["stratum" if result.protocol.strata else "size", "objects", metric], rows), hint]


def slice_blocks(explanation: Explanation, field: str, parts: Sequence[Slice]) -> Document:
    result, resampling = explanation.result, explanation.draws.resampling
    metric = result.headline
    others = [at_threshold(metric, suffix) for suffix in ("50", "75") if len(result.protocol.iou_thresholds) > 1]
    others += [recall_name(result.protocol)] if result.has_scores else ["P", "R"]
    others = [name for name in others if name in parts[0].metrics and not math.isnan(result.metrics[name])]
    focus = [explanation.class_rows[index] for index in explanation.focus]

    def row(part: Slice) -> list[Any]:
        ap, of_class = part.metrics[metric], {row["id"]: row[metric] for row in part.classes}
        rest = [of_class.get(row["id"]) for row in focus] or [part.metrics[name].value for name in others]
        return [str(part.value), len(part.images), part.objects, ap.value, span(ap.low, ap.high), *rest]

    header = [field, "images", "objects", metric, f"{percent(resampling.confidence)} interval"]
    header += [f"{metric} of {row['name']}" for row in focus] or others
    notes = [f"Intervals are from {explanation.draws}."] * bool(resampling.resamples)
    smallest = min(parts, key=lambda part: part.units)
    if caveats := explanation.draws.within(smallest.images).caveats():
        notes += [f"The smallest slice is {quoted(smallest.value)}.", *caveats]
    if metric == "AP" and len(held := {len(part.classes) for part in parts}) > 1:
        notes.append(
            f"Each AP is over the classes that its slice holds, from {min(held)} to {counted(max(held), 'class')}."
        )
    return [Heading(f"By {field}"), Table(header, [row(part) for part in parts]), " ".join(notes)]


def explanation_table(explanation: Explanation) -> Table:
    """For CSV: a row for each class, one for all classes, and one for each slice."""
    errors, lrp, scores = explanation.errors, explanation.lrp, explanation.calibration
    metric, at_iou = explanation.result.headline, f"{errors.metric}_at_iou"

    def error_cells(types: dict[str, dict[str, Any]]) -> dict[str, Any]:
        return {f"{name}_{part}": value for name, parts in types.items() for part, value in parts.items()}

    rows = [
        {
            "group": "class",
            **{column: explanation.class_rows[index][column] for column in ("id", "name", "objects", metric)},
        }
        | {at_iou: float(errors.class_base[index]), **error_cells(errors.to_dict(index))}
        | {"oLRP": float(lrp.classes["oLRP"][index])}
        | scores.of_class(index)
        for index in explanation.focus or explanation.class_rows
    ]
    objects, ap = int(explanation.result.matches.positives[0].sum()), explanation.result.metrics[metric]
    rows.append(
        {"group": "all", "name": "all", "objects": objects, metric: ap, at_iou: errors.base}
        | error_cells(errors.to_dict())
        | {"oLRP": lrp.mean["oLRP"], "D-ECE": scores.d_ece, "LaECE": scores.la_ece, "LaECE floor": scores.la_ece_floor}
    )
    rows += [
        {"group": field, "name": part.value, "objects": part.objects}
        | dict(zip((metric, f"{metric}_low", f"{metric}_high"), part.metrics[metric], strict=False))
        for field, parts in explanation.slices.items()
        for part in parts
    ]
    return record_table(rows)
