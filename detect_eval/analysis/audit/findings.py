"""The kinds of fault that an audit reports, and the cases of one kind as columns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from detect_eval.arrays import Ints
from detect_eval.data import GroundTruth, Label

Kind = Literal[
    "outside_image",
    "empty_box",
    "extreme_box",
    "near_duplicate",
    "conflicting_classes",
    "mask_outside_box",
    "broken_shape",
    "unknown_image",
    "unknown_class",
    "repeated_id",
    "wrong_size",
    "missing_picture",
    "unreadable_picture",
    "repeated_image",
    "shared_picture",
    "similar_class_names",
]


class About(NamedTuple):
    title: str
    unit: str  # what is counted
    why: str  # why it matters, or what to do


KINDS: dict[Kind, About] = {
    "outside_image": About(
        "Boxes outside the image", "object", "A detector that keeps its boxes within the image cannot match these well."
    ),
    "empty_box": About(
        "Empty boxes", "object", "A box with no width or height can never be found, and a negative one is refused."
    ),
    "extreme_box": About(
        "Extreme boxes", "object", "Boxes this small or this thin are mostly slips of the mouse, or in other units."
    ),
    "near_duplicate": About(
        "Near-duplicates", "pair", "Each copy counts as an object to be found, which lowers recall. Keep one."
    ),
    "conflicting_classes": About(
        "One object under two classes", "pair", "A model that names the object once misses the other label."
    ),
    "mask_outside_box": About(
        "Masks outside their boxes", "object", "The mask and the box disagree, so one of the two is misplaced."
    ),
    "broken_shape": About("Broken shapes", "object", "These cannot be scored. Correct or remove them."),
    "unknown_image": About(
        "Objects on unlisted images", "object", "These cannot be scored. List the image, or remove them."
    ),
    "unknown_class": About(
        "Objects of unlisted classes", "object", "These cannot be scored. List the class, or correct it."
    ),
    "repeated_id": About(
        "Repeated annotation ids", "pair", "pycocotools keeps one annotation for each id, and scores it twice."
    ),
    "wrong_size": About(
        "Sizes that contradict the picture",
        "image",
        "The picture was resized or turned after it was labelled, or the size is wrong. A trainer may misplace boxes.",
    ),
    "missing_picture": About("Missing pictures", "image", "No model can be run on these, so their objects are missed."),
    "unreadable_picture": About(
        "Unreadable pictures", "image", "A trainer skips these or stops at them. Fetch or export them again."
    ),
    "repeated_image": About(
        "Pictures listed twice", "pair", "Each entry counts the objects that only the other has as background."
    ),
    "shared_picture": About(
        "The same picture in two splits", "pair", "A model that trained on a picture scores too well on it."
    ),
    "similar_class_names": About(
        "Near-identical class names", "pair", "If they are one class, each takes the other's objects for mistakes."
    ),
}


class Places(NamedTuple):
    """(N,) indices into the audit's splits, and into that split's tables. -1 where a case has none."""

    split: Ints
    image: Ints
    object: Ints
    cls: Ints

    @classmethod
    def of_objects(cls, split: int, truth: GroundTruth, rows: Ints) -> "Places":
        return cls(np.full(len(rows), split), truth.objects.image[rows], rows, truth.objects.cls[rows])

    @classmethod
    def of_images(cls, split: int, images: Ints) -> "Places":
        none = np.full(len(images), -1)
        return cls(np.full(len(images), split), images, none, none)

    @classmethod
    def of_classes(cls, splits: Ints, classes: Ints) -> "Places":
        none = np.full(len(classes), -1)
        return cls(splits, none, none, classes)


class Cases(NamedTuple):
    """What one check found."""

    kind: Kind
    sides: tuple[Places, ...]  # two for pairs
    detail: Callable[[int], str]  # of a case; worded only when it is shown

    @property
    def size(self) -> int:
        return len(self.sides[0].split)


def listed_objects(kind: Kind, split: int, truth: GroundTruth, details: Mapping[int, str]) -> Cases:
    """Cases from what is wrong with each of some rows."""
    rows = np.array(sorted(details), np.intp)
    return Cases(kind, (Places.of_objects(split, truth, rows),), lambda case: details[int(rows[case])])


@dataclass(frozen=True)
class Place:
    """One side of a case, named for a reader and numbered for a program."""

    split: str
    image_id: Label | None = None
    file_name: str | None = None  # the id as text where there is no name
    object: int | None = None  # the row of ``truth.objects``, as a file of fixes names it
    object_id: Label | None = None
    class_name: str | None = None
    box: list[float] | None = None  # x, y, width, height


@dataclass(frozen=True)
class Case:
    place: Place
    other: Place | None  # of a pair
    detail: str

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self.place), "other": self.other and dict(vars(self.other)), "detail": self.detail}


@dataclass(frozen=True, eq=False, repr=False)
class Finding:
    """Every case of one kind of fault."""

    kind: Kind
    parts: Sequence[Cases]
    truths: Mapping[str, GroundTruth]  # by the name of the split

    def __repr__(self) -> str:
        return f"<Finding {self.kind}: {self.count:,}>"

    @property
    def count(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def sides(self) -> tuple[Places, ...]:
        """The cases as columns: one side, or two for pairs."""
        each_side = zip(*(part.sides for part in self.parts), strict=True)
        return tuple(Places(*map(np.concatenate, zip(*side, strict=True))) for side in each_side)

    def examples(self, count: int | None = None) -> list[Case]:
        """The first cases, or all of them."""
        cases: list[Case] = []
        for part in self.parts:
            for case in range(part.size if count is None else min(part.size, count - len(cases))):
                place, *others = (self._place(side, case) for side in part.sides)
                cases.append(Case(place, next(iter(others), None), part.detail(case)))
        return cases

    def _place(self, side: Places, case: int) -> Place:
        split, image, row, cls = (int(column[case]) for column in side)
        name, truth = list(self.truths.items())[split]
        fields: dict[str, Any] = {}
        if image >= 0:
            fields |= {"image_id": truth.images.ids[image], "file_name": truth.images.title(image)}
        if row >= 0:
            ids = truth.objects.ids
            fields |= {"object": row, "object_id": None if ids is None else ids.item(row)}
            fields["box"] = truth.objects.box[row].tolist()
        return Place(name, class_name=truth.classes.names[cls] if cls >= 0 else None, **fields)
