"""Each threshold of the checks, by a scene just short of it and one just past it.

A scene is a function of one quantity. It gives the ground truth, the detections and perhaps some options.
"""

import numpy as np
import pandas as pd
import pytest

from detect_eval import InputError, evaluate
from tests.driving.test_own_data import street, table
from tests.formats.layouts import rows, write
from tests.formats.test_scoreless import bare
from tests.scenes import detection, saved, truth_of

THRESHOLDS = []
REFUSED = "refused"
AS_CENTRES = ("dt_box_format", "cxcywh"), ("dt_box_format", "xywh")


def threshold(outcome, without, given):
    """The outcome, a code, a refusal or its remedy, is absent at ``without`` and present at ``given``."""

    def register(scene):
        THRESHOLDS.append(pytest.param(scene, outcome, without, given, id=f"{scene.__name__}-{given}"))
        return scene

    return register


def outcomes(folder, truth, found, options=None):
    if isinstance(found, tuple):
        found = saved(folder, **{f"shard{at}": part for at, part in enumerate(found)})
    try:
        return [warning.code for warning in evaluate(truth, found, **options or {}).warnings]
    except InputError as error:
        return [REFUSED, error.code, error.remedy]


def places(count, side=40):
    """Boxes of one size, far from those of the other images, that cannot be taken for corners."""
    return [[100 + 45 * (at * 7 % 11), 100 + 45 * (at * 3 % 7), side, side] for at in range(count)]


def objects_at(boxes, classes=(1,)):
    """An image for each box. The classes take turns."""
    records = [
        {"image_id": at + 1, "bbox": box, "category_id": classes[at % len(classes)]} for at, box in enumerate(boxes)
    ]
    return truth_of(*records, images=len(boxes), classes=[f"class {k + 1}" for k in range(max(classes))])


def found_at(boxes, classes=(1,), scores=None):
    scores = np.linspace(0.9, 0.01, len(boxes)).tolist() if scores is None else scores
    return [
        detection(box, score, image_id=at + 1, category_id=classes[at % len(classes)])
        for at, (box, score) in enumerate(zip(boxes, scores, strict=True))
    ]


def perfect(boxes):
    return objects_at(boxes), found_at(boxes)


def corners(box):
    return [box[0], box[1], box[0] + box[2], box[1] + box[3]]


def fractions(box):
    return (np.array(box) / (640, 480, 640, 480)).tolist()


def without_sizes(truth):
    return truth | {"images": [{"id": image["id"]} for image in truth["images"]]}


FAR = [5, 5, 4, 4]


# Scores


def scored(scores):
    return objects_at(places(len(scores))), found_at(places(len(scores)), scores=list(scores))


@threshold("high-scores", (0.19, 0.9, 50), (0.2, 0.9, 50))
@threshold("high-scores", (0.3, 0.9, 49), (0.3, 0.9, 50))
@threshold("high-scores", (19, 90, 50), (20, 90, 50))
@threshold("high-scores", (30, 101, 50), (30, 100, 50))
@threshold("high-scores", (0.3, 1.1, 50), (0.3, 1, 50))
def lowest_score_highest_and_count(given):
    return scored(np.linspace(*given))


@threshold("equal-scores", 25, 26)
def equal_scores_among_50(count):
    return scored([1] * count + np.linspace(0, 0.9, 50 - count).tolist())


# Areas


def with_areas(count, areas, side=40):
    truth, found = perfect(places(count, side))
    for record, area in zip(truth["annotations"], areas, strict=False):
        record["area"] = area
    return truth, found


@threshold("area-contradicts-box", (40, 1.5 * 42 * 42), (40, 1.5 * 42 * 42 + 1))
@threshold("area-contradicts-box", (40, 1.5), (40, 1))
@threshold("area-contradicts-box", (31, 1), (32, 1))
@threshold("area-contradicts-box", (1.9, 0), (2, 0))
def side_and_area_of_one_object(given):
    return with_areas(3, [given[1]], given[0])


@threshold("area-contradicts-box", [64] * 3, [63] * 3)
@threshold("area-contradicts-box", [20] * 2, [20] * 3)
def thin_masks_among_4(areas):
    return with_areas(4, areas)


@threshold("area-contradicts-box", 200, 199)
def objects_of_which_one_has_no_area(count):
    return with_areas(count, [0])


# Images without detections


