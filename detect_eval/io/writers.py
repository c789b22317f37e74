"""Writing xywh records as COCO JSON or as Parquet, with everything that bears on a score."""

import gzip
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import IO, Any, cast

import msgspec
import numpy as np

from detect_eval.arrays import Anything, Ints, object_array
from detect_eval.data import Account, Detections, GroundTruth, Images, Label, Reading, Shapes
from detect_eval.io.builder import require_scores
from detect_eval.io.coco.catalogue import FORMAT_VERSION, OWN_SECTION
from detect_eval.io.names import as_number, by_id
from detect_eval.io.output import atomic_file
from detect_eval.io.records import ImageLabels, Labels, Records, image_catalogue, no_boxes
from detect_eval.io.shape_columns import first_reading, shape_columns, stated_shapes
from detect_eval.io.source import naming_broken_text
from detect_eval.io.splits import several_splits


def of_ground_truth(truth: GroundTruth) -> Records:
    if truth.account.split_of_image:  # a COCO file is one split
        raise several_splits(truth.source, set(truth.account.split_of_image.values()))
    objects = truth.objects
    records = _of_shapes(objects, list(truth.images.ids), list(truth.classes.ids), truth.source, truth.normalised)
    records.images, records.classes, records.benchmark = truth.images, truth.classes, truth.benchmark
    records.origin, records.area = truth.account.format, objects.area.copy()
    if truth.unloadable is not None:
        records.unloadable = [truth.images.ids[image] for image in np.flatnonzero(truth.unloadable).tolist()]
    if objects.area_from_box is not None and objects.segmentation is not None:
        # Written down, the box's area would pass for the mask's.
        records.area[objects.area_from_box & np.array([bool(mask) for mask in objects.segmentation])] = np.nan
    for name in ("ids", "crowd", "difficult", "group_of", "ignore", "no_keypoints"):
        setattr(records, name, getattr(objects, name))
    for name in ("present", "absent", "not_exhaustive"):
        if (pairs := getattr(truth, name)) is not None:
            labels = ImageLabels(
                Labels(records.image.values, pairs[:, 0]), Labels(records.category.values, pairs[:, 1])
            )
            setattr(records, name, labels)
    return records


def of_detections(detections: Detections, truth: GroundTruth) -> Records:
    """With the ground truth's ids. Classes that it lacks share one new id, since they can still use up a cap."""
    numbers = [number for id in truth.classes.ids if isinstance(number := as_number(id), int)]
    classes = [*truth.classes.ids, max(numbers, default=0) + 1000]
    records = _of_shapes(detections, list(truth.images.ids), classes, detections.source, truth.normalised)
    if truth.account.counts_classes and not (detections.cls == 0).any():
        records.origin = "yolo"  # as a plain list with no class 0, they would pass for Ultralytics' count from 1
    return records


def of_lone_detections(records: Records, stated: Reading) -> Records:
    """With the file's own ids and names, as there is no ground truth to take them from."""
    require_scores(records)
    score = np.zeros(0) if records.score is None else records.score
    reading, images = first_reading(records, stated), _own_images(records)
    normalised = reading.scale == "normalised"
    columns = shape_columns(records, reading, records.image.codes, images, normalised)
    account = Account(shapes=stated_shapes(records))
    shapes = Detections(image=records.image.codes, cls=records.category.codes, score=score, account=account, **columns)
    lone = _of_shapes(shapes, records.image.values, records.category.values, records.source, normalised)
    lone.images = images if any(images.names) or images.has_size().any() else None
    lone.origin, lone.classes = records.conventions.format, records.classes
    return lone


def _own_images(records: Records) -> Images:
    """A row for each image label."""
    labels, listed = records.image.values, records.images
    if listed is None or not len(listed):
        return image_catalogue(labels)
    rows = by_id(labels, listed.ids)
    size = np.where(rows[:, None] >= 0, listed.size[rows], np.nan)
    return image_catalogue(labels, [listed.names[row] if row >= 0 else "" for row in rows.tolist()], size)


