"""Everything that ``explain`` measures. Each part is worked out when it is first read."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from detect_eval.analysis.arguments import class_titles
from detect_eval.analysis.confusion import DetectorConfusion, confusion_matrix
from detect_eval.analysis.examples import Cases, Example, as_dicts
from detect_eval.analysis.explain.error_types import Errors, error_types
from detect_eval.analysis.explain.mistakes import ImageMistakes, Mistakes, label_errors, mistakes
from detect_eval.analysis.explain.score_quality import Calibration, Lrp, calibration, optimal_lrp
from detect_eval.analysis.image_fields import ImageFields
from detect_eval.analysis.uncertainty.bootstrap import Draws, Replicates
from detect_eval.analysis.uncertainty.replicating import summary_replicates
from detect_eval.analysis.uncertainty.slices import Slice
from detect_eval.data import Label
from detect_eval.errors import UsageError, quoted
from detect_eval.results import Result

_RESAMPLES_FOR_FINDINGS = 128


@dataclass(frozen=True, eq=False)
class ClassExplanation:
    """One class. Confusions, images and examples are at the result's score threshold."""

    index: int  # in ``result.catalogue``
    name: str
    metrics: dict[str, Any]  # its row of ``result.classes``, with AP by size
    errors: dict[str, dict[str, Any]]  # the cost and count of each type
    lrp: dict[str, float]
    calibration: dict[str, float]
    taken_for: dict[str, int]  # its objects that were detected as each other class, the commonest first
    taken_from: dict[str, int]  # the objects of each other class that were detected as this one
    worst_images: list[ImageMistakes]
    false_positives: list[Example]
    misses: list[Example]
    label_errors: list[Example]

    def to_dict(self) -> dict[str, Any]:
        parts = {name: as_dicts(part) if isinstance(part, list) else part for name, part in vars(self).items()}
        return self.metrics | {name: part for name, part in parts.items() if name not in ("index", "name", "metrics")}


@dataclass(frozen=True, eq=False, repr=False)
class Evidence:
    """The measurements that the findings and the report of ``explain`` are made from."""

    result: Result
    iou_threshold: float
    background_threshold: float | None
    top: int  # the length of each list of examples
    focus: tuple[int, ...]  # the classes that the report goes into
    image_fields: ImageFields
    draws: Draws
    slices: dict[str, list[Slice]]  # by field
    warnings: list[str]

    @cached_property
    def errors(self) -> Errors:
        return error_types(self.result, self.iou_threshold, self.background_threshold)

    @cached_property
    def replicates(self) -> Replicates:
        """For the findings, which need only standard errors, and need them even where no intervals are wanted."""
        resampling = replace(self.draws.resampling, resamples=_RESAMPLES_FOR_FINDINGS)
        return summary_replicates(self.result, Draws(resampling, self.draws.units))

    @cached_property
    def confusion(self) -> DetectorConfusion:
        return confusion_matrix(self.result, iou_threshold=self.iou_threshold)

    @cached_property
    def confusions(self) -> list[tuple[str, str, int]]:
        """The true class, the class that it was detected as and how often, the commonest first."""
        cells, names = self.confusion.cells, self.confusion.classes
        rows = np.column_stack((cells.true, cells.predicted, cells.count))
        rows = rows[(cells.true != cells.predicted) & (rows[:, :2] < len(names)).all(1)]
        return [(names[a], names[b], count) for a, b, count in rows[np.argsort(-rows[:, 2], kind="stable")].tolist()]

    @cached_property
    def lrp(self) -> Lrp:
        return optimal_lrp(self.result, self.iou_threshold)

    @cached_property
    def calibration(self) -> Calibration:
        """Of every detection."""
        return calibration(self.result, self.iou_threshold)

    @cached_property
    def calibration_at_lrp_thresholds(self) -> Calibration:
        """Of the detections that each class's LRP-optimal score threshold keeps, as published figures usually are."""
        thresholds = self.lrp.classes["score_threshold"]
        return calibration(self.result, self.iou_threshold, np.where(np.isnan(thresholds), np.inf, thresholds))

    @cached_property
    def mistakes(self) -> Mistakes:
        """Every false positive and miss at the score threshold, as columns."""
        return mistakes(self.errors)

    @cached_property
    def suspects(self) -> Cases:
        """Every likely label error, as columns."""
        return label_errors(self.errors)

    @property
    def label_errors(self) -> list[Example]:
        return self.suspects.first(self.top)

    @property
    def false_positives(self) -> list[Example]:
        return self.mistakes.false_positives.first(self.top)

    @property
    def misses(self) -> list[Example]:
        return self.mistakes.misses.first(self.top)

    @property
    def worst_images(self) -> list[ImageMistakes]:
        return self.mistakes.worst_images(self.top)

    @cached_property
    def class_rows(self) -> dict[int, dict[str, Any]]:
        """The rows of ``result.classes`` by index, each under a name that no other has."""
        titles = class_titles(self.result).items()
        return {at: row | {"name": name} for (at, name), row in zip(titles, self.result.classes, strict=True)}

    def of_class(self, label: Label) -> ClassExplanation:
        """One class, by name or id."""
        return self.class_at(scored_class(self.result, label))

    def class_at(self, index: int) -> ClassExplanation:
        """One class, by its index in ``result.catalogue``."""
        name, scores = self.class_rows[index]["name"], self.calibration
        taken_for, taken_from = self._confusions_by_class
        return ClassExplanation(
            index=index,
            name=name,
            metrics=self.class_rows[index],
            errors=self.errors.to_dict(index),
            lrp={part: float(values[index]) for part, values in self.lrp.classes.items()},
            calibration=scores.of_class(index),
            taken_for=taken_for.get(name, {}),
            taken_from=taken_from.get(name, {}),
            worst_images=self.mistakes.worst_images(self.top, index),
            false_positives=self.mistakes.false_positives.first(self.top, index),
            misses=self.mistakes.misses.first(self.top, index),
            label_errors=self.suspects.involving(index).first(self.top),
        )

    @cached_property
    def _confusions_by_class(self) -> tuple[dict[str, dict[str, int]], dict[str, dict[str, int]]]:
        taken_for: dict[str, dict[str, int]] = {}
        taken_from: dict[str, dict[str, int]] = {}
        for true, detected, count in self.confusions:
            taken_for.setdefault(true, {})[detected] = taken_from.setdefault(detected, {})[true] = count
        return taken_for, taken_from


def scored_class(result: Result, label: Label) -> int:
    index = result.class_index(label)
    if index not in class_titles(result):
        raise UsageError(f"{quoted(label)} is not among the classes that were scored. Add it to --classes.")
    return index
