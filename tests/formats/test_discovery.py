"""Which files of a folder or an archive are read, and that the rest is accounted for."""

import json
import shutil
import zipfile

import pytest

from detect_eval import InputError, UsageError, evaluate, load_ground_truth
from tests.formats.exports import picture
from tests.formats.layouts import TRUTHS, coco, metrics, place, results, write

ROW = "0 0.5 0.5 0.2 0.4"


def xml(width=64, height=64):
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>30</xmax><ymax>9</ymax></bndbox>"
    size = f"<size><width>{width}</width><height>{height}</height></size>"
    return f"<annotation>{size}<object><name>a</name>{box}</object></annotation>"


def images_of(read, files, path="set", **options):
    return sorted(read("gt", path, files, **options).images.ids)


def test_a_label_file_is_never_left_out_for_its_name(read):
    labels = {f"set/{name}.txt": ROW for name in ("license_plate_1", "README", "notes", "train", "car")}
    notes = {"set/LICENSE.txt": "Apache License 2.0, January 2004", "set/val.txt": "a/1.jpg", "set/license_2.txt": ""}
    records = read("gt", "set", labels | notes)
    assert sorted(records.images.ids) == ["README", "car", "license_2", "license_plate_1", "notes", "train"]
    assert records.account.notes == ("left out 'LICENSE.txt', 'val.txt'",)
    assert records.warnings == []


def test_a_strange_text_file_is_named_and_a_numbered_one_is_refused(read):
    assert "'log.txt'" in read("gt", "set", {"set/a1.txt": ROW, "set/log.txt": "it went well"}).warnings[0]
    with pytest.raises(InputError, match=r"a2.txt, line 1"):
        read("gt", "set", {"set/a2.txt": "nothing here", "set/a3.txt": ROW})


@pytest.mark.parametrize(
    ("folders", "options", "chosen"),
    [
        (["bus", "car", "train"], {}, ["bus", "car", "train"]),
        (["bus", "car", "train"], {"split": "train"}, ["train"]),
        (["train2017", "val2017", "test2017"], {}, ["val2017"]),
        (["obj_Train_data", "obj_Validation_data"], {}, ["obj_Validation_data"]),
        (["train", "valid"], {"split": "val"}, ["valid"]),
        (["train", "test"], {"split": "all"}, ["test", "train"]),
        (["test_clip_a", "test_clip_b"], {}, ["test_clip_a", "test_clip_b"]),
    ],
)
def test_folders_are_splits_only_if_all_of_them_are(read, folders, options, chosen):
    assert images_of(read, {f"set/{name}/{name}.txt": ROW for name in folders}, **options) == chosen


def test_a_validation_folder_among_others_is_not_guessed_at(read):
    with pytest.raises(UsageError, match="split='all'"):
        read("gt", "set", {"set/val/1.txt": ROW, "set/night/2.txt": ROW})


def test_labels_outside_the_folder_of_labels_are_named(read):
    files = {"set/labels/1.txt": ROW, "set/labels/2.txt": ROW, "set/labels_old/3.txt": ROW}
    assert "labels_old/3.txt" in read("gt", "set", files).warnings[0]


def test_two_kinds_of_labels_in_one_folder_must_agree(read):
    files = {"set/1.txt": ROW, "set/2.txt": ROW, "set/1.xml": xml(), "set/2.xml": xml()}
    assert len(read("gt", "set", files)) == 2
    with pytest.raises(InputError, match=r"several sets of data.*gt_format"):
        read("gt", "set", files | {"set/3.xml": xml()})
    assert len(read("gt", "set", {}, format="voc")) == 3


def test_a_folder_gives_each_side_its_own_file(tmp_path):
    folder = write(tmp_path, {"gt.json": coco(), "dt.json": results(), "args.json": {"lr": 0.1}})
    assert metrics(folder, folder) == pytest.approx(metrics(coco(), results()), nan_ok=True)


def test_coco_files_are_chosen_by_their_split(read):
    files = {f"set/annotations/instances_{split}2017.json": coco() for split in ("train", "val")}
    records = read("gt", "set", files)
    assert records.source.endswith("instances_val2017.json")
    assert (records.account.split, records.account.other_splits) == ("val", ("train",))


