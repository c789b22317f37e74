"""From files, dicts and data frames to checked tables."""

import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from detect_eval.data import Detections, GroundTruth, Label, Reading
from detect_eval.diagnosis.input_warnings import detection_warnings, truth_warnings
from detect_eval.diagnosis.verdict import checked_detections
from detect_eval.errors import UsageError, suggestion
from detect_eval.geometry.boxes import BOX_FORMATS
from detect_eval.geometry.frames import checked_scale
from detect_eval.io.formats.dispatch import read_records
from detect_eval.io.join.tables import to_ground_truth
from detect_eval.io.records import ReadOptions, Records
from detect_eval.io.source import PathLike
from detect_eval.parallel import thread_count
from detect_eval.protocols import Protocol, preset

_BYTES_WORTH_A_THREAD = 16 << 20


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
    class_map: str | Mapping[Label, Label] | None = None
    image_key: str | None = None
    image_dir: PathLike | None = None
    image_sizes: PathLike | None = None
    split: str | None = None
    image_labels: PathLike | None = None
    hierarchy: PathLike | None = None
    angle: str | None = None

    def reading(self, side: str) -> Reading:
        """What is stated about the numbers of "gt" or "dt"."""
        box_format, scale = getattr(self, f"{side}_box_format"), getattr(self, f"{side}_scale")
        for value, choices in ((box_format, BOX_FORMATS), (self.image_key, ("id", "name"))):
            if value is not None and value not in choices:
                raise UsageError(f"{value!r} is not a box format or image key. {suggestion(str(value), choices)}")
        class_map = f"{self.class_map:+}" if isinstance(self.class_map, int) else self.class_map
        class_map = os.fspath(class_map) if isinstance(class_map, os.PathLike) else class_map
        joins = (class_map, self.image_key) if side == "dt" else ()
        return Reading(box_format, scale and checked_scale(scale), *joins)

    def read(self, source: Any, side: str, iou_type: str | None) -> Records:
        paths = {"names": getattr(self, f"{side}_names")}
        if side == "gt":
            paths |= {"images": self.image_dir, "image_sizes": self.image_sizes}
            paths |= {"image_labels": self.image_labels, "hierarchy": self.hierarchy}
        options = ReadOptions(
            role="ground truth" if side == "gt" else "detections",
            format=getattr(self, f"{side}_format"),
            iou_type=iou_type,
            split=self.split,
            angle=self.angle,
            **{name: path and Path(path) for name, path in paths.items()},
        )
        return read_records(source, options)


INPUT_OPTIONS = tuple(option.name for option in fields(InputOptions))


def load_ground_truth(source: Any, *, iou_type: str | None = None, **options: Any) -> GroundTruth:
    """Read and check ground truth from a path, COCO data in memory or a data frame.

    Options: ``format``, ``box_format``, ``scale``, ``names``, ``image_dir``, ``image_sizes``, ``split``,
    ``image_labels``, ``hierarchy`` and ``angle``. With an ``iou_type``, the other geometries are not kept.
    """
    return _ground_truth(source, _one_side("gt", options), iou_type)


def load_detections(source: Any, truth: GroundTruth, *, iou_type: str | None = None, **options: Any) -> Detections:
    """Read detections, or a list of paths that are shards of one run, and join them to the ground truth.

    Options: ``format``, ``box_format``, ``scale``, ``names``, ``class_map``, ``image_key`` and ``angle``.
    """
    if not isinstance(truth, GroundTruth):
        raise UsageError("load_detections needs the result of load_ground_truth as its second argument.")
    settings = _one_side("dt", options)
    shards = (settings.read(shard, "dt", iou_type) for shard in _shards(source))
    return _detections(shards, truth, settings, preset(truth.benchmark or "coco"))


def load_inputs(
    ground_truth: Any,
    models: Iterable[Any],
    iou_type: str | None,
    protocol_for: Callable[[GroundTruth], Protocol],
    **options: Any,
) -> tuple[GroundTruth, list[Detections]]:
    """The ground truth and each model's detections. Tables that are already loaded pass through."""
    settings, models = InputOptions(**options), list(models)
    settings.reading("dt")  # a bad option should not wait for the files
    sources = [ground_truth, *(shard for model in models for shard in _shards(model))]
    if sum(isinstance(source, str) and source == "-" for source in sources) > 1:
        raise UsageError("Only one input can come from standard input (-).")
    if isinstance(ground_truth, Detections) or any(isinstance(model, GroundTruth) for model in models):
        raise UsageError("The arguments are swapped: give the ground truth first, then the detections.")
    for side, loaded in (("gt", [ground_truth]), ("dt", models)):
        late = [name for name, value in options.items() if value and _side_of(name) == side]
        if late and all(isinstance(table, GroundTruth | Detections) for table in loaded):
            raise UsageError(f"{late[0]} cannot apply to a table that is already loaded. Give it when loading.")

    read_ahead: list[Records] = []
    if isinstance(ground_truth, GroundTruth):
        truth = ground_truth
    elif thread_count() > 1 and _is_large_file(sources[1]):
        # Worker processes parse the detections while this one is busy with the ground truth.
        with ThreadPoolExecutor(1) as pool:
            pending = pool.submit(copy_context().run, _ground_truth, ground_truth, settings, iou_type)
            try:
                read_ahead.append(settings.read(sources[1], "dt", iou_type))
            finally:
                truth = pending.result()
    else:
        truth = _ground_truth(ground_truth, settings, iou_type)

    def loaded_model(model: Any) -> Detections:
        if isinstance(model, Detections):
            return _of_this_truth(model, truth)
        shards = (read_ahead.pop() if read_ahead else settings.read(shard, "dt", iou_type) for shard in _shards(model))
        return _detections(shards, truth, settings, protocol_for(truth))

    return truth, [loaded_model(model) for model in models]


def _side_of(option: str) -> str | None:
    if option in ("angle", "split", "image_dir"):
        return None
    return "dt" if option.startswith("dt_") or option in ("class_map", "image_key") else "gt"


def _one_side(side: str, options: Mapping[str, Any]) -> InputOptions:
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
    return is_file and os.path.getsize(source) > _BYTES_WORTH_A_THREAD


def _ground_truth(source: Any, settings: InputOptions, iou_type: str | None) -> GroundTruth:
    stated = settings.reading("gt")
    truth = to_ground_truth(settings.read(source, "gt", iou_type), stated)
    return replace(truth, warnings=(*truth.warnings, *truth_warnings(truth)))


def _detections(
    shards: Iterable[Records], truth: GroundTruth, settings: InputOptions, protocol: Protocol
) -> Detections:
    stated = settings.reading("dt")
    parts = [checked_detections(records, truth, stated, protocol) for records in shards]
    source = parts[0].source + (f" and {len(parts) - 1} more" if len(parts) > 1 else "")
    whole = replace(Detections.concatenate(parts), source=source)
    warnings = [warning for part in parts for warning in part.warnings] + detection_warnings(whole, truth)
    return replace(whole, warnings=tuple(dict.fromkeys(warnings)))


def _of_this_truth(detections: Detections, truth: GroundTruth) -> Detections:
    images, classes = detections.catalogue or (truth.images, truth.classes)
    for theirs, ours in ((images.ids, truth.images.ids), (classes.ids, truth.classes.ids)):
        if theirs is not ours and list(theirs) != list(ours):
            raise UsageError(
                f"{detections.source} was loaded for a ground truth with other images or classes than {truth.source}. "
                "Load it again with load_detections."
            )
    return detections
