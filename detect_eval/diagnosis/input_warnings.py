"""What in a file makes a correct number mislead, whatever the protocol."""

import numpy as np

from detect_eval.arrays import Ints, run_starts
from detect_eval.data import Detections, GroundTruth
from detect_eval.errors import counted, listed

_ROWS_TO_LOOK_AT = 1 << 13
_HIGH_CUT = 0.2  # evaluation runs keep scores down to 0.001 or 0.05; deployments cut at 0.25 or more


def truth_warnings(truth: GroundTruth) -> list[str]:
    objects = truth.objects
    width, height = objects.box[:, 2], objects.box[:, 3]
    size, area = width * height, objects.area
    # A mask fills part of its box, but not a thousandth of it, and exceeds it only by rounding.
    wrong = (area > 1.5 * (width + 2) * (height + 2)) | ((area < size / 1000) & (size >= 4) & (area <= 1))
    warnings = []
    if (count := int(wrong.sum())) > len(objects) // 200:
        row = int(wrong.argmax())
        warnings.append(
            f"{truth.source}: the area of {counted(count, 'object')} contradicts its box (record {row + 1} has area "
            f"{area[row]:g} and a box of {width[row]:g} by {height[row]:g}). Results by size use the area as given, "
            "as pycocotools does. Remove the field to use the box instead."
        )
    if (count := int((size == 0).sum())) and objects.keypoints is None:
        warnings.append(f"{truth.source}: {counted(count, 'object')} with no width or height can never be found.")
    if count := _repeats(objects.image, objects.cls, objects.box):
        warnings.append(
            f"{truth.source}: {counted(count, 'annotation')} duplicate another (same image, class and box). "
            "Each copy counts as an object to be found, which lowers recall."
        )
    return warnings


def detection_warnings(found: Detections, truth: GroundTruth) -> list[str]:
    if not len(found):
        return [f"{found.source}: holds no detections, so every class that has objects scores 0."]
    warnings = [_negative_sizes(found), _duplicates(found), _few_images(found, truth), _odd_scores(found)]
    return [f"{found.source}: {warning}" for warning in warnings if warning]


def _negative_sizes(found: Detections) -> str | None:
    if min(found.box[:, 2].min(), found.box[:, 3].min()) >= 0:
        return None
    negative = (found.box[:, 2:] < 0).any(1)
    return (
        f"{counted(int(negative.sum()), 'detection')} with a negative width or height (the first is record "
        f"{negative.argmax() + 1}) can match nothing. Check how the export computes sizes."
    )


def _duplicates(found: Detections) -> str | None:
    count = _repeats(found.image, found.cls, found.box, found.score)
    return (
        f"{counted(count, 'detection')} duplicate another (same image, class, box and score) and count as false "
        "positives. A multi-GPU sampler that pads its last batch does this, and so does giving a shard twice."
        if count
        else None
    )


def _repeats(image: Ints, cls: Ints, box: np.ndarray, score: np.ndarray | None = None) -> int:
    """How many rows equal an earlier one. A large table is counted only if a share of it, chosen by value, has any."""

    def count(rows: Ints | slice) -> int:
        columns = [image[rows], cls[rows], *box[rows].T, *([] if score is None else [score[rows]])]
        mixed = np.zeros(len(columns[0]), np.uint64)
        for column in columns:
            mixed = (mixed ^ column.astype(np.float64).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
            mixed ^= mixed >> np.uint64(29)
        mixed = np.sort(mixed[cls[rows] >= 0])
        return len(mixed) - len(run_starts(mixed))

    share = max(_ROWS_TO_LOOK_AT // 2 / len(image), 1 / 32)
    if len(image) > _ROWS_TO_LOOK_AT:
        spread = (box[:, 0] if score is None else score).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        if not count(np.flatnonzero(spread <= np.uint64(share * 2**64))):
            return 0
    return count(slice(None))


def _few_images(found: Detections, truth: GroundTruth) -> str | None:
    labelled, covered = np.zeros((2, len(truth.images)), np.bool_)
    labelled[truth.objects.image] = True
    covered[found.image.take(run_starts(found.image))] = True
    bare = np.flatnonzero(labelled & ~covered)
    # A detector that writes many boxes an image writes some for every image.
    tolerated = 0.02 if len(found) >= 20 * covered.sum() else 0.15
    if len(bare) <= max(tolerated * labelled.sum(), 1 if covered.sum() > 2 else 0):
        return None
    return (
        f"{len(bare):,} of the {labelled.sum():,} images that hold objects have no detections "
        f"({listed(map(truth.images.title, bare[:3].tolist()))}{', ...' * (len(bare) > 3)}), and their objects count "
        "as missed. If the run covered only part of the set, score that part with --only-images."
    )


def _odd_scores(found: Detections) -> str | None:
    low, high = found.score.min(), found.score.max()
    if low == high and len(found) > 1:
        return f"every score is equal ({low:g}), so AP depends on the order of the detections. Export real scores."
    if len(found) < 50:
        return None
    sample = found.score[:: len(found) // 512 + 1]
    if (sample == high).mean() > 0.5:
        return f"most scores are equal ({high:g}), so AP depends on the order of the detections. Export more digits."
    if low >= _HIGH_CUT * (100 if 10 < high <= 100 else 1) and (high <= 1 or 10 < high <= 100):
        return (
            f"the lowest score is {low:.3g}, so the detections look already cut at a threshold. That lowers AP and AR; "
            "published figures keep scores down to about 0.001."
        )
    return None
