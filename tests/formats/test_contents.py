"""The less usual things that a file holds, each with the shapes that are read from it or the refusal that it gets."""

import io
import json
import math

import pandas as pd
import pyarrow as pa
import pytest

from detect_eval import InputError, UsageError, evaluate, load_detections, load_ground_truth
from tests.formats.layouts import coco
from tests.scenes import detection, truth_of

A = [10, 20, 30, 40]
CORNERS = {"x1": 10, "y1": 20, "x2": 40, "y2": 60}
CENTRED = {"x": 25, "y": 40, "width": 30, "height": 40}
QUADRILATERAL = "x1,y1,x2,y2,x3,y3,x4,y4", "10,20,40,20,40,60,10,60"
WKT = '"POLYGON ((10 20, 40 20, 40 60, 10 20))"'


def table(columns, *rows):
    return {"t.csv": "\n".join([f"image,class,{columns}", *(f"a,cat,{row}" for row in rows)])}


def cvat(shapes, meta=""):
    return {"c.xml": f'<annotations>{meta}<image name="a.jpg" width="99" height="99">{shapes}</image></annotations>'}


def labelme(*shapes, **fields):
    own = [{"label": "cat", "shape_type": kind, "points": points, **fields} for kind, points in shapes]
    return {"a.json": {"shapes": own}}


def task(value=None, **fields):
    value = {"x": 10, "y": 20, "width": 30, "height": 40, "rectanglelabels": ["cat"]} | (value or {})
    result = {"type": "rectanglelabels", "value": value, "original_width": 100, "original_height": 100}
    return {"result": [result], **fields}


RECTANGLE, OTHER_RECTANGLE = ("rectangle", [[10, 20], [40, 60]]), ("rectangle", [[1, 1], [5, 5]])
TRIANGLE, ORIENTED = (
    ("polygon", [[10, 20], [40, 20], [40, 60]]),
    ("rotation", [[10, 20], [40, 20], [40, 60], [10, 60]]),
)
SKELETON = '<skeleton label="cat" group_id="1"><points label="nose" points="20,30"/></skeleton>'
CVAT_BOX = '<box label="cat" group_id="1" frame="0" xtl="10" ytl="20" xbr="40" ybr="60"/>'
MASK = '<mask label="cat" group_id="1" rle="{}" left="{}" top="{}" width="{}" height="2"/>'
PARTS = "".join(f"<label><name>{part}</name><parent>cat</parent></label>" for part in ("nose", "tail"))
PICTURE = {"data": {"image": "a.jpg"}}
OUTLINE = {"points": [[10, 20], [40, 20], [40, 60]] * 999, "polygonlabels": ["cat"]}
SHAPE = {"original_width": 100, "original_height": 100, "from_name": "label", "to_name": "image"}
BDD = {"category": "car", "box2d": CORNERS}

