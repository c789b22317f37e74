"""What the scores show about the columns, and the refusals and warnings for those that belie their names."""

from collections.abc import Sequence

import numpy as np

from detect_eval.arrays import Bools, Floats
from detect_eval.classification.columns import headers
from detect_eval.classification.columns.roles import Account, ambiguous_truth, columns_like
from detect_eval.classification.columns.score_columns import Scores, default_order
from detect_eval.classification.curves import count_by_score
from detect_eval.classification.labels import positive_class
from detect_eval.classification.scales import EVEN_ODDS, Scale, comparable_scores
from detect_eval.data import Label
from detect_eval.errors import Option, UsageError, listed, quoted
from detect_eval.io.records import Labels

ROWS_THAT_TELL = 20  # fewer may be sorted, or all score above one half, by chance


def looks_like_confidence(scores: Scores, class_count: int) -> bool:
    """Whether a column may be the probability of whichever class was predicted, which is never below 1 / K."""
    if scores.is_by_class or scores.scale not in ("probability", "percent"):
        return False
    certainty = 2 * EVEN_ODDS[scores.scale]
    return bool(scores.values.min() >= certainty / class_count)


def is_sorted_by_score(scores: Scores) -> bool:
    """Whether every row lists its scores from the highest down, as the top five classes of a model are."""
    if not scores.is_by_class or scores.values.shape[1] < 3 or len(scores.values) < ROWS_THAT_TELL:
        return False
    are_named = scores.classes is not None and isinstance(scores.classes[0], str)
    return not are_named and bool((scores.values[:, 1:] <= scores.values[:, :-1]).all())


def gives_labels(scores: Scores, labels: Labels, positive: Label | None = None) -> bool:
    """Whether labels follow from scores: by the highest score of each row or, for two classes, by any threshold.

    Args:
        positive: The class of a single column of scores. None if it may be either.
    """
    if not scores.is_by_class:
        if len(labels.values) > 2:
            return False
        sides = labels.values if positive is None else [positive]
        return any(_has_threshold(scores, scores.values, _rows_of(labels, side)) for side in sides)

    classes = scores.classes or default_order(labels.values, scores.values.shape[1]) or ()
    place = {label: at for at, label in enumerate(classes)}
    if not place.keys() >= set(labels.values):
        return False
    columns = np.array([place[label] for label in labels.values]).take(labels.codes)
    if (scores.values[np.arange(len(columns)), columns] >= scores.values.max(axis=1)).all():
        return True
    second = comparable_scores(scores.values, scores.scale)[:, -1]
    return len(classes) == 2 and _has_threshold(scores, second, columns == 1)


def may_be_predicted(labels: Labels, models: Sequence[Scores]) -> bool:
    """Whether labels follow from some scores, have a confidence beside them, or are all that a model can have left."""
    if all(scores.may_be_a_feature for scores in models):
        return True
    if len(labels.values) < 2:
        return False
    return any(looks_like_confidence(scores, len(labels.values)) or gives_labels(scores, labels) for scores in models)


def _rows_of(labels: Labels, label: Label) -> Bools:
    return np.array([value == label for value in labels.values]).take(labels.codes)


def _has_threshold(scores: Scores, values: Floats, flagged: Bools) -> bool:
    """Any scores give the same decision for every row at some threshold, so that counts only at the usual one."""
    if flagged.all():
        return bool(values.min() >= EVEN_ODDS[scores.scale or "probability"])
    if not flagged.any():
        return bool(values.max() <= EVEN_ODDS[scores.scale or "probability"])
    return bool(values[~flagged].max() <= values[flagged].min() and values.min() < values.max())


_ROLES: dict[Scale | None, str] = {
    "probability": "probabilities",
    "percent": "percentages",
    "logit": "logits",
    "log-probability": "log-probabilities",
    None: "scores",
}


def require_labels_not_predicted(account: Account, column: str, truth: Labels, models: Sequence[Scores]) -> None:
    """A column called "label" may be the prediction, with the truth under a name that only its user knows."""
    if not headers.may_be_either_side(column) or not may_be_predicted(truth, models):
        return
    if rivals := columns_like(account, truth, account.free()):
        why = f"{quoted(column)} may be what a model predicted, as it is in the tables of PyCaret 2."
        raise ambiguous_truth(account.table, [*rivals, column], why)
    for scores in models:
        if looks_like_confidence(scores, len(truth.values)) and len(account.table) >= ROWS_THAT_TELL:
            raise UsageError(
                f"{account.table.source}: {quoted(column)} looks like a model's prediction, with its confidence in "
                f"{quoted(scores.name)}. Add a column of true labels. If it does hold them, say so with ",
                Option("label", column),
                ".",
                code="truth-ambiguous",
            )


