import json
import shutil
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import detect_eval
from detect_eval import Evaluator, evaluate
from detect_eval.errors import InputError, code_of
from tests.geometry.blobs import RECTANGLES, SIZE, plain_band, window

CATEGORIES = [
    {"id": id, "name": name, "isthing": int(id < 3)} for id, name in enumerate(["cat", "dog", "sky", "sea"], 1)
]
CAT, DOG, SKY = 1, 2, 3
EVERYTHING = 0, 0, *SIZE


def painted(*segments):
    """An image's ids and segments, from (rectangle, class) or (rectangle, class, iscrowd), each over those before."""
    ids, listed = np.zeros(SIZE, np.int64), []
    for number, (rectangle, cls, *crowd) in enumerate(segments, 1):
        ids[window(rectangle)] = id = number * 70_001 % 999_983  # every channel matters, and ids are in no order
        listed.append({"id": id, "category_id": cls, "iscrowd": int(any(crowd))})
    return ids, [own | {"area": int((ids == own["id"]).sum())} for own in listed if (ids == own["id"]).any()]


def save_png(ids, path):
    Image.fromarray(np.stack([ids, ids >> 8, ids >> 16], -1).astype(np.uint8)).save(path)


def write(folder, name, images, first_id=1):
    (folder / name).mkdir()
    annotations = []
    for image, (ids, segments) in enumerate(images, first_id):
        save_png(ids, folder / name / f"{image}.png")
        kept = segments if name == "gt" else [{key: own[key] for key in ("id", "category_id")} for own in segments]
        annotations.append({"image_id": image, "file_name": f"{image}.png", "segments_info": kept})
    listed = [{"id": own["image_id"], "file_name": f"{own['image_id']}.jpg"} for own in annotations]
    catalogue = {"images": listed, "categories": CATEGORIES} if name == "gt" else {}
    (folder / f"{name}.json").write_text(json.dumps(catalogue | {"annotations": annotations}))
    return folder / f"{name}.json"


def files(folder, truth, found):
    return write(folder, "gt", truth), write(folder, "dt", found)


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def plain_sums(truth, found, ratio=None, last_crowd_only=True):
    """TP, FP, FN and the sum of IoUs of each class, by the rules."""
    sums = defaultdict(lambda: np.zeros(4))
    for (true_ids, objects), (ids, segments) in zip(truth, found, strict=True):
        void, matched = true_ids == 0, set()

        def iou(mine, theirs, area, void=void):
            shared = (mine & theirs).sum()
            return shared and shared / (area + mine.sum() - shared - (mine & void).sum())

        for segment in segments:
            mine, cls = ids == segment["id"], segment["category_id"]
            rivals = [own for own in objects if own["category_id"] == cls]
            for labelled in (own for own in rivals if not own["iscrowd"]):
                theirs = true_ids == labelled["id"]
                overlap = iou(mine, theirs, labelled["area"])
                if ratio:
                    band = plain_band(theirs, ratio)
                    overlap = min(overlap, iou(plain_band(mine, ratio), band, band.sum()))
                if overlap > 0.5:
                    sums[cls] += 1, 0, 0, overlap
                    matched.add(labelled["id"])
                    break
            else:
                crowds = [own["id"] for own in rivals if own["iscrowd"]]
                excusing = void | np.isin(true_ids, crowds[-1:] if last_crowd_only else crowds)
                sums[cls][1] += (mine & excusing).sum() / mine.sum() <= 0.5
        for labelled in objects:
            sums[labelled["category_id"]][2] += not labelled["iscrowd"] and labelled["id"] not in matched
    return sums


def plain_metrics(sums):
    by_class = {
        cls: (overlap / (tp + fp / 2 + fn / 2), tp and overlap / tp, tp / (tp + fp / 2 + fn / 2))
        for cls, (tp, fp, fn, overlap) in sums.items()
        if tp + fp + fn
    }
    metrics = {"AP": np.nan}
    for suffix, classes in (("", (1, 2, 3, 4)), ("_things", (1, 2)), ("_stuff", (3, 4))):
        rows = [by_class[cls] for cls in classes if cls in by_class] or [[np.nan] * 3]
        metrics |= zip((f"PQ{suffix}", f"SQ{suffix}", f"RQ{suffix}"), np.mean(rows, 0), strict=True)
    return metrics


