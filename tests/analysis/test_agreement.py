"""The agreement of two labellings."""

import json

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import detect_eval
from detect_eval import InputError, agreement, evaluate
from tests.analysis.shapes import with_geometry
from tests.formats import exports
from tests.formats.layouts import place
from tests.scenes import realistic, saved, truth_of

EVEN = ("F1", "F1_50", "F1_75", "kappa")


def labelling(base, random, iou_type):
    """Its own version of some labels: other shapes, flags, areas, ids and spellings, in another order."""
    image_id = dict(zip(range(1, 7), random.permutation(50)[:6].tolist(), strict=True))
    class_id = dict(zip(range(1, 5), random.permutation(9)[:4].tolist(), strict=True))
    unlisted, rows = random.integers(1, 12), []
    for row in base["annotations"] * 2:
        if random.random() < 0.55 and row["image_id"] != unlisted:
            box = np.abs(row["bbox"] + random.normal(0, 0.02, 4) * np.tile(row["bbox"][2:], 2)).round(-1) + 1
            cls = int(random.integers(1, 5)) if random.random() < 0.15 else row["category_id"]
            flags = {"iscrowd": int(random.random() < 0.1), "difficult": int(random.random() < 0.1)}
            ids = {"image_id": image_id[row["image_id"]], "category_id": class_id[cls]}
            rows.append({"bbox": box.tolist(), "area": box[2] * box[3] * random.uniform(0.3, 1), **ids, **flags})
    spelling = random.choice(["class {}", "Class_{}"])
    labels = {
        "images": [own | {"id": image_id[own["id"]]} for own in base["images"] if own["id"] != unlisted],
        "categories": [{"id": id, "name": spelling.format(cls)} for cls, id in class_id.items()],
        "annotations": [rows[at] for at in random.permutation(len(rows))],
    }
    labels = with_geometry(labels, [], "segm" if iou_type == "polygon" else iou_type)[0]
    for row in labels["annotations"] if iou_type == "keypoints" else ():
        points = np.reshape(row["keypoints"], (17, 3)) * (random.random((17, 1)) < random.choice([0, 0.9, 1, 1, 1]))
        row |= {"keypoints": points.ravel().tolist(), "num_keypoints": int(points[:, 2].sum() / 2)}
    return labels


