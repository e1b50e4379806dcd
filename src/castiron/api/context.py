"""One caller's bindings of a model's placeholders to tensors."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np

from castiron.api.runner import Runner
from castiron.base.artifact import Placeholder
from castiron.base.dtypes import UNKNOWN, Array
from castiron.base.errors import InputError, RunError
from castiron.runtime import feeds

_IN_USE = "this context is in use on another thread; give each caller its own"


class Context:
    """Made by `Model.context`. Any thread may use it, but only one at a time."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._signature = runner, runner.variants.signature
        inputs = (*self._signature.initializers, *self._signature.inputs)
        self._inputs = {each.name: each for each in inputs}
        self._outputs = {each.name: each for each in self._signature.outputs}
        self._lock = threading.Lock()
        self._feed: dict[str, Any] = {}  # What the next run takes.
        self._assigned: dict[str, Any] = {}  # The same, as it was before anything was carried.
        self._bound_outputs: dict[str, Array] = {}
        self._carries: dict[str, str] = {}  # Input: the output that it takes.
        self._results: dict[str, Any] = {}

    def __setitem__(self, key: str | Placeholder, value: Any) -> None:
        """Bind an input or an output. An array is used in place, on every run."""
        name = feeds.name_in(key)
        if not self._lock.acquire(blocking=False):
            raise RunError(_IN_USE)
        try:
            if name in self._inputs:
                wanted = feeds.typed_for(self._signature, self._inputs[name], value)
                self._feed[name] = self._assigned[name] = _in_place(wanted, value)
            elif name in self._outputs:
                self._bound_outputs[name] = _writable(self._outputs[name], value)
            else:
                raise feeds.unknown_name(name, "input or output", self._inputs | self._outputs)
            if self._bound_outputs:
                self._offer_bound_outputs()
        finally:
            self._lock.release()

    def __getitem__(self, key: str | Placeholder) -> Any:
        """An output of the last run, or the value that an input will have in the next."""
        name = feeds.name_in(key)
        if self._lock.locked():
            raise RunError(_IN_USE)
        for values in (self._results, self._feed, self._bound_outputs):
            if name in values:
                return values[name]
        if name in self._inputs or name in self._outputs:
            raise InputError(f"{name!r} has no value yet")
        raise feeds.unknown_name(name, "input or output", self._inputs | self._outputs)

    def carry(self, output: str | Placeholder, *, to: str | Placeholder) -> None:
        """After each run, `output` becomes the input `to`."""
        source, destination = feeds.name_in(output), feeds.name_in(to)
        if source not in self._outputs:
            raise feeds.unknown_name(source, "output", self._outputs)
        if destination not in self._inputs:
            raise feeds.unknown_name(destination, "input", self._inputs)
        given, taken = self._outputs[source].dtype, self._inputs[destination].dtype
        if given not in (taken, UNKNOWN) and destination not in self._signature.untyped:
            raise InputError(f"cannot carry {source!r} ({given}) to {destination!r} ({taken})")
        with self._alone():
            self._carries[destination] = source
            self._offer_bound_outputs()

    def run(self, *, timeout: float | None = None) -> None:
        if not self._lock.acquire(blocking=False):
            raise RunError(_IN_USE)
        try:
            results = self._runner.run(self._feed, timeout)
            bound = self._fill_bound_outputs(results) if self._bound_outputs else None
            for destination, source in self._carries.items():
                self._feed[destination] = results[source]
            self._results = results | bound if bound else results
        finally:
            self._lock.release()

    def reset(self) -> None:
        """Return the carried inputs to the values that they were last assigned."""
        with self._alone():
            self._feed = dict(self._assigned)

    def copy(self) -> "Context":
        """A context that goes on from the same state. Bound outputs stay with this one."""
        with self._alone():
            twin = Context(self._runner.spawn())
            twin._assigned, twin._carries = dict(self._assigned), dict(self._carries)
            carried = {name: self._feed[name] for name in self._carries if name in self._feed}
            carried, twin._results = deepcopy((carried, self._results))
            twin._feed = self._feed | carried
        return twin

    def trim(self) -> None:
        """Give scratch memory back. The next run takes what it needs again."""
        with self._alone():
            self._runner.trim()

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Binding and running spell this out, since it takes longer than a small model does."""
        if not self._lock.acquire(blocking=False):
            raise RunError(_IN_USE)
        try:
            yield
        finally:
            self._lock.release()

    def _offer_bound_outputs(self) -> None:
        """The model writes straight into a bound array, unless that could spoil another value."""
        if not (direct := self._runner.direct):
            return
        for name, array in self._bound_outputs.items():
            others = [x for other, x in self._bound_outputs.items() if other != name]
            in_use = (*self._assigned.values(), *others)
            withheld = (
                array.dtype != direct.program.outputs[name].dtype
                or name in self._carries.values()  # A failed run must leave it unchanged.
                or any(np.may_share_memory(array, x) for x in in_use)
            )
            direct.bind_output(name, None if withheld else array)

    def _fill_bound_outputs(self, results: dict[str, Any]) -> dict[str, Array]:
        for name, array in self._bound_outputs.items():
            if results[name].dtype != array.dtype:
                dtypes = f"{results[name].dtype}, but its bound array is {array.dtype}"
                raise InputError(f"output {name!r} is {dtypes}")
            if results[name].shape != array.shape:
                shapes = f"{list(results[name].shape)}, but its bound array has {list(array.shape)}"
                raise InputError(f"output {name!r} has shape {shapes}")
        for name, array in self._bound_outputs.items():
            if not np.may_share_memory(results[name], array):
                array[...] = results[name]
        return self._bound_outputs


def _in_place(wanted: Placeholder, value: Any) -> Any:
    if type(value) is np.ndarray and value.dtype == wanted.dtype and value.flags.c_contiguous:
        return feeds.check_shape(wanted, value)
    checked = feeds.check_value(wanted, value)
    if wanted.containers or wanted.dtype.hasobject:
        return value
    has_elements = feeds.has_memory(value) and checked.size
    if has_elements and not np.may_share_memory(checked, feeds.as_array(value)):
        raise InputError(
            f"binding {wanted.name!r} would need a copy, so later changes would go unseen; "
            f"pass np.ascontiguousarray(value, {wanted.dtype.name!r})"
        )
    return checked


def _writable(wanted: Placeholder, value: Any) -> Array:
    if wanted.containers or wanted.dtype.hasobject or not feeds.has_memory(value):
        raise InputError(f"output {wanted.name!r} can be bound only to an array of numbers")
    try:
        array = feeds.as_array(value)
    except feeds.CONVERSION_ERRORS as error:
        raise InputError(f"output {wanted.name!r} cannot be bound to this: {error}") from None
    dtype = array.dtype if wanted.dtype == UNKNOWN else wanted.dtype
    if array.dtype != dtype or not array.flags.carray:
        raise InputError(f"output {wanted.name!r} needs a writable, contiguous {dtype} array")
    return feeds.check_shape(wanted, array, "output")
