"""What is browsed: one ground truth as it was loaded, any number of scored runs, the audit and the pictures."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, get_args

import numpy as np

from detect_eval.analysis.arguments import comparable
from detect_eval.analysis.audit import Audit, audit_splits
from detect_eval.analysis.audit.splits import split_of
from detect_eval.analysis.image_fields import ImageFields
from detect_eval.arrays import Bools, Ints
from detect_eval.browse.outcomes import Outcomes, RowsByImage
from detect_eval.browse.suspicions import Suspicions
from detect_eval.data import Classes, GroundTruth, Label, ShapeColumn
from detect_eval.errors import Notice, Option, UsageError
from detect_eval.evaluation import evaluate_each
from detect_eval.geometry import MODULES, USUAL, IouType, geometry_named
from detect_eval.geometry.entry import Geometry
from detect_eval.input_options import InputOptions
from detect_eval.io.faulty_truth import FaultyTruth, faulty_truth
from detect_eval.io.pictures import PictureFolder
from detect_eval.io.reading import read_records
from detect_eval.io.run_files import short_names
from detect_eval.loading import Data, load_inputs
from detect_eval.options import ScoreThreshold
from detect_eval.report.ground_plan import Backdrops, GroundPlan
from detect_eval.results import Result
from detect_eval.scoring import ProtocolLike, Request, choose, split_options

_MOST_FIELD_VALUES = 1000
_NO_PICTURES = Notice("There are no pictures to draw the shapes on. Give them with ", Option("image_dir"), ".")


class Field(NamedTuple):
    """A field of the images, such as their camera."""

    values: list[str]
    of_image: Ints  # (I,) indexes ``values``


@dataclass(frozen=True, eq=False, kw_only=True)
class Dataset:
    truth: GroundTruth  # as ``convert`` reads it, since decisions name its rows
    models: Sequence[Outcomes]
    geometry: Geometry
    audit: Audit
    pictures: Backdrops | None
    chosen_images: Bools | None
    chosen_classes: Bools | None
    image_table: Data | None = None

    @property
    def classes(self) -> Classes:
        """The ground truth's and, without scores, perhaps one more for the labels that it lacks."""
        return self.models[0].result.truth.classes if self.models else self.truth.classes

    @property
    def has_unchecked_pictures(self) -> bool:
        """Opening every picture of a large set takes longer than scoring it, so that waits until it is asked for."""
        return isinstance(self.pictures, PictureFolder) and self.audit.splits[0].pictures is None

    def with_pictures_checked(self) -> "Dataset":
        if not isinstance(self.pictures, PictureFolder) or not self.has_unchecked_pictures:
            return self
        read = FaultyTruth(self.truth, self.audit.splits[0].refused)
        return replace(self, audit=audit_splits([split_of(self.truth, read, self.pictures.name, looks_around=False)]))

    @cached_property
    def model_names(self) -> list[str]:
        return short_names([model.result.detections.source for model in self.models])

    @cached_property
    def objects_by_image(self) -> RowsByImage:
        return RowsByImage.of(self.truth.objects.image, len(self.truth.images))

    @cached_property
    def shown_objects(self) -> Bools:
        """(G,) those of the classes that were chosen."""
        cls = self.truth.objects.cls
        return np.full(len(cls), True) if self.chosen_classes is None else self.chosen_classes.take(cls)

    @cached_property
    def folded_titles(self) -> list[str]:
        return [self.truth.images.title(image).casefold() for image in range(len(self.truth.images))]

    @cached_property
    def name_order(self) -> Ints:
        return np.array(sorted(range(len(self.folded_titles)), key=self.folded_titles.__getitem__), np.intp)

    @cached_property
    def fields(self) -> dict[str, Field]:
        """Those that sort the images into groups."""
        known, fields = ImageFields(self, self.image_table), {}
        for name in known.categorical(_MOST_FIELD_VALUES):
            texts = ["(none)" if value is None else str(value) for value in known.values(name)]
            values, of_image = np.unique(texts, return_inverse=True)
            fields[name] = Field(values.tolist(), of_image)
        return fields

    def suspicions(self, model: int | None) -> Suspicions:
        """The audit's, and those that one model raises."""
        if model not in self._suspicions:
            outcomes = None if model is None else self.models[model]
            self._suspicions[model] = Suspicions.of(self.truth, self.audit, outcomes, self.chosen_classes)
        return self._suspicions[model]

    @cached_property
    def _suspicions(self) -> dict[int | None, Suspicions]:
        return {}

    @cached_property
    def warnings(self) -> list[str]:
        warnings = [warning for model in self.models for warning in model.result.warnings] or list(self.audit.warnings)
        for finding in self.audit.findings:
            if (finding.sides[0].image < 0).all():  # it is about classes, and no image can show it
                pairs = [(case.place, case.other or case.place) for case in finding.examples(5)]
                names = "; ".join(f"{one.class_name!r} and {other.class_name!r}" for one, other in pairs)
                warnings.append(f"{self.truth.source}: near-identical class names: {names}.")
        if self.pictures is None:
            return [*warnings, _NO_PICTURES]
        return [*dict.fromkeys(warnings), *self.pictures.warnings()]


