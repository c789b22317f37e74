"""COCO objects and ``Params`` as the engine's tables and rules.

The catalogue is ``params.imgIds`` and ``params.catIds``; annotations outside it are left out. Whatever columns
cannot hold exactly, such as a NaN score, raises one of ``UNFIT``, and the caller then goes cell by cell.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from detect_eval.arrays import Anything, Floats, object_array
from detect_eval.compat.reference import column_of, overrides
from detect_eval.compat.stored import records_in
from detect_eval.data import Classes, Detections, GroundTruth, Images, Reading, ShapeColumn
from detect_eval.geometry.entry import LARGEST_COORDINATE
from detect_eval.io.builder import Places, build_detections, build_ground_truth
from detect_eval.io.names import look_up
from detect_eval.io.records import Labels, Records
from detect_eval.io.shape_columns import shape_columns
from detect_eval.matching import Matches, match_tables
from detect_eval.matching.matches import lane
from detect_eval.metrics.curves import Curves, accumulate, tally
from detect_eval.metrics.interpolation import hits_needed
from detect_eval.protocols import Protocol
from detect_eval.tensors import plain

UNFIT = (ValueError, TypeError, LookupError)
_WAYS_TO_ANNOTATIONS = ("getAnnIds", "loadAnns")
_AS_GIVEN = Reading("xywh", "pixels")

Annotation = dict[str, Any]
Groups = Mapping[tuple[Any, Any], list[Annotation]]  # by image id and category id


class Tables(NamedTuple):
    truth: GroundTruth
    detections: Detections
    detection_ids: Anything
    protocol: Protocol


def annotations_of(coco: Any, params: Any) -> list[Annotation]:
    """The dicts that an evaluation is about. Those that share an id stay distinct, which in pycocotools they do not."""
    images, classes = plain(params.imgIds), plain(params.catIds) if params.useCats else []
    if overrides(coco, *_WAYS_TO_ANNOTATIONS):
        return list(coco.loadAnns(coco.getAnnIds(imgIds=images, catIds=classes)))
    by_image, by_id, wanted = coco.imgToAnns, coco.anns, set(classes)
    listed = chain.from_iterable(by_image[image] for image in images if image in by_image)
    chosen = [annotation for annotation in listed if not wanted or annotation["category_id"] in wanted]
    ids_repeat = len(by_id) < sum(map(len, by_image.values()))
    return chosen if ids_repeat else [by_id[annotation["id"]] for annotation in chosen]


def is_ignored(annotation: Annotation, params: Any) -> Any:
    """pycocotools' rule, which overwrites an ``ignore`` key."""
    return (column_of(params) == "keypoints" and annotation["num_keypoints"] == 0) or annotation.get("iscrowd", False)


def tables_of(truth: Any, results: Any, params: Any, prepared: tuple[Groups, Groups] | None) -> Tables:
    """Tables of two COCO objects or, if a subclass has prepared its own ``_gts`` and ``_dts``, of those.

    The results may also be what ``results_in`` gave.
    """
    images, classes = plain(params.imgIds), plain(params.catIds)
    if not images or not classes or len(set(classes)) < len(classes):
        raise ValueError("There is no catalogue to index.")
    catalogue = (
        Images(images, [""] * len(images), _sizes(truth, images, params)),
        Classes(classes, list(map(str, classes))),
    )
    labelled, places = _placed(_records(truth, prepared and prepared[0], params, scored=False), *catalogue)
    ground_truth = build_ground_truth(labelled, places, _AS_GIVEN)
    found, places = _placed(_records(results, prepared and prepared[1], params, scored=True), *catalogue)
    assert found.ids is not None
    return Tables(ground_truth, build_detections(found, places, _AS_GIVEN, ground_truth), found.ids, _protocol(params))


def results_in(coco: Any, params: Any) -> Records:
    """The detections that an evaluation is about, unchecked."""
    return _of_annotations(annotations_of(coco, params), params, None)


def _records(coco: Any, groups: Groups | None, params: Any, scored: bool) -> Records:
    if isinstance(coco, Records):
        return _finite(coco)
    if groups is not None:
        keys = [key for key, group in groups.items() for _ in group]
        annotations = list(chain.from_iterable(groups.values()))
        return _finite(_of_dicts(annotations, keys, params, None if scored else itemgetter("ignore")))
    if not overrides(coco, *_WAYS_TO_ANNOTATIONS) and (records := records_in(coco)):
        with suppress(ValueError):  # the dicts may have what the file lacks, such as a box's polygon
            return _finite(_of_file(records, scored, column_of(params)))
    ignored = None if scored else partial(is_ignored, params=params)
    return _finite(_of_annotations(annotations_of(coco, params), params, ignored))


