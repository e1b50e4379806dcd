"""ONNXIFI's fifteen functions. Their pointers are cffi's, and they fail with a `StatusError`."""

# ruff: noqa: N802
import functools
import itertools
import logging
import os
import sys
from collections.abc import Callable, Container, Mapping
from importlib import metadata
from typing import Any, Generic, TypeVar

import onnx

from castiron.base.cpu import host_cpu
from castiron.base.errors import Error
from castiron.frontends.onnx.registry import NEWEST_OPSETS
from castiron.onnxifi import abi, models, tensors
from castiron.onnxifi.abi import Info, Status, StatusError
from castiron.onnxifi.graphs import Event, Graph
from castiron.onnxifi.tensors import ffi, non_null

logger = logging.getLogger("castiron")
Thing = TypeVar("Thing")

_numbers = itertools.count(0x10000, 16)  # None is used twice, so a stale handle is recognised.


class _Handles(Generic[Thing]):
    def __init__(self, invalid: Status) -> None:
        self._things: dict[int, Thing] = {}
        self._invalid = invalid

    def add(self, thing: Thing) -> int:
        handle = next(_numbers)
        self._things[handle] = thing
        return handle

    def find(self, handle: int, *, release: bool = False) -> Thing:
        try:
            return self._things.pop(handle) if release else self._things[handle]
        except KeyError:
            raise StatusError(self._invalid, f"{handle:#x} is no such handle") from None


_backends = _Handles[None](Status.INVALID_BACKEND)
_graphs = _Handles[Graph](Status.INVALID_GRAPH)
_events = _Handles[Event](Status.INVALID_EVENT)
_ids = _Handles[None](Status.INVALID_ID)
_ID = _ids.add(None)  # IDs must be stable, and there is nothing in one to release.


def attach(library: Any) -> None:
    """Give the functions that a library declares their bodies. It calls this as it starts."""
    if not logger.hasHandlers():
        logger.addHandler(handler := logging.StreamHandler())
        handler.setFormatter(logging.Formatter("castiron: %(message)s"))
    for name in abi.FUNCTIONS:
        define = library.def_extern(f"python_{name}", error=Status.INTERNAL_ERROR)
        define(_returning_a_status(globals()[name]))


def _returning_a_status(function: Callable[..., Status | None]) -> Callable[..., Status]:
    # "No" is an ordinary answer to a question.
    asks = function in (onnxGetBackendInfo, onnxGetBackendCompatibility)

    def call(*arguments: Any) -> Status:
        try:
            return function(*arguments) or Status.SUCCESS
        except StatusError as error:
            status, message = error.status, str(error)
        except Error as error:
            status, message = Status.INTERNAL_ERROR, str(error)
        except MemoryError:
            status, message = Status.NO_SYSTEM_MEMORY, "out of memory"
        level = logging.INFO if asks else logging.ERROR
        logger.log(level, "%s: %s: %s", function.__name__, status.name, message)
        return status

    return call


def onnxGetBackendIDs(ids: Any, count: Any) -> Status:
    room, count[0] = non_null(count, "the count")[0], 1
    if not ids or room < 1:
        return Status.FALLBACK
    ids[0] = _ID
    return Status.SUCCESS


def onnxReleaseBackendID(backend_id: int) -> None:
    _ids.find(backend_id)


@functools.cache
def _information() -> dict[int, str | int]:
    opsets = (f"{domain or 'ai.onnx'}:{newest}" for domain, newest in NEWEST_OPSETS.items())
    cpu_device, thread_safe, symbolic_batch, symbolic_sizes, unlimited = 8, 1, 2, 4, 2**64 - 1
    return {
        Info.ONNXIFI_VERSION: 1 << 32,
        Info.NAME: "castiron",
        Info.VENDOR: "castiron",
        Info.VERSION: metadata.version("castiron"),
        Info.EXTENSIONS: "",
        Info.DEVICE: host_cpu().name,
        Info.DEVICE_TYPE: cpu_device,
        Info.ONNX_IR_VERSION: " ".join(map(str, range(3, onnx.IR_VERSION + 1))),
        Info.OPSET_VERSION: " ".join(opsets),
        Info.CAPABILITIES: thread_safe | symbolic_batch | symbolic_sizes,
        Info.INIT_PROPERTIES: abi.OPTIMISATION_PROPERTY | abi.LOG_LEVEL_PROPERTY,
        Info.MEMORY_TYPES: abi.CPU_MEMORY,
        Info.GRAPH_INIT_PROPERTIES: 0,
        Info.SYNCHRONIZATION_TYPES: abi.EVENT_FENCE,
        Info.MEMORY_SIZE: os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        Info.MAX_GRAPH_SIZE: 2**31 - 1,  # Protobuf's limit.
        Info.MAX_GRAPH_COUNT: unlimited,
    }


