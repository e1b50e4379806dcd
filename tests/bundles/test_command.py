"""`castiron bundle`, and the files that it writes."""

import ctypes
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from bundling import STRICT, Bundled, link, make_bundle, tool
from click.testing import CliRunner

import castiron
from castiron.cli import commands
from support import Random, assert_same, by_onnxruntime, model_of, parse

DOUBLE = "(float[n, m] x) => (y) { y = Add(x, x) }"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def bundle(text, *arguments, file="net.onnx"):
    onnx.save(parse(text), file)
    words = ["bundle", file, "-o", "out", "--json", *arguments]
    return json.loads(CliRunner().invoke(commands, words, catch_exceptions=False).output)


def contents():
    return {path.name: path.read_bytes() for path in Path("out").iterdir()}


def test_the_example_program_reads_and_writes_files():
    report = bundle(DOUBLE, "--shape", "x=?,3")
    assert not report["static"]
    assert sorted(contents()) == ["main.c", "net.h", "net.o", "net.weights.bin"]
    program = link(Path("out").absolute(), Path("main.c"), "net.o", *STRICT)
    (x := Random().normal((5, 3))).tofile("x.bin")
    printed = subprocess.check_output([program, "out/net.weights.bin", "x.bin:5"], text=True)
    assert printed == "output0.bin: [5, 3]\n"
    assert_same(np.fromfile("output0.bin", "f4"), 2 * x.ravel())
    done = subprocess.run([program, "out/net.weights.bin", "x.bin:4"], capture_output=True)
    assert done.returncode == 1 and b"length" in done.stderr


def test_an_edited_example_is_kept():
    bundle(DOUBLE, "--name", "first")
    bundle(DOUBLE, "--name", "second")
    assert b"second_run" in contents()["main.c"]
    Path("out/main.c").write_bytes(edited := contents()["main.c"] + b"/* Mine. */")
    assert "out/main.c" not in bundle(DOUBLE, "--name", "second")["files"]
    assert contents()["main.c"] == edited


def test_a_shared_library():
    tool("cc", "gcc")
    report = bundle(DOUBLE, "--shared", "--shape", "x=1,2")
    assert report["static"]
    library = ctypes.CDLL(os.path.realpath(report["files"][-1]))
    assert hasattr(library, "net") and not hasattr(library, "castiron_parallel")
    program = link(Path("out").absolute(), Path("main.c"), "-L.", "-lnet", "-Wl,-rpath,$ORIGIN")
    assert subprocess.check_output([program, "out/net.weights.bin"]) == b"output0.bin: [1, 2]\n"


@pytest.mark.parametrize("compiler", ["false", "no-such-compiler"])
def test_only_a_shared_library_needs_a_compiler_and_a_failure_replaces_nothing(
    compiler, monkeypatch
):
    monkeypatch.setenv("CC", compiler)
    bundle(DOUBLE)
    before = contents()
    with pytest.raises(castiron.Error, match=compiler):
        bundle("(float[n] x) => (y) { y = Neg(x) }", "--shared")
    assert contents() == before


@pytest.mark.parametrize(
    ("file", "name"),
    [("my-net.v2.onnx", "my_net_v2"), ("3d.onnx", "A3d"), ("exp.onnx", "exp_model")],
)
def test_the_default_name(file, name):
    assert bundle(DOUBLE, file=file)["name"] == name


