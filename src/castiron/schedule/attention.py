"""Recognises softmax(f(Q K)) V, whatever elementwise steps f takes, so that it is never stored."""

from dataclasses import dataclass, replace

from castiron import ir
from castiron.base.dtypes import FLOAT32, INT32
from castiron.codegen import Target
from castiron.codegen.dot import Dot
from castiron.ir import Region, Value, dims
from castiron.ir import primitives as p
from castiron.ir.patterns import is_reduction, less_its_maximum, operands, plain, unstretched
from castiron.ir.rewriting import Uses, rewrite
from castiron.kernels.attention import Attention, Step
from castiron.kernels.tile import choose_tile
from castiron.schedule.arithmetic_choice import takes_shorts
from castiron.schedule.layout import contiguous
from castiron.schedule.products import by_rows

_MOST_STEPS = 8
_SHALLOWEST_ROUNDED = 48  # With fewer steps, rounding costs more than it saves.
_FEWEST_ROWS = 4  # Fewer do not repay turning the keys over.


@dataclass(frozen=True)
class _Scores:
    """In terms of `product`, whatever reshapes came after it."""

    product: Value
    shape: ir.Shape
    """That of the product, or what it is broadcast to."""
    steps: tuple[Step, ...] = ()
    extras: tuple[Value, ...] = ()
    reshaped: bool = False

    def stretched(self, shape: ir.Shape) -> "_Scores":
        return replace(
            self, shape=shape, extras=tuple(ir.builder().stretch(x, shape) for x in self.extras)
        )


def select_attention(graph: Region, target: Target) -> None:
    def select(value: Value, uses: Uses) -> Value | None:
        if not value.made_by(p.MatMul) or value.dtype != FLOAT32:
            return None
        weights, zeroes_nan = _without_nan_guard(_unshaped(unstretched(value.operands[0])))
        logits = _softmax_operand(weights) if uses[weights] == (3 if zeroes_nan else 1) else None
        scores = _scores(logits, uses, _MOST_STEPS, expected_uses=2) if logits else None
        if scores and (stretched := plain(value.operands[0])).made_by(p.Broadcast):
            # The values have a batch of their own, which may turn out to be the larger.
            same_axes = not scores.reshaped and not plain(stretched.operands[0]).made_by(p.Reshape)
            scores = scores.stretched(value.operands[0].shape) if same_axes else None
        return _fused(value, scores, target, zeroes_nan=zeroes_nan) if scores else None

    rewrite(graph, select)


def _unshaped(value: Value) -> Value:
    """Without reshapes that leave the last axis alone."""
    while value.made_by(p.Retype) or (
        value.made_by(p.Reshape) and value.operands[0].shape[-1:] == value.shape[-1:]
    ):
        (value,) = value.operands
    return value


def _without_nan_guard(value: Value) -> tuple[Value, bool]:
    """PyTorch gives a row that is wholly masked no weights, rather than NaN."""
    match operands(value, "where"):
        case (flag, zero, x) if ir.uniform_value(zero) == 0 and operands(flag, "not"):
            if operands(operands(flag, "not")[0], "equal") == (x, x):
                return x, True
    return value, False


def _softmax_operand(value: Value) -> Value | None:
    axes = (value.rank - 1,)
    match operands(value, "mul") or operands(value, "div"):
        case (powers, total):
            if operands(value, "mul"):
                one, total = operands(unstretched(total), "div") or (value, value)
                if ir.uniform_value(one) != 1:
                    return None
            if operands(powers, "exp") and is_reduction(total, p.Reduce("add", axes), powers):
                return less_its_maximum(operands(powers, "exp")[0], axes)
    return None


