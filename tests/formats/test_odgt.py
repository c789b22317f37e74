"""CrowdHuman's odgt, and the labels of crowds through ``convert``."""

import json

import pytest

from detect_eval import InputError, UsageError, evaluate, load_ground_truth
from tests.protocols.crowd_definitions import poses
from tests.protocols.test_crowds import pedestrians
from tests.scenes import detection, saved


def person(left, **fields):
    boxes = {"fbox": [left, 0, 40, 100], "vbox": [left, 0, 40, 40], "hbox": [left + 10, 0, 20, 20]}
    return {"tag": "person", **boxes, "extra": {"box_id": 0}, "head_attr": {}, **fields}


def scene():
    people = [person(-20), person(100, head_attr={"ignore": 1}), person(200, tag="mask")]
    found = [{"box": [0, 0, 20, 100], "score": 0.9, "tag": 1}, {"box": [200, 0, 20, 50], "score": 0.95, "tag": 1}]
    labels = [{"ID": "273271,c9db", "gtboxes": people}, {"ID": "273275,cd06", "gtboxes": [person(50)]}]
    return labels, [{"ID": image["ID"], "width": 300, "height": 200, "dtboxes": found} for image in labels[:1]]


def written(folder, labels, results, ending="\n", encoding="utf-8"):
    paths = folder / "gt.odgt", folder / "dt.odgt"
    for path, images in zip(paths, (labels, results), strict=True):
        lines = (image if isinstance(image, str) else json.dumps(image) for image in images)
        path.write_bytes("".join(line + ending for line in lines).encode(encoding))
    return paths


@pytest.mark.parametrize(("ending", "encoding"), [("\n", "utf-8"), ("\r\n\r\n", "utf-8-sig"), ("\r\n", "utf-16")])
def test_files_as_people_save_them(tmp_path, ending, encoding):
    result = evaluate(*written(tmp_path, *scene(), ending, encoding))
    assert (result.protocol.name, result.metrics["AR"], result.operating_point["FP"]) == ("crowdhuman", 1 / 3, 0)
    assert (
        result.metrics == evaluate(*scene()).metrics == evaluate(*saved(tmp_path, a=scene()[0], b=scene()[1])).metrics
    )
    assert "outside the image" not in "".join(result.warnings)  # though a body crosses the edge


@pytest.mark.parametrize(
    ("kind", "box", "regions"),
    [("full", [-20, 0, 40, 100], [2]), ("visible", [-20, 0, 40, 40], [2]), ("head", [-10, 0, 20, 20], [1, 2])],
)
def test_each_kind_of_box(kind, box, regions):
    objects = load_ground_truth(scene()[0], odgt_box=kind).objects
    assert (objects.box[0].tolist(), objects.crowd.nonzero()[0].tolist(), objects.visibility[0]) == (box, regions, 0.4)


def test_detections_with_several_boxes_follow_the_option(tmp_path, cli):
    labels, results = scene()
    results[0]["dtboxes"] = [person(-20, score=0.5)]
    run = cli("evaluate", *written(tmp_path, labels, results), "--odgt-box", "head", "--format", "json")
    assert json.loads(run.stdout)["metrics"]["AR"] == 0.5
    with pytest.raises(UsageError, match="Did you mean 'head'"):
        evaluate(labels, results, odgt_box="heads")


