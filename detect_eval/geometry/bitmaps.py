"""Bitmaps as compressed RLE, without turning their pixels.

RLE runs down the columns, so the usual way copies each mask into column order and walks every pixel. Here the pixels
are read once and packed into bits, and only the edges are sorted into column order. An edge is a pixel that differs
from the one before it in that order.

Shapes: N masks of H by W pixels, E edges.
"""

import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detect_eval.arrays import Anything, Ints, offsets
from detect_eval.geometry.rle import MAX_SIDE
from detect_eval.geometry.rle_codec import to_text
from detect_eval.tensors import as_array, is_tensor

Rle = dict[str, Any]  # COCO's: "size", and "counts" as text
Words = NDArray[np.uint64]  # 64 pixels each, the first in the lowest bit

_PIXELS_AT_ONCE = 1 << 23  # their bits stay in the cache
_PIXELS_AT_ONCE_ON_A_DEVICE = 1 << 26
_EDGES_AT_ONCE = 1 << 15
_MOST_PIXELS = 2_000_000_000  # of one mask, so that 32 bits can number them


class _Edges(NamedTuple):
    mask_count: int
    height: int
    width: int
    places: Ints  # (E,) rising, with the pixels numbered down each column, one mask after another


def encode(stacks: Iterable[Any]) -> list[Rle]:
    """The RLE of every mask of some (N, H, W) or (N, 1, H, W) arrays or tensors. A pixel above 0.5 is set.

    >>> encode([np.array([[[0, 1, 0], [0, 1, 1]]])])
    [{'size': [2, 3], 'counts': '221O'}]
    """
    encoded: list[Rle] = []
    waiting: list[_Edges] = []
    waiting_edges = 0
    for stack in stacks:
        for masks in _pieces(stack):
            waiting.append(edges_on_device(masks) if is_tensor(masks) else edges_on_host(masks))
            waiting_edges += len(waiting[-1].places)
            if waiting_edges > _EDGES_AT_ONCE:
                encoded += _as_rle(waiting)
                waiting, waiting_edges = [], 0
    return encoded + _as_rle(waiting) if waiting else encoded


