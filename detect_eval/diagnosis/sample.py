"""A sample of objects, each beside the most confident detections of its image, on which readings are tried.

Without scores, shapes are drawn by what they are and not by where they stand, so the order of a file does not matter.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Floats, Ints, falling_order, offsets, row_hashes, run_starts, runs, spans, stable_order
from detect_eval.data import Detections, GroundTruth, Shapes
from detect_eval.geometry import boxes
from detect_eval.matching.blocks import ByImage

HIT_IOU = 0.5
_WELL_FOUND = 0.35  # the share of objects found at IoU 0.75 from which no other reading need be tried
_OBJECTS_PER_IMAGE = 24


class Sample(NamedTuple):
    objects: Ints  # (S,) rows
    detections: Ints  # rows, by image and falling score
    # Each object is paired with every sampled detection of its image.
    pair_object: Ints
    pair_detection: Ints
    first_pair: Ints  # (S,)
    iou: Floats  # of each pair, as the files were read
    has_scores: bool

    def overlaps(self, object_boxes: Floats, detection_boxes: Floats) -> Floats:
        """The IoU of each pair, from xywh boxes of the sampled rows."""
        a, b, d, g = boxes.sides(detection_boxes), boxes.sides(object_boxes), self.pair_detection, self.pair_object
        at = np.flatnonzero((a.left.take(d) < b.right.take(g)) & (b.left.take(g) < a.right.take(d)))  # most lie apart
        a, b, iou = a.take(d.take(at)), b.take(g.take(at)), np.zeros(len(d))
        iou[at] = boxes.overlap_ratio(boxes.intersection(a, b), a.area, b.area)
        return iou

    def best(self, overlaps: Floats) -> Floats:
        """(S,) each object's highest overlap."""
        return np.fmax.reduceat(overlaps, self.first_pair) if len(overlaps) else overlaps

    @property
    def is_well_found(self) -> bool:
        best = self.best(self.iou)
        return bool((best >= 0.75).sum() >= _WELL_FOUND * len(best))

    def covering(self, overlaps: Floats, least: float | Floats = HIT_IOU) -> tuple[Ints, Ints]:
        """The objects that a detection of any class covers and the most confident such one, as sample indices.

        Without scores it is the one that overlaps most. Each object may have its own ``least`` overlap.
        """
        bar = np.broadcast_to(least, len(self.objects)) if self.has_scores else np.fmax(self.best(overlaps), least)
        pairs = np.flatnonzero(overlaps >= bar.take(self.pair_object))
        pairs = pairs.take(run_starts(self.pair_object.take(pairs)))
        return self.pair_object.take(pairs), self.pair_detection.take(pairs)

    def shuffled(self, found: Detections, times: int) -> Iterator["Sample"]:
        """The same objects, each time beside the detections of another of the sampled images."""
        starts, sizes = runs(found.image.take(self.detections))
        own = np.searchsorted(starts, self.pair_detection.take(self.first_pair))
        for turn in range(1, times + 1) if len(starts) > 1 else ():
            # Far apart, since neighbouring frames of a video are alike.
            other = (own + max(turn * len(starts) // (times + 1), 1)) % len(starts)
            count = sizes.take(other)
            pairs = np.repeat(np.arange(len(count)), count), spans(starts.take(other), count), offsets(count)[:-1]
            yield self._replace(pair_object=pairs[0], pair_detection=pairs[1], first_pair=pairs[2], iou=np.zeros(0))


def draw_sample(truth: GroundTruth, found: Detections, pair_budget: int = 16_000) -> Sample:
    """Sample the images that have both objects and detections, the same ones on every run."""
    image_count = len(truth.images)
    predicted, labelled = ByImage.of(found.image), np.bincount(truth.objects.image, minlength=image_count)
    offered = predicted.counts(image_count)
    objects = np.minimum(labelled, _OBJECTS_PER_IMAGE)
    # Past a few detections for each object, hits come by chance.
    detections = np.minimum(offered, 2 * labelled + 8)
    pairs = objects * detections
    images = np.flatnonzero(pairs)
    images = images[:: int(pairs.sum() + offered.take(images).sum()) // pair_budget + 1]
    chosen = np.zeros(image_count, np.bool_)
    chosen[images] = True

    stretches = np.flatnonzero(chosen.take(predicted.image))
    rows = spans(predicted.start.take(stretches), predicted.size.take(stretches))
    object_rows = np.flatnonzero(chosen.take(truth.objects.image))
    if found.has_scores:
        rows = rows.take(falling_order(found.score.take(rows)))
    else:
        rows, object_rows = by_content(found, rows), by_content(truth.objects, object_rows)

    def first_of_each_image(rows: Ints, image: Ints, sizes: Ints, kept: Ints) -> Ints:
        by_image = rows.take(stable_order(image.take(rows)))
        return by_image.take(spans(offsets(sizes[images])[:-1], kept[images]))

    first = np.repeat(offsets(detections[images])[:-1], objects[images])
    count = np.repeat(detections[images], objects[images])
    sample = Sample(
        first_of_each_image(object_rows, truth.objects.image, labelled, objects),
        first_of_each_image(rows, found.image, offered, detections),
        np.repeat(np.arange(len(count)), count),
        spans(first, count),
        offsets(count)[:-1],
        np.zeros(0),
        found.has_scores,
    )
    iou = sample.overlaps(truth.objects.box.take(sample.objects, 0), found.box.take(sample.detections, 0))
    return sample._replace(iou=iou)


def by_content(shapes: Shapes, rows: Ints) -> Ints:
    """The rows in an order that is as good as random, and the same however the file is ordered."""
    return rows.take(np.argsort(row_hashes([*shapes.box.take(rows, 0).T, shapes.cls.take(rows)])))


def fit(best: Floats) -> float:
    """From each object's best overlap: roughly the recall, averaged over the thresholds from 0.5 up."""
    return float(np.fmax(best - (HIT_IOU - 0.05), 0).sum() / max(len(best), 1))


def fit_of(truth: GroundTruth, found: Detections) -> float:
    """Over all objects. A reading that piles every detection on one image must not win by doing well there."""
    sample = draw_sample(truth, found)
    covered = np.count_nonzero(found.on_images(len(truth.images)).take(truth.objects.image))
    return fit(sample.best(sample.iou)) * covered / max(len(truth.objects), 1)


class Evidence(NamedTuple):
    """How another reading fares against the present one on the sampled objects."""

    wins: int  # objects that it fits better
    losses: int  # objects that it fits worse
    present: int  # objects that the present reading fits
    objects: int

    @classmethod
    def of_overlaps(cls, present: Floats, other: Floats) -> "Evidence":
        """From each object's best overlap under both readings."""
        hit = np.fmax(other, present) >= HIT_IOU
        wins, losses = (int((hit & (a > b + 0.02)).sum()) for a, b in ((other, present), (present, other)))
        return cls(wins, losses, int((present >= HIT_IOU).sum()), len(present))

    @property
    def is_plentiful(self) -> bool:
        return self.wins >= 8 + 3 * self.losses

    @property
    def significant(self) -> bool:
        """Too one-sided for chance: many wins and few losses, or in a tiny file nearly everything against nothing."""
        return self.is_plentiful or (self.wins >= max(4, 0.8 * self.objects) and not self.present)

    @property
    def suggestive(self) -> bool:
        return self.wins >= max(8, 2 * self.losses) or (self.wins >= max(2, 0.5 * self.objects) and not self.present)
