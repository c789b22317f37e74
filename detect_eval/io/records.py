"""What a reader returns: a file's contents as columns, before they are checked and joined to a catalogue."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, count
from typing import Any, Literal, NamedTuple

import numpy as np

from detect_eval.arrays import Anything, Bools, Floats, Ints, run_starts
from detect_eval.data import Account, Classes, Images, Label, ShapeColumn
from detect_eval.errors import InputError, Notice, Option, Part, quoted, record_fault
from detect_eval.mask_columns import MaskCells, PackedMasks
from detect_eval.options import BoxFormat

Role = Literal["ground truth", "detections"]

LONGEST_SIDE = 1 << 31
NO_LABEL = "(none)"  # the image or class of a faulty record that states none
SOLE_CLASS = "object"  # the class of every shape in a file that gives none
# The keys or columns that hold each of the objects' attributes. The first is the one that is written.
ATTRIBUTE_KEYS: dict[str, tuple[str, ...]] = {
    "sensor_points": ("sensor_points",),
    "height": ("stated_height",),
    "visibility": ("visibility", "vis_ratio"),
    "occlusion": ("occlusion",),
    "truncation": ("truncation",),
}


class Labels(NamedTuple):
    """A column of ids or names, as its distinct values and each row's index among them."""

    values: list[Label]
    codes: Ints

    @classmethod
    def of(cls, column: Iterable[Label]) -> "Labels":
        index: defaultdict[Label, int] = defaultdict(count().__next__)
        codes = np.fromiter(map(index.__getitem__, column), np.int32)
        return cls(list(index), codes)

    @classmethod
    def of_integers(cls, column: Anything) -> "Labels":
        """With the values in rising order. Class ids are mostly small, and image ids mostly come in runs."""
        starts = run_starts(column)
        if len(column) and (highest := int(column.max())) < max(1 << 16, 16 * len(starts)) and column.min() >= 0:
            used = np.zeros(highest + 1, np.bool_)
            used[column] = True
            return cls([*np.flatnonzero(used).tolist()], (np.cumsum(used, dtype=np.int32) - 1).take(column))
        values, codes = np.unique(column.take(starts), return_inverse=True)
        return cls(values.tolist(), np.repeat(codes.astype(np.int32), np.diff(starts, append=len(column))))

    @classmethod
    def of_pairs(cls, first: "Labels", second: "Labels", label_of: Callable[[Label, Label], Label]) -> "Labels":
        """The column of ``label_of(first[row], second[row])``, which is called once for each distinct pair."""
        pairs = cls.of_integers(first.codes.astype(np.int64) * len(second.values) + second.codes)
        places = (divmod(int(pair), len(second.values)) for pair in pairs.values)
        labels = cls.of(label_of(first.values[one], second.values[other]) for one, other in places)
        return cls(labels.values, labels.codes.take(pairs.codes))

    @classmethod
    def alike(cls, label: Label, count: int) -> "Labels":
        return cls([label], np.zeros(count, np.int32))

    def is_blank(self) -> Bools:
        """Of each row."""
        return self.codes == self.values.index("") if "" in self.values else np.zeros(len(self.codes), np.bool_)

    def take(self, rows: Ints) -> "Labels":
        """The given rows, without the values that none of them has."""
        codes = self.codes.take(rows)
        used = np.bincount(codes, minlength=len(self.values)) > 0
        return Labels(list(compress(self.values, used.tolist())), (np.cumsum(used, dtype=np.int32) - 1).take(codes))


