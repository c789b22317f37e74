"""The column ``segmentation`` without Python objects for each mask, which cost more time and memory than decoding does.

Shapes: N masks, C characters, P points.
"""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Anything, Ints, gathered, object_array, offsets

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
class PackedMasks(ABC):
    """Masks of one form in one array. They read like the array of cells that they stand for, and NumPy makes that of
    them where it needs one.
    """

    items: Anything  # of the whole file, shared by every part that is taken
    start: Ints  # (N,) among the items
    stop: Ints  # (N,)

    dtype = np.dtype(object)

    @abstractmethod
    def _cell(self, row: int | np.integer[Any]) -> Any: ...

    def own_items(self) -> tuple[Anything, Ints]:
        """Those of these masks alone, and their (N + 1,) offsets."""
        lengths = self.stop - self.start
        return gathered(self.items, self.start, lengths), offsets(lengths)

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    def __len__(self) -> int:
        return len(self.start)

    def take(self, rows: Ints | slice, axis: int = 0) -> Self:
        """Some of the masks. There is no other axis than 0."""
        by_mask = (column.name for column in fields(self) if column.name != "items")
        return replace(self, **{name: getattr(self, name)[rows] for name in by_mask})

    def __getitem__(self, rows: Any) -> Any:
        """One cell, or the masks of a slice or an array of rows."""
        return self._cell(rows) if isinstance(rows, int | np.integer) else self.take(rows)

    def __iter__(self) -> Iterator[Any]:
        return map(self._cell, range(len(self)))

    def __array__(self, dtype: object = None, copy: bool | None = None) -> Anything:
        return object_array(list(self))

    def __getstate__(self) -> dict[str, Any]:
        """A part that is sent to another machine takes only its own items."""
        items, first = self.own_items()
        return vars(self) | {"items": items, "start": first[:-1], "stop": first[1:]}


@dataclass(frozen=True, eq=False)
class PackedRles(PackedMasks):
    """Compressed RLE. The items are the characters of ``Texts``.

    >>> texts = Texts.of(["221O", "T3"])
    >>> PackedRles(texts.characters, texts.first[:-1], texts.first[1:], size=np.array([[2, 3], [10, 10]]))[1]
    b'{"size":[10,10],"counts":"T3"}'
    """

    size: Ints  # (N, 2) height and width

    def _cell(self, row: int | np.integer[Any]) -> bytes:
        counts = self.items[self.start[row] : self.stop[row] - 1].tobytes().decode()
        return msgspec.json.encode({"size": self.size[row].tolist(), "counts": counts})


@dataclass(frozen=True, eq=False)
class PackedOutlines(PackedMasks):
    """Polygons of one part. The items are (P, 2) points, and a row without any has no mask.

    >>> list(PackedOutlines(np.array([[0.0, 0], [4, 0], [0, 3]]), start=np.array([0, 3]), stop=np.array([3, 3])))
    [[[0.0, 0.0, 4.0, 0.0, 0.0, 3.0]], None]
    """

    def _cell(self, row: int | np.integer[Any]) -> list[list[float]] | None:
        points = self.items[self.start[row] : self.stop[row]]
        return [points.ravel().tolist()] if len(points) else None


def mask_hash(cell: Any) -> int:
    """The same for a mask as a Python value and as JSON, however that is spaced or its keys are ordered.

    >>> mask_hash(b'{"counts": "T3", "size": [10, 10]}') == mask_hash({"size": [10, 10], "counts": b"T3"})
    True
    >>> mask_hash(b"[[0, 0,\\n 4.5, 0, 0, 3]]") == mask_hash([[0, 0, 4.5, 0, 0, 3]])
    True
    """
    if isinstance(cell, bytes) and cell.startswith(b"{"):
        cell = msgspec.json.decode(cell)
    if isinstance(cell, Mapping):
        cell = cell.get("counts")
    text = cell if isinstance(cell, bytes) else str(cell).encode(errors="replace")
    return zlib.crc32(text.translate(None, b" \t\r\n"))


# COCO polygons or RLE for each row, as Python values or as JSON bytes; None where a row has no mask.
MaskCells = Anything | PackedMasks
