"""The state of the TorchMetrics drop-in: each batch as bytes, which a tensor can hold and any checkpoint can too."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from detect_eval.arrays import Anything, object_array
from detect_eval.data import Label
from detect_eval.errors import InputError
from detect_eval.in_memory.batch import Batch, Rows

FORMAT_VERSION = 1


class _Array(msgspec.Struct, array_like=True):
    dtype: str
    shape: tuple[int, ...]
    values: Any  # bytes, or a list of objects

    @classmethod
    def of(cls, array: Anything) -> "_Array":
        return cls(array.dtype.str, array.shape, array.tolist() if array.dtype == object else array.tobytes())

    def array(self) -> Anything:
        if np.dtype(self.dtype) == object:
            return object_array(self.values)
        return np.frombuffer(self.values, self.dtype).reshape(self.shape)


class Stored(msgspec.Struct):
    format_version: int
    shapes: str  # those that were kept, so that ``MetricCollection`` never takes two metrics' states for one
    image_ids: list[Label | None]
    file_names: list[str]
    class_names: dict[str, dict[Label, str]]
    tables: dict[str, tuple[_Array, dict[str, _Array]]]
    places: list[int | None] | None = None  # once the ranks are gathered: each image's number, or None for padding

    @classmethod
    def of(cls, batch: Batch, shapes: str) -> "Stored":
        ids = [None if isinstance(key, bytes) else key for key in batch.keys]
        tables = {
            side: (_Array.of(rows.starts), {name: _Array.of(column) for name, column in rows.columns.items()})
            for side, rows in batch.tables.items()
        }
        return cls(FORMAT_VERSION, shapes, ids, batch.file_names, batch.class_names, tables)

    def batch(self, keys: Sequence[Any]) -> Batch:
        tables = {
            side: Rows(starts.array(), {name: column.array() for name, column in columns.items()})
            for side, (starts, columns) in self.tables.items()
        }
        return Batch(list(keys), tables, self.file_names, self.class_names)


def packed(batches: Sequence[Stored]) -> bytearray:
    return bytearray(msgspec.msgpack.encode(batches))


def unpacked(data: Anything) -> list[Stored]:
    try:
        batches = msgspec.msgpack.decode(data.data, type=list[Stored])
        if all(batch.format_version == FORMAT_VERSION for batch in batches):
            return batches
    except msgspec.DecodeError:
        pass
    raise InputError("The metric's state is not in the format of this detect-eval. Load it with the one that saved it.")


def numbered(stored: Sequence[Stored]) -> list[Batch]:
    """The batches with each image's number as its key, and without padding."""
    batches, count = [], 0
    for own in stored:
        places = own.places or list(range(count, count + len(own.image_ids)))
        kept = [at for at, place in enumerate(places) if place is not None]
        batches.append(own.batch(places) if len(kept) == len(places) else own.batch(places).of_images(kept))
        count = max([count, *(place + 1 for place in places if place is not None)])
    return batches


def interleaved(ranks: Sequence[Sequence[Stored]]) -> list[Stored]:
    """All ranks' batches, with the images numbered as a ``DistributedSampler`` dealt them out."""
    images = [
        (place * len(ranks) + rank, own, at)
        for rank, batches in enumerate(ranks)
        for place, (own, at) in enumerate((own, at) for own in batches for at in range(len(own.image_ids)))
    ]
    images.sort(key=lambda image: image[0])
    padding = _padding(images, len(ranks))
    every = [own for batches in ranks for own in batches]
    places: dict[int, list[int | None]] = {id(own): [] for own in every}
    for place, own, _ in images:
        places[id(own)].append(None if place in padding else place)
    return [msgspec.structs.replace(own, places=places[id(own)]) for own in every]


def _padding(images: Sequence[tuple[int, Stored, int]], rank_count: int) -> set[int]:
    """The places of the images that an earlier rank has too.

    TorchMetrics ignores ids, so they may be anything. They count only if no rank repeats one, and if the images that
    share one have the same targets.
    """
    first: dict[Label, tuple[Stored, int]] = {}
    held: set[tuple[Label, int]] = set()
    padding = set()
    for place, own, at in images:
        if (label := own.image_ids[at]) is None:
            continue
        if (label, place % rank_count) in held or (label in first and _targets(*first[label]) != _targets(own, at)):
            return set()
        held.add((label, place % rank_count))
        if label in first:
            padding.add(place)
        first.setdefault(label, (own, at))
    return padding


def _targets(own: Stored, at: int) -> bytes:
    batch = own.batch(own.image_ids)
    return batch._replace(tables={"targets": batch.tables["targets"]}).digest(at)