def load_dataset(
    ground_truth: Data,
    runs: Sequence[Data] = (),
    protocol: ProtocolLike = None,
    iou_type: IouType | None = None,
    *,
    classes: Iterable[Label] | None = None,
    images: Iterable[Label] | None = None,
    score_threshold: ScoreThreshold = None,
    image_table: Data | None = None,
    **settings: Any,
) -> Dataset:
    """Read, score and audit. The options are those of ``evaluate``."""
    reading, rules = split_options(settings)
    results: list[Result] = []
    if runs:
        # Every row and every shape is kept: decisions name rows, and an accepted detection brings its mask.
        purpose = Request([protocol], iou_type, rules).purpose()
        purpose = replace(purpose, iou_type=None, keeps_every_geometry=True, cleans_labels=False, samples_pictures=True)
        truth, found = load_inputs(ground_truth, runs, purpose, **reading)
        scoring: dict[str, Any] = {"classes": classes, "images": images, "score_threshold": score_threshold, **rules}
        results = comparable(evaluate_each(truth, found, [protocol], iou_type, **scoring))
        read = FaultyTruth(truth, {})
    elif score_threshold is not None:
        raise UsageError(Option("score_threshold"), " needs detections.")
    else:
        read = _read_in_spite_of_faults(ground_truth, InputOptions(**reading))

    truth, folder = read.truth, reading.get("image_dir")
    chosen_classes, chosen_images = choose(truth, classes, images)
    if results:  # a protocol may leave out more
        chosen_classes, chosen_images = results[0].chosen_classes, results[0].chosen_images
    seen_folder = os.fspath(folder) if folder and truth.account.pictures else None
    split = split_of(truth.source, read, seen_folder, looks_around=False)
    folder = folder or _folder_of_seen_pictures(truth)
    geometry = results[0].protocol.geometry if results else geometry_named(iou_type or _richest_geometry(truth))
    pictures: Backdrops | None = PictureFolder(folder, truth.images) if folder else None
    if geometry.from_above:
        pictures = GroundPlan(truth, [truth.objects, *(own.detections.take(own.matches.rows) for own in results)])
    return Dataset(
        truth=truth,
        models=[Outcomes(result, truth) for result in results],
        geometry=geometry,
        audit=audit_splits([split]),
        pictures=pictures,
        chosen_images=chosen_images,
        chosen_classes=chosen_classes,
        image_table=image_table,
    )


def _read_in_spite_of_faults(source: Data, settings: InputOptions) -> FaultyTruth:
    """Without a model, the records that ``evaluate`` refuses can be looked at and mended too."""
    options = replace(settings.read_options("gt", None), keeps_faulty_records=True, samples_pictures=True)
    return faulty_truth(read_records(source, options), settings.stated("gt"))


def _richest_geometry(truth: GroundTruth) -> IouType:
    """Rotated boxes, keypoints or masks before boxes, which they would hide behind."""
    columns = [column for column in reversed(get_args(ShapeColumn)) if column in truth.account.shapes]
    columns.sort(key=lambda column: column == "cuboid")  # those belong on no picture
    return next((name for column in columns for name in MODULES if geometry_named(name).column == column), USUAL)


def _folder_of_seen_pictures(truth: GroundTruth) -> str | None:
    """Layouts such as YOLO's say where their pictures are."""
    paths = truth.account.pictures.paths if truth.account.pictures else ()
    folders = [os.path.abspath(folder) for folder in {os.path.dirname(path) for path in paths if path}]
    return common if folders and os.path.isdir(common := os.path.commonpath(folders)) else None
