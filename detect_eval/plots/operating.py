"""A detector's precision, recall and F-beta against the score threshold, FROC, and miss rate."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from detect_eval.analysis.confusion import confusion_matrix
from detect_eval.analysis.image_level import PRESENT, image_level, image_scores
from detect_eval.analysis.miss_rate import FROC_LEVELS, MISS_RATE_LEVELS, Froc
from detect_eval.analysis.score_curves import score_curve, score_curves
from detect_eval.analysis.thresholds.operating_points import Thresholds
from detect_eval.arrays import Floats
from detect_eval.classification.confusion import MAX_MATRIX_CLASSES
from detect_eval.classification.curves import ScoreCurve, count_by_score
from detect_eval.errors import require_type
from detect_eval.options import PathLike
from detect_eval.plots.classification import draw_lines, plot_roc, visible_points
from detect_eval.plots.confusion import plot_confusion
from detect_eval.plots.style import GREY, axes, finish, legend, line_style, literal, save
from detect_eval.report.document import f_name, threshold_text
from detect_eval.results import Result

_WITH_LEGEND_BESIDE = (8.6, 4.8)
_BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1.01, 1)}


def plot_score_curve(
    curve: ScoreCurve, ax: Axes | None = None, *, beta: float = 1, cut: float = math.nan, title: str = "All classes"
) -> Axes:
    """Precision, recall and F-beta against the score threshold, with a line at ``cut``.

    >>> from detect_eval import score_curve
    >>> plot_score_curve(score_curve("datasets/example/gt.json", "datasets/example/model_a.json")).get_title()
    'All classes'
    """
    require_type("curve", curve, ScoreCurve, "what score_curve returns")
    ax, counts = axes(ax, (7.4, 4.6)), curve.counts
    rates = {"Precision": counts.precision, "Recall": counts.recall, f_name(beta): counts.f_beta(beta)}
    handles, labels, scores = [], list(rates), curve.thresholds[1:]
    for index, rate in enumerate(rates.values()):
        kept = visible_points(scores, rate[1:])
        handles += ax.plot(scores[kept], rate[1:][kept], drawstyle="steps-post", **line_style(index))
    if math.isfinite(cut):
        handles.append(ax.axvline(cut, color=GREY, linestyle="--"))
        labels.append(f"threshold {threshold_text(cut)}")
    legend(ax, handles, labels, **_BESIDE)
    ax.set_ylim(-0.01, 1.01)
    return finish(ax, literal(title, 56), "Score threshold")


def plot_f_curves(curves: Mapping[str, ScoreCurve], ax: Axes | None = None, *, beta: float = 1) -> Axes:
    """Each class's F-beta against the score threshold.

    >>> from detect_eval import score_curves
    >>> plot_f_curves(score_curves("datasets/example/gt.json", "datasets/example/model_a.json")).get_title()
    'F1 of each class'
    """
    require_type("curves", curves, Mapping, "what score_curves returns")
    ax = axes(ax, _WITH_LEGEND_BESIDE)
    values = {name: curve.counts.f_beta(beta) for name, curve in curves.items()}
    lines = {name: (curves[name].thresholds[1:], f[1:], float(np.fmax.reduce(f))) for name, f in values.items()}
    legend(ax, *draw_lines(ax, lines, "best", drawstyle="steps-post"), **_BESIDE)
    ax.set_ylim(-0.01, 1.01)
    return finish(ax, f"{f_name(beta)} of each class", "Score threshold", f_name(beta))


def plot_froc(curves: Froc | Mapping[str, Froc], ax: Axes | None = None) -> Axes:
    """Recall against false positives per image, for one curve or several by name.

    >>> from detect_eval import froc
    >>> plot_froc(froc("datasets/example/gt.json", "datasets/example/model_a.json")).get_title()
    'FROC'
    """
    ax, levels = axes(ax, _WITH_LEGEND_BESIDE), _levels(FROC_LEVELS[0], FROC_LEVELS[-1])
    lines = {name: (levels, curve.recall_at(levels), curve.mean_recall) for name, curve in _by_name(curves).items()}
    legend(ax, *draw_lines(ax, lines, "mean"), **_BESIDE)
    ax.set(xscale="log", xlim=(levels[0], levels[-1]), ylim=(-0.01, 1.01))
    ax.set_xticks(FROC_LEVELS, [f"{level:g}" for level in FROC_LEVELS])
    ax.minorticks_off()
    return finish(ax, "FROC", "False positives per image", "Recall")


def plot_miss_rate(curves: Froc | Mapping[str, Froc], ax: Axes | None = None, *, metric: str = "LAMR") -> Axes:
    """Miss rate against false positives per image, both logarithmic. The shaded range is the one that is averaged.

    Args:
        metric: What the legend calls the log-average miss rate.

    >>> from detect_eval import froc
    >>> plot_miss_rate(froc("datasets/example/gt.json", "datasets/example/model_a.json")).get_title()
    'Miss rate'
    """
    ax, levels = axes(ax, _WITH_LEGEND_BESIDE), _levels(0.001, 10)
    lines = {
        name: (levels, curve.miss_rate_at(levels), curve.log_average_miss_rate)
        for name, curve in _by_name(curves).items()
    }
    legend(ax, *draw_lines(ax, lines, metric, best="low"), **_BESIDE)
    ax.axvspan(MISS_RATE_LEVELS[0], MISS_RATE_LEVELS[-1], color="#F5F5F5", zorder=0)
    lowest = min((rates[rates > 0].min(initial=0.1) for _, rates, _ in lines.values()), default=0.1)
    ax.set(xlim=(levels[0], levels[-1]), ylim=(0.8 * lowest, 1.05))
    ax.set(xscale="log", yscale="log")
    ax.set_yticks([tick for tick in (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1) if tick >= 0.8 * lowest])
    for axis in (ax.xaxis, ax.yaxis):
        axis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
    return finish(ax, "Miss rate", "False positives per image", "Miss rate")


def save_plots(found: Thresholds, folder: PathLike, others: Sequence[Result] = ()) -> list[Path]:
    """Write every plot of a choice of thresholds. ``others`` are further detectors for the image-level ROC."""
    result, iou, beta = found.result, found.iou_threshold, found.goal.beta
    curves = score_curves(result, iou=iou)
    rates = {name: Froc.of(curve, result.image_count, result.protocol) for name, curve in curves.items()}
    detectors = {Path(each.detections.source).name: each for each in (result, *others)}
    if len(detectors) <= len(others):
        detectors = {
            f"{letter}: {each.detections.source}": each
            for letter, each in zip(ascii_uppercase, (result, *others), strict=False)
        }
    any_class = {name: count_by_score(*image_scores(each)[1:]) for name, each in detectors.items()}
    by_class = {
        name: model.curves[PRESENT]
        for name, model in image_level(result, score_threshold=found.deployed).classes.items()
    }
    drawn = {
        "score-curve": plot_score_curve(score_curve(result, iou=iou), beta=beta, cut=found.overall.threshold),
        "f-curves": plot_f_curves(curves, beta=beta),
        "froc": plot_froc(rates),
        "miss-rate": plot_miss_rate(rates),
        "image-roc-classes": plot_roc(
            {name: by_class[name] for name in curves}, title="Does the image hold the class?"
        ),
    }
    if not all(math.isnan(curve.auc) for curve in any_class.values()):  # it takes images without objects
        drawn["image-roc"] = plot_roc(any_class, title="Does the image hold any object?")
    if len(found.classes) <= MAX_MATRIX_CLASSES - 1:
        drawn["confusion"] = plot_confusion(confusion_matrix(result, score_threshold=found.deployed, iou_threshold=iou))
    return [save(ax, Path(folder, f"{stem}.png")) for stem, ax in drawn.items()]


def _levels(low: float, high: float) -> Floats:
    return np.geomspace(low, high, 1000).astype(np.float64)


def _by_name(curves: Froc | Mapping[str, Froc]) -> Mapping[str, Froc]:
    require_type("curves", curves, Froc | Mapping, "what froc or froc_by_class returns")
    return {"model": curves} if isinstance(curves, Froc) else curves
