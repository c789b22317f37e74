"""What an entry in the registry of geometries says, and what it is given.

Shapes: D detections, G objects, N rows of either.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.data import Classes, Detections, GroundTruth, Images, Label, Objects, ShapeColumn, Shapes
from detect_eval.errors import GIVE_SIZES, InputError, Notice, Option, counted, quoted, record_fault
from detect_eval.geometry.pairing import Pairing

LARGEST_COORDINATE = 1e15
_FLOAT32_EPSILON = float(np.finfo(np.float32).eps)

# Of detection rows, object rows, which of those objects are regions, and the lowest threshold.
PairRows = Callable[[Ints, Ints, Bools, float], Pairing]


class OverlapRules(NamedTuple):
    """The rules of a ``Protocol`` that a geometry may read."""

    name: str
    inclusive_pixels: bool
    clip_to_image: bool
    overlap_epsilon: float
    box_arithmetic: str
    rotated_overlap: Literal["polygon", "probiou"]
    keypoint_scale: str
    sigmas: tuple[float, ...] | None
    mask_area: str
    clean_labels: bool
    imgsz: int | None
    mask_ratio: int
    overlap_mask: bool
    boundary_ratio: float
    void: str
    stated_union_area: bool
    last_crowd_only: bool
    crowd: str
    class_agnostic: bool


class RowWarning(NamedTuple):
    """Something odd in some rows of one table. Its counts add up over the parts of a run on a cluster."""

    code: str
    wording: str  # with the fields {counted}, as in "3 records", and {first}, which is the first of them
    noun: str
    of_objects: bool  # or else of the detections
    rows: int  # how many
    first_row: int
    first_image: int

    @classmethod
    def of(cls, side: "Side", flagged: Bools, code: str, wording: str, noun: str) -> "RowWarning":
        first_row = int(flagged.argmax()) if flagged.any() else -1
        first_image = int(side.shapes.image[first_row]) if flagged.any() else -1
        return cls(code, wording, noun, isinstance(side.shapes, Objects), int(flagged.sum()), first_row, first_image)

    def renumbered(self, object_rows: Ints, detection_rows: Ints) -> "RowWarning":
        """Given the place that each row of a part has in the whole table."""
        places = object_rows if self.of_objects else detection_rows
        return self._replace(first_row=int(places[self.first_row])) if self.rows else self

    @staticmethod
    def added(parts: Sequence["RowWarning"]) -> "RowWarning":
        earliest = min(parts, key=lambda part: (not part.rows, part.first_row))
        return earliest._replace(rows=sum(part.rows for part in parts))

    def notice(self, truth: GroundTruth, detections: Detections) -> Notice:
        first = _record(self.first_row, truth.images.ids[self.first_image])
        text = self.wording.format(counted=counted(self.rows, self.noun), first=first)
        return Notice(f"{(truth if self.of_objects else detections).source}: {text}", code=self.code)


def row_notices(warnings: Iterable[RowWarning], truth: GroundTruth, detections: Detections) -> list[Notice]:
    return [warning.notice(truth, detections) for warning in warnings if warning.rows]


def _record(row: int, image_id: Label) -> str:
    return f"record {row + 1} (image_id {quoted(image_id)})"


class Overlaps(NamedTuple):
    """A geometry applied to the detections and the objects of one evaluation. It never changes, and it pickles."""

    pairing: PairRows
    detection_area: Floats | None = None  # (D,) None means each box's width times its height
    unmeasurable: Bools | None = None  # (G,) objects that are always ignored, such as people without keypoints
    object_area: Floats | None = None  # (G,) None means the objects' own column
    warnings: tuple[RowWarning, ...] = ()  # the same ones for any tables, if need be with no rows
    excused: Bools | None = None  # (D,) detections that are ignored if they find no object, such as those on void

    def areas_of(self, detections: Detections, rows: Ints) -> Floats:
        """The areas that place some detections in area ranges."""
        if self.detection_area is not None:
            return self.detection_area.take(rows)
        box = detections.box.take(rows, 0)
        return np.multiply(box[:, 2], box[:, 3])

    def in_float32(self) -> "Overlaps":
        """Rounded as the thresholds are. Unrounded, an IoU of 3/5 would fail float32's 0.6.

        For masks this is the very quotient that float32 gives, as long as their pixel counts add up to under 2**24.
        """
        return self._replace(pairing=partial(_rounded_pairing, self.pairing))


class Outline(NamedTuple):
    """One shape as it is drawn."""

    lines: list[Floats]  # each (N, 2); a closed one ends where it starts
    dots: Floats = np.zeros((0, 2))

    @classmethod
    def of_rings(cls, *rings: Floats) -> "Outline":
        return cls([np.concatenate((points, points[:1])) for points in rings])

    def scaled(self, factor: Floats | float, origin: Floats | float = 0) -> "Outline":
        return Outline([line * factor - origin for line in self.lines], self.dots * factor - origin)

    @property
    def bounds(self) -> Floats:
        """(2, 2) the top left and the bottom right corner."""
        points = np.concatenate([*self.lines, self.dots])
        return np.array([points.min(0), points.max(0)]) if len(points) else np.zeros((2, 2))


class Extents(NamedTuple):
    """How to check that shapes lie within the boxes that they come with."""

    bounds: Callable[[Shapes, Ints, Floats], Floats]  # xywh of some rows, given the image size of every row
    usual_cause: str  # of shapes that lie elsewhere


@dataclass(frozen=True, kw_only=True)
class Geometry:
    """Everything that depends on the kind of shape."""

    noun: str  # for messages: "rotated boxes"
    column: ShapeColumn  # of ``Shapes``: readers must fill it, and may skip the others
    # Checks both tables, and raises ``InputError`` unless they have sound shapes of this kind.
    overlaps: Callable[[GroundTruth, Detections, OverlapRules], Overlaps]
    # Does the objects' share of the next ``overlaps`` ahead, and leaves any fault of theirs for that to raise.
    prepare: Callable[[GroundTruth], None] = lambda truth: None
    rules: tuple[str, ...] = ()  # those of ``OverlapRules`` that do not concern every geometry
    view: str = ""  # its name in the metrics of a summary that reports several geometries, as in AP_bev
    measure: str = "IoU"  # what the thresholds apply to
    unit: str = ""  # that follows a threshold in text
    is_distance: bool = False  # thresholds are then upper limits, and its pairing gives the distance negated
    # One row as it is drawn. Its box is drawn where this gives no lines.
    outline: Callable[[Shapes, int, Classes], Outline] = lambda shapes, row, classes: Outline([])
    from_above: bool = False  # outlines are on the ground, in metres, and so belong on no picture
    extents: Extents | None = None
    # Whether shapes in another column are of this kind too.
    also_holds: Callable[[Shapes, str], bool] = lambda shapes, source: False
    # Whether to choose it unasked for a ground truth that holds such shapes.
    suits: Callable[[GroundTruth], bool] = lambda truth: True

    batch_key: str = "boxes"  # in the dicts of ``Evaluator.update``
    batch_form: str = ""  # what that key holds, for messages
    # Its values for the images of a batch that have shapes, as cells of ``segmentation``.
    from_batch: Callable[[Sequence[Any]], list[Any]] | None = None

    coco_rules: Mapping[str, Any] = field(default_factory=dict)  # where COCO scores it by rules of its own
    recall_by_threshold: bool = False  # its benchmark reports AR50 and AR75

    def drawn(self, shapes: Shapes, row: int, classes: Classes) -> Outline:
        outline = self.outline(shapes, row, classes)
        if self.from_above:
            return outline
        box = Outline.of_rings(box_corners(shapes.box[row : row + 1])[0])
        return Outline(outline.lines or box.lines, outline.dots)


class Side(NamedTuple):
    """One of the two tables, with what its messages need."""

    shapes: Shapes
    source: str
    images: Images

    def where(self, row: int) -> str:
        return f"{self.source}, {_record(row, self.images.ids[self.shapes.image[row]])}"

    def refuse(self, bad: Bools, cause: str, fix: str) -> None:
        if count := int(bad.sum()):
            raise record_fault(self.where(int(bad.argmax())), cause, count, fix)

    def lacks(self, what: str, iou_type: str) -> InputError:
        return InputError(
            f"{self.source}: has no {what}, which ",
            Option("iou_type", iou_type),
            " needs. Export them, or score the boxes with ",
            Option("iou_type", "bbox"),
            ".",
            code="missing-shapes",
        )


def both_sides(truth: GroundTruth, detections: Detections) -> tuple[Side, Side]:
    return Side(truth.objects, truth.source, truth.images), Side(detections, detections.source, truth.images)


def require_pixels(truth: GroundTruth, why: str) -> None:
    if truth.normalised:
        raise InputError(
            f"{truth.source}: {why}, but the coordinates are fractions of image sizes that are unknown. ",
            *GIVE_SIZES,
            code="no-image-sizes",
        )


def stated_area_or(objects: Objects, own_area: Floats) -> Floats:
    """The area that the file gave, or else that of the shape itself."""
    return objects.area if objects.area_from_box is None else np.where(objects.area_from_box, own_area, objects.area)


def are_absurd(points: Floats) -> Bools:
    """(N,) whether any x or y of (N, P, 2 or more) points is NaN or out of all range."""
    if points.max(initial=0) < LARGEST_COORDINATE and points.min(initial=0) > -LARGEST_COORDINATE:
        return np.zeros(len(points), np.bool_)
    return np.asarray(~(np.abs(points[..., :2]) < LARGEST_COORDINATE).all((1, 2)))


def box_corners(box: Floats) -> Floats:
    """(N, 4, 2) from xywh boxes. A negative size counts as none."""
    near, size = box[:, None, :2], np.maximum(box[:, None, 2:], 0)
    return np.asarray(near + size * [[0, 0], [1, 0], [1, 1], [0, 1]])


def _rounded_pairing(pair_rows: PairRows, found: Ints, labelled: Ints, region: Bools, lowest: float) -> Pairing:
    exact = pair_rows(found, labelled, region, lowest * (1 - _FLOAT32_EPSILON))  # some round up to ``lowest``

    def measure(d: Ints, g: Ints) -> Floats:
        return exact.measure(d, g).astype(np.float32).astype(np.float64)

    return exact._replace(measure=measure)
