"""Products on balanced sides against float64: paired tiles, and 16-bit ones."""

import ml_dtypes
import numpy as np
import pytest

import castiron
from castiron.base.cpu import host_cpu
from castiron.schedule import arithmetic_choice
from support import Random, assert_close_to_float64, assert_same, convolve, kernels_of, model_of

LIMITS = {"full": 2e-6, "fast": 2**-10}  # The latter is the spacing of TF32's numbers.


@pytest.fixture(params=LIMITS)
def precision(request, monkeypatch):
    """The last of the options is taken, so that small shapes are balanced too, on any CPU."""
    monkeypatch.setattr(arithmetic_choice, "may_pair", lambda *layer: True)
    monkeypatch.setattr(arithmetic_choice, "cheapest", lambda costs: list(costs)[-1])
    return request.param


def product_with(w, precision, kernel="balanced_product"):
    feed = {"x": np.zeros((1, len(w)), "float32")}
    model = model_of("y = MatMul(x, w)", feed, dynamic=[0], w=w)
    assert kernels_of(model, feed, precision) == [kernel]
    compiled = castiron.compile(model, precision=precision)
    return lambda x: compiled.run({"x": x})["y"]


def assert_each_row_is_close(found, expected, limit):
    for pair in zip(found.astype("f8"), expected, strict=True):
        assert_close_to_float64(*pair, limit)


@pytest.mark.parametrize(
    ("depth", "columns"), [(2, 16), (3, 17), (31, 33), (32, 15), (65, 64), (97, 130), (2101, 40)]
)
def test_shapes(each_target, precision, depth, columns):
    random = Random(depth)
    w = random.normal((depth, columns))
    product = product_with(w, precision)
    for rows in (0, 1, 3, 5, 7, 8, 9, 300):
        x = random.normal((rows, depth))
        assert_close_to_float64(product(x), x.astype("f8") @ w, LIMITS[precision])


def test_rows_columns_and_features_of_any_scale(precision):
    random = Random()
    rows, features, columns = (10.0 ** random.integers(n, -8, 8) for n in ((50, 1), 200, 70))
    w = (random.normal((200, 70)) / features[:, None] * columns).astype("float32")
    x = (random.normal((50, 200)) * features * rows).astype("float32")
    found = product_with(w, precision)(x)
    assert_each_row_is_close(found / columns, x.astype("f8") @ w / columns, LIMITS[precision])


def test_outliers_and_sums_that_all_point_one_way(precision):
    random = Random()
    w, x = random.normal((1500, 64)), random.normal((7, 1500))
    w[:, 0], w[:, 1], w[:, 2] = 1, np.abs(w[:, 1]), np.eye(1500)[7]
    x[0], x[1], x[2], x[3] = 1, np.abs(x[1]), w[:, 5], np.eye(1500)[7]
    x[4, 6:8], x[5, [0, 1, 1440, 1441]], x[6, [0, 1, 1440]], x[6, 1441] = 1e4, 1e4, 1e4, -1e4
    product = product_with(w, precision)
    for rows in (x, *x[:, None]):
        assert_each_row_is_close(product(rows), rows.astype("f8") @ w, LIMITS[precision])


@pytest.mark.parametrize("stored", ["float32", "float16"])
@pytest.mark.parametrize("rows", [1, 11])
def test_rows_that_cannot_be_scaled(precision, stored, rows):
    random = Random()
    w = random.normal((301, 250), 0.01, stored).astype("float32")[:300]
    w[:, 3], w[5, 4], w[9] = 0, 2**-24, 0
    product, x = product_with(w, precision), random.normal((rows, 300))
    others = product(x)[1:]
    for scale in (1e-30, 1e-20, 1e20, 1e37):
        scaled = np.vstack([x[:1] * np.float32(scale), x[1:]])
        assert_each_row_is_close(product(scaled), scaled.astype("f8") @ w, LIMITS[precision])
    for where, special in [(..., 0), (..., -0.0), (5, np.inf), (9, -np.inf), (299, np.nan)]:
        x[0], x[0][where] = 1, special
        with np.errstate(invalid="ignore"):
            expected = np.sum(x[0, :, None] * w, 0)
        assert_same(product(x), np.vstack([expected, others]), 0, 0)


