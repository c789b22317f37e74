"""From a table and the user's options to the arguments of ``summarize``: truth, models, groups and weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Anything, Floats, Ints, object_array
from detect_eval.classification.columns import evidence, headers
from detect_eval.classification.columns.class_order import in_one_order
from detect_eval.classification.columns.roles import (
    Account,
    ColumnUse,
    choose_group,
    choose_predicted,
    choose_truth,
    choose_weights,
    columns_like,
    could_be_weights,
    groups_rows,
)
from detect_eval.classification.columns.score_columns import ScoreFinder, Scores
from detect_eval.classification.labels import positive_class, require_same_spelling
from detect_eval.classification.scales import ROUNDING, Scale
from detect_eval.data import Label
from detect_eval.errors import Option, UsageError, listed, quoted
from detect_eval.io.classifier_table import ClassifierTable, Kind, typed
from detect_eval.io.records import Labels
from detect_eval.io.source import Source


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """What the user said about the table. What is left out is recognised."""

    label: str | None = None
    scores: Sequence[str] = ()
    predicted: Sequence[str] = ()
    weight: str | None = None
    no_weight: bool = False
    group_by: str | None = None  # a column, or "none"
    only: Mapping[str, str] = field(default_factory=dict)  # by column, the value that a row must have
    pool: bool = False  # whether rows of several models, epochs or splits are meant to be evaluated together
    classes: Sequence[str] = ()
    positive: str | None = None
    threshold: float | None = None

    @property
    def names_models(self) -> bool:
        return bool(self.scores or self.predicted)

    @property
    def group_column(self) -> str | None:
        return None if (self.group_by or "").casefold() == "none" else self.group_by


@dataclass(frozen=True, eq=False)
class TableContents:
    """Scores and predicted labels under the same name are one model's."""

    labels: Anything
    scores: dict[str, Floats]
    scales: dict[str, Scale]
    predicted: dict[str, Anything]
    classes: tuple[Label, ...] | None  # of every (N, K) array of scores
    positive: Label | None
    weights: Floats | None
    group_by: str | None
    groups: Ints | None
    columns: ColumnUse
    warnings: list[str]


class RecognisedModels(NamedTuple):
    predicted_columns: list[str]
    scores: list[Scores]


class PairedModels(NamedTuple):
    scores: list[Scores]
    predictions: dict[str, Labels]  # under the name of the scores that they follow from, or else of their column


class NamedColumns(NamedTuple):
    """Those that the user named, as the table spells them."""

    scores: list[str]
    predicted: list[str]
    weight: str | None
    group: str | None


class Truth(NamedTuple):
    column: str
    labels: Labels
    classes: tuple[Label, ...] | None  # as the user stated them
    positive: Label | None


class LabelColumns(NamedTuple):
    truth: Truth
    predictions: dict[str, Labels]  # by column


def read_columns(source: Source, stated: TableOptions) -> TableContents:
    """Decide what each column holds: first the truth, then the models and the groups, and last the weights."""
    mentioned = [stated.label, stated.weight, stated.group_column, *stated.scores, *stated.predicted, *stated.only]
    account = Account(ClassifierTable(source, [*headers.USUAL_NAMES, *filter(None, mentioned)], stated.only))
    named = _claim_named_columns(account, stated)
    truth = _read_truth(account, stated)
    found = _find_models(account, stated, named, truth)
    if not stated.pool:
        evidence.require_one_run(account)
    truth, predictions = _read_predictions(account, truth, found.predicted_columns)
    models = _in_class_order(account, found.scores, predictions, truth)
    models, predictions = _checked_models(account, stated, models, predictions, truth)
    group_by = _group_column(account, stated, named.group)
    weights = _read_weights(account, stated, named.weight, models)
    if group_by and (weights is not None or not models):
        account.ignore("there are no intervals to group", group_by)
        group_by = None
    return TableContents(
        labels=_expanded(truth.labels),
        scores={scores.name: scores.values for scores in models},
        scales={scores.name: scores.scale for scores in models if scores.scale},
        predicted={name: _expanded(labels) for name, labels in predictions.items()},
        classes=next((scores.classes for scores in models if scores.is_by_class), None),
        positive=truth.positive,
        weights=weights,
        group_by=group_by,
        groups=account.table.groups(group_by) if group_by else None,
        columns=account.closed(),
        warnings=account.warnings,
    )


