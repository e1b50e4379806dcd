"""Fourier transforms. A complex tensor is a pair of real ones."""

import math

from castiron import ir
from castiron.base.dtypes import FLOAT64, INT64, DType
from castiron.ir import Dim, Value, dims
from castiron.ops import arithmetic, shapes
from castiron.ops.linear import transposed

Complex = tuple[Value, Value]
_LONGEST_BY_MATRIX = 1024
_LONGEST_UNSPLIT, _LEAST_FACTOR = 128, 8


def _unit(turns: Value, count: Dim, dtype: DType) -> Complex:
    """exp(-2 pi i turns / count). The remainder is taken in integers, where it is exact."""
    angle = ir.cast(ir.elementwise("rem", turns, count), FLOAT64) * (-2 * math.pi) / count
    return ir.cast(arithmetic.cos(angle), dtype), ir.cast(arithmetic.sin(angle), dtype)


def _times(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def transform(real: Value, imaginary: Value | None, bins: Dim) -> Complex:
    """The first `bins` frequencies along the last axis."""
    length = real.shape[-1]
    if isinstance(length, int):
        factor = max(n for n in range(1, math.isqrt(length) + 1) if length % n == 0)
        if length <= (_LONGEST_UNSPLIT if factor >= _LEAST_FACTOR else _LONGEST_BY_MATRIX):
            return _by_matrix(real, imaginary, bins)
    if isinstance(length, int) and factor > 1:
        result = _by_factors(real, imaginary, factor)
    else:
        result = _of_any_length((real, imaginary or ir.full(real.shape, 0, real.dtype)))
    if imaginary is None:  # The lowest and highest frequencies of a real signal are exactly real.
        at = ir.iota(result[1].shape[-1])
        result = result[0], ir.where(ir.equal(at, 0) | ir.equal(2 * at, length), 0, result[1])
    return ir.narrow(result[0], -1, 0, bins), ir.narrow(result[1], -1, 0, bins)


def _by_matrix(real: Value, imaginary: Value | None, bins: Dim) -> Complex:
    length = real.shape[-1]
    cos, sin = _unit(shapes.positions(length, 0, 2) * ir.iota(bins), length, real.dtype)
    if imaginary is None:
        return ir.matmul(real, cos), ir.matmul(real, sin)
    return (
        ir.matmul(real, cos) - ir.matmul(imaginary, sin),
        ir.matmul(real, sin) + ir.matmul(imaginary, cos),
    )


def _by_factors(real: Value, imaginary: Value | None, factor: int) -> Complex:
    """Cooley and Tukey's algorithm: as a matrix, transform the columns, twist, then the rows."""
    length = real.shape[-1]
    other = length // factor

    def columns(x: Value) -> Value:
        return transposed(shapes.unflatten(x, -1, other, factor))

    first = transform(columns(real), imaginary and columns(imaginary), other)
    twist = _unit(shapes.positions(factor, 0, 2) * ir.iota(other), length, real.dtype)
    twisted = _times(first, twist)
    second = transform(transposed(twisted[0]), transposed(twisted[1]), factor)
    real, imaginary = (shapes.merge_axes(transposed(part), -2, -1) for part in second)
    return real, imaginary


def _of_any_length(x: Complex) -> Complex:
    length = x[0].shape[-1]

    def by_convolution() -> Complex:
        # Its three transforms would each add their rounding errors.
        wide = _by_convolution((ir.cast(x[0], FLOAT64), ir.cast(x[1], FLOAT64)))
        real, imaginary = (ir.narrow(ir.cast(part, x[0].dtype), -1, 0, length) for part in wide)
        return real, imaginary

    stages, size = _power_of_two_from(length)
    real, imaginary = ir.either(
        dims.equal(size, length), lambda: _by_halving(x, stages), by_convolution
    )
    return real, imaginary


def _power_of_two_from(least: Dim) -> tuple[Dim, Dim]:
    """Its exponent, and itself."""
    stages = dims.total(dims.less(2**bit, least) for bit in range(32))
    return stages, ir.as_size(ir.to_dim(ir.scalar(1, INT64) << stages))


def _by_halving(x: Complex, stages: Dim) -> Complex:
    """Stockham's algorithm, for a length of 2 to the power of `stages`."""
    length, shape = x[0].shape[-1], x[0].shape
    roots = _unit(ir.iota(length), length, x[0].dtype)

    def stage(number: Dim, carried: list[Value]) -> ir.Step:
        at, span = ir.iota(length), ir.scalar(1) << number
        source = ((at >> (number + 1)) << number) | (at & (span - 1))
        turn = (at & (2 * span - 1)) << (stages - 1 - number)

        def read(offset: Dim) -> Complex:
            index = ir.broadcast(source + offset, shape)
            real, imaginary = (
                ir.gather(part, (*range(len(shape) - 1), None), index) for part in carried
            )
            return real, imaginary

        twiddle = ir.gather(roots[0], (None,), turn), ir.gather(roots[1], (None,), turn)
        even, odd = read(0), _times(read(length // 2), twiddle)
        return ir.Step([even[0] + odd[0], even[1] + odd[1]])

    real, imaginary = ir.loop(stages, x, stage)[0]
    return real, imaginary


def _by_convolution(x: Complex) -> Complex:
    """Bluestein's algorithm, for any length: a convolution with a chirp, at a power of two."""
    length, last = x[0].shape[-1], x[0].rank - 1
    stages, size = _power_of_two_from(dims.maximum(2 * length - 1, 2))
    distance = ir.minimum(ir.iota(size), size - ir.iota(size))
    chirp = _unit(distance * distance, 2 * length, x[0].dtype)
    padded = ir.pad(x[0], {last: (0, size - length)}), ir.pad(x[1], {last: (0, size - length)})
    spectrum = _times(
        _by_halving(_times(padded, chirp), stages), _by_halving((chirp[0], -chirp[1]), stages)
    )
    # Swapping the parts before and after a transform inverts it.
    imaginary, real = _by_halving((spectrum[1], spectrum[0]), stages)
    return _times((real / size, imaginary / size), chirp)


def inverse(real: Value, imaginary: Value | None) -> Complex:
    length = real.shape[-1]
    result = transform(real, None if imaginary is None else -imaginary, length)
    return result[0] / length, -result[1] / length


def mirrored(x: Complex, length: Dim) -> Complex:
    """The whole spectrum of a real signal, from its first half."""
    at, last = ir.iota(length), x[0].rank - 1
    source = ir.broadcast(ir.minimum(at, length - at), (*x[0].shape[:-1], length))
    fitted = (ir.pad(part, {last: (0, length // 2 + 1 - part.shape[-1])}) for part in x)
    real, imaginary = (ir.gather(part, (*range(last), None), source) for part in fitted)
    return real, ir.where(at * 2 > length, -imaginary, imaginary)
