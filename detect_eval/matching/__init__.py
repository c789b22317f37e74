"""The one matcher.

``match`` works on a plain matrix of overlaps, for one image and one class. ``blocks.match_tables`` works on a whole
data set. Both run ``greedy.settle``.
"""

from typing import NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from detect_eval.arrays import Bools, Floats, Ints, as_floats, falling_order
from detect_eval.errors import UsageError
from detect_eval.matching.blocks import image_cap, match_tables
from detect_eval.matching.candidates import Edges
from detect_eval.matching.greedy import Roles, settle
from detect_eval.matching.matches import FP, IGNORED, TP, Matches, Pairs, lane
from detect_eval.options import MatchingRules
from detect_eval.protocols import Protocol

__all__ = ["FP", "IGNORED", "TP", "Matches", "Pairs", "image_cap", "match", "match_outcomes", "match_tables"]


class Outcomes(NamedTuple):
    """(T, D) columns, in the order of the thresholds and detections given."""

    outcome: NDArray[np.int8]  # TP, FP or IGNORED
    object: Ints  # the column of the object taken, or -1
    iou: Floats  # with that object, or NaN


def match_outcomes(
    iou: ArrayLike,
    thresholds: ArrayLike = (0.5,),
    *,
    scores: ArrayLike | None = None,
    crowd: ArrayLike | None = None,
    ignore: ArrayLike | None = None,
    **rules: Unpack[MatchingRules],
) -> Outcomes:
    """Match D detections to G objects at T thresholds.

    Args:
        iou: (D, G) overlaps.
        scores: (D,). Without them, the rows are taken to be in order of falling score.
        crowd: (G,) objects that are ignored and that any number of detections may take.
        ignore: (G,) objects that are ignored and taken once.
        rules: changes to COCO's rules, such as ``matching="argmax"`` or ``threshold_test=">"``.

    >>> match_outcomes([[0.6], [0.9]], scores=[0.3, 0.8]).outcome.tolist()  # the surer one takes the object
    [[0, 1]]
    """
    overlaps = as_floats("iou", iou)
    if overlaps.shape == (0,):
        overlaps = overlaps.reshape(0, 0)
    if overlaps.ndim != 2 or np.isnan(overlaps).any():
        raise UsageError(
            "iou must be a matrix without NaN, with a row for each detection and a column for each object."
        )
    count, objects = overlaps.shape
    score = np.zeros(count) if scores is None else as_floats("scores", scores)
    if score.shape != (count,) or np.isnan(score).any():
        raise UsageError(f"scores must be {count} numbers, one for each row of iou, and none may be NaN.")
    distinct, asked = np.unique(as_floats("thresholds", thresholds).ravel(), return_inverse=True)
    protocol = Protocol().changed(iou_thresholds=distinct, **rules)
    region, ignored = _flags(crowd, objects, "crowd"), _flags(ignore, objects, "ignore")

    if protocol.box_arithmetic == "float32":  # as the thresholds are
        overlaps = overlaps.astype(np.float32).astype(np.float64)
    order = falling_order(score)
    ranked = overlaps[order]
    d, g = np.nonzero(ranked >= protocol.least_overlaps.min())
    roles = Roles(~(region | ignored)[None], region, region, np.ones(objects, np.bool_))
    edges, taken, hit = settle(Edges(d, g, ranked[d, g]), roles, protocol)

    shape = len(asked), count
    table = Outcomes(np.full(shape, FP, np.int8), np.full(shape, -1), np.full(shape, np.nan))
    for row, threshold in enumerate(asked.tolist()):
        won = lane(taken, threshold)
        at = row, order[edges.detection[won]]
        table.outcome[at] = np.where(lane(hit, threshold)[won], TP, IGNORED)
        table.object[at], table.iou[at] = edges.object[won], edges.overlap[won]
    return table


def match(
    iou: ArrayLike,
    thresholds: ArrayLike = (0.5,),
    *,
    scores: ArrayLike | None = None,
    crowd: ArrayLike | None = None,
    ignore: ArrayLike | None = None,
    **rules: Unpack[MatchingRules],
) -> Ints:
    """(T, D) the object that each detection takes at each threshold, or -1. Arguments as in ``match_outcomes``.

    >>> match([[0.6], [0.9]], thresholds=[0.5, 0.75]).tolist()
    [[0, -1], [-1, 0]]
    """
    return match_outcomes(iou, thresholds, scores=scores, crowd=crowd, ignore=ignore, **rules).object


def _flags(values: ArrayLike | None, count: int, name: str) -> Bools:
    flags = np.zeros(count, np.bool_) if values is None else as_floats(name, values) != 0
    if flags.shape != (count,):
        raise UsageError(f"{name} must be {count} flags, one for each column of iou.")
    return flags
