"""Which columns hold a model's scores: one column, a column of lists, or a column for each class."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.classification.columns import headers
from detect_eval.classification.curves import count_by_score
from detect_eval.classification.labels import plain_positive
from detect_eval.classification.scales import (
    ROUNDING,
    Scale,
    add_up,
    comparable_scores,
    from_logarithm,
    from_percent,
    have_one_total,
    sums_to_one,
)
from detect_eval.data import Label
from detect_eval.errors import InputError, Option, UsageError, listed
from detect_eval.io.classifier_table import ClassifierTable, Kind, typed
from detect_eval.io.records import Labels

_MOST_UNNAMED_MODELS = 8
_NUMBERS = (Kind.FRACTIONS, Kind.WHOLE_NUMBERS)
# A hyphen before a digit stays, or the classes -1 and 1 would be one. Floats as classes give names such as "p_1.0".
_NOT_OF_A_CLASS = re.compile(r"(?<=\d)\.0+$|-(?!\d)|[^\w+-]|_")
_SIDES = (("neg", "pos"), ("negative", "positive"), ("no", "yes"))  # other names for the classes 0 and 1
_NUMBERED = re.compile(r"(.*?)(\d+)(\D*)")


@dataclass(frozen=True, eq=False)
class Scores:
    """One model's scores as the table holds them."""

    name: str
    columns: tuple[str, ...]
    values: Floats  # (N,) for the positive class, or (N, K)
    scale: Scale | None
    classes: tuple[Label, ...] | None = None  # those of the K columns, if their names tell

    @property
    def is_by_class(self) -> bool:
        return self.values.ndim == 2

    @property
    def may_be_a_feature(self) -> bool:
        """Whether neither the name nor the values say that a model wrote this column."""
        is_named = headers.mentions_scores(self.name) or headers.mentions_prediction(self.name)
        return not (is_named or self.is_by_class or self.scale == "probability")


class Family(NamedTuple):
    """Columns whose names differ in one part only, such as "p_cat" and "p_dog"."""

    columns: list[str]
    classes: list[Label] | None  # None if that part is not the class

    @property
    def spells_classes(self) -> bool:
        """Whether that part is a class in words. A number may just as well count models."""
        return self.classes is not None and isinstance(self.classes[0], str | bool)

    @property
    def first_number(self) -> int | None:
        numbered = _NUMBERED.fullmatch(self.columns[0])
        return int(numbered[2][:18]) if numbered else None

    @property
    def counts_models(self) -> bool:
        numbered = _NUMBERED.fullmatch(self.columns[0])
        return numbered is not None and headers.counts_models(numbered[1])


