"""Joining detections to the ground truth, and refusing when another reading of the files is decisively better."""

import shlex
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Floats, defined_mean
from detect_eval.curves import accumulate, tally
from detect_eval.data import Detections, GroundTruth, Reading
from detect_eval.diagnosis.box_readings import Side, better_box_reading, misread_layout
from detect_eval.diagnosis.class_readings import Votes, better_class_reading
from detect_eval.diagnosis.sample import Sample, draw_sample
from detect_eval.errors import InputError, listed
from detect_eval.io.join.classes import class_names, join_classes
from detect_eval.io.join.images import as_number
from detect_eval.io.join.shapes import first_reading, looks_like_corners, looks_like_fractions
from detect_eval.io.join.tables import to_detections
from detect_eval.io.records import Records
from detect_eval.matching import match_tables
from detect_eval.protocols import Protocol

_LEAST_PAIRS = 8_000
_PAIRS_FOR_A_CLOSER_LOOK = 2_000_000
_LAYOUTS = {
    "xywh": "[x, y, width, height] (xywh)",
    "xyxy": "corners [x1, y1, x2, y2] (xyxy)",
    "yxyx": "corners with y first [y1, x1, y2, x2] (yxyx)",
    "cxcywh": "[centre x, centre y, width, height] (cxcywh)",
}


class _Doubt(NamedTuple):
    """Another reading of both files, and whether the evidence for it is beyond doubt."""

    truth: GroundTruth
    found: Detections
    certain: bool = True


