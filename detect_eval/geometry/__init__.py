"""Overlaps of shapes on plain arrays, and the registry of the geometries that an evaluation can score.

Each geometry is the value ``GEOMETRY`` of its module, or the value named after a colon. A module loads when it is first
asked for. No other code compares the name of a geometry: it reads the entry.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Literal

from detect_eval.errors import UsageError, quoted, suggestion

if TYPE_CHECKING:
    from detect_eval.geometry.entry import Geometry

IouType = Literal["bbox", "keypoints", "obb", "segm", "polygon", "boundary", "3d", "bev", "distance"]
# Where the data is left to choose, the first that both sides hold is scored.
MODULES: dict[IouType, str] = {
    "bbox": "boxes",
    "keypoints": "keypoints",
    "obb": "rotated",
    "segm": "masks",
    "polygon": "polygons",
    "boundary": "boundary",
    "3d": "cuboids:VOLUMES",
    "bev": "cuboids:BIRDS_EYE",
    "distance": "cuboids:CENTRES",
}
USUAL: IouType = "bbox"


def geometry_named(iou_type: IouType) -> "Geometry":
    if not isinstance(iou_type, str) or iou_type not in MODULES:
        raise UsageError(f"iou_type cannot be {quoted(iou_type)}. {suggestion(str(iou_type), MODULES)}")
    module, _, value = MODULES[iou_type].partition(":")
    entry: Geometry = getattr(import_module(f"{__name__}.{module}"), value or "GEOMETRY")
    return entry
