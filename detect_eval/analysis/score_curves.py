"""A detector's true and false positives against the score, from the matches of a result."""

from typing import NamedTuple, Unpack

import numpy as np

from detect_eval.analysis.arguments import (
    ScoringOptions,
    class_titles,
    result_and_label,
    result_of,
)
from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.classification.curves import ScoreCurve, count_by_score
from detect_eval.data import Label
from detect_eval.loading import Data
from detect_eval.matching import IGNORED, TP
from detect_eval.options import checks_types
from detect_eval.results import Result


class Judged(NamedTuple):
    """The D true and false positives at one IoU, by class and falling score, and the N objects that count, by class."""

    score: Floats
    is_tp: Bools
    image: Ints
    cls: Ints
    object_image: Ints
    object_cls: Ints

    @classmethod
    def of(kind, result: Result, iou: float | None = None) -> "Judged":
        matches = result.matches
        outcome = matches.outcome(result.threshold_index(iou))
        at, objects = np.flatnonzero(outcome != IGNORED), np.flatnonzero(matches.roles.counted[0])
        objects = objects.take(matches.object_cls.take(objects).argsort(kind="stable"))
        image = result.detections.image.take(matches.rows.take(at))
        labelled = result.truth.objects.image.take(objects), matches.object_cls.take(objects)
        return kind(result.scores.take(at), outcome.take(at) == TP, image, matches.cls.take(at), *labelled)

    def of_class(self, index: int) -> "Judged":
        found, labelled = (
            slice(*column.searchsorted(np.array([index, index + 1], column.dtype)))
            for column in (self.cls, self.object_cls)
        )
        columns = self.score[found], self.is_tp[found], self.image[found], self.cls[found]
        return Judged(*columns, self.object_image[labelled], self.object_cls[labelled])

    def curve(self) -> ScoreCurve:
        return count_by_score(self.is_tp, self.score, len(self.object_image))


@checks_types
def score_curve(
    ground_truth: Result | Data,
    detections: Data | Label | None = None,
    label: Label | None = None,
    *,
    iou: float | None = None,
    **options: Unpack[ScoringOptions],
) -> ScoreCurve:
    """Counts at every distinct score for one class, given by name or id, or for all classes together.

    ``curve.counts`` has precision, recall and ``f_beta(beta)`` at each of ``curve.thresholds``. After a result, the
    class comes second: ``score_curve(result, "car")``.

    >>> curve = score_curve("datasets/example/gt.json", "datasets/example/model_a.json", "car")
    >>> round(float(curve.at(0.5).precision), 3)
    0.876
    """
    result, label = result_and_label(ground_truth, detections, label, options)
    result.require_scores("A curve against the score")
    judged = Judged.of(result, iou)
    return (judged if label is None else judged.of_class(result.class_index(label))).curve()


@checks_types
def score_curves(
    ground_truth: Result | Data,
    detections: Data | None = None,
    *,
    iou: float | None = None,
    **options: Unpack[ScoringOptions],
) -> dict[str, ScoreCurve]:
    """The curve of each class that has objects, by name.

    >>> list(score_curves("datasets/example/gt.json", "datasets/example/model_a.json"))
    ['car', 'bus', 'person', 'bicycle', 'traffic light', 'stop sign']
    """
    result = result_of(ground_truth, detections, options)
    result.require_scores("A curve against the score")
    judged, objects = Judged.of(result, iou), result.matches.positives[0]
    return {name: judged.of_class(index).curve() for index, name in class_titles(result).items() if objects[index]}
