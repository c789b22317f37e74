"""From files, dicts and data frames to checked tables."""

import os
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from detect_eval.data import Detections, GroundTruth
from detect_eval.defaults import geometry_of, own_benchmark
from detect_eval.diagnosis.input_warnings import truth_warnings
from detect_eval.diagnosis.runs import Readings, joined_run
from detect_eval.errors import InputError, Option, UsageError, counted, require_type
from detect_eval.geometry import IouType, geometry_named
from detect_eval.in_memory.records import held_readings, is_held
from detect_eval.input_options import InputOptions, one_side, side_of
from detect_eval.io.builder import to_ground_truth
from detect_eval.io.coco.workers import Parsing, reading_ahead
from detect_eval.io.names import by_id
from detect_eval.io.reading import read_records, readings_of
from detect_eval.io.records import ReadOptions, Records
from detect_eval.io.source import Source, open_source
from detect_eval.io.tabular.table import is_frame
from detect_eval.options import DetectionOptions, PathLike, TruthOptions
from detect_eval.parallel import thread_count
from detect_eval.presets import preset
from detect_eval.protocols import Protocol


class _Frame(typing.Protocol):
    """Of pandas, Polars or Arrow."""

    @property
    def shape(self) -> tuple[int, int]: ...


# A path; a data frame; a table that is loaded; or a collection: paths of shards, COCO data or other records, an item
# for each image, or a library's data set.
Data = PathLike | Iterable[Any] | _Frame | GroundTruth | Detections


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
    return _read_run(source, truth, one_side("dt", options), Purpose(iou_type))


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

    if isinstance(ground_truth, GroundTruth):
        return ground_truth, _loaded_models(models, ground_truth, settings, purpose, takes_labelling)
    with _first_file_begun(models, settings, purpose) as begun:
        truth = read_ground_truth(ground_truth, settings, purpose)
        if begun is None:
            return truth, _loaded_models(models, truth, settings, purpose, takes_labelling)
        if begun.has_workers and purpose.iou_type:
            geometry_named(purpose.iou_type).prepare(truth)
        first_model = [begun, *_shards(models[0])[1:]]
        return truth, _loaded_models([first_model, *models[1:]], truth, settings, purpose, takes_labelling)


@contextmanager
def _first_file_begun(models: list[Any], settings: InputOptions, purpose: Purpose) -> Iterator[Parsing | None]:
    """Workers parse the first file of detections, if it is large, while this process is busy with the ground truth."""
    first = _shards(models[0])[0] if models else None
    if isinstance(first, str | os.PathLike) and not isinstance(first, Parsing):  # a command may have begun already
        column = purpose.detection_options(settings, None).needed_column
        with reading_ahead(os.fspath(first), column, thread_count()) as begun:
            yield begun if isinstance(begun, Parsing) else None
    else:
        yield first if isinstance(first, Parsing) else None


def _loaded_models(
    models: list[Any], truth: GroundTruth, settings: InputOptions, purpose: Purpose, takes_labelling: bool
) -> list[Detections | GroundTruth]:
    if takes_labelling and not isinstance(models[0], Detections):
        return [_labelling_or_run(_shards(models[0])[0], truth, settings, purpose)]
    if settings.agreement:
        raise UsageError(f"{models[0].source}: was loaded as detections. Load a labelling with load_ground_truth.")
    return [
        _of_this_truth(model, truth) if isinstance(model, Detections) else _read_run(model, truth, settings, purpose)
        for model in models
    ]


def _require_no_late_options(side: str, sources: list[Any], options: Mapping[str, Any]) -> None:
    late = [name for name, value in options.items() if value and side_of(name) == side and name != "agreement"]
    if late and all(isinstance(source, GroundTruth | Detections) for source in sources):
        raise UsageError(Option(late[0]), " cannot apply to a table that is already loaded. Give it when loading.")


def _labelling_or_run(
    source: Any, truth: GroundTruth, settings: InputOptions, purpose: Purpose
) -> Detections | GroundTruth:
    if isinstance(source, GroundTruth):
        return source
    require_readable("The detections", source)
    if settings.agreement:
        return _read_second_labelling(source, settings, purpose)
    source = kept_open(source, settings.encoding)
    readings = _readings(source, truth, settings, purpose)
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
    return _joined([readings], truth, settings, purpose)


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


def require_readable(role: str, source: object) -> None:
    if not is_frame(source) and not is_held(source):
        kinds = str, os.PathLike, Source, Mapping, list, tuple
        require_type(role, source, kinds, "a path, COCO data, a list of records or a data frame")


def _shards(source: Any) -> list[Any]:
    is_list = isinstance(source, list | tuple) and source and isinstance(source[0], str | os.PathLike)
    return list(source) if is_list else [source]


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


def _read_run(model: Any, truth: GroundTruth, settings: InputOptions, purpose: Purpose) -> Detections:
    sources = _shards(model)
    require_readable("The detections", sources[0])
    return _joined([_readings(source, truth, settings, purpose) for source in sources], truth, settings, purpose)


def _joined(shards: list[Readings], truth: GroundTruth, settings: InputOptions, purpose: Purpose) -> Detections:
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
