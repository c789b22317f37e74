import csv
import json
import shutil
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import detect_eval
from detect_eval import audit, load_ground_truth
from detect_eval.diagnosis.label_faults import MOST_PARTNERS, overlapping_pairs
from detect_eval.geometry.boxes import convert, matched_iou
from detect_eval.io.fixes import Accept, Delete, Fixes, apply_fixes, update_fixes
from tests.scenes import AS_GIVEN, detection, saved, truth_of

EXAMPLE = Path(__file__).parents[2] / "datasets" / "example"
BOX = [100, 100, 80, 60]


def counts(*sources, **options):
    return {finding.kind: finding.count for finding in audit(*sources, **options).findings}


def labels(*annotations, **settings):
    return truth_of(BOX, *annotations, **{"classes": ("cat", "dog"), **settings})


@pytest.mark.parametrize(
    ("annotation", "kind"),
    [
        ([600, 10, 50, 50], "outside_image"),
        ([-9, 10, 50, 50], "outside_image"),
        ([590, 430, 51, 51], None),
        ([595, 236, 49, 111], None),
        ([634, 236, 10, 20], "outside_image"),
        ({"bbox": [600, 10, 70, 50], "vis_ratio": 0.5}, None),
        ({"bbox": [600, 10, 70, 50], "vis_ratio": 1}, "outside_image"),
        ({"bbox": [630, 10, 70, 50], "vis_ratio": 0.1}, "outside_image"),
        ({"bbox": [1, 2, 3, 4, 5]}, "broken_shape"),
        ({"bbox": ["a", 2, 3, 4]}, "broken_shape"),
        ({"bbox": [10, 10, 20, 20], "area": "large"}, "broken_shape"),
        ({"bbox": [10, 10, 20, 20], "category_id": None}, "unknown_class"),
        ({"bbox": [10, 10, 20, 20], "image_id": None}, "unknown_image"),
        ({"bbox": [600, 10, 90, 50], "iscrowd": 1}, None),
        ([10, 10, 0, 50], "empty_box"),
        ([60, 10, -50, 50], "empty_box"),
        ([0.2, 0.2, 0.5, 0.5], "extreme_box"),
        ([10, 10, 400, 4], "extreme_box"),
        ([101, 101, 80, 60], "near_duplicate"),
        ([110, 100, 80, 60], None),
        ({"bbox": BOX, "iscrowd": 1}, None),
        ({"bbox": BOX, "category_id": 2}, "conflicting_classes"),
        ({"bbox": [10, 10, 20, 20], "segmentation": [[40, 10, 60, 10, 60, 30]]}, "mask_outside_box"),
        ({"bbox": [10, 10, 20, 20], "segmentation": [[9, 9, 31, 9, 31, 31]]}, None),
        ({"bbox": [10, 10, 20, 20], "segmentation": [[10, 10, 30, 10, 30]]}, "broken_shape"),
        ({"bbox": [10, 10, 20, 20], "segmentation": {"size": [2, 2], "counts": [1, 3]}}, "broken_shape"),
        ({"bbox": [float("nan"), 10, 20, 20]}, "broken_shape"),
        ({"bbox": [10, 10, 20, 20], "image_id": 7}, "unknown_image"),
        ({"bbox": [10, 10, 20, 20], "category_id": 7}, "unknown_class"),
        ({"bbox": [10, 10, 20, 20], "id": 1}, "repeated_id"),
    ],
)
def test_each_fault_is_found_as_itself_alone(annotation, kind):
    found = audit(labels(annotation))
    assert {own.kind: own.count for own in found.findings} == ({kind: 1} if kind else {})
    assert {name: bool(flags[1]) for name, flags in found.object_flags().items()} == ({kind: True} if kind else {})


