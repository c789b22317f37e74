"""Matching a whole data set.

``match_tables`` computes what this loop would:

    for each image:
        sort its detections by falling score, and drop those that the protocol leaves out
        for each class:
            keep the first ``max_dets`` detections of the class
            match them greedily to the image's objects of the class
    rank the detections of all images by class and falling score

The detections and objects of one image and class are a "group". Say image 0 has the detections cat 0.6, dog 0.9 and
cat 0.8, and image 1 has cat 0.7. The groups are [cat 0.8, cat 0.6], [cat 0.7] and [dog 0.9]. Each is matched by
itself, and the final ranking is cat 0.8, cat 0.7, cat 0.6, dog 0.9.

Where the protocol takes pairs in order of overlap, there are no caps, and each group takes its best pair first.

Images are independent, so they are matched in blocks that fit the cache and run on threads. Within a block, each
step handles all groups at once, and passes on row numbers of the tables, never copies of them.

Shapes: D detections, G objects, I images, K classes, N groups.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import (
    Anything,
    Bools,
    Floats,
    Ints,
    even_shares,
    falling_order,
    is_among,
    offsets,
    place_in_run,
    runs,
    spans,
    stable_order,
)
from detect_eval.data import Detections, GroundTruth
from detect_eval.geometry.entry import Overlaps
from detect_eval.matching.candidates import Edges, find_edges
from detect_eval.matching.field import outside_the_field
from detect_eval.matching.greedy import Roles, roles_of, settle
from detect_eval.matching.matches import Block, Matches, Pairs, rank_blocks
from detect_eval.parallel import thread_map
from detect_eval.protocols import Protocol
from detect_eval.strata import Quantities

ROWS_PER_BLOCK = 1 << 17


class ByImage(NamedTuple):
    """A table's rows by image, held as runs: most files keep an image's rows together.

    >>> by_image = ByImage.of(np.array([2, 2, 0, 2]))
    >>> by_image.rows(slice(0, 3)).tolist(), by_image.counts(3).tolist()
    ([2, 0, 1, 3], [1, 0, 3])
    """

    image: Ints  # of each run, never falling
    start: Ints
    size: Ints

    @classmethod
    def of(cls, image: Ints) -> "ByImage":
        start, size = runs(image)
        order = stable_order(image.take(start))
        return cls(image.take(start.take(order)), start.take(order), size.take(order))

    def rows(self, images: slice) -> Ints:
        """The rows on a range of images, by image and then in file order."""
        first, end = np.searchsorted(self.image, np.array([images.start, images.stop], self.image.dtype))
        return spans(self.start[first:end], self.size[first:end])

    def counts(self, image_count: int) -> Ints:
        """(I,) the rows on each image."""
        return np.bincount(self.image, self.size, image_count).astype(np.int64)


class Groups(NamedTuple):
    """Rows of one table, group after group. A group of detections meets the group of objects that has its key."""

    rows: Ints
    key: Ints  # (N,) rising
    start: Ints  # (N,) among ``rows``
    size: Ints  # (N,)

    @classmethod
    def of(cls, rows: Ints, key: Ints) -> "Groups":
        """From each row's key, which never falls."""
        start, size = runs(key)
        return cls(rows, key.take(start), start, size)

    def capped(self, cap: int | None) -> "Groups":
        """Only the first ``cap`` rows of each group.

        >>> Groups.of(np.array([10, 11, 12, 13]), key=np.array([4, 4, 4, 7])).capped(2).rows.tolist()
        [10, 11, 13]
        """
        if cap is None or self.size.max(initial=0) <= cap:
            return self
        size = np.minimum(self.size, cap)
        return Groups(self.rows.take(spans(self.start, size)), self.key, offsets(size)[:-1], size)


class _ImageLabels(NamedTuple):
    """What a federated data set, such as LVIS, says of the classes in each image, as sorted group keys."""

    verified: Ints  # the class is known to be present or absent
    not_exhaustive: Ints  # some of its objects may have no label


