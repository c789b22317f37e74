"""Each benchmark's rules, as a protocol."""

from collections.abc import Mapping

from msgspec.structs import replace

from detect_eval.errors import Option, UsageError, quoted, suggestion
from detect_eval.geometry import IouType, geometry_named
from detect_eval.protocols import Protocol

_COCO = Protocol()
_LVIS = replace(
    _COCO,
    name="lvis",
    crowd="count",
    ignore_flag="ignore",
    max_dets=(),
    max_dets_per_image=300,
    verified_classes_only=True,
    drop_empty_detections=True,
    drop_empty_objects=True,
)
_VOC = Protocol(
    name="voc12",
    iou_thresholds=(0.5,),
    inclusive_pixels=True,
    box_arithmetic="corners",
    matching="argmax",
    overlap_ties="first",
    score_ties="file",
    difficult="ignore",
    ignored_objects="compete",
    max_dets=(),
    area_ranges={},
    interpolation="all-point",
    precision_epsilon=False,
)
_ULTRALYTICS = Protocol(
    name="ultralytics",
    score_beside_boxes=True,
    box_arithmetic="float32",
    rotated_overlap="probiou",
    keypoint_scale="box",
    overlap_ties="first",
    score_ties="file",
    crowd="drop",  # its COCO converter leaves crowd regions out
    group_of="count",
    clean_labels=True,
    max_dets=(),
    max_dets_per_image=300,
    raise_image_cap=True,
    area_ranges={},
    interpolation="trapezoid",
    precision_epsilon=False,
)
_CITYPERSONS = Protocol(
    name="citypersons",
    iou_thresholds=(0.5,),
    ignore_flag="ignore",
    ignored_as_regions=True,  # as in Caltech: any number of detections may lie on a person who does not count
    scored_classes=("pedestrian",),  # riders, sitting people and groups are listed, and never scored
    max_dets=(1000,),
    area_ranges={},
    strata={
        "reasonable": "height >= 50 and visibility >= 0.65",
        "small": "50 <= height <= 75 and visibility >= 0.65",
        "heavy": "height >= 50 and 0.2 <= visibility <= 0.65",
        "all": "height >= 20 and visibility >= 0.2",
    },
    main_stratum="reasonable",
    height_margin=1.25,  # Caltech's "expanded filtering": a box a little too short may still find a person who counts
    summary="miss-rate",
    interpolation="all-point",
    precision_epsilon=False,
    rounded_fppi=True,
)
_CROWDHUMAN = Protocol(
    name="crowdhuman",
    iou_thresholds=(0.5,),
    threshold_test=">",
    clip_to_image=True,  # full bodies are labelled beyond the edge, where no detector can see them
    overlap_epsilon=1e-6,  # the reference's guard against 0 / 0
    box_arithmetic="corners",
    overlap_ties="first",
    score_ties="labels",  # the reference walks the images as the ground truth lists them
    ignore_flag="ignore",
    ignored_as_regions=True,
    max_dets=(),
    area_ranges={},
    summary="crowd",
    interpolation="all-point",  # for the curves that are drawn; the summary has its own AP
    precision_epsilon=False,
    rounded_fppi=True,
    fppi_reading="reaching",
)
# Shoulders, elbows, wrists, hips, knees and ankles, then head and neck. Divided by 10 as in the reference.
_CROWDPOSE_SIGMAS = 0.79, 0.79, 0.72, 0.72, 0.62, 0.62, 1.07, 1.07, 0.87, 0.87, 0.89, 0.89, 0.79, 0.79
_CROWDPOSE = Protocol(
    name="crowdpose",
    iou_type="keypoints",
    keypoint_scale="estimated-area",  # its labels have no masks, and so no areas
    sigmas=tuple(sigma / 10 for sigma in _CROWDPOSE_SIGMAS),
    max_dets=(20,),
    area_ranges={},
    strata={
        "easy": "image.crowdIndex < 0.2",
        "medium": "0.2 <= image.crowdIndex < 0.8",
        "hard": "image.crowdIndex >= 0.8",
    },
)
_KITTI = Protocol(
    name="kitti",
    iou_type="3d",
    iou_thresholds=(0.5,),
    iou_by_class={"Car": (0.7,)},
    threshold_test=">",
    box_arithmetic="corners",
    overlap_ties="first",
    ignored_objects="compete",  # objects take their turns whether or not they count
    neighbour_classes={"Van": "Car", "Person_sitting": "Pedestrian"},  # too alike for a mix-up to be an error
    scored_classes=("Car", "Pedestrian", "Cyclist"),  # the others have too few objects
    max_dets=(),
    unlisted_images="refuse",  # the labels' folder holds the training frames too
    area_ranges={},
    strata={
        "easy": "height > 40 and occlusion <= 0 and truncation <= 0.15",
        "moderate": "height > 25 and occlusion <= 1 and truncation <= 0.3",
        "hard": "height > 25 and occlusion <= 2 and truncation <= 0.5",
    },
    main_stratum="moderate",  # the leaderboard's order
    height_margin=1,  # a detection that is too short for a level is neither right nor wrong there
    summary="kitti",
    precision_epsilon=False,
)
_NUSCENES = Protocol(
    name="nuscenes",
    iou_type="distance",
    iou_thresholds=(0.5, 1, 2, 4),
    threshold_test=">",  # strictly nearer
    overlap_ties="first",
    score_ties="reversed",  # the devkit sorts upward, and then turns the list round
    max_dets=(),
    max_dets_per_image=500,
    past_image_cap="refuse",  # the devkit gives no number then, so none could be compared with ours
    unlisted_images="refuse",
    # Smaller things cannot be labelled reliably so far out.
    class_ranges={
        **dict.fromkeys(("car", "truck", "bus", "trailer", "construction_vehicle"), 50),
        **dict.fromkeys(("pedestrian", "motorcycle", "bicycle"), 40),
        **dict.fromkeys(("traffic_cone", "barrier"), 30),
    },
    drop_unsensed_objects=True,  # no sensor could have found them
    drop_in_racks=("bicycle", "motorcycle"),  # they are not labelled one by one there
    area_ranges={},
    summary="nuscenes",
    precision_epsilon=False,
)

