"""Tables as tools and scripts save them give scikit-learn's numbers, or a refusal that names the option to set."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, log_softmax, softmax
from sklearn import metrics as sk

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning:detect_eval", "ignore::UserWarning")

ROWS = 300
ANIMALS = np.array(["cat", "dog", "eel", "fox"])
NO_YES = np.array(["no", "yes"])
random = np.random.default_rng(0)


def network(class_count, rows=ROWS, skill=2.0):
    """True classes and logits. Each row's logits share an offset, so that one column alone ranks badly."""
    labels = random.integers(0, class_count, rows)
    noise = random.normal(size=(rows, class_count)) + 3 * random.normal(size=(rows, 1))
    return labels, skill * np.eye(class_count)[labels] + noise


def columns_of(pattern, scores, classes=None):
    classes = range(scores.shape[1]) if classes is None else classes
    return {pattern.format(label): column for label, column in zip(classes, scores.T, strict=True)}


def lists(scores):
    return [json.dumps(row) for row in scores.tolist()]


Y, LOGITS = network(2)
MARGIN = LOGITS[:, 1] - LOGITS[:, 0]
P, PROBABILITIES = expit(MARGIN), softmax(LOGITS, axis=1)
GUESS, CONFIDENCE = LOGITS.argmax(axis=1), PROBABILITIES.max(axis=1)
OTHER = expit(MARGIN + 2 * random.normal(size=ROWS))
Y4, LOGITS4 = network(4)
PROBABILITIES4, GUESS4 = softmax(LOGITS4, axis=1), LOGITS4.argmax(axis=1)
Y12, LOGITS12 = network(12, skill=3)
AS_TEXT = sorted(range(12), key=str)
FEATURES = {"age": random.integers(20, 70, ROWS), "sex": random.integers(0, 2, ROWS), "fare": random.random(ROWS) * 90}
WEIGHTS = random.exponential(size=ROWS) * (1 + 3 * Y) * (random.random(ROWS) > 0.1)


@pytest.fixture
def classify(cli, tmp_path):
    def run(columns, *options, suffix="csv", format="json"):
        frame, path = pd.DataFrame(columns), tmp_path / f"t.{suffix}"
        if suffix == "parquet":
            frame.to_parquet(path)
        elif suffix == "jsonl":
            frame.to_json(path, orient="records", lines=True, double_precision=15)
        else:
            frame.to_csv(path)
        return cli("classify", path, *options, "--format", format)

    return run


def report(done):
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)


def only_model(done):
    (model,) = report(done)["models"]
    return model


def cases(tables):
    return pytest.mark.parametrize("columns", tables.values(), ids=tables.keys())