def _claim_named_columns(account: Account, stated: TableOptions) -> NamedColumns:
    """So that none of them is recognised as something else."""
    table = account.table
    named = NamedColumns(
        scores=list(dict.fromkeys(map(table.named, stated.scores))),
        predicted=list(dict.fromkeys(map(table.named, stated.predicted))),
        weight=table.named(stated.weight) if stated.weight else None,
        group=table.named(stated.group_column) if stated.group_column else None,
    )
    for name, value in stated.only.items():
        account.use(f"a filter, for the rows with {quoted(value)}", table.named(name))
    account.use("named by the user", *named.scores, *named.predicted, *filter(None, [named.weight, named.group]))
    return named


def _read_truth(account: Account, stated: TableOptions) -> Truth:
    table = account.table
    stated_labels = [*stated.classes, *filter(None, [stated.positive])]
    column = table.named(stated.label) if stated.label else choose_truth(account, stated_labels)
    if column in account.roles:
        raise UsageError(f"{table.source}: {quoted(column)} cannot be the true labels and something else too.")
    account.roles = {column: "true labels", **account.roles}
    labels = table.checked_labels(column)
    positive = None if stated.positive is None else _spelt_like(labels, stated.positive)
    return Truth(column, labels, _stated_classes(table, stated.classes, labels), positive)


def _find_models(account: Account, stated: TableOptions, named: NamedColumns, truth: Truth) -> RecognisedModels:
    finder = ScoreFinder(account.table, truth.labels, truth.classes, has_positive=truth.positive is not None)
    if stated.names_models:
        return RecognisedModels(named.predicted, finder.stated(named.scores))
    found = _recognise_models(account, finder)
    if not stated.label and not found.predicted_columns:
        evidence.require_labels_not_predicted(account, truth.column, truth.labels, found.scores)
    if not found.scores and not found.predicted_columns:
        raise _no_model(account)
    return found


def _read_predictions(account: Account, truth: Truth, columns: Sequence[str]) -> LabelColumns:
    truth, predictions = _spelt_alike(account.table, truth, columns)
    for name, labels in predictions.items():
        require_same_spelling(f"{account.table.source}: {quoted(name)}", labels.values, truth.labels.values)
    account.use("predicted labels", *predictions)
    return LabelColumns(truth, predictions)


def _in_class_order(
    account: Account, models: list[Scores], predictions: dict[str, Labels], truth: Truth
) -> list[Scores]:
    """The models, with every score for a class in one order. A single set of such columns gets a plain name."""
    if not truth.classes:
        models = [scores for scores in models if not _leave_out_top_scores(account, scores, predictions)]
    models = in_one_order(account, models, truth.labels, predictions, truth.classes)
    sets = [scores for scores in models if len(scores.columns) > 1]
    return [replace(scores, name="class scores") if sets == [scores] else scores for scores in models]


def _checked_models(
    account: Account, stated: TableOptions, models: list[Scores], predictions: dict[str, Labels], truth: Truth
) -> PairedModels:
    """Hold the scores against what they were taken for. Where the user named them, a doubt is only a warning."""
    if stated.names_models:
        evidence.warn_of_confidences(account, models, truth.labels)
        evidence.warn_of_lone_logits(account, models)
    elif predictions:
        models, predictions = _paired(account, models, predictions, truth.labels, truth.positive, stated.threshold)
    else:
        evidence.require_no_confidence(account, models, truth.column, truth.labels)
        evidence.require_scores_of_positive(account, models, truth.labels, truth.positive)
    if not models and not predictions:
        raise _no_model(account)
    for scores in models:
        evidence.state_scale(account, scores, stated.threshold)
    return PairedModels(models, predictions)


