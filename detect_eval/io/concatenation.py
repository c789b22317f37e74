"""Several files as one: their records joined end to end, before anything is decided about them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from detect_eval.arrays import Anything, Ints, offsets
from detect_eval.data import Account, Answers, Classes, Label
from detect_eval.errors import InputError
from detect_eval.io.class_maps import class_names
from detect_eval.io.names import by_id, image_names
from detect_eval.io.records import Labels, Records, image_catalogue


def shard_title(sources: Sequence[str]) -> str:
    return sources[0] + (f" and {len(sources) - 1:,} more" if len(sources) > 1 else "")


def listed_in(accounts: Sequence[Account]) -> list[Label] | None:
    """The images that the shards list between them; None unless each lists its own."""
    if any(account.listed_images is None for account in accounts):
        return None
    return [label for account in accounts for label in account.listed_images or ()]


def concatenated(parts: Sequence[Records]) -> Records:
    """The records of files in one format. Each row keeps its own file and place in messages."""
    if len(parts) == 1:
        return parts[0]
    starts = offsets(np.array([len(part) for part in parts]))

    def locate(row: int) -> str:
        part = int(np.searchsorted(starts, row, "right")) - 1
        return parts[part].where(row - int(starts[part]))

    image, pictures = _joined([part.image for part in parts], list(map(image_names, parts)))
    category, names = _joined([part.category for part in parts], list(map(class_names, parts)))
    images = classes = None
    if any(part.images for part in parts):
        file_names = ["" if name == label else str(name) for label, name in zip(image.values, pictures, strict=True)]
        images = image_catalogue(image.values, file_names, _sizes(parts, image))
    if any(part.classes for part in parts):
        classes = Classes(category.values, list(map(str, names)))
    account = replace(
        parts[0].account,
        listed_images=listed_in([part.account for part in parts]),
        empty_predictions=empty_predictions([part.account for part in parts]),
        files=sum(part.account.files for part in parts),
        notes=tuple(dict.fromkeys(note for part in parts for note in part.account.notes)),
        answers=Answers.added(part.account.answers for part in parts),
        possible_scores=tuple(dict.fromkeys(name for part in parts for name in part.account.possible_scores)),
    )
    return replace(
        parts[0],
        source=shard_title([part.source for part in parts]),
        image=image,
        category=category,
        images=images,
        classes=classes,
        models=list(dict.fromkeys(model for part in parts for model in part.models)),
        account=account,
        warnings=[warning for part in parts for warning in part.warnings],
        locate=locate,
        **_joined_columns(parts),
    )


def empty_predictions(accounts: Sequence[Account]) -> tuple[Label, ...] | None:
    """Those of all the files, if each has a record for every image of its own."""
    if any(account.empty_predictions is None for account in accounts):
        return None
    return tuple(dict.fromkeys(image for account in accounts for image in account.empty_predictions or ()))


def _joined(columns: Sequence[Labels], names: Sequence[Sequence[Label]]) -> tuple[Labels, list[Label]]:
    """One column, and the name of each of its labels. Where files give one id to two names, the names are the ids."""
    labels = [label for column in columns for label in column.values]
    every_name = [name for own in names for name in own]
    if len(set(zip(labels, every_name, strict=True))) > len(set(labels)):
        labels = every_name
    merged = Labels.of(labels)
    name_of = dict(zip(labels, every_name, strict=True))
    starts = offsets(np.array([len(column.values) for column in columns])).tolist()
    codes = [merged.codes[start:].take(column.codes) for start, column in zip(starts, columns, strict=False)]
    return Labels(merged.values, np.concatenate(codes)), [name_of[label] for label in merged.values]


def _sizes(parts: Sequence[Records], image: Labels) -> Anything:
    size, start = np.full((len(image.values), 2), np.nan), 0
    for part in parts:
        if part.images:
            own: Ints = by_id(part.image.values, part.images.ids).take(part.image.codes)
            size[image.codes[start : start + len(part)][own >= 0]] = part.images.size.take(own[own >= 0], 0)
        start += len(part)
    return size


def _joined_columns(parts: Sequence[Records]) -> dict[str, Any]:
    """A column that only some files have is absent, as None, NaN or False, in the rows of the others."""
    columns = [part.columns() for part in parts]
    samples = {name: column for own in columns for name, column in own.items()}
    joined: dict[str, Any] = {}
    for name, sample in samples.items():
        pieces = []
        for part, own in zip(parts, columns, strict=True):
            if name in own and own[name].shape[1:] != sample.shape[1:]:
                raise InputError(f"{part.source}: its {name} are of another length than those of the other shards.")
            absent = None if sample.dtype.kind in "Oi" else False if sample.dtype.kind == "b" else np.nan
            pieces.append(own[name] if name in own else np.full((len(part), *sample.shape[1:]), absent))
        joined[name] = np.concatenate(pieces)
    if (filled := [part for part in parts if len(part)]) and all(part.score is None for part in filled):
        joined["score"] = None  # an empty file has a score for each of its records
    return joined
