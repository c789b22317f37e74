"""Time and peak memory of each reader at 500,000 rows on 5,000 images and, with --large, at ten times both.

Each reader runs in a process of its own. Times leave out the imports; memory is the growth of the peak while reading,
as Linux reports it.
"""

import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.csv

from benchmarks.harness import OURS, main, paired, print_header, print_row, require_equal
from benchmarks.workloads import HEIGHT, WIDTH, workload
from detect_eval import evaluate, load_detections, load_ground_truth

IMAGES, ROWS_PER_IMAGE, CLASSES, SIDE = 5_000, 100, 80, 640

MEASURE = """
import json, sys, time
from detect_eval.io.reading import read_records
from detect_eval.io.records import ReadOptions
import pyarrow.csv, pyarrow.parquet
import detect_eval.io.tabular.delimited, detect_eval.io.tabular.rows
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1e3
before, start = peak(), time.perf_counter()
rows = len(read_records(sys.argv[1], ReadOptions(role=sys.argv[2], column="box")))
print(json.dumps([rows, time.perf_counter() - start, peak() - before]))
"""


def scene(images):
    """Each image's name and its rows of class, score, x1, y1, x2, y2."""
    random = np.random.default_rng(0)
    for image in range(images):
        near = random.uniform(0, SIDE / 2, (ROWS_PER_IMAGE, 2))
        boxes = np.hstack((near, near + random.uniform(4, SIDE / 2, near.shape))).round(2)
        scores = np.sort(random.random(ROWS_PER_IMAGE))[::-1].round(5)
        classes = random.integers(CLASSES, size=ROWS_PER_IMAGE)
        yield f"img{image:07d}", list(zip(classes.tolist(), scores.tolist(), *boxes.T.tolist(), strict=True))


def per_image(suffix, row, head="", tail="", between="\n"):
    def write(path, images):
        path.mkdir()
        for name, rows in scene(images):
            (path / f"{name}{suffix}").write_text(head + between.join(row(*cells) for cells in rows) + tail)

    return write


def one_file(head, image, tail="", between="\n"):
    def write(path, images):
        with path.open("w") as file:
            file.write(head)
            file.writelines(between * bool(at) + image(name, rows) for at, (name, rows) in enumerate(scene(images)))
            file.write(tail)

    return write


def per_class(prefix, numbers):
    def write(path, images):
        path.mkdir()
        files = [(path / f"{prefix}class{cls}.txt").open("w") for cls in range(CLASSES)]
        for name, rows in scene(images):
            for cls, score, *box in rows:
                print(name, score, *numbers(box), file=files[cls])
        for file in files:
            file.close()

    return write


def corners(box):
    return [box[at] for at in (0, 1, 2, 1, 2, 3, 0, 3)]


def yolo_row(cls, score, x1, y1, x2, y2):
    box = (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1
    return f"{cls} {' '.join(f'{number / SIDE:g}' for number in box)} {score}"


def coco_image(name, rows):
    records = [
        {"image_id": name, "category_id": cls, "bbox": [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)], "score": score}
        for cls, score, x1, y1, x2, y2 in rows
    ]
    return json.dumps(records)[1:-1]


def cvat_image(name, rows):
    box = '<box label="class{}" occluded="0" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>\n'
    shapes = "".join(box.format(cls, *numbers) for cls, _, *numbers in rows)
    return f'<image name="{name}.jpg" width="{SIDE}" height="{SIDE}">{shapes}</image>'


def labelstudio_image(name, rows):
    def result(cls, score, x1, y1, x2, y2):
        numbers = (round(100 * number / SIDE, 4) for number in (x1, y1, x2 - x1, y2 - y1))
        value = dict(zip(("x", "y", "width", "height"), numbers, strict=True), rectanglelabels=[f"class{cls}"])
        return {"type": "rectanglelabels", "original_width": SIDE, "original_height": SIDE, "value": value}

    return json.dumps({"data": {"image": f"{name}.jpg"}, "annotations": [{"result": [result(*row) for row in rows]}]})


def csv_image(name, rows):
    return "\n".join(f"{name},class{cls},{','.join(map(str, numbers))}" for cls, *numbers in rows)


def openimages_image(name, rows):
    return csv_image(name, [(cls, score, *(round(side / SIDE, 6) for side in box)) for cls, score, *box in rows])


def parquet(path, images):
    FORMATS["coco.json"][1](source := path.with_suffix(".source.json"), images)
    subprocess.run([sys.executable, "-m", "detect_eval", "convert", source, path], check=True, capture_output=True)
    source.unlink()


