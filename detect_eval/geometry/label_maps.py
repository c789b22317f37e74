"""A picture of labels, such as a panoptic PNG, as a mask for each label. Shapes: R runs, L labels."""

from typing import NamedTuple

import numpy as np

from detect_eval.arrays import Ints, offsets, run_starts
from detect_eval.geometry.bitmaps import Rle
from detect_eval.geometry.rle_codec import to_text


class LabelRuns(NamedTuple):
    """The runs of equal pixels down the columns, by label and then by place."""

    height: int
    width: int
    labels: Ints  # (L,) rising
    first: Ints  # (L + 1,) offsets of each label's runs
    start: Ints  # (R,)
    stop: Ints  # (R,)

    @classmethod
    def of(cls, pixels: Ints) -> "LabelRuns":
        """From (height, width) labels. The pixels are read as they lie, and only the edges are put in column order."""
        height, width = pixels.shape
        y, x = np.divmod(np.flatnonzero(pixels[1:] != pixels[:-1]) + width, width)
        tops = np.flatnonzero(pixels[0, 1:] != pixels[-1, :-1]) + 1  # the top of a column follows another's foot
        start = np.sort(np.concatenate(([0], x * height + y, tops * height)))
        x, y = np.divmod(start, height)
        label = pixels[y, x]
        order = np.argsort(label, kind="stable")
        first = run_starts(label := label.take(order))
        stop = np.append(start[1:], height * width)
        return cls(height, width, label.take(first), np.append(first, len(label)), start.take(order), stop.take(order))

    def masks(self, labels: Ints) -> list[Rle]:
        """The RLE of some of its labels.

        >>> LabelRuns.of(np.array([[7, 5, 7], [7, 5, 5]])).masks(np.array([5]))
        [{'size': [2, 3], 'counts': '221O'}]
        """
        # A mask's counts are the steps from 0 over the ends of its runs to the last pixel.
        ends = np.column_stack((self.start, self.stop)).ravel()
        ends = np.insert(ends, 2 * self.first[1:], self.height * self.width)
        first = offsets(2 * np.diff(self.first) + 1)
        counts = np.diff(ends, prepend=0)
        counts[first[:-1]] = ends[first[:-1]]
        # One mask ends on the last pixel, and has no background after it.
        whole = int((counts[first[1:] - 1] == 0).argmax()) + 1
        counts = np.delete(counts, first[whole] - 1)
        first[whole:] -= 1
        texts = to_text(counts, first)
        at = np.searchsorted(self.labels, labels).tolist()
        return [{"size": [self.height, self.width], "counts": texts[own]} for own in at]
