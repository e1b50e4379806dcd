"""What the recorded cases cannot show: Glow's own operators, kernels, sizes and refusals."""

import numpy as np
import pytest
from caffe2_support import arrays, net, op, save, unpack

import castiron
from support import Random, assert_same, kernels_of

X = Random().normal([4, 3])
YES, NO = np.array(True), np.array(False)


def i32(*values):
    return np.array(values, "int32")


@pytest.fixture
def run(tmp_path):
    def run(kind, *inputs, outputs=1, **arguments):
        feed = {f"x{i}": x for i, x in enumerate(inputs)}
        names = " ".join(f"y{i}" for i in range(outputs))
        folder = save(tmp_path, op(kind, " ".join(feed), names, **arguments), outputs=names)
        results = list(castiron.compile(folder, cache=False).run(feed).values())
        return results[0] if outputs == 1 else results

    return run


def test_the_operators_that_only_glow_has(run):
    for name in ("Identity", "ScaleGradient", "CopyCPUToMKL", "CopyMKLToCPU"):
        assert_same(run(name, X), X)
    assert_same(run("Neg", X), -X)
    assert_same(run("Less", X, X[0]), np.less(X, X[0]))
    assert_same(run("ReduceProd", X, axes=[1], keepdims=0), X.prod(1))
    assert_same(run("ReduceSumSquare", X), (X * X).sum(keepdims=True))
    assert_same(run("GatherND", X, i32(3, 1, 0, 2).reshape(2, 2)), X[[3, 0], [1, 2]])
    assert_same(run("Embedding", X, i32(3, 1).reshape(2, 1)), X[[[3], [1]]])
    assert_same(run("GivenTensorFp16Fill", shape=[2], values=[0.1, 2]), np.array([0.1, 2], "f2"))
    bags = run("EmbeddingBag", X, np.array([9, 2, 3, 4], "f4"), i32(0, 1, 2, 3), i32(1, 1, 3))
    assert_same(bags, np.stack([0 * X[0], 2 * X[1] + 3 * X[2], 4 * X[3]]))
    filled = run("FillExamplesWithIndicator", X[:2], i32(0, 5, 0, 1))
    assert_same(filled, np.stack([0 * X[0], X[0], 0 * X[0], X[1]]))
    split = run("SparseLabelSplit", i32(2, 0, 2), i32(1, 0, 1, 1), X[:, 0], num_labels=2, outputs=4)
    assert_same(split, [X[[1], 0], X[[0, 2, 3], 0], i32(0), i32(0, 2, 2)])


