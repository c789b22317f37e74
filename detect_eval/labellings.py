"""Two labellings of the same images, scored against each other so that it does not matter which comes first.

The first stands in the place of the ground truth, and the second in that of detections without scores. Whatever would
set them apart is done to both or to neither:

- Both are put on one list of images and one of classes.
- An object that a flag excuses, such as a crowd, counts on neither side, and nor does one that only it explains.
- The overlap of a pair is the lower of its two directions, which differ for keypoints.
- There are no results by size, since a pair has two sizes.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.data import CUBOID_DETAILS, Classes, Detections, GroundTruth, Images, Label, Reading
from detect_eval.diagnosis import box_readings
from detect_eval.diagnosis.nets import chance_warning, is_chance
from detect_eval.diagnosis.sample import draw_sample
from detect_eval.diagnosis.verdict import Doubt, Tables, judged
from detect_eval.errors import GIVE_SIZES, InputError, Notice, Option, counted, listed
from detect_eval.geometry import MODULES
from detect_eval.geometry.entry import PairRows
from detect_eval.geometry.pairing import Pairing
from detect_eval.io.builder import Places, build_ground_truth
from detect_eval.io.class_maps import by_class_name, join_classes
from detect_eval.io.formats import FORMATS
from detect_eval.io.names import as_number, by_id, by_name, titles_of
from detect_eval.io.records import SOLE_CLASS, Labels, Records
from detect_eval.io.writers.records import of_ground_truth
from detect_eval.matching import IGNORED, match_tables
from detect_eval.matching.greedy import roles_of
from detect_eval.protocols import Protocol
from detect_eval.results import Result
from detect_eval.scoring import Request, choose, score_tables

# Rules that treat objects and detections differently, with the values that do not.
_EVEN_RULES: dict[str, Any] = {
    "area_ranges": {},
    "strata": {},  # the main one stays, and holds for both
    "height_margin": None,
    "verified_classes_only": False,
    "drop_empty_detections": False,
    "drop_empty_objects": False,
    "clean_labels": False,
    "ignored_objects": "fallback",
}


class _Union(NamedTuple):
    """The entries of two lists as one. Each entry has its index in either list, or -1."""

    in_first: Ints
    in_second: Ints

    @classmethod
    def of(cls, first_of_second: Ints, first_count: int) -> "_Union":
        """The first's entries, and then those that only the second has."""
        extra, shared = np.flatnonzero(first_of_second < 0), np.flatnonzero(first_of_second >= 0)
        in_second = np.concatenate((np.full(first_count, -1), extra))
        in_second[first_of_second[shared]] = shared
        return cls(np.concatenate((np.arange(first_count), np.full(len(extra), -1))), in_second)

    def values(self, first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
        """The first's value for each entry or, if it has none, the second's."""
        ours = [first[at] if 0 <= at < len(first) else None for at in self.in_first.tolist()]
        theirs = [second[at] if 0 <= at < len(second) else None for at in self.in_second.tolist()]
        return [
            other if own in (None, "") and other is not None else own for own, other in zip(ours, theirs, strict=True)
        ]

    def ids(self, first: Sequence[Label], second: Sequence[Label]) -> list[Label]:
        taken = set(map(as_number, first))
        return self.values(first, [f"{id} (second)" if as_number(id) in taken else id for id in second])

    def fields(self, first: Mapping[str, Sequence[Any]], second: Mapping[str, Sequence[Any]]) -> dict[str, list[Any]]:
        return {name: self.values(first.get(name, ()), second.get(name, ())) for name in (*first, *second)}


def score_labellings(
    first: GroundTruth,
    second: GroundTruth,
    request: Request,
    stated: Reading,
    classes: Iterable[Label] | None,
    images: Iterable[Label] | None,
) -> list[Result]:
    """A result for each protocol. ``stated`` may say how to join the images and the classes."""
    first, second = _on_one_catalogue(first, second, stated)
    chosen = choose(first, classes, images)
    results = []
    for protocol in _protocols(request, first, second):
        doubts = _doubts(first, second, protocol)
        ours, theirs = _without_excused(first, second, protocol), _without_excused(second, first, protocol)
        found = _as_detections(theirs)
        forward, backward = protocol.overlaps(ours, found), protocol.overlaps(theirs, _as_detections(ours))
        pairing = partial(_both_ways, forward.pairing, backward.pairing)
        overlaps = forward._replace(pairing=pairing, detection_area=theirs.objects.area)  # as stated, like the first's
        found = replace(found, warnings=(*found.warnings, *doubts))
        results.append(score_tables(ours, found, protocol, *chosen, overlaps=overlaps))
    return results


def _protocols(request: Request, first: GroundTruth, second: GroundTruth) -> list[Protocol]:
    """Where the two orders would choose different geometries, one of them is mere boxes, and the other is taken."""
    one_way, other_way = (request.protocols(a, [_as_detections(b)]) for a, b in ((first, second), (second, first)))
    order = list(MODULES)
    pairs = zip(one_way, other_way, strict=True)
    chosen = [max(pair, key=lambda protocol: order.index(protocol.iou_type)) for pair in pairs]
    # A group that counts once has no one-to-one match, so it is excused like a crowd.
    chosen = [own.changed(group_of="ignore") if own.group_of == "once" else own for own in chosen]
    return [protocol.without_scores().changed(**_EVEN_RULES) for protocol in chosen]


def _both_ways(
    forward: PairRows, backward: PairRows, found: Ints, labelled: Ints, region: Bools, lowest: float
) -> Pairing:
    there, back = (
        forward(found, labelled, region, lowest),
        backward(labelled, found, np.zeros(len(found), np.bool_), lowest),
    )

    def measure(d: Ints, g: Ints) -> Floats:
        overlap = there.measure(d, g)
        near = np.flatnonzero(overlap >= lowest)
        near = near.take(np.argsort(g.take(near), kind="stable"))
        if len(near):
            overlap[near] = np.minimum(overlap.take(near), back.measure(g.take(near), d.take(near)))
        return overlap

    return there._replace(measure=measure)


def _as_detections(labelling: GroundTruth) -> Detections:
    objects = labelling.objects
    account = replace(
        labelling.account,
        has_scores=False,
        is_second_labelling=True,
        detections=len(objects),
        images_with_detections=len(np.unique(objects.image)),
    )
    shared = "image", "cls", "box", "far_corner", "segmentation", "corners", "cuboid", *CUBOID_DETAILS
    columns = {name: getattr(objects, name) for name in shared}
    return Detections(
        **columns,
        keypoints=None if objects.keypoints is None else np.nan_to_num(objects.keypoints),
        score=np.ones(len(objects)),
        area=objects.area,
        account=account,
        reading=labelling.reading,
        stated=labelling.stated,
        source=labelling.source,
        warnings=labelling.warnings,
        catalogue=(labelling.images, labelling.classes),
    )


def _counted_only(labelling: GroundTruth, protocol: Protocol) -> GroundTruth:
    """Without the objects that the protocol ignores or drops."""
    overlaps = protocol.overlaps(labelling, _as_detections(labelling).sliced(slice(0)))
    roles = roles_of(labelling, protocol, overlaps.unmeasurable, overlaps.object_area)
    return replace(labelling, objects=labelling.objects.take(np.flatnonzero(roles.counted[0])))


def _without_excused(labelling: GroundTruth, other: GroundTruth, protocol: Protocol) -> GroundTruth:
    """Its objects that count, less those that at the usual threshold match only an object that the other excuses."""
    kept, others = _counted_only(labelling, protocol), _counted_only(other, protocol)
    if len(others.objects) < len(other.objects):
        usual = protocol.iou_thresholds[protocol.usual_threshold]
        matches = match_tables(other, _as_detections(kept), protocol.changed(iou_thresholds=usual))
        kept = replace(kept, objects=kept.objects.without(matches.rows[matches.outcome(0) == IGNORED]))
    notes = labelling.account.notes
    regions = 0 if protocol.crowd == "count" else labelling.account.region_rows  # a row for each class, and no objects
    if (left_out := len(labelling.objects) - regions - len(kept.objects)) > 0:
        notes += (f"left out {counted(left_out, 'object')} that a flag on either side excuses",)
    return replace(kept, account=replace(kept.account, notes=notes, region_rows=0))


def _doubts(first: GroundTruth, second: GroundTruth, protocol: Protocol) -> list[Notice]:
    """Warnings that one was misread. Raises where that is decisive."""
    found = _as_detections(second)
    sample = draw_sample(first, found)
    if not sample.is_well_found and (other := box_readings.better_box_reading(first, found)):
        mended = Tables(
            box_readings.reread(first, other.truth), _as_detections(box_readings.reread(second, other.found))
        )
        is_stated = any((*first.stated.of_boxes, *second.stated.of_boxes))
        doubt = Doubt(mended, other.evidence.significant and not is_stated)
        if misread := judged(Tables(first, found), doubt, protocol.changed(iou_type="bbox")):
            return [misread]
    is_random = not protocol.class_agnostic and is_chance(first, found, sample)
    return [chance_warning(first, found)] * is_random


def _on_one_catalogue(first: GroundTruth, second: GroundTruth, stated: Reading) -> tuple[GroundTruth, GroundTruth]:
    every_image = _Union.of(_joined_images(first, second, stated.image_key), len(first.images))
    image_union, warnings = _images_to_compare(every_image, first, second)
    class_of_second = _joined_classes(first, second, stated)
    class_union = _Union.of(class_of_second, len(first.classes))
    class_of_second[class_of_second < 0] = np.arange(len(first.classes), len(class_union.in_first))

    a, b = first.images, second.images
    size = np.fmax(*(np.vstack((own.size, [np.nan] * 2))[at] for own, at in zip((a, b), image_union, strict=True)))
    names = image_union.values(a.names, b.names)
    images = Images(image_union.ids(a.ids, b.ids), names, size, image_union.fields(a.fields, b.fields))
    ours, theirs = first.classes, second.classes
    class_names = class_union.values(ours.names if _has_names(ours) or not _has_names(theirs) else (), theirs.names)
    class_names = [
        name or str(id) for name, id in zip(class_names, class_union.values(ours.ids, theirs.ids), strict=True)
    ]
    classes = Classes(
        class_union.ids(ours.ids, theirs.ids), class_names, class_union.fields(ours.fields, theirs.fields)
    )
    second_fields = _Union(*class_union[::-1]).fields(theirs.fields, ours.fields)  # each keeps its own sigmas

    benchmark = first.benchmark if first.benchmark == second.benchmark else None
    first = _moved(first, image_union.in_first, np.arange(len(ours)), images, classes)
    second = _moved(second, image_union.in_second, class_of_second, images, replace(classes, fields=second_fields))
    if first.normalised != second.normalised:
        first, second = _in_pixels(first), _in_pixels(second)
    return replace(first, benchmark=benchmark, warnings=(*first.warnings, *warnings)), replace(
        second, benchmark=benchmark
    )


def _moved(labelling: GroundTruth, own_image: Ints, new_class: Ints, images: Images, classes: Classes) -> GroundTruth:
    """Onto new lists. ``own_image`` has its index for each of the new images, and ``new_class`` is the reverse."""
    new_image = np.full(len(labelling.images), -1, np.int32)
    new_image[own_image[own_image >= 0]] = np.flatnonzero(own_image >= 0)
    objects = labelling.objects.take(np.flatnonzero(new_image.take(labelling.objects.image) >= 0))
    objects = replace(objects, image=new_image.take(objects.image), cls=new_class.astype(np.int32).take(objects.cls))
    unused: dict[str, Any] = dict.fromkeys(("present", "absent", "not_exhaustive", "unloadable"))
    account = replace(labelling.account, split_of_image=None)
    return replace(labelling, images=images, classes=classes, objects=objects, account=account, **unused)


def _in_pixels(labelling: GroundTruth) -> GroundTruth:
    """With the sizes that the other labelling states."""
    if not labelling.normalised:
        return labelling
    objects = labelling.objects
    places = Places(labelling.images, labelling.classes, objects.image, objects.cls)
    scaled = build_ground_truth(of_ground_truth(labelling), places, Reading("xywh", "normalised"))
    if scaled.normalised:
        cause = f"{labelling.source}: holds fractions of image sizes that are unknown, and the other labelling pixels. "
        raise InputError(cause, *GIVE_SIZES, code="no-image-sizes")
    return replace(labelling, objects=scaled.objects, normalised=False)


def _mutual(find: Callable[[Any, Any], Ints], second: Sequence[Any], first: Sequence[Any]) -> Ints:
    """For each of the second, the one of the first that it finds and that finds it; else -1."""
    forward, backward = find(second, first), find(first, second)
    return np.where((forward >= 0) & (backward.take(forward, mode="clip") == np.arange(len(second))), forward, -1)


def _joined_images(first: GroundTruth, second: GroundTruth, image_key: str | None) -> Ints:
    """By file name where both have names, since two tools number the same images differently."""
    a, b = first.images, second.images
    joins = {"id": _mutual(by_id, b.ids, a.ids), "name": _mutual(by_name, titles_of(b), titles_of(a))}
    found = {key: int((index >= 0).sum()) for key, index in joins.items()}
    named = [any(own.names) or isinstance(own.ids[0], str) for own in (a, b)]
    is_by_name = all(named) and found["name"] > 0
    key = image_key if image_key in joins else "name" if is_by_name or found["name"] > found["id"] else "id"
    if not found[key] or (key == "id" and not image_key and any(a.names) and any(b.names)):
        raise InputError(
            f"{first.source} and {second.source} have no image in common: they hold such as {listed(titles_of(a)[:2])} "
            f"and {listed(titles_of(b)[:2])}. If the same images have other names but the same ids, state ",
            Option("image_key", "id"),
            ".",
            code="unknown-image",
        )
    return joins[key]


def _images_to_compare(union: _Union, first: GroundTruth, second: GroundTruth) -> tuple[_Union, list[Notice]]:
    """An image that one does not list was not labelled there, unless that one has no entry for an empty image."""
    kept, warnings = np.full(len(union.in_first), True), []
    sides = (first, union.in_first), (second, union.in_second)
    for (own, index), (other, other_index) in (sides, sides[::-1]):
        absent = np.flatnonzero(index < 0)
        if not len(absent):
            continue
        entry = FORMATS.get(own.account.format)
        omits_empty = own.account.files > 1 or (entry is not None and entry.conventions.omits_empty_images)
        is_empty_there = omits_empty and 2 * len(absent) <= len(other.images)
        kept[absent] = is_empty_there
        with_objects = np.intersect1d(other_index[absent], other.objects.image)
        if len(with_objects):
            examples = listed(map(other.images.title, with_objects[:3].tolist()))
            cause = (
                f"{own.source}: lacks {counted(len(with_objects), 'image')} with objects in {other.source} ({examples})"
            )
            empty = ". Each counts as empty there. To compare only the others, use ", Option("images"), "."
            left_out = (
                ". Only the images that both have are compared. To score it as a model's output, state ",
                Option("agreement", False),
                ".",
            )
            warnings.append(Notice(cause, *(empty if is_empty_there else left_out), code="other-images"))
    return _Union(union.in_first[kept], union.in_second[kept]), warnings


def _has_names(classes: Classes) -> bool:
    return any(isinstance(as_number(name), str) for name in classes.names)


def _joined_classes(first: GroundTruth, second: GroundTruth, stated: Reading) -> Ints:
    """For each class of the second, that of the first, or -1."""
    a, b = first.classes, second.classes
    if stated.class_map:
        no_rows = Labels(list(b.ids), np.zeros(0, np.int32))
        records = Records(source=second.source, image=no_rows, category=no_rows, box=np.zeros((0, 4)), classes=b)
        return join_classes(records, first, stated.class_map).astype(np.int64)
    used = [np.unique(own.objects.cls) for own in (first, second)]
    if _has_names(a) and _has_names(b):
        # Roboflow lists a parent category, without objects, that may share a class's name.
        names = [_names_to_match(own, in_use) for own, in_use in zip((a, b), used, strict=True)]
        index = _mutual(by_class_name, names[1], names[0])
    elif first.account.counts_classes != second.account.counts_classes:
        places = [own.classes.ids if own.account.counts_classes else range(len(own.classes)) for own in (second, first)]
        index = _mutual(by_id, *places)
    else:
        index = _mutual(by_id, b.ids, a.ids)
    if len(used[0]) == len(used[1]) == 1 and SOLE_CLASS in (a.ids[used[0][0]], b.ids[used[1][0]]):
        index = np.where(np.arange(len(b)) == used[1][0], used[0][0], -1)
    if (index < 0).all():
        raise InputError(
            f"{first.source} and {second.source} have no class in common: they have {listed(a.names)} and "
            f"{listed(b.names)}. Map the second's classes to the first's with ",
            Option("class_map"),
            ".",
            code="no-shared-class",
        )
    return index.astype(np.int64)


def _names_to_match(classes: Classes, in_use: Ints) -> list[str]:
    """Blank for a class without objects that has the name of one with objects."""
    used = {classes.names[at] for at in in_use.tolist()}
    return [name if name not in used or at in in_use else "" for at, name in enumerate(classes.names)]
