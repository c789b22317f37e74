"""What a reader returns: a file's contents as columns, before they are checked and joined to a catalogue."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import compress, count
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from detect_eval.arrays import Anything, Bools, Floats, Ints, run_starts
from detect_eval.data import Classes, Images, Label

Role = Literal["ground truth", "detections"]
BoxFormat = Literal["xywh", "xyxy", "cxcywh", "yxyx"]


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
    """What the user stated about one input."""

    role: Role
    format: str | None = None  # None: recognise it
    iou_type: str | None = None  # None: keep every geometry; else readers may skip the others
    names: Path | None = None  # class names: a list, a data.yaml or a table of id and name
    images: Path | None = None  # the folder of pictures, for their sizes
    image_sizes: Path | None = None  # a table of file name, width and height
    split: str | None = None  # which split of a data.yaml or a VOC folder
    image_labels: Path | None = None  # Open Images' verified labels
    hierarchy: Path | None = None  # Open Images' class tree
    angle: str | None = None  # how rotated boxes give their angle: "radians-cw", "degrees-ccw" and so on


@dataclass(kw_only=True)
class Records:
    """One row for each shape in a file, in file order, with the numbers as they were written.

    ``image`` and ``category`` hold ids of ``images`` and ``classes`` where the file has those lists. Otherwise
    they hold whatever the file calls them: ids, file names, stems or class names.
    """

    source: str
    format: str
    image: Labels
    category: Labels
    box: Floats  # (N, 4); a row of NaN where only another geometry is given
    far_corner: Floats | None = None  # (N, 2) as in ``Shapes``, for xywh records on their way to a writer
    box_format: BoxFormat | None = "xywh"  # None where the format leaves it open
    normalised: bool | None = False  # of boxes, corners, keypoints and polygons; None where the format leaves it open
    score: Floats | None = None
    area: Floats | None = None  # NaN where absent
    ids: Anything | None = None
    crowd: Bools | None = None
    difficult: Bools | None = None
    group_of: Bools | None = None
    ignore: Bools | None = None
    no_keypoints: Bools | None = None
    segmentation: Anything | None = None  # these three as in ``Shapes``
    keypoints: Floats | None = None
    corners: Floats | None = None
    images: Images | None = None  # in any order; with the images that hold no shape
    classes: Classes | None = None  # in any order
    present: ImageLabels | None = None  # these three as in ``GroundTruth``
    absent: ImageLabels | None = None
    not_exhaustive: ImageLabels | None = None
    benchmark: str | None = None
    warnings: list[str] = field(default_factory=list)
    locate: Callable[[int], str] | None = None  # a row's file and line, such as "labels/a.txt, line 3"

    def __len__(self) -> int:
        return len(self.box)

    def take(self, rows: Ints) -> "Records":
        """The given rows, which messages still place where they stood."""
        columns: dict[str, Any] = {
            name: value.take(rows, 0) for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(
            self,
            image=self.image.take(rows),
            category=self.category.take(rows),
            locate=lambda row: self.where(int(rows[row])),
            **columns,
        )

    def where(self, row: int) -> str:
        """The opening of a message about one row."""
        if self.locate:
            return self.locate(row)
        return f"{self.source}, record {row + 1} (image_id {self.image.values[self.image.codes[row]]!r})"


class Found(NamedTuple):
    """Records, with what their layout says about where to find the rest."""

    records: Records
    home: Path | None = None  # where to look for class names and image sizes
    names: Path | None = None
    pictures: list[str] | None = None  # every picture of the split, where the layout defines that
    origin: str | None = None  # the format that a converted file came from
    complete: bool = False  # no picture outside the catalogue belongs to the split
