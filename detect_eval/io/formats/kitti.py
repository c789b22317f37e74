"""What KITTI's rows say beside a class and a 2-D box. positional.py reads the rows."""

from typing import TYPE_CHECKING

import numpy as np

from detect_eval.arrays import Ints
from detect_eval.io.records import ReadOptions, Records

if TYPE_CHECKING:
    from detect_eval.io.tabular.rows import Rows

_TYPES = {"car", "van", "truck", "pedestrian", "person_sitting", "cyclist", "tram", "misc", "dontcare"}
_SCORED_TYPES = {"car", "pedestrian", "cyclist"}
# What stands where a value is unknown.
_NO_ALPHA, _NO_POSITION = -10, -1000
_ROWS_TO_SHOW_A_FILLER = 100


def add_details(records: Records, rows: "Rows", box_place: Ints, options: ReadOptions) -> None:
    """Truncation, occlusion and alpha stand before the 2-D box. The sizes, position and heading follow it."""
    truncation, occlusion, alpha = rows.numbers(box_place - 3, 3).T
    if not options.scored:
        records.truncation, records.occlusion = truncation, occlusion
    records.alpha = np.where(alpha == _NO_ALPHA, np.nan, alpha)
    numbers = rows.numbers(box_place + 4, 7)
    sizes, position, heading = np.split(numbers, [3, 6], axis=1)
    # Tools for 2-D boxes fill these places with 0, with -1, or with the same made-up numbers in every row.
    is_stated = (sizes > 0).all(1) & (position != _NO_POSITION).all(1) & (numbers != numbers[:, :1]).any(1)
    stated = numbers[is_stated]
    if len(stated) and not (len(stated) >= _ROWS_TO_SHOW_A_FILLER and (stated == stated[0]).all()):
        records.cuboid = np.where(is_stated[:, None], np.hstack((position, sizes, heading)), np.nan)
        records.cuboid_format = "y-down,bottom,hwl"


def is_the_benchmark(labels: Records) -> bool:
    """Many data sets borrow the format. KITTI's own labels have 3-D boxes, and no class but its own."""
    types = {str(label).casefold() for label in labels.category.values}
    return labels.cuboid is not None and types <= _TYPES and not types.isdisjoint(_SCORED_TYPES)
