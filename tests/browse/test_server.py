"""What the server answers and what it refuses. test_page.py has what a user sees."""

import io
import json
import shlex
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

import detect_eval
from detect_eval.browse.server import listening_socket
from detect_eval.io import image_sizes
from detect_eval.io.fixes import Delete, read_fixes, update_fixes
from tests.browse.serving import GT, IMAGES, A, B, command, serving
from tests.driving.scenes import Row, dont_care, write_kitti
from tests.scenes import AS_GIVEN, detection, realistic, saved, truth_of

LEFT, RIGHT, BELOW = [10, 10, 50, 50], [200, 10, 50, 50], [10, 300, 50, 50]


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("browse") / "fixes.json", GT, A, B, image_dir=IMAGES) as visitor:
        yield visitor


def counts(totals):
    return [int(totals[name].replace(",", "")) for name in ("TP", "FP", "FN")]


def counts_of(row):
    return [row[name] for name in ("TP", "FP", "FN")]


def written(fixes):
    return json.loads(fixes.read_text())["decisions"]


@pytest.mark.parametrize("score", [None, 0, 0.3, 0.8349, 2])
def test_the_counts_are_those_of_evaluate(example, score):
    result = detect_eval.evaluate(GT, A, score_threshold=score)
    night = [image["id"] for image in json.loads(GT.read_text())["images"] if image["time_of_day"] == "night"]
    at_night = detect_eval.evaluate(GT, A, images=night, score_threshold=result.score_threshold)

    rows = example.listed(model=0, score=score)

    assert [sum(row[name] for row in rows) for name in ("hits", "false", "missed")] == counts_of(result.operating_point)
    for cls, expected in enumerate(at_night.classes):
        listing = example.get("/images", model=0, score=score, cls=cls, fields={"time_of_day": "night"})
        assert counts(listing["totals"][0]) == counts_of(expected)


def test_the_order_the_error_types_and_the_suspects_are_those_of_explain(example):
    found = detect_eval.explain(GT, A)
    expected = Counter(f"false:{case.kind}" for case in found.mistakes.false_positives.first(None))
    expected += Counter(f"missed:{case.kind}" for case in found.mistakes.misses.first(None))

    listing = example.get("/images", model=0)

    worst = [(own.file_name, own.false_positives, own.misses) for own in found.worst_images]
    assert [(row["name"], row["false"], row["missed"]) for row in listing["images"][:10]] == worst
    assert {kind: count for kind, count in listing["filters"]["error"].items() if ":" in kind} == expected
    suspects = {case.file_name for case in found.suspects.first(None) if case.kind == "unlabelled"}
    assert {row["name"] for row in example.listed(model=0, finding="unlabelled")} == suspects


def test_the_shapes_of_an_image_add_up_to_its_counts(example):
    for row in example.get("/images", model=0, score=0.3)["images"][:12]:
        (pane,) = example.get(f"/images/{row['image']}", model=0, score=0.3)["panes"]
        labels, found = (Counter(shape["status"] for shape in pane[side]) for side in ("objects", "detections"))
        assert (labels["hit"], labels["missed"]) == (row["hits"], row["missed"])
        assert (found["hit"], found["false"]) == (row["hits"], row["false"])


def test_what_changed_is_what_compare_finds(example):
    comparison = detect_eval.compare(GT, A, B, resamples=0, score_threshold=0.5)

    for change, cases in (("gained", comparison.newly_found), ("lost", comparison.newly_missed)):
        rows = example.listed(model=1, baseline=0, score=0.5, change=change)
        assert {row["name"]: row[change] for row in rows} == Counter(case.file_name for case in cases.first(None))


def test_stepping_goes_through_the_list_in_its_order(example):
    view = {"model": 0, "error": "false:duplicate"}
    listed = [row["image"] for row in example.listed(**view)]

    places = [example.get(f"/images/{image}/place", **view) for image in listed]

    assert [place["next"] for place in places] == [*listed[1:], None]
    assert [place["previous"] for place in places] == [None, *listed[:-1]]


