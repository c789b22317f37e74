"""From files, dicts and data frames to checked tables."""

import os
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, fields, replace
from typing import Any, Unpack, get_args

import numpy as np

from detect_eval.data import Detections, GroundTruth, Label, Reading
from detect_eval.diagnosis.input_warnings import truth_warnings
from detect_eval.diagnosis.runs import Readings, joined_run
from detect_eval.errors import InputError, Option, UsageError, counted, require_type, suggestion
from detect_eval.geometry import MODULES, USUAL, IouType, geometry_named
from detect_eval.geometry.boxes import BOX_FORMATS
from detect_eval.geometry.cuboid_formats import OURS
from detect_eval.geometry.entry import Geometry
from detect_eval.geometry.frames import checked_scale
from detect_eval.geometry.rotated import ANGLES
from detect_eval.in_memory.records import held_readings, is_held
from detect_eval.io.builder import to_ground_truth
from detect_eval.io.names import IMAGE_KEYS, by_id
from detect_eval.io.reading import read_records, readings_of
from detect_eval.io.records import ReadOptions, Records
from detect_eval.io.source import Source, open_source
from detect_eval.io.tabular.table import is_frame
from detect_eval.options import DetectionOptions, OdgtBox, PathLike, TruthOptions
from detect_eval.parallel import thread_count
from detect_eval.protocols import Protocol, own_benchmark, preset


class _Frame(typing.Protocol):
    """Of pandas, Polars or Arrow."""

    @property
    def shape(self) -> tuple[int, int]: ...


# A path; a data frame; a table that is loaded; or a collection: paths of shards, COCO data or other records, an item
# for each image, or a library's data set.
Data = PathLike | Iterable[Any] | _Frame | GroundTruth | Detections

_BYTES_WORTH_A_THREAD = 16 << 20
_BESIDE_BOXES: tuple[IouType, ...] = ("keypoints", "segm")
_OF_BOTH_SIDES = ("angle", "cuboid_format", "split", "image_dir", "encoding", "odgt_box")


@dataclass(frozen=True, kw_only=True)
class InputOptions:
    """How to read the two sides. The names are those of the command line, where ``image_dir`` is --images."""

    gt_format: str | None = None
    dt_format: str | None = None
    gt_box_format: str | None = None
    dt_box_format: str | None = None
    gt_scale: str | None = None
    dt_scale: str | None = None
    gt_names: PathLike | None = None
    dt_names: PathLike | None = None
    gt_pngs: PathLike | None = None
    dt_pngs: PathLike | None = None
    gt_angle: str | None = None
    dt_angle: str | None = None
    angle: str | None = None  # of both sides
    gt_cuboid_format: str | None = None
    dt_cuboid_format: str | None = None
    cuboid_format: str | None = None  # of both sides
    class_map: str | Mapping[Label, Label] | None = None
    image_key: str | None = None
    image_dir: PathLike | None = None
    image_sizes: PathLike | None = None
    split: str | None = None
    image_labels: PathLike | None = None
    hierarchy: PathLike | None = None
    encoding: str | None = None
    odgt_box: str | None = None
    shards: bool | None = None  # the files of detections are parts of one run, however much they overlap
    agreement: bool | None = None  # whether they are a second labelling; None: if they plainly are

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name.endswith(("names", "pngs")) or name in ("image_dir", "image_sizes", "image_labels", "hierarchy"):
                require_type(name, value, str | os.PathLike | None, "a path")
            elif name == "class_map":
                require_type(name, value, str | int | os.PathLike | Mapping | None, "a map's name, a path or a dict")
            elif name == "agreement":
                require_type(name, value, bool | None, "True or False")
            elif name != "shards":
                require_type(name, value, str | None, "text")

    def stated(self, side: str) -> Reading:
        """What is stated about the numbers of "gt" or "dt"."""
        box_format, scale = getattr(self, f"{side}_box_format"), getattr(self, f"{side}_scale")
        angle = getattr(self, f"{side}_angle") or self.angle
        for noun, value, choices in (
            ("box format", box_format, BOX_FORMATS),
            ("image key", self.image_key, IMAGE_KEYS),
            ("angle convention", angle, ANGLES),
            ("odgt box", self.odgt_box, get_args(OdgtBox)),
        ):
            if value is not None and value not in choices:
                raise UsageError(f"There is no {noun} {value!r}. {suggestion(str(value), choices)}")
        cuboid_format = getattr(self, f"{side}_cuboid_format") or self.cuboid_format
        OURS.changed(cuboid_format)  # raises for a word that is unknown
        reading = Reading(box_format, scale and checked_scale(scale), angle=angle, cuboid_format=cuboid_format)
        if side == "gt":
            return reading
        class_map = f"{self.class_map:+}" if isinstance(self.class_map, int) else self.class_map
        class_map = os.fspath(class_map) if isinstance(class_map, os.PathLike) else class_map
        return reading._replace(class_map=class_map, image_key=self.image_key)

    def read_options(self, side: str, iou_type: IouType | None) -> ReadOptions:
        paths = {name: getattr(self, f"{side}_{name}") for name in ("names", "pngs")}
        if side == "gt":
            paths |= {"images": self.image_dir, "image_sizes": self.image_sizes}
            paths |= {"image_labels": self.image_labels, "hierarchy": self.hierarchy}
        return ReadOptions(
            role="ground truth" if side == "gt" else "detections",
            format=getattr(self, f"{side}_format"),
            column=iou_type and geometry_named(iou_type).column,
            encoding=self.encoding,
            split=self.split,
            odgt_box=self.odgt_box,
            angle=self.stated(side).angle,
            cuboid_format=self.stated(side).cuboid_format,
            **{name: path and os.fspath(path) for name, path in paths.items()},
        )


