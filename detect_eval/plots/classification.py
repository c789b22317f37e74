"""ROC and precision-recall curves of classifiers."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from detect_eval.arrays import Floats, Ints
from detect_eval.classification.confusion import ConfusionMatrix
from detect_eval.classification.curves import ScoreCurve
from detect_eval.classification.model_summary import MAX_LISTED_MATRIX
from detect_eval.classification.summary import Summary
from detect_eval.errors import require_type
from detect_eval.options import PathLike, checks_types
from detect_eval.plots.confusion import plot_confusion
from detect_eval.plots.style import GREY, PALETTE, axes, file_names, finish, legend, line_style, literal, literals, save
from detect_eval.report.document import shown

NAMED_LINES = 2 * len(PALETTE)
_STEPS = 4_000  # finer than any screen or print


@checks_types
def plot_roc(curves: ScoreCurve | Mapping[Any, ScoreCurve], ax: Axes | None = None, title: str = "ROC") -> Axes:
    """One curve, or several by name, with the line of chance.

    >>> from detect_eval.classification import score_curve
    >>> plot_roc(score_curve([1, 1, 0, 0], [0.9, 0.4, 0.6, 0.1])).get_xlabel()
    'False-positive rate'
    """
    named = _by_name(curves)
    ax = axes(ax, (5.6, 5.4))
    chance = ax.plot([0, 1], [0, 1], color=GREY, linestyle=":", linewidth=1.2)
    lines = {name: (curve.fpr, curve.tpr, curve.auc) for name, curve in named.items()}
    handles, labels = draw_lines(ax, lines, "AUC")
    legend(ax, [*handles, *chance], [*labels, "chance"], loc="lower right")
    ax.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    return finish(ax, literal(title, 56), "False-positive rate", "True-positive rate (recall)")


@checks_types
def plot_precision_recall(
    curves: ScoreCurve | Mapping[Any, ScoreCurve], ax: Axes | None = None, title: str = "Precision and recall"
) -> Axes:
    """Drawn as the steps whose area is AP. Chance, the share of positives, is shown if all curves agree on it.

    >>> from detect_eval.classification import score_curve
    >>> plot_precision_recall(score_curve([1, 1, 0, 0], [0.9, 0.4, 0.6, 0.1])).get_xlabel()
    'Recall'
    """
    named = _by_name(curves)
    ax = axes(ax, (5.6, 5.4))
    lines = {
        name: (curve.recall, np.nan_to_num(curve.precision, nan=curve.precision[:2][-1]), curve.average_precision)
        for name, curve in named.items()
    }
    handles, labels = draw_lines(ax, lines, "AP", drawstyle="steps-pre")
    shares = {curve.precision[-1] for curve in named.values()}
    if len(shares) == 1:
        handles.append(ax.axhline(shares.pop(), color=GREY, linestyle=":", linewidth=1.2))
        labels.append("chance")
    legend(ax, handles, labels, loc="lower left")
    ax.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    return finish(ax, literal(title, 56), "Recall", "Precision")


def _by_name(curves: ScoreCurve | Mapping[Any, ScoreCurve]) -> Mapping[Any, ScoreCurve]:
    require_type("curves", curves, ScoreCurve | Mapping, "what score_curve returns, or a dict of such curves")
    for curve in curves.values() if isinstance(curves, Mapping) else ():
        require_type("Each curve", curve, ScoreCurve, "what score_curve returns")
    return {"model": curves} if isinstance(curves, ScoreCurve) else curves


def draw_lines(
    ax: Axes, lines: Mapping[Any, tuple[Floats, Floats, float]], measure: str, best: str = "high", **options: Any
) -> tuple[list[Any], list[str]]:
    """Draw each name's (x, y, value of the measure), and return a legend's handles and labels.

    When there are too many lines to tell apart, the worst are named and the others are grey.
    """
    named = list(lines)
    if len(named) > NAMED_LINES:
        merit = np.array([value for _, _, value in lines.values()]) * (1 if best == "high" else -1)
        named = [named[at] for at in merit.argsort(kind="stable")[: len(PALETTE)]]
    handles: list[Any] = []
    labels, others = [], []
    shown_name = dict(zip(named, literals(named, 24), strict=True))
    for name in [*named, *(name for name in lines if name not in named)]:
        x, y, value = lines[name]
        kept = visible_points(x, y)
        if name in named:
            handles += ax.plot(x[kept], y[kept], **line_style(len(handles)), **options, zorder=3)
            labels.append(f"{shown_name[name]} ({measure} {shown(value)})")
        else:
            others.append(np.column_stack((np.append(x[kept], [np.nan]), np.append(y[kept], [np.nan]))))
    if others:  # one line with gaps draws far quicker than a thousand lines
        handles += ax.plot(*np.concatenate(others).T, color="#CCCCCC", linewidth=0.7, **options)
        labels.append(f"{len(others):,} better ones")
    return handles, labels


def visible_points(x: Floats, y: Floats) -> Ints:
    """The points of a curve that can be seen: the first and last of each run that stays within one tiny square."""
    keep = np.ones(len(x), np.bool_)
    if len(x) > _STEPS:
        moves = (np.diff(np.floor(x * _STEPS)) != 0) | (np.diff(np.floor(y * _STEPS)) != 0)
        keep[1:-1] = moves[1:] | moves[:-1]
    return np.flatnonzero(keep)


def _rounded(confusion: ConfusionMatrix) -> ConfusionMatrix:
    """Sums of weights with few enough digits to be written in the cells."""
    return replace(confusion, count=np.array([float(f"{weight:.4g}") for weight in confusion.count]))


@checks_types
def save_plots(summary: Summary, folder: PathLike) -> list[Path]:
    """Write roc.png and pr.png for the positive class, and each model's own plots.

    >>> from tempfile import TemporaryDirectory
    >>> from detect_eval.classification import summarize
    >>> with TemporaryDirectory() as folder:
    ...     [path.name for path in save_plots(summarize([1, 0], predicted={"net": [1, 0]}), folder)]
    ['confusion.png']
    """
    require_type("summary", summary, Summary, "what summarize returns")
    drawn: dict[str, Axes] = {}
    if single := summary.positive_curves():
        drawn |= {"roc": plot_roc(single), "pr": plot_precision_recall(single)}
    for model, stem in zip(summary.models, file_names(model.name for model in summary.models), strict=True):
        ending = f"-{stem}" if len(summary.models) > 1 else ""
        if model.areas and (len(model.curves) > 2 or not single):
            drawn[f"roc-classes{ending}"] = plot_roc(model.curves, title="ROC of each class against the rest")
            drawn[f"pr-classes{ending}"] = plot_precision_recall(model.curves)
        if len(model.confusion.classes) <= MAX_LISTED_MATRIX:
            title = model.name + ("" if model.threshold is None else f", score threshold {model.threshold:g}")
            confusion = _rounded(model.confusion) if summary.weighted else model.confusion
            drawn[f"confusion{ending}"] = plot_confusion(confusion, title=title)
    return [save(ax, Path(folder, f"{stem}.png")) for stem, ax in drawn.items()]