def onnxGetBackendInfo(backend_id: int, what: int, value: Any, size: Any) -> Status:
    _ids.find(backend_id)
    non_null(size, "the size")
    if (answer := _information().get(what)) is None:
        raise StatusError(Status.UNSUPPORTED_ATTRIBUTE, f"there is no answer to query {what}")
    raw = f"{answer}\0".encode() if isinstance(answer, str) else answer.to_bytes(8, sys.byteorder)
    room, size[0] = size[0], len(raw)
    if not value or room < len(raw):
        return Status.FALLBACK
    ffi.memmove(value, raw, len(raw))
    return Status.SUCCESS


def _copy_model(size: int, model: Any) -> bytes:
    non_null(model, "the model")
    if not 0 < size < 2**31:
        raise StatusError(Status.INVALID_SIZE, f"a model cannot have {size} bytes")
    return bytes(ffi.unpack(model, size))


def onnxGetBackendCompatibility(backend_id: int, size: int, model: Any) -> Status:
    _ids.find(backend_id)
    return models.check_compatibility(_copy_model(size, model))


def _properties(pairs: Any, known: Mapping[int, Container[int]]) -> dict[int, int]:
    found = {}
    while pairs and (key := pairs[0]):
        if key not in known:
            raise StatusError(Status.UNSUPPORTED_PROPERTY, f"the property {key} is unknown")
        if pairs[1] not in known[key]:
            raise StatusError(Status.INVALID_PROPERTY, f"the property {key} cannot be {pairs[1]}")
        found[key] = pairs[1]
        pairs += 2
    return found


def onnxInitBackend(backend_id: int, properties: Any, backend: Any) -> None:
    non_null(backend, "the backend")[0] = 0
    _ids.find(backend_id)
    if level := _properties(properties, abi.BACKEND_PROPERTIES).get(abi.LOG_LEVEL_PROPERTY):
        logger.setLevel((logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR)[level - 1])
    backend[0] = _backends.add(None)


def onnxReleaseBackend(backend: int) -> None:
    _backends.find(backend, release=True)


def onnxInitEvent(backend: int, event: Any) -> None:
    non_null(event, "the event")[0] = 0
    _backends.find(backend)
    event[0] = _events.add(Event(ends_a_run=False))


def onnxSignalEvent(event: int) -> None:
    if not _events.find(event).fire():
        raise StatusError(Status.INVALID_STATE, "the event has been signalled already")


def onnxGetEventState(event: int, state: Any) -> None:
    non_null(state, "the state")[0] = abi.INVALID_EVENT_STATE
    if done := (found := _events.find(event)).done():
        found.check()
    state[0] = abi.SIGNALLED if done else abi.NONSIGNALLED


def onnxWaitEvent(event: int) -> None:
    _events.find(event).check()


def onnxReleaseEvent(event: int) -> None:
    if not (released := _events.find(event, release=True)).ends_a_run:
        released.fire("the input event was released before it was signalled")


def onnxInitGraph(
    backend: int, properties: Any, size: int, model: Any, count: int, weights: Any, graph: Any
) -> Status:
    non_null(graph, "the graph")[0] = 0
    _backends.find(backend)
    _properties(properties, {})
    compiled, inputs = models.compile_graph(
        _copy_model(size, model), tensors.views(count, weights, "weight")
    )
    graph[0] = _graphs.add(Graph(compiled, inputs))
    return models.status_for(compiled.host_ops)


def onnxSetGraphIO(
    graph: int, input_count: int, inputs: Any, output_count: int, outputs: Any
) -> None:
    found = _graphs.find(graph)
    try:
        non_null(outputs, "the outputs")
        found.bind(
            tensors.views(input_count, inputs, "input"),
            tensors.views(output_count, outputs, "output"),
        )
    except BaseException:
        found.unbind()
        raise


def _check_fence(fence: Any, what: str) -> None:
    if non_null(fence, what).tag != abi.FENCE_TAG:
        raise StatusError(Status.UNSUPPORTED_TAG, f"{what} has an unknown tag")
    if fence.type != abi.EVENT_FENCE:
        known = fence.type == abi.IMPLICIT_FENCE
        status = Status.UNSUPPORTED_FENCE_TYPE if known else Status.INVALID_FENCE_TYPE
        raise StatusError(status, f"{what} must be an event")


def onnxRunGraph(graph: int, input_fence: Any, output_fence: Any) -> None:
    found = _graphs.find(graph)
    _check_fence(input_fence, "the input fence")
    _check_fence(output_fence, "the output fence")
    output_fence.event = _events.add(found.run_after(_events.find(input_fence.event)))


def onnxReleaseGraph(graph: int) -> None:
    _graphs.find(graph, release=True).release()
