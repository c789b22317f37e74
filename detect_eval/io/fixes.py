"""The file of fixes: decisions about one ground truth's labels, kept apart from it. docs/audit.md has the format.

A decision names an object by its row in the ground truth as it was loaded, and an image or a class by its id.

>>> from detect_eval import load_ground_truth
>>> truth = load_ground_truth("datasets/example/gt.json")
>>> fixes = Fixes.of(truth).with_decision(Delete(object=0)).with_decision(Relabel(object=1, category="bus"))
>>> len(truth.objects) - len(apply_fixes(truth, fixes).objects)
1
>>> fixes.without(Delete(object=0).key).decisions
(Relabel(object=1, category='bus'),)
"""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from detect_eval.arrays import Anything, Bools, Floats, Ints, object_array
from detect_eval.data import Detections, GroundTruth, Label, Objects
from detect_eval.errors import GIVE_SIZES, InputError, Notice, Part, counted, quoted
from detect_eval.geometry.entry import LARGEST_COORDINATE, box_corners
from detect_eval.io.class_maps import find_classes
from detect_eval.io.names import find_images
from detect_eval.io.output import write_text
from detect_eval.io.source import held_source, reading
from detect_eval.options import PathLike

FORMAT_VERSION = 1
_LOCK_SECONDS = 30
# A new label is in plain sight, and a replacement is as hidden as it was. The height of either is that of its box.
_OF_NEW_LABELS = {"visibility": 1.0, "occlusion": 0.0, "truncation": 0.0}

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


class Place(NamedTuple):
    image: int  # the index of the image that a decision is on
    cls: int  # that of the class which it gives, or -1
    box: Box | None  # that it states; an accepted one is in the units of the ground truth


class _Head(msgspec.Struct):
    format_version: int


class _File(_Head, forbid_unknown_fields=True):
    fingerprint: str
    decisions: list[msgspec.Raw]
    made_for: str = ""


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
    return _decoded(msgspec.json.encode(decision, enc_hook=lambda value: value.tolist()), Decision, place)  # type: ignore[no-any-return]


def _decoded(content: bytes | msgspec.Raw, schema: Any, place: str) -> Any:
    try:
        return msgspec.json.decode(content, type=schema)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{place}: is not as in a file of fixes ({error}). Correct it.", code="bad-fixes") from None


def read_fixes(path: PathLike, truth: GroundTruth) -> Fixes:
    """The decisions of a file. It is refused unless it was made for these labels, wherever they lay."""
    name = os.fspath(path)
    with reading(name):  # not as a source: that would mark it as an input, which can never be written
        content = held_source(name, Path(name).read_bytes()).text().encode()
    if (version := _decoded(content, _Head, name).format_version) > FORMAT_VERSION:
        raise InputError(f"{name}: was written by a newer detect-eval (format {version}). Upgrade.", code="bad-fixes")
    file: _File = _decoded(content, _File, name)
    decisions = [_decoded(own, Decision, f"{name}, decision {number}") for number, own in enumerate(file.decisions, 1)]
    distinct = {decision.key: decision for decision in reversed(decisions)}
    fixes = Fixes(file.fingerprint, file.made_for, tuple(reversed(distinct.values())), name)
    _require_own(fixes, truth)
    return fixes


def _require_own(fixes: Fixes, truth: GroundTruth) -> None:
    if fixes.fingerprint != (own := fingerprint(truth)):
        was = f" ({quoted(fixes.made_for)})" if fixes.made_for else ""
        raise InputError(
            f"{fixes.source}: was made for another ground truth{was}, or before {truth.source} was changed, so its "
            f"decisions would fall on the wrong objects. Its fingerprint is {quoted(fixes.fingerprint)}, not "
            f"{quoted(own)}. Give the ground truth that it was made for, read with the same options.",
            code="other-ground-truth",
        )


