"""The frame that one file's boxes were left in, fitted to the other file's boxes."""

from collections.abc import Iterator

import numpy as np

from detect_eval.arrays import Floats, Ints
from detect_eval.geometry.frames import to_pixels

_STRIDE = 32
_UNIT = 1000
_BIN = 0.04  # of the logarithm of a factor: about the error of one detection


def fitted_scales(box: Floats, rows: Ints, other: Floats, other_rows: Ints, other_size: Floats) -> Iterator[str]:
    """Scales that may bring xywh ``box`` onto ``other``, which is in pixels. Round ones come before the fit itself.

    ``rows`` and ``other_rows`` pair each box with every box of the other file in its image.
    """
    logs = _logs(box).take(rows, 1)

    def factor(frame: str) -> Floats | None:
        padding, stretch = to_pixels(frame, other_size)
        framed = np.concatenate((other[:, :2] / stretch + padding, other[:, 2:] / stretch), 1)
        return _commonest_ratio(logs - _logs(framed).take(other_rows, 1))

    if not np.isnan(other_size).any():
        if (found := factor(f"{_UNIT}")) is not None:
            yield from ("{}x{}".format(*sides) for sides in _rounded(found * _UNIT))
        for kind in ("letterbox", "fit"):
            if (found := factor(f"{kind}:{_UNIT}")) is not None:
                yield from (f"{kind}:{side}x{side}" for (side,) in _rounded(found.mean(keepdims=True) * _UNIT))
        if found is not None:  # padded only as far as the next multiple of the stride
            aspect = np.median(other_size / other_size.max(1, keepdims=True), axis=0)
            strides = np.ceil(max(round(found[aspect.argmax()] * _UNIT / _STRIDE), 1) * aspect)
            yield "letterbox:{:.0f}x{:.0f}".format(*strides * _STRIDE)
        yield from ("short:800x1333", "short:600x1000")  # the usual sizes of two-stage detectors
    if (found := factor("pixels")) is not None:
        yield f"x{float(f'{1 / found.mean():.2g}'):g}"
        yield "x{:.4f},{:.4f}".format(*1 / found)


def _logs(box: Floats) -> Floats:
    """(4, N) logarithms of the centre and the size."""
    return np.log(np.fmax(np.concatenate((box[:, :2] + box[:, 2:] / 2, box[:, 2:]), 1).T, 1e-9), order="C")


def _commonest_ratio(pairs: Floats) -> Floats | None:
    """The factor for each axis on which most pairs agree, from (4, P) differences of ``_logs``."""
    centre, size = pairs[:2], pairs[2:]
    ratios = centre.compress(((np.abs(centre - size) < 0.3) & (np.abs(centre) < 4.5)).all(0), 1)
    if ratios.shape[1] < 3:
        return None
    bins = (ratios / _BIN).round()
    _, first, count = np.unique(bins[0] * 1000 + bins[1], return_index=True, return_counts=True)
    peaks = ratios[:, first[count.argsort()[-8:]]]  # a bin's edge may split the true peak
    near = (np.abs(ratios[:, None] - peaks[..., None]) < 1.5 * _BIN).all(0)
    return np.asarray(np.exp(np.median(ratios[:, near[near.sum(1).argmax()]], axis=1)))


def _rounded(sides: Floats) -> Iterator[tuple[int, ...]]:
    steps = [step for step in (_STRIDE, 20, 1) if (np.abs((sides / step).round() * step / sides - 1) < 0.05).all()]
    yield from dict.fromkeys(tuple(round(side / step) * step for side in sides.tolist()) for step in steps)