BOXES = {
    "a box object after a blank cell": ({"t.csv": f'image,class,box\nb,,\na,cat,"{CORNERS}"'}, [A]),
    "a box object after a null": ({"t.json": [{"image": "b", "box": None}, {"image": "a", "box": CORNERS}]}, [A]),
    "corners alone": (table(*QUADRILATERAL), [A]),
    "a rotated box alone": (table("rbox", '"[25, 40, 30, 40, 0]"'), [A]),
    "corners beside an angle": (table(f"{QUADRILATERAL[0]},cx,cy,w,h,angle", f"{QUADRILATERAL[1]},25,40,30,40,9"), [A]),
    "rbox beside an angle": (table("rbox,cx,cy,w,h,angle", '"[25, 40, 30, 40, 0.1]",25,40,30,40,9'), [A]),
    "an angle that is the object's own": (table("x,y,w,h,angle", "10,20,30,40,75"), [A]),
    "centres with no turn": (table("cx,cy,w,h,angle", "25,40,30,40,0"), [A]),
    "blank keypoints": (table("x,y,w,h,keypoints", "10,20,30,40,"), [A]),
    "keypoints that are something else": (table("x,y,w,h,keypoints", "10,20,30,40,17"), [A]),
    "keypoints without visibility": (table("keypoints", '"[10, 20, 40, 60]"'), [A]),
    "a blank polygon": ({"t.csv": f"image,class,wkt\na,cat,{WKT}\nb,,"}, [A]),
    "a null polygon": ({"t.json": [{"image": "a", "wkt": WKT[1:-1]}, {"image": "b", "wkt": None}]}, [A]),
    "an empty polygon beside a box": (table("x,y,w,h,wkt", "10,20,30,40,POLYGON EMPTY"), [A]),
    "an empty mask": ({"t.csv": 'image,class,segmentation\na,cat,"[[10, 20, 40, 20, 40, 60]]"\nb,,[]'}, [A]),
    "a field called data": ({"t.json": [{"image": "a", "bbox": A, "data": {"site": 1}}]}, [A]),
    "a field called shape_type": ({"t.json": [{"image": "a", "bbox": A, "shape_type": "rectangle"}]}, [A]),
    "a field called results": ({"t.json": [{"image": "a", "bbox": A, "results": {"seconds": 2}}]}, [A]),
    "coordinates that are corners": (
        {"t.json": [{"image": "a.jpg", "annotations": [{"label": "cat", "coordinates": CORNERS}]}]},
        [A],
    ),
    "predictions that are not Roboflow's": ({"t.json": [{"image": "a", "predictions": [{"bbox": A}]}]}, [A]),
    "BDD100K's file for each image": (
        {f"d/{name}.json": {"frames": [{"objects": [BDD]}], "name": name} for name in "ab"},
        [A, A],
    ),
    "Scalabel": ({"t.json": {"config": {"categories": []}, "frames": [{"name": "a.jpg", "labels": [BDD]}]}}, [A]),
    "bare lists, the first empty": ({"d/a.json": [], "d/b.json": [{"label": "cat", "bbox": A}]}, [A]),
    "two rectangles of a group": (labelme(RECTANGLE, OTHER_RECTANGLE, group_id=1), [A, [1, 1, 4, 4]]),
    "a rectangle and its polygon": (labelme(RECTANGLE, TRIANGLE, group_id=1), [A]),
    "a polygon and its rectangle": (labelme(TRIANGLE, RECTANGLE, group_id=1), [A]),
    "a rotated box after a part": (labelme(TRIANGLE, ORIENTED, group_id=1), [A, A]),
    "a rotated box before a part": (labelme(ORIENTED, TRIANGLE, group_id=1), [A, A]),
    "a box and its skeleton": (cvat(CVAT_BOX + SKELETON), [A]),
    "two skeletons of a group": (cvat(CVAT_BOX + SKELETON * 2), [A, [20, 30, 0, 0]]),
    "a skeleton without one of its points": (cvat(CVAT_BOX + SKELETON, f"<meta><labels>{PARTS}</labels></meta>"), [A]),
    "a polygon, then a mask": (
        cvat('<polygon label="cat" group_id="1" points="20,30;40,30;40,60;20,60"/>' + MASK.format("0, 4", 10, 20, 2)),
        [A],
    ),
    "a project of one video": (
        {
            "c.xml": "<annotations><meta><project><tasks><task/></tasks></project></meta>"
            f'<track label="cat" task_id="4"><attribute name="age">3</attribute>{CVAT_BOX}</track></annotations>'
        },
        [A],
    ),
    "Label Studio's completions": ({"t.json": [PICTURE | {"completions": [task()]}]}, [A]),
    "the latest annotation": (
        {"t.json": [PICTURE | {"annotations": [task(updated_at="2024-02"), task({"x": 50}, updated_at="2024-01")]}]},
        [A],
    ),
    "one long task": (
        {"t.json": {"annotations": [{"result": [SHAPE | {"type": "polygonlabels", "value": OUTLINE}]}]} | PICTURE},
        [A],
    ),
    "a class in a result of its own": (
        {
            "t.json": PICTURE
            | {
                "annotations": [
                    {
                        "result": [
                            task()["result"][0] | {"id": "r", "type": "rectangle"},
                            {"id": "r", "type": "labels", "value": {"labels": ["cat"]}},
                        ]
                    }
                ]
            }
        },
        [A],
    ),
    "a longer name that occurs once": ({"d/a.txt": "cat 10 20 40 60\ncat toy 10 20 40 60"}, [A, A]),
    "MOT with a class and no more": ({"a.txt": "1,1,10,20,30,40,1,3"}, [A]),
    "MOT with small objects": ({"a.txt": "1,1,10,20,8,10,1,1"}, [[10, 20, 8, 10]]),
}


