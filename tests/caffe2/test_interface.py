import codecs
import logging
import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from caffe2_support import arrays, fill, net, op, save, unpack
from google.protobuf import text_format
from mistaken_files import MISTAKEN_FILES

import castiron
from support import assert_same, parse

DIGITS, SCORES = arrays("net_lenet", "inputs")["data"], arrays("net_lenet", "expected")["softmax"]
WARM_START = """
import sys, numpy, castiron
castiron.compile(sys.argv[1]).run({"data": numpy.zeros((3, 1, 28, 28), "float32")})
print([x for x in ("google.protobuf", "onnx", "castiron.ir", "PIL") if x in sys.modules])
"""


@pytest.fixture
def lenet(tmp_path):
    return unpack("net_lenet", tmp_path)


def test_a_new_batch_size_does_not_compile(lenet, caplog):
    model = castiron.compile((lenet / "predict_net.pb", str(lenet / "init_net.pb")))
    assert [(x.name, x.shape) for x in model.inputs] == [("data", None)]
    assert_same(model.run({"data": DIGITS})["softmax"], SCORES)
    assert model.outputs == (castiron.Placeholder("softmax", np.dtype("f4"), (None, 10)),)
    with caplog.at_level(logging.INFO, "castiron"):
        for count in (0, 1, 7):
            assert_same(
                model.run({"data": DIGITS[:count].tolist() or DIGITS[:0]})["softmax"],
                SCORES[:count],
            )
    assert not caplog.records


def test_pinned_inputs_compile_at_once(lenet):
    model = castiron.compile(lenet, shapes={"data": (2, 1, 28, 28)}, outputs=["pool2", "softmax"])
    assert [x.shape[:1] + x.shape[2:] for x in model.outputs] == [(2, 4, 4), (2,)]
    with pytest.raises(castiron.InputError, match="must have shape"):
        model.run({"data": DIGITS})
    with pytest.raises(castiron.ModelError, match="3 channels"):
        castiron.compile(lenet, shapes={"data": (1, 3, 28, 28)})
    with pytest.raises(castiron.InputError, match="'date', which is not an input"):
        castiron.compile(lenet, shapes={"date": (1,)})


@pytest.mark.parametrize("shapes", [None, {"x": (2,)}])
def test_each_feed_gives_the_dtype(tmp_path, shapes):
    model = castiron.compile(save(tmp_path, op("Add", "x x", "y")), shapes=shapes)
    for dtype in ("int32", "float32", "float64", "int32"):
        assert_same(model.run({"x": np.array([1, 2], dtype)})["y"], np.array([2, 4], dtype))
    assert model.run({"x": [1, 2]})["y"].dtype == "float32"


def test_a_declared_dtype_holds(tmp_path):
    model = castiron.compile(save(tmp_path, op("Add", "x x", "y")), dtypes={"x": "int32"})
    assert model.run({"x": np.array([1], "int64")})["y"].dtype == "int32"
    with pytest.raises(castiron.InputError, match="is float32, not int32"):
        castiron.compile(parse("(float x) => (y) { y = Relu(x) }"), dtypes={"x": "int32"})


def test_a_value_that_sets_an_axis_is_heeded_on_each_run(tmp_path):
    model = castiron.compile(save(tmp_path, op("Tile", "x n axis", "y")))
    feed = {"x": np.ones((1, 1), "f4"), "n": np.array([2])}
    shapes = [model.run(feed | {"axis": np.array([axis])})["y"].shape for axis in (0, 1, 0)]
    assert shapes == [(2, 1), (1, 2), (2, 1)]


@pytest.mark.parametrize(
    "dummy",
    [
        op("ConstantFill", "", "x", shape=[1]),
        op("ConstantFill", "", "x", shape=[4, 4], value=1.0),
        fill("x", np.zeros((1, 1), "f4")),
    ],
)
def test_a_dummy_fill_hides_no_input(tmp_path, dummy):
    init = [dummy, op("ConstantFill", "", "b", shape=[1])]
    folder = save(tmp_path, op("FC", "x w b", "y"), init=init, w=np.ones((1, 2), "f4"))
    model = castiron.compile(folder)
    assert [each.name for each in model.inputs] == ["x"]
    assert model.run({"x": [[1, 2]]})["y"].tolist() == [[3]]
    assert model.run({"x": [[1, 2]], "b": [10]})["y"].tolist() == [[13]]
    with pytest.raises(castiron.InputError, match="the feed lacks 'x'"):
        model.run({})


def test_a_real_zero_need_not_be_fed(tmp_path):
    folder = save(tmp_path, op("Max", "x low", "y"), low=np.zeros(1, "f4"))
    assert castiron.compile(folder).run({"x": [-3]})["y"].tolist() == [0]


