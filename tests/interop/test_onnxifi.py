import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from requirements_of_tests import require

import castiron
from castiron.onnxifi import library, models
from castiron.onnxifi.abi import Status, StatusError
from support import parse

SCALE = "(float[n, 2] x, float[2] w) => (float[n, 2] y) { y = Mul(x, w) }"
MODELS = {
    "scale": parse(SCALE),
    "defaulted": parse(SCALE, w=np.float32([2, 3])),
    "gather": parse("(float[2] x, int64 i) => (float y) { y = Gather(x, i) }"),
    "repeat": parse("(float[n] x) => (float[m] y) { y = Concat<axis=0>(x, x) }"),
    "SUCCESS": parse(
        "(float[1, 2, 5, 5] x, float[4, 2, 3, 3] w) => (float[1, 4, 3, 3] y) { y = Conv(x, w) }"
    ),
    "FALLBACK": parse("(float[2] x) => (y) { s = Cast<to=8>(x) y = Cast<to=1>(s) }"),
    "INVALID_MODEL": parse("(float[2] x) => (y) { y = Neg(undefined) }"),
    "UNSUPPORTED_VERSION": parse(SCALE, opset=999),
    "UNSUPPORTED_OPERATOR": parse("(float[2] x) => (y) { y = Foo(x) }"),
    "UNSUPPORTED_ATTRIBUTE": parse("(float[2] x) => (y) { y = Neg<foo=1>(x) }"),
    "UNSUPPORTED_DATATYPE": parse("(float[2] x) => (y) { y = IsNaN(x) }"),
    "MISMATCHING_SHAPE": parse("(float[2] x) => (float[3] y) { y = Neg(x) }"),
    "MISMATCHING_DATATYPE": parse("(float[2] x) => (int32[2] y) { y = Neg(x) }"),
}


def require_tools():
    require(shutil.which("cc"), "a C compiler")
    require(Path("/usr/include/onnx/onnxifi_loader.h").exists(), "Debian's libonnx-dev")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    require_tools()
    folder = tmp_path_factory.mktemp("onnxifi")
    library.build(folder)
    source = Path(__file__).with_name("onnxifi_client.c")
    command = ["cc", source, "-pthread", "-lonnxifi_loader", "-ldl", "-o", folder / "client"]
    subprocess.run(command, check=True)
    for name, model in MODELS.items():
        (folder / name).write_bytes(model.SerializeToString())
    (folder / "INVALID_PROTOBUF").write_bytes(b"junk")
    return folder


def run(folder, *command, **variables):
    environment = os.environ | variables
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300
    )


def client(folder, scenario, **variables):
    return run(folder, "./client", folder / library.NAME, scenario, **variables)


@pytest.mark.parametrize(
    "scenario",
    ["information", "models", "descriptors", "events", "failed_runs", "defaults", "threads"],
)
def test_a_c_client_gets_the_specified_behaviour(folder, scenario):
    done = client(folder, scenario)
    assert (done.stdout, done.returncode) == ("done\n", 0), done.stderr
    assert "Traceback" not in done.stderr
    assert scenario != "failed_runs" or "the index 2 is out of range" in done.stderr


@pytest.mark.parametrize("broken", ["PYTHONHOME", "PYTHONPATH"])
def test_a_failed_start_is_not_success(folder, tmp_path, broken):
    (tmp_path / "castiron.py").write_text("raise ImportError('spoiled')")
    done = client(folder, "nothing", **{broken: str(tmp_path)})
    statuses = [line.partition(": ")[2] for line in done.stdout.splitlines()]
    assert statuses == ["0x406, not 0"] * 5 and done.returncode == 0
    assert ("cannot start" if broken == "PYTHONHOME" else "spoiled") in done.stderr


def test_a_python_program_can_be_the_host(folder):
    code = (
        f"from ctypes import *; count = c_size_t(); library = CDLL('./{library.NAME}');"
        "import datetime; datetime.datetime_CAPI.__class__;"  # See `tp_version_tag` in start.c.
        "print(library.onnxGetBackendIDs(None, byref(count)), count.value)"
    )
    assert run(folder, sys.executable, "-c", code).stdout == "1 1\n"


@pytest.mark.parametrize(
    ("graph", "status"),
    [
        ("(float[2] a, float[3] b) => (y) { y = Add(a, b) }", Status.MISMATCHING_SHAPE),
        ("(float[2] a, int32[2] b) => (y) { y = Add(a, b) }", Status.MISMATCHING_DATATYPE),
        ("(float[2] dtype, float[3] b) => (y) { y = Add(dtype, b) }", Status.MISMATCHING_SHAPE),
        ("(int32[2] x) => (y) { y = Sin(x) }", Status.UNSUPPORTED_DATATYPE),
        ("(complex128[2] x) => (y) { y = Identity(x) }", Status.UNSUPPORTED_DATATYPE),
        ('(float[2] x) => (y) { y = Gelu<approximate="x">(x) }', Status.UNSUPPORTED_ATTRIBUTE),
    ],
)
def test_the_compilers_refusals_have_their_statuses(graph, status):
    with pytest.raises(StatusError) as raised:
        models.check_compatibility(parse(graph).SerializeToString())
    assert raised.value.status is status


@pytest.mark.parametrize(
    ("compiler", "message"), [("absent-cc", "cannot run"), ("false", "failed")]
)
def test_a_failed_build_keeps_the_old_library(tmp_path, monkeypatch, compiler, message):
    (old := tmp_path / library.NAME).write_text("old")
    monkeypatch.setenv("CC", compiler)
    with pytest.raises(castiron.Error, match=message):
        library.build(tmp_path)
    assert old.read_text() == "old"
