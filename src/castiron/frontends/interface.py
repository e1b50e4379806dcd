"""Turns a signature into a graph's parameters, and its results back into a signature."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from castiron import ir
from castiron.base.abi import ELEMENT_WORDS
from castiron.base.artifact import Container, Placeholder, Port, Unknown, Variant
from castiron.base.dtypes import INT64, DType, as_shown, as_stored, kind_of
from castiron.base.errors import InputError, ModelError
from castiron.base.limits import MAX_DIM, MAX_RANK
from castiron.ir import Dim, Symbol, TensorType, Value, dims
from castiron.ops.containers import Item, Map, Maybe, form_of
from castiron.ops.dequantised import Quantised
from castiron.ops.sequences import Packed


class UnknownsError(Exception):
    """Compiling needs what only a feed can tell. It leaves the frontend as a `Question`."""

    def __init__(self, unknowns: Iterable[Unknown]) -> None:
        self.unknowns = tuple(dict.fromkeys(unknowns))


def check_declared(variant: Variant, inputs: Collection[str]) -> None:
    if strangers := dict([*variant.shapes, *variant.dtypes]).keys() - set(inputs):
        raise InputError(
            f"a type is given for {min(strangers)!r}, which is not an input of the model"
        )


def pinned(declared: Placeholder, pin: tuple[int | None, ...] | None) -> Placeholder:
    if pin is None:
        return declared
    shape = (None,) * len(pin) if declared.shape is None else declared.shape
    pairs = list(zip(pin, shape, strict=False))
    clashes = (
        new < 0 or (isinstance(old, int) and new != old) for new, old in pairs if new is not None
    )
    if len(pin) != len(shape) or any(clashes):
        raise InputError(
            f"input {declared.name!r} has shape {list(shape)}, and cannot be pinned to {list(pin)}"
        )
    return replace(declared, shape=tuple(old if new is None else new for new, old in pairs))


def _port(name: str, value: Value) -> Port:
    return Port(
        name, value.dtype, tuple(size if isinstance(size, int) else None for size in value.shape)
    )


class Inputs:
    """Adds parameters to the graph under construction. Each dynamic dim has its own symbol."""

    def __init__(self, placeholders: Sequence[Placeholder], variant: Variant) -> None:
        self._answers = dict(variant.answers)
        self._unanswered: list[Unknown] = []
        self._unknowns: dict[Value | Symbol, Unknown] = {}
        self.labels: dict[Dim, str] = {}
        self.ports: tuple[Port, ...] = ()
        self.items = {each.name: self._item(each, each.containers) for each in placeholders}
        if self._unanswered:
            raise UnknownsError(self._unanswered)

    def _ask(self, unknown: Unknown) -> Any:
        if unknown not in self._answers:
            self._unanswered.append(unknown)
        return self._answers.get(unknown, 0)

    def _item(self, declared: Placeholder, containers: Sequence[Container]) -> Item:
        name, dtype = declared.name, as_stored(declared.dtype)
        match (*containers,):
            case ("optional", *inner):
                present = self._ask(Unknown(name, "presence"))
                return Maybe(1, self._item(declared, inner)) if present else Maybe(0, None)
            case ("map",) if declared.key_dtype is not None:
                keys = self._parameter(name, as_stored(declared.key_dtype), [Symbol("entries")])
                return Map(keys, self._parameter(name, dtype, keys.shape))
            case ("sequence",):
                # Exporters declare scalars when they do not know the elements' shape.
                rank = len(declared.shape or ()) or self._ask(Unknown(name, "rank"))
                data = self._parameter(name, dtype, [Symbol("elements")])
                table = self._parameter(name, INT64, [Symbol("length"), ELEMENT_WORDS])
                return Packed(data, table, ((None,) * rank,))
            case ():
                return self._tensor(declared, dtype)
        raise ModelError(
            f"the input {name!r} is a {' of '.join(containers)}, which is not supported"
        )

    def _tensor(self, declared: Placeholder, dtype: DType) -> Value:
        name, shape = declared.name, declared.shape
        if shape is None:
            shape = (None,) * self._ask(Unknown(name, "rank"))
        sizes = [self._size(Unknown(name, "size", axis), label) for axis, label in enumerate(shape)]
        if len(sizes) > MAX_RANK:
            raise ModelError(f"the input {name!r} has rank {len(sizes)}; the limit is {MAX_RANK}")
        if (longest := max(map(dims.upper_bound, sizes), default=0)) > MAX_DIM:
            raise ModelError(f"the input {name!r} has an axis of {longest}; the limit is {MAX_DIM}")
        parameter = self._parameter(name, dtype, sizes)
        if answer := self._answers.get(Unknown(name, "value")):
            fed_shape, content = answer
            return ir.constant(np.frombuffer(content, dtype).reshape(fed_shape))
        if parameter.rank <= 1 and kind_of(dtype) in "iub":
            self._unknowns[parameter] = Unknown(name, "value")
        return parameter

    def _size(self, unknown: Unknown, declared: int | str | None) -> Dim:
        known: int | None = declared if isinstance(declared, int) else self._answers.get(unknown)
        if known is not None:
            return known
        label = declared if isinstance(declared, str) else ""
        symbol = Symbol(label if label.isidentifier() else "n")
        self._unknowns[symbol] = unknown
        if label:
            self.labels[symbol] = label
        return symbol

    def _parameter(self, name: str, dtype: DType, shape: Sequence[Dim]) -> Value:
        region, value = ir.builder().scope.region, Value(TensorType(dtype, tuple(shape)))
        region.parameters += (value,)
        region.symbols += tuple(
            n for n in shape if isinstance(n, Symbol) and n not in region.symbols
        )
        self.ports += (_port(name, value),)
        return value

    @contextmanager
    def asking(self) -> Iterator[None]:
        """If the block needs a static number, raise for the inputs that would give it."""
        try:
            yield
        except ir.NotStaticError as error:
            roots = _roots(error.sizes)
            if roots and all(root in self._unknowns for root in roots):
                unknowns = sorted((self._unknowns[root] for root in roots), key=repr)
                raise UnknownsError(unknowns) from None
            raise


def _roots(sizes: Iterable[Dim]) -> set[Value | Symbol]:
    """The parameters and their symbols that `sizes` are computed from."""
    definitions, roots = ir.builder().definitions, set()
    pending: list[Value | Symbol] = list(dims.symbols_of(sizes))
    seen = set(pending)
    while pending:
        thing = pending.pop()
        node = definitions.get(thing) if isinstance(thing, Symbol) else thing.node
        if node is None:
            roots.add(thing)
            continue
        values = [*node.inputs, *(x for region in node.regions for x in region.results)]
        used = dims.symbols_of([*node.op.dims(), *(size for x in values for size in x.shape)])
        fresh: set[Value | Symbol] = {*(x for x in values if x.data is None), *used}
        fresh -= seen
        seen |= fresh
        pending += fresh
    return roots


def expose(
    declared: Sequence[Placeholder],
    results: Sequence[Item],
    inputs: Inputs,
    any_rank: Collection[str],
) -> tuple[tuple[Placeholder, ...], tuple[Port, ...]]:
    """Make `results` those of the graph. The file's own shapes give only names to dims."""
    builder, placeholders, ports = ir.builder(), [], []
    for hint, item in zip(declared, results, strict=True):
        parts = [builder.refine(part) for part in form_of(item).pack(item)]
        builder.scope.region.results += tuple(parts)
        ports += [_port(hint.name, part) for part in parts]
        found = _placeholder(hint, item, inputs)
        placeholders.append(
            Placeholder(hint.name, found.dtype, None) if hint.name in any_rank else found
        )
    return tuple(placeholders), tuple(ports)


