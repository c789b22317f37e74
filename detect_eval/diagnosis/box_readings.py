"""Other ways to read the two files' boxes, and which of them the evidence favours."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Floats, Ints
from detect_eval.data import Detections, GroundTruth, Reading
from detect_eval.diagnosis.sample import HIT_IOU, Evidence, Sample
from detect_eval.diagnosis.scales import fitted_scales
from detect_eval.geometry.boxes import BOX_FORMATS, CORNER_FORMATS, convert
from detect_eval.geometry.frames import to_pixels
from detect_eval.io.join.shapes import looks_like_corners, looks_like_fractions


class Side(NamedTuple):
    """Some boxes of one file as it wrote them."""

    written: Floats
    size: Floats  # of each one's image
    reading: Reading

    @classmethod
    def of(cls, box: Floats, size: Floats, reading: Reading, normalised: bool) -> "Side":
        """Undo a reading. When all is ``normalised``, every image is 1 by 1."""
        size = np.ones_like(size) if normalised else size
        padding, factor = to_pixels(reading.scale or "pixels", size)
        unscaled = np.concatenate((box[:, :2] / factor + padding, box[:, 2:] / factor), 1)
        return cls(convert(unscaled, "xywh", reading.box_format or "xywh"), size, reading)

    def boxes(self, reading: Reading) -> Floats:
        xywh = convert(self.written, reading.box_format or "xywh", "xywh")
        return to_pixels(reading.scale or "pixels", self.size).boxes(xywh)


class BoxReading(NamedTuple):
    truth: Reading
    found: Reading
    evidence: Evidence


def better_box_reading(sample: Sample, truth: GroundTruth, found: Detections, best: Floats) -> BoxReading | None:
    """The reading that fits the sample best, if it beats the present one, whose (S,) overlaps are ``best``."""

    def side(table: GroundTruth | Detections, box: Floats, image: Ints) -> Side:
        return Side.of(box, truth.images.size[image], table.reading, truth.normalised)

    objects = truth.objects
    labelled = side(truth, objects.box[sample.objects], objects.image[sample.objects])
    predicted = side(found, found.box[sample.detections], found.image[sample.detections])
    misfit = _misfit(predicted.boxes(predicted.reading), predicted.size)
    winner, winning_fit = None, _fit(best)
    for truth_reading, found_reading, fitted in _candidates(sample, labelled, predicted, truth.reading_stated):
        boxes = labelled.boxes(truth_reading), predicted.boxes(found_reading)
        other = sample.best(overlaps := sample.overlaps(*boxes))
        # Simple causes come first, and keep their place unless a later one is clearly better.
        if _fit(other) <= 1.05 * winning_fit or _is_biased(*boxes, *sample.covering(overlaps, 0.35)):
            continue
        if (fitted or truth_reading != truth.reading) and _may_be_tuned(best, other):
            continue
        hit = np.fmax(other, best) >= HIT_IOU
        wins, losses = (int((hit & (a > b + 0.02)).sum()) for a, b in ((other, best), (best, other)))
        backed = found_reading.box_format in CORNER_FORMATS and _misfit(boxes[1], predicted.size) < misfit - 0.08
        evidence = Evidence(wins, losses, int((best >= HIT_IOU).sum()), len(best), backed and not fitted)
        if _fit(other) > 1.1 * _fit(best) and (evidence.decisive if fitted else evidence.suggestive):
            winner, winning_fit = BoxReading(truth_reading, found_reading, evidence), _fit(other)
    return winner


def _fit(best: Floats) -> float:
    """Roughly the recall, averaged over the thresholds from 0.5 up."""
    return float(np.fmax(best - (HIT_IOU - 0.05), 0).mean())


def _is_biased(objects: Floats, detections: Floats, g: Ints, d: Ints) -> bool:
    """Under the right reading, detections err to either side. One that merely lessens a model's bias leaves some."""
    if len(g) < 20:
        return False
    a, b = convert(objects[g], "xywh", "cxcywh"), convert(detections[d], "xywh", "cxcywh")
    errors = np.median((b - a) / np.tile(a[:, 2:], 2), axis=0)
    return bool((np.abs(errors) > (0.15, 0.15, 0.25, 0.25)).any())


def _may_be_tuned(best: Floats, other: Floats) -> bool:
    """Another scale or ground truth can suit an honest model's bias, so it must do far better than nudge boxes."""
    was_near = (best >= 0.25).sum() >= 0.7 * (other >= 0.25).sum()
    return _fit(other) < 2 * _fit(best) or bool(was_near and np.median(other[other >= 0.25]) < 0.7)


def _candidates(
    sample: Sample, labelled: Side, predicted: Side, truth_stated: bool
) -> Iterator[tuple[Reading, Reading, bool]]:
    """One file's layout, both files' layouts, and then scales, which are marked as fitted."""
    sides, rows = (labelled, predicted), (sample.pair_object, sample.pair_detection)
    present = [side.boxes(side.reading) for side in sides]
    # Either file may explain a difference between them. The one that fits the images worse is blamed first.
    misfit = [_misfit(box, side.size) for box, side in zip(present, sides, strict=True)]
    suspects = (1,) if truth_stated else (0, 1) if misfit[0] > misfit[1] else (1, 0)
    layouts = [list(_layouts(side)) for side in sides]

    def changed(at: int, reading: Reading, fitted: bool) -> tuple[Reading, Reading, bool]:
        return (labelled.reading, reading, fitted) if at else (reading, predicted.reading, fitted)

    yield from (changed(at, layout, False) for at in suspects for layout in layouts[at][1:])
    for pair in product(() if truth_stated else layouts[0][1:], layouts[1][1:]):
        # Taking corners for sizes on both sides swells all boxes alike, which raises any model's overlaps.
        changes = zip(sides, pair, strict=True)
        if not all(looks_like_corners(side.written) and new.box_format not in CORNER_FORMATS for side, new in changes):
            yield *pair, False
    for at in suspects[: 2 if misfit[0] > 0.15 else suspects.index(1) + 1]:
        for layout in layouts[at]:
            if layout.scale == "pixels" and layout.box_format != "yxhw":
                box, other = sides[at].boxes(layout), 1 - at
                scales = fitted_scales(box, rows[at], present[other], rows[other], sides[other].size)
                yield from (changed(at, layout._replace(scale=scale), True) for scale in scales)


def _misfit(box: Floats, size: Floats) -> float:
    """How far, as a logarithm, the reach of the boxes is from the edges of their images; 0 without sizes."""
    reach = np.quantile((box[:, :2] + box[:, 2:]) / size, 0.95, axis=0)
    return float(np.abs(np.log(np.clip(np.nan_to_num(reach, nan=1), 1e-9, None) / 0.97)).max())


def _layouts(side: Side) -> Iterator[Reading]:
    """The present reading, then every other layout that the numbers allow."""
    scales = [side.reading.scale]
    if looks_like_fractions(side.written) != (side.reading.scale == "normalised"):
        scales.append("pixels" if side.reading.scale == "normalised" else "normalised")
    yield side.reading
    for scale, box_format in product(scales, BOX_FORMATS):
        other = side.reading._replace(box_format=box_format, scale=scale)
        if other != side.reading and (box_format not in CORNER_FORMATS or looks_like_corners(side.written)):
            yield other