def _of_annotations(dicts: list[Annotation], params: Any, ignored: Callable[[Annotation], Any] | None) -> Records:
    return _of_dicts(dicts, list(map(itemgetter("image_id", "category_id"), dicts)), params, ignored)


def _placed(records: Records, images: Images, classes: Classes) -> tuple[Records, Places]:
    """The records that are within the catalogue, and their places in it."""
    image = look_up(records.image.values, images.ids).take(records.image.codes)
    cls = look_up(records.category.values, classes.ids).take(records.category.codes)
    if (outside := (image | cls) < 0).any():
        rows = np.flatnonzero(~outside)
        records, image, cls = records.take(rows), image.take(rows), cls.take(rows)
    return records, Places(images, classes, image, cls)


def boundary_ratio(params: Any) -> float:
    return float(getattr(params, "dilation_ratio", Protocol().boundary_ratio))


def _protocol(params: Any) -> Protocol:
    """The rules, with the area ranges in the order given."""
    ranges = {str(at or "all"): (float(low), float(high)) for at, (low, high) in enumerate(params.areaRng)}
    if not ranges or not len(params.maxDets):
        raise ValueError("There is nothing to evaluate.")
    if (np.diff(params.iouThrs) <= 0).any():
        raise ValueError("The engine keeps its thresholds in rising order.")
    return Protocol(
        iou_type=params.iouType,
        iou_thresholds=tuple(map(float, params.iouThrs)),
        sigmas=tuple(map(float, params.kpt_oks_sigmas)) if column_of(params) == "keypoints" else None,
        boundary_ratio=boundary_ratio(params),
        class_agnostic=not params.useCats,
        ignore_flag="ignore",
        max_dets=tuple(map(int, params.maxDets)),
        area_ranges=ranges,
    )


def _sizes(truth: Any, ids: Sequence[Any], params: Any) -> Floats:
    """(I, 2) widths and heights, which only polygons need."""
    unknown = np.nan, np.nan
    if column_of(params) != "segmentation":
        return np.full((len(ids), 2), np.nan)
    if (records := records_in(truth)) and (images := records.images):
        known = dict(zip(images.ids, images.size.tolist(), strict=True))
        return np.array([known.get(image, unknown) for image in ids], np.float64)
    listed = (truth.imgs.get(image, {}) for image in ids)
    return np.array([(record.get("width"), record.get("height")) for record in listed], np.float64)


def _of_file(stored: Records, scored: bool, column: ShapeColumn) -> Records:
    """What pycocotools would use of the records of a file that nobody has changed."""
    if scored != (stored.score is not None):
        raise ValueError("A file was loaded in one role and is evaluated in the other.")
    if getattr(stored, column) is None:
        raise ValueError(f"There is no {column}.")
    records = Records(source=stored.source, image=stored.image, category=stored.category, box=stored.box)
    setattr(records, column, getattr(stored, column))
    if not scored:
        ignore = stored.no_keypoints if column == "keypoints" else None
        return replace(records, area=stored.area, ids=stored.ids, crowd=stored.crowd, ignore=ignore)
    records.score, records.ids = stored.score, np.arange(1, len(stored) + 1)
    if np.isnan(stored.box[0, 0]):  # ``loadRes`` then makes every box and area, by a rule that the first's keys choose
        if not np.isnan(stored.box).all():
            raise ValueError("Only some results have a box.")
        unsized = Images([0], [""], np.full((1, 2), np.nan))
        results = replace(stored, are_detections=True)
        made = shape_columns(results, _AS_GIVEN, np.zeros(len(stored), np.int32), unsized, False)
        records.box, records.area = made["box"], made.get("area")
    return records


def _of_dicts(
    dicts: list[Annotation], keys: list[tuple[Any, Any]], params: Any, ignored: Callable[[Annotation], Any] | None
) -> Records:
    """From dicts and their image and category ids: objects, given which are ignored, or else detections."""

    def numbers(key: str) -> Floats:
        return np.fromiter(map(itemgetter(key), dicts), np.float64, len(dicts))

    def table(key: str, width: int) -> Floats:
        lists = list(map(itemgetter(key), dicts))
        if set(map(len, lists)) - {width}:
            raise ValueError(f"Some {key} does not have {width} numbers.")
        return np.fromiter(chain.from_iterable(lists), np.float64, width * len(dicts)).reshape(-1, width)

    column = column_of(params)
    records = Records(
        source="the annotations",
        image=Labels.of(map(itemgetter(0), keys)),
        category=Labels.of(map(itemgetter(1), keys)),
        # Masks are measured by their own bounds, and need no box.
        box=np.zeros((len(dicts), 4)) if column == "segmentation" else table("bbox", 4),
        area=numbers("area"),
        ids=object_array(list(map(itemgetter("id"), dicts))),
    )
    if ignored is None:
        records.score = numbers("score")
    else:
        records.crowd = np.array([bool(annotation.get("iscrowd")) for annotation in dicts], np.bool_)
        records.ignore = np.array([bool(ignored(annotation)) for annotation in dicts], np.bool_)
        if (records.crowd & ~records.ignore).any():
            raise ValueError("The engine has no rule for a crowd that counts.")
    if column == "segmentation":
        records.segmentation = object_array(list(map(itemgetter("segmentation"), dicts)))
    if column == "keypoints":
        points = len(params.kpt_oks_sigmas)
        records.keypoints = table("keypoints", 3 * points).reshape(-1, points, 3)
    return records


