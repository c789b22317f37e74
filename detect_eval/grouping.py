"""Fields that name what several rows or images share, such as a patient or a video, which makes them alike."""

import re
from collections.abc import Iterable

# The coarsest unit first: a patient may have several videos, and a video several clips.
_UNITS = ("patient", "video", "sequence|seq|scenetoken", "clip")
_PATTERNS = [re.compile(f"({unit})(id|uid|uuid|name|no|num|number|idx|index)?") for unit in _UNITS]


def natural_group(names: Iterable[str]) -> str | None:
    """Of the fields that name such a unit, the one with the coarsest, or the first of several. None if none does.

    >>> natural_group(["frame", "clip_id", "PatientID", "patient_age"])
    'PatientID'
    """
    keys = {name: re.sub(r"[\W_]", "", name).casefold() for name in names}
    return next((name for unit in _PATTERNS for name, key in keys.items() if unit.fullmatch(key)), None)


def is_grouping(distinct_values: int, rows: int) -> bool:
    """A field in which every row differs, or all are the same, groups nothing."""
    return 1 < distinct_values < rows
