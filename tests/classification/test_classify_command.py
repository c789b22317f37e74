import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

from detect_eval import classification as c
from detect_eval.plots import style
from detect_eval.plots.classification import plot_roc, visible_points
from detect_eval.plots.confusion import plot_confusion

LABELS, A, B = [1, 1, 1, 0, 0, 0, 0], [0.9, 0.6, 0.4, 0.5, 0.3, 0.2, 0.1], [0.7, 0.2, 0.6, 0.8, 0.3, 0.1, 0.4]


@pytest.fixture
def classify(cli, tmp_path):
    def run(columns, *options):
        pd.DataFrame(columns).to_csv(tmp_path / "t.csv", index=False)
        return cli("classify", tmp_path / "t.csv", *options)

    return run


def report(done):
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)


def test_two_models_are_recognised_and_compared(classify):
    found = report(classify({"id": range(7), "label": LABELS, "a": A, "b": B}, "--format", "json"))
    metrics = found["models"][0]["metrics"]

    assert [model["name"] for model in found["models"]] == ["a", "b"]
    assert [metrics[key] for key in ("tp", "fp", "fn", "tn", "auc")] == [2, 1, 1, 3, 11 / 12]
    assert found["comparisons"][0]["p_value"] == c.compare_auc(LABELS, A, B).p_value


def test_the_table_reads_the_auc_and_shows_the_baseline(classify):
    done = classify({"label": LABELS, "score": [1 - score for score in A]})

    assert "worse than chance" in done.stdout
    assert "inverted" in done.stderr
    assert "commonest class 0.571" in " ".join(done.stdout.split())
    assert max(map(len, done.stdout.splitlines())) <= 80


def test_every_kind_of_file_gives_the_same_report(cli, tmp_path):
    frame = pd.DataFrame({"label": LABELS, "score": A})
    frame.to_csv(tmp_path / "plain.csv", index=False)
    frame.astype(float).to_csv(tmp_path / "german.csv", sep=";", decimal=",", encoding="utf-16")
    frame.astype({"label": bool}).to_json(tmp_path / "records.json", orient="records")
    frame.to_parquet(tmp_path / "t.parquet")

    assert len({cli("classify", path, "--format", "json").stdout for path in tmp_path.iterdir()}) == 1


def test_text_labels_need_the_positive_class(classify):
    columns = {"label": ["sick" if label else "well" for label in LABELS], "score": A}
    asked, given = classify(columns), classify(columns, "--positive", "sick", "--threshold", "0.4", "--format", "csv")

    assert (asked.exit_code, "--positive" in asked.stderr) == (2, True)
    assert next(csv.DictReader(io.StringIO(given.stdout)))["recall"] == "1.0"


def test_a_column_for_each_class_is_matched_by_name(classify, tmp_path):
    random = np.random.default_rng(0)
    labels, scores = random.choice(["ant", "bee", "cow"], 60), random.dirichlet([1, 1, 1], 60)
    columns = {"y_true": labels, "p_cow": scores[:, 2], "p_ant": scores[:, 0], "p_bee": scores[:, 1]}
    model = report(classify(columns, "--format", "json", "--plots", tmp_path / "plots"))["models"][0]

    assert model["averages"]["macro"]["auc"] == pytest.approx(sk.roc_auc_score(labels, scores, multi_class="ovr"))
    assert model["confusion"]["matrix"] == sk.confusion_matrix(labels, np.unique(labels)[scores.argmax(1)]).tolist()
    assert {path.stem for path in (tmp_path / "plots").iterdir()} == {"roc-classes", "pr-classes", "confusion"}


def test_numbered_models_are_not_taken_for_classes(classify):
    models = report(classify({"label": LABELS, "model_0": A, "model_1": B}, "--format", "json"))["models"]
    classes = report(classify({"label": LABELS, "p0": 1 - np.array(A), "p1": A}, "--format", "json"))["models"]

    assert [model["name"] for model in models] == ["model_0", "model_1"]
    assert [model["classes"][1]["auc"] for model in classes] == [11 / 12]


def test_confidence_in_the_predicted_class_is_not_taken_for_a_score(classify):
    scores = np.array(A)
    done = classify(
        {"label": LABELS, "pred": scores > 0.45, "conf": np.maximum(scores, 1 - scores)}, "--format", "json"
    )

    assert [model["name"] for model in report(done)["models"]] == ["pred"]
    assert "'conf' is left out" in done.stderr


