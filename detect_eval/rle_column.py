"""Compressed RLE without a Python object for each mask, which would cost as much as decoding the masks does.

Shapes: N masks, C characters.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, overload

import msgspec
import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Anything, Ints, object_array, offsets, spans

_CELLS_AT_ONCE = 1 << 12
_NOT_OF_RLE = "~"  # stands in for a text that is not ASCII, and is refused as that would be


class Texts(NamedTuple):
    """The ``counts`` of N masks, end to end. A spare "0" follows each, which decoding needs.

    >>> texts = Texts.of(["221O", "T3"])
    >>> texts.characters.tobytes(), texts.first.tolist()
    (b'221O0T30', [0, 5, 8])
    """

    characters: NDArray[np.uint8]  # (C,)
    first: Ints  # (N + 1,) offsets

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Texts":
        joined = "0".join([*texts, ""])
        if not joined.isascii():
            return cls.of([text if text.isascii() else _NOT_OF_RLE for text in texts])
        lengths = np.fromiter(map(len, texts), np.int64, len(texts))
        return cls(np.frombuffer(joined.encode(), np.uint8), offsets(lengths + 1))

    def strings(self) -> list[str]:
        joined = self.characters.tobytes().decode()
        return [joined[start : stop - 1] for start, stop in pairwise(self.first.tolist())]


@dataclass(frozen=True, eq=False)
class RleColumn:
    """The column ``segmentation`` of a results file that holds only compressed RLE.

    It reads like the array of JSON cells that it stands for, and NumPy turns it into that where it needs one.

    >>> column = RleColumn.of(Texts.of(["221O", "T3"]), size=np.array([[2, 3], [10, 10]]))
    >>> list(column.take(np.array([1])))
    [b'{"size":[10,10],"counts":"T3"}']
    """

    characters: NDArray[np.uint8]  # of the whole file, shared by every part that is taken
    start: Ints  # (N,) among the characters
    stop: Ints  # (N,) past the spare "0"
    size: Ints  # (N, 2) height and width

    dtype = np.dtype(object)

    @classmethod
    def of(cls, texts: Texts, size: Ints) -> "RleColumn":
        return cls(texts.characters, texts.first[:-1], texts.first[1:], size)

    def texts(self) -> Texts:
        lengths = self.stop - self.start
        return Texts(self.characters.take(spans(self.start, lengths)), offsets(lengths))

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    def __len__(self) -> int:
        return len(self.start)

    def take(self, rows: Ints, axis: int = 0) -> "RleColumn":
        return RleColumn(self.characters, self.start.take(rows), self.stop.take(rows), self.size.take(rows, 0))

    @overload
    def __getitem__(self, rows: int) -> bytes: ...
    @overload
    def __getitem__(self, rows: slice | Anything) -> "RleColumn": ...
    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, int | np.integer):
            return next(iter(self.take(np.array([rows]))))
        return RleColumn(self.characters, self.start[rows], self.stop[rows], self.size[rows])

    def __iter__(self) -> Iterator[bytes]:
        for first in range(0, len(self), _CELLS_AT_ONCE):
            part = self[first : first + _CELLS_AT_ONCE]
            for size, counts in zip(part.size.tolist(), part.texts().strings(), strict=True):
                yield msgspec.json.encode({"size": size, "counts": counts})

    def __array__(self, dtype: object = None, copy: bool | None = None) -> Anything:
        return object_array(list(self))

    def __reduce__(self) -> tuple[Any, ...]:
        """A part that is sent to another machine takes only its own characters."""
        return RleColumn.of, (self.texts(), self.size)


# COCO polygons or RLE for each row, as Python values or as JSON bytes; None where a row has no mask.
MaskCells = Anything | RleColumn