class _Job(NamedTuple):
    """What all blocks share. None stands for no restriction."""

    truth: GroundTruth
    detections: Detections
    protocol: Protocol
    overlaps: Overlaps
    roles: Roles
    quantities: Quantities
    image_cap: int | None
    within_class_cap: Bools | None  # (D,)
    outside_the_field: Bools | None  # (D,)
    least_by_class: Floats | None  # (T, K)
    chosen_images: Bools | None  # (I,)
    chosen_classes: Bools | None  # (K,)
    image_labels: _ImageLabels | None


def match_tables(
    truth: GroundTruth,
    detections: Detections,
    protocol: Protocol,
    overlaps: Overlaps | None = None,
    *,
    images: Bools | None = None,
    classes: Bools | None = None,
) -> Matches:
    """Match detections to objects under a protocol, optionally only on the flagged images and classes."""
    overlaps = overlaps or protocol.overlaps(truth, detections)
    roles = roles_of(truth, protocol, overlaps.unmeasurable, overlaps.object_area)
    image_labels = _image_labels(truth, roles.active) if protocol.verified_classes_only else None
    job = _Job(
        truth=truth,
        detections=detections,
        protocol=protocol,
        overlaps=overlaps,
        roles=_only_chosen(roles, truth, images, classes),
        quantities=Quantities(truth, protocol.stratum_limits),
        image_cap=image_cap(truth, protocol, images),
        within_class_cap=_within_class_cap(detections, protocol.max_dets_per_class),
        outside_the_field=outside_the_field(truth, detections, protocol),
        least_by_class=protocol.least_overlaps_of(truth.classes) if protocol.iou_by_class else None,
        chosen_images=images,
        chosen_classes=classes,
        image_labels=image_labels,
    )
    object_cls = np.zeros_like(truth.objects.cls) if protocol.class_agnostic else truth.objects.cls
    image_order = _order_of_labels(truth) if protocol.score_ties == "labels" else None
    return rank_blocks(_match_blocks(job), detections, protocol, object_cls, job.roles, job.image_cap, image_order)


def _order_of_labels(truth: GroundTruth) -> Ints:
    """(I,) the row of each image's first object. Images without any come last."""
    first_row = np.full(len(truth.images), len(truth.objects))
    np.minimum.at(first_row, truth.objects.image, np.arange(len(truth.objects)))
    return first_row


def image_cap(truth: GroundTruth, protocol: Protocol, images: Bools | None = None) -> int | None:
    """The cap on each image's detections: the protocol's, raised if it says so to the most objects in any image.

    Only the flagged ``images`` count. Objects of every class do, since detections of every class use the cap up.
    """
    cap = protocol.max_dets_per_image
    if cap is None or not protocol.raise_image_cap:
        return cap
    object_image = truth.objects.image.compress(roles_of(truth, protocol).active)
    object_counts = np.bincount(object_image, minlength=len(truth.images))
    if images is not None:
        object_counts = object_counts.compress(images)
    return max(cap, int(object_counts.max(initial=0)))


def _group_key(truth: GroundTruth, cls: Ints, image: Ints) -> Ints:
    """One number that sorts by class and then by image."""
    return cls.astype(np.int64) * len(truth.images) + image


def _image_labels(truth: GroundTruth, active: Bools) -> _ImageLabels:
    def sorted_keys(*tables: Ints | None) -> Ints:
        given = [table for table in tables if table is not None]
        image, cls = np.concatenate([np.zeros((0, 2), np.int64), *given]).T
        return np.sort(_group_key(truth, cls, image))

    with_objects = np.column_stack((truth.objects.image, truth.objects.cls))[active]
    # No image was checked for the labels that the ground truth lacks, but they are right in none.
    every_image = np.arange(len(truth.images) * truth.classes.has_other_labels)
    other_labels = np.column_stack((every_image, np.full_like(every_image, len(truth.classes) - 1)))
    verified = sorted_keys(with_objects, truth.present, truth.absent, other_labels)
    return _ImageLabels(verified, sorted_keys(truth.not_exhaustive))