@st.composite
def scenes(draw):
    """Predictions that repeat, move or relabel the objects, on a grid so small that shares land on a half."""
    truth, found, classes = [], [], st.sampled_from([CAT, CAT, DOG, SKY])
    for image in range(draw(st.integers(1, 3))):
        shape = st.tuples(RECTANGLES, classes, st.sampled_from([0, 0, 1]))
        objects, segments = draw(st.lists(shape, min_size=int(image == 0), max_size=5)), []
        for (top, left, *size), cls, _ in objects:
            moved = top + draw(st.integers(0, 1)), left + draw(st.integers(0, 2)), *size
            segments += draw(st.sampled_from([[(moved, cls)], [(moved, cls)], [(moved, DOG)], []]))
        truth.append(painted(*objects))
        found.append(painted(*segments, *draw(st.lists(st.tuples(RECTANGLES, classes), max_size=1))))
    return truth, found


def noisy_scene(seed, images=12, noise=1):
    rng, other = np.random.default_rng(0), np.random.default_rng(seed)
    truth, found = [], []
    for _ in range(images):
        things = [(np.r_[rng.integers(0, 8, 2), rng.integers(4, 8, 2)], int(rng.integers(1, 3))) for _ in range(3)]
        truth.append(painted(((0, 0, 10, 16), SKY), *things))
        moved = [
            (box + other.integers(0, noise + 1, 4), cls if other.random() < 0.9 else 3 - cls) for box, cls in things
        ]
        found.append(painted((EVERYTHING, SKY), *moved))
    return truth, found


def test_a_worked_example(tmp_path):
    truth = painted(((0, 0, 4, 2), CAT), ((0, 4, 4, 2), CAT), ((8, 0, 4, 16), SKY))
    # The first cat has 6 of 8 pixels, and 3 on void that cost nothing. The dog is on the sky, and the sea on void.
    found = painted(((0, 0, 3, 3), CAT), ((8, 0, 4, 16), SKY), ((8, 0, 4, 4), DOG), ((0, 10, 4, 4), 4))

    result = evaluate(*files(tmp_path, [truth], [found]))

    rows = [[row[name] for name in ("TP", "FP", "FN", "PQ", "SQ", "RQ")] for row in result.classes]
    expected = [[1, 0, 1, 0.5, 0.75, 2 / 3], [0, 1, 0, 0, 0, 0], [1, 0, 0, 0.75, 0.75, 1], [0, 0, 0, *[np.nan] * 3]]
    assert np.array_equal(rows, expected, equal_nan=True)
    assert [result.metrics[name] for name in ("PQ", "PQ_things", "PQ_stuff")] == [1.25 / 3, 0.25, 0.75]
    assert result.to_dict()["scored_classes"] == {"all": 3, "things": 2, "stuff": 1}
    assert result.match_table()["outcome"].tolist() == ["TP", "TP", "FP", "ignored"]
    assert result.protocol.name == "panoptic" and not result.warnings


@given(scenes(), st.sampled_from([None, 0.05, 0.1]), st.booleans())
def test_quality_equals_the_plain_loop(tmp_path_factory, scene, ratio, last_crowd_only):
    rules = {"iou_type": "boundary", "boundary_ratio": ratio} if ratio else {}
    paths = files(tmp_path_factory.mktemp("scene"), *scene)

    result = evaluate(*paths, last_crowd_only=last_crowd_only, class_map="id", dt_scale="pixels", **rules)

    assert result.metrics == pytest.approx(plain_metrics(plain_sums(*scene, ratio, last_crowd_only)), nan_ok=True)


def test_exactly_a_half_neither_matches_nor_excuses(tmp_path):
    truth, found = painted(((0, 0, 4, 4), CAT)), painted(((0, 0, 4, 2), CAT), ((0, 2, 4, 4), DOG))

    assert evaluate(*files(tmp_path, [truth], [found])).match_table()["outcome"].tolist() == ["FP", "FP"]


