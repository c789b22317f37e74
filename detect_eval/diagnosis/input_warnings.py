"""What in a file makes a correct number mislead, whatever the protocol."""

import numpy as np

from detect_eval.arrays import Floats, Ints, run_starts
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
    if 2 * (thin := area < size / 25).sum() > len(objects):  # a few masks are that thin, but not most
        wrong |= thin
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
            f"{truth.source}: has {counted(count, 'duplicate annotation')} (same image, class and box as another). "
            "Each copy counts as an object to be found, which lowers recall."
        )
    return warnings


def detection_warnings(found: Detections, truth: GroundTruth) -> list[str]:
    if not len(found):
        return [f"{found.source}: holds no detections, so every class that has objects scores 0."]
    warnings: list[str | None] = []
    if min(found.box[:, 2].min(), found.box[:, 3].min()) < 0:
        negative = (found.box[:, 2:] < 0).any(1)
        warnings.append(negative_sizes(int(negative.sum()), f"record {negative.argmax() + 1}"))
    covered = found.image.take(run_starts(found.image))
    warnings += [duplicates(duplicate_count(found)), few_images(covered, len(found), truth), odd_scores(found.score)]
    return [f"{found.source}: {warning}" for warning in warnings if warning]


def negative_sizes(count: int, first: str) -> str:
    return (
        f"{counted(count, 'detection')} with a negative width or height (the first is {first}) can match nothing. "
        "Check how the export computes sizes."
    )


def duplicate_count(found: Detections) -> int:
    return _repeats(found.image, found.cls, found.box, found.score)


def duplicates(count: int) -> str | None:
    if not count:
        return None
    return (
        f"{counted(count, 'duplicate detection')} (same image, class, box and score as another) may count as false "
        "positives. A multi-GPU sampler that pads its last batch does this, and so does giving a shard twice."
    )


def _repeats(image: Ints, cls: Ints, box: Floats, score: Floats | None = None) -> int:
    """How many rows equal an earlier one. A large table is counted only if a share of it, chosen by value, has any."""

    def count(rows: Ints | slice) -> int:
        columns = [image[rows], cls[rows], *box[rows].T, *([] if score is None else [score[rows]])]
        mixed = np.zeros(len(columns[0]), np.uint64)
        for column in columns:
            mixed = (mixed ^ column.astype(np.float64).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
            mixed ^= mixed >> np.uint64(29)
        mixed = np.sort(mixed[cls[rows] >= 0])
        return len(mixed) - len(run_starts(mixed))

    if len(image) > _ROWS_TO_LOOK_AT:
        share = max(_ROWS_TO_LOOK_AT // 2 / len(image), 1 / 32)
        spread = (box[:, 0] if score is None else score).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        if not count(np.flatnonzero(spread <= np.uint64(share * 2**64))):
            return 0
    return count(slice(None))


def few_images(with_detections: Ints, total: int, truth: GroundTruth) -> str | None:
    labelled, covered = np.zeros((2, len(truth.images)), np.bool_)
    labelled[truth.objects.image] = True
    covered[with_detections] = True
    bare = np.flatnonzero(labelled & ~covered)
    # A detector that writes many boxes an image writes some for every image.
    tolerated = 0.02 if total >= 20 * covered.sum() else 0.15
    if len(bare) <= max(tolerated * labelled.sum(), 1 if covered.sum() > 2 else 0):
        return None
    return (
        f"{len(bare):,} of the {labelled.sum():,} images that hold objects have no detections "
        f"({listed(map(truth.images.title, bare[:3].tolist()))}{', ...' * (len(bare) > 3)}), and their objects count "
        "as missed. If the run covered only part of the set, score that part with --only-images."
    )


def odd_scores(score: Floats) -> str | None:
    low, high = score.min(), score.max()
    if low == high and len(score) > 1:
        return f"every score is equal ({low:g}), so AP depends on the order of the detections. Export real scores."
    if len(score) < 50:
        return None
    sample = score[:: len(score) // 512 + 1]
    if (sample == high).mean() > 0.5:
        return f"most scores are equal ({high:g}), so AP depends on the order of the detections. Export more digits."
    if low >= _HIGH_CUT * (100 if 10 < high <= 100 else 1) and (high <= 1 or 10 < high <= 100):
        return (
            f"the lowest score is {low:.3g}, so the detections look already cut at a threshold. That lowers AP and AR; "
            "published figures keep scores down to about 0.001."
        )
    return None
