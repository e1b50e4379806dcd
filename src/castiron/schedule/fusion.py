"""Decides which values are stored. Every other value is computed inside the kernel that reads it.

One sweep from the results backwards records how each value is accessed, and so whether computing
it on the spot would repeat work.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from castiron.ir import Node, Region, Value, dims
from castiron.ir import primitives as p
from castiron.ir.primitives.elementwise import is_costly
from castiron.kernels.tuned import Tuned
from castiron.schedule.invariants import find_invariants
from castiron.schedule.layout import Copy, Layouts, is_generated, is_view

_MOST_FUSED = 100  # Keeps registers from spilling, and recursion shallow.
_FEWEST_COLUMNS, _FEWEST_TRANSPOSED = 8, 2**10
_LONGEST_STRIDED_ROW = 128
_POINTWISE = (p.Elementwise, p.Cast, p.Bitcast)


Place = tuple[Region, bool]
"""A region, and whether it is the part of a loop's body that runs only once."""


@dataclass(eq=False)
class Group:
    """One kernel: it computes a root value and writes it somewhere."""

    place: Place
    anchor: Value | None = None
    """The result of a tuned kernel, if the rest of the group is its epilogue."""
    views: tuple[Value, ...] = ()
    """The views on the way from the anchor to the root."""
    rows: Hashable = None
    """The axes along which a reduction's result is shared, if there is one."""
    size: int = 0
    transposes: bool = False
    """Whether it writes in another order than its root's own, which an epilogue does slowly."""


@dataclass
class Fusion:
    groups: dict[Hashable, Group] = field(default_factory=dict)
    """By what they write: a stored value, or (node or region, i) for its i-th operand or result."""
    stored: set[Value] = field(default_factory=set)
    invariants: set[Node] = field(default_factory=set)


class _Mode(Enum):
    ALIGNED = auto()  # One element for each element of the root.
    SWEPT = auto()  # Once more, by a reduction along `axes`.
    PER_ROW = auto()  # Once for all the root's elements along `axes`.
    SCATTERED = auto()  # Each element about once, in no useful order.
    REPEATED = auto()


@dataclass(frozen=True)
class _Access:
    group: Group
    mode: _Mode
    views: tuple[Value, ...] = ()
    axes: tuple[int, ...] = ()

    def keeps_rows(self) -> bool:
        """Whether the root's loops still run along the axes of the accessed value."""
        return not any(view.made_by(p.Reshape) for view in self.views)


def fuse(graph: Region, layouts: Layouts) -> Fusion:
    sweep = _Sweep(graph, layouts)
    sweep.region(graph)
    return sweep.fusion


