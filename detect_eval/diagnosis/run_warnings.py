"""What a protocol does with these inputs that the reader of the number should know."""

import numpy as np

from detect_eval.arrays import Anything, Floats, run_starts
from detect_eval.data import Classes, GroundTruth
from detect_eval.errors import counted, listed
from detect_eval.matching import Matches
from detect_eval.protocols import Protocol

_TREATED = {"count": "counts them as ordinary objects", "drop": "leaves them out", "ignore": "treats them as crowds"}


def run_warnings(truth: GroundTruth, protocol: Protocol, matches: Matches) -> list[str]:
    warnings = [*_flags(truth, protocol), _cap(protocol, matches), *_annotation_ids(truth, protocol, matches)]
    if not matches.positives[0].any():
        warnings.append("No object counts under these rules and this choice of classes and images, so AP is undefined.")
    if truth.normalised and len(protocol.ranges) > 1:
        warnings.append(
            f"{truth.source}: image sizes are unknown, so results by object size are undefined. "
            "Give them with --images DIR or --image-sizes FILE."
        )
    if protocol.verified_classes_only and truth.absent is None:
        warnings.append(
            f"{truth.source}: has no image-level labels, so {protocol.name} judges a class only in the images that "
            "hold it, and false positives elsewhere are not counted. For Open Images, give --image-labels FILE."
        )
    elif not protocol.verified_classes_only and truth.absent is not None:
        warnings.append(
            f"{truth.source}: says which classes were checked in each image, but {protocol.name} does not use that, "
            "so detections of unchecked classes count as false positives."
        )
    return [warning for warning in warnings if warning]


def cut_warnings(cut: float | Floats | None, classes: Classes) -> list[str]:
    """A file of cuts may have none for a class, which then keeps all of its detections or none."""
    cuts = np.asarray(0.0 if cut is None else cut)
    return [
        f"There is no score cut for {listed(classes.names[at] for at in np.flatnonzero(cuts == side).tolist())}, "
        f"so P, R and F1 are with every detection {fate} there."
        for side, fate in ((np.inf, "dropped"), (-np.inf, "kept"))
        if cuts.ndim and (cuts == side).any()
    ]


def _flags(truth: GroundTruth, protocol: Protocol) -> list[str]:
    objects = truth.objects
    return [
        f"{truth.source}: {counted(int(flag.sum()), 'object')} marked {mark}; {protocol.name} {_TREATED[treatment]}. "
        f'To honour the flag, set {rule} = "{honoured}" in a config file or use --protocol {home}.'
        for flag, mark, rule, honoured, home in (
            (objects.crowd, "iscrowd", "crowd", "ignore", "coco"),
            (objects.difficult, "difficult", "difficult", "ignore", "dota" if protocol.iou_type == "obb" else "voc12"),
            (objects.group_of, "group-of", "group_of", "once", "openimages"),
            (objects.ignore, "ignore", "ignore_flag", "ignore", "lvis"),
        )
        if flag is not None and (treatment := getattr(protocol, rule)) != honoured and flag.any()
    ]


def _cap(protocol: Protocol, matches: Matches) -> str | None:
    if not matches.capped:
        return None
    caps = [
        f"{cap:,} for each {scope}"
        for cap, scope in (
            (protocol.caps[-1], "image" if protocol.class_agnostic else "image and class"),
            (protocol.max_dets_per_image, "image"),
            (protocol.max_dets_per_class, "class"),
        )
        if cap is not None
    ]
    return (
        f"The cap on detections ({'; '.join(caps)}) cut off {matches.capped:,} of them, which can lower AP and AR. "
        "If images really hold that many objects, raise it with --max-dets."
    )


def _annotation_ids(truth: GroundTruth, protocol: Protocol, matches: Matches) -> list[str]:
    """Where the COCO and LVIS tools would give another number, because they use ids as flags and as keys."""
    if protocol.interpolation != "101-point" or protocol.matching != "free":
        return []
    warnings = []
    ids = np.zeros(0) if truth.objects.ids is None else truth.objects.ids
    zero, repeated = np.flatnonzero(ids == 0), _repeated(ids)
    if len(zero) and np.isin(matches.pairs.object[matches.pairs.hit.any((0, 1))], zero).any():
        warnings.append(
            f"{truth.source}: the object with annotation id 0 was found. pycocotools counts that match as a false "
            "positive, so it reports a slightly lower AP."
        )
    if repeated:
        warnings.append(
            f"{truth.source}: {counted(repeated, 'annotation')} repeat an id. Each is scored as its own object; "
            "pycocotools keeps only the last with each id, so it reports another AP."
        )
    return warnings


def _repeated(ids: Anything) -> int:
    if ids.dtype == object:
        given = [str(value) for value in ids if value is not None]
        return len(given) - len(set(given))
    if not len(ids) or (ids[1:] > ids[:-1]).all():
        return 0
    lowest = int(ids.min())
    is_compact = int(ids.max()) - lowest < 4 * len(ids)
    return len(ids) - int(np.count_nonzero(np.bincount(ids - lowest)) if is_compact else len(run_starts(np.sort(ids))))
