"""Graphs, which run in the background, and the events that order their runs."""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor, wait
from contextlib import suppress

from castiron.api.model import Model
from castiron.base.artifact import Placeholder
from castiron.base.dtypes import Array
from castiron.onnxifi import tensors
from castiron.onnxifi.abi import Status, StatusError

Bindings = Mapping[str, Array]


class Event(Future[str]):
    """It fires once, with the reason why its run failed, or else with an empty string."""

    def __init__(self, *, ends_a_run: bool) -> None:
        super().__init__()
        self.ends_a_run = ends_a_run

    def fire(self, failure: str = "") -> bool:
        """False if it has fired before."""
        with suppress(InvalidStateError):
            self.set_result(failure)
            return True
        return False

    def check(self) -> None:
        """Wait for it."""
        if failure := self.result():
            raise StatusError(Status.INTERNAL_ERROR, failure)


class Graph:
    def __init__(self, model: Model, inputs: Sequence[Placeholder]) -> None:
        self._model, self._inputs = model, inputs
        self._bindings: tuple[Bindings, Bindings] | None = None
        self._lock = threading.Lock()
        self._in_flight: set[Event] = set()
        # A run is queued only once its inputs are ready, so it never holds up a later one.
        self._worker = ThreadPoolExecutor(1, "castiron-onnxifi")
        self._context = model.context()  # This and the next belong to the worker.
        self._bound: tuple[Bindings, Bindings] = ({}, {})

    def unbind(self) -> None:
        self._bindings = None

    def bind(self, inputs: Bindings, outputs: Bindings) -> None:
        symbols: dict[str, int] = {}
        tensors.match(inputs, self._inputs, "input", symbols)
        tensors.match(outputs, self._model.outputs, "output", symbols)
        for wanted, given in ((self._model.inputs, inputs), (self._model.outputs, outputs)):
            if missing := [each.name for each in wanted if each.name not in given]:
                raise StatusError(Status.UNIDENTIFIED_NAME, f"no descriptor names {missing[0]!r}")
        self._bindings = inputs, outputs

    def run_after(self, ready: Event) -> Event:
        if not (bindings := self._bindings):
            raise StatusError(Status.UNIDENTIFIED_NAME, "the inputs and outputs are not set")
        done = Event(ends_a_run=True)
        with self._lock:
            self._in_flight.add(done)
        ready.add_done_callback(lambda _: self._worker.submit(self._run, bindings, ready, done))
        return done

    def _run(self, bindings: tuple[Bindings, Bindings], ready: Event, done: Event) -> None:
        failure = ready.result()
        try:
            if not failure:
                self._compute(bindings)
        except Exception as error:  # Whatever it is, the caller must not be left waiting.
            failure = str(error) or repr(error)
        done.fire(failure)
        with self._lock:
            self._in_flight.remove(done)

    def _compute(self, bindings: tuple[Bindings, Bindings]) -> None:
        inputs, outputs = bindings
        if bindings is not self._bound:
            if self._bound[0].keys() - inputs.keys():  # An initializer returns to its default.
                self._context = self._model.context()
            self._bound = bindings
            for name, array in {**outputs, **inputs}.items():
                self._context[name] = array
        self._context.run()
        for name in outputs.keys() & inputs.keys():  # A context binds such a name as the input.
            outputs[name][...] = inputs[name]

    def release(self) -> None:
        with self._lock:
            in_flight = list(self._in_flight)
        wait(in_flight)
        self._worker.shutdown()
