"""What the page shows, gathered from the analyses: values for the templates, and data for the script."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from detect_eval.analysis.agreement import Agreement
from detect_eval.analysis.explain import Explanation
from detect_eval.analysis.explain.error_types import TYPES
from detect_eval.analysis.explain.findings import MEANINGS
from detect_eval.analysis.gates.checks import Gate, gate_lines, gate_notes, gate_title
from detect_eval.analysis.uncertainty.comparison import Comparison, threshold_sentences
from detect_eval.analysis.uncertainty.differences import Difference
from detect_eval.analysis.uncertainty.intervals import Intervals
from detect_eval.analysis.uncertainty.ranking import Ranking, ranking_text, standing
from detect_eval.io.run_files import short_names
from detect_eval.metrics.summary import recall_name
from detect_eval.report.evaluation import (
    describe_operating_point,
    describe_protocol,
    describe_score_threshold,
    full_table,
)
from detect_eval.report.ground_plan import Backdrops
from detect_eval.report.html.galleries import gallery_data
from detect_eval.report.html.names import ALL, file_title, image_title, without_folders
from detect_eval.report.html.slider import curves, slider
from detect_eval.report.html.wording import glossary, without_advice
from detect_eval.report.text import printable
from detect_eval.results import Result

_SIZES = ("images", "objects", "detections")


def template_values(
    explanation: Explanation, tested: Intervals | Comparison, ranking: Ranking | None, gate: Gate | None
) -> dict[str, Any]:
    """The variables of the templates, by name."""
    result = explanation.result
    results = [tested.a, tested.b] if isinstance(tested, Comparison) else [result]
    is_comparing = len(results) > 1
    return {
        "explanation": explanation,
        "tested": tested,
        "comparing": is_comparing,
        "ranking": ranking and _ranking_values(ranking),
        "gate": gate and _gate_values(gate),
        "beside": result.beside,
        "agreement": Agreement(result) if result.header.account.is_second_labelling and not is_comparing else None,
        "thresholds_taken": threshold_sentences(dict(zip("AB", results, strict=True))) if is_comparing else [],
        "rows": {at: explanation.class_rows[at] for at in _shown_classes(explanation, results)},
        "of_class": dict(zip(explanation.class_rows, tested.classes, strict=True)),
        "reach_of": reach_of,
        **_input_values(result, results, ranking),
        **_rule_values(result),
        **_metric_values(result, _shown_metrics(result, tested)),
        **_message_values(explanation, results, tested, ranking),
    }


def _input_values(result: Result, results: list[Result], ranking: Ranking | None) -> dict[str, Any]:
    accounts = [result.inputs["ground_truth"], *(each.inputs["detections"] for each in results)]
    return {
        "truth": file_title(result.truth.source),
        "models": [ranking.best.name] if ranking else short_names([each.detections.source for each in results]),
        "inputs": [f"{file_title(own['source'])} {own['read']}" for own in accounts],
    }


def _rule_values(result: Result) -> dict[str, Any]:
    protocol = result.protocol
    return {
        "protocol": describe_protocol(protocol.changed(name=file_title(protocol.name))),
        "rules": {rule: value for rule, value in protocol.to_dict().items() if rule != "name"},
        "measure": protocol.measure,
        "threshold_text": protocol.threshold_text,
        "operating_point": describe_operating_point(result),
        "score_rule": describe_score_threshold(result),
        "has_scores": result.has_scores,
    }


def _metric_values(result: Result, metrics: list[str]) -> dict[str, Any]:
    """Which metrics stand where, and the last row of the table of classes."""
    protocol, table = result.protocol, full_table(result)
    headline = [name for name in metrics if name in _main_metrics(result)]
    columns = result.layout.table_columns(protocol)
    at_threshold = ["P", "R", "F1"]
    if not result.has_scores:
        at_threshold = [name for name in ("P50", "R50", "F1_50") if name in columns]
    return {
        "metric": result.headline,
        "headline": headline,
        "minor": [name for name in metrics if name not in headline],
        "lower_is_better": [name for name in metrics if result.direction(name) < 0],
        "averages": [name for name in columns if name not in (*_SIZES, result.headline, *at_threshold)],
        "at_threshold": at_threshold,
        "counts": result.operating_point,
        "totals": dict(zip(table.header, table.footer or (), strict=True)),
        "glossary": glossary([*metrics, "P", "R", "F1", "TP", "FP", "FN", protocol.measure], protocol),
    }


def _message_values(
    explanation: Explanation, results: list[Result], tested: Intervals | Comparison, ranking: Ranking | None
) -> dict[str, Any]:
    """Findings and warnings. The page is passed around, so they name files without their folders."""
    result = explanation.result
    paths = [result.truth.source, *(each.detections.source for each in results)]
    paths += [run.result.header.source for run in ranking.runs] if ranking else []
    suspects = [case.file_name for case in explanation.suspects.first(1)]
    picture_paths = [name for name in suspects if image_title(name) != name]
    is_one_run = not ranking and len(results) == 1
    own_warnings = [*result.warnings, *explanation.warnings] if is_one_run else []
    warnings = dict.fromkeys([*own_warnings, *(ranking or tested).warnings])
    return {
        "findings": without_folders(explanation.findings, [*paths, *picture_paths]),
        "warnings": without_folders(map(without_advice, warnings), paths),
    }


def _shown_metrics(result: Result, tested: Intervals | Comparison) -> list[str]:
    """Those that were tested and have a value. At a single IoU threshold, AP50 and AP75 add nothing to AP."""
    names = [name for name in result.layout.shown_metrics(result.protocol, result.catalogue) if name in tested.metrics]
    if len(result.protocol.iou_thresholds) == 1:
        names = [name for name in names if name not in ("AP50", "AP75")]
    return [name for name in names if name == result.headline or not math.isnan(result.metrics[name])]


def _main_metrics(result: Result) -> set[str]:
    """The names that lead the page, of those that it shows."""
    main = {result.headline, "AP50", "AP75", "AR", recall_name(result.protocol), "P50", "R50", "F1_50"}
    return main | {"P", "R"} if len(result.protocol.iou_thresholds) == 1 else main


def _gate_values(gate: Gate) -> dict[str, Any]:
    notes = [without_advice(note) for note in gate_notes(gate)]
    return {"passed": gate.passed, "title": gate_title(gate), "lines": gate_lines(gate), "notes": notes}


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
    explanation: Explanation, comparison: Comparison | None, classes: list[int], folder: Backdrops | None, top: int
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
        "curves": curves(result, comparison.a if comparison else None, classes),
        "measure": result.protocol.measure,
        "errorTypes": [(name.capitalize(), MEANINGS[name]) for name in TYPES],
        "errors": {
            key: [(round(of[name]["cost"], 3), of[name]["count"]) for name in TYPES] for key, of in costs.items()
        },
        # The true class, the detected one and the count, the largest first. None is the background.
        "confusion": [
            (index[cells.true[at]], index[cells.predicted[at]], int(cells.count[at]))
            for at in np.argsort(-cells.count, kind="stable")
        ],
        "reliability": [(round(score, 3), round(precision, 3), count) for score, precision, count in bins if count],
        **gallery_data(explanation, comparison, classes, folder, top),
    }
