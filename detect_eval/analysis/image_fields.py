"""What is known about each image, such as its camera or video: a field of its record, or a column of a side table."""

import unicodedata
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.data import RACKS_FIELD, SENSOR_FIELD, GroundTruth
from detect_eval.errors import InputError, Notice, Option, UsageError, counted, listed, quoted, require_type, suggestion
from detect_eval.grouping import is_grouping, natural_group
from detect_eval.io.names import AMBIGUOUS, find_images, videos_of
from detect_eval.io.records import Labels
from detect_eval.io.tabular.cells import is_missing
from detect_eval.io.tabular.table import Table, read_table

_MOST_KINDS, _IMAGES_PER_KIND = 12, 3
_BOOKKEEPING = ("width", "height", "depth", "license", "date_captured", "scene_token", SENSOR_FIELD, RACKS_FIELD)
_IMAGE_COLUMNS = ("image_id", "file_name", "image", "file", "path", "image_path", "id", "name")
NO_GROUPS = "none"
FEW_UNITS = 20


@dataclass(frozen=True, eq=False)
class Units:
    """What counts as one independent observation: an image, or the images that share a field's value."""

    of_image: Ints  # (I,) numbered from 0; -1 for an image that takes no part
    group_by: str | None = None
    lone_group: str | None = None  # a field, such as "video", in which all of these ungrouped images are the same

    @cached_property
    def count(self) -> int:
        return int(self.of_image.max(initial=-1)) + 1

    @cached_property
    def image_count(self) -> int:
        return int((self.of_image >= 0).sum())

    @property
    def noun(self) -> str:
        return "image" if self.group_by is None else "group"

    def single_images(self) -> Ints:
        """``of_image`` as it would be without groups."""
        return np.where(self.of_image < 0, -1, np.cumsum(self.of_image >= 0) - 1)

    def within(self, images: Ints) -> "Units":
        """Only these images, with their units numbered afresh."""
        of_image = np.full(len(self.of_image), -1)
        of_image[images] = np.unique(self.of_image.take(images), return_inverse=True)[1]
        return replace(self, of_image=of_image)

    def caveats(self) -> list[str]:
        if self.group_by and self.count < FEW_UNITS:
            return [f"With only {self}, intervals and bounds are rough. Aim for {FEW_UNITS} or more."]
        if self.lone_group is None:
            return []
        cause = f"All images have the same {quoted(self.lone_group)}, so nothing here shows how another one would do. "
        return [
            Notice(cause, "If its images come in stretches that are alike, name those with ", Option("group_by"), ".")
        ]

    def __str__(self) -> str:
        return counted(self.count, self.noun) + (f" by {self.group_by}" if self.group_by else "")


class OnImages(Protocol):
    """A result, or anything else that is about some images of a ground truth."""

    @property
    def truth(self) -> GroundTruth: ...
    @property
    def chosen_images(self) -> Bools | None: ...


