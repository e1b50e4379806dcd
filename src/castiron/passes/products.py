"""Moves work across matrix products, to the side where there is less of it."""

from dataclasses import replace

from castiron import ir
from castiron.base.dtypes import is_float
from castiron.ir import Region, Value
from castiron.ir.patterns import operands, unstretched
from castiron.ir.primitives import BlockMatMul, Broadcast, MatMul, Slice
from castiron.ir.rewriting import Uses, rewrite


def rearrange_products(graph: Region) -> None:
    for rule in (_slice_rows_first, _scale_on_the_left, _blank_rows_afterwards):
        rewrite(graph, rule)


def _slice_rows_first(value: Value, uses: Uses) -> Value | None:
    """A language model often projects every position, and then keeps only the last."""
    cut = value.made_by(Slice)
    product = value.operands[0] if cut else value
    op = product.made_by(BlockMatMul) or product.made_by(MatMul)
    if (
        not (cut and op)
        or uses[product] != 1
        or (cut.starts[-1], cut.steps[-1], cut.shape[-1]) != (0, 1, product.shape[-1])
    ):
        return None
    lhs, *weights = product.operands
    if isinstance(op, MatMul) and weights[0].rank > 2:
        return None
    rows = ir.builder().emit(replace(cut, shape=(*cut.shape[:-1], lhs.shape[-1])), lhs)
    return ir.builder().emit(op, rows, *weights)


def _scale_on_the_left(value: Value, uses: Uses) -> Value | None:
    """PyTorch scales the keys of attention, which would copy a whole cache at every step."""
    if not (value.made_by(MatMul) and is_float(value.dtype)):
        return None
    lhs, rhs = value.operands
    source = unstretched(rhs)
    match operands(source, "mul"):
        case (matrix, factor) if (
            uses[source] == 1 and unstretched(factor).size == 1 and factor.made_by(Broadcast)
        ):
            scaled = lhs * ir.reshape(unstretched(factor), [])
            return ir.builder().emit(MatMul(), scaled, ir.builder().stretch(matrix, rhs.shape))
    return None


def _blank_rows_afterwards(value: Value, _uses: Uses) -> Value | None:
    """ONNX's Attention zeroes the weights of a row that is wholly masked."""
    if not value.made_by(MatMul):
        return None
    lhs, rhs = value.operands
    match operands(unstretched(lhs), "where"):
        case (flags, zero, rows) if (
            ir.uniform_value(zero) == 0 and unstretched(flags).shape[-1] == 1
        ):
            stretch = ir.builder().stretch
            product = ir.builder().emit(MatMul(), stretch(rows, lhs.shape), rhs)
            return ir.where(stretch(unstretched(flags), value.shape), 0, product)
    return None