def checked_detections(records: Records, truth: GroundTruth, stated: Reading, protocol: Protocol) -> Detections:
    """The joined detections. What the user stated is scored as stated, at most with a warning."""
    usual_map = _usual_class_map(records, truth)
    reading = first_reading(records, stated)._replace(class_map=stated.class_map or usual_map)
    found = to_detections(records, truth, reading)
    if not len(found):
        return found
    doubt = _Doubt(truth, found)
    sample, overlaps = _looked_at(doubt, max(_LEAST_PAIRS, len(found) // 8))

    if (other := _other_boxes(records, doubt, sample, overlaps, stated)) is not None:
        # A difference of scale is between the two files, so stating either side settles it.
        settled = stated.box_format or stated.scale or (truth.reading_stated and not _in_a_plain_scale(other.found))
        doubt = other._replace(certain=other.certain and not settled)
        if records.box_format is None and doubt.certain and doubt.truth is truth and _in_a_plain_scale(doubt.found):
            found = doubt.found  # the format leaves the layout open, so the evidence chooses it
        sample, overlaps = _looked_at(doubt, _LEAST_PAIRS)
    if (other := _other_classes(records, doubt, sample, overlaps)) is not None:
        unchanged = doubt.truth is truth and doubt.found is found
        class_map = other.found.reading.class_map
        if unchanged and usual_map and not stated.class_map and other.certain and isinstance(class_map, str):
            found = other.found
        certain = other.certain and not stated.class_map
        doubt = other._replace(certain=certain or (doubt.certain and not unchanged))

    if (doubt.truth is not truth or doubt.found is not found) and (verdict := _verdict(truth, found, doubt, protocol)):
        message, refused = verdict
        if refused:
            raise InputError(message)
        return replace(found, warnings=(*found.warnings, message.replace("\n", " ")))
    if not stated.class_map:
        _require_a_shared_class(records, truth, found)
    return _with_unknown_classes_named(records, found)


def _usual_class_map(records: Records, truth: GroundTruth) -> str | None:
    """The map to start from where two formats number classes differently and neither says how; else None."""
    labels = [as_number(label) for label in class_names(records)]
    if not all(isinstance(label, int) for label in (*labels, *truth.classes.ids)):
        return None
    if records.format == "yolo" and truth.format != "yolo":
        return "index"
    if truth.format == "yolo" and records.format == "coco":  # Ultralytics' predictions.json counts from 1
        return "id" if 0 in labels else "-1"
    return None


def _in_a_plain_scale(found: Detections) -> bool:
    return found.reading.scale in ("pixels", "normalised")


def _looked_at(doubt: _Doubt, pair_budget: int) -> tuple[Sample, Floats]:
    sample = draw_sample(doubt.truth, doubt.found, pair_budget)
    boxes = doubt.truth.objects.box.take(sample.objects, 0), doubt.found.box.take(sample.detections, 0)
    return sample, sample.overlaps(*boxes)


def _other_boxes(records: Records, present: _Doubt, sample: Sample, overlaps: Floats, stated: Reading) -> _Doubt | None:
    truth, found, _ = present
    if np.isnan(records.box[0, 0]) and records.segmentation is not None:
        return None  # masks are checked against their image's size instead
    has_boxes = not np.isnan(records.box[0, 0])
    if (layout := misread_layout(truth)) is not None and not truth.reading_stated:
        # The detections' reading is judged anew against the corrected ground truth.
        mended = _Doubt(replace(_reread(truth, layout), reading_stated=True), found)
        further = _other_boxes(records, mended, *_looked_at(mended, _LEAST_PAIRS), stated)
        return _Doubt(mended.truth, (further or mended).found)
    if not len(sample.objects):
        return None
    best = sample.best(overlaps)
    cornered = found.reading.box_format == "xywh" and looks_like_corners(records.box)
    cornered |= truth.reading.box_format == "xywh" and looks_like_corners(truth.objects.box)
    if (best >= 0.75).mean() >= 0.35 and not cornered:
        return None
    sizes_known = truth.images.has_size().any()
    nothing_stated = not (stated.scale or stated.box_format or truth.reading_stated)
    if nothing_stated and not sizes_known:
        _require_the_same_units(truth, found)
    sample, overlaps = _looked_at(present, 2 * _LEAST_PAIRS)
    other = better_box_reading(sample, truth, found, sample.best(overlaps))
    if other is not None and (has_boxes or other.found.box_format == found.reading.box_format):
        return _Doubt(_reread(truth, other.truth), _joined(records, truth, found, other.found), other.evidence.decisive)
    if sizes_known and nothing_stated:
        _require_the_same_units(truth, found)
    if not stated.image_key and (by_name := _joined_by_name(records, truth, found)) is not None:
        sample, overlaps = _looked_at(_Doubt(truth, by_name), 2 * _LEAST_PAIRS)
        hits = int((sample.best(overlaps) >= 0.75).sum()) if len(sample.objects) else 0
        if hits >= 8 and hits / len(sample.objects) > 4 * (best >= 0.75).mean():
            return _Doubt(truth, by_name)
    return None


def _joined(records: Records, truth: GroundTruth, found: Detections, reading: Reading) -> Detections:
    return found if reading == found.reading else to_detections(records, truth, reading)


def _joined_by_name(records: Records, truth: GroundTruth, found: Detections) -> Detections | None:
    """The detections on other images, if their numeric ids could just as well be the stems of the file names."""
    try:
        other = to_detections(records, truth, found.reading._replace(image_key="name"))
    except InputError:
        return None
    return None if np.array_equal(other.image, found.image) else other


def _reread(truth: GroundTruth, reading: Reading) -> GroundTruth:
    if reading == truth.reading:
        return truth
    objects = truth.objects
    box = Side.of(objects.box, truth.images.size[objects.image], truth.reading, truth.normalised).boxes(reading)
    return replace(truth, objects=replace(objects, box=box, far_corner=None), reading=reading)


def _other_classes(records: Records, doubt: _Doubt, sample: Sample, overlaps: Floats) -> _Doubt | None:
    truth, found, _ = doubt

    def votes(sample: Sample, overlaps: Floats) -> Votes:
        g, d = sample.covering(overlaps)
        labels, classes = records.category.codes[sample.detections[d]], truth.objects.cls[sample.objects[g]]
        return Votes.of(labels, classes, len(truth.classes))

    present = join_classes(records, truth.classes, found.reading.class_map)
    if not votes(sample, overlaps).look_wrong(present):
        return None
    other = better_class_reading(votes(*_looked_at(doubt, _PAIRS_FOR_A_CLOSER_LOOK)), records, truth.classes, present)
    if other is None:
        return None
    cls = join_classes(records, truth.classes, other.class_map).take(records.category.codes)
    reading = found.reading._replace(class_map=other.class_map)
    return _Doubt(truth, replace(found, cls=cls, reading=reading), other.certain)


def _box_ap(truth: GroundTruth, found: Detections, protocol: Protocol) -> float:
    pixels = protocol.inclusive_pixels and not truth.normalised
    rules = protocol.changed(iou_type="bbox", area_ranges={}, inclusive_pixels=pixels, class_agnostic=False)
    return defined_mean(accumulate(tally(match_tables(truth, found, rules)), rules).ap[0])


def _verdict(truth: GroundTruth, found: Detections, doubt: _Doubt, protocol: Protocol) -> tuple[str, bool] | None:
    """The message and whether it is a refusal; None if the whole data set does not bear the sample out."""
    now, then = _box_ap(truth, found, protocol), _box_ap(doubt.truth, doubt.found, protocol)
    only_classes = doubt.truth is truth and doubt.found.reading[:2] == found.reading[:2]
    if not (then > now if only_classes else then > 1.1 * now + 0.01) and misread_layout(truth) != doubt.truth.reading:
        return None
    causes, flags, as_given = [], [], []
    for side, old, new in (("gt", truth, doubt.truth), ("dt", found, doubt.found)):
        for name, before, after in zip(Reading._fields, old.reading, new.reading, strict=True):
            if before != after:
                flag = f"--{side}-{name}" if name in ("box_format", "scale") else f"--{name}"
                value = (
                    after if isinstance(after, str) else ",".join(f"{key}={to}" for key, to in (after or {}).items())
                )
                causes.append(f"{old.source}: {_cause(name, before, after)}")
                flags.append(f"{flag.replace('_', '-')} {shlex.quote(value)}")
                as_given.append(f"{flag.replace('_', '-')} {before if isinstance(before, str) else 'id'}")
    score = "AP" if protocol.iou_type == "bbox" else "box AP"
    message = f"{'. '.join(causes)}. As read, {score} is {now:.3f}; with {' '.join(flags)} it is {then:.3f}."
    if doubt.certain:
        message += f"\nAdd that to apply it, or state {' '.join(as_given)} to score the files as they were read."
    return message, doubt.certain


def _cause(name: str, before: object, after: object) -> str:
    if name == "box_format":
        return f"the boxes look like {_LAYOUTS[str(after)]}, not {_LAYOUTS[str(before)]}"
    if name == "image_key":
        return "the image ids look like the stems of the file names, not the ground truth's image ids"
    if name == "scale":
        if after in ("normalised", "pixels"):
            return "the coordinates look " + ("like pixels" if after == "pixels" else "normalised to the image size")
        return "the coordinates look to be at another scale, as if left in a resized image's frame"
    if not isinstance(after, str):
        return "the category ids look reordered (if you have the model's list of class names, give it with --dt-names)"
    if after.startswith("coco"):
        return "the category ids look like one of COCO's numberings (80 or 91) and the ground truth's like the other"
    return (
        "the category ids look shifted against the ground truth's"
        if after != "index"
        else ("the category ids look like indices from 0, not the ground truth's ids")
    )


def _require_the_same_units(truth: GroundTruth, found: Detections) -> None:
    """Fractions against pixels is plain to see, even without image sizes or a model good enough to try it out."""
    for (name, box), other in zip(
        ((found.source, found.box), (truth.source, truth.objects.box)), (truth.objects.box, found.box), strict=True
    ):
        if len(box) >= 5 and looks_like_fractions(box) and np.median(other[:, 0] + other[:, 2]) > 8:
            side = "dt" if box is found.box else "gt"
            raise InputError(
                f"{name}: the coordinates look normalised to the image size, while the other file is in pixels.\n"
                f"State --{side}-scale normalised, with --images DIR or --image-sizes FILE if the ground truth has "
                f"no image sizes; or state --{side}-scale pixels to score the files as they were read."
            )


def _require_a_shared_class(records: Records, truth: GroundTruth, found: Detections) -> None:
    names = class_names(records)
    numbers_for_names = isinstance(as_number(names[0]), int) != isinstance(truth.classes.ids[0], int)
    if found.cls.max() < 0 and (len(found) >= 10 or numbers_for_names):
        raise InputError(
            f"{found.source}: none of its categories ({listed(names)}) is a class of {truth.source} "
            f"({listed(truth.classes.names)}).\nGive the class names behind the numbers with --dt-names or "
            "--gt-names, or map one to the other with --class-map."
        )


def _with_unknown_classes_named(records: Records, found: Detections) -> Detections:
    if found.cls.min() >= 0:
        return found
    codes, names = records.category.codes[found.cls < 0], class_names(records)
    warning = (
        f"{found.source}: {len(codes):,} of the detections have a category that the ground truth does not list "
        f"({listed((names[code] for code in np.unique(codes)), 8)}), and are not scored. "
        "If these are other names or ids for its classes, use --class-map."
    )
    return replace(found, warnings=(*found.warnings, warning))
