"""One small scene, written in every format. Sizes are powers of two, so that fractions of them are exact."""

import json
from pathlib import Path

import detect_eval

SIZES = {"a1": (512, 256), "b2": (256, 128), "empty3": (128, 128)}
NAMES = ["cat", "traffic light", "zebra"]
# image, class, x1, y1, x2, y2
OBJECTS = [
    ("a1", 0, 16, 24, 116, 84),
    ("a1", 1, 300, 100, 340, 220),
    ("a1", 0, 200, 130, 280, 200),
    ("b2", 1, 40, 8, 72, 100),
    ("b2", 0, 130, 60, 250, 120),
]
DETECTIONS = [
    (0.95, "a1", 0, 18, 25, 118, 85),
    (0.75, "a1", 1, 304, 110, 342, 220),
    (0.55, "a1", 0, 400, 10, 470, 60),
    (0.125, "a1", 0, 209, 130, 280, 193),
    (0.85, "b2", 0, 133, 60, 250, 115),
    (0.015, "b2", 1, 41, 8, 72, 97),
    (0.65, "empty3", 1, 10, 10, 50, 90),
]


def write(folder, files):
    """Write {path: text, bytes or JSON value} under a folder, and return the folder."""
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(folder)


def rows(items, separator=" "):
    return "".join(separator.join(map(str, row)) + "\n" for row in items)


def xywh(box):
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]


def fractions(image, box):
    return [number / SIZES[image][at % 2] for at, number in enumerate(box)]


def centred(image, box):
    return fractions(image, [(box[0] + box[2]) / 2, (box[1] + box[3]) / 2, *xywh(box)[2:]])


def corners(box):
    return [box[at] for at in (0, 1, 2, 1, 2, 3, 0, 3)]


def objects_of(image):
    return [(cls, box) for name, cls, *box in OBJECTS if name == image]


def detections_of(image):
    return [(score, cls, box) for score, name, cls, *box in DETECTIONS if name == image]


def text_files(row_of, items_of):
    return {f"{image}.txt": rows(row_of(image, *item) for item in items_of(image)) for image in SIZES}