TWO_CLASSES = {
    "scikit-learn": {"y_test": Y, "y_pred": GUESS, "y_proba": P},
    "scikit-learn, predict_proba": {"y_true": Y, **columns_of("{}", PROBABILITIES)},
    "scikit-learn, decision_function": {"y_true": Y, "decision_function": MARGIN},
    "scikit-learn, signed y_score": {"y_true": Y, "y_score": MARGIN},
    "PyCaret 2.1": {**FEATURES, "ground_truth": Y, "Label": GUESS, "Score": P},
    "PyCaret 3, raw_score": {
        "target": Y,
        "prediction_label": GUESS,
        **columns_of("prediction_score_{}", PROBABILITIES),
    },
    "H2O, -1 and 1": {"y": 2 * Y - 1, "predict": 2 * GUESS - 1, **columns_of("p{}", PROBABILITIES, [-1, 1])},
    "H2O, text": {**FEATURES, "y": NO_YES[Y], "predict": NO_YES[GUESS], **columns_of("{}", PROBABILITIES, NO_YES)},
    "AutoGluon, booleans": {"class": Y == 1, **columns_of("{}", PROBABILITIES, [False, True])},
    "Spark": {
        "label": Y * 1.0,
        "rawPrediction": lists(LOGITS),
        "probability": lists(PROBABILITIES),
        "prediction": GUESS,
    },
    "Spark, StringIndexer": {
        "label": NO_YES[1 - Y],
        "indexedLabel": Y * 1.0,
        "probability": lists(PROBABILITIES),
        "prediction": GUESS * 1.0,
        "predictedLabel": NO_YES[1 - GUESS],
    },
    "Keras, sigmoid": {"y_true": Y, "y_pred": [str(row) for row in P[:, None]]},
    "PyTorch, tensors": {
        "label": [f"tensor({y}.)" for y in Y],
        "output": [f"tensor({z}, device='cuda:0')" for z in MARGIN],
    },
    "one logit": {"label": Y, "logit": MARGIN},
    "one logit, saturated": {"label": Y, "logit": 100 * MARGIN},
    "one logit and its sigmoid": {"label": Y, "logit": MARGIN, "prob": P, "pred": GUESS},
    "a sigmoid called logit": {"label": Y, "logits": P},
    "two logits": {"label": Y, **columns_of("logit_{}", LOGITS)},
    "two logits, saturated": {"label": Y, **columns_of("logit_{}", 100 * LOGITS)},
    "two logits, all above 0": {"label": Y, **columns_of("logit_{}", LOGITS + 50)},
    "two logits called scores": {"label": Y, **columns_of("score_{}", LOGITS)},
    "two logits called z": {"label": Y, **columns_of("z{}", LOGITS)},
    "two logits in a list": {"label": Y, "logits": lists(LOGITS)},
    "two logits, text labels": {"label": NO_YES[Y], **columns_of("logit_{}", LOGITS, NO_YES)},
    "two numbered logits, text labels": {"label": NO_YES[Y], **columns_of("logit_{}", LOGITS)},
    "one log-probability": {"label": Y, "log_prob": np.log(P)},
    "two log-probabilities": {"label": Y, **columns_of("logp_{}", np.log(PROBABILITIES))},
    "percent": {"label": Y, "probability": 100 * P},
    "two named sides": {"label": Y, "prob_neg": 1 - P, "prob_pos": P},
    "two sides' logits": {"label": Y, "logit_pos": LOGITS[:, 1], "logit_neg": LOGITS[:, 0]},
    "a probability and its confidence": {"label": Y, "confidence": CONFIDENCE, "prob": P},
    "two bare sides": {"label": Y, "ham": 1 - P, "spam": P},
    "float classes": {"label": Y * 1.0, **columns_of("prob_{}", PROBABILITIES, [0.0, 1.0])},
    "Kaggle, out of fold": {"id": range(ROWS), "CreditScore": FEATURES["age"] * 10, "target": Y, "oof_pred": P},
    "numbered features": {**columns_of("feature_{}", LOGITS4), "x_0": Y, "x_1": 1 - Y, "target": Y, "score": P},
    "the truth twice": {"label": Y, "target": Y, "score": P},
    "the truth as names too": {"class": NO_YES[Y], "label": Y, "score": P},
    "a coordinate called y": {"x": OTHER, "y": OTHER, "label": Y, "score": P},
    "a feature with the same classes": {**FEATURES, "label": Y, "score": P},
    "an older label": {"y_true": Y, "label": FEATURES["sex"], "score": P},
    "weights of 1": {"label": Y, "score": P, "sample_weight": 1},
    "a birth weight": {**FEATURES, "birth_weight": WEIGHTS, "label": Y, "score": P},
}


@cases(TWO_CLASSES)
def test_two_classes_give_one_model_with_scikit_learns_numbers(classify, columns):
    metrics = only_model(classify(columns))["metrics"]

    assert metrics["auc"] == pytest.approx(sk.roc_auc_score(Y, P))
    assert metrics["accuracy"] == pytest.approx(sk.accuracy_score(Y, GUESS))


FOUR_CLASSES = {
    "logits in columns": {"label": Y4, **columns_of("logit_{}", LOGITS4)},
    "logits in lists": {"label": Y4, "logits": lists(LOGITS4), "pred": GUESS4},
    "logits under bare names": {"label": ANIMALS[Y4], **columns_of("{}", LOGITS4, ANIMALS)},
    "logits under any name": {"label": Y4, **columns_of("class_{}", LOGITS4)},
    "logits and probabilities": {"label": Y4, "logits": lists(LOGITS4), **columns_of("p{}", PROBABILITIES4)},
    "log-probabilities": {"label": Y4, "log_probs": lists(log_softmax(LOGITS4, axis=1))},
    "percentages": {"label": Y4, **columns_of("class_{}_prob", 100 * PROBABILITIES4)},
    "numbered columns, text labels": {"label": ANIMALS[Y4], **columns_of("prob_{}", PROBABILITIES4)},
    "named columns, numbered labels": {"label": Y4, **columns_of("prob_{}", PROBABILITIES4, ANIMALS)},
    "columns from 0, labels from 1": {"label": Y4 + 1, **columns_of("p{}", PROBABILITIES4)},
    "a class called weight": {
        "label": np.char.add(ANIMALS, "_weight")[Y4],
        **columns_of("{}_weight", PROBABILITIES4, ANIMALS),
    },
    "KNIME": {"class": ANIMALS[Y4], **columns_of("P (class={})", PROBABILITIES4, ANIMALS)},
    "Keras, one-hot": {"y_true": list(map(str, np.eye(4)[Y4])), "y_pred": lists(PROBABILITIES4)},
    "NumPy 2's repr": {"label": Y4, "probs": [str(list(row)) for row in PROBABILITIES4]},
    "with its top score": {
        "label": ANIMALS[Y4],
        "pred": ANIMALS[GUESS4],
        "prob_max": PROBABILITIES4.max(axis=1),
        **columns_of("prob_{}", PROBABILITIES4, ANIMALS),
    },
    "names and indices": {
        "true_idx": 3 - Y4,
        "true_label": ANIMALS[Y4],
        **columns_of("prob_{}", PROBABILITIES4, ANIMALS),
    },
    "the truth one-hot too": {
        "label": ANIMALS[Y4],
        **columns_of("{}", np.eye(4, dtype=int)[Y4], ANIMALS),
        **columns_of("pred_{}", PROBABILITIES4, ANIMALS),
    },
}


