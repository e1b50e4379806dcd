import os
from dataclasses import replace

import pytest

from castiron import compiler, ir
from castiron.api import variants
from castiron.base.cpu import host_cpu

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
pytest.register_assert_rewrite("support")


def pytest_addoption(parser):
    parser.addoption(
        "--exhaustive",
        action="store_true",
        help="also run every variant of ONNX's node tests, and its light models",
    )


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CASTIRON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("CASTIRON_NO_COMPILE", raising=False)
    monkeypatch.delenv("CASTIRON_THREADS", raising=False)
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def verified_graphs(monkeypatch):
    """Every compile checks the IR after importing, optimising and scheduling."""

    def verifying(stage):
        def run(graph, *arguments, **options):
            ir.verify(graph)
            result = stage(graph, *arguments, **options)
            ir.verify(graph)
            return result

        return run

    monkeypatch.setattr(compiler, "optimise", verifying(compiler.optimise))
    monkeypatch.setattr(compiler, "schedule", verifying(compiler.schedule))


@pytest.fixture(params=["host", "narrow"])
def each_target(request, monkeypatch):
    """Also generate for 256-bit vectors without masks, as for a CPU that has only AVX2."""
    cpu = host_cpu()
    if request.param == "narrow":
        if "+avx512f" not in cpu.features:
            pytest.skip("this CPU has no AVX-512, so the host case covers it")
        wide = ("+avx512", "+avx10", "+avxvnni", "+amx")
        flags = ("-" + x[1:] if x.startswith(wide) else x for x in cpu.features.split(","))
        narrow = replace(cpu, name="haswell", features=",".join(flags))
        monkeypatch.setattr(variants, "host_cpu", lambda: narrow)