def test_another_table_gives_an_unpaired_test(classify, tmp_path):
    pd.DataFrame({"label": LABELS[1:], "score": B[1:]}).to_csv(tmp_path / "other.csv")
    found = report(classify({"label": LABELS, "score": A}, "--versus", tmp_path / "other.csv", "--format", "json"))

    assert found["comparisons"][0]["p_value"] == c.compare_auc_unpaired(LABELS, A, LABELS[1:], B[1:]).p_value


@pytest.mark.parametrize(
    ("columns", "options", "code", "message"),
    [
        ({"label": LABELS, "score": [None, *A[1:]]}, [], 1, "line 2: 'score' is blank"),
        ({"label": LABELS, "a": A, "b": [*B[1:], "oops"]}, [], 1, "line 8: b 'oops' is not a number"),
        ({"label": [None, *LABELS[1:]], "score": A}, [], 1, "line 2: 'label' is blank"),
        ({"label": [], "score": []}, [], 1, "has no rows"),
        ({"label": LABELS, "a": A}, ["--predicted", "a"], 1, "holds scores, not labels"),
        ({"kind": LABELS, "score": A}, [], 2, "--label"),
        ({"label": LABELS, "score": A}, ["--score", "scor"], 2, "Did you mean 'score'"),
        ({"label": LABELS, "pred": LABELS}, ["--threshold", "0.3"], 2, "--threshold is for the scores"),
    ],
)
def test_bad_tables_and_options_are_explained(classify, columns, options, code, message):
    done = classify(columns, *options)

    assert (done.exit_code, done.stdout) == (code, "")
    assert message in done.stderr


def test_the_table_is_never_overwritten(classify, tmp_path):
    assert classify({"label": LABELS, "score": A}, "--output", tmp_path / "t.csv").exit_code == 2


@pytest.mark.filterwarnings("error")
def test_names_in_plots_stay_text():
    curve = c.score_curve(LABELS, A)
    ax = plot_roc({"_hidden": curve, "$x^$": curve, "猫 ไทย": curve})

    assert [text.get_text() for text in ax.get_legend().get_texts()][:2] == [
        "_hidden (AUC 0.917)",
        r"\$x^\$ (AUC 0.917)",
    ]
    assert ax._repr_png_().startswith(b"\x89PNG")


def test_file_names_are_safe_and_distinct():
    assert style.file_names(["../a", "A", "", "con", "猫"]) == ["a", "A-2", "unnamed", "con_", "猫"]


def test_a_huge_confusion_plot_keeps_every_count():
    random = np.random.default_rng(0)
    ax = plot_confusion(c.confusion_matrix(random.integers(0, 300, 5000), random.integers(0, 300, 5000)))

    assert ax.images[0].get_array().shape == (100, 100)
    assert ax.images[0].get_array().sum() == 5000


def test_long_curves_are_thinned_to_what_can_be_seen():
    x = np.linspace(0, 1, 1_000_000)
    kept = visible_points(x, x**2)

    assert len(kept) < 20_000
    assert np.abs(np.interp(x, x[kept], x[kept] ** 2) - x**2).max() < 1e-4


@pytest.mark.parametrize("predicted", [["cat", "dog", "dog"], ["Cat", "dog", "Dog"], [0, 1, 1]])
def test_predictions_that_name_the_classes_another_way_are_refused(classify, predicted):
    done = classify({"label": ["Cat", "Dog", "Dog"], "predicted": predicted})

    assert (done.exit_code, done.stdout) == (1, "")
    assert "the true labels are 'Cat', 'Dog'" in done.stderr


def test_a_positive_class_in_the_wrong_case_does_not_make_every_row_negative(classify):
    done = classify({"label": ["sick", "sick"], "score": [0.9, 0.8]}, "--positive", "Sick")

    assert done.exit_code == 2 and "Did you mean 'sick'?" in done.stderr


def test_rows_of_a_single_patient_are_said_to_be_that(cli, tmp_path):
    (table := tmp_path / "table.csv").write_text("patient,label,score\n" + "p,1,0.9\np,0,0.2\n" * 5)

    assert "all rows have the same 'patient'" in cli("classify", table).stderr
