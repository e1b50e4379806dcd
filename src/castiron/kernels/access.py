"""Loads and stores at symbolic offsets, by the cheapest way that the lanes' spacing allows."""

from castiron.base.dtypes import BOOL, INT64
from castiron.codegen import Function, Pointer, Val
from castiron.ir import dims
from castiron.ir.dims import Dim
from castiron.kernels.terms import Load

LONGEST_SHUFFLED_STEP = 4


def _has_masked_moves(fn: Function, base: Pointer) -> bool:
    return fn.target.has_mask_registers or (
        "avx2" in fn.target.features and base.dtype.itemsize >= 4
    )


def _spread(fn: Function, mask: Val | None, lanes: int, step: int) -> Val:
    """A mask over consecutive elements, which is on for those that the lanes have."""
    count = lanes << (step - 1).bit_length()
    wanted = [i % step == 0 and i < lanes * step for i in range(count)]
    if mask is None:
        return fn.vector(wanted, BOOL)
    if fn.target.has_bit_masks and lanes >= 8 and count <= 64:
        pattern = fn.constant(sum(1 << i for i, on in enumerate(wanted) if on))
        return fn.call_pure("llvm.x86.bmi.pdep.64", INT64, 1, mask.to_bits(), pattern).to_mask(
            count
        )
    return mask.shuffle([min(i // step, lanes - 1) for i in range(count)]) & fn.vector(wanted, BOOL)


def is_masked(fn: Function, term: Load) -> bool:
    """Whether a load is one masked move, which is safe and cheap even with all lanes off."""
    spacing = fn.indices.spacing(term.offset) if fn.indices.varying(term.offset) else None
    return bool(spacing and spacing[1] in (1, 2) and fn.target.has_mask_registers)


def load(fn: Function, base: Pointer, offset: Dim, mask: Val | None) -> Val:
    """A scalar if `offset` is the same in all lanes. At least one lane must be on."""
    if not fn.indices.varying(offset):
        return base[offset]
    spacing = fn.indices.spacing(offset)
    if spacing is None:
        return base.gather(fn.number(offset), mask)
    first, step, lanes = spacing
    start = base + first
    if step == 1:
        return start.load(lanes, mask)
    if step == -1:
        backwards = range(lanes - 1, -1, -1)
        turned = None if mask is None else mask.shuffle(backwards)
        return (start + (1 - lanes)).load(lanes, turned).shuffle(backwards)
    if isinstance(step, int) and 2 <= step <= LONGEST_SHUFFLED_STEP and _has_masked_moves(fn, base):
        wanted = _spread(fn, mask, lanes, step)
        return start.load(wanted.lanes, wanted).shuffle(range(0, lanes * step, step))
    if dims.lower_bound(step) == 0 and dims.upper_bound(step) == 1:  # An unproved broadcast.
        return fn.choose(fn.holds(step), lambda: start.load(lanes, mask), start.load)
    return base.gather(fn.number(offset), mask)


def store(fn: Function, base: Pointer, offset: Dim, value: Val, mask: Val | None) -> None:
    if not fn.indices.varying(offset):  # Then there is one element: only the first lane is on.
        base[offset] = value.lane(0)
    elif (spacing := fn.indices.spacing(offset)) and spacing[1] == 1:
        (base + spacing[0]).store(value.splat(spacing[2]), mask)
    elif (
        spacing
        and isinstance(step := spacing[1], int)
        and 2 <= step <= LONGEST_SHUFFLED_STEP
        and fn.target.has_mask_registers
    ):
        wanted = _spread(fn, mask, spacing[2], step)
        picks = [min(i // step, spacing[2] - 1) for i in range(wanted.lanes)]
        (base + spacing[0]).store(value.splat(spacing[2]).shuffle(picks), wanted)
    else:
        offsets = fn.number(offset)
        base.scatter(offsets, value.splat(offsets.lanes), mask)