def test_every_refused_record_is_listed_at_once():
    maskless = {"bbox": [1, 1, 1, 1], "segmentation": [[1, 2, 3]]}
    data = labels([9, 9, -5, 5], [9, 90, 5, -5], {"bbox": BOX, "image_id": 9, "category_id": 9}, maskless)
    del data["annotations"][-1]["bbox"]
    assert counts(data) == {"empty_box": 2, "broken_shape": 1, "unknown_image": 1, "unknown_class": 1}


def test_flags_are_by_object_and_by_image():
    found = audit(labels({"bbox": BOX, "image_id": 3}, {"bbox": BOX, "image_id": 3}, images=3))
    assert found.object_flags()["near_duplicate"].tolist() == [False, True, True]
    assert found.image_flags()["near_duplicate"].tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"segmentation": [[0, 0, 80, 0, 0, 80]]}, {"segmentation": [[80, 80, 80, 0, 0, 80]]}),
        ({"poly": [0, 5, 5, 0, 80, 75, 75, 80]}, {"poly": [75, 0, 80, 5, 5, 80, 0, 75]}),
        ({"keypoints": [0, 0, 2, 80, 80, 2]}, {"keypoints": [80, 0, 2, 0, 80, 2]}),
    ],
)
def test_two_shapes_in_one_box_are_two_objects(one, other):
    box = {"bbox": [0, 0, 80, 80]}
    assert counts(truth_of(box | one, box | other)) == {}
    assert counts(truth_of(box | one, box | one)) == {"near_duplicate": 1}


@given(
    st.lists(
        st.tuples(*[st.integers(0, 3)] * 2, *[st.sampled_from([8, 9, 30, 31, 33])] * 2, st.integers(1, 2)),
        min_size=1,
        max_size=25,
    )
)
def test_the_sweep_finds_the_pairs_of_the_plain_loop(rows):
    objects = load_ground_truth(truth_of(*({"bbox": row[:4], "image_id": row[4]} for row in rows), images=2)).objects

    def are_alike(one, other):
        overlap, apart = (
            matched_iou(one[:4], other[:4])[0],
            np.ptp(convert([one[:4], other[:4]], "xywh", "xyxy"), axis=0),
        )
        return one[4] == other[4] and (overlap >= 0.9 or (overlap >= 0.7 and apart.max() <= 1))

    pairs = overlapping_pairs(objects, np.arange(len(rows)), pixel=1)
    expected = [(a, b) for a, b in combinations(range(len(rows)), 2) if are_alike(rows[a], rows[b])]
    assert list(zip(pairs.first, pairs.second, strict=True)) == expected


def test_a_pile_of_copies_is_not_paired_in_every_way():
    found = audit(truth_of(*[BOX] * 2000))
    assert found.counts["near_duplicate"] <= 2000 * MOST_PARTNERS
    assert found.object_flags()["near_duplicate"].all()


@pytest.mark.parametrize(
    ("usual", "rare", "are_alike"),
    [
        *[("car", rare, True) for rare in ("Car", "car ", "cars", "car")],
        *[("traffic light", rare, True) for rare in ("traffic_light", "TrafficLight", "trafic light")],
        *[("person", "perosn", True), ("café", "cafe", True), ("box", "boxes", True)],
        *[("person", "people", True), ("puppy", "puppies", True), ("knives", "knife", True)],
        *[("car", "cat", False), ("horse", "house", False), ("a", "A", False), ("glass", "glasses", False)],
        *[
            ("tooth_11", "tooth_12", False),
            ("type_a", "type_b", False),
            ("1.5 l", "15 l", False),
            ("Rh+", "Rh-", False),
        ],
    ],
)
def test_class_names_that_are_nearly_the_same(usual, rare, are_alike):
    boxes = [{"bbox": [50 * at, 0, 40, 40], "category_id": 1 + (at == 0)} for at in range(7)]
    assert counts(truth_of(*boxes, classes=(usual, rare))) == ({"similar_class_names": 1} if are_alike else {})


