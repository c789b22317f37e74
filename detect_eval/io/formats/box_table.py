"""A table with a row for each object or detection, under the usual column names."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from detect_eval.arrays import Bools, Floats
from detect_eval.data import Classes, Label
from detect_eval.errors import InputError, counted, listed, quoted
from detect_eval.grouping import natural_group
from detect_eval.io.coco.catalogue import OWN_SECTION, add_catalogue
from detect_eval.io.documents import json_value
from detect_eval.io.formats import column_names as names
from detect_eval.io.formats.box_columns import Columns, add_shapes
from detect_eval.io.formats.coco import COCO
from detect_eval.io.formats.cuboid_columns import add_cuboids
from detect_eval.io.formats.format import Fit, Format, Input
from detect_eval.io.names import as_number, frame_name, picture_ids
from detect_eval.io.records import (
    ATTRIBUTE_KEYS,
    SOLE_CLASS,
    Conventions,
    Labels,
    ReadOptions,
    Records,
    image_catalogue,
    no_boxes,
)
from detect_eval.io.score_columns import could_be_scores
from detect_eval.io.source import Source
from detect_eval.io.splits import split_in
from detect_eval.io.tabular.table import Table, name_key

_MOST_CLASSES = 2000


def _recognises(given: Input, options: ReadOptions) -> Fit:
    if given.kind == "table":
        return Fit.LIKELY
    head = given.head
    if head.is_list:
        return Fit.LIKELY if names.has_box(head.first) else Fit.POSSIBLE if head.first else Fit.NO
    # An object of columns, one record, or what pandas writes with orient="split" or "table"
    is_pandas = head.keys >= {"columns"} or head.keys >= {"schema", "pandas_version"}
    if is_pandas or names.has_box(head.first):
        return Fit.LIKELY
    may_be_columns = not head.first and head.keys.isdisjoint(("images", "annotations"))
    return Fit.POSSIBLE if may_be_columns else Fit.NO


def read_box_table(table: Table, options: ReadOptions) -> Records:
    """A row without a shape, and without a class that has any, stands for an image that holds nothing."""
    columns = Columns(table)
    class_column, class_name_column = _class_columns(columns, options)
    image, file_names = _images(columns, options)
    records = Records(
        source=table.source,
        image=image,
        category=columns.labels(class_column) if class_column else Labels.alike(SOLE_CLASS, len(table)),
        box=no_boxes(0),
        normalised=None,
        locate=table.where,
    )
    add_shapes(records, columns, options, has_cuboids=add_cuboids(records, columns, options))
    if score := columns.take(*names.SCORES):
        records.score = _scores(columns, score, options)
    if not options.scored:
        _add_object_columns(records, columns)
    else:
        records.models = _models(columns, image)
    _refuse_boxes_within_tiles(records, columns)

    if own := table.metadata.get(OWN_SECTION.encode()):  # a COCO object without its annotations, from ``convert``
        sections = json_value(Source(table.source, len(own), own))
        add_catalogue(records, sections if isinstance(sections, dict) else {})
        if records.score is None:
            records.mark("labels")
    else:
        _add_images(records, columns, file_names, options)
        records.classes = _classes(records, columns, class_name_column)
        if options.scored and _has_cocos_columns(table):  # the same records must read alike as JSON and as a table
            records.conventions, records.normalised = COCO.conventions, False
    _account_for_columns(records, columns, has_classes=class_column is not None)
    return _without_empty_rows(records)


def read_image_rows(table: Table, options: ReadOptions) -> Records:
    """Of a table whose rows are about whole images: a record without a shape for each row."""
    columns = Columns(table)
    image, file_names = _images(columns, options)
    category, box = Labels.alike(SOLE_CLASS, len(table)), no_boxes(len(table))
    records = Records(source=table.source, image=image, category=category, box=box, locate=table.where)
    records.models = _models(columns, image)
    _add_images(records, columns, file_names, options)
    return records


def _has_cocos_columns(table: Table) -> bool:
    return {"image_id", "category_id"} <= set(table.names) and bool({"bbox", "rbox", "poly"} & set(table.names))


def _class_columns(columns: Columns, options: ReadOptions) -> tuple[str | None, str | None]:
    """The column that tells classes apart, and another that names them."""
    if own := columns.take(*(names.PREDICTED_CLASSES if options.scored else names.TRUE_CLASSES)):
        return own, None  # beside it, a plain "label" may be the other side's
    id, name = columns.take(*names.CLASS_IDS), columns.take(*names.CLASS_NAMES)
    first = id or columns.take(*names.CLASSES) or name or columns.take("name")
    if name and name != first:
        return first, name
    has_images = columns.find(*names.IMAGE_IDS, *names.IMAGE_NAMES, *names.FRAMES)
    return first, columns.take(*names.CLASSES, *["name"] * bool(has_images))


def _images(columns: Columns, options: ReadOptions) -> tuple[Labels, list[str] | None]:
    """Each row's image, and the file name of each image where that is a column of its own."""
    id, name = columns.take(*names.IMAGE_IDS), columns.take(*names.IMAGE_NAMES)
    if id and name and natural_group([id]) and len(columns.labels(id).values) < len(columns.labels(name).values):
        id = None  # a patient with several images
    frame = None if id or name else columns.take(*names.FRAMES)
    video = columns.find(*names.VIDEOS)
    if video and not frame and names.any_of([video], names.MAYBE_VIDEOS) and _are_numbers(columns.labels(video)):
        video = None
    key = id or name or frame or columns.take("name", "id")
    if key is None:
        raise InputError(
            f"{columns.table.source}: none of the columns {listed(columns.table.names, 12)} gives the image. "
            "The table needs a header row, with a column called image_id or file_name.",
            code="missing-column",
        )
    image = columns.labels(key)
    _refuse_blanks(columns.table, image.is_blank(), "image")
    if video:
        within = _within_videos(columns.labels(video), image, is_frame=key == frame)
        if key == frame or len(within.values) > len(image.values):  # else the images are told apart without it
            columns.take(video)
            image = within
    return image, _names_of(columns, image, name) if id and name else None


