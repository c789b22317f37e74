"""Making ``pycocotools`` and ``faster_coco_eval`` imports resolve to the drop-in, also earlier ones."""

import copyreg
import sys
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from detect_eval.compat.coco import COCO
from detect_eval.compat.cocoeval import COCOeval
from detect_eval.compat.reference import ReferenceCOCO, ReferenceCOCOeval, is_stock

_REPLACEMENTS: dict[Any, Any] = {ReferenceCOCO: COCO, ReferenceCOCOeval: COCOeval}
_changes: list[tuple[Any, str, Any]] = []  # each object, attribute and earlier value


def install() -> None:
    """Put the drop-in in the place of pycocotools' ``COCO`` and ``COCOeval`` for this process.

    Modules that have imported those names get the drop-in, and so do existing subclasses. A name of your own, such
    as ``Reference = COCOeval``, keeps pycocotools' class. ``pycocotools.mask`` is left alone. Where
    faster_coco_eval is installed, the same goes for its ``COCOeval_faster``.

    >>> import pycocotools.cocoeval
    >>> install()
    >>> pycocotools.cocoeval.COCOeval is COCOeval
    True
    >>> uninstall()
    """
    for theirs, ours in _REPLACEMENTS.items():
        for name, method in vars(theirs).items():
            if callable(method) and not is_stock(method) and name in vars(ours):
                _change(ours, name, method)  # a patch made to pycocotools' class must not be hidden by ours
        # Pickle finds a class by its name, which now leads to ours.
        copyreg.pickle(theirs, _as_drop_in)
        _replace(theirs, ours)
    if find_spec("faster_coco_eval"):
        from detect_eval.compat import faster

        _replace(faster.COCOeval_faster.__base__, faster.COCOeval_faster)


def _replace(theirs: Any, ours: Any) -> None:
    for subclass in theirs.__subclasses__():
        if subclass is not ours and not issubclass(subclass, ours):
            _change(subclass, "__bases__", tuple(ours if base is theirs else base for base in subclass.__bases__))
    for module in list(sys.modules.values()):
        # Plain attribute access would wake every lazily loaded module.
        names = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
        # Code that can use either library imports COCOeval_faster as COCOeval.
        for name in {theirs.__name__, f"_{theirs.__name__}", theirs.__name__.removesuffix("_faster")}:
            if names.get(name) is theirs:
                _change(module, name, ours)


def uninstall() -> None:
    """Give back the names and subclasses that ``install`` changed.

    >>> import pycocotools.cocoeval
    >>> install()
    >>> uninstall()
    >>> pycocotools.cocoeval.COCOeval is COCOeval
    False
    """
    while _changes:
        setattr(*_changes.pop())
    for theirs in _REPLACEMENTS:
        copyreg.dispatch_table.pop(theirs, None)


def _change(owner: Any, name: str, value: Any) -> None:
    earlier = getattr(owner, name)
    setattr(owner, name, value)
    _changes.append((owner, name, earlier))


def _as_drop_in(instance: Any) -> Any:
    return _REPLACEMENTS[type(instance)], (), vars(instance)
