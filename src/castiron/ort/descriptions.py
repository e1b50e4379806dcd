"""Describes a model in ONNX Runtime's terms."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from castiron.api.model import open_source
from castiron.base.artifact import Placeholder
from castiron.base.dtypes import DType, name_of
from castiron.base.errors import ModelError
from castiron.base.source import Caffe2Source

# ONNX spells the other types as NumPy does, but without underscores.
_TYPE_NAMES = {"float32": "float", "float64": "double", "float4_e2m1fn": "float4e2m1"}
_NO_VERSION = 2**63 - 1


def _element_type(dtype: DType) -> str:
    return _TYPE_NAMES.get(name_of(dtype), name_of(dtype).replace("_", ""))


def tensor_type(dtype: DType) -> str:
    return f"tensor({_element_type(dtype)})"


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    _shape: tuple[int | str | None, ...]

    @property
    def shape(self) -> list[int | str | None]:
        """Empty for an unknown rank too. Programs fill in the sizes, so each gets a new list."""
        return list(self._shape)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


def describe(placeholder: Placeholder) -> NodeArg:
    text, shape = tensor_type(placeholder.dtype), placeholder.shape or ()
    for container in reversed(placeholder.containers):
        if container == "optional":
            text = f"optional({text})"
        elif container == "sequence":
            text, shape = f"seq({text})", ()
        else:
            assert placeholder.key_dtype is not None
            text, shape = f"map({_element_type(placeholder.key_dtype)},{text})", ()
    return NodeArg(placeholder.name, text, shape)


@dataclass(frozen=True)
class _Header:
    """What only the file can tell."""

    fields: dict[str, Any]
    overridable: tuple[NodeArg, ...]


def read_header(source: object) -> _Header:
    from castiron.frontends.onnx.boundary import placeholder
    from castiron.frontends.onnx.files import read_model

    if isinstance(file := open_source(source), Caffe2Source):
        raise ModelError(f"{file.name} is a Caffe2 model, which has no ONNX header")
    model = read_model(file)
    graph = model.graph
    fields = {
        "description": model.doc_string,
        "domain": model.domain,
        "graph_description": graph.doc_string,
        "graph_name": graph.name,
        "producer_name": model.producer_name,
        "version": model.model_version if model.HasField("model_version") else _NO_VERSION,
    }
    # Until version 4, every initializer had to be listed as an input.
    defaults = {each.name for each in graph.initializer if model.ir_version >= 4}
    overridable = (placeholder(x.name, x.type) for x in graph.input if x.name in defaults)
    return _Header(fields, tuple(map(describe, overridable)))


def _from_header(name: str) -> Any:
    return property(lambda metadata: metadata._header.fields[name])


class ModelMetadata:
    """Most programs want only the custom map, so the file is parsed only for the rest."""

    description = _from_header("description")
    domain = _from_header("domain")
    graph_description = _from_header("graph_description")
    graph_name = _from_header("graph_name")
    producer_name = _from_header("producer_name")
    version = _from_header("version")

    def __init__(self, source: object, custom: dict[str, str]) -> None:
        self._source, self._custom = source, custom

    @property
    def custom_metadata_map(self) -> dict[str, str]:
        return dict(self._custom)

    @cached_property
    def _header(self) -> _Header:
        return read_header(self._source)
