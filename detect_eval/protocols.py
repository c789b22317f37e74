"""A protocol is a frozen value of rules. The engine reads the rules, never a benchmark's name."""

import math
from collections.abc import Iterable, Mapping
from functools import cache
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, Unpack, get_args, get_type_hints

import msgspec
import numpy as np
from msgspec.structs import asdict, force_setattr

from detect_eval.arrays import Bools, Floats
from detect_eval.data import POOLED, Classes, Detections, GroundTruth
from detect_eval.errors import Option, UsageError, quoted, require_type, suggestion
from detect_eval.geometry import IouType, geometry_named
from detect_eval.geometry.entry import Geometry, OverlapRules, Overlaps
from detect_eval.options import (
    FppiReading,
    Interpolation,
    KeypointScale,
    MatchOrder,
    Rules,
    ScoreTies,
    SummaryName,
    Treatment,
)
from detect_eval.strata import Limit, parse_limits

MAX_THRESHOLDS = 1001
MAX_AREA_RANGES = 64
MAX_STRATA = 64
# linspace, as in the reference: the ninth value is 0.8999999999999999.
COCO_THRESHOLDS = tuple(np.linspace(0.5, 0.95, 10).tolist())
COCO_AREAS = {"all": (0.0, 1e10), "small": (0.0, 1024.0), "medium": (1024.0, 9216.0), "large": (9216.0, 1e10)}


class _NamesUnknownRules(msgspec.StructMeta):
    """A struct can have no ``__init__`` of its own, so its arguments are checked here."""

    def __call__(cls, *unnamed: object, **rules: object) -> Any:
        if unnamed:
            raise UsageError(
                f"Protocol takes rules by name, as in Protocol(max_dets=300), not {quoted(unnamed[0])}. "
                "For a benchmark's rules, use preset."
            )
        _require_known(rules)
        return super().__call__(**rules)


