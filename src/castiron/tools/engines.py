"""castiron and its peers behind one interface, for timing them side by side."""

import os
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from castiron.api.model import compile
from castiron.base.dtypes import Array

Feed = Mapping[str, Array]
Run = Callable[[], Any]
"""Returns the outputs in order, as a list or the values of a mapping."""


def _castiron(path: str, feed: Feed, threads: int) -> Run:
    return partial(compile(path, threads=threads).run, feed)


def _onnxruntime(path: str, feed: Feed, threads: int) -> Run:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return partial(session.run, None, feed)


def _openvino(path: str, feed: Feed, threads: int, *, pinned: bool) -> Run:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # It then sends nothing.
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    if pinned:
        model.reshape({name: list(value.shape) for name, value in feed.items()})
    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = core.compile_model(model, "CPU", options).create_infer_request()
    return partial(request.infer, feed, share_inputs=True, share_outputs=True)


ENGINES: dict[str, Callable[[str, Feed, int], Run]] = {
    "castiron": _castiron,
    "onnxruntime": _onnxruntime,
    "openvino": partial(_openvino, pinned=False),
    "openvino pinned": partial(_openvino, pinned=True),
}
PEERS = ("onnxruntime", "openvino")
