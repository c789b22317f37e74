"""Metrics of true and predicted labels as plain functions. Each returns a float, which is NaN when undefined.

A rate is that of the ``positive`` class against the rest, which may be left out for labels 0 and 1, -1 and 1, or
booleans. With ``average`` it is taken over all classes instead.
"""

from numpy.typing import ArrayLike

from detect_eval.classification.confusion import confusion_matrix
from detect_eval.classification.labels import require_choice
from detect_eval.data import Label
from detect_eval.errors import UsageError
from detect_eval.metrics.counts import AVERAGES, Average


def accuracy(labels: ArrayLike, predicted: ArrayLike) -> float:
    """The share of rows that are predicted correctly.

    >>> accuracy([1, 1, 0, 0], [1, 1, 1, 0])
    0.75
    """
    return confusion_matrix(labels, predicted).accuracy


def error_rate(labels: ArrayLike, predicted: ArrayLike) -> float:
    """The share of rows that are predicted wrongly.

    >>> error_rate([1, 1, 0, 0], [1, 1, 1, 0])
    0.25
    """
    return confusion_matrix(labels, predicted).error_rate


def balanced_accuracy(labels: ArrayLike, predicted: ArrayLike) -> float:
    """The mean recall of the classes that occur among the true labels.

    >>> balanced_accuracy([1, 1, 0, 0], [1, 1, 1, 0])
    0.75
    """
    return confusion_matrix(labels, predicted).balanced_accuracy


def cohen_kappa(labels: ArrayLike, predicted: ArrayLike) -> float:
    """Agreement beyond chance: 1 is perfect and 0 is chance.

    >>> cohen_kappa([1, 1, 0, 0], [1, 1, 1, 0])
    0.5
    """
    return confusion_matrix(labels, predicted).kappa


def mcc(labels: ArrayLike, predicted: ArrayLike) -> float:
    """Matthews' correlation of true and predicted labels. NaN when either holds one class only.

    >>> round(mcc([1, 1, 0, 0], [1, 1, 1, 0]), 3)
    0.577
    """
    return confusion_matrix(labels, predicted).mcc


def precision(
    labels: ArrayLike, predicted: ArrayLike, *, positive: Label | None = None, average: Average | None = None
) -> float:
    """TP / (TP + FP), the positive predictive value.

    >>> round(precision([1, 1, 0, 0], [1, 1, 1, 0]), 3)
    0.667
    """
    return _rate("precision", labels, predicted, positive, average)


def recall(
    labels: ArrayLike, predicted: ArrayLike, *, positive: Label | None = None, average: Average | None = None
) -> float:
    """TP / (TP + FN), also called sensitivity and the true-positive rate.

    >>> recall([1, 1, 0, 0], [1, 1, 1, 0])
    1.0
    """
    return _rate("recall", labels, predicted, positive, average)


def specificity(
    labels: ArrayLike, predicted: ArrayLike, *, positive: Label | None = None, average: Average | None = None
) -> float:
    """TN / (TN + FP), the true-negative rate.

    >>> specificity([1, 1, 0, 0], [1, 1, 1, 0])
    0.5
    """
    return _rate("specificity", labels, predicted, positive, average)


def fpr(
    labels: ArrayLike, predicted: ArrayLike, *, positive: Label | None = None, average: Average | None = None
) -> float:
    """FP / (FP + TN), the false-positive rate.

    >>> fpr([1, 1, 0, 0], [1, 1, 1, 0])
    0.5
    """
    return _rate("fpr", labels, predicted, positive, average)


def fnr(
    labels: ArrayLike, predicted: ArrayLike, *, positive: Label | None = None, average: Average | None = None
) -> float:
    """FN / (FN + TP), the false-negative rate.

    >>> fnr([1, 1, 0, 0], [1, 1, 1, 0])
    0.0
    """
    return _rate("fnr", labels, predicted, positive, average)


def npv(
    labels: ArrayLike, predicted: ArrayLike, *, positive: Label | None = None, average: Average | None = None
) -> float:
    """TN / (TN + FN), the negative predictive value.

    >>> npv([1, 1, 0, 0], [1, 1, 1, 0])
    1.0
    """
    return _rate("npv", labels, predicted, positive, average)


def iou(
    labels: ArrayLike, predicted: ArrayLike, *, positive: Label | None = None, average: Average | None = None
) -> float:
    """TP / (TP + FP + FN), the Jaccard index.

    >>> round(iou([1, 1, 0, 0], [1, 1, 1, 0]), 3)
    0.667
    """
    return _rate("iou", labels, predicted, positive, average)


def f1(
    labels: ArrayLike, predicted: ArrayLike, *, positive: Label | None = None, average: Average | None = None
) -> float:
    """The harmonic mean of precision and recall.

    >>> f1([1, 1, 0, 0], [1, 1, 1, 0])
    0.8
    """
    return _rate("f1", labels, predicted, positive, average)


def f_beta(
    labels: ArrayLike,
    predicted: ArrayLike,
    beta: float = 1,
    *,
    positive: Label | None = None,
    average: Average | None = None,
) -> float:
    """The weighted harmonic mean of precision and recall. A ``beta`` above 1 favours recall.

    >>> round(f_beta([1, 1, 0, 0], [1, 1, 1, 0], beta=2), 3)
    0.909
    """
    return _rate("f_beta", labels, predicted, positive, average, beta)


def _rate(
    name: str,
    labels: ArrayLike,
    predicted: ArrayLike,
    positive: Label | None,
    average: Average | None,
    beta: float = 1,
) -> float:
    if positive is not None and average is not None:
        raise UsageError("positive picks one class and average takes all of them. Give one of the two.")
    confusion = confusion_matrix(labels, predicted)
    if average is None:
        return float(confusion.binary(positive).rates(beta)[name])
    require_choice("average", average, AVERAGES)
    if average == "micro":
        return float(confusion.counts.pooled().rates(beta)[name])
    return confusion.mean_rate(name, confusion.counts.rates(beta)[name], average)
