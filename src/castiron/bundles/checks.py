"""What a bundle makes sure of before it runs: the CPU, the weights and the inputs."""

from collections.abc import Callable

import numpy as np
from onnx import helper

from castiron.base.abi import ALIGNMENT, Tensor
from castiron.base.artifact import Port
from castiron.base.dtypes import INT32, INT64, UINT8, name_of
from castiron.base.limits import MAX_DIM, MAX_RANK
from castiron.bundles.bundle import STAMP_BYTES, Bundle, dtype_number
from castiron.bundles.messages import Mark, append, choose_template, template
from castiron.codegen import Function, Pointer, Val
from castiron.codegen.support.processor import find_features

_CPU_PASSED = "cpu.passed"


def define_setup_check(bundle: Bundle) -> str:
    """`const char *check(weights)`: what is wrong with the CPU or the weights, or null."""
    module, size = bundle.module, bundle.weights_bytes
    module.zeroed_global(_CPU_PASSED, 1)
    fn = Function(module, returns=True, portable=True)
    weights = fn.pointer_parameter(UINT8)

    def refuse_if(condition: Val, text: str) -> None:
        with fn.when(condition, rare=True):
            fn.ret(fn.data(template(text)).address())

    with fn.when(fn.symbol(_CPU_PASSED).atomic_load().eq(0)):  # Asking is slow under a hypervisor.
        for feature, found in find_features(fn).items():
            text = f"this CPU lacks {feature}; the bundle was compiled for {fn.target.cpu.name}"
            refuse_if(~found, text)
        fn.symbol(_CPU_PASSED).release(1)
    refuse_if(weights.address().eq(0), "the weights are NULL")
    refuse_if(misaligned(weights.address()), f"the weights must be aligned to {ALIGNMENT} bytes")
    file = f"{bundle.name}.weights.bin"
    refuse_if(differs(weights, bundle.stamp), f"the weights are not this build's {file}")
    refuse_if(
        differs(weights + (size - STAMP_BYTES), bundle.stamp),
        f"the weights are cut short or damaged; {file} has {size} bytes",
    )
    return module.define(fn, "check_setup")


def misaligned(address: Val, alignment: int = ALIGNMENT) -> Val:
    return (address & alignment - 1).ne(0)


def differs(memory: Pointer, content: bytes) -> Val:
    fn = memory.fn
    return fn.call("memcmp", INT32, memory, fn.data(content), len(content)).ne(0)


def define_input_check(bundle: Bundle, port: Port) -> str:
    """`int64 check(message, tensor)`: nonzero, with a message, if the tensor does not suit."""
    fn, fixed = Function(bundle.module, returns=True), bundle.fixed.get(port.name)
    message, tensor = fn.pointer_parameter(UINT8), fn.pointer_parameter(INT64)
    rank, dtype = ((tensor + Tensor.RANK_AND_DTYPE).of(INT32)[i].cast(INT64) for i in range(2))
    data, sizes = tensor[Tensor.DATA], tensor[Tensor.SHAPE].as_pointer(INT64)
    shape = port.shape if fixed is None else fixed.shape

    def refuse_if(condition: Val, problem: str, finish: Callable[[], None] | None = None) -> None:
        with fn.when(condition, rare=True):
            append(fn, message, f"input {port.name!r} {problem}")
            if finish:
                finish()
            fn.ret(1)

    def add_dtype() -> None:
        names = _dtype_names()
        known = (dtype < len(names)).select(dtype.max(0), 0)
        append(fn, message, choose_template(fn, names, known))

    def add_shape() -> None:
        with fn.loop(rank) as axis:
            with fn.when(axis > 0):
                append(fn, message, ", ")
            append(fn, message, f"{Mark()}", sizes + axis)
        append(fn, message, "]")

    refuse_if(dtype.ne(dtype_number(port)), f"must be {port.dtype.name}, not ", add_dtype)
    refuse_if((rank < 0) | (rank > MAX_RANK), f"must have rank {len(shape)}")
    refuse_if((rank > 0) & sizes.address().eq(0), "has NULL for its shape")
    declared = {each.name: each.shape for each in bundle.interface.signature.inputs}
    labels = (declared.get(port.name) if fixed is None else None) or shape
    listed = ", ".join("?" if label is None else repr(label) for label in labels)
    wrong, empty = fn.variable(rank.ne(len(shape))), fn.variable(fn.holds(0))
    with fn.when(~wrong.get()):
        for axis, wanted in enumerate(shape):
            size = sizes[axis]
            refuse_if(size > MAX_DIM, f"has an axis longer than the limit, {MAX_DIM}")
            wrong.set(wrong.get() | (size < 0 if wanted is None else size.ne(wanted)))
            empty.set(empty.get() | size.eq(0))
    refuse_if(wrong.get(), f"must have shape [{listed}], not [", add_shape)
    refuse_if(data.eq(0) & ~empty.get(), "has NULL for its data")
    size_of_one = port.dtype.itemsize
    refuse_if(misaligned(data, size_of_one), f"must be aligned to {size_of_one} bytes")
    if fixed is not None:
        problem = f"must be {fixed.tolist()}, which the bundle was compiled for"
        refuse_if(differs(data.as_pointer(UINT8), fixed.tobytes()), problem)
    return fn.module.define(fn, "check_input")


def _dtype_names() -> list[str]:
    """By ONNX's numbers, of which 0 is for none."""
    numbers = helper.get_all_tensor_dtypes()
    return [
        name_of(np.dtype(helper.tensor_dtype_to_np_dtype(n))) if n in numbers else "undefined"
        for n in range(max(numbers) + 1)
    ]