@cases(FOUR_CLASSES)
def test_more_classes_give_one_model_with_scikit_learns_numbers(classify, columns):
    done = classify(columns)
    model = only_model(done)

    assert model["metrics"]["accuracy"] == pytest.approx(sk.accuracy_score(Y4, GUESS4))
    assert model["metrics"]["auc"] == pytest.approx(sk.roc_auc_score(Y4, PROBABILITIES4, multi_class="ovr"))
    assert model["averages"]["micro"]["average_precision"] == pytest.approx(
        sk.average_precision_score(Y4, PROBABILITIES4, average="micro")
    )
    assert done.stderr == ""


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_sparks_vectors_are_read(classify, suffix):
    def vectors(rows):
        return [{"type": 1, "values": row} for row in rows.tolist()]

    columns = {"features": vectors(LOGITS4), "label": Y * 1.0, "probability": vectors(PROBABILITIES)}

    assert only_model(classify(columns, suffix=suffix))["metrics"]["auc"] == pytest.approx(sk.roc_auc_score(Y, P))


@pytest.mark.parametrize("absent", [0, 2, 3])
@cases(
    {
        "probabilities": {"label": Y4, **columns_of("p{}", PROBABILITIES4)},
        "bare names": {**FEATURES, "label": ANIMALS[Y4], **columns_of("{}", PROBABILITIES4, ANIMALS), "loss": OTHER},
        "logits": {"label": Y4, **columns_of("logit_{}", LOGITS4)},
        "named logits": {"label": ANIMALS[Y4], **columns_of("logit_{}", LOGITS4, ANIMALS), "logit_max": P},
        "log-probabilities": {"label": ANIMALS[Y4], **columns_of("{}", np.log(PROBABILITIES4), ANIMALS)},
        "lists": {"label": Y4, "probs": lists(PROBABILITIES4)},
        "lists beside predictions": {"label": ANIMALS[Y4], "pred": ANIMALS[GUESS4], "probs": lists(PROBABILITIES4)},
    }
)
def test_a_class_without_rows_keeps_its_column(classify, columns, absent):
    kept = absent != Y4
    model = only_model(classify(pd.DataFrame(columns)[kept]))

    assert model["confusion"]["matrix"] == sk.confusion_matrix(Y4[kept], GUESS4[kept]).tolist()
    assert model["classes"][1]["auc"] == pytest.approx(sk.roc_auc_score(Y4[kept] == 1, PROBABILITIES4[kept, 1]))


def test_a_class_without_rows_keeps_its_spelling(classify):
    columns = {"label": ANIMALS[Y4], **columns_of("Prob (is {})", PROBABILITIES4, [*ANIMALS[:3], "Red fox"])}

    assert only_model(classify(pd.DataFrame(columns)[Y4 < 3]))["confusion"]["labels"][0] == "Red fox"


def test_rows_of_two_classes_do_not_make_a_model_binary(classify):
    found = report(classify(pd.DataFrame({"label": Y4, **columns_of("logit_{}", LOGITS4)})[Y4 < 2]))

    assert found["positive"] is None
    assert found["models"][0]["metrics"]["accuracy"] == pytest.approx(sk.accuracy_score(Y4[Y4 < 2], GUESS4[Y4 < 2]))


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"target": Y, "prediction_label": GUESS, "prediction_score": CONFIDENCE}, []),
        ({"Survived": Y, "Label": GUESS, "Score": CONFIDENCE, **FEATURES}, ["--label", "Survived"]),
        ({"gold": NO_YES[Y], "label": NO_YES[GUESS], "score": CONFIDENCE}, []),
        ({"label": Y, "pred": GUESS, "prob": 1 - P}, []),
    ],
)
def test_a_score_that_is_not_the_positive_classs_is_left_out(classify, columns, options):
    done = classify(columns, *options)
    metrics = only_model(done)["metrics"]

    assert (metrics["accuracy"], "auc" in metrics) == (sk.accuracy_score(Y, GUESS), False)
    assert "is left out" in done.stderr


def test_pycarets_label_is_the_model_when_it_has_no_score(classify):
    assert only_model(classify({**FEATURES, "Survived": Y, "Label": GUESS}, "--label", "Survived"))["name"] == "Label"


def test_confidence_is_left_out_when_one_class_is_always_predicted(classify):
    assert only_model(classify({"label": Y, "pred": 0, "conf": CONFIDENCE}))["name"] == "pred"