PRESETS: Mapping[str, Protocol] = {
    preset.name: preset
    for preset in (
        _COCO,
        replace(_VOC, name="voc07", interpolation="11-point"),
        _VOC,
        _LVIS,
        replace(_LVIS, name="lvis-fixed", max_dets_per_image=None, max_dets_per_class=10_000, mask_area="pixels"),
        replace(
            _VOC,
            name="openimages",
            inclusive_pixels=False,
            difficult="count",
            group_of="once",
            ignored_objects="fallback",
            max_dets=(10_000,),
            verified_classes_only=True,
            drop_empty_detections=True,
        ),
        # Task 1. With upright boxes it is task 2, and only there do VOC's inclusive pixels apply.
        replace(_VOC, name="dota", iou_type="obb", threshold_test=">", interpolation="11-point"),
        Protocol(
            name="panoptic",
            iou_type="segm",
            iou_thresholds=(0.5,),
            threshold_test=">",  # above a half, segments that do not overlap can be matched in only one way
            void="ignore",
            match_order="overlap",
            max_dets=(),
            unlisted_images="refuse",  # panopticapi gives no number then
            area_ranges={},
            summary="pq",
        ),
        _ULTRALYTICS,
        replace(
            _ULTRALYTICS,
            name="ultralytics-legacy",
            matching="argmax",
            raise_image_cap=False,
            interpolation="trapezoid-sloped",
        ),
        _CITYPERSONS,
        _CROWDHUMAN,
        _CROWDPOSE,
        _KITTI,
        _NUSCENES,
    )
}


def preset(name: str, iou_type: IouType | None = None) -> Protocol:
    """A benchmark's rules for a geometry; without one, for the geometry that the benchmark is known for.

    >>> preset("voc07").interpolation
    '11-point'
    >>> preset("coco", "keypoints").max_dets
    (20,)
    """
    if not isinstance(name, str) or name.lower() not in PRESETS:
        hint = suggestion(str(name), PRESETS)
        raise UsageError(f"There is no protocol {quoted(name)}. {hint} A config file ends in .toml.")
    protocol = PRESETS[name.lower()]
    own_rules = geometry_named(iou_type).coco_rules if iou_type and protocol is _COCO else {}
    if iou_type and protocol.geometry.is_distance and not geometry_named(iou_type).is_distance:
        raise UsageError(
            f"The {protocol.name} protocol matches 3-D boxes by the distance of their centres, not by {iou_type}. "
            "For overlaps, use ",
            Option("protocol", "coco"),
            ".",
        )
    return protocol.changed(iou_type, **own_rules)
