"""Array types, and the sorting and grouping kernels that every layer uses."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from detect_eval.errors import wrong_type
from detect_eval.parallel import thread_count

Floats = NDArray[np.float64]
Ints = NDArray[np.signedinteger[Any]]
Bools = NDArray[np.bool_]
Anything = NDArray[Any]

_ITEMS_PER_CHUNK = 32


def as_floats(name: str, values: ArrayLike) -> Floats:
    """A caller's number, or numbers in any shape, with our own error for anything else."""
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise wrong_type(name, values, "numbers") from None


def stable_order(key: Anything) -> Ints:
    """Stable argsort of non-negative integers, as a radix sort: NumPy has one for keys of up to 16 bits."""
    bits = int(key.max(initial=0)).bit_length()
    order = np.argsort(key.astype(np.uint8 if bits <= 8 else np.uint16), kind="stable")
    for shift in range(16, bits, 16):
        digit = (key >> shift).astype(np.uint8 if bits - shift <= 8 else np.uint16)
        order = order.take(np.argsort(digit.take(order), kind="stable"))
    return order


def falling_order(values: Floats) -> Ints:
    """Stable argsort from the highest value to the lowest. No value may be NaN."""
    # Rounding to float32 never swaps two values and halves the radix passes. Adding 0 turns -0 into 0.
    with np.errstate(over="ignore"):
        single = values.astype(np.float32) + np.float32(0)
    bits = single.view(np.int32)
    order = stable_order((bits ^ (~(bits >> 31) & 0x7FFFFFFF)).view(np.uint32))
    if (single == values).all():
        return order
    ranked = values.take(order)
    rising = np.flatnonzero(ranked[1:] > ranked[:-1])
    if len(rising):  # different values that rounded to one float32: sort just those runs again
        starts, sizes = runs(single.take(order))
        unsorted = distinct(np.searchsorted(starts, rising, "right") - 1)
        at = spans(starts[unsorted], sizes[unsorted])
        order[at] = order[at[np.argsort(-ranked[at], kind="stable")]]
    return order


def run_starts(keys: Anything) -> Ints:
    """Where each run of equal neighbours begins."""
    begins = np.ones(len(keys), np.bool_)
    np.not_equal(keys[1:], keys[:-1], out=begins[1:])
    return np.flatnonzero(begins)


def runs(keys: Anything) -> tuple[Ints, Ints]:
    """The start and the length of each run of equal neighbours."""
    starts = run_starts(keys)
    return starts, np.concatenate((starts[1:], [len(keys)]))[: len(starts)] - starts


def distinct(rising: Anything) -> Anything:
    """Each value of a sorted array once."""
    return rising.take(run_starts(rising))


def place_in_run(keys: Anything) -> Ints:
    """For each element, how many equal ones stand directly before it."""
    starts, sizes = runs(keys)
    return spans(np.zeros_like(starts), sizes)


def spans(starts: Ints, sizes: Ints) -> Ints:
    """The concatenation of ``range(start, start + size)`` for each start and size."""
    first = offsets(sizes)
    joined = np.repeat(starts - first[:-1], sizes)
    joined += np.arange(first[-1])
    return joined


