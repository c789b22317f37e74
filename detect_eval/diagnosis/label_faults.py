"""Faults that the labels' own boxes show. They are quick to find: ``evaluate`` mentions them, and ``audit`` lists them.

Shapes: G objects, N pairs.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.data import GroundTruth, Objects
from detect_eval.errors import Notice, counted
from detect_eval.geometry import boxes, rotated
from detect_eval.geometry.entry import LARGEST_COORDINATE
from detect_eval.geometry.pairing import longer_axis
from detect_eval.mask_columns import MaskCells
from detect_eval.presets import preset

LABEL_FAULTS = "label-faults"
SAME_OBJECT_IOU = 0.9
_SAME_SMALL_OBJECT_IOU = 0.7  # where no edge is more than a pixel from its twin
MOST_PARTNERS = 50  # of one object, so that a pile of copies takes time in proportion to its size
_SLACK_PIXELS = 2  # tools differ on whether pixels count from 0 or 1, and on whether the far edge is one of them
_SLACK_OF_BOX = 0.15
_LEAST_SLACK, _MOST_SLACK = 0.005, 0.01  # of the image; Ultralytics allows the larger
_SAME_VISIBILITY = 0.2
_LYING_ON_IOU, _BEYOND_CHANCE_IOU = 0.5, 0.95
_HABIT = 10  # times as many pairs of two classes lie on each other as share a box
_SAME_POSE = 0.05  # the mean distance between keypoints, as a share of the box's diagonal
_USUAL_SHARE = 0.01  # of the objects: even careful sets have a few that lie on each other, or cross the edge


class Pairs(NamedTuple):
    """Rows of objects. In each pair, ``first`` is the earlier."""

    first: Ints
    second: Ints
    overlap: Floats

    def where(self, kept: Bools) -> "Pairs":
        return Pairs(self.first[kept], self.second[kept], self.overlap[kept])


class BoxFaults(NamedTuple):
    outside: Ints  # rows of objects
    empty: Ints
    duplicates: Pairs
    conflicts: Pairs


def box_faults(truth: GroundTruth) -> BoxFaults:
    return _confirmed(truth, _by_boxes_alone(truth))


def _confirmed(truth: GroundTruth, faults: BoxFaults) -> BoxFaults:
    both = Pairs._make(map(np.concatenate, zip(faults.duplicates, faults.conflicts, strict=True)))
    is_duplicate, is_conflict = np.split(_have_the_same_shape(truth, both), [len(faults.duplicates.first)])
    duplicates, conflicts = faults.duplicates.where(is_duplicate), faults.conflicts.where(is_conflict)
    return faults._replace(duplicates=duplicates, conflicts=conflicts.where(~_are_by_chance(truth, conflicts)))


def _are_by_chance(truth: GroundTruth, conflicts: Pairs) -> Bools:
    """(N,) Where two classes often lie on each other, as people on chairs, a few pairs have nearly one box."""
    objects, count = truth.objects, len(truth.classes)
    is_loose = conflicts.overlap < _BEYOND_CHANCE_IOU
    if not is_loose.any() or objects.segmentation is not None:  # masks have told already
        return np.zeros(len(is_loose), np.bool_)

    def class_pair(pairs: Pairs) -> Ints:
        one, other = objects.cls[pairs.first].astype(np.int64), objects.cls[pairs.second]
        return np.asarray(np.minimum(one, other) * count + np.maximum(one, other))

    def times_in(pairs: Pairs) -> Ints:
        """How often each conflict's two classes are among some pairs."""
        among, wanted = np.sort(class_pair(pairs)), class_pair(conflicts)
        return np.searchsorted(among, wanted, "right") - np.searchsorted(among, wanted)

    is_involved = np.isin(objects.cls, objects.cls[np.concatenate((conflicts.first, conflicts.second))])
    rows = np.flatnonzero(is_involved & ~regions(objects) & (objects.box[:, 2:] > 0).all(1))
    lying_on = overlapping_pairs(objects, rows, pixel=0, least_iou=_LYING_ON_IOU)
    return is_loose & (times_in(lying_on) >= _HABIT * times_in(conflicts))


