"""Exact, fast evaluation of object detectors and classifiers.

Names are imported on first use, so that the command line and worker processes start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

if TYPE_CHECKING:
    from detect_eval import classification as classification
    from detect_eval import plots as plots
    from detect_eval.analysis.agreement import Agreement as Agreement
    from detect_eval.analysis.agreement import agreement as agreement
    from detect_eval.analysis.audit import Audit as Audit
    from detect_eval.analysis.audit import audit as audit
    from detect_eval.analysis.confusion import confusion_matrix as confusion_matrix
    from detect_eval.analysis.explain import Explanation as Explanation
    from detect_eval.analysis.explain import explain as explain
    from detect_eval.analysis.gates import check_gate as check_gate
    from detect_eval.analysis.gates.checks import Gate as Gate
    from detect_eval.analysis.image_level import compare_image_level as compare_image_level
    from detect_eval.analysis.image_level import image_level as image_level
    from detect_eval.analysis.image_level import image_scores as image_scores
    from detect_eval.analysis.miss_rate import froc as froc
    from detect_eval.analysis.miss_rate import froc_by_class as froc_by_class
    from detect_eval.analysis.score_curves import score_curve as score_curve
    from detect_eval.analysis.score_curves import score_curves as score_curves
    from detect_eval.analysis.score_one import ap_with_score_one as ap_with_score_one
    from detect_eval.analysis.thresholds import choose_thresholds as choose_thresholds
    from detect_eval.analysis.thresholds.operating_points import Thresholds as Thresholds
    from detect_eval.analysis.uncertainty.comparison import Comparison as Comparison
    from detect_eval.analysis.uncertainty.comparison import compare as compare
    from detect_eval.analysis.uncertainty.intervals import Intervals as Intervals
    from detect_eval.analysis.uncertainty.intervals import intervals as intervals
    from detect_eval.analysis.uncertainty.ranking import Ranking as Ranking
    from detect_eval.analysis.uncertainty.ranking import rank as rank
    from detect_eval.data import Detections as Detections
    from detect_eval.data import GroundTruth as GroundTruth
    from detect_eval.errors import DetectEvalError as DetectEvalError
    from detect_eval.errors import InputError as InputError
    from detect_eval.errors import UsageError as UsageError
    from detect_eval.evaluation import evaluate as evaluate
    from detect_eval.evaluation import evaluate_each as evaluate_each
    from detect_eval.io.gate_rules import gate_rules as gate_rules
    from detect_eval.loading import load_detections as load_detections
    from detect_eval.loading import load_ground_truth as load_ground_truth
    from detect_eval.matching import match as match
    from detect_eval.metrics.curves import average_precision as average_precision
    from detect_eval.plots.detection import write_plots as write_plots
    from detect_eval.presets import preset as preset
    from detect_eval.protocols import Protocol as Protocol
    from detect_eval.report.html import write_html as write_html
    from detect_eval.results import ClusterResult as ClusterResult
    from detect_eval.results import Result as Result
    from detect_eval.scorecard import Scorecard as Scorecard
    from detect_eval.streaming import Evaluator as Evaluator

_HOMES = {
    "Agreement": "analysis.agreement",
    "Audit": "analysis.audit",
    "ClusterResult": "results",
    "Comparison": "analysis.uncertainty.comparison",
    "DetectEvalError": "errors",
    "Detections": "data",
    "Evaluator": "streaming",
    "Explanation": "analysis.explain",
    "Gate": "analysis.gates.checks",
    "GroundTruth": "data",
    "InputError": "errors",
    "Intervals": "analysis.uncertainty.intervals",
    "Protocol": "protocols",
    "Ranking": "analysis.uncertainty.ranking",
    "Result": "results",
    "Scorecard": "scorecard",
    "Thresholds": "analysis.thresholds.operating_points",
    "UsageError": "errors",
    "agreement": "analysis.agreement",
    "ap_with_score_one": "analysis.score_one",
    "audit": "analysis.audit",
    "average_precision": "metrics.curves",
    "check_gate": "analysis.gates",
    "choose_thresholds": "analysis.thresholds",
    "compare": "analysis.uncertainty.comparison",
    "compare_image_level": "analysis.image_level",
    "confusion_matrix": "analysis.confusion",
    "evaluate": "evaluation",
    "evaluate_each": "evaluation",
    "explain": "analysis.explain",
    "froc": "analysis.miss_rate",
    "froc_by_class": "analysis.miss_rate",
    "gate_rules": "io.gate_rules",
    "image_level": "analysis.image_level",
    "image_scores": "analysis.image_level",
    "intervals": "analysis.uncertainty.intervals",
    "load_detections": "loading",
    "load_ground_truth": "loading",
    "match": "matching",
    "preset": "presets",
    "rank": "analysis.uncertainty.ranking",
    "score_curve": "analysis.score_curves",
    "score_curves": "analysis.score_curves",
    "write_html": "report.html",
    "write_plots": "plots.detection",
}
_SUBPACKAGES = ("classification", "plots")
__all__ = [*_HOMES]


if not TYPE_CHECKING:  # a type checker must not take every name for granted

    def __getattr__(name: str) -> object:
        if name in _SUBPACKAGES:
            return import_module(f"detect_eval.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'detect_eval' has no attribute {name!r}")
        return getattr(import_module(f"detect_eval.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_HOMES, *_SUBPACKAGES])
