"""TorchMetrics' ``MeanAveragePrecision``, scored by an ``Evaluator``. docs/migrating.md lists where they differ.

Shapes: T thresholds, R recall levels, K classes, A area ranges, M caps.
"""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import product
from numbers import Real
from typing import Any, Literal

import numpy as np
import torch
from torchmetrics import Metric
from torchmetrics.utilities.distributed import gather_all_tensors

from detect_eval.arrays import Anything, Floats, Ints, offsets, runs, spans, stable_order
from detect_eval.compat import metric_state
from detect_eval.compat.cocoeval import summary_lines
from detect_eval.compat.engine import Scored, Tables
from detect_eval.compat.metric_state import Stored
from detect_eval.compat.reference import Params
from detect_eval.errors import InputError, UsageError, listed, quoted, require_type, suggestion
from detect_eval.geometry import geometry_named, masks
from detect_eval.in_memory.batch import Batch, Rows, ids_of, read_batch
from detect_eval.in_memory.frameworks import Image, Wanted, as_dicts
from detect_eval.io.names import look_up
from detect_eval.io.writers import write_records
from detect_eval.io.writers.records import of_detections, of_ground_truth
from detect_eval.protocols import Protocol
from detect_eval.results import Result
from detect_eval.streaming import Evaluator
from detect_eval.tensors import as_array, plain

IouType = Literal["bbox", "segm"]
Backend = Literal["pycocotools", "faster_coco_eval"]
_CHOICES = {
    "box_format": ("xyxy", "xywh", "cxcywh"),
    "iou_type": ("bbox", "segm"),
    "average": ("macro", "micro"),
    "backend": ("pycocotools", "faster_coco_eval"),
}
_SIZES = ("small", "medium", "large")


