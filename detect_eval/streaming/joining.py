"""The batches of an evaluator as the tables that the engine scores."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from detect_eval.arrays import Anything, Ints
from detect_eval.data import Classes, Detections, GroundTruth, Images, Label, Reading, label_order
from detect_eval.diagnosis.checks import check
from detect_eval.diagnosis.decision import Joined, settle
from detect_eval.diagnosis.input_warnings import Survey, detection_warnings, truth_warnings
from detect_eval.diagnosis.nets import CHANCE
from detect_eval.errors import Notice, code_of, quoted
from detect_eval.geometry.boxes import convert
from detect_eval.in_memory.batch import Batch
from detect_eval.in_memory.records import Column, data_set_layout, named_classes, records_of, stated_names
from detect_eval.io.builder import Places, build_detections, build_ground_truth
from detect_eval.io.class_maps import ClassMap, find_classes, join_classes
from detect_eval.io.names import as_number, look_up
from detect_eval.io.records import Labels, Records
from detect_eval.io.shape_columns import first_reading, looks_like_corners, looks_like_fractions
from detect_eval.protocols import Protocol

_BOXES_TO_JUDGE_A_LAYOUT = 20
_ROWS_AT_ONCE = 1 << 15
_MASKS_AT_ONCE = 1 << 10  # which have to be decoded


class Settings(NamedTuple):
    """Evaluators can be merged when these are equal."""

    protocol: Protocol
    dt_box_format: str
    gt_box_format: str
    angle: str | None
    class_names: Mapping[Label, str]
    order_without_ids: str
    ground_truth: str | None = None  # its fingerprint
    class_map: ClassMap | None = None
    dt_cuboid_format: str | None = None
    gt_cuboid_format: str | None = None


class Tables(NamedTuple):
    truth: GroundTruth
    detections: Detections
    suspicions: list[str]  # that the boxes or labels were misread; they are among the detections' warnings too


def tables_of(batches: Sequence[Batch], settings: Settings) -> Tables:
    """Of batches that hold both sides."""
    ids, order = _image_order(batches, settings.order_without_ids)
    geometry = settings.protocol.geometry
    labelled = _in_one_layout(records_of(batches, "targets", order, ids, geometry), Column(batches, "targets", order))
    found = records_of(batches, "predictions", order, ids, geometry)
    file_names = [name for batch in batches for name in batch.file_names]
    images = Images(ids, [file_names[at] for at in order.tolist()], _mask_sizes(len(ids), labelled, found))

    names = {**stated_names(batches, "targets"), **settings.class_names}
    model_names = stated_names(batches, "predictions")
    classes = _classes(labelled, [], names)
    if by_name := _are_numbered_otherwise(named_classes(found.category.values, model_names), classes):
        found.classes = named_classes(found.category.values, model_names)
    else:
        lent = {label: model_names[label] for label in labelled.category.values if label in model_names}
        classes = _classes(labelled, found.category.values, lent | names)

    object_cls = look_up(labelled.category.values, classes.ids).take(labelled.category.codes)
    places = Places(images, classes, labelled.image.codes, object_cls)
    stated = Reading(settings.gt_box_format, "pixels", cuboid_format=settings.gt_cuboid_format)
    truth = build_ground_truth(_widened(labelled), places, first_reading(labelled, stated))
    truth = replace(
        truth, stated=stated._replace(box_format=None, scale=None if geometry.column == "box" else "pixels")
    )
    truth = replace(truth, warnings=(*truth.warnings, *truth_warnings(truth)))
    unlike = [] if by_name else _unlike_labels(labelled, found)
    sides = [(labelled, settings.gt_box_format), (found, settings.dt_box_format)]
    return _checked(found, truth, settings, None if by_name else "id", unlike, _odd_numbers(sides))


def tables_beside(truth: GroundTruth, batches: Sequence[Batch], settings: Settings) -> Tables:
    """Of batches of predictions, whose keys are ids of the ground truth."""
    # The check may doubt the ground truth's boxes too, but not where that would be a refusal at the end of an epoch.
    if settings.protocol.geometry.column != "box" or settings.protocol.inclusive_pixels:
        truth = replace(truth, stated=truth.reading)
    ids, order = _image_order(batches, "arrival")
    found = records_of(batches, "predictions", order, ids, settings.protocol.geometry)
    found.image = Labels(list(truth.images.ids), look_up(ids, truth.images.ids).take(found.image.codes))
    model = named_classes(found.category.values, {**stated_names(batches, "predictions"), **settings.class_names})
    if by_name := bool((_find_by_name(model, truth.classes) >= 0).any()):
        found.classes = model
    class_map = settings.class_map or (None if by_name else "id")
    return _checked(found, truth, settings, class_map, [], _odd_numbers([(found, settings.dt_box_format)]))


def _checked(
    found: Records,
    truth: GroundTruth,
    settings: Settings,
    class_map: ClassMap | None,
    unlike: list[str],
    odd: list[str],
) -> Tables:
    """The tables with their warnings. Labels that are ``unlike`` explain all else, and ``odd`` numbers the least."""
    # With every point of the reading stated, evidence for another one gives a warning and never a refusal.
    reading = Reading(settings.dt_box_format, "pixels", class_map, "id", cuboid_format=settings.dt_cuboid_format)
    cls = join_classes(found, truth, class_map).take(found.category.codes)
    places = Places(truth.images, truth.classes, found.image.codes, cls)
    detections = build_detections(_widened(found), places, first_reading(found, reading), truth)

    doubts = [] if unlike else _other_readings(found, truth, reading, settings)
    # Early in training every model is no better than chance, which is no cause for a Python warning.
    suspicions = unlike or [own for own in doubts if code_of(own) != CHANCE] or odd
    survey = Survey.of(detections, len(truth.images))
    joined = Joined(found, found.image.codes, detections).labelled(truth)
    detections, unknown = joined.found, joined.unknown_classes()
    warnings = (*(suspicions or doubts), *detection_warnings(found.source, survey, truth, detections.account, unknown))
    account = replace(detections.account, detections=survey.total, images_with_detections=int(survey.covered.sum()))
    return Tables(truth, replace(detections, account=account, stated=reading, warnings=warnings), suspicions)


def _in_one_layout(labelled: Records, rows: Column) -> Records:
    """With a data set's boxes, whose layout nobody stated, as the xyxy of all others."""
    is_open = rows.get("open_layout")
    if is_open is None:
        return labelled
    area = None if labelled.area is None else labelled.area[is_open]
    if data_set_layout(labelled.box[is_open], area) == "xyxy":
        return labelled
    return replace(labelled, box=np.where(is_open[:, None], convert(labelled.box, "xywh", "xyxy"), labelled.box))


