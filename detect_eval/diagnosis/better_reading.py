"""The search for a reading that does better than the one which the formats or the user fix."""

from dataclasses import replace

import numpy as np

from detect_eval.data import Detections, GroundTruth
from detect_eval.diagnosis import box_readings, class_readings
from detect_eval.diagnosis.decision import Joined
from detect_eval.diagnosis.sample import HIT_IOU, Evidence, Sample, draw_sample, fit_of
from detect_eval.diagnosis.verdict import Doubt, Tables
from detect_eval.io.class_maps import class_names, join_classes
from detect_eval.io.names import as_number, join_images
from detect_eval.io.records import SOLE_CLASS, Records
from detect_eval.io.shape_columns import looks_like_corners
from detect_eval.protocols import Protocol


def best_doubt(joined: Joined, truth: GroundTruth, protocol: Protocol, sample: Sample) -> Doubt | None:
    """The reading that does best, with the shapes mended first and then the classes."""
    doubt = (
        _other_grid(joined, truth, sample)
        or _other_boxes(joined, truth, sample)
        or _other_images(joined, truth, sample)
    )
    if doubt is None and protocol.geometry.column == "corners":
        doubt = _other_angle(truth, joined.found, sample)
    if protocol.class_agnostic:
        return doubt

    truth, found = doubt.tables if doubt else (truth, joined.found)
    records, present = joined.records, join_classes(joined.records, truth, found.reading.class_map)
    if not class_readings.Votes.of(records, truth, found, None if doubt else sample).look_wrong(present):
        return doubt
    other = class_readings.better_class_reading(class_readings.Votes.of(records, truth, found), records, truth, present)
    if other is None:
        return doubt
    mended = joined._replace(found=found).reread(truth, found.reading._replace(class_map=other.class_map)).found
    if has_words_of_its_own(joined, truth) and not ((mended.cls != found.cls) & (found.cls >= 0)).any():
        return doubt
    significant = (other.evidence.significant and not found.stated.class_map) or bool(doubt and doubt.significant)
    return Doubt(Tables(truth, mended), significant, bool(doubt and doubt.proven))


def _other_grid(joined: Joined, truth: GroundTruth, sample: Sample) -> Doubt | None:
    """Raw answers do not say what frame they are in, so one that was only assumed yields to plain evidence."""
    records, _, found = joined
    is_stated = any((*found.stated.of_boxes, *truth.stated.of_boxes)) or records.input_size is not None
    if found.account.answers is None or found.reading.scale == "pixels" or is_stated or truth.normalised:
        return None
    other = box_readings.better_grid(truth, found, sample)
    if other is None:
        return None
    is_plain = other.evidence.significant
    return Doubt(Tables(truth, joined.reread(truth, other.found).found), significant=is_plain, proven=is_plain)


def _other_boxes(joined: Joined, truth: GroundTruth, sample: Sample) -> Doubt | None:
    records, _, found = joined
    if has_only_cuboids(found):
        return None
    has_boxes = "box" in found.account.shapes
    if not has_boxes and records.segmentation is not None and found.reading.scale == "pixels" and _is_rle(records):
        return None  # a run-length mask has a size of its own, which is checked against its image's
    own = box_readings.own_reading(truth)
    sides = (found.reading, records.box), (truth.reading, truth.objects.box)
    may_be_corners = any(reading.box_format == "xywh" and looks_like_corners(box) for reading, box in sides)
    if own is None and not may_be_corners and sample.is_well_found:
        return None

    other = box_readings.better_box_reading(truth, found)
    if own is not None and (other is None or other.truth == truth.reading):
        # The detections are judged anew against the mended ground truth.
        mended = replace(box_readings.reread(truth, own.reading), stated=own.reading)
        further = box_readings.better_box_reading(mended, found)
        tables = Tables(mended, joined.reread(truth, further.found).found if further else found)
        if own.reading.box_format != truth.reading.box_format:
            return Doubt(tables, own.is_proven, own.is_proven)
    if other is None:
        return None
    # A difference of scale or of axes is between the two files, so stating either side settles it.
    is_mutual = other.found.scale not in ("pixels", "normalised") or other.found.box_format == "yxhw"
    is_stated = any(found.stated.of_boxes) or (is_mutual and any(truth.stated.of_boxes))
    tables = Tables(box_readings.reread(truth, other.truth), joined.reread(truth, other.found).found)
    return Doubt(tables, other.evidence.significant and not is_stated)


def _is_rle(records: Records) -> bool:
    assert records.segmentation is not None
    first = records.segmentation[0]
    return isinstance(first, dict) or (isinstance(first, bytes) and first.startswith(b"{"))


def _other_images(joined: Joined, truth: GroundTruth, sample: Sample) -> Doubt | None:
    """Numeric ids may just as well be the stems of the file names."""
    records, image_of_label, found = joined
    if found.stated.image_key or found.reading.image_key != "id" or sample.is_well_found:
        return None
    by_name = join_images(records, truth.images, "name")
    if (by_name < 0).any() or np.array_equal(by_name, image_of_label):
        return None
    reading = found.reading._replace(image_key="name")
    other = replace(found, image=by_name.take(records.image.codes), reading=reading)
    if fit_of(truth, other) <= 2 * fit_of(truth, found):
        return None
    again = draw_sample(truth, other)
    hits = int((again.best(again.iou) >= HIT_IOU).sum())
    return Doubt(Tables(truth, other), Evidence(hits, 0, 0, len(again.objects)).significant)


def _other_angle(truth: GroundTruth, found: Detections, sample: Sample) -> Doubt | None:
    """Of a side that gives its rotated boxes by an angle."""
    if not (found.reading.angle or truth.reading.angle):
        return None
    other = box_readings.better_angle(truth, found, sample)
    if other is None:
        return None
    table, shapes = (found, found) if other.of_detections else (truth, truth.objects)
    assert shapes.corners is not None
    corners = box_readings.under_angle(shapes.corners, str(table.reading.angle), other.angle)
    reading = table.reading._replace(angle=other.angle)
    if other.of_detections:
        tables = Tables(truth, replace(found, corners=corners, reading=reading))
    else:
        tables = Tables(replace(truth, objects=replace(truth.objects, corners=corners), reading=reading), found)
    return Doubt(tables, other.evidence.significant and not table.stated.angle)


def has_only_cuboids(found: Detections) -> bool:
    """Their boxes are then on the ground, and nothing that is known of pictures holds for them."""
    return found.account.shapes == {"cuboid"}


def has_words_of_its_own(joined: Joined, truth: GroundTruth) -> bool:
    """Without scores, a word that the ground truth lacks is the model's mistake, and the report suggests its class."""
    sides = class_names(joined.records), truth.classes.names
    are_words = all(any(isinstance(as_number(name), str) and name != SOLE_CLASS for name in side) for side in sides)
    return are_words and not joined.found.has_scores
