"""Compiles the programs of a bundle, or says why a model cannot do without Python."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from castiron.base.artifact import Interface, Question, Signature, Unknown, Variant
from castiron.base.cpu import Cpu
from castiron.base.dtypes import OBJECT, Array
from castiron.base.errors import InputError, ModelError
from castiron.base.source import Source
from castiron.bundles.bundle import Bundle
from castiron.bundles.entries import define_entries
from castiron.bundles.names import check_name
from castiron.compiler import compiling, schedule_variant
from castiron.runtime.feeds import check_value
from castiron.runtime.loading import LLVM_LOCK
from castiron.schedule import Scheduled

Values = Mapping[str, Sequence[object]]

_OTHER_OUTPUTS = "--output NAME makes the bundle return other tensors of the model"


def compile_bundle(
    source: Source, name: str, variant: Variant, cpu: Cpu, values: Values
) -> tuple[Bundle, bytes]:
    """The bundle and its object code. `values` are for inputs that a rank depends on."""
    check_name(name)
    fixed: dict[str, Array] = {}

    def answered(
        variant: Variant, beside: Scheduled | None
    ) -> tuple[Variant, Interface, Scheduled]:
        while isinstance(built := schedule_variant(source, variant, cpu, beside)[0], Question):
            _check_inputs(built.signature)
            found = {each: _answer(each, built.signature, values) for each in built.unknowns}
            fixed.update({each.name: array for each, array in found.items()})
            answers = tuple((each, (x.shape, x.tobytes())) for each, x in found.items())
            variant = replace(variant, answers=variant.answers + answers)
        return variant, *built

    with LLVM_LOCK, compiling():
        variant, interface, first = answered(variant, None)
        _check_needs_no_python(interface.signature)
        programs = [first]
        if first.manifest.speculates:
            _, interface, second = answered(replace(variant, speculate=False), first)
            _check_needs_no_python(interface.signature)
            programs.append(second)
        if unused := values.keys() - fixed.keys():
            raise InputError(f"--value names {min(unused)!r}, but no rank depends on such an input")
        bundle = Bundle(name, interface, tuple(programs), fixed)
        define_entries(bundle)
        return bundle, bundle.module.object_code()


def _answer(unknown: Unknown, signature: Signature, values: Values) -> Array:
    name = unknown.name
    if unknown.aspect == "value" and name in values:
        declared = next(each for each in signature.inputs if each.name == name)
        numbers = list(values[name])
        is_scalar = declared.shape == () and len(numbers) == 1
        array: Array = check_value(declared, numbers[0] if is_scalar else numbers)
        return array
    what = f"size of axis {unknown.axis}" if unknown.aspect == "size" else unknown.aspect
    flag = {"value": "--value NAME=0,2", "size": "--shape NAME=1,3,?,?"}.get(unknown.aspect)
    declares = name in signature.untyped or unknown.aspect != "rank"
    flag = flag or ("--model-input NAME,float,[1,3,?,?]" if declares else "--shape NAME=1,3,?,?")
    raise ModelError(
        f"cannot bundle the model: its code depends on the {what} of the input {name!r}, "
        f"which only a run would tell; give it as in {flag}"
    )


def _check_inputs(signature: Signature) -> None:
    for each in signature.inputs:
        if each.containers or each.dtype == OBJECT:
            kind = " of ".join(each.containers) or "string"
            raise ModelError(
                f"cannot bundle the model: the input {each.name!r} is of type {kind}, which needs "
                "Python; export the model with tensors of numbers as its inputs"
            )


def _check_needs_no_python(signature: Signature) -> None:
    _check_inputs(signature)
    for each in signature.outputs:
        if each.containers or each.dtype == OBJECT:
            kind = " of ".join(each.containers) or "string"
            raise ModelError(
                f"cannot bundle the model: the output {each.name!r} is of type {kind}, which needs "
                f"Python; {_OTHER_OUTPUTS}"
            )
        if each.shape is None:
            raise ModelError(
                f"cannot bundle the model: only a run would tell the rank of the output "
                f"{each.name!r}; --shape settles it if it depends on sizes, and {_OTHER_OUTPUTS}"
            )
    if signature.host_ops:
        raise ModelError(
            f"cannot bundle the model: {', '.join(signature.host_ops)} would need Python; "
            + _OTHER_OUTPUTS
        )
