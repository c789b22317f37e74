"""What a protocol does with these inputs that the reader of the number should know."""

import numpy as np

from detect_eval.arrays import Anything, Floats, run_starts
from detect_eval.data import Classes, Detections, GroundTruth
from detect_eval.diagnosis.label_faults import LABEL_FAULTS, fault_warnings
from detect_eval.diagnosis.nets import CHANCE
from detect_eval.errors import GIVE_SIZES, Notice, Option, Part, code_of, counted, listed, suggestion
from detect_eval.matching import Matches
from detect_eval.matching.greedy import strata_by_size
from detect_eval.metrics import summary_named
from detect_eval.presets import PRESETS
from detect_eval.protocols import Protocol

_TREATED = {"count": "counts them as ordinary objects", "drop": "leaves them out", "ignore": "treats them as crowds"}


def input_warnings(truth: GroundTruth, found: Detections, protocol: Protocol, ap: float) -> list[str]:
    """The warnings that came with the tables, as far as they hold for the geometry that was scored."""
    warnings = [*truth.warnings, *found.warnings]
    codes = set(map(code_of, warnings))
    if LABEL_FAULTS in codes and codes & {"misread", "boxes-past-the-edge"}:  # these say why boxes leave the image
        warnings = [
            *fault_warnings(truth, with_outside=False),
            *(own for own in warnings if code_of(own) != LABEL_FAULTS),
        ]
    if protocol.geometry.column != "box":  # chance is judged on boxes, which may be mere stand-ins beside other shapes
        return [warning for warning in warnings if code_of(warning) != CHANCE or not ap > 0.1]
    held = sorted(found.account.shapes)
    if held == ["cuboid"]:
        cause = f"{found.source}: holds only 3-D boxes, so the bounds of their footprints were scored. See also "
        warnings.append(Notice(cause, Option("iou_type", "bev"), ".", code="scored-as-boxes"))
    elif found.account.detections and "box" not in held and truth.account.shapes.isdisjoint(held):
        cause = (
            f"{found.source}: holds no boxes and {truth.source} nothing else, so the bounds of its shapes were scored."
        )
        warnings.append(Notice(cause, code="scored-as-boxes"))
    return warnings


def run_warnings(truth: GroundTruth, protocol: Protocol, matches: Matches) -> list[str]:
    """Those that need no second evaluation."""
    warnings = [*_flags(truth, protocol), *_annotation_ids(truth, protocol, matches), *_rules_by_class(truth, protocol)]
    if not matches.positives[0].any():
        metric = summary_named(protocol.summary).headline
        cause = f"No object counts under these rules and this choice of classes and images, so {metric} is undefined."
        warnings.append(Notice(cause, code="no-objects"))
    if truth.normalised and strata_by_size(protocol).any():
        cause = f"{truth.source}: image sizes are unknown, so results by object size are undefined. "
        warnings.append(Notice(cause, *GIVE_SIZES, code="no-image-sizes"))
    if protocol.verified_classes_only and truth.absent is None:
        cause = (
            f"{truth.source}: has no image-level labels, so {protocol.name} judges a class only in the images that "
            "hold it, and false positives elsewhere are not counted. For Open Images, give "
        )
        warnings.append(Notice(cause, Option("image_labels"), ".", code="no-image-labels"))
    elif not protocol.verified_classes_only and truth.absent is not None:
        cause = (
            f"{truth.source}: says which classes were checked in each image, but {protocol.name} does not use that, "
            "so detections of unchecked classes count as false positives."
        )
        warnings.append(Notice(cause, code="image-labels-not-used"))
    return warnings


def score_threshold_warnings(stated: float | Floats | None, classes: Classes) -> list[str]:
    """A file of score thresholds may have none for a class, which then keeps all of its detections or none."""
    warnings: list[str] = []
    for side, fate in ((np.inf, "dropped"), (-np.inf, "kept")) if isinstance(stated, np.ndarray) else ():
        if names := [classes.names[at] for at in np.flatnonzero(stated == side).tolist()]:
            cause = f"There is no score threshold for {listed(names)}, so P, R and F1 are with every detection"
            cause += f" {fate} there."
            warnings.append(Notice(cause, code="no-score-threshold"))
    return warnings


def high_threshold_warnings(stated: float | Floats | None, found: Detections) -> list[str]:
    """As when a percentage is given for scores that are fractions."""
    if not isinstance(stated, float) or not len(found) or stated <= (highest := found.score.max()):
        return []
    cause = f" is above every score (the highest is {highest:.4g}), so P, R and F1 are of no detections."
    return [Notice(Option("score_threshold", stated), cause, code="high-score-threshold")]