@threshold("few-images", (20, 3, 1), (20, 4, 1))
@threshold("few-images", (20, 2, 19), (20, 2, 20))
@threshold("few-images", (100, 2, 20), (99, 2, 20))
@threshold("few-images", (4, 1, 1), (3, 1, 1))
@threshold("few-images", (5, 1, 1), (5, 2, 1))
def images_bare_ones_and_detections_on_the_rest(given):
    count, bare, each = given
    truth, found = perfect(places(count))
    return truth, [record | {"score": record["score"] / (at + 1)} for record in found[bare:] for at in range(each)]


# Evidence for another layout


def some_as_corners(wrong, right=0, missed=0):
    """The rightly written boxes lie near the origin, so that they could be corners too."""
    boxes = places(wrong + missed) + [[20, 20, 40, 40]] * right
    return objects_at(boxes), found_at(
        [*map(corners, boxes[:wrong]), *[corners(FAR)] * missed, *boxes[wrong + missed :]]
    )


@threshold(REFUSED, (7, 0, 13), (8, 0, 12))
@threshold(REFUSED, (10, 1, 0), (11, 1, 0))
@threshold(REFUSED, (3, 0, 0), (4, 0, 0))
@threshold(REFUSED, (6, 0, 2), (4, 0, 1))
@threshold("misread", (1, 0, 0), (2, 0, 0))
@threshold("misread", (3, 0, 4), (3, 0, 3))
@threshold("misread", (7, 1, 0), (8, 1, 0))
@threshold("misread", (9, 5, 0), (10, 5, 0))
def corners_beside_sizes_and_misses(counts):
    return some_as_corners(*counts)


@threshold(REFUSED, 25, 35)
def corners_of_boxes_this_far_from_the_origin(offset):
    """As read, the nearer ones still score more than a fifth of what they should."""
    boxes = [[offset + at % 5, offset + at % 3, 100, 100] for at in range(20)]
    return objects_at(boxes), found_at(list(map(corners, boxes)))


@threshold("misread", 0.5, 2)
def corners_of_boxes_that_all_but_touch_the_origin(offset):
    boxes = [[offset * 2, offset * 2, 100 + at, 100] for at in range(20)]
    return objects_at(boxes), found_at(list(map(corners, boxes)))


@threshold(AS_CENTRES, (20, [0.17, 0, 0, 0]), (20, [0.13, 0, 0, 0]))
@threshold(AS_CENTRES, (20, [0, 0.17, 0, 0]), (20, [0, 0.13, 0, 0]))
@threshold(AS_CENTRES, (20, [0, 0, 0.28, 0]), (20, [0, 0, 0.22, 0]))
@threshold(AS_CENTRES, (20, [0, 0, 0, 0.28]), (20, [0, 0, 0, 0.22]))
@threshold(AS_CENTRES, (20, [0.2, 0, 0, 0]), (19, [0.2, 0, 0, 0]))
def objects_and_the_bias_of_a_model_that_writes_centres(given):
    """The objects lie too far apart for any scale to make up for the bias."""
    count, bias = given
    boxes = np.array([[50 * 1.6**at, 50 * 1.6**at, 40, 40] for at in range(count)])
    centres = boxes + np.array([20, 20, 0, 0]) + 40 * np.array(bias)
    return without_sizes(objects_at(boxes.tolist())), found_at(centres.tolist())


@threshold(REFUSED, 7, 6)
def confident_boxes_as_sizes_beside_40_as_corners(count):
    """As read they score a fifth of what they would as corners, or just less."""
    truth, found = some_as_corners(40, count)
    return truth, [record | {"score": 1 - record["score"]} for record in found]


@threshold(REFUSED, 5, 4)
def number_of_loose_iou_thresholds(count):
    """With few, the decision is made at COCO's, where large boxes that are misread score little."""
    boxes = [[offset, offset, 100 + at, 100] for at in range(10) for offset in (33, 70)]
    return objects_at(boxes), found_at(list(map(corners, boxes))), {"iou_thresholds": np.linspace(0.5, 0.52, count)}


@threshold("misread", 1.16, 1.19)
def factor_by_which_boxes_at_the_origin_are_too_large(factor):
    boxes = [[0, 0, 200 + 9 * at, 300 - 9 * at] for at in range(20)]
    return objects_at(boxes), found_at((np.array(boxes) * factor).tolist())