def _group_column(account: Account, stated: TableOptions, named: str | None) -> str | None:
    column = named if stated.group_by else choose_group(account)
    if column is None:
        return None
    if not groups_rows(account.table, column):
        account.leave_out("unique to each row, or the same in all", (column,), "Rows count as independent.")
        return None
    account.use("groups", column)
    return column


def _spelt_like(truth: Labels, label: str) -> Label:
    return label.strip() if isinstance(truth.values[0], str) else typed(label.strip())


def _stated_classes(table: ClassifierTable, spelt: Sequence[str], truth: Labels) -> tuple[Label, ...] | None:
    if not spelt:
        return None
    classes = tuple(_spelt_like(truth, label) for label in spelt)
    if len(set(classes)) < len(classes):
        raise UsageError(Option("classes"), " names a class twice. Name each one once, in the order of the scores.")
    strangers = [label for label in classes if isinstance(label, str) != isinstance(truth.values[0], str)]
    if (missing := sorted(set(truth.values) - set(classes))) or strangers:
        cause = f" lacks the label {listed(missing)}" if missing else f" has {listed(strangers)} among numbers"
        raise UsageError(f"{table.source}: ", Option("classes"), f"{cause}. Spell the classes as the true labels do.")
    return classes


def _spelt_alike(table: ClassifierTable, truth: Truth, predicted_columns: Sequence[str]) -> LabelColumns:
    """The true and the predicted labels, all as text if any are. With stated classes, an index names its class."""
    classes = truth.classes
    predictions = {name: table.checked_labels(name) for name in predicted_columns}
    as_text = any(isinstance(labels.values[0], str) for labels in (truth.labels, *predictions.values()))
    if not as_text:
        return LabelColumns(truth, predictions)
    for name, (values, codes) in predictions.items():
        as_written = table.labels(name, as_text=True)
        if classes and set(values) <= set(range(len(classes))) and not set(as_written.values) <= set(classes):
            predictions[name] = Labels([classes[int(index)] for index in values], codes)
        else:
            predictions[name] = as_written
    return LabelColumns(truth._replace(labels=table.labels(truth.column, as_text=True)), predictions)


def _expanded(labels: Labels) -> Anything:
    values = object_array(labels.values) if isinstance(labels.values[0], str) else np.array(labels.values)
    return values.take(labels.codes)


def _read_weights(account: Account, stated: TableOptions, column: str | None, models: list[Scores]) -> Floats | None:
    if column is None and not stated.no_weight:
        column = choose_weights(account, [] if stated.names_models else models)
    if column is None:
        return None
    weights = account.table.weights(column)
    if (weights == 1).all():
        account.ignore("1 in every row", column)
        return None
    account.use("weights", column)
    return weights


def _recognise_models(account: Account, finder: ScoreFinder) -> RecognisedModels:
    """The models of a table in which the user named none."""
    predicted = choose_predicted(account, finder.truth)
    account.use("predicted labels", *predicted)
    candidates = _score_candidates(account, finder, has_predictions=bool(predicted))
    predicted = predicted or _vaguely_named_predictions(account, finder, candidates)
    models = [scores for scores in candidates if not (predicted and scores.may_be_a_feature)]
    account.use("scores", *(name for scores in models for name in scores.columns))
    return RecognisedModels(predicted, _without_repeats(account, models))


def _score_candidates(account: Account, finder: ScoreFinder, has_predictions: bool) -> list[Scores]:
    """The columns that are named as scores or, in a table with no other sign of a model, those that look like them."""
    named = finder.recognised([name for name in account.free() if not headers.says_row_weight(name)])
    ratings = [scores.name for scores in named if _is_rating(account.table, scores)]
    if any(scores.scale for scores in named):
        account.ignore("whole numbers, beside a model's scores", *ratings)
        return [scores for scores in named if scores.name not in ratings]
    if has_predictions or len(ratings) < len(named):
        return named
    unnamed = [name for name in account.free_of_kind(Kind.FRACTIONS, Kind.LISTS) if not could_be_weights(name)]
    if ratings and unnamed:
        raise _no_model(account)  # "CreditScore" is more often a feature than the model
    return named or finder.unnamed(unnamed)