@pytest.mark.parametrize("name", ["net", "NET"])
def test_headers_compile_whatever_the_tensors_are_called(name, tmp_path):
    names = ["a.b", "a/b", "a_b__1", "0", "MEM_ALIGN", "run", "context", "INPUT_COUNT", "int"]
    names += [
        "*/ #error",
        "/*",
        "??/",
        'quote"\\',
        "line\nbreak",
        "é\u202e",
        "$name ${x}",
        "%s\x017",
    ]
    names += ["#define NET_fine", "fine"]
    model = model_of("y = Sum(x)", {"x": np.zeros(2, "f4")}, dynamic=False)
    inputs = [
        onnx.helper.make_tensor_value_info(each, onnx.TensorProto.FLOAT, [2]) for each in names
    ]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.graph.node[0].input[:] = names
    make_bundle(model, tmp_path, name)
    source = f"""#include <stdio.h>
        #include "{name}.h"
        #include "{name}.h"
        int main(void) {{
            const castiron_tensor_info info[] = NET_INPUT_INFO;
            {name}_context *context = {name}_create(NULL, 1);
            for (int i = 0; i < NET_INPUT_COUNT; i++) printf("%s|", info[i].name);
            printf("%d %d %d %d %d", NET_a_b, NET_a_b__1, NET_A0, NET_MEM_ALIGN, NET_fine);
            return !{name}_run(context, NULL, NULL) || !{name}(NULL, NULL, NULL);
        }}"""
    Path("use.c").write_text(source + "\n")
    for compiler, standard in ((tool("cc", "gcc"), "c99"), (tool("g++"), "c++11")):
        command = [compiler, f"-std={standard}", *STRICT, "use.c", f"{name}.o", "-lm", "-lpthread"]
        subprocess.run(command, check=True)
        printed = subprocess.check_output(["./a.out"]).decode()
        assert printed == "|".join([*names, f"0 64 192 64 {64 * 18}"])


@pytest.mark.parametrize("last", ["Cast<to = 8>", "ai.onnx.ml.ZipMap<classlabels_int64s = [4, 7]>"])
def test_other_outputs_avoid_what_needs_python(last, tmp_path):
    model = parse(f"(float[n, 2] x) => (z) {{ y = Neg(x) z = {last}(y) }}")
    feed = {"x": Random().normal((3, 2))}
    with pytest.raises(castiron.ModelError, match="--output"):
        make_bundle(model, tmp_path)
    assert_same(Bundled(model, tmp_path, outputs=("y",)).run(feed)["y"], -feed["x"])


def test_a_pinned_shape_settles_a_rank(tmp_path):
    model, feed = parse("(float[n, m] x) => (y) { y = Squeeze(x) }"), {"x": Random().normal((1, 3))}
    found = Bundled(model, tmp_path, shapes=(("x", (1, 3)),)).run(feed)
    assert_same(list(found.values()), by_onnxruntime(model, feed))


AXES = "(float[n] x, int64[1] axes) => (y) { y = Unsqueeze(x, axes) }"
RANKS = """(float[n] x, bool c) => (y) { y = If(c) <
    then_branch = a () => (u) { u = Neg(x) },
    else_branch = b () => (v) { v = Flatten(x) }> }"""


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("(string[n] x) => (y) { y = Identity(x) }", [], "input 'x' is of type string"),
        ("(seq(float[n]) x) => (y) { y = SequenceLength(x) }", [], "'x' is of type sequence"),
        ("(float[n] x) => (y) { y = Cast<to = 8>(x) }", [], "'y' is of type string.*--output"),
        ("(float[n] x) => (y) { s = Cast<to = 8>(x) y = Cast<to = 1>(s) }", [], "Cast would need"),
        ("(float[] x) => (y) { y = Neg(x) }", [], "rank of the input 'x'.*--shape"),
        ("(float[6] x, int64[n] s) => (y) { y = Reshape(x, s) }", [], "axis 0 .*'s'.*--shape"),
        (RANKS, [], "rank of the output 'y'"),
        (AXES, [], "value of the input 'axes'.*--value"),
        (AXES, ["--value", "axes=0,1"], r"must have shape \[1\]"),
        (DOUBLE, ["--value", "x=1"], "no rank depends"),
        (DOUBLE, ["--shape", "z=1"], "not an input"),
        (DOUBLE, ["--shape", "x=1x3"], "whole numbers"),
        (DOUBLE, ["--shape", "x=1,3", "--shape", "x=2,3"], "twice"),
        (DOUBLE, ["--name", "../up"], "must be a letter"),
        (DOUBLE, ["--name", "class"], "meaning in C"),
        (DOUBLE, ["--name", "free"], "meaning in C"),
        (DOUBLE, ["--name", "pthread"], "meaning in C"),
        (DOUBLE, ["--name", "castiron_trim"], "used inside the bundle"),
        (DOUBLE, ["--cpu", "z80"], "unknown CPU"),
        (DOUBLE, ["-o", "net.onnx"], "cannot write the bundle"),
    ],
)
def test_refusals(text, arguments, message):
    with pytest.raises(castiron.Error, match=message):
        bundle(text, *arguments)
    assert not Path("out").exists()
