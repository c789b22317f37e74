"""The message about a misread file: the cause, the AP under both readings, and the flags that apply each."""

import shlex

from detect_eval.data import Detections, GroundTruth, Reading

_LAYOUTS = {
    "xywh": "[x, y, width, height] (xywh)",
    "xyxy": "corners [x1, y1, x2, y2] (xyxy)",
    "yxyx": "corners with y first [y1, x1, y2, x2] (yxyx)",
    "yxhw": "[y, x, height, width] with x and y swapped (yxhw)",
    "cxcywh": "[centre x, centre y, width, height] (cxcywh)",
}

Files = tuple[GroundTruth, Detections]


def misreading(as_read: Files, mended: Files, score: str, now: float, then: float, refused: bool) -> str:
    causes, flags, as_given = [], [], []
    for side, old, new in (("gt", as_read[0], mended[0]), ("dt", as_read[1], mended[1])):
        for name, before, after in zip(Reading._fields, old.reading, new.reading, strict=True):
            if before != after:
                flag = (f"--{side}-{name}" if name in ("box_format", "scale") else f"--{name}").replace("_", "-")
                value = (
                    after if isinstance(after, str) else ",".join(f"{key}={to}" for key, to in (after or {}).items())
                )
                causes.append(f"{old.source}: {_cause(name, before, after)}")
                flags.append(f"{flag} {shlex.quote(value)}")
                as_given.append(f"{flag} {before if isinstance(before, str) else 'id'}")
    message = f"{'. '.join(causes)}. As read, {score} is {now:.3f}; with {' '.join(flags)} it is {then:.3f}."
    if refused:
        message += f"\nAdd that to apply it, or state {' '.join(as_given)} to score the files as they were read."
    return message


def _cause(name: str, before: object, after: object) -> str:
    if name == "box_format":
        return f"the boxes look like {_LAYOUTS[str(after)]}, not {_LAYOUTS[str(before)]}"
    if name == "image_key":
        return "the image ids look like the stems of the file names, not the ground truth's image ids"
    if name == "scale":
        if after in ("normalised", "pixels"):
            return "the coordinates look " + ("like pixels" if after == "pixels" else "normalised to the image size")
        return "the coordinates look to be at another scale, as if left in a resized image's frame"
    if not isinstance(after, str):
        return "the category ids look reordered (if you have the model's list of class names, give it with --dt-names)"
    if after.startswith("coco"):
        return "the category ids look like one of COCO's numberings (80 or 91) and the ground truth's like the other"
    if after.startswith("index"):
        return "the category ids look like positions in the list of classes, not the ground truth's ids"
    if after.startswith("alphabetical"):
        return "the category ids look reordered, into the alphabetical order of the class names"
    return "the category ids look shifted against the ground truth's"
