"""Deciding how to read one run's detections, once and with the ground truth in hand.

``settle`` lets the evidence choose on the points that the formats leave open. ``check`` then looks for a reading
that does better than the one which the formats or the user fix, and for what no reading explains.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Ints, object_array
from detect_eval.data import Detections, GroundTruth, Label, Reading
from detect_eval.diagnosis import box_readings, class_readings
from detect_eval.diagnosis.nets import CHANCE, chance_warning, is_chance
from detect_eval.diagnosis.sample import HIT_IOU, Evidence, Sample, draw_sample, fit_of
from detect_eval.diagnosis.verdict import Doubt, Tables, judged
from detect_eval.errors import GIVE_SIZES, InputError, Notice, Option, listed, quoted
from detect_eval.io.builder import require_sound_scores, to_detections
from detect_eval.io.class_maps import by_class_name, class_names, join_classes, loose_name
from detect_eval.io.names import as_number, image_names, join_images, possible_joins
from detect_eval.io.records import SOLE_CLASS, Records, ambiguous_readings
from detect_eval.io.shape_columns import first_reading, looks_like_corners, looks_like_fractions
from detect_eval.protocols import Protocol

_LEAST_PAIRS, _MOST_PAIRS = 8_000, 64_000
_CLEARLY_BETTER = 1.05  # where little moves, a shift by one frame may fit a little better by chance


class Joined(NamedTuple):
    """Records, and the detections that they are under one reading."""

    records: Records
    image_of_label: Ints
    found: Detections

    def reread(self, truth: GroundTruth, reading: Reading) -> "Joined":
        present = self.found.reading
        if reading == present:
            return self
        if reading._replace(class_map=None) == present._replace(class_map=None):
            cls = join_classes(self.records, truth, reading.class_map).take(self.records.category.codes)
            return self._replace(found=replace(self.found, cls=cls, reading=reading))
        found = to_detections(self.records, truth, reading, self.image_of_label)
        return self._replace(found=replace(found, stated=self.found.stated))

    def unknown_classes(self) -> list[Label]:
        """What the file calls the classes that the ground truth lacks."""
        if self.found.cls.min(initial=0) >= 0:
            return []
        names = class_names(self.records)
        return [names[code] for code in np.unique(self.records.category.codes[self.found.cls < 0]).tolist()]

    def labelled(self, truth: GroundTruth) -> "Joined":
        """With the labels that the ground truth lacks as they were written, and a note of those that were respelt."""
        found, names, codes = self.found, class_names(self.records), self.records.category.codes
        cls = np.full(len(names), -1)
        cls[codes] = found.cls
        if not found.reading.class_map and (pairs := _plurals(names, cls, truth)):
            note = f"read {', '.join(pairs[:3])}" + f" and {len(pairs) - 3:,} more" * (len(pairs) > 3)
            found = replace(found, account=replace(found.account, notes=(*found.account.notes, note)))
        if found.cls.min(initial=0) < 0:
            found = replace(found, other_label=np.where(cls < 0, object_array(names), np.array(None)).take(codes))
        return self._replace(found=found)


def _plurals(names: Sequence[Label], cls: Ints, truth: GroundTruth) -> list[str]:
    known = [(name, truth.classes.names[at]) for name, at in zip(names, cls.tolist(), strict=True) if at >= 0]
    differing = [(name, own) for name, own in known if isinstance(name, str) and loose_name(name) != loose_name(own)]
    return sorted(f"{quoted(name)} as {quoted(own)}" for name, own in differing if by_class_name([name], [own])[0] == 0)


def settle(readings: Sequence[Records], truth: GroundTruth, stated: Reading) -> Joined:
    """The one of several readings that the evidence bears out. Raises if two fit and differ."""
    joined, faults = [], []
    for records in readings:
        try:
            joined.append(_settled(records, truth, stated))
        except InputError as fault:
            faults.append(fault)
    if not joined:
        raise faults[0]
    likeliest_fails = joined[0].records is not readings[0]
    if len(joined) == 1 and not likeliest_fails:
        return joined[0]

    fits = [fit_of(truth, each.found) for each in joined]
    near_the_best = [each for each, fit in zip(joined, fits, strict=True) if 2 * fit > max(fits)]
    fitting = [each for each in near_the_best if not is_chance(truth, each.found, draw_sample(truth, each.found))]
    if not fitting and len(readings[0]) and readings[0].conventions.needs_evidence:
        raise ambiguous_readings(readings[0], readings[1], "dt_format")
    if not near_the_best:  # none finds anything, so the likeliest stands, or else what is wrong with it
        if likeliest_fails:
            raise faults[0]
        return joined[0]
    fitting = fitting or near_the_best[:1]
    differing = [each for each in fitting if not np.array_equal(each.found.box, fitting[0].found.box)]
    if differing and differing[0].records.account.format != fitting[0].records.account.format:
        raise ambiguous_readings(fitting[0].records, differing[0].records, "dt_format")
    return max(fitting, key=lambda each: fit_of(truth, each.found))


def _settled(records: Records, truth: GroundTruth, stated: Reading) -> Joined:
    require_sound_scores(records)
    usual_map = None if stated.class_map else class_readings.usual_class_map(records, truth)
    reading = first_reading(records, stated)._replace(class_map=stated.class_map or usual_map)
    if not stated.scale and truth.reading.scale == "normalised" and looks_like_fractions(records.box):
        reading = reading._replace(scale="normalised")
    image_key, image_of_label = _image_join(records, truth, reading)
    found = to_detections(records, truth, reading._replace(image_key=image_key), image_of_label)
    joined = Joined(records, image_of_label, replace(found, stated=stated))
    if not len(found):
        return joined

    if records.box_format is None and not stated.box_format:
        layout = box_readings.better_box_reading(truth, joined.found, layouts_only=True)
        if layout and stated.scale in (None, layout.found.scale):
            joined = joined.reread(truth, layout.found)
    if usual_map:
        present = join_classes(records, truth, usual_map)
        other = class_readings.better_class_reading(
            class_readings.Votes.of(records, truth, joined.found), records, truth, present
        )
        if other and isinstance(other.class_map, str):
            joined = joined.reread(truth, joined.found.reading._replace(class_map=other.class_map))
    elif (
        records.classes
        and not stated.class_map
        and (renamed := class_readings.renamed_classes(records, truth, joined.found))
    ):
        joined = joined.reread(truth, joined.found.reading._replace(class_map=renamed))
    return joined


def _image_join(records: Records, truth: GroundTruth, reading: Reading) -> tuple[str, Ints]:
    if reading.image_key:
        return reading.image_key, join_images(records, truth.images, reading.image_key)
    joins = possible_joins(records, truth.images)

    def fit(key: str) -> float:
        known = records.take(np.flatnonzero(joins[key].take(records.image.codes) >= 0))
        return fit_of(truth, to_detections(known, truth, reading, _used(records, joins[key])))

    key, *others = joins
    if others and fit(best := max(others, key=fit)) > _CLEARLY_BETTER * fit(key):
        key = best
    return key, joins[key]


def _used(records: Records, image_of_label: Ints) -> Ints:
    """The join of the labels that are known and that some row has."""
    has_rows = np.bincount(records.image.codes, minlength=len(image_of_label)) > 0
    return image_of_label[has_rows & (image_of_label >= 0)]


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
    if of_cuboids and _has_only_cuboids(found):  # their bounds are misread with them
        return of_cuboids
    doubt = _doubt(joined, truth, protocol, sample)
    if doubt and not refuses:
        doubt = doubt._replace(significant=False)
    if misread := doubt and judged(Tables(truth, found), doubt, protocol):
        return [misread, *of_cuboids]

    _require_comparable(joined, truth, protocol)
    warnings = [*_of_both_normalised(truth, found, protocol), *_of_other_file_names(joined, truth), *_of_spills(truth)]
    warnings += of_cuboids
    votes = class_readings.Votes.of(joined.records, truth, found, sample)
    is_mostly_other_words = _has_words_of_its_own(joined, truth) and 2 * (found.cls < 0).sum() > len(found)
    judges_classes = not (protocol.class_agnostic or is_mostly_other_words)
    if judges_classes and votes.agree_by_chance(join_classes(joined.records, truth, found.reading.class_map)):
        cause = f"{found.source}: its boxes find objects, but its classes agree with theirs no better than chance. "
        fix = "If the model numbers them in another way, give its list of names with ", Option("dt_names"), "."
        return [*warnings, Notice(cause, *fix, code=CHANCE)]
    pooled = Tables(truth, found) if judges_classes else _of_one_class(truth, found)
    lowest = 0 if _has_only_cuboids(found) else min(protocol.iou_thresholds)  # small footprints hardly overlap
    return [*warnings, *[chance_warning(truth, found)] * is_chance(*pooled, sample, lowest)]


def _has_only_cuboids(found: Detections) -> bool:
    """Their boxes are then on the ground, and nothing that is known of pictures holds for them."""
    return found.account.shapes == {"cuboid"}


def _of_cuboids(tables: Tables, sample: Sample, protocol: Protocol, refuses: bool) -> list[Notice]:
    if protocol.geometry.column != "cuboid":
        return []
    from detect_eval.diagnosis.cuboid_readings import cuboid_warnings

    return cuboid_warnings(tables, sample, protocol, refuses)


def _of_one_class(truth: GroundTruth, found: Detections) -> Tables:
    objects = replace(truth.objects, cls=np.zeros_like(truth.objects.cls))
    return Tables(replace(truth, objects=objects), replace(found, cls=np.zeros_like(found.cls)))


def _doubt(joined: Joined, truth: GroundTruth, protocol: Protocol, sample: Sample) -> Doubt | None:
    """The reading that does best, with the shapes mended first and then the classes."""
    doubt = (
        _other_grid(joined, truth, sample)
        or _other_boxes(joined, truth, sample)
        or _other_images(joined, truth, sample)
    )
    if doubt is None and protocol.geometry.column == "corners":
        doubt = _other_angle(truth, joined.found, sample)
    if protocol.class_agnostic:
        return doubt

    truth, found = doubt.tables if doubt else (truth, joined.found)
    records, present = joined.records, join_classes(joined.records, truth, found.reading.class_map)
    if not class_readings.Votes.of(records, truth, found, None if doubt else sample).look_wrong(present):
        return doubt
    other = class_readings.better_class_reading(class_readings.Votes.of(records, truth, found), records, truth, present)
    if other is None:
        return doubt
    mended = joined._replace(found=found).reread(truth, found.reading._replace(class_map=other.class_map)).found
    if _has_words_of_its_own(joined, truth) and not ((mended.cls != found.cls) & (found.cls >= 0)).any():
        return doubt
    significant = (other.evidence.significant and not found.stated.class_map) or bool(doubt and doubt.significant)
    return Doubt(Tables(truth, mended), significant, bool(doubt and doubt.proven))


def _has_words_of_its_own(joined: Joined, truth: GroundTruth) -> bool:
    """Without scores, a word that the ground truth lacks is the model's mistake, and the report suggests its class."""
    sides = class_names(joined.records), truth.classes.names
    are_words = all(any(isinstance(as_number(name), str) and name != SOLE_CLASS for name in side) for side in sides)
    return are_words and not joined.found.has_scores