INPUT_OPTIONS = tuple(option.name for option in fields(InputOptions))


@dataclass(frozen=True)
class Purpose:
    """What the tables are loaded for."""

    iou_type: IouType | None = None  # where every protocol of the run has the same
    keeps_every_geometry: bool = True  # without an iou_type; else detections that have boxes keep only those
    cleans_labels: bool = False  # every protocol of the run does
    samples_pictures: bool = False  # as in ``ReadOptions``
    # The rules under which misreadings are weighed, given the tables.
    protocol_for: Callable[[GroundTruth, Sequence[Detections]], Protocol] | None = None

    def protocol(self, truth: GroundTruth, found: Sequence[Detections]) -> Protocol:
        if self.protocol_for:
            return self.protocol_for(truth, found)
        usual = preset(truth.benchmark or "coco")
        iou_type = self.iou_type or geometry_of(truth, found, usual.iou_type)
        return preset(own_benchmark(truth, iou_type) or "coco", iou_type)

    def detection_options(self, settings: InputOptions, truth: GroundTruth | None) -> ReadOptions:
        points = None if truth is None else truth.objects.keypoints
        # Results for a benchmark of poses often have boxes too, and are still scored by their poses.
        is_for_poses = (
            points is not None and truth is not None and self.protocol(truth, []).geometry.column == "keypoints"
        )
        return replace(
            settings.read_options("dt", self.iou_type),
            prefers_boxes=not (self.keeps_every_geometry or is_for_poses),
            keypoint_count=None if points is None else points.shape[1],
            beside_truth=True,
        )


def load_ground_truth(source: Data, *, iou_type: IouType | None = None, **options: Unpack[TruthOptions]) -> GroundTruth:
    """Read and check ground truth from a path, COCO data in memory or a data frame.

    The options are those of ``evaluate`` for this side, with or without ``gt_``. With an ``iou_type``, other shapes
    are not kept.

    >>> len(load_ground_truth("datasets/example/gt.json", box_format="xywh").images) > 0
    True
    """
    return read_ground_truth(source, one_side("gt", options), Purpose(iou_type))


