"""The rules that are settled before any matching: which classes and images are scored, and which runs are refused.

Shapes: I images, K classes.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from detect_eval.arrays import Bools
from detect_eval.data import SCENE_FIELD, Detections, GroundTruth
from detect_eval.errors import InputError, Notice, Option, UsageError, counted, listed, quoted
from detect_eval.io.names import find_images
from detect_eval.io.splits import in_scenes_of
from detect_eval.protocols import Protocol


def scored_classes(truth: GroundTruth, chosen: Bools | None, protocol: Protocol) -> Bools | None:
    """(K,) the chosen classes or else, if the ground truth has any, those of the rule. None means all."""
    if chosen is None:
        scored = truth.classes.among(protocol.scored_classes) if protocol.scored_classes else None
        if scored is None or not scored.any():
            return None
        scored[-1] |= truth.classes.has_other_labels
        return scored
    for neighbour, name in protocol.neighbour_classes.items():
        if (chosen & truth.classes.among([neighbour])).any() and truth.classes.among([name]).any():
            raise UsageError(
                f"The {protocol.name} protocol takes each {quoted(neighbour)} as an ignored {quoted(name)}. "
                "To score that class, set neighbour_classes = {} in a config file."
            )
    return chosen


def unscored_warnings(truth: GroundTruth, found: Detections, protocol: Protocol) -> list[str]:
    """What the rule ``scored_classes`` leaves out. A benchmark's own labels of other classes are no surprise."""
    if (scored := scored_classes(truth, None, protocol)) is None:
        return []
    is_labelled = np.full(len(truth.objects), True) if truth.objects.crowd is None else ~truth.objects.crowd
    objects = int((~scored.take(truth.objects.cls) & is_labelled).sum())
    detections = int((~scored.take(found.cls[found.cls >= 0])).sum())
    if not (detections or (objects and not protocol.name.startswith(truth.account.format))):
        return []
    cause = (
        f"{protocol.name} scores only {listed(protocol.scored_classes)}, so {counted(objects, 'object')} and "
        f"{counted(detections, 'detection')} of other classes take no part. To score them, use "
    )
    return [Notice(cause, Option("classes"), ".", code="left-out")]


def with_neighbours(truth: GroundTruth, protocol: Protocol) -> GroundTruth:
    """With each object of a neighbouring class as an ignored object of the class that it resembles."""
    classes, objects = truth.classes, truth.objects
    if not protocol.neighbour_classes or objects.neighbour is not None:
        return truth
    resembled = np.full(len(classes), -1)
    for neighbour, name in protocol.neighbour_classes.items():
        if (is_named := classes.among([name])).any():
            resembled[classes.among([neighbour])] = is_named.argmax()
    cls = resembled.take(objects.cls)
    is_neighbour = cls >= 0
    if objects.crowd is not None:  # every class has its own copy of a region already
        is_neighbour &= ~objects.crowd
    cls = np.where(is_neighbour, cls, objects.cls).astype(objects.cls.dtype)
    return replace(truth, objects=replace(objects, cls=cls, neighbour=is_neighbour))


def touched_scenes(truth: GroundTruth, runs: Sequence[Detections]) -> Bools | None:
    """(I,) the images of the scenes that any of the runs has something for. None means all."""
    if SCENE_FIELD not in truth.images.fields:
        return None
    chosen = in_scenes_of(truth, np.asarray(np.any([_mentioned(truth, found) for found in runs], 0)))
    return None if chosen.all() else chosen


def require_admissible(truth: GroundTruth, found: Detections, protocol: Protocol, images: Bools | None) -> None:
    """Raise where the benchmark's own tool would give no number."""
    chosen = np.ones(len(truth.images), np.bool_) if images is None else images
    if protocol.unlisted_images == "refuse" and found.account.listed_images is not None:
        _require_every_image(truth, found, chosen)
    if protocol.past_image_cap == "refuse" and (cap := protocol.max_dets_per_image):
        counts = np.bincount(found.image, minlength=len(chosen)) * chosen
        if len(crowded := np.flatnonzero(counts > cap)):
            raise InputError(
                f"{found.source}: {quoted(truth.images.title(crowded[0]))} has {counts[crowded[0]]:,} detections, and "
                f"{protocol.name} allows {cap:,}. That goes for {counted(len(crowded), 'image')}.\n"
                f"Export the best {cap:,} of each, or lift the limit with ",
                Option("max_dets", "none"),
                ".",
                code="too-many-detections",
            )


def _require_every_image(truth: GroundTruth, found: Detections, chosen: Bools) -> None:
    if len(missing := np.flatnonzero(chosen & ~_mentioned(truth, found))):
        raise InputError(
            f"{found.source}: has no file or entry for {len(missing):,} of the {counted(int(chosen.sum()), 'image')} "
            f"to score ({listed(map(truth.images.title, missing.tolist()), 3)}).\n"
            "Write an empty one where the model found nothing. If the run is of a part of the set, score that with ",
            Option("images"),
            ".",
            code="missing-images",
        )


def _mentioned(truth: GroundTruth, found: Detections) -> Bools:
    """(I,) the images that have a detection, or an empty file or entry."""
    mentioned = found.on_images(len(truth.images))
    index = find_images(found.account.listed_images or [], truth.images)
    mentioned[index[index >= 0]] = True
    return mentioned
