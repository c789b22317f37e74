"""What the page shows, gathered from the analyses: values for the templates, and data for the script.

The numbers behind the slider and the curves are rounded for show, and stored only where they change.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from detect_eval.analysis.arguments import class_thresholds
from detect_eval.analysis.explain import Explanation
from detect_eval.analysis.explain.error_types import TYPES
from detect_eval.analysis.explain.findings import MEANINGS
from detect_eval.analysis.uncertainty.comparison import Comparison, threshold_sentences
from detect_eval.analysis.uncertainty.differences import Difference
from detect_eval.analysis.uncertainty.intervals import Intervals
from detect_eval.analysis.uncertainty.ranking import Ranking, ranking_text, standing
from detect_eval.arrays import Floats, defined_means
from detect_eval.errors import with_flags
from detect_eval.io.pictures import PictureFolder
from detect_eval.io.run_files import short_names
from detect_eval.metrics.counts import Counts, candidate_thresholds
from detect_eval.metrics.summary import recall_name
from detect_eval.report.document import overlap_text
from detect_eval.report.evaluation import (
    describe_missing_ap,
    describe_operating_point,
    describe_protocol,
    describe_score_threshold,
    full_table,
)
from detect_eval.report.html.galleries import galleries_of, gallery_data
from detect_eval.report.html.names import ALL, file_title, image_title, without_folders
from detect_eval.report.text import printable
from detect_eval.results import Result

_SIZES = ("images", "objects", "detections")
_WORST_IMAGES = 7
_SPREAD_STOPS = 60
_ROUND_STOPS = np.arange(21) / 20


def template_values(
    explanation: Explanation, tested: Intervals | Comparison, ranking: Ranking | None
) -> dict[str, Any]:
    result, protocol = explanation.result, explanation.result.protocol
    results = [tested.a, tested.b] if isinstance(tested, Comparison) else [result]
    sources = [each.detections.source for each in results]
    paths = [result.truth.source, *sources, *(run.result.header.source for run in (ranking.runs if ranking else ()))]
    accounts = [result.inputs["ground_truth"], *(each.inputs["detections"] for each in results)]
    suspects = [
        case.file_name for case in explanation.suspects.first(1) if image_title(case.file_name) != case.file_name
    ]
    table = full_table(result)
    totals = dict(zip(table.header, table.footer or (), strict=True))
    single = len(protocol.iou_thresholds) == 1
    metrics = [
        name
        for name in result.layout.shown_metrics(protocol, result.catalogue)
        if name in tested.metrics and (name == result.headline or not math.isnan(result.metrics[name]))
        if not (single and name in ("AP50", "AP75"))
    ]
    main = "AP50", "AP75", "AR", recall_name(protocol), "P50", "R50", "F1_50", *(("P", "R") if single else ())
    headline = [name for name in metrics if name == result.headline or name in main]
    columns = result.layout.table_columns(protocol)
    at_threshold = (
        ["P", "R", "F1"] if result.has_scores else [name for name in ("P50", "R50", "F1_50") if name in columns]
    )
    warnings = dict.fromkeys([*result.warnings, *explanation.warnings, *(ranking or tested).warnings])
    return {
        "explanation": explanation,
        "tested": tested,
        "comparing": isinstance(tested, Comparison),
        "models": [ranking.best.name] if ranking else short_names(sources),
        "ranking": ranking and _ranking_values(ranking),
        "metric": result.headline,
        "lower_is_better": [name for name in metrics if result.direction(name) < 0],
        "inputs": [f"{file_title(own['source'])} {own['read']}" for own in accounts],
        "truth": file_title(result.truth.source),
        "protocol": describe_protocol(protocol.changed(name=file_title(protocol.name))),
        "rules": {rule: value for rule, value in protocol.to_dict().items() if rule != "name"},
        "measure": protocol.measure,
        "operating_point": describe_operating_point(result),
        "score_rule": describe_score_threshold(result),
        "headline": headline,
        "minor": [name for name in metrics if name not in headline],
        "averages": [name for name in columns if name not in (*_SIZES, result.headline, *at_threshold)],
        "at_threshold": at_threshold,
        "has_scores": result.has_scores,
        "counts": result.operating_point,
        "beside": result.beside,
        "missing_ap": describe_missing_ap(result),
        "thresholds_taken": threshold_sentences(dict(zip("AB", results, strict=False))) if len(results) > 1 else [],
        "totals": totals,
        "rows": {at: explanation.class_rows[at] for at in _shown_classes(explanation, results)},
        "of_class": dict(zip(explanation.class_rows, tested.classes, strict=True)),
        "findings": without_folders(explanation.findings, [*paths, *suspects]),
        "warnings": without_folders(map(with_flags, warnings), paths),
    }


def _ranking_values(ranking: Ranking) -> dict[str, Any]:
    limits = [value for run in ranking.runs for value in run.headline[:3] if not math.isnan(value)]
    return {
        "text": ranking_text(ranking),
        "runs": ranking.runs,
        "standings": [standing(ranking, run) for run in ranking.runs],
        "classes": ranking.classes,
        "scale": (min(limits, default=0) - 0.005, max(limits, default=1) + 0.005),
    }


def reach_of(differences: Iterable[Difference]) -> float:
    """How far from 0 a scale must reach to hold these differences and their intervals."""
    values = [abs(value) for test in differences for value in (test.difference, test.low, test.high)]
    return max([0.001, *(value for value in values if not math.isnan(value))])


def _shown_classes(explanation: Explanation, results: list[Result]) -> list[int]:
    """Those with objects or detections, as on the command line."""
    detections = sum(np.diff(result.matches.class_start) for result in results)
    present = explanation.result.matches.positives[0] + detections
    return [at for at in explanation.class_rows if present[at]]


def script_data(
    explanation: Explanation, comparison: Comparison | None, classes: list[int], folder: PictureFolder | None
) -> dict[str, Any]:
    """Classes are keyed by their index in the catalogue, as text."""
    result, errors, scores = explanation.result, explanation.errors, explanation.calibration
    costs = {ALL: errors.to_dict()} | {str(at): errors.to_dict(at) for at in classes}
    cells, index = explanation.confusion.cells, [*map(str, explanation.class_rows), None]
    bins = zip(scores.mean_score.tolist(), scores.precision.tolist(), scores.count.tolist(), strict=True)
    return {
        "names": {str(at): printable(explanation.class_rows[at]["name"]) for at in classes},
        "slider": slider(result, classes),
        "hasScores": result.has_scores,
        "curves": (_curves if result.has_scores else _f1_curves)(result, comparison, classes),
        "errorTypes": [(name.capitalize(), MEANINGS[name]) for name in TYPES],
        "errors": {
            key: [(round(of[name]["cost"], 3), of[name]["count"]) for name in TYPES] for key, of in costs.items()
        },
        "worstImages": {ALL: _worst_images(explanation, None)}
        | {str(at): _worst_images(explanation, at) for at in classes},
        # The true class, the detected one and the count, the largest first. None is the background.
        "confusion": [
            (index[cells.true[at]], index[cells.predicted[at]], int(cells.count[at]))
            for at in np.argsort(-cells.count, kind="stable")
        ],
        "reliability": [(round(score, 3), round(precision, 3), count) for score, precision, count in bins if count],
        **gallery_data(galleries_of(explanation, comparison), classes, folder),
    }


def _worst_images(explanation: Explanation, cls: int | None) -> list[tuple[str, int, int]]:
    worst = explanation.mistakes.worst_images(_WORST_IMAGES, cls)
    return [(printable(image_title(image.file_name)), image.false_positives, image.misses) for image in worst]


def _curves(result: Result, comparison: Comparison | None, classes: list[int]) -> list[dict[str, Any]]:
    """The curves at the slider's IoU, and beside them the baseline's or else those at IoU 0.75."""
    iou_index, tight = result.threshold_index(), result.protocol.threshold_index(0.75)
    thresholds = result.protocol.iou_thresholds
    drawn = [("B, " if comparison else "", result, iou_index)]
    if comparison:
        drawn.append(("A, ", comparison.a, iou_index))
    elif tight is not None and tight != iou_index:
        drawn.append(("", result, tight))
    return [
        {
            "label": f"{name}{overlap_text(result.protocol.measure, thresholds[at])}",
            "lines": pr_lines(model, at, classes),
        }
        for name, model, at in drawn
    ]


def _f1_curves(result: Result, comparison: Comparison | None, classes: list[int]) -> list[dict[str, Any]]:
    """Without scores there is no curve of precision and recall, so F1 is drawn against the overlap."""

    def lines(model: Result) -> dict[str, list[list[float]]]:
        thresholds = model.protocol.iou_thresholds
        counts = [model.counts_at([0], threshold) for threshold in thresholds]
        by_class, pooled = np.array([own.f1[:, 0] for own in counts]), np.array([own.pooled().f1[0] for own in counts])
        curves = {str(at): by_class[:, at] for at in classes} | {ALL: pooled}
        return {key: np.column_stack((thresholds, np.nan_to_num(own))).round(3).tolist() for key, own in curves.items()}

    models = {"B": result, "A": comparison.a} if comparison else {"F1": result}
    return [{"label": name, "lines": lines(model), "x": model.protocol.measure} for name, model in models.items()]


def slider(result: Result, classes: list[int]) -> dict[str, Any]:
    """The slider's ``stops``, the one that is the result's ``own``, and the ``rows`` of each class.

    A row is [first stop, TP, FP, FN, P, R, F1]. Where each class has its own score threshold, those together are one
    more stop at the end, which is None.
    """
    own, scores = result.score_threshold, result.scores
    hits = scores.take(result.matches.hits(result.threshold_index()).position)
    are_fractions = scores.min(initial=0) >= 0 and scores.max(initial=0) <= 1
    ends = _ROUND_STOPS if are_fractions else [np.floor(scores.min()), np.ceil(scores.max())]
    shared = np.unique(np.r_[candidate_thresholds(hits, _SPREAD_STOPS), ends, [] if np.ndim(own) else own])
    thresholds = np.tile(shared, (len(result.catalogue), 1))
    stops = [f"{threshold!r}".removesuffix(".0") for threshold in shared.tolist()]
    if np.ndim(own):
        thresholds = np.column_stack((thresholds, class_thresholds(result)))
    counts = result.counts_at(thresholds)
    rows = {str(at): _changes(counts.at(at)) for at in classes}
    return {
        "stops": [*stops, None] if np.ndim(own) else stops,
        "own": len(shared) if np.ndim(own) else int(np.searchsorted(shared, own)),
        "rows": rows | {ALL: _changes(counts.pooled())},
    }


def _changes(counts: Counts) -> list[list[float]]:
    stops = np.flatnonzero(np.diff(counts.tp, prepend=-1) | np.diff(counts.fp, prepend=-1))
    counts = counts.at(stops)
    # Python's round gives the digits that the command line prints; NumPy's and JavaScript's differ on ties.
    rates = ([round(value, 3) for value in rate.tolist()] for rate in (counts.precision, counts.recall, counts.f1))
    columns = stops.tolist(), counts.tp.tolist(), counts.fp.tolist(), counts.fn.tolist(), *rates
    return [list(row) for row in zip(*columns, strict=True)]


def pr_lines(result: Result, iou_index: int, classes: list[int]) -> dict[str, list[list[float]]]:
    """Points of recall and precision at a threshold index, for each class with objects and for their mean."""
    levels, precision = result.curves.levels, result.curves.precision[0, iou_index].T
    curves = {str(at): precision[at] for at in classes} | {ALL: defined_means(precision[classes])}
    return {key: _corners(levels, curve.round(3)) for key, curve in curves.items() if not np.isnan(curve[0])}


def _corners(levels: Floats, precision: Floats) -> list[list[float]]:
    """The (R,) curve without the points inside its flat stretches."""
    moves = np.diff(precision, prepend=np.inf, append=np.inf) != 0
    points: list[list[float]] = np.column_stack((levels.round(3), precision))[moves[:-1] | moves[1:]].tolist()
    return points
