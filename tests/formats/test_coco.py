"""COCO files as people save them give their clean twin's result, or an error that says where and why."""

import gzip
import json
import subprocess
from contextlib import ExitStack

import numpy as np
import pytest

from detect_eval import InputError, evaluate, load_ground_truth
from detect_eval.io import source
from detect_eval.io.coco import packing, splitting, unpacking, workers
from tests.scenes import realistic, saved

TRUTH, FOUND = realistic(images=12)
CLEAN = evaluate(TRUTH, FOUND).flat()


def changed(records, **changes):
    return [{**record, **{key: change(record) for key, change in changes.items()}} for record in records]


def without(records, *keys):
    return [{key: value for key, value in record.items() if key not in keys} for record in records]


@pytest.fixture(params=["whole", "pieces", "workers"])
def reading(request, monkeypatch):
    """Small files take the routes of large ones too."""
    if request.param != "whole":
        monkeypatch.setattr(splitting, "PIECE_BYTES", 300)
    if request.param == "workers":
        monkeypatch.setenv("DETECT_EVAL_THREADS", "2")
        monkeypatch.setattr(source, "_CHUNK", 64)
        monkeypatch.setattr(workers, "_BYTES_PER_PROCESS", 100)
        monkeypatch.setattr(workers, "_SEGMENT_BYTES", 1000)
    return request.param


TWINS = {
    "indented": json.dumps(FOUND, indent=2),
    "lines": "\r\n".join(map(json.dumps, FOUND)) + "\r\n\r\n",
    "in an object": json.dumps({**TRUTH, "annotations": FOUND}),
    "float ids": json.dumps(
        changed(FOUND, image_id=lambda r: r["image_id"] + 0.0, category_id=lambda r: r["category_id"] + 0.0)
    ),
    "text": json.dumps(
        changed(
            FOUND,
            image_id=lambda r: str(r["image_id"]),
            score=lambda r: str(r["score"]),
            bbox=lambda r: list(map(str, r["bbox"])),
        )
    ),
    "stems": json.dumps(changed(FOUND, image_id=lambda r: f"img{r['image_id']}")),
    "windows paths": json.dumps(changed(FOUND, image_id=lambda r: f"C:\\val\\IMG{r['image_id']}.JPG")),
    "file names beside other ids": json.dumps(
        changed(FOUND, file_name=lambda r: f"img{r['image_id']}.jpg", image_id=lambda r: 13 - r["image_id"])
    ),
    "class names": json.dumps(changed(FOUND, category_id=lambda r: f"Class_{r['category_id']}")),
    "fields that look like cuts": json.dumps(
        changed(FOUND, note=lambda r: "}, {" * 20, parts=lambda r: [{"a": 1}] * 9)
    ),
    "unused fields of any kind": json.dumps(
        changed(FOUND, area=lambda r: float("nan"), keypoints=lambda r: "none", rbox=lambda r: {})
    ),
}


@pytest.mark.parametrize("name", TWINS)
def test_results_saved_another_way(name, reading, tmp_path):
    (tmp_path / "dt.json").write_text(TWINS[name])
    assert evaluate(TRUTH, tmp_path / "dt.json").flat() == CLEAN


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_encodings_and_gzip(encoding, pack, tmp_path):
    for name, content in (("gt", TRUTH), ("dt", FOUND)):
        (tmp_path / name).write_bytes(pack(json.dumps(content).encode(encoding)))
    assert evaluate(tmp_path / "gt", tmp_path / "dt").flat() == CLEAN


def test_ground_truth_without_optional_fields_or_with_odd_ones(reading, tmp_path):
    bare = {**TRUTH, "annotations": without(TRUTH["annotations"], "area", "iscrowd", "id")}
    odd = {**TRUTH, "info": float("nan"), "annotations": changed(TRUTH["annotations"], iscrowd=lambda r: "false")}
    for path in saved(tmp_path, bare=bare, odd=odd):
        assert evaluate(path, FOUND).flat() == CLEAN