class MeanAveragePrecision(Metric):  # type: ignore[misc]
    """A ``torchmetrics.Metric`` with the arguments, inputs and results of ``torchmetrics.detection``'s.

    The default thresholds are TorchMetrics' own, which are rounded to float32. ``backend`` chooses only the cap at
    which "map" is taken where 100 is not the largest: 100 for pycocotools, and the largest for faster_coco_eval.

    >>> metric = MeanAveragePrecision()
    >>> prediction = {"boxes": [[0, 0, 10, 8.2]], "scores": [0.9], "labels": [1]}
    >>> metric.update([prediction], [{"boxes": [[0, 0, 10, 10]], "labels": [1]}])
    >>> metric.compute()["map"]
    tensor(0.7000)
    """

    is_differentiable = False
    higher_is_better = True
    full_state_update = True
    plot_lower_bound = 0.0
    plot_upper_bound = 1.0
    warn_on_many_detections = True

    batches: list[torch.Tensor]  # bytes, which stay on the CPU

    def __init__(
        self,
        box_format: Literal["xyxy", "xywh", "cxcywh"] = "xyxy",
        iou_type: IouType | Sequence[IouType] = "bbox",
        iou_thresholds: Sequence[float] | None = None,
        rec_thresholds: Sequence[float] | None = None,
        max_detection_thresholds: Sequence[int] | None = None,
        class_metrics: bool = False,
        extended_summary: bool = False,
        average: Literal["macro", "micro"] = "macro",
        backend: Backend = "pycocotools",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.iou_type = tuple(iou_type) if isinstance(iou_type, list | tuple) and iou_type else (iou_type,)
        chosen = [("box_format", box_format), ("average", average), ("backend", backend)]
        for name, value in (*chosen, *(("iou_type", own) for own in self.iou_type)):
            if value not in _CHOICES[name]:
                raise UsageError(f"{name} cannot be {quoted(value)}. {suggestion(str(value), _CHOICES[name])}")
        require_type("class_metrics", class_metrics, bool, "True or False")
        require_type("extended_summary", extended_summary, bool, "True or False")
        self.box_format, self.average, self.backend = box_format, average, backend
        self.class_metrics, self.extended_summary = class_metrics, extended_summary

        self.iou_thresholds = _numbers("iou_thresholds", iou_thresholds) or torch.linspace(0.5, 0.95, 10).tolist()
        self.rec_thresholds = _numbers("rec_thresholds", rec_thresholds) or torch.linspace(0, 1, 101).tolist()
        self.max_detection_thresholds = sorted(_numbers("max_detection_thresholds", max_detection_thresholds))
        if max_detection_thresholds is None:
            self.max_detection_thresholds = [1, 10, 100]
        if len(self.max_detection_thresholds) != 3:
            raise UsageError("max_detection_thresholds must have length 3, such as [1, 10, 300].")
        if self.rec_thresholds != sorted(self.rec_thresholds):
            raise UsageError("rec_thresholds must be in rising order.")
        self._protocol(self.iou_type[0])  # which checks the numbers
        self.add_state("batches", default=[], dist_reduce_fx=None)

    def update(self, preds: Iterable[Any], target: Iterable[Any]) -> None:
        """Take a batch, in any form that ``Evaluator.update`` takes. Masks are encoded once, and none is kept."""
        geometries = [geometry_named(name) for name in self.iou_type]
        geometry = next((own for own in geometries if own.from_batch), geometries[0])
        unused = {"boxes", "masks"} - {own.batch_key for own in geometries}
        wanted = Wanted(self.box_format, masks="masks" not in unused)
        found = _without(as_dicts(preds, "preds", wanted), unused)
        labelled = _without(as_dicts(target, "target", wanted), unused)
        batch = read_batch(_without_odd_ids(found), _without_odd_ids(labelled), geometry, None)
        if not unused:
            _require_boxes(batch)
            _give_mask_areas(batch.tables["targets"])
        self.batches.append(_as_tensor([Stored.of(batch, " and ".join(sorted(self.iou_type)))]))

    def evaluator(self, iou_type: IouType | None = None) -> Evaluator:
        """This rank's images in an ``Evaluator``, whose result has the table of classes and can be explained."""
        if iou_type not in (None, *self.iou_type):
            raise UsageError(f"iou_type cannot be {quoted(iou_type)}: this metric scores {listed(self.iou_type)}.")
        return self._evaluator(iou_type or self.iou_type[0], metric_state.numbered(self._stored()))

    def compute(self) -> dict[str, Any]:
        """TorchMetrics' keys, such as "map" and "mar_100"; with two IoU types, "bbox_map" and "segm_map"."""
        batches = metric_state.numbered(self._stored())
        labels = [rows.columns["labels"] for batch in batches for rows in _sides(batch) if rows.columns]
        classes = np.unique(np.concatenate(labels)) if labels else np.zeros(0, np.int64)
        if classes.dtype.kind != "i":
            raise UsageError("This metric needs whole numbers as labels. An Evaluator also takes names.")
        values: dict[str, Any] = {}
        for iou_type in self.iou_type:
            prefix = f"{iou_type}_" if len(self.iou_type) > 1 else ""
            values |= {prefix + key: value for key, value in self._values(iou_type, batches, classes).items()}
        return values | {"classes": torch.tensor(classes, dtype=torch.int32)}

    def _values(self, iou_type: Any, batches: list[Batch], classes: Ints) -> dict[str, Any]:
        is_micro = self.average == "micro"
        result = self._evaluator(iou_type, list(map(_of_one_class, batches)) if is_micro else batches).compute()
        caps, scored = self.max_detection_thresholds, self._scored(result)
        if self.warn_on_many_detections and result.matches.capped:
            warnings.warn(
                f"Encountered more than {caps[-1]} detections of one class in an image, and only the best count. "
                "Raise max_detection_thresholds, or set the attribute warn_on_many_detections to False.",
                stacklevel=4,
            )
        lanes = np.searchsorted(result.protocol.iou_thresholds, self.iou_thresholds)
        ap_cap = caps.index(100) if 100 in caps and self.backend == "pycocotools" else -1

        values: dict[str, Any] = _summary(scored, lanes, ap_cap)
        if self.extended_summary:
            values["ious"] = _overlaps(result, caps[-1])
            values |= {name: torch.from_numpy(array[lanes]) for name, array in scored.arrays().items()}

        ap = recall = np.array([-1.0])
        if self.class_metrics:
            if is_micro:
                result = self._evaluator(iou_type, batches).compute()
                scored = self._scored(result)
            own = look_up(classes.tolist(), result.truth.classes.ids)  # -1 takes the -1 that is appended
            ap = np.append(_means(scored.cells("precision", 0, ap_cap)[lanes]), -1)[own]
            recall = np.append(_means(scored.cells("recall", 0, -1)[lanes]), -1)[own]
        return values | {"map_per_class": _floats(ap), f"mar_{caps[-1]}_per_class": _floats(recall)}

    def _protocol(self, iou_type: Any) -> Protocol:
        rules: dict[str, Any] = {"iou_thresholds": self.iou_thresholds, "max_dets": self.max_detection_thresholds}
        return Protocol().changed(iou_type, mask_area="pixels", **rules)

    def _evaluator(self, iou_type: Any, batches: list[Batch]) -> Evaluator:
        evaluator = Evaluator(self.box_format, protocol=self._protocol(iou_type))
        evaluator.add_batches(batches)
        return evaluator

    def _scored(self, result: Result) -> Scored:
        """Its matches at TorchMetrics' recall levels, and in pycocotools' layout."""
        params = Params(result.protocol.iou_type)
        params.iouThrs, params.recThrs = self.iou_thresholds, self.rec_thresholds
        params.maxDets = self.max_detection_thresholds
        tables = Tables(result.truth, result.detections, np.arange(len(result.detections)), result.protocol)
        return Scored(tables, params, (None, None), result.matches)

    def _stored(self) -> list[Stored]:
        return [own for data in self.batches for own in metric_state.unpacked(as_array(data))]

    def _sync_dist(self, dist_sync_fn: Callable[..., Any] = gather_all_tensors, process_group: Any = None) -> None:
        """One exchange, however many batches each rank has."""
        group, ranks = process_group or self.process_group, torch.distributed
        if ranks.is_initialized() and ranks.get_rank(group) < 0:
            return
        device = self.device
        if device.type == "cpu" and ranks.is_initialized() and ranks.get_backend(group) == "nccl":
            device = torch.device("cuda")
        gathered = dist_sync_fn(_as_tensor(self._stored()).to(device), group=group)
        whole = metric_state.interleaved([metric_state.unpacked(as_array(data)) for data in gathered])
        self.batches = [_as_tensor(whole)]

    def _apply(self, fn: Callable[..., Any], exclude_state: Sequence[str] = "") -> Any:
        return super()._apply(fn, exclude_state=("batches",))

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        """A figure and its axes, of one result of ``compute`` or of a list of them."""
        return self._plot(val, ax)

    def tm_to_coco(self, name: str = "tm_map_input") -> None:
        """Write this rank's images as the COCO files NAME_preds.json and NAME_target.json."""
        result = self.evaluator(max(self.iou_type)).compute()  # masks come with their boxes
        write_records(of_detections(result.detections, result.truth), f"{name}_preds.json")
        write_records(replace(of_ground_truth(result.truth), origin=None), f"{name}_target.json")

    @staticmethod
    def coco_to_tm(
        coco_preds: str,
        coco_target: str,
        iou_type: IouType | Sequence[IouType] = "bbox",
        backend: Backend = "pycocotools",
    ) -> Any:
        """Two COCO files as the arguments of ``update``, by TorchMetrics' own reader."""
        from torchmetrics.detection.helpers import CocoBackend

        return CocoBackend(backend).coco_to_tm(coco_preds, coco_target, iou_type, backend)


def _summary(scored: Scored, lanes: Ints, ap_cap: int) -> dict[str, torch.Tensor]:
    """pycocotools' twelve numbers, over the thresholds in ``lanes``, with "map" at the cap of that index."""

    def cells(kind: str, areas: list[int], caps: list[int]) -> Floats:
        return scored.cells(kind, areas[0], caps[0])[lanes]

    numbers = [line.value for line in summary_lines(scored.params, cells)]
    numbers[0] = _means(cells("precision", [0], [ap_cap]).reshape(-1, 1))[0]
    keys = ["map", "map_50", "map_75", *(f"map_{size}" for size in _SIZES)]
    keys += [f"mar_{suffix}" for suffix in (*scored.params.maxDets, *_SIZES)]
    return {key: _floats([number]) for key, number in zip(keys, numbers, strict=True)}


def _numbers(name: str, values: Any) -> list[Any]:
    numbers = [] if values is None else plain(values)
    is_list = isinstance(numbers, list | tuple) and all(isinstance(number, Real) for number in numbers)
    require_type(name, values, object if is_list else (), "a list of numbers")
    return list(numbers)


def _without(images: list[Image], keys: set[str]) -> list[Image]:
    return [image if keys.isdisjoint(image) else {key: image[key] for key in image.keys() - keys} for image in images]


def _without_odd_ids(images: list[Image]) -> list[Image]:
    """TorchMetrics never reads ``image_id``, so programs put anything there, such as one for each object."""
    try:
        ids_of(images)
    except InputError:
        return _without(images, {"image_id"})
    return images


def _require_boxes(batch: Batch) -> None:
    for side, rows in zip(("preds", "target"), _sides(batch), strict=True):
        if rows.columns and np.isnan(rows.columns.get("boxes", np.nan)).any():
            raise InputError(f"{side}: an image has masks and no 'boxes'. Give both, or choose one iou_type.")


def _give_mask_areas(targets: Rows) -> None:
    """Where a target has a box and a mask but no area, its mask decides its size for both, as in COCO."""
    if targets.columns:
        pixels = masks.area(targets.columns["masks"])
        stated = targets.columns.get("area", np.nan)
        targets.columns["area"] = np.where(np.isnan(stated), pixels, stated)


def _sides(batch: Batch) -> tuple[Rows, Rows]:
    return batch.tables["predictions"], batch.tables["targets"]


def _of_one_class(batch: Batch) -> Batch:
    tables = {
        side: rows._replace(columns=rows.columns and rows.columns | {"labels": np.zeros(rows.starts[-1], np.int64)})
        for side, rows in batch.tables.items()
    }
    return batch._replace(tables=tables, class_names={})


def _as_tensor(batches: Sequence[Stored]) -> torch.Tensor:
    return torch.frombuffer(metric_state.packed(batches), dtype=torch.uint8)


def _floats(numbers: Any) -> torch.Tensor:
    return torch.tensor(numbers, dtype=torch.float32)


def _means(cells: Floats) -> Floats:
    """(K,) the mean of each class's (..., K) cells, or -1 where it has none."""
    columns = cells.reshape(np.prod(cells.shape[:-1]), cells.shape[-1])
    counts = (~np.isnan(columns)).sum(0)
    return np.where(counts > 0, np.nansum(columns, 0) / np.maximum(counts, 1), -1)


def _overlaps(result: Result, cap: int) -> dict[tuple[Any, Any], Any]:
    """For each image and class, the IoU of its best detections with its objects; [] where either is missing."""
    truth, found = result.truth, result.detections
    cells = list(product(truth.images.ids, truth.classes.ids))
    object_cell = truth.objects.image.astype(np.int64) * len(truth.classes) + truth.objects.cls
    cell = found.image.astype(np.int64) * len(truth.classes) + found.cls
    objects, ranked = stable_order(object_cell), np.lexsort((-found.score, cell))
    object_count = np.bincount(object_cell, minlength=len(cells))

    starts, sizes = runs(cell.take(ranked))
    filled, sizes = cell.take(ranked.take(starts)), np.minimum(sizes, cap)
    widths = object_count.take(filled)
    d = ranked.take(spans(starts, sizes)).repeat(widths.repeat(sizes))
    g = objects.take(spans(offsets(object_count).take(filled).repeat(sizes), widths.repeat(sizes)))
    crowd = np.zeros(len(objects), np.bool_) if truth.objects.crowd is None else truth.objects.crowd
    overlaps: Anything = result.overlaps.pairing(np.arange(len(found)), np.arange(len(objects)), crowd, 0).measure(d, g)

    by_cell: dict[tuple[Any, Any], Any] = {key: [] for key in cells}
    for at, size, own in zip(filled, sizes, _floats(overlaps).split((sizes * widths).tolist()), strict=False):
        if len(own):
            by_cell[cells[at]] = own.reshape(size, -1)
    return by_cell
