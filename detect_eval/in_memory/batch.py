"""Per-image dicts, checked and copied into columns.

Shapes: B images of a batch, N rows of one side, P keypoints of a skeleton.
"""

import hashlib
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate, compress
from typing import Any, Literal, NamedTuple

import numpy as np

from detect_eval.arrays import Anything, Ints, object_array, offsets, spans
from detect_eval.data import ATTRIBUTES, Label
from detect_eval.errors import InputError, UsageError, listed, quoted
from detect_eval.geometry.entry import LARGEST_COORDINATE, Geometry
from detect_eval.geometry.rotated import corners_of
from detect_eval.in_memory.frameworks import is_made_up
from detect_eval.io.names import as_number, by_name
from detect_eval.io.records import Labels, state_codes
from detect_eval.io.score_columns import is_named_like_scores
from detect_eval.tensors import as_array, is_tensor, joined, plain

# What a row holds where its image's dict lacks an optional key.
ABSENT = dict.fromkeys(("boxes", "area", "num_keypoints", "alpha", "velocity", "state", *ATTRIBUTES), np.nan)
FLAGS = {"iscrowd": "crowd", "difficult": "difficult", "group_of": "group_of", "ignore": "ignore"}
IMAGE_LABELS = {
    "pos_category_ids": "present",
    "neg_category_ids": "absent",
    "not_exhaustive_category_ids": "not_exhaustive",
}
_OTHER_KEYS = {"image_id", "file_name", "class_names", "scores", "area", "num_keypoints", *FLAGS, *IMAGE_LABELS}
_LIKE_A_SHAPE_KEY = re.compile("box|xy|label|class|categor|mask|segm|instance|annot|object|detect|pred", re.IGNORECASE)

Side = Literal["predictions", "targets"]
Key = Label | bytes  # an image's id, or random bytes that stand in for it


class Rows(NamedTuple):
    """The rows of B images, one image after another, with the numbers as they were given."""

    starts: Ints  # (B + 1,)
    columns: dict[str, Anything]  # without the columns that no row has

    def of_images(self, images: Ints) -> "Rows":
        first = self.starts.take(images)
        rows = spans(first, counts := self.starts.take(images + 1) - first)
        return Rows(offsets(counts), {name: column.take(rows, 0) for name, column in self.columns.items()})


class Batch(NamedTuple):
    keys: list[Key]
    tables: dict[str, Rows]  # "predictions", "targets" and any of IMAGE_LABELS
    file_names: list[str]  # empty where unknown
    class_names: dict[str, dict[Label, str]]  # of each side that came with them

    def of_images(self, images: Sequence[int]) -> "Batch":
        tables = {name: rows.of_images(np.array(images, np.intp)) for name, rows in self.tables.items()}
        keys, file_names = [self.keys[at] for at in images], [self.file_names[at] for at in images]
        return Batch(keys, tables, file_names, self.class_names)

    def digest(self, image: int) -> bytes:
        """A fingerprint of one image's values, whatever their types and whichever images came with it."""
        digest = hashlib.blake2b(digest_size=16)
        for side, rows in sorted(self.of_images([image]).tables.items()):
            for name, column in sorted(rows.columns.items()):
                if column.dtype.kind in "OU":
                    content = repr(column.tolist()).encode() if len(column) else b""
                else:
                    stated = column.any() if column.dtype == np.bool_ else not np.isnan(column).all()
                    content = (column.astype(np.float64) + 0.0).tobytes() if stated else b""
                digest.update(content and f"{side} {name} {len(content)}".encode() + content)
        return digest.digest()


Dicts = Sequence[Mapping[str, Any]]


def read_batch(predictions: Dicts, targets: Dicts, geometry: Geometry, angle: str | None) -> Batch:
    if len(predictions) != len(targets):
        raise InputError(
            f"There are predictions for {len(predictions)} images and targets for {len(targets)}. "
            "Give a dict on both sides for every image, with empty arrays where there is nothing."
        )
    found = read_side(predictions, "predictions", geometry, angle)
    labelled = read_side(targets, "targets", geometry, angle)
    tables = found.tables | labelled.tables
    columns = tables["predictions"].columns
    if columns and "scores" not in columns and any(image.get("scores") is not None for image in targets):
        cause = "predictions: the key 'scores' is missing, and the targets have it."
        raise InputError(f"{cause} Check that the arguments are not swapped.", code="swapped")
    if geometry.from_batch:
        _require_one_mask_size(geometry.batch_key, tables["predictions"], tables["targets"])
    file_names = [ours or theirs for ours, theirs in zip(labelled.file_names, found.file_names, strict=True)]
    return Batch(_shared_keys(found.keys, labelled.keys), tables, file_names, found.class_names | labelled.class_names)