class ImageLabels(NamedTuple):
    """Pairs of an image and a class, by id."""

    image: Labels
    category: Labels


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """What the user stated about one input, and what the ground truth tells the reader of its detections."""

    role: Role
    format: str | None = None  # None: recognise it
    column: ShapeColumn | None = None  # of the geometry that is asked for; readers may skip the other shapes
    prefers_boxes: bool = False  # where none is asked for: a file that has boxes will be scored by them
    encoding: str | None = None  # the code page of text that is not Unicode
    names: str | None = None  # class names: a list, a data.yaml or a table of id and name
    images: str | None = None  # the folder of pictures, for their sizes
    samples_pictures: bool = False  # of a large set, stated sizes are trusted if a sample of the pictures has them
    image_sizes: str | None = None  # a table of file name, width and height
    pngs: str | None = None  # the folder of a panoptic file's PNGs
    split: str | None = None
    image_labels: str | None = None  # Open Images' verified labels
    hierarchy: str | None = None  # Open Images' class tree
    angle: str | None = None  # how rotated boxes give their angle: "radians-cw", "degrees-ccw" and so on
    cuboid_format: str | None = None  # as stated; see geometry/cuboid_formats.py
    odgt_box: str | None = None  # which of CrowdHuman's boxes: "full", "visible" or "head"
    keypoint_count: int | None = None  # of the ground truth's skeleton
    keeps_faulty_records: bool = False  # of labels that are read for ``faulty_truth``, which lists such records
    beside_truth: bool = False  # a ground truth will choose among several readings

    @property
    def scored(self) -> bool:
        return self.role == "detections"

    @property
    def needed_column(self) -> ShapeColumn | None:
        """The one kind of shape to keep of records that all have a box; None for every one."""
        return self.column or ("box" if self.prefers_boxes else None)

    def option(self, name: str, value: object = None) -> Option:
        """This side's own option, such as ``gt_format`` for "format"."""
        return Option(f"{'dt' if self.scored else 'gt'}_{name}", value)


class Conventions(NamedTuple):
    """What a format takes for granted about its images and classes."""

    format: str
    names_images: bool = True  # by file name or stem; else by the ground truth's ids
    counts_classes: bool = False  # a class is a place in a list, from 0
    takes_class_list: bool = False  # a list of class names that lies beside it is its own
    counts_from_one: bool = False  # against such a list, its class ids count from 1, unless one is 0
    numbers_frames: bool = False  # its images are frame numbers, which may count from 0 or from 1
    omits_empty_images: bool = False  # it has no file or row for an image without objects, or may have none
    holds_both_sides: bool = False  # labels, which it is nearly always made for, may come with scores
    is_for_labels: bool = False  # a file without scores is a labelling, and not the output of a model
    needs_evidence: bool = False  # another format looks just the same, so it is never chosen for being the likelier
    usual_split: str | None = None  # the one to score where a file holds several and none is stated


