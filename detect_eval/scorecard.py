"""What every evaluation gives, whether or not its single matches are at hand. Reports and gates need no more.

Shapes: T thresholds, R recall levels, K classes, A strata, M caps.
"""

import math
import re
from collections.abc import Mapping
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from detect_eval import __version__
from detect_eval.arrays import Anything, Bools, Floats, Ints, distinct, object_array
from detect_eval.data import Answers, Classes, Detections, GroundTruth, Label
from detect_eval.errors import Option, UsageError, counted, listed, quoted, require_type, suggestion
from detect_eval.io.class_maps import find_classes
from detect_eval.matching import Matches
from detect_eval.metrics import summary_named
from detect_eval.metrics.counts import Counts
from detect_eval.metrics.curves import Curves
from detect_eval.metrics.entry import Summary
from detect_eval.metrics.summary import class_metrics
from detect_eval.options import checks_types
from detect_eval.protocols import Protocol

FORMAT_VERSION = 1
_OF_BESIDE = ("metrics", "operating_point", "classes", "protocol")


class Scorecard:
    """The base of ``Result`` and ``ClusterResult``."""

    metrics: dict[str, float]  # NaN where undefined
    protocol: Protocol
    truth: GroundTruth
    chosen_images: Bools | None  # None: all of them
    chosen_classes: Bools | None
    stated_threshold: float | Floats | None
    beside: "Scorecard | None" = None

    if TYPE_CHECKING:  # a subclass holds these, or works them out when they are first read

        @property
        def warnings(self) -> list[str]: ...
        @property
        def header(self) -> Detections:
            """Where the detections came from and how they were read, without any row."""

        @property
        def score_threshold(self) -> float | Floats:
            """The one behind P, R and F1: as stated, else the one with the best F1."""

        @property
        def counts(self) -> Counts:
            """(K,) at that threshold."""

        @property
        def class_sizes(self) -> dict[str, Ints]: ...
        @property
        def curves(self) -> Curves: ...

    @property
    def layout(self) -> type[Summary]:
        """The kind of summary, which says what a report shows."""
        return summary_named(self.protocol.summary)

    @property
    def has_scores(self) -> bool:
        return self.layout.needs_scores

    @property
    def details(self) -> dict[str, Any]:
        """What the summary adds to the metrics, such as the counts at each threshold."""
        return {}

    def by_threshold(self) -> tuple[str, Floats]:
        """A metric's name, and its (T, K) values at each threshold for each class."""
        return "AP", self.curves.ap[0]

    def class_metrics(self) -> dict[str, Floats]:
        return class_metrics(self.curves, self.protocol)

    @property
    def headline(self) -> str:
        """The name of the metric that verdicts, rankings and bare limits are about."""
        return self.layout.headline

    def direction(self, metric: str | None = None) -> int:
        """1 where more of a metric is better, and -1 where less is. By default, of the headline."""
        return -1 if self.layout.lower_is_better(metric or self.headline) else 1

    @property
    def inputs(self) -> dict[str, dict[str, Any]]:
        """What was read from the ground truth and from the detections, and how."""
        return {"ground_truth": truth_account(self.truth), "detections": detection_account(self.header, self.truth)}

    @property
    def catalogue(self) -> Classes:
        """The K classes that the curves are of: the ground truth's, or a single one when classes are pooled."""
        return self.protocol.catalogue(self.truth)

    @property
    def image_count(self) -> int:
        return len(self.truth.images) if self.chosen_images is None else int(self.chosen_images.sum())

    @property
    def precision(self) -> Floats:
        """[T, R, K, A] at the largest cap, laid out as in pycocotools, with NaN for its -1."""
        return self._of_chosen_classes(self.curves.precision).transpose(1, 2, 3, 0)

    @property
    def recall(self) -> Floats:
        """[T, K, A, M], laid out as in pycocotools, with NaN for its -1."""
        return self._of_chosen_classes(self.curves.recall).transpose(2, 3, 0, 1)

    def threshold_index(self, iou: float | None = None) -> int:
        """Where an IoU stands among the thresholds. By default that of 0.5 or, without it, the lowest."""
        require_type("iou", iou, Real | None, "a number")
        index = self.protocol.usual_threshold if iou is None else self.protocol.threshold_index(iou)
        if index is None:
            known = listed((round(threshold, 6) for threshold in self.protocol.iou_thresholds), 10)
            cause = f"IoU {iou} was not evaluated; the thresholds are {known}. Add it with "
            raise UsageError(cause, Option("iou_thresholds"), ".")
        return index

    def class_index(self, label: Label) -> int:
        """Where a class, given by name or id, stands in ``catalogue``."""
        require_type("label", label, str | Real, "the name or id of a class")
        index = int(find_classes([label], self.catalogue)[0])
        if index < 0:
            raise UsageError(f"There is no class {quoted(label)}. {suggestion(str(label), self.catalogue.names)}")
        return index

    @cached_property
    def class_columns(self) -> dict[str, Anything]:
        """(K,) the columns of ``classes``, for every class of the catalogue."""
        return {
            "id": object_array(list(self.catalogue.ids)),
            "name": object_array(list(self.catalogue.names)),
            **self.class_sizes,
            **self.counts.columns(),
            **self.class_metrics(),
        }

    @cached_property
    def classes(self) -> list[dict[str, Any]]:
        """A row for each class: id, name, images, objects, detections, TP, FP, FN, P, R, F1, AP50, AP75, AP, AR..."""
        columns = self.class_columns
        rows = zip(*(self._of_chosen_classes(column).tolist() for column in columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in rows]

    @property
    def operating_point(self) -> dict[str, Any]:
        """TP, FP, FN, P, R and F1 over all classes together, with the score threshold and the IoU that they are at."""
        chosen = "best F1" if self.stated_threshold is None else "stated"
        return {
            "score_threshold": np.asarray(self.score_threshold).tolist() if self.has_scores else None,
            "chosen": chosen if self.has_scores else None,
            "iou_threshold": self.protocol.iou_thresholds[self.threshold_index()],
            **self.counts.pooled().columns(),
        }

    def to_dict(self) -> dict[str, Any]:
        """What ``--format json`` prints, with NaN where that has null."""
        beside = self.beside.to_dict() if self.beside else {}
        return {
            "format_version": FORMAT_VERSION,
            "detect_eval": __version__,
            "metrics": dict(self.metrics),
            "images": self.image_count,
            "inputs": self.inputs,
            "operating_point": self.operating_point,
            "classes": [dict(row) for row in self.classes],
            **self.details,
            **({"beside": {key: beside[key] for key in _OF_BESIDE}} if beside else {}),
            "protocol": self.protocol.to_dict(),
            "warnings": list(self.warnings),
        }

    @checks_types
    def flat(self, prefix: str = "", per_class: bool = True, separator: str = "/") -> dict[str, float]:
        """Names and floats for a logger: the metrics, P, R and F1, and such as "AP/car", "AP50/car" and "AR/car".

        The names are the same in every epoch, with NaN for what is undefined, and hold only characters that MLflow,
        TensorBoard and W&B accept. A class that has no name and no objects is left out. MLflow's store of plain files
        cannot hold both "AP" and "AP/car"; give it ``separator="."``. Without scores, a class has F1_50 and F1.
        The names of ``beside``, where there is such a result, begin with "segm_" or "keypoints_".
        """
        require_type("per_class", per_class, int | np.bool_, "True or False")
        point = self.operating_point
        values = {_for_loggers(name): value for name, value in self.metrics.items()}
        values |= {name: point[name] for name in ("P", "R", "F1") if name not in values}
        usual = ("AP", "AP50", "AR") if self.has_scores else ("F1_50", "F1")
        by_class = tuple(metric for metric in dict.fromkeys((*usual, self.headline)) if metric in self.class_columns)
        for row in self.classes if per_class else ():
            if not row["objects"] and row["name"] == str(row["id"]):  # a label that the model may stop giving
                continue
            name = _for_loggers(row["name"])
            while any(metric + separator + name in values for metric in by_class):
                name += "_" + _for_loggers(str(row["id"]))
            values |= {metric + separator + name: row[metric] for metric in by_class}
        if self.beside:
            values |= self.beside.flat(f"{self.beside.protocol.iou_type}_", per_class, separator)
        # With one object for every NaN, the dicts of equal results are equal.
        return {prefix + name: math.nan if math.isnan(value) else float(value) for name, value in values.items()}

    def _of_chosen_classes(self, values: Anything) -> Anything:
        whole = self.chosen_classes is None or self.protocol.class_agnostic
        return values if whole else values[..., self.chosen_classes]


def _for_loggers(name: str) -> str:
    """Such as "beef_food" for "beef_(food)". MLflow is the strictest: it takes a name for a path of 250 bytes."""
    words = re.sub(r"[ _]*[^\w .-]+[ _]*", "_", name.encode(errors="replace")[:100].decode(errors="ignore"))
    return words.strip(" ._") or "_"


def class_sizes(truth: GroundTruth, matches: Matches) -> dict[str, Ints]:
    """(K,) each class's images that hold an object that counts, those objects, and the detections that take part."""
    counted, image_count = matches.roles.counted[0], len(truth.images)
    keys = np.sort(matches.object_cls[counted].astype(np.int64) * image_count + truth.objects.image[counted])
    return {
        "images": np.bincount(distinct(keys) // max(image_count, 1), minlength=matches.class_count),
        "objects": matches.positives[0],
        "detections": np.diff(matches.class_start),
    }


_NOUNS = {
    "box": "boxes",
    "segmentation": "masks",
    "keypoints": "keypoints",
    "corners": "rotated boxes",
    "cuboid": "3-D boxes",
}
_USUAL = {"box_format": "xywh", "scale": "pixels", "class_map": "id"}


def truth_account(truth: GroundTruth) -> dict[str, Any]:
    labelled = len(truth.objects) - truth.account.region_rows
    class_count = len(truth.classes) - truth.classes.has_other_labels
    counts = {"images": len(truth.images), "objects": labelled, "classes": class_count}
    nouns = ("object", counts["objects"]), ("class", counts["classes"]), ("image", counts["images"])
    objects, classes, images = (counted(count, noun) for noun, count in nouns)
    crowds = 0 if truth.objects.crowd is None else int(truth.objects.crowd.sum()) - truth.account.region_rows
    marked = f"; {counted(crowds, 'object')} marked as a crowd" if crowds > 0 else ""
    return _account(truth, counts, f"{objects} of {classes} on {images}{marked}")


def detection_account(found: Detections, truth: GroundTruth) -> dict[str, Any]:
    count, covered = found.account.detections, found.account.images_with_detections
    counts = {
        "detections": count,
        "has_scores": found.has_scores,
        "images_without_detections": len(truth.images) - covered,
    }
    bare = f", and none on {len(truth.images) - covered:,}" if covered < len(truth.images) else ""
    noun = "object" if found.account.is_second_labelling else "detection"
    contents = f"{counted(count, noun)} on {counted(covered, 'image')}{bare}"
    if (answers := found.account.answers) is None:
        return _account(found, counts, contents)
    shares = {f"{kind}_share": getattr(answers, kind) / max(answers.total, 1) for kind in ("unparsed", "cut_off")}
    return _account(found, counts, f"{contents}; {_of_answers(answers)}") | {"answers": answers._asdict() | shares}


def _of_answers(answers: Answers) -> str:
    def share(count: int) -> str:
        return f"{count:,} ({count / max(answers.total, 1):.1%})"

    return (
        f"of {counted(answers.total, 'answer')}, {share(answers.unparsed)} could not be parsed, "
        f"{share(answers.cut_off)} cut off and {share(answers.empty)} empty"
    )


def _account(table: GroundTruth | Detections, counts: dict[str, int], contents: str) -> dict[str, Any]:
    account = table.account
    reading = {name: value for name, value in table.reading._asdict().items() if value is not None}
    nouns = _NOUNS | ({"segmentation": "polygons"} if account.exact_polygons else {})
    shapes = [noun for column, noun in nouns.items() if column in account.shapes]
    kind = [account.format, " and ".join(shapes) or "shapes of several kinds"]
    if account.shards > 1:
        kind.append(counted(account.shards, "shard"))
    if account.files > account.shards:
        kind.append(counted(account.files, "file"))
    if account.split:
        kind.append(
            f"split {account.split}" + (f", not {listed(account.other_splits)}" if account.other_splits else "")
        )
    remarks = [contents, *_unusual(table, reading), *account.notes]
    return {
        "source": table.source,
        "format": account.format,
        "shapes": shapes,
        "split": account.split,
        "files": account.files,
        **counts,
        **reading,
        "notes": list(account.notes),
        "read": f"({', '.join(kind)}): {'; '.join(remarks)}.",
    }


def _unusual(table: GroundTruth | Detections, reading: Mapping[str, Any]) -> list[str]:
    """The parts of a reading that are not COCO's way, or that a format leaves to the evidence."""
    remarks = []
    has_boxes = "box" in table.account.shapes
    numbers = [reading.get("box_format") if has_boxes else None, reading.get("scale"), reading.get("angle")]
    if shown := [value for value in numbers if value and value not in _USUAL.values()]:
        remarks.append(f"read as {', '.join(shown)}")
    if "cuboid_format" in reading and (table.stated.cuboid_format or table.account.format == "table"):
        remarks.append(f"3-D boxes read as {reading['cuboid_format'].replace(',', ', ')}")
    if (class_map := reading.get("class_map", "id")) != "id":
        pairs = listed(f"{key}={to}" for key, to in class_map.items()) if isinstance(class_map, Mapping) else class_map
        remarks.append(f"class map {pairs}")
    if reading.get("image_key", "").startswith("frame"):
        remarks.append(f"images joined by {reading['image_key']}")
    return remarks