@dataclass(frozen=True, eq=False)
class ScoreFinder:
    table: ClassifierTable
    truth: Labels
    classes: Sequence[Label] | None  # as the user stated them
    has_positive: bool

    def stated(self, columns: Sequence[str]) -> list[Scores]:
        """The models in the columns that the user named."""
        for name in columns:
            self.table.numbers(name)  # to name a bad cell
        by_class = self._by_class(columns, are_scores=True)
        taken = {name for scores in by_class for name in scores.columns}
        rest = [self._of_column(name) for name in columns if name not in taken]
        if self.classes and len(rest) == len(self.classes) and not any(scores.is_by_class for scores in rest):
            return [*by_class, self._of_family(Family([scores.name for scores in rest], None))]
        return [*by_class, *rest]

    def recognised(self, columns: Sequence[str]) -> list[Scores]:
        """The models in columns whose names speak of scores or of the classes."""
        by_class = self._by_class(columns, are_scores=False)
        taken = {name for scores in by_class for name in scores.columns}
        named = [name for name in columns if name not in taken and self._is_named_as_scores(name)]
        lists = [self._of_column(name) for name in named if self.table.kind(name) is Kind.LISTS]
        if any(scores.is_by_class for scores in (*by_class, *lists)):
            return [*by_class, *lists]  # a single score beside these only sums them up
        return [self._of_column(name) for name in named]

    def unnamed(self, columns: Sequence[str]) -> list[Scores]:
        """The last resort: every column of fractions or of lists is a model, or a part of one."""
        fractions = [name for name in columns if self.table.kind(name) is Kind.FRACTIONS]
        if len(fractions) > 1 and add_up(self._stacked(fractions)):
            return [self._of_family(Family(fractions, None))]
        by_class = [s for s in self._by_class(fractions, are_scores=True) if len(s.columns) == len(self._known)]
        if by_class:
            return by_class
        if len(columns) > _MOST_UNNAMED_MODELS:
            return []
        return [self._of_column(name) for name in columns]

    @property
    def _known(self) -> Sequence[Label]:
        return self.classes or self.truth.values

    def _is_named_as_scores(self, name: str) -> bool:
        if headers.mentions_scores(name):
            return self.table.kind(name) is not Kind.TEXT
        return headers.mentions_prediction(name) and self.table.kind(name) in (Kind.FRACTIONS, Kind.LISTS)

    def _of_column(self, name: str) -> Scores:
        values = self.table.numbers(name)
        return Scores(name, (name,), values, _scale(name, values))

    def _of_family(self, family: Family) -> Scores:
        columns, classes = family
        if classes is not None:
            order = sorted(range(len(classes)), key=classes.__getitem__)
            columns, classes = [columns[at] for at in order], [classes[at] for at in order]
        values = self._stacked(columns)
        name = f"{columns[0]} to {columns[-1]}"
        return Scores(name, tuple(columns), values, _scale(columns[0], values), tuple(classes) if classes else None)

    def _stacked(self, columns: Sequence[str]) -> Floats:
        return np.column_stack([self.table.numbers(name) for name in columns])

    def _by_class(self, columns: Sequence[str], are_scores: bool) -> list[Scores]:
        """The sets of columns that are one model's scores for each class. No column is in two sets."""
        found: list[Scores] = []
        taken: set[str] = set()
        # With stated classes, the numbers in column names are places in that order, and not classes.
        by_place = self.classes is not None and not isinstance(self._known[0], str)
        for family in [*([] if by_place else self._named_families(columns)), *self._unnamed_families(columns)]:
            if taken.intersection(family.columns):
                continue
            if family.classes is not None:
                family = self._without_strangers(family)
            if len(family.columns) > 1 and self._is_one_model(family, are_scores):
                found.append(self._of_family(family))
                taken.update(family.columns)
        return found

    def _named_families(self, columns: Sequence[str]) -> list[Family]:
        """The families with a column for every known class, and maybe more, the largest first."""
        keys = {name: _class_key(name) for name in columns}
        spellings = [{_class_key(label): label for label in self._known}]
        if len(spellings[0]) < len(self._known):  # such as "A" and "a"
            keys = {name: name for name in columns}
            spellings = [{str(label): label for label in self._known}]
        if len(self._known) == 2 and (positive := plain_positive(self._known)) is not None:
            spellings += [{no: self._known[1 - positive], yes: self._known[positive]} for no, yes in _SIDES]
        families = [family for classes in spellings for family in self._families_of(keys, classes)]
        return sorted(families, key=lambda family: -len(family.columns))

    def _families_of(self, keys: dict[str, str], classes: dict[str, Label]) -> list[Family]:
        """The families for one spelling of the classes. ``keys`` has each column's name in that same form."""
        longest = max(classes, key=len)
        affixes = {
            (key[: found.start()], key[found.end() :]): None
            for key in keys.values()
            for found in re.finditer(re.escape(longest), key)
        }
        families = []
        for before, after in affixes:
            pattern = re.compile(f"{re.escape(before)}(.+){re.escape(after)}")
            parts = {name: found[1] for name, key in keys.items() if (found := pattern.fullmatch(key))}
            if set(parts.values()) >= set(classes):
                members = self._classes_of(parts, classes, (before, after))
                if set(members.values()) >= set(self._known) and len(set(members.values())) == len(members):
                    families.append(Family(list(members), list(members.values())))
        return families

    def _classes_of(
        self, parts: dict[str, str], classes: dict[str, Label], affixes: tuple[str, str]
    ) -> dict[str, Label]:
        """The class of each column of numbers, given the part of its name that differs from the others'."""
        members = {}
        for name, part in parts.items():
            if part in classes:
                label = classes[part]
            elif self.classes is not None or self.table.names.count(name) > 1:
                continue
            elif isinstance(self._known[0], str):
                label = _as_written(name, *affixes)
                if headers.sums_up_classes(label):
                    continue
            elif isinstance(label := typed(part), str):
                continue
            if self.table.kind(name) in _NUMBERS:
                members[name] = label
        return members

    def _without_strangers(self, family: Family) -> Family:
        """Of the columns that no row's class names, keep those that are classes which the model knows."""
        assert family.classes is not None
        class_of = dict(zip(family.columns, family.classes, strict=True))
        known = set(self._known)
        own = [name for name, label in class_of.items() if label in known]
        extra = [name for name in family.columns if name not in own]
        if not extra:
            return family
        kept = self._completed(own, extra)
        if kept is None:
            # Logits have no total to go by, so the names must tell. Bare class names look like any other column.
            is_bare = isinstance(class_of[own[0]], str) and not headers.mentions_scores(own[0])
            extra = [name for name in extra if not is_bare or self.table.kind(name) is Kind.FRACTIONS]
            if is_bare and extra and self.table.kind(own[0]) is Kind.FRACTIONS:
                raise UsageError(
                    f"{self.table.source}: {listed(extra)} may be scores of a class that no row has, or something "
                    "else. Name all of the model's classes with ",
                    Option("classes"),
                    ".",
                    code="classes-ambiguous",
                )
            kept = [*own, *extra]
        return Family(kept, [class_of[name] for name in kept])

    def _completed(self, own: list[str], extra: list[str]) -> list[str] | None:
        """The columns ``own``, with those of ``extra`` that make the probabilities add up; None if none do."""
        place = self.table.names.index
        middle = np.mean([place(name) for name in own])
        kept = list(own)
        for as_probability in (np.asarray, from_percent, from_logarithm):
            shares = as_probability(self._stacked(own))
            if shares.min() < 0 or (total := shares.clip(max=2).sum(axis=1)).max() > 1 + ROUNDING:
                continue
            for name in sorted(extra, key=lambda name: abs(place(name) - middle)):
                try:
                    share = as_probability(self.table.numbers(name))
                except InputError:
                    continue  # a feature with gaps; if it was a class, the rest does not add up
                if share.min() >= 0 and (total + share).max() <= 1 + ROUNDING:
                    total = total + share
                    kept.append(name)
            if total.min() >= 1 - ROUNDING:
                return kept
            kept = list(own)
        return None

    def _unnamed_families(self, columns: Sequence[str]) -> Iterator[Family]:
        """Columns that are numbered, or that share their first or last word and are named as scores."""
        numbered: defaultdict[tuple[str, str], dict[int, str]] = defaultdict(dict)
        worded: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        for name in columns:
            if found := _NUMBERED.fullmatch(name):
                numbered[found[1], found[3]][int(found[2][:18])] = name
            for end in (0, -1):
                if len(words := headers.words(name)) > 1 and headers.mentions_scores(words[end]):
                    worded[end, words[end]].append(name)
        groups = [[group[number] for number in sorted(group)] for group in numbered.values()]
        for group in [*groups, *worded.values()]:
            if len(group) > 1 and all(self.table.kind(name) in _NUMBERS for name in group):
                yield Family(group, None)

    def _is_one_model(self, family: Family, are_scores: bool) -> bool:
        """Whether a family is a model's scores for each class, and neither several models nor features."""
        first = family.columns[0]
        are_scores = are_scores or self._is_named_as_scores(first)
        if not are_scores and not self._has_fractions(family):
            return False  # one-hot features, or the truth again
        if family.spells_classes and (are_scores or self._is_bare_class(first)):
            return True
        if self._adds_up(family):
            return True
        if not are_scores or family.counts_models:
            return False
        if self.classes is not None:
            return len(family.columns) == len(self.classes)
        return self._scores_many_classes(family) if len(self.truth.values) > 2 else self._scores_two_classes(family)

    def _has_fractions(self, family: Family) -> bool:
        return any(self.table.kind(name) is Kind.FRACTIONS for name in family.columns)

    def _is_bare_class(self, name: str) -> bool:
        return _class_key(name) in map(_class_key, self._known)

    def _scores_many_classes(self, family: Family) -> bool:
        """For scores that do not add up, beside labels of three classes or more."""
        if family.classes is not None or _unnamed_classes(family.columns, self.truth.values):
            return True
        # With a positive class, columns that do not name the classes are each a model's scores for that one.
        return not self.has_positive and (family.first_number is not None or headers.says_logits(family.columns[0]))

    def _scores_two_classes(self, family: Family) -> bool:
        """For scores that do not add up, beside labels of two classes. If names do not tell, the ranking does."""
        names_sides = family.classes is not None and family.first_number is None  # such as "neg" and "pos"
        are_logits_from_0 = headers.says_logits(family.columns[0]) and family.first_number == 0
        if names_sides or are_logits_from_0:
            return True
        if family.classes is None and len(family.columns) > 2:
            return False
        if not self._pull_apart(*family.columns[:2]):
            return False
        if family.first_number is None:
            raise UsageError(
                f"{self.table.source}: {listed(family.columns)} may be two models, or one model's scores for two "
                "classes. Name the models with ",
                Option("score"),
                ", or the columns' classes in order with ",
                Option("classes"),
                ".",
                code="scores-ambiguous",
            )
        return True

    def _adds_up(self, family: Family) -> bool:
        try:
            return add_up(self._stacked(family.columns))
        except InputError:
            if self._is_named_as_scores(family.columns[0]):
                raise
            return False  # features may have gaps

    def _pull_apart(self, first: str, second: str) -> bool:
        """Whether two columns act as the scores of opposite classes, where two models would rank the rows alike."""
        pair = self._stacked([first, second])
        in_first_class = self.truth.codes == 0
        difference = comparable_scores(pair, "logit")[:, 0]
        a, b, both = (count_by_score(in_first_class, scores).auc - 0.5 for scores in (*pair.T, difference))
        weaker, stronger = sorted((abs(a), abs(b)))
        are_opposed = a * b < 0 and weaker > stronger / 2
        # What two logits share cancels in their difference, which then ranks better than either.
        return are_opposed or (bool(pair.min() < 0) and abs(both) > stronger)


