"""``detect-eval thresholds``: which score threshold to deploy."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from detect_eval.cli.options import (
    DATA_PATH,
    OUTPUT,
    OUTPUT_PATH,
    detections_argument,
    ground_truth_argument,
    grouping_options,
    option,
    output_options,
    protocol_option,
    reading_options,
    scoring_options,
)
from detect_eval.cli.runner import Command, Report, Run
from detect_eval.cli.terminal import progress_bar
from detect_eval.errors import UsageError

if TYPE_CHECKING:
    from detect_eval.analysis.thresholds.operating_points import Thresholds
    from detect_eval.report.document import Document
    from detect_eval.results import Result

GOAL, MORE = "Goal (without a target, the highest F-beta)", "More to report"


@click.command("thresholds", cls=Command, short_help="Choose the score threshold to deploy.")
@ground_truth_argument
@detections_argument
@option(GOAL, "--min-precision", type=float, metavar="P", help="The most recall with at least this precision.")
@option(GOAL, "--min-recall", type=float, metavar="R", help="The highest threshold with at least this recall.")
@option(GOAL, "--max-fp-per-image", type=float, metavar="N", help="The most recall within so many false positives.")
@option(GOAL, "--beta", default=1.0, metavar="B", show_default=True, help="For F-beta. Above 1 favours recall.")
@option(GOAL, "--per-class/--global", default=True, help="One for each class (the default), or one for all.")
@option(GOAL, "--confidence", default=0.95, metavar="C", show_default=True, help="That a target holds on fresh images.")
@option(GOAL, "--bound/--no-bound", default=True, help="--no-bound meets a target on these images only.")
@option(GOAL, "--iou", type=click.FloatRange(0, 1), metavar="IOU", help="The overlap of a hit.  [default: 0.5]")
@option(GOAL, "--folds", default=5, metavar="N", show_default=True, help="For the cross-validated estimate.")
@option(GOAL, "--seed", default=0, metavar="N", show_default=True, help="For dealing the images into folds.")
@option(MORE, "--confusion", "with_confusion", is_flag=True, help="The confusion matrix at the score thresholds.")
@option(MORE, "--froc", "with_froc", is_flag=True, help="FROC and the log-average miss rate.")
@option(
    MORE,
    "--image-level",
    "with_image_level",
    is_flag=True,
    help="Does an image hold the class? Classifier metrics and AUC.",
)
@option(
    MORE, "--versus", type=DATA_PATH, metavar="DT", help="Test the image-level AUCs against those of another detector."
)
@option(
    OUTPUT,
    "--export",
    type=OUTPUT_PATH,
    metavar="FILE",
    help="Write the thresholds as JSON, for evaluate --score-threshold FILE.",
)
@grouping_options
@output_options
@protocol_option()
@scoring_options
@reading_options
def command(
    run: Run,
    ground_truth: str,
    detections: tuple[str, ...],
    protocol: str | None,
    plots: str | None,
    export: str | None,
    min_precision: float | None,
    min_recall: float | None,
    max_fp_per_image: float | None,
    beta: float,
    confidence: float,
    bound: bool,
    per_class: bool,
    iou: float | None,
    folds: int,
    seed: int,
    with_confusion: bool,
    with_froc: bool,
    with_image_level: bool,
    versus: str | None,
) -> Report:
    """Choose the score threshold to deploy, with confidence bounds and a cross-validated estimate.

    \b
    detect-eval thresholds gt.json dt.json
    detect-eval thresholds gt.json dt.json --min-precision 0.9 --export thresholds.json
    """
    from detect_eval.analysis.thresholds import choose_thresholds
    from detect_eval.analysis.thresholds.operating_points import (
        export_warnings,
        notices,
        thresholds_document,
        thresholds_table,
    )
    from detect_eval.analysis.thresholds.search import Goal
    from detect_eval.evaluation import evaluate_each

    # Made first, because a bad target should not wait for the files.
    goal = Goal(
        min_precision=min_precision,
        min_recall=min_recall,
        max_fp_per_image=max_fp_per_image,
        beta=beta,
        confidence=confidence,
        bound=bound,
    )
    if run.format == "csv" and with_confusion:
        raise UsageError("CSV has one row for each class, and no room for --confusion. Use --format json.")
    if iou is not None:
        run.options.setdefault("iou_thresholds", [iou])

    with progress_bar("Choosing thresholds"):
        models = [list(detections), *([versus] if versus else [])]
        result, *others = evaluate_each(ground_truth, models, [protocol], **run.options)
        found = choose_thresholds(
            result, **asdict(goal), per_class=per_class, iou=iou, folds=folds, seed=seed, **run.resampling
        )
        more = _sections(found, others, run.resampling, with_confusion, with_froc, with_image_level or bool(others))
        if plots:
            from detect_eval.plots.operating import save_plots

            save_plots(found, plots, others)
    warnings = found.warnings + [warning for other in others for warning in other.warnings]
    if export:
        found.save(export)
        warnings += export_warnings(found, export)
    return Report(
        document=thresholds_document(found) + more.blocks,
        table=thresholds_table(found, {key: section for key, section in more.values.items() if key != "confusion"}),
        to_dict=lambda: found.to_dict() | more.values,
        warnings=warnings,
        notices=notices(found),
    )


class Sections(NamedTuple):
    """The parts of the report that are there only when they are asked for."""

    blocks: "Document"
    values: dict[str, Any]  # under each section's key in JSON


def _sections(
    found: "Thresholds",
    others: list["Result"],
    grouping: dict[str, Any],
    with_confusion: bool,
    with_froc: bool,
    with_image_level: bool,
) -> Sections:
    from detect_eval.analysis.confusion import confusion_document, confusion_matrix
    from detect_eval.analysis.image_level import (
        compare_image_level,
        image_comparison_document,
        image_level,
        image_level_document,
    )
    from detect_eval.analysis.miss_rate import froc, froc_by_class, froc_document

    result, iou, goal = found.result, found.iou_threshold, found.goal
    blocks: Document = []
    values = {}
    if with_confusion:
        confusion = confusion_matrix(result, score_threshold=found.deployed, iou_threshold=iou)
        blocks += confusion_document(confusion)
        values["confusion"] = confusion.to_dict()
    if with_froc:
        overall, classes = froc(result, iou=iou), froc_by_class(result, iou=iou)
        blocks += froc_document(overall, classes)
        rows = [{"name": name} | curve.to_dict() for name, curve in classes.items()]
        values["froc"] = {"overall": overall.to_dict(), "classes": rows}
    if with_image_level:
        images = image_level(result, score_threshold=found.deployed, confidence=goal.confidence, **grouping)
        blocks += image_level_document(images, goal.beta)
        values["image_level"] = images.to_dict(goal.beta)
    for other in others:
        tests = compare_image_level(result, other, confidence=goal.confidence, **grouping)
        blocks += image_comparison_document(tests, [result.detections.source, other.detections.source])
        values["versus"] = tests.to_dict()
    return Sections(blocks, values)
