"""What every figure shares: its Axes, colours, users' text kept literal, and saving.

A plot starts with ``axes(ax)``, passes each user's name through ``literal``, and ends with ``return finish(ax, ...)``.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import font_manager, rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from detect_eval.errors import require_type
from detect_eval.io.output import atomic_file
from detect_eval.options import PathLike, checks_types
from detect_eval.report.text import printable, shortened, shortened_apart

# Okabe and Ito's colours, which stay apart under colour blindness. Their yellow is too faint for a line on white.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#999999"
DPI = 130

_DASHES = ("-", "--", "-.", ":")
_BASE_FONT = "DejaVu Sans"  # comes with Matplotlib
_CJK_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "Noto Sans SC",
    "Source Han Sans SC",
    "Microsoft YaHei",
    "SimHei",
    "Yu Gothic",
    "Malgun Gothic",
    "PingFang SC",
    "Hiragino Sans GB",
    "Arial Unicode MS",
    "WenQuanYi Micro Hei",
    "WenQuanYi Zen Hei",
    "Droid Sans Fallback",
)
_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|com\d|lpt\d", re.IGNORECASE)
MOST_ROWS = 40


class NotebookAxes(Axes):
    """Axes that a notebook shows as a picture, although pyplot has never heard of them."""

    def _repr_png_(self) -> bytes:
        return picture(self)


def axes(ax: Axes | None = None, size: tuple[float, float] = (6.4, 4.6)) -> Axes:
    """The given Axes, or new ones on a figure of their own, ``size`` inches wide and high."""
    require_type("ax", ax, Axes | None, "Matplotlib's Axes")
    if ax is None:
        ax = Figure(figsize=size, layout="constrained").add_subplot(axes_class=NotebookAxes)
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def line_style(index: int) -> dict[str, Any]:
    """Keywords for the ``index``-th line of a plot. Once the colours run out, dashes tell lines apart."""
    turn, colour = divmod(index, len(PALETTE))
    return {"color": PALETTE[colour], "linestyle": _DASHES[turn % len(_DASHES)], "linewidth": 1.6}


def literal(text: object, width: int = 32) -> str:
    """A user's text as Matplotlib must be given it: at most ``width`` cells, and never read as mathematics.

    A character that no installed font has is spelt as its code, so that two names never show as the same empty boxes.
    """
    shown = shortened(printable(str(text)), width)
    if not shown.isascii():
        spelt = "".join(char if _drawable(char) else char.encode("unicode_escape").decode() for char in shown)
        shown = shortened(spelt, width)
    return shown.replace("$", r"\$")


def literals(names: Iterable[object], width: int = 32) -> list[str]:
    """Each name as a ``literal``, shortened so that they can still be told apart."""
    return [literal(name, width) for name in shortened_apart([printable(str(name)) for name in names], width)]


def legend(ax: Axes, handles: Sequence[Artist], labels: Sequence[str], **options: Any) -> None:
    """A legend of ``literal`` labels. Matplotlib's own leaves out any label that starts with an underscore."""
    if handles:
        box = ax.legend(handles, ["label"] * len(labels), **{"frameon": False, "fontsize": 9, **options})
        for text, label in zip(box.get_texts(), labels, strict=True):
            text.set_text(label)


def finish(ax: Axes, title: str = "", xlabel: str = "", ylabel: str = "", grid: bool = True) -> Axes:
    """Label the Axes, and give all their text the fonts that it needs. Call it last."""
    ax.set(**{name: text for name, text in {"xlabel": xlabel, "ylabel": ylabel}.items() if text})
    if title:
        ax.set_title(title, y=1)  # without a height, Matplotlib measures every tick label to find one
    if grid:
        ax.grid(color="#E6E6E6", linewidth=0.7)
        ax.set_axisbelow(True)
    _set_fonts(ax)
    return ax


def picture(ax: Axes | Figure, format: str = "png") -> bytes:
    """The whole figure as a file's bytes."""
    figure = ax if isinstance(ax, Figure) else ax.figure.figure
    _set_fonts(figure)
    drawn, layout, own_dpi = BytesIO(), figure.get_layout_engine(), figure.dpi
    # Without these two, a figure that has no layout engine would get the one that the user's matplotlibrc asks for.
    with rc_context({"figure.autolayout": False, "figure.constrained_layout.use": False}):
        try:
            figure.dpi = DPI
            if layout is not None and format == "png":  # savefig would draw everything once more, only for this
                layout.execute(figure)
                figure.set_layout_engine(None)
            figure.savefig(drawn, format=format, dpi=DPI)
        finally:
            figure.dpi = own_dpi
            figure.set_layout_engine(layout)
    return drawn.getvalue()


@checks_types
def save(ax: Axes | Figure, path: PathLike) -> Path:
    """Write the figure whole or not at all, in the format of the path's extension (PNG without one).

    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     save(axes(), f"{folder}/empty.svg").name
    'empty.svg'
    """
    require_type("ax", ax, Axes | Figure, "what a plot returns, or a Figure")
    drawn = picture(ax, Path(path).suffix[1:].lower() or "png")
    with atomic_file(path) as file:
        file.write(drawn)
    return Path(path)


def file_names(names: Iterable[object]) -> list[str]:
    """A stem for each name that is safe on every system, and that differs from the others even if case is ignored."""
    stems, taken = [], set()
    for name in names:
        base = re.sub(r"[^\w-]+", "_", str(name)).strip("_-")[:50] or "unnamed"
        stem = base = base + "_" if _WINDOWS_DEVICE.fullmatch(base) else base
        copy = 1
        while stem.casefold() in taken:
            copy += 1
            stem = f"{base}-{copy}"
        taken.add(stem.casefold())
        stems.append(stem)
    return stems


@cache
def _families() -> tuple[str, ...]:
    """Only fonts that are installed: Matplotlib logs a complaint about each missing one, for each piece of text."""
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return _BASE_FONT, *(family for family in _CJK_FONTS if family in installed)


@cache
def _drawable(char: str) -> bool:
    paths = (font_manager.findfont(font_manager.FontProperties(family=[family])) for family in _families())
    return any(font_manager.get_font(path).get_char_index(ord(char)) for path in paths)


def _set_fonts(artist: Artist) -> None:
    for text in artist.findobj(Text):
        if not text.get_text().isascii():
            text.set_fontfamily(list(_families()))


def interval_rows(
    names: Sequence[object], limits: Sequence[Sequence[float]], colours: Sequence[str], ax: Axes | None = None
) -> Axes:
    """A dot and a bar for each (value, low, high), from the top down."""
    ax = axes(ax, (7, 1.5 + 0.24 * max(len(names), 2)))
    (value, low, high), rows = np.reshape(limits, (-1, 3)).T, np.arange(len(names))
    if len(names):
        ax.hlines(rows, low, high, list(colours), linewidth=2)
        ax.scatter(value, rows, 26, list(colours), zorder=3)
    ax.set_yticks(rows, literals(names, 30), fontsize=9)
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)
    return ax
