"""A detector as a classifier of images: does this one hold the class? Here true negatives exist.

An image is positive when it has an object that counts, and its score is that of its best detection, wherever that
lies. An image with no detection scores minus infinity, and no threshold flags it.
"""

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Unpack

import numpy as np

from detect_eval.analysis.arguments import (
    ScoringOptions,
    class_thresholds,
    class_titles,
    result_and_label,
    result_of,
    two_results,
)
from detect_eval.analysis.image_fields import ImageFields, Units
from detect_eval.arrays import Bools, Floats, Ints, offsets, stable_order
from detect_eval.classification.auc import AucComparison, Method, adjusted_together, compare_auc
from detect_eval.classification.auc_variance import spread_of_rows
from detect_eval.classification.curves import ScoreCurve, count_by_score
from detect_eval.classification.model_summary import ModelSummary, binary_model
from detect_eval.classification.report import auc_cells, comparison_cells, comparison_header
from detect_eval.data import Label
from detect_eval.errors import UsageError
from detect_eval.loading import Data
from detect_eval.metrics.counts import Counts
from detect_eval.options import ScoreThreshold, checks_types
from detect_eval.report.document import Document, Heading, Table, f_name, percent, threshold_text
from detect_eval.results import Result

ANY_CLASS = "any class"
PRESENT = "present"
_SIDES = ("absent", PRESENT)


class ImageScores(NamedTuple):
    """Rows for the functions of ``detect_eval.classification``."""

    image: Ints  # (N,) indices into the ground truth's images
    labels: Bools
    scores: Floats


@dataclass(frozen=True, eq=False)
class ImageLevel:
    """Each summary has ``counts`` at the threshold with every rate, and ``curves`` and ``aucs`` of "present"."""

    overall: ModelSummary  # does the image hold any object?
    classes: Mapping[str, ModelSummary]
    confidence: float

    def to_dict(self, beta: float = 1) -> dict[str, Any]:
        def row(model: ModelSummary) -> dict[str, Any]:
            return {"name": model.name, "threshold": model.threshold} | model.metrics(beta)

        return {"overall": row(self.overall), "classes": list(map(row, self.classes.values()))}


@dataclass(frozen=True, eq=False)
class ImageComparison:
    overall: AucComparison
    classes: Mapping[str, AucComparison]

    def to_dict(self) -> dict[str, Any]:
        classes = [{"name": name} | asdict(test) for name, test in self.classes.items()]
        return {"overall": {"name": ANY_CLASS} | asdict(self.overall), "classes": classes}


@checks_types
def image_scores(
    ground_truth: Result | Data,
    detections: Data | Label | None = None,
    label: Label | None = None,
    **options: Unpack[ScoringOptions],
) -> ImageScores:
    """Each image's label and score for one class, given by name or id, or for any class.

    Images that cannot be judged are left out: those with nothing but ignored objects, such as a crowd, and under
    LVIS or Open Images rules those that were not checked for the class.

    >>> rows = image_scores("datasets/example/gt.json", "datasets/example/model_a.json", "bus")
    >>> int(rows.labels.sum()), len(rows.labels)
    (23, 80)
    """
    result, label = result_and_label(ground_truth, detections, label, options)
    return next(_each(result, [None if label is None else result.class_index(label)]))


@checks_types
def image_level(
    ground_truth: Result | Data,
    detections: Data | None = None,
    *,
    score_threshold: ScoreThreshold | Floats = None,
    confidence: float = 0.95,
    method: Method = "wilson",
    group_by: str | None = None,
    image_table: Data | None = None,
    **options: Unpack[ScoringOptions],
) -> ImageLevel:
    """The classifier metrics for any class and for each one, at a threshold that is by default the result's own.

    ``group_by`` and ``image_table`` are as in ``intervals``.

    >>> found = image_level("datasets/example/gt.json", "datasets/example/model_a.json", score_threshold=0.5)
    >>> round(float(found.classes["bus"].counts.specificity), 3)
    0.965
    """
    result = result_of(ground_truth, detections, options)
    thresholds, titles = class_thresholds(result, score_threshold), class_titles(result)
    rows = _each(result, [None, *titles])
    whole, flagged = next(rows), np.zeros(len(result.truth.images), np.bool_)
    kept = result.scores >= thresholds.take(result.matches.cls)
    flagged[result.detections.image.take(result.matches.rows[kept])] = True
    units = ImageFields(result, image_table).units(group_by)

    def summary(name: str, own: ImageScores, curve: ScoreCurve, threshold: float, counts: Counts) -> ModelSummary:
        spread = spread_of_rows(curve, own.labels, own.scores, _groups(units, own))
        return binary_model(name, _SIDES, curve, threshold, counts, confidence, method, spread)

    # With a threshold for each class, no one threshold of the best score says which images are flagged.
    shared = set(thresholds[list(titles)].tolist())
    threshold = shared.pop() if len(shared) == 1 else math.nan
    counts = count_by_score(whole.labels, flagged.take(whole.image).astype(np.float64)).at(1)
    overall = summary(ANY_CLASS, whole, count_by_score(*whole[1:]), threshold, counts)

    classes = {}
    for (index, name), own in zip(titles.items(), rows, strict=True):
        curve, threshold = count_by_score(own.labels, own.scores), float(thresholds[index])
        counts = curve.at(max(threshold, -sys.float_info.max))
        classes[name] = summary(name, own, curve, threshold, counts)
    return ImageLevel(overall, classes, confidence)


