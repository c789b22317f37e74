"""Frozen column tables for objects and detections, with the catalogue of images and classes.

Ids are labels. Row indices do the work: ``image`` and ``cls`` columns index the catalogue, which is sorted by id.
Shapes: I images, K classes, G objects, D detections, N rows of either kind, P keypoints of a skeleton.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, NamedTuple, Self, TypeVar

import numpy as np

from detect_eval.arrays import Anything, Bools, Floats, Ints, is_among, row_hashes
from detect_eval.mask_columns import MaskCells, PackedMasks, mask_hash
from detect_eval.options import Label as Label

ShapeColumn = Literal["box", "segmentation", "keypoints", "corners", "cuboid"]
# What labels may say of an object beside its shape, for strata. Each is a column of ``Objects`` and of ``Records``.
ATTRIBUTES = ("height", "visibility", "occlusion", "truncation", "sensor_points")
# What either side may say of a 3-D box. Each is a column of ``Shapes`` and of ``Records``.
CUBOID_DETAILS = ("alpha", "velocity", "state")
# Fields of the images of a driving data set.
SCENE_FIELD = "scene"
SENSOR_FIELD = "sensor_position"  # x and y on the ground
RACKS_FIELD = "bicycle_racks"  # None, or for each its centre, its length, width and height, and its quaternion
OTHER_LABELS = "(other labels)"  # the id and name of the class for labels that the ground truth lacks

Value = TypeVar("Value")


def label_order(label: Label) -> tuple[bool, Label]:
    """Sort key for ids: numbers in order, then text in order."""
    return isinstance(label, str), label


class Reading(NamedTuple):
    """How to take a file's numbers and ids. None leaves a point to the format, or to the evidence."""

    box_format: str | None = None
    scale: str | None = None  # see geometry/frames.py
    class_map: str | Mapping[Label, Label] | None = None  # see io/classes.py
    image_key: str | None = None  # see io/names.py
    angle: str | None = None  # see geometry/rotated.py
    cuboid_format: str | None = None  # see geometry/cuboid_formats.py

    @property
    def of_boxes(self) -> tuple[str | None, str | None]:
        return self.box_format, self.scale


class SeenPictures(NamedTuple):
    """The pictures that were found for some images. Each size is (I, 2), and NaN where it is unknown."""

    ids: Sequence[Label]
    paths: Sequence[str | None]
    stated: Floats  # by the labels, before any correction
    shown: Floats  # turned as the camera says
    stored: Floats


class Answers(NamedTuple):
    """How many raw answers of a vision-language model there were, and how many of each kind."""

    total: int
    empty: int  # blank, or saying that there is nothing
    unparsed: int
    cut_off: int
    bad_boxes: int  # not four finite numbers, and left out
    images: int  # that have an answer

    @classmethod
    def added(cls, parts: Iterable["Answers | None"]) -> "Answers | None":
        given = [part for part in parts if part]
        return cls(*map(sum, zip(*given, strict=True))) if given else None


@dataclass(frozen=True, kw_only=True)
class Account:
    """What was read from one input, and what was left out. Every report says it in a line."""

    format: str = "coco"
    counts_classes: bool = False  # its class ids are places in a list, from 0
    was_counted: bool = False  # its files count classes so, and ``convert``'s file of ids gave them their ids back
    shapes: frozenset[ShapeColumn] = frozenset({"box"})  # those that it states, as against those derived from them
    exact_polygons: bool = False  # its ``segmentation`` came as WKT or the like, and is not meant as masks
    has_scores: bool = True  # of detections
    possible_scores: tuple[str, ...] = ()  # where none is named as the score, the columns that look like one
    plainly: Literal["labels", "results"] | None = None  # what it is made as, whichever side it was given for
    answers: Answers | None = None
    is_second_labelling: bool = False  # it stands in the place of detections, for the agreement of the two
    kept_scores: str = ""  # where scores were dropped after a threshold, such as "score >= 0.5, as stated"
    files: int = 1
    shards: int = 1
    region_rows: int = 0  # of the objects, the crowds that stand for ignored regions: one for each class
    detections: int = 0
    images_with_detections: int = 0
    split: str | None = None
    other_splits: tuple[str, ...] = ()  # beside the split that was read
    split_of_image: Mapping[Label, str] | None = None  # where one file holds several splits, and none was chosen
    possible_class_columns: tuple[str, ...] = ()  # of a table in which no column is named as the class
    unlabelled_pictures: Sequence[Label] = ()  # ids of the images that count as empty for want of a label file
    # Of detections that have a file or an entry for each image, even an empty one: the labels of those images.
    listed_images: Sequence[Label] | None = field(default=None, compare=False, repr=False)
    merged_classes: tuple[tuple[str, str], ...] = ()  # each spelling that was read as another, with that other
    pictures: SeenPictures | None = field(default=None, compare=False, repr=False)  # where any were looked at
    notes: tuple[str, ...] = ()  # such as "class names from data.yaml" and "left out README.txt"