def require_scores_of_positive(account: Account, models: Sequence[Scores], truth: Labels, stated: Label | None) -> None:
    """A column such as "prob_0", alone, is the score of the class that it names, if the data agrees."""
    if len(truth.values) != 2 or len(models) != 1 or models[0].is_by_class:
        return
    (scores,) = models
    positive = positive_class(sorted(truth.values), stated, is_needed=True)
    assert positive is not None
    negative = 1 - truth.values.index(positive)
    label = truth.values[negative]
    ending = headers.words(str(label))
    if (
        headers.words(scores.name)[-len(ending) :] == ending
        and count_by_score(truth.codes == negative, scores.values).auc > 0.5
    ):
        raise UsageError(
            f"{account.table.source}: {quoted(scores.name)} scores the class {quoted(label)}, and the positive class "
            f"is {quoted(positive)}. Use ",
            Option("positive", str(label)),
            ", or save the other class's scores.",
            code="scores-of-other-class",
        )


def require_no_confidence(account: Account, models: Sequence[Scores], truth_column: str, truth: Labels) -> None:
    """A confidence needs the predicted labels, which may be there under a name that we do not know."""
    for scores in _confidences(account, models, truth):
        if not headers.may_be_either_side(truth_column) and (others := columns_like(account, truth, account.free())):
            raise UsageError(
                f"{account.table.source}: {quoted(scores.name)} looks like the confidence in a predicted class, which "
                f"may be in {listed(others)}. Name that column with ",
                Option("predicted"),
                ". If it is the score of the positive class, say so with ",
                Option("score", scores.name),
                ".",
                code="scores-ambiguous",
            )
    warn_of_confidences(account, models, truth)


def warn_of_confidences(account: Account, models: Sequence[Scores], truth: Labels) -> None:
    for scores in _confidences(account, models, truth):
        account.warn(
            f"{quoted(scores.name)} is never below {scores.values.min():g}. It is read as the score of the positive "
            "class, which is wrong if it is the confidence in whichever class was predicted.",
            code="confidence-as-score",
        )


def _confidences(account: Account, models: Sequence[Scores], truth: Labels) -> list[Scores]:
    if len(account.table) < ROWS_THAT_TELL or len(truth.values) < 2:
        return []
    return [scores for scores in models if looks_like_confidence(scores, len(truth.values))]


def warn_of_lone_logits(account: Account, models: Sequence[Scores]) -> None:
    """One of two logits ranks the rows badly, because what both share means nothing."""
    for scores in models:
        if scores.scale == "logit" and not scores.is_by_class and headers.words(scores.name)[-1:] == ["1"]:
            other = "0".join(scores.name.rsplit("1", 1))
            if other in account.free():
                text = (
                    f"if {quoted(scores.name)} is one of a model's two logits, only their difference ranks rows. Add "
                )
                account.warn(text, Option("score", other), ".", code="column-left-out")


def require_one_run(account: Account) -> None:
    """Rows of several models, epochs or splits in one long table would be pooled into a number that describes none."""
    for name in filter(headers.tells_runs_apart, account.free()):
        if len(runs := account.table.labels(name).values) > 1:
            example = "test" if "test" in runs else runs[-1]
            raise UsageError(
                f"{account.table.source}: {quoted(name)} has several values, {listed(runs)}, and a result of them all "
                "would describe none. Choose one, as with ",
                Option("only", {name: example}),
                ". If the rows belong together, as the folds of a cross-validation do, add ",
                Option("pool", True),
                ".",
                code="rows-pooled",
            )


def state_scale(account: Account, scores: Scores, threshold: float | None) -> None:
    """Say how the scores were read, and warn where that rests on their range alone."""
    role, name = _ROLES[scores.scale], quoted(scores.name)
    account.use(f"{role} of {listed(scores.classes, 12)}" if scores.classes else role, *scores.columns)
    says_logits = headers.says_logits(scores.columns[0])
    if scores.scale == "logit" and threshold is not None and 0 < threshold < 1:
        probability = 1 / (1 + np.exp(-threshold))
        account.warn(
            f"{name} holds logits, so the threshold {threshold:g} stands for a probability of {probability:.2f}. "
            f"For a probability of {threshold:g}, use ",
            Option("threshold", round(float(np.log(threshold / (1 - threshold))), 4)),
            ".",
            code="threshold-is-logit",
        )
    elif scores.scale == "logit" and threshold is None and not says_logits and not scores.is_by_class:
        text = f"{name} has scores of both signs, so they are read as logits. If 0 is not their threshold, set "
        account.warn(text, Option("threshold"), ".", code="read-as-logits")
    elif scores.scale == "probability" and says_logits and threshold is None:
        text = f"{name} lies within 0 to 1, so it is read as probabilities. If it does hold logits, use "
        account.warn(text, Option("threshold", 0), ".", code="read-as-probabilities")
