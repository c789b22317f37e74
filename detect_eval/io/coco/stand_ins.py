"""Stand-ins for the annotations that cannot be parsed, so that a file's other faults can be listed with them."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from detect_eval.io.coco.packing import Id, Layout, record_type
from detect_eval.io.records import NO_LABEL

_LABEL_KEYS = ("image_id", "category_id")


class Parsable(NamedTuple):
    annotations: list[dict[str, Any]]
    complaints: dict[int, str]  # by row, for those that lost their shapes
    changed: int  # how many differ from the file's


def parsable(annotations: list[Any], box_length: int) -> Parsable:
    """Every annotation keeps its row, and its image and class if it states them."""
    schema = record_type(Layout(scored=False, column=None), in_text=False)
    kept, complaints, changed = [], {}, 0
    for row, given in enumerate(annotations):
        fields = given if isinstance(given, Mapping) else {}
        labels = {key: fields[key] if isinstance(fields.get(key), Id) else NO_LABEL for key in _LABEL_KEYS}
        record = {**fields, **labels}
        complaint = _complaint(record, schema, box_length) if fields else "it is not an annotation"
        if complaint:
            complaints[row] = complaint
            record = {"id": fields.get("id"), **labels}
        changed += bool(complaint) or NO_LABEL in labels.values()
        kept.append(record)
    return Parsable(kept, complaints, changed)


def _complaint(record: dict[str, Any], schema: Any, box_length: int) -> str:
    """Empty if there is none."""
    try:
        parsed = msgspec.convert(record, schema, strict=False)
    except msgspec.ValidationError as error:
        return str(error).replace("`", "").replace(" - at $.", " in ")
    if parsed.bbox and len(parsed.bbox) != box_length:
        return f"bbox has {len(parsed.bbox)} numbers, not {box_length}"
    if parsed.area is not None and not math.isfinite(parsed.area):
        return "area is not a number"
    return ""
