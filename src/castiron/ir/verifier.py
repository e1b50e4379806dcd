"""Checks the rules that every pass must keep. A violation is our bug, never the model's."""

from collections.abc import Iterable

from castiron.ir import dims
from castiron.ir.dims import Dim, Symbol
from castiron.ir.graph import Node, Region, TensorType, Value
from castiron.ir.primitives import If, Loop


class InvalidGraphError(AssertionError):
    pass


def verify(region: Region) -> None:
    _Verifier().region(region)


class _Verifier:
    def __init__(self) -> None:
        self._visible: set[Value | Symbol] = set()
        self._defined: set[Value | Symbol] = set()
        self._place = "the graph"

    def region(self, region: Region, *, exit_dims: Iterable[Dim] = ()) -> None:
        outer = set(self._visible)
        self._define(*region.symbols, *region.parameters)
        for node in region.nodes:
            self._node(node)
        self._use(region.results, exit_dims)
        self._visible = outer

    def _node(self, node: Node) -> None:
        self._place = f"{type(node.op).__name__} from {node.source or 'nowhere'}"
        op, results = node.op, [value.type for value in node.outputs]
        inferred = op.infer(*(value.type for value in node.inputs))
        self._expect(list(inferred) == results, "its types do not follow from its operands")
        if isinstance(op, Loop):
            (body,) = node.regions
            self._use(node.inputs, [op.limit, op.enter])
            self.region(body, exit_dims=[op.proceed])
            carried = [value.type for value in body.parameters]
            self._match(node.inputs, carried, body.symbols)
            self._match(body.results, carried, body.symbols)
            self._match(body.parameters, results, op.symbols)
        elif isinstance(op, If):
            self._use((), [op.condition])
            for arm in node.regions:
                self.region(arm)
                self._match(arm.results, results, op.symbols)
        else:
            self._use(node.inputs, [dim for dim in op.dims() if dim not in op.defines()])
        self._define(*op.defines(), *node.outputs)

    def _define(self, *things: Value | Symbol) -> None:
        self._expect(self._defined.isdisjoint(things), "it defines something twice")
        self._defined.update(things)
        self._visible.update(things)
        self._use([thing for thing in things if isinstance(thing, Value)], ())

    def _use(self, values: Iterable[Value], sizes: Iterable[Dim]) -> None:
        variables = [value for value in values if value.data is None]
        symbols = dims.symbols_of([*sizes, *(size for x in variables for size in x.shape)])
        self._expect(self._visible.issuperset(variables), "it uses a value that is not in scope")
        self._expect(self._visible.issuperset(symbols), "it uses a symbol that is not in scope")

    def _match(
        self, values: tuple[Value, ...], types: list[TensorType], free: tuple[Symbol, ...]
    ) -> None:
        self._expect(len(values) == len(types), "a region has the wrong number of values")
        for value, type in zip(values, types, strict=True):
            sizes = zip(value.shape, type.shape, strict=False)
            fits = (value.dtype, value.rank) == (type.dtype, len(type.shape))
            fits = fits and all(size == wanted or wanted in free for size, wanted in sizes)
            self._expect(fits, f"a region passes {value.type} as {type}")

    def _expect(self, condition: bool, problem: str) -> None:
        if not condition:
            raise InvalidGraphError(f"{self._place}: {problem}")