def in_order_of(targets: Dicts, predictions: Dicts) -> Dicts:
    """The predictions, moved to their targets' places if both sides name the same images in another order."""
    ours, theirs = _titles(predictions), _titles(targets)
    if ours == theirs or len(ours) != len(theirs) or not all(ours + theirs):
        return predictions
    places = by_name(theirs, ours).tolist()
    is_reordering = sorted(places) == list(range(len(places)))
    return [predictions[at] for at in places] if is_reordering else predictions


def _titles(images: Dicts) -> list[str]:
    """Each image's file name, or else an id that is text. Empty without either."""
    titles = []
    for image in images:
        name, image_id = image.get("file_name"), image.get("image_id")
        if not name or is_made_up(name):
            name = image_id if isinstance(image_id, str | os.PathLike) else ""
        titles.append(str(name))
    return titles


def read_side(images: Dicts, side: Side, geometry: Geometry, angle: str | None, name: str = "") -> Batch:
    """A batch with the tables of one side. Messages call it by its ``name``, if it has one."""
    tables: dict[str, Rows] = {side: _Side(name or side, images, geometry, side == "predictions").shapes(angle)}
    given = set().union(*images)
    for key in IMAGE_LABELS.keys() & given if side == "targets" else ():
        tables[key] = _Side(name or side, images, geometry, False, key).labels()
    token = os.urandom(12)  # unique on every rank, so that merging twice is harmless without ids too
    keys = [b"%b%d" % (token, at) if label is None else label for at, label in enumerate(ids_of(images))]
    file_names = [str(image.get("file_name") or "") for image in images]
    return Batch(keys, tables, file_names, {side: _class_names(images)} if "class_names" in given else {})


def _class_names(images: Dicts) -> dict[Label, str]:
    distinct = {id(names): names for image in images if isinstance(names := image.get("class_names"), Mapping)}
    return {label: str(name) for names in distinct.values() for label, name in plain(dict(names)).items()}


