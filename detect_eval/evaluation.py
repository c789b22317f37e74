"""Evaluating detections: read, overlap, match, accumulate, result."""

import os
import typing
from collections.abc import Iterable
from dataclasses import replace
from itertools import product
from typing import Any, Unpack, overload

from detect_eval.admission import touched_scenes
from detect_eval.data import Detections, GroundTruth, Label
from detect_eval.errors import InputError, Notice, Option, UsageError, require_type
from detect_eval.geometry import IouType
from detect_eval.input_options import InputOptions
from detect_eval.loading import Data, load_sides
from detect_eval.options import EvaluationOptions, ScoreThreshold, Settings
from detect_eval.parallel import using_threads
from detect_eval.results import ClusterResult, Result
from detect_eval.scoring import ProtocolLike, Request, choose, require_every_split, score_tables, split_options


class _DaskClient(typing.Protocol):
    def submit(self, func: Any, /) -> Any: ...


Cluster = _DaskClient | str


class _Options(EvaluationOptions, total=False):
    """Every keyword option but ``client``, which decides the type of the result."""

    score_threshold: ScoreThreshold
    threads: int | None


@overload
def evaluate(
    ground_truth: Data,
    detections: Data,
    protocol: ProtocolLike = None,
    iou_type: IouType | None = None,
    *,
    client: None = None,
    **options: Unpack[_Options],
) -> Result: ...
@overload
def evaluate(
    ground_truth: Data,
    detections: Data,
    protocol: ProtocolLike = None,
    iou_type: IouType | None = None,
    *,
    client: Cluster,
    **options: Unpack[_Options],
) -> ClusterResult: ...
def evaluate(
    ground_truth: Data,
    detections: Data,
    protocol: ProtocolLike = None,
    iou_type: IouType | None = None,
    *,
    classes: Iterable[Label] | None = None,
    images: Iterable[Label] | None = None,
    score_threshold: ScoreThreshold = None,
    threads: int | None = None,
    client: Cluster | None = None,
    **settings: Unpack[Settings],
) -> Result | ClusterResult:
    """Score detections against ground truth.

    Args:
        ground_truth: A path, COCO data in memory, a data frame, or the result of ``load_ground_truth``.
        detections: The same, or a list of paths that are shards of one run. Without scores they get F1 in place
            of AP, and a second labelling gets its agreement with the first.
        protocol: A preset's name, a TOML file or a ``Protocol``. By default the benchmark that the ground truth
            plainly belongs to, or else COCO.
        iou_type: The geometry. By default the protocol's own if the detections hold it, else the one that they do hold.
            Under "ultralytics", the result's ``beside`` also scores the masks or keypoints that come with boxes.
        classes: Score only these classes, by name or id.
        images: Score only these images, by id or file name.
        score_threshold: For P, R and F1: a number, a number for each class, or a file from
            ``detect-eval thresholds``. By default the one with the best F1. AP never depends on it.
        threads: How many threads and worker processes to use.
        client: A Dask client, or its scheduler's address, whose workers then read and match the shards.
        settings: Changes to the protocol's rules, such as ``iou_thresholds=[0.5]``, ``max_dets=[1, 10, 300]`` or
            ``class_agnostic=True``; and how to read the files, named as on the command line, such as
            ``dt_box_format="xyxy"``. ``options.Settings`` lists them all.

    >>> result = evaluate("datasets/example/gt.json", "datasets/example/model_a.json", max_dets=[1, 10, 300])
    >>> round(result.metrics["AP"], 3)
    0.522
    """
    options: dict[str, Any] = {"classes": classes, "images": images, "score_threshold": score_threshold, **settings}
    options |= {"threads": threads, "client": client}
    result: Result | ClusterResult = evaluate_each(ground_truth, [detections], [protocol], iou_type, **options)[0]
    return result


