import os
import resource
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import platformdirs
import pytest

import castiron
from castiron import compiler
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
    command = [sys.executable, "-c", WARM_START, path]
    environment = os.environ | {"CASTIRON_NO_COMPILE": "1"}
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


def test_weights_replaced_during_a_compile_never_enter_the_cache(tmp_path, monkeypatch):
    optimise = compiler.optimise
    with monkeypatch.context() as exporting:
        exporting.setattr(compiler, "optimise", lambda graph: (save(tmp_path, 3), optimise(graph)))
        with pytest.raises(castiron.ModelError, match="has changed since it was opened"):
            total(save(tmp_path, 2))
    assert total(tmp_path / "m.onnx") == 3000


def test_an_entry_under_another_key_is_not_believed(tmp_path):
    def largest_after(weight):
        before = set(cache.files())
        total(save(tmp_path, weight))
        return max(set(cache.files()) - before, key=lambda entry: entry.stat().st_size)

    largest_after(2).replace(largest_after(3))
    assert total(tmp_path / "m.onnx") == 3000


def test_a_full_disk_stops_no_run_and_keeps_no_half_entry(tmp_path, caplog):
    path, limits = save(tmp_path, 2), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        found = total(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert found == 2000 and "cannot write to the cache" in caplog.text
    assert not cache.files()


def test_a_user_without_a_home_can_run(tmp_path, monkeypatch, caplog):
    def homeless(_):
        raise RuntimeError("could not determine the home directory")

    monkeypatch.delenv("CASTIRON_CACHE_DIR")
    monkeypatch.setattr(platformdirs, "user_cache_dir", homeless)
    assert total(save(tmp_path, 2)) == 2000
    assert "set CASTIRON_CACHE_DIR" in caplog.text


def test_what_a_killed_process_left_is_removed_later(tmp_path, private_cache):
    private_cache.mkdir()
    old, being_written = private_cache / "a.unfinished", private_cache / "b.unfinished"
    old.touch()
    being_written.touch()
    os.utime(old, (0, 0))
    total(save(tmp_path, 2))
    assert being_written.exists() and not old.exists()


def test_a_model_outlives_its_entries(tmp_path):
    total(path := save(tmp_path, 2))
    model = castiron.compile(path)
    for entry in cache.files():
        entry.unlink()
    assert model.run({"x": [1.0]})["y"].sum() == 2000


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Stands in for `huggingface_hub`, and lists what it is asked for."""
    asked = []
    (remote := tmp_path / "remote" / "onnx").mkdir(parents=True)
    save(remote, 2)

    def hf_hub_download(repository, name, revision):
        asked.append((repository, name, revision))
        local = tmp_path / "snapshots" / "c0ffee" / name
        local.parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(remote.parent / name, local)

    stand_in = SimpleNamespace(hf_hub_download=hf_hub_download)
    monkeypatch.setitem(sys.modules, "huggingface_hub", stand_in)
    return asked


def test_a_model_from_the_hub_is_not_parsed_on_a_hit(hub, monkeypatch):
    assert total("hf://a/b@v1/onnx/m.onnx") == 2000
    assert hub == [("a/b", "onnx/m.onnx", "v1"), ("a/b", "onnx/w.bin", "c0ffee")]
    monkeypatch.delattr(onnx, "ModelProto")
    assert total("hf://a/b@v1/onnx/m.onnx") == 2000


def test_external_data_that_the_hub_lacks_is_named(hub, tmp_path):
    (tmp_path / "remote/onnx/w.bin").unlink()
    with pytest.raises(castiron.ModelError, match=r"cannot download 'onnx/w\.bin' from a/b"):
        total("hf://a/b/onnx/m.onnx")