@threshold("misread", (0.19, 18), (0.16, 18))
@threshold("misread", (0.19, 16), (0.19, 12))
def error_of_a_model_in_another_frame_and_boxes_of_20_that_are_near_anyway(given):
    """A scale may explain a loose model only if it finds objects that were not nearly found without it."""
    error, near = given
    boxes = [[60, 60, 300 + at, 300] for at in range(near)] + places(20 - near)
    moves = [(error, 0), (-error, 0), (0, error), (0, -error)] * 5
    loose = [[x + right * w, y + down * h, w, h] for (x, y, w, h), (right, down) in zip(boxes, moves, strict=True)]
    truth = objects_at(boxes)
    truth["images"] = [image | {"width": 760, "height": 570} for image in truth["images"]]
    return truth, found_at((np.array(loose) * 800 / 570).tolist())


@threshold("misread", 11, 9)
def images_of_20_whose_id_is_also_their_stem(count):
    boxes = places(20)
    stems = [*range(1, count + 1), *np.roll(range(count + 1, 21), 1).tolist()]
    truth, found = objects_at(boxes), found_at([[x + 8 * (-1) ** at, y, w, h] for at, (x, y, w, h) in enumerate(boxes)])
    for image, record, stem in zip(truth["images"], found, stems, strict=True):
        image["file_name"], record["image_id"] = f"{stem}.jpg", stem
    return truth, found


@threshold("misread", 7, 6)
def tightly_found_images_of_20_whose_id_is_also_their_stem(count):
    """With 35% of the objects found at IoU 0.75, no other reading is tried."""
    truth, _ = images_of_20_whose_id_is_also_their_stem(count)
    stems = [int(image["file_name"].removesuffix(".jpg")) for image in truth["images"]]
    return truth, [record | {"image_id": stem} for record, stem in zip(found_at(places(20)), stems, strict=True)]


@threshold(AS_CENTRES, 0.42, 0.52)
def bias_of_the_looser_half_of_a_model_that_writes_centres(bias):
    """Boxes that miss narrowly count towards the 20 that show a bias."""
    truth, found = objects_and_the_bias_of_a_model_that_writes_centres((20, [0.2, 0, 0, 0]))
    for record in found[::2]:
        record["bbox"][0] += 40 * (bias - 0.2)
    return truth, found


@threshold(REFUSED, 0.6, 0.3)
def offset_of_3_right_boxes_beside_8_as_corners(offset):
    """So near the origin they are all but the same as corners, and do not speak against that reading."""
    boxes = places(8) + [[offset, offset, 40, 40]] * 3
    return objects_at(boxes), found_at([*map(corners, boxes[:8]), *boxes[8:]])


# What is plain to see without a single hit


@threshold(REFUSED, (4, 1), (5, 1))
@threshold(REFUSED, (5, 0.019), (5, 0.02))
def fractions_against_pixels(given):
    count, shrunk = given
    boxes = places(count)
    return without_sizes(objects_at((np.array(boxes) * shrunk).tolist())), found_at([fractions(FAR)] * count)


@threshold(REFUSED, 5, 6)
def backward_boxes_among_10(count):
    boxes = places(10)
    return objects_at(boxes), found_at([[5, 5, 4, -4]] * count + boxes[count:])


@threshold(REFUSED, 9, 10)
def detections_of_an_unknown_class(count):
    return objects_at(places(count)), found_at([FAR] * count, classes=[7])


@threshold("misread", 9, 10)
def objects_in_fractions_on_both_sides(count):
    truth, found = perfect(list(map(fractions, places(count))))
    return without_sizes(truth), found


# The ground truth against itself


@threshold("boxes-past-the-edge", (10, 4, 20), (10, 5, 20))
@threshold("boxes-past-the-edge", (9, 5, 20), (10, 5, 20))
@threshold("boxes-past-the-edge", (51, 5, 20), (50, 5, 20))
@threshold("boxes-past-the-edge", (10, 5, 12), (10, 5, 13))
def objects_spills_and_pixels_past_the_edge(given):
    count, spills, pixels = given
    return perfect([[600 + pixels, 100 + 45 * at, 40, 40] for at in range(spills)] + places(count - spills))


def large(count):
    """Boxes that could be corners, and fit their images either way."""
    return [[20 + 9 * at, 200 - 9 * at, 300, 250] for at in range(count)]


@threshold("boxes-past-the-edge", 3, 4)
def large_boxes_past_the_edge_among_10(count):
    return perfect([[100 + at, 20, 600, 300] for at in range(count)] + large(10 - count))


@threshold(REFUSED, (21, 400), (20, 400))
@threshold(REFUSED, (20, 330), (20, 350))
def objects_of_which_two_begin_this_far_right(given):
    """From 340 on, their centres leave the image."""
    count, left = given
    return perfect([[left, 20, 600, 300]] * 2 + large(count - 2))