def _classes(labelled: Records, predicted: Sequence[Label], class_names: Mapping[Label, str]) -> Classes:
    """Every label that was seen or named."""
    listed = [own.category for own in (labelled.present, labelled.absent, labelled.not_exhaustive) if own]
    seen = {label for column in (labelled.category, *listed) for label in column.values}.union(predicted)
    spelt = {str(label): label for label in seen}  # names that were stored as JSON have "1" for the label 1
    names = {spelt.get(str(label), as_number(label)): name for label, name in class_names.items()}
    ids = sorted(seen.union(names), key=label_order)
    return Classes(ids, [names.get(label, str(label)) for label in ids])


def _find_by_name(model: Classes, classes: Classes) -> Ints:
    """Each of the model's classes among others; negative where its name is unknown, or only a number."""
    is_word = np.array([isinstance(as_number(name), str) for name in model.names], np.bool_)
    return np.where(is_word, find_classes(list(model.names), classes), -1)


def _are_numbered_otherwise(model: Classes, classes: Classes) -> bool:
    index = _find_by_name(model, classes).tolist()
    return any(at >= 0 and classes.ids[at] != label for at, label in zip(index, model.ids, strict=True))


def _widened(records: Records) -> Records:
    return replace(records, box=records.box.astype(np.float64, copy=False))


def _unlike_labels(labelled: Records, found: Records) -> list[str]:
    examples = [label for side in (found, labelled) for label in side.category.values[:1]]
    if len({isinstance(label, str) for label in examples}) < 2:
        return []
    cause = (
        f"The predictions have labels such as {quoted(examples[0])} and the targets such as {quoted(examples[1])}, so "
        "nothing can match. Give class_names, or the same kind of label on both sides."
    )
    return [Notice(cause, code="no-shared-class")]


