"""Any scene of boxes, written as each tool writes it. Sizes are powers of two, so that fractions of them are exact."""

import csv
import io
import json
from dataclasses import dataclass, replace
from typing import NamedTuple
from xml.sax.saxutils import escape, quoteattr

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image


class Shape(NamedTuple):
    image: str  # the picture's path, without its suffix
    cls: int
    box: tuple  # x1, y1, x2, y2
    score: float | None = None

    @property
    def xywh(self):
        return [*self.box[:2], self.box[2] - self.box[0], self.box[3] - self.box[1]]

    @property
    def centred(self):
        return [(self.box[0] + self.box[2]) / 2, (self.box[1] + self.box[3]) / 2, *self.xywh[2:]]

    @property
    def tail(self):
        return [] if self.score is None else [self.score]


@dataclass(frozen=True)
class Side:
    """The objects or the detections of some images."""

    sizes: dict
    names: list
    shapes: list

    def on(self, image):
        return [shape for shape in self.shapes if shape.image == image]

    def fractions(self, image, numbers):
        return [number / self.sizes[image][at % 2] for at, number in enumerate(numbers)]

    def of_images(self, images):
        sizes = {image: size for image, size in self.sizes.items() if image in images}
        return replace(self, sizes=sizes, shapes=[shape for shape in self.shapes if shape.image in sizes])


def draw_scene(seed, images, names):
    """Objects on all images but the last, and a decent detector's output with distinct scores."""
    rng = np.random.default_rng(seed)
    sizes = {image: tuple(rng.choice([256, 512], 2).tolist()) for image in images}
    scores = iter((rng.permutation(999) + 1) / 1000)

    def box(image):
        extent = rng.integers(24, 80, 2)
        near = rng.integers(8, np.subtract(sizes[image], extent + 8))
        return (*near.tolist(), *(near + extent).tolist())

    objects, found = [], []
    for at, image in enumerate(images):
        for count in range(rng.integers(2, 5) if at < len(images) - 1 else 0):
            objects.append(Shape(image, (at + count) % len(names), box(image)))
            if rng.random() < 0.9:
                moved = tuple((objects[-1].box + rng.integers(-3, 4, 4)).tolist())
                found.append(objects[-1]._replace(box=moved, score=float(next(scores))))
        found.append(Shape(image, int(rng.integers(len(names))), box(image), float(next(scores))))
    return Side(sizes, names, objects), Side(sizes, names, found)


def lines(rows, separator=" "):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def table(rows):
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue()


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def picture(size):
    Image.new("1", size).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def size_table(side):
    return {
        "image_sizes.csv": table([("file_name", "width", "height"), *((f"{i}.png", *s) for i, s in side.sizes.items())])
    }


def text_files(folder, side, row):
    return {f"{folder}/{image}.txt": lines(map(row, side.on(image))) for image in side.sizes}


def scored(shape, key="score"):
    return {} if shape.score is None else {key: shape.score}


def coco(side):
    ids = {image: 7 * at + 3 for at, image in enumerate(side.sizes)}
    document = {
        "images": [
            {"id": ids[i], "file_name": f"{i}.png", "width": w, "height": h} for i, (w, h) in side.sizes.items()
        ],
        "annotations": [
            {"image_id": ids[s.image], "category_id": s.cls + 1, "bbox": s.xywh, **scored(s)} for s in side.shapes
        ],
        "categories": [{"id": at + 1, "name": name} for at, name in enumerate(side.names)],
    }
    return "coco.json", {"coco.json": document}


def coco_results(side):
    records = [
        {
            "image_id": f"{s.image}.png",
            "category_id": s.cls + 5,
            "category_name": side.names[s.cls],
            "bbox": s.xywh,
            **scored(s),
        }
        for s in side.shapes
    ]
    return "results.json", {"results.json": records}


def yolo_rows(side, folder):
    return text_files(folder, side, lambda s: (s.cls, *side.fractions(s.image, s.centred), *s.tail))


def yolo_data_set(side):
    pictures = {f"images/val/{image}.png": picture(size) for image, size in side.sizes.items()}
    labels = {path: text for path, text in yolo_rows(side, "labels/val").items() if text}
    settings = f"train: images/train\nval: images/val\nnames: {json.dumps(side.names, ensure_ascii=False)}"
    return "data.yaml", {"data.yaml": settings, "labels/train/other.txt": "0 .5 .5 .1 .1", **labels, **pictures}


def yolo_run(side):
    return "labels", {**yolo_rows(side, "labels"), "classes.txt": "\n".join(side.names)}


