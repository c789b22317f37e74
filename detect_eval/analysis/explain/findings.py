"""The few things about a detector that matter most, in plain words.

A finding must be large enough to matter, and beyond what chance would give on so many images and so many tests.
"""

import math
from collections.abc import Iterator
from itertools import permutations
from statistics import NormalDist

import numpy as np
from scipy.special import betainc

from detect_eval.analysis.arguments import class_thresholds
from detect_eval.analysis.explain.error_types import TYPES
from detect_eval.analysis.explain.evidence import Evidence
from detect_eval.analysis.score_curves import Judged
from detect_eval.analysis.uncertainty.bootstrap import Spread
from detect_eval.analysis.uncertainty.differences import adjusted_p_values, lowest_p_values, p_values
from detect_eval.analysis.uncertainty.slices import NO_VALUE
from detect_eval.arrays import Bools, defined_means
from detect_eval.errors import counted, quoted, with_article
from detect_eval.metrics.summary import at_threshold, size_suffixes
from detect_eval.report.document import shown, span

MEANINGS = {
    "class": "right place, wrong class",
    "location": "right class, too little overlap",
    "both": "wrong class, too little overlap",
    "duplicate": "an object found twice",
    "background": "nothing is labelled there",
    "missed": "no detection came close",
}
_CAUSES = {
    "class": "Wrong classes",
    "location": "Badly placed detections",
    "both": "Detections wrong in both class and place",
    "duplicate": "Duplicate detections",
    "background": "Detections on background",
    "missed": "Missed objects",
}
MOST_FINDINGS, _MOST_NAMED = 6, 3
# What is smaller than these is not worth a reader's first look.
_NOTABLE_COST, _NOTABLE_GAP, _ENOUGH_OBJECTS = 0.005, 0.1, 10


def findings(evidence: Evidence) -> list[str]:
    if math.isnan(evidence.errors.base):
        return ["No object counts under this protocol, so there is nothing to explain."]
    kinds = _focus, _costs, _slices, _weakest_classes, _confusion, _labels, _sizes, _tightness, _scores
    return [finding for kind in kinds for finding in kind(evidence)][: MOST_FINDINGS + len(evidence.focus)]


def _are_clear(evidence: Evidence, gaps: Spread) -> Bools:
    """Whether each gap is above 0 by more than noise and bias can explain, allowing for how many there are."""
    adjusted = adjusted_p_values(p_values(gaps), lowest_p_values(gaps), evidence.draws.resampling.confidence)
    return (gaps.value > 0) & (adjusted < 1 - evidence.draws.resampling.confidence)


def _critical_z(evidence: Evidence) -> float:
    return -NormalDist().inv_cdf((1 - evidence.draws.resampling.confidence) / 2)


def _costs_metric(evidence: Evidence) -> str:
    """What the errors' costs are taken from, such as "AP at IoU 0.5"."""
    errors = evidence.errors
    return f"{errors.metric} at {evidence.result.protocol.threshold_text(errors.iou_threshold)}"


def _class_loss(evidence: Evidence, index: int) -> str:
    costs = {name: evidence.errors.class_cost[name][index] for name in TYPES}
    worst = max(costs, key=costs.__getitem__)
    if not costs[worst] >= _NOTABLE_COST:
        return ""
    return f" Its {_costs_metric(evidence)} loses most to {_CAUSES[worst].lower()} ({shown(costs[worst])})."


def _focus(evidence: Evidence) -> Iterator[str]:
    for index in evidence.focus:
        row, name = evidence.class_rows[index], evidence.result.headline
        scored = (
            f"has {name} {shown(row[name])} on {counted(row['objects'], 'object')}"
            if row["objects"]
            else "has no objects"
        )
        yield f"{quoted(row['name'])} {scored}.{_class_loss(evidence, index)}"


def _costs(evidence: Evidence) -> Iterator[str]:
    errors, at = evidence.errors, _costs_metric(evidence)
    first, second, *_ = sorted(TYPES, key=lambda name: -errors.cost[name])
    if errors.cost[first] < _NOTABLE_COST:
        yield f"{at} is {shown(errors.base)}, and no single type of error costs as much as {_NOTABLE_COST}."
        return
    most, next_most = errors.cost[first], errors.cost[second]
    sign, move = ("+", "lift") if errors.direction > 0 else ("-", "lower")
    noise = math.hypot(_cost_noise(evidence, first), _cost_noise(evidence, second))
    if next_most >= _NOTABLE_COST and most - next_most < _critical_z(evidence) * noise:
        yield (
            f"{_CAUSES[first]} ({sign}{shown(most)}) and {_CAUSES[second].lower()} ({sign}{shown(next_most)}) "
            f"hold back {with_article(at)} of {shown(errors.base)}. These images do not show which costs more."
        )
        return
    change = f"{at} from {span(errors.base, errors.base + most * errors.direction)}"
    finding = f"{_CAUSES[first]} cost the most: fixing them would {move} {change}."
    if next_most >= _NOTABLE_COST:
        finding += f" Next come {_CAUSES[second].lower()} ({sign}{shown(next_most)})."
    yield finding


