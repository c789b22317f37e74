"""Strata: the parts of the objects that are scored apart, and the quantities that define them.

A stratum is written as limits joined by "and", such as "height >= 50 and 0.2 <= visibility <= 0.65". A limit is on a
quantity of each object or, as in "image.crowdIndex < 0.2", on a field of its image.

Shapes: I images, G objects, N rows of objects or of detections.
"""

import math
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.data import ATTRIBUTES, Detections, GroundTruth, Shapes
from detect_eval.errors import InputError, Option, UsageError, quoted, record_fault, suggestion
from detect_eval.geometry.entry import Side

SIZES = ("area", "width", "height")  # in pixels; detections have these too
RANGE = "range"  # of a 3-D box, on either side: its distance from the sensor
QUANTITIES = tuple(dict.fromkeys((*SIZES, RANGE, *ATTRIBUTES)))
_OF_IMAGE = "image."
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "=="}


class Limit(NamedTuple):
    """Closed at both ends. A strict bound is held as the nearest number that passes it."""

    quantity: str
    low: float = -math.inf
    high: float = math.inf


@lru_cache(maxsize=256)
def parse_limits(text: str) -> tuple[Limit, ...]:
    """The limits of one stratum. Empty text has none.

    >>> parse_limits("occlusion == 0 and 0.2 <= visibility")
    (Limit(quantity='occlusion', low=0.0, high=0.0), Limit(quantity='visibility', low=0.2, high=inf))
    """
    bounds = [bound for part in re.split(r"\band\b", text) for bound in _bounds(part)] if text.strip() else []
    limits: dict[str, Limit] = {}
    for quantity, low, high in bounds:
        if quantity not in QUANTITIES and not quantity.startswith(_OF_IMAGE):
            hint = suggestion(quantity, QUANTITIES)
            raise UsageError(f"objects have no {quoted(quantity)}. {hint} A field of the image is image.{quantity}.")
        known = limits.get(quantity, Limit(quantity))
        limits[quantity] = limit = Limit(quantity, max(low, known.low), min(high, known.high))
        if limit.low > limit.high:
            raise UsageError(f"no {quantity} can pass {quoted(text)}. Put the lower end first.")
    return tuple(limits.values())


def _bounds(comparison: str) -> list[Limit]:
    """One for each sign in "height > 40" or "0.2 <= visibility < 0.65"."""
    words = [word.strip() for word in re.split(r"(<=|>=|==|<|>)", comparison)]
    fault = UsageError(f"{quoted(comparison.strip())} is not a limit such as height >= 50 or 0.2 <= visibility < 0.65.")
    if len(words) not in (3, 5):
        raise fault
    bounds = []
    for quantity, sign, number in zip(words[::2], words[1::2], words[2::2], strict=False):
        if math.isnan(_number(number)):
            quantity, sign, number = number, _MIRRORED[sign], quantity
        if math.isnan(value := _number(number)):
            raise fault
        low = {">": math.nextafter(value, math.inf), ">=": value, "==": value}.get(sign, -math.inf)
        high = {"<": math.nextafter(value, -math.inf), "<=": value, "==": value}.get(sign, math.inf)
        bounds.append(Limit(quantity, low, high))
    return bounds


def _number(value: object) -> float:
    try:
        return float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return math.nan


class Quantities:
    """The values that some strata limit, by name, for the objects of a ground truth and for detections."""

    def __init__(self, truth: GroundTruth, strata: Iterable[Iterable[Limit]]) -> None:
        self._truth = truth
        self._limits = [limit for limits in strata for limit in limits]
        self._names = dict.fromkeys(limit.quantity for limit in self._limits)
        self._of_image = {name: _image_field(truth, name) for name in self._names if name.startswith(_OF_IMAGE)}

    def of_objects(self, area: Floats, needed: Bools) -> dict[str, Floats]:
        """(G,) columns. Raises ``InputError`` if an object that is ``needed`` lacks one, as it would count nowhere."""
        truth, objects = self._truth, self._truth.objects
        values = {"area": area} | self._of_shapes(objects, np.arange(len(objects)))
        for name in (name for name in self._names if name in ATTRIBUTES):
            stated = getattr(objects, name)
            if stated is None and name not in values and needed.any():
                raise _unstated(truth, f"{name} of its objects")
            stated = np.full(len(objects), np.nan) if stated is None else stated
            values[name] = np.where(np.isnan(stated), values.get(name, np.nan), stated)
            fix = "Give every object one, since the protocol's strata depend on it."
            lacking = np.isnan(values[name]) & needed
            Side(objects, truth.source, truth.images).refuse(lacking, f"its {name} is missing or not a number", fix)
        if any(map(_is_on_visible_share, self._limits)):
            _require_shares(truth, values["visibility"][needed])
        return values

    def of_detections(self, detections: Detections, rows: Ints, area: Floats) -> dict[str, Floats]:
        """(N,) columns of some rows. What only labels can say, such as visibility, is not among them."""
        return {"area": area} | self._of_shapes(detections, rows)

    def _of_shapes(self, shapes: Shapes, rows: Ints) -> dict[str, Floats]:
        sides = {name: shapes.box[rows, at] for name, at in (("width", 2), ("height", 3)) if name in self._names}
        if RANGE in self._names:
            from detect_eval.geometry.cuboids import sensor_distance

            if shapes.cuboid is None and len(shapes):
                raise _unstated(self._truth, "3-D boxes on one side or both, and so no range")
            sides[RANGE] = sensor_distance(shapes, rows, self._truth.images)
        return sides | {name: values.take(shapes.image.take(rows)) for name, values in self._of_image.items()}


def _is_on_visible_share(limit: Limit) -> bool:
    """Rounded, since "visibility > 0" is held as a number just above 0, and suits any scale."""
    return limit.quantity == "visibility" and any(0 < round(bound, 6) < 1 for bound in (limit.low, limit.high))


def _require_shares(truth: GroundTruth, visibility: Floats) -> None:
    """In percent or in levels, nearly every object would pass for fully visible."""
    if (visibility > 1).sum() > len(visibility) / 2:
        raise InputError(
            f"{truth.source}: the visibility of most objects is above 1 (up to {visibility.max():g}), but the "
            "protocol's strata take it as a share from 0 to 1. Rescale it, or define them anew with ",
            Option("strata"),
            ".",
            code="bad-record",
        )


def _image_field(truth: GroundTruth, quantity: str) -> Floats:
    """(I,) numbers."""
    name, images = quantity.removeprefix(_OF_IMAGE), truth.images
    if name not in images.fields:
        raise _unstated(truth, f"field {quoted(name)} of its images")
    values: Floats = np.array([_number(value) for value in images.fields[name]])
    if (lacking := np.isnan(values)).any():
        where = f"{truth.source}, image {quoted(images.ids[int(lacking.argmax())])}"
        fix = "Give every image one, since the protocol's strata depend on it."
        raise record_fault(where, f"its {name} is missing or not a number", int(lacking.sum()), fix)
    return values


def _unstated(truth: GroundTruth, what: str) -> InputError:
    return InputError(
        f"{truth.source}: gives no {what}, on which the protocol's strata depend. Add it, or define them anew with ",
        Option("strata"),
        ".",
        code="missing-attribute",
    )
