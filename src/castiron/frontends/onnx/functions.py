"""Operators that are defined by a graph: the model's own functions, and those of ONNX's schemas."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import defs, helper

from castiron.base.dtypes import DType, as_shown
from castiron.base.errors import ModelError
from castiron.frontends.files import text_of
from castiron.frontends.lowering import refuse_attributes
from castiron.frontends.onnx.graphs import Graph, Node, domain_of, opsets_of
from castiron.ir import Value
from castiron.ops.containers import Item
from castiron.ops.sequences import TensorList

_EXPANSION_ERRORS = (
    RuntimeError,
    ValueError,
    IndexError,
    defs.SchemaError,
    onnx.shape_inference.InferenceError,
)


@dataclass(frozen=True)
class Function:
    graph: Graph
    opsets: Mapping[str, int]
    defaults: Mapping[str, onnx.AttributeProto]


Functions = Mapping[tuple[str, str, str], Function]


def local_functions(model: onnx.ModelProto) -> Functions:
    return {
        (domain_of(each.domain), text_of(each.name), each.overload): Function(
            Graph(each),
            opsets_of(model.opset_import) | opsets_of(each.opset_import),
            {default.name: default for default in each.attribute_proto},
        )
        for each in model.functions
    }


def defining_schema(domain: str, operator: str, opset: int) -> Any:
    """ONNX's schema for the operator, if it has a body."""
    askable = operator.isascii() and domain.isascii() and opset > 0  # Others raise in C++.
    if not (askable and defs.has(operator, opset, domain)):
        return None
    schema: Any = defs.get_schema(operator, opset, domain)
    return schema if schema.has_function or schema.has_context_dependent_function else None


def expand_schema(
    schema: Any,
    node: Node,
    attributes: Mapping[str, onnx.AttributeProto],
    inputs: Sequence[Item | None],
    opsets: Mapping[str, int],
) -> Function:
    refuse_attributes(sorted(attributes.keys() - schema.attributes.keys()))
    for name, each in schema.attributes.items():
        if each.required and name not in attributes:
            raise ModelError(f"the attribute {name!r} is missing")
    opset = opsets[node.domain]
    if schema.has_context_dependent_function:
        version = _nearest(schema.context_dependent_function_opset_versions, opset)
        text = _body_in_context(schema, version, node, attributes, inputs)
    else:
        version = _nearest(schema.function_opset_versions, opset)
        text = schema.get_function_with_opset_version(version)
    body = onnx.FunctionProto.FromString(text)
    if not body.node:
        raise ModelError("ONNX does not define it for these operands and attributes")
    defaults = {
        name: x.default_value for name, x in schema.attributes.items() if x.default_value.type
    }
    wanted = [name if given else "" for name, given in zip(body.output, node.outputs, strict=False)]
    return Function(Graph(body, wanted), {**opsets, **opsets_of(body.opset_import)}, defaults)


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((each for each in versions if each <= opset), default=min(versions))


def _body_in_context(
    schema: Any,
    version: int,
    node: Node,
    attributes: Mapping[str, onnx.AttributeProto],
    inputs: Sequence[Item | None],
) -> Any:
    """The serialised body of an operator whose definition depends on types and attributes."""
    call = helper.make_node(node.type, node.inputs, node.outputs, domain=node.domain)
    for name, attribute in attributes.items():
        call.attribute.append(attribute)
        call.attribute[-1].name = name  # One that was passed to a function has another.
    types = [_type_of(item).SerializeToString() for item in inputs]
    try:
        return schema.get_context_dependent_function_with_opset_version(
            version, call.SerializeToString(), types
        )
    except _EXPANSION_ERRORS as error:
        raise ModelError(str(error)) from None


def _element_type(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(as_shown(dtype))


def _type_of(item: Item | None) -> onnx.TypeProto:
    if isinstance(item, Value):
        sizes = [size if isinstance(size, int) else None for size in item.shape]
        return helper.make_tensor_type_proto(_element_type(item.dtype), sizes)
    if isinstance(item, TensorList):
        return helper.make_sequence_type_proto(
            helper.make_tensor_type_proto(_element_type(item.dtype), None)
        )
    return onnx.TypeProto()