def test_features_called_score_are_no_classes(classify):
    features = {f"{name}_score": values for name, values in FEATURES.items()}
    columns = {**features, "y": Y4, "prediction_label": GUESS4, "prediction_score": PROBABILITIES4.max(axis=1)}

    assert only_model(classify(columns))["name"] == "prediction_label"


def test_top_scores_are_not_read_as_classes(classify):
    columns = {"label": Y4, "pred": GUESS4, "top_probs": lists(-np.sort(-PROBABILITIES4))}

    assert only_model(classify(columns))["name"] == "pred"


def test_predictions_keep_their_own_threshold_unless_one_is_stated(classify):
    columns = {"y": Y, "predict": (P >= 0.3) * 1, "p0": 1 - P, "p1": P}
    own, stated = only_model(classify(columns)), only_model(classify(columns, "--threshold", "0.8"))

    assert (own["threshold"], own["metrics"]["recall"]) == (P[P >= 0.3].min(), sk.recall_score(Y, P >= 0.3))
    assert (stated["threshold"], stated["metrics"]["recall"]) == (0.8, sk.recall_score(Y, P >= 0.8))


def test_a_tie_of_two_probabilities_goes_to_the_first_class(classify):
    columns = {"label": [0, 0, 1, 1], "p0": [0.9, 0.5, 0.4, 0.1], "p1": [0.1, 0.5, 0.6, 0.9]}

    assert only_model(classify(columns))["metrics"]["accuracy"] == 1


@pytest.mark.parametrize(
    ("columns", "names"),
    [
        ({"score_0": P, "score_1": OTHER}, ["score_0", "score_1"]),
        ({"logit_a": MARGIN, "logit_b": MARGIN + LOGITS4[:, 0]}, ["logit_a", "logit_b"]),
        ({"pred_a": GUESS, "prob_a": P, "pred_b": OTHER > 0.5, "prob_b": OTHER}, ["prob_a", "prob_b"]),
        ({"a_0": 1 - P, "a_1": P, "b_0": 1 - OTHER, "b_1": OTHER}, ["a_0 to a_1", "b_0 to b_1"]),
    ],
)
def test_two_models_stay_two_and_are_compared(classify, columns, names):
    found = report(classify({"label": Y, **columns}))

    assert [model["name"] for model in found["models"]] == names
    assert found["comparisons"][0]["auc_a"] == pytest.approx(sk.roc_auc_score(Y, P))


def test_a_threshold_for_logits_is_a_logit_and_says_so(classify):
    done = classify({"label": Y, **columns_of("logit_{}", LOGITS)}, "--threshold", "0.5")

    assert only_model(done)["metrics"]["recall"] == sk.recall_score(Y, MARGIN >= 0.5)
    assert "probability of 0.62" in done.stderr


def test_scores_of_no_known_scale_get_the_best_threshold_with_a_warning(classify):
    done = classify({"label": Y, "score": MARGIN + 100})
    fpr, tpr, thresholds = sk.roc_curve(Y, MARGIN + 100)

    assert only_model(done)["threshold"] == thresholds[(tpr - fpr).argmax()]
    assert "--threshold" in done.stderr


