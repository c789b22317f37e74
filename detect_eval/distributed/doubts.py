"""The warnings about all detections together, from what the shards' outlines say of them."""

from collections.abc import Sequence

import numpy as np

from detect_eval.arrays import Floats, Ints
from detect_eval.data import Detections, GroundTruth
from detect_eval.diagnosis import input_warnings
from detect_eval.distributed.shards import Outline

_ENOUGH_SCORES = 4096


def detection_warnings(
    header: Detections, truth: GroundTruth, outlines: Sequence[Outline], image_sizes: Ints, duplicates: int
) -> list[str]:
    total, covered = int(image_sizes.sum()), np.flatnonzero(image_sizes)
    if not total:
        return input_warnings.detection_warnings(header, truth)
    warnings: list[str | None] = []
    if negative := [outline for outline in outlines if outline.negative]:
        first = f"record {negative[0].first_negative + 1} of {negative[0].header.source}"
        warnings.append(input_warnings.negative_sizes(sum(outline.negative for outline in negative), first))
    score = _sampled_scores([outline for outline in outlines if len(outline.scores)], total)
    warnings += [
        input_warnings.duplicates(duplicates),
        input_warnings.few_images(covered, total, truth),
        input_warnings.odd_scores(score),
    ]
    return [f"{header.source}: {warning}" for warning in warnings if warning]


def _sampled_scores(outlines: Sequence[Outline], total: int) -> Floats:
    """Each shard in proportion to its size, with the lowest and the highest score among them."""
    samples = [outline.scores[:-2] for outline in outlines]
    weights = [np.full(len(s), o.class_sizes.sum() / len(s)) for s, o in zip(samples, outlines, strict=True)]
    count, scores = min(total, _ENOUGH_SCORES), np.concatenate(samples)
    at = np.searchsorted(np.cumsum(np.concatenate(weights)), (np.arange(count) + 0.5) * total / count)
    drawn = np.sort(scores.take(at, mode="clip"))
    drawn[0], drawn[-1] = min(o.scores[-2] for o in outlines), max(o.scores[-1] for o in outlines)
    return drawn
