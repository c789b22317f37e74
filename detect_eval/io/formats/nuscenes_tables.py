"""nuScenes' ground truth, from the data set's own JSON tables, which refer to each other by tokens.

Shapes: I samples, N annotations.
"""

import os
import re
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
from msgspec.structs import astuple

from detect_eval.arrays import Bools, Floats, Ints
from detect_eval.data import RACKS_FIELD, SCENE_FIELD, SENSOR_FIELD, Classes, Images
from detect_eval.errors import InputError, counted, quoted, record_fault
from detect_eval.io.coco.packing import PackedRows
from detect_eval.io.coco.unpacking import view_of_rows
from detect_eval.io.documents import json_value
from detect_eval.io.files import Files
from detect_eval.io.records import Labels, Records, no_boxes, state_codes

ANNOTATIONS = "sample_annotation.json"
CUBOID_FORMAT = "wlh"
CLASS_OF_CATEGORY = {
    **{f"vehicle.{name}": name for name in ("car", "truck", "trailer", "motorcycle", "bicycle")},
    **{f"vehicle.bus.{kind}": "bus" for kind in ("bendy", "rigid")},
    "vehicle.construction": "construction_vehicle",
    **{
        f"human.pedestrian.{kind}": "pedestrian" for kind in ("adult", "child", "construction_worker", "police_officer")
    },
    "movable_object.trafficcone": "traffic_cone",
    "movable_object.barrier": "barrier",
}
_PLACE = re.compile(r" - at `\$\[(\d+)\]\.?([^`]*)`")
_RACK = "static_object.bicycle_rack"
_SENSOR = "LIDAR_TOP"  # whose pose the ranges are measured from
_LONGEST_GAP = 1.5  # seconds to each neighbour; over more, a track tells nothing of the velocity


class Two(msgspec.Struct, array_like=True, forbid_unknown_fields=True, gc=False):
    """A list of just so many numbers. Millions of tuples would keep the garbage collector busy."""

    first: float
    second: float


class Three(Two, gc=False):
    third: float


class Four(Three, gc=False):
    fourth: float


class _Row(msgspec.Struct, gc=False):
    token: str


class _Named(_Row, gc=False):
    name: str


class _Sensor(_Row, gc=False):
    channel: str


class _Calibration(_Row, gc=False):
    sensor_token: str


class _Pose(_Row, gc=False):
    translation: Three


class _Sample(_Row, gc=False):
    timestamp: float  # in microseconds
    scene_token: str


class _Recording(msgspec.Struct, gc=False):
    sample_token: str
    ego_pose_token: str
    calibrated_sensor_token: str
    is_key_frame: bool


class _Instance(_Row, gc=False):
    category_token: str


class _Annotation(_Row, gc=False):
    sample_token: str
    instance_token: str
    attribute_tokens: tuple[str, ...]
    translation: Three
    size: Three
    rotation: Four
    prev: str
    next: str
    num_lidar_pts: int
    num_radar_pts: int


Row = TypeVar("Row")


def table_folders(files: Files, folder: str) -> list[str]:
    """The folder if it holds the tables, or else those within it that do, such as v1.0-trainval."""
    listing = files.listing(folder)
    if ANNOTATIONS in listing.files:
        return [folder]
    versions = [os.path.join(folder, name) for name in listing.folders if name.startswith("v") and "test" not in name]
    return [path for path in versions if files.is_file(os.path.join(path, ANNOTATIONS))]


def schema_fault(error: Exception, where: str, noun: str, fix: str) -> InputError:
    """From msgspec's complaint about an item of a list."""
    cause = str(error)
    if place := _PLACE.search(cause):
        where += f", {noun} {int(place[1]) + 1}" + (f", {place[2]}" if place[2] else "")
        cause = cause[: place.start()]
    return record_fault(where, cause, 1, fix)


def numbers_of(rows: Sequence[Any], field: str, width: int) -> Floats:
    """(N, width) from a field that is a list of so many floats in every row."""
    if not rows:
        return np.zeros((0, width))
    packed = PackedRows(width, msgspec.msgpack.encode(list(map(attrgetter(field), rows))))
    return view_of_rows(packed, len(rows)).astype(np.float64)


