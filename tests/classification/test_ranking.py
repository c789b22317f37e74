import json
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from detect_eval import classification as c
from detect_eval.errors import InputError, UsageError
from tests.classification.test_rates import close

tied_score = st.sampled_from([-1.5, -0.0, 0.0, 0.25, 0.5, 1.0]) | st.floats(-5, 5)


@st.composite
def scored_rows(draw):
    """Labels with at least two rows of each class, and two models' scores."""
    labels = draw(st.permutations([0, 0, 1, 1, *draw(st.lists(st.integers(0, 1), max_size=30))]))
    scores = st.lists(tied_score, min_size=len(labels), max_size=len(labels))
    return np.array(labels), np.array(draw(scores)), np.array(draw(scores))


def wins(labels, scores):
    """(positives, negatives) 1 where the positive is higher, and a half on a tie."""
    return (np.sign(scores[labels == 1, None] - scores[labels == 0]) + 1) / 2


def pairwise_variance(table):
    return sum(table.mean(axis).var(ddof=1) / table.shape[1 - axis] for axis in (0, 1))


@given(scored_rows())
def test_curves_and_areas_equal_scikit_learn(rows):
    labels, scores, _ = rows
    curve = c.score_curve(labels, scores)
    fpr, tpr, thresholds = sk.roc_curve(labels, scores, drop_intermediate=False)
    precision, recall, _ = sk.precision_recall_curve(labels, scores)

    assert curve.thresholds.tolist() == thresholds.tolist()
    assert (curve.fpr, curve.tpr) == (close(fpr), close(tpr))
    assert (curve.precision[:0:-1], curve.recall[::-1]) == (close(precision[:-1]), close(recall))
    assert c.roc_auc(labels, scores) == close(sk.roc_auc_score(labels, scores))
    assert c.average_precision(labels, scores) == close(sk.average_precision_score(labels, scores))


@given(scored_rows(), tied_score)
def test_a_threshold_keeps_scores_at_or_above_it(rows, threshold):
    labels, scores, _ = rows

    assert c.score_curve(labels, scores).at(threshold) == c.confusion_matrix(labels, scores >= threshold).binary()


@given(scored_rows())
def test_the_best_cut_is_the_best_of_all_scores(rows):
    labels, scores, _ = rows
    tried = [c.confusion_matrix(labels, scores >= threshold).binary() for threshold in scores]
    youden, f2 = c.best_cut(labels, scores), c.best_cut(labels, scores, "f_beta", beta=2)

    assert youden.value == close(max(counts.recall - counts.fpr for counts in tried))
    assert f2.value == close(max(counts.f_beta(2) for counts in tried))
    assert f2.value == close(c.f_beta(labels, scores >= f2.threshold, 2))


@given(scored_rows())
def test_delong_equals_its_definition_over_all_pairs(rows):
    labels, a, b = rows

    assert c.auc_interval(labels, a).standard_error ** 2 == close(pairwise_variance(wins(labels, a)))
    assert c.compare_auc(labels, a, b).standard_error ** 2 == close(
        pairwise_variance(wins(labels, a) - wins(labels, b))
    )


def test_enough_rows_for_threads_give_the_same_auc():
    random = np.random.default_rng(0)
    labels = random.random(250_000) < 0.3
    scores = (random.normal(size=len(labels)) + labels).round(3)

    assert c.roc_auc(labels, scores) == close(sk.roc_auc_score(labels, scores))


@pytest.mark.parametrize("average", ["macro", "micro", "weighted"])
def test_one_against_rest_equals_scikit_learn(average):
    random = np.random.default_rng(1)
    labels, scores = random.choice(["a", "b", "c"], 200, p=[0.6, 0.3, 0.1]), random.multinomial(8, [1 / 3] * 3, 200) / 8
    auc = sk.roc_auc_score(labels, scores, multi_class="ovr", average=average)
    area = sk.average_precision_score(labels, scores, average=average)

    assert c.roc_auc(labels, scores, average=average) == close(auc)
    assert c.roc_auc(labels, scores[:, ::-1], average=average, classes=["c", "b", "a"]) == close(auc)
    assert c.average_precision(labels, scores, average=average) == close(area)
    assert c.summarize(labels, {"m": scores}).models[0].areas[average] == close({"auc": auc, "average_precision": area})
    assert c.one_against_rest(labels, scores)["b"].auc == c.roc_auc(labels, scores[:, 1], positive="b")


def test_hanley_mcneil_follows_its_formula():
    labels, scores, auc = [1, 1, 1, 0, 0], [0.9, 0.8, 0.3, 0.4, 0.1], 5 / 6
    variance = (auc * (1 - auc) + 2 * (auc / (2 - auc) - auc**2) + (2 * auc**2 / (1 + auc) - auc**2)) / 6

    assert c.auc_interval(labels, scores, method="hanley-mcneil").standard_error == close(math.sqrt(variance))


def test_degenerate_cases():
    assert math.isnan(c.roc_auc([1, 1], [0.2, 0.4]))
    assert math.isnan(c.roc_auc([], []))
    assert math.isnan(c.best_cut([0, 0], [0.2, 0.4], "f_beta").threshold)
    assert math.isnan(c.compare_auc([1, 0, 0], [3, 2, 1], [1, 2, 3]).p_value)
    assert c.compare_auc([1, 1, 0, 0], [4, 2, 3, 1], [8, 4, 6, 2]).p_value == 1
    assert c.roc_auc([1, 0, 1, 0], [math.inf, math.inf, 0, -math.inf]) == 0.625


def test_bad_arguments_are_refused():
    with pytest.raises(InputError, match="scores, row 2: the value is missing"):
        c.roc_auc([0, 1], [0.5, math.nan])
    with pytest.raises(InputError, match="a column for each class"):
        c.roc_auc([0, 1], [[0.1, 0.2, 0.7]] * 2)
    with pytest.raises(UsageError, match="confidence=95 is out of range"):
        c.auc_interval([0, 1], [0.1, 0.2], confidence=95)


def test_auc_in_words():
    words = [c.auc_in_words(auc) for auc in (0.49, 0.5, 0.7, 0.71, 0.9, 0.91, 1)]

    assert words == ["worse than chance", "chance", "low", "moderate", "moderate", "high", "perfect"]


def test_asah_gives_the_published_values(public_data):
    table = pd.read_csv(public_data / "asah/aSAH.csv")
    published = json.loads((public_data / "asah/expected.json").read_text())["published"]
    labels = table["outcome"]
    delong = {"positive": "Poor", "method": "delong"}
    estimates = {name: c.auc_interval(labels, table[name], **delong) for name in published["delong_variance"]}

    assert {name: estimates[name].auc for name in published["auc"]} == close(published["auc"])
    assert {name: found.standard_error**2 for name, found in estimates.items()} == close(published["delong_variance"])
    assert [estimates["ndka"].low, estimates["ndka"].high] == close(published["delong_ci_95"]["ndka"])
    for pair, expected in published["paired_test"].items():
        a, b = (table[name] for name in pair.split("_vs_"))
        test = c.compare_auc(labels, a, b, **delong)
        assert c.compare_auc(labels, a, b, positive="Poor").p_value == test.p_value == test.adjusted_p_value
        assert [test.z, test.p_value, test.low, test.high] == close([expected["z"], expected["p"], *expected["ci_95"]])
        test, expected = c.compare_auc_unpaired(labels, a, labels, b, positive="Poor"), published["unpaired_test"][pair]
        assert [test.z, test.p_value] == close([expected["D"], expected["p"]])