def _by_boxes_alone(truth: GroundTruth) -> BoxFaults:
    objects = truth.objects
    is_empty = (objects.box[:, 2] <= 0) | (objects.box[:, 3] <= 0)
    is_single = ~regions(objects)
    pairs = overlapping_pairs(objects, np.flatnonzero(is_single & ~is_empty), pixel=float(is_in_pixels(truth)))
    same_class = objects.cls[pairs.first] == objects.cls[pairs.second]
    # Where each class is labelled by itself, as in LVIS and Open Images, one object rightly has several.
    has_one_class = truth.absent is None and truth.benchmark != "openimages"
    # A benchmark that clips its labels has them drawn beyond the edge on purpose.
    must_be_inside = is_single & (not preset(truth.benchmark or "coco").clip_to_image)
    return BoxFaults(
        outside=np.flatnonzero(_are_outside(truth) & must_be_inside),
        empty=np.flatnonzero(is_empty & ~_are_found_by_keypoints(objects)),
        duplicates=pairs.where(same_class),
        conflicts=pairs.where(~same_class & has_one_class),
    )


def is_in_pixels(truth: GroundTruth) -> bool:
    """As against fractions of the image, or coordinates that may be on a map."""
    return not (truth.normalised or _is_on_a_map(truth))


def _is_on_a_map(truth: GroundTruth) -> bool:
    return truth.account.exact_polygons or truth.account.shapes == {"cuboid"}


def sides_in_pixels(truth: GroundTruth) -> Floats:
    """(G, 2) each box's width and height; NaN where that is unknown.

    One missing picture leaves a whole YOLO split in fractions, but the other pictures still have their sizes.
    """
    sides = truth.objects.box[:, 2:]
    return sides * truth.images.size.take(truth.objects.image, 0) if truth.normalised else sides


def regions(objects: Objects) -> Bools:
    """(G,) crowds, groups and areas to ignore. They are drawn loosely, and lie over other labels."""
    flags = [flag for flag in (objects.crowd, objects.group_of, objects.ignore) if flag is not None]
    return np.asarray(np.any([np.zeros(len(objects), np.bool_), *flags], 0))


def _are_found_by_keypoints(objects: Objects) -> Bools:
    """A skeleton of one point has no extent, and is scored all the same."""
    if objects.keypoints is None:
        return np.zeros(len(objects), np.bool_)
    return np.asarray((objects.keypoints[..., 2] > 0).any(1))


def _are_partly_unseen(objects: Objects) -> Bools:
    """(G,) as their own labels say."""
    is_unseen = np.zeros(len(objects), np.bool_)
    if objects.visibility is not None:
        is_unseen |= objects.visibility < 1
    if objects.truncation is not None:
        is_unseen |= objects.truncation > 0
    return is_unseen


def _are_outside(truth: GroundTruth) -> Bools:
    """(G,) boxes that cross their image's edge.

    A rotated box may do so with its corners, and an object that is labelled whole with its unseen part. Their centres
    must be inside.
    """
    objects = truth.objects
    may_cross = _are_partly_unseen(objects) | (objects.corners is not None)
    outside = np.zeros(len(objects), np.bool_)
    for axis in (0, 1):
        pixels = truth.images.size[:, axis].take(objects.image)
        side, pixel = (1.0, 1 / pixels) if truth.normalised else (pixels, 1.0)
        start, length = objects.box[:, axis], objects.box[:, axis + 2]
        slack = np.clip(length * _SLACK_OF_BOX, side * _LEAST_SLACK, side * _MOST_SLACK)
        slack = np.fmax(slack, _SLACK_PIXELS * pixel) + may_cross * length / 2
        outside |= (start < -slack) | (start + length > side + slack)
    # Coordinates on a map have no image to lie in.
    return outside & truth.images.has_size().take(objects.image) if _is_on_a_map(truth) else outside