@pytest.mark.parametrize(
    "options",
    [
        {"match_order": "overlap"},
        {"class_agnostic": True},
        {"protocol": "voc07", "classes": [2, 4]},
        {"images": [3, 4]},
    ],
)
def test_other_ways_to_score_give_their_counts(browse, options):
    truth, found = realistic(images=8)
    result = detect_eval.evaluate(truth, found, **options)

    visitor = browse(truth, found, **options)

    assert counts(visitor.get("/images", model=0)["totals"][0]) == counts_of(result.operating_point)
    assert f'"metric":"{result.headline}"' in visitor.request("GET", "/").text


def test_without_scores_a_label_that_the_truth_lacks_is_false_and_cannot_be_accepted(browse, fixes):
    found = [{"image_id": 1, "label": name, "bbox": box, "score": 1} for name, box in (("cat", LEFT), ("yak", RIGHT))]
    visitor = browse(truth_of(LEFT), found, dt_box_format="xywh", match_order="overlap")

    refusal = visitor.request("POST", "/decisions", json={"action": "accept", "image": 0, "model": 0, "detection": 1})

    assert counts(visitor.get("/images", model=0)["totals"][0]) == [1, 1, 0]
    assert (refusal.status_code, fixes.exists()) == (400, False)
    visitor.decide("delete", 0, object=0)
    assert visitor.get("/corrected")[0][0] == "0.6667"


@pytest.mark.parametrize(
    ("iou_type", "shape", "drawn"),
    [
        ("segm", {"segmentation": [[32, 32, 64, 32, 32, 64]]}, {"lines": "M100 100 200 100 100 200 100 100"}),
        ("keypoints", {"keypoints": [32, 32, 2, 64, 64, 2] + [0] * 45}, {"dots": "M100 100h0M200 200h0"}),
    ],
)
def test_shapes_are_drawn_in_their_geometry_and_accepted_with_it(browse, fixes, iou_type, shape, drawn):
    box = [32, 32, 32, 32]
    truth, found = truth_of({"bbox": box, **shape}), [detection(box, 0.9, **shape)]
    alone, scored = browse(truth), browse(truth, found, iou_type=iou_type)
    by_boxes = browse(truth, found, iou_type="bbox")

    for pane in (alone.get("/images/0")["panes"][0], scored.get("/images/0", model=0)["panes"][0]):
        assert all(own.items() >= drawn.items() for own in [pane["objects"][0], *pane["detections"]])
    by_boxes.decide("accept", 0, model=0, detection=0)
    assert written(fixes)[0].keys() >= shape.keys()


def test_decisions_name_the_loaded_rows_under_a_protocol_that_drops_some(browse, fixes):
    truth = truth_of(LEFT, LEFT, RIGHT, BELOW, classes=("cat", "dog"))
    found = [detection(LEFT, 0.8), detection(BELOW, 0.8), detection(RIGHT, 0.9, category_id=2)]
    visitor = browse(truth, found, protocol="ultralytics", **AS_GIVEN)

    scene = visitor.get("/images/0", model=0)

    assert [shape["status"] for shape in scene["panes"][0]["objects"]] == ["hit", "ignored", "missed", "hit"]
    assert [(own["kind"], own["object"]) for own in scene["suspicions"]] == [("wrong class", 2), ("near_duplicate", 1)]
    visitor.decide("relabel", 0, object=2, cls=1)
    assert written(fixes) == [{"action": "relabel", "object": 2, "category": 2}]
    assert visitor.get("/corrected")[0][1] == "0.9950"


def test_an_object_that_was_accepted_from_one_model_is_settled_for_the_other(browse):
    a, b = ([detection(LEFT, 0.8), detection([200 + shift, 10, 50, 50], 0.9)] for shift in (0, 2))
    visitor = browse(truth_of(LEFT), a, b, **AS_GIVEN)

    def still_open():
        return [visitor.get("/images", model=model)["filters"]["finding"]["open"] for model in (0, 1)]

    key = visitor.decide("accept", 0, model=0, detection=1)
    assert still_open() == [0, 0]
    visitor.request("DELETE", f"/decisions/{key}")
    assert still_open() == [1, 1]


