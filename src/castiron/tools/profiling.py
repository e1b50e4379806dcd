"""Each kernel's time, beside the least that the machine could take for it."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from onnx import numpy_helper, parser

from castiron.api.model import compile
from castiron.api.runner import Runner
from castiron.api.variants import Variants
from castiron.base.abi import Counter
from castiron.base.artifact import Variant
from castiron.base.dtypes import FLOAT32, Array
from castiron.base.source import Source
from castiron.tools.timing import repeat_for

_CACHED_BYTES, _UNCACHED_BYTES = 2**23, 2**28
_SIDE = 512


@dataclass(frozen=True)
class Roof:
    """What a large product and two large sums reach here, per second."""

    flops: float
    cache_bytes: float
    memory_bytes: float

    def seconds(self, flops: float, size: float) -> float:
        return max(
            flops / self.flops,
            size / (self.cache_bytes if size <= _CACHED_BYTES else self.memory_bytes),
        )


def measure_roof(threads: int) -> Roof:
    def seconds(body: str, x: Array, **weights: Array) -> float:
        model = parser.parse_model(
            f'<opset_import: ["": 11]> g (float[n, {_SIDE}] x) => (y) {{ {body} }}'
        )
        model.graph.initializer.extend(
            numpy_helper.from_array(array, name) for name, array in weights.items()
        )
        return min(repeat_for(partial(compile(model, threads=threads).run, {"x": x}), 0.2))

    def bandwidth(size: int) -> float:
        rows = np.ones((size // (_SIDE * FLOAT32.itemsize), _SIDE), FLOAT32)
        return size / seconds("y = ReduceSum<axes = [1]>(x)", rows)

    square = np.ones((_SIDE, _SIDE), FLOAT32)
    flops = 2 * _SIDE**3 / seconds("y = MatMul(x, w)", square, w=square)
    return Roof(flops, bandwidth(_CACHED_BYTES), bandwidth(_UNCACHED_BYTES))


@dataclass(frozen=True)
class KernelTime:
    """For one run of the model. A kernel in a loop has several calls."""

    kernel: str
    nodes: tuple[str, ...]
    result: str
    calls: float
    seconds: float
    flops: float
    bytes: float
    roofline_seconds: float


def profile(
    source: Source, variant: Variant, feed: Mapping[str, Any], threads: int, seconds: float
) -> tuple[list[KernelTime], float]:
    """The kernels in order, and the seconds of a whole run."""
    variants = Variants(source, replace(variant, profile=True), cached=True)
    runner = Runner(variants, threads)
    runner.run(feed, None)
    for session in runner.sessions():
        session.take_counters()
    times = repeat_for(partial(runner.run, feed, None), seconds)
    roof, kernels = measure_roof(threads), []
    for session in runner.sessions():
        for probe, counters in session.take_counters().items():
            calls, nanoseconds, flops, size = (counters[: Counter.STARTED] / len(times)).tolist()
            if calls:
                least = calls * roof.seconds(flops / calls, size / calls)
                kernels.append(
                    KernelTime(
                        probe.kernel,
                        probe.sources,
                        probe.result,
                        calls,
                        nanoseconds / 1e9,
                        flops,
                        size,
                        least,
                    )
                )
    return kernels, statistics.mean(times)


def chrome_trace(kernels: list[KernelTime]) -> dict[str, Any]:
    """An average run, with each kernel's calls laid end to end."""
    starts = np.cumsum([0, *(each.seconds for each in kernels)])
    events = [
        {"name": "".join(each.nodes[:1]) or each.kernel, "ph": "X", "pid": 0, "tid": 0}
        | {"ts": start * 1e6, "dur": each.seconds * 1e6, "args": vars(each)}
        for each, start in zip(kernels, starts.tolist(), strict=False)
    ]
    return {"traceEvents": events}
