"""Intervals and verdicts keep their promises on made-up scores whose true AUC is known, for rows and for groups."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtri

from detect_eval import classification as c
from detect_eval.grouping import natural_group

SETS = 600
FEW = np.arange(220) < 20  # 20 positives
VIDEOS, IN_VIDEOS = np.arange(400) // 20, np.arange(400) % 4 == 0


@pytest.fixture
def random():
    return np.random.default_rng(0)


def scored(labels, noise, auc, width=1):
    return np.where(labels, width * noise + ndtri(auc) * np.hypot(1, width), noise)


def video_scores(random, auc):
    """Half of the noise is shared by a video's rows of one class."""
    shared = random.normal(size=40)[2 * VIDEOS + IN_VIDEOS]
    return scored(IN_VIDEOS, (shared + random.normal(size=400)) / math.sqrt(2), auc)


def coverage(estimates, truth):
    return np.mean([estimate.low <= truth <= estimate.high for estimate in estimates])


def width(estimates):
    return np.mean([estimate.high - estimate.low for estimate in estimates])


@pytest.mark.parametrize(("auc", "widest"), [(0.7, 1.05), (0.95, 1.35)])
def test_the_interval_holds_with_few_positives_and_not_by_width(random, auc, widest):
    sets = [scored(FEW, random.normal(size=220), auc) for _ in range(SETS)]
    ours, delong = ([c.auc_interval(FEW, own, method=method) for own in sets] for method in ("wilson", "delong"))

    assert coverage(ours, auc) >= 0.93
    assert width(ours) <= widest * width(delong)


def test_the_interval_holds_where_many_sets_are_ranked_perfectly(random):
    labels = np.arange(20) < 10
    estimates = [c.auc_interval(labels, scored(labels, random.normal(size=20), 0.99)) for _ in range(SETS)]

    assert np.mean([estimate.auc == 1 for estimate in estimates]) > 0.4
    assert coverage(estimates, 0.99) >= 0.93


def test_the_interval_of_a_difference_holds_near_1(random):
    noise = random.normal(size=(SETS, 2, 220))
    tests = [c.compare_auc(FEW, scored(FEW, a, 0.99), scored(FEW, 0.6 * a + 0.8 * b, 0.95)) for a, b in noise]

    assert coverage(tests, 0.04) >= 0.93
    assert all(test.is_significant == (not test.low <= 0 <= test.high) for test in tests)


def test_a_small_steady_gain_is_found(random):
    labels = np.arange(200) < 50
    scores = scored(labels, random.normal(size=200), 0.9)

    assert c.compare_auc(labels, scores + 0.1 * labels, scores).is_significant
    assert width([c.compare_auc(labels, scores, scores)]) < 1e-6


def test_equal_models_are_seldom_told_apart_however_many_there_are(random):
    labels, verdicts = np.arange(100) < 40, []
    for _ in range(100):
        scores = {str(at): scored(labels, random.normal(size=100), 0.8, width=1 + at / 3) for at in range(5)}
        verdicts.append(any(test.is_significant for test in c.summarize(labels, scores).comparisons.values()))

    assert np.mean(verdicts) <= 0.07


def test_intervals_and_tests_hold_on_video(random):
    sets = [(video_scores(random, 0.85), video_scores(random, 0.85)) for _ in range(SETS)]

    assert coverage([c.auc_interval(IN_VIDEOS, a) for a, _ in sets], 0.85) < 0.8
    assert coverage([c.auc_interval(IN_VIDEOS, a, groups=VIDEOS) for a, _ in sets], 0.85) >= 0.92
    assert np.mean([c.compare_auc(IN_VIDEOS, *pair, groups=VIDEOS).is_significant for pair in sets]) <= 0.07


def test_copies_of_a_row_add_nothing(random):
    scores = scored(FEW, random.normal(size=220), 0.8)
    alone = c.auc_interval(FEW, scores)
    copied = c.auc_interval(FEW.repeat(7), scores.repeat(7), groups=np.arange(220).repeat(7))

    assert [copied.standard_error, copied.low] == pytest.approx([alone.standard_error, alone.low], rel=0.01)


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        (["clip", "Video Name", "seq_id"], "Video Name"),
        (["video_id", "PatientID"], "PatientID"),
        (["patient_age", "clip_score", "video_frame", "id"], None),
    ],
)
def test_the_coarsest_unit_is_the_group(names, chosen):
    assert natural_group(names) == chosen


@pytest.fixture
def classify(cli, tmp_path, random):
    table = {"label": IN_VIDEOS, "score": video_scores(random, 0.8), "old_score": video_scores(random, 0.8)}

    def run(columns, *options):
        pd.DataFrame(table | columns).to_csv(tmp_path / "t.csv", index=False)
        return json.loads(cli("classify", tmp_path / "t.csv", "--format", "json", *options).stdout)

    run.table, run.path = table, tmp_path / "t.csv"
    return run


@pytest.mark.parametrize(
    ("columns", "options", "group_by"),
    [
        ({"VideoID": VIDEOS, "clip": np.arange(400) // 5}, [], "VideoID"),
        ({"patient_id": "p1", "video": [f"{at}.mp4" for at in VIDEOS]}, [], "video"),
        ({"site": VIDEOS, "clip": np.arange(400) // 5}, ["--group-by", "Site"], "site"),
        ({"video_id": VIDEOS}, ["--group-by", "none"], None),
        ({"patient_id": range(400)}, [], None),
    ],
)
def test_rows_are_grouped_by_the_column_that_names_their_video(classify, cli, columns, options, group_by):
    found, table, groups = classify(columns, *options), classify.table, VIDEOS if group_by else None
    estimate = c.auc_interval(IN_VIDEOS, table["score"], groups=groups)
    test = c.compare_auc(IN_VIDEOS, table["score"], table["old_score"], groups=groups)
    text = " ".join(cli("classify", classify.path, *options).stdout.split())

    assert found["group_by"] == group_by
    assert found["models"][0]["metrics"]["auc_low"] == pytest.approx(estimate.low)
    assert found["comparisons"][0]["adjusted_p_value"] == pytest.approx(test.adjusted_p_value)
    assert (f"20 groups by {group_by!r}" in text) == bool(group_by)


def test_a_row_without_a_video_stands_alone(classify):
    assert classify({"video": np.where(VIDEOS < 19, VIDEOS, np.nan)})["groups"] == 19 + 20


def test_too_few_groups_promise_nothing(classify):
    found = classify({"patient": VIDEOS % 3})

    assert found["models"][0]["metrics"]["auc_low"] is found["comparisons"][0]["p_value"] is None
    assert "too few groups" in " ".join(found["warnings"])


def test_another_table_and_each_class_are_grouped_too(classify):
    scores = classify.table["score"]
    expected = c.compare_auc_unpaired(IN_VIDEOS, scores, IN_VIDEOS, scores, groups_a=VIDEOS, groups_b=VIDEOS)
    by_class = c.summarize(IN_VIDEOS, {"net": np.column_stack([-scores, scores])}, groups=VIDEOS).models[0]

    found = classify({"video": VIDEOS}, "--score", "score", "--versus", classify.path)
    assert found["comparisons"][0]["low"] == pytest.approx(expected.low)
    assert by_class.aucs[False].low == pytest.approx(c.auc_interval(IN_VIDEOS, scores, groups=VIDEOS).low)
