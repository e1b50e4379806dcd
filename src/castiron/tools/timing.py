"""Times engines fairly on a noisy machine: each in its own process, in alternating rounds."""

import math
import multiprocessing
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from castiron.base.artifact import Variant
from castiron.base.dtypes import Array
from castiron.base.source import Source
from castiron.tools.engines import ENGINES, Feed, Run, runner_for
from castiron.tools.tensor_files import flattened

_PAUSE = 0.05  # For the threads of the engine before to stop spinning.


@dataclass
class Timing:
    engine: str
    outputs: list[Array] = field(default_factory=list)
    rounds: list[float] = field(default_factory=list)
    """The median seconds for a run, in each round."""
    failure: str = ""

    @property
    def seconds(self) -> float:
        return statistics.median(self.rounds) if self.rounds else math.inf


def repeat_for(run: Callable[[], object], seconds: float) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < 2:
        run()
        times.append(time.perf_counter() - start)
    return times


def _serve(pipe: Connection, prepare: Callable[[], Run]) -> None:
    try:
        run = prepare()
        outputs = run()
        values = outputs.values() if hasattr(outputs, "values") else outputs
        pipe.send([array for value in values for _, array in flattened("", value)])
        while True:
            pipe.send(statistics.median(repeat_for(run, pipe.recv())[1:]))
    except (EOFError, KeyboardInterrupt):
        pass
    except Exception as error:  # Each peer has errors of its own.
        pipe.send(" ".join(str(error).split()) or type(error).__name__)


def _ask(pipe: Connection, timing: Timing) -> Any:
    try:
        answer = pipe.recv()
    except EOFError:
        answer = "its process died"
    timing.failure = answer if isinstance(answer, str) else ""
    return None if timing.failure else answer


def time_engines(
    model: str | Source,
    feed: Feed,
    peers: Sequence[str],
    *,
    threads: int,
    variant: Variant | None = None,
    rounds: int = 7,
    seconds: float = 0.25,
) -> list[Timing]:
    """castiron first, then each way to run each peer. `seconds` is for one engine in one round."""
    timings = [Timing("castiron"), *(Timing(x) for x in ENGINES if x.split()[0] in peers)]
    context, pipes = multiprocessing.get_context("spawn"), []
    with ExitStack() as stack:
        for timing in timings:
            ours, theirs = context.Pipe()
            prepare = partial(runner_for, timing.engine, model, variant or Variant(), feed, threads)
            process = context.Process(target=_serve, args=(theirs, prepare))
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
            theirs.close()
            pipes.append(ours)
            timing.outputs = _ask(ours, timing) or []
        for _ in range(rounds):
            for timing, pipe in zip(timings, pipes, strict=True):
                if not timing.failure:
                    time.sleep(_PAUSE)
                    pipe.send(seconds)
                    timing.rounds += filter(None, [_ask(pipe, timing)])
    return timings


def distance(found: Sequence[Array], expected: Sequence[Array]) -> float:
    """The largest relative L2 error of any output. Infinite if shapes or integers differ."""
    if [x.shape for x in found] != [x.shape for x in expected]:
        return math.inf
    worst = 0.0
    for a, b in zip(found, expected, strict=True):
        if "float" not in b.dtype.name:
            worst = worst if np.array_equal(a, b) else math.inf
            continue
        a, b, finite = a.astype(np.float64), b.astype(np.float64), np.isfinite(b)
        if (
            not np.array_equal(a[~finite], b[~finite], equal_nan=True)
            or not np.isfinite(a[finite]).all()
        ):
            return math.inf
        worst = max(
            worst,
            float(np.linalg.norm(a[finite] - b[finite]) / (np.linalg.norm(b[finite]) + 1e-300)),
        )
    return worst