def _rules_by_class(truth: GroundTruth, protocol: Protocol) -> list[str]:
    """A misspelt name would leave its class under the general rule. A preset's own names may well be absent."""
    known = {str(label).casefold() for label in (*truth.classes.names, *truth.classes.ids)}
    warnings: list[str] = []
    for rule in ("iou_by_class", "class_ranges", "neighbour_classes", "scored_classes", "drop_in_racks"):
        usual = {
            name
            for preset in PRESETS.values()
            if protocol.name.startswith(preset.name)
            for name in getattr(preset, rule)
        }
        if unknown := [name for name in getattr(protocol, rule) if name.casefold() not in known and name not in usual]:
            cause = f"{truth.source}: has no class {listed(unknown)}, which the rule {rule} names. "
            warnings.append(Notice(cause, suggestion(unknown[0], truth.classes.names), code="unknown-rule-class"))
    return warnings


def _flags(truth: GroundTruth, protocol: Protocol) -> list[str]:
    objects, is_rotated = truth.objects, protocol.geometry.column == "corners"
    return [
        Notice(
            f"{truth.source}: {counted(int(flag.sum()), 'object')} marked {mark}; {protocol.name} "
            f'{_TREATED[treatment]}. To honour the flag, set {rule} = "{honoured}" in a config file or use ',
            Option("protocol", home),
            ".",
            code="flag-not-honoured",
        )
        for flag, mark, rule, honoured, home in (
            (objects.crowd, "iscrowd", "crowd", "ignore", "coco"),
            (objects.difficult, "difficult", "difficult", "ignore", "dota" if is_rotated else "voc12"),
            (objects.group_of, "group-of", "group_of", "once", "openimages"),
            (objects.ignore, "ignore", "ignore_flag", "ignore", "lvis"),
        )
        if flag is not None and (treatment := getattr(protocol, rule)) != honoured and flag.any()
    ]


def without_caps(protocol: Protocol) -> Protocol:
    return protocol.changed(max_dets=(), max_dets_per_image=None, max_dets_per_class=None, area_ranges={}, strata={})


def cap_warning(protocol: Protocol, capped: int, image_cap: int | None, ap: float, uncapped_ap: float) -> list[str]:
    caps = [
        f"{cap:,} for each {scope}"
        for cap, scope in (
            (protocol.caps[-1], "image" if protocol.class_agnostic else "image and class"),
            (image_cap, "image"),
            (protocol.max_dets_per_class, "class"),
        )
        if cap is not None
    ]
    cause = f"The cap on detections ({'; '.join(caps)}) cut off {capped:,} of them. Without it"
    fix = " If images really hold that many objects, raise it with ", Option("max_dets"), "."
    return _if_ap_changes(cause, ap, uncapped_ap, *fix, code="capped")


def repeat_warning(source: str, repeats: int, ap: float, ap_without: float) -> list[str]:
    cause = (
        f"{source}: has {counted(repeats, 'duplicate detection')} (same image, class, shape and score as another), "
        "as when a multi-GPU sampler pads its last batch. Without them"
    )
    return _if_ap_changes(cause, ap, ap_without, code="duplicate-detections")


def _if_ap_changes(cause: str, ap: float, other: float, *fix: Part, code: str) -> list[str]:
    """A warning with as many digits as show the change; none if there is no change to show."""
    digits = next((digits for digits in range(3, 7) if f"{ap:.{digits}f}" != f"{other:.{digits}f}"), None)
    if digits is None or not abs(ap - other) > 1e-9:
        return []
    return [Notice(f"{cause}, AP is {other:.{digits}f} instead of {ap:.{digits}f}.", *fix, code=code)]


def _annotation_ids(truth: GroundTruth, protocol: Protocol, matches: Matches) -> list[str]:
    """Where the COCO and LVIS tools would give another number, because they use ids as flags and as keys."""
    if (
        protocol.geometry.from_above
        or protocol.interpolation != "101-point"
        or protocol.matching != "free"
        or protocol.match_order != "score"
    ):
        return []
    warnings: list[str] = []
    ids = np.zeros(0) if truth.objects.ids is None else truth.objects.ids
    zero, repeated = np.flatnonzero(ids == 0), _repeated(ids)
    if len(zero) and np.isin(matches.pairs.object[matches.pairs.hit.any((0, 1))], zero).any():
        cause = (
            f"{truth.source}: the object with annotation id 0 was found. pycocotools counts that match as a false "
            "positive, so it reports a slightly lower AP."
        )
        warnings.append(Notice(cause, code="annotation-id-zero"))
    if repeated:
        cause = (
            f"{truth.source}: {counted(repeated, 'annotation')} repeat an id. Each is scored as its own object; "
            "pycocotools keeps only the last with each id, so it reports another AP."
        )
        warnings.append(Notice(cause, code="repeated-annotation-ids"))
    return warnings


def _repeated(ids: Anything) -> int:
    if ids.dtype == object:
        given = [str(value) for value in ids if value is not None]
        return len(given) - len(set(given))
    if not len(ids) or (ids[1:] > ids[:-1]).all():
        return 0
    return len(ids) - len(run_starts(np.sort(ids)))
