"""`ai.onnx.ml`, against ONNX Runtime."""

import json

import numpy as np
import pytest

import castiron
from support import Random, agrees, assert_same, check, model_of, parse

R = Random()
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]


def node(operator, inputs="x", outputs="y", **attributes):
    listed = ", ".join(f"{k} = {json.dumps(np.asarray(v).tolist())}" for k, v in attributes.items())
    return f"{outputs} = ai.onnx.ml.{operator}<{listed}>({inputs})"


def forest(random, prefix, targets_of, modes, positive=False):
    nodes, votes = [], []

    def grow(tree, number, depth):
        if depth and random.choice(True, True, True, False):
            test = (
                random.choice(*modes),
                random.choice(*range(4)),
                float(random.choice(-1, 0, 0.5, 1)),
            )
            nodes.append((tree, number, *test, 2 * number + 1, 2 * number + 2, random.choice(0, 1)))
            for child in (1, 2):
                grow(tree, 2 * number + child, depth - 1)
        else:
            nodes.append((tree, number, "LEAF", 0, 0.0, 0, 0, 0))
            weights = ((target, float(random.normal(()))) for target in targets_of(tree))
            votes.extend(
                (tree, number, target, abs(x) / 30 if positive else x) for target, x in weights
            )

    for tree in range(20):
        grow(tree, 0, 6)
    fields = [
        "treeids",
        "nodeids",
        "modes",
        "featureids",
        "values",
        "truenodeids",
        "falsenodeids",
        "missing_value_tracks_true",
    ]
    names = [
        *(f"nodes_{x}" for x in fields),
        *(f"{prefix}_{x}" for x in ("treeids", "nodeids", "ids", "weights")),
    ]
    return dict(zip(names, [*zip(*nodes, strict=True), *zip(*votes, strict=True)], strict=True))


def rows_with_ties():
    values = np.array([-2, -1, 0, 0.25, 0.5, 1, np.nan, np.inf], "float32")
    return [{"x": values[R.integers((count, 4), 0, 7)]} for count in (1, 7, 65, 700)]


@pytest.mark.usefixtures("each_target")
@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize(
    "targets_of", [lambda tree: range(19), lambda tree: [tree % 19]], ids=["bagged", "boosted"]
)
def test_tree_regressor(aggregate, targets_of):
    trees, feeds = forest(Random(), "target", targets_of, MODES), rows_with_ties()
    body = node("TreeEnsembleRegressor", n_targets=19, aggregate_function=aggregate, **trees)
    agrees(model_of(body, feeds[0]), *feeds)


@pytest.mark.parametrize(
    ("labels", "targets_of", "options"),
    [
        (
            ["a", "b", "c"],
            lambda tree: range(3),
            {"post_transform": "SOFTMAX", "base_values": [0.1, 0.2, 0.3]},
        ),
        (["no", "yes"], lambda tree: [0], {"post_transform": "LOGISTIC", "base_values": [0.4]}),
        (["no", "yes"], lambda tree: [0], {}),
    ],
)
def test_tree_classifier_with_zipmap(labels, targets_of, options):
    trees, feeds = forest(Random(1), "class", targets_of, MODES[:1], not options), rows_with_ties()
    body = node(
        "TreeEnsembleClassifier", outputs="y, p", classlabels_strings=labels, **trees, **options
    )
    body += node("ZipMap", "p", "z", classlabels_strings=labels)
    assert agrees(model_of(body, feeds[0], outputs="y, z"), *feeds).host_ops == ("ZipMap",)


def test_a_tree_with_a_cycle_is_refused():
    trees = forest(Random(2), "target", lambda tree: [0], MODES[:1])
    trees["nodes_truenodeids"] = [n if n > 3 else 1 for n in trees["nodes_truenodeids"]]
    with pytest.raises(castiron.ModelError, match="cycle"):
        castiron.compile(
            model_of(node("TreeEnsembleRegressor", n_targets=1, **trees), rows_with_ties()[0])
        )


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"])
def test_linear_models(transform):
    shared = {"coefficients": R.normal(12), "intercepts": R.normal(3), "post_transform": transform}
    body = node("LinearClassifier", outputs="y, p", classlabels_ints=[5, 3, 9], **shared)
    body += node("LinearRegressor", outputs="z", targets=3, **shared)
    check(body, {"x": R.normal((9, 4))}, outputs="y, p, z")


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize(("classes", "calibrated"), [(2, False), (2, True), (4, False), (4, True)])
def test_support_vector_machines(kernel, classes, calibrated):
    pairs, count = classes * (classes - 1) // 2, 3 * classes
    shared = {
        "kernel_type": kernel,
        "kernel_params": [0.3, 0.1, 3.0],
        "support_vectors": R.normal(4 * count),
    }
    platt = {"prob_a": -abs(R.normal(pairs)), "prob_b": R.normal(pairs)} if calibrated else {}
    own = {
        "coefficients": R.normal((classes - 1) * count),
        "rho": R.normal(pairs),
        "vectors_per_class": [3] * classes,
    }
    body = node(
        "SVMClassifier", outputs="y, p", classlabels_ints=range(classes), **shared, **own, **platt
    )
    body += node(
        "SVMRegressor",
        outputs="z",
        n_supports=count,
        coefficients=R.normal(count),
        rho=[0.5],
        **shared,
    )
    check(body, {"x": R.normal((30, 4))}, outputs="y, p, z", atol=1e-4)


@pytest.mark.parametrize(
    "body",
    [
        node("Scaler", offset=[1.0, 2.0, 3.0], scale=[2.0, 0.5, 1.0]),
        *(node("Normalizer", norm=norm) for norm in ("MAX", "L1", "L2")),
        node("Imputer", imputed_value_floats=[7.0, 8.0, 9.0], replaced_value_float=0.0),
        node("FeatureVectorizer", "x, x", inputdimensions=[3, 5]),
        node("OneHotEncoder", cats_int64s=[2, 0, 4]),
        node("LabelEncoder", keys_floats=[2.0, 0.0], values_strings=["two", "none"]),
    ],
)
def test_preparing_features(body):
    check(body, {"x": np.array([[0, 0, 0], [2, -5, 4]], "float32")})


def test_categories():
    body = node("CategoryMapper", cats_strings=["b", "a"], cats_int64s=[1, 2])
    body += node("OneHotEncoder", outputs="z", cats_strings=["a", "", "c"])
    check(body, {"x": np.array([["a", "?"], ["", "b"]], object)}, outputs="y, z")


def test_maps_as_inputs():
    body = node("DictVectorizer", "words", string_vocabulary=["a", "b", "c"])
    body += node("CastMap", "numbers", "z", map_form="SPARSE", max_map=4)
    model = castiron.compile(
        parse(f"(map(string, float) words, map(int64, float) numbers) => (y, z) {{ {body} }}")
    )
    results = model.run({"words": {"c": 2, "other": 9, "a": 1}, "numbers": {3: 5, 1: 6}})
    assert_same(list(results.values()), [np.float32([[1, 0, 2]]), np.float32([[0, 6, 0, 5]])])
