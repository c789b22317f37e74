"""What ``convert`` writes reads back to the same numbers, is laid out as each tool wants, and says what it lost."""

import csv
import json
import zipfile
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from click.testing import CliRunner
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from pycocotools import mask as codec

import detect_eval
from detect_eval.cli import main
from detect_eval.cli.convert import TARGETS
from detect_eval.geometry.rotated import corners_of
from detect_eval.io.writers import READ_AS
from tests.scenes import AS_GIVEN, detection, realistic, saved, truth_of

CLASS_NAMES = [
    *("cat", "Cat", "cat ", "traffic light", "<b>&amp;", '"a,b"', "=1+1", "-", "007", "7", "1.0", "null", "no", "NA"),
    *("a: b", "#x", "行人", "café", "cafe\u0301", "two\nlines", "\x1b[0m", "../up", "[x]", "{y}", "'"),
]
FILE_NAMES = [
    *("a.jpg", "a.png", "A.jpg", "a.jpg.png", "../../up.jpg", "/etc/x.jpg", "C:\\pics\\x.jpg", "cam1/7.jpg", "007.jpg"),
    *(
        "cam2/7.jpg",
        "train/1.jpg",
        "val/1.jpg",
        "classes.jpg",
        "readme.jpg",
        ".hidden.jpg",
        "con.jpg",
        "a b?c#d%20.jpg",
    ),
    *("图片.jpg", "<x>&.jpg", "=cmd.jpg", "line\nbreak.jpg", "x" * 300 + ".jpg", "..", "", "images/labels/q.jpg", "7"),
    *("https://example.org/p/1.jpg?w=1", "data/upload/1/0a1b2c3d-z.jpg", "frame_000001.jpg", "notes.txt"),
]
HOLDS = {
    "coco": ("bbox", "segm", "keypoints", "obb", "polygon"),
    "parquet": ("bbox", "segm", "keypoints", "obb", "polygon"),
    "csv": ("bbox", "segm", "keypoints", "obb", "polygon"),
    "yolo": ("bbox", "segm", "keypoints", "obb", "polygon"),
    "cvat": ("bbox", "segm", "keypoints", "obb", "polygon"),
    "labelstudio": ("bbox", "segm", "obb", "polygon"),
    "voc": ("bbox", "obb"),
}
OUTPUTS = {"coco": "o.json", "parquet": "o.parquet", "csv": "o.csv", "cvat": "o.xml", "labelstudio": "o.json"}
WIDTH, HEIGHT = 97, 83


def convert(*words):
    return CliRunner().invoke(main, ["convert", *map(str, words)], catch_exceptions=False)


def shape_in(box, geometry, form):
    """Whole numbers and tenths put many overlaps exactly on a threshold, where the last bit decides."""
    x, y, w, h = box
    if geometry == "obb":
        return {"poly": corners_of([[x + w / 2, y + h / 2, w, h, 25 * form]], "degrees-cw").ravel().tolist()}
    if geometry == "keypoints":
        points = [x, y, 2, x + w, y + h, 1, *((x + w / 2, y, 2) if form else (0, 0, 0))]
        return {"bbox": box, "keypoints": points if form != 3 else [0] * 9}
    if geometry == "bbox":
        return {"bbox": box}
    overlaps = form == 2 and geometry == "segm"
    parts = [[x, y, x + w, y, x + w / 2, y + h / 2]]
    parts += [[x, y + h, x + w, y + h, x + w / 2, y + (0.2 if overlaps else 0.7) * h]] if form in (1, 2) else []
    if form < 3 or geometry == "polygon":
        return {"segmentation": parts}
    pixels = np.zeros((HEIGHT, WIDTH), np.uint8, order="F")
    pixels[int(y) : int(y + h), int(x) : int(x + w)] = 1
    pixels[int(y) + 2 : int(y) + 5, int(x) + 3 : int(x) + 6] = 0
    return {"segmentation": {"size": [HEIGHT, WIDTH], "counts": codec.encode(pixels)["counts"].decode()}}