@pytest.mark.parametrize("iou_type", ["bbox", "segm", "keypoints", "obb", "polygon"])
@settings(max_examples=max(settings().max_examples // 6, 1))
@example(seed=19635, protocol=None)  # and two polygons
@example(seed=579, protocol=None)  # two skeletons that differ only in their stated area
@given(seed=st.integers(0, 10**6), protocol=st.sampled_from([None, "voc12", "lvis", "ultralytics"]))
def test_a_swap_exchanges_p_and_r_and_changes_nothing_else(iou_type, seed, protocol):
    random, base = np.random.default_rng(seed), realistic(seed, images=6)[0]
    a, b = (labelling(base, random, iou_type) for _ in "ab")

    one, other = (agreement(*pair, iou_type=iou_type, protocol=protocol) for pair in ((a, b), (b, a)))

    names = [*EVEN, one.result.protocol.measure]
    np.testing.assert_array_equal([one.metrics[name] for name in names], [other.metrics[name] for name in names])
    np.testing.assert_array_equal(one.metrics["P50"], other.metrics["R50"])
    swapped = [(row.file_name, row.matched, row.only_second, row.only_first) for row in other.worst_images()]
    assert [row[1:] for row in one.worst_images()] == swapped


def test_a_worked_example(cli, tmp_path):
    def labels(classes, **more):
        rows = [{"bbox": [50 * at, 0, 40, 40], "category_id": cls} for at, cls in enumerate(classes)]
        return truth_of(*rows, more | {"image_id": 2, "category_id": 1}, images=2, classes=["cat", "dog"])

    a, b = saved(tmp_path, a=labels([1, 1, 2, 2, 2], bbox=[0, 0, 40, 40]), b=labels([1, 2, 2, 2], bbox=[0, 0, 40, 32]))

    report = json.loads(cli("evaluate", a, b, "--format", "json").stdout)

    # Five pairs coincide and four agree. By chance (3 * 2 + 2 * 3) / 25 would.
    assert report["metrics"]["kappa"] == pytest.approx((4 / 5 - 12 / 25) / (1 - 12 / 25))
    assert (report["metrics"]["F1_50"], report["metrics"]["IoU"]) == pytest.approx((8 / 11, 3.8 / 4))
    assert report["metrics"]["AP"] is None
    assert report["agreement"]["class_differences"] == [{"first": "cat", "second": "dog", "pairs": 1}]
    assert report["agreement"]["worst_images"] == [
        {"image_id": 1, "file_name": "img1.jpg", "matched": 3, "only_first": 2, "only_second": 1}
    ]
    assert report["metrics"]["F1"] == evaluate(a, b).metrics["F1"] == agreement(evaluate(b, a)).metrics["F1"]
    assert "Cohen's kappa is 0.615" in " ".join(cli("evaluate", a, "-", input=b.read_text()).stdout.split())


def test_a_crowd_on_either_side_excuses_what_lies_in_it():
    single = [0, 200, 40, 40]
    crowded = truth_of(single, {"bbox": [0, 0, 200, 100], "iscrowd": 1})
    counted = truth_of(single, [10, 10, 20, 20], [50, 10, 20, 20], [400, 10, 20, 20])

    assert agreement(crowded, counted).metrics["F1_50"] == agreement(counted, crowded).metrics["F1_50"] == 2 / 3


def test_images_that_one_does_not_list_are_left_out_with_a_warning():
    whole = truth_of([0, 0, 40, 40], {"bbox": [0, 0, 9, 9], "image_id": 2}, images=2)
    part = truth_of([0, 0, 40, 40])

    found = agreement(whole, part)

    assert (found.metrics["F1"], [own.code for own in found.warnings]) == (1, ["other-images"])
    assert evaluate(whole, part, agreement=False).metrics["F1_50"] == 2 / 3


OBJECTS, FOUND = exports.draw_scene(5, [f"img{at}" for at in range(9)], ["cat", "traffic light", "dog"])
SECOND = exports.Side(FOUND.sizes, FOUND.names, [shape._replace(score=None) for shape in FOUND.shapes])
PLAINLY = [exports.coco, exports.voc, exports.cvat, exports.labelme, exports.labelstudio, exports.yolo_data_set]


@pytest.mark.parametrize("write", exports.TRUTHS, ids=lambda write: write.__name__)
def test_any_format_on_either_side(write, tmp_path):
    first, second = place(tmp_path / "a", exports.coco(OBJECTS)), place(tmp_path / "b", write(SECOND))
    expected = agreement(first, place(tmp_path / "c", exports.coco(SECOND))).metrics
    flag = {} if write in PLAINLY else {"agreement": True}

    for found in (agreement(evaluate(first, second, **flag)), agreement(second, first)):
        assert [found.metrics[name] for name in EVEN] == pytest.approx([expected[name] for name in EVEN])


def test_fractions_take_their_sizes_from_the_other_labelling(tmp_path):
    pixels, fractions = place(tmp_path / "a", exports.coco(OBJECTS)), place(tmp_path / "b", exports.yolo_run(OBJECTS))

    assert agreement(pixels, fractions).metrics["F1"] == agreement(fractions, pixels).metrics["F1"] == 1


def test_loaded_labels_and_the_analyses(tmp_path):
    random, base = np.random.default_rng(0), realistic(images=6)[0]
    a, b = (detect_eval.load_ground_truth(labelling(base, random, "bbox")) for _ in "ab")

    result = evaluate(a, b)
    detect_eval.write_html(result, tmp_path / "page.html")

    assert detect_eval.explain(result).errors.base == result.metrics["F1_50"] == agreement(b, a).metrics["F1_50"]


def test_misread_or_unrelated_labellings_are_refused():
    truth = realistic()[0]
    halved = [
        row | {"bbox": [side / 2 for side in row["bbox"]], "area": row["area"] / 4} for row in truth["annotations"]
    ]
    for other, words in (
        ({"annotations": halved}, "As read, F1 is"),
        ({"images": [own | {"file_name": f"x{own['id']}y.jpg"} for own in truth["images"]]}, "no image in common"),
        ({"categories": [own | {"name": f"kind {own['id']}"} for own in truth["categories"]]}, "no class in common"),
    ):
        with pytest.raises(InputError, match=words):
            evaluate(truth, truth | other)


@pytest.mark.parametrize("in_files", [False, True])
def test_a_crowd_is_no_false_positive_in_a_comparison(in_files, tmp_path):
    plain = truth_of([0, 200, 40, 40])
    crowded = truth_of([0, 200, 40, 40], {"bbox": [0, 0, 200, 100], "iscrowd": 1})
    a, b = saved(tmp_path, a=plain, b=crowded) if in_files else (plain, crowded)

    comparison = detect_eval.compare(plain, a, b, resamples=0)

    assert comparison.b.metrics["F1"] == agreement(plain, crowded).metrics["F1"] == 1
    assert any("left out 1 shape flagged as a crowd" in warning for warning in comparison.warnings)


def test_the_csv_and_the_page_have_kappa(cli, tmp_path):
    def labels(classes):
        rows = [{"bbox": [50 * at, 0, 40, 40], "category_id": cls} for at, cls in enumerate(classes)]
        return truth_of(*rows, classes=["cat", "<dog>"])

    a, b = saved(tmp_path, a=labels([1, 1, 2, 2]), b=labels([1, 2, 2, 2]))

    lines = cli("evaluate", a, b, "--format", "csv", "--html", tmp_path / "page.html").stdout.splitlines()

    assert [line.rpartition(",")[2] for line in lines] == ["kappa", "", "", "0.5"]
    section = (tmp_path / "page.html").read_text(encoding="utf-8").split('<section id="agreement">')[1]
    section = section.partition("</section>")[0]
    assert all(part in section for part in ("kappa is 0.500", "cat → &lt;dog&gt;", "img1.jpg"))