@pytest.mark.parametrize("kind", ["band", "triangle", "infinite"])
def test_weights_that_need_plain_arithmetic(precision, kind):
    """With a bank of filters, a quiet band must not pick up the rounding of a loud one."""
    w = np.tril(np.ones((96, 96), "float32"))
    w = {"band": np.triu(w, -2), "triangle": w, "infinite": np.where(w, 1, np.inf)}[kind]
    x = np.logspace(9, -9, 96, dtype="float32") * np.ones((20, 1), "float32")
    w = w.astype("float32")
    assert_same(product_with(w, precision, "product")(x), x @ w, 1e-5, 0)


@pytest.mark.parametrize(("channels", "groups", "stride"), [(3, 1, 2), (17, 1, 3), (40, 2, 2)])
def test_convolution(precision, channels, groups, stride):
    random = Random()
    w, x = random.normal((38, channels // groups, 3, 3)), random.normal((2, channels, 15, 18))
    body = f"y = Conv<strides = [{stride}, 2], pads = [1, 1, 0, 2], group = {groups}>(x, w)"
    model = model_of(body, {"x": x}, w=w)
    assert "balanced_product" in kernels_of(model, {"x": x}, precision)
    assert_close_to_float64(
        castiron.compile(model, precision=precision).run({"x": x})["y"],
        convolve(x, w, [stride, 2], [1, 1], [1, 1, 0, 2], groups),
        LIMITS[precision],
    )


@pytest.mark.parametrize("mean", [0, 5])
def test_weights_in_blocks(precision, mean):
    """Their signs cannot be mixed, so a mean must be kept from piling up."""
    random = Random()
    w, s = random.integers((1120, 70), -7 + 2 * mean, 7, ml_dtypes.int4), random.normal((35, 70))
    feed, s = {"x": random.normal((20, 1120)) + np.float32(mean)}, 1 + np.abs(s)
    body = "f = DequantizeLinear<axis = 0, block_size = 32>(w, s) y = MatMul(x, f)"
    model = model_of(body, feed, dynamic=[0], w=w, s=s)
    assert kernels_of(model, feed, precision) == ["product" if mean else "balanced_product"]
    compiled, real = castiron.compile(model, precision=precision), w.astype("f8") * s.repeat(32, 0)
    for x in (feed["x"], feed["x"][:1], np.abs(feed["x"])):
        assert_close_to_float64(compiled.run({"x": x})["y"], x @ real, LIMITS["full"])


def test_fast_is_taken_where_it_pays_and_has_its_own_place_in_the_cache():
    random = Random()
    feed, w = {"x": random.normal((50, 512))}, random.normal((512, 512))
    exact, model = feed["x"].astype("f8") @ w, model_of("y = MatMul(x, w)", feed, w=w)
    full, fast = (castiron.compile(model, precision=x) for x in LIMITS)
    assert_close_to_float64(full.run(feed)["y"], exact, LIMITS["full"])
    assert_close_to_float64(fast.run(feed)["y"], exact, LIMITS["fast"])
    if host_cpu().triple.startswith("x86"):
        assert fast._variants.first.weights.nbytes < 0.55 * w.nbytes


@pytest.mark.parametrize("depth", [48, 65])
def test_attention_with_rounded_scores(each_target, depth):
    random = Random(depth)
    feed = {name: random.normal((1, 2, 70, depth)) for name in "qkv"}
    model = model_of("y = Attention(q, k, v)", feed, opset=23, dynamic=[2])
    fast = castiron.compile(model, precision="fast")

    def check(q, k, v):
        with np.errstate(invalid="ignore"):
            scores = np.einsum("bhid,bhjd->bhij", q, k, dtype="f8") / depth**0.5
            weights = np.exp(scores - scores.max(-1, keepdims=True))
        expected = weights / weights.sum(-1, keepdims=True) @ v
        found = fast.run({"q": q, "k": k, "v": v})["y"]
        assert (np.isnan(found) == np.isnan(expected)).all()
        assert_close_to_float64(np.nan_to_num(found), np.nan_to_num(expected), LIMITS["fast"])

    for queries, keys in ((9, 1), (24, 17), (25, 64), (70, 70)):
        check(feed["q"][:, :, :queries], feed["k"][:, :, :keys], feed["v"][:, :, :keys])
    q, k, v = feed.values()
    check(q * np.float32(1e20), k * np.float32(1e-20), v)
    q[0, 0, 1], q[0, 0, 2, 5], k[0, 0, 3], k[0, 1, 4, 0] = 0, np.nan, 0, np.inf
    check(q, k, v)
