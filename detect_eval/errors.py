"""The errors that detect-eval raises, and the wording that they share."""

from collections.abc import Iterable
from difflib import get_close_matches


class DetectEvalError(ValueError):
    """Base of every error that is the input's fault and not a bug."""


class InputError(DetectEvalError):
    """Data that cannot be scored as it stands. The message names the file, the record, the cause and the fix."""


class UsageError(DetectEvalError):
    """An option or argument that is wrong whatever the data holds."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to a misspelt word, or else lists the choices."""
    known = {choice.casefold(): choice for choice in choices}
    if nearest := get_close_matches(word.casefold(), known, n=1):
        return f"Did you mean {known[nearest[0]]!r}?"
    return f"Choose from {listed(known.values(), 12)}."


def listed(values: Iterable[object], most: int = 5) -> str:
    """The first few values, for a message."""
    every = list(values)
    rest = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(map(quoted, every[:most])) + rest


def quoted(value: object) -> str:
    """A user's value for a message: short, and with control characters escaped."""
    text = repr(value)
    return text if len(text) <= 80 else text[:77] + "..."


def counted(count: int, noun: str) -> str:
    """Such as "1 image", "2,000 boxes" or "3 classes"."""
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith(("s", "x")) else "s")


def record_fault(where: str, cause: str, count: int, fix: str) -> InputError:
    """The error for the first of ``count`` records that share a fault."""
    spread = f"; {counted(count, 'record')} are like this" if count > 1 else ""
    return InputError(f"{where}: {cause}{spread}.\n{fix}")
