"""The raw answers of vision-language models."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import detect_eval
from detect_eval import InputError, evaluate
from detect_eval.geometry.frames import smart_resized
from tests.scenes import realistic, saved, truth_of

MODELS = ["gemini", "qwen2.5-vl", "qwen3-vl", "florence-2", "paligemma"]
CAT = '{"box_2d": [0, 0, 500, 500], "label": "cat"}'
ONE_CAT = truth_of([0, 0, 320, 240], images=2)


def text_of(model, objects, size, frame):
    """From each object's label and corners in pixels. ``frame`` is the size at which Qwen2.5-VL saw the image."""
    grid = {"qwen2.5-vl": frame, "paligemma": (1023, 1023)}.get(model, (1000, 1000))
    whole = math.floor if model == "florence-2" else round
    boxes = [(label, [whole(at * grid[i % 2] / size[i % 2]) for i, at in enumerate(box)]) for label, box in objects]
    if model == "florence-2":
        return "</s><s>" + "".join(label + "".join(f"<loc_{at}>" for at in box) for label, box in boxes) + "</s>"
    if model == "paligemma":
        return " ; ".join("".join(f"<loc{box[at]:04}>" for at in (1, 0, 3, 2)) + f" {label}" for label, box in boxes)
    key, order = ("box_2d", (1, 0, 3, 2)) if model == "gemini" else ("bbox_2d", (0, 1, 2, 3))
    listed = json.dumps([{key: [box[at] for at in order], "label": label} for label, box in boxes], indent=1)
    return f"Here's what I found [in the image]:\n```json\n{listed}\n```\nAnything else?"


def perfect(model, size=(640, 480), frame=(644, 476)):
    truth, _ = realistic(images=8, size=size)
    objects = {image["id"]: [] for image in truth["images"]}
    for row in truth["annotations"]:
        x, y, w, h = row["bbox"]
        objects[row["image_id"]].append((f"class {row['category_id']}", (x, y, x + w, y + h)))
    return truth, [
        {"image": f"img{id}.jpg", "response": text_of(model, own, size, frame)} for id, own in objects.items()
    ]


def read(text, model="gemini"):
    """The boxes of one answer on an image of 640 by 480, and the account of it."""
    found = detect_eval.load_detections(
        [{"image_id": 1, "answer": text}], detect_eval.load_ground_truth(ONE_CAT), format=model, scale=None
    )
    return found.box.round(6).tolist(), found.account.answers


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("form", ["list", "frame", "json", "jsonl", "csv", "parquet"])
def test_each_model_is_recognised_in_each_form(model, form, tmp_path):
    truth, records = perfect(model)
    frame, path = pd.DataFrame(records), tmp_path / f"answers.{form}"
    writers = {
        "json": frame.to_json,
        "jsonl": lambda path: frame.to_json(path, orient="records", lines=True),
        "csv": frame.to_csv,
        "parquet": frame.to_parquet,
    }
    writers.get(form, str)(path)

    result = evaluate(truth, {"list": records, "frame": frame}.get(form, path))

    assert result.inputs["detections"]["format"] == model
    assert (result.metrics["F1_75"], result.warnings) == (1, [])
    assert result.metrics["IoU"] > 0.97


@pytest.mark.parametrize(
    ("model", "text", "box"),
    [
        ("gemini", '[{"box_2d": [100, 250, 600, 500], "label": "cat"}]', [160, 48, 160, 240]),
        ("qwen3-vl", '[{"bbox_2d": [250, 100, 500, 600], "label": "cat"}]', [160, 48, 160, 240]),
        ("qwen2.5-vl", '[{"bbox_2d": [161, 119, 322, 476], "label": "cat"}]', [160, 120, 160, 360]),
        ("florence-2", "cat<loc_0><loc_0><loc_500><loc_250>", [0.32, 0.24, 320, 120]),
        ("florence-2", {"<OD>": {"bboxes": [[1.5, 2, 30, 40]], "labels": ["cat"]}}, [1.5, 2, 28.5, 38]),
        ("paligemma", "detect cat\n<loc0000><loc0341><loc1023><loc1023> cat<eos>", [213.333333, 0, 426.666667, 480]),
        ("paligemma", "<loc0000><loc0000><loc1023><loc1023>" + "<seg007>" * 16 + " cat", [0, 0, 640, 480]),
    ],
)
def test_each_models_order_and_grid(model, text, box):
    assert read(text, model)[0] == [box]