REFUSALS = {
    "two usual names": ({"label": GUESS, "target": Y, "score": P}, "--label"),
    "two plain names": ({"actual": GUESS, "y_true": Y, "score": P}, "--label"),
    "the truth and its opposite": ({"label": 1 - Y, "indexedLabel": Y, "score": P}, "--label"),
    "PyCaret 2": ({"Survived": Y, "Label": GUESS, "Score": CONFIDENCE}, "--label"),
    "PyCaret 2.1": ({"Survived": Y, "Label": GUESS, "Score": P}, "--label"),
    "PyCaret 2, no score": ({"Survived": Y, "Label": GUESS, **FEATURES}, "--label"),
    "PyCaret 2, text": ({"Bought": NO_YES[Y], "Label": GUESS, "Score": CONFIDENCE}, "'Bought'"),
    "a class never predicted": (
        {"kind": Y4, "label": LOGITS4[:, :3].argmax(axis=1), "logits": lists(LOGITS4 - [0, 0, 0, 99])},
        "'kind'",
    ),
    "PyCaret 2, four classes": ({"kind": Y4, "Label": GUESS4, "Score": PROBABILITIES4.max(axis=1)}, "--label"),
    "PyCaret 2, raw_score": ({"kind": Y4, "Label": GUESS4, **columns_of("Score_{}", PROBABILITIES4)}, "--label"),
    "PyCaret 2, no truth": ({"Label": GUESS, "Score": CONFIDENCE}, "Add a column of true labels"),
    "an unknown name for predictions": ({"target": Y, "guess": GUESS, "confidence": CONFIDENCE}, "--predicted"),
    "a feature called score": ({"target": Y, "CreditScore": FEATURES["age"] * 10, "xgb": P}, "--score"),
    "the other class's score": ({"label": Y, "prob_0": 1 - P}, "--positive 0"),
    "two models or two classes": ({"label": Y, "logit_real": LOGITS[:, 0], "logit_fake": LOGITS[:, 1]}, "--classes"),
    "a class or a loss": ({"label": ANIMALS[Y4], **columns_of("{}", LOGITS4, ANIMALS), "loss": P}, "--classes"),
    "too many scores": ({"label": NO_YES[Y], "probs": lists(PROBABILITIES4)}, "--classes"),
    "too few scores": ({"label": Y4, "probs": lists(PROBABILITIES)}, "Every true label needs a score"),
    "a misspelt class": ({"label": ANIMALS[Y4], **columns_of("p_{}", PROBABILITIES4, [*ANIMALS[:3], "fx"])}, "'fox'"),
    "several labels to a row": ({"label": lists(np.ones((ROWS, 2))), "probs": lists(PROBABILITIES)}, "line 2"),
    "a weight among features": ({**FEATURES, "weight": WEIGHTS, "label": Y, "score": P}, "--no-weight"),
    "a weight beside a height": ({"height": 170 + OTHER, "weight": WEIGHTS, "target": Y, "xgb": P}, "--no-weight"),
    "two weights": ({"sample_weight": WEIGHTS, "case_weight": P, "label": Y, "score": P}, "--weight"),
    "counted rows": ({"actual": [0, 0, 1, 1], "predicted": [0, 1, 0, 1], "count": [9, 1, 2, 8]}, "--weight count"),
    "a negative weight": ({"label": Y, "score": P, "weight": [1, -1, *WEIGHTS[2:]]}, "line 3: 'weight' is -1"),
    "a blank weight": ({"label": Y, "score": P, "weight": [None, *WEIGHTS[1:]]}, "line 2: 'weight' is blank"),
    "no weight at all": ({"label": Y, "score": P, "weight": 0}, "every weight"),
    "a blank probability": ({"label": Y, "p0": 1 - P, "p1": [None, *P[1:]]}, "line 2: 'p1' is blank"),
    "a blank under a bare name": (
        {"y": NO_YES[Y], "predict": NO_YES[GUESS], "no": 1 - P, "yes": [None, *P[1:]]},
        "line 2",
    ),
}


@pytest.mark.parametrize(("columns", "words"), REFUSALS.values(), ids=REFUSALS.keys())
def test_what_is_in_doubt_is_refused(classify, columns, words):
    done = classify(columns)

    assert (done.exit_code in (1, 2), done.stdout) == (True, "")
    assert "t.csv" in done.stderr
    assert words in done.stderr


MISORDERED = {
    "numbers sorted as text": (Y12, LOGITS12, AS_TEXT),
    "numbers sorted as text, few rows": (Y12[:40], LOGITS12[:40], AS_TEXT),
    "two of many swapped": (Y12, LOGITS12, [1, 0, *range(2, 12)]),
    "by frequency": (Y4, LOGITS4, [2, 0, 3, 1]),
    "a weak model": (*network(3, rows=2000, skill=0.5), [1, 2, 0]),
    "positive first": (Y, LOGITS, [1, 0]),
}


@pytest.mark.parametrize("in_lists", [True, False])
@pytest.mark.parametrize(("labels", "logits", "order"), MISORDERED.values(), ids=MISORDERED.keys())
def test_a_contradicted_order_is_refused_and_the_right_one_is_taken(classify, labels, logits, order, in_lists):
    scores = softmax(logits, axis=1)[:, order]
    columns = {"label": labels, **({"probs": lists(scores)} if in_lists else columns_of("p_{}", scores))}
    right = ",".join(map(str, order))
    unstated, misstated = classify(columns), classify(columns, "--classes", ",".join(map(str, sorted(order))))

    assert (unstated.exit_code, misstated.exit_code) == (1, 1)
    assert "contradicts the order" in unstated.stderr
    assert len(labels) < ROWS or f"--classes {right}" in unstated.stderr
    assert only_model(classify(columns, "--classes", right))["metrics"]["accuracy"] == sk.accuracy_score(
        labels, logits.argmax(axis=1)
    )


def test_a_swap_of_two_similar_classes_is_refused(classify):
    logits = LOGITS4 + 6 * np.eye(4)[Y4] + 3 * np.eye(4)[Y4 ^ 1]

    assert "--classes 1,0,2,3" in classify({"label": Y4, "logits": lists(logits[:, [1, 0, 2, 3]])}).stderr


def test_predictions_show_the_order_of_a_weak_model(classify):
    columns = {"label": random.permutation(Y4), "pred": GUESS4, "probs": lists(PROBABILITIES4[:, ::-1])}

    assert "--classes 3,2,1,0" in classify(columns).stderr


