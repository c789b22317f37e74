"""The numbers behind the score slider and the curves. They are rounded for show, and stored only where they change."""

import math
from typing import Any

import numpy as np

from detect_eval.analysis.arguments import class_thresholds
from detect_eval.analysis.score_curves import Judged
from detect_eval.arrays import Floats
from detect_eval.metrics.counts import Counts, candidate_thresholds
from detect_eval.report.html.names import ALL
from detect_eval.results import Result

_SPREAD_STOPS = 60
_STEPS = (1000, 100, 20)  # from the lowest score to the highest; the finest that fits is taken
_MOST_ROWS = 40_000
_MOST_CLASSES_WITH_A_STOP = 100


def slider(result: Result, classes: list[int]) -> dict[str, Any]:
    """The rising ``stops``, the ``rows`` of each class, and the ``best`` threshold of each.

    A row is [first stop, TP, FP, FN, P, R, F1]. After the shared stops come two at which each class has a threshold of
    its own: the one in ``best``, and the one in ``own``, which the result was scored at.
    """
    best, own = _best_thresholds(result, classes), class_thresholds(result)
    has_few_classes = len(classes) <= _MOST_CLASSES_WITH_A_STOP
    hits = result.scores.take(result.matches.hits(result.threshold_index()).position)
    extra = np.r_[best[classes], own] if has_few_classes else [] if np.ndim(result.score_threshold) else own[:1]
    stops = np.unique(np.r_[_even_stops(result), candidate_thresholds(hits, _SPREAD_STOPS), extra])
    stops = stops[np.isfinite(stops)]
    counts = result.counts_at(np.column_stack((np.tile(stops, (len(best), 1)), best, own)))
    shared = None if np.ndim(result.score_threshold) else float(result.score_threshold)
    return {
        "stops": stops.tolist(),
        "best": {str(at): float(best[at]) for at in classes},
        "own": {str(at): float(own[at]) for at in classes} | {ALL: shared},
        "rows": {str(at): _changes(counts.at(at)) for at in classes} | {ALL: _changes(counts.pooled())},
    }


def _even_stops(result: Result) -> Floats:
    """Thousandths, for scores from 0 to 1, unless the page would grow too large."""
    sizes = np.diff(result.matches.class_start)
    steps = next((steps for steps in _STEPS if np.minimum(sizes, steps).sum() <= _MOST_ROWS), _STEPS[-1])
    low, high = math.floor(result.scores.min(initial=0)), math.ceil(result.scores.max(initial=1))
    scale = 10.0 ** math.ceil(math.log10(high - low))
    return np.arange(math.floor(low / scale * steps), math.ceil(high / scale * steps) + 1) * scale / steps


def _best_thresholds(result: Result, classes: list[int]) -> Floats:
    """(K,) the score threshold with the best F1 for each class, in as few digits as keep the same detections."""
    best, judged = class_thresholds(result).astype(np.float64), Judged.of(result)
    for cls in classes if result.has_scores else ():
        own = judged.of_class(cls)
        if own.is_tp.any():
            curve = own.curve()
            score = float(curve.thresholds[np.nan_to_num(curve.counts.f1).argmax()])
            best[cls] = _shortest_between(float(own.score[own.score < score].max(initial=-np.inf)), score)
    return best


def _shortest_between(below: float, score: float) -> float:
    """A number over ``below`` and up to ``score``, with three decimals or as few more as it takes.

    >>> _shortest_between(0.4, 0.48912), _shortest_between(0.4891, 0.489127)
    (0.489, 0.48912)
    """
    rounded = (math.floor(score * 10**digits) / 10**digits for digits in range(3, 13))
    return next((value for value in rounded if below < value <= score), score)


def _changes(counts: Counts) -> list[list[float]]:
    stops = np.flatnonzero(np.diff(counts.tp, prepend=-1) | np.diff(counts.fp, prepend=-1))
    counts = counts.at(stops)
    # Python's round gives the digits that the command line prints; NumPy's and JavaScript's differ on ties.
    rates = ([round(value, 3) for value in rate.tolist()] for rate in (counts.precision, counts.recall, counts.f1))
    columns = stops.tolist(), counts.tp.tolist(), counts.fp.tolist(), counts.fn.tolist(), *rates
    return [list(row) for row in zip(*columns, strict=True)]


def curves(result: Result, baseline: Result | None, classes: list[int]) -> list[dict[str, Any]]:
    """One curve for each model. Without scores there is no PR curve, so F1 is drawn against the overlap."""
    lines = pr_lines if result.has_scores else _f1_lines
    rule = result.protocol.threshold_text(result.protocol.iou_thresholds[result.threshold_index()])
    models = {"B": result, "A": baseline} if baseline else {rule if result.has_scores else "F1": result}
    return [{"label": label, "lines": lines(model, classes)} for label, model in models.items()]


def _f1_lines(result: Result, classes: list[int]) -> dict[str, list[list[float]]]:
    thresholds = result.protocol.iou_thresholds
    counts = [result.counts_at([0], threshold) for threshold in thresholds]
    by_class = np.array([own.f1[:, 0] for own in counts])
    lines = {str(at): by_class[:, at] for at in classes} | {ALL: np.array([own.pooled().f1[0] for own in counts])}
    return {key: np.column_stack((thresholds, np.nan_to_num(own))).round(3).tolist() for key, own in lines.items()}


def pr_lines(result: Result, classes: list[int]) -> dict[str, list[list[float]]]:
    """Points of recall and interpolated precision, for each class with objects and for all of them pooled.

    The slider pools the classes too, so its point belongs to this curve.
    """
    levels, precision = result.curves.levels, result.curves.precision[0, result.threshold_index()].T
    lines = {str(at): precision[at] for at in classes}
    if len((judged := Judged.of(result)).object_image):
        counts = judged.curve().counts
        highest_from_here = np.maximum.accumulate(np.nan_to_num(counts.precision)[::-1])[::-1]
        lines[ALL] = np.append(highest_from_here, 0)[np.searchsorted(counts.recall, levels)]
    return {key: _corners(levels, line.round(3)) for key, line in lines.items() if not np.isnan(line[0])}


def _corners(levels: Floats, precision: Floats) -> list[list[float]]:
    """The (R,) curve without the points inside its flat stretches."""
    moves = np.diff(precision, prepend=np.inf, append=np.inf) != 0
    points: list[list[float]] = np.column_stack((levels.round(3), precision))[moves[:-1] | moves[1:]].tolist()
    return points