def inside(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def coco():
    ids = {image: number for number, image in enumerate(SIZES, 1)}
    return {
        "images": [
            {"id": ids[name], "file_name": f"{name}.jpg", "width": w, "height": h} for name, (w, h) in SIZES.items()
        ],
        "annotations": [{"image_id": ids[name], "category_id": cls, "bbox": xywh(box)} for name, cls, *box in OBJECTS],
        "categories": [{"id": id, "name": name} for id, name in enumerate(NAMES)],
    }


def results():
    return [
        {"image_id": f"{image}.jpg", "category_id": NAMES[cls], "bbox": xywh(box), "score": score}
        for score, image, cls, *box in DETECTIONS
    ]


def voc_xml(image, objects, head=""):
    tags = ("xmin", "ymin", "xmax", "ymax")
    body = "".join(
        f"<object><name>{NAMES[cls]}</name><difficult>0</difficult><bndbox>"
        + "".join(f"<{tag}>{number}</{tag}>" for tag, number in zip(tags, box, strict=True))
        + "</bndbox></object>\n"
        for cls, box in objects
    )
    size = "<size><width>{}</width><height>{}</height></size>".format(*SIZES[image])
    return f"<annotation>{head}\n<filename>{image}.jpg</filename>{size}\n{body}</annotation>\n"


def cvat():
    labels = "".join(f"<label><name>{name}</name></label>" for name in NAMES)
    images = "".join(
        f'<image id="{number}" name="{image}.jpg" width="{width}" height="{height}">\n'
        + "".join(
            '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>\n'.format(NAMES[c], *b) for c, b in objects_of(image)
        )
        + "</image>\n"
        for number, (image, (width, height)) in enumerate(SIZES.items())
    )
    return f"<annotations><meta><task><labels>{labels}</labels></task></meta>\n{images}</annotations>\n"


def labelme(image):
    shapes = [{"label": NAMES[c], "points": [b[2:], b[:2]], "shape_type": "rectangle"} for c, b in objects_of(image)]
    width, height = SIZES[image]
    return {"shapes": shapes, "imagePath": f"..\\pictures\\{image}.jpg", "imageWidth": width, "imageHeight": height}


def labelstudio():
    def result(image, cls, box, **more):
        value = dict(zip(("x", "y", "width", "height"), (100 * n for n in fractions(image, xywh(box))), strict=True))
        size = dict(zip(("original_width", "original_height"), SIZES[image], strict=True))
        return {"type": "rectanglelabels", "value": {**value, "rectanglelabels": [NAMES[cls]]}, **size, **more}

    return [
        {
            "data": {"image": f"/data/upload/3/0a1b2c3d-{image}.jpg"},
            "annotations": [{"result": [result(image, *item) for item in objects_of(image)]}],
            "predictions": [{"result": [result(image, c, box, score=score) for score, c, box in detections_of(image)]}],
        }
        for image in SIZES
    ]


def x_first(image, box):
    return [fractions(image, box)[at] for at in (0, 2, 1, 3)]


SIZE_TABLE = {
    "image_sizes.csv": rows([("file_name", "width", "height"), *((f"{n}.jpg", *s) for n, s in SIZES.items())], ",")
}
YOLO_LABELS = text_files(lambda image, cls, box: (cls, *centred(image, box)), objects_of)
DATA_YAML = "path: .\nval: images/val\nnames:\n" + "".join(f"  {id}: {name}\n" for id, name in enumerate(NAMES))

# Each layout is the path to give, and its files.
TRUTHS = {
    "coco": ("gt.json", {"gt.json": coco()}),
    "yolo": ("data.yaml", {"data.yaml": DATA_YAML, **inside("labels/val", YOLO_LABELS), **SIZE_TABLE}),
    "voc": ("xml", {f"xml/{image}.xml": voc_xml(image, objects_of(image)) for image in SIZES}),
    "text": ("gt", {**inside("gt", text_files(lambda _, c, box: (NAMES[c], *box), objects_of)), **SIZE_TABLE}),
    "dota": (
        "gt",
        {**inside("gt", text_files(lambda _, c, box: (*corners(box), NAMES[c], 0), objects_of)), **SIZE_TABLE},
    ),
    "cvat": ("cvat.xml", {"cvat.xml": cvat()}),
    "labelme": ("json", {f"json/{image}.json": labelme(image) for image in SIZES}),
    "labelstudio": ("tasks.json", {"tasks.json": labelstudio()}),
    "openimages": (
        "boxes.csv",
        {
            "boxes.csv": "ImageID,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\n"
            + rows(((image, NAMES[cls], 1, *x_first(image, box), 0) for image, cls, *box in OBJECTS), ","),
            "imagelabels.csv": "ImageID,LabelName,Confidence\na1,cat,1\nempty3,traffic light,0\n",
            **SIZE_TABLE,
        },
    ),
    "table": (
        "gt.csv",
        {
            "gt.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\n"
            + rows(((f"{image}.jpg", *SIZES[image], NAMES[cls], *box) for image, cls, *box in OBJECTS), ",")
            + "empty3.jpg,128,128,,,,,\n"
        },
    ),
}


def class_files(name_of, numbers_of):
    return {
        name_of(NAMES[cls]): rows((image, score, *numbers_of(box)) for score, image, c, *box in DETECTIONS if c == cls)
        for cls in (0, 1)
    }


RESULTS = {
    "coco": ("dt.json", {"dt.json": results()}),
    "yolo": (
        "labels",
        {
            **inside(
                "labels", text_files(lambda image, score, c, box: (c, *centred(image, box), score), detections_of)
            ),
            "classes.txt": "\n".join(NAMES),
        },
    ),
    "text": ("dt", inside("dt", text_files(lambda _, score, c, box: (NAMES[c], score, *box), detections_of))),
    "voc-results": ("dt", class_files("dt/comp4_det_test_{}.txt".format, list)),
    "dota": ("dt", class_files("dt/Task1_{}.txt".format, corners)),
    "labelstudio": TRUTHS["labelstudio"],
    "openimages": (
        "dt.csv",
        {
            "dt.csv": "ImageID,LabelName,Score,XMin,XMax,YMin,YMax\n"
            + rows(((image, NAMES[cls], score, *x_first(image, box)) for score, image, cls, *box in DETECTIONS), ",")
        },
    ),
    "table": (
        "dt.csv",
        {
            "dt.csv": "image,label,confidence,x,y,w,h\n"
            + rows(((image, NAMES[cls], score, *xywh(box)) for score, image, cls, *box in DETECTIONS), ",")
        },
    ),
}


def place(folder, layout):
    """Write a layout, deep enough that no other layout's files lie beside it, and return the path to give."""
    path, files = layout
    return write(Path(folder, "up", "up", "up"), files) / path


def metrics(truth, found, **options):
    return detect_eval.evaluate(truth, found, **{"protocol": "coco", "iou_type": "bbox", **options}).metrics


def labels_of(column):
    return [column.values[code] for code in column.codes]
