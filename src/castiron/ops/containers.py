"""Sequences, maps, optionals and quantised tensors, as plain tensors.

A `Form` says which tensors make up a value, so that it can cross a loop, a branch or the calling
convention.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from castiron import ir
from castiron.base.dtypes import BOOL, DType, name_of
from castiron.base.errors import ModelError
from castiron.ir import Dim, Value
from castiron.ops.dequantised import Quantised
from castiron.ops.sequences import ElementShapes, Listed, Packed, TensorList, join_shapes


@dataclass(frozen=True)
class Map:
    """Values of rank 2 make it a sequence of maps, one for each row, that share their keys."""

    keys: Value
    values: Value


@dataclass(frozen=True)
class Maybe:
    present: Dim
    content: Item | None
    """None if it is never present."""


Item: TypeAlias = Value | Listed | Packed | Map | Maybe | Quantised


@dataclass(frozen=True)
class TensorForm:
    dtype: DType
    rank: int

    def pack(self, item: Item | None) -> list[Value]:
        """None gives a stand-in for a value that is absent."""
        return [item if isinstance(item, Value) else ir.full([0] * self.rank, 0, self.dtype)]

    def unpack(self, parts: Iterator[Value]) -> Value:
        return next(parts)

    def __str__(self) -> str:
        return f"a {name_of(self.dtype)} tensor of rank {self.rank}"


@dataclass(frozen=True)
class SequenceForm:
    dtype: DType
    shapes: ElementShapes

    def pack(self, item: Item | None) -> list[Value]:
        packed = (item if isinstance(item, TensorList) else Listed(self.dtype, ())).packed()
        return [packed.data, packed.table]

    def unpack(self, parts: Iterator[Value]) -> Packed:
        return Packed(next(parts), next(parts), self.shapes)

    def __str__(self) -> str:
        return f"a sequence of {name_of(self.dtype)}"


@dataclass(frozen=True)
class MapForm:
    keys: TensorForm
    values: TensorForm

    def pack(self, item: Item | None) -> list[Value]:
        keys, values = (item.keys, item.values) if isinstance(item, Map) else (None, None)
        return self.keys.pack(keys) + self.values.pack(values)

    def unpack(self, parts: Iterator[Value]) -> Map:
        return Map(next(parts), next(parts))

    def __str__(self) -> str:
        return "a map"


@dataclass(frozen=True)
class OptionalForm:
    content: Form | None

    def pack(self, item: Item | None) -> list[Value]:
        maybe = item if isinstance(item, Maybe) else Maybe(int(item is not None), item)
        flag = ir.reshape(ir.from_dims([maybe.present], BOOL), [])
        return [flag, *(self.content.pack(maybe.content) if self.content else [])]

    def unpack(self, parts: Iterator[Value]) -> Maybe:
        return Maybe(ir.to_dim(next(parts)), self.content.unpack(parts) if self.content else None)

    def __str__(self) -> str:
        return "an optional"


@dataclass(frozen=True)
class QuantisedForm:
    """Of codes that have one scale and one zero point."""

    codes: TensorForm

    def pack(self, item: Item | None) -> list[Value]:
        assert isinstance(item, Quantised) and item.zero is not None
        return [item.codes, item.scale, item.zero]

    def unpack(self, parts: Iterator[Value]) -> Quantised:
        return Quantised(next(parts), next(parts), next(parts))

    def __str__(self) -> str:
        return f"{self.codes} with a scale"


Form: TypeAlias = TensorForm | SequenceForm | MapForm | OptionalForm | QuantisedForm


def form_of(item: Item) -> Form:
    match item:
        case Value():
            return TensorForm(item.dtype, item.rank)
        case Map(keys, values):
            return MapForm(TensorForm(keys.dtype, 1), TensorForm(values.dtype, values.rank))
        case Quantised(codes):
            return QuantisedForm(TensorForm(codes.dtype, codes.rank))
        case Maybe(_, content):
            return OptionalForm(None if content is None else form_of(content))
    return SequenceForm(item.dtype, item.shapes)


def common_form(first: Form, second: Form) -> Form | None:
    """The form that holds values of both, if there is one."""
    if isinstance(first, OptionalForm) or isinstance(second, OptionalForm):
        a, b = _without_optional(first), _without_optional(second)
        content = common_form(a, b) if a and b else a or b
        return OptionalForm(content) if content or not (a or b) else None
    if isinstance(first, SequenceForm) and isinstance(second, SequenceForm):
        if not (first.shapes and second.shapes):  # An empty one may have been declared carelessly.
            return first if first.shapes else second
        shapes = join_shapes([*first.shapes, *second.shapes])
        return SequenceForm(first.dtype, shapes) if first.dtype == second.dtype else None
    return first if first == second else None


def _without_optional(form: Form) -> Form | None:
    return form.content if isinstance(form, OptionalForm) else form


def pack(forms: Iterable[Form], items: Iterable[Item]) -> list[Value]:
    return [part for form, item in zip(forms, items, strict=True) for part in form.pack(item)]


def unpack(forms: Iterable[Form], parts: Iterable[Value]) -> list[Item]:
    remaining = iter(parts)
    return [form.unpack(remaining) for form in forms]


class CarryError(ModelError):
    """A carried value changes its dtype or rank."""


class _WiderFormsError(Exception):
    pass


Body = Callable[[Dim, list[Item]], tuple[Sequence[Item], Sequence[Value], Dim]]


def loop(
    limit: Dim, initial: Sequence[Item], body: Body, *, enter: Dim = 1
) -> tuple[list[Item], list[Value]]:
    """`ir.loop` for any items. The body returns the fields of an `ir.Step`."""
    forms = list(map(form_of, initial))

    def packed_body(number: Dim, parts: list[Value]) -> ir.Step:
        carried, scanned, proceed = body(number, unpack(forms, parts))
        before = list(forms)
        for position, form in enumerate(map(form_of, carried)):
            if (common := common_form(forms[position], form)) is None:
                raise CarryError(f"a carried value changes from {forms[position]} to {form}")
            forms[position] = common
        if forms != before:
            raise _WiderFormsError
        return ir.Step(pack(forms, carried), scanned, proceed)

    while True:
        try:
            finals, scans = ir.loop(limit, pack(forms, initial), packed_body, enter=enter)
        except _WiderFormsError:
            continue
        return unpack(forms, finals), scans