def load_detections(
    source: Data, truth: GroundTruth, *, iou_type: IouType | None = None, **options: Unpack[DetectionOptions]
) -> Detections:
    """Read detections, or a list of paths that are shards of one run, and join them to the ground truth.

    The options are those of ``evaluate`` for this side, with or without ``dt_``.

    >>> truth = load_ground_truth("datasets/example/gt.json")
    >>> load_detections("datasets/example/model_a.json", truth).reading.box_format
    'xywh'
    """
    require_type("truth", truth, GroundTruth, "the result of load_ground_truth")
    return _read_run(_shards(source), [], truth, one_side("dt", options), Purpose(iou_type))


def load_inputs(
    ground_truth: Any, models: Iterable[Any], purpose: Purpose, **options: Any
) -> tuple[GroundTruth, list[Detections]]:
    """The ground truth and each model's detections. Tables that are already loaded pass through."""
    truth, loaded = load_sides(ground_truth, list(models), purpose, False, options)
    return truth, typing.cast(list[Detections], loaded)


def load_sides(
    ground_truth: Any, models: list[Any], purpose: Purpose, takes_labelling: bool, options: Mapping[str, Any]
) -> tuple[GroundTruth, list[Detections | GroundTruth]]:
    """As ``load_inputs``. If it ``takes_labelling``, the one model may turn out to be a second labelling."""
    settings = InputOptions(**options)
    settings.stated("dt")  # a bad option should not wait for the files
    sources = [ground_truth, *(shard for model in models for shard in _shards(model))]
    if sum(isinstance(source, str) and source == "-" for source in sources) > 1:
        raise UsageError("Only one input can come from standard input (-).")
    takes_labelling = takes_labelling and len(sources) == 2 and settings.agreement is not False
    if settings.agreement and not takes_labelling:
        raise UsageError(Option("agreement", True), " is for scoring one labelling against one other.")
    are_labels = not takes_labelling and any(isinstance(model, GroundTruth) for model in models)
    if isinstance(ground_truth, Detections) or are_labels:
        raise UsageError("The arguments are swapped: give the ground truth first, then the detections.", code="swapped")
    _require_no_late_options("gt", [ground_truth], options)
    _require_no_late_options("dt", models, options)

    read_ahead: list[Readings] = []
    if isinstance(ground_truth, GroundTruth):
        truth = ground_truth
    elif thread_count() > 1 and sources[1:] and _is_large_file(sources[1]) and not settings.agreement:
        truth, read_ahead = _read_together(ground_truth, sources[1], settings, purpose)
    else:
        truth = read_ground_truth(ground_truth, settings, purpose)

    def loaded_model(model: Any) -> Detections:
        if isinstance(model, Detections):
            return _of_this_truth(model, truth)
        return _read_run(_shards(model), read_ahead, truth, settings, purpose)

    if takes_labelling and not isinstance(models[0], Detections):
        return truth, [_labelling_or_run(sources[1], read_ahead, truth, settings, purpose)]
    if settings.agreement:
        raise UsageError(f"{models[0].source}: was loaded as detections. Load a labelling with load_ground_truth.")
    return truth, [loaded_model(model) for model in models]


def _require_no_late_options(side: str, sources: list[Any], options: Mapping[str, Any]) -> None:
    late = [name for name, value in options.items() if value and _side_of(name) == side and name != "agreement"]
    if late and all(isinstance(source, GroundTruth | Detections) for source in sources):
        raise UsageError(Option(late[0]), " cannot apply to a table that is already loaded. Give it when loading.")


def _read_together(
    ground_truth: Any, detections: Any, settings: InputOptions, purpose: Purpose
) -> tuple[GroundTruth, list[Readings]]:
    """Worker processes parse the detections while this one is busy with the ground truth.

    The readings are dropped if the ground truth turns out to call for another geometry.
    """
    early = purpose.detection_options(settings, None)
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(copy_context().run, read_ground_truth, ground_truth, settings, purpose)
        try:
            readings = readings_of(detections, early)
        finally:
            truth = pending.result()
    is_usable = purpose.detection_options(settings, truth).needed_column == early.needed_column
    return truth, [readings] if is_usable else []


