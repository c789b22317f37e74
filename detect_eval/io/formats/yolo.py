"""YOLO label files and text predictions: boxes, polygons, rotated boxes and poses."""

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, object_array, offsets, spans
from detect_eval.errors import InputError
from detect_eval.io.formats.folders import image_catalogue, image_ids
from detect_eval.io.formats.lines import Lines
from detect_eval.io.records import Labels, ReadOptions, Records

_BOX, _QUADRILATERAL, _SMALLEST_POLYGON = 4, 8, 6
_FEWEST_ROWS_OF_ONE_WIDTH = 2
_FARTHEST = 1e15


def read_yolo(lines: Lines, options: ReadOptions, skeleton: tuple[int, int] | None = None) -> Records:
    """``skeleton`` is a data.yaml's kpt_shape: the number of keypoints, and 2 or 3 numbers for each."""
    numbers, widths = lines.ragged_numbers()
    numbers[np.abs(numbers) > _FARTHEST] = np.nan  # refused later as not a number, rather than left to overflow
    starts, sizes = offsets(widths)[:-1] + 1, widths - 1
    category = _classes(lines, numbers.take(starts - 1))
    skeleton = _skeleton(numbers, widths, options, skeleton)
    shape_sizes = _shape_sizes(numbers, starts, sizes, skeleton)
    scored = _checked_scores(lines, sizes, shape_sizes, options)
    ids = image_ids(lines.paths)
    records = Records(
        source=lines.source,
        format="yolo",
        image=Labels(list(ids), lines.files()),
        category=category,
        box=_columns(numbers, starts, _BOX),
        box_format="cxcywh",
        normalised=True,
        score=numbers.take(starts + shape_sizes) if scored else None,
        images=image_catalogue(ids) if options.role == "ground truth" else None,
        locate=lines.where,
    )
    if skeleton:
        points = _columns(numbers, starts + _BOX, skeleton[0] * skeleton[1]).reshape(-1, *skeleton)
        if skeleton[1] == 2:  # with no visibility, an unlabelled point is written as zero or less
            points = np.concatenate((points, 2.0 * (points > 0).any(2, keepdims=True)), 2)
        records.keypoints = points
    elif (outlined := shape_sizes > _BOX).any():
        _add_outlines(records, numbers, starts, np.where(outlined, shape_sizes, 0), options)
    return records


