"""Choosing one split of a data set, from the names of its folders or files, or from what its records say."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Bools
from detect_eval.data import SCENE_FIELD, SENSOR_FIELD, GroundTruth
from detect_eval.errors import Option, UsageError, listed, quoted, suggestion
from detect_eval.io.names import by_id
from detect_eval.io.records import Labels, Records, image_catalogue

EVERY_SPLIT = "all"
SPLITS = {"train": "train", "training": "train", "trainval": "trainval", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(("val", "valid", "validation"), "val")


class Chosen(NamedTuple):
    paths: list[str]
    split: str | None = None
    others: tuple[str, ...] = ()


def split_in(name: str) -> str | None:
    """The split that a name such as "val2017" or "obj_Train_data" speaks of."""
    splits = {SPLITS[word] for word in re.findall("[a-z]+", name.lower()) if word in SPLITS}
    return splits.pop() if len(splits) == 1 else None


def same_split(name: str, stated: str) -> bool:
    return name.lower() == stated.lower() or (stated.lower() in SPLITS and split_in(name) == split_in(stated))


def chosen_names(source: str, names: Collection[str], stated: str | None) -> list[str]:
    """Those of some splits that are the stated one, or else the validation set."""
    exact = [name for name in names if name == stated]
    chosen = exact or [name for name in names if same_split(name, stated or "val")]
    if chosen or (stated is None and len(set(map(split_in, names))) == 1):
        return chosen or list(names)
    if stated is None:
        raise several_splits(source, names)
    raise UsageError(f"{source}: has no split {quoted(stated)}. {suggestion(stated, names)}", code="unknown-split")


def several_splits(source: str, names: Collection[str]) -> UsageError:
    return UsageError(
        f"{source}: holds {listed(sorted(names), 8)}. Choose one with ",
        Option("split"),
        ", or score them together with ",
        Option("split", EVERY_SPLIT),
        ".",
        code="several-splits",
    )


def in_scenes_of(truth: GroundTruth, images: Bools) -> Bools:
    """(I,) the images of the drives that the flagged ones belong to; all of them where there are no drives.

    nuScenes' tables hold every split and do not say which scene is in which, so the detections choose.
    """
    fields = truth.images.fields
    if not (SCENE_FIELD in fields and SENSOR_FIELD in fields and images.any()):
        return np.ones(len(images), np.bool_)
    scene = Labels.of(fields[SCENE_FIELD]).codes
    return np.isin(scene, scene[images])


def paths_of_split(source: str, paths: Sequence[str], stated: str | None) -> Chosen:
    """The paths within one split's folders.

    Folders are splits only if all beside each other are named so: "train" beside "bus" and "car" is a class.
    """
    children: dict[str, set[str]] = defaultdict(set)
    for folder in {path.rpartition("/")[0] for path in paths}:
        while folder:
            folder, _, name = folder.rpartition("/")
            children[folder].add(name)
    dropped: list[str] = []
    split: str | None = None
    others: set[str] = set()
    for parent, names in sorted(children.items()) if stated != EVERY_SPLIT else ():
        if f"{parent}/".startswith(tuple(dropped)):
            continue
        plain_splits = [name for name in names if name.lower() in SPLITS]
        has_stated = stated is not None and (stated in names or any(same_split(own, stated) for own in plain_splits))
        if has_stated or all(map(split_in, names)):
            chosen = chosen_names(source, sorted(names), stated)
            dropped += [f"{parent}/{name}/".removeprefix("/") for name in names.difference(chosen)]
            split, others = chosen[0] if len(chosen) == 1 else split_in(chosen[0]), others | names.difference(chosen)
        elif any(split_in(name) == "val" for name in plain_splits):
            raise several_splits(source, names)
    return Chosen([path for path in paths if not path.startswith(tuple(dropped))], split, tuple(sorted(others)))


def records_of_split(records: Records, stated: str | None) -> Records:
    """Where one file says which split each image is in, those of the stated split or of its format's usual one."""
    split_of, images = records.split_of_image, records.images
    names = sorted(set((split_of or {}).values()))
    if split_of is None or images is None or stated == EVERY_SPLIT or (len(names) < 2 and stated is None):
        return replace(records, split_of_image=None)
    if stated is None and records.conventions.usual_split is None:
        return records  # the detections may cover them all
    chosen = chosen_names(records.source, names, stated)
    kept = np.array([split_of[id] in chosen for id in images.ids])
    rows = np.flatnonzero(kept.take(by_id(records.image.values, images.ids)).take(records.image.codes))
    at = np.flatnonzero(kept).tolist()
    ids = [images.ids[row] for row in at]
    return replace(
        records.take(rows),
        images=image_catalogue(ids, [images.names[row] for row in at], images.size[kept]),
        unloadable=sorted(set(records.unloadable) & set(ids), key=str),
        split_of_image=None,
        account=replace(records.account, split=chosen[0], other_splits=tuple(sorted({*names} - {*chosen}))),
    )
