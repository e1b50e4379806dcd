"""Times engines fairly on a noisy machine: each in its own process, in alternating rounds."""

import math
import multiprocessing
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from castiron.base.artifact import Variant
from castiron.base.dtypes import Array
from castiron.base.source import Source
from castiron.tools.engines import ENGINES, PATIENCE, Feed, Run, runner_for
from castiron.tools.tensor_files import arrays_in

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
    """Sends the outputs, and then a time for each round. Text, in place of either, is a failure."""
    try:
        run = prepare()
        outputs = run()
        values = outputs.values() if hasattr(outputs, "values") else outputs
        pipe.send([array for value in values for array in arrays_in(value)])
        while True:
            pipe.send(statistics.median(repeat_for(run, pipe.recv())[1:]))
    except (EOFError, KeyboardInterrupt):
        pass
    except Exception as error:  # Each peer has errors of its own.
        pipe.send(" ".join(str(error).split()) or type(error).__name__)


class _Worker:
    """An engine in a process of its own. Once it has failed, it takes no more turns."""

    def __init__(self, engine: str, prepare: Callable[[], Run], patience: float | None) -> None:
        self.timing, self._patience = Timing(engine), patience
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, prepare))
        self._process.start()
        theirs.close()

    def wait_for_outputs(self) -> None:
        self.timing.outputs = self._answer(0) or []

    def time_a_round(self, seconds: float) -> None:
        if self.timing.failure:
            return
        time.sleep(_PAUSE)
        with suppress(ConnectionError):  # The missing answer will tell that it has died.
            self._pipe.send(seconds)
        if (median := self._answer(seconds)) is not None:
            self.timing.rounds.append(median)

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def _answer(self, seconds: float) -> Any:
        limit = None if self._patience is None else seconds + self._patience
        try:
            answer = self._pipe.recv() if self._pipe.poll(limit) else f"no answer in {limit:.3g} s"
        except (EOFError, ConnectionError):
            answer = "its process died"
        if not isinstance(answer, str):
            return answer
        self.timing.failure = answer
        self.close()  # At once, since one that spins would slow the others.
        return None


def time_engines(
    model: str | Source,
    feed: Feed,
    peers: Sequence[str],
    *,
    threads: int,
    variants: Sequence[Variant] = (Variant(),),
    rounds: int = 7,
    seconds: float = 0.25,
    patience: float = PATIENCE,
) -> list[Timing]:
    """castiron in each variant, then each way to run each peer. `seconds` is for one in one round.

    A peer fails if it takes `patience` seconds to load, or overruns a round by as much.
    """
    engines = [("castiron", variant) for variant in variants]
    engines += [(engine, Variant()) for engine in ENGINES if engine.split()[0] in peers]
    workers = []
    with ExitStack() as stack:
        for engine, variant in engines:
            prepare = partial(runner_for, engine, model, variant, feed, threads)
            worker = _Worker(engine, prepare, patience if engine in ENGINES else None)
            workers.append(stack.enter_context(closing(worker)))
            worker.wait_for_outputs()
        for _ in range(rounds):
            for worker in workers:
                worker.time_a_round(seconds)
    return [worker.timing for worker in workers]


def distance(found: Sequence[Array], expected: Sequence[Array]) -> float:
    """The largest relative L2 error of any output. Infinite if shapes or integers differ."""
    if [x.shape for x in found] != [x.shape for x in expected]:
        return math.inf
    return max(map(_distance_of_one, found, expected), default=0.0)


def _distance_of_one(found: Array, expected: Array) -> float:
    if "float" not in expected.dtype.name:
        return 0.0 if np.array_equal(found, expected) else math.inf
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected)
    same_elsewhere = np.array_equal(found[~finite], expected[~finite], equal_nan=True)
    if not (same_elsewhere and np.isfinite(found[finite]).all()):
        return math.inf
    error = np.linalg.norm(found[finite] - expected[finite])
    return float(error / (np.linalg.norm(expected[finite]) + 1e-300))
