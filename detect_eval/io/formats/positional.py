"""Benchmarks whose rows have a fixed place for each field: KITTI, MOTChallenge and VisDrone.

An ignored region becomes a crowd of every class: a detection that lies within it is neither right nor wrong.
"""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from detect_eval.arrays import Floats, Ints
from detect_eval.data import Classes, Images, Label
from detect_eval.errors import InputError, counted, listed
from detect_eval.io.formats import kitti
from detect_eval.io.formats.format import Fit, Format, Input, sure_if
from detect_eval.io.formats.text import is_whole
from detect_eval.io.names import frame_name, pictures_of
from detect_eval.io.records import SOLE_CLASS, Conventions, Labels, ReadOptions, Records, image_catalogue
from detect_eval.options import BoxFormat

if TYPE_CHECKING:
    from detect_eval.io.tabular.rows import Rows

MAX_FRAMES = 2_000_000

_VISDRONE_CLASSES = (
    *("pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor"),
    "others",
)


class _Benchmark(NamedTuple):
    """The places of a row's fields."""

    name: str
    row: str  # for messages
    marks: Callable[["Rows", Floats, bool], Fit]  # of the rows, their first ten values, and whether they are scored
    box: int
    box_format: BoxFormat
    cls: int
    score: int
    least_width: int
    considered: int | None = None  # in labels: 0 for an object that does not count
    holds_video: bool = False  # a file has all frames of a video, and a row begins with its frame
    first_frame: int = 1
    regions: tuple[Label, ...] = ()  # the classes that mark an ignored region
    class_names: tuple[str, ...] = ()  # from 1
    names_its_class: bool = False  # perhaps in several words, which move the later fields along
    # Adds what else the rows say, given where each one's box begins.
    add_details: Callable[[Records, "Rows", Ints, ReadOptions], None] | None = None

    @property
    def conventions(self) -> Conventions:
        return Conventions(
            self.name, numbers_frames=self.holds_video, omits_empty_images=not self.holds_video, is_for_labels=True
        )

    def recognises(self, given: Input, options: ReadOptions) -> Fit:
        rows = given.rows.sample
        if rows.usual_width < self.least_width:
            return Fit.NO
        usual = rows.width == rows.usual_width
        values = rows.numbers(0, min(rows.usual_width, 10))[usual][:5000]
        has_scores = self.considered is not None and not is_whole(values[:, self.considered]).all()
        return self.marks(rows, values, options.scored or has_scores)  # results as ground truth are refused as such

    def read(self, given: Input, options: ReadOptions) -> list[Records]:
        given.require_paths()
        rows = given.rows
        width = rows.usual_width
        extra_words = np.zeros(len(rows), np.int64)
        if self.names_its_class and len(rows):
            width = self.cls + 1 + int(np.median(rows.trailing_numbers))
            extra_words = rows.width - rows.trailing_numbers - self.cls - 1
        box = rows.numbers(self.box + extra_words, 4)
        is_short = (rows.width - extra_words < max(self.least_width, width - 1)) | (extra_words < 0)
        rows.refuse(is_short | np.isnan(box).any(1), self.row)
        category = (
            rows.class_names(self.cls, 1 + extra_words, self.row)
            if self.names_its_class
            else _class_ids(rows, self.cls)
        )
        image, images = _frames(given, self, options) if self.holds_video else _files(given)
        records = Records(
            source=given.name,
            image=image,
            images=images,
            category=category,
            box=box,
            box_format=self.box_format,
            locate=rows.where,
        )
        if self.add_details:
            self.add_details(records, rows, self.box + extra_words, options)
        if not options.scored:
            if self is _KITTI and kitti.is_the_benchmark(records):
                records.benchmark = self.name
            return [_labels(records, given, self)]
        if not self.holds_video:
            records.account = replace(records.account, listed_images=images.ids)
        if width > self.score:
            records.score = rows.numbers(self.score + extra_words, 1)[:, 0]
            if self.considered is not None and np.isin(records.score, (0, 1)).all():
                records.conventions = self.conventions._replace(holds_both_sides=True)  # these may be labels' flags
        return [records]


def _files(given: Input) -> tuple[Labels, Images]:
    images = given.images
    return Labels(list(images.ids), given.rows.file), images


