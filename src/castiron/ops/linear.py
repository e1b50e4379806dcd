"""Linear algebra."""

import re
from collections import Counter
from collections.abc import Sequence

from castiron import ir
from castiron.base.dtypes import FLOAT32
from castiron.base.errors import OperandError
from castiron.ir import Dim, Value, dims
from castiron.ir.primitives import BlockMatMul
from castiron.ops.indexing import along_axis
from castiron.ops.reduction import position_of
from castiron.ops.shapes import merge_axes, positions


def matmul(a: Value, b: Value) -> Value:
    """As in NumPy: batches broadcast both ways, and a vector is a row or a column."""
    if 0 in (a.rank, b.rank):
        raise OperandError("cannot take the matrix product of a scalar")
    if b.rank == 1:
        return ir.squeeze(matmul(a, ir.unsqueeze(b, 1)), -1)
    if a.rank == 1:
        return ir.squeeze(matmul(ir.unsqueeze(a, 0), b), -2)
    batch = ir.broadcast_shape(a.shape[:-2], b.shape[:-2])
    a = ir.builder().stretch(a, (*batch, *a.shape[-2:]))
    # Batch axes along which the right side does not change count as further rows.
    own = list((1,) * (len(batch) + 2 - b.rank) + b.shape[:-2])
    while own and ir.known(own[-1]) == 1:
        own.pop()
    b = ir.reshape(b, [*own, *b.shape[-2:]])
    return ir.matmul(a, ir.builder().stretch(b, (*batch[: len(own)], *b.shape[-2:])))


def matmul_in_blocks(
    a: Value, codes: Value, scales: Value, zeros: Value, depth: Dim, bits: int
) -> Value:
    """The right side is (codes - zeros) * scales: [columns, blocks, block], cut to `depth` rows."""
    weights, block = (codes, scales, zeros), codes.shape[2]
    tables = [data for data in map(ir.known_data, weights) if data is not None]
    if len(tables) == 3 and a.dtype == FLOAT32 and a.rank and block * bits % 32 == 0:
        ir.require_equal(
            a.shape[-1], depth, "the left matrix has {} columns, but the right one has {} rows"
        )
        padded = ir.pad(a, {a.rank - 1: (0, codes.shape[1] * block - depth)})
        return ir.builder().emit(BlockMatMul(bits), padded, *map(ir.constant, tables))
    real = (ir.cast(codes, a.dtype) - ir.unsqueeze(zeros, 2)) * ir.unsqueeze(scales, 2)
    return matmul(a, transposed(ir.narrow(merge_axes(real, 1, 2), 1, 0, depth)))


def transposed(x: Value) -> Value:
    return ir.move_axis(x, -1, -2)


def transposed_if(wanted: bool, x: Value) -> Value:
    """A vector has no sides to swap."""
    return transposed(x) if wanted and x.rank > 1 else x


_Labelled = tuple[Value, list[str]]
_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def einsum(equation: str, operands: Sequence[Value]) -> Value:
    left, arrow, right = "".join(equation.split()).partition("->")
    terms = left.split(",")
    if len(terms) != len(operands):
        raise OperandError(f"{equation!r} names {len(terms)} operands, not {len(operands)}")
    pending = [(x, _labels(term, x.rank)) for term, x in zip(terms, operands, strict=True)]
    counts = Counter(label for _, labels in pending for label in labels)
    dots = sum(not label.isalpha() for label in counts)
    if not arrow:
        right = "..." + "".join(sorted(k for k, n in counts.items() if n == 1 and k.isalpha()))
    wanted = _labels(right, len(right.replace("...", "")) + dots * ("..." in right))
    if len(set(wanted)) < len(wanted) or not set(wanted) <= set(counts):
        raise OperandError(f"the result of {equation!r} must name axes of the operands, once each")

    pending = [_diagonals(*each) for each in pending]
    sizes = {label: _common_size(label, pending) for label in counts}
    current, *pending = [(ir.broadcast(x, map(sizes.__getitem__, at)), at) for x, at in pending]
    while pending:
        other = pending.pop(0)
        current = _contract(current, other, {*wanted, *(k for _, at in pending for k in at)})
    return _arranged(_summed(current, set(wanted)), wanted)