def _of_shapes(shapes: Shapes, images: list[Label], classes: list[Label], source: str, normalised: bool) -> Records:
    cls: Ints = np.where(shapes.cls < 0, len(classes) - 1, shapes.cls)
    geometry: dict[str, Any] = {name: getattr(shapes, name) for name in ("segmentation", "keypoints", "corners")}
    records = Records(
        source=source,
        image=Labels(images, shapes.image),
        category=Labels(classes, cls),
        box=shapes.box,
        far_corner=shapes.far_corner,
        normalised=normalised,
        **geometry,
    )
    if isinstance(shapes, Detections):
        records.score = shapes.score
        if shapes.account.shapes and "box" not in shapes.account.shapes:
            has_shape = np.full(len(shapes), True) if shapes.corners is None else ~np.isnan(shapes.corners[:, 0, 0])
            records.box = np.where(has_shape[:, None], no_boxes(1), shapes.box)  # or it would be scored as boxes
            records.far_corner = None
        elif shapes.area is not None and shapes.segmentation is not None:
            # A result's area is its mask's only where it has no box.
            from_mask = shapes.area != shapes.box[:, 2] * shapes.box[:, 3]
            records.box = np.where(from_mask[:, None], np.nan, shapes.box)
    return records


_BLOCK_ROWS = 8192
_IMAGE_LABELS = {"present": "pos", "absent": "neg", "not_exhaustive": "not_exhaustive"}
_encode = msgspec.json.Encoder(enc_hook=lambda array: array.tolist()).encode


def write_records(records: Records, path: str) -> None:
    """Write Parquet if the path ends in .parquet, and else COCO JSON, compressed if it ends in .gz."""
    with naming_broken_text(records.source), ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(atomic_file(path))
        if path.lower().endswith(".parquet"):
            return _write_parquet(records, file)
        if path.lower().endswith(".gz"):
            file = cast(IO[bytes], stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0)))
        file.writelines(coco_json(records))


def coco_json(records: Records) -> Iterator[bytes]:
    """Ground truth as a COCO object. Detections are a plain list, unless they have more to say than a list can."""
    says_more = records.images or records.classes or records.normalised or records.origin not in (None, "coco", "table")
    is_list = records.score is not None and not says_more
    yield b"[" if is_list else _encode(_sections(records))[:-1] + b',"annotations":['
    columns = {"image_id": _ids(records.image), "category_id": _ids(records.category), "bbox": records.box}
    columns |= _other_columns(records)
    for start in range(0, len(records), _BLOCK_ROWS):
        rows: list[dict[str, Any]] = [{} for _ in range(min(_BLOCK_ROWS, len(records) - start))]
        for name, column in columns.items():
            block = column[start : start + _BLOCK_ROWS]
            given = np.flatnonzero(_is_given(block))
            for row, value in zip(given.tolist(), block[given].tolist(), strict=True):
                rows[row][name] = value
        yield b"," * bool(start) + _encode(rows)[1:-1]
    yield b"]\n" if is_list else b"]}\n"


def _is_given(column: Anything) -> Anything:
    if column.dtype == object:
        return np.array([value is not None for value in column], np.bool_)
    return np.asarray(~np.isnan(column.reshape(len(column), -1)).all(1))


def _ids(labels: Labels) -> Anything:
    return object_array(labels.values).take(labels.codes)


def _other_columns(records: Records) -> dict[str, Anything]:
    """Every column but the ids and the box, under its COCO name."""
    count = len(records)
    columns: dict[str, Anything | None] = {"score": records.score, "area": records.area}
    if records.score is None:
        columns["id"] = _annotation_ids(records)
        columns["iscrowd"] = np.zeros(count, np.int8) if records.crowd is None else records.crowd.astype(np.int8)
        for name in ("difficult", "group_of", "ignore"):
            columns[name] = None if (flags := getattr(records, name)) is None else flags.astype(np.int8)
    if records.segmentation is not None:
        columns["segmentation"] = object_array(list(map(_as_json, records.segmentation)))
    if records.corners is not None:
        columns["poly"] = records.corners.reshape(count, 8)
    if records.keypoints is not None:
        columns["keypoints"] = records.keypoints.reshape(count, 3 * records.keypoints.shape[1])
        if records.score is None:
            labelled = (records.keypoints[..., 2] > 0).sum(1)
            columns["num_keypoints"] = labelled if records.no_keypoints is None else labelled * ~records.no_keypoints
    return {name: column for name, column in columns.items() if column is not None}


