"""Images, frames and classes are joined however each side spells them, or refused."""

import json

import pandas as pd
import pytest

from detect_eval import InputError, evaluate
from detect_eval.io.names import AMBIGUOUS, UNKNOWN, by_name
from tests.formats.exports import lines
from tests.formats.layouts import write
from tests.scenes import realistic


@pytest.mark.parametrize(
    ("names", "titles", "expected"),
    [
        (["caf\u00e9.jpg"], ["cafe\u0301.jpg"], [0]),
        (["/data/val/b/1.jpg", "C:\\val\\a\\1.jpg"], ["a/1.png", "b/1.png"], [1, 0]),
        (["1"], ["a/1.png", "b/1.png"], [AMBIGUOUS]),
        (["a/1"], ["old/a/1.png", "a/1.png"], [1]),
        (["cam1/7.jpg", "cam2/7.jpg"], ["7.jpg"], [AMBIGUOUS, AMBIGUOUS]),
        (["cam1/7.jpg", "cam2/7.jpg"], ["cam2/7.jpg", "cam2/8.jpg"], [UNKNOWN, 0]),
        (["val/1.jpg", "val/2.jpg"], ["/x/train/1.jpg", "/x/train/2.jpg", "/x/val/2.jpg"], [UNKNOWN, 2]),
        (["val/1", "val/3", "train/3"], ["/x/train/1.jpg", "/x/train/3.jpg"], [UNKNOWN, UNKNOWN, 1]),
        (["a/img/1", "a/img/2"], ["b/img/1.jpg", "b/img/2.jpg", "a/img/2.jpg"], [UNKNOWN, 2]),
        (["val/1.jpg", "val/2.jpg"], ["/x/train/1.jpg", "/x/val/2.jpg"], [UNKNOWN, 1]),
        (["val/0000000001", "val/0000000002"], ["/x/train/0000000001", "/x/val/0000000002"], [UNKNOWN, 1]),
        (["val/000000000139", "val/000000000285"], ["/x/train/000000000139", "/x/val/000000000285"], [0, 1]),
        (["val/ab.jpg", "val/cd.jpg"], ["/x/train/ab.jpg", "/x/val/cd.jpg"], [0, 1]),  # one was moved
        (["val/ab.jpg", "val/cd.jpg"], ["/x/train/ab.jpg", "/x/train/cd.jpg", "/x/val/cd.jpg"], [UNKNOWN, 2]),
        (["one/a.jpg", "two/b.jpg"], ["/x/one/a.jpg", "/x/one/b.jpg"], [0, 1]),  # the folders were merged
        (["/srv/proj/images/a", "/srv/proj/images/b"], ["C:\\ann\\proj\\images\\a", "/bob/images/b"], [0, 1]),
        (["/mnt/data/one/1", "/job/two/1"], ["data/one/1", "data/two/1"], [0, 1]),
        (["val/1.jpg", "val/2.jpg"], ["renamed/1.jpg", "renamed/2.jpg"], [0, 1]),
        (["val/1.jpg", "val/2.jpg"], ["1.jpg", "val/2.jpg"], [0, 1]),
        ([42, "IMG_7"], ["000042.jpg", "img_7.JPG"], [0, 1]),
        (["part_1.jpg"], ["images/a0b0deef-part_1.jpg"], [0]),
        (["part_1.jpg"], ["part_1_jpg.rf.0c1d2e3f.jpg"], [0]),
        (["part_1.jpg"], ["part_1_jpg.rf.0c1d.jpg", "part_1_jpg.rf.9a8b.jpg"], [AMBIGUOUS]),
        (["a_1", "b_1"], ["b/1.jpg", "a/1.jpg"], [1, 0]),
    ],
)
def test_names_of_images(names, titles, expected):
    assert by_name(names, titles).tolist() == expected


def moving(frame, video=0):
    """A box that moves slowly, so that the neighbouring frame fits too, but less well."""
    return [20 + 6 * frame + 200 * video, 30, 60, 80]


def mot_labels(video=0):
    return lines(((frame, 1, *moving(frame, video), 1, 1, 1) for frame in range(1, 9)), ",")


