"""The one matcher of image names: ids, file names, paths, stems and video frames, however each side spells them.

An image key says what joins two files: ``id``, ``name``, or ``frame`` for a video and a frame number.
``frame+1`` and ``frame-1`` add to the detections' frame numbers, since some tools count from 0 and some from 1.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from detect_eval.arrays import Floats, Ints
from detect_eval.data import Images, Label
from detect_eval.io.files import base_name, picture_stem, without_picture_suffix
from detect_eval.io.records import Records, image_catalogue

UNKNOWN, AMBIGUOUS = -1, -2
FRAME_SHIFTS = {"frame": 0, "frame-1": -1, "frame+1": 1}
IMAGE_KEYS = ("id", "name", *FRAME_SHIFTS)

_DEEPEST_NAME = 6  # folders and file name
_WHOLE = re.compile(r"\s*([-+]?[0-9]{1,40})(?:\.0*)?\s*")
# Label Studio puts eight hex digits before an uploaded file's name, and Roboflow a suffix and a hash after it.
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(?:-|__)")
_DECORATION = re.compile(UPLOAD_PREFIX.pattern + r"|(?:_(?:jpe?g|png|bmp|tiff?|webp))?\.rf\.\w+$", re.IGNORECASE)
_FRAME_WORD = re.compile(r"frame[\W_]*\d+$|[._](?:mp4|avi|mov|mkv)[\W_]+\d+$", re.IGNORECASE)
_COUNT = re.compile(r"(?:frame|img|image)?[\W_]*0{0,4}\d{1,6}", re.IGNORECASE)  # COCO's 12 digits are ids
_FRAME_NUMBER = re.compile(r"(?<!\d)\d{1,12}$")
_NOT_OF_A_VIDEO_NAME = re.compile(r"(?:(?:^|[\W_])(?:frames?|img1?|images?|mp4|avi|mov|mkv))*[\W_]*$", re.IGNORECASE)

Path = tuple[str, ...]  # folders, then the stem


class Frame(NamedTuple):
    video: str  # empty where the name does not say
    number: int


def as_number(label: Any) -> Any:
    """The whole number that a label such as "007" or 7.0 stands for; any other label as it is."""
    if isinstance(label, str):
        return int(found[1]) if (found := _WHOLE.fullmatch(label)) else label
    return int(label) if isinstance(label, float) and label.is_integer() else label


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
        if _success(attempt) > _success(best):
            best = attempt
    return best


def _success(index: Ints) -> tuple[int, int]:
    return int((index >= 0).sum()), int((index == AMBIGUOUS).sum())


def by_id(labels: Sequence[Label], ids: Sequence[Label]) -> Ints:
    """7, 7.0 and "7" are the same id."""
    return best_look_up(look_up(labels, ids, key) for key in (None, as_number))


def by_name(names: Sequence[Label], titles: Sequence[str]) -> Ints:
    """Each name's index among the titles, which may be paths, file names or stems."""
    return best_look_up(_attempts_by_name(names, titles))


def _attempts_by_name(names: Sequence[Label], titles: Sequence[str]) -> Iterator[Ints]:
    yield look_up(names, titles)
    ours, theirs = list(map(_path, names)), list(map(_path, titles))
    yield look_up(ours, theirs)
    yield _by_ending(ours, theirs)
    for respell in (_casefolded, _without_leading_zeros, _undecorated):
        respelt = list(map(respell, ours)), list(map(respell, theirs))
        if respelt != (ours, theirs):
            ours, theirs = respelt
            yield _by_ending(ours, theirs)
    if any(len(path) > 1 for path in theirs):  # Ultralytics saves the text of "a/b.jpg" as "a_b.txt"
        endings = ((ending, at) for at, path in enumerate(theirs) for ending in _endings(path)[:-1] or [path])
        index = _unique(("_".join(ending), at) for ending, at in endings)
        yield np.array([index.get(path[-1], UNKNOWN) for path in ours], np.int32)


def _path(name: Label) -> Path:
    text = unicodedata.normalize("NFC", str(name)).strip().replace("\\", "/")
    return tuple(without_picture_suffix(text).removeprefix("./").split("/")[-_DEEPEST_NAME:])


def _casefolded(path: Path) -> Path:
    return tuple(map(str.casefold, path))


def _without_leading_zeros(path: Path) -> Path:
    return (*path[:-1], str(as_number(path[-1])))


def _undecorated(path: Path) -> Path:
    return (*path[:-1], _DECORATION.sub("", path[-1]))


def _endings(path: Path) -> list[Path]:
    """The longest first."""
    return [path[start:] for start in range(len(path))]


def _unique(pairs: Iterable[tuple[Any, int]]) -> dict[Any, int]:
    index: dict[Any, int] = {}
    for key, at in pairs:
        if index.setdefault(key, at) != at:
            index[key] = AMBIGUOUS
    return index