def _placeholder(hint: Placeholder, item: Item, inputs: Inputs) -> Placeholder:
    match item:
        case Value():
            return Placeholder(hint.name, as_shown(item.dtype), _shown_shape(hint, item, inputs))
        case Quantised():
            raise AssertionError("only the codes of a quantised tensor leave a model")
        case Map(keys, values):
            containers: tuple[Container, ...] = (
                ("map",) if values.rank == 1 else ("sequence", "map")
            )
            return Placeholder(
                hint.name, as_shown(values.dtype), (), containers, as_shown(keys.dtype)
            )
        case Maybe(_, content):
            inner = hint if content is None else _placeholder(hint, content, inputs)
            kept = tuple(each for each in inner.containers if each != "optional")
            return Placeholder(
                hint.name, inner.dtype, inner.shape, ("optional", *kept), inner.key_dtype
            )
    shape_of_all = item.shapes[0] if len(item.shapes) == 1 else None
    return Placeholder(hint.name, as_shown(item.dtype), shape_of_all, ("sequence",))


def _shown_shape(hint: Placeholder, value: Value, inputs: Inputs) -> tuple[int | str | None, ...]:
    """A dynamic dim takes the name that the file gives it, or else that of an equal input dim."""
    names = hint.shape if hint.shape and len(hint.shape) == value.rank else [None] * value.rank

    def shown(size: Dim, name: int | str | None) -> int | str | None:
        if isinstance(size, int):
            return size
        return name if isinstance(name, str) else inputs.labels.get(size)

    return tuple(map(shown, map(ir.known, value.shape), names))
