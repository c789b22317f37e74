"""Applying decisions to a ground truth."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import msgspec
import numpy as np

from detect_eval.arrays import Anything, Bools, Floats, Ints, object_array
from detect_eval.data import GroundTruth, Label, Objects
from detect_eval.errors import GIVE_SIZES, InputError, Notice, Part, counted, quoted
from detect_eval.geometry.entry import box_corners
from detect_eval.io.class_maps import find_classes
from detect_eval.io.fixes.decisions import (
    Accept,
    Box,
    Decision,
    Delete,
    Dismiss,
    Fixes,
    Relabel,
    require_own,
)
from detect_eval.io.names import find_images

# A new label is in plain sight, and a replacement is as hidden as it was. The height of either is that of its box.
_OF_NEW_LABELS = {"visibility": 1.0, "occlusion": 0.0, "truncation": 0.0}


class Place(NamedTuple):
    image: int  # the index of the image that a decision is on
    cls: int  # that of the class which it gives, or -1
    box: Box | None  # that it states; an accepted one is in the units of the ground truth


def apply_fixes(truth: GroundTruth, fixes: Fixes) -> GroundTruth:
    """A new ground truth. Objects keep their order, and new ones come last."""
    require_own(fixes, truth)
    plan = Plan(truth, fixes)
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
    return np.bincount(np.array(Plan(truth, fixes).changes, np.intp), minlength=len(truth.images)) > 0


def places_of(truth: GroundTruth, fixes: Fixes) -> list[Place]:
    """Where each decision falls. One that cannot be applied is refused."""
    return Plan(truth, fixes).places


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


class Plan:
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

        image = int(
            self._images[decision.image] if isinstance(decision, Accept | Dismiss) else truth.objects.image[row]
        )
        cls = self._classes[decision.category] if isinstance(decision, Accept | Relabel) else -1
        if isinstance(decision, Accept):
            decision = _in_units_of(truth, decision, image, place)
            self._accept(_Label(decision, image, cls, place))
        elif isinstance(decision, Relabel):
            self.cls[decision.object] = cls
            if decision.object in self._replacements:
                self._replacements[decision.object].cls = cls
        elif isinstance(decision, Delete):
            self.is_deleted[decision.object] = True
        self.places.append(Place(image, cls, decision.box if isinstance(decision, Accept | Dismiss) else None))
        if not isinstance(decision, Dismiss):
            self.changes.append(image)

    def _accept(self, label: _Label) -> None:
        self._check_shapes(label)
        if label.decision.replaces is None:
            self._new.append(label)
        else:
            self._replacements[label.decision.replaces] = label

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
