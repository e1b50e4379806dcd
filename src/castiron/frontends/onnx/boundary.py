"""A model's inputs and outputs: what the file declares, and the tensors that stand for them."""

from collections.abc import Iterable
from dataclasses import replace

import onnx

from castiron import ir
from castiron.base.artifact import Container, Interface, Placeholder, Question, Signature, Variant
from castiron.base.dtypes import UNKNOWN, DType, as_shown, name_of
from castiron.base.errors import InputError, ModelError
from castiron.base.limits import MAX_FOLDED
from castiron.base.source import SingleSource
from castiron.frontends.files import GET_IT_AGAIN, text_of
from castiron.frontends.interface import Inputs, UnknownsError, check_declared, expose, pinned
from castiron.frontends.onnx.files import TensorReader, dtype_of, external_locations, read_model
from castiron.frontends.onnx.functions import local_functions
from castiron.frontends.onnx.graphs import Graph, opsets_of
from castiron.frontends.onnx.importer import Frame, Importer
from castiron.frontends.onnx.support import survey
from castiron.frontends.paths import Path
from castiron.ir import Region
from castiron.ir.primitives import Host
from castiron.ops.containers import Map


class OnnxModel:
    """A model that has been read and looked through, but not yet imported."""

    def __init__(self, source: SingleSource, variant: Variant) -> None:
        model = read_model(source)
        self._source, self._variant, self.file_bytes = source, variant, source.size
        self._graph, self._functions = Graph(model.graph, variant.outputs), local_functions(model)
        self._graph.outputs = list(dict.fromkeys(self._graph.outputs))
        if absent := [name for name in variant.outputs or () if name not in self._graph.defined]:
            raise InputError(f"the model has no top-level tensor {absent[0]!r}")
        self.opsets = opsets_of(model.opset_import)
        if model.ir_version >= 3 and not self.opsets:
            raise ModelError(f"{source.name} names no opset, as if truncated; {GET_IT_AGAIN}")
        self.survey = survey(self._graph, self.opsets, self._functions)
        self.signature = _declared_signature(model, self._graph, variant)
        self.external_locations = external_locations(model)

    def build(self) -> tuple[Region, Interface] | Question:
        self.survey.require_support()
        importer, region = Importer(self._functions, TensorReader(self._source)), Region()
        builder = ir.Builder(region, speculate=self._variant.speculate, foldable=MAX_FOLDED)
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

    signature = replace(signature, outputs=outputs, host_ops=_host_ops(importer, frame, path))
    return Interface(signature, inputs.ports, ports, tuple(ir.builder().strings.numbers))


def _host_ops(importer: Importer, frame: Frame, path: Path) -> tuple[str, ...]:
    """The operators that call Python, and those whose maps Python turns into dicts."""
    nodes = ir.builder().scope.region.walk()
    callers = {importer.operators[node.source] for node in nodes if isinstance(node.op, Host)}
    makers = {
        node.type
        for node in frame.graph.nodes
        for name in node.outputs
        if isinstance(path.values.get((frame, name)), Map)
    }
    return tuple(sorted(callers | makers))


def _wrap_outputs_of_any_rank(importer: Importer, frame: Frame, path: Path) -> set[str]:
    wrapped = set()
    for position, name in enumerate(frame.graph.outputs):
        for end in path.ends():
            end.values[frame, position] = importer.output(frame, name, end)
        if path.wrap_if_ranks_differ((frame, position)):
            wrapped.add(name)
    return wrapped


def _declared_signature(model: onnx.ModelProto, graph: Graph, variant: Variant) -> Signature:
    def declared(names: Iterable[str]) -> list[Placeholder]:
        return [placeholder(name, graph.declared.get(name, onnx.TypeProto())) for name in names]

    check_declared(variant, graph.inputs)
    if variant.quantised:
        raise InputError("only an input of a Caffe2 model can be given a scale and an offset")
    pins, dtypes = dict(variant.shapes), dict(variant.dtypes)
    inputs = [pinned(each, pins.get(each.name)) for each in declared(dict.fromkeys(graph.inputs))]
    for each in inputs:
        if (asked := dtypes.get(each.name, each.dtype)) != each.dtype:
            raise InputError(f"input {each.name!r} is {name_of(each.dtype)}, not {name_of(asked)}")
    true_inputs = tuple(each for each in inputs if each.name not in graph.initializers)
    for each in true_inputs:
        if each.dtype == UNKNOWN:
            raise ModelError(f"the input {each.name!r} has no element type")
    defaults = tuple(x for x in inputs if x.name in graph.initializers and x.dtype != UNKNOWN)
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
    return as_shown(dtype_of(number)) if number else UNKNOWN
