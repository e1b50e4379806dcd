"""Computes at compile time what does not depend on the inputs' data."""

import math
from collections.abc import Sequence

import numpy as np

from castiron.base.dtypes import BOOL, INT64, Array, DType, value_range
from castiron.base.limits import MAX_DIM
from castiron.ir import dims
from castiron.ir.dims import Dim
from castiron.ir.graph import Primitive, TensorType, Value
from castiron.ir.primitives import Broadcast, Cast, Elementwise, FromDims, Reduce
from castiron.ir.primitives.elementwise import OPERATIONS

MAX_SPELLED_OUT = 64
"""The most elements that a tensor of dims may have."""

_SMALL = 2**16
_MAX_GROWTH = 64  # Padding one column of weights to a whole panel grows it this much.
_MAX_GROWN = 2**24


def known_data(value: Value) -> Array | None:
    """The elements of a constant, also through a broadcast."""
    broadcast = value.made_by(Broadcast)
    if broadcast and value.operands[0].data is not None and dims.static(value.shape) is not None:
        return broadcast.evaluate(value.operands[0].data)
    return value.data


def uniform_value(value: Value) -> float | None:
    """The one number that a constant scalar, or a broadcast of one, holds."""
    data = (value.operands[0] if value.made_by(Broadcast) else value).data
    return data.item() if data is not None and data.size == 1 else None


def known_dims(value: Value) -> Array | None:
    """The elements of a small integer tensor as an array of dims, if they need no kernel."""
    shape = dims.static(value.shape)
    if shape is None or math.prod(shape) > MAX_SPELLED_OUT or value.dtype.kind not in "iub":
        return None
    if spelled := value.made_by(FromDims):
        return np.array(spelled.elements, object).reshape(shape)
    data = known_data(value)
    if data is None:
        return None
    return np.array([int(element) for element in data.flat], object).reshape(shape)


def fold_data(
    op: Primitive, operands: Sequence[Value], result: TensorType, most: float
) -> Array | None:
    """The result, if the operands are constant and it is not much larger than they are.

    Unless it is small, it must also have no more than `most` elements.
    """
    shape = dims.static(result.shape)
    if shape is not None and 0 in shape:
        return np.empty(shape, result.dtype)
    if shape is None or isinstance(op, Broadcast) or op.dims():
        return None
    if math.prod(shape) > max(most, _SMALL):
        return None
    arrays = [data for data in map(known_data, operands) if data is not None]
    if len(arrays) < len(operands):
        return None
    stored = sum(_stored_elements(array) for array in arrays)
    allowed = max(_SMALL, 4 * stored, min(_MAX_GROWTH * stored, _MAX_GROWN))
    if max([math.prod(shape), *(array.size for array in arrays)]) > allowed:
        return None
    with np.errstate(all="ignore"):
        return op.evaluate(*arrays)


def _stored_elements(array: Array) -> int:
    return math.prod(
        size for size, stride in zip(array.shape, array.strides, strict=True) if stride
    )


def fold_dims(op: Primitive, operands: Sequence[Value], result: TensorType) -> FromDims | None:
    """The result as dims, if the operands are dims: this is how shape arithmetic vanishes."""
    shape = dims.static(result.shape)
    if not any(operand.made_by(FromDims) for operand in operands) or op.dims():
        return None
    if shape is None or math.prod(shape) > MAX_SPELLED_OUT or result.dtype.kind not in "iub":
        return None
    arrays = [array for array in map(known_dims, operands) if array is not None]
    if len(arrays) < len(operands):
        return None
    computed = _compute_dims(op, arrays, result.dtype)
    elements = tuple(dim for dim in computed if dim is not None and _fits(dim, result.dtype))
    return FromDims(elements, result.dtype, shape) if len(elements) == math.prod(shape) else None


def _compute_dims(op: Primitive, arrays: list[Array], dtype: DType) -> list[Dim | None]:
    if op.moves_only:
        moved = np.asarray(op.evaluate(*arrays), object).flat
        # Padding brings in NumPy's integers, which the algebra does not take.
        return [int(dim) if isinstance(dim, np.integer) else dim for dim in moved]
    match op:
        case Cast():
            return [1 - dims.is_zero(dim) if dtype == BOOL else dim for dim in arrays[0].flat]
        case Elementwise("and" | "or" | "xor" | "not") if dtype != BOOL:
            return []
        case Elementwise(name) if function := OPERATIONS[name].on_dims:
            return list(map(function, *(array.flat for array in arrays)))
        case Reduce(name, axes) if arrays[0].size and (function := OPERATIONS[name].on_dims):
            reduced = arrays[0]
            for axis in axes:
                reduced = np.frompyfunc(function, 2, 1).reduce(reduced, axis, keepdims=True)
            return list(reduced.flat)
    return []


def _fits(dim: Dim, dtype: DType) -> bool:
    """Whether `dim` cannot wrap around in `dtype`: the algebra knows only true integers."""
    low, high = value_range(dtype)
    low, high = max(low, dims.INT64_MIN), min(high, dims.INT64_MAX)
    if low <= dims.lower_bound(dim) and dims.upper_bound(dim) <= high:
        return True
    # A product of sizes counts elements in memory, so it is far below its worst case.
    terms = dims.terms_of(dim).items()
    return dtype == INT64 and all(
        abs(factor) <= MAX_DIM and all(max(-atom.low, atom.high) <= MAX_DIM**2 for atom in atoms)
        for atoms, factor in terms
    )
