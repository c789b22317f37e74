"""The same picture in two splits: by its bytes, by its looks or, without the pictures, by its name and its labels."""

import hashlib
import warnings
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from detect_eval.analysis.audit.findings import Cases, Places
from detect_eval.analysis.audit.splits import Split
from detect_eval.arrays import row_hashes
from detect_eval.io.files import base_name
from detect_eval.parallel import thread_map

Pixels = NDArray[np.uint8]
Twins = dict[int, int]  # for an image of the later split, the same one in the earlier

_FINE, _COARSE = 64, 8  # the sides of the thumbnails that confirm a copy, and of those that suggest one
_CANDIDATES = 3
# In grey levels of 255. Encoding again or resizing changes every part of a thumbnail a little; another moment before
# the same camera changes some part a lot.
_COARSE_NOISE, _MOST_NOISE, _MOST_COLOUR_NOISE = 3.0, 24, 10
_NOISE_OF_CONTRAST = 0.2


class _Marks:
    """What tells the images of one split apart. Each list has None for an image that lacks the mark."""

    def __init__(self, split: Split) -> None:
        self.split, self.images = split, split.truth.images
        self.paths = split.pictures.paths if split.pictures else [None] * len(self.images)

    @cached_property
    def digests(self) -> list[bytes | None]:
        return thread_map(self._digest, self.paths)

    def _digest(self, path: str | None) -> bytes | None:
        try:
            with self.split.files.stream(path or "") as file:
                content = file.read()
        except OSError:
            return None
        return hashlib.sha256(content).digest() if content else None

    @cached_property
    def coarse(self) -> dict[int, Pixels]:
        """Grey thumbnails of the pictures that can be read."""

        def of_image(image: int) -> Pixels | None:
            fine = self.thumbnail(image)
            return None if fine is None else _blocks(_grey(fine)).round().astype(np.uint8).ravel()

        every = thread_map(of_image, range(len(self.paths)))
        return {image: pixels for image, pixels in enumerate(every) if pixels is not None}

    def thumbnail(self, image: int) -> Pixels | None:
        """(_FINE, _FINE, 3), turned as the camera says. JPEG is decoded at a fraction of its size."""
        from PIL import Image, ImageOps

        from detect_eval.analysis.audit.pictures import opened
        from detect_eval.io.pictures import as_rgb

        try:
            with opened(self.split.files, self.paths[image] or "") as picture:
                _, whole = picture.draft(None, (2 * _FINE, 2 * _FINE)) or (None, None)
                small = as_rgb(picture).resize((_FINE, _FINE), Image.Resampling.BILINEAR, whole)
                small.info = picture.info
                return np.asarray(ImageOps.exif_transpose(small))
        except Exception:  # it is reported as missing or unreadable
            return None

    @cached_property
    def labels(self) -> list[int]:
        """A hash of each image's boxes, in any order; 0 for an image without any."""
        objects, hashes = self.split.truth.objects, np.zeros(len(self.images), np.uint64)
        np.add.at(hashes, objects.image, row_hashes(list(objects.box.astype(np.float32).T)))
        return list(hashes.tolist())

    @property
    def busy_labels(self) -> list[int | None]:
        """One box recurs by chance, as one that fills the image does."""
        counts = np.bincount(self.split.truth.objects.image, minlength=len(self.images)).tolist()
        return [labels if count > 1 else None for labels, count in zip(self.labels, counts, strict=True)]


def shared_pictures(splits: Sequence[Split]) -> Iterator[Cases]:
    """One pair for each image of a split that an earlier split has too."""
    with warnings.catch_warnings(action="ignore"):
        pairs = combinations(enumerate(map(_Marks, splits)), 2)
        found = [(first, second, _twins(one, other)) for (first, one), (second, other) in pairs]
    for first, second, by_evidence in found:
        taken: set[int] = set()
        for evidence, twins in by_evidence.items():
            later = np.array(sorted(twins.keys() - taken), np.intp)
            earlier = np.array([twins[image] for image in later.tolist()], np.intp)
            taken |= twins.keys()
            yield _cases((Places.of_images(first, earlier), Places.of_images(second, later)), evidence)


