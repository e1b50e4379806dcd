"""Folds what scales or shifts each channel of a product, as batch normalisation does, into it."""

from dataclasses import dataclass

import numpy as np

from castiron import ir
from castiron.base.dtypes import FLOAT64, Array, is_float
from castiron.ir import Region, Symbol, Value, dims
from castiron.ir.patterns import unstretched
from castiron.ir.primitives import Conv, Elementwise, MatMul, View
from castiron.ir.rewriting import Uses, rewrite

_MOST_TRACED_CHANNELS = 1024


@dataclass(frozen=True)
class _Layer:
    """views(product + bias), where nothing else uses any step."""

    product: Value
    bias: Array | None
    views: tuple[Value, ...]

    @property
    def axis(self) -> int:
        return 1 if self.product.made_by(Conv) else self.product.rank - 1


def fold_affine(graph: Region) -> None:
    rewrite(graph, _fold)


def _fold(value: Value, uses: Uses) -> Value | None:
    op = value.made_by(Elementwise)
    if not (op and op.operation in ("add", "sub", "mul", "div") and is_float(value.dtype)):
        return None
    x, other = value.operands
    if op.operation in ("add", "mul") and unstretched(x).data is not None:
        x, other = other, x
    layer = _layer(x, uses) if unstretched(other).data is not None else None
    numbers = _for_each_channel(other, layer) if layer else None
    if layer is None or numbers is None:
        return None
    product, bias = layer.product, layer.bias
    if op.operation in ("add", "sub"):
        if op.operation == "add" and bias is None and not layer.views:
            return None
        bias = numbers * (1 if op.operation == "add" else -1) + (0 if bias is None else bias)
    else:
        source, weights = product.operands
        if weights.data is None or not product.node or not numbers.all():
            return None
        factors = numbers if op.operation == "mul" else 1 / numbers
        with np.errstate(all="ignore"):
            spread = (
                factors.reshape(-1, *[1] * (weights.rank - 1)) if product.made_by(Conv) else factors
            )
            scaled = weights.data * spread.astype(value.dtype)
        if not np.isfinite(scaled).all():
            return None
        ir.builder().source = product.node.source
        product = ir.builder().emit(product.node.op, source, ir.constant(scaled))
        bias = None if bias is None else bias * factors
    result = (
        product
        if bias is None
        else product + ir.along(ir.constant(bias, value.dtype), layer.axis, product.rank)
    )
    for view in layer.views:
        assert view.node is not None
        result = ir.builder().emit(view.node.op, result)
    return result


def _layer(x: Value, uses: Uses) -> _Layer | None:
    views: list[Value] = []
    while uses[x] == 1 and (view := x.made_by(View)) and view.invertible:
        views.insert(0, x)
        (x,) = x.operands
    term = None
    if uses[x] == 1 and x.made_by(Elementwise) == Elementwise("add"):
        x, term = sorted(x.operands, key=lambda operand: unstretched(operand).data is not None)
    if uses[x] != 1 or not (x.made_by(Conv) or x.made_by(MatMul)):
        return None
    bias = None if term is None else _for_each_channel(term, _Layer(x, None, ()))
    return None if term is not None and bias is None else _Layer(x, bias, tuple(views))


def _for_each_channel(constant: Value, layer: _Layer) -> Array | None:
    """A constant that is laid out as the layer's last view, if it varies only with the channel."""
    data, count = unstretched(constant).data, layer.product.shape[layer.axis]
    if data is None or not isinstance(count, int) or not np.isfinite(data).all():
        return None
    index: ir.Shape = tuple(0 if size == 1 else Symbol.below(size) for size in layer.product.shape)
    channel = index[layer.axis]
    for value in layer.views:
        view = value.made_by(View)
        assert view is not None
        index = view.result_index(index, value.operands[0].shape)
    used = [at for at, size in zip(index, data.shape, strict=True) if size != 1]
    numbers = data.astype(FLOAT64).reshape(-1)
    if not used or used == [channel]:
        return np.broadcast_to(numbers, count)
    if (
        not isinstance(channel, Symbol)
        or len(used) > 1
        or dims.symbols_of(used) != {channel}
        or count > _MOST_TRACED_CHANNELS
    ):
        return None
    return np.take(
        numbers, np.array([dims.substitute(used[0], {channel: i}) for i in range(count)])
    )
