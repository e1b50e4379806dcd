"""Models as exporters, editors and downloads really leave them."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import castiron
from castiron import ModelError
from support import agrees, compiled, parse

WEIGHTS = np.arange(600, dtype="float32")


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


def test_bad_external_data(tmp_path):
    path = save_external(tmp_path / "model")
    with pytest.raises(ModelError, match="must be given by its path"):
        check(path.read_bytes())
    data = path.with_name("data.bin")
    outside = data.rename(tmp_path / "secret")
    with pytest.raises(ModelError, match=r"external data .*data\.bin: No such file"):
        check(path)
    data.write_bytes(outside.read_bytes()[:-4])
    with pytest.raises(ModelError, match="ends 4 bytes early"):
        check(path)
    data.unlink()
    data.symlink_to(outside)
    with pytest.raises(ModelError, match="outside the model's folder"):
        check(path)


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


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html>", "web page"),
        (b"PK\3\4archive/data.pkl", "PyTorch"),
        (shifted().SerializeToString()[:900], "truncated"),
    ],
)
def test_other_files_are_named(content, message):
    with pytest.raises(ModelError, match=message):
        castiron.compile(content)


@pytest.mark.parametrize(
    ("body", "opset", "message"),
    [
        ("y = Relu(x)", 99, "opset 99"),
        ("y = Relu(z)", 21, "nothing defines 'z'"),
        ("a = Relu(y) y = Relu(a)", 21, "cycle"),
        ("y = Relu(x) y = Neg(x)", 21, "defines 'y', as does"),
        ("y = Relu<slope = 1>(x)", 21, "attribute 'slope' is not supported"),
        ('y = Gelu<approximate = "fast">(x)', 21, "must be one of 'none', 'tanh'"),
        (
            "y = Softmax<axis = 2>(x)",
            21,
            r"\(Softmax\): axis 2 is out of range.*\n.*'x' float32\[2\]",
        ),
        ("y = Add(x)", 21, "'b' is missing"),
    ],
)
def test_a_bad_graph_is_explained(body, opset, message):
    with pytest.raises(ModelError, match=message):
        compiled(f"(float[2] x) => (y) {{ {body} }}", opset)


def test_a_function_that_calls_itself_is_refused():
    header = '<opset_import: ["": 21, "own": 1]'
    with pytest.raises(ModelError, match="limit of 16"):
        compiled(
            f"{header}> g (float x) => (y) {{ y = own.F(x) }}"
            f'{header}, domain: "own"> F (a) => (b) {{ b = own.F(a) }}'
        )
