"""pycocotools' ``COCOeval``, with this package's matcher under every route through it."""

import copy
import datetime
import os
import time
from collections import defaultdict
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.compat.engine import UNFIT, Annotation, Scored, annotations_of, boundary_ratio, is_ignored, tables_of
from detect_eval.compat.eval_images import Entry, all_entries, one_entry
from detect_eval.compat.reference import ReferenceCOCOeval, collector_paused, column_of, overrides
from detect_eval.errors import require_type
from detect_eval.tensors import plain

_SETTINGS = ("imgIds", "catIds", "iouThrs", "recThrs", "maxDets", "areaRng", "useCats")
_KNOWN_AS = {"boundary": "segm"}  # to pycocotools, whose settings it takes


class COCOeval(ReferenceCOCOeval):  # type: ignore[misc]
    """Matches the whole data set at once, and makes ``evalImgs``, ``ious``, ``_gts``, ``_dts`` and ``eval`` on demand.

    Once ``evalImgs`` or ``eval`` has been read or assigned, the later steps work from it, so edits count. If
    ``computeIoU``, ``computeOks`` or ``evaluateImg`` is overridden, it is called for every cell, as in pycocotools.
    """

    eval: dict[str, Any]
    _scored: Scored | None = None
    _accumulated: tuple[Scored, dict[str, Any]] | None = None  # with the keys of ``eval`` that are not arrays

    def __init__(
        self, cocoGt: Any = None, cocoDt: Any = None, iouType: str = "segm", dilation_ratio: float = 0.02
    ) -> None:
        """The type "boundary" and its ``dilation_ratio`` are those of boundary-iou-api."""
        for name, coco in (("cocoGt", cocoGt), ("cocoDt", cocoDt)):
            is_data = isinstance(coco, str | os.PathLike | list | dict | int)  # any class of one's own may do
            require_type(name, coco, () if is_data else object, "a COCO object")
        require_type("iouType", iouType, str, "text")
        require_type("dilation_ratio", dilation_ratio, Real, "a number")
        ReferenceCOCOeval.__init__(self, cocoGt, cocoDt, _KNOWN_AS.get(iouType, iouType))
        self.params.iouType = iouType
        if iouType in _KNOWN_AS:
            self.params.dilation_ratio = dilation_ratio

    def evaluate(self) -> None:
        start, params = time.time(), self.params
        print("Running per image evaluation...")
        if params.useSegm is not None:
            params.iouType = "segm" if params.useSegm == 1 else "bbox"
            print(f"useSegm (deprecated) is not None. Running {params.iouType} evaluation")
        print(f"Evaluate annotation type *{params.iouType}*")
        params.imgIds, params.maxDets = list(np.unique(params.imgIds)), sorted(params.maxDets)
        if params.useCats:
            params.catIds = list(np.unique(params.catIds))
        self._scored, self.eval = None, {}
        with collector_paused():
            self._match()
        self._paramsEval = _copied(self.params)
        print(f"DONE (t={time.time() - start:0.2f}s).")

    def _match(self) -> None:
        inputs = self.cocoGt, self.cocoDt
        own_masks = column_of(self.params) == "segmentation" and any(overrides(coco, "annToRLE") for coco in inputs)
        if prepared := own_masks or overrides(self, "_prepare"):
            self._prepare()
        if not overrides(self, "computeOks" if column_of(self.params) == "keypoints" else "computeIoU", "evaluateImg"):
            try:
                tables = tables_of(*inputs, self.params, (self._gts, self._dts) if prepared else None)
                self._scored = Scored(tables, _copied(self.params), inputs)
            except UNFIT:
                pass  # cell by cell, either it works or pycocotools' own error comes up
            else:
                for name in ("evalImgs", "ious", *(() if prepared else ("_gts", "_dts"))):
                    self.__dict__.pop(name, None)
                return
        if not prepared:
            self._prepare()
        self.ious = self._every_overlap()
        params = self.params
        self.evalImgs = [
            self.evaluateImg(image, category, limits, params.maxDets[-1])
            for category in _categories(params)
            for limits in params.areaRng
            for image in params.imgIds
        ]

    def _prepare(self) -> None:
        params = self.params
        self._gts: Any = defaultdict(list)
        self._dts: Any = defaultdict(list)
        for coco, groups in ((self.cocoGt, self._gts), (self.cocoDt, self._dts)):
            for annotation in annotations_of(coco, params):
                if column_of(params) == "segmentation":
                    annotation["segmentation"] = coco.annToRLE(annotation)
                if groups is self._gts:
                    annotation["ignore"] = is_ignored(annotation, params)
                    annotation.setdefault("iscrowd", 0)
                groups[annotation["image_id"], annotation["category_id"]].append(annotation)
        self.evalImgs, self.eval = defaultdict(list), {}  # type: ignore[assignment]

    def computeIoU(self, imgId: Any, catId: Any) -> Any:
        params = self.params
        if params.iouType not in _KNOWN_AS:
            return ReferenceCOCOeval.computeIoU(self, imgId, catId)
        from detect_eval.geometry import boundary

        objects, found = self._cell(imgId, catId)
        if not objects or not found:
            return []
        best = sorted(found, key=lambda annotation: -annotation["score"])[: params.maxDets[-1]]
        a, b = ([annotation["segmentation"] for annotation in side] for side in (best, objects))
        crowd = [annotation["iscrowd"] for annotation in objects]
        return boundary.pairwise_iou(a, b, crowd=crowd, ratio=boundary_ratio(params))

    def computeOks(self, imgId: Any, catId: Any) -> Any:
        if not self.params.useCats:  # pycocotools looks for the pooled class, and so matches nothing
            self._gts[imgId, catId], self._dts[imgId, catId] = self._cell(imgId, catId)
        return ReferenceCOCOeval.computeOks(self, imgId, catId)

    def evaluateImg(self, imgId: Any, catId: Any, aRng: Any, maxDet: int) -> Entry | None:
        objects, found = self._cell(imgId, catId)
        if not objects and not found:
            return None
        return one_entry((imgId, catId, aRng, maxDet), found, objects, self.ious[imgId, catId], self.params.iouThrs)

    def accumulate(self, p: Any = None) -> None:
        params, scored = self.params if p is None else p, self._scored
        if "evalImgs" in vars(self) or scored is None or not _still_holds(scored, params, self._paramsEval):
            ReferenceCOCOeval.accumulate(self, p)
            return
        start = time.time()
        print("Accumulating evaluation results...")
        params.catIds = _categories(params)
        scored.curves()
        sizes = [len(values) for values in (params.iouThrs, params.recThrs, params.catIds, params.areaRng)]
        date = datetime.datetime.now().strftime("%Y-%m-%d %H:%M:%S")
        self._accumulated = scored, {"params": params, "counts": [*sizes, len(params.maxDets)], "date": date}
        self.__dict__.pop("eval", None)
        print(f"DONE (t={time.time() - start:0.2f}s).")

    def summarize(self) -> None:
        if not vars(self).get("eval", self._accumulated):
            raise Exception("Please run accumulate() first")

        def cells(kind: str, areas: list[int], caps: list[int]) -> Floats:
            if "eval" in vars(self) or self._accumulated is None:
                return np.asarray(self.eval[kind][..., areas, caps])
            return np.stack([self._accumulated[0].cells(kind, *at) for at in np.broadcast(areas, caps)], -1)

        lines = summary_lines(self.params, cells)
        print(*(line.text for line in lines), sep="\n")
        self.stats = np.array([line.value for line in lines], np.float64)

    def __getattr__(self, name: str) -> Any:
        with collector_paused():
            if name == "eval" and self._accumulated:
                self.eval = self._accumulated[1] | self._accumulated[0].arrays()
            elif name == "evalImgs" and self._scored:
                self.evalImgs = all_entries(self._scored)
            elif name in ("_gts", "_dts", "ious") and self._scored:
                # These are of the last evaluate, whatever has been assigned to params or cocoDt since.
                then = object.__new__(COCOeval)
                then.params, (then.cocoGt, then.cocoDt) = self._scored.params, self._scored.inputs
                if "_gts" not in vars(self) or "_dts" not in vars(self):
                    then._prepare()
                for groups in ("_gts", "_dts"):
                    then.__dict__[groups] = self.__dict__.setdefault(groups, vars(then).get(groups))
                if name == "ious":
                    self.ious = then._every_overlap()
        return object.__getattribute__(self, name)

    def _every_overlap(self) -> dict[tuple[Any, Any], Any]:
        params = self.params
        measure = self.computeOks if column_of(params) == "keypoints" else self.computeIoU
        return {(image, cls): measure(image, cls) for image in params.imgIds for cls in _categories(params)}

    def _cell(self, image: Any, category: Any) -> tuple[list[Annotation], list[Annotation]]:
        """The objects and the detections of an image in one class, or in all when they are pooled."""
        if self.params.useCats:
            return self._gts[image, category], self._dts[image, category]
        objects, found = (
            [annotation for each in self.params.catIds for annotation in groups.get((image, each), ())]
            for groups in (self._gts, self._dts)
        )
        return objects, found


