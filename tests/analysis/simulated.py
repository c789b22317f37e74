"""A population of images and detectors to draw from, built as tables so that hundreds of draws are quick."""

import numpy as np

import detect_eval
from detect_eval.data import Classes, Detections, GroundTruth, Images, Objects

RULES = {"iou_thresholds": [0.5, 0.75], "area_ranges": {}, "max_dets": [100]}


def _boxes(place, shift=0):
    return np.column_stack(np.broadcast_arrays(100.0 * place + shift, 0, 50, 50))


def draw(random, images=100, classes=3, skill=(1.0,), frames=1, objects_per_image=3, **rules):
    """A result for each skill on the same fresh images. Class sizes fall off as 1 / rank.

    Each model finds some videos harder than others, and a video has ``frames`` images.
    """
    image = np.repeat(np.arange(images), random.poisson(objects_per_image, images))
    share = 1 / np.arange(1, classes + 1)
    cls, place = random.choice(classes, len(image), p=share / share.sum()), np.arange(len(image))
    video = np.arange(images) // frames
    truth = GroundTruth(
        images=Images(list(range(images)), [""] * images, np.full((images, 2), np.nan), {"video": video.tolist()}),
        classes=Classes(list(range(classes)), [f"class {k}" for k in range(classes)]),
        objects=Objects(image=image, cls=cls, box=_boxes(place), area=np.full(len(image), 2500.0)),
    )
    ease, results = random.normal(size=len(image)), []
    for level in skill:
        strength = level + ease + random.normal(size=len(image)) + random.normal(size=images)[video[image]]
        found, false = np.flatnonzero(strength > -0.5), random.poisson(objects_per_image * images)
        detections = Detections(
            image=np.r_[image[found], random.integers(images, size=false)],
            cls=np.r_[cls[found], random.choice(classes, false, p=share / share.sum())],
            box=np.r_[_boxes(place[found], random.normal(0, 7, len(found))), _boxes(np.full(false, -5))],
            score=1 / (1 + np.exp(-np.r_[strength[found], random.normal(-0.5, 1, false)])),
        )
        results.append(detect_eval.evaluate(truth, detections, **RULES | rules))
    return results