def _other_grid(joined: Joined, truth: GroundTruth, sample: Sample) -> Doubt | None:
    """Raw answers do not say what frame they are in, so one that was only assumed yields to plain evidence."""
    records, _, found = joined
    is_stated = any((*found.stated.of_boxes, *truth.stated.of_boxes)) or records.input_size is not None
    if found.account.answers is None or found.reading.scale == "pixels" or is_stated or truth.normalised:
        return None
    other = box_readings.better_grid(truth, found, sample)
    if other is None:
        return None
    is_plain = other.evidence.significant
    return Doubt(Tables(truth, joined.reread(truth, other.found).found), significant=is_plain, proven=is_plain)


def _other_boxes(joined: Joined, truth: GroundTruth, sample: Sample) -> Doubt | None:
    records, _, found = joined
    if _has_only_cuboids(found):
        return None
    has_boxes = "box" in found.account.shapes
    if not has_boxes and records.segmentation is not None and found.reading.scale == "pixels" and _is_rle(records):
        return None  # a run-length mask has a size of its own, which is checked against its image's
    own = box_readings.own_reading(truth)
    sides = (found.reading, records.box), (truth.reading, truth.objects.box)
    may_be_corners = any(reading.box_format == "xywh" and looks_like_corners(box) for reading, box in sides)
    if own is None and not may_be_corners and sample.is_well_found:
        return None

    other = box_readings.better_box_reading(truth, found)
    if own is not None and (other is None or other.truth == truth.reading):
        # The detections are judged anew against the mended ground truth.
        mended = replace(box_readings.reread(truth, own.reading), stated=own.reading)
        further = box_readings.better_box_reading(mended, found)
        tables = Tables(mended, joined.reread(truth, further.found).found if further else found)
        if own.reading.box_format != truth.reading.box_format:
            return Doubt(tables, own.is_proven, own.is_proven)
    if other is None:
        return None
    # A difference of scale or of axes is between the two files, so stating either side settles it.
    is_mutual = other.found.scale not in ("pixels", "normalised") or other.found.box_format == "yxhw"
    is_stated = any(found.stated.of_boxes) or (is_mutual and any(truth.stated.of_boxes))
    tables = Tables(box_readings.reread(truth, other.truth), joined.reread(truth, other.found).found)
    return Doubt(tables, other.evidence.significant and not is_stated)


