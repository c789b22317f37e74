"""What a panoptic prediction must hold. It has no scores, so what is missing or unknown cannot just rank last."""

import numpy as np

from detect_eval.arrays import Bools
from detect_eval.data import Detections, GroundTruth
from detect_eval.errors import InputError, Option, counted, listed, quoted
from detect_eval.io.names import find_images
from detect_eval.io.records import Records


def require_known_classes(records: Records, found: Detections, truth: GroundTruth) -> None:
    if found.account.empty_predictions is not None and (unknown := found.cls < 0).any():
        label = quoted(records.category.values[records.category.codes[unknown.argmax()]])
        cause = f"category {label} is not among the categories of {truth.source}"
        records.refuse(
            unknown, cause, "If the model numbers its classes in another way, state ", Option("class_map"), "."
        )


def require_every_image(truth: GroundTruth, found: Detections, chosen_images: Bools | None) -> None:
    """A file that has a record for each image, even an empty one, must have one for each image that is scored."""
    if found.account.empty_predictions is None:
        return
    is_missing = np.bincount(found.image, minlength=len(truth.images)) == 0
    empty = find_images(list(found.account.empty_predictions), truth.images)
    is_missing[empty[empty >= 0]] = False
    missing = np.flatnonzero(is_missing if chosen_images is None else is_missing & chosen_images)
    if len(missing):
        ids = listed(truth.images.ids[image] for image in missing.tolist())
        raise InputError(
            f"{found.source}: has no record for {counted(len(missing), 'image')} of {truth.source} (image_id {ids}). "
            "Each needs one, even with no segments. To score only some images, choose them with ",
            Option("images"),
            ".",
            code="missing-images",
        )
