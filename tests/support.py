"""Builds models from text, and compares castiron with independent references."""

import itertools

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import castiron


class Random:
    def __init__(self, seed=0):
        self.generator = np.random.default_rng(seed)

    def normal(self, shape, scale=1.0, dtype="float32"):
        return np.asarray(self.generator.standard_normal(shape) * scale).astype(dtype)

    def integers(self, shape, low, high, dtype="int64"):
        return self.generator.integers(low, high, shape, endpoint=True).astype(dtype)

    def choice(self, *options):
        return options[self.generator.integers(len(options))]


def parse(text, opset=21, **weights):
    """A model from ONNX's text syntax. The header may be left out."""
    if "opset_import" not in text:
        domains = f'"": {opset}, "com.microsoft": 1, "ai.onnx.ml": 3'
        text = f"<ir_version: 10, opset_import: [{domains}]> main {text}"
    model = onnx.parser.parse_model(text)
    tensors = (numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    model.graph.initializer.extend(tensors)
    return model


def model_of(body, feed, outputs="y", opset=21, dynamic=True, **weights):
    """A model whose inputs suit `feed`. `dynamic` is a bool, or the axes that are."""
    model = parse(f"() => ({outputs}) {{ {body} }}", opset, **weights)
    for name, value in feed.items():
        axes = range(value.ndim) if dynamic is True else dynamic or ()
        shape = [None if axis in axes else size for axis, size in enumerate(value.shape)]
        element = helper.np_dtype_to_tensor_dtype(value.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, element, shape))
    return model


def compiled(text, opset=21, **weights):
    return castiron.compile(parse(text, opset, **weights))


def run(body, feed, **options):
    model = castiron.compile(model_of(body, feed, **options), cache=False)
    results = list(model.run(feed).values())
    return results[0] if len(results) == 1 else results


def by_onnxruntime(model, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options).run(None, feed)


def assert_same(found, expected, rtol=1e-3, atol=1e-5):
    """Shapes, dtypes, integers and strings are exact. NaN equals NaN."""
    if expected is None:
        assert found is None
    elif isinstance(expected, dict):
        assert list(found) == list(expected)
        np.testing.assert_allclose(list(found.values()), list(expected.values()), rtol, atol)
    elif isinstance(expected, list | tuple):
        assert len(found) == len(expected)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, rtol, atol)
    elif (expected := np.asarray(expected)).dtype.kind in "OU":
        assert (found.dtype, found.tolist()) == (object, expected.tolist())
    else:
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        if "float" in expected.dtype.name:
            np.testing.assert_allclose(found.astype("f8"), expected.astype("f8"), rtol, atol)
        else:
            np.testing.assert_array_equal(found, expected)


def agrees(model, *feeds, **tolerances):
    """One compiled model gives what ONNX Runtime does, for each feed."""
    ours = castiron.compile(model, cache=False)
    for feed in feeds:
        assert_same(list(ours.run(feed).values()), by_onnxruntime(model, feed), **tolerances)
    return ours


def check(body, feed, *, rtol=1e-3, atol=1e-5, **options):
    """`agrees`, with static shapes and with dynamic ones."""
    for dynamic in (False, options.pop("dynamic", True)):
        agrees(model_of(body, feed, dynamic=dynamic, **options), feed, rtol=rtol, atol=atol)


def assert_close_to_float64(found, expected, limit=1e-5):
    assert found.shape == expected.shape
    assert np.linalg.norm(found - expected) <= limit * np.linalg.norm(expected)


def kernels_of(model, feed, precision="full"):
    """The kinds of kernel that a model is compiled to, so that a test knows what it covered."""
    from castiron.api.model import open_source
    from castiron.api.variants import Variants
    from castiron.base.artifact import Variant

    variants = Variants(
        open_source(model), Variant(profile=True, precision=precision), cached=False
    )
    return [probe.kernel for probe in variants.for_feed(feed)[1].manifest.probes]


def convolve(x, w, strides, dilations, pads, groups, dtype="float64"):
    count = x.ndim - 2
    x = np.pad(x.astype(dtype), [(0, 0), (0, 0), *zip(pads[:count], pads[count:], strict=True)])
    spans = [(n - 1) * gap + 1 for n, gap in zip(w.shape[2:], dilations, strict=True)]
    sizes = [
        (n - span) // step + 1 for n, span, step in zip(x.shape[2:], spans, strides, strict=True)
    ]
    x = x.reshape(len(x), groups, w.shape[1], *x.shape[2:])
    w = w.astype(dtype).reshape(groups, -1, *w.shape[1:])
    total = 0
    for tap in itertools.product(*map(range, w.shape[3:])):
        parts = zip(tap, dilations, sizes, strides, strict=True)
        window = x[
            (
                ...,
                *(slice(t * gap, t * gap + (n - 1) * step + 1, step) for t, gap, n, step in parts),
            )
        ]
        total = total + np.einsum("ngc...,gfc->ngf...", window, w[(..., *tap)], optimize=True)
    return total.reshape(len(x), groups * w.shape[1], *sizes)
