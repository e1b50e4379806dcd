"""castiron and its peers behind one interface, for timing them side by side."""

import os
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from castiron.api.model import Model, open_source
from castiron.base.artifact import Variant
from castiron.base.dtypes import Array
from castiron.base.source import Source

Feed = Mapping[str, Array]
Run = Callable[[], Any]
"""Returns the outputs in order, as a list or the values of a mapping."""


def runner_for(engine: str, model: str | Source, variant: Variant, feed: Feed, threads: int) -> Run:
    source = open_source(model)
    if engine in ENGINES:
        return ENGINES[engine](source.name, feed, threads)
    return partial(Model(source, variant, threads, cache=True).run, feed)


def onnxruntime_runner(model: str | bytes, feed: Feed, threads: int, folder: str = "") -> Run:
    """A model in bytes finds its external data in `folder`."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    if folder:
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", folder
        )
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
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
    "onnxruntime": onnxruntime_runner,
    "openvino": partial(_openvino, pinned=False),
    "openvino pinned": partial(_openvino, pinned=True),
}
"""The ways to run the peers."""
PEERS = ("onnxruntime", "openvino")
PATIENCE = 300.0
"""Seconds to wait for a peer, by default."""
