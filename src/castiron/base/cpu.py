"""Names a CPU the way LLVM does."""

import functools
from dataclasses import dataclass

from llvmlite import binding as llvm


@dataclass(frozen=True)
class Cpu:
    triple: str
    name: str
    features: str
    """Such as `+avx2,-avx512f`. They count for more than the name: a hypervisor may hide some."""


@functools.cache
def host_cpu() -> Cpu:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features().flatten()
    return Cpu(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
