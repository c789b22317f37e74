"""nuScenes' table: mAP over the distances, five errors of the true positives, and NDS, which joins them.

Shapes: A strata, T thresholds, K classes, I images, R ranked detections, H true positives, E = 5 errors,
L = 101 recall levels.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from detect_eval.arrays import Anything, Bools, Floats, Ints, defined_mean, defined_means, offsets, ratio, spans
from detect_eval.data import Classes, Shapes
from detect_eval.errors import Notice, Option, UsageError, listed
from detect_eval.geometry.cuboids import HEADING, SIZES, ground_distance
from detect_eval.matching import IGNORED
from detect_eval.metrics.curves import Curves, Tally, accumulate, tally
from detect_eval.metrics.entry import Grid, Reweighted, Scope, Summary
from detect_eval.metrics.nuscenes_curves import LEVELS, Brackets, average_precision, mean_errors
from detect_eval.metrics.summary import size_suffixes
from detect_eval.metrics.weighting import EachWeighting, Scores
from detect_eval.protocols import Protocol

# Of translation in metres, scale as 1 - IoU, orientation in radians, velocity in metres a second, and the attribute.
ERRORS = ("ATE", "ASE", "AOE", "AVE", "AAE")
_UNBOUNDED = ("ATE", "AOE", "AVE")
_CLASSES_WITHOUT = {
    "AOE": ("traffic_cone",),  # it is round
    "AVE": ("traffic_cone", "barrier"),  # they never move
    "AAE": ("traffic_cone", "barrier"),  # they have no attributes
}
_WITHOUT_A_FRONT = ("barrier",)  # half a turn is no error


class _Lane(NamedTuple):
    """One stratum at one threshold."""

    hits: Ints  # (H,) places in the ranking
    is_judged: Bools | None  # (R,) None where no detection is ignored, as under the benchmark's own rules


class _Weighed(NamedTuple):
    """A lane under one weighting."""

    brackets: Brackets
    judged_before: Ints  # (R + 1,) a running count along the ranking
    copies: Ints  # (H,) of each hit


def _at_distance(threshold: float) -> str:
    return f"AP_{threshold:g}m"


class NuscenesSummary(Summary):
    headline = "AP"

    @cached_property
    def _lanes(self) -> list[list[_Lane]]:
        if not self.protocol.geometry.is_distance:
            raise UsageError("nuScenes' metrics are of centre distances. State ", Option("iou_type", "distance"), ".")

        def lane(stratum: int, threshold: int) -> _Lane:
            is_judged = self.matches.outcome(threshold, stratum) != IGNORED
            return _Lane(self.matches.hits(threshold, stratum).position, None if is_judged.all() else is_judged)

        thresholds = range(len(self.protocol.iou_thresholds))
        return [[lane(stratum, at) for at in thresholds] for stratum in range(len(self.matches.countable))]

    @cached_property
    def _image(self) -> Ints:
        return self.detections.image.take(self.matches.rows).astype(np.intp)

    @cached_property
    def _is_scored(self) -> Bools:
        """(K,) a class counts even without objects, as in the devkit."""
        if self.chosen_classes is None or self.protocol.class_agnostic:
            return np.ones(self.matches.class_count, np.bool_)
        return self.chosen_classes

    @cached_property
    def _errors(self) -> Floats:
        """(E, H) of the true positives at the usual threshold, which is 2 m."""
        hits = self.matches.hits(self.protocol.usual_threshold)
        found, objects = (
            self.detections.take(self.matches.rows.take(hits.position)),
            self.truth.objects.take(hits.object),
        )
        has_no_front = self.truth.classes.among(_WITHOUT_A_FRONT).take(objects.cls)
        return _errors_of_pairs(found, objects, np.where(has_no_front, np.pi, 2 * np.pi))

    @cached_property
    def _has_error(self) -> Bools:
        """(E, K)"""
        return np.array([~self.catalogue.among(_CLASSES_WITHOUT.get(name, ())) & self._is_scored for name in ERRORS])

    def _weighed(self, weights: Ints) -> tuple[list[list[_Weighed]], Ints]:
        """Each lane, and the (A, K) objects to be found. The copies of a detection follow each other in the ranking."""
        matches, weight = self.matches, weights.take(self._image)
        object_weight, all_before = weights.take(self.truth.objects.image), offsets(weight)
        positives = np.array(
            [
                np.bincount(matches.object_cls, object_weight * own, matches.class_count)
                for own in matches.roles.counted
            ],
            np.int64,
        )

        def weighed(lane: _Lane, objects: Ints) -> _Weighed:
            before = all_before if lane.is_judged is None else offsets(weight * lane.is_judged)
            at_start, copies = before.take(matches.class_start), weight.take(lane.hits)
            before_hit = spans(before.take(lane.hits) - at_start.take(matches.cls.take(lane.hits)), copies)
            first_hit = offsets(copies).take(np.searchsorted(lane.hits, matches.class_start))
            return _Weighed(Brackets.of(first_hit, before_hit, np.diff(at_start), objects), before, copies)

        return [
            [weighed(lane, own) for lane in lanes] for lanes, own in zip(self._lanes, positives, strict=True)
        ], positives

    def _class_errors(self, weighed: _Weighed) -> Floats:
        """(E, K) NaN for a class that an error does not apply to."""
        class_start, hits = self.matches.class_start, self._lanes[0][self.protocol.usual_threshold].hits
        brackets, before = weighed.brackets, weighed.judged_before
        next_point = before.take(class_start[:-1, None]) + brackets.judged
        places = np.searchsorted(before, [next_point - 1, next_point], "right") - 1
        level_scores = brackets.between(*(self.scores.take(places, mode="clip") if len(self.scores) else places * 0.0))

        errors = np.empty(self._has_error.shape)
        for cls, (start, stop) in enumerate(pairwise(np.searchsorted(hits, class_start).tolist())):
            own = np.repeat(np.arange(start, stop), weighed.copies[start:stop])
            errors[:, cls] = mean_errors(self._errors.take(own, 1), self.scores.take(hits.take(own)), level_scores[cls])
        return np.where(self._has_error, errors, np.nan)

    def _precision(self, lanes: list[list[_Weighed]]) -> Floats:
        """(A, T, K, L)"""
        precision = np.array([[lane.brackets.precision() for lane in own] for own in lanes])
        return np.where(self._is_scored[:, None], precision, np.nan)

    def _named(self, lanes: list[list[_Weighed]]) -> Scores:
        ap = average_precision(self._precision(lanes))
        errors = self._class_errors(lanes[0][self.protocol.usual_threshold])
        by_class = {"AP": ap[0].mean(0), **dict(zip(ERRORS, errors, strict=True))}
        by_class |= {_at_distance(limit): own for limit, own in zip(self.protocol.iou_thresholds, ap[0], strict=True)}
        by_class |= {f"AP{suffix}": ap[at].mean(0) for suffix, at in size_suffixes(self.protocol).items()}
        overall = {name: defined_mean(values) for name, values in by_class.items()}
        # Half of NDS is mAP. The other half is the mean of what each error leaves of 1.
        nds = (overall["AP"] + float(np.fmax(1 - defined_means(errors, 1), 0).mean())) / 2
        return Scores({"AP": overall["AP"], "NDS": nds} | overall, by_class)

    @cached_property
    def _whole(self) -> list[list[_Weighed]]:
        return self._weighed(np.ones(len(self.truth.images), np.int64))[0]

    @cached_property
    def _scores(self) -> Scores:
        return self._named(self._whole)

    def metrics(self) -> dict[str, float]:
        return dict(self._scores.overall)

    def class_metrics(self) -> dict[str, Floats]:
        return dict(self._scores.by_class)

    @cached_property
    def curves(self) -> Curves:
        precision, plain = self._precision(self._whole), accumulate(tally(self.matches), self.protocol)
        return replace(plain, levels=LEVELS, precision=precision.swapaxes(2, 3), ap=average_precision(precision))

    def reweighted(self, unit: Ints, most_copies: Anything) -> Reweighted:
        stratum_of = {f"AP{suffix}": at for suffix, at in size_suffixes(self.protocol).items()}
        classes_of = dict(zip(ERRORS, self._has_error, strict=True))
        scopes = {
            name: Scope(stratum_of.get(name, 0), classes_of.get(name, self._is_scored), is_class_mean=name != "NDS")
            for name in self._scores.overall
        }

        def scores_under(weights: Ints) -> Scores:
            """A class's own values are undefined without objects, though they count in the means."""
            lanes, positives = self._weighed(weights)
            overall, by_class = self._named(lanes)
            defined = {
                name: np.where(positives[scope.stratum] > 0, by_class.get(name, np.nan), np.nan)
                for name, scope in scopes.items()
            }
            return Scores(overall, defined)

        return EachWeighting(scopes, unit, scores_under)

    def ap_of(self, ranking: Tally) -> Floats:
        positives = ranking.positives[0]
        brackets = Brackets.of(ranking.class_start, ranking.before[0], ranking.total[0], positives)
        has_lost_its_objects = (positives == 0) & (self.matches.positives[0] > 0)
        return np.where(self._is_scored & ~has_lost_its_objects, average_precision(brackets.precision()), np.nan)

    def notices(self) -> list[str]:
        is_present, names = self.matches.positives[0] > 0, self.catalogue.names
        absent = [names[at] for at in np.flatnonzero(self._is_scored & ~is_present).tolist()]
        notices: list[str] = []
        if absent and is_present.any():
            cause = (
                f"There is no object of {listed(absent, 10)}. As in the devkit, such a class has an AP of 0 and errors "
                f"of 1, so mAP cannot pass {is_present.sum() / self._is_scored.sum():.3g}. To average over the others, "
                "name them with "
            )
            notices.append(Notice(cause, Option("classes"), ".", code="absent-classes"))
        lacking = [name for name, own in zip(ERRORS, self._errors, strict=True) if len(own) and np.isnan(own).all()]
        if lacking:
            cause = (
                f"No match has what {' and '.join(lacking)} needs on both sides, so that counts as 1 and lowers NDS."
            )
            notices.append(Notice(cause, code="undefined-errors"))
        return notices

    @classmethod
    def lower_is_better(cls, metric: str) -> bool:
        return metric in ERRORS

    @classmethod
    def is_fraction(cls, metric: str) -> bool:
        return metric not in _UNBOUNDED

    @classmethod
    def description(cls, protocol: Protocol) -> str:
        return "mAP and NDS"

    @classmethod
    def table_columns(cls, protocol: Protocol) -> list[str]:
        return ["objects", "detections", "AP", *ERRORS]

    @classmethod
    def shown_metrics(cls, protocol: Protocol, classes: Classes) -> list[str]:
        return ["AP", "NDS", *ERRORS]

    @classmethod
    def tables(cls, protocol: Protocol, classes: Classes, values: Mapping[str, Any]) -> list[Grid | str]:
        usual = protocol.iou_thresholds[protocol.usual_threshold]
        names = ["NDS", "AP", *map(_at_distance, protocol.iou_thresholds[:6])]
        strata = [f"AP{suffix}" for suffix in size_suffixes(protocol)]
        return [
            f"The errors are of the matches at {usual:g} m, and lower is better: translation (m), scale (1 - IoU), "
            "orientation (rad), velocity (m/s) and attribute.",
            *(Grid(own, [[values[name] for name in own]]) for own in (names, strata) if own),
        ]


def _errors_of_pairs(found: Shapes, objects: Shapes, period: Floats) -> Floats:
    """(E, H) of the shapes in the same rows. ``period`` is the turn after which each object looks the same."""
    errors = np.full((len(ERRORS), len(found)), np.nan)
    if found.cuboid is None or objects.cuboid is None:  # a table without rows
        return errors
    translation, scale, orientation, velocity, attribute = errors
    translation[:] = ground_distance(found.cuboid, objects.cuboid)
    size, object_size = found.cuboid[:, SIZES], objects.cuboid[:, SIZES]
    shared = np.minimum(size, object_size).prod(1)  # with the centres and the headings aligned
    scale[:] = 1 - ratio(shared, size.prod(1) + object_size.prod(1) - shared)
    turn = objects.cuboid[:, HEADING] - found.cuboid[:, HEADING]
    orientation[:] = np.abs((turn + period / 2) % period - period / 2)
    if found.velocity is not None and objects.velocity is not None:
        velocity[:] = ground_distance(found.velocity, objects.velocity)
    if objects.state is not None:
        differs = True if found.state is None else found.state != objects.state
        attribute[:] = np.where(np.isnan(objects.state), np.nan, differs)
    return errors


SUMMARY = NuscenesSummary
