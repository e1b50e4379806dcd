"""Compiles the programs of a bundle, or says why a model cannot do without Python."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from castiron.base.artifact import Interface, Placeholder, Question, Signature, Unknown, Variant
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

    def schedule_answering(
        variant: Variant, beside: Scheduled | None
    ) -> tuple[Variant, Interface, Scheduled]:
        while True:
            built, _ = schedule_variant(source, variant, cpu, beside, find_capacities=True)
            if not isinstance(built, Question):
                interface, scheduled = built
                _check_needs_no_python(interface.signature)
                return variant, interface, scheduled
            _check_inputs(built.signature)
            for unknown in built.unknowns:
                array = fixed[unknown.name] = _answer(unknown, built.signature, values)
                variant = variant.answering({unknown: (array.shape, array.tobytes())})

    with LLVM_LOCK, compiling():
        variant, interface, first = schedule_answering(variant, None)
        programs = [first]
        if first.manifest.speculates:
            _, interface, second = schedule_answering(replace(variant, speculate=False), first)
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
    raise ModelError(
        f"cannot bundle the model: its code depends on {unknown}, "
        f"which only a run would tell; give it as in {_flag_for(unknown, signature)}"
    )


def _flag_for(unknown: Unknown, signature: Signature) -> str:
    if unknown.aspect == "value":
        return "--value NAME=0,2"
    has_dtype = unknown.name not in signature.untyped
    if unknown.aspect == "size" or (unknown.aspect == "rank" and has_dtype):
        return "--shape NAME=1,3,?,?"
    return "--model-input NAME,float,[1,3,?,?]"


def _check_is_numeric(placeholder: Placeholder, side: str, remedy: str) -> None:
    if placeholder.containers or placeholder.dtype == OBJECT:
        kind = " of ".join(placeholder.containers) or "string"
        raise ModelError(
            f"cannot bundle the model: the {side} {placeholder.name!r} is of type {kind}, "
            f"which needs Python; {remedy}"
        )


def _check_inputs(signature: Signature) -> None:
    for each in signature.inputs:
        _check_is_numeric(each, "input", "export the model with tensors of numbers as its inputs")


def _check_needs_no_python(signature: Signature) -> None:
    _check_inputs(signature)
    for each in signature.outputs:
        _check_is_numeric(each, "output", _OTHER_OUTPUTS)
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
