"""The block formats of GGUF files. Each decodes [blocks, bytes] to [blocks, elements]."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from castiron import ir
from castiron.base.dtypes import FLOAT16, FLOAT32, INT8, INT32, DType
from castiron.ir import Value
from castiron.ops import shapes

_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_E2M1 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


@dataclass(frozen=True)
class Blocks:
    data: Value

    def bytes(self, start: int, count: int) -> Value:
        return ir.cast(ir.narrow(self.data, 1, start, count), INT32)

    def signed(self, start: int, count: int) -> Value:
        return ir.cast(ir.cast(self.bytes(start, count), INT8), INT32)

    def real(self, start: int, dtype: DType = FLOAT16) -> Value:
        parts = [self.bytes(start + i, 1) << 8 * i for i in range(dtype.itemsize)]
        bits = ir.cast(sum(parts[1:], parts[0]), np.dtype(f"i{dtype.itemsize}"))
        return ir.cast(ir.bitcast(bits, dtype), FLOAT32)

    def fields(self, start: int, count: int, bits: int, run: int) -> Value:
        """In each run of bytes: the lowest field of every byte, then the next of every byte."""
        runs = shapes.unflatten(self.bytes(start, count), 1, -1, 1, run)
        shifts = ir.constant(np.arange(0, 8, bits)[:, None], INT32)
        return shapes.merge_axes((runs >> shifts) & (2**bits - 1), 1, 3)


def _looked_up(table: ArrayLike, codes: Value) -> Value:
    return ir.gather(ir.constant(table, FLOAT32), (None,), codes)


def _scaled(scale: Value, codes: Value, local: Value | None = None) -> Value:
    """`local` has a further factor for each of several equal groups of codes."""
    if local is not None:
        scale = shapes.repeat(scale * ir.cast(local, FLOAT32), 1, codes.shape[1] // local.shape[1])
    return scale * ir.cast(codes, FLOAT32)


def _five_bits(b: Blocks, start: int) -> Value:
    return b.fields(start + 4, 16, 4, 16) | b.fields(start, 4, 1, 1) << 4


def _with_minima(b: Blocks, start: int, codes: Value, scales: Value, minima: Value) -> Value:
    steps = _scaled(b.real(start), codes, scales)
    return steps - _scaled(b.real(start + 2), ir.full(codes.shape, 1, INT32), minima)


def _six_bit_groups(b: Blocks, codes: Value) -> Value:
    def numbers(start: int, shift: int) -> Value:
        """Four have a byte each. The other four have a nibble, and the bits that those leave."""
        first = b.bytes(start, 4)
        return ir.concat([first & 63, ((b.bytes(12, 4) >> shift) & 15) | (first >> 6 << 4)], 1)

    return _with_minima(b, 0, codes, numbers(4, 0), numbers(8, 4))


def _ternary(b: Blocks) -> Value:
    """A byte is a fraction in base 3. Multiplying brings each of its digits to the top."""
    digits = [
        (b.bytes(at, n) * 3**place & 255) * 3 >> 8
        for at, n, places in ((0, 32, 5), (32, 16, 5), (48, 4, 4))
        for place in range(places)
    ]
    return _scaled(b.real(52), ir.concat(digits, 1) - 1)


def _nvfp4(b: Blocks) -> Value:
    exponent, mantissa = np.divmod(np.arange(256) % 128, 8)
    halves = np.where(exponent, 8 + mantissa, 2 * mantissa) * 2.0 ** (exponent - 11)
    halves[127] = 0
    return _scaled(
        ir.scalar(1, FLOAT32),
        _looked_up(_DOUBLED_E2M1, b.fields(4, 32, 4, 8)),
        _looked_up(halves, b.bytes(0, 4)),
    )


FORMATS: dict[str, tuple[int, Callable[[Blocks], Value]]] = {  # With the bytes in a block.
    "q1_0": (18, lambda b: _scaled(b.real(0), b.fields(2, 16, 1, 1) * 2 - 1)),
    "q2_0": (18, lambda b: _scaled(b.real(0), b.fields(2, 16, 2, 1) - 1)),
    "q4_0": (18, lambda b: _scaled(b.real(0), b.fields(2, 16, 4, 16) - 8)),
    "q4_1": (20, lambda b: _scaled(b.real(0), b.fields(4, 16, 4, 16)) + b.real(2)),
    "q5_0": (22, lambda b: _scaled(b.real(0), _five_bits(b, 2) - 16)),
    "q5_1": (24, lambda b: _scaled(b.real(0), _five_bits(b, 4)) + b.real(2)),
    "q8_0": (34, lambda b: _scaled(b.real(0), b.signed(2, 32))),
    "q8_1": (36, lambda b: _scaled(b.real(0), b.signed(4, 32))),
    "q2_k": (
        84,
        lambda b: _with_minima(
            b, 80, b.fields(16, 64, 2, 32), b.bytes(0, 16) & 15, b.bytes(0, 16) >> 4
        ),
    ),
    "q3_k": (
        110,
        lambda b: _scaled(
            b.real(108),
            (b.fields(32, 64, 2, 32) | b.fields(0, 32, 1, 32) << 2) - 4,
            (b.fields(96, 8, 4, 8) | b.fields(104, 4, 2, 4) << 4) - 32,
        ),
    ),
    "q4_k": (144, lambda b: _six_bit_groups(b, b.fields(16, 128, 4, 32))),
    "q5_k": (
        176,
        lambda b: _six_bit_groups(b, b.fields(48, 128, 4, 32) | b.fields(16, 32, 1, 32) << 4),
    ),
    "q6_k": (
        210,
        lambda b: _scaled(
            b.real(208),
            (b.fields(0, 128, 4, 64) | b.fields(128, 64, 2, 32) << 4) - 32,
            b.signed(192, 16),
        ),
    ),
    "q8_k": (292, lambda b: _scaled(b.real(0, FLOAT32), b.signed(4, 256))),
    "iq4_nl": (18, lambda b: b.real(0) * _looked_up(_NONLINEAR, b.fields(2, 16, 4, 16))),
    "iq4_xs": (
        136,
        lambda b: _scaled(
            b.real(0),
            _looked_up(_NONLINEAR, b.fields(8, 128, 4, 16)),
            (b.fields(4, 4, 4, 1) | b.fields(2, 2, 2, 1) << 4) - 32,
        ),
    ),
    "tq1_0": (54, _ternary),
    "tq2_0": (66, lambda b: _scaled(b.real(64), b.fields(0, 64, 2, 32) - 1)),
    "mxfp4": (
        17,
        lambda b: (
            _looked_up(2.0 ** (np.arange(256) - 128), b.bytes(0, 1))
            * _looked_up(_DOUBLED_E2M1, b.fields(1, 16, 4, 16))
        ),
    ),
    "nvfp4": (36, _nvfp4),
}


def decode(payload: Value, format: str) -> Value:
    size, decoder = FORMATS[format]
    return decoder(Blocks(shapes.unflatten(payload, 0, -1, size)))