def _scores(value: Value, uses: Uses, budget: int, expected_uses: int = 1) -> _Scores | None:
    if uses[value] > expected_uses or value.dtype != FLOAT32:
        return None
    if value.made_by(p.MatMul):
        return _Scores(value, value.shape)
    if value.made_by(p.View):
        found = (
            _scores(value.operands[0], uses, budget)
            if _unshaped(value) is not value or value.made_by(p.Broadcast)
            else None
        )
        if not found or (found.reshaped and value.made_by(p.Broadcast)):
            return None
        if value.made_by(p.Reshape) or found.reshaped:
            return replace(found, reshaped=True)
        return found.stretched(value.shape)
    op = value.made_by(p.Elementwise)
    for position, operand in enumerate(value.operands if op and budget else ()):
        if op and (found := _scores(operand, uses, budget - 1)):
            others = [_reshaped(x, found.shape) for x in value.operands]
            del others[position]
            step = Step(op.operation, position, len(others))
            return replace(found, steps=(*found.steps, step), extras=(*found.extras, *others))
    return None


def _reshaped(x: Value, shape: ir.Shape) -> Value:
    """The sizes are known to agree, though perhaps only by checks that have passed."""
    return x if x.shape == shape else ir.builder().emit(p.Reshape(shape), x)


def _fused(result: Value, scores: _Scores, target: Target, *, zeroes_nan: bool) -> Value | None:
    queries, turned_keys = scores.product.operands
    values = result.operands[1]
    shape = scores.shape
    batch = shape[: turned_keys.rank - 2]
    rows = dims.product(shape[len(batch) : -1])
    sizes = dims.static([queries.shape[-1], values.shape[-1]])
    if not (sizes and all(sizes)) or dims.upper_bound(rows) < _FEWEST_ROWS or 0 in shape:
        return None
    # Without a reshape, the two batches are the same even where their spellings differ.
    regrouped = (
        scores.reshaped
        or plain(result.operands[0]).made_by(p.Reshape)
        or values.rank != turned_keys.rank
    )
    if regrouped and dims.product(values.shape[:-2]) != dims.product(batch):
        return None
    stretch = ir.builder().stretch

    def kernel() -> Value:
        rounds = dims.lower_bound(sizes[0]) >= _SHALLOWEST_ROUNDED and takes_shorts(
            target, sizes[0]
        )
        dtype, dot = (INT32, Dot.WORDS) if rounds else (FLOAT32, None)
        tiles = (
            choose_tile(target, dtype, 24, dims.estimate(shape[-1]), dot),
            choose_tile(target, FLOAT32, 24, sizes[1]),
        )
        keys = ir.move_axis(turned_keys, -1, -2)
        own = (
            _reshaped(values, (*batch, shape[-1], sizes[1]))
            if regrouped
            else ir.builder().retype(values, (*batch, shape[-1], sizes[1]))
        )
        matrices = (
            stretch(contiguous(queries), (*shape[:-1], sizes[0])),
            stretch(contiguous(keys), (*batch, shape[-1], sizes[0])),
            contiguous(own),
        )
        fused = ir.builder().emit(
            Attention(scores.steps, zeroes_nan, *tiles), *matrices, *scores.extras
        )
        return _reshaped(fused, result.shape) if regrouped else fused

    if dims.lower_bound(rows) >= _FEWEST_ROWS or queries.shape[-2] == turned_keys.shape[-1]:
        return kernel()
    # With a cache of keys, one graph serves both long prompts and single tokens.
    retype = ir.builder().retype
    return ir.either(
        dims.at_most(_FEWEST_ROWS, rows),
        lambda: [retype(kernel(), result.shape)],
        lambda: [retype(_for_few_rows(result, scores.product), result.shape)],
    )[0]


def _for_few_rows(result: Value, product: Value) -> Value:
    """A copy of the nodes from `product` to `result`, with both products as plain loops."""
    copies: dict[Value, Value] = {product: by_rows(*product.operands)}

    def copy(value: Value, budget: int) -> Value:
        if value not in copies and value.node and budget and not value.made_by(p.MatMul):
            new = tuple(copy(operand, budget - 1) for operand in value.operands)
            if new != value.operands:
                copies[value] = ir.builder().emit(value.node.op, *new)
        return copies.setdefault(value, value)

    return by_rows(copy(result.operands[0], 4 * _MOST_STEPS), result.operands[1])
