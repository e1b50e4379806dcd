"""A loaded program, and the state that one caller at a time needs to run it."""

import ctypes
import functools
import os
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn

import numpy as np

from castiron.base import abi
from castiron.base.abi import Block, Call, CallPort, Header, Status, Support, Tensor
from castiron.base.artifact import Artifact, Blame, Port, Probe
from castiron.base.dtypes import INT64, Array, DType, kind_of
from castiron.base.errors import RunError
from castiron.runtime.host import Host
from castiron.runtime.loading import load_model, load_support

_METH_FASTCALL = 0x80


class MisspeculationError(Exception):
    """The compiler assumed something that does not hold for this feed."""


class Program:
    """Code and weights, which any number of sessions share."""

    def __init__(self, artifact: Artifact) -> None:
        self.interface, self.manifest = artifact.interface, artifact.manifest
        self.weights = artifact.weights
        self.support = load_support(artifact.support_code)
        self.library = load_model(artifact.code, self.support)
        self.inputs, self.outputs = map(_by_key, (self.interface.inputs, self.interface.outputs))


def _by_key(ports: Sequence[Port]) -> dict[Hashable, Port]:
    """A lone port goes by its name, and the parts of a container by the name and a number."""
    counts = Counter(port.name for port in ports)
    return {
        port.name if counts[port.name] == 1 else (port.name, number): Port(
            port.name, _canonical(port.dtype), port.shape
        )
        for number, port in enumerate(ports)
    }


def _canonical(dtype: DType) -> DType:
    """The very object that NumPy gives new arrays. Unpickling makes another."""
    return dtype if kind_of(dtype) == "V" else np.dtype(dtype.str)


class _State:
    """All that generated code points to. The builtin keeps it alive, even while it runs."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.host = Host(program.manifest.host_calls)
        context = self.context = np.zeros(program.manifest.context_words, INT64)
        context[Header.WEIGHTS] = program.weights.ctypes.data
        context[Header.SLOT_COUNT] = program.manifest.slot_count
        context[Header.INTERRUPT_HOOK] = program.support.addresses[Support.CHECK_SIGNALS]
        context[Header.HOST_HOOK] = self.host.address
        self.reseed()
        _states.add(self)
        trim = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(program.support.addresses[Support.TRIM])
        weakref.finalize(self, lambda: trim(context.ctypes.data)).atexit = False

    def reseed(self) -> None:
        self.context[Header.ENTROPY] = int.from_bytes(os.urandom(8), signed=True)

    def fail(self, status: int) -> NoReturn:
        values = self.context[Header.REPORTED : Header.SLOTS].tolist()
        if status == Status.OUT_OF_MEMORY:
            raise RunError(abi.OUT_OF_MEMORY_MESSAGE.format(*values))
        if status == Status.TIMED_OUT:
            raise RunError(f"the run timed out after {self.context[Header.TIMEOUT] / 1e9:g} s")
        if status == Status.RAISED:
            raise self.host.take_error()
        failure = self.program.manifest.failures[status - abi.FIRST_CHECK]
        if failure.blame is Blame.SPECULATION:
            raise MisspeculationError
        raise RunError(abi.failure_message(failure.place, failure.problem, values))


_states: weakref.WeakSet[_State] = weakref.WeakSet()


def _reseed_all() -> None:
    """Or every forked worker would draw the same random numbers."""
    for state in _states:
        state.reseed()


os.register_at_fork(after_in_child=_reseed_all)


class Session:
    run: Callable[..., dict[Any, Array] | None]
    """See `codegen.support.python`."""

    def __init__(self, program: Program, threads: int) -> None:
        self.program = program
        state = self._state = _State(program)
        self.set_threads(threads)
        inputs, outputs = program.inputs, program.outputs
        ports = [*inputs.items(), *outputs.items()]
        sizes = [_wanted_sizes(port) for _, port in ports]
        tables = {
            Call.INPUTS: np.zeros(len(inputs) * len(Tensor), INT64),
            Call.OUTPUTS: np.zeros(len(outputs) * len(Tensor), INT64),
            Call.OFFERS: np.zeros(len(outputs) * len(Block), INT64),
        }
        spares, fail = [None] * (2 * len(outputs)), state.fail

        record = self._record = np.zeros(len(Call) + len(ports) * len(CallPort), INT64)
        record[Call.ENTRY] = program.library.addresses[abi.ENTRY]
        record[Call.CONTEXT] = state.context.ctypes.data
        for word, table in tables.items():
            record[word] = table.ctypes.data
        record[Call.INPUT_COUNT], record[Call.OUTPUT_COUNT] = len(inputs), len(outputs)
        record[Call.NUMPY_API] = _numpy_api()
        record[Call.SPARES], record[Call.FAIL] = id(spares), id(fail)
        rows = record[len(Call) :].reshape(-1, len(CallPort))
        for row, (key, port), wanted in zip(rows, ports, sizes, strict=True):
            row[CallPort.KEY], row[CallPort.DTYPE] = id(key), id(port.dtype)
            row[CallPort.RANK], row[CallPort.SIZES] = len(wanted), wanted.ctypes.data
        self._output_rows = dict(zip(outputs, rows[len(inputs) :], strict=True))
        self._bound: dict[Hashable, Array | None] = {}
        # The record holds bare addresses, so the builtin owns all that they point to.
        owned = (record, spares, fail, sizes, tables, self._bound)
        self.run = _builtin(program.support.addresses[Support.RUN_FROM_PYTHON], owned)

    def set_threads(self, threads: int) -> None:
        self._state.context[Header.THREADS] = threads

    def bind_output(self, name: str, array: Array | None) -> None:
        """Offer dense memory for an output. Not during a run."""
        self._bound[name], row = array, self._output_rows[name]
        row[CallPort.BOUND : CallPort.OWNER] = (
            (0, 0) if array is None else (id(array), array.nbytes)
        )

    def take_counters(self) -> dict[Probe, Array]:
        """Each timed kernel's `abi.Counter`s since the last call of this."""
        counters = {}
        for probe in self.program.manifest.probes:
            words = self._state.context[probe.word :][: len(abi.Counter)]
            counters[probe], words[:] = words.copy(), 0
        return counters

    def trim(self) -> None:
        address = self.program.support.addresses[Support.TRIM_FROM_PYTHON]
        ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(address)(self._record.ctypes.data)


def _wanted_sizes(port: Port) -> Array:
    return np.array([-1 if size is None else size for size in port.shape], INT64)


@functools.cache
def _numpy_api() -> int:
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    get_pointer = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
    return int(get_pointer(np._core.multiarray._ARRAY_API, None))  # type: ignore[attr-defined]


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@functools.cache
def _method_def(address: int) -> _MethodDef:
    definition = _MethodDef(b"run", address, _METH_FASTCALL, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # Builtins may outlive this module.
    return definition


def _builtin(address: int, owner: tuple[object, ...]) -> Any:
    arguments = (ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    new = ctypes.PYFUNCTYPE(ctypes.py_object, *arguments)(("PyCFunction_NewEx", ctypes.pythonapi))
    return new(ctypes.addressof(_method_def(address)), owner, None)
