"""One model under several protocols, and why their APs differ: the rules are changed one at a time."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from detect_eval.errors import UsageError, counted, listed
from detect_eval.geometry import MODULES, geometry_named
from detect_eval.protocols import Protocol
from detect_eval.report.document import Document, Heading, Table, signed
from detect_eval.report.evaluation import input_lines, sorted_classes
from detect_eval.results import Result
from detect_eval.scoring import score_tables

_FLAGS = {"crowd": "crowd", "difficult": "difficult", "group_of": "group_of", "ignore_flag": "ignore"}
# The rules of each group refer to each other, so they change in one step.
_TOGETHER = ("area_ranges", "strata", "main_stratum"), ("iou_thresholds", "iou_by_class")
_VISIBLE_CHANGE = 5e-5


def differing_rules(protocols: Sequence[Protocol]) -> dict[str, list[Any]]:
    """Each rule on which the protocols disagree, with its value in each. Rules of other geometries are left out."""
    used = {protocol.iou_type for protocol in protocols}
    idle = {rule for name in MODULES.keys() - used for rule in geometry_named(name).rules}
    idle -= {rule for name in used for rule in geometry_named(name).rules}
    idle |= {"name", "score_beside_boxes"}  # neither changes the numbers that stand side by side
    rules = {rule: [getattr(protocol, rule) for protocol in protocols] for rule in Protocol.__struct_fields__}
    return {
        rule: values for rule, values in rules.items() if rule not in idle and values.count(values[0]) < len(values)
    }


def rule_effects(start: Result, end: Result) -> dict[str, float]:
    """How much AP moves as each differing rule in turn takes the value that it has in ``end``.

    The steps add up to the whole difference. Rules interact, so another order would share it out a little differently.
    """
    effects: dict[str, float] = {}
    metric = start.headline
    protocol, before = start.protocol, start.metrics[metric]
    if start.protocol.geometry.is_distance != end.protocol.geometry.is_distance:
        return {}  # no steps lead from thresholds on distances to thresholds on overlaps
    # The labels and the choice of classes as they were given, before any rule changed them.
    truth = (end if start.protocol.neighbour_classes else start).truth
    classes = (end if start.protocol.scored_classes else start).chosen_classes
    rules = differing_rules([start.protocol, end.protocol])
    for rule in rules:
        if len(effects) == len(rules) - 1:
            after = end.metrics[metric]
        elif rule in _FLAGS and getattr(start.truth.objects, _FLAGS[rule]) is None:
            after = before  # no object carries the flag
        else:
            names = next((group for group in _TOGETHER if rule in group), (rule,))
            protocol = replace(protocol, **{name: getattr(end.protocol, name) for name in names})
            overall = protocol.changed(area_ranges={}, strata={})  # only the main stratum bears on the headline
            after = score_tables(truth, start.detections, overall, classes, start.chosen_images).metrics[metric]
        effects[rule], before = after - before, after
    return effects


def side_by_side(results: Sequence[Result], sort: str | None = None) -> tuple[Document, Table, dict[str, Any]]:
    """The report, its table of classes, and what it adds to the JSON of the first result."""
    first, names = results[0], [result.protocol.name for result in results]
    metric = first.headline
    if any(result.headline != metric for result in results):
        raise UsageError(f"{listed(names)} do not report the same metric, so they cannot stand side by side.")
    ap = [{row["id"]: row[metric] for row in result.classes} for result in results]
    rows = [row for row in sorted_classes(first.classes, sort) if row["objects"] or row["detections"]]
    classes = Table(
        ["class", *names],
        [[row["name"], *(column.get(row["id"]) for column in ap)] for row in rows],
        ["all", *(result.metrics[metric] for result in results)],
    )
    metrics = sorted(
        dict.fromkeys(name for each in results for name in each.layout.shown_metrics(each.protocol, each.catalogue)),
        key=lambda name: name[:2],
    )
    rules = differing_rules([result.protocol for result in results])
    effects = [rule_effects(first, result) for result in results[1:]]
    document: Document = [
        Heading(f"{metric} of each class under each protocol"),
        classes,
        Table(["summary", *names], [[name, *(result.metrics.get(name) for result in results)] for name in metrics]),
        Heading("Rules in which they differ"),
        Table(["rule", *names], [[rule, *(_rule_text(rule, own) for own in values)] for rule, values in rules.items()]),
    ]
    if felt := [rule for rule in rules if any(abs(steps.get(rule, 0)) >= _VISIBLE_CHANGE for steps in effects)]:
        changes = [[rule, *(signed(steps[rule], 4) if rule in steps else None for steps in effects)] for rule in felt]
        totals = ["in all", *(signed(sum(steps.values()), 4) for steps in effects)]
        document += [
            Heading(f"What each rule does to {metric}, going from {names[0]}"),
            Table(["rule", *(f"to {name}" for name in names[1:])], changes, totals),
            f"The rules are changed one after another, from the top. The others move {metric} by less than 0.00005.",
        ]
    values = {"results": [result.to_dict() for result in results], "differing_rules": rules, "rule_effects": effects}
    return [*document, input_lines(first)], classes, values


def _rule_text(rule: str, value: Any) -> str:
    if isinstance(value, tuple) and value and isinstance(value[0], str):
        return counted(len(value), "class")
    if isinstance(value, tuple) and value:
        return f"{value[0]:.4g}..{value[-1]:.4g}" if len(value) > 3 else ",".join(f"{item:g}" for item in value)
    if isinstance(value, dict) and value:
        return counted(len(value), "class" if "class" in rule else "range")
    return ("yes" if value else "no") if isinstance(value, bool) else str(value or "none")
