"""Lists of detections and objects to look at."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from detect_eval.report.document import Document, Heading, Table

if TYPE_CHECKING:
    from detect_eval.analysis.examples import Example


def box_text(box: Sequence[float]) -> str:
    style = ".0f" if max(box[2:]) > 1 else ".2f"  # fractions of the image need their decimals
    return ",".join(f"{side:{style}}" for side in box)


def example_blocks(
    title: str, examples: Sequence["Example"], columns: Sequence[str], total: int | None = None
) -> Document:
    """A heading and a table; nothing without examples. ``total`` is how many there are in all."""
    if not examples:
        return []

    def row(example: "Example") -> list[object]:
        cells = {
            "type": example.kind,
            "labelled": example.true_class,
            "detected": example.detected_class,
            "score": example.score,
            "box": box_text(example.detection_box) if example.detection_box else None,
            "object box": box_text(example.object_box) if example.object_box else None,
        }
        return [example.file_name, *(cells[column] for column in columns)]

    share = f" ({len(examples):,} of {total:,})" if total and total > len(examples) else ""
    header = ["image", *("x,y,w,h" if column.endswith("box") else column for column in columns)]
    return [Heading(title + share), Table(header, [row(example) for example in examples])]
