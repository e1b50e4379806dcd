import gc
import io
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from PIL import Image

import castiron
from castiron import InputError, ModelError, Placeholder, RunError
from support import Random, assert_same, compiled, parse

LAYER = """(float[batch, 64] x) => (float[batch, 64] y, float[batch, 64] h) {
    h = MatMul(x, w)
    y = Relu(h)
}"""
W = Random(1).normal((64, 64))


@pytest.fixture
def layer():
    return compiled(LAYER, w=W)


def check_layer(model, rows=500):
    x = Random(rows).normal((rows, 64))
    assert_same(model.run({"x": x})["y"], (x @ W).clip(0), atol=1e-4)


def test_signature():
    proto = parse(LAYER, w=W)
    onnx.helper.set_model_props(proto, {"labels": "a,b"})
    model = castiron.compile(proto.SerializeToString(), threads=3)
    assert model.inputs == (Placeholder("x", np.dtype("float32"), ("batch", 64)),)
    assert [(each.name, each.shape) for each in model.outputs] == [
        ("y", ("batch", 64)),
        ("h", ("batch", 64)),
    ]
    assert (model.metadata, model.threads, model.host_ops) == ({"labels": "a,b"}, 3, ())


def test_any_kind_of_value_may_be_fed():
    model = compiled(
        "(double[n] a, int32[n] b, string s) => (x, y, t) { x = Neg(a) y = Neg(b) t = Identity(s) }"
    )
    numbers = np.arange(6)

    class Foreign:
        __dlpack__, __dlpack_device__ = numbers.__dlpack__, numbers.__dlpack_device__

    frozen = np.broadcast_to(np.float32(2), 6)
    for a, b in (
        (numbers.tolist(), numbers),
        (frozen, Foreign()),
        (numbers.astype(">f8")[::-1], numbers.tolist()),
    ):
        results = model.run({"a": a, "b": b, "s": "é"})
        assert_same(list(results.values()), [-np.array(a, "f8"), -numbers.astype("int32"), "é"])


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({}, "lacks 'x'"),
        ({"x ": 0}, "no input 'x '; did you mean 'x'"),
        ({"x": np.zeros((1, 64))}, r"float32, not float64.*astype\('float32'\)"),
        ({"x": np.zeros((1, 63), "float32")}, r"shape \['batch', 64\], not \[1, 63\]"),
        ({"x": np.zeros(64, "float32")}, r"not \[64\]"),
        ({"x": [[1], [1, 2]]}, "not a tensor"),
        ({"x": None}, "must be float32"),
        ([1], "must be a dict"),
    ],
)
def test_a_bad_feed_is_explained(layer, feed, message):
    with pytest.raises(InputError, match=message):
        layer.run(feed)
    check_layer(layer)


def test_integers_must_fit():
    with pytest.raises(InputError, match="cannot hold"):
        compiled("(uint8[n] x) => (y) { y = Identity(x) }").run({"x": np.array([256])})


def test_a_sequence_past_the_limit_is_refused():
    model = compiled("(seq(uint8[n]) x) => (y) { y = SequenceLength(x) }")
    with pytest.raises(InputError, match="'x' holds more elements than the limit"):
        model.run({"x": [np.zeros(2**20, "uint8")] * 2**11})


def test_options_of_the_wrong_type(layer):
    feed = {"x": np.zeros((1, 64), "float32")}
    assert list(layer.run(feed, outputs=layer.outputs[1], timeout=np.float32(60))) == ["h"]
    for outputs in (0, [["y"]]):
        with pytest.raises(InputError, match="by its name or its Placeholder"):
            layer.run(feed, outputs=outputs)
    with pytest.raises(InputError, match="positive number of seconds"):
        layer.run(feed, timeout="1")