@dataclass(kw_only=True)
class Records:
    """One row for each shape in a file, in file order, with the numbers as they were written.

    ``image`` and ``category`` hold ids of ``images`` and ``classes`` where the file has those lists. Otherwise
    they hold whatever the file calls them: ids, file names, stems or class names.
    """

    source: str
    image: Labels
    category: Labels
    box: Floats  # (N, 4); a row of NaN where only another geometry is given
    far_corner: Floats | None = None  # (N, 2) as in ``Shapes``, for xywh records on their way to a writer
    box_format: BoxFormat | None = "xywh"  # None where the format leaves it open
    normalised: bool | None = False  # of boxes, corners, keypoints and polygons; None where the format leaves it open
    scale: str | None = None  # where the format has a grid of its own; see geometry/frames.py
    input_size: Floats | None = None  # (N, 2) the frame that a record states in place of that grid; NaN where absent
    are_detections: bool = False
    score: Floats | None = None
    area: Floats | None = None  # NaN where absent
    ids: Anything | None = None
    crowd: Bools | None = None
    difficult: Bools | None = None
    group_of: Bools | None = None
    ignore: Bools | None = None
    no_keypoints: Bools | None = None
    height: Floats | None = None  # these five as in ``Objects``
    visibility: Floats | None = None
    occlusion: Floats | None = None
    truncation: Floats | None = None
    sensor_points: Floats | None = None
    segmentation: MaskCells | None = None  # these two as in ``Shapes``
    corners: Floats | None = None
    keypoints: Floats | None = None  # (N, P, 3) or (N, P, 2); the ground truth's skeleton may regroup the numbers
    rbox: Floats | None = None  # (N, 5) centre x, centre y, width, height and angle; NaN where absent
    angle: str | None = None  # of ``rbox``, where the format fixes it
    rotation: Floats | None = None  # (N,) degrees clockwise by which CVAT turns each box about its centre
    unparsed: Anything | None = None  # why a row is a stand-in, or None; only with ``keeps_faulty_records``
    cuboid: Floats | None = None  # (N, 7) a position, three sizes and a heading; NaN where absent
    cuboid_format: str | None = None  # the words that the format, or the names of the columns, fix
    alpha: Floats | None = None  # these three as in ``Shapes``
    velocity: Floats | None = None
    state: Floats | None = None

    images: Images | None = None  # in any order; with the images that hold no shape
    classes: Classes | None = None  # in any order
    present: ImageLabels | None = None  # these three as in ``GroundTruth``
    absent: ImageLabels | None = None
    not_exhaustive: ImageLabels | None = None
    unloadable: list[Label] = field(default_factory=list)  # ids of images; see ``GroundTruth``
    split_of_image: dict[Label, str] | None = None  # by id, where the file says
    models: list[Label] = field(default_factory=list)  # the values of a column that names the model
    benchmark: str | None = None
    origin: str | None = None  # of a converted file: the format that it came from

    conventions: Conventions = Conventions("")  # the format's own, unless a reader knows better  # noqa: RUF009
    variant: str = ""  # where a format can be read in several ways, which this is: "score first"
    account: Account = Account()  # noqa: RUF009
    warnings: list[str] = field(default_factory=list)
    locate: Callable[[int], str] | None = None  # a row's file and line, such as "labels/a.txt, line 3"

    def __len__(self) -> int:
        return len(self.box)

    def columns(self) -> dict[str, Any]:
        """The arrays that have a row for each shape."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray | PackedMasks)}

    def take(self, rows: Ints) -> "Records":
        """The given rows, which messages still place where they stood."""
        columns: dict[str, Any] = {name: column.take(rows, 0) for name, column in self.columns().items()}
        return replace(
            self,
            image=self.image.take(rows),
            category=self.category.take(rows),
            warnings=list(self.warnings),
            locate=lambda row: self.where(int(rows[row])),
            **columns,
        )

    def note(self, text: str) -> None:
        """Add to the report's line about this input."""
        self.account = replace(self.account, notes=(*self.account.notes, text))

    def mark(self, plainly: Literal["labels", "results"]) -> None:
        """Say what the input plainly is, unless something surer has said so."""
        self.account = replace(self.account, plainly=self.account.plainly or plainly)

    def mark_unparsed(self, complaints: Mapping[int, str]) -> None:
        """Say, by row, which records could not be parsed. Whatever shapes stand in those rows mean nothing."""
        self.unparsed = np.full(len(self), None)
        self.unparsed[list(complaints)] = list(complaints.values())

    def warn(self, *parts: Part, code: str) -> None:
        self.warnings.append(Notice(f"{self.source}: ", *parts, code=code))

    def where(self, row: int) -> str:
        """The opening of a message about one row."""
        if self.locate:
            return self.locate(row)
        return f"{self.source}, record {row + 1} (image_id {quoted(self.image.values[self.image.codes[row]])})"

    def refuse(self, bad: Bools, cause: str, *fix: Part) -> None:
        """Raise for the first flagged row, if any, saying how many there are."""
        if bad.any():
            raise record_fault(self.where(int(bad.argmax())), cause, int(bad.sum()), *fix)


def require_angle(where: str, finding: str, options: ReadOptions) -> None:
    """Raise unless the user has said how angles are given."""
    if options.angle is None:
        raise InputError(
            f"{where}: {finding}, and libraries differ on that angle. State it: ",
            Option("angle", "degrees-ccw"),
            " for Detectron2, radians-cw for MMRotate, or degrees-cw for OpenCV and CVAT.",
            code="unstated-angle",
        )


def ambiguous_readings(one: Records, other: Records, option: str) -> InputError:
    first, second = (" with the ".join(filter(None, (own.account.format, own.variant))) for own in (one, other))
    return InputError(
        f"{one.source}: can be read as {first} or as {second}, and nothing shows which is meant. Choose with ",
        Option(option, one.account.format),
        " or ",
        Option(option, other.account.format),
        ".",
        code="ambiguous-format",
    )


def state_codes(states: Labels) -> Floats:
    """The column ``state`` from each row's word. An empty one is absent."""
    codes = [zlib.crc32(str(word).encode()) if word != "" else np.nan for word in states.values]
    return np.array(codes, np.float64).take(states.codes)


def no_boxes(count: int) -> Floats:
    return np.full((count, 4), np.nan)


def image_catalogue(ids: Sequence[Label], names: Sequence[str] | None = None, size: Floats | None = None) -> Images:
    """A catalogue in which sizes that are absent or 0, as labelling tools write them, are unknown."""
    size = np.full((len(ids), 2), np.nan) if size is None else size.reshape(-1, 2)
    known = ((size > 0) & (size < LONGEST_SIDE)).all(1, keepdims=True)
    return Images(ids, [""] * len(ids) if names is None else names, np.where(known, size, np.nan))