def _annotation_ids(records: Records) -> Anything:
    """The ids as given if other tools can use them, which takes distinct numbers from 1; else new ones."""
    given = [] if records.ids is None else records.ids.tolist()
    usable = all(type(id) is int and 0 < id < 2**63 for id in given) and len(set(given)) == len(records)
    return np.array(given, np.int64) if usable else np.arange(1, len(records) + 1)


def _as_json(mask: Any) -> msgspec.Raw | None:
    return None if mask is None else msgspec.Raw(mask if isinstance(mask, bytes) else _encode(mask))


def _sections(records: Records) -> dict[str, Any]:
    own: dict[str, Any] = {
        "version": FORMAT_VERSION,
        "protocol": records.benchmark,
        "normalised": bool(records.normalised),
    }
    own["origin"] = records.origin or "coco"
    if records.unloadable:
        own["unloadable"] = records.unloadable
    if records.account.exact_polygons:
        own["exact_polygons"] = True
    sections: dict[str, Any] = {"info": {}, OWN_SECTION: own}
    if images := records.images:
        columns: dict[str, Sequence[Any]] = {"id": images.ids, "file_name": [name or None for name in images.names]}
        for key, side in zip(("width", "height"), images.size.T.tolist(), strict=True):
            columns[key] = [None if not size > 0 else int(size) if size.is_integer() else size for size in side]
        for name, key in _IMAGE_LABELS.items():
            if (labels := getattr(records, name)) is not None:
                columns[f"{key}_category_ids"] = _lists_by_image(labels, len(images))
        sections["images"] = _entries(columns, images.fields)
    if classes := records.classes:
        sections["categories"] = _entries({"id": classes.ids, "name": classes.names}, classes.fields)
    return sections


def _lists_by_image(labels: ImageLabels, images: int) -> list[list[Any]]:
    lists: list[list[Any]] = [[] for _ in range(images)]
    for image, category in zip(labels.image.codes.tolist(), _ids(labels.category), strict=True):
        lists[image].append(category)
    return lists


def _entries(columns: Mapping[str, Sequence[Any]], fields: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    every = {**columns, **{name: fields[name] for name in fields if name not in columns}}
    rows = zip(*every.values(), strict=True)
    return [{name: value for name, value in zip(every, row, strict=True) if value is not None} for row in rows]


def _write_parquet(records: Records, file: IO[bytes]) -> None:
    """A row for each shape. The lists of images and classes go into the file's metadata."""
    import pyarrow as arrow
    from pyarrow.parquet import ParquetWriter

    def ids(labels: Labels) -> Any:
        if all(isinstance(id, int) and abs(id) < 2**63 for id in labels.values):
            return arrow.array(np.array(labels.values, np.int64).take(labels.codes))
        return arrow.DictionaryArray.from_arrays(labels.codes, arrow.array(list(map(str, labels.values)), "string"))

    def array(column: Anything) -> Any:
        if column.dtype == object:
            return arrow.array([None if mask is None else bytes(mask) for mask in column], "large_string")
        if column.ndim == 1:
            return arrow.array(column)
        return arrow.FixedSizeListArray.from_arrays(arrow.array(column.ravel()), column.shape[1])

    box = dict(zip(("x", "y", "width", "height"), records.box.T, strict=True))
    far = records.far_corner
    if far is not None and (far - records.box[:, :2] == records.box[:, 2:]).all():
        box = {"xmin": box["x"], "ymin": box["y"], "xmax": far[:, 0], "ymax": far[:, 1]}
    columns = {name: array(column) for name, column in (box | _other_columns(records)).items()}
    table = arrow.table({"image_id": ids(records.image), "category_id": ids(records.category), **columns})
    settings: dict[str, Any] = {"use_dictionary": ["image_id", "category_id"], "store_schema": False}
    settings["compression"] = "none"  # coordinates hardly compress, and undoing it is most of the time to load
    with ParquetWriter(file, table.schema, **settings) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({OWN_SECTION: _encode(_sections(records))})