def test_the_description():
    data = truth_of(
        *([at * 20, 0, 10, 10] for at in range(10)),
        {"bbox": BOX, "category_id": 2, "image_id": 2},
        {"bbox": BOX, "iscrowd": 1},
        images=3,
        classes=("cat", "dog", "eel"),
    )
    (split,) = audit(data).to_dict()["splits"]
    assert [[*row.values()][2:] for row in split["classes"]] == [[1, 10, 10, 0, 0], [1, 1, 0, 1, 0], [0] * 5]
    assert (split["rare_classes"], split["unused_classes"], split["regions"]) == (["dog"], ["eel"], 1)
    assert split["objects_per_image"] == {"mean": 11 / 3, "median": 1, "most": 10, "empty_images": 1}


def street(number):
    return Image.open(EXAMPLE / "images" / f"street_{number:03d}.png").convert("RGB")


def test_faults_of_the_pictures(tmp_path):
    data = labels(images=6)
    for number in range(1, 5):
        street(number).resize((320, 240) if number == 2 else (640, 480)).save(tmp_path / f"img{number}.jpg")
    (tmp_path / "img3.jpg").write_bytes((tmp_path / "img3.jpg").read_bytes()[:3000])
    (tmp_path / "img4.jpg").write_bytes((tmp_path / "img4.jpg").read_bytes() + b"a camera's trailer")
    (tmp_path / "img5.jpg").write_text("<html>not found</html>")
    for source in (data, load_ground_truth(data)):
        flags = audit(source, image_dir=tmp_path).image_flags()
        found = {kind: np.flatnonzero(own).tolist() for kind, own in flags.items()}
        assert found == {"wrong_size": [1], "unreadable_picture": [2, 4], "missing_picture": [5]}


def test_a_size_that_the_reader_corrects_is_still_a_finding(tmp_path):
    data = labels()
    data["images"][0] |= {"width": 480, "height": 640}
    Image.new("RGB", (640, 480)).save(tmp_path / "img1.jpg")
    (case,) = audit(data, image_dir=tmp_path).findings[0].examples()
    assert case.detail == "stated as 480 by 640, but is 640 by 480"


