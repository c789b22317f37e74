"""KITTI's table: AP in the picture, from above and in 3-D, and AOS, for each level, at 40 and at 11 points.

Shapes: A strata (the levels), T IoU thresholds, K classes, I images, S = 41 slots.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from detect_eval.arrays import Anything, Floats, Ints, defined_mean
from detect_eval.data import Classes
from detect_eval.errors import Notice, Option, UsageError, listed
from detect_eval.geometry import IouType, geometry_named
from detect_eval.metrics.curves import Curves, Tally, accumulate, tally
from detect_eval.metrics.entry import Grid, Reweighted, Scope, Summary
from detect_eval.metrics.kitti_curves import (
    SLOTS,
    Ranking,
    Steps,
    at_11_points,
    at_40_points,
    filled_slots,
    hits_of_slots,
)
from detect_eval.metrics.weighting import EachWeighting, Scores
from detect_eval.protocols import Protocol

_GEOMETRIES: tuple[IouType, ...] = ("bbox", "bev", "3d")
_AOS = "AOS"  # the average orientation similarity, of the matches in the picture
_TITLES = {"AP_2d": "2-D", "AP_bev": "bird's-eye", "AP_3d": "3-D", _AOS: _AOS}


def _levels(protocol: Protocol) -> dict[str, int]:
    """The index of each stratum, in the order that they were written in."""
    names = protocol.stratum_names
    return {name: names.index(name) for name in (*protocol.strata, *names)}


def _name(family: str, level: str, at_11: bool = False) -> str:
    """Such as AP_3d_easy, or AP11_3d_easy."""
    return f"{family}_{level}".replace("_", "11_", at_11)


class KittiSummary(Summary):
    headline = "AP"
    is_capped_by_count = True

    @cached_property
    def _ranking(self) -> Ranking:
        return Ranking(self)

    @cached_property
    def _main_family(self) -> str:
        if (family := f"AP_{self.protocol.geometry.view}") not in _TITLES:
            cause = f"KITTI's AP is of {', '.join(_GEOMETRIES)} overlaps, and not of {self.protocol.iou_type}. Use "
            raise UsageError(cause, Option("protocol", "coco"), ".")
        return family

    @cached_property
    def _steps(self) -> dict[str, list[list[Steps]]]:
        """Of each view that both sides have shapes for, by level and IoU threshold."""
        truth, found, steps = self.truth, self.detections, {}
        for iou_type in _GEOMETRIES:
            geometry = geometry_named(iou_type)
            family = f"AP_{geometry.view}"
            is_held = geometry.column in truth.account.shapes and (geometry.column in found.account.shapes or not found)
            if is_held or family == self._main_family:
                overlaps = self.protocol.changed(iou_type).overlaps(truth, found)
                steps[family] = self._ranking.steps(overlaps, self._has_alphas and not geometry.from_above)
        return steps

    @cached_property
    def _has_alphas(self) -> bool:
        """As in the devkit, one detection without an alpha leaves AOS undefined."""
        found, labelled = self.detections.alpha, self.truth.objects.alpha
        if found is None or labelled is None:
            return False
        return not (np.isnan(found).any() or np.isnan(labelled[self.matches.roles.counted.any(0)]).any())

    def _slots_under(self, weights: Ints) -> dict[str, Floats]:
        """(A, T, K, S) curves of each family of metrics, from (I,) weights. NaN where a side lacks the data."""
        matches, ranking = self.matches, self._ranking
        weight, object_weight = weights.take(ranking.image), weights.take(self.truth.objects.image)
        positives = [
            np.bincount(matches.object_cls, object_weight * counted, matches.class_count).astype(np.int64)
            for counted in matches.roles.counted
        ]
        shape = len(positives), len(self.protocol.iou_thresholds), matches.class_count, SLOTS
        slots = dict.fromkeys(_TITLES, np.full(shape, np.nan))
        for family, by_level in self._steps.items():
            levels = zip(by_level, positives, strict=True)
            curves = np.array([[ranking.curves(own, weight, count) for own in steps] for steps, count in levels])
            slots |= zip((family, _AOS), np.moveaxis(curves, 2, 0), strict=False)
        return slots

    @cached_property
    def _slots(self) -> dict[str, Floats]:
        return self._slots_under(np.ones(len(self.truth.images), np.int64))

    def _named(self, slots: dict[str, Floats]) -> Scores:
        by_class = {"AP": at_40_points(slots[self._main_family][0]).mean(0)}
        for at_11, mean in enumerate((at_40_points, at_11_points)):
            for family, curves in slots.items():
                values = mean(curves).mean(1)
                by_class |= {_name(family, level, bool(at_11)): values[at] for level, at in self._levels.items()}
        return Scores({name: defined_mean(values) for name, values in by_class.items()}, by_class)

    @cached_property
    def _levels(self) -> dict[str, int]:
        return _levels(self.protocol)

    @cached_property
    def _scores(self) -> Scores:
        return self._named(self._slots)

    def metrics(self) -> dict[str, float]:
        return dict(self._scores.overall)

    def class_metrics(self) -> dict[str, Floats]:
        return dict(self._scores.by_class)

    @cached_property
    def curves(self) -> Curves:
        slots, plain = self._slots[self._main_family], accumulate(tally(self.matches), self.protocol)
        return replace(plain, levels=np.linspace(0, 1, SLOTS), precision=slots.swapaxes(2, 3), ap=at_40_points(slots))

    def reweighted(self, unit: Ints, most_copies: Anything) -> Reweighted:
        every = np.ones(self.matches.class_count, np.bool_)
        scopes = {"AP": Scope(0, every)}
        scopes |= {_name(family, level): Scope(at, every) for family in _TITLES for level, at in self._levels.items()}
        return EachWeighting(scopes, unit, lambda weights: self._named(self._slots_under(weights)))

    def ap_of(self, ranking: Tally) -> Floats:
        positives = ranking.positives[0]
        hit, is_filled = hits_of_slots(np.diff(ranking.class_start), positives)
        judged = np.append(ranking.before[0], [0]).take(ranking.class_start[:-1, None] + hit, mode="clip") + 1
        return at_40_points(filled_slots((hit + 1) / judged, is_filled, positives))

    def details(self) -> dict[str, Any]:
        """Under ``by_level``, a row for each class and measure, with its values at 40 and at 11 points."""
        by_class, rows = self._scores.by_class, []
        for at in np.flatnonzero(self.matches.positives.any(0)).tolist():
            for family in _TITLES:
                r40, r11 = (
                    {level: float(by_class[_name(family, level, at_11)][at]) for level in self._levels}
                    for at_11 in (False, True)
                )
                if not np.isnan(list(r40.values())).all():
                    rows.append({"class": self.catalogue.names[at], "metric": family, "R40": r40, "R11": r11})
        return {"by_level": rows}

    def notices(self) -> list[str]:
        return [*self._of_few_objects(), *self._of_undetected_classes(), *self._of_short_detections()]

    def _of_few_objects(self) -> list[str]:
        few = [
            f"{name} {level} ({count}, so at most {(count - 1) / (SLOTS - 1):.3g})"
            for name, counts in zip(self.catalogue.names, self.matches.positives.T.tolist(), strict=True)
            for level, at in self._levels.items()
            if 0 < (count := counts[at]) < SLOTS
        ]
        cause = f"KITTI's AP cannot reach 1 with fewer than {SLOTS} objects, however good the model: "
        return [Notice(cause, ", ".join(few[:9]), ", ..." * (len(few) > 9), ".", code="few-objects")] if few else []

    def _of_undetected_classes(self) -> list[str]:
        is_undetected = (np.diff(self.matches.class_start) == 0) & (self.matches.positives[0] > 0)
        if not (is_undetected.any() and len(self.matches.rows)):
            return []
        names = [self.catalogue.names[at] for at in np.flatnonzero(is_undetected).tolist()]
        cause = f"There is no detection of {listed(names)}, which counts as 0 in the means. If the model is not for "
        return [Notice(cause, "every class, name its own with ", Option("classes"), ".", code="undetected-classes")]

    def _of_short_detections(self) -> list[str]:
        if not (len(self.detections) and self._ranking.is_short.all()):
            return []
        cause = (
            f"{self.detections.source}: every 2-D box is under the lowest level's height, so KITTI's rules pass over "
            "all of the detections, in 3-D too. Write each 3-D box's projection as its 2-D box, or use "
        )
        return [Notice(cause, Option("protocol", "coco"), " ", Option("iou_type", "3d"), ".", code="short-detections")]

    @classmethod
    def description(cls, protocol: Protocol) -> str:
        return f"40-point AP, {protocol.main_stratum}"

    @classmethod
    def table_columns(cls, protocol: Protocol) -> list[str]:
        return ["images", "objects", "detections", "AP"]

    @classmethod
    def shown_metrics(cls, protocol: Protocol, classes: Classes) -> list[str]:
        return ["AP", *(_name(family, level) for family in _TITLES for level in _levels(protocol))]

    @classmethod
    def tables(cls, protocol: Protocol, classes: Classes, values: Mapping[str, Any]) -> list[Grid | str]:
        levels, entries = list(_levels(protocol)), values["by_level"]
        rows = [[row["class"], _TITLES[row["metric"]], *row["R40"].values(), *row["R11"].values()] for row in entries]
        if len({row["class"] for row in entries}) > 1:
            rows += [
                [
                    "all",
                    _TITLES[family],
                    *(values[_name(family, own, at_11)] for at_11 in (False, True) for own in levels),
                ]
                for family in dict.fromkeys(row["metric"] for row in entries)
            ]
        note = "The first columns are at 40 recall points, and those with 11 at the 11 that were used until 2019."
        return [Grid(["class", "view", *levels, *(f"{level}11" for level in levels)], rows), note] if rows else []


SUMMARY = KittiSummary
