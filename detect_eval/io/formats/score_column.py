"""Whether rows of five numbers are a score and a box, or a box and a score."""

from typing import Literal

import numpy as np

from detect_eval.arrays import Floats, Ints
from detect_eval.geometry.boxes import convert

Place = Literal["first", "last"]

_EDGE = 0.02  # how far a normalised box may stick out of its image
_FEWEST_PAIRS = 10


def looks_normalised(numbers: Floats) -> bool:
    """Whether nearly every row holds only fractions. Boxes may stick out of their image, and a few may be wrong."""
    return not len(numbers) or bool((~(np.abs(numbers) > 2)).all(1).mean() >= 0.9)


def score_place(numbers: Floats, files: Ints) -> Place | None:
    """Where the score stands in (N, 5) rows, given the file of each; None where the numbers do not tell."""
    if not len(numbers):
        return "first"
    first, last = numbers[:, 0], numbers[:, 4]
    before, after = numbers[:, :4], numbers[:, 1:]
    # Each test gives the share of rows that speak against a score in the first place, and in the last.
    tests = [(_not_fractions(first), _not_fractions(last)), (_unsorted(first, files), _unsorted(last, files))]
    if looks_normalised(numbers):
        layouts = ("cxcywh", "xywh", "xyxy")
        outside = [(_outside(after, layout), _outside(before, layout)) for layout in layouts]
        tests = [outside[0], tests[1], tuple(np.min(outside, 0))]
    else:
        tests.append((float(np.mean(np.abs(first) > 100)), float(np.mean(np.abs(last) > 100))))  # percentages
    for against_first, against_last in tests:
        if against_last > 5 * against_first + 0.05:
            return "first"
        if against_first > 5 * against_last + 0.05:
            return "last"
    return None


def _not_fractions(values: Floats) -> float:
    return float(np.mean((values < 0) | (values > 1)))


def _outside(boxes: Floats, layout: str) -> float:
    with np.errstate(all="ignore"):
        corners = convert(boxes, layout, "xyxy")
    wrong = (corners < -_EDGE).any(1) | (corners > 1 + _EDGE).any(1) | (corners[:, 2:] < corners[:, :2]).any(1)
    return float(wrong.mean())


def _unsorted(values: Floats, files: Ints) -> float:
    """The share of neighbours out of order. Most detectors save an image's rows by score, one way or the other."""
    same_file = files[1:] == files[:-1]
    if same_file.sum() < _FEWEST_PAIRS:
        return 0.0
    later, earlier = values[1:][same_file], values[:-1][same_file]
    return float(min(np.mean(later > earlier), np.mean(later < earlier)))
