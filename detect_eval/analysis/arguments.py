"""What every analysis takes: the result of ``evaluate``, or ground truth and detections to evaluate first."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.data import Label
from detect_eval.errors import UsageError, listed, quoted, require_type
from detect_eval.evaluation import evaluate_each
from detect_eval.geometry import IouType
from detect_eval.loading import Data
from detect_eval.options import EvaluationOptions, ScoreThreshold
from detect_eval.results import LeftOnCluster, Result
from detect_eval.scorecard import Scorecard
from detect_eval.scoreless import with_other_labels, without_scores
from detect_eval.scoring import ProtocolLike, resolve_score_threshold, score_tables

Inputs = tuple[Data, Data]  # ground truth and detections, as one argument


class ScoringOptions(EvaluationOptions, total=False):
    """The options of ``evaluate``, for an analysis that is given ground truth and detections."""

    protocol: ProtocolLike
    iou_type: IouType | None
    threads: int | None


class ReportOptions(ScoringOptions, total=False):
    """The same, for an analysis that reads the evaluation's own score threshold."""

    score_threshold: ScoreThreshold


def scorecard_of(given: object, detections: object = None, options: Mapping[str, Any] | None = None) -> Scorecard:
    """The result that was given, or the evaluation of the ground truth that was given and the detections."""
    if isinstance(given, Scorecard):
        if detections is not None:
            raise UsageError(f"A result needs no detections, but {quoted(detections)} follows it. Name that argument.")
        refuse_scoring_options(options or {})
        return given
    if detections is None:
        if not (isinstance(given, tuple) and len(given) == 2):
            wanted = "This needs a result of evaluate, or a pair (ground truth, detections)"
            raise UsageError(f"{wanted}, not {type(given).__name__} ({quoted(given)}) alone.", code="wrong-type")
        given, detections = given
    return _evaluate(given, [detections], options or {})[0]


def result_of(given: object, detections: object = None, options: Mapping[str, Any] | None = None) -> Result:
    """As ``scorecard_of``, for an analysis that needs the single matches."""
    result = scorecard_of(given, detections, options)
    if not isinstance(result, Result):
        raise LeftOnCluster
    return result


def result_and_label(
    given: object, second: Any, label: Label | None, options: Mapping[str, Any]
) -> tuple[Result, Label | None]:
    """For a curve of one class. After a result, the second argument is the class and not the detections."""
    if isinstance(given, Scorecard) and label is None:
        second, label = None, second
    require_type("label", label, str | int | np.integer | None, "a class's name or id")
    return result_of(given, second, options), label


def two_results(first: object, second: object, third: object, options: Mapping[str, Any]) -> tuple[Result, Result]:
    """The two results that were given, or those of the ground truth and two models' detections."""
    if third is None:
        for name, given in (("A", first), ("B", second)):
            require_type(f"Without ground truth and two models' detections, {name}", given, Scorecard, "a result")
    a, b = results_of(None, [first, second], options) if third is None else results_of(first, [second, third], options)
    return a, b


def results_of(ground_truth: object, runs: list[Any], options: Mapping[str, Any]) -> list[Result]:
    """The results that were given or, with ground truth, those of each run's detections."""
    if ground_truth is not None:
        return comparable(list(map(result_of, _evaluate(ground_truth, runs, options))))
    for run in runs:
        require_type("Without ground truth, each run", run, Scorecard, "a result")
    return comparable([result_of(run, None, options) for run in runs])


def comparable(results: list[Result]) -> list[Result]:
    """If any has no scores, all are scored without: the others at their stated score threshold, or else their best."""
    if all(result.has_scores for result in results):
        return results
    has_other_labels = any(own.catalogue.has_other_labels or own.detections.cls.min(initial=0) < 0 for own in results)

    def rescored(result: Result) -> Result:
        truth, classes = result.truth, result.chosen_classes
        if has_other_labels:  # so that all have the same classes
            truth, classes = with_other_labels(truth, classes)
        if truth is result.truth and not result.has_scores:
            return result
        why = "the threshold with its best F1 on these images" if result.stated_threshold is None else "as stated"
        found = without_scores(result.detections, result.score_threshold, why)
        return score_tables(truth, found, result.asked_protocol or result.protocol, classes, result.chosen_images)

    return list(map(rescored, results))


def require_same_task(first: Result, *others: Result) -> None:
    """Results can be paired, image by image, only if they are of the same labels and rules."""

    def task(result: Result) -> list[Any]:
        truth = result.truth
        labels = truth.objects.image, truth.objects.cls, truth.objects.box, result.matches.roles.counted
        return [list(map(str, truth.images.ids)), list(map(str, truth.classes.ids)), result.image_count, *labels]

    for other in others:
        if first.protocol.changed(name="") != other.protocol.changed(name=""):
            raise UsageError("The two results were scored under different rules. Use one protocol for both.")
        if not all(map(np.array_equal, task(first), task(other))):
            raise UsageError(
                "The two results are of different ground truth, images or classes. Score both on the same."
            )


def _evaluate(ground_truth: Any, models: list[Any], options: Mapping[str, Any]) -> list[Result]:
    if any(isinstance(given, Scorecard) for given in (ground_truth, *models)):
        raise UsageError("A result is already scored. Give only results, or only ground truth and detections.")
    settings = dict(options)
    protocol = settings.pop("protocol", None)
    results: list[Result] = evaluate_each(ground_truth, models, [protocol], **settings)
    return results


def refuse_scoring_options(options: Mapping[str, Any]) -> None:
    if stated := [name for name, value in options.items() if value is not None and name != "threads"]:
        raise UsageError(f"A result is already scored, so {listed(stated)} cannot apply. Give options to evaluate.")


def class_titles(result: Scorecard) -> dict[int, str]:
    """A distinct name for each class that was scored, by its index in the catalogue."""
    chosen = None if result.protocol.class_agnostic else result.chosen_classes
    return {at: name for at, name in enumerate(result.catalogue.distinct_names()) if chosen is None or chosen[at]}


def class_thresholds(result: Scorecard, stated: ScoreThreshold | Floats = None) -> Floats:
    """(K,) score thresholds from anything that ``evaluate`` takes, or from an array. By default the result's own."""
    thresholds = stated if isinstance(stated, np.ndarray) else resolve_score_threshold(stated, result.catalogue)
    return np.broadcast_to(result.score_threshold if thresholds is None else thresholds, len(result.catalogue))