class _Side:
    """The dicts of one side, whose rows are counted by their labels."""

    def __init__(self, name: str, images: Dicts, geometry: Geometry, scored: bool, label_key: str = "labels") -> None:
        self.name, self.images, self.geometry, self.scored, self.label_key = name, images, geometry, scored, label_key
        self.values: dict[str, list[Any]] = {}  # of each image, by key
        self.counts = self._lengths(label_key)
        if label_key == "labels" and not all(self.counts):
            self._require_known_keys()

    def _require_known_keys(self) -> None:
        """A dict whose shapes are under other keys must not pass for an empty image."""
        shape_keys = {"labels", "boxes", self.geometry.batch_key}
        for index, image in enumerate(self.images):
            unknown = [key for key in image if key not in _OTHER_KEYS] if shape_keys.isdisjoint(image) else []
            if unknown and (len(unknown) == len(image) or any(_LIKE_A_SHAPE_KEY.search(str(key)) for key in unknown)):
                raise InputError(
                    f"{self.name}[{index}] has the keys {listed(unknown, 8)}, and no {self.geometry.batch_key} or "
                    "labels. Rename them; an image without objects has empty arrays, or is an empty dict.",
                    code="unknown-keys",
                )

    def labels(self) -> Rows:
        starts = np.array([0, *accumulate(self.counts)])
        if not any(self.counts):
            return Rows(starts, {})
        labels = self._column(self.label_key, ())
        if labels.dtype.kind not in "iU":
            whole = (labels == labels.round()) & (np.abs(labels.astype(np.float64)) < 2**53)
            self._require(whole, self.label_key, "is not a whole number", "Give class ids or names.")
            labels = labels.astype(np.int64)
        return Rows(starts, {"labels": labels})

    def shapes(self, angle: str | None) -> Rows:
        scored, given = self.scored, set().union(*self.images)
        required = [self.geometry.batch_key, *["scores"] * (scored and self._has_scores())]
        optional = ["boxes"] if required[0] != "boxes" else []
        optional += [] if scored else ["area", "num_keypoints", "open_layout", *FLAGS]
        optional += [] if scored else [name for name in ATTRIBUTES if name != "height"]  # that one may be the image's
        optional += ["alpha", "attribute_name"] if self.geometry.column == "cuboid" else []
        keys = required + [key for key in optional if key in given]
        for key in keys:
            self._require_lengths(key, key in required)
        rows = self.labels()
        for key in keys if rows.columns else ():
            if key == "attribute_name":
                rows.columns["state"] = self._states()
            elif key != self.geometry.batch_key or self.geometry.column == "box":
                rows.columns[key] = self._numbers(key)
            elif self.geometry.from_batch:
                rows.columns[key] = self._cells(key, self.geometry.from_batch)
            elif self.geometry.column == "cuboid":
                rows.columns.update(self._cuboids(key))
            else:
                is_points = self.geometry.column == "keypoints"
                rows.columns[self.geometry.column] = self._points() if is_points else self._corners(angle)
        return rows

    def _has_scores(self) -> bool:
        """Whether any image with a detection has scores. Under another key, they must not pass for none."""
        filled = list(compress(self.images, self.counts))
        if any(image.get("scores") is not None for image in filled):
            return True
        keys = {str(key) for image in filled for key, value in image.items() if value is not None}
        if like_scores := sorted(filter(is_named_like_scores, keys)):
            raise InputError(f"{self.name}: the key 'scores' is missing. Rename {listed(like_scores)} to that.")
        return False

    def _lengths(self, key: str) -> list[int]:
        self.values[key] = [image.get(key) for image in self.images]
        values = self.values[key]
        try:
            if values and is_tensor(values[0]):  # whose len() is several times slower than its shape
                with suppress(AttributeError):
                    return [value.shape[0] for value in values]
            return [0 if value is None else len(value) for value in values]
        except (TypeError, IndexError):
            raise InputError(f"{self.name}: {key!r} must be an array with one row for each object.") from None

    def _require_lengths(self, key: str, required: bool) -> None:
        if (lengths := self._lengths(key)) == self.counts:
            return
        for index, (image, length, count) in enumerate(zip(self.images, lengths, self.counts, strict=True)):
            if length == count:
                continue
            if image.get(key) is None and not required:
                self.values[key][index] = np.full((count, 4) if key == "boxes" else count, ABSENT.get(key, False))
                continue
            where = f"{self.name}[{index}]"
            if missing := [name for name in (key, "labels") if image.get(name) is None]:
                hint = " Give every detection a score, or none." if key == "scores" else ""
                raise InputError(f"{where}: the key {missing[0]!r} is missing; it has {quoted(list(image))}.{hint}")
            raise InputError(f"{where}: {key!r} has {length} rows and 'labels' has {count}. Give one for each object.")

    def _column(self, key: str, row: tuple[int, ...] | None) -> Anything:
        """(N, *row) values of a key; with no ``row``, in the shape that they have."""
        values = list(compress(self.values[key], self.counts))
        try:
            column = joined(values)
            if column.dtype.kind not in ("biufU" if key == self.label_key else "biuf"):
                raise ValueError(f"it holds {quoted(column.ravel()[:1].tolist())}")
            if row is not None and column.size != len(column) * math.prod(row):
                raise ValueError(f"its rows have the shape {column.shape[1:]}")
        except (ValueError, TypeError, RuntimeError) as error:
            if "CUDA" in str(error):  # the device's fault, not the data's
                raise
            raise self._unreadable(key, error) from None
        return column if row is None else column.reshape(len(column), *row)

    def _unreadable(self, key: str, cause: object) -> InputError:
        expected = "an (N, 4) array" if key == "boxes" else "one number for each object"
        if key == self.geometry.batch_key:
            expected = self.geometry.batch_form or expected
        is_rotated = key == "boxes" and str(cause).endswith(("(5,)", "(8,)", "(4, 2)"))
        hint = " For rotated boxes, give iou_type='obb'." if is_rotated else ""
        return InputError(f"{self.name}: {key!r} must be {expected}, but cannot be read as that ({cause}).{hint}")

    def _require(self, good: Anything, key: str, cause: str, fix: str) -> None:
        if not good.all():
            row, starts = int(good.reshape(len(good), -1).all(1).argmin()), offsets(np.array(self.counts))
            image = int(np.searchsorted(starts, row, "right")) - 1
            raise InputError(f"{self.name}[{image}][{key!r}], row {row - starts[image]}: a value {cause}. {fix}")

    def _finite(self, column: Anything, key: str) -> Anything:
        if not -LARGEST_COORDINATE < float(column.min()) <= float(column.max()) < LARGEST_COORDINATE:
            size = np.abs(column.astype(np.float64))
            good = size < (np.inf if key == "scores" else LARGEST_COORDINATE)
            if key in ABSENT:
                good[np.repeat([image.get(key) is None for image in self.images], self.counts)] = True
            fix = "Training may have diverged, or overflowed in half precision. Nothing of this batch was kept."
            self._require(good, key, "is NaN or infinite", fix)
        return column

    def _numbers(self, key: str) -> Anything:
        column = self._column(key, (4,) if key == "boxes" else ())
        return column > 0 if key in FLAGS or key == "open_layout" else self._finite(column, key)

    def _points(self) -> Anything:
        points = self._column("keypoints", None)
        if points.ndim == 2 and not points.shape[1] % 3:
            points = points.reshape(len(points), -1, 3)
        if points.ndim != 3 or points.shape[2] not in (2, 3) or not points.size:
            raise self._unreadable("keypoints", f"its rows have the shape {points.shape[1:]}")
        if points.shape[2] == 2:
            points = np.concatenate((points, np.ones_like(points[..., :1])), 2)
        if not self.scored:  # a point that is not labelled needs no position
            points[(points[..., 2:] <= 0) & np.isnan(points)] = 0
        return self._finite(points, "keypoints")

    def _corners(self, angle: str | None) -> Anything:
        boxes = self._column("boxes", None)
        if boxes.shape[1:] not in ((5,), (8,), (4, 2)):
            raise self._unreadable("boxes", f"its rows have the shape {boxes.shape[1:]}")
        if self._finite(boxes, "boxes").shape[1] != 5:
            return boxes.reshape(-1, 4, 2)
        if angle is None:
            raise UsageError(
                "The boxes are [centre x, centre y, width, height, angle], and libraries differ on that angle. Give "
                "Evaluator angle='radians-cw' for MMRotate and Ultralytics, or angle='degrees-ccw' for Detectron2."
            )
        return corners_of(boxes, angle)

    def _cuboids(self, key: str) -> dict[str, Anything]:
        """Two more numbers are a velocity, which may be unknown."""
        numbers = self._column(key, None)
        if numbers.shape[1:] not in ((7,), (9,)):
            raise self._unreadable(key, f"its rows have the shape {numbers.shape[1:]}")
        cuboids = self._finite(numbers[:, :7], key)
        self._require(cuboids[:, 3:6] >= 0, key, "is a negative size", "Give a position, three sizes and a heading.")
        return {"cuboid": cuboids} | ({"velocity": numbers[:, 7:]} if numbers.shape[1] > 7 else {})

    def _states(self) -> Anything:
        words = (word for own in compress(self.values["attribute_name"], self.counts) for word in plain(own))
        return state_codes(Labels.of(word or "" for word in words))

    def _cells(self, key: str, from_batch: Callable[[Sequence[Any]], list[Any]]) -> Anything:
        try:
            return object_array(from_batch(list(compress(self.values[key], self.counts))))
        except (ValueError, TypeError, KeyError) as error:
            raise self._unreadable(key, error) from None