@threshold("boxes-past-the-edge", 8, 9)
def side_of_images_whose_boxes_are_centres_in_fractions(side):
    truth, found = perfect([[0.05 + at / 50, 0.9, 0.08, 0.15] for at in range(10)])
    truth["images"] = [image | {"width": side, "height": side} for image in truth["images"]]
    return truth, found, {"dt_box_format": "xywh"}


@threshold(REFUSED, (8, 1), (9, 1))
@threshold(REFUSED, (10, 1.012), (10, 1.008))
def areas_of_corners_among_10(given):
    count, rounding = given
    truth, found = perfect(large(10))
    for record in truth["annotations"][:count]:
        x1, y1, x2, y2 = record["bbox"]
        record["area"] = (x2 - x1) * (y2 - y1) * rounding
    return truth, found


@threshold(REFUSED, 6, 9)
def areas_of_corners_this_far_from_the_origin(offset):
    """Near it, the area of the corners is that of the sizes, as far as a mask's area can tell."""
    boxes = [[offset, offset, 300 + at, 300] for at in range(10)]
    truth, found = perfect(boxes)
    for record, (x1, y1, x2, y2) in zip(truth["annotations"], boxes, strict=True):
        record["area"] = (x2 - x1) * (y2 - y1)
    return truth, found


# Classes


def classed(ours, theirs):
    boxes = places(len(ours))
    return objects_at(boxes, ours), found_at(boxes, theirs)


@threshold(REFUSED, (4, 3), (4, 4))
@threshold(REFUSED, (6, 2), (6, 3))
def two_of_many_classes_exchanged(counts):
    ours = [1] * counts[0] + [2] * counts[1] + [3, 4] * 10
    return classed(ours, [{1: 2, 2: 1}.get(k, k) for k in ours])


@threshold(REFUSED, 12, 13)
def exchanged_objects_among_20_of_each_class(count):
    ours = [1] * 20 + [2] * 20 + [3] * 40
    return classed(ours, [2] * count + [5] * (20 - count) + [1] * count + [5] * (20 - count) + [3] * 40)


@threshold(REFUSED, 13, 12)
def objects_of_a_right_class_beside_8_with_unknown_ids(count):
    return classed([1] * 4 + [2] * 4 + [3] * count, [17] * 4 + [9] * 4 + [3] * count)


@threshold("misread", 11, 10)
def other_objects_beside_the_10_that_a_shift_explains(count):
    ours = [1] * 10 + ([2, 3] * 6)[:count]
    return classed(ours, [0] * len(ours))


@threshold("misread", 7, 8)
def objects_of_a_rare_class_of_which_a_shift_loses_4(count):
    """The shift wins all of a common class. It must win twice the share that it loses."""
    return classed([2] * 20 + [1] * count, [1] * 24 + [9] * (count - 4))


@threshold((("class_map", "+1"), ("class_map", "id")), 13, 14)
def objects_of_each_shifted_class_beside_3_that_the_shift_misses(count):
    return classed([1, 2] * count + [3] * 3, [0, 1] * count + [7] * 3)


@threshold("no-better-than-chance", 19, 20)
def objects_that_are_all_called_by_one_class(count):
    return classed(([1, 2] * 10)[:count], [1] * count)


@threshold("no-better-than-chance", 12, 11)
def objects_of_the_only_predicted_class_among_20(count):
    return classed([1] * count + [2] * (20 - count), [1] * 20)


@threshold("no-better-than-chance", 11, 10)
def right_classes_among_each_20(count):
    return classed([1] * 20 + [2] * 20, [1] * count + [2] * 20 + [1] * (20 - count))


@threshold(REFUSED, 10, 9)
def classes_of_20_before_a_gap_in_the_ids(count):
    """Each has one object, too few to tell by itself. The model counts them from 1."""
    truth, found = classed([k + (k > count) for k in range(1, 21)], range(1, 21))
    del truth["categories"][count]
    return truth, found


@threshold("misread", 2100, 1900)
def classes_of_which_two_are_exchanged(count):
    """A change that three decimals of AP cannot show is not worth a word."""
    ours = [1, 2] * 4 + list(range(3, count + 1))
    return classed(ours, [2, 1] * 4 + ours[8:])


@threshold("no-better-than-chance", 11, 10)
def words_of_its_own_among_20_answers_of_one_class(count):
    truth, _ = classed([1, 2] * 10, [1] * 20)
    found = found_at(places(20), ["thing"] * count + ["class 1"] * (20 - count))
    return truth, bare(found)