def write_fixes(fixes: Fixes, path: PathLike) -> None:
    """Whole or not at all, with a decision on each line."""

    def encoded(value: object) -> str:
        return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()

    made_for = fixes.made_for.encode(errors="backslashreplace").decode()
    head = {"format_version": FORMAT_VERSION, "fingerprint": fixes.fingerprint, "made_for": made_for}
    fields = "".join(f'  "{key}": {encoded(value)},\n' for key, value in head.items())
    decisions = ",".join(f"\n    {encoded(decision)}" for decision in fixes.decisions)
    write_text(path, f'{{\n{fields}  "decisions": [{decisions}\n  ]\n}}\n')


def update_fixes(path: PathLike, truth: GroundTruth, change: Callable[[Fixes], Fixes]) -> Fixes:
    """Change the file as it is now, or begin it. Threads and processes take turns, so no decision is lost.

    A change that cannot be applied is refused, and the file stays as it was.
    """
    with _locked(path):
        fixes = change(read_fixes(path, truth) if os.path.lexists(path) else Fixes.of(truth))
        _Plan(truth, fixes).labels()
        write_fixes(fixes, path)
    return fixes


@contextmanager
def _locked(path: PathLike) -> Iterator[None]:
    """The lock is on a hidden file beside it, since each write replaces the file itself."""
    from filelock import FileLock, Timeout

    name, target = os.fspath(path), Path(os.path.realpath(path))
    lock = FileLock(target.with_name(f".{target.name}.lock"), timeout=_LOCK_SECONDS)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"{name}: another process has been writing it for {_LOCK_SECONDS} s. End that one.") from None
    except OSError as error:
        raise InputError(f"{name}: cannot be written ({error.strerror or error}).", code="unwritable") from None
    try:
        yield
    finally:
        lock.release()


def apply_fixes(truth: GroundTruth, fixes: Fixes) -> GroundTruth:
    """A new ground truth. Objects keep their order, and new ones come last."""
    _require_own(fixes, truth)
    plan = _Plan(truth, fixes)
    labels, given = plan.labels(), truth.objects
    order = np.arange(len(given) + len(labels))
    order[plan.replaced[plan.replaced >= 0]] = len(given) + np.flatnonzero(plan.replaced >= 0)
    is_kept = np.concatenate((~plan.is_deleted, plan.replaced < 0))
    objects = Objects.concatenate([replace(given, cls=plan.cls), labels]).take(order[is_kept])
    notes = (*truth.account.notes, f"{counted(len(plan.changes), 'decision')} of {fixes.source} applied")
    return replace(
        truth,
        objects=objects,
        account=replace(truth.account, notes=notes),
        warnings=(*truth.warnings, *plan.warnings()),
        absent=_still_absent(truth, objects),
    )


def changed_images(truth: GroundTruth, fixes: Fixes) -> Bools:
    """(I,) the images whose labels the fixes change."""
    return np.bincount(np.array(_Plan(truth, fixes).changes, np.intp), minlength=len(truth.images)) > 0


def places_of(truth: GroundTruth, fixes: Fixes) -> list[Place]:
    """Where each decision falls. One that cannot be applied is refused."""
    return _Plan(truth, fixes).places


def _still_absent(truth: GroundTruth, objects: Objects) -> Ints | None:
    """A class that now has an object in an image is no longer verified to be absent from it."""
    if truth.absent is None:
        return None
    count = len(truth.classes)
    held = objects.image.astype(np.int64) * count + objects.cls
    return truth.absent[~np.isin(truth.absent[:, 0].astype(np.int64) * count + truth.absent[:, 1], held)]


@dataclass
class _Label:
    """An accepted detection, by indices."""

    decision: Accept
    image: int
    cls: int
    place: str


