"""Values with their intervals, a row for each."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from detect_eval.plots.style import axes, literal

MOST_ROWS = 40


def interval_rows(
    names: Sequence[object], limits: Sequence[Sequence[float]], colours: Sequence[str], ax: Axes | None = None
) -> Axes:
    """A dot and a bar for each (value, low, high), from the top down."""
    ax = axes(ax, (7, 1.5 + 0.24 * max(len(names), 2)))
    (value, low, high), rows = np.reshape(limits, (-1, 3)).T, np.arange(len(names))
    if len(names):
        ax.hlines(rows, low, high, list(colours), linewidth=2)
        ax.scatter(value, rows, 26, list(colours), zorder=3)
    ax.set_yticks(rows, [literal(name, 30) for name in names], fontsize=9)
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)
    return ax
