import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import castiron
from castiron.runtime import cache
from support import parse

WARM_START = """
import sys, castiron
print(castiron.compile(sys.argv[1]).run({"x": [1.0]})["y"].sum())
print([name for name in ("onnx", "ml_dtypes", "rich", "castiron.ir") if name in sys.modules])
"""


def save(folder, weight):
    model = parse("(float[n] x) => (y) { y = Mul(x, w) }", w=np.full(1000, weight, "float32"))
    (folder / "w.bin").unlink(missing_ok=True)
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="w.bin")
    return folder / "m.onnx"


def total(path, **options):
    return castiron.compile(path, **options).run({"x": [1.0]})["y"].sum()


def test_a_new_process_runs_without_the_compiler(tmp_path):
    total(path := save(tmp_path, 2))
    command, environment = (
        [sys.executable, "-c", WARM_START, path],
        os.environ | {"CASTIRON_NO_COMPILE": "1"},
    )
    assert subprocess.check_output(command, env=environment, text=True).split() == ["2000.0", "[]"]


def test_external_data_is_part_of_the_key(tmp_path):
    assert [total(save(tmp_path, weight)) for weight in (2, 3, 2)] == [2000, 3000, 2000]


def test_a_forbidden_compile_says_why_it_missed(tmp_path, monkeypatch):
    total(path := save(tmp_path, 2))
    monkeypatch.setenv("CASTIRON_NO_COMPILE", "1")
    assert total(path, threads=1) == 2000
    with pytest.raises(castiron.ModelError, match="no entry for these weights, options and CPU"):
        total(path, shapes={"x": (1,)})
    monkeypatch.setattr(cache, "compiler_digest", lambda: "another release")
    with pytest.raises(castiron.ModelError, match="this release"):
        total(path)


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:-9], lambda x: x[:-9] + b"\1" * 9])
def test_a_damaged_entry_is_compiled_again(tmp_path, damage):
    total(path := save(tmp_path, 2))
    largest = max(cache.files(), key=lambda entry: entry.stat().st_size)
    largest.write_bytes(damage(largest.read_bytes()))
    assert total(path) == 2000


def test_a_cache_that_cannot_be_written_does_not_stop_a_run(tmp_path, private_cache):
    private_cache.write_text("a file in the way")
    assert total(save(tmp_path, 2)) == 2000


def test_the_cache_is_bounded_and_can_be_turned_off(tmp_path, monkeypatch):
    total(save(tmp_path, 1), cache=False)
    assert not cache.files()
    monkeypatch.setattr(cache, "MAX_BYTES", 1)
    for weight in range(3):
        total(save(tmp_path, weight))
    assert len(cache.files()) == 2
