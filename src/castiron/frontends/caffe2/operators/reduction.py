"""Reductions, losses and searches."""

from typing import Literal

from castiron import ir
from castiron.base.errors import OperandError
from castiron.frontends.caffe2.registry import lowers
from castiron.frontends.lowering import Ints, Size
from castiron.ir import Value, dims
from castiron.ops import activations, indexing, ordering, reduction, shapes


def _register_reducer(name: str) -> None:
    @lowers(f"Reduce{name}")
    def reduce(x: Value, *, axes: Ints = (), keepdims: bool = True) -> Value:
        return reduction.over(reduction.REDUCERS[name], x, axes or range(x.rank), keepdims=keepdims)


def _register_back_reducer(name: str, *, averages: bool) -> None:
    @lowers(name)
    def reduce(x: Value, lengths: Value | None = None, *, num_reduce_dim: int = 1) -> Value:
        """`lengths` says how many elements of each row count."""
        if not 0 <= num_reduce_dim <= x.rank:
            raise OperandError(f"cannot reduce {num_reduce_dim} axes of rank {x.rank}")
        kept = x.shape[: x.rank - num_reduce_dim]
        rows = shapes.flatten_around(x, len(kept))
        if lengths is None:
            return ir.reshape((reduction.mean if averages else reduction.total)(rows, [1]), kept)
        counts = ir.unsqueeze(indexing.checked_lengths(lengths, *rows.shape), 1)
        sums = reduction.total(ir.where(ir.iota(rows.shape[1]) < counts, rows, 0), [1])
        return ir.reshape(sums / ir.cast(counts, x.dtype) if averages else sums, kept)


def _register_search(extreme: str) -> None:
    @lowers(f"Arg{extreme.title()}")
    def search(x: Value, *, axis: int = -1, keepdims: bool = True) -> Value:
        found = reduction.position_of(extreme, x, axis)
        return found if keepdims else ir.squeeze(found, axis)


for _name in ("Sum", "Mean", "Max", "Min", "Prod", "SumSquare", "L1", "L2"):
    _register_reducer(_name)
for _name in ("min", "max"):
    _register_search(_name)
_register_back_reducer("ReduceBackSum", averages=False)
_register_back_reducer("ReduceBackMean", averages=True)


def _mean_or_zero(x: Value) -> Value:
    return reduction.total(ir.flatten(x), [0]) / dims.maximum(x.size, 1)


@lowers("LpNorm")
def lp_norm(x: Value, *, p: Literal[1, 2] = 2, average: bool = False) -> Value:
    terms = ir.absolute(x) if p == 1 else x * x
    return _mean_or_zero(terms) if average else reduction.total(ir.flatten(terms), [0])


@lowers("AveragedLoss")
def averaged_loss(x: Value) -> Value:
    return ir.reshape(_mean_or_zero(x), [])


@lowers("SigmoidCrossEntropyWithLogits")
def sigmoid_cross_entropy(
    logits: Value, targets: Value, *, log_d_trick: bool = False, unjoined_lr_loss: bool = False
) -> Value:
    shapes.require_shape(targets, logits.shape, "the logits and the targets")
    if log_d_trick:
        losses = (2 * targets - 1) * activations.softplus(-logits)
    elif unjoined_lr_loss:
        losses = (1 - targets) * activations.softplus(logits) - logits * targets
    else:
        losses = activations.softplus(logits) - logits * targets
    return reduction.over(reduction.mean, losses, [-1] if losses.rank else [], keepdims=False)


@lowers("TopK")
def top_k(x: Value, k: Size, *, axis: int = -1) -> list[Value]:
    """The third output has the places in the flattened input."""
    values, found = ordering.top(x, k, axis, largest=True)
    places = ir.reshape(ir.iota(x.size), x.shape)
    flat = ir.gather(places, indexing.along_axis(x.rank, axis), found)
    return [values, found, ir.flatten(flat)]