def _other_readings(found: Records, truth: GroundTruth, reading: Reading, settings: Settings) -> list[str]:
    """What the check for misread files says. It looks at some of the images first, and at all only if in doubt."""

    def warnings(step: int) -> list[str]:
        chosen = np.arange(len(truth.images)) % step == 0
        objects = truth.objects.take(np.flatnonzero(chosen.take(truth.objects.image)))
        some = _widened(found.take(np.flatnonzero(chosen.take(found.image.codes))))
        part = replace(truth, objects=objects)
        doubts = check(settle([some], part, reading), part, settings.protocol, refuses=False)
        return [_for_arrays(doubt, settings) for doubt in doubts]

    step = len(found) // (_ROWS_AT_ONCE if found.segmentation is None else _MASKS_AT_ONCE) + 1
    return warnings(1) if step == 1 or warnings(step) else []


def _for_arrays(doubt: Notice, settings: Settings) -> str:
    own_options = ("box_format", "cuboid_format", *(("class_map", "gt_scale") if settings.ground_truth else ()))
    if all(option.name.endswith(own_options) for option in doubt.remedy):
        return doubt
    return Notice(doubt, " Those are options for files: make the same change before update().")


def _image_order(batches: Sequence[Batch], order_without_ids: str) -> tuple[list[Label], Ints]:
    """The sorted ids, and each one's place in the order of arrival. Images without an id get the next numbers."""
    keys: list[Any] = [key for batch in batches for key in batch.keys]
    unnamed = [at for at, key in enumerate(keys) if isinstance(key, bytes)]
    if order_without_ids == "content":
        digests = (b.digest(at) for b in batches for at, key in enumerate(b.keys) if isinstance(key, bytes))
        unnamed = [at for _, at in sorted(zip(digests, unnamed, strict=True))]
    for number, at in enumerate(unnamed, max((key for key in keys if isinstance(key, int)), default=-1) + 1):
        keys[at] = number
    ranks = list(map(label_order, keys)) if len(set(map(type, keys))) > 1 else keys
    order = sorted(range(len(keys)), key=ranks.__getitem__)
    return [keys[at] for at in order], np.array(order, np.intp)


def _mask_sizes(image_count: int, *sides: Records) -> Anything:
    size = np.full((image_count, 2), np.nan)
    for side in sides:
        if side.segmentation is not None and isinstance(side.segmentation[0], dict):
            images, first = np.unique(side.image.codes, return_index=True)
            size[images] = [mask["size"][::-1] for mask in np.asarray(side.segmentation[first])]
    return size


def _odd_numbers(sides: list[tuple[Records, str]]) -> list[str]:
    """Mistakes that the numbers alone show. Scores cannot reveal them if both sides share one, or the model is poor."""
    sides = [(side, layout) for side, layout in sides if len(side) and not np.isnan(side.box[0, 0])]
    suspicions = []
    for side, layout in sides:
        sample = side.box[:: len(side) // 2048 + 1]
        backwards = float((sample[:, 2:] < sample[:, :2]).any(1).mean())
        if layout in ("xyxy", "yxyx") and backwards > (0.2 if side.are_detections else 0.02):
            cause = f"{backwards:.0%} of the boxes end before they begin, so they look like xywh or cxcywh"
        elif layout.endswith("wh") and len(side) >= _BOXES_TO_JUDGE_A_LAYOUT and looks_like_corners(side.box):
            cause = "the boxes look like corners (xyxy)"
        else:
            continue
        suspicions.append(f"{side.source}: {cause}. They were scored as {layout}; check box_format.")
    fractions = [side.source for side, _ in sides if looks_like_fractions(side.box)]
    if len(fractions) == 1 and any(np.median(side.box[:2048]) > 8 for side, _ in sides):
        suspicions.append(
            f"{fractions[0]}: the boxes look normalised to the image size, while the other side is in pixels. "
            "They were scored as given; scale both to pixels."
        )
    return [Notice(suspicion, code="misread") for suspicion in suspicions]
