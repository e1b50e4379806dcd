"""Small models that pin down loops, broadcasting, empty tensors, and faults seen in other engines.

Each file in `models` says what it is about, and gives its weights and feeds in comments. ONNX
Runtime is the reference, except where it fails or is wrong.
"""

import logging
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import castiron
from support import Random, assert_same, by_onnxruntime, parse

MODELS = sorted(Path(__file__).with_name("models").glob("*.onnxtxt"))


def with_batch_axis(model, feed):
    batched = type(model).FromString(model.SerializeToString())
    for value in (*batched.graph.input, *batched.graph.output):
        value.type.tensor_type.ClearField("shape")
    return [y[0] for y in by_onnxruntime(batched, {"x": feed["x"][None]})]


def where_on_bool(model, feed):
    return [feed["flags"] & (feed["x"] != 0)]


def exact_quantised_conv(model, feed):
    from onnx.numpy_helper import to_array

    c = {tensor.name: to_array(tensor) for tensor in model.graph.initializer}
    windows = sliding_window_view(feed["x"].astype(int) - c["xz"], (3, 3), (2, 3))
    sums = np.einsum("nchwij,fcij->nhwf", windows, c["w"].astype(int)) + c["b"]
    steps = np.rint(sums * c["xs"] * c["ws"] / c["ys"]) + c["yz"]
    return [np.moveaxis(steps.clip(0, 255), -1, 1).astype("uint8")]


REFERENCES = {
    "pool1d_no_batch": with_batch_axis,
    "pool2d_no_batch": with_batch_axis,
    "pool3d_no_batch": with_batch_axis,
    "where_on_bool": where_on_bool,
    "qlinearconv_large_values": exact_quantised_conv,
}


def read_case(path):
    text, random = path.read_text("utf-8"), Random()
    names = {"array": np.array, "zeros": np.zeros, "nan": np.nan, "inf": np.inf}
    names |= {"normal": random.normal, "integers": random.integers}
    weights, feeds = (
        [eval(line, names) for line in re.findall(f"^# {kind}: (.*)", text, re.MULTILINE)]
        for kind in ("weights", "feed")
    )
    return parse(text, **next(iter(weights), {})), feeds


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_model(path, caplog):
    model, feeds = read_case(path)
    caplog.set_level(logging.INFO, "castiron")
    ours, reference = castiron.compile(model), REFERENCES.get(path.stem, by_onnxruntime)
    assert feeds
    for feed in feeds:
        assert_same(list(ours.run(feed).values()), reference(model, feed))
    # Only feeding an initializer may compile again.
    compiles = sum(message.startswith("compiled") for message in caplog.messages)
    assert compiles == len({frozenset(feed) for feed in feeds})
