"""When a check holds back, and when it does not: what is stated, what is too small to tell, and what cannot matter."""

import numpy as np
import pytest

from detect_eval import InputError, evaluate, load_detections, load_ground_truth
from detect_eval.geometry.rotated import corners_of
from tests.diagnosis.test_mistakes import BOX_MISTAKES, SIZE, assert_refused_and_mended, boxes_changed, classes_changed
from tests.diagnosis.test_nets import codes, turned
from tests.diagnosis.test_thresholds import (
    FAR,
    cars,
    classed,
    corners,
    found_at,
    fractions,
    objects_at,
    outline,
    perfect,
    places,
    scored_cars,
    without_sizes,
)
from tests.formats.layouts import rows, write
from tests.scenes import detection, realistic, truth_of


def test_two_files_of_corners_of_which_one_has_y_first():
    truth, found = realistic(size=SIZE)
    right = evaluate(truth, found).metrics["AP"]
    truth["annotations"] = boxes_changed(truth["annotations"], BOX_MISTAKES["xyxy"])
    assert_refused_and_mended(truth, boxes_changed(found, BOX_MISTAKES["yxyx"]), right, "xyxy.*yxyx")


def test_stating_the_classes_does_not_excuse_the_boxes():
    truth, found = realistic(size=SIZE)
    with pytest.raises(InputError, match="corners"):
        evaluate(truth, classes_changed(boxes_changed(found, BOX_MISTAKES["xyxy"]), lambda k: k - 1), class_map="id")


def test_boxes_that_fit_their_images_in_no_layout_are_not_called_corners():
    truth, found = perfect([[500 + at, 20, 700, 300 + 20 * at] for at in range(10)])
    assert codes(evaluate(truth, found)) == ["label-faults"]


@pytest.mark.parametrize(
    ("ids", "labels"), [((1, 2), ("class 2", "class 1")), (("a", "b"), (5, 3)), ((1, 2), (10**12, 3 * 10**12))]
)
def test_classes_that_no_shift_explains_get_a_map_of_pairs(ids, labels):
    truth, found = classed([1, 2] * 8, labels)
    truth["annotations"] = classes_changed(truth["annotations"], lambda k: ids[k - 1])
    truth["categories"] = [category | {"id": id} for category, id in zip(truth["categories"], ids, strict=True)]
    with pytest.raises(InputError, match="reordered") as refusal:
        evaluate(truth, found)
    pairs = ",".join(f"{label}={id}" for label, id in dict(refusal.value.remedy[0].value).items())
    assert evaluate(truth, found, class_map=pairs).metrics["AP"] == pytest.approx(1)


def yolo_files(found):
    def centred(x, y, width, height):
        return fractions([x + width / 2, y + height / 2, width, height])

    return {f"img{r['image_id']}.txt": rows([(r["category_id"], *centred(*r["bbox"]), r["score"])]) for r in found}


def test_an_order_of_classes_that_has_no_rule_is_never_applied_unasked(tmp_path):
    truth, found = classed([1, 2, 3] * 8, [1, 0, 2])
    with pytest.raises(InputError, match=r"reordered.*it is 1\.000") as refusal:
        evaluate(truth, write(tmp_path, yolo_files(found)))
    assert evaluate(truth, tmp_path, **dict(refusal.value.remedy[:1])).metrics["AP"] == pytest.approx(1)


def test_a_stated_class_map_stands():
    truth, found = classed([1, 2], [1, 2])
    renamed = {"annotations": found, "categories": [{"id": 1, "name": "first"}, {"id": 2, "name": "class 2"}]}
    assert evaluate(truth, renamed, class_map={1: 2}).metrics["AP"] < 0.5
    assert evaluate(objects_at(places(10)), found_at([FAR] * 10, [7]), class_map="id").metrics["AP"] == 0


