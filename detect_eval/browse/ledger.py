"""The decisions that were made. The file of fixes is their only home, so tabs and processes all see the same."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from detect_eval.arrays import Ints
from detect_eval.browse.dataset import Dataset
from detect_eval.browse.suspicions import ABOUT
from detect_eval.errors import UsageError, quoted
from detect_eval.io.fixes import (
    Accept,
    Box,
    Decision,
    Delete,
    Dismiss,
    Fixes,
    Relabel,
    accepted,
    apply_fixes,
    places_of,
    read_fixes,
    update_fixes,
)
from detect_eval.io.source import reading
from detect_eval.scoring import score_tables


class Choice(msgspec.Struct, forbid_unknown_fields=True):
    """A decision as the page sends it, by indices."""

    action: Literal["accept", "relabel", "delete", "dismiss"]
    image: int
    object: int | None = None
    model: int | None = None
    detection: int | None = None
    cls: int | None = None
    suspicion: str | None = None


class Entry(NamedTuple):
    """A decision with the indices of what it names."""

    decision: Decision
    image: int
    cls: int  # that it gives, or -1
    box: Box | None  # as in ``Place``


class Decided:
    """The file of fixes at one moment."""

    def __init__(self, dataset: Dataset, fixes: Fixes) -> None:
        self.dataset, self.fixes = dataset, fixes
        places = places_of(dataset.truth, fixes)
        self.entries = [Entry(decision, *place) for decision, place in zip(fixes.decisions, places, strict=True)]
        self._settling: dict[int | None, Ints] = {}

    def settling(self, model: int | None) -> Ints:
        """For each of a model's suspicions, the last of ``entries`` that answers it, or -1 if it is open."""
        if model not in self._settling:
            suspicions = self.dataset.suspicions(model)
            settling = np.full(len(suspicions), -1)
            for at, entry in enumerate(self.entries):
                settling[suspicions.settled_by(entry.decision, entry.image, entry.box)] = at
            self._settling[model] = settling
        return self._settling[model]

    def corrected_headline(self, model: int) -> float:
        """What a model would score on the corrected labels."""
        result = self.dataset.models[model].result
        if not self.entries:
            return result.metrics[result.headline]
        truth = replace(apply_fixes(self.dataset.truth, self.fixes), classes=result.truth.classes)
        rescored = score_tables(truth, result.detections, result.protocol, result.chosen_classes, result.chosen_images)
        return rescored.metrics[result.headline]

    def describe(self, entry: Entry) -> str:
        truth, decision = self.dataset.truth, entry.decision
        names = truth.classes.names
        match decision:
            case Accept(replaces=None):
                return f"Added a label: {names[entry.cls]}"
            case Accept():
                return f"Replaced a label by the detection: {names[entry.cls]}"
            case Relabel():
                return f"Changed {names[truth.objects.cls[decision.object]]} to {names[entry.cls]}"
            case Delete():
                return f"Deleted a label: {names[truth.objects.cls[decision.object]]}"
            case Dismiss():
                return f"Dismissed: {decision.suspicion.replace('_', ' ')}"


class Ledger:
    def __init__(self, dataset: Dataset, path: str) -> None:
        """Raises if the file is there and is no file of fixes for this ground truth."""
        self.dataset, self.path = dataset, path
        self._latest: tuple[bytes | None, Decided] = None, Decided(dataset, Fixes("", source=path))
        self.current()

    def current(self) -> Decided:
        """The file is read each time, and is decoded only if it has changed."""
        with reading(self.path):
            content = Path(self.path).read_bytes() if os.path.lexists(self.path) else None
        seen, decided = self._latest
        if content != seen:
            truth = self.dataset.truth
            decided = Decided(self.dataset, Fixes.of(truth) if content is None else read_fixes(self.path, truth))
            self._latest = content, decided
        return decided

    def decide(self, choice: Choice) -> str:
        """Write the decision, and return the key that undoes it."""
        decision = self._decision(choice)
        fixes = update_fixes(self.path, self.dataset.truth, lambda fixes: fixes.with_decision(decision))
        return fixes.decisions[-1].key

    def undo(self, key: str) -> None:
        update_fixes(self.path, self.dataset.truth, lambda fixes: fixes.without(key))

    def _decision(self, choice: Choice) -> Decision:
        truth = self.dataset.truth
        image = checked_index("image", choice.image, len(truth.images))
        labelled = None if choice.object is None else _row_on(image, "object", choice.object, truth.objects.image)
        if choice.action == "delete":
            return Delete(object=checked_index("object", labelled, len(truth.objects)))
        if choice.action == "relabel":
            category = truth.classes.ids[checked_index("class", choice.cls, len(truth.classes))]
            return Relabel(object=checked_index("object", labelled, len(truth.objects)), category=category)
        if choice.action == "accept" and self.dataset.geometry.from_above:
            raise UsageError("A file of fixes cannot hold a 3-D box. Labels can be deleted or given another class.")
        if choice.action == "accept":
            return self._accepted(choice, labelled)
        if choice.suspicion not in ABOUT:
            raise UsageError(f"There is no suspicion {quoted(choice.suspicion)}.")
        box = self._accepted(choice, None).box if labelled is None and choice.detection is not None else None
        return Dismiss(image=truth.images.ids[image], suspicion=choice.suspicion, object=labelled, box=box)

    def _accepted(self, choice: Choice, replaces: int | None) -> Accept:
        truth, models = self.dataset.truth, self.dataset.models
        found = models[checked_index("model", choice.model, len(models))].result.detections
        row = _row_on(choice.image, "detection", choice.detection, found.image)
        if found.cls[row] >= len(truth.classes):
            raise UsageError(f"The class of this detection is not among those of {truth.source}.")
        return accepted(truth, found, row, replaces)


def checked_index(noun: str, index: int | None, count: int) -> int:
    if index is None or not 0 <= index < count:
        raise UsageError(f"There is no {noun} {quoted(index)}.", code="no-such-index")
    return index


def _row_on(image: int, noun: str, row: int | None, image_of_row: Ints) -> int:
    row = checked_index(noun, row, len(image_of_row))
    if image_of_row[row] != image:
        raise UsageError(f"The {noun} {row} is not on image {image}.")
    return row
