"""Element types. A dtype is a NumPy dtype everywhere in castiron."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]

BOOL: DType = np.dtype(np.bool_)
UINT8: DType = np.dtype(np.uint8)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT32: DType = np.dtype(np.uint32)
UINT64: DType = np.dtype(np.uint64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f"


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def value_range(dtype: DType) -> tuple[float, float]:
    """The lowest and highest values of `dtype`; infinite for floats."""
    if is_float(dtype):
        return -np.inf, np.inf
    if dtype == BOOL:
        return 0, 1
    return np.iinfo(dtype).min, np.iinfo(dtype).max