def path_of(files):
    return next(iter(files)).partition("/")[0]


@pytest.mark.parametrize(("files", "boxes"), BOXES.values(), ids=BOXES)
def test_the_boxes_that_are_read(here, files, boxes):
    here(files)
    assert load_ground_truth(path_of(files)).objects.box.tolist() == boxes


def with_id(id):
    return {"gt.json": coco() | {"images": [*coco()["images"], {"id": id}]}}


REFUSALS = [
    (table("bbox,bbox_mode", f'"{A}",0', f'"{A}",1'), {}, "bbox_mode is"),
    (table("bbox,bbox_mode", f'"{A}",4'), {}, "bbox_mode is"),
    (table("x,y,w,h,angle", "10,20,30,40,75"), {"iou_type": "obb"}, "libraries differ on that angle"),
    (table("x,y,w,h,keypoints", "10,20,30,40,17"), {"iou_type": "keypoints"}, "keypoints has 1 numbers"),
    (table("x,y,w,h,keypoints"), {"iou_type": "keypoints"}, "has no annotations"),
    (table("x,y,w,h", "-inf,1,9,9"), {}, "infinite"),
    ({"t.csv": "image,class_id,class_name,x,y,w,h\na,1,cat,1,1,9,9\na,1,dog,1,1,9,9"}, {}, "'dog', but 'cat'"),
    ({"t.csv": "image,labels\na,cat"}, {}, "has no box"),
    ({"t.csv": "domain,BoxesString\nx,1 1 9 9"}, {}, "needs the columns image_id"),
    (table("x,y,w,h", "1,1,9,9"), {"format": "kaggle"}, "needs the columns image_id"),
    (with_id(1.5), {}, "has the id 1.5"),
    ({"t.json": {"dm_format_version": "1.0", "info": {}, "categories": {}, "items": []}}, {}, "Datumaro"),
    ({"t.json": [{"image": "a", "objects": []}, "b"]}, {}, "record 2"),
    ({"t.json": '{"shapes": [{"label": "cat", "points": [], "\\udce9": 1}]}'}, {}, "lone surrogate"),
    (labelme(RECTANGLE, label=""), {}, "Give every shape a label"),
    (labelme(("polygon", [])), {}, "not pairs of numbers"),
    (labelme(("polygon", [[1, 1], [9, None], [9, 9]])), {}, "not pairs of numbers"),
    (labelme(("rectangle", [[1, 1], [None, 9]])), {}, "needs 2 points"),
    (cvat('<polygon label="cat" points="1,1;9,1;9"/>'), {}, "not pairs of numbers"),
    (cvat(MASK.format("0", 1, 1, 0)), {}, "runs do not fill"),
    (cvat(MASK.format("5, -1", 1, 1, 2)), {}, "runs do not fill"),
    (cvat(MASK.format("0, 3", 1, 1, 2)), {}, "runs do not fill"),
    (cvat(MASK.format("0, 4", 99, 1, 2)), {}, "begins outside"),
    (cvat(MASK.format("0, 4", 1, -1, 2)), {}, "begins outside"),
    (cvat("", '<image name="a.jpg"/>'), {}, "several images called 'a.jpg'"),
    (cvat("", '<image id="7"/>'), {}, "<image> 7: a field 'name' is missing"),
    ({"a1.txt": "0 .1 .1 .5 .1 .5 .5 .1 .5\n0 .1 .1 .5 .1 .5 .5 1"}, {}, "neither a box"),
    ({"a1.txt": "1,1,10,10"}, {"format": "mot"}, "frame, id, left"),
]


@pytest.mark.parametrize(("files", "options", "words"), REFUSALS, ids=[case[-1] for case in REFUSALS])
def test_what_is_refused(here, files, options, words):
    here(files)
    with pytest.raises(InputError, match=words):
        load_ground_truth(path_of(files), **options)


