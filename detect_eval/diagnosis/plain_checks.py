"""Disagreements in units and classes that are plain to see, without trying another reading."""

from dataclasses import replace

import numpy as np

from detect_eval.data import Detections, GroundTruth
from detect_eval.errors import InputError, listed
from detect_eval.io.join.classes import class_names
from detect_eval.io.join.images import as_number
from detect_eval.io.join.shapes import looks_like_fractions
from detect_eval.io.records import Records


def require_the_same_units(truth: GroundTruth, found: Detections) -> None:
    """Fractions against pixels is plain to see, even without image sizes or a model good enough to try it out."""
    for (name, box), other in zip(
        ((found.source, found.box), (truth.source, truth.objects.box)), (truth.objects.box, found.box), strict=True
    ):
        if len(box) >= 5 and looks_like_fractions(box) and np.median(other[:, 0] + other[:, 2]) > 8:
            side = "dt" if box is found.box else "gt"
            raise InputError(
                f"{name}: the coordinates look normalised to the image size, while the other file is in pixels.\n"
                f"State --{side}-scale normalised, with --images DIR or --image-sizes FILE if the ground truth has "
                f"no image sizes; or state --{side}-scale pixels to score the files as they were read."
            )


def require_a_shared_class(records: Records, truth: GroundTruth, found: Detections) -> None:
    names = class_names(records)
    numbers_for_names = isinstance(as_number(names[0]), int) != isinstance(truth.classes.ids[0], int)
    if found.cls.max() < 0 and (len(found) >= 10 or numbers_for_names):
        raise InputError(
            f"{found.source}: none of its categories ({listed(names)}) is a class of {truth.source} "
            f"({listed(truth.classes.names)}).\nGive the class names behind the numbers with --dt-names or "
            "--gt-names, or map one to the other with --class-map."
        )


def with_unknown_classes_named(records: Records, found: Detections) -> Detections:
    if found.cls.min() >= 0:
        return found
    codes, names = records.category.codes[found.cls < 0], class_names(records)
    warning = (
        f"{found.source}: {len(codes):,} of the detections have a category that the ground truth does not list "
        f"({listed((names[code] for code in np.unique(codes)), 8)}), and are not scored. "
        "If these are other names or ids for its classes, use --class-map."
    )
    return replace(found, warnings=(*found.warnings, warning))