def test_a_context_binds_and_carries(tmp_path):
    model = castiron.compile(save(tmp_path, op("Add", "state x", "next"), outputs="next"))
    context, step, out = model.context(), np.ones(3, "int32"), np.zeros(3, "int32")
    context["state"], context[model.inputs[1]], context["next"] = 0 * step, step, out
    context.carry("next", to="state")
    for _ in range(3):
        context.run()
        step *= 2
    assert out.tolist() == [7] * 3
    context["next"] = np.zeros(3, "float32")
    with pytest.raises(castiron.InputError, match="is int32, but its bound array is float32"):
        context.run()


def test_a_pickle_needs_no_files(tmp_path):
    folder = unpack("conv_pbtxt", tmp_path)
    pickled = pickle.dumps(castiron.compile(folder, cache=False))
    shutil.rmtree(folder)
    found = pickle.loads(pickled).run(arrays("conv_pbtxt", "inputs"))
    assert_same(found["y0"], arrays("conv_pbtxt", "expected")["y0"])


def test_a_new_process_needs_neither_protobuf_nor_the_compiler(lenet):
    castiron.compile(lenet).run({"data": DIGITS})
    command, environment = [sys.executable, "-c", WARM_START, lenet], {"CASTIRON_NO_COMPILE": "1"}
    assert subprocess.check_output(command, env=os.environ | environment, text=True) == "[]\n"


def test_the_init_net_is_part_of_the_cache_key(tmp_path):
    for number in (2, 3, 2):
        folder = save(tmp_path, op("Mul", "x w", "y"), w=np.array(number, "f4"))
        assert castiron.compile(folder).run({"x": 1})["y"] == number


def test_text_may_come_from_windows_and_hold_any_field(tmp_path):
    text = text_format.MessageToString(net(op("Relu", "x", "y"), outputs="y"))
    text = 'name: "n"\ndevice_option { device_type: CUDA cuda_gpu_id: 0 }\n' + text
    (tmp_path / "predict_net.pbtxt").write_bytes(
        codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode()
    )
    (tmp_path / "init_net.pb").touch()
    assert castiron.compile(tmp_path).run({"x": [-1, 1]})["y"].tolist() == [0, 1]


def test_mistaken_files_are_named(lenet, tmp_path):
    predict, init = lenet / "predict_net.pb", lenet / "init_net.pb"
    (cut := tmp_path / "cut.pb").write_bytes(init.read_bytes()[:999])
    (empty := tmp_path / "empty.pb").touch()
    for source, problem in [
        ((init, predict), "the nets are swapped"),
        ((predict, predict), "is not an init net"),
        ((init, init), "has no external_output"),
        ((predict, cut), "cut.pb is not a Caffe2 net: it is truncated.*; download"),
        ((empty, init), "empty.pb is empty; download"),
        ((predict, tmp_path / "absent.pb"), "absent.pb: No such file"),
        (predict, "one net of a Caffe2 model"),
    ]:
        with pytest.raises(castiron.ModelError, match=problem):
            castiron.compile(source)
    with pytest.raises(castiron.InputError, match=r"lacks 'conv1_w'.* may be another model's"):
        castiron.compile((predict, unpack("fc_basic", tmp_path) / "init_net.pb")).run(
            {"data": DIGITS}
        )
    init.unlink()
    with pytest.raises(castiron.ModelError, match=r"has no init_net\.pb"):
        castiron.compile(lenet)


@pytest.mark.parametrize("name", ["predict_net.pb", "init_net.pb", "predict_net.pbtxt"])
@pytest.mark.parametrize("kind", MISTAKEN_FILES)
def test_other_files_are_named(tmp_path, kind, name):
    content, message = MISTAKEN_FILES[kind]
    path = save(tmp_path, op("Relu", "x", "y")) / name
    path.with_suffix(".pb").unlink()
    path.write_bytes(content)
    with pytest.raises(castiron.ModelError, match=f"{name} is not a Caffe2 net: {message}"):
        castiron.compile(tmp_path)


def test_an_undefined_output(tmp_path):
    with pytest.raises(castiron.ModelError, match="makes the output 'y'; choose from 'z'"):
        castiron.compile(save(tmp_path, op("Relu", "x", "z")))


def test_all_unknown_operators_are_named_unless_they_are_not_needed(tmp_path):
    branch = op("If", "c", "y", then_net=net(op("Bar", "y", "y")))
    folder = save(tmp_path, op("Relu", "x", "t"), op("Foo", "t", "y"), branch)
    with pytest.raises(castiron.ModelError, match="unsupported operators: Bar, Foo"):
        castiron.compile(folder)
    assert castiron.compile(folder, outputs=["t"]).run({"x": -1})["t"] == 0
