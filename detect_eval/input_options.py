"""The options that say how to read the two sides of a run."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, get_args

from detect_eval.data import Label, Reading
from detect_eval.errors import UsageError, require_type, suggestion
from detect_eval.geometry import IouType, geometry_named
from detect_eval.geometry.boxes import BOX_FORMATS
from detect_eval.geometry.cuboid_formats import OURS
from detect_eval.geometry.frames import checked_scale
from detect_eval.geometry.rotated import ANGLES
from detect_eval.io.names import IMAGE_KEYS
from detect_eval.io.records import ReadOptions
from detect_eval.options import OdgtBox, PathLike

_OF_BOTH_SIDES = ("angle", "cuboid_format", "split", "image_dir", "encoding", "odgt_box")


@dataclass(frozen=True, kw_only=True)
class InputOptions:
    """How to read the two sides. The names are those of the command line, where ``image_dir`` is --images."""

    gt_format: str | None = None
    dt_format: str | None = None
    gt_box_format: str | None = None
    dt_box_format: str | None = None
    gt_scale: str | None = None
    dt_scale: str | None = None
    gt_names: PathLike | None = None
    dt_names: PathLike | None = None
    gt_pngs: PathLike | None = None
    dt_pngs: PathLike | None = None
    gt_angle: str | None = None
    dt_angle: str | None = None
    angle: str | None = None  # of both sides
    gt_cuboid_format: str | None = None
    dt_cuboid_format: str | None = None
    cuboid_format: str | None = None  # of both sides
    class_map: str | Mapping[Label, Label] | None = None
    image_key: str | None = None
    image_dir: PathLike | None = None
    image_sizes: PathLike | None = None
    split: str | None = None
    image_labels: PathLike | None = None
    hierarchy: PathLike | None = None
    encoding: str | None = None
    odgt_box: str | None = None
    shards: bool | None = None  # the files of detections are parts of one run, however much they overlap
    agreement: bool | None = None  # whether they are a second labelling; None: if they plainly are

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name.endswith(("names", "pngs")) or name in ("image_dir", "image_sizes", "image_labels", "hierarchy"):
                require_type(name, value, str | os.PathLike | None, "a path")
            elif name == "class_map":
                require_type(name, value, str | int | os.PathLike | Mapping | None, "a map's name, a path or a dict")
            elif name == "agreement":
                require_type(name, value, bool | None, "True or False")
            elif name != "shards":
                require_type(name, value, str | None, "text")

    def stated(self, side: str) -> Reading:
        """What is stated about the numbers of "gt" or "dt"."""
        box_format, scale = getattr(self, f"{side}_box_format"), getattr(self, f"{side}_scale")
        angle = getattr(self, f"{side}_angle") or self.angle
        for noun, value, choices in (
            ("box format", box_format, BOX_FORMATS),
            ("image key", self.image_key, IMAGE_KEYS),
            ("angle convention", angle, ANGLES),
            ("odgt box", self.odgt_box, get_args(OdgtBox)),
        ):
            if value is not None and value not in choices:
                raise UsageError(f"There is no {noun} {value!r}. {suggestion(str(value), choices)}")
        cuboid_format = getattr(self, f"{side}_cuboid_format") or self.cuboid_format
        OURS.changed(cuboid_format)  # raises for a word that is unknown
        reading = Reading(box_format, scale and checked_scale(scale), angle=angle, cuboid_format=cuboid_format)
        if side == "gt":
            return reading
        class_map = f"{self.class_map:+}" if isinstance(self.class_map, int) else self.class_map
        class_map = os.fspath(class_map) if isinstance(class_map, os.PathLike) else class_map
        return reading._replace(class_map=class_map, image_key=self.image_key)

    def read_options(self, side: str, iou_type: IouType | None) -> ReadOptions:
        paths = {name: getattr(self, f"{side}_{name}") for name in ("names", "pngs")}
        if side == "gt":
            paths |= {"images": self.image_dir, "image_sizes": self.image_sizes}
            paths |= {"image_labels": self.image_labels, "hierarchy": self.hierarchy}
        return ReadOptions(
            role="ground truth" if side == "gt" else "detections",
            format=getattr(self, f"{side}_format"),
            column=iou_type and geometry_named(iou_type).column,
            encoding=self.encoding,
            split=self.split,
            odgt_box=self.odgt_box,
            angle=self.stated(side).angle,
            cuboid_format=self.stated(side).cuboid_format,
            **{name: path and os.fspath(path) for name, path in paths.items()},
        )


INPUT_OPTIONS = tuple(option.name for option in fields(InputOptions))


def side_of(option: str) -> str | None:
    if option in _OF_BOTH_SIDES:
        return None
    return "dt" if option.startswith("dt_") or option in ("class_map", "image_key", "shards", "agreement") else "gt"


def one_side(side: str, options: Mapping[str, Any]) -> InputOptions:
    """Options of one side, where the prefix "gt_" or "dt_" may be left off."""
    own = [name for name in INPUT_OPTIONS if side_of(name) in (side, None)]
    names = {name.removeprefix(f"{side}_"): name for name in own} | {name: name for name in own}
    for name in options.keys() - names:
        raise UsageError(f"There is no option {name!r}. {suggestion(name, names)}")
    return InputOptions(**{names[name]: value for name, value in options.items()})
