"""Every example in the manual is run as written, on small stand-ins for the reader's files."""

import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import manual
import numpy as np
import onnx
import pytest
from bundling import tool
from caffe2_support import arrays, unpack
from requirements_of_tests import require

from castiron.frontends.onnx.registry import LOWERINGS
from support import Random, assert_same, by_onnxruntime, parse

EXCEPTIONS = {  # By the page and the start of the block.
    ("README.md", "python3 -m venv"): "it downloads packages; test_cli.py runs its read.py",
    ("README.md", ".ci/run"): "it is what runs these tests",
    ("architecture.md", "model file ->"): "it is a diagram",
    ("performance.md", "pip install"): "it downloads models, and benchmarks are never tests",
    ("ray.md", "import numpy"): "test_ray.py runs it, on a Ray that keeps off the network",
}
TESTED_PAGES = set()


def is_meant(exception, block):
    page, start = exception
    return block.page == page and block.text.startswith(start)


def examples_in(page):
    return [x for x in manual.blocks_in(page) if not any(is_meant(e, x) for e in EXCEPTIONS)]


def after_running(page, *fixtures):
    """Set up `fixtures`, run the page, and give the test its `outcome`."""
    TESTED_PAGES.add(page)
    return pytest.mark.parametrize("outcome", [(page, fixtures)], ids=[page], indirect=True)


@pytest.fixture
def outcome(request, tmp_path, monkeypatch):
    page, fixtures = request.param
    manual.set_up_as_the_readme_says(tmp_path, monkeypatch)
    for name in fixtures:
        request.getfixturevalue(name)
    return manual.run(examples_in(page))


def test_every_block_is_run_or_excused():
    untested = manual.PAGES.keys() - TESTED_PAGES
    assert [str(block) for page in untested for block in examples_in(page)] == []


@pytest.mark.parametrize("exception", EXCEPTIONS, ids=": ".join)
def test_an_exception_excuses_one_block(exception):
    assert sum(is_meant(exception, block) for block in manual.blocks_in(exception[0])) == 1


