"""Other ways to read the detections' class ids, and which of them the evidence favours."""

from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Bools, Ints
from detect_eval.data import Detections, GroundTruth, Label
from detect_eval.diagnosis.sample import Evidence, Sample, draw_sample
from detect_eval.io.class_maps import ClassMap, class_names, join_classes
from detect_eval.io.names import as_number, by_id
from detect_eval.io.records import Records

_NAMED_MAPS = ("id", "+1", "-1", "coco80to91", "coco91to80", "index", "index1", "alphabetical", "alphabetical1")
_PAIRS_FOR_A_CLOSER_LOOK = 2_000_000
_LEAST_VOTES = 3
_MAJORITY = 0.6


class Votes(NamedTuple):
    """How often a detection with each label is the most confident one on an object of each class."""

    label: Ints  # among the file's distinct labels
    cls: Ints
    times: Ints

    @classmethod
    def of(cls, records: Records, truth: GroundTruth, found: Detections, sample: Sample | None = None) -> "Votes":
        sample = sample or draw_sample(truth, found, _PAIRS_FOR_A_CLOSER_LOOK)
        g, d = sample.covering(sample.iou)
        label, true_class = records.category.codes[sample.detections[d]], truth.objects.cls[sample.objects[g]]
        keys, count = np.unique(label.astype(np.int64) * len(truth.classes) + true_class, return_counts=True)
        return cls(keys // len(truth.classes), keys % len(truth.classes), count)

    def agree(self, class_of_label: Ints) -> Bools:
        return np.asarray(class_of_label[self.label] == self.cls)

    def evidence(self, present: Ints, other: Ints) -> Evidence:
        """Of two class indices for each label, on the labels that they take differently."""
        moved = (present != other)[self.label]
        now, then = (int(self.times[moved & self.agree(own)].sum()) for own in (present, other))
        # A map must explain most of what it moves, and must not merely trade a rare class for a common one.
        share = self.times / np.bincount(self.cls, self.times)[self.cls]
        trades = share[moved & self.agree(other)].sum() < 2 * share[moved & self.agree(present)].sum()
        explains_little = 2 * then < self.times[moved].sum()
        return Evidence(0 if trades or explains_little else then, now, now, int(self.times.sum()))

    def dominant(self) -> Ints:
        """The pairs that make up most of both their label's votes and their class's."""
        shares = [self.times / np.bincount(key, self.times)[key] for key in (self.label, self.cls)]
        return np.flatnonzero((self.times >= _LEAST_VOTES) & (np.minimum(*shares) > _MAJORITY))

    def look_wrong(self, present: Ints) -> bool:
        """Whether a closer look is called for."""
        agree = self.agree(present)
        return bool(2 * self.times[agree].sum() < self.times.sum() or not agree[self.dominant()].all())

    def agree_by_chance(self, present: Ints) -> bool:
        """Whether the labels are right hardly more often than if they were dealt out at random."""
        total, classes = int(self.times.sum()), int(max(self.cls.max(initial=0), present.max(initial=0))) + 2
        predicted = np.bincount(present[self.label] + 1, self.times, classes)
        expected = (predicted * np.bincount(self.cls + 1, self.times, classes)).sum() / max(total, 1)
        right = self.times[self.agree(present)].sum()
        return bool(total >= 20 and right < 0.6 * total and right - expected < 0.1 * (total - expected))


class ClassReading(NamedTuple):
    class_map: ClassMap
    evidence: Evidence


def better_class_reading(votes: Votes, records: Records, truth: GroundTruth, present: Ints) -> ClassReading | None:
    """The class map that explains the votes best, if it beats the ``present`` class of each label."""

    def right(class_of_label: Ints) -> int:
        return int(votes.times[votes.agree(class_of_label)].sum())

    trials = {name: join_classes(records, truth, name) for name in (*_NAMED_MAPS, *_shift(votes, records, truth))}
    name = max(trials, key=lambda name: right(trials[name]))
    pairs = votes.dominant()
    pairs = pairs[~votes.agree(present)[pairs]]
    labels, targets = votes.label[pairs], votes.cls[pairs]
    fitted = present.copy()
    fitted[labels] = targets

    named = votes.evidence(present, trials[name])
    # A few votes are enough for a map that also finds a class with objects for every label, where some had none.
    has_objects = np.append(np.bincount(truth.objects.cls, minlength=len(truth.classes)) > 0, False)
    finds_all = has_objects[trials[name]].all() and not has_objects[present].all()
    if (named.is_plentiful or (finds_all and named.suggestive)) and right(trials[name]) >= 0.9 * right(fitted):
        return ClassReading(name, named)
    # Honest models do mistake a few classes for similar ones, but they do not exchange them, or mistake most.
    are_exchanged = np.isin(present[labels], targets) & np.isin(targets, present[labels])
    is_wholesale = votes.times[pairs].sum() >= 0.4 * votes.times.sum() and (len(labels) > 1 or not right(present))
    evidence = votes.evidence(present, fitted)
    if not evidence.is_plentiful or not (is_wholesale or votes.times[pairs][are_exchanged].sum() >= 8):
        return None
    return ClassReading(_as_pairs(fitted, records, truth), evidence)


def _as_pairs(class_of_label: Ints, records: Records, truth: GroundTruth) -> dict[Label, Label]:
    """The class map that gives these classes. It takes the place of the present map, so it repeats what that moved."""
    moved = np.flatnonzero((class_of_label >= 0) & (class_of_label != join_classes(records, truth, None)))
    return {records.category.values[label]: truth.classes.ids[class_of_label[label]] for label in moved.tolist()}


def _shift(votes: Votes, records: Records, truth: GroundTruth) -> list[str]:
    """The shift that the commonest vote stands for, if both sides number their classes."""
    if not len(votes.times):
        return []
    top = votes.times.argmax()
    label = as_number(records.category.values[votes.label[top]])
    target = as_number(truth.classes.ids[votes.cls[top]])
    is_shift = isinstance(label, int) and isinstance(target, int) and abs(target - label) < 10**9
    return [f"{target - label:+}"] if is_shift else []


def usual_class_map(records: Records, truth: GroundTruth) -> str | None:
    """The map to start from where one side counts classes from 0, the other has ids, and neither gives names."""
    labels = [as_number(label) for label in records.category.values]
    has_names = any(isinstance(as_number(name), str) for name in class_names(records))
    if has_names and any(isinstance(as_number(name), str) for name in truth.classes.names):
        return None
    if not all(isinstance(label, int) for label in (*labels, *truth.classes.ids)):
        return None
    if truth.account.was_counted and not truth.account.counts_classes and _are_ultralytics_results(records, truth):
        return "index" if 0 in labels else "index1"
    if records.conventions.counts_classes == truth.account.counts_classes:
        return None
    if records.conventions.counts_classes:
        return "index"
    return "-1" if records.conventions.counts_from_one and 0 not in labels else "id"  # as in Ultralytics' JSON


def _are_ultralytics_results(records: Records, truth: GroundTruth) -> bool:
    """Of a model that was trained on converted labels. They name their pictures, where others use the ids."""
    names_pictures = records.images is not None or (by_id(records.image.values, truth.images.ids) < 0).any()
    are_places = set(map(as_number, records.category.values)) <= set(range(len(truth.classes) + 1))
    return bool(records.conventions.counts_from_one and names_pictures and are_places)


def renamed_classes(records: Records, truth: GroundTruth, found: Detections) -> dict[Label, Label]:
    """Labels whose name the ground truth lacks, but whose id is that of the class that they land on.

    So "motorbike" is "motorcycle", while a stock model's "bicycle" is not the "helmet" that has its id.
    """
    present, by_ids = join_classes(records, truth, None), by_id(records.category.values, truth.classes.ids)
    doubtful = np.flatnonzero((present < 0) & (by_ids >= 0) & ~np.isin(by_ids, present))
    if not len(doubtful):
        return {}
    votes = Votes.of(records, truth, found)
    right, every = (np.bincount(votes.label, votes.times * own, len(present)) for own in (votes.agree(by_ids), 1))
    renamed = doubtful[2 * right[doubtful] > every[doubtful]].tolist()
    return {records.category.values[label]: truth.classes.ids[by_ids[label]] for label in renamed}
