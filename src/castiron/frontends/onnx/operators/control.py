"""If, Loop and Scan."""

from collections.abc import Sequence

import onnx

from castiron import ir
from castiron.base.dtypes import BOOL
from castiron.base.errors import ModelError
from castiron.frontends.lowering import Ints, Size
from castiron.frontends.onnx.files import dtype_of
from castiron.frontends.onnx.registry import Body, Choice, moves
from castiron.ir import Dim, Value
from castiron.ops import containers, indexing, shapes
from castiron.ops.containers import Item

_UNEQUAL_LENGTHS = "the scanned inputs have lengths {} and {}"


@moves("If")
def branch(condition: Value, *, then_branch: Body, else_branch: Body) -> Choice:
    return Choice(_truth(condition), then_branch, else_branch)


def _truth(condition: Value) -> Dim:
    return ir.to_dim(ir.cast(condition, BOOL))


def _tensors(items: Sequence[Item], what: str) -> list[Value]:
    tensors = [item for item in items if isinstance(item, Value)]
    if len(tensors) < len(items):
        raise ModelError(f"{what} must be a tensor")
    return tensors


def _check_counts(body: Body, inputs: int, least_outputs: int) -> None:
    found = len(body.input_types), len(body.output_types)
    if found[0] != inputs or found[1] < least_outputs:
        raise ModelError(
            f"the body has {found[0]} inputs and {found[1]} outputs, "
            f"but needs {inputs} and at least {least_outputs}"
        )


def _never_scanned(type: onnx.TypeProto) -> Value:
    sizes = (max(dim.dim_value, 0) for dim in type.tensor_type.shape.dim)
    return ir.full([0, *sizes], 0, dtype_of(type.tensor_type.elem_type or onnx.TensorProto.FLOAT))


@moves("Loop")
def loop(
    limit: Size | None = None, condition: Value | None = None, *initial: Item, body: Body
) -> list[Item]:
    count = len(initial)
    _check_counts(body, 2 + count, 1 + count)
    # With a trip count alone it is a plain `for`, whatever the body says.
    conditional = condition is not None or limit is None

    def step(number: Dim, carried: list[Item]) -> tuple[list[Item], list[Value], Dim]:
        # Exporters declare these two as scalars or as vectors of one.
        scalars = ir.scalar(number), ir.scalar(True, BOOL)
        firsts = [
            ir.unsqueeze(x, 0) if declared.tensor_type.shape.dim else x
            for x, declared in zip(scalars, body.input_types, strict=False)
        ]
        results = body(*firsts, *carried)
        again = _truth(*_tensors(results[:1], "the condition")) if conditional else 1
        return results[1 : 1 + count], _tensors(results[1 + count :], "a scan output"), again

    enter = 1 if condition is None else _truth(condition)
    try:
        finals, scans = containers.loop(
            ir.UNLIMITED if limit is None else limit, initial, step, enter=enter
        )
    except ir.BodyError as error:
        error.arm.forbid()
        finals, scans = list(initial), list(map(_never_scanned, body.output_types[1 + count :]))
    return [*finals, *scans]


def _scan(
    body: Body, states: Sequence[Value], sequences: Sequence[Value]
) -> tuple[list[Value], list[Value]]:
    """Along the first axes."""
    _check_counts(body, len(states) + len(sequences), len(states))
    for sequence in sequences:
        ir.require_equal(sequence.shape[0], sequences[0].shape[0], _UNEQUAL_LENGTHS)

    def step(number: Dim, carried: list[Value]) -> ir.Step:
        slices = [ir.pick(x, 0, number) for x in sequences]
        results = _tensors(body(*carried, *slices), "each result")
        return ir.Step(results[: len(states)], results[len(states) :])

    return ir.loop(sequences[0].shape[0], states, step)


def _separate(inputs: Sequence[Value], scanned: int) -> tuple[Sequence[Value], Sequence[Value]]:
    if not 0 < scanned <= len(inputs):
        raise ModelError(f"it cannot scan {scanned} of {len(inputs)} inputs")
    return inputs[:-scanned], inputs[-scanned:]


def _for_each(numbers: Sequence[int], values: Sequence[Value]) -> list[tuple[int, Value]]:
    if numbers and len(numbers) != len(values):
        raise ModelError(
            f"{list(numbers)} does not have one entry for each of {len(values)} tensors"
        )
    return list(zip(numbers or [0] * len(values), values, strict=True))


def _directed(directions: Sequence[int], values: Sequence[Value]) -> list[Value]:
    return [ir.flip(x, 0) if backwards else x for backwards, x in _for_each(directions, values)]


@moves("Scan", since=9)
def scan(
    *inputs: Value,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> list[Value]:
    states, sequences = _separate(inputs, num_scan_inputs)
    sequences = [ir.move_axis(x, axis, 0) for axis, x in _for_each(scan_input_axes, sequences)]
    finals, scans = _scan(body, states, _directed(scan_input_directions, sequences))
    scans = _directed(scan_output_directions, scans)
    return [*finals, *(ir.move_axis(x, 0, axis) for axis, x in _for_each(scan_output_axes, scans))]


@moves("Scan", until=8)
def scan_each_of_batch(
    lengths: Value | None, *inputs: Value, body: Body, num_scan_inputs: int, directions: Ints = ()
) -> list[Value]:
    states, sequences = _separate(inputs, num_scan_inputs)
    batch, longest = shapes.size_along(sequences[0], 0), shapes.size_along(sequences[0], 1)
    for x in inputs:
        ir.require_equal(shapes.size_along(x, 0), batch, "the inputs have batches of {} and {}")
    for x in sequences:
        ir.require_equal(shapes.size_along(x, 1), longest, _UNEQUAL_LENGTHS)
    lengths = lengths and indexing.checked_lengths(lengths, batch, longest)

    def entry(number: Dim, _: list[Value]) -> ir.Step:
        length = longest if lengths is None else ir.as_size(ir.to_dim(ir.pick(lengths, 0, number)))
        own = [ir.narrow(ir.pick(x, 0, number), 0, 0, length) for x in sequences]
        finals, scans = _scan(
            body, [ir.pick(x, 0, number) for x in states], _directed(directions, own)
        )
        return ir.Step([], [*finals, *(ir.pad(x, {0: (0, longest - x.shape[0])}) for x in scans)])

    return ir.loop(batch, [], entry)[1]
