"""A seeded slice of each search, and proof that the searches can find something."""

import os

import numpy as np
import pytest

from castiron.codegen import vector_math
from castiron.kernels import nest
from castiron.runtime import cache
from fuzz import damage, differential, guards
from fuzz.isolation import fault_of
from support import compiled


@pytest.fixture(scope="module", autouse=True)
def warm():
    differential.warm_up()


@pytest.mark.parametrize("seed", range(150))
def test_random_graph(seed, tmp_path):
    assert differential.trial(seed, tmp_path) == ""


@pytest.mark.parametrize("seed", range(100))
def test_damaged_file(seed, tmp_path):
    assert damage.trial(seed, tmp_path) == ""


def test_a_wrong_result_is_found_and_shrunk(monkeypatch, tmp_path):
    monkeypatch.setitem(vector_math.OPERATIONS, "sub", vector_math.OPERATIONS["add"])
    report = next(filter(None, (differential.trial(seed, tmp_path) for seed in range(150))))
    assert "differ" in report and report.count(" = ") < 4


def test_a_stray_read_is_found(monkeypatch):
    def total():
        guards.turn_on(at_end=True)
        guards.keep(model := compiled("(float[n] x) => (y) { y = ReduceSum(x) }"))
        model.run({"x": guards.guarded_copy(np.ones(21, "float32"), at_end=True)})

    assert fault_of(total) == ""
    monkeypatch.setattr(nest.Axis, "_mask", lambda axis: None)
    monkeypatch.setattr(cache, "compiler_digest", lambda: "without masks")
    assert fault_of(total) == "it died with status -11"


def test_each_way_to_fail_is_told_apart():
    assert fault_of(os._exit, 3) == "it died with status 3"
    assert "ZeroDivisionError" in fault_of(divmod, 1, 0)