def _frames(given: Input, benchmark: _Benchmark, options: ReadOptions) -> tuple[Labels, Images]:
    """Labels cover every frame of their video, also those without an object."""
    rows = given.rows
    frame = rows.numbers(0, 1)[:, 0]
    rows.refuse(~is_whole(frame) | (frame < 0), benchmark.row)
    names: list[str] = []
    sizes, codes = [], np.zeros(len(rows), np.int32)
    file_starts = np.searchsorted(rows.file, np.arange(len(given.paths) + 1)).tolist()
    for file, path in enumerate(given.full_paths()):
        own = slice(file_starts[file], file_starts[file + 1])
        video, length, size = _video(given, path)
        numbers: Ints = np.unique(frame[own]).astype(np.int64)
        if not options.scored:
            first, last = numbers.min(initial=benchmark.first_frame), numbers.max(initial=length)
            if len(names) + last > MAX_FRAMES:
                raise InputError(f"{path}: has more than the limit of {MAX_FRAMES:,} frames.", code="too-large")
            numbers = np.arange(first, last + 1)
        codes[own] = len(names) + np.searchsorted(numbers, frame[own])
        names += [frame_name(video, number) for number in numbers.tolist()]
        sizes += [size] * len(numbers)
    if len(set(names)) < len(names):
        raise InputError(
            f"{given.name}: several of its files are about one video: {listed(given.paths)}. Name the ones to read.",
            code="several-inputs",
        )
    return Labels(list(names), codes), image_catalogue(names, None, np.array(sizes))


def _video(given: Input, path: str) -> tuple[str, int, tuple[float, float]]:
    """A video's name, and its length and frame size where a seqinfo.ini gives them. Files are SEQ.txt or SEQ/gt/*."""
    folder, name = os.path.split(os.path.abspath(path))
    if os.path.basename(folder) not in ("gt", "det") or not name.startswith(("gt", "det")):
        return pictures_of([name])[0], 0, (np.nan, np.nan)
    home = os.path.dirname(folder)
    video = os.path.basename(home) or "video"
    if given.files.is_file(about := os.path.join(home, "seqinfo.ini")):
        import configparser

        with suppress(configparser.Error, KeyError, ValueError):
            parser = configparser.ConfigParser(interpolation=None)
            parser.read_string(given.files.open(about).text())
            sequence = parser["Sequence"]
            return video, int(sequence["seqLength"]), (float(sequence["imWidth"]), float(sequence["imHeight"]))
    return video, 0, (np.nan, np.nan)


def _class_ids(rows: "Rows", place: int) -> Labels:
    """-1 stands for no class, and MOT15 has world coordinates in that place."""
    ids = rows.numbers(place, 1)[:, 0]
    if not is_whole(ids).all() or (ids == -1).all():
        return Labels.alike(SOLE_CLASS, len(rows))
    return Labels.of_integers(ids.astype(np.int64))


def _labels(records: Records, given: Input, benchmark: _Benchmark) -> Records:
    """Objects that do not count become crowds of their class, and ignored regions crowds of every class."""
    own_names = _listed_names(given)
    values, codes = records.category.values, records.category.codes
    counts = np.full(len(records), True)
    if benchmark.considered is not None:
        flags = given.rows.numbers(benchmark.considered, 1)[:, 0]
        if len(scored := np.flatnonzero(~is_whole(flags))):
            cause = "has a score where labels have 0 or 1. If these are the detections, swap the arguments."
            raise InputError(f"{records.where(int(scored[0]))}: {cause}", code="swapped")
        counts = flags != 0
    is_region = np.array([_folded(label) in benchmark.regions for label in values], np.bool_).take(codes)
    if benchmark.considered is not None and 0 not in benchmark.regions:
        is_region &= ~counts  # other data sets give MOT's numbers to classes of their own
    scored_classes = np.unique(codes[counts & ~is_region])
    kept = np.flatnonzero(~is_region & np.isin(codes, scored_classes))
    regions = np.flatnonzero(is_region)

    labelled = records.take(np.concatenate((kept, np.tile(regions, len(scored_classes)))))
    copies = np.repeat(scored_classes, len(regions))
    labelled.category = Labels(values, np.concatenate((codes[kept], copies))).take(np.arange(len(labelled)))
    crowd = np.concatenate((~counts[kept], np.full(len(copies), True)))
    labelled.crowd = crowd if crowd.any() else None
    if len(regions):
        labelled.note(counted(len(regions), "ignored region"))
        labelled.account = replace(labelled.account, region_rows=len(copies))
    if dropped := len(records) - len(kept) - len(regions):
        labelled.note(f"left out {counted(dropped, 'row')} of classes that are marked not to count")
    names: Mapping[Label, str] = dict(enumerate(own_names or benchmark.class_names, 1))
    if names and all(isinstance(label, int) for label in labelled.category.values):
        every = {label: str(label) for label in labelled.category.values} | dict(names)
        labelled = replace(labelled, classes=Classes(list(every), list(every.values())))
    return labelled