def test_predictions_of_another_split_are_refused_with_its_name(tmp_path):
    sizes = "file_name,width,height\nv.jpg,100,100\nt.jpg,100,100\nbackground.jpg,100,100"
    folder = write(tmp_path / "a/b", {"labels/val/v.txt": ROW, "labels/test/t.txt": ROW, "image_sizes.csv": sizes})

    def found(image):
        return [{"image_id": image, "category_id": 0, "bbox": [40, 30, 20, 40], "score": 0.5}]

    assert evaluate(folder, found("v") + found("background")).image_count == 2
    with pytest.raises(InputError, match=r"also has 'test'. Choose one with split="):
        evaluate(folder, found("t"))
    assert evaluate(folder, found("t"), split="test").metrics["AP"] == pytest.approx(1)


def test_one_file_of_several_splits_needs_detections_for_all_or_a_choice(tmp_path):
    truth = write(tmp_path, {"gt.csv": "image,split,class,x,y,w,h\na,train,cat,1,1,9,9\nb,val,cat,1,1,9,9"}) / "gt.csv"
    found = [{"image": name, "class": "cat", "bbox": [1, 1, 9, 9], "score": 0.5} for name in "ab"]
    assert evaluate(truth, found).image_count == 2
    with pytest.raises(UsageError, match="split="):
        evaluate(truth, found[1:])
    assert evaluate(truth, found[1:], split="val").metrics["AP"] == pytest.approx(1)


@pytest.mark.parametrize("link", ["labels/val/b1.txt", "labels/test"])
def test_a_link_that_leads_nowhere_is_an_error(tmp_path, link):
    folder = write(tmp_path, {"labels/val/a1.txt": ROW})
    (folder / link).symlink_to("gone")
    with pytest.raises(InputError, match="is a link to gone, which does not exist"):
        load_ground_truth(folder)


@pytest.mark.parametrize(
    ("names", "used", "expected"),
    [
        ("cat\n\ndog", 2, "dog"),
        ("cat\n\ndog", 1, "dog"),
        ("cat\r\r\ndog\r\r\nrat", 2, "rat"),
        ("cat\ndog\n\n", 1, "dog"),
    ],
)
def test_a_blank_line_among_names_counts_as_the_ids_show(read, names, used, expected):
    classes = read("gt", "set", {"set/a1.txt": f"{used} .5 .5 .1 .1", "set/classes.txt": names}).classes
    assert dict(zip(classes.ids, classes.names, strict=True))[used] == expected


def test_a_blank_line_that_may_shift_names_is_refused(read):
    with pytest.raises(InputError, match="line 2: is blank, so class 2 may be 'rat' or 'dog'"):
        read("gt", "set", {"set/a1.txt": "2 .5 .5 .1 .1", "set/classes.txt": "cat\n\ndog\nrat"})


@pytest.mark.parametrize("home", ["work/pets", "work/datasets/pets", "elsewhere/pets"])
def test_a_relative_path_in_data_yaml_leads_where_ultralytics_looks(tmp_path, monkeypatch, home):
    settings = json.dumps({"datasets_dir": str(tmp_path / "elsewhere")})
    files = {"work/cfg/data.yaml": "path: pets\nval: images/val\nnames: [cat]", "config/settings.json": settings}
    write(tmp_path, files | {f"{home}/labels/val/right.txt": ROW})
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path / "config"))
    monkeypatch.chdir(tmp_path / "work")
    assert load_ground_truth("cfg/data.yaml").warnings == ()
    write(tmp_path, {"work/cfg/labels/val/copy.txt": ROW})
    truth = load_ground_truth("cfg/data.yaml")
    assert truth.images.ids == ["right"]
    assert "remove the key path" in truth.warnings[0]


def test_a_pictures_own_size_beats_a_wrong_one_but_not_that_of_a_larger_original(read):
    stated = {"swapped": (32, 64), "small": (16, 16), "resized": (128, 64)}
    files = {f"set/{name}.xml": xml(*size) for name, size in stated.items()}
    records = read("gt", "set", files | {f"set/{name}.png": picture((64, 32)) for name in stated})
    sizes = dict(zip(records.images.ids, records.images.size.tolist(), strict=True))
    assert sizes == {"swapped": [64, 32], "small": [64, 32], "resized": [128, 64]}
    assert "size of 2 images contradicts" in records.warnings[0]


