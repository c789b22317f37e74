"""Object keypoint similarity (OKS), to the last bit as pycocotools computes it.

Shapes: N detected poses, M labelled poses, P points of the skeleton.
"""

from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from detect_eval.arrays import Bools, Floats, Ints, runs, stable_order
from detect_eval.data import Classes, Detections, GroundTruth, Objects, Shapes
from detect_eval.errors import InputError, Option, UsageError, counted, quoted
from detect_eval.geometry.boxes import bounds
from detect_eval.geometry.entry import (
    Extents,
    Geometry,
    Outline,
    OverlapRules,
    Overlaps,
    are_absurd,
    both_sides,
    require_pixels,
)
from detect_eval.geometry.pairing import Pairing, all_pairs, everywhere, row_pairs

# Divided as in pycocotools: 0.26 / 10 is not 0.026.
COCO_SIGMAS = tuple(
    sigma / 10
    for sigma in (0.26, 0.25, 0.25, 0.35, 0.35, 0.79, 0.79, 0.72, 0.72, 0.62, 0.62, 1.07, 1.07, 0.87, 0.87, 0.89, 0.89)
)
_POINTS_PER_BATCH = 1 << 16
_SHARE_OF_BOX = 0.53  # of a person's box that the person covers, as CrowdPose and Ultralytics assume


class Targets(NamedTuple):
    """Labelled poses."""

    points: Floats  # (M, P, 2)
    visible: Bools  # (M, P)
    variance: Floats  # (M, P) twice each sigma, squared
    scale: Floats  # (M,) an area above 0
    # (M, 2) corners. Where no point is visible, distances are measured from this box; elsewhere it bounds the points.
    near: Floats
    far: Floats

    def take(self, rows: Ints) -> "Targets":
        return Targets._make(column.take(rows, 0) for column in self)


def targets(keypoints: Floats, area: Floats, sigmas: Floats, box: Floats | None, epsilon: float) -> Targets:
    """From (M, P, 3) x, y and visibility, and (P,) or (M, P) sigmas.

    A pose without visible points stands for its xywh ``box``, grown by its own size each way; without boxes,
    nothing is similar to it.
    """
    points, visible = np.ascontiguousarray(keypoints[..., :2]), keypoints[..., 2] > 0
    by_point, shown = np.ascontiguousarray(points.transpose(1, 0, 2)), visible.T[..., None]
    near, far = np.where(shown, by_point, np.inf).min(0), np.where(shown, by_point, -np.inf).max(0)
    if box is not None:
        bare = ~visible.any(1)
        near[bare], far[bare] = box[bare, :2] - box[bare, 2:], box[bare, :2] + box[bare, 2:] * 2
    return Targets(points, visible, np.broadcast_to((sigmas * 2) ** 2, visible.shape), area + epsilon, near, far)


def pairing(poses: Floats, objects: Targets, lowest: float) -> Pairing:
    """OKS for the matcher. ``poses`` is (N, P, 2) or (N, P, 3)."""
    xy = np.ascontiguousarray(poses[..., :2].transpose(2, 1, 0))
    near, far = xy.min(1), xy.max(1)
    # No point is more similar than one of the widest sigma would be across the gap between the two poses' bounds.
    widest = 2 * objects.variance.max(1) * objects.scale
    reach = widest * (1e-6 - np.log(lowest)) if lowest > 0 else np.full(len(widest), np.finfo(np.float64).max)
    visible_count = objects.visible.sum(1)

    def measure(d: Ints, g: Ints) -> Floats:
        apart = np.maximum(near.take(d, 1) - objects.far.take(g, 0).T, objects.near.take(g, 0).T - far.take(d, 1))
        at = np.flatnonzero((np.maximum(apart, 0) ** 2).sum(0) <= reach.take(g))
        # A sum's last bit depends on how many terms it has, so poses with as many visible points go together.
        at = at.take(stable_order(visible_count.take(g.take(at))))
        similarity, step = np.zeros(len(d)), _POINTS_PER_BATCH // poses.shape[1] + 1
        for start, size in zip(*runs(visible_count.take(g.take(at))), strict=True):
            for first in range(start, start + size, step):
                these = at[first : min(first + step, start + size)]
                similarity[these] = _similarity(poses.take(d.take(these), 0), objects.take(g.take(these)))
        return similarity

    return everywhere(len(poses), len(objects.scale), measure)


def _similarity(poses: Floats, objects: Targets) -> Floats:
    """Row by row, for objects that all have the same number of visible points."""
    x, y = poses[..., 0], poses[..., 1]
    if some_visible := objects.visible[0].any():
        dx, dy = x - objects.points[..., 0], y - objects.points[..., 1]
    else:
        dx = np.maximum(objects.near[:, :1] - x, 0) + np.maximum(x - objects.far[:, :1], 0)
        dy = np.maximum(objects.near[:, 1:] - y, 0) + np.maximum(y - objects.far[:, 1:], 0)
    error = (dx**2 + dy**2) / objects.variance / objects.scale[:, None] / 2
    if some_visible:
        error = error[objects.visible].reshape(len(error), -1)
    similarity: Floats = np.exp(-error).sum(1) / error.shape[1]
    return similarity