def test_void_and_the_last_crowd_of_a_class_excuse_together(tmp_path):
    truth = painted(((0, 0, 8, 16), SKY), ((0, 0, 4, 4), CAT, 1), ((4, 8, 4, 3), CAT, 1))
    # Of the second cat's 36 pixels, 12 are on the last crowd, 12 on void and 12 on the sky.
    paths = files(tmp_path, [truth], [painted(((0, 0, 4, 4), CAT), ((4, 8, 6, 6), CAT))])

    assert evaluate(*paths).match_table()["outcome"].tolist() == ["FP", "ignored"]
    assert evaluate(*paths, last_crowd_only=False).match_table()["outcome"].tolist() == ["ignored", "ignored"]


def test_the_stated_area_goes_into_the_union_unless_it_is_absurd(tmp_path):
    image = painted(((0, 0, 4, 4), CAT))
    paths = files(tmp_path, [image], [image])

    edit(paths[0], lambda content: content["annotations"][0]["segments_info"][0].update(area=20))
    assert (result := evaluate(*paths)).metrics["PQ"] == 16 / 20
    assert list(map(code_of, result.warnings)) == ["stated-areas"]

    edit(paths[0], lambda content: content["annotations"][0]["segments_info"][0].update(area=64))
    with pytest.raises(InputError, match=r"gt.json.*image_id 1.*area is 64, but the mask has 16"):
        evaluate(*paths)
    assert evaluate(*paths, stated_union_area=False).metrics["PQ"] == 1


def test_reweighting_equals_really_repeating_images(tmp_path):
    truth, found = noisy_scene(1, images=5)
    rules = {"area_ranges": {"small": (0, 30)}, "iou_thresholds": [0.5, 0.7]}
    weights = np.array([[1, 1, 1, 1, 1], [3, 0, 1, 0, 2], [0, 0, 0, 4, 0]])
    reweighted = evaluate(*files(tmp_path, truth, found), **rules).summary.reweighted(np.arange(5), weights.max(0))

    values = reweighted.values(weights.T)

    for at, copies in enumerate(weights):
        (folder := tmp_path / str(at)).mkdir()
        images = np.repeat(np.arange(5), copies)
        repeated = evaluate(*files(folder, [truth[i] for i in images], [found[i] for i in images]), **rules)
        assert values.overall[:, at] == pytest.approx([repeated.metrics[n] for n in reweighted.scopes], nan_ok=True)
        assert values.by_class[0, :, at] == pytest.approx(repeated.class_columns["PQ"], nan_ok=True)


@pytest.fixture
def run(tmp_path):
    return files(tmp_path, *noisy_scene(1))


def test_intervals_comparisons_and_rankings_are_of_pq(run, tmp_path):
    worse, perfect = write(tmp_path, "worse", noisy_scene(2, noise=4)[1]), write(tmp_path, "best", noisy_scene(0)[0])
    quality = evaluate(*run).metrics["PQ"]

    interval = detect_eval.intervals(*run, resamples=200).metrics["PQ"]
    comparison = detect_eval.compare(run[0], worse, perfect, resamples=200)
    ranking = detect_eval.rank(run[0], [worse, perfect, run[1]], resamples=200).to_dict()["ranking"]

    assert interval.low < interval.value == quality < interval.high
    assert comparison.metrics["PQ"].low > 0
    assert [row["PQ"] for row in ranking] == [1, quality, evaluate(run[0], worse).metrics["PQ"]]


def test_explain_gives_the_pq_that_each_error_costs(tmp_path):
    sky = EVERYTHING, SKY
    truth = painted(sky, ((0, 0, 4, 4), CAT), ((0, 8, 4, 4), CAT), ((8, 0, 4, 4), DOG))
    found = painted(sky, ((0, 0, 4, 4), CAT), ((0, 8, 4, 3), DOG), ((8, 0, 4, 1), DOG))

    errors = detect_eval.explain(*files(tmp_path, [truth], [found]), classes=["cat", "dog"]).errors

    assert (errors.metric, errors.base) == ("PQ", pytest.approx(1 / 3))
    assert errors.cost["class"] == pytest.approx((1.75 / 2 + 0) / 2 - 1 / 3)  # a second cat, at its IoU of 0.75
    assert errors.cost["location"] == pytest.approx((2 / 3 + 0.5 / 1.5) / 2 - 1 / 3)  # a dog, at just 0.5