def test_data_in_memory_cannot_be_in_a_format_of_files():
    with pytest.raises(UsageError, match="is not of a kind"):
        load_ground_truth(coco(), format="voc")


@pytest.mark.parametrize(
    ("files", "images"),
    [
        (table("clip,x,y,w,h", "day,1,1,9,9", "night,1,1,9,9"), ["day/a", "night/a"]),
        (table("clip,x,y,w,h", "1,1,1,9,9", ",2,2,9,9"), ["a"]),
        ({"t.csv": "video,frame,x,y,w,h\nA,first.jpg,1,1,9,9"}, ["A/first.jpg"]),
        ({"t.json": [{"data": {"image": "/data/local-files/?d=pets/a.jpg"}, "annotations": [task()]}]}, ["pets/a.jpg"]),
        ({"t.json": [{"imagefilename": "a.jpg", "annotations": [{"coordinates": CENTRED}]}]}, ["a.jpg"]),
        ({"t.json": {"name": "a.jpg", "frames": [{"objects": [BDD]}]}}, ["a.jpg"]),
        (
            {
                "c.xml": "<annotations><meta><stop_frame>10</stop_frame><frame_filter>step=5</frame_filter></meta>"
                f'<track label="cat">{CVAT_BOX}</track></annotations>'
            },
            ["frame_000000", "frame_000005", "frame_000010"],
        ),
    ],
)
def test_the_names_of_the_images(here, files, images):
    here(files)
    assert load_ground_truth(path_of(files)).images.names == images


@pytest.mark.parametrize(
    "files", [table("x1,y1,x2,y2,width", "1,1,9,9,64"), table("bbox,width,height", f'"{A}",3,3', f'"{A}",5,5')]
)
def test_a_width_alone_or_one_that_varies_within_an_image_is_not_the_images(here, files):
    here(files)
    assert not load_ground_truth("t.csv").images.has_size().any()


def test_an_image_takes_its_size_from_label_studios_completions():
    assert load_ground_truth([PICTURE | {"completions": [task()]}]).images.size.tolist() == [[100, 100]]


def test_flags_as_tools_spell_them(here):
    bdd = [{"name": "a.jpg", "labels": [BDD | {"attributes": {"crowd": crowd}} for crowd in (True, False)]}]
    flags = [f"<name>cat</name><difficult>{flag}</difficult>" for flag in ("true", "Unspecified")]
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    here({"a.xml": f"<annotation>{''.join(f'<object>{flag}{box}</object>' for flag in flags)}</annotation>"})
    assert load_ground_truth(bdd).objects.crowd.tolist() == [True, False]
    assert load_ground_truth("a.xml").objects.difficult.tolist() == [True, False]


@pytest.mark.parametrize(("column", "warns"), [("label", True), ("name", False)])
def test_a_column_called_name_may_name_each_object(column, warns):
    rows = [{"image": "a", "class_id": 1, "bbox": [x, 1, 9, 9], column: own} for x, own in ((0, "Tom"), (20, "Kit"))]
    assert bool(load_ground_truth(rows).warnings) == warns


def test_names_with_a_full_stop_may_be_classes():
    truth = pd.DataFrame({"image": list("aabb"), "bbox": [A] * 4, "breed": ["St. Bernard", "pug"] * 2})
    with pytest.raises(InputError, match="classes are in 'breed'"):
        evaluate(truth, truth.assign(score=0.5))


def features(**own):
    return {b"huggingface": json.dumps({"info": {"features": {"label": "none", "objects": own}}}).encode()}


@pytest.mark.parametrize(
    ("objects", "metadata", "names"),
    [
        ({"category": [0]}, features(category={"names": ["cat"]}), ["cat"]),
        ({"category": [0]}, features(category={"dtype": "int64"}), ["0"]),
        ({"class_id": [0], "class_name": ["cat"]}, None, ["cat"]),
    ],
)
def test_class_names_in_a_table_with_a_row_for_each_image(objects, metadata, names):
    rows = pa.Table.from_pylist([{"image_id": 1, "objects": objects | {"bbox": [A]}}], metadata=metadata)
    assert load_ground_truth(rows).classes.names == names


