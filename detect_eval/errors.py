"""Errors and warnings as values, and the wording that they share.

A message is a sequence of text and options. Python shows an option as a keyword and the command line as a flag:

    >>> notice = Notice("The boxes look halved. State ", Option("dt_scale", "x2"), ".", code="misread")
    >>> print(notice)
    The boxes look halved. State dt_scale='x2'.
    >>> print(with_flags(notice))
    The boxes look halved. State --dt-scale x2.
"""

import shlex
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple, Self

_FLAGS_WITH_OTHER_NAMES = {"image_dir": "--images", "images": "--only-images", "client": "--scheduler"}


class Option(NamedTuple):
    """An option under its Python name, with the value to give it where that is known."""

    name: str
    value: object = None

    def as_keyword(self) -> str:
        return f"{self.name}=" + ("..." if self.value is None else repr(self.value))

    def as_flag(self) -> str:
        if self == ("match_order", "overlap"):
            return "--ignore-scores"
        flag = _FLAGS_WITH_OTHER_NAMES.get(self.name, "--" + self.name.replace("_", "-"))
        if self.value is None or self.value is True:
            return flag
        if self.value is False:
            return "--no-" + flag.removeprefix("--")
        if isinstance(self.value, Mapping):
            return f"{flag} " + shlex.quote(",".join(f"{key}={value}" for key, value in self.value.items()))
        return f"{flag} " + shlex.quote(str(self.value))


Part = str | Option

GIVE_SIZES: tuple[Part, ...] = (
    "Give the pictures with ",
    Option("image_dir"),
    ", or a table of file_name, width and height with ",
    Option("image_sizes"),
    ".",
)


class Notice(str):
    """A warning, or what an error says. As a string, it is the message for Python. Its parts may be notices too."""

    code: str  # the kind of notice, for programs
    parts: tuple[Part, ...]

    def __new__(cls, *parts: Part, code: str = "") -> Self:
        flat = tuple(own for part in parts for own in (part.parts if isinstance(part, Notice) else (part,)))
        notice = super().__new__(cls, "".join(p.as_keyword() if isinstance(p, Option) else p for p in flat))
        notice.parts = flat
        notice.code = code or next((part.code for part in parts if isinstance(part, Notice)), "")
        return notice

    @property
    def remedy(self) -> tuple[Option, ...]:
        """The options that the message names, in its order."""
        return tuple(part for part in self.parts if isinstance(part, Option))


def with_flags(message: str) -> str:
    """A message as the command line shows it."""
    parts = message.parts if isinstance(message, Notice) else (message,)
    return "".join(part.as_flag() if isinstance(part, Option) else part for part in parts)


def code_of(message: str) -> str:
    return message.code if isinstance(message, Notice) else ""


class DetectEvalError(ValueError):
    """Base of every error that is the input's fault and not a bug. It takes the arguments of a ``Notice``."""

    default_code = "error"

    def __init__(self, *parts: Part, code: str = "") -> None:
        self.notice = Notice(*parts, code=code)
        self.code = self.notice.code or self.default_code
        self.remedy = self.notice.remedy
        super().__init__(self.notice)


class InputError(DetectEvalError):
    """Data that cannot be scored as it stands. The message names the file, the record, the cause and the fix."""

    default_code = "bad-input"


class UsageError(DetectEvalError):
    """An option or argument that is wrong whatever the data holds."""

    default_code = "bad-usage"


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


def never_a_formula(text: str) -> str:
    """With a quote before it if a spreadsheet would run it."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def counted(count: int, noun: str) -> str:
    """Such as "1 image", "2,000 boxes" or "3 classes"."""
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith(("s", "x")) else "s")


def with_article(metric: str) -> str:
    """A name that is spoken letter by letter: "an AP" and "an F1", but "a PQ"."""
    return f"{'an' if metric[0] in 'AEFHILMNORSX' else 'a'} {metric}"


def record_fault(where: str, cause: str, count: int, *fix: Part) -> InputError:
    """The error for the first of ``count`` records that share a fault."""
    spread = f"; {counted(count, 'record')} are like this" if count > 1 else ""
    return InputError(f"{where}: {cause}{spread}.\n", *fix, code="bad-record")


def require_type(name: str, value: object, kind: Any, expected: str) -> None:
    """Raise unless an argument is an instance of ``kind``, naming what was given."""
    if not isinstance(value, kind):
        raise wrong_type(name, value, expected)


def wrong_type(name: str, value: object, expected: str) -> UsageError:
    return UsageError(f"{name} must be {expected}, not {type(value).__name__} ({quoted(value)}).", code="wrong-type")