def ndjson(side):
    records = [
        {"type": "image", "file": f"{image}.png", "width": w, "height": h, "split": "val"}
        | {"annotations": {"boxes": [[s.cls, *side.fractions(image, s.centred)] for s in side.on(image)]}}
        for image, (w, h) in side.sizes.items()
    ]
    training = {"type": "image", "file": "t.png", "split": "train", "annotations": {"boxes": [[0, 0.5, 0.5, 0.1, 0.1]]}}
    about = {"type": "dataset", "class_names": dict(enumerate(side.names))}
    return "set.ndjson", {"set.ndjson": json_lines([about, training, *records])}


def voc(side):
    def element(s):
        box = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*s.box)
        score = "".join(f"<score>{score}</score>" for score in s.tail)
        return f"<object><name>{escape(side.names[s.cls])}</name>{score}<bndbox>{box}</bndbox></object>"

    size = "<annotation><size><width>{}</width><height>{}</height></size>"
    documents = {
        i: size.format(*side.sizes[i]) + "".join(map(element, side.on(i))) + "</annotation>" for i in side.sizes
    }
    return "xml", {f"xml/{image}.xml": document for image, document in documents.items()}


def text(side):
    return "txt", {**text_files("txt", side, lambda s: (side.names[s.cls], *s.tail, *s.box)), **size_table(side)}


def dota(side):
    def row(s):
        return *(s.box[at] for at in (0, 1, 2, 1, 2, 3, 0, 3)), side.names[s.cls], *(s.tail or [0])

    return "labelTxt", {**text_files("labelTxt", side, row), **size_table(side)}


def voc_results(side):
    return "out", {
        f"out/comp4_det_test_{name}.txt": lines((s.image, *s.tail, *s.box) for s in side.shapes if s.cls == cls)
        for cls, name in enumerate(side.names)
    }


def kitti(side):
    rows = text_files("label_2", side, lambda s: (side.names[s.cls], 0.0, 0, -1.5, *s.box, *[1.5] * 7, *s.tail))
    return "label_2", {**rows, **size_table(side)}


def cvat(side):
    def element(s):
        score = "".join(f'<attribute name="score">{score}</attribute>' for score in s.tail)
        return '<box label={} xtl="{}" ytl="{}" xbr="{}" ybr="{}">{}</box>'.format(
            quoteattr(side.names[s.cls]), *s.box, score
        )

    images = (
        f'<image name={quoteattr(image + ".png")} width="{w}" height="{h}">'
        f"{''.join(map(element, side.on(image)))}</image>"
        for image, (w, h) in side.sizes.items()
    )
    return "cvat.xml", {"cvat.xml": f"<annotations>{''.join(images)}</annotations>"}


def labelme(side):
    def document(image, width, height):
        shapes = [
            {"label": side.names[s.cls], "points": [s.box[:2], s.box[2:]], "shape_type": "rectangle", **scored(s)}
            for s in side.on(image)
        ]
        return {"shapes": shapes, "imagePath": f"{image}.png", "imageWidth": width, "imageHeight": height}

    return "json", {f"json/{image}.json": document(image, *size) for image, size in side.sizes.items()}


def labelstudio(side):
    def result(s):
        value = dict(
            zip(("x", "y", "width", "height"), (100 * n for n in side.fractions(s.image, s.xywh)), strict=True)
        )
        size = dict(zip(("original_width", "original_height"), side.sizes[s.image], strict=True))
        return {
            "type": "rectanglelabels",
            "value": value | {"rectanglelabels": [side.names[s.cls]]},
            **size,
            **scored(s),
        }

    tasks = [
        {"data": {"image": f"s3://b/{i}.png"}, "annotations": [{"result": list(map(result, side.on(i)))}]}
        for i in side.sizes
    ]
    return "tasks.json", {"tasks.json": tasks, **size_table(side)}


def rows_of(side):
    rows = [(f"{s.image}.png", *side.sizes[s.image], side.names[s.cls], *s.box, s.score) for s in side.shapes]
    empty = [(f"{image}.png", *size, *[None] * 6) for image, size in side.sizes.items() if not side.on(image)]
    return [("filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax", "score"), *rows, *empty]


def spreadsheet(side):
    return "boxes.csv", {"boxes.csv": table(rows_of(side))}


def parquet(side):
    header, *rows = rows_of(side)
    pq.write_table(pa.table(dict(zip(header, zip(*rows, strict=True), strict=True))), file := io.BytesIO())
    return "boxes.parquet", {"boxes.parquet": file.getvalue()}


def createml(side):
    def annotation(s):
        coordinates = dict(zip(("x", "y", "width", "height"), s.centred, strict=True))
        return {"label": side.names[s.cls], "coordinates": coordinates, **scored(s, "confidence")}

    records = [{"image": f"{image}.png", "annotations": list(map(annotation, side.on(image)))} for image in side.sizes]
    return "createml.json", {"createml.json": records, **size_table(side)}


