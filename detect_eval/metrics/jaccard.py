"""CrowdHuman's Jaccard index (JI): how well each image's detections, as a set, agree with its objects.

``image_scores`` computes what this loop would:

    for each score threshold, image and class:
        keep the detections that score above it
        among the pairs that pass the IoU threshold, find the matching of the greatest total IoU; k is its size
        of what is unmatched on either side, drop whatever an ignore region covers; m objects and n detections remain
        the image scores k / (m + n - k), unless m + n is 0

Shapes: C score thresholds, T IoU thresholds, K classes, U units, B weightings, N groups, E edges.
"""

from dataclasses import fields, replace
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Anything, Bools, Floats, Ints, balanced_slices, offsets, ratio, stable_order
from detect_eval.data import Detections, Shapes
from detect_eval.geometry.entry import Overlaps
from detect_eval.matching.blocks import Groups, edges_within_groups
from detect_eval.matching.candidates import Edges
from detect_eval.metrics.entry import Summary

SCORE_THRESHOLDS = tuple(0.1 * step for step in range(10))  # as in the reference: the fourth is 0.30000000000000004
_EDGES_PER_MATRIX = 128


class ImageScores(NamedTuple):
    """Of each group: the objects and detections of one image and class."""

    cls: Ints  # (N,)
    image: Ints  # (N,)
    score: Floats  # (T, C, N)
    is_scored: Bools  # (T, C, N) it has an object or a detection left


def image_scores(summary: Summary) -> ImageScores:
    """In the main stratum. Every object that does not count there is an ignore region."""
    matches, objects, image_count = summary.matches, summary.truth.objects, len(summary.truth.images)
    counts = matches.roles.counted[0]
    object_key = matches.object_cls.astype(np.int64) * image_count + objects.image
    key = matches.cls.astype(np.int64) * image_count + summary.detections.image.take(matches.rows)
    found = _grouped(matches.rows, key)
    labelled, regions = (
        _grouped(np.flatnonzero(own), object_key[own]) for own in (counts, matches.roles.active & ~counts)
    )
    score = summary.detections.score.take(found.rows)

    pairs = _edges(summary, summary.overlaps, found, labelled, as_regions=False)
    found_in_regions = _edges(summary, summary.overlaps, found, regions, as_regions=True)
    labelled_in_regions = _edges(summary, _among_objects(summary), labelled, regions, as_regions=True)

    keys = np.union1d(found.key, labelled.key)
    group, object_group = (np.repeat(keys.searchsorted(side.key), side.size) for side in (found, labelled))
    shape = len(summary.protocol.iou_thresholds), len(SCORE_THRESHOLDS), len(keys)
    matched, remaining = np.zeros((2, *shape))
    for iou_index, score_index in np.ndindex(shape[:2]):
        least, kept = float(summary.protocol.least_overlaps[iou_index]), score > SCORE_THRESHOLDS[score_index]
        best = best_matching(pairs.take(np.flatnonzero((pairs.overlap >= least) & kept.take(pairs.detection))))
        detections_left = _stays(len(group), found_in_regions, least, best.detection) & kept
        objects_left = _stays(len(object_group), labelled_in_regions, least, best.object)
        left = np.concatenate((group[detections_left], object_group[objects_left]))
        matched[iou_index, score_index] = np.bincount(group.take(best.detection), minlength=len(keys))
        remaining[iou_index, score_index] = np.bincount(left, minlength=len(keys))
    union = remaining - matched + summary.protocol.overlap_epsilon
    return ImageScores(*np.divmod(keys, max(image_count, 1)), np.nan_to_num(ratio(matched, union)), remaining > 0)


def _grouped(rows: Ints, key: Ints) -> Groups:
    order = np.argsort(key, kind="stable")
    return Groups.of(rows.take(order), key.take(order))


def _edges(summary: Summary, overlaps: Overlaps, shapes: Groups, objects: Groups, as_regions: bool) -> Edges:
    roles = summary.matches.roles.take(objects.rows)._replace(region=np.full(len(objects.rows), as_regions))
    return edges_within_groups(overlaps, shapes, objects, roles, summary.protocol)