def test_columns_that_name_their_classes_are_only_warned_of(classify):
    done = classify({"label": ANIMALS[Y4], **columns_of("p_{}", PROBABILITIES4, ANIMALS[[1, 0, 2, 3]])})

    assert (done.exit_code, "contradicts the order" in done.stderr) == (0, True)


@pytest.mark.parametrize("class_count", [2, 3, 30])
def test_an_untrained_model_is_scored_and_called_so(classify, class_count):
    labels, logits = network(class_count, rows=2000, skill=0)
    labels[:1800], logits[:, 1] = 0, logits[:, 1] + 2  # it favours a rare class
    done = classify({"label": labels, "logits": lists(logits)})

    assert only_model(done)["metrics"]["accuracy"] == sk.accuracy_score(labels, logits.argmax(axis=1))
    assert "chance" in done.stderr


def test_classes_name_indices_and_columns_and_may_come_from_a_file(classify, tmp_path):
    names = ["fox", "cat, wild", "eel", "dog"]
    (tmp_path / "classes.txt").write_text("\n".join(names) + "\n")
    indexed = {"label": np.array(names)[Y4], "prediction": GUESS4, "probs": lists(PROBABILITIES4)}
    lettered = {"label": np.array(names)[Y4], **columns_of("{}", LOGITS4, "abcd")}
    from_file = only_model(classify(indexed, "--classes", tmp_path / "classes.txt"))
    stated = only_model(classify(lettered, "--classes", 'fox,"cat, wild",eel,dog', *(f"--score={s}" for s in "abcd")))

    assert from_file["confusion"] == stated["confusion"]
    assert stated["confusion"]["labels"] == names
    assert stated["confusion"]["matrix"] == sk.confusion_matrix(Y4, GUESS4).tolist()


@pytest.mark.parametrize(
    ("columns", "options", "words"),
    [
        ({"probs": lists(PROBABILITIES)}, ["--classes", "0,1,1"], "names a class twice"),
        ({"probs": lists(PROBABILITIES)}, ["--classes", "cat,dog"], "lacks the label 0, 1"),
        ({"probs": lists(PROBABILITIES)}, ["--classes", "0,,1"], "no blank one"),
        ({"probs": lists(PROBABILITIES)}, ["--classes", "0,1,2"], "2 scores in each row, for 3 classes"),
        ({"score": P}, ["--classes", "0,1"], "no such scores"),
        ({"score": P}, ["--weight", "score", "--no-weight"], "not both"),
        ({"score": P}, ["--weight", "w"], "has no column 'w'"),
        ({"score": P}, ["--label", "label", "--score", "label"], "cannot be the true labels and"),
    ],
)
def test_options_that_do_not_fit_are_refused(classify, columns, options, words):
    done = classify({"label": Y, **columns}, *options)

    assert done.exit_code in (1, 2)
    assert words in done.stderr


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"id": range(ROWS), "weight": WEIGHTS}, []),
        ({**FEATURES, "sample_weight": WEIGHTS}, []),
        ({**FEATURES, "w": WEIGHTS, "weight": P}, ["--weight", "w"]),
        ({"sample_weight": WEIGHTS}, ["--score", "a"]),
    ],
)
def test_a_column_of_weights_is_honoured(classify, columns, options):
    found = report(classify({"label": Y, "a" if "a" in options else "score": P, **columns}, *options))
    metrics = found["models"][0]["metrics"]

    assert (found["rows"], found["weighted"], len(found["models"])) == (ROWS, True, 1)
    assert metrics["auc"] == pytest.approx(sk.roc_auc_score(Y, P, sample_weight=WEIGHTS))
    assert metrics["f1"] == pytest.approx(sk.f1_score(Y, GUESS, sample_weight=WEIGHTS))


def test_weights_leave_out_intervals_and_tests_and_say_so(classify, tmp_path):
    columns = {"label": Y, "a": P, "b": OTHER, "weight": WEIGHTS}
    found, text = report(classify(columns)), classify(columns, "--plots", tmp_path / "plots", format="table").stdout
    unweighted = report(classify(columns, "--no-weight"))

    assert ([model["metrics"]["auc_low"] for model in found["models"]], found["comparisons"]) == ([None, None], [])
    assert "intervals and tests are left out" in " ".join(text.split())
    assert "--no-weight" in classify(columns, "--versus", tmp_path / "t.csv").stderr
    assert [model["name"] for model in unweighted["models"]] == ["a", "b"]
    assert unweighted["comparisons"][0]["auc_a"] == pytest.approx(sk.roc_auc_score(Y, P))


