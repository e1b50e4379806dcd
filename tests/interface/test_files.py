"""Models as exporters, editors and downloads really leave them."""

import numpy as np
import onnx
import pytest
from mistaken_files import MISTAKEN_FILES
from onnx import helper, numpy_helper

import castiron
from castiron import ModelError
from support import agrees, compiled, parse

WEIGHTS = np.arange(600, dtype="float32")
HEADER = '<opset_import: ["": 21, "own": 1]'
AGAIN = "; download or export the model again"


def shifted():
    return parse(
        "(float[n] x) => (float[n] y) { t = Add(x, w) y = Add(t, v) }", w=WEIGHTS, v=WEIGHTS * 2
    )


def check(source):
    assert np.array_equal(castiron.compile(source).run({"x": [1.0]})["y"], WEIGHTS * 3 + 1)


def save_external(folder):
    folder.mkdir(exist_ok=True)
    onnx.save(shifted(), folder / "model.onnx", save_as_external_data=True, location="data.bin")
    return folder / "model.onnx"


def test_weights_at_two_offsets_of_one_file(tmp_path):
    check(save_external(tmp_path))


def test_the_links_of_a_hub_cache(tmp_path):
    save_external(tmp_path / "blobs")
    (snapshot := tmp_path / "snapshots" / "main").mkdir(parents=True)
    for name in ("model.onnx", "data.bin"):
        (snapshot / name).symlink_to(
            (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / name[:3])
        )
    check(snapshot / "model.onnx")


def set_entries(path, **entries):
    """Of each tensor's external data. None drops one."""
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        changed = {each.key: each.value for each in tensor.external_data} | entries
        tensor.ClearField("external_data")
        for key, value in changed.items():
            if value is not None:
                tensor.external_data.add(key=key, value=value)
    path.write_bytes(model.SerializeToString())


def test_missing_external_data(tmp_path):
    path = save_external(tmp_path)
    with pytest.raises(ModelError, match="must be given by its path"):
        check(path.read_bytes())
    path.with_name("data.bin").unlink()
    with pytest.raises(ModelError, match=r"\(Add\): .*external data .*data\.bin: No such file"):
        check(path)
    path.with_name("data.bin").symlink_to("data.bin")
    with pytest.raises(ModelError, match="symbolic links; keep it beside the model"):
        check(path)


@pytest.mark.parametrize("entries", [{}, {"length": None}])
def test_short_external_data(tmp_path, entries):
    set_entries(path := save_external(tmp_path), **entries)
    check(path)
    data = path.with_name("data.bin")
    data.write_bytes(data.read_bytes()[:-4])
    with pytest.raises(ModelError, match=rf"\(Add\): .*'v'.*'data.bin' ends 4 bytes early{AGAIN}"):
        check(path)


@pytest.mark.parametrize("how", ["relative", "absolute", "linked file", "linked folder"])
def test_external_data_outside_the_folder(tmp_path, how):
    path = save_external(tmp_path / "model")
    outside = path.with_name("data.bin").rename(tmp_path / "other.bin")
    path.with_name("file").symlink_to(outside)
    path.with_name("folder").symlink_to(tmp_path)
    locations = {
        "relative": "../other.bin",
        "absolute": str(outside),
        "linked file": "file",
        "linked folder": "folder/other.bin",
    }
    set_entries(path, location=locations[how])
    with pytest.raises(ModelError, match=r"\(Add\): .* is outside the model's folder; copy it"):
        check(path)


@pytest.mark.parametrize("kind", ["pointer", "page"])
def test_a_failed_download_of_external_data(tmp_path, kind):
    content, message = MISTAKEN_FILES[kind]
    path = save_external(tmp_path)
    path.with_name("data.bin").write_bytes(content.ljust(2 * WEIGHTS.nbytes))
    with pytest.raises(ModelError, match=f"'data.bin' holds no weights: {message}"):
        check(path)


def test_external_data_of_a_default_attribute_is_part_of_the_cache_key(tmp_path):
    model = parse(
        f"{HEADER}> g () => (y) {{ y = own.F() }}"
        f'{HEADER}, domain: "own"> F <k: tensor = float[1] {{0}}> () => (b) '
        "{ b = Constant<value: tensor = @k>() }"
    )
    tensor = model.functions[0].attribute_proto[0].t
    tensor.ClearField("float_data")
    tensor.data_location = tensor.EXTERNAL
    tensor.external_data.add(key="location", value="data.bin")
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    for number in (2, 3):
        np.float32(number).tofile(tmp_path / "data.bin")
        assert castiron.compile(path).run({})["y"] == number


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize("suffix", [".onnxtxt", ".textproto", ".json"])
def test_text_formats_as_windows_saves_them(tmp_path, suffix):
    onnx.save(shifted(), path := tmp_path / f"model{suffix}")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    check(path)


