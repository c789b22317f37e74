"""The differences between two detectors, and the ranking of many."""

import math
from collections.abc import Mapping
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from detect_eval.analysis.uncertainty.comparison import Comparison, most_changed, verdict_title
from detect_eval.analysis.uncertainty.differences import BETTER, NOT_DISTINGUISHABLE, WORSE, Difference
from detect_eval.analysis.uncertainty.ranking import Ranking, standing
from detect_eval.errors import UsageError, require_type
from detect_eval.options import PathLike
from detect_eval.plots.style import GREY, MOST_ROWS, PALETTE, axes, finish, interval_rows, legend, literal, save
from detect_eval.report.document import percent

_COLOURS = {BETTER: PALETTE[0], WORSE: PALETTE[1], NOT_DISTINGUISHABLE: GREY}
_STANDINGS = {"best": PALETTE[0], "tied": PALETTE[5], "worse": GREY}
_ABOVE = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": 3, "borderaxespad": 0}


def plot_differences(comparison: Comparison, ax: Axes | None = None) -> Axes:
    """Each metric of the summary.

    >>> from detect_eval import compare
    >>> models = "datasets/example/model_a.json", "datasets/example/model_b.json"
    >>> plot_differences(compare("datasets/example/gt.json", *models, resamples=50)).get_title()
    'B is better than A'
    """
    require_type("comparison", comparison, Comparison, "what compare returns")
    defined = {name: of for name, of in comparison.metrics.items() if not math.isnan(of.difference)}
    return _differences(comparison, defined, verdict_title(comparison), ax)


def plot_class_differences(comparison: Comparison, ax: Axes | None = None) -> Axes:
    """Each class's AP, coloured by the corrected test. Past ``MOST_ROWS`` classes, the clearest changes.

    >>> from detect_eval import compare
    >>> models = "datasets/example/model_a.json", "datasets/example/model_b.json"
    >>> plot_class_differences(compare("datasets/example/gt.json", *models, resamples=50)).get_title()
    'AP by class'
    """
    require_type("comparison", comparison, Comparison, "what compare returns")
    rows, scored = most_changed(comparison, MOST_ROWS), sum(row.objects > 0 for row in comparison.classes)
    title = f"{comparison.a.headline} by class" + (
        f": the clearest {len(rows)} of {scored:,}" if len(rows) < scored else ""
    )
    return _differences(comparison, {row.name: row.ap for row in rows}, title, ax)


def plot_class_scatter(comparison: Comparison, ax: Axes | None = None) -> Axes:
    """Every class's AP under B against its AP under A.

    >>> from detect_eval import compare
    >>> models = "datasets/example/model_a.json", "datasets/example/model_b.json"
    >>> plot_class_scatter(compare("datasets/example/gt.json", *models, resamples=50)).get_title()
    'AP of each class'
    """
    require_type("comparison", comparison, Comparison, "what compare returns")
    ax = axes(ax, (5.2, 5.2))
    rows = sorted((row.ap for row in comparison.classes if row.objects), key=lambda of: of.verdict in (BETTER, WORSE))
    colours = [_COLOURS.get(of.verdict, GREY) for of in rows]
    ax.plot([0, 1], [0, 1], color="black", linewidth=0.8)
    ax.scatter(
        [of.a for of in rows], [of.b for of in rows], 30 if len(rows) < 200 else 9, colours or None, linewidths=0
    )
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
    _key(ax, _COLOURS, loc="upper left")
    return finish(ax, f"{comparison.a.headline} of each class", "A", "B")


def plot_slice_differences(comparison: Comparison, ax: Axes | None = None) -> Axes:
    """Each slice of a comparison that was made ``by`` some fields. Past ``MOST_ROWS`` slices, the largest losses.

    >>> from detect_eval import compare
    >>> models = "datasets/example/model_a.json", "datasets/example/model_b.json"
    >>> plot_slice_differences(compare("datasets/example/gt.json", *models, resamples=50, by="camera")).get_title()
    'AP by camera'
    """
    require_type("comparison", comparison, Comparison, "what compare returns")
    if not comparison.slices:
        raise UsageError("This comparison has no slices. Make it with by=FIELD.")
    metric, parts = comparison.a.headline, [part for own in comparison.slices.values() for part in own if part.objects]
    if len(parts) > MOST_ROWS:
        parts = sorted(parts, key=lambda part: part.metrics[metric].difference * comparison.a.direction())[:MOST_ROWS]
    rows = {f"{part.field}: {part.value}": part.metrics[metric] for part in parts}
    return _differences(comparison, rows, literal(f"{metric} by {', '.join(comparison.slices)}", 60), ax)


def plot_ranking(ranking: Ranking, ax: Axes | None = None) -> Axes:
    """The best ``MOST_ROWS`` runs with their intervals, coloured by the paired test against the best.

    >>> from detect_eval import rank
    >>> models = ["datasets/example/model_a.json", "datasets/example/model_b.json"]
    >>> plot_ranking(rank("datasets/example/gt.json", models, resamples=50)).get_title()
    'Ranking by AP'
    """
    require_type("ranking", ranking, Ranking, "what rank returns")
    runs, metric = ranking.runs[:MOST_ROWS], ranking.best.result.headline
    colours = [_STANDINGS.get(standing(ranking, run), GREY) for run in runs]
    ax = interval_rows([run.name for run in runs], [run.headline[:3] for run in runs], colours, ax)
    _key(ax, _STANDINGS, **_ABOVE)
    ax.set_title(f"Ranking by {metric}", pad=22)
    return finish(ax, xlabel=f"{metric}, with its {percent(ranking.draws.resampling.confidence)} interval")


def _differences(comparison: Comparison, rows: Mapping[str, Difference], title: str, ax: Axes | None) -> Axes:
    limits = [(of.difference, of.low, of.high) for of in rows.values()]
    ax = interval_rows(list(rows), limits, [_COLOURS.get(of.verdict, GREY) for of in rows.values()], ax)
    ax.axvline(0, color="black", linewidth=0.8)
    ax.locator_params("x", nbins=6)
    _key(ax, _COLOURS, **_ABOVE)
    ax.set_title(title, pad=22)
    return finish(ax, xlabel=f"B - A, with its {percent(comparison.draws.resampling.confidence)} interval")


def _key(ax: Axes, colours: Mapping[str, str], **place: object) -> None:
    dots = [Line2D([], [], color=colour, marker="o", linestyle="") for colour in colours.values()]
    legend(ax, dots, list(colours), handletextpad=0, **place)


def save_plots(comparison: Comparison, folder: PathLike) -> list[Path]:
    drawn = {
        "differences": plot_differences,
        "class-differences": plot_class_differences,
        "class-ap": plot_class_scatter,
    }
    if comparison.slices:
        drawn["slice-differences"] = plot_slice_differences
    return [save(plot(comparison), Path(folder, f"{stem}.png")) for stem, plot in drawn.items()]


def save_ranking_plots(ranking: Ranking, folder: PathLike) -> list[Path]:
    return [save(plot_ranking(ranking), Path(folder, "ranking.png"))]
