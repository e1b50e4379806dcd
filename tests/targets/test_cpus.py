import numpy as np
import pytest
from llvmlite import binding as llvm

import castiron
from castiron.api import variants
from castiron.api.model import open_source
from castiron.base.artifact import Variant
from castiron.base.cpu import chosen_cpu, host_can_run, host_cpu, named_cpu
from castiron.base.features import ARM_FEATURES, CPUS, X86_FEATURES
from castiron.codegen import Module, Target
from castiron.codegen.support import define_support
from castiron.compiler import compile_variant
from support import Random, assert_same, parse, run


def features_by_llvm(cpu, candidates):
    """LLVM inlines a function only into one that has all its features."""
    lines = [f'target triple = "{cpu.triple}"', "@sink = global i8 0"]
    for feature in candidates:
        lines += [
            f'define void @"needs {feature}"() "target-cpu"="{cpu.name}"',
            f'"target-features"="+{feature}" {{ store volatile i8 1, ptr @sink ret void }}',
            f'define void @"{feature}"() "target-cpu"="{cpu.name}"',
            f'{{ call void @"needs {feature}"() ret void }}',
        ]
    llvm.initialize_all_targets()
    module = llvm.parse_assembly("\n".join(lines))
    machine = llvm.Target.from_triple(cpu.triple).create_target_machine()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1))
    builder.getModulePassManager().run(module, builder)
    return {x for x in candidates if " call " not in str(module.get_function(x))}


@pytest.mark.parametrize(
    ("machine", "known"), [("x86_64", X86_FEATURES), ("aarch64", ARM_FEATURES)]
)
def test_the_table_of_cpus_agrees_with_llvm(machine, known, capfd):
    for name in CPUS[machine]:
        cpu = named_cpu(name, f"{machine}-linux-gnu")
        assert cpu.enabled == features_by_llvm(cpu, known), name
    assert capfd.readouterr().err == ""  # LLVM warns of a name that it does not know.


def test_names_and_triples():
    arm = named_cpu("neoverse-n1", "aarch64-linux-gnu")
    assert arm == named_cpu("neoverse-n1", "arm64-unknown-linux-gnu")
    assert named_cpu("apple-m1").triple.startswith("aarch64")
    assert named_cpu("znver4").triple.startswith("x86_64")
    assert chosen_cpu(None, None) == named_cpu("native") == host_cpu()
    assert chosen_cpu(None, "aarch64-linux-gnu").enabled == set()
    widths = [Target(named_cpu(f"x86-64{level}")).vector_bytes for level in ("", "-v3", "-v4")]
    assert widths == [16, 32, 64]


@pytest.mark.parametrize(
    ("name", "triple", "message"),
    [
        ("zen4", None, "did you mean 'znver4'"),
        ("", None, "unknown CPU"),
        ("help", "aarch64-linux-gnu", "choose from generic, cortex"),
        ("znver4", "aarch64-linux-gnu", "is an x86_64 CPU"),
        ("generic", "riscv64-linux-gnu", "not supported"),
        ("generic", "x86_64-pc-windows-msvc", "not supported"),
        ("native", "x86_64-linux-musl", "this machine is"),
    ],
)
def test_bad_names_and_triples(name, triple, message):
    with pytest.raises(castiron.InputError, match=message):
        named_cpu(name, triple)


def test_what_the_host_can_run(monkeypatch):
    assert host_can_run(host_cpu()) and host_can_run(named_cpu("generic"))
    host = named_cpu("haswell")
    monkeypatch.setattr("castiron.base.cpu.host_cpu", lambda: host)
    names = ["x86-64", "x86-64-v3", "znver3", "x86-64-v4", "cortex-a53"]
    assert [x for x in names if host_can_run(named_cpu(x))] == names[:2]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["Floor", "Ceil", "Round"])
def test_rounding_on_the_baseline(name, dtype, monkeypatch):
    monkeypatch.setattr(variants, "host_cpu", lambda: named_cpu("generic"))
    whole = 2.0 ** np.finfo(dtype).nmant
    special = [0, 1e-40, 0.3, 0.5, 1, 1.5, 2.5, whole - 0.5, whole, whole + 1, 3e38, np.inf]
    x = np.array([*special, *np.negative(special), -0.0, *Random().normal(99, 50), np.nan], dtype)
    found, expected = run(f"y = {name}(x)", {"x": x}), getattr(np, name.lower())(x)
    assert_same(found, expected, 0, 0)
    assert_same(np.signbit(found[:-1]), np.signbit(expected[:-1]))


def test_every_float16_and_every_tie_on_the_baseline(monkeypatch):
    monkeypatch.setattr(variants, "host_cpu", lambda: named_cpu("generic"))
    halves = np.arange(2**16).astype("uint16").view("float16")
    with np.errstate(all="ignore"):
        exact = halves.astype("float32")
        ties = np.append((exact[1:] + exact[:-1]) / 2, np.float32(65520))
        x = np.concatenate([exact, ties, *(np.nextafter(ties, np.float32(to)) for to in (0, 1e9))])
        expected = [exact, x.astype("float16")]
    body = "w = Cast<to = 1>(h) n = Cast<to = 10>(x)"
    found = run(body, {"h": halves, "x": x}, outputs="w, n")
    for ours, wanted in zip(found, expected, strict=True):
        numbers = ~np.isnan(wanted)
        assert np.isnan(ours[~numbers]).all()
        assert ours[numbers].tobytes() == wanted[numbers].tobytes()


@pytest.mark.parametrize("triple", ["arm64-apple-darwin", "x86_64-apple-darwin"])
def test_code_for_macos_calls_only_what_macos_has(triple):
    cpu = named_cpu("generic", triple)
    model = parse("(float[n, 8] x, float[8, 8] w) => (y) { p = MatMul(x, w) y = Softmax(p) }")
    artifact, _ = compile_variant(open_source(model), Variant(profile=True), cpu)
    assert artifact.code[:4] == artifact.support_code[:4] == b"\xcf\xfa\xed\xfe"  # Mach-O.
    define_support(module := Module(Target(cpu)))
    called = {x.name for x in llvm.parse_assembly(module.text()).functions if x.is_declaration}
    others = {name for name in called if not name.startswith(("llvm.", "pthread_"))}
    assert others == {"clock_gettime", "free", "posix_memalign", "sched_yield"}
