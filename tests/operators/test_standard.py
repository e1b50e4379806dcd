"""Operators and attributes of `ai.onnx` that ONNX's own tests leave out."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import castiron
from castiron.ops import gguf
from support import (
    Random,
    assert_close_to_float64,
    assert_same,
    by_onnxruntime,
    check,
    model_of,
    run,
)

R = Random()
IMAGE = R.normal((2, 6, 9, 11))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    "alignment",
    ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric"],
)
def test_resize(mode, alignment):
    body = f'y = Resize<mode = "{mode}", coordinate_transformation_mode = "{alignment}">(x, "", s)'
    for scales in ([2, 3], [0.7, 1.6]):
        check(body, {"x": IMAGE}, s=np.array([1, 1, *scales], "float32"), atol=1e-4)


@pytest.mark.parametrize(
    "attributes",
    [
        "strides = [2, 2]",
        "strides = [3, 2], pads = [2, 0, 1, 3], output_padding = [1, 1]",
        "strides = [2, 1], dilations = [2, 2], group = 2",
        'strides = [2, 2], auto_pad = "SAME_UPPER"',
        'strides = [2, 3], auto_pad = "SAME_LOWER"',
        "strides = [5, 5], group = 6",
    ],
)
def test_conv_transpose(attributes):
    groups = int(attributes[-1]) if "group" in attributes else 1
    weights = {"w": R.normal((6, 16, 3, 4)), "b": R.normal(16 * groups)}
    check(f"y = ConvTranspose<{attributes}>(x, w, b)", {"x": IMAGE}, **weights)


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize(
    "attributes",
    [
        "kernel_shape = [5, 5], pads = [2, 1, 2, 2]",
        "kernel_shape = [3, 2], strides = [2, 3], ceil_mode = 1, pads = [1, 1, 0, 0]",
        'kernel_shape = [2, 4], strides = [2, 2], auto_pad = "SAME_LOWER"',
        "kernel_shape = [2, 3], dilations = [3, 2]",
    ],
)
def test_pooling(operator, attributes):
    check(f"y = {operator}<{attributes}>(x)", {"x": IMAGE})


@pytest.mark.parametrize(("operator", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
@pytest.mark.parametrize("extra", ["", ", clip = 0.5"])
def test_recurrent_layers(operator, gates, extra):
    feed = {
        "x": R.normal((5, 3, 7)),
        "lengths": np.array([5, 1, 3], "int32"),
        "h": R.normal((2, 3, 17)),
    }
    weights = {
        "w": R.normal((2, gates * 17, 7), 0.3),
        "r": R.normal((2, gates * 17, 17), 0.3),
        "b": R.normal((2, gates * 34)),
    }
    options = f'hidden_size = 17, direction = "bidirectional"{extra}'
    body = f"y, last = {operator}<{options}>(x, w, r, b, lengths, h)"
    check(body, feed, outputs="y, last", **weights)


@pytest.mark.parametrize("length", [1, 6, 400, 1031, 2048, 2062, 30000])
@pytest.mark.parametrize("dynamic", [False, True])
def test_dft(length, dynamic):
    x = R.normal((3, length, 2))
    exact = np.fft.fft(x[..., 0].astype("f8") + 1j * x[..., 1])
    found = run("y = DFT(x)", {"x": x}, dynamic=[0, 1] if dynamic else False)
    assert_close_to_float64(found, np.stack([exact.real, exact.imag], -1))


def test_max_roi_pool():
    regions = np.array([[0, 1, 1, 8, 6], [1, 0, 0, 30, 30], [1, 4.4, 2.5, 4.6, 3]], "float32")
    check(
        "y = MaxRoiPool<pooled_shape = [2, 3], spatial_scale = 0.9>(x, r)",
        {"x": IMAGE, "r": regions},
    )


def test_roi_align_with_a_sample_for_each_pixel():
    feed = {
        "x": IMAGE,
        "r": np.array([[1, 1, 8, 6], [-3, 0, 13, 9]], "float32"),
        "b": np.array([1, 0]),
    }
    check("y = RoiAlign<output_height = 2, output_width = 3>(x, r, b)", feed)


def test_einsum():
    feed = {"a": R.normal((2, 3, 4)), "b": R.normal((1, 4, 5)), "c": R.normal((5, 5))}
    check('y = Einsum<equation = "...ij,...jk,kk->k...i">(a, b, c)', feed)


def test_unique_topk_and_determinant():
    x = R.integers((40, 2), 0, 3, "float32")
    check("y, a, b, c = Unique<axis = 0, sorted = 0>(x)", {"x": x}, outputs="y, a, b, c")
    check("y, at = TopK<axis = 0>(x, k)", {"x": x}, outputs="y, at", k=[17])
    check("y = Det(x)", {"x": R.normal((3, 6, 6))})


def test_the_first_opsets():
    x, row = R.normal((2, 3, 4)), R.normal(3)
    assert_same(
        run("y = Add<broadcast = 1, axis = 1>(x, r)", {"x": x}, opset=1, r=row), x + row[:, None]
    )
    assert_same(run("y = Reshape<shape = [0, -1]>(x)", {"x": x}, opset=1), x.reshape(2, 12))
    assert_same(run('y = Cast<to = "INT32">(x)', {"x": x}, opset=1), x.astype("int32"))
    assert_same(
        run("y = PRelu(x, r)", {"x": x}, opset=6, r=row), np.where(x < 0, x * row[:, None], x)
    )
    assert_same(run("y = Pad<paddings = [1, 0]>(x)", {"x": row}, opset=1), np.pad(row, (1, 0)))


def test_text_and_numbers():
    texts = np.array(["3.5", "-INF", "nan", "1e3"], object)
    numbers, again = run("y = Cast<to = 1>(x) z = Cast<to = 8>(y)", {"x": texts}, outputs="y, z")
    assert_same(
        [numbers, again], [texts.astype("float32"), np.array(["3.5", "-INF", "NaN", "1000"])]
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", gguf.FORMATS)
def test_packed_formats(name):
    payload = R.integers(gguf.FORMATS[name][0] * 3, 0, 255, "uint8")
    elements = {"q1_0": 128, "q2_0": 64, "nvfp4": 64}.get(name, 32 if len(payload) < 120 else 256)
    body = f'y = DequantizePacked<format = "gguf:{name}", shape = [3, {elements}]>(x)'
    (expected,) = ReferenceEvaluator(model_of(body, {"x": payload}, opset=29)).run(
        None, {"x": payload}
    )
    assert_same(run(body, {"x": payload}, opset=29), expected, 0, 0)


def test_a_slope_may_stretch_its_input_as_in_onnx_runtime():
    check("y = PRelu(x, s)", {"x": R.normal((3, 1)), "s": R.normal((2, 1, 5))})


def test_arithmetic_on_a_padded_shape():
    body = "s = Shape(x) p = Pad(s, pads) y = Mod(p, three)"
    check(body, {"x": R.normal((4, 5))}, pads=[0, 1], three=3)


def test_squeeze_may_name_an_axis_from_both_ends():
    check("y = Squeeze(x, axes)", {"x": R.normal((1, 3))}, axes=[0, -2])


def test_group_normalization_heeds_a_wider_stash():
    x, one = np.array([[[1e8, 1e8 + 8, 1e8 + 8]]], "float32"), np.ones(1, "float32")
    found = run("y = GroupNormalization<num_groups = 1, stash_type = 11>(x, s, s)", {"x": x}, s=one)
    assert_same(found, np.array([[[-2, 1, 1]]], "float32") / np.float32(2**0.5) + 1)


@pytest.mark.parametrize(("value", "held"), [(-1.0, 0), (7.5, 7), (1e9, 255)])
def test_integers_extrapolate_to_what_they_can_hold(value, held):
    options = 'coordinate_transformation_mode = "tf_crop_and_resize", extrapolation_value'
    body = f'y = Resize<{options} = {value}>(x, region, "", sizes)'
    found = run(body, {"x": np.array([1, 2], "uint8")}, region=np.float32([0, 2]), sizes=[3])
    assert found.tolist() == [1, 2, held]


@pytest.mark.parametrize("depth", [33025, 33026])
@pytest.mark.parametrize("product", ["MatMul", "Conv"])
def test_a_long_product_of_dequantised_bytes_does_not_overflow(product, depth):
    x = np.full((1, depth) if product == "MatMul" else (1, depth, 1), 255, "uint8")
    w = x.T if product == "MatMul" else x
    body = f"a = DequantizeLinear(x, s) b = DequantizeLinear(w, s) y = {product}(a, b)"
    check(body, {"x": x}, s=np.float32(1), w=w)
    check(body, {"x": x, "w": w}, s=np.float32(1))


@pytest.mark.parametrize("width", [0, 1, 2, 9])
def test_tf_idf_skips_no_further_than_its_input(width):
    def body(skips):
        lengths = f"min_gram_length = 1, max_gram_length = 3, max_skip_count = {skips}"
        pool = "pool_int64s = [0, 0, 1, 1, 1, 1, 0, 1], ngram_counts = [0, 1, 5]"
        return f'y = TfIdfVectorizer<mode = "TF", {lengths}, {pool}, ngram_indexes = [0,1,2,3]>(x)'

    feed = {"x": R.integers((2, width), 0, 1)}
    (expected,) = by_onnxruntime(model_of(body(width), feed), feed)
    for dynamic in (False, True):
        assert_same(run(body(2**40), feed, dynamic=dynamic), expected)


@pytest.mark.parametrize("rows", [0, 1, 3])
def test_hardmax_of_any_length(rows):
    check("y = Hardmax<axis = 0>(x)", {"x": R.normal((rows, 3))})


def test_a_large_odd_exponent_keeps_the_sign():
    x, exponents = np.float32([-2, -1, -1, 1]), np.array([3, 2**24 + 1, 2**24 + 2, 2**24 + 1])
    check("y = Pow(x, e)", {"x": x, "e": exponents})
    check("y = Pow(x, e)", {"x": x}, e=exponents)


def test_only_numbers_can_be_codes():
    with pytest.raises(castiron.ModelError, match="cannot quantise to bool"):
        run("y = QuantizeLinear(x, s, z)", {"x": R.normal(3)}, s=np.float32(1), z=False)
