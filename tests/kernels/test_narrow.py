"""Products of bytes, which are exact, and of weights that stay narrow in memory."""

import ml_dtypes
import numpy as np
import pytest

import castiron
from support import Random, assert_close_to_float64, assert_same, convolve, model_of, run

pytestmark = pytest.mark.usefixtures("each_target")


def bytes_of(random, shape, dtype, reach=128):
    """Many are at the ends of the range, where pairs of products pass 16 bits."""
    middle = 0 if dtype == "int8" else 128
    return (random.integers(shape, -2 * reach, 2 * reach).clip(-reach, reach - 1) + middle).astype(
        dtype
    )


@pytest.mark.parametrize("left", ["uint8", "int8"])
@pytest.mark.parametrize(
    ("right", "reach", "symmetric"),
    [("int8", 128, True), ("int8", 64, True), ("uint8", 128, False)],
)
@pytest.mark.parametrize(("depth", "columns"), [(64, 70), (37, 17), (2501, 130)])
def test_matmul_integer(left, right, reach, symmetric, depth, columns):
    random = Random(depth)
    w = bytes_of(random, (depth, columns), right, reach)
    zeros = np.zeros(columns, right) if symmetric else bytes_of(random, columns, right)
    feeds = [
        {"x": bytes_of(random, (n, depth), left), "z": np.array(bytes_of(random, (), left))}
        for n in (1, 7, 100)
    ]
    model = castiron.compile(
        model_of("y = MatMulInteger(x, w, z, wz)", feeds[0], w=w, wz=zeros), cache=False
    )
    for feed in feeds:
        expected = (feed["x"].astype(int) - feed["z"]) @ (w.astype(int) - zeros)
        assert_same(model.run(feed)["y"], expected.astype("int32"))


@pytest.mark.parametrize(
    ("left", "right"), [("uint8", "int8"), ("int8", "int8"), ("uint8", "uint8")]
)
@pytest.mark.parametrize(
    ("channels", "filters", "groups"),
    [(3, 20, 1), (32, 33, 1), (16, 8, 2), (6, 6, 2), (19, 19, 19)],
)
def test_conv_integer(left, right, channels, filters, groups):
    random = Random(channels)
    x, zero = bytes_of(random, (2, channels, 9, 11), left), np.array(100, left)
    w = bytes_of(random, (filters, channels // groups, 3, 3), right)
    weights_zero = np.array(right == "uint8", right)
    body = f"y = ConvInteger<pads = [1, 0, 1, 2], strides = [1, 2], group = {groups}>(x, w, z, wz)"
    exact = convolve(
        x.astype(int) - zero,
        w.astype(int) - weights_zero,
        [1, 2],
        [1, 1],
        [1, 0, 1, 2],
        groups,
        "int32",
    )
    assert_same(run(body, {"x": x, "z": zero}, w=w, wz=weights_zero), exact)


def check_narrow(body, weights, real, most_bytes_each):
    feeds = [{"x": Random(n).normal((n, len(real)))} for n in (1, 2, 4, 5, 70)]
    model = castiron.compile(model_of(body, feeds[0], **weights), cache=False)
    assert model._variants.first.weights.nbytes < most_bytes_each * real.size
    for feed in feeds:
        assert_close_to_float64(model.run(feed)["y"], feed["x"].astype("f8") @ real)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(302, 250), (2100, 63)])
def test_halves(dtype, shape):
    w = Random().normal(shape, dtype=dtype)
    check_narrow("f = Cast<to = 1>(w) y = MatMul(x, f)", {"w": w}, w.astype("f8"), 2.2)


@pytest.mark.parametrize(
    ("dtype", "most_bytes_each"), [(ml_dtypes.int4, 0.9), (ml_dtypes.uint4, 0.9), (np.int8, 1.4)]
)
def test_weights_that_are_dequantised_in_blocks(dtype, most_bytes_each):
    random, info = Random(), ml_dtypes.iinfo(dtype)
    w, z = (random.integers((rows, 125), info.min, info.max, dtype) for rows in (1100, 35))
    s = random.normal((35, 125))
    real = (w.astype("f8") - np.repeat(z.astype("f8"), 32, 0)[:1100]) * np.repeat(s, 32, 0)[:1100]
    body = "f = DequantizeLinear<axis = 0, block_size = 32>(w, s, z) y = MatMul(x, f)"
    check_narrow(body, {"w": w, "s": s, "z": z}, real, most_bytes_each)


@pytest.mark.parametrize(("left", "right"), [("uint8", "int8"), ("int8", "uint8")])
def test_bytes_that_are_both_fed(left, right):
    random = Random()
    feeds = [
        {
            "a": bytes_of(random, (batch, 7, depth), left),
            "b": bytes_of(random, (1, depth, 33), right),
        }
        for batch, depth in ((2, 0), (1, 1), (3, 16), (2, 301))
    ]
    zeros = {"z": np.array(100, left), "w": np.array(3, right)}
    model = castiron.compile(model_of("y = MatMulInteger(a, b, z, w)", feeds[0], **zeros))
    for feed in feeds:
        expected = (feed["a"].astype("int32") - 100) @ (feed["b"].astype("int32") - 3)
        assert_same(model.run(feed)["y"], expected)
