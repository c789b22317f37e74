"""The plots of one evaluation. Those of precision, recall and AP read its curves, and never its matches."""

import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from detect_eval.analysis.arguments import (
    Inputs,
    ReportOptions,
    class_titles,
    scorecard_of,
)
from detect_eval.analysis.confusion import confusion_matrix
from detect_eval.analysis.miss_rate import froc_by_stratum
from detect_eval.analysis.score_curves import score_curve, score_curves
from detect_eval.arrays import Floats
from detect_eval.classification.confusion import MAX_MATRIX_CLASSES
from detect_eval.data import Label
from detect_eval.errors import require_type
from detect_eval.options import PathLike, checks_types
from detect_eval.plots.classification import draw_lines
from detect_eval.plots.confusion import plot_confusion
from detect_eval.plots.operating import plot_f_curves, plot_miss_rate, plot_score_curve
from detect_eval.plots.style import GREY, PALETTE, axes, finish, legend, literal, literals, save
from detect_eval.report.document import shown
from detect_eval.results import Result
from detect_eval.scorecard import Scorecard

MOST_CLASSES = 100  # with a line or a bar each
MOST_THRESHOLDS = 10

_SIZE = (8.6, 4.8)
_BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1.01, 1)}
_MEAN: dict[str, Any] = {"color": "#222222", "linewidth": 3, "zorder": 4}
_NAMED_EXTREMES = 5

Labels = Label | Iterable[Label] | None


def plot_pr_curves(
    result: Scorecard | Inputs, ax: Axes | None = None, *, classes: Labels = None, iou: float | None = None
) -> Axes:
    """Each class's interpolated precision against recall at one IoU, and their mean.

    Args:
        classes: Names or ids. By default every class that has objects; of many, the worst or their spread.
        iou: One of the result's thresholds. By default 0.5.

    >>> inputs = "datasets/example/gt.json", "datasets/example/model_a.json"
    >>> plot_pr_curves(inputs, iou=0.75).get_title()
    'Precision and recall at IoU 0.75'
    """
    result = scorecard_of(result)
    names, threshold, curves = _scored(result, classes), result.threshold_index(iou), result.curves
    ax, iou = axes(ax, _SIZE), result.protocol.iou_thresholds[threshold]
    _draw_classes(
        ax,
        curves.levels,
        curves.precision[0, threshold],
        curves.ap[0, threshold],
        names,
        f"AP{result.protocol.threshold_suffix(iou)}",
    )
    ax.set(xlim=(0, 1.005), ylim=(0, 1.02))
    return finish(ax, f"Precision and recall at {result.protocol.threshold_text(iou)}", "Recall", "Precision")


def plot_pr_by_iou(result: Scorecard | Inputs, ax: Axes | None = None, *, classes: Labels = None) -> Axes:
    """A curve for each IoU threshold, averaged over ``classes``. Of many thresholds, ten are drawn.

    >>> inputs = "datasets/example/gt.json", "datasets/example/model_a.json"
    >>> plot_pr_by_iou(inputs, classes="car").get_title()
    'Precision and recall: car'
    """
    result = scorecard_of(result)
    names, thresholds, curves = _scored(result, classes), result.protocol.iou_thresholds, result.curves
    ax, rows = axes(ax, _SIZE), list(names)
    drawn = np.unique(np.linspace(0, len(thresholds) - 1, MOST_THRESHOLDS if names else 0).round().astype(int))
    handles, labels = [], []
    for threshold, colour in zip(drawn, colormaps["viridis"](np.linspace(0, 0.9, len(drawn))), strict=True):
        handles += ax.plot(curves.levels, curves.precision[0, threshold][:, rows].mean(1), color=colour, linewidth=1.8)
        ap = float(curves.ap[0, threshold, rows].mean())
        labels.append(f"{result.protocol.threshold_text(thresholds[threshold])} (AP {shown(ap)})")
    legend(ax, handles, labels, **_BESIDE)
    _say_if_empty(ax, names)
    ax.set(xlim=(0, 1.005), ylim=(0, 1.02))
    subject = literal(names[rows[0]]) if len(rows) == 1 else f"mean of {len(rows):,} classes"
    return finish(ax, f"Precision and recall: {subject}", "Recall", "Precision")


