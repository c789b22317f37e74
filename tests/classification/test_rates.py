import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from detect_eval import classification as c
from detect_eval.errors import InputError, UsageError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning:sklearn")


def close(value):
    return pytest.approx(value, abs=1e-12, rel=0, nan_ok=True)


def label_pairs(classes):
    pair = st.tuples(st.sampled_from(classes), st.sampled_from(classes))
    return st.lists(pair, min_size=1, max_size=40).map(lambda rows: tuple(map(list, zip(*rows, strict=True))))


def test_a_worked_example_gives_every_rate():
    labels, predicted = [1] * 10 + [0] * 90, [1] * 8 + [0] * 2 + [1] * 6 + [0] * 84
    expected = {
        c.accuracy: 0.92,
        c.error_rate: 0.08,
        c.precision: 8 / 14,
        c.recall: 0.8,
        c.specificity: 84 / 90,
        c.fpr: 6 / 90,
        c.fnr: 0.2,
        c.npv: 84 / 86,
        c.f1: 16 / 24,
        c.iou: 8 / 16,
        c.cohen_kappa: (0.92 - 0.788) / (1 - 0.788),
        c.mcc: (8 * 84 - 6 * 2) / math.sqrt(14 * 10 * 90 * 86),
    }

    assert {metric: metric(labels, predicted) for metric in expected} == close(expected)
    assert all(type(metric(labels, predicted)) is float for metric in expected)
    assert c.confusion_matrix(labels, predicted).binary() == c.Counts(tp=8, fp=6, fn=2, tn=84)
    assert c.confusion_matrix(labels, predicted).baseline_accuracy == 0.9
    assert c.f_beta(labels, predicted, beta=2) == close(40 / 54)


@given(label_pairs([0, 1]), st.sampled_from([0.5, 1, 2]))
def test_binary_rates_equal_scikit_learn(pair, beta):
    precision, recall, f_beta, _ = sk.precision_recall_fscore_support(
        *pair, beta=beta, average="binary", zero_division=np.nan
    )
    confusion = c.confusion_matrix(*pair)

    assert [c.precision(*pair), c.recall(*pair), c.f_beta(*pair, beta)] == close([precision, recall, f_beta])
    assert [confusion.binary().kappa, confusion.binary().mcc] == close([confusion.kappa, confusion.mcc])


@given(label_pairs(["ant", "bee", "猫", "nan"]) | label_pairs([-3, 0, 7, 10**12]) | label_pairs([2, 3, 9]))
def test_whole_matrix_metrics_equal_scikit_learn(pair):
    assert c.confusion_matrix(*pair).matrix.tolist() == sk.confusion_matrix(*pair).tolist()
    assert c.accuracy(*pair) == close(sk.accuracy_score(*pair))
    assert c.balanced_accuracy(*pair) == close(sk.balanced_accuracy_score(*pair))
    assert c.cohen_kappa(*pair) == close(sk.cohen_kappa_score(*pair))
    one_class = min(len(set(column)) for column in pair) == 1
    assert c.mcc(*pair) == close(math.nan if one_class else sk.matthews_corrcoef(*pair))


@given(label_pairs([0, 1, 2, 5]), st.sampled_from(["macro", "micro", "weighted"]))
def test_averages_equal_scikit_learn(pair, average):
    precision, recall, f_beta, _ = sk.precision_recall_fscore_support(*pair, beta=2, average=average)

    assert c.precision(*pair, average=average) == close(precision)
    assert c.recall(*pair, average=average) == close(recall)
    assert c.f_beta(*pair, 2, average=average) == close(f_beta)
    assert c.iou(*pair, average=average) == close(sk.jaccard_score(*pair, average=average))
    assert c.confusion_matrix(*pair).averages(2)[average]["f_beta"] == close(f_beta)


def test_always_guessing_one_class_earns_no_better_average():
    labels, guesses = list(range(10)) * 5, [0] * 50
    for average in ("macro", "weighted"):
        rates = c.confusion_matrix(labels, guesses).averages()[average]
        assert [rates[name] for name in ("precision", "recall", "npv")] == close([0.01, 0.1, 0.81])


def test_a_class_that_is_neither_true_nor_predicted_is_in_no_average():
    summary = c.summarize([0, 1, 1], {"net": [[0.8, 0.1, 0.1], [0.6, 0.3, 0.1], [0.1, 0.8, 0.1]]}, classes=[0, 1, 2])
    rates = summary.models[0].confusion.averages()["macro"]

    assert [rates[name] for name in ("precision", "recall", "fnr", "specificity")] == [0.75, 0.75, 0.25, 0.75]


def test_undefined_is_nan():
    assert math.isnan(c.precision([1, 0], [0, 0]))
    assert math.isnan(c.recall([0, 0], [0, 0]))
    assert math.isnan(c.cohen_kappa([1, 1], [1, 1]))
    assert math.isnan(c.accuracy([], []))
    assert c.f1([1, 0], [0, 0]) == 0


@pytest.mark.parametrize("labels", [["cat", "dog"], [1, 2], [0, 1, 2]])
def test_an_unclear_positive_class_is_asked_for(labels):
    with pytest.raises(UsageError, match="unclear which is the positive"):
        c.recall(labels, labels)
    assert c.recall(labels, labels, positive=labels[1]) == 1


def test_a_misspelt_positive_class_is_refused():
    with pytest.raises(UsageError, match="Did you mean 'dog'"):
        c.recall(["cat", "dog"], ["cat", "dog"], positive="Dog")


@pytest.mark.parametrize(
    "held",
    [
        lambda v: np.array(v, bool),
        lambda v: np.array(v, np.float32),
        lambda v: np.array(v, np.uint8)[:, None],
        lambda v: np.array(v, np.int8) * 2 - 1,
        lambda v: pd.Series(v, dtype="Int64", index=[4, 3, 2, 1, 0]),
        lambda v: pd.Series(v).astype(str).astype("category"),
        lambda v: np.array([str(bool(x)) for x in v]),
    ],
)
def test_labels_may_be_held_in_any_way(held):
    assert c.recall(held([1, 1, 1, 0, 0]), held([1, 1, 0, 0, 1])) == 2 / 3


def test_narrow_integers_do_not_overflow():
    labels = np.array([-128, 127, 127], np.int8)

    assert c.confusion_matrix(labels, labels[::-1]).matrix.tolist() == [[0, 1], [1, 1]]


def test_a_great_many_classes_need_no_full_matrix():
    labels = np.arange(200_000)

    assert c.f1(labels, labels, average="macro") == 1
    with pytest.raises(InputError, match="limit for a full matrix"):
        _ = c.confusion_matrix(labels, labels).matrix


@pytest.mark.parametrize(
    ("labels", "predicted", "message"),
    [
        ([0, 1], [0.2, 0.9], "row 1: 0.2 is not a class label"),
        ([0, 1], [0, 1, 1], "labels has 2 rows, predicted has 3 rows"),
        (["a", math.nan], ["a", "b"], "labels, row 2: the value is missing"),
        ([0, None], [0, 1], "labels, row 2: the value is missing"),
        (pd.Series(["a", None], dtype="string"), ["a", "b"], "labels, row 2: the value is missing"),
        ([0, 1], ["0", "1"], "mix text with numbers"),
        ([[0, 1], [1, 0]], [0, 1], "one-hot"),
    ],
)
def test_bad_labels_are_refused(labels, predicted, message):
    with pytest.raises(InputError, match=message):
        c.accuracy(labels, predicted)
