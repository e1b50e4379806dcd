"""Small files that ask for too much are refused quickly, and in little memory."""

import resource
from pathlib import Path

import numpy as np
import onnx
import pytest
from caffe2_support import net, op, save
from fuzz.isolation import fault_of

import castiron
from support import parse, run

HEADER = '<opset_import: ["": 21, "own": 1]'


def nested_branches(depth):
    body = "y0 = Neg(x)"
    for n in range(depth):
        other = f"g () => (z{n}) {{ z{n} = Abs(x) }}"
        body = (
            f"y{n + 1} = If(c) <then_branch = g () => (y{n}) {{ {body} }}, else_branch = {other}>"
        )
    return f"(float x, bool c) => (y{depth}) {{ {body} }}"


def doubling_functions(depth, calls):
    def define(n):
        steps = (f"t{i + 1} = {f'own.F{n - 1}' if n else 'Neg'}(t{i})" for i in range(calls))
        return f'{HEADER}, domain: "own"> F{n} (t0) => (t{calls}) {{ {" ".join(steps)} }}'

    main = f"{HEADER}> g (float x) => (y) {{ y = own.F{depth - 1}(x) }}"
    return "\n".join([main, *map(define, range(depth))])


def repeating_bodies(depth, uses):
    """A function that uses its graph attribute many times, called from within that graph."""
    branches = "then_branch: graph = @body, else_branch: graph = @body"
    steps = " ".join(f"t{n} = If(c) <{branches}>" for n in range(uses))
    terms = ", ".join(f"t{n}" for n in range(uses))
    body = "y0 = Neg(x)"
    for n in range(depth):
        body = f"y{n + 1} = own.F(c) <body = g () => (y{n}) {{ {body} }}>"
    return (
        f"{HEADER}> g (float x, bool c) => (y{depth}) {{ {body} }}\n"
        f'{HEADER}, domain: "own"> F <body> (c) => (y) {{ {steps} y = Sum({terms}) }}'
    )


def nested_loops(depth):
    """Each has a carried value that grows and one that stays, so its first guesses are wrong."""
    body = "out0 = Concat<axis = 0>(in0, x)"
    for n in range(depth):
        inputs = f"int64 i{n}, bool c{n}, float[?] in{n}, float[?] same{n}"
        graph = f"g ({inputs}) => (c{n}, out{n}, same{n}) {{ {body} }}"
        body = f'out{n + 1}, kept{n} = Loop(count, "", in{n + 1}, x) <body = {graph}>'
    return f"(float[2] x, float[1] in{depth}, int64 count) => (out{depth}) {{ {body} }}"


def growing(step, count):
    steps = " ".join(step.format(new=f"t{n + 1}", old=f"t{n}") for n in range(count))
    start = "t0 = Constant<value = float[2] {1, 2}>() a = Constant<value_ints = [0]>()"
    return f"(float x) => (y) {{ {start} {steps} y = Add(t{count}, x) }}"


def branches_past_protobufs_own_limit():
    model = onnx.ModelProto()
    graph = model.graph
    for _ in range(40):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch", type="GRAPH").g
    graph.name = "innermost"
    return model


def under_a_cap(action):
    """In a child process, with 2 GB more than it has now and ten seconds of CPU time."""

    def attempt():
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**31, used + 2**31))
        action()
        assert resource.getrusage(resource.RUSAGE_SELF).ru_utime < 10

    assert fault_of(attempt) == ""


def assert_refused(source, error, message):
    def attempt():
        with pytest.raises(error, match=message):
            castiron.compile(source, cache=False).run({"x": 1.0})

    under_a_cap(attempt)


CASES = {
    "nesting": (nested_branches(17), "subgraphs nest deeper than the limit of 16"),
    "nested functions": (doubling_functions(17, 1), "functions nest deeper than the limit of 16"),
    "functions": (doubling_functions(12, 8), "more than 1000000 nodes"),
    "graph attributes": (repeating_bodies(8, 8), "more than 1000000 nodes"),
    "rank": (growing("{new} = Unsqueeze({old}, a)", 40), "rank 33; the limit is 32"),
    "rank of an input": (f"(float{[1] * 33} x) => (y) {{ y = Neg(x) }}", "33; the limit is 32"),
}


@pytest.mark.parametrize("kind", CASES)
def test_past_a_limit(kind):
    text, message = CASES[kind]
    assert_refused(parse(text), castiron.ModelError, message)


def test_nesting_that_protobuf_refuses():
    assert_refused(branches_past_protobufs_own_limit(), castiron.ModelError, "limit of 16")


@pytest.mark.parametrize("depth", [17, 40])
def test_nesting_in_caffe2(tmp_path, depth):
    nets = inner = net(outputs="y")
    for _ in range(depth):
        inner = inner.op.add(type="If", input=["c"], output=["y"]).arg.add(name="then_net").n
    inner.op.append(op("Relu", "x", "y"))
    (save(tmp_path) / "predict_net.pb").write_bytes(nets.SerializeToString())
    assert_refused(tmp_path, castiron.ModelError, "limit of 16")


def test_folding_leaves_what_is_too_large_to_the_run():
    model = parse(growing("{new} = Concat<axis = 0>({old}, {old})", 45))
    assert_refused(model, castiron.RunError, "out of memory")


def test_many_modest_folds_do_not_add_up():
    doubled = " ".join(f"t{n + 1} = Concat<axis = 0>(t{n}, t{n})" for n in range(22))
    negated = " ".join(f"t{n + 1} = Neg(t{n})" for n in range(22, 122))
    total = "y = ReduceMax<keepdims = 0>(t122)"
    model = parse(f"() => (y) {{ {doubled} {negated} {total} }}", t0=np.float32([1, 2]))

    def attempt():
        assert castiron.compile(model, cache=False).run({}) == {"y": 2}

    under_a_cap(attempt)


def test_at_the_limit_of_nesting():
    assert castiron.compile(parse(nested_branches(16))).run({"x": 2.0, "c": True}) == {"y16": -2}


def test_nested_loops_do_not_multiply_the_work():
    def attempt():
        model = castiron.compile(parse(nested_loops(16)), cache=False)
        assert model.run({"x": [1, 2], "in16": [0], "count": 1})["out16"].tolist() == [0, 1, 2]

    under_a_cap(attempt)


def test_at_the_limit_of_rank():
    x = np.ones((1,) * 29 + (2,), "float32")
    repeats = [1] * 28 + [2, 3]
    assert run("y = Tile(x, r)", {"x": x}, r=repeats).shape == np.tile(x, repeats).shape
