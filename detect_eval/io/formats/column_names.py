"""The usual names of a table's columns. They are compared without regard to letter case and separators."""

import re
from collections.abc import Iterable
from functools import cache

from detect_eval.io.tabular.table import name_key
from detect_eval.options import BoxFormat

IMAGE_IDS = ("image_id", "img_id", "patient_id", "sample_token")
IMAGE_NAMES = (
    *("file_name", "image_name", "img_name", "image_file", "image_filename", "image_path", "img_path", "file_path"),
    *("image", "img", "file", "path", "picture", "photo", "image.path"),
)
FRAMES = ("frame", "frame_id", "frame_number", "frame_num", "frame_no", "frame_index", "frame_idx", "video_frame")
MAYBE_VIDEOS = ("clip", "sequence", "seq")  # numbers under these names are as often flags or counters
CAMERAS = ("camera", "camera_id")
VIDEOS = ("video", "video_id", "video_name", "clip_id", "sequence_id", *CAMERAS, *MAYBE_VIDEOS)
WIDTHS = ("image_width", "img_width", "image_w", "img_w", "width")
HEIGHTS = ("image_height", "img_height", "image_h", "img_h", "height")
SPLITS = ("split", "subset")
MODELS = ("model", "model_name", "model_version", "detector")
RUNS = (
    *("epoch", "step", "global_step", "iteration", "iter", "checkpoint", "ckpt", "weights", "run", "run_id"),
    *("run_name", "experiment", "exp", "trial", "seed", "fold", "version", "method", "algorithm", "model_id", "source"),
)
TILE_ORIGINS = (
    *((f"{tile}_x", f"{tile}_y") for tile in ("tile", "offset", "crop", "patch", "slice", "window", "shift", "origin")),
    *((f"x_{offset}", f"y_{offset}") for offset in ("offset", "off", "shift")),
    *((f"{tile}_left", f"{tile}_top") for tile in ("tile", "crop", "patch")),
    *((f"tile_x{start}", f"tile_y{start}") for start in ("0", "min")),
    ("col_off", "row_off"),
)

CLASS_IDS = ("category_id", "class_id", "label_id", "cls_id", "class_index", "class_idx", "category_ids", "class_ids")
CLASS_NAMES = ("class_name", "category_name", "label_name", "class_names")
CLASSES = ("class", "category", "label", "cls", "labels", "classes", "categories")
_CLASS_WORDS = ("class", "label", "category", "class_name", "label_name", "class_id", "category_id")
PREDICTED_CLASSES = tuple(f"{side}_{word}" for word in _CLASS_WORDS for side in ("pred", "predicted"))
TRUE_CLASSES = tuple(f"{side}_{word}" for word in _CLASS_WORDS for side in ("true", "gt"))
SCORES = ("score", "confidence", "conf", "probability", "prob", "scores", "confidence_score", "detection_score")
ANSWERS = (
    *("answer", "response", "output", "text", "model_answer", "model_response", "model_output", "raw_answer"),
    *("raw_response", "raw_output", "output_text", "generated_text", "completion"),
)
FLAGS = {
    "crowd": ("iscrowd", "crowd"),
    "difficult": ("difficult", "is_difficult"),
    "ignore": ("ignore",),
    "group_of": ("group_of", "is_group_of"),
}

