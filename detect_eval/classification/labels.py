"""Labels and scores as users hold them, to checked arrays: class codes, positive flags and float64 scores."""

from collections.abc import Collection, Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from detect_eval.arrays import Anything, Bools, Floats, Ints
from detect_eval.data import Label
from detect_eval.errors import InputError, Option, UsageError, counted, listed, quoted, require_type, suggestion

# Pairs of labels, negative first, that make clear which is the positive one.
_PLAIN_PAIRS = (("0", "1"), ("-1", "1"), ("false", "true"))
_MISSING = ("None", "nan", "<NA>", "NaT")
_COUNTED_RANGE = 1 << 16  # whole-number labels within this range are counted rather than sorted
_LARGEST_TOTAL_WEIGHT = 1e50  # MCC multiplies four sums of weights, which must stay within float64


def encode(**columns: ArrayLike) -> tuple[tuple[Label, ...], list[Ints]]:
    """The sorted classes of equally long label columns, and each column as (N,) indices into them.

    The keywords name the columns in messages. Labels are text or whole numbers; 1, 1.0 and True are one class.
    """
    coded = [_coded(_label_column(values, name), name) for name, values in columns.items()]
    same_length(**{name: codes for name, (_, codes) in zip(columns, coded, strict=True)})
    every = {label for classes, _ in coded for label in classes}
    if len({isinstance(label, str) for label in every}) > 1:
        examples = listed({isinstance(label, str): label for label in sorted(every, key=str)}.values())
        raise InputError(f"{' and '.join(columns)} mix text with numbers, such as {examples}. Use one or the other.")
    classes = tuple(sorted(every))
    index = {label: at for at, label in enumerate(classes)}
    return classes, [
        codes if tuple(own) == classes[: len(own)] else np.array([index[label] for label in own]).take(codes)
        for own, codes in coded
    ]


def require_same_spelling(model: str, predicted: Sequence[Label], true: Sequence[Label]) -> None:
    """Given the classes of both sides: predictions that name them in another way would all count as wrong."""
    folded = {str(label).casefold() for label in true}
    strangers = sorted(set(predicted) - set(true))
    all_strange = len(true) > 1 and len(strangers) == len(predicted)
    if odd := [label for label in strangers if all_strange or str(label).casefold() in folded]:
        raise InputError(
            f"{model} predicts {listed(odd)}, but the true labels are {listed(sorted(true))}. "
            "Name the classes in the same way in both columns.",
            code="classes-spelt-differently",
        )


def plain_positive(classes: Sequence[Label]) -> int | None:
    """The index of the positive class where the labels make it plain: -1 if no row has it, None if it is unclear."""
    words = [str(label).casefold() for label in classes]
    for pair in _PLAIN_PAIRS:
        if set(words) <= set(pair) and len(set(words)) == len(words):
            return words.index(pair[1]) if pair[1] in words else -1
    return None


def positive_index(classes: Sequence[Label], positive: Label | None, otherwise: str = "") -> int:
    """The index of the positive class, or -1 if no row has it. ``otherwise`` ends the message that asks for it."""
    if positive is None:
        if (index := plain_positive(classes)) is None:
            raise UsageError(
                f"The labels are {listed(classes)}, so it is unclear which is the positive class. Name it with ",
                Option("positive"),
                f"{otherwise}.",
                code="positive-unclear",
            )
        return index
    require_type("positive", positive, str | Real | np.bool_, "one label, which is text or a whole number")
    words = [str(label) for label in classes]
    if positive in classes:
        return classes.index(positive)
    if str(positive) in words:
        return words.index(str(positive))
    # A batch may well hold negatives only, but a label that differs only in letter case is a slip.
    if len(classes) < 2 and str(positive).casefold() not in map(str.casefold, words):
        return -1
    raise UsageError(
        f"The positive class {quoted(positive)} is not one of the labels. {suggestion(str(positive), words)}"
    )


def positive_class(classes: Sequence[Label], stated: Label | None, is_needed: bool) -> Label | None:
    """The positive class as ``classes`` spells it. None if it is neither stated, plain nor needed."""
    if stated is None and not is_needed and plain_positive(classes) is None:
        return None
    index = positive_index(classes, stated)
    if index >= 0:
        return classes[index]
    return 1 if stated is None else stated


def positive_flags(labels: ArrayLike, positive: Label | None) -> Bools:
    """(N,) whether each row is of the positive class. Every other class is negative."""
    classes, (codes,) = encode(labels=labels)
    flags: Bools = codes == positive_index(classes, positive)
    return flags


def score_array(scores: ArrayLike, name: str = "scores") -> Floats:
    """(N,) or (N, K) float64 scores. They may be infinite, as log-probabilities are, but not missing."""
    array = _array(scores, name)
    try:
        values = array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers ({error}).") from None
    if values.ndim not in (1, 2):
        raise InputError(f"{name} has the shape {values.shape}. Give one score for each row, or one for each class.")
    if np.isnan(values.min(initial=0)):
        raise _missing(name, np.isnan(values.reshape(len(values), -1).min(axis=1)))
    return values


def score_column(scores: ArrayLike, name: str = "scores") -> Floats:
    values = score_array(scores, name)
    if values.ndim != 1:
        raise InputError(f"{name} has the shape {values.shape}. Give one column: the positive class's scores.")
    return values


