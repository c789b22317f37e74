"""pycocotools' ``COCO``, which makes its dicts only when they are asked for."""

import contextlib
import copy
import io
import os
import threading
import time
from collections.abc import Iterable, Sized
from typing import Any

from detect_eval.compat.reference import ReferenceCOCO, collector_paused, overrides
from detect_eval.compat.stored import Stored, StoredResults, StoredTruth, records_in, stored_in
from detect_eval.errors import require_type
from detect_eval.io.records import Records

_MADE_ON_DEMAND = frozenset(("dataset", "anns", "cats", "imgs", "imgToAnns", "catToImgs"))
_MAKING = threading.RLock()


class COCO(ReferenceCOCO):  # type: ignore[misc]
    """A file stays in columns until ``dataset`` or an index is first read or assigned.

    From then on the dicts alone count, and every evaluation reads them anew, so no edit is missed.
    """

    def __init__(self, annotation_file: Any = None) -> None:
        ReferenceCOCO.__init__(self)
        if annotation_file is None:
            return
        require_type("annotation_file", annotation_file, str | bytes | os.PathLike, "a path")
        print("loading annotations into memory...")
        start = time.time()
        stored = StoredTruth(os.fsdecode(annotation_file))
        if not stored.is_strict_object() or overrides(self, "createIndex"):
            with collector_paused():
                dataset = stored.values()
            if not isinstance(dataset, dict):
                raise AssertionError(f"annotation file format {type(dataset)} not supported")
            print(f"Done (t={time.time() - start:0.2f}s)")
            self.dataset = dataset
            self.createIndex()
        else:
            print(f"Done (t={time.time() - start:0.2f}s)")
            _defer(self, stored)

    def __getattr__(self, name: str) -> Any:
        if name in _MADE_ON_DEMAND:
            _make_dicts(self)
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _MADE_ON_DEMAND:
            _make_dicts(self)
        super().__setattr__(name, value)

    def __copy__(self) -> "COCO":
        _make_dicts(self)  # a shallow copy shares its dicts, so they have to exist
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def createIndex(self) -> None:
        with collector_paused():
            ReferenceCOCO.createIndex(self)

    def getImgIds(self, imgIds: Any = (), catIds: Any = ()) -> Any:
        if _is_empty(imgIds) and _is_empty(catIds) and (records := _catalogue(self)) and records.images:
            return list(dict.fromkeys(records.images.ids))
        return ReferenceCOCO.getImgIds(self, imgIds, catIds)

    def getCatIds(self, catNms: Any = (), supNms: Any = (), catIds: Any = ()) -> Any:
        if all(map(_is_empty, (catNms, supNms, catIds))) and (records := _catalogue(self)) and records.classes:
            return list(records.classes.ids)
        return ReferenceCOCO.getCatIds(self, catNms, supNms, catIds)

    def loadRes(self, resFile: Any) -> "COCO":
        """Detections from a path, a list of dicts or an (N, 7) array. ``self`` may be one of pycocotools' objects."""
        require_type("resFile", resFile, Sized | os.PathLike, "a path, a list of dicts or an (N, 7) array")
        if not isinstance(resFile, str | os.PathLike):
            return _results(self, resFile)
        start = time.time()
        stored = StoredResults(resFile, self)
        if (records := stored.records()) is None or overrides(COCO, "createIndex"):
            with collector_paused():
                return _results(self, stored.values())
        print("Loading and preparing results...")
        if not set(self.getImgIds()).issuperset(records.image.values):
            raise AssertionError("Results do not correspond to current coco set")
        print(f"DONE (t={time.time() - start:0.2f}s)")
        results = COCO()
        _defer(results, stored)
        return results


def _is_empty(ids: Iterable[Any]) -> bool:
    return isinstance(ids, list | tuple) and not ids


def _catalogue(coco: COCO) -> Records | None:
    """The columns that list the images and categories, which results take from their ground truth."""
    stored = stored_in(coco)
    return records_in(stored.truth if isinstance(stored, StoredResults) else coco)


def _defer(coco: COCO, stored: Stored) -> None:
    print("creating index...\nindex created!")
    for name in _MADE_ON_DEMAND:
        del coco.__dict__[name]
    coco._stored = stored


def _make_dicts(coco: COCO) -> None:
    if not stored_in(coco):
        return
    with _MAKING, collector_paused():
        if not (stored := stored_in(coco)):  # another thread was first
            return
        with contextlib.redirect_stdout(io.StringIO()):  # the progress lines were printed on loading
            if isinstance(stored, StoredResults):
                made = _results(stored.truth, stored.values())
            else:
                made = COCO()
                made.dataset = stored.values()
                ReferenceCOCO.createIndex(made)
        coco.__dict__.update(vars(made))
        del coco.__dict__["_stored"]


def _results(truth: Any, values: Any) -> COCO:
    results = COCO()
    if hasattr(values, "__len__") and not isinstance(values, dict) and not len(values):  # pycocotools raises here
        results.dataset = {key: copy.deepcopy(truth.dataset.get(key, {})) for key in ("info", "categories")}
        results.dataset |= {"images": list(truth.dataset["images"]), "annotations": []}
        results.createIndex()
        return results
    with collector_paused():
        results.__dict__.update(vars(ReferenceCOCO.loadRes(truth, values)))
    return results