def _only_chosen(roles: Roles, truth: GroundTruth, images: Bools | None, classes: Bools | None) -> Roles:
    """The roles when only the objects of the flagged images and classes take part."""
    for chosen, column in ((images, truth.objects.image), (classes, truth.objects.cls)):
        if chosen is not None:
            active = roles.active & chosen.take(column)
            roles = roles._replace(active=active, counted=roles.counted & active)
    return roles


def _within_class_cap(detections: Detections, cap: int | None) -> Bools | None:
    """(D,) whether each detection is among the best ``cap`` of its class in the whole data set; None if all are."""
    if cap is None:
        return None
    cls = detections.cls + 1  # an unknown class is -1
    if np.bincount(cls).max(initial=0) <= cap:
        return None
    order = _sorted_by(cls, falling_order(detections.score))
    within = np.empty(len(order), np.bool_)
    within[order] = place_in_run(cls.take(order)) < cap
    return within


def _sorted_by(column: Ints, rows: Ints) -> Ints:
    """The rows, stably sorted by their values in a column. No value may be negative."""
    return rows.take(stable_order(column.take(rows)))


def _match_blocks(job: _Job) -> list[Block]:
    """Divide the images into blocks of about equal work, and match each."""
    image_count, object_image = len(job.truth.images), job.truth.objects.image
    detections = ByImage.of(job.detections.image)
    # Objects are fewer and often shuffled, so runs would save nothing.
    object_rows = stable_order(object_image)
    object_counts = np.bincount(object_image, minlength=image_count)
    first_object = offsets(object_counts)

    def match_images(images: slice) -> Block:
        own_objects = object_rows[first_object[images.start] : first_object[images.stop]]
        return _match_block(job, detections.rows(images), own_objects)

    return thread_map(match_images, even_shares(detections.counts(image_count) + object_counts, ROWS_PER_BLOCK))


def _match_block(job: _Job, rows: Ints, object_rows: Ints) -> Block:
    """Match the detections and objects of some images. The rows of both come in order of image."""
    detections, protocol = job.detections, job.protocol
    # The order matters: a detection uses up the cap of its image even if it is dropped afterwards.
    offered = _best_first(job, _on_chosen_images(job, rows))
    admitted = _within_caps(job, offered)
    uncapped = _detection_groups(job, admitted)
    found = uncapped.capped(protocol.caps[-1])

    objects = _object_groups(job, object_rows)
    roles = job.roles.take(objects.rows)
    if protocol.ignored_as_regions:
        objects, roles = _also_as_regions(objects, roles)
    edges = edges_within_groups(job.overlaps, found, objects, roles, protocol)
    in_strata = partial(_edges_in_strata, job, found, roles) if _limits_edges(protocol) else None
    # Open Images counts a group-of box as found only by a score above 0.
    earns_group = detections.score.take(found.rows) > 0 if protocol.group_of == "once" else None
    least = job.least_by_class
    own_least = None if least is None else least.take(job.truth.objects.cls.take(objects.rows), 1)
    tie_keys = partial(_tie_keys, job, found, objects)
    edges, taken, hit = settle(edges, roles, protocol, earns_group, tie_keys, in_strata, own_least)
    return Block(
        rows=found.rows,
        class_sizes=_class_sizes(job, found),
        rank=spans(np.zeros_like(found.size), found.size).astype(np.int32),
        countable=_countable(job, found),
        pairs=Pairs(edges.detection, objects.rows.take(edges.object), edges.overlap, taken, hit),
        capped=(len(offered) - len(admitted)) + (len(uncapped.rows) - len(found.rows)),
    )


def _also_as_regions(objects: Groups, roles: Roles) -> tuple[Groups, Roles]:
    """Each object twice in a row: as itself, and as the region that it is in the strata where it does not count."""
    twice = np.repeat(np.arange(len(objects.rows)), 2)
    counted, region, reusable, active = roles.take(twice)
    counted[:, 1::2], region[1::2], reusable[1::2] = False, True, True
    doubled = Groups(objects.rows.take(twice), objects.key, 2 * objects.start, 2 * objects.size)
    return doubled, Roles(counted, region, reusable, active)