def test_a_stated_scale_stands_where_the_layout_is_open(tmp_path):
    boxes = places(10)
    write(tmp_path, {f"img{at + 1}.txt": rows([("class 1", at / 11, *fractions(box))]) for at, box in enumerate(boxes)})
    assert evaluate(objects_at(boxes), tmp_path).metrics["AP"] == pytest.approx(1)
    assert evaluate(objects_at(boxes), tmp_path, dt_scale="pixels").metrics["AP"] == 0


def test_of_two_readings_of_one_format_the_better_stands(tmp_path):
    write(tmp_path, {"gt/a1.txt": "cat 0.2 0.3 0.6 0.7", "dt/a1.txt": "cat 0.21 0.22 0.3 0.6 0.7\ncat .2 .3 .6 .65 .7"})
    result = evaluate(tmp_path / "gt", tmp_path / "dt")
    assert "score first" in result.inputs["detections"]["read"]


def test_a_reading_that_finds_little_stands_if_no_other_finds_anything(tmp_path):
    labels = [(0, 0.5, 0.4, 0.3, 0.2), *((0, 0.05 + at / 25, 0.9, 0.02, 0.02) for at in range(19))]
    write(tmp_path, {"gt/a1.txt": rows(labels), "dt/a1.txt": "0 0.5 0.4 0.3 0.2 0.1"})
    result = evaluate(tmp_path / "gt", tmp_path / "dt")
    assert (result.inputs["detections"]["format"], "no-better-than-chance" in codes(result)) == ("yolo", True)


@pytest.mark.parametrize(
    ("count", "side", "options"), [(3, "dt", {}), (3, "gt", {}), (20, "gt", {"gt_angle": "radians-cw"})]
)
def test_angles_that_seem_to_turn_the_other_way_only_warn_if_few_or_stated(count, side, options):
    truth, found = turned(np.negative)
    truth["annotations"], found = truth["annotations"][:count], found[:count]
    for record in found if side == "gt" else ():
        record["poly"] = corners_of([record.pop("rbox")], "radians-cw").ravel().tolist()
    assert evaluate(truth, found, **options).warnings[0].remedy == ((f"{side}_angle", "radians-ccw"),)


@pytest.mark.parametrize("count", [9, 10])
def test_headings_are_not_called_degrees_for_fitting_a_side_without_any(count):
    result = evaluate(cars(heading=0.09), scored_cars(cars()[:count]))
    assert codes(result) == []


def test_fractions_on_both_sides_are_refused_where_pixels_count_and_sizes_are_known():
    truth, found = perfect(list(map(fractions, places(10))))
    assert "were read as pixels" in evaluate(without_sizes(truth), found, "voc12").warnings[0]
    assert "were read as pixels" in evaluate(truth, found, "voc12", gt_box_format="xywh").warnings[0]
    for record in (*truth["annotations"], *found):
        record["segmentation"] = outline(record["bbox"])
    with pytest.raises(InputError, match="both look normalised"):
        evaluate(truth, found, iou_type="segm")


def test_fractions_on_one_side_are_not_said_to_be_on_both():
    truth = without_sizes(objects_at(list(map(fractions, places(10)))))
    assert codes(evaluate(truth, found_at([FAR] * 10), dt_scale="pixels")) == ["no-better-than-chance"]


def test_labels_without_image_sizes(tmp_path):
    boxes = places(10)
    labels = {name: text.rpartition(" ")[0] for name, text in yolo_files(found_at(boxes, [0])).items()}
    truth = load_ground_truth(write(tmp_path / "a/b/c", labels))
    found = [r | {"image_id": f"img{r['image_id']}"} for r in found_at(list(map(fractions, boxes)), [0])]
    assert codes(evaluate(truth, found)) == ["no-image-sizes"]
    assert codes(evaluate(truth, found, area_ranges={})) == []
    with pytest.raises(InputError, match="corners"):
        evaluate(truth, [record | {"bbox": corners(record["bbox"])} for record in found], "voc12")