def pairwise_oks(
    poses: ArrayLike,
    labelled: ArrayLike,
    areas: ArrayLike,
    sigmas: ArrayLike = COCO_SIGMAS,
    boxes: ArrayLike | None = None,
) -> Floats:
    """(N, M) OKS of every pose with every labelled pose.

    Args:
        poses: (N, P, 2) or (N, P, 3) points, or rows of x, y, v as in COCO. Their third number is not used.
        labelled: (M, P, 3) x, y and visibility, or such rows. Only points with a visibility above 0 count.
        areas: (M,) of the labelled objects.
        sigmas: (P,)
        boxes: (M, 4) xywh. With them, a labelled pose without visible points follows COCO's rule; else it gives 0.

    >>> pairwise_oks([[[0, 0], [10, 2]]], [[[0, 0, 2], [10, 0, 2]]], [100], [0.1, 0.1]).round(3).tolist()
    [[0.803]]
    """
    return all_pairs(_between(poses, labelled, areas, sigmas, boxes))


def matched_oks(
    poses: ArrayLike,
    labelled: ArrayLike,
    areas: ArrayLike,
    sigmas: ArrayLike = COCO_SIGMAS,
    boxes: ArrayLike | None = None,
) -> Floats:
    """(N,) OKS of each pose with the labelled pose in the same row. Arguments as in ``pairwise_oks``.

    >>> matched_oks([[[0, 0], [10, 2]]], [[[0, 0, 2], [10, 0, 2]]], [100], [0.1, 0.1]).round(3).tolist()
    [0.803]
    """
    return row_pairs(_between(poses, labelled, areas, sigmas, boxes))


def _between(
    poses: ArrayLike, labelled: ArrayLike, areas: ArrayLike, sigmas: ArrayLike, boxes: ArrayLike | None
) -> Pairing:
    spread, area = np.asarray(sigmas, np.float64).ravel(), np.asarray(areas, np.float64).ravel()
    if not (len(spread) and (spread > 0).all()):
        raise UsageError("sigmas needs a number above 0 for each keypoint.")
    found, true = _as_poses(poses, len(spread), (2, 3)), _as_poses(labelled, len(spread), (3,))
    box = None if boxes is None else np.asarray(boxes, np.float64).reshape(-1, 4)
    if len(area) != len(true) or (box is not None and len(box) != len(true)) or not (area >= 0).all():
        raise UsageError(f"Each of the {len(true)} labelled poses needs one area of 0 or more, and at most one box.")
    if not (np.isfinite(found[..., :2]).all() and np.isfinite(true[true[..., 2] > 0]).all()):
        raise UsageError("A keypoint is NaN or infinite.")
    return pairing(found, targets(true, area, spread, box, float(np.spacing(1))), 0)


def _as_poses(values: ArrayLike, points: int, widths: tuple[int, ...]) -> Floats:
    array = np.asarray(values, np.float64)
    if array.shape == (0,) or array.shape[1:] == (3 * points,):
        return array.reshape(-1, points, 3)
    if array.ndim != 3 or array.shape[1] != points or array.shape[2] not in widths:
        raise UsageError(f"With {points} sigmas, poses need the shape (N, {points}, 3), not {array.shape}.")
    return array


def _overlaps(truth: GroundTruth, detections: Detections, rules: OverlapRules) -> Overlaps:
    objects, (labelled, found) = truth.objects, both_sides(truth, detections)
    for side in (labelled, found):
        if side.shapes.keypoints is None and len(side.shapes):
            raise side.lacks("keypoints", "keypoints")
    require_pixels(truth, "keypoint similarity measures distances")
    given = [table.keypoints for table in (objects, detections) if table.keypoints is not None and len(table)]
    count = given[0].shape[1] if given else len(rules.sigmas or COCO_SIGMAS)
    if given and given[-1].shape[1] != count:
        raise InputError(
            f"{found.source}: has {counted(given[-1].shape[1], 'keypoint')} to a pose, but {truth.source} has {count}. "
            "Both need x, y, v for each point of the same skeleton."
        )
    points, poses = (
        table.keypoints if table.keypoints is not None and len(table) else np.zeros((0, count, 3))
        for table in (objects, detections)
    )

    visible = points[..., 2] > 0
    excused = np.any([np.zeros(len(objects)), *(f for f in (objects.no_keypoints, objects.crowd) if f is not None)], 0)
    fix = "Give x, y, v for every point, with v = 0 where it is not labelled, or mark the object with num_keypoints 0."
    labelled.refuse(np.isnan(points[..., 2]).any(1) & ~excused, "keypoints are missing, or a visibility is NaN", fix)
    labelled.refuse(are_absurd(np.where(visible[..., None], points, 0)), "a labelled keypoint is NaN or infinite", fix)
    found.refuse(
        are_absurd(poses), "keypoints are missing, NaN or infinite", "Give every point a position, even a guess."
    )

    sigmas = _sigmas(truth, rules, count).take(objects.cls, 0)
    area = objects.area if rules.keypoint_scale == "area" else objects.box[:, 2] * objects.box[:, 3] * _SHARE_OF_BOX
    if rules.keypoint_scale == "box":
        labels, unlabelled = targets(points, area, sigmas, None, 1e-7), None
    else:
        labels = targets(points, area, sigmas, objects.box, float(np.spacing(1)))
        unlabelled = visible.sum(1) == 0 if objects.no_keypoints is None else objects.no_keypoints
    return Overlaps(partial(_pair_rows, poses, labels), detections.area, unlabelled)