def test_careless_declarations():
    model = shifted()
    model.ir_version = 99
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1
    model.graph.output[0].ClearField("type")
    model.graph.input.append(helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [600]))
    model.graph.value_info.append(helper.make_tensor_value_info("t", onnx.TensorProto.INT8, [2, 2]))
    check(model)


def test_sparse_initializers():
    model = parse("(float[2, 3] x) => (y) { y = Add(x, w) }")
    parts = (
        numpy_helper.from_array(np.array([5, 7], "float32"), "w"),
        numpy_helper.from_array(np.array([1, 5])),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    agrees(model, {"x": np.ones((2, 3), "float32")})


def test_odd_names():
    names = ["/a/b:0 c", "1st", "int", 'ünï"\\{}%\n']
    nodes = [
        helper.make_node("Add", names[:2], names[2:3]),
        helper.make_node("Gather", [names[2], "i"], names[3:], names[3]),
    ]
    inputs = [
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [name]) for name in names[:2]
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in names[2:]]
    graph = helper.make_graph(
        nodes, "g", inputs, outputs, [numpy_helper.from_array(np.array(1), "i")]
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    ours = agrees(model, dict.fromkeys(names[:2], WEIGHTS))
    with pytest.raises(castiron.RunError, match=r"\{\}%\\n' \(Gather\): the index 1"):
        ours.run(dict.fromkeys(names[:2], WEIGHTS[:1]))


def test_a_missing_file(tmp_path):
    with pytest.raises(ModelError, match=r"cannot read .*absent\.onnx: No such.*; check the path"):
        castiron.compile(tmp_path / "absent.onnx")


def test_an_empty_file(tmp_path):
    (path := tmp_path / "model.onnx").touch()
    with pytest.raises(ModelError, match=rf"model\.onnx is empty{AGAIN}"):
        castiron.compile(path)


def test_a_truncated_file():
    whole = shifted().SerializeToString()
    without_opsets = shifted()
    without_opsets.ClearField("opset_import")
    for length in (1, 2, 900, without_opsets.ByteSize(), len(whole) - 1):
        with pytest.raises(ModelError, match=f"truncated.*{AGAIN}"):
            castiron.compile(whole[:length])


@pytest.mark.parametrize("suffix", [".onnx", ".onnxtxt"])
@pytest.mark.parametrize("kind", MISTAKEN_FILES)
def test_other_files_are_named(tmp_path, kind, suffix):
    content, message = MISTAKEN_FILES[kind]
    (path := tmp_path / f"model{suffix}").write_bytes(content)
    with pytest.raises(ModelError, match=f"is not an ONNX model: {message}"):
        castiron.compile(path)


def test_a_slip_in_a_text_model_is_located(tmp_path):
    (path := tmp_path / "model.onnxtxt").write_text(
        f"{HEADER}>\ng (float x) => (y) {{ y = Neg(x }}"
    )
    with pytest.raises(ModelError, match=r"model: \[ParseError at position \(line: 2"):
        castiron.compile(path)


def assert_refused(body, message, opset=21):
    with pytest.raises(ModelError, match=message):
        compiled(f"(float[2] x, float[1, 2, 3, 3] image) => (y) {{ {body} }}", opset)


def test_a_cycle():
    assert_refused(
        "a = Neg(y) y = Relu(a)", rf"cycle: node for 'y' \(Relu\) needs its own.*{AGAIN}"
    )


def test_an_undefined_name():
    message = r"nothing defines '{}'; it must be an input, an initializer or a node's output"
    assert_refused("y = Relu(z)", r"node for 'y' \(Relu\): " + message.format("z"))
    assert_refused("z = Relu(x)", message.format("y"))


def test_a_name_that_is_defined_twice():
    assert_refused("y = Relu(x) y = Neg(x)", r"\(Neg\) defines 'y', as does .*\(Relu\); rename")
    assert_refused("x = Neg(image) y = Abs(x)", r"\(Neg\) defines 'x', as does an input.*; rename")


def test_an_opset_that_is_too_new():
    assert_refused("y = Relu(x)", "opset 99 .* the newest known is .* so export it for", 99)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x, image)", r"\(Add\): the sizes 2 and 3 do not broadcast\n.*'x' float32\[2\]"),
        ("y = MatMul(image, x)", r"\(MatMul\): the left matrix has 3 columns, but .* 2 rows"),
        (
            "s = Constant<value_ints = [3]>() y = Reshape(x, s)",
            r"\(Reshape\): cannot reshape 2 elements to a shape that holds 3",
        ),
        (
            "s = Constant<value_ints = [-3]>() y = ConstantOfShape(s)",
            r"\(ConstantOfShape\): a size must not be negative, but is -3",
        ),
        (
            "s = Constant<value_ints = [2000000000, 2000000000, 2]>() y = Expand(x, s)",
            r"\(Expand\): a tensor of .* is larger than any memory",
        ),
    ],
)
def test_impossible_shapes(body, message):
    assert_refused(body, message)