@dataclass(frozen=True, eq=False, repr=False)
class Images:
    ids: Sequence[Label]
    names: Sequence[str]  # file names; empty where unknown
    size: Floats  # (I, 2) width and height; NaN where unknown
    fields: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # any other field of the image records
    listed_ids: Sequence[Label] | None = None  # in the order of the input

    def __len__(self) -> int:
        return len(self.ids)

    def title(self, index: int) -> str:
        """What to call an image in a report: its file name, or else its id."""
        return self.names[index] or str(self.ids[index])

    def has_size(self) -> Bools:
        known: Bools = (self.size[:, 0] > 0) & (self.size[:, 1] > 0)
        return known


@dataclass(frozen=True, eq=False, repr=False)
class Classes:
    ids: Sequence[Label]
    names: Sequence[str]
    fields: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # such as "frequency" and "sigmas"

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def has_other_labels(self) -> bool:
        return len(self) > 0 and self.ids[-1] == OTHER_LABELS

    def look_up(self, values: Mapping[str, Value], default: Value) -> list[Value]:
        """For each class, the value under its name in any letter case, or else under its id."""
        folded = {name.casefold(): value for name, value in values.items()}
        return [
            folded.get(name.casefold(), folded.get(str(label), default))
            for label, name in zip(self.ids, self.names, strict=True)
        ]

    def among(self, names: Sequence[str]) -> Bools:
        """(K,) whether each class is one of those named."""
        return np.array(self.look_up(dict.fromkeys(names, True), False), np.bool_)

    def distinct_names(self) -> list[str]:
        """The names, with the id added to any that several classes share."""
        uses = Counter(self.names)
        return [
            name if uses[name] == 1 else f"{name} ({label})" for label, name in zip(self.ids, self.names, strict=True)
        ]


