"""YOLO, plain text folders, VOC results and DOTA."""

import io

import numpy as np
import pytest
from PIL import Image

from detect_eval.errors import InputError, UsageError
from tests.formats.layouts import labels_of

BOX = "0.5 0.5 0.2 0.4"


def picture(width, height, orientation=1):
    exif, file = Image.Exif(), io.BytesIO()
    exif[274] = orientation
    Image.new("L", (width, height)).save(file, "JPEG", exif=exif)
    return file.getvalue()


def sizes(records):
    return dict(zip(records.images.ids, records.images.size.tolist(), strict=True))


def test_yolo_takes_sizes_and_background_images_from_the_twin_folder(read):
    files = {"labels/val/a.txt": f"1 {BOX}", "labels/train/t.txt": f"0 {BOX}", "data.yaml": "names: [no, '007']"}
    files |= {"images/val/a.JPG": picture(40, 30, orientation=6), "images/val/b.jpg": picture(8, 9)}
    records = read("gt", "labels", files | {"images/train/t.jpg": picture(5, 5)})
    assert sizes(records) == {"a": [30, 40], "b": [8, 9]}
    assert records.images.names == ["a.JPG", "b.jpg"]
    assert records.classes.names == ["no", "007"]


@pytest.mark.parametrize(
    "paths",
    [
        "val: ../valid/images",  # as Roboflow writes it
        "path: /gone/set\nval: valid/images",
        "val: C:\\Users\\me\\set\\valid\\images",
        "val: [valid/images]",
        "val: list.txt",
    ],
)
def test_data_yaml_finds_its_split_after_the_data_set_moved(read, paths):
    files = {"valid/labels/a.txt": f"0 {BOX}", "valid/images/a.jpg": picture(4, 3), "train/labels/t.txt": f"0 {BOX}"}
    files |= {"data.yaml": f"{paths}\nnames: [cat]", "list.txt": "./valid/images/a.jpg\n"}
    assert sizes(read("gt", "data.yaml", files)) == {"a": [4, 3]}


def test_splits_are_chosen_and_never_mixed(read):
    files = {f"{split}/labels/{split}1.txt": f"0 {BOX}" for split in ("train", "test")}
    with pytest.raises(UsageError, match="split="):
        read("gt", ".", files)
    assert read("gt", ".", files, split="test").images.ids == ["test1"]
    files["data.yaml"] = "names: [cat]\ntrain: train/images\ntest: test/images"
    assert read("gt", "data.yaml", files, split="train").images.ids == ["train1"]
    with pytest.raises(UsageError, match="no split 'tset'"):
        read("gt", "data.yaml", files, split="tset")


def test_a_data_yaml_with_only_training_data_is_not_scored_unasked(read):
    with pytest.raises(UsageError, match="split="):
        read("gt", "data.yaml", {"data.yaml": "names: [cat]\ntrain: images", "labels/a.txt": f"0 {BOX}"})


def test_colliding_stems_are_told_apart_by_their_folders(read):
    records = read(
        "gt", "gt", {"gt/x/1.txt": f"0 {BOX}", "gt/y/1.txt": "", "gt/classes.txt": "cat", "gt/._1.txt": "\0"}
    )
    assert records.images.ids == ["x/1", "y/1"]


def test_a_class_past_the_names_is_an_error_when_they_were_stated(read):
    files = {"gt/a.txt": f"0 {BOX}\n\n2 {BOX}", "obj.names": "cat\ndog"}
    with pytest.raises(InputError, match=r"a.txt, line 3: class 2 is not among the 2 classes"):
        read("gt", "gt", files, names="obj.names")
    assert "were not used" in read("gt", "gt", files).warnings[0]