def weight_column(weights: ArrayLike, name: str = "sample_weight") -> Floats:
    """(N,) float64 weights of rows: none is negative, and some are above 0."""
    values = score_array(weights, name)
    if values.ndim != 1:
        raise InputError(f"{name} has the shape {values.shape}. Give one weight for each row.")
    if (negative := values < 0).any():
        row = int(negative.argmax())
        raise InputError(f"{name}, row {row + 1:,}: {values[row]:g} is negative. Give weights of 0 or more.")
    if not 1 / _LARGEST_TOTAL_WEIGHT < (total := values.sum()) < _LARGEST_TOTAL_WEIGHT:
        raise InputError(f"{name}: the weights add up to {total:g}. Give finite weights, with a mean of about 1.")
    return values


def group_codes(groups: ArrayLike | None, rows: Anything) -> Ints | None:
    """(N,) the group of each of the rows, numbered from 0. None without groups."""
    if groups is None:
        return None
    _, codes = _coded(_label_column(groups, "groups"), "groups")
    same_length(labels=rows, groups=codes)
    return codes


def require_choice(noun: str, value: str, choices: Collection[str]) -> None:
    require_type(f"The {noun}", value, str, f"one of {listed(choices)}")
    if value not in choices:
        raise UsageError(f"There is no {noun} {quoted(value)}. {suggestion(value, choices)}")


def class_list(classes: Sequence[Label]) -> tuple[Label, ...]:
    """The classes that name the columns of scores, in their order."""
    column = _label_column(classes, "classes")
    distinct, codes = _coded(column, "classes")
    return tuple(distinct[code] for code in codes)


def same_length(**columns: Anything) -> None:
    if len({len(column) for column in columns.values()}) > 1:
        lengths = ", ".join(f"{name} has {counted(len(column), 'row')}" for name, column in columns.items())
        raise InputError(f"{lengths}. They must describe the same rows, in the same order.")


def _array(values: Any, name: str) -> Anything:
    if hasattr(values, "detach"):  # a tensor may be on a GPU, track gradients, or have a type that NumPy lacks
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{name} has rows of different lengths.") from None
    if array.ndim == 0:  # NumPy wraps whatever is no sequence, such as None, a path, a dict or a generator
        require_type(name, values, (), "a list, an array, a column or a tensor")
    if array.dtype.kind == "U" and not isinstance(values, np.ndarray):
        array = np.asarray(values, object)  # or a NaN among text would become the class "nan"
    return array[:, 0] if array.shape[1:] == (1,) else array


def _label_column(values: ArrayLike, name: str) -> Anything:
    column = _array(values, name)
    if column.ndim != 1:
        raise InputError(
            f"{name} has the shape {column.shape}. Give one label for each row; for one-hot rows use argmax(axis=1)."
        )
    if column.dtype.kind != "f":
        return column
    if (missing := np.isnan(column)).any():
        raise _missing(name, missing)
    with np.errstate(invalid="ignore"):
        whole = column.astype(np.int64)
    if (broken := whole != column).any():
        raise _not_a_label(name, int(broken.argmax()), column[broken.argmax()].item())
    return whole


def _coded(column: Anything, name: str) -> tuple[list[Label], Ints]:
    """One column's classes, in any order, and its indices into them."""
    if column.dtype.kind in "biu" and len(column):
        low, high = int(column.min()), int(column.max())
        if high - low < _COUNTED_RANGE and high < 1 << 63:
            codes = column.astype(np.intp, copy=False)
            codes = codes - low if low else codes
            used = np.bincount(codes) > 0 if high - low > 1 else np.ones(high - low + 1, np.bool_)
            classes = (np.flatnonzero(used) + low).astype(column.dtype).tolist()
            return classes, codes if used.all() else (used.cumsum() - 1).take(codes)
    values = column.tolist()
    try:
        index = {label: at for at, label in enumerate(dict.fromkeys(values))}
    except TypeError:
        raise InputError(f"{name} holds lists or records. Give one label for each row.") from None
    codes = np.fromiter(map(index.__getitem__, values), np.intp, len(values))
    classes = [label.item() if isinstance(label, np.generic) else label for label in index]
    missing = [at for at, label in enumerate(classes) if not isinstance(label, str) and str(label) in _MISSING]
    if missing:
        raise _missing(name, np.isin(codes, missing))
    for at, label in enumerate(classes):
        if not isinstance(label, str | int):
            if not (isinstance(label, Real) and float(label).is_integer()):
                raise _not_a_label(name, int((codes == at).argmax()), label)
            classes[at] = int(float(label))
    return classes, codes


def _missing(name: str, rows: Bools) -> InputError:
    return InputError(
        f"{name}, row {rows.argmax() + 1:,}: the value is missing or NaN, as in {counted(int(rows.sum()), 'row')} "
        "in all. Fill in or remove those rows."
    )


def _not_a_label(name: str, row: int, value: object) -> InputError:
    return InputError(
        f"{name}, row {row + 1:,}: {quoted(value)} is not a class label, which is text or a whole number. "
        "If these are scores, apply a score threshold first, as in scores >= 0.5."
    )
