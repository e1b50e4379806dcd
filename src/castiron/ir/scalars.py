"""Builds constants and checks, and moves integers between tensors and dims."""

from collections.abc import Iterable, Sequence

from numpy.typing import ArrayLike

from castiron.base.artifact import Blame
from castiron.base.dtypes import INT64, DType
from castiron.base.errors import ModelError, OperandError
from castiron.base.limits import MAX_DIM
from castiron.ir import dims, folding
from castiron.ir.building import builder
from castiron.ir.dims import Dim, Shape, Symbol
from castiron.ir.graph import Operand, Value
from castiron.ir.primitives import Cast, Draw, FromDims, Reshape, ToDims


class NotStaticError(ModelError):
    """Compiling needs a number that is known only at run time. Pinning inputs may supply it."""

    def __init__(self, what: str, sizes: Sequence[Dim]) -> None:
        super().__init__(f"{what} must be known when compiling, but depends on the data")
        self.sizes = sizes


class UndecidedError(Exception):
    """The rank of a result hangs on a condition. Build it again in each arm of a branch."""

    def __init__(self, condition: Dim) -> None:
        self.condition = condition


def static(sizes: Iterable[Dim], what: str) -> tuple[int, ...]:
    sizes = tuple(map(known, sizes))
    if (numbers := dims.static(sizes)) is None:
        raise NotStaticError(what, sizes)
    return numbers


def decide(condition: Dim) -> bool:
    if not isinstance(condition := known(condition), int):
        raise UndecidedError(condition)
    return bool(condition)


def constant(data: ArrayLike, dtype: DType | None = None) -> Value:
    return builder().constant(data, dtype)


def scalar(operand: Operand, dtype: DType = INT64) -> Value:
    return builder().scalar(operand, dtype)


def known(dim: Dim) -> Dim:
    return builder().known(dim)


def require(condition: Dim, problem: str, *values: Dim, blame: Blame = Blame.RUN) -> None:
    builder().require(condition, problem, *values, blame=blame)


def require_equal(found: Dim, expected: Dim, problem: str) -> None:
    require(dims.equal(found, expected), problem, found, expected)


def require_rank(value: Value, rank: int, what: str) -> None:
    if value.rank != rank:
        raise OperandError(f"{what} must have rank {rank}, not {value.rank}")


def bounded(dim: Dim, low: int, high: int, problem: str) -> Dim:
    """Check that `dim` is in a range, and return it in a form whose bounds show so."""
    require(dims.within(dim, low, high), problem, dim)
    return known(dims.clamp(dim, low, high))


def as_size(dim: Dim, what: str = "a size") -> Dim:
    """Check a dim that came from data before it is used as the length of an axis."""
    if dims.upper_bound(dim) <= MAX_DIM or is_derived_from_sizes(dim):
        require(dims.nonnegative(dim), f"{what} must not be negative, but is {{}}", dim)
        return dim
    return bounded(dim, 0, MAX_DIM, f"{what} must be between 0 and {MAX_DIM}, but is {{}}")


def is_derived_from_sizes(dim: Dim) -> bool:
    """Whether `dim` is arithmetic on the lengths of axes, as opposed to data or a literal."""
    symbols = dims.symbols_of([dim])
    return bool(symbols) and all(symbol.low >= 0 and symbol.high <= MAX_DIM for symbol in symbols)


def from_dims(elements: Sequence[Dim], dtype: DType = INT64) -> Value:
    """The vector of `elements`."""
    return builder().emit(FromDims(tuple(elements), dtype, (len(elements),)))


def to_dims(value: Value) -> Shape:
    """The elements of a small integer or boolean tensor, read at run time if need be."""
    b = builder()
    value = b.refine(value)
    if value.dtype.kind not in "iub":
        raise OperandError(f"expected integers, not {value.dtype}")
    if (elements := folding.known_dims(value)) is not None:
        return tuple(elements.flat)
    count = value.size
    if not isinstance(count, int):
        raise NotStaticError("the length of a list of sizes or axes", sizes=[count])
    if count > folding.MAX_SPELLED_OUT:
        raise OperandError(f"expected a few integers, not {value.type}")

    def read() -> Shape:
        low, high = (0, 1) if value.dtype.kind == "b" else (dims.INT64_MIN, dims.INT64_MAX)
        symbols = tuple(Symbol("v", low, high) for _ in range(count))
        wide = value if value.dtype == INT64 else b.emit(Cast(INT64), value)
        b.append(ToDims(symbols), b.emit(Reshape((count,)), wide))
        return symbols

    return tuple(map(b.known, b.once((ToDims, value), read))) if count else ()


def to_dim(value: Value) -> Dim:
    """The only element of an integer or boolean tensor."""
    require(dims.equal(value.size, 1), "expected one element, but found {}", value.size)
    return to_dims(builder().emit(Reshape(()), value))[0]


def draw(seed: int | None) -> Dim:
    key = Symbol("key", dims.INT64_MIN, dims.INT64_MAX)
    builder().append(Draw(key, seed))
    return key
