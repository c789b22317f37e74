"""nuScenes as a format: a results file here, and the ground truth's tables in nuscenes_tables.py."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from detect_eval.arrays import Bools, Floats, Ints, offsets
from detect_eval.errors import InputError, quoted, record_fault
from detect_eval.io.documents import json_value
from detect_eval.io.formats.format import Fit, Format, Input, sure_if
from detect_eval.io.formats.nuscenes_tables import (
    ANNOTATIONS,
    CUBOID_FORMAT,
    Four,
    Three,
    Two,
    cuboids_of,
    numbers_of,
    read_tables,
    schema_fault,
)
from detect_eval.io.records import Conventions, Labels, ReadOptions, Records, no_boxes, state_codes
from detect_eval.io.source import Source
from detect_eval.tensors import plain

_BOXES_PER_PIECE = 4096  # so that few boxes are Python objects at any time
_FIELDS = (
    "A box has a translation (3 numbers), size (3), rotation (4), velocity (2), detection_name, detection_score, "
    'and one of the attribute_names of nuScenes or "".'
)
_NO_NUMBER = re.compile(rb"(NaN|-?Infinity)(?=\s*[,\]}])")
_BAD_JSON = msgspec.DecodeError, RecursionError, UnicodeDecodeError
_Attribute = Literal[
    "",
    "vehicle.moving",
    "vehicle.parked",
    "vehicle.stopped",
    "cycle.with_rider",
    "cycle.without_rider",
    "pedestrian.moving",
    "pedestrian.standing",
    "pedestrian.sitting_lying_down",
]


class _Box(msgspec.Struct, gc=False):
    translation: Three
    size: Three
    rotation: Four
    velocity: Two  # a model that has none may write NaN
    detection_name: str
    detection_score: float
    attribute_name: _Attribute
    sample_token: str | None = None


class _Results(msgspec.Struct):
    results: dict[str, msgspec.Raw]


class _Piece(NamedTuple):
    """The columns of some samples' boxes."""

    counts: Ints  # of each sample
    cuboid: Floats
    velocity: Floats
    score: Floats
    state: Floats
    category: Labels


_BOXES = msgspec.json.Decoder(list[_Box], strict=False)


def _recognises(given: Input, options: ReadOptions) -> Fit:
    keys = given.head.keys
    is_results = "results" in keys and not keys.isdisjoint(("detection_name", "use_lidar", "use_camera"))
    has_only_empty_lists = re.match(r'\{\s*"results"\s*:\s*\{\s*"[0-9a-f]{32}"', given.head.text)
    return sure_if(is_results or has_only_empty_lists or _is_annotations(given))


def _is_annotations(given: Input) -> bool:
    return list(given.paths) == [ANNOTATIONS]


def _read(given: Input, options: ReadOptions) -> list[Records]:
    if _is_annotations(given) == options.scored:
        cause = "is the ground truth of nuScenes" if options.scored else "is not nuScenes' folder of tables"
        fix = "Give that folder, such as v1.0-trainval, first and the results second."
        raise InputError(f"{given.name}: {cause}. {fix}", code="swapped")
    return [_read_results(given) if options.scored else read_tables(given.files, given.folder, given.name)]


def _read_results(given: Input) -> Records:
    lists = _lists_of_boxes(given)
    tokens, pieces = list(lists), list(_pieces(lists, given.name))
    del lists  # and with them the text
    counts, cuboid, velocity, score, state = (np.concatenate([piece[at] for piece in pieces]) for at in range(5))
    classes = Labels.of(name for piece in pieces for name in piece.category.values)
    first_name = offsets(np.array([len(piece.category.values) for piece in pieces])).tolist()
    cls = [classes.codes[first:].take(piece.category.codes) for first, piece in zip(first_name, pieces, strict=False)]
    name, starts = given.name, offsets(counts)
    records = Records(
        source=name,
        image=Labels([*tokens], np.repeat(np.arange(len(tokens), dtype=np.int32), counts)),
        category=Labels(classes.values, np.concatenate(cls)),
        box=no_boxes(len(score)),
        score=score,
        cuboid=cuboid,
        cuboid_format=CUBOID_FORMAT,
        velocity=velocity,
        state=state,
        locate=lambda row: _where(name, tokens, starts, row),
    )
    records.refuse(np.isinf(velocity[:, 0] + velocity[:, 1]), "the velocity is infinite", "Correct it, or make it 0.")
    records.account = replace(records.account, listed_images=tokens)
    return records


def _where(name: str, tokens: list[str], starts: Ints, row: int) -> str:
    sample = int(np.searchsorted(starts, row, "right")) - 1
    return f"{name}, sample {quoted(tokens[sample])}, box {row - starts[sample] + 1}"


def _lists_of_boxes(given: Input) -> Mapping[str, Any]:
    """By sample, its boxes: as text that is not parsed yet, or as the values that were given."""
    if given.in_memory:
        document = given.value
    else:
        text = given.source.read()
        with suppress(*_BAD_JSON):
            return msgspec.json.decode(text, type=_Results).results
        with suppress(*_BAD_JSON):  # Python's JSON has bare NaN, which the decoder of boxes takes in quotes
            return msgspec.json.decode(_NO_NUMBER.sub(rb'"\1"', text), type=_Results).results
        document = json_value(Source(given.name, len(text), text))  # which says what is wrong with it
    if not (isinstance(document, Mapping) and isinstance(document.get("results"), Mapping)):
        raise InputError(f'{given.name}: has no "results" object with a list of boxes for each sample token.')
    return document["results"]  # type: ignore[no-any-return]


def _pieces(lists: Mapping[str, Any], name: str) -> Iterator[_Piece]:
    """At least one."""
    counts: dict[str, int] = {}
    boxes: list[_Box] = []
    for token, given in lists.items():
        own = _boxes_of(given, token, name)
        counts[token] = len(own)
        boxes += own
        if len(boxes) >= _BOXES_PER_PIECE:
            yield _piece(boxes, counts, name)
            counts, boxes = {}, []
    yield _piece(boxes, counts, name)


def _boxes_of(given: Any, token: str, name: str) -> list[_Box]:
    where = f"{name}, sample {quoted(token)}"
    try:
        boxes = _BOXES.decode(given) if isinstance(given, msgspec.Raw) else msgspec.convert(plain(given), list[_Box])
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise schema_fault(error, where, "box", _FIELDS) from None
    if not set(map(attrgetter("sample_token"), boxes)) <= {token, None}:
        stray = next(place for place, box in enumerate(boxes) if box.sample_token not in (token, None))
        cause = f"its sample_token is {quoted(boxes[stray].sample_token)}"
        raise record_fault(f"{where}, box {stray + 1}", cause, 1, "List each box under its own sample.")
    return boxes


def _piece(boxes: list[_Box], counts: dict[str, int], name: str) -> _Piece:
    sizes = np.array(list(counts.values()), np.int64)

    def refuse(bad: Bools, cause: str, fix: str) -> None:
        if bad.any():
            raise record_fault(_where(name, list(counts), offsets(sizes), int(bad.argmax())), cause, 1, fix)

    return _Piece(
        counts=sizes,
        cuboid=cuboids_of(boxes, refuse),
        velocity=numbers_of(boxes, "velocity", 2),
        score=np.array([box.detection_score for box in boxes], np.float64),
        state=state_codes(Labels.of([box.attribute_name for box in boxes])),
        category=Labels.of([box.detection_name for box in boxes]),
    )


NUSCENES = Format(Conventions("nuscenes", names_images=False), ("json",), _recognises, _read)
