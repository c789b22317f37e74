"""The result of an evaluation, in one process or on a cluster."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from detect_eval.arrays import Anything, Bools, Floats, Ints, as_floats, defined_mean, object_array
from detect_eval.data import Detections, GroundTruth, Label, Shapes
from detect_eval.diagnosis.run_warnings import cap_warning, repeat_warning, without_caps
from detect_eval.diagnosis.unknown_labels import UnknownLabels
from detect_eval.errors import UsageError, require_type
from detect_eval.geometry.entry import Outline, Overlaps
from detect_eval.matching import IGNORED, TP, Matches, match_tables
from detect_eval.metrics.counts import Counts, best_f1_threshold, candidate_thresholds, counts_at
from detect_eval.metrics.curves import Curves, PrCurve, pr_curve
from detect_eval.metrics.entry import NeedsScores, Summary
from detect_eval.options import checks_types
from detect_eval.protocols import Protocol
from detect_eval.scorecard import Scorecard, class_sizes

if TYPE_CHECKING:
    from detect_eval.report.ground_plan import GroundPlan


class _Printed(Scorecard):
    """Shows as its report, at a prompt and in a notebook."""

    def __repr__(self) -> str:
        from detect_eval.report.evaluation import result_text

        return result_text(self)

    def _repr_html_(self) -> str:
        from detect_eval.report.evaluation import result_html

        return result_html(self)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(_Printed):
    """An evaluation with all of its matches. Everything but the summary numbers is worked out when it is first read.

    >>> import detect_eval
    >>> result = detect_eval.evaluate("datasets/example/gt.json", "datasets/example/model_a.json")
    >>> round(result.metrics["AP"], 3)
    0.522
    >>> sorted(set(result.match_table()["outcome"]))[:2]
    ['FP', 'TP']
    """

    metrics: dict[str, float]  # NaN where undefined
    protocol: Protocol
    notices: list[str]  # the warnings that need no second evaluation
    truth: GroundTruth
    detections: Detections
    overlaps: Overlaps
    matches: Matches
    summary: Summary
    chosen_images: Bools | None = None  # None: all of them
    chosen_classes: Bools | None = None
    stated_threshold: float | Floats | None = None
    asked_protocol: Protocol | None = None  # where a lack of scores changed the rules
    beside: "Result | None" = None  # of the masks or keypoints beside the boxes, where the protocol reports both

    @cached_property
    def warnings(self) -> list[str]:
        """Where a cap or repeated detections may have changed AP, that takes another evaluation without them."""
        found, warnings = self.detections, list(self.notices)
        if not self.has_scores:
            return warnings + self.unknown_labels.warnings(found.source)
        ap = defined_mean(self.curves.ap[0])
        if self.matches.capped:
            uncapped = self._ap_of(found, without_caps(self.protocol), self.overlaps)
            warnings += cap_warning(self.protocol, self.matches.capped, self.matches.image_cap, ap, uncapped)
        if len(repeats := found.repeated_rows()):
            warnings += repeat_warning(
                found.source, len(repeats), ap, self._ap_of(found.without(repeats), self.protocol)
            )
        return warnings

    def _ap_of(self, found: Detections, protocol: Protocol, overlaps: Overlaps | None = None) -> float:
        chosen: dict[str, Any] = {"images": self.chosen_images, "classes": self.chosen_classes}
        overlaps = overlaps or protocol.overlaps(self.truth, found)
        matches = match_tables(self.truth, found, protocol, overlaps, **chosen)
        other = replace(self.summary, detections=found, protocol=protocol, overlaps=overlaps, matches=matches)
        return defined_mean(other.curves.ap[0])

    @cached_property
    def header(self) -> Detections:
        return self.detections.sliced(slice(0))

    @property
    def scores(self) -> Floats:
        """The scores in the order of ``matches``. All are 1 where there are none."""
        return self.summary.scores

    @property
    def curves(self) -> Curves:
        return self.summary.curves

    @cached_property
    def details(self) -> dict[str, Any]:
        return self.summary.details() | ({} if self.has_scores else {"unknown_labels": self.unknown_labels.to_dict()})

    @cached_property
    def unknown_labels(self) -> UnknownLabels:
        """The labels that the ground truth lacks, as far as they count as false positives."""
        matches, are_counted = self.matches, self.catalogue.has_other_labels
        rows = matches.rows[matches.class_start[-2] :] if are_counted else matches.rows[:0]
        return UnknownLabels.of(self.truth, self.detections.take(rows))

    def by_threshold(self) -> tuple[str, Floats]:
        return self.summary.by_threshold()

    def class_metrics(self) -> dict[str, Floats]:
        return self.summary.class_metrics()

    @property
    def protocol_with_scores(self) -> Protocol:
        """The rules that would apply if the detections had scores."""
        return (self.asked_protocol or self.protocol).changed(match_order="score")

    def require_scores(self, what: str) -> None:
        if not self.has_scores:
            raise NeedsScores(what)

    def counts_at(self, cuts: ArrayLike, iou: float | None = None) -> Counts:
        """(K, C) true and false positives and misses at score thresholds that are (C,) or, per class, (K, C)."""
        thresholds, classes = as_floats("cuts", cuts), len(self.catalogue)
        if thresholds.shape[:-1] not in ((), (1,), (classes,)):
            raise UsageError(
                f"cuts has the shape {thresholds.shape}. Give a list, or one for each of {classes} classes."
            )
        return counts_at(self.matches, self.scores, thresholds, self.threshold_index(iou))

    @cached_property
    def score_threshold(self) -> float | Floats:
        if self.stated_threshold is not None:
            return self.stated_threshold
        candidates = candidate_thresholds(self.scores.take(self.matches.hits(self.threshold_index()).position))
        return best_f1_threshold(candidates, self.counts_at(candidates))

    @cached_property
    def counts(self) -> Counts:
        """(K,) counts at ``score_threshold``."""
        return self.counts_at(np.reshape(self.score_threshold, (-1, 1))).at(np.s_[:, 0])

    def pr_curve(self, label: Label, iou: float | None = None) -> PrCurve:
        """The raw curve of one class, given by name or id."""
        self.require_scores("A precision-recall curve")
        index = self.class_index(label)
        these = slice(*self.matches.class_start[index : index + 2])
        outcome = self.matches.outcome(self.threshold_index(iou))[these]
        judged = outcome != IGNORED
        return pr_curve(outcome[judged] == TP, int(self.matches.positives[0, index]), self.scores[these][judged])

    def match_table(self, iou: float | None = None) -> dict[str, Anything]:
        """Columns with a row for each detection, in file order, at one IoU threshold.

        ``outcome`` is "TP", "FP" or "ignored". ``object`` is the row of the object taken, or -1; then ``object_id``
        is None and ``iou`` is NaN. A detection past a cap, or of an unknown class, is ignored.
        """
        found, matches, threshold = self.detections, self.matches, self.threshold_index(iou)
        outcome = np.full(len(found), IGNORED)
        outcome[matches.rows] = matches.outcome(threshold)
        pairs = matches.taken(threshold)
        taken, overlap = np.full(len(found), -1), np.full(len(found), np.nan)
        taken[matches.rows[pairs.position]], overlap[matches.rows[pairs.position]] = pairs.object, np.abs(pairs.overlap)
        named = self._named(found.image, found.cls, found.box)
        if found.other_label is not None and not self.has_scores:
            named["class"] = np.where(found.other_label == None, named["class"], found.other_label)  # noqa: E711
        return {
            "detection": np.arange(len(found)),
            **named,
            "score": found.score.copy() if self.has_scores else np.full(len(found), np.nan),
            "outcome": object_array(["FP", "TP", "ignored"])[outcome],
            "object": taken,
            "object_id": np.append(self._object_ids(), [None])[taken],
            "iou": overlap,
        }

    def missed_objects(self, iou: float | None = None) -> dict[str, Anything]:
        """Columns with a row for each object that counts and that no detection found, at one IoU threshold."""
        objects, rows = self.truth.objects, np.flatnonzero(self.matches.missed(self.threshold_index(iou)))
        named = self._named(objects.image[rows], objects.cls[rows], objects.box[rows])
        return {"object": rows, "object_id": self._object_ids()[rows], **named, "area": objects.area[rows]}

    @cached_property
    def class_sizes(self) -> dict[str, Ints]:
        return class_sizes(self.truth, self.matches)

    @checks_types
    def outline(self, shapes: Shapes, row: int) -> Outline:
        """A row of the objects or the detections as it is drawn, in the geometry that was scored."""
        require_type("shapes", shapes, Shapes, "the result's truth.objects or detections")
        return self.protocol.geometry.drawn(shapes, row, self.truth.classes)

    @cached_property
    def ground_plan(self) -> "GroundPlan":
        """For 3-D boxes, pictures of the ground that hold every object and detection that takes part."""
        from detect_eval.report.ground_plan import GroundPlan

        objects = self.truth.objects.take(np.flatnonzero(self.matches.roles.active))
        return GroundPlan(self.truth, [objects, self.detections.take(self.matches.rows)])

    def on_plan(self, plan: "GroundPlan") -> "Result":
        """For drawing only: the same matches, with every shape in the pixels of a plan's pictures."""
        truth = replace(self.truth, images=plan.images, objects=plan.placed(self.truth.objects))
        return replace(self, truth=truth, detections=plan.placed(self.detections))

    def _object_ids(self) -> Anything:
        objects = self.truth.objects
        return np.full(len(objects), None) if objects.ids is None else objects.ids.astype(object)

    def _named(self, image: Ints, cls: Ints, box: Floats) -> dict[str, Anything]:
        images, classes = self.truth.images, self.truth.classes
        return {
            "image_id": object_array(list(images.ids))[image],
            "file_name": object_array(list(images.names))[image],
            "category_id": object_array([*classes.ids, None])[cls],
            "class": object_array([*classes.names, None])[cls],
            **dict(zip(("x", "y", "width", "height"), box.T.copy(), strict=True)),
        }


class LeftOnCluster(UsageError, AttributeError):
    """What was asked for needs single matches."""

    def __init__(self, *_: object) -> None:
        super().__init__(
            "This needs every detection in one process, and a cluster's result holds only the curves, the metrics and "
            "the per-class table. Run it without a scheduler, on a choice of shards and images if memory is short."
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ClusterResult(_Printed):
    """An evaluation whose detections and matches stayed on a cluster. It reports as a ``Result`` does."""

    metrics: dict[str, float]
    protocol: Protocol
    warnings: list[str]
    truth: GroundTruth
    header: Detections
    curves: Curves
    chosen_images: Bools | None
    chosen_classes: Bools | None
    stated_threshold: float | Floats | None
    score_threshold: float | Floats
    counts: Counts
    class_sizes: dict[str, Ints]

    if not TYPE_CHECKING:  # a type checker should see that it lacks these

        def __getattr__(self, name: str) -> NoReturn:
            if name in vars(Result) or name in Result.__annotations__:
                raise LeftOnCluster
            raise AttributeError(f"A ClusterResult has no attribute {name!r}.")
