"""Other ways to read the detections' class ids, and which of them the evidence favours."""

from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Ints
from detect_eval.data import Classes, Label
from detect_eval.diagnosis.sample import Evidence
from detect_eval.io.join.classes import join_classes
from detect_eval.io.records import Records

NAMED_MAPS = ("id", "+1", "-1", "coco80to91", "coco91to80", "index", "+2", "-2")
_LEAST_VOTES = 3
_MAJORITY = 0.6


class Votes(NamedTuple):
    """How often a detection with each label is the most confident one on an object of each class."""

    label: Ints  # among the file's distinct labels
    cls: Ints
    times: Ints

    @classmethod
    def of(cls, label: Ints, true_class: Ints, class_count: int) -> "Votes":
        keys, count = np.unique(label.astype(np.int64) * class_count + true_class, return_counts=True)
        return cls(keys // class_count, keys % class_count, count)

    def evidence(self, present: Ints, other: Ints) -> Evidence:
        """Of two class indices for each label."""
        now, then = present[self.label] == self.cls, other[self.label] == self.cls
        return Evidence(*(int(self.times[these].sum()) for these in (then & ~now, now & ~then, now, now | ~now)))

    def dominant(self, least: int) -> Ints:
        """The pairs that make up most of both their label's votes and their class's."""
        share = [self.times / np.bincount(key, self.times)[key] for key in (self.label, self.cls)]
        return np.flatnonzero((self.times >= least) & (np.minimum(*share) > _MAJORITY))

    def look_wrong(self, present: Ints) -> bool:
        """Whether a closer look is called for."""
        agree = present[self.label] == self.cls
        return bool(2 * self.times[agree].sum() < self.times.sum() or not agree[self.dominant(_LEAST_VOTES)].all())


class ClassReading(NamedTuple):
    class_map: str | dict[Label, Label]
    evidence: Evidence
    certain: bool  # an honest model does not behave like this


def better_class_reading(votes: Votes, records: Records, classes: Classes, present: Ints) -> ClassReading | None:
    """The class map that explains the votes best, if it beats the ``present`` class of each label."""
    trials = [(name, votes.evidence(present, join_classes(records, classes, name))) for name in NAMED_MAPS]
    name, named = max(trials, key=lambda trial: trial[1].wins - trial[1].losses)

    # When little agrees, even one vote is the best guess for a label.
    pairs = votes.dominant(1 if 4 * named.present < named.objects else _LEAST_VOTES)
    pairs = pairs[present[votes.label[pairs]] != votes.cls[pairs]]
    labels, targets = votes.label[pairs], votes.cls[pairs]
    other = present.copy()
    other[labels] = targets
    fitted = votes.evidence(present, other)
    if named.suggestive and named.wins - named.losses >= 0.8 * (fitted.wins - fitted.losses):
        return ClassReading(name, named, named.decisive)
    # Honest models do mistake a few classes for similar ones, but they do not exchange them, or mistake most.
    exchanged = np.isin(present[labels], targets) & np.isin(targets, present[labels])
    repeated = votes.times[pairs] >= _LEAST_VOTES
    is_swap = exchanged.all() or votes.times[pairs][exchanged & repeated].sum() >= 8
    is_wholesale = votes.times[pairs][repeated].sum() >= 0.4 * fitted.objects and (
        len(labels) > 1 or not fitted.present
    )
    certain = fitted.decisive and bool(is_swap or is_wholesale)
    if not certain and not (fitted.suggestive and fitted.wins >= 0.1 * fitted.objects):
        return None
    mapping = zip(labels.tolist(), targets.tolist(), strict=True)
    return ClassReading({records.category.values[label]: classes.ids[at] for label, at in mapping}, fitted, certain)
