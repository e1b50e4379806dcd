"""Reductions and the softmax family."""

from collections.abc import Sequence

from castiron import ir
from castiron.frontends.lowering import Ints
from castiron.frontends.onnx.registry import Site, lowers
from castiron.ir import Value, dims
from castiron.ops import reduction, shapes
from castiron.ops.reduction import Reducer


def _hardmax(x: Value, axes: Sequence[int]) -> Value:
    axis = axes[0]
    rows = shapes.merge_axes(x, axis, axes[-1])
    size = rows.shape[axis]

    def marked() -> list[Value]:
        places = shapes.positions(size, axis, rows.rank)
        best = ir.equal(places, reduction.position_of("max", rows, axis))
        return [ir.reshape(ir.cast(best, x.dtype), x.shape)]

    # An empty axis has no maximum, and needs none.
    return ir.either(ir.known(dims.is_zero(size)), lambda: [x], marked)[0]


_NORMALISERS = {
    "Softmax": reduction.softmax,
    "LogSoftmax": reduction.log_softmax,
    "Hardmax": _hardmax,
}


def _register_reducer(name: str, reducer: Reducer) -> None:
    @lowers(f"Reduce{name}")
    def reduce(
        x: Value, axes: Ints = (), *, keepdims: bool = True, noop_with_empty_axes: bool = False
    ) -> Value:
        named = axes or range(0 if noop_with_empty_axes else x.rank)
        return reduction.over(reducer, x, named, keepdims=keepdims)


def _register_normaliser(name: str, normaliser: Reducer) -> None:
    @lowers(name)
    def normalise(x: Value, *, axis: int | None = None, site: Site) -> Value:
        """Before opset 13, `axis` and all later axes are normalised together."""
        first = ir.resolve_axis((1 if site.opset < 13 else -1) if axis is None else axis, x.rank)
        return normaliser(x, range(first, x.rank if site.opset < 13 else first + 1))


def _register_search(extreme: str) -> None:
    @lowers(f"Arg{extreme.title()}")
    def search(
        x: Value, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False
    ) -> Value:
        found = reduction.position_of(extreme, x, axis, last=select_last_index)
        return found if keepdims else ir.squeeze(found, axis)


for _name, _function in reduction.REDUCERS.items():
    _register_reducer(_name, _function)
for _name, _function in _NORMALISERS.items():
    _register_normaliser(_name, _function)
for _name in ("min", "max"):
    _register_search(_name)
