"""Mix-ups between the conventions of 3-D boxes: the vertical axis, the anchor, the order of the sizes, the turn."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.data import Detections, GroundTruth
from detect_eval.diagnosis.sample import Evidence, Sample, fit
from detect_eval.diagnosis.verdict import Doubt, Tables, judged
from detect_eval.errors import InputError, Notice, Option
from detect_eval.geometry.cuboid_formats import OURS, WORDS, CuboidFormat, described_change
from detect_eval.geometry.cuboids import HEADING, LENGTH, SIZES, WIDTH, Y, Z, ground_distance, iou_pairing
from detect_eval.protocols import Protocol

_ENOUGH_OBJECTS = 10
_OTHER_GROUND_AXES = {
    "x, -y": ((1, 0), (0, -1)),  # left-handed, as in CARLA
    "y, x": ((0, 1), (1, 0)),
    "y, -x": ((0, 1), (-1, 0)),  # these two between a lidar that looks along y and one that looks along x
    "-y, x": ((0, -1), (1, 0)),
}
_CLEARLY_BETTER = 1.05
_BETTER_WITHOUT_AP = 1.15  # where headings are wrong in some other way, a format can gain a little by chance


class _Trial(NamedTuple):
    """A format for each side, and how the sampled objects fare under them."""

    of_truth: CuboidFormat
    of_found: CuboidFormat
    best: Floats  # each object's highest 3-D IoU

    @property
    def quality(self) -> float:
        return float(self.best.mean())


def cuboid_warnings(tables: Tables, sample: Sample, protocol: Protocol, refuses: bool) -> list[Notice]:
    """Raises where the 3-D boxes were decisively misread, if it ``refuses``."""
    truth, found = tables
    if truth.objects.cuboid is None or found.cuboid is None:
        return []
    unturned = _of_no_headings(truth, found)
    both_have_headings = all(np.nan_to_num(own[:, HEADING]).any() for own in (truth.objects.cuboid, found.cuboid))
    if mistake := _of_one_side(tables, sample, protocol, refuses, tries_units=both_have_headings):
        return [*unturned, mistake]
    return [*unturned, *_of_other_ground_axes(truth, found, sample), *_of_both_sides(truth, refuses)]


def _of_no_headings(truth: GroundTruth, found: Detections) -> list[Notice]:
    """One side has lost its headings if all of them are 0 while most of the other's are not."""
    assert truth.objects.cuboid is not None and found.cuboid is not None
    sides = (truth.source, truth.objects.cuboid[:, HEADING]), (found.source, found.cuboid[:, HEADING])
    for (source, headings), (other, other_headings) in (sides, sides[::-1]):
        if len(headings) < _ENOUGH_OBJECTS or np.nan_to_num(headings).any():
            continue
        if 2 * (np.abs(np.sin(other_headings)) > 0.1).sum() > len(other_headings):
            cause = f"{source}: every 3-D box lies along x, but most of those of {other} do not. "
            return [Notice(cause, "If its boxes have headings, give them in a column called heading.", code="misread")]
    return []


def _of_other_ground_axes(truth: GroundTruth, found: Detections, sample: Sample) -> list[Notice]:
    """A frame that is mirrored, or turned by a quarter, which no format describes. It is judged by the centres."""
    assert truth.objects.cuboid is not None and found.cuboid is not None
    objects = truth.objects.cuboid.take(sample.objects, 0).take(sample.pair_object, 0)
    centres = found.cuboid[sample.detections, :Z].take(sample.pair_detection, 0)

    def objects_found(moved: Floats) -> Floats:
        return sample.best((ground_distance(moved, objects) < objects[:, WIDTH] / 2).astype(np.float64))

    as_read = objects_found(centres)
    for name, matrix in _OTHER_GROUND_AXES.items():
        other = objects_found(centres @ np.transpose(matrix))
        if Evidence.of_overlaps(as_read, other).significant:
            cause = (
                f"{found.source}: its frame looks to be another than that of {truth.source}. Its boxes lie on "
                f"{as_read.sum():,.0f} of {len(other):,} objects as read, and on {other.sum():,.0f} with {name} in "
                "place of x, y. Move the positions and headings into the frame of the labels."
            )
            return [Notice(cause, code="misread")]
    return []


def _of_both_sides(truth: GroundTruth, refuses: bool) -> list[Notice]:
    """The mistakes that show in the labels alone."""
    assert truth.objects.cuboid is not None
    if truth.benchmark or truth.stated.cuboid_format or len(truth.objects) < _ENOUGH_OBJECTS:
        return []
    cuboids = truth.objects.cuboid[~np.isnan(truth.objects.cuboid[:, 0])]
    if (on_its_side := _of_a_camera_frame(truth, cuboids)) and refuses:
        raise InputError(on_its_side)
    return [own for own in (on_its_side, _of_wide_boxes(truth, cuboids)) if own]


