"""The labels that the ground truth lacks, which are false positives where there are no scores, and what they may be."""

import re
from collections import Counter
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np

from detect_eval.data import Detections, GroundTruth
from detect_eval.diagnosis.sample import draw_sample
from detect_eval.errors import Notice, Option, Part, counted, listed
from detect_eval.io.class_maps import by_class_name, loose_name

_LISTED = 10
_PAIRS_TO_LOOK_AT = 500_000
_LEAST_VOTES = 3
_LONGEST_LABEL = 100  # that is compared with the names of the classes


class UnknownLabel(NamedTuple):
    label: str
    detections: int
    nearest: str | None  # the name of a class; None if none is near


class UnknownLabels(NamedTuple):
    detections: int
    distinct: int
    commonest: list[UnknownLabel]

    @classmethod
    def of(cls, truth: GroundTruth, found: Detections) -> "UnknownLabels":
        """From the detections that have such labels."""
        if found.other_label is None or not len(found):
            return cls(len(found), 0, [])
        counts, landed = Counter(map(str, found.other_label)), _classes_landed_on(truth, found)
        names = list(truth.classes.names[: len(truth.classes) - truth.classes.has_other_labels])
        commonest = [
            UnknownLabel(label, counts[label], landed.get(label) or _nearest_in_spelling(label, names))
            for label in sorted(counts, key=lambda label: (-counts[label], label))[:_LISTED]
        ]
        return cls(len(found), len(counts), commonest)

    @property
    def class_map(self) -> dict[str, str]:
        """Each label to its nearest class. A map on the command line has no way to spell a comma or "="."""
        pairs = [(label, nearest) for label, _, nearest in self.commonest if nearest and len(label) <= _LONGEST_LABEL]
        return {label: nearest for label, nearest in pairs if not re.search("[,=]", label + nearest)}

    def to_dict(self) -> dict[str, Any]:
        labels = [label._asdict() for label in self.commonest]
        return {"detections": self.detections, "distinct": self.distinct, "labels": labels, "class_map": self.class_map}

    def warnings(self, source: str) -> list[str]:
        if not self.commonest:
            return []
        cause = (
            f"{source}: labels that the ground truth lacks ({listed(own.label for own in self.commonest)}) make "
            f"{counted(self.detections, 'false positive')}. "
        )
        fix: tuple[Part, ...] = "If they are other names for its classes, use ", Option("class_map"), "."
        if self.class_map:
            fix = "To read them as the nearest classes, add ", Option("class_map", self.class_map), "."
        return [Notice(cause, *fix, code="unknown-classes")]


def _classes_landed_on(truth: GroundTruth, found: Detections) -> dict[str, str]:
    """For each label, the class whose objects most of its detections lie on, as "automobile" does on "car"."""
    assert found.other_label is not None
    sample = draw_sample(truth, found, _PAIRS_TO_LOOK_AT)
    labels = np.array(list(map(str, found.other_label.take(sample.detections))), object)
    objects, detections = sample.covering(sample.iou)
    landings = Counter(zip(labels[detections], truth.objects.cls[sample.objects[objects]].tolist(), strict=True))
    sampled = Counter(labels)
    return {
        label: truth.classes.names[cls]
        for (label, cls), votes in sorted(landings.items())
        if votes >= _LEAST_VOTES and 2 * votes > sampled[label]
    }


def _nearest_in_spelling(label: str, names: list[str]) -> str | None:
    """The class that some of its words name, as in "red car", or else one that is spelt much like it."""
    words = re.findall(r"[^\W_]+", label[:_LONGEST_LABEL])
    sizes = range(len(words), 0, -1)
    phrases = [" ".join(words[start : start + size]) for size in sizes for start in range(len(words) - size, -1, -1)]
    named: list[int] = [at for at in by_class_name(phrases, names).tolist() if at >= 0]
    if named:
        return names[named[0]]
    name_of = {loose_name(name): name for name in names if not name.isdigit()}
    return next((name_of[key] for key in get_close_matches(loose_name(label[:_LONGEST_LABEL]), name_of, 1)), None)
