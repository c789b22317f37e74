"""The evaluator that a training loop feeds."""

import os
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self, Unpack

import msgspec

from detect_eval.data import GroundTruth, Label
from detect_eval.defaults import own_benchmark
from detect_eval.errors import (
    InputError,
    Notice,
    Option,
    UsageError,
    counted,
    listed,
    quoted,
    require_type,
    suggestion,
)
from detect_eval.geometry import IouType
from detect_eval.geometry.boxes import BOX_FORMATS
from detect_eval.geometry.cuboid_formats import OURS
from detect_eval.geometry.entry import require_pixels
from detect_eval.geometry.keypoints import COCO_SIGMAS
from detect_eval.geometry.rotated import ANGLES
from detect_eval.in_memory.batch import Batch, Key, Rows, in_order_of, read_batch, read_side
from detect_eval.in_memory.frameworks import Wanted, as_dicts
from detect_eval.input_options import INPUT_OPTIONS, InputOptions
from detect_eval.io.splits import several_splits
from detect_eval.loading import Data, Purpose, load_inputs
from detect_eval.options import Angle, BoxFormat, ClassMap, EvaluatorOptions, PathLike, ScoreThreshold
from detect_eval.parallel import using_threads
from detect_eval.protocols import Protocol
from detect_eval.results import Result
from detect_eval.scoring import ProtocolLike, choose, resolve_protocol, score_tables
from detect_eval.streaming import ground_truth as truths
from detect_eval.streaming.joining import Settings, Tables, tables_beside, tables_of
from detect_eval.tensors import plain

FORMAT_VERSION = 2
_OF_THE_GROUND_TRUTH = EvaluatorOptions.__optional_keys__.intersection(INPUT_OPTIONS)
_INSTEAD_OF_TORCHMETRICS = {
    "max_detection_thresholds": "Use max_dets.",
    "average": "For 'micro', use class_agnostic=True.",
    "class_metrics": "Leave it out: result.classes is always there.",
    "extended_summary": "Leave it out: result.precision and result.recall are always there.",
}


