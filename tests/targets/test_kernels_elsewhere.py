"""The kernel tests again, for other CPUs: in this process, or else as emulated bundles."""

from types import SimpleNamespace

import numpy as np
import pytest
from bundling import Bundled, emulator
from kernels import test_attention, test_loops, test_narrow, test_products, test_sequential
from kernels.test_narrow import check_narrow

import castiron
from castiron.api import variants
from castiron.api.model import open_source
from castiron.base.artifact import Variant
from castiron.base.cpu import host_can_run, named_cpu
from castiron.codegen import Target
from castiron.compiler import compiling, schedule_variant

MODULES = (test_attention, test_loops, test_narrow, test_products, test_sequential)
CPUS = {  # Each with the least that qemu can emulate and still run it.
    "x86-64": "qemu64",
    "x86-64-v3": "Haswell",
    "cortex-a72": "cortex-a72",
    "neoverse-n1": "neoverse-n1",
    "neoverse-v2": "max,sve=off",
}
SPLIT = "split512"

globals().update({x: y for m in MODULES for x, y in vars(m).items() if x.startswith("test_")})


@pytest.fixture(autouse=True, params=[*CPUS, SPLIT])
def other_cpu(request, monkeypatch, tmp_path):
    name = "x86-64-v3" if request.param == SPLIT else request.param
    cpu = named_cpu(name)
    if request.param == SPLIT:  # The generators of AVX-512, on a CPU that any emulator has.
        monkeypatch.setattr(Target, "vector_bytes", 64)
    if not Target(cpu).widens_float16 and request.node.callspec.params.get("dtype") is np.float16:
        # Widening in software would cost more than it saves, so these weights take four bytes.
        monkeypatch.setattr(test_narrow, "check_narrow", lambda *x: check_narrow(*x[:3], 4.4))
    if host_can_run(cpu):
        monkeypatch.setattr(variants, "host_cpu", lambda: cpu)
        return

    def compile(model, cache=True):
        bundled = Bundled(model, tmp_path, cpu, launcher=emulator(cpu, CPUS[name]))
        bundled._variants = SimpleNamespace(first=bundled.bundle.programs[0])
        return bundled

    def kernels_of(model, feed):
        with compiling():
            (_, scheduled), _ = schedule_variant(open_source(model), Variant(profile=True), cpu)
        return [probe.kernel for probe in scheduled.manifest.probes]

    monkeypatch.setattr(castiron, "compile", compile)
    for module in MODULES:
        monkeypatch.setattr(module, "kernels_of", kernels_of, raising=False)