_SIZES = (("w", "h"), ("width", "height"))
_CENTRES = (
    *(("cx", "cy"), ("xc", "yc"), ("x_center", "y_center"), ("x_centre", "y_centre")),
    *(("center_x", "center_y"), ("centre_x", "centre_y")),
)
_ORIGINS = (("xmin", "ymin"), ("left", "top"), ("x0", "y0"), ("x1", "y1"), ("x", "y"))
_CORNERS = (
    ("xmin", "ymin", "xmax", "ymax"),
    ("min_x", "min_y", "max_x", "max_y"),
    ("x0", "y0", "x1", "y1"),
    ("x1", "y1", "x2", "y2"),
    ("left", "top", "right", "bottom"),
    ("xtl", "ytl", "xbr", "ybr"),
)
BOX_LAYOUTS: list[tuple[tuple[str, ...], BoxFormat]] = [
    *((names, "xyxy") for names in _CORNERS),
    *((centre + size, "cxcywh") for size in _SIZES for centre in _CENTRES),
    *((origin + size, "xywh") for size in _SIZES for origin in _ORIGINS),
]
# A box may be an object with such fields, which then go by names such as "box.x1".
BOX_OBJECTS = ("bbox", "box", "box2d", "bndbox", "bounding_box", "coordinates", "relative_coordinates")
BOX_PREFIXES = (*BOX_OBJECTS, "bb", "")
BOX_LISTS: dict[str, BoxFormat | None] = {"bbox": "xywh", "xywh": "xywh", "xyxy": "xyxy", "box2d": "xyxy"}
BOX_LISTS |= dict.fromkeys(("box", "boxes", "bboxes"))
QUADRILATERAL = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")
POLYGONS = (
    "wkt",
    "polygon",
    "polygons",
    "geometry",
    "geom",
    "polygon_wkt",
    "polygon_wkt_pix",
    "polygon_wkt_geo",
    "multipolygon_wkt",
)
ANGLES = ("angle", "rotation", "theta")

CUBOID_LISTS = ("box3d", "boxes_3d", "bbox_3d", "cuboid")  # seven numbers, or nine with a velocity
CUBOID_POSITIONS = tuple(
    tuple(pattern.format(axis) for axis in "xyz")
    for pattern in ("c{}", "center_{}", "centre_{}", "{}_center", "t{}", "t{}_m", "translation_{}", "loc_{}", "{}")
)
CUBOID_SIZES = (
    *(("length", "width", "height"), ("l", "w", "h"), ("dx", "dy", "dz"), ("length_m", "width_m", "height_m")),
    *(("size_x", "size_y", "size_z"), ("x_size", "y_size", "z_size")),
)
HEADINGS = ("heading", "yaw", "rotation_y", "rot_y", "ry", "rotation_z", "rot_z", "rz", *ANGLES)
QUATERNION = ("qw", "qx", "qy", "qz")
VELOCITIES = (("vx", "vy"), ("velocity_x", "velocity_y"))
SENSOR_POINTS = ("sensor_points", "num_points", "num_pts", "num_lidar_pts", "num_interior_pts")

_BOX_FIELDS = {name for names, _ in BOX_LAYOUTS for name in names}
_BOX_COLUMNS = {
    *BOX_LISTS,
    *BOX_OBJECTS,
    *(prefix + name for prefix in ("bbox", "box", "bb", "") for name in _BOX_FIELDS),
}
_SHAPE_COLUMNS = (*_BOX_COLUMNS - {"width", "height", "w", "h"}, *POLYGONS, "poly", "rbox", "segmentation", "keypoints")
_SHAPE_COLUMNS += (*CUBOID_LISTS, *(position[2] for position in CUBOID_POSITIONS[1:-1]))
KNOWN_COLUMNS = (
    *(*IMAGE_IDS, *IMAGE_NAMES, *FRAMES, *CLASS_IDS, *CLASS_NAMES, *CLASSES, *SCORES, *_BOX_COLUMNS, *QUADRILATERAL),
    *(*PREDICTED_CLASSES, *TRUE_CLASSES, *POLYGONS, *ANSWERS, "PredictionString", *CUBOID_LISTS),
)


def any_of(names: Iterable[str], *aliases: tuple[str, ...]) -> bool:
    """Whether any of the names is one of the aliases."""
    return not _keys(aliases).isdisjoint(map(name_key, names))


@cache
def _keys(aliases: tuple[tuple[str, ...], ...]) -> frozenset[str]:
    return frozenset(name_key(alias) for group in aliases for alias in group)


def has_box(names: Iterable[str]) -> bool:
    return any_of(names, _SHAPE_COLUMNS)


def is_header(line: str) -> bool:
    """Whether a line of text names several of the usual columns."""
    return len(_keys((KNOWN_COLUMNS,)).intersection(map(name_key, re.split(r"[\s,;|\"]+", line)))) >= 3