def darknet(side):
    def found(s):
        box = dict(zip(("center_x", "center_y", "width", "height"), side.fractions(s.image, s.centred), strict=True))
        return {"class_id": s.cls, "name": side.names[s.cls], "relative_coordinates": box, "confidence": s.score}

    frames = [
        {"frame_id": at + 1, "filename": f"data/test/{image}.png", "objects": list(map(found, side.on(image)))}
        for at, image in enumerate(side.sizes)
    ]
    return "result.json", {"result.json": frames}


def sagemaker(side):
    def record(image, width, height):
        boxes = [
            {"class_id": s.cls, **dict(zip(("left", "top", "width", "height"), s.xywh, strict=True))}
            for s in side.on(image)
        ]
        names = {str(s.cls): side.names[s.cls] for s in side.on(image)}
        return {
            "source-ref": f"s3://bucket/{image}.png",
            "job": {"image_size": [{"width": width, "height": height, "depth": 3}], "annotations": boxes},
            "job-metadata": {"class-map": names, "objects": [{"confidence": s.score or 0.09} for s in side.on(image)]},
        }

    return "output.manifest", {
        "output.manifest": json_lines(record(image, *size) for image, size in side.sizes.items())
    }


def bdd100k(side):
    def label(s):
        return {
            "category": side.names[s.cls],
            "box2d": dict(zip(("x1", "y1", "x2", "y2"), s.box, strict=True)),
            **scored(s),
        }

    lane = {"category": "lane", "poly2d": [{"vertices": [[0, 0], [9, 9]]}]}
    frames = [{"name": f"{image}.png", "labels": [lane, *map(label, side.on(image))]} for image in side.sizes]
    return "det_val.json", {"det_val.json": frames, **size_table(side)}


def columns_of(side, image):
    return {"bbox": [s.xywh for s in side.on(image)], "category": [s.cls for s in side.on(image)]}


def huggingface_folder(side):
    records = [{"file_name": f"{image}.png", "objects": columns_of(side, image)} for image in side.sizes]
    pictures = {f"set/validation/{image}.png": picture(size) for image, size in side.sizes.items()}
    files = {"set/validation/metadata.jsonl": json_lines(records), "set/train/metadata.jsonl": json_lines(records[:1])}
    return "set", {**files, **pictures, "set/classes.txt": "\n".join(side.names)}


def huggingface_parquet(side):
    features = {"objects": {"feature": {"category": {"names": side.names, "_type": "ClassLabel"}}}}
    files = {}
    for part in (0, 1):
        records = [
            {
                "image": {"bytes": b"", "path": f"{image}.png"},
                "width": w,
                "height": h,
                "objects": columns_of(side, image),
            }
            for image, (w, h) in list(side.sizes.items())[part::2]
        ]
        stored = pa.Table.from_pylist(records, metadata={"huggingface": json.dumps({"info": {"features": features}})})
        pq.write_table(stored, file := io.BytesIO())
        files[f"data/validation-0000{part}-of-00002.parquet"] = files[f"data/train-0000{part}-of-00002.parquet"] = (
            file.getvalue()
        )
    return "data", files


def torchvision(side):
    def output(image):
        own = side.on(image)
        return {
            "boxes": [s.box for s in own],
            "labels": [side.names[s.cls] for s in own],
            "scores": [s.score for s in own],
        }

    return "outputs.json", {"outputs.json": {f"{image}.png": output(image) for image in side.sizes}}


def ultralytics_to_json(side):
    def found(s):
        box = dict(zip(("x1", "y1", "x2", "y2"), s.box, strict=True))
        return {"name": side.names[s.cls], "class": s.cls, "confidence": s.score, "box": box}

    return "json", {f"json/{image}.json": list(map(found, side.on(image))) for image in side.sizes}


def roboflow_api(side):
    def found(s):
        return dict(zip(("x", "y", "width", "height"), s.centred, strict=True)) | {
            "confidence": s.score,
            "class": side.names[s.cls],
        }

    return "json", {
        f"json/{image}.json": {
            "time": 0.1,
            "image": {"width": w, "height": h},
            "predictions": list(map(found, side.on(image))),
        }
        for image, (w, h) in side.sizes.items()
    }


OF_BOTH_SIDES = [
    coco,
    voc,
    text,
    dota,
    kitti,
    cvat,
    labelme,
    labelstudio,
    spreadsheet,
    parquet,
    createml,
    sagemaker,
    bdd100k,
]
TRUTHS = [*OF_BOTH_SIDES, yolo_data_set, ndjson, huggingface_folder, huggingface_parquet]
RESULTS = [*OF_BOTH_SIDES, coco_results, yolo_run, voc_results, darknet, torchvision, ultralytics_to_json, roboflow_api]