def _are_numbers(labels: Labels) -> bool:
    return all(isinstance(as_number(label), int) or label == "" for label in labels.values)


def _within_videos(video: Labels, image: Labels, is_frame: bool) -> Labels:
    def name(clip: Label, label: Label) -> str:
        is_numbered = isinstance(number := as_number(label), int)
        return frame_name(str(clip), number) if is_frame and is_numbered else f"{clip}/{label}"

    return Labels.of_pairs(video, image, name)


def _refuse_blanks(table: Table | Records, blank: Bools, what: str) -> None:
    if blank.any():
        raise InputError(
            f"{table.where(int(blank.argmax()))}: the {what} is blank, as in {blank.sum():,} of {len(blank):,} rows. "
            "Fill it in, or remove the row if it holds totals or notes.",
            code="bad-record",
        )


def _scores(columns: Columns, column: str, options: ReadOptions) -> Floats | None:
    if options.scored:
        score = columns.table.numbers(column)
        # Open Images' own boxes have a Confidence, which is 1 or blank.
        is_truth = column.lower() == "confidence" and columns.find("IsGroupOf") and not (score < 1).any()
        return None if is_truth or (len(score) and np.isnan(score).all()) else score
    try:
        score = columns.table.numbers(column)
    except InputError:  # ground truth needs no scores; they only show that the arguments may be swapped
        return None
    return score if (score < 1).any() else None


def _models(columns: Columns, image: Labels) -> list[Label]:
    """What a table calls the models, or the runs over the same images, whose detections it holds."""
    if model := columns.take(*names.MODELS):
        return [name for name in columns.labels(model).values if name != ""]
    for column in filter(None, map(columns.find, names.RUNS)):
        run = columns.labels(column)
        visits = np.unique(image.codes.astype(np.int64) * len(run.values) + run.codes)
        if len(visits) > 1.5 * len(image.values):  # folds and batches take each image once
            return [f"{column} {name}" for name in run.values]
    return []


def _refuse_boxes_within_tiles(records: Records, columns: Columns) -> None:
    """A box in the whole picture's pixels cannot begin to the left of its tile, or above it."""
    for pair in names.TILE_ORIGINS:
        if found := columns.take_all(list(pair)):
            origin = columns.numbers(found)
            is_moved = origin.max(1) > 0
            is_before = (records.box[:, :2] < 0.9 * origin).any(1)
            if is_before.sum() > 0.25 * is_moved.sum() and _share_images(records.image, origin):
                raise InputError(
                    f"{records.where(int(is_before.argmax()))}: the box is placed within a tile of its image, as "
                    f"{listed(found)} show. Add those to the coordinates, or give each tile its own image name.",
                    code="boxes-within-tiles",
                )


