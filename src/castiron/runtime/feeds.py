"""Checks what a caller feeds, and brings it into the form that the model takes."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from castiron.base.abi import MAX_ELEMENT_RANK
from castiron.base.artifact import Placeholder, Signature
from castiron.base.dtypes import BOOL, OBJECT, Array, DType, kind_of, name_of
from castiron.base.errors import InputError, RunError, listed
from castiron.base.limits import MAX_DIM

_LITERALS = (list, tuple, int, float, str)
CONVERSION_ERRORS = (ValueError, TypeError, BufferError, RuntimeError)
"""What NumPy and the exporters of DLPack raise for a value that is no array."""


def unknown_name(name: object, kind: str, known: Iterable[str]) -> InputError:
    names = list(known)
    close = difflib.get_close_matches(str(name), names, 1)
    hint = f"did you mean {close[0]!r}?" if close else f"it has {listed(names)}"
    return InputError(f"the model has no {kind} {name!r}; {hint}")


def name_in(key: object) -> str:
    if isinstance(key, str):
        return key
    if isinstance(key, Placeholder):
        return key.name
    raise InputError(f"a tensor goes by its name or its Placeholder, not by {key!r}")


def names_in(keys: Any) -> list[str]:
    """Of one key, or of several."""
    if isinstance(keys, str) or not hasattr(keys, "__iter__"):
        return [name_in(keys)]
    return list(map(name_in, keys))


def check_feed(signature: Signature, feed: Mapping[Any, Any]) -> dict[str, Any]:
    if not isinstance(feed, Mapping):
        raise InputError(f"the feed must be a dict from names to values, not {type(feed).__name__}")
    known = {each.name: each for each in (*signature.initializers, *signature.inputs)}
    given = {name_in(key): value for key, value in feed.items()}
    for name in given:
        if name not in known:
            raise unknown_name(name, "input", known)
    for each in signature.inputs:
        if "optional" in each.containers:
            given.setdefault(each.name, None)
    absent = (each for each in signature.inputs if each.name not in given)
    if missing := [each.name for each in absent if each not in signature.initializers]:
        raise InputError(f"the feed lacks {listed(missing)}{signature.hint}")
    return {
        name: check_value(typed_for(signature, known[name], value), value)
        for name, value in given.items()
    }


def typed_for(signature: Signature, wanted: Placeholder, value: Any) -> Placeholder:
    """Where the file gives no dtype, the value does. Python's numbers take the likely one."""
    if wanted.name not in signature.untyped:
        return wanted
    try:
        dtype = as_array(value).dtype.newbyteorder("=")
    except CONVERSION_ERRORS:
        return wanted  # `check_value` says what is wrong.
    if kind_of(dtype) == "V" or (isinstance(value, _LITERALS) and dtype != BOOL):
        return wanted
    return replace(wanted, dtype=dtype)


def check_value(wanted: Placeholder, value: Any) -> Any:
    """Tensors become dense arrays, sequences lists of them, and maps (keys, values)."""
    if not wanted.containers:
        return check_shape(wanted, _to_array(wanted.name, value, wanted.dtype))
    outer, inner = wanted.containers[0], replace(wanted, containers=wanted.containers[1:])
    if outer == "optional":
        return None if value is None else check_value(inner, value)
    if not isinstance(value, list | tuple if outer == "sequence" else Mapping):
        expected = "list" if outer == "sequence" else "dict"
        raise InputError(f"input {wanted.name!r} must be a {expected}, not {type(value).__name__}")
    if isinstance(value, Mapping):
        assert wanted.key_dtype is not None
        keys = _to_array(wanted.name, list(value), wanted.key_dtype)
        values = _to_array(wanted.name, list(value.values()), wanted.dtype)
        if keys.ndim != 1 or values.size != keys.size:
            raise InputError(f"input {wanted.name!r} must map each key to one value")
        return keys, values.reshape(-1)
    # Declared shapes of elements are often wrong, so each is checked only where it is read.
    elements = [_to_array(wanted.name, element, wanted.dtype) for element in value]
    if any(element.ndim > MAX_ELEMENT_RANK for element in elements):
        raise InputError(f"input {wanted.name!r} holds a tensor of rank above {MAX_ELEMENT_RANK}")
    if sum(element.size for element in elements) > MAX_DIM:  # They cross as one axis.
        raise InputError(f"input {wanted.name!r} holds more elements than the limit, {MAX_DIM}")
    return elements


def as_array(value: Any) -> Array:
    """`value` itself, or a view of its memory where it has any."""
    foreign = not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__")
    return np.from_dlpack(value) if foreign else np.asarray(value)


def has_memory(value: Any) -> bool:
    return isinstance(value, np.ndarray) or hasattr(value, "__dlpack__")


def _to_array(name: str, value: Any, dtype: DType) -> Array:
    """Dense and aligned. It is a copy only if it has to be."""
    try:
        if dtype == OBJECT:
            array = np.array(value, OBJECT)
            return np.array([_text(element) for element in array.flat], OBJECT).reshape(array.shape)
        array = as_array(value)
        if array.dtype != dtype:
            array = _convert(name, array, dtype, literal=isinstance(value, _LITERALS))
        return np.require(array, requirements=["C", "A", "E"]).view(dtype)
    except CONVERSION_ERRORS as error:
        raise InputError(f"input {name!r} is not a tensor of {name_of(dtype)}: {error}") from None
    except MemoryError:
        raise RunError(
            f"out of memory: a dense copy of input {name!r} does not fit; feed less at a time"
        ) from None


def _text(element: object) -> str:
    if not isinstance(element, str | bytes):
        raise TypeError(f"it holds {type(element).__name__}")
    return element.decode() if isinstance(element, bytes) else str(element)


def _is_integral(dtype: DType) -> bool:
    return "int" in dtype.name or dtype.kind == "b"


def _convert(name: str, array: Array, dtype: DType, *, literal: bool) -> Array:
    found = array.dtype
    problem = f"input {name!r} must be {dtype.name}, not {found.name}"
    if not (_is_integral(found) or "float" in found.name):
        raise InputError(problem)
    to_integers = _is_integral(dtype) and (literal or _is_integral(found))
    widens = not _is_integral(found) and np.can_cast(found, dtype)
    if not (literal or to_integers or widens):
        raise InputError(f"{problem}; convert it with .astype({dtype.name!r})")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    if to_integers and not np.array_equal(converted, array):
        raise InputError(f"input {name!r} must be {dtype.name}, which cannot hold its values")
    return converted


def check_shape(wanted: Placeholder, array: Array, kind: str = "input") -> Array:
    shape = (None,) * array.ndim if wanted.shape is None else wanted.shape
    fits = len(shape) == array.ndim
    for size, expected in zip(array.shape, shape, strict=False):
        if size > MAX_DIM:
            raise InputError(f"{kind} {wanted.name!r} has an axis longer than the limit, {MAX_DIM}")
        fits = fits and (size == expected or type(expected) is not int)
    if not fits:
        sizes = ", ".join("?" if size is None else repr(size) for size in shape)
        raise InputError(
            f"{kind} {wanted.name!r} must have shape [{sizes}], not {list(array.shape)}"
        )
    return array
