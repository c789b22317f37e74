"""The geometry and the benchmark that the data calls for, where the user states none."""

from collections.abc import Sequence

from detect_eval.data import Detections, GroundTruth
from detect_eval.geometry import MODULES, USUAL, IouType, geometry_named
from detect_eval.geometry.entry import Geometry
from detect_eval.presets import preset

_BESIDE_BOXES: tuple[IouType, ...] = ("keypoints", "segm")


def geometry_of(truth: GroundTruth, models: Sequence[Detections], usual: IouType) -> IouType:
    """The geometry to score where none is stated: the first that both sides hold, and failing that their boxes."""
    filled = [found for found in models if found.account.detections or len(found)]
    for name in (usual, *MODULES):
        geometry = geometry_named(name)
        if truth.account.shapes == {"cuboid"} and not filled and geometry.column != "cuboid":
            continue  # a model that found nothing is still scored in 3-D
        if all(_both_hold(truth, found, geometry) for found in filled) and geometry.suits(truth):
            return name
    return USUAL


def geometry_beside_boxes(truth: GroundTruth, models: Sequence[Detections]) -> IouType | None:
    """That of the keypoints or masks that every model states beside its boxes, if the ground truth has them too."""
    stated = [found.account.shapes for found in models if found.account.detections or len(found)]
    if not stated or not all("box" in shapes for shapes in stated):
        return None
    shared = truth.account.shapes.intersection(*stated)
    for name in _BESIDE_BOXES:
        geometry = geometry_named(name)
        if geometry.column in shared and geometry.suits(truth):
            return name
    return None


def _both_hold(truth: GroundTruth, found: Detections, geometry: Geometry) -> bool:
    """One side at least must state such shapes. Ground truth always has boxes, if only as bounds."""
    in_truth, in_found = (geometry.column in table.account.shapes for table in (truth, found))
    if in_found:
        return in_truth or geometry.column == "box" or geometry.also_holds(truth.objects, truth.source)
    return in_truth and geometry.also_holds(found, found.source)


def own_benchmark(truth: GroundTruth, iou_type: IouType) -> str | None:
    """The preset that labels plainly belong to.

    One with its own skeleton has no claim on their other shapes, nor one with void on shapes that are not pixels, nor
    one of distances on overlaps, or the reverse.
    """
    own, geometry = preset(truth.benchmark or "coco"), geometry_named(iou_type)
    if own.geometry.is_distance != geometry.is_distance:
        return None
    if own.void == "ignore" and "void" not in geometry.rules:
        return None
    return None if own.sigmas and iou_type != own.iou_type else truth.benchmark
