"""The confusion matrix of a classifier, or of a detector with its background row and column."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from detect_eval.analysis.confusion import background_name
from detect_eval.arrays import Ints
from detect_eval.errors import require_type
from detect_eval.options import checks_types
from detect_eval.plots.style import GREY, axes, finish, literal, literals

MOST_CLASSES = 100
_MOST_WITH_NUMBERS = 25


@runtime_checkable
class Confusion(Protocol):
    """Rows are true classes and columns predicted ones. A row and a column beyond ``classes`` are the background."""

    @property
    def classes(self) -> Sequence[object]: ...

    @property
    def matrix(self) -> Ints: ...


@checks_types
def plot_confusion(confusion: Confusion, ax: Axes | None = None, title: str = "Confusion matrix") -> Axes:
    """Counts, on a logarithmic colour scale with empty cells white.

    Rows are not normalised: that would show one false positive and a thousand in the same colour. Past
    ``MOST_CLASSES``, the classes with the most mistakes are kept and the others are summed into one row and column.

    >>> from detect_eval import confusion_matrix
    >>> inputs = "datasets/example/gt.json", "datasets/example/model_a.json"
    >>> plot_confusion(confusion_matrix(*inputs)).get_title()
    'Confusion matrix'
    """
    require_type("confusion", confusion, Confusion, "what confusion_matrix returns")
    matrix, names = confusion.matrix, literals(confusion.classes, 22)
    background = len(matrix) > len(names)
    if len(names) > MOST_CLASSES:
        matrix, names = _most_confused(matrix, names)
    names += [background_name(names)] * background
    size = len(names)
    side = float(np.clip(0.5 * size, 3.2, 7.5) if size <= 50 else 0.135 * size + 0.75)
    margin = 0.075 * max(map(len, names), default=0) + 0.8
    ax = axes(ax, (side + margin + 1, side + margin))
    if size:
        colours = ListedColormap(colormaps["Blues"](np.linspace(0.18, 1, 256)))
        norm = LogNorm(1, max(int(matrix.max()), 10))
        image = ax.imshow(np.ma.masked_equal(matrix, 0), colours, norm, interpolation="nearest")
        bar = ax.figure.colorbar(image, ax=ax, shrink=0.7, aspect=30, label="Count", ticks=LogLocator())
        bar.formatter, bar.minorlocator = StrMethodFormatter("{x:,.0f}"), NullLocator()
        if size <= _MOST_WITH_NUMBERS:
            _write_counts(ax, matrix, norm, side / size, background)
    upright = max(map(len, names), default=0) * 0.09 > side / max(size, 1)
    font = 10 if size <= _MOST_WITH_NUMBERS else 7.5
    ax.set_xticks(range(size), names, rotation=90 * upright, fontsize=font)
    ax.set_yticks(range(size), names, fontsize=font)
    ax.spines[:].set(visible=True, color=GREY)
    ax.tick_params(length=0)
    for edge in np.arange(1, size, 1) if size <= _MOST_WITH_NUMBERS else np.arange(5, size, 5):
        _rule(ax, edge - 0.5, "#E6E6E6")
    if not background:
        return finish(ax, literal(title, 48), "Predicted", "True", grid=False)
    _rule(ax, size - 1.5, "black")
    xlabel, ylabel = "Detected as (last column: missed)", "True class (last row: false positive)"
    return finish(ax, literal(title, 48), xlabel, ylabel, grid=False)


def _rule(ax: Axes, at: float, colour: str) -> None:
    ax.axhline(at, color=colour, linewidth=0.6)
    ax.axvline(at, color=colour, linewidth=0.6)


def _write_counts(ax: Axes, matrix: Ints, norm: LogNorm, cell_inches: float, background: bool) -> None:
    font = min(11, 105 * cell_inches / max(len(str(matrix.max())), 2))
    for (row, column), count in np.ndenumerate(matrix):
        if count or (len(matrix) <= 5 and not (background and row == column == len(matrix) - 1)):
            colour = "white" if count and norm(float(count)) > 0.55 else "black"
            ax.text(column, row, str(count), ha="center", va="center", fontsize=font, color=colour, in_layout=False)


def _most_confused(matrix: Ints, names: list[str]) -> tuple[Ints, list[str]]:
    mistakes = (matrix.sum(axis=0) + matrix.sum(axis=1) - 2 * matrix.diagonal())[: len(names)]
    kept = np.sort(np.argsort(-mistakes, kind="stable")[: MOST_CLASSES - 1])
    order = np.concatenate((kept, np.setdiff1d(np.arange(len(matrix)), kept)))
    starts = [*range(MOST_CLASSES), *range(len(names), len(matrix))]
    merged = np.add.reduceat(np.add.reduceat(matrix[order], starts)[:, order], starts, axis=1)
    return merged, [*(names[at] for at in kept), f"{len(names) - len(kept):,} others"]