def cuboids_of(rows: Sequence[Any], refuse: Callable[[Bools, str, str], None]) -> Floats:
    """(N, 7) in ``CUBOID_FORMAT``, from rows with a translation, a size and a rotation."""
    from detect_eval.geometry.cuboids import headings_of

    size, rotation = numbers_of(rows, "size", 3), numbers_of(rows, "rotation", 4)
    if not size.all():
        refuse(np.asarray((size == 0).any(1)), "a size is 0", "Give the width, length and height, each above 0.")
    is_zero = np.einsum("ij,ij->i", rotation, rotation) == 0
    refuse(is_zero, "the rotation is a zero quaternion", "For no rotation, give [1, 0, 0, 0].")
    with np.errstate(invalid="ignore", over="ignore"):  # what is not finite is refused with the other columns
        return np.column_stack((numbers_of(rows, "translation", 3), size, headings_of(rotation)))


class _Table(Generic[Row]):
    def __init__(self, files: Files, folder: str, name: str, row_type: type[Row]) -> None:
        source = files.open(os.path.join(folder, f"{name}.json"))
        self.path = source.name
        kind = list[row_type]  # type: ignore[valid-type]
        try:
            self.rows: list[Row] = msgspec.json.decode(source.read(), type=kind)
        except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):  # it may be Python's JSON, which has NaN
            try:
                self.rows = msgspec.convert(json_value(source), kind)
            except msgspec.ValidationError as error:
                raise schema_fault(error, self.path, "record", "Use the data set's own tables.") from None

    def column(self, field: str) -> list[Any]:
        return list(map(attrgetter(field), self.rows))

    def where(self, row: int) -> str:
        token = getattr(self.rows[row], "token", None)
        return f"{self.path}, record {row + 1}" + (f" (token {quoted(token)})" if token else "")

    def refuse(self, bad: Bools, cause: str, fix: str) -> None:
        if bad.any():
            raise record_fault(self.where(int(bad.argmax())), cause, int(bad.sum()), fix)

    def rows_in(self, other: "_Table[Any]", field: str, tokens: list[str] | None = None) -> Ints:
        """The row of ``other`` that a field names. Where ``tokens`` stand for the field, an empty one gives -1."""
        index = {row.token: place for place, row in enumerate(other.rows)} | ({} if tokens is None else {"": -1})
        places = np.array([index.get(token, -2) for token in tokens or self.column(field)], np.int32)
        self.refuse(places == -2, f"its {field} is not in {other.path}", "Use tables of one version of the data set.")
        return places


def read_tables(files: Files, folder: str, name: str) -> Records:
    def table(name: str, row_type: type[Row]) -> _Table[Row]:
        return _Table(files, folder, name, row_type)

    samples, scenes = table("sample", _Sample), table("scene", _Named)
    fields: dict[str, list[Any]] = {
        SCENE_FIELD: [scenes.rows[at].name for at in samples.rows_in(scenes, "scene_token").tolist()],
        "scene_token": samples.column("scene_token"),
        SENSOR_FIELD: _sensor_positions(samples, table),
    }
    labels, instances = table("sample_annotation", _Annotation), table("instance", _Instance)
    categories, sample = table("category", _Named), labels.rows_in(samples, "sample_token")
    category = instances.rows_in(categories, "category_token").take(labels.rows_in(instances, "instance_token"))
    category_names = categories.column("name")
    is_rack = np.array([own == _RACK for own in category_names], np.bool_).take(category)
    fields[RACKS_FIELD] = _racks(labels, sample, is_rack, len(samples.rows))

    classes = Labels.of(CLASS_OF_CATEGORY.get(own, "") for own in category_names)
    classes = classes._replace(codes=classes.codes.take(category))
    is_scored, tokens, cuboid = ~classes.is_blank(), samples.column("token"), cuboids_of(labels.rows, labels.refuse)
    names = list(dict.fromkeys(CLASS_OF_CATEGORY.values()))
    label_tokens, path = labels.column("token"), labels.path
    records = Records(
        source=name,
        image=Labels(tokens, sample),
        category=classes,
        box=no_boxes(len(cuboid)),
        ids=np.array(label_tokens, object),
        cuboid=cuboid,
        cuboid_format=CUBOID_FORMAT,
        velocity=_velocities(labels, cuboid[:, :2], np.array(samples.column("timestamp")).take(sample)),
        state=_states(labels, table("attribute", _Named), is_scored),
        sensor_points=np.add(labels.column("num_lidar_pts"), labels.column("num_radar_pts"), dtype=np.float64),
        images=Images(tokens, [""] * len(tokens), np.full((len(tokens), 2), np.nan), fields),
        classes=Classes(names, names),
        benchmark="nuscenes",
        locate=lambda row: f"{path}, record {row + 1} (token {quoted(label_tokens[row])})",
    ).take(np.flatnonzero(is_scored))
    if others := len(cuboid) - len(records):
        records.note(f"left out {counted(others, 'annotation')} of categories that the benchmark does not score")
    return records


