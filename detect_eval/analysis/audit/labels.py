"""The checks of one split's objects and images that need no picture."""

from collections.abc import Hashable, Iterable, Iterator, Mapping

import numpy as np

from detect_eval.analysis.audit.findings import Cases, Kind, Places, listed_objects
from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.data import GroundTruth
from detect_eval.diagnosis.label_faults import Pairs, box_faults, is_in_pixels, regions, sides_in_pixels
from detect_eval.errors import quoted
from detect_eval.geometry.boxes import convert
from detect_eval.io.faulty_truth import Faults, Refusal

_LONGEST_RATIO = 50
_MASK_SLACK_PIXELS, _MASK_SLACK_OF_BOX = 2, 0.1


def label_cases(split: int, truth: GroundTruth, refused: Mapping[Refusal, Faults]) -> Iterator[Cases]:
    for kind, details in refused.items():
        yield listed_objects(kind, split, truth, details)
    stand_ins = [*refused.get("broken_shape", ()), *refused.get("empty_box", ())]
    yield from _box_cases(split, truth, stand_ins)
    if truth.objects.segmentation is not None:
        yield from _mask_cases(split, truth, stand_ins)
    yield _repeated_ids(split, truth)
    yield _repeated_images(split, truth)


def size_text(size: Floats) -> str:
    return "{:g} by {:g}".format(*np.round(size, 4))


def _box_cases(split: int, truth: GroundTruth, stand_ins: list[int]) -> Iterator[Cases]:
    objects, faults = truth.objects, box_faults(truth)

    def of_objects(kind: Kind, rows: Ints, size_of: Floats, noun: str) -> Cases:
        rows = np.setdiff1d(rows, stand_ins, assume_unique=True)

        def detail(case: int) -> str:
            size = size_of[rows[case]]
            if np.isnan(size).any():
                return "it is not within 0 and 1" if truth.normalised else "it begins before 0"
            return f"the {noun} is {size_text(size)}"

        return Cases(kind, (Places.of_objects(split, truth, rows),), detail)

    def of_pairs(kind: Kind, pairs: Pairs) -> Cases:
        sides = tuple(Places.of_objects(split, truth, rows) for rows in (pairs.first, pairs.second))
        return Cases(kind, sides, lambda case: f"IoU {pairs.overlap[case]:.2f}")

    image_size, pixels = truth.images.size.take(objects.image, 0), sides_in_pixels(truth)
    sides = np.where(np.isnan(pixels), objects.box[:, 2:], pixels)
    yield of_objects("outside_image", faults.outside, image_size, "image")
    yield of_objects("empty_box", faults.empty, sides, "box")
    yield of_objects("extreme_box", _extreme_rows(truth, sides, ~np.isnan(pixels[:, 0])), sides, "box")
    yield of_pairs("near_duplicate", faults.duplicates)
    yield of_pairs("conflicting_classes", faults.conflicts)


def _extreme_rows(truth: GroundTruth, sides: Floats, are_pixels: Bools) -> Ints:
    width, height = sides.T
    shorter, longer = np.minimum(width, height), np.maximum(width, height)
    is_extreme = longer >= _LONGEST_RATIO * shorter
    if not truth.account.exact_polygons:
        is_extreme |= are_pixels & ((shorter <= 1) | (longer <= 2))
    return np.flatnonzero(is_extreme & (shorter > 0) & ~regions(truth.objects))


def _mask_cases(split: int, truth: GroundTruth, stand_ins: list[int]) -> Iterator[Cases]:
    from detect_eval.geometry.segmentation import sound_bounds

    objects = truth.objects
    assert objects.segmentation is not None
    size = truth.images.size.take(objects.image, 0)
    bounds, faults = sound_bounds(objects.segmentation, np.arange(len(objects)), size)
    yield listed_objects("broken_shape", split, truth, faults)

    mask, box = convert(bounds, "xywh", "xyxy"), convert(objects.box, "xywh", "xyxy")
    beyond = np.maximum(box[:, :2] - mask[:, :2], mask[:, 2:] - box[:, 2:])
    slack = np.maximum(_MASK_SLACK_OF_BOX * objects.box[:, 2:], _MASK_SLACK_PIXELS * is_in_pixels(truth))
    is_astray = (beyond > slack).any(1) & (bounds[:, 2:] > 0).all(1) & (objects.box[:, 2:] > 0).all(1)
    rows = np.setdiff1d(np.flatnonzero(is_astray), stand_ins, assume_unique=True)

    def detail(case: int) -> str:
        return f"the mask reaches {beyond[rows[case]].max():.3g} beyond the box"

    yield Cases("mask_outside_box", (Places.of_objects(split, truth, rows),), detail)


def _repeats(keys: Iterable[Hashable]) -> tuple[Ints, Ints]:
    """For each key that was seen before: where it first stood, and where it stands again. Blank keys never repeat."""
    keys, first = list(keys), dict[Hashable, int]()
    pairs = []
    if len(set(keys)) < len(keys):
        pairs = [(seen, at) for at, key in enumerate(keys) if (seen := first.setdefault(key, at)) != at]
    earlier, later = np.array([pair for pair in pairs if keys[pair[0]] not in (None, "")], np.intp).reshape(-1, 2).T
    return earlier, later


def _repeated_ids(split: int, truth: GroundTruth) -> Cases:
    given = [] if truth.objects.ids is None else truth.objects.ids.tolist()
    ids = [id if isinstance(id, int | str) else None for id in given]
    pairs = _repeats(ids)
    sides = tuple(Places.of_objects(split, truth, rows) for rows in pairs)
    return Cases("repeated_id", sides, lambda case: f"both have the id {quoted(ids[pairs[0][case]])}")


def _repeated_images(split: int, truth: GroundTruth) -> Cases:
    pairs = _repeats(truth.images.names)

    def detail(case: int) -> str:
        return "under the ids {} and {}".format(*(quoted(truth.images.ids[images[case]]) for images in pairs))

    return Cases("repeated_image", tuple(Places.of_images(split, images) for images in pairs), detail)