def _of_a_camera_frame(truth: GroundTruth, cuboids: Floats) -> Notice | None:
    """Things stand on the ground, so they spread least along the vertical. No score shows this if both sides agree."""
    spread = cuboids[:, : Z + 1].std(0)
    if not spread[Z] > max(3 * spread[Y], np.median(cuboids[:, SIZES].max(1))):
        return None
    return Notice(
        f"{truth.source}: the 3-D boxes spread far more along z ({spread[Z]:.3g}) than along y ({spread[Y]:.3g}), as "
        "in a camera's frame, but were read with z up.\nState ",
        Option("cuboid_format", "y-down"),
        " (y-down,bottom if the position is that of the bottom face, as in KITTI), or ",
        Option("cuboid_format", "z-up"),
        " to score the files as they were read.",
        code="misread",
    )


def _of_wide_boxes(truth: GroundTruth, cuboids: Floats) -> Notice | None:
    if not (cuboids[:, WIDTH] > 1.5 * cuboids[:, LENGTH]).mean() > 0.5:
        return None
    return Notice(
        f"{truth.source}: most 3-D boxes are much wider than they are long. If the width comes first, state ",
        Option("cuboid_format", "wlh"),
        "; if the length does lie along the heading, lwh.",
        code="misread",
    )


def _of_one_side(tables: Tables, sample: Sample, protocol: Protocol, refuses: bool, tries_units: bool) -> Notice | None:
    truth, found = tables
    as_read, other = _trials(tables, sample, tries_units)
    evidence = Evidence.of_overlaps(as_read.best, other.best)
    if not (evidence.suggestive and fit(other.best) > _CLEARLY_BETTER * fit(as_read.best)):
        return None
    assert truth.objects.cuboid is not None and found.cuboid is not None
    objects = replace(truth.objects, cuboid=other.of_truth.read(as_read.of_truth.written(truth.objects.cuboid)))
    mended = Tables(
        replace(truth, objects=objects, reading=truth.reading._replace(cuboid_format=str(other.of_truth))),
        replace(
            found,
            cuboid=other.of_found.read(as_read.of_found.written(found.cuboid)),
            reading=found.reading._replace(cuboid_format=str(other.of_found)),
        ),
    )
    is_stated = found.stated.cuboid_format or truth.stated.cuboid_format
    if misread := judged(tables, Doubt(mended, refuses and evidence.significant and not is_stated), protocol):
        return misread
    # AP by distance sees neither sizes nor headings, but the errors beside it do.
    side, source, before, after = "dt", found.source, as_read.of_found, other.of_found
    if before == after:
        side, source, before, after = "gt", truth.source, as_read.of_truth, other.of_truth
    if before._replace(anchor=after.anchor) == after:  # only the IoU of volumes sees that, and its AP did not change
        return None
    if not other.quality > _BETTER_WITHOUT_AP * as_read.quality:
        return None
    return Notice(
        f"{source}: {described_change(before, after)}. The objects' mean 3-D IoU with their best detection is "
        f"{as_read.quality:.2f} as read, and {other.quality:.2f} with ",
        Option(f"{side}_cuboid_format", str(after)),
        ". That does not change AP here, but can change errors of size and heading.",
        code="misread",
    )


def _trials(tables: Tables, sample: Sample, tries_units: bool) -> tuple[_Trial, _Trial]:
    """The formats as read, and the best that changes to one side lead to.

    Radians that are read as degrees are all near 0, so they would fit a side without headings for no good reason.
    """
    truth, found = tables
    assert truth.objects.cuboid is not None and found.cuboid is not None
    formats = OURS.changed(truth.reading.cuboid_format), OURS.changed(found.reading.cuboid_format)
    objects = formats[0].written(truth.objects.cuboid.take(sample.objects, 0))
    detections = formats[1].written(found.cuboid.take(sample.detections, 0))

    def tried(of_truth: CuboidFormat, of_found: CuboidFormat) -> _Trial:
        pairing = iou_pairing(
            of_found.read(detections), of_truth.read(objects), np.zeros(len(objects), np.bool_), 0, True
        )
        return _Trial(of_truth, of_found, sample.best(pairing.measure(sample.pair_detection, sample.pair_object)))

    as_read = tried(*formats)
    if not len(objects):
        return as_read, as_read
    best = _climbed(as_read, lambda trial: (tried(trial.of_truth, own) for own in _near(trial.of_found, tries_units)))
    if truth.benchmark:  # its own labels are as its format says
        return as_read, best
    rival = _climbed(as_read, lambda trial: (tried(own, trial.of_found) for own in _near(trial.of_truth, tries_units)))
    return as_read, rival if rival.quality > _CLEARLY_BETTER * best.quality else best


def _climbed(trial: _Trial, neighbours: Callable[[_Trial], Iterator[_Trial]]) -> _Trial:
    while True:
        step = max(neighbours(trial), key=lambda own: own.quality)
        if not step.quality > _CLEARLY_BETTER * trial.quality:
            return trial
        trial = step


def _near(present: CuboidFormat, tries_units: bool) -> Iterator[CuboidFormat]:
    """The formats that differ by one word, and SECOND's, which differs by two that are no better one at a time."""
    for part, words in WORDS.items():
        if tries_units or part != "unit":
            yield from (present.changed(word) for word in words if word != getattr(present, part))
    yield present.crosswise.changed("cw" if present.turn == "ccw" else "ccw")