def test_records_that_differ_from_the_first_one(reading, tmp_path):
    annotations = without(TRUTH["annotations"], "iscrowd")
    annotations[-3] |= {"iscrowd": 1}
    annotations[-2] = without(annotations[-2:], "area", "id")[0]
    found = [*FOUND[:-1], {**FOUND[-1], "image_id": str(FOUND[-1]["image_id"]), "extra": [1]}]
    truth = {**TRUTH, "annotations": annotations}
    assert evaluate(*saved(tmp_path, gt=truth, dt=found)).flat() == evaluate(truth, FOUND).flat() != CLEAN


@pytest.mark.parametrize(
    "truth",
    [
        {"info": {"annotations": [{"category_id": 1}]}, **TRUTH},
        {**TRUTH, "other": [{"category_id": 1}]},
        {**TRUTH, "annotations": changed(TRUTH["annotations"], parts=lambda r: [{"a": 1}])},
    ],
)
def test_sections_that_look_like_the_annotations(truth, reading, tmp_path):
    assert evaluate(*saved(tmp_path, gt=truth, dt=FOUND)).flat() == CLEAN


def test_the_command_gives_workers_a_head_start_and_starts_them_once(reading, cli, tmp_path, monkeypatch):
    begin, jobs = workers.Parsing.__init__, []
    monkeypatch.setattr(workers.Parsing, "__init__", lambda *given: jobs.append(given) or begin(*given))
    run = cli("evaluate", *saved(tmp_path, gt=TRUTH, dt=FOUND), "--format", "json")
    assert json.loads(run.stdout)["metrics"]["AP"] == CLEAN["AP"]
    assert len(jobs) == (reading == "workers")


def test_a_head_start_for_other_shapes_is_not_used(reading, tmp_path):
    truth, found = (
        changed(side, keypoints=lambda r: [*r["bbox"][:2], 2] * 17) for side in (TRUTH["annotations"], FOUND)
    )
    truth, (path,) = {**TRUTH, "annotations": truth}, saved(tmp_path, dt=found)
    with workers.reading_ahead(str(path), "box", threads=2) as begun:
        result = evaluate(truth, begun, iou_type="keypoints")
        assert not getattr(begun, "has_workers", False)
    assert result.metrics["AP"] == evaluate(truth, found, iou_type="keypoints").metrics["AP"] > 0


@pytest.mark.parametrize("reading", ["workers"], indirect=True)
@pytest.mark.parametrize("fault", [InputError("bad"), KeyboardInterrupt()])
def test_workers_end_when_reading_the_ground_truth_fails(reading, fault, tmp_path, monkeypatch):
    def fail(*given):
        raise fault

    start, processes = subprocess.Popen, []
    monkeypatch.setattr(
        subprocess, "Popen", lambda *given, **named: processes.append(start(*given, **named)) or processes[-1]
    )
    monkeypatch.setattr("detect_eval.loading.read_ground_truth", fail)
    with pytest.raises(type(fault)):
        evaluate(*saved(tmp_path, gt=TRUTH, dt=FOUND))
    assert [process.returncode is not None for process in processes] == [True]


def test_a_boundary_inside_a_string_makes_the_piece_longer(monkeypatch):
    monkeypatch.setattr(splitting, "PIECE_BYTES", 5)
    text = json.dumps([{"image_id": 1, "category_id": name} for name in ("cat", "}, {", "dog")]).encode()
    records, layout = splitting.Span(1, len(text) - 1), packing.Layout(scored=False, column=None)
    pieces = splitting.pieces_of_text(splitting.copier_of_bytes(text), records, layout)
    assert [piece.labels["category_id"].values for piece in pieces] == [["cat"], ["}, {", "dog"]]


@pytest.mark.parametrize(("module", "step"), [(packing, "_packed_labels"), (unpacking, "_take_floats")])
def test_a_bug_of_ours_is_not_blamed_on_the_file(module, step, reading, tmp_path, monkeypatch):
    def broken(*given):
        raise ValueError("a bug")

    truth, (path,) = load_ground_truth(TRUTH), saved(tmp_path, dt=FOUND)
    monkeypatch.setattr(module, step, broken)
    monkeypatch.setattr(workers, "_WORKER_PROGRAM", "raise ValueError")
    with pytest.raises(ValueError, match="a bug") as raised:
        evaluate(truth, path)
    assert type(raised.value) is ValueError