def test_every_report_accounts_for_every_column(classify):
    columns = {"age": FEATURES["age"], "target": Y, "pred": GUESS, "logit": MARGIN, "prob": P, "sample_weight": WEIGHTS}

    assert report(classify(columns))["columns"] == {
        "used": [
            {"name": "target", "role": "true labels"},
            {"name": "pred", "role": "predicted labels"},
            {"name": "prob", "role": "probabilities"},
            {"name": "sample_weight", "role": "weights"},
        ],
        "ignored": [{"name": "age", "reason": None}, {"name": "logit", "reason": "the same model as 'prob'"}],
    }
    for format in ("table", "markdown"):
        lines = classify(columns, format=format).stdout.splitlines()
        assert {"- Used as true labels: 'target'", "- Ignored: 'age'"} <= set(lines)


@pytest.mark.parametrize(
    ("columns", "options", "words"),
    [
        ({"score": P, "class_weight": WEIGHTS}, [], "--weight class_weight"),
        ({"pred": GUESS, "conf": CONFIDENCE}, ["--score", "conf"], "confidence in whichever class"),
        (columns_of("logit_{}", LOGITS), ["--score", "logit_1"], "--score logit_0"),
        ({"score": MARGIN}, [], "read as logits"),
        ({"logit": P}, [], "read as probabilities"),
        ({"pred": FEATURES["sex"]}, [], "chance"),
    ],
)
def test_a_reading_that_may_be_unmeant_is_warned_of(classify, columns, options, words):
    assert words in " ".join(report(classify({"label": Y, **columns}, *options))["warnings"])


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
@pytest.mark.parametrize("options", [[], ["--score", "score"]])
def test_rows_of_several_runs_are_pooled_only_when_asked(classify, suffix, options):
    columns = {"label": [*Y, *Y], "score": [*P, *OTHER], "model": ["new"] * ROWS + ["old"] * ROWS}
    refusal = classify(columns, *options, suffix=suffix)
    alone = only_model(classify(columns, *options, "--only", "Model=old", suffix=suffix))

    assert refusal.exit_code == 2
    assert "--only model=old" in " ".join(refusal.stderr.split())
    assert alone["metrics"]["auc"] == pytest.approx(sk.roc_auc_score(Y, OTHER))
    assert report(classify(columns, *options, "--pool", suffix=suffix))["rows"] == 2 * ROWS


def test_only_the_chosen_rows_are_read_and_they_keep_their_lines(classify):
    columns = {"label": [1, 0, 1, 0, 1], "score": [None, 0.2, 0.9, 0.3, None], "epoch": [1, 2, 2, 3, 3]}

    assert report(classify(columns, "--only", "epoch=2"))["rows"] == 2
    assert "line 6" in classify(columns, "--only", "epoch=3").stderr
    assert "no row has '4'" in classify(columns, "--only", "epoch=4").stderr
    assert "split=test" in classify(columns, "--only", "epoch").stderr


def test_a_table_in_a_code_page(cli, tmp_path):
    (tmp_path / "t.csv").write_text("label,predicted\ncafé,café\nthé,café", encoding="cp1252")
    assert "--encoding" in cli("classify", tmp_path / "t.csv").stderr
    assert "thé" in cli("classify", tmp_path / "t.csv", "--encoding", "cp1252").stdout