def test_names_beside_coco_results_are_not_theirs(read):
    result = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 1, 1], "score": 0.5}
    assert read("dt", "dt.json", {"dt.json": [result], "classes.txt": "cat\ndog"}).classes is None


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("n.txt", "cat\r\ntraffic light\r\n\r\n"),
        ("n.csv", "Name;ID\ncat;0\ntraffic light;1\n"),
        ("n.csv", "0,cat\n1,traffic light\n"),
        ("n.json", {"cat": 0, "traffic light": 1}),
        ("n.json", ["cat", "traffic light"]),
        ("n.yml", "names:\n  1: traffic light\n  0: cat"),
    ],
)
def test_forms_of_class_names(read, name, content):
    classes = read("gt", "gt", {"gt/a.txt": f"1 {BOX}", name: content}, names=name).classes
    assert dict(zip(classes.ids, classes.names, strict=True)) == {0: "cat", 1: "traffic light"}


def test_yolo_polygons_may_mix_with_boxes(read):
    records = read("gt", "gt", {"gt/a.txt": f"0 0.25 0.25 0.75 0.25 0.75 0.5\n0 {BOX}"})
    assert records.box.tolist() == [[0.5, 0.375, 0.5, 0.25], [0.5, 0.5, 0.2, 0.4]]
    assert list(records.segmentation) == [[[0.25, 0.25, 0.75, 0.25, 0.75, 0.5]], None]
    assert records.corners is None


@pytest.mark.parametrize("tail", ["0.9", "0.9 17"])
def test_four_points_are_a_polygon_and_a_rotated_box(read, tail):
    records = read("dt", "dt", {"dt/a.txt": f"0 0.5 0.1 0.9 0.5 0.5 0.9 0.1 0.5 {tail}"})
    assert records.corners.tolist() == [[[0.5, 0.1], [0.9, 0.5], [0.5, 0.9], [0.1, 0.5]]]
    assert records.segmentation[0] == [records.corners.ravel().tolist()]
    assert records.score.tolist() == [0.9]


def test_yolo_poses(read):
    records = read("gt", "gt", {"gt/a.txt": f"0 {BOX} 0.45 0.4 2 0 0 0"})
    assert records.keypoints.tolist() == [[[0.45, 0.4, 2], [0, 0, 0]]]
    files = {"flat/a.txt": f"0 {BOX} 0.45 0.4 0 0", "data.yaml": "names: [cat]\nkpt_shape: [2, 2]"}
    assert read("gt", "flat", files).keypoints.tolist() == [[[0.45, 0.4], [0, 0]]]


@pytest.mark.parametrize("points", [2, 5, 17])
def test_predicted_poses_are_not_taken_for_polygons(read, points):
    row = f"0 {BOX} " + "0.45 0.6 0.98 " * (points - 1) + "0.5 0.4 0.1 0.7\n"
    records = read("dt", "dt", {"dt/a.txt": row * 3})
    assert records.keypoints.shape == (3, points, 3)
    assert records.score.tolist() == [0.7] * 3


@pytest.mark.parametrize(
    ("row", "name", "box"),
    [
        ("traffic light 0.9 10 20 30 40", "traffic light", [10, 20, 30, 40]),
        ("class 3 0.9 10 20 30 40", "class 3", [10, 20, 30, 40]),
        ("cat\t10\t20\t30\t40\t0.9", "cat", [10, 20, 30, 40]),
        ("cat,0.9,10,20,30,40", "cat", [10, 20, 30, 40]),
        ("cat 0,9 10,5 20 30 40", "cat", [10.5, 20, 30, 40]),
        ("cat;0,9;10,5;20;30;40", "cat", [10.5, 20, 30, 40]),
        ("2 10 20 30 40 0.9 7", "2", [10, 20, 30, 40]),
        ("10 20 30 40 0.9 1", "1", [10, 20, 30, 40]),
        ("2 0.9 0.1 0.3 0.1 0.4", "2", [0.1, 0.3, 0.1, 0.4]),
        ("2 0.5 0.2 0.3 0.1 0.9", 2, [0.5, 0.2, 0.3, 0.1]),
        ("2 0.5 0.2 0.3 0.1 0.9 1", 2, [0.5, 0.2, 0.3, 0.1]),
    ],
)
def test_the_score_is_found_from_the_numbers(read, row, name, box):
    records = read("dt", "dt", {"dt/a1.txt": row})
    assert (labels_of(records.category), records.box.tolist(), records.score.tolist()) == ([name], [box], [0.9])


