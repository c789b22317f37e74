"""3-D boxes in a table's columns.

Some names go by the axes, such as "rotation_y" and "dy". What those mean depends on which axis is vertical.
"""

import re
from collections.abc import Iterable

import numpy as np

from detect_eval.arrays import Floats
from detect_eval.errors import InputError, listed, quoted
from detect_eval.geometry.cuboid_formats import OURS, CuboidFormat
from detect_eval.io.formats import column_names as names
from detect_eval.io.formats.box_columns import Columns
from detect_eval.io.records import ReadOptions, Records, state_codes
from detect_eval.io.tabular.table import name_key

_LIKE_A_HEADING = re.compile(r"yaw|heading|orient|angle|theta|euler|quat|^(box|bbox)?rot|^q[wxyz0-3]$|^(psi|phi|r)$")


def add_cuboids(records: Records, columns: Columns, options: ReadOptions) -> bool:
    """Whether the table has any. This goes first, since x, y, width and height could be taken for a 2-D box."""
    stated = OURS.changed(options.cuboid_format)
    if column := columns.take(*names.CUBOID_LISTS):
        numbers = columns.lists(column, 7, 9)
        records.cuboid, records.velocity = numbers[:, :7], numbers[:, 7:] if numbers.shape[1] > 7 else None
    else:
        position, sizes = _first_of(names.CUBOID_POSITIONS, columns), _first_of(names.CUBOID_SIZES, columns)
        if not (position and sizes):
            if options.column == "cuboid" or (sizes and _lacks_only_z(columns)):
                raise InputError(
                    f"{records.source}: has no 3-D box among its columns {listed(columns.table.names, 12)}. "
                    "Call them x, y, z, length, width, height and heading; or box3d for a list of those seven.",
                    code="missing-column",
                )
            return False
        numbers = columns.numbers(columns.take_all([*position, *sizes]))
        records.cuboid = np.column_stack((numbers, _headings(records, columns, numbers, stated)))
        if stated.vertical == "y" and tuple(sizes) in names.SIZES_ALONG_AXES:
            records.cuboid_format = "lhw"
    records.normalised = False
    along_the_ground = names.VELOCITIES_XZ if stated.vertical == "y" else ()
    if velocity := _first_of((*along_the_ground, *names.VELOCITIES), columns):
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


def _lacks_only_z(columns: Columns) -> bool:
    """Its x, y, width and height must not pass for a box in a picture. A length alone may be that of a fish."""
    return bool(columns.find("heading", "yaw") and _first_of((own[:2] for own in names.CUBOID_POSITIONS), columns))


def _headings(records: Records, columns: Columns, numbers: Floats, stated: CuboidFormat) -> Floats:
    """In the stated unit."""
    from detect_eval.geometry.cuboids import headings_of

    if column := columns.take(*names.HEADINGS):
        return columns.table.numbers(column)
    if column := columns.take(*names.HEADINGS_IN_RADIANS):
        return columns.table.numbers(column) / stated.radians_per_unit
    if column := columns.take(*names.HEADINGS_IN_DEGREES):
        return np.radians(columns.table.numbers(column)) / stated.radians_per_unit
    if quaternion := _first_of(names.QUATERNIONS, columns):  # before the turns, since it may have a "rotation_y" too
        rotations = columns.numbers(columns.take_all(quaternion))
        fix = f"For no rotation, make {quaternion[0]} 1."
        records.refuse(np.asarray((rotations == 0).all(1)), "the quaternion is zero", fix)
        return headings_of(rotations, stated.vertical) / stated.radians_per_unit
    # Of a turn about each axis, that about the vertical. One that stands alone is the heading, whatever its axis.
    turns = [pattern.format(axis) for axis in (stated.vertical, "y", "z") for pattern in names.TURNS_ABOUT_AN_AXIS]
    if column := columns.take(*turns, *names.ANGLES, "rot", "orientation"):
        return columns.table.numbers(column)
    if suspect := next((name for name in columns.unused() if _LIKE_A_HEADING.search(name_key(name))), None):
        raise InputError(
            f"{records.source}: has no column that is known to hold the heading, though {quoted(suspect)} may. "
            "Call that heading, or a quaternion qw, qx, qy, qz. If all boxes lie along x, add a heading of 0.",
            code="missing-column",
        )
    records.note("no column of headings, so all lie along x")
    return np.where(np.isnan(numbers).all(1), np.nan, 0)
