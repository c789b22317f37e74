"""Lists, arrays and tensors of any type or device, as NumPy arrays.

PyTorch is never imported: whoever holds a tensor has imported it already.
"""

import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from detect_eval.arrays import Anything


def plain(values: Any) -> Any:
    """NumPy values and tensors, at any depth, as Python's own."""
    return msgspec.to_builtins(values, builtin_types=(bytes,), enc_hook=_as_list)


def _as_list(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else repr(value)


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
