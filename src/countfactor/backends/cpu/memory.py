"""Arrays for the kernels to work in."""

import math
import threading
from typing import Any

import numpy as np

from countfactor.backends.cpu.lanes import REGISTER_BYTES

_MOST_KEPT = 64
_local = threading.local()


def aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An uninitialised array in which no register straddles two cache lines."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + REGISTER_BYTES, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % REGISTER_BYTES)


def workspace(name: str, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An aligned array that this thread reuses. It starts as ones, and keeps what is written."""
    kept: dict[Any, np.ndarray] = vars(_local)
    key = name, shape, dtype
    if key not in kept:
        if len(kept) >= _MOST_KEPT:
            kept.clear()
        kept[key] = aligned(shape, dtype)
        kept[key].fill(1)
    return kept[key]


def plain(array: np.ndarray, dtype: Any) -> np.ndarray:
    """The array as kernels are compiled for it: contiguous, writeable and of this type."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.writeable else array.copy()
