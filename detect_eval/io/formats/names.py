"""The names of the readable formats. Kept apart from the readers so that --help loads none of them."""

FORMATS = (
    "coco",
    "yolo",
    "voc",
    "voc-results",
    "text",
    "dota",
    "cvat",
    "labelme",
    "labelstudio",
    "openimages",
    "table",
)