@pytest.mark.parametrize("width", [1, 15, 17, 64])
@pytest.mark.parametrize("bits", [4, 8, 32])
def test_bags_of_any_lengths(tmp_path, each_target, bits, width):
    random = Random(width)
    table = real = random.normal([50, width])
    if bits < 32:
        codes = random.integers([50, width], 0, 255, "uint8")
        scaling = random.normal([50, 2], dtype="f4" if bits == 8 else "f2")
        table = np.hstack([codes, scaling.view("uint8")])
        codes = codes if bits == 8 else np.stack([codes % 16, codes // 16], 2).reshape(50, -1)
        real = codes * scaling[:, :1].astype("f8") + scaling[:, 1:]
    kind = "SparseLengthsWeightedSum" + f"Fused{bits}BitRowwise" * (bits < 32)
    model = castiron.compile(save(tmp_path, op(kind, "t w i n", "y"), t=table), cache=False)
    for lengths in ([], [0], [1], [0, 3, 2, 4, 0], [0, 700, *[1] * 20]):
        indices, weights = random.integers(sum(lengths), 0, 49), random.normal(sum(lengths), 0.01)
        expected = np.zeros((len(lengths), real.shape[1]))
        np.add.at(
            expected,
            np.repeat(range(len(lengths)), lengths).astype(int),
            real[indices] * weights[:, None],
        )
        found = model.run({"w": weights, "i": indices, "n": i32(*lengths)})["y"]
        assert_same(found, expected.astype("f4"), atol=1e-4)


def test_a_row_that_is_not_finite_stays_in_its_bag(run):
    rows = np.array([np.inf, 1, 2], "f4")
    assert_same(run("LengthsSum", rows, i32(1, 0, 2)), np.array([np.inf, 0, 3], "f4"))


@pytest.mark.parametrize(
    ("kind", "inputs", "arguments", "problem"),
    [
        ("SparseLengthsSum", (X, i32(4), i32(1)), {}, "index 4 is out of range"),
        ("SparseLengthsSum", (X, i32(-1), i32(1)), {}, "index -1 is out of range"),
        ("SparseLengthsSum", (X, i32(0), i32(2, -1)), {}, "length cannot be -1"),
        ("SparseLengthsSum", (X, i32(0), i32(2)), {}, "add up to 2, but there are 1"),
        ("GatherRanges", (X[0], i32(2, 2).reshape(1, 1, 2)), {}, "index 3 is out of range"),
        ("BatchSparseToDense", (i32(1), i32(2), X[0, :1]), {"dense_last_dim": 2}, "index 2"),
        ("Slice", (X,), {"starts": [3, 0], "ends": [1, -1]}, "cannot slice from 3 to 1"),
        ("Slice", (X,), {"starts": [-9, 0], "ends": [-1, -1]}, "cannot slice from -9"),
        ("Sum", (X, X[:1]), {}, "sizes 4 and 1"),
        ("Relu", (X,), {"slope": 1}, "'slope' is not supported"),
        ("MaxPool", (X[None],), {"kernel": 2, "ceil": 1}, "'ceil' is not supported"),
        ("MaxPool", (X[None],), {}, "'kernel' is missing"),
        ("MaxPool", (X[None],), {"kernel": 2, "stride": 0}, "needs 1 whole numbers of at least 1"),
        ("ChannelShuffle", (X,), {"group": 0}, "'group' must be at least 1, not 0"),
        ("Cast", (X,), {"to": "string"}, "data type 'string'"),
        ("Int8Dequantize", (X,), {}, "must be quantised"),
        ("GivenTensorFill", (), {"shape": [3], "values": [1.0]}, "1 values for the shape"),
    ],
)
def test_refusals_name_the_node_and_the_cause(run, kind, inputs, arguments, problem):
    with pytest.raises(castiron.Error, match=rf"\({kind}\).*{problem}"):
        run(kind, *inputs, **arguments)


@pytest.mark.parametrize("kind", ["UniformFill", "GaussianFill", "XavierFill", "MSRAFill"])
def test_only_the_predict_net_draws_afresh(tmp_path, kind):
    init = [op(kind, "", "w", shape=[200, 50])]
    folder = save(tmp_path, op(kind, "w", "y"), outputs="w y", init=init)
    model = castiron.compile(folder, cache=False)
    first, second = model.run({}), model.run({})
    assert (first["w"] == second["w"]).all() and (first["y"] != second["y"]).any()
    variance = {"UniformFill": 1 / 12, "GaussianFill": 1, "XavierFill": 1 / 50, "MSRAFill": 1 / 100}
    assert [x.var() for x in first.values()] == pytest.approx([variance[kind]] * 2, rel=0.1)


def test_a_blob_that_only_some_paths_make_fails_only_on_the_others(tmp_path):
    halve = net(op("Scale", "x", "x", scale=0.5), op("Sqr", "x", "y"), op("GT", "x low", "c"))
    for control, expected in (
        (op("If", "c", "", then_net=halve), 16),
        (op("While", "c", "", loop_net=halve), 1),
    ):
        model = castiron.compile(save(tmp_path, control, low=np.array(1, "f4")))
        assert model.run({"x": np.float32(8), "c": YES})["y"] == expected
        with pytest.raises(castiron.RunError, match="nothing has made 'y'"):
            model.run({"x": np.float32(8), "c": NO})


def test_a_scale_travels_through_a_branch(tmp_path):
    coarse, fine = (
        net(op("Int8Quantize", "x", "q", Y_scale=k, Y_zero_point=9)) for k in (2.0, 0.5)
    )
    choice = op("If", "c", "q", then_net=coarse, else_net=fine)
    model = castiron.compile(save(tmp_path, choice, op("Int8Dequantize", "q", "y"), outputs="q y"))
    for flag, expected in ((YES, [[10], [2]]), (NO, [[14], [2.5]])):
        assert [x.tolist() for x in model.run({"x": [2.6], "c": flag}).values()] == expected


@pytest.mark.parametrize("case", ["int8_conv", "int8_fc_pbtxt"])
def test_int8_products_are_computed_on_integers(tmp_path, case):
    from castiron.api.model import open_source
    from castiron.api.variants import Variants
    from castiron.base.artifact import Variant
    from castiron.tools.inspection import at_stage

    source = open_source(unpack(case, tmp_path))
    variant, _ = Variants(source, Variant(), cached=False).for_feed(arrays(case, "inputs"))
    lines = at_stage(source, variant, "scheduled", drawing=False).splitlines()
    (product,) = (line for line in lines if "= Product(" in line)
    assert ": int32[" in product


def test_channels_last_needs_no_kernel_for_transposing(tmp_path):
    operators = [op("Conv", f"{a} w", b, kernel=3, order="NHWC") for a, b in ("xt", "ty")]
    folder = save(tmp_path, *operators, w=Random().normal([16, 3, 3, 16]))
    assert kernels_of(folder, {"x": np.zeros((1, 8, 8, 16), "f4")}) in (
        ["product"] * 2,
        ["winograd"] * 2,
    )
