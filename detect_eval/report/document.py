"""A report as a list of headings, paragraphs and tables, and its text, Markdown, CSV and HTML forms.

Every analysis builds its own document from these parts, so that layout, escaping and number formats are written once.
"""

import csv
import html
import io
import locale
import math
import sys
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_FLOOR, Context
from typing import Any

from detect_eval.report.text import can_encode, cell_width, markdown_text, printable, shortened_apart, spreadsheet_text

# Blue and orange stay apart under every common colour blindness; dashes tell them apart in grey as well.
TRUTH_COLOUR, DETECTION_COLOUR = "#56B4E9", "#FFA61A"
PAGE_WIDTH = 80
_NARROWEST_NAME = 10
_NARROWEST_HEADER = 5


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Table:
    """Cells are text, integers, floats (NaN or None when undefined). The first column holds names."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    footer: Sequence[Any] | None = None  # a row of totals
    digits: int = 3
    names_in_header: bool = False  # so that a terminal may shorten the header too

    def cells(self) -> list[list[str]]:
        """The header, the rows and the footer as they are shown."""
        rows = [self.header, *self.rows, *([self.footer] if self.footer else [])]
        return [[shown(value, self.digits) for value in row] for row in rows]

    def halves(self) -> list["Table"]:
        """Two tables, each with the names and half of the other columns."""

        def part(columns: slice) -> Table:
            header, *rows = ([row[0], *row[columns]] for row in (self.header, *self.rows))
            footer = self.footer and [self.footer[0], *self.footer[columns]]
            return replace(self, header=header, rows=rows, footer=footer)

        middle = len(self.header) // 2 + 1
        return [part(slice(1, middle)), part(slice(middle, None))]

    def numeric(self) -> list[bool]:
        """Which columns align to the right: those after the first that hold no words."""
        return [
            column > 0 and not any(isinstance(row[column], str) and row[column][:1].isalpha() for row in self.rows)
            for column in range(len(self.header))
        ]


Block = str | Heading | Bullets | Table
Document = list[Block]


def record_table(records: Sequence[Mapping[str, Any]]) -> Table:
    """A column for every key that some record has."""
    header = list(dict.fromkeys(key for record in records for key in record))
    return Table(header, [[record.get(key) for key in header] for record in records])


class Printable(ABC):
    """Shows as its report, at a prompt and in a notebook."""

    @abstractmethod
    def document(self) -> Document: ...

    def __repr__(self) -> str:
        return as_text(self.document()).rstrip("\n")

    def _repr_html_(self) -> str:
        return as_html(self.document())


# Number formats. Reports, plots and the HTML page all use these, so that a value reads the same everywhere.


def _undefined(value: object) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def shown(value: object, digits: int = 3) -> str:
    """A metric such as "0.522", or "-" where it is undefined. Counts and text stay as they are."""
    if _undefined(value):
        return "-"
    return f"{value:.{digits}f}" if isinstance(value, float) else str(value)


def signed(difference: float, digits: int = 3) -> str:
    return "-" if math.isnan(difference) else f"{difference:+.{digits}f}"


def span(low: float, high: float, digits: int = 3) -> str:
    return "-" if math.isnan(low) else f"{shown(low, digits)} to {shown(high, digits)}"


def signed_span(low: float, high: float, digits: int = 3) -> str:
    return "-" if math.isnan(low) else f"{signed(low, digits)} to {signed(high, digits)}"


def percent(confidence: float) -> str:
    return f"{100 * confidence:g}%"


def f_name(beta: float) -> str:
    return f"F{beta:g}"


def p_value_text(p_value: float, digits: int = 3) -> str:
    """For a table: "0.032" or "<0.001"."""
    smallest = 10.0**-digits
    return f"<{shown(smallest, digits)}" if p_value < smallest else shown(p_value, digits)


def p_value_phrase(p_value: float) -> str:
    """For a sentence: "p = 0.032" or "p < 0.001"."""
    text = p_value_text(p_value)
    return f"p < {text[1:]}" if text.startswith("<") else f"p = {text}"


def threshold_text(threshold: float) -> str:
    """A score threshold, rounded down so that as it is shown it still keeps the detection that it was set at."""
    if not math.isfinite(threshold):
        return "-"
    digits = 4 if abs(threshold) < 0.99 else 7  # saturated scores differ only far behind the point
    return f"{float(Context(digits, ROUND_FLOOR).create_decimal(repr(float(threshold)))):.{digits}g}"


# The forms of a document.


def as_text(document: Document, width: int | None = None, colour: bool = False, encoding: str | None = None) -> str:
    """Plain text, for a terminal, a pipe or a file.

    Args:
        width: That of a terminal. Names are shortened to fit it, numbers never, and a table that is still too wide
            is split. Without it, each row of a table is whole, however long.
        encoding: Characters that it lacks are spelt out. By default, that of ``print``.
    """
    # A string that is made for ``print`` may as well go to a log file, which Python opens in the locale's encoding.
    file_encoding = encoding or locale.getpreferredencoding(False)
    text_encoding = encoding or getattr(sys.stdout, "encoding", None) or "utf-8"
    stroke = "─" if can_encode("─", text_encoding) and can_encode("─", file_encoding) else "-"
    page = width or PAGE_WIDTH

    def bold(line: str) -> str:
        return f"\x1b[1m{line}\x1b[0m" if colour else line

    def wrapped(text: str, first: str = "") -> str:
        indents = {"initial_indent": first, "subsequent_indent": " " * len(first)}
        # textwrap counts characters, so a wide one gets a filler. Chinese has no spaces, and may break anywhere.
        filled = "".join(char + "\0" * (cell_width(char) - 1) for char in printable(text, text_encoding))
        wide = "\0" in filled
        lines = textwrap.fill(filled, page - wide, break_long_words=wide, break_on_hyphens=False, **indents)  # type: ignore[arg-type]
        return lines.replace("\0", "")

    def ruled(table: Table) -> str:
        header, *rows = _aligned(table, width, text_encoding)
        rule = stroke * max(map(cell_width, [header, *rows]))
        if width and len(rule) > width and len(table.header) > 2:
            return "\n\n".join(map(ruled, table.halves()))
        if table.footer:
            rows[-1:] = [rule, bold(rows[-1])]
        return "\n".join([bold(header), rule, *rows])

    parts = []
    for block in document:
        if isinstance(block, Table):
            parts.append(ruled(block))
        elif isinstance(block, Bullets):
            parts.append("\n".join(wrapped(item, "- ") for item in block.items))
        else:
            parts.append(bold(wrapped(block.text)) if isinstance(block, Heading) else wrapped(block))
    return "\n\n".join(filter(None, parts)) + "\n"


def _aligned(table: Table, width: int | None, encoding: str) -> list[str]:
    """The lines of a table. Rich's would drop the ends of names and the digits of numbers to fit a narrow terminal."""
    cells = [[printable(cell, encoding) for cell in row] for row in table.cells()]
    columns, numeric = list(zip(*cells, strict=True)), table.numeric()
    widths = [max(map(cell_width, column)) for column in columns]
    gaps = len(columns) - 1
    gap = 2 if sum(widths) + 2 * gaps <= (width or PAGE_WIDTH) else 1
    ellipsis = "…" if can_encode("…", encoding) else "..."

    def narrowest(column: Sequence[str], is_numeric: bool) -> int:
        if not is_numeric:
            return _NARROWEST_NAME
        header, *numbers = map(cell_width, column)
        return max([_NARROWEST_HEADER if table.names_in_header else header, *numbers])

    limits = list(map(narrowest, columns, numeric))
    while width and (excess := sum(widths) + gap * gaps - width) > 0:
        spare = [own - limit for own, limit in zip(widths, limits, strict=True)]
        if (most := max(spare)) <= 0:
            break
        widths[spare.index(most)] -= max(1, min(excess, most) // 2)

    if width:
        cells = _shortened_cells(cells, widths, ellipsis)

    def padded(cell: str, room: int, right: bool) -> str:
        space = " " * (room - cell_width(cell))
        return space + cell if right else cell + space

    return [(" " * gap).join(map(padded, row, widths, numeric)).rstrip() for row in cells]


def _shortened_cells(cells: list[list[str]], widths: list[int], ellipsis: str) -> list[list[str]]:
    """The names of the header stay distinct from each other, and so do those of each column."""
    header, *rows = cells
    header_at = {width: shortened_apart(header, width, ellipsis) for width in set(widths)}
    columns = [shortened_apart([row[at] for row in rows], width, ellipsis) for at, width in enumerate(widths)]
    return [[header_at[width][at] for at, width in enumerate(widths)], *map(list, zip(*columns, strict=True))]


def as_markdown(document: Document) -> str:
    parts = []
    for block in document:
        if isinstance(block, Table):
            header, *rows = ([markdown_text(cell) for cell in row] for row in block.cells())
            rule = ["---:" if right else ":---" for right in block.numeric()]
            parts.append("\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows]))
        elif isinstance(block, Bullets):
            parts.append("\n".join(f"- {markdown_text(item)}" for item in block.items))
        else:
            parts.append(f"### {markdown_text(block.text)}" if isinstance(block, Heading) else markdown_text(block))
    return "\n\n".join(filter(None, parts)) + "\n"


def as_csv(table: Table) -> str:
    """At full precision, with empty cells for what is undefined."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [spreadsheet_text(cell) if isinstance(cell, str) else "" if _undefined(cell) else cell for cell in row]
        for row in [table.header, *table.rows, *([table.footer] if table.footer else [])]
    )
    return text.getvalue()


def as_html(document: Document) -> str:
    """A fragment for a notebook."""

    def tagged(tag: str, text: str) -> str:
        return f"<{tag}>{html.escape(printable(text))}</{tag}>"

    parts = []
    for block in document:
        if isinstance(block, Table):
            header, *rows = block.cells()
            head = "".join(tagged("th", cell) for cell in header)
            body = "".join(f"<tr>{''.join(tagged('td', cell) for cell in row)}</tr>" for row in rows)
            parts.append(f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>")
        elif isinstance(block, Bullets):
            parts.append(f"<ul>{''.join(tagged('li', item) for item in block.items)}</ul>")
        else:
            parts.append(tagged("h4", block.text) if isinstance(block, Heading) else tagged("p", block))
    # The classes keep a notebook from reading dollar signs in names as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
