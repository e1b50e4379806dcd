"""Asks the CPU, or its system, whether it has the instructions that the module is compiled for."""

from castiron.base.dtypes import INT32, INT64, UINT32
from castiron.base.features import ARM_FEATURES, X86_FEATURES
from castiron.codegen.function import Function
from castiron.codegen.module import Module
from castiron.codegen.values import Val

# For (leaf, subleaf, uint32 *results): push rbx; mov r8, rdx; mov eax, edi; mov ecx, esi; cpuid;
# store eax, ebx and ecx from r8 on; pop rbx.
_CPUID = bytes.fromhex("53 4989d0 89f8 89f1 0fa2 418900 41895804 41894808 5b")
_REGISTERS = ("eax", "ebx", "ecx")
_EXTENDED_LEAVES = 0x80000000
_OSXSAVE = 27
_AVX_STATE, _AVX512_STATE = 0x6, 0xE6  # The registers that the system must save, as XCR0 has them.


def find_features(fn: Function) -> dict[str, Val]:
    """Whether this CPU has each of the target's features."""
    known, find = (X86_FEATURES, _on_x86) if fn.target.is_x86 else (ARM_FEATURES, _on_arm)
    return find(fn, [feature for feature in known if feature in fn.target.features])


def _define_cpuid(module: Module) -> str:
    fn = Function(module, portable=True)
    fn.integer_parameter(), fn.integer_parameter(), fn.pointer_parameter(UINT32)
    fn.start_with(_CPUID)
    return module.define(fn, "cpuid")


def _on_x86(fn: Function, features: list[str]) -> dict[str, Val]:
    cpuid, results = _define_cpuid(fn.module), fn.stack(len(_REGISTERS), UINT32)
    asked: dict[tuple[int, int], dict[str, Val]] = {}

    def ask(leaf: int, subleaf: int = 0) -> dict[str, Val]:
        if (leaf, subleaf) not in asked:
            fn.call_void(cpuid, leaf, subleaf, results)
            asked[leaf, subleaf] = {name: results[i] for i, name in enumerate(_REGISTERS)}
        return asked[leaf, subleaf]

    saved = fn.choose(
        (ask(1)["ecx"] & 1 << _OSXSAVE).ne(0),
        lambda: fn.call("llvm.x86.xgetbv", INT64, fn.constant(0, INT32)),
        lambda: fn.number(0),
    )
    found = {}
    for feature in features:
        leaf, subleaf, register, bit = X86_FEATURES[feature]
        state = _AVX512_STATE if "avx512" in feature else _AVX_STATE if "avx" in feature else 0
        # A leaf past the last one gives another's answer, and a subleaf gives zeros.
        exists = ask(leaf & _EXTENDED_LEAVES)["eax"] >= leaf
        reported = (ask(leaf, subleaf)[register] & 1 << bit).ne(0)
        found[feature] = exists & reported & (saved & state).eq(state)
    return found


def _on_arm(fn: Function, features: list[str]) -> dict[str, Val]:
    def has(feature: str) -> Val:
        entry, bit, name = ARM_FEATURES[feature]
        if fn.target.is_linux:
            return (fn.call("getauxval", INT64, entry) & 1 << bit).ne(0)
        answer, size = fn.stack(1, INT32), fn.stack(1, INT64)
        answer[0], size[0] = 0, INT32.itemsize
        fn.call("sysctlbyname", INT32, fn.data(name.encode() + b"\0"), answer, size, 0, 0)
        return answer[0].ne(0)

    return {feature: has(feature) for feature in features}
