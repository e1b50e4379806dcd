"""Checks a caller's tensor descriptors, and views the memory that they describe."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import cffi
import numpy as np
from onnx import helper

from castiron.base.artifact import Placeholder
from castiron.base.dtypes import Array
from castiron.base.errors import InputError
from castiron.base.limits import MAX_DIM, MAX_RANK
from castiron.onnxifi import abi
from castiron.onnxifi.abi import Status, StatusError
from castiron.runtime import feeds

ffi = cffi.FFI()


def non_null(pointer: Any, what: str) -> Any:
    if not pointer:
        raise StatusError(Status.INVALID_POINTER, f"the pointer to {what} is NULL")
    return pointer


def views(count: int, descriptors: Any, kind: str) -> dict[str, Array]:
    arrays = {}
    for number in range(count):
        descriptor = non_null(descriptors, f"the {kind}s")[number]
        if descriptor.tag != abi.DESCRIPTOR_TAG:
            raise StatusError(Status.UNSUPPORTED_TAG, f"{kind} {number} has an unknown tag")
        if not descriptor.name:
            raise StatusError(Status.INVALID_NAME, f"{kind} {number} has no name")
        name = ffi.string(descriptor.name).decode(errors="surrogateescape")
        if name in arrays:
            raise StatusError(Status.INVALID_NAME, f"{kind} {name!r} is given twice")
        arrays[name] = _view(descriptor, f"{kind} {name!r}")
    return arrays


def _view(descriptor: Any, what: str) -> Array:
    if descriptor.dataType not in abi.DATA_TYPES:
        raise StatusError(Status.INVALID_DATATYPE, f"{what} has an unknown data type")
    if descriptor.memoryType in abi.DEVICE_MEMORIES:
        raise StatusError(Status.UNSUPPORTED_MEMORY_TYPE, f"{what} is not in the CPU's memory")
    if descriptor.memoryType != abi.CPU_MEMORY:
        raise StatusError(Status.INVALID_MEMORY_TYPE, f"{what} has an unknown memory type")
    if (rank := descriptor.dimensions) > MAX_RANK:
        raise StatusError(Status.UNSUPPORTED_SHAPE, f"{what} has more than {MAX_RANK} axes")
    shape = ffi.unpack(non_null(descriptor.shape, f"the shape of {what}"), rank) if rank else []
    dtype = helper.tensor_dtype_to_np_dtype(descriptor.dataType)
    size = math.prod(shape) * dtype.itemsize
    if not size:
        raise StatusError(Status.INVALID_SHAPE, f"{what} has an axis of size 0")
    if max(shape, default=1) > MAX_DIM or size >= 2**63:
        raise StatusError(Status.UNSUPPORTED_SHAPE, f"{what} is too large: {shape}")
    if not descriptor.buffer or descriptor.buffer % dtype.alignment:
        raise StatusError(Status.INVALID_MEMORY_LOCATION, f"{what} is at NULL, or misaligned")
    return np.ndarray(shape, dtype, ffi.buffer(ffi.cast("char *", descriptor.buffer), size))


def match(
    arrays: Mapping[str, Array],
    placeholders: Iterable[Placeholder],
    kind: str,
    symbols: dict[str, int],
) -> None:
    """`symbols` gathers the sizes of named dims, which must agree from tensor to tensor."""
    known = {each.name: each for each in placeholders}
    for name, array in arrays.items():
        if not (wanted := known.get(name)):
            raise StatusError(Status.INVALID_NAME, feeds.unknown_name(name, kind, known))
        if array.dtype != wanted.dtype:
            problem = f"{kind} {name!r} must be {wanted.dtype}, not {array.dtype}"
            raise StatusError(Status.MISMATCHING_DATATYPE, problem)
        try:
            feeds.check_shape(wanted, array, kind)
        except InputError as error:
            raise StatusError(Status.MISMATCHING_SHAPE, error) from None
        for symbol, size in zip(wanted.shape or (), array.shape, strict=False):
            # Exporters write such things as "?" for sizes that have nothing to do with each other.
            named = isinstance(symbol, str) and symbol.isidentifier()
            if named and symbols.setdefault(str(symbol), size) != size:
                problem = (
                    f"{symbol!r} is {size} in {kind} {name!r}, but {symbols[str(symbol)]} before"
                )
                raise StatusError(Status.MISMATCHING_SHAPE, problem)
