"""Error costs, the reliability diagram and slices."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from detect_eval.analysis.explain import Explanation
from detect_eval.analysis.explain.error_types import TYPES
from detect_eval.analysis.explain.score_quality import Calibration
from detect_eval.classification.confusion import MAX_MATRIX_CLASSES
from detect_eval.data import Label
from detect_eval.errors import UsageError, quoted, require_type
from detect_eval.options import PathLike
from detect_eval.plots.confusion import plot_confusion
from detect_eval.plots.style import (
    GREY,
    MOST_ROWS,
    PALETTE,
    axes,
    file_names,
    finish,
    interval_rows,
    legend,
    literal,
    literals,
    save,
)
from detect_eval.report.document import percent, shown


def _gain(explanation: Explanation) -> str:
    overlap = explanation.result.protocol.threshold_text(explanation.iou_threshold)
    return f"{explanation.errors.metric} {explanation.errors.verb} at {overlap} by fixing each alone"


def plot_errors(explanation: Explanation, label: Label | None = None, ax: Axes | None = None) -> Axes:
    """What each type of error costs all classes, or the one given by name or id.

    >>> from detect_eval import explain
    >>> found = explain("datasets/example/gt.json", "datasets/example/model_a.json")
    >>> plot_errors(found, "bus").get_title()
    'What each error costs: bus'
    """
    require_type("explanation", explanation, Explanation, "what explain returns")
    detail = None if label is None else explanation.of_class(label)
    errors = detail.errors if detail else explanation.errors.to_dict()
    ax, cost = axes(ax, (6.4, 3.2)), np.array([errors[name]["cost"] for name in TYPES])
    bars = ax.barh(TYPES, np.nan_to_num(cost), color=PALETTE[: len(TYPES)])
    ax.bar_label(bars, [shown(value) for value in cost], padding=3, fontsize=9)
    ax.set(xlim=(0, 1.15 * max(np.nan_to_num(cost).max(), 0.01)), ylim=(len(TYPES) - 0.4, -0.6))
    return finish(ax, "What each error costs" + (f": {literal(detail.name)}" if detail else ""), _gain(explanation))


def plot_class_errors(explanation: Explanation, ax: Axes | None = None) -> Axes:
    """The costs of each class. Past ``MOST_ROWS`` classes, of those with the most objects.

    >>> from detect_eval import explain
    >>> found = explain("datasets/example/gt.json", "datasets/example/model_a.json")
    >>> plot_class_errors(found).get_title()
    'Errors by class'
    """
    require_type("explanation", explanation, Explanation, "what explain returns")
    rows, errors = explanation.class_rows, explanation.errors
    scored = sorted((index for index in rows if rows[index]["objects"]), key=lambda index: -rows[index]["objects"])
    costs = np.array([errors.class_cost[name] for name in TYPES])
    drawn = sorted(scored[:MOST_ROWS], key=lambda index: -costs[:, index].sum())
    ax, places, costs = axes(ax, (7.6, 1.7 + 0.24 * max(len(drawn), 3))), np.arange(len(drawn)), costs[:, drawn]
    starts = costs.cumsum(0) - costs
    bars = [ax.barh(places, costs[at], left=starts[at], color=PALETTE[at]) for at in range(len(TYPES))]
    ax.set_yticks(places, literals((rows[index]["name"] for index in drawn), 26), fontsize=9)
    ax.set(xlim=(0, 1.03 * costs.sum(0).max(initial=0.01)), ylim=(max(len(drawn), 1) - 0.4, -0.6))
    legend(ax, [bar[0] for bar in bars if len(bar)], TYPES, loc="upper left", bbox_to_anchor=(1, 1))
    share = f": the {len(drawn)} largest of {len(scored):,}" if len(drawn) < len(scored) else ""
    return finish(ax, f"Errors by class{share}", _gain(explanation))


def plot_reliability(calibration: Calibration, ax: Axes | None = None) -> Axes:
    """Precision against score, with each bin's count. Points under the diagonal are overconfident.

    >>> from detect_eval import explain
    >>> found = explain("datasets/example/gt.json", "datasets/example/model_a.json")
    >>> plot_reliability(found.calibration).get_title()
    'Reliability: D-ECE 0.054'
    """
    require_type("calibration", calibration, Calibration, "the calibration of an explanation")
    ax, filled = axes(ax, (5.2, 5.2)), calibration.count > 0
    score, precision, count = calibration.mean_score[filled], calibration.precision[filled], calibration.count[filled]
    ax.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
    ax.plot(score, precision, color=PALETTE[0], marker="o", clip_on=False)
    for x, y, size in zip(score.tolist(), precision.tolist(), count.tolist(), strict=True):
        offset = (4, -11) if y > 0.93 else (-2, 6)
        ax.annotate(f"{size:,}", (x, y), offset, textcoords="offset points", fontsize=7.5, color="#555555", ha="center")
    ax.set(xlim=(0, 1), ylim=(0, 1.02), aspect="equal")
    title = "Reliability: " + ("undefined" if calibration.reason else f"D-ECE {shown(calibration.d_ece)}")
    return finish(ax, title, "Mean score (numbers count the detections in a bin)", "Precision")


def plot_slices(explanation: Explanation, field: str, ax: Axes | None = None) -> Axes:
    """AP for each value of a field, beside that of all images. Past ``MOST_ROWS`` values, the worst.

    >>> from detect_eval import explain
    >>> found = explain("datasets/example/gt.json", "datasets/example/model_a.json", by="time_of_day", resamples=50)
    >>> plot_slices(found, "time_of_day").get_title()
    'AP by time_of_day'
    """
    require_type("explanation", explanation, Explanation, "what explain returns")
    if field not in explanation.slices:
        raise UsageError(f"The explanation has no slices by {quoted(field)}. Give explain by={field!r}.")
    metric = explanation.result.headline
    parts = every = [part for part in explanation.slices[field] if part.objects]
    if len(every) > MOST_ROWS:
        parts = sorted(every, key=lambda part: part.metrics[metric].value * explanation.result.direction())[:MOST_ROWS]
    names = [f"{part.value} ({len(part.images):,})" for part in parts]
    ax = interval_rows(names, [part.metrics[metric][:3] for part in parts], [PALETTE[0]] * len(parts), ax)
    ax.axvline(explanation.result.metrics[metric], color=GREY, linestyle="--", linewidth=1)
    share = f": the worst {len(parts)} of {len(every):,}" if len(parts) < len(every) else ""
    xlabel = f"{metric} with its {percent(explanation.draws.resampling.confidence)} interval (dashed: all images)"
    return finish(ax, f"{metric} by {literal(field)}{share}", xlabel, "Value (images)")


def save_plots(explanation: Explanation, folder: PathLike) -> list[Path]:
    """Write every plot of an explanation."""
    drawn = {"errors": plot_errors(explanation), "errors-by-class": plot_class_errors(explanation)}
    if not explanation.calibration.reason:
        drawn["reliability"] = plot_reliability(explanation.calibration)
    if len(explanation.class_rows) < MAX_MATRIX_CLASSES:
        drawn["confusion"] = plot_confusion(explanation.confusion)
    focus = [explanation.class_rows[index] for index in explanation.focus]
    for stem, row in zip(file_names(row["name"] for row in focus), focus, strict=True):
        drawn[f"errors-of-{stem}"] = plot_errors(explanation, row["id"])
    for stem, field in zip(file_names(explanation.slices), explanation.slices, strict=True):
        drawn[f"slices-{stem}"] = plot_slices(explanation, field)
    return [save(ax, Path(folder, f"{stem}.png")) for stem, ax in drawn.items()]