class _Plan:
    """What the decisions add up to. A later one beats an earlier, but a deleted object stays deleted."""

    def __init__(self, truth: GroundTruth, fixes: Fixes) -> None:
        self.truth, self.source = truth, fixes.source
        self.cls = truth.objects.cls.copy()
        self.is_deleted = np.zeros(len(truth.objects), np.bool_)
        self.changes: list[int] = []  # the image of each decision that changes a label
        self.places: list[Place] = []
        self._new: list[_Label] = []
        self._replacements: dict[int, _Label] = {}
        self._images = _found(fixes.decisions, "image", lambda labels: find_images(labels, truth.images))
        self._classes = _found(fixes.decisions, "category", lambda labels: find_classes(labels, truth.classes))
        for number, decision in enumerate(fixes.decisions, 1):
            self._add(decision, f"{fixes.source}, decision {number}")
        self._labels = [*self._replacements.values(), *self._new]
        # For each accepted detection, the row that it replaces, or -1.
        self.replaced = np.array([*self._replacements, *[-1] * len(self._new)], np.intp)

    def _add(self, decision: Decision, place: str) -> None:
        truth = self.truth
        row = decision.replaces if isinstance(decision, Accept) else decision.object
        if row is not None and row >= len(truth.objects):
            count = counted(len(truth.objects), "object")
            raise _refusal(place, f"there is no object {row}; {truth.source} has {count}, counted from 0.")
        if isinstance(decision, Accept | Relabel) and self._classes[decision.category] < 0:
            raise _refusal(place, f"{quoted(decision.category)} is not among the classes of {truth.source}.")
        if isinstance(decision, Accept | Dismiss):
            if self._images[decision.image] < 0:
                raise _refusal(place, f"{quoted(decision.image)} is not among the images of {truth.source}.")
            if row is not None and truth.objects.image[row] != self._images[decision.image]:
                raise _refusal(place, f"object {row} is not on the image {quoted(decision.image)}.")

        image = self._images[decision.image] if isinstance(decision, Accept | Dismiss) else truth.objects.image[row]
        cls = self._classes[decision.category] if isinstance(decision, Accept | Relabel) else -1
        if isinstance(decision, Accept):
            decision = _in_units_of(truth, decision, int(image), place)
        self.places.append(Place(int(image), cls, decision.box if isinstance(decision, Accept | Dismiss) else None))
        if isinstance(decision, Accept):
            label = _Label(decision, int(image), cls, place)
            self._check_shapes(label)
            if row is None:
                self._new.append(label)
            else:
                self._replacements[row] = label
            self.changes.append(label.image)
        elif isinstance(decision, Relabel):
            self.cls[decision.object] = self._classes[decision.category]
            if decision.object in self._replacements:
                self._replacements[decision.object].cls = self._classes[decision.category]
            self.changes.append(truth.objects.image[decision.object])
        elif isinstance(decision, Delete):
            self.is_deleted[decision.object] = True
            self.changes.append(truth.objects.image[decision.object])

    def _check_shapes(self, label: _Label) -> None:
        decision, points = label.decision, self.truth.objects.keypoints
        if points is not None and decision.keypoints is not None and len(decision.keypoints) != points.shape[1]:
            raise _refusal(label.place, f"has {len(decision.keypoints)} keypoints, and the labels {points.shape[1]}.")

    def labels(self) -> Objects:
        """The accepted detections, with the columns that the ground truth has.

        A replacement keeps the object's id and flags, and its mask or keypoints unless it brings its own.
        """
        given, labels, is_new = self.truth.objects, self._labels, self.replaced < 0
        old = given.take(np.maximum(self.replaced, 0))
        box = np.array([label.decision.box for label in labels], np.float64).reshape(-1, 4)
        image = np.array([label.image for label in labels], given.image.dtype)
        columns: dict[str, Any] = {"area": box[:, 2] * box[:, 3], "area_from_box": np.full(len(labels), True)}
        for name in ("crowd", "difficult", "group_of", "ignore"):
            if (flags := getattr(old, name)) is not None:
                columns[name] = flags & ~is_new
        for name, of_new in _OF_NEW_LABELS.items():
            if (values := getattr(old, name)) is not None:
                columns[name] = np.where(is_new, of_new, values)
        if old.ids is not None:
            columns["ids"] = _with_new_ids(old.ids, is_new, given.ids)
        if old.corners is not None:
            stated = [label.decision.corners for label in labels]
            columns["corners"] = _given_or(stated, box_corners(box))
        if old.keypoints is not None:
            stated_points = [label.decision.keypoints for label in labels]
            columns["keypoints"] = _given_or(stated_points, np.where(is_new[:, None, None], 0, old.keypoints))
            if old.no_keypoints is not None:
                columns["no_keypoints"] = ~(columns["keypoints"][..., 2] > 0).any(1)
        if old.segmentation is not None:
            columns |= self._masks(old, columns.get("corners", box_corners(box)), image, columns["area"])
        return Objects(image=image, cls=np.array([label.cls for label in labels], given.cls.dtype), box=box, **columns)

    def _masks(self, old: Objects, outlines: Floats, image: Ints, box_area: Floats) -> dict[str, Any]:
        from detect_eval.geometry.segmentation import mask_bounds

        assert old.segmentation is not None
        masks = []
        for label, own, outline in zip(self._labels, old.segmentation, outlines, strict=True):
            keeps_mask = label.decision.replaces is not None and old.corners is None
            masks.append(label.decision.segmentation or (own if keeps_mask else [outline.ravel().tolist()]))
        column, rows = object_array(masks), np.arange(len(masks))
        size = self.truth.images.size[image] * (np.nan if self.truth.normalised else 1)
        pixels = mask_bounds(column, rows, size, lambda row: self._labels[row].place, True)[1]
        is_unknown = np.isnan(pixels)
        return {"segmentation": column, "area": np.where(is_unknown, box_area, pixels), "area_from_box": is_unknown}

    def warnings(self) -> list[str]:
        objects, decisions = self.truth.objects, [label.decision for label in self._labels]
        lacks = []
        if objects.segmentation is not None and objects.corners is None:
            lacks.append((sum(own.segmentation is None for own in decisions), "mask", "its box as its mask"))
        if objects.keypoints is not None:
            lacks.append((sum(own.keypoints is None for own in decisions), "keypoints", "none"))
        return [
            Notice(
                f"{self.source}: {counted(count, 'accepted detection')} had no {shape}. "
                f"A new label has {stand_in}, and a replaced one keeps its own.",
                code="shapes-to-complete",
            )
            for count, shape, stand_in in lacks
            if count
        ]


