"""Linear quantisation: real = (stored - zero point) * scale."""

import ml_dtypes
import numpy as np

from castiron import ir
from castiron.base.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT8, DType, name_of
from castiron.base.errors import OperandError
from castiron.ir import Value, dims
from castiron.ops import linear, shapes
from castiron.ops.casting import convert, is_floating, widen


def per_axis(parameter: Value, x: Value, axis: int, block: int = 0) -> Value:
    """A scale or zero point, ready to broadcast: one for all, for each index or for each block."""
    if not block and (parameter.rank == 0 or parameter.size == 1):
        return ir.reshape(parameter, [])
    axis = ir.resolve_axis(axis, x.rank)
    if not block:
        return ir.broadcast(ir.along(parameter, axis, x.rank), x.shape)
    if block < 0:
        raise OperandError(f"the block size cannot be {block}")
    ir.require_rank(parameter, x.rank, "the scales of blocks")
    blocks = dims.ceildiv(x.shape[axis], block)
    ir.require_equal(
        parameter.shape[axis], blocks, "there are {} scales along the axis, but {} blocks"
    )
    return ir.narrow(shapes.repeat(parameter, axis, block), axis, 0, x.shape[axis])


def centred(x: Value, zero: Value | None) -> Value:
    """`x - zero`, exactly: in int32, or in float32 for small floats."""
    dtype = FLOAT32 if is_floating(x.dtype) else INT32
    if zero is None or ((data := ir.known_data(widen(zero))) is not None and not data.any()):
        return convert(x, dtype)
    ir.require_one_dtype(x, zero)
    return convert(x, dtype) - convert(zero, dtype)


def dequantise(x: Value, scale: Value, zero: Value | None) -> Value:
    """In float32."""
    return ir.cast(centred(x, zero), FLOAT32) * convert(scale, FLOAT32)


def round_to(steps: Value, zero: Value | None, dtype: DType, *, saturate: bool = True) -> Value:
    """A real number of steps from the zero point, as `dtype`."""
    if "int" not in dtype.name and not is_floating(dtype):
        raise OperandError(f"cannot quantise to {name_of(dtype)}")
    if is_floating(dtype):
        shifts = zero is not None and ir.uniform_value(widen(zero)) != 0
        steps = steps + convert(zero, steps.dtype) if zero and shifts else steps
        return convert(steps, dtype, saturate=saturate)
    # Adding 1.5 times the first power of two that has no fraction rounds to even, and leaves the
    # integer in the low bits. That takes a third of the instructions of rounding and converting.
    wide, whole = (
        (FLOAT64, INT64) if dtype.itemsize > 2 or steps.dtype == FLOAT64 else (FLOAT32, INT32)
    )
    offset, info = convert(zero or ir.scalar(0), whole), ml_dtypes.iinfo(dtype)
    bounds = (ir.cast(end - offset, wide) for end in (info.min, info.max))
    shift = np.array(1.5 * 2 ** np.finfo(wide).nmant, wide)
    bits = ir.bitcast(ir.clamp(convert(steps, wide), *bounds) + float(shift), whole)
    return convert(bits + (offset - int(shift.view(whole))), dtype)


def quantise(x: Value, scale: Value, zero: Value | None, dtype: DType = UINT8) -> Value:
    return round_to(x / convert(scale, x.dtype), zero, dtype if zero is None else zero.dtype)


def _range_with_zero(x: Value) -> tuple[Value, Value]:
    """Both ends come from one kernel, so that each row is fetched from memory once."""
    rows = x if x.rank else ir.flatten(x)
    signed = ir.unsqueeze(rows, -2) * ir.constant([[-1], [1]], x.dtype)
    by_row = ir.reduce("max", signed, [-1], keepdims=False)
    ends = ir.maximum(ir.reduce("max", by_row, range(rows.rank - 1), keepdims=False), 0)
    return -ir.pick(ends, 0, 0), ir.pick(ends, 0, 1)


def quantise_dynamically(x: Value) -> tuple[Value, Value, Value]:
    """`x` as uint8 over its own range, and the scale and zero point for that."""
    low, high = _range_with_zero(x)
    scale = ir.where(ir.equal(low, high), 1, (high - low) / 255)
    zero = round_to(-low / scale, None, UINT8)
    return quantise(x, scale, zero), scale, zero


def requantise(sums: Value, factor: Value, zero: Value) -> Value:
    return round_to(ir.cast(sums, FLOAT32) * factor, zero, zero.dtype)


def per_row(parameter: Value) -> Value:
    """A vector of parameters for the left side of a product has one for each row."""
    if parameter.rank != 1:
        return parameter
    return ir.reshape(parameter, []) if parameter.size == 1 else ir.unsqueeze(parameter, 1)


def integer_matmul(a: Value, a_zero: Value | None, b: Value, b_zero: Value | None) -> Value:
    return linear.matmul(centred(a, a_zero and per_row(a_zero)), centred(b, b_zero))


def real_matmul(
    a: Value, a_scale: Value, a_zero: Value | None, b: Value, b_scale: Value, b_zero: Value | None
) -> Value:
    return ir.cast(integer_matmul(a, a_zero, b, b_zero), FLOAT32) * (per_row(a_scale) * b_scale)


def unpack(packed: Value, bits: int) -> Value:
    """The fields of each byte along the last axis, lowest first."""
    ir.require_dtype(packed, UINT8, "the packed codes")
    if bits == 8:
        return packed
    shifts = ir.constant(range(0, 8, bits), UINT8)
    return shapes.merge_axes((ir.unsqueeze(packed, -1) >> shifts) & (2**bits - 1), -2, -1)
