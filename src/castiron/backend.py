"""castiron behind the standard `onnx.backend` interface."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import defs, helper
from onnx.backend import base

from castiron.api.model import Model, compile
from castiron.base.errors import InputError


class PreparedModel(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model
        self._results: Any = base.namedtupledict("Outputs", [each.name for each in model.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a dict, a list in the order of the graph's inputs, or one array."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(self.model.inputs):
                raise InputError(
                    f"the model takes {len(self.model.inputs)} inputs, not {len(values)}"
                )
            inputs = dict(zip((each.name for each in self.model.inputs), values, strict=True))
        results: tuple[Any, ...] = self._results(*self.model.run(inputs).values())
        return results


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def prepare(model: Any, device: str = "CPU", **options: Any) -> PreparedModel:
    """Of `options`, those that `castiron.compile` takes go to it. Test runners pass others."""
    if not supports_device(device):
        raise InputError(f"castiron runs on the CPU, not on {device!r}")
    known = options.keys() & inspect.signature(compile).parameters.keys()
    return PreparedModel(compile(model, **{name: options[name] for name in known}))


def run_model(model: Any, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any] | Mapping[str, Any],
    device: str = "CPU",
    outputs_info: object = None,
    *,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    names = list(filter(None, node.input))
    given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=False))
    feed = {
        name: value if isinstance(value, list) else np.asarray(value)
        for name, value in given.items()
    }
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    graph = helper.make_graph([node], "node", [_described(*each) for each in feed.items()], outputs)
    version = opset_version or _newest_opset(node.domain)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
    return run_model(model, feed, device, **options)


def _newest_opset(domain: str) -> int:
    if domain in ("", "ai.onnx"):
        return defs.onnx_opset_version()
    return defs.onnx_ml_opset_version() if domain == "ai.onnx.ml" else 1


def _described(name: str, value: Any) -> onnx.ValueInfoProto:
    sample = np.asarray(value[0] if value else np.float32(0)) if isinstance(value, list) else value
    element = helper.np_dtype_to_tensor_dtype(
        np.dtype(object) if sample.dtype.kind in "US" else sample.dtype
    )
    if isinstance(value, list):
        return helper.make_tensor_sequence_value_info(name, element, None)
    return helper.make_tensor_value_info(name, element, sample.shape)
