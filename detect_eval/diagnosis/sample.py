"""A sample of objects, each beside the most confident detections of its image, on which readings are tried."""

from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Floats, Ints, falling_order, offsets, run_starts, spans, stable_order
from detect_eval.data import Detections, GroundTruth
from detect_eval.geometry import boxes
from detect_eval.matching.blocks import ByImage

HIT_IOU = 0.5
_OBJECTS_PER_IMAGE = 24
_DETECTIONS_PER_IMAGE = 500


class Sample(NamedTuple):
    objects: Ints  # (S,) rows
    detections: Ints  # rows, by image and falling score
    # Each object is paired with every sampled detection of its image.
    pair_object: Ints
    pair_detection: Ints
    first_pair: Ints  # (S,)

    def overlaps(self, object_boxes: Floats, detection_boxes: Floats) -> Floats:
        """The IoU of each pair, from xywh boxes of the sampled rows."""
        a, b = boxes.sides(detection_boxes).take(self.pair_detection), boxes.sides(object_boxes).take(self.pair_object)
        return boxes.overlap_ratio(boxes.intersection(a, b), a.area, b.area)

    def best(self, overlaps: Floats) -> Floats:
        """(S,) each object's highest overlap."""
        return np.fmax.reduceat(overlaps, self.first_pair)

    def covering(self, overlaps: Floats, least: float = HIT_IOU) -> tuple[Ints, Ints]:
        """The objects that a detection of any class covers and the most confident such one, as sample indices."""
        pairs = np.flatnonzero(overlaps >= least)
        pairs = pairs.take(run_starts(self.pair_object.take(pairs)))
        return self.pair_object.take(pairs), self.pair_detection.take(pairs)


def draw_sample(truth: GroundTruth, found: Detections, pair_budget: int) -> Sample:
    """Sample the images that have both objects and detections, the same ones on every run."""
    image_count = len(truth.images)
    predicted, labelled = ByImage.of(found.image), np.bincount(truth.objects.image, minlength=image_count)
    offered = predicted.counts(image_count)
    objects = np.minimum(labelled, _OBJECTS_PER_IMAGE)
    # Past a few detections for each object, hits come by chance.
    detections = np.minimum(np.minimum(offered, 2 * labelled + 8), _DETECTIONS_PER_IMAGE)
    pairs = objects * detections
    images = np.flatnonzero(pairs)
    images = images[:: int(pairs.sum() + offered.take(images).sum()) // pair_budget + 1]
    chosen = np.zeros(image_count, np.bool_)
    chosen[images] = True

    stretches = np.flatnonzero(chosen.take(predicted.image))
    rows = spans(predicted.start.take(stretches), predicted.size.take(stretches))
    rows = rows.take(falling_order(found.score.take(rows)))
    object_rows = np.flatnonzero(chosen.take(truth.objects.image))

    def first_of_each_image(rows: Ints, image: Ints, sizes: Ints, kept: Ints) -> Ints:
        by_image = rows.take(stable_order(image.take(rows)))
        return by_image.take(spans(offsets(sizes[images])[:-1], kept[images]))

    first = np.repeat(offsets(detections[images])[:-1], objects[images])
    count = np.repeat(detections[images], objects[images])
    return Sample(
        first_of_each_image(object_rows, truth.objects.image, labelled, objects),
        first_of_each_image(rows, found.image, offered, detections),
        np.repeat(np.arange(len(count)), count),
        spans(first, count),
        offsets(count)[:-1],
    )


class Evidence(NamedTuple):
    """How another reading fares against the present one on the sampled objects."""

    wins: int  # objects that it fits better
    losses: int  # objects that it fits worse
    present: int  # objects that the present reading fits
    objects: int
    backed: bool = False  # the image sizes speak for it too

    @property
    def gain(self) -> int:
        return self.wins - self.losses

    @property
    def one_sided(self) -> bool:
        return self.wins >= max(2, 2.5 * self.losses)

    @property
    def decisive(self) -> bool:
        """Too one-sided for chance: many wins and few losses, or in a tiny file nearly everything against nothing."""
        if self.wins >= 8:
            return self.wins >= (2 * self.losses if self.backed else 8 + 4 * self.losses)
        return self.wins >= max(4, 0.8 * self.objects) and not self.present

    @property
    def suggestive(self) -> bool:
        return self.decisive or (self.wins >= max(2, 0.5 * self.objects) and not self.present)