@checks_types
def compare_image_level(
    ground_truth: Result | Data,
    a: Result | Data,
    b: Data | None = None,
    *,
    confidence: float = 0.95,
    group_by: str | None = None,
    image_table: Data | None = None,
    **options: Unpack[ScoringOptions],
) -> ImageComparison:
    """DeLong's paired test of two detectors' image-level AUCs, for any class and for each one.

    Give ground truth and both models' detections, or two results.

    >>> models = "datasets/example/model_a.json", "datasets/example/model_b.json"
    >>> round(compare_image_level("datasets/example/gt.json", *models, group_by="none").classes["bus"].p_value, 3)
    0.325
    """
    result_a, result_b = two_results(ground_truth, a, b, options)
    titles, tests = class_titles(result_a), []
    units = ImageFields(result_a, image_table).units(group_by)
    mismatch = UsageError("The two results must be of the same ground truth, images, classes and protocol.")
    if titles != class_titles(result_b) or list(result_a.truth.images.ids) != list(result_b.truth.images.ids):
        raise mismatch
    for first, second in zip(_each(result_a, [None, *titles]), _each(result_b, [None, *titles]), strict=True):
        if not (np.array_equal(first.image, second.image) and np.array_equal(first.labels, second.labels)):
            raise mismatch
        tests.append(
            compare_auc(first.labels, first.scores, second.scores, groups=_groups(units, first), confidence=confidence)
        )
    return ImageComparison(tests[0], adjusted_together(dict(zip(titles.values(), tests[1:], strict=True))))


def _groups(units: Units, rows: ImageScores) -> Ints | None:
    return units.within(rows.image).of_image.take(rows.image) if units.group_by else None


def _each(result: Result, indices: list[int | None]) -> Iterator[ImageScores]:
    """The rows of each class index in turn; None stands for any class."""
    result.require_scores("Ranking the images")
    truth, matches, count = result.truth, result.matches, len(result.truth.images)
    federated = result.protocol.verified_classes_only

    def grouped(image: Ints, cls: Ints) -> Callable[[int | None], Ints]:
        if result.protocol.class_agnostic:
            return lambda index: image
        image, starts = image.take(stable_order(cls)), offsets(np.bincount(cls, minlength=len(truth.classes)))
        return lambda index: image if index is None else image[starts[index] : starts[index + 1]]

    def verified(pairs: Ints | None) -> Callable[[int | None], Ints]:
        pairs = pairs if federated and pairs is not None else np.zeros((0, 2), np.int64)
        return grouped(*(pairs if result.chosen_classes is None else pairs[result.chosen_classes[pairs[:, 1]]]).T)

    counted, labelled = (
        grouped(truth.objects.image[flags], truth.objects.cls[flags])
        for flags in (matches.roles.counted[0], matches.roles.active)
    )
    present, absent, found = verified(truth.present), verified(truth.absent), result.detections.image.take(matches.rows)
    for index in indices:
        positive, negative = np.zeros(count, np.bool_), np.full(count, not federated)
        negative[absent(index)] = True
        negative[labelled(index)] = False
        positive[counted(index)] = positive[present(index)] = True
        these = slice(None) if index is None else slice(*matches.class_start[index : index + 2])
        scores = np.full(count, -np.inf)
        np.maximum.at(scores, found[these], result.scores[these])
        known = positive | negative
        image = np.flatnonzero(known if result.chosen_images is None else known & result.chosen_images)
        yield ImageScores(image, positive.take(image), scores.take(image))


def image_level_document(found: ImageLevel, beta: float = 1) -> Document:
    def ranking(model: ModelSummary) -> list[Any]:
        ((label, curve),) = model.curves.items()
        return [
            model.name,
            *auc_cells(model.aucs[label]),
            curve.average_precision,
            threshold_text(curve.best_cut().threshold),
        ]

    def decisions(model: ModelSummary) -> list[Any]:
        metrics = model.metrics(beta)
        return [model.name, *(metrics[key] for key in columns)]

    columns = {"tp": "TP", "fp": "FP", "fn": "FN", "tn": "TN", "precision": "P", "recall": "R", "specificity": "TNR"}
    columns |= {"f_beta": f_name(beta), "accuracy": "Acc.", "baseline_accuracy": "Guess"}
    models = [model for model in found.classes.values() if model.counts and model.counts.support + model.counts.fp]
    header = ["Class", "AUC", f"{percent(found.confidence)} interval", "Reading", "AP", "Youden threshold"]
    return [
        Heading("Does the image hold the class?"),
        Table(header, list(map(ranking, models)), ranking(found.overall)),
        Table(["Images", *columns.values()], list(map(decisions, models)), decisions(found.overall)),
        "Guess is the accuracy of always giving the commoner answer.",
    ]


def image_comparison_document(found: ImageComparison, names: Sequence[str]) -> Document:
    tests = {name: test for name, test in found.classes.items() if not math.isnan(test.difference)}
    header = ["Class", "AUC A", *comparison_header(found.overall.confidence)]
    rows = [[name, test.auc_a, *comparison_cells(test)] for name, test in tests.items()]
    return [
        Heading("Do the image-level AUCs differ? (DeLong)"),
        f"A is {names[0]} and B is {names[1]}. Verdicts follow the adjusted p, which allows for testing each class.",
        Table(header, rows, ["any class", found.overall.auc_a, *comparison_cells(found.overall)]),
    ]
