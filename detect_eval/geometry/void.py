"""The panoptic way to compare masks: pixels that no object covers are void, and are neither right nor wrong.

Shapes: I images, D detections, G objects, P pairs.
"""

from functools import partial

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, offsets, stable_order
from detect_eval.data import Detections, GroundTruth, Shapes
from detect_eval.errors import InputError
from detect_eval.geometry.boxes import intersection, overlap_ratio
from detect_eval.geometry.entry import OverlapRules, RowWarning, Side, stated_area_or
from detect_eval.geometry.mask_pairs import MaskPairs, Masks, Measure, Undecoded, shared
from detect_eval.geometry.rle import Runs, united

_MOST_ON_VOID = 0.5  # of a detection that finds nothing and is still a false positive, at any threshold
_CREDIBLE_AREA_FACTOR = 2
_OTHER_AREA = (
    "the area of {counted} is not the pixel count of the mask, first in {first}. panopticapi puts the stated area in "
    "the union, and so was done here. To count the pixels, set stated_union_area = false in a config file."
)


def labelled_pixels(truth: GroundTruth, objects: Masks) -> Runs:
    """(I,) masks of all that is not void in each image."""
    image = truth.objects.image
    return _unions(objects.runs, np.arange(len(image)), image, len(truth.images))


def _unions(masks: Runs, rows: Ints, owner: Ints, count: int) -> Runs:
    """(count,) the union of each owner's masks, given some rows and their owners."""
    return united(masks.take(rows.take(stable_order(owner))), offsets(np.bincount(owner, minlength=count)))


def measure_off_void(labelled: Runs) -> Measure:
    return partial(_iou_off_void, labelled)


def _iou_off_void(labelled: Runs, pairs: MaskPairs, lowest: float) -> Floats:
    """IoU without the detection's pixels on void. A crowd is never matched; see ``excused``.

    A detection of 10 pixels, 3 of them on void and 6 on an object of 8, has 6 / (8 + 10 - 3 - 6).
    """
    found, objects, d, g, region, image = pairs
    rows, first, of_pair = np.unique(d, return_index=True, return_inverse=True)
    area = shared(found.runs, rows, labelled, image.take(first)).take(of_pair)
    own, other = found.sides.take(d), objects.sides.take(g)
    # An object's area may be a stated one, so it does not bound what the two share.
    most = np.minimum(intersection(own, other), area)
    at = np.flatnonzero(~region & (most > 0) & (most >= lowest * (area + other.area - most) - 1e-6))
    overlap = np.zeros(len(d))
    overlap[at] = overlap_ratio(shared(found.runs, d[at], objects.runs, g[at]), area[at], other.area[at])
    return overlap


def excused(
    truth: GroundTruth, detections: Detections, found: Undecoded, objects: Masks, labelled: Runs, rules: OverlapRules
) -> Bools:
    """(D,) whether more than half of each detection lies on void and on the crowd of its class together."""
    crowd_rows = _crowd_rows(truth, rules)
    crowd_key, key = _group_keys(truth.objects, truth, rules).take(crowd_rows), _group_keys(detections, truth, rules)
    if rules.last_crowd_only:  # panopticapi keeps one crowd for each class, and each overwrites the one before
        last = np.unique(crowd_key[::-1], return_index=True)[1]
        crowd_rows, crowd_key = crowd_rows[::-1][last], crowd_key[::-1][last]
    keys, owner = np.unique(crowd_key, return_inverse=True)
    crowds = _unions(objects.runs, crowd_rows, owner, len(keys))

    def share_on_void(masks: Masks, rows: Ints) -> Floats:
        area = masks.sides.area
        pixels = area - shared(masks.runs, np.arange(len(rows)), labelled, detections.image.take(rows))
        at = np.flatnonzero(np.isin(key.take(rows), keys))
        pixels[at] += shared(masks.runs, at, crowds, np.searchsorted(keys, key.take(rows[at])))
        return np.asarray(pixels / np.maximum(area, 1))

    return found.each(share_on_void) > _MOST_ON_VOID


def _group_keys(shapes: Shapes, truth: GroundTruth, rules: OverlapRules) -> Ints:
    """A number for each shape's image and class, or for its image alone where classes are pooled."""
    image = shapes.image.astype(np.int64)
    class_count = len(truth.classes) + 1  # with -1, for a class that the ground truth lacks
    return image if rules.class_agnostic else image * class_count + shapes.cls


def _crowd_rows(truth: GroundTruth, rules: OverlapRules) -> Ints:
    flags = truth.objects.crowd
    return np.flatnonzero([] if flags is None or rules.crowd != "ignore" else flags)


def with_stated_areas(truth: GroundTruth, side: Side, objects: Masks) -> tuple[Masks, RowWarning]:
    """panopticapi takes an object's area from the JSON, and never counts its pixels."""
    pixels = objects.sides.area
    area = stated_area_or(truth.objects, pixels)
    is_single = True if truth.objects.crowd is None else ~truth.objects.crowd
    absurd = is_single & ((area * _CREDIBLE_AREA_FACTOR < pixels) | (area > _CREDIBLE_AREA_FACTOR * pixels + 1))
    if absurd.any():
        row = int(absurd.argmax())
        raise InputError(
            f"{side.where(row)}: the area is {area[row]:g}, but the mask has {pixels[row]:g} pixels, and the stated "
            "area goes into the IoU. Correct the areas, as after resizing the masks, or set stated_union_area = false "
            "in a config file.",
            code="bad-record",
        )
    warning = RowWarning.of(side, is_single & (area != pixels), "stated-areas", _OTHER_AREA, "segment")
    return objects._replace(sides=objects.sides._replace(area=area)), warning
