"""A model's inputs and outputs: what the file declares, and the tensors that stand for them."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import onnx

from castiron import ir
from castiron.base.artifact import Container, Interface, Placeholder, Question, Signature, Variant
from castiron.base.dtypes import DType, as_shown
from castiron.base.errors import InputError, ModelError
from castiron.base.source import Source
from castiron.frontends.interface import Inputs, UnknownsError, expose
from castiron.frontends.onnx.files import (
    TensorReader,
    dtype_of,
    external_locations,
    read_model,
    text_of,
)
from castiron.frontends.onnx.functions import local_functions
from castiron.frontends.onnx.graphs import Graph, opsets_of
from castiron.frontends.onnx.importer import Frame, Importer
from castiron.frontends.onnx.support import survey
from castiron.frontends.paths import Path
from castiron.ir import Region, Value
from castiron.ir.primitives import Host
from castiron.ops.containers import Item, Map
from castiron.ops.sequences import Listed

_UNDECLARED: DType = np.dtype("V")


class OnnxModel:
    """A model that has been read and looked through, but not yet imported."""

    def __init__(self, source: Source, variant: Variant) -> None:
        model = read_model(source)
        self._source, self._variant, self.file_bytes = source, variant, source.size
        self._graph, self._functions = Graph(model.graph, variant.outputs), local_functions(model)
        self._graph.outputs = list(dict.fromkeys(self._graph.outputs))
        if absent := [name for name in variant.outputs or () if name not in self._graph.defined]:
            raise InputError(f"the model has no top-level tensor {absent[0]!r}")
        self.opsets = opsets_of(model.opset_import)
        if model.ir_version >= 3 and not self.opsets:
            raise ModelError(f"{source.name} names no opset; it may be truncated")
        self.survey = survey(self._graph, self.opsets, self._functions)
        self.signature = _declared_signature(model, self._graph, variant)
        self.external_locations = external_locations(model)

    def build(self) -> tuple[Region, Interface] | Question:
        if self.survey.unsupported:
            raise ModelError(f"unsupported operators: {', '.join(sorted(self.survey.unsupported))}")
        importer, region = Importer(self._functions, TensorReader(self._source)), Region()
        builder = ir.Builder(region, speculate=self._variant.speculate)
        try:
            with builder.inside(builder.scope):
                frame = Frame(self._graph, self.opsets)
                return region, _import_graph(importer, frame, self.signature, self._variant)
        except UnknownsError as needs:
            return Question(self.signature, needs.unknowns)


def _import_graph(
    importer: Importer, frame: Frame, signature: Signature, variant: Variant
) -> Interface:
    fed = [each for each in signature.initializers if each.name in variant.fed_initializers]
    inputs, path = Inputs([*signature.inputs, *fed], variant), Path()
    with inputs.asking():
        importer.graph(frame, path, [inputs.items.get(name) for name in frame.graph.inputs])
    any_rank = _wrap_outputs_of_any_rank(importer, frame, path)
    results = importer.results(frame, path)
    outputs, ports = expose(signature.outputs, results, inputs, any_rank)

    region = ir.builder().scope.region
    host_ops = {
        importer.operators[node.source] for node in region.walk() if isinstance(node.op, Host)
    }
    host_ops |= {
        node.type
        for node in frame.graph.nodes
        for name in node.outputs
        if isinstance(path.values.get((frame, name)), Map)
    }
    signature = replace(signature, outputs=outputs, host_ops=tuple(sorted(host_ops)))
    return Interface(signature, inputs.ports, ports, tuple(ir.builder().strings.numbers))


def _wrap_outputs_of_any_rank(importer: Importer, frame: Frame, path: Path) -> set[str]:
    """An output whose rank depends on a branch leaves as a sequence of one."""
    wrapped = set()
    for position, name in enumerate(frame.graph.outputs):
        items: dict[Path, Item] = {end: importer.output(frame, name, end) for end in path.ends()}
        tensors = {end: item for end, item in items.items() if isinstance(item, Value)}
        if len({tensor.rank for tensor in tensors.values()}) > 1:
            wrapped.add(name)
            for end, tensor in tensors.items():
                end.values[frame, position] = Listed(tensor.dtype, (tensor,))
    return wrapped


def _declared_signature(model: onnx.ModelProto, graph: Graph, variant: Variant) -> Signature:
    def declared(names: Iterable[str]) -> list[Placeholder]:
        return [placeholder(name, graph.declared.get(name, onnx.TypeProto())) for name in names]

    pins = dict(variant.shapes)
    if strangers := pins.keys() - set(graph.inputs):
        raise InputError(f"`shapes` names {min(strangers)!r}, which is not an input of the model")
    inputs = [_pinned(each, pins.get(each.name)) for each in declared(dict.fromkeys(graph.inputs))]
    true_inputs = tuple(each for each in inputs if each.name not in graph.initializers)
    for each in true_inputs:
        if each.dtype == _UNDECLARED:
            raise ModelError(f"the input {each.name!r} has no element type")
    defaults = tuple(x for x in inputs if x.name in graph.initializers and x.dtype != _UNDECLARED)
    metadata = {text_of(entry.key): text_of(entry.value) for entry in model.metadata_props}
    return Signature(true_inputs, tuple(declared(graph.outputs)), defaults, metadata)


def placeholder(name: str, type: onnx.TypeProto) -> Placeholder:
    containers: list[Container] = []
    key_dtype = None
    while (kind := type.WhichOneof("value")) in ("optional_type", "sequence_type", "map_type"):
        if kind == "map_type":
            containers.append("map")
            key_dtype, type = _visible_dtype(type.map_type.key_type), type.map_type.value_type
        else:
            containers.append("optional" if kind == "optional_type" else "sequence")
            type = getattr(type, kind).elem_type
    tensor = type.sparse_tensor_type if kind == "sparse_tensor_type" else type.tensor_type
    # Exporters write -1 or 0 for a size that they do not know.
    sizes = (
        dim.dim_value if dim.dim_value > 0 else text_of(dim.dim_param) or None
        for dim in tensor.shape.dim
    )
    shape = tuple(sizes) if tensor.HasField("shape") else None
    return Placeholder(name, _visible_dtype(tensor.elem_type), shape, tuple(containers), key_dtype)


def _visible_dtype(number: int) -> DType:
    return as_shown(dtype_of(number)) if number else _UNDECLARED


def _pinned(declared: Placeholder, pin: tuple[int | None, ...] | None) -> Placeholder:
    if pin is None:
        return declared
    shape = (None,) * len(pin) if declared.shape is None else declared.shape
    pairs = list(zip(pin, shape, strict=False))
    clashes = (
        new < 0 or (isinstance(old, int) and new != old) for new, old in pairs if new is not None
    )
    if len(pin) != len(shape) or any(clashes):
        raise InputError(
            f"input {declared.name!r} has shape {list(shape)}, and cannot be pinned to {list(pin)}"
        )
    return replace(declared, shape=tuple(old if new is None else new for new, old in pairs))
