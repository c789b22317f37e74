"""Other ways to read the two files' boxes, and which of them the evidence favours."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.data import Detections, GroundTruth, Reading
from detect_eval.diagnosis.sample import HIT_IOU, Evidence, Sample, draw_sample, fit
from detect_eval.geometry import rotated
from detect_eval.geometry.boxes import BOX_FORMATS, CORNER_FORMATS, convert
from detect_eval.geometry.frames import PATCH, to_pixels
from detect_eval.io.shape_columns import looks_like_corners, looks_like_fractions

# The frames of vision-language models, with the usual limits on the tokens of an image.
_OF_LANGUAGE_MODELS = (
    *("1000x1000", "smart-resize", "pixels"),
    *(f"smart-resize:{tokens * PATCH**2}" for tokens in (1280, 256, 512, 640, 768, 1024, 2048, 2560, 4096, 5120, 8192)),
)
_CLEARLY_BETTER = 1.05  # times the fit
_NEAR_IOU = 0.25
_TOUCHING_IOU = 0.02  # a long box across its object has more
_PAST_THE_EDGE = 0.05  # as a logarithm; honest boxes stick out a little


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


def better_box_reading(truth: GroundTruth, found: Detections, layouts_only: bool = False) -> BoxReading | None:
    """The reading that fits a sample best, if it beats the present one.

    With ``layouts_only``, the ground truth stands as it is and no scale is fitted.
    """

    def side(table: GroundTruth | Detections, box: Floats, image: Ints) -> Side:
        return Side.of(box, truth.images.size[image], table.reading, truth.normalised)

    sample, objects = draw_sample(truth, found), truth.objects
    if not len(sample.objects):
        return None
    labelled = side(truth, objects.box[sample.objects], objects.image[sample.objects])
    predicted = side(found, found.box[sample.detections], found.image[sample.detections])
    readings: Iterator[tuple[Reading, Reading, bool]]
    if layouts_only:
        readings = ((truth.reading, layout, False) for layout in list(_layouts(predicted))[1:])
    else:
        readings = _candidates(sample, labelled, predicted, bool(truth.stated.box_format or truth.stated.scale))

    present = sample.best(sample.iou)
    winner, winning_fit = None, fit(present)
    for truth_reading, found_reading, is_fitted in readings:
        if _flatters_any_model(labelled, predicted, (truth_reading.box_format, found_reading.box_format)):
            continue
        boxes = labelled.boxes(truth_reading), predicted.boxes(found_reading)
        other = sample.best(overlaps := sample.overlaps(*boxes))
        # Simple causes come first, and keep their place unless a later one is clearly better.
        if fit(other) <= _CLEARLY_BETTER * winning_fit or _is_biased(*boxes, *sample.covering(overlaps, 0.35)):
            continue
        if is_fitted and _may_be_tuned(present, other):
            continue
        evidence = Evidence.of_overlaps(present, other)
        if evidence.significant if is_fitted else evidence.suggestive:
            winner, winning_fit = BoxReading(truth_reading, found_reading, evidence), fit(other)
    return winner


def better_grid(truth: GroundTruth, found: Detections, sample: Sample) -> BoxReading | None:
    """The usual frame of a language model that fits best, if it beats the present one and finds the objects well.

    Two limits on tokens may give frames only 2% apart. The wrong one still finds most objects, but costs much F1.
    """
    rows = sample.detections
    predicted = Side.of(found.box[rows], truth.images.size[found.image[rows]], found.reading, truth.normalised)
    readings = [found.reading._replace(scale=scale) for scale in _OF_LANGUAGE_MODELS]
    overlaps = [sample.overlaps(truth.objects.box[sample.objects], predicted.boxes(reading)) for reading in readings]
    winner = int(np.argmax([fit(sample.best(own)) for own in overlaps]))

    present, other = sample.best(sample.iou), sample.best(overlaps[winner])
    evidence = Evidence.of_overlaps(present, other)
    is_better = evidence.suggestive and fit(other) > _CLEARLY_BETTER * fit(present)
    is_well_found = sample._replace(iou=overlaps[winner]).is_well_found
    return BoxReading(truth.reading, readings[winner], evidence) if is_better and is_well_found else None


def reread(truth: GroundTruth, reading: Reading) -> GroundTruth:
    """The ground truth with its boxes under another reading."""
    if reading == truth.reading:
        return truth
    objects = truth.objects
    box = Side.of(objects.box, truth.images.size[objects.image], truth.reading, truth.normalised).boxes(reading)
    return replace(truth, objects=replace(objects, box=box, far_corner=None), reading=reading)


def _flatters_any_model(labelled: Side, predicted: Side, layouts: tuple[str | None, str | None]) -> bool:
    """Whether a change to these two layouts would raise the overlaps also of files that were read rightly."""
    present = labelled.reading.box_format, predicted.reading.box_format
    if (present, layouts) == (("xywh", "xywh"), ("cxcywh", "cxcywh")):  # it halves the effect of errors in size
        return True
    # Taking corners for sizes on both sides swells all boxes alike.
    gives_up_corners = set(layouts).isdisjoint(CORNER_FORMATS) and not set(present).isdisjoint(CORNER_FORMATS)
    return gives_up_corners and looks_like_corners(labelled.written) and looks_like_corners(predicted.written)


def _is_biased(objects: Floats, detections: Floats, g: Ints, d: Ints) -> bool:
    """Under the right reading, detections err to either side. One that merely lessens a model's bias leaves some."""
    if len(g) < 20:
        return False
    a, b = convert(objects[g], "xywh", "cxcywh"), convert(detections[d], "xywh", "cxcywh")
    errors = np.median((b - a) / np.tile(a[:, 2:], 2), axis=0)
    return bool((np.abs(errors) > (0.15, 0.15, 0.25, 0.25)).any())


