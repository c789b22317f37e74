"""What a panoptic prediction must hold. It has no scores, so a class that is unknown cannot just rank last."""

from detect_eval.data import Detections, GroundTruth
from detect_eval.errors import Option, quoted
from detect_eval.io.records import Records


def require_known_classes(records: Records, found: Detections, truth: GroundTruth) -> None:
    if found.account.format == "panoptic" and (unknown := found.cls < 0).any():
        label = quoted(records.category.values[records.category.codes[unknown.argmax()]])
        cause = f"category {label} is not among the categories of {truth.source}"
        records.refuse(
            unknown, cause, "If the model numbers its classes in another way, state ", Option("class_map"), "."
        )
