"""Turns a square of vectors over in registers, which costs far less than gathers or scatters."""

import numpy as np

from castiron.base.dtypes import DType
from castiron.codegen import Function, Module, Pointer, Val
from castiron.ir.dims import Dim

_MOST_INTERLEAVED = 4  # Such as the colours of an image.


def store_transposed(
    fn: Function,
    square: Pointer,
    destination: Pointer,
    stride: Val | Dim,
    rows: Val | Dim,
    columns: Val | Dim,
) -> None:
    """Write the first `rows` by `columns` of the transpose of a dense square, one vector wide."""
    if (
        isinstance(columns, int)
        and isinstance(stride, int)
        and stride == columns <= _MOST_INTERLEAVED
    ):
        lanes = fn.target.lanes()
        whole = square.load(lanes * _MOST_INTERLEAVED)
        for part in range(0, lanes * columns, lanes):
            picks = [i % columns * lanes + i // columns for i in range(part, part + lanes)]
            mask = fn.first_lanes((fn.number(rows) * columns - part).max(0), lanes)
            (destination + part).store(whole.shuffle(picks), mask)
        return
    dtype = np.dtype(f"u{square.dtype.itemsize}")
    name = fn.module.shared(("transpose", dtype), lambda: _define(fn.module, dtype))
    fn.call_void(name, square, destination, stride, rows, columns)


def _define(module: Module, dtype: DType) -> str:
    fn, lanes = Function(module), module.target.lanes()
    square, destination = fn.pointer_parameter(dtype), fn.pointer_parameter(dtype)
    stride, rows, columns = (fn.integer_parameter() for _ in range(3))
    vectors = [(square + row * lanes).load(lanes) for row in range(lanes)]
    for level in range(lanes.bit_length() - 1):  # Each level swaps one bit of the row and the lane.
        bit = 1 << level
        low = [lanes + (i ^ bit) if i & bit else i for i in range(lanes)]
        high = [lanes + i if i & bit else i ^ bit for i in range(lanes)]
        for row in (row for row in range(lanes) if not row & bit):
            a, b = vectors[row], vectors[row | bit]
            vectors[row], vectors[row | bit] = a.shuffle(low, b), a.shuffle(high, b)

    def store(mask: Val | None) -> None:
        for row, vector in enumerate(vectors):
            with fn.when(rows <= row, rare=True):
                fn.ret()
            (destination + stride * row).store(vector, mask)

    fn.branch(columns >= lanes, lambda: store(None), lambda: store(fn.first_lanes(columns, lanes)))
    return module.define(fn, "transpose")