def _pieces(stack: Any) -> Iterator[Any]:
    """A few masks at a time, in which any pixel that is not 0 is set. Only those on a GPU stay tensors."""
    masks: Any = stack if is_tensor(stack) else as_array(stack)
    if masks.ndim == 4 and masks.shape[1] == 1:
        masks = masks[:, 0]
    if masks.ndim != 3 or 0 in masks.shape[1:]:
        raise ValueError(f"their shape is {tuple(masks.shape)}")
    _, height, width = masks.shape
    if max(height, width) > MAX_SIDE or height * width > _MOST_PIXELS:
        raise ValueError(f"masks may have sides of up to {MAX_SIDE:,} and {_MOST_PIXELS:,} pixels")
    on_device = is_tensor(masks) and not masks.is_cpu
    step = max((_PIXELS_AT_ONCE_ON_A_DEVICE if on_device else _PIXELS_AT_ONCE) // (height * width), 1)
    for start in range(0, len(masks), step):
        piece = masks[start : start + step]
        if on_device:
            yield piece
        else:
            pixels = as_array(piece)
            yield pixels if pixels.dtype.kind in "bu" else pixels > 0.5


def edges_on_host(masks: Anything) -> _Edges:
    """The edges of (N, H, W) flags or unsigned integers.

    It computes what this loop would:

        for each mask:
            before = 0
            for each pixel, down one column after another:
                if pixel != before: it is an edge
                before = pixel
    """
    count, height, width = masks.shape
    # As one tall picture, in which the pixel below is ``width`` bits further on.
    words = _packed(masks, spare_words=width // 64 + 1)
    whole_words, bits = divmod(width, 64)
    size = len(words) - whole_words - 1
    below = words[whole_words:][:size]
    if bits:
        below = (below >> np.uint64(bits)) | (words[whole_words + 1 :] << np.uint64(64 - bits))
    changed = np.flatnonzero(words[:size] != below)
    inner = _set_bits(changed, words.take(changed) ^ below.take(changed)) + width
    inner = inner.compress(inner // width % height != 0)  # the first row follows another mask's last

    # The top of a column follows the foot of the one before it.
    top = masks[:, 0] != 0
    top[:, 1:] ^= masks[:, -1, :-1] != 0
    places = np.concatenate((_in_column_order(inner, height, width), np.flatnonzero(top) * height), dtype=np.int32)
    return _Edges(count, height, width, np.sort(places))


def _packed(masks: Anything, spare_words: int) -> Words:
    packed = np.packbits(masks.reshape(-1), bitorder="little")
    packed.resize(8 * (-(-len(packed) // 8) + spare_words), refcheck=False)  # with zeros, and mostly without a copy
    return packed.view("<u8")


def edges_on_device(masks: Any) -> _Edges:
    """The same for a tensor of any type. Only the words that hold an edge leave its device, each with its place.

    That is 16 bytes for 64 pixels if the masks are noise, and about a fiftieth of that if they are shapes.
    """
    torch = sys.modules["torch"]
    count, height, width = masks.shape
    pixels = masks if masks.dtype == torch.bool else masks > 0.5
    size = count * height * width
    flat = torch.zeros(size + -size % 64, dtype=torch.bool, device=masks.device)
    is_edge = flat[:size].view(count, height, width)
    is_edge[:, 1:] = pixels[:, 1:] != pixels[:, :-1]
    is_edge[:, 0, 1:] = pixels[:, 0, 1:] != pixels[:, -1, :-1]
    is_edge[:, 0, 0] = pixels[:, 0, 0]

    bit = torch.arange(8, dtype=torch.uint8, device=masks.device)
    words = (flat.view(torch.uint8).view(-1, 8) << bit).sum(1, dtype=torch.uint8).view(torch.int64)
    changed = words.nonzero()[:, 0]
    changed, changes = as_array(torch.stack((changed, words[changed])))
    places = _in_column_order(_set_bits(changed, changes.view(np.uint64)), height, width)
    return _Edges(count, height, width, np.sort(places))


def _set_bits(word_at: Ints, words: Words) -> Ints:
    """The number of each bit that is set, given the words that are not 0 and their places."""
    octets = words.view(np.uint8)
    octet = np.flatnonzero(octets != 0)
    first_bit = ((word_at.take(octet >> 3) << 6) + ((octet & 7) << 3)).astype(np.int32)
    bit = np.flatnonzero(np.unpackbits(octets.take(octet), bitorder="little").view(np.bool_))
    return np.asarray(first_bit.take(bit >> 3) + (bit.astype(np.int32) & 7))


def _in_column_order(places: Ints, height: int, width: int) -> Ints:
    """Pixels that are numbered along each row, as they are numbered down each column."""
    row = places // width
    mask = row // height
    x, y = places - row * width, row - mask * height
    return np.asarray((mask * width + x) * height + y)


def _as_rle(pieces: list[_Edges]) -> list[Rle]:
    sizes = [[piece.height, piece.width] for piece in pieces for _ in range(piece.mask_count)]
    first_pixel = offsets(np.array([height * width for height, width in sizes]))
    first_mask = offsets(np.array([piece.mask_count for piece in pieces]))
    places = np.concatenate([piece.places + first_pixel[at] for piece, at in zip(pieces, first_mask, strict=False)])
    # A mask's counts are the steps from its first pixel over its edges to its end.
    first_edge = np.searchsorted(places, first_pixel)
    counts = np.diff(np.insert(places, first_edge, first_pixel))
    texts = to_text(counts, first=first_edge + np.arange(len(first_edge)))
    return [{"size": size, "counts": text} for size, text in zip(sizes, texts, strict=True)]