def default_order(labels: Sequence[Label], width: int) -> tuple[Label, ...] | None:
    """The classes of ``width`` scores: the sorted labels, or a count from 0 or 1 if some class has no row."""
    if len(labels) == width:
        return tuple(sorted(labels))
    if all(isinstance(label, bool) for label in labels):
        return (False, True) if width == 2 else None
    for first in (0, 1):
        if set(labels) <= set(numbers := range(first, first + width)):
            return tuple(numbers)
    return None


def require_known_classes(table: ClassifierTable, scores: Scores, labels: Sequence[Label]) -> None:
    """Columns that are named after some of the classes only must not be read by their places."""
    if missing := _unnamed_classes(scores.columns, labels):
        raise InputError(
            f"{table.source}: no column of scores is named after the label {listed(missing)}; there are "
            f"{listed(scores.columns)}. Check the spelling, or name the columns' classes in order with ",
            Option("classes"),
            ".",
            code="class-without-scores",
        )


def _unnamed_classes(columns: Sequence[str], labels: Sequence[Label]) -> list[Label]:
    """The classes that no column is named after, if columns are named after most of them."""
    if len(labels) < 3 or not isinstance(labels[0], str):
        return []
    keys = [_class_key(name) for name in columns]
    missing = [label for label in labels if not any(key.endswith(_class_key(label)) for key in keys)]
    return missing if 2 * len(missing) < len(labels) else []