def _categories(params: Any) -> Any:
    return params.catIds if params.useCats else [-1]


def _copied(params: Any) -> Any:
    """A deep copy, without visiting each image id."""
    return copy.deepcopy(params, {id(params.imgIds): list(params.imgIds)})


def _still_holds(scored: Scored, *others: Any) -> bool:
    """Whether the settings are those of the evaluation, with rising recall levels."""

    def same(name: str, other: Any) -> bool:
        ours, theirs = getattr(scored.params, name), getattr(other, name, None)
        is_list = name == "imgIds" and isinstance(theirs, list)
        return bool(ours == theirs if is_list else plain(ours) == plain(theirs))

    rising = len(scored.levels) > 0 and bool((np.diff(scored.levels) >= 0).all())
    return rising and all(same(name, other) for other in others for name in _SETTINGS)


# "precision" or "recall", and the indices of area ranges and caps, to values with thresholds on the first axis.
Cells = Callable[[str, list[int], list[int]], Floats]


class Line(NamedTuple):
    text: str
    value: float


def summary_lines(params: Any, cells: Cells) -> list[Line]:
    """What pycocotools prints."""
    caps = list(params.maxDets)

    def usual(cap: int) -> int:
        return cap if cap in caps else int(caps[-1])  # where pycocotools would print -1

    if column_of(params) == "keypoints":
        settings = [(None, "all"), (0.5, "all"), (0.75, "all"), (None, "medium"), (None, "large")]
        lines = [(kind, iou, size, usual(20)) for kind in ("precision", "recall") for iou, size in settings]
    else:
        few, some, many = (caps + caps[-1:] * 2)[:3]
        sizes = ("small", "medium", "large")
        lines = [("precision", None, "all", usual(100)), *(("precision", iou, "all", many) for iou in (0.5, 0.75))]
        lines += [("precision", None, size, many) for size in sizes]
        lines += [("recall", None, "all", cap) for cap in (few, some, many)]
        lines += [("recall", None, size, many) for size in sizes]
    return [_line(params, cells, *line) for line in lines]


def _line(params: Any, cells: Cells, kind: str, iou: float | None, size: str, cap: int) -> Line:
    thresholds = np.asarray(params.iouThrs)
    areas = [at for at, label in enumerate(params.areaRngLbl) if label == size]
    values = np.zeros(0)
    if areas:
        values = cells(kind, areas, [at for at, each in enumerate(params.maxDets) if each == cap])
        values = values if iou is None else values[thresholds == iou]
    defined = values[values > -1]
    mean = float(defined.mean()) if len(defined) else -1
    levels = f"{thresholds[0]:0.2f}:{thresholds[-1]:0.2f}" if iou is None else f"{iou:0.2f}"
    title = f"Average {kind.title():<10} (A{kind[0].upper()})"
    return Line(f" {title} @[ IoU={levels:<9} | area={size:>6} | maxDets={cap:>3} ] = {mean:0.3f}", mean)
