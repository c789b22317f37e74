"""Which columns hold the true labels, the predicted ones and the weights, with a record of every column's role."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from detect_eval.classification.columns import headers
from detect_eval.classification.columns.score_columns import Scores
from detect_eval.errors import InputError, Notice, Option, Part, UsageError, listed, quoted
from detect_eval.grouping import is_grouping, natural_group
from detect_eval.io.classifier_table import ClassifierTable, Kind, typed
from detect_eval.io.records import Labels
from detect_eval.io.tabular.table import name_key
from detect_eval.report.document import Bullets, Document, Heading

_MOST_COLUMNS_NAMED = 20


@dataclass(frozen=True)
class ColumnUse:
    used: dict[str, str]  # each column's role, such as "true labels"
    ignored: dict[str, str | None]  # with the reason, if it looked like something that is used

    def document(self, title: str = "Columns") -> Document:
        """A line for each role that columns had, and for each reason that others were ignored for."""
        lines: dict[str, list[str]] = {}
        for name, role in self.used.items():
            lines.setdefault(f"Used as {role}", []).append(name)
        for name, reason in self.ignored.items():
            lines.setdefault(f"Ignored ({reason})" if reason else "Ignored", []).append(name)
        items = [f"{opening}: {listed(names, _MOST_COLUMNS_NAMED)}" for opening, names in lines.items()]
        return [Heading(title), Bullets(items if self.ignored else [*items, "Ignored: none"])]

    def to_dict(self) -> dict[str, Any]:
        return {
            "used": [{"name": name, "role": role} for name, role in self.used.items()],
            "ignored": [{"name": name, "reason": reason} for name, reason in self.ignored.items()],
        }


@dataclass(eq=False)
class Account:
    """What has been decided about each column so far."""

    table: ClassifierTable
    roles: dict[str, str] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def free(self) -> list[str]:
        """The columns that nothing was decided about. Nameless ones, such as pandas' index, are never candidates."""
        return [name for name in self.table.names if name and name not in self.roles and name not in self.reasons]

    def free_of_kind(self, *kinds: Kind) -> list[str]:
        """Without the columns that share a name, which cannot be read."""
        distinct = [name for name in self.free() if self.table.names.count(name) == 1]
        return [name for name in distinct if self.table.kind(name) in kinds]

    def use(self, role: str, *names: str) -> None:
        self.roles.update(dict.fromkeys(names, role))

    def ignore(self, reason: str, *names: str) -> None:
        for name in names:
            self.roles.pop(name, None)
            self.reasons[name] = reason

    def leave_out(self, reason: str, names: tuple[str, ...], *advice: Part) -> None:
        """Ignore columns with a warning, because using them would change the result."""
        self.ignore(reason, *names)
        self.warn(f"{quoted(names[0])} is left out, as it is {reason}. ", *advice, code="column-left-out")

    def warn(self, *parts: Part, code: str) -> None:
        self.warnings.append(Notice(f"{self.table.source}: ", *parts, code=code))

    def closed(self) -> ColumnUse:
        names = self.table.names
        # A nameless first column is the row index that pandas and R write, and no part of the data.
        names = names if names[0] else names[1:]
        ignored = {name: self.reasons.get(name) for name in names if name not in self.roles}
        return ColumnUse(dict(self.roles), ignored)


def choose_truth(account: Account, stated_classes: Sequence[str]) -> str:
    """The one column that can be the truth. ``stated_classes`` are those that the user's options name."""
    table = account.table
    named = [name for name in account.free() if headers.says_truth(name) or headers.says_label(name)]
    if not named:
        raise UsageError(
            f"{table.source}: name the column of true labels with ",
            Option("label"),
            f". It has {listed(table.names, 12)}.",
            code="truth-unknown",
        )
    # Fractions are something else, such as the coordinate "y" or the probability of the class "True".
    named = [name for name in named if table.kind(name) is not Kind.FRACTIONS] or named[:1]
    if len(named) == 1:
        return named[0]

    columns = {name: table.labels(name) for name in named}
    rivals = [name for name in named if headers.says_truth(name)] or named
    if not all(_are_interchangeable(columns[a], columns[b]) for a, b in combinations(rivals, 2)):
        raise ambiguous_truth(table, rivals, "They differ.")

    # What is left is one truth in several spellings, such as names and indices. Take the one that the rest speaks.
    spoken = {typed(label) for label in stated_classes}
    if not spoken:
        spoken = {label for name in _plainly_predicted(account) for label in table.labels(name).values}
    headings = " ".join(map(name_key, table.names))

    def merit(name: str) -> tuple[bool, ...]:
        classes = columns[name].values
        is_text = isinstance(classes[0], str)
        heads_columns = is_text and all(name_key(str(label)) in headings for label in classes)
        return bool(spoken.intersection(classes)), heads_columns, not is_text, not headers.may_be_either_side(name)

    return max((name for name in named if _are_interchangeable(columns[name], columns[rivals[0]])), key=merit)


def ambiguous_truth(table: ClassifierTable, candidates: Sequence[str], why: str) -> UsageError:
    return UsageError(
        f"{table.source}: any of {listed(candidates)} could hold the true labels. {why} Name the true ones with ",
        Option("label"),
        ".",
        code="truth-ambiguous",
    )