FEW = [1, 1, 0, 0]
FALLING = np.array([0.6, 0.3, 0.1]) + 0.02 * np.eye(3)[Y4 % 3] - 0.02 / 3
HIGH = 0.5 + P / 2
# Each lies just outside a rule above: the columns, the options, and the models that they hold.
ORDINARY = {
    "few rows above one half": ({"label": FEW, "score": [0.9, 0.6, 0.7, 0.5]}, [], ["score"]),
    "few rows in falling order": (
        {"label": [0, 1, 2], "probs": lists(FALLING[[(k == Y4 % 3).argmax() for k in range(3)]])},
        [],
        ["probs"],
    ),
    "a perfect score and named labels": ({"label": GUESS, "kind": NO_YES[GUESS], "score": P}, [], ["score"]),
    "weights beside unused scores": (
        {"y": Y, "weight": WEIGHTS, "prob": P, "old_prob": OTHER, "pred": GUESS},
        ["--score", "prob"],
        ["prob"],
    ),
    "a rare positive class": ({"label": Y, "probs": lists(np.c_[1 - P / 3, P / 3])}, [], ["probs"]),
    "named classes that fall": (
        {"y": ANIMALS[Y4 % 3], **columns_of("p_{}", FALLING, ANIMALS[:3])},
        [],
        ["class scores"],
    ),
    "stated classes that fall": ({"y": Y4 % 3, "probs": lists(FALLING)}, ["--classes", "0,1,2"], ["probs"]),
    "a perfect score": ({"label": GUESS, "score": P}, [], ["score"]),
    "the first fold": ({"label": Y, "fold_0": P}, [], ["fold_0"]),
    "one named logit": ({"y": Y, "logit_a": MARGIN, "logit_b": MARGIN}, ["--score", "logit_a"], ["logit_a"]),
    "one of two models": ({"y": Y, "model_0": OTHER, "model_1": P}, ["--score", "model_1"], ["model_1"]),
    "a threshold for probabilities": ({"label": Y, "score": P}, ["--threshold", "0.3"], ["score"]),
    "a plain logit": ({"label": Y, "logit": MARGIN}, [], ["logit"]),
    "a plain threshold for logits": ({"label": Y, "logit": MARGIN}, ["--threshold", "2"], ["logit"]),
    "a threshold in place of predictions": ({"y": Y, "pred": GUESS, "prob": P}, ["--threshold", "0.3"], ["prob"]),
    "predictions beside features": ({"y": Y, "pred": GUESS, "ratio": OTHER}, [], ["pred"]),
    "predictions beside another label": ({"y_true": Y, "pred": GUESS, "label": 1 - GUESS}, [], ["pred"]),
    "a mark of right predictions": ({"y": Y, "pred": GUESS, "pred_correct": Y == GUESS}, [], ["pred"]),
    "an id of predictions": ({"y": Y, "prediction_id": range(ROWS), "prob": P}, [], ["prob"]),
    "predictions by model": ({"y": Y, "svm_pred": GUESS}, [], ["svm_pred"]),
    "predicted logits": ({"y_true": Y, "pred_logit": MARGIN, "label": GUESS}, [], ["pred_logit"]),
    "votes": ({"y": Y4, "scores": lists(9 * np.eye(4, dtype=int)[GUESS4] + 1), "fare": P}, [], ["scores"]),
    "a tree's whole probabilities": ({"y": Y, "p0": 1 - GUESS, "p1": GUESS}, [], ["class scores"]),
    "a sigmoid for each class": ({"y": Y, "prob_0": 1 - OTHER, "prob_1": P}, [], ["class scores"]),
    "numbered models": (
        {"y": Y, "prob_model_0": MARGIN + LOGITS4[:, 0], "prob_model_1": MARGIN},
        ["--threshold", "0"],
        ["prob_model_0", "prob_model_1"],
    ),
    "logits beside whole features": (
        {"y": ANIMALS[Y4], "age": FEATURES["age"], **columns_of("{}", LOGITS4, ANIMALS)},
        [],
        ["class scores"],
    ),
    "logits beside weights": (
        {"y": ANIMALS[Y4], "sample_weight": P, **columns_of("{}", LOGITS4, ANIMALS)},
        [],
        ["class scores"],
    ),
    "stated names in another order": (
        {"y": ANIMALS[Y4], **columns_of("p_{}", PROBABILITIES4, ANIMALS)},
        ["--classes", "fox,eel,dog,cat"],
        ["class scores"],
    ),
    "models for one class of many": (
        {"y": Y4, "score_1": PROBABILITIES4[:, 1], "score_2": PROBABILITIES4[:, 1] ** 2},
        ["--positive", "1"],
        ["score_1", "score_2"],
    ),
}


@pytest.mark.parametrize(("columns", "options", "names"), ORDINARY.values(), ids=ORDINARY.keys())
def test_ordinary_tables_are_read_without_a_word(classify, columns, options, names):
    found = report(classify(columns, *options))

    assert ([model["name"] for model in found["models"]], found["warnings"]) == (names, [])


@pytest.mark.parametrize(
    ("name", "scores", "role"),
    [
        ("logit", MARGIN - 50, "logits"),
        ("logp", np.log(P), "log-probabilities"),
        ("score", np.log(P), "scores"),
        ("score", 100 * P, "scores"),
        ("confidence", 1000 * P, "scores"),
        ("prob", np.log(P), "scores"),
    ],
)
def test_a_scale_needs_both_its_name_and_its_range(classify, name, scores, role):
    assert report(classify({"label": Y, name: scores}))["columns"]["used"][1] == {"name": name, "role": role}


def test_a_stated_truth_is_not_doubted(classify):
    done = classify({"Survived": Y, "Label": GUESS, "Score": HIGH}, "--label", "Label")

    assert only_model(done)["metrics"]["auc"] == 1


def test_confidence_is_left_out_even_if_a_threshold_parts_it(classify):
    assert only_model(classify({"label": FEW, "pred": FEW, "conf": [0.9, 0.8, 0.7, 0.6]}))["name"] == "pred"


def test_two_sets_of_scores_may_have_different_orders(classify):
    columns = {"y": ANIMALS[Y4], "probs": lists(PROBABILITIES4[:, ::-1]), **columns_of("p_{}", PROBABILITIES4, ANIMALS)}
    first, second = report(classify(columns, "--classes", "fox,eel,dog,cat"))["models"]

    assert first["confusion"] == second["confusion"]
    assert first["confusion"]["matrix"] == sk.confusion_matrix(Y4, GUESS4).tolist()
