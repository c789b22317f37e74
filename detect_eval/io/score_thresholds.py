"""The file of score thresholds that ``detect-eval thresholds`` writes."""

import math
from collections import Counter
from typing import Literal

import msgspec
import numpy as np

from detect_eval.arrays import Floats
from detect_eval.data import Classes
from detect_eval.errors import InputError, listed, quoted
from detect_eval.io.documents import json_value
from detect_eval.io.source import open_source
from detect_eval.options import PathLike

FORMAT = "detect-eval thresholds"
FORMAT_VERSION = 1
_REMEDY = "Make it with detect-eval thresholds --export FILE."


class _Entry(msgspec.Struct):
    threshold: float | None
    name: str = ""


class _Unscored(_Entry):
    threshold: float | None = None


class _File(msgspec.Struct):
    per_class: bool
    without_cut: Literal["drop", "keep"]
    overall: _Entry
    classes: list[_Entry]
    unscored_classes: list[_Unscored] = []


def read_score_thresholds(path: PathLike, classes: Classes) -> Floats:
    """(K,) a threshold for each class. One that the file has none for gets an infinite one, on the side that it states.

    Classes are found by name, since ids often differ between a validation set and a test set.
    """
    source = open_source(path)
    values = json_value(source)
    if not isinstance(values, dict) or values.get("format") != FORMAT:
        raise InputError(f"{source.name}: is not a file of score thresholds. {_REMEDY}")
    if (version := values.get("format_version")) != FORMAT_VERSION:
        raise InputError(
            f"{source.name}: has format version {quoted(version)}, and this detect-eval reads {FORMAT_VERSION}. "
            "Upgrade detect-eval, or export the thresholds again."
        )
    try:
        file = msgspec.convert(values, _File)
    except msgspec.ValidationError as error:
        raise InputError(f"{source.name}: {error}. {_REMEDY}") from None

    rows = (
        _rows_of(classes, [*file.classes, *file.unscored_classes], source.name)
        if file.per_class
        else [file.overall] * len(classes)
    )
    thresholds = np.array([row.threshold for row in rows], np.float64)
    return np.where(np.isnan(thresholds), math.inf if file.without_cut == "drop" else -math.inf, thresholds)


def _rows_of(classes: Classes, rows: list[_Entry], source: str) -> list[_Entry]:
    by_name = {row.name: row for row in rows}
    if twice := [name for name, count in Counter(row.name for row in rows).items() if count > 1]:
        raise InputError(f"{source}: has several thresholds for {listed(twice)}. Keep one for each class.")
    names = classes.distinct_names()
    if missing := [name for name in names if name not in by_name]:
        raise InputError(
            f"{source}: has no threshold for {listed(missing)}; its classes are {listed(by_name)}. "
            "Choose the thresholds on ground truth with the same classes, or one for all with --global."
        )
    return [by_name[name] for name in names]