def _limits_edges(protocol: Protocol) -> bool:
    return protocol.ignored_as_regions or protocol.height_margin is not None


def _edges_in_strata(job: _Job, found: Groups, roles: Roles, edges: Edges) -> Bools:
    """(A, E) whether both ends of each edge take part in each stratum."""
    allowed = np.ones((len(roles.counted), len(edges.overlap)), np.bool_)
    if job.protocol.ignored_as_regions:
        original, is_region = np.divmod(edges.object, 2)
        allowed &= roles.counted.take(2 * original, 1) != is_region
    if job.protocol.height_margin is not None:
        allowed &= job.protocol.within_height_margin(job.detections.box[found.rows.take(edges.detection), 3])
    return allowed


def _tie_keys(job: _Job, found: Groups, objects: Groups, edges: Edges) -> list[Anything]:
    """What the two shapes are, not where they stand, so that neither the order of a file nor a swap of them matters."""
    detections, labelled = job.detections, job.truth.objects
    rows, object_rows = found.rows.take(edges.detection), objects.rows.take(edges.object)
    cls, object_cls = detections.cls.take(rows), labelled.cls.take(object_rows)
    shapes = detections.fingerprints(rows) + labelled.fingerprints(object_rows)
    areas = labelled.area.take(object_rows) + job.overlaps.areas_of(detections, rows)
    roles = job.roles.reusable.take(object_rows), areas
    return [cls != object_cls, shapes, *roles, cls, object_cls]


def _on_chosen_images(job: _Job, rows: Ints) -> Ints:
    if job.chosen_images is None:
        return rows
    return rows.compress(job.chosen_images.take(job.detections.image.take(rows)))


def _best_first(job: _Job, rows: Ints) -> Ints:
    """Rows that are in order of image, with each image's sorted by falling score."""
    detections, protocol = job.detections, job.protocol
    if protocol.class_agnostic and protocol.score_ties == "image":  # pycocotools pools one class after another
        rows = rows.take(stable_order(detections.cls.take(rows) + 1))
    if protocol.score_ties == "reversed":
        rows = _sorted_by(detections.image, rows[::-1])
    image, score = detections.image.take(rows), detections.score.take(rows)
    follows_in_order = (image[1:] > image[:-1]) | ((image[1:] == image[:-1]) & (score[1:] <= score[:-1]))
    if follows_in_order.all():  # as most detectors write them
        return rows
    return rows.take(_sorted_by(image - image.min(), falling_order(score)))


def _within_caps(job: _Job, rows: Ints) -> Ints:
    """The rows that pass the cap on their class and then the cap on their image."""
    if job.within_class_cap is not None:
        rows = rows.compress(job.within_class_cap.take(rows))
    if job.image_cap is not None:
        rows = rows.compress(place_in_run(job.detections.image.take(rows)) < job.image_cap)
    return rows


def _detection_groups(job: _Job, rows: Ints) -> Groups:
    """The detections that can be judged, in groups. Rows come by image and falling score, and keep that order."""
    detections, pooled = job.detections, job.protocol.class_agnostic
    rows = _of_chosen_classes(job, rows)
    if job.outside_the_field is not None:
        rows = rows.compress(~job.outside_the_field.take(rows))
    if not pooled:
        rows = _sorted_by(detections.cls, rows)
    if job.image_labels is not None:
        rows = rows.compress(_is_listed(job, rows, job.image_labels.verified))
    if job.protocol.drop_empty_detections:
        rows = rows.compress(_has_area(job, rows))
    image = detections.image.take(rows)
    return Groups.of(rows, image if pooled else _group_key(job.truth, detections.cls.take(rows), image))


