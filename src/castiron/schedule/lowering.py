"""Turns a fused graph into a program, generating each kernel on the way."""

from collections.abc import Hashable, Iterable, Sequence

from castiron.base.dtypes import INT64
from castiron.codegen import Module
from castiron.ir import Dim, Node, Region, Symbol, Value, dims
from castiron.ir import primitives as p
from castiron.kernels import forest, sorting  # noqa: F401  (They add themselves to GENERATORS.)
from castiron.kernels.fused import emit_loops
from castiron.kernels.kernel import Address, Argument, Kernel, Launch, Strided
from castiron.kernels.sequential import GENERATORS
from castiron.kernels.terms import Reader
from castiron.kernels.tuned import Epilogue, Tuned
from castiron.schedule.fusion import Fusion
from castiron.schedule.layout import Layouts, same_bytes
from castiron.schedule.program import (
    Allocate,
    Assign,
    Branch,
    Buffer,
    Call,
    CallHost,
    Program,
    Read,
    Repeat,
    Step,
    Swap,
    Verify,
)


def lower(graph: Region, layouts: Layouts, fusion: Fusion, module: Module) -> Program:
    lowering = _Lowering(layouts, fusion, module)
    for position, parameter in enumerate(graph.parameters):
        lowering.place(parameter, Buffer(input=position))
    outputs = [(Buffer(output=i), value.shape) for i, value in enumerate(graph.results)]
    steps = lowering.region(graph, [buffer for buffer, _ in outputs])
    return Program([value.type for value in graph.parameters], outputs, steps)


def _bind(
    symbols: Iterable[Symbol], holders: Sequence[Value], sources: Sequence[Value]
) -> dict[Symbol, Dim]:
    """For `symbols`, which are dims of `holders`, the dims in the same places of `sources`."""
    pairs = zip(holders, sources, strict=True)
    sizes = {own: other for x, y in pairs for own, other in zip(x.shape, y.shape, strict=True)}
    return {symbol: sizes[symbol] for symbol in symbols}


