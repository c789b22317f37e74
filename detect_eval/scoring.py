"""From what a caller asks for to a result: the protocol, the choice of classes and images, and the engine."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from detect_eval.admission import require_admissible, scored_classes, unscored_warnings, with_neighbours
from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.data import Classes, Detections, GroundTruth, Label
from detect_eval.defaults import geometry_beside_boxes, geometry_of, own_benchmark
from detect_eval.diagnosis.label_faults import LABEL_FAULTS, fault_warnings
from detect_eval.diagnosis.nets import check_shapes_in_boxes
from detect_eval.diagnosis.run_warnings import (
    high_threshold_warnings,
    input_warnings,
    run_warnings,
    score_threshold_warnings,
)
from detect_eval.errors import UsageError, code_of, counted, listed, quoted, require_type, suggestion
from detect_eval.geometry import IouType
from detect_eval.geometry.entry import Overlaps, row_notices
from detect_eval.input_options import INPUT_OPTIONS
from detect_eval.io.class_maps import find_classes
from detect_eval.io.names import find_images
from detect_eval.io.splits import several_splits
from detect_eval.loading import Purpose
from detect_eval.matching import match_tables
from detect_eval.metrics import summary_named
from detect_eval.options import PathLike, ScoreThreshold
from detect_eval.presets import preset
from detect_eval.protocols import Protocol
from detect_eval.results import Result
from detect_eval.scoreless import in_other_labels, with_other_labels, without_scores

ProtocolLike = Protocol | PathLike | None

_CLEANED_AWAY = (LABEL_FAULTS, "labels-without-pictures")  # warnings that ``clean_labels`` makes moot


class Request:
    """The protocols that were asked for. What they leave open, the ground truth and the detections decide."""

    def __init__(self, protocols: Sequence[ProtocolLike], iou_type: IouType | None, rules: Mapping[str, Any]) -> None:
        self._given, self._rules = protocols, rules
        self._stated = [resolve_protocol(protocol, iou_type, rules) for protocol in protocols]
        self._geometries = [iou_type or _stated_geometry(protocol) for protocol in protocols]
        self._scores_beside = self._geometries == [None] and self._stated[0].score_beside_boxes

    def purpose(self) -> Purpose:
        geometries = set(self._geometries)
        return Purpose(
            iou_type=self._geometries[0] if len(geometries) == 1 else None,
            keeps_every_geometry=len(geometries) > 1 or self._scores_beside,
            cleans_labels=all(protocol.clean_labels for protocol in self._stated),
            protocol_for=lambda truth, found: self.protocols(truth, found)[0],
        )

    def protocols(self, truth: GroundTruth, found: Sequence[Detections]) -> list[Protocol]:
        protocols = []
        for given, stated, geometry in zip(self._given, self._stated, self._geometries, strict=True):
            usual = stated if given else preset(truth.benchmark or "coco")
            geometry = geometry or geometry_of(truth, found, usual.iou_type)
            benchmark = own_benchmark(truth, geometry)
            is_settled = (given or not benchmark) and geometry == stated.iou_type
            protocols.append(stated if is_settled else resolve_protocol(given or benchmark, geometry, self._rules))
        return protocols

    def beside_boxes(self, truth: GroundTruth, found: Sequence[Detections]) -> IouType | None:
        """The geometry that gets a second result, after that of the boxes."""
        return geometry_beside_boxes(truth, found) if self._scores_beside else None


def _stated_geometry(protocol: ProtocolLike) -> IouType | None:
    """A preset's name leaves the geometry open, and so may a config file."""
    if isinstance(protocol, Protocol):
        return protocol.iou_type
    if not os.fspath(protocol or "").lower().endswith(".toml"):
        return None
    from detect_eval.io.config import read_toml

    return read_toml(os.fspath(protocol or "")).get("iou_type")