def test_labels_that_evaluate_refuses_can_be_mended_without_a_model(browse, fixes, cli, tmp_path):
    (gt,) = saved(tmp_path, gt=truth_of(LEFT, LEFT, [250, 60, -50, 50], {"bbox": BELOW, "category_id": 9}))
    visitor = browse(gt)
    suspicions = visitor.get("/images/0")["suspicions"]
    assert {own["kind"]: own["object"] for own in suspicions} == {
        "near_duplicate": 1,
        "empty_box": 2,
        "unknown_class": 3,
    }

    visitor.decide("dismiss", 0, object=1, suspicion="near_duplicate")
    visitor.decide("delete", 0, object=2)
    visitor.decide("relabel", 0, object=3, cls=0)

    assert visitor.get("/images", finding="open")["count"] == 0
    assert cli("convert", gt, tmp_path / "out.json", "--fixes", fixes).exit_code == 0
    assert len(detect_eval.load_ground_truth(tmp_path / "out.json").objects) == 3


def test_a_large_set_has_its_pictures_checked_when_asked(browse, tmp_path, monkeypatch):
    monkeypatch.setattr(image_sizes, "_WORTH_SAMPLING", 3)
    monkeypatch.setattr(image_sizes, "_SAMPLE", 2)
    for number, size in enumerate([(640, 480), (64, 48), (640, 480)], 1):
        Image.new("RGB", size).save(tmp_path / f"img{number}.jpg")
    visitor = browse(truth_of(LEFT, images=3), image_dir=tmp_path)
    assert visitor.get("/images")["hasUncheckedPictures"]

    visitor.request("POST", "/check-pictures")

    assert [row["name"] for row in visitor.listed(finding="wrong_size")] == ["img2.jpg"]
    Image.new("RGB", (480, 640)).save(tmp_path / "img3.jpg")  # in the sample, so every picture is opened at once
    assert not browse(truth_of(LEFT, images=3), image_dir=tmp_path).get("/images")["hasUncheckedPictures"]


ADDRESSES = ["GET /", "GET /images", "GET /images/0", "GET /images/0/picture", "GET /decisions", "GET /corrected"]
ADDRESSES += ["GET /images/0/place", "POST /decisions", "DELETE /decisions/0", "POST /check-pictures", "GET /none"]


def test_every_request_needs_the_token_and_this_machine_as_its_host(example):
    for method, path in map(str.split, ADDRESSES):
        refused = [example.client.request(method, path)]
        refused += [example.request(method, path, {"token": token}) for token in ("", example.token[:-1], "é")]
        for host in ("example.com", "localhost.example.com:80", "127.0.0.1@example.com", ""):
            refused.append(example.request(method, path, headers={"Host": host}))
        assert {response.status_code for response in refused} == {403}
        assert not any(example.token in response.text for response in refused)
    for tunnel in ("localhost:9000", "127.0.0.1:1", "[::1]:8000"):
        assert example.request("GET", "/", headers={"Host": tunnel}).status_code == 200


def test_the_token_that_starts_a_browser_works_once(example):
    query = {"token": example.app.invitation()}

    assert example.request("GET", "/", query).headers["location"] == f"/?token={example.token}"
    assert example.request("GET", "/", query).status_code == 403


def test_only_the_data_sets_own_pictures_are_served(browse, tmp_path):
    (folder := tmp_path / "images").mkdir()
    for path in (folder / "own.png", folder / "unlisted.png", tmp_path / "private.png"):
        Image.new("RGB", (640, 480)).save(path)
    (folder / "link.png").symlink_to(tmp_path / "private.png")
    (folder / "notes.png").write_text("no picture")
    names = ["own.png", "../private.png", str(tmp_path / "private.png"), "link.png", "notes.png"]
    truth = truth_of(LEFT, images=len(names))
    for image, name in zip(truth["images"], names, strict=True):
        image["file_name"] = name
    visitor = browse(truth, image_dir=folder)

    assert Image.open(io.BytesIO(visitor.request("GET", "/images/0/picture").content)).size == (640, 480)
    others = [f"/images/{name}/picture" for name in (1, 2, 3, 4, 5, -1, 10**30, "unlisted.png", "..%2Fprivate.png")]
    assert {visitor.request("GET", path).status_code for path in [*others, "/images/unlisted.png"]} == {404}