class Evaluator:
    """Collects batches, and scores them exactly as ``evaluate`` would score the same data in files.

    Args:
        box_format: Of the boxes in dicts: "xyxy", which is the default, "xywh", "cxcywh", "yxyx" or "yxhw".
        ground_truth: Any that ``evaluate`` takes. ``update`` then takes only predictions, each with its ``image_id``.
        protocol: A preset's name, a TOML file or a ``Protocol``. By default COCO, or the ground truth's benchmark.
        iou_type: The geometry. By default the protocol's own.
        class_names: The names of the labels: a list indexed by label, or a dict. Other labels are scored too.
            With a ``ground_truth``, these names find the model's classes in it.
        class_map: How the labels become the classes of the ``ground_truth``, as in ``evaluate``.
        dt_box_format: The predictions' layout, where it is not ``box_format``.
        gt_box_format: The targets' layout, where it is not ``box_format``.
        angle: How (N, 5) rotated boxes give their angle, such as "radians-cw" or "degrees-ccw".
        cuboid_format: How (N, 7) 3-D boxes state their numbers, such as "bottom" for MMDetection3D's. By default
            x, y and z of the centre with z up, length, width, height, and a heading in radians, as in OpenPCDet.
            ``dt_cuboid_format`` and ``gt_cuboid_format`` are for one side. Only the latter is for a ``ground_truth``.
        order_without_ids: Equal scores are ranked by image id. Images without one are numbered by "arrival", as in
            TorchMetrics, or by their "content", which makes the order of arrival irrelevant for them too.
        options: Changes to the protocol, such as ``max_dets=[1, 10, 300]``, and how to read the ``ground_truth``,
            such as ``split="val"``.

    >>> evaluator = Evaluator("xyxy")
    >>> prediction = {"boxes": [[0, 0, 10, 8]], "scores": [0.9], "labels": [1]}
    >>> evaluator.update([prediction], [{"boxes": [[0, 0, 10, 10]], "labels": [1]}])
    >>> round(evaluator.compute().metrics["AP"], 3)  # an IoU of 0.8 passes 7 of the 10 thresholds
    0.7
    """

    def __init__(
        self,
        box_format: BoxFormat | None = None,
        *,
        ground_truth: Data | None = None,
        protocol: ProtocolLike = None,
        iou_type: IouType | None = None,
        class_names: Iterable[str] | Mapping[int, str] | Mapping[str, str] | None = None,
        class_map: ClassMap | None = None,
        dt_box_format: BoxFormat | None = None,
        gt_box_format: BoxFormat | None = None,
        angle: Angle | None = None,
        cuboid_format: str | None = None,
        dt_cuboid_format: str | None = None,
        gt_cuboid_format: str | None = None,
        order_without_ids: Literal["arrival", "content"] = "arrival",
        **options: Unpack[EvaluatorOptions],
    ) -> None:
        for name, value, choices in (
            *(("box_format", layout, BOX_FORMATS) for layout in (box_format, dt_box_format, gt_box_format)),
            ("angle", angle, ANGLES),
            ("order_without_ids", order_without_ids or "", ("arrival", "content")),
        ):
            if value is not None and value not in tuple(choices):
                raise UsageError(f"{name} cannot be {quoted(value)}. {suggestion(str(value), choices)}")
        for name in options.keys() & _INSTEAD_OF_TORCHMETRICS:
            raise UsageError(f"{name} is an option of TorchMetrics. {_INSTEAD_OF_TORCHMETRICS[name]}")
        reading: dict[str, Any] = {name: value for name, value in options.items() if name in _OF_THE_GROUND_TRUTH}
        rules = {name: value for name, value in options.items() if name not in reading}

        for words in (cuboid_format, dt_cuboid_format, gt_cuboid_format):
            OURS.changed(words)  # raises for a word that is unknown
        truth = None
        if ground_truth is not None:
            reading |= {"gt_box_format": gt_box_format, "angle": angle, "gt_cuboid_format": gt_cuboid_format}
            truth = _loaded(ground_truth, resolve_protocol(protocol, iou_type, rules), protocol or iou_type, reading)
            benchmark = own_benchmark(truth, iou_type) if iou_type else truth.benchmark
            protocol, gt_box_format = protocol or benchmark, "xyxy"
        elif reading or class_map is not None:
            idle = Option(next(iter(reading), "class_map"))
            raise UsageError(idle, " applies only with ", Option("ground_truth"), ".")
        given_map: Any = class_map
        self._settings = Settings(
            protocol=resolve_protocol(protocol, iou_type, rules),
            dt_box_format=dt_box_format or box_format or "xyxy",
            gt_box_format=gt_box_format or box_format or "xyxy",
            angle=angle,
            class_names=_names_by_label(class_names),
            order_without_ids=order_without_ids,
            ground_truth=None if truth is None else truths.fingerprint(truth),
            class_map=InputOptions(class_map=given_map).stated("dt").class_map,
            dt_cuboid_format=dt_cuboid_format or cuboid_format,
            gt_cuboid_format=gt_cuboid_format or cuboid_format,
        )
        self._is_layout_stated = bool(gt_box_format or box_format)
        self._finder = None if truth is None else truths.ImageFinder(truth)
        self.reset()
        if class_map is not None:
            self._tables()  # a bad map should not wait for the end of the epoch

    @property
    def protocol(self) -> Protocol:
        return self._settings.protocol

    @property
    def image_count(self) -> int:
        """The distinct images since the last ``reset``."""
        return len(self._seen)

    @property
    def image_ids(self) -> list[Label]:
        """The ids of those images that have one, in order of arrival."""
        return [key for key in self._seen if not isinstance(key, bytes)]

    def reset(self) -> None:
        """Forget every image. Results that were computed stay valid."""
        self._batches: list[Batch] = []
        self._seen: dict[Key, tuple[Batch, int]] = {}
        self._changed: dict[Key, None] = {}  # ids that came again with other values
        self._skeleton: int | None = None
        self._has_scores: bool | None = None  # unknown until a detection comes

    def update(self, predictions: Iterable[Any], targets: Iterable[Any] | None = None) -> None:
        """Check and copy a batch: one dict for each image on both sides. If this raises, nothing of it is kept.

        Predictions have ``boxes``, ``labels`` and, for AP, ``scores``; targets have ``boxes`` and ``labels``, and may
        have ``iscrowd`` and ``area``. Other IoU types need ``masks``, ``keypoints``, ``polygons`` or ``boxes_3d``.
        Of an ``image_id`` that comes again, the first counts. Ultralytics' results, supervision's detections,
        transformers' pipeline output and targets, and rows of Hugging Face data sets may stand for the dicts. A dict
        from image id to any of these may stand for the list.
        """
        if targets is None and self._finder is None:
            raise UsageError("update() needs the targets too, unless the Evaluator is made with a ground_truth.")
        if targets is not None and self._finder is not None:
            raise UsageError("This Evaluator has its own ground truth. Give update() only the predictions.")
        settings, geometry = self._settings, self.protocol.geometry
        wanted = Wanted(settings.dt_box_format, geometry.column == "segmentation", geometry.column == "corners")
        found = as_dicts(predictions, "predictions", wanted)
        if self._finder is None:
            wanted = wanted._replace(box_format=settings.gt_box_format if self._is_layout_stated else None)
            labelled = as_dicts(targets, "targets", wanted)
            batch = read_batch(in_order_of(labelled, found), labelled, geometry, settings.angle)
        else:
            batch = read_side(found, "predictions", geometry, settings.angle)
            batch = batch._replace(keys=[*self._finder.ids_of(batch)])
        self.add_batches([batch])

    def merge(self, other: "Evaluator") -> Self:
        """Take in the images of another evaluator, which stays as it is, and return this one."""
        require_type("other", other, Evaluator, "an Evaluator")
        ours, theirs = ({**e._settings._asdict(), **e.protocol.to_dict(), "protocol": None} for e in (self, other))
        if differing := [name for name in ours if ours[name] != theirs[name]]:
            raise UsageError(f"Evaluators that differ in {listed(differing)} cannot be merged. Make them alike.")
        self.add_batches(list(other._batches))
        self._changed |= other._changed
        return self

    def gather(self, group: Any = None) -> Self:
        """Merge the evaluators of all ``torch.distributed`` ranks, in order of rank, and return this one.

        Every rank of the group must call it, and each then holds every image. Outside the group it does nothing.
        """
        ranks = sys.modules.get("torch.distributed")
        if ranks is None or not ranks.is_available() or not ranks.is_initialized():
            return self
        if group != ranks.GroupMember.NON_GROUP_MEMBER:
            require_type("group", group, ranks.ProcessGroup | None, "a torch.distributed process group")
        if ranks.get_rank(group) < 0:
            return self
        own = object.__new__(Evaluator)
        vars(own).update(vars(self), _finder=None)  # every rank has the ground truth already
        everyone: list[Any] = [None] * ranks.get_world_size(group)
        ranks.all_gather_object(everyone, own, group)
        whole = everyone[0]
        for other in everyone[1:]:
            whole.merge(other)
        vars(self).update(vars(whole), _finder=self._finder)
        return self

    def save(self, path: PathLike) -> None:
        """Write the predictions so far as COCO results, or as Parquet if the path ends in .parquet."""
        from detect_eval.io.writers import write_records
        from detect_eval.io.writers.records import of_detections

        require_type("path", path, str | os.PathLike, "a path")
        if not os.fspath(path).lower().endswith((".json", ".json.gz", ".parquet")):
            raise UsageError(f"{os.fspath(path)}: the name must end in .json, .json.gz or .parquet.")
        truth, detections, _ = self._tables()
        if os.path.exists(path) and os.path.exists(truth.source) and os.path.samefile(path, truth.source):
            raise UsageError(f"{os.fspath(path)}: is the ground truth. Save the predictions under another name.")
        write_records(of_detections(detections, truth), os.fspath(path))

    def compute(
        self,
        *,
        classes: Iterable[Label] | None = None,
        images: Iterable[Label] | None = None,
        score_threshold: ScoreThreshold = None,
        threads: int | None = None,
    ) -> Result:
        """The result of every image so far; more may follow. The options are those of ``evaluate``.

        As there, every image of a ``ground_truth`` counts. ``images=evaluator.image_ids`` scores only those that came.
        """
        with using_threads(threads):
            truth, detections, suspicions = self._tables()
            if score_threshold is not None and not detections.has_scores:
                raise UsageError("The predictions have no scores, so ", Option("score_threshold"), " cannot apply.")
            chosen = choose(truth, classes, images)
            result = score_tables(truth, detections, self.protocol, *chosen, score_threshold=score_threshold)
        if images is None and self.image_count < len(truth.images):
            suspicions = [*suspicions, _missing_warning(self.image_count, truth)]
            result.notices.insert(0, suspicions[-1])
        if self._changed:
            result.notices.insert(0, _changed_warning(list(self._changed)))
        for suspicion in suspicions:
            warnings.warn(str(suspicion), stacklevel=2)
        return result

    def _tables(self) -> Tables:
        if self._finder is None:
            return tables_of(self._batches, self._settings)
        return tables_beside(self._finder.truth, self._batches, self._settings)

    def add_batches(self, batches: Sequence[Batch]) -> None:
        """For adapters that have read their batches already: keep the images that are new.

        Whatever can fail, a warning made an error too, comes before any change.
        """
        skeleton = _skeleton_of(batches, self._skeleton, self.protocol)
        has_scores = _scores_of(batches, self._has_scores)
        seen: dict[Key, tuple[Batch, int]] = {}
        kept, changed = [], []
        for batch in batches:
            fresh: dict[Key, int] = {}
            for at, key in enumerate(batch.keys):
                earlier = self._seen.get(key) or seen.get(key) or (key in fresh and (batch, fresh[key]))
                if not earlier:
                    fresh[key] = at
                elif not isinstance(key, bytes) and earlier[0].digest(earlier[1]) != batch.digest(at):
                    changed.append(key)
            if fresh:
                kept.append(batch if len(fresh) == len(batch.keys) else batch.of_images(list(fresh.values())))
                seen |= {key: (kept[-1], at) for at, key in enumerate(fresh)}
        if changed and not self._changed:
            warnings.warn(_changed_warning(changed), stacklevel=3)
        self._batches += kept
        self._seen |= seen
        self._changed |= dict.fromkeys(changed)
        self._skeleton, self._has_scores = skeleton, has_scores

    def __getstate__(self) -> dict[str, Any]:
        """Plain values and arrays, so that a checkpoint does not depend on this package's classes."""
        return {
            "format_version": FORMAT_VERSION,
            "settings": self._settings._asdict() | {"protocol": self.protocol.to_dict()},
            "is_layout_stated": self._is_layout_stated,
            "ground_truth": None if self._finder is None else truths.to_state(self._finder.truth),
            "batches": [
                (keys, {name: tuple(rows) for name, rows in tables.items()}, *names)
                for keys, tables, *names in self._batches
            ],
            "changed": list(self._changed),
        }

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        state = _of_format_1(state) if state.get("format_version") == 1 else state
        if (version := state.get("format_version")) != FORMAT_VERSION:
            raise InputError(
                f"This Evaluator was saved in format {version}, and this detect-eval reads formats up to "
                f"{FORMAT_VERSION}. Load it with the version that saved it."
            )
        stored, truth = state["settings"], state["ground_truth"]
        self._settings = Settings(**stored | {"protocol": msgspec.convert(stored["protocol"], Protocol)})
        self._is_layout_stated = state["is_layout_stated"]
        self._finder = None if truth is None else truths.ImageFinder(truths.from_state(truth))
        self.reset()
        self.add_batches(
            [
                Batch(keys, {name: Rows(*rows) for name, rows in tables.items()}, *names)
                for keys, tables, *names in state["batches"]
            ]
        )
        self._changed = dict.fromkeys(state["changed"])

    def __repr__(self) -> str:
        return f"<Evaluator: {self.protocol.name}, {self.protocol.iou_type}, {counted(self.image_count, 'image')}>"