def require_every_split(truth: GroundTruth, has_detections: Bools) -> None:
    """Where one file holds several splits and none was chosen, the detections must be for all of them."""
    split_of = truth.account.split_of_image or {}
    labelled = np.unique(truth.objects.image).tolist()
    every = {split_of.get(truth.images.ids[image], "") for image in labelled}
    covered = {split_of.get(truth.images.ids[image], "") for image in np.flatnonzero(has_detections).tolist()}
    if covered and not every <= covered:
        raise several_splits(truth.source, every | covered)


def split_options(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options that say how to read the files, and those that change rules."""
    known = [*INPUT_OPTIONS, *Protocol.__struct_fields__]
    for name in options.keys() - known:
        raise UsageError(f"There is no option {name!r}. {suggestion(name, known)}")
    reading = {name: value for name, value in options.items() if name in INPUT_OPTIONS}
    return reading, {name: value for name, value in options.items() if name not in reading}


def resolve_protocol(protocol: ProtocolLike, iou_type: IouType | None, rules: Mapping[str, Any]) -> Protocol:
    """A preset, a config file or a value, with some rules changed; the name then says that it is modified."""
    require_type("protocol", protocol, Protocol | str | os.PathLike | None, "a preset's name, a path or a Protocol")
    if isinstance(protocol, Protocol):
        base = protocol.changed(iou_type)
    elif os.fspath(protocol or "").lower().endswith(".toml"):
        from detect_eval.io.config import read_protocol

        base = read_protocol(os.fspath(protocol or ""), iou_type)
    else:
        base = preset(os.fspath(protocol or "coco"), iou_type)
    if "max_dets" in rules:  # whoever states the caps means those alone
        rules = {"max_dets_per_image": None, "max_dets_per_class": None, **rules}
    changed = base.changed(**rules) if rules else base
    if changed == base or "name" in rules or base.name.endswith("(modified)"):
        return changed
    return changed.changed(name=f"{base.name} (modified)")


def choose(
    truth: GroundTruth, classes: Iterable[Label] | None, images: Iterable[Label] | None
) -> tuple[Bools | None, Bools | None]:
    """Flags for the chosen classes and images; None where there is no choice."""

    def flags(labels: Any, find: Any, catalogue: Any, noun: str) -> Bools | None:
        if labels is None:
            return None
        labels = labels.tolist() if hasattr(labels, "tolist") else labels
        require_type(noun, labels, Iterable | int, "a list of names or ids")
        labels = [labels] if isinstance(labels, str | int) else list(labels)
        for label in labels:
            require_type(f"Each of the {noun}", label, str | Real | os.PathLike, "a name or an id")
        if not labels:
            raise UsageError(f"The list of {noun} to score is empty. Leave it out to score them all.")
        index: Ints = find(labels, catalogue)
        if missing := [label for label, at in zip(labels, index.tolist(), strict=True) if at < 0]:
            hint = suggestion(str(missing[0]), catalogue.names[:5000]) if any(catalogue.names) else ""
            raise UsageError(f"{listed(missing)}: not among the {noun} of {truth.source}. {hint}")
        return np.bincount(index, minlength=len(catalogue)) > 0

    return flags(classes, find_classes, truth.classes, "classes"), flags(images, find_images, truth.images, "images")


def score_tables(
    truth: GroundTruth,
    detections: Detections,
    protocol: Protocol,
    classes: Bools | None = None,
    images: Bools | None = None,
    *,
    score_threshold: ScoreThreshold = None,
    overlaps: Overlaps | None = None,
) -> Result:
    """Evaluate loaded tables, optionally only on the flagged classes and images, or with other ``overlaps``."""
    catalogue = protocol.catalogue(truth)
    stated_threshold = resolve_score_threshold(score_threshold, catalogue)
    truth, images = cleaned(truth, images, protocol)
    left_out = unscored_warnings(truth, detections, protocol) if classes is None else []
    classes = scored_classes(truth, classes, protocol)
    require_admissible(truth, detections, protocol, images)
    asked, needs_scores = protocol, summary_named(protocol.summary).needs_scores
    if not (detections.has_scores and needs_scores and protocol.match_order == "score"):
        protocol = protocol.without_scores() if needs_scores else protocol.without_scores(protocol.summary)
        detections, stated_threshold = without_scores(detections, stated_threshold), None
        if detections.cls.min(initial=0) < 0:
            truth, classes = with_other_labels(truth, classes)
            detections = in_other_labels(detections, truth)

    overlaps = overlaps or protocol.overlaps(truth, detections)
    matches = match_tables(truth, detections, protocol, overlaps, images=images, classes=classes)
    summary = summary_named(protocol.summary)(
        truth=truth,
        detections=detections,
        protocol=protocol,
        overlaps=overlaps,
        matches=matches,
        chosen_images=images,
        chosen_classes=classes,
    )
    metrics = summary.metrics()
    quality = metrics["AP" if summary.lower_is_better(summary.headline) else summary.headline]
    return Result(
        metrics=metrics,
        protocol=protocol,
        notices=[
            *input_warnings(truth, detections, protocol, quality),
            *row_notices(overlaps.warnings, truth, detections),
            *check_shapes_in_boxes(truth, detections, protocol.geometry, quality),
            *run_warnings(truth, protocol, matches),
            *summary.warnings(),
            *left_out,
            *score_threshold_warnings(stated_threshold, catalogue),
            *high_threshold_warnings(stated_threshold, detections),
            *summary.notices(),
        ],
        truth=truth,
        detections=detections,
        overlaps=overlaps,
        matches=matches,
        summary=summary,
        chosen_images=images,
        chosen_classes=classes,
        stated_threshold=stated_threshold,
        asked_protocol=None if protocol is asked else asked,
    )


def cleaned(truth: GroundTruth, images: Bools | None, protocol: Protocol) -> tuple[GroundTruth, Bools | None]:
    """The labels as a protocol takes them.

    Under ``clean_labels`` that is as Ultralytics' loader: without repeated labels, and the images that it cannot load.
    """
    truth = with_neighbours(truth, protocol)
    if not protocol.clean_labels:
        return truth, images
    repeats, notes = truth.objects.repeated_rows(), list(truth.account.notes)
    if len(repeats):
        notes.append(f"{counted(len(repeats), 'repeated label')} counted once")
    if truth.unloadable is not None:
        images = ~truth.unloadable if images is None else images & ~truth.unloadable
        notes.append(f"left out {counted(int(truth.unloadable.sum()), 'image')} that Ultralytics does not load")
    if "imgsz" in protocol.geometry.rules:
        from detect_eval.geometry.letterbox import assumptions

        notes += assumptions(truth, protocol.overlap_rules)
    account = replace(truth.account, notes=tuple(dict.fromkeys(notes)))
    truth = replace(truth, objects=truth.objects.without(repeats), account=account)
    warnings = [own for own in truth.warnings if code_of(own) not in _CLEANED_AWAY]
    return replace(truth, warnings=(*warnings, *fault_warnings(truth))), images


def resolve_score_threshold(stated: ScoreThreshold, classes: Classes) -> float | Floats | None:
    """One number, or (K,) one for each class."""
    if isinstance(stated, str | os.PathLike):
        from detect_eval.io.score_thresholds import read_score_thresholds

        return read_score_thresholds(stated, classes)
    if not isinstance(stated, Mapping):
        return None if stated is None else _number(stated)
    labels: list[Label] = list(stated)
    index, thresholds = find_classes(labels, classes), np.full(len(classes), np.nan)
    thresholds[index[index >= 0]] = np.array(list(map(_number, stated.values())))[index >= 0]
    unknown = [label for label, at in zip(labels, index, strict=True) if at < 0]
    if wrong := unknown or [classes.names[at] for at in np.flatnonzero(np.isnan(thresholds)).tolist()]:
        raise UsageError(f"score_threshold needs a number for each class and for no other. Check {listed(wrong)}.")
    return thresholds


def _number(threshold: Any) -> float:
    with suppress(TypeError, ValueError):
        if not math.isnan(threshold):
            return float(threshold)
    raise UsageError(f"score_threshold is {quoted(threshold).replace('nan', 'NaN')}. Give a number.")