@pytest.fixture
def data_set(tmp_path):
    """Both splits number their pictures alike. The first three of val are copies from train."""
    for split, first in (("train", 1), ("val", 11)):
        for kind in ("images", "labels"):
            (tmp_path / kind / split).mkdir(parents=True)
        for at in range(6):
            street(first + at).save(tmp_path / "images" / split / f"{at}.jpg", quality=95)
            (tmp_path / "labels" / split / f"{at}.txt").write_text(f"0 0.5 0.5 0.{first + at + 10} 0.2\n")
    val = tmp_path / "images" / "val"
    shutil.copy(tmp_path / "images/train/3.jpg", val / "0.jpg")
    street(5).save(val / "1.jpg", quality=50)
    street(6).resize((street(6).width * 2 // 3, street(6).height // 2)).save(val / "2.jpg")
    (tmp_path / "data.yaml").write_text("train: images/train\nval: images/val\ntest: images/test\nnames: [car]\n")
    return tmp_path


def test_copies_are_found_between_the_splits_of_a_data_set(data_set):
    for sources in ([data_set / "data.yaml"], [data_set], [data_set / "labels/train", data_set / "labels/val"]):
        (finding,) = audit(*sources).findings
        pairs = [(case.place.split, case.place.file_name, case.other.file_name) for case in finding.examples()]
        assert (finding.kind, pairs) == ("shared_picture", [("train", f"{at + 3}.jpg", f"{at}.jpg") for at in range(3)])
    assert counts(data_set / "labels/val") == counts(data_set / "data.yaml", split="val") == {}


def test_one_folder_of_pictures_serves_each_split_from_its_own_subfolder(data_set, cli):
    for split in ("train", "val"):
        cli("convert", data_set / "data.yaml", data_set / "coco" / f"{split}.json", "--split", split)
    sources = data_set / "coco/train.json", data_set / "coco/val.json"
    assert counts(*sources, image_dir=data_set / "images") == counts(*sources) == {"shared_picture": 3}


def test_a_yolo_class_past_the_list_is_a_finding(data_set):
    (data_set / "labels/val/5.txt").write_text("4 0.5 0.5 0.2 0.2\n0 0.95 0.5 0.3 0.2\n0 0.5 0.5 -0.2 0.1\n")
    assert counts(data_set, split="val") == {"outside_image": 1, "empty_box": 1, "unknown_class": 1}


def test_like_scenes_and_blank_pictures_are_not_copies(tmp_path):
    for name, shade in (("one", 100), ("two", 101)):
        (tmp_path / name).mkdir()
        scene = street(1).resize((640, 480))
        scene.paste("white", (shade * 300 % 500, 400, shade * 300 % 500 + 14, 414))
        scene.save(tmp_path / name / "img1.jpg")
        Image.new("L", (640, 480), shade).save(tmp_path / name / "img2.jpg")
    assert counts(labels(images=2), labels(images=2), image_dir=[tmp_path / "one", tmp_path / "two"]) == {}


def test_without_pictures_names_and_boxes_tell():
    def split(names, shift):
        data = truth_of(
            *({"bbox": [shift + at, y, 40, 40], "image_id": at + 1} for at in range(4) for y in (0, 50)), images=4
        )
        for image, name in zip(data["images"], names, strict=True):
            image["file_name"] = f"{name}.jpg"
        return data

    assert counts(split("abcd", 0), split("aefg", 10)) == {"shared_picture": 1}
    assert counts(split("abcd", 0), split("efgh", 2)) == {"shared_picture": 2}
    assert counts(split("1234", 0), split("1234", 10)) == {}
    assert counts(split("aabc", 0)) == {"repeated_image": 1}


def test_the_command_in_every_form(cli, tmp_path):
    data = labels([600, 10, 50, 50], [101, 100, 80, 60], classes=("<script>=$x^$",))
    (gt,) = saved(tmp_path, gt=data)
    (tmp_path / "pictures").mkdir()
    street(1).resize((640, 480)).save(tmp_path / "pictures/img1.jpg")
    outputs = "--html", tmp_path / "a.html", "--plots", tmp_path / "plots", "--images", tmp_path / "pictures"
    done = cli("audit", gt, "--format", "json", "--fail-on", "any", "--fail-on", "near_duplicate=1", *outputs)

    assert (done.exit_code, "outside_image: found 1" in done.stderr, "near_duplicate" in done.stderr) == (
        3,
        True,
        False,
    )
    report = json.loads(done.stdout)
    assert [(own["kind"], own["count"]) for own in report["findings"]] == [("outside_image", 1), ("near_duplicate", 1)]
    example = report["findings"][1]["examples"][0]
    assert (example["file_name"], example["object"], example["other"]["object_id"]) == ("img1.jpg", 0, 3)
    page = (tmp_path / "a.html").read_text()
    assert ("<script" in page, "Gate failed" in page, page.count("data:image/jpeg")) == (False, True, 2)
    assert len(list((tmp_path / "plots").iterdir())) == 3
    rows = csv.DictReader(cli("audit", gt, "--format", "csv", "--top", "0").stdout.splitlines())
    assert [(row["kind"], row["other_object"]) for row in rows] == [("outside_image", ""), ("near_duplicate", "2")]
    assert cli("audit", gt).exit_code == 0
    assert "Did you mean 'empty_box'" in cli("audit", gt, "--fail-on", "empty_boxes").stderr


def test_evaluate_mentions_the_faults_in_one_line():
    data = labels(BOX, [700, 10, 50, 50], [9, 9, 0, 0], {"bbox": BOX, "category_id": 2})
    (line,) = detect_eval.evaluate(data, [detection(BOX, 0.9)], **AS_GIVEN).warnings
    for words in ("1 box outside", "1 object with no width", "1 duplicate", "2 objects labelled as two", "audit"):
        assert words in line


def test_public_data_has_only_the_faults_that_are_in_it(public_data):
    known = {
        "coco_val2014_100": {"conflicting_classes": 1},  # a car that is also a truck
        "crowdpose_b": {"near_duplicate": 1},
        "lvis_val_100": {"mask_outside_box": 13},  # masks that lie far from their boxes
    }
    for path in sorted(public_data.glob("*/*gt.json")):
        if not path.parent.name.startswith("panoptic"):
            assert counts(path) == known.get(path.parent.name, {}), path
            assert not any("audit" in warning for warning in load_ground_truth(path).warnings), path


def test_class_names_are_compared_between_splits_and_before_the_reader_merges_them(tmp_path):
    other = truth_of([5, 5, 9, 9], classes=("Cat",))
    other["images"][0]["file_name"] = "other.jpg"
    assert counts(labels(), other) == {"similar_class_names": 1}
    (tmp_path / "gt.csv").write_text("file_name,label,xmin,ymin,xmax,ymax\na.jpg,cat,0,0,9,9\nb.jpg,Cat,0,0,9,9\n")
    (finding,) = audit(tmp_path / "gt.csv").findings
    assert finding.examples()[0].detail == "also spelt 'Cat'"


@pytest.mark.parametrize(("visibility", "found"), [(0.45, {}), (0.85, {"near_duplicate": 1})])
def test_a_person_behind_another_is_no_duplicate(visibility, found):
    assert counts(truth_of({"bbox": BOX, "vis_ratio": 0.85}, {"bbox": BOX, "vis_ratio": visibility})) == found


@pytest.mark.parametrize(("seated", "height", "conflicts"), [(12, 65, 0), (12, 61, 1), (2, 65, 1)])
def test_classes_that_often_lie_on_each_other_may_share_a_box(seated, height, conflicts):
    heights = [height, *[100] * seated]
    people = [{"bbox": BOX, "image_id": image} for image in range(1, len(heights) + 1)]
    chairs = [{"bbox": [*BOX[:3], own], "image_id": image, "category_id": 2} for image, own in enumerate(heights, 1)]
    data = truth_of(*people, *chairs, images=len(heights), classes=("person", "chair"))
    assert audit(data).counts["conflicting_classes"] == conflicts


def test_a_record_that_cannot_be_parsed_is_listed_and_must_be_mended(cli, tmp_path):
    data = labels(BOX, {"bbox": BOX, "area": 4800}, [9, 9, 30, 30])
    data["annotations"][2]["bbox"] = [1, 2, 3]
    path, fixes, out = tmp_path / "gt.json", tmp_path / "fixes.json", tmp_path / "out.json"
    path.write_text(json.dumps(data))

    found = audit(path)

    details = {finding.kind: finding.examples()[0].detail for finding in found.findings}
    assert details == {"near_duplicate": "IoU 1.00", "broken_shape": "bbox has 3 numbers, not 4"}
    assert not found.warnings
    with pytest.raises(detect_eval.InputError, match="3 numbers"):
        load_ground_truth(path)
    for row in (1, 2):
        assert not out.exists()
        update_fixes(fixes, found.splits[0].truth, lambda own, row=row: own.with_decision(Delete(object=row)))
        cli("convert", path, out, "--fixes", fixes)
    assert load_ground_truth(out).objects.box.tolist() == [BOX, [9, 9, 30, 30]]


def test_a_class_that_is_not_stated_is_found_without_a_list_of_classes():
    data = labels([9, 9, 30, 30], [200, 9, 30, 30])
    del data["categories"], data["annotations"][1]["category_id"]
    assert counts(data) == {"unknown_class": 1}


@pytest.mark.parametrize("shape", ["0.2 0.2", "0.6 0.5 0.6 0.6 0.5 0.6", "0.2 0.2 0.5 0.5 2"])
@pytest.mark.parametrize("row", ["0 0.5 0.5 0.1", "0 0.5 x 0.1 0.1", "0.5 0.5 0.5 0.1 0.1", "0"])
def test_a_yolo_row_that_cannot_be_parsed_is_listed(tmp_path, shape, row):
    (tmp_path / "labels").mkdir()
    for name in "abc":
        (tmp_path / "labels" / f"{name}.txt").write_text(f"0 0.5 0.5 {shape}\n" + f"{row}\n" * (name == "b"))
    (finding,) = audit(tmp_path / "labels").findings
    (case,) = finding.examples()
    assert (finding.kind, case.place.object) == ("broken_shape", 2)
    assert case.detail.startswith("b.txt, line 2")


@pytest.mark.parametrize("last", ["<ymax>x</ymax>", ""])
def test_a_voc_object_that_cannot_be_parsed_is_listed(tmp_path, last):
    box = "<object><name>cat</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>40</xmax>{}</bndbox></object>"
    (tmp_path / "a.xml").write_text(f"<annotation>{box.format(last)}{box.format('<ymax>40</ymax>') * 2}</annotation>")
    assert counts(tmp_path) == {"broken_shape": 1, "near_duplicate": 1}


@pytest.fixture
def lacking_a_picture(tmp_path):
    for folder in ("labels", "images"):
        (tmp_path / folder).mkdir()
    (tmp_path / "labels" / "a.txt").write_text("0 0.5 0.5 0.005 0.1\n0 0.5 0.5 0.5 0.5\n")
    for name in "bc":
        (tmp_path / "labels" / f"{name}.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    for name in "ab":
        Image.new("RGB", (200, 100)).save(tmp_path / "images" / f"{name}.png")
    return tmp_path


def test_one_missing_picture_leaves_the_others_checked_in_pixels(lacking_a_picture):
    found = audit(lacking_a_picture / "labels")
    details = {finding.kind: finding.examples()[0].detail for finding in found.findings}
    assert details == {"extreme_box": "the box is 1 by 10", "missing_picture": "no file has its name"}
    (row,) = found.to_dict()["splits"][0]["classes"]
    assert [row[name] for name in ("objects", "small", "medium", "large")] == [4, 1, 2, 0]


def test_fixes_outlast_a_picture_that_comes_back_or_goes(lacking_a_picture):
    in_fractions = load_ground_truth(lacking_a_picture / "labels")
    Image.new("RGB", (200, 100)).save(lacking_a_picture / "images" / "c.png")
    in_pixels = load_ground_truth(lacking_a_picture / "labels")
    fixes = Fixes.of(in_fractions).with_decision(Accept(image="a", category=0, box=(50, 25, 100, 25)))
    fixes = fixes.with_decision(Accept(image="a", category=0, box=(0.25, 0.25, 0.5, 0.25), normalised=True))

    assert apply_fixes(in_pixels, fixes).objects.box[-2:].tolist() == [[50, 25, 100, 25]] * 2
    assert apply_fixes(in_fractions, fixes).objects.box[-2:].tolist() == [[0.25, 0.25, 0.5, 0.25]] * 2


def test_keypoints_that_cannot_be_kept_are_not_dropped_in_silence():
    data = truth_of({"bbox": BOX, "keypoints": [110, 110, 2]}, {"bbox": [9, 9, 30, 30], "keypoints": [10, 10]})
    assert any('"keypoints" was left out' in warning for warning in load_ground_truth(data).warnings)


def test_every_shape_of_a_fix_in_fractions_is_brought_to_pixels():
    truth = load_ground_truth(truth_of({"bbox": BOX, "keypoints": [110, 110, 2], "segmentation": [[0, 0, 9, 0, 9, 9]]}))
    shapes = {"keypoints": [(0.25, 0.5, 2)], "segmentation": [[0, 0, 0.5, 0, 0.5, 0.5]]}
    decision = Accept(image=1, category=1, box=(0, 0, 0.5, 0.5), normalised=True, **shapes)
    objects = apply_fixes(truth, Fixes.of(truth).with_decision(decision)).objects
    assert objects.keypoints[-1].tolist() == [[160, 240, 2]]
    assert objects.segmentation[-1] == [[0, 0, 320, 0, 320, 240]]
