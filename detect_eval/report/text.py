"""Users' text made safe to show, and measured in terminal cells."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from detect_eval.errors import never_a_formula

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|~$&@#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)")


def printable(text: str, encoding: str = "utf-8") -> str:
    """The text with control characters spelt out, so that it cannot steer a terminal or break a line.

    Characters that the encoding lacks are spelt out too.
    """
    spelt = _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
    return spelt.encode(encoding, "backslashreplace").decode(encoding)


def printable_lines(message: str) -> str:
    return "\n".join(map(printable, message.split("\n")))


def can_encode(text: str, encoding: str) -> bool:
    return text.encode(encoding, "ignore").decode(encoding) == text


def markdown_text(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", printable(text))


def spreadsheet_text(text: str) -> str:
    """The printable text, with a quote before it if a spreadsheet would run it as a formula."""
    return never_a_formula(printable(text))


def cell_width(text: str) -> int:
    """Terminal cells: two for a Chinese character, none for a combining mark."""
    if text.isascii():
        return len(text)
    return sum(
        0
        if unicodedata.category(char) in ("Mn", "Me", "Cf")
        else 2
        if unicodedata.east_asian_width(char) in "WF"
        else 1
        for char in text
    )


def shortened(text: str, width: int, ellipsis: str = "…") -> str:
    """At most ``width`` cells. The middle is left out, since long names often differ only at the end."""
    if cell_width(text) <= width:
        return text
    room = width - len(ellipsis)
    head, tail = text[:width], text[-width:]
    while tail and cell_width(tail) > room // 2:
        tail = tail[1:]
    while head and cell_width(head) + cell_width(tail) > room:
        head = head[:-1]
    return head + ellipsis + tail


def shortened_apart(texts: Sequence[str], width: int, ellipsis: str = "…") -> list[str]:
    """Each text ``shortened``. Those that would then look the same begin where they differ instead.

    >>> shortened_apart(["vehicle.bus.parked", "vehicle.car.parked", "human.adult.seated"], 12)
    ['…bus.parked', '…car.parked', 'human.…eated']
    """
    shown = {text: shortened(text, width, ellipsis) for text in texts}
    alike = defaultdict(list)
    for text, short in shown.items():
        alike[short].append(text)
    for group in alike.values():
        if len(group) > 1 and (start := _start_of_difference(group, width)):
            rests = shortened_apart([text[start:] for text in group], width - len(ellipsis), ellipsis)
            shown |= {text: ellipsis + rest.removeprefix(ellipsis) for text, rest in zip(group, rests, strict=True)}
    return [shown[text] for text in texts]


def _start_of_difference(texts: list[str], width: int) -> int:
    """Where the word in which they first differ begins, unless that word would take up the room."""
    first, last = min(texts), max(texts)
    shared = next((at for at, (one, other) in enumerate(zip(first, last, strict=False)) if one != other), len(first))
    word = re.split(r"[\W_]", first[:shared])[-1]
    return shared - len(word) if len(word) < width // 3 else shared