def _labelling_or_run(
    source: Any, read_ahead: list[Readings], truth: GroundTruth, settings: InputOptions, purpose: Purpose
) -> Detections | GroundTruth:
    if isinstance(source, GroundTruth):
        return source
    require_readable("The detections", source)
    if settings.agreement:
        return _read_second_labelling(source, settings, purpose)
    source = kept_open(source, settings.encoding)
    readings = read_ahead.pop() if read_ahead else _readings(source, truth, settings, purpose)
    records = readings[0]
    # A Label Studio export without predictions, given twice, is of a model that found nothing.
    is_own_export = not len(records) and records.source == truth.source
    if records.account.plainly == "labels" and not (records.account.possible_scores or is_own_export):
        _require_right_order(truth, records, settings)
        try:
            return _read_second_labelling(source, settings, purpose)
        except InputError as error:
            if error.code != "no-objects":
                raise
    return _read_run([source], [readings], truth, settings, purpose)


def kept_open(source: Any, encoding: str | None) -> Any:
    """A pipe can be read only once, so it is held in memory. Anything else stays as it is."""
    is_path = isinstance(source, str | os.PathLike)
    is_pipe = is_path and (
        source == "-" or (os.path.exists(source) and not (os.path.isfile(source) or os.path.isdir(source)))
    )
    return open_source(source, encoding) if is_pipe else source


def _read_second_labelling(source: Any, settings: InputOptions, purpose: Purpose) -> GroundTruth:
    """As ground truth, but under the options of the detections, which its messages then name too."""
    own = {name.replace("dt_", "gt_"): value for name, value in vars(settings).items() if name.startswith("dt_")}
    try:
        labelling = read_ground_truth(source, replace(settings, **own), purpose)
    except InputError as error:
        parts = (
            part._replace(name=part.name.replace("gt_", "dt_")) if isinstance(part, Option) else part
            for part in error.notice.parts
        )
        raise InputError(*parts, code=error.code) from None
    is_named = isinstance(source, str | os.PathLike | Source)
    return labelling if is_named else replace(labelling, source="the second labelling")


def _require_right_order(truth: GroundTruth, records: Records, settings: InputOptions) -> None:
    """Labels may keep a model's scores. Then the other side must plainly be a model's output, or the user say so."""
    may_be_labels = records.score is None and records.account.plainly != "results"
    if truth.account.plainly == "results" and may_be_labels and len(records) and not settings.gt_format:
        raise InputError(
            f"{truth.source} looks like a model's results, and {records.source} has no scores, so the arguments look "
            "swapped: give the ground truth first. If the order is right, state ",
            Option("gt_format", truth.account.format),
            ".",
            code="swapped",
        )


def geometry_of(truth: GroundTruth, models: Sequence[Detections], usual: IouType) -> IouType:
    """The geometry to score where none is stated: the first that both sides hold, and failing that their boxes."""
    filled = [found for found in models if found.account.detections or len(found)]
    for name in (usual, *MODULES):
        geometry = geometry_named(name)
        if truth.account.shapes == {"cuboid"} and not filled and geometry.column != "cuboid":
            continue  # a model that found nothing is still scored in 3-D
        if all(_both_hold(truth, found, geometry) for found in filled) and geometry.suits(truth):
            return name
    return USUAL


def geometry_beside_boxes(truth: GroundTruth, models: Sequence[Detections]) -> IouType | None:
    """That of the keypoints or masks that every model states beside its boxes, if the ground truth has them too."""
    stated = [found.account.shapes for found in models if found.account.detections or len(found)]
    if not stated or not all("box" in shapes for shapes in stated):
        return None
    shared = truth.account.shapes.intersection(*stated)
    for name in _BESIDE_BOXES:
        geometry = geometry_named(name)
        if geometry.column in shared and geometry.suits(truth):
            return name
    return None


def _both_hold(truth: GroundTruth, found: Detections, geometry: Geometry) -> bool:
    """One side at least must state such shapes. Ground truth always has boxes, if only as bounds."""
    in_truth, in_found = (geometry.column in table.account.shapes for table in (truth, found))
    if in_found:
        return in_truth or geometry.column == "box" or geometry.also_holds(truth.objects, truth.source)
    return in_truth and geometry.also_holds(found, found.source)