def cvat_video():
    boxes = "".join(
        '<box frame="{}" xtl="{}" ytl="30" xbr="{}" ybr="110"/>'.format(
            frame - 1, *(moving(frame)[0] + at for at in (0, 60))
        )
        for frame in range(1, 9)
    )
    size = "<original_size><width>512</width><height>256</height></original_size>"
    meta = f"<meta><start_frame>0</start_frame><stop_frame>9</stop_frame>{size}</meta>"
    return f'<annotations>{meta}<track label="car">{boxes}</track></annotations>'


def table_of(key, image_of, videos=(0,)):
    rows = [
        (*image_of(video, frame), *moving(frame, video), 1 - frame / 20) for video in videos for frame in range(1, 9)
    ]
    return lines([(*key, "x", "y", "w", "h", "score"), *rows], ",")


ONE_VIDEO = {
    "mot": {"dt": lines(((frame, -1, *moving(frame), 0.9, -1, -1, -1) for frame in range(1, 9)), ",")},
    "from 0": {"dt": table_of(["frame"], lambda _, frame: [frame - 1])},
    "from 1": {"dt": table_of(["frame"], lambda _, frame: [frame])},
    "pictures": {"dt": table_of(["image"], lambda _, frame: [f"clip/img1/{frame:06}.jpg"])},
    "ultralytics": {"dt": table_of(["image"], lambda _, frame: [f"clip_{frame}"])},
}


@pytest.mark.parametrize("spelling", ONE_VIDEO)
@pytest.mark.parametrize(("name", "truth"), [("gt.txt", mot_labels()), ("gt.xml", cvat_video())], ids=["mot", "cvat"])
def test_frames_of_one_video_join_whether_they_count_from_0_or_1(tmp_path, name, truth, spelling):
    folder = write(tmp_path, {name: truth, "dt.txt": ONE_VIDEO[spelling]["dt"]})
    assert evaluate(folder / name, folder / "dt.txt").metrics["AP"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("key", "image_of"),
    [
        (["video", "frame"], lambda video, frame: [f"Seq-{video}.mp4", frame]),
        (["file_name"], lambda video, frame: [f"/data/seq-{video}/img1/{frame:06}.jpg"]),
        (["file_name"], lambda video, frame: [f"seq-{video}_frame{frame}.png"]),
    ],
)
def test_frames_of_several_videos_join_by_video_and_number(tmp_path, key, image_of):
    files = {f"set/seq-{video}/{name}": mot_labels(video) for video in (0, 1) for name in ("gt/gt.txt", "det/det.txt")}
    folder = write(tmp_path, files | {"dt.csv": table_of(key, image_of, (0, 1))})
    assert evaluate(folder / "set", folder / "dt.csv").metrics["AP"] == pytest.approx(1)


def test_frame_numbers_alone_do_not_choose_among_videos(tmp_path):
    files = {f"set/seq-{video}/gt/gt.txt": mot_labels(video) for video in (0, 1)}
    folder = write(tmp_path, files | {"dt.csv": ONE_VIDEO["from 1"]["dt"]})
    with pytest.raises(InputError, match="not among the images"):
        evaluate(folder / "set", folder / "dt.csv")


@pytest.mark.parametrize(
    ("labels", "found"),
    [
        ("10,10,40,40,1,4,0,0\n200,200,99,99,0,0,0,0", "210,210,20,20,0.9,4,-1,-1\n10,10,40,40,0.8,4,-1,-1"),
        (
            "1,1,10,10,40,40,1,1,1\n1,2,200,200,99,99,0,7,1",
            "1,-1,210,210,20,20,0.9,-1,-1,-1\n1,-1,10,10,40,40,0.8,-1,-1,-1",
        ),
        (
            f"Car 0 0 0 10 10 50 50{' 1' * 7}\nDontCare -1 -1 -10 200 200 299 299{' -1' * 7}",
            f"Car -1 -1 0 210 210 230 230{' 1' * 7} 7.5\ncar -1 -1 0 10 10 50 50{' 1' * 7} -2.5",
        ),
    ],
    ids=["visdrone", "mot", "kitti"],
)
def test_a_detection_in_an_ignored_region_is_no_false_positive(tmp_path, labels, found):
    folder = write(tmp_path, {"a/01.txt": labels, "b/01.txt": found})
    result = evaluate(folder / "a", folder / "b")
    assert result.metrics["AP"] == pytest.approx(1)
    assert "1 ignored region" in result.inputs["ground_truth"]["read"]