def _sensor_positions(samples: _Table[_Sample], table: Callable[[str, Any], _Table[Any]]) -> list[tuple[float, float]]:
    """(I,) x and y of the vehicle when the top lidar took each sample."""
    sensors = {row.token for row in table("sensor", _Sensor).rows if row.channel == _SENSOR}
    calibrations = {row.token for row in table("calibrated_sensor", _Calibration).rows if row.sensor_token in sensors}
    pose_of_sample = {
        row.sample_token: row.ego_pose_token
        for row in table("sample_data", _Recording).rows
        if row.is_key_frame and row.calibrated_sensor_token in calibrations
    }
    needed = set(pose_of_sample.values())
    poses = {row.token: astuple(row.translation)[:2] for row in table("ego_pose", _Pose).rows if row.token in needed}
    positions = [poses.get(pose_of_sample.get(row.token, ""), (np.nan, np.nan)) for row in samples.rows]
    cause = f"the sample has no key frame of {_SENSOR} in sample_data.json with a position in ego_pose.json"
    is_unplaced = ~np.isfinite(np.reshape(positions, (-1, 2))).all(1)
    samples.refuse(np.asarray(is_unplaced), cause, "The benchmark's ranges are measured from that. Add it.")
    return positions


def _racks(labels: _Table[_Annotation], sample: Ints, is_rack: Bools, sample_count: int) -> list[Any]:
    racks: list[Any] = [None] * sample_count
    for row in np.flatnonzero(is_rack).tolist():
        rack = labels.rows[row]
        width, length, height = astuple(rack.size)
        numbers = [*astuple(rack.translation), length, width, height, *astuple(rack.rotation)]
        racks[sample[row]] = [*(racks[sample[row]] or ()), numbers]
    return racks


def _velocities(labels: _Table[_Annotation], position: Floats, timestamp: Floats) -> Floats:
    """(N, 2) from the object's previous annotation to its next; it stands in itself for one that is missing."""
    own = np.arange(len(position))
    before, after = (labels.rows_in(labels, field, labels.column(field)) for field in ("prev", "next"))
    neighbours = (before >= 0).astype(np.int8) + (after >= 0)
    before, after = np.where(before < 0, own, before), np.where(after < 0, own, after)
    seconds = 1e-6 * timestamp  # before subtracting, as in the devkit: that rounds to a quarter of a microsecond
    gap = seconds.take(after) - seconds.take(before)
    gap[(gap == 0) | (gap > _LONGEST_GAP * neighbours)] = np.nan
    velocity: Floats = (position.take(after, 0) - position.take(before, 0)) / gap[:, None]
    return velocity


def _states(labels: _Table[_Annotation], attributes: _Table[_Named], is_scored: Bools) -> Floats:
    tokens = labels.column("attribute_tokens")
    has_several = np.fromiter(map(len, tokens), np.int64, len(tokens)) > 1
    labels.refuse(has_several & is_scored, "it has several attributes", "The benchmark allows one. Keep that.")
    place = labels.rows_in(attributes, "attribute_tokens", [own[0] if own else "" for own in tokens])
    return state_codes(Labels([*attributes.column("name"), ""], place))