def require_readable(role: str, source: object) -> None:
    if not is_frame(source) and not is_held(source):
        kinds = str, os.PathLike, Source, Mapping, list, tuple
        require_type(role, source, kinds, "a path, COCO data, a list of records or a data frame")


def _side_of(option: str) -> str | None:
    if option in _OF_BOTH_SIDES:
        return None
    return "dt" if option.startswith("dt_") or option in ("class_map", "image_key", "shards", "agreement") else "gt"


def one_side(side: str, options: Mapping[str, Any]) -> InputOptions:
    """Options of one side, where the prefix "gt_" or "dt_" may be left off."""
    own = [name for name in INPUT_OPTIONS if _side_of(name) in (side, None)]
    names = {name.removeprefix(f"{side}_"): name for name in own} | {name: name for name in own}
    for name in options.keys() - names:
        raise UsageError(f"There is no option {name!r}. {suggestion(name, names)}")
    return InputOptions(**{names[name]: value for name, value in options.items()})


def _shards(source: Any) -> list[Any]:
    is_list = isinstance(source, list | tuple) and source and isinstance(source[0], str | os.PathLike)
    return list(source) if is_list else [source]


def _is_large_file(source: Any) -> bool:
    is_file = isinstance(source, str | os.PathLike) and os.path.isfile(source)
    return is_file and os.path.getsize(source) > _BYTES_WORTH_A_THREAD and not os.fspath(source).endswith(".zip")


def read_ground_truth(source: Any, settings: InputOptions, purpose: Purpose) -> GroundTruth:
    require_readable("The ground truth", source)
    stated = settings.stated("gt")
    options = replace(settings.read_options("gt", purpose.iou_type), samples_pictures=purpose.samples_pictures)
    records = held_readings(source, options)[0] if is_held(source) else read_records(source, options)
    if purpose.cleans_labels and records.unloadable:  # what is wrong with those images must not stop the rest
        is_loaded = by_id(records.image.values, records.unloadable) < 0
        records = records.take(np.flatnonzero(is_loaded.take(records.image.codes)))
    truth = to_ground_truth(records, stated)
    return replace(truth, warnings=(*truth.warnings, *truth_warnings(truth)))


def _read_run(
    sources: list[Any], read_ahead: list[Readings], truth: GroundTruth, settings: InputOptions, purpose: Purpose
) -> Detections:
    """``read_ahead`` may hold the readings of the first source, and is emptied."""
    require_readable("The detections", sources[0])
    shards = [read_ahead.pop() if read_ahead else _readings(source, truth, settings, purpose) for source in sources]
    _require_right_order(truth, shards[0][0], settings)
    shards = [list(map(_without_regions, readings)) for readings in shards]
    return joined_run(shards, truth, settings.stated("dt"), purpose.protocol, bool(settings.shards))


def _without_regions(records: Records) -> Records:
    """A labelling that stands in for detections claims no single object where it marks a crowd or a part to ignore."""
    flags = [flag for flag in (records.crowd, records.group_of, records.ignore) if flag is not None]
    if records.score is not None or records.account.plainly != "labels" or not np.any(flags):
        return records
    kept = records.take(np.flatnonzero(~np.any(flags, axis=0)))
    kept.warn(
        f"left out {counted(len(records) - len(kept), 'shape')} flagged as a crowd, a group or to be ignored. Objects "
        "of the ground truth within them count as missed. The agreement of the two files alone would excuse those.",
        code="left-out",
    )
    return kept


def _readings(source: Any, truth: GroundTruth, settings: InputOptions, purpose: Purpose) -> Readings:
    options = purpose.detection_options(settings, truth)
    return held_readings(source, options, truth) if is_held(source) else readings_of(source, options)


def _of_this_truth(detections: Detections, truth: GroundTruth) -> Detections:
    images, classes = detections.catalogue or (truth.images, truth.classes)
    for theirs, ours in ((images.ids, truth.images.ids), (classes.ids, truth.classes.ids)):
        if theirs is not ours and list(theirs) != list(ours):
            raise UsageError(
                f"{detections.source} was loaded for a ground truth with other images or classes than {truth.source}. "
                "Load it again with load_detections."
            )
    return detections
