"""The confusion matrix of true and predicted labels, and the metrics of a whole matrix."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from detect_eval.arrays import Anything, Floats, Ints, ratio
from detect_eval.classification.labels import encode, positive_index, same_length, weight_column
from detect_eval.data import Label
from detect_eval.errors import InputError
from detect_eval.metrics.counts import AVERAGES, Counts, class_mean, share

MAX_MATRIX_CLASSES = 5_000  # 200 MB of counts
# In an average, as in scikit-learn. To leave such a class out would reward a model for never predicting it.
_UNDEFINED_COUNTS_AS = {"precision": 0, "recall": 0, "fnr": 1, "f_beta": 0, "npv": 0, "kappa": 0, "mcc": 0}


@dataclass(frozen=True, eq=False)
class ConfusionMatrix:
    """How often each true class was given each predicted class. Only the C cells that are not 0 are stored."""

    classes: tuple[Label, ...]
    true: Ints  # (C,) the cell's row, an index into classes
    predicted: Ints  # (C,) its column
    count: Anything  # (C,) whole numbers, or sums of weights

    @classmethod
    def of_codes(
        cls, classes: tuple[Label, ...], true: Ints, predicted: Ints, weights: Floats | None = None
    ) -> "ConfusionMatrix":
        """Count (N,) true and predicted indices into ``classes``, each row by its weight if there are any."""
        size = max(len(classes), 1)
        cells = np.multiply(true, size, dtype=np.int64)
        cells += predicted
        if size * size <= max(len(cells), 1 << 16):
            every = np.bincount(cells, weights)
            used = np.flatnonzero(every)
            return cls(classes, used // size, used % size, every[used])
        used, cell_of_row = np.unique(cells, return_inverse=True)
        count = np.bincount(cell_of_row, weights)
        used, count = used[count > 0], count[count > 0]
        return cls(classes, used // size, used % size, count)

    @property
    def matrix(self) -> Anything:
        """(K, K) counts. Rows are true classes and columns are predicted ones, both in the order of ``classes``."""
        if len(self.classes) > MAX_MATRIX_CLASSES:
            raise InputError(
                f"There are {len(self.classes):,} classes, and the limit for a full matrix is {MAX_MATRIX_CLASSES:,}. "
                "Read its cells from .true, .predicted and .count."
            )
        matrix = np.zeros((len(self.classes),) * 2, self.count.dtype)
        matrix[self.true, self.predicted] = self.count
        return matrix

    @cached_property
    def counts(self) -> Counts:
        """(K,) counts of each class against the rest. Its rates are the per-class values."""
        right = self.true == self.predicted
        tp = self._sums(self.true, self.count * right)
        fp = self._sums(self.predicted, self.count * ~right)
        fn = self._sums(self.true, self.count * ~right)
        tn = self.total - tp - fp - fn
        # Sums of weights round, so a class has no true negatives exactly when every cell is in its row or column.
        touched = np.bincount(np.append(self.true, self.predicted[~right]), minlength=len(self.classes))
        tn[touched == len(self.count)] = 0
        return Counts(tp, fp, fn, tn)

    def binary(self, positive: Label | None = None) -> Counts:
        """The counts of one class against the rest."""
        index = positive_index(self.classes, positive, ', or pass average="macro", "micro" or "weighted"')
        return self.counts.at(index) if index >= 0 else Counts(0, 0, 0, self.total)

    def averages(self, beta: float = 1) -> dict[str, dict[str, float]]:
        """The macro, micro and weighted value of every per-class rate."""
        rates = self.counts.rates(beta)
        return {
            average: self.counts.pooled().rates(beta)
            if average == "micro"
            else {name: self.mean_rate(name, values, average) for name, values in rates.items()}
            for average in AVERAGES
        }

    def mean_rate(self, name: str, values: Floats, average: str) -> float:
        """The "macro" or "weighted" mean of a rate's (K,) values, over the classes that are true or predicted."""
        takes_part = self.counts.support + self.counts.fp > 0
        if not np.isnan(values).all():
            values = np.where(np.isnan(values) & takes_part, _UNDEFINED_COUNTS_AS.get(name, math.nan), values)
        return class_mean(values[takes_part], self.counts.support[takes_part], average)

    @property
    def total(self) -> float:
        """The number of rows, as an int, or the sum of their weights."""
        total: float = self.count.sum().item()
        return total

    @property
    def accuracy(self) -> float:
        return float(share(self.counts.tp.sum(), self.total))

    @property
    def error_rate(self) -> float:
        return float(share(self.counts.fn.sum(), self.total))

    @property
    def baseline_accuracy(self) -> float:
        """The accuracy of always guessing the commonest class."""
        return float(share(self.counts.support.max(initial=0), self.total))

    @property
    def balanced_accuracy(self) -> float:
        return class_mean(self.counts.recall, self.counts.support, "macro")

    @property
    def kappa(self) -> float:
        true, predicted = self._margins()
        return float(ratio(self._excess_agreement(), _unlike_pairs(true, predicted)))

    @property
    def mcc(self) -> float:
        true, predicted = (_unlike_pairs(margin, margin) for margin in self._margins())
        return float(ratio(self._excess_agreement(), math.sqrt(true * predicted)))

    def overall(self) -> dict[str, Any]:
        """The metrics that need no positive class, by name."""
        names = ("accuracy", "baseline_accuracy", "error_rate", "balanced_accuracy", "kappa", "mcc")
        return {name: getattr(self, name) for name in names}

    def _sums(self, index: Ints, count: Anything) -> Anything:
        return np.bincount(index, count, len(self.classes)).astype(self.count.dtype)

    def _margins(self) -> tuple[Anything, Anything]:
        return self.counts.support, self.counts.tp + self.counts.fp

    def _excess_agreement(self) -> float:
        """Agreement above chance, times the squared total: without weights a whole number, so nothing cancels."""
        mistakes: float = self.counts.fn.sum().item()
        return _unlike_pairs(*self._margins()) - mistakes * self.total


def _unlike_pairs(first: Anything, second: Anything) -> float:
    """Given two (K,) counts of rows by class, the pairs of a row from each whose classes differ."""
    pairs: float = (first @ (second.sum() - second)).item()
    return pairs


def confusion_matrix(
    labels: ArrayLike, predicted: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> ConfusionMatrix:
    """Count (N,) true labels against (N,) predicted ones. The classes are those of both, sorted.

    >>> confusion = confusion_matrix(["cat", "cat", "dog"], ["cat", "dog", "dog"])
    >>> confusion.classes, confusion.matrix.tolist()
    (('cat', 'dog'), [[1, 1], [0, 1]])
    """
    classes, (true, guessed) = encode(labels=labels, predicted=predicted)
    weights = None if sample_weight is None else weight_column(sample_weight)
    if weights is not None:
        same_length(labels=true, sample_weight=weights)
    return ConfusionMatrix.of_codes(classes, true, guessed, weights)