def overlapping_pairs(objects: Objects, rows: Ints, pixel: float, least_iou: float = SAME_OBJECT_IOU) -> Pairs:
    """The pairs among some rows whose boxes are nearly the same, in the order of the file.

    It finds what this loop would, but sorts the boxes by where they begin and compares each only with those that
    begin close enough:

        for each pair of objects of one image:
            overlap = iou(one.box, other.box)
            if overlap >= least_iou or (overlap >= 0.7 and no edge is more than ``pixel`` from its twin):
                add the pair
    """
    found = [Pairs(rows[:0], rows[:0], np.zeros(0))]
    if len(rows) < 2:
        return found[0]
    axis = longer_axis(objects.box)
    near, length = objects.box[:, axis].take(rows), objects.box[:, axis + 2].take(rows)
    start = near - near.min() + objects.image.take(rows) * (np.ptp(near) + length.max() + 2 * pixel)
    order = np.argsort(start)
    rows, start = rows.take(order), np.append(start.take(order), np.inf)
    reach = start[:-1] + 1.001 * np.maximum(length.take(order) * (1 - least_iou), pixel)

    active, partners, step = np.arange(len(rows)), np.zeros(len(rows), np.int32), 1
    while len(active := active.compress(start.take(active + step) <= reach.take(active))):
        one, other = rows.take(active), rows.take(active + step)
        is_pair, overlap = _are_alike(objects.box.take(one, 0), objects.box.take(other, 0), pixel, least_iou)
        is_pair &= objects.image.take(one) == objects.image.take(other)
        found.append(Pairs(np.minimum(one, other), np.maximum(one, other), overlap).where(is_pair))
        partners[active[is_pair]] += 1
        active, step = active.compress(partners.take(active) < MOST_PARTNERS), step + 1
    first, second, overlap = map(np.concatenate, zip(*found, strict=True))
    order = np.lexsort((second, first))
    return Pairs(first[order], second[order], overlap[order])


def _are_alike(one: Floats, other: Floats, pixel: float, least_iou: float) -> tuple[Bools, Floats]:
    """Whether each pair of boxes is nearly the same, and its IoU."""
    overlap = boxes.matched_iou(one, other)
    is_alike = overlap >= least_iou
    close = np.flatnonzero(~is_alike & (overlap >= _SAME_SMALL_OBJECT_IOU))
    is_alike[close] = np.abs(boxes.convert(one[close] - other[close], "xywh", "xyxy")).max(1) <= 1.001 * pixel
    return is_alike, overlap


def _have_the_same_shape(truth: GroundTruth, pairs: Pairs) -> Bools:
    """(N,) Two crossed ships, or a fork on a knife, have one box and are two objects."""
    objects, (first, second, _) = truth.objects, pairs
    differs = np.zeros(len(first), np.bool_)
    if not len(first):
        return differs
    if objects.cuboid is not None:
        from detect_eval.geometry import cuboids

        at = np.flatnonzero(np.isfinite(objects.cuboid[first] + objects.cuboid[second]).all(1))
        differs[at] = cuboids.matched_iou(objects.cuboid[first[at]], objects.cuboid[second[at]]) < 0.7
    elif objects.corners is not None:
        at = np.flatnonzero(np.isfinite(objects.corners[first] + objects.corners[second]).all((1, 2)))
        differs[at] = rotated.matched_iou(objects.corners[first[at]], objects.corners[second[at]]) < 0.8
    elif objects.segmentation is not None:
        differs |= _mask_overlaps(truth, pairs) < 0.7
    if objects.keypoints is not None:
        one, other = objects.keypoints[first], objects.keypoints[second]
        shared = (one[..., 2] > 0) & (other[..., 2] > 0)
        distance = np.where(shared, np.linalg.norm(one[..., :2] - other[..., :2], axis=2), 0).sum(1)
        differs |= distance > _SAME_POSE * np.hypot(*objects.box[first, 2:].T) * shared.sum(1)
    if objects.visibility is not None:  # one stands behind the other
        differs |= np.abs(objects.visibility[first] - objects.visibility[second]) > _SAME_VISIBILITY
    return ~differs