def _by_ending(ours: Sequence[Path], theirs: Sequence[Path]) -> Ints:
    """Each path takes the one that shares its longest ending, so "/data/val/a/1" takes "a/1" and not "b/1".

    Two paths in different folders never take the same one: "cam1/7" and "cam2/7" are not both "7".
    """
    index = _unique((ending, at) for at, path in enumerate(theirs) for ending in _endings(path))
    index |= _unique((path, at) for at, path in enumerate(theirs))  # "a/1" is itself, though "old/a/1" ends in it
    found = np.full(len(ours), UNKNOWN, np.int32)
    depth = [0] * len(ours)
    for row, path in enumerate(ours):
        if shared := next((ending for ending in _endings(path) if ending in index), None):
            found[row], depth[row] = index[shared], len(shared)
    found[_namesakes(ours, theirs, found, depth)] = UNKNOWN

    claims = defaultdict(list)
    for row in np.flatnonzero(found != UNKNOWN).tolist():
        claims[found[row]].append((depth[row], ours[row], row))
    for rivals in claims.values():
        longest, fullest, _ = max(rivals, key=lambda claim: (claim[0], len(claim[1])))
        others = [(length, row) for length, path, row in rivals if path != fullest[-len(path) :]]
        if any(length == longest for length, _ in others):
            found[[row for _, _, row in rivals]] = AMBIGUOUS
        elif others:
            found[[row for _, row in others]] = UNKNOWN
    return found


def _namesakes(ours: Sequence[Path], theirs: Sequence[Path], found: Ints, depth: Sequence[int]) -> list[int]:
    """The rows that found a file of their name in the wrong folder. ``depth`` counts the parts that each pair shares.

    Folders may be renamed and files moved. But once "val/2" has found "val/2", a name that says little without its
    folder must not do with less: one of a set whose names recur, or a mere count, as in "train/1" for "val/1".
    """
    pairs = [(row, ours[row], theirs[at]) for row, at in enumerate(found.tolist()) if at >= 0]
    deepest_ours: defaultdict[Path, int] = defaultdict(int)
    deepest_theirs: defaultdict[Path, int] = defaultdict(int)
    for row, own, other in pairs:
        deepest_ours[own[:-1]] = max(deepest_ours[own[:-1]], depth[row])
        deepest_theirs[other[:-1]] = max(deepest_theirs[other[:-1]], depth[row])

    def expected_depth(own: Path, other: Path) -> int:
        """What others of the same folders share, as far as these two paths are long enough."""
        return min(max(deepest_ours[own[:-1]], deepest_theirs[other[:-1]]), len(own), len(other))

    strays = [row for row, own, other in pairs if depth[row] < expected_depth(own, other)]
    lengths = {depth[row] for row in strays}
    recurring = {length for length in lengths if _endings_recur(ours, length) or _endings_recur(theirs, length)}
    return [row for row in strays if depth[row] in recurring or (depth[row] == 1 and _COUNT.fullmatch(ours[row][-1]))]


def _endings_recur(paths: Sequence[Path], length: int) -> bool:
    return len({path[-length:] for path in paths}) < len(set(paths))


def frame_name(video: str, number: int) -> str:
    """What to call a frame of a video."""
    return f"{video}/frame_{number:06d}".removeprefix("/")


def _frame(name: Label) -> Frame | None:
    """The frame that "clip/img1/000007.jpg", "clip.mp4_7" or "clip/frame_000007" stands for."""
    path = "/".join(_path(name))
    if not (number := _FRAME_NUMBER.search(path)):
        return None
    before = path[: number.start()][-200:]
    video = base_name(_NOT_OF_A_VIDEO_NAME.sub("", before, count=1))
    return Frame(re.sub(r"[\W_]+", "", video).casefold(), int(number[0]))


def videos_of(names: Sequence[Label]) -> list[str] | None:
    """The video of each image, if all are plainly named as frames, such as "clip/frame_7" or "clip.mp4_7"."""
    if not names or not _are_frames("/".join(_path(name)) for name in names):
        return None
    return [frame.video or "video" if (frame := _frame(name)) else str(name) for name in names]


def _by_frame(names: Sequence[Label], titles: Sequence[str], shift: int) -> Ints:
    ours, theirs = list(map(_frame, names)), list(map(_frame, titles))
    # With one video on each side, it does not matter what either calls it.
    is_single = all(len({frame.video for frame in side if frame}) <= 1 for side in (ours, theirs))

    def keys(frames: list[Frame | None], shift: int) -> list[Any]:
        return [("" if is_single else frame.video, frame.number + shift) if frame else "" for frame in frames]

    return look_up(keys(ours, shift), keys(theirs, 0))


def titles_of(images: Images) -> list[str]:
    return [name or str(id) for id, name in zip(images.ids, images.names, strict=True)]


def find_images(labels: Sequence[Label], images: Images) -> Ints:
    """Images as a user names them, by id or by file name."""
    index = by_id(labels, images.ids)
    return index if (index >= 0).all() else max(index, by_name(labels, titles_of(images)), key=_success)


def image_names(records: Records) -> Sequence[Label]:
    """What the file calls each of its distinct image labels: a file name where it gives one."""
    labels = records.image.values
    if records.images is None:
        return labels
    own = by_id(labels, records.images.ids).tolist()
    return [(at >= 0 and records.images.names[at]) or label for at, label in zip(own, labels, strict=True)]


