"""Small bitmaps that have an interior, and their bands by the definition."""

import numpy as np
from hypothesis import strategies as st
from scipy.ndimage import minimum_filter

SIZE = 12, 16  # a diagonal of 20
RECTANGLES = st.tuples(*(st.integers(0, side) for side in (6, 8)), *(st.integers(1, side) for side in SIZE))


def window(rectangle):
    top, left, height, width = rectangle
    return np.s_[top : top + height, left : left + width]


@st.composite
def blobs(draw):
    """Rectangles that may touch each other and the image's edges, with a few pixels flipped."""
    pixels = np.zeros(SIZE, bool)
    for rectangle in draw(st.lists(RECTANGLES | st.just((0, 2, *SIZE)), max_size=3)):
        pixels[window(rectangle)] = True
    for flipped in draw(st.lists(st.integers(0, pixels.size - 1), max_size=2)):
        pixels.flat[flipped] ^= True
    return pixels


def plain_band(pixels, ratio):
    reach = max(1, round(ratio * float(np.sqrt(pixels.shape[0] ** 2 + pixels.shape[1] ** 2))))
    return pixels & ~minimum_filter(pixels, 2 * reach + 1, mode="constant", cval=False)
