"""A cache that `castiron compile` fills, as an image build would, and its use in production."""

import logging
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import castiron
from castiron.base.cpu import GENERIC, host_cpu
from castiron.cli import commands
from castiron.runtime import cache
from support import parse

FOREIGN = "neoverse-n1" if host_cpu().triple.startswith("x86") else "znver4"
AS_ANOTHER_USER = """
import os, sys, castiron
from castiron.runtime import cache
cache.compiler_digest()  # The checkout, unlike an image, may be closed to others.
if os.getuid() == 0:
    os.setuid(65534)
print(castiron.compile(sys.argv[1]).run({"x": [1.0, 2.0]})["y"].sum())
"""


def fill(folder, text, *options):
    onnx.save(parse(text), folder / "m.onnx")
    command = ["compile", str(folder / "m.onnx"), *map(str, options)]
    CliRunner().invoke(commands, command, catch_exceptions=False)
    return folder / "m.onnx"


def test_another_user_at_another_path_with_nothing_writable(tmp_path, private_cache):
    model = fill(tmp_path, "(float[n] x) => (y) { y = Add(x, x) }")
    with tempfile.TemporaryDirectory() as name:
        image = Path(name)
        shutil.move(private_cache, image / "moved")
        shutil.copy(model, image / "renamed.onnx")
        subprocess.run(["chmod", "-R", "a-w", image], check=True)
        image.chmod(0o555)
        variables = {"CASTIRON_CACHE_DIR": str(image / "moved"), "CASTIRON_NO_COMPILE": "1"}
        done = subprocess.run(
            [sys.executable, "-c", AS_ANOTHER_USER, image / "renamed.onnx"],
            env=variables
            | {"HOME": "/nonexistent", "PYTHONPATH": os.environ.get("PYTHONPATH", "")},
            capture_output=True,
            text=True,
        )
    assert (done.stdout, done.stderr) == ("6.0\n", "")


def test_the_best_code_that_the_cpu_can_run_is_taken(tmp_path, monkeypatch, caplog):
    text = "(float[n] x) => (y) { y = Neg(x) }"
    better = "x86-64-v2" if FOREIGN != "znver4" else GENERIC
    model = fill(tmp_path, text, "--cpu", FOREIGN)
    with monkeypatch.context() as production:
        production.setenv("CASTIRON_NO_COMPILE", "1")
        with pytest.raises(castiron.ModelError, match=f"cannot run the code for {FOREIGN}"):
            castiron.compile(model)
    fill(tmp_path, text, "--cpu", better, "--cpu", GENERIC)
    monkeypatch.setenv("CASTIRON_NO_COMPILE", "1")
    with caplog.at_level(logging.INFO, "castiron"):
        assert castiron.compile(model).run({"x": [2.0]})["y"] == -2
    assert caplog.messages == [f"cache hit for {model} on {better}"]


def test_variants_that_only_a_run_would_ask_for(tmp_path, monkeypatch):
    """The axes need a feed, and a size of 0 undoes what the compiler assumes of the Reshape."""
    text = """(float[n, m] x, float[k] z, int64[1] a) => (y) {
        s = Shape(z) c = Constant<value_ints = [-1]>()
        t = Concat<axis = 0>(s, c) r = Reshape(x, t) y = Unsqueeze(r, a) }"""
    feed = {"x": np.ones((2, 3), "float32"), "z": np.ones(3, "float32"), "a": np.array([0])}
    with pytest.raises(castiron.InputError, match=r"value of the input 'a'.*--inputs"):
        fill(tmp_path, text)
    np.savez(tmp_path / "in.npz", **feed)
    path = fill(tmp_path, text, "--inputs", tmp_path / "in.npz", "--precision", "fast")
    monkeypatch.setenv("CASTIRON_NO_COMPILE", "1")
    model = castiron.compile(path, precision="fast")
    assert model.run(feed)["y"].shape == (1, 3, 2)
    assert model.run(feed | {"z": feed["z"][:0]})["y"].shape == (1, 2, 3)


def test_a_cache_that_cannot_be_filled_fails_the_build(tmp_path, private_cache):
    private_cache.write_text("a file in the way")
    with pytest.raises(castiron.Error, match="cannot fill the cache"):
        fill(tmp_path, "(float[n] x) => (y) { y = Neg(x) }")


def test_only_the_named_cpu_is_compiled_for_and_a_hit_is_read_once(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "castiron"):
        for _ in range(2):
            model = fill(tmp_path, "(float[n] x) => (y) { y = Neg(x) }", "--cpu", FOREIGN)
    compiled, hit = caplog.messages
    assert compiled.startswith("compiled") and hit == f"cache hit for {model} on {FOREIGN}"


def test_builds_that_overlap_keep_each_others_cpus(tmp_path, monkeypatch):
    text, store = "(float[n] x) => (y) { y = Neg(x) }", cache.store
    stored = []

    def overtaken_at_the_last_entry(*arguments):
        stored.append(arguments)
        if len(stored) == 3:
            fill(tmp_path, text, "--cpu", GENERIC)
        return store(*arguments)

    monkeypatch.setattr(cache, "store", overtaken_at_the_last_entry)
    model = fill(tmp_path, text, "--cpu", FOREIGN)
    monkeypatch.setenv("CASTIRON_NO_COMPILE", "1")
    assert castiron.compile(model).run({"x": [2.0]})["y"] == -2
