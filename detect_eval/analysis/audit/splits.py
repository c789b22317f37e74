"""The ground truths to audit: each that was given, every split of one that holds several, and their pictures."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

import numpy as np

from detect_eval.data import GroundTruth, SeenPictures
from detect_eval.errors import DetectEvalError, InputError, Notice, Option, UsageError, quoted
from detect_eval.in_memory.records import held_readings, is_held
from detect_eval.input_options import InputOptions
from detect_eval.io.faulty_truth import Faults, FaultyTruth, Refusal, faulty_truth
from detect_eval.io.files import Files
from detect_eval.io.image_sizes import pictures_in, pictures_near, seen_pictures
from detect_eval.io.names import by_id
from detect_eval.io.reading import read_records
from detect_eval.io.splits import split_in
from detect_eval.loading import require_readable
from detect_eval.options import PathLike

_USUAL_SPLITS = ("train", "val", "test")
_NOT_A_SPLIT = ("unknown-split", "not-found", "no-objects")  # a data.yaml often names a test set without labels


@dataclass(frozen=True, eq=False)
class Split:
    name: str
    truth: GroundTruth
    refused: Mapping[Refusal, Faults]
    files: Files
    pictures: SeenPictures | None  # in the order of ``truth.images``; None if none are at hand
    image_dir: str | None  # the folder of pictures that was given for it


def read_splits(
    sources: Sequence[Any], folders: Sequence[PathLike], settings: InputOptions, warnings: list[str]
) -> list[Split]:
    """``folders`` has none, one for all, or one for each source. What is left out is added to ``warnings``."""
    if len(folders) not in (0, 1, len(sources)):
        raise UsageError("Give ", Option("image_dir"), " once, or once for each ground truth.")
    splits = []
    for at, source in enumerate(sources):
        folder = os.fspath(folders[at % len(folders)]) if folders else None
        for read, own_folder in _splits_of(source, folder, settings, warnings):
            splits.append(
                split_of(source, read, own_folder, looks_around=len(sources) > 1 or bool(read.truth.account.split))
            )
    return [replace(split, name=name) for split, name in zip(splits, _names(splits), strict=True)]


def _splits_of(
    source: Any, folder: str | None, settings: InputOptions, warnings: list[str]
) -> Iterator[tuple[FaultyTruth, str | None]]:
    """Each split with its folder of pictures."""
    if isinstance(source, GroundTruth):
        yield FaultyTruth(source, {}), folder
        return
    require_readable("The ground truth", source)

    def read(split: str | None) -> tuple[FaultyTruth, str | None]:
        own_folder = folder and _folder_of_split(folder, split or _split_of_path(source))
        options = replace(settings, split=split, image_dir=own_folder).read_options("gt", None)
        options = replace(options, keeps_faulty_records=True)
        records = held_readings(source, options)[0] if is_held(source) else read_records(source, options)
        return faulty_truth(records, settings.stated("gt")), own_folder

    first, names = None, list(_USUAL_SPLITS)
    try:
        first = read(settings.split)
    except UsageError as error:
        if error.code != "several-splits" or settings.split:
            raise
    if first:
        names = [] if settings.split else _held_splits(source, first[0].truth)
        if not names:
            yield first
            return
    found = 0
    for name in names:
        try:
            is_read = first and first[0].truth.account.split == name and not folder
            yield first if first and is_read else read(name)
            found += 1
        except DetectEvalError as error:
            if error.code not in _NOT_A_SPLIT:
                raise
            if first:
                cause = "No labels were found for it." if error.code == "unknown-split" else error.notice
                warnings.append(Notice(f"The split {quoted(name)} was left out. ", cause, code="left-out"))
    if not found:
        yield read(None)


def _held_splits(source: Any, truth: GroundTruth) -> list[str]:
    """The splits of a whole data set, with training first. None where the path itself chooses one."""
    account = truth.account
    names = {*(account.split_of_image or {}).values()}
    if not names and account.split and account.other_splits and _split_of_path(source) != split_in(account.split):
        names = {account.split, *account.other_splits}
    if {"train", "val"} & set(map(split_in, names)):
        names.discard("trainval")  # it holds the other two, and so shares every picture with them
    order = {split: at for at, split in enumerate(_USUAL_SPLITS)}
    is_a_pipe = isinstance(source, str) and not os.path.exists(source)
    return [] if is_a_pipe else sorted(names, key=lambda name: (order.get(split_in(name) or "", len(order)), name))


def _split_of_path(source: Any) -> str | None:
    """The split that a path such as "valid/_annotations.coco.json" or "instances_val2017.json" speaks of."""
    if not isinstance(source, str | os.PathLike) or os.fspath(source).lower().endswith((".yaml", ".yml", ".zip")):
        return None
    *_, parent, name = ("", "", *PurePath(source).parts)
    is_a_data_set = os.path.isdir(source) and name.lower() not in ("labels", "labeltxt", "annotations")
    return split_in(name) or (None if is_a_data_set else split_in(parent))


def _folder_of_split(folder: str, split: str | None) -> str:
    """Splits often number their pictures alike, so each is given its own subfolder where there is one."""
    wanted = split and split_in(split)
    names = Files().listing(folder).folders if wanted and os.path.isdir(folder) else []
    own = [name for name in names if split_in(name) == wanted]
    return os.path.join(folder, own[0]) if len(own) == 1 else folder


def split_of(source: Any, read: FaultyTruth, folder: str | None, looks_around: bool) -> Split:
    truth, files = read.truth, Files()
    path = os.fspath(source) if isinstance(source, str | os.PathLike) else truth.source
    for place in filter(None, (path, folder)):
        files.enter(place)
    seen = truth.account.pictures
    if folder and (seen is None or isinstance(source, GroundTruth)):
        if not files.is_folder(folder):
            raise InputError(f"{folder}: is not a folder. Give the folder that holds the pictures.", code="not-found")
        seen = seen_pictures(files, truth.images, pictures_in(files, folder))
    elif seen is None and looks_around and os.path.isfile(path):
        nearby = pictures_near(files, path, [path], truth.images)
        seen = seen_pictures(files, truth.images, _of_this_split(nearby, path))
    # A few pictures that happen to lie nearby are a sample, and the others are not missing.
    if seen is not None and not folder and 2 * sum(map(bool, seen.paths)) < len(seen.paths):
        seen = None
    return Split("", truth, read.refused, files, seen and _in_order(seen, truth), folder)


def _of_this_split(pictures: list[str], source: str) -> list[str]:
    split = _split_of_path(source)
    own = [path for path in pictures if split and split_in(os.path.basename(os.path.dirname(path))) == split]
    return own or pictures


def _in_order(seen: SeenPictures, truth: GroundTruth) -> SeenPictures:
    rows = by_id(truth.images.ids, seen.ids)
    paths = [seen.paths[row] if row >= 0 else None for row in rows.tolist()]
    sizes = (np.where(rows[:, None] >= 0, size[rows], np.nan) for size in (seen.stated, seen.shown, seen.stored))
    return SeenPictures(truth.images.ids, paths, *sizes)


def _names(splits: Sequence[Split]) -> list[str]:
    """The shortest names that tell the splits apart."""
    truths = [split.truth for split in splits]
    for names in (
        [truth.account.split or os.path.basename(truth.source.rstrip("/")) or truth.source for truth in truths],
        [os.path.basename(os.path.dirname(truth.source)) for truth in truths],
        [truth.source + (f" {truth.account.split}" if truth.account.split else "") for truth in truths],
    ):
        if len(set(filter(None, names))) == len(truths):
            return names
    return [f"{truth.source} ({number})" for number, truth in enumerate(truths, 1)]
