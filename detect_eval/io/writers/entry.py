"""What a writer is, and what it is given. Shapes: N rows, I images."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, offsets, stable_order
from detect_eval.data import Images, ShapeColumn
from detect_eval.errors import GIVE_SIZES, InputError, Notice, Part, counted, quoted
from detect_eval.io.records import Records

# The flags of objects, under the names that the readers know.
FLAG_NAMES = {"crowd": "iscrowd", "difficult": "difficult", "ignore": "ignore", "group_of": "is_group_of"}
LOCAL_FILES = "/data/local-files/?d="  # how Label Studio serves a folder on its own machine


@dataclass(eq=False)
class Export:
    """Records on their way out, with what a format that has no ids needs to know of their images and classes."""

    records: Records  # xywh
    images: Images  # a row for each of ``records.image.values``
    class_names: Sequence[str]  # of each of ``records.category.values``
    column: ShapeColumn | None = None  # the shape that was asked for, where a format holds only one
    url_prefix: str = LOCAL_FILES
    left_out: int = 0  # rows that the format could not hold at all
    losses: list[str] = field(default_factory=list)  # what the format could not hold

    def lose(self, *parts: Part) -> None:
        if (loss := Notice(*parts, code="not-written")) not in self.losses:
            self.losses.append(loss)

    def lose_rows(self, rows: Bools | None, cause: str) -> None:
        """Say how many rows are concerned, if any are. ``cause`` has a {} for that."""
        if rows is not None and rows.any():
            self.lose(cause.format(counted(int(rows.sum()), self.noun)))

    @property
    def noun(self) -> str:
        return "detection" if self.records.are_detections else "object"

    @cached_property
    def size(self) -> Floats:
        """(N, 2) of each row's image, in the records' units."""
        if self.records.normalised:
            return np.ones((len(self.records), 2))
        return self.images.size.take(self.records.image.codes, 0)

    @cached_property
    def corners(self) -> Floats:
        """(N, 4) x1, y1, x2, y2."""
        box, far = self.records.box, self.records.far_corner
        return np.hstack((box[:, :2], box[:, :2] + box[:, 2:] if far is None else far))

    @cached_property
    def flags(self) -> dict[str, Bools]:
        """Those that some object has, by the names to write."""
        given = {written: getattr(self.records, name) for name, written in FLAG_NAMES.items()}
        return {name: flags for name, flags in given.items() if flags is not None and flags.any()}

    def by_image(self, kept: Bools | None = None) -> Iterator[list[int]]:
        """The rows of each image, in their order."""
        rows: Ints = np.arange(len(self.records)) if kept is None else np.flatnonzero(kept)
        image = self.records.image.codes.take(rows)
        rows = rows.take(stable_order(image))
        ends = offsets(np.bincount(image, minlength=len(self.images))).tolist()
        return (rows[start:stop].tolist() for start, stop in pairwise(ends))

    def require_pixels(self, format: str) -> None:
        if self.records.normalised:
            cause = f"{self.records.source}: {format} needs pixels, and the sizes of the images are unknown. "
            raise InputError(cause, *GIVE_SIZES, code="no-image-sizes")

    def require_sizes(self, format: str) -> None:
        if (unknown := np.isnan(self.size).any(1)).any():
            name = quoted(self.images.title(int(self.records.image.codes[unknown.argmax()])))
            cause = f"{self.records.source}: {format} holds fractions of the image, and the size of {name} is unknown. "
            raise InputError(cause, *GIVE_SIZES, code="no-image-sizes")


class Written(NamedTuple):
    # The content of each file, by its path within the folder. Beside a single file, "" is that file, and any other
    # path is added to its name.
    files: Mapping[str, Iterable[bytes]]
    pictures: Sequence[str] = ()  # what it calls each image
    class_names: Sequence[str] = ()  # what it calls each class


class Writer(NamedTuple):
    write: Callable[[Export], Written]
    usual_name: str = ""  # of its file, where it is to go into a folder; empty if it writes a folder
    endings: tuple[str, ...] = ()
    label_folder: str = ""  # of a writer of folders: where the labels lie
    holds_everything: bool = False  # else a file of ids is written with it
    holds_areas: bool = False
    holds_attributes: bool = False  # what strata may limit, such as visibility
    holds_cuboids: bool = False
    needs_images: bool = False  # their names, which detections have only from a ground truth


def number(value: float) -> str:
    """At full precision, and whole numbers without a point, since many readers of VOC call ``int``."""
    return str(int(value)) if value.is_integer() else repr(value)