@overload
def evaluate_each(
    ground_truth: Data,
    models: Iterable[Data],
    protocols: Iterable[ProtocolLike] = (None,),
    iou_type: IouType | None = None,
    *,
    client: None = None,
    **options: Unpack[_Options],
) -> list[Result]: ...
@overload
def evaluate_each(
    ground_truth: Data,
    models: Iterable[Data],
    protocols: Iterable[ProtocolLike] = (None,),
    iou_type: IouType | None = None,
    *,
    client: Cluster,
    **options: Unpack[_Options],
) -> list[ClusterResult]: ...
def evaluate_each(
    ground_truth: Data,
    models: Iterable[Data],
    protocols: Iterable[ProtocolLike] = (None,),
    iou_type: IouType | None = None,
    *,
    classes: Iterable[Label] | None = None,
    images: Iterable[Label] | None = None,
    score_threshold: ScoreThreshold = None,
    threads: int | None = None,
    client: Cluster | None = None,
    **settings: Unpack[Settings],
) -> list[Result] | list[ClusterResult]:
    """``evaluate`` for each model's detections under each protocol, in that order, reading every file once.

    >>> models = ["datasets/example/model_a.json", "datasets/example/model_b.json"]
    >>> [round(result.metrics["AP"], 3) for result in evaluate_each("datasets/example/gt.json", models)]
    [0.522, 0.647]
    """
    for name, several in (("models", models), ("protocols", protocols)):
        require_type(name, several, () if isinstance(several, str | os.PathLike) else Iterable, "a list")
    if client is not None:
        from detect_eval.distributed import evaluate_on_cluster

        options: dict[str, Any] = {"classes": classes, "images": images, "score_threshold": score_threshold, **settings}
        return [
            evaluate_on_cluster(client, ground_truth, model, protocol, iou_type, threads=threads, **options)
            for model, protocol in product(models, protocols)
        ]
    reading, rules = split_options(settings)
    request = Request(list(protocols), iou_type, rules)
    with using_threads(threads):
        truth, loaded = load_sides(ground_truth, list(models), request.purpose(), True, reading)
        found = [table for table in loaded if isinstance(table, Detections)]
        if score_threshold is not None and not any(detections.has_scores for detections in found):
            raise UsageError(f"{loaded[0].source}: has no scores, so ", Option("score_threshold"), " cannot apply.")
        if loaded and isinstance(second := loaded[0], GroundTruth):
            from detect_eval.labellings import score_labellings

            return score_labellings(truth, second, request, InputOptions(**reading).stated("dt"), classes, images)
        chosen_classes, chosen_images = choose(truth, classes, images)
        chosen = chosen_classes, touched_scenes(truth, found) if images is None else chosen_images
        for detections in found if images is None and truth.account.split_of_image else ():
            require_every_split(truth, detections.on_images(len(truth.images)))
        results = [
            score_tables(truth, detections, protocol, *chosen, score_threshold=score_threshold)
            for detections in found
            for protocol in request.protocols(truth, found)
        ]
        if rules.get("max_dets"):
            results = [result if result.has_scores else _noting_unused_caps(result) for result in results]
        if beside := request.beside_boxes(truth, found):
            return [_with_shapes(result, beside, score_threshold) for result in results]
        return results


def _noting_unused_caps(result: Result) -> Result:
    cause = " is not applied without scores, since nothing says which detections to keep. All of them count."
    return replace(result, notices=[*result.notices, Notice(Option("max_dets"), cause, code="unused-caps")])


def _with_shapes(boxes: Result, iou_type: IouType, score_threshold: ScoreThreshold) -> Result:
    """Nobody asked for these shapes by name, so a fault in them does not stand in the way of the boxes."""
    protocol, chosen = boxes.protocol.changed(iou_type), (boxes.chosen_classes, boxes.chosen_images)
    try:
        shapes = score_tables(boxes.truth, boxes.detections, protocol, *chosen, score_threshold=score_threshold)
    except InputError as error:
        notice = Notice(f"Only the boxes were scored, and not the {protocol.geometry.noun}: ", error.notice)
        return replace(boxes, notices=[*boxes.notices, notice])
    return replace(boxes, beside=shapes, notices=list(dict.fromkeys([*boxes.notices, *shapes.notices])))
