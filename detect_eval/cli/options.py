"""Options that several commands share, in the groups that --help shows them in."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeVar, get_args

import click

from detect_eval.geometry import MODULES
from detect_eval.options import BoxFormat, OdgtBox

Function = TypeVar("Function", bound=Callable[..., Any])
Format = Literal["table", "json", "csv", "markdown"]

SCORING, OUTPUT, READING = "Scoring", "Output", "Reading the files (seldom needed: an error names the flag to use)"
GATE, INTERVALS = "Gate (exit code 3 when it fails)", "Intervals"
_BOX_FORMATS = click.Choice(get_args(BoxFormat))

# By these two types the runner knows which paths to guard against which.
DATA_PATH = click.types.StringParamType()  # a file or a folder that is scored
OUTPUT_PATH = click.types.StringParamType()


class GroupedOption(click.Option):
    def __init__(self, *args: Any, group: str, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.group = group


class _FormatOption(GroupedOption):
    """Its help lists the formats. They are loaded only then, so that the list of commands needs none of them."""

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        from detect_eval.io.formats import FORMATS

        self.help = ", ".join(FORMATS) + "."
        return super().get_help_record(ctx)


class GroupedCommand(click.Command):
    """A command whose --help lists its options under headings, with the ones for reading files last."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (record := param.get_help_record(ctx)):
                groups.setdefault(getattr(param, "group", "Other"), []).append(record)
        for title in sorted(groups, key=lambda title: (title == READING, title == "Other")):
            with formatter.section(title):
                formatter.write_dl(groups[title], col_max=26)


def option(group: str, *names: str, **settings: Any) -> Callable[[Function], Function]:
    return click.option(*names, cls=GroupedOption, group=group, **settings)


def together(*decorators: Callable[[Any], Any]) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def listed(parse: Callable[[str], Iterable[Any]], example: str) -> dict[str, Any]:
    """The settings of an option whose value has commas between its parts."""

    def convert(ctx: click.Context, param: click.Parameter, value: str | None) -> list[Any] | None:
        try:
            return None if value is None else [parsed for word in value.split(",") for parsed in parse(word.strip())]
        except (ValueError, ArithmeticError):
            raise click.BadParameter(f"{value!r} is not a list such as {example}.") from None

    return {"callback": convert, "metavar": "LIST"}


def _iou_thresholds(word: str) -> list[float]:
    """One number, or low:high:step on the same grid as COCO's own."""
    if ":" not in word:
        return [float(word)]
    import numpy as np

    low, high, step = map(float, word.split(":") if word.count(":") > 1 else [*word.split(":"), "0.05"])
    if high < low:  # papers also write low:step:high
        high, step = step, high
    return list(map(float, np.linspace(low, high, min(round((high - low) / step) + 1, 10_000))))


def _area_range(word: str) -> list[tuple[str, tuple[float, float]]]:
    name, limits = word.split("=")
    low, high = limits.split(":")
    return [(name, (float(low), float(high)))]


def _stratum(word: str) -> list[tuple[str, str]]:
    name, limits = word.split("=", 1)
    if "<" in name or ">" in name or limits.startswith("="):
        raise ValueError("the limits have no name")
    return [(name.strip(), limits.strip())]


def _number_or_path(ctx: click.Context, param: click.Parameter, value: str | None) -> float | str | None:
    try:
        return None if value is None else float(value)
    except ValueError:
        return value