def _is_rle(records: Records) -> bool:
    assert records.segmentation is not None
    first = records.segmentation[0]
    return isinstance(first, dict) or (isinstance(first, bytes) and first.startswith(b"{"))


def _other_images(joined: Joined, truth: GroundTruth, sample: Sample) -> Doubt | None:
    """Numeric ids may just as well be the stems of the file names."""
    records, image_of_label, found = joined
    if found.stated.image_key or found.reading.image_key != "id" or sample.is_well_found:
        return None
    by_name = join_images(records, truth.images, "name")
    if (by_name < 0).any() or np.array_equal(by_name, image_of_label):
        return None
    reading = found.reading._replace(image_key="name")
    other = replace(found, image=by_name.take(records.image.codes), reading=reading)
    if fit_of(truth, other) <= 2 * fit_of(truth, found):
        return None
    again = draw_sample(truth, other)
    hits = int((again.best(again.iou) >= HIT_IOU).sum())
    return Doubt(Tables(truth, other), Evidence(hits, 0, 0, len(again.objects)).significant)


def _other_angle(truth: GroundTruth, found: Detections, sample: Sample) -> Doubt | None:
    """Of a side that gives its rotated boxes by an angle."""
    if not (found.reading.angle or truth.reading.angle):
        return None
    other = box_readings.better_angle(truth, found, sample)
    if other is None:
        return None
    table, shapes = (found, found) if other.of_detections else (truth, truth.objects)
    assert shapes.corners is not None
    corners = box_readings.under_angle(shapes.corners, str(table.reading.angle), other.angle)
    reading = table.reading._replace(angle=other.angle)
    if other.of_detections:
        tables = Tables(truth, replace(found, corners=corners, reading=reading))
    else:
        tables = Tables(replace(truth, objects=replace(truth.objects, corners=corners), reading=reading), found)
    return Doubt(tables, other.evidence.significant and not table.stated.angle)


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
        if not (records.scale or _has_only_cuboids(found)):
            _require_the_same_units(truth, found)
        backwards = (found.box[:, 2] < 0) | (found.box[:, 3] < 0)
        if 2 * np.count_nonzero(backwards) > len(found):
            fix = "Check how the export computes sizes, or state the layout with ", Option("dt_box_format"), "."
            records.refuse(backwards, "the box has a negative width or height", *fix)

    names = class_names(records)
    are_unlike = isinstance(as_number(names[0]), int) != isinstance(truth.classes.ids[0], int)
    is_explained = found.stated.class_map or _has_words_of_its_own(joined, truth)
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
    if truth.reading.scale != "pixels" or truth.stated.scale or len(truth.objects) < 10 or _has_only_cuboids(found):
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
