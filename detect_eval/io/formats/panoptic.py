"""COCO's panoptic format: a JSON file that lists each image's segments, and a PNG for each image that draws them."""

import os
from collections import Counter
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np

from detect_eval.arrays import Floats, Ints, object_array, offsets
from detect_eval.data import Images
from detect_eval.errors import InputError, counted, listed, quoted
from detect_eval.io.coco.catalogue import add_catalogue
from detect_eval.io.files import Files
from detect_eval.io.formats.format import Fit, Format, Input, sure_if
from detect_eval.io.names import by_id
from detect_eval.io.records import Conventions, Labels, ReadOptions, Records, image_catalogue, no_boxes
from detect_eval.parallel import thread_map
from detect_eval.tensors import plain

MARK = "segments_info"
_PROBES, _PROBE_BYTES = 8, 1 << 15
_IMAGES_PER_BATCH = 8
_VOID = 0


class _Segment(msgspec.Struct, gc=False):
    id: int
    category_id: int | str
    iscrowd: int | bool | None = None
    area: float | None = None
    bbox: tuple[float, float, float, float] | None = None
    score: float | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    file_name: str
    segments_info: list[_Segment]


class _Drawn(NamedTuple):
    """What one image's PNG holds."""

    size: tuple[int, int]  # width and height
    masks: list[Any]  # RLE, in the order of its segments


def _recognises(given: Input, options: ReadOptions) -> Fit:
    """A long list of images may come first, so the rest of a large file is probed too."""
    if MARK in given.head.keys or given.in_memory or given.head.is_list:
        return sure_if(MARK in given.head.keys)
    source = given.source
    starts = np.linspace(0, max(source.size - _PROBE_BYTES, 0), _PROBES).astype(int).tolist()
    return sure_if(any(f'"{MARK}"'.encode() in source.read(start, start + _PROBE_BYTES) for start in set(starts)))


def _read(given: Input, options: ReadOptions) -> list[Records]:
    sections = given.document if hasattr(given.document, "keys") else {"annotations": given.document}
    annotations = _annotations(sections.get("annotations"), given.name)
    drawn = _Pngs(given.files, _folder(given, options), given.name, annotations).read()
    records = _records(given.name, annotations, drawn, options)
    add_catalogue(records, sections)
    _keep_annotated_images(records, annotations, np.array([own.size for own in drawn], np.float64))
    _mark_if_results(records, annotations)
    if options.scored:
        empty = tuple(own.image_id for own in annotations if not own.segments_info)
        records.account = replace(records.account, empty_predictions=empty)
    else:
        records.benchmark = "panoptic"
    return [records]


def _mark_if_results(records: Records, annotations: list[_Annotation]) -> None:
    """Neither side has scores, and Detectron2 copies the ground truth's categories into its predictions."""
    flags = {segment.iscrowd for annotation in annotations for segment in annotation.segments_info}
    if records.classes is None or flags <= {None}:
        records.mark("results")


