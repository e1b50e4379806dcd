"""Answers the calls that generated code makes for work on text and image files.

A call passes a word for each unknown dim of its results, to be filled in, and then each operand's
address and sizes. A second call, numbered -1, passes the addresses that the results go to.
"""

import ctypes
import math
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from itertools import count
from typing import Any

import numpy as np

from castiron.base.abi import Status
from castiron.base.artifact import HostCall, Port
from castiron.base.dtypes import STRING, Array
from castiron.base.errors import RunError
from castiron.base.strings import StringTable

current_strings: ContextVar[StringTable] = ContextVar("current_strings")
"""The table of the run on this thread."""

_HOOK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.POINTER(ctypes.c_int64))


class Host:
    def __init__(self, calls: Sequence[HostCall]) -> None:
        self._calls = calls
        self._results: list[Array] = []
        self._errors: list[BaseException] = []
        self._hook = _HOOK(self._answer) if calls else None
        self.address = ctypes.cast(self._hook, ctypes.c_void_p).value if self._hook else 0

    def take_error(self) -> BaseException:
        return self._errors.pop()

    def _answer(self, number: int, words: Any) -> int:
        try:
            if number < 0:
                for position, result in enumerate(self._results):
                    ctypes.memmove(words[position], result.ctypes.data, result.nbytes)
                self._results = []
            else:
                self._results = _compute(self._calls[number], words)
        except BaseException as error:  # ctypes would print it and carry on.
            self._errors.append(error)
            return Status.RAISED
        return Status.OK


def _compute(call: HostCall, words: Any) -> list[Array]:
    from castiron.runtime import host_functions

    unknown = [
        (result, axis)
        for result, port in enumerate(call.results)
        for axis, size in enumerate(port.shape)
        if size is None
    ]
    given = (words[position] for position in count(len(unknown)))
    operands = [_read(port, given) for port in call.operands]
    try:
        answers = getattr(host_functions, call.function)(*operands, **dict(call.attributes))
    except (ValueError, OverflowError, OSError) as error:
        raise RunError(f"{call.place}: {error}") from None
    except MemoryError:
        raise RunError(f"{call.place}: out of memory; feed less at a time") from None
    results = [
        current_strings.get().encode(np.asarray(answer, object))
        if port.dtype == STRING
        else np.asarray(answer, port.dtype, order="C")
        for port, answer in zip(call.results, answers, strict=True)
    ]
    for position, (result, axis) in enumerate(unknown):
        words[position] = results[result].shape[axis]
    return results


def _read(port: Port, words: Iterator[int]) -> Array:
    address, shape = next(words), [next(words) for _ in port.shape]
    size = math.prod(shape) * port.dtype.itemsize
    array = np.frombuffer(ctypes.string_at(address, size), port.dtype).reshape(shape)
    return current_strings.get().decode(array) if port.dtype == STRING else array
