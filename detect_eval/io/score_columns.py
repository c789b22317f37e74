"""Telling scores under an unknown name from the other numbers that a detection may carry."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from detect_eval.arrays import Floats

_LIKE_A_SCORE = re.compile(r"score|conf(?!ig)|prob(?!lem|e)|certain|logit|objectness|likelihood", re.IGNORECASE)
_SOMETHING_ELSE = re.compile(
    r"thr|area|iou|occlu|trunc|visib|alpha|angle|theta|rotat|time|sec|dur|laten|cost|temp|top_?p|ratio|scale|size|"
    r"width|height|depth|dist|cent|speed|^[a-z]?[xywhz]\d?n?$",
    re.IGNORECASE,
)


def is_named_like_scores(name: str) -> bool:
    return bool(_LIKE_A_SCORE.search(name)) and not re.search("thr|key_?point", name, re.IGNORECASE)


def scores_among(attributes: Mapping[Any, Any]) -> tuple[str, ...]:
    """The names of those of a shape's attributes that are numbers and are named like scores.

    >>> scores_among({"prob": "0.9", "confidence_level": "high", "truncated": 0.5})
    ('prob',)
    """
    named = {str(name): value for name, value in attributes.items() if is_named_like_scores(str(name))}
    return tuple(name for name, value in named.items() if re.fullmatch(r"[-+\d.e]*\d", str(value).strip()))


def could_be_scores(name: str, values: Floats) -> bool:
    """Whether a column is named like scores, or holds fractions and is not named as anything else.

    >>> fractions = np.array([0.9, 0.35])
    >>> [could_be_scores(name, fractions) for name in ("det_conf", "p", "conf_threshold", "occlusion")]
    [True, True, False, False]
    """
    values = values[~np.isnan(values)]
    if not len(values):
        return False
    if _LIKE_A_SCORE.search(name):
        return is_named_like_scores(name)
    is_constant = len(values) > 1 and values.min() == values.max()
    are_fractions = values.min() >= 0 and values.max() <= 1 and bool((values % 1).any())
    return bool(are_fractions and not is_constant and not _SOMETHING_ELSE.search(name))
