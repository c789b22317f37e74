"""The ground truth that an evaluator is given once, and the finding of a batch's images in it."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import PureWindowsPath
from typing import Any

import numpy as np

from detect_eval.data import Account, Classes, GroundTruth, Images, Label, Objects, Reading
from detect_eval.errors import InputError, Notice, code_of, listed, quoted
from detect_eval.in_memory.batch import Batch
from detect_eval.io.names import AMBIGUOUS, as_number, find_images, titles_of
from detect_eval.io.records import image_catalogue


class ImageFinder:
    """``find_images`` for a few images at a time, in a time that does not grow with the ground truth."""

    def __init__(self, truth: GroundTruth) -> None:
        self.truth = truth
        self._ids = set(truth.images.ids)
        self._namesakes: defaultdict[Label, set[int]] = defaultdict(set)
        for index, labels in enumerate(zip(truth.images.ids, truth.images.names, strict=True)):
            for label in filter(None, map(str, labels)):
                self._namesakes[_stem(label)].add(index)

    def ids_of(self, batch: Batch) -> list[Label]:
        """The ground truth's id for each image, which is named by its id or else by its file name."""
        ids = []
        for index, (key, name) in enumerate(zip(batch.keys, batch.file_names, strict=True)):
            if isinstance(key, bytes) and not name:
                raise InputError(
                    f"predictions[{index}] has no image_id or file_name to find it by in {self.truth.source}. "
                    "Add one, or give a dict from image id to prediction.",
                    code="unknown-image",
                )
            label = name if isinstance(key, bytes) else key
            ids.append(label if label in self._ids else self._id_of(label, index))
        return ids

    def _id_of(self, label: Label, index: int) -> Label:
        images, near = self.truth.images, sorted(self._namesakes.get(_stem(str(label)), ()))
        if near:
            images = image_catalogue([images.ids[at] for at in near], [images.names[at] for at in near])
        found = int(find_images([label], images)[0])
        if found < 0:
            cause = "fits several images" if found == AMBIGUOUS else "is not among the images"
            known = self.truth.images.ids if isinstance(label, int) else titles_of(self.truth.images)
            raise InputError(
                f"predictions[{index}]: {quoted(label)} {cause} of {self.truth.source}, which are such as "
                f"{listed(known[:3])}. Check that both are of the same split.",
                code="unknown-image",
            )
        return images.ids[found]


def _stem(name: str) -> Label:
    stem: Label = as_number(PureWindowsPath(name).stem.casefold())  # which knows both kinds of slash
    return stem


def fingerprint(truth: GroundTruth) -> str:
    """The same on every rank that loaded the same labels."""
    digest = hashlib.blake2b(repr((list(truth.images.ids), list(truth.classes.ids))).encode(), digest_size=16)
    for column in (truth.objects.image, truth.objects.cls, truth.objects.box, truth.objects.area):
        digest.update(column.astype("<f8").tobytes())
    return digest.hexdigest()


def to_state(truth: GroundTruth) -> dict[str, Any]:
    """As plain values and arrays."""
    state: dict[str, Any] = _fields(truth) | {name: _fields(getattr(truth, name)) for name in _PARTS}
    for name in ("images", "classes"):
        state[name]["fields"] = {key: list(column) for key, column in state[name]["fields"].items()}
    if (masks := truth.objects.segmentation) is not None:
        state["objects"]["segmentation"] = np.asarray(masks)
    state |= {name: state[name]._asdict() for name in ("reading", "stated")}
    return state | {"warnings": [(str(warning), code_of(warning)) for warning in truth.warnings]}


def from_state(state: Mapping[str, Any]) -> GroundTruth:
    parts = {name: kind(**state[name]) for name, kind in (_PARTS | {"reading": Reading, "stated": Reading}).items()}
    warnings: Sequence[str] = tuple(Notice(text, code=code) for text, code in state["warnings"])
    return GroundTruth(**{**state, **parts, "warnings": warnings})


def _fields(table: Any) -> dict[str, Any]:
    return {field.name: getattr(table, field.name) for field in fields(table)}


_PARTS: dict[str, Any] = {"images": Images, "classes": Classes, "objects": Objects, "account": Account}
