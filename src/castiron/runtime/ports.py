"""Takes containers and strings across the calling convention, in the forms that `abi` gives."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from castiron.base.abi import ELEMENT_WORDS, Element
from castiron.base.artifact import Container, Placeholder, Port
from castiron.base.dtypes import INT64, OBJECT, STRING, Array, DType, as_shown
from castiron.base.strings import StringTable


def is_plain(placeholder: Placeholder) -> bool:
    """Whether it crosses as it is."""
    return (
        not placeholder.containers and placeholder.dtype != OBJECT and placeholder.shape is not None
    )


def encode(
    ports: Mapping[Hashable, Port], values: Mapping[str, Any], strings: StringTable
) -> dict[Hashable, Array]:
    parts: dict[str, Iterator[Array]] = {}
    feed = {}
    for key, port in ports.items():
        if port.name not in parts:  # A container's first port has the dtype of its elements.
            parts[port.name] = iter(_parts(values[port.name], port.dtype))
        array = next(parts[port.name])
        feed[key] = (strings.encode(array) if array.dtype == OBJECT else array).view(port.dtype)
    return feed


def _parts(value: Any, dtype: DType) -> Sequence[Array]:
    if not isinstance(value, list):
        return value if isinstance(value, tuple) else [value]
    table, start = np.ones((len(value), ELEMENT_WORDS), INT64), 0
    for row, element in zip(table, value, strict=True):
        row[: Element.SIZES + element.ndim] = (start, element.ndim, *element.shape)
        start += element.size
    empty = np.empty(0, as_shown(dtype))
    return np.concatenate([empty, *(element.reshape(-1) for element in value)]), table


def decode(
    outputs: Sequence[Placeholder],
    ports: Mapping[Hashable, Port],
    arrays: Mapping[Hashable, Array],
    strings: StringTable,
) -> dict[str, Any]:
    parts = defaultdict(list)
    for key, port in ports.items():
        parts[port.name].append(
            strings.decode(arrays[key]) if port.dtype == STRING else arrays[key]
        )
    return {each.name: _assemble(each.containers, parts[each.name]) for each in outputs}


def _assemble(containers: Sequence[Container], parts: Sequence[Array]) -> Any:
    match (*containers,), parts:
        case ("optional", *inner), [present, *content]:
            return _assemble(inner, content) if present else None
        case ("map",), [keys, values]:
            return dict(zip(keys.tolist(), values.tolist(), strict=True))
        case ("sequence", "map"), [keys, values]:
            names = keys.tolist()
            return [dict(zip(names, row, strict=True)) for row in values.tolist()]
        case _, [data, table]:
            shapes = ((start, sizes[:rank]) for start, rank, *sizes in table.tolist())
            elements = [data[at : at + math.prod(shape)].reshape(shape) for at, shape in shapes]
            return elements if containers else elements[0]
    return parts[0]
