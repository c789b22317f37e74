"""COCO and LVIS JSON as a format. The parsing itself is in io/coco."""

from collections.abc import Mapping

import numpy as np

from detect_eval.errors import counted
from detect_eval.geometry.boxes import convert
from detect_eval.io.coco.reader import read_coco, read_coco_data
from detect_eval.io.formats import column_names, panoptic
from detect_eval.io.formats.format import Fit, Format, Input
from detect_eval.io.records import Conventions, ReadOptions, Records

SECTIONS = {"images", "categories", "info", "licenses", "detect_eval"}
_SHAPES = ("bbox", "segmentation", "keypoints", "rbox", "poly", "obb")
_MOST_CROWDS = 0.2  # COCO itself has 1.2%


def _recognises(given: Input, options: ReadOptions) -> Fit:
    head, first = given.head, given.head.first
    if not head.is_list:
        is_coco = head.keys & SECTIONS or head.keys >= {"image_id", "category_id"}
        is_table = "category_id" in first or "pandas_version" in head.keys  # columns, or a single record
        return Fit.LIKELY if is_coco and not is_table else Fit.POSSIBLE
    if not first:
        return Fit.POSSIBLE
    has_shape = any(isinstance(first.get(key), list) for key in _SHAPES) or "segmentation" in first
    if not (has_shape and {"image_id", "category_id"} <= first.keys()) or isinstance(first.get("bbox"), Mapping):
        return Fit.NO
    # Records that say more or call their score otherwise, and ground truth that is a bare list, are read as a table.
    says_more = column_names.any_of(
        first,
        column_names.CLASS_NAMES,
        column_names.CLASSES,
        column_names.PREDICTED_CLASSES,
        column_names.MODELS,
        ("name", "bbox_mode"),
    )
    may_lack_score = not options.scored or column_names.any_of(first, column_names.SCORES)
    return Fit.NO if says_more or ("score" not in first and may_lack_score) else Fit.SURE


def has_sections(given: Input) -> bool:
    """Whether it is a whole COCO object beyond doubt. This parses all of it."""
    document = given.document
    if not all(isinstance(document.get(section), list) for section in ("images", "annotations")):
        return False
    return not any(map(_is_panoptic, document["annotations"][:1]))


def _is_panoptic(annotation: object) -> bool:
    """A panoptic record is of a whole image, and so has no class of its own."""
    return isinstance(annotation, Mapping) and panoptic.MARK in annotation and "category_id" not in annotation


def _read(given: Input, options: ReadOptions) -> list[Records]:
    records = read_coco_data(given.value, options) if given.in_memory else read_coco(given.source, options, given.begun)
    if records.rotation is not None:
        _turn_boxes(records)
    if records.crowd is not None and records.crowd.mean() > _MOST_CROWDS and records.origin in (None, "coco"):
        records.warn(
            f"{records.crowd.sum():,} of its {counted(len(records), 'object')} are marked iscrowd, and COCO's rules "
            "leave crowds out of the score. CVAT marks every brush mask so. If these are single objects, set "
            'crowd = "count" in a config file.',
            code="many-crowds",
        )
    return [records]


def _turn_boxes(records: Records) -> None:
    """CVAT writes a rotated box as the box before it was turned, and an attribute. A mask's box is its bounds."""
    assert records.rotation is not None and records.area is not None
    is_a_mask = np.abs(records.area - records.box[:, 2] * records.box[:, 3]) > 0.02 * records.area + 1
    turned = (records.rotation != 0) & ~is_a_mask
    if turned.any():
        rbox = np.column_stack((convert(records.box, "xywh", "cxcywh"), records.rotation))
        records.rbox, records.angle = np.where(turned[:, None], rbox, np.nan), "degrees-cw"
        records.box = np.where(turned[:, None], np.nan, records.box)
        records.note(f"{counted(int(turned.sum()), 'box')} turned by the attribute rotation")


COCO = Format(
    Conventions("coco", names_images=False, counts_from_one=True), ("json",), _recognises, _read, written_as=("coco",)
)