def gathered(items: Anything, starts: Ints, sizes: Ints) -> Anything:
    """``items[spans(starts, sizes)]``, for long spans of small items.

    An index for every item would cost more than the item does, so long spans move a chunk at a time. A span's last
    chunk steps back to end with it, and so copies some items twice.

    >>> gathered(np.arange(100, 200), starts=np.array([50, 0]), sizes=np.array([2, 40]))[[0, 1, 2, -1]].tolist()
    [150, 151, 100, 139]
    """
    first = offsets(sizes)
    joined = np.empty((first[-1], *items.shape[1:]), items.dtype)
    is_short = sizes < _ITEMS_PER_CHUNK
    short_sizes = sizes * is_short
    joined[spans(first[:-1], short_sizes)] = items.take(spans(starts, short_sizes), 0)
    if not is_short.all():
        chunks = np.where(is_short, 0, -(-sizes // _ITEMS_PER_CHUNK))
        along = spans(np.zeros_like(chunks), chunks) * _ITEMS_PER_CHUNK
        along = np.minimum(along, np.repeat(sizes - _ITEMS_PER_CHUNK, chunks))
        moved = _chunks(np.ascontiguousarray(items))[np.repeat(starts, chunks) + along]
        _chunks(joined)[np.repeat(first[:-1], chunks) + along] = moved
    return joined


def _chunks(items: Anything) -> Anything:
    """A view of an array in C order, whose element ``i`` is the bytes of the chunk that begins at item ``i``."""
    item_bytes = items[0].nbytes
    return np.ndarray(len(items) - _ITEMS_PER_CHUNK + 1, f"V{_ITEMS_PER_CHUNK * item_bytes}", items, strides=item_bytes)


def windows(values: Floats, starts: Ints, size: int) -> Floats:
    """(N, size) the values from each start on. A window that would pass an end of them is moved inside."""
    if len(values) < size:
        values = np.resize(values, size)
    return sliding_window_view(values, size)[np.clip(starts, 0, len(values) - size)]


def any_in_row(flags: Bools) -> Bools:
    """``flags.any(1)`` where few are set. NumPy takes ten times as long to reduce short rows."""
    rows = np.zeros(len(flags), np.bool_)
    rows[np.flatnonzero(flags) // max(flags.shape[1], 1)] = True
    return rows


def running_count(flags: Bools) -> Ints:
    """(N + 1,) how many flags are set before each place. Casting first lets NumPy release the GIL for the sum."""
    counts = np.empty(flags.size + 1, np.int32)
    counts[0], counts[1:] = 0, flags.ravel()
    return np.cumsum(counts, dtype=np.int32)


def offsets(sizes: Anything) -> Ints:
    """(N + 1,) running totals from 0: part ``i`` is ``offsets[i]:offsets[i + 1]``."""
    totals = np.empty(len(sizes) + 1, np.int64)
    totals[0], totals[1:] = 0, sizes
    return np.cumsum(totals)


def balanced_slices(sizes: Anything, target: int) -> list[slice]:
    """At least one slice, together covering ``sizes``, each adding up to about ``target`` or to one large element."""
    totals = np.cumsum(sizes)
    total = int(totals[-1]) if len(totals) else 0
    count = -(-total // target)
    if count <= 1:
        return [slice(0, len(sizes))]
    edges = np.searchsorted(totals, np.arange(1, count) * (total / count)) + 1
    return [slice(*ends) for ends in pairwise(sorted({0, *edges.tolist(), len(sizes)}))]


def even_shares(sizes: Anything, most: int) -> list[slice]:
    """Slices of about ``most`` at most, in a number that keeps every thread busy to the end."""
    total, threads = int(sizes.sum()), thread_count()
    if 2 * total < most:
        return [slice(0, len(sizes))]
    shares = -(-total // (most * threads)) * threads
    return balanced_slices(sizes, max(-(-total // shares), most // 4, 1))


def is_among(keys: Ints, sorted_keys: Ints) -> Bools:
    """Whether each key is one of ``sorted_keys``."""
    if not len(sorted_keys):
        return np.zeros(len(keys), np.bool_)
    found: Bools = sorted_keys.take(np.searchsorted(sorted_keys, keys), mode="clip") == keys
    return found


def row_hashes(columns: list[Anything]) -> NDArray[np.uint64]:
    """A hash of each row of some columns of numbers."""
    mixed = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        mixed ^= column.astype(np.float64, copy=False).view(np.uint64)
        mixed ^= mixed >> np.uint64(32)
        mixed *= np.uint64(0x9E3779B97F4A7C15)
    return mixed


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> Floats:
    """The quotient, NaN where the denominator is 0."""
    top, bottom = np.broadcast_arrays(numerator, denominator)
    quotient: Floats = np.divide(top, bottom, out=np.full(top.shape, np.nan), where=bottom != 0)
    return quotient


def defined_mean(values: Floats) -> float:
    """One mean over every value that is not NaN, in C order; NaN when there is none."""
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else np.nan


def defined_means(values: Floats, axis: int = 0) -> Floats:
    """The means along an axis, of what is not NaN."""
    return ratio(np.nansum(values, axis), (~np.isnan(values)).sum(axis))


def holm(p_values: ArrayLike) -> Floats:
    """P-values adjusted for how many there are, by Holm's step-down method. NaN is not a test, and stays NaN."""
    given = np.asarray(p_values, np.float64)
    order = np.argsort(given)[: np.count_nonzero(~np.isnan(given))]
    adjusted = np.full(len(given), np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(given[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted


def object_array(values: list[Any]) -> Anything:
    """A one-dimensional array of Python objects, also when they are lists of one length."""
    return np.fromiter(values, object, len(values))