def _may_be_tuned(present: Floats, other: Floats) -> bool:
    """A scale can be fitted to the bias of an honest model, so it must do far better than nudge boxes."""
    was_near = (present >= _NEAR_IOU).sum() >= 0.7 * (other >= _NEAR_IOU).sum()
    return fit(other) < 2 * fit(present) or bool(was_near and np.median(other[other >= _NEAR_IOU]) < 0.7)


def _candidates(
    sample: Sample, labelled: Side, predicted: Side, truth_stated: bool
) -> Iterator[tuple[Reading, Reading, bool]]:
    """One file's layout, both files' layouts, and then scales, which are marked as fitted."""
    sides, rows = (labelled, predicted), (sample.pair_object, sample.pair_detection)
    present = [side.boxes(side.reading) for side in sides]
    is_truth_first = _truth_fits_worse(*(_reach(box, side.size) for box, side in zip(present, sides, strict=True)))
    suspects = (1,) if truth_stated else (0, 1) if is_truth_first else (1, 0)
    layouts = [list(_layouts(side)) for side in sides]

    def changed(at: int, reading: Reading, fitted: bool) -> tuple[Reading, Reading, bool]:
        return (labelled.reading, reading, fitted) if at else (reading, predicted.reading, fitted)

    yield from (changed(at, layout, False) for at in suspects for layout in layouts[at][1:])
    yield from ((*pair, False) for pair in product(() if truth_stated else layouts[0][1:], layouts[1][1:]))
    if predicted.reading.scale in _OF_LANGUAGE_MODELS:
        yield from (changed(1, predicted.reading._replace(scale=scale), True) for scale in _OF_LANGUAGE_MODELS)
    for at in suspects[: suspects.index(1) + 1]:  # the ground truth is rescaled only if it is blamed first
        for layout in layouts[at]:
            if layout.scale == "pixels" and layout.box_format != "yxhw":
                box, other = sides[at].boxes(layout), 1 - at
                scales = fitted_scales(box, rows[at], present[other], rows[other], sides[other].size)
                yield from (changed(at, layout._replace(scale=scale), True) for scale in scales)


def _reach(box: Floats, size: Floats) -> Floats:
    """(2,) how far the boxes reach across and down their images, as logarithms: 0 at the edge, and without sizes."""
    reach = np.quantile((box[:, :2] + box[:, 2:]) / size, 0.95, axis=0)
    return np.asarray(np.log(np.clip(np.nan_to_num(reach, nan=1), 1e-9, None)))


def _truth_fits_worse(truth_reach: Floats, found_reach: Floats) -> bool:
    """Either file may explain a difference between them. Objects may keep to the middle, but must be in the image."""
    only_detections_leave = found_reach.max() > _PAST_THE_EDGE and truth_reach.max() <= 0
    return bool(np.abs(truth_reach).max() > np.abs(found_reach).max() and not only_detections_leave)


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


