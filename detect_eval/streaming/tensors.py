"""Lists, arrays and tensors of any type or device, as NumPy arrays.

PyTorch is never imported: whoever holds a tensor has imported it already.
"""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from detect_eval.arrays import Anything
from detect_eval.io.coco.packing import plain


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def as_array(value: Any) -> Anything:
    """The same numbers in NumPy, which may share the caller's memory. Short floats widen to float32, exactly."""
    if is_tensor(value):
        is_short = value.element_size() < 4 and value.is_floating_point()
        value = (value.float() if is_short else value).numpy(force=True)  # which detaches it and leaves the device
    elif isinstance(value, list | tuple) and value and not isinstance(value[0], int | float | str | np.ndarray):
        value = plain(value)  # rows may be tensors
    elif hasattr(value, "__cuda_array_interface__") and hasattr(value, "get"):  # CuPy copies only when told to
        value = value.get()
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype.kind == "V" else array  # JAX's bfloat16


def joined(values: Sequence[Any]) -> Anything:
    """A new array of all the values' rows. Tensors are joined on their device, which is then waited for once."""
    if is_tensor(values[0]):
        with suppress(AttributeError, RuntimeError):  # not all are tensors of one device and shape; go one by one
            if len({value.dtype for value in values}) == 1:  # PyTorch would join mixed types by rounding them
                return as_array(sys.modules["torch"].cat(values))
    return np.concatenate([value if type(value) is np.ndarray else as_array(value) for value in values])


def encoded_masks(masks: Any) -> list[dict[str, Any]]:
    """Compressed RLE for each of (N, H, W) or (N, 1, H, W) masks, or of N COCO RLE dicts.

    A pixel belongs to the mask when it is above 0.5, so probabilities may be given as they are.
    """
    from pycocotools import mask as codec

    if isinstance(masks, list | tuple) and isinstance(masks[0], Mapping):
        return _compressed([plain({key: mask[key] for key in ("size", "counts")}) for mask in masks])
    masks = masks if is_tensor(masks) else as_array(masks)
    if masks.ndim == 4 and masks.shape[1] == 1:
        masks = masks[:, 0]
    if masks.ndim != 3:
        raise ValueError(f"their shape is {tuple(masks.shape)}")
    # RLE runs down the columns. A tensor is cut and turned on its own device, so one byte a pixel is copied.
    turned = (masks if str(masks.dtype).endswith("bool") else masks > 0.5).swapaxes(1, 2)
    pixels = as_array(turned.contiguous()) if is_tensor(turned) else np.ascontiguousarray(turned)
    return list(codec.encode(pixels.view(np.uint8).T))


def _compressed(masks: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """RLE in the form that ``encode`` gives. It is checked now, while a bad one can still be kept out."""
    from pycocotools import mask as codec

    from detect_eval.geometry.mask_values import parse, to_runs
    from detect_eval.geometry.runs import BadMask

    try:
        _, sizes = to_runs(parse(masks), np.full((len(masks), 2), np.nan))
    except BadMask as fault:
        raise ValueError(fault.args[1]) from None
    for mask, (width, height) in zip(masks, sizes.tolist(), strict=True):
        mask["size"], counts = [height, width], mask["counts"]
        if not isinstance(counts, bytes):
            is_text = isinstance(counts, str)
            mask["counts"] = counts.encode() if is_text else codec.frPyObjects(mask, height, width)["counts"]
    return masks
