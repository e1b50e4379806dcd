"""Appends nodes to a graph, folding constants and merging equal nodes as it goes."""

from __future__ import annotations

import math
import reprlib
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from castiron.base.artifact import Blame
from castiron.base.dtypes import BOOL, INT64, Array, DType, is_integer, kind_of, name_of
from castiron.base.errors import Cause, ModelError, OperandError
from castiron.base.limits import FOLDED_PER_WEIGHT, MAX_ELEMENTS, MAX_RANK
from castiron.base.strings import StringTable
from castiron.ir import dims, folding
from castiron.ir.dims import Dim, Expr, Shape, Symbol
from castiron.ir.facts import Facts
from castiron.ir.graph import Node, Operand, Primitive, Region, TensorType, Value, active_builder
from castiron.ir.primitives import Broadcast, Cast, Check, Elementwise, FromDims, Reshape, Retype
from castiron.ir.primitives.elementwise import OPERATIONS

T = TypeVar("T")
_MERGED_CONSTANT_BYTES = 512


class Scope:
    """A region under construction, and what is known inside it."""

    def __init__(self, region: Region, parent: Scope | None = None) -> None:
        self.region = region
        self.facts: Facts = Facts(parent.facts if parent else None)
        self.built: ChainMap[Hashable, Any] = parent.built.new_child() if parent else ChainMap()


