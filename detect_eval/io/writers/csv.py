"""Writing CSV: a row for each shape, and one for each image that has none."""

import csv
import io
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from detect_eval.arrays import Anything, object_array
from detect_eval.errors import never_a_formula
from detect_eval.io.writers import names
from detect_eval.io.writers.coco import cuboid_columns, encode, other_columns
from detect_eval.io.writers.entry import Export, Writer, Written

_BLOCK_ROWS = 8192


def _write(export: Export) -> Written:
    records, images = export.records, export.images
    pictures, classes = (own(export, never_a_formula) for own in (names.picture_names, names.class_names))
    of_image: dict[str, Anything] = {"image_id": _ids(images.ids, pictures)}
    if any(images.names):
        of_image["file_name"] = object_array(pictures)
    if images.has_size().any():
        of_image |= {"image_width": images.size[:, 0], "image_height": images.size[:, 1]}
    of_class = {"category_id": _ids(records.category.values, classes)}
    if classes != list(map(str, of_class["category_id"])):
        of_class["class_name"] = object_array(classes)

    box = dict(zip(("x", "y", "width", "height"), records.box.T, strict=True))
    if records.far_corner is not None:
        box = dict(zip(("xmin", "ymin", "xmax", "ymax"), export.corners.T, strict=True))
    columns = {name: column.take(records.image.codes) for name, column in of_image.items()}
    columns |= {name: column.take(records.category.codes) for name, column in of_class.items()}
    columns |= box | other_columns(records) | cuboid_columns(records)
    bare = np.flatnonzero(np.bincount(records.image.codes, minlength=len(images)) == 0)

    def content() -> Iterator[bytes]:
        yield _lines([list(columns)])
        for start in range(0, len(records), _BLOCK_ROWS):
            yield _lines(
                list(zip(*(_cells(own[start : start + _BLOCK_ROWS]) for own in columns.values()), strict=True))
            )
        if not records.are_detections:
            blanks = [""] * (len(columns) - len(of_image))
            yield _lines(
                [[*row, *blanks] for row in zip(*(_cells(own[bare]) for own in of_image.values()), strict=True)]
            )

    return Written({"": content()}, pictures, classes)


def _ids(ids: Sequence[Any], written_names: Sequence[str]) -> Anything:
    """An id that is text has the dangers of a name. Where one is not plain, the names stand in for them all."""
    is_plain = all(isinstance(id, int) or (id.isprintable() and id and id == never_a_formula(id.strip())) for id in ids)
    return object_array(list(ids if is_plain else written_names))


def _cells(column: Anything) -> list[Any]:
    if column.dtype == object:
        return [cell if isinstance(cell, int | str | None) else encode(cell).decode() for cell in column]
    if column.ndim > 1:
        return ["" if np.isnan(row).all() else encode(row).decode() for row in column]
    if column.dtype.kind != "f" or not len(column):
        return list(column.tolist())
    # JSON has each number at full precision. Whole ones lose their ".0", and NaN becomes an empty cell.
    numbers = encode(column.tolist()).decode()[1:-1] + ","
    return numbers.replace(".0,", ",").replace("null", "").split(",")[:-1]


def _lines(rows: Sequence[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


WRITER = Writer(
    _write,
    usual_name="annotations.csv",
    endings=(".csv", ".csv.gz"),
    holds_areas=True,
    holds_attributes=True,
    holds_cuboids=True,
)