def _cost_noise(evidence: Evidence, name: str) -> float:
    """A cost's standard error, as that of a sum over images of the mistakes, which weigh more in a small class."""
    result, unit = evidence.result, evidence.draws.units.of_image
    false, missed = (
        cases.take(cases.kind == TYPES.index(name))
        for cases in (evidence.mistakes.false_positives, evidence.mistakes.misses)
    )
    image = np.append(result.detections.image.take(false.detection), result.truth.objects.image.take(missed.object))
    objects = result.matches.positives[0].take(np.append(false.cls, missed.cls))
    if result.layout.stands_in_for_ap:  # F1 pools the classes
        objects = np.ones_like(objects)
    by_unit = np.bincount(unit.take(image), (objects > 0) / np.maximum(objects, 1))
    return evidence.errors.cost[name] * (math.sqrt(by_unit @ by_unit) / by_unit.sum() if by_unit.any() else 1)


def _slices(evidence: Evidence) -> Iterator[str]:
    """The widest clear gap between two slices of each field, allowing for all pairs in all fields."""
    name = evidence.result.headline
    tested = [[part for part in parts if part.value != NO_VALUE] for parts in evidence.slices.values()]
    pairs = sum(math.comb(len(parts), 2) for parts in tested)
    for parts in filter(lambda parts: len(parts) > 1, tested):
        spread = Spread._make(map(np.concatenate, zip(*(part.spread for part in parts), strict=True)))
        higher, lower = np.nonzero(spread.value[:, None] > spread.value)
        gaps = spread.take(higher).minus_independent(spread.take(lower))
        is_clear = p_values(gaps) * pairs < 1 - evidence.draws.resampling.confidence
        if is_clear.any():
            widest = np.where(is_clear, gaps.value, 0).argmax()
            worst, best = (parts[lower[widest]], parts[higher[widest]])[:: evidence.result.direction()]
            yield (
                f"{name} is {shown(worst.metrics[name].value)} where {worst.field} is {quoted(worst.value)}, against "
                f"{shown(best.metrics[name].value)} where it is {quoted(best.value)}."
            )


def _weakest_classes(evidence: Evidence) -> Iterator[str]:
    """The classes that lie clearly on the worse side of the mean."""
    name, rows = evidence.result.headline, evidence.class_rows
    scored = [index for index, row in rows.items() if row["objects"]]
    tested = [index for index in scored if rows[index]["objects"] >= _ENOUGH_OBJECTS]
    if len(scored) < 2 or not tested:
        return
    every, own = (evidence.replicates.by_class[name].take(classes) for classes in (scored, tested))
    mean = own._replace(
        value=defined_means(every.value), bias=defined_means(every.bias), resampled=defined_means(every.resampled)
    )
    lower_is_better = evidence.result.direction() < 0
    gaps = (own.minus(mean) if lower_is_better else mean.minus(own)).spread(evidence.draws.units.count)
    is_weak = _are_clear(evidence, gaps) & (gaps.value >= _NOTABLE_GAP / 2)
    weak = [tested[at] for at in np.argsort(-gaps.value) if is_weak[at]]
    named = [f"{quoted(rows[at]['name'])} ({shown(rows[at][name])})" for at in weak[:_MOST_NAMED]]
    against = f"clearly {'over' if lower_is_better else 'under'} the mean {name} of {shown(float(mean.value))}"
    if len(weak) > 1:
        more = f" and {len(weak) - _MOST_NAMED:,} more" * (len(weak) > _MOST_NAMED)
        yield f"The weakest classes are {', '.join(named)}{more}, {against}."
    elif weak and weak[0] not in evidence.focus:
        yield f"The weakest class that the images can show is {named[0]}, {against}.{_class_loss(evidence, weak[0])}"


