"""The fused layers that ONNX Runtime's optimiser writes."""

from typing import Any

from castiron import ir
from castiron.base.dtypes import INT32
from castiron.base.errors import ModelError
from castiron.frontends.lowering import with_attributes
from castiron.frontends.onnx.operators import layers, windows
from castiron.frontends.onnx.operators.recurrent import named_activations
from castiron.frontends.onnx.registry import MICROSOFT, lowers
from castiron.ir import Value
from castiron.ops import activations, indexing, linear, reduction


def _plus(x: Value, *terms: Value | None) -> Value:
    return sum(filter(None, terms), x)


@lowers("Gelu", "BiasGelu", domain=MICROSOFT)
def gelu(x: Value, bias: Value | None = None) -> Value:
    return activations.gelu(_plus(x, bias))


@lowers("FastGelu", domain=MICROSOFT)
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return activations.gelu_by_tanh(_plus(x, bias))


@lowers("QuickGelu", domain=MICROSOFT)
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return x * activations.sigmoid(x * alpha)


@lowers("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(
    x: Value,
    skip: Value,
    gain: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    total = _plus(x, bias, skip)
    return [*layers.layer_normalization(total, gain, shift, epsilon=epsilon), total]


@lowers("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_normalization(
    x: Value, skip: Value, gain: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value | None]:
    total = _plus(x, bias, skip)
    return [layers.rms_normalization(total, gain, epsilon=epsilon), None, None, total]


@lowers("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    places: Value,
    segments: Value | None,
    gain: Value,
    shift: Value,
    mask: Value | None = None,
    place_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    ir.require_rank(ids, 2, "the token ids")
    total = indexing.take(words, 0, ids)
    total = total + indexing.take(places, 0, place_ids or ir.iota(ids.shape[1]))
    if segment_ids:
        if segments is None:
            raise ModelError("it has segment ids, but no table of segments")
        total = total + indexing.take(segments, 0, segment_ids)
    counted = ir.full(ids.shape, 0, INT32) if mask is None else ir.cast(ir.equal(mask, 1), INT32)
    normalised = reduction.scale_and_shift(reduction.standardise(total, [-1], epsilon), gain, shift)
    return [normalised, ir.reduce("add", counted, [1], keepdims=False), total]


def _activated(x: Value, name: str | None, first: float | None, second: float | None) -> Value:
    """A parameter that is None has its usual value."""
    if not name:
        return x
    if name in ("Clip", "Selu"):
        if first is None or second is None:
            raise ModelError(f"the activation {name!r} needs two parameters")
        return ir.clamp(x, first, second) if name == "Clip" else activations.elu(x, first) * second
    alpha, beta = ([] if each is None else [each] for each in (first, second))
    return named_activations([name], alpha=alpha, beta=beta)[0](x)


@lowers("FusedConv", domain=MICROSOFT)
def fused_conv(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str | None = None,
    activation_params: list[float] | None = None,
    **attributes: Any,
) -> Value:
    result = _plus(with_attributes(windows.conv, attributes, x, weights, bias), residual)
    first, second, *_ = [*(activation_params or []), None, None]
    return _activated(result, activation, first, second)


@lowers("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    *inputs: Value | None,
    activation: str | None = None,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attributes: Any,
) -> Value:
    product = with_attributes(layers.gemm, attributes, *inputs)
    second = activation_gamma if activation_beta is None else activation_beta
    return _activated(product, activation, activation_alpha, second)


@lowers("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
    trans_batch_a: bool = False,
    trans_batch_b: bool = False,
) -> Value:
    def arranged(x: Value, batch_follows: bool, transposes: bool) -> Value:
        return linear.transposed_if(transposes, ir.move_axis(x, 0, -2) if batch_follows else x)

    a, b = arranged(a, trans_batch_a, trans_a), arranged(b, trans_batch_b, trans_b)
    return layers.scaled(linear.matmul(a, b), alpha)
