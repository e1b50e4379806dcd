import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from castiron import InputError
from castiron.tools.tensor_files import read_tensors
from support import parse

EXAMPLE = Path(__file__).parents[2] / "examples" / "digits"
DIGITS = EXAMPLE / "model.onnx"


def castiron(*arguments, status=0):
    done = subprocess.run(
        [sys.executable, "-m", "castiron", *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done.stderr if status and done.stderr else done.stdout


@pytest.fixture
def difference(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse("(float[n] a, float[n] b) => (file) { file = Sub(a, b) }"), "m.onnx")
    np.savez("in.npz", a=np.array([5, 7], "float32"))
    onnx.save_tensor(onnx.numpy_helper.from_array(np.array([1, 2], "float32")), "b.pb")
    return ["run", "m.onnx", "--inputs", "in.npz"]


def test_the_example_reads_its_digits():
    printed = subprocess.check_output([sys.executable, EXAMPLE / "read.py"], text=True)
    assert printed.splitlines()[-1].split()[::2] == ["2", "0", "3", "7"]


def test_run_prints_or_saves(difference):
    assert "float32[2]" in castiron(*difference, "--input", "b=b.pb")
    report = castiron(*difference, "--input", "b=b.pb", "--output", "out.npz", "--json")
    assert json.loads(report)["file"]["first"] == np.load("out.npz")["file"].tolist() == [4, 5]


def test_a_failure_is_one_line_and_keeps_the_old_output(difference):
    Path("out.npz").write_text("precious")
    assert (
        castiron(*difference, "--output", "out.npz", status=1) == "castiron: the feed lacks 'b'\n"
    )
    assert Path("out.npz").read_text() == "precious"
    assert "No such file" in castiron("run", "missing.onnx", status=1)
    assert "cannot read out.npz" in castiron("run", "m.onnx", "--inputs", "out.npz", status=1)


def test_bench_compares_with_a_peer():
    report = json.loads(
        castiron("bench", DIGITS, "--against", "onnxruntime", "--seconds", 0, "--json")
    )
    assert list(report["engines"]) == ["castiron", "onnxruntime"]
    assert report["engines"]["onnxruntime"]["distance"] < 1e-5


def test_profile_counts_each_kernel(tmp_path):
    report = json.loads(
        castiron("profile", DIGITS, "--seconds", 0, "--json", "--trace", tmp_path / "t.json")
    )
    assert sum(kernel["flops"] for kernel in report["kernels"]) == 2 * (64 * 48 + 48 * 10)
    assert len(json.loads((tmp_path / "t.json").read_text())["traceEvents"]) == len(
        report["kernels"]
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], "float32[batch, 8, 8]"),
        (["--stage", "imported"], "MatMul("),
        (["--stage", "scheduled"], "Product("),
        (["--stage", "llvm"], "@castiron_run("),
        (["--stage", "assembly"], "castiron_run:"),
        (["--dot"], "digraph"),
    ],
)
def test_inspect(options, expected):
    assert expected in castiron("inspect", DIGITS, *options)


@pytest.mark.parametrize("options", [["--json", "--dot"], ["--dot", "--stage", "llvm"]])
def test_inspect_refuses_what_it_would_ignore(options):
    assert "--dot" in castiron("inspect", DIGITS, *options, status=2)


def test_inspect_lists_what_is_unsupported(tmp_path):
    onnx.save(parse("(float x) => (y) { a = Foo(x) y = Bar(a) }"), tmp_path / "m.onnx")
    report = json.loads(castiron("inspect", tmp_path / "m.onnx", "--json", status=1))
    assert report["unsupported"] == ["Bar (opset 21)", "Foo (opset 21)"]


def test_cache_is_shown_and_cleared(difference):
    castiron(*difference, "--input", "b=b.pb")
    assert json.loads(castiron("cache", "--json"))["entries"] == 2
    assert "0 entries" in castiron("cache", "--clear")


def test_verify_names_the_first_node_that_differs(tmp_path):
    assert "They agree" in castiron("verify", DIGITS)
    text = """(float[n] x) => (y) { a = Add(x, w) b = Neg(a) r = RandomUniformLike(b)
        c = Add(r, a) y = Tanh(c) }"""
    model, path = parse(text, w=np.ones((300, 1), "float32")), tmp_path / "m.onnx"
    onnx.save(model, path, save_as_external_data=True)
    first = json.loads(castiron("verify", path, "--json", status=1))["first"]
    assert (first["node"], first["tensor"]) == ("node for 'r' (RandomUniformLike)", "r")


@pytest.mark.parametrize(
    ("peer", "timeout", "failure"),
    [
        ("import time; time.sleep(3600)", 0.5, "no answer in 0.5 s"),
        ("import os; os._exit(1)", 300, "its process died"),
    ],
)
def test_bench_goes_on_without_a_peer_that_hangs_or_dies(
    tmp_path, monkeypatch, peer, timeout, failure
):
    (tmp_path / "openvino.py").write_text(peer)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    options = ["--against", "openvino", "--seconds", 0, "--timeout", timeout, "--json"]
    engines = json.loads(castiron("bench", DIGITS, *options))["engines"]
    assert engines["openvino"] == {"failure": failure} and engines["castiron"]["ratio"] == 1


def test_a_damaged_tensor_file_is_an_input_error(tmp_path):
    np.savez_compressed(path := tmp_path / "in.npz", a=np.arange(9))
    content, refused = path.read_bytes(), 0
    for position in range(len(content)):
        path.write_bytes(content[:position] + b"\x63" + content[position + 1 :])
        try:
            read_tensors(path)
        except InputError:
            refused += 1
    assert refused > len(content) / 3
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data.pkl", "")
    with pytest.raises(InputError, match=r"'data\.pkl' is not a NumPy array"):
        read_tensors(path)


def test_an_input_too_large_to_make_up(tmp_path):
    onnx.save(parse("(float[10000000, 10000000] x) => (y) { y = Neg(x) }"), tmp_path / "m.onnx")
    assert castiron("bench", tmp_path / "m.onnx", status=1).startswith("castiron: out of memory")


def test_an_error_cannot_steer_the_terminal():
    assert r"\x1b[2J.onnx" in castiron("run", "\x1b[2J.onnx", status=1)