class ImageFields:
    """The fields of a result's images. A side table's columns come before the records' own fields."""

    def __init__(self, result: OnImages, image_table: Any = None) -> None:
        self._images = images = result.truth.images
        self._source = result.truth.source
        self.chosen: Bools = np.ones(len(images), np.bool_) if result.chosen_images is None else result.chosen_images
        self._own = dict(images.fields)
        if images.has_size().any():
            self._own |= {"width": images.size[:, 0].tolist(), "height": images.size[:, 1].tolist()}
        if not natural_group(self._own) and (videos := videos_of(images.names if any(images.names) else images.ids)):
            self._own["video"] = videos
        self._table: Table | None = None
        if image_table is not None:
            self._table, self._row = self._joined(image_table)

    def __getstate__(self) -> dict[str, Any]:
        """A table converts its columns on demand, through functions that pickle cannot store."""
        if (table := self._table) is None:
            return vars(self)
        columns = list(map(table.column, range(len(table.names))))
        return vars(self) | {"_table": replace(table, column=columns.__getitem__, where=str)}

    @property
    def table_source(self) -> str | None:
        return None if self._table is None else self._table.source

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*(self._table.names if self._table is not None else ()), *self._own]))

    def values(self, field: str) -> list[Any]:
        """One value for each image; None where it has none. "weather.kind" looks inside a nested field."""
        if self._table is not None and (column := self._table.find(field)):
            labels = self._table.labels(column)
            spelling = _commonest_spellings(labels)
            cells = [*(spelling[code] for code in labels.codes.tolist()), None]
            values = [cells[row] for row in self._row]
        else:
            name, *path = [field] if field in self._own else field.split(".")
            if name not in self._own:
                hint = suggestion(field, self.names) if self.names else "They have no fields of their own."
                raise UsageError(
                    f"The images of {self._source} have no field {quoted(field)}. {hint} "
                    "A side table can add fields: --image-table FILE."
                )
            values = list(self._own[name])
            for key in path:
                values = [value.get(key) if isinstance(value, dict) else None for value in values]
        return [_plain(value) for value in values]

    def numbers(self, field: str) -> Floats | None:
        """(I,) a field as numbers, NaN where an image has none. None if it holds anything else."""
        try:
            if self._table is not None and (column := self._table.find(field)):
                return np.append(self._table.numbers(column), [np.nan])[self._row]
            return np.array(self.values(field), np.float64)
        except (ValueError, TypeError, OverflowError):
            return None

    def categorical(self, most_kinds: int = _MOST_KINDS) -> list[str]:
        """The fields that sort most images into a few kinds, such as a camera, and so are worth slicing by."""
        suitable, chosen = [], np.flatnonzero(self.chosen).tolist()
        for name in self.names:
            if name not in _BOOKKEEPING and not name.endswith(("_ids", "_url")):
                try:
                    values = self.values(name)
                except InputError:  # a column of lists, or one of several with a name; nobody asked for it
                    continue
                given = [values[image] for image in chosen if values[image] is not None]
                most = min(most_kinds, len(given) / _IMAGES_PER_KIND)
                if 2 * len(given) >= len(chosen) and 2 <= len(set(given)) <= most:
                    suitable.append(name)
        return suitable

    def units(self, group_by: str | None = None) -> Units:
        """By default, images are grouped by the video, clip, sequence or patient that they name."""
        require_type("group_by", group_by, str | None, "the name of a field of the images")
        alone = Units(np.where(self.chosen, np.cumsum(self.chosen) - 1, -1))
        if group_by is None:
            return self._natural_units(alone)
        if group_by.casefold() == NO_GROUPS:
            return alone
        values = self.values(group_by)
        if lacking := [self._images.title(at) for at in np.flatnonzero(self.chosen).tolist() if values[at] is None]:
            raise InputError(
                f"{self._source}: {quoted(group_by)} has no value for {counted(len(lacking), 'image')} "
                f"({listed(lacking)}). Give each image its group, or a value of its own if it stands alone."
            )
        return self._grouped(group_by)

    def _natural_units(self, alone: Units) -> Units:
        candidates = {name: self._grouped(name) for name in self.names if natural_group([name])}
        if groupings := [units for units in candidates.values() if is_grouping(units.count, alone.count)]:
            return min(groupings, key=lambda units: units.count)
        return replace(alone, lone_group=natural_group(name for name, units in candidates.items() if units.count == 1))

    def _grouped(self, field: str) -> Units:
        """An image without a value stands alone."""
        values, chosen = self.values(field), np.flatnonzero(self.chosen).tolist()
        numbers: dict[str | int, int] = {}
        of_image = np.full(len(self.chosen), -1)
        of_image[chosen] = [
            numbers.setdefault(at if values[at] is None else str(values[at]), len(numbers)) for at in chosen
        ]
        return Units(of_image, field)

    def _joined(self, source: Any) -> tuple[Table, list[int]]:
        """The table, and its row for each image or -1."""
        table = read_table(source, _IMAGE_COLUMNS)
        keys = [key for key in map(table.find, _IMAGE_COLUMNS) if key]
        if not keys:
            raise InputError(f"{table.source}: no column names the images. Call that column image_id or file_name.")

        def look_up(key: str) -> Ints:
            labels = table.labels(key)
            return find_images(labels.values, self._images).take(labels.codes)

        image = max(map(look_up, keys), key=lambda index: int((index >= 0).sum()))
        known = np.flatnonzero(image >= 0)  # the table may cover other splits too
        if (image == AMBIGUOUS).any():
            where = table.where(int(np.argmax(image == AMBIGUOUS)))
            raise InputError(f"{where}: names more than one image of {self._source}. Use ids or whole paths.")
        if not len(known):
            raise InputError(f"{table.source}: column {quoted(keys[0])} names none of the images of {self._source}.")
        row = np.full(len(self._images), -1)
        row[image[known]] = known
        if len(repeated := known[row[image[known]] != known]):
            title = self._images.title(image[repeated[0]])
            raise InputError(f"{table.where(repeated[0])}: image {quoted(title)} has several rows. Keep one.")
        return table, row.tolist()


def _commonest_spellings(labels: Labels) -> list[Any]:
    """Each label as most rows spell it: a table typed by hand has both "North" and "NORTH"."""
    keys = [unicodedata.normalize("NFKC", str(label)).casefold() for label in labels.values]
    uses = np.bincount(labels.codes, minlength=len(keys))
    commonest = {keys[code]: labels.values[code] for code in np.argsort(uses, kind="stable").tolist()}
    return [commonest[key] for key in keys]


def _plain(value: Any) -> Any:
    if isinstance(value, list | dict):
        return str(value)
    if is_missing(value) or value == "":
        return None
    return int(value) if isinstance(value, float) and value.is_integer() else value