def test_a_table_whose_first_object_comes_after_hundreds_of_empty_images():
    frame = pd.DataFrame({"image_id": range(301), "objects": [None] * 300 + [[{"label": "cat", "bbox": A}]]})
    truth = load_ground_truth(frame)
    assert (len(truth.images), truth.objects.box.tolist()) == (301, [A])


def frame(text):
    return pd.read_csv(io.StringIO(text))


OPEN_IMAGES = "ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf,Confidence\nimg1,cat,.015625,.0625,.04167,.125,0,"
DEEP = {"a": [[[[[[[{"b": 1}]]]]]]], "b": {"c": {"d": {"e": {"f": {"g": {"h": 1}}}}}}}
PERFECT = {
    "one record": detection(A, 0.9),
    "a score by another name": [{"image_id": 1, "category_id": 1, "bbox": A, "conf": 0.9}],
    "a box object beside a mask": [detection(CORNERS, 0.9, segmentation=[[10, 20, 40, 20, 40, 60]])],
    "deeply nested notes": [detection(A, 0.9, **DEEP)],
    "ids of its own beside file names": frame("image_id,file_name,class,x,y,w,h,score\n2,img1.jpg,cat,10,20,30,40,.9"),
    "keypoints that a run of boxes does not need": frame(
        "image_id,class,x,y,w,h,score,keypoints\n1,cat,10,20,30,40,.9,not visible"
    ),
    "Kaggle's with a missing cell": frame("image_id,PredictionString\n1,0.9 10 20 40 60\nelsewhere,"),
    "Open Images' columns": frame(OPEN_IMAGES + "0.9"),
    "tasks without a prediction": [
        {"data": {"image": "img2.jpg"}, "predictions": []},
        {
            "data": {"image": "img1.jpg"},
            "predictions": [task(score=0.9)],
        },
    ],
}


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize("found", PERFECT.values(), ids=PERFECT)
def test_detections_that_find_the_one_object(here, found, as_file):
    if as_file:
        is_frame = isinstance(found, pd.DataFrame)
        name = "dt.csv" if is_frame else "dt.json"
        found = here({name: found.to_csv(index=False) if is_frame else found}) / name
    result = evaluate(truth_of(A, images=2), found)
    assert (result.metrics["AP"], result.warnings) == (pytest.approx(1), [])


def test_open_images_boxes_as_a_data_frame():
    assert load_ground_truth(frame(OPEN_IMAGES + "1")).benchmark == "openimages"


@pytest.mark.parametrize(
    ("rows", "format"),
    [
        ("1,-1,10,20,30,40,1", "mot"),
        ("class 3 0.9 10 20 40 60.5", "text"),  # as wide as MOT's
        ("great white shark or man eating shark of the open sea 0.9 10 20 40 60", "text"),  # as wide as KITTI's
        ("0 10 10 50 10 8 50 0.9", "yolo"),  # a triangle, as wide as a row of VisDrone's
    ],
)
def test_rows_of_detections(read, rows, format):
    assert read("dt", "x", {"x/a1.txt": rows}).account.format == format


@pytest.mark.parametrize("format", [None, "yolo", "kitti", "mot", "dota"])
def test_a_folder_of_empty_files_holds_no_detections(here, format):
    here({"d/img1.txt": ""})
    result = evaluate(truth_of(A), "d", dt_format=format, angle="degrees-cw")
    assert (result.metrics["AP"], result.inputs["detections"]["format"]) == (0, format or "text")


def test_predicted_outlines_are_scored_by_their_bounds_in_a_run_of_boxes(here):
    here({"gt/a.txt": "0 .3 .3 .4 .4", "dt/a.txt": "0 .1 .1 .5 .1 .5 .5 0.9"})
    assert evaluate("gt", "dt", iou_type="bbox").metrics["AP"] == pytest.approx(1)


def test_four_point_polygons_are_ground_truth_for_rotated_boxes():
    truth = truth_of({"bbox": A, "segmentation": [[10, 20, 40, 20, 40, 60, 10, 60]]})
    result = evaluate(truth, [{"image_id": 1, "category_id": 1, "rbox": [25, 40, 40, 30, math.pi / 2], "score": 0.9}])
    assert (result.protocol.iou_type, result.metrics["AP"]) == ("obb", pytest.approx(1))