@pytest.mark.parametrize(("size", "message"), [(-600, r"its shape is \[-600\]"), (601, "601")])
def test_weights_that_do_not_fit_their_shape(size, message):
    model = shifted()
    model.graph.initializer[0].dims[0] = size
    with pytest.raises(
        ModelError, match=rf"\(Add\): the tensor 'w' is damaged.*{message}.*{AGAIN}"
    ):
        castiron.compile(model)


def test_an_input_past_the_limit():
    with pytest.raises(ModelError, match="'x' has an axis of 3000000000; the limit is 2147483647"):
        compiled("(float[3000000000] x) => (y) { y = Neg(x) }")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("Relu<slopeA = 1>(x)", "attribute 'slopeA' is not supported; export the model without"),
        ("Conv<ceil_mode = 1>(image, image)", "attribute 'ceil_mode' is not supported"),
        ('Gelu<approximate = "fast">(x)', "must be one of 'none', 'tanh', not 'fast'"),
        ("Gelu<approximate = float[2] {1, 2}>(x)", "attribute 'approximate' cannot be a tensor"),
        ("Conv<kernel_shape = int64[2] {3, 3}>(image, image)", "'kernel_shape' cannot be a tensor"),
        ("Softmax<axis = 2>(x)", r"axis 2 is out of range for rank 1\n.*'x' float32\[2\]"),
        ("Conv<group = 0>(image, image)", "attribute 'group' must be at least 1, not 0"),
        ("Conv<strides = [0, 1]>(image, image)", r"\[0, 1\]: .* needs 2 numbers of at least 1"),
        ("LpPool<kernel_shape = [1, 1], p = 0>(image)", "attribute 'p' must be positive, not 0"),
        ("Elu<alpha = 1.0, alpha = 2.0>(x)", "'alpha' is given more than once; keep only one"),
        ("Concat(image, image)", "the attribute 'axis' is missing"),
        ("Add(x)", r"'b' \(input number 1\) is missing"),
        ("Neg(x, x)", "it has 2 inputs, but takes at most 1"),
    ],
)
def test_impossible_attributes_and_inputs(call, message):
    assert_refused(f"y = {call}", rf"node for 'y' \(\w+\): .*{message}")


@pytest.mark.parametrize(
    ("type", "message"), [("UNDEFINED", "has no known type"), ("INT", "has type INT, but a value")]
)
def test_an_attribute_of_the_wrong_type_does_not_pass_for_another_value(type, message):
    model = parse("(float[2] x) => (y) { y = LeakyRelu<alpha = 0.5>(x) }")
    model.graph.node[0].attribute[0].type = type
    with pytest.raises(
        ModelError, match=rf"\(LeakyRelu\): the attribute 'alpha' {message}.*{AGAIN}"
    ):
        castiron.compile(model)


@pytest.mark.parametrize("call", ["LeakyRelu<alpha = 0.5>", "Clip<max = 1e30>"])
def test_an_attribute_that_the_operands_cannot_hold(call):
    with pytest.raises(ModelError, match=r"\): it computes in int32, which cannot hold"):
        compiled(f"(int32[2] x) => (y) {{ y = {call}(x) }}", 6)


def test_a_function_that_calls_itself_is_refused():
    with pytest.raises(ModelError, match="limit of 16"):
        compiled(
            f"{HEADER}> g (float x) => (y) {{ y = own.F(x) }}"
            f'{HEADER}, domain: "own"> F (a) => (b) {{ b = own.F(a) }}'
        )
