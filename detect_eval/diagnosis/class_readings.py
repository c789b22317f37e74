"""Other ways to read the detections' class ids, and which of them the evidence favours."""

from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Ints
from detect_eval.data import Classes, Label
from detect_eval.diagnosis.sample import Evidence
from detect_eval.io.join.classes import join_classes
from detect_eval.io.join.images import as_number
from detect_eval.io.records import Records

_NAMED_MAPS = ("id", "+1", "-1", "coco80to91", "coco91to80", "index", "index1", "alphabetical", "alphabetical1")
# Minus the logarithm of the chance that unrelated labels agree as well, from which a map is hinted at or certain.
_HINT, _CERTAIN = 6.0, 7.0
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
        wins, losses, fitting = (int(self.times[these].sum()) for these in (then & ~now, now & ~then, now))
        return Evidence(wins, losses, fitting, int(self.times.sum()))

    def dominant(self, least: int) -> Ints:
        """The pairs that make up most of both their label's votes and their class's."""
        share = [self.times / np.bincount(key, self.times)[key] for key in (self.label, self.cls)]
        return np.flatnonzero((self.times >= least) & (np.minimum(*share) > _MAJORITY))

    def one_to_one(self, present: Ints) -> Ints:
        """The pairs with the most votes, no label or class being used twice. Ties go to the present class."""
        labels, classes, pairs = set(), set(), []
        for pair in np.lexsort((present[self.label] != self.cls, -self.times)).tolist():
            if self.label[pair] not in labels and self.cls[pair] not in classes:
                labels.add(self.label[pair])
                classes.add(self.cls[pair])
                pairs.append(pair)
        return np.sort(pairs).astype(np.int64)

    def surprise(self, present: Ints, other: Ints, class_count: int) -> float:
        """Chernoff's bound on minus the logarithm of the chance that the labels which ``other`` moves agree so well."""
        moved = (other != present)[self.label]
        target, times = other[self.label[moved]], self.times[moved]
        hits, total = times[target == self.cls[moved]].sum(), times.sum()
        if not hits:
            return 0
        common = np.bincount(self.cls, self.times, class_count) / self.times.sum()
        chance = min(max(np.average(common[target] * (target >= 0), weights=times), 1 / class_count), 0.5)
        if (share := min(hits / total, 1 - 1e-9)) <= chance:
            return 0
        bound = total * (share * np.log(share / chance) + (1 - share) * np.log((1 - share) / (1 - chance)))
        # It is a surprise of its own if, as read, most hits are of classes that no covered object has.
        is_astray = self.times[np.isin(present[self.label], self.cls)].sum() < 0.25 * self.times.sum()
        return float(bound + _HINT * (is_astray and share >= 0.7 and hits >= 8))

    def look_wrong(self, present: Ints) -> bool:
        """Whether a closer look is called for."""
        agree = present[self.label] == self.cls
        return bool(2 * self.times[agree].sum() < self.times.sum() or not agree[self.dominant(_LEAST_VOTES)].all())


class ClassReading(NamedTuple):
    class_map: str | dict[Label, Label]
    certain: bool  # an honest model does not behave like this


def better_class_reading(votes: Votes, records: Records, classes: Classes, present: Ints) -> ClassReading | None:
    """The class map that explains the votes best, if it beats the ``present`` class of each label."""
    trials = {name: join_classes(records, classes, name) for name in (*_NAMED_MAPS, *_shift(votes, records, classes))}
    name = max(trials, key=lambda name: votes.evidence(present, trials[name]).gain)
    named = votes.evidence(present, trials[name])

    # When little agrees, even one vote is the best guess for a label.
    pairs = votes.one_to_one(present) if 2 * named.present < named.objects else votes.dominant(_LEAST_VOTES)
    pairs = pairs[present[votes.label[pairs]] != votes.cls[pairs]]
    labels, targets = votes.label[pairs], votes.cls[pairs]
    other = present.copy()
    other[labels] = targets
    fitted = votes.evidence(present, other)

    # A label that is mapped freely wins one vote in any case.
    if named.one_sided and named.gain >= 0.9 * fitted.gain - (trials[name][labels] != targets).sum():
        surprise = votes.surprise(present, trials[name], len(classes))
        if surprise and trials[name].min() >= 0 > present.min():
            surprise += _HINT  # it also finds a class for labels that had none
        if surprise >= _HINT:
            return ClassReading(name, named.wins >= 4 and surprise >= _CERTAIN)
    # Honest models do mistake a few classes for similar ones, but they do not exchange them, or mistake most.
    exchanged = np.isin(present[labels], targets) & np.isin(targets, present[labels])
    repeated = votes.times[pairs] >= _LEAST_VOTES
    is_swap = exchanged.all() or votes.times[pairs][exchanged & repeated].sum() >= 8
    is_wholesale = fitted.wins >= 0.4 * fitted.objects and (len(labels) > 1 or not fitted.present)
    choices = np.log(np.arange(1, len(classes) + 1)[::-1][: len(labels)]).sum() if len(labels) else 0
    surprise = votes.surprise(present, other, len(classes)) - 0.7 * choices
    if not (fitted.one_sided and (is_swap or is_wholesale) and surprise >= _HINT):
        return None
    mapping = {records.category.values[label]: classes.ids[at] for label, at in zip(labels, targets, strict=True)}
    return ClassReading(mapping, surprise >= _CERTAIN)


def _shift(votes: Votes, records: Records, classes: Classes) -> list[str]:
    """The shift that the commonest vote stands for, if both sides number their classes."""
    if not len(votes.times):
        return []
    top = votes.times.argmax()
    label, target = as_number(records.category.values[votes.label[top]]), as_number(classes.ids[votes.cls[top]])
    is_shift = isinstance(label, int) and isinstance(target, int) and abs(target - label) < 10**9
    return [f"{target - label:+}"] if is_shift else []
