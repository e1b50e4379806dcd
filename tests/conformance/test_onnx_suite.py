"""ONNX's own tests, and two variants of each node test: with symbolic dims, and with constants."""

import functools
import warnings
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case import node

import castiron.backend
from support import assert_same

RANDOM_STREAM = "it fixes NumPy's stream of random numbers"
ROUNDING = "it expects the reference's own rounding: see test_we_are_closer_to_float64"
EXCEPTIONS = {
    **{
        f"test_bernoulli{a}{b}": RANDOM_STREAM
        for a in ("", "_double", "_seed")
        for b in ("", "_expanded")
    },
    **{
        f"test_training_dropout{a}{b}": RANDOM_STREAM
        for a in ("", "_default")
        for b in ("", "_mask")
    },
    "test_attention_4d_causal_fp16": ROUNDING,
    "test_attention_4d_causal_fp16_expanded": ROUNDING,
    "test_dft_inverse": ROUNDING,
    "test_dft_inverse_opset19": ROUNDING,
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it contradicts the specification, by counting what ceil_mode overhangs as padding"
    ),
    "test_gradient_of_add": "it needs Gradient",
    "test_gradient_of_add_and_mul": "it needs Gradient",
}
DATA = Path(onnx.__file__).parent / "backend" / "test" / "data"


@functools.cache
def node_cases():
    with warnings.catch_warnings(action="ignore"):
        return {case.name: case for case in node.collect_testcases(None)}


def as_value(given):
    if isinstance(given, list):
        return list(map(as_value, given))
    if isinstance(given, onnx.TensorProto):
        return numpy_helper.to_array(given)
    return None if given is None else np.asarray(given)


def expecting(name):
    reason = EXCEPTIONS.get(name)
    # The mask of a random draw may come out right by chance.
    return [pytest.mark.xfail(reason=reason, strict=reason != RANDOM_STREAM)] if reason else []


def with_symbolic_dims(model, inputs):
    for dim in (dim for first in model.graph.input[:1] for dim in first.type.tensor_type.shape.dim):
        dim.dim_param = "size"
    return inputs


def with_constant_operands(model, inputs):
    """Shapes, axes, pads and the like: small operands after the first."""
    kept = []
    for position, (declared, value) in enumerate(zip(list(model.graph.input), inputs, strict=True)):
        if position and isinstance(value, np.ndarray) and value.ndim <= 1:
            model.graph.initializer.append(numpy_helper.from_array(value, declared.name))
            model.graph.input.remove(declared)
        else:
            kept.append(value)
    return kept


def pytest_generate_tests(metafunc):
    exhaustive = metafunc.config.getoption("--exhaustive")
    if "variant" in metafunc.fixturenames:
        cases = [
            pytest.param(name, variant, marks=expecting(name), id=f"{name}{suffix}")
            for name in node_cases()
            for suffix, variant in (
                ("", None),
                ("-symbolic", with_symbolic_dims),
                ("-constant", with_constant_operands),
            )
            if exhaustive or not variant or zlib.crc32(f"{name}{suffix}".encode()) % 10 == 0
        ]
        metafunc.parametrize(("name", "variant"), cases)
    if "light" in metafunc.fixturenames:
        models = sorted((DATA / "light").glob("*.onnx"))
        chosen = models if exhaustive else [path for path in models if "squeezenet" in path.name]
        metafunc.parametrize("light", chosen, ids=lambda path: path.stem)


def test_node(name, variant):
    case = node_cases()[name]
    for inputs, outputs in case.data_sets:
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        inputs = as_value(list(inputs))
        inputs = variant(model, inputs) if variant else inputs
        found = castiron.backend.run_model(model, inputs, cache=False)
        for ours, expected in zip(found, as_value(list(outputs)), strict=True):
            # ONNX's own runner allows bfloat16 two of its steps.
            coarse = getattr(expected, "dtype", None) == "bfloat16"
            assert_same(ours, expected, max(case.rtol, 2**-6 * coarse), case.atol)


def causal_attention(q, k, v):
    logits = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    weights = np.tril(np.exp(logits))
    return weights / weights.sum(-1, keepdims=True) @ v


def inverse_dft(x, *_):
    result = np.fft.ifft(x[..., 0] + 1j * x[..., 1], axis=1)
    return np.stack([result.real, result.imag], -1)


@pytest.mark.parametrize("name", [name for name, why in EXCEPTIONS.items() if why == ROUNDING])
def test_we_are_closer_to_float64(name):
    case = node_cases()[name]
    ((inputs, (expected,)),) = case.data_sets
    exact = (inverse_dft if "dft" in name else causal_attention)(*(x.astype("f8") for x in inputs))
    (ours,) = castiron.backend.run_model(case.model, list(inputs))
    disputed = ~np.isclose(ours, expected, case.rtol, case.atol)
    assert (abs(ours - exact) <= abs(expected - exact))[disputed].all()


def read_value(path, declared):
    if declared.type.HasField("sequence_type"):
        return numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
    return numpy_helper.to_array(onnx.load_tensor(path))


@pytest.mark.parametrize(
    "folder",
    [
        pytest.param(x, marks=expecting(x.name), id=x.name)
        for x in sorted((DATA / "simple").iterdir())
    ],
)
def test_simple(folder):
    model, data = onnx.load(folder / "model.onnx"), folder / "test_data_set_0"
    inputs, outputs = (
        list(map(read_value, sorted(data.glob(f"{side}_*.pb")), getattr(model.graph, side)))
        for side in ("input", "output")
    )
    assert_same(castiron.backend.run_model(model, inputs), outputs, 1e-3, 1e-7)


def test_light_model(light):
    prepared = castiron.backend.prepare(light, cache=False)
    (shape,) = (each.shape for each in prepared.model.inputs)
    ramp = np.arange(np.prod(shape)).reshape(shape) / np.prod(shape)
    expected = numpy_helper.to_array(onnx.load_tensor(light.with_name(f"{light.stem}_output_0.pb")))
    assert_same(prepared.run(ramp.astype("float32"))[0], expected, 2e-3, 1e-7)
