"""What in a file makes a correct number mislead, whatever the protocol."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Bools, Floats, run_starts
from detect_eval.data import Account, Answers, Detections, GroundTruth, Label
from detect_eval.diagnosis.label_faults import fault_warnings, regions
from detect_eval.errors import Notice, Option, counted, listed
from detect_eval.io.names import by_id
from detect_eval.io.splits import in_scenes_of

_HIGH_THRESHOLD = 0.2  # evaluation runs keep scores down to 0.001 or 0.05; deployments keep 0.25 or more
_SAMPLED_SCORES = 512


class Survey(NamedTuple):
    """What the warnings need to know of some detections. Those of several shards can be added up."""

    total: int
    top_score: Floats  # (I,) of each image; -inf where it has no detection
    unknown: int  # of a class that the ground truth lacks
    negative: int  # with a negative size
    scores: Floats  # an even sample
    lowest_score: float
    highest_score: float

    @classmethod
    def of(cls, found: Detections, image_count: int) -> "Survey":
        sizes, score = found.box[:, 2:], found.score
        top_score, starts = np.full(image_count, -np.inf), run_starts(found.image)
        np.maximum.at(top_score, found.image.take(starts), np.maximum.reduceat(score, starts))
        return cls(
            len(found),
            top_score,
            int((found.cls < 0).sum()),
            int((sizes < 0).any(1).sum()) if min(sizes[:, 0].min(initial=0), sizes[:, 1].min(initial=0)) < 0 else 0,
            score[:: len(score) // _SAMPLED_SCORES + 1],
            float(score.min(initial=np.inf)),
            float(score.max(initial=-np.inf)),
        )

    @property
    def covered(self) -> Bools:
        """(I,) the images that have any detection."""
        return self.top_score > -np.inf

    def plus(self, other: "Survey") -> "Survey":
        count = self.total + other.total
        return Survey(
            count,
            np.maximum(self.top_score, other.top_score),
            self.unknown + other.unknown,
            self.negative + other.negative,
            np.concatenate((self._scores_as_part_of(count), other._scores_as_part_of(count))),
            min(self.lowest_score, other.lowest_score),
            max(self.highest_score, other.highest_score),
        )

    def _scores_as_part_of(self, count: int) -> Floats:
        """The sampled scores, thinned to this survey's share of a sample of ``count`` detections."""
        if not self.total:
            return self.scores
        return self.scores[:: math.ceil(len(self.scores) * count / (_SAMPLED_SCORES * self.total))]


def truth_warnings(truth: GroundTruth) -> list[str]:
    return [*area_warnings(truth), *fault_warnings(truth)]


def area_warnings(truth: GroundTruth) -> list[str]:
    objects = truth.objects
    width, height = objects.box[:, 2], objects.box[:, 3]
    size, area = width * height, objects.area
    # A mask fills part of its box, but not a thousandth of it, and exceeds it only by rounding.
    wrong = (area > 1.5 * (width + 2) * (height + 2)) | ((area < size / 1000) & (size >= 4) & (area <= 1))
    if 2 * (thin := area < size / 25).sum() > len(objects):  # a few masks are that thin, but not most
        wrong |= thin
    warnings: list[str] = []
    if (count := int(wrong.sum())) > len(objects) // 200:
        row = int(wrong.argmax())
        cause = (
            f"{truth.source}: the area of {counted(count, 'object')} contradicts its box (record {row + 1} has area "
            f"{area[row]:g} and a box of {width[row]:g} by {height[row]:g}). Results by size use the area as given, "
            "as pycocotools does. Remove the field to use the box instead."
        )
        warnings.append(Notice(cause, code="area-contradicts-box"))
    return warnings


