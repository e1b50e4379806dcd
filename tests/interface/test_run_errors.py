"""A run that fails says where and why, and leaves its model and its context working."""

import numpy as np
import pytest

from castiron import InputError, RunError
from support import compiled

GOOD = {"x": [6, 4, 2], "i": [1, 2, 1]}
CASES = {
    "index": (
        "y = Gather(x, i)",
        [0, -4],
        r"^node for 'y' \(Gather\): the index -4 is out of range for an axis of size 3",
    ),
    "reshape": (
        "s = Shape(i) y = Reshape(x, s)",
        [0, 0],
        r"^node for 'y' \(Reshape\): cannot reshape 3 elements to a shape that holds 2",
    ),
    "broadcast": (
        "y = Add(x, i)",
        [0, 0],
        r"^node for 'y' \(Add\): the sizes 3 and 2 do not broadcast",
    ),
    "division": ("y = Div(x, i)", [1, 0, 1], r"^node for 'y' \(Div\): integer division by zero"),
    "remainder": ("y = Mod(x, i)", [1, 0, 1], r"^node for 'y' \(Mod\): integer division by zero"),
    "negative size": (
        "s = Reshape(i, three) y = ConstantOfShape(s)",
        [1, -4, 1],
        r"^node for 'y' \(ConstantOfShape\): a size must be between 0 and \d+, but is -4",
    ),
    "memory": (
        "s = Reshape(i, three) y = ConstantOfShape(s)",
        [2**20, 2**20, 2**10],
        r"^node for 'y' \(ConstantOfShape\): out of memory: a tensor needs 4,503,599,627,370,496",
    ),
    "empty but too wide": (
        "s = Reshape(i, three) y = ConstantOfShape(s)",
        [0, 2**31 - 1, 2**31 - 1],
        "out of memory.*; feed less at a time",
    ),
}


def model_of(body):
    return compiled(f"(int64[n] x, int64[m] i) => (y) {{ {body} }}", three=[3])


def run_in(context, feed):
    for name, value in feed.items():
        context[name] = value
    context.run()
    return context["y"]


def check_fails_and_recovers(model, feed, error, message):
    expected, context = model.run(GOOD)["y"], model.context()
    with pytest.raises(error, match=message):
        model.run(feed)
    with pytest.raises(error, match=message):
        run_in(context, feed)
    np.testing.assert_array_equal(model.run(GOOD)["y"], expected, strict=True)
    np.testing.assert_array_equal(run_in(context, GOOD), expected, strict=True)


@pytest.mark.parametrize("kind", CASES)
def test_a_failed_check(kind):
    body, bad, message = CASES[kind]
    check_fails_and_recovers(model_of(body), GOOD | {"i": bad}, RunError, message)


def test_a_failed_check_says_what_to_do():
    with pytest.raises(RunError, match=r"zero\n  hint: check the shapes and values of the inputs"):
        model_of("y = Div(x, i)").run(GOOD | {"i": [0]})


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        pytest.param({"x": [1]}, "the feed lacks 'i'", id="missing"),
        pytest.param(GOOD | {"xs": [1]}, "no input.* 'xs'; did you mean 'x'", id="misspelt"),
        pytest.param(GOOD | {"x": [[1]]}, r"'x' must have shape \['n'\], not \[1, 1\]", id="shape"),
    ],
)
def test_a_bad_input(feed, message):
    check_fails_and_recovers(model_of("y = Add(x, i)"), feed, InputError, message)


def test_an_input_whose_dense_copy_is_larger_than_memory():
    feed = GOOD | {"x": np.broadcast_to(1, (2**25, 2**25))}
    message = "out of memory: a dense copy of input 'x' does not fit; feed less at a time"
    check_fails_and_recovers(model_of("y = Add(x, i)"), feed, RunError, message)


def test_a_loop_that_outlasts_its_timeout():
    model = compiled("""(int64 n, float x) => (y) {
        y = Loop(n, "", x) <body = g (int64 i, bool c, float a) => (c, b) { b = Neg(a) }>
    }""")
    context = model.context()
    context["n"], context["x"] = 2**62, 1
    with pytest.raises(RunError, match=r"timed out after 0\.01 s"):
        model.run({"n": 2**62, "x": 1}, timeout=0.01)
    with pytest.raises(RunError, match=r"timed out after 0\.01 s"):
        context.run(timeout=0.01)
    assert model.run({"n": 3, "x": 1})["y"] == run_in(context, {"n": 3}) == -1
