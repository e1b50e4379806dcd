"""Rewrites keep the results, and remove the work that they are meant to."""

import numpy as np

from support import Random, agrees, check, kernels_of, model_of, parse, run

R = Random()


def test_normalisation_is_folded_through_a_transposed_convolution():
    body = """c = ConvTranspose<strides = [2, 2]>(x, w) a = Mul(c, two)
        n = BatchNormalization(a, g, b, b, v) y = Relu(n)"""
    weights = {
        "w": R.normal((8, 24, 2, 2)),
        "g": R.normal(24),
        "b": R.normal(24),
        "v": abs(R.normal(24)),
    }
    check(body, {"x": R.normal((2, 8, 5, 7))}, two=np.float32(2), **weights)


def test_a_division_that_is_rounded_stays_exact():
    x = np.arange(0, 41 * 500, 41, dtype="float32")
    assert np.array_equal(
        run("d = Div(x, n) y = Floor(d)", {"x": x}, n=np.float32(41)), np.arange(500)
    )


def test_only_the_rows_that_are_kept_are_multiplied():
    feed, weights = {"x": R.normal((2, 50, 16))}, {"w": R.normal((16, 40)), "last": -1}
    check("p = MatMul(x, w) y = Gather<axis = 1>(p, last)", feed, **weights)


def test_group_normalisation_as_pytorch_exports_it():
    body = """g = Reshape(x, groups) n = InstanceNormalization(g, s, s)
        shape = Shape(x) y = Reshape(n, shape)"""
    check(body, {"x": R.normal((2, 12, 5, 7))}, dynamic=[0, 2, 3], groups=[0, 4, -1], s=R.normal(4))


def test_what_is_invariant_runs_only_if_the_loop_does():
    model = parse("""(int64 n, float[m] table, int64[2] at, float[2] x) => (y, all) {
        y, all = Loop(n, "", x) <body = g (int64 i, bool c, float[2] a) => (c, b, picked) {
            picked = Gather(table, at)
            b = Add(a, picked)
        }>
    }""")
    feed = {"n": np.array(3), "table": R.normal(4), "at": np.array([3, -1]), "x": R.normal(2)}
    ours = agrees(model, feed)
    assert ours.run(feed | {"n": 0, "at": [10**9, 0]})["all"].shape == (0, 2)


def test_a_normalised_residual_block_is_two_kernels():
    body = (
        "p = MatMul(x, w) b = Add(p, g) a = Gelu(b) r = Add(a, x) y = LayerNormalization(r, g, g)"
    )
    feed = {"x": R.normal((9, 64))}
    model = model_of(body, feed, dynamic=[0], w=R.normal((64, 64)), g=R.normal(64))
    assert kernels_of(model, feed) == ["product", "loops"]
    agrees(model, feed)


def test_a_shared_reshape_of_an_empty_tensor():
    body = """a, b = Split<axis = 1, num_outputs = 2>(x) r = Reshape(b, s)
        y = Neg(r) z = Transpose(r)"""
    feed = {"x": R.normal((2, 1, 9, 13))}
    check(body, feed, outputs="y, z", dynamic=(0, 2, 3), s=[0, 1, -1, 9, 13])