class OwnReading(NamedTuple):
    reading: Reading
    is_proven: bool  # as read, the file contradicts itself


def own_reading(truth: GroundTruth) -> OwnReading | None:
    """The layout that the ground truth's own areas and image sizes speak for, if that is not the one assumed.

    Two files with the same mistake agree with each other, so no score can reveal it.
    """
    objects, reading = truth.objects, truth.reading
    is_assumed = (reading.box_format, reading.scale) == ("xywh", "pixels") and not any(truth.stated.of_boxes)
    if not is_assumed or len(objects) < 10:
        return None
    rows = slice(None, None, len(objects) // 512 + 1)
    box, size = objects.box[rows], truth.images.size.take(objects.image[rows], 0)
    if looks_like_fractions(box) and (size > 8).all():
        reading, size = reading._replace(scale="normalised"), np.ones_like(size)
    spills = _outside(box, "xywh", size)
    if spills.mean() >= 0.1 and spills.sum() >= 5 and not _outside(box, "cxcywh", size).any():
        return OwnReading(reading._replace(box_format="cxcywh"), False)
    if looks_like_corners(box):
        given, area = objects.area[rows], np.prod(box[:, 2:] - box[:, :2], axis=1)
        area_agrees = (np.abs(given - area) <= 0.01 * area) & (np.abs(given - box[:, 2] * box[:, 3]) > 0.05 * area)
        fitting = [layout for layout in CORNER_FORMATS if not _outside(box, layout, size).any()]
        # An amodal box may reach far past the edge, but its centre stays in the picture.
        centres_leave = ((box[:, :2] + box[:, 2:] / 2) > size).any(1).mean() >= 0.1
        if area_agrees.mean() > 0.8 or (fitting and centres_leave):
            return OwnReading(reading._replace(box_format=(*fitting, "xyxy")[0]), True)
        if fitting and spills.mean() >= 0.4:
            return OwnReading(reading._replace(box_format=fitting[0]), False)
    return OwnReading(reading, False) if reading != truth.reading else None


def _outside(box: Floats, box_format: str, size: Floats) -> Bools:
    """The boxes that reach past their image by more than rounding."""
    corners, slack = convert(box, box_format, "xyxy"), 0.02 * size
    return np.asarray(((corners[:, :2] < -slack) | (corners[:, 2:] > size + slack)).any(1))


def under_angle(corners: Floats, present: str, other: str) -> Floats:
    """(N, 4, 2) rotated boxes, had their angles been read as another kind. Whole turns are lost in the corners."""
    centre = corners.mean(1, keepdims=True)
    along_x, along_y = (corners[:, 1] - corners[:, 0]).T
    turn = np.arctan2(along_y, along_x)[:, None] * (rotated.ANGLES[other] / rotated.ANGLES[present] - 1)
    x, y = np.moveaxis(corners - centre, 2, 0)
    return np.asarray(centre + np.stack((x * np.cos(turn) - y * np.sin(turn), x * np.sin(turn) + y * np.cos(turn)), 2))


class AngleReading(NamedTuple):
    of_detections: bool  # or else of the ground truth
    angle: str
    evidence: Evidence


def better_angle(truth: GroundTruth, found: Detections, sample: Sample) -> AngleReading | None:
    """The kind of one side's angles under which the rotated boxes fit best, if it beats the present one."""
    # In the wrong unit, a long box may lie across its object, so one that nothing hits takes the nearest there is.
    g, d = sample.covering(sample.iou, np.clip(sample.best(sample.iou), _TOUCHING_IOU, HIT_IOU))
    labelled = rotated.stated_corners(truth.objects.take(sample.objects[g]), lambda row: truth.source)
    predicted = rotated.stated_corners(found.take(sample.detections[d]), lambda row: found.source)
    are_rotated = np.isfinite(labelled + predicted).all((1, 2))
    labelled, predicted = labelled[are_rotated], predicted[are_rotated]
    present = rotated.matched_iou(predicted, labelled)

    def tried(of_detections: bool, angle: str) -> AngleReading:
        own, other, table = (predicted, labelled, found) if of_detections else (labelled, predicted, truth)
        overlaps = rotated.matched_iou(under_angle(own, str(table.reading.angle), angle), other)
        return AngleReading(of_detections, angle, Evidence.of_overlaps(present, overlaps))

    readings = [tried(*candidate) for candidate in _angle_candidates(truth.reading.angle, found.reading.angle)]
    better = [reading for reading in readings if reading.evidence.suggestive]
    return max(better, key=lambda reading: reading.evidence.wins - reading.evidence.losses, default=None)


def _angle_candidates(of_truth: str | None, of_detections: str | None) -> Iterator[tuple[bool, str]]:
    """The other direction, which either side would mend alike, and radians in place of degrees.

    Degrees in place of radians show in the numbers themselves, as they are read.
    """
    unit, _, direction = (of_detections or of_truth or "").partition("-")
    yield bool(of_detections), f"{unit}-{'cw' if direction == 'ccw' else 'ccw'}"
    for is_detections, angle in ((True, of_detections), (False, of_truth)):
        if angle and angle.startswith("degrees"):
            yield from ((is_detections, "radians-cw"), (is_detections, "radians-ccw"))


_STRIDE = 32
_UNIT = 1000
_BIN = 0.04  # of the logarithm of a factor: about the error of one detection


def fitted_scales(box: Floats, rows: Ints, other: Floats, other_rows: Ints, other_size: Floats) -> Iterator[str]:
    """Scales that may bring xywh ``box`` onto ``other``, which is in pixels. Round ones come before the fit itself.

    ``rows`` and ``other_rows`` pair each box with every box of the other file in its image.
    """
    logs = _logs(box).take(rows, 1)

    def factor(frame: str) -> Floats | None:
        padding, stretch = to_pixels(frame, other_size)
        framed = np.concatenate((other[:, :2] / stretch + padding, other[:, 2:] / stretch), 1)
        return _commonest_ratio(logs - _logs(framed).take(other_rows, 1))

    if not np.isnan(other_size).any():
        if (found := factor(f"{_UNIT}")) is not None:
            yield from ("{}x{}".format(*sides) for sides in _rounded(found * _UNIT))
        for kind in ("letterbox", "fit"):
            if (found := factor(f"{kind}:{_UNIT}")) is not None:
                yield from (f"{kind}:{side}x{side}" for (side,) in _rounded(found.mean(keepdims=True) * _UNIT))
        if found is not None:  # padded only as far as the next multiple of the stride
            aspect = np.median(other_size / other_size.max(1, keepdims=True), axis=0)
            strides = np.ceil(max(round(found[aspect.argmax()] * _UNIT / _STRIDE), 1) * aspect)
            yield "letterbox:{:.0f}x{:.0f}".format(*strides * _STRIDE)
        yield from ("short:800x1333", "short:600x1000")  # the usual sizes of two-stage detectors
    if (found := factor("pixels")) is not None:
        yield f"x{float(f'{1 / found.mean():.2g}'):g}"
        yield "x{:.4f},{:.4f}".format(*1 / found)


def _logs(box: Floats) -> Floats:
    """(4, N) logarithms of the centre and the size."""
    return np.log(np.fmax(np.concatenate((box[:, :2] + box[:, 2:] / 2, box[:, 2:]), 1).T, 1e-9), order="C")


def _commonest_ratio(pairs: Floats) -> Floats | None:
    """The factor for each axis on which most pairs agree, from (4, P) differences of ``_logs``."""
    centre, size = pairs[:2], pairs[2:]
    ratios = centre.compress(((np.abs(centre - size) < 0.3) & (np.abs(centre) < 4.5)).all(0), 1)
    if not ratios.size:
        return None
    bins = (ratios / _BIN).round()
    _, first, count = np.unique(bins[0] * 1000 + bins[1], return_index=True, return_counts=True)
    peaks = ratios[:, first[count.argsort()[-8:]]]  # a bin's edge may split the true peak
    near = (np.abs(ratios[:, None] - peaks[..., None]) < 1.5 * _BIN).all(0)
    return np.asarray(np.exp(np.median(ratios[:, near[near.sum(1).argmax()]], axis=1)))


def _rounded(sides: Floats) -> Iterator[tuple[int, ...]]:
    steps = _STRIDE, 20, 1
    yield from dict.fromkeys(tuple(max(round(side / step), 1) * step for side in sides.tolist()) for step in steps)
