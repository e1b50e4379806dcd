"""`castiron exec` and `castiron.ort.install`, with ONNX Runtime installed and without it."""

import os
import subprocess
import sys
import textwrap
import venv
from pathlib import Path

import onnxruntime
import pytest

import castiron

EXEC = [sys.executable, "-m", "castiron", "exec"]


def run(*command, status=0):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stderr
    return done


def program(text):
    Path("program.py").write_text(textwrap.dedent(text))
    return "program.py"


@pytest.fixture
def bare_python(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    return tmp_path / "bare" / "bin" / "python"


@pytest.fixture(params=["installed", "absent"])
def python(request, beside_the_examples):
    if request.param == "installed":
        return sys.executable
    bare = request.getfixturevalue("bare_python")
    (packages,) = bare.parents[1].glob("lib/*/site-packages")
    for entry in Path(onnxruntime.__file__).parents[1].iterdir():
        if not entry.name.startswith("onnxruntime"):
            (packages / entry.name).symlink_to(entry)
    (packages / "checkout.pth").write_text(str(Path(castiron.__file__).parents[1]))
    assert "No module named" in run(bare, "-c", "import onnxruntime", status=1).stderr
    return bare


FAMILY = """
    import multiprocessing, subprocess, sys
    import numpy as np

    def work():
        import onnxruntime
        session = onnxruntime.InferenceSession("model.onnx")
        session.run(None, {{"image": np.zeros((1, 8, 8), "float32")}})
        return type(session).__module__

    if __name__ == "__main__":
        {first}
        print(work())
        for method in ("fork", "spawn", "forkserver"):
            with multiprocessing.get_context(method).Pool(1) as pool:
                print(pool.apply(work), flush=True)
        subprocess.run([sys.executable, "-c", "import program; print(program.work())"])
"""


@pytest.mark.parametrize("way", ["exec", "install"])
def test_children_of_every_kind_use_castiron(python, way):
    if way == "exec":
        done = run(*EXEC, "--", python, program(FAMILY.format(first="")))
    else:
        done = run(python, program(FAMILY.format(first="import castiron.ort as o; o.install()")))
    assert done.stdout.split() == ["castiron.ort.session"] * 5


def test_submodules_and_metadata(python):
    text = """
        import importlib.metadata, importlib.util, sys
        assert importlib.util.find_spec("onnxruntime") and "numpy" not in sys.modules

        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession as Deep
        from onnxruntime import *
        import onnxruntime, castiron.ort

        assert Deep is InferenceSession is onnxruntime.InferenceSession
        assert Deep is castiron.ort.InferenceSession
        assert (IOBinding, OrtValue) == (castiron.ort.IOBinding, castiron.ort.OrtValue)
        assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
        assert onnxruntime.capi._pybind_state.InvalidArgument is InvalidArgument
        set_default_logger_severity(3), disable_telemetry_events()
        options = SessionOptions()
        options.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        session = InferenceSession("model.onnx", options, get_available_providers())
        try:
            session.run(None, {"image": [1]})
        except InvalidArgument as error:
            print(error)
    """
    done = run(*EXEC, python, program(text))
    assert "'image' must have shape" in done.stdout and not done.stderr


def test_the_quantiser_and_optimiser_keep_the_real_session(beside_the_examples):
    text = """
        import numpy as np, onnxruntime, castiron.ort
        castiron.ort.install(), castiron.ort.install()
        from onnxruntime import quantization

        feed = {"image": np.random.default_rng(0).random((4, 8, 8), "float32")}
        class Reader(quantization.CalibrationDataReader):
            feeds = [None, feed]
            def get_next(self):
                return self.feeds.pop()

        quantization.quant_pre_process("model.onnx", "ready.onnx", skip_symbolic_shape=True)
        quantization.quantize_static("ready.onnx", "small.onnx", Reader())
        print(onnxruntime.InferenceSession("small.onnx").run(None, feed)[0].shape)
    """
    done = run("env", "CASTIRON_ORT_VERBOSE=1", sys.executable, program(text))
    assert done.stdout.endswith("(4, 10)\n") and "writes no optimised" not in done.stderr
    assert done.stderr.count("castiron: process") == done.stderr.count("runs small.onnx") == 1


def test_the_users_sitecustomize_still_runs_once(beside_the_examples, tmp_path, monkeypatch):
    (own := tmp_path / "own").mkdir()
    (own / "sitecustomize.py").write_text("print('mine'); MARK = 7")
    monkeypatch.setenv("PYTHONPATH", str(own), prepend=os.pathsep)
    code = "import sitecustomize, onnxruntime as o; print(sitecustomize.MARK, o.OrtValue)"
    printed = run(*EXEC, *EXEC, "sh", "-c", 'echo child; "$@"', "sh", sys.executable, "-c", code)
    assert (
        printed.stdout.partition("child\n")[2] == "mine\n7 <class 'castiron.ort.values.OrtValue'>\n"
    )


def test_a_python_without_castiron_works_until_it_wants_onnxruntime(bare_python):
    without = ["sh", "-c", 'PYTHONPATH="${PYTHONPATH%%:*}" "$@"', "sh", bare_python, "-c"]
    assert run(*EXEC, *without, "print(1)").stderr == ""
    done = run(*EXEC, *without, "import onnxruntime", status=1)
    assert f"{bare_python} cannot import it" in done.stderr


def test_the_command_keeps_its_arguments_status_and_signals():
    assert run(*EXEC, "sh", "-c", 'echo "$0"; exit 7', "--help", status=7).stdout == "--help\n"
    assert run(*EXEC, "sh", "-c", "yes | head -1").stderr == ""
    missing = run(*EXEC, "--", "no-such-command", status=1)
    assert missing.stderr == "castiron: cannot run 'no-such-command': No such file or directory\n"