class _Lowering:
    def __init__(self, layouts: Layouts, fusion: Fusion, module: Module) -> None:
        self._layouts, self._fusion, self._module = layouts, fusion, module
        self._storage: dict[Value, Strided] = {}
        self._destinations: dict[Value, Buffer] = {}
        self._appends: set[Value] = set()
        self._steps: list[Step] = []

    def place(self, value: Value, buffer: Buffer) -> None:
        self._storage[value] = Strided.dense(Address(buffer, value.dtype), value.shape)

    def _stored(self, value: Value) -> Strided | None:
        if value.data is not None and value not in self._storage:
            self.place(value, Buffer(data=value.data))
        return self._storage.get(value)

    def region(self, region: Region, destinations: Sequence[Buffer]) -> list[Step]:
        """Steps that leave each result, in row-major order, in its destination."""
        outer, self._steps = self._steps, []
        invariants = self._fusion.invariants
        own = {
            x
            for node in region.nodes
            if not (isinstance(node.op, p.Loop) or node in invariants)
            for x in node.outputs
        }
        to_copy = []
        for position, (result, buffer) in enumerate(zip(region.results, destinations, strict=True)):
            value = same_bytes(result)
            direct = (
                value in own and value in self._fusion.stored and self._layouts.is_row_major(value)
            )
            if not direct or self._destinations.setdefault(value, buffer) is not buffer:
                to_copy.append((position, result, buffer))
        for node in region.nodes:
            if node not in invariants:
                self._node(node)
        for position, result, buffer in to_copy:
            self._fill((region, position), result, buffer)
        steps, self._steps = self._steps, outer
        return steps

    def _node(self, node: Node) -> None:
        match op := node.op:
            case p.Check():
                self._steps.append(Verify(op, node.source))
            case p.Draw():
                self._steps.append(op)
            case p.ToDims():
                self._fill((node, 0), node.inputs[0], buffer := Buffer())
                self._steps.append(Read(op.symbols, Address(buffer, INT64)))
            case p.Host():
                self._host(node, op)
            case p.If():
                self._if(node, op)
            case p.Loop():
                self._loop(node, op)
            case _ if node.outputs[0] in self._fusion.stored:
                self._store(node)

    # Kernels

    def _allocate(self, buffer: Buffer, count: Dim, value: Value, *, keep: bool = False) -> Address:
        source = value.node.source if value.node else ""
        self._steps.append(Allocate(buffer, count, value.dtype.itemsize, keep, source))
        return Address(buffer, value.dtype)

    def _fill(self, group: Hashable, value: Value, buffer: Buffer) -> None:
        start = self._allocate(buffer, value.size, value)
        self._write(group, value, Strided.dense(start, value.shape), range(value.rank))

    def _store(self, node: Node) -> None:
        (value,), op = node.outputs, node.op
        buffer, order = self._destinations.get(value) or Buffer(), self._layouts.order(value)
        count = node.inputs[0].size + 1 if isinstance(op, p.NonZero) else value.size
        start = self._allocate(buffer, count, value, keep=value in self._appends)
        destination = Strided.dense(start, value.shape, order)
        if isinstance(op, p.Concat):
            rest = destination
            for position, piece in enumerate(node.inputs):
                if position or value not in self._appends:
                    self._write((node, position), piece, rest, order)
                rest = rest.shifted(op.axis, piece.shape[op.axis])
        elif generate := GENERATORS.get(type(op)):
            if isinstance(op, p.Scatter):
                self._write((node, 0), node.inputs[0], destination, order)
            read = Reader(self._stored)
            self._call(
                generate(Kernel(self._module), op, read, node.inputs, destination), read, value
            )
            if isinstance(op, p.NonZero):
                self._steps.append(Read((op.count,), Address(buffer, INT64, count - 1)))
        else:
            self._write(value, value, destination, order)
        self._storage[value] = destination

    def _write(
        self, key: Hashable, root: Value, destination: Strided, order: Sequence[int]
    ) -> None:
        if root.size == 0:
            return
        group, k = self._fusion.groups[key], Kernel(self._module)
        read = Reader(self._stored, group.anchor)
        if group.anchor and (tuned := group.anchor.made_by(Tuned)):
            launch = tuned.emit(
                k, group.anchor.operands, Epilogue(read, root, destination, group.views)
            )
        else:
            launch = emit_loops(k, read, root, destination, order)
        self._call(launch, read, root, group.anchor)

    def _call(self, launch: Launch, read: Reader, root: Value, anchor: Value | None = None) -> None:
        loaded = [x for x in read.values() if x in self._storage]
        computed = [anchor or root, *(x for x in reversed(read.values()) if x not in self._storage)]
        sources = tuple(dict.fromkeys(x.node.source for x in computed if x.node))
        tuned = anchor and anchor.made_by(Tuned)
        flops = tuned.operations(*anchor.operands) if anchor and tuned else 0
        size = dims.total(x.size * x.dtype.itemsize for x in (root, *loaded))
        self._steps.append(Call(launch, sources, root.type, flops, size))

    def _host(self, node: Node, op: p.Host) -> None:
        arguments: list[Argument] = [0] * len(op.symbols)
        for position, operand in enumerate(node.inputs):
            self._fill((node, position), operand, buffer := Buffer())
            arguments += [Address(buffer, operand.dtype), *operand.shape]
        self._steps.append(CallHost(op.call, tuple(arguments), op.symbols))
        for value in node.outputs:
            self.place(value, buffer := self._destinations.get(value) or Buffer())
            self._allocate(buffer, value.size, value)
        self._steps.append(CallHost(None, tuple(self._storage[x].start for x in node.outputs)))

    # Control flow

    def _if(self, node: Node, op: p.If) -> None:
        buffers = [self._destinations.get(value) or Buffer() for value in node.outputs]
        arms = tuple(
            [*self.region(arm, buffers), Assign(_bind(op.symbols, node.outputs, arm.results))]
            for arm in node.regions
        )
        self._steps.append(Branch(op.condition, arms))
        for value, buffer in zip(node.outputs, buffers, strict=True):
            self.place(value, buffer)

    def _loop(self, node: Node, op: p.Loop) -> None:
        """Each carried value has two buffers that swap roles, or one if it is only appended to."""
        (body,) = node.regions
        counter, *changing = body.symbols
        current = [Buffer(carried=True) for _ in node.inputs]
        following = []
        for position, (parameter, result) in enumerate(
            zip(body.parameters, body.results, strict=True)
        ):
            self._fill((node, position), node.inputs[position], current[position])
            self.place(parameter, current[position])
            self.place(node.outputs[position], current[position])
            if self._extends(joined := same_bytes(result), parameter):
                self._appends.add(joined)
                self._destinations[joined] = current[position]
                following.append(current[position])
            else:
                following.append(Buffer(carried=True))
                self._allocate(following[-1], 0, parameter)

        # Whether to go on is settled in the body, where the counter is within its bounds.
        running = Symbol("running", 0, 1)
        first = {counter: 0, op.trips: 0, running: dims.all_of(op.enter, dims.less(0, op.limit))}
        again = dims.all_of(op.proceed, dims.less(counter + 1, op.limit))
        after = {counter: counter + 1, op.trips: counter + 1, running: again}
        outer, self._steps = self._steps, []
        for invariant in filter(self._fusion.invariants.__contains__, body.nodes):
            self._node(invariant)
        once, self._steps = self._steps, outer
        steps = self.region(body, following)
        steps.append(Assign(_bind(changing, body.parameters, body.results) | after))
        steps += [Swap(a, b) for a, b in zip(current, following, strict=True) if a is not b]
        self._steps += [
            Assign(_bind(changing, body.parameters, node.inputs) | first),
            Branch(running, ([*once, Repeat(running, steps)], [])),
            Assign(_bind(op.symbols, node.outputs, body.parameters)),
        ]

    def _extends(self, value: Value, parameter: Value) -> bool:
        """Whether `value` is `parameter` with more elements after it in memory."""
        concat = value.made_by(p.Concat)
        return (
            concat is not None
            and same_bytes(value.operands[0]) is parameter
            and all(size == 1 for size in value.shape[: concat.axis])
            and self._layouts.is_row_major(value)
            and value not in self._appends
        )
