"""Collecting the shapes of a labelling tool's export, one at a time, into records."""

import math
from array import array
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

import msgspec
import numpy as np

from detect_eval.arrays import Anything, Bools, Floats, object_array
from detect_eval.data import Classes, Images, Label
from detect_eval.errors import InputError, quoted
from detect_eval.io.records import LONGEST_SIDE, Labels, Records
from detect_eval.io.score_columns import scores_among
from detect_eval.io.source import naming_broken_text
from detect_eval.io.tabular.cells import clean_label, parse_numbers, relabelled, spelt_number

Schema = TypeVar("Schema")

MAX_MASK_PIXELS = 1 << 28
_NO_BOX = (math.nan,) * 4
_ELLIPSE_POINTS = 64
_FLAGS = {"difficult": "difficult", "iscrowd": "crowd", "crowd": "crowd", "ignore": "ignore", "isgroupof": "group_of"}


class BadField(Exception):
    """What is wrong with a field, said by code that does not know the file."""


@contextmanager
def fields_checked(place: str) -> Iterator[None]:
    """Name the place of a ``BadField``, or of a value that does not fit its schema. Anything else is our own bug."""
    try:
        with naming_broken_text(place):
            yield
    except (BadField, msgspec.ValidationError) as fault:
        raise InputError(f"{place}: {fault}. Export the file again.", code="bad-record") from None


def typed(value: Any, schema: type[Schema]) -> Schema:
    return msgspec.convert(value, schema, strict=False)


def required(fields: Mapping[str, Any], *keys: str) -> list[Any]:
    try:
        return [fields[key] for key in keys]
    except KeyError as key:
        raise BadField(f"a field {key} is missing") from None


def whole_number(value: Any, meaning: str) -> int:
    number = number_or_nan(value)
    if not abs(number) < LONGEST_SIDE:
        raise BadField(f"{meaning} is {quoted(value)}, and not a whole number")
    return int(number)


def number_or_nan(value: Any) -> float:
    """For attributes that users define, which may as well hold "high" as 0.9."""
    if value is None:
        return math.nan
    try:
        return spelt_number(value) if isinstance(value, str) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


