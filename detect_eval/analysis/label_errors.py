"""Places where a confident detector disagrees with the labels, which are often the labels' fault."""

import numpy as np

from detect_eval.analysis.error_types import BACKGROUND, BOTH, CLASS, Errors
from detect_eval.analysis.examples import Cases

KINDS = ("unlabelled", "wrong class")


def label_errors(errors: Errors) -> Cases:
    """Likely label errors, the most confident first.

    Confident means a score of at least the median true positive's. "unlabelled" is such a detection where no object
    fits. "wrong class" is one on an object of another class, unless that class was detected there with a higher score.
    """
    result, matches = errors.result, errors.result.matches
    hits = matches.hits(result.threshold_index(errors.iou_threshold))
    hit_scores = result.scores.take(hits.position)
    confident = np.flatnonzero(result.scores >= (np.median(hit_scores) if len(hit_scores) else np.inf))
    confident = confident.compress(np.isin(errors.kind.take(confident), (BACKGROUND, BOTH, CLASS)))
    disputes = errors.kind.take(confident) == CLASS
    about = np.where(disputes, errors.object.take(confident), -1)
    agreeing = np.full(len(matches.object_cls) + 1, -np.inf)
    agreeing[hits.object] = hit_scores
    columns = matches.cls.take(confident), matches.rows.take(confident), about, errors.overlap.take(confident)
    cases = Cases(result, KINDS, disputes.astype(np.intp), *columns)
    cases = cases.take(result.scores.take(confident) > agreeing[about]).by_score()
    once = cases.object < 0
    once[np.unique(cases.object, return_index=True)[1]] = True
    return cases.take(once)
