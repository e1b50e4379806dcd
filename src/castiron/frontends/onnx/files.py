"""Reads ONNX files and the tensors in them."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper, parser, serialization

from castiron.base.dtypes import OBJECT, STRING, Array, DType, kind_of
from castiron.base.errors import Cause, ModelError
from castiron.base.source import MAIN, SingleSource
from castiron.frontends.files import GET_IT_AGAIN, explain, failed_download, text_of

_PARSE_ERRORS = (
    DecodeError,
    text_format.ParseError,
    json_format.ParseError,
    RecursionError,
    ValueError,
)
_MOST_DENSIFIED = 2**31


def read_model(source: SingleSource) -> onnx.ModelProto:
    content = bytes(source.read(MAIN))
    if not content:
        raise ModelError(f"{source.name} is empty; {GET_IT_AGAIN}")
    format = serialization.registry.get_format_from_file_extension(source.suffix) or "protobuf"
    try:
        return _parse(content, format)
    except _PARSE_ERRORS as error:
        problem = explain(content, error, is_text=format != "protobuf")
        raise ModelError(f"{source.name} is not an ONNX model: {problem}") from None


def _parse(content: bytes, format: str) -> onnx.ModelProto:
    if format == "onnxtxt":  # Its own loader prints a warning.
        try:
            model = parser.parse_model(content.decode("utf-8-sig"))
        except parser.ParseError as error:  # Its message is bytes.
            raise ValueError(text_of(error.args[0])) from None
    else:
        text = content if format == "protobuf" else content.decode("utf-8-sig")
        model = serialization.registry.get(format).deserialize_proto(text, onnx.ModelProto())
    if not model.HasField("graph"):
        raise ValueError("it has no graph")
    return model


def dtype_of(number: int) -> DType:
    if number == onnx.TensorProto.STRING:
        return STRING
    if number == onnx.TensorProto.COMPLEX128 or number not in helper.get_all_tensor_dtypes():
        raise ModelError(
            f"the element type {number} is not supported", cause=Cause.UNSUPPORTED_DTYPE
        )
    return helper.tensor_dtype_to_np_dtype(number)


def external_locations(model: onnx.ModelProto) -> tuple[str, ...]:
    external = (x for x in _tensors_in(model) if x.data_location == x.EXTERNAL)
    return tuple(sorted({_entries(x).get("location", MAIN) for x in external} - {MAIN}))


def _tensors_in(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    def in_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
        return in_attributes(each for node in nodes for each in node.attribute)

    def in_attributes(attributes: Iterable[onnx.AttributeProto]) -> Iterator[onnx.TensorProto]:
        for each in attributes:
            if each.type == each.GRAPH:
                yield from in_graph(each.g)
            elif each.type == each.SPARSE_TENSOR:
                yield from (each.sparse_tensor.values, each.sparse_tensor.indices)
            elif each.type == each.TENSOR:
                yield each.t

    def in_graph(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
        yield from graph.initializer
        for sparse in graph.sparse_initializer:
            yield from (sparse.values, sparse.indices)
        yield from in_nodes(graph.node)

    yield from in_graph(model.graph)
    for function in model.functions:
        yield from in_nodes(function.node)
        yield from in_attributes(function.attribute_proto)


def _entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {text_of(entry.key): text_of(entry.value) for entry in tensor.external_data}


class TensorReader:
    """Weights in external data are views of the mapped file, and so cost no copy."""

    def __init__(self, source: SingleSource) -> None:
        self._source = source
        self._files: dict[str, memoryview] = {}

    def __call__(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Array:
        try:
            if min(tensor.dims, default=0) < 0:
                raise ValueError(f"its shape is {list(tensor.dims)}")
            if isinstance(tensor, onnx.SparseTensorProto):
                return self._densify(tensor)
            return self._dense(tensor)
        except (ValueError, TypeError, IndexError, OverflowError) as error:
            name = (tensor.values if isinstance(tensor, onnx.SparseTensorProto) else tensor).name
            raise ModelError(f"the tensor {name!r} is damaged: {error}; {GET_IT_AGAIN}") from None

    def _dense(self, tensor: onnx.TensorProto) -> Array:
        dtype = dtype_of(tensor.data_type)
        if dtype == STRING:
            return np.array(list(map(text_of, tensor.string_data)), OBJECT).reshape(tensor.dims)
        if tensor.data_location != tensor.EXTERNAL:
            return numpy_helper.to_array(tensor)
        content = self._external(tensor, dtype)
        if kind_of(dtype) != "V":
            return np.frombuffer(content, dtype).reshape(tensor.dims)
        # Several elements may share a byte, which only ONNX's own reader unpacks.
        raw = bytes(content)
        inline = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=raw)
        return numpy_helper.to_array(inline)

    def _external(self, tensor: onnx.TensorProto, dtype: DType) -> memoryview:
        entries = _entries(tensor)
        location = entries.get("location")
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", 0))
        if not location or min(offset, length) < 0:
            raise ValueError("it does not say where its external data is")
        file = self._file(location)
        if not length:
            length = math.prod(tensor.dims) * dtype.itemsize
            if kind_of(dtype) == "V":  # It may be packed, and then that is only a bound.
                length = min(length, max(len(file) - offset, 0))
        if length and (lacking := offset + length - len(file)) > 0:
            raise ValueError(f"its external data {location!r} ends {lacking} bytes early")
        return file[offset : offset + length]

    def _file(self, location: str) -> memoryview:
        if location not in self._files:
            content = memoryview(self._source.read(location))
            # Any bytes pass for weights, so nothing later would notice.
            if problem := failed_download(content):
                raise ModelError(f"the external data {location!r} holds no weights: {problem}")
            self._files[location] = content
        return self._files[location]

    def _densify(self, tensor: onnx.SparseTensorProto) -> Array:
        values, indices = self(tensor.values), self(tensor.indices)
        if math.prod(tensor.dims) > _MOST_DENSIFIED:
            raise ValueError(f"it would have more than {_MOST_DENSIFIED} elements when dense")
        if indices.min(initial=0) < 0:
            raise ValueError("it has a negative index")
        if values.dtype == OBJECT:
            dense = np.full(tensor.dims, "", OBJECT)
        else:
            dense = np.zeros(tensor.dims, values.dtype)
        if indices.ndim == 2:
            dense[tuple(indices.T)] = values
        else:
            dense.reshape(-1)[indices] = values
        return dense
