"""A misread file is refused with the flag that mends it; an honestly bad model is scored."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pandas
import pytest

from detect_eval import InputError, evaluate
from detect_eval.errors import with_flags
from detect_eval.geometry.frames import smart_resized, to_pixels
from detect_eval.io.class_maps import COCO_IDS
from tests.formats.test_answers import perfect as perfect_answers
from tests.scenes import detection, realistic, truth_of

SIZE = (1280, 720)
CORNERS = ("xmin", "ymin", "xmax", "ymax")
BOX_MISTAKES = {
    "xyxy": lambda x, y, w, h: [x, y, x + w, y + h],
    "yxyx": lambda x, y, w, h: [y, x, y + h, x + w],
    "yxhw": lambda x, y, w, h: [y, x, h, w],
    "cxcywh": lambda x, y, w, h: [x + w / 2, y + h / 2, w, h],
    "normalised": lambda x, y, w, h: [x / 1280, y / 720, w / 1280, h / 720],
    "normalised centres": lambda x, y, w, h: [(x + w / 2) / 1280, (y + h / 2) / 720, w / 1280, h / 720],
    "normalised corners": lambda x, y, w, h: [x / 1280, y / 720, (x + w) / 1280, (y + h) / 720],
    "scale stretched": lambda x, y, w, h: [x / 2, y * 8 / 9, w / 2, h * 8 / 9],
    "scale letterboxed": lambda x, y, w, h: [x / 2, y / 2 + 140, w / 2, h / 2],
    "scale in percent": lambda x, y, w, h: [x / 12.8, y / 7.2, w / 12.8, h / 7.2],
    "scale letterboxed corners": lambda x, y, w, h: [x / 2, y / 2 + 140, (x + w) / 2, (y + h) / 2 + 140],
    "scale halved": lambda x, y, w, h: [x / 2, y / 2, w / 2, h / 2],
}


def boxes_changed(records, change):
    return [{**{k: v for k, v in record.items() if k != "area"}, "bbox": change(*record["bbox"])} for record in records]


def classes_changed(records, change):
    return [{**record, "category_id": change(record["category_id"])} for record in records]


def assert_refused_and_mended(truth, found, right, word):
    """The refusal names the options that mend the files, then those that score them as read, and both APs."""
    with pytest.raises(InputError) as refusal:
        evaluate(truth, found)
    assert re.search(word, with_flags(refusal.value.notice))
    before, after = re.search(r"AP is ([\d.]+); with .* it is ([\d.]+)\.", str(refusal.value)).groups()
    options = refusal.value.remedy
    mend, as_read = dict(options[: len(options) // 2]), dict(options[len(options) // 2 :])
    mended = evaluate(truth, found, **mend).metrics["AP"]
    assert mended == pytest.approx(right, abs=0.01)
    assert f"{mended:.3f}" == after
    assert f"{evaluate(truth, found, **as_read).metrics['AP']:.3f}" == before


@pytest.mark.parametrize("side", ["dt", "gt"])
@pytest.mark.parametrize("mistake", BOX_MISTAKES)
def test_boxes_of_either_file_in_another_layout(mistake, side):
    truth, found = realistic(size=SIZE)
    right = evaluate(truth, found).metrics["AP"]
    if side == "dt":
        found = boxes_changed(found, BOX_MISTAKES[mistake])
    else:
        truth["annotations"] = boxes_changed(truth["annotations"], BOX_MISTAKES[mistake])
    assert_refused_and_mended(truth, found, right, f"(?s){mistake.split()[0]}.*--{side}-")


def both_changed(mistake):
    truth, found = realistic(size=SIZE)
    right = evaluate(truth, found).metrics["AP"]
    truth["annotations"] = boxes_changed(truth["annotations"], BOX_MISTAKES[mistake])
    return truth, boxes_changed(found, BOX_MISTAKES[mistake]), right


@pytest.mark.parametrize("mistake", ["xyxy", "yxyx"])
def test_two_files_of_corners_contradict_their_images(mistake):
    assert_refused_and_mended(*both_changed(mistake), mistake)


@pytest.mark.parametrize("mistake", ["cxcywh", "normalised centres"])
def test_two_files_of_centres_score_nearly_as_well_so_they_only_warn(mistake):
    truth, found, right = both_changed(mistake)
    (warning,) = evaluate(truth, found).warnings
    assert evaluate(truth, found, **dict(warning.remedy)).metrics["AP"] == pytest.approx(right)


def test_two_files_of_fractions_are_scored_unless_pixels_count():
    truth, found, right = both_changed("normalised")
    result = evaluate(truth, found)
    assert result.metrics["AP"] == pytest.approx(right)
    assert "changes no overlap" in result.warnings[0]
    with pytest.raises(InputError, match="normalised"):
        evaluate(truth, found, "voc12")


@pytest.mark.parametrize("mistake", ["xyxy", "scale halved", "scale stretched"])
def test_ground_truth_without_image_sizes(mistake):
    truth, found = realistic(size=SIZE)
    right = evaluate(truth, found).metrics["AP"]
    truth["images"] = [{"id": image["id"]} for image in truth["images"]]
    assert_refused_and_mended(truth, boxes_changed(found, BOX_MISTAKES[mistake]), right, mistake.split()[0])
    with pytest.raises(InputError, match="normalised"):
        evaluate(truth, boxes_changed(found, BOX_MISTAKES["normalised"]))


@pytest.mark.parametrize(
    ("classes", "change"),
    [
        (1, lambda k: 0),
        (2, lambda k: 3 - k),
        (6, lambda k: k - 1),
        (6, lambda k: k + 1),
        (6, lambda k: k + 100),
        (6, lambda k: k % 6 + 1),
        (6, lambda k: {2: 5, 5: 2}.get(k, k)),
    ],
)
def test_class_ids_shifted_or_reordered(classes, change):
    truth, found = realistic(classes=classes)
    assert_refused_and_mended(truth, classes_changed(found, change), evaluate(truth, found).metrics["AP"], "categor")


@pytest.mark.parametrize("gapped", ["gt", "dt"])
@pytest.mark.parametrize("first", [0, 1])
def test_eighty_against_ninety_one(gapped, first):
    truth, found = realistic(classes=80, images=60)
    right = evaluate(truth, found).metrics["AP"]
    ours, theirs = (lambda k: COCO_IDS[k - 1], lambda k: k - 1 + first)[:: 1 if gapped == "gt" else -1]
    truth["annotations"] = classes_changed(truth["annotations"], ours)
    truth["categories"] = [{**category, "id": ours(category["id"])} for category in truth["categories"]]
    assert_refused_and_mended(truth, classes_changed(found, theirs), right, "categor")


@pytest.mark.parametrize("name", ["index1", "alphabetical", "alphabetical1", "-100"])
def test_a_numbering_with_a_rule_is_named_by_it(name):
    truth, found = realistic(classes=80, images=15)
    truth["annotations"] = classes_changed(truth["annotations"], lambda k: COCO_IDS[k - 1])
    truth["categories"] = [{"id": COCO_IDS[k - 1], "name": f"c{k * 7 % 80:02}"} for k in range(1, 81)]
    change = {"index1": lambda k: k, "-100": lambda k: COCO_IDS[k - 1] + 100}.get(
        name, lambda k: k * 7 % 80 + name.endswith("1")
    )
    right = evaluate(truth, classes_changed(found, lambda k: COCO_IDS[k - 1])).metrics["AP"]
    assert_refused_and_mended(truth, classes_changed(found, change), right, f"--class-map {name} it")


@pytest.mark.parametrize(
    "scale", ["1000x1000", "640x360", "letterbox:512x512", "fit:512x512", "short:800x1333", "short:600x1000"]
)
def test_the_frame_is_found_among_images_of_many_sizes(scale):
    truth, found = realistic(size=SIZE, noise=0.02)
    sizes = np.array([(1280, 720), (480, 640), (500, 375), (1500, 1500)], float)
    for image in truth["images"]:
        image["width"], image["height"] = sizes[image["id"] % 4].tolist()
    padding, factor = to_pixels(scale, sizes)
    for record in truth["annotations"] + found:
        record.pop("area", None)
        record["bbox"] = (record["bbox"] * np.tile(sizes[record["image_id"] % 4] / SIZE, 2)).tolist()
    right = evaluate(truth, found).metrics["AP"]
    for record in found:
        at = record["image_id"] % 4
        record["bbox"] = (record["bbox"] / np.tile(factor[at], 2) + [*padding[at], 0, 0]).tolist()
    assert_refused_and_mended(truth, found, right, f"--dt-scale {scale} it")


def stretched(records, side):
    return boxes_changed(records, lambda *box: (np.array(box) * side / np.tile(SIZE, 2)).tolist())


@pytest.mark.parametrize(
    ("seed", "images", "noise", "side"), [(2, 30, 0.15, 300), (1, 4, 0.12, 416), (3, 8, 0.18, 640)]
)
def test_the_round_frame_is_named_from_few_or_loose_boxes(seed, images, noise, side):
    truth, found = realistic(seed, images, noise=noise, size=SIZE)
    with pytest.raises(InputError, match=f"dt_scale='{side}x{side}'"):
        evaluate(truth, stretched(found, side))


def test_the_scale_of_a_weak_model_is_found_among_its_false_positives():
    truth, found = realistic(images=20, noise=0.15, size=SIZE)
    weak = found[::3] + realistic(50, images=20, size=SIZE)[1]
    with pytest.raises(InputError, match="another scale"):
        evaluate(truth, stretched(weak, 640))


def test_the_frame_is_found_in_a_crowd_of_like_objects():
    rng = np.random.default_rng(0)
    boxes = rng.uniform([0, 0, 25, 25], [1200, 680, 40, 40], (300, 4))
    found = [detection((box + rng.normal(0, 1, 4)).tolist(), rng.random()) for box in boxes]
    truth = truth_of(*boxes.tolist())
    truth["images"][0] |= {"width": 1280, "height": 720}
    with pytest.raises(InputError, match="dt_scale='640x640'"):
        evaluate(truth, stretched(found, 640))


@pytest.mark.parametrize("factor", [0.5, 1.6])
def test_labels_at_another_scale_are_blamed_although_a_detection_strays(factor):
    truth, found = realistic(size=SIZE)
    truth["annotations"] = boxes_changed(truth["annotations"], lambda *box: [factor * own for own in box])
    with pytest.raises(InputError, match="gt_scale"):
        evaluate(truth, [*found, detection([5000, 100, 50, 50], 0.9)])


@pytest.mark.parametrize("tokens", [256, 512, 640, 768, 1024, 1280, 2048, 2560, 4096, 5120, 8192])
def test_each_usual_limit_on_the_tokens_of_an_image_is_named(tokens):
    size, pixels = (4000, 3000), tokens * 28**2
    truth, answers = perfect_answers("qwen2.5-vl", size, smart_resized(np.array([size], float), pixels)[0])
    with pytest.raises(InputError, match=f"smart-resize:{pixels}"):
        evaluate(truth, answers, dt_format="qwen2.5-vl")


def test_a_small_shard_is_judged_on_its_own_images():
    truth, found = realistic(images=1500, size=SIZE)
    shard = [record for record in found if record["image_id"] <= 6]
    right = evaluate(truth, shard, images=range(1, 7)).metrics["AP"]
    with pytest.raises(InputError, match=rf"on the 6 images.*xyxy' it is {right:.3f}"):
        evaluate(truth, boxes_changed(shard, BOX_MISTAKES["xyxy"]))


@pytest.mark.parametrize("reach", [1, 10, 100])
def test_small_random_data_raises_no_doubt(reach):
    rng = np.random.default_rng(reach)

    def record(**fields):
        return {"image_id": 1, "category_id": int(rng.integers(1, 4)), "bbox": list(rng.random(4) * reach), **fields}

    for _ in range(40):
        objects = [record() for _ in range(rng.integers(3, 30))]
        found = [record(score=rng.random(), bbox=known["bbox"]) for known in objects]
        images, classes = [{"id": 1, "width": 640, "height": 480}], [{"id": k} for k in (1, 2, 3)]
        result = evaluate({"images": images, "categories": classes, "annotations": objects}, found)
        assert not any("As read" in warning for warning in result.warnings)


@pytest.mark.parametrize("bias", [(0.2, 0.2, 1), (-0.3, -0.3, 1), (0, 0, 1.5), (0.15, 0.15, 0.7)])
def test_no_scale_is_fitted_to_the_bias_of_a_model(bias):
    truth, found = realistic(size=SIZE)
    right, (dx, dy, grown) = evaluate(truth, found).metrics["AP"], bias
    biased = boxes_changed(found, lambda x, y, w, h: [x + dx * w, y + dy * h, grown * w, grown * h])
    assert evaluate(truth, biased).metrics["AP"] < right


def test_one_small_area_for_every_object_is_named():
    truth, found = realistic()
    truth["annotations"] = [{**record, "area": 20} for record in truth["annotations"]]
    assert "contradicts" in evaluate(truth, found).warnings[0]


def test_json_lines_may_open_with_nested_records(tmp_path):
    truth, found = realistic()
    path = tmp_path / "found.jsonl"
    path.write_text("".join(json.dumps({"others": [{"a": 1}], **record}) + "\n" for record in found))
    assert evaluate(truth, path).metrics["AP"] == evaluate(truth, found).metrics["AP"]


def test_corners_of_a_loose_model_on_objects_that_fill_their_images():
    rng = np.random.default_rng(0)
    truth = {"images": [{"id": at, "width": 100, "height": 100} for at in range(20)], "categories": [{"id": 1}]}
    boxes = rng.uniform([8, 8, 70, 70], [16, 16, 80, 80], (20, 4))
    truth["annotations"] = [{"image_id": at, "category_id": 1, "bbox": list(box)} for at, box in enumerate(boxes)]
    found = [{**r, "bbox": r["bbox"] + rng.normal(0, 7, 4), "score": rng.random()} for r in truth["annotations"]]
    right = evaluate(truth, found).metrics["AP"]
    # As read they score a good part of that, as an honest model with large boxes would.
    result = evaluate(truth, boxes_changed(found, BOX_MISTAKES["xyxy"]))
    assert f"dt_box_format='xyxy' it is {right:.3f}" in result.warnings[0]


def test_two_mistakes_at_once():
    truth, found = realistic(size=SIZE)
    wrong = classes_changed(boxes_changed(found, BOX_MISTAKES["xyxy"]), lambda k: k - 1)
    assert_refused_and_mended(truth, wrong, evaluate(truth, found).metrics["AP"], "xyxy.*categor")


def test_numeric_stems_that_are_also_other_images_ids():
    truth, found = realistic()
    right = evaluate(truth, found).metrics["AP"]
    for image in truth["images"]:
        image["file_name"] = f"{31 - image['id']}.jpg"
    assert_refused_and_mended(truth, [{**r, "image_id": 31 - r["image_id"]} for r in found], right, "stems")


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("fault", ["loose boxes", "random boxes", "random classes", "one class only", "merged classes"])
def test_an_honestly_bad_model_is_scored(fault, seed):
    rng = np.random.default_rng(seed)
    truth, found = realistic(seed, images=[3, 10, 60][seed % 3], noise=0.35 if fault == "loose boxes" else 0.06)
    good = evaluate(*realistic(seed, images=len(truth["images"]))).metrics["AP"]
    if fault == "random boxes":
        found = realistic(seed + 50, images=len(truth["images"]))[1]
    elif fault == "random classes":
        found = classes_changed(found, lambda k: int(rng.integers(1, 5)))
    elif fault != "loose boxes":
        found = classes_changed(found, lambda k: 1 if fault == "one class only" else min(k, 3))
    assert evaluate(truth, found).metrics["AP"] < good


def test_two_files_of_corners_are_not_taken_for_sizes_although_that_scores_higher():
    truth, found = realistic(noise=0.2)
    right = evaluate(truth, found).metrics["AP"]

    def frame(records):
        rows = boxes_changed(records, BOX_MISTAKES["xyxy"])
        return pandas.DataFrame([{**row, **dict(zip(CORNERS, row.pop("bbox"), strict=True))} for row in rows]).drop(
            columns="bbox"
        )

    assert evaluate(frame(truth["annotations"]), frame(found)).metrics["AP"] == pytest.approx(right)


def test_a_hint_too_small_to_be_sure_of_is_a_warning():
    truth = truth_of([100, 100, 50, 50], [300, 200, 40, 60])
    result = evaluate(truth, [detection([100, 100, 150, 150], 0.9), detection([300, 200, 340, 260], 0.8)])
    assert result.metrics["AP"] == 0
    assert result.warnings[0].remedy == (("dt_box_format", "xyxy"),)


@pytest.mark.parametrize(
    ("change", "word"),
    [
        (lambda found: found + [r for r in found if r["image_id"] == 3], "duplicate"),
        (lambda found: [r for r in found if r["image_id"] < 9], "22 of the 30 images"),
        (lambda found: [*found, detection([1, 1, 9, 9], 0.5, category_id=57)], "57"),
        (lambda found: [{**r, "score": 1} for r in found], "every score is equal"),
        (lambda found: [r for r in found if r["score"] > 0.3], "already filtered"),
        (lambda found: [*found, detection([9, 9, -5, 5], 0.01)], "negative"),
        (lambda found: found + [detection([x, 0, 5, 5], 0.99) for x in range(120)], "max_dets"),
    ],
)
def test_a_number_that_misleads_comes_with_one_warning(change, word):
    truth, found = realistic()
    assert evaluate(truth, found).warnings == []
    (warning,) = evaluate(truth, change(found)).warnings
    assert word in warning


@pytest.mark.parametrize(
    ("change", "word"),
    [({"area": 0}, "area"), ({"area": 1e6}, "area"), ({"ignore": 1}, "ignore"), ({"difficult": 1}, "difficult")],
)
def test_ground_truth_that_misleads(change, word):
    truth, found = realistic()
    truth["annotations"][::2] = [{**record, **change} for record in truth["annotations"][::2]]
    (warning,) = evaluate(truth, found).warnings
    assert word in warning


CASES = Path(os.environ.get("DETECT_EVAL_DATA", ".")).parent / "cases"


@pytest.mark.parametrize(
    "folder", sorted(path.parent for path in CASES.glob("*/case.json")), ids=lambda path: path.name
)
def test_the_troublesome_cases_beside_the_public_data(folder, public_data, cli, monkeypatch):
    case = json.loads((folder / "case.json").read_text())
    monkeypatch.chdir(folder)
    run = cli(*case.get("command", ["evaluate", "gt.json", "dt.json"]), *case.get("args", []), "--format", "json")
    said, refusal = run.stderr.lower(), case["expect"].get("error", case.get("or_error"))
    if run.exit_code or "error" in case["expect"]:
        assert run.exit_code in (1, 2)
        assert refusal is not None and all(word in said for word in refusal), said
        return
    report = json.loads(run.stdout)
    (scored,) = report.get("models", [report])
    metrics = {name: scored["metrics"].get(name) for name in case["expect"]}
    assert metrics == pytest.approx(case["expect"], abs=case.get("tolerance", 1e-9))
    assert all(word in said for word in case.get("warn", []))
