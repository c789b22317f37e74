"""The less usual ways in which a data set lies in its folder, each with what is read from it."""

import io
import json
import os
import tarfile
import zipfile
from contextlib import contextmanager

import pytest

from detect_eval import InputError, UsageError, evaluate, load_detections, load_ground_truth
from tests.formats.exports import picture
from tests.formats.layouts import coco, results

ROW = "0 0.5 0.5 0.2 0.4"
PNG = picture((64, 32))
BOX = "<object><name>cat</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>30</xmax><ymax>9</ymax></bndbox></object>"
XML = f"<annotation>{BOX}</annotation>"
LABELME = {"shapes": [{"label": "cat", "shape_type": "rectangle", "points": [[1, 1], [9, 9]]}]}
SPLITS = {"d/labels/train/t.txt": ROW, "d/labels/val/v.txt": ROW}
VOC = {f"d/Annotations/{name}.xml": XML for name in "abc"}
SIZES = "file_name,width,height\n"
COCO_IMAGES = [1, 2, 3]


def yaml(text):
    return {"d/data.yaml": text}


def image_sets(**lists):
    return VOC | {f"d/ImageSets/Main/{name}.txt": "\n".join(ids) for name, ids in lists.items()}


LAYOUTS = {
    "data.yaml with names alone": ("d/data.yaml", SPLITS | yaml("names: [a]"), {}, ["v"]),
    "the same, with a split": ("d/data.yaml", SPLITS | yaml("names: [a]"), {"split": "train"}, ["t"]),
    "the same, by its folder": ("d", {"d/obj/a.txt": ROW} | yaml("names: [a]"), {}, ["a"]),
    "data.yaml without names": ("d/data.yaml", SPLITS | yaml("val: images/val"), {}, ["v"]),
    "no folder called images": ("d/data.yaml", {"d/valid/labels/v.txt": ROW} | yaml("val: valid"), {}, ["v"]),
    "a list of pictures that has moved": (
        "d/data.yaml",
        SPLITS | {"d/val.txt": "images/val/v.jpg"} | yaml("path: /content/pets\nval: val.txt"),
        {},
        ["v"],
    ),
    "Darknet's list": ("d/valid.txt", {"d/valid.txt": "data/obj/a.jpg", "d/obj/a.txt": ROW}, {}, ["a"]),
    "classes.txt among the labels": (
        "d/data.yaml",
        SPLITS | {"d/labels/val/classes.txt": "a"} | yaml("val: images/val"),
        {},
        ["v"],
    ),
    "a stated format beside data.yaml": (
        "d",
        SPLITS | VOC | yaml("names: [cat]\nval: images/val"),
        {"format": "voc"},
        list("abc"),
    ),
    "its own format, stated": ("d", SPLITS | yaml("names: [cat]\nval: images/train"), {"format": "yolo"}, ["t"]),
    "data.yaml beside one file": ("d", {"d/gt.json": coco()} | yaml("names: [a, b, c]\nval: x"), {}, COCO_IMAGES),
    "a picture called labels": ("d", {"d/labels.txt": ROW, "d/a.txt": ROW}, {"names": "n.txt"}, ["a", "labels"]),
    "a numbered note": ("d", {"d/a.txt": ROW, "d/README_v2.txt": "Second export"}, {}, ["a"]),
    "settings beside the labels": (
        "d",
        {"d/labels/a.json": LABELME, "d/labels/b.json": LABELME, "d/meta.json": {"version": 2}},
        {},
        ["a", "b"],
    ),
    "results beside a COCO file": ("d", {"d/annotations/gt.json": coco(), "d/runs/dt.json": []}, {}, COCO_IMAGES),
    "all parts of all splits": (
        "d",
        {
            f"d/{split}-00000-of-00001.jsonl": f'{{"file_name": "{split}", "labels": [0], "boxes": [[1, 1, 9, 9]]}}'
            for split in ("train", "test")
        },
        {"split": "all"},
        ["test", "train"],
    ),
    "VOC without lists": ("d", VOC, {}, list("abc")),
    "VOC with only a training list": ("d", image_sets(train="a"), {}, list("abc")),
    "VOC with an empty test list": ("d", image_sets(train="a", val="b", test=""), {}, ["b"]),
    "VOC, every split": ("d", image_sets(val="b"), {"split": "all"}, list("abc")),
    "VOC's folder of annotations itself": ("d/Annotations", image_sets(val="b"), {}, list("abc")),
    "VOC's lists beside another format": (
        "d",
        {"d/Annotations/gt.json": coco(), "d/ImageSets/Main/val.txt": "a1"},
        {},
        COCO_IMAGES,
    ),
    "rows under another suffix": (
        "gt.csv",
        {"gt.csv": "1,1,10,10,40,40,1,1,1"},
        {"format": "mot"},
        ["gt/frame_000001"],
    ),
    "one XML file without a suffix": ("a1", {"a1": XML}, {}, ["a1"]),
    "videos in a folder called gt": (
        "gt",
        {f"gt/{video}.txt": "1,1,10,10,40,40,1,1,1" for video in "AB"},
        {},
        ["A/frame_000001", "B/frame_000001"],
    ),
    "pictures of another split": (
        "gt",
        {"gt/a.xml": XML, "p/val/a.png": PNG, "p/val/b.png": PNG, "p/train/c.png": PNG},
        {"image_dir": "p"},
        ["a", "b"],
    ),
    "an unlabelled namesake": (
        "labels",
        {"labels/x/1.txt": ROW, "labels/y/2.txt": ROW, **{f"images/{name}.png": PNG for name in ("x/1", "y/2", "x/2")}},
        {},
        ["1", "2", "x/2"],
    ),
    "sizes by full and by relative paths": (
        "gt",
        {"gt/x/a.xml": XML, "gt/y/b.xml": XML, "s.csv": SIZES + "/data/x/a.png,64,32\ny/b.png,64,32\ny/c.png,64,32"},
        {"image_sizes": "s.csv"},
        ["a", "b", "c"],
    ),
    "a table of one split": ("t.csv", {"t.csv": "image,split,x,y,w,h\na,val,1,1,9,9"}, {"split": "val"}, ["a"]),
    "a table, every split": (
        "t.csv",
        {"t.csv": "image,split,x,y,w,h\na,val,1,1,9,9\nb,train,1,1,9,9"},
        {"split": "all"},
        ["a", "b"],
    ),
    "COCO without a list of images": ("gt.json", {"gt.json": coco() | {"images": []}}, {}, [1, 2]),
}