def test_a_request_that_makes_no_sense_is_refused_and_writes_nothing(browse, fixes):
    visitor = browse(truth_of(LEFT, images=2), [detection(LEFT)])
    choices = [{"action": "delete", "image": 0, "object": row} for row in (-1, 1, None, "0")]
    choices += [{"action": "delete", "image": 1, "object": 0}, {"action": "relabel", "image": 0, "object": 0, "cls": 5}]
    choices += [{"action": "accept", "image": 0, "detection": 0}, {"action": "dismiss", "image": 0}, ["x"] * 5000]
    views = ["{", '{"model": 1}', '{"cls": -1}', '{"sort": "size"}', '{"fields": {"a": "b"}}']

    answers = [visitor.request("POST", "/decisions", json=choice) for choice in choices]
    answers += [visitor.request("GET", "/images", {"view": view}) for view in views]

    assert {answer.status_code for answer in answers} == {400, 404}
    assert not fixes.exists()


def test_a_file_of_fixes_that_is_damaged_meanwhile_is_reported_and_left_alone(browse, fixes):
    visitor = browse(truth_of(LEFT))
    fixes.write_text("my notes")

    answer = visitor.request("POST", "/decisions", json={"action": "delete", "image": 0, "object": 0})

    assert (answer.status_code, fixes.read_text()) == (409, "my notes") and "fixes.json" in answer.text


def test_two_processes_on_one_file_lose_no_decision(browse, fixes):
    truth = detect_eval.load_ground_truth(GT)

    with command(GT, "--fixes", fixes, "--images", IMAGES) as other, ThreadPoolExecutor(4) as pool:
        visitors = [browse(GT), other]
        list(
            pool.map(
                lambda row: visitors[row % 2].decide("delete", int(truth.objects.image[row]), object=row), range(60)
            )
        )
        assert [visitor.get("/images")["decisions"] for visitor in visitors] == [60, 60]

    assert sorted(decision.object for decision in read_fixes(fixes, truth).decisions) == list(range(60))
    assert shlex.split(other.said.partition("To apply: ")[2])[-4:] == ["--fixes", str(fixes), "--images", str(IMAGES)]


def test_the_command_refuses_before_it_serves(cli, fixes):
    other = detect_eval.load_ground_truth(truth_of(LEFT))
    update_fixes(fixes, other, lambda own: own.with_decision(Delete(object=0)))

    assert "made for another ground truth" in cli("browse", GT, "--fixes", fixes).stderr
    assert "is an input" in cli("browse", GT, "--fixes", GT).stderr
    assert "is not a folder" in cli("browse", GT, "--images", GT).stderr
    with listening_socket(0) as taken:
        assert taken.getsockname()[0] == "127.0.0.1"
        assert "Give another with --port" in cli("browse", GT, "--port", taken.getsockname()[1]).stderr


def test_another_class_does_not_settle_a_fault_of_the_shape(browse):
    visitor = browse(truth_of([60, 10, -50, 50], classes=("cat", "dog")))

    visitor.decide("relabel", 0, object=0, cls=1)
    assert [own["settledBy"] for own in visitor.get("/images/0")["suspicions"]] == [None]

    key = visitor.decide("delete", 0, object=0)
    assert [own["settledBy"] for own in visitor.get("/images/0")["suspicions"]] == [key]


def test_3d_boxes_are_drawn_from_above_and_cannot_be_accepted(browse, tmp_path):
    frames = [([Row(), dont_care((0, 0, 9, 9))], [Row(score=0.9), Row(place=(-9, 1.5, 40), score=0.95)])]
    visitor = browse(*write_kitti(tmp_path, frames))
    scene = visitor.get("/images/0", model=0, score=0)
    (pane,) = scene["panes"]
    farther, nearer = pane["detections"]
    assert (farther["status"], nearer["status"], nearer["box"]) == ("false", "hit", pane["objects"][0]["box"])
    assert 0 < farther["box"][0] < nearer["box"][0] and 0 < farther["box"][1] < nearer["box"][1] < scene["size"][1]
    assert Image.open(io.BytesIO(visitor.request("GET", "/images/0/picture").content)).format == "JPEG"
    refusal = visitor.request("POST", "/decisions", json={"action": "accept", "image": 0, "model": 0, "detection": 1})
    assert "cannot hold a 3-D box" in refusal.text