def _share_images(image: Labels, origin: Floats) -> bool:
    """Whether an image has rows from several tiles."""
    origin_of_image = np.zeros((len(image.values), 2))
    origin_of_image[image.codes] = origin
    return bool((np.abs(origin_of_image[image.codes] - origin) > 0).any())


def _add_object_columns(records: Records, columns: Columns) -> None:
    for flag, aliases in names.FLAGS.items():
        if column := columns.take(*aliases):
            values = columns.table.numbers(column)
            # Open Images writes -1 for "unknown", and its evaluator takes whatever is not 0 for a group.
            flags = (np.abs(values) if flag == "group_of" else values) > 0
            setattr(records, flag, flags if flags.any() else None)
    if column := columns.take("num_keypoints"):
        records.no_keypoints = columns.table.numbers(column) == 0
    if column := columns.take("area"):
        records.area = columns.table.numbers(column)
    for attribute, keys in ATTRIBUTE_KEYS.items():
        if column := columns.find(*keys):
            with suppress(InputError):  # words such as "heavy" are no measure, and the column is then not used
                setattr(records, attribute, columns.table.numbers(column))
                columns.take(column)


def _names_of(columns: Columns, keys: Labels, column: str) -> list[str]:
    """What ``column`` calls each key. It must call a key the same in every row."""
    called = columns.labels(column)
    given = np.flatnonzero(~called.is_blank())
    codes = np.full(len(keys.values), -1)
    codes[keys.codes[given[::-1]]] = called.codes[given[::-1]]
    if len(other := given[codes[keys.codes[given]] != called.codes[given]]):
        key = keys.codes[other[0]]
        raise InputError(
            f"{columns.table.where(int(other[0]))}: {quoted(keys.values[key])} has the {column} "
            f"{quoted(called.values[called.codes[other[0]]])}, but {quoted(called.values[codes[key]])} in an earlier "
            "row. Give each its own id, or rename that column if it means something else.",
            code="bad-record",
        )
    return [str(called.values[code]) if code >= 0 else "" for code in codes.tolist()]


def _add_images(records: Records, columns: Columns, file_names: Sequence[str] | None, options: ReadOptions) -> None:
    ids: Sequence[Label] = records.image.values
    size = _sizes(records, columns)
    is_named = file_names is None and (columns.find(*names.IMAGE_NAMES) or not columns.find(*names.IMAGE_IDS))
    if not options.scored and is_named and all(isinstance(id, str) for id in ids):
        file_names = list(map(str, ids))
        ids = picture_ids(file_names)
        records.image = Labels(list(ids), records.image.codes)
    if not options.scored or file_names is not None or size is not None:
        fields = {} if options.scored else _group_fields(columns, records.image)
        records.images = replace(image_catalogue(ids, file_names, size), fields=fields)
    if split := columns.find(*names.SPLITS):
        try:
            records.split_of_image = dict(zip(ids, _names_of(columns, records.image, split), strict=True))
            columns.take(split)
        except InputError:  # subsets such as "easy" and "hard" are of objects, not of images
            if any(split_in(str(name)) for name in columns.labels(split).values):
                raise


def _group_fields(columns: Columns, image: Labels) -> dict[str, list[str]]:
    """Each image's video, patient or the like, by which it is grouped for intervals."""
    fields = {}
    for column in [name for name in columns.table.names if natural_group([name])]:
        with suppress(InputError):  # it differs within an image, so it is something else
            fields[column] = _names_of(columns, image, column)
            columns.take(column)
    return fields


def _sizes(records: Records, columns: Columns) -> Floats | None:
    width, height = columns.take(*names.WIDTHS), columns.take(*names.HEIGHTS)
    if not (width and height):
        return None
    sizes, image = np.column_stack((columns.table.numbers(width), columns.table.numbers(height))), records.image
    size, given = np.full((len(image.values), 2), np.nan), ~np.isnan(sizes[:, 0])
    size[image.codes[given]] = sizes[given]
    if width.lower() != "width":
        return size
    # Beside corners or a list, plain width and height may be the box's own.
    own_width = records.box[:, 2] - (records.box[:, 0] if records.box_format == "xyxy" else 0)
    is_own = np.abs(own_width - sizes[:, 0]) <= np.where(sizes[:, 0] > 2, 1.01, 0.001)  # pixels may be inclusive
    varies = (size[image.codes[given]] != sizes[given]).any()
    return None if varies or is_own.sum() > 0.9 * (~np.isnan(own_width)).sum() else size