def test_paths_that_cannot_be_followed(tmp_path):
    with pytest.raises(ModelError, match="null character"):
        castiron.compile("a\0b")
    onnx.save(parse(LAYER, w=W), tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    (tmp_path / "w.bin").unlink()
    (tmp_path / "w.bin").symlink_to("w.bin")
    with pytest.raises(ModelError, match=r"external data .*w\.bin: Too many levels"):
        castiron.compile(tmp_path / "m.onnx")


def test_a_damaged_image_is_a_run_error():
    Image.fromarray(Random().integers((8, 8, 3), 0, 255, "uint8")).save(file := io.BytesIO(), "PNG")
    encoded = np.array(file.getbuffer())
    encoded[file.getvalue().index(b"IDAT") - 1] = 9  # The length of that chunk.
    with pytest.raises(RunError, match=r"\(ImageDecoder\): broken PNG"):
        compiled("(uint8[n] x) => (y) { y = ImageDecoder(x) }").run({"x": encoded})


def test_results_belong_to_the_caller(layer):
    inputs = [Random(n).normal((n % 3 + 1, 64)) for n in range(8)]
    views = [layer.run({"x": x})["h"][:] for x in inputs]
    layer.trim()
    check_layer(layer)
    del layer
    gc.collect()
    assert_same(views, [x @ W for x in inputs], atol=1e-4)
    assert all(view.flags.writeable for view in views)


def test_choosing_outputs(layer):
    x = Random().normal((2, 64))
    assert list(layer.run({"x": x}, outputs=["h"])) == ["h"]
    with pytest.raises(InputError, match="no output 'z'"):
        layer.run({"x": x}, outputs=["z"])
    inner = castiron.compile(
        parse("(float[n] x) => (y) { t = Neg(x) y = Unknown(t) }"), outputs=["t"]
    )
    assert inner.run({"x": [2]})["t"] == -2


def test_pinned_shapes():
    model = castiron.compile(parse(LAYER, w=W), shapes={"x": (5, 64)})
    assert model.outputs[0].shape == (5, 64)
    check_layer(model, 5)
    with pytest.raises(InputError, match=r"shape \[5, 64\]"):
        check_layer(model, 6)
    with pytest.raises(InputError, match="cannot be pinned"):
        castiron.compile(parse(LAYER, w=W), shapes={"x": (5, 3)})


def test_the_first_run_supplies_a_missing_rank():
    model = compiled("(float[] x) => (y) { y = Transpose(x) }")
    for shape in ((2, 3), (4, 1, 2), ()):
        x = Random().normal(shape)
        assert_same(model.run({"x": x})["y"], x.T)


def test_many_threads_share_one_model(layer):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda rows: check_layer(layer, rows), range(1, 2000, 13)))


def test_a_pickle_holds_the_model(tmp_path):
    onnx.save(parse(LAYER, w=W), tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    pickled = pickle.dumps(castiron.compile(tmp_path / "m.onnx", cache=False))
    for name in ("m.onnx", "w.bin"):
        (tmp_path / name).unlink()
    check_layer(pickle.loads(pickled))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_run(layer):
    layer.threads = 2
    check_layer(layer)
    child = multiprocessing.get_context("fork").Process(target=check_layer, args=(layer,))
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_all_unsupported_operators_are_listed_at_once():
    with pytest.raises(ModelError, match=r"Bar \(opset 21\), Foo \(opset 21\), other\.Baz"):
        compiled("(float x) => (y) { a = Foo(x) b = Bar(a) y = other.Baz(b) }")


def test_the_backend_runs_a_node():
    node = onnx.helper.make_node("Sub", ["a", "b"], ["c"])
    assert castiron.backend.run_node(node, [np.int64(5), np.array([1, 2])])["c"].tolist() == [4, 3]
    assert castiron.backend.supports_device("CPU") and not castiron.backend.supports_device("CUDA")


def test_the_backend_passes_on_every_option_of_compile():
    with pytest.raises(InputError, match="dtypes must map names"):
        castiron.backend.prepare(parse(LAYER, w=W), dtypes={"x": "nonsense"}, rtol=0.1)