def test_an_order_that_nothing_shows_is_refused_until_it_is_stated(read):
    files = {"dt/a1.txt": "0 0.5 0.4 0.3 0.2 0.1"}
    with pytest.raises(InputError, match="dt_format="):
        read("dt", "dt", files)
    assert read("dt", "dt", files, format="text").score.tolist() == [0.5]
    assert read("dt", "dt", files, format="yolo").score.tolist() == [0.1]


@pytest.mark.parametrize(
    ("side", "text", "message"),
    [
        ("dt", f"0 {BOX} 0.9\n0 {BOX}", "line 2: has no score.*save_conf"),
        ("dt", "cat 0.9 10 20 30 40\n" * 20 + "cat 10 20 30 40", "line 21"),
        ("dt", "cat 10 20 30 40\n" * 20 + "cat 0.9 10 20 30 40", "line 21"),
        ("dt", "cat 10 20 30 40\n" * 20 + "cat 10 20 30 40 0.9", "line 21"),
        ("dt", "0 10 20 30 40\n" * 20 + "0 10 20 30 40 0.9", "line 21"),
        ("gt", "cat 1 2 3 4\n" * 20 + "cat 1 2 3", "line 21"),
        ("gt", "cat 1 2 3 4\n" * 20 + "cat 0.5 1 2 3 4", "line 21"),
        ("gt", "cat 1 2 3 4\n" * 20 + "cat 7 1 2 3 4", "line 21"),
        ("gt", f"0 {BOX}\n" * 20 + "0 0.5 0.5 0.2", "line 21"),
        ("gt", f"0 {BOX}\n0.5 {BOX}", "line 2: the class is 0.5"),
    ],
)
def test_rows_that_do_not_fit_are_named(read, side, text, message):
    with pytest.raises(InputError, match=message):
        read(side, "x", {"x/a1.txt": text})


@pytest.mark.parametrize("text", ["cat 5 6 7 8 difficult\ncat 5 6 7 8", "cat 5 6 7 8 1\ncat 5 6 7 8 0"])
def test_difficult_objects_in_text(read, text):
    records = read("gt", "gt", {"gt/a1.txt": text})
    assert records.difficult.tolist() == [True, False]
    assert records.box.tolist() == [[5, 6, 7, 8]] * 2


@pytest.mark.parametrize("prefix", ["comp4_det_test_", "comp4_5f3c-9a_det_val_", "det_test_", ""])
def test_voc_results_take_the_class_from_the_file_name(read, prefix):
    files = {f"dt/{prefix}{name}.txt": "000012 0.5 1 2 3 4" for name in ("potted_plant", "train")}
    records = read("dt", "dt", files)
    assert labels_of(records.category) == ["potted_plant", "train"]
    assert labels_of(records.image) == ["000012"] * 2


@pytest.mark.parametrize("side", ["gt", "dt"])
@pytest.mark.parametrize("score", ["0.5", "1.0", "87"])
@pytest.mark.parametrize(
    ("name", "first_words"),
    [("task1_a", ["cat"]), ("task1_a", ["0", "1"]), ("task1_0007", ["0", "1", "2"]), ("Task2_A220", ["P0001"])],
)
def test_without_a_ground_truth_a_file_that_may_be_of_an_image_or_a_class_is_refused(
    read, side, name, first_words, score
):
    with pytest.raises(InputError, match=r"as voc-results|does not fit the rows") as refusal:
        read(side, "in", {f"in/{name}.txt": "".join(f"{word} {score} 1 2 3 4\n" for word in first_words)})
    assert side == "gt" or refusal.value.code == "ambiguous-format"


