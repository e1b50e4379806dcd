"""Fourier transforms and mel filters."""

from castiron import ir
from castiron.base.dtypes import FLOAT32, FLOAT64
from castiron.base.errors import OperandError
from castiron.frontends.lowering import Int, Size
from castiron.frontends.onnx.registry import Site, Type, lowers, moves
from castiron.ir import Value, dims
from castiron.ops import indexing, shapes, spectra
from castiron.ops.casting import convert


def _parts(x: Value) -> tuple[Value, Value | None]:
    """The last axis holds a real number or a complex one."""
    ir.require(
        dims.within(x.shape[-1], 1, 2), "the last axis must have size 1 or 2, not {}", x.shape[-1]
    )
    return ir.pick(x, -1, 0), ir.pick(x, -1, 1) if ir.decide(dims.equal(x.shape[-1], 2)) else None


def _forward(real: Value, imaginary: Value | None, *, onesided: bool) -> Value:
    length = real.shape[-1]
    return shapes.stack(
        spectra.transform(real, imaginary, length // 2 + 1 if onesided else length), -1
    )


def _length(size: ir.Dim, what: str) -> ir.Dim:
    ir.require(dims.less(0, size), f"{what} must be positive, not {{}}", size)
    return ir.as_size(size, what)


@lowers("DFT")
def fourier_transform(
    x: Value,
    dft_length: Size | None = None,
    axis: Int | None = None,
    *,
    inverse: bool = False,
    onesided: bool = False,
    site: Site,
) -> Value:
    axis = ir.resolve_axis((1 if site.opset < 20 else -2) if axis is None else axis, x.rank)
    if axis == x.rank - 1:
        raise OperandError(
            "the last axis holds the parts of complex numbers, so it cannot be transformed"
        )
    x, size = ir.move_axis(x, axis, -2), x.shape[axis]
    to_real = inverse and onesided
    if dft_length is None:
        dft_length = 2 * size - 2 if to_real else size
    length = _length(dft_length, "the length")
    real, imaginary = _parts(x if to_real else ir.pad(x, {x.rank - 2: (0, length - size)}))
    if to_real:
        whole = spectra.mirrored((real, imaginary or ir.full(real.shape, 0, real.dtype)), length)
        result = ir.unsqueeze(spectra.inverse(*whole)[0], -1)
    elif inverse:
        result = shapes.stack(spectra.inverse(real, imaginary), -1)
    else:
        result = _forward(real, imaginary, onesided=onesided)
    return ir.move_axis(result, -2, axis)


@lowers("STFT")
def short_time_fourier_transform(
    signal: Value,
    step: Size,
    window: Value | None = None,
    frame_length: Size | None = None,
    *,
    onesided: bool = True,
) -> Value:
    signal = ir.unsqueeze(signal, -1) if signal.rank == 2 else signal  # As PyTorch exports it.
    ir.require_rank(signal, 3, "the signal")
    size, step = signal.shape[1], _length(step, "the step")
    if frame_length is None:
        frame_length = window.size if window else size
    length = _length(frame_length, "the length of a frame")
    ir.require(
        dims.at_most(length, size), "a frame of {} does not fit in a signal of {}", length, size
    )
    starts = shapes.positions(dims.floordiv(size - length, step) + 1, 0, 2) * step
    frames = indexing.take_unchecked(signal, 1, starts + ir.iota(length))
    if window is not None:
        frames = frames * ir.reshape(window, [length, 1])
    return _forward(*_parts(frames), onesided=onesided)


@moves("MelWeightMatrix")
def mel_weight_matrix(
    bands: Size,
    dft_length: Size,
    sample_rate: Size,
    lowest: Value,
    highest: Value,
    *,
    output_datatype: Type = None,
) -> Value:
    bands, dft_length = ir.as_size(bands), ir.as_size(dft_length)
    low, high = (ir.log(1 + convert(ir.reshape(x, []), FLOAT64) / 700) for x in (lowest, highest))
    mels = ir.cast(ir.iota(bands + 2), FLOAT64) * ((high - low) / (bands + 2)) + low
    hertz = (ir.exp(mels) - 1) * 700
    edges = ir.floor(hertz * (dft_length + 1) / sample_rate)
    left, centre, right = (ir.narrow(edges, 0, start, bands) for start in range(3))
    bins = ir.cast(shapes.positions(dft_length // 2 + 1, 0, 2), FLOAT64)
    slopes = ir.where(
        bins < centre, (bins - left) / (centre - left), (right - bins) / (right - centre)
    )
    weights = ir.where(ir.equal(bins, centre), 1, ir.maximum(slopes, 0))
    return convert(weights, FLOAT32 if output_datatype is None else output_datatype)
