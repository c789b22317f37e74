"""``detect-eval convert``: any readable format to another, with fixes applied."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

import click

from detect_eval.cli.options import DATA_PATH, OUTPUT, OUTPUT_PATH, option, reading_options
from detect_eval.cli.runner import Command, Run
from detect_eval.cli.terminal import print_data, print_json, warn
from detect_eval.errors import DetectEvalError, Notice, Option, UsageError, counted
from detect_eval.geometry import MODULES, IouType, geometry_named
from detect_eval.report.text import printable

if TYPE_CHECKING:
    from detect_eval.input_options import InputOptions
    from detect_eval.io.records import Records
    from detect_eval.io.writers.entry import Export

Side = Literal["gt", "dt"]

TARGETS = ("coco", "parquet", "csv", "yolo", "voc", "cvat", "labelstudio")
_TOLD_BY_ENDING = ("coco", "parquet", "csv")
_LABELS = "Ground truth"


class OneSide(NamedTuple):
    side: Side
    records: "Records"


class Changes(NamedTuple):
    """What to do to a ground truth on its way."""

    fixes: str | None
    only_flagged: bool
    images: list[str] | None


@click.command("convert", cls=Command, short_help="Write any readable format as another, with fixes applied.")
@click.argument("source", metavar="IN", type=DATA_PATH)
@click.argument("output", metavar="OUT", type=OUTPUT_PATH)
@option(OUTPUT, "--to", type=click.Choice(TARGETS), metavar="NAME", help=f"{', '.join(TARGETS)}.")
@option(
    OUTPUT,
    "--ground-truth",
    type=DATA_PATH,
    metavar="GT",
    help="For detections: take image ids, class ids and sizes from GT.",
)
@option(
    OUTPUT,
    "--as",
    "side",
    type=click.Choice(["gt", "dt"]),
    help="Whether IN is ground truth or detections. By default, detections if it has scores or is a list of results.",
)
@option(OUTPUT, "--iou-type", type=click.Choice(list(MODULES)), help="The shape to write, where a format holds one.")
@option(OUTPUT, "--url-prefix", metavar="TEXT", help="For Label Studio: what goes before each picture's name.")
@option(_LABELS, "--fixes", metavar="FILE", help="Apply the decisions in this file of fixes.")
@option(
    _LABELS, "--only-flagged", is_flag=True, help="Only the images that were fixed, or that audit finds fault with."
)
@option(_LABELS, "--only-images", "images", metavar="LIST", help="Only these images: ids or file names, or @FILE.")
@reading_options
def command(
    run: Run,
    source: str,
    output: str,
    to: str | None,
    ground_truth: str | None,
    side: Side | None,
    iou_type: IouType | None,
    url_prefix: str | None,
    fixes: str | None,
    only_flagged: bool,
) -> None:
    """Convert ground truth or detections. Evaluating OUT gives the numbers that IN gives, or a warning says why not.

    Without --to, OUT ends in .json, .json.gz, .parquet or .csv, or is - for JSON on standard output.
    For yolo and voc it is a folder or a .zip file.

    \b
    detect-eval convert gt.json gt.parquet
    detect-eval convert gt.json yolo/ --to yolo
    detect-eval convert gt.json review.xml --to cvat --fixes fixes.json --only-flagged
    """
    from detect_eval.io.output import refuse_to_overwrite
    from detect_eval.io.source import naming_broken_text
    from detect_eval.io.writers import checked_path, write_export, writer_named

    changes = Changes(fixes, only_flagged, run.options.pop("images", None))
    if ground_truth and side == "gt":
        raise UsageError("--ground-truth is for converting detections, but --as says that IN is ground truth.")
    if not ground_truth and run.options.keys() & {"class_map", "image_key"}:
        raise UsageError("--class-map and --image-key join detections to a ground truth. Give it with --ground-truth.")
    to = to or _target_of(output)
    output, writer = checked_path(to, output), writer_named(to)
    refuse_to_overwrite([output], [source, ground_truth], [fixes])
    if os.path.realpath(output) in (os.path.realpath(path) for path in (source, ground_truth) if path and path != "-"):
        raise UsageError(f"{output} is an input, and would be read as the new labels afterwards. Give another folder.")
    if ground_truth:
        _refuse_changes(changes)
        export = _joined(source, ground_truth, run.options)
    else:
        export = _alone(source, side, changes, run.options)
    records = export.records
    if writer.needs_images and records.are_detections and not ground_truth:
        raise UsageError(f"{to} needs the images and classes of the detections. Give them with --ground-truth.")
    export.column = iou_type and geometry_named(iou_type).column
    export.url_prefix = export.url_prefix if url_prefix is None else url_prefix

    warn(records.warnings)
    with naming_broken_text(records.source):
        if output == "-":
            _print(export, to)
        paths = "" if output == "-" else " and ".join(write_export(export, to, output))
    if paths:
        account = records.account
        remarks = "; ".join([account.format, *[f"split {account.split}"] * bool(account.split), *account.notes])
        rows = counted(len(records) - export.left_out, export.noun)
        click.echo(printable(f"Wrote {rows} to {paths}, from {records.source} ({remarks})."), err=True)
    warn(Notice(f"{to}: ", loss) for loss in export.losses)


def _target_of(output: str) -> str:
    from detect_eval.io.writers import writer_named

    for name in _TOLD_BY_ENDING:
        if output == "-" or output.lower().endswith(writer_named(name).endings):
            return name
    raise UsageError(
        f"{output}: the output must end in .json, .json.gz, .parquet or .csv, or be - for standard output. "
        "For another format, name it with --to."
    )


def _print(export: "Export", to: str) -> None:
    from detect_eval.io.writers import writer_named

    writer = writer_named(to)
    if ".parquet" in writer.endings:
        raise UsageError("Parquet is not text. Write it to a file.")
    for part in writer.write(export).files[""]:
        (print_json if ".json" in writer.endings else print_data)(part.decode())


def _refuse_changes(changes: Changes) -> None:
    if changes.fixes is not None or changes.only_flagged or changes.images is not None:
        raise UsageError("--fixes, --only-flagged and --only-images are for ground truth, but IN holds detections.")


def _joined(source: str, ground_truth: str, options: dict[str, Any]) -> "Export":
    from detect_eval.io.writers.entry import Export
    from detect_eval.io.writers.records import of_detections
    from detect_eval.loading import Purpose, load_inputs

    truth, (found,) = load_inputs(ground_truth, [source], Purpose(), **options)
    records = of_detections(found, truth)
    records.account = found.account
    records.warnings += [*truth.warnings, *found.warnings]
    names = [*truth.classes.names, *map(str, records.category.values[len(truth.classes) :])]
    return Export(records, truth.images, names)


def _alone(path: str, side: Side | None, changes: Changes, options: dict[str, Any]) -> "Export":
    from detect_eval.analysis.audit.review import corrected_truth
    from detect_eval.input_options import InputOptions
    from detect_eval.io.class_maps import class_names
    from detect_eval.io.records import image_catalogue
    from detect_eval.io.shape_columns import first_reading
    from detect_eval.io.writers.entry import Export
    from detect_eval.io.writers.records import of_ground_truth, of_lone_detections

    settings = InputOptions(**options)
    side, read = _read(path, side or _side_of_options(options), settings, changes.fixes is not None)
    stated = settings.stated(side)
    if side == "gt":
        truth = corrected_truth(read, stated, *changes)
        records = of_ground_truth(truth)
        records.warnings, records.account = list(truth.warnings), truth.account
    else:
        _refuse_changes(changes)
        records = of_lone_detections(read, stated)
        records.warnings, records.account = list(read.warnings), read.account
    if read.box_format is None and stated.box_format is None and len(read):
        layout = first_reading(read, stated).box_format
        cause = f"the format leaves the layout of its boxes open. They look like {layout}; if they are not, state "
        records.warn(cause, Option(f"{side}_box_format"), ".", code="open-layout")
    images = records.images or image_catalogue(records.image.values)
    return Export(records, images, list(map(str, class_names(records))))


def _side_of_options(options: dict[str, Any]) -> Side | None:
    sides: list[Side] = [side for side in get_args(Side) if any(name.startswith(f"{side}_") for name in options)]
    if len(sides) > 1:
        raise UsageError("There is one input, so give either --gt- or --dt- options, or else add --ground-truth.")
    return sides.pop() if sides else None


def _read(path: str, side: Side | None, settings: "InputOptions", has_fixes: bool) -> OneSide:
    """Without a stated side, the input is detections if it reads as such, and has scores or is plainly results."""
    from detect_eval.io.reading import read_records
    from detect_eval.loading import kept_open

    source = kept_open(path, settings.encoding)

    def read(side: Side) -> "Records":
        return read_records(source, replace(settings.read_options(side, None), keeps_faulty_records=has_fixes))

    if side:
        return OneSide(side, read(side))
    complaint = None
    try:
        found = read("dt")
        has_scores = found.score is not None and not found.conventions.holds_both_sides
        is_results = has_scores or (found.score is None and found.account.plainly == "results")
        if is_results and (len(found) or not found.images or found.account.answers):
            return OneSide("dt", found)
    except DetectEvalError as error:
        complaint = error
    try:
        truth = read("gt")
    except DetectEvalError as error:
        is_labels = complaint and complaint.code == "no-scores" and error.code != "swapped"
        raise (complaint if complaint and not is_labels else error) from None
    if complaint and truth.score is not None:
        raise complaint
    return OneSide("gt", truth)