def test_rows_without_scores_are_of_an_image_even_if_their_classes_are_numbered(read):
    records = read("dt", "dt", {"dt/kitchen.txt": "sku1001 10 20 50 90"})
    assert (labels_of(records.image), labels_of(records.category)) == (["kitchen"], ["sku1001"])


@pytest.mark.parametrize("name", ["Task1_ship", "ship"])
@pytest.mark.parametrize("score", ["0.5", "1.0", "87", "-2.5", ""])
def test_dota_results_on_numbered_images_are_not_yolo_polygons(read, name, score):
    records = read("dt", "dt", {f"dt/{name}.txt": f"000007 {score} 10 20 50 20 50 90 10 90"})
    assert (labels_of(records.category), labels_of(records.image)) == (["ship"], ["000007"])


def test_dota_skips_headers_and_reads_any_flag_as_difficult(read):
    quad = "1 2 5 2 5 9 1 9"
    records = read(
        "gt", "gt", {"gt/P1.txt": f"imagesource:GoogleEarth\ngsd:null\n{quad} ship 2\n{quad} small-vehicle\n"}
    )
    assert records.difficult.tolist() == [True, False]
    assert np.array_equal(records.corners[1], [[1, 2], [5, 2], [5, 9], [1, 9]])
    assert records.where(1).endswith("P1.txt, line 4")
    assert records.benchmark == "dota"


def test_pictures_are_matched_by_path_where_stems_repeat(read):
    files = {"labels/x/1.txt": f"0 {BOX}", "labels/y/1.txt": f"0 {BOX}"}
    files |= {"images/x/1.jpg": picture(4, 3), "images/y/1.jpg": picture(6, 5), "images/z/1.jpg": picture(8, 7)}
    assert sizes(read("gt", "labels", files)) == {"x/1": [4, 3], "y/1": [6, 5], "z/1": [8, 7]}


TEXT_ROW = "cat 10.5 20 30 40"
DOTA_ROW = "10 20 30 20 30 40 10 40 cat"
KITTI_ROW = "cat 0.00 0 -10 10.5 20 30 40 -1 -1 -1 -1000 -1000 -1000 -10"


@pytest.mark.parametrize(
    ("row", "faulty"),
    [*((row, 2 * row) for row in (TEXT_ROW, DOTA_ROW, KITTI_ROW)), (DOTA_ROW, f"{DOTA_ROW} 0.5 0.25")],
)
def test_a_row_with_words_too_many_does_not_become_a_class(read, row, faulty):
    with pytest.raises(InputError, match=r"b\.txt, line 2: .* does not fit"):
        read("gt", "labels", {"labels/a.txt": f"{row}\n" * 5, "labels/b.txt": f"{row}\n{faulty}\n"})


def test_dota_labels_may_spell_out_difficult_and_have_numbers_in_their_names(read):
    rows = f"{DOTA_ROW}\n{DOTA_ROW} difficult\n{DOTA_ROW[:-3]}boeing 737 max 0"
    records = read("gt", "labels", {"labels/a.txt": rows})
    assert (records.category.values, records.difficult.tolist()) == (["cat", "boeing 737 max"], [False, True, False])


@pytest.mark.parametrize("row", [10, 11])
def test_one_fraction_among_many_labels_shows_that_their_ones_are_scores(read, row):
    rows = [f"{TEXT_ROW} 1"] * 20_000
    rows[row] = f"{TEXT_ROW} 0.87"
    assert read("gt", "labels", {"labels/a.txt": "\n".join(rows)}).difficult is None


def test_a_name_may_hold_two_numbers_but_not_gain_one(read):
    rows = ["route 66 sign 10 20 30 40"] * 3 + ["plate 10 by 20 cm 10 20 30 40"]
    assert len(read("gt", "labels", {"labels/a.txt": "\n".join(rows)}).category.values) == 2
    with pytest.raises(InputError, match="line 5"):
        read("gt", "other", {"other/a.txt": "\n".join([*rows, "route 66 sign 12 10 20 30 40"])})
