"""Matrix products and convolutions against float64, on awkward shapes."""

import numpy as np
import pytest

import castiron
from support import (
    Random,
    assert_close_to_float64,
    assert_same,
    convolve,
    kernels_of,
    model_of,
    run,
)

pytestmark = pytest.mark.usefixtures("each_target")
AWKWARD = (1, 2, 7, 8, 9, 15, 16, 17, 31, 33, 63, 65, 130)


def check_conv(random, channels, filters, taps, sizes, strides=None, dilations=None, groups=1):
    """Returns the kernels that it took."""
    count = len(taps)
    strides, dilations = strides or [1] * count, dilations or [1] * count
    pads = [
        random.choice(0, (n - 1) * gap // 2, 1)
        for n, gap in [*zip(taps, dilations, strict=True)] * 2
    ]
    w, b = random.normal((filters, channels // groups, *taps)), random.normal(filters)
    x = random.normal((random.choice(1, 1, 2), channels, *sizes))
    options = f"strides = {strides}, dilations = {dilations}, pads = {pads}, group = {groups}"
    body = f"c = Conv<{options}>(x, w, b) y = Relu(c)"
    model = model_of(body, {"x": x}, dynamic=random.choice(False, True, [0, 2]), w=w, b=b)
    expected = convolve(x, w, strides, dilations, pads, groups) + b.reshape(-1, *[1] * count)
    assert_close_to_float64(
        castiron.compile(model, cache=False).run({"x": x})["y"], expected.clip(0)
    )
    return kernels_of(model, {"x": x})


@pytest.mark.parametrize("seed", range(12))
def test_matmul(seed):
    random = Random(seed)
    depth, columns = random.choice(*AWKWARD, 2100), random.choice(*AWKWARD)
    batch, constant = random.choice((), (3,), (2, 1)), random.choice(True, False)
    w, bias = random.normal((*batch, depth, columns)), random.normal(columns)
    feeds = [{"x": random.normal((*batch, rows, depth))} for rows in (0, 1, 5, 6, 7, 13, 300)]
    fed, weights = ({}, {"w": w}) if constant else ({"w": w}, {})
    body = "p = MatMul(x, w) y = Add(p, bias)"
    model = castiron.compile(model_of(body, feeds[0] | fed, bias=bias, **weights), cache=False)
    for feed in feeds:
        assert_close_to_float64(model.run(feed | fed)["y"], feed["x"].astype("f8") @ w + bias)


@pytest.mark.parametrize("dtype", ["float64", "int32", "int64"])
def test_matmul_in_other_dtypes(dtype):
    a, b = (
        Random(n).integers(shape, -99, 99, dtype) for n, shape in enumerate([(13, 37), (37, 19)])
    )
    assert_same(run("y = MatMul(a, b)", {"a": a, "b": b}), a @ b, 0, 0)


@pytest.mark.parametrize("seed", range(14))
def test_direct_conv(seed):
    random = Random(seed)
    count, groups = random.choice(1, 2, 2, 3), random.choice(1, 1, 2, 3)
    taps, strides, gaps, sizes = (
        [random.choice(*options) for _ in range(count)]
        for options in ((1, 2, 3, 5), (1, 2, 3), (1, 1, 2), (9, 10, 17))
    )
    channels, filters = (groups * random.choice(*AWKWARD[:9]) for _ in range(2))
    check_conv(random, channels, filters, taps, sizes, strides, gaps, groups)


@pytest.mark.parametrize("seed", range(8))
def test_depthwise_conv(seed):
    random = Random(seed)
    count, channels = random.choice(1, 2, 2), random.choice(*AWKWARD[1:])
    taps, strides, gaps, sizes = (
        [random.choice(*options) for _ in range(count)]
        for options in ((3, 5, 7), (1, 2), (1, 1, 2), (13, 16, 35))
    )
    assert "depthwise" in check_conv(
        random, channels, channels, taps, sizes, strides, gaps, channels
    )


@pytest.mark.parametrize(
    ("channels", "filters", "taps", "sizes", "dilations"),
    [
        (64, 64, [3, 3], [29, 31], [1, 1]),
        (47, 81, [3, 3], [40, 37], [1, 1]),
        (96, 33, [3, 3], [33, 47], [2, 2]),
        (64, 64, [5, 5], [30, 30], [1, 1]),
        (128, 96, [1, 5], [20, 41], [1, 1]),
        (129, 127, [3], [501], [1]),
        (128, 128, [5], [700], [3]),
        (128, 128, [7], [700], [5]),
        (128, 64, [11], [700], [3]),
    ],
)
def test_winograd(channels, filters, taps, sizes, dilations):
    assert "winograd" in check_conv(
        Random(channels), channels, filters, taps, sizes, None, dilations
    )


@pytest.mark.parametrize("taps", [[3, 3], [7]])
def test_one_infinity_reaches_only_the_outputs_that_see_it(taps):
    random, ones = Random(), [1] * len(taps)
    x = random.normal((1, 128, *([24, 24] if taps[1:] else [600])))
    w = random.normal((64, 128, *taps))
    x[(0, 3, *[9] * len(taps))] = np.inf
    model = model_of("y = Conv(x, w)", {"x": x}, w=w)
    assert "winograd" in kernels_of(model, {"x": x})
    expected = convolve(x, w, ones, ones, [0, 0] * len(taps), 1).astype("float32")
    assert_same(castiron.compile(model).run({"x": x})["y"], expected, atol=1e-3)


def test_results_do_not_depend_on_the_number_of_threads():
    random = Random()
    feed = {"x": random.normal((2, 64, 40, 40))}
    body = "c = Conv(x, w) s = Softmax(c) m = MatMul(s, v) y = ReduceSum(m)"
    weights = {"w": random.normal((64, 64, 3, 3)), "v": random.normal((38, 70))}
    model, results = castiron.compile(model_of(body, feed, outputs="m, y", **weights)), []
    for model.threads in (1, 2, 5):
        results.append(list(model.run(feed).values()))
    assert_same(results[1:], results[:1] * 2, 0, 0)


@pytest.mark.parametrize("size", [(32, 40), (31, 37)])
def test_max_pool_inside_winograd(size):
    random = Random()
    x, w, b = random.normal((2, 64, *size)), random.normal((70, 64, 3, 3)), random.normal(70)
    body = """c = Conv<pads = [1, 1, 1, 1]>(x, w, b) r = Relu(c)
        p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
        y = Transpose<perm = [0, 2, 3, 1]>(p)"""
    model = model_of(body, {"x": x}, w=w, b=b)
    assert kernels_of(model, {"x": x}) == ["loops", "winograd"]
    full = (convolve(x, w, [1, 1], [1, 1], [1] * 4, 1) + b[:, None, None]).clip(0)
    rows, columns = (n // 2 for n in size)
    expected = full[..., : 2 * rows, : 2 * columns].reshape(2, 70, rows, 2, columns, 2).max((3, 5))
    expected = np.moveaxis(expected, 1, -1)
    assert_close_to_float64(castiron.compile(model).run({"x": x})["y"], expected)


@pytest.mark.parametrize("groups", [1, 3])
def test_one_filter_for_each_group(groups):
    assert "product" not in check_conv(Random(), 17 * groups, groups, [7], [90], groups=groups)


@pytest.mark.parametrize(("width", "groups"), [(2, 9), (4, 3), (4, 17), (8, 5)])
def test_narrow_groups(width, groups):
    channels = width * groups
    check_conv(Random(groups), channels, channels, [3, 3], [11, 19], [2, 1], groups=groups)


@pytest.mark.parametrize("channels", [1, 3])
def test_one_filter_on_few_channels(channels):
    assert check_conv(Random(), channels, 1, [5, 3], [20, 35]) == ["loops"]
