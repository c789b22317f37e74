"""How often the classifier's intervals and verdicts are right, on made-up scores whose true AUC is known.

    python benchmarks/auc_coverage.py [SETS]

Negative rows score as a standard normal, and positive rows as a normal of some width.
docs/classifiers.md has the result.
"""

import sys
from itertools import product

import numpy as np
from scipy.special import ndtri

from detect_eval import classification as clf

SETS = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
random = np.random.default_rng(0)


def scores_of(labels, noise, auc, width=1):
    return np.where(labels, width * noise + ndtri(auc) * np.hypot(1, width), noise)


def rows(positives, negatives, group_size=0):
    """Labels, groups, and two models' noise. Half of its variance is shared by a group's rows of one class."""
    labels = np.arange(positives + negatives) < positives
    noise, groups = random.normal(size=(2, len(labels))), None
    if group_size:
        count = len(labels) // group_size
        shares = random.gamma(2, size=count)
        groups = random.choice(count, len(labels), p=shares / shares.sum())
        noise = (noise + random.normal(size=(2, 2 * count))[:, 2 * groups + labels]) / np.sqrt(2)
    return labels, groups, noise[0], 0.6 * noise[0] + 0.8 * noise[1]


def report(title, truth, pairs):
    """Each pair is the default's result, and that of DeLong's method on independent rows."""
    low, high = np.array([[(own.low, own.high) for own in pair] for pair in pairs]).T
    given = ~np.isnan(low[0])
    held, width = ((low <= truth) & (truth <= high))[:, given].mean(1), (high - low)[:, given].mean(1)
    print(f"{title}: holds in {held[0]:.1%}, DeLong's in {held[1]:.1%}; {width[0] / width[1]:.2f} times as wide")


def interval(size, auc, width):
    labels, groups, noise, _ = rows(*size)
    scores = scores_of(labels, noise, auc, width)
    return clf.auc_interval(labels, scores, groups=groups), clf.auc_interval(labels, scores, method="delong")


def difference(size, first, second):
    labels, groups, noise_a, noise_b = rows(*size)
    given = labels, scores_of(labels, noise_a, *first), scores_of(labels, noise_b, *second)
    return clf.compare_auc(*given, groups=groups), clf.compare_auc(*given, method="delong")


SIZES = [(20, 20), (20, 200), (100, 400), (150, 450, 20), (100, 300, 40)]  # positives, negatives, rows to a group
PAIRS = [((0.8, 1), (0.8, 1)), ((0.95, 0.5), (0.95, 2)), ((0.95, 1), (0.85, 1)), ((0.99, 1), (0.95, 1))]
for size, (auc, width) in product(SIZES, [(0.7, 1), (0.9, 2), (0.95, 1), (0.99, 1)]):
    report(f"{size}, AUC {auc}, width {width}", auc, [interval(size, auc, width) for _ in range(SETS)])
for size, (first, second) in product(SIZES, PAIRS):
    report(f"{size}, {first} - {second}", first[0] - second[0], [difference(size, first, second) for _ in range(SETS)])