def test_the_command_prints_the_benchmarks_table_and_gates_on_pq(run, tmp_path, cli):
    quality = evaluate(*run).metrics["PQ"]

    done = cli("evaluate", *run, "--fail-under", f"{quality - 0.01}", "--html", tmp_path / "page.html")

    lines = done.stdout.splitlines()
    assert done.exit_code == 0 and max(map(len, lines)) <= 80
    assert [line.split()[0] for line in lines if line.startswith(("All", "Things", "Stuff"))][:3] == [
        "All",
        "Things",
        "Stuff",
    ]
    assert "AP" not in done.stdout.split() and f"{quality:.3f}" in (tmp_path / "page.html").read_text()
    assert cli("evaluate", *run, "--fail-under", f"{quality + 0.01}").exit_code == 3
    assert "needs scores" in cli("thresholds", *run).stderr


def test_an_evaluator_scores_bitmaps_against_the_same_ground_truth(run):
    evaluator = Evaluator(ground_truth=run[0])

    for image, (ids, segments) in enumerate(noisy_scene(1)[1], 1):
        masks = np.array([ids == own["id"] for own in segments])
        evaluator.update([{"image_id": image, "masks": masks, "labels": [own["category_id"] for own in segments]}])

    assert evaluator.compute().metrics["PQ"] == evaluate(*run).metrics["PQ"]


def test_shards_and_a_choice_of_images_need_only_their_own_records(tmp_path):
    truth, found = noisy_scene(1, images=4)
    found[3] = painted()
    gt, whole = files(tmp_path, truth, found)
    shards = [write(tmp_path, "a", found[:2]), write(tmp_path, "b", found[2:3], 3), write(tmp_path, "c", found[3:], 4)]

    assert evaluate(gt, shards).metrics["PQ"] == evaluate(gt, whole).metrics["PQ"]
    assert evaluate(gt, shards[0], images=[1, 2]).metrics["PQ"] == evaluate(gt, whole, images=[1, 2]).metrics["PQ"]
    with pytest.raises(InputError, match=r"a.json.*has no record for 1 image of .*gt.json \(image_id 4\)"):
        evaluate(gt, shards[:2])


def test_other_ways_to_save_the_files_give_the_same(run, tmp_path):
    gt, dt = run
    expected = evaluate(gt, dt).metrics["PQ"]

    for path, mode in ((tmp_path / "dt/1.png", "RGBA"), (tmp_path / "dt/2.png", "P")):
        with Image.open(path) as picture:
            picture.convert(mode, palette=Image.Palette.ADAPTIVE).save(path)
    # A long list of images comes first, as in COCO. Those without a PNG are not labelled.
    edit(gt, lambda content: content["images"].extend({"id": id, "note": "x" * 999} for id in range(100, 200)))
    assert evaluate(gt, dt).metrics["PQ"] == expected

    archive = shutil.make_archive(tmp_path.with_name(tmp_path.name + "-zip"), "zip", tmp_path)
    assert evaluate(f"{archive}/gt.json", f"{archive}/dt.json").metrics["PQ"] == expected

    (tmp_path / "dt").rename(tmp_path / "elsewhere")
    for given_as in (dt, json.loads(dt.read_text()), json.loads(dt.read_text())["annotations"]):
        with pytest.raises(InputError, match=r"folder of .*PNGs.*dt_pngs"):
            evaluate(gt, given_as)
        assert evaluate(gt, given_as, dt_pngs=tmp_path / "elsewhere").metrics["PQ"] == expected