def _among_objects(summary: Summary) -> Overlaps:
    """With the objects in the place of the detections."""
    objects = summary.truth.objects
    columns = {column.name: getattr(objects, column.name) for column in fields(Shapes)}
    images, classes = summary.detections.catalogue or (summary.truth.images, summary.truth.classes)
    # Where an image has no detections, its size may be unknown. Its objects then stay as they are.
    catalogue = replace(images, size=np.nan_to_num(images.size, nan=np.inf)), classes
    as_detections = Detections(score=np.ones(len(objects)), catalogue=catalogue, **columns)
    return summary.protocol.overlaps(summary.truth, as_detections)


def _stays(count: int, in_regions: Edges, least: float, matched: Ints) -> Bools:
    """Whether each shape is matched, or else lies in no region."""
    stays = np.ones(count, np.bool_)
    stays[in_regions.detection.compress(in_regions.overlap >= least)] = False
    stays[matched] = True
    return stays


def best_matching(edges: Edges) -> Edges:
    """The edges, no two with an end in common, whose overlaps have the greatest sum.

    Edges that are connected compete. Most compete with none, and the rest are solved several groups to a matrix.

    >>> best_matching(Edges(np.array([0, 0, 1]), np.array([0, 1, 0]), np.array([0.9, 0.6, 0.6]))).object.tolist()
    [1, 0]
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    if not len(edges.overlap):
        return edges
    object_node = edges.object + edges.detection.max() + 1
    graph = coo_array((np.ones(len(object_node)), (edges.detection, object_node)), shape=(object_node.max() + 1,) * 2)
    component = connected_components(graph, directed=False)[1].take(edges.detection)
    sizes = np.bincount(component)
    competes = sizes.take(component) > 1
    rivals = np.flatnonzero(competes)
    rivals, sizes = rivals.take(stable_order(component.take(rivals))), sizes[sizes > 1]
    starts, chosen = offsets(sizes), [np.flatnonzero(~competes)]
    for batch in balanced_slices(sizes, _EDGES_PER_MATRIX) if len(sizes) else ():
        these = rivals[starts[batch.start] : starts[batch.stop]]
        chosen.append(these.compress(_assigned(edges.take(these))))
    return edges.take(np.concatenate(chosen))


def _assigned(edges: Edges) -> Bools:
    """(E,) by a dense matrix, in which a pair without an edge is worth nothing."""
    from scipy.optimize import linear_sum_assignment

    row, column = (np.unique(end, return_inverse=True)[1] for end in (edges.detection, edges.object))
    worth = np.zeros((row.max() + 1, column.max() + 1))
    worth[row, column] = edges.overlap
    column_of_row = np.full(len(worth), -1)
    rows, columns = linear_sum_assignment(worth, maximize=True)
    column_of_row[rows] = columns
    assigned: Bools = column_of_row.take(row) == column
    return assigned


class ReweightedJaccard:
    """The mean of the images' scores, as if images were repeated. ``unit`` is as in ``Summary.reweighted``."""

    def __init__(self, scores: ImageScores, unit: Ints, class_count: int) -> None:
        from detect_eval.metrics.ap_plan import by_class_and_unit

        self._shape = scores.score.shape[:2]
        self._sums, self._counts = (
            [
                by_class_and_unit(scores.cls, scores.image, unit, class_count, values[at].astype(np.float64))
                for at in np.ndindex(self._shape)
            ]
            for values in (scores.score, scores.is_scored)
        )

    def by_score_threshold(self, weights: Anything) -> Floats:
        """(T, C, K, B) from (U, B) weights. With no image to average over it is 0."""
        weights = np.ascontiguousarray(weights, np.float64)
        sums, counts = (np.array([own @ weights for own in side]) for side in (self._sums, self._counts))
        return np.nan_to_num(ratio(sums, counts)).reshape(*self._shape, *sums.shape[1:])
