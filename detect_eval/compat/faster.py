"""faster_coco_eval's ``COCOeval_faster``, with this package's engine under ``evaluate`` and ``accumulate``.

Its options, its summary and its ``COCO`` stay its own. So does the scoring of whatever the engine would score in
another way, such as ``lvis_style`` or an overridden ``computeIoU``.
"""

import copy
import datetime
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from faster_coco_eval.core.coco import COCO
from faster_coco_eval.core.faster_eval_api import COCOeval_faster as Reference

from detect_eval.compat.engine import UNFIT, Scored, results_in, tables_of
from detect_eval.compat.reference import collector_paused
from detect_eval.io.concatenation import concatenated
from detect_eval.io.records import Records
from detect_eval.tensors import plain

_SHARED_TYPES = ("bbox", "segm", "keypoints")


@dataclass(frozen=True, eq=False)
class ImageResults:
    """Stands for an image in ``_evalImgs_cpp``, which RT-DETR and D-FINE collect batch by batch and from all ranks.

    It holds detections and no matches, since matching all images at the end is far quicker.
    """

    image_id: Any
    batch: Records


class COCOeval_faster(Reference):  # type: ignore[misc]
    eval: dict[str, Any]
    _is_ours = False  # the engine made ``eval``, which then lacks "matched"
    _results: Records | None = None  # those that were collected in ``_evalImgs_cpp``

    def evaluate(self) -> None:
        self._is_ours, self._results = False, None
        if not self._suits_the_engine():
            Reference.evaluate(self)
            return
        params = self.params
        self.print_function(f"Evaluate annotation type *{params.iouType}*")
        params.imgIds, params.maxDets = list(np.unique(params.imgIds)), sorted(params.maxDets)
        if params.useCats:
            params.catIds = list(np.unique(params.catIds))
        self._paramsEval = copy.deepcopy(params, {id(params.imgIds): list(params.imgIds)})
        self.__dict__.pop("ious", None)
        with collector_paused():
            if self.separate_eval:
                batch = results_in(self.cocoDt, params)
                images = [ImageResults(image, batch) for image in plain(params.imgIds)]
                cells = len(params.areaRng) * (len(params.catIds) if params.useCats else 1)
                self._evalImgs_cpp = np.tile(np.array(images, object), cells)
            elif not self._score(self.cocoDt, params):
                Reference.evaluate(self)

    def accumulate(self) -> None:
        entries: Any = np.ravel(getattr(self, "_evalImgs_cpp", ())) if self.separate_eval else np.zeros(0)
        if not len(entries) or not isinstance(entries[0], ImageResults):
            Reference.accumulate(self)
            return
        self.print_function("Accumulating evaluation results...")
        params = copy.copy(self._paramsEval)
        params.imgIds, self._results = _collected(entries.tolist())
        self.matched = False
        if not self._score(self._results, params):
            self.eval = self._by_reference().eval

    def _suits_the_engine(self) -> bool:
        methods = ("_prepare", "computeIoU", "computeOks")
        is_stock = all(getattr(getattr(self, name), "__func__", None) is getattr(Reference, name) for name in methods)
        is_plain = not self.lvis_style and not self.extra_calc and getattr(self, "use_area", True)
        return bool(is_stock and is_plain and self.params.iouType in _SHARED_TYPES)

    def _score(self, results: Any, params: Any) -> bool:
        """Make ``eval``, unless the engine's columns cannot hold the annotations."""
        with suppress(*UNFIT):
            arrays = Scored(tables_of(self.cocoGt, results, params, None), params, (self.cocoGt, results)).arrays()
            date = datetime.datetime.now().strftime("%Y-%m-%d %H:%M:%S")
            self.eval = {"params": params, "counts": list(arrays["precision"].shape), "date": date, **arrays}
            self._is_ours = True
            return True
        return False

    def _by_reference(self) -> Any:
        """The last evaluation once more, by faster_coco_eval itself, for what only that gives."""
        twin = object.__new__(Reference)
        vars(twin).update(vars(self), params=copy.deepcopy(self._paramsEval), separate_eval=False)
        if self._results is not None:
            twin.cocoDt = _as_coco(self._results, self.cocoGt)
        twin.evaluate()
        return twin

    def _complete(self) -> None:
        if self._is_ours:
            self.eval, self._is_ours = self._by_reference().eval, False

    def __getattr__(self, name: str) -> Any:
        if name == "ious" and "_paramsEval" in vars(self):
            self.ious = self._by_reference().ious
        return object.__getattribute__(self, name)

    def compute_mIoU(self) -> Any:
        self._complete()
        return Reference.compute_mIoU(self)

    @property
    def extended_metrics(self) -> Any:
        self._complete()
        return super().extended_metrics


def _collected(entries: list[ImageResults]) -> tuple[list[Any], Records]:
    """The images in order of id, and their detections. Of an image that came twice, the first counts."""
    first = {entry.image_id: entry for entry in reversed(dict.fromkeys(entries))}
    by_batch: defaultdict[int, list[ImageResults]] = defaultdict(list)
    for entry in first.values():
        by_batch[id(entry.batch)].append(entry)
    parts = []
    for images in by_batch.values():
        batch, ids = images[0].batch, {entry.image_id for entry in images}
        is_kept = np.array([image in ids for image in batch.image.values], np.bool_)
        parts.append(batch.take(np.flatnonzero(is_kept.take(batch.image.codes))))
    return sorted(first), concatenated(parts)


def _as_coco(results: Records, truth: Any) -> Any:
    columns = {"bbox": results.box, "area": results.area, "score": results.score, "segmentation": results.segmentation}
    if results.keypoints is not None:
        columns["keypoints"] = results.keypoints.reshape(len(results), -1)
    for key, labels in (("image_id", results.image), ("category_id", results.category)):
        columns[key] = np.array(labels.values, object).take(labels.codes)
    lists = {key: np.asarray(column).tolist() for key, column in columns.items() if column is not None}
    rows = enumerate(zip(*lists.values(), strict=True), 1)
    annotations = [dict(zip(lists, row, strict=True), id=number) for number, row in rows]
    return COCO({key: truth.dataset[key] for key in ("images", "categories")} | {"annotations": annotations})