@pytest.mark.parametrize(
    ("language", "text", "problem"),
    [
        ("python", "print(1)  # prints: 2", "printed"),
        ("sh", "echo 1  # prints: 2", "printed"),
        ("sh", "false\ntrue", "failed"),
        ("console", "$ echo 1\n2", "printed"),
        ("c", "/* unused.c */\n", "nothing uses"),
        ("", "text", "no language"),
    ],
)
def test_a_wrong_example_fails(language, text, problem, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(AssertionError, match=problem):
        manual.run([manual.Block("README.md", 1, language, text)])


def read_digits(images):
    return by_onnxruntime("model.onnx", {"image": images})[0]


@pytest.fixture
def onnxruntime_program():
    manual.save_files(manual.blocks_in("onnxruntime.md"))


@after_running("README.md", "onnxruntime_program")
def test_the_readme(outcome):
    found = outcome.variables["outputs"]["probabilities"]
    assert_same(found, read_digits(np.zeros((3, 8, 8), "float32")))
    assert "unsupported: none" in outcome.stdout and "\nonnxruntime " in outcome.stdout


@pytest.fixture
def hub(monkeypatch):
    """It has one model, whose weights are external data that must be asked for too."""
    model = parse("(int64[n] input_ids) => (y) { y = Gather(w, input_ids) }", w=np.arange(999.0))
    Path("hub/onnx").mkdir(parents=True)
    onnx.save(model, "hub/onnx/model.onnx", save_as_external_data=True, location="weights")
    snapshot = Path("snapshots", "0" * 40).absolute()  # As in its cache, by the commit.
    (snapshot / "onnx").mkdir(parents=True)

    def hf_hub_download(repository, file, revision):
        assert repository == "Xenova/all-MiniLM-L6-v2" and revision in (None, snapshot.name)
        return shutil.copy(Path("hub", file), snapshot / file)

    stand_in = SimpleNamespace(hf_hub_download=hf_hub_download)
    monkeypatch.setitem(sys.modules, "huggingface_hub", stand_in)


@pytest.fixture
def voice_detector():
    """It has Silero's interface. It gives the loudest sample plus the number of chunks so far."""
    text = """(float[n, m] input, float[2, n, 128] state, int64 sr) => (output, stateN) {
        stateN = Add(state, one) count = ReduceMax<keepdims = 0>(stateN)
        loudest = ReduceMax(input) output = Add(loudest, count) }"""
    onnx.save(parse(text, one=np.float32(1)), "silero_vad.onnx")
    np.save("chunks.npy", np.full((3, 1, 576), 0.5, "float32"))


@after_running("python.md", "hub", "voice_detector")
def test_the_python_page(outcome):
    made = SimpleNamespace(**outcome.variables)
    for found in (made.outputs["probabilities"], made.probabilities):
        assert_same(found, read_digits(made.feed["image"]))
    assert made.encoder.run({"input_ids": [7]})["y"] == 7
    assert made.speech == [1.5, 2.5, 3.5] and not made.ctx["state"].any()


@after_running("commands.md")
def test_the_commands_page(outcome):
    assert_same(np.load("out.npz")["probabilities"], read_digits(outcome.variables["images"]))
    assert Path("graph.dot").read_text().startswith("digraph")
    assert json.loads(Path("trace.json").read_text())["traceEvents"]
    for report in ("float32[3, 10]", "\nonnxruntime ", "GFLOP/s", "They agree within 0.0001."):
        assert report in outcome.stdout


@pytest.fixture
def caffe2_models():
    unpack("net_lenet", Path()).rename("lenet")
    unpack("net_translator", Path()).rename("en2de")
    np.savez("in.npz", **arrays("net_lenet", "inputs"))


@after_running("caffe2.md", "caffe2_models")
def test_the_caffe2_page(outcome):
    made = SimpleNamespace(**outcome.variables)
    for found in (made.probabilities, made.context["softmax"], np.load("out.npz")["softmax"]):
        assert_same(found, arrays("net_lenet", "expected")["softmax"])


@after_running("tools.md", "caffe2_models")
def test_the_tools_page(outcome):
    assert outcome.stderr.startswith("Preprocessing: ") and "Enter" not in outcome.stderr


@after_running("onnxruntime.md")
def test_the_onnxruntime_page(outcome):
    assert " runs model.onnx\n" in outcome.stderr


@pytest.fixture
def inputs_file():
    np.savez("in.npz", image=Random().normal((2, 8, 8)))


@after_running("containers.md", "inputs_file")
def test_the_containers_page(outcome):
    assert "float32[2, 10]" in outcome.stdout


@pytest.fixture
def c_compiler():
    tool("cc", "gcc")


@pytest.fixture
def aarch64_tools():
    tool("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu"), tool("qemu-aarch64", "qemu-user")


@after_running("bundles.md", "c_compiler", "aarch64_tools")
def test_the_bundles_page(outcome):
    expected = read_digits(np.zeros((1, 8, 8), "float32"))
    assert_same(np.fromfile("output0.bin", "float32"), expected.ravel())


@pytest.fixture
def onnxifi_loader():
    require(Path("/usr/include/onnx/onnxifi_loader.h").exists(), "Debian's libonnx-dev")


@after_running("onnxifi.md", "c_compiler", "onnxifi_loader")
def test_the_onnxifi_page(outcome):
    assert outcome.stderr == ""


@pytest.fixture
def no_thresholded_relu(monkeypatch):
    monkeypatch.setitem(LOWERINGS, ("", "ThresholdedRelu"), [])


@after_running("CONTRIBUTING.md", "no_thresholded_relu")
def test_adding_an_operator(outcome):
    ((_, lowering),) = LOWERINGS["", "ThresholdedRelu"]
    assert lowering.function is outcome.variables["thresholded_relu"]
    outcome.variables["test_thresholded_relu"]()
