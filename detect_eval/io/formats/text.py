"""Folders of text files whose rows name a class or an image: plain boxes, VOC's result files, and DOTA."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, any_in_row
from detect_eval.data import Label
from detect_eval.errors import InputError, quoted
from detect_eval.geometry.boxes import convert
from detect_eval.io.files import base_name
from detect_eval.io.formats.format import Fit, Format, Input, sure_if
from detect_eval.io.records import Conventions, Labels, ReadOptions, Records, no_boxes
from detect_eval.io.shape_columns import looks_like_fractions
from detect_eval.io.tabular.cells import clean_label, relabelled

if TYPE_CHECKING:
    from detect_eval.io.tabular.rows import Rows

_OBJECT_ROW = '"class x y x y", perhaps followed by "difficult"'
_DETECTION_ROW = '"class score x y x y" or "class x y x y score"'
_DOTA_ROW = '"x1 y1 x2 y2 x3 y3 x4 y4 class", perhaps followed by a difficult flag'
_EDGE = 0.02  # how far a normalised box may stick out of its image
_CLASS_FILE = re.compile(
    r"(?:(?:comp\d+(?:[_-][-\w]*?)?_)?det_(?:\d{4}_)?[^_]+_|comp\d+_|task[12]_)?(?P<name>.+)\.txt(?:\.gz)?",
    re.IGNORECASE,
)
_VOC_DEVKIT_NAME = re.compile(r"comp\d+[-\w]*_det_", re.IGNORECASE)
# Other tools' prefixes, which the name of an image may have too, as in "task1_0007.txt".
_CLASS_PREFIX = re.compile(r"comp\d+[_-]|det_(?:\d{4}_)?(?:test|val|train)[^_]*_|task[12]_", re.IGNORECASE)
_DIGIT = re.compile(r"\d")
_LONG_NUMBER = re.compile(r"\d{4}")  # images often have one, and classes seldom
_CLASS_INDEX = re.compile(r"\d{1,3}")


class _Layout(NamedTuple):
    """The numbers that end a row, and the places among them. The words before them are the class."""

    variant: str
    size: int
    box: int
    score: int | None = None
    difficult: int | None = None
    track: int | None = None
    cls: int | None = None  # where the class is itself among the numbers


_SCORED = (
    _Layout("score first", 5, box=1, score=0),
    _Layout("score last", 5, box=0, score=4),
    _Layout("score first, track id last", 6, box=1, score=0, track=5),
    _Layout("score and track id last", 6, box=0, score=4, track=5),
    _Layout("score and class last", 6, box=0, score=4, cls=5),
)
_UNSCORED = (_Layout("", 5, box=0, difficult=4), _Layout("", 4, box=0))


def is_whole(values: Floats) -> Bools:
    whole: Bools = (values == np.round(values)) & (np.abs(values) < 2**31)
    return whole


def _mostly(flags: Bools) -> bool:
    """A few rows that do not fit must not change how the rest are read. They are refused afterwards."""
    return 2 * int(flags.sum()) >= len(flags)


def is_indexed(rows: "Rows") -> bool:
    """Whether the rows begin with a class index."""
    return _mostly(is_whole(rows.sample.numbers(0, 1)[:, 0]))


def has_fractions(rows: "Rows") -> bool:
    """Whether the four numbers after the class index are fractions of the image."""
    numbers = rows.sample.numbers(1, 4)
    return looks_like_fractions(numbers) or bool((np.abs(numbers) <= 1).all())


def score_places(numbers: Floats) -> set[str]:
    """Whether the score can stand "first" and "last" in (N, 5) fractions. The other four must make a box."""
    sample = numbers[:: len(numbers) // 4096 + 1]

    def misfits(boxes: Floats, layout: str) -> float:
        with np.errstate(all="ignore"):
            corners = convert(boxes, layout, "xyxy")
        outside = ((corners < -_EDGE) | (corners > 1 + _EDGE)).any(1)
        return float((outside | (corners[:, 2:] < corners[:, :2]).any(1)).mean())

    first = min(misfits(sample[:, 1:], layout) for layout in ("cxcywh", "xywh", "xyxy"))
    last = min(misfits(sample[:, :4], layout) for layout in ("cxcywh", "xywh", "xyxy"))
    return {place for place, own, other in (("first", first, last), ("last", last, first)) if own <= 5 * other + 0.05}


def _recognises_text(given: Input, options: ReadOptions) -> Fit:
    rows = given.rows
    if _class_file_fit(given, options, rotated=False) == Fit.LIKELY and _begin_with_images(given):
        return Fit.POSSIBLE
    if not len(rows) or not is_indexed(rows):
        return Fit.LIKELY
    if rows.usual_width > (7 if options.scored else 6):
        return Fit.POSSIBLE
    if not has_fractions(rows):
        return Fit.LIKELY
    # A class index and fractions are YOLO's, unless the score comes first.
    is_scored = options.scored and rows.width.max() == 6
    return Fit.LIKELY if is_scored and "first" in score_places(rows.sample.numbers(1, 5)) else Fit.NO


def _read_text(given: Input, options: ReadOptions) -> list[Records]:
    given.require_paths()
    return [_in_layout(given, layout) for layout in _layouts(given.rows, options)]


def _layouts(rows: "Rows", options: ReadOptions) -> list[_Layout]:
    """The layouts that the rows allow. Without any, the usual one, which then names the first row that does not fit."""
    usual = _SCORED[0] if options.scored else _UNSCORED[-1]
    if not len(rows):
        return [usual]
    width = rows.width - rows.ends_in("difficult")
    sampled_width = rows.sample.width - rows.sample.ends_in("difficult")
    fitting = [layout for layout in (*_SCORED, *_UNSCORED) if _fits(rows.sample, sampled_width, layout)]
    unscored = [layout for layout in fitting if layout in _UNSCORED]
    likeness = {layout: _likeness(rows, width, layout) for layout in fitting if layout in _SCORED}
    if not options.scored:  # labels may keep the scores of the model that proposed them
        with_scores = [layout for layout, like in likeness.items() if like == _FRACTIONS]
        return [*with_scores, *unscored, usual][:1]
    if not likeness:
        return [*unscored, usual][:1]
    return _likeliest(rows, width, likeness) or [usual]


def _likeliest(rows: "Rows", width: Ints, likeness: dict[_Layout, int]) -> list[_Layout]:
    """Those whose scores look most like scores. Among five fractions, the other four must also make a box."""
    most = max(likeness.values())
    best = [layout for layout, like in likeness.items() if like == most]
    if len(best) == 1 or not looks_like_fractions(numbers := rows.numbers(width - 5, 5)):
        return best
    places = {"first"} if is_indexed(rows) else score_places(numbers)
    return [layout for layout in best if ("last" if layout.score else "first") in places]


_ANYTHING, _PERCENTAGES, _ZEROS_AND_ONES, _FRACTIONS = range(4)


def _likeness(rows: "Rows", width: Ints, layout: _Layout) -> int:
    """How much the column that a layout takes for scores looks like them."""
    assert layout.score is not None
    scores = rows.numbers(width - layout.size + layout.score, 1)
    if np.nanmin(scores) < 0 or np.nanmax(scores) > 100:
        return _ANYTHING
    if (scores > 1).mean() > 0.05:
        return _PERCENTAGES
    return _ZEROS_AND_ONES if is_whole(scores[~np.isnan(scores)]).all() else _FRACTIONS


def _fits(rows: "Rows", width: Ints, layout: _Layout) -> bool:
    first = width - layout.size
    numbers = rows.numbers(first, layout.size)
    fits = ~np.isnan(numbers).any(1) & ((first > 0) if layout.cls is None else (first == 0))
    if layout.cls is None:
        fits &= ~_is_surplus(rows, first)
    for place in (layout.track, layout.cls):
        if place is not None:
            fits &= is_whole(numbers[:, place])
    if layout.difficult is not None:
        fits &= np.isin(numbers[:, layout.difficult], (0, 1))
    return _mostly(fits)


def _is_surplus(rows: "Rows", name_words: Ints) -> Bools:
    """Whether a name ends in a number that cannot belong to it. "3" and "class 3" are names; "cat 0.9" is not."""
    last, first = rows.numbers(name_words - 1, 1)[:, 0], rows.numbers(0, 1)[:, 0]
    return np.asarray(~np.isnan(last) & (~is_whole(last) | ((name_words > 1) & ~np.isnan(first))))


def _in_layout(given: Input, layout: _Layout) -> Records:
    rows, images = given.rows, given.images
    flagged = rows.ends_in("difficult")
    expected = _OBJECT_ROW if layout.score is None else _DETECTION_ROW
    first = rows.width - flagged - layout.size
    numbers = rows.numbers(first, layout.size)
    if layout.cls is None:
        rows.refuse(any_in_row(np.isnan(numbers)) | (first < 1) | _is_surplus(rows, first), expected)
        category = rows.class_names(0, first, expected)
    else:
        rows.refuse(any_in_row(np.isnan(numbers)) | (first != 0), expected)
        category = rows.names(layout.cls)
    difficult = flagged if layout.difficult is None else flagged | (numbers[:, layout.difficult] > 0)
    return Records(
        source=given.name,
        variant=layout.variant,
        image=Labels(list(images.ids), rows.file),
        category=category,
        box=numbers[:, layout.box : layout.box + 4].copy(),
        box_format=None,
        normalised=None,
        score=None if layout.score is None else numbers[:, layout.score].copy(),
        difficult=difficult if difficult.any() else None,
        images=images,
        locate=rows.where,
    )


def _class_file_fit(given: Input, options: ReadOptions, rotated: bool) -> Fit:
    """Whether there is a file for each class, and not for each image.

    The rows "image score box" and "class score box" look alike, and an image may be called "task1_a". So unless the
    names are the VOC devkit's in full, both are tried against the ground truth.
    """
    rows, names = given.rows, list(map(base_name, given.paths))
    has_prefix = _have_class_prefix(given)
    if _holds_corners(rows) != rotated:
        return Fit.NO
    if all(map(_VOC_DEVKIT_NAME.match, names)) or (has_prefix and not len(rows)):
        return Fit.SURE
    if not _end_in_pixel_shapes(rows):
        return Fit.NO
    has_scores = _have_scores_before_shapes(rows)
    are_plainly_results = has_prefix and has_scores
    if not options.scored and not are_plainly_results:  # labels are expected
        return Fit.NO

    are_named_in_words = _are_named_in_words(given)
    if has_prefix or _begin_with_images(given):
        # No format with a file for each image has a score before its corners.
        return Fit.SURE if rotated and (has_scores or are_named_in_words) else Fit.LIKELY
    # A data set has more images than classes, so numbers below the count of files are rather classes.
    begin_with_classes = is_indexed(rows) and rows.numbers(0, 1).max() < len(names)
    return Fit.NO if begin_with_classes and not are_named_in_words else Fit.POSSIBLE


def _end_in_pixel_shapes(rows: "Rows") -> bool:
    if not len(rows) or (is_indexed(rows) and has_fractions(rows)):
        return False
    before_shape = rows.sample.trailing_numbers - _shape_size(rows)
    return _mostly((before_shape >= 0) & (before_shape <= 2))  # perhaps a score, and an image's number


def _have_scores_before_shapes(rows: "Rows") -> bool:
    """A name and a number come before the shape, unless the last number is rather a score or a difficult flag."""
    sample = rows.sample
    place = sample.width - _shape_size(rows) - 1
    last = sample.numbers(sample.width - 1, 1)
    return _mostly((place > 0) & ~np.isnan(sample.numbers(place, 1)[:, 0])) and not _mostly((last >= 0) & (last <= 1))


def _have_class_prefix(given: Input) -> bool:
    return all(_CLASS_PREFIX.match(base_name(path)) for path in given.paths)


def _are_named_in_words(given: Input) -> bool:
    return not any(_DIGIT.search(_CLASS_PREFIX.sub("", base_name(path), count=1)) for path in given.paths)


def _begin_with_images(given: Input) -> bool:
    """Whether the rows are results that begin with what look like numbered images, while the files have no numbers.

    Rows of a name and a box alone are rather labels. A class prefix on the files lets a shorter number do.
    """
    are_results = _holds_corners(given.rows) or _have_scores_before_shapes(given.rows)
    if not (are_results and _are_named_in_words(given)):
        return False
    words = list(map(str, given.rows.names(0).values))
    if not _have_class_prefix(given):
        return all(map(_LONG_NUMBER.search, words))
    return all(map(_DIGIT.search, words)) and not all(map(_CLASS_INDEX.fullmatch, words))


def _holds_corners(rows: "Rows") -> bool:
    """By the numbers that end the rows, since an image's name may have several words."""
    return len(rows) > 0 and _mostly(rows.sample.trailing_numbers >= 8)