def _cases(sides: tuple[Places, Places], evidence: str) -> Cases:
    return Cases("shared_picture", sides, lambda case: evidence)


def _twins(one: _Marks, other: _Marks) -> dict[str, Twins]:
    """By each kind of evidence, the surest first."""
    found: dict[str, Twins] = {}
    if any(one.paths) and any(other.paths):
        found["the same file"] = same_file = _equal(one.digests, other.digests)
        found["resized or encoded again"] = _look_alike(one, other, same_file)

    def without_pictures(twins: Twins) -> Twins:
        return {later: earlier for later, earlier in twins.items() if not (one.paths[earlier] and other.paths[later])}

    found["the same name"] = without_pictures(_namesakes(one, other))
    found["the same boxes"] = without_pictures(_equal(one.busy_labels, other.busy_labels))
    return found


def _equal(earlier: Sequence[Hashable], later: Sequence[Hashable]) -> Twins:
    first = {mark: image for image, mark in reversed(list(enumerate(earlier))) if mark}
    return {image: first[mark] for image, mark in enumerate(later) if mark in first}


def _namesakes(one: _Marks, other: _Marks) -> Twins:
    """Where most names recur with other labels, the splits merely number their pictures alike."""
    names = [
        [
            name or (id if isinstance(id, str) else None)
            for id, name in zip(own.images.ids, own.images.names, strict=True)
        ]
        for own in (one, other)
    ]
    short = [[name and base_name(name) for name in own] for own in names]
    are_distinct = all(len(set(own)) == len(set(whole)) for own, whole in zip(short, names, strict=True))
    twins = _equal(*(short if are_distinct else names))
    twins = {
        later: earlier
        for later, earlier in twins.items()
        if not (np.abs(one.images.size[earlier] - other.images.size[later]) > 0).any()
    }
    alike = {later: earlier for later, earlier in twins.items() if one.labels[earlier] == other.labels[later] != 0}
    labelled = min(sum(map(bool, own.labels)) for own in (one, other))
    return alike if 2 * (len(twins) - len(alike)) > labelled else twins


def _look_alike(one: _Marks, other: _Marks, known: Twins) -> Twins:
    """The nearest few coarse thumbnails are candidates, and the fine ones decide."""
    from scipy.spatial import KDTree

    earlier, later = list(one.coarse), [image for image in other.coarse if image not in known]
    if not earlier or not later:
        return {}
    tree = KDTree([one.coarse[image] for image in earlier])
    wanted = [other.coarse[image] for image in later]
    nearest = tree.query(wanted, _CANDIDATES, distance_upper_bound=_COARSE_NOISE * _COARSE)[1]

    def twin_of(row: int) -> int | None:
        picture = other.thumbnail(later[row])
        candidates = (earlier[at] for at in nearest[row].tolist() if at < len(earlier))
        return next((image for image in candidates if _is_a_copy(one.thumbnail(image), picture)), None)

    rows = np.flatnonzero(nearest[:, 0] < len(earlier)).tolist()
    return {later[row]: twin for row, twin in zip(rows, thread_map(twin_of, rows), strict=True) if twin is not None}


def _is_a_copy(one: Pixels | None, other: Pixels | None) -> bool:
    """Blank pictures have no contrast, and so are never copies of each other by their looks."""
    if one is None or other is None:
        return False
    noise = _grey(one) - _grey(other)
    colour_noise = _blocks(one.astype(np.float32) - other)
    is_faint = noise.std() < _NOISE_OF_CONTRAST * _grey(one).std()
    return bool(is_faint and np.abs(noise).max() <= _MOST_NOISE and np.abs(colour_noise).max() <= _MOST_COLOUR_NOISE)


def _grey(pixels: Pixels) -> NDArray[np.float32]:
    return np.asarray(pixels @ np.array([0.299, 0.587, 0.114], np.float32))


def _blocks(pixels: NDArray[np.float32]) -> NDArray[np.float32]:
    """The means of _COARSE by _COARSE blocks."""
    side = _FINE // _COARSE
    return np.asarray(pixels.reshape(_COARSE, side, _COARSE, side, -1).mean((1, 3)))
