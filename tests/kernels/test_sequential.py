"""Kernels that walk their operands in order, against NumPy."""

import numpy as np
import pytest

import castiron
from support import Random, assert_same, model_of

pytestmark = pytest.mark.usefixtures("each_target")


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_running_sums(axis, dtype):
    inputs = [Random().integers((3, 4, n), -9, 9, dtype) for n in (0, 1, 15, 16, 17, 257, 600)]
    model = castiron.compile(model_of("y = CumSum(x, a)", {"x": inputs[0]}, a=axis))
    for x in inputs:
        assert_same(model.run({"x": x})["y"], x.cumsum(axis), 0, 0)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "uint8"])
def test_every_way_to_sort_is_stable(dtype, largest):
    random, floats = Random(), "float" in dtype
    ends = (
        [np.nan, np.inf, -np.inf, -0.0, 0] if floats else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    )
    feed = {"x": np.zeros((2, 1), dtype), "k": np.array([1])}
    body = f"y, i = TopK<largest = {largest}>(x, k)"
    model = castiron.compile(model_of(body, feed, outputs="i"))
    sizes = [
        (1, 1),
        (5, 3),
        (6, 6),
        (7, 0),
        (7, 7),
        (17, 17),
        (90, 90),
        (91, 91),
        (400, 30),
        (5000, 2),
        (5000, 200),
    ]
    for length, count in sizes:
        x = (random.normal((2, length), 30) % 100).round().astype(dtype)
        x[1, ::3] = np.resize(np.array(ends, dtype), x[1, ::3].shape)
        ranks = np.stack([np.unique(row, return_inverse=True)[1] for row in x])
        expected = np.argsort(-ranks if largest else ranks, kind="stable")[:, :count]
        assert_same(model.run({"x": x, "k": [count]})["i"], expected)


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_scattering_rows(reduction):
    random, rows = Random(), np.array([[2], [0], [2]])
    feeds = [{"x": random.normal((4, n)), "u": random.normal((3, n))} for n in (0, 1, 15, 16, 33)]
    model = castiron.compile(
        model_of(f'y = ScatterND<reduction = "{reduction}">(x, i, u)', feeds[0], i=rows)
    )
    for feed in feeds:
        expected = feed["x"].copy()
        for (row,), update in zip(rows, feed["u"], strict=True):
            expected[row] = update + expected[row] * (reduction == "add")
        assert_same(model.run(feed)["y"], expected, 0, 0)
