"""Joining detections to the ground truth, and refusing when another reading of the files is decisively better."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Bools, Floats, defined_mean
from detect_eval.curves import accumulate, tally
from detect_eval.data import Detections, GroundTruth, Reading
from detect_eval.diagnosis.box_readings import Side, better_box_reading
from detect_eval.diagnosis.class_readings import Votes, better_class_reading
from detect_eval.diagnosis.own_evidence import misread_layout
from detect_eval.diagnosis.plain_checks import (
    require_a_shared_class,
    require_the_same_units,
    with_unknown_classes_named,
)
from detect_eval.diagnosis.sample import Sample, draw_sample
from detect_eval.diagnosis.wording import misreading
from detect_eval.errors import InputError, counted
from detect_eval.io.join.classes import class_names, join_classes
from detect_eval.io.join.images import as_number
from detect_eval.io.join.shapes import first_reading, looks_like_corners
from detect_eval.io.join.tables import to_detections
from detect_eval.io.records import Records
from detect_eval.matching import match_tables
from detect_eval.protocols import Protocol

_LEAST_PAIRS = 8_000
_PAIRS_FOR_A_CLOSER_LOOK = 2_000_000
_SHARD_SHARE = 0.6  # a file that covers less is judged on its own images, since on all it scores little in any case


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
        # A difference of scale or of axes is between the two files, so stating either side settles it.
        is_mutual = not _in_a_plain_scale(other.found) or other.found.reading.box_format == "yxhw"
        settled = stated.box_format or stated.scale or (truth.reading_stated and is_mutual)
        doubt = other._replace(certain=other.certain and not settled)
        if records.box_format is None and doubt.certain and doubt.truth is truth and _in_a_plain_scale(doubt.found):
            found = doubt.found  # the format leaves the layout open, so the evidence chooses it
        sample, overlaps = _looked_at(doubt, _LEAST_PAIRS)
    if (other := _other_classes(records, doubt, sample, overlaps)) is not None:
        unchanged = doubt.truth is truth and doubt.found is found
        class_map = other.found.reading.class_map
        if unchanged and usual_map and not stated.class_map and isinstance(class_map, str):
            found = other.found
        certain = other.certain and not stated.class_map
        doubt = other._replace(certain=certain or (doubt.certain and not unchanged))

    if (doubt.truth is not truth or doubt.found is not found) and (message := _verdict(truth, found, doubt, protocol)):
        if doubt.certain:
            raise InputError(message)
        return replace(found, warnings=(*found.warnings, message))
    if not stated.class_map:
        require_a_shared_class(records, truth, found)
    return with_unknown_classes_named(records, found)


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
    has_boxes = not np.isnan(records.box[0, 0])
    if not has_boxes and records.segmentation is not None:
        return None  # masks are checked against their image's size instead
    if not len(sample.objects):
        return None
    best, own = sample.best(overlaps), None if truth.reading_stated else misread_layout(truth)
    cornered = found.reading.box_format == "xywh" and looks_like_corners(records.box)
    cornered |= truth.reading.box_format == "xywh" and looks_like_corners(truth.objects.box)
    if (best >= 0.75).mean() >= 0.35 and not cornered and own is None:
        return None
    sizes_known = truth.images.has_size().any()
    nothing_stated = not (stated.scale or stated.box_format or truth.reading_stated)
    if nothing_stated and not sizes_known:
        require_the_same_units(truth, found)
    sample, overlaps = _looked_at(present, 2 * _LEAST_PAIRS)
    other = better_box_reading(sample, truth, found, sample.best(overlaps))
    if own is not None and (other is None or other.truth == truth.reading):
        # The detections' reading is judged anew against the corrected ground truth.
        mended = _Doubt(replace(_reread(truth, own), reading_stated=True), found)
        further = _other_boxes(records, mended, *_looked_at(mended, _LEAST_PAIRS), stated)
        return _Doubt(mended.truth, (further or mended).found)
    if other is not None and (has_boxes or other.found.box_format == found.reading.box_format):
        return _Doubt(_reread(truth, other.truth), _joined(records, truth, found, other.found), other.evidence.decisive)
    if sizes_known and nothing_stated:
        require_the_same_units(truth, found)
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


def _ap(truth: GroundTruth, found: Detections, rules: Protocol, images: Bools | None) -> float:
    return defined_mean(accumulate(tally(match_tables(truth, found, rules, images=images)), rules).ap[0])


def _verdict(truth: GroundTruth, found: Detections, doubt: _Doubt, protocol: Protocol) -> str | None:
    """The message; None if the whole data set does not bear the sample out."""
    # Another layout, or another reading of the ground truth, changes the boxes alone.
    by_boxes = doubt.truth is not truth or doubt.found.reading.box_format != found.reading.box_format
    pixels = protocol.inclusive_pixels and not truth.normalised
    iou_type = "bbox" if by_boxes else protocol.iou_type
    rules = protocol.changed(iou_type=iou_type, area_ranges={}, inclusive_pixels=pixels, class_agnostic=False)
    score = "AP" if iou_type == protocol.iou_type else "box AP"
    covered = np.zeros(len(truth.images), np.bool_)
    covered[found.image] = covered[doubt.found.image] = True
    images = covered if covered.take(truth.objects.image).mean() < _SHARD_SHARE else None
    if images is not None:
        score = f"on the {counted(int(covered.sum()), 'image')} with detections, {score}"

    now, then = _ap(truth, found, rules, images), _ap(doubt.truth, doubt.found, rules, images)
    only_classes = doubt.truth is truth and doubt.found.reading[:2] == found.reading[:2]
    if doubt.truth.reading == misread_layout(truth):
        # A mistake that both files share may well raise the AP. Centres do not, and boxes past an edge can mimic them.
        borne_out = doubt.truth.reading.box_format != "cxcywh" or then > now
    else:
        borne_out = then > (now if only_classes else 1.1 * now + 0.005)
    if not borne_out:
        return None
    return misreading((truth, found), (doubt.truth, doubt.found), score, now, then, doubt.certain)
