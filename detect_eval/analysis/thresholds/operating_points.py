"""The score thresholds that were chosen, what was measured at them, and their report."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from detect_eval.analysis.image_fields import Units
from detect_eval.analysis.thresholds.search import Goal
from detect_eval.arrays import Floats
from detect_eval.data import Label
from detect_eval.errors import Notice, counted, listed, quoted
from detect_eval.io.output import json_text, refuse_to_overwrite, write_text
from detect_eval.io.score_thresholds import FORMAT, FORMAT_VERSION
from detect_eval.options import PathLike
from detect_eval.report.document import (
    Bullets,
    Document,
    Heading,
    Printable,
    Table,
    f_name,
    percent,
    record_table,
    shown,
    threshold_text,
)
from detect_eval.report.evaluation import input_lines
from detect_eval.results import Result

# Below either, a threshold that no bound backs is mostly noise.
FEWEST_OBJECTS = 30
FEWEST_IMAGES = 10

Status = Literal["ok", "too little data", "out of reach", "no objects"]


@dataclass(frozen=True)
class Estimate:
    value: float  # on the images that the threshold was chosen on
    low: float  # each bound is one-sided, at the goal's confidence; NaN over classes with their own thresholds
    high: float
    held_out: float  # cross-validated: each fold of images is judged at the threshold chosen on the others


@dataclass(frozen=True)
class OperatingPoint:
    id: Label | None
    name: str
    threshold: float  # NaN where there is no threshold, and for all classes together when each has its own
    status: Status | None  # None where no choice was made: the row is measured at thresholds chosen elsewhere
    within_reach: float  # without a threshold: the highest lower target, in steps of 0.05, that would give one
    objects: int
    tp: int
    fp: int
    fn: int
    precision: Estimate
    recall: Estimate
    fp_per_image: Estimate
    f_beta: float
    held_out_f_beta: float
    fold_thresholds: tuple[float, ...]  # how much the threshold moves with the data; NaN for a fold that gives none


@dataclass(frozen=True, eq=False, repr=False)
class Thresholds(Printable):
    """Prints as a table."""

    goal: Goal
    per_class: bool
    overall: OperatingPoint
    classes: Sequence[OperatingPoint]
    deployed: Floats  # (K,) thresholds to apply: a class without one has an infinite one
    iou_threshold: float
    result: Result
    units: Units

    @property
    def warnings(self) -> list[str]:
        return self.result.warnings + self.units.caveats()

    def document(self) -> Document:
        return thresholds_document(self)

    def to_dict(self) -> dict[str, Any]:
        """What ``save`` writes and ``--format json`` prints, with NaN where those have null."""
        catalogue, scored = self.result.catalogue, {point.id for point in self.classes}
        return {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "goal": asdict(self.goal),
            "per_class": self.per_class,
            "without_cut": "drop" if self.goal.safe_side > 0 else "keep",
            "iou_threshold": self.iou_threshold,
            "images": self.result.image_count,
            "group_by": self.units.group_by,
            "overall": asdict(self.overall),
            "classes": list(map(asdict, self.classes)),
            "unscored_classes": [
                {"id": label, "name": name}
                for label, name in zip(catalogue.ids, catalogue.distinct_names(), strict=True)
                if label not in scored
            ],
            "protocol": self.result.protocol.to_dict(),
            "inputs": self.result.inputs,
            "warnings": self.warnings,
        }

    def save(self, path: PathLike) -> None:
        """Write the file that ``evaluate(..., score_threshold=path)`` reads."""
        refuse_to_overwrite([path], [self.result.truth.source, self.result.detections.source])
        write_text(path, json_text(self.to_dict()))


def thresholds_document(found: Thresholds) -> Document:
    """A target leads with the bounds that keep its promise. The best F-beta has none, and leads with fresh images."""
    goal, result = found.goal, found.result
    points = [point for point in found.classes if point.objects or point.fp]
    scope = "A score threshold for each class" if found.per_class else "One score threshold for all classes"
    images = counted(result.image_count, "image") + (f" in {found.units}" if found.units.group_by else "")
    opening = f"{scope}: {_goal_text(goal)}. {result.protocol.threshold_text(found.iou_threshold)}, {images}."
    first, second = _here_blocks(found, points), _fresh_blocks(found, points)
    if not (goal.targets and goal.bound) and second:
        first, second = second, first
    return [opening, *first, Bullets(notices(found)), *second, input_lines(result)]


def _threshold_cell(point: OperatingPoint) -> str:
    mark = "*" if point.status not in ("ok", None) else ""
    return "*none" if mark and math.isnan(point.threshold) else mark + threshold_text(point.threshold)


def _here_blocks(found: Thresholds, points: list[OperatingPoint]) -> Document:
    goal = found.goal

    def rates(point: OperatingPoint) -> list[Any]:
        bounded = _bounded(point.precision), _bounded(point.recall)
        return [point.name, point.objects, _threshold_cell(point), *bounded, point.f_beta]

    def false_positives(point: OperatingPoint) -> list[Any]:
        return [point.name, point.fp, _bounded(point.fp_per_image)]

    header = ["Class", "Objects", "Threshold", "Precision (bounds)", "Recall (bounds)", f_name(goal.beta)]
    tables = [Table(header, list(map(rates, points)), rates(found.overall))]
    if goal.max_fp_per_image is not None:
        header = ["Class", "FP", "FP per image (bounds)"]
        tables.append(Table(header, list(map(false_positives, points)), false_positives(found.overall)))
    note = f"Each bound is one-sided, at {percent(goal.confidence)} confidence."
    return [Heading("On the images that chose the thresholds"), *tables, note]


def _fresh_blocks(found: Thresholds, points: list[OperatingPoint]) -> Document:
    points = [point for point in points if not math.isnan(point.threshold)]
    if all(math.isnan(point.held_out_f_beta) for point in points):
        return []

    def row(point: OperatingPoint) -> list[Any]:
        thresholds = [threshold for threshold in point.fold_thresholds if not math.isnan(threshold)]
        spread = f"{threshold_text(min(thresholds))} to {threshold_text(max(thresholds))}" if thresholds else None
        rates = point.precision.held_out, point.recall.held_out, point.held_out_f_beta, point.fp_per_image.held_out
        return [point.name, _threshold_cell(point), *rates, spread]

    header = ["Class", "Threshold", "P", "R", f_name(found.goal.beta), "FP/image", "In the folds"]
    folds = min(len(points[0].fold_thresholds), found.units.count)
    return [
        Heading("What to expect on fresh images"),
        Table(header, list(map(row, points)), row(found.overall)),
        f"Cross-validated over {folds} folds: each is judged at the thresholds chosen on the others.",
    ]


def thresholds_table(found: Thresholds, sections: Mapping[str, Any]) -> Table:
    """A row for each class and one for all of them. ``sections`` are further results by class, as in the JSON."""
    records = {point.name: asdict(point) for point in found.classes}
    overall = asdict(found.overall)
    for title, section in sections.items():
        overall[title] = section["overall"]
        for row in section["classes"]:
            records[row["name"]][title] = row

    def flat(record: Mapping[str, Any]) -> dict[str, Any]:
        cells: dict[str, Any] = {}
        for key, value in record.items():
            parts = value if isinstance(value, dict) else {"value": value}
            cells |= {
                key if part == "value" else f"{key}_{part}": cell for part, cell in parts.items() if part != "name"
            }
        return {key: cell for key, cell in cells.items() if not isinstance(cell, list | tuple)}

    return record_table([flat(record) for record in (*records.values(), overall)])


def _chosen(found: Thresholds) -> list[OperatingPoint]:
    """The points that have thresholds of their own."""
    return list(found.classes) if found.per_class else [found.overall]


def notices(found: Thresholds) -> list[str]:
    """What is wrong with the thresholds that are marked, and what follows from it."""
    goal = found.goal
    chosen = _chosen(found)

    def names(status: str, has_threshold: bool = False) -> str:
        return listed((p.name for p in chosen if p.status == status and math.isnan(p.threshold) != has_threshold), 8)

    notes = []
    if these := names("too little data", has_threshold=True):
        advice = (
            " Label more images, or share one threshold with --global."
            if goal.targets
            else " It leans on the shared one."
        )
        few = f"fewer than {FEWEST_OBJECTS} objects, or {FEWEST_IMAGES} images with one"
        notes.append(f"Too little data to trust the threshold of {these}: {few}." + advice * found.per_class)
    if these := names("no objects", has_threshold=True):
        notes.append(f"No objects to choose from, so the shared threshold stands for {these}.")
    if these := names("too little data"):
        notes.append(f"Too little data to show that a threshold meets the goal for {these}.{_advice(found)}")
    if these := names("out of reach"):
        fault = "meets the target, even on these images" if goal.targets else "finds any object"
        notes.append(f"Out of reach for {these}: no threshold {fault}.")
    if these := names("no objects"):
        notes.append(f"No objects to choose a threshold from for {these}.")
    if near := [f"{point.within_reach:g} for {quoted(point.name)}" for point in chosen if point.within_reach > 0]:
        notes.append(f"A lower target would give a threshold: {', '.join(near[:8])}{' and others' * (len(near) > 8)}.")
    if any(math.isnan(point.threshold) for point in chosen):
        fate = "dropped" if goal.safe_side > 0 else "kept"
        notes.append(
            f"Where there is no threshold, every detection is {fate}, here and when the thresholds are exported."
        )
    return notes


def export_warnings(found: Thresholds, path: str) -> list[str]:
    """Whoever deploys the file may never read the report."""
    chosen = _chosen(found)
    if not (lacking := [point.name for point in chosen if math.isnan(point.threshold)]):
        return []
    fate = "drops" if found.goal.safe_side > 0 else "keeps"
    whose = f" for {listed(lacking, 8)}, and {fate} all their" if found.per_class else f", and {fate} all"
    return [Notice(f"{path} has no threshold{whose} detections.", code="no-score-threshold")]


def _goal_text(goal: Goal) -> str:
    targets = {
        "precision of at least {:g}": goal.min_precision,
        "recall of at least {:g}": goal.min_recall,
        "at most {:g} false positives per image": goal.max_fp_per_image,
    }
    if not goal.targets:
        return f"the highest {f_name(goal.beta)}"
    text = " and ".join(words.format(target) for words, target in targets.items() if target is not None)
    return f"{text}, with {percent(goal.confidence)} confidence" if goal.bound else f"{text}, on these images only"


def _advice(found: Thresholds) -> str:
    goal = found.goal
    if not (goal.targets and goal.bound):
        return ""
    share = max(goal.min_precision or 0, goal.min_recall or 0)
    needed = (
        f" It takes {goal.flawless_run(share):,} images without a mistake, and more with each one." if share else ""
    )
    pooling = " share one threshold with --global," * found.per_class
    return (
        f"{needed} Label more images,{pooling} ease the target, or use --no-bound for a threshold without the promise."
    )


def _bounded(estimate: Estimate) -> str | None:
    if math.isnan(estimate.value):
        return None
    if math.isnan(estimate.low):
        return shown(estimate.value)
    # Outwards, so that a bound is never shown as tighter than it is.
    low, high = math.floor(estimate.low * 100) / 100, math.ceil(estimate.high * 100) / 100
    return f"{shown(estimate.value)} ({low:.2f}-{high:.2f})"