def plot_ap_by_iou(result: Scorecard | Inputs, ax: Axes | None = None, *, classes: Labels = None) -> Axes:
    """Each class's AP against the IoU threshold, and their mean. Without scores, its F1.

    >>> inputs = "datasets/example/gt.json", "datasets/example/model_a.json"
    >>> plot_ap_by_iou(inputs).get_title()
    'AP at each IoU threshold'
    """
    result = scorecard_of(result)
    names, thresholds = _scored(result, classes), np.array(result.protocol.iou_thresholds)
    metric, values = result.by_threshold()
    ax = axes(ax, _SIZE)
    _draw_classes(ax, thresholds, values, values.mean(0), names, metric)
    if len(thresholds) <= MOST_THRESHOLDS:
        ax.set_xticks(thresholds, [f"{threshold:.3g}" for threshold in thresholds])
    ax.set_ylim(0, 1.02)
    name = f"{result.protocol.measure} threshold"
    return finish(ax, f"{metric} at each {name}", name, metric)


def plot_ap_per_class(result: Scorecard | Inputs, ax: Axes | None = None, *, classes: Labels = None) -> Axes:
    """A bar for each class, the best first. Past ``MOST_CLASSES``, a profile of all with the two ends named.

    >>> inputs = "datasets/example/gt.json", "datasets/example/model_a.json"
    >>> plot_ap_per_class(inputs).get_title()
    'AP of each class (dashed: mean, 0.522)'
    """
    result = scorecard_of(result)
    names = _scored(result, classes)
    metric = result.headline
    ap = result.class_columns[metric][list(names)]
    order = np.argsort(-ap * result.direction(), kind="stable")
    ap, ranked = ap[order], np.array(list(names.values()), object)[order].tolist()
    if len(ap) > MOST_CLASSES:
        return _ap_profile(axes(ax, _SIZE), ap, ranked, metric)
    ax = axes(ax, (7.4, 1.5 + len(ap) * (0.32 if len(ap) <= 20 else 0.17)))
    font = min(10.0, 0.75 * 72 * ax.bbox.height / ax.figure.dpi / max(len(ap), 1) + 1)
    bars = ax.barh(range(len(ap)), ap, height=0.72, color=PALETTE[0])
    backing = {"facecolor": "white", "linewidth": 0, "pad": 0.4}
    ax.bar_label(bars, [shown(value) for value in ap], padding=3, fontsize=font, bbox=backing, zorder=4)
    ax.set_yticks(range(len(ap)), literals(ranked), fontsize=font)
    ax.tick_params(axis="y", length=0)
    ax.set(xlim=(0, 1.1), xticks=np.linspace(0, 1, 6), ylim=(max(len(ap), 1) - 0.4, -0.6))
    if len(ap) > 1:
        ax.axvline(ap.mean(), color=PALETTE[1], linestyle="--", linewidth=1.2, zorder=1.5)
    _say_if_empty(ax, names)
    mean = f" (dashed: mean, {shown(ap.mean())})" if len(ap) > 1 else ""
    finish(ax, f"{metric} of each class{mean}", metric).yaxis.grid(False)
    return ax


def _ap_profile(ax: Axes, ap: Floats, names: list[str], metric: str) -> Axes:
    ax.stairs(ap, np.arange(len(ap) + 1) + 0.5, fill=True, color=PALETTE[0])
    ax.axhline(ap.mean(), color=PALETTE[1], linestyle="--", linewidth=1.2)
    lines = [f"{shown(value)}  {name}" for value, name in zip(ap, literals(names, 24), strict=True)]
    zeros = [f"{(ap == 0).sum():,} with {metric} 0"] * bool(ap[-1] == 0)
    ends = ["Best", *lines[:_NAMED_EXTREMES], "", "Worst", *lines[-_NAMED_EXTREMES:], "", *zeros]
    ax.text(1.02, 1, "\n".join(ends), transform=ax.transAxes, va="top", fontsize=9, linespacing=1.5)
    ax.set(xlim=(0.5, len(ap) + 0.5), ylim=(0, 1.02))
    title = f"{metric} of {len(ap):,} classes (dashed: mean, {shown(ap.mean())})"
    return finish(ax, title, "Classes, from the best to the worst", metric)


