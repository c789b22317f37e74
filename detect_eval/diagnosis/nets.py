"""Two checks that catch mistakes of any cause: a model no better than chance, and shapes outside their own boxes."""

import math

import numpy as np

from detect_eval.arrays import Floats, Ints, falling_order
from detect_eval.data import Detections, GroundTruth, Shapes
from detect_eval.diagnosis.sample import HIT_IOU, Sample, by_content, draw_sample
from detect_eval.errors import InputError, Notice, Option, Part, listed, quoted
from detect_eval.geometry.boxes import matched_iou
from detect_eval.geometry.entry import Geometry
from detect_eval.io.shape_columns import looks_like_fractions

CHANCE = "no-better-than-chance"
_SHUFFLES = 3
_OBJECTS_FOR_ONE_SHUFFLE = 100
_TIGHT_IOU = 0.75
_SHAPES_TO_CHECK = 200
_AP_OF_SOUND_SHAPES = 0.25


def is_chance(truth: GroundTruth, found: Detections, sample: Sample, lowest_threshold: float = HIT_IOU) -> bool:
    """Whether the detections find hardly more objects on their own images than on other images."""
    # The bounds of a skeleton are much tighter than a person's box.
    least = 0.2 if found.account.shapes == {"keypoints"} else min(HIT_IOU, max(lowest_threshold, 0.05))
    object_box, detection_box = truth.objects.box[sample.objects], found.box[sample.detections]
    object_class, detection_class = truth.objects.cls[sample.objects], found.cls[sample.detections]

    def best_of_its_class(pairs: Sample, overlaps: Floats) -> Floats:
        same_class = object_class.take(pairs.pair_object) == detection_class.take(pairs.pair_detection)
        return pairs.best(overlaps * same_class)

    def is_within_chance(threshold: float) -> bool:
        chance = np.mean([(best >= threshold).sum() for best in shuffled] or 0)
        return bool((real >= threshold).sum() <= 1.25 * chance + min(3 * math.sqrt(chance + 1), 0.1 * objects))

    real, objects = best_of_its_class(sample, sample.iou), len(sample.objects)
    if objects and (real >= _TIGHT_IOU).mean() >= 0.8:
        return False
    shuffles = sample.shuffled(found, 1 if objects >= _OBJECTS_FOR_ONE_SHUFFLE else _SHUFFLES)
    shuffled = [best_of_its_class(pairs, pairs.overlaps(object_box, detection_box)) for pairs in shuffles]
    if not (is_within_chance(least) and is_within_chance(_TIGHT_IOU)):
        return False
    return not (objects and (real >= least).mean() >= 0.1 and _are_images_alike(truth))


def _are_images_alike(truth: GroundTruth) -> bool:
    """Whether most objects recur in place, as before a fixed camera. Shuffling such images shows nothing."""
    objects = truth.objects
    copies = Detections(image=objects.image, cls=objects.cls, box=objects.box, score=np.ones(len(objects)))
    for pairs in draw_sample(truth, copies).shuffled(copies, 1):
        overlaps = pairs.overlaps(objects.box[pairs.objects], objects.box[pairs.detections])
        return bool((pairs.best(overlaps) >= 0.85).mean() >= 0.6)
    return False


def chance_warning(truth: GroundTruth, found: Detections) -> Notice:
    splits: tuple[Part, ...] = ()
    if others := truth.account.other_splits:
        splits = (
            f" The split {quoted(truth.account.split)} was read; for {listed(others)}, state ",
            Option("split"),
            ".",
        )
    return Notice(
        f"{found.source}: does no better than chance: its detections find about as many objects when they are dealt "
        "to other images. Unless the model is untrained, check that both files mean the same images, by the same "
        "ids, and the same coordinates and classes.",
        *splits,
        code=CHANCE,
    )


def check_shapes_in_boxes(truth: GroundTruth, found: Detections, geometry: Geometry, ap: float) -> list[Notice]:
    """A mask or skeleton lies in or near its own box. If most do not, one of the two was misread.

    That is an error unless the shapes score well, so that it is the boxes, or the user has stated the scale.
    """
    warnings = []
    sides: list[tuple[GroundTruth | Detections, Shapes, str]] = [(truth, truth.objects, "gt"), (found, found, "dt")]
    for table, shapes, side in sides:
        if geometry.extents is None or not {"box", geometry.column} <= table.account.shapes:
            continue
        rows = _sampled_rows(shapes)
        image_size = truth.images.size.take(shapes.image, 0)
        extent = geometry.extents.bounds(shapes, rows, image_size)
        has_shape = np.asarray(extent[:, 2:].max(1) > 0)
        extent, box = extent[has_shape], shapes.box[rows[has_shape]]
        extent = _cut_as_its_box(extent, box, image_size[rows[has_shape]])
        grown = np.hstack((box[:, :2] - box[:, 2:] / 4, 1.5 * box[:, 2:]))
        padded = extent + np.tile(box[:, 2:], 2) * (0, 0, 1e-3, 1e-3)  # a shape may be a line
        astray = matched_iou(padded, grown, kind="ioa") < 0.6
        if 2 * astray.sum() <= len(astray):
            continue
        noun, cause = geometry.noun, geometry.extents.usual_cause
        if looks_like_fractions(extent):
            cause = "They look normalised to the image size, while the boxes are in pixels."
        finding = (
            f"{table.source}: in {astray.mean():.0%} of the records checked, the {noun} lie outside their own box."
        )
        if table.stated.scale or not ap < _AP_OF_SOUND_SHAPES:
            warnings.append(Notice(f"{finding} {cause}", code="shapes-outside-boxes"))
            continue
        as_read = Option(f"{side}_scale", table.reading.scale)
        fix = f"{finding} {cause}\nExport both in pixels of the original image, or state ", as_read
        raise InputError(*fix, " to score the file as it is.", code="shapes-outside-boxes")
    return warnings


def _cut_as_its_box(extent: Floats, box: Floats, image_size: Floats) -> Floats:
    """(N, 4) xywh. A box that ends at the edge of its image may have been cut there, while its shape goes on."""
    near, far = extent[:, :2], extent[:, :2] + extent[:, 2:]
    near = np.where((np.abs(box[:, :2]) <= 1) & (far > 0), np.maximum(near, 0), near)
    ends_at_edge = np.abs(box[:, :2] + box[:, 2:] - image_size) <= 1
    far = np.where(ends_at_edge & (near < image_size), np.minimum(far, image_size), far)
    return np.hstack((near, far - near))


def _sampled_rows(shapes: Shapes) -> Ints:
    """Some rows that have a box: of detections, confident ones."""
    if isinstance(shapes, Detections) and not shapes.has_scores:
        return by_content(shapes, np.flatnonzero(shapes.box[:, 2:].min(1) > 0))[:_SHAPES_TO_CHECK]
    rows: Ints = np.arange(0, len(shapes), len(shapes) // (20 * _SHAPES_TO_CHECK) + 1)
    rows = rows.compress(shapes.box[rows, 2:].min(1) > 0)
    if isinstance(shapes, Detections):
        return rows.take(falling_order(shapes.score[rows])[:_SHAPES_TO_CHECK])
    return rows[:: len(rows) // _SHAPES_TO_CHECK + 1]
