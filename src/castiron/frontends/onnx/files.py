"""Reads ONNX files and the tensors in them."""

import math
from collections.abc import Iterator
from mmap import mmap

import numpy as np
import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper, parser, serialization

from castiron.base.dtypes import OBJECT, STRING, Array, DType, kind_of
from castiron.base.errors import ModelError
from castiron.base.source import MAIN, SingleSource
from castiron.frontends.files import explain, text_of

_PARSE_ERRORS = (
    DecodeError,
    text_format.ParseError,
    json_format.ParseError,
    parser.ParseError,
    ValueError,
)
_MOST_DENSIFIED = 2**31


def read_model(source: SingleSource) -> onnx.ModelProto:
    content = bytes(source.read(MAIN))
    if not content:
        raise ModelError(f"{source.name} is empty")
    format = serialization.registry.get_format_from_file_extension(source.suffix) or "protobuf"
    try:
        if format == "onnxtxt":  # Its own loader prints a warning.
            model = parser.parse_model(content.decode("utf-8-sig"))
        else:
            text = content if format == "protobuf" else content.decode("utf-8-sig")
            model = serialization.registry.get(format).deserialize_proto(text, onnx.ModelProto())
        if model.HasField("graph"):
            return model
        problem = "it has no graph"
    except _PARSE_ERRORS as error:
        problem = (
            "it is truncated, damaged or of another kind" if format == "protobuf" else str(error)
        )
    raise ModelError(f"{source.name} is not an ONNX model: {explain(content, problem)}")


def dtype_of(number: int) -> DType:
    if number == onnx.TensorProto.STRING:
        return STRING
    if number == onnx.TensorProto.COMPLEX128 or number not in helper.get_all_tensor_dtypes():
        raise ModelError(f"the element type {number} is not supported")
    return helper.tensor_dtype_to_np_dtype(number)


def external_locations(model: onnx.ModelProto) -> tuple[str, ...]:
    def tensors(graph: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.TensorProto]:
        sparse = list(getattr(graph, "sparse_initializer", ()))
        yield from getattr(graph, "initializer", ())
        for attribute in (each for node in graph.node for each in node.attribute):
            if attribute.type == attribute.GRAPH:
                yield from tensors(attribute.g)
            sparse += [attribute.sparse_tensor] * (attribute.type == attribute.SPARSE_TENSOR)
            yield from [attribute.t] * (attribute.type == attribute.TENSOR)
        yield from (part for each in sparse for part in (each.values, each.indices))

    found = [*tensors(model.graph), *(x for each in model.functions for x in tensors(each))]
    return tuple(
        sorted(
            {_entries(x).get("location", MAIN) for x in found if x.data_location == x.EXTERNAL}
            - {MAIN}
        )
    )


def _entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {text_of(entry.key): text_of(entry.value) for entry in tensor.external_data}


class TensorReader:
    def __init__(self, source: SingleSource) -> None:
        self._source = source
        self._files: dict[str, bytes | mmap] = {}

    def __call__(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Array:
        try:
            if min(tensor.dims, default=0) < 0:
                raise ValueError(f"its shape is {list(tensor.dims)}")
            return (
                self._densify(tensor)
                if isinstance(tensor, onnx.SparseTensorProto)
                else self._dense(tensor)
            )
        except (ValueError, TypeError, IndexError, OverflowError) as error:
            name = (tensor.values if isinstance(tensor, onnx.SparseTensorProto) else tensor).name
            raise ModelError(f"the tensor {name!r} is damaged: {error}") from None

    def _dense(self, tensor: onnx.TensorProto) -> Array:
        dtype = dtype_of(tensor.data_type)
        if dtype == STRING:
            return np.array(list(map(text_of, tensor.string_data)), OBJECT).reshape(tensor.dims)
        if tensor.data_location != tensor.EXTERNAL:
            return numpy_helper.to_array(tensor)
        entries = _entries(tensor)
        location, offset = entries.get("location"), int(entries.get("offset", 0))
        if not location or offset < 0:
            raise ValueError("it does not say where its external data is")
        if location not in self._files:
            self._files[location] = self._source.read(location)
        content = memoryview(self._files[location])[offset:]
        length = int(entries.get("length", 0)) or min(
            len(content), math.prod(tensor.dims) * dtype.itemsize
        )
        if len(content) < length:
            raise ValueError(
                f"its external data {location!r} ends {length - len(content)} bytes early"
            )
        if kind_of(dtype) == "V":  # Several may share a byte.
            raw = bytes(content[:length])
            return numpy_helper.to_array(
                onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=raw)
            )
        return np.frombuffer(content[:length], dtype).reshape(tensor.dims)

    def _densify(self, tensor: onnx.SparseTensorProto) -> Array:
        values, indices = self(tensor.values), self(tensor.indices)
        if math.prod(tensor.dims) > _MOST_DENSIFIED:
            raise ValueError(f"it would have more than {_MOST_DENSIFIED} elements when dense")
        dense = (
            np.full(tensor.dims, "", OBJECT)
            if values.dtype == OBJECT
            else np.zeros(tensor.dims, values.dtype)
        )
        if indices.ndim == 2:
            dense[tuple(indices.T)] = values
        else:
            dense.reshape(-1)[indices] = values
        return dense