def _sigmas(truth: GroundTruth, rules: OverlapRules, count: int) -> Floats:
    """(K, P) the protocol's, else each class's own, else the usual ones."""
    skeleton = f"{truth.source} has {counted(count, 'keypoint')} to a pose"
    if rules.sigmas is not None:
        if len(rules.sigmas) != count:
            raise UsageError(f"sigmas has {counted(len(rules.sigmas), 'value')}, but {skeleton}.")
        return np.tile(rules.sigmas, (len(truth.classes), 1))
    usual = 1 / count if rules.keypoint_scale == "box" else np.nan
    sigmas = np.full((len(truth.classes), count), COCO_SIGMAS if count == 17 else usual)
    for cls, own in enumerate(truth.classes.fields.get("sigmas", ())):
        if own not in (None, []):
            try:
                sigmas[cls] = msgspec.convert(own, tuple[(float,) * count], strict=False)  # type: ignore[misc]
            except msgspec.ValidationError:
                sigmas[cls] = 0
            if not ((sigmas[cls] > 0) & np.isfinite(sigmas[cls])).all():
                name = quoted(truth.classes.names[cls])
                raise InputError(f"{skeleton}, so the sigmas of {name} must be {count} numbers above 0.")
    if np.isnan(sigmas[truth.objects.cls, 0]).any():
        raise InputError(
            f"{skeleton}, and COCO's sigmas are for its own 17. Give one for each point with ",
            Option("sigmas"),
            ' or as "sigmas" in each category. COCO\'s run from 0.025 for eyes to 0.107 for hips.',
        )
    return sigmas


def _pair_rows(poses: Floats, labels: Targets, found: Ints, labelled: Ints, region: Bools, lowest: float) -> Pairing:
    return pairing(poses.take(found, 0), labels.take(labelled), lowest)


def _extents(shapes: Shapes, rows: Ints, image_size: Floats) -> Floats:
    """The bounds of the labelled points or, of a detection, its surer half."""
    assert shapes.keypoints is not None
    points = shapes.keypoints[rows]
    confidence = points[..., 2]
    is_placed = (confidence > 0) & (points[..., :2] != 0).any(2)
    if isinstance(shapes, Detections):
        is_placed &= confidence >= np.median(confidence, axis=1, keepdims=True)
    first = points[np.arange(len(rows)), is_placed.argmax(1)]
    return bounds(np.where(is_placed[..., None], points, first[:, None])[..., :2])


def _outline(shapes: Shapes, row: int, classes: Classes) -> Outline:
    if shapes.keypoints is None:
        return Outline([])
    points = shapes.keypoints[row]
    # A detection's third number can mean anything. Those of its points that it did not find lie at (0, 0).
    placed = points[:, 2] > 0 if isinstance(shapes, Objects) else points[:, :2].any(1)
    drawn = placed & np.isfinite(points[:, :2]).all(1)
    limbs = _limbs(classes, int(shapes.cls[row]), len(points))
    return Outline([points[limb, :2] for limb in limbs if drawn[limb].all()], points[drawn, :2])


def _limbs(classes: Classes, cls: int, points: int) -> list[list[int]]:
    """The pairs of point indices in a class's ``skeleton``, which COCO counts from 1 and some tools from 0."""
    skeletons = classes.fields.get("skeleton")
    try:
        pairs = np.array(skeletons[cls] if skeletons else [], int).reshape(-1, 2)
    except (TypeError, ValueError, OverflowError):  # nothing is scored by this field, so nothing has checked it
        return []
    pairs -= pairs.min(initial=1) > 0
    limbs: list[list[int]] = pairs[((pairs >= 0) & (pairs < points)).all(1)].tolist()
    return limbs


GEOMETRY = Geometry(
    noun="keypoints",
    column="keypoints",
    overlaps=_overlaps,
    rules=("keypoint_scale", "sigmas"),
    measure="OKS",
    outline=_outline,
    extents=Extents(_extents, "They may have been left in the network's frame, or have x and y swapped."),
    batch_key="keypoints",
    batch_form="an (N, P, 3) or (N, P, 2) array, with the same P in every image",
    coco_rules={
        "max_dets": (20,),
        "area_ranges": {"all": (0.0, 1e10), "medium": (1024.0, 9216.0), "large": (9216.0, 1e10)},
    },
    recall_by_threshold=True,
)