@st.composite
def scenes(draw, geometry, has_flags):
    names = draw(st.lists(st.sampled_from(CLASS_NAMES), min_size=1, max_size=4))
    files = draw(st.lists(st.sampled_from(FILE_NAMES), min_size=1, max_size=5))
    random = np.random.default_rng(draw(st.integers(0, 1000)))
    ids = (random.permutation(len(files)) * 3 + 1).tolist()
    images = [
        {"id": id, "file_name": name, "width": WIDTH, "height": HEIGHT} for id, name in zip(ids, files, strict=True)
    ]
    categories = [{"id": 2 * at + 1, "name": name, "sigmas": [0.2] * 3} for at, name in enumerate(names)]
    annotations, found = [], []
    for number in range(1, 9):
        place = {"image_id": int(random.choice(ids[:4])), "category_id": 2 * int(random.integers(len(names))) + 1}
        x, y = (random.integers(50, 400, 2) / random.choice([10, 10.0])).round(number % 2).tolist()
        box, form = [x, y, 20, int(random.choice([10, 20, 40]))], number % 4
        flags = {"iscrowd": int(number == 5), "difficult": int(number == 6)} if has_flags else {}
        annotations.append({"id": number, "area": 300.5 * number, **place, **shape_in(box, geometry, form), **flags})
        moved = [x, y, 20 - int(random.integers(0, 10)), box[3]]
        found.append({**place, **shape_in(moved, geometry, form % 3), "score": int(random.integers(1, 5)) / 5})
    return {"images": images, "categories": categories, "annotations": annotations}, found


