"""Choosing one score threshold from ranked detections, so that a target still holds on fresh images.

Trying every threshold and keeping the most generous one that passes would mostly find the place where the sample was
lucky. So thresholds are tested in an order that is fixed beforehand, and the allowed risk is shared among them.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from detect_eval.analysis.image_fields import Units
from detect_eval.analysis.thresholds.bounds import Rate, Share
from detect_eval.arrays import Anything, Bools, Floats, Ints, offsets, place_in_run, run_starts, runs, stable_order
from detect_eval.classification.curves import ScoreCurve, count_by_score
from detect_eval.errors import Option, UsageError
from detect_eval.metrics.counts import checked_beta
from detect_eval.options import checked_confidence

_PRECISION_TESTS = 100


@dataclass(frozen=True)
class Goal:
    """What a threshold is for: every target that is given, or the highest F-beta when none is."""

    beta: float = 1.0
    min_precision: float | None = None
    min_recall: float | None = None
    max_fp_per_image: float | None = None
    confidence: float = 0.95
    bound: bool = True  # targets are met by a confidence bound, not just by the value on these images

    def __post_init__(self) -> None:
        checked_beta(self.beta)
        checked_confidence(self.confidence)
        for name, target in {"min_precision": self.min_precision, "min_recall": self.min_recall}.items():
            if target is not None and not 0 < target <= 1:
                raise UsageError(
                    Option(name, target), " is out of range. Use a fraction above 0 and up to 1, such as 0.9."
                )
        if self.max_fp_per_image is not None and not 0 <= self.max_fp_per_image < math.inf:
            raise UsageError(
                Option("max_fp_per_image", self.max_fp_per_image), " is out of range. Use a number from 0, such as 0.1."
            )
        if self.bound and (1 in (self.min_precision, self.min_recall) or self.max_fp_per_image == 0):
            raise UsageError(
                "No amount of data can show that a detector never errs. Ease the target, or use ",
                Option("bound", False),
                " for the threshold that meets it on these images.",
            )

    @property
    def targets(self) -> int:
        return sum(target is not None for target in (self.min_precision, self.min_recall, self.max_fp_per_image))

    @property
    def risk(self) -> float:
        """The chance of a false promise that each target is allowed."""
        return (1 - self.confidence) / max(self.targets, 1)

    @property
    def safe_side(self) -> float:
        """What stands in where there is no threshold: keep everything if only recall matters, and else nothing."""
        return -math.inf if self.min_recall is not None and self.targets == 1 else math.inf

    def flawless_run(self, target: float) -> int:
        """How many independent successes in a row it takes to show that their share is at least ``target``."""
        return math.ceil(math.log(self.risk) / math.log(target))


class Ranked(NamedTuple):
    """D true and false positives by falling score, with what each finds in its image, and the objects' images."""

    score: Floats
    is_tp: Bools
    image: Ints
    tp_before: Ints  # true positives that are ranked higher in the same image
    fp_before: Ints
    objects_beside: Ints  # objects in the same image
    object_image: Ints  # (N,) sorted
    images: int
    by_group: "Ranked | None" = None  # the same rows, with each group of images as one image

    @classmethod
    def of(cls, score: Floats, is_tp: Bools, image: Ints, object_image: Ints, images: int) -> "Ranked":
        order = stable_order(image)
        by_image, object_image = image.take(order), np.sort(object_image)
        place, running = place_in_run(by_image), offsets(is_tp.take(order))[:-1]
        columns = np.empty((3, len(order)), np.int64)
        columns[0, order] = running - running.take(np.arange(len(order)) - place)
        columns[1, order] = place - columns[0].take(order)
        columns[2, order] = np.searchsorted(object_image, by_image, "right") - np.searchsorted(object_image, by_image)
        return cls(score, is_tp, image, columns[0], columns[1], columns[2], object_image, images)

    def on(self, chosen: Units) -> "Ranked":
        """The rows on the images that have a unit."""
        rows = np.flatnonzero(chosen.of_image.take(self.image) >= 0)
        object_image = self.object_image.compress(chosen.of_image.take(self.object_image) >= 0)
        columns: list[Anything] = [np.take(column, rows) for column in self[:6]]
        ranked = Ranked._make((*columns, object_image, chosen.image_count, None))
        if chosen.group_by is None:
            return ranked
        group, object_group = chosen.of_image.take(ranked.image), chosen.of_image.take(object_image)
        return ranked._replace(by_group=Ranked.of(ranked.score, ranked.is_tp, group, object_group, chosen.count))

    def curve(self) -> ScoreCurve:
        return count_by_score(self.is_tp, self.score, len(self.object_image))

    def precision(self, kept: Ints) -> Share:
        """The sums over images when the first ``kept`` rows are kept. Each row adds a known step to each sum."""
        before = self.tp_before + self.fp_before
        products = self.tp_before + self.is_tp * (before + 1)
        tp, squares = _sums(self.is_tp, kept), _sums(self.is_tp * (2 * self.tp_before + 1), kept)
        return Share(
            tp, kept, squares, _sums(products, kept), _sums(2 * before + 1, kept), len(run_starts(self.object_image))
        )

    def recall(self, kept: Ints) -> Share:
        tp, squares = _sums(self.is_tp, kept), _sums(self.is_tp * (2 * self.tp_before + 1), kept)
        objects = runs(self.object_image)[1]
        return Share(
            tp, objects.sum(), squares, _sums(self.is_tp * self.objects_beside, kept), objects @ objects, len(objects)
        )

    def false_positives(self, kept: Ints, are_groups: bool = False) -> Rate:
        highest = np.maximum.accumulate(np.append([0], self.fp_before + ~self.is_tp))
        return (Rate.of_groups if are_groups else Rate.of)(self.precision(kept), highest.take(kept), self.images)