VOC_OBJECT = (
    "<object><name>class{0}</name><difficult>0</difficult>"
    "<bndbox><xmin>{2}</xmin><ymin>{3}</ymin><xmax>{4}</xmax><ymax>{5}</ymax></bndbox></object>"
)
VOC_HEAD = f"<annotation><size><width>{SIDE}</width><height>{SIDE}</height></size>"
LABELME_SHAPE = '{{"label": "class{0}", "points": [[{2}, {3}], [{4}, {5}]], "shape_type": "rectangle"}}'
LABELME_HEAD = f'{{"imageWidth": {SIDE}, "imageHeight": {SIDE}, "shapes": ['
FORMATS = {
    "coco.json": ("detections", one_file("[", coco_image, "]", ",")),
    "table.parquet": ("detections", parquet),
    "table.csv": ("detections", one_file("image,class,score,xmin,ymin,xmax,ymax\n", csv_image)),
    "openimages.csv": ("detections", one_file("ImageID,LabelName,Score,XMin,YMin,XMax,YMax\n", openimages_image)),
    "yolo": ("detections", per_image(".txt", yolo_row)),
    "text": ("detections", per_image(".txt", "class{} {} {} {} {} {}".format)),
    "voc-results": ("detections", per_class("comp4_det_test_", list)),
    "dota-results": ("detections", per_class("Task1_", corners)),
    "dota": ("ground truth", per_image(".txt", lambda c, _, *box: f"{' '.join(map(str, corners(box)))} class{c} 0")),
    "voc": ("ground truth", per_image(".xml", VOC_OBJECT.format, VOC_HEAD, "</annotation>")),
    "cvat.xml": ("ground truth", one_file("<annotations>", cvat_image, "</annotations>")),
    "labelme": ("ground truth", per_image(".json", LABELME_SHAPE.format, LABELME_HEAD, "]}", ",")),
    "labelstudio.json": ("ground truth", one_file("[", labelstudio_image, "]", ",")),
}


def measured(name, scale):
    """Seconds and MB."""
    role, write = FORMATS[name]
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, name), IMAGES * scale)
        rows, seconds, memory = json.loads(subprocess.check_output([sys.executable, "-c", MEASURE, path, role]))
    assert rows == IMAGES * scale * ROWS_PER_IMAGE
    return seconds, round(memory)


def race_csv(rounds):
    """Reading, joining and checking a table of detections, against pyarrow's parsing alone."""
    with tempfile.TemporaryDirectory() as folder:
        FORMATS["table.csv"][1](path := Path(folder, "table.csv"), IMAGES)
        found = pyarrow.csv.read_csv(path)
        objects = found.filter(np.arange(len(found)) % ROWS_PER_IMAGE < 7).drop_columns("score")
        truth = load_ground_truth(objects)
        timings = paired(
            {OURS: lambda: load_detections(path, truth), "pyarrow": lambda: pyarrow.csv.read_csv(path)}, rounds
        )
    print_header("CSV detections, in seconds", ["rows", "load_detections", "pyarrow's read_csv", "ours over theirs"])
    ours, theirs = timings[OURS].seconds, timings["pyarrow"].seconds
    print_row(f"{len(found):,}", ours, theirs, f"{ours / theirs:.2f}x")


def text_folders(truth, found):
    """The lines of each file, by its path, for the same detections in four formats."""
    index = {category["id"]: at for at, category in enumerate(truth["categories"])}
    names = {category["id"]: category["name"] for category in truth["categories"]}
    files = defaultdict(list)
    for record in found:
        (x, y, width, height), score, cls = record["bbox"], record["score"], record["category_id"]
        image, box = Path(record["file_name"]).stem, [x, y, round(x + width, 3), round(y + height, 3)]
        fractions = (x + width / 2) / WIDTH, (y + height / 2) / HEIGHT, width / WIDTH, height / HEIGHT
        files[f"yolo/{image}.txt"].append([index[cls], *(f"{number:g}" for number in fractions), score])
        files[f"text/{image}.txt"].append([names[cls], score, *box])
        files[f"voc-results/comp4_det_test_{names[cls]}.txt"].append([image, score, *box])
        files[f"dota/Task1_{names[cls]}.txt"].append([image, score, *corners(box)])
    return {path: "".join(" ".join(map(str, row)) + "\n" for row in rows) for path, rows in files.items()}


def race_text(options):
    """From files to metrics, against the same detections as COCO results."""
    truth, found = workload("coco", options.seed, style="rounded")
    with tempfile.TemporaryDirectory() as folder:
        for path, text in text_folders(*(json.loads(file.read_bytes()) for file in (truth, found))).items():
            Path(folder, path).parent.mkdir(exist_ok=True)
            Path(folder, path).write_text(text)
        inputs = {OURS: found} | {path.name: path for path in sorted(Path(folder).iterdir(), reverse=True)}

        def scored(path):
            return [evaluate(truth, path, iou_type="bbox").metrics["AP"]]

        timings = paired({name: partial(scored, path) for name, path in inputs.items()}, options.rounds)
    require_equal(timings, tolerance=1e-4)  # YOLO's text has six digits
    print_header("Folders of text to metrics", ["format", "seconds", "over JSON"])
    for name, timing in timings.items():
        print_row("JSON" if name == OURS else name, timing.seconds, f"{timing.seconds / timings[OURS].seconds:.2f}x")


def run(options):
    race_csv(options.rounds)
    race_text(options)
    scales = (1, 10) if options.large else (1,)
    rows = [f"{IMAGES * ROWS_PER_IMAGE * scale:,} rows" for scale in scales]
    print_header("Readers", ["reader", *(f"{count}, {unit}" for count in rows for unit in ("seconds", "MB"))])
    for name in FORMATS:
        print_row(name, *(figure for scale in scales for figure in measured(name, scale)))


if __name__ == "__main__":
    main(run)