@pytest.mark.parametrize(("target", "geometry"), [(target, own) for target, held in HOLDS.items() for own in held])
@settings(max_examples=settings().max_examples // 10, phases=[Phase.generate])
@given(data=st.data())
def test_each_output_reads_back_to_the_same_numbers(tmp_path_factory, target, geometry, data):
    truth, found = data.draw(scenes(geometry, has_flags=target != "yolo"))
    home = tmp_path_factory.mktemp("scene")
    gt, dt = saved(home, gt=truth, dt=found)
    folder = home / "deep" / "er" / "still"
    gt_out, dt_out = (folder / side / OUTPUTS.get(target, "o") for side in ("gt", "dt"))

    def numbers(truth, found):
        result = detect_eval.evaluate(truth, found, iou_type=geometry, class_map="id", dt_scale="pixels")
        return result.metrics, [(own["name"], own["AP"]) for own in result.classes]

    assert convert(gt, gt_out, "--to", target).exit_code == 0
    np.testing.assert_equal(numbers(gt_out, dt), numbers(gt, dt))
    stated = "--class-map", "id", "--dt-box-format", "xywh", "--dt-scale", "pixels"
    assert convert(dt, dt_out, "--to", target, "--ground-truth", gt, *stated).exit_code == 0
    np.testing.assert_equal(numbers(gt, dt_out), numbers(gt, dt))
    assert {path for path in home.rglob("*") if path.is_file() and folder not in path.parents} == {gt, dt}


def test_the_choices_are_the_writers_of_the_registry():
    assert set(TARGETS) == set(READ_AS) == set(HOLDS)


@pytest.fixture
def small(tmp_path):
    truth = truth_of([64, 48, 128, 96], {"bbox": [0, 0, 320, 240], "category_id": 2}, images=2, classes=("cat", "dog"))
    return saved(tmp_path, gt=truth)[0]


def test_yolo_as_ultralytics_reads_it(small, tmp_path):
    convert(small, tmp_path / "o", "--to", "yolo")
    assert (tmp_path / "o/labels/img1.txt").read_text() == "0 0.2 0.2 0.2 0.2\n1 0.25 0.25 0.5 0.5\n"
    assert (tmp_path / "o/labels/img2.txt").read_text() == ""
    keys = yaml.safe_load((tmp_path / "o/data.yaml").read_text())
    assert keys == {"train": "images", "val": "images", "names": {0: "cat", 1: "dog"}}


def test_voc_has_whole_numbers_and_the_lists_that_cvat_wants(small, tmp_path):
    convert(small, tmp_path / "o.zip", "--to", "voc")
    with zipfile.ZipFile(tmp_path / "o.zip") as archive:
        root = ElementTree.fromstring(archive.read("Annotations/img1.xml"))
        assert archive.read("ImageSets/Main/default.txt") == b"img1\nimg2\n"
        assert archive.read("labelmap.txt") == b"cat:::\ndog:::\n"
    assert [int(side.text) for side in root.find("object/bndbox")] == [64, 48, 192, 144]
    assert (root.findtext("filename"), root.findtext("size/width")) == ("img1.jpg", "640")
    assert list(detect_eval.load_ground_truth(tmp_path / "o.zip").images.ids) == [1, 2]


def test_a_cvat_mask_runs_along_the_rows_of_its_box(tmp_path):
    pixels = np.zeros((480, 640), np.uint8, order="F")
    pixels[10, 20:23] = pixels[11, 22] = 1
    mask = {"size": [480, 640], "counts": codec.encode(pixels)["counts"].decode()}
    (gt,) = saved(tmp_path, gt=truth_of({"bbox": [20, 10, 3, 2], "segmentation": mask}))
    (shape,) = ElementTree.fromstring(convert(gt, "-", "--to", "cvat").stdout_bytes).find("image")
    assert [shape.get(key) for key in ("rle", "left", "top", "width", "height")] == ["0, 3, 2, 1", "20", "10", "3", "2"]


def test_label_studio_tasks_fit_their_configuration(small, tmp_path):
    convert(small, tmp_path / "o.json", "--to", "labelstudio", "--url-prefix", "s3://bucket/")
    first, second = json.loads((tmp_path / "o.json").read_text())
    result = first["annotations"][0]["result"][0]
    assert result["value"] == {"x": 10, "y": 10, "width": 20, "height": 20, "rotation": 0, "rectanglelabels": ["cat"]}
    assert second == {"data": {"image": "s3://bucket/img2.jpg"}, "annotations": [{"result": []}]}
    control = ElementTree.parse(tmp_path / "o.json.config").find("RectangleLabels")
    assert (control.get("name"), control.get("toName")) == (result["from_name"], result["to_name"])
    assert [label.get("value") for label in control] == ["cat", "dog"]


def test_names_are_never_formulas_in_csv(tmp_path):
    truth = truth_of([1, 2, 3, 4], classes=("=HYPERLINK(1)",))
    truth["images"][0] |= {"id": "@id", "file_name": "+a.jpg"}
    truth["annotations"][0]["image_id"] = "@id"
    convert(*saved(tmp_path, gt=truth), tmp_path / "o.csv")
    _, row = csv.reader((tmp_path / "o.csv").read_text().splitlines())
    assert not any(cell.startswith(("=", "+", "@")) for cell in row)
    again = detect_eval.load_ground_truth(tmp_path / "o.csv")
    assert (list(again.images.ids), list(again.classes.names)) == (["@id"], ["=HYPERLINK(1)"])


@pytest.mark.parametrize("target", ["csv", "yolo", "voc", "cvat", "labelstudio"])
def test_the_labels_stand_without_their_file_of_ids(tmp_path, target):
    truth, found = realistic(images=8)
    output = tmp_path / "out" / OUTPUTS.get(target, "o")
    for annotation in truth["annotations"]:
        annotation["iscrowd"] = 0
    convert(*saved(tmp_path, gt=truth), output, "--to", target)
    (ids,) = tmp_path.rglob("*.ids")
    ids.unlink()
    image = {own["id"]: own for own in truth["images"]}
    name = {own["id"]: own["name"] for own in truth["categories"]}
    sizes = tmp_path / "sizes.csv"
    sizes.write_text("file_name,width,height\n" + "".join(f"{own['file_name']},640,480\n" for own in image.values()))
    named = [
        {"file_name": image[own["image_id"]]["file_name"], "class_name": name[own["category_id"]]}
        | {"bbox": own["bbox"], "score": own["score"]}
        for own in found
    ]
    again = detect_eval.evaluate(output, named, "coco", image_sizes=sizes)
    assert again.metrics["AP"] == pytest.approx(detect_eval.evaluate(truth, found, **AS_GIVEN).metrics["AP"])


def test_edited_labels_keep_their_ids_until_the_classes_change(small, tmp_path):
    convert(small, tmp_path / "o", "--to", "yolo")
    (tmp_path / "o/labels/img2.txt").write_text("1 0.5 0.5 0.5 0.5\n")
    result = detect_eval.evaluate(
        tmp_path / "o", [detection([160, 120, 320, 240], 1, image_id=2, category_id=2)], **AS_GIVEN
    )
    assert result.classes[1]["TP"] == 1
    (tmp_path / "o/data.yaml").write_text("val: images\nnames: [cat, wolf]\n")
    changed = detect_eval.load_ground_truth(tmp_path / "o")
    assert list(changed.classes.names) == ["cat", "wolf"]
    assert "no longer fits" in changed.account.notes[-1]


@pytest.mark.parametrize(
    ("target", "fields", "said"),
    [
        ("yolo", {"iscrowd": 1}, "no flag iscrowd, so 1 object"),
        ("yolo", {"difficult": 1}, "no flag difficult"),
        ("yolo", {"bbox": [700, 0, 50, 50]}, "Ultralytics will skip"),
        (
            "yolo",
            {"segmentation": [[1, 1, 9, 1, 9, 9]]},
            "masks are left out. It holds one kind of shape; choose with --iou",
        ),
        ("voc", {"segmentation": [[0, 0, 10, 0, 10, 10]]}, "masks are left out"),
        ("voc", {"poly": [0, 0, 10, 1, 8, 10, 0, 9]}, "only rectangles"),
        ("cvat", {"poly": [0, 0, 9, 0, 9, 9, 0, 9], "segmentation": [[0, 0, 9, 0, 9, 9]]}, "masks of rotated boxes"),
        ("labelstudio", {"keypoints": [1, 1, 2]}, "keypoints are left out"),
    ],
)
def test_what_a_format_cannot_hold_is_said(tmp_path, target, fields, said):
    (gt,) = saved(tmp_path, gt=truth_of({"bbox": [0, 0, 10, 10], **fields}, [50, 50, 20, 20]))
    assert said in convert(gt, tmp_path / "o", "--to", target).stderr


@pytest.mark.parametrize("target", TARGETS)
def test_nothing_is_said_where_nothing_is_lost(small, tmp_path, target):
    assert "warning" not in convert(small, tmp_path / "o", "--to", target).stderr


def test_a_folder_never_replaces_labels_and_leaves_pictures_alone(small, tmp_path):
    (tmp_path / "o/images").mkdir(parents=True)
    assert convert(small, tmp_path / "o", "--to", "yolo").exit_code == 0
    (tmp_path / "o/labels/img1.txt").write_text("edited")
    assert convert(small, tmp_path / "o", "--to", "yolo").exit_code == 2
    assert (tmp_path / "o/labels/img1.txt").read_text() == "edited"
    assert sorted(path.name for path in (tmp_path / "o").iterdir()) == ["data.yaml", "images", "labels"]


@pytest.mark.parametrize("words", [("o.json", "--to", "yolo"), ("-", "--to", "voc"), ("o.csv", "--to", "cvat"), ("o",)])
def test_an_output_that_contradicts_the_format_is_refused(small, tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    assert convert(small, *words).exit_code == 2
    assert list(tmp_path.iterdir()) == [small]


def test_fractions_need_the_sizes_of_the_images(tmp_path):
    truth = truth_of([1, 2, 3, 4])
    del truth["images"][0]["width"]
    done = convert(*saved(tmp_path, gt=truth), tmp_path / "o", "--to", "yolo")
    assert (done.exit_code, "--images" in done.stderr, (tmp_path / "o").exists()) == (1, True, False)


def test_lone_detections_go_to_csv_but_not_to_a_format_of_pictures(tmp_path):
    truth, found = realistic(images=5)
    gt, dt = saved(tmp_path, gt=truth, dt=found)
    assert convert(dt, tmp_path / "o.csv").exit_code == 0
    np.testing.assert_equal(detect_eval.evaluate(gt, tmp_path / "o.csv").metrics, detect_eval.evaluate(gt, dt).metrics)
    assert "--ground-truth" in convert(dt, tmp_path / "o", "--to", "yolo").stderr


@pytest.mark.parametrize("target", TARGETS)
def test_images_without_objects_and_no_detections_are_ordinary(cli, tmp_path, target):
    shapes = {"segmentation": [[0, 0, 9, 0, 9, 9]], "keypoints": [1, 1, 2], "poly": [0, 0, 9, 0, 9, 9, 0, 9]}
    for at, (key, shape) in enumerate(shapes.items()):
        gt, dt = saved(tmp_path, gt=truth_of({"bbox": [0, 0, 9, 9], key: shape}, images=2), dt=[])
        assert "Wrote 0 objects" in convert(gt, tmp_path / f"g{at}", "--to", target, "--only-images", "2").stderr
    assert "Wrote 0 detections" in convert(dt, tmp_path / "d", "--to", target, "--ground-truth", gt).stderr


def test_a_model_that_was_trained_on_the_yolo_output_is_scored_without_flags(tmp_path):
    truth, found = realistic()
    for record in (*truth["annotations"], *found):
        record |= {"iscrowd": 0, "category_id": 10 * record["category_id"]}
    for category in truth["categories"]:
        category["id"] *= 10
    convert(*saved(tmp_path, gt=truth), tmp_path / "o", "--to", "yolo")
    place = {category["id"]: at + 1 for at, category in enumerate(truth["categories"])}
    stem = {image["id"]: image["file_name"].partition(".")[0] for image in truth["images"]}
    trained = [
        detection(own["bbox"], own["score"], image_id=stem[own["image_id"]], category_id=place[own["category_id"]])
        for own in found
    ]
    expected = detect_eval.evaluate(truth, found).metrics["AP"]
    assert [detect_eval.evaluate(tmp_path / "o", own).metrics["AP"] for own in (found, trained)] == [expected] * 2


def test_a_folder_is_not_converted_into_itself(cli, tmp_path):
    source, folder = tmp_path / "gt.json", tmp_path / "voc"
    source.write_text(json.dumps(truth_of([10, 10, 50, 50])))
    cli("convert", source, folder, "--to", "voc")
    assert "is an input" in cli("convert", folder, folder, "--to", "yolo").stderr
    assert not (folder / "data.yaml").exists()
