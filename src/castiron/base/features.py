"""The optional instructions that generated code may use, and the CPUs that have them.

LLVM is given an architecture's baseline plus these features, and a CPU's name only for tuning. So
what is not listed here is never emitted, and a check of this list is a complete one.
"""

from typing import Literal, NamedTuple, TypeAlias

Architecture: TypeAlias = Literal["x86_64", "aarch64"]


class CpuidBit(NamedTuple):
    leaf: int
    subleaf: int
    register: Literal["eax", "ebx", "ecx"]
    bit: int


class ArmCapability(NamedTuple):
    auxiliary_entry: int
    """With `bit`, where Linux's `getauxval` reports it."""
    bit: int
    sysctl: str
    """What macOS calls it."""


X86_FEATURES = {
    "sse3": CpuidBit(1, 0, "ecx", 0),
    "ssse3": CpuidBit(1, 0, "ecx", 9),
    "sse4.1": CpuidBit(1, 0, "ecx", 19),
    "sse4.2": CpuidBit(1, 0, "ecx", 20),
    "popcnt": CpuidBit(1, 0, "ecx", 23),
    "avx": CpuidBit(1, 0, "ecx", 28),
    "f16c": CpuidBit(1, 0, "ecx", 29),
    "fma": CpuidBit(1, 0, "ecx", 12),
    "movbe": CpuidBit(1, 0, "ecx", 22),
    "avx2": CpuidBit(7, 0, "ebx", 5),
    "bmi": CpuidBit(7, 0, "ebx", 3),
    "bmi2": CpuidBit(7, 0, "ebx", 8),
    "lzcnt": CpuidBit(0x80000001, 0, "ecx", 5),
    "prfchw": CpuidBit(0x80000001, 0, "ecx", 8),
    "avxvnni": CpuidBit(7, 1, "eax", 4),
    "avx512f": CpuidBit(7, 0, "ebx", 16),
    "avx512dq": CpuidBit(7, 0, "ebx", 17),
    "avx512cd": CpuidBit(7, 0, "ebx", 28),
    "avx512bw": CpuidBit(7, 0, "ebx", 30),
    "avx512vl": CpuidBit(7, 0, "ebx", 31),
    "avx512vnni": CpuidBit(7, 0, "ecx", 11),
    "avx512vbmi": CpuidBit(7, 0, "ecx", 1),
    "avx512vbmi2": CpuidBit(7, 0, "ecx", 6),
    "avx512bf16": CpuidBit(7, 1, "eax", 5),
}

_HWCAP, _HWCAP2 = 16, 26
ARM_FEATURES = {
    "lse": ArmCapability(_HWCAP, 8, "hw.optional.arm.FEAT_LSE"),
    "dotprod": ArmCapability(_HWCAP, 20, "hw.optional.arm.FEAT_DotProd"),
    "i8mm": ArmCapability(_HWCAP2, 13, "hw.optional.arm.FEAT_I8MM"),
}

GENERIC = "generic"
"""The name of either architecture's baseline."""

_V2 = "sse3 ssse3 sse4.1 sse4.2 popcnt"
_V3 = f"{_V2} avx f16c fma movbe avx2 bmi bmi2 lzcnt"
_V4 = f"{_V3} avx512f avx512dq avx512cd avx512bw avx512vl"
_ICELAKE = f"{_V4} prfchw avx512vnni avx512vbmi avx512vbmi2"
_NAMES_BY_FEATURES: dict[Architecture, dict[str, str]] = {
    "x86_64": {
        "": f"{GENERIC} x86-64",
        _V2: "x86-64-v2 nehalem westmere",
        f"{_V2} movbe prfchw": "silvermont goldmont goldmont-plus tremont",
        f"{_V2} avx": "sandybridge",
        f"{_V2} avx f16c": "ivybridge",
        _V3: "x86-64-v3 haswell",
        f"{_V3} prfchw": "broadwell skylake znver1 znver2 znver3",
        f"{_V3} prfchw avxvnni": """alderlake raptorlake meteorlake arrowlake lunarlake pantherlake
            gracemont sierraforest clearwaterforest""",
        _V4: "x86-64-v4",
        f"{_V4} prfchw": "skylake-avx512",
        f"{_V4} prfchw avx512vnni": "cascadelake",
        f"{_V4} prfchw avx512vnni avx512bf16": "cooperlake",
        _ICELAKE: "icelake-client icelake-server tigerlake rocketlake",
        f"{_ICELAKE} avx512bf16": "znver4",
        f"{_ICELAKE} avx512bf16 avxvnni": """sapphirerapids emeraldrapids graniterapids
            diamondrapids znver5""",
    },
    "aarch64": {
        "": f"{GENERIC} cortex-a35 cortex-a53 cortex-a57 cortex-a72 cortex-a73",
        "lse": "a64fx carmel thunderx2t99",
        "lse dotprod": """apple-m1 cortex-a55 cortex-a75 cortex-a76 cortex-a77 cortex-a78
            cortex-a78ae cortex-x1 neoverse-n1 tsv110""",
        "lse dotprod i8mm": """ampere1 ampere1a apple-m2 apple-m3 apple-m4 apple-m5 cobalt-100
            cortex-a510 cortex-a520 cortex-a710 cortex-a715 cortex-a720 cortex-a725 cortex-x2
            cortex-x3 cortex-x4 cortex-x925 gb10 grace neoverse-n2 neoverse-n3 neoverse-v1
            neoverse-v2 neoverse-v3 oryon-1""",
    },
}

CPUS = {
    architecture: {name: found.split() for found, names in rows.items() for name in names.split()}
    for architecture, rows in _NAMES_BY_FEATURES.items()
}
"""The features of each CPU that can be named. LLVM cannot be asked without risking an abort."""