def choose_threshold(ranked: Ranked, goal: Goal) -> float:
    """The score to keep detections from; NaN if no threshold that finds something meets the goal.

    A recall target alone gets the highest threshold that meets it, the other targets get the one with the most
    recall, and recall together with another target gets the best F-beta among those that meet them all.
    """
    if not ranked.is_tp.any():
        return math.nan
    curve = ranked.curve()
    allowed = curve.tp > 0
    if (target := goal.min_precision) is not None:
        allowed &= _shown_precise(ranked, curve, target, goal) if goal.bound else curve.precision >= target
    if (target := goal.min_recall) is not None:
        allowed &= _shown_to_recall(ranked, curve, target, goal.risk) if goal.bound else curve.recall >= target
    if (most := goal.max_fp_per_image) is not None:
        allowed &= (
            _shown_few_false_positives(ranked, curve, most, goal.risk)
            if goal.bound
            else curve.fp / ranked.images <= most
        )
    points = np.flatnonzero(allowed)
    if not len(points):
        return math.nan
    if goal.targets and goal.min_recall is None:
        points = points[curve.tp[points] == curve.tp[points[-1]]]
    best = 0 if goal.targets == 1 else curve.counts.at(points).f_beta(goal.beta).argmax()
    return float(curve.thresholds[points[best]])


def _sums(steps: Anything, kept: Ints) -> Ints:
    return offsets(steps[: kept.max(initial=0)]).take(kept)


def _shown_precise(ranked: Ranked, curve: ScoreCurve, target: float, goal: Goal) -> Bools:
    """Wiens's fallback procedure, from high thresholds to low: a test that passes hands its risk on to the next.

    Precision need not rise with the threshold, and high thresholds keep too few rows to pass, so no one test can end
    the search. Instead it starts afresh each time that the rows kept have about doubled, with an equal share of the
    risk. Which thresholds are tried depends on the rows that they keep, never on which of those are correct.
    """
    shown, kept = np.zeros(len(curve.tp), np.bool_), curve.tp + curve.fp
    fewest, most = goal.flawless_run(target), min(kept[-1], curve.positives / target)
    if fewest > most:
        return shown
    points = np.unique(np.searchsorted(kept, np.geomspace(fewest, most, _PRECISION_TESTS).round()))
    shares = ranked.precision(kept[points])
    hopeful = np.flatnonzero(shares.flawless().p_value(target) <= goal.risk)
    if not len(hopeful):
        return shown
    sizes = np.log2(kept[points[hopeful]])
    count = max(1, round(sizes[-1] - sizes[0]))
    middles = sizes[0] + (np.arange(count) + 0.5) / count * (sizes[-1] - sizes[0])
    fresh = np.bincount(hopeful[np.searchsorted(sizes, middles)], minlength=len(points)) * goal.risk / count
    risk = 0.0
    p_values = shares.p_value(target, ranked.by_group and ranked.by_group.precision(kept[points]))
    for point, p_value, added in zip(points.tolist(), p_values.tolist(), fresh.tolist(), strict=True):
        shown[point] = passes = p_value < risk + added
        risk = risk + added if passes else 0
    return shown


def _shown_to_recall(ranked: Ranked, curve: ScoreCurve, target: float, risk: float) -> Bools:
    """Recall only falls as the threshold rises, so each test may use the whole risk. The first to fail is the last."""
    points = run_starts(curve.tp)
    points = points[curve.tp[points] >= target * curve.positives][::-1]
    kept = (curve.tp + curve.fp)[points]
    p_values = ranked.recall(kept).p_value(target, ranked.by_group and ranked.by_group.recall(kept))
    passed = _until_failure(points, p_values <= risk)
    return np.arange(len(curve.tp)) >= int(passed.min(initial=len(curve.tp)))


def _shown_few_false_positives(ranked: Ranked, curve: ScoreCurve, most: float, risk: float) -> Bools:
    """As for recall, from the highest threshold down."""
    points = np.flatnonzero(curve.fp <= most * ranked.images)
    kept = (curve.tp + curve.fp)[points]
    by_group = ranked.by_group and ranked.by_group.false_positives(kept, are_groups=True)
    p_values = ranked.false_positives(kept).p_value(most, by_group)
    passed = _until_failure(points, p_values <= risk)
    return np.arange(len(curve.tp)) <= int(passed.max(initial=-1))


def _until_failure(points: Ints, passes: Bools) -> Ints:
    return points[np.logical_and.accumulate(passes)]
