"""Detections as they are scored without scores: all of them count, also those with labels that the truth lacks."""

from dataclasses import replace

import numpy as np

from detect_eval.arrays import Bools, Floats
from detect_eval.data import OTHER_LABELS, Classes, Detections, GroundTruth
from detect_eval.errors import code_of
from detect_eval.metrics.counts import score_rule

_ONLY_WITH_SCORES = ("equal-scores", "high-scores", "unknown-classes")  # codes of warnings


def without_scores(found: Detections, threshold: float | Floats | None, why: str = "as stated") -> Detections:
    """Those at or above a score threshold, which is one number or (K,), with their scores forgotten."""
    if not found.has_scores:
        return found
    kept, note = "", "scores not used"
    if threshold is not None and len(found):
        # A label that the truth lacks has no threshold of its own, and meets the lowest.
        least = np.append(threshold, np.min(threshold)).take(found.cls if np.ndim(threshold) else 0)
        found = found.take(np.flatnonzero(found.score >= least))
        kept = f"{score_rule(threshold)}, {why}"
        note = f"kept the {len(found):,} at {kept}"
    account = replace(found.account, has_scores=False, kept_scores=kept, notes=(*found.account.notes, note))
    warnings = tuple(own for own in found.warnings if code_of(own) not in _ONLY_WITH_SCORES)
    return replace(found, score=np.ones(len(found)), account=account, warnings=warnings)


def with_other_labels(truth: GroundTruth, chosen: Bools | None) -> tuple[GroundTruth, Bools | None]:
    """With a last class that no object has, for the labels that it lacks. A choice of classes leaves that out."""
    classes = truth.classes
    if classes.has_other_labels:
        return truth, chosen
    fields = {name: [*values, None] for name, values in classes.fields.items()}
    more = Classes([*classes.ids, OTHER_LABELS], [*classes.names, OTHER_LABELS], fields)
    return replace(truth, classes=more), None if chosen is None else np.append(chosen, False)


def in_other_labels(found: Detections, truth: GroundTruth) -> Detections:
    """With each unknown class in the last of a ground truth from ``with_other_labels``."""
    return replace(found, cls=np.where(found.cls < 0, len(truth.classes) - 1, found.cls).astype(found.cls.dtype))
