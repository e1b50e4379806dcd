"""Takes in a caller's model, and finds the status for what is wrong with it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from castiron.api.model import Model, compile
from castiron.base.artifact import Placeholder, Question, Variant
from castiron.base.dtypes import Array
from castiron.base.errors import Cause, ModelError, OperandError
from castiron.base.source import MAIN, MemorySource
from castiron.compiler import compiling
from castiron.frontends.onnx import OnnxModel
from castiron.frontends.onnx.boundary import placeholder
from castiron.onnxifi import abi, tensors
from castiron.onnxifi.abi import Status, StatusError
from castiron.runtime.loading import LLVM_LOCK

_DTYPES = frozenset(map(helper.tensor_dtype_to_np_dtype, abi.DATA_TYPES))

_STATUSES = {
    Cause.UNSUPPORTED_OPERATOR: Status.UNSUPPORTED_OPERATOR,
    Cause.UNSUPPORTED_OPSET: Status.UNSUPPORTED_VERSION,
    Cause.UNSUPPORTED_ATTRIBUTE: Status.UNSUPPORTED_ATTRIBUTE,
    Cause.UNSUPPORTED_DTYPE: Status.UNSUPPORTED_DATATYPE,
    Cause.MISMATCHED_DTYPES: Status.MISMATCHING_DATATYPE,
    Cause.OUT_OF_MEMORY: Status.NO_SYSTEM_MEMORY,
    Cause.COMPILING_FORBIDDEN: Status.INTERNAL_ERROR,
}


@contextmanager
def _with_statuses() -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        usual = (
            Status.MISMATCHING_SHAPE if isinstance(error, OperandError) else Status.INVALID_MODEL
        )
        raise StatusError(_STATUSES[error.cause] if error.cause else usual, error) from None


def _parse(content: bytes) -> onnx.ModelProto:
    try:
        proto = onnx.load_model_from_string(content)
    except DecodeError as error:
        raise StatusError(Status.INVALID_PROTOBUF, error) from None
    if proto.ir_version > onnx.IR_VERSION:
        raise StatusError(Status.UNSUPPORTED_VERSION, f"IR version {proto.ir_version} is too new")
    return proto


def _declared(values: Sequence[onnx.ValueInfoProto]) -> list[Placeholder]:
    return [placeholder(each.name, each.type) for each in values]


def check_compatibility(content: bytes) -> Status:
    """Frameworks ask about each node in turn, so this stops short of generating code."""
    proto = _parse(content)
    with _with_statuses(), LLVM_LOCK, compiling():
        built = OnnxModel(MemorySource({MAIN: content}), Variant()).build()
        signature = built.signature if isinstance(built, Question) else built[1].signature
        _check_boundary(proto, signature.inputs, signature.outputs)
    return status_for(signature.host_ops)


def status_for(host_ops: Sequence[str]) -> Status:
    return Status.FALLBACK if host_ops else Status.SUCCESS


def compile_graph(content: bytes, weights: Mapping[str, Array]) -> tuple[Model, list[Placeholder]]:
    """The model, and all the inputs that it declares, with or without a default."""
    proto = _parse(content)
    if weights and proto.graph.initializer:
        raise StatusError(Status.INVALID_MODEL, "it has both initializers and weight descriptors")
    with _with_statuses():
        inputs = _declared(proto.graph.input)
        tensors.match(weights, inputs, "input", {})
        proto.graph.initializer.extend(numpy_helper.from_array(x, k) for k, x in weights.items())
        model = compile(proto if weights else content)
        _check_boundary(proto, model.inputs, model.outputs)
    return model, inputs


def _check_boundary(
    proto: onnx.ModelProto, inputs: Sequence[Placeholder], outputs: Sequence[Placeholder]
) -> None:
    for each in (*inputs, *outputs):
        if each.containers or each.dtype not in _DTYPES:
            problem = f"ONNXIFI cannot describe the type of {each.name!r}"
            raise StatusError(Status.UNSUPPORTED_DATATYPE, problem)
    computed = {each.name: each for each in outputs}
    for value, declared in zip(proto.graph.output, _declared(proto.graph.output), strict=True):
        found = computed[declared.name]
        if value.type.tensor_type.elem_type and declared.dtype != found.dtype:
            problem = f"{found.name!r} is declared {declared.dtype}, but is {found.dtype}"
            raise StatusError(Status.MISMATCHING_DATATYPE, problem)
        if declared.shape is not None and found.shape is not None:
            pairs = zip(declared.shape, found.shape, strict=False)
            clash = any(type(a) is type(b) is int and a != b for a, b in pairs)
            if clash or len(declared.shape) != len(found.shape):
                problem = f"{found.name!r} is declared {declared.shape}, but is {found.shape}"
                raise StatusError(Status.MISMATCHING_SHAPE, problem)
