"""Bundles in C programs, against ONNX Runtime and against the same model in Python."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from bundling import STRICT, Bundled, BundleError, emulator, link, make_bundle, tool

import castiron
from castiron.base.cpu import host_can_run, named_cpu
from support import Random, assert_same, by_onnxruntime, model_of, parse

RANDOM = Random()
WEIGHTS = RANDOM.normal((96, 96), 0.1)
DECODER = """(float[n, 96] x, int64 trips) => (last, every) {
    last, every = Loop(trips, "", x) <body = body (int64 i, bool go, float[n, 96] h) => (
        bool again, float[n, 96] next, float[n, 96] seen) {
        again = Identity(go) p = MatMul(h, w) next = Tanh(p) seen = Add(next, h) }> }"""
DECODER_FEEDS = [
    {"x": RANDOM.normal((n, 96)), "trips": np.array(trips)}
    for n, trips in ((1, 3), (70, 5), (0, 2), (17, 1), (3, 40))
]
CASES = {
    "loop": (parse(DECODER, w=WEIGHTS), DECODER_FEEDS),
    "branch in a loop": (
        parse(
            """(float[n] x, int64 trips) => (y) {
            y = Loop(trips, "", x) <body = body (int64 i, bool go, float[m] h) => (
                bool again, float[k] next) {
                again = Identity(go) two = Constant<value_int = 2>() early = Less(i, two)
                next = If(early) <
                    then_branch = grow () => (float[k] a) { a = Concat<axis = 0>(h, h) },
                    else_branch = bend () => (float[k] b) { b = Sin(h) }> }> }"""
        ),
        [{"x": RANDOM.normal(n), "trips": np.array(k)} for n, k in ((5, 4), (1, 0), (33, 3))],
    ),
    "sizes from data": (
        parse("(float[n, m] x) => (y, z) { r = Relu(x) y = NonZero(r) z = Cast<to = 10>(x) }"),
        [{"x": RANDOM.normal(shape)} for shape in ((3, 5), (0, 2), (40, 41))],
    ),
}
STATIC = {
    "convolutions": ("c = Conv(x, w) r = Relu(c) y = Softmax(r)", (1, 32, 20, 20), (40, 32, 3, 3)),
    "lstm": ("y = LSTM<hidden_size = 8>(x, w, w)", (37, 2, 8), (1, 32, 8)),
    "sizes from data": (
        "r = Relu(x) n = NonZero(r) f = Cast<to = 1>(n) s = ReduceSum(f) y = Add(s, w)",
        *((9, 11), (3,)),
    ),
}


def static_case(kind):
    body, shape, weights = STATIC[kind]
    feeds = [{"x": Random(seed).normal(shape)} for seed in range(2)]
    return model_of(body, feeds[0], dynamic=False, w=Random().normal(weights, 0.2)), feeds


def check(bundled, model, feeds, **options):
    for feed, found in zip(feeds, bundled.run_all(feeds, **options), strict=True):
        assert_same(list(found.values()), by_onnxruntime(model, feed), atol=1e-4)


def launch(place):
    """A CPU to compile for, and what to run on."""
    if place == "valgrind":  # It knows AVX2, but not AVX-512.
        cpu = named_cpu("x86-64-v3" if host_can_run(named_cpu("x86-64-v3")) else "generic")
        leaks = ["--leak-check=full", "--show-leak-kinds=all", "--errors-for-leak-kinds=all"]
        return {"cpu": cpu, "launcher": [tool("valgrind"), "-q", "--error-exitcode=9", *leaks]}
    if place == "qemu":
        cpu = named_cpu("neoverse-n1")
        return {"cpu": cpu, "launcher": emulator(cpu, cpu.name)}
    return {}


@pytest.mark.parametrize("place", ["host", "valgrind", "qemu"])
@pytest.mark.parametrize("kind", CASES)
def test_dynamic_models(kind, place, tmp_path):
    model, feeds = CASES[kind]
    bundled = Bundled(model, tmp_path, **launch(place))
    assert bundled.bundle.regions is None
    check(bundled, model, feeds)


@pytest.mark.parametrize("place", ["host", "valgrind", "qemu"])
@pytest.mark.parametrize("kind", STATIC)
def test_the_static_entry_point(kind, place, tmp_path):
    model, feeds = static_case(kind)
    check(Bundled(model, tmp_path, **launch(place)), model, feeds, static=True)


@pytest.mark.parametrize("kind", STATIC)
def test_the_static_entry_point_neither_allocates_nor_starts_threads(kind, tmp_path):
    make_bundle(static_case(kind)[0], tmp_path)
    forbidden = ["posix_memalign", "calloc", "malloc", "free", "pthread_create"]
    source = """#include <stdio.h>
        #include "net.h"
        GLOW_MEM_ALIGN(NET_MEM_ALIGN) uint8_t weights[NET_CONSTANT_MEM_SIZE];
        GLOW_MEM_ALIGN(NET_MEM_ALIGN) uint8_t io[NET_MUTABLE_MEM_SIZE];
        GLOW_MEM_ALIGN(NET_MEM_ALIGN) uint8_t scratch[NET_ACTIVATIONS_MEM_SIZE];
        int main(void) {
            if (net(weights, io, scratch) == GLOW_SUCCESS) return 1;
            if (!fread(weights, sizeof weights, 1, fopen("net.weights.bin", "rb"))) return 2;
            if (net(weights, io + 4, scratch) == GLOW_SUCCESS) return 3;
            return net(weights, io, scratch);
        }""" + "".join(f"void __wrap_{name}(void) {{ __builtin_trap(); }}" for name in forbidden)
    program = link(tmp_path, source, "net.o", *(f"-Wl,--wrap={name}" for name in forbidden))
    subprocess.run([program], cwd=tmp_path, check=True)


def test_results_are_those_of_python_on_any_number_of_threads(tmp_path):
    model, feeds = CASES["loop"]
    bundled, expected = Bundled(model, tmp_path), list(map(castiron.compile(model).run, feeds))
    for bundled.threads in (0, 1, 3):
        for found, wanted in zip(bundled.run_all(feeds), expected, strict=True):
            assert_same(list(found.values()), list(wanted.values()), 0, 0)


def test_errors_are_those_of_python_and_spoil_nothing(tmp_path):
    model = parse(
        """(float[n, 3] x, float[m, 3] b, int64[k] i, int64[2] size) => (y, z) {
        s = Add(x, b) y = Gather(s, i) z = ConstantOfShape(size) }"""
    )
    model.graph.node[0].name = 'a "%n{}" */ \0 \x01 é'
    good = {"x": np.ones((2, 3), "f4"), "b": np.ones((1, 3), "f4"), "i": np.array([1, -2])}
    good["size"] = np.array([1, 2])
    faults = [
        {"b": np.ones((5, 3), "f4")},
        {"i": np.array([-1234567])},
        {"i": np.array([-(2**63)])},
        {"x": np.ones((2, 4), "f4")},
        {"x": np.ones((), "f4")},
        {"size": np.array([2**30, 2**20 + 1])},
        {"size": np.array([-1, 2])},
    ]
    feeds = [*(good | fault for fault in faults), good | {"x": np.ones((2, 3))}, good]
    *errors, wrong_dtype, last = Bundled(model, tmp_path).run_all(feeds)
    in_python = castiron.compile(model)
    for feed, error in zip(feeds, errors, strict=False):
        with pytest.raises(castiron.Error) as raised:
            in_python.run(feed)
        assert str(error) == str(raised.value)
    assert str(wrong_dtype) == "input 'x' must be float32, not float64"
    assert_same(list(last.values()), by_onnxruntime(model, good))


@pytest.mark.parametrize("place", ["host", "valgrind"])
def test_a_wrong_speculation_falls_back_without_a_second_copy_of_the_weights(place, tmp_path):
    model = parse(
        """(float[n, m] x, float[k] like, float[r, 96] a) => (y, z) {
        size = Shape(like) shape = Concat<axis = 0>(size, rest) y = Reshape(x, shape)
        z = MatMul(a, w) }""",
        rest=[-1],
        w=WEIGHTS,
    )
    bundled = Bundled(model, tmp_path, **launch(place))
    assert len(bundled.bundle.programs) == 2
    assert bundled.bundle.weights_bytes < 1.1 * WEIGHTS.nbytes
    feed = {"x": RANDOM.normal((4, 6)), "a": RANDOM.normal((5, 96))}
    check(bundled, model, [feed | {"like": np.zeros(k, "f4")} for k in (3, 0, 8, 0)])


def test_an_input_that_a_rank_depends_on_is_fixed_and_checked(tmp_path):
    model = parse("(float[2, 3] x, int64[n] axes) => (y) { y = Unsqueeze(x, axes) }")
    bundled = Bundled(model, tmp_path, values={"axes": [0, -1]}, shapes=(("axes", (2,)),))
    feed = {"x": RANDOM.normal((2, 3)), "axes": np.array([0, -1])}
    for static in (False, True):
        check(bundled, model, [feed], static=static)
        with pytest.raises(BundleError, match=None if static else r"must be \[0, -1\]"):
            bundled.run(feed | {"axes": np.array([0, 1])}, static=static)


def test_random_numbers_differ_from_run_to_run(tmp_path):
    bundled = Bundled(parse("() => (y) { y = RandomUniform<shape = [8]>() }"), tmp_path)
    results = [
        x for static in (False, False, True) for x in bundled.run_all([{}] * 2, static=static)
    ]
    assert len({result["y"].tobytes() for result in results}) == 6


def test_weights_of_another_build_or_cut_short_are_refused(tmp_path):
    old, new = (Bundled(parse(DECODER, w=WEIGHTS + change), tmp_path) for change in (0, 1))
    stale, own = ((each.folder / "net.weights.bin").read_bytes() for each in (old, new))
    assert len(stale) == len(own)
    for content, message in ((stale, "not this build's"), (own[:-1000], "cut short")):
        (new.folder / "net.weights.bin").write_bytes(content)
        with pytest.raises(BundleError, match=message):
            new.run(DECODER_FEEDS[0])


@pytest.mark.parametrize(
    ("name", "emulated", "lacking"),
    [
        ("x86-64-v2", "qemu64", "ssse3"),
        ("x86-64-v3", "Nehalem", "avx"),
        ("x86-64-v3", "Haswell,-xsave", "avx"),
        ("znver3", "max,-bmi2", "bmi2"),
        ("x86-64-v4", "Haswell", "avx512f"),
        ("neoverse-n1", "cortex-a53", "lse"),
        ("neoverse-v2", "neoverse-n1", "i8mm"),
    ],
)
def test_a_cpu_without_the_instructions_is_refused(name, emulated, lacking, tmp_path):
    cpu, (model, feeds) = named_cpu(name), static_case("lstm")
    bundled = Bundled(model, tmp_path, cpu, launcher=emulator(cpu, emulated))
    for static in (False, True):
        with pytest.raises(BundleError, match=f"this CPU lacks {lacking}; .* for {name}$"):
            bundled.run(feeds[0], static=static)


@pytest.mark.parametrize("place", ["host", "valgrind"])
def test_two_bundles_in_one_program(place, tmp_path):
    """It also feeds outputs back, forks, shares a bundle between threads and makes bad calls."""
    how = launch(place)
    turn = np.roll(np.eye(64, dtype="f4"), 1, 1)
    for name, step in (("left", -1), ("right", 1)):
        model = parse(
            "(float[n, 64] x) => (y) { y = MatMul(x, w) }", w=turn if step > 0 else turn.T
        )
        make_bundle(model, tmp_path, name, how.get("cpu"))
    program = link(tmp_path, Path(__file__).with_name("two.c"), "left.o", "right.o", *STRICT)
    forks = ["fork"] * (place == "host")
    subprocess.run(
        [*how.get("launcher", ()), program, *forks], cwd=tmp_path, check=True, timeout=200
    )


@pytest.mark.parametrize("name", ["native", "x86-64", "cortex-a53"])
def test_the_object_exports_its_own_names_and_needs_only_the_c_library(name, tmp_path):
    body = """h = Cast<to = 10>(x) b = Cast<to = 16>(x) m = Mul(h, h) d = Cast<to = 11>(m)
        e = Erf(x) r = Round(d) y = Pow(r, r) n = RandomNormalLike(x) i = Cast<to = 7>(e)
        z = Div(i, i)"""
    cpu = named_cpu(name)
    model = model_of(body, {"x": np.zeros(50, "f4")}, "y, z, b, n", dynamic=False)
    make_bundle(model, tmp_path, cpu=cpu)
    command = [tool("nm", "binutils"), "-gj", "--defined-only", "net.o"]
    names = subprocess.check_output(command, cwd=tmp_path, text=True).split()
    assert names == ["net", "net_create", "net_destroy", "net_error", "net_run"]
    link(tmp_path, Path("main.c"), "net.o", "-nodefaultlibs", "-lc", cpu=cpu)
