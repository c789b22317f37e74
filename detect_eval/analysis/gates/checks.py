"""The outcome of each rule of a gate, and the report of them."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from detect_eval.errors import counted, quoted
from detect_eval.io.gate_rules import BOUNDS, MAX_DROP, MAX_SIGNIFICANT_DROP
from detect_eval.report.document import Bullets, Document, Heading, Printable, p_value_phrase, signed_span, span

_MOST_LINES = 30


class Check(NamedTuple):
    """What is not known, or does not apply, is NaN."""

    rule: str  # "fail_under", "fail_over", "max_drop" or "max_significant_drop"
    metric: str
    class_name: str | None  # None for all classes together
    limit: float
    value: float
    baseline: float
    passed: bool  # never when the metric is undefined
    slice: str | None = None  # such as "time_of_day is 'night'"
    score_threshold: float | list[float] | None = None  # of P, R and F1, for both models
    low: float = math.nan  # the interval of the value or, with a baseline, of the change
    high: float = math.nan
    p_adjusted: float = math.nan  # of the change, allowing for the gate's other tests
    detectable_drop: float = math.nan  # the smallest that these images would show four times in five
    lower_is_better: bool = False

    @property
    def drop(self) -> float:
        """How much worse than the baseline the value is."""
        return self.value - self.baseline if self.lower_is_better else self.baseline - self.value

    @property
    def is_of_summary(self) -> bool:
        return self.class_name is None and self.slice is None

    @property
    def within_noise(self) -> bool:
        """Whether other images of the same kind might well fall on the other side of the limit."""
        return self.low < (self.limit if self.rule in BOUNDS or self.lower_is_better else -self.limit) < self.high

    @property
    def subject(self) -> str:
        words = [self.metric]
        if self.class_name is not None:
            words.append(f"of {quoted(self.class_name)}")
        if self.slice is not None:
            words.append(f"where {self.slice}")
        if self.score_threshold is not None:
            by_class = isinstance(self.score_threshold, list)
            words.append("at the classes' thresholds" if by_class else f"at score >= {self.score_threshold:.10g}")
        return " ".join(words)

    def to_dict(self) -> dict[str, Any]:
        return self._asdict() | {"within_noise": self.within_noise}

    def __str__(self) -> str:
        if math.isnan(self.value if self.rule in BOUNDS else self.drop):
            return f"{self.subject} is undefined on this data and protocol, so it cannot pass."
        if self.rule in BOUNDS:
            bound = "ceiling" if self.lower_is_better else "floor"
            noise = f" That {bound} lies within the noise: the interval is {span(self.low, self.high)}."
            return (
                f"{self.subject} is {_beside(self.value, self.limit)}; the {bound} is {self.limit:g}."
                + noise * self.within_noise
            )
        if not self.drop:
            return f"{self.subject} did not change from {self.value:.4f}."
        worsened, improved = ("rose", "fell") if self.lower_is_better else ("fell", "rose")
        amount = _beside(self.drop, self.limit) if self.drop > 0 else f"{abs(self.drop):.4f}"
        change = f"{worsened if self.drop > 0 else improved} by {amount}"
        opening = f"{self.subject} {change}, from {self.baseline:.4f} to {self.value:.4f}"
        if self.rule == MAX_SIGNIFICANT_DROP:
            return opening + self._significance()
        noise = f" That limit lies within the noise: the interval of the change is {signed_span(self.low, self.high)}."
        return opening + self._allowance() + noise * self.within_noise

    def _allowance(self) -> str:
        return f"; it may {'rise' if self.lower_is_better else 'fall'} by {self.limit:g}."

    def _significance(self) -> str:
        if self.drop <= self.limit:
            return self._allowance() if self.drop > 0 else "."
        if math.isnan(self.p_adjusted):
            return ", on too few images or groups for a test" + (
                "." if self.passed else f", so the limit of {self.limit:g} alone decides."
            )
        beyond = f"the limit of {self.limit:g} and " * (self.limit > 0)
        verdict = "within the noise" if self.passed else f"beyond {beyond}the noise"
        return f": {verdict} ({p_value_phrase(self.p_adjusted)})."


def _beside(value: float, limit: float) -> str:
    """Four decimals, or as many as tell the value from the limit."""
    return next((f"{value:.{n}f}" for n in range(4, 13) if round(value, n) != limit), f"{value:.4f}")


@dataclass(frozen=True, eq=False, repr=False)
class Gate(Printable):
    checks: list[Check]
    resampled: str = ""  # how the noise was measured

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if not check.passed]

    @property
    def passed(self) -> bool:
        return not self.failures

    def document(self) -> Document:
        return gate_document(self)

    def to_dict(self) -> dict[str, Any]:
        return {"passed": self.passed, "checks": [check.to_dict() for check in self.checks]}


def gate_title(gate: Gate) -> str:
    checks = counted(len(gate.checks), "check")
    return f"Gate passed: {checks}" if gate.passed else f"Gate failed: {len(gate.failures):,} of {checks}"


def gate_lines(gate: Gate) -> list[str]:
    """The checks that failed or, if none did, those that passed: the summary's, and then the largest drops."""
    checks = sorted(gate.failures or gate.checks, key=_importance)
    rest = len(checks) - _MOST_LINES
    return [str(check) for check in checks[:_MOST_LINES]] + [f"And {rest:,} more."] * (rest > 0)


def _importance(check: Check) -> tuple[bool, float]:
    return not check.is_of_summary, 0 if check.is_of_summary or math.isnan(check.drop) else -check.drop


def gate_notes(gate: Gate) -> list[str]:
    """What this test set can and cannot show."""
    of_summary = [check for check in gate.checks if check.is_of_summary]
    detectable = {check.subject: check.detectable_drop for check in of_summary if check.detectable_drop > 0}
    notes = []
    if detectable:
        drops = " and ".join(f"{drop:.2g} in {subject}" for subject, drop in detectable.items())
        change = "a change" if any(check.lower_is_better for check in of_summary) else "a drop"
        notes.append(
            f"Between models like these, this test set can detect {change} of about {drops} ({gate.resampled})."
        )
    if any(
        check.rule == MAX_DROP and check.limit < check.high - check.low and check.within_noise for check in gate.checks
    ):
        notes.append("A limit within the noise can fail a model that is as good. max_significant_drop allows for that.")
    significant = [check for check in gate.checks if check.rule == MAX_SIGNIFICANT_DROP]
    if sum(not math.isnan(check.p_adjusted) for check in significant) > 1:
        notes.append("Each p allows for the other tests of this gate.")
    if untested := [check for check in significant if check.drop > check.limit and math.isnan(check.p_adjusted)]:
        notes.append(f"{counted(len(untested), 'drop')} had too few images or groups for a test.")
    return notes


def gate_document(gate: Gate) -> Document:
    return [Heading(gate_title(gate)), Bullets(gate_lines(gate)), " ".join(gate_notes(gate))]