class Builder:
    def __init__(
        self, region: Region, *, speculate: bool = False, foldable: float = math.inf
    ) -> None:
        self.scope = Scope(region)
        self.source = ""
        self.speculate = speculate
        """Whether operators may add checks that blame `Blame.SPECULATION`."""
        self.strings = StringTable()
        self.definitions: dict[Symbol, Node] = {}
        self.loop_guesses: dict[Hashable, Any] | None = None
        """What `ir.loop` has found out about the loops within the outermost one being built."""
        self._foldable = foldable
        """The elements that folding may still make. Modest steps can add up to any amount."""
        self._constants: dict[Hashable, Value] = {}

    @contextmanager
    def inside(self, scope: Scope) -> Iterator[None]:
        """Make this the builder that the functions of `castiron.ir` use, appending to `scope`."""
        outer, self.scope, token = self.scope, scope, active_builder.set(self)
        try:
            yield
        finally:
            self.scope = outer
            active_builder.reset(token)

    def once(self, key: Hashable, build: Callable[[], T]) -> T:
        """What `build` returned for `key` in this scope or one around it, or else returns now."""
        if key not in self.scope.built:
            self.scope.built[key] = build()
        return cast(T, self.scope.built[key])

    def remember(self, key: Hashable, note: object) -> None:
        """Leave a note for later operators, in this scope and those inside it."""
        self.scope.built.setdefault(key, note)

    def recall(self, key: Hashable) -> Any:
        return self.scope.built.get(key)

    def append(self, op: Primitive, *inputs: Value, regions: tuple[Region, ...] = ()) -> Node:
        """Add a node exactly as given."""
        node = Node(op, inputs, self.source, regions)
        self.scope.region.nodes.append(node)
        self.definitions.update(dict.fromkeys(op.defines(), node))
        return node

    def emit(self, op: Primitive, *inputs: Value) -> Value:
        """The result of a primitive that has one: a constant, an earlier node or a new node."""
        if self.scope.facts:
            op, inputs = op.map_dims(self.known), tuple(map(self.refine, inputs))
        (result,) = op.infer(*(operand.type for operand in inputs))
        _check_limits(result)
        if (data := folding.fold_data(op, inputs, result, self._foldable)) is not None:
            self._foldable -= data.size
            return self._constant(np.asarray(data))
        if spelled := folding.fold_dims(op, inputs, result):
            return self.emit(spelled)
        return self.once((op, inputs), lambda: self.append(op, *inputs).outputs[0])

    def constant(self, data: ArrayLike, dtype: DType | None = None) -> Value:
        array = _as_array(data, dtype)
        self._foldable += FOLDED_PER_WEIGHT * array.size
        return self._constant(array)

    def _constant(self, array: Array) -> Value:
        if array.dtype.kind in "OU":
            array = self.strings.encode(array.astype(object))
        value = Value(TensorType(array.dtype, array.shape), data=array)
        if array.nbytes > _MERGED_CONSTANT_BYTES:
            return value
        return self._constants.setdefault((value.type, array.tobytes()), value)

    # Facts and checks

    def known(self, dim: Dim) -> Dim:
        """The simplest spelling of `dim` here."""
        return self.scope.facts.apply(dim)

    def refine(self, value: Value) -> Value:
        """`value`, with all that is known here about its dims."""
        if spelled := value.made_by(FromDims):
            return value if spelled.map_dims(self.known) is spelled else self.emit(spelled)
        return self.retype(value, tuple(map(self.known, value.shape)))

    def retype(self, value: Value, shape: Shape) -> Value:
        """`value` under a shape that is equal at run time."""
        if value.shape != shape and value.made_by(Retype):
            (value,) = value.operands
        if value.shape == shape:
            return value
        return self.once((shape, value), lambda: self.append(Retype(shape), value).outputs[0])

    def require(self, condition: Dim, problem: str, *values: Dim, blame: Blame = Blame.RUN) -> None:
        """Check a condition: now if possible, otherwise at run time. From then on it is a fact."""
        condition, values = self.known(condition), tuple(map(self.known, values))
        if condition == 0:
            raise OperandError(problem.format(*values))
        if condition != 1:
            self.append(Check(condition, problem, values, blame))
            self.scope.facts.assume(condition)

    # Broadcasting

    def broadcast_shape(self, shapes: Sequence[Shape]) -> Shape:
        """The shape that `shapes` broadcast to, once checked that they do."""
        rank = max(map(len, shapes))
        result = []
        for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
            joint: Dim = 1
            for size in dict.fromkeys(sizes):
                a, b = self.known(joint), self.known(size)
                joint = dims.broadcast(a, b)
                if _are_one_together(a, b) or _are_one_together(b, a):
                    self.require(dims.equal(a, b), "the sizes {} and {} do not broadcast", a, b)
                elif a != b and 1 not in (a, b):
                    fits = dims.any_of(dims.equal(a, b), dims.equal(a, 1), dims.equal(b, 1))
                    self.require(fits, "the sizes {} and {} do not broadcast", a, b)
            result.append(joint)
        return tuple(map(self.known, result))

    def stretch(self, value: Value, shape: Shape) -> Value:
        """`value` broadcast to a shape that it is known to fit."""
        value, shape = self.refine(value), tuple(map(self.known, shape))
        if value.shape != shape and value.made_by(Broadcast):
            (value,) = value.operands
        if value.rank < len(shape):
            value = self.emit(Reshape((1,) * (len(shape) - value.rank) + value.shape), value)
        return value if value.shape == shape else self.emit(Broadcast(shape), value)

    def scalar(self, operand: Operand, dtype: DType) -> Value:
        """A number or a dim as a tensor of `dtype`. A tensor stays as it is."""
        if isinstance(operand, Value):
            return operand
        if not isinstance(operand, Expr):
            return self.constant(operand, dtype)
        value = self.emit(FromDims((operand,), INT64, ()))
        return value if dtype == INT64 else self.emit(Cast(dtype), value)

    def elementwise(self, operation: str, *operands: Operand) -> Value:
        """Apply an operation with broadcasting. Numbers and dims take the tensors' dtype."""
        first = int(operation == "where")  # The operands from here on share a dtype.
        dtypes = {x.dtype: None for x in operands[first:] if isinstance(x, Value)} or {INT64: None}
        if len(dtypes) > 1:
            raise OperandError(
                f"the operands must have one dtype, not {' and '.join(map(name_of, dtypes))}",
                cause=Cause.MISMATCHED_DTYPES,
            )
        (dtype,) = dtypes
        if kind_of(dtype) not in OPERATIONS[operation].kinds:
            raise OperandError(
                f"'{operation}' is not defined for {name_of(dtype)}", cause=Cause.UNSUPPORTED_DTYPE
            )
        values = [self.scalar(x, dtype if i >= first else BOOL) for i, x in enumerate(operands)]
        if first and values[0].dtype != BOOL:
            raise OperandError(f"the condition must be bool, not {values[0].dtype}")
        shape = self.broadcast_shape([value.shape for value in values])
        return self.emit(Elementwise(operation), *(self.stretch(x, shape) for x in values))


def _check_limits(type: TensorType) -> None:
    if len(type.shape) > MAX_RANK:
        raise ModelError(f"a tensor has rank {len(type.shape)}; the limit is {MAX_RANK}")
    # Even an empty tensor needs strides.
    if math.prod(n for n in type.shape if isinstance(n, int) and n) > MAX_ELEMENTS:
        raise OperandError(f"a tensor of {type} is larger than any memory")


def _as_array(data: ArrayLike, dtype: DType | None) -> Array:
    """Numbers often come from attributes, and then nothing says that they suit an integer dtype."""
    if dtype is None or not is_integer(dtype):
        return np.asarray(data, dtype)
    with suppress(OverflowError, ValueError):
        array = np.asarray(data, dtype)
        if not isinstance(data, float) or array == data:
            return array
    raise OperandError(f"it computes in {dtype}, which cannot hold {reprlib.repr(data)}")


def _are_one_together(size: Dim, capped: Dim) -> bool:
    """As when a table of positions is cut to the length of the input."""
    parts = dims.operands_of(capped, "min")
    return size in parts and all(part == size or dims.lower_bound(part) > 1 for part in parts)


def builder() -> Builder:
    """The builder whose `inside` block is running."""
    return cast(Builder, active_builder.get())
