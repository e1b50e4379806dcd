"""`com.microsoft`, against ONNX Runtime, also on models from its own optimiser and quantiser."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

import castiron
from support import Random, agrees, assert_same, by_onnxruntime, check, model_of, run

R = Random()
X = R.normal((2, 5, 32))
PADDED = np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]], "int32")


def contrib(call, feed, outputs="y", **options):
    check(
        f"{outputs} = com.microsoft.{call}",
        feed,
        outputs=outputs.replace('"", ', ""),
        dynamic=[0],
        **options,
    )


@pytest.mark.parametrize(
    ("call", "outputs"),
    [
        ("Gelu(x)", "y"),
        ("BiasGelu(x, g)", "y"),
        ("FastGelu(x, g)", "y"),
        ("QuickGelu<alpha = 1.5>(x)", "y"),
        ("SkipLayerNormalization(x, x, g, g, g)", 'y, "", "", total'),
        ("SkipSimplifiedLayerNormalization<epsilon = 0.1>(x, x, g)", 'y, "", "", total'),
        ("FusedMatMul<alpha = 0.5, transB = 1>(x, x)", "y"),
        ("FusedMatMul<transA = 1, transBatchA = 1, transBatchB = 1>(x, x)", "y"),
    ],
)
def test_layers(call, outputs):
    contrib(call, {"x": X}, outputs, g=R.normal(32))


def test_embedding():
    tables = {name: R.normal((9, 32)) for name in "wps"}
    feed = {"ids": R.integers((2, 5), 0, 8, "int32"), "mask": PADDED}
    contrib(
        "EmbedLayerNormalization(ids, mask, w, p, s, g, g, mask)",
        feed,
        "y, index",
        g=R.normal(32),
        **tables,
    )


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("mask", [PADDED, np.array([5, 3], "int32"), np.ones((2, 5, 5), "int32")])
def test_attention(mask, causal):
    weights = {"w": R.normal((32, 96), 0.2), "b": R.normal(96)}
    feed = {"x": X, "mask": mask, "bias": R.normal((2, 4, 5, 5))}
    options = f"<num_heads = 4, unidirectional = {causal}>"
    contrib(f'Attention{options}(x, w, b, mask, "", bias)', feed, **weights)
    contrib(f"MultiHeadAttention{options}(x, x, x, b, mask, bias)", feed, b=weights["b"])


def test_attention_with_a_past():
    weights = {"w": R.normal((32, 96), 0.2), "b": R.normal(96)}
    past = R.normal((2, 2, 4, 3, 8))
    contrib(
        'Attention<num_heads = 4, unidirectional = 1>(x, w, b, "", past)',
        {"x": X, "past": past},
        "y, present",
        **weights,
    )
    contrib(
        'MultiHeadAttention<num_heads = 4>(x, x, x, "", "", "", k, v)',
        {"x": X, "k": past[0], "v": past[1]},
        "y, a, b",
    )


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(interleaved):
    tables = {"cos": R.normal((9, 4)), "sin": R.normal((9, 4))}
    call = f"RotaryEmbedding<interleaved = {interleaved}>(x, at, cos, sin)"
    contrib(call, {"x": X, "at": R.integers((2, 5), 0, 8)}, **tables)
    contrib(call, {"x": R.normal((2, 3, 5, 8))}, at=[2], **tables)


@pytest.mark.parametrize(
    "options",
    ["", ", do_rotary = 1", ", local_window_size = 3, softcap = 2.0", ", smooth_softmax = 1"],
)
def test_group_query_attention(options):
    def feed(batch, new, room, past):
        shapes = {"q": (batch, new, 64), "k": (batch, new, 32), "v": (batch, new, 32)}
        caches = {name: R.normal((batch, 2, room, 16)) for name in ("pk", "pv")}
        for cache in caches.values():
            cache[:, :, past:] = 0
        lengths = {
            "last": np.full(batch, past + new - 1, "int32"),
            "total": np.array(past + new, "int32"),
        }
        return {name: R.normal(shape) for name, shape in shapes.items()} | caches | lengths

    feeds = [feed(2, 7, 0, 0), feed(2, 1, 7, 7), feed(1, 3, 5, 5), feed(2, 1, 12, 4)]
    rotary = ", cos, sin" * ("rotary" in options)
    body = f"y, a, b = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2{options}>"
    body += f"(q, k, v, pk, pv, last, total{rotary})"
    agrees(
        model_of(body, feeds[0], outputs="y, a, b", cos=R.normal((20, 8)), sin=R.normal((20, 8))),
        *feeds,
        atol=1e-4,
    )


@pytest.mark.usefixtures("each_target")
@pytest.mark.parametrize(
    ("bits", "depth", "block", "columns"),
    [(4, 96, 32, 70), (4, 100, 16, 17), (8, 256, 128, 64), (4, 640, 64, 200)],
)
@pytest.mark.parametrize("zeros", ['""', "z"])
def test_matmul_in_few_bits(bits, depth, block, columns, zeros):
    blocks = -(-depth // block)
    weights = {
        "w": R.integers((columns, blocks, block * bits // 8), 0, 255, "uint8"),
        "s": R.normal((columns, blocks), 2.0**-bits),
    }
    weights |= {
        "z": R.integers((columns, -(-blocks * bits // 8)), 0, 255, "uint8"),
        "b": R.normal(columns),
    }
    options = f"K = {depth}, N = {columns}, bits = {bits}, block_size = {block}"
    body = f'y = com.microsoft.MatMulNBits<{options}>(x, w, s, {zeros}, "", b)'
    feeds = [{"x": R.normal((1, rows, depth))} for rows in (1, 2, 7, 150)]
    agrees(model_of(body, feeds[0], **weights), *feeds, atol=2e-4)


def test_gather_block_quantized():
    weights = {
        "w": R.integers((9, 24), 0, 255, "uint8"),
        "s": R.normal((9, 3)),
        "z": R.integers((9, 2), 0, 255, "uint8"),
    }
    for operands in ("w, i, s", "w, i, s, z"):
        contrib(
            f"GatherBlockQuantized<block_size = 16>({operands})",
            {"i": np.array([[0, -1], [8, 3]])},
            **weights,
        )


def network():
    """Convolutions, a recurrent layer and products, with most of what can be fused or quantised."""
    body = """
        c = Conv<pads = [1, 1, 1, 1]>(x, w, b)  r = Relu(c)  d = Conv<group = 16>(r, dw)
        l = LeakyRelu(d)  s = Sigmoid(d)  m = Mul(l, s)  a = Add(m, r)  j = Concat<axis = 1>(a, l)
        p = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(j)  g = GlobalAveragePool(p)
        f = Flatten(g)  e = Gemm(f, v, vb)  t = Tanh(e)
        u = MatMul(t, q)  h = Add(u, o)  y = Softmax(h)
        steps = Unsqueeze(t, first)  z = LSTM<hidden_size = 8>(steps, lw, lr)
    """
    shapes = {
        "w": (16, 3, 3, 3),
        "b": 16,
        "o": 16,
        "vb": 16,
        "dw": (16, 1, 1, 1),
        "v": (32, 16),
        "q": (16, 16),
        "lw": (1, 32, 16),
        "lr": (1, 32, 8),
    }
    random = Random()
    feed = {"x": random.normal((4, 3, 12, 12))}
    weights = {name: random.normal(shape, 0.4) for name, shape in shapes.items()}
    model = model_of(
        body, feed, "float[n, 16] y, float[n, 1, 1, 8] z", 17, [0], first=[1], **weights
    )
    return model, feed


def operators_in(path):
    return {node.op_type for node in onnx.load(path).graph.node}


def optimised(source, path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.log_severity_level = str(path), 4
    onnxruntime.InferenceSession(source, options)
    return path


def test_what_the_optimiser_writes(tmp_path):
    model, feed = network()
    path = optimised(model.SerializeToString(), tmp_path / "m.onnx")
    assert {"FusedConv", "FusedGemm"} <= operators_in(path)
    agrees(path, feed)


def agrees_within_steps(path, feed):
    """A tie may round either way, which moves a result by a step of its quantisation."""
    found = list(castiron.compile(path).run(feed).values())
    assert_same(found, by_onnxruntime(path, feed), 0, 0.012)


def test_dynamic_quantisation(tmp_path):
    model, feed = network()
    quantization.quantize_dynamic(
        model, path := tmp_path / "m.onnx", weight_type=quantization.QuantType.QUInt8
    )
    fused = optimised(str(path), tmp_path / "fused.onnx")
    assert {"ConvInteger", "DynamicQuantizeLSTM", "DynamicQuantizeMatMul"} <= operators_in(fused)
    for each in (path, fused):
        agrees_within_steps(each, feed)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_static_quantisation(tmp_path, form):
    model, feed = network()

    class Samples(quantization.CalibrationDataReader):
        def get_next(self, feeds=iter([feed])):  # noqa: B008
            return next(feeds, None)

    unsigned, path = quantization.QuantType.QUInt8, tmp_path / "m.onnx"
    quantization.quantize_static(
        model,
        path,
        Samples(),
        quantization.QuantFormat[form],
        activation_type=unsigned,
        weight_type=unsigned,
    )
    family = {
        "QLinearAdd",
        "QLinearMul",
        "QLinearSigmoid",
        "QLinearLeakyRelu",
        "QLinearConcat",
        "QLinearAveragePool",
        "QGemm",
    }
    assert form == "QDQ" or family <= operators_in(path)
    agrees_within_steps(path, feed)


def test_quantised_attention():
    feed = {"x": R.integers((2, 5, 32), 0, 255, "uint8"), "mask": PADDED}
    weights = {
        "w": R.integers((32, 96), 0, 255, "uint8"),
        "b": R.normal(96),
        "s": np.float32(0.005),
        "z": np.uint8(128),
    }
    contrib("QAttention<num_heads = 4>(x, w, b, s, s, mask, z, z)", feed, atol=1e-4, **weights)


def test_a_fused_activation_may_give_only_its_second_parameter():
    body = 'y = com.microsoft.FusedGemm<activation = "HardSigmoid", activation_beta = 0.1>(x, x)'
    assert run(body, {"x": np.ones((1, 1), "float32")}) == pytest.approx(0.2 + 0.1)


def test_half_of_a_past_is_not_ignored():
    body = 'y = com.microsoft.MultiHeadAttention<num_heads = 1>(x, x, x, "", "", "", past)'
    feed = {"x": np.ones((1, 2, 4), "float32"), "past": np.ones((1, 1, 3, 4), "float32")}
    with pytest.raises(castiron.ModelError, match="both a past key and a past value"):
        run(body, feed)