def _finite(records: Records) -> Records:
    """The builder would mend an area that is negative or missing, which pycocotools does not."""
    for name in ("box", "area", "score", "keypoints"):
        column = getattr(records, name)
        if column is not None and not -LARGEST_COORDINATE < column.min(initial=0) <= column.max(initial=0) < np.inf:
            raise ValueError(f"Some {name} is not finite.")
    if records.score is None and records.area is not None and records.area.min(initial=0) < 0:
        raise ValueError("Some area is negative.")
    return records


def _matches(tables: Tables) -> Matches:
    truth, detections, _, protocol = tables
    # The annotations' own words decide on areas and on what is ignored, whatever the geometry would say.
    overlaps = protocol.overlaps(truth, detections)._replace(detection_area=detections.area, unmeasurable=None)
    return match_tables(truth, detections, protocol, overlaps)


class Scored:
    def __init__(self, tables: Tables, params: Any, inputs: tuple[Any, Any], matches: Matches | None = None) -> None:
        self.tables = tables
        self.params, self.inputs = params, inputs  # as they were then; callers go on to change both
        self.matches = _matches(tables) if matches is None else matches
        self.levels = np.array(params.recThrs, np.float64)
        self.caps = [int(cap) for cap in params.maxDets]  # which may repeat, as the protocol's do not
        self._curves: dict[int, Curves] = {}

    def curves(self, cap_index: int = -1) -> Curves:
        """The curves at one of the M caps. Only those of the last have the recall at every cap."""
        protocol = self.tables.protocol
        cap = self.caps[cap_index]
        if cap not in self._curves:
            is_last = cap == protocol.max_dets[-1]
            rules = protocol if is_last else protocol.changed(max_dets=cap)
            self._curves[cap] = accumulate(tally(self.matches, None if is_last else cap), rules, self.levels)
        return self._curves[cap]

    def cells(self, kind: str, area: int, cap_index: int) -> Floats:
        """(T, R, K) "precision" or (T, K) "recall"; NaN for a class without objects."""
        cells: Floats = self._recall()[area, cap_index]
        return self.curves(cap_index).precision[area] if kind == "precision" else cells

    def arrays(self) -> dict[str, Floats]:
        """``precision`` and ``scores`` [T, R, K, A, M] and ``recall`` [T, K, A, M], with -1 where undefined."""
        precision = np.stack([self.curves(at).precision for at in range(len(self.caps))])
        arrays = {
            "precision": precision.transpose(2, 3, 4, 1, 0).copy(),
            "recall": self._recall().transpose(2, 3, 0, 1).copy(),
            "scores": self._scores().transpose(2, 3, 4, 1, 0).copy(),
        }
        for array in arrays.values():
            array[..., self.matches.positives.T == 0, :] = -1
        return arrays

    def _recall(self) -> Floats:
        """(A, M, T, K)."""
        return self.curves().recall.take([self.tables.protocol.max_dets.index(cap) for cap in self.caps], 1)

    def _scores(self) -> Floats:
        """(M, A, T, R, K) the score at which each recall level is reached, or 0."""
        matches, protocol = self.matches, self.tables.protocol
        ranked = np.append(self.tables.detections.score.take(matches.rows), [0])  # the extra one stands for "never"
        never, class_start = len(matches.rows), matches.class_start
        need = hits_needed(matches.positives, self.levels, protocol.interpolation).transpose(0, 2, 1) - 1
        scores = np.empty((len(self.caps), len(need), len(protocol.iou_thresholds), *need.shape[1:]))
        rank = matches.rank.take(matches.pairs.position)
        for cap_index, area, threshold in np.ndindex(scores.shape[:3]):
            is_hit = lane(matches.pairs.hit, threshold, area) & (rank < self.caps[cap_index])
            hits = matches.pairs.position.compress(is_hit)
            first = np.searchsorted(hits, class_start)
            at = need[area] + first[:-1]
            reached = ranked.take(np.append(hits, [never]))
            scores[cap_index, area, threshold] = reached.take(np.where(at < first[1:], at, len(hits)))
        # A recall of 0 is reached at the first detection, be it true, false or ignored.
        scores[..., self.levels <= 0, :] = ranked.take(np.where(np.diff(class_start) > 0, class_start[:-1], never))
        return scores
