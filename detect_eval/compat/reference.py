"""pycocotools' own classes, as they were before ``install``, and telling their methods from a user's."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from detect_eval.data import ShapeColumn
from detect_eval.geometry import geometry_named


def _real_pycocotools() -> tuple[Any, Any]:
    """Its modules, also where ``faster_coco_eval.init_as_pycocotools`` has put others under their names."""
    names = [name for name in sys.modules if name.partition(".")[0] == "pycocotools"]
    stand_ins = {name: sys.modules.pop(name) for name in names if getattr(sys.modules[name], "__name__", name) != name}
    try:
        return import_module("pycocotools.coco"), import_module("pycocotools.cocoeval")
    finally:
        sys.modules.update(stand_ins)


coco, cocoeval = _real_pycocotools()
ReferenceCOCO: Any = coco.COCO
ReferenceCOCOeval: Any = cocoeval.COCOeval
Params: Any = cocoeval.Params
_STOCK_FOLDERS = {os.path.dirname(path) for path in (coco.__file__, __file__)}


def is_stock(function: Any) -> bool:
    """Whether a function or method is pycocotools' or the drop-in's. Wrappers copy names, but not where they stand."""
    names = getattr(function, "__globals__", {})
    return os.path.dirname(names.get("__file__") or "") in _STOCK_FOLDERS


def overrides(instance: Any, *methods: str) -> bool:
    """Whether any of the methods was replaced: in a subclass, on the class or on this one object."""
    return not all(is_stock(getattr(instance, name, None)) for name in methods)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Making a million dicts sets off collections that find nothing and take most of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def column_of(params: Any) -> ShapeColumn:
    """The shapes that an evaluation is about."""
    return geometry_named(params.iouType).column