@pytest.mark.parametrize("side", ["gt", "dt"])
def test_an_integer_too_long_for_python_is_blamed_on_the_file(side, reading, tmp_path):
    paths = dict(zip(("gt", "dt"), saved(tmp_path, gt=TRUTH, dt=FOUND), strict=True))
    before, key, after = paths[side].read_text().rpartition('"image_id": ')
    paths[side].write_text(before + key + "9" * 5000 + after)
    with pytest.raises(InputError, match=rf"{side}\.json: holds a value that cannot be read"):
        evaluate(*paths.values())


def test_numpy_values_in_memory():
    found = changed(FOUND, bbox=lambda r: np.array(r["bbox"]), image_id=lambda r: np.int64(r["image_id"]))
    assert evaluate(TRUTH, found).flat() == CLEAN


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"score": float("nan")}, "score is NaN"),
        ({"score": "high"}, "score"),
        ({"bbox": [1, 2, float("inf"), 4]}, "infinite"),
        ({"bbox": [1, 2, 3]}, "3 numbers"),
        ({"bbox": None}, "missing"),
        ({"image_id": 4711}, "4711 is not among the images"),
        ({"category_id": None}, "category_id"),
    ],
)
def test_a_bad_record_is_named(fault, words, reading, tmp_path):
    (path,) = saved(tmp_path, dt=[*FOUND[:99], {**FOUND[99], **fault}, *FOUND[100:]])
    with pytest.raises(InputError, match=rf"dt\.json, record 100\b.*{words}"):
        evaluate(TRUTH, path)


@pytest.mark.parametrize("damage", [lambda line: line + "}", lambda line: line.replace(":", ""), lambda line: "oops,"])
def test_broken_json_is_named_by_line(damage, reading, tmp_path):
    lines = json.dumps(FOUND, indent=1).split("\n")
    at = next(number for number in range(900, 999) if "image_id" in lines[number])
    (tmp_path / "dt.json").write_text("\n".join([*lines[:at], damage(lines[at]), *lines[at + 1 :]]))
    with pytest.raises(InputError, match=rf"dt\.json, line {at + 1}, .*not valid JSON"):
        evaluate(TRUTH, tmp_path / "dt.json")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"annotations": []}, "no annotations"),
        ({"images": TRUTH["images"][1:]}, "image 1 is not among"),
        ({"images": [*TRUTH["images"], {"id": 3, "file_name": "other.jpg"}]}, "two images.*id 3"),
        ({"categories": TRUTH["categories"][1:]}, "category 1 is not among"),
        ({"annotations": changed(TRUTH["annotations"], bbox=lambda r: [9, 9, -5, 5])}, "negative"),
        ({"annotations": changed(TRUTH["annotations"], area=lambda r: float("nan"))}, "area is NaN"),
    ],
)
def test_corrupt_ground_truth_is_refused(change, words):
    with pytest.raises(InputError, match=words):
        evaluate({**TRUTH, **change}, FOUND)


def test_swapped_arguments_are_named():
    with pytest.raises(InputError, match="swapped"):
        evaluate(FOUND, TRUTH)
    with pytest.raises(InputError, match="swapped: give the ground truth first"):
        evaluate({**TRUTH, "annotations": FOUND}, TRUTH)


@pytest.mark.parametrize("fate", ["does all the work", "is killed"])
def test_a_worker_process(fate, tmp_path, monkeypatch):
    (path,) = saved(tmp_path, dt=FOUND)
    layout, end = packing.Layout(True, "box"), path.stat().st_size - 1
    monkeypatch.setattr(workers, "_SEGMENT_BYTES", 1000)
    monkeypatch.setattr(workers, "_BYTES_PER_PROCESS", 100)
    start, processes = subprocess.Popen, []

    def started(*args, **options):
        processes.append(worker := start(*args, **options))
        if fate == "is killed":
            worker.kill()
        worker.wait()
        return worker

    monkeypatch.setattr(subprocess, "Popen", started)
    if fate == "does all the work":
        monkeypatch.setattr(workers, "pieces_of_text", None)
    with ExitStack() as cleanup:
        parsed = list(workers.Parsing(workers.Job(str(path), splitting.Span(1, end), layout), 2, cleanup).pieces())
    assert len(processes) == 1
    assert sum(piece.size for piece in parsed) == len(FOUND)