def _protocol_names(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> list[str]:
    return [name.strip() for names in values for name in names.split(",")]


def score_threshold_option(help: str) -> Callable[[Function], Function]:
    """A number, or else the path of a file from ``thresholds``."""
    return option(SCORING, "--score-threshold", metavar="SCORE", callback=_number_or_path, help=help)


def protocol_option(several: bool = False) -> Callable[[Function], Function]:
    return option(
        SCORING,
        "--protocol",
        "protocols" if several else "protocol",
        multiple=several,
        callback=_protocol_names if several else None,
        metavar="NAME",
        help="coco, voc07, voc12, lvis, lvis-fixed, openimages, dota, ultralytics, ultralytics-legacy, "
        + "citypersons, crowdhuman, crowdpose, panoptic, kitti, nuscenes or FILE.toml. "
        + ("Several, with commas, are shown side by side. " if several else "")
        + "By default the ground truth's own benchmark, else coco.",
    )


ground_truth_argument = click.argument("ground_truth", metavar="GT", type=DATA_PATH)
detections_argument = click.argument("detections", metavar="DT...", type=DATA_PATH, nargs=-1, required=True)

# The options of these two groups are named as the keywords of ``evaluate``, and arrive in ``Run.options``.
scoring_options = together(
    option(
        SCORING,
        "--iou-type",
        type=click.Choice(list(MODULES)),
        help="By default, what DT holds.",
    ),
    option(
        SCORING,
        "--iou-thresholds",
        help="Such as 0.5,0.75 or 0.5:0.95:0.05.",
        **listed(_iou_thresholds, "0.5,0.75"),
    ),
    option(
        SCORING,
        "--max-dets",
        help="Caps for each image and class, such as 1,10,300, or none. They replace the protocol's caps.",
        **listed(lambda word: [] if word == "none" else [int(word)], "1,10,300"),
    ),
    option(
        SCORING,
        "--area-ranges",
        help="In square pixels, such as tiny=0:256,big=256:1e10.",
        **listed(_area_range, "tiny=0:256,big=256:1e10"),
    ),
    option(
        SCORING,
        "--strata",
        help="More parts to score apart, such as 'tall=height>=50,hidden=visibility<0.5 and height>=20'.",
        **listed(_stratum, "'tall=height>=50,hidden=visibility<0.5'"),
    ),
    option(SCORING, "--sigmas", help="One for each keypoint.", **listed(lambda word: [float(word)], "0.05,0.07")),
    option(SCORING, "--boundary-ratio", type=float, metavar="SHARE", help="Of the image's diagonal. By default 0.02."),
    option(SCORING, "--class-agnostic", is_flag=True, default=None, help="Pool all classes into one."),
    option(
        SCORING,
        "--ignore-scores",
        "match_order",
        flag_value="overlap",
        default=None,
        help="Report F1 of all detections, or of those from --score-threshold up, as if they had no scores.",
    ),
    option(
        SCORING,
        "--agreement/--no-agreement",
        default=None,
        help="Whether DT is a second labelling, to get the agreement of the two. By default, if it plainly is one.",
    ),
    option(SCORING, "--classes", metavar="LIST", help="Only these classes: names or ids, or @FILE with one a line."),
    option(SCORING, "--only-images", "images", metavar="LIST", help="Only these images: ids or file names, or @FILE."),
    option("Other", "--threads", type=click.IntRange(1), metavar="N", help="By default, the CPUs available, up to 8."),
)

truth_reading_options = together(
    option(READING, "--image-sizes", metavar="FILE", help="A table of file_name, width and height."),
    click.option("--gt-format", cls=_FormatOption, group=READING, metavar="NAME"),
    option(READING, "--gt-box-format", type=_BOX_FORMATS, metavar="NAME", help="xywh, xyxy, cxcywh, yxyx or yxhw."),
    option(
        READING,
        "--gt-scale",
        metavar="SCALE",
        help="pixels, normalised, 640x640, letterbox:640, fit:640, short:800x1333, smart-resize:1003520 or x2.",
    ),
    option(READING, "--gt-names", metavar="FILE", help="Class names for numbered classes: a list or a data.yaml."),
    option(READING, "--gt-pngs", metavar="DIR", help="The PNGs of a panoptic X.json. By default the folder X."),
    option(READING, "--split", metavar="NAME", help="The split of a data set, or all."),
    option(READING, "--encoding", metavar="NAME", help="Of text that is not Unicode, such as cp1252 or gbk."),
    option(
        READING,
        "--odgt-box",
        type=click.Choice(get_args(OdgtBox)),
        metavar="NAME",
        help="Which of CrowdHuman's boxes: full (the default), visible or head.",
    ),
    option(READING, "--image-labels", metavar="FILE", help="Open Images' verified image-level labels."),
    option(READING, "--hierarchy", metavar="FILE", help="Open Images' class hierarchy."),
    option(
        READING, "--angle", metavar="NAME", help="Of rotated boxes: radians-cw, radians-ccw, degrees-cw or degrees-ccw."
    ),
    option(READING, "--gt-angle", metavar="NAME", help="The same, for the ground truth alone."),
    option(
        READING,
        "--cuboid-format",
        metavar="WORDS",
        help="Of 3-D boxes, with commas: z-up, y-down or y-up; centre or bottom; lwh, wlh, hwl and so on; radians or "
        "degrees; ccw or cw.",
    ),
    option(READING, "--gt-cuboid-format", metavar="WORDS", help="The same, for the ground truth alone."),
)

reading_options = together(
    option(READING, "--images", "image_dir", metavar="DIR", help="The pictures, for their sizes and to show them."),
    truth_reading_options,
    option(READING, "--dt-cuboid-format", metavar="WORDS", help="The same, for detections alone."),
    option(READING, "--dt-angle", metavar="NAME", help="As --gt-angle, for detections."),
    option(READING, "--dt-format", metavar="NAME", help="As --gt-format, for detections."),
    option(READING, "--dt-box-format", type=_BOX_FORMATS, metavar="NAME", help="As --gt-box-format, for detections."),
    option(READING, "--dt-scale", metavar="SCALE", help="As --gt-scale, for detections."),
    option(READING, "--dt-names", metavar="FILE", help="As --gt-names, for detections."),
    option(READING, "--dt-pngs", metavar="DIR", help="As --gt-pngs, for detections."),
    option(
        READING,
        "--class-map",
        metavar="MAP",
        help="From detections' classes to the ground truth's: id, +1, -1, index, alphabetical, coco80to91, "
        "coco91to80, 0=3,1=dog or FILE.json.",
    ),
    option(READING, "--image-key", metavar="KEY", help="What joins the images: id, name, frame, frame+1 or frame-1."),
    option(READING, "--shards", is_flag=True, default=None, help="The DT files are one run, though they overlap."),
)

output_options = together(
    option(
        OUTPUT,
        "--format",
        type=click.Choice(get_args(Format)),
        metavar="NAME",
        help="table, json, csv or markdown. By default, what the ending of --output says, else table.",
    ),
    option(
        OUTPUT, "-o", "--output", type=OUTPUT_PATH, metavar="FILE", help="Write the report here instead of printing it."
    ),
    option(OUTPUT, "--plots", type=OUTPUT_PATH, metavar="DIR", help="Write the plots into this folder."),
)
html_option = together(
    option(
        OUTPUT,
        "--html",
        type=OUTPUT_PATH,
        metavar="FILE",
        help="Also write a page that opens offline. --images adds pictures.",
    ),
    option(OUTPUT, "--title", metavar="TEXT", help="The heading of that page."),
)

RESAMPLING_KEYWORDS = ("resamples", "seed", "confidence", "group_by", "image_table")
grouping_options = together(
    option(
        INTERVALS,
        "--group-by",
        metavar="FIELD",
        help="Images that share it count as one observation. By default their video, clip, sequence or patient; "
        "none for single images.",
    ),
    option(INTERVALS, "--image-table", metavar="FILE", help="More fields: a table with a row for each image."),
)
resampling_options = together(
    option(INTERVALS, "--resamples", type=click.IntRange(0), metavar="N", help="0 for none.  [default: 1000]"),
    option(INTERVALS, "--seed", type=click.IntRange(0), metavar="N", help="Of the resamples.  [default: 0]"),
    option(INTERVALS, "--confidence", type=float, metavar="C", help="Of the intervals.  [default: 0.95]"),
    grouping_options,
)

gate_options = together(
    option(GATE, "--fail-under", multiple=True, metavar="FLOOR", help="Such as 0.5 (for AP) or AP50=0.7. Repeatable."),
    option(GATE, "--fail-over", multiple=True, metavar="CEILING", help="Where lower is better, such as MR=0.1."),
    option(GATE, "--gate", metavar="FILE", help="A TOML file of rules, which may be for single classes and slices."),
)

DROP_KEYWORDS = ("max_drop", "max_significant_drop", "no_worse_class", "no_worse_slice")
drop_options = together(
    option(GATE, "--max-drop", multiple=True, metavar="DROP", help="Such as 0.01 (for AP) or APs=0.02. Repeatable."),
    option(
        GATE,
        "--max-significant-drop",
        multiple=True,
        metavar="DROP",
        help="The same, but a drop fails only if it is also beyond the noise.",
    ),
    option(GATE, "--no-worse-class", is_flag=True, help="Fail if any class is significantly worse."),
    option(GATE, "--no-worse-slice", is_flag=True, help="Fail if any slice of --by is significantly worse."),
)