def _class_key(name: Label) -> str:
    return _NOT_OF_A_CLASS.sub("", unicodedata.normalize("NFKC", str(name)).casefold())


def _as_written(name: str, before: str, after: str) -> str:
    """The class in a column's name, with its own letter case and separators. The affixes are keys."""
    start = next(at for at in range(len(name) + 1) if len(_class_key(name[:at])) >= len(before))
    stop = next(at for at in range(len(name), -1, -1) if len(_class_key(name[at:])) >= len(after))
    return name[start:stop].strip(" _-.:=()[]")


def _scale(name: str, scores: Floats) -> Scale | None:
    """What scores are, by their range and the name of their first column. None if neither tells."""
    low, high = scores.min(), scores.max()
    if low >= 0 and high <= 1 + 1e-6:  # float32 may round above 1
        return "probability"
    if scores.ndim == 2:
        if sums_to_one(from_logarithm(scores)):
            return "log-probability"
        if sums_to_one(from_percent(scores)):
            return "percent"
        return None if have_one_total(scores) and not headers.says_logits(name) else "logit"
    if headers.says_logits(name) or low < 0 < high:
        return "logit"
    if high <= 0 and headers.says_log_probabilities(name):
        return "log-probability"
    if low >= 0 and high <= 100 and headers.mentions_probability(name):
        return "percent"
    return None