@pytest.mark.parametrize(
    ("side", "line", "message"),
    [
        (0, '{"ID": "x", "gtboxes": [', "gt.odgt, line 3: is not valid JSON"),
        (0, {"ID": "x"}, "gt.odgt, line 3: .*gtboxes"),
        (0, {"ID": "273271,c9db", "gtboxes": []}, "gt.odgt, line 3: the ID .* is also that of line 1"),
        (0, {"ID": "x", "gtboxes": [person(0, fbox=[1, 2, 3])]}, r"gt.odgt, line 3: .*length 4.*gtboxes\[0\].fbox"),
        (0, {"ID": "x", "gtboxes": [person(0), person(0, fbox=None)]}, "line 3, box 2: its fbox is missing"),
        (0, {"ID": "x", "gtboxes": [person(0, tag=None)]}, "line 3, box 1: its tag is missing"),
        (0, {"ID": "x", "gtboxes": [person(0, fbox=[0, 0, -5, 5])]}, "line 3, box 1: .*negative"),
        (1, {"ID": "x", "dtboxes": [{"box": [0, 0, 5, 5], "score": 0.1}]}, "dt.odgt, line 2, box 1: image 'x' is not"),
        (1, {"ID": "273275,cd06", "dtboxes": [{"box": [0, 0, 5, 5]}]}, "line 2, box 1: its score is missing"),
        (1, '{"ID": "273275,cd06", "dtboxes": [{"box": [0, 0, 5, 5], "score": NaN}]}', "line 2, box 1: .*NaN"),
        (1, '{"ID": "273275,cd06", "dtboxes": [{"box": [0, NaN, 5, 5], "score": 1}]}', "line 2, box 1: .*NaN"),
        (1, {"ID": "273275,cd06", "dtboxes": [{"box": [0, 0, 5, 5], "score": 0.1}]}, "dt.odgt: .*height of '273275"),
    ],
)
def test_a_bad_line_is_named(tmp_path, side, line, message):
    sides = scene()
    sides[side].append(line)
    with pytest.raises(InputError, match=message):
        evaluate(*written(tmp_path, *sides))


def test_swapped_files_are_named(tmp_path):
    with pytest.raises(InputError, match=r"dt\.odgt: holds detections.*swapped"):
        evaluate(*written(tmp_path, *scene())[::-1])


def test_coco_results_need_the_sizes_of_the_images(tmp_path):
    labels, _ = scene()
    found = [detection([0, 0, 20, 100], image_id=labels[0]["ID"])]
    with pytest.raises(InputError, match=r"clips boxes.*image_sizes"):
        evaluate(labels, found)
    (tmp_path / "sizes.csv").write_text('file_name,width,height\n"273271,c9db.jpg",300,200\n')
    assert evaluate(labels, found, image_sizes=tmp_path / "sizes.csv").metrics["AR"] == 1 / 3


@pytest.mark.parametrize("ending", ["json", "parquet"])
@pytest.mark.parametrize("benchmark", ["citypersons", "crowdhuman", "crowdpose"])
def test_converted_labels_keep_their_protocol_and_their_numbers(tmp_path, cli, benchmark, ending):
    street = pedestrians({"bbox": [0, 0, 30, 45], "height": 55}, {"bbox": [50, 0, 30, 60], "vis_ratio": 0.3})
    scenes = {"citypersons": (street, [detection([0, 0, 30, 45])]), "crowdhuman": scene(), "crowdpose": poses(0)}
    truth, found = saved(tmp_path, gt=scenes[benchmark][0], dt=scenes[benchmark][1])
    assert cli("convert", truth, tmp_path / f"new.{ending}").exit_code == 0
    converted = evaluate(tmp_path / f"new.{ending}", found)
    assert converted.protocol.name == benchmark
    assert converted.metrics == pytest.approx(evaluate(truth, found).metrics, nan_ok=True)


def test_a_format_that_cannot_hold_visibility_says_so(tmp_path, cli):
    (truth,) = saved(tmp_path, gt=pedestrians([0, 0, 30, 60]))
    assert "height and visibility" in cli("convert", truth, tmp_path / "voc", "--to", "voc").stderr


def test_csv_holds_visibility_and_does_not_say_otherwise(tmp_path, cli):
    (truth,) = saved(tmp_path, gt=pedestrians({"bbox": [0, 0, 30, 60], "vis_ratio": 0.3}))
    assert "kept only" not in cli("convert", truth, tmp_path / "new.csv").stderr
    assert load_ground_truth(tmp_path / "new.csv").objects.visibility.tolist() == [0.3]


@pytest.mark.parametrize(
    ("change", "words"), [({"score": -2.5}, "run from -2.5"), ({"score": 90}, "to 90"), ({"tag": 2}, "have the tags")]
)
def test_scores_that_ji_cannot_use_and_several_tags_get_a_warning(change, words):
    labels, results = scene()
    assert words not in "".join(evaluate(labels, results).warnings)
    results[0]["dtboxes"][0] |= change
    assert words in "".join(evaluate(labels, results).warnings)
