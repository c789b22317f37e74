"""Gates for continuous integration: bounds on metrics, and limits on how much worse than a baseline they may be."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, Unpack

import numpy as np

from detect_eval.analysis.arguments import (
    Inputs,
    ReportOptions,
    class_titles,
    comparable,
    require_same_task,
    scorecard_of,
)
from detect_eval.analysis.gates.checks import Check, Gate
from detect_eval.analysis.gates.measuring import Measurement, Measurer, Subject
from detect_eval.analysis.image_fields import ImageFields
from detect_eval.analysis.uncertainty.bootstrap import Draws, Resampling
from detect_eval.analysis.uncertainty.comparison import Comparison
from detect_eval.analysis.uncertainty.differences import ROUNDING, can_be_significant
from detect_eval.analysis.uncertainty.intervals import objects_within
from detect_eval.analysis.uncertainty.replicating import RATES
from detect_eval.analysis.uncertainty.slices import Part, field_names, parts_of
from detect_eval.arrays import holm
from detect_eval.errors import Option, UsageError, listed, quoted, require_type, suggestion
from detect_eval.io.gate_rules import BOUNDS, FAIL_OVER, FAIL_UNDER, MAX_SIGNIFICANT_DROP, Rule, require_baseline
from detect_eval.loading import Data
from detect_eval.options import checks_types
from detect_eval.results import LeftOnCluster, Result
from detect_eval.scorecard import Scorecard

_RESAMPLES = 200  # a gate needs only standard errors, and should not hold up a build
_COUNTS = ("id", "name", "images", "objects", "detections", "TP", "FP", "FN")


class _Noise(NamedTuple):
    """How the images are resampled and sliced."""

    fields: ImageFields
    draws: Draws
    by: list[str]


class _Question(NamedTuple):
    rule: Rule
    metric: str
    subject: Subject


@checks_types
def check_gate(
    rules: Iterable[Rule],
    result: Scorecard | Comparison | Inputs,
    baseline: Scorecard | Inputs | None = None,
    *,
    by: str | Iterable[str] = (),
    resamples: int = _RESAMPLES,
    seed: int = 0,
    confidence: float = 0.95,
    group_by: str | None = None,
    image_table: Data | None = None,
    **options: Unpack[ReportOptions],
) -> Gate:
    """Hold a result to the rules. An unknown metric or class is an error, and an undefined value fails.

    Args:
        result: A comparison stands for its B, with its A as the baseline, and brings its slices and resamples.
        by: The fields whose slices the rules for every slice are about.
        resamples: With the options after it, as in ``intervals``. With 0, only rules that need the noise measure it.

    >>> from detect_eval import gate_rules
    >>> inputs = "datasets/example/gt.json", "datasets/example/model_a.json"
    >>> check_gate(gate_rules(fail_under=["AP=0.5"]), inputs).passed
    True
    """
    rules = list(rules) if isinstance(rules, Iterable) and not isinstance(rules, str) else [rules]
    for rule in rules:
        require_type("Each of the rules", rule, Rule, "one that gate_rules gives")
    require_baseline(rules, baseline is not None or isinstance(result, Comparison))
    if isinstance(result, Comparison):
        is_default = (resamples, seed, confidence, group_by) == (_RESAMPLES, 0, 0.95, None)
        if baseline is not None or image_table is not None or options or not is_default:
            raise UsageError(
                "A comparison brings its own baseline, resamples and groups. Give such options to compare."
            )
        noise = _Noise(result.image_fields, result.draws, field_names(by) or list(result.slices))
        return _checked(rules, result.b, result.a, noise, result)

    resampling = Resampling(resamples, seed, confidence)
    result = scorecard_of(result, None, options)
    baseline = None if baseline is None else scorecard_of(baseline, None, options)
    if isinstance(result, Result) and isinstance(baseline, Result):
        result, baseline = comparable([result, baseline])
    try:
        fields = ImageFields(_pairable(result, baseline), image_table)
    except UsageError:
        if any(rule.kind == MAX_SIGNIFICANT_DROP or rule.field for rule in rules) or by:
            raise
        return _checked(rules, result, baseline, None)  # hard limits need only the values
    return _checked(rules, result, baseline, _Noise(fields, Draws(resampling, fields.units(group_by)), field_names(by)))


def _pairable(result: Scorecard, baseline: Scorecard | None) -> Result:
    """The result, if both have their single matches and are of the same images."""
    if not isinstance(result, Result) or not isinstance(baseline, Result | None):
        raise LeftOnCluster
    require_same_task(result, *([baseline] if baseline else []))
    return result


def _checked(
    rules: list[Rule],
    result: Scorecard,
    baseline: Scorecard | None,
    noise: _Noise | None,
    done: Comparison | None = None,
) -> Gate:
    questions = _questions(rules, result, noise)
    draws = noise and noise.draws
    if draws and not draws.resampling.resamples and any(rule.kind == MAX_SIGNIFICANT_DROP for rule in rules):
        draws, done = Draws(replace(draws.resampling, resamples=_RESAMPLES), draws.units), None
    measurer = Measurer(result, baseline, draws, {own.metric for own in questions if own.subject.cls is not None})
    for model, replicates in zip((done.a, done.b), done.replicates, strict=True) if done else ():
        measurer.remember(model, replicates)

    found = [
        (measurer.value if rule.kind in BOUNDS else measurer.change)(subject, metric)
        for rule, metric, subject in questions
    ]
    titles, confidence = class_titles(result), draws.resampling.confidence if draws else math.nan
    checks = [
        _check(question, measurement, test, confidence, result.direction(question.metric))._replace(
            class_name=None if question.subject.cls is None else titles[question.subject.cls],
            score_threshold=measurer.score_threshold(question.metric),
        )
        for question, measurement, test in zip(questions, found, _tests(questions, found, confidence), strict=True)
    ]
    return Gate(checks, str(draws.units) if draws else "")


class _Test(NamedTuple):
    p_adjusted: float = math.nan  # NaN where no drop could be significant
    family_size: int = 1


def _tests(questions: list[_Question], found: list[Measurement], confidence: float) -> list[_Test]:
    """The tests of the summary are adjusted together, and so are those of classes and slices.

    Only a drop fails, so each of the two families fails an equal model in half of ``1 - confidence`` at most.
    """
    tests = [_Test()] * len(questions)
    significant = [at for at, question in enumerate(questions) if question.rule.kind == MAX_SIGNIFICANT_DROP]
    for is_summary in (True, False):
        family = np.array([at for at in significant if (questions[at].subject.is_summary) == is_summary], int)
        testable = family[can_be_significant(np.array([found[at].lowest_p_value for at in family]), confidence)]
        for at, p_value in zip(testable, holm([found[at].p_value for at in testable]).tolist(), strict=True):
            tests[at] = _Test(p_value, len(testable))
    return tests


def _check(question: _Question, found: Measurement, test: _Test, confidence: float, direction: int) -> Check:
    rule, metric, subject = question
    if rule.kind in BOUNDS:
        margin = (found.value - rule.limit) * direction
    else:
        margin = rule.limit - (found.baseline - found.value) * direction
    passed = margin >= -ROUNDING  # a perfect AP is 0.9999999999999998 under COCO's rules, and must pass a floor of 1
    if rule.kind == MAX_SIGNIFICANT_DROP and margin < 0:
        # Without a test, what a rule names is held to its limit, or a tiny test set would let anything through.
        # Rules for every class or slice would then always fail on the smallest.
        passed |= rule.is_general if math.isnan(test.p_adjusted) else test.p_adjusted >= 1 - confidence
    risk = (1 - confidence) / test.family_size
    return Check(
        rule=rule.kind,
        metric=metric,
        class_name=None,
        limit=rule.limit,
        value=found.value,
        baseline=found.baseline,
        passed=passed,
        slice=None if subject.part is None else str(subject.part),
        low=found.low,
        high=found.high,
        p_adjusted=test.p_adjusted,
        detectable_drop=found.detectable_drop(risk) if found.lowest_p_value < risk else math.nan,
        lower_is_better=direction < 0,
    )


# What each rule is about


def _questions(rules: list[Rule], result: Scorecard, noise: _Noise | None) -> list[_Question]:
    """A rule for one class or slice takes the place of the same rule for every one."""
    asked = []
    for rule in rules:
        try:
            metric = _metric(rule, result)
            _require_sense(rule, metric, result)
            asked += [_Question(rule, metric, subject) for subject in _subjects(rule, result, noise)]
        except UsageError as error:
            raise UsageError(f"{rule.source}: ", error.notice) from None
    if rules and not asked:
        raise UsageError(f"{rules[0].source}: is about every slice, and there are none. Add ", Option("by"), ".")

    def key(question: _Question) -> tuple[str, str, int | None, str]:
        return question.rule.kind, question.metric, question.subject.cls, str(question.subject.part)

    named = {key(question) for question in asked if not question.rule.is_general}
    return [question for question in asked if not (question.rule.is_general and key(question) in named)]


def _metric(rule: Rule, result: Scorecard) -> str:
    of_class = rule.label is not None or rule.min_objects is not None
    names = [name for name in result.class_columns if name not in _COUNTS] if of_class else [*result.metrics, *RATES]
    wanted = rule.metric or result.headline
    known = {name.casefold(): name for name in names}
    if wanted.casefold() not in known:
        of = "a class" if of_class else "the summary"
        raise UsageError(f"{quoted(wanted)} is not a metric of {of} here. Choose from {listed(known.values(), 24)}.")
    return wanted if wanted in names else known[wanted.casefold()]


def _require_sense(rule: Rule, metric: str, result: Scorecard) -> None:
    """A floor under a miss rate would fail only the models that are too good."""
    better, bound = ("lower", FAIL_OVER) if result.direction(metric) < 0 else ("higher", FAIL_UNDER)
    if rule.kind in BOUNDS and rule.kind != bound:
        cause = f"a {better} {metric} is better, so this would fail only the better models. Use "
        raise UsageError(cause, Option(bound), ".")
    if rule.limit > 1 and result.layout.is_fraction(metric):
        raise UsageError(rule.out_of_range(metric))


def _subjects(rule: Rule, result: Scorecard, noise: _Noise | None) -> list[Subject]:
    if rule.field is not None or rule.every_slice:
        return [Subject(part=part) for part in _parts(rule, result, noise)]
    scored = class_titles(result)
    if rule.label is not None:
        if (index := result.class_index(rule.label)) not in scored:
            raise UsageError(f"{quoted(rule.label)} is not among the classes that were scored.")
        return [Subject(index)]
    if rule.min_objects is None:
        return [Subject()]
    if not (large := [index for index in scored if result.class_sizes["objects"][index] >= rule.min_objects]):
        raise UsageError(f"no class has {rule.min_objects:,} or more objects. Lower min_objects.")
    return list(map(Subject, large))


def _parts(rule: Rule, result: Scorecard, noise: _Noise | None) -> list[Part]:
    if noise is None or not isinstance(result, Result):
        return []
    parts = parts_of(noise.fields, rule.field or noise.by)
    if rule.every_slice:  # as with classes, one without objects has nothing to hold
        return [part for part in parts if objects_within(result, noise.draws.units.within(part.images)).any()]
    values = {str(part.value): part for part in parts}
    if rule.value not in values:
        raise UsageError(f"{rule.field} is never {quoted(rule.value)}. {suggestion(str(rule.value), values)}")
    return [values[rule.value]]
