"""Decisions about labels, and the fingerprint that ties them to one ground truth."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import msgspec
import numpy as np

from detect_eval.arrays import Ints
from detect_eval.data import Detections, GroundTruth, Label
from detect_eval.errors import InputError, quoted
from detect_eval.geometry.entry import LARGEST_COORDINATE

Row = Annotated[int, msgspec.Meta(ge=0)]
Number = Annotated[float, msgspec.Meta(gt=-LARGEST_COORDINATE, lt=LARGEST_COORDINATE)]
Side = Annotated[float, msgspec.Meta(ge=0, lt=LARGEST_COORDINATE)]
Box = tuple[Number, Number, Side, Side]  # x, y, width, height


class _Decision(msgspec.Struct, frozen=True, tag_field="action", omit_defaults=True, forbid_unknown_fields=True):
    @property
    def key(self) -> str:
        """What to undo it by. Equal decisions have one key, so one that is made twice counts once."""
        return hashlib.sha256(msgspec.json.encode(self, order="sorted")).hexdigest()[:16]


class Accept(_Decision, frozen=True, kw_only=True, tag="accept"):
    """A detection becomes a label: a new one, or in place of the object that it ``replaces``."""

    image: Label
    category: Label
    box: Box
    replaces: Row | None = None
    segmentation: list[list[Number]] | dict[str, Any] | None = None  # COCO's polygons or RLE
    keypoints: list[tuple[Number, Number, Number]] | None = None  # x, y, visibility
    corners: Annotated[list[tuple[Number, Number]], msgspec.Meta(min_length=4, max_length=4)] | None = None
    normalised: bool = False  # the coordinates are fractions of an image whose size is unknown


class Relabel(_Decision, frozen=True, kw_only=True, tag="relabel"):
    object: Row
    category: Label


class Delete(_Decision, frozen=True, kw_only=True, tag="delete"):
    object: Row


class Dismiss(_Decision, frozen=True, kw_only=True, tag="dismiss"):
    """The label is right as it is. The suspicion was of an object, of a detection's box, or else of the image."""

    image: Label
    suspicion: str  # a kind of finding of ``audit``, or of likely label error of ``explain``
    object: Row | None = None
    box: Box | None = None


Decision = Accept | Relabel | Delete | Dismiss


@dataclass(frozen=True)
class Fixes:
    fingerprint: str  # of the ground truth
    made_for: str = ""  # its path at the time, for messages
    decisions: tuple[Decision, ...] = ()  # in the order in which they were made
    source: str = "the fixes"

    @classmethod
    def of(cls, truth: GroundTruth) -> "Fixes":
        """No decisions yet."""
        return cls(fingerprint(truth), truth.source)

    def with_decision(self, decision: Decision) -> "Fixes":
        decision = _checked(decision, self.source)
        return replace(self, decisions=(*(own for own in self.decisions if own != decision), decision))

    def without(self, key: str) -> "Fixes":
        """With one decision undone. Undoing it again changes nothing."""
        return replace(self, decisions=tuple(own for own in self.decisions if own.key != key))


def fingerprint(truth: GroundTruth) -> str:
    """A digest of each object's image, class, box and flags, in order.

    It depends neither on the path, nor on which shapes were loaded, nor on whether image sizes were at hand.
    """
    objects, digest = truth.objects, hashlib.sha256()
    box = objects.box
    if truth.reading.scale == "normalised" and not truth.normalised:
        box = box / np.tile(truth.images.size.take(objects.image, 0), 2)
    classes = list(zip(truth.classes.ids, truth.classes.names, strict=True))
    catalogues: list[tuple[Sequence[object], Ints]] = [(truth.images.ids, objects.image), (classes, objects.cls)]
    for labels, rows in catalogues:
        is_used = np.bincount(rows, minlength=len(labels)) > 0
        digest.update(ascii([labels[at] for at in np.flatnonzero(is_used).tolist()]).encode())
        digest.update((np.cumsum(is_used) - 1).take(rows).astype("<i4").tobytes())
    # Single precision hides what scaling does to the last bits, and adding 0 turns -0 into 0.
    digest.update((box.astype("<f4") + np.float32(0)).tobytes())
    for flags in (objects.crowd, objects.difficult, objects.group_of, objects.ignore):
        digest.update(np.flatnonzero(False if flags is None else flags).astype("<i4").tobytes() + b";")
    return digest.hexdigest()[:32]


def accepted(truth: GroundTruth, found: Detections, row: int, replaces: int | None = None) -> Accept:
    """The decision to accept one detection, with every shape that it has."""
    from detect_eval.geometry.segmentation import plain_mask

    if found.cls[row] < 0:
        raise InputError(f"{found.source}, record {row + 1}: its class is not among those of {truth.source}.")
    x, y, width, height = found.box[row].tolist()
    shapes: dict[str, Any] = {}
    if found.segmentation is not None and (mask := plain_mask(found.segmentation[row])):
        shapes["segmentation"] = [mask] if isinstance(mask, list) and not isinstance(mask[0], list) else mask
    if found.corners is not None and np.isfinite(found.corners[row]).all():
        shapes["corners"] = found.corners[row].tolist()
    if found.keypoints is not None and np.isfinite(points := found.keypoints[row]).all():
        shapes["keypoints"] = [(x, y, 2) if confidence > 0 else (0, 0, 0) for x, y, confidence in points.tolist()]
    decision = Accept(
        image=truth.images.ids[found.image[row]],
        category=truth.classes.ids[found.cls[row]],
        box=(x, y, width, height),
        replaces=replaces,
        normalised=truth.normalised,
        **shapes,
    )
    checked = _checked(decision, f"{found.source}, record {row + 1}")
    assert isinstance(checked, Accept)
    return checked


def _checked(decision: Decision, place: str) -> Decision:
    """As it would be read back, so that its key is the same after a restart."""
    return decoded(msgspec.json.encode(decision, enc_hook=lambda value: value.tolist()), Decision, place)  # type: ignore[no-any-return]


def decoded(content: bytes | msgspec.Raw, schema: Any, place: str) -> Any:
    try:
        return msgspec.json.decode(content, type=schema)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{place}: is not as in a file of fixes ({error}). Correct it.", code="bad-fixes") from None


def require_own(fixes: Fixes, truth: GroundTruth) -> None:
    if fixes.fingerprint != (own := fingerprint(truth)):
        was = f" ({quoted(fixes.made_for)})" if fixes.made_for else ""
        raise InputError(
            f"{fixes.source}: was made for another ground truth{was}, or before {truth.source} was changed, so its "
            f"decisions would fall on the wrong objects. Its fingerprint is {quoted(fixes.fingerprint)}, not "
            f"{quoted(own)}. Give the ground truth that it was made for, read with the same options.",
            code="other-ground-truth",
        )
