"""`IOBinding`: inputs and outputs that stay in place from run to run.

It is not a `Context`, because programs make a new binding for each run, and a new context would
have to find its scratch memory again.
"""

import ctypes
import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, Protocol

import numpy as np

from castiron.base.dtypes import Array
from castiron.ort.descriptions import NodeArg
from castiron.ort.providers import check_device
from castiron.ort.values import OrtValue, dtype_for, unboxed


class _HasInputs(Protocol):
    def get_inputs(self) -> list[NodeArg]: ...


class IOBinding:
    def __init__(self, session: _HasInputs) -> None:
        self._session = session
        self._input_names = {each.name for each in session.get_inputs()}
        self._feed: dict[str, Any] = {}
        self._buffers: dict[str, Array | None] = {}  # None lets each run allocate the output.
        self._outputs: dict[str, Any] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        if name not in self._input_names:
            raise RuntimeError(f"the model has no input {name!r}")
        self._feed[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._feed[name] = unboxed(ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        check_device(device_type)
        self._feed[name] = _view(name, buffer_ptr, element_type, shape)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        check_device(device_type)
        if buffer_ptr is None:
            buffer = None
        elif element_type is None or shape is None:
            raise ValueError("`buffer_ptr` needs `element_type` and `shape`")
        else:
            buffer = _view(name, buffer_ptr, element_type, shape)
        self._buffers[name] = self._outputs[name] = buffer

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._buffers[name] = self._outputs[name] = ortvalue.numpy()

    def get_outputs(self) -> list[OrtValue]:
        return list(map(OrtValue, self._outputs.values()))

    def copy_outputs_to_cpu(self) -> list[Any]:
        return list(map(deepcopy, self._outputs.values()))

    def clear_binding_inputs(self) -> None:
        self._feed.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._outputs.clear()

    def synchronize_inputs(self) -> None:
        """The CPU's memory needs none."""

    synchronize_outputs = synchronize_inputs

    def _deliver(self, results: Mapping[str, Any]) -> None:
        for name, buffer in self._buffers.items():
            if buffer is not None and not _fits(results[name], buffer):
                types = f"{_type_of(results[name])}, but is bound to {_type_of(buffer)}"
                raise RuntimeError(f"the output {name!r} is {types}")
        for name, buffer in self._buffers.items():
            if buffer is None:
                self._outputs[name] = results[name]
            else:
                buffer[...] = results[name]


def _fits(value: Any, buffer: Array) -> bool:
    is_tensor = isinstance(value, np.ndarray)
    return is_tensor and value.shape == buffer.shape and value.dtype == buffer.dtype


def _type_of(value: Any) -> str:
    return f"{value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray) else "no tensor"


def _view(name: str, address: int, element_type: Any, shape: Sequence[int]) -> Array:
    dtype = dtype_for(element_type)
    size = math.prod(shape) * dtype.itemsize
    if dtype.hasobject or min(shape, default=0) < 0 or (size and not address):
        raise RuntimeError(f"{name!r} cannot be bound to {dtype}{list(shape)} at {address:#x}")
    memory: Any = (ctypes.c_byte * size).from_address(address) if size else None
    return np.ndarray(shape, dtype, memory)