@threshold("unknown-classes", 3, 2)
def hits_of_a_renamed_class_among_4(count):
    truth, found = classed([1] * count + [2] * (4 - count) + [2], [1] * 4 + [2])
    return truth, {"annotations": found, "categories": [{"id": 1, "name": "first"}, {"id": 2, "name": "class 2"}]}


# Chance


@threshold("no-better-than-chance", (20, 3), (20, 2))
@threshold("no-better-than-chance", (70, 4), (70, 3))
def images_and_hits(counts):
    boxes = places(counts[0])
    return objects_at(boxes), found_at(boxes[: counts[1]] + [FAR] * (counts[0] - counts[1]))


@threshold("no-better-than-chance", (1, 9), (1, 10))
@threshold("no-better-than-chance", (5, 17), (5, 18))
def objects_of_an_image_and_misses_that_outrank_its_hits(counts):
    objects, misses = counts
    boxes = [[x + 2 * at, y, w, h] for x, y, w, h in places(20) for at in range(objects)]
    truth = truth_of(*({"image_id": at // objects + 1, "bbox": box} for at, box in enumerate(boxes)), images=20)
    hits = [detection(record["bbox"], 0.01, image_id=record["image_id"]) for record in truth["annotations"]]
    return truth, hits + [record for at in range(misses) for record in found_at([FAR] * 20, scores=[1 - at / 99] * 20)]


@threshold("no-better-than-chance", 0.06, 0.04)
def overlap_under_a_threshold_near_0(overlap):
    found = found_at([[x, y, w * overlap, h] for x, y, w, h in places(20)])
    return objects_at(places(20)), found, {"iou_thresholds": [0.01]}


def usual_boxes(shifts):
    return [[200 + shift, 200, 100, 100] for shift in shifts]


def around_the_usual_box(count, pixels):
    """Off to each side in turn, which no other reading explains."""
    sides = [(pixels, 0), (-pixels, 0), (0, pixels), (0, -pixels)] * count
    return [[200 + right, 200 + down, 100, 100] for right, down in sides[:count]]


@threshold("no-better-than-chance", 16, 15)
def tight_hits_of_the_usual_box_among_20(count):
    shifts = ([-5] * 10 + [5] * 10)[:count] + [200] * (20 - count)
    return objects_at(usual_boxes(shifts)), found_at(usual_boxes([0] * 20))


@threshold("no-better-than-chance", 46, 44)
def own_hits_beside_100_of_the_usual_box(count):
    """Chance is itself measured on a sample, so the model must beat it by a quarter and some more."""
    boxes, found = [], []
    for at, loose in enumerate(around_the_usual_box(100, 20)):
        x = 1000 + 100 * at
        boxes += [*usual_boxes([0]), [x, 100, 40, 40]]
        found += [loose, [x + 8 * (-1) ** at, 100, 40, 40] if at < count else FAR]
    return without_sizes(objects_at(boxes)), found_at(found)


@threshold("no-better-than-chance", 7, 9)
def pixels_by_which_the_objects_of_a_fixed_camera_move(pixels):
    return objects_at(usual_boxes([0] * 10 + [pixels] * 10)), found_at(around_the_usual_box(20, 20))


@threshold("no-better-than-chance", 12, 10)
def objects_that_stay_in_place_among_20(count):
    shifts = [0] * (count // 2) + [-15] * (10 - count // 2) + [0] * 10
    return objects_at(usual_boxes(shifts)), found_at(around_the_usual_box(20, 20))


@threshold("no-better-than-chance", 2, 1)
def loose_hits_before_a_fixed_camera_among_20(count):
    return objects_at(usual_boxes([0] * 20)), found_at(
        around_the_usual_box(count, 30) + around_the_usual_box(20 - count, 90)
    )


@threshold("no-better-than-chance", 0.21, 0.19)
def share_of_its_box_that_a_skeleton_spans(share):
    truth = objects_at(places(20))
    for record, (x1, y1, x2, y2) in zip(truth["annotations"], map(corners, places(20)), strict=True):
        record["keypoints"] = [x2, y1, 2, x1, y2, 2]
    found = [
        {"image_id": at + 1, "category_id": 1, "keypoints": [x, y, 1, x + w * share, y + h, 1], "score": at / 20}
        for at, (x, y, w, h) in enumerate(places(20))
    ]
    return truth, found, {"sigmas": [0.01] * 2}


# Shapes and their own boxes


def outline(box):
    x1, y1, x2, y2 = corners(box)
    return [[x1, y1, x2, y1, x2, y2, x1, y2]]


def masked(shifts, right=0):
    """Masks that are moved against their boxes. The first ``right`` objects are moved with them."""
    truth, found = perfect(places(len(shifts)))
    for at, (known, record, shift) in enumerate(zip(truth["annotations"], found, shifts, strict=True)):
        moved = np.add(record["bbox"], (shift, 0, 0, 0)).tolist()
        known["bbox"] = moved if at < right else known["bbox"]
        known["segmentation"], record["segmentation"] = outline(known["bbox"]), outline(moved)
    return truth, found, {"iou_type": "segm", "dt_box_format": "xywh"}


@threshold("shapes-outside-boxes", [25] * 4, [27] * 4)
@threshold("shapes-outside-boxes", [-25] * 4, [-27] * 4)
@threshold("shapes-outside-boxes", [0, 0, 50, 50], [0, 50, 50, 50])
def masks_moved_by(shifts):
    return masked(shifts)


@threshold("no-better-than-chance", 3, 1)
def right_masks_of_20_beside_boxes_that_find_nothing(count):
    truth, found, options = masked([0] * count + [50] * (20 - count))
    return truth, [record | {"bbox": [0, 0, 0, 0]} for record in found], options


@threshold(REFUSED, 3, 2)
def right_masks_outside_their_boxes_among_10(count):
    return masked([50] * 10, count)


# Faulty labels


def labelled_as(*annotations, images=1):
    return truth_of(*annotations, images=images, classes=("cat", "dog")), [detection(FAR, 0.9)]


@threshold("label-faults", (2, 10, 100), (2.1, 10, 100))
@threshold("label-faults", (3.1, 10, 640), (3.3, 10, 640))
@threshold("label-faults", (4.4, 30, 640), (4.6, 30, 640))
@threshold("label-faults", (6.3, 100, 640), (6.5, 100, 640))
def pixels_past_the_edge_and_widths_of_box_and_image(given):
    pixels, width, image_width = given
    truth, found = labelled_as([-pixels, 50, width, 40])
    truth["images"][0]["width"] = image_width
    return truth, found


@threshold("label-faults", (200, 2, 20), (199, 2, 20))
@threshold("label-faults", (200, 1, 26), (200, 1, 27))
def objects_those_that_cross_the_edge_and_their_pixels_of_40_outside(given):
    count, crossing, pixels = given
    return perfect([[-pixels, 50, 40, 40]] * crossing + places(count - crossing))


@threshold("label-faults", 0.1, 1e-12)
def pixels_between_a_box_and_its_only_twin_among_200(pixels):
    truth, found = perfect(places(200))
    x, y, width, height = truth["annotations"][0]["bbox"]
    truth["annotations"].append(truth["annotations"][0] | {"id": 201, "bbox": [x + pixels, y, width, height]})
    return truth, found


@threshold("label-faults", (5, 1), (6, 1))
@threshold("label-faults", (6, 1.1), (6, 1.0000001))
@threshold("label-faults", (100, 5.4), (100, 5.1))
def side_of_twins_and_the_pixels_between_them(given):
    """Coordinates that were once fractions are whole pixels only up to rounding."""
    side, pixels = given
    return labelled_as([50, 50, side, side], [50 + pixels, 50, side, side])


SHARED_BOX = {"bbox": [100, 100, 100, 100]}


@threshold("label-faults", 68, 72)
def percent_of_a_mask_that_its_twin_covers(percent):
    return labelled_as(*(SHARED_BOX | {"segmentation": outline([100, 100, own, 100])} for own in (100, percent)))


@threshold("label-faults", 78, 82)
def percent_of_a_rotated_box_that_its_twin_covers(percent):
    return labelled_as(*(SHARED_BOX | {"poly": outline([100, 100, own, 100])[0]} for own in (100, percent)))


@threshold("label-faults", 7.2, 6.9)
def pixels_between_the_keypoints_of_twins(pixels):
    return labelled_as(*(SHARED_BOX | {"keypoints": [120 + own, 120, 2, 150 + own, 180, 2]} for own in (0, pixels)))


@threshold("label-faults", 0.79, 0.81)
def visibility_of_the_twin_of_an_object_in_full_view(visibility):
    return labelled_as(*(SHARED_BOX | {"vis_ratio": own} for own in (1, visibility)))


@threshold("label-faults", (9, 52), (8, 52))
@threshold("label-faults", (9, 52), (9, 48))
def other_dogs_that_lie_on_cats_and_the_percent_they_cover(given):
    count, percent = given
    cats = [SHARED_BOX | {"image_id": at + 1} for at in range(count + 1)]
    widths = [92] + [percent] * count
    dogs = [cat | {"bbox": [100, 100, width, 100], "category_id": 2} for cat, width in zip(cats, widths, strict=True)]
    return labelled_as(*cats, *dogs, images=len(cats))


# 3-D boxes


def cars(**columns):
    """Ten cars along x, unless the columns say otherwise."""
    return table(street(10)).assign(length=4.5, width=2.0, height=1.5, heading=0.0).assign(**columns)


def scored_cars(frame):
    return frame.assign(score=np.linspace(0.01, 1, len(frame)))


@threshold("misread", (10, 5, 1), (10, 6, 1))
@threshold("misread", (10, 10, 0.09), (10, 10, 0.11))
@threshold("misread", (9, 10, 0.5), (10, 10, 0.5))
def detections_without_a_heading_turned_cars_and_their_heading(given):
    count, turned, heading = given
    return cars(heading=[heading] * turned + [0] * (10 - turned)), scored_cars(cars()[:count])


@threshold("misread", 1.1, 0.9)
def metres_by_which_a_model_in_a_mirrored_frame_errs(metres):
    return cars(), scored_cars(cars(x=cars().x + metres, y=-cars().y))


@threshold(REFUSED, 2.9, 3.1)
def spread_along_z_against_that_along_y(ratio):
    boxes = cars(y=np.linspace(0, 20, 10), z=np.linspace(0, 20 * ratio, 10))
    return boxes, scored_cars(boxes)


@threshold("misread", (10, 10, 1.45), (10, 10, 1.55))
@threshold("misread", (10, 5, 2), (10, 6, 2))
@threshold("misread", (9, 9, 2), (10, 9, 2))
def cars_wide_ones_and_their_width_to_length(given):
    count, wide, ratio = given
    boxes = cars(width=[4.5 * ratio] * wide + [2] * (10 - wide))[:count]
    return boxes, scored_cars(boxes)


@threshold("misread", (1.05, "distance"), (1.1, "distance"))
@threshold("misread", (1.02, "3d"), (1.04, "3d"))
def length_to_width_of_boxes_whose_sizes_are_exchanged(given):
    """The detections are a little too tall, so that either exchange costs them an IoU threshold."""
    ratio, iou_type = given
    found = cars(length=2.0, width=2 * ratio, height=1.5 / 0.96)
    return cars(length=2 * ratio), scored_cars(found), {"iou_type": iou_type}


@threshold("label-faults", 0.68, 0.72)
def share_of_a_cars_height_that_its_twin_has(share):
    return pd.concat([cars()[:1], cars(height=1.5 * share)[:1]]), scored_cars(cars()[:1])


# Shards


def two_shards(first, second, score_of_second=lambda at: 0.5 - at / 99, count=20):
    """Both have something on every image, and each finds the objects of some."""
    boxes = places(count)
    one = found_at([box if at in first else FAR for at, box in enumerate(boxes)])
    other = [box if at in second else FAR for at, box in enumerate(boxes)]
    return objects_at(boxes), (one, found_at(other, scores=list(map(score_of_second, range(count)))))


@threshold(REFUSED, 4, 5)
def objects_that_a_small_shard_finds_again(count):
    return two_shards(range(20), range(count))


@threshold(REFUSED, 3, 4)
def objects_of_only_6_that_a_shard_finds_again(count):
    return two_shards(range(6), range(count))


@threshold(REFUSED, 14, 15)
def objects_of_20_that_both_find_but_one_unsurely(count):
    """The first is surest of its own objects, and the second of its own."""
    return two_shards(range(20), range(20 - count, 40 - count), lambda at: (at + 1) / 99, count=40)


@threshold(REFUSED, 6, 7)
def objects_of_16_that_both_are_sure_of(count):
    return two_shards(range(16), [*range(count), *range(16, 32 - count)], count=32)


@threshold(REFUSED, 10, 11)
def images_of_20_that_both_hold(count):
    truth, (one, other) = two_shards(range(20 - count, 20), range(20 - count, 20), count=40)
    return truth, (one[:20], other[20 - count : 40 - count])


@pytest.mark.parametrize(("scene", "outcome", "without", "given"), THRESHOLDS)
def test_each_side_of_a_threshold(tmp_path, scene, outcome, without, given):
    assert outcome not in outcomes(tmp_path, *scene(without))
    assert outcome in outcomes(tmp_path, *scene(given))


@pytest.mark.parametrize(("covered", "on_its_own"), [(11, True), (12, False)])
def test_a_file_that_covers_under_three_fifths_is_scored_on_its_own_images(covered, on_its_own):
    truth, found = some_as_corners(20)
    with pytest.raises(InputError, match="corners") as refusal:
        evaluate(truth, found[:covered])
    assert ("images with detections" in str(refusal.value)) == on_its_own


@pytest.mark.parametrize(
    ("scores", "warns"),
    [
        ([0.42, 0.42], True),
        ([0.38, 0.38], False),  # under the lowest quarter of the labelled pictures' best scores
        ([0.9], False),
        ([0.9, 0.9, 0.1, 0.1], True),
        ([0.9, 0.9, 0.1, 0.1, 0.1], False),
    ],
)
def test_two_and_half_of_the_pictures_without_labels_must_look_like_the_rest(tmp_path, scores, warns):
    scores = [0.2, 0.4, 0.6, 0.8, 1, *scores]
    sizes = rows([("file_name", "width", "height"), *((f"{at}.jpg", 64, 64) for at in range(len(scores)))], ",")
    write(tmp_path, {f"gt/{at}.txt": "0 .5 .5 .2 .2" for at in range(5)} | {"gt/image_sizes.csv": sizes})
    write(tmp_path, {f"dt/{at}.txt": f"0 .5 .5 .2 .2 {score}" for at, score in enumerate(scores)})
    assert ("unlabelled-pictures" in outcomes(tmp_path, tmp_path / "gt", tmp_path / "dt")) == warns


@pytest.mark.parametrize(("count", "is_ambiguous"), [(4, False), (6, True)])
def test_a_second_format_is_a_rival_if_it_finds_half_as_much(tmp_path, count, is_ambiguous):
    """With the score last these rows find 10 objects, and with the score first ``count`` others."""
    for at in range(10):
        row = [0.5, 0.15 + 0.07 * at, 0.1, 0.04, 0.12]
        labels = [(0, *row[:4]), (0, *row[1:])][: 1 + (at < count)]
        write(tmp_path, {f"gt/a{at}.txt": rows(labels), f"dt/a{at}.txt": rows([(0, *row)])})
    assert ("ambiguous-format" in outcomes(tmp_path, tmp_path / "gt", tmp_path / "dt")) == is_ambiguous


@pytest.mark.parametrize(("step", "image_key"), [(0.3, "frame"), (1, "frame+1")])
def test_frames_are_shifted_only_if_that_fits_clearly_better(step, image_key):
    """The model's boxes are ahead of a walker by as many pixels as the walker moves in a frame."""
    truth = pd.DataFrame({"frame": range(1, 21), "x": step * np.arange(20), "y": 10, "w": 40, "h": 90, "label": "a"})
    found = truth[:-1].assign(x=truth.x + step, score=0.9)
    assert evaluate(truth, found).inputs["detections"]["image_key"] == image_key


def unknown_labels(labels, boxes, classes=("class 1",)):
    truth = objects_at(places(len(labels)))
    truth["categories"] = [{"id": at + 1, "name": name} for at, name in enumerate(classes)]
    return evaluate(truth, bare(found_at(boxes, labels))).to_dict()["unknown_labels"]


@pytest.mark.parametrize(("hits", "misses", "nearest"), [(2, 0, None), (3, 2, "class 1"), (3, 3, None)])
def test_a_label_is_near_the_class_on_which_three_and_most_of_its_boxes_lie(hits, misses, nearest):
    (label,) = unknown_labels(["auto"] * (hits + misses), places(hits) + [FAR] * misses)["labels"]
    assert label["nearest"] == nearest


def test_the_ten_commonest_unknown_labels_are_listed():
    assert [own["label"] for own in unknown_labels([*"abcdefghijkk"], [FAR] * 12)["labels"]] == [*"kabcdefghi"]


@pytest.mark.parametrize(("length", "is_mapped"), [(100, True), (101, False)])
def test_a_label_is_mapped_to_the_longest_name_in_it_unless_it_rambles(length, is_mapped):
    label, classes = "a no left turn sign ".ljust(length, "x"), ("sign", "no left turn sign")
    assert unknown_labels([label], [FAR], classes)["class_map"] == ({label: classes[1]} if is_mapped else {})
