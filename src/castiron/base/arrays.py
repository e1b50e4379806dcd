"""Arrays for generated code to work on."""

import math

import numpy as np

from castiron.base.abi import ALIGNMENT
from castiron.base.dtypes import UINT8, Array, DType


def aligned_empty(shape: tuple[int, ...], dtype: DType = UINT8) -> Array:
    """An uninitialised array that starts on a cache line, so no vector straddles two."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + ALIGNMENT, UINT8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)
