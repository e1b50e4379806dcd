"""Names a CPU the way LLVM does."""

import ctypes
import difflib
import functools
import re
from collections.abc import Collection
from dataclasses import dataclass

from llvmlite import binding as llvm

from castiron.base.errors import InputError
from castiron.base.features import ARM_FEATURES, CPUS, GENERIC, X86_FEATURES, Architecture

NATIVE = "native"

_TRIPLE = re.compile(
    r"(?P<architecture>x86_64|amd64|aarch64|arm64)-"
    r"(?:(?:\w+-)?linux(?:-(?P<libc>gnu|musl))?|(?P<apple>apple)-(?:darwin|macosx?)[\d.]*)"
)


@dataclass(frozen=True)
class Cpu:
    triple: str
    name: str
    """What the code is tuned for."""
    features: str
    """Such as `+avx2,-avx512f`: for each of `base.features`. The code uses no others."""

    @functools.cached_property
    def enabled(self) -> frozenset[str]:
        return frozenset(flag[1:] for flag in self.features.split(",") if flag.startswith("+"))


@functools.cache
def host_cpu() -> Cpu:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    architecture, system = _parse(llvm.get_process_triple())
    name = llvm.get_host_cpu_name()
    if architecture == "x86_64":  # Not by its name: a hypervisor may hide some.
        found = [feature for feature, there in llvm.get_host_cpu_features().items() if there]
    elif "linux" in system:  # LLVM does not look for the dot products.
        read = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
        found = [x for x, at in ARM_FEATURES.items() if read(at.auxiliary_entry) >> at.bit & 1]
    else:
        found = CPUS[architecture].get(name, CPUS[architecture]["apple-m1"])
    return _cpu(architecture, system, name, found)


def named_cpu(name: str, triple: str | None = None) -> Cpu:
    """Without a triple, the name tells the architecture, and the system is this machine's."""
    architecture, system = _parse(host_cpu().triple if triple is None else triple)
    if name == NATIVE:
        if f"{architecture}-{system}" != host_cpu().triple:
            raise InputError(f"this machine is {host_cpu().triple}, not {triple}")
        return host_cpu()
    if name not in CPUS[architecture]:
        other = next((each for each, names in CPUS.items() if name in names), None)
        if other is None:
            names = list(CPUS[architecture] if triple else CPUS["x86_64"] | CPUS["aarch64"])
            close = difflib.get_close_matches(name, names, 1)
            hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(names)}"
            raise InputError(f"unknown CPU {name!r}; {hint}")
        if triple is not None:
            raise InputError(f"{name} is an {other} CPU, but the target is {triple}")
        architecture = other
    return _cpu(architecture, system, name, CPUS[architecture][name])


def chosen_cpu(name: str | None, triple: str | None) -> Cpu:
    """This machine's CPU by default, and the baseline if there is only a triple."""
    default = NATIVE if triple is None else GENERIC
    return named_cpu(default if name is None else name, triple)


def host_can_run(cpu: Cpu) -> bool:
    return cpu.triple == host_cpu().triple and cpu.enabled <= host_cpu().enabled


def _parse(triple: str) -> tuple[Architecture, str]:
    """The architecture and the rest, in one spelling, so that triples can be compared."""
    if not (parts := _TRIPLE.fullmatch(triple)):
        raise InputError(
            f"the target {triple!r} is not supported; castiron compiles for x86_64-linux-gnu, "
            "aarch64-linux-gnu, x86_64-apple-darwin and arm64-apple-darwin"
        )
    system = "apple-macosx11.0" if parts["apple"] else f"unknown-linux-{parts['libc'] or 'gnu'}"
    return "x86_64" if parts["architecture"] in ("x86_64", "amd64") else "aarch64", system


def _cpu(architecture: Architecture, system: str, name: str, found: Collection[str]) -> Cpu:
    known = X86_FEATURES if architecture == "x86_64" else ARM_FEATURES
    flags = (("+" if feature in found else "-") + feature for feature in known)
    return Cpu(f"{architecture}-{system}", name, ",".join(flags))
