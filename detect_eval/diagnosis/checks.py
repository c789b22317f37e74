"""Checking a run whose reading is settled: whether it was misread, and what no reading explains."""

from dataclasses import replace

import numpy as np

from detect_eval.data import Detections, GroundTruth
from detect_eval.diagnosis import box_readings, class_readings
from detect_eval.diagnosis.better_reading import best_doubt, has_only_cuboids, has_words_of_its_own
from detect_eval.diagnosis.decision import Joined
from detect_eval.diagnosis.nets import CHANCE, chance_warning, is_chance
from detect_eval.diagnosis.sample import Sample, draw_sample
from detect_eval.diagnosis.verdict import Tables, judged
from detect_eval.errors import GIVE_SIZES, InputError, Notice, Option, listed
from detect_eval.io.class_maps import class_names, join_classes
from detect_eval.io.names import as_number, image_names, join_images
from detect_eval.io.records import SOLE_CLASS
from detect_eval.io.shape_columns import looks_like_fractions
from detect_eval.protocols import Protocol

_LEAST_PAIRS, _MOST_PAIRS = 8_000, 64_000


def check(joined: Joined, truth: GroundTruth, protocol: Protocol, refuses: bool = True) -> list[Notice]:
    """Warnings about how the detections were read. Raises where they were decisively misread, if it ``refuses``.

    What the user stated is scored as stated, at most with a warning.
    """
    found = joined.found
    if not len(found):
        return []
    sample = draw_sample(truth, found, max(_LEAST_PAIRS, min(len(found) // 8, _MOST_PAIRS)))
    if not protocol.class_agnostic:
        _require_one_class_if_none(truth, found)
    of_cuboids = _of_cuboids(Tables(truth, found), sample, protocol, refuses)
    if of_cuboids and has_only_cuboids(found):  # their bounds are misread with them
        return of_cuboids
    doubt = best_doubt(joined, truth, protocol, sample)
    if doubt and not refuses:
        doubt = doubt._replace(significant=False)
    if misread := doubt and judged(Tables(truth, found), doubt, protocol):
        return [misread, *of_cuboids]

    _require_comparable(joined, truth, protocol)
    warnings = [*_of_both_normalised(truth, found, protocol), *_of_other_file_names(joined, truth), *_of_spills(truth)]
    warnings += of_cuboids
    votes = class_readings.Votes.of(joined.records, truth, found, sample)
    is_mostly_other_words = has_words_of_its_own(joined, truth) and 2 * (found.cls < 0).sum() > len(found)
    judges_classes = not (protocol.class_agnostic or is_mostly_other_words)
    if judges_classes and votes.agree_by_chance(join_classes(joined.records, truth, found.reading.class_map)):
        cause = f"{found.source}: its boxes find objects, but its classes agree with theirs no better than chance. "
        fix = "If the model numbers them in another way, give its list of names with ", Option("dt_names"), "."
        return [*warnings, Notice(cause, *fix, code=CHANCE)]
    pooled = Tables(truth, found) if judges_classes else _of_one_class(truth, found)
    lowest = 0 if has_only_cuboids(found) else min(protocol.iou_thresholds)  # small footprints hardly overlap
    return [*warnings, *[chance_warning(truth, found)] * is_chance(*pooled, sample, lowest)]


def _of_cuboids(tables: Tables, sample: Sample, protocol: Protocol, refuses: bool) -> list[Notice]:
    if protocol.geometry.column != "cuboid":
        return []
    from detect_eval.diagnosis.cuboid_readings import cuboid_warnings

    return cuboid_warnings(tables, sample, protocol, refuses)


def _of_one_class(truth: GroundTruth, found: Detections) -> Tables:
    objects = replace(truth.objects, cls=np.zeros_like(truth.objects.cls))
    return Tables(replace(truth, objects=objects), replace(found, cls=np.zeros_like(found.cls)))


def _require_one_class_if_none(truth: GroundTruth, found: Detections) -> None:
    """Two tables without a column of classes may both have one under a name that is not known."""
    ours, theirs = found.account.possible_class_columns, truth.account.possible_class_columns
    if ours and theirs:
        raise InputError(
            f"{found.source} and {truth.source}: neither has a column called class, label or category_id. If the "
            f"classes are in {listed(dict.fromkeys((*theirs, *ours)))}, rename that. If there are none, state ",
            Option("class_agnostic", True),
            ".",
            code="missing-column",
        )


def _require_comparable(joined: Joined, truth: GroundTruth, protocol: Protocol) -> None:
    """Refuse what is plain to see, even without a model good enough to try other readings on."""
    records, _, found = joined
    if not any(found.stated.of_boxes) and not any(truth.stated.of_boxes):
        if not (records.scale or has_only_cuboids(found)):
            _require_the_same_units(truth, found)
        backwards = (found.box[:, 2] < 0) | (found.box[:, 3] < 0)
        if 2 * np.count_nonzero(backwards) > len(found):
            fix = "Check how the export computes sizes, or state the layout with ", Option("dt_box_format"), "."
            records.refuse(backwards, "the box has a negative width or height", *fix)

    names = class_names(records)
    are_unlike = isinstance(as_number(names[0]), int) != isinstance(truth.classes.ids[0], int)
    is_explained = found.stated.class_map or has_words_of_its_own(joined, truth)
    if found.cls.max() < 0 and (len(found) >= 10 or are_unlike) and not is_explained:
        theirs = "has no classes" if list(truth.classes.ids) == [SOLE_CLASS] else f"has {listed(truth.classes.names)}"
        raise InputError(
            f"{found.source}: none of its categories ({listed(names)}) is a class of {truth.source}, which {theirs}.\n"
            "Give the class names behind the numbers with ",
            Option("dt_names"),
            " or ",
            Option("gt_names"),
            ", or map one to the other with ",
            Option("class_map"),
            ".",
            code="no-shared-class",
        )


def _require_the_same_units(truth: GroundTruth, found: Detections) -> None:
    sides = ("dt", found.source, found.box, truth.objects.box), ("gt", truth.source, truth.objects.box, found.box)
    for side, source, box, other in sides:
        if len(box) >= 5 and looks_like_fractions(box) and np.median(other[:, 0] + other[:, 2]) > 8:
            raise InputError(
                f"{source}: the coordinates look normalised to the image size, while the other file is in pixels."
                "\nState ",
                Option(f"{side}_scale", "normalised"),
                ", or ",
                Option(f"{side}_scale", "pixels"),
                " to score the files as they were read. Where the ground truth has no image sizes: ",
                *GIVE_SIZES,
                code="misread",
            )


def _of_both_normalised(truth: GroundTruth, found: Detections, protocol: Protocol) -> list[Notice]:
    """Fractions that were taken for pixels on both sides give the same overlaps, unless pixels are counted."""
    if truth.reading.scale != "pixels" or truth.stated.scale or len(truth.objects) < 10 or has_only_cuboids(found):
        return []
    if not (looks_like_fractions(truth.objects.box) and looks_like_fractions(found.box)):
        return []
    cause = f"{truth.source} and {found.source}: the coordinates of both look normalised to the image size"
    fix = "State ", Option("gt_scale", "normalised"), " and ", Option("dt_scale", "normalised"), "."
    if protocol.inclusive_pixels or protocol.geometry.column != "box":
        misread = Notice(f"{cause}, but were read as pixels. ", *fix, code="misread")
        if truth.stated.box_format or not truth.images.has_size().any():
            return [misread]
        raise InputError(misread)
    return [Notice(f"{cause}. That changes no overlap, but every object counts as small. ", *fix, code="misread")]


def _of_spills(truth: GroundTruth) -> list[Notice]:
    """Amodal boxes look just like a layout that both files mistake alike, and no score tells them apart."""
    own = box_readings.own_reading(truth)
    if own is None or own.reading.box_format == truth.reading.box_format:
        return []
    cause = (
        f"{truth.source}: many boxes reach past their image as [x, y, width, height], and none would as "
        f"{own.reading.box_format}. That is fine if they really do; otherwise state the layout of both files with "
    )
    return [Notice(cause, Option("gt_box_format"), " and ", Option("dt_box_format"), ".", code="boxes-past-the-edge")]


def _of_other_file_names(joined: Joined, truth: GroundTruth) -> list[Notice]:
    records, _, found = joined
    if found.reading.image_key != "id" or found.stated.image_key or not (records.images and any(truth.images.names)):
        return []
    names = image_names(records)
    if names == records.image.values or (join_images(records, truth.images, "name") != -1).any():
        return []
    cause = f"{found.source}: none of its file names ({listed(names, 2)}) is in {truth.source}, so the images were"
    return [Notice(f"{cause} joined by their ids. Check that both are of the same split.", code="other-file-names")]
