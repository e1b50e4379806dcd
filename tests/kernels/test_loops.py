"""Fused loops and vector mathematics."""

import math

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import castiron
from support import Random, agrees, assert_close_to_float64, assert_same, model_of, run

pytestmark = pytest.mark.usefixtures("each_target")
SIZES = (0, 1, 7, 8, 9, 15, 16, 17, 33, 1000)
FUNCTIONS = {
    "Exp": np.exp,
    "Log": np.log,
    "Tanh": np.tanh,
    "Erf": np.vectorize(math.erf),
    "Sin": np.sin,
    "Cos": np.cos,
    "Tan": np.tan,
    "Atan": np.arctan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
}


def all_kinds_of_float():
    bits = Random().integers(20000, 0, 2**32 - 1, "uint32").view("float32")
    bits[np.isnan(bits)] = np.nan  # Not the signalling kind.
    special = [0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 1e-45, 3.4e38, 88.7, -103.9]
    return np.concatenate([bits, np.linspace(-12, 12, 20001), special], dtype="float32")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_within_ten_ulp(name):
    x = all_kinds_of_float()
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[name](x.astype("f8")).astype("float32")
    assert_same(run(f"y = {name}(x)", {"x": x}), expected, 10 * 2.0**-23, 1e-37)


def test_gelu_is_accurate_for_negative_numbers():
    x = np.linspace(-5.5, 6, 5001, dtype="float32")
    expected = x * 0.5 * np.vectorize(math.erfc)(-x.astype("f8") / math.sqrt(2))
    assert_same(run("y = Gelu(x)", {"x": x}), expected.astype("float32"), 2e-5, 0)


def test_powers():
    x = all_kinds_of_float()
    for exponent in (
        Random().normal(x.shape, 3),
        np.round(Random().normal(x.shape, 3)),
        x[::-1].copy(),
    ):
        with np.errstate(all="ignore"):
            expected = (x.astype("f8") ** exponent.astype("f8")).astype("float32")
        assert_same(run("y = Pow(x, e)", {"x": x, "e": exponent}), expected, 1e-6, 1e-37)


@pytest.mark.parametrize(
    "name",
    ["float16", "bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"],
)
def test_rounding_to_narrow_floats(name):
    dtype, x = np.dtype(getattr(ml_dtypes, name, name)), all_kinds_of_float()
    number = helper.np_dtype_to_tensor_dtype(dtype)
    body = f"y = Cast<to = {number}, saturate = 0>(x) z = Cast<to = 1>(y)"
    with np.errstate(all="ignore"):
        expected = x.astype(dtype)
        assert_same(
            run(body, {"x": x}, outputs="y, z"), [expected, expected.astype("float32")], 0, 0
        )


def test_broadcasting_that_only_the_run_decides():
    random = Random()
    shapes = [((3, n), (1, n)) for n in SIZES] + [
        ((2, 1), (2, 17)),
        ((1, 17), (4, 1)),
        ((0, 1), (1, 5)),
    ]
    feeds = [{"a": random.normal(a), "b": random.normal(b)} for a, b in shapes]
    agrees(model_of("s = Mul(a, b) t = Tanh(s) y = Sub(t, b)", feeds[0]), *feeds)


@pytest.mark.parametrize("operator", ["ReduceSum", "ReduceMax", "ReduceMean", "ReduceL2"])
@pytest.mark.parametrize("axes", [[0], [1], [2], [0, 2], [0, 1, 2]])
def test_reductions(operator, axes):
    random = Random()
    feeds = [{"x": random.normal(shape) + 1} for n in SIZES[1:] for shape in ((2, 3, n), (n, 5, 2))]
    agrees(model_of(f"y = {operator}(x, axes)", feeds[0], axes=axes), *feeds, atol=1e-4)


def test_a_long_sum_does_not_drift():
    x = np.full(5_000_000, 0.1, "float32")
    assert_close_to_float64(
        run("y = ReduceSum(x)", {"x": x}), x.sum(dtype="f8", keepdims=True), 1e-5
    )


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("operator", ["Softmax", "LogSoftmax"])
def test_softmax(operator, axis):
    random = Random()
    feeds = [{"x": random.normal((3, m, n), 30)} for m in (1, 18) for n in SIZES[1:]]
    agrees(model_of(f"y = {operator}<axis = {axis}>(x)", feeds[0]), *feeds)


def test_layer_normalisation_of_a_large_mean():
    x, ones = Random().normal((5, 385)) + np.float32(1000), np.ones(385, "float32")
    wide = x.astype("f8")
    expected = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    assert_close_to_float64(run("y = LayerNormalization(x, g)", {"x": x}, g=ones), expected, 2e-4)


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int64", "float16"])
@pytest.mark.parametrize("order", [[1, 0, 2], [0, 2, 1], [2, 1, 0], [1, 2, 0]])
def test_transposes(order, dtype):
    random = Random()
    inputs = [
        random.integers(shape, 0, 99, dtype)
        for shape in ((3, 17, 33), (16, 1, 48), (35, 70, 3), (0, 2, 2))
    ]
    for dynamic, served in ((True, inputs), (False, inputs[:1]), (False, inputs[2:3])):
        model = castiron.compile(
            model_of(f"y = Transpose<perm = {order}>(x)", {"x": served[0]}, dynamic=dynamic)
        )
        for x in served:
            assert_same(model.run({"x": x})["y"], x.transpose(order), 0, 0)