@pytest.mark.parametrize("inner", ["", "export"])
@pytest.mark.parametrize("format", ["coco", "yolo", "voc", "cvat", "labelme", "table"])
def test_a_zip_export_is_read_in_place(tmp_path, format, inner):
    write(tmp_path / "files" / inner, TRUTHS[format][1] | {"README.txt": "Exported today", "__MACOSX/._a.txt": b"\0\5"})
    (tmp_path / "a/b").mkdir(parents=True)
    archive = shutil.make_archive(tmp_path / "a/b/export", "zip", tmp_path / "files")
    assert metrics(archive, results()) == pytest.approx(metrics(coco(), results()), nan_ok=True)
    assert [path.name for path in (tmp_path / "a/b").iterdir()] == ["export.zip"]


def test_zip_archives_that_are_not_read(tmp_path):
    with zipfile.ZipFile(bomb := tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("gt.json", bytes(100 << 20))
    with zipfile.ZipFile(workbook := tmp_path / "gt.xlsx", "w") as archive:
        archive.writestr("[Content_Types].xml", "<a/>")
    (damaged := tmp_path / "cut.zip").write_bytes(bomb.read_bytes()[:500])
    for path, words in ((bomb, "expands more than 200 times"), (workbook, "workbook"), (damaged, "damaged")):
        with pytest.raises(InputError, match=words):
            load_ground_truth(path)


@pytest.mark.parametrize("format", ["coco", "yolo", "voc", "text", "cvat", "labelme", "table"])
def test_text_in_a_code_page_is_read_once_that_is_stated(tmp_path, format):
    path, files = TRUTHS[format]
    texts = {name: text if isinstance(text, str) else json.dumps(text) for name, text in files.items()}
    # In GBK, the first of these passes for UTF-8.
    chinese = {name: text.replace('"cat"', '"猫"').replace("cat ", "猫 ") for name, text in texts.items()}
    chinese = {
        name: text.replace(">cat<", ">猫<").replace(",cat,", ",猫,").replace(": cat", ": 猫")
        for name, text in chinese.items()
    }
    truth = place(
        tmp_path, (path, {name: text.replace("traffic light", "红灯").encode("gbk") for name, text in chinese.items()})
    )
    found = [
        record | {"category_id": {"cat": "猫", "traffic light": "红灯"}[record["category_id"]]} for record in results()
    ]
    found_path = write(tmp_path, {"dt.json": json.dumps(found, ensure_ascii=False)}) / "dt.json"
    with pytest.raises(InputError, match="encoding="):
        metrics(truth, found_path)
    assert metrics(truth, found_path, encoding="gbk") == pytest.approx(metrics(coco(), results()), nan_ok=True)


def test_an_unknown_encoding_and_a_remote_path_get_a_short_message():
    with pytest.raises(UsageError, match="no encoding 'zlib'"):
        load_ground_truth("gt.json", encoding="zlib")
    with pytest.raises(InputError, match=r"^s3://bucket/gt.json: only local files"):
        load_ground_truth("s3://bucket/gt.json")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("VIA", {"a.jpg99": {"filename": "a.jpg", "regions": [{"shape_attributes": {"x": 1}}], "file_attributes": {}}}),
        ("VIA", "filename,file_size,region_shape_attributes\na.jpg,9,{}"),
        ("VoTT", {"asset": {"name": "a.jpg"}, "regions": [{"boundingBox": {"left": 1}}]}),
        ("Supervisely", {"objects": [{"classTitle": "cat"}]}),
    ],
)
def test_a_format_that_is_not_read_is_refused_by_name(read, name, content):
    with pytest.raises(InputError, match=f"is in the {name}.*not read"):
        read("gt", "export.dat", {"export.dat": content})


def labelled_by_two(tmp_path, second_list):
    files = {"anna/classes.txt": "cat\ndog", "anna/a1.txt": ROW, "ben/classes.txt": second_list, "ben/b1.txt": ROW}
    return write(tmp_path / "set", files | {"anna/a1.png": picture((100, 50)), "ben/b1.png": picture((10, 10))})


@pytest.mark.parametrize(
    ("second_list", "names"), [("dog\ncat", ["cat", "dog"]), ("cat", ["cat", "cat"]), ("cat\ndog\nfox", ["cat", "cat"])]
)
def test_each_folder_is_read_with_its_own_classes_and_pictures(tmp_path, second_list, names):
    truth = load_ground_truth(labelled_by_two(tmp_path, second_list))
    assert [truth.classes.names[cls] for cls in truth.objects.cls] == names
    assert truth.images.size.tolist() == [[100, 50], [10, 10]]


