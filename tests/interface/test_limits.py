"""Small files that ask for too much are refused quickly, and in little memory."""

import resource
from pathlib import Path

import pytest
from fuzz.isolation import fault_of

import castiron
from support import parse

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


def growing(step, count):
    steps = " ".join(step.format(new=f"t{n + 1}", old=f"t{n}") for n in range(count))
    start = "t0 = Constant<value = float[2] {1, 2}>() a = Constant<value_ints = [0]>()"
    return f"(float x) => (y) {{ {start} {steps} y = Add(t{count}, x) }}"


CASES = {
    "nesting": (nested_branches(17), "limit of 16"),
    "functions": (doubling_functions(12, 8), "1,?000,?000"),
    "rank": (growing("{new} = Unsqueeze({old}, a)", 40), "the limit is 32"),
    "folding": (growing("{new} = Concat<axis = 0>({old}, {old})", 45), "memory"),
}


@pytest.mark.parametrize("kind", CASES)
def test_past_a_limit(kind):
    def attempt(text, message):
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**31, used + 2**31))
        with pytest.raises(castiron.Error, match=message):
            castiron.compile(parse(text), cache=False).run({"x": 1.0})
        assert resource.getrusage(resource.RUSAGE_SELF).ru_utime < 10

    assert fault_of(attempt, *CASES[kind]) == ""


def test_at_the_limit_of_nesting():
    assert castiron.compile(parse(nested_branches(16))).run({"x": 2.0, "c": True}) == {"y16": -2}
