"""Finding the ground truth's images from what another file calls them: ids, file names or stems."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from detect_eval.arrays import Ints
from detect_eval.data import Images, Label
from detect_eval.errors import InputError, counted, listed, quoted
from detect_eval.io.records import Records

UNKNOWN, AMBIGUOUS = -1, -2
_WHOLE = re.compile(r"\s*([-+]?[0-9]{1,40})(?:\.0*)?\s*")
_PICTURE = re.compile(r"\.(?:jpe?g|jfif|png|bmp|gif|tiff?|webp|heic|avif|jp2|p[bgp]m|dcm|npy|dng|mpo)$", re.IGNORECASE)


def as_number(label: Any) -> Any:
    """The whole number that a label such as "007" or 7.0 stands for; any other label as it is."""
    if isinstance(label, str):
        return int(found[1]) if (found := _WHOLE.fullmatch(label)) else label
    return int(label) if isinstance(label, float) and label.is_integer() else label


def path_stem(name: Any) -> str:
    return _PICTURE.sub("", str(name).strip().replace("\\", "/")).removeprefix("./")


def stem(name: Any) -> str:
    return path_stem(name).rpartition("/")[2]


def look_up(labels: Sequence[Any], known: Sequence[Any], key: Callable[[Any], Any] | None = None) -> Ints:
    """Each label's index among the known ones, compared by ``key``; or UNKNOWN, or AMBIGUOUS."""
    keys = known if key is None else list(map(key, known))
    index = dict(zip(keys, range(len(keys)), strict=True))
    if len(index) < len(keys):
        index.update({value: AMBIGUOUS for at, value in enumerate(keys) if index[value] != at})
    index.pop("", None)
    return np.array([index.get(label, UNKNOWN) for label in (labels if key is None else map(key, labels))], np.int32)


def best_look_up(attempts: Iterator[Ints]) -> Ints:
    """The first attempt that finds every label, or else the one that finds most. Keys are never mixed."""
    best = next(attempts)
    while (best < 0).any() and (attempt := next(attempts, None)) is not None:
        if ((attempt >= 0).sum(), (attempt == AMBIGUOUS).sum()) > ((best >= 0).sum(), (best == AMBIGUOUS).sum()):
            best = attempt
    return best


def by_id(labels: Sequence[Label], ids: Sequence[Label]) -> Iterator[Ints]:
    yield look_up(labels, ids)
    yield look_up(labels, ids, as_number)


def by_name(names: Sequence[Label], images: Images) -> Iterator[Ints]:
    titles = [images.title(index) for index in range(len(images))]
    yield look_up(names, titles)
    for key in (path_stem, stem, lambda name: stem(name).casefold(), lambda name: as_number(stem(name))):
        yield look_up(names, titles, key)


def find_images(labels: Sequence[Label], images: Images) -> Ints:
    """Images as a user names them, by id or by file name."""
    return best_look_up(attempt for way in (by_id(labels, images.ids), by_name(labels, images)) for attempt in way)


def join_images(records: Records, images: Images, truth_name: str, image_key: str | None) -> Ints:
    """The ground truth's index for each distinct image label of the detections."""
    labels = records.image.values
    names: Sequence[Label] = labels
    if records.images is not None:
        own = best_look_up(by_id(labels, records.images.ids)).tolist()
        names = [(at >= 0 and records.images.names[at]) or label for at, label in zip(own, labels, strict=True)]
    # File names are the surer key: two files may well number the same images differently.
    is_named = names != labels or records.format not in ("coco", "table", "csv", "parquet")
    is_named = is_named or any(isinstance(label, str) and label.startswith("0") and label != "0" for label in labels)
    ways = {"id": by_id(labels, images.ids), "name": by_name(names, images)}
    order = [image_key] if image_key else ["name", "id"] if is_named else ["id", "name"]
    if not image_key and names != labels and any(images.names):
        index = best_look_up(ways["name"])
        # If the names are known to the ground truth at all, a missing one is a missing image, whatever its id.
        index = index if (index >= 0).any() and AMBIGUOUS not in index else best_look_up(iter([index, *ways["id"]]))
    else:
        index = best_look_up(attempt for key in order for attempt in ways[key])
    require_known_images(records, index, names, images, truth_name)
    return index


def require_known_images(records: Records, index: Ints, names: Sequence[Label], images: Images, owner: str) -> None:
    if (index >= 0).all() or not len(rows := np.flatnonzero(index.take(records.image.codes) < 0)):
        return
    row = int(rows[0])
    code = records.image.codes[row]
    if index[code] == AMBIGUOUS:
        raise InputError(
            f"{records.where(row)}: {quoted(names[code])} fits more than one image of {owner}. "
            "Name images by their id or by their whole path."
        )
    unknown = [names[code] for code in np.unique(records.image.codes[rows]).tolist()]
    known = listed((images.ids[at] for at in range(min(len(images), 3))), 3)
    raise InputError(
        f"{records.where(row)}: image {quoted(names[code])} is not among the images of {owner}. "
        f"That goes for {counted(len(rows), 'record')} on {counted(len(unknown), 'image')} ({listed(unknown)}).\n"
        f"Its image ids look like {known}. Check that both are of the same split. An image without objects must be "
        "listed too: in the images list, by an empty label file, or through --images or --image-sizes."
    )
