"""The gate of an audit: the most cases of each kind that pass."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from detect_eval.analysis.audit.findings import KINDS, Kind
from detect_eval.analysis.gates.checks import Check, Gate
from detect_eval.errors import UsageError, quoted, require_type, suggestion

ANY_KIND = "any"


class CountCheck(Check):
    """Its ``metric`` is a kind of finding. A count has no noise."""

    @property
    def within_noise(self) -> bool:
        return False

    def to_dict(self) -> dict[str, Any]:
        return {"rule": self.rule, "kind": self.metric, "limit": self.limit, "count": self.value, "passed": self.passed}

    def __str__(self) -> str:
        return f"{self.metric}: found {self.value:,}; the limit is {self.limit:,}."


def audit_gate(counts: Mapping[Kind, int], fail_on: str | Iterable[str] | Mapping[str, int]) -> Gate:
    checks: list[Check] = []
    for kind, most in limits_of(fail_on).items():
        checks.append(CountCheck("fail_on", kind, None, most, counts[kind], math.nan, passed=counts[kind] <= most))
    return Gate(checks)


def limits_of(fail_on: str | Iterable[str] | Mapping[str, int]) -> dict[Kind, int]:
    """The most cases of each kind that pass. A kind's own limit beats that of "any"."""
    require_type("fail_on", fail_on, Iterable, "text, a list or a dict")
    rules = [f"{kind}={most}" for kind, most in fail_on.items()] if isinstance(fail_on, Mapping) else fail_on
    stated: dict[str, int] = {}
    for rule in (rules if isinstance(rules, str) else ",".join(map(str, rules))).split(","):
        kind, has_limit, most = (part.strip() for part in rule.partition("="))
        if kind not in (*KINDS, ANY_KIND):
            raise UsageError(f"There is no kind of finding {quoted(kind)}. {suggestion(kind, [ANY_KIND, *KINDS])}")
        if has_limit and not most.isdecimal():
            raise UsageError(f"{quoted(rule)}: the limit must be a whole number from 0, as in {kind}=5.")
        stated[kind] = int(most or 0)
    return {kind: stated.get(kind, stated.get(ANY_KIND, 0)) for kind in KINDS if stated.keys() & {kind, ANY_KIND}}
