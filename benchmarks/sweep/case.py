"""A model of one operator, with its feed."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

_HEADER = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>'


@dataclass
class Case:
    """Operands in capitals are constants. A tuple is a shape, for random numbers of each dtype."""

    name: str
    node: str
    dtypes: tuple[str, ...]
    operands: dict

    def build(self, dtype, *, dynamic, outputs=None):
        random = np.random.default_rng(0)

        def made(spec):
            if not isinstance(spec, tuple):
                return np.asarray(spec)
            floats = "float" in dtype
            values = random.normal(size=spec) if floats else random.integers(1, 100, spec)
            return np.asarray(values % 2 if dtype == "bool" else values).astype(dtype)

        outputs = ", ".join(outputs) if outputs else self.node.split("=")[0]
        model = onnx.parser.parse_model(f"{_HEADER} main () => ({outputs}) {{ {self.node} }}")
        feed = {}
        for name, spec in self.operands.items():
            value = made(spec)
            if name.isupper():
                model.graph.initializer.append(numpy_helper.from_array(value, name))
                continue
            feed[name], element = value, helper.np_dtype_to_tensor_dtype(value.dtype)
            shape = [None if dynamic else size for size in value.shape]
            model.graph.input.append(helper.make_tensor_value_info(name, element, shape))
        return model.SerializeToString(), feed


def case(name, node, dtypes=("float32",), **operands):
    return Case(name, node, dtypes, operands)
