"""Matplotlib figures of computed values. Each helper takes an optional Axes and returns it."""

from detect_eval.plots.audit import plot_class_counts, plot_object_sizes, plot_objects_per_image, write_audit_plots
from detect_eval.plots.classification import plot_precision_recall, plot_roc
from detect_eval.plots.comparison import (
    plot_class_differences,
    plot_class_scatter,
    plot_differences,
    plot_ranking,
    plot_slice_differences,
)
from detect_eval.plots.confusion import plot_confusion
from detect_eval.plots.detection import plot_ap_by_iou, plot_ap_per_class, plot_pr_by_iou, plot_pr_curves, write_plots
from detect_eval.plots.explanation import plot_class_errors, plot_errors, plot_reliability, plot_slices
from detect_eval.plots.operating import plot_f_curves, plot_froc, plot_miss_rate, plot_score_curve
from detect_eval.plots.overlay import plot_overlay
from detect_eval.plots.style import save

__all__ = [
    "plot_ap_by_iou",
    "plot_ap_per_class",
    "plot_class_counts",
    "plot_class_differences",
    "plot_class_errors",
    "plot_class_scatter",
    "plot_confusion",
    "plot_differences",
    "plot_errors",
    "plot_f_curves",
    "plot_froc",
    "plot_miss_rate",
    "plot_object_sizes",
    "plot_objects_per_image",
    "plot_overlay",
    "plot_pr_by_iou",
    "plot_pr_curves",
    "plot_precision_recall",
    "plot_ranking",
    "plot_reliability",
    "plot_roc",
    "plot_score_curve",
    "plot_slice_differences",
    "plot_slices",
    "save",
    "write_audit_plots",
    "write_plots",
]