def _names_by_label(class_names: Any) -> dict[Label, str]:
    kinds = () if isinstance(class_names, str | bytes) else Iterable | None
    require_type("class_names", class_names, kinds, "a list of names, or a dict from label to name")
    if class_names is None:
        return {}
    pairs = class_names.items() if isinstance(class_names, Mapping) else enumerate(class_names)
    return {plain(label): str(plain(name)) for label, name in pairs}


def _loaded(source: Data, protocol: Protocol, is_stated: object, reading: Mapping[str, Any]) -> GroundTruth:
    """Where neither protocol nor geometry is stated, the ground truth's benchmark may still choose the geometry."""
    purpose = Purpose(protocol.iou_type if is_stated else None, cleans_labels=protocol.clean_labels)
    truth, _ = load_inputs(source, [], purpose, **reading)
    require_pixels(truth, "predictions are in pixels")
    if truth.account.split_of_image:
        raise several_splits(truth.source, set(truth.account.split_of_image.values()))
    return truth


def _of_format_1(state: Mapping[str, Any]) -> dict[str, Any]:
    """It had no ground truth and no names, and the counts of its masks were bytes."""
    for _, tables in state["batches"]:
        for mask in (mask for _, columns in tables.values() for mask in columns.get("masks", ())):
            mask["counts"] = mask["counts"].decode()
    batches: list[Any] = [(keys, tables, [""] * len(keys), {}) for keys, tables in state["batches"]]
    return {**state, "format_version": 2, "batches": batches, "ground_truth": None, "is_layout_stated": True}


