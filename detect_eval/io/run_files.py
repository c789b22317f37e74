"""Several runs on disk: those in a folder, and short names that tell them apart."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from detect_eval.errors import InputError, listed
from detect_eval.io.files import Files, has_suffix
from detect_eval.options import PathLike

# Not .txt: a folder of those is one run, with a file for each image.
_RUN_SUFFIXES = (".json", ".jsonl", ".ndjson", ".odgt", ".csv", ".tsv", ".parquet", ".zip")


class RunFolder(NamedTuple):
    paths: list[str]
    warnings: list[str]


def runs_in(folder: PathLike, ground_truth: object = None) -> RunFolder:
    """Each file of detections and each folder within a folder, but for the ground truth."""
    folder, files = os.fspath(folder), Files()
    if not files.is_folder(folder):
        raise InputError(f"{folder}: is not a folder of runs. Give two runs or more, or a folder that holds them.")
    listing = files.listing(folder)
    names = [*listing.folders, *(name for name in listing.files if has_suffix(name, _RUN_SUFFIXES))]
    truth = os.path.realpath(ground_truth) if isinstance(ground_truth, str | os.PathLike) else None
    paths = [path for name in sorted(names) if os.path.realpath(path := os.path.join(folder, name)) != truth]
    if len(paths) < 2:
        raise InputError(f"{folder}: holds fewer than two runs. Give the baseline too, or a folder with several.")
    others = [name for name in listing.files if not has_suffix(name, _RUN_SUFFIXES)]
    return RunFolder(paths, [f"{folder}: left out {listed(others)}. To rank such files, name each."] * bool(others))


def short_names(sources: Sequence[str]) -> list[str]:
    """File names, with as many of their folders as tell them apart. Those that are still the same are numbered.

    >>> short_names(["runs/a/val/dt.json", "runs/b/val/dt.json"]), short_names(["x/a.json", "y/b.json"])
    (['a/val/dt.json', 'b/val/dt.json'], ['a.json', 'b.json'])
    >>> short_names(["detections", "detections"])
    ['detections 1', 'detections 2']
    """
    paths = [PurePath(source).relative_to(PurePath(source).anchor).parts or (source,) for source in sources]
    depth = 1
    while len({path[-depth:] for path in paths}) < len(set(paths)):
        depth += 1
    names = ["/".join(path[-depth:]) for path in paths]
    uses = Counter(names)
    return [name if uses[name] == 1 else f"{name} {place}" for place, name in enumerate(names, 1)]