def test_the_levels_of_a_grey_png_are_ids(tmp_path):
    ids = np.full(SIZE, 300)
    image = ids, [{"id": 300, "category_id": CAT, "iscrowd": 0}]
    paths = files(tmp_path, [image], [image])

    Image.fromarray(ids.astype(np.uint16)).save(tmp_path / "dt/1.png")

    assert evaluate(*paths).metrics["PQ"] == 1


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda record: record["segments_info"].pop(0), r"2.png has 1 segment that segments_info lacks \(id 70001\)"),
        (lambda record: record["segments_info"].append({"id": 5, "category_id": 1}), r"2.png lacks \(id 5\)"),
        (lambda record: record["segments_info"].append(record["segments_info"][0]), "two segments have the id 70001"),
        (lambda record: record["segments_info"][0].update(id=0), "stands for void"),
        (lambda record: record["segments_info"][0].update(category_id=9), "segment 70001: category 9 is not among"),
        (lambda record: record["segments_info"][0].pop("category_id"), "category_id"),
        (lambda record: record.update(file_name="none.png"), r"none.png, does not exist"),
        (lambda record: record.update(file_name="../gt/../gt.json"), "leads out of"),
        (lambda record: record.update(image_id=1), "record 1 is of the same image"),
    ],
)
def test_a_bad_record_is_named(run, side, change, message):
    edit(run[side], lambda content: change(content["annotations"][1]))

    with pytest.raises(InputError, match=rf"{run[side].name}, record 2.*{message}"):
        evaluate(*run)


def test_swapped_arguments_are_refused(run):
    with pytest.raises(InputError, match="swapped"):
        evaluate(run[1], run[0])


def test_a_bad_png_is_named(run, tmp_path):
    path = tmp_path / "dt/2.png"

    save_png(noisy_scene(1)[1][1][0].repeat(2, 1), path)
    with pytest.raises(InputError, match=r"dt.json, record 2 .*size is \[12, 32\], but its image's is \[12, 16\]"):
        evaluate(*run)
    for content in (path.read_bytes()[:60], b"", b"not a picture"):
        path.write_bytes(content)
        with pytest.raises(InputError, match=r"dt.json, record 2 .*2.png cannot be read as a PNG"):
            evaluate(*run)


@pytest.mark.parametrize(("iou_type", "key"), [("segm", "pq"), ("boundary", "boundary_pq_0.02")])
def test_the_reference_results_on_coco(public_data, iou_type, key):
    folder = public_data / "panoptic_coco"
    expected = json.loads((folder / "expected.json").read_text())["computed"][key]

    result = evaluate(folder / "gt.json", folder / "pred.json", iou_type=iou_type)

    for group, suffix in (("All", ""), ("Things", "_things"), ("Stuff", "_stuff")):
        ours = {name: result.metrics[name.upper() + suffix] for name in ("pq", "sq", "rq")}
        assert ours | {"n": result.details["scored_classes"][group.lower()]} == pytest.approx(
            expected[group], abs=1e-12
        )
    by_class = {str(row["id"]): row for row in result.classes if row["PQ"] > 0}
    assert by_class.keys() == expected["per_class"].keys()
    for cls, values in expected["per_class"].items():
        assert {name: by_class[cls][name.upper()] for name in values} == pytest.approx(values, abs=1e-12)


def test_boxes_are_scored_under_coco(tmp_path):
    truth = write(tmp_path, "gt", [painted((EVERYTHING, CAT))])
    box = [0, 0, SIZE[1], SIZE[0]]
    result = evaluate(truth, [{"image_id": 1, "category_id": CAT, "bbox": box, "score": 0.9}])
    evaluator = Evaluator(ground_truth=truth, iou_type="bbox")
    evaluator.update([{"image_id": 1, "boxes": [box], "scores": [0.9], "labels": [CAT]}])
    for own in (result, evaluator.compute()):
        assert (own.protocol.name, own.metrics["AP"]) == ("coco", pytest.approx(1))


def test_objects_that_keep_a_key_segments_info_are_not_panoptic(tmp_path):
    record = {"id": 1, "image_id": 1, "category_id": CAT, "bbox": [0, 0, 5, 5], "segments_info": None}
    path = tmp_path / "gt.json"
    path.write_text(json.dumps({"images": [{"id": 1}], "categories": CATEGORIES, "annotations": [record]}))
    assert detect_eval.load_ground_truth(path).objects.box.tolist() == [[0, 0, 5, 5]]


def test_with_classes_pooled_a_crowd_excuses_a_prediction_of_any_class(tmp_path):
    inputs = files(tmp_path, [painted((EVERYTHING, CAT, True))], [painted((EVERYTHING, DOG))])
    assert evaluate(*inputs).class_columns["FP"].sum() == 1
    assert evaluate(*inputs, class_agnostic=True).class_columns["FP"].sum() == 0