def join_images(records: Records, images: Images, image_key: str) -> Ints:
    """The ground truth's index for each distinct image label of the detections; negative where there is none."""
    if image_key == "id":
        return by_id(records.image.values, images.ids)
    if image_key == "name":
        return by_name(image_names(records), titles_of(images))
    return _by_frame(image_names(records), titles_of(images), FRAME_SHIFTS[image_key])


def possible_joins(records: Records, images: Images) -> dict[str, Ints]:
    """The join under the image key that fits best. For frames there may be several, and the evidence must choose."""
    labels, names = records.image.values, image_names(records)
    if frames := _frame_joins(records, names, images):
        return frames
    # File names are the surer key: two files may well number the same images differently.
    states_names = names != labels and any(images.names)
    is_padded = any(isinstance(label, str) and label.startswith("0") and label != "0" for label in labels)
    first, second = ("name", "id") if states_names or is_padded or records.conventions.names_images else ("id", "name")
    index = join_images(records, images, first)
    # If the names are known to the ground truth at all, a missing one is a missing image, whatever its id.
    if (index >= 0).all() or (states_names and (index >= 0).any() and AMBIGUOUS not in index):
        return {first: index}
    other = join_images(records, images, second)
    return {second: other} if _success(other) > _success(index) else {first: index}


def _frame_joins(records: Records, names: Sequence[Label], images: Images) -> dict[str, Ints]:
    """The shifts of frame numbers that join the most, if either side plainly names frames. No shift comes first."""
    are_numbered = records.conventions.numbers_frames and not any(images.names)
    if not names or not (are_numbered or _are_frames(names) or _are_frames(map(images.title, range(len(images))))):
        return {}
    titles = titles_of(images)
    if not records.conventions.numbers_frames and _share_names(records, names, images):
        return {}
    joins = {key: _by_frame(names, titles, shift) for key, shift in FRAME_SHIFTS.items()}
    joined = {key: int((index >= 0).sum()) for key, index in joins.items()}
    most = max(joined.values())
    if most < max(1, (by_name(names, titles) >= 0).sum()):
        return {}
    return {key: index for key, index in joins.items() if joined[key] == most}


def _are_frames(names: Iterable[Label]) -> bool:
    return all(_FRAME_WORD.search(without_picture_suffix(str(name))) for name in names)


def _share_names(records: Records, names: Sequence[Label], images: Images) -> bool:
    """Whether the ground truth knows all of the images by the very ids, or the very file names, that they have here."""
    if not records.conventions.names_images and (by_id(records.image.values, images.ids) >= 0).all():
        return True
    return bool((_by_ending(list(map(_path, names)), list(map(_path, titles_of(images)))) >= 0).all())


def matching_paths(images: Images, paths: Sequence[str]) -> list[str | None]:
    """For each image, the one path that has its name or, where its file was renamed, its stem."""
    index = by_name(titles_of(images), paths)
    if (index < 0).any() and any(images.names):
        named = zip(images.ids, images.names, strict=True)
        stems = [id if isinstance(id, str) and _path(id)[-1] != _path(name)[-1] else "" for id, name in named]
        other = by_name(stems, paths)
        index = np.where((index < 0) & ~np.isin(other, index), other, index)
    return [paths[at] if at >= 0 else None for at in index.tolist()]


def picture_ids(names: Sequence[str]) -> list[str]:
    """Ids for distinct picture names: their stems, their paths without suffix, or else the names themselves."""
    bare = [without_picture_suffix(name.replace("\\", "/")) for name in names]
    for ids in ([base_name(path) for path in bare], bare):
        if len(set(ids)) == len(ids):
            return ids
    return list(names)


def pictures_of(paths: Sequence[str]) -> list[str]:
    """The picture that each annotation file is about: "a/1.txt" is about "a/1", and "1.jpg.xml" about "1.jpg"."""
    plain = [unicodedata.normalize("NFC", path).removesuffix(".gz") for path in paths]
    return [path.rpartition(".")[0] or path for path in plain]


def annotated_images(paths: Sequence[str], stated_names: Sequence[str] = (), size: Floats | None = None) -> Images:
    """The images of one annotation file each. A stated picture name is dropped where renaming left it stale."""
    pictures = pictures_of(paths)
    stated = [base_name(name) for name in stated_names] or [""] * len(paths)
    stems = [without_picture_suffix(name) for name in stated]
    own_stems = [picture_stem(picture) for picture in pictures]
    others = [stem for stem, own in zip(stems, own_stems, strict=True) if stem and stem != own]
    is_stale = len(set(others)) < len(others) or not set(own_stems).isdisjoint(others)

    names = []
    for picture, name, stem, own in zip(pictures, stated, stems, own_stems, strict=True):
        folder, slash, _ = picture.rpartition("/")
        if name and (stem == own or not is_stale):
            names.append(folder + slash + name)
        else:
            names.append(picture if folder or base_name(picture) != own else "")
    return image_catalogue(picture_ids(pictures), names, size)