def choose_predicted(account: Account, truth: Labels) -> list[str]:
    """The columns of predicted labels. If none spells the classes as the truth does, those that should have."""
    table, classes = account.table, set(truth.values)
    plain = _plainly_predicted(account)
    fitting = [name for name in plain if classes.intersection(table.labels(name).values)]
    if fitting:
        account.ignore("spelt unlike the true labels", *(name for name in plain if name not in fitting))
    for name in account.free():
        if name not in plain and _may_be_named_for_a_model(table, name):
            predicted = set(table.labels(name).values)
            if 2 * len(predicted & classes) > len(predicted):
                fitting.append(name)
    return fitting or plain


def columns_like(account: Account, labels: Labels, candidates: Sequence[str]) -> list[str]:
    """The candidates that could be the other side of these labels: they have its classes, or as many."""
    alike = []
    for name in candidates:
        try:
            if not _holds_labels(account.table, name):
                continue
            other = account.table.labels(name)
        except InputError:
            continue  # nested records, or columns that share a name
        own, others = set(labels.values), set(other.values) - {""}
        has_its_classes = len(own & others) > 1 and len(others) <= 2 * len(own)
        if (has_its_classes or len(others) == len(own) > 1) and not is_renaming(other, labels):
            alike.append(name)
    return alike


def is_renaming(a: Labels, b: Labels) -> bool:
    """Whether one column is text, the other is numbers, and each value of one goes with one value of the other."""
    if isinstance(a.values[0], str) == isinstance(b.values[0], str):
        return False
    pairs = np.unique(a.codes.astype(np.int64) * len(b.values) + b.codes)
    return len(pairs) == len(a.values) == len(b.values)


def _are_interchangeable(a: Labels, b: Labels) -> bool:
    place_in_b = {label: at for at, label in enumerate(b.values)}
    codes_in_b = np.array([place_in_b.get(label, -1) for label in a.values]).take(a.codes)
    return np.array_equal(codes_in_b, b.codes) or is_renaming(a, b)


def _plainly_predicted(account: Account) -> list[str]:
    return [name for name in account.free() if headers.says_predicted(name) and _holds_labels(account.table, name)]


def _may_be_named_for_a_model(table: ClassifierTable, name: str) -> bool:
    return headers.mentions_prediction(name) and not headers.mentions_scores(name) and _holds_labels(table, name)


def _holds_labels(table: ClassifierTable, name: str) -> bool:
    return table.kind(name) in (Kind.WHOLE_NUMBERS, Kind.TEXT)


def choose_group(account: Account) -> str | None:
    """The column that names a patient, a video or the like, if some rows share one and not all do."""
    table = account.table
    named = [name for name in account.free() if natural_group([name]) and table.names.count(name) == 1]
    shared = [name for name in named if _holds_labels(table, name) and groups_rows(table, name)]
    if not shared and (lone := natural_group(name for name in named if not table.groups(name).any())):
        cause = f"all rows have the same {quoted(lone)}, so nothing here shows how another one would do."
        account.warn(cause, code="single-group")
    return min(shared, key=lambda name: table.groups(name).max(), default=None)  # the fewest groups


def groups_rows(table: ClassifierTable, name: str) -> bool:
    return is_grouping(int(table.groups(name).max()) + 1, len(table))


def could_be_weights(name: str) -> bool:
    return headers.says_row_weight(name) or headers.says_weight(name) or headers.mentions_weight(name)


def choose_weights(account: Account, models: Sequence[Scores]) -> str | None:
    """Decided last, because it matters what else is in the table: among features, "weight" may be one more."""
    table = account.table
    named = [name for name in account.free() if could_be_weights(name) or headers.says_count(name)]
    named = [name for name in named if headers.says_row_weight(name) or table.kind(name) is not Kind.TEXT]
    if not named:
        return None
    if plain := [name for name in named if headers.says_row_weight(name)]:
        if len(plain) > 1:
            raise _ambiguous_weights(account, plain, "may each weight the rows")
        return plain[0]

    numbers = account.free_of_kind(Kind.WHOLE_NUMBERS, Kind.FRACTIONS)
    features = [name for name in numbers if name not in named and not _has_another_use(name)]
    features += [scores.name for scores in models if scores.may_be_a_feature]
    if bare := [name for name in named if headers.says_weight(name)]:
        if features or len(bare) > 1:
            raise _ambiguous_weights(
                account, bare, "may weight the rows, or be a feature like the table's other numbers"
            )
        return bare[0]
    if features:
        return None
    if counts := [name for name in named if headers.says_count(name)]:
        raise _ambiguous_weights(account, counts, "may say how many examples each row stands for")
    advice = ("If it weights the rows, name it with ", Option("weight", named[0]), ".")
    account.warn(f"{quoted(named[0])} is not used. ", *advice, code="column-left-out")
    return None


def _has_another_use(name: str) -> bool:
    says_role = headers.says_truth(name) or headers.says_label(name) or headers.mentions_prediction(name)
    return says_role or headers.mentions_scores(name) or headers.is_bookkeeping(name)


def _ambiguous_weights(account: Account, candidates: list[str], why: str) -> UsageError:
    return UsageError(
        f"{account.table.source}: {listed(candidates)} {why}. Weight the rows with ",
        Option("weight", candidates[0]),
        ", or count them alike with ",
        Option("no_weight", True),
        ".",
        code="weights-ambiguous",
    )