POOLED = Classes([0], ["all classes"])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Shapes:
    """The columns that objects and detections share. Every array has one row for each shape.

    A shape need not come with a box: ``box`` then holds its bounds in the plane, and ``Account.shapes`` lacks "box".
    """

    image: Ints
    cls: Ints
    box: Floats  # (N, 4) x, y, width, height; the bounds of the shape where no box was given
    far_corner: Floats | None = None  # (N, 2) x2, y2 where the file gave corners: x + (x2 - x) is not always x2
    segmentation: MaskCells | None = None
    rle_pixels: Floats | None = None  # (N,) the pixel count of an RLE whose own bounds ``box`` is; else NaN
    keypoints: Floats | None = None  # (N, P, 3) x, y, visibility; NaN where absent
    corners: Floats | None = None  # (N, 4, 2) a rotated box or quadrilateral; NaN where absent
    cuboid: Floats | None = None  # (N, 7) a 3-D box, as in geometry/cuboids.py; NaN where absent
    # The ``CUBOID_DETAILS``, each NaN where it is not stated.
    alpha: Floats | None = None  # the heading as the camera sees it, in radians
    velocity: Floats | None = None  # (N, 2) along the ground
    state: Floats | None = None  # a hash of a word such as "vehicle.parked"; only equality means anything

    def __len__(self) -> int:
        return len(self.image)

    def _columns(self) -> dict[str, Any]:
        values = {column.name: getattr(self, column.name) for column in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray | PackedMasks)}

    def take(self, rows: Ints) -> Self:
        """The given rows of every column."""
        taken: dict[str, Any] = {name: column.take(rows, 0) for name, column in self._columns().items()}
        return replace(self, **taken)

    def sliced(self, rows: slice) -> Self:
        """A view of some rows of every column."""
        views: dict[str, Any] = {name: column[rows] for name, column in self._columns().items()}
        return replace(self, **views)

    def on_images(self, image_count: int) -> Bools:
        """(I,) the images that have any of these shapes."""
        flags = np.zeros(image_count, np.bool_)
        flags[self.image] = True
        return flags

    def repeated_rows(self) -> Ints:
        """The rows that equal an earlier one in image, class, shape and score, in rising order."""
        score = getattr(self, "score", None)
        keys = row_hashes([self.image, self.box[:, 0], self.box[:, 3] if score is None else score])
        rising = np.sort(keys)
        twice = rising[1:][rising[1:] == rising[:-1]]
        rows = np.flatnonzero(is_among(keys.view(np.int64), np.sort(twice.view(np.int64))) & (self.cls >= 0))

        if not len(rows):
            return rows
        others = [
            column[rows] for column in (self.image, self.cls, score, getattr(self, "crowd", None)) if column is not None
        ]
        firsts = np.unique(self.fingerprints(rows) + row_hashes(others), return_index=True)[1]
        return np.delete(rows, firsts)

    def fingerprints(self, rows: Ints) -> Anything:
        """A hash of the shape in each of some rows, which is the same wherever that shape stands, on either side."""
        columns = [
            column[rows].reshape(len(rows), -1)
            for column in (self.box, self.keypoints, self.corners, self.cuboid)
            if column is not None
        ]
        if self.segmentation is not None:
            columns.append(np.array([[mask_hash(mask)] for mask in self.segmentation[rows]]))
        return row_hashes(list(np.hstack(columns).T))

    def without(self, rows: Ints) -> Self:
        return self.take(np.delete(np.arange(len(self)), rows)) if len(rows) else self

    @classmethod
    def concatenate(kind, parts: Sequence[Self]) -> Self:
        """One table of all the parts' rows. Columns that only some parts have are filled as absent."""
        if len(parts) == 1:
            return parts[0]
        samples = {name: column for part in parts for name, column in part._columns().items()}
        joined: dict[str, Any] = {
            name: np.concatenate([part._column_or_absent(name, sample) for part in parts])
            for name, sample in samples.items()
        }
        return replace(parts[0], **joined)

    def _column_or_absent(self, name: str, sample: Anything) -> Anything:
        column: Anything | None = getattr(self, name)
        if column is not None:
            return column
        if name == "far_corner":
            return self.box[:, :2] + self.box[:, 2:]
        if name == "area":
            return self.box[:, 2] * self.box[:, 3]
        return np.full((len(self), *sample.shape[1:]), None).astype(sample.dtype)  # None, NaN or False


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Objects(Shapes):
    """Labelled objects, in file order. A flag that no object carries may be None."""

    area: Floats
    area_from_box: Bools | None = None  # the file gave no area, so ``area`` is the box's
    ids: Anything | None = None  # the annotation ids as given; nothing is computed from them
    crowd: Bools | None = None
    difficult: Bools | None = None
    group_of: Bools | None = None
    ignore: Bools | None = None
    no_keypoints: Bools | None = None  # the file's own word (num_keypoints is 0), which COCO trusts over the points
    neighbour: Bools | None = None  # of a class that is much like the one in ``cls``, such as a van among cars
    # The ``ATTRIBUTES``, each NaN where it is not stated.
    height: Floats | None = None  # in pixels; where it is not stated, strata take the box's
    visibility: Floats | None = None  # the share of it that can be seen
    occlusion: Floats | None = None  # on the data set's own scale, such as KITTI's 0 to 3
    truncation: Floats | None = None  # how much of it lies outside the image
    sensor_points: Floats | None = None  # how many lidar and radar points fall on it


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Detections(Shapes):
    """A detector's output in file order, indexed by one ground truth's catalogue.

    ``cls`` is -1 for a class that the ground truth lacks. Such a detection can use up a cap, and is never scored.
    Where the detector gave no scores, every ``score`` is 1, and such a detection is a false positive.
    """

    score: Floats
    area: Floats | None = None  # None means the box's width times its height
    area_from_outline: Bools | None = None  # a polygon whose pixels could not be counted, for want of its image's size
    other_label: Anything | None = None  # what the file calls a class that the ground truth lacks; else None
    account: Account = Account()
    reading: Reading = field(default_factory=Reading)  # how the file's numbers and ids were taken
    stated: Reading = field(default_factory=Reading)  # the part of that which the user gave
    source: str = "detections"
    warnings: tuple[str, ...] = ()
    catalogue: tuple[Images, Classes] | None = None  # what the indices refer to, with any sizes from this file

    @property
    def has_scores(self) -> bool:
        return self.account.has_scores

    def class_name(self, row: int, classes: Classes) -> str:
        """The ground truth's name for one detection's class or, if it has none, the label as it was written."""
        written = None if self.other_label is None else self.other_label[row]
        return classes.names[self.cls[row]] if written is None else str(written)

    def __repr__(self) -> str:
        return f"<Detections from {self.source}: {len(self):,} rows>"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GroundTruth:
    images: Images
    classes: Classes
    objects: Objects
    # Image-level labels, each (N, 2) rows of image and class index.
    present: Ints | None = None  # verified to be in the image, whether or not it has a box
    absent: Ints | None = None  # verified not to be in the image
    not_exhaustive: Ints | None = None  # in the image, but not every instance is labelled
    unloadable: Bools | None = None  # (I,) images that a YOLO trainer skips: no picture, or coordinates out of range
    normalised: bool = False  # coordinates are fractions of image sizes that are unknown
    benchmark: str | None = None  # the preset that these labels plainly belong to
    account: Account = Account()
    reading: Reading = field(default_factory=Reading)  # how the file's numbers were taken
    stated: Reading = field(default_factory=Reading)  # the part of that which the user gave
    source: str = "ground truth"
    warnings: tuple[str, ...] = ()

    def __repr__(self) -> str:
        sizes = f"{len(self.images):,} images, {len(self.classes):,} classes, {len(self.objects):,} objects"
        return f"<GroundTruth from {self.source}: {sizes}>"
