"""The rules that are settled before any matching: which classes and images are scored, and which runs are refused.

Shapes: I images, K classes.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from detect_eval.arrays import Bools
from detect_eval.data import SCENE_FIELD, Detections, GroundTruth
from detect_eval.errors import InputError, Option, UsageError, counted, listed, quoted
from detect_eval.io.names import find_images
from detect_eval.io.splits import in_scenes_of
from detect_eval.protocols import Protocol


def scored_classes(truth: GroundTruth, chosen: Bools | None, protocol: Protocol) -> Bools | None:
    """(K,) the chosen classes or, without a choice, those of the rule ``scored_classes``. None means all."""
    if not protocol.scored_classes:
        return chosen
    scored = truth.classes.among(protocol.scored_classes)
    scored[-1] |= truth.classes.has_other_labels
    wanted = np.ones(len(scored), np.bool_) if chosen is None else chosen
    if not scored.any() or (chosen is not None and (chosen & ~scored).any()):
        others = [truth.classes.names[at] for at in np.flatnonzero(wanted & ~scored).tolist()]
        raise UsageError(
            f"The {protocol.name} protocol scores only {listed(protocol.scored_classes)}, and not {listed(others)}. "
            "To score every class, set scored_classes = [] in a config file, or use ",
            Option("protocol", "coco"),
            ".",
        )
    return scored & wanted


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
    mentioned = np.bincount(found.image, minlength=len(truth.images)) > 0
    index = find_images(found.account.listed_images or [], truth.images)
    mentioned[index[index >= 0]] = True
    return mentioned