def _is_rating(table: ClassifierTable, scores: Scores) -> bool:
    return table.kind(scores.columns[0]) is Kind.WHOLE_NUMBERS and scores.scale is None and not scores.is_by_class


def _vaguely_named_predictions(account: Account, finder: ScoreFinder, models: list[Scores]) -> list[str]:
    either_side = [name for name in account.free() if headers.may_be_either_side(name)]
    alike = columns_like(account, finder.truth, either_side)
    return [name for name in alike if evidence.may_be_predicted(account.table.labels(name), models)]


def _without_repeats(account: Account, models: Sequence[Scores]) -> list[Scores]:
    """Without the logits behind a model's probabilities, and the confidence that follows from them."""
    kept = []
    for scores in models:
        twins = [other for other in models if other.scale == "probability" and _is_repeat(scores, other)]
        if twins:
            account.ignore(f"the same model as {quoted(twins[0].name)}", *scores.columns)
        else:
            kept.append(scores)
    return kept


def _is_repeat(raw: Scores, probabilities: Scores) -> bool:
    if raw.values.shape != probabilities.values.shape:
        return False
    if raw.scale == "probability":
        if not evidence.looks_like_confidence(raw, 2) or evidence.looks_like_confidence(probabilities, 2):
            return False
        return np.allclose(raw.values, np.maximum(probabilities.values, 1 - probabilities.values), atol=ROUNDING)
    if raw.is_by_class:
        chosen = np.take_along_axis(probabilities.values, raw.values.argmax(axis=1)[:, None], axis=1)
        return bool((chosen[:, 0] >= probabilities.values.max(axis=1)).all())
    ranked = probabilities.values[np.lexsort((probabilities.values, raw.values))]
    return bool((ranked[1:] >= ranked[:-1]).all())


def _paired(
    account: Account,
    models: Sequence[Scores],
    predictions: dict[str, Labels],
    truth: Labels,
    positive: Label | None,
    threshold: float | None,
) -> PairedModels:
    """Join each model's scores with the predicted labels that follow from them, under the name of the scores."""
    known = sorted({*truth.values, *(label for labels in predictions.values() for label in labels.values)})
    if not all(scores.is_by_class for scores in models):
        positive = positive_class(known, positive, is_needed=False)

    kept, paired, unpaired = [], {}, dict(predictions)
    for scores in models:
        own = [name for name, labels in predictions.items() if evidence.gives_labels(scores, labels, positive)]
        if not scores.is_by_class and (len(known) > 2 or not own or evidence.looks_like_confidence(scores, 2)):
            reason = f"no score for the positive class that {listed(predictions)} follows from"
            advice = "It may be the confidence in whichever class was predicted. To evaluate it even so, name it with "
            account.leave_out(reason, scores.columns, advice, Option("score", scores.name), ".")
            continue
        kept.append(scores)
        if own:
            column = next((name for name in own if name in unpaired), own[0])
            unpaired.pop(column, None)
            if threshold is not None and (not scores.is_by_class or scores.values.shape[1] == 2):
                account.ignore("replaced by the stated threshold", column)
            else:
                paired[scores.name] = predictions[column]
    return PairedModels(kept, paired | unpaired)


def _leave_out_top_scores(account: Account, scores: Scores, predictions: dict[str, Labels]) -> bool:
    if not evidence.is_sorted_by_score(scores) or any(
        evidence.gives_labels(scores, labels) for labels in predictions.values()
    ):
        return False
    advice = ("If it is in the order of the classes, name them with ", Option("classes"), ".")
    account.leave_out("sorted by score in every row, and not by class", scores.columns, *advice)
    return True


def _no_model(account: Account) -> UsageError:
    others = [name for name in account.table.names if account.roles.get(name) != "true labels"]
    reasons = "".join(f" {quoted(name)} is {reason}." for name, reason in list(account.reasons.items())[:1])
    return UsageError(
        f"{account.table.source}: name a column of scores with ",
        Option("score"),
        ", or of predicted labels with ",
        Option("predicted"),
        f". Besides the true labels it has {listed(others, 12) or 'nothing'}.{reasons}",
        code="model-unknown",
    )
