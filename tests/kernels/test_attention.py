"""Fused attention against float64, in the spellings that exporters use."""

import numpy as np
import pytest

import castiron
from support import Random, assert_close_to_float64, assert_same, kernels_of, model_of

pytestmark = pytest.mark.usefixtures("each_target")
TURN = "t = Transpose<perm = [0, 1, 3, 2]>(k)"
SPELLINGS = {
    "divided": f"{TURN} s = MatMul(q, t) d = Div(s, four) m = Add(d, bias) p = Softmax(m)",
    "scaled first": f"""{TURN} a = Mul(q, half) b = Mul(t, half) s = MatMul(a, b) m = Add(s, bias)
        w = Softmax(m) bad = IsNaN(w) p = Where(bad, zero, w)""",
    "chosen": f"""{TURN} s = MatMul(q, t) d = Div(s, four) seen = Greater(bias, low)
        e = Add(bias, d) m = Where(seen, e, lowest) p = Softmax(m)""",
}
NUMBERS = {"four": 4, "half": 0.5, "zero": 0, "low": -1e30, "lowest": -np.inf}
NUMBERS = {name: np.float32(number) for name, number in NUMBERS.items()}


def attend(q, k, v, bias):
    k, v = (np.repeat(x.astype("f8"), q.shape[1] // x.shape[1], 1) for x in (k, v))
    logits = q @ k.swapaxes(-1, -2) / 4 + bias
    weights = np.exp(logits - logits.max(-1, keepdims=True, initial=-1e30))
    return weights / weights.sum(-1, keepdims=True).clip(1) @ v


def feed_of(random, rows, keys, depth, width, *, heads=3, batch=2):
    bias = np.where(random.normal((batch, 1, rows, keys)) > 1, -np.inf, 0.5).astype("float32")
    bias[..., :1] = 0
    shapes = {
        "q": (batch, 3, rows, depth),
        "k": (batch, heads, keys, depth),
        "v": (batch, heads, keys, width),
    }
    return {name: random.normal(shape) for name, shape in shapes.items()} | {"bias": bias}


def check(body, feeds, opset=21):
    model = model_of(body, feeds[0], opset=opset, dynamic=[0, 2], **NUMBERS)
    model.graph.input[3].type.tensor_type.shape.dim[3].dim_param = "keys"
    assert "attention" in kernels_of(model, feeds[0])
    ours = castiron.compile(model, cache=False)
    for feed in feeds:
        assert_close_to_float64(ours.run(feed)["y"], attend(**feed))
    return ours


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize(("depth", "width"), [(32, 32), (7, 83)])
def test_spellings(spelling, depth, width):
    random = Random()
    sizes = [(25, 65), (1, 1), (1, 200), (3, 17), (4, 15), (49, 64), (7, 700), (0, 5), (5, 0)]
    check(
        f"{SPELLINGS[spelling]} y = MatMul(p, v)",
        [feed_of(random, *n, depth, width) for n in sizes],
    )


def test_heads_that_share_their_keys():
    feeds = [feed_of(Random(), *sizes, 16, 16, heads=1) for sizes in ((30, 30), (1, 31))]
    check("y = Attention<scale = 0.25>(q, k, v, bias)", feeds, opset=23)


def test_a_mask_may_broadcast_the_scores():
    feed = feed_of(Random(), 9, 20, 16, 16)
    narrow = feed | {"q": feed["q"][:1], "k": feed["k"][:1]}
    check(
        f"{SPELLINGS['divided']} y = MatMul(p, v)",
        [feed, narrow, feed | {"bias": feed["bias"][:1, :, :1]}],
    )


@pytest.mark.parametrize(("spelling", "expected"), [("divided", np.nan), ("scaled first", 0)])
def test_a_row_that_is_wholly_masked(spelling, expected):
    feed = feed_of(Random(), 9, 20, 16, 16)
    model = check(f"{SPELLINGS[spelling]} y = MatMul(p, v)", [feed])
    feed["bias"][:, :, 4] = -np.inf
    assert_same(model.run(feed)["y"][:, :, 4], np.full((2, 3, 16), expected, "float32"))