def test_kaggles_tables_of_one_class(tmp_path):
    truth = 'image_id,bbox,source\na,"[10, 10, 40, 40]",x\nb,"[60, 5, 20, 30]",y\nc,,y'
    found = "image_id,PredictionString\na,0.9 10 10 40 40\nb,0.8 60 5 20 30 0.1 1 1 5 5\nc,"
    folder = write(tmp_path, {"train.csv": truth, "submission.csv": found})
    result = evaluate(folder / "train.csv", folder / "submission.csv")
    assert (result.metrics["AP"], result.image_count) == (pytest.approx(1), 3)


def test_classes_under_an_unknown_column_name_are_not_pooled_silently():
    truth = pd.DataFrame(
        {"image": list("aabb"), "species": ["ant", "bee"] * 2, "x": 1, "y": 1, "w": 5, "h": [5, 9] * 2}
    )
    with pytest.raises(InputError, match="classes are in 'species'"):
        evaluate(truth, truth.assign(score=0.5))
    assert evaluate(truth, truth.assign(score=0.5), class_agnostic=True).metrics["AP"] == pytest.approx(1)


def test_a_class_that_never_has_a_box_marks_images_without_objects():
    truth = pd.DataFrame({"image": list("ab"), "class": ["nodule", "No finding"], "bbox": [[1, 1, 5, 5], None]})
    result = evaluate(truth, truth[:1].assign(score=0.5))
    assert ([row["name"] for row in result.classes], result.image_count) == (["nodule"], 2)


def test_a_stated_class_name_beats_an_id_and_the_evidence_finds_a_renamed_class():
    truth, found = realistic()
    right = evaluate(truth, found).classes
    names = {1: "class 1", 2: "renamed", 3: "class 3", 4: "unrelated"}
    found = [record | {"category_name": names[record["category_id"]]} for record in found]
    for record in found:
        if record["category_id"] == 4:
            record["bbox"] = [0, 0, 3, 3]
    result = evaluate(truth, found)
    assert [row["AP"] for row in result.classes[:3]] == [row["AP"] for row in right[:3]]
    assert result.classes[3]["detections"] == 0
    assert "'unrelated'" in result.warnings[0]


def test_a_parent_category_does_not_take_the_name_of_a_class():
    truth, found = realistic()
    right = evaluate(truth, found).metrics["AP"]
    truth["categories"].append({"id": 0, "name": "class 2"})
    named = [record | {"category_id": f"class {record['category_id']}"} for record in found]
    assert evaluate(truth, named).metrics["AP"] == right


CHANGES = {
    "plain": lambda record: record,
    "named": lambda record: (
        record | {"category_id": 9 - record["category_id"], "category_name": f"class {record['category_id']}"}
    ),
    "normalised": lambda record: record | {"bbox": [n / (640, 480)[at % 2] for at, n in enumerate(record["bbox"])]},
    "two models": lambda record: record | {"model": f"m{record['image_id'] % 2}"},
    "box as an object": lambda record: record | {"bbox": dict(zip(("x", "y", "w", "h"), record["bbox"], strict=True))},
    "other keys": lambda r: {
        "image": f"img{r['image_id']}.jpg",
        "label": r["category_id"],
        "xywh": r["bbox"],
        "conf": r["score"],
    },
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_same_records_give_the_same_as_a_file_a_list_or_a_data_frame(tmp_path, change):
    truth, found = realistic()
    right, found = evaluate(truth, found).metrics["AP"], list(map(CHANGES[change], found))
    (tmp_path / "dt.json").write_text(json.dumps(found))
    pd.DataFrame(found).to_csv(tmp_path / "dt.csv")

    def outcome(source):
        try:
            return evaluate(truth, source).metrics["AP"]
        except InputError as error:
            return error.code

    expected = {"normalised": "misread", "two models": "several-models"}.get(change, right)
    assert {outcome(form) for form in (found, pd.DataFrame(found), tmp_path / "dt.json", tmp_path / "dt.csv")} == {
        expected
    }