def _object_groups(job: _Job, rows: Ints) -> Groups:
    """The objects that take part, in groups. Rows come in order of image."""
    objects = job.truth.objects
    rows = rows.compress(job.roles.active.take(rows))
    rows = _sorted_by(objects.cls, rows)
    if job.protocol.class_agnostic:  # still by class within an image, as pycocotools pools them
        rows = _sorted_by(objects.image, rows)
        return Groups.of(rows, objects.image.take(rows))
    return Groups.of(rows, _group_key(job.truth, objects.cls.take(rows), objects.image.take(rows)))


def _of_chosen_classes(job: _Job, rows: Ints) -> Ints:
    """The rows whose class is known to the ground truth, and chosen."""
    cls = job.detections.cls.take(rows)
    keep = cls >= 0
    if job.chosen_classes is not None:
        keep &= job.chosen_classes.take(cls)
    return rows if keep.all() else rows.compress(keep)


def _is_listed(job: _Job, rows: Ints, sorted_keys: Ints) -> Bools:
    """Whether the class and image of each detection are among the keys. Equal neighbours are looked up once."""
    key = _group_key(job.truth, job.detections.cls.take(rows), job.detections.image.take(rows))
    start, size = runs(key)
    return np.repeat(is_among(key.take(start), sorted_keys), size)


def _has_area(job: _Job, rows: Ints) -> Bools:
    has_area = job.overlaps.areas_of(job.detections, rows) > 0
    if job.protocol.box_arithmetic == "corners":  # there, a box that is reversed on both axes is empty too
        has_area &= job.detections.box[rows, 2] > 0
    return has_area


def _countable(job: _Job, found: Groups) -> Bools:
    """For each stratum, whether each detection is a false positive if it finds no object."""
    area = job.overlaps.areas_of(job.detections, found.rows)
    quantities = job.quantities.of_detections(job.detections, found.rows, area)
    if job.protocol.height_margin is not None and (height := quantities.pop("height", None)) is not None:
        countable = job.protocol.in_strata(quantities) & job.protocol.within_height_margin(height)
    else:
        countable = job.protocol.in_strata(quantities)
    if job.overlaps.excused is not None:
        countable &= ~job.overlaps.excused.take(found.rows)
    if job.image_labels is None:
        return countable
    if job.protocol.class_agnostic:  # a pooled group's key does not tell the class
        return countable & ~_is_listed(job, found.rows, job.image_labels.not_exhaustive)
    return countable & ~np.repeat(is_among(found.key, job.image_labels.not_exhaustive), found.size)


def _class_sizes(job: _Job, found: Groups) -> Ints:
    """(K,) the detections of each class, or (1,) when classes are pooled."""
    if job.protocol.class_agnostic:
        return np.array([len(found.rows)], np.int64)
    cls = found.key // len(job.truth.images)
    return np.bincount(cls, found.size, len(job.truth.classes)).astype(np.int64)


def edges_within_groups(overlaps: Overlaps, found: Groups, objects: Groups, roles: Roles, protocol: Protocol) -> Edges:
    """The pairs that could be matched, as places in ``found.rows`` and ``objects.rows``. ``roles`` follows the latter.

    It computes what this loop would:

        for each group of detections that shares its key with a group of objects:
            for each detection of the one and each object of the other:
                if their overlap reaches the protocol's lowest threshold:
                    add an edge

    With detection keys [3, 5, 8] and object keys [5, 6], only the detections of key 5 are ever measured.
    """
    partner = np.searchsorted(objects.key, found.key)
    partnered = np.flatnonzero(np.append(objects.key, [-1]).take(partner) == found.key)
    size = found.size.take(partnered)
    place = spans(found.start.take(partnered), size)
    lowest = protocol.lowest_overlap
    edges = find_edges(
        detection_group=np.repeat(partner.take(partnered), size),
        object_group=np.repeat(np.arange(len(objects.key)), objects.size),
        region=roles.region,
        pairing=overlaps.pairing(found.rows.take(place), objects.rows, roles.region, lowest),
        lowest=lowest,
    )
    return edges._replace(detection=place.take(edges.detection))