class ShapeList:
    """Shapes in pixels. Call ``image`` for each picture or file, then ``add`` for each of its shapes."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.places: list[str] = []  # how a message names each image
        self.skipped: Counter[str] = Counter()
        self.attributes: dict[Any, Any] = {}  # the last value of each, in case scores go by an unknown name
        self._classes: dict[Any, int] = {}
        self._image, self._class, self._box, self._score = array("i"), array("i"), array("d"), array("d")
        self._flags: dict[str, list[int]] = {}
        self._masks: dict[int, Any] = {}
        self._corners: dict[int, Floats] = {}
        self._keypoints: dict[int, Floats] = {}
        self._groups: dict[Hashable, int] = {}

    def __len__(self) -> int:
        return len(self._image)

    def image(self, place: str) -> int:
        self.places.append(place)
        return len(self.places) - 1

    def numbers(self, image: int, cells: Sequence[Any]) -> list[float]:
        try:
            return [float(cell) for cell in cells]
        except (TypeError, ValueError, OverflowError):
            return list(parse_numbers(cells, lambda at: self.places[image]).tolist())

    def add(
        self,
        image: int,
        name: Any,
        *,
        box: Sequence[float] = _NO_BOX,
        mask: Any = None,
        corners: Floats | None = None,
        keypoints: Floats | None = None,
        score: float = math.nan,
        flags: Sequence[tuple[Any, Any]] = (),
        group: Hashable = None,
    ) -> None:
        """Add a shape, or another part to the object of its ``group``.

        Args:
            box: x1, y1, x2, y2.
            mask: COCO polygons or RLE.
            flags: Pairs of an attribute's name and value. Those that bear on scores are kept.
        """
        if not isinstance(name, str | int | float) or name == "":
            raise InputError(f"{self.places[image]}: a shape's class is {quoted(name)}. Give every shape a label.")
        if isinstance(mask, list) and not (mask[0] and len(mask[0]) % 2 == 0 and math.isfinite(sum(mask[0]))):
            raise InputError(f"{self.places[image]}: a polygon of {quoted(name)} is not pairs of numbers. Correct it.")
        row = len(self._image) if group is None else self._groups.setdefault((image, name, group), len(self._image))
        if row == len(self._image) or not self._merged(row, box, mask, corners, keypoints):
            row = len(self._image)
            self._image.append(image)
            self._class.append(self._classes.setdefault(name, len(self._classes)))
            self._box.extend(box)
            self._score.append(score)
            for column, value in ((self._masks, mask), (self._corners, corners), (self._keypoints, keypoints)):
                if value is not None:
                    column[row] = value
        for key, value in flags:
            if value in (None, 0, "0"):  # as nearly all are
                continue
            flag = _FLAGS.get(str(key).lower().replace("_", ""))
            if flag and number_or_nan(value) > 0:
                self._flags.setdefault(flag, []).append(row)

    def _merged(self, row: int, box: Sequence[float], mask: Any, corners: Any, keypoints: Any) -> bool:
        """Join a part to an object, unless both have a part of its kind that cannot be joined."""
        own_mask = self._masks.get(row)
        if corners is not None or row in self._corners or (keypoints is not None and row in self._keypoints):
            return False
        if box is not _NO_BOX and not math.isnan(self._box[4 * row]):
            return False
        if mask is not None and own_mask is not None:
            self._masks[row] = _union(own_mask, mask)
        elif mask is not None:
            self._masks[row] = mask
        if box is not _NO_BOX:
            self._box[4 * row : 4 * row + 4] = array("d", box)
        if keypoints is not None:
            self._keypoints[row] = keypoints
        return True

    def records(self, images: Images, class_names: Sequence[str] = ()) -> Records:
        """``images`` has a row for each call of ``image``. ``class_names`` are the classes that the file declares."""
        self._share_geometries()
        count, codes = len(self._image), np.array(self._image, np.int32)
        score = np.array(self._score)
        category = relabelled(map(clean_label, self._classes), np.array(self._class, np.int32))
        places = self.places
        records = Records(
            source=self.source,
            image=Labels(list(images.ids), codes),
            category=category,
            box=np.array(self._box).reshape(-1, 4),
            box_format="xyxy",
            score=None if np.isnan(score).all() else score,
            segmentation=object_array([self._masks.get(row) for row in range(count)]) if self._masks else None,
            corners=self._stacked(self._corners),
            keypoints=self._stacked(self._keypoints),
            images=images,
            locate=lambda row: f"{places[codes[row]]}, shape {np.count_nonzero(codes[:row] == codes[row]) + 1}",
        )
        if class_names:
            names: list[Label] = list(dict.fromkeys([*map(clean_label, class_names), *category.values]))
            records.classes = Classes(names, list(map(str, names)))
        for flag, rows in self._flags.items():
            setattr(records, flag, np.bincount(rows, minlength=count) > 0)
        if records.score is None:
            records.account = replace(records.account, possible_scores=scores_among(self.attributes))
        if self.skipped:
            kinds = ", ".join(f"{number:,} of type {quoted(kind)}" for kind, number in self.skipped.most_common(5))
            records.warn(f"shapes that are not scored as objects were left out: {kinds}.", code="left-out")
        return records

    def _share_geometries(self) -> None:
        """Beside rotated boxes or masks, an upright box is one of those too. Four-point polygons are both."""
        masks, corners = self._masks, self._corners
        if all(isinstance(mask, list) and len(mask) == 1 and len(mask[0]) == 8 for mask in masks.values()):
            corners |= {row: np.reshape(mask, (4, 2)) for row, mask in masks.items()}
        for row in range(len(self._image)) if masks or corners else ():
            box = self._box[4 * row : 4 * row + 4]
            outline = corners.get(row, None if math.isnan(box[0]) else rectangle(*box))
            if outline is not None and corners:
                corners[row] = outline
            if outline is not None and masks:
                masks.setdefault(row, [outline.ravel().tolist()])

    def _stacked(self, given: dict[int, Floats]) -> Floats | None:
        if not given:
            return None
        shapes = {value.shape for value in given.values()}
        if len(shapes) > 1:
            raise InputError(f"{self.source}: its skeletons differ in their number of points. Export one at a time.")
        column = np.full((len(self._image), *shapes.pop()), np.nan)
        column[list(given)] = list(given.values())
        return column


def _union(one: Any, other: Any) -> Any:
    """Of two masks, each a list of polygons or RLE."""
    if isinstance(one, list) and isinstance(other, list):
        return one + other
    from pycocotools import mask as rle

    height, width = (one if isinstance(one, dict) else other)["size"]
    parts = []
    for mask in (one, other):
        if isinstance(mask, dict):
            parts.append(mask if isinstance(mask["counts"], str) else rle.frPyObjects(mask, height, width))
        elif max(abs(number) for polygon in mask for number in polygon) > 4 * max(height, width):
            raise BadField("a polygon lies far outside its image")
        elif polygons := [polygon for polygon in mask if len(polygon) >= 6]:
            parts += rle.frPyObjects(polygons, height, width)
    return {"size": [height, width], "counts": rle.merge(parts)["counts"].decode()}


def turned(points: Floats, degrees: float, pivot: Sequence[float]) -> Floats:
    """(P, 2) points turned clockwise on the screen."""
    if not math.isfinite(degrees):
        raise BadField(f"an angle is {degrees}")
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    with np.errstate(all="ignore"):
        return np.asarray((points - pivot) @ np.array([[cos, sin], [-sin, cos]]) + np.array(pivot))


def rectangle(left: float, top: float, right: float, bottom: float) -> Floats:
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]])


def ellipse(x: float, y: float, x_radius: float, y_radius: float, degrees: float = 0) -> list[list[float]]:
    """An ellipse as COCO polygons."""
    angles = np.arange(_ELLIPSE_POINTS) * (2 * math.pi / _ELLIPSE_POINTS)
    with np.errstate(all="ignore"):
        outline = np.stack((x + x_radius * np.cos(angles), y + y_radius * np.sin(angles)), 1)
    return [turned(outline, degrees, (x, y)).ravel().tolist()]


def placed_mask(patch: Bools, left: int, top: int, size: Sequence[float]) -> dict[str, Any]:
    """COCO's plain RLE of an image that is empty but for a patch. The whole image is never made."""
    if not all(0 < side < LONGEST_SIDE for side in size):
        raise BadField("a mask needs the size of its image")
    width, height = map(int, size)
    if not (0 <= left < width and 0 <= top < height):
        raise BadField("a mask begins outside its image")
    patch = patch[: height - top, : width - left]
    columns, rows = np.nonzero(np.diff(np.pad(patch.T, ((0, 0), (1, 1))), axis=1))
    changes: Anything = (columns + left) * height + rows + top
    changes, repeats = np.unique(changes, return_counts=True)
    changes = changes[(repeats == 1) & (changes < width * height)]  # a run may go on in the next column
    return {"size": [height, width], "counts": np.diff(changes, prepend=0, append=width * height).tolist()}