@pytest.mark.parametrize(
    "text",
    [
        CAT,
        f'{{"objects": [{CAT},]}}',
        "[{'label': 'cat', 'box_2d': [0, 0, 500.0, 500]}]",
        '[{box_2d: ["0", "0", "500", "500"], label: "cat"}] // done',
        '[{"box_2d": [[0, 0, 500, 500]], "note": "a } or a {", "about": {"label": "dog"}, "label": "c\\u0061t"}]',
        f'<think>Perhaps {{"box_2d": [1, 1, 2, 2], "label": "cat"}}</think>[{CAT}]',
        [f"[{CAT}]"],
        [json.loads(CAT)],
    ],
)
def test_json_as_models_write_it(text):
    result = evaluate(ONE_CAT, [{"image_id": 1, "output": text}, {"image_id": 2, "output": ""}])

    assert (result.metrics["F1"], result.warnings) == (1, [])


@pytest.mark.parametrize("model", MODELS)
def test_wherever_an_answer_is_cut_its_complete_boxes_count(model):
    objects = [("cat", (0, 0, 320, 240)), ("cat", (320, 240, 600, 400))]
    text = text_of(model, objects, (640, 480), (644, 476))
    whole = read(text, model)[0]
    end_of_first = text.index({"florence-2": "cat<loc_5", "paligemma": " ;"}.get(model, "}")) + 2
    end_of_second = text.rindex({"florence-2": "></s>", "paligemma": "cat"}.get(model, "}"))

    for cut in range(end_of_first, end_of_second + 1, 3):
        boxes, answers = read(text[:cut], model)
        assert (boxes, answers.cut_off, answers.unparsed) == (whole[:1], 1, 0), text[:cut]


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        *((text, "empty") for text in ("", None, "[]", "```json\n[]\n```", '{"objects": []}', "</s><s></s>", "None.")),
        *((text, "empty") for text in ("There are no cats.", "No objects detected.", "I couldn't find any cats.")),
        *((text, "unparsed") for text in ("Sorry, I can't help with that.", "Error 429", "A cat is at 1, 2, 3, 4.")),
        *((text, "unparsed") for text in ('[{"box_2d": [1, 2, 3], "label": "cat"}]', '[{"point": [1, 2]}]')),
        *((text, "cut_off") for text in ('[{"box_2d": [1, 2', "<think>Let me see")),
    ],
)
def test_an_empty_answer_is_not_an_unparsed_one(text, kind):
    boxes, answers = read(text)

    assert boxes == []
    assert [name for name in ("empty", "unparsed", "cut_off") if getattr(answers, name)] == [kind]


def test_answers_that_were_saved_as_dicts_in_parquet(tmp_path):
    answers = [{"<OD>": {"bboxes": [[0, 0, 320, 240]], "labels": ["cat"]}}, {"<OD>": {"bboxes": [], "labels": []}}]
    pd.DataFrame({"image_id": [1, 2], "answer": answers}).to_parquet(path := tmp_path / "answers.parquet")

    result = evaluate(ONE_CAT, path)

    assert (result.metrics["F1"], result.warnings) == (1, [])


def test_the_report_gives_the_shares_over_all_shards(cli, tmp_path):
    texts = [f"[{CAT}]", f"[{CAT}, {CAT[:20]}", "I would rather not.", "[]"]
    rows = [{"image_id": at, "answer": text} for at, text in enumerate(texts, 1)]
    gt, a, b = saved(tmp_path, gt=truth_of([0, 0, 320, 240], images=4), a=rows[:2], b=rows[2:])

    report = json.loads(cli("evaluate", gt, a, b, "--dt-format", "gemini", "--format", "json").stdout)

    answers = report["inputs"]["detections"]["answers"]
    assert (answers["total"], answers["unparsed_share"], answers["cut_off_share"]) == (4, 0.25, 0.25)
    assert "1 (25.0%) could not be parsed" in report["inputs"]["detections"]["read"]
    assert (report["metrics"]["P50"], report["metrics"]["AP"]) == (0.5, None)
    assert evaluate(gt, b, dt_format="gemini").metrics["F1"] == 0


def test_confidences_are_scores_only_if_every_box_has_one(tmp_path):
    sure = {"image_id": 1, "answer": CAT.replace("}", ', "confidence": 0.9}')}
    bare = {"image_id": 2, "answer": CAT}

    assert evaluate(ONE_CAT, [sure]).metrics["AP"] == pytest.approx(1)
    for data in ([sure, bare], saved(tmp_path, a=[sure], b=[bare])):
        result = evaluate(ONE_CAT, data)
        assert (result.metrics["P50"], [own.code for own in result.warnings]) == (0.5, ["some-confidences"])


