"""How far two labellings of the same images agree: on the objects, on their classes, and on which images least."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Unpack

import numpy as np

from detect_eval.analysis.arguments import ScoringOptions, result_of
from detect_eval.arrays import Ints, ratio
from detect_eval.data import Label
from detect_eval.errors import UsageError, counted
from detect_eval.io.class_maps import loose_name
from detect_eval.loading import Data
from detect_eval.matching import match_tables
from detect_eval.report.document import Document, Heading, Printable, Table, shown
from detect_eval.report.evaluation import result_document
from detect_eval.results import Result

_LISTED = 10


class ImageDifference(NamedTuple):
    image_id: Label
    file_name: str  # the id as text where there is no name
    matched: int
    only_first: int  # objects
    only_second: int


class ClassDifference(NamedTuple):
    first: str
    second: str
    pairs: int


@dataclass(frozen=True, eq=False, repr=False)
class Agreement(Printable):
    """``result`` has the first labelling as its ground truth, and the second as detections without scores."""

    result: Result

    @property
    def metrics(self) -> dict[str, float]:
        """Those of the result, and "kappa". Swapping the labellings exchanges P and R, and changes no other."""
        return self.result.metrics | {"kappa": self.kappa}

    @property
    def warnings(self) -> list[str]:
        return self.result.warnings

    @cached_property
    def _classes_of_pairs(self) -> Ints:
        """(2, N) the two classes of each pair of shapes that coincide, when classes play no part in the matching."""
        result = self.result
        truth, found = result.truth, result.detections
        # Among equal overlaps the classes decide, so they get an order that does not depend on which file is first.
        by_name = np.argsort(list(map(loose_name, truth.classes.names)), kind="stable")
        place = np.argsort(by_name).astype(np.int32)
        objects = replace(truth.objects, cls=place.take(truth.objects.cls))
        rules = result.protocol.changed(class_agnostic=True, iou_thresholds=result.operating_point["iou_threshold"])
        matches = match_tables(
            replace(truth, objects=objects),
            replace(found, cls=place.take(found.cls)),
            rules,
            result.overlaps,
            images=result.chosen_images,
            classes=None if result.chosen_classes is None else result.chosen_classes[by_name],
        )
        pairs = matches.hits(0)
        return np.array([truth.objects.cls.take(pairs.object), found.cls.take(matches.rows.take(pairs.position))])

    @property
    def coinciding(self) -> int:
        """The pairs of shapes that overlap enough to be one object, whatever their classes."""
        return int(self._classes_of_pairs.shape[1])

    @property
    def same_class(self) -> int:
        first, second = self._classes_of_pairs
        return int((first == second).sum())

    @property
    def kappa(self) -> float:
        """Cohen's kappa on the classes of the shapes that coincide. NaN without any, or if all are of one class."""
        first, second = (np.bincount(own, minlength=len(self.result.truth.classes)) for own in self._classes_of_pairs)
        count, by_chance = self.coinciding, int(first @ second)
        return float(ratio(count * self.same_class - by_chance, count * count - by_chance))

    def class_differences(self, count: int | None = _LISTED) -> list[ClassDifference]:
        """The commonest pairs of different classes on shapes that coincide."""
        pairs, names = self._classes_of_pairs, self.result.truth.classes.distinct_names()
        distinct, times = np.unique(pairs[:, pairs[0] != pairs[1]], axis=1, return_counts=True)
        rows = [
            ClassDifference(names[a], names[b], n) for a, b, n in zip(*distinct.tolist(), times.tolist(), strict=True)
        ]
        return sorted(rows, key=lambda row: (-row.pairs, sorted(row[:2])))[:count]

    def worst_images(self, count: int | None = _LISTED) -> list[ImageDifference]:
        """The images with the most objects that only one labelling has, in that place and of that class."""
        result, matches, images = self.result, self.result.matches, self.result.truth.images
        object_image = result.truth.objects.image
        of_image = (
            object_image.take(matches.hits(result.threshold_index()).object),
            object_image.compress(matches.roles.counted[0]),
            result.detections.image.take(matches.rows),
        )
        matched, first, second = (np.bincount(own, minlength=len(images)) for own in of_image)
        counts = np.column_stack((matched, first - matched, second - matched))
        differing = np.flatnonzero(counts[:, 1:].any(1)).tolist()
        rows = [ImageDifference(images.ids[at], images.title(at), *counts[at].tolist()) for at in differing]
        return sorted(rows, key=lambda row: (-row.only_first - row.only_second, row.matched, row.file_name))[:count]

    def sections(self) -> Document:
        """What it adds to the report of its result."""
        overlap = self.result.protocol.threshold_text(self.result.operating_point["iou_threshold"])
        document: Document = [
            Heading("Classes of the objects that both have"),
            f"Whatever their classes, {counted(self.coinciding, 'pair')} of objects coincide at {overlap}, and "
            f"{self.same_class:,} of them agree on the class. Cohen's kappa is {shown(self.kappa)}.",
        ]
        if classes := self.class_differences():
            document.append(Table(["first", "second", "pairs"], classes))
        if images := self.worst_images():
            header = ["image", "matched", "only in first", "only in second"]
            document += [Heading("Images where they differ most"), Table(header, [row[1:] for row in images])]
        return document

    def with_kappa(self, table: Table) -> Table:
        """A CSV table of classes, with kappa in its row of all classes."""
        rows = [[*row, None] for row in table.rows]
        return Table([*table.header, "kappa"], rows, [*(table.footer or ()), self.kappa])

    def document(self) -> Document:
        return result_document(self.result, more=self.sections())

    def details(self) -> dict[str, Any]:
        return {
            "kappa": self.kappa,
            "coinciding": self.coinciding,
            "same_class": self.same_class,
            "class_differences": [row._asdict() for row in self.class_differences()],
            "worst_images": [row._asdict() for row in self.worst_images()],
        }

    def to_dict(self) -> dict[str, Any]:
        """What ``--format json`` prints, with NaN where that has null."""
        return self.result.to_dict() | {"metrics": self.metrics, "agreement": self.details()}


def agreement(first: Result | Data, second: Data | None = None, **options: Unpack[ScoringOptions]) -> Agreement:
    """The agreement of two labellings, each in any format of ground truth; or of the result that ``evaluate`` gave.

    The options are those of ``evaluate``: ``gt_`` ones are for the first, and ``dt_`` ones for the second.

    >>> found = agreement("datasets/example/gt.json", "datasets/example/gt.json")
    >>> found.metrics["F1"], found.kappa, found.worst_images()
    (1.0, 1.0, [])
    """
    result = result_of(first, second, options if isinstance(first, Result) else {**options, "agreement": True})
    if not result.header.account.is_second_labelling:
        raise UsageError("This result is of a model's detections. Give two labellings, or the result of those.")
    return Agreement(result)
