"""What a long-lived server needs. Memory is measured in a new process, by Linux's /proc."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from requirements_of_tests import require

import castiron
from support import Random, assert_same, model_of, parse

PREAMBLE = """
import gc, sys, time, numpy as np, castiron
def megabytes():
    gc.collect()
    return int(open("/proc/self/statm").read().split()[1]) / 256
path, small = sys.argv[1], {"x": np.ones((1, 256), "float32")}
"""
ENDLESS = """(float x) => (y) { yes = Constant<value = bool {1}>()
    y = Loop("", yes, x) <body = g (int64 i, bool c, float v) => (d, w) {
        d = Identity(c) w = Sin(v) }> }"""


def network(seed=0):
    body = "h = MatMul(x, w) s = Softmax(h) t = MatMul(s, w) y = ReduceSum<keepdims = 0>(t, axes)"
    feed = {"x": np.ones((1, 256), "float32")}
    return model_of(body, feed, dynamic=[0], w=Random(seed).normal((256, 256)), axes=[1])


@pytest.fixture
def printed_by(tmp_path):
    require(Path("/proc/self/statm").exists(), "Linux's /proc")
    onnx.save(network(), path := tmp_path / "m.onnx")

    def run(script):
        output = subprocess.check_output([sys.executable, "-c", PREAMBLE + script, path])
        return list(map(float, output.split()))

    return run


def test_runs_leave_memory_flat(printed_by):
    before, after = printed_by("""
model = castiron.compile(path)
for count in (1000, 1_000_000):
    for _ in range(count):
        model.run(small)
    print(megabytes())
""")
    assert after - before < 1


@pytest.mark.parametrize(("cache", "cycles"), [(True, 1000), (False, 60)])
def test_compiling_and_dropping_leaves_memory_flat(printed_by, request, cache, cycles):
    before, after = printed_by(f"""
for count in (20, {1000 if request.config.option.exhaustive else cycles}):
    for _ in range(count):
        castiron.compile(path, cache={cache}).run(small)
    print(megabytes())
""")
    assert after - before < 5


def test_memory_comes_back_after_a_huge_input(printed_by):
    start, peak, trimmed, dropped = printed_by("""
model, huge = castiron.compile(path), {"x": np.ones((100_000, 256), "float32")}
model.run(small)
print(megabytes())
model.run(huge)
print(megabytes())
model.trim()
print(megabytes())
model.run(huge)
gc.collect = lambda: None  # Dropping it must be enough.
del model
print(megabytes())
""")
    assert peak > start + 90
    assert max(trimmed, dropped) < start + 10


def test_an_idle_model_uses_no_core(printed_by):
    (seconds,) = printed_by("""
model = castiron.compile(path, threads=4)
model.run({"x": np.ones((1000, 256), "float32")})
time.sleep(0.3)
start = time.process_time()
time.sleep(0.5)
print(time.process_time() - start)
""")
    assert seconds < 0.02


def test_eight_threads_on_two_models_give_the_bits_of_one():
    models = [castiron.compile(network(seed), threads=1) for seed in range(2)]
    jobs = [(models[n % 2], {"x": Random(n).normal((n, 256))}) for n in range(0, 900, 7)]
    alone = [model.run(feed)["y"] for model, feed in jobs]
    for model in models:
        model.threads = 8
    assert_same([model.run(feed)["y"] for model, feed in jobs], alone, 0, 0)
    with ThreadPoolExecutor(8) as pool:
        assert_same(list(pool.map(lambda job: job[0].run(job[1])["y"], jobs)), alone, 0, 0)


def test_an_endless_loop_yields_to_ctrl_c(tmp_path):
    onnx.save(parse(ENDLESS), path := tmp_path / "m.onnx")
    script = """import signal, sys, castiron
signal.signal(signal.SIGINT, signal.default_int_handler)
model = castiron.compile(sys.argv[1])
for timeout in (None, 0.01):
    try:
        print("running", flush=True)
        model.run({"x": 1.0}, timeout=timeout)
    except (KeyboardInterrupt, castiron.RunError) as error:
        print(type(error).__name__)"""
    with subprocess.Popen([sys.executable, "-c", script, path], stdout=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            time.sleep(0.2)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=30)[0] == b"KeyboardInterrupt\nrunning\nRunError\n"
        finally:
            child.kill()


def test_processes_that_compile_at_once_or_are_killed_spoil_nothing(tmp_path, private_cache):
    onnx.save(network(), path := tmp_path / "m.onnx")
    run = "print(castiron.compile(path).run(small)['y'][0])"
    dies = "import os, pathlib; pathlib.Path.replace = lambda *_: os.kill(os.getpid(), 9)\n"
    killed = subprocess.run([sys.executable, "-c", PREAMBLE + dies + run, path])
    assert killed.returncode == -signal.SIGKILL
    with ThreadPoolExecutor(4) as pool:
        results = set(
            pool.map(subprocess.check_output, [[sys.executable, "-c", PREAMBLE + run, path]] * 4)
        )
    expected = castiron.compile(path, cache=False).run({"x": np.ones((1, 256), "float32")})["y"]
    assert results == {f"{expected[0]!s}\n".encode()}
    assert private_cache.stat().st_mode & 0o077 == 0


def test_threads_may_be_changed_while_contexts_are_made():
    model, contexts = castiron.compile(network()), []
    # The hook does at each call what another thread could.
    sys.setprofile(lambda _, event, __: event == "call" and contexts.append(model.context()))
    try:
        model.threads = 3
    finally:
        sys.setprofile(None)
    assert contexts and model.threads == 3