def _missing_warning(seen: int, truth: GroundTruth) -> str:
    return Notice(
        f"{truth.source} has {counted(len(truth.images), 'image')}, and update() was given {seen:,}. The objects of "
        "the others count as missed. To score only those that came, use compute(images=evaluator.image_ids).",
        code="images-not-seen",
    )


def _skeleton_of(batches: Sequence[Batch], known: int | None, protocol: Protocol) -> int | None:
    """The number of keypoints, which every row must share."""
    tables = (rows.columns for batch in batches for rows in batch.tables.values())
    sizes = {columns["keypoints"].shape[1] for columns in tables if "keypoints" in columns} | {known} - {None}
    if len(sizes) > 1:
        raise InputError(f"Objects come with different numbers of keypoints ({listed(sizes)}). Pad them to one.")
    size = sizes.pop() if sizes else None
    sigmas = protocol.sigmas or (COCO_SIGMAS if protocol.keypoint_scale == "area" else None)
    if size and sigmas is not None and size != len(sigmas):  # better now than at the end of the epoch
        raise UsageError(
            f"The poses have {counted(size, 'keypoint')}, but there are {len(sigmas)} sigmas. "
            "Give Evaluator sigmas=[...] with one for each point."
        )
    return size


def _scores_of(batches: Sequence[Batch], known: bool | None) -> bool | None:
    """Whether the predictions have scores, which must be so for all or for none."""
    filled = (columns for batch in batches if (columns := batch.tables["predictions"].columns))
    answers = {"scores" in columns for columns in filled} | {known} - {None}
    if len(answers) > 1:
        raise InputError("Some predictions come with 'scores' and some without. Give every detection a score, or none.")
    return answers.pop() if answers else None


def _changed_warning(ids: Sequence[Key]) -> str:
    return Notice(
        f"{counted(len(ids), 'image')} came again with other predictions or targets (image_id {listed(ids, 3)}), "
        "and only the first counts. If this is a new epoch, reset() is missing.",
        code="image-came-again",
    )