def _annotations(values: Any, name: str) -> list[_Annotation]:
    if not isinstance(values, list | tuple):
        raise InputError(f'{name}: has no "annotations" list. Check that this is the right file.')
    annotations = []
    record_of_image: dict[int | str, int] = {}
    for number, value in enumerate(plain(values), 1):
        try:
            annotation = msgspec.convert(value, _Annotation, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(
                f"{name}, record {number}: {str(error).replace('`$.', '`')}. Each record needs image_id, file_name and "
                "segments_info, and each segment an id and a category_id.",
                code="bad-record",
            ) from None
        if (earlier := record_of_image.setdefault(annotation.image_id, number)) != number:
            cause = f"record {earlier} is of the same image. Keep one record for each image."
            raise InputError(f"{_where(name, number - 1, annotation)}: {cause}", code="bad-record")
        annotations.append(annotation)
    return annotations


def _where(name: str, index: int, annotation: _Annotation) -> str:
    return f"{name}, record {index + 1} (image_id {quoted(annotation.image_id)})"


def _folder(given: Input, options: ReadOptions) -> str:
    """As stated, or else named like the JSON file: beside it or, as Detectron2 lays COCO out, one folder up."""
    if options.pngs:
        given.files.enter(options.pngs)
        places = [options.pngs]
    elif given.paths:
        home, name = os.path.split(given.full_paths()[0])
        stem = os.path.splitext(name.removesuffix(".gz"))[0]
        places = [os.path.join(home, stem), os.path.normpath(os.path.join(home, os.pardir, stem))]
    else:
        places = []
    if found := next(filter(given.files.is_folder, places), None):
        return found
    cause = f"the folder of its PNGs, {places[0]}, does not exist" if places else "it has no folder of PNGs"
    raise InputError(f"{given.name}: {cause}. Name it with ", options.option("pngs"), ".", code="not-found")


class _Pngs(NamedTuple):
    files: Files
    folder: str
    source: str
    annotations: list[_Annotation]

    def read(self) -> list[_Drawn]:
        every = range(len(self.annotations))
        batches = [every[start : start + _IMAGES_PER_BATCH] for start in every[::_IMAGES_PER_BATCH]]
        return list(chain.from_iterable(thread_map(lambda batch: list(map(self._drawn, batch)), batches)))

    def _drawn(self, index: int) -> _Drawn:
        from detect_eval.geometry.label_maps import LabelRuns

        ids = self._ids(index)
        runs = LabelRuns.of(ids)
        self._require_same_segments(index, runs.labels.tolist())
        segments = np.array([segment.id for segment in self.annotations[index].segments_info], np.int64)
        return _Drawn((ids.shape[1], ids.shape[0]), runs.masks(segments))

    def _path(self, index: int) -> str:
        return os.path.join(self.folder, self.annotations[index].file_name.replace("\\", "/"))

    def _fault(self, index: int, cause: str, code: str = "bad-record") -> InputError:
        return InputError(f"{_where(self.source, index, self.annotations[index])}: {cause}", code=code)

    def _ids(self, index: int) -> Ints:
        from detect_eval.io.label_pngs import BadPng, read_ids

        path = self._path(index)
        if os.path.relpath(path, self.folder).split(os.sep)[0] == os.pardir:
            raise self._fault(index, f"its file_name leads out of {self.folder}. Give each PNG's name in that folder.")
        if not self.files.is_file(path):
            raise self._fault(index, f"its PNG, {path}, does not exist. Each record needs one.", "not-found")
        try:
            return read_ids(self.files, path)
        except BadPng as fault:
            raise self._fault(index, f"{path} {fault}.") from None

    def _require_same_segments(self, index: int, drawn: list[int]) -> None:
        ids, path = [segment.id for segment in self.annotations[index].segments_info], self._path(index)
        if _VOID in ids:
            raise self._fault(index, "a segment has the id 0, which stands for void. Number segments from 1.")
        if len(set(ids)) < len(ids):
            twice = Counter(ids).most_common(1)[0][0]
            raise self._fault(index, f"two segments have the id {twice}. Give each its own.")
        fix = "A pixel's id is R + 256 G + 65536 B. Write the PNG and the JSON together, and resize only by copying."
        if unlisted := sorted({*drawn} - {*ids, _VOID}):
            cause = f"{path} has {counted(len(unlisted), 'segment')} that segments_info lacks (id {listed(unlisted)})"
            raise self._fault(index, f"{cause}.\n{fix}")
        if undrawn := sorted({*ids} - {*drawn}):
            cause = f"segments_info has {counted(len(undrawn), 'segment')} that {path} lacks (id {listed(undrawn)})"
            raise self._fault(index, f"{cause}.\n{fix}")


def _records(name: str, annotations: list[_Annotation], drawn: list[_Drawn], options: ReadOptions) -> Records:
    segments = [segment for annotation in annotations for segment in annotation.segments_info]
    first = offsets(np.array([len(annotation.segments_info) for annotation in annotations]))

    def locate(row: int) -> str:
        index = int(np.searchsorted(first, row, "right")) - 1
        return f"{_where(name, index, annotations[index])}, segment {segments[row].id}"

    records = Records(
        source=name,
        image=Labels.of(own.image_id for own in annotations for _ in own.segments_info),
        category=Labels.of(segment.category_id for segment in segments),
        box=no_boxes(len(segments)),
        segmentation=object_array([mask for own in drawn for mask in own.masks]),
        locate=locate,
    )
    if not options.scored:
        records.box = np.array([segment.bbox or (np.nan,) * 4 for segment in segments]).reshape(-1, 4)
        records.area = np.array([segment.area for segment in segments], np.float64)
        crowd = np.array([bool(segment.iscrowd) for segment in segments], np.bool_)
        records.crowd = crowd if crowd.any() else None
    elif segments and all(segment.score is not None for segment in segments):
        records.score = np.array([segment.score for segment in segments], np.float64)
    return records


def _keep_annotated_images(records: Records, annotations: list[_Annotation], size: Floats) -> None:
    """An image without a PNG is not labelled, and the size of a PNG beats the one that is stated."""
    ids, stated = [annotation.image_id for annotation in annotations], records.images
    if stated is None:
        records.images = image_catalogue(ids, None, size)
        return
    at = by_id(ids, stated.ids).tolist()

    def column(values: Any, absent: Any) -> list[Any]:
        return [values[row] if row >= 0 else absent for row in at]

    fields = {name: column(values, None) for name, values in stated.fields.items()}
    records.images = Images(ids, column(stated.names, ""), size.reshape(-1, 2), fields)
    if bare := len(set(stated.ids)) - sum(row >= 0 for row in at):
        records.note(f"left out {counted(bare, 'image')} without a record in annotations")
    stated_size = np.array(column(stated.size, (np.nan, np.nan))).reshape(-1, 2)
    if resized := int((np.abs(stated_size - records.images.size) > 0).any(1).sum()):
        records.note(f"{counted(resized, 'image')} at the size of the PNG, not as stated")


PANOPTIC = Format(Conventions("panoptic", names_images=False, counts_from_one=True), ("json",), _recognises, _read)
