"""Other ways to read the two files' boxes, and which of them the evidence favours."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Floats, Ints
from detect_eval.data import Detections, GroundTruth, Reading
from detect_eval.diagnosis.sample import HIT_IOU, Evidence, Sample
from detect_eval.geometry.boxes import BOX_FORMATS, convert
from detect_eval.geometry.frames import to_pixels
from detect_eval.io.join.shapes import looks_like_corners, looks_like_fractions

_NETWORK_SIDES = (300, *range(128, 2049, 32))
_STRIDE = 32
_CORNERS = ("xyxy", "yxyx")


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
    winner, winning_fit = None, _fit(best)
    for truth_reading, found_reading in _candidates(sample, labelled, predicted, truth.reading_stated):
        other = sample.best(sample.overlaps(labelled.boxes(truth_reading), predicted.boxes(found_reading)))
        rescaled = (truth_reading.scale, found_reading.scale) != (truth.reading.scale, found.reading.scale)
        # A scale can be tuned to any small bias of an honest model, so it has to do far better. Simple causes come
        # first, and keep their place unless a later one is clearly better.
        if _fit(other) > max(1.1 * winning_fit, 2 * rescaled * _fit(best)):
            hit = np.fmax(other, best) >= HIT_IOU
            wins, losses = (int((hit & (a > b + 0.02)).sum()) for a, b in ((other, best), (best, other)))
            evidence = Evidence(wins, losses, int((best >= HIT_IOU).sum()), len(best))
            if evidence.suggestive:
                winner, winning_fit = BoxReading(truth_reading, found_reading, evidence), _fit(other)
    return winner


def _fit(best: Floats) -> float:
    """Roughly the recall, averaged over the thresholds from 0.5 up."""
    return float(np.fmax(best - (HIT_IOU - 0.05), 0).mean())


def _candidates(
    sample: Sample, labelled: Side, predicted: Side, truth_stated: bool
) -> Iterator[tuple[Reading, Reading]]:
    """One file's layout, both files' layouts, and then frames that differ."""
    found_layouts = list(_layouts(predicted))
    yield from product([labelled.reading], found_layouts[1:])
    if not truth_stated:
        for pair in product(list(_layouts(labelled))[1:], found_layouts):
            # Taking corners for sizes on both sides swells all boxes alike, which raises any model's overlaps.
            sides = zip((labelled, predicted), pair, strict=True)
            if not all(side.reading.box_format in _CORNERS and new.box_format not in _CORNERS for side, new in sides):
                yield pair
        reach = (_far_corners(labelled, labelled.reading) / labelled.size).max(0)
        if labelled.reading.scale == "pixels" and ((reach < 0.75) | (reach > 1.1)).any():  # it does not fit its images
            yield from product(_frames(labelled, labelled.reading), [predicted.reading])
    for layout in found_layouts:
        if layout.scale == "pixels":
            yield from product([labelled.reading], _frames(predicted, layout))
            yield from product([labelled.reading], _fitted_factor(sample, labelled, predicted, layout))


def _layouts(side: Side) -> Iterator[Reading]:
    """The present reading, then every other layout that the numbers allow."""
    scales = [side.reading.scale]
    if looks_like_fractions(side.written) != (side.reading.scale == "normalised"):
        scales.append("pixels" if side.reading.scale == "normalised" else "normalised")
    yield side.reading
    for scale, box_format in product(scales, BOX_FORMATS):
        other = side.reading._replace(box_format=box_format, scale=scale)
        if other != side.reading and (box_format not in _CORNERS or looks_like_corners(side.written)):
            yield other


def _far_corners(side: Side, reading: Reading) -> Floats:
    return convert(side.written, reading.box_format or "xywh", "xyxy")[:, 2:]


def _frames(side: Side, reading: Reading) -> Iterator[Reading]:
    """Network input sizes that would just hold the boxes."""
    if np.isnan(side.size).any():
        return
    reach = np.quantile(_far_corners(side, reading), 0.98, axis=0)
    aspect = np.median(side.size / side.size.max(1, keepdims=True), axis=0)
    for length in (length for length in _NETWORK_SIDES if 0.9 * reach.max() <= length <= 1.35 * reach.max()):
        width, height = (np.ceil(length * aspect / _STRIDE) * _STRIDE).astype(int)
        square = f"{length}x{length}"
        for scale in (square, f"fit:{square}", f"letterbox:{square}", f"letterbox:{width}x{height}"):
            yield reading._replace(scale=scale)


def _fitted_factor(sample: Sample, labelled: Side, predicted: Side, reading: Reading) -> Iterator[Reading]:
    """One factor for each axis: first from how far the boxes reach, then from the pairs that this brings close."""
    objects, detections = labelled.boxes(labelled.reading), predicted.boxes(reading)
    target, source = (boxes[:, :2] + boxes[:, 2:] / 2 for boxes in (objects, detections))
    with np.errstate(divide="ignore", invalid="ignore"):
        factor = np.quantile(target, 0.8, axis=0) / np.quantile(source, 0.8, axis=0)
        for least in (0.1, 0.3, 0.5):
            g, d = sample.covering(sample.overlaps(objects, detections * np.tile(factor, 2)), least)
            if len(g) < 3:
                return
            factor = np.median(target[g] / source[d], axis=0)
    if ((factor > 1e-3) & (factor < 1e4)).all():
        frame = (labelled.size / factor).round()
        if (frame == frame[0]).all() and (frame[0] >= 1).all() and (frame[0] < 1e5).all():
            # A round size within the error of the fit is more likely than the fit itself.
            snapped = np.where(
                np.abs((frame[0] / 8).round() * 8 / frame[0] - 1) < 0.004, (frame[0] / 8).round() * 8, frame[0]
            )
            yield reading._replace(scale="{:.0f}x{:.0f}".format(*snapped))
        yield reading._replace(scale="x{:.4f},{:.4f}".format(*factor))


def misread_layout(truth: GroundTruth) -> Reading | None:
    """The layout that the ground truth's own image sizes and areas show it to have, if that is not the one assumed.

    Two files with the same mistake agree with each other, so no score can reveal it.
    """
    objects, reading = truth.objects, truth.reading
    if (reading.box_format, reading.scale) != ("xywh", "pixels") or len(objects) < 10:
        return None
    rows = slice(None, None, len(objects) // 512 + 1)
    box, size = objects.box[rows], truth.images.size.take(objects.image[rows], 0)
    if looks_like_fractions(box) and (size > 8).all():
        reading, size = reading._replace(scale="normalised"), np.ones_like(size)

    def outside(box_format: str) -> float:
        corners = convert(box, box_format, "xyxy")
        return float(((corners[:, :2] < -0.02 * size) | (corners[:, 2:] > 1.02 * size)).any(1).mean())

    spills = outside("xywh") >= max(0.1, 3 / len(box))
    if looks_like_corners(box):
        given, area = objects.area[rows], np.prod(box[:, 2:] - box[:, :2], axis=1)
        area_agrees = (np.abs(given - area) <= 0.01 * area) & (np.abs(given - box[:, 2] * box[:, 3]) > 0.05 * area)
        if area_agrees.mean() > 0.8 or (spills and not outside("xyxy")):
            return reading._replace(box_format="xyxy")
    if spills and len(box) >= 20 and not outside("cxcywh"):
        return reading._replace(box_format="cxcywh")
    return reading if reading != truth.reading else None