def test_a_class_beyond_its_folders_list_is_refused(tmp_path):
    folder = labelled_by_two(tmp_path, "dog")
    (folder / "ben/b1.txt").write_text("1" + ROW[1:])
    with pytest.raises(InputError, match=r"b1.txt, line 1: its class is not in its folder's list"):
        load_ground_truth(folder)


@pytest.mark.parametrize(("score", "warns"), [(0.9, True), (0.1, False)])
def test_pictures_that_seem_not_to_be_labelled_yet_are_counted_in_a_warning(tmp_path, score, warns):
    files = {f"set/images/{at}.png": picture((8, 8)) for at in range(7)}
    files |= {f"set/labels/{at}.txt": ROW for at in range(4)}
    files |= {f"run/{at}.txt": f"{ROW} {0.8 + at / 100 if at < 4 else score}" for at in range(7)}
    result = evaluate(write(tmp_path, files) / "set", tmp_path / "run")
    assert "3 pictures without labels taken as empty" in str(result)
    assert ["3 pictures" in warning for warning in result.warnings] == [True] * warns


@pytest.mark.parametrize("slash", ["/", "\\"])
@pytest.mark.parametrize("id", [int, str])
@pytest.mark.parametrize(
    ("pictures", "options", "widths"),
    [
        ({"val/1.png": 10, "val/2.png": 20}, {}, [10, 20]),
        ({"val/plot.png": 99, "images/val/1.png": 10, "images/val/2.png": 20}, {}, [10, 20]),
        ({"val/1.png": 10, "images/train/2.png": 99}, {}, [10, None]),
        ({"p/train/1.png": 99, "p/train/2.png": 99, "p/val/2.png": 20}, {"images": "p"}, [None, 20]),
        ({"images/train/1.png": 99, "images/train/2.png": 99, "val/2.png": 20}, {}, [None, 20]),
        ({"images/1.png": 99, "images/2.png": 99, "2.png": 20}, {}, [None, 20]),
    ],
    ids=["in a subfolder", "beside a stray one", "one is missing", "beside a namesake", "beside another split", "flat"],
)
def test_an_image_takes_the_size_of_its_own_picture_only(read, pictures, options, widths, id, slash):
    document = {
        "images": [{"id": id(number), "file_name": f"val{slash}{number}.png"} for number in (1, 2)],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [{"id": 1, "image_id": id(2), "category_id": 1, "bbox": [1, 1, 4, 4]}],
    }
    files = {"gt.json": document} | {path: picture((width, 8)) for path, width in pictures.items()}
    found = read("gt", "gt.json", files, **options).images.size[:, 0].tolist()
    assert [width if width > 0 else None for width in found] == widths


@pytest.mark.parametrize(
    ("labels", "folder_in_names", "folder", "strays"),
    [
        ("gt.json", "", "images/", ["1.png"]),
        ("gt.json", "", "images/", ["1.jpg"]),
        ("annotations/val.json", "val/", "val/", []),
        ("annotations/val.json", "val/", "val/", [f"images/train/{number}.png" for number in (1, 2, 3)]),
        ("set/val.json", "val/", "set/val/", [f"val/{number}.png" for number in (1, 2, 3)]),
    ],
)
def test_the_pictures_are_found_among_others_of_their_names(read, labels, folder_in_names, folder, strays):
    document = {
        "images": [{"id": number, "file_name": f"{folder_in_names}{number}.png"} for number in (1, 2, 3)],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [{"id": 1, "image_id": 2, "category_id": 1, "bbox": [1, 1, 4, 4]}],
    }
    files = {labels: document} | dict.fromkeys(strays, picture((99, 8)))
    files |= {f"{folder}{number}.png": picture((10 * number, 8)) for number in (1, 2, 3)}
    assert read("gt", labels, files).images.size[:, 0].tolist() == [10, 20, 30]


def test_a_label_file_without_a_picture_is_named(read):
    files = {"set/images/a1.png": picture((8, 8)), "set/labels/a1.txt": ROW, "set/labels/a1 - Copy.txt": ROW}
    assert "1 label file without a picture ('a1 - Copy')" in read("gt", "set", files).warnings[0]


def test_a_folder_of_two_runs_is_refused_with_both_names(tmp_path):
    files = {"gt/a1.txt": ROW, **{f"runs/{run}/labels/a1.txt": f"{ROW} 0.9" for run in ("predict", "predict2")}}
    with pytest.raises(InputError, match=r"'predict/labels/a1', 'predict2/labels/a1'.* several runs"):
        evaluate(write(tmp_path, files) / "gt", tmp_path / "runs")