def _confusion(evidence: Evidence) -> Iterator[str]:
    """The commonest confusion whose share of a class is notable, and is shown to be at least half of that."""
    objects = {row["name"]: row["objects"] for row in evidence.class_rows.values()}
    risk = (1 - evidence.draws.resampling.confidence) / max(len(evidence.confusions), 1)
    for true, detected, count in evidence.confusions:
        is_notable = count >= max(_ENOUGH_OBJECTS / 2, objects[true] * _NOTABLE_GAP / 2)
        if is_notable and betainc(count, max(objects[true] - count, 0) + 1, _NOTABLE_GAP / 4) < risk:
            yield f"{quoted(true)} is taken for {quoted(detected)} in {count:,} of its {objects[true]:,} objects."
            return


def _labels(evidence: Evidence) -> Iterator[str]:
    unlabelled, disputed, shifted = np.bincount(evidence.suspects.kind, minlength=3).tolist()
    parts = [f"{counted(unlabelled, 'confident detection')} where nothing is labelled"] * bool(unlabelled)
    parts += [f"{counted(disputed, 'object')} confidently given another class"] * bool(disputed)
    parts += [f"{counted(shifted, 'object')} confidently placed elsewhere"] * bool(shifted)
    if parts:
        yield f"Check the labels: {', '.join(parts)}. Start with {evidence.suspects.first(1)[0].file_name}."


def _gaps(evidence: Evidence, pairs: list[tuple[str, str]]) -> Spread:
    """For each pair of metrics of the summary, the first less the second."""
    replicates = evidence.replicates
    higher, lower = ([replicates.names.index(name) for name in side] for side in zip(*pairs, strict=True))
    gaps, unseen = replicates.overall.take(higher).minus(replicates.overall.take(lower)), replicates.unseen_variance()
    return gaps.spread(replicates.unit_count, unseen[higher] + unseen[lower])


def _sizes(evidence: Evidence) -> Iterator[str]:
    result = evidence.result
    objects, metrics, name = result.matches.positives.sum(1), result.metrics, result.headline
    size_of = {
        name + suffix: result.protocol.stratum_names[stratum]
        for suffix, stratum in size_suffixes(result.protocol).items()
        if objects[stratum] >= _ENOUGH_OBJECTS and name + suffix in metrics
    }
    if not (pairs := [(high, low) for high, low in permutations(size_of, 2) if metrics[high] > metrics[low]]):
        return
    gaps = _gaps(evidence, pairs)
    clear = np.where(_are_clear(evidence, gaps), gaps.value, 0)
    if clear.max() >= _NOTABLE_GAP:
        best, worst = pairs[clear.argmax()][:: result.direction()]
        if {size_of[best], size_of[worst]} <= result.protocol.area_ranges.keys():
            yield (
                f"Size matters: {name} is {shown(metrics[worst])} on {size_of[worst]} objects "
                f"and {shown(metrics[best])} on {size_of[best]} ones."
            )
        else:
            yield (
                f"{name} is {shown(metrics[worst])} in the stratum {quoted(size_of[worst])}, "
                f"against {shown(metrics[best])} in {quoted(size_of[best])}."
            )


def _tightness(evidence: Evidence) -> Iterator[str]:
    result, metric = evidence.result, evidence.result.headline
    names = at_threshold(metric, "50"), at_threshold(metric, "75")
    loose, tight = (result.metrics.get(name, math.nan) for name in names)
    if not loose - tight >= 2 * _NOTABLE_GAP:
        return
    gap = _gaps(evidence, [names])
    if _are_clear(evidence, gap._replace(value=gap.value - _NOTABLE_GAP)).item():  # every detector has some gap
        low, high = (result.protocol.threshold_text(iou) for iou in (0.5, 0.75))
        yield f"Detections fit loosely: {metric} falls from {shown(loose)} at {low} to {shown(tight)} at {high}."


def _scores(evidence: Evidence) -> Iterator[str]:
    """At the result's score threshold. The best one for each class would stop just after a lucky hit."""
    result, judged = evidence.result, Judged.of(evidence.result, evidence.iou_threshold)
    thresholds = np.where(result.matches.positives[0] > 0, class_thresholds(result), np.inf)
    kept = judged.score >= thresholds.take(judged.cls)
    if evidence.calibration.reason or kept.sum() < 5 * _ENOUGH_OBJECTS:
        return
    excess = judged.score[kept] - judged.is_tp[kept]
    gap = float(excess.mean())
    by_unit = np.bincount(evidence.draws.units.of_image.take(judged.image[kept]), excess - gap)
    if abs(gap) >= max(_NOTABLE_GAP, _critical_z(evidence) * math.sqrt(by_unit @ by_unit) / len(excess)):
        way = "higher" if gap > 0 else "lower"
        yield f"Scores are not probabilities: those worth keeping run {abs(gap):.2f} {way} than their precision."
