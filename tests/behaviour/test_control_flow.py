import numpy as np
import pytest

import castiron
from support import Random, agrees, assert_same, compiled, parse, run

COUNTER = """(int64 n) => (float total, float[m] steps) <float zero = {0}, float one = {1}> {
    total, steps = Loop(n, "", zero) <body = g (int64 i, bool c, float a) => (d, b, s) {
        d = Identity(c)
        b = Add(a, one)
        s = Identity(b)
    }>
}"""


def test_a_long_loop_appends_in_place():
    results = compiled(COUNTER).run({"n": 2_000_000}, timeout=20)
    assert_same(results["steps"], np.arange(1, 2_000_001, dtype="float32"), 0, 0)


def test_an_endless_loop_times_out_and_the_model_still_works():
    model = compiled(COUNTER)
    with pytest.raises(castiron.RunError, match="timed out"):
        model.run({"n": 2**62}, timeout=0.02)
    assert model.run({"n": 3})["total"] == 3


def test_an_arm_that_cannot_work_fails_only_if_taken():
    model = compiled("""(bool c, float[2, 3] x) => (y) {
        y = If(c) <then_branch = a () => (t) { t = Neg(x) },
                   else_branch = b () => (e) { [product] e = MatMul(x, x) }>
    }""")
    x = Random().normal((2, 3))
    assert_same(model.run({"c": True, "x": x})["y"], -x)
    with pytest.raises(castiron.RunError, match=r"'product' \(MatMul\).* 3 columns.* 2 rows"):
        model.run({"c": False, "x": x})


def test_the_rank_of_an_output_may_depend_on_the_data():
    model = parse("(float[a, b, 1] x) => (y, z) { y = Squeeze(x) z = ReduceSum<keepdims = 0>(y) }")
    shapes = [(3, 4, 1), (1, 4, 1), (3, 1, 1), (1, 1, 1)]
    agrees(model, *({"x": Random().normal(shape)} for shape in shapes))


def test_axes_that_arrive_as_inputs_specialise_the_model():
    model = parse("(float[a, b] x, int64[1] axes) => (y) { y = ReduceSum(x, axes) }")
    x = Random().normal((3, 5))
    agrees(model, *({"x": x, "axes": np.array([axis])} for axis in (0, 1, -2, 0)))


def test_a_computed_size_of_zero_copies_as_the_specification_says():
    model = parse("""(float[a, b] x, float[n] like) => (y) <int64[1] rest = {-1}> {
        size = Shape(like)
        shape = Concat<axis = 0>(size, rest)
        y = Reshape(x, shape)
    }""")
    x = Random().normal((3, 4))
    agrees(model, *({"x": x, "like": np.zeros(n, "float32")} for n in (2, 0, 6)))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_sequences_of_unknown_length(axis):
    model = parse(f"""(float[2, 5, 3] x, int64[n] parts, int64 at) => (s, joined, one, rest) {{
        whole = SplitToSequence<axis = {axis}>(x, parts)
        one = SequenceAt(whole, at)
        twice = Add(one, one)
        s = SequenceInsert(whole, twice, at)
        joined = ConcatFromSequence<axis = {axis}>(s)
        rest = SequenceErase(s, at)
    }}""")
    x = Random().normal((2, 5, 3))
    size = x.shape[axis]
    cases = [([size], 0), ([1, size - 1], -1), ([1] * size, 1)]
    agrees(model, *({"x": x, "parts": np.array(n), "at": np.array(at)} for n, at in cases))


def test_random_numbers_are_fresh_and_follow_the_seed():
    text = "() => (y, z) { y = RandomNormal<shape = [20000], seed = 3.0, mean = 2.0>() \
                           z = RandomUniform<shape = [20000]>() }"
    first, second = compiled(text), compiled(text)
    a, again, b = first.run({}), first.run({}), second.run({})
    assert np.array_equal(a["y"], b["y"]) and not np.array_equal(a["z"], b["z"])
    assert abs(np.corrcoef(a["y"], again["y"])[0, 1]) < 0.03
    assert np.allclose([a["y"].mean(), a["y"].std(), a["z"].mean()], [2, 1, 0.5], atol=0.03)
    assert a["z"].min() >= 0 and a["z"].max() < 1


def test_random_choices_have_the_right_frequencies():
    chances = np.array([[0.1, 0.2, 0.7]], "float32")
    many = np.repeat(chances, 20000, 0)
    drawn = run("y = Multinomial<sample_size = 20000>(x)", {"x": np.log(chances)})
    assert np.allclose(np.bincount(drawn[0]) / 20000, chances[0], atol=0.015)
    assert np.allclose(run("y = Bernoulli(x)", {"x": many}).mean(0), chances[0], atol=0.015)
    options = {"outputs": "y, kept", "r": np.float32(0.25), "on": True}
    dropped, kept = run("y, kept = Dropout(x, r, on)", {"x": many}, **options)
    assert abs(kept.mean() - 0.75) < 0.01
    assert_same(dropped, many * kept / np.float32(0.75))
