"""What a gate found."""

from typing import TYPE_CHECKING

from detect_eval.errors import counted
from detect_eval.report.document import Bullets, Document, Heading

if TYPE_CHECKING:
    from detect_eval.analysis.gates import Gate

_MOST_LINES = 30


def gate_lines(gate: "Gate") -> list[str]:
    """The checks that failed or, if none did, those that passed."""
    checks = gate.failures or gate.checks
    rest = len(checks) - _MOST_LINES
    return [str(check) for check in checks[:_MOST_LINES]] + [f"And {rest:,} more."] * (rest > 0)


def gate_document(gate: "Gate") -> Document:
    checks = counted(len(gate.checks), "check")
    title = f"Gate passed: {checks}" if gate.passed else f"Gate failed: {len(gate.failures):,} of {checks}"
    return [Heading(title), Bullets(gate_lines(gate))]