class Protocol(msgspec.Struct, metaclass=_NamesUnknownRules, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Every rule that can change a number. The defaults are COCO's; docs/protocols.md explains each.

    Every value is checked, and thresholds and caps are put in rising order.

    >>> Protocol(iou_thresholds=(0.75, 0.5), max_dets=(100, 10)).max_dets
    (10, 100)
    """

    name: str = "coco"
    iou_type: IouType = "bbox"
    score_beside_boxes: bool = False  # where no geometry is stated, also the masks or keypoints that come with them
    iou_thresholds: tuple[float, ...] = COCO_THRESHOLDS
    iou_by_class: dict[str, tuple[float, ...]] = {}  # by name, what stands in for each of ``iou_thresholds``
    threshold_test: Literal[">=", ">"] = ">="
    # Overlap
    inclusive_pixels: bool = False
    clip_to_image: bool = False
    overlap_epsilon: float = 0.0
    box_arithmetic: Literal["xywh", "corners", "float32"] = "xywh"
    rotated_overlap: Literal["polygon", "probiou"] = "polygon"
    keypoint_scale: KeypointScale = "area"
    sigmas: tuple[float, ...] | None = None
    boundary_ratio: float = 0.02
    void: Literal["background", "ignore"] = "background"
    stated_union_area: bool = True  # these two are quirks of panopticapi, and count only where void is ignored
    last_crowd_only: bool = True
    # Matching
    match_order: MatchOrder = "score"
    matching: Literal["free", "argmax"] = "free"
    overlap_ties: Literal["last", "first"] = "last"
    score_ties: ScoreTies = "image"
    class_agnostic: bool = False
    # Flagged objects
    crowd: Treatment = "ignore"
    difficult: Treatment = "count"
    ignore_flag: Treatment = "count"
    group_of: Literal["once", "ignore", "count", "drop"] = "ignore"
    ignored_objects: Literal["fallback", "compete"] = "fallback"
    ignored_as_regions: bool = False
    neighbour_classes: dict[str, str] = {}  # the objects of each key are ignored objects of its value
    # What takes part
    scored_classes: tuple[str, ...] = ()  # none means all
    max_dets: tuple[int, ...] = (1, 10, 100)
    max_dets_per_image: int | None = None
    raise_image_cap: bool = False
    past_image_cap: Literal["drop", "refuse"] = "drop"
    max_dets_per_class: int | None = None
    unlisted_images: Literal["empty", "refuse"] = "empty"  # those that the detections have no file or entry for
    verified_classes_only: bool = False
    drop_empty_detections: bool = False
    drop_empty_objects: bool = False
    class_ranges: dict[str, float] = {}  # by name: a 3-D box this far from the sensor is dropped, on either side
    drop_unsensed_objects: bool = False  # those without a lidar or radar point
    drop_in_racks: tuple[str, ...] = ()  # classes whose 3-D boxes are dropped in a bicycle rack, on either side
    clean_labels: bool = False
    imgsz: int | None = None  # these three are settings of Ultralytics, and count only with clean_labels
    mask_ratio: int = 4
    overlap_mask: bool = True
    area_ranges: dict[str, tuple[float, float]] = msgspec.field(default_factory=COCO_AREAS.copy)
    strata: dict[str, str] = {}  # by name, limits such as "height > 25 and occlusion <= 1"; see strata.py
    main_stratum: str = "all"  # the one that the headline metric and the analyses are about
    height_margin: float | None = None
    mask_area: Literal["box", "pixels"] = "box"
    # Averaging
    summary: SummaryName = "ap"
    interpolation: Interpolation = "101-point"
    precision_epsilon: bool = True
    rounded_fppi: bool = False
    fppi_reading: FppiReading = "within"

    if TYPE_CHECKING:  # it takes lists and single numbers too, and stores tuples

        def __init__(self, *, iou_type: IouType = "bbox", **rules: Unpack[Rules]) -> None: ...

    def __post_init__(self) -> None:
        for rule, default in zip(self.__struct_fields__, self.__struct_defaults__, strict=True):
            if (value := getattr(self, rule)) is not default:
                force_setattr(self, rule, _converted(rule, value))
        thresholds = self.iou_thresholds
        if not 1 <= len(thresholds) <= MAX_THRESHOLDS:
            raise UsageError(f"iou_thresholds needs 1 to {MAX_THRESHOLDS} different values.")
        self._check_thresholds("iou_thresholds", thresholds)
        for name, own in self.iou_by_class.items():
            self._check_thresholds(f"iou_by_class for {quoted(name)}", own)
        if not all(limit > 0 for limit in self.class_ranges.values()):
            raise UsageError("Each of the class_ranges must be a distance above 0.")
        caps = [*self.max_dets, self.max_dets_per_image, self.max_dets_per_class]
        if any(cap is not None and not 1 <= cap < 1 << 31 for cap in caps):
            raise UsageError("A cap on detections (max_dets) must be from 1 to 2147483647, or none.")
        if len(self.area_ranges) > MAX_AREA_RANGES:
            raise UsageError(f"area_ranges has more than {MAX_AREA_RANGES} ranges.")
        for name, (low, high) in self.area_ranges.items():
            if not low <= high:
                raise UsageError(f"The area range {name!r} runs from {low} down to {high}. Put the lower end first.")
        if not 1 <= self.mask_ratio <= 32 or not (self.imgsz is None or 32 <= self.imgsz <= 16384):
            raise UsageError("mask_ratio must be from 1 to 32, and imgsz from 32 to 16384.")
        if not 0 < self.boundary_ratio <= 1:
            raise UsageError("boundary_ratio is a share of the image's diagonal: above 0, and up to 1.")
        if self.sigmas is not None and not all(0 < sigma < math.inf for sigma in self.sigmas):
            raise UsageError("Every keypoint sigma must be a number above 0.")
        if not 0 <= self.overlap_epsilon <= 1:
            raise UsageError(f"overlap_epsilon is {self.overlap_epsilon}. Use 0, or a small number such as 1e-6.")
        self._check_strata()

    def _check_thresholds(self, rule: str, thresholds: tuple[float, ...]) -> None:
        for own in thresholds:
            if not (0 <= own <= 1 or (1 < own < math.inf and self.geometry.is_distance)):
                stated = Option(rule, own) if rule == "iou_thresholds" else f"{own} in {rule}"
                raise UsageError(stated, " is out of range. Use fractions from 0 to 1, such as 0.5.")
        if len(thresholds) != (count := len(self.iou_thresholds)) or list(thresholds) != sorted(thresholds):
            raise UsageError(
                f"{rule} is {quoted(thresholds)}. Give as many as there are iou_thresholds ({count}), in rising order."
            )

    def _check_strata(self) -> None:
        if len(self.strata) > MAX_STRATA:
            raise UsageError(f"There are more than {MAX_STRATA} strata.")
        for name, limits in self.strata.items():
            if name != "all" and name in self.area_ranges:
                raise UsageError(f"{quoted(name)} names both a stratum and an area range. Rename one of them.")
            try:
                parse_limits(limits)
            except UsageError as error:
                raise UsageError(f"The stratum {quoted(name)}: {error}") from None
        if self.height_margin is not None and not 1 <= self.height_margin < math.inf:
            raise UsageError(f"height_margin is {self.height_margin}. Use a factor from 1, such as 1.25, or none.")
        if self.main_stratum not in (known := ["all", *self.area_ranges, *self.strata]):
            raise UsageError(f"There is no stratum {quoted(self.main_stratum)}. {suggestion(self.main_stratum, known)}")

    def __hash__(self) -> int:
        return hash(msgspec.json.encode(self, order="sorted"))

    @property
    def geometry(self) -> Geometry:
        return geometry_named(self.iou_type)

    @property
    def overlap_rules(self) -> OverlapRules:
        return OverlapRules(*(getattr(self, rule) for rule in OverlapRules._fields))

    def catalogue(self, truth: GroundTruth) -> Classes:
        """The K classes that are scored: the ground truth's, or a single one when classes are pooled."""
        return POOLED if self.class_agnostic else truth.classes

    def overlaps(self, truth: GroundTruth, detections: Detections) -> Overlaps:
        """Raises ``InputError`` unless both tables have sound shapes of this geometry."""
        require_type("truth", truth, GroundTruth, "what load_ground_truth returns")
        require_type("detections", detections, Detections, "what load_detections returns")
        overlaps = self.geometry.overlaps(truth, detections, self.overlap_rules)
        rounds = self.box_arithmetic == "float32" and self.geometry.column != "box"  # boxes are float32 throughout
        return overlaps.in_float32() if rounds else overlaps

    @property
    def least_overlaps(self) -> Floats:
        """(T,) the least overlap that passes each threshold. Thresholds reach the matcher in no other way."""
        return self._least(np.array(self.iou_thresholds))

    def least_overlaps_of(self, classes: Classes) -> Floats:
        """(T, K) the same for the objects of each class, under ``iou_by_class``."""
        return self._least(self.thresholds_of(classes))

    def thresholds_of(self, classes: Classes) -> Floats:
        """(T, K) each class's own thresholds."""
        thresholds = classes.look_up(self.iou_by_class, self.iou_thresholds)
        return np.array(thresholds, np.float64).reshape(-1, len(self.iou_thresholds)).T

    @property
    def lowest_overlap(self) -> float:
        """Under this, no pair of any class passes any threshold."""
        return float(self._least(np.array([self.iou_thresholds, *self.iou_by_class.values()])).min())

    def _least(self, thresholds: Floats) -> Floats:
        if self.box_arithmetic == "float32":
            thresholds = thresholds.astype(np.float32).astype(np.float64)
        # A threshold of 1 stands just under it, as in pycocotools, so that rounding cannot fail a perfect box.
        least = -thresholds if self.geometry.is_distance else np.minimum(thresholds, 1 - 1e-10)
        return np.nextafter(least, 2) if self.threshold_test == ">" else least

    @property
    def stratum_names(self) -> list[str]:
        """The A parts of the objects that are each scored apart: the main one, the area ranges, the other strata."""
        return list({self.main_stratum: None, **self.area_ranges, **self.strata})

    @property
    def stratum_limits(self) -> list[tuple[Limit, ...]]:
        """Of each of the A strata. An area range is a stratum with one limit, closed at both ends."""
        of_area = {name: (Limit("area", *ends),) for name, ends in self.area_ranges.items()}
        return [of_area.get(name, ()) + parse_limits(self.strata.get(name, "")) for name in self.stratum_names]

    def in_strata(self, quantities: Mapping[str, Floats]) -> Bools:
        """(A, N) whether each shape lies in each stratum, from ``Quantities``. One that they lack limits nothing."""
        strata = self.stratum_limits
        inside = np.ones((len(strata), len(quantities["area"])), np.bool_)
        for flags, limits in zip(inside, strata, strict=True):
            for quantity, low, high in limits:
                if quantity in quantities:
                    flags &= (quantities[quantity] >= low) & (quantities[quantity] <= high)
        return inside

    def within_height_margin(self, height: Floats) -> Bools:
        """(A, N) whether each detection takes part in each stratum, under a ``height_margin``."""
        assert self.height_margin is not None
        unlimited = Limit("height")
        limits = [
            next((own for own in limits if own.quantity == "height"), unlimited) for limits in self.stratum_limits
        ]
        low, high = np.array([own[1:] for own in limits]).T[..., None]
        within: Bools = (height >= low / self.height_margin) & (height < high * self.height_margin)
        return within

    @property
    def caps(self) -> tuple[int | None, ...]:
        """The M caps per image and class at which recall is reported. The last one holds for everything else."""
        return self.max_dets or (None,)

    @property
    def measure(self) -> str:
        """What the thresholds apply to."""
        return self.geometry.measure

    def threshold_suffix(self, threshold: float) -> str:
        """The "50" of AP50. There is none where that would not be true."""
        return "" if self.iou_by_class or self.geometry.is_distance else f"{100 * threshold:.4g}"

    def threshold_text(self, threshold: float) -> str:
        """One of the thresholds in words, such as "OKS 0.75", "IoU 0.5 (Car 0.7)" or "distance 2 m"."""
        text, at = f"{self.measure} {threshold:.4g}{self.geometry.unit}", self.threshold_index(threshold)
        if at is None or not self.iou_by_class:
            return text
        own = [f"{name} {values[at]:.4g}" for name, values in self.iou_by_class.items()]
        return f"{text} ({', '.join(own) if len(own) <= 3 else f'{len(own)} classes have their own'})"

    def threshold_index(self, iou: float) -> int | None:
        """Where a threshold stands among the T thresholds, allowing for the rounding of their grid."""
        require_type("iou", iou, Real, "a number")
        distance = np.abs(np.subtract(self.iou_thresholds, iou))
        return int(distance.argmin()) if distance.min() < 1e-9 else None

    def named_thresholds(self) -> dict[str, int | None]:
        """The endings of AP50 and AP75, each with its threshold's index if it is evaluated."""
        if not self.threshold_suffix(0.5):
            return {"50": None, "75": None}
        return {"50": self.threshold_index(0.5), "75": self.threshold_index(0.75)}

    @property
    def usual_threshold(self) -> int:
        """The index at which counts are taken by default: that of 0.5 (for distances, 2) or else the first."""
        return self.threshold_index(2 if self.geometry.is_distance else 0.5) or 0

    def changed(self, iou_type: IouType | None = None, **rules: Unpack[Rules]) -> "Protocol":
        """A copy with some rules replaced.

        New area ranges keep "all", and new strata the main one, unless they redefine it. A new cap for each image is
        not raised unless that is asked for too, and new thresholds hold for every class unless some get their own.

        >>> Protocol().changed(iou_thresholds=0.5, crowd="count").iou_thresholds
        (0.5,)
        """
        _require_known(rules)
        values = {rule: _converted(rule, value) for rule, value in rules.items()}
        values["iou_type"] = iou_type or self.iou_type
        if "area_ranges" in values and "all" in self.area_ranges:
            values["area_ranges"] = {"all": self.area_ranges["all"], **values["area_ranges"]}
        main = values.get("main_stratum", self.main_stratum)
        for rule in {"area_ranges", "strata"} & values.keys():
            if main in getattr(self, rule):
                values[rule] = {main: getattr(self, rule)[main], **values[rule]}
        if "iou_thresholds" in values:
            values.setdefault("iou_by_class", {})
        if "max_dets_per_image" in values:
            values.setdefault("raise_image_cap", False)
        return Protocol(**asdict(self) | values)

    def without_scores(self, summary: SummaryName = "f1") -> "Protocol":
        """Pairs are then taken in order of overlap. Caps go, since nothing says which detections to keep."""
        caps: dict[str, Any] = {"max_dets": (), "max_dets_per_image": None, "max_dets_per_class": None}
        return self.changed(match_order="overlap", matching="free", summary=summary, **caps)

    def to_dict(self) -> dict[str, Any]:
        """The rules by name, as a copy."""
        return {rule: dict(value) if isinstance(value, dict) else value for rule, value in asdict(self).items()}


def _require_known(rules: Iterable[str]) -> None:
    for rule in rules:
        if rule not in Protocol.__struct_fields__:
            raise UsageError(f"There is no rule or option {rule!r}. {suggestion(rule, Protocol.__struct_fields__)}")


@cache
def _rule_types() -> dict[str, Any]:
    return get_type_hints(Protocol)


def _converted(rule: str, value: Any) -> Any:
    """A rule's value in its own type, from any that plainly means it."""
    hint = _rule_types()[rule]
    choices = get_args(hint)
    if choices and isinstance(choices[0], str) and not (isinstance(value, str) and value in choices):
        raise UsageError(f"{rule} cannot be {quoted(value)}. {suggestion(str(value), choices)}")
    try:
        value = msgspec.to_builtins(value, enc_hook=lambda array: np.asarray(array).tolist())
        if rule.startswith("max_dets") and value in (None, "none"):  # TOML has no null
            value = [] if rule == "max_dets" else None
        if rule == "height_margin" and value == "none":
            value = None
        if rule in ("iou_thresholds", "max_dets") and isinstance(value, int | float):
            value = [value]
        if rule in ("scored_classes", "drop_in_racks") and isinstance(value, str):
            value = [value]
        if rule == "iou_by_class" and isinstance(value, dict):
            value = {str(name): [own] if isinstance(own, int | float) else own for name, own in value.items()}
        value = msgspec.convert(value, hint)
        return tuple(sorted(set(value))) if rule in ("iou_thresholds", "max_dets") else value
    except (msgspec.ValidationError, TypeError, RecursionError) as error:
        raise UsageError(f"{rule} cannot be {quoted(value)}: {error}.") from None
