"""Every module path and name that the docs of a release have shown is still there. These lists only grow."""

from importlib import import_module

import pytest

import detect_eval

NAMES = {
    "detect_eval": (
        "DetectEvalError Evaluator InputError Protocol UsageError average_precision choose_thresholds compare evaluate "
        "evaluate_each explain intervals load_detections load_ground_truth match write_html agreement ap_with_score_one"
    ),
    "detect_eval.analysis.audit": "audit",
    "detect_eval.analysis.confusion": "confusion_matrix",
    "detect_eval.analysis.gates": "check_gate",
    "detect_eval.analysis.image_level": "compare_image_level image_level",
    "detect_eval.analysis.miss_rate": "froc",
    "detect_eval.analysis.score_curves": "score_curve",
    "detect_eval.analysis.thresholds": "choose_thresholds",
    "detect_eval.classification": (
        "accuracy auc_interval balanced_accuracy best_cut cohen_kappa compare_auc compare_auc_unpaired "
        "confusion_matrix error_rate f1 f_beta fnr fpr iou mcc npv precision recall roc_auc score_curve specificity "
        "summarize"
    ),
    "detect_eval.compat": "COCO COCOeval install uninstall",
    "detect_eval.geometry.boxes": "convert matched_iou pairwise_iou",
    "detect_eval.geometry.cuboids": "convert matched_distance matched_iou pairwise_distance pairwise_iou",
    "detect_eval.geometry.keypoints": "pairwise_oks",
    "detect_eval.geometry.masks": "pairwise_iou",
    "detect_eval.geometry.rotated": "corners_of matched_iou",
    "detect_eval.io.fixes": "Delete Relabel accepted apply_fixes read_fixes update_fixes",
    "detect_eval.io.gate_rules": "gate_rules",
    "detect_eval.matching": "match_outcomes",
    "detect_eval.plots": (
        "plot_ap_by_iou plot_ap_per_class plot_confusion plot_f_curves plot_overlay plot_pr_by_iou plot_pr_curves "
        "plot_score_curve save write_audit_plots write_plots"
    ),
    "detect_eval.report.html.audit": "write_audit_html",
    "detect_eval.plots.classification": "plot_roc",
    "detect_eval.plots.confusion": "plot_confusion",
    "detect_eval.plots.explanation": "plot_class_errors plot_errors plot_reliability plot_slices",
    "detect_eval.plots.operating": "plot_score_curve",
    "detect_eval.plots.style": "save",
    "detect_eval.report.html": "write_html",
}
METHODS = {
    "Evaluator": "compute gather merge reset save update",
    "Result": "counts_at flat match_table missed_objects pr_curve to_dict",
}


def missing(owner, names):
    return [name for name in names.split() if not callable(getattr(owner, name, None))]


@pytest.mark.parametrize("module", NAMES)
def test_a_documented_module_has_its_documented_names(module):
    assert missing(import_module(module), NAMES[module]) == []


@pytest.mark.parametrize("cls", METHODS)
def test_a_documented_class_has_its_documented_methods(cls):
    assert missing(getattr(detect_eval, cls), METHODS[cls]) == []