def _common_size(label: str, operands: Sequence[_Labelled]) -> Dim:
    sizes = [x.shape[labels.index(label)] for x, labels in operands if label in labels]
    return ir.broadcast_shape(*([size] for size in sizes))[0]


def _labels(term: str, rank: int) -> list[str]:
    """The axes of an ellipsis are numbered from its end, as they broadcast."""
    match = _TERM.fullmatch(term)
    hidden = rank - len(term.replace("...", ""))
    if not match or hidden < 0 or (hidden and not match[2]):
        raise OperandError(f"the term {term!r} does not suit rank {rank}")
    return [*match[1], *map(str, range(hidden, 0, -1)), *match[3]]


def _diagonals(x: Value, labels: list[str]) -> _Labelled:
    distinct = list(dict.fromkeys(labels))
    if distinct == labels:
        return x, labels
    for label, size in zip(labels, x.shape, strict=True):
        ir.require_equal(size, x.shape[labels.index(label)], "a diagonal joins sizes {} and {}")
    shape = [x.shape[labels.index(label)] for label in distinct]
    first = ir.broadcast(positions(shape[0], 0, len(shape)), shape)
    return ir.gather(x, (None, *map(distinct.index, labels[1:])), first), distinct


def _summed(operand: _Labelled, kept: set[str]) -> _Labelled:
    x, labels = operand
    gone = [axis for axis, label in enumerate(labels) if label not in kept]
    return ir.reduce("add", x, gone, keepdims=False), [label for label in labels if label in kept]


def _arranged(operand: _Labelled, labels: Sequence[str]) -> Value:
    return ir.transpose(operand[0], map(operand[1].index, labels))


def _contract(a: _Labelled, b: _Labelled, kept: set[str]) -> _Labelled:
    a, b = _summed(a, kept | {*b[1]}), _summed(b, kept | {*a[1]})
    batch = [label for label in a[1] if label in b[1] and label in kept]
    inner = [label for label in a[1] if label not in kept]
    rows, columns = ([k for k in x[1] if k not in y[1]] for x, y in ((a, b), (b, a)))
    sizes: dict[str, Dim] = dict(zip(a[1] + b[1], a[0].shape + b[0].shape, strict=True))

    def shape(*labels: str) -> list[Dim]:
        return [sizes[label] for label in labels]

    depth, width = dims.product(shape(*inner)), dims.product(shape(*columns))
    lhs = ir.reshape(_arranged(a, batch + rows + inner), [*shape(*batch, *rows), 1, depth])
    rhs = ir.reshape(_arranged(b, batch + inner + columns), [*shape(*batch), depth, width])
    return ir.reshape(ir.matmul(lhs, rhs), shape(*batch, *rows, *columns)), batch + rows + columns


def determinant(x: Value) -> Value:
    """By elimination with partial pivoting."""
    if x.rank < 2:
        raise OperandError(f"a determinant needs a matrix, not rank {x.rank}")
    ir.require_kind(x, "f")
    ir.require_equal(x.shape[-2], x.shape[-1], "a determinant needs a square matrix, not {} by {}")

    def eliminate(step: Dim, carried: list[Value]) -> ir.Step:
        matrix, product = carried
        rows = positions(x.shape[-1], -2, x.rank)
        sizes = ir.where(rows < step, -1, ir.absolute(ir.narrow(matrix, -1, step, 1)))
        best = position_of("max", sizes, -2)
        source = ir.where(ir.equal(rows, step), best, ir.where(ir.equal(rows, best), step, rows))
        swapped = ir.gather(matrix, along_axis(x.rank, -2), ir.broadcast(source, x.shape))
        top = ir.narrow(swapped, -2, step, 1)
        pivot = ir.narrow(top, -1, step, 1)
        factors = ir.narrow(swapped, -1, step, 1) / ir.where(ir.equal(pivot, 0), 1, pivot)
        reduced = ir.where(rows > step, swapped - factors * top, swapped)
        return ir.Step([reduced, product * ir.where(ir.equal(best, step), pivot, -pivot)])

    product = ir.full([*x.shape[:-2], 1, 1], 1, x.dtype)
    if x.shape[-1] != 0:
        (_, product), _ = ir.loop(x.shape[-1], [x, product], eliminate)
    return ir.squeeze(product, -2, -1)
