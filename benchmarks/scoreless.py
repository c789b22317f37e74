"""500,000 boxes from files to the report's numbers, with their scores and without."""

import json
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import pyarrow
import pyarrow.csv

import detect_eval
from benchmarks.harness import main, paired, print_header, print_row
from benchmarks.workloads import workload


def coco(folder, rows, sizes):
    (path := folder / "results.json").write_text(json.dumps(rows))
    return path


def table(folder, rows, sizes):
    flat = [{**row, **dict(zip("xywh", row["bbox"], strict=True))} for row in rows]
    pyarrow.csv.write_csv(pyarrow.Table.from_pylist(flat).drop_columns("bbox"), path := folder / "results.csv")
    return path


def text(folder, rows, sizes):
    lines = defaultdict(list)
    for row in rows:
        (x, y, w, h), (width, height) = row["bbox"], sizes[row["image_id"]]
        numbers = (
            (x + w / 2) / width,
            (y + h / 2) / height,
            w / width,
            h / height,
            *[row.get("score")] * ("score" in row),
        )
        lines[row["image_id"]].append(" ".join(f"{number:g}" for number in (row["category_id"], *numbers)))
    for image, own in lines.items():
        (folder / f"{image}.txt").write_text("\n".join(own))
    return folder


def answers(folder, rows, sizes):
    objects = defaultdict(list)
    for row in rows:
        (x, y, w, h), (width, height) = row["bbox"], sizes[row["image_id"]]
        box = [round(1000 * at) for at in (y / height, x / width, (y + h) / height, (x + w) / width)]
        confidence = {"confidence": row["score"]} if "score" in row else {}
        objects[row["image_id"]].append({"box_2d": box, "label": row["category_id"], **confidence})
    records = (json.dumps({"image_id": image, "answer": json.dumps(own)}) for image, own in objects.items())
    (path := folder / "answers.jsonl").write_text("\n".join(records))
    return path


WRITERS = {"COCO results": coco, "CSV": table, "YOLO text": text, "Raw answers": answers}


def report(truth, found):
    return detect_eval.evaluate(truth, found, class_map="id").to_dict()


def run(options):
    truth, found = workload("coco", options.seed)
    sizes = {image["id"]: (image["width"], image["height"]) for image in json.loads(truth.read_text())["images"]}
    scored = json.loads(found.read_text())
    sides = {"with": scored, "without": [{key: row[key] for key in row if key != "score"} for row in scored]}
    print_header(f"{len(scored):,} boxes, in seconds", ["format", "with scores", "without", "without over with"])
    for name, write in WRITERS.items():
        with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
            paths = {
                side: write(Path(home), sides[side], sizes) for side, home in zip(sides, (one, other), strict=True)
            }
            timings = paired({side: partial(report, truth, path) for side, path in paths.items()}, options.rounds)
        with_scores, without = (timings[side].seconds for side in sides)
        print_row(name, with_scores, without, f"{without / with_scores:.2f}x")


if __name__ == "__main__":
    main(run)
