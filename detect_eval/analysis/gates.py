"""Gates for continuous integration: floors under metrics, and limits on how far they may fall from a baseline."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Unpack

from detect_eval.analysis.arguments import (
    Inputs,
    ReportOptions,
    class_titles,
    scorecard_of,
)
from detect_eval.errors import UsageError, counted, listed, quoted, require_type
from detect_eval.io.gate_rules import MAX_DROP, Rule
from detect_eval.options import checks_types
from detect_eval.report.document import Bullets, Document, Heading, Printable
from detect_eval.scorecard import Scorecard

_ROUNDING = 1e-12  # a perfect AP is 0.9999999999999998 under COCO's rules, and must pass a floor of 1
_COUNTS = ("id", "name", "images", "objects", "detections", "TP", "FP", "FN")
_AT_THE_SCORE_THRESHOLD = ("P", "R", "F1")
_MOST_LINES = 30
FAIL_ON = "fail_on"


class Check(NamedTuple):
    rule: str  # "fail_under", "max_drop" or the audit's "fail_on"
    metric: str
    class_name: str | None  # None for all classes together
    limit: float
    value: float
    baseline: float  # NaN for a floor
    passed: bool  # never when the metric is undefined

    def __str__(self) -> str:
        if self.rule == FAIL_ON:
            return f"{self.metric}: found {self.value:,.0f}; the limit is {self.limit:,.0f}."
        subject = self.metric if self.class_name is None else f"{self.metric} of {quoted(self.class_name)}"
        drop = self.baseline - self.value
        if math.isnan(drop if self.rule == MAX_DROP else self.value):
            return f"{subject} is undefined on this data and protocol, so it cannot pass."
        if self.rule != MAX_DROP:
            return f"{subject} is {_beside(self.value, self.limit)}; the floor is {self.limit:g}."
        change = f"fell by {_beside(drop, self.limit)}" if drop > 0 else f"rose by {abs(drop):.4f}"
        return f"{subject} {change}, from {self.baseline:.4f} to {self.value:.4f}; it may fall by {self.limit:g}."


def _beside(value: float, limit: float) -> str:
    """Four decimals, or as many as tell the value from the limit."""
    return next((f"{value:.{n}f}" for n in range(4, 13) if round(value, n) != limit), f"{value:.4f}")


@dataclass(frozen=True, eq=False, repr=False)
class Gate(Printable):
    checks: list[Check]

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if not check.passed]

    @property
    def passed(self) -> bool:
        return not self.failures

    def document(self) -> Document:
        return gate_document(self)

    def to_dict(self) -> dict[str, Any]:
        return {"passed": self.passed, "checks": [check._asdict() for check in self.checks]}


@checks_types
def check_gate(
    rules: Iterable[Rule],
    result: Scorecard | Inputs,
    baseline: Scorecard | Inputs | None = None,
    **options: Unpack[ReportOptions],
) -> Gate:
    """Hold a result to the rules. An unknown metric or class is an error, and an undefined value fails.

    >>> from detect_eval import gate_rules
    >>> inputs = "datasets/example/gt.json", "datasets/example/model_a.json"
    >>> check_gate(gate_rules(fail_under=["AP=0.5"]), inputs).passed
    True
    """
    rules = list(rules) if isinstance(rules, Iterable) and not isinstance(rules, str) else [rules]
    for rule in rules:
        require_type("Each of the rules", rule, Rule, "one that gate_rules gives")
    require_baseline(rules, baseline is not None)
    result = scorecard_of(result, None, options)
    baseline = result if baseline is None else scorecard_of(baseline, None, options)
    rows = [dict(zip(class_titles(of), of.classes, strict=True)) for of in (result, baseline)]
    titles, checks = class_titles(result), []
    # A rule for one class takes the place of the same rule for every class.
    own = {(rule.kind, rule.metric.casefold(), _class(rule, result)) for rule in rules if rule.label is not None}
    for rule in rules:
        for index in _subjects(rule, result, rows[0], own):
            now, before = (
                _overall(of) if index is None else of_classes[index]
                for of, of_classes in zip((result, baseline), rows, strict=True)
            )
            metric = _metric(rule, now)
            value, was = now[metric], before[metric] if rule.kind == MAX_DROP else math.nan
            margin = rule.limit - (was - value) if rule.kind == MAX_DROP else value - rule.limit
            name = None if index is None else titles[index]
            checks.append(Check(rule.kind, metric, name, rule.limit, value, was, margin >= -_ROUNDING))
    return Gate(checks)


def require_baseline(rules: Iterable[Rule], has_baseline: bool) -> None:
    for rule in rules:
        if rule.kind == MAX_DROP and not has_baseline:
            raise UsageError(f"{rule.source}: max_drop needs a baseline. Use compare, or keep only fail_under rules.")


def _overall(result: Scorecard) -> dict[str, Any]:
    return result.metrics | {name: result.operating_point[name] for name in _AT_THE_SCORE_THRESHOLD}


def _metric(rule: Rule, values: dict[str, Any]) -> str:
    known = {name.casefold(): name for name in values if name not in _COUNTS}
    if rule.metric in known.values():
        return rule.metric
    if rule.metric.casefold() not in known:
        of = "a class" if rule.label is not None or rule.min_objects else "the summary"
        choices = listed(known.values(), 24)
        raise UsageError(f"{rule.source}: {quoted(rule.metric)} is not a metric of {of} here. Choose from {choices}.")
    return known[rule.metric.casefold()]


def _class(rule: Rule, result: Scorecard) -> int:
    try:
        index = result.class_index(str(rule.label))
    except UsageError as error:
        raise UsageError(f"{rule.source}: {error}") from None
    if index not in class_titles(result):
        raise UsageError(f"{rule.source}: {quoted(rule.label)} is not among the classes that were scored.")
    return index


def _subjects(rule: Rule, result: Scorecard, rows: dict[int, dict[str, Any]], own: set[Any]) -> Iterator[int | None]:
    """The index of each class that a rule is about, or None for the summary."""
    if rule.min_objects is None:
        yield None if rule.label is None else _class(rule, result)
        return
    large = [index for index, row in rows.items() if row["objects"] >= rule.min_objects]
    if not large:
        raise UsageError(f"{rule.source}: no class has {rule.min_objects:,} or more objects. Lower min_objects.")
    yield from (index for index in large if (rule.kind, rule.metric.casefold(), index) not in own)


def gate_lines(gate: Gate) -> list[str]:
    """The checks that failed or, if none did, those that passed."""
    checks = gate.failures or gate.checks
    rest = len(checks) - _MOST_LINES
    return [str(check) for check in checks[:_MOST_LINES]] + [f"And {rest:,} more."] * (rest > 0)


def gate_document(gate: Gate) -> Document:
    checks = counted(len(gate.checks), "check")
    title = f"Gate passed: {checks}" if gate.passed else f"Gate failed: {len(gate.failures):,} of {checks}"
    return [Heading(title), Bullets(gate_lines(gate))]