def test_what_cannot_change_the_number_gets_no_warning():
    missed = truth_of({"bbox": [9, 9, 9, 9], "id": 0}, [90, 90, 9, 9])
    assert codes(evaluate(missed, [detection([90, 90, 9, 9], 0.9)])) == []
    point = {"bbox": [9, 9, 0, 0], "area": 4, "keypoints": [9, 9, 2]}
    found = [detection([9, 9, 0, 0], 0.9, keypoints=[9, 9, 1])]
    assert "empty-objects" not in codes(evaluate(truth_of(point), found, iou_type="keypoints", sigmas=[0.05]))


def test_loading_weighs_a_mistake_by_the_rules_of_the_benchmark():
    truth, found = perfect(places(10))
    truth["detect_eval"] = {"version": 1, "protocol": "voc12"}
    loose = [record | {"bbox": corners(np.add(record["bbox"], (4, 0, 0, 0)).tolist())} for record in found]
    with pytest.raises(InputError, match=r"it is 1\.000"):
        load_detections(loose, load_ground_truth(truth), iou_type="bbox")


@pytest.mark.parametrize(
    ("stated", "misread"), [("radians-cw", ("dt_angle", "degrees-cw")), ("degrees-cw", ("gt_angle", "radians-cw"))]
)
def test_one_unit_stated_for_files_in_two_units_is_named(stated, misread):
    truth, found = turned(np.degrees)
    (warning,) = [own for own in evaluate(truth, found, angle=stated).warnings if own.code == "misread"]
    assert warning.remedy == (misread,)
    mended = evaluate(truth, found, angle=stated, **dict([misread]))
    assert (mended.metrics["AP"], mended.warnings) == (pytest.approx(1), [])


def test_radians_that_turn_the_other_way_are_told_from_degrees():
    truth, found = turned(np.negative)
    assert evaluate(truth, found, dt_angle="degrees-cw").warnings[0].remedy == (("dt_angle", "radians-ccw"),)


@pytest.mark.parametrize(("factor", "blamed"), [(1.55, "gt_scale"), (2, "dt_scale")])
def test_beside_objects_near_the_middle_the_detections_are_blamed_once_they_leave_the_image(factor, blamed):
    boxes = np.random.default_rng(0).uniform([200, 150, 60, 50], [300, 220, 100, 80], (30, 4))
    truth = truth_of(*({"bbox": box, "image_id": at + 1} for at, box in enumerate(boxes.tolist())), images=30)
    for image in truth["images"]:
        image |= {"width": 640, "height": 480}
    found = [detection(box, 0.9, image_id=at + 1) for at, box in enumerate((boxes * factor).tolist())]
    with pytest.raises(InputError) as refusal:
        evaluate(truth, found)
    assert refusal.value.remedy[0].name == blamed


@pytest.mark.parametrize(
    ("truth_reach", "found_reach", "blamed"),
    [(0.55, 1.03, "gt_scale"), (0.55, 1.08, "dt_scale"), (2.4, 1.2, "gt_scale")],
)
def test_detections_are_blamed_only_if_they_alone_are_well_past_the_edge(truth_reach, found_reach, blamed):
    boxes = np.random.default_rng(0).uniform([200, 100, 60, 50], [300, 200, 100, 80], (30, 4))
    boxes *= 640 / np.quantile(boxes[:, 0] + boxes[:, 2], 0.95)
    objects = ({"bbox": box, "image_id": at + 1} for at, box in enumerate((boxes * truth_reach).tolist()))
    truth = truth_of(*objects, images=30)
    for image in truth["images"]:
        image |= {"width": 640, "height": 480}
    found = [detection(box, 0.9, image_id=at + 1) for at, box in enumerate((boxes * found_reach).tolist())]
    with pytest.raises(InputError) as refusal:
        evaluate(truth, found)
    assert refusal.value.remedy[0].name == blamed


def test_objects_that_nothing_touches_do_not_dilute_the_evidence_on_angles():
    truth, found = turned(np.negative)
    truth["annotations"], found = truth["annotations"][:8], found[:8]
    for record in found[3:]:
        record["rbox"][0] += 200
    assert evaluate(truth, found).warnings[0].remedy == (("dt_angle", "radians-ccw"),)
