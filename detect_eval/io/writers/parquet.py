"""Writing Parquet."""

from typing import Any

import numpy as np

from detect_eval.arrays import Anything
from detect_eval.io.coco.catalogue import OWN_SECTION
from detect_eval.io.records import Labels
from detect_eval.io.writers.coco import cuboid_columns, encode, other_columns, sections_of
from detect_eval.io.writers.entry import Export, Writer, Written


def _write(export: Export) -> Written:
    """A row for each shape. The lists of images and classes go into the file's metadata."""
    import pyarrow as arrow
    from pyarrow.parquet import ParquetWriter

    records, file = export.records, arrow.BufferOutputStream()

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
    columns = {name: array(column) for name, column in (box | other_columns(records) | cuboid_columns(records)).items()}
    table = arrow.table({"image_id": ids(records.image), "category_id": ids(records.category), **columns})
    settings: dict[str, Any] = {"use_dictionary": ["image_id", "category_id"], "store_schema": False}
    settings["compression"] = "none"  # coordinates hardly compress, and undoing it is most of the time to load
    with ParquetWriter(file, table.schema, **settings) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({OWN_SECTION: encode(sections_of(records))})
    return Written({"": [file.getvalue()]})


WRITER = Writer(
    _write, usual_name="annotations.parquet", endings=(".parquet",), holds_everything=True, holds_cuboids=True
)