def test_the_flag_is_asked_for_where_nothing_tells_the_qwens_apart():
    truth, records = perfect("qwen3-vl", size=(1010, 1010))
    astray = [own | {"image": other["image"]} for own, other in zip(records, records[1:] + records[:1], strict=True)]

    for rows in (records, astray):
        with pytest.raises(InputError, match=r"qwen2\.5-vl.*qwen3-vl"):
            evaluate(truth, rows)
    assert evaluate(truth, [row | {"model": "Qwen/Qwen3-VL-8B"} for row in records]).metrics["IoU"] > 0.98
    with pytest.raises(InputError, match="which model"):
        evaluate(ONE_CAT, [{"image_id": 1, "answer": CAT.replace("box_2d", "bbox")}])


def test_qwen_2_5_at_another_size():
    truth, records = perfect("qwen2.5-vl", size=(4000, 3000), frame=(1148, 840))
    sized = [row | {"input_width": 1148, "input_height": 840} for row in records]
    gridded = [row | {"image_grid_thw": [1, 60, 82]} for row in records]
    wrongly_sized = [row | {"input_width": 28, "input_height": 28} for row in records]

    with pytest.raises(InputError, match="smart-resize:1003520"):
        evaluate(truth, records, dt_format="qwen2.5-vl")
    for rows, scale in ((sized, None), (gridded, None), (records, "smart-resize:1003520"), (wrongly_sized, "1148x840")):
        assert evaluate(truth, rows, dt_format="qwen2.5-vl", dt_scale=scale).metrics["IoU"] > 0.98


def test_smart_resize_on_worked_sizes():
    sizes = np.array([[640.0, 480], [20, 20], [70, 98], [8000, 6000]])

    assert smart_resized(sizes).tolist() == [[644, 476], [56, 56], [56, 112], [4116, 3080]]


def test_a_grid_needs_no_image_sizes_beside_normalised_labels(tmp_path):
    (tmp_path / "a.txt").write_text("0 0.25 0.25 0.5 0.5")
    (tmp_path / "classes.txt").write_text("cat")

    assert evaluate(tmp_path, [{"image": "a.jpg", "text": CAT}]).metrics["F1"] == 1


def test_a_prompt_beside_the_answer_and_a_repeated_record():
    rows = [
        {"image_id": at, "text": f"Answer as {CAT}", "response": text} for at, text in ((1, CAT), (1, CAT), (2, ""))
    ]

    assert evaluate(ONE_CAT, rows).metrics["F1"] == 1
    with pytest.raises(InputError, match="swapped"):
        evaluate(rows, ONE_CAT)


@pytest.mark.parametrize(
    "boxes", [{"bbox": [0, 0, 320, 240]}, {"objects": [{"bbox": [0, 0, 320, 240], "label": "cat"}]}]
)
def test_the_true_boxes_beside_an_answer_do_not_pass_for_the_models(boxes):
    rows = [{"image": "img1.jpg", "response": CAT.replace("500", "100"), **boxes}]

    with pytest.raises(InputError, match="boxes beside them"):
        evaluate(ONE_CAT, rows)
    assert evaluate(ONE_CAT, rows, dt_format="gemini").metrics["F1"] == 0
    assert evaluate(ONE_CAT, [rows[0] | {"response": "A cat."}]).metrics["F1"] == 1


LONG = 30_000
HOSTILE = [
    *(
        piece * LONG
        for piece in ("[", "{", '{"a":', '{"box_2d":[', '"a":[]', '"', "'a':'", "\\", "<", " ", "1 ", "no ")
    ),
    *(piece * LONG for piece in ("<loc_1> ", "<loc0001>x", "<loc_", "<think>", "1", "1.", "[ ", "not ")),
    '{"box_2d": [1, 2, 3, 4], "label": [' + "\\'a" * LONG + "]}",
    '{"label": "' + "\\" * LONG,
    '{"box_2d": [' + "[]" * LONG + '], "label": "' + "x" * LONG + '"}',
    *(CAT.replace("500]", f"{number}]") for number in ("NaN", "1e999", "-Infinity", "9" * 5000, "null", "2**9**9")),
    CAT.replace("cat", "\\ud83d"),
    "__import__('os').remove(__file__)",
]


@pytest.mark.parametrize("model", ["gemini", "florence-2", "paligemma"])
def test_hostile_answers_give_a_count(model):
    good = text_of(model, [("cat", (0, 0, 320, 240))], (640, 480), None)
    rows = [{"image_id": at, "answer": text} for at, text in enumerate([good, *HOSTILE], 1)]

    result = evaluate(truth_of([0, 0, 320, 240], images=len(rows)), rows, dt_format=model)

    assert result.metrics["R50"] == 1
    assert result.header.account.answers.total == len(rows)
    assert np.isfinite(result.detections.box).all()