def _folded(label: Label) -> Label:
    return label.casefold() if isinstance(label, str) else label


def _listed_names(given: Input) -> list[str]:
    """CVAT puts the names of the classes, from 1, beside gt.txt."""
    path = os.path.join(os.path.dirname(given.full_paths()[0]), "labels.txt")
    return given.files.open(path).text().strip().splitlines() if given.files.is_file(path) else []


def _kitti_marks(numbers_before_type: int) -> Callable[["Rows", Floats, bool], Fit]:
    def marks(rows: "Rows", values: Floats, scored: bool) -> Fit:
        has_type = np.isnan(values[:, numbers_before_type]).all()
        return sure_if(has_type and np.median(rows.trailing_numbers) in (14, 15))

    return marks


def _are_pixel_boxes(boxes: Floats) -> bool:
    return bool(np.median(boxes[:, 2:]) > 2)


def _are_among(values: Floats, low: int, high: int) -> bool:
    return bool((is_whole(values) & (values >= low) & (values <= high)).all())


def _mot_marks(rows: "Rows", values: Floats, scored: bool) -> Fit:
    if rows.usual_width > 10 or np.isnan(values).any() or not _are_pixel_boxes(values[:, 2:6]):
        return Fit.NO
    track, confidence = values[:, 1], values[:, 6]
    if not _are_among(track, -1, 2**31) or not (scored or _are_among(confidence, -1, 1)):
        return Fit.NO
    # "class x y w h score track" is as wide as the shortest form, and a polygon in pixels as the longer ones.
    if rows.usual_width == 7:
        has_scores = not is_whole(confidence).all()
        return Fit.SURE if has_scores or (track == -1).all() else Fit.POSSIBLE if scored else Fit.LIKELY
    if rows.usual_width == 8 and not is_whole(values[:, 7]).all():  # that place is the class
        return Fit.NO
    if not scored or any(_are_among(column, -1, 1) for column in values[:, 7:].T):
        return Fit.SURE
    return Fit.LIKELY if np.abs(confidence).max() <= 100 else Fit.NO


def _visdrone_marks(box: int) -> Callable[["Rows", Floats, bool], Fit]:
    def marks(rows: "Rows", values: Floats, scored: bool) -> Fit:
        if rows.usual_width != box + 8 or not _are_pixel_boxes(values[:, box : box + 4]):
            return Fit.NO
        score, cls, hidden = values[:, box + 4], values[:, box + 5], values[:, box + 6 :]
        if box and scored:  # the results of a video are MOT's with a class
            return Fit.NO
        is_labelled = scored or (_are_among(score, 0, 1) and _are_among(hidden, 0 if box else -1, 2))
        return sure_if(is_labelled and _are_among(cls, 0, len(_VISDRONE_CLASSES)) and _are_among(hidden, -1, 2))

    return marks


_KITTI_ROW = "type, truncation, occlusion, alpha, x1, y1, x2, y2, seven numbers in 3-D, and in results a score"
_KITTI = _Benchmark(
    "kitti",
    _KITTI_ROW,
    _kitti_marks(0),
    box=4,
    box_format="xyxy",
    cls=0,
    score=15,
    least_width=15,
    regions=("dontcare",),
    names_its_class=True,
    add_details=kitti.add_details,
)
_VISDRONE = _Benchmark(
    "visdrone",
    "left, top, width, height, score, class, truncation and occlusion",
    _visdrone_marks(0),
    box=0,
    box_format="xywh",
    cls=5,
    score=4,
    least_width=6,
    considered=4,
    regions=(0,),
    class_names=_VISDRONE_CLASSES,
)
_MOT = _Benchmark(
    "mot",
    "frame, id, left, top, width, height, confidence, and perhaps a class",
    _mot_marks,
    box=2,
    box_format="xywh",
    cls=7,
    score=6,
    least_width=7,
    considered=6,
    holds_video=True,
    regions=(2, 7, 8, 12),  # a person on a vehicle, a static person, a distractor and a reflection
)
_BENCHMARKS = (
    _KITTI,
    _KITTI._replace(
        name="kitti-tracking",
        row=f"frame, id, {_KITTI_ROW}",
        marks=_kitti_marks(2),
        box=6,
        cls=2,
        score=17,
        least_width=17,
        holds_video=True,
        first_frame=0,
    ),
    _VISDRONE,
    _MOT._replace(name="visdrone-video", marks=_visdrone_marks(2), regions=(0,), class_names=_VISDRONE_CLASSES),
    _MOT,
)
FORMATS = [Format(each.conventions, ("rows",), each.recognises, each.read, reads_folders=True) for each in _BENCHMARKS]