def _shape_size(rows: "Rows") -> int:
    return 8 if _holds_corners(rows) else 4


def _read_class_files(given: Input) -> list[Records]:
    """A file for each class, with rows of an image, perhaps a score, and a shape."""
    given.require_paths()
    rows, rotated = given.rows, _holds_corners(given.rows)
    shape_size = _shape_size(rows)
    has_scores = not len(rows) or rows.width.max() > 1 + shape_size
    count = shape_size + has_scores
    first = rows.width - count
    numbers = rows.numbers(first, count)
    expected = '"image score x1 y1 ... x4 y4"' if rotated else '"image score xmin ymin xmax ymax"'
    rows.refuse(any_in_row(np.isnan(numbers)) | (first < 1) | ((first > 1) & _is_surplus(rows, first)), expected)
    records = Records(
        source=given.name,
        image=rows.names(0, first),
        category=relabelled(_classes_of_files(given.paths), rows.file),
        box=no_boxes(len(rows)) if rotated else numbers[:, -4:].copy(),
        box_format="xyxy",
        score=numbers[:, 0].copy() if has_scores else None,
        corners=numbers[:, -8:].reshape(-1, 4, 2) if rotated else None,
        locate=rows.where,
    )
    records.mark("results")
    return [records]


def _classes_of_files(paths: Sequence[str]) -> list[Label]:
    files: dict[Label, str] = {}
    for path in paths:
        found = _CLASS_FILE.fullmatch(base_name(path))
        name = clean_label(found["name"] if found else base_name(path))
        if name in files:
            raise InputError(
                f"{files[name]} and {path} both hold results for the class {quoted(name)}. "
                "Keep the files of one run in a folder of their own.",
                code="several-inputs",
            )
        files[name] = path
    return list(files)