def detection_warnings(
    source: str, survey: Survey, truth: GroundTruth, account: Account, unknown: Sequence[Label] = ()
) -> list[str]:
    """``unknown`` is what the file calls the classes that the ground truth lacks."""
    if not survey.total:
        return [Notice(f"{source}: holds no detections, so every object is missed.", code="empty")]
    warnings = [
        _of_few_images(survey, truth) if account.answers is None else _of_unanswered(account.answers, truth),
        _of_unlabelled_pictures(survey, truth),
        _of_odd_scores(survey) if account.has_scores else None,
    ]
    if survey.negative:
        cause = f"{counted(survey.negative, 'detection')} with a negative width or height can match nothing."
        warnings.append(Notice(f"{cause} Check how the export computes sizes.", code="negative-size"))
    if survey.unknown and account.has_scores:  # without scores they count, and the result says how
        cause = (
            f"{survey.unknown:,} of the detections have a category that the ground truth does not list "
            f"({listed(unknown, 8)}), and are not scored. If these are other names or ids for its classes, use "
        )
        warnings.append(Notice(cause, Option("class_map"), ".", code="unknown-classes"))
    return [Notice(f"{source}: ", warning) for warning in warnings if warning]


def _of_few_images(survey: Survey, truth: GroundTruth) -> Notice | None:
    labelled = np.bincount(truth.objects.image[~regions(truth.objects)], minlength=len(truth.images)) > 0
    labelled &= in_scenes_of(truth, survey.covered)
    bare, covered = np.flatnonzero(labelled & ~survey.covered), int(survey.covered.sum())
    # A detector that writes many boxes an image writes some for every image.
    tolerated = 0.02 if survey.total >= 20 * covered else 0.15
    if len(bare) <= max(tolerated * labelled.sum(), 1 if covered > 2 else 0):
        return None
    return Notice(
        f"{len(bare):,} of the {labelled.sum():,} images that hold objects have no detections "
        f"({listed(map(truth.images.title, bare[:3].tolist()))}{', ...' * (len(bare) > 3)}), and their objects count "
        "as missed. If the run covered only part of the set, score that part with ",
        Option("images"),
        ".",
        code="few-images",
    )


def _of_unanswered(answers: Answers, truth: GroundTruth) -> Notice | None:
    """A model that finds nothing says so, so even one image without a record is a request that was lost."""
    unanswered = len(truth.images) - answers.images
    if unanswered <= 0:
        return None
    return Notice(
        f"has no answer for {unanswered:,} of the {counted(len(truth.images), 'image')}, and any objects there count "
        "as missed. If the run covered only part of the set, score that part with ",
        Option("images"),
        ".",
        code="few-images",
    )


def _of_unlabelled_pictures(survey: Survey, truth: GroundTruth) -> Notice | None:
    """A picture without a label file counts as empty. It may instead be one that nobody has labelled yet."""
    unlabelled = by_id(truth.account.unlabelled_pictures, truth.images.ids)
    usual = survey.top_score[np.unique(truth.objects.image)] if len(unlabelled) else np.zeros(0)
    if not len(usual := usual[usual > -np.inf]):
        return None
    busy = unlabelled[survey.top_score[unlabelled] >= np.quantile(usual, 0.25)]
    if len(busy) < max(2, len(unlabelled) / 2):
        return None
    return Notice(
        f"{counted(len(unlabelled), 'picture')} of {truth.source} have no label file and count as empty, yet the "
        f"model finds objects in {len(busy):,} as surely as elsewhere ({listed(map(truth.images.title, busy[:3]))}). "
        "If they are not labelled yet, leave them out with ",
        Option("images"),
        ".",
        code="unlabelled-pictures",
    )


def _of_odd_scores(survey: Survey) -> Notice | None:
    low, high = survey.lowest_score, survey.highest_score
    order = "so AP depends on the order of the detections"
    if low == high and survey.total > 1:
        fix = "Export real scores or, if the detector has none, get its F1 with ", Option("match_order", "overlap"), "."
        return Notice(f"every score is equal ({low:g}), {order}. ", *fix, code="equal-scores")
    if survey.total < 50:
        return None
    if (survey.scores == high).mean() > 0.5:
        leak = ", and check that no copy of the ground truth is among them (YOLOv5's --save-hybrid)" * (high == 1)
        return Notice(f"most scores are equal ({high:g}), {order}. Export more digits{leak}.", code="equal-scores")
    full_score = 100 if high > 1 else 1
    if high <= full_score and low >= _HIGH_THRESHOLD * full_score:
        return Notice(
            f"the lowest score is {low:.3g}, so the detections look already filtered by a score threshold. "
            "That lowers AP and AR; published figures keep scores down to about 0.001.",
            code="high-scores",
        )
    return None