def _require_one_mask_size(key: str, *sides: Rows) -> None:
    sizes: dict[int, list[int]] = {}
    for starts, columns in sides:
        images = np.repeat(np.arange(len(starts) - 1), np.diff(starts)).tolist()
        for image, mask in zip(images, columns.get(key, ()), strict=True):
            if isinstance(mask, dict) and sizes.setdefault(image, mask["size"]) != mask["size"]:
                raise InputError(
                    f"Image {image} of the batch has masks of height and width {sizes[image]} and {mask['size']}. "
                    "Resize the predicted masks to the size of the targets'."
                )


def _shared_keys(found: Sequence[Key], labelled: Sequence[Key]) -> list[Key]:
    for index, (ours, theirs) in enumerate(zip(found, labelled, strict=True)):
        if not isinstance(ours, bytes) and not isinstance(theirs, bytes) and ours != theirs:
            raise InputError(
                f"predictions[{index}] has the image_id {quoted(ours)} and targets[{index}] has "
                f"{quoted(theirs)}. Give both lists in the same order."
            )
    return [ours if isinstance(theirs, bytes) else theirs for ours, theirs in zip(found, labelled, strict=True)]


def ids_of(images: Dicts) -> list[Label | None]:
    ids: list[Any] = [image.get("image_id") for image in images]
    if ids and all(is_tensor(value) and value.numel() == 1 for value in ids):
        ids = joined([value.reshape(1) for value in ids]).tolist()
    return [value if value is None or type(value) is int else _id(value) for value in ids]


def _id(value: Any) -> Label:
    label = (
        os.fspath(value) if isinstance(value, os.PathLike) else plain(as_array(value) if is_tensor(value) else value)
    )
    label = label[0] if isinstance(label, list | tuple) and len(label) == 1 else label
    label = as_number(label) if isinstance(label, float) else label
    if not isinstance(label, int | str) or label == "":
        raise InputError(f"An image_id is {quoted(label)}. Give one whole number or text for each image.")
    return label
