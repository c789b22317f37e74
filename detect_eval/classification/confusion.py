"""The confusion matrix of true and predicted labels, and the metrics of a whole matrix."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from detect_eval.arrays import Ints, ratio
from detect_eval.classification.labels import encode, positive_index
from detect_eval.counts import AVERAGES, Counts, class_mean, share
from detect_eval.data import Label
from detect_eval.errors import InputError

MAX_MATRIX_CLASSES = 5_000  # 200 MB of counts


@dataclass(frozen=True, eq=False)
class ConfusionMatrix:
    """How often each true class was given each predicted class. Only the C cells that are not 0 are stored."""

    classes: tuple[Label, ...]
    true: Ints  # (C,) the cell's row, an index into classes
    predicted: Ints  # (C,) its column
    count: Ints  # (C,)

    @classmethod
    def of_codes(cls, classes: tuple[Label, ...], true: Ints, predicted: Ints) -> "ConfusionMatrix":
        """Count (N,) true and predicted indices into ``classes``."""
        size = max(len(classes), 1)
        cells = np.multiply(true, size, dtype=np.int64)
        cells += predicted
        if size * size <= max(len(cells), 1 << 16):
            every = np.bincount(cells)
            used = np.flatnonzero(every)
            return cls(classes, used // size, used % size, every[used])
        used, count = np.unique(cells, return_counts=True)
        return cls(classes, used // size, used % size, count)

    @property
    def matrix(self) -> Ints:
        """(K, K) counts. Rows are true classes and columns are predicted ones, both in the order of ``classes``."""
        if len(self.classes) > MAX_MATRIX_CLASSES:
            raise InputError(
                f"There are {len(self.classes):,} classes, and the limit for a full matrix is {MAX_MATRIX_CLASSES:,}. "
                "Read its cells from .true, .predicted and .count."
            )
        matrix = np.zeros((len(self.classes),) * 2, np.int64)
        matrix[self.true, self.predicted] = self.count
        return matrix

    @cached_property
    def counts(self) -> Counts:
        """(K,) counts of each class against the rest. Its rates are the per-class values."""
        tp = self._sums(self.true, self.count * (self.true == self.predicted))
        fp, fn = self._sums(self.predicted, self.count) - tp, self._sums(self.true, self.count) - tp
        return Counts(tp, fp, fn, self.total - tp - fp - fn)

    def binary(self, positive: Label | None = None) -> Counts:
        """The counts of one class against the rest."""
        index = positive_index(self.classes, positive, ', or pass average="macro", "micro" or "weighted"')
        return self.counts.at(index) if index >= 0 else Counts(0, 0, 0, self.total)

    def averages(self, beta: float = 1) -> dict[str, dict[str, float]]:
        """The macro, micro and weighted value of every per-class rate."""
        rates, support = self.counts.rates(beta), self.counts.support
        return {
            average: self.counts.pooled().rates(beta)
            if average == "micro"
            else {name: class_mean(values, support, average) for name, values in rates.items()}
            for average in AVERAGES
        }

    @property
    def total(self) -> int:
        return int(self.count.sum())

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
        return float(ratio(self._excess_agreement(), self.total**2 - int(true @ predicted)))

    @property
    def mcc(self) -> float:
        true, predicted = (self.total**2 - int(margin @ margin) for margin in self._margins())
        return float(ratio(self._excess_agreement(), math.sqrt(true * predicted)))

    def overall(self) -> dict[str, Any]:
        """The metrics that need no positive class, by name."""
        names = ("accuracy", "baseline_accuracy", "error_rate", "balanced_accuracy", "kappa", "mcc")
        return {name: getattr(self, name) for name in names}

    def _sums(self, index: Ints, count: Ints) -> Ints:
        return np.bincount(index, count, len(self.classes)).astype(np.int64)

    def _margins(self) -> tuple[Ints, Ints]:
        return self.counts.support, self.counts.tp + self.counts.fp

    def _excess_agreement(self) -> int:
        """Agreement above chance, times the squared total: in whole numbers, so that nothing cancels."""
        true, predicted = self._margins()
        return int(self.counts.tp.sum()) * self.total - int(true @ predicted)


def confusion_matrix(labels: ArrayLike, predicted: ArrayLike) -> ConfusionMatrix:
    """Count (N,) true labels against (N,) predicted ones. The classes are those of both, sorted."""
    classes, codes = encode(labels=labels, predicted=predicted)
    return ConfusionMatrix.of_codes(classes, *codes)