def _is_dota_label(rows: "Rows") -> bool:
    numbers = rows.sample.numbers(0, 9)
    return len(rows) > 0 and _mostly(~np.isnan(numbers[:, :8]).any(1) & np.isnan(numbers[:, 8]))


def _recognises_dota(given: Input, options: ReadOptions) -> Fit:
    return sure_if(_is_dota_label(given.rows)) or _class_file_fit(given, options, rotated=True)


def _read_dota(given: Input, options: ReadOptions) -> list[Records]:
    """Labels have a file for each image. In detections saved that way, the number after the class is the score."""
    given.require_paths()
    rows, images = given.rows, given.images
    if options.scored and not _is_dota_label(rows):
        return _read_class_files(given)
    corners = rows.numbers(0, 8)
    rows.refuse((rows.width < 9) | any_in_row(np.isnan(corners)), _DOTA_ROW)
    has_last = (rows.width > 9) & (rows.trailing_numbers > 0)
    says_difficult = (rows.width > 9) & rows.ends_in("difficult")
    last = np.where(has_last, rows.numbers(rows.width - 1, 1)[:, 0], np.nan)
    is_scored = bool(((last > 0) & (last < 1)).any())
    records = Records(
        source=given.name,
        image=Labels(list(images.ids), rows.file),
        category=rows.class_names(8, rows.width - 8 - has_last - says_difficult, _DOTA_ROW),
        box=no_boxes(len(rows)),
        box_format="xyxy",
        normalised=None,
        score=last if is_scored else None,
        difficult=None if is_scored else says_difficult | (last > 0),  # the tiler writes 2 for an object that it cut
        corners=corners.reshape(-1, 4, 2),
        images=images,
        benchmark="dota",
        locate=rows.where,
    )
    return [records]


TEXT = Format(
    Conventions("text", takes_class_list=True, omits_empty_images=True),
    ("rows",),
    _recognises_text,
    _read_text,
    reads_folders=True,
)
VOC_RESULTS = Format(
    Conventions("voc-results"),
    ("rows",),
    lambda given, options: _class_file_fit(given, options, rotated=False),
    lambda given, _: _read_class_files(given),
    reads_folders=True,
)
DOTA = Format(
    Conventions("dota", omits_empty_images=True, is_for_labels=True),
    ("rows",),
    _recognises_dota,
    _read_dota,
    reads_folders=True,
)
