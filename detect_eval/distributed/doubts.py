"""The warnings about all detections together, from what the shards' outlines say of them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from detect_eval.arrays import Ints
from detect_eval.data import Detections, GroundTruth
from detect_eval.diagnosis import input_warnings
from detect_eval.distributed.shards import Outline
from detect_eval.errors import counted

_ENOUGH_FOR_AN_IMAGE = 20  # from here on, more detections an image change no warning
_ENOUGH_SCORES = 4096


def duplicates_in(found: Detections) -> int:
    """Copies share an image, so the counts of the owners add up."""
    return input_warnings._repeats(found.image, found.cls, found.box, found.score) if len(found) else 0


def detection_warnings(
    header: Detections, truth: GroundTruth, outlines: Sequence[Outline], image_sizes: Ints, duplicates: int
) -> list[str]:
    total, covered = int(image_sizes.sum()), np.flatnonzero(image_sizes)
    if not total:
        return input_warnings.detection_warnings(header, truth)
    warnings: list[str | None] = []
    if negative := [outline for outline in outlines if outline.negative]:
        warnings.append(
            f"{counted(sum(outline.negative for outline in negative), 'detection')} with a negative width or height "
            f"(the first is record {negative[0].first_negative + 1} of {negative[0].header.source}) can match nothing. "
            "Check how the export computes sizes."
        )
    if duplicates:
        warnings.append(
            f"{counted(duplicates, 'detection')} duplicate another (same image, class, box and score) and count as "
            "false positives. A multi-GPU sampler that pads its last batch does this, and so does giving a shard twice."
        )
    # Each remaining check reads one column, so a thinned copy of that column stands in for it.
    image = np.repeat(covered.astype(np.int32), min(total // len(covered), _ENOUGH_FOR_AN_IMAGE))
    warnings.append(input_warnings._few_images(replace(header, image=image), truth))
    score = _sampled_scores([outline for outline in outlines if len(outline.scores)], total)
    warnings.append(input_warnings._odd_scores(replace(header, image=np.zeros(len(score), np.int32), score=score)))
    return [f"{header.source}: {warning}" for warning in warnings if warning]


def _sampled_scores(outlines: Sequence[Outline], total: int) -> np.ndarray:
    """Each shard in proportion to its size, with the lowest and the highest score among them."""
    samples = [outline.scores[:-2] for outline in outlines]
    weights = [np.full(len(s), o.class_sizes.sum() / len(s)) for s, o in zip(samples, outlines, strict=True)]
    count, scores = min(total, _ENOUGH_SCORES), np.concatenate(samples)
    at = np.searchsorted(np.cumsum(np.concatenate(weights)), (np.arange(count) + 0.5) * total / count)
    drawn = np.sort(scores.take(at, mode="clip"))
    drawn[0], drawn[-1] = min(o.scores[-2] for o in outlines), max(o.scores[-1] for o in outlines)
    return drawn
