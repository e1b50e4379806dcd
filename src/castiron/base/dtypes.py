"""Element types. A dtype is a NumPy dtype everywhere in castiron."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]

BOOL: DType = np.dtype(np.bool_)
INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT32: DType = np.dtype(np.uint32)
UINT64: DType = np.dtype(np.uint64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
OBJECT: DType = np.dtype(object)
STRING: DType = np.dtype([("string", np.int64)])
"""Generated code sees a string as its number in a `StringTable`. Users see `OBJECT` arrays."""
UNKNOWN: DType = np.dtype("V")
"""Of a placeholder whose file does not say, before the model is compiled."""


def kind_of(dtype: DType) -> str:
    """NumPy's letter for what the CPU computes with; "V" for the rest, which can only be moved."""
    return dtype.kind if dtype.kind in "biuf" and dtype.type.__module__ == "numpy" else "V"


def is_float(dtype: DType) -> bool:
    return kind_of(dtype) == "f"


def is_integer(dtype: DType) -> bool:
    return kind_of(dtype) in "iu"


def bits_of(dtype: DType) -> DType:
    """The unsigned integer of the same size."""
    return np.dtype(f"u{dtype.itemsize}")


def as_stored(dtype: DType) -> DType:
    return STRING if dtype == OBJECT else dtype


def as_shown(dtype: DType) -> DType:
    return OBJECT if dtype == STRING else dtype


def name_of(dtype: DType) -> str:
    return "string" if dtype in (STRING, OBJECT) else "?" if dtype == UNKNOWN else dtype.name


def value_range(dtype: DType) -> tuple[float, float]:
    """The lowest and highest values of `dtype`; infinite for floats."""
    if is_float(dtype):
        return -np.inf, np.inf
    if dtype == BOOL:
        return 0, 1
    return np.iinfo(dtype).min, np.iinfo(dtype).max