def test_integer_division_never_traps():
    a = np.array([-(2**63), 7, -7, 2**62 + 1] * 5)
    b = np.array([-1, -2, 2, 3] * 5)
    assert (
        run("y = Div(a, b)", {"a": a, "b": b}).tolist() == [-(2**63), -3, -3, (2**62 + 1) // 3] * 5
    )


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"])
def test_integer_division_is_exact(dtype):
    random, info = Random(), np.iinfo(dtype)
    for most in {min(info.max, 2**n) for n in (7, 24, 31, 52, 53, 62)}:
        b = (
            random.integers(999, 1, most, dtype) >> random.integers(999, 0, info.bits - 1, dtype)
            | 1
        )
        a = random.integers(999, 0, most, dtype)
        a[::2] = np.maximum(a // b * b, 1)[::2] - 1  # Just below a whole quotient.
        sign = np.resize([1, 1, -1 if info.min else 1], 999).astype(dtype)
        found = run("y = Div(a, b) z = Mod(a, b)", {"a": a * sign, "b": b}, outputs="y, z")
        assert_same(found, [a // b * sign, a * sign % b])


def test_powers_of_positive_numbers():
    """Unlike those above, no vector of these needs the C library."""
    x = np.abs(all_kinds_of_float())
    x = x[np.isfinite(x)]
    for e in (Random().normal(x.shape, 3), Random().normal(x.shape, 300), np.zeros_like(x)):
        with np.errstate(all="ignore"):
            expected = (x.astype("f8") ** e.astype("f8")).astype("float32")
        assert_same(run("y = Pow(x, e)", {"x": x, "e": e}), expected, 6 * 2.0**-23, 2e-45)


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_borders(mode, dtype):
    inputs = [Random().integers((3, n), 0, 255, dtype) for n in SIZES[1:]]
    body = f'y = Pad<mode = "{mode}">(x, p)'
    model = castiron.compile(model_of(body, {"x": inputs[0]}, p=[1, 19, 0, 2]))
    for x in inputs:
        assert_same(model.run({"x": x})["y"], np.pad(x, [(1, 0), (19, 2)], mode), 0, 0)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_tiles_of_any_width(dtype):
    feeds = [{"x": Random().integers((2, n), 0, 99, dtype)} for n in (*SIZES, 65)]
    agrees(model_of("y = Tile(x, r)", feeds[0], r=[2, 3]), *feeds)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "node", ["Softmax(x)", "LogSoftmax(x)", "LayerNormalization(x, g)", "LpNormalization(x)"]
)
def test_blocks_of_rows_end_anywhere(node, dynamic):
    random = Random()
    for shape in ((1, 5), (15, 17), (16, 64), (2, 33, 131), (3, 2049)):
        feed = {"x": random.normal(shape, 3), "g": random.normal(shape[-1])}
        agrees(model_of(f"y = {node}", feed, dynamic=dynamic), feed)


def test_a_nan_spoils_only_its_own_row():
    for place in (0, 15, 16, 63, 64, 999):
        x = Random().normal((20, 1000))
        x[3, place] = np.nan
        found = run("y = ReduceMax(x, a) z = Softmax(x)", {"x": x}, outputs="y, z", a=[1])
        for result in found:
            assert np.isnan(result).all(1).nonzero()[0].tolist() == [3]


@pytest.mark.parametrize("bound", [0.5, np.nan, -np.inf])
def test_extremes_with_a_fed_scalar(bound):
    x, b = all_kinds_of_float()[-99:], np.array(bound, "float32")
    found = run("y = Max(x, b) z = Min(b, x)", {"x": x, "b": b}, outputs="y, z")
    assert_same(found, [np.maximum(x, b), np.minimum(x, b)], 0, 0)


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool"])
def test_strided_pooling_of_planes(operator):
    feeds = [{"x": Random().normal((1, 2, 5, n))} for n in (2, 15, 31, 32, 33, 75)]
    body = f"y = {operator}<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(x)"
    agrees(model_of(body, feeds[0], dynamic=(3,)), *feeds)


def test_any_number_of_rows_by_a_fed_matrix():
    random = Random()
    feeds = [{"a": random.normal((m, 33)), "b": random.normal((33, 17))} for m in (0, 1, 2, 3, 9)]
    agrees(model_of("p = MatMul(a, b) y = Relu(p)", feeds[0]), *feeds)
