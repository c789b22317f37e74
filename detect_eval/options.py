"""The keyword options that the public functions share, named and typed, and the check of plain types."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import wraps
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, ParamSpec, TypedDict, TypeVar, Union, get_args, get_origin

from detect_eval.errors import Option, UsageError, require_type

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")

Label = int | str  # an id or a name
PathLike = str | os.PathLike[str]
BoxFormat = Literal["xywh", "xyxy", "cxcywh", "yxyx", "yxhw"]
Angle = Literal["radians-cw", "radians-ccw", "degrees-cw", "degrees-ccw"]
ImageKey = Literal["id", "name", "frame", "frame+1", "frame-1"]
ClassMap = PathLike | int | Mapping[int, Label] | Mapping[str, Label] | Mapping[Label, Label]
Interpolation = Literal["101-point", "11-point", "all-point", "trapezoid", "trapezoid-sloped"]
SummaryName = Literal["ap", "f1", "miss-rate", "crowd", "pq", "kitti", "nuscenes"]
FppiReading = Literal["within", "reaching"]
KeypointScale = Literal["area", "box", "estimated-area"]
ScoreTies = Literal["image", "file", "labels", "reversed"]
OdgtBox = Literal["full", "visible", "head"]
MatchOrder = Literal["score", "overlap"]
# ignore: a detection on it is neither TP nor FP. count: an ordinary object. drop: as if it were not labelled.
Treatment = Literal["ignore", "count", "drop"]
# One for all classes, one for each class by name or id, or a file from ``detect-eval thresholds``.
ScoreThreshold = float | Mapping[str, float] | Mapping[int, float] | Mapping[Label, float] | PathLike | None
Numbers = Collection[float]


class MatchingRules(TypedDict, total=False):
    """The rules that bear on a plain matrix of overlaps."""

    threshold_test: Literal[">=", ">"]
    box_arithmetic: Literal["xywh", "corners", "float32"]
    matching: Literal["free", "argmax"]
    overlap_ties: Literal["last", "first"]
    ignored_objects: Literal["fallback", "compete"]


class Rules(MatchingRules, total=False):
    """Changes to a protocol. They are the fields of ``Protocol``, and docs/protocols.md explains each."""

    name: str
    score_beside_boxes: bool
    iou_thresholds: float | Numbers
    iou_by_class: Mapping[str, float | Numbers]
    inclusive_pixels: bool
    clip_to_image: bool
    overlap_epsilon: float
    rotated_overlap: Literal["polygon", "probiou"]
    keypoint_scale: KeypointScale
    sigmas: Numbers | None
    boundary_ratio: float
    void: Literal["background", "ignore"]
    stated_union_area: bool
    last_crowd_only: bool
    match_order: MatchOrder
    score_ties: ScoreTies
    class_agnostic: bool
    crowd: Treatment
    difficult: Treatment
    ignore_flag: Treatment
    group_of: Literal["once", "ignore", "count", "drop"]
    ignored_as_regions: bool
    neighbour_classes: Mapping[str, str]
    scored_classes: Sequence[str]
    max_dets: int | Sequence[int] | None
    max_dets_per_image: int | None
    raise_image_cap: bool
    past_image_cap: Literal["drop", "refuse"]
    max_dets_per_class: int | None
    unlisted_images: Literal["empty", "refuse"]
    verified_classes_only: bool
    drop_empty_detections: bool
    drop_empty_objects: bool
    class_ranges: Mapping[str, float]
    drop_unsensed_objects: bool
    drop_in_racks: Sequence[str]
    clean_labels: bool
    imgsz: int | None
    mask_ratio: int
    overlap_mask: bool
    area_ranges: Mapping[str, Sequence[float]]
    strata: Mapping[str, str]
    main_stratum: str
    height_margin: float | None
    mask_area: Literal["box", "pixels"]
    summary: SummaryName
    interpolation: Interpolation
    precision_epsilon: bool
    rounded_fppi: bool
    fppi_reading: FppiReading


class _EitherSide(TypedDict, total=False):
    angle: Angle | None
    cuboid_format: str | None  # of 3-D boxes, such as "y-down,bottom,hwl"
    split: str | None
    encoding: str | None  # the code page of text that is not Unicode
    odgt_box: OdgtBox | None  # which of CrowdHuman's boxes to read


class _Pictures(TypedDict, total=False):
    image_dir: PathLike | None  # the pictures, for their sizes


class _TruthSide(_EitherSide, total=False):
    gt_format: str | None
    gt_box_format: BoxFormat | None
    gt_scale: str | None  # such as "normalised" or "letterbox:640x640"
    gt_names: PathLike | None
    gt_angle: Angle | None
    gt_cuboid_format: str | None
    gt_pngs: PathLike | None  # the folder of a panoptic file's PNGs
    image_sizes: PathLike | None
    image_labels: PathLike | None
    hierarchy: PathLike | None


class EvaluatorOptions(Rules, total=False):
    """The rules, and how an ``Evaluator`` reads its ``ground_truth``."""

    split: str | None
    image_dir: PathLike | None
    image_sizes: PathLike | None
    image_labels: PathLike | None
    hierarchy: PathLike | None
    encoding: str | None
    gt_format: str | None
    gt_scale: str | None
    gt_names: PathLike | None
    gt_angle: Angle | None
    gt_pngs: PathLike | None


class _DetectionSide(_EitherSide, _Pictures, total=False):
    dt_format: str | None
    dt_box_format: BoxFormat | None
    dt_scale: str | None
    dt_names: PathLike | None
    dt_angle: Angle | None
    dt_cuboid_format: str | None
    dt_pngs: PathLike | None
    class_map: ClassMap | None
    image_key: ImageKey | None
    shards: bool | None  # the files are parts of one run, however much they overlap
    agreement: bool | None  # whether they are a second labelling; by default, if they plainly are


class _WithoutPrefix(TypedDict, total=False):
    format: str | None
    box_format: BoxFormat | None
    scale: str | None
    names: PathLike | None
    pngs: PathLike | None


class AuditOptions(_TruthSide, _WithoutPrefix, total=False):
    """How to read each ground truth of an audit, which may have a folder of pictures for each."""


class TruthOptions(AuditOptions, _Pictures, total=False):
    """How to read ground truth alone."""


class DetectionOptions(_DetectionSide, _WithoutPrefix, total=False):
    """How to read detections alone."""


class ReadingOptions(_TruthSide, _DetectionSide, total=False):
    """How to read the two sides. The names are those of the command line, where ``image_dir`` is --images."""


class Settings(Rules, ReadingOptions, total=False):
    """The rules, and how to read the files."""


class EvaluationOptions(Settings, total=False):
    """The keyword options of ``evaluate``, for a function that evaluates before it analyses."""

    classes: Iterable[Label] | None
    images: Iterable[Label] | None


# What an argument must be an instance of, by its annotation, and how a message calls that.
_PLAIN_TYPES: dict[Any, tuple[Any, str]] = {
    float: (Real, "a number"),
    int: (Integral, "a whole number"),
    str: (str, "text"),
    os.PathLike: (os.PathLike, "a path"),
    NoneType: (NoneType, "None"),
    Callable: (Callable, "a function"),
    Iterable: (Iterable, "a list"),
    Sequence: (Iterable, "a list"),
}


def checks_types(function: Callable[Parameters, Returned]) -> Callable[Parameters, Returned]:
    """Have a public function refuse, with our own error, a wrong type for an argument that is annotated plainly."""

    @wraps(function)
    def checked(*given: Parameters.args, **named: Parameters.kwargs) -> Returned:
        positional = zip(function.__code__.co_varnames[: function.__code__.co_argcount], given, strict=False)
        for name, value in (*positional, *named.items()):
            hint = function.__annotations__.get(name)
            kinds = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
            allowed = [_PLAIN_TYPES[plain] for kind in kinds if (plain := get_origin(kind) or kind) in _PLAIN_TYPES]
            if len(allowed) == len(kinds):
                classes, nouns = zip(*allowed, strict=True)
                require_type(name, value, classes, " or ".join(nouns))
        return function(*given, **named)

    return checked


def checked_confidence(confidence: float) -> float:
    """Nobody wants an interval that is mostly wrong, so a low one was meant for the detections' scores."""
    require_type("confidence", confidence, Real, "a number")
    if not 0.5 <= confidence < 1:
        raise UsageError(
            Option("confidence", confidence),
            " is out of range. It is the level of intervals and bounds, not a score threshold. "
            "Use a fraction from 0.5 and below 1, such as 0.95.",
        )
    return confidence
