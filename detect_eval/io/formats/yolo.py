"""YOLO label files and text predictions, and Ultralytics' NDJSON: boxes, polygons, rotated boxes and poses.

A row is a class, a shape, and a tail: nothing, a score, or a score and a track id. Shapes: N rows, P keypoints.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, any_in_row, offsets, spans, windows
from detect_eval.data import Classes
from detect_eval.errors import InputError, Option, Part, counted, record_fault
from detect_eval.geometry.boxes import bounds, convert, matched_iou
from detect_eval.io.data_yaml import Skeleton, data_yaml_near, skeleton_in, skeleton_of
from detect_eval.io.files import base_name
from detect_eval.io.formats.format import Fit, Format, Input, sure_if
from detect_eval.io.formats.shape_list import BadField, fields_checked, typed
from detect_eval.io.formats.text import has_fractions, is_indexed, is_whole, score_places
from detect_eval.io.names import picture_ids
from detect_eval.io.records import Conventions, Labels, ReadOptions, Records, image_catalogue
from detect_eval.mask_columns import PackedOutlines

_BOX, _TRIANGLE, _QUADRILATERAL = 4, 6, 8
_FARTHEST = 1e15
LOADABLE = (-0.01, 1.01)  # Ultralytics skips an image with a coordinate outside this
_ROW = '"class cx cy w h", a class and pairs of x and y, or a box and its keypoints, all in numbers'


class _Numbers(NamedTuple):
    """The numbers of all rows end to end."""

    source: str
    values: Floats
    start: Ints  # (N,) where each row's shape begins, just after its class
    size: Ints  # (N,) how many numbers follow the class
    image: Labels
    where: Callable[[int], str]

    def columns(self, first: Ints | int, count: int) -> Floats:
        """(N, count) from a place in each row on. Meaningless in a row that is too short, so check ``size`` too."""
        return windows(self.values, self.start + first, count)

    def column(self, place: Ints | int) -> Floats:
        return self.values.take(self.start + place, mode="clip")

    def refuse(self, bad: Bools, fault: str, *fix: Part) -> None:
        if bad.any():
            row = int(bad.argmax())
            cause = f"has {counted(int(self.size[row]), 'number')} after the class, {fault}"
            raise record_fault(self.where(row), cause, int(bad.sum()), *fix)


def _recognises(given: Input, options: ReadOptions) -> Fit:
    rows = given.rows
    if not len(rows):
        return sure_if(given.data_yaml)
    if not is_indexed(rows):
        return Fit.NO
    if rows.usual_width > 1 + _TRIANGLE or rows.width.max() > 1 + _QUADRILATERAL:
        return Fit.LIKELY
    if not has_fractions(rows):
        return Fit.NO
    is_scored_box = options.scored and rows.width.max() == 2 + _BOX
    return Fit.NO if is_scored_box and "last" not in score_places(rows.sample.numbers(1, _BOX + 1)) else Fit.LIKELY


def _read(given: Input, options: ReadOptions) -> list[Records]:
    given.require_paths()
    rows, images = given.rows, given.images
    has_words = rows.trailing_numbers < rows.width
    image = Labels(list(images.ids), rows.file)
    numbers = _Numbers(given.name, rows.values, rows.start + 1, rows.width - 1, image, rows.where)
    skeleton = None
    if (
        len(rows)
        and rows.width.min() > 2 + _BOX
        and (path := given.data_yaml or data_yaml_near(given.files, given.name))
    ):
        skeleton = skeleton_in(given.files, path)
    try:
        rows.refuse(has_words, _ROW)
        readings = _readings(numbers, options, skeleton)
    except InputError:
        complaints = _faulty_rows(numbers, has_words) if options.keeps_faulty_records and not options.scored else {}
        if not 0 < 2 * len(complaints) <= len(rows):
            raise
        readings = _readings_with_stand_ins(numbers, complaints, options, skeleton)
    for records in readings:
        records.images = images
    return readings


def _is_a_class(values: Floats) -> Bools:
    return is_whole(values) & (values >= 0)


def _faulty_rows(numbers: _Numbers, has_words: Bools) -> dict[int, str]:
    """What is wrong with each row that is neither like the usual one nor, among boxes and polygons, one of those."""
    size, usual = numbers.size, np.bincount(numbers.size).argmax()
    is_a_shape = (size >= _BOX) & (size % 2 == 0) & (usual % 2 == 0)
    is_faulty = has_words | ~_is_a_class(numbers.column(-1)) | ~(is_a_shape | (size == usual))

    def complaint(row: int) -> str:
        if has_words[row]:
            return "it holds a word that is no number"
        if is_a_shape[row] or size[row] == usual:
            return f"the class is {numbers.values[numbers.start[row] - 1]:g}"
        return f"it has {counted(int(size[row]), 'number')} after the class"

    return {row: f"{base_name(numbers.where(row))}: {complaint(row)}" for row in np.flatnonzero(is_faulty).tolist()}


def _readings_with_stand_ins(
    numbers: _Numbers, complaints: dict[int, str], options: ReadOptions, stated: Skeleton | None
) -> list[Records]:
    """Each faulty row is read as a copy of the first sound one, and keeps its own class if it has one."""
    read_as = np.arange(len(numbers.size))
    read_as[list(complaints)] = next(row for row in range(len(read_as)) if row not in complaints)
    readings = _readings(numbers._replace(start=numbers.start[read_as], size=numbers.size[read_as]), options, stated)
    own = numbers.column(-1)
    classes = np.where(_is_a_class(own), own, own[read_as]).astype(np.int64)
    for records in readings:
        records.category = Labels.of_integers(classes)
        records.mark_unparsed(complaints)
    return readings


def _readings(numbers: _Numbers, options: ReadOptions, stated: Skeleton | None) -> list[Records]:
    numbers.values[np.abs(numbers.values) > _FARTHEST] = np.nan  # refused later as not a number, and never overflows
    if skeleton := _stated_skeleton(numbers, options, stated):
        return [_poses(numbers, options, skeleton)]
    skeletons = _likely_skeletons(numbers, options)
    poses = [_poses(numbers, options, skeleton) for skeleton in skeletons]
    if poses and (options.column == "keypoints" or (not options.scored and skeletons[0].numbers == 3)):
        return poses if options.scored else poses[:1]
    try:
        outlines = _boxes_and_outlines(numbers, options)
    except InputError:
        if not poses:
            raise
        return poses
    if poses and not options.scored:
        raise InputError(
            f"{numbers.source}: its rows may be polygons, or boxes with {skeletons[0].points} keypoints each. State "
            "kpt_shape in a data.yaml, or choose with ",
            Option("iou_type", "keypoints"),
            " or ",
            Option("iou_type", "segm"),
            ".",
            code="ambiguous-format",
        )
    return [*poses, outlines]


def _pose_tail(numbers: _Numbers, skeleton: Skeleton) -> int:
    """How many numbers follow the pose in the usual row."""
    return int(np.bincount(numbers.size).argmax()) - _BOX - skeleton.points * skeleton.numbers


def _stated_skeleton(numbers: _Numbers, options: ReadOptions, own: Skeleton | None) -> Skeleton | None:
    """That of a data.yaml or of the ground truth, if the rows fit it."""
    if not len(numbers.size):
        return own
    count = options.keypoint_count
    stated = [*([Skeleton(count, 3), Skeleton(count, 2)] if count else []), *([own] if own else [])]
    tails = (1, 2, 0) if options.scored else (0, 1)
    return next((each for tail in tails for each in stated if _pose_tail(numbers, each) == tail), None)


def _likely_skeletons(numbers: _Numbers, options: ReadOptions) -> list[Skeleton]:
    """Those under which the rows make sense as poses. Polygons seldom have one length."""
    if not len(numbers.size) or np.ptp(numbers.size) or options.column in ("segmentation", "corners"):
        return []
    rest = int(numbers.size[0]) - _BOX
    tailed = [(each, tail) for each in (3, 2) for tail in (1, 2) if options.scored]
    forms = [(each, tail) for each, tail in (*tailed, (3, 0), (2, 0)) if (rest - tail) % each == 0]
    shapes = [Skeleton((rest - tail) // each, each) for each, tail in forms]
    shapes = [skeleton for skeleton in shapes if skeleton.points > 0]
    return [skeleton for skeleton in shapes if _could_be_poses(numbers, options, skeleton)]


def _could_be_poses(numbers: _Numbers, options: ReadOptions, skeleton: Skeleton) -> bool:
    if _pose_tail(numbers, skeleton) == 2 and not is_whole(numbers.column(numbers.size - 1)).all():
        return False
    sample = numbers._replace(start=numbers.start[:: len(numbers.start) // 1024 + 1])
    points = sample.columns(_BOX, skeleton.points * skeleton.numbers).reshape(-1, *skeleton)
    if skeleton.numbers == 3 and not options.scored:
        visibility = points[..., 2]  # a polygon along the image's edge has 0 and 1 there too
        return bool(np.isin(visibility, (0, 1, 2)).all() and (skeleton.points % 2 or (visibility == 2).any()))
    if options.column == "keypoints":
        return True
    if points[0].size < _TRIANGLE:  # such a row is a rotated box, or a box with a tail
        return False
    box = sample.columns(0, _BOX)
    is_placed = (points[..., :2] > 0).any(2, keepdims=True)
    extent = bounds(np.where(is_placed, points[..., :2], box[:, None, :2]))
    if skeleton.numbers == 2:
        return bool(np.median(matched_iou(extent, convert(box, "cxcywh", "xywh"))) > 0.4)
    return bool(np.median(matched_iou(extent, convert(box, "cxcywh", "xywh"), kind="ioa")) > 0.5)


def _records(numbers: _Numbers, options: ReadOptions, shape_size: Ints) -> Records:
    """What all rows share: a class, four numbers that are a box or begin another shape, and a tail."""
    classes = numbers.column(-1)
    if (odd := ~_is_a_class(classes)).any():
        cause = f"the class is {classes[odd.argmax()]:g}"
        raise record_fault(numbers.where(int(odd.argmax())), cause, int(odd.sum()), "A row begins with a class from 0.")
    box = numbers.columns(0, _BOX)
    is_large = any_in_row(~(np.abs(box) <= 2)).compress(shape_size >= _BOX)
    records = Records(
        source=numbers.source,
        image=numbers.image,
        category=Labels.of_integers(classes.astype(np.int64)),
        box=box,
        box_format="cxcywh",
        normalised=2 * int(is_large.sum()) <= len(is_large),
        are_detections=options.scored,
        locate=numbers.where,
    )
    has_tail, after = numbers.size > shape_size, numbers.column(shape_size)
    if options.scored:
        records.score = _scores(numbers, options, has_tail, after)
    elif has_tail.any():
        _account_for_tails(records, numbers, options, has_tail, after)
    return records


def _scores(numbers: _Numbers, options: ReadOptions, has_tail: Bools, after: Floats) -> Floats | None:
    """None if no row has one. Rows that are all triangles are more likely rotated boxes with their scores."""
    if not has_tail.any() and (numbers.size != _TRIANGLE).any():
        return None
    if not has_tail.all():
        row = int(has_tail.argmin())
        angle = (" If they are a box, an angle and a score, state ", Option("angle"), ".")
        raise InputError(
            f"{numbers.where(row)}: has no score; {(~has_tail).sum():,} of {len(after):,} rows have none. Save the "
            "predictions with save_conf=True. Either every row needs a score, or none may have one.",
            *(angle if numbers.size[row] == _TRIANGLE else ()),
            code="no-scores",
        )
    is_last = (numbers.column(numbers.size - 1) == after).all()
    if options.format is None and is_last and _are_whole_but_no_percentages(numbers.image, after):
        raise InputError(
            f"{numbers.where(0)}: the rows end in whole numbers, which look like track ids and "
            "not like scores. Save the predictions with save_conf=True. If they are scores in per cent, state ",
            options.option("format", "yolo"),
            ".",
            code="no-scores",
        )
    return after


def _are_whole_but_no_percentages(image: Labels, values: Floats) -> bool:
    """A track id recurs from image to image, and never within one."""
    if values.max(initial=0) <= 1 or not is_whole(values).all():
        return False
    recur = 2 * len(np.unique(values)) < len(values)
    return not 50 < values.max() <= 100 or (recur and _could_be_track_ids(image, values))


def _could_be_track_ids(image: Labels, values: Floats) -> bool:
    return bool(is_whole(values).all() and len(np.unique(values * len(image.values) + image.codes)) == len(values))


def _account_for_tails(records: Records, numbers: _Numbers, options: ReadOptions, tailed: Bools, after: Floats) -> None:
    """Labels may keep the score of the model that proposed them, or a track id. An angle must not pass for either."""
    rows = np.flatnonzero(tailed)
    values = after.take(rows)
    is_dense = len(np.unique(values)) > 0.8 * np.ptp(values)  # ids are given out one after another
    if tailed.all() and ((values >= 0) & (values <= 1)).all():
        records.score = values
    elif (numbers.size[rows] == _BOX + 1).all() and is_dense and _could_be_track_ids(numbers.image.take(rows), values):
        records.note("left out the track id that ends a row")
    elif not tailed.all():
        numbers.refuse(tailed, "which is neither a box (cx cy w h) nor pairs of x and y", "Correct the row.")
    elif options.format is None:
        fix = "If it is an angle, state its kind, such as ", Option("angle", "degrees-cw"), ". To leave it out, state "
        numbers.refuse(tailed, "and the last is no score", *fix, options.option("format", "yolo"), ".")
    else:
        records.note("left out the last number of each row")


def _poses(numbers: _Numbers, options: ReadOptions, skeleton: Skeleton) -> Records:
    size = _BOX + skeleton.points * skeleton.numbers
    fault = f"but a box and {skeleton.points} keypoints take {size}"
    numbers.refuse((numbers.size < size) | (numbers.size > size + 2), fault, "Correct the row, or kpt_shape.")
    records = _records(numbers, options, np.full(len(numbers.size), size))
    records.variant = f"poses of {skeleton.points} by {skeleton.numbers} numbers"
    records.keypoints = numbers.columns(_BOX, size - _BOX).reshape(len(records), *skeleton)
    too_low = (numbers.columns(0, size) < LOADABLE[0]).any(1)
    _note_unloadable(records, np.asarray(too_low | (records.keypoints[..., :2] > LOADABLE[1]).any((1, 2))))
    return records


def _boxes_and_outlines(numbers: _Numbers, options: ReadOptions) -> Records:
    size = numbers.size
    last = numbers.column(size - 1)
    is_turned = (size == _BOX + 1 + options.scored).all() and not (options.scored and is_whole(last).all())
    ends_in_angle = (size == _BOX + 1).all() and _are_angles(last)
    if options.angle and (is_turned or ends_in_angle):
        records = _records(numbers, options, np.full(len(size), _BOX + 1))
        records.rbox, records.box = numbers.columns(0, _BOX + 1), np.full_like(records.box, np.nan)
        return records

    # An even count is an outline, unless all such rows end in a whole number: then that is a track id.
    is_even = (size % 2 == 0) & (size >= _TRIANGLE)
    ends = last[is_even]
    is_tracked = options.scored and is_whole(ends).all() and ((ends > 1).any() or (size <= _TRIANGLE).all())
    is_tracked = is_tracked and not (size.max(initial=0) > _TRIANGLE and is_whole(numbers.values).all())  # pixels
    shape_size = size - size % 2 - 2 * (is_even & is_tracked)
    # A predicted mask may be too small to outline, and then has no points or only a few.
    are_masks = options.scored and 2 * (shape_size >= _TRIANGLE).sum() > (shape_size == _BOX).sum()
    outlined = np.full(len(size), True) if are_masks else shape_size > _BOX
    numbers.refuse((shape_size < _BOX) & ~outlined, "which is too few", f"A YOLO row is {_ROW}.")
    records = _records(numbers, options, shape_size)
    if outlined.any():
        _add_outlines(records, numbers, outlined, shape_size[outlined], options)
    else:
        _note_unloadable(records, _is_out_of_range(records.box))
    return records


def _are_angles(values: Floats) -> bool:
    """As against scores, which may be in per cent."""
    return bool(values.min(initial=0) < 0 or not (values.max(initial=0) <= 1 or 50 < values.max() <= 100))


def _add_outlines(records: Records, numbers: _Numbers, outlined: Bools, sizes: Ints, options: ReadOptions) -> None:
    """A row of four points is both a polygon and a rotated box. A row without points gets one, at the origin."""
    starts = np.where(sizes > 0, numbers.start[outlined], len(numbers.values))
    sizes = np.maximum(sizes, 2)
    flat = np.append(numbers.values, (0, 0)).take(spans(starts, sizes))
    first = offsets(sizes)
    near, far = (extreme.reduceat(flat.reshape(-1, 2), first[:-1] // 2) for extreme in (np.minimum, np.maximum))
    records.box[outlined] = np.hstack(((near + far) / 2, far - near))
    _note_unloadable(records, _is_out_of_range(records.box))

    are_quadrilaterals = (sizes == _QUADRILATERAL).all()
    if are_quadrilaterals:
        records.corners = np.full((len(records), 4, 2), np.nan)
        records.corners[outlined] = flat.reshape(-1, 4, 2)
    if options.column in (None, "segmentation"):
        point_counts = np.zeros(len(records), np.int64)
        point_counts[outlined] = sizes // 2
        first_point = offsets(point_counts)
        records.segmentation = PackedOutlines(flat.reshape(-1, 2), first_point[:-1], first_point[1:])
    if are_quadrilaterals or (options.scored and records.segmentation is not None):
        records.box[outlined] = np.nan  # the file does not state these bounds


def _is_out_of_range(box: Floats) -> Bools:
    return any_in_row(~((box >= LOADABLE[0]) & (box <= LOADABLE[1]))) | (box[:, 2] < 0) | (box[:, 3] < 0)


def _note_unloadable(records: Records, rows: Bools) -> None:
    if not records.are_detections and records.normalised:
        records.unloadable = records.image.take(np.flatnonzero(rows)).values


class _DataSet(msgspec.Struct):
    class_names: dict[int, Any] | list[Any] | None = None
    kpt_shape: Any = None


class _Picture(msgspec.Struct):
    file: str | int
    split: str | None = None
    width: float | None = None
    height: float | None = None
    annotations: dict[str, Any] | None = None

    def rows(self) -> list[list[float]]:
        """A file may hold boxes beside the richer shapes of the same objects."""
        kinds = map((self.annotations or {}).get, ("pose", "obb", "segments", "boxes", "bboxes"))
        return typed(next(filter(None, kinds), []), list[list[float]])


def _read_ndjson(given: Input, options: ReadOptions) -> list[Records]:
    """A record about the data set, then one for each image with its rows under "annotations"."""
    lines = given.document if isinstance(given.document, list) else [given.document]
    with fields_checked(given.name):
        about, images = typed(lines[0] if lines else None, _DataSet), typed(lines[1:], list[_Picture])
        labelled = [image.rows() for image in images]
        widths = np.array([len(row) for rows in labelled for row in rows], np.int64)
        if not widths.all():
            raise BadField("an annotation is empty")
    names = dict(enumerate(about.class_names)) if isinstance(about.class_names, list) else about.class_names or {}
    splits, pictures = [image.split or "val" for image in images], [str(image.file) for image in images]
    if len(set(pictures)) < len(pictures):
        pictures = [f"{split}/{name}" for split, name in zip(splits, pictures, strict=True)]
    size = np.array([(image.width, image.height) for image in images], np.float64)
    values = np.array([number for rows in labelled for row in rows for number in row], np.float64)
    catalogue = image_catalogue(picture_ids(pictures), pictures, size)
    image = Labels(list(catalogue.ids), np.repeat(np.arange(len(images)), list(map(len, labelled))))

    def where(row: int) -> str:
        return f"{given.name}, record {image.codes[row] + 2}"

    numbers = _Numbers(given.name, values, offsets(widths)[:-1] + 1, widths - 1, image, where)
    readings = _readings(numbers, options, skeleton_of(about.kpt_shape, given.name))
    for records in readings:
        records.images, records.split_of_image = catalogue, dict(zip(catalogue.ids, splits, strict=True))
        records.classes = Classes(list(names), list(map(str, names.values()))) if names else None
    return readings


YOLO = Format(
    Conventions("yolo", counts_classes=True, takes_class_list=True, omits_empty_images=True),
    ("rows",),
    _recognises,
    _read,
    reads_folders=True,
    written_as=("yolo",),
)
NDJSON = Format(
    Conventions("ultralytics-ndjson", counts_classes=True, is_for_labels=True, usual_split="val"),
    ("json",),
    lambda given, _: sure_if(given.head.first.get("type") == "dataset"),
    _read_ndjson,
)