def _classes(records: Records, columns: Columns, column: str | None) -> Classes | None:
    """A column called label or name may name the classes, or hold something else."""
    category = records.category
    if column is None:
        return None
    try:
        called = _names_of(columns, category, column)
    except InputError as error:
        is_rival = not set(columns.labels(column).values).isdisjoint(category.values)
        if is_rival or names.any_of([column], names.CLASS_NAMES):
            raise
        records.note(f"column {quoted(column)} not used")
        if _are_numbers(category) and column.lower() != "name":
            records.warn(f"{quoted(column)} was not taken for the names of the classes. {error}", code="names-not-used")
        return None
    named = [(id, name or str(id)) for id, name in zip(category.values, called, strict=True) if id != ""]
    return Classes([id for id, _ in named], [name for _, name in named])


def _account_for_columns(records: Records, columns: Columns, has_classes: bool) -> None:
    unused = [name for name in columns.unused() if name and name_key(name) not in ("id", "unnamed:0")]
    if unused:
        records.note(f"columns not used: {listed(unused, 8)}")
    if records.score is None:
        possible = tuple(name for name in columns.unused() if _could_be_scores(columns.table, name))
        records.account = replace(records.account, possible_scores=possible)
    if not has_classes:
        records.note("no column of classes, so all are of one class")
        suspects = tuple(name for name in unused if _could_be_classes(columns.table, name))
        records.account = replace(records.account, possible_class_columns=suspects)


def _could_be_scores(table: Table, column: str) -> bool:
    try:
        return could_be_scores(column, table.numbers(column))
    except InputError:
        return False


def _could_be_classes(table: Table, column: str) -> bool:
    try:
        values = table.labels(column).values
    except InputError:
        return False
    is_measure = any("." in str(value) and str(value)[-1].isdigit() for value in values)
    return 1 < len(values) <= min(max(2, len(table) // 2), _MOST_CLASSES) and not is_measure


def _without_empty_rows(records: Records) -> Records:
    if records.box[:, 2].min(initial=1) > 0 and "" not in records.category.values:
        return records
    is_shaped = ~(np.isnan(records.box).all(1) | ((records.box == 0).all(1) & (records.score is None)))
    others: list[Any] = [records.corners, records.rbox, records.keypoints, records.cuboid]
    for shapes in (shapes for shapes in others if shapes is not None):
        is_shaped |= ~np.isnan(shapes.reshape(len(records), -1)).all(1)
    if records.segmentation is not None:
        is_shaped |= np.array([mask is not None for mask in records.segmentation])
    unnamed, (labels, codes) = records.category.is_blank(), records.category
    _refuse_blanks(records, unnamed & is_shaped, "class")

    # A class such as "No finding" never has a shape. A row with a score is a detection, whatever it lacks.
    never_shaped = np.bincount(codes[is_shaped], minlength=len(labels)) == 0
    may_be_bare = never_shaped.take(codes) | (labels == [SOLE_CLASS])
    is_unscored = np.full(len(records), True) if records.score is None else np.isnan(records.score)
    is_empty = unnamed | (may_be_bare & ~is_shaped & is_unscored)
    kept = records.take(np.flatnonzero(~is_empty))
    if (is_empty & ~unnamed).any():
        kept.note(f"{counted(int(is_empty.sum()), 'row')} without a shape taken as images without objects")
    return kept


def _read(given: Input, options: ReadOptions) -> list[Records]:
    records = read_box_table(given.table, options)
    is_by_frame = given.table.find(*names.FRAMES) and not given.table.find(*names.IMAGE_IDS, *names.IMAGE_NAMES)
    if options.scored and is_by_frame:
        records.conventions = TABLE.conventions._replace(numbers_frames=True)
    is_bare = {"id", "area", "iscrowd"}.isdisjoint(given.columns)
    if given.kind == "json" and given.head.is_list and _has_cocos_columns(given.table) and is_bare:
        records.mark("results")
    return [records]


TABLE = Format(
    Conventions("table", names_images=False, omits_empty_images=True),
    ("table", "json"),
    _recognises,
    _read,
    written_as=("parquet", "csv"),
)