def test_shards_may_differ_in_their_fields(here):
    here({"a.json": [detection(A, 0.9, keypoints=[20, 30, 1])], "b.json": [detection(A, 0.8, image_id=2)]})
    found = load_detections(["a.json", "b.json"], load_ground_truth(truth_of(A, images=2)))
    assert [math.isnan(x) for x in found.keypoints[:, 0, 0]] == [False, True]


@pytest.mark.parametrize("id", [-5, 10**12])
def test_ids_of_any_size(id):
    truth = truth_of({"bbox": A, "image_id": id}) | {"images": [{"id": id}]}
    assert evaluate(truth, [detection(A, 0.9, image_id=id)]).metrics["AP"] == pytest.approx(1)


def named(*names):
    truth = truth_of(*({"bbox": A, "image_id": id} for id in range(1, len(names) + 1)), images=len(names))
    return truth | {"images": [{"id": id, "file_name": name} for id, name in enumerate(names, 1)]}


def on_each(*names):
    return [detection(A, 1 - id / 9, image_id=id, file_name=name) for id, name in enumerate(names, 1)]


@pytest.mark.parametrize(
    ("truth", "found"),
    [
        (named("a/1.jpg", "b/1.jpg", "c.jpg"), on_each("1.jpg", "1.jpg", "c.jpg")),
        (named(""), on_each("a.jpg")),
        (named("a.jpg"), {"images": [{"id": 1}], "annotations": on_each(None)}),
        (named("", ""), pd.DataFrame(on_each(None, None)).assign(frame=[5, 6])),
    ],
)
def test_images_are_joined_by_id_in_silence_where_names_cannot_say_more(truth, found):
    result = evaluate(truth, found)
    assert (result.metrics["AP"], result.inputs["detections"]["image_key"]) == (pytest.approx(1), "id")
    assert result.warnings == []


def test_files_that_are_named_by_frame_numbers_are_not_taken_for_image_ids(here):
    here({"d/1.txt": "cat 0.9 10 20 40 60"})
    truth = named("frame_0.jpg", "frame_1.jpg")
    del truth["annotations"][0]
    assert evaluate(truth, "d").metrics["AP"] == pytest.approx(1)


HALF = "caf\udce9"  # as Python lists a file whose name is not UTF-8


@pytest.mark.parametrize("field", ["image_id", "category_id", "file_name"])
def test_half_a_character_in_a_name_is_read_but_not_converted(here, cli, field):
    found = [detection(A, 0.9, **{field: HALF})]
    ids = {key: found[0][key] for key in ("image_id", "category_id")}
    truth = {
        "images": [{"id": ids["image_id"], "file_name": HALF}],
        "categories": [{"id": ids["category_id"], "name": HALF}],
        "annotations": [{"bbox": A, **ids}],
    }
    here({"gt.json": truth, "dt.json": found})
    assert evaluate(truth, found).metrics["AP"] == evaluate("gt.json", "dt.json").metrics["AP"] == pytest.approx(1)
    for name in ("out.json", "out.parquet"):
        run = cli("convert", "gt.json", name)
        assert (run.exit_code, "lone surrogate" in run.stderr) == (1, True)


@pytest.mark.parametrize(
    ("fields", "words"),
    [({"score": HALF}, "lone surrogate"), ({HALF: 1}, "lone surrogate"), ({"score": None}, "needs a score")],
)
def test_a_coco_record_that_cannot_be_read_gets_our_own_error(here, fields, words):
    found = [{key: value for key, value in (detection(A, 0.9) | fields).items() if value is not None}, detection(A)]
    for form in (found, here({"dt.json": found}) / "dt.json"):
        with pytest.raises(InputError, match=words):
            evaluate(truth_of(A), form)


def test_a_key_that_is_not_text_is_named_with_its_record():
    with pytest.raises(InputError, match="record 2: a key"):
        evaluate(truth_of(A), [detection(A, 0.9), detection(A, 0.8) | {0: "cat"}])
