"""Time the classifier metrics against scikit-learn, and check that the values agree.

python benchmarks/classifier.py --rows 10000 10000000
"""

import argparse
import time
from functools import partial

import numpy as np
from sklearn import metrics

from detect_eval import classification


def cases(rows):
    """Each case's name, our function, scikit-learn's, and their arguments."""
    random = np.random.default_rng(0)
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


def best_time(function, arguments, seconds):
    """The value, and the shortest of as many runs as fit into the given time, two at least."""
    times = []
    while len(times) < 2 or sum(times) < seconds:
        start = time.perf_counter()
        value = function(*arguments)
        times.append(time.perf_counter() - start)
    return value, min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 10_000_000])
    parser.add_argument("--seconds", type=float, default=0.5, help="time spent repeating each measurement")
    options = parser.parse_args()
    print("| Metric | Rows | detect-eval, ms | scikit-learn, ms | Ratio |\n|:---|---:|---:|---:|---:|")
    for rows in options.rows:
        for name, ours, theirs, arguments in cases(rows):
            (value, mine), (expected, other) = (best_time(f, arguments, options.seconds) for f in (ours, theirs))
            np.testing.assert_allclose(value, expected, rtol=0, atol=1e-12)
            print(f"| {name} | {rows:,} | {mine * 1e3:,.2f} | {other * 1e3:,.2f} | {other / mine:.1f} |", flush=True)


if __name__ == "__main__":
    main()