@pytest.mark.parametrize(("path", "files", "options", "images"), LAYOUTS.values(), ids=LAYOUTS)
def test_the_images_that_are_read_without_a_warning(here, path, files, options, images):
    here({"n.txt": "cat"} | files)
    truth = load_ground_truth(path, **options)
    assert (truth.images.ids, truth.warnings) == (images, ())


def zipped(name="gt.json", compression=zipfile.ZIP_STORED, password=False):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        archive.writestr(name, json.dumps(coco()))
        archive.infolist()[0].flag_bits |= password
    return file.getvalue()


def tarred():
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("gt.json"))
    return file.getvalue()


REFUSALS = [
    *(
        ("d/data.yaml", {"d/labels/val/v.txt": f"{ROW} .5 .5 2"} | yaml(f"kpt_shape: {shape}"), {}, "kpt_shape must")
        for shape in ("17", "[17]", "[0, 3]", "[17, 4]", "[many, 3]", "[[17], 3]", "[1700000, 3]")
    ),
    ("d/data.yaml", yaml("val: {images: val}"), {}, "must be paths"),
    ("d/data.yaml", yaml('val: "images\\0val"'), {}, "must be paths"),
    ("d/data.yaml", {"d/images/val/a.png": PNG} | yaml("val: images/val"), {}, "no labels were found"),
    ("d/data.yaml", yaml("val: images/val\ntest: images/test"), {"split": "test"}, "found for the split 'test'"),
    ("d/data.yaml", SPLITS | yaml("val: images/val\ntrain: images/train"), {"split": "all", "format": "coco"}, "kind"),
    ("d", SPLITS, {"format": "voc"}, "holds no voc files"),
    ("d", image_sets(val="az"), {}, "1 image with no annotation file: 'z'"),
    ("d", image_sets(val=""), {"split": "val"}, "lists no image"),
    ("d", {"d/a.json": LABELME, "d/b.json": {"lr": 0.1}}, {}, "b.json: is not a LabelMe file"),
    ("d", {"d/a.json": LABELME, "d/b.json": "7"}, {}, "b.json: is not a LabelMe file"),
    ("d", {"d/a.json": '{"images": [], "annotations": [{', "d/a.csv": "image,x,y\na,1,1"}, {}, "not valid JSON"),
    ("gt.ods", {"gt.ods": zipped("mimetype")}, {}, "is a workbook"),
    ("gt.xls", {"gt.xls": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"}, {}, "Unpack it, or save the sheet"),
    ("gt.tar", {"gt.tar": tarred()}, {}, "Unpack it, or save the sheet"),
    ("gt.zip", {"gt.zip": zipped(compression=zipfile.ZIP_BZIP2)}, {}, "unusual compression"),
    ("gt.zip", {"gt.zip": zipped(password=True)}, {}, "has a password"),
    ("gt", {"gt": ""}, {}, "the file is empty"),
    ("gt.txt", {"gt.txt": ""}, {}, "has no annotations"),
    *(
        ("d", VOC | {"s.csv": f"{columns}\n1,1"}, {"image_sizes": "s.csv"}, "needs the columns")
        for columns in ("width,height", "file_name,height", "file_name,width")
    ),
    ("d", VOC | {"s.csv": SIZES + "z.jpg,9,9"}, {"image_sizes": "s.csv"}, "has none of the images"),
    ("d", SPLITS | {"n.json": [{"name": "cat"}]}, {"names": "n.json"}, "must be a list of names"),
]


@pytest.mark.parametrize(("path", "files", "options", "words"), REFUSALS, ids=[case[-1] for case in REFUSALS])
def test_what_is_refused(here, path, files, options, words):
    here(files)
    with pytest.raises((InputError, UsageError), match=words):
        load_ground_truth(path, **options)


@pytest.mark.parametrize(("link", "is_refused"), [("labels", True), ("images/val", False), ("latest-run", False)])
def test_a_link_that_leads_nowhere_matters_only_if_it_may_have_led_to_labels(here, link, is_refused):
    (here({"d/obj/a.txt": ROW, "d/images/.keep": ""}) / "d" / link).symlink_to("gone")
    if is_refused:
        with pytest.raises(InputError, match="is a link to gone"):
            load_ground_truth("d")
    else:
        assert load_ground_truth("d").images.ids == ["a"]


@pytest.mark.parametrize(
    "beside",
    [
        {"d/empty.json": {"images": [], "annotations": []}},
        {"d/labels.csv": "image,class,x,y,w,h\na1,cat,1,1,9,9"},
        {"d/broken.csv": "image,class,x,y,w,h,score\na1,cat,1,1,9,9,high"},
    ],
)
def test_a_folder_of_results_is_read_whatever_lone_file_lies_among_them(here, beside):
    here({"d/a1.txt": "cat 0.9 1 1 9 9", "d/b2.txt": "cat 0.8 1 1 9 9", **beside})
    assert load_detections("d", load_ground_truth(coco())).score.tolist() == [0.9, 0.8]


@contextmanager
def piped(text):
    reading, writing = os.pipe()
    os.write(writing, text.encode())
    os.close(writing)
    with open(reading, "rb"):
        yield f"/dev/fd/{reading}"


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="pipes have no paths here")
def test_a_pipe_is_read_but_its_path_names_no_image():
    with piped(json.dumps(results())) as path:
        assert evaluate(coco(), path).metrics["AP"] == evaluate(coco(), results()).metrics["AP"]
    with piped(XML) as path, pytest.raises(InputError, match="Give a path"):
        load_ground_truth(path)


def test_an_archive_of_poses_is_read_by_the_ground_truths_skeleton(here):
    pose = f"{ROW} .45 .4 .55 .6"
    here({"d/labels/val/a.txt": pose} | yaml("val: images/val\nkpt_shape: [2, 2]"))
    with zipfile.ZipFile("dt.zip", "w") as archive:
        archive.writestr("a.txt", f"{pose} 0.9")
    for threads in (1, 2):
        assert evaluate("d/data.yaml", "dt.zip", threads=threads).metrics["AP"] == pytest.approx(1)


def test_a_unicode_file_among_files_in_a_code_page_stays_as_it_is(here):
    here({"d/a.txt": "café 1 1 9 9".encode("cp1252"), "d/b.txt": "café 1 1 9 9".encode("utf-16")})
    assert load_ground_truth("d", encoding="cp1252").classes.names == ["café"]


TABLE = {"t.csv": "image,class,x,y,w,h\na,1,1,1,9,9\na,2,1,1,9,9"}
OPEN_IMAGES = {"b.csv": "ImageID,LabelName,XMin,XMax,YMin,YMax\na,/m/1,.1,.5,.1,.5\na,/m/2,.1,.5,.1,.5"}
UNLISTED = {"images": [{"id": 1}], "annotations": [{"image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9]}]}
CLASS_LISTS = [
    ("d", SPLITS | {"d/pets.yaml": "names: [cat]\nnc: 1", "d/args.yaml": "val: true"}, None, {0: "cat"}),
    ("d", SPLITS | {"d/authors.yaml": "names: [Ann]"}, None, {0: "0"}),
    ("t.csv", TABLE | {"classes.txt": "cat\ndog\nrat"}, None, {1: "1", 2: "2"}),
    ("t.csv", TABLE | {"n.json": [10, 20, 50]}, "n.json", {0: "10", 1: "20", 2: "50"}),
    ("t.csv", TABLE | {"n.csv": "name\ncat\ndog\nrat"}, "n.csv", {0: "cat", 1: "dog", 2: "rat"}),
    ("t.csv", TABLE | {"n.csv": "1,label\n2,bottle"}, "n.csv", {1: "label", 2: "bottle"}),
    ("b.csv", OPEN_IMAGES | {"class-descriptions.csv": "/m/1,Cat"}, None, {"/m/1": "Cat", "/m/2": "/m/2"}),
    ("gt.json", {"gt.json": coco(), "n.txt": "a\nb"}, "n.txt", {0: "a", 1: "b"}),
    ("gt.json", {"gt.json": UNLISTED, "n.txt": "a\nb"}, "n.txt", {0: "a", 1: "b"}),
    ("gt.json", {"gt.json": UNLISTED, "n.txt": "a"}, "n.txt", {1: "a"}),
    (
        "d",
        {"d/gt/gt.txt": "1,1,10,10,40,40,1,-1,-1,-1", "d/gt/labels.txt": "person\ncar"},
        None,
        {"object": "object"},
    ),
]


@pytest.mark.parametrize(("path", "files", "names", "classes"), CLASS_LISTS)
def test_the_names_that_the_classes_get(here, path, files, names, classes):
    here(files)
    truth = load_ground_truth(path, names=names)
    assert dict(zip(truth.classes.ids, truth.classes.names, strict=True)) == classes


@pytest.mark.parametrize(
    ("names", "id", "categories", "meant"),
    [
        (["cat", "zebra"], 1, None, "cat"),  # as Ultralytics writes them
        (["cat", "zebra"], 0, None, "cat"),
        ({"1": "cat", "3": "zebra", "2": "traffic light"}, 3, None, "zebra"),
        (["cat", "zebra"], 1, [{"id": 0}, {"id": 1}], "zebra"),
    ],
)
def test_results_that_name_their_pictures_count_from_one_unless_they_show_otherwise(here, names, id, categories, meant):
    here({"n.json": names})
    found = [{"image_id": 1, "file_name": "a1.jpg", "category_id": id, "bbox": [1, 1, 9, 9], "score": 0.5}]
    truth = load_ground_truth(coco())
    found = load_detections({"categories": categories, "annotations": found}, truth, names="n.json")
    assert truth.classes.names[found.cls[0]] == meant


def test_labels_in_pixels_count_their_classes_from_zero_as_their_data_yaml_does(here):
    here({"d/labels/val/a.txt": "0 10 10 50 50"} | yaml("names: [cat, dog]\nval: images/val"))
    found = [{"image_id": "a", "category_id": 1, "bbox": [10, 10, 40, 40], "score": 0.9}]
    assert evaluate("d/data.yaml", found).metrics["AP"] == pytest.approx(1)


@pytest.mark.parametrize("options", [{"image_sizes": "s.csv"}, {"image_dir": "p"}])
def test_stated_sizes_beat_a_table_that_is_only_found(here, options):
    here({"d/a.txt": ROW, "image_sizes.csv": SIZES + "a.png,9,9", "s.csv": SIZES + "a.png,64,32", "p/a.png": PNG})
    assert load_ground_truth("d", **options).images.size.tolist() == [[64, 32]]


def test_a_table_of_sizes_is_not_checked_against_the_pictures(here):
    here({"d/a.txt": ROW, "d/a.png": PNG, "s.csv": SIZES + "a.png,32,64"})
    assert load_ground_truth("d", image_sizes="s.csv").images.size.tolist() == [[32, 64]]


@pytest.mark.parametrize("box", ["x,y,w,h\n1,1,9,9", 'box\n"[1, 1, 9, 9]"'])
def test_pictures_that_were_shrunk_after_labelling_change_nothing(here, box):
    here({"t.csv": "image,image_width,image_height," + box.replace("\n", "\na.png,128,64,"), "p/a.png": PNG})
    truth = load_ground_truth("t.csv", image_dir="p")
    assert (truth.images.size.tolist(), truth.warnings) == ([[128, 64]], ())


@pytest.mark.parametrize(
    ("files", "names"),
    [
        ({"d/a.jpg.txt": ROW}, ["a.jpg"]),
        ({"d/a.txt": ROW, "image_sizes.csv": "image_id,width,height\na,9,9"}, [""]),
        ({f"d/{own}.xml": f"<annotation><filename>frame.jpg</filename>{BOX}</annotation>" for own in "ab"}, ["", ""]),
    ],
)
def test_a_file_name_is_kept_only_where_it_is_a_pictures_own(here, files, names):
    here(files)
    assert load_ground_truth("d").images.names == names


@pytest.mark.parametrize(("database", "protocol"), [("The VOC2007 Database", "voc07"), ("Unknown", "voc12")])
def test_a_copy_of_voc2007s_folders_does_not_get_its_rules(here, database, protocol):
    about = f"<folder>VOC2007</folder><source><database>{database}</database></source>"
    here({"d/a.xml": f"<annotation>{about}{BOX}</annotation>"})
    assert evaluate("d", []).protocol.name == protocol


@pytest.mark.parametrize(
    ("beside", "is_used"),
    [
        ({"imagelabels.csv": "ImageID,LabelName,Confidence\na,/m/3,0"}, True),
        ({"imagelabels.md": "These were verified by hand."}, False),
        ({"imagelabels.csv": "ImageID,LabelName,Confidence\nother,/m/3,0"}, False),
    ],
)
def test_verified_labels_beside_the_boxes_must_be_about_their_images(here, beside, is_used):
    here(OPEN_IMAGES | beside)
    truth = load_ground_truth("b.csv")
    assert (truth.absent is not None, not truth.warnings) == (is_used, is_used)


@pytest.mark.parametrize(
    "tree", [{"LabelName": "root"}, {"Subcategory": [{"LabelName": "/m/1"}]}, {"LabelName": "root", "Subcategory": 5}]
)
def test_what_is_no_class_hierarchy(here, tree):
    here(OPEN_IMAGES | {"h.json": tree})
    with pytest.raises(InputError, match="is not a class hierarchy"):
        load_ground_truth("b.csv", hierarchy="h.json")