PIECES = ["{", "}", "[", "]", ",", '"box_2d":', '"label":', '"cat"', "'", "1", "2 3", "<loc_5>", "<loc0005>", ";", CAT]


@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join), st.sampled_from(MODELS))
def test_any_text_is_of_one_kind_at_most(text, model):
    try:
        boxes, answers = read(text, model)
    except InputError:
        return
    assert answers.empty + answers.unparsed + (bool(boxes) or answers.cut_off) == 1


@pytest.mark.parametrize("stated", [None, "qwen2.5-vl"])
@pytest.mark.parametrize(("size", "frame"), [((1280, 853), (1204, 812)), ((1280, 800), (1260, 784))])
def test_a_limit_on_pixels_that_shrinks_the_image_a_little_is_refused(size, frame, stated):
    truth, records = perfect("qwen2.5-vl", size=size, frame=frame)

    with pytest.raises(InputError, match="smart-resize:1003520"):
        evaluate(truth, records, dt_format=stated)
    assert evaluate(truth, records, dt_format="qwen2.5-vl", dt_scale="smart-resize:1003520").metrics["IoU"] > 0.97
    assert evaluate(truth, records, dt_format="qwen2.5-vl", dt_scale="smart-resize").metrics["IoU"] < 0.9


@pytest.mark.parametrize("noise", [0.03, 0.1, 0.2])
@pytest.mark.parametrize("model", ["gemini", "qwen2.5-vl"])
def test_a_noisy_model_in_its_own_frame_is_not_doubted(model, noise):
    truth, found = realistic(images=60, noise=noise, size=(1280, 800))
    objects = {image["id"]: [] for image in truth["images"]}
    for row in found:
        x, y, w, h = row["bbox"]
        objects[row["image_id"]].append((f"class {row['category_id']}", (x, y, x + w, y + h)))
    records = [{"image_id": id, "answer": text_of(model, own, (1280, 800), (1288, 812))} for id, own in objects.items()]

    assert evaluate(truth, records, dt_format=model).warnings == []


EXAMPLE = 'Answer like [{"box_2d": [600, 600, 900, 900], "label": "cat"}]'
CHAT = [{"role": "user", "content": [{"type": "text", "text": EXAMPLE}]}, {"role": "assistant", "content": f"[{CAT}]"}]
COMPLETION = {"id": "a", "choices": [{"message": CHAT[1]}, {"message": {"content": EXAMPLE}}]}


@pytest.mark.parametrize(
    "reply",
    [
        f"system\nYou help.\nuser\n{EXAMPLE}\nassistant\n[{CAT}]",
        f"<|im_start|>user\n{EXAMPLE}<|im_end|>\n<|im_start|>assistant\n[{CAT}]<|im_end|>",
        f"I see [{CAT}].\nFinal answer:\n```json\n[{CAT}]\n```",
        json.dumps(f"```json\n[{CAT}]\n```"),
        CHAT,
        [{"generated_text": CHAT}],
        COMPLETION,
        json.dumps(COMPLETION),
        {"candidates": [{"content": {"parts": [{"text": EXAMPLE, "thought": True}, {"text": f"[{CAT}]"}]}}]},
        [json.loads(CAT) | {"text": "a sign"}],
        {"text": "One cat.", "result": {"objects": [json.loads(CAT)]}},
    ],
)
def test_only_the_models_final_words_count(reply):
    result = evaluate(ONE_CAT, [{"image_id": 1, "response": reply}, {"image_id": 2, "response": "[]"}])

    assert (result.metrics["F1"], result.warnings) == (1, [])


def test_a_box_that_is_repeated_within_a_list_is_a_duplicate():
    assert len(read(f"[{CAT}, {CAT}]")[0]) == 2


def test_a_refusal_that_starts_with_no_is_unparsed():
    assert read("No, I can't help with that.")[1].unparsed == read("No, there are no cats.")[1].empty == 1


def test_one_image_without_an_answer_is_warned_of():
    truth, records = perfect("gemini")
    second_prompt = records[1] | {"response": "[]"}

    for rows in (records[1:], [second_prompt, *records[1:]]):
        assert "no answer for 1 of the 8 images" in evaluate(truth, rows).warnings[-1]


def test_a_size_in_a_models_name_is_not_its_version():
    truth, records = perfect("qwen2.5-vl")

    result = evaluate(truth, [row | {"model": "qwen-3b-tuned"} for row in records])

    assert result.inputs["detections"]["format"] == "qwen2.5-vl"
