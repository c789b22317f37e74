"""Deciding how to read one run's detections: the evidence chooses on the points that the formats leave open."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Ints, object_array
from detect_eval.data import Detections, GroundTruth, Label, Reading
from detect_eval.diagnosis import box_readings, class_readings
from detect_eval.diagnosis.nets import is_chance
from detect_eval.diagnosis.sample import Evidence, draw_sample, fit_of
from detect_eval.errors import InputError, quoted
from detect_eval.io.builder import require_sound_scores, to_detections
from detect_eval.io.class_maps import by_class_name, class_names, join_classes, loose_name
from detect_eval.io.names import as_number, join_images, possible_joins
from detect_eval.io.records import Records, ambiguous_readings
from detect_eval.io.shape_columns import first_reading, looks_like_fractions

_CLEARLY_BETTER = 1.05  # where little moves, a shift by one frame may fit a little better by chance


class Joined(NamedTuple):
    """Records, and the detections that they are under one reading."""

    records: Records
    image_of_label: Ints
    found: Detections

    def reread(self, truth: GroundTruth, reading: Reading) -> "Joined":
        present = self.found.reading
        if reading == present:
            return self
        if reading._replace(class_map=None) == present._replace(class_map=None):
            cls = join_classes(self.records, truth, reading.class_map).take(self.records.category.codes)
            return self._replace(found=replace(self.found, cls=cls, reading=reading))
        found = to_detections(self.records, truth, reading, self.image_of_label)
        return self._replace(found=replace(found, stated=self.found.stated))

    def unknown_classes(self) -> list[Label]:
        """What the file calls the classes that the ground truth lacks."""
        if self.found.cls.min(initial=0) >= 0:
            return []
        names = class_names(self.records)
        return [names[code] for code in np.unique(self.records.category.codes[self.found.cls < 0]).tolist()]

    def labelled(self, truth: GroundTruth) -> "Joined":
        """With the labels that the ground truth lacks as they were written, and a note of those that were respelt."""
        found, names, codes = self.found, class_names(self.records), self.records.category.codes
        cls = np.full(len(names), -1)
        cls[codes] = found.cls
        if not found.reading.class_map and (pairs := _plurals(names, cls, truth)):
            note = f"read {', '.join(pairs[:3])}" + f" and {len(pairs) - 3:,} more" * (len(pairs) > 3)
            found = replace(found, account=replace(found.account, notes=(*found.account.notes, note)))
        if found.cls.min(initial=0) < 0:
            found = replace(found, other_label=np.where(cls < 0, object_array(names), np.array(None)).take(codes))
        return self._replace(found=found)


class _Fitted(NamedTuple):
    joined: Joined
    fit: float


def _plurals(names: Sequence[Label], cls: Ints, truth: GroundTruth) -> list[str]:
    known = [(name, truth.classes.names[at]) for name, at in zip(names, cls.tolist(), strict=True) if at >= 0]
    differing = [(name, own) for name, own in known if isinstance(name, str) and loose_name(name) != loose_name(own)]
    return sorted(f"{quoted(name)} as {quoted(own)}" for name, own in differing if by_class_name([name], [own])[0] == 0)


def settle(readings: Sequence[Records], truth: GroundTruth, stated: Reading) -> Joined:
    """The one of several readings that the evidence bears out. Raises if two fit and differ."""
    readings = _on_known_images_first(readings, truth)
    joined, faults = [], []
    for records in readings:
        try:
            joined.append(_settled(records, truth, stated))
        except InputError as fault:
            faults.append(fault)

    likeliest_fails = not joined or joined[0].records is not readings[0]
    if likeliest_fails:  # what is wrong with it is not lightly passed over
        joined = [
            each for each in joined if _has_same_images(each.records, readings[0]) or _finds_many(truth, each.found)
        ]
        if not joined:
            raise faults[0]
    elif len(joined) == 1:
        return joined[0]

    if best := _best_fitting(joined, readings, truth):
        return best
    if likeliest_fails:  # none finds anything, so the likeliest stands, or else what is wrong with it
        raise faults[0]
    return joined[0]


def _best_fitting(joined: Sequence[Joined], readings: Sequence[Records], truth: GroundTruth) -> Joined | None:
    """The reading that finds the objects best, or None if none finds any. Raises where the evidence cannot choose."""
    fits = [_Fitted(each, fit_of(truth, each.found)) for each in joined]
    highest = max(each.fit for each in fits)
    near_the_best = [each for each in fits if 2 * each.fit > highest]
    beyond_chance = [each for each in near_the_best if not _is_by_chance(truth, each.joined.found)]
    if not beyond_chance and len(readings[0]) and readings[0].conventions.needs_evidence:
        raise ambiguous_readings(readings[0], readings[1], "dt_format")
    if not near_the_best:
        return None
    rivals = beyond_chance or near_the_best[:1]
    _require_agreement([each.joined for each in rivals])
    return max(rivals, key=lambda each: each.fit).joined


def _is_by_chance(truth: GroundTruth, found: Detections) -> bool:
    return is_chance(truth, found, draw_sample(truth, found))


def _require_agreement(rivals: Sequence[Joined]) -> None:
    """Two formats that both find the objects must give the same boxes."""
    first = rivals[0]
    other = next((each for each in rivals if not np.array_equal(each.found.box, first.found.box)), None)
    if other and other.records.account.format != first.records.account.format:
        raise ambiguous_readings(first.records, other.records, "dt_format")


def _has_same_images(one: Records, other: Records) -> bool:
    return one.image.values == other.image.values


def _finds_many(truth: GroundTruth, found: Detections) -> bool:
    sample = draw_sample(truth, found)
    best = sample.best(sample.iou)
    return Evidence.of_overlaps(np.zeros(len(best)), best).suggestive and not is_chance(truth, found, sample)


def _on_known_images_first(readings: Sequence[Records], truth: GroundTruth) -> Sequence[Records]:
    """Where readings differ on what names the images, one that has none of the ground truth's gives way.

    Its rival needs a known image and a known class. That class must be a word: small numbers fit both ways by chance.
    """

    def has_known_images(records: Records) -> bool:
        return any((index >= 0).any() for index in possible_joins(records, truth.images).values())

    def has_known_classes(records: Records) -> bool:
        words = [name for name in records.category.values if isinstance(as_number(name), str)]
        return bool((by_class_name(words, truth.classes.names) >= 0).any())

    first = readings[0]
    rivals = [other for other in readings if not _has_same_images(other, first) and has_known_classes(other)]
    if not rivals or has_known_images(first):
        return readings
    likeliest = next(filter(has_known_images, rivals), first)
    return [likeliest, *(other for other in readings if other is not likeliest)]


def _settled(records: Records, truth: GroundTruth, stated: Reading) -> Joined:
    require_sound_scores(records)
    usual_map = None if stated.class_map else class_readings.usual_class_map(records, truth)
    reading = first_reading(records, stated)._replace(class_map=stated.class_map or usual_map)
    if not stated.scale and truth.reading.scale == "normalised" and looks_like_fractions(records.box):
        reading = reading._replace(scale="normalised")
    image_key, image_of_label = _image_join(records, truth, reading)
    found = to_detections(records, truth, reading._replace(image_key=image_key), image_of_label)
    joined = Joined(records, image_of_label, replace(found, stated=stated))
    if not len(found):
        return joined

    if records.box_format is None and not stated.box_format:
        layout = box_readings.better_box_reading(truth, joined.found, layouts_only=True)
        if layout and stated.scale in (None, layout.found.scale):
            joined = joined.reread(truth, layout.found)
    if usual_map:
        present = join_classes(records, truth, usual_map)
        other = class_readings.better_class_reading(
            class_readings.Votes.of(records, truth, joined.found), records, truth, present
        )
        if other and isinstance(other.class_map, str):
            joined = joined.reread(truth, joined.found.reading._replace(class_map=other.class_map))
    elif (
        records.classes
        and not stated.class_map
        and (renamed := class_readings.renamed_classes(records, truth, joined.found))
    ):
        joined = joined.reread(truth, joined.found.reading._replace(class_map=renamed))
    return joined


def _image_join(records: Records, truth: GroundTruth, reading: Reading) -> tuple[str, Ints]:
    if reading.image_key:
        return reading.image_key, join_images(records, truth.images, reading.image_key)
    joins = possible_joins(records, truth.images)

    def fit(key: str) -> float:
        known = records.take(np.flatnonzero(joins[key].take(records.image.codes) >= 0))
        return fit_of(truth, to_detections(known, truth, reading, _used(records, joins[key])))

    key, *others = joins
    if others and fit(best := max(others, key=fit)) > _CLEARLY_BETTER * fit(key):
        key = best
    return key, joins[key]


def _used(records: Records, image_of_label: Ints) -> Ints:
    """The join of the labels that are known and that some row has."""
    has_rows = np.bincount(records.image.codes, minlength=len(image_of_label)) > 0
    return image_of_label[has_rows & (image_of_label >= 0)]
