"""Whether another reading of the files is so much better that they must have been misread, and the message."""

from typing import NamedTuple

import numpy as np

from detect_eval.admission import scored_classes, with_neighbours
from detect_eval.arrays import Bools, Floats, defined_mean
from detect_eval.data import Detections, GroundTruth, Reading
from detect_eval.errors import InputError, Notice, Option, Part, counted
from detect_eval.geometry import IouType
from detect_eval.geometry.cuboid_formats import OURS, described_change
from detect_eval.matching import match_tables
from detect_eval.metrics import summary_named
from detect_eval.metrics.f1 import F1Summary
from detect_eval.protocols import COCO_THRESHOLDS, Protocol
from detect_eval.scoreless import in_other_labels, with_other_labels

NEAR_NOTHING = 0.2  # of the other reading's AP or F1
_SHARD_SHARE = 0.6  # a file that covers less is judged on its own images, since on all it scores little in any case
_LAYOUTS = {
    "xywh": "[x, y, width, height] (xywh)",
    "xyxy": "corners [x1, y1, x2, y2] (xyxy)",
    "yxyx": "corners with y first [y1, x1, y2, x2] (yxyx)",
    "yxhw": "[y, x, height, width] with x and y swapped (yxhw)",
    "cxcywh": "[centre x, centre y, width, height] (cxcywh)",
}


class Tables(NamedTuple):
    truth: GroundTruth
    found: Detections


class Doubt(NamedTuple):
    """Another reading of both files."""

    tables: Tables
    significant: bool  # chance cannot explain how much better it fits, and the user has not stated otherwise
    proven: bool = False  # a refusal needs no far better AP, as where the ground truth contradicts itself


class _Quality(NamedTuple):
    """AP over all sizes or, without scores, F1."""

    overall: float
    by_class: Floats  # (T, K); NaN for a class without objects

    @classmethod
    def of(cls, tables: Tables, rules: Protocol, images: Bools | None) -> "_Quality":
        (truth, found), rules = tables, rules.changed(area_ranges={})
        truth = with_neighbours(truth, rules)
        if found.has_scores:
            overlaps, classes = rules.overlaps(truth, found), scored_classes(truth, None, rules)
            matches = match_tables(truth, found, rules, overlaps, images=images, classes=classes)
            kind = summary_named(rules.summary if summary_named(rules.summary).needs_scores else "ap")
            ap = kind(
                truth=truth,
                detections=found,
                protocol=rules,
                overlaps=overlaps,
                matches=matches,
                chosen_classes=classes,
            ).curves.ap[0]
            return cls(defined_mean(ap), ap)
        truth, rules = with_other_labels(truth, None)[0], rules.without_scores()
        found = in_other_labels(found, truth)
        overlaps = rules.overlaps(truth, found)
        matches = match_tables(truth, found, rules, overlaps, images=images)
        summary = F1Summary(
            truth=truth, detections=found, protocol=rules, overlaps=overlaps, matches=matches, chosen_images=images
        )
        return cls(summary.metrics()["F1"], np.where(summary.counts.support > 0, summary.counts.f1, np.nan))


def judged(as_read: Tables, doubt: Doubt, protocol: Protocol) -> Notice | None:
    """Raise if the files as read score near nothing beside the doubt. Else a warning, if it scores clearly higher."""
    truth, found = as_read
    mended = doubt.tables
    mends_truth = mended.truth.reading.of_boxes != truth.reading.of_boxes
    moves_only_boxes = mends_truth or mended.found.reading.box_format != found.reading.box_format
    iou_type: IouType = "bbox" if moves_only_boxes else protocol.iou_type
    pixels = protocol.inclusive_pixels and not truth.normalised
    rules = protocol.changed(iou_type=iou_type, inclusive_pixels=pixels)
    measure = "box " * (iou_type != protocol.iou_type) + ("AP" if found.has_scores else "F1")

    covered = found.on_images(len(truth.images)) | mended.found.on_images(len(truth.images))
    images = covered if covered.take(truth.objects.image).mean() < _SHARD_SHARE else None
    if images is not None:
        measure = f"on the {counted(int(covered.sum()), 'image')} with detections, {measure}"

    present, other = (_Quality.of(tables, rules, images) for tables in (as_read, mended))
    now, then = present.overall, other.overall
    if not (doubt.proven or then > now + 0.001):
        return None
    # One loose threshold hides how badly large boxes are misread.
    if len(rules.iou_thresholds) < 5 and not rules.geometry.is_distance:
        strict = rules.changed(iou_thresholds=COCO_THRESHOLDS)
        present, other = (_Quality.of(tables, strict, images) for tables in (as_read, mended))
    concerned = (present.by_class != other.by_class).any(0)
    there_now, there_then = (defined_mean(own.by_class[:, concerned]) for own in (present, other))
    is_decisive = doubt.proven or there_now <= NEAR_NOTHING * there_then

    causes, mend, keep = _differences(as_read, mended)
    message = f"{'. '.join(causes)}. As read, {measure} is {now:.3f}; with ", *_spaced(mend), f" it is {then:.3f}."
    # Boxes that stand beside masks or keypoints cannot change their AP, unless strata go by their sizes.
    if doubt.significant and is_decisive and (iou_type == protocol.iou_type or protocol.strata):
        fix = "\nAdd that to apply it, or state ", *_spaced(keep), " to score the files as they were read."
        raise InputError(*message, *fix, code="misread")
    return Notice(*message, code="misread")


def _spaced(options: list[Option]) -> list[Part]:
    return [part for option in options for part in (" ", option)][1:]


def _differences(as_read: Tables, mended: Tables) -> tuple[list[str], list[Option], list[Option]]:
    """What each change of reading says of the file, the options that make it, and those that rule it out."""
    causes, mend, keep = [], [], []
    for side, old, new in (("gt", as_read.truth, mended.truth), ("dt", as_read.found, mended.found)):
        for name, before, after in zip(Reading._fields, old.reading, new.reading, strict=True):
            if before != after:
                option = name if name in ("class_map", "image_key") else f"{side}_{name}"
                causes.append(f"{old.source}: {_cause(name, before, after)}")
                mend.append(Option(option, after))
                keep.append(Option(option, before or "id"))
    return causes, mend, keep


def _cause(name: str, before: object, after: object) -> str:
    if name == "box_format":
        return f"the boxes look like {_LAYOUTS[str(after)]}, not {_LAYOUTS[str(before)]}"
    if name == "image_key":
        return "the image ids look like the stems of the file names, not the ground truth's image ids"
    if name == "angle":
        is_same_unit = str(before).partition("-")[0] == str(after).partition("-")[0]
        return "the angles look to turn the other way" if is_same_unit else "the angles look like radians"
    if name == "cuboid_format":
        return described_change(OURS.changed(str(before)), OURS.changed(str(after)))
    if name == "scale":
        if after in ("normalised", "pixels"):
            return "the coordinates look " + ("like pixels" if after == "pixels" else "normalised to the image size")
        return "the coordinates look to be at another scale, as if left in a resized image's frame"
    if not isinstance(after, str):
        return "the category ids look reordered (the model's own list of class names is the surest fix)"
    if after.startswith("coco"):
        return "the category ids look like one of COCO's numberings (80 or 91) and the ground truth's like the other"
    if after.startswith("index"):
        return "the category ids look like positions in the list of classes, not the ground truth's ids"
    if after.startswith("alphabetical"):
        return "the category ids look reordered, into the alphabetical order of the class names"
    return "the category ids look shifted against the ground truth's"
