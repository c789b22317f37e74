"""3-D boxes in a table's columns."""

from collections.abc import Iterable

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.errors import InputError, listed
from detect_eval.io.formats import column_names as names
from detect_eval.io.formats.box_columns import Columns
from detect_eval.io.records import ReadOptions, Records, state_codes


def add_cuboids(records: Records, columns: Columns, options: ReadOptions) -> bool:
    """Whether the table has any. This goes first, since x, y, width and height could be taken for a 2-D box."""
    if column := columns.take(*names.CUBOID_LISTS):
        numbers = columns.lists(column, 7, 9)
        records.cuboid, records.velocity = numbers[:, :7], numbers[:, 7:] if numbers.shape[1] > 7 else None
    else:
        position, sizes = _first_of(names.CUBOID_POSITIONS, columns), _first_of(names.CUBOID_SIZES, columns)
        if not (position and sizes):
            if options.column == "cuboid":
                raise InputError(
                    f"{records.source}: has no 3-D box among its columns {listed(columns.table.names, 12)}. "
                    "Call them x, y, z, length, width, height and heading; or box3d for a list of those seven.",
                    code="missing-column",
                )
            return False
        numbers = columns.numbers(columns.take_all([*position, *sizes]))
        records.cuboid = np.column_stack((numbers, _headings(records, columns, numbers)))
    records.normalised = False
    if velocity := _first_of(names.VELOCITIES, columns):
        records.velocity = columns.numbers(columns.take_all(velocity))
    if state := columns.take("attribute_name"):
        records.state = state_codes(columns.labels(state))
    elif state := columns.take("state_hash"):  # as ``convert`` writes it
        records.state = columns.table.numbers(state)
    if alpha := columns.take("alpha"):
        records.alpha = columns.table.numbers(alpha)
    if not options.scored and (points := columns.take(*names.SENSOR_POINTS)):
        records.sensor_points = columns.table.numbers(points)
    return True


def _first_of(choices: Iterable[tuple[str, ...]], columns: Columns) -> list[str]:
    return next((list(own) for own in choices if all(map(columns.find, own))), [])


def _headings(records: Records, columns: Columns, numbers: Floats) -> Floats:
    if column := columns.take(*names.HEADINGS):
        return columns.table.numbers(column)
    if quaternion := columns.take_all(list(names.QUATERNION)):
        from detect_eval.geometry.cuboids import headings_of

        rotations = columns.numbers(quaternion)
        records.refuse(np.asarray((rotations == 0).all(1)), "the quaternion is zero", "For no rotation, make qw 1.")
        return headings_of(rotations)
    records.note("no column of headings, so all lie along x")
    return np.where(np.isnan(numbers).all(1), np.nan, 0)
