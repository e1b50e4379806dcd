"""Each test runs on ONNX Runtime as well, or compares with it, so it states how that behaves."""

import pickle
import queue

import numpy as np
import onnx
import onnxruntime
import pytest

import castiron
import castiron.ort
from support import assert_same, parse

X = np.arange(6, dtype="float32").reshape(3, 2)
SHIFT = parse(
    "(float[n, 2] x, float[2] w) => (float[n, 2] y, z) { y = Add(x, w) z = Neg(x) }",
    w=np.ones(2, "float32"),
)


@pytest.fixture(params=[onnxruntime, castiron.ort], ids=lambda module: module.__name__)
def ort(request):
    return request.param


def session_of(ort, model=SHIFT, *arguments):
    model = parse(model) if isinstance(model, str) else model
    return ort.InferenceSession(model.SerializeToString(), *arguments)


def errors(ort):
    return ort.capi.onnxruntime_pybind11_state


CASES = {
    "initializer": (SHIFT, {"x": X, "w": X[2]}),
    "dims": (
        '(float[batch, ?, 2] x, float s) => (float["a b", ?, 2] y, float t) {'
        "y = Neg(x) t = Neg(s) }",
        {"x": X[None], "s": np.array(2, "float32")},
    ),
    "no rank": ("(float[] x) => (float[] y) { y = Neg(x) }", {"x": X}),
    "types": (
        "(double[1] a, float16[1] b, bool[1] c, uint8[1] d) => (e, f, g, h) {"
        "e = Neg(a) f = Identity(b) g = Not(c) h = Cast<to=7>(d) }",
        {name: np.ones(1, dtype) for name, dtype in zip("abcd", "de?B", strict=True)},
    ),
    "strings": (
        "(string[n] x) => (string[n] y) { y = StringConcat(x, x) }",
        {"x": np.array(["é", ""])},
    ),
    "sequence": (
        "(seq(float[n]) x, float[2] v) => (y) { y = SequenceInsert(x, v) }",
        {"x": [X[:, 0].copy()], "v": X[1]},
    ),
    "optional": (
        "(optional(float[2]) x) => (optional(float[2]) y) { y = Identity(x) }",
        {"x": None},
    ),
    "map in": (
        "(map(string, float) x) => (float[1, 2] y) { y = ai.onnx.ml.DictVectorizer<"
        'string_vocabulary=["a", "b"]>(x) }',
        {"x": {"b": 2.0}},
    ),
    "maps out": (
        "(float[n, 2] x) => (y) { y = ai.onnx.ml.ZipMap<classlabels_int64s=[4, 7]>(x) }",
        {"x": X},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_descriptions_and_results_are_those_of_onnxruntime(case):
    model, feed = CASES[case]
    ours, theirs = (session_of(ort, model) for ort in (castiron.ort, onnxruntime))
    for side in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        found, expected = (
            [(x.name, x.type, x.shape, str(x)) for x in getattr(session, side)()]
            for session in (ours, theirs)
        )
        assert found == expected
    found, expected = ours.run(None, feed), theirs.run(None, feed)
    assert list(map(type, [found, *found])) == list(map(type, [expected, *expected]))
    assert_same(found, expected)


@pytest.mark.parametrize("name", ["BFLOAT16", "FLOAT8E4M3FN", "FLOAT8E5M2FNUZ", "INT4", "UINT64"])
def test_narrow_types_have_their_names(ort, name):
    session = session_of(ort, f"({name.lower()}[2] x) => (y) {{ y = Cast<to=1>(x) }}")
    assert session.get_inputs()[0].type == f"tensor({name.lower()})"


def test_metadata(ort, tmp_path):
    model = parse("(float[1] x) => (y) { y = Neg(x) }")
    model.producer_name, model.domain, model.doc_string, model.model_version = "p", "d", "m", 3
    model.graph.doc_string = "g"
    onnx.helper.set_model_props(model, {"labels": "a\nb"})
    onnx.save(model, path := tmp_path / "m.onnx")
    session = ort.InferenceSession(path)
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.domain, meta.description, meta.version) == ("p", "d", "m", 3)
    assert (meta.graph_name, meta.graph_description) == ("main", "g")
    assert (meta.custom_metadata_map, session._model_path) == ({"labels": "a\nb"}, str(path))


def test_results_come_in_the_order_asked_for_and_belong_to_the_caller(ort):
    session = session_of(ort)
    kept = session.run(["z", "y"], {"x": X})
    kept[0] += 1
    assert_same(session.run([], {"x": X[1:].tolist()}), [X[1:] + 1, -X[1:]])
    assert_same(kept, [1 - X, X + 1])
    boxed = ort.OrtValue.ortvalue_from_numpy(X)
    assert_same(session.run(["y"], {"x": boxed, "w": None}), [X + 1])
    assert_same(session.run_with_ort_values(["z"], {"x": boxed})[0].numpy(), -X)


def test_bad_runs_raise_the_same_classes(ort):
    session = session_of(ort)
    with pytest.raises(ValueError, match=r"Required inputs \(\['x'\]\) are missing"):
        session.run(None, {})
    for names, feed in [
        (["q"], {"x": X}),
        (None, {"x": X, "q": X}),
        (None, {"x": X.astype("float64")}),
        (None, {"x": X[0]}),
        (None, {"x": ort.OrtValue.ortvalue_from_numpy(X[0])}),
    ]:
        with pytest.raises(errors(ort).InvalidArgument):
            session.run(names, feed)
    for operator, error in [("Gather", errors(ort).InvalidArgument), ("Reshape", errors(ort).Fail)]:
        failing = session_of(ort, f"(float[n] x, int64[1] i) => (y) {{ y = {operator}(x, i) }}")
        with pytest.raises(error):
            failing.run(None, {"x": X[0], "i": [7]})
    options = ort.RunOptions()
    options.terminate = True
    with pytest.raises(errors(ort).Fail, match="terminate"):
        session.run(None, {"x": X}, options)


def test_bad_models_raise_the_same_classes(ort, tmp_path):
    def unknown(operator):
        return parse(f"(float[1] x) => (y) {{ y = {operator}(x) }}").SerializeToString()

    for source, error in [
        (tmp_path / "absent.onnx", errors(ort).NoSuchFile),
        (b"junk", errors(ort).InvalidProtobuf),
        (unknown("Foo"), errors(ort).InvalidGraph),
        (unknown("com.microsoft.Foo"), errors(ort).Fail),
        (SHIFT, TypeError),
    ]:
        with pytest.raises(error):
            ort.InferenceSession(source)
    with pytest.raises(errors(ort).Fail):
        ort.SessionOptions().register_custom_ops_library(str(tmp_path / "absent.so"))


def test_an_error_is_also_castirons_and_the_real_one_even_after_pickling():
    with pytest.raises(castiron.Error, match="no output 'q'") as raised:
        session_of(castiron.ort).run(["q"], {"x": X})
    copy = pickle.loads(pickle.dumps(raised.value))
    assert isinstance(copy, errors(onnxruntime).InvalidArgument) and str(copy) == str(raised.value)


def test_an_unavailable_provider_warns_and_gives_the_cpu(ort):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = session_of(ort, SHIFT, None, [("CUDAExecutionProvider", {"device_id": 0})])
    session.set_providers(["CPUExecutionProvider"])
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert session.get_provider_options() == {"CPUExecutionProvider": {}}


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_options_have_the_same_attributes_and_defaults(name):
    ours, theirs = getattr(castiron.ort, name)(), getattr(onnxruntime, name)()
    for attribute in dir(theirs):
        if not attribute.startswith("_") and not callable(default := getattr(theirs, attribute)):
            assert getattr(ours, attribute) == getattr(default, "value", default)


def test_either_kind_of_options_reaches_the_model(ort, monkeypatch):
    calls = []

    def compile(source, **options):
        calls.append(options)
        return castiron.compile(source)

    monkeypatch.setattr(castiron.ort.session, "compile", compile)
    monkeypatch.setattr(castiron.Model, "trim", lambda _: calls.append("trim"))
    monkeypatch.delenv("CASTIRON_PRECISION", raising=False)
    options, run_options = ort.SessionOptions(), ort.RunOptions()
    session = session_of(castiron.ort, SHIFT, options)
    session.run(None, {"x": X}, run_options)
    assert calls == [{"threads": None, "precision": "full"}]
    run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    session.run(None, {"x": X}, run_options)

    options.intra_op_num_threads, options.enable_cpu_mem_arena = 3, False
    monkeypatch.setenv("CASTIRON_PRECISION", "fast")
    session_of(castiron.ort, SHIFT, options).run(None, {"x": X})
    assert calls[1:] == ["trim", {"threads": 3, "precision": "fast"}, "trim"]


def test_weights_from_options_are_refused_and_not_ignored(ort):
    with pytest.raises((castiron.Error, RuntimeError), match="castiron"):
        ort.SessionOptions().add_initializer("w", castiron.ort.OrtValue.ortvalue_from_numpy(X[0]))


def test_run_async(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    session, replies = session_of(ort, SHIFT, options), queue.Queue()
    session.run_async(["z"], {"x": X}, lambda *reply: replies.put(reply), "mine")
    outputs, data, error = replies.get(timeout=60)
    assert_same(outputs, [-X])
    assert (data, error) == ("mine", "")
    wrong = {"x": X[0]}
    session.run_async(["z"], wrong, lambda *reply: replies.put(reply), None)
    assert "x" in replies.get(timeout=60)[2]


def test_ortvalue(ort):
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    assert (value.shape(), value.data_type(), value.element_type()) == ([3, 2], "tensor(float)", 1)
    assert (value.data_ptr(), value.tensor_size_in_bytes()) == (array.ctypes.data, 24)
    assert value.is_tensor() and value.has_value() and value.device_name() == "cpu"
    value.update_inplace(-X)
    for view in (array, value.numpy(), np.asarray(value), np.from_dlpack(value)):
        assert_same(view, -X)
    assert_same(ort.OrtValue.ortvalue_from_numpy(X.T).numpy(), X.T)
    assert ort.OrtValue.ortvalue_from_numpy(np.array(1)).shape() == []
    assert ort.OrtValue.ortvalue_from_shape_and_type([0, 2], 7).numpy().dtype == "int64"
    with pytest.raises(RuntimeError):
        value.update_inplace(X[0])
    with pytest.raises(RuntimeError):
        ort.OrtValue.ortvalue_from_numpy(X, "cuda")


def test_a_type_that_numpy_lacks_goes_in_as_its_bits(ort):
    bits = (X.view("uint32") >> 16).astype("uint16")
    value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
    session = session_of(ort, "(bfloat16[3, 2] x) => (y) { y = Cast<to=1>(x) }")
    assert_same(session.run(None, {"x": value}), [X])


def test_a_binding_reads_and_writes_the_callers_memory(ort):
    session, x, y = session_of(ort), X.copy(), np.zeros_like(X)
    binding = ort.IOBinding(session)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    for _ in range(2):
        x += 1
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        assert_same([y, *binding.copy_outputs_to_cpu()], [x + 1, -x, x + 1])
    assert binding.get_outputs()[1].data_ptr() == y.ctypes.data

    binding.bind_ortvalue_input("x", binding.get_outputs()[0])
    binding.bind_ortvalue_input("w", ort.OrtValue.ortvalue_from_numpy(X[2]))
    binding.clear_binding_outputs()
    binding.bind_ortvalue_output("y", out := ort.OrtValue.ortvalue_from_shape_and_type([3, 2], 1))
    session.run_with_iobinding(binding)
    assert_same([out.numpy(), y], [X[2] - x, x + 1])


def test_bad_bindings_raise_the_same_classes(ort):
    session = session_of(ort)
    binding = session.io_binding()
    with pytest.raises(RuntimeError, match="q"):
        binding.bind_cpu_input("q", X)
    with pytest.raises(ValueError, match="element_type"):
        binding.bind_output("y", buffer_ptr=X.ctypes.data)
    with pytest.raises(ValueError, match="session"):
        session_of(ort).run_with_iobinding(binding)
    too_large = ort.OrtValue.ortvalue_from_numpy(np.zeros((5, 2), "float32"))
    for spoil in [
        binding.clear_binding_inputs,
        binding.clear_binding_outputs,
        lambda: binding.bind_cpu_input("x", X.astype("float64")),
        lambda: binding.bind_ortvalue_output("y", too_large),
        lambda: binding.bind_output("q"),
    ]:
        binding.bind_cpu_input("x", X)
        binding.bind_output("y")
        spoil()
        with pytest.raises(RuntimeError):
            session.run_with_iobinding(binding)