class _Sweep:
    def __init__(self, graph: Region, layouts: Layouts) -> None:
        self._layouts = layouts
        self.fusion = Fusion(invariants=find_invariants(graph))
        self._accesses: dict[Value, set[_Access]] = defaultdict(set)
        # What each value is made from, through pointwise operations:
        self._after_tuned: set[Value] = set()
        self._reduced_along: dict[Value, tuple[int, ...]] = {}
        self._uses_rows: set[Value] = set()
        for node in graph.walk():
            self._note_origin(node)

    def _note_origin(self, node: Node) -> None:
        op, inputs = node.op, node.inputs
        passes_on = isinstance(op, (*_POINTWISE, p.Retype))
        for value in node.outputs:
            reorders = isinstance(op, (p.Reshape, p.Transpose))
            # Bytes are the better thing to store, and whoever reads them can widen them.
            widens = isinstance(op, p.Cast) and inputs[0].dtype.itemsize == 1
            follows = (passes_on or reorders) and not widens and self._after_tuned & {*inputs}
            if _takes_epilogue(value) or follows:
                self._after_tuned.add(value)
            rows = [self._reduced_along[x] for x in inputs if x in self._reduced_along]
            if isinstance(op, p.Reduce) and self._is_row(inputs[0], op.axes):
                self._reduced_along[value] = op.axes
            elif passes_on and rows:
                self._reduced_along[value] = rows[0]
            if (isinstance(op, p.Broadcast) and rows) or (
                passes_on and self._uses_rows & {*inputs}
            ):
                self._uses_rows.add(value)

    def _is_row(self, value: Value, axes: tuple[int, ...]) -> bool:
        """Whether going along `axes` again and again stays in the cache."""
        order = [axis for axis in self._layouts.order(value) if value.shape[axis] != 1]
        length = dims.product(value.shape[axis] for axis in axes)
        return (
            set(order[-len(axes) :]) == set(axes)
            or dims.upper_bound(length) <= _LONGEST_STRIDED_ROW
        )

    def region(self, region: Region) -> None:
        self._write_each(region, region.results, (region, False))
        for node in reversed(region.nodes):
            place = region, node in self.fusion.invariants
            for inner in node.regions:
                self.region(inner)
            if isinstance(node.op, (p.Concat, p.Loop, p.If, p.ToDims, p.Host)):
                self.fusion.stored.update(node.outputs)
                self._write_each(node, node.inputs, place)
            elif node.outputs:
                self._visit(node, place)

    def _write_each(self, owner: Node | Region, values: tuple[Value, ...], place: Place) -> None:
        for position, value in enumerate(values):
            order = tuple(range(value.rank))
            if isinstance(owner, Node) and isinstance(owner.op, (p.Concat, p.Scatter)):
                order = self._layouts.order(owner.outputs[0])
            own, wanted = (
                [axis for axis in each if value.shape[axis] != 1][-1:]
                for each in (self._layouts.order(value), order)
            )
            transposes = own != wanted and dims.estimate(value.size) >= _FEWEST_TRANSPOSED
            group = self.fusion.groups[owner, position] = Group(place, transposes=transposes)
            self._accesses[value].add(_Access(group, _Mode.ALIGNED))

    def _visit(self, node: Node, place: Place) -> None:
        (value,) = node.outputs
        accesses = self._accesses.pop(value, set())
        if is_generated(value):
            return
        if not self._inlines(value, accesses, place):
            self.fusion.stored.add(value)
            group = self.fusion.groups[value] = Group(place)
            accesses = {_Access(group, _Mode.ALIGNED)}
        for access in accesses:
            access.group.size += 1
            if isinstance(node.op, Tuned):
                access.group.anchor, access.group.views = value, access.views
            for position, operand in enumerate(node.inputs):
                self._accesses[operand].add(_through(value, position, access))
        if isinstance(node.op, p.Scatter):
            self._write_each(node, node.inputs[:1], place)

    def _inlines(self, value: Value, accesses: set[_Access], place: Place) -> bool:
        assert value.node is not None
        op, first = value.node.op, next(iter(accesses), None)
        if first is None:
            return False
        if is_view(value):
            return max(len(access.views) for access in accesses) < _MOST_FUSED
        group, modes = first.group, {access.mode for access in accesses}
        if any((access.group, access.views) != (group, first.views) for access in accesses):
            return False
        if group.place != place or group.size > _MOST_FUSED or _Mode.REPEATED in modes:
            return False
        if _Mode.PER_ROW in modes:
            rows = (first.views, self._reduced_along.get(value))
            fits = len(accesses) == 1 and rows[1] == first.axes and group.rows in (None, rows)
            if fits and group.anchor is None:
                group.rows = rows
            return fits and group.anchor is None

        aligned = modes == {_Mode.ALIGNED}
        has_room = aligned and not (group.anchor or group.rows or group.transposes)
        if isinstance(op, Tuned):
            return has_room and (_takes_epilogue(value) or (group.size <= 1 and not first.views))
        if isinstance(op, p.Reduce):
            return aligned
        if not isinstance(op, (*_POINTWISE, p.Gather)):
            return False
        if value in self._uses_rows:
            return first.keeps_rows() and modes <= {_Mode.ALIGNED, _Mode.SWEPT} and not group.anchor
        if value in self._after_tuned and not has_room:
            # Its kernel has to store something, and this way the rest is a free epilogue.
            return aligned and not self._is_epilogue(value)
        return len(accesses) == 1 or not (is_costly(op) or isinstance(op, p.Gather))

    def _is_epilogue(self, value: Value) -> bool:
        """Whether `value` leads back to a tuned kernel that nothing is yet known to need stored."""
        pending, seen = [value], set[Value]()
        while pending and len(seen) < _MOST_FUSED:
            current = pending.pop()
            if current in seen or current not in self._after_tuned or self._accesses.get(current):
                continue
            if current.made_by(Tuned):
                return True
            seen.add(current)
            pending += current.operands
        return False


def _takes_epilogue(value: Value) -> bool:
    """With very few columns, a kernel of its own uses the lanes better, unless it is tiny."""
    if not value.made_by(Tuned):
        return False
    return dims.upper_bound(value.shape[-1]) >= _FEWEST_COLUMNS or dims.estimate(value.size) < 2**12


def _through(value: Value, position: int, access: _Access) -> _Access:
    """How an operand of `value` is accessed, given how `value` is."""
    assert value.node is not None
    op, mode = value.node.op, access.mode
    repeated = _Access(access.group, _Mode.REPEATED)
    if mode is _Mode.REPEATED or isinstance(op, (*_POINTWISE, p.Retype, Copy)):
        return access
    if isinstance(op, p.Gather):
        return access if position else repeated
    if isinstance(op, p.Reduce):
        return replace(access, mode=_Mode.SWEPT, axes=op.axes)
    if not isinstance(op, p.View) or position or mode is _Mode.PER_ROW:
        return repeated
    views = (value, *access.views)
    if op.invertible and mode is _Mode.ALIGNED:
        return replace(access, views=views)
    if isinstance(op, p.Broadcast):
        sizes = enumerate(zip(value.operands[0].shape, value.shape, strict=True))
        if axes := tuple(axis for axis, (old, new) in sizes if old == 1 != new):
            shares = mode is _Mode.ALIGNED or (mode is _Mode.SWEPT and axes == access.axes)
            return (
                replace(access, mode=_Mode.PER_ROW, axes=axes)
                if shares and access.keeps_rows()
                else repeated
            )
    if isinstance(op, p.Window) and any(
        taps > step for taps, step in zip(op.taps, op.strides, strict=True)
    ):
        return repeated
    return _Access(access.group, _Mode.SCATTERED, views)
