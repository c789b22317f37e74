"""The rules of a gate, from words such as "AP50=0.7" and from TOML files."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from detect_eval.errors import InputError, Option, UsageError, quoted, require_type, suggestion
from detect_eval.io.config import read_toml
from detect_eval.options import PathLike, checks_types

FAIL_UNDER, MAX_DROP = KINDS = "fail_under", "max_drop"


@dataclass(frozen=True)
class Rule:
    """About the summary, or the class ``label``, or each class that has ``min_objects``."""

    kind: str  # one of KINDS
    metric: str
    limit: float
    label: str | None = None
    min_objects: int | None = None
    source: str = "gate"

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise UsageError(f"{self.source}: unknown key {quoted(self.kind)}. {suggestion(self.kind, KINDS)}")
        if isinstance(self.limit, bool) or not isinstance(self.limit, int | float) or not 0 <= self.limit <= 1:
            raise UsageError(
                f"{self.source}: the limit on {quoted(self.metric)} is {quoted(self.limit)}. "
                "Metrics run from 0 to 1, so one point of AP is 0.01."
            )


@checks_types
def gate_rules(
    fail_under: Iterable[str] = (), max_drop: Iterable[str] = (), file: PathLike | None = None
) -> list[Rule]:
    """Rules from limits such as "0.5" (on AP) or "AP50=0.7,AP75=0.4", and from a file.

    >>> [(rule.metric, rule.limit) for rule in gate_rules(fail_under=["0.5", "AP50=0.7"])]
    [('AP', 0.5), ('AP50', 0.7)]
    """
    rules = []
    for kind, texts in ((FAIL_UNDER, fail_under), (MAX_DROP, max_drop)):
        flag = "--" + kind.replace("_", "-")
        for text in [texts] if isinstance(texts, str) else texts:
            require_type(f"Each limit of {kind}", text, str, 'text, such as "AP50=0.7"')
            for metric, named, number in (word.rpartition("=") for word in text.split(",")):
                try:
                    limit = float(number)
                except ValueError:
                    raise UsageError(Option(kind, text), " is not a limit such as 0.5 or AP50=0.7.") from None
                rules.append(Rule(kind, metric.strip() if named else "AP", limit, source=flag))
    return rules + ([] if file is None else read_gate(file))


def read_gate(path: PathLike) -> list[Rule]:
    """The rules of a TOML file; docs/compare.md gives its layout."""
    keys, source = read_toml(path), os.fspath(path)
    known = (*KINDS, "classes", "every_class")
    try:
        for key in keys.keys() - known:
            raise UsageError(f"{source}: unknown key {quoted(key)}. {suggestion(key, known)}")
        has_every = "every_class" in keys
        classes, every = (_table(keys.pop(key, {}), key, source) for key in known[2:])
        least = every.pop("min_objects", 1)
        if isinstance(least, bool) or not isinstance(least, int) or least < 1:
            raise UsageError(f"{source}: min_objects is {quoted(least)}. Use a whole number from 1.")
        sections: dict[str, Any] = {"every_class": (every, {"min_objects": least})} if has_every else {}
        sections |= {f"classes.{label}": (section, {"label": label}) for label, section in classes.items()}
        rules = [*_rules(keys, source)]
        for name, (section, scope) in sections.items():
            if not (own := [*_rules(_table(section, name, source), source, **scope)]):
                raise UsageError(f"{source}: {quoted(name)} has no rules. Add fail_under or max_drop, or remove it.")
            rules += own
    except UsageError as error:
        raise InputError(str(error)) from None
    if not rules:
        raise InputError(f"{source}: has no rules, so it would pass anything. Add fail_under or max_drop.")
    return rules


def _table(value: Any, name: str, source: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{source}: {quoted(name)} must be a table of rules, such as {{ fail_under = 0.5 }}.")
    return value


def _rules(section: dict[str, Any], source: str, **scope: Any) -> Iterator[Rule]:
    for kind, limits in section.items():
        for metric, limit in (limits if isinstance(limits, dict) else {"AP": limits}).items():
            yield Rule(kind, metric, limit, source=source, **scope)