def _mask_overlaps(truth: GroundTruth, pairs: Pairs) -> Floats:
    """(N,) NaN where a mask is absent, broken or covers no pixel. Only the boxes can then tell.

    On an image of unknown size, two RLEs have their own, two polygons are compared exactly, and one of each cannot be.
    """
    from detect_eval.geometry.segmentation import parsed, sound_bounds

    cells, size = truth.objects.segmentation, truth.images.size.take(truth.objects.image, 0)
    assert cells is not None
    rows = np.stack((pairs.first, pairs.second))
    has_masks = (sound_bounds(cells, rows.ravel(), size).bounds[:, 2] > 0).reshape(2, -1).all(0)
    has_size = is_in_pixels(truth) & ~np.isnan(size[pairs.first]).any(1)
    is_rle = np.zeros(rows.shape, np.bool_)
    is_rle[:, ~has_size] = [[isinstance(parsed(cell), Mapping) for cell in cells[own]] for own in rows[:, ~has_size]]

    overlap = np.full(len(pairs.first), np.nan)
    if len(at := np.flatnonzero(has_masks & (has_size | is_rle.all(0)))):
        overlap[at] = _pixel_overlaps(cells, rows[:, at], size)
    if len(at := np.flatnonzero(has_masks & ~has_size & ~is_rle.any(0))):
        from detect_eval.geometry import polygons

        overlap[at] = polygons.matched_iou(*(list(map(parsed, cells[own])) for own in rows[:, at]))
    return overlap


def _pixel_overlaps(cells: MaskCells, rows: Ints, image_size: Floats) -> Floats:
    """(N,) of the pairs of masks in (2, N) rows."""
    from detect_eval.geometry.mask_pairs import MaskPairs, decode, mask_iou
    from detect_eval.geometry.rle import BadMask

    each = np.arange(rows.shape[1])
    try:
        one, other = (decode(cells, own, image_size) for own in rows)
    except BadMask:
        return np.full(len(each), np.nan)
    measured = mask_iou(MaskPairs.of(one, other, each, each, np.zeros(len(each), np.bool_)), 0)
    are_comparable = (one.sides.area * other.sides.area > 0) & (one.size == other.size).all(1)
    return np.where(are_comparable, measured, np.nan)


def _any_beyond(truth: GroundTruth, rows: Ints) -> bool:
    """Whether a box has under a third of itself in its image. People are often labelled whole where half is seen."""
    size = np.ones((len(rows), 2)) if truth.normalised else truth.images.size[truth.objects.image[rows]]
    frame = np.hstack((np.zeros_like(size), np.nan_to_num(size, nan=LARGEST_COORDINATE)))
    return bool((boxes.matched_iou(truth.objects.box[rows], frame, kind="ioa") < 1 / 3).any())


def _are_notable(truth: GroundTruth, faults: BoxFaults) -> bool:
    """Whether there are more than careful labelling leaves."""
    outside, empty, duplicates, conflicts = faults
    doubtful = len(outside) + len(duplicates.first) + len(conflicts.first)
    has_copies = any((pairs.overlap > 1 - 1e-9).any() for pairs in (duplicates, conflicts))
    return bool(len(empty)) or has_copies or doubtful > _USUAL_SHARE * len(truth.objects) or _any_beyond(truth, outside)


def fault_warnings(truth: GroundTruth, with_outside: bool = True) -> list[str]:
    """The one line of ``evaluate``. Masks are compared only if the boxes give cause, since that takes longer."""
    found = _by_boxes_alone(truth)
    found = found if with_outside else found._replace(outside=found.outside[:0])
    if not _are_notable(truth, found) or not _are_notable(truth, found := _confirmed(truth, found)):
        return []
    outside, empty, duplicates, conflicts = found
    faults = (
        (len(outside), "box", " outside the image"),
        (len(empty), "object", " with no width or height"),
        (len(duplicates.first), "duplicate annotation", " (same class and nearly the same shape as another)"),
        (len(conflicts.first), "object", " labelled as two classes"),
    )
    listing = ", ".join(counted(count, noun) + fault for count, noun, fault in faults if count)
    cause = f"{truth.source}: has {listing}. Such labels lower AP; detect-eval audit lists them."
    return [Notice(cause, code=LABEL_FAULTS)]
