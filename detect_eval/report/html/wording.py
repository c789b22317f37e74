"""Words for a reader who did not make the report: what each metric means, and warnings without advice on options."""

import re

from detect_eval.errors import Notice, Option
from detect_eval.metrics.summary import size_suffixes
from detect_eval.protocols import Protocol

_MEANINGS = {
    "AP": "Average precision: the area under the curve of precision and recall, averaged over the classes{levels}. "
    "1 is perfect.",
    "AR": "Average recall: the share of the objects that are found at any score, averaged over the classes{levels}.",
    "P": "Precision: the share of the detections that are right.",
    "R": "Recall: the share of the objects that are found.",
    "F1": "The harmonic mean of precision and recall, which is high only if both are.",
    "TP": "True positives: detections that find an object.",
    "FP": "False positives: detections that find none.",
    "FN": "False negatives: objects that are missed.",
    "IoU": "Intersection over union: the area that two shapes share, over the area that they cover together.",
    "OKS": "Object keypoint similarity: how near a detection's points lie to the labelled ones, from 0 to 1.",
    "MR": "Log-average miss rate: the share of the objects that are missed, at 0.01 to 1 false positives an image. "
    "Lower is better.",
    "JI": "Jaccard index: matched pairs over all the objects and detections, at the best score threshold.",
    "AOS": "Average orientation similarity: AP with each hit weighted by how well it faces the right way.",
    "NDS": "nuScenes detection score: half AP, and half the five errors of the true positives.",
    "ATE": "Average translation error of the true positives, in metres. Lower is better.",
    "ASE": "Average scale error of the true positives: 1 less their IoU once aligned. Lower is better.",
    "AOE": "Average orientation error of the true positives, in radians. Lower is better.",
    "AVE": "Average velocity error of the true positives, in metres a second. Lower is better.",
    "AAE": "Average attribute error of the true positives: the share with a wrong attribute. Lower is better.",
    "PQ": "Panoptic quality: SQ times RQ, averaged over the classes. 1 is perfect.",
    "SQ": "Segmentation quality: the mean IoU of the matched segments.",
    "RQ": "Recognition quality: the F1 of the segments.",
}
_FAMILY = re.compile("|".join(sorted(_MEANINGS, key=len, reverse=True)))
_FREQUENCIES = {"r": "rare", "c": "common", "f": "frequent"}
_PANOPTIC_GROUPS = {
    "things": "the classes whose objects can be counted, such as cars",
    "stuff": "the classes that are regions, such as sky",
}
_VIEWS = {"AP_2d": "of the boxes in the picture", "AP_bev": "of the footprints from above", "AP_3d": "of the 3-D boxes"}
_OPTION = "\0"
# A clause or a sentence, with what sets it off from the one before.
_CLAUSES = re.compile(r"(?<=[.?])(?=\s+[A-Z\0])|(?=; )")


def meaning_of(name: str, protocol: Protocol) -> str:
    """One line about a metric, or nothing for one that is not known.

    >>> meaning_of("APs", Protocol()), meaning_of("AR10", Protocol())
    ('AP on the small objects alone.', 'AR with at most 10 detections for each image and class.')
    """
    if not (family := _FAMILY.match(name)):
        return ""
    metric, suffix, thresholds = family[0], name[family.end() :], protocol.iou_thresholds
    if not suffix:
        levels = f" and over {protocol.measure} {thresholds[0]:.4g} to {thresholds[-1]:.4g}" * (len(thresholds) > 1)
        return _MEANINGS[metric].format(levels=levels)
    sizes = {ending.lstrip("_"): protocol.stratum_names[stratum] for ending, stratum in size_suffixes(protocol).items()}
    sizes[protocol.main_stratum] = protocol.main_stratum
    part = suffix.lstrip("_")
    if metric == "AR" and part in map(str, (*protocol.caps, protocol.max_dets_per_image)):
        within = "image and class" if part in map(str, protocol.caps) else "image"
        return f"AR with at most {part} detection{'s' * (part != '1')} for each {within}."
    if part.isdecimal():
        return f"{metric} where a detection needs {protocol.measure} {int(part) / 100:g} with its object to be right."
    if part.endswith("m") and protocol.geometry.is_distance and part not in sizes:
        return f"{metric} where a detection must lie within {part[:-1]} m of its object to be right."
    view, _, level = name.rpartition("_")
    if view in _VIEWS and level in protocol.strata:
        return f"{metric} {_VIEWS[view]}, on the {level} objects."
    if part in _FREQUENCIES and part not in sizes:
        return f"{metric} on the {_FREQUENCIES[part]} classes alone."
    if limits := protocol.strata.get(part):
        return f'{metric} in the stratum "{part}" alone: {limits}.'
    if part in _PANOPTIC_GROUPS and part not in sizes:
        return f"{metric} on {_PANOPTIC_GROUPS[part]}."
    if part in sizes:
        return f"{metric} on the {sizes[part]} objects alone."
    return f'{metric} on the benchmark\'s part "{part.replace("_", ", ")}".'


def glossary(names: list[str], protocol: Protocol) -> dict[str, str]:
    """The meaning of each metric, after that of its family."""
    families = [(found[0] if (found := _FAMILY.match(name)) else name, name) for name in names]
    meanings = {name: meaning_of(name, protocol) for pair in families for name in pair}
    return {name: meaning for name, meaning in meanings.items() if meaning}


def without_advice(warning: str) -> str:
    """What a warning says about the data, without the clauses that name an option.

    >>> without_advice(Notice("The cap cut off 9. To keep them, raise ", Option("max_dets"), "."))
    'The cap cut off 9.'
    """
    parts = warning.parts if isinstance(warning, Notice) else (warning,)
    first, *rest = _CLAUSES.split("".join(_OPTION if isinstance(part, Option) else part for part in parts))
    kept = "".join([first.replace(_OPTION, "an option"), *(clause for clause in rest if _OPTION not in clause)])
    return kept if kept.endswith((".", "?")) or not rest else kept + "."