def _add_outlines(records: Records, numbers: Floats, starts: Ints, sizes: Ints, options: ReadOptions) -> None:
    """``sizes`` is 0 for a row that is a box. A row of four points is both a polygon and a rotated box."""
    outlined = sizes > 0
    if options.iou_type in (None, "segm"):
        ranges = zip(starts.tolist(), sizes.tolist(), strict=True)
        outlines = [[numbers[start : start + size].tolist()] if size else None for start, size in ranges]
        records.segmentation = object_array(outlines)
    if (sizes[outlined] == _QUADRILATERAL).all():
        records.corners = _columns(numbers, starts, _QUADRILATERAL).reshape(-1, 4, 2)
        records.corners[~outlined] = records.box[outlined] = np.nan
        return
    points, first = numbers.take(spans(starts, sizes)).reshape(-1, 2), offsets(sizes[outlined] // 2)[:-1]
    near, far = np.minimum.reduceat(points, first), np.maximum.reduceat(points, first)
    with np.errstate(all="ignore"):
        records.box[outlined] = np.hstack(((near + far) / 2, far - near))


def _columns(numbers: Floats, starts: Ints, count: int) -> Floats:
    return numbers.take(starts[:, None] + np.arange(count), mode="clip")


def _is_whole(values: Floats) -> Bools:
    whole: Bools = (values == np.round(values)) & (values >= 0) & (values < 2**31)
    return whole


def _classes(lines: Lines, column: Floats) -> Labels:
    if len(wrong := np.flatnonzero(~_is_whole(column))):
        raise InputError(
            f"{lines.where(wrong[0])}: the class is {column[wrong[0]]:g}. A YOLO row begins with a class index from 0."
        )
    values = np.unique(column)
    return Labels(values.astype(np.int64).tolist(), np.searchsorted(values, column))


def _skeleton(
    numbers: Floats, widths: Ints, options: ReadOptions, stated: tuple[int, int] | None
) -> tuple[int, int] | None:
    """The shape of the keypoints, or None where the rows are not poses."""
    if not len(widths):
        return stated
    rest = int(widths[0]) - 1 - _BOX
    if stated and 0 <= rest - stated[0] * stated[1] <= 2:
        return stated
    if rest < 3 or (widths != widths[0]).any():
        return None
    rows = numbers.reshape(len(widths), -1)
    points = rows[:, 1 + _BOX : 1 + _BOX + rest // 3 * 3].reshape(len(rows), -1, 3)
    scored = options.role == "detections"
    if rest % 3 == 0 and np.isin(points[..., 2], (0, 1, 2)).all() and (rest % 2 or (points[..., 2] == 2).any()):
        return rest // 3, 3
    if options.iou_type == "keypoints":
        return (rest // 3, 3) if scored and rest % 3 else ((rest - scored) // 2, 2)
    # Up to 6, the row may be a rotated box with a score and a track id.
    if scored and options.iou_type in (None, "bbox") and rest > 6 and _lie_in_boxes(points, rows[:, 1:5]):
        return rest // 3, 3
    return None


def _lie_in_boxes(points: Floats, boxes: Floats) -> bool:
    """Whether the numbers make sense as predicted poses. Polygons seldom have one length, and fail this if they do."""
    if len(boxes) < _FEWEST_ROWS_OF_ONE_WIDTH:
        return False
    with np.errstate(all="ignore"):
        near = np.asarray((np.abs(points[..., :2] - boxes[:, None, :2]) <= boxes[:, None, 2:]).all(2))
        # An outline read in threes has its coordinates where the confidences should be.
        confidences_differ = np.ptp(points[..., 2], axis=1) > np.ptp(points[..., :2].reshape(len(boxes), -1), axis=1)
    seen = points[..., 2] > 0.5
    return bool(near[seen].sum() >= 0.9 * seen.sum() and (confidences_differ.mean() > 0.2 or points.shape[1] == 17))


def _shape_sizes(numbers: Floats, starts: Ints, sizes: Ints, skeleton: tuple[int, int] | None) -> Ints:
    """How many of each row's numbers after the class give its shape. A score and a track id may follow them."""
    if skeleton:
        return np.full(len(sizes), _BOX + skeleton[0] * skeleton[1])
    last = numbers.take(starts + sizes - 1)
    even = (sizes % 2 == 0) & (sizes >= _SMALLEST_POLYGON)
    # An even count is an outline, unless all such rows end in a whole number: then that is a track id.
    ends = last[even]
    tracked = even.any() and _is_whole(ends).all() and ((ends > 1).any() or (sizes == _SMALLEST_POLYGON).all())
    return np.asarray(sizes - sizes % 2 - 2 * (even & tracked))


def _checked_scores(lines: Lines, sizes: Ints, shape_sizes: Ints, options: ReadOptions) -> bool:
    """Whether the rows have scores. Either all do or none does."""
    extra = sizes - shape_sizes
    if len(wrong := np.flatnonzero((shape_sizes < _BOX) | (extra < 0) | (extra > 2))):
        raise InputError(
            f"{lines.where(wrong[0])}: has {sizes[wrong[0]]} numbers after the class. "
            "A YOLO row has a box (cx cy w h), pairs of x and y, or a box and as many keypoints as the other rows."
        )
    if options.role == "detections":
        if len(bare := np.flatnonzero(extra == 0)):
            raise InputError(
                f"{lines.where(bare[0])}: has no score; {len(bare):,} of {len(sizes):,} rows have none. Save the "
                "predictions with save_conf=True. If these files are the ground truth, swap the arguments."
            )
        return True
    if len(longer := np.flatnonzero(extra)) and len(longer) < len(sizes):
        raise InputError(
            f"{lines.where(longer[0])}: has {sizes[longer[0]]} numbers after the class, which is neither a box "
            "(cx cy w h) nor pairs of x and y. Correct the row."
        )
    return len(longer) > 0
