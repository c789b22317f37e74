"""The classifier metrics against scikit-learn, at 10,000 and 10 million rows."""

from functools import partial

import numpy as np
from sklearn import metrics

from benchmarks.harness import OURS, main, paired, print_header, print_race, require_equal
from detect_eval import classification


def cases(rows, seed):
    """Each case's name, our function, scikit-learn's, and their arguments."""
    random = np.random.default_rng(seed)
    labels = (random.random(rows) < 0.3).astype(np.int64)
    scores = 1 / (1 + np.exp(0.6 - random.normal(size=rows) - 1.2 * labels))
    predicted = (scores >= 0.5).astype(np.int64)
    many = random.integers(0, 100, rows)
    guessed = np.where(random.random(rows) < 0.7, many, random.integers(0, 100, rows))
    macro_f1 = partial(classification.f1, average="macro"), partial(metrics.f1_score, average="macro")

    def matrix(labels, predicted):
        return classification.confusion_matrix(labels, predicted).matrix

    return [
        ("AUC", classification.roc_auc, metrics.roc_auc_score, (labels, scores)),
        ("AUC, tied scores", classification.roc_auc, metrics.roc_auc_score, (labels, scores.round(3))),
        ("AP", classification.average_precision, metrics.average_precision_score, (labels, scores)),
        ("confusion matrix", matrix, metrics.confusion_matrix, (labels, predicted)),
        ("accuracy", classification.accuracy, metrics.accuracy_score, (labels, predicted)),
        ("F1", classification.f1, metrics.f1_score, (labels, predicted)),
        ("kappa", classification.cohen_kappa, metrics.cohen_kappa_score, (labels, predicted)),
        ("MCC", classification.mcc, metrics.matthews_corrcoef, (labels, predicted)),
        ("confusion matrix, 100 classes", matrix, metrics.confusion_matrix, (many, guessed)),
        ("macro F1, 100 classes", *macro_f1, (many, guessed)),
    ]


def run(options):
    names = [OURS, "scikit-learn"]
    for rows, rounds in ((10_000, 10 * options.rounds), (10_000_000, min(options.rounds, 2))):
        print_header(f"Classifier metrics on {rows:,} rows, in seconds", ["metric", *names, "ratio"])
        for name, *functions, arguments in cases(rows, options.seed):
            contestants = {who: partial(function, *arguments) for who, function in zip(names, functions, strict=True)}
            timings = paired(contestants, rounds, warm_up=rows < 1_000_000)
            require_equal(timings)
            print_race(name, timings, names)


if __name__ == "__main__":
    main(run)