def _draw_classes(ax: Axes, x: Floats, y: Floats, ap: Floats, names: dict[int, str], ap_name: str = "AP") -> None:
    """The named classes of (N, K) values, as lines or as bands of their spread, and their mean. ``ap`` is (K,)."""
    rows = list(names)
    dots: dict[str, Any] = {"marker": "o", "markersize": 6} if len(x) == 1 else {}
    if len(rows) <= MOST_CLASSES or dots:
        lines = {name: (x, y[:, at], float(ap[at])) for at, name in names.items()}
        handles, labels = draw_lines(ax, lines, ap_name, **dots)
    else:
        handles, labels = [], []
        for share, opacity in ((90, 0.15), (50, 0.35)):
            low, high = np.percentile(y[:, rows], (50 - share / 2, 50 + share / 2), axis=1)
            handles.append(ax.fill_between(x, low, high, color=PALETTE[0], alpha=opacity, linewidth=0))
            labels.append(f"middle {share}% of {len(rows):,} classes")
    if len(rows) > 1:
        handles[:0] = ax.plot(x, y[:, rows].mean(1), **_MEAN, **dots)
        labels.insert(0, f"mean ({ap_name} {shown(ap[rows].mean())})")
    legend(ax, handles, labels, **_BESIDE)
    _say_if_empty(ax, names)


def _scored(result: Scorecard, classes: Labels) -> dict[int, str]:
    """The name of each wanted class that has objects, by its index in the catalogue."""
    titles = class_titles(result)
    labels = [classes] if isinstance(classes, str | int | np.integer) else classes
    wanted = titles if labels is None else map(result.class_index, labels)
    return {at: titles[at] for at in wanted if at in titles and result.class_sizes["objects"][at]}


def _say_if_empty(ax: Axes, names: dict[int, str]) -> None:
    if not names:
        ax.text(0.5, 0.5, "No objects", transform=ax.transAxes, ha="center", color=GREY)


@checks_types
def write_plots(result: Scorecard | Inputs, folder: PathLike, **options: Unpack[ReportOptions]) -> list[Path]:
    """Write PNG files into the folder and return their paths. Plots that the result cannot give are left out.

    >>> from tempfile import TemporaryDirectory
    >>> inputs = "datasets/example/gt.json", "datasets/example/model_a.json"
    >>> with TemporaryDirectory() as folder:
    ...     [path.name for path in write_plots(inputs, folder, protocol="voc12")]
    ['pr-curves.png', 'ap-per-class.png', 'score-curve.png', 'f-curves.png', 'confusion.png']
    """
    result = scorecard_of(result, None, options)
    require_type("folder", folder, str | os.PathLike, "the path of a folder")
    metric, has_several = result.headline.lower(), len(result.protocol.iou_thresholds) > 1
    drawn = {"pr-curves": plot_pr_curves(result)} if result.has_scores else {}
    drawn[f"{metric}-per-class"] = plot_ap_per_class(result)
    if has_several and result.has_scores:
        drawn["pr-by-iou"] = plot_pr_by_iou(result)
    if has_several:
        drawn[f"{metric}-by-iou"] = plot_ap_by_iou(result)
    if isinstance(result, Result) and result.has_scores:
        shared = math.nan if np.ndim(result.score_threshold) else float(result.score_threshold)
        drawn["score-curve"] = plot_score_curve(score_curve(result), cut=shared)
        drawn["f-curves"] = plot_f_curves(score_curves(result))
    if isinstance(result, Result) and result.layout.reads_miss_rates:
        drawn["miss-rate"] = plot_miss_rate(froc_by_stratum(result), metric="MR")
    if isinstance(result, Result) and len(result.classes) < MAX_MATRIX_CLASSES:
        drawn["confusion"] = plot_confusion(confusion_matrix(result))
    return [save(ax, Path(folder, f"{stem}.png")) for stem, ax in drawn.items()]
