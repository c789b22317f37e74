"""Which images a view lists, in which order, and the counts beside them and beside each filter.

The class, the fields and the name set the scope, which every count is of. An error, a finding and a change then pick
images from it. Shapes: I images.
"""

from functools import cached_property
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from detect_eval.arrays import Anything, Bools, Ints
from detect_eval.browse.dataset import Dataset
from detect_eval.browse.ledger import Decided, checked_index
from detect_eval.browse.outcomes import ERROR_TYPES
from detect_eval.browse.suspicions import SUSPICION_KINDS
from detect_eval.errors import UsageError, quoted
from detect_eval.metrics.counts import Counts
from detect_eval.report.document import shown
from detect_eval.report.text import printable

PAGE_SIZE = 48
Order = Literal["mistakes", "false", "missed", "suspicions", "objects", "changes", "lost", "gained", "name"]


class View(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What the page asks to see. None leaves a filter off."""

    model: int | None = None
    baseline: int | None = None
    score: float | None = None  # None is each model's own threshold
    cls: int | None = None
    name: str = ""  # a part of the file name
    fields: dict[str, str] = {}
    error: str | None = None  # "false" or "missed", or either with a type, as in "false:duplicate"
    finding: str | None = None  # "any", "open", "decided", "pictured", or a kind of suspicion
    change: str | None = None  # "gained" or "lost"
    sort: Order = "mistakes"
    page: int = 0

    def checked(self, dataset: Dataset) -> "View":
        for model in (self.model, self.baseline):
            if model is not None:
                checked_index("model", model, len(dataset.models))
        if self.cls is not None:
            checked_index("class", self.cls, len(dataset.classes))
        return self


class _Cases(NamedTuple):
    """Some shapes or suspicions within the scope."""

    image: Ints
    kind: Anything  # an index of some names, or -1

    def by_kind(self, prefix: str, names: tuple[str, ...]) -> dict[str, Ints]:
        kinds = np.flatnonzero(np.bincount(self.kind[self.kind >= 0])).tolist()
        return {prefix + names[kind]: self.image[self.kind == kind] for kind in kinds}


class _Tally(NamedTuple):
    """One model's true positives, false positives and misses within the scope."""

    hits: Ints  # the image of each
    false: _Cases
    missed: _Cases
    is_found: Bools  # for every object

    def totals(self) -> dict[str, str]:
        counts = Counts(len(self.hits), len(self.false.image), len(self.missed.image)).columns()
        return {name: f"{value:,}" if isinstance(value, int) else shown(value) for name, value in counts.items()}


class Listing:
    def __init__(self, view: View, decided: Decided) -> None:
        dataset = decided.dataset
        self._dataset, self._view, self._decided = dataset, view, decided
        self._image_count = len(dataset.truth.images)
        self._scope = self._images_in_scope()
        objects = dataset.truth.objects
        self._objects = dataset.shown_objects & self._scope[objects.image] & self._of_class(objects.cls)
        self._model = None if view.model is None else self._tally(view.model)
        self._baseline = None if view.baseline is None or view.model is None else self._tally(view.baseline)

    def page(self) -> dict[str, Any]:
        """The images of the view's page, or of the last one, with the totals and the count of each filter."""
        listed = self._order[self._is_listed[self._order]]
        pages = max(-(-len(listed) // PAGE_SIZE), 1)
        page = min(max(self._view.page, 0), pages - 1)
        title = self._dataset.truth.images.title
        return {
            "count": len(listed),
            "page": page,
            "pages": pages,
            "images": [
                {
                    "image": image,
                    "name": printable(title(image)),
                    "size": self._dataset.truth.images.size[image].tolist(),
                }
                | {name: int(counts[image]) for name, counts in self._counts.items()}
                for image in listed[page * PAGE_SIZE : (page + 1) * PAGE_SIZE].tolist()
            ],
            "objects": int(self._objects.sum()),
            "totals": [tally.totals() for tally in (self._model, self._baseline) if tally],
            "filters": {
                name: {value: len(images) for value, images in cases.items()} for name, cases in self._filters.items()
            },
            "hasUncheckedPictures": self._dataset.has_unchecked_pictures,
            "decisions": len(self._decided.entries),
        }

    def place_of(self, image: int) -> dict[str, Any]:
        """An image's neighbours in the list. It may have left the list itself, as when its suspicions are settled."""
        at = int(np.flatnonzero(self._order == image)[0])
        before, after = (part[self._is_listed[part]] for part in (self._order[:at], self._order[at + 1 :]))
        return {
            "position": len(before) + 1 if self._is_listed[image] else None,
            "count": int(self._is_listed.sum()),
            "page": len(before) // PAGE_SIZE,
            "previous": int(before[-1]) if len(before) else None,
            "next": int(after[0]) if len(after) else None,
        }

    def _images_in_scope(self) -> Bools:
        dataset, view = self._dataset, self._view
        scope = np.full(self._image_count, True) if dataset.chosen_images is None else dataset.chosen_images.copy()
        for name, value in view.fields.items():
            if name not in dataset.fields or value not in (field := dataset.fields[name]).values:
                raise UsageError(f"No image has {quoted(value)} as its {quoted(name)}.")
            scope &= field.of_image == field.values.index(value)
        if wanted := view.name.strip().casefold():
            scope &= np.array([wanted in title for title in dataset.folded_titles], np.bool_)
        return scope

    def _of_class(self, cls: Ints) -> Bools:
        return np.full(cls.shape, True) if self._view.cls is None else np.equal(cls, self._view.cls)

    def _tally(self, index: int) -> _Tally:
        model, object_image = self._dataset.models[index], self._dataset.truth.objects.image
        now, found = model.at(self._view.score), model.result.detections
        false = np.flatnonzero(now.is_false)
        false = false[self._scope[found.image[false]] & self._of_class(found.cls[false])]
        missed = np.flatnonzero(now.is_missed & self._objects)
        return _Tally(
            hits=object_image[now.is_found & self._objects],
            false=_Cases(found.image[false], model.detections.error[false]),
            missed=_Cases(object_image[missed], model.objects.error[missed]),
            is_found=now.is_found,
        )

    @cached_property
    def _filters(self) -> dict[str, dict[str, Ints]]:
        """For each value of each filter, the image of each of its cases."""
        filters = {"error": {}, "finding": self._findings(), "change": {}}
        if model := self._model:
            for side, cases in (("false", model.false), ("missed", model.missed)):
                filters["error"] |= {side: cases.image} | cases.by_kind(f"{side}:", ERROR_TYPES)
            if baseline := self._baseline:
                image, changed = (
                    self._dataset.truth.objects.image,
                    self._objects & (model.is_found != baseline.is_found),
                )
                filters["change"] = {
                    "gained": image[changed & model.is_found],
                    "lost": image[changed & ~model.is_found],
                }
        return filters

    def _findings(self) -> dict[str, Ints]:
        suspicions = self._dataset.suspicions(self._view.model)
        is_of_class = self._of_class(suspicions.classes).any(0) | (suspicions.classes < 0).all(0)
        within = self._scope[suspicions.rows.image] & is_of_class
        cases = _Cases(suspicions.rows.image[within], suspicions.rows.kind[within])
        # A picture that is not at hand says nothing of its labels, and a sample of pictures would bury the suspects.
        is_of_labels = cases.kind != SUSPICION_KINDS.index("missing_picture")
        is_open = is_of_labels & (self._decided.settling(self._view.model)[within] < 0)
        decided = np.array([entry.image for entry in self._decided.entries], np.intp)
        overall = {
            "any": cases.image[is_of_labels],
            "open": cases.image[is_open],
            "decided": decided[self._scope[decided]],
        }
        if not is_of_labels.all():
            overall["pictured"] = np.flatnonzero(self._scope & (self._per_image(cases.image[~is_of_labels]) == 0))
        return overall | cases.by_kind("", SUSPICION_KINDS)

    def _per_image(self, images: Ints | None) -> Ints:
        return np.bincount(np.zeros(0, np.intp) if images is None else images, minlength=self._image_count)

    @cached_property
    def _counts(self) -> dict[str, Ints]:
        """(I,) the numbers under each picture."""
        errors, findings, changes = (self._filters[name] for name in ("error", "finding", "change"))
        images = {
            "objects": self._dataset.truth.objects.image[self._objects],
            "hits": self._model.hits if self._model else None,
            "false": errors.get("false"),
            "missed": errors.get("missed"),
            "gained": changes.get("gained"),
            "lost": changes.get("lost"),
            "falseBefore": self._baseline.false.image if self._baseline else None,
            "suspicions": findings["any"],
            "open": findings["open"],
            "decided": findings["decided"],
        }
        return {name: self._per_image(own) for name, own in images.items()}

    @cached_property
    def _picked(self) -> dict[str, Ints]:
        """(I,) the cases of each filter that is on."""
        values = {name: getattr(self._view, name) for name in self._filters}
        return {name: self._per_image(self._filters[name].get(value)) for name, value in values.items() if value}

    @cached_property
    def _is_listed(self) -> Bools:
        is_listed = self._scope.copy()
        for counts in self._picked.values():
            is_listed &= counts > 0
        if self._view.cls is not None:
            suspicions = self._dataset.suspicions(self._view.model)
            suspected = self._per_image(suspicions.rows.image[self._of_class(suspicions.classes).any(0)])
            is_listed &= suspected + sum(self._counts[name] for name in ("objects", "false", "falseBefore")) > 0
        return is_listed

    @cached_property
    def _order(self) -> Ints:
        """Of all images. No decision changes it, so the next image stays the next while one is being worked on."""
        view, counts = self._view, self._counts
        if view.sort == "name":
            return self._dataset.name_order
        mistakes = counts["false"] + counts["missed"]
        if view.sort == "mistakes":  # those that the filters pick count first
            picked = self._picked | ({"finding": counts["suspicions"]} if view.finding in ("open", "decided") else {})
            key = sum(picked.values(), np.zeros_like(mistakes))
        elif view.sort == "changes":
            key = counts["gained"] + counts["lost"] + np.abs(counts["false"] - counts["falseBefore"])
        else:
            key = counts[view.sort]
        return np.lexsort((-mistakes, -key))
