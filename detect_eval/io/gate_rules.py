"""The rules of a gate, from words such as "AP50=0.7" and from TOML files."""

import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from detect_eval.errors import InputError, Option, UsageError, quoted, require_type, suggestion
from detect_eval.io.config import read_toml
from detect_eval.options import PathLike, checks_types

FAIL_UNDER, FAIL_OVER = BOUNDS = "fail_under", "fail_over"  # on a value itself
MAX_DROP, MAX_SIGNIFICANT_DROP = DROPS = "max_drop", "max_significant_drop"  # on how much worse than a baseline it is
KINDS = (*BOUNDS, *DROPS)
_SECTIONS = ("every_class", "classes", "every_slice", "slices")


@dataclass(frozen=True)
class Rule:
    """By default about the summary of all images."""

    kind: str  # one of KINDS
    metric: str | None  # None for the headline, which is usually AP
    limit: float
    label: str | None = None  # about this class
    min_objects: int | None = None  # about each class that has so many
    source: str = "gate"
    field: str | None = None  # with ``value``, about that slice
    value: str | None = None
    every_slice: bool = False  # about each slice of ``field``, or else of the fields that the run is sliced by

    @property
    def is_general(self) -> bool:
        return self.min_objects is not None or self.every_slice

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise UsageError(f"{self.source}: unknown key {quoted(self.kind)}. {suggestion(self.kind, KINDS)}")
        # A ceiling may be on an error in metres, which shows only once the metric is known.
        highest = sys.float_info.max if self.kind == FAIL_OVER else 1
        if isinstance(self.limit, bool) or not isinstance(self.limit, int | float) or not 0 <= self.limit <= highest:
            raise UsageError(f"{self.source}: {self.out_of_range(self.metric)}")

    def out_of_range(self, metric: str | None) -> str:
        limit = f"the limit on {quoted(metric)}" if metric else "a limit"
        return f"{limit} is {quoted(self.limit)}. Metrics run from 0 to 1, so one point of AP is 0.01."


@checks_types
def gate_rules(
    fail_under: Iterable[str] = (),
    max_drop: Iterable[str] = (),
    file: PathLike | None = None,
    *,
    fail_over: Iterable[str] = (),
    max_significant_drop: Iterable[str] = (),
    no_worse_class: bool = False,
    no_worse_slice: bool = False,
) -> list[Rule]:
    """Rules from limits such as "0.5" (on AP) or "AP50=0.7,AP75=0.4", and from a file.

    Args:
        fail_over: Ceilings, for metrics of which less is better. There a drop is a rise.
        max_significant_drop: Limits that fail only a drop which is also beyond the noise.
        no_worse_class: Fail if any class is significantly worse. ``no_worse_slice`` does the same for slices.

    >>> [(rule.metric, rule.limit) for rule in gate_rules(fail_under=["AP=0.5,AP50=0.7"])]
    [('AP', 0.5), ('AP50', 0.7)]
    """
    rules = []
    for kind, texts in zip(KINDS, (fail_under, fail_over, max_drop, max_significant_drop), strict=True):
        rules += [rule for text in ([texts] if isinstance(texts, str) else texts) for rule in _stated(kind, text)]
    if no_worse_class:
        rules.append(Rule(MAX_SIGNIFICANT_DROP, None, 0, min_objects=1, source="--no-worse-class"))
    if no_worse_slice:
        rules.append(Rule(MAX_SIGNIFICANT_DROP, None, 0, every_slice=True, source="--no-worse-slice"))
    return rules + ([] if file is None else read_gate(file))


def _stated(kind: str, text: str) -> Iterator[Rule]:
    require_type(f"Each limit of {kind}", text, str, 'text, such as "AP50=0.7"')
    for metric, named, number in (word.rpartition("=") for word in text.split(",")):
        try:
            limit = float(number)
        except ValueError:
            raise UsageError(Option(kind, text), " is not a limit such as 0.5 or AP50=0.7.") from None
        yield Rule(kind, metric.strip() if named else None, limit, source=Option(kind).as_flag())


def require_baseline(rules: Iterable[Rule], has_baseline: bool) -> None:
    for rule in rules:
        if rule.kind in DROPS and not has_baseline:
            fix = "Compare two runs, or keep only fail_under and fail_over rules."
            raise UsageError(f"{rule.source}: {rule.kind} needs a baseline. {fix}")


def read_gate(path: PathLike) -> list[Rule]:
    """The rules of a TOML file; docs/compare.md gives its layout."""
    keys, source = read_toml(path), os.fspath(path)
    try:
        for key in keys.keys() - {*KINDS, *_SECTIONS}:
            raise UsageError(f"{source}: unknown key {quoted(key)}. {suggestion(key, KINDS + _SECTIONS)}")
        rules = [*_rules({key: limits for key, limits in keys.items() if key in KINDS}, source)]
        for name, section, scope in _sections(keys, source):
            if not (own := [*_rules(_table(section, name, source), source, **scope)]):
                raise UsageError(f"{source}: {quoted(name)} has no rules. Add fail_under or max_drop, or remove it.")
            rules += own
    except UsageError as error:
        raise InputError(str(error)) from None
    if not rules:
        raise InputError(f"{source}: has no rules, so it would pass anything. Add fail_under or max_drop.")
    return rules


def _sections(keys: dict[str, Any], source: str) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """Each section's name, its rules, and the fields of ``Rule`` that say what they are about."""
    every_class, classes, every_slice, slices = (_table(keys.get(key, {}), key, source) for key in _SECTIONS)
    if "every_class" in keys:
        least = every_class.pop("min_objects", 1)
        if isinstance(least, bool) or not isinstance(least, int) or least < 1:
            raise UsageError(f"{source}: min_objects is {quoted(least)}. Use a whole number from 1.")
        yield "every_class", every_class, {"min_objects": least}
    for label, section in classes.items():
        yield f"classes.{label}", section, {"label": label}
    if "every_slice" in keys:
        by = every_slice.pop("by", None)
        for field in by if isinstance(by, list) else [by]:
            yield "every_slice", every_slice, {"every_slice": True, "field": field and str(field)}
    for field, values in slices.items():
        if set(_table(values, f"slices.{field}", source)) & set(KINDS):
            raise UsageError(f"{source}: slices.{field} names no value. Write it as [slices.FIELD.VALUE].")
        for value, section in values.items():
            yield f"slices.{field}.{value}", section, {"field": field, "value": value}


def _table(value: Any, name: str, source: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{source}: {quoted(name)} must be a table of rules, such as {{ fail_under = 0.5 }}.")
    return value


def _rules(section: dict[str, Any], source: str, **scope: Any) -> Iterator[Rule]:
    for kind, limits in section.items():
        for metric, limit in (limits if isinstance(limits, dict) else {None: limits}).items():
            yield Rule(kind, metric, limit, source=source, **scope)