def _in_units_of(truth: GroundTruth, decision: Accept, image: int, place: str) -> Accept:
    """The same labels are read in pixels or in fractions, according to whether every picture is at hand."""
    if decision.normalised == truth.normalised:
        return decision
    size = truth.images.size[image]
    if np.isnan(size).any():
        unit = "fractions of the image" if decision.normalised else "pixels"
        raise _refusal(place, f"its box is in {unit}, and the size of its image is unknown. ", *GIVE_SIZES)
    factor = size if decision.normalised else 1 / size

    def scaled(numbers: Sequence[float]) -> list[float]:
        """Of x and y in turn."""
        return list(map(float, np.multiply(numbers, np.resize(factor, len(numbers)))))

    mask = decision.segmentation
    return msgspec.structs.replace(
        decision,
        normalised=truth.normalised,
        box=tuple(scaled(decision.box)),
        segmentation=list(map(scaled, mask)) if isinstance(mask, list) else mask,
        corners=decision.corners and list(map(scaled, decision.corners)),
        keypoints=decision.keypoints and [(*scaled((x, y)), seen) for x, y, seen in decision.keypoints],
    )


def _refusal(place: str, *cause: Part) -> InputError:
    return InputError(f"{place}: ", *cause, code="bad-fixes")


def _found(decisions: Sequence[Decision], field: str, find: Callable[[list[Label]], Ints]) -> dict[Label, int]:
    """The index of each id or name that the decisions use. They may mix the two."""
    labels = list(dict.fromkeys(getattr(own, field) for own in decisions if hasattr(own, field)))
    index: dict[Label, int] = {}
    for own in ([label for label in labels if isinstance(label, kind)] for kind in (int, str)):
        index |= dict(zip(own, find(own).tolist() if own else (), strict=True))
    return index


def _given_or(stated: Sequence[Any], usual: Floats) -> Floats:
    shapes = [own if given is None else given for given, own in zip(stated, usual, strict=True)]
    return np.array(shapes, np.float64).reshape(usual.shape)


def _with_new_ids(ids: Anything, is_new: Bools, taken: Anything | None) -> Anything:
    highest = max((id for id in ([] if taken is None else taken.tolist()) if isinstance(id, int)), default=0)
    return np.where(is_new, highest + np.cumsum(is_new), ids.astype(object))
